"""Tabulate a score over all subsets of the variables, for the exact searches.

The native scores are differences, s(v | T) = Φ(T ∪ v) − Φ(T), so one potential Φ over subsets determines them all. A
subset is indexed by its bitmask.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, FloatArray, IntArray
from pgmpy_lci.jit.threads import MAX_BRIEF_COST, KernelPool
from pgmpy_lci.selection.scoring.families.discrete import DiscreteData
from pgmpy_lci.selection.scoring.local_score import Scorer
from pgmpy_lci.selection.scoring.potential_kernels import (
    create_stack,
    tabulate_discrete_potential,
    tabulate_gaussian_potential,
)

_SCORE_TOLERANCE = 1e-3  # allows for rounding error in a score


def fill_gaussian_potential(pool: KernelPool, scorer: Scorer, correlations: FloatArray, table: FloatArray) -> None:
    """Fill the last column of ``table``, which is NaN, with Φ. Penalize singular and oversized subsets."""
    node_count = len(correlations)
    schur_complements = np.zeros((node_count + 1, node_count, node_count))
    schur_complements[0] = correlations
    pool.call_kernel(
        tabulate_gaussian_potential,
        scorer,
        table,
        create_stack(node_count),
        schur_complements,
        is_brief=len(table) * node_count <= MAX_BRIEF_COST,
    )
    _mark_infeasible_subsets(table[:, -1], scorer.violation_penalty)


def fill_discrete_potential(
    pool: KernelPool, scorer: Scorer, data: DiscreteData, table: FloatArray, required_mask: BoolArray
) -> None:
    """Fill the last column of ``table``, which is NaN, with Φ for the subsets in ``required_mask``. Penalize others."""
    node_count = len(scorer.cardinalities)
    cell_keys = np.zeros((node_count + 1, data.weights.shape[1]), dtype=np.int32)
    key_bounds, table_sizes = np.ones(node_count + 1, dtype=np.int64), np.ones(node_count + 1)
    stack = create_stack(node_count)
    pool.call_kernel(
        tabulate_discrete_potential,
        scorer,
        data,
        table,
        stack,
        required_mask,
        cell_keys,
        key_bounds,
        table_sizes,
        is_brief=len(table) * data.weights.shape[1] <= MAX_BRIEF_COST,
    )
    _mark_infeasible_subsets(table[:, -1], scorer.violation_penalty)


def find_required_subsets(scorer: Scorer, data: DiscreteData, incumbent_score: float) -> BoolArray:
    """Return a mask of the possible families of a chain that exceeds ``incumbent_score``, and of their subsets.

    The data are discrete and complete, so the saturated log-likelihood is an upper bound for every model.
    """
    saturated_log_likelihood = data.weights[0] @ np.log(data.weights[0] / scorer.weighted_row_count)
    viable_mask = find_viable_prefixes(scorer, saturated_log_likelihood - incumbent_score)
    required_mask = viable_mask.copy()
    for v in range(len(scorer.cardinalities)):
        split_by_membership(required_mask, v)[1] |= split_by_membership(viable_mask, v)[0]
    return mark_subsets(required_mask)


def find_viable_prefixes(scorer: Scorer, max_penalty: float) -> BoolArray:
    """Return a mask of the sets of discrete nodes that can be parents of all the others within ``max_penalty``."""
    # The free parameters of the nodes outside a prefix, per joint state of the prefix.
    parameters_per_cell = np.full(1, float((scorer.cardinalities - 1).sum()))
    for cardinality in scorer.cardinalities:
        parameters_per_cell = np.concatenate([parameters_per_cell, parameters_per_cell - (cardinality - 1)])
    penalties = scorer.penalty_per_parameter * compute_table_sizes(scorer.cardinalities) * parameters_per_cell
    return (penalties <= max_penalty + _SCORE_TOLERANCE) & find_sets_within_indegree(scorer)


def compute_table_sizes(cardinalities: IntArray) -> FloatArray:
    """Return the number of joint states of each subset of the variables, with shape (subsets,)."""
    table_sizes = np.ones(1)
    for cardinality in cardinalities:
        table_sizes = np.concatenate([table_sizes, table_sizes * cardinality])
    return table_sizes


def find_sets_within_indegree(scorer: Scorer) -> BoolArray:
    """Return a mask of the sets of discrete nodes with at most ``scorer.max_indegree`` elements."""
    return np.bitwise_count(np.arange(1 << len(scorer.cardinalities))) <= scorer.max_indegree


def mark_subsets(mask: BoolArray) -> BoolArray:
    """Set ``mask`` in place for every subset of a set that it marks, and return it."""
    for v in range(len(mask).bit_length() - 1):
        split_by_membership(mask, v)[0] |= split_by_membership(mask, v)[1]
    return mask


def _mark_infeasible_subsets(potential: FloatArray, violation_penalty: float) -> None:
    """Apply ``violation_penalty`` to each family that contains a subset whose ``potential`` is NaN."""
    infeasible_mask = np.isnan(potential)
    if infeasible_mask.any():
        for v in range(len(potential).bit_length() - 1):
            split_by_membership(infeasible_mask, v)[1] |= split_by_membership(infeasible_mask, v)[0]
        potential[infeasible_mask] = -violation_penalty * np.bitwise_count(np.flatnonzero(infeasible_mask))


def split_by_membership(values: NDArray[Any], v: int) -> NDArray[Any]:
    """Return a view of ``values``, an array over subsets: index 0 has the sets without ``v``, index 1 those with it."""
    return values.reshape(-1, 2, 1 << v).swapaxes(0, 1)
