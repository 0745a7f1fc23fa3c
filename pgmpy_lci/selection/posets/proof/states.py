"""The exact value of a state, computed by removing one maximal node at a time.

A move selects a node from a block that has no block above it, and assigns it a down-set D. The nodes in D may then have
parents only in D, which splits every block in two.
"""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import count_bits, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_kernel
from pgmpy_lci.jit.random_streams import hash_splitmix64
from pgmpy_lci.selection.posets.proof.blocks import LOOKUP_COST, get_block_bound, tighten_block_bound
from pgmpy_lci.selection.posets.proof.prover import (
    BEST_MOVE,
    COST,
    HALTED,
    NO_MAXIMAL_NODE,
    ROOT_BLOCK_COUNT,
    Prover,
    pack_move,
    pack_sets,
    select_covering_moves,
    should_halt,
    store_bound,
    unpack_move,
)

_MEMBERS, _LOWER_SETS, _NEXT_SUBSETS, _DOWN_SETS, _KEY = range(5)  # rows of Prover.int_scratch
_BLOCK_BOUNDS, _REACHABLE_BOUNDS, _PARTIAL_BOUNDS = range(3)  # rows of Prover.float_scratch
_PRIORITY_RADIX = 32  # greater than any node count


@jit_kernel
def solve_root_state(
    prover: Prover, threshold: float, state_value: FloatArray, down_sets: IntArray, applies_move: bool
) -> None:
    """Write the value of the root state to ``state_value[0]``.

    If ``applies_move`` is True, also apply the best move to the root state, record it in ``down_sets``, and write the
    value of the remaining state instead.
    """
    block_count = prover.counters[ROOT_BLOCK_COUNT]
    state_value[0] = _solve_state(prover, 0, block_count, threshold, 0)
    if applies_move and not prover.counters[HALTED]:
        maximal_node, down_set = unpack_move(prover.counters[BEST_MOVE])
        down_sets[maximal_node] = down_set
        state_value[0] -= prover.scores[maximal_node, down_set]
        prover.counters[ROOT_BLOCK_COUNT] = _apply_move(prover, 0, block_count, maximal_node, down_set)
        for i in range(prover.counters[ROOT_BLOCK_COUNT]):
            _append_block(prover, 0, i, prover.lower_sets[1, i], prover.member_sets[1, i])


@jit_internal
def _solve_state(prover: Prover, depth: int, block_count: int, threshold: float, start: int) -> float:
    """Return the value of the state at ``depth`` if it exceeds ``threshold``, or else an upper bound on it.

    ``start`` is the first free index of the move stack.
    """
    member_sets, lower_sets, counters = prover.member_sets[depth], prover.lower_sets[depth], prover.counters
    total_bound = 0.0
    for i in range(block_count):
        prover.float_scratch[_BLOCK_BOUNDS, i] = get_block_bound(prover, lower_sets[i], member_sets[i])
        total_bound += prover.float_scratch[_BLOCK_BOUNDS, i]
    if total_bound <= threshold or not block_count:
        return total_bound
    slot, is_cached = _find_state_slot(prover, depth, block_count)
    if depth and is_cached and (prover.state_keys[slot, 0] or prover.state_values[slot] <= threshold):
        return prover.state_values[slot]
    total_bound = _tighten_blocks(prover, depth, block_count, total_bound, threshold, start)
    if total_bound <= threshold or should_halt(prover, start):
        return min(total_bound, threshold)

    chosen_index = _choose_block(prover, depth, block_count)
    chosen_bound, cutoff = prover.float_scratch[_BLOCK_BOUNDS, chosen_index], threshold
    if depth and block_count > 1 and not lower_sets[chosen_index]:  # the chosen block is independent of the others
        for i in range(block_count - 1):
            other_index = i + (i >= chosen_index)
            _append_block(prover, depth + 1, i, lower_sets[other_index], member_sets[other_index])
        others_value = _solve_state(prover, depth + 1, block_count - 1, threshold - chosen_bound, start)
        state_value = min(threshold, others_value + chosen_bound)
        if others_value > threshold - chosen_bound:
            isolated_block_count = _append_block(
                prover, depth + 1, 0, lower_sets[chosen_index], member_sets[chosen_index]
            )
            isolated_value = _solve_state(prover, depth + 1, isolated_block_count, threshold - others_value, start)
            if isolated_value > threshold - others_value:
                state_value = others_value + isolated_value
            else:
                state_value = min(threshold, others_value + isolated_value)
    else:
        others_bound = total_bound - chosen_bound
        end, state_value = _push_moves(prover, depth, block_count, chosen_index, others_bound, threshold, start)
        end = select_covering_moves(prover.moves, prover.bounds, start, end, member_sets[chosen_index], threshold)
        for i in range(start, end):
            if prover.bounds[i] <= cutoff or counters[HALTED]:
                state_value = max(state_value, prover.bounds[i])
                break
            maximal_node, down_set = unpack_move(prover.moves[i])
            node_score = prover.scores[maximal_node, down_set]
            remaining_block_count = _apply_move(prover, depth, block_count, maximal_node, down_set)
            remaining_value = _solve_state(prover, depth + 1, remaining_block_count, cutoff - node_score, end)
            if remaining_value > cutoff - node_score:
                cutoff = max(cutoff, node_score + remaining_value)
                if not depth:
                    counters[BEST_MOVE] = prover.moves[i]
            state_value = max(state_value, min(cutoff, node_score + remaining_value))
    if counters[HALTED]:
        return threshold
    _store_state(prover, depth, block_count, state_value, state_value > threshold)
    if block_count == 1 and state_value < chosen_bound:  # a tighter bound than the block's own
        is_final = state_value < chosen_bound
        store_bound(prover.block_memo, lower_sets[0], member_sets[0], NO_MAXIMAL_NODE, state_value, is_final)
    return state_value


