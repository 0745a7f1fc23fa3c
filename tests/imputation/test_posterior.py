"""Compare sampled parameters with posteriors computed in closed form or by importance sampling."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.imputation.posterior import PosteriorSampler
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from pgmpy_lci.likelihoods.mixed.sampling import CenteredParameters, ContinuousSampler
from tests import reference_implementations as oracle


def sample_posterior(edges, data, sample_count, rng):
    """Return the posterior sampler, ``sample_count`` uncentered parameter samples, and the fit."""
    fit = lci.LCIGaussianMLE().fit(oracle.build_dag(edges, data.columns), data).fit_result
    sampler = PosteriorSampler(fit)
    parameter_samples = [equations.center_at(-sampler.groups.center) for equations in sampler.sample(sample_count, rng)]
    return sampler, parameter_samples, fit


def get_regression_parameters(equations, v):
    """Return the intercept of node ``v``, its slope on each node, and its residual standard deviation."""
    matrix, shift = equations
    return np.array([shift[v], *-matrix[v], 1]) / matrix[v, v]


def assert_same_moments(samples, points, log_weights):
    """Assert that ``samples`` has the mean and standard deviation of the importance-weighted ``points``."""
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 2000
    mean = weights @ points
    std = np.sqrt(weights @ (points - mean) ** 2)
    np.testing.assert_allclose((samples.mean(axis=0) - mean) / std, 0, atol=0.1)
    np.testing.assert_allclose(samples.std(axis=0) / std, 1, atol=0.07)


def sample_proposals(samples, rng):
    """Return points from an overdispersed multivariate t distribution around ``samples``, and their log-densities."""
    distribution = stats.multivariate_t(samples.mean(axis=0), 1.3 * np.cov(samples.T), df=6, seed=rng)
    points = distribution.rvs(60_000)
    return points, distribution.logpdf(points)


def sum_normal_log_densities(residuals, stds):
    """Return the log-likelihood of each row of ``residuals``, up to a constant. ``stds`` has shape (rows, 1)."""
    return -np.vecdot(residuals, residuals) / (2 * stds[:, 0] ** 2) - residuals.shape[1] * np.log(stds[:, 0])


def test_closed_form_posterior_matches_least_squares(rng):
    data = pd.DataFrame({"w": rng.normal(size=30), "x": rng.normal(50, 3, 30)})
    data["y"] = (data.x + 2 * data.w + rng.normal(size=30)).mask(data.x > 51)
    sampler, parameter_samples, _ = sample_posterior(["wy", "xy"], data, 4000, rng)
    assert sampler.is_exact

    expected = smf.ols("y ~ w + x", data).fit()
    *coefficients, _, stds = np.transpose([get_regression_parameters(equations, 2) for equations in parameter_samples])
    for values, estimate, std_error in zip(coefficients, expected.params, expected.bse, strict=True):
        assert stats.kstest((values - estimate) / std_error, stats.t(expected.df_resid).cdf).pvalue > 0.002
    assert stats.kstest(expected.ssr / stds**2, stats.chi2(expected.df_resid).cdf).pvalue > 0.002


@pytest.mark.slow
def test_data_augmentation_matches_bivariate_normal_posterior(rng):
    x = rng.normal(size=60)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=60)})
    data = data.assign(x=data.x.mask(data.index < 20), y=data.y.mask(data.index >= 45))
    sampler, parameter_samples, fit = sample_posterior(["xy"], data, 2500, rng)
    assert not sampler.is_exact
    samples = np.array(
        [
            [*get_regression_parameters(parameters, 0)[[0, 3]], *get_regression_parameters(parameters, 1)[[0, 1, 3]]]
            for parameters in parameter_samples
        ]
    )
    samples[:, [1, 4]] = np.log(samples[:, [1, 4]])

    points, log_density = sample_proposals(samples, rng)
    mean, log_std_x, intercept, slope, log_std_y = points.T[:, :, None]
    std_x, std_y, (x, y) = np.exp(log_std_x), np.exp(log_std_y), data.to_numpy().T
    log_posterior = (
        sum_normal_log_densities(x[20:] - mean, std_x)
        + sum_normal_log_densities(y[20:45] - intercept - slope * x[20:45], std_y)
        + sum_normal_log_densities(y[:20] - (intercept + slope * mean), np.hypot(slope * std_x, std_y))
        + stats.norm.logpdf(fit.stds, 0, np.hstack([std_x, std_y])).sum(axis=1)  # the prior's pseudo-observation
    )
    assert_same_moments(samples, points, log_posterior - log_density)


@pytest.mark.slow
def test_slowly_mixing_chain_is_thinned_to_low_autocorrelation(rng):
    """y is observed only where x is low, so its mean is extrapolated. A missing x rules out the closed form."""
    x = rng.normal(size=400)
    data = pd.DataFrame({"x": x, "y": np.where(x < 0.2, x + rng.normal(size=400), np.nan)})
    data.loc[data.y.first_valid_index(), "x"] = np.nan
    parameter_samples = sample_posterior(["xy"], data, 300, rng)[1]
    slopes = np.array([get_regression_parameters(parameters, 1)[1] for parameters in parameter_samples])
    assert np.corrcoef(slopes[1:], slopes[:-1])[0, 1] < 0.3


@pytest.mark.parametrize("group_sizes", [(1, 1), (2, 3), (4, 2), (40, 9)])
def test_sampling_sufficient_statistics_matches_sampling_each_row(rng, group_sizes):
    """Two groups share a pattern in which only the first of three continuous columns is observed."""
    codes, observed_values = np.repeat([0, 1], group_sizes), rng.normal(size=sum(group_sizes))
    data = pd.DataFrame({"G": codes, "a": observed_values, "b": np.nan, "c": np.nan})
    groups = GroupedStatistics.from_dataset(Dataset(data), ["G"])
    matrix, effects = np.array([[1, 0, 0], [-0.7, 2, 0], [0.4, -1, 0.8]]), np.array([[0, 1, -1], [0, -2, 0.5]])
    parameters = CenteredParameters(np.zeros(0), StructuralEquations(matrix, np.array([0, 0.3, -0.2])), effects)

    def sample_from_statistics(sampler):
        values = sampler.sample_statistics(parameters, groups.counts.codes, rng)
        values[:2] *= np.sqrt(groups.weights)[:, None]
        return (values.T @ values)[1:].ravel()

    def sample_by_row():
        a = observed_values - observed_values[0]
        b = (0.3 + 0.7 * a + rng.normal(size=len(a))) / 2 + effects[codes, 1]
        c = (-0.2 - 0.4 * a + b + rng.normal(size=len(a))) / 0.8 + effects[codes, 2]
        return (np.array([a, b, c]) @ np.array([a, b, c]).T)[1:].ravel()

    sampler = ContinuousSampler(groups)
    actual = np.array([sample_from_statistics(sampler) for _ in range(1500)])
    expected = np.array([sample_by_row() for _ in range(1500)])
    assert stats.ks_2samp(actual, expected).pvalue.min() > 0.001
