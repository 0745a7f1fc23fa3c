"""Iterated local search on a chain.

A move removes one node, scores it as a parent of every other node, and reinserts it into the best existing or new
layer. For Gaussian scores, a triangular factor in chain order, maintained by Givens rotations, yields all of those
scores in one pass.

References
----------
Lourenço, Martin and Stützle (2003), Iterated local search.
"""

from math import hypot, log

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import copy_array
from pgmpy_lci.jit.compiler import jit_internal, jit_kernel
from pgmpy_lci.jit.indexed_bitsets import add_node, clear_set, make_empty_set, toggle_node
from pgmpy_lci.jit.random_streams import create_stream, sample_index, sample_uniform, shuffle_prefix
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.local_score import (
    MAX_FEASIBLE_LOSS_FRACTION,
    Scorer,
    compute_gaussian_score,
    compute_local_score,
    count_violations,
)

_MIN_IMPROVEMENT = 1e-6  # a smaller improvement is treated as rounding error
# The probabilities of two perturbation types. The third type moves every node with noise.
_RELOCATION_PROBABILITY, _RELAYERING_PROBABILITY = 0.5, 0.1
_MAX_RELOCATED_NODES = 2
_MIN_RELAYERING_LENGTH, _RELAYERING_LENGTH_COUNT = 2, 8
_PINNED_PASS_COUNT = 2  # passes over all nodes during which the relocated nodes stay fixed
_MAX_PASSES = 50
_NO_NODE = -1


class ChainState(Struct):
    """A chain, stored as its nodes in order. Arrays indexed by position have shape (nodes,)."""

    order: IntArray
    is_layer_start: IntArray  # by position: whether a layer starts there
    triangular_factor: FloatArray  # (rank, nodes): rows by position, columns by node; no rows if it is unused
    total_score: FloatArray  # (1,)


class Workspace(Struct):
    """The scratch arrays of one replica, for moving a node x. All but the last two have shape (nodes,)."""

    scores_without_x: FloatArray  # by position: the score of the node there, if x is not its parent
    scores_with_x: FloatArray  # by position: the score of the node there, if x is its parent
    x_scores: FloatArray  # by position at which a layer starts: the score of x given the preceding nodes
    residual_variances: FloatArray  # by node: its residual variance given the nodes before the current layer
    residual_covariances: FloatArray  # by node: its residual covariance with x
    visit_order: IntArray  # the order in which the nodes are moved
    prefix: IntArray  # (words,): the nodes before the current layer
    stream: IntArray  # (1,)


def create_workspace(node_count: int, rng: np.random.Generator) -> Workspace:
    float_arrays = {
        name: np.zeros(node_count)
        for name in ("scores_without_x", "scores_with_x", "x_scores", "residual_variances", "residual_covariances")
    }
    return Workspace(
        **float_arrays, visit_order=np.arange(node_count), prefix=make_empty_set(node_count), stream=create_stream(rng)
    )


@jit_internal
def _swap_adjacent(state: ChainState, i: int) -> None:
    """Swap the nodes at positions ``i`` and ``i + 1``, and restore the triangular factor by a Givens rotation."""
    order = state.order
    order[i], order[i + 1] = order[i + 1], order[i]
    if i + 1 >= len(state.triangular_factor):
        return
    upper_row, lower_row = state.triangular_factor[i], state.triangular_factor[i + 1]
    v = order[i]
    if lower_row[v] != 0:
        norm = hypot(upper_row[v], lower_row[v])
        cosine, sine = upper_row[v] / norm, lower_row[v] / norm
        for u in range(len(upper_row)):
            upper_entry, lower_entry = upper_row[u], lower_row[u]
            upper_row[u] = cosine * upper_entry + sine * lower_entry
            lower_row[u] = cosine * lower_entry - sine * upper_entry