@jit_force_inline
def _append_block(prover: Prover, depth: int, block_count: int, lower_set: int, members: int) -> int:
    """Append a block to the state at ``depth``, unless ``members`` is empty, and return the new block count."""
    if not members:
        return block_count
    prover.lower_sets[depth, block_count], prover.member_sets[depth, block_count] = lower_set, members
    return block_count + 1


@jit_force_inline
def _apply_move(prover: Prover, depth: int, block_count: int, maximal_node: int, down_set: int) -> int:
    """Write the state that results from a move at ``depth + 1``, and return its block count."""
    new_block_count = 0
    for i in range(block_count):
        lower_set, members = prover.lower_sets[depth, i], prover.member_sets[depth, i] & ~(1 << maximal_node)
        new_block_count = _append_block(prover, depth + 1, new_block_count, lower_set & down_set, members & down_set)
        new_block_count = _append_block(
            prover, depth + 1, new_block_count, lower_set | members & down_set, members & ~down_set
        )
    return new_block_count


@jit_force_inline
def _tighten_blocks(
    prover: Prover, depth: int, block_count: int, total_bound: float, threshold: float, start: int
) -> float:
    """Tighten each block's bound, smallest block first, until their sum falls to ``threshold``. Return that sum."""
    member_sets = prover.member_sets[depth]
    lower_sets = prover.lower_sets[depth]
    block_bounds = prover.float_scratch[_BLOCK_BOUNDS]
    for block_size in range(2, len(member_sets) + 1):
        for i in range(block_count):
            if count_bits(member_sets[i]) == block_size:
                others_bound = total_bound - block_bounds[i]
                block_bounds[i] = tighten_block_bound(
                    prover, lower_sets[i], member_sets[i], threshold - others_bound, start
                )
                total_bound = others_bound + block_bounds[i]
                if block_bounds[i] <= threshold - others_bound:
                    return min(total_bound, threshold)
    return total_bound


@jit_force_inline
def _choose_block(prover: Prover, depth: int, block_count: int) -> int:
    """Return the index of the block from which to remove a maximal node.

    Among the blocks with no block above them, it has the largest union of lower set and members. Ties go to the block
    with the fewest members.
    """
    member_sets, lower_sets = prover.member_sets[depth], prover.lower_sets[depth]
    covered_set, chosen_index, max_priority = 0, 0, -1
    for i in range(block_count):
        covered_set |= lower_sets[i]
    for i in range(block_count):
        priority = _PRIORITY_RADIX * count_bits(lower_sets[i] | member_sets[i]) - count_bits(member_sets[i])
        if not member_sets[i] & covered_set and priority > max_priority:
            chosen_index, max_priority = i, priority
    return chosen_index


