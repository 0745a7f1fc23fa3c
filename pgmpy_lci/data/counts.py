"""Sufficient statistics of discrete data with missing values: the unique rows and their weighted frequencies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray, Node
from pgmpy_lci.data.columns import downcast_frame, factorize_column, get_category_levels
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.states import (
    check_fractional_states,
    check_label_variants,
    check_missing_markers,
    merge_levels,
    sort_states,
)
from pgmpy_lci.data.unique_rows import compute_row_keys, find_unique_rows, sum_weights_by_group
from pgmpy_lci.errors import DataError, format_names

type KnownStates = Mapping[Node, set[Any]]

_MAX_AXES = 32
_MAX_CELLS_PER_ROW = 8  # Up to this many, counting in a full table is faster than hashing.
_MAX_LABELS_TO_COMPARE = 8  # Up to this many labels, one comparison per label is faster than np.bincount.


@dataclass(frozen=True)
class Counts:
    """The unique rows of discrete data, with their weights.

    ``codes[j, i]`` is the index in ``states[j]`` of the value in row i, or −1 if it is missing. Rows with no observed
    value don't contribute to the likelihood, and are dropped. ``category_levels`` has the declared levels of each
    categorical column.
    """

    columns: tuple[Node, ...]
    states: list[list[Any]]
    codes: NDArray[np.signedinteger[Any]]
    weights: FloatArray
    category_levels: Mapping[Node, list[Any]] = field(default_factory=dict)

    @classmethod
    def from_dataset(cls, dataset: Dataset, declared_states: Mapping[Node, Sequence[Any]] | None = None) -> Counts:
        """Count the rows of ``dataset``. The states are the sorted observed values, whatever a categorical's order.

        Raise for values that appear to be missing-value markers, continuous values or variants of one label, unless
        they are in ``declared_states`` or the column is categorical.
        """
        known_states = to_state_sets(declared_states)
        counts = dataset.summarize(partial(cls._from_frame, known_states), cls.merge)
        counts.check_states(known_states)
        return counts

    @classmethod
    def from_individual_rows(cls, known_states: KnownStates, frame: pd.DataFrame, weights: Weights) -> Counts:
        """Encode every row of ``frame``, without merging or dropping any."""
        codes, labels, levels = _factorize_frame(known_states, frame)
        weights = np.ones(len(frame)) if weights is None else weights
        return replace(cls._from_label_codes(tuple(frame.columns), codes, labels, weights), category_levels=levels)

    @classmethod
    def _from_frame(cls, known_states: KnownStates, frame: pd.DataFrame, weights: Weights) -> Counts:
        codes, labels, levels = _factorize_frame(known_states, frame)
        return replace(cls._count_label_codes(tuple(frame.columns), codes, labels, weights), category_levels=levels)

    @classmethod
    def concatenate(cls, chunks: Sequence[Counts]) -> Counts:
        """Concatenate the rows of ``chunks``, whose states may differ."""
        columns, states = chunks[0].columns, {}
        for j, name in enumerate(columns):
            states[name] = sort_states(name, (state for chunk in chunks for state in chunk.states[j]))
        codes = np.concatenate([chunk.with_states(states).codes for chunk in chunks], axis=1)
        weights = np.concatenate([chunk.weights for chunk in chunks])
        levels_by_name = {
            name: merge_levels(name, [chunk.category_levels.get(name) for chunk in chunks]) for name in columns
        }
        category_levels = {name: levels for name, levels in levels_by_name.items() if levels is not None}
        return cls(columns, list(states.values()), codes, weights, category_levels)

    @classmethod
    def merge(cls, chunks: Sequence[Counts]) -> Counts:
        """Combine the counts of several chunks of rows."""
        return cls.concatenate(chunks).deduplicate_rows()

    def deduplicate_rows(self) -> Counts:
        """Merge equal rows by summing their weights, and drop the rows with no observed value."""
        if not self.columns:
            return self.drop_rows()
        radices = [cardinality + 1 for cardinality in self.cardinalities]
        unique_codes, total_weights = _count_unique_rows(list(self.codes + 1), radices, self.weights)
        codes = np.array(unique_codes, dtype=self.codes.dtype) - 1
        counts = replace(self, codes=codes, weights=total_weights)
        return counts if self.is_complete else counts.filter_rows(codes.max(axis=0) >= 0)

    @classmethod
    def _count_label_codes(
        cls, columns: tuple[Node, ...], codes: list[IntArray], labels: list[list[Any]], weights: Weights
    ) -> Counts:
        """Like :meth:`_from_label_codes`, but merge equal rows and drop the rows with no observed value."""
        unique_codes, total_weights = _count_unique_rows(codes, list(map(len, labels)), weights)
        counts = cls._from_label_codes(columns, unique_codes, labels, total_weights)
        return counts if counts.is_complete else counts.filter_rows(counts.codes.max(axis=0) >= 0)

    @classmethod
    def _from_label_codes(
        cls, columns: tuple[Node, ...], codes: Sequence[IntArray], labels: list[list[Any]], weights: FloatArray
    ) -> Counts:
        """Build counts from ``codes[j]`` that index ``labels[j]``. Labels may be unused or None."""
        states, state_codes = [], []
        for name, column_codes, column_labels in zip(columns, codes, labels, strict=True):
            used_codes = _find_used_codes(column_codes, len(column_labels))
            states.append(sort_states(name, (column_labels[i] for i in used_codes)))
            state_indices = _get_state_indices(column_labels, states[-1])
            if (state_indices[used_codes] == used_codes).all():  # The mapping is the identity.
                state_codes.append(column_codes.astype(state_indices.dtype))
            else:
                state_codes.append(state_indices.take(column_codes))
        return cls(columns, states, _stack_codes(state_codes, len(weights)), weights)

    def check_states(self, known_states: KnownStates) -> None:
        """Raise for states that appear to be missing-value markers, continuous values or variants of one label.

        ``known_states`` and categorical columns are exempt.
        """
        for name, states in zip(self.columns, self.states, strict=True):
            if name not in self.category_levels:
                check_missing_markers(name, states, known_states.get(name, ()))
                check_fractional_states(name, states, known_states.get(name, ()))
                check_label_variants(name, states, known_states.get(name, ()))

    @cached_property
    def weighted_row_count(self) -> float:
        """The total weight of the rows with an observed value."""
        return float(self.weights.sum())

    @cached_property
    def cardinalities(self) -> list[int]:
        return list(map(len, self.states))

    @cached_property
    def level_offsets(self) -> IntArray:
        """Offsets of shape (columns, 1). Added to ``codes``, they index the concatenated states of all columns."""
        return np.cumsum([0, *self.cardinalities])[:-1, None]

    @cached_property
    def observed_state_indices(self) -> list[IndexArray]:
        """For each column, the indices of the states that occur. Only these count in scores and degrees of freedom."""
        return [np.flatnonzero(np.bincount(column_codes + 1)[1:]) for column_codes in self.codes]

    @property
    def observed_states(self) -> list[list[Any]]:
        return [
            [states[i] for i in indices]
            for states, indices in zip(self.states, self.observed_state_indices, strict=True)
        ]

    def drop_unobserved_states(self) -> Counts:
        return self.with_states(dict(zip(self.columns, self.observed_states, strict=True)))

    @cached_property
    def observed_mask(self) -> BoolArray:
        """The mask of observed values, of shape (unique rows, columns)."""
        return (self.codes >= 0).T

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.observed_mask.all())

    @cached_property
    def weighted_observed_counts(self) -> FloatArray:
        """For each column, the total weight of the rows in which it is observed."""
        if self.is_complete:
            return np.full(len(self.columns), self.weighted_row_count)
        return np.array([self.weights[column_mask].sum() for column_mask in self.observed_mask.T])

    def compute_contingency_table(self, variables: Sequence[int]) -> FloatArray:
        """Return the weighted counts, with one axis for each of ``variables``, over the rows that observe them all."""
        codes, weights = self.codes[list(variables)], self.weights
        if not self.is_complete:
            complete_mask = (codes >= 0).all(axis=0)
            codes, weights = codes.compress(complete_mask, axis=1), weights[complete_mask]
        shape = [self.cardinalities[v] for v in variables]
        keys, key_bound = compute_row_keys(zip(codes, shape, strict=True), len(weights))
        return sum_weights_by_group(keys, weights, key_bound).reshape(shape)

    def compute_cell_indices(self, variables: Sequence[int]) -> IndexArray:
        """Return each row's index among the observed joint states of ``variables``, without a contingency table.

        A missing value counts as an additional state.
        """
        return find_unique_rows(self._iter_shifted_columns(variables), len(self.weights))[0]

    def compute_nonempty_cell_counts(self, variables: Sequence[int]) -> FloatArray:
        """Return the weighted count of each observed joint state of ``variables``, as a 1-D array."""
        keys, key_bound = compute_row_keys(self._iter_shifted_columns(variables), len(self.weights))
        is_sparse = key_bound > _MAX_CELLS_PER_ROW * len(keys)
        cell_counts = sum_weights_by_group(pd.factorize(keys)[0] if is_sparse else keys, self.weights)
        return cell_counts[cell_counts > 0]

    def _iter_shifted_columns(self, variables: Sequence[int]) -> Iterator[tuple[IntArray, int]]:
        """Yield the codes and the radix of each of ``variables``, with a missing value as state 0."""
        return ((self.codes[v] + 1, self.cardinalities[v] + 1) for v in variables)

    def sort_rows(self) -> Counts:
        """Return a sorted copy, so that seeded sampling doesn't depend on the order or partitioning of the data."""
        order = np.lexsort(self.codes[::-1])
        return replace(self, codes=self.codes.take(order, axis=1), weights=self.weights[order])

    def filter_rows(self, row_mask: BoolArray) -> Counts:
        return replace(self, codes=self.codes.compress(row_mask, axis=1), weights=self.weights[row_mask])

    def drop_rows(self) -> Counts:
        """Return empty counts with the same columns and states."""
        return self.filter_rows(np.zeros(len(self.weights), dtype=bool))

    @property
    def states_by_name(self) -> dict[Node, list[Any]]:
        return dict(zip(self.columns, self.states, strict=True))

    def with_states(self, declared_states: Mapping[Node, Sequence[Any]]) -> Counts:
        """Return the rows recoded to ``declared_states``, which must include every observed state of their columns."""
        states = [
            list(declared_states.get(name, column_states))
            for name, column_states in zip(self.columns, self.states, strict=True)
        ]
        if states == self.states:
            return replace(self, states=states)
        codes = list(map(recode_column, self.columns, self.codes, self.states, states, strict=True))
        return replace(self, states=states, codes=np.array(codes))

    def select_columns(self, columns: Sequence[Node]) -> Counts:
        """Return the same rows with only ``columns``, in that order."""
        index_by_name = {name: j for j, name in enumerate(self.columns)}
        indices = [index_by_name[name] for name in columns]
        states = [self.states[j] for j in indices]
        return replace(self, columns=tuple(columns), states=states, codes=self.codes[indices])


