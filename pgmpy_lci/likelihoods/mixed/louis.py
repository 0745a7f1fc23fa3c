"""The observed information of normal regressions with missing values, by Louis's identity.

It is the expected complete-data information minus the conditional variance of the complete-data score. Each score is a
product f·r of two linear forms in a row. The factor r is the standardized residual. The factor f is a regressor, or for
log(std) the same residual. Both are normal given the observed values, so the variance has a closed form.

References
----------
Louis (1982), Finding the observed information matrix when using the EM algorithm.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.likelihoods.gaussian.conditioning import GaussianConditioner, StructuralEquations

_VALUES_PER_CHUNK = 2**20
_MIN_CHUNK_ROWS = 256  # a matrix product with fewer rows is inefficient


class ScoreFactors(NamedTuple):
    """The first factor, f, of each parameter's score f·r."""

    node_indices: IndexArray  # (parameters,): the node whose residual is the second factor
    is_log_std: BoolArray  # (parameters,)
    slopes: FloatArray  # (nodes, parameters): the coefficients of f on the continuous values
    # Maps row indices to the expectations of f, of shape (rows, parameters), times the square roots of the row weights.
    compute_expected_factors: Callable[[IndexArray], FloatArray]


def compute_observed_information(
    score_factors: ScoreFactors,
    conditioner: GaussianConditioner,
    equations: StructuralEquations,
    residuals: FloatArray,
    conditional_covariance: FloatArray,
) -> FloatArray:
    """Return the observed information, of shape (parameters, parameters).

    ``residuals`` holds the expected standardized residuals, times the square roots of the row weights.
    ``conditional_covariance`` is the E-step's covariance of the missing values, summed over the rows.
    """
    node_indices, parameter_count = score_factors.node_indices, len(score_factors.node_indices)
    residual_slopes = equations.matrix.T[:, node_indices]
    cross_products = score_factors.slopes.T @ conditional_covariance @ score_factors.slopes
    all_row_indices = np.arange(len(residuals))
    for chunk in _iter_chunks(len(residuals), 1, parameter_count):
        cross_products += _compute_gram_matrix(score_factors.compute_expected_factors(all_row_indices[chunk]))
    is_same_node = node_indices[:, None] == node_indices
    involves_log_std = score_factors.is_log_std[:, None] | score_factors.is_log_std
    information = cross_products * is_same_node * (1 + involves_log_std)

    with progress.create_bar("Observed information", len(residuals)) as progress_bar:
        for batch, covariance_factors, weights in conditioner.iter_covariance_factors(equations):
            missing_count = covariance_factors.shape[1]
            for chunk in _iter_chunks(len(batch.row_indices), missing_count, parameter_count):
                row_indices, pattern_indices = batch.row_indices[chunk, 0], batch.pattern_by_row[chunk]
                missing_columns = batch.missing_columns_by_row[chunk]
                expected_factors = score_factors.compute_expected_factors(row_indices)
                linear_terms = expected_factors[:, None] * residual_slopes[missing_columns]
                linear_terms += residuals[row_indices][:, None, node_indices] * score_factors.slopes[missing_columns]
                information -= _compute_gram_matrix(covariance_factors[pattern_indices].mT @ linear_terms)
                progress_bar.update(len(row_indices))

            # The part of a score that is quadratic in the missing values depends only on the pattern.
            i, j = np.triu_indices(missing_count)
            for chunk in _iter_chunks(len(covariance_factors), len(i), parameter_count):
                weighted_factors = covariance_factors[chunk].mT * weights[chunk, None, None] ** 0.25
                regressor_loadings, residual_loadings = (
                    weighted_factors @ slopes[batch.missing_columns_by_pattern[chunk]]
                    for slopes in (score_factors.slopes, residual_slopes)
                )
                quadratic_terms = (
                    regressor_loadings[:, i] * residual_loadings[:, j]
                    + regressor_loadings[:, j] * residual_loadings[:, i]
                )
                quadratic_terms[:, i == j] *= np.sqrt(0.5)
                information -= _compute_gram_matrix(quadratic_terms)
    return information


def _iter_chunks(item_count: int, rows_per_item: int, column_count: int) -> Iterator[slice]:
    """Yield slices that cover ``item_count`` items, each a matrix of shape (rows_per_item, column_count)."""
    chunk_size = 1 + max(_VALUES_PER_CHUNK // column_count, _MIN_CHUNK_ROWS) // rows_per_item
    return (slice(start, start + chunk_size) for start in range(0, item_count, chunk_size))


def _compute_gram_matrix(stacked_rows: FloatArray) -> FloatArray:
    """Return XᵀX, where X is ``stacked_rows`` with all axes but the last flattened."""
    rows = stacked_rows.reshape(-1, stacked_rows.shape[-1])
    return rows.T @ rows
