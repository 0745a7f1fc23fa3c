"""Ruin-and-recreate kernels for posets.

Changing one relation changes the parents of all descendants, so a move acts on an entire node: it is removed, and
reinserted with the best down-set and up-set that keep the order transitive. A step copies and sums only the nodes that
it modifies, so its cost does not grow with the number of other nodes.

References
----------
Schrimpf, Schneider, Stamm-Wilbrandt and Dueck (2000), Record breaking optimization results using the ruin and recreate
principle.
"""

from math import log

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import contains_node, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_kernel
from pgmpy_lci.jit.indexed_bitsets import (
    add_node,
    clear_set,
    copy_set,
    count_intersection,
    count_nodes,
    extract_nodes,
    find_next_word,
    intersection_update,
    make_empty_set,
    toggle_node,
    union_update,
)
from pgmpy_lci.jit.random_streams import create_stream, sample_index, sample_uniform, shuffle_prefix
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.local_score import Scorer, compute_local_score, compute_score_bound

_SCORE_TOLERANCE = 1e-7  # smaller differences are rounding error
_RANDOM_CANDIDATE_COUNT = 2  # random candidates in addition to the nearest nodes
_RESTART_NEAREST_COUNT = 8  # a node without parents restarts as a child of one of this many nearest nodes
_MIN_GROUP_SIZE, _GROUP_SIZE_COUNT = 2, 5  # a step removes two to six nodes
_SAMPLES_PER_MEMBER = 4  # attempts to fill a group, since a sampled node may be a duplicate
_RELATED_PROBABILITY = 0.3  # of sampling an ancestor or descendant of a group member, not an associated node
_SWAP_PROBABILITY = 0.3  # that a step swaps two nodes instead of removing the group
_MAX_GROUP_PASSES = 3  # reinsertion passes over a group


class Poset(Struct):
    ancestors: IntArray  # (node_count, word_count): bitsets of each node's parents, which are all its ancestors
    descendants: IntArray  # (node_count, word_count): bitsets of each node's descendants
    scores: FloatArray  # (node_count,): local scores


class Scratch(Struct):
    """The work buffers of one replica: bitsets of shape (word_count,), then arrays of shape (node_count,).

    x denotes the node that is being reinserted.
    """

    candidate_set: IntArray  # the candidate ancestors and descendants of x
    scored_set: IntArray  # the nodes whose gain from x as a parent has been computed
    descendant_set: IntArray  # the descendants of x and of the improving children
    down_set: IntArray  # the current down-set of x in hill climbing
    trial_down_set: IntArray  # a neighbor of down_set
    up_set: IntArray  # the best up-set for trial_down_set
    group_set: IntArray
    modified_set: IntArray  # the nodes at which the trial poset may differ from the last accepted poset
    unsaved_set: IntArray  # the nodes at which the last accepted poset may differ from the best poset
    candidates: IntArray  # candidate_set as an array of indices
    improving_children: IntArray  # the nodes whose score increases with x as a parent
    node_buffer: IntArray
    group: IntArray  # the nodes that a step moves
    gains: FloatArray  # each node's score gain from x as a parent
    nearest_nodes: IntArray  # (node_count, k): each node's most associated nodes; shared by all replicas
    random_stream: IntArray  # (1,)


def allocate_scratch(nearest_nodes: IntArray, rng: np.random.Generator) -> Scratch:
    node_count = len(nearest_nodes)
    bitsets = {
        name: make_empty_set(node_count)
        for name in (
            "candidate_set",
            "scored_set",
            "descendant_set",
            "down_set",
            "trial_down_set",
            "up_set",
            "group_set",
            "modified_set",
            "unsaved_set",
        )
    }
    node_arrays = {
        name: np.zeros(node_count, dtype=np.int64)
        for name in ("candidates", "improving_children", "node_buffer", "group")
    }
    return Scratch(
        **bitsets,
        **node_arrays,
        gains=np.zeros(node_count),
        nearest_nodes=nearest_nodes,
        random_stream=create_stream(rng),
    )


@jit_internal
def _copy_nodes(target: Poset, source: Poset, node_set: IntArray, node_buffer: IntArray) -> None:
    for v in node_buffer[: extract_nodes(node_set, node_buffer)]:
        copy_set(target.ancestors[v], source.ancestors[v])
        copy_set(target.descendants[v], source.descendants[v])
        target.scores[v] = source.scores[v]