def to_state_sets(declared_states: Mapping[Node, Sequence[Any]] | None) -> KnownStates:
    return {name: set(states) for name, states in (declared_states or {}).items()}


def encode_states(frame: pd.DataFrame, states: Sequence[Sequence[Any]]) -> IntArray:
    """Return each value's index in the ``states`` of its column, or −1 if missing. The shape is (columns, rows)."""
    codes = [
        recode_column(name, *factorize_column(column), states[j]) for j, (name, column) in enumerate(frame.items())
    ]
    return _stack_codes(codes, len(frame))


def recode_column(name: Node, codes: NDArray[Any], labels: Sequence[Any], states: Sequence[Any]) -> NDArray[Any]:
    """Convert ``codes`` from indices in ``labels`` to indices in ``states``.

    A missing value has the code −1 or the label None, and is −1 in the result.
    """
    if len(set(states)) < len(states):
        raise DataError(
            f"The state_names of {name!r} list a state twice: {format_names(states)}. Remove the duplicate."
        )
    state_indices = _get_state_indices([*labels, None], states)
    state_codes = state_indices[codes]
    unmatched_codes = np.unique(codes[state_codes < 0])
    if unknown_labels := [labels[i] for i in unmatched_codes if i >= 0 and labels[i] is not None]:
        raise DataError(
            f"The column {name!r} contains {format_names(unknown_labels)}, but its states are "
            f"{format_names(states)}. List every state in the estimator's state_names."
        )
    return state_codes


