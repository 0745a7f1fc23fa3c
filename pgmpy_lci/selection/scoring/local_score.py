"""The cached local score of a node given its parents, including constraint penalties, for the search kernels.

Each constraint violation costs ``Scorer.violation_penalty``, which exceeds any possible gain in fit. It is finite so
that sums and bounds stay meaningful, and a search can return to the feasible region. Scores omit terms that are the
same for all structures.

The kernels reach an uncached score through a function pointer, so they are compiled once for all scores. A *family
score* is a ``jit_callback`` with the signature ``(scorer, data, family_size) -> float``, where ``data`` is a ``Struct``
of its own, one per thread. It scores ``scorer.family[:family_size]``: the sorted parents, then the node. The result
includes the penalty for the parameters but not ``penalty_per_edge``, and is −inf or NaN if the family has no fit.
"""

from math import log
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import contains_node, count_bits
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_kernel
from pgmpy_lci.jit.indexed_bitsets import (
    add_node,
    count_intersection,
    count_nodes,
    extract_nodes,
    hash_set,
    toggle_node,
)
from pgmpy_lci.jit.structs import Struct

SINGULARITY_TOLERANCE = 3e-7**2  # for a residual variance on the correlation scale: the fits' DEVIATION_TOLERANCE²
# No family that satisfies the constraints scores below minus this fraction of the violation penalty.
MAX_FEASIBLE_LOSS_FRACTION = 0.01

_NODE_MULTIPLIER = 0xD6E8FEB86659FD93  # any odd number with well-mixed bits


class Scorer(Struct):
    """Settings and data shared by all threads, then the arrays of one thread. Unused arrays are empty."""

    weighted_row_count: float
    penalty_per_parameter: float
    penalty_per_edge: float  # a Gaussian score includes it in ``penalty_per_parameter``
    violation_penalty: float
    max_indegree: int
    has_edge_constraints: bool  # whether any node has forbidden or required parents
    forbidden_parents: IntArray  # (nodes, words): the parents that each node must not have
    required_parents: IntArray  # (nodes, words): the parents that each node must have
    observed_row_bits: IntArray  # (nodes, row words): the original rows that observe each node; empty for complete data
    # (sets, words): sets that are linearly dependent on the original rows. No continuous node's family may contain one.
    singular_sets: IntArray
    edit_penalty: FloatArray  # (1,): the penalty per edit to a source graph. Cached scores exclude it
    source_parents: IntArray  # (nodes, words): the parents that require no edit
    reversed_parents: IntArray  # (nodes, words): the parents that reverse a directed edge of the source graph
    cache: IntArray  # (slots, 2)
    stop_flag: IntArray  # (1,)
    row_subset_by_node: IntArray  # (nodes,): the row subset that each node is scored on; all 0 for complete data
    subset_row_counts: FloatArray
    cardinalities: IntArray  # (discrete nodes,): the nodes with probability tables, which precede the others

    family_scores: IntArray  # (nodes, 2): the addresses of each node's family score and of its data
    family: IntArray  # (nodes + 1,): the parents being scored, then the node


