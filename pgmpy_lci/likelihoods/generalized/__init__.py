"""Fitting of generalized linear networks. They have no sufficient statistics, so a fit makes passes over the rows."""
