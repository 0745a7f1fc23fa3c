"""Find the unique rows of an array of small integers, without sorting it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray

_BIT_VALUES = 1 << np.arange(8, dtype=np.uint8)[:, None]


def compute_row_keys(columns: Iterable[tuple[NDArray[Any], int]], row_count: int) -> tuple[NDArray[Any], int]:
    """Return one integer key per row, equal only for equal rows, and an exclusive upper bound on the keys.

    ``columns`` yields pairs of a column and its radix, an exclusive upper bound on its values. A key is the row as a
    mixed-radix number, in the smallest sufficient dtype. Keys that would overflow int64 are first renumbered.
    """
    keys, key_bound = np.zeros(row_count, dtype=np.uint8), 1
    for column, radix in columns:
        if key_bound * radix >= 2**63:
            keys, unique_keys = pd.factorize(keys)
            key_bound = len(unique_keys)
        key_bound *= max(radix, 1)
        if key_bound >= 1 << 8 * keys.itemsize:
            keys = keys.astype(np.uint16 if key_bound < 2**16 else np.uint32 if key_bound < 2**32 else np.int64)
        keys *= radix
        np.add(keys, column, out=keys, dtype=keys.dtype, casting="unsafe")
    return keys, key_bound


def find_unique_rows(columns: Iterable[tuple[NDArray[Any], int]], row_count: int) -> tuple[IndexArray, IndexArray]:
    """Group equal rows. Return the group index of each row, and the index of one row of each group.

    Groups are numbered in order of first appearance. ``columns`` is as for :func:`compute_row_keys`.
    """
    group_indices, unique_keys = pd.factorize(compute_row_keys(columns, row_count)[0])
    representative_indices = np.empty(len(unique_keys), dtype=np.intp)
    representative_indices[group_indices] = np.arange(row_count)
    return group_indices, representative_indices


def find_unique_patterns(observed_mask: BoolArray) -> tuple[IndexArray, BoolArray]:
    """Return the pattern index of each row of ``observed_mask``, and the patterns, of shape (patterns, columns)."""
    if len(observed_mask) and observed_mask.all():
        return np.zeros(len(observed_mask), dtype=np.intp), observed_mask[:1].copy()
    columns = np.ascontiguousarray(observed_mask.T).view(np.uint8)
    column_blocks = (columns[start : start + 8] for start in range(0, len(columns), 8))
    packed_columns = ((block * _BIT_VALUES[: len(block)]).sum(axis=0, dtype=np.uint8) for block in column_blocks)
    columns_with_radix = ((column, 256) for column in packed_columns)
    pattern_indices, representative_indices = find_unique_rows(columns_with_radix, len(observed_mask))
    return pattern_indices, observed_mask[representative_indices]


def sum_weights_by_group(
    group_indices: NDArray[Any], weights: FloatArray | None, min_group_count: int = 0
) -> FloatArray:
    """Return the total weight of each group, as floats even if ``weights`` is None or there are no rows."""
    return np.bincount(group_indices, weights, min_group_count).astype(float, copy=False)
