"""The inner loops of the dynamic program for the optimal chain. ``exact.py`` describes its table."""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import disable_vectorization, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_kernel
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.local_score import Scorer

SUFFIX_COLUMN, SCORE_COLUMN = 0, 1  # the table's column for g, and its first column of local scores
_LOW_BITS = 3  # the number of free variables whose subsets are enumerated exhaustively
_TIE_TOLERANCE = 1e-9


class _Workspace(Struct):
    """The scratch arrays of one task, for a prefix T. All have shape (64,)."""

    free_nodes: IntArray  # the variables outside T
    node_bits: IntArray  # the bitmask of each free node
    node_scores: FloatArray  # the score of each free node given T
    low_sets: IntArray  # all subsets of the first _LOW_BITS free nodes
    low_scores: FloatArray  # the total score of each of those subsets
    layer_scores: FloatArray  # by depth: the total score of the partial layer
    end_indices: IntArray  # by depth: the exclusive end of the free nodes that may still join the layer


def create_workspace() -> _Workspace:
    integer_arrays: dict[str, IntArray] = {
        name: np.zeros(64, dtype=np.int64) for name in ("free_nodes", "node_bits", "low_sets", "end_indices")
    }
    float_arrays = {name: np.zeros(64) for name in ("node_scores", "low_scores", "layer_scores")}
    return _Workspace(**integer_arrays, **float_arrays)


@jit_force_inline
def _get_local_score(scorer: Scorer, table: FloatArray, v: int, prefix: int) -> float:
    if table.shape[1] > 2:
        return table[np.uint64(prefix), SCORE_COLUMN + v]
    if prefix & scorer.forbidden_parents[v, 0] | scorer.required_parents[v, 0] & ~prefix:
        return -scorer.violation_penalty
    return table[np.uint64(prefix | 1 << v), SCORE_COLUMN] - table[np.uint64(prefix), SCORE_COLUMN]


@jit_kernel
def solve_block(
    scorer: Scorer,
    workspace: _Workspace,
    table: FloatArray,
    next_layers: IntArray,
    first_prefix: int,
    prefix_count: int,
    is_unconstrained_potential: bool,
) -> None:
    """Fill in g(T) and its maximizer ``next_layers[T]`` for ``prefix_count`` prefixes T, from ``first_prefix`` on.

    ``table`` has shape (subsets, columns), and ``next_layers`` has shape (subsets,). ``is_unconstrained_potential`` is
    true if the scores come from a potential and there are no edge constraints.

    A layer B is extended depth first. Since the best chain after T ∪ B could itself start with the untried variables w,
    they can add at most Σ max(0, s(w | T) − s(w | T ∪ B)) to its score. The subsets of the first ``_LOW_BITS`` free
    variables are enumerated exhaustively: they are close in memory, and cost less to evaluate than their bounds.
    """
    free_nodes, node_bits, node_scores = workspace.free_nodes, workspace.node_bits, workspace.node_scores
    low_sets, low_scores = workspace.low_sets, workspace.low_scores
    full_set = len(table) - 1
    for prefix in range(min(first_prefix + prefix_count, full_set) - 1, first_prefix - 1, -1):
        if scorer.stop_flag[0]:
            return

        # Score the free variables. The first candidate is a single final layer that contains all of them.
        remaining_set, free_count = full_set ^ prefix, 0
        best_score, best_next_prefix = table[prefix, SUFFIX_COLUMN], full_set
        while remaining_set:
            v = find_lowest_bit(remaining_set)
            free_nodes[free_count], node_bits[free_count] = v, 1 << v
            node_scores[free_count] = _get_local_score(scorer, table, v, prefix)
            best_score += node_scores[free_count]
            remaining_set ^= 1 << v
            free_count += 1

        # For a good initial bound, try all subsets of the first ``low_count`` variables, then the other singletons.
        low_count, combination_count = min(free_count, _LOW_BITS), 1
        for i in range(low_count):
            for j in range(combination_count):
                low_scores[combination_count + j] = low_scores[j] + node_scores[i]
                low_sets[combination_count + j] = low_sets[j] | node_bits[i]
            combination_count *= 2
        for j in range(1, combination_count + free_count - low_count):
            singleton_index = j - combination_count + low_count
            next_prefix = prefix | (low_sets[j] if j < combination_count else node_bits[singleton_index])
            first_layer_score = low_scores[j] if j < combination_count else node_scores[singleton_index]
            score = first_layer_score + table[np.uint64(next_prefix), SUFFIX_COLUMN]
            if score > best_score:
                best_score, best_next_prefix = score, next_prefix

        # Extend the layer with the other variables. Only those before ``end`` may still join ``current_set``.
        depth, current_set, layer_score = 0, prefix, 0.0
        i, end = low_count, free_count
        while depth or i < end:
            if i == end:
                depth -= 1
                current_set ^= node_bits[end]
                layer_score = workspace.layer_scores[depth]
                i, end = end + 1, workspace.end_indices[depth]
                continue
            next_prefix = current_set | node_bits[np.uint64(i)]
            next_layer_score = layer_score + node_scores[np.uint64(i)]
            upper_bound = next_layer_score + table[np.uint64(next_prefix), SUFFIX_COLUMN]
            if is_unconstrained_potential:
                potential = table[np.uint64(next_prefix), SCORE_COLUMN]
                for j in range(i):
                    disable_vectorization()
                    extended_potential = table[np.uint64(next_prefix | node_bits[j]), SCORE_COLUMN]
                    upper_bound += max(0.0, node_scores[j] + potential - extended_potential)
            else:
                for j in range(i):
                    next_node_score = _get_local_score(scorer, table, free_nodes[j], next_prefix)
                    upper_bound += max(0.0, node_scores[j] - next_node_score)
            if upper_bound > best_score + _TIE_TOLERANCE:
                threshold = best_score - next_layer_score
                for j in range(combination_count):
                    score = low_scores[j] + table[np.uint64(next_prefix | low_sets[j]), SUFFIX_COLUMN]
                    if score > threshold:
                        # A rarely taken branch is faster than a vectorized running maximum.
                        disable_vectorization()
                        threshold = score
                        best_score, best_next_prefix = next_layer_score + score, next_prefix | low_sets[j]
                if i > low_count:
                    workspace.layer_scores[depth], workspace.end_indices[depth] = layer_score, end
                    depth += 1
                    current_set, layer_score = next_prefix, next_layer_score
                    i, end = low_count, i
                    continue
            i += 1
        table[prefix, SUFFIX_COLUMN] = best_score
        next_layers[prefix] = best_next_prefix ^ prefix