@jit_internal
def _compute_score_gain(trial_poset: Poset, poset: Poset, modified_set: IntArray, node_buffer: IntArray) -> float:
    """Return the score of ``trial_poset`` minus that of ``poset``, summed over the nodes in ``modified_set``."""
    gain = 0.0
    for v in node_buffer[: extract_nodes(modified_set, node_buffer)]:
        gain += trial_poset.scores[v] - poset.scores[v]
    return gain


@jit_internal
def _toggle_node(scorer: Scorer, poset: Poset, x: int, node_buffer: IntArray, modified_set: IntArray) -> None:
    """Toggle ``x`` in the bitsets of its ancestors and descendants, and update the scores and ``modified_set``."""
    for u in node_buffer[: extract_nodes(poset.ancestors[x], node_buffer)]:
        toggle_node(poset.descendants[u], x)
        add_node(modified_set, u)
    for u in node_buffer[: extract_nodes(poset.descendants[x], node_buffer)]:
        toggle_node(poset.ancestors[u], x)
        add_node(modified_set, u)
        poset.scores[u] = compute_local_score(scorer, u, poset.ancestors[u])
    add_node(modified_set, x)
    poset.scores[x] = compute_local_score(scorer, x, poset.ancestors[x])


@jit_force_inline
def _find_best_up_set(
    descendants: IntArray,
    gains: FloatArray,
    improving_children: IntArray,
    ancestors: IntArray,
    down_set: IntArray,
    up_set: IntArray,
) -> float:
    """Fill ``up_set`` greedily from the ``improving_children`` above all of ``down_set``, and return its total gain.

    A node is added with all its descendants, so a rejected node may have a positive gain after others are added.
    """
    clear_set(up_set)
    total_gain, down_set_size = 0.0, count_nodes(down_set)
    needs_pass = True
    while needs_pass:
        needs_pass = has_rejected = False
        for u in improving_children:
            if contains_node(up_set, u) or count_intersection(down_set, ancestors[u]) != down_set_size:
                continue
            gain, i = gains[u], find_next_word(descendants[u], 0)
            while i >= 0:
                word = descendants[u, np.uint64(i)] & ~up_set[np.uint64(i)]
                while word:
                    gain += gains[np.uint64(64 * i + find_lowest_bit(word))]
                    word &= word - 1
                i = find_next_word(descendants[u], i + 1)
            if gain > 0:
                total_gain += gain
                union_update(up_set, descendants[u])
                add_node(up_set, u)
                needs_pass = has_rejected
            else:
                has_rejected = True
    return total_gain