@jit_internal
def _score_after_prefix(
    scorer: Scorer, state: ChainState, workspace: Workspace, u: int, prefix_length: int, x: int
) -> float:
    """Score ``u`` given ``workspace.prefix``: the first ``prefix_length`` nodes, plus ``x`` unless it is −1."""
    if not len(state.triangular_factor):
        return compute_local_score(scorer, u, workspace.prefix)
    variance, parent_count = workspace.residual_variances[u], prefix_length
    if x >= 0:
        variance -= workspace.residual_covariances[u] ** 2 / workspace.residual_variances[x]
        parent_count += 1
    violation_count = count_violations(scorer, u, workspace.prefix)
    score = compute_gaussian_score(scorer, scorer.weighted_row_count, variance, parent_count)
    return score - scorer.violation_penalty * violation_count


@jit_internal
def _compute_insertion_scores(scorer: Scorer, state: ChainState, workspace: Workspace) -> None:
    """Fill ``scores_without_x``, ``scores_with_x`` and ``x_scores`` for the last node x, from the last layer back."""
    order, prefix = state.order, workspace.prefix
    residual_variances, residual_covariances = workspace.residual_variances, workspace.residual_covariances
    last_position = len(order) - 1
    x, layer_end = order[last_position], last_position
    clear_set(prefix)
    for i in range(last_position):
        add_node(prefix, order[i])
    for u in range(last_position + 1):
        residual_variances[u] = residual_covariances[u] = 0
    for i in range(last_position, -1, -1):
        if i < last_position:
            toggle_node(prefix, order[i])
        if i < len(state.triangular_factor):
            row = state.triangular_factor[i]
            entry = row[x]
            for u in range(len(row)):
                residual_variances[u] += row[u] * row[u]
                residual_covariances[u] += row[u] * entry
        if i < last_position and not state.is_layer_start[i]:
            continue
        workspace.x_scores[i] = _score_after_prefix(scorer, state, workspace, x, i, _NO_NODE)
        for j in range(i, layer_end):
            workspace.scores_without_x[j] = _score_after_prefix(scorer, state, workspace, order[j], i, _NO_NODE)
        toggle_node(prefix, x)
        for j in range(i, layer_end):
            workspace.scores_with_x[j] = _score_after_prefix(scorer, state, workspace, order[j], i, x)
        toggle_node(prefix, x)
        layer_end = i


@jit_internal
def _sample_gumbel(scale: float, stream: IntArray) -> float:
    return -scale * log(-log(sample_uniform(stream))) if scale else 0.0


@jit_internal
def _move_node(scorer: Scorer, state: ChainState, workspace: Workspace, x: int, noise_scale: float) -> None:
    """Move ``x`` to the existing or new layer with the best score after adding Gumbel noise of ``noise_scale``."""
    order, is_layer_start = state.order, state.is_layer_start
    last_position = len(order) - 1
    position = 0
    while order[position] != x:
        position += 1
    if position < last_position and is_layer_start[position]:
        is_layer_start[position + 1] = 1
    for i in range(position, last_position):
        _swap_adjacent(state, i)
        is_layer_start[i] = is_layer_start[i + 1]
    _compute_insertion_scores(scorer, state, workspace)

    # Start with x in a new last layer, and move it toward the front one layer at a time.
    other_nodes_score = 0.0
    for i in range(last_position):
        other_nodes_score += workspace.scores_without_x[i]
    position, is_new_layer = last_position, True
    total_score = workspace.x_scores[last_position] + other_nodes_score
    best_noisy_score = total_score + _sample_gumbel(noise_scale, workspace.stream)
    layer_gain = 0.0
    for i in range(last_position - 1, -1, -1):
        layer_gain += workspace.scores_with_x[i] - workspace.scores_without_x[i]
        if not is_layer_start[i]:
            continue
        for inserts_before in range(2):  # in the layer that starts at i, then in a new layer before it
            other_nodes_score += layer_gain * inserts_before
            score = workspace.x_scores[i] + other_nodes_score
            noisy_score = score + _sample_gumbel(noise_scale, workspace.stream)
            if noisy_score > best_noisy_score:
                position, is_new_layer = i, inserts_before == 1
                total_score, best_noisy_score = score, noisy_score
        layer_gain = 0.0

    for i in range(last_position, position, -1):
        _swap_adjacent(state, i - 1)
        is_layer_start[i] = is_layer_start[i - 1]
    is_layer_start[position] = 1
    if not is_new_layer:
        is_layer_start[position + 1] = 0
    state.total_score[0] = total_score


