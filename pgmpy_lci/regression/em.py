"""EM for a system of regressions whose errors follow an arbitrary DAG model."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import linalg

from pgmpy_lci._types import BoolArray, FloatArray, Regression
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.data.unique_rows import find_unique_patterns
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.em import EStep, format_largest_gradient_nodes, run_accelerated_em
from pgmpy_lci.likelihoods.gaussian.conditioning import (
    Expectation,
    GaussianConditioner,
    StructuralEquations,
    factorize_covariance,
)
from pgmpy_lci.likelihoods.gaussian.em import TOLERANCE, UNACCELERATED_ITERATION_COUNT
from pgmpy_lci.regression.equations import Equations
from pgmpy_lci.structure.dag import Dag

_MIN_STD_RATIO = 1e-8  # an error's std given its parents, divided by the residual std of its equation


class SystemEM:
    """The E-step and M-step for ``equations``, with errors that follow ``dag``.

    A parameter vector concatenates each equation's basis coefficients, the slopes among the errors, and the log of each
    error's conditional standard deviation.
    """

    def __init__(self, equations: Equations, dag: Dag) -> None:
        self._equations, self._dag, moments = equations, dag, equations.moments
        self._conditioner = GaussianConditioner(equations.observed_mask, moments.weights, moments.pattern_indices)
        self._regressors, self._equation_by_term = np.column_stack(equations.bases), equations.equation_by_term
        self._regressor_factor = compute_triangular_factor(self._regressors)
        self._children = np.repeat(np.arange(len(dag.nodes)), list(map(len, dag.parents)))
        self._parents = np.array([u for parents in dag.parents for u in parents], dtype=np.intp)
        self._split_indices = np.cumsum([len(self._equation_by_term), len(self._parents)])
        self._residual_stds = np.linalg.norm(equations.residuals, axis=0) / np.sqrt(equations.observed_counts)
        self._covariance_factor = np.zeros((0, 0))  # of the inverse complete-data information at the last M-step

    @property
    def estimated_cost_ns(self) -> float:
        """The approximate cost of one E-step."""
        return self._conditioner.cost_ns + self._regressors.size * len(self._residual_stds)

    def maximize_likelihood(self, initial_vector: FloatArray) -> tuple[FloatArray, int]:
        """Return the parameter vector at the maximum, and the number of iterations."""
        node_by_parameter = np.concatenate(
            [self._equation_by_term, self._children, np.arange(len(self._residual_stds))]
        )
        return run_accelerated_em(
            self.run_e_step,
            initial_vector,
            TOLERANCE,
            partial(format_largest_gradient_nodes, self._dag, node_by_parameter),
            UNACCELERATED_ITERATION_COUNT,
        )

    def pack_parameters(
        self, basis_coefficients: Sequence[FloatArray], error_distribution: StructuralEquations
    ) -> FloatArray:
        """Return the parameter vector for ``basis_coefficients`` and ``error_distribution``."""
        stds = 1 / error_distribution.matrix.diagonal()
        slopes = -error_distribution.matrix[self._children, self._parents] * stds[self._children]
        return np.concatenate([*basis_coefficients, slopes, np.log(stds)])

    def unpack_basis_coefficients(self, parameter_vector: FloatArray) -> list[FloatArray]:
        """Return the basis coefficients of each equation, each of shape (terms,)."""
        return np.split(parameter_vector, np.cumsum(list(map(len, self._equations.terms))))[:-1]

    def unpack_regressions(self, parameter_vector: FloatArray) -> list[Regression]:
        """Return the regression of each error on its parents."""
        _, slopes, log_stds = np.split(parameter_vector, self._split_indices)
        return [Regression(0.0, slopes[self._children == v], float(std)) for v, std in enumerate(np.exp(log_stds))]

    def run_e_step(self, parameter_vector: FloatArray) -> EStep:
        distribution, moments = self._build_error_distribution(parameter_vector), self._equations.moments
        errors = self._equations.residuals - self._compute_means(self._regressors, parameter_vector)
        observed_mask = self._equations.observed_mask[moments.pattern_indices]
        expectation = _compute_expectation(self._conditioner, distribution, errors, observed_mask)
        mean_gradients = (expectation.residuals @ distribution.matrix)[:, self._equation_by_term]
        cross_products = (
            expectation.residuals.T @ expectation.rows[:, 1:] + distribution.matrix @ expectation.conditional_covariance
        )
        gradient = np.concatenate(
            [
                np.einsum("ik,ik->k", self._regressors, mean_gradients),
                cross_products[self._children, self._parents] * distribution.matrix.diagonal()[self._children],
                (cross_products * distribution.matrix).sum(axis=1) - moments.weighted_row_count,
            ]
        )
        m_step = partial(self._run_m_step, parameter_vector, expectation, gradient)
        return EStep(
            parameter_vector,
            expectation.log_likelihood,
            moments.weighted_row_count,
            gradient,
            m_step,
            self._apply_covariance_factor,
            self._whiten_gradient,
        )

    def compute_row_scores(
        self, parameter_vector: FloatArray, basis_regressors: FloatArray, errors: FloatArray
    ) -> FloatArray:
        """Return the gradient of the log-likelihood of each data row, of shape (rows, parameters).

        ``basis_regressors``, of shape (rows, terms), holds the regressors in the coordinates of the bases. ``errors``
        has shape (rows, responses), with NaN for a missing response.
        """
        distribution, observed_mask = self._build_error_distribution(parameter_vector), ~np.isnan(errors)
        pattern_by_row, patterns = find_unique_patterns(observed_mask)
        conditioner = GaussianConditioner(patterns, np.ones(len(patterns)), pattern_by_row)
        expectation = _compute_expectation(conditioner, distribution, errors, observed_mask)
        cross_covariances = conditioner.compute_pattern_covariances(distribution) @ distribution.matrix.T
        slope_scores = expectation.rows[:, 1 + self._parents] * expectation.residuals[:, self._children]
        slope_scores += cross_covariances[:, self._parents, self._children][pattern_by_row]
        coefficient_scores = basis_regressors * (expectation.residuals @ distribution.matrix)[:, self._equation_by_term]
        slope_scores *= distribution.matrix.diagonal()[self._children]
        residual_variances = np.einsum("vu,kuv->kv", distribution.matrix, cross_covariances)
        log_std_scores = expectation.residuals**2 + residual_variances[pattern_by_row] - 1
        return np.column_stack([coefficient_scores, slope_scores, log_std_scores])

    def _build_error_distribution(self, parameter_vector: FloatArray) -> StructuralEquations:
        """Return the joint distribution of the errors. Raise ``EstimationError`` if it is numerically singular."""
        distribution = StructuralEquations.from_regressions(self._dag, self.unpack_regressions(parameter_vector))
        if not (distribution.matrix.diagonal() * self._residual_stds < 1 / _MIN_STD_RATIO).all():
            response = self._dag.nodes[np.argmax(distribution.matrix.diagonal() * self._residual_stds)]
            raise EstimationError(f"Too few rows: the error of {response!r} is a linear function of the other errors.")
        return distribution

    def _compute_means(self, regressors: FloatArray, parameter_vector: FloatArray) -> FloatArray:
        """Return the linear predictors for the basis coefficients in ``parameter_vector``, as (rows, responses)."""
        term_mask = self._equation_by_term[:, None] == np.arange(len(self._residual_stds))
        return regressors @ (parameter_vector[: len(term_mask), None] * term_mask)

    def _run_m_step(self, parameter_vector: FloatArray, expectation: Expectation, gradient: FloatArray) -> FloatArray:
        """Return the next parameter vector: a GLS step for the coefficients, then regressions of the updated errors."""
        weighted_row_count, term_count = self._equations.moments.weighted_row_count, len(self._equation_by_term)
        structural_matrix = self._build_error_distribution(parameter_vector).matrix
        whitened_design = np.concatenate(
            [self._regressor_factor * row[self._equation_by_term] for row in structural_matrix]
        )
        factor_blocks = [_invert_triangular(compute_triangular_factor(whitened_design))]
        step = factor_blocks[0] @ (gradient[:term_count] @ factor_blocks[0])
        errors = expectation.rows[:, 1:] - self._compute_means(self._regressors, step)
        errors = np.concatenate([errors, factorize_covariance(expectation.conditional_covariance, self._residual_stds)])

        slopes, stds = [], np.empty(len(self._residual_stds))
        for v, parents in enumerate(self._dag.parents):
            family_factor = compute_triangular_factor(errors[:, [*parents, v]])
            inverse_factor = _invert_triangular(family_factor[:-1, :-1])
            stds[v] = abs(family_factor[-1, -1]) / np.sqrt(weighted_row_count)
            slopes.append(inverse_factor @ family_factor[:-1, -1])
            factor_blocks.append(inverse_factor * stds[v])
        self._covariance_factor = linalg.block_diag(*factor_blocks, np.eye(len(stds)) / np.sqrt(2 * weighted_row_count))
        clipped_stds = np.maximum(stds, _MIN_STD_RATIO * self._residual_stds / 2)
        return np.concatenate([parameter_vector[:term_count] + step, *slopes, np.log(clipped_stds)])

    def _apply_covariance_factor(self, vector: FloatArray) -> FloatArray:
        return self._covariance_factor @ vector

    def _whiten_gradient(self, gradient: FloatArray) -> FloatArray:
        return gradient @ self._covariance_factor


def _compute_expectation(
    conditioner: GaussianConditioner,
    distribution: StructuralEquations,
    errors: FloatArray,
    observed_mask: BoolArray,
) -> Expectation:
    """Return the conditional moments of ``errors``, of shape (rows, responses), given the observed entries."""
    rows = np.column_stack([np.zeros(len(errors)), np.where(observed_mask, errors, 0)])
    return conditioner.compute_expectation(distribution, rows)


def _invert_triangular(matrix: FloatArray) -> FloatArray:
    """Return the inverse of the upper triangular ``matrix``, which may be empty."""
    return linalg.solve_triangular(matrix, np.eye(len(matrix))) if len(matrix) else matrix
