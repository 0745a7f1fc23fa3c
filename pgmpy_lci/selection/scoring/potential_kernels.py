"""Depth-first traversals that compute the potential of every subset of the variables. See ``potentials.py``."""

from math import log

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IntArray
from pgmpy_lci.jit.compiler import jit_kernel
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.families.discrete import DiscreteData, compute_table_scores, refine_partition
from pgmpy_lci.selection.scoring.local_score import SINGULARITY_TOLERANCE, Scorer


class SubsetStack(Struct):
    """The stack of a depth-first traversal of subsets, with arrays indexed by depth.

    A subset is extended only by variables after its last one.
    """

    subset: IntArray
    next_variable: IntArray


def create_stack(node_count: int) -> SubsetStack:
    return SubsetStack(np.zeros(node_count + 1, dtype=np.int64), np.zeros(node_count + 1, dtype=np.int64))


@jit_kernel
def tabulate_gaussian_potential(
    scorer: Scorer, table: FloatArray, stack: SubsetStack, schur_complements: FloatArray
) -> None:
    """Fill the last column of ``table`` with −n/2 log det of each subset's correlations, minus its penalty.

    ``schur_complements`` has shape (nodes + 1, nodes, nodes). At each depth, its upper triangle holds the Schur
    complement of the current subset in the correlation matrix, for the subsequent variables.
    """
    node_count, depth, potential = schur_complements.shape[1], 0, table[:, -1]
    potential[0] = 0.0
    while depth >= 0 and not scorer.stop_flag[0]:
        subset, v = stack.subset[depth], stack.next_variable[depth]
        if v == node_count or depth > scorer.max_indegree:
            depth -= 1
            continue
        stack.next_variable[depth] += 1
        complement, next_complement = schur_complements[depth], schur_complements[depth + 1]
        if complement[v, v] > SINGULARITY_TOLERANCE:
            extended_subset = subset | 1 << v
            log_likelihood = -scorer.weighted_row_count / 2 * log(complement[v, v])
            potential[extended_subset] = potential[subset] + log_likelihood - scorer.penalty_per_parameter * depth
            for i in range(v + 1, node_count):
                slope = complement[v, i] / complement[v, v]
                for j in range(i, node_count):
                    next_complement[i, j] = complement[i, j] - slope * complement[v, j]
            depth += 1
            stack.subset[depth], stack.next_variable[depth] = extended_subset, v + 1


@jit_kernel
def tabulate_discrete_potential(
    scorer: Scorer,
    data: DiscreteData,
    table: FloatArray,
    stack: SubsetStack,
    required_mask: BoolArray,
    cell_keys: IntArray,
    key_bounds: IntArray,
    table_sizes: FloatArray,
) -> None:
    """Fill the last column of ``table`` with the contingency table score of each subset in ``required_mask``.

    For each depth, ``cell_keys`` holds the cell of each unique row, ``key_bounds`` an exclusive upper bound on those
    keys, and ``table_sizes`` the total number of cells.
    """
    depth, weights, potential = 0, data.weights[0], table[:, -1]
    potential[0] = compute_table_scores(
        scorer, data, weights, cell_keys[0], key_bounds[0], table_sizes[0], key_bounds[0]
    )[0]
    while depth >= 0 and not scorer.stop_flag[0]:
        v = stack.next_variable[depth]
        extended_subset = stack.subset[depth] | 1 << v
        stack.next_variable[depth] += 1
        if v == len(scorer.cardinalities):
            depth -= 1
        elif required_mask[extended_subset]:
            key_bound = refine_partition(scorer, data, cell_keys[depth], key_bounds[depth], v, cell_keys[depth + 1])
            depth += 1
            stack.subset[depth], stack.next_variable[depth] = extended_subset, v + 1
            key_bounds[depth] = key_bound
            table_sizes[depth] = table_sizes[depth - 1] * scorer.cardinalities[v]
            edge_penalty = scorer.penalty_per_edge * depth * (depth - 1) / 2
            scores = compute_table_scores(
                scorer, data, weights, cell_keys[depth], key_bound, table_sizes[depth], key_bound
            )
            potential[extended_subset] = scores[0] - edge_penalty
