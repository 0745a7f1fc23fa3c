"""Cross-products of the dummy and continuous columns of mixed data, from which the kernels compute regressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.likelihoods.gaussian.collinearity import MAGNITUDE_TOLERANCE
from pgmpy_lci.likelihoods.level_basis import build_indicator_matrix

# A discrete variable with more states than the first limit is *large*, and is absorbed in advance by group means. The
# second limit caps the number of such variables.
_MAX_SMALL_CARDINALITY, _MAX_LARGE_VARIABLES = 32, 4
_MAX_DENSE_COST = 1e7  # multiplications, up to which a dense product is faster than the fixed cost of sparse ones


def count_large_variables(cardinalities: Sequence[int]) -> int:
    return min(sum(cardinality > _MAX_SMALL_CARDINALITY for cardinality in cardinalities), _MAX_LARGE_VARIABLES)


def compute_column_offsets(cardinalities: Sequence[int], continuous_count: int) -> IntArray:
    """Return the index of each node's first design-matrix column, then the column count, with shape (nodes + 1,).

    The first level of a discrete variable has no dummy column.
    """
    return np.cumsum([0, *(cardinality - 1 for cardinality in cardinalities), *[1] * continuous_count])


def compute_cross_products(groups: GroupedStatistics, v: int) -> list[FloatArray]:
    """Return the residual cross-product matrices on the rows that observe the continuous column ``v``.

    There is one matrix per large discrete variable, for the subsequent columns conditional on that variable. The last
    matrix is for all columns after the large variables, conditional on the intercept. Each column is scaled to unit
    variance, or to 0 if it is constant on these rows. The discrete variable with the most states must come first.
    """
    group_mask, cardinalities = groups.continuous_observed_mask[:, v], groups.counts.cardinalities
    weights, codes = groups.weights[group_mask], np.maximum(groups.counts.codes.compress(group_mask, axis=1), 0)
    means, scatter = groups.zero_filled_means[group_mask], groups.scatter_rows[groups.scatter_observed_mask[:, v]]
    center = weights @ means / weights.sum()
    means -= center
    continuous_products = (means.T * weights) @ means + scatter.T @ scatter
    large_variable_count = count_large_variables(cardinalities)
    column_offsets = compute_column_offsets(cardinalities, len(continuous_products))

    # No matrix includes the dummy columns of the first large variable.
    skipped_count = min(large_variable_count, 1)
    dummy_counts = [cardinality - 1 for cardinality in cardinalities[skipped_count:]]
    is_dense = len(weights) * sum(cardinalities) ** 2 <= _MAX_DENSE_COST
    dummies = build_indicator_matrix(codes[skipped_count:] - 1, dummy_counts, is_dense)
    weighted_dummies = dummies * weights[:, None]
    mixed_products = weighted_dummies.T @ means
    dummy_rows = np.concatenate([_to_dense(weighted_dummies.T @ dummies), mixed_products], axis=1)
    cross_products = np.concatenate([dummy_rows, np.concatenate([mixed_products.T, continuous_products], axis=1)])
    rounding_error = MAGNITUDE_TOLERANCE * np.sqrt(weights.sum()) * (abs(center) + abs(groups.center))
    tolerances = np.append(np.zeros(len(mixed_products)), rounding_error)
    scales = _compute_reciprocals(np.sqrt(cross_products.diagonal()), tolerances)

    matrices = []
    for i in range(large_variable_count + 1):
        level_codes = codes[i] if i < large_variable_count else np.zeros(len(weights), dtype=int)
        cardinality = cardinalities[i] if i < large_variable_count else 1
        level_indicators = build_indicator_matrix(level_codes[None], [cardinality], is_dense).T
        level_sums = np.hstack(
            [_to_dense(level_indicators @ weighted_dummies), level_indicators @ (means * weights[:, None])]
        )
        trailing_columns = slice(column_offsets[min(i + 1, large_variable_count)] - column_offsets[skipped_count], None)
        level_scales = _compute_reciprocals(np.sqrt(level_indicators @ weights), 0)
        loadings = level_sums[:, trailing_columns] * level_scales[:, None]
        residual_products = cross_products[trailing_columns, trailing_columns] - loadings.T @ loadings
        matrices.append(residual_products * np.outer(scales[trailing_columns], scales[trailing_columns]))
    return matrices


def build_covariance_fields(
    cardinalities: Sequence[int], matrices_by_subset: Sequence[Sequence[FloatArray]]
) -> dict[str, Any]:
    """Return the shared fields of a ``CovarianceCache`` by name, except ``max_design_column_count``."""
    matrices = [matrix for subset_matrices in matrices_by_subset for matrix in subset_matrices]
    large_variable_count = count_large_variables(cardinalities)
    small_dummy_count = sum(cardinality - 1 for cardinality in cardinalities[large_variable_count:])
    continuous_count = len(matrices_by_subset[0][-1]) - small_dummy_count
    return {
        "large_variable_count": large_variable_count,
        "column_offsets": compute_column_offsets(cardinalities, continuous_count),
        "cross_products": np.concatenate([matrix.ravel() for matrix in matrices]),
        "matrix_offsets": np.cumsum([0, *(matrix.size for matrix in matrices[:-1])]),
        "matrix_sizes": np.array(list(map(len, matrices))),
    }


def _to_dense(matrix: Any) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _compute_reciprocals(values: FloatArray, tolerance: FloatArray | float) -> FloatArray:
    """Return 1 / ``values``, with 0 where a value does not exceed ``tolerance``."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > tolerance)
