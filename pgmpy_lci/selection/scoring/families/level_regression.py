"""Regressions from the cross-products of indicators and continuous columns, in all rows or by level of one variable."""

import numpy as np

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_reduction
from pgmpy_lci.jit.structs import Struct

_ALIASING_TOLERANCE = 1e-11  # of a column's residual sum of squares, relative to its total


class GeneralizedData(Struct):
    """The statistics, which all threads share, then the scratch arrays of one thread.

    Column 0 is the constant. A discrete node has an indicator for each observed state, by decreasing frequency.
    """

    max_design_column_count: int  # of a node's parents
    matrices_per_subset: int
    cross_products: FloatArray  # (row subsets × matrices_per_subset, columns, columns): all rows, then each level
    first_levels: IntArray  # (nodes,): the matrix of each node's first level, or 0 if its levels have none
    state_counts: IntArray  # (nodes,): 0 for a continuous node
    first_columns: IntArray  # (nodes,): the first indicator, or the continuous column
    score_columns: IntArray  # (nodes,): the column with which an ordinal node enters a logit, or 0
    rank_columns: IntArray  # (nodes,): the midranks of an ordered node, or 0
    # For an indicator, given the earlier ones of its node, and for midranks: the total entropy, and the sum of squares.
    entropies: FloatArray  # (columns,)
    square_sums: FloatArray  # (columns,)
    # For a multinomial and an ordinal logit, the log of the ratio by which one parent reduces the entropy: exactly, or
    # NaN if that is unknown, and as estimated, which is NaN until the first use.
    pair_reductions: FloatArray  # (2, children, parents)
    pair_estimates: FloatArray
    stratifier_gains: FloatArray  # (children, parents): estimates that rank the stratifiers of a continuous node
    codes: IntArray  # (nodes, rows): indices of the indicators
    weights: FloatArray  # (row subsets, rows)

    columns: IntArray  # those of the current regression
    factor: FloatArray  # their Cholesky factor, with the diagonal inverted; 0 on the diagonal of an aliased column
    pivots: FloatArray  # the residual sum of squares of each, given the earlier ones
    coefficients: FloatArray
    level_weights: FloatArray
    stratifiers: IntArray  # the parents that are tried as such
    strata_bounds: FloatArray  # for each of them, an optimistic estimate of the score of a regression for each level
    gradient: FloatArray
    cell_keys: IntArray  # (rows,)
    cell_counts: FloatArray


@jit_internal
def collect_regressors(
    data: GeneralizedData, parents: IntArray, uses_scores: bool, excluded_parent: int
) -> tuple[int, int]:
    """Fill ``data.columns`` for ``parents``. Return their count, and that of the orthogonal ones.

    The latter come first: all indicators of the parent with the most states, or else the constant. They need no
    elimination, so the cost of a regression is only linear in that parent's state count.
    """
    absorbed_parent, orthogonal_count = -1, 1
    for u in parents:
        has_indicators = u != excluded_parent and not (uses_scores and data.score_columns[u])
        if has_indicators and data.state_counts[u] > orthogonal_count:
            absorbed_parent, orthogonal_count = u, data.state_counts[u]
    for j in range(orthogonal_count):
        data.columns[j] = 0 if absorbed_parent < 0 else data.first_columns[absorbed_parent] + j
    column_count = orthogonal_count
    for u in parents:
        if uses_scores and data.score_columns[u]:
            data.columns[column_count] = data.score_columns[u]
            column_count += 1
        elif u != absorbed_parent and u != excluded_parent:
            for j in range(data.state_counts[u] - 1 if data.state_counts[u] else 1):
                data.columns[column_count] = data.first_columns[u] + j
                column_count += 1
    return column_count, orthogonal_count


