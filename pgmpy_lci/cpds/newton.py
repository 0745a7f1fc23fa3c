"""Newton's method with step halving, for the node models that contain a logit."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import lapack

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.node_model import Fitting, NodeModel
from pgmpy_lci.errors import EstimationError

_MAX_PASSES = 300
_VALUES_PER_BLOCK = 90_000  # the temporary arrays of one block of rows fit in the CPU cache
# The last step is applied without another pass. Convergence is quadratic, so its error is about its square.
_STEP_TOLERANCE, _LONG_TABLE_STEP_TOLERANCE = 5e-4, 3e-3
_LONG_TABLE_ROWS = 5_000  # from here on passes dominate the time, and five decimals suffice
_DECREMENT_TOLERANCE = 1e-9  # ends a fit of separated data, whose steps don't shrink
_APPROXIMATE_STEP_TOLERANCE = 0.25
_PASSES_PER_INFORMATION = 6
_APPROXIMATE_DECREMENT_TOLERANCE = 0.05  # for each parameter; a sample from the posterior is 1 away on average
_RANK_TOLERANCE = 1e-13
_MAX_GENERAL_PRODUCT_ROWS = 16  # up to here, BLAS is faster for a general product than for a symmetric one
_UNPENALIZED_PSEUDO_WEIGHT = 1e-6  # keeps the parameters of an unobserved state finite


@dataclass(frozen=True)
class Derivatives:
    """A log-likelihood, its gradient, and its negative Hessian."""

    log_likelihood: Any  # a scalar
    gradient: FloatArray
    information: Any  # 0 if it was not requested

    def __add__(self, other: Derivatives) -> Derivatives:
        return Derivatives(
            self.log_likelihood + other.log_likelihood,
            self.gradient + other.gradient,
            self.information + other.information,
        )


@dataclass(frozen=True, eq=False)
class NewtonModel(NodeModel):
    """A model whose fit maximizes a log-likelihood with pseudo-rows and the ridge penalty of a logit."""

    is_iterative: ClassVar[bool] = True
    is_fully_penalized: ClassVar[bool] = True  # without a ridge, the information of collinear parents changes fast

    information_inverse: tuple[FloatArray, FloatArray] = field(default=(np.zeros(0), np.zeros(0)), kw_only=True)
    is_separated: bool = field(default=False, kw_only=True)

    @property
    def covariance_factor(self) -> FloatArray:
        return self.information_inverse[0]

    @property
    def null_space(self) -> FloatArray:
        return self.information_inverse[1]

    @property
    def warning(self) -> str | None:
        if not self.is_separated:
            return None
        return (
            f"The parents of {self.family.encoding.name!r} separate its states, so with penalty=0 its likelihood has "
            "no maximum, and some coefficients are arbitrarily large. Use a positive penalty."
        )

    @property
    def pseudo_weight(self) -> float:
        """The weight of a pseudo-row, which keeps an intercept finite."""
        state_count = self.family.encoding.enumerated_state_count
        return 1 / state_count if self.family.penalties.logit else _UNPENALIZED_PSEUDO_WEIGHT

    def get_start(self) -> Self:
        """Return the model with the parameters from which to iterate."""
        return self

    @abstractmethod
    def read_response(self, rows: NodeRows) -> Any: ...

    @abstractmethod
    def compute_pseudo_row_derivatives(self, trial: Self) -> Derivatives | None:
        """Return the derivatives of any pseudo-rows at the parameters of ``trial``."""

    @abstractmethod
    def build_penalty_matrix(self) -> FloatArray:
        """Return the Hessian of a ridge penalty of 1."""

    @abstractmethod
    def compute_derivatives(
        self, matrix: FloatArray, response: Any, weights: FloatArray, /, needs_information: bool = True
    ) -> Derivatives: ...

    def extend_first_step(self, step: FloatArray, decrement: float) -> FloatArray:
        """Return a better step than Newton's from the initial parameters, which is usually too short."""
        return step

    @property
    def has_valid_parameters(self) -> bool:
        return True

    def fit(self, is_approximate: bool = False) -> Fitting[Self]:
        """An approximate refit reuses the information matrix if it can, since that is most of the cost of a pass."""
        ridge = self.family.penalties.logit and self.family.penalties.logit * self.build_penalty_matrix()
        model, step, best_objective = self.get_start(), np.zeros(self.size), -np.inf
        is_long = self.family.encoding.observed_count >= _LONG_TABLE_ROWS
        step_tolerance = _LONG_TABLE_STEP_TOLERANCE if is_long else _STEP_TOLERANCE
        step_tolerance = _APPROXIMATE_STEP_TOLERANCE if is_approximate else step_tolerance
        can_reuse = is_approximate and self.is_fully_penalized and len(self.covariance_factor)
        (factor, null_space), next_refresh_pass = self.information_inverse, _PASSES_PER_INFORMATION - 1
        for pass_index in range(_MAX_PASSES):
            while not (trial := replace(model, parameters=model.parameters + step)).has_valid_parameters:
                step /= 2
            reuses_information = bool(can_reuse) and pass_index < next_refresh_pass
            total = derivatives = yield partial(trial._summarize, not reuses_information)
            if self.family.penalties.logit:
                penalty_gradient = np.dot(ridge, trial.parameters)
                total += Derivatives(-penalty_gradient @ trial.parameters / 2, -penalty_gradient, ridge)
            if pseudo_row_derivatives := self.compute_pseudo_row_derivatives(trial):
                total += pseudo_row_derivatives
            if not total.log_likelihood >= best_objective - 1e-12 * abs(best_objective):
                step /= 2
                continue
            model, best_objective = trial, total.log_likelihood
            if not reuses_information:
                factor, null_space = invert_information(total.information)
                next_refresh_pass = pass_index + _PASSES_PER_INFORMATION
            whitened_gradient = total.gradient @ factor
            step, decrement = factor @ whitened_gradient, whitened_gradient @ whitened_gradient
            if can_reuse and pass_index and decrement < _APPROXIMATE_DECREMENT_TOLERANCE * self.size:
                log_likelihood = float(derivatives.log_likelihood)
                return replace(model, log_likelihood=log_likelihood, information_inverse=(factor, null_space))
            if (step_length := abs(step).max(initial=0)) < step_tolerance or decrement < _DECREMENT_TOLERANCE:
                gain = step @ (derivatives.gradient - np.dot(derivatives.information, step) / 2)
                has_diverged = step_length > 0.1 or abs(model.parameters).max(initial=0) > 1e3
                fitted_model = replace(
                    model,
                    parameters=model.parameters + step,
                    log_likelihood=float(derivatives.log_likelihood + gain),
                    information_inverse=(factor, null_space),
                    is_separated=bool(has_diverged) and not self.family.penalties.logit and not is_approximate,
                )
                if fitted_model.has_valid_parameters:
                    return fitted_model
            if not (pass_index or len(self.parameters)):
                step = self.extend_first_step(step, decrement)
        raise EstimationError(
            f"The {self.name} fit of {self.family.encoding.name!r} did not converge in {_MAX_PASSES} steps.",
            "Use a larger penalty.",
        )

    def sample_parameters(self, rng: np.random.Generator) -> Self:
        """Sample from the Laplace approximation, and shrink a sample that is not a valid parameter vector."""
        deviation = self.covariance_factor @ rng.standard_normal(self.covariance_factor.shape[1])
        while not (model := replace(self, parameters=self.parameters + deviation)).has_valid_parameters:
            deviation /= 2
        return model

    def _summarize(self, needs_information: bool, rows: NodeRows) -> Derivatives:
        matrix, response = rows.get_matrix(self.regressors.column_selector), self.read_response(rows)
        weights, block_size = rows.weights, max(_VALUES_PER_BLOCK // max(self.size, 1), 8 * self.size)
        total = self.compute_derivatives(
            matrix[:, :block_size], response[:block_size], weights[:block_size], needs_information
        )
        for start in range(block_size, len(response), block_size):
            block = slice(start, start + block_size)
            total += self.compute_derivatives(matrix[:, block], response[block], weights[block], needs_information)
        return total


def invert_information(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return L such that LLᵀ is the pseudo-inverse of ``information``, and a basis of its null space.

    Negative eigenvalues are replaced by their magnitudes, so that Newton's step always ascends.
    """
    if not len(information):
        return information, information
    factor, error_code = lapack.dpotrf(information)
    if not error_code and factor.diagonal().min() ** 2 > 100 * _RANK_TOLERANCE * information.diagonal().max():
        return lapack.dtrtri(factor)[0], np.zeros((len(factor), 0))
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    eigenvalues = abs(eigenvalues)
    is_positive = eigenvalues > _RANK_TOLERANCE * eigenvalues.max()
    return eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]), eigenvectors[:, ~is_positive]


def compute_weighted_products(matrix: FloatArray, weights: FloatArray) -> FloatArray:
    """Return ``matrix @ diag(weights) @ matrix.T``, for nonnegative ``weights``."""
    if len(matrix) <= _MAX_GENERAL_PRODUCT_ROWS:
        return (matrix * weights) @ matrix.T
    weighted_matrix = matrix * np.sqrt(weights)
    return weighted_matrix @ weighted_matrix.T


def compute_softplus(values: FloatArray) -> FloatArray:
    """Return log(1 + exp(``values``)), to an absolute error of 10⁻¹⁶. It is much faster than ``np.logaddexp``."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-abs(values)))