@intrinsic
def _call_family_score(context: Any, function_address: Any, scorer: Any, data_address: Any, family_size: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer_type = args[1].type
        function_type = ir.FunctionType(ir.DoubleType(), [pointer_type, pointer_type, ir.IntType(64)])
        function = builder.inttoptr(args[0], function_type.as_pointer())
        return builder.call(function, [args[1], builder.inttoptr(args[2], pointer_type), args[3]])

    return types.float64(types.int64, scorer, types.int64, types.int64), generate_code


@jit_force_inline
def compute_local_score(scorer: Scorer, v: int, parents: IntArray) -> float:
    """Return the score of ``v`` given the indexed bitset ``parents``, from the cache if possible.

    A cache slot stores (key xor value, value), so threads can share the cache without a lock.
    """
    key = hash_set(parents, np.uint64(v + 1) * np.uint64(_NODE_MULTIPLIER))
    slot = key & np.uint64(len(scorer.cache) - 1)
    score_bits = np.uint64(scorer.cache[slot, 1])
    if scorer.cache[slot, 0] ^ score_bits != key:
        score_bits = np.float64(_compute_uncached_score(scorer, v, parents)).view(np.uint64)
        scorer.cache[slot, 0] = key ^ score_bits
        scorer.cache[slot, 1] = score_bits
    return np.uint64(score_bits).view(np.float64) + _compute_edit_reward(scorer, v, parents)


@jit_force_inline
def _compute_edit_reward(scorer: Scorer, v: int, parents: IntArray) -> float:
    edit_penalty = scorer.edit_penalty[0]
    if not edit_penalty:
        return 0.0
    return edit_penalty * _count_saved_edits(parents, scorer.source_parents[v], scorer.reversed_parents[v])


@jit_internal
def _count_saved_edits(parents: IntArray, source_parents: IntArray, reversed_parents: IntArray) -> int:
    """Return the number of edits saved relative to the empty graph, which removes every edge of the source graph.

    A parent in neither ``source_parents`` nor ``reversed_parents`` is one additional edit.
    """
    return (
        2 * count_intersection(parents, source_parents)
        + count_intersection(parents, reversed_parents)
        - count_nodes(parents)
    )


@jit_force_inline
def compute_score_bound(scorer: Scorer, v: int, parents: IntArray) -> float:
    """Return an upper bound on the local score without reading the data: a discrete likelihood is at most 1."""
    if v >= len(scorer.cardinalities):
        return np.inf
    penalty = scorer.penalty_per_parameter * (scorer.cardinalities[v] - 1)
    for i in range(extract_nodes(parents, scorer.family)):
        if scorer.family[i] >= len(scorer.cardinalities):
            return -scorer.violation_penalty
        penalty *= scorer.cardinalities[scorer.family[i]]
    max_penalty = MAX_FEASIBLE_LOSS_FRACTION * scorer.violation_penalty
    return _compute_edit_reward(scorer, v, parents) - min(penalty, max_penalty)


@jit_force_inline
def count_violations(scorer: Scorer, v: int, parents: IntArray) -> int:
    excess_parent_count = max(0, count_nodes(parents) - scorer.max_indegree)
    if not scorer.has_edge_constraints:
        return excess_parent_count
    required_parents = scorer.required_parents[v]
    missing_parent_count = count_nodes(required_parents) - count_intersection(parents, required_parents)
    return excess_parent_count + missing_parent_count + count_intersection(parents, scorer.forbidden_parents[v])


@jit_internal
def _compute_uncached_score(scorer: Scorer, v: int, parents: IntArray) -> float:
    family_size = extract_nodes(parents, scorer.family) + 1
    scorer.family[family_size - 1] = v
    min_score = -scorer.violation_penalty
    if family_size > scorer.max_indegree + 1 or scorer.stop_flag[0] or _contains_singular_set(scorer, v, parents):
        score = min_score
    else:
        score = _call_family_score(scorer.family_scores[v, 0], scorer, scorer.family_scores[v, 1], family_size)
    if not score > min_score:  # also for NaN
        score = min_score
    edge_penalty = scorer.penalty_per_edge * (family_size - 1)
    return score - edge_penalty - scorer.violation_penalty * count_violations(scorer, v, parents)


@jit_force_inline
def _contains_singular_set(scorer: Scorer, v: int, parents: IntArray) -> bool:
    if v < len(scorer.cardinalities):
        return False
    for i in range(len(scorer.singular_sets)):
        singular_set = scorer.singular_sets[i]
        if count_intersection(singular_set, parents) + contains_node(singular_set, v) == count_nodes(singular_set):
            return True
    return False


@jit_force_inline
def has_complete_rows(scorer: Scorer, family_size: int, required_row_count: int) -> bool:
    """Return True if at least ``required_row_count`` rows observe the family, or if no values were imputed."""
    word_count = scorer.observed_row_bits.shape[1]
    for i in range(word_count):
        complete_rows = -1
        for j in range(family_size):
            complete_rows &= scorer.observed_row_bits[scorer.family[j], i]
        required_row_count -= count_bits(complete_rows)
        if required_row_count <= 0:
            return True
    return word_count == 0


@jit_force_inline
def compute_gaussian_score(scorer: Scorer, weighted_row_count: float, variance: float, parent_count: int) -> float:
    if not variance > SINGULARITY_TOLERANCE:
        return -scorer.violation_penalty
    return -weighted_row_count / 2 * log(variance) - scorer.penalty_per_parameter * parent_count


@jit_force_inline
def count_common_prefix(cached_nodes: IntArray, family: IntArray) -> int:
    """Return the number of leading parents that ``family`` shares with the previously scored family."""
    prefix_length, max_length = 0, min(len(family) - 1, cached_nodes[0])
    while prefix_length < max_length and cached_nodes[prefix_length + 1] == family[prefix_length]:
        prefix_length += 1
    return prefix_length


@jit_kernel
def score_families(
    scorer: Scorer, nodes: IntArray, parents: IntArray, extra_parents: IntArray, out: FloatArray
) -> None:
    """Set ``out[i, j]`` to the score of ``nodes[i]`` given the bitset ``parents[i]`` plus ``extra_parents[j]``.

    An extra parent of −1 adds no parent. The array shapes are, in order, (families,), (families, words), (extra
    parents,) and (families, extra parents).
    """
    for i in range(len(nodes)):
        for j in range(len(extra_parents)):
            u = extra_parents[j]
            is_added = u >= 0 and u != nodes[i] and not contains_node(parents[i], u)
            if is_added:
                add_node(parents[i], u)
            out[i, j] = compute_local_score(scorer, nodes[i], parents[i])
            if is_added:
                toggle_node(parents[i], u)
