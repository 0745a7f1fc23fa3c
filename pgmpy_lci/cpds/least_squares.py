"""Least squares on triangular factors, and the base class of the conditionally normal node models."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.linalg import lapack

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.node_model import Family, NodeModel, select_outputs
from pgmpy_lci.cpds.regressors import Regressors
from pgmpy_lci.data.moments import compute_trapezoidal_factor, compute_triangular_factor
from pgmpy_lci.errors import EstimationError, format_names

_RANK_TOLERANCE = 3e-7  # relative to a standardized column; it catches linear dependencies rounded to float32
_JITTER = 1e-13
_CONSTRAINT_WEIGHT = 100  # of a null direction, relative to all rows
_HALF_LOG_2_PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True)
class LevelFactors:
    """For each level of a stratifier, R with RᵀR = the weighted cross-products of the regressors and the response."""

    factors: list[FloatArray]
    row_counts: FloatArray  # weighted
    factorize: Callable[[FloatArray], FloatArray]

    @classmethod
    def from_rows(
        cls, family: Family, rows: NodeRows, codes: IndexArray | None = None, level_count: int = 1
    ) -> LevelFactors:
        """Return the factors of ``rows``, whose levels are ``codes``. If that is None, there is a single level."""
        weights = rows.weights
        matrix = np.vstack([rows.get_matrix(family.regressors.column_selector), rows.get_values(family.node)])
        matrix *= np.sqrt(weights)
        factorize = _compute_jittered_factor if family.penalties.gaussian else compute_trapezoidal_factor
        if codes is None:
            return cls([factorize(matrix.T)], weights.sum(keepdims=True), factorize)
        sorted_matrix = matrix.take(np.argsort(codes.astype(np.min_scalar_type(level_count)), kind="stable"), axis=1)
        blocks = np.split(sorted_matrix.T, np.cumsum(np.bincount(codes, minlength=level_count))[:-1])
        return cls(list(map(factorize, blocks)), np.bincount(codes, weights, level_count) + 0.0, factorize)

    def __add__(self, other: LevelFactors) -> LevelFactors:
        pairs = zip(self.factors, other.factors, strict=True)
        factors = [self.factorize(np.concatenate(pair)) for pair in pairs]
        return LevelFactors(factors, self.row_counts + other.row_counts, self.factorize)


@dataclass(frozen=True)
class LevelFactorRequest:
    """The function that computes :class:`LevelFactors`. Equal requests of different models share one computation."""

    family: Family
    stratifier: int | None

    def __call__(self, rows: NodeRows) -> LevelFactors:
        if self.stratifier is None:
            return LevelFactors.from_rows(self.family, rows)
        level_count = self.family.design.encodings[self.stratifier].state_count
        return LevelFactors.from_rows(self.family, rows, rows.get_codes(self.stratifier), level_count)


def _compute_jittered_factor(rows: FloatArray) -> FloatArray:
    """Return a factor of the cross-products of ``rows`` by Cholesky's method, which a ridge makes accurate enough."""
    if len(rows) <= rows.shape[1]:
        return rows
    cross_products = rows.T @ rows
    cross_products.flat[:: len(cross_products) + 1] += _JITTER * cross_products[0, 0]
    factor, error_code = lapack.dpotrf(cross_products)
    return compute_trapezoidal_factor(rows) if error_code else factor


