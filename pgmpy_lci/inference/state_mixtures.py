"""The distribution of a single unknown continuous value that needs quadrature, beside unknown discrete values.

It is a mixture over their joint states. Each component, and its weight, comes from one quadrature.
"""

from dataclasses import dataclass

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.inference.marginals import Marginals, ZeroInflated, find_quantiles, mix_moments
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.inference.particles import normalize_log_weights
from pgmpy_lci.inference.proposal import assign_joint_states
from pgmpy_lci.inference.quadrature import PanelDensities, integrate_single_unknown
from pgmpy_lci.inference.subproblems import Subproblems


@dataclass(frozen=True, eq=False)
class StateMixtures(Marginals):
    components: PanelDensities  # one row for each entry of ``weights``

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        means, variances = (array.reshape(self.weights.shape) for array in self.components.compute_moments())
        return mix_moments(self.weights, means, variances)

    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        state_count = self.weights.shape[1]
        component_rows = (rows[:, None] * state_count + np.arange(state_count)).ravel()
        probabilities = self.components.evaluate_cdf(points.repeat(state_count), component_rows)
        return np.vecdot(self.weights[rows], probabilities.reshape(-1, state_count))

    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        starts, half_widths = self.components.lower, self.components.half_widths
        lower = starts.reshape(len(self.weights), -1).min(axis=1)
        upper = (starts + 2 * half_widths).reshape(len(self.weights), -1).max(axis=1)
        return find_quantiles(lambda x, i: self.evaluate_cdf(x, rows[i]), probabilities, lower[rows], upper[rows])


def integrate_joint_states(network: NetworkModel, subproblems: Subproblems, v: int, state_count: int) -> Marginals:
    """Return the distribution of ``v``. In each subproblem the other unknowns have ``state_count`` joint states.

    All unknown values must be active, and the evidence must be possible.
    """
    design, repeated = network.design, subproblems.take(np.arange(len(subproblems)).repeat(state_count))
    values, joint_states = repeated.values, np.tile(np.arange(state_count), len(subproblems))
    assign_joint_states(design, values, repeated.unknown_mask & design.discrete_mask[:, None], joint_states)
    is_possible = _mark_possible(network, values, repeated.active_mask).reshape(-1, state_count)
    # An impossible joint state has no density, so a possible one takes its position, with weight 0.
    states = np.where(is_possible, np.arange(state_count), is_possible.argmax(axis=1)[:, None])
    columns = (state_count * np.arange(len(subproblems))[:, None] + states).ravel()
    unknown_mask = repeated.unknown_mask & ~design.discrete_mask[:, None]
    completions = Subproblems(values, columns, unknown_mask, repeated.factor_mask, repeated.active_mask, unknown_mask)
    components, encoding = integrate_single_unknown(network, completions, v), design.encodings[v]
    weights, log_totals = normalize_log_weights(
        np.where(is_possible, components.log_integrals.reshape(is_possible.shape), -np.inf)
    )
    marginals = components if state_count == 1 else StateMixtures(encoding, weights, components)
    if not encoding.has_point_mass:
        return marginals
    values[v] = encoding.zero
    rows = DesignRows(design, values, np.ones(values.shape[1]), repeated.active_mask)
    zero_log_weights = network.sum_log_densities(rows, rows.active_mask).reshape(is_possible.shape)
    log_weights = np.column_stack([normalize_log_weights(zero_log_weights)[1], log_totals])
    return ZeroInflated(encoding, normalize_log_weights(log_weights)[0], marginals)


def _mark_possible(network: NetworkModel, values: FloatArray, active_mask: BoolArray) -> BoolArray:
    rows = DesignRows(network.design, values, np.ones(values.shape[1]), active_mask)
    return network.sum_log_densities(rows, active_mask & network.zero_probability_mask[:, None]) > -np.inf
