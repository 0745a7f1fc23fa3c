"""Weighted completions of rows with missing values, for likelihoods and standard errors.

A row's unknown discrete values are enumerated if they have few joint states. The samples are Sobol points, with a
separate shift for each row, so that the errors average out in a sum over rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from scipy.stats import qmc

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.inference.gaussian_conditional import ContinuousUnknowns
from pgmpy_lci.inference.gibbs import compute_chunk_size
from pgmpy_lci.inference.network_model import NetworkModel, mark_children
from pgmpy_lci.inference.proposal import Proposal, assign_joint_states, count_joint_states
from pgmpy_lci.structure.dag import compute_ancestral_mask

type Purpose = Literal["likelihood", "moments"]

_MAX_EXACT_STATES = 4_096  # joint states that are enumerated if nothing else must be sampled
_MAX_ENUMERATED_STATES = 16  # otherwise
_POINTS_PER_STATE, _SAMPLED_POINT_COUNT = 32, 128
# A row with a smaller effective sample size is repeated with more points. In one dimension few points are accurate,
# and errors in a likelihood average out over the rows.
_MIN_QUADRATURE_POINTS, _MIN_EFFECTIVE_POINTS = 16, 24
_POINT_GROWTH, _MAX_POINT_MULTIPLIER = 4, 64
# A single unknown is sampled from a wider normal. The midpoint rule then converges fast, since the weights vanish.
_WIDE_STD = np.sqrt(3)


@dataclass(frozen=True, eq=False)
class Particles:
    """Consecutive groups of completed ``rows``: one group for each of the source rows at ``row_indices``."""

    row_indices: IndexArray
    counts: IndexArray
    rows: DesignRows
    log_weights: FloatArray  # the weights of a group add up to the likelihood of its observed values

    @cached_property
    def log_likelihoods(self) -> FloatArray:
        maxima = np.maximum.reduceat(self.log_weights, self._starts).clip(min=-1e300)
        with np.errstate(divide="ignore"):
            return maxima + np.log(self.sum_by_row(np.exp(self.log_weights - maxima.repeat(self.counts))))

    @cached_property
    def probabilities(self) -> FloatArray:
        """The weights, normalized in each group. They are 0 for a row that has probability 0."""
        return np.exp(self.log_weights - self.log_likelihoods.clip(min=-1e300).repeat(self.counts))

    def sum_by_row(self, values: FloatArray) -> FloatArray:
        """Sum the last axis of ``values`` over each group."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def select_rows(self, row_mask: BoolArray) -> Particles:
        if row_mask.all():
            return self
        indices = np.flatnonzero(row_mask.repeat(self.counts))
        rows, log_weights = self.rows.take(indices), self.log_weights[indices]
        return Particles(self.row_indices[row_mask], self.counts[row_mask], rows, log_weights)

    @cached_property
    def _starts(self) -> IndexArray:
        return np.cumsum(self.counts) - self.counts