def _factorize_frame(
    known_states: KnownStates, frame: pd.DataFrame
) -> tuple[list[IntArray], list[list[Any]], dict[Node, list[Any]]]:
    """Return the codes of each column, the labels that they index, and the levels of each categorical column."""
    codes, labels, levels = [], [], {}
    for name, column in downcast_frame(frame).items():
        column_codes, column_labels = factorize_column(column)
        codes.append(column_codes)
        labels.append(column_labels)
        if (column_levels := get_category_levels(column)) is not None:
            levels[name] = column_levels
        elif column.dtype.kind not in "iub":  # Check early, to avoid sorting millions of continuous values.
            check_fractional_states(name, column_labels, known_states.get(name, ()))
    return codes, labels, levels


def _stack_codes(codes: Sequence[IntArray], row_count: int) -> IntArray:
    """Return ``codes`` as one array of shape (columns, ``row_count``), even if there are no columns."""
    return np.array(codes) if codes else np.zeros((0, row_count), dtype=np.int8)


def _count_unique_rows(
    codes: list[IntArray], radices: list[int], weights: Weights
) -> tuple[Sequence[IntArray], FloatArray]:
    """Return the unique rows of ``codes``, as one array per column, and the total weight of each."""
    row_count, columns = len(codes[0]), zip(codes, radices, strict=True)
    if 0 < prod(radices) <= row_count and len(radices) < _MAX_AXES:  # The contingency table is the smaller array.
        keys, key_bound = compute_row_keys(columns, row_count)
        total_weights = sum_weights_by_group(keys, weights, key_bound)
        nonempty_keys = np.flatnonzero(total_weights)
        return np.unravel_index(nonempty_keys, radices), total_weights[nonempty_keys]
    group_indices, representative_indices = find_unique_rows(columns, row_count)
    return [column.take(representative_indices) for column in codes], sum_weights_by_group(group_indices, weights)


def _find_used_codes(codes: IntArray, label_count: int) -> list[int]:
    if label_count <= _MAX_LABELS_TO_COMPARE:
        return [i for i in range(label_count) if (codes == i).any()]
    return np.flatnonzero(np.bincount(codes)).tolist()


def _get_state_indices(labels: Sequence[Any], states: Sequence[Any]) -> NDArray[Any]:
    """Return the index in ``states`` of each of ``labels``, or −1 if absent, in a minimal signed integer dtype."""
    index_by_state = {state: i for i, state in enumerate(states)}
    index_dtype = np.min_scalar_type(-len(states) - 2)
    return np.array([index_by_state.get(label, -1) for label in labels], dtype=index_dtype)
