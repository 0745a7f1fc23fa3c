"""The search among generalized linear networks: annealing on approximate scores, then refinement on exact ones."""
