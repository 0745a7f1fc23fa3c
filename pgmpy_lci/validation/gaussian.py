"""The likelihood ratio test of nested Gaussian DAG models, and of the regressions in mixed models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.row_chunks import RowChunks
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.likelihoods.mixed.conversion import to_mixed_fit
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.validation.calibration import should_calibrate, simulate_null_mean
from pgmpy_lci.validation.nested_models import ModelComparison
from pgmpy_lci.validation.null_distribution import NullDistribution
from pgmpy_lci.validation.result import LikelihoodRatioResult, TestSettings
from pgmpy_lci.validation.robust import (
    HIGH_LEVERAGE_REASON,
    RobustCorrection,
    convert_to_normal_scale,
    describe_robust_method,
    estimate_robust_correction,
)

_MAX_REFITTED_GROUPS = 16  # with more node groups, their contributions under EM are approximated

# With a mixed likelihood, both models must have the same discrete part.
type RegressionLikelihood = GaussianLikelihood | MixedLikelihood
type RegressionFit = GaussianFit | MixedFit


def run_gaussian_test(
    comparison: ModelComparison,
    likelihood: RegressionLikelihood,
    settings: TestSettings,
    imputed_rows: GroupedStatistics | None = None,
) -> LikelihoodRatioResult:
    """Test the regressions of ``comparison``, with a correction for non-normal errors unless the method is "exact".

    ``imputed_rows`` holds the rows whose missing states were sampled. They are included in ``likelihood``, but are
    still incomplete in ``settings.dataset``.
    """
    if not comparison.is_identified:  # an identifiable covariance need not belong to any single node
        comparison = replace(comparison, is_aligned=False, layers=None)
    null_fit = cast(RegressionFit, fit_dag(likelihood, comparison.null))
    alternative_fit = _fit_alternative(comparison, likelihood)
    distribution = NullDistribution.from_comparison(comparison, likelihood)
    test = _GaussianTest(comparison, null_fit, alternative_fit, distribution)
    method = "product of Betas" if comparison.is_aligned else "chi-square with Bartlett's correction"
    is_approximate = distribution.df and not test.is_decomposable
    if settings.should_calibrate and is_approximate and should_calibrate(distribution, likelihood.moments):
        simulated_mean = simulate_null_mean(comparison, to_mixed_fit(null_fit), distribution, settings.rng)
        test = replace(test, scale=distribution.mean / simulated_mean)
        method += ", scaled by simulation"

    is_exact = comparison.is_aligned and likelihood.is_complete
    if settings.method == "exact" or not distribution.df:
        method = f"{'exact' if is_exact else 'approximate'} ({method})"
    else:
        correction, std_inflation = _estimate_correction(
            comparison, to_mixed_fit(null_fit), alternative_fit, distribution.variance, settings, imputed_rows
        )
        test = replace(test, correction=correction, std_inflation=std_inflation)
        method = describe_robust_method(method, std_inflation, is_approximate=not is_exact)
    statistic = test.compute_statistic()
    pvalue = test.compute_pvalue(comparison.null.order, statistic)
    result = LikelihoodRatioResult(settings.title, statistic, round(distribution.df), pvalue, method, test.build_table)
    return result.mask_pvalues(HIGH_LEVERAGE_REASON) if np.isinf(test.std_inflation) else result


@dataclass(frozen=True)
class _GaussianTest:
    """The two fits, with the null distribution and the corrections that convert a statistic to a p-value."""

    comparison: ModelComparison
    null_fit: RegressionFit
    alternative_fit: RegressionFit
    distribution: NullDistribution
    scale: float = 1.0
    correction: RobustCorrection | None = None
    std_inflation: float = 1.0  # estimated from all nodes, and applied to each node group too

    @property
    def is_decomposable(self) -> bool:
        """Whether the statistic is a sum of closed-form terms, one per node."""
        return self.comparison.is_aligned and self.null_fit.is_factorized and self.alternative_fit.is_factorized

    def compute_statistic(self) -> float:
        if self.is_decomposable:
            return float(self._compute_closed_form_contributions(self.null_fit, self.alternative_fit).sum())
        if not self.distribution.df:
            return 0.0
        return max(0.0, 2 * (self.alternative_fit.log_likelihood - self.null_fit.log_likelihood))

    def compute_pvalue(self, nodes: Sequence[int], statistic: float) -> float:
        """Return the p-value of ``statistic``, the contribution of ``nodes``."""
        distribution, statistic = self.distribution.restrict_to(nodes), statistic * self.scale
        if self.correction is not None and distribution.df and statistic:
            ratios = self.correction.compute_ratios(nodes)
            statistic = convert_to_normal_scale(
                statistic, distribution.mean, distribution.variance, ratios, self.std_inflation
            )
        return distribution.compute_survival(statistic)

    def build_table(self) -> pd.DataFrame:
        node_groups, contributions = self.comparison.node_groups, self._compute_contributions()
        dfs = [round(self.distribution.restrict_to(nodes).df) for nodes in node_groups]
        pvalues = list(map(self.compute_pvalue, node_groups, contributions, strict=True))
        return self.comparison.build_table(contributions, dfs, pvalues)

    def _compute_contributions(self) -> list[float]:
        """Return the contribution of each node group to the statistic."""
        if not self.comparison.is_aligned:
            return [self.compute_statistic()]
        if self.is_decomposable:
            return self._compute_closed_form_contributions(self.null_fit, self.alternative_fit).tolist()
        if len(self.comparison.node_groups) <= _MAX_REFITTED_GROUPS:
            return self.comparison.compute_contributions(self.null_fit.likelihood)
        # Imputation under the null deflates a contribution by the factor by which the alternative inflates it.
        null_contributions = self._compute_imputed_contributions(self.null_fit)
        contributions = np.sqrt(null_contributions * self._compute_imputed_contributions(self.alternative_fit))
        return (contributions * (self.compute_statistic() / (contributions.sum() or 1))).tolist()

    def _compute_imputed_contributions(self, imputation_fit: RegressionFit) -> FloatArray:
        """Return the contributions, of shape (node groups,), on the data as completed by ``imputation_fit``."""
        complete_likelihood = imputation_fit.build_completed_likelihood(1, np.random.default_rng(0))
        null_fit = cast(RegressionFit, fit_dag(complete_likelihood, self.comparison.null))
        alternative_fit = cast(RegressionFit, fit_dag(complete_likelihood, self.comparison.alternative))
        return self._compute_closed_form_contributions(null_fit, alternative_fit)

    def _compute_closed_form_contributions(self, null_fit: RegressionFit, alternative_fit: RegressionFit) -> FloatArray:
        """Return the contributions, of shape (node groups,), for two closed-form fits."""
        distribution, node_contributions = self.distribution, np.zeros(len(self.distribution.row_counts))
        node_contributions[distribution.is_continuous] = np.log(null_fit.stds / alternative_fit.stds).clip(0)
        is_tested = distribution.alternative_regressor_counts > distribution.null_regressor_counts
        node_contributions *= 2 * null_fit.likelihood.observed_counts * is_tested
        return np.array([node_contributions.take(nodes).sum() for nodes in self.comparison.node_groups])


def _fit_alternative(comparison: ModelComparison, likelihood: RegressionLikelihood) -> RegressionFit:
    try:
        fit = fit_dag(likelihood, comparison.alternative, require_identified=comparison.is_identified)
    except EstimationError as error:
        if not comparison.is_goodness_of_fit:
            raise
        description = (
            "the saturated model"
            if likelihood.is_complete
            else "the largest model that is identifiable with these missing values"
        )
        raise EstimationError(
            f"The model can be fitted, but it is tested against {description}, which can't. {error.cause}",
            "Test fewer variables, or compare with a smaller alternative by likelihood_ratio_test.",
        ) from None
    return cast(RegressionFit, fit)


def _estimate_correction(
    comparison: ModelComparison,
    null_fit: MixedFit,
    alternative_fit: RegressionFit,
    normal_variance: float,
    settings: TestSettings,
    imputed_rows: GroupedStatistics | None,
) -> tuple[RobustCorrection, float]:
    """Return the result of :func:`estimate_robust_correction`, which makes another pass over ``settings.dataset``."""
    groups = null_fit.likelihood.groups
    row_source = replace(RowChunks.from_dataset(settings.dataset, groups), in_memory_rows=imputed_rows)
    try:
        alternative = comparison.align_to_null(null_fit.likelihood.discrete_indices).alternative
        return estimate_robust_correction(
            null_fit.distribution,
            alternative,
            groups,
            row_source,
            settings.rng,
            lambda: to_mixed_fit(alternative_fit).distribution,
            normal_variance,
        )
    except EstimationError as error:
        raise EstimationError(
            "The robust test requires the smallest model that contains the alternative and shares the null's "
            f"topological order, and that model can't be fitted with any missing values imputed. {error.cause}",
            "Pass method='exact', which assumes normal errors.",
        ) from None
