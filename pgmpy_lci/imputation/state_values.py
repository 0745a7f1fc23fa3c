"""Treat a discrete column as continuous, as a linear identity and the default model of a large table do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import Encoding
from pgmpy_lci.data.states import is_number


def get_state_values(states: Sequence[Any] | None) -> FloatArray | None:
    """Return ``states`` as floats if they are all numbers or all booleans, and otherwise None."""
    if not states or not all(is_number(state) or isinstance(state, bool | np.bool_) for state in states):
        return None
    return np.array(states, dtype=float)


def get_state_scores(encoding: Encoding) -> FloatArray | None:
    """Return the value or else the index of each state of a binary or ordered column, and None for any other column."""
    is_ordered = encoding.state_count == 2 or (encoding.is_ordered and encoding.groups is None)
    if not is_ordered or encoding.observed_state_count < 2:
        return None
    values = get_state_values(encoding.states)
    is_increasing = values is not None and (np.diff(values) > 0).all() and np.isfinite(values).all()
    return values if is_increasing else np.arange(encoding.state_count, dtype=float)


def build_continuous_encoding(encoding: Encoding, state_values: FloatArray) -> Encoding:
    """Return the encoding of the column in which each state of ``encoding`` is replaced by its value."""
    center = float(state_values @ encoding.state_frequencies)
    std = float(np.sqrt((state_values - center) ** 2 @ encoding.state_frequencies))
    return Encoding(encoding.name, center=center, std=std, observed_count=encoding.observed_count)


def decode_state_indices(state_indices: FloatArray, state_values: FloatArray) -> FloatArray:
    """Return the value of each of ``state_indices``, with NaN where that is NaN."""
    return np.append(state_values, np.nan)[np.nan_to_num(state_indices, nan=-1).astype(np.intp)]


def decode_states(values: FloatArray, state_values: Mapping[int, FloatArray]) -> FloatArray:
    """Return ``values``, of shape (columns, rows), with ``state_values`` in place of the state indices."""
    values = values.copy() if state_values else values
    for v, column_values in state_values.items():
        values[v] = decode_state_indices(values[v], column_values)
    return values
