"""Sufficient statistics of mixed data: groups of rows, with the group means and the within-group scatter.

Rows form a group if they have the same states and observe the same continuous columns. A row with a missing discrete
value forms a singleton group, since its continuous values determine the posterior of the missing state.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray, Node
from pgmpy_lci.data.columns import split_columns
from pgmpy_lci.data.counts import Counts, KnownStates, to_state_sets
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.moments import (
    Moments,
    check_magnitudes,
    check_no_infinities,
    get_first_observed_values,
    to_float_matrix,
)
from pgmpy_lci.data.unique_rows import find_unique_patterns, find_unique_rows, sum_weights_by_group

_CROSS_PRODUCT_TOLERANCE = 1e-11  # On the scale of correlations.
_RELATIVE_ROUNDING_ERROR = 1e-15  # Of a value, relative to the center of its column.


@dataclass(frozen=True)
class GroupedStatistics:
    """The statistics of groups of rows of mixed data.

    ``counts`` has the discrete columns, with one row per group. ``means`` and ``within_moments`` have the continuous
    columns. Both sets of columns keep their order in ``columns``. Rows with no observed value are dropped.
    """

    columns: tuple[Node, ...]
    counts: Counts
    row_counts: FloatArray  # (groups,): the unweighted number of rows in each group
    center: FloatArray  # (continuous columns,)
    means: FloatArray  # (groups, continuous columns): relative to center, with NaN for missing values
    within_moments: Moments  # of the rows' deviations from their group means

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        discrete_columns: Collection[Node],
        declared_states: Mapping[Node, Sequence[Any]] | None = None,
    ) -> GroupedStatistics:
        """Compute the statistics of ``dataset``. ``declared_states`` is as for :meth:`Counts.from_dataset`."""
        known_states = to_state_sets(declared_states)
        is_discrete = np.array([name in discrete_columns for name in dataset.columns])
        groups = dataset.summarize(partial(cls._from_frame, is_discrete, known_states), cls.merge)
        groups.counts.check_states(known_states)
        check_magnitudes(groups.within_moments.columns, groups.means)
        return groups

    @classmethod
    def _from_frame(
        cls, is_discrete: BoolArray, known_states: KnownStates, frame: pd.DataFrame, weights: Weights
    ) -> GroupedStatistics:
        discrete_frame, continuous_frame = split_columns(frame, is_discrete)
        counts = Counts.from_individual_rows(known_states, discrete_frame, weights)
        values = to_float_matrix(continuous_frame)
        check_no_infinities(list(continuous_frame.columns), values)
        return cls.from_rows(tuple(frame.columns), counts, values)

    @classmethod
    def from_rows(cls, columns: tuple[Node, ...], counts: Counts, values: FloatArray) -> GroupedStatistics:
        """Group the rows with the states in ``counts`` and with ``values`` of shape (rows, continuous columns)."""
        center = get_first_observed_values(values)
        return cls.from_points(columns, counts, np.ones(len(values)), center, values - center)

    @classmethod
    def from_individual_rows(cls, columns: tuple[Node, ...], counts: Counts, values: FloatArray) -> GroupedStatistics:
        """Return one group per row, in the same order and without dropping any."""
        center, continuous_columns = get_first_observed_values(values), _get_continuous_columns(columns, counts)
        within_moments = Moments.from_array(continuous_columns, values[:0])
        return cls(columns, counts, np.ones(len(values)), center, values - center, within_moments)

    @classmethod
    def from_continuous_rows(cls, columns: tuple[Node, ...], values: FloatArray) -> GroupedStatistics:
        """Return one group per row of the continuous ``values``, with a center of 0."""
        ones = np.ones(len(values))
        counts = Counts((), [], np.zeros((0, len(values)), dtype=np.int8), ones)
        return cls(columns, counts, ones, np.zeros(len(columns)), values, Moments.from_array(columns, values[:0]))

    @classmethod
    def from_moments(cls, moments: Moments) -> GroupedStatistics:
        """Convert the ``moments`` of continuous data, with one group per missingness pattern."""
        intercept_column = moments.pseudo_rows[:, :1]
        values = moments.pseudo_rows[:, 1:]
        pattern_indices = moments.pattern_indices
        means = np.zeros(moments.observed_mask.shape)
        np.add.at(means, pattern_indices, intercept_column * values)
        means /= moments.weights[:, None]
        deviations = np.column_stack([np.zeros(len(values)), values - intercept_column * means[pattern_indices]])
        counts = Counts((), [], np.zeros((0, len(means)), dtype=np.int8), moments.weights)
        means[~moments.observed_mask] = np.nan
        within_moments = replace(moments, pseudo_rows=deviations)
        return cls(moments.columns, counts, moments.row_counts, moments.center, means, within_moments)

    @classmethod
    def from_counts(cls, counts: Counts) -> GroupedStatistics:
        """Convert the ``counts`` of discrete data, with one group per unique row."""
        empty_means = np.zeros((len(counts.weights), 0))
        within_moments = Moments.from_array((), empty_means[:0])
        return cls(counts.columns, counts, counts.weights, np.zeros(0), empty_means, within_moments)

    @classmethod
    def merge(cls, chunks: Sequence[GroupedStatistics]) -> GroupedStatistics:
        """Combine the statistics of several chunks of rows."""
        has_values = np.array([chunk.continuous_observed_mask.any(axis=0) for chunk in chunks])
        center = get_first_observed_values(np.where(has_values, [chunk.center for chunk in chunks], np.nan))
        means = np.concatenate([chunk.means + (chunk.center - center) for chunk in chunks])
        counts = Counts.concatenate([chunk.counts for chunk in chunks])
        row_counts = np.concatenate([chunk.row_counts for chunk in chunks])
        scatters = [chunk.within_moments for chunk in chunks]
        return cls.from_points(chunks[0].columns, counts, row_counts, center, means, scatters)

    @classmethod
    def from_points(
        cls,
        columns: tuple[Node, ...],
        counts: Counts,
        row_counts: FloatArray,
        center: FloatArray,
        points: FloatArray,
        scatters: Sequence[Moments] = (),
        subgroup_indices: IndexArray | None = None,
    ) -> GroupedStatistics:
        """Group weighted ``points``, each of which is a row or the mean of several rows, relative to ``center``.

        ``points`` has shape (points, continuous columns). ``scatters`` are the moments of the rows' deviations from
        their points. ``subgroup_indices`` replaces the singleton groups: points with a missing state are then grouped
        like any others, if they have the same index. The indices are at most the number of points.
        """
        group_indices, representative_indices = _assign_groups(counts, points == points, subgroup_indices)
        group_count = len(representative_indices)
        weights = sum_weights_by_group(group_indices, counts.weights, group_count)
        weight_fractions = counts.weights / weights[group_indices]
        means = np.empty((group_count, points.shape[1]), order="F")
        for mean, column in zip(means.T, points.T, strict=True):
            mean[:] = sum_weights_by_group(group_indices, column * weight_fractions, group_count)

        non_singleton_mask = np.bincount(group_indices)[group_indices] > 1
        non_singleton_indices = slice(None) if non_singleton_mask.all() else np.flatnonzero(non_singleton_mask)
        deviations = points[non_singleton_indices] - means.T.take(group_indices[non_singleton_indices], axis=1).T
        deviation_weights = None if (counts.weights == 1).all() else counts.weights[non_singleton_indices]
        within_moments = Moments.from_array(_get_continuous_columns(columns, counts), deviations, deviation_weights)
        if scatters:
            within_moments = Moments.merge([within_moments, *scatters])

        counts = replace(counts, codes=counts.codes.take(representative_indices, axis=1), weights=weights)
        group_row_counts = sum_weights_by_group(group_indices, row_counts, group_count)
        groups = cls(columns, counts, group_row_counts, center, means, within_moments)
        has_observed_value = groups.observed_mask.any(axis=1)
        return groups if has_observed_value.all() else groups.take(np.flatnonzero(has_observed_value))

    @cached_property
    def is_discrete(self) -> BoolArray:
        """The mask of the discrete columns in ``columns``."""
        discrete_columns = set(self.counts.columns)
        return np.array([name in discrete_columns for name in self.columns])

    @property
    def weights(self) -> FloatArray:
        return self.counts.weights

    @cached_property
    def continuous_observed_mask(self) -> BoolArray:
        """The mask of observed continuous values, of shape (groups, continuous columns)."""
        return ~np.isnan(self.means)

    @property
    def zero_filled_means(self) -> FloatArray:
        """A copy of ``means`` with 0 for missing values."""
        return np.where(self.continuous_observed_mask, self.means, 0)

    @cached_property
    def observed_mask(self) -> BoolArray:
        """The mask of observed values, of shape (groups, columns)."""
        observed_mask = np.empty((len(self.weights), len(self.columns)), dtype=bool, order="F")
        observed_mask[:, self.is_discrete] = self.counts.observed_mask
        observed_mask[:, ~self.is_discrete] = self.continuous_observed_mask
        return observed_mask

    @cached_property
    def scatter_rows(self) -> FloatArray:
        """Pseudo-rows whose cross-products are the within-group scatter matrix, with 0 for missing values.

        The shape is (pseudo-rows, continuous columns).
        """
        return self.within_moments.recenter_rows(np.zeros(len(self.center)))[:, 1:]

    @property
    def empty_scatter(self) -> Moments:
        """Within-group moments with no rows."""
        return Moments.from_array(self.within_moments.columns, self.means[:0])

    @cached_property
    def levels(self) -> list[tuple[Node, Any]]:
        """The (column, state) pairs of all discrete columns."""
        return [(name, state) for name, states in self.counts.states_by_name.items() for state in states]

    @cached_property
    def scatter_observed_mask(self) -> BoolArray:
        """The mask of observed values in :attr:`scatter_rows`."""
        return self.within_moments.observed_mask[self.within_moments.pattern_indices]

    def compute_shared_level_mask(self, other: GroupedStatistics) -> BoolArray:
        """Return the mask of the :attr:`levels` that ``other`` also has."""
        other_levels = set(other.levels)
        return np.array([level in other_levels for level in self.levels], dtype=bool)

    def take(self, group_indices: IndexArray | slice) -> GroupedStatistics:
        """Return the groups at ``group_indices``, in that order, with ``within_moments`` unchanged."""
        codes = np.ascontiguousarray(self.counts.codes[:, group_indices])
        counts = replace(self.counts, codes=codes, weights=self.weights[group_indices])
        return replace(self, counts=counts, row_counts=self.row_counts[group_indices], means=self.means[group_indices])

    def drop_rows(self) -> GroupedStatistics:
        """Return empty statistics with the same columns, states and center."""
        return replace(self.take(np.zeros(0, dtype=np.intp)), within_moments=self.empty_scatter)

    def with_rows(self, codes: IntArray, values: FloatArray, weights: Weights = None) -> GroupedStatistics:
        """Return one group per new row, with the same columns and states. ``values`` are relative to ``center``."""
        ones = np.ones(len(values))
        counts = replace(self.counts, codes=codes, weights=ones if weights is None else weights)
        within_moments = self.empty_scatter if len(self.within_moments.pseudo_rows) else self.within_moments
        return GroupedStatistics(self.columns, counts, ones, self.center, values, within_moments)

    def split_groups(self, copy_counts: IntArray) -> GroupedStatistics:
        """Split group i into ``copy_counts[i]`` equal groups, which divide its weight and row count."""
        repeated_groups = self.take(np.repeat(np.arange(len(copy_counts)), copy_counts))
        fractions = np.repeat(1 / copy_counts, copy_counts)
        return replace(
            repeated_groups,
            counts=replace(repeated_groups.counts, weights=repeated_groups.weights * fractions),
            row_counts=repeated_groups.row_counts * fractions,
        )

    def merge_singletons(self, value_mask: BoolArray) -> GroupedStatistics:
        """Merge the groups that have the same states, missing or not, and observe the same continuous columns.

        The groups in ``value_mask`` are merged only if their means are equal too.
        """
        value_codes = (pd.factorize(column)[0] for column in self.zero_filled_means[value_mask].T)
        masked_count = int(value_mask.sum())
        subgroup_indices = np.zeros(len(value_mask), dtype=np.intp)
        value_columns = ((codes, masked_count) for codes in value_codes)
        subgroup_indices[value_mask] = 1 + find_unique_rows(value_columns, masked_count)[0]
        return self.from_points(
            self.columns, self.counts, self.row_counts, self.center, self.means, [self.within_moments], subgroup_indices
        )

    def with_codes(self, codes: IntArray) -> GroupedStatistics:
        return replace(self, counts=replace(self.counts, codes=codes.astype(self.counts.codes.dtype)))

    def sort_groups(self) -> GroupedStatistics:
        """Return a sorted copy, so that seeded sampling doesn't depend on the order or partitioning of the data."""
        has_missing_state = self.counts.codes.min(axis=0, initial=0) < 0
        return self.take(np.lexsort([*(self.means.T * has_missing_state), *self.counts.codes]))

    def select_columns(self, columns: Sequence[Node]) -> GroupedStatistics:
        """Return the statistics of ``columns``, in that order."""
        if tuple(columns) == self.columns:
            return self
        index_by_name = {name: j for j, name in enumerate(self.within_moments.columns)}
        continuous_columns = [name for name in columns if name in index_by_name]
        indices = [index_by_name[name] for name in continuous_columns]
        counts = self.counts.select_columns([name for name in columns if name not in index_by_name])
        within_moments = self.within_moments.select_columns(continuous_columns)
        center = self.center[indices]
        means = self.means[:, indices]
        if len(columns) == len(self.columns):
            return GroupedStatistics(tuple(columns), counts, self.row_counts, center, means, within_moments)
        return self.from_points(tuple(columns), counts, self.row_counts, center, means, [within_moments])

    def with_states(self, states: Mapping[Node, Sequence[Any]]) -> GroupedStatistics:
        return replace(self, counts=self.counts.with_states(states))

    def is_close(self, other: GroupedStatistics) -> bool:
        """Return True if ``other``, with the same columns and states, summarizes the same rows up to rounding error.

        The cross-products of the codes, the observed mask and the continuous values are compared along one fixed
        direction.
        """
        rows, other_rows = self._build_pseudo_rows(self.center), other._build_pseudo_rows(self.center)
        norms = np.linalg.norm(rows, axis=0)
        norms[norms == 0] = 1
        direction = np.random.default_rng(0).uniform(0.5, 1, len(norms)) / norms
        difference = (rows @ direction @ rows - other_rows @ direction @ other_rows) / norms
        continuous_norms = norms[len(norms) - len(self.center) :]
        center_errors = _RELATIVE_ROUNDING_ERROR * np.sqrt(self.counts.weighted_row_count) * abs(self.center)
        rounding_errors = center_errors / continuous_norms
        return bool(abs(difference).max() <= _CROSS_PRODUCT_TOLERANCE * np.sqrt(len(norms)) + rounding_errors.sum())

    def _build_pseudo_rows(self, center: FloatArray) -> FloatArray:
        """Return pseudo-rows with the weighted cross-products of ``[codes + 1, observed mask, x − center]``."""
        centered_means = np.nan_to_num(self.means + (self.center - center))
        points = np.column_stack([self.counts.codes.T + 1.0, self.continuous_observed_mask, centered_means])
        deviations = np.pad(self.scatter_rows, [(0, 0), (points.shape[1] - len(center), 0)])
        return np.concatenate([points * np.sqrt(self.weights)[:, None], deviations])

    def to_moments(self) -> Moments:
        """Return the moments of the continuous columns, ignoring the discrete columns."""
        points = np.column_stack([np.ones(len(self.means)), self.zero_filled_means])
        points *= np.sqrt(self.weights)[:, None]
        names, group_indices = self.within_moments.columns, np.arange(len(points))
        between_moments = Moments(
            names, self.center, self.continuous_observed_mask, self.weights, self.row_counts, points, group_indices
        )
        zeros = np.zeros(len(self.within_moments.weights))
        deviations = np.column_stack([np.zeros(len(self.scatter_rows)), self.scatter_rows])
        within_moments = replace(self.within_moments, weights=zeros, row_counts=zeros, pseudo_rows=deviations)
        return Moments.merge([between_moments, within_moments])


def _get_continuous_columns(columns: Sequence[Node], counts: Counts) -> tuple[Node, ...]:
    """Return the ``columns`` that are not in ``counts``."""
    discrete_columns = set(counts.columns)
    return tuple(name for name in columns if name not in discrete_columns)


def _assign_groups(
    counts: Counts, continuous_observed_mask: BoolArray, subgroup_indices: IndexArray | None
) -> tuple[IndexArray, IndexArray]:
    """Return the group index of each row, and the index of one row of each group."""
    row_count = len(counts.weights)
    keys = [(codes + 1, cardinality + 1) for codes, cardinality in zip(counts.codes, counts.cardinalities, strict=True)]
    if not continuous_observed_mask.all():
        pattern_indices, patterns = find_unique_patterns(continuous_observed_mask)
        keys.append((pattern_indices, len(patterns)))
    if not counts.is_complete:
        if subgroup_indices is None:
            is_singleton = ~counts.observed_mask.all(axis=1) & continuous_observed_mask.any(axis=1)
            subgroup_indices = is_singleton * np.arange(1, row_count + 1)
        keys.append((subgroup_indices, row_count + 1))
    return find_unique_rows(keys, row_count)