class LeastSquares(NamedTuple):
    """A least squares solution, which has minimum norm if it is not unique."""

    coefficients: FloatArray
    inverse_factor: FloatArray  # L, with LLᵀ = the covariance of the coefficients at unit variance
    null_space: FloatArray
    residual_sum: float  # of squares, including the penalty
    model_df: float  # the sum of the leverages

    @classmethod
    def solve(cls, rows: FloatArray, penalty: float, null_directions: FloatArray | None = None) -> LeastSquares:
        """Regress the last column of ``rows`` on the others, with a ridge ``penalty`` on all but the first."""
        column_count = rows.shape[1] - 1
        if null_directions is not None:
            constraints = np.sqrt(_CONSTRAINT_WEIGHT * rows[:, 0] @ rows[:, 0]) * null_directions
            rows = np.concatenate([rows, np.column_stack([constraints, np.zeros(len(constraints))])])
        if penalty:
            ridge_rows = np.sqrt(penalty) * np.eye(column_count + 1)
            ridge_rows[0, 0] = ridge_rows[-1, -1] = 0
            factor = _compute_jittered_factor(np.concatenate([rows, ridge_rows]))
        else:
            factor = compute_triangular_factor(rows)
        regressors, response, diagonal = factor[:-1, :-1], factor[:-1, -1], abs(factor.diagonal()[:-1])
        threshold = _RANK_TOLERANCE * diagonal[0]
        if diagonal.min() > threshold:
            inverse_factor, null_space = lapack.dtrtri(regressors)[0], np.zeros((column_count, 0))
            coefficients, residual_sum = inverse_factor @ response, factor[-1, -1] ** 2
        else:
            left_vectors, singular_values, right_vectors = np.linalg.svd(regressors)
            rank, rotated_response = np.count_nonzero(singular_values > threshold), response @ left_vectors
            inverse_factor, null_space = right_vectors[:rank].T / singular_values[:rank], right_vectors[rank:].T
            coefficients = inverse_factor @ rotated_response[:rank]
            residual_sum = factor[-1, -1] ** 2 + np.square(rotated_response[rank:]).sum()
        model_df = inverse_factor.shape[1]
        if penalty:  # a small ridge is no credible prior, so directions that it alone determines get no variance
            shrinkage = penalty * (inverse_factor[1:].T @ inverse_factor[1:])
            model_df -= shrinkage.trace()
            inverse_factor = inverse_factor - inverse_factor @ shrinkage @ shrinkage
        return cls(coefficients, inverse_factor, null_space, float(residual_sum), float(model_df))

    def compute_residual_sum(self, rows: FloatArray) -> float:
        """Return the unpenalized residual sum of squares of ``rows``."""
        residuals = rows[:, -1] - rows[:, :-1] @ self.coefficients
        return float(residuals @ residuals)


def count_required_rows(regressors: Regressors) -> int:
    """Return the rows that a subset needs for a regression of its own: 3k + 5 for k coefficients."""
    return 3 * regressors.free_column_count + 5


def fit_additive(family: Family, statistics: LevelFactors) -> tuple[LeastSquares, float]:
    """Return the regression on all levels of ``statistics``, and its maximum likelihood variance.

    Without a penalty, raise ``EstimationError`` if it fits exactly.
    """
    _, penalty, null_directions = family.penalties
    solution = LeastSquares.solve(np.concatenate(statistics.factors), penalty, null_directions)
    row_count, min_variance = statistics.row_counts.sum(), _RANK_TOLERANCE**2
    if solution.residual_sum <= min_variance * row_count and not family.penalties.gaussian:
        name, parents = family.encoding.name, [family.design.encodings[u].name for u in family.parents]
        if row_count <= solution.model_df:
            raise EstimationError(
                f"Too few rows: {row_count:g} observe {name!r}, which has {len(solution.coefficients)} coefficients.",
                "Remove some of its parents.",
            )
        raise EstimationError(
            f"The column {name!r} is collinear with {format_names(parents)}: it is a linear function of them, so the "
            "likelihood has no maximum.",
            f"Remove {name!r}, or one of those parents.",
        )
    return solution, max(solution.residual_sum / row_count, min_variance)


