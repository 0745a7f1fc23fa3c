"""Expansion of each group into a Gaussian mixture over its missing discrete parents.

A missing state is *coupled* if it is a parent of a continuous value that is observed or has an observed descendant. A
*term* is a group with one joint assignment of its coupled states. All other missing states are marginalized out within
the discrete part.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.unique_rows import find_unique_patterns, find_unique_rows, sum_weights_by_group
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.discrete.elimination import RowCircuit
from pgmpy_lci.likelihoods.gaussian.conditioning import Expectation, GaussianConditioner, StructuralEquations
from pgmpy_lci.likelihoods.level_basis import build_indicator_matrix
from pgmpy_lci.structure.dag import compute_ancestral_mask
from pgmpy_lci.structure.partitioned_dag import PartitionedDag

MAX_TERM_VALUES = 2**26  # the number of terms that missing states add, times the number of columns
MAX_APPROXIMATE_TERMS = 10**5
TERMS_PER_CHUNK = 2**16

_MIN_MERGED_GROUPS = 500  # with fewer incomplete groups, merging them costs more than it saves in EM


class Coupling(NamedTuple):
    """The coupled missing states of each group."""

    ancestral_mask: BoolArray  # (all nodes, groups): the values that are observed or have an observed descendant
    radices: IntArray  # (discrete nodes, groups): the node's cardinality where its state is coupled, and 1 elsewhere

    @classmethod
    def from_groups(cls, partitioned_dag: PartitionedDag, groups: GroupedStatistics) -> Coupling:
        ancestral_mask, counts = compute_ancestral_mask(partitioned_dag.full_dag, groups.observed_mask), groups.counts
        has_ancestral_child = np.zeros(counts.codes.shape, dtype=bool)
        for index, discrete_parents in zip(
            partitioned_dag.continuous_indices, partitioned_dag.discrete_parents, strict=True
        ):
            has_ancestral_child[list(discrete_parents)] |= ancestral_mask[index]
        cardinalities = np.array(counts.cardinalities, dtype=np.int32)[:, None]
        return cls(ancestral_mask, np.where(has_ancestral_child & (counts.codes < 0), cardinalities, 1))

    @property
    def term_counts(self) -> FloatArray:
        """The number of terms of each group."""
        return self.radices.prod(axis=0, dtype=float)

    @property
    def is_coupled(self) -> bool:
        return bool((self.radices > 1).any())

    def check_term_count(self, partitioned_dag: PartitionedDag, approximate: bool = False) -> None:
        """Raise ``EstimationError`` if there are too many terms. The limit is lower for an ``approximate`` fit."""
        term_counts, column_count = self.term_counts, len(self.ancestral_mask)
        max_term_count = min(MAX_APPROXIMATE_TERMS if approximate else np.inf, MAX_TERM_VALUES // column_count)
        if (extra_term_count := term_counts.sum() - len(term_counts)) > max_term_count:
            coupled_nodes = np.flatnonzero(self.radices[:, term_counts.argmax()] > 1)
            raise EstimationError(
                "Summing over the missing discrete parents of continuous variables would add "
                f"{extra_term_count:,.0f} terms per pass, and the limit for {column_count:,} columns is "
                f"{max_term_count:,.0f}. One row needs {term_counts.max():,.0f} terms, for "
                f"{format_names(partitioned_dag.discrete_dag.get_names(coupled_nodes))}.",
                "Use fewer edges from these variables, or drop the rows with the most missing values.",
            )


def iter_group_chunks(partitioned_dag: PartitionedDag, groups: GroupedStatistics) -> Iterator[GroupedStatistics]:
    """Yield ``groups`` in chunks of about ``TERMS_PER_CHUNK`` terms, so that the term limit applies only per row.

    Only the first chunk includes the scatter.
    """
    cumulative_term_counts = np.cumsum(Coupling.from_groups(partitioned_dag, groups).term_counts)
    ends: IndexArray = np.flatnonzero(np.diff(cumulative_term_counts // TERMS_PER_CHUNK)) + 1
    for group_indices in np.split(np.arange(len(cumulative_term_counts)), ends):
        yield groups.take(group_indices)
        groups = replace(groups, within_moments=groups.empty_scatter)


def build_merged_expansion(
    partitioned_dag: PartitionedDag, groups: GroupedStatistics, approximate: bool = False
) -> MixtureExpansion:
    """Return an expansion with the likelihood of ``groups`` under ``partitioned_dag``, but with fewer groups.

    A row's continuous values affect the posterior of its missing states only if one of those is coupled. The limit on
    terms applies before the merge, since sampling from the fit expands each row.
    """
    coupling = Coupling.from_groups(partitioned_dag, groups)
    coupling.check_term_count(partitioned_dag, approximate)
    if (~groups.counts.observed_mask.all(axis=1)).sum() >= _MIN_MERGED_GROUPS:
        groups = groups.merge_singletons(coupling.term_counts > 1)
    return MixtureExpansion(partitioned_dag, groups)


class MixtureExpansion:
    """The terms of ``groups``.

    ``rows`` holds ``[1, mean]`` for each term, followed by ``[0, deviation]`` for each pseudo-row of the scatter.
    """

    def __init__(self, partitioned_dag: PartitionedDag, groups: GroupedStatistics) -> None:
        self.partitioned_dag, self.groups = partitioned_dag, groups
        self.coupling = Coupling.from_groups(partitioned_dag, groups)
        self.coupling.check_term_count(partitioned_dag)
        term_counts = self.coupling.term_counts.astype(np.intp)
        self._group_starts = np.cumsum(term_counts) - term_counts
        self.group_by_term = np.repeat(np.arange(len(term_counts)), term_counts)
        self.term_count = len(self.group_by_term)
        self.codes = self._enumerate_codes()

        constants = np.repeat([1.0, 0.0], [self.term_count, len(groups.scatter_rows)])
        values = np.concatenate([groups.zero_filled_means.take(self.group_by_term, axis=0), groups.scatter_rows])
        self.rows = np.column_stack([constants, values])
        self._cell_by_row, self._cell_indicators = self._find_cells()

        pattern_indices, self.patterns = find_unique_patterns(
            np.concatenate([groups.continuous_observed_mask, groups.scatter_observed_mask])
        )
        pattern_by_group, pattern_by_scatter_row = np.split(pattern_indices, [len(term_counts)])
        self.pattern_by_row = np.concatenate([pattern_by_group[self.group_by_term], pattern_by_scatter_row])
        self.pattern_weights = sum_weights_by_group(pattern_by_group, groups.weights, len(self.patterns))
        self.conditioner = GaussianConditioner(self.patterns, self.pattern_weights, self.pattern_by_row)

    def _enumerate_codes(self) -> IntArray:
        """Return codes of shape (discrete nodes, terms), with every joint assignment of each group's coupled states."""
        codes = self.groups.counts.codes.take(self.group_by_term, axis=1)
        # A term's index within its group is a mixed-radix number, with one digit for each coupled state.
        quotients = np.arange(self.term_count) - self._group_starts[self.group_by_term]
        cardinalities = self.groups.counts.cardinalities
        for u, (radices, cardinality) in enumerate(zip(self.coupling.radices, cardinalities, strict=True)):
            if cardinality == 1:
                codes[u] = 0
            elif (radices > 1).any():
                term_radices = radices[self.group_by_term]
                quotients, states = np.divmod(quotients, term_radices)
                codes[u, term_radices > 1] = states[term_radices > 1]
        return codes

    def _find_cells(self) -> tuple[IndexArray, Any]:
        """Return the cell of each row, and the cells' sparse level indicators, of shape (cells, levels).

        A cell is a joint state of the discrete parents of continuous nodes. The pseudo-rows of the scatter share a last
        cell with no level, and no cell has a level of any other variable.
        """
        cardinalities = self.groups.counts.cardinalities
        parents = sorted(set[int]().union(*self.partitioned_dag.discrete_parents))
        columns = ((self.codes[u] + 1, cardinalities[u] + 1) for u in parents)
        cell_by_term, representatives = find_unique_rows(columns, self.term_count)
        cell_codes = np.full((len(self.codes), len(representatives) + 1), -1, dtype=self.codes.dtype)
        cell_codes[parents, :-1] = self.codes[parents].take(representatives, axis=1)
        cell_by_row = np.append(cell_by_term, np.full(len(self.groups.scatter_rows), len(representatives)))
        return cell_by_row, build_indicator_matrix(cell_codes, cardinalities)

    @cached_property
    def level_indicators(self) -> Any:
        """The sparse indicators of the continuous nodes' discrete parents, of shape (rows, levels of all variables)."""
        return self._cell_indicators[self._cell_by_row]

    def sum_effects(self, effects: FloatArray) -> FloatArray:
        """Return ``level_indicators @ effects``, with one product for each cell."""
        return (self._cell_indicators @ effects).take(self._cell_by_row, axis=0)

    def sum_by_level(self, values: FloatArray) -> FloatArray:
        """Return ``level_indicators.T @ values``, for ``values`` of shape (rows, columns)."""
        cells_to_levels, rows_to_cells = self._summation_matrices
        return cells_to_levels @ (rows_to_cells @ values)

    @cached_property
    def _summation_matrices(self) -> tuple[Any, Any]:
        """The sparse matrices of shapes (levels, cells) and (cells, rows)."""
        row_indicators = build_indicator_matrix(self._cell_by_row[None], [self._cell_indicators.shape[0]])
        return self._cell_indicators.T, row_indicators.T

    @cached_property
    def circuit(self) -> RowCircuit:
        """The circuit that marginalizes out the remaining missing states of each term."""
        group_mask = self.coupling.ancestral_mask[self.partitioned_dag.discrete_indices]
        ancestral_mask = group_mask.take(self.group_by_term, axis=1)
        return RowCircuit(
            self.partitioned_dag.discrete_dag, self.groups.counts.cardinalities, self.codes, ancestral_mask
        )

    def compute_expectation(self, equations: StructuralEquations, effects: FloatArray) -> Expectation:
        """Condition each term on its observed continuous values. ``equations`` must share the center of the groups."""
        offsets = self.sum_effects(effects * equations.matrix.diagonal())
        return self.conditioner.compute_expectation(equations, self.rows, offsets)

    def compute_log_densities(self, expectation: Expectation) -> FloatArray:
        """Return the log-density of each term, up to a constant that is the same for all terms of a group."""
        residuals = expectation.residuals[: self.term_count]
        return -np.einsum("ij,ij->i", residuals, residuals) / 2

    def compute_posterior(self, expectation: Expectation, log_priors: FloatArray | float) -> tuple[float, FloatArray]:
        """Return the log-likelihood, and each term's responsibility: its posterior probability within its group."""
        log_weights = self.compute_log_densities(expectation) + log_priors
        log_normalizers, responsibilities = self.normalize_by_group(log_weights)
        scatter_loss = np.square(expectation.residuals[self.term_count :]).sum() / 2
        log_likelihood = float(expectation.log_normalizer - scatter_loss + self.groups.weights @ log_normalizers)
        return log_likelihood, responsibilities

    def normalize_by_group(self, log_values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-sum-exp of ``log_values`` for each group, and their softmax within each group."""
        maxima = self.compute_group_maxima(log_values)
        values = np.exp(log_values - maxima[self.group_by_term])
        sums = self.sum_by_group(values)
        return maxima + np.log(sums), values / sums[self.group_by_term]

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        """Sum ``values``, of shape (terms, ...), to shape (groups, ...)."""
        return np.add.reduceat(values, self._group_starts) if len(values) else values

    def compute_group_maxima(self, values: FloatArray) -> FloatArray:
        """Return the maximum of ``values``, of shape (terms,), within each group."""
        return np.maximum.reduceat(values, self._group_starts) if len(values) else values

    def find_best_terms(self, values: FloatArray) -> IndexArray:
        """Return, for each group, the index of its first term that maximizes ``values``."""
        best_terms = np.flatnonzero(values == self.compute_group_maxima(values)[self.group_by_term])
        return best_terms[np.searchsorted(best_terms, self._group_starts)]
