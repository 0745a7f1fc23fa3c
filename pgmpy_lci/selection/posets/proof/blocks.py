"""Upper bounds on blocks, which are tightened only as far as a threshold requires.

    Q(L, B)    = max over a maximal node w in B, and C ⊂ B − w below it, of  V(L, C, w) + Q(L ∪ C, B − C − w)
    V(L, C, w) = max over K ⊂ L of  s(w | K ∪ C) + Q(K, C)

Q is an upper bound and not the block's value, since the other members may have any parents in C, not only down-sets. In
the code, L is ``lower_set``, B is ``members``, w is ``maximal_node``, C is ``members_below`` and K is ``retained_set``.
A choice of w and C is a *split*, and V is its *branch* bound.
"""

import numpy as np

from pgmpy_lci.jit.bitsets import count_bits, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_inline_always, jit_internal
from pgmpy_lci.selection.posets.proof.prover import (
    COST,
    HALTED,
    NO_MAXIMAL_NODE,
    Prover,
    lookup_bound,
    pack_move,
    pack_sets,
    select_covering_moves,
    should_halt,
    store_bound,
    unpack_move,
    unpack_sets,
)

LOOKUP_COST = 10


@jit_force_inline
def get_block_bound(prover: Prover, lower_set: int, members: int) -> float:
    """Return the current bound on Q(L, B). Its initial value comes from the best unrestricted DAGs."""
    if members & members - 1 == 0:
        return prover.max_over_subsets[find_lowest_bit(members), np.uint64(lower_set)] if members else 0.0
    bound = lookup_bound(prover.block_memo, lower_set, members, NO_MAXIMAL_NODE)[0]
    if bound < np.inf:
        return bound
    prefix_set, union_set = np.uint64(lower_set), np.uint64(lower_set | members)
    return min(
        prover.best_prefix_scores[union_set] - prover.best_prefix_scores[prefix_set],
        prover.best_suffix_scores[prefix_set] - prover.best_suffix_scores[union_set],
    )


@jit_internal
def tighten_block_bound(prover: Prover, lower_set: int, members: int, threshold: float, start: int) -> float:
    """Return Q(L, B) if it exceeds ``threshold``, or else an upper bound that is at most ``threshold``.

    ``start`` is the first free index of the move stack.
    """
    cached_bound = get_block_bound(prover, lower_set, members)
    if (
        members & members - 1 == 0
        or cached_bound <= threshold
        or lookup_bound(prover.block_memo, lower_set, members, NO_MAXIMAL_NODE)[1]
    ):
        return cached_bound
    end, best_bound = _push_splits(prover, lower_set, members, threshold, start)
    end, cutoff = select_covering_moves(prover.moves, prover.bounds, start, end, members, threshold), threshold
    for i in range(start, end):
        if prover.bounds[i] <= cutoff or cached_bound <= cutoff:
            best_bound = max(best_bound, prover.bounds[i])
            break
        prover.counters[COST] += 2 * LOOKUP_COST
        maximal_node, members_below = unpack_move(prover.moves[i])
        remaining_members = members ^ members_below ^ 1 << maximal_node
        branch_bound = _get_branch_bound(prover, lower_set, members_below, maximal_node)[0]
        remaining_bound = get_block_bound(prover, lower_set | members_below, remaining_members)

        # Tighten both terms, the smaller set first, while their sum can still exceed cutoff.
        can_improve = branch_bound + remaining_bound > cutoff
        if can_improve and count_bits(remaining_members) <= count_bits(members_below):
            remaining_bound = tighten_block_bound(
                prover, lower_set | members_below, remaining_members, cutoff - branch_bound, end
            )
            can_improve = remaining_bound > cutoff - branch_bound
        if can_improve:
            branch_bound = _tighten_branch_bound(
                prover, lower_set, members_below, maximal_node, cutoff - remaining_bound, end
            )
            can_improve = branch_bound > cutoff - remaining_bound
        if can_improve:
            remaining_bound = tighten_block_bound(
                prover, lower_set | members_below, remaining_members, cutoff - branch_bound, end
            )
            can_improve = remaining_bound > cutoff - branch_bound
        if prover.counters[HALTED]:
            break
        if can_improve:
            cutoff = max(cutoff, min(prover.bounds[i], branch_bound + remaining_bound))
        best_bound = max(best_bound, min(cutoff, branch_bound + remaining_bound))
    return _finalize_bound(prover, lower_set, members, NO_MAXIMAL_NODE, min(best_bound, cached_bound), threshold)


