"""Missingness patterns: the distinct sets of variables that the rows observe."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.unique_rows import find_unique_patterns, sum_weights_by_group

type PatternCounts = tuple[BoolArray, FloatArray]


def count_patterns(dataset: Dataset) -> PatternCounts:
    """Return the observed mask, of shape (patterns, columns), and the weighted row count of each pattern.

    The columns may have any dtype.
    """
    return dataset.summarize(_count_frame_patterns, _merge_pattern_counts)


def _count_frame_patterns(frame: pd.DataFrame, weights: Weights) -> PatternCounts:
    observed_mask = np.array([column.notna().to_numpy() for _, column in frame.items()])
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind == "f" and not isinstance(dtype, np.dtype):  # Extension dtypes can hold both NaN and NA.
            observed_mask[j] = ~np.isnan(frame.iloc[:, j].to_numpy(dtype=float, na_value=np.nan))
    pattern_indices, patterns = find_unique_patterns(observed_mask.T)
    return patterns, sum_weights_by_group(pattern_indices, weights)


def _merge_pattern_counts(chunks: Sequence[PatternCounts]) -> PatternCounts:
    pattern_indices, patterns = find_unique_patterns(np.concatenate([patterns for patterns, _ in chunks]))
    return patterns, sum_weights_by_group(pattern_indices, np.concatenate([counts for _, counts in chunks]))


def find_columns_with_missing(columns: Sequence[Node], patterns: BoolArray) -> list[Node]:
    """Return the ``columns`` that are missing in at least one of ``patterns``."""
    return [name for name, observed_mask in zip(columns, patterns.T, strict=True) if not observed_mask.all()]


def compute_observed_pattern_masks(observed_mask: BoolArray) -> list[int]:
    """Return, for each variable, an integer bitmask of the patterns that observe it.

    ``observed_mask`` has shape (patterns, variables).
    """
    return [int.from_bytes(np.packbits(column).tobytes()) for column in observed_mask.T]


def compute_jointly_observed(observed_mask: BoolArray) -> BoolArray:
    """Return a (variables, variables) mask of the pairs that at least one pattern observes jointly.

    ``observed_mask`` has shape (patterns, variables).
    """
    patterns = observed_mask.astype(np.float32)
    return patterns.T @ patterns > 0


def find_unobserved_pairs(observed_mask: BoolArray) -> IndexArray:
    """Return the pairs of variables that no pattern of ``observed_mask`` observes jointly, of shape (pairs, 2)."""
    if observed_mask.all(axis=1).any():
        return np.zeros((0, 2), dtype=np.intp)
    return np.argwhere(np.triu(~compute_jointly_observed(observed_mask)))
