"""The score of a continuous node with continuous parents."""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.compiler import jit_callback, jit_force_inline
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.families.cholesky import (
    allocate_cholesky_fields,
    build_residual_variance,
    has_enough_rows,
)
from pgmpy_lci.selection.scoring.local_score import SINGULARITY_TOLERANCE, Scorer, compute_gaussian_score


class GaussianData(Struct):
    """The correlations, which all threads share, then the scratch arrays of one thread."""

    correlations: FloatArray  # (row subsets × nodes, nodes)

    cholesky_row_subset: IntArray  # (1,)
    cholesky_nodes: IntArray
    cholesky_factor: FloatArray


def create_gaussian_data(correlations: FloatArray, max_family_size: int) -> GaussianData:
    return GaussianData(correlations, np.zeros(1, dtype=np.int64), **allocate_cholesky_fields(max_family_size))


@jit_force_inline
def _get_correlation(data: GaussianData, row_offset: int, u: int, w: int) -> float:
    return data.correlations[np.uint64(row_offset + u), np.uint64(w)]


_compute_residual_variance = build_residual_variance(_get_correlation, SINGULARITY_TOLERANCE)


@jit_callback
def score_gaussian_family(scorer: Scorer, data: GaussianData, family_size: int) -> float:
    row_subset = scorer.row_subset_by_node[scorer.family[family_size - 1]]
    if not has_enough_rows(scorer, family_size, row_subset, family_size - 1):
        return -np.inf
    if row_subset != data.cholesky_row_subset[0]:
        data.cholesky_row_subset[0] = row_subset
        data.cholesky_nodes[0] = 0
    row_offset = row_subset * len(scorer.row_subset_by_node)
    variance = _compute_residual_variance(data, row_offset, scorer.family[:family_size])
    return compute_gaussian_score(scorer, scorer.subset_row_counts[row_subset], variance, family_size - 1)
