"""Test a system's independences against unrestricted seemingly unrelated regressions, by a parametric bootstrap.

Both models are fitted to a batch of resamples at once, from cross-products, so the cost is independent of the number of
rows. X denotes the regressors and E the errors.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, MixedParameters
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.design import Design
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.gaussian.wishart import convert_to_bartlett_rows
from pgmpy_lci.likelihoods.mixed.distribution import ConditionalGaussian
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.regression.equations import Equations
from pgmpy_lci.regression.system import SystemFit
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag
from pgmpy_lci.validation.moment_ratios import MomentRatios
from pgmpy_lci.validation.result import LikelihoodRatioResult
from pgmpy_lci.validation.robust import (
    HIGH_LEVERAGE_REASON,
    convert_to_normal_scale,
    describe_robust_method,
    estimate_robust_correction,
)
from pgmpy_lci.validation.simulation import aggregate_rows

_MAX_ITERATIONS = 20_000
_MAX_BATCH_ENTRIES = 2**22
_TOLERANCE, _RESAMPLE_TOLERANCE = 1e-12, 1e-6  # the iteration stops at a smaller increase in log-likelihood
_RELATIVE_TOLERANCE = 1e-3  # both tolerances are multiplied by 1 + this × |log-likelihood|
_MIN_EIGENVALUE = 1e-11  # of a nonsingular covariance, on the correlation scale

type ResidualDiagnostics = tuple[MomentRatios, float]  # the arguments ratios and std_inflation of the robust correction


def run_restrictions_test(
    fit: SystemFit,
    independences: str,
    resample_count: int,
    rng: np.random.Generator,
    get_diagnostics: Callable[[], ResidualDiagnostics] | None,
) -> LikelihoodRatioResult:
    """Test the restrictions of ``fit``, which ``independences`` describes.

    If ``get_diagnostics`` is None, the errors are assumed to be normal.
    """
    df = fit.restriction_count
    statistic, pvalue, std_inflation = 0.0, 1.0, 1.0
    method = "none needed: the model imposes no testable restriction"
    if df:
        system = _BatchedSystem(fit.equations)
        stds = np.sqrt(fit.covariance.diagonal())
        correlations = fit.covariance / np.outer(stds, stds)
        cross_products = system.compute_cross_products(fit.equations.residuals / stds)
        statistic = float(system.compute_statistics(fit.dag, *cross_products, _TOLERANCE)[0])
        if not np.isfinite(statistic):
            raise EstimationError(
                "Too few rows for this test: without the restrictions, the likelihood has no maximum that iterated GLS "
                "can reach. It needs more rows than there are distinct regressors and responses together."
            )
        bootstrap_statistics, batch_size = np.zeros(0), max(1, _MAX_BATCH_ENTRIES // system.entry_count)
        with progress.create_bar("Bootstrap", resample_count) as progress_bar:
            for start in range(0, resample_count, batch_size):
                sample_count = min(batch_size, resample_count - start)
                cross_products = system.sample_cross_products(correlations, sample_count, rng)
                batch_statistics = system.compute_statistics(fit.dag, *cross_products, _RESAMPLE_TOLERANCE)
                bootstrap_statistics = np.append(bootstrap_statistics, batch_statistics)
                progress_bar.update(sample_count)
        corrected_statistic, method = statistic, f"parametric bootstrap ({resample_count} draws)"
        if get_diagnostics is not None:
            ratios, std_inflation = get_diagnostics()
            mean = np.mean([df, *bootstrap_statistics[np.isfinite(bootstrap_statistics)]])
            corrected_statistic = convert_to_normal_scale(statistic, mean, 2 * mean**2 / df, ratios, std_inflation)
            method = describe_robust_method(method, std_inflation)
        pvalue = (int((bootstrap_statistics >= corrected_statistic).sum()) + 1) / (resample_count + 1)
    columns = {"independence": independences, "statistic": statistic, "df": df, "pvalue": pvalue}
    result = LikelihoodRatioResult(
        "Test of the restrictions", statistic, df, pvalue, method, partial(pd.DataFrame, columns, ["all"])
    )
    return result.mask_pvalues(HIGH_LEVERAGE_REASON) if np.isinf(std_inflation) else result


def compute_residual_diagnostics(fit: SystemFit, design: Design, dataset: Dataset) -> ResidualDiagnostics:
    """Return the diagnostics of a robust goodness-of-fit test of ``fit.dag`` on the residuals of ``dataset``."""
    response_count = len(fit.regressions)
    row_source = design.build_row_chunks(dataset).map_rows(partial(_compute_residual_rows, fit))
    parameters = MixedParameters([], [], fit.regressions, np.zeros((0, response_count)))  # no discrete nodes
    null_model = ConditionalGaussian(PartitionedDag.from_dag(fit.dag, ()), parameters)
    groups = row_source.summarize(aggregate_rows, GroupedStatistics.merge, response_count)
    saturated_dag = Dag.build_saturated(fit.dag.nodes, fit.dag.order)

    def fit_alternative() -> ConditionalGaussian:
        with suppress(EstimationError):
            return fit_dag(MixedLikelihood(groups), saturated_dag, require_identified=False).distribution
        return null_model

    correction, std_inflation = estimate_robust_correction(
        null_model,
        saturated_dag,
        groups,
        row_source,
        np.random.default_rng(0),
        fit_alternative,
        2 * fit.restriction_count,
    )
    return correction.overall_ratios, std_inflation


def _compute_residual_rows(fit: SystemFit, rows: GroupedStatistics) -> GroupedStatistics:
    return GroupedStatistics.from_continuous_rows(fit.dag.nodes, fit.compute_residuals(rows.means))


class _BatchedSystem:
    """The regressors of a system, grouped by the missingness pattern of the responses.

    ``cross_products`` holds XᵀE, of shape (samples, patterns, terms, responses). ``error_scatter`` holds EᵀE, of shape
    (samples, patterns, responses, responses).
    """

    def __init__(self, equations: Equations) -> None:
        moments = equations.moments
        pattern_indices = np.flatnonzero(equations.observed_mask.any(axis=1))
        observed_mask = equations.observed_mask[pattern_indices]
        self._rows_by_pattern = [np.flatnonzero(moments.pattern_indices == k) for k in pattern_indices]
        self._weights = moments.weights[pattern_indices]
        self._jointly_observed = observed_mask[:, :, None] & observed_mask[:, None, :]
        self._regressors = np.column_stack(equations.bases)
        self._equation_by_term = equations.equation_by_term
        self._gram = np.array([self._regressors[rows].T @ self._regressors[rows] for rows in self._rows_by_pattern])
        self.entry_count = self._gram.size

    def compute_cross_products(self, errors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return XᵀE and EᵀE as a batch of one sample, for ``errors`` of shape (pseudo-rows, responses)."""
        return (
            np.array([[self._regressors[rows].T @ errors[rows] for rows in self._rows_by_pattern]]),
            np.array([[errors[rows].T @ errors[rows] for rows in self._rows_by_pattern]]),
        )

    def sample_cross_products(
        self, covariance: FloatArray, sample_count: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return ``sample_count`` samples of XᵀE and EᵀE, for normal errors with the given ``covariance``.

        Rows beyond the rank of the regressors are represented by the Bartlett factor of a Wishart matrix.
        """
        cholesky_factor, response_count = np.linalg.cholesky(covariance).T, len(covariance)
        cross_products, error_scatter = [], []
        for rows, weight in zip(self._rows_by_pattern, self._weights, strict=True):
            regressors = self._regressors[rows]
            if len(regressors) > regressors.shape[1]:
                regressors = compute_triangular_factor(regressors)
            residual_df = int(weight) - len(regressors)
            pseudo_row_count = len(regressors) + min(residual_df, response_count)
            errors = rng.standard_normal((sample_count, pseudo_row_count, response_count))
            if residual_df > response_count:
                convert_to_bartlett_rows(errors[:, -response_count:], np.arange(response_count), residual_df, rng)
            errors = errors @ cholesky_factor
            cross_products.append(regressors.T @ errors[:, : len(regressors)])
            error_scatter.append(errors.mT @ errors)
        return np.stack(cross_products, axis=1), np.stack(error_scatter, axis=1)

    def compute_statistics(
        self, dag: Dag, cross_products: FloatArray, error_scatter: FloatArray, tolerance: float
    ) -> FloatArray:
        """Return the statistics, of shape (samples,), with infinity if the unrestricted likelihood has no maximum."""
        response_count = len(dag.nodes)
        initial_covariance = np.tile(np.eye(response_count), (len(cross_products), 1, 1))
        restricted_maximum, covariance = self._fit_iterated_gls(
            dag, cross_products, error_scatter, initial_covariance, tolerance
        )
        unrestricted_maximum = self._fit_iterated_gls(None, cross_products, error_scatter, covariance, tolerance)[0]
        is_finite = np.isfinite(unrestricted_maximum + restricted_maximum)
        return np.where(is_finite, 2 * (unrestricted_maximum - np.nan_to_num(restricted_maximum)), np.inf).clip(0)

    def _fit_iterated_gls(
        self,
        dag: Dag | None,
        cross_products: FloatArray,
        error_scatter: FloatArray,
        covariance: FloatArray,
        tolerance: float,
    ) -> tuple[FloatArray, FloatArray]:
        """Alternate GLS for the coefficients with an EM step for ``covariance``, restricted to ``dag`` unless None.

        Return the log-likelihoods up to a constant, of shape (samples,), and the covariances, of shape
        (samples, responses, responses). The log-likelihood is NaN if a sample becomes singular or does not converge.
        """
        response_count, weights = covariance.shape[1], self._weights
        log_likelihoods, covariance = np.full(len(cross_products), -np.inf), covariance.copy()
        active_indices = np.arange(len(cross_products))
        for _ in range(_MAX_ITERATIONS):
            current_covariance = covariance[active_indices]
            padded_covariance = np.where(self._jointly_observed, current_covariance[:, None], np.eye(response_count))
            precision = np.linalg.inv(padded_covariance) * self._jointly_observed
            residual_scatter = self._compute_residual_scatter(
                precision, cross_products[active_indices], error_scatter[active_indices]
            )
            log_determinants = np.linalg.slogdet(padded_covariance)[1] @ weights
            current_log_likelihoods = -(log_determinants + (precision * residual_scatter).sum(axis=(1, 2, 3))) / 2

            gradient = (precision @ residual_scatter @ precision - weights[:, None, None] * precision).sum(axis=1)
            next_covariance = current_covariance + current_covariance @ gradient @ current_covariance / weights.sum()
            next_covariance = (next_covariance + next_covariance.mT) / 2
            is_singular = ~(np.linalg.eigvalsh(next_covariance)[:, 0] > _MIN_EIGENVALUE)
            next_covariance[is_singular] = np.eye(response_count)
            covariance[active_indices] = next_covariance if dag is None else _project_covariance(dag, next_covariance)

            gains = current_log_likelihoods - log_likelihoods[active_indices]
            is_improving = ~is_singular & (gains > tolerance * (1 + _RELATIVE_TOLERANCE * abs(current_log_likelihoods)))
            log_likelihoods[active_indices] = np.where(is_singular, np.nan, current_log_likelihoods)
            active_indices = active_indices[is_improving]
            if not len(active_indices):
                break
        log_likelihoods[active_indices] = np.nan
        return log_likelihoods, covariance

    def _compute_residual_scatter(
        self, precision: FloatArray, cross_products: FloatArray, error_scatter: FloatArray
    ) -> FloatArray:
        """Fit the coefficients by GLS, and return the scatter of the residuals, in the shape of ``error_scatter``."""
        equation_by_term = self._equation_by_term
        normal_matrix = (precision[:, :, equation_by_term[:, None], equation_by_term] * self._gram).sum(axis=1)
        right_hand_side = (cross_products * precision[:, :, equation_by_term]).sum(axis=(1, 3))
        coefficients = np.linalg.solve(normal_matrix, right_hand_side[..., None])
        term_mask = equation_by_term[:, None] == np.arange(precision.shape[-1])
        beta = (coefficients * term_mask)[:, None]  # one column per response, with 0 for the terms of other equations
        fitted_products = beta.mT @ cross_products
        return error_scatter - fitted_products - fitted_products.mT + beta.mT @ self._gram @ beta


def _project_covariance(dag: Dag, covariance: FloatArray) -> FloatArray:
    """Return the covariances in the model of ``dag`` that preserve each node's regression on its parents.

    ``covariance`` and the result have shape (samples, responses, responses).
    """
    structural_matrix, variances = np.zeros_like(covariance), np.empty(covariance.shape[:2])
    for v, parents in enumerate(dag.parents):
        parent_indices = np.array(parents, dtype=int)
        parent_covariance = covariance[:, parent_indices[:, None], parent_indices]
        cross_covariance = covariance[:, parent_indices, v]
        slopes = np.linalg.solve(parent_covariance, cross_covariance[..., None])[..., 0]
        structural_matrix[:, v, parent_indices], structural_matrix[:, v, v] = -slopes, 1
        variances[:, v] = covariance[:, v, v] - (slopes * cross_covariance).sum(axis=1)
    inverse_matrix = np.linalg.inv(structural_matrix)
    return inverse_matrix * variances[:, None] @ inverse_matrix.mT
