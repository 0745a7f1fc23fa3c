"""The conditional distribution of the missing values of each row, given its observed values, in a Gaussian network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Regression
from pgmpy_lci.data.moments import Moments, compute_triangular_factor
from pgmpy_lci.data.unique_rows import find_unique_patterns, sum_weights_by_group
from pgmpy_lci.structure.dag import Dag

_MAX_BATCH_ENTRIES = 2**21
_PRODUCT_COST_NS, _MISSING_PAIR_COST_NS = 0.3, 25  # approximate


class StructuralEquations(NamedTuple):
    """A linear Gaussian network in the form ``standardized residuals = matrix @ x − shift``."""

    matrix: FloatArray
    shift: FloatArray

    @classmethod
    def from_regressions(cls, dag: Dag, regressions: Sequence[Regression]) -> StructuralEquations:
        matrix = np.eye(len(dag.nodes))
        for row, parents, regression in zip(matrix, dag.parents, regressions, strict=True):
            row[list(parents)] = -regression.slopes
        stds = np.array([regression.std for regression in regressions])
        intercepts = np.array([regression.intercept for regression in regressions])
        return cls(matrix / stds[:, None], intercepts / stds)

    @property
    def augmented_matrix(self) -> FloatArray:
        """The matrix that maps ``[1, x]`` to the standardized residuals, of shape (nodes, 1 + nodes)."""
        return np.column_stack([-self.shift, self.matrix])

    def center_at(self, center: FloatArray) -> StructuralEquations:
        """Return the equations of ``x − center``."""
        return StructuralEquations(self.matrix, self.shift - self.matrix @ center)

    def compute_covariance_factor(self, order: Sequence[int]) -> FloatArray:
        """Return a matrix L such that LLᵀ is the covariance, given a topological ``order``."""
        triangular_matrix = self.matrix[np.ix_(order, order)]
        return linalg.solve_triangular(triangular_matrix, np.eye(len(order)), lower=True)[np.argsort(order)]

    def compute_covariance(self, order: Sequence[int]) -> FloatArray:
        """Return the covariance that the regressions imply (GvR Theorem 3.2), given a topological ``order``."""
        covariance_factor = self.compute_covariance_factor(order)
        return covariance_factor @ covariance_factor.T

    def impute_missing(self, deviations: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        """Return ``deviations`` from the mean, of shape (rows, nodes), with NaNs replaced by conditional means.

        With ``rng``, sample instead: choose the values whose standardized residuals are closest to a normal sample.
        """
        observed_mask = ~np.isnan(deviations)
        residuals = 0 if rng is None else rng.standard_normal(deviations.shape)
        rows = np.column_stack([np.zeros(len(observed_mask)), np.where(observed_mask, deviations, 0)])
        pattern_by_row, patterns = find_unique_patterns(observed_mask)
        conditioner = GaussianConditioner(patterns, np.ones(len(patterns)), pattern_by_row)
        return conditioner.complete_rows(self, rows, residuals)[:, 1:]


class Expectation(NamedTuple):
    """The expected sufficient statistics, given the observed values."""

    rows: FloatArray  # pseudo-rows with conditional means for their missing values
    residuals: FloatArray  # standardized residuals of ``rows``
    conditional_covariance: FloatArray  # of the missing values, summed over the data rows
    log_normalizer: float  # the part of the log-likelihood that does not depend on the residuals

    @property
    def log_likelihood(self) -> float:
        return self.log_normalizer - float(np.vdot(self.residuals, self.residuals)) / 2

    def compute_r_factor(self, scales: FloatArray) -> FloatArray:
        """Return the triangular factor of the expected cross-products, given approximate column ``scales``."""
        extra_rows = np.column_stack([np.zeros(len(scales)), factorize_covariance(self.conditional_covariance, scales)])
        return compute_triangular_factor(np.concatenate([self.rows, extra_rows]))


class PatternBatch(NamedTuple):
    """A batch of rows with the same number of missing values."""

    pattern_indices: IndexArray  # (patterns,)
    missing_columns_by_pattern: IndexArray  # (patterns, missing values)
    row_indices: IndexArray  # (rows, 1)
    pattern_by_row: IndexArray  # (rows,): indices into ``pattern_indices``
    missing_columns_by_row: IndexArray  # (rows, missing values)

    def write_conditional_means(
        self, rows: FloatArray, covariances: FloatArray, gradient: FloatArray, norms: FloatArray
    ) -> None:
        """Write the conditional means into ``rows``.

        ``gradient`` is that of half the sum of squared residuals of each row. It and ``covariances`` refer to the
        variables multiplied by ``norms``.
        """
        missing_columns = self.missing_columns_by_row
        row_covariances = covariances.take(self.pattern_by_row, axis=0)
        newton_steps = np.einsum("ijk,ik->ij", row_covariances, gradient[self.row_indices, missing_columns])
        rows[self.row_indices, missing_columns + 1] = -newton_steps / norms[missing_columns]


class GaussianConditioner:
    """Condition missing values on observed values, with one stacked matrix inversion for each batch of patterns.

    Patterns are batched by their number of missing values. ``cost_ns`` is the estimated cost of one call of
    :meth:`compute_expectation`.
    """

    def __init__(self, patterns: BoolArray, weights: FloatArray, pattern_by_row: IndexArray) -> None:
        self._total_weight = weights.sum()
        self._observed_value_count = float(weights @ patterns.sum(axis=1))
        missing_counts = (~patterns).sum(axis=1)[pattern_by_row]
        self.cost_ns = _PRODUCT_COST_NS * len(missing_counts) * patterns.shape[1] ** 2
        self.cost_ns += _MISSING_PAIR_COST_NS * float(missing_counts @ missing_counts)

        self._batches = []
        order = np.lexsort((pattern_by_row, missing_counts))
        for rows in np.split(order, np.flatnonzero(np.diff(missing_counts[order])) + 1):
            if not len(rows) or not (missing_count := missing_counts[rows[0]]):
                continue
            chunk_count = min(len(rows), 1 + len(rows) * missing_count * missing_count // _MAX_BATCH_ENTRIES)
            for chunk in np.array_split(rows, chunk_count):
                pattern_indices, local_indices = np.unique(pattern_by_row[chunk], return_inverse=True)
                missing_columns = np.nonzero(~patterns[pattern_indices])[1].reshape(-1, missing_count)
                self._batches.append(
                    PatternBatch(
                        pattern_indices, missing_columns, chunk[:, None], local_indices, missing_columns[local_indices]
                    )
                )

        # The weight of a pattern that spans several batches is divided equally among them.
        batch_counts = np.zeros(len(weights))
        for batch in self._batches:
            batch_counts[batch.pattern_indices] += 1
        self._weights_per_batch = weights / np.maximum(batch_counts, 1)

    @classmethod
    def from_moments(cls, moments: Moments) -> GaussianConditioner:
        return cls(moments.observed_mask, moments.weights, moments.pattern_indices)

    def compute_expectation(
        self, equations: StructuralEquations, rows: FloatArray, offsets: FloatArray | float = 0
    ) -> Expectation:
        """Condition on pseudo-rows ``[1, x]``, whose missing values are 0. ``offsets`` adds to each row's shift."""
        augmented_matrix = equations.augmented_matrix
        residuals = rows @ augmented_matrix.T
        residuals -= offsets
        conditional_covariance = np.zeros(equations.matrix.shape)
        log_normalizer = self._total_weight * np.log(equations.matrix.diagonal()).sum()
        if self._batches:
            normalized_matrix, norms = _normalize_columns(equations.matrix)
            gradient = residuals @ normalized_matrix
            rows = rows.copy()
            for batch, flat_indices, precisions, covariances in self._iter_precision_blocks(normalized_matrix):
                batch.write_conditional_means(rows, covariances, gradient, norms)
                weights = self._weights_per_batch[batch.pattern_indices]
                conditional_covariance += _sum_weighted_blocks(covariances, weights, flat_indices, len(norms))
                log_norm_sums = np.log(norms)[batch.missing_columns_by_pattern].sum(axis=1)
                half_log_determinants = np.linalg.slogdet(precisions)[1] / 2 + log_norm_sums
                log_normalizer -= weights @ half_log_determinants
            conditional_covariance /= np.outer(norms, norms)
            np.matmul(rows, augmented_matrix.T, out=residuals)
            residuals -= offsets
        return Expectation(
            rows,
            residuals,
            conditional_covariance,
            float(log_normalizer - self._observed_value_count * np.log(2 * np.pi) / 2),
        )

    def complete_rows(
        self, equations: StructuralEquations, rows: FloatArray, offsets: FloatArray | float = 0
    ) -> FloatArray:
        """Return only the ``rows`` field of :meth:`compute_expectation`."""
        normalized_matrix, norms = _normalize_columns(equations.matrix)
        gradient = (rows @ equations.augmented_matrix.T - offsets) @ normalized_matrix
        rows = rows.copy()
        for batch, _, _, covariances in self._iter_precision_blocks(normalized_matrix):
            batch.write_conditional_means(rows, covariances, gradient, norms)
        return rows

    def sum_conditional_covariances(self, equations: StructuralEquations, selections: BoolArray) -> FloatArray:
        """Return the weighted sums of conditional covariances, of shape (selections, nodes, nodes).

        ``selections``, of shape (selections, patterns), marks the patterns to include in each sum.
        """
        normalized_matrix, norms = _normalize_columns(equations.matrix)
        flat_sums = np.zeros((normalized_matrix.size, len(selections)))
        for batch, flat_indices, _, covariances in self._iter_precision_blocks(normalized_matrix):
            selection_weights = selections[:, batch.pattern_indices] * self._weights_per_batch[batch.pattern_indices]
            column_starts = np.arange(len(covariances) + 1) * covariances[0].size
            shape = normalized_matrix.size, len(covariances)
            flat_covariances = sparse.csc_array((covariances.ravel(), flat_indices.ravel(), column_starts), shape)
            flat_sums += flat_covariances @ selection_weights.T
        return flat_sums.T.reshape(-1, *normalized_matrix.shape) / np.outer(norms, norms)

    def compute_pattern_covariances(self, equations: StructuralEquations) -> FloatArray:
        """Return the conditional covariance of each pattern, of shape (patterns, nodes, nodes)."""
        normalized_matrix, norms = _normalize_columns(equations.matrix)
        flat_covariances = np.zeros((len(self._weights_per_batch), normalized_matrix.size))
        for batch, flat_indices, _, covariances in self._iter_precision_blocks(normalized_matrix):
            flat_covariances[batch.pattern_indices[:, None, None], flat_indices] = covariances
        return flat_covariances.reshape(-1, *normalized_matrix.shape) / np.outer(norms, norms)

    def iter_covariance_factors(
        self, equations: StructuralEquations
    ) -> Iterator[tuple[PatternBatch, FloatArray, FloatArray]]:
        """Yield each batch, its patterns' matrices L with LLᵀ the conditional covariance, and their weights."""
        normalized_matrix, norms = _normalize_columns(equations.matrix)
        for batch, _, _, covariances in self._iter_precision_blocks(normalized_matrix):
            eigenvalues, eigenvectors = np.linalg.eigh(covariances)
            missing_norms = norms[batch.missing_columns_by_pattern]
            covariance_factors = eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None] / missing_norms[:, :, None]
            yield batch, covariance_factors, self._weights_per_batch[batch.pattern_indices]

    def _iter_precision_blocks(
        self, normalized_matrix: FloatArray
    ) -> Iterator[tuple[PatternBatch, IndexArray, FloatArray, FloatArray]]:
        """Yield each batch with the flat indices, values and inverses of its patterns' blocks of the precision matrix.

        The three arrays have shape (patterns, missing values, missing values).
        """
        precision = (normalized_matrix.T @ normalized_matrix).ravel()
        for batch in self._batches:
            columns = batch.missing_columns_by_pattern
            flat_indices = columns[:, :, None] * len(normalized_matrix) + columns[:, None, :]
            blocks = precision[flat_indices]
            yield batch, flat_indices, blocks, np.linalg.inv(blocks)


def factorize_covariance(covariance: FloatArray, scales: FloatArray) -> FloatArray:
    """Return pseudo-rows R with RᵀR = ``covariance``, given approximate column ``scales``."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (eigenvectors * np.sqrt(eigenvalues.clip(0))).T * scales


def _normalize_columns(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ``matrix`` with unit-norm columns, which gives the precision a unit diagonal, and the original norms."""
    norms = np.sqrt(np.square(matrix).sum(axis=0))
    return matrix / norms, norms


def _sum_weighted_blocks(
    blocks: FloatArray, weights: FloatArray, flat_indices: IndexArray, node_count: int
) -> FloatArray:
    """Return the matrix of shape (nodes, nodes) that accumulates the weighted ``blocks`` at ``flat_indices``."""
    weighted_blocks = blocks * weights[:, None, None]
    flat_sums = sum_weights_by_group(flat_indices.ravel(), weighted_blocks.ravel(), node_count * node_count)
    return flat_sums.reshape(node_count, node_count)
