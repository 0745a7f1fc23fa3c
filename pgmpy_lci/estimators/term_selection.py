"""Resolve the ``terms`` argument of ``Summary.test_terms`` to rows of the summary table."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import IndexArray
from pgmpy_lci.errors import LCIError, format_names


def find_term_indices(terms: Any, index: pd.Index) -> IndexArray:
    """Return the indices in ``index`` of ``terms``: one label, an iterable of labels, or a boolean mask.

    A tuple is always one label.
    """
    indices_by_label: dict[Any, list[int]] = {}
    for i, label in enumerate(index):
        indices_by_label.setdefault(label, []).append(i)

    def is_label(value: Any) -> bool:
        return pd.api.types.is_hashable(value) and value in indices_by_label

    is_single_label = isinstance(terms, str | tuple) or not isinstance(terms, Iterable) or is_label(terms)
    labels = [terms] if is_single_label else list(terms)
    if not labels:
        raise LCIError("terms is empty. Pass at least one label of summary.table.index.")
    if not is_single_label and all(isinstance(label, bool | np.bool_) for label in labels):
        return _find_mask_indices(terms, np.array(labels), index)
    if unknown_labels := [label for label in labels if not is_label(label)]:
        raise LCIError(
            f"terms contains {format_names(unknown_labels)}, which summary.table.index does not. Pass one complete "
            f"label or a list of them. The labels are {format_names(index)}."
        )
    if duplicate_labels := [label for label, count in Counter(labels).items() if count > 1]:
        raise LCIError(f"terms contains {format_names(duplicate_labels)} more than once. List each term once.")
    if ambiguous_labels := [label for label in labels if len(indices_by_label[label]) > 1]:
        raise LCIError(
            f"Several rows of summary.table have the label {format_names(ambiguous_labels)}. "
            "Pass terms as a boolean mask."
        )
    return np.array([indices_by_label[label][0] for label in labels])


def _find_mask_indices(terms: Any, mask: Any, index: pd.Index) -> IndexArray:
    """Return the indices at which ``mask``, the values of ``terms``, is True."""
    if len(mask) != len(index):
        raise LCIError(
            f"terms is a boolean mask of length {len(mask):,}, but summary.table has {len(index):,} rows. "
            "Pass one boolean for each row."
        )
    if isinstance(terms, pd.Series) and not terms.index.equals(index):
        raise LCIError(
            "terms is a boolean Series whose index differs from summary.table.index. Pass "
            "terms.loc[summary.table.index] to match by label, or terms.to_numpy() to match by position."
        )
    if not mask.any():
        raise LCIError("terms is a boolean mask that is False for every row. Select at least one term.")
    return np.flatnonzero(mask)
