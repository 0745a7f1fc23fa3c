"""Permute a node within the strata of its parents, with the other columns fixed.

A permutation is sampled as the contingency table that it produces, so the cost scales with the number of unique rows,
not of all rows. If that table would be sparse, as for a node with many states, the rows are shuffled instead.

In this module, a cell is a joint state of the node's parents and extra parents, and an entry is a cell together with a
state of the node.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special, stats

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.unique_rows import sum_weights_by_group

_MAX_BATCH_ENTRIES = 2**22
_MAX_SHUFFLE_BATCH_ENTRIES = 2**16  # small enough for the CPU cache
_ENTRY_COST_NS = 25  # to sample one entry of a contingency table
_CACHE_COST_PER_STATE_NS = 0.04  # added per entry, since many states evict the tables from the CPU cache
_SHUFFLE_COST_NS, _COUNT_COST_NS = 25, 8  # per row
_TIE_DECIMALS = 6  # statistics that agree to this many decimals differ only by rounding error


class PermutationSample(NamedTuple):
    """Two statistics, each of shape (1 + permutations,): the observed value, then that of each permutation."""

    deviance: FloatArray
    max_pairwise_deviance: FloatArray  # the largest standardized deviance against one extra parent, given the parents


def permute_node(
    counts: Counts,
    v: int,
    parents: Sequence[int],
    extra_parents: Sequence[int],
    permutation_count: int,
    rng: np.random.Generator,
) -> PermutationSample:
    """Return the statistics for testing ``v`` ⟂ ``extra_parents`` | ``parents``. ``counts`` must be complete."""
    strata, cells = counts.compute_cell_indices(parents), counts.compute_cell_indices((*parents, *extra_parents))
    # A stratum in which v or the extra parents are constant contributes nothing.
    is_informative = _mark_varying_strata(strata, cells) & _mark_varying_strata(strata, counts.codes[v])
    if not is_informative.any():
        return PermutationSample(np.zeros(permutation_count + 1), np.zeros(permutation_count + 1))

    # Cross-tabulate v with the cells, sorted by stratum.
    counts, strata, state_count = counts.filter_rows(is_informative), strata[is_informative], counts.cardinalities[v]
    sort_keys = strata * len(cells) + cells[is_informative]
    _, representative_indices, cells = np.unique(sort_keys, return_index=True, return_inverse=True)
    stratum_by_cell = np.unique(strata[representative_indices], return_inverse=True)[1]
    entries = sum_weights_by_group(
        counts.codes[v] + state_count * cells, counts.weights, state_count * len(representative_indices)
    )
    observed_table = entries.reshape(-1, state_count).astype(np.int64)
    extra_parent_columns = [(counts.codes[u, representative_indices], counts.cardinalities[u]) for u in extra_parents]
    aggregation_matrix, parent_offsets = _build_aggregation_matrix(stratum_by_cell, extra_parent_columns)

    # The terms of the deviances that are invariant under permutation.
    stratum_starts = np.flatnonzero(np.diff(stratum_by_cell, prepend=-1))
    cell_totals, margins = observed_table.sum(axis=1), np.add.reduceat(observed_table, stratum_starts)
    margin_term = _compute_n_log_n(margins.sum(axis=1)).sum() - _compute_n_log_n(margins).sum()
    cell_term = _compute_n_log_n(cell_totals).sum()
    two_way_terms = _compute_n_log_n(aggregation_matrix @ cell_totals)
    pairwise_constants = margin_term - np.add.reduceat(two_way_terms, parent_offsets)

    table_cost_ns, shuffle_cost_ns = estimate_permutation_costs(
        len(cell_totals), state_count, float(cell_totals.sum()), len(extra_parents)
    )
    if shuffle_cost_ns < table_cost_ns:
        joint_sums, pairwise_sums = _compute_sums_by_shuffling(
            observed_table, stratum_by_cell, aggregation_matrix, permutation_count, rng
        )
    else:
        joint_sums, pairwise_sums = _compute_sums_from_tables(
            observed_table, stratum_starts, aggregation_matrix, parent_offsets, permutation_count, rng
        )
    max_pairwise_deviance = _standardize_deviances(2 * (pairwise_sums + pairwise_constants[:, None])).max(axis=0)
    return PermutationSample((2 * (joint_sums - cell_term + margin_term)).clip(0), max_pairwise_deviance)


def estimate_permutation_costs(
    cell_count: float, state_count: int, row_count: float, extra_parent_count: int
) -> tuple[float, float]:
    """Return the approximate costs, in nanoseconds, of sampling one contingency table and of one shuffle of rows."""
    entry_cost_ns = _ENTRY_COST_NS + _CACHE_COST_PER_STATE_NS * state_count + extra_parent_count
    row_cost_ns = _SHUFFLE_COST_NS + _COUNT_COST_NS * (extra_parent_count + 1)
    return cell_count * state_count * entry_cost_ns, row_count * row_cost_ns


def _compute_sums_from_tables(
    observed_table: IndexArray,
    stratum_starts: IndexArray,
    aggregation_matrix: Any,
    parent_offsets: IndexArray,
    permutation_count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return Σ n log n over the joint table, and over the two-way tables of each extra parent.

    ``observed_table`` has shape (cells, states). The results have shapes (1 + permutations,) and
    (extra parents, 1 + permutations), with the observed values first.
    """
    cell_totals = observed_table.sum(axis=1)
    margins = np.add.reduceat(observed_table, stratum_starts)
    state_count = observed_table.shape[1]
    joint_sums, pairwise_sums = [], []
    batch_size = max(1, _MAX_BATCH_ENTRIES // (state_count * max(aggregation_matrix.shape)))
    table_counts = [min(batch_size, permutation_count - start) for start in range(0, permutation_count, batch_size)]
    for table_count in [0, *table_counts]:
        if table_count:
            tables = _sample_tables(cell_totals, margins, stratum_starts, table_count, rng)
        else:
            tables = observed_table[:, :, None]
        joint_sums.append(_compute_n_log_n(tables).sum(axis=(0, 1)))
        two_way_terms = _compute_n_log_n(aggregation_matrix @ tables.reshape(len(tables), -1))
        sums_by_parent = np.add.reduceat(two_way_terms, parent_offsets)
        pairwise_sums.append(sums_by_parent.reshape(len(parent_offsets), state_count, -1).sum(axis=1))
    return np.concatenate(joint_sums), np.concatenate(pairwise_sums, axis=1)


def _compute_sums_by_shuffling(
    observed_table: IndexArray,
    stratum_by_cell: IndexArray,
    aggregation_matrix: Any,
    permutation_count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return the sums of :func:`_compute_sums_from_tables`, as sums over rows of the log count of each row's entry."""
    (cell_count, state_count), nonzero_indices = observed_table.shape, np.flatnonzero(observed_table)
    cell_by_row, states = np.divmod(np.repeat(nonzero_indices, observed_table.ravel()[nonzero_indices]), state_count)
    two_way_indices = aggregation_matrix.tocsc().sorted_indices().indices.reshape(cell_count, -1).T
    offsets_by_table = [
        cell_by_row * state_count,
        *((indices - indices.min())[cell_by_row] * state_count for indices in two_way_indices.astype(np.intp)),
    ]
    row_count = len(cell_by_row)
    batch_size = min(max(1, _MAX_SHUFFLE_BATCH_ENTRIES // max(observed_table.size, row_count)), permutation_count + 1)
    counts = np.zeros(batch_size * observed_table.size, dtype=np.int32)
    ones = np.ones(batch_size * row_count, dtype=np.int32)
    log_lookup, strata = np.log(np.arange(row_count + 1).clip(1)), stratum_by_cell[cell_by_row]
    sums = np.empty((len(offsets_by_table), permutation_count + 1))
    for start in range(0, permutation_count + 1, batch_size):
        # Each permutation of the batch has a separate range of ``counts``. The first of all is the identity.
        shifted_states = np.empty((min(batch_size, permutation_count + 1 - start), row_count), dtype=np.intp)
        for j, row_order in enumerate(np.argsort(strata + rng.random(shifted_states.shape))):
            shifted_states[j], states = states + j * observed_table.size, states[row_order]
        for i, offsets in enumerate(offsets_by_table):
            entry_indices = offsets + shifted_states
            np.add.at(counts, entry_indices.ravel(), ones[: entry_indices.size])
            sums[i, start : start + batch_size] = log_lookup.take(counts.take(entry_indices)).sum(axis=1)
            counts[entry_indices] = 0
    return sums[0], sums[1:]


def _mark_varying_strata(strata: IndexArray, values: NDArray[Any]) -> BoolArray:
    """Return a mask of shape (rows,) of the rows in whose stratum ``values`` is not constant."""
    reference_values = np.empty(len(strata), dtype=np.intp)
    reference_values[strata] = values
    return np.bincount(strata, values != reference_values[strata])[strata] > 0


def _build_aggregation_matrix(
    strata: IndexArray, extra_parent_columns: Sequence[tuple[NDArray[Any], int]]
) -> tuple[Any, IndexArray]:
    """Return a sparse matrix that sums cells by stratum and state of each extra parent, and each parent's row offset.

    ``extra_parent_columns`` holds, for each extra parent, its state code in every cell and its cardinality.
    """
    cell_count = len(strata)
    key_stride = max(cardinality for _, cardinality in extra_parent_columns)
    keys = [(strata + j * cell_count) * key_stride + codes for j, (codes, _) in enumerate(extra_parent_columns)]
    row_indices = pd.factorize(np.concatenate(keys))[0]  # in order of first appearance, so contiguous for each parent
    column_indices = np.tile(np.arange(cell_count), len(keys))
    ones = np.ones(len(row_indices), dtype=np.int32)
    return sparse.csr_array((ones, (row_indices, column_indices))), row_indices[::cell_count]


def compute_joint_pvalue(samples: Sequence[PermutationSample]) -> float:
    """Return the p-value of the min-p combination of the total deviance and the maximum pairwise deviance.

    The smaller of their two p-values is ranked among the permutations.
    """
    if not samples:
        return 1.0
    total_deviance = np.sum([sample.deviance for sample in samples], axis=0)
    max_pairwise_deviance = np.max([sample.max_pairwise_deviance for sample in samples], axis=0)
    statistics = np.round([total_deviance, max_pairwise_deviance], _TIE_DECIMALS)
    ranks = stats.rankdata(-statistics, method="max", axis=1).min(axis=0)
    return float((ranks <= ranks[0]).mean())


def _compute_n_log_n(counts: NDArray[Any]) -> FloatArray:
    """Return n log n for each element of the integer array ``counts``, by a lookup table if that is cheaper."""
    if (max_count := counts.max()) > counts.size:
        return special.xlogy(counts, counts)
    values = np.arange(max_count + 1)
    return special.xlogy(values, values)[counts]


def _sample_tables(
    cell_totals: IndexArray, margins: IndexArray, starts: IndexArray, table_count: int, rng: np.random.Generator
) -> IndexArray:
    """Return random contingency tables with fixed margins, of shape (cells, states, table_count).

    ``margins`` has shape (strata, states), and ``starts`` holds the first cell of each stratum. Each range of cells is
    bisected repeatedly, and its state counts are divided between the halves by hypergeometric sampling.
    """
    tables = np.empty((len(cell_totals), margins.shape[1], table_count), dtype=np.int64)
    cumulative_totals = np.concatenate([[0], cell_totals.cumsum()])
    ends = np.append(starts[1:], len(cell_totals))
    range_counts = np.repeat(margins[:, :, None], table_count, axis=2)  # the state counts of each range of cells
    while len(starts):
        midpoints = (starts + ends) // 2
        lower_half_totals = cumulative_totals[midpoints] - cumulative_totals[starts]
        sample_sizes = np.repeat(lower_half_totals[:, None], table_count, axis=1)
        remaining_counts = (cumulative_totals[ends] - cumulative_totals[starts])[:, None]
        lower_half_counts = np.empty_like(range_counts)
        for state in range(range_counts.shape[1] - 1):
            remaining_counts = remaining_counts - range_counts[:, state]
            lower_half_counts[:, state] = rng.hypergeometric(range_counts[:, state], remaining_counts, sample_sizes)
            sample_sizes -= lower_half_counts[:, state]
        lower_half_counts[:, -1] = sample_sizes

        starts, ends = np.concatenate([starts, midpoints]), np.concatenate([midpoints, ends])
        range_counts = np.concatenate([lower_half_counts, range_counts - lower_half_counts])
        is_single_cell = ends - starts == 1
        tables[starts[is_single_cell]] = range_counts[is_single_cell]
        starts, ends, range_counts = starts[~is_single_cell], ends[~is_single_cell], range_counts[~is_single_cell]
    return tables


def _standardize_deviances(deviances: FloatArray) -> FloatArray:
    """Return z-scores for each row of ``deviances``, or zeros for a constant row.

    They are the Wilson–Hilferty cube root transform for the gamma distribution with that row's mean and variance.
    """
    deviances = deviances.clip(0)
    variance = deviances.var(axis=1, keepdims=True)
    has_variance = variance > 1e-10
    mean = np.where(has_variance, deviances.mean(axis=1, keepdims=True), 1)
    cube_root_variance = np.where(has_variance, variance, 1) / (9 * mean**2)
    return np.where(has_variance, (np.cbrt(deviances / mean) - 1 + cube_root_variance) / np.sqrt(cube_root_variance), 0)
