"""The public estimators, which are thin wrappers around the likelihoods, and their summaries."""
