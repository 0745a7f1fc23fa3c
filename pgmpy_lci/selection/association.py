"""Pairwise score gains, which select the candidate neighbors of each node in a search."""

from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import unpack_rows
from pgmpy_lci.jit.indexed_bitsets import make_empty_set, to_plain_bitsets
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.local_score import SINGULARITY_TOLERANCE

MAX_NEAREST_COUNT = 200

_ENTRIES_PER_BLOCK = 2**17


class Association(NamedTuple):
    # Shape (node_count, nearest_count): each node's most associated nodes, in descending order of the score gain when
    # one node of the pair is the only parent of the other.
    nearest_nodes: IntArray
    max_hub_gain: float  # the largest total gain from making one node the only parent of all other nodes


def compute_association(compiled_score: CompiledScore) -> Association:
    """Return the marginal associations, that is, the score gains of adding one parent to the empty graph."""
    node_count = compiled_score.node_count
    empty_parent_sets, hub_gains = np.tile(make_empty_set(node_count), (node_count, 1)), np.zeros(node_count)
    nearest_count = min(node_count - 1, MAX_NEAREST_COUNT)
    nearest_nodes = _find_nearest_nodes(compiled_score, empty_parent_sets, nearest_count, hub_gains)
    return Association(nearest_nodes, float(hub_gains.max()))


def find_nearest_given_parents(compiled_score: CompiledScore, parent_sets: IntArray, nearest_count: int) -> IntArray:
    """Return each node's ``nearest_count`` most associated nodes given the bitsets ``parent_sets``.

    A pair is ranked by the larger score gain of adding one of its nodes as a parent of the other. The result has shape
    (node_count, nearest_count).
    """
    return _find_nearest_nodes(compiled_score, parent_sets, nearest_count, np.zeros(compiled_score.node_count))


def _find_nearest_nodes(
    compiled_score: CompiledScore, parent_sets: IntArray, nearest_count: int, total_gains: FloatArray
) -> IntArray:
    """Return the nodes with the largest gains, of shape (node_count, nearest_count), in descending order.

    Also add each node's gains as a parent to ``total_gains``, in place. The gains are computed in blocks, so no
    (node_count, node_count) array is allocated.
    """
    node_count = compiled_score.node_count
    best_parents, gains = np.empty((node_count, nearest_count), dtype=np.int64), np.empty((node_count, nearest_count))
    with progress.create_bar("Scoring all pairs", node_count) as progress_bar:
        for nodes in np.array_split(np.arange(node_count), 1 + node_count**2 // _ENTRIES_PER_BLOCK):
            gain_block = _compute_parent_gains(compiled_score, nodes, parent_sets[nodes])
            total_gains += gain_block.sum(axis=0)
            gain_block[np.arange(len(nodes)), nodes] = -np.inf
            best_parents[nodes] = np.argpartition(gain_block, -nearest_count)[:, -nearest_count:]
            gains[nodes] = np.take_along_axis(gain_block, best_parents[nodes], axis=1)
            progress_bar.update(len(nodes))

    # Each selected pair is a candidate for both of its endpoints, with the larger of its two gains.
    child_nodes, parent_nodes = np.repeat(np.arange(node_count), nearest_count), best_parents.ravel()
    endpoints, opposite_endpoints = np.r_[child_nodes, parent_nodes], np.r_[parent_nodes, child_nodes]
    gain_order = np.lexsort((opposite_endpoints, -np.tile(gains.ravel(), 2), endpoints))
    pair_keys = (endpoints * node_count + opposite_endpoints)[gain_order]
    unique_pair_indices = gain_order[np.sort(np.unique(pair_keys, return_index=True)[1])]
    node_offsets = np.searchsorted(endpoints[unique_pair_indices], np.arange(node_count))
    return opposite_endpoints[unique_pair_indices][node_offsets[:, None] + np.arange(nearest_count)]


def _compute_parent_gains(compiled_score: CompiledScore, nodes: IntArray, parent_sets: IntArray) -> FloatArray:
    """Return the score gain of each of ``nodes`` from each additional parent, of shape (len(nodes), node_count)."""
    scorer, self_indices = compiled_score.scorer, (np.arange(len(nodes)), nodes)
    if (
        compiled_score.correlation_factor is None
        or compiled_score.constraints.knowledge
        or scorer.observed_row_bits.shape[1]
        or scorer.edit_penalty[0]
    ):
        scores = compiled_score.compute_local_scores(nodes, parent_sets, range(compiled_score.node_count))
        return scores - scores[self_indices][:, None]

    # Without constraints, the partial correlations yield the same gains much faster.
    correlations = compiled_score.inputs.correlations
    squared_correlations = np.square(correlations[nodes])
    parent_lists = map(list, unpack_rows(to_plain_bitsets(parent_sets)))
    for row, v, parent_indices in zip(squared_correlations, nodes, parent_lists, strict=True):
        if parent_indices:
            parent_correlations = correlations[parent_indices]
            eigenvalues, eigenvectors = np.linalg.eigh(parent_correlations[:, parent_indices])
            loadings = (eigenvectors / np.sqrt(np.maximum(eigenvalues, SINGULARITY_TOLERANCE))).T @ parent_correlations
            residual_variances = np.maximum(1 - np.einsum("ku,ku->u", loadings, loadings), SINGULARITY_TOLERANCE)
            residual_covariances = correlations[v] - loadings[:, v] @ loadings
            row[:] = np.square(residual_covariances) / (residual_variances * residual_variances[v])
    log_variance_ratios = np.log(np.maximum(1 - squared_correlations, SINGULARITY_TOLERANCE))
    gains = -scorer.weighted_row_count / 2 * log_variance_ratios - scorer.penalty_per_parameter
    gains[self_indices] = 0
    return gains
