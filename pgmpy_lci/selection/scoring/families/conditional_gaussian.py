"""The score of a continuous node in mixed data, from covariances conditional on its discrete parents.

The discrete nodes come first, in order of decreasing cardinality. One large discrete variable (one with many states) is
absorbed in advance by subtracting group means. The dummy columns of the set's other variables are Cholesky-factorized,
and the loadings of the continuous columns on that factor are cached per set.
"""

from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.compiler import jit_callback, jit_force_inline, jit_internal
from pgmpy_lci.jit.random_streams import hash_splitmix64
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.families.cholesky import (
    allocate_cholesky_fields,
    build_residual_variance,
    has_enough_rows,
)
from pgmpy_lci.selection.scoring.local_score import Scorer, compute_gaussian_score

CONDITIONAL_SINGULARITY_TOLERANCE = 1e-11  # on the residual variance, relative to the column's variance

_ALIASING_TOLERANCE = 1e-9  # the same tolerance for a dummy column
_MAX_SLOT_BITS = 16
_LOADING_CAPACITY = 2**22  # loadings cached per thread, unless a single set needs more
_KEY, _OFFSET, _RANK, _MATRIX_INDEX = range(4)  # the fields of a slot


class CovarianceCache(Struct):
    """Data shared by all threads, followed by the scratch arrays of one thread.

    The columns are the dummies of each discrete variable, followed by the continuous columns. ``cross_products``
    concatenates the flattened matrices of :func:`compute_cross_products`, ordered by row subset.
    """

    max_design_column_count: int  # the limit on the design-matrix columns of a continuous node's parents
    large_variable_count: int
    column_offsets: IntArray  # (nodes + 1,)
    cross_products: FloatArray
    matrix_offsets: IntArray  # (row subsets × (large variables + 1),)
    matrix_sizes: IntArray  # same shape: each matrix covers this many trailing columns

    slots: IntArray  # (slots, 4): a set's hash, the offset of its loadings, their rank, and its matrix index
    active_slot: IntArray  # (4,): the same fields for the active conditioning set
    loading_count: IntArray  # (1,): the number of entries of ``loadings`` in use
    loadings: FloatArray  # for each cached set, a flattened array of shape (continuous nodes, rank)
    retained_dummies: IntArray  # (max dummies,): the dummy columns that are not aliased
    dummy_factor: FloatArray  # (max dummies, max dummies): their Cholesky factor, with the diagonal inverted
    cholesky_nodes: IntArray
    cholesky_factor: FloatArray


def create_covariance_cache(
    shared_fields: dict[str, Any], discrete_count: int, max_design_column_count: int, max_family_size: int
) -> CovarianceCache:
    """Return the data of one thread. ``shared_fields`` is the result of ``build_covariance_fields``."""
    column_offsets = shared_fields["column_offsets"]
    first_column = column_offsets[min(shared_fields["large_variable_count"], 1)]
    dummy_count = max(0, min(column_offsets[discrete_count] - first_column, max_design_column_count))
    continuous_count = len(column_offsets) - 1 - discrete_count
    slot_bits = min(discrete_count + 1 + len(shared_fields["matrix_sizes"]).bit_length(), _MAX_SLOT_BITS)
    loading_capacity = min(_LOADING_CAPACITY, dummy_count * continuous_count << slot_bits)
    return CovarianceCache(
        **shared_fields,
        max_design_column_count=int(max_design_column_count),
        slots=np.zeros((1 << slot_bits, 4), dtype=np.int64),
        active_slot=np.zeros(4, dtype=np.int64),
        loading_count=np.zeros(1, dtype=np.int64),
        loadings=np.zeros(max(loading_capacity, dummy_count * continuous_count)),
        retained_dummies=np.zeros(dummy_count + 1, dtype=np.int64),
        dummy_factor=np.zeros((dummy_count + 1, dummy_count + 1)),
        **allocate_cholesky_fields(max_family_size),
    )


@jit_force_inline
def _set_conditioning_set(
    cache: CovarianceCache, row_subset: int, discrete_nodes: IntArray, discrete_count: int
) -> bool:
    """Condition on the sorted ``discrete_nodes``, on ``row_subset``. Return True if the active set changed."""
    hash_value = hash_splitmix64(np.uint64(row_subset + 1))
    for v in discrete_nodes:
        hash_value = hash_splitmix64(hash_value ^ np.uint64(v + 2))
    key = np.int64(hash_value)
    if cache.active_slot[_KEY] == key:
        return False
    slot = cache.slots[hash_value & np.uint64(len(cache.slots) - 1)]
    if slot[_KEY] != key:
        _compute_loadings(cache, row_subset, discrete_nodes, discrete_count, slot)
        slot[_KEY] = key
    for i in range(4):
        cache.active_slot[i] = slot[i]
    return True


