"""Sample the missing states once from their posterior under the null, so that complete-data tests apply.

This is valid also if missingness depends on observed values. Sampling from the fitted CPTs would not be: where counts
are sparse, they only reproduce the observed rows. So a Gibbs sampler alternates between CPTs and missing states.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts
from pgmpy_lci.likelihoods.discrete.elimination import Circuit
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.likelihoods.mixed.mixture_expansion import iter_group_chunks
from pgmpy_lci.likelihoods.mixed.sampling import StateSampler
from pgmpy_lci.structure.dag import Dag

MAX_SAMPLED_VALUES = 2**26  # the rows with a missing state, times the columns

_SWEEP_COUNT = 30
_MAX_CACHED_SAMPLERS = 8  # with more chunks, each sweep rebuilds their samplers, which bounds the memory
_PSEUDO_COUNT = 0.5  # per CPT entry
_MAX_COLUMN_PSEUDO_COUNT = 1.5  # per CPT column, so that the prior does not dominate for a node with many states


def impute_counts(null: Dag, likelihood: DiscreteLikelihood, rng: np.random.Generator) -> Counts:
    """Return the counts of ``likelihood`` with the missing states sampled under ``null``."""
    complete_counts, incomplete_counts = (
        groups.counts for groups in _split_by_completeness(GroupedStatistics.from_counts(likelihood.counts))
    )
    initial_cpts = fit_dag(likelihood, null, require_identified=False).cpts
    circuit = Circuit(
        null,
        complete_counts.cardinalities,
        incomplete_counts.codes,
        incomplete_counts.weights,
        np.ones(incomplete_counts.codes.shape, dtype=bool),
    )
    codes = _run_gibbs_sampler(
        null,
        initial_cpts,
        complete_counts,
        incomplete_counts,
        partial(circuit.sample_states, rng=rng),
        rng,
    )
    return Counts.merge([complete_counts, replace(incomplete_counts, codes=codes.astype(complete_counts.codes.dtype))])


def impute_grouped_states(
    null: Dag, likelihood: MixedLikelihood, rng: np.random.Generator
) -> tuple[GroupedStatistics, GroupedStatistics]:
    """Sample the missing states under ``null``, and return the statistics of all rows, and the imputed rows.

    The regression parameters are fixed at their maximum likelihood estimates.
    """
    complete_groups, incomplete_rows = _split_by_completeness(likelihood.groups)
    distribution = fit_dag(likelihood, null).distribution
    partitioned_dag, parameters = distribution.partitioned_dag, distribution.center_at(incomplete_rows.center)
    chunks = list(iter_group_chunks(partitioned_dag, incomplete_rows))

    @lru_cache(_MAX_CACHED_SAMPLERS)
    def get_sampler(chunk_index: int) -> StateSampler:
        return StateSampler(partitioned_dag, chunks[chunk_index])

    def sample_codes(cpt_entries: FloatArray) -> IntArray:
        current_parameters = parameters._replace(cpt_entries=cpt_entries)
        return np.hstack([get_sampler(i).sample_codes(current_parameters, rng) for i in range(len(chunks))])

    codes = _run_gibbs_sampler(
        partitioned_dag.discrete_dag,
        distribution.parameters.cpts,
        complete_groups.counts,
        incomplete_rows.counts,
        sample_codes,
        rng,
    )
    imputed_rows = incomplete_rows.with_codes(codes)
    return GroupedStatistics.merge([complete_groups, imputed_rows]), imputed_rows


def _split_by_completeness(groups: GroupedStatistics) -> tuple[GroupedStatistics, GroupedStatistics]:
    """Return the groups with no missing state, which keep all the scatter, and the other rows as one group each."""
    groups = groups.sort_groups()
    has_missing_state = ~groups.counts.observed_mask.all(axis=1)
    incomplete_groups = replace(groups.take(np.flatnonzero(has_missing_state)), within_moments=groups.empty_scatter)
    if (row_count := incomplete_groups.row_counts.sum()) * len(groups.columns) > MAX_SAMPLED_VALUES:
        raise EstimationError(
            f"This test samples the missing states of {row_count:,.0f} rows of {len(groups.columns):,} columns, "
            f"which exceeds the limit of {MAX_SAMPLED_VALUES:,} values.",
            "Test a sample of the rows.",
        )
    complete_groups = groups.take(np.flatnonzero(~has_missing_state))
    return complete_groups, incomplete_groups.split_groups(incomplete_groups.row_counts.round().astype(int))


def _run_gibbs_sampler(
    dag: Dag,
    initial_cpts: list[FloatArray],
    complete_counts: Counts,
    incomplete_counts: Counts,
    sample_codes: Callable[[FloatArray], IntArray],
    rng: np.random.Generator,
) -> IntArray:
    """Return sampled state codes for ``incomplete_counts``, of shape (discrete columns, rows).

    ``sample_codes`` samples the missing states, given the flattened entries of the current CPTs.
    """
    tables = [complete_counts.compute_contingency_table(dag.get_family(v)) for v in range(len(dag.nodes))]
    base_concentrations = flatten_cpts(
        table + min(_PSEUDO_COUNT, _MAX_COLUMN_PSEUDO_COUNT / len(table)) for table in tables
    )
    offsets = np.cumsum([0, *(table.size for table in tables[:-1])])
    column_by_entry = np.concatenate(
        [offset + np.arange(table.size) % table[0].size for offset, table in zip(offsets, tables, strict=True)]
    )
    stride_matrix = _build_stride_matrix(dag, complete_counts.cardinalities)
    cpt_entries, weights = flatten_cpts(initial_cpts), np.tile(incomplete_counts.weights, len(tables))
    with progress.create_bar("Sampling missing states", _SWEEP_COUNT) as progress_bar:
        for _ in range(_SWEEP_COUNT):
            entry_indices = stride_matrix @ sample_codes(cpt_entries) + offsets[:, None]
            gammas = rng.gamma(base_concentrations + np.bincount(entry_indices.ravel(), weights, len(cpt_entries)))
            cpt_entries = gammas / np.bincount(column_by_entry, gammas)[column_by_entry]
            progress_bar.update()
    return sample_codes(cpt_entries)


def _build_stride_matrix(dag: Dag, cardinalities: Sequence[int]) -> Any:
    """Return the sparse matrix of shape (nodes, nodes) that maps state codes to the flat index into each node's CPT."""
    families = [dag.get_family(v)[::-1] for v in range(len(dag.nodes))]
    strides = [np.cumprod([1, *(cardinalities[u] for u in family[:-1])]) for family in families]
    row_starts = np.cumsum([0, *map(len, families)])
    return sparse.csr_array((np.concatenate(strides), np.concatenate(families), row_starts))