@jit_internal
def _reinsert_node(scorer: Scorer, poset: Poset, scratch: Scratch, x: int, nearest_count: int) -> float:
    """Move ``x`` to the best position found, which is never worse than its current one, and return the score gain."""
    ancestors, descendants = poset.ancestors, poset.descendants
    gains, improving_children, node_buffer = scratch.gains, scratch.improving_children, scratch.node_buffer
    nearest_nodes, random_stream = scratch.nearest_nodes[x], scratch.random_stream
    _toggle_node(scorer, poset, x, node_buffer, scratch.modified_set)

    # The candidates are the ancestors and descendants of x, its nearest nodes, and a few random nodes.
    candidate_set, candidates = scratch.candidate_set, scratch.candidates
    copy_set(candidate_set, ancestors[x])
    union_update(candidate_set, descendants[x])
    for u in nearest_nodes[:nearest_count]:
        add_node(candidate_set, u)
    for _ in range(_RANDOM_CANDIDATE_COUNT):
        u = sample_index(random_stream, len(ancestors) - 1)
        add_node(candidate_set, u + (u >= x))
    candidate_count = extract_nodes(candidate_set, candidates)

    # Compute the gain from x as an additional parent of each candidate, then of each node in descendant_set.
    scored_set, descendant_set = scratch.scored_set, scratch.descendant_set
    copy_set(descendant_set, descendants[x])
    clear_set(scored_set)
    improving_count, max_gain = 0, 0.0
    for is_second_sweep in range(2):
        for u in node_buffer[: extract_nodes(descendant_set if is_second_sweep else candidate_set, node_buffer)]:
            toggle_node(ancestors[u], x)
            if not contains_node(scored_set, u) and (
                is_second_sweep or compute_score_bound(scorer, u, ancestors[u]) > poset.scores[u]
            ):
                add_node(scored_set, u)
                gains[u] = compute_local_score(scorer, u, ancestors[u]) - poset.scores[u]
                if gains[u] > 0:
                    union_update(descendant_set, descendants[u])
                    max_gain += gains[u]
                    improving_children[improving_count] = u
                    improving_count += 1
            toggle_node(ancestors[u], x)
    initial_score = poset.scores[x]
    for i in range(extract_nodes(descendants[x], node_buffer)):
        initial_score += gains[node_buffer[i]]

    # Hill-climb over down-sets, each with its best up-set: first from the current down-set of x, then from a restart.
    down_set, trial_down_set, up_set = scratch.down_set, scratch.trial_down_set, scratch.up_set
    move_count, best_score = candidate_count + improving_count, initial_score
    for is_restart in range(2):
        if is_restart:
            clear_set(down_set)
            u = nearest_nodes[sample_index(random_stream, min(_RESTART_NEAREST_COUNT, len(nearest_nodes)))]
            if count_nodes(ancestors[x]) == 0:
                copy_set(down_set, ancestors[u])
                add_node(down_set, u)
        else:
            copy_set(down_set, ancestors[x])
        current_score, stall_count = -np.inf, 0
        move_index = sample_index(random_stream, move_count)
        while stall_count <= move_count:
            stall_count += 1
            move_index = move_index + 1 if move_index + 1 < move_count else 0
            copy_set(trial_down_set, down_set)
            if current_score == -np.inf:
                pass  # the start itself is scored first
            # Remove the nodes that prevent x from becoming a parent of an improving child.
            elif move_index >= candidate_count:
                intersection_update(trial_down_set, ancestors[improving_children[move_index - candidate_count]])
                if count_nodes(trial_down_set) == count_nodes(down_set):
                    continue
            elif not contains_node(down_set, candidates[move_index]):  # add a candidate and its ancestors
                union_update(trial_down_set, ancestors[candidates[move_index]])
                add_node(trial_down_set, candidates[move_index])
            elif count_intersection(down_set, descendants[candidates[move_index]]) == 0:  # remove a maximal node
                toggle_node(trial_down_set, candidates[move_index])
            else:
                continue
            if compute_score_bound(scorer, x, trial_down_set) + max_gain < current_score:
                continue
            score = compute_local_score(scorer, x, trial_down_set)
            if score + max_gain <= current_score + _SCORE_TOLERANCE:
                continue
            score += _find_best_up_set(
                descendants, gains, improving_children[:improving_count], ancestors, trial_down_set, up_set
            )
            if score > current_score + _SCORE_TOLERANCE:
                copy_set(down_set, trial_down_set)
                current_score, stall_count = score, 0
                if score > best_score + _SCORE_TOLERANCE:
                    best_score = score
                    copy_set(ancestors[x], trial_down_set)
                    copy_set(descendants[x], up_set)
    _toggle_node(scorer, poset, x, node_buffer, scratch.modified_set)
    return best_score - initial_score


@jit_internal
def _swap_nodes(
    scorer: Scorer,
    poset: Poset,
    first_node: int,
    second_node: int,
    modified_set: IntArray,
    temporary_set: IntArray,
    node_buffer: IntArray,
) -> None:
    """Swap the positions of two nodes in ``poset``. ``modified_set`` must be empty on entry."""
    for bitsets in (poset.ancestors, poset.descendants):
        copy_set(temporary_set, bitsets[first_node])
        copy_set(bitsets[first_node], bitsets[second_node])
        copy_set(bitsets[second_node], temporary_set)
        union_update(modified_set, bitsets[first_node])
        union_update(modified_set, bitsets[second_node])
    add_node(modified_set, first_node)
    add_node(modified_set, second_node)
    for v in node_buffer[: extract_nodes(modified_set, node_buffer)]:
        for bitsets in (poset.ancestors, poset.descendants):
            if contains_node(bitsets[v], first_node) != contains_node(bitsets[v], second_node):
                toggle_node(bitsets[v], first_node)
                toggle_node(bitsets[v], second_node)
        poset.scores[v] = compute_local_score(scorer, v, poset.ancestors[v])


