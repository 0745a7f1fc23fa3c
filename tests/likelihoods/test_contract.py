"""The parts of the ``Likelihood`` and ``Fit`` interfaces that the estimator tests do not cover."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from statsmodels.api import OLS, add_constant

import pgmpy_lci as lci
from pgmpy_lci._types import ColumnTypes
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.mixed.estimates import NetworkEstimates
from pgmpy_lci.likelihoods.registry import build_likelihood
from pgmpy_lci.structure.dag import Dag
from tests import mixed_reference
from tests import reference_implementations as oracle
from tests.generators import make_random_discrete_network, make_random_gaussian_network, mask_at_random, sample_network

DAG = Dag.from_parents("abc", [(), (0,), (0, 1)])
NETWORK_BUILDERS = {
    "gaussian": make_random_gaussian_network,
    "discrete": lambda graph, rng: make_random_discrete_network(graph, rng, concentration=4),
}


def make_test_likelihood(data, data_type):
    """Return the likelihood of ``data`` for ``data_type``. In mixed data, only the column ``a`` is discrete."""
    return build_likelihood(Dataset(data), ColumnTypes(data_type, frozenset("a")))


def sample_test_data(data_type, rng, row_count=400):
    """Sample ``row_count`` rows from a random network of ``data_type`` on the complete DAG over a, b and c."""
    if data_type == "mixed":
        return mixed_reference.sample_mixed_data(["Ab", "Ac", "bc"], row_count, rng).rename(columns=str.lower)
    return sample_network(NETWORK_BUILDERS[data_type](oracle.build_dag(["ab", "ac", "bc"]), rng), row_count, rng)


def test_unknown_data_type_raises(rng):
    with pytest.raises(ValueError, match=r"kind must be 'gaussian' or .* not 'ordinal'"):
        make_test_likelihood(sample_test_data("discrete", rng), "ordinal")


def test_gaussian_parameter_covariance_matches_least_squares(rng):
    data = sample_test_data("gaussian", rng) + 5
    covariance = NetworkEstimates(fit_dag(make_test_likelihood(data, "gaussian"), DAG)).compute_covariance()
    ols_fit = OLS(data.c, add_constant(data[["a", "b"]])).fit()
    np.testing.assert_allclose(covariance[3:, 3:], ols_fit.cov_params() * ols_fit.df_resid / len(data))
    assert not covariance[:3, 3:].any()


@pytest.mark.parametrize("data_type", [*NETWORK_BUILDERS, "mixed"])
def test_em_parameter_covariance_matches_the_closed_form(rng, data_type):
    data = sample_test_data(data_type, rng)
    likelihood = make_test_likelihood(data.assign(c=data.c.where(data.index % 4 > 0)), data_type)
    closed_form_result, em_result = likelihood.fit_closed_form(DAG), likelihood.fit_em(DAG)
    assert (closed_form_result.is_factorized, em_result.is_factorized) == (True, False)
    closed_form_result, em_result = NetworkEstimates(closed_form_result), NetworkEstimates(em_result)
    np.testing.assert_allclose(
        em_result.compute_covariance(), closed_form_result.compute_covariance(), rtol=1e-4, atol=1e-8
    )
    np.testing.assert_allclose(
        closed_form_result.standard_errors**2, closed_form_result.compute_covariance().diagonal()
    )


def test_gaussian_imputations_follow_the_conditional_distribution(rng):
    model_fit = fit_dag(
        make_test_likelihood(mask_at_random(sample_test_data("gaussian", rng), 0.1, rng), "gaussian"), DAG
    )
    incomplete_rows = pd.DataFrame({"a": np.nan, "b": np.nan, "c": np.full(40_000, 2.0)})
    samples, means = (
        [values for _, values in model_fit.impute_missing(incomplete_rows, optional_rng).values()]
        for optional_rng in (rng, None)
    )
    joint_covariance = model_fit.structural_equations.compute_covariance(DAG.order)
    np.testing.assert_allclose(np.mean(samples, axis=1), np.mean(means, axis=1), atol=0.03)
    np.testing.assert_allclose(np.cov(samples), np.linalg.inv(np.linalg.inv(joint_covariance)[:2, :2]), atol=0.03)


def test_discrete_imputations_follow_the_conditional_distribution(rng):
    model_fit = fit_dag(make_test_likelihood(sample_test_data("discrete", rng), "discrete"), DAG)
    incomplete_rows = pd.DataFrame({"a": np.nan, "b": np.nan, "c": np.ones(40_000)})
    samples = [values for _, values in model_fit.impute_missing(incomplete_rows, rng).values()]
    unnormalized_posterior = np.einsum("a,ba,ab->ab", model_fit.cpts[0], model_fit.cpts[1], model_fit.cpts[2][1])
    np.testing.assert_allclose(
        pd.crosstab(*samples, normalize=True), unnormalized_posterior / unnormalized_posterior.sum(), atol=0.01
    )


@pytest.mark.parametrize("data_type", [*NETWORK_BUILDERS, "mixed"])
def test_refit_on_completed_data_matches_the_original_fit(rng, data_type):
    data = mask_at_random(sample_test_data(data_type, rng, 2000), 0.2, rng)
    model_fit = fit_dag(make_test_likelihood(data, data_type), DAG)
    completed_likelihood = model_fit.build_completed_likelihood(0.5, rng)
    assert (completed_likelihood.is_complete, completed_likelihood.weighted_row_count) == (
        True,
        pytest.approx(model_fit.likelihood.weighted_row_count / 2),
    )
    assert fit_dag(completed_likelihood, DAG).compute_log_likelihood(Dataset(data)) == pytest.approx(
        model_fit.log_likelihood, abs=1
    )


def test_mixed_imputations_follow_the_conditional_distribution(rng):
    model = mixed_reference.make_random_mixed_network(oracle.build_dag(["AB", "Ax", "xy", "Bz", "xz"]), rng)
    estimator = lci.LCIMixedMLE()
    model.fit(model.simulate(500, seed=0), estimator)
    row = pd.DataFrame({"A": [None], "B": None, "x": np.nan, "y": 1.0, "z": np.nan})
    imputed_values = estimator.fit_result.impute_missing(row.loc[[0] * 40_000], rng)
    sample_groups = pd.DataFrame({row.columns[j]: values for j, (_, values) in imputed_values.items()}).groupby(
        ["A", "B"]
    )
    states, log_densities, conditional_means = mixed_reference.compute_posteriors(model, row)
    state_index = pd.MultiIndex.from_frame(states)
    np.testing.assert_allclose(
        sample_groups.size()[state_index] / 40_000, special.softmax(log_densities[:, 0]), atol=0.01
    )
    np.testing.assert_allclose(
        sample_groups.mean().loc[state_index, ["x", "z"]], conditional_means[:, 0, ::2], atol=0.15
    )
    conditional_covariance = np.linalg.inv(
        np.linalg.inv(next(mixed_reference.iter_mixture_components(model))[3])[::2, ::2]
    )
    np.testing.assert_allclose(
        (sample_groups.obj[["x", "z"]] - sample_groups.transform("mean")).cov(), conditional_covariance, atol=0.04
    )
