"""Rank the discrete variables as stratifiers of each continuous one, so that the kernels try only the best few."""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray

_MAX_REGRESSORS = 8
_RIDGE = 1e-6  # relative to a column's sum of squares in all rows


def estimate_stratifier_gains(
    products: FloatArray, response: int, level_counts: IntArray, penalty_per_parameter: float
) -> FloatArray:
    """Return, for each stratifier, the gain of a regression for each level over one with an intercept for each level.

    ``products`` has the cross-products in all rows, and then in the ``level_counts`` levels of each stratifier in turn.
    The parents are unknown, so the result is the maximum over the steps of a forward selection for column ``response``.
    """
    columns = [0, *_select_regressors(products[0], response), response]
    matrices = products[np.ix_(range(len(products)), columns, columns)]
    pooled_matrix, matrices, offsets = matrices[0], matrices[1:], level_counts.cumsum() - level_counts
    row_counts, ridge = matrices[:, 0, :1], _RIDGE * np.diag(pooled_matrix.diagonal()[1:] + 1)
    means = matrices[:, 0, 1:] / row_counts.clip(min=_RIDGE)
    scatters = matrices[:, 1:, 1:] - row_counts[:, None] * means[:, None] * means[:, :, None]
    additive_variances = _compute_residual_sums(np.add.reduceat(scatters, offsets) + ridge) / pooled_matrix[0, 0]
    prior_variances, coefficient_counts = additive_variances.repeat(level_counts, axis=0), np.arange(1, len(columns))
    # As in the fit, a level's variance has one pseudo-row. Each coefficient adds another, to offset overfitting.
    residual_sums = _compute_residual_sums(scatters + ridge) + coefficient_counts * prior_variances
    variances = residual_sums / row_counts.clip(min=coefficient_counts)
    level_gains = -row_counts / 2 * np.log(variances / prior_variances)
    gains: FloatArray = np.add.reduceat(level_gains, offsets).max(axis=1) - penalty_per_parameter * (level_counts - 1)
    return gains


def _select_regressors(products: FloatArray, response: int) -> list[int]:
    """Return the columns that a forward selection adds to the constant, in order."""
    loadings, columns = products[:1] / np.sqrt(products[0, 0]), list[int]()
    for _ in range(_MAX_REGRESSORS):
        square_sums = products.diagonal() - np.square(loadings).sum(axis=0)
        is_candidate = square_sums > _RIDGE * (products.diagonal() + 1)
        is_candidate[response] = False
        if not is_candidate.any():
            break
        covariances = products[response] - loadings[:, response] @ loadings
        j = int(np.argmax(np.where(is_candidate, covariances**2 / square_sums.clip(min=_RIDGE), -1)))
        loadings = np.vstack([loadings, (products[j] - loadings[:, j] @ loadings) / np.sqrt(square_sums[j])])
        columns.append(j)
    return columns


def _compute_residual_sums(scatters: FloatArray) -> FloatArray:
    """Return the last column's residual sum of squares given each prefix of the others, for each of ``scatters``."""
    squares = np.square(np.linalg.cholesky(scatters)[:, -1])
    return squares[:, ::-1].cumsum(axis=1)[:, ::-1]
