"""The data structures of the exact poset search: tables over all node sets, memo tables, and a stack of moves."""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import count_bits, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_kernel
from pgmpy_lci.jit.random_streams import hash_splitmix64
from pgmpy_lci.jit.structs import Struct

# Indices into Prover.counters. One cost unit takes about 5 ns.
COST, MAX_COST, HALTED, BEST_MOVE, ROOT_BLOCK_COUNT = range(5)
NO_MAXIMAL_NODE = 31  # replaces the maximal node in the memo key of an entire block

_NODE_BITS, _SET_BITS = 5, 26
_WAY_COUNT = 4  # the slots of one memo bucket, which share a cache line
_MAX_BLOCK_MEMO_BITS, _MAX_STATE_MEMO_BITS = 20, 18
_RESERVED_MOVE_COUNT = 2_000  # stack entries that a search may push without calling should_halt


class Prover(Struct):
    """The arrays of one exact poset search. Node sets are bitmasks, and ``set_count`` is ``2**node_count``."""

    scores: FloatArray  # (node_count, set_count): each node's local score for each parent set
    max_over_subsets: FloatArray  # (node_count, set_count): the maximum of scores over the subsets of each set
    max_over_supersets: FloatArray  # (node_count, set_count): the maximum over the supersets of each set
    best_prefix_scores: FloatArray  # (set_count,): the score of the best DAG on each set
    best_suffix_scores: FloatArray  # (set_count,): the score of the best DAG on the complement, given each set

    block_memo: IntArray  # (bucket_count, _WAY_COUNT, 2): key << 1 | is_final, and the bits of the float bound
    state_keys: IntArray  # (slot_count, node_count + 1): is_final, then the sorted packed blocks, terminated by 0
    state_values: FloatArray  # (slot_count,)

    moves: IntArray  # stack of the moves that the active recursive calls have yet to try
    bounds: FloatArray  # the upper bound of each move
    member_sets: IntArray  # (depth_count, node_count): the members of each block at each depth, lower blocks first
    lower_sets: IntArray  # (depth_count, node_count)
    int_scratch: IntArray  # (5, node_count + 1): not preserved across recursive calls
    float_scratch: FloatArray  # (3, node_count + 1)
    counters: IntArray
    stop_flag: IntArray  # (1,)


