"""EM for Gaussian data with missing values under any DAG."""

from functools import cached_property, partial

import numpy as np

from pgmpy_lci._types import FloatArray, Regression
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.em import EStep, format_largest_gradient_nodes, run_accelerated_em
from pgmpy_lci.likelihoods.gaussian.conditioning import Expectation, GaussianConditioner, StructuralEquations
from pgmpy_lci.likelihoods.gaussian.least_squares import (
    build_too_few_rows_error,
    build_uncentered_regression,
    fit_least_squares,
)
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask

TOLERANCE = 1e-16  # gives estimates with about eight significant digits
UNACCELERATED_ITERATION_COUNT = 3
JITTER = 0.02  # std of the initial standardized coefficients
_NEAR_CONSTANT_RATIO = 1e-12  # of a column's std to its magnitude, up to which the full test for a constant is run
_MAX_STD_RATIO = 1e6  # of a node's residual std to the std of its observed values


def check_variance_bounded(dag: Dag, residual_stds: FloatArray, column_stds: FloatArray) -> None:
    """Raise ``EstimationError`` if a residual std diverges.

    The likelihood is nearly flat in a large variance of a rarely observed node, so the optimizer could stall there.
    """
    if not (residual_stds < _MAX_STD_RATIO * column_stds).all():
        diverging_node = dag.nodes[np.argmax(residual_stds / column_stds)]
        raise EstimationError(
            f"The variance of {diverging_node!r} grows without bound: too few rows observe it.",
            "Use fewer edges at this node.",
        )


