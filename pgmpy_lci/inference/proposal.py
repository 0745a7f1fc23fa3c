"""The proposal distribution of importance sampling, which completes the unknown values of encoded rows.

Discrete values are enumerated, or sampled from their parents. Given them, the continuous values come from their normal
conditional distribution, so only their discrete children make the weights vary.

A continuous value with a point mass has two *states*, zero and positive, which are enumerated or sampled like those of
a discrete one. A positive value is then sampled from its normal conditional, truncated as in the GHK simulator.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import Design, DesignRows
from pgmpy_lci.cpds.hurdle import HurdleModel
from pgmpy_lci.cpds.node_model import DiscreteModel, select_outputs, select_states
from pgmpy_lci.data.unique_rows import compute_row_keys
from pgmpy_lci.inference.gaussian_conditional import ContinuousUnknowns, GaussianConditional
from pgmpy_lci.inference.network_model import NetworkModel


def count_joint_states(design: Design, mask: BoolArray) -> IndexArray:
    """Return the number of joint states of the nodes in each column of ``mask``, capped at 2³⁰."""
    log_counts = np.log2([encoding.enumerated_state_count for encoding in design.encodings])
    return np.exp2((log_counts @ mask).clip(max=30)).round().astype(np.intp)


def assign_joint_states(design: Design, values: FloatArray, mask: BoolArray, joint_states: IndexArray) -> None:
    """Set the states in ``mask`` to the digits of ``joint_states``, a mixed-radix number for each row."""
    quotients = joint_states.copy()
    for v in np.flatnonzero(mask.any(axis=1) & design.non_normal_mask).tolist():
        indices, encoding = slice(None) if mask[v].all() else np.flatnonzero(mask[v]), design.encodings[v]
        quotients[indices], states = np.divmod(quotients[indices], encoding.enumerated_state_count)
        values[v, indices] = states if encoding.is_discrete else encoding.zero + states


@dataclass(frozen=True, eq=False)
class Proposal:
    """Each method overwrites values of ``rows``, and returns a log density of the proposal for each row."""

    network: NetworkModel
    rows: DesignRows
    take_uniforms: Callable[[IndexArray], FloatArray]  # returns the next coordinate for the rows at some indices

    def sample_from_parents(self, mask: BoolArray, uniform_fractions: FloatArray | float = 0.0) -> FloatArray:
        """Sample the values in ``mask`` in topological order. The density is that of the states only.

        Of a value with a point mass, only the state is sampled if it is active, and otherwise it has no density.

        Each discrete CPD is mixed with the uniform distribution, in the proportion ``uniform_fractions`` for each row,
        so that rare states occur.
        """
        rows, log_densities = self.rows, np.zeros(mask.shape[1])
        uniform_fractions, is_sampled = np.broadcast_to(uniform_fractions, mask.shape[1]), mask.any(axis=1).tolist()

        def sample_states(probabilities: FloatArray, indices: IndexArray) -> FloatArray:
            probabilities += uniform_fractions[indices] * (1 / len(probabilities) - probabilities)
            states = select_states(probabilities, self.take_uniforms(indices))
            log_densities[indices] += np.log(select_outputs(probabilities, states.astype(np.intp)))
            return states

        for v in filter(is_sampled.__getitem__, self.network.dag.order):
            model, indices = self.network.models[v], np.flatnonzero(mask[v])
            predictors = self.network.compute_predictors(v, rows.matrix, indices)
            if isinstance(model, DiscreteModel):
                values = sample_states(model.compute_probabilities(predictors), indices)
            elif isinstance(model, HurdleModel) and rows.active_mask[v, indices].all():
                zero, (mean, std) = model.family.encoding.zero, model.get_moments(predictors)
                zero_probabilities = np.exp(model.compute_log_density(predictors, np.array(zero)))
                states = sample_states(np.array([zero_probabilities, 1 - zero_probabilities]), indices)
                values = zero + states * np.maximum(mean - zero, std)
            else:
                values = model.compute_quantiles(predictors, self.take_uniforms(indices))
            rows.set_values(v, indices, values)
        return log_densities

    def group_by_states(self, source_indices: IndexArray, unknown_mask: BoolArray) -> IndexArray:
        """Return a key for each row, which identifies its source row and its states in ``unknown_mask``."""
        design, keys = self.network.design, [(source_indices, int(source_indices.max()) + 1)]
        for v in np.flatnonzero(unknown_mask.any(axis=1) & design.non_normal_mask).tolist():
            encoding, values = design.encodings[v], self.rows.values[v]
            states = values if encoding.is_discrete else values > encoding.zero_threshold
            keys.append((states.astype(np.intp), encoding.enumerated_state_count))
        return compute_row_keys(keys, len(source_indices))[0]

    def sample_continuous(
        self,
        unknowns: ContinuousUnknowns,
        group_keys: IndexArray,
        is_sampled: BoolArray | bool,
        std_factors: FloatArray | float,
        mean_shifts: FloatArray | float = 0.0,
    ) -> tuple[FloatArray, FloatArray]:
        """Sample ``unknowns`` from their normal conditional. Also return their standardized values: (slots, rows).

        These have the means ``mean_shifts`` and the standard deviations ``std_factors``. A row that is not sampled gets
        the mean. The arguments and the standardized values have a column for each of ``unknowns.row_indices``.

        ``group_keys`` has an entry for each of all rows. Those with equal keys have the same known values and states,
        so they share one factorization.
        """
        log_densities = np.zeros(len(self.rows.weights))
        if not len(unknowns.row_indices):
            return log_densities, np.zeros((0, 0))
        groups = pd.factorize(group_keys[unknowns.row_indices])[0]  # numbered in order of first appearance
        group_unknowns = unknowns.take(np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1)))
        conditional = GaussianConditional.from_rows(self.network, self.rows, group_unknowns)
        free_mask, uniforms = conditional.free_mask.take(groups, axis=1), np.full(unknowns.slot_mask.shape, 0.5)
        for slot_uniforms, slot_mask in zip(uniforms, unknowns.slot_mask & is_sampled, strict=True):
            slot_uniforms[slot_mask] = self.take_uniforms(unknowns.row_indices[slot_mask])
        shifts, log_masses = mean_shifts - conditional.position.take(groups, axis=1), np.zeros(len(groups))
        std_factors, normals = np.broadcast_to(std_factors, len(groups)), np.zeros(uniforms.shape)
        # Back substitution, in which a bounded value is sampled given those in the later slots.
        for slot, nodes in reversed(list(enumerate(unknowns.nodes_by_slot))):
            count, is_normal = len(nodes), free_mask[slot]
            column = conditional.factor_columns[slot].take(groups[:count], axis=1)
            if conditional.min_shifts is not None:
                min_shifts = conditional.min_shifts[slot].take(groups)
                rows, is_normal = np.flatnonzero(min_shifts > -np.inf), is_normal & (min_shifts == -np.inf)
                bounds = (min_shifts[rows] * column[slot, rows] - shifts[slot, rows]) / std_factors[rows]
                log_masses[rows] += (log_survivals := special.log_ndtr(-bounds))
                normals[slot, rows] = -special.ndtri_exp(np.log1p(-uniforms[slot, rows]) + log_survivals)
            normals[slot, is_normal] = special.ndtri(uniforms[slot, is_normal])
            shifts[slot, :count] += std_factors[:count] * normals[slot, :count]
            shifts[slot, :count] *= free_mask[slot, :count] / column[slot]
            column[:slot] *= shifts[slot, :count]
            shifts[:slot, :count] -= column[:slot]
        unknowns.set_values(self.rows, group_unknowns.get_values(self.rows).take(groups, axis=1) + shifts)
        normal_terms = np.square(normals).sum(axis=0) + free_mask.sum(axis=0) * np.log(2 * np.pi * std_factors**2)
        log_determinants = conditional.compute_log_determinants().take(groups)
        log_densities[unknowns.row_indices] = log_determinants - normal_terms / 2 - log_masses
        return log_densities, mean_shifts + std_factors * normals
