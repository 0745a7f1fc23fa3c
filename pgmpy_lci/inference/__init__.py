"""Conditioning a generalized linear network on observed values, by Gibbs sampling and by importance sampling."""
