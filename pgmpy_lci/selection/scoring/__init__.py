"""Scores of DAGs, and their compiled local scores."""
