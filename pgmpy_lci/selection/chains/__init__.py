"""The search for the best chain."""
