"""Least squares on the levels of discrete variables, without dense dummy columns unless they are small."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray
from pgmpy_lci.data.moments import compute_trapezoidal_factor
from pgmpy_lci.data.unique_rows import sum_weights_by_group

_MIN_EIGENVALUE = 1e-11  # of the indicators' cross-products scaled to a unit diagonal; smaller directions are aliased
_MAX_ALIASED_FRACTION = 1e-6  # of an estimable contrast that may lie in the aliased directions
_MAX_DENSE_ENTRIES = 40_000  # of the design, up to which dense products are faster than the fixed cost of sparse ones


def build_indicator_matrix(codes: IntArray, cardinalities: Sequence[int], is_dense: bool = False) -> Any:
    """Return the one-hot encoding of ``codes``, of shape (rows, levels of all variables). It is sparse by default.

    ``codes`` has shape (variables, rows), with −1 for a missing value.
    """
    if is_dense:
        levels = np.array([level for cardinality in cardinalities for level in range(cardinality)], dtype=np.int32)
        return (levels[:, None] == codes.repeat(cardinalities, axis=0)).astype(float).T
    variable_count, row_count = codes.shape
    offsets = np.array([0, *accumulate(cardinalities)], dtype=np.int32)
    columns = np.add(np.maximum(codes.T, 0), offsets[:-1], order="C", dtype=np.int32).ravel()
    entries = (codes.T >= 0).ravel().astype(float)
    return sparse.csr_array(
        (entries, columns, np.arange(row_count + 1) * variable_count), shape=(row_count, offsets[-1])
    )


class LevelRegression(NamedTuple):
    """The result of regressing continuous columns on the levels."""

    coefficients: FloatArray  # (1 + levels, columns)
    r_factor: FloatArray  # (1 + columns, 1 + columns): triangular factor of the intercept column and the residuals
    fitted_norms: FloatArray  # (columns,): norm of the centered fitted values


class LevelBasis:
    """A basis of the additive functions of discrete variables that are estimable from weighted rows.

    A function is represented by its coefficients: an intercept, then one effect for each level of each variable. Among
    the coefficient vectors with equal fitted values, the basis uses the one whose effects have the minimum weighted sum
    of squares. Therefore the effects of each variable have mean 0, an unobserved level has effect 0, and no result
    depends on the order of the levels.

    ``codes`` has shape (variables, rows) and no missing values. If ``level_weights`` is passed, it weights the means.
    """

    def __init__(
        self,
        codes: IntArray,
        cardinalities: Sequence[int],
        weights: FloatArray,
        level_weights: FloatArray | None = None,
    ) -> None:
        self.weights, self.coefficient_count = weights, 1 + sum(cardinalities)
        offsets = list(accumulate([1, *cardinalities]))
        level_slices = list(starmap(slice, pairwise(offsets)))
        intercept_codes = np.zeros((1, len(weights)), dtype=codes.dtype)
        is_dense = len(weights) * self.coefficient_count <= _MAX_DENSE_ENTRIES
        self._design = build_indicator_matrix(np.concatenate([intercept_codes, codes]), [1, *cardinalities], is_dense)
        self._transposed_design = self._design.T
        level_totals = self._transposed_design @ weights
        self.observed_level_mask = level_totals > 0
        self._scale = np.divide(
            1, np.sqrt(level_totals), out=np.zeros(self.coefficient_count), where=self.observed_level_mask
        )

        # The variable with the most levels is absorbed, since its indicators are already orthogonal. An
        # eigendecomposition finds the directions that the remaining variables add.
        variable_by_level = np.arange(-1, len(cardinalities)).repeat([1, *cardinalities])  # −1 is the intercept
        absorbed_variable = max(range(len(cardinalities)), key=cardinalities.__getitem__, default=-1)
        is_absorbed = variable_by_level == absorbed_variable
        self._absorbed_levels = (is_absorbed & self.observed_level_mask).nonzero()[0]
        self._extra_directions = self._null_space = np.zeros((self.coefficient_count, 0))
        if len(cardinalities) > 1 and len(self._absorbed_levels):
            is_remaining = ~is_absorbed & (variable_by_level >= 0)
            products = self._compute_cross_products(codes, level_slices, absorbed_variable)
            products = products[:, self.observed_level_mask[is_remaining]]
            self._add_directions(products, (is_remaining & self.observed_level_mask).nonzero()[0])
        self.rank = len(self._absorbed_levels) + self._extra_directions.shape[1]

        # Centering transfers the mean effect of each variable to the intercept.
        membership = variable_by_level[:, None] == np.arange(len(cardinalities))
        self._centering = (membership & self.observed_level_mask[:, None]).astype(float)
        level_weights = level_totals if level_weights is None else np.append(0, level_weights)
        self._level_fractions = self._centering * level_weights[:, None]
        self._level_fractions /= np.maximum(self._level_fractions.sum(axis=0), np.finfo(float).tiny)
        self._centering[0] = -1

    def _compute_cross_products(self, codes: IntArray, level_slices: list[slice], absorbed_variable: int) -> FloatArray:
        """Return the cross-products of the indicators, of shape (coefficients, levels of the remaining variables).

        ``level_slices`` holds the coefficient indices of each variable. The products within a variable are left at 0.
        """
        remaining_variables = [v for v in range(len(codes)) if v != absorbed_variable]
        cardinalities = [levels.stop - levels.start for levels in level_slices]
        blocks = {v: np.zeros((self.coefficient_count, cardinalities[v])) for v in remaining_variables}
        for i, u in enumerate([absorbed_variable, *remaining_variables[:-1]]):
            first_codes = codes[u].astype(np.intp)
            for v in remaining_variables[i:]:
                shape = cardinalities[u], cardinalities[v]
                cell_weights = sum_weights_by_group(first_codes * shape[1] + codes[v], self.weights, prod(shape))
                blocks[v][level_slices[u]] = contingency_table = cell_weights.reshape(shape)
                if i:
                    blocks[u][level_slices[v]] = contingency_table.T
        return np.concatenate(list(blocks.values()), axis=1)

    def _add_directions(self, products: FloatArray, remaining_levels: IndexArray) -> None:
        """Split the span of ``remaining_levels`` into the directions that they add, and the aliased ones.

        ``products`` holds their columns of :meth:`_compute_cross_products`, and is overwritten.
        """
        products *= self._scale[:, None] * self._scale[remaining_levels]
        products[remaining_levels, np.arange(len(remaining_levels))] = 1
        loadings = products[self._absorbed_levels]
        eigenvalues, eigenvectors = np.linalg.eigh(products[remaining_levels] - loadings.T @ loadings)
        directions = np.zeros((self.coefficient_count, len(remaining_levels)))
        directions[remaining_levels], directions[self._absorbed_levels] = eigenvectors, -loadings @ eigenvectors
        aliased_count = int(eigenvalues.searchsorted(_MIN_EIGENVALUE))
        self._extra_directions = directions[:, aliased_count:] / np.sqrt(eigenvalues[aliased_count:])
        # At least one direction is aliased, since the indicators of each variable sum to the intercept.
        self._null_space = lapack.dorgqr(*lapack.dgeqrf(directions[:, :aliased_count])[:2])[0]

    def compute_coefficients(self, coordinates: FloatArray) -> FloatArray:
        """Convert orthonormal ``coordinates``, of shape (rank, ...), to coefficients, of shape (1 + levels, ...)."""
        scaled_coefficients = self._extra_directions @ coordinates[len(self._absorbed_levels) :]
        scaled_coefficients[self._absorbed_levels] += coordinates[: len(self._absorbed_levels)]
        scaled_coefficients -= self._null_space @ (self._null_space.T @ scaled_coefficients)
        coefficients = (scaled_coefficients.T * self._scale).T
        return coefficients - self._centering @ (self._level_fractions.T @ coefficients)

    def compute_coordinates(self, level_sums: FloatArray) -> FloatArray:
        """Convert a column's ``level_sums`` to its coordinates, by the transpose of :meth:`compute_coefficients`."""
        scaled_sums = ((level_sums - self._level_fractions @ (self._centering.T @ level_sums)).T * self._scale).T
        scaled_sums -= self._null_space @ (self._null_space.T @ scaled_sums)
        return np.concatenate([scaled_sums[self._absorbed_levels], self._extra_directions.T @ scaled_sums])

    def regress_columns(self, values: FloatArray, scatter: FloatArray) -> LevelRegression:
        """Regress ``values``, of shape (rows, columns), on the levels.

        If the rows are group means, ``scatter`` holds the pseudo-rows of the within-group deviations.
        """
        total_weight, column_count = self.weights.sum(), values.shape[1]
        coordinates = self.compute_coordinates(self._transposed_design @ (values * self.weights[:, None]))
        coefficients = self.compute_coefficients(coordinates)
        fitted_values = self._design @ coefficients
        residuals = values - fitted_values
        residuals *= np.sqrt(self.weights)[:, None]
        r_factor = np.zeros((1 + column_count, 1 + column_count))
        r_factor[0, 0] = np.sqrt(total_weight)
        residual_rows = np.concatenate([residuals, scatter]) if len(scatter) else residuals
        residual_factor = compute_trapezoidal_factor(residual_rows)
        r_factor[1 : 1 + len(residual_factor), 1:] = residual_factor
        fitted_values -= coefficients[0]
        fitted_norms = np.sqrt(self.weights @ np.square(fitted_values, out=fitted_values))
        return LevelRegression(coefficients, r_factor, fitted_norms)

    def is_estimable(self, contrasts: Any) -> BoolArray:
        """Return a mask of the estimable rows of ``contrasts``, a sparse matrix of shape (contrasts, 1 + levels)."""
        scaled_contrasts = contrasts * self._scale
        aliased_norms = np.linalg.norm(scaled_contrasts @ self._null_space, axis=1)
        unobserved_weights = abs(contrasts) @ ~self.observed_level_mask
        return (aliased_norms <= _MAX_ALIASED_FRACTION * abs(scaled_contrasts).sum(axis=1)) & (unobserved_weights == 0)