@jit_internal
def factorize_columns(
    data: GeneralizedData, first_matrix: int, matrix_count: int, column_count: int, orthogonal_count: int
) -> int:
    """Factorize the sum of ``matrix_count`` matrices, weighted by ``data.level_weights`` if there are several.

    Fill ``data.factor`` and ``data.pivots``, and return the rank of all columns but the last.
    """
    rank = 0
    for j in range(column_count):
        row, column, start = data.factor[j], np.uint64(data.columns[j]), j if j < orthogonal_count else 0
        for i in range(start, j + 1):
            row[np.uint64(i)] = 0
        for level in range(matrix_count):
            products = data.cross_products[first_matrix + level, column]
            weight = data.level_weights[level] if matrix_count > 1 else 1.0
            for i in range(start, j + 1):
                row[np.uint64(i)] += weight * products[np.uint64(data.columns[np.uint64(i)])]
        square_sum = row[j]
        pivot = square_sum - _substitute_forward(data, row, start, j, orthogonal_count)
        is_aliased = pivot <= _ALIASING_TOLERANCE * square_sum
        data.pivots[j], row[j] = max(pivot, 0.0), 0.0 if is_aliased else 1 / np.sqrt(pivot)
        rank += j < column_count - 1 and not is_aliased
    return rank


@jit_reduction
def _substitute_forward(
    data: GeneralizedData, vector: FloatArray, start: int, stop: int, orthogonal_count: int
) -> float:
    """Solve for ``vector[start:stop]`` in place with ``data.factor``, and return the solution's sum of squares."""
    square_sum = 0.0
    for i in range(start, stop):
        row, entry = data.factor[np.uint64(i)], vector[np.uint64(i)]
        for k in range(i if i >= orthogonal_count else 0):
            entry -= vector[np.uint64(k)] * row[np.uint64(k)]
        entry *= row[np.uint64(i)]
        vector[np.uint64(i)] = entry
        square_sum += entry * entry
    return square_sum


@jit_internal
def solve_coefficients(data: GeneralizedData, column_count: int, orthogonal_count: int) -> None:
    """Fill ``data.coefficients`` from ``data.factor``, so that their product with the columns is the residual."""
    coefficients, response = data.coefficients, column_count - 1
    for j in range(response):
        coefficients[j] = -data.factor[response, j]
    coefficients[response] = 1
    for j in range(response - 1, -1, -1):
        row = data.factor[j]
        coefficients[j] *= row[j]
        for i in range(j if j >= orthogonal_count else 0):
            coefficients[np.uint64(i)] -= row[np.uint64(i)] * coefficients[j]


@jit_force_inline
def compute_residual_sum(data: GeneralizedData, matrix: int, column_count: int, orthogonal_count: int) -> float:
    """Return the residual sum of squares of ``data.coefficients`` in the rows of ``matrix``."""
    coefficients, total = data.coefficients, 0.0
    for j in range(column_count):
        products, inner_product = data.cross_products[matrix, np.uint64(data.columns[j])], 0.0
        for i in range(j if j >= orthogonal_count else 0):
            inner_product += coefficients[np.uint64(i)] * products[np.uint64(data.columns[np.uint64(i)])]
        total += coefficients[j] * (2 * inner_product + coefficients[j] * products[np.uint64(data.columns[j])])
    return max(total, 0.0)


@jit_force_inline
def project_residuals(
    data: GeneralizedData, matrix: int, column_count: int, orthogonal_count: int
) -> tuple[float, float]:
    """Return the residual sum of squares of ``data.coefficients`` in the rows of ``matrix``, and a score statistic.

    The latter is gᵀM⁻¹g, where g has the products of the residuals and the regressors, and M is the factorized matrix.
    """
    residual_sum = 0.0
    for j in range(column_count):
        products, inner_product = data.cross_products[matrix, np.uint64(data.columns[j])], 0.0
        for i in range(column_count):
            inner_product += data.coefficients[np.uint64(i)] * products[np.uint64(data.columns[np.uint64(i)])]
        data.gradient[j] = inner_product
        residual_sum += data.coefficients[j] * inner_product
    return max(residual_sum, 0.0), _substitute_forward(data, data.gradient, 0, column_count - 1, orthogonal_count)
