"""Least-squares regression of continuous nodes on their continuous parents and the levels of their discrete parents."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray, Regression
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.unique_rows import sum_weights_by_group
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.gaussian.least_squares import build_uncentered_regression, regress_nodes
from pgmpy_lci.likelihoods.level_basis import LevelBasis
from pgmpy_lci.likelihoods.linear_dependencies import describe_linear_dependency
from pgmpy_lci.structure.partitioned_dag import PartitionedDag, get_level_indices


class NodeFit(NamedTuple):
    """A regression on centered values. Its coefficients are those of ``basis``, followed by the slopes."""

    basis: LevelBasis
    coefficients: FloatArray
    residual_norm: float
    loadings: FloatArray  # (1 + levels, parents): the coefficients of each continuous parent regressed on the levels
    # (parents, parents): the inverse triangular factor of those regressions' residuals, shared by nested parent sets
    inverse_factor: FloatArray
    factor_row_indices: IndexArray  # the row of ``inverse_factor`` for each parent
    representative: int  # the node with the largest orthonormal basis that has this node's basis as a prefix

    @property
    def rank(self) -> int:
        return self.basis.rank + len(self.factor_row_indices)

    def compute_orthonormal_basis(self) -> FloatArray:
        """Return the coefficients of an orthonormal basis of the span of the terms, of shape (coefficients, rank)."""
        column_indices = [*range(self.basis.rank), *range(self.basis.coefficient_count, len(self.coefficients))]
        return self.apply_covariance_factor(np.eye(len(self.coefficients))[:, column_indices])

    def apply_covariance_factor(self, vectors: FloatArray) -> FloatArray:
        """Return ``L @ vectors``. L is square, and LLᵀ is the coefficients' covariance for errors of variance 1."""
        slopes = (self.inverse_factor @ vectors[self.basis.coefficient_count :])[self.factor_row_indices]
        level_coefficients = self.basis.compute_coefficients(vectors[: self.basis.rank])
        return np.concatenate([level_coefficients - self.loadings @ slopes, slopes])

    def apply_transposed_factor(self, vector: FloatArray) -> FloatArray:
        """Return ``Lᵀ @ vector``, for the L of :meth:`apply_covariance_factor`."""
        level_entries, slope_entries = np.split(vector, [self.basis.coefficient_count])
        padding = np.zeros(self.basis.coefficient_count - self.basis.rank)
        residual_entries = slope_entries - level_entries @ self.loadings
        slope_coordinates = residual_entries[self.factor_row_indices.argsort()] @ self.inverse_factor
        return np.concatenate([self.basis.compute_coordinates(level_entries), padding, slope_coordinates])


def build_level_basis(
    groups: GroupedStatistics, v: int, discrete_parents: Sequence[int], codes: IntArray, weights: FloatArray
) -> LevelBasis:
    """Return the basis for the level effects on node ``v``, from weighted rows that observe ``v``.

    ``codes`` holds the states of ``discrete_parents`` in those rows. A level is included only if some row of ``groups``
    observes it jointly with ``v``. Other levels and missing states are replaced by the most frequent level.
    """
    cardinalities = [groups.counts.cardinalities[u] for u in discrete_parents]
    if groups.counts.is_complete:
        return LevelBasis(codes, cardinalities, weights)
    observed_weights, codes = groups.weights * groups.continuous_observed_mask[:, v], codes.copy()
    level_weights: list[FloatArray] = [np.zeros(0)]
    for u, parent_codes, cardinality in zip(discrete_parents, codes, cardinalities, strict=True):
        joint_weights = sum_weights_by_group(groups.counts.codes[u] + 1, observed_weights, cardinality + 1)[1:]
        parent_codes[(parent_codes < 0) | (joint_weights[parent_codes] == 0)] = joint_weights.argmax()
        level_weights.append(joint_weights if joint_weights.any() else np.ones(cardinality))
    return LevelBasis(codes, cardinalities, weights, np.concatenate(level_weights))


