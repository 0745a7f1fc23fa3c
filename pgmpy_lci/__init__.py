"""Lattice conditional independence (LCI) models for pgmpy: recognize, select, fit and test them."""

import lazy_loader

# The names in __init__.pyi are imported on first use, since importing pgmpy takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