@jit_force_inline
def _finalize_bound(
    prover: Prover, lower_set: int, members: int, maximal_node: int, bound: float, threshold: float
) -> float:
    """Store and return ``bound``. A halted search has proved nothing, so it only returns ``threshold``."""
    if prover.counters[HALTED]:
        return threshold
    store_bound(prover.block_memo, lower_set, members, maximal_node, bound, bound > threshold)
    return bound


@jit_force_inline
def _push_splits(prover: Prover, lower_set: int, members: int, threshold: float, start: int) -> tuple[int, float]:
    """Push each split whose bound exceeds ``threshold`` onto the move stack at ``start``.

    Return the new end of the stack, and the largest bound of the pruned splits.
    """
    prefix_scores, suffix_scores = prover.best_prefix_scores, prover.best_suffix_scores
    end, max_pruned_bound, unvisited_set = start, -np.inf, members
    prover.counters[COST] += 3 * LOOKUP_COST
    while unvisited_set:
        maximal_node = find_lowest_bit(unvisited_set)
        unvisited_set &= unvisited_set - 1
        other_members = members ^ 1 << maximal_node
        max_over_subsets = prover.max_over_subsets[maximal_node]
        max_over_supersets = prover.max_over_supersets[maximal_node]
        others_bound = get_block_bound(prover, lower_set, other_members)
        local_bound = max_over_subsets[lower_set | members]
        if others_bound <= threshold - local_bound:
            max_pruned_bound = max(max_pruned_bound, min(threshold, local_bound + others_bound))
            continue
        if should_halt(prover, end + (1 << count_bits(other_members))):
            return start, max_pruned_bound

        members_below, outside_score = 0, prefix_scores[lower_set] + suffix_scores[lower_set | other_members]
        while True:
            prover.counters[COST] += 1
            parent_set, local_bound = np.uint64(lower_set | members_below), max_over_supersets[np.uint64(members_below)]
            # This also prunes the next subsets in the enumeration, which add only lower bits.
            if local_bound + others_bound <= threshold:
                max_pruned_bound = max(max_pruned_bound, local_bound + others_bound)
                members_below |= other_members & (members_below & -members_below) - 1
            else:
                if lower_set:
                    local_bound = min(local_bound, max_over_subsets[parent_set])
                else:
                    local_bound = prover.scores[maximal_node, parent_set]
                bound = local_bound + others_bound
                if bound > threshold:
                    dag_bound = local_bound + prefix_scores[parent_set] + suffix_scores[parent_set] - outside_score
                    bound = min(bound, dag_bound)
                if bound > threshold:
                    remaining_members = other_members ^ members_below
                    split_bound = _get_split_bound(
                        prover, lower_set, members_below, maximal_node, remaining_members, local_bound, threshold
                    )
                    bound = min(bound, split_bound)
                if bound > threshold:
                    prover.moves[end], prover.bounds[end] = pack_move(maximal_node, members_below), bound
                    end += 1
                else:
                    max_pruned_bound = max(max_pruned_bound, bound)
            members_below = (members_below - other_members) & other_members  # the next subset
            if not members_below:
                break
    return end, max_pruned_bound


@jit_force_inline
def _get_split_bound(
    prover: Prover,
    lower_set: int,
    members_below: int,
    maximal_node: int,
    remaining_members: int,
    local_bound: float,
    threshold: float,
) -> float:
    """Return a bound on a split from the memo, given ``local_bound`` on the local score of ``maximal_node``."""
    prover.counters[COST] += 2 * LOOKUP_COST
    remaining_bound = get_block_bound(prover, lower_set | members_below, remaining_members)
    bound = local_bound + get_block_bound(prover, lower_set, members_below) + remaining_bound
    if bound > threshold and lower_set and members_below:
        return min(bound, lookup_bound(prover.block_memo, lower_set, members_below, maximal_node)[0] + remaining_bound)
    return bound


@jit_force_inline
def _get_local_score_bound(prover: Prover, lower_set: int, members_below: int, maximal_node: int) -> float:
    """Return an upper bound on s(w | K ∪ C) over all K ⊂ L."""
    if not lower_set:
        return prover.scores[maximal_node, members_below]
    return min(
        prover.max_over_subsets[maximal_node, lower_set | members_below],
        prover.max_over_supersets[maximal_node, members_below],
    )


