"""Sample a Gaussian network's parameters from their conjugate posterior, given rows in which each family is complete.

A node has a *closed-form* posterior if its family is observed in every row that observes the node or a descendant. That
posterior depends only on the rows that observe the node, and not on the imputed values. The parameters of any other
node are sampled given all rows, with their current imputed values.
"""

from collections.abc import Mapping, Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit
from pgmpy_lci.likelihoods.gaussian.least_squares import iter_nested_groups


class RegressionSampler:
    """Sample the regression of each node, under a flat prior on the coefficients and on log σ.

    σ² is distributed as RSS/χ², and given σ the coefficients are normal. A node without a closed-form posterior gets
    one pseudo-observation, whose residual is the fitted σ. That prevents the Markov chain from converging to a singular
    model when few rows are complete.
    """

    def __init__(self, fit: GaussianFit, groups: GroupedStatistics, has_closed_form: BoolArray) -> None:
        self._node_count = len(fit.dag.nodes)
        self._fixed_solutions, self._coupled_groups = list[_LeastSquaresSolution](), list[_NestedGroup]()
        nodes_by_rows = dict[int | None, list[int]]()
        for v, pattern_mask in enumerate(compute_observed_pattern_masks(fit.likelihood.patterns)):
            nodes_by_rows.setdefault(pattern_mask if has_closed_form[v] else None, []).append(v)
        for key, nodes in nodes_by_rows.items():
            nestings = iter_nested_groups({v: fit.dag.parents[v] for v in nodes})
            if key is None:
                self._coupled_groups = [_NestedGroup(*nesting, groups.weights, fit.stds**2) for nesting in nestings]
                continue
            group_mask, scatter_mask = groups.observed_mask[:, nodes[0]], groups.scatter_observed_mask[:, nodes[0]]
            values = np.concatenate([groups.means[group_mask], groups.scatter_rows[scatter_mask]])
            weights = groups.weights[group_mask]
            self._fixed_solutions += (_NestedGroup(*nesting, weights).solve(values) for nesting in nestings)

    def sample(self, values: FloatArray, rng: np.random.Generator) -> StructuralEquations:
        """Sample given ``values``: the completed group means, followed by the pseudo-rows of the scatter matrix."""
        node_count = self._node_count
        intercepts, matrix, stds = np.empty(node_count), np.zeros((node_count, node_count)), np.empty(node_count)
        matrix.flat[:: node_count + 1] = 1
        for solution in (*self._fixed_solutions, *[group.solve(values) for group in self._coupled_groups]):
            group = solution.nested_group
            intercepts[group.nodes], slopes, stds[group.nodes] = solution.sample(rng)
            matrix.ravel()[group.nodes * node_count + group.regressors] -= slopes
        return StructuralEquations(matrix / stds[:, None], intercepts / stds)


class _NestedGroup:
    """Nodes whose ``parents`` are each a prefix of ``regressors``, and all that is constant in their regressions.

    ``weights`` are those of the group means. Each node gets a pseudo-observation if there are ``prior_variances``.
    """

    def __init__(
        self,
        regressors: list[int],
        parents: Mapping[int, Sequence[int]],
        weights: FloatArray,
        prior_variances: FloatArray | None = None,
    ) -> None:
        position_by_node = {u: j for j, u in enumerate(dict.fromkeys((*regressors, *parents)))}
        parent_counts = np.array(list(map(len, parents.values())))
        self.nodes, self.regressors = np.array(list(parents)), np.array(regressors, dtype=np.intp)[:, None]
        self._columns = np.array(list(position_by_node))  # the regressors, then the remaining nodes
        self.node_positions = np.array([position_by_node[v] for v in parents])  # in the columns
        self._is_parent = np.arange(len(self._columns))[:, None] < parent_counts  # (columns, nodes)
        self.row_count = float(weights.sum())
        self._fractions, self._sqrt_weights = weights / self.row_count, np.sqrt(weights)[:, None]
        self._prior_sums = 0.0 if prior_variances is None else prior_variances[self.nodes]
        self.residual_df = self.row_count - parent_counts - (prior_variances is None)
        self.slope_mask = self._is_parent[: len(regressors)]

    def solve(self, values: FloatArray) -> _LeastSquaresSolution:
        """Regress the nodes on their parents. ``values`` has the group means, and then the pseudo-rows."""
        values, regressor_count = values.take(self._columns, axis=1), len(self.regressors)
        group_means = values[: len(self._fractions)]
        means = self._fractions @ group_means
        group_means -= means
        group_means *= self._sqrt_weights
        factor = compute_triangular_factor(values)

        coordinates = factor.take(self.node_positions, axis=1)
        parent_coordinates = coordinates * self._is_parent
        coordinates -= parent_coordinates
        residual_sums = np.vecdot(coordinates.T, coordinates.T) + self._prior_sums
        regressor_factor = factor[:regressor_count, :regressor_count]
        inverse_factor = lapack.dtrtri(regressor_factor)[0] if regressor_count else regressor_factor
        return _LeastSquaresSolution(self, means, inverse_factor, parent_coordinates[:regressor_count], residual_sums)


class _LeastSquaresSolution(NamedTuple):
    """The least-squares statistics that determine the posterior of one nested group."""

    nested_group: _NestedGroup
    means: FloatArray  # (columns,)
    inverse_factor: FloatArray  # (regressors, regressors): inverse triangular factor of the centered regressors
    parent_coordinates: FloatArray  # (regressors, nodes): each node's coordinates along its parents
    residual_sums: FloatArray  # (nodes,)

    def sample(self, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the intercepts, the slopes of shape (regressors, nodes), and the residual standard deviations."""
        (regressor_count, node_count), group = self.parent_coordinates.shape, self.nested_group
        stds = np.sqrt(self.residual_sums / rng.chisquare(group.residual_df))
        errors = rng.standard_normal((regressor_count + 1, node_count)) * stds
        slopes = self.inverse_factor @ (self.parent_coordinates + errors[:-1] * group.slope_mask)
        intercepts = self.means.take(group.node_positions) - self.means[:regressor_count] @ slopes
        return intercepts + errors[-1] / sqrt(group.row_count), slopes, stds
