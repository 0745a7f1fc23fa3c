"""``LCIRegression``, with its equations and its test."""
