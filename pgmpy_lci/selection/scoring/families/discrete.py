"""The score of a discrete node with discrete parents, from contingency tables."""

from functools import cache
from math import lgamma, log

import numpy as np
from scipy.special import xlogy

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.bitsets import disable_vectorization
from pgmpy_lci.jit.compiler import jit_callback, jit_force_inline, jit_internal
from pgmpy_lci.jit.random_streams import hash_splitmix64
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.local_score import (
    MAX_FEASIBLE_LOSS_FRACTION,
    Scorer,
    count_common_prefix,
    has_complete_rows,
)

_TABULATED_COUNTS = 2**12  # smaller counts have their n log n in a lookup table
_BANK_COUNT, _MAX_BANKED_CELLS = 4, 64  # a table of up to this many cells is counted in several copies, or banks


class DiscreteData(Struct):
    """Settings and data shared by all threads, then the scratch arrays of one thread."""

    equivalent_sample_size: float  # of BDeu, or 0 for a penalized likelihood
    prune_threshold: float  # no gain in fit can offset a larger penalty
    weight_unit: float  # the number of rows that an integer weight of 1 represents
    codes: IntArray  # (discrete nodes, unique rows)
    weights: IntArray  # (row subsets, unique rows)
    cell_scores: FloatArray  # the score of a cell for each small count, from 0 on

    key_nodes: IntArray  # (family size + 1,): the number of nodes for which ``cell_keys`` is valid, then those nodes
    cell_keys: IntArray  # (family size + 1, unique rows): each row's cell in the table of each prefix of the family
    key_bounds: IntArray  # (family size + 1,): exclusive upper bounds on ``cell_keys``
    key_hash_table: IntArray  # (slots, 2): maps a sparse key to a consecutive index
    cell_counts: IntArray  # (max cells,): all 0 between calls


def create_discrete_data(
    equivalent_sample_size: float,
    prune_threshold: float,
    weight_unit: float,
    codes: IntArray,
    weights: IntArray,
    max_family_size: int,
) -> DiscreteData:
    max_family_size, unique_row_count = min(max_family_size, len(codes)), weights.shape[1]
    slot_count = 1 << (2 * unique_row_count).bit_length()
    return DiscreteData(
        float(equivalent_sample_size),
        float(prune_threshold),
        weight_unit,
        codes,
        weights,
        cell_scores=np.zeros(1) if equivalent_sample_size else _tabulate_cell_scores(weight_unit),
        key_nodes=np.zeros(max_family_size + 1, dtype=np.int64),
        cell_keys=np.zeros((max_family_size + 1, unique_row_count), dtype=np.int32),
        key_bounds=np.ones(max_family_size + 1, dtype=np.int64),
        key_hash_table=np.zeros((slot_count, 2), dtype=np.int64),
        cell_counts=np.zeros(2 * slot_count, dtype=np.int64),
    )


@cache
def _tabulate_cell_scores(weight_unit: float) -> FloatArray:
    counts = weight_unit * np.arange(_TABULATED_COUNTS)
    return xlogy(counts, counts)


@jit_callback
def score_discrete_family(scorer: Scorer, data: DiscreteData, family_size: int) -> float:
    """Return the score of the discrete family in ``scorer.family``.

    The rows are partitioned by each node in turn, from the first that differs from the previously scored family.
    """
    family, cell_keys, key_bounds = scorer.family, data.cell_keys, data.key_bounds
    if family_size > 1 and family[family_size - 2] >= len(scorer.cardinalities):  # a continuous parent
        return -np.inf
    if not has_complete_rows(scorer, family_size, 1):
        return -np.inf
    cardinality, configuration_count = scorer.cardinalities[family[family_size - 1]], 1.0
    for j in range(family_size - 1):
        configuration_count *= scorer.cardinalities[family[j]]
    penalty = scorer.penalty_per_parameter * configuration_count * (cardinality - 1)
    if penalty > data.prune_threshold:  # worse than the empty graph, regardless of the fit
        return -min(penalty, MAX_FEASIBLE_LOSS_FRACTION * scorer.violation_penalty)
    for j in range(count_common_prefix(data.key_nodes, family[:family_size]), family_size):
        key_bounds[j + 1] = refine_partition(scorer, data, cell_keys[j], key_bounds[j], family[j], cell_keys[j + 1])
        data.key_nodes[0] = j + 1
        data.key_nodes[j + 1] = family[j]
    weights = data.weights[scorer.row_subset_by_node[family[family_size - 1]]]
    family_score, parent_score = compute_table_scores(
        scorer,
        data,
        weights,
        cell_keys[family_size],
        key_bounds[family_size],
        configuration_count * cardinality,
        cardinality,
    )
    # If the cells were renumbered, consecutive cells no longer share a parent configuration.
    if key_bounds[family_size - 1] * cardinality > len(data.cell_counts):
        parent_score = compute_table_scores(
            scorer,
            data,
            weights,
            cell_keys[family_size - 1],
            key_bounds[family_size - 1],
            configuration_count,
            cardinality,
        )[0]
    return family_score - parent_score