class ImportanceSampler:
    """Complete the encoded ``values``, of shape (nodes, rows), as far as ``purpose`` requires.

    For a ``"likelihood"``, normal values with only normal children are integrated exactly, by one particle at their
    mean. ``"moments"`` samples them too. The weights are products of the CPDs in ``active_mask``, by default those of
    the observed values and their ancestors.
    """

    def __init__(
        self,
        network: NetworkModel,
        values: FloatArray,
        purpose: Purpose,
        values_per_particle: int = 0,
        active_mask: BoolArray | None = None,
    ) -> None:
        dag, design, missing_mask = network.dag, network.design, np.isnan(values)
        self._network, self._values = network, np.where(missing_mask, 0, values)
        self._active_mask = compute_ancestral_mask(dag, ~missing_mask.T) if active_mask is None else active_mask
        self._unknown_mask = missing_mask & self._active_mask

        continuous_mask = self._unknown_mask & ~design.discrete_mask[:, None]
        child_mask = mark_children(dag, continuous_mask)
        needs_points = (continuous_mask | (child_mask & self._active_mask))[design.non_normal_mask].any(axis=0)
        if purpose == "moments":
            needs_points = continuous_mask.any(axis=0)
        joint_state_counts = count_joint_states(design, self._unknown_mask)
        self._is_enumerated = joint_state_counts <= np.where(needs_points, _MAX_ENUMERATED_STATES, _MAX_EXACT_STATES)
        self._joint_state_counts = np.where(self._is_enumerated, joint_state_counts, 1)
        self._needs_points = needs_points
        self._is_quadrature = is_quadrature = self._is_enumerated & (continuous_mask.sum(axis=0) <= 1)
        self._min_effective_sizes = np.where(is_quadrature, _MIN_QUADRATURE_POINTS, _MIN_EFFECTIVE_POINTS)
        enumerated_point_counts = np.where(needs_points, _POINTS_PER_STATE, 1)
        self._point_counts = np.where(self._is_enumerated, enumerated_point_counts, _SAMPLED_POINT_COUNT)
        self._chunk_size = compute_chunk_size(design, self._unknown_mask, values_per_particle)

    def iter_particles(self) -> Iterator[Particles]:
        """Yield the particles of every row once, in chunks and in any order."""
        pending_indices, multiplier = np.arange(self._values.shape[1]), 1
        while len(pending_indices):
            point_counts = multiplier * self._point_counts
            chunk_numbers = np.cumsum((self._joint_state_counts * point_counts)[pending_indices]) // self._chunk_size
            chunks, repeated_chunks = np.split(pending_indices, np.flatnonzero(np.diff(chunk_numbers)) + 1), []
            for indices in chunks:
                particles = self._sample_particles(indices, point_counts[indices])
                inverse_sizes = particles.sum_by_row(particles.probabilities**2)
                is_final = (inverse_sizes > 0) & (inverse_sizes * self._min_effective_sizes[indices] <= 1)
                is_final |= (self._point_counts[indices] == 1) | (multiplier >= _MAX_POINT_MULTIPLIER)
                repeated_chunks.append(indices[~is_final])
                if is_final.any():
                    yield particles.select_rows(is_final)
            pending_indices, multiplier = np.concatenate(repeated_chunks), multiplier * _POINT_GROWTH

    def _sample_particles(self, row_indices: IndexArray, point_counts: IndexArray) -> Particles:
        network, counts = self._network, self._joint_state_counts[row_indices] * point_counts
        sources, point_counts = row_indices.repeat(counts), point_counts.repeat(counts)
        positions = np.arange(len(sources)) - (np.cumsum(counts) - counts).repeat(counts)
        joint_states, point_indices = np.divmod(positions, point_counts)
        points = _SobolPoints(point_indices, point_counts, sources, self._is_quadrature[sources])
        values, unknown_mask = self._values.take(sources, axis=1), self._unknown_mask.take(sources, axis=1)
        enumerated_mask = unknown_mask & self._is_enumerated[sources]
        assign_joint_states(network.design, values, enumerated_mask, joint_states)
        rows = DesignRows(network.design, values, np.ones(len(sources)), self._active_mask.take(sources, axis=1))

        # The continuous values of this forward pass only define the proposal of the discrete ones.
        proposal = Proposal(network, rows, points.take_next)
        log_weights = -np.log(point_counts) - proposal.sample_from_parents(unknown_mask & ~enumerated_mask)
        unknowns = ContinuousUnknowns.from_masks(network.dag, network.design, unknown_mask, rows.active_mask)
        needs_points = self._needs_points[sources[unknowns.row_indices]]
        std_factors = np.where(needs_points & (unknowns.slot_counts == 1), _WIDE_STD, 1)
        keys = proposal.group_by_states(np.arange(len(counts)).repeat(counts), unknown_mask)
        log_weights -= proposal.sample_continuous(unknowns, keys, needs_points, std_factors)[0]
        return Particles(row_indices, counts, rows, log_weights + network.sum_log_densities(rows, rows.active_mask))


class _SobolPoints:
    """For each particle, the successive coordinates of one of ``counts`` points, which is a power of 2.

    ``keys`` selects a pseudorandom digital shift, which makes an average unbiased. Where ``is_centered``, the points
    are moved to the midpoints of their grid, which makes it more accurate for a smooth function.
    """

    def __init__(self, indices: IndexArray, counts: IndexArray, keys: IndexArray, is_centered: BoolArray) -> None:
        self._indices, self._counts, self._keys = indices, counts, keys.astype(np.uint64)
        self._is_centered = is_centered
        self._dimensions = np.zeros(len(indices), dtype=np.intp)

    def take_next(self, particles: IndexArray) -> FloatArray:
        dimensions, counts = self._dimensions[particles], self._counts[particles]
        self._dimensions[particles] += 1
        table = _build_sobol_table(int(counts.max(initial=1)), 1 << int(dimensions.max(initial=0)).bit_length())
        cells = (table[self._indices[particles], dimensions] * counts).astype(np.uint64)
        hashes: Any = (self._keys[particles] * 65_537 + dimensions.astype(np.uint64) + 1) * np.uint64(
            0x9E3779B97F4A7C15
        )
        hashes = (hashes ^ hashes >> 32) * np.uint64(0xBF58476D1CE4E5B9) >> 24
        offsets = np.where(self._is_centered[particles], 0.5, ((hashes >> 16) + 0.5) / 2**24)
        return ((cells ^ hashes & (counts - 1).astype(np.uint64)) + offsets) / counts


@lru_cache(maxsize=8)
def _build_sobol_table(point_count: int, dimension_count: int) -> FloatArray:
    return qmc.Sobol(dimension_count, scramble=False).random(point_count)
