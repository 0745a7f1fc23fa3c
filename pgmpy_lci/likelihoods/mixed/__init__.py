"""Conditional Gaussian models with additive effects: CPTs for discrete nodes, and regressions for continuous nodes."""
