"""Model selection: scores, poset and chain searches, ranking and the bootstrap."""