@jit_force_inline
def _compute_conditional_covariance(cache: CovarianceCache, discrete_count: int, u: int, w: int) -> float:
    """Return the covariance of the standardized continuous nodes ``u`` and ``w`` given the active conditioning set."""
    matrix_index = cache.active_slot[_MATRIX_INDEX]
    covariance = _get_cross_product(cache, matrix_index, cache.column_offsets[u], cache.column_offsets[w])
    rank, offset = cache.active_slot[_RANK], cache.active_slot[_OFFSET]
    u_offset, w_offset = offset + (u - discrete_count) * rank, offset + (w - discrete_count) * rank
    for k in range(rank):
        covariance -= cache.loadings[np.uint64(u_offset + k)] * cache.loadings[np.uint64(w_offset + k)]
    return covariance


@jit_force_inline
def _get_cross_product(cache: CovarianceCache, matrix_index: int, row: int, column: int) -> float:
    matrix_size = cache.matrix_sizes[matrix_index]
    first_column = cache.column_offsets[-1] - matrix_size
    row_offset = cache.matrix_offsets[matrix_index] + (row - first_column) * matrix_size
    return cache.cross_products[np.uint64(row_offset + column - first_column)]


@jit_internal
def _compute_loadings(
    cache: CovarianceCache, row_subset: int, discrete_nodes: IntArray, discrete_count: int, slot: IntArray
) -> None:
    """Compute the loadings for ``discrete_nodes`` and record their location in ``slot``.

    If the loadings buffer is full, all cached sets are evicted first.
    """
    large_count = cache.large_variable_count
    absorbed_node = min(discrete_nodes[0], large_count) if len(discrete_nodes) else large_count
    matrix_index, rank = row_subset * (large_count + 1) + absorbed_node, 0
    for v in discrete_nodes:
        if v == absorbed_node and absorbed_node < large_count:
            continue
        for column in range(cache.column_offsets[v], cache.column_offsets[v + 1]):
            variance = _solve_column_loadings(cache, matrix_index, column, rank, cache.dummy_factor[rank])
            if variance > _ALIASING_TOLERANCE:
                cache.dummy_factor[rank, rank] = 1 / np.sqrt(variance)
                cache.retained_dummies[rank] = column
                rank += 1

    continuous_count = len(cache.column_offsets) - 1 - discrete_count
    if cache.loading_count[0] + continuous_count * rank > len(cache.loadings):
        cache.loading_count[0] = 0
        for i in range(len(cache.slots)):
            cache.slots[i, _KEY] = 0
    offset = cache.loading_count[0]
    cache.loading_count[0] += continuous_count * rank
    for j in range(continuous_count):
        column = cache.column_offsets[discrete_count + j]
        _solve_column_loadings(cache, matrix_index, column, rank, cache.loadings[offset + j * rank :])
    slot[_OFFSET], slot[_RANK], slot[_MATRIX_INDEX] = offset, rank, matrix_index


@jit_force_inline
def _solve_column_loadings(cache: CovarianceCache, matrix_index: int, column: int, rank: int, out: FloatArray) -> float:
    """Write the loadings of ``column`` on the first ``rank`` retained dummies to ``out``.

    Return the residual variance of ``column``.
    """
    variance = _get_cross_product(cache, matrix_index, column, column)
    for i in range(rank):
        entry = _get_cross_product(cache, matrix_index, column, cache.retained_dummies[i])
        row = cache.dummy_factor[i]
        for k in range(i):
            entry -= out[np.uint64(k)] * row[np.uint64(k)]
        out[i] = entry * row[i]
        variance -= out[i] * out[i]
    return variance


_compute_residual_variance = build_residual_variance(_compute_conditional_covariance, CONDITIONAL_SINGULARITY_TOLERANCE)


@jit_callback
def score_conditional_gaussian_family(scorer: Scorer, cache: CovarianceCache, family_size: int) -> float:
    family, discrete_count = scorer.family, len(scorer.cardinalities)
    row_subset = scorer.row_subset_by_node[family[family_size - 1]]
    discrete_parent_count, design_column_count = 0, family_size - 1
    while family[discrete_parent_count] < discrete_count:
        design_column_count += scorer.cardinalities[family[discrete_parent_count]] - 2
        discrete_parent_count += 1
    if design_column_count > cache.max_design_column_count:
        return -np.inf
    if not has_enough_rows(scorer, family_size, row_subset, design_column_count):
        return -np.inf
    if _set_conditioning_set(cache, row_subset, family[:discrete_parent_count], discrete_count):
        cache.cholesky_nodes[0] = 0
    variance = _compute_residual_variance(cache, discrete_count, family[discrete_parent_count:family_size])
    return compute_gaussian_score(scorer, scorer.subset_row_counts[row_subset], variance, design_column_count)