@dataclass(frozen=True, eq=False)
class NormalModel(NodeModel):
    """A model whose response is normal. The parameters are coefficients, followed by log standard deviations."""

    is_discrete: ClassVar[bool] = False

    solutions: tuple[LeastSquares, ...] = field(default=(), kw_only=True)  # one for each block of coefficients
    row_counts: FloatArray = field(default_factory=lambda: np.zeros(0), kw_only=True)  # for each standard deviation

    @property
    def level_count(self) -> int:
        """The number of standard deviations."""
        return 1

    @cached_property
    def stds(self) -> FloatArray:
        return np.exp(self.parameters[-self.level_count :])

    @abstractmethod
    def get_indices(self, predictors: FloatArray) -> tuple[Any, Any]:
        """Return the index of the output that is the mean, and the index in ``stds``. Each is 0 or an array."""

    def get_moments(self, predictors: FloatArray) -> tuple[FloatArray, Any]:
        """Return the mean and the standard deviation of the response."""
        outputs, levels = self.get_indices(predictors)
        return select_outputs(predictors, outputs) if np.ndim(outputs) else predictors[0], self.stds[levels]

    def compute_skip_probabilities(self, predictors: FloatArray) -> FloatArray | float:
        """Return the probability that the response is 0 instead of a sample from the normal distribution."""
        return 0.0

    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        mean, std = self.get_moments(predictors)
        return -0.5 * np.square((response - mean) / std) - (np.log(std) + _HALF_LOG_2_PI)

    def compute_quantiles(self, predictors: FloatArray, probabilities: FloatArray) -> FloatArray:
        mean, std = self.get_moments(predictors)
        return mean + std * special.ndtri(probabilities)

    def count_parameters(self) -> int:
        ranks = sum(solution.inverse_factor.shape[1] for solution in self.solutions)
        return ranks + int(np.count_nonzero(self.row_counts))

    @property
    def solution_stds(self) -> FloatArray:
        """The factor that converts the inverse factor of each of ``solutions`` to a covariance factor."""
        return self.stds

    @cached_property
    def covariance_factor(self) -> FloatArray:
        blocks = (std * item.inverse_factor for std, item in zip(self.solution_stds, self.solutions, strict=True))
        return linalg.block_diag(*blocks, np.diag((2 * self.row_counts.clip(min=1)) ** -0.5))

    @property
    def null_space(self) -> FloatArray:
        return linalg.block_diag(*(solution.null_space for solution in self.solutions), np.zeros((self.level_count, 0)))

    def build_mean_gradients(self, matrix: FloatArray, levels: Any) -> FloatArray:
        """Return the derivative of each row's mean with respect to the coefficients, of shape (coefficients, rows)."""
        return matrix

    def compute_scores(self, rows: NodeRows) -> FloatArray:
        matrix = rows.get_matrix(self.regressors.columns)
        predictors = self.coefficients @ matrix
        (mean, std), levels = self.get_moments(predictors), self.get_indices(predictors)[1]
        residuals = (rows.get_values(self.family.node) - mean) / std
        std_scores = (levels == np.arange(self.level_count)[:, None]) * (residuals**2 - 1)
        return np.vstack([self.build_mean_gradients(matrix, levels) * (residuals / std), std_scores])

    def compute_leverages(self, rows: NodeRows) -> FloatArray:
        matrix = rows.get_matrix(self.regressors.columns)
        levels = self.get_indices(self.coefficients @ matrix)[1]
        whitened_gradients = self.covariance_factor[: -self.level_count].T @ self.build_mean_gradients(matrix, levels)
        return np.square(whitened_gradients).sum(axis=0) / self.stds[levels] ** 2

    def compute_log_likelihood(self, residual_sums: FloatArray, row_counts: FloatArray, variances: FloatArray) -> float:
        return float(-row_counts @ (np.log(variances) / 2 + _HALF_LOG_2_PI) - (residual_sums / variances).sum() / 2)

    def to_response_units(self, coefficients: FloatArray) -> FloatArray:
        """Convert ``coefficients``, whose last axis starts with an intercept, from the standardized response."""
        converted_coefficients = coefficients * self.family.encoding.std
        converted_coefficients[..., 0] += self.family.encoding.center
        return converted_coefficients

    def build_jacobian(self, contrast_matrix: FloatArray) -> FloatArray:
        """Return the Jacobian of the summary terms, given the matrix that maps the coefficients to them."""
        return np.pad(self.family.encoding.std * contrast_matrix, ((0, 0), (0, self.level_count)))
