"""Monte Carlo estimation of the null mean of a Gaussian likelihood ratio statistic when few rows are complete."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.validation.nested_models import ModelComparison
from pgmpy_lci.validation.null_distribution import NullDistribution
from pgmpy_lci.validation.simulation import (
    aggregate_rows,
    build_template_rows,
    mask_continuous_values,
    sample_continuous_values,
)

_MIN_SIMULATIONS, _MAX_SIMULATIONS = 5, 60
_MAX_EXCESS_FAILURES = 8  # simulations whose fit fails, minus those whose fit succeeds
# The fraction of the rows that observe the rarest pair that is conservatively assumed to inform the test.
_EFFECTIVE_ROW_FRACTION = 1 / 4
_MAX_MEAN_SHIFT = 0.1  # in standard deviations of the null distribution


def should_calibrate(distribution: NullDistribution, moments: Moments) -> bool:
    """Return True if a conservative effective row count would shift the mean of ``distribution`` appreciably."""
    if moments.is_complete:
        return False
    pairwise_row_counts = (moments.observed_mask.T * moments.weights) @ moments.observed_mask
    complete_row_count = moments.weights[moments.observed_mask.all(axis=1)].sum()
    min_pairwise_row_count = pairwise_row_counts[pairwise_row_counts > 0].min()
    effective_row_count = max(complete_row_count, _EFFECTIVE_ROW_FRACTION * min_pairwise_row_count)
    max_parameter_count = distribution.alternative_regressor_counts[distribution.is_continuous].max() + 2
    if effective_row_count < 2 * max_parameter_count:
        return True
    mean_shift = distribution.with_row_count(effective_row_count).mean - distribution.mean
    return bool(mean_shift > _MAX_MEAN_SHIFT * np.sqrt(2 * distribution.df))


def simulate_null_mean(
    comparison: ModelComparison, null_fit: MixedFit, distribution: NullDistribution, rng: np.random.Generator
) -> float:
    """Return the mean statistic of datasets sampled from ``null_fit``, with the missingness patterns of the data.

    The statistic of a sampled dataset before masking has a known mean, and serves as a control variate. So if few
    values are missing, a few simulations suffice.
    """
    template = build_template_rows(null_fit.likelihood.groups)
    observed_mask = template.continuous_observed_mask
    complete_comparison = replace(comparison, is_identified=True, identified_dfs=None)
    # The correlation of the two statistics is approximately the fraction of pairs that are observed.
    correlation = np.square(observed_mask.mean(axis=1)).mean()
    estimates: list[float] = []
    with progress.create_bar("Calibrating the test", _MAX_SIMULATIONS) as progress_bar:
        for simulation_count in range(_MAX_SIMULATIONS):
            if simulation_count - 2 * len(estimates) >= _MAX_EXCESS_FAILURES:
                break
            rows = sample_continuous_values(null_fit.distribution, template, rng)
            complete_likelihood = _build_likelihood(rows)
            with suppress(EstimationError):  # the target distribution is conditional on the existence of both fits
                masked_likelihood = _build_likelihood(mask_continuous_values(rows, observed_mask))
                statistic = comparison.compute_statistic(masked_likelihood, approximate=True)
                complete_statistic = complete_comparison.compute_statistic(complete_likelihood)
                complete_mean = NullDistribution.from_comparison(complete_comparison, complete_likelihood).mean
                estimates.append(statistic - correlation * (complete_statistic - complete_mean))
            progress_bar.update()
            if len(estimates) >= _MIN_SIMULATIONS and _is_precise(estimates, distribution):
                return float(np.mean(estimates))
    if len(estimates) < _MAX_SIMULATIONS / 2:
        raise EstimationError(
            "Too few rows are complete for this test: the alternative model can't be fitted to most simulated "
            "datasets with the missingness patterns of data. "
            "Test fewer variables, or compare with a smaller alternative by likelihood_ratio_test."
        )
    return float(np.mean(estimates))


def _is_precise(estimates: list[float], distribution: NullDistribution) -> bool:
    """Return True if the mean of ``estimates`` is as precise as ``_MAX_SIMULATIONS`` runs with no control variate.

    A pseudo-observation proportional to ``distribution.variance`` guards against a sample variance that is small by
    chance.
    """
    variance = (np.var(estimates) * len(estimates) + distribution.variance / _MIN_SIMULATIONS) / len(estimates)
    return bool(variance / len(estimates) <= distribution.variance / _MAX_SIMULATIONS)


def _build_likelihood(rows: GroupedStatistics) -> Likelihood[Any]:
    return MixedLikelihood(aggregate_rows(rows)).to_simplest_type()