@jit_internal
def _copy_state(target: ChainState, source: ChainState) -> None:
    copy_array(target.order, source.order)
    copy_array(target.is_layer_start, source.is_layer_start)
    for i in range(len(source.triangular_factor)):
        copy_array(target.triangular_factor[i], source.triangular_factor[i])
    target.total_score[0] = source.total_score[0]


@jit_kernel
def run_iterated_local_search(
    scorer: Scorer,
    workspace: Workspace,
    state: ChainState,
    trial_state: ChainState,
    best_state: ChainState,
    iteration_count: int,
    temperature: float,
) -> None:
    """Run ``iteration_count`` iterations of iterated local search on ``state``.

    Each iteration perturbs the state, moves nodes until no move improves the score, and applies the Metropolis
    acceptance rule. ``trial_state`` is scratch space, and ``best_state`` records the best chain visited. No
    perturbation is applied while the score of ``best_state`` is −inf.
    """
    visit_order, stream = workspace.visit_order, workspace.stream
    node_count = len(visit_order)
    for _ in range(iteration_count):
        _copy_state(trial_state, state)
        shuffle_prefix(stream, visit_order, node_count)
        noisy_count, pinned_count, noise_scale = 0, 0, 0.0  # these nodes are the last in ``visit_order``
        perturbation_variate = sample_uniform(stream)
        if best_state.total_score[0] == -np.inf:
            pass
        elif perturbation_variate < _RELOCATION_PROBABILITY:
            # Relocate one or two nodes at random, and pin them while the others adapt.
            noisy_count = pinned_count = min(node_count - 1, 1 + sample_index(stream, _MAX_RELOCATED_NODES))
            noise_scale = MAX_FEASIBLE_LOSS_FRACTION * scorer.violation_penalty
        elif perturbation_variate < _RELOCATION_PROBABILITY + _RELAYERING_PROBABILITY:
            # Merge or split consecutive layers.
            start, splits_layers = 1 + sample_index(stream, node_count - 1), sample_index(stream, 2)
            length = _MIN_RELAYERING_LENGTH + sample_index(stream, _RELAYERING_LENGTH_COUNT)
            for i in range(start, min(node_count, start + length)):
                trial_state.is_layer_start[i] = splits_layers
        else:
            # Move every node, with a noise scale of 0.5 to 8 times the temperature.
            noisy_count = node_count
            noise_scale = temperature * 4 ** (2 * sample_uniform(stream) - 0.5)

        stall_count, trial_score = 0, -np.inf
        for step in range(-noisy_count, _MAX_PASSES * node_count):
            is_perturbation = step < 0
            is_pinned = step < _PINNED_PASS_COUNT * node_count and step % node_count >= node_count - pinned_count
            if not is_perturbation and is_pinned:
                stall_count = 0
                continue
            x = visit_order[step % node_count]
            _move_node(scorer, trial_state, workspace, x, noise_scale if is_perturbation else 0.0)
            has_improved = trial_state.total_score[0] > trial_score + _MIN_IMPROVEMENT
            stall_count = 0 if is_perturbation or has_improved else stall_count + 1
            trial_score = trial_state.total_score[0]
            if scorer.stop_flag[0]:
                return
            if stall_count == node_count:
                break
        if trial_score > state.total_score[0] + temperature * log(sample_uniform(stream)):
            _copy_state(state, trial_state)
        if trial_score > best_state.total_score[0] + _MIN_IMPROVEMENT:
            _copy_state(best_state, trial_state)
