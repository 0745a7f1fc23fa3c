"""Sampling of missing values given observed values. Each sampler precomputes what is independent of the parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.unique_rows import find_unique_patterns, sum_weights_by_group
from pgmpy_lci.likelihoods.discrete.elimination import RowCircuit
from pgmpy_lci.likelihoods.gaussian.conditioning import GaussianConditioner, StructuralEquations
from pgmpy_lci.likelihoods.gaussian.wishart import convert_to_bartlett_rows
from pgmpy_lci.likelihoods.mixed.mixture_expansion import MixtureExpansion, iter_group_chunks
from pgmpy_lci.structure.partitioned_dag import PartitionedDag


class CenteredParameters(NamedTuple):
    """The parameters of a conditional Gaussian network, in the form used for conditioning."""

    cpt_entries: FloatArray  # all CPTs, flattened and concatenated
    structural_equations: StructuralEquations  # of the centered continuous values when all effects are 0
    effects: FloatArray  # (levels, continuous nodes)

    @classmethod
    def from_equations(cls, equations: StructuralEquations) -> CenteredParameters:
        """Return the parameters of a network with no discrete nodes."""
        return cls(np.zeros(0), equations, np.zeros((0, len(equations.matrix))))


class SampledValues(NamedTuple):
    """One sample of the missing values, in row-major order."""

    codes: IntArray
    continuous_values: FloatArray  # centered as the rows are


def sample_missing_values(
    partitioned_dag: PartitionedDag,
    rows: GroupedStatistics,
    parameter_sets: Sequence[CenteredParameters],
    rng: np.random.Generator,
) -> list[SampledValues]:
    """Return one sample of the missing values for each of ``parameter_sets``. Each row must be a separate group."""
    samples_by_parameter_set: list[list[SampledValues]] = [[] for _ in parameter_sets]
    for chunk in iter_group_chunks(partitioned_dag, rows):
        state_sampler, continuous_sampler = StateSampler(partitioned_dag, chunk), ContinuousSampler(chunk)
        discrete_missing_mask, continuous_missing_mask = ~chunk.counts.observed_mask, ~chunk.continuous_observed_mask
        for parameters, samples in zip(parameter_sets, samples_by_parameter_set, strict=True):
            codes = state_sampler.sample_codes(parameters, rng)
            statistics = continuous_sampler.sample_statistics(parameters, codes, rng)
            samples.append(SampledValues(codes.T[discrete_missing_mask], statistics[continuous_missing_mask]))
    return [
        SampledValues(*map(np.concatenate, zip(*samples_by_parameter_set.pop(0), strict=True))) for _ in parameter_sets
    ]


class StateSampler:
    """A sampler of the missing states of ``groups``.

    All rows of a group share one sample, so a row with a missing state must be a separate group.
    """

    def __init__(self, partitioned_dag: PartitionedDag, groups: GroupedStatistics) -> None:
        self._codes = groups.counts.codes
        self._incomplete_indices = np.flatnonzero(~groups.counts.observed_mask.all(axis=1))
        if len(self._incomplete_indices):
            incomplete_groups = replace(groups.take(self._incomplete_indices), within_moments=groups.empty_scatter)
            self._expansion = expansion = MixtureExpansion(partitioned_dag, incomplete_groups)
            self._incomplete_terms = np.flatnonzero((expansion.codes < 0).any(axis=0))
            codes = expansion.codes[:, self._incomplete_terms]
            self._circuit = RowCircuit(
                partitioned_dag.discrete_dag, groups.counts.cardinalities, codes, np.ones(codes.shape, dtype=bool)
            )

    def sample_codes(self, parameters: CenteredParameters, rng: np.random.Generator) -> IntArray:
        """Return complete codes, of shape (discrete nodes, groups).

        The coupled states are sampled from their posterior, and the other missing states conditionally on those.
        """
        if not len(self._incomplete_indices):
            return self._codes
        expansion, sampled_codes = self._expansion, self._expansion.codes.copy()
        sampled_codes[:, self._incomplete_terms] = self._circuit.sample_states(parameters.cpt_entries, rng)
        if expansion.term_count > len(self._incomplete_indices):
            expectation = expansion.compute_expectation(parameters.structural_equations, parameters.effects)
            log_densities = expansion.compute_log_densities(expectation)
            log_weights = log_densities + expansion.circuit.evaluate_rows(parameters.cpt_entries)[0]
            sampled_terms = expansion.find_best_terms(log_weights + rng.gumbel(size=expansion.term_count))
            sampled_codes = sampled_codes[:, sampled_terms]
        codes = self._codes.copy()
        codes[:, self._incomplete_indices] = sampled_codes
        return codes


class ContinuousSampler:
    """A sampler of the statistics of ``groups``, distributed as if each row's missing continuous values were sampled.

    An orthogonal transformation of the rows of a pattern leaves their errors independent. A group mean therefore gets
    the error of a mean, and each pseudo-row of the scatter gets the error of one row. The remaining degrees of freedom
    add a Wishart matrix, in Bartlett's triangular form. The cost does not grow with the number of rows in a group.
    """

    def __init__(self, groups: GroupedStatistics) -> None:
        group_count, column_count = groups.means.shape
        pattern_indices, patterns = find_unique_patterns(
            np.concatenate([groups.continuous_observed_mask, groups.scatter_observed_mask])
        )
        pattern_by_group, pattern_by_scatter_row = np.split(pattern_indices, [group_count])
        has_missing = patterns.sum(axis=1) < column_count
        pattern_df = sum_weights_by_group(pattern_by_group, groups.weights - 1, len(patterns)).round().astype(np.intp)
        scatter, pattern_by_scatter_row = _compress_scatter(
            groups.scatter_rows, pattern_by_scatter_row, pattern_df, has_missing
        )

        remaining_df = (pattern_df - np.bincount(pattern_by_scatter_row, minlength=len(patterns))) * has_missing
        pattern_by_bartlett_row, self._diagonal_indices = np.nonzero(np.arange(column_count) < remaining_df[:, None])
        self._wishart_df = remaining_df[pattern_by_bartlett_row]

        self._values = np.concatenate(
            [groups.zero_filled_means, scatter, np.zeros((len(pattern_by_bartlett_row), column_count))]
        )
        pattern_by_row = np.concatenate([pattern_by_group, pattern_by_scatter_row, pattern_by_bartlett_row])
        self._incomplete_indices = np.flatnonzero(has_missing[pattern_by_row])
        self._group_indices = self._incomplete_indices[self._incomplete_indices < group_count]
        self._mean_standard_errors = 1 / np.sqrt(groups.weights[self._group_indices, None])
        self._rows = np.column_stack([self._incomplete_indices < group_count, self._values[self._incomplete_indices]])
        self._conditioner = GaussianConditioner(
            patterns, np.ones(len(patterns)), pattern_by_row[self._incomplete_indices]
        )
        self._level_offsets = groups.counts.level_offsets

    def sample_statistics(
        self, parameters: CenteredParameters, codes: IntArray, rng: np.random.Generator
    ) -> FloatArray:
        """Return the group means, followed by the pseudo-rows of the scatter, with a column for each continuous node.

        ``codes`` must have no missing values.
        """
        values = self._values.copy()
        if not len(self._incomplete_indices):
            return values
        offsets = self._sample_errors(rng)
        standardized_effects = parameters.effects * parameters.structural_equations.matrix.diagonal()
        for level_indices in codes[:, self._group_indices] + self._level_offsets:
            offsets[: len(self._group_indices)] += standardized_effects[level_indices]
        completed_rows = self._conditioner.complete_rows(parameters.structural_equations, self._rows, offsets)
        values[self._incomplete_indices] = completed_rows[:, 1:]
        return values

    def _sample_errors(self, rng: np.random.Generator) -> FloatArray:
        """Sample standardized residuals, of shape (incomplete rows, continuous nodes).

        The missing values that best match these residuals in least squares follow the conditional distribution.
        """
        errors = rng.standard_normal(self._rows[:, 1:].shape)
        errors[: len(self._group_indices)] *= self._mean_standard_errors
        bartlett_errors = errors[len(errors) - len(self._diagonal_indices) :]
        convert_to_bartlett_rows(bartlett_errors, self._diagonal_indices, self._wishart_df, rng)
        return errors


def _compress_scatter(
    scatter: FloatArray, pattern_by_row: IndexArray, pattern_df: IndexArray, pattern_mask: BoolArray
) -> tuple[FloatArray, IndexArray]:
    """Reduce each pattern in ``pattern_mask`` to at most ``pattern_df`` pseudo-rows with the same cross-products.

    Return the pseudo-rows of all patterns, and the pattern index of each pseudo-row.
    """
    row_counts = np.bincount(pattern_by_row, minlength=len(pattern_df))
    has_excess_rows = pattern_mask & (row_counts > pattern_df)
    retained_mask = ~has_excess_rows[pattern_by_row]
    blocks, row_order, ends = [scatter[retained_mask]], np.argsort(pattern_by_row, kind="stable"), np.cumsum(row_counts)
    reduced_patterns = np.flatnonzero(has_excess_rows & (pattern_df > 0))
    norms = np.linalg.norm(scatter, axis=0)
    norms[norms == 0] = 1
    for k in reduced_patterns:
        block = scatter[row_order[ends[k] - row_counts[k] : ends[k]]]
        singular_vectors = np.linalg.svd(block / norms)[0]
        blocks.append(singular_vectors[:, : pattern_df[k]].T @ block)
    pattern_by_reduced_row = np.repeat(reduced_patterns, pattern_df[reduced_patterns])
    return np.concatenate(blocks), np.concatenate([pattern_by_row[retained_mask], pattern_by_reduced_row])
