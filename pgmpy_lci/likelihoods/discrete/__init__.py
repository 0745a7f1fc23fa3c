"""Discrete models, with a conditional probability table (CPT) for each variable."""
