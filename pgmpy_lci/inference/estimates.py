"""Estimates from the particles of some subproblems, with standard errors from the variance between replicates."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.inference.marginals import Marginals, NormalMixtures, WeightedSamples, ZeroInflated, mix_moments
from pgmpy_lci.inference.particles import ParticleBlock, normalize_log_weights

_MIN_MODE_MARGIN = 10  # standard errors between the two largest probabilities, beyond which the mode is certain
_REFERENCE_TAIL_PROBABILITY = 0.05  # the error in a smaller tail probability must shrink in proportion


class Statistic(NamedTuple):
    """A function of a continuous distribution. ``compute`` returns an array of shape (``size``, rows)."""

    compute: Callable[[Marginals], FloatArray]
    size: int
    kind: Literal["moment", "probability", "quantile"] = "moment"  # determines the unit of its error


def estimate_expectations(
    blocks: Iterable[ParticleBlock], target_mask: BoolArray, needs_only_modes: bool = False
) -> tuple[dict[int, FloatArray], FloatArray]:
    """Return the expectations of the nodes in ``target_mask``, and the largest standard error of each subproblem.

    The expectation of node v has one column for each subproblem in ``target_mask[v]``. It holds the probability of
    each state, or else the mean in original units.
    """
    indices_by_node = {v: np.flatnonzero(target_mask[v]) for v in np.flatnonzero(target_mask.any(axis=1)).tolist()}
    log_totals, block_moments = [], {v: list[tuple[FloatArray, FloatArray]]() for v in indices_by_node}
    for block in blocks:
        weights, log_total = normalize_log_weights(block.log_weights)
        log_totals.append(log_total)
        for v, indices in indices_by_node.items():
            if (encoding := block.network.design.encodings[v]).is_discrete:
                means = np.vecdot(weights[indices], block.compute_state_probabilities(v, indices))
                block_moments[v].append((means, np.zeros_like(means)))
            else:
                moments = encoding.decode_moments(*block.compute_normal_parameters(v, indices)[:, None])
                block_moments[v].append(mix_moments(weights[indices], *moments))

    block_weights, log_total = normalize_log_weights(np.stack(log_totals, axis=-1))
    replicate_weights, errors, expectations = normalize_log_weights(log_total)[0], np.zeros(len(log_total)), {}
    for v, indices in indices_by_node.items():
        replicate_moments = mix_moments(block_weights[indices], *np.stack(block_moments[v], axis=-1))
        expectations[v], variances = mix_moments(replicate_weights[indices], *replicate_moments)
        node_errors = _compute_standard_errors(replicate_moments[0]).max(axis=0)
        if not block.network.design.discrete_mask[v]:
            node_errors = _to_standard_deviations(node_errors, variances[0])
        elif needs_only_modes and len(expectations[v]) > 1:
            second_largest, largest = np.sort(expectations[v], axis=0)[-2:]
            node_errors[largest - second_largest > _MIN_MODE_MARGIN * node_errors] = 0
        errors[indices] = np.maximum(errors[indices], node_errors)
    return expectations, errors


def estimate_statistic(blocks: Iterable[ParticleBlock], v: int, statistic: Statistic) -> tuple[FloatArray, FloatArray]:
    """Return ``statistic`` of the continuous node ``v``, and the largest standard error of each subproblem."""
    parts = []
    for block in blocks:
        indices = np.arange(len(block.log_weights))
        parts.append(np.concatenate([block.log_weights[None], block.compute_normal_parameters(v, indices)]))
    components, encoding = np.concatenate(parts, axis=-1), block.network.design.encodings[v]
    _, subproblem_count, replicate_count, _ = components.shape

    def build_marginals(row_count: int) -> Marginals:
        log_weights, means, variances, skip_probabilities = components.reshape(4, row_count, -1)
        weights = normalize_log_weights(log_weights)[0]
        if not variances.any():
            return WeightedSamples(encoding, weights, means)
        if not encoding.has_point_mass:
            return NormalMixtures(encoding, weights, means, np.sqrt(variances))
        normal_weights = weights * (1 - skip_probabilities).clip(min=1e-100)
        totals = normal_weights.sum(axis=1, keepdims=True)
        normals = NormalMixtures(encoding, normal_weights / totals, means, np.sqrt(variances))
        return ZeroInflated(encoding, np.hstack([1 - totals, totals]), normals)

    marginals = build_marginals(subproblem_count)
    estimates = statistic.compute(marginals)
    if replicate_count == 1:
        return estimates, np.zeros(subproblem_count)
    replicates = build_marginals(subproblem_count * replicate_count)
    errors = _compute_standard_errors(statistic.compute(replicates).reshape(*estimates.shape, -1))
    if statistic.kind != "probability":
        errors = _to_standard_deviations(errors, marginals.compute_moments()[1])
    if statistic.kind == "quantile" and encoding.has_point_mass:
        # The quantile function can jump from 0 to the positive values, so a small error in probability also suffices.
        points = encoding.encode(estimates).repeat(replicate_count, axis=1)
        probabilities = np.array([replicates.evaluate_cdf(row, np.arange(len(row))) for row in points])
        probabilities = probabilities.reshape(*estimates.shape, -1)
        tail_fractions = (0.5 - abs(probabilities.mean(axis=-1) - 0.5)) / _REFERENCE_TAIL_PROBABILITY
        errors = np.fmin(errors, _compute_standard_errors(probabilities) / tail_fractions.clip(0, 1))
    return estimates, errors.max(axis=0, initial=0)


def iter_resampled_blocks(
    blocks: Iterable[ParticleBlock], samples: FloatArray, rng: np.random.Generator
) -> Iterator[ParticleBlock]:
    """Yield the ``blocks`` of one subproblem. Fill the columns of ``samples`` with particles drawn by weight."""
    log_total = -np.inf
    for block in blocks:
        weights, block_log_total = normalize_log_weights(block.log_weights.ravel())
        if block_log_total > -np.inf:
            log_total = float(np.logaddexp(log_total, block_log_total))
            replaced = np.flatnonzero(rng.random(samples.shape[1]) < np.exp(block_log_total - log_total))
            particles = rng.choice(len(weights), len(replaced), p=weights)
            samples[:, replaced] = block.rows.values[:, particles]
        yield block


def _to_standard_deviations(errors: FloatArray, variances: FloatArray) -> FloatArray:
    """Return ``errors`` relative to the distribution, which has no variance if all of it is a point mass."""
    return np.where(errors == 0, 0, errors / np.sqrt(variances))


def _compute_standard_errors(replicates: FloatArray) -> FloatArray:
    """Return the standard error of the mean over the last axis. A single replicate is exact."""
    count = replicates.shape[-1]
    return replicates.std(axis=-1, ddof=1) / np.sqrt(count) if count > 1 else np.zeros(replicates.shape[:-1])
