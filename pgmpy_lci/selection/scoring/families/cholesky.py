"""The score of a linear regression from covariances, by a Cholesky factorization that is updated between families."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmpy_lci._types import IntArray
from pgmpy_lci.jit.compiler import jit_force_inline
from pgmpy_lci.selection.scoring.local_score import Scorer, count_common_prefix, has_complete_rows


def allocate_cholesky_fields(max_family_size: int) -> dict[str, Any]:
    """Return the fields that the result of :func:`build_residual_variance` needs in its ``data``, by name.

    ``cholesky_factor`` is the family's Cholesky factor, with the diagonal inverted. ``cholesky_nodes`` holds the number
    of nodes for which it is valid, then those nodes.
    """
    return {
        "cholesky_nodes": np.zeros(max_family_size + 1, dtype=np.int64),
        "cholesky_factor": np.zeros((max_family_size, max_family_size)),
    }


@jit_force_inline
def has_enough_rows(scorer: Scorer, family_size: int, row_subset: int, design_column_count: int) -> bool:
    """Return True if enough rows observe ``scorer.family`` for an identified, bounded regression."""
    if scorer.observed_row_bits.shape[1]:
        return has_complete_rows(scorer, family_size, design_column_count + 2)
    return scorer.subset_row_counts[row_subset] >= design_column_count + 2


def build_residual_variance[Data](
    get_covariance: Callable[[Data, int, int, int], float], tolerance: float
) -> Callable[[Data, int, IntArray], float]:
    """Return a compiled function of ``(data, offset, family)``, given ``get_covariance(data, offset, u, w)``.

    A family is singular if a residual variance does not exceed ``tolerance``.
    """

    @jit_force_inline
    def compute_residual_variance(data: Any, offset: int, family: IntArray) -> float:
        """Return the residual variance of the last node of ``family`` given the others, or 0 if the family is singular.

        The Cholesky factor of the previously scored family is reused up to the first node at which the two differ.
        """
        cached_nodes, cholesky_factor = data.cholesky_nodes, data.cholesky_factor
        variance = 0.0
        for j in range(count_common_prefix(cached_nodes, family), len(family)):
            cached_nodes[0] = j
            row, u = cholesky_factor[j], family[j]
            variance = get_covariance(data, offset, u, u)
            for i in range(j):
                entry = get_covariance(data, offset, u, family[i])
                previous_row = cholesky_factor[i]
                for k in range(i):
                    entry -= row[k] * previous_row[k]
                row[i] = entry * previous_row[i]
                variance -= row[i] * row[i]
            if not variance > tolerance:
                return 0.0
            row[j] = 1 / np.sqrt(variance)
            cached_nodes[j + 1] = u
        return variance

    return compute_residual_variance