class GaussianEM:
    """EM for a linear Gaussian network.

    The parameter vector holds, for each node, its coefficients on the centered data followed by log(std).
    """

    def __init__(self, dag: Dag, moments: Moments) -> None:
        self._dag, self._moments = dag, moments
        self._conditioner = GaussianConditioner.from_moments(moments)
        parameter_counts = np.array([len(parents) + 2 for parents in dag.parents])
        ends = np.cumsum(parameter_counts)
        self._coefficient_slices = [
            slice(start, end - 1) for start, end in zip(ends - parameter_counts, ends, strict=True)
        ]
        self._log_std_indices = ends - 1
        # Each parameter has a node and a column of the pseudo-rows. For log(std), that is the node's column.
        self._node_by_parameter = np.repeat(np.arange(len(ends)), parameter_counts)
        self._column_by_parameter = np.array(
            [u + 1 for v, parents in enumerate(dag.parents) for u in (-1, *parents, v)]
        )
        # A missing value with no observed descendant marginalizes out, so the L-BFGS preconditioner excludes it.
        ancestral_mask = compute_ancestral_mask(dag, moments.observed_mask)
        self._ancestral_fractions = ancestral_mask @ moments.weights / moments.weighted_row_count
        self._covariance_factors: list[FloatArray] = []  # of each node's complete-data covariance, at the last M-step

    def maximize_likelihood(self, approximate: bool) -> tuple[list[Regression], float, int]:
        """Return the regressions at the maximum, the log-likelihood, and the number of iterations."""
        dag, moments = self._dag, self._moments
        row_counts = moments.row_counts @ moments.observed_mask
        for v, parents in enumerate(dag.parents):
            if row_counts[v] < len(parents) + 2:
                raise build_too_few_rows_error(moments, v, len(parents))
        describe_unconverged_nodes = partial(format_largest_gradient_nodes, dag, self._node_by_parameter)
        parameter_vector, iteration_count = run_accelerated_em(
            self._run_e_step,
            self._initialize_parameters(),
            TOLERANCE,
            describe_unconverged_nodes,
            UNACCELERATED_ITERATION_COUNT,
            approximate,
        )
        stds = np.exp(parameter_vector[self._log_std_indices])
        regressions = [
            build_uncentered_regression(moments.center, v, dag.parents[v], parameter_vector[coefficient_slice], stds[v])
            for v, coefficient_slice in enumerate(self._coefficient_slices)
        ]
        expectation = self._compute_expectation(self._build_equations(parameter_vector))
        return regressions, expectation.log_likelihood, iteration_count

    @cached_property
    def _column_means_and_stds(self) -> tuple[FloatArray, FloatArray]:
        """The mean and std of the centered observed values of each column."""
        moments = self._moments
        values = moments.pseudo_rows[:, 1:]
        intercept_columns = moments.pseudo_rows[:, :1] * moments.observed_mask[moments.pattern_indices]
        means = (intercept_columns * values).sum(axis=0) / np.square(intercept_columns).sum(axis=0)
        deviation_norms = np.linalg.norm(values - intercept_columns * means, axis=0)
        return means, deviation_norms / np.sqrt(moments.weighted_observed_counts)

    def _initialize_parameters(self) -> FloatArray:
        """Return the independence model with jitter, since a symmetric initialization can be a saddle point."""
        moments, (means, stds) = self._moments, self._column_means_and_stds
        magnitudes = abs(means) + abs(moments.center)
        for v in np.flatnonzero(stds <= _NEAR_CONSTANT_RATIO * magnitudes).tolist():
            fit_least_squares(moments, moments.get_rows_observing(v), {v: ()})  # raises if the column is constant

        node_parameter_counts = np.bincount(self._node_by_parameter)[self._node_by_parameter]
        noise = np.random.default_rng(0).normal(0, JITTER, len(self._node_by_parameter))
        jitter = noise / np.sqrt(node_parameter_counts)
        column_scales = np.concatenate([[1], stds])
        parameter_vector = jitter * stds[self._node_by_parameter] / column_scales[self._column_by_parameter]
        parameter_vector[self._log_std_indices] = np.log(stds)
        parameter_vector[self._column_by_parameter == 0] += means
        return parameter_vector

    def _build_equations(self, parameter_vector: FloatArray) -> FloatArray:
        """Return the matrix that maps a pseudo-row to its standardized residuals, of shape (nodes, 1 + nodes)."""
        node_count = len(self._log_std_indices)
        equations = np.zeros((node_count, node_count + 1))
        equations[self._node_by_parameter, self._column_by_parameter] = -parameter_vector
        equations[:, 1:][np.diag_indices(node_count)] = 1
        return equations / np.exp(parameter_vector[self._log_std_indices])[:, None]

    def _compute_expectation(self, equations: FloatArray) -> Expectation:
        structural_equations = StructuralEquations(equations[:, 1:], -equations[:, 0])
        return self._conditioner.compute_expectation(structural_equations, self._moments.pseudo_rows)

    def _run_e_step(self, parameter_vector: FloatArray) -> EStep:
        total_weight, stds = self._moments.weighted_row_count, np.exp(parameter_vector[self._log_std_indices])
        check_variance_bounded(self._dag, stds, self._column_means_and_stds[1])
        equations = self._build_equations(parameter_vector)
        expectation = self._compute_expectation(equations)

        # Compute the expected products of each standardized residual with each column, and with itself.
        residuals = expectation.residuals
        residual_covariances = equations[:, 1:] @ expectation.conditional_covariance
        products = residuals.T @ expectation.rows
        products[:, 1:] += residual_covariances
        square_sums = np.square(residuals).sum(axis=0) + (residual_covariances * equations[:, 1:]).sum(axis=1)

        gradient = products[self._node_by_parameter, self._column_by_parameter] / stds[self._node_by_parameter]
        gradient[self._log_std_indices] = square_sums - total_weight
        run_m_step = partial(self._run_m_step, expectation, stds)
        whiten = partial(self._apply_covariance_factor, transpose=True)
        return EStep(
            parameter_vector,
            expectation.log_likelihood,
            total_weight,
            gradient,
            run_m_step,
            self._apply_covariance_factor,
            whiten,
        )

    def _run_m_step(self, expectation: Expectation, scales: FloatArray) -> FloatArray:
        """Return the parameter vector that is optimal for ``expectation``, and update the covariance factors."""
        r_factor = expectation.compute_r_factor(scales)
        fits = fit_least_squares(self._moments, r_factor, dict(enumerate(self._dag.parents)))
        parameter_vector, self._covariance_factors = np.empty(len(self._node_by_parameter)), []
        for v, coefficient_slice in enumerate(self._coefficient_slices):
            std = fits[v].residual_norm / np.sqrt(self._moments.weighted_row_count)
            parameter_vector[coefficient_slice] = fits[v].coefficients
            parameter_vector[coefficient_slice.stop] = np.log(std)
            self._covariance_factors.append(fits[v].covariance_factor * (std / np.sqrt(self._ancestral_fractions[v])))
        return parameter_vector

    def _apply_covariance_factor(self, vector: FloatArray, transpose: bool = False) -> FloatArray:
        """Return ``L @ vector``, or ``Lᵀ @ vector`` with ``transpose``, where L is as in :class:`EStep`."""
        log_std_information = 2 * self._moments.weighted_row_count * self._ancestral_fractions
        product = vector / np.sqrt(log_std_information[self._node_by_parameter])
        for block, covariance_factor in zip(self._coefficient_slices, self._covariance_factors, strict=True):
            product[block] = vector[block] @ covariance_factor if transpose else covariance_factor @ vector[block]
        return product
