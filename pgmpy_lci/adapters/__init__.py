"""Graph input, and the test of LCI equivalence."""