@jit_force_inline
def _get_branch_bound(prover: Prover, lower_set: int, members_below: int, maximal_node: int) -> tuple[float, bool]:
    """Return the current bound on V(L, C, w), and whether it is final."""
    if not members_below:
        return prover.max_over_subsets[maximal_node, lower_set], True
    stored_bound, is_final = (
        lookup_bound(prover.block_memo, lower_set, members_below, maximal_node) if lower_set else (np.inf, False)
    )
    local_bound = _get_local_score_bound(prover, lower_set, members_below, maximal_node)
    below_bound = get_block_bound(prover, lower_set, members_below)
    return min(stored_bound, local_bound + below_bound), is_final


@jit_inline_always
def _tighten_branch_bound(
    prover: Prover, lower_set: int, members_below: int, maximal_node: int, threshold: float, start: int
) -> float:
    """Return V(L, C, w) if it exceeds ``threshold``, or else an upper bound that is at most ``threshold``.

    Nodes are removed from K one at a time, depth first, since the bounds on both terms of V can only decrease.
    """
    cached_bound, is_final = _get_branch_bound(prover, lower_set, members_below, maximal_node)
    if is_final or cached_bound <= threshold:
        return cached_bound
    local_bound = _get_local_score_bound(prover, lower_set, members_below, maximal_node)
    below_bound = tighten_block_bound(prover, lower_set, members_below, threshold - local_bound, start)
    if below_bound <= threshold - local_bound:
        return min(threshold, local_bound + below_bound)
    if not lower_set:
        return local_bound + below_bound

    # A stack entry holds K, the subset of K that may still be removed, and a bound on Q(K, C).
    prover.moves[start], prover.bounds[start] = pack_sets(lower_set, lower_set), below_bound
    end, best_bound, cutoff = start + 1, -np.inf, threshold
    while end > start and not should_halt(prover, end):
        end -= 1
        prover.counters[COST] += LOOKUP_COST
        retained_set, removable_set = unpack_sets(prover.moves[end])
        below_bound = prover.bounds[end]
        local_bound = min(
            prover.max_over_subsets[maximal_node, retained_set | members_below],
            prover.max_over_supersets[maximal_node, retained_set ^ removable_set | members_below],
        )
        if local_bound + below_bound > cutoff:
            below_bound = min(below_bound, get_block_bound(prover, retained_set, members_below))
        if local_bound + below_bound <= cutoff:
            best_bound = max(best_bound, local_bound + below_bound)
            continue
        node_score = prover.scores[maximal_node, retained_set | members_below]
        if node_score + below_bound > cutoff:
            tightened_bound = tighten_block_bound(prover, retained_set, members_below, cutoff - node_score, end)
            below_bound = min(below_bound, tightened_bound)
            if below_bound > cutoff - node_score:
                cutoff = max(cutoff, node_score + below_bound)
        end, max_pruned_bound = _push_subsets(
            prover, retained_set, removable_set, members_below, maximal_node, below_bound, cutoff, end
        )
        best_bound = max(best_bound, max_pruned_bound, min(cutoff, node_score + below_bound))
    return _finalize_bound(prover, lower_set, members_below, maximal_node, min(best_bound, cached_bound), threshold)


@jit_force_inline
def _push_subsets(
    prover: Prover,
    retained_set: int,
    removable_set: int,
    members_below: int,
    maximal_node: int,
    below_bound: float,
    threshold: float,
    start: int,
) -> tuple[int, float]:
    """Push K minus each node of ``removable_set``, ordered so that the best local score is popped first.

    No subset is generated twice. Return the new end of the stack, and the largest bound of the pruned subsets.
    """
    moves, bounds = prover.moves, prover.bounds
    end, max_pruned_bound = start, -np.inf
    while removable_set:
        removed_bit = removable_set & -removable_set
        removable_set ^= removed_bit
        bound = prover.max_over_subsets[maximal_node, retained_set ^ removed_bit | members_below] + below_bound
        if bound <= threshold:
            max_pruned_bound = max(max_pruned_bound, bound)
            continue
        node_score, insertion_index = prover.scores[maximal_node, retained_set ^ removed_bit | members_below], end
        while insertion_index > start and bounds[insertion_index - 1] > node_score:
            moves[insertion_index], bounds[insertion_index] = moves[insertion_index - 1], bounds[insertion_index - 1]
            insertion_index -= 1
        moves[insertion_index], bounds[insertion_index] = removed_bit, node_score
        end += 1
    for i in range(start, end):
        removed_bit = moves[i]
        moves[i], bounds[i] = pack_sets(retained_set ^ removed_bit, removable_set), below_bound
        removable_set |= removed_bit
    return end, max_pruned_bound