def regress_on_levels(
    partitioned_dag: PartitionedDag,
    groups: GroupedStatistics,
    nodes: Sequence[int],
    basis: LevelBasis,
    values: FloatArray,
    scatter: FloatArray,
) -> dict[int, NodeFit]:
    """Return the least-squares fit of each of ``nodes``, which must have the same discrete parents.

    ``values`` has the rows of ``basis``. Both ``values`` and ``scatter`` have the columns that
    :func:`get_family_columns` returns. Raise ``EstimationError``, naming the columns, if a fit does not exist.
    """
    columns, parents = get_family_columns(partitioned_dag, nodes), partitioned_dag.continuous_dag.parents
    index_by_node = {u: j for j, u in enumerate(columns)}
    row_count = float(groups.row_counts @ groups.continuous_observed_mask[:, nodes[0]])
    for v in nodes:
        if row_count <= basis.rank + len(parents[v]):
            raise build_too_few_rows_error(partitioned_dag, v, row_count, basis.rank)

    def build_error(v: int, parent_count: int, column: int, predictors: Sequence[int]) -> EstimationError:
        return _build_collinearity_error(
            partitioned_dag, groups, columns[v], columns[column], [columns[u] for u in predictors]
        )

    level_coefficients, r_factor, fitted_norms = basis.regress_columns(values, scatter)
    parent_indices = {index_by_node[v]: tuple(index_by_node[u] for u in parents[v]) for v in nodes}
    node_fits = {}
    residual_fits = regress_nodes(r_factor, parent_indices, groups.center[columns], fitted_norms, build_error)
    for j, residual_fit in residual_fits.items():
        slopes, loadings = residual_fit.coefficients[1:], level_coefficients[:, parent_indices[j]]
        coefficients = np.concatenate([level_coefficients[:, j] - loadings @ slopes, slopes])
        # Index 0 is the constant, which the level basis already contains.
        inverse_factor = residual_fit.inverse_factor[1:, 1:]
        factor_row_indices = np.array(residual_fit.term_indices)[1:] - 1
        node_fits[columns[j]] = NodeFit(
            basis,
            coefficients,
            residual_fit.residual_norm,
            loadings,
            inverse_factor,
            factor_row_indices,
            columns[residual_fit.representative],
        )
    return node_fits


def get_family_columns(partitioned_dag: PartitionedDag, nodes: Sequence[int]) -> list[int]:
    """Return the sorted union of the continuous ``nodes`` and their continuous parents."""
    return sorted(set(nodes).union(*(partitioned_dag.continuous_dag.parents[v] for v in nodes)))


def select_submatrix(values: FloatArray, row_mask: BoolArray, columns: Sequence[int]) -> FloatArray:
    column_values = values[:, columns]
    return column_values if row_mask.all() else column_values.compress(row_mask, axis=0)


def to_regressions_and_effects(
    partitioned_dag: PartitionedDag, groups: GroupedStatistics, coefficients: Mapping[int, FloatArray], stds: FloatArray
) -> tuple[list[Regression], FloatArray]:
    """Convert centered ``coefficients`` to uncentered regressions, and effects of shape (levels, continuous nodes)."""
    regressions, effects = [], np.zeros((sum(groups.counts.cardinalities), len(stds)))
    for v, parents in enumerate(partitioned_dag.continuous_dag.parents):
        level_indices = get_level_indices(partitioned_dag.discrete_parents[v], groups.counts.cardinalities)
        slope_offset = 1 + len(level_indices)
        effects[level_indices, v] = coefficients[v][1:slope_offset]
        constant_and_slopes = np.concatenate([coefficients[v][:1], coefficients[v][slope_offset:]])
        regressions.append(build_uncentered_regression(groups.center, v, parents, constant_and_slopes, stds[v]))
    return regressions, effects


def build_too_few_rows_error(partitioned_dag: PartitionedDag, v: int, row_count: float, rank: int) -> EstimationError:
    term_count = rank + len(partitioned_dag.continuous_dag.parents[v])
    return EstimationError(
        f"Too few rows: {partitioned_dag.continuous_dag.nodes[v]!r} is observed in {row_count:g}, and with "
        f"{term_count} terms for its parents and their levels it needs at least {term_count + 1}.",
        "Use more rows or fewer edges.",
    )


def _build_collinearity_error(
    partitioned_dag: PartitionedDag, groups: GroupedStatistics, v: int, column: int, predictors: Sequence[int]
) -> EstimationError:
    """Return the error for the fit of ``v``, where ``column`` is linear in ``predictors`` and the levels."""
    names = partitioned_dag.continuous_dag.nodes
    row_qualifier = "" if groups.observed_mask.all() else f" in the rows used for {names[v]!r}"
    discrete_parent_names = format_names(partitioned_dag.discrete_dag.get_names(partitioned_dag.discrete_parents[v]))
    reason = describe_linear_dependency(
        names[column], format_names(names[u] for u in predictors), discrete_parent_names, row_qualifier
    )
    return EstimationError(reason, "Remove one of these columns, or use fewer edges.")
