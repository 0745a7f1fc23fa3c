"""Reduce the user's data to mergeable statistics. No code outside this package accesses that data directly.

Dask workers import these modules, so they must not import pgmpy.
"""
