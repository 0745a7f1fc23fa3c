"""Tabulate the score of every node given every parent set, for the exact searches. A set is indexed by its bitmask."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.jit.indexed_bitsets import to_indexed_bitsets
from pgmpy_lci.selection.scoring import potentials
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.kernel_inputs import GAUSSIAN
from pgmpy_lci.selection.scoring.local_score import Scorer
from pgmpy_lci.structure.dag import Dag

_COST_PER_FAMILY = 100  # in units of the time to count one row
_SCORE_TOLERANCE = 1e-3  # allows for rounding error in a score


def tabulate_subset_scores(
    compiled_score: CompiledScore, minimal_dag: Dag | None, max_rows_visited: float, for_chain: bool = False
) -> FloatArray | None:
    """Return the local scores with shape (nodes, subsets), or ``None`` if that would exceed ``max_rows_visited``.

    ``minimal_dag`` is the smallest poset or chain that satisfies the constraints. If it is given, a family that the
    optimum can't contain is not evaluated, and is scored as a constraint violation.
    """
    scorer, subsets = compiled_score.scorer, np.arange(1 << compiled_score.node_count)
    discrete_count, is_gaussian = len(scorer.cardinalities), compiled_score.inputs.score_type == GAUSSIAN
    candidate_mask = _find_allowed_prefixes(scorer, subsets) if for_chain else np.ones(len(subsets), dtype=bool)
    directly_scored_nodes = [] if is_gaussian else range(discrete_count, compiled_score.node_count)
    discrete_sets = np.flatnonzero(candidate_mask.reshape(-1, 1 << discrete_count).any(axis=0))
    cost_per_node = _COST_PER_FAMILY * candidate_mask.sum() / 2 + estimate_dummy_cost(scorer, discrete_sets)
    estimated_cost = len(directly_scored_nodes) * cost_per_node
    if estimated_cost > max_rows_visited:
        return None

    score_table = np.full((compiled_score.node_count, len(subsets)), -scorer.violation_penalty)
    with progress.create_bar("Scoring all families", compiled_score.node_count) as progress_bar:
        # In this order, consecutive families share a prefix, whose computation is reused.
        lexicographic_subsets = subsets.reshape([2] * compiled_score.node_count).T.ravel()
        for v in directly_scored_nodes:
            allowed_mask = candidate_mask & _find_allowed_parent_sets(scorer, v, subsets)
            parent_sets = lexicographic_subsets[allowed_mask[lexicographic_subsets]]
            children, parent_bitsets = np.full(len(parent_sets), v), to_indexed_bitsets(parent_sets[:, None])
            score_table[v, parent_sets] = compiled_score.compute_local_scores(children, parent_bitsets)[:, 0]
            progress_bar.update()
        potential_node_count = compiled_score.node_count if is_gaussian else discrete_count
        nodes_by_row_subset = _group_by_row_subset(scorer, range(potential_node_count))
        required_masks: dict[int, BoolArray] = {}
        if discrete_count:
            viable_mask = _find_viable_parent_sets(compiled_score, minimal_dag, score_table[discrete_count:], for_chain)
            viable_mask = viable_mask & candidate_mask[: 1 << discrete_count]
            required_masks = {
                row_subset: _find_required_families(scorer, nodes, viable_mask)
                for row_subset, nodes in nodes_by_row_subset.items()
            }
            required_count = sum(map(np.count_nonzero, required_masks.values()))
            if estimated_cost + required_count * compiled_score.family_data[0].weights.shape[1] > max_rows_visited:
                return None
        for row_subset, nodes in nodes_by_row_subset.items():
            potential = _compute_potential(compiled_score, row_subset, nodes, required_masks.get(row_subset))
            for v in nodes:
                without_node, with_node = potentials.split_by_membership(potential, v)
                node_scores = score_table[v, : len(potential)]
                local_scores = np.maximum(with_node - without_node, -scorer.violation_penalty)
                potentials.split_by_membership(node_scores, v)[0] = local_scores
                allowed_mask = _find_allowed_parent_sets(scorer, v, subsets[: len(node_scores)])
                node_scores[~allowed_mask] = -scorer.violation_penalty
            progress_bar.update(len(nodes))
    return score_table


def estimate_dummy_cost(scorer: Scorer, discrete_sets: IndexArray) -> float:
    """Return the number of multiplications to Cholesky-factorize the dummy columns of each of ``discrete_sets``."""
    dummy_counts = np.zeros(len(discrete_sets))
    for v in range(1, len(scorer.cardinalities)):  # the first variable is the largest, and costs little
        dummy_counts += (discrete_sets >> v & 1) * (scorer.cardinalities[v] - 1)
    return float((dummy_counts**3).sum() / 6)


def _find_allowed_parent_sets(scorer: Scorer, v: int, subsets: IndexArray) -> BoolArray:
    """Return a mask of the ``subsets`` that satisfy the edge constraints as parent sets of ``v``."""
    required_parents = scorer.required_parents[v, 0]
    return subsets & (scorer.forbidden_parents[v, 0] | 1 << v | required_parents) == required_parents


def _find_allowed_prefixes(scorer: Scorer, subsets: IndexArray) -> BoolArray:
    """Return a mask of the ``subsets`` that contain no forbidden parent of any node outside them."""
    candidate_mask = np.ones(len(subsets), dtype=bool)
    for v in np.flatnonzero(scorer.forbidden_parents[:, 0]).tolist():
        candidate_mask &= (subsets & 1 << v != 0) | (subsets & scorer.forbidden_parents[v, 0] == 0)
    return candidate_mask


def _group_by_row_subset(scorer: Scorer, nodes: Sequence[int]) -> dict[int, list[int]]:
    nodes_by_row_subset: dict[int, list[int]] = {}
    for v in nodes:
        nodes_by_row_subset.setdefault(int(scorer.row_subset_by_node[v]), []).append(v)
    return nodes_by_row_subset


def _find_viable_parent_sets(
    compiled_score: CompiledScore, minimal_dag: Dag | None, continuous_scores: FloatArray, for_chain: bool
) -> BoolArray:
    """Return a mask of the discrete parent sets that their penalty alone does not exclude.

    The bound follows from the fact that a discrete likelihood is at most 1.
    """
    scorer, cardinalities = compiled_score.scorer, compiled_score.scorer.cardinalities
    if minimal_dag is None:
        return potentials.find_sets_within_indegree(scorer)
    node_scores = compiled_score.compute_node_scores(minimal_dag)
    if for_chain:
        return potentials.find_viable_prefixes(scorer, continuous_scores.max(axis=1).sum() - node_scores.sum())
    # A poset remains a poset if a node loses all its parents, or if all discrete nodes keep only required parents.
    node_scores = node_scores[: len(cardinalities)]
    required_parents = scorer.required_parents[: len(cardinalities), 0]
    max_gains = np.where(required_parents, -node_scores.sum(), -node_scores) + _SCORE_TOLERANCE
    relative_cell_penalties = scorer.penalty_per_parameter * (cardinalities - 1) / max_gains
    relative_penalties = potentials.compute_table_sizes(cardinalities) * relative_cell_penalties.min()
    return (relative_penalties <= 1) & potentials.find_sets_within_indegree(scorer)


def _find_required_families(scorer: Scorer, nodes: Sequence[int], viable_mask: BoolArray) -> BoolArray:
    """Return a mask of the subsets whose potential is required for the scores of ``nodes``."""
    required_mask, subsets = np.zeros(len(viable_mask), dtype=bool), np.arange(len(viable_mask))
    for v in nodes:
        allowed_mask = viable_mask & _find_allowed_parent_sets(scorer, v, subsets)
        potentials.split_by_membership(required_mask, v)[1] |= potentials.split_by_membership(allowed_mask, v)[0]
    return potentials.mark_subsets(required_mask)


def _compute_potential(
    compiled_score: CompiledScore, row_subset: int, nodes: Sequence[int], required_mask: BoolArray | None
) -> FloatArray:
    """Return the potential over the subsets of variables, on the rows of ``row_subset``.

    The potential is discrete if ``required_mask`` is given, and Gaussian otherwise.
    """
    scorer, node_count = compiled_score.scorer, compiled_score.node_count
    weighted_row_count = float(scorer.subset_row_counts[row_subset])
    if required_mask is not None:
        table, data = np.full((len(required_mask), 1), np.nan), compiled_score.family_data[0]
        subset_data = replace(data, weights=data.weights[row_subset : row_subset + 1])
        potentials.fill_discrete_potential(compiled_score.pool, scorer, subset_data, table, required_mask)
        return table[:, 0]
    # A column that is a forbidden parent of all ``nodes`` is made singular, so no set that contains it is visited.
    is_used = ~np.bitwise_and.reduce(scorer.forbidden_parents[list(nodes), 0]) >> np.arange(node_count) & 1
    is_used[list(nodes)] = 1
    correlations = compiled_score.inputs.correlations[row_subset * node_count : (row_subset + 1) * node_count] * is_used
    max_indegree = min(scorer.max_indegree, int(weighted_row_count) - 2)
    subset_scorer = replace(scorer, weighted_row_count=weighted_row_count, max_indegree=max_indegree)
    table = np.full((1 << node_count, 1), np.nan)
    potentials.fill_gaussian_potential(compiled_score.pool, subset_scorer, correlations, table)
    return table[:, 0]
