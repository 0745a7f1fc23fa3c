"""Graph and order structures, and the algorithms on them. No module here depends on data values."""