@jit_internal
def _choose_group(poset: Poset, scratch: Scratch, nearest_count: int) -> int:
    """Fill ``scratch.group`` with a random node and a few related or associated nodes, and return their count."""
    group, group_set, random_stream = scratch.group, scratch.group_set, scratch.random_stream
    related_set, node_buffer = scratch.candidate_set, scratch.node_buffer
    group[0], group_size = sample_index(random_stream, len(poset.scores)), 1
    clear_set(group_set)
    add_node(group_set, group[0])
    target_size = _MIN_GROUP_SIZE + sample_index(random_stream, _GROUP_SIZE_COUNT)
    for _ in range(_SAMPLES_PER_MEMBER * target_size):
        v = group[sample_index(random_stream, group_size)]
        copy_set(related_set, poset.ancestors[v])
        union_update(related_set, poset.descendants[v])
        related_count = extract_nodes(related_set, node_buffer)
        if related_count and sample_uniform(random_stream) < _RELATED_PROBABILITY:
            u = node_buffer[sample_index(random_stream, related_count)]
        else:
            # Cubing biases the sample toward the nearest nodes.
            u = scratch.nearest_nodes[v, int(sample_uniform(random_stream) ** 3 * nearest_count)]
        if group_size < target_size and not contains_node(group_set, u):
            add_node(group_set, u)
            group[group_size] = u
            group_size += 1
    return group_size


@jit_kernel
def run_annealing_steps(
    scorer: Scorer,
    scratch: Scratch,
    poset: Poset,
    trial_poset: Poset,
    best_poset: Poset,
    nearest_count: int,
    step_count: int,
    temperature: float,
    cooling_factor: float,
    descent_passes: int,
) -> None:
    """Take ``step_count`` Metropolis steps from ``poset``, and store the best state visited in ``best_poset``.

    A step removes a small group of nodes, or swaps two of them, and reinserts them until none moves. If
    ``descent_passes`` is nonzero, it removes no group, and reinserts all nodes up to that many times. A node's
    candidate neighbors include its ``nearest_count`` nearest nodes. After each step ``temperature`` is multiplied by
    ``cooling_factor``. ``trial_poset`` is a work buffer.
    """
    group, random_stream, node_buffer = scratch.group, scratch.random_stream, scratch.node_buffer
    modified_set, unsaved_set = scratch.modified_set, scratch.unsaved_set
    gain_over_best = 0.0  # the score of poset minus that of best_poset
    for v in range(len(group)):
        add_node(unsaved_set, v)
        gain_over_best += poset.scores[v] - best_poset.scores[v]
    _copy_nodes(trial_poset, poset, unsaved_set, node_buffer)
    for _ in range(step_count):
        clear_set(modified_set)
        if descent_passes:
            group_size, max_passes = len(group), descent_passes
            for v in range(group_size):
                group[v] = v
        else:
            group_size, max_passes = _choose_group(trial_poset, scratch, nearest_count), _MAX_GROUP_PASSES
            if group_size > 1 and sample_uniform(random_stream) < _SWAP_PROBABILITY:
                _swap_nodes(scorer, trial_poset, group[0], group[1], modified_set, scratch.trial_down_set, node_buffer)
            else:
                for x in group[:group_size]:
                    _toggle_node(scorer, trial_poset, x, node_buffer, modified_set)
                    clear_set(trial_poset.ancestors[x])
                    clear_set(trial_poset.descendants[x])
                    trial_poset.scores[x] = compute_local_score(scorer, x, trial_poset.ancestors[x])

        shuffle_prefix(random_stream, group, group_size)
        stable_count = 0
        for iteration in range(max_passes * group_size):
            gain = _reinsert_node(scorer, trial_poset, scratch, group[iteration % group_size], nearest_count)
            stable_count = 1 if gain > _SCORE_TOLERANCE else stable_count + 1
            if scorer.stop_flag[0]:
                return
            if stable_count == group_size:
                break
            if (
                not descent_passes
                and iteration >= group_size - 1
                and abs(_compute_score_gain(trial_poset, poset, modified_set, node_buffer)) < _SCORE_TOLERANCE
            ):
                break  # the step has returned to its initial score

        gain = _compute_score_gain(trial_poset, poset, modified_set, node_buffer)
        if gain > temperature * log(sample_uniform(random_stream)):
            _copy_nodes(poset, trial_poset, modified_set, node_buffer)
            union_update(unsaved_set, modified_set)
            gain_over_best += gain
            if gain_over_best > _SCORE_TOLERANCE:
                _copy_nodes(best_poset, poset, unsaved_set, node_buffer)
                clear_set(unsaved_set)
                gain_over_best = 0.0
        else:
            _copy_nodes(trial_poset, poset, modified_set, node_buffer)
        temperature *= cooling_factor
