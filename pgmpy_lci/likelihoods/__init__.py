"""Likelihoods and fitted models for each data type: Gaussian, discrete and mixed."""