@jit_internal
def refine_partition(
    scorer: Scorer, data: DiscreteData, cell_keys: IntArray, key_bound: int, u: int, out: IntArray
) -> int:
    """Split the cells of a row partition by the variable ``u``, and return the exclusive upper bound on the new keys.

    ``cell_keys`` holds the cell of each unique row, below ``key_bound``, and ``out`` receives the new keys. The result
    is at most ``len(data.cell_counts)``.
    """
    radix, codes, hash_table = scorer.cardinalities[u], data.codes[u], data.key_hash_table
    if key_bound * radix <= len(data.cell_counts):
        for i in range(len(cell_keys)):
            out[i] = cell_keys[i] * radix + codes[i]
        return key_bound * radix

    # Most cells are empty, so renumber the nonempty ones through a hash table.
    slot_mask, cell_count = np.uint64(len(hash_table) - 1), 0
    for i in range(len(hash_table)):
        hash_table[i, 0] = -1
    for i in range(len(out)):
        key = cell_keys[i] * radix + codes[i]
        slot = hash_splitmix64(np.uint64(key)) & slot_mask
        while hash_table[slot, 0] >= 0 and hash_table[slot, 0] != key:
            slot = (slot + np.uint64(1)) & slot_mask
        if hash_table[slot, 0] < 0:
            hash_table[slot, 0] = key
            hash_table[slot, 1] = cell_count
            cell_count += 1
        out[i] = hash_table[slot, 1]
    return cell_count


@jit_internal
def compute_table_scores(
    scorer: Scorer,
    data: DiscreteData,
    weights: IntArray,
    cell_keys: IntArray,
    key_bound: int,
    cell_count: float,
    block_size: int,
) -> tuple[float, float]:
    """Return the scores of a contingency table with ``cell_count`` cells and of its margin.

    The margin sums each block of ``block_size`` consecutive cells. The local score of a node is the score of its
    family's table minus the score of its parents' table.
    """
    cell_counts, cell_prior = data.cell_counts, data.equivalent_sample_size / cell_count
    _count_cells(cell_counts, weights, cell_keys, key_bound)
    table_score = -scorer.penalty_per_parameter * cell_count
    margin_score = table_score / block_size
    for start in range(0, key_bound, block_size):
        block_total = 0
        for i in range(start, min(start + block_size, key_bound)):
            count = cell_counts[np.uint64(i)]
            table_score += _compute_cell_score(data, count, cell_prior)
            block_total += count
            cell_counts[np.uint64(i)] = 0
        margin_score += _compute_cell_score(data, block_total, cell_prior * block_size)
    return table_score, margin_score


@jit_force_inline
def _count_cells(cell_counts: IntArray, weights: IntArray, cell_keys: IntArray, key_bound: int) -> None:
    """Add the ``weights`` of the rows to their cells in ``cell_counts``.

    With few cells, consecutive rows would wait for the same counter, so they alternate between copies of the table.
    """
    is_banked = key_bound <= _MAX_BANKED_CELLS and _BANK_COUNT * key_bound <= len(cell_counts)
    bank_size = key_bound * is_banked
    unrolled_count = len(cell_keys) // _BANK_COUNT * _BANK_COUNT
    for start in range(0, unrolled_count, _BANK_COUNT):
        for bank in range(_BANK_COUNT):
            i = np.uint64(start + bank)
            cell_counts[np.uint64(np.uint32(cell_keys[i]) + bank * bank_size)] += weights[i]
    for j in range(unrolled_count, len(cell_keys)):
        cell_counts[cell_keys[j]] += weights[j]
    for bank in range(1, _BANK_COUNT):
        for key in range(bank_size):
            disable_vectorization()
            cell_counts[key] += cell_counts[np.uint64(bank * bank_size + key)]
            cell_counts[np.uint64(bank * bank_size + key)] = 0


@jit_force_inline
def _compute_cell_score(data: DiscreteData, integer_count: int, pseudo_count: float) -> float:
    if integer_count < len(data.cell_scores):
        return data.cell_scores[np.uint64(integer_count)]
    count = integer_count * data.weight_unit
    return lgamma(pseudo_count + count) - lgamma(pseudo_count) if pseudo_count > 0 else count * log(count)
