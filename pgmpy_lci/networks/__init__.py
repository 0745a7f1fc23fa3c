"""The Bayesian network classes that this package defines."""
