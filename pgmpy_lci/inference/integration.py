"""The choice of a method for each subproblem, and the loop that samples until the Monte Carlo error is small."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.errors import DataError, EstimationError, format_names
from pgmpy_lci.inference.gibbs import VALUES_PER_CHUNK, count_values_per_row
from pgmpy_lci.inference.network_model import NetworkModel, mark_parents
from pgmpy_lci.inference.particles import (
    REPLICATE_COUNT,
    ParticleBlock,
    ParticleSource,
    StateEliminator,
    floor_to_power_of_two,
    mark_sampled_values,
    normalize_log_weights,
)
from pgmpy_lci.inference.proposal import count_joint_states
from pgmpy_lci.inference.subproblems import Subproblems

# Takes the indices of some subproblems and all their particles. It stores its estimates, replacing any earlier ones,
# and returns the standard error of each subproblem, as a probability or in standard deviations.
type Estimator = Callable[[IndexArray, Iterator[ParticleBlock]], FloatArray]
type _Batch = tuple[ParticleSource, IndexArray, int]  # with the indices of its subproblems, and the point count

_MAX_MIXTURE_COMPONENTS = 2**20  # joint states that are enumerated if there is an eliminator
_MIN_ELIMINATED_STATES = 64  # fewer joint states are enumerated faster
_MAX_RETRY_STATES = 256  # joint states that are enumerated after all, if sampling them converges too slowly
_POINT_GROWTH = 4
_MAX_SAMPLED_VALUES = 2**30  # particles × values per particle, for one subproblem in one round
_MAX_OPERATIONS = 2**35  # particles × the cube of the unknown continuous values, in the first round
_PARTICLES_PER_BATCH = 2**20
_MIN_GIBBS_POINTS, _MAX_GIBBS_EFFICIENCY = 256, 0.1  # the efficiency is the effective sample size per point


class Accuracy(NamedTuple):
    """The stopping rule. The defaults keep an error below 0.01, which is five standard errors."""

    max_standard_error: float = 0.002
    min_effective_size: float = 64
    min_point_count: int = 32  # per replicate; a power of 2
    min_particle_count: int = 2**10  # over all replicates and enumerated states
    max_particle_count: int = 2**22
    max_exact_states: int = 2**14
    max_enumerated_states: int = 32  # where other values are sampled
    is_required: bool = True  # if False, the last estimate is used when max_particle_count is reached


@dataclass(frozen=True, eq=False)
class Integrator:
    """Sum over the unknown values of ``subproblems``, exactly where they are a mixture of few enough normals."""

    network: NetworkModel
    subproblems: Subproblems
    eliminator: StateEliminator | None
    accuracy: Accuracy
    seed: int
    stratified_node: int | None = None  # the only target, if its whole distribution is estimated

    def run(self, estimate: Estimator) -> None:
        """Call ``estimate`` on each subproblem until its result is final. Raise if it does not converge."""
        is_exact, is_eliminated, enumerated_mask = self.methods
        state_counts = count_joint_states(self.network.design, enumerated_mask)
        if self.accuracy.is_required:
            particle_counts = state_counts * REPLICATE_COUNT * self.accuracy.min_point_count
            self._check_cost(np.where(is_exact, state_counts, particle_counts.clip(self.accuracy.min_particle_count)))
        with progress.create_bar("Inference", len(is_exact)) as progress_bar:
            for source, indices in self._iter_sources(np.arange(len(is_exact)), enumerated_mask):
                if is_exact[indices[0]]:
                    eliminator = self.eliminator if is_eliminated[indices[0]] else None
                    finished_counts = self._enumerate(source, indices, eliminator, estimate)
                else:
                    finished_counts = self._sample(source, indices, estimate)
                for count in finished_counts:
                    progress_bar.update(count)

    @cached_property
    def methods(self) -> tuple[BoolArray, BoolArray, BoolArray]:
        """Whether each subproblem is exact, whether it uses the eliminator, and the mask of its enumerated values."""
        dag, design, subproblems = self.network.dag, self.network.design, self.subproblems
        is_discrete = design.discrete_mask[:, None]
        discrete_mask = subproblems.unknown_mask & is_discrete
        exact_mask = parent_mask = self._enumerable_mask
        is_eliminated, max_state_count = np.zeros(len(subproblems), dtype=bool), self.accuracy.max_exact_states
        if self.eliminator is not None:
            coupled_mask = mark_parents(dag, subproblems.factor_mask & ~is_discrete) | subproblems.target_mask
            is_eliminated = (exact_mask & ~coupled_mask).any(axis=0)
            is_eliminated &= count_joint_states(design, exact_mask) >= _MIN_ELIMINATED_STATES
            exact_mask = np.where(is_eliminated, discrete_mask & coupled_mask, exact_mask)
            max_state_count = _MAX_MIXTURE_COMPONENTS
        is_exact = ~self._sampled_mask.any(axis=0) & (count_joint_states(design, exact_mask) <= max_state_count)
        # Sampled states make the integrand discontinuous, so enumerate all of them, or else the active ones.
        active_mask, limit = parent_mask & subproblems.active_mask, self.accuracy.max_enumerated_states
        is_partial = ~is_exact & (count_joint_states(design, parent_mask) > limit)
        active_mask &= count_joint_states(design, active_mask) <= limit
        return (
            is_exact,
            is_eliminated & is_exact,
            np.select([is_exact, is_partial], [exact_mask, active_mask], parent_mask),
        )

    def _iter_sources(
        self, indices: IndexArray, enumerated_mask: BoolArray
    ) -> Iterator[tuple[ParticleSource, IndexArray]]:
        """Split the subproblems at ``indices`` into groups with the same method, and yield the source of each."""
        is_exact, is_eliminated, _ = self.methods
        keys = 8 * count_joint_states(self.network.design, enumerated_mask[:, indices])
        keys += 4 * is_exact[indices] + 2 * is_eliminated[indices]
        if self.stratified_node is not None:  # it has a distribution in each particle, or else is a point
            has_point_mass = self.network.design.point_mass_mask[self.stratified_node]
            point_mask = self.subproblems.active_mask if has_point_mass else self._sampled_mask
            keys += point_mask[self.stratified_node, indices]
        block_size = max(VALUES_PER_CHUNK // self._values_per_particle, 1)
        for group in (indices[keys == key] for key in np.unique(keys)):
            masks = self.subproblems.take(group), enumerated_mask[:, group]
            yield ParticleSource.from_masks(self.network, *masks, block_size, self.stratified_node), group

    def _check_cost(self, particle_counts: IndexArray) -> None:
        continuous_mask = self.subproblems.unknown_mask & ~self.network.design.discrete_mask[:, None]
        operation_counts = particle_counts * continuous_mask.sum(axis=0, dtype=float) ** 3
        if operation_counts.max(initial=0) > _MAX_OPERATIONS:
            names = self.network.dag.get_names(np.flatnonzero(continuous_mask[:, operation_counts.argmax()]))
            raise EstimationError(
                f"The result depends on {len(names):,} unobserved continuous variables: {format_names(names)}. "
                f"Integrating them would take {operation_counts.max():.1e} operations, and the limit is "
                f"{_MAX_OPERATIONS:.1e}.",
                "Observe more of these variables, or estimate the result from rows of simulate without evidence.",
            )

    def _enumerate(
        self, source: ParticleSource, indices: IndexArray, eliminator: StateEliminator | None, estimate: Estimator
    ) -> Iterator[int]:
        """Yield the number of subproblems in each chunk, once it is estimated."""
        for chunk in split_indices(np.arange(len(indices)), source.block_size // source.joint_state_count):
            blocks = source.take(chunk).iter_exact_blocks(eliminator)
            effective_sizes = _run_estimator(estimate, indices[chunk], blocks)[1]
            if len(impossible_indices := indices[chunk][~(effective_sizes > 0)]):
                raise make_impossible_evidence_error(self.network, self.subproblems, impossible_indices[0])
            yield len(chunk)

    def _sample(self, source: ParticleSource, indices: IndexArray, estimate: Estimator) -> Iterator[int]:
        """Yield the number of subproblems that each round finishes.

        A batch is finished before the next one starts, so that a failure is reported early.
        """
        accuracy, point_count = self.accuracy, self.accuracy.min_point_count
        max_particle_count = min(accuracy.max_particle_count, _MAX_SAMPLED_VALUES // self._values_per_particle)
        while REPLICATE_COUNT * source.joint_state_count * point_count < accuracy.min_particle_count:
            point_count *= 2
        stack = [_iter_batches(source, indices, point_count)]
        while stack:
            if (batch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            source, indices, point_count = batch
            particle_count = REPLICATE_COUNT * source.joint_state_count * point_count
            is_last = particle_count * _POINT_GROWTH > max_particle_count
            chain_length = point_count
            if is_last and accuracy.is_required:  # Gibbs sampling enumerates no states, so it can afford more points
                chain_length *= floor_to_power_of_two(source.joint_state_count)
            errors, effective_sizes, source = self._run_round(source, indices, point_count, chain_length, estimate)
            pending = np.flatnonzero(~(errors <= accuracy.max_standard_error))
            if not is_last:
                required_counts = particle_count * np.square(errors[pending] / accuracy.max_standard_error)
                budgets = np.fmin(required_counts, max_particle_count // _POINT_GROWTH**2)
                is_retried = self._mark_retries(indices[pending], source.joint_state_count, budgets)
                continued = pending[~is_retried]
                stack.append(_iter_batches(source.take(continued), indices[continued], point_count * _POINT_GROWTH))
                groups = self._iter_sources(indices[pending[is_retried]], self._enumerable_mask)
                stack += (_iter_batches(*group, accuracy.min_point_count) for group in groups)
                yield len(indices) - len(pending)
            elif len(failures := pending if accuracy.is_required else np.flatnonzero(~(effective_sizes > 0))):
                raise self._make_convergence_error(indices[failures[0]], particle_count, effective_sizes[failures[0]])
            else:
                yield len(indices)

    def _mark_retries(self, indices: IndexArray, enumerated_count: int, particle_budgets: FloatArray) -> BoolArray:
        """Return the mask of the subproblems at ``indices`` that should start again, with all states enumerated.

        That removes the discontinuities and the uneven weights of sampled states. Its first round must fit the budget.
        """
        state_counts = count_joint_states(self.network.design, self._enumerable_mask[:, indices])
        is_affordable = state_counts * REPLICATE_COUNT * self.accuracy.min_point_count <= particle_budgets
        return is_affordable & (state_counts > enumerated_count) & (state_counts <= _MAX_RETRY_STATES)

    def _run_round(
        self, source: ParticleSource, indices: IndexArray, point_count: int, chain_length: int, estimate: Estimator
    ) -> tuple[FloatArray, FloatArray, ParticleSource]:
        """Return the standard errors, the effective sample sizes, and ``source`` with an improved proposal.

        Where importance sampling fails with very uneven weights, ``chain_length`` Gibbs samples per replicate replace
        its estimate.
        """
        accuracy, sample_count, positions = self.accuracy, REPLICATE_COUNT * point_count, np.arange(len(indices))
        (errors, effective_sizes), mean_shifts = np.empty((2, len(indices))), source.mean_shifts.copy()
        rng, uneven_chunks, state_chunks = np.random.default_rng([self.seed, point_count]), [], []
        for chunk in split_indices(positions, source.block_size // (sample_count * source.joint_state_count)):
            chunk_source = source.take(chunk)
            blocks = chunk_source.iter_importance_blocks(point_count, self.seed)
            chunk_errors, sizes, block = _run_estimator(estimate, indices[chunk], blocks)
            errors[chunk] = np.where(sizes >= accuracy.min_effective_size, chunk_errors, np.inf)
            effective_sizes[chunk], mean_shifts[:, chunk] = sizes, chunk_source.estimate_mean_shifts(block)
            is_uneven = ~(errors[chunk] <= accuracy.max_standard_error) & (sizes < _MAX_GIBBS_EFFICIENCY * sample_count)
            if chain_length >= _MIN_GIBBS_POINTS and is_uneven.any():
                uneven_chunks.append(chunk[is_uneven])
                state_chunks.append(source.select_initial_states(block, np.flatnonzero(is_uneven), chain_length, rng))
        if uneven_chunks:
            uneven_positions, states = np.concatenate(uneven_chunks), np.concatenate(state_chunks, axis=1)
            for selected in split_indices(np.arange(len(uneven_positions)), source.block_size // states.shape[2]):
                chunk = uneven_positions[selected]
                blocks = source.take(chunk).iter_gibbs_blocks(states[:, selected], chain_length, rng)
                chunk_errors, effective_sizes[chunk], _ = _run_estimator(estimate, indices[chunk], blocks)
                errors[chunk] = np.where(effective_sizes[chunk] > 0, chunk_errors, np.inf)
        return errors, effective_sizes, replace(source, mean_shifts=mean_shifts)

    def _make_convergence_error(self, index: int, particle_count: int, effective_size: float) -> EstimationError:
        subproblem = self.subproblems.take(np.array([index]))
        evidence = _format_evidence(self.network, subproblem) or "no evidence"
        if not effective_size > 0:
            return EstimationError(
                f"None of {particle_count:,} samples is consistent with {evidence}, so that evidence is impossible or "
                "too improbable to condition on.",
                "Remove part of the evidence.",
            )
        names = format_names(self.network.dag.get_names(np.flatnonzero(subproblem.unknown_mask)))
        return EstimationError(
            f"Sampling {names} given {evidence} did not reach a Monte Carlo standard error of "
            f"{self.accuracy.max_standard_error} within the limit of {particle_count:,} samples.",
            "Observe more of these variables, remove improbable evidence, or request a less extreme quantile.",
        )

    @cached_property
    def _enumerable_mask(self) -> BoolArray:
        """The unknown values with states that are active, and the discrete ones on which a factor depends."""
        subproblems, design = self.subproblems, self.network.design
        is_parent = mark_parents(self.network.dag, subproblems.factor_mask) & design.discrete_mask[:, None]
        return subproblems.unknown_mask & ((subproblems.active_mask & design.non_normal_mask[:, None]) | is_parent)

    @cached_property
    def _sampled_mask(self) -> BoolArray:
        return mark_sampled_values(self.network, self.subproblems)

    @cached_property
    def _values_per_particle(self) -> int:
        return count_values_per_row(self.network.design, self.subproblems.unknown_mask)


def _iter_batches(source: ParticleSource, indices: IndexArray, point_count: int) -> Iterator[_Batch]:
    batch_size = _PARTICLES_PER_BATCH // (REPLICATE_COUNT * source.joint_state_count * point_count)
    for positions in split_indices(np.arange(len(indices)), batch_size):
        yield source.take(positions), indices[positions], point_count


def make_impossible_evidence_error(network: NetworkModel, subproblems: Subproblems, index: int) -> DataError:
    evidence = _format_evidence(network, subproblems.take(np.array([index])))
    if not (network.zero_probability_mask & subproblems.factor_mask[:, index]).any():
        return DataError(f"The density of the evidence {evidence} underflows to 0. Check it for wrong units.")
    return DataError(
        f"The evidence {evidence} has probability 0, so no distribution is defined given it. Remove one of these "
        "values, or fit the network with a positive equivalent_sample_size (LCIMixedMLE) or penalty "
        "(LCIGeneralizedMLE)."
    )


def _format_evidence(network: NetworkModel, subproblem: Subproblems) -> str:
    values, texts = subproblem.source_values[:, subproblem.row_indices[0]], []
    for v in np.flatnonzero(subproblem.mark_evidence(network.dag)[:, 0] & ~np.isnan(values)).tolist():
        encoding, value = network.design.encodings[v], values[v]
        text = repr(encoding.states[int(value)]) if encoding.states else f"{encoding.decode(value):g}"
        texts.append(f"{encoding.name}={text}")
    return format_names(texts, str)


def _run_estimator(
    estimate: Estimator, indices: IndexArray, blocks: Iterator[ParticleBlock]
) -> tuple[FloatArray, FloatArray, ParticleBlock]:
    """Return the standard errors from ``estimate``, the effective sample sizes, and the block of largest weight."""
    log_totals, square_sums, max_log_total = [], [], -np.inf
    heaviest_block: Any = None

    def record_weights(block: ParticleBlock) -> ParticleBlock:
        nonlocal heaviest_block, max_log_total
        weights, log_total = normalize_log_weights(block.log_weights.reshape(len(indices), -1))
        log_totals.append(log_total)
        square_sums.append(np.vecdot(weights, weights))
        if heaviest_block is None or log_total.max() > max_log_total:
            heaviest_block, max_log_total = block, log_total.max()
        return block

    errors = estimate(indices, map(record_weights, blocks))
    block_weights = normalize_log_weights(np.transpose(log_totals))[0]
    inverse_sizes = np.vecdot(block_weights**2, np.transpose(square_sums))
    return errors, np.divide(1, inverse_sizes, out=np.zeros(len(indices)), where=inverse_sizes > 0), heaviest_block


def split_indices(indices: IndexArray, chunk_size: int) -> list[IndexArray]:
    chunk_size = max(chunk_size, 1)
    return [indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)]
