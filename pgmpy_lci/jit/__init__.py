"""Compilation, caching and execution of Numba kernels. Import this package lazily: Numba is slow to load."""
