"""Blocks of weighted completions of subproblems: by enumeration, by importance sampling or by Gibbs sampling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, cast

import numpy as np
from scipy.stats import qmc

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.cpds.hurdle import HurdleModel
from pgmpy_lci.cpds.node_model import DiscreteModel
from pgmpy_lci.inference.gaussian_conditional import ContinuousUnknowns, GaussianConditional
from pgmpy_lci.inference.gibbs import GibbsChain, compute_state_log_weights
from pgmpy_lci.inference.network_model import NetworkModel, mark_parents, sample_uniforms
from pgmpy_lci.inference.proposal import Proposal, assign_joint_states, count_joint_states
from pgmpy_lci.inference.subproblems import Subproblems

REPLICATE_COUNT = 8  # independent estimates, whose variance gives the Monte Carlo error
_SOBOL_BITS = 30


class StateEliminator(Protocol):
    """Variable elimination over the discrete nodes of a network in which they have no continuous parents.

    The arrays have shape (discrete nodes, rows). A code of −1 is unknown, and ``factor_mask`` selects the CPDs.
    """

    def sum_missing_states(self, codes: IndexArray, factor_mask: BoolArray) -> FloatArray:
        """Return, for each row, the logarithm of the product of the CPDs, summed over the unknown states."""

    def sample_missing_states(self, codes: IndexArray, factor_mask: BoolArray, rng: np.random.Generator) -> IndexArray:
        """Return ``codes`` with the unknown states sampled in proportion to that product."""


def normalize_log_weights(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the weights normalized along the last axis, and the logarithms of their sums. Zero weights stay 0."""
    maxima = log_weights.max(axis=-1, keepdims=True).clip(min=-1e300)
    weights = np.exp(log_weights - maxima)
    totals = weights.sum(axis=-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights / totals.clip(min=1), (maxima + np.log(totals))[..., 0]


@dataclass(frozen=True, eq=False)
class ParticleBlock:
    """Completed ``rows``, in the order of the flattened ``log_weights``."""

    network: NetworkModel
    subproblems: Subproblems
    enumerated_mask: BoolArray  # (nodes, subproblems)
    rows: DesignRows
    log_weights: FloatArray  # (subproblems, replicates, particles)
    standardized_values: FloatArray | None = None  # (slots, rows): of the continuous values of an importance sample

    def compute_state_probabilities(self, v: int, indices: IndexArray) -> FloatArray:
        """Return the distribution of discrete ``v`` in each particle of the subproblems at ``indices``.

        The shape is (states, indices, replicates, particles). Unless ``v`` is enumerated, its sampled value is replaced
        by its conditional distribution, which reduces the variance.
        """
        state_count, size = self.network.design.encodings[v].state_count, self.log_weights[0].size
        probabilities = np.empty((state_count, len(indices), size))
        is_enumerated, is_active = self.enumerated_mask[v, indices], self.subproblems.active_mask[v, indices]
        kinds = np.where(is_enumerated, "enumerated", np.where(is_active, "active", "barren"))
        for kind in np.unique(kinds):
            particles = (indices[kinds == kind, None] * size + np.arange(size)).ravel()
            if kind == "enumerated":
                columns = self.rows.values[v, particles] == np.arange(state_count)[:, None]
            elif kind == "active":
                log_weights = compute_state_log_weights(self.network, self.rows, v, particles)
                columns = normalize_log_weights(log_weights.T)[0].T
            else:
                predictors = self.network.compute_predictors(v, self.rows.matrix, particles)
                columns = cast(DiscreteModel, self.network.models[v]).compute_probabilities(predictors)
            probabilities[:, kinds == kind] = columns.reshape(state_count, -1, size)
        return probabilities.reshape(state_count, len(indices), *self.log_weights.shape[1:])

    def compute_normal_parameters(self, v: int, indices: IndexArray) -> FloatArray:
        """Return the distribution of continuous ``v`` in each particle of the subproblems at ``indices``.

        These are the arguments of ``Encoding.decode_moments``, with the shape (3, indices, replicates, particles).
        A value that remains a sample has variance 0.
        """
        (means, variances), size = self._normal_moments, self.log_weights[0].size
        parameters = np.zeros((3, len(indices), size))
        parameters[:2] = means[v].reshape(-1, size)[indices], variances[v].reshape(-1, size)[indices]
        model, is_barren = self.network.models[v], ~self.subproblems.active_mask[v, indices]
        if isinstance(model, HurdleModel) and is_barren.any():
            particles = (indices[is_barren, None] * size + np.arange(size)).ravel()
            predictors = self.network.compute_predictors(v, self.rows.matrix, particles).reshape(2, -1, size)
            mean, std = model.get_moments(predictors)
            parameters[:, is_barren] = np.broadcast_arrays(mean, std**2, model.compute_skip_probabilities(predictors))
        return parameters.reshape(3, len(indices), *self.log_weights.shape[1:])

    @cached_property
    def _normal_moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the variance of each continuous value, of shape (nodes, rows).

        Unknown normal values with only normal children are jointly normal given the others, whose variance is 0.
        """
        network, subproblems, size = self.network, self.subproblems, self.log_weights[0].size
        normal_mask = subproblems.unknown_mask & ~mark_sampled_values(network, subproblems)
        normal_mask &= ~network.design.point_mass_mask[:, None]
        unknowns = ContinuousUnknowns.from_masks(
            network.dag, network.design, normal_mask, subproblems.factor_mask
        ).repeat(size)
        means, variances = self.rows.values.copy(), np.zeros(self.rows.values.shape)
        if len(unknowns.row_indices):
            conditional = GaussianConditional.from_rows(network, self.rows, unknowns)
            means[unknowns.value_indices] -= conditional.solve(conditional.position)[unknowns.slot_mask]
            variances[unknowns.value_indices] = conditional.compute_variances()[unknowns.slot_mask]
        return means, variances


def mark_sampled_values(network: NetworkModel, subproblems: Subproblems) -> BoolArray:
    """Return the mask of the unknown continuous values that can't be integrated in closed form.

    These have a non-normal child among the factors, or else a point mass and any such child.
    """
    dag, design, factor_mask = network.dag, network.design, subproblems.factor_mask
    mask = mark_parents(dag, factor_mask & design.non_normal_mask[:, None])
    if design.point_mass_mask.any():
        mask |= mark_parents(dag, factor_mask) & design.point_mass_mask[:, None]
    return mask & subproblems.unknown_mask & ~design.discrete_mask[:, None]


@dataclass(frozen=True, eq=False)
class ParticleSource:
    """Subproblems in each of which the values in ``enumerated_mask`` have ``joint_state_count`` joint states."""

    network: NetworkModel
    subproblems: Subproblems
    enumerated_mask: BoolArray
    joint_state_count: int
    block_size: int  # the maximum number of particles of one subproblem in a block
    stratified_node: int | None  # a continuous node whose samples should be spread most evenly
    mean_shifts: FloatArray  # (slots, subproblems, joint states): of the standardized continuous proposal

    @classmethod
    def from_masks(
        cls,
        network: NetworkModel,
        subproblems: Subproblems,
        enumerated_mask: BoolArray,
        block_size: int,
        stratified_node: int | None,
    ) -> ParticleSource:
        state_count = int(count_joint_states(network.design, enumerated_mask[:, :1])[0])
        unknown_mask = subproblems.unknown_mask & subproblems.active_mask
        slot_count = int(unknown_mask[~network.design.discrete_mask].sum(axis=0).max())
        mean_shifts = np.broadcast_to(0.0, (slot_count, len(subproblems), state_count))
        return cls(network, subproblems, enumerated_mask, state_count, block_size, stratified_node, mean_shifts)

    def take(self, indices: IndexArray) -> ParticleSource:
        return replace(
            self,
            subproblems=self.subproblems.take(indices),
            enumerated_mask=self.enumerated_mask[:, indices],
            mean_shifts=self.mean_shifts[:, indices],
        )

    def estimate_mean_shifts(self, block: ParticleBlock) -> FloatArray:
        """Return the ``mean_shifts`` that center the proposal on the weighted importance sample ``block``.

        The change is shrunk toward 0 by its sampling variance, as in the James–Stein estimator.
        """
        slot_count, subproblem_count, state_count = self.mean_shifts.shape
        if not slot_count or block.standardized_values is None:
            return self.mean_shifts
        weights = normalize_log_weights(block.log_weights.reshape(subproblem_count, -1, state_count).mT)[0]
        values = block.standardized_values.reshape(slot_count, subproblem_count, -1, state_count).mT
        deviations = values - self.mean_shifts[..., None]
        changes = np.vecdot(weights, deviations)
        noise = np.vecdot(weights, weights) * (deviations != 0).any(axis=-1).sum(axis=0)
        return self.mean_shifts + changes * (1 - noise / np.square(changes).sum(axis=0).clip(min=1e-300)).clip(0, 1)

    def iter_exact_blocks(self, eliminator: StateEliminator | None) -> Iterator[ParticleBlock]:
        """Yield one particle for each joint state. ``eliminator`` sums over the states that are not enumerated.

        No unknown continuous value may need sampling. The active ones are set to their conditional means.
        """
        network, subproblems, is_discrete = self.network, self.subproblems, self.network.design.discrete_mask
        active_mask = subproblems.active_mask | self.enumerated_mask
        if eliminator is not None:
            active_mask &= ~is_discrete[:, None]
        unknowns = ContinuousUnknowns.from_masks(
            network.dag, network.design, subproblems.unknown_mask & active_mask, active_mask
        )
        for start in range(0, self.joint_state_count, self.block_size):
            joint_states = np.arange(start, min(start + self.block_size, self.joint_state_count))
            rows, size = self._build_rows(joint_states, active_mask), len(joint_states)
            log_weights = np.zeros(len(rows.weights))
            # With one joint state the weight only tests the evidence, which is the purpose if there is no target.
            if self.joint_state_count > 1 or not subproblems.target_mask.any():
                proposal = Proposal(network, rows, np.zeros_like)
                keys = np.arange(len(log_weights))
                log_weights -= proposal.sample_continuous(unknowns.repeat(size), keys, False, std_factors=1.0)[0]
                log_weights += network.sum_log_densities(rows, rows.active_mask)
            if eliminator is not None:
                is_eliminated = (subproblems.unknown_mask & ~self.enumerated_mask)[is_discrete].repeat(size, axis=1)
                codes = np.where(is_eliminated, -1, rows.values[is_discrete].astype(np.intp))
                factor_mask = subproblems.factor_mask[is_discrete].repeat(size, axis=1)
                log_weights += eliminator.sum_missing_states(codes, factor_mask)
            yield ParticleBlock(network, subproblems, self.enumerated_mask, rows, log_weights.reshape(-1, 1, size))

    def iter_importance_blocks(self, point_count: int, seed: int) -> Iterator[ParticleBlock]:
        """Yield each joint state at ``point_count`` Sobol points, a power of 2, with a digital shift per replicate.

        All subproblems use the same points, so that the result of one does not depend on the others.
        """
        dimension_count = 2 * int(self.subproblems.unknown_mask.sum(axis=0).max())
        shifts = np.random.default_rng(seed).integers(2**_SOBOL_BITS, size=(dimension_count, REPLICATE_COUNT, 1))
        sequence = qmc.Sobol(dimension_count, scramble=False, bits=_SOBOL_BITS)
        step = min(point_count, floor_to_power_of_two(self.block_size // (REPLICATE_COUNT * self.joint_state_count)))
        for _ in range(point_count // step):
            cells = (sequence.random(step).T * 2**_SOBOL_BITS).astype(np.int64)[:, None] ^ shifts
            yield self._sample_block((cells.reshape(dimension_count, -1) + 0.5) / 2**_SOBOL_BITS)

    def select_initial_states(
        self, block: ParticleBlock, indices: IndexArray, point_count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Resample the importance sample ``block`` of the subproblems at ``indices``, to start Markov chains.

        Return values of shape (nodes, indices, replicates × chains). Each pair of replicates of ``block`` starts one
        replicate by its weights, and one without them. These agree only if the chains forget their initial states.
        """
        chain_count = floor_to_power_of_two(min(int(np.sqrt(2 * point_count)), self.block_size // REPLICATE_COUNT))
        particles = np.arange(block.log_weights.size).reshape(len(block.log_weights), REPLICATE_COUNT // 2, -1)[indices]
        log_weights = block.log_weights.take(particles)
        weights = normalize_log_weights(np.stack([log_weights, np.where(log_weights > -np.inf, 0, -np.inf)], axis=2))[0]
        weights[weights.sum(axis=-1) == 0, 0] = 1
        selected = particles[:, :, None].repeat(2, axis=2).repeat(rng.multinomial(chain_count, weights).ravel())
        return block.rows.values[:, selected.reshape(len(indices), REPLICATE_COUNT * chain_count)]

    def iter_gibbs_blocks(
        self, initial_states: FloatArray, point_count: int, rng: np.random.Generator
    ) -> Iterator[ParticleBlock]:
        """Yield ``point_count`` states of Markov chains per replicate, after a burn-in of the same length."""
        network, subproblems, size = self.network, self.subproblems, initial_states.shape[2]
        values, chain_count = initial_states.reshape(len(initial_states), -1).copy(), size // REPLICATE_COUNT
        rows = DesignRows(
            network.design, values, np.ones(values.shape[1]), subproblems.active_mask.repeat(size, axis=1)
        )
        chain = GibbsChain(network.dag, rows, subproblems.unknown_mask.repeat(size, axis=1) & rows.active_mask)
        barren_mask, sweep_count = self._barren_parent_mask.repeat(size, axis=1), point_count // chain_count
        constraint_mask = rows.active_mask & network.zero_probability_mask[:, None]
        for sweep in range(2 * sweep_count):
            chain.run_sweep(network, rng)
            if sweep >= sweep_count:
                network.sample_forward(rows, barren_mask, lambda _, indices: sample_uniforms(len(indices), rng))
                is_possible = network.sum_log_densities(rows, constraint_mask) > -np.inf
                log_weights = np.where(is_possible, 0, -np.inf).reshape(-1, REPLICATE_COUNT, chain_count)
                yield ParticleBlock(network, subproblems, np.zeros_like(self.enumerated_mask), rows, log_weights)

    def _sample_block(self, points: FloatArray) -> ParticleBlock:
        """Return the particles for ``points``, of shape (dimensions, replicates × points per replicate)."""
        network, subproblems, is_discrete = self.network, self.subproblems, self.network.design.discrete_mask[:, None]
        point_indices, joint_states = np.divmod(
            np.arange(points.shape[1] * self.joint_state_count), self.joint_state_count
        )
        rows, size = self._build_rows(joint_states, subproblems.active_mask), len(joint_states)
        positions = np.tile(point_indices, len(subproblems))

        def take_uniforms(indices: IndexArray) -> FloatArray:
            uniforms = points.take(positions[indices])
            positions[indices] += points.shape[1]
            return uniforms

        unknown_mask, barren_mask = subproblems.unknown_mask & subproblems.active_mask, self._barren_parent_mask
        state_mask = unknown_mask & network.design.non_normal_mask[:, None] & ~self.enumerated_mask
        sampled_mask = unknown_mask & state_mask.any(axis=0)
        # The proposal has heavier tails than the model, by an amount that costs a bounded fraction of the sample size.
        uniform_fractions = (0.5 / (4 + (state_mask | (barren_mask & is_discrete)).sum(axis=0))).repeat(size)
        proposal = Proposal(network, rows, take_uniforms)
        log_weights = -proposal.sample_from_parents(sampled_mask.repeat(size, axis=1), uniform_fractions)
        # The last slot is a function of one coordinate, so its samples are stratified.
        node_order = np.argsort(np.arange(len(is_discrete)) == self.stratified_node, kind="stable")
        unknowns = ContinuousUnknowns.from_masks(
            network.dag, network.design, unknown_mask, subproblems.active_mask, node_order
        ).repeat(size)
        slots, sampled_rows = slice(len(unknowns.nodes_by_slot)), unknowns.row_indices
        mean_shifts = self.mean_shifts[slots, sampled_rows // size, joint_states[sampled_rows % size]]
        standardized_values = np.zeros((len(self.mean_shifts), len(log_weights)))
        keys = proposal.group_by_states(np.arange(len(subproblems)).repeat(size), unknown_mask)
        log_densities, standardized_values[slots, sampled_rows] = proposal.sample_continuous(
            unknowns, keys, True, np.sqrt(1 + 2 / unknowns.slot_counts), mean_shifts
        )
        log_weights -= log_densities
        forward_mask = barren_mask & ~self.enumerated_mask
        log_weights -= proposal.sample_from_parents(forward_mask.repeat(size, axis=1), uniform_fractions)
        weighted_mask = subproblems.active_mask | (barren_mask & is_discrete)
        log_weights += network.sum_log_densities(rows, weighted_mask.repeat(size, axis=1))
        log_weights = log_weights.reshape(len(subproblems), REPLICATE_COUNT, -1)
        return ParticleBlock(network, subproblems, self.enumerated_mask, rows, log_weights, standardized_values)

    def _build_rows(self, joint_states: IndexArray, active_mask: BoolArray) -> DesignRows:
        """Return a copy of each subproblem for each of ``joint_states``."""
        design, size = self.network.design, len(joint_states)
        values = self.subproblems.values.repeat(size, axis=1)
        enumerated_mask = self.enumerated_mask.repeat(size, axis=1)
        assign_joint_states(design, values, enumerated_mask, np.tile(joint_states, len(self.subproblems)))
        return DesignRows(design, values, np.ones(values.shape[1]), active_mask.repeat(size, axis=1))

    @cached_property
    def _barren_parent_mask(self) -> BoolArray:
        """The barren values that must be sampled, since a factor depends on them."""
        factor_mask = self.subproblems.factor_mask
        return factor_mask & ~self.subproblems.active_mask & mark_parents(self.network.dag, factor_mask)


def floor_to_power_of_two(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