@jit_internal
def _push_moves(
    prover: Prover, depth: int, block_count: int, chosen_index: int, others_bound: float, threshold: float, start: int
) -> tuple[int, float]:
    """Push each pair of a maximal node of the chosen block and a down-set whose bound exceeds ``threshold``.

    A down-set starts as all possible parents of the node. Its intersection with each block is then fixed in turn, from
    the lowest block up to the chosen one. Return the new end of the stack, and the largest bound of the pruned moves.
    """
    member_sets, lower_sets = prover.int_scratch[_MEMBERS], prover.int_scratch[_LOWER_SETS]
    next_subsets, down_sets = prover.int_scratch[_NEXT_SUBSETS], prover.int_scratch[_DOWN_SETS]
    reachable_bounds, partial_bounds = prover.float_scratch[_REACHABLE_BOUNDS], prover.float_scratch[_PARTIAL_BOUNDS]
    lower_set = prover.lower_sets[depth, chosen_index]
    unvisited_set = prover.member_sets[depth, chosen_index]
    last_level = 0
    for i in range(block_count):
        if prover.member_sets[depth, i] & lower_set:
            member_sets[last_level], lower_sets[last_level] = prover.member_sets[depth, i], prover.lower_sets[depth, i]
            reachable_bounds[last_level] = prover.float_scratch[_BLOCK_BOUNDS, i]
            last_level += 1

    end, max_pruned_bound = start, -np.inf
    while unvisited_set:
        maximal_node = find_lowest_bit(unvisited_set)
        unvisited_set &= unvisited_set - 1
        member_sets[last_level] = prover.member_sets[depth, chosen_index] ^ 1 << maximal_node
        lower_sets[last_level] = lower_set
        initial_peer_bound = get_block_bound(prover, lower_set, member_sets[last_level])
        level = 0
        next_subsets[0] = member_sets[0]
        down_sets[0] = lower_set | member_sets[last_level]
        partial_bounds[0] = others_bound
        while level >= 0:
            included_set = next_subsets[level]
            if included_set < 0:
                level -= 1
                continue
            prover.counters[COST] += 1
            next_subsets[level] = (included_set - 1) & member_sets[level] if included_set else -1
            excluded_set = member_sets[level] ^ included_set
            down_set = down_sets[level] ^ excluded_set
            if level < last_level:
                local_bound = prover.max_over_subsets[maximal_node, down_set]
            else:
                local_bound = prover.scores[maximal_node, down_set]
            partial_bound, peer_bound = partial_bounds[level], initial_peer_bound
            # Account for the loss from splitting this block.
            if local_bound + partial_bound + peer_bound > threshold:
                prover.counters[COST] += 2 * LOOKUP_COST
                split_bound = get_block_bound(prover, lower_sets[level] & down_set, included_set)
                split_bound += get_block_bound(prover, lower_sets[level] | included_set, excluded_set)
                if level < last_level:
                    partial_bound += min(0.0, split_bound - reachable_bounds[level])
                else:
                    peer_bound = min(peer_bound, split_bound)
            if local_bound + partial_bound + peer_bound <= threshold:
                max_pruned_bound = max(max_pruned_bound, local_bound + partial_bound + peer_bound)
            elif level < last_level:
                level += 1
                next_subsets[level] = member_sets[level]
                down_sets[level] = down_set
                partial_bounds[level] = partial_bound
            elif should_halt(prover, end):
                return start, max_pruned_bound
            elif not _is_dominated(prover, maximal_node, down_set, last_level):
                prover.moves[end] = pack_move(maximal_node, down_set)
                prover.bounds[end] = local_bound + partial_bound + peer_bound
                end += 1
    return end, max_pruned_bound


@jit_force_inline
def _is_dominated(prover: Prover, maximal_node: int, down_set: int, last_level: int) -> bool:
    """Return True if ``maximal_node`` can drop a parent at no loss, or add one at a gain, in every completion."""
    member_sets = prover.int_scratch[_MEMBERS]
    lower_sets = prover.int_scratch[_LOWER_SETS]
    scores = prover.scores[maximal_node]
    improving_set, unvisited_set = 0, lower_sets[last_level] | member_sets[last_level]
    while unvisited_set:
        node_bit = unvisited_set & -unvisited_set
        unvisited_set ^= node_bit
        if scores[down_set | node_bit] > scores[down_set & ~node_bit]:
            improving_set |= node_bit
    covered_set = 0
    for level in range(last_level, -1, -1):
        included_set, excluded_set = member_sets[level] & down_set, member_sets[level] & ~down_set
        if included_set and not included_set & covered_set and not included_set & improving_set:
            return True
        if included_set:
            covered_set |= lower_sets[level]
        if excluded_set and not lower_sets[level] & ~down_set and not excluded_set & ~improving_set:
            return True
    return False


@jit_internal
def _find_state_slot(prover: Prover, depth: int, block_count: int) -> tuple[np.uint64, bool]:
    """Write the state's key to the scratch array. Return its memo slot, and whether that slot holds this state."""
    key, digest = prover.int_scratch[_KEY], np.uint64(0)
    for i in range(block_count):
        packed_block, insertion_index = pack_sets(prover.lower_sets[depth, i], prover.member_sets[depth, i]), i
        digest += hash_splitmix64(np.uint64(packed_block))
        while insertion_index and key[insertion_index - 1] > packed_block:
            key[insertion_index] = key[insertion_index - 1]
            insertion_index -= 1
        key[insertion_index] = packed_block
    key[block_count] = 0
    slot, is_cached = digest & np.uint64(len(prover.state_values) - 1), True
    for i in range(min(block_count + 1, len(key) - 1)):
        is_cached &= prover.state_keys[slot, 1 + i] == key[i]
    return slot, is_cached


@jit_force_inline
def _store_state(prover: Prover, depth: int, block_count: int, value: float, is_final: bool) -> None:
    slot, key = _find_state_slot(prover, depth, block_count)[0], prover.int_scratch[_KEY]
    prover.state_keys[slot, 0], prover.state_values[slot] = is_final, value
    for i in range(min(block_count + 1, len(key) - 1)):
        prover.state_keys[slot, 1 + i] = key[i]