def build_prover(scores: FloatArray, stop_flag: IntArray) -> Prover:
    """Return a prover whose root state is one block of all nodes. :func:`tabulate_bounds` must then fill its tables."""
    node_count, set_count = scores.shape
    move_count, state_count = max(1 << 16, 4 * set_count), 1 << min(node_count + 4, _MAX_STATE_MEMO_BITS)
    prover = Prover(
        scores=scores,
        max_over_subsets=scores.copy(),
        max_over_supersets=scores.copy(),
        best_prefix_scores=np.zeros(set_count),
        best_suffix_scores=np.zeros(set_count),
        block_memo=np.zeros((1 << min(3 * node_count // 2, _MAX_BLOCK_MEMO_BITS), _WAY_COUNT, 2), dtype=np.int64),
        state_keys=np.zeros((state_count, node_count + 1), dtype=np.int64),
        state_values=np.zeros(state_count),
        moves=np.zeros(move_count, dtype=np.int64),
        bounds=np.zeros(move_count),
        member_sets=np.zeros((2 * node_count + 2, node_count), dtype=np.int64),
        lower_sets=np.zeros((2 * node_count + 2, node_count), dtype=np.int64),
        int_scratch=np.zeros((5, node_count + 1), dtype=np.int64),
        float_scratch=np.zeros((3, node_count + 1)),
        counters=np.zeros(5, dtype=np.int64),
        stop_flag=stop_flag,
    )
    prover.member_sets[0, 0], prover.counters[ROOT_BLOCK_COUNT] = set_count - 1, 1
    return prover


@jit_kernel
def tabulate_bounds(
    max_over_subsets: FloatArray,
    max_over_supersets: FloatArray,
    best_prefix_scores: FloatArray,
    best_suffix_scores: FloatArray,
    stop_flag: IntArray,
) -> None:
    """Fill a prover's four tables of best scores in place. The first two must start as copies of the scores."""
    node_count, set_count = max_over_subsets.shape
    for v in range(node_count):
        for u in range(node_count):
            if stop_flag[0]:
                return
            for start in range(0, set_count, 2 << u):
                for subset in range(np.uint64(start), np.uint64(start + (1 << u))):
                    superset = subset + np.uint64(1 << u)
                    if u == v:  # a node is not its own parent
                        max_over_subsets[v, superset] = max_over_subsets[v, subset]
                    else:
                        max_over_subsets[v, superset] = max(max_over_subsets[v, superset], max_over_subsets[v, subset])
                        superset_score = max_over_supersets[v, superset]
                        max_over_supersets[v, subset] = max(superset_score, max_over_supersets[v, subset])
    for node_set in range(1, set_count):
        complement, unvisited_set = set_count - 1 - node_set, node_set
        best_prefix_scores[node_set] = best_suffix_scores[complement] = -np.inf
        while unvisited_set and not stop_flag[0]:
            v = find_lowest_bit(unvisited_set)
            unvisited_set ^= 1 << v
            prefix_score = best_prefix_scores[node_set ^ 1 << v] + max_over_subsets[v, node_set ^ 1 << v]
            best_prefix_scores[node_set] = max(best_prefix_scores[node_set], prefix_score)
            suffix_score = max_over_subsets[v, complement] + best_suffix_scores[complement | 1 << v]
            best_suffix_scores[complement] = max(best_suffix_scores[complement], suffix_score)


@jit_force_inline
def should_halt(prover: Prover, move_count: int) -> bool:
    """Return True, and set ``HALTED``, on a stop request, an exceeded cost limit or a stack overflow.

    ``move_count`` is the number of moves that the stack must hold.
    """
    if (
        prover.stop_flag[0]
        or prover.counters[COST] > prover.counters[MAX_COST]
        or move_count > len(prover.moves) - _RESERVED_MOVE_COUNT
    ):
        prover.counters[HALTED] = 1
    return bool(prover.counters[HALTED])


@jit_force_inline
def pack_sets(lower_set: int, members: int) -> int:
    """Pack two sets into one integer."""
    return members << _SET_BITS | lower_set


@jit_force_inline
def unpack_sets(packed_sets: int) -> tuple[int, int]:
    """Return the ``lower_set`` and ``members`` that :func:`pack_sets` packed."""
    return packed_sets & (1 << _SET_BITS) - 1, packed_sets >> _SET_BITS


@jit_force_inline
def pack_move(maximal_node: int, down_set: int) -> int:
    """Pack the move that makes ``maximal_node`` maximal, with ``down_set`` below it, into one integer."""
    return (down_set | 1 << maximal_node) << _NODE_BITS | maximal_node


@jit_force_inline
def unpack_move(move: int) -> tuple[int, int]:
    """Return the ``maximal_node`` and ``down_set`` that :func:`pack_move` packed."""
    maximal_node = move & (1 << _NODE_BITS) - 1
    return maximal_node, move >> _NODE_BITS ^ 1 << maximal_node


@jit_force_inline
def _hash_to_bucket(memo: IntArray, key: int) -> np.uint64:
    return hash_splitmix64(np.uint64(key)) & np.uint64(len(memo) - 1)


@jit_force_inline
def lookup_bound(memo: IntArray, lower_set: int, members: int, maximal_node: int) -> tuple[float, bool]:
    """Return the stored bound of a block, or infinity if there is none, and whether it is final.

    Full keys are compared, so a hash collision can't return a wrong bound.
    """
    key = pack_sets(lower_set, members) << _NODE_BITS | maximal_node
    bucket = _hash_to_bucket(memo, key)
    for way in range(_WAY_COUNT):
        if memo[bucket, way, 0] >> 1 == key:
            return np.int64(memo[bucket, way, 1]).view(np.float64), memo[bucket, way, 0] & 1 == 1
    return np.inf, False


@jit_internal
def store_bound(memo: IntArray, lower_set: int, members: int, maximal_node: int, bound: float, is_final: bool) -> None:
    """Store ``bound`` for a block, evicting the smallest block in its bucket, which is the cheapest to recompute."""
    key = pack_sets(lower_set, members) << _NODE_BITS | maximal_node
    bucket, chosen_way, min_block_size = _hash_to_bucket(memo, key), 0, 4 * _SET_BITS
    for way in range(_WAY_COUNT):
        stored_key = memo[bucket, way, 0] >> 1
        if stored_key == key:
            block_size = -1
        else:
            block_size = count_bits(stored_key >> _NODE_BITS) + count_bits(stored_key >> _NODE_BITS + _SET_BITS)
        if block_size < min_block_size:
            chosen_way, min_block_size = way, block_size
    memo[bucket, chosen_way, 0] = key << 1 | is_final
    memo[bucket, chosen_way, 1] = np.float64(bound).view(np.int64)


@jit_internal
def select_covering_moves(
    moves: IntArray, bounds: FloatArray, start: int, end: int, members: int, threshold: float
) -> int:
    """Retain the ``moves[start:end]`` that cover one node of ``members``, and return the new end of the stack.

    Every member is at or below some maximal node, so any member is a valid choice. The one whose moves have the least
    total cubed slack over ``threshold`` is chosen. The retained moves are sorted by descending bound.
    """
    min_slack, chosen_member_bit = np.inf, 0
    while members:
        member_bit = (members & -members) << _NODE_BITS
        members &= members - 1
        slack = 0.0
        for i in range(np.uint64(start), np.uint64(end)):
            slack += (bounds[i] - threshold) ** 3 if moves[i] & member_bit else 0.0
        if slack < min_slack:
            min_slack, chosen_member_bit = slack, member_bit
    retained_end = start
    for i in range(start, end):
        if moves[i] & chosen_member_bit:
            moves[retained_end], bounds[retained_end] = moves[i], bounds[i]
            retained_end += 1

    stride = 1  # Shell sort, which needs no extra memory
    while 3 * stride < retained_end - start:
        stride = 3 * stride + 1
    while stride:
        for i in range(start + stride, retained_end):
            move, bound, insertion_index = moves[i], bounds[i], i
            while insertion_index - stride >= start and bounds[insertion_index - stride] < bound:
                moves[insertion_index] = moves[insertion_index - stride]
                bounds[insertion_index] = bounds[insertion_index - stride]
                insertion_index -= stride
            moves[insertion_index], bounds[insertion_index] = move, bound
        stride //= 3
    return retained_end
