"""Compare robust summaries with statsmodels and with numerical derivatives of the per-row log-likelihood."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from statsmodels.formula.api import wls
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import pgmpy_lci as lci
from pgmpy_lci.data import row_chunks
from pgmpy_lci.estimators import summary as summaries
from tests import reference_implementations as oracle
from tests import scenarios
from tests.generators import mask_at_random
from tests.mixed_reference import sample_mixed_data

COMPLETE_DAG = oracle.build_dag(["xy", "xz", "yz"])


@pytest.fixture
def data(rng):
    frame = scenarios.simulate_scenario(rng, "unequal variances", 90, 3, "one").data.set_axis(list("xyz"), axis=1)
    return frame.assign(G=rng.choice(list("pqr"), 90, p=[0.6, 0.3, 0.1]), x=frame.x + 3, z=frame.z * frame.x)


def compute_wider_interval_errors(formula, data, weights=1.0):
    """Return the standard errors, the degrees of freedom and the statsmodels WLS fit of ``formula``.

    Each coefficient takes the values of the wider of its normal-theory and HC2 confidence intervals.
    """
    wls_fit = wls(formula, data, weights=weights).fit()
    loadings = wls_fit.model.pinv_wexog * np.sqrt(weights)
    normal_std_errors = np.sqrt((loadings**2).sum(axis=1) * wls_fit.scale / np.mean(weights))
    df = np.minimum(wls_fit.df_resid, (loadings**2).sum(axis=1) ** 2 / (loadings**4).sum(axis=1))
    is_wider = wls_fit.HC2_se * stats.t.ppf(0.975, df) > normal_std_errors * stats.t.ppf(0.975, wls_fit.df_resid)
    return np.where(is_wider, wls_fit.HC2_se, normal_std_errors), np.where(is_wider, df, wls_fit.df_resid), wls_fit


def assert_summary_table_consistent(summary_table, level):
    """Assert that the upper limits and p-values follow from the columns ``estimate``, ``std_error`` and ``df``."""
    np.testing.assert_allclose(
        summary_table.upper - summary_table.estimate,
        stats.t.ppf((1 + level) / 2, summary_table.df) * summary_table.std_error,
    )
    np.testing.assert_allclose(
        summary_table.pvalue, 2 * stats.t.sf(abs(summary_table.estimate / summary_table.std_error), summary_table.df)
    )


@pytest.mark.parametrize("std_estimator", ["mle", "unbiased"])
@pytest.mark.parametrize("estimator_name", ["gaussian", "mixed", "regression"])
def test_closed_form_summary_uses_the_wider_of_normal_and_hc2_intervals(data, estimator_name, std_estimator):
    data = data.assign(z=data.z.mask(data.index < 10))
    formula = "z ~ x + y" if estimator_name == "gaussian" else "z ~ G + x + y"
    estimator = {
        "gaussian": lambda: lci.LCIGaussianMLE(std_estimator).fit(COMPLETE_DAG, data),
        "mixed": lambda: lci.LCIMixedMLE(std_estimator=std_estimator).fit(
            oracle.build_dag(["xy", "Gz", "xz", "yz"]), data
        ),
        "regression": lambda: lci.LCIRegression([formula]).fit(data),
    }[estimator_name]()
    summary, (std_errors, df, wls_fit) = estimator.summary(0.9), compute_wider_interval_errors(formula, data.dropna())
    summary_table = summary.table.loc["z"]
    np.testing.assert_allclose(summary_table[["std_error", "df"]].T, [std_errors, df], rtol=1e-7)
    assert (df < wls_fit.df_resid).sum() > 0
    assert_summary_table_consistent(summary_table, 0.9)
    expected_covariance = wls_fit.cov_HC2 * np.outer(std_errors / wls_fit.HC2_se, std_errors / wls_fit.HC2_se)
    np.testing.assert_allclose(summary.covariance.loc["z", "z"], expected_covariance, rtol=1e-6)
    normal_summary = estimator.summary(cov_type="normal")
    np.testing.assert_allclose(normal_summary.table.loc["z", ["lower", "upper"]], wls_fit.conf_int())
    np.testing.assert_allclose(np.diag(normal_summary.covariance), normal_summary.table.std_error**2)
    if estimator_name == "regression":
        np.testing.assert_allclose(estimator.std_errors_["z"], std_errors, rtol=1e-7)


def test_toci_covariance_has_the_order_of_the_summary_table(data):
    chain = lci.Chain([["z"], ["y", "x"]])
    toci_summary = lci.TOCIGaussianMLE(chain).fit(oracle.build_dag(["zx", "zy"], "xyz"), data).summary()
    lci_covariance = lci.LCIGaussianMLE().fit(oracle.build_dag(["zx", "zy"], "xyz"), data).summary().covariance
    assert toci_summary.table.index[0] == ("z", "Intercept") != lci_covariance.index[0]
    np.testing.assert_allclose(
        toci_summary.covariance, lci_covariance.loc[toci_summary.table.index, toci_summary.table.index]
    )


def compute_sandwich_covariance(compute_row_log_likelihoods, parameter_vector, weights, one_minus_leverage):
    """Return the inverse of the observed information and the sandwich covariance at ``parameter_vector``.

    ``compute_row_log_likelihoods`` maps a parameter vector to the log-likelihood of each row.
    ``one_minus_leverage`` is broadcast to shape (row_count, parameter_count).
    """
    inverse_information = np.linalg.inv(
        -approx_hess(parameter_vector, lambda theta: weights @ compute_row_log_likelihoods(theta))
    )
    influences = (
        approx_fprime(parameter_vector, compute_row_log_likelihoods, centered=True)
        @ inverse_information
        * weights[:, None]
        / np.sqrt(one_minus_leverage)
    )
    return inverse_information, influences.T @ influences


@pytest.mark.parametrize("is_weighted", [False, True])
def test_em_sandwich_covariance_matches_numerical_row_scores(rng, is_weighted):
    """The DAG is A → x → y ← A, with missing values in all columns. With 3,000 rows, leverages are negligible."""
    data = sample_mixed_data(["xy"], 3000, rng).assign(A=rng.integers(2, size=3000))
    data = mask_at_random(
        data.assign(x=data.x * (1 + data.A) + 2 * data.A, y=data.y * np.exp(data.x / 4)), 0.2, rng
    ).dropna(how="all")
    weights = rng.lognormal(0, 0.7 * is_weighted, len(data))
    estimator = lci.LCIMixedMLE().fit(oracle.build_dag(["Ax", "xy", "Ay"]), data, weights if is_weighted else None)
    summary, a, x, y = estimator.summary(), *(data[name].to_numpy() for name in "Axy")

    def compute_row_log_likelihoods(theta):
        log_densities = []
        for state, probability in enumerate([1 - theta[0], theta[0]]):
            x_mean = theta[1] + theta[2] * state
            y_mean = theta[3] + theta[4] * state + theta[5] * np.where(np.isnan(x), x_mean, x)
            y_std = np.where(np.isnan(x), np.hypot(theta[7], theta[5] * theta[6]), theta[7])
            continuous_log_density = np.nansum(
                [stats.norm.logpdf(x, x_mean, theta[6]), stats.norm.logpdf(y, y_mean, y_std)], axis=0
            )
            log_densities.append(np.where(a == 1 - state, -np.inf, np.log(probability) + continuous_log_density))
        return special.logsumexp(log_densities, axis=0)

    parameter_vector = np.r_[summary.table.estimate.iloc[1:], summary.variables["std"][["x", "y"]]]
    inverse_information, sandwich = (
        matrix[:6, :6]
        for matrix in compute_sandwich_covariance(
            compute_row_log_likelihoods, parameter_vector, weights / weights.mean(), 1
        )
    )
    std_errors, sandwich_std_errors = summary.table.std_error.to_numpy()[1:], np.sqrt(sandwich.diagonal())
    correlations = summary.covariance.to_numpy()[1:, 1:] / np.outer(std_errors, std_errors)
    np.testing.assert_allclose(correlations, sandwich / np.outer(sandwich_std_errors, sandwich_std_errors), atol=0.01)
    is_sandwich = np.isclose(std_errors, sandwich_std_errors, rtol=0.02)
    assert is_sandwich.sum() >= 3
    assert (std_errors > 0.98 * sandwich_std_errors).all()
    if not is_weighted:
        np.testing.assert_allclose(
            std_errors[~is_sandwich], np.sqrt(inverse_information.diagonal())[~is_sandwich], rtol=0.01
        )


def test_regression_sandwich_under_dropout_matches_numerical_row_scores(rng):
    data = pd.DataFrame(rng.standard_t(5, size=(3000, 4)), columns=list("uvab"))
    data = data.assign(a=data.a * abs(data.u), b=(data.a + data.b) * abs(data.v))
    data = data.assign(b=data.b.mask(data.a > 0.5))
    regression = lci.LCIRegression(["a ~ u", "b ~ v"]).fit(data)

    def compute_row_log_likelihoods(theta):
        a_residuals = data.a - theta[0] - theta[1] * data.u
        b_residuals = data.b - theta[2] - theta[3] * data.v - theta[4] * a_residuals
        return np.nansum(
            [stats.norm.logpdf(a_residuals, 0, theta[5]), stats.norm.logpdf(b_residuals, 0, theta[6])], axis=0
        )

    cholesky_factor = np.linalg.cholesky(regression.covariance_)
    parameter_vector = np.r_[
        *regression.coef_.values(), cholesky_factor[1, 0] / cholesky_factor[0, 0], cholesky_factor.diagonal()
    ]
    sandwich = compute_sandwich_covariance(compute_row_log_likelihoods, parameter_vector, np.ones(3000), 1)[1]
    np.testing.assert_allclose(
        [regression.std_errors_["a"]["u"], regression.std_errors_["b"]["v"]],
        np.sqrt(sandwich.diagonal()[[1, 3]]),
        rtol=0.03,
    )


def test_gaussian_em_standard_errors_match_the_closed_form(data):
    incomplete_data = data.assign(z=data.z.mask(data.index < 10))
    closed_form_table = lci.LCIGaussianMLE().fit(COMPLETE_DAG, incomplete_data).summary().table
    incomplete_row = pd.DataFrame({"x": [np.nan], "y": 0.0, "z": 0.0})
    em_estimator = lci.LCIGaussianMLE().fit(
        COMPLETE_DAG, pd.concat([incomplete_data, incomplete_row]), np.r_[np.ones(90), 1e-9]
    )
    assert em_estimator.n_iter_ > 0
    np.testing.assert_allclose(
        em_estimator.summary().table[["std_error", "df"]], closed_form_table[["std_error", "df"]], rtol=0.02
    )


def test_sampling_weights_match_the_weighted_least_squares_sandwich(data, rng):
    weights = rng.uniform(500, 5000, 90)
    estimator = lci.LCIGaussianMLE().fit(COMPLETE_DAG, data, weights)
    summary, (std_errors, df, wls_fit) = estimator.summary(), compute_wider_interval_errors("z ~ x + y", data, weights)
    np.testing.assert_allclose(summary.table.loc["z", ["std_error", "df"]].T, [std_errors, df])
    np.testing.assert_allclose(estimator.summary(cov_type="normal").table.pvalue["z"], wls_fit.pvalues)
    assert (summary.n_rows, estimator.log_likelihood_) == (
        pytest.approx(90),
        pytest.approx(estimator.score(data, weights)),
    )
    assert "read as sampling weights" in str(summary)
    frequency_estimator = lci.LCIGaussianMLE(weight_type="frequency").fit(COMPLETE_DAG, data, weights.round())
    assert "read as frequency weights" in str(frequency_estimator.summary())
    assert "weights" not in str(lci.LCIGaussianMLE().fit(COMPLETE_DAG, data).summary())


@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize(
    ("estimator", "edges"),
    [
        (lci.LCIGaussianMLE("unbiased"), ["xy"]),
        (lci.LCIDiscreteMLE(equivalent_sample_size=2), ["AB"]),
        (lci.LCIMixedMLE(), ["AB", "Ax", "xy"]),
    ],
)
def test_summary_is_invariant_to_the_scale_of_sampling_weights(rng, estimator, edges, missing_rate):
    data, weights = mask_at_random(sample_mixed_data(edges, 200, rng), missing_rate, rng), rng.lognormal(size=200)
    expected = estimator.fit(oracle.build_dag(edges), data, weights).summary()
    assert np.isfinite(expected.table.std_error).all()
    dask_frame = dd.from_pandas(data.assign(w=weights * 7), npartitions=3)
    padded_input = data.reindex(range(205)), np.r_[weights, np.full(5, 3.3)]
    for input_data, input_weights in [
        (data, weights / weights.sum()),
        (data, weights * 1e6),
        (dask_frame, dask_frame.w),
        padded_input,
    ]:
        summary = estimator.fit(oracle.build_dag(edges), input_data, input_weights).summary()
        pd.testing.assert_frame_equal(summary.table, expected.table, rtol=1e-4)
        assert summary.bic == pytest.approx(expected.bic)


def test_weighted_probability_uses_the_larger_of_linearized_and_kish_variance(rng):
    data, weights = sample_mixed_data(["AB"], 300, rng), rng.lognormal(size=300)
    summary = lci.LCIDiscreteMLE().fit(oracle.build_dag(["AB"]), data, weights).summary()
    for (_, condition, state), summary_row in summary.table.loc[["B"]].iterrows():
        group_weights = weights[f"A={condition[2:]}" == "A=" + data.A]
        state_mask = (state == data.B)[condition[2:] == data.A].to_numpy()
        probability = np.average(state_mask, weights=group_weights)
        variances = (
            np.array(
                [
                    group_weights**2 @ (state_mask - probability) ** 2,
                    (group_weights**2).sum() * probability * (1 - probability),
                ]
            )
            / group_weights.sum() ** 2
        )
        assert (summary_row.estimate, summary_row.std_error) == pytest.approx((probability, np.sqrt(variances.max())))

    incomplete_rows = pd.DataFrame({"A": [None], "B": data.B[0]}), pd.DataFrame({"A": [data.A[0]], "B": None})
    em_estimator = lci.LCIDiscreteMLE().fit(
        oracle.build_dag(["AB"]), pd.concat([data, *incomplete_rows]), np.r_[weights, 1e-9, 1e-9]
    )
    assert em_estimator.n_iter_ > 0
    np.testing.assert_allclose(em_estimator.summary().covariance, summary.covariance, rtol=0.02, atol=1e-9)


FIT_FUNCTIONS = {
    "gaussian": lambda data: lci.LCIGaussianMLE().fit(COMPLETE_DAG, data),
    "mixed": lambda data: lci.LCIMixedMLE().fit(oracle.build_dag(["Gz", "xz", "yz"]), data),
    "regression": lambda data: lci.LCIRegression(["y ~ x", "z ~ G"]).fit(data),
}


@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize("estimator_name", FIT_FUNCTIONS)
def test_summary_is_invariant_to_library_and_row_chunking(data, rng, estimator_name, missing_rate, monkeypatch):
    data = data.assign(
        **mask_at_random(data[["y", "z"]] if estimator_name == "regression" else data, missing_rate, rng)
    )
    expected = FIT_FUNCTIONS[estimator_name](data).summary()
    expected_covariance = expected.covariance
    monkeypatch.setattr(row_chunks, "_VALUES_PER_CHUNK", 1)
    dask_frame = dd.from_pandas(data.assign(keep=data.index >= 0).reindex(range(-30, 90)), npartitions=4)
    for input_data in (data[::-1], pl.from_pandas(data).lazy(), dask_frame[dask_frame.keep.notnull()]):
        summary = FIT_FUNCTIONS[estimator_name](input_data).summary()
        pd.testing.assert_frame_equal(summary.table, expected.table, rtol=1e-5)
        np.testing.assert_allclose(summary.covariance, expected_covariance, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("estimator_name", FIT_FUNCTIONS)
@pytest.mark.parametrize("change", ["cell", "missing", "column", "rows"])
def test_robust_summary_raises_if_the_data_changed_after_fit(data, estimator_name, change):
    estimator = FIT_FUNCTIONS[estimator_name](data)
    expected = FIT_FUNCTIONS[estimator_name](data).summary(cov_type="normal").table
    data["other"] = 1
    if change == "column":
        del data["x"]
    elif change == "rows":
        data.loc[90] = data.loc[3]
    else:
        data.loc[5, "z"] = data.z[5] + 1e-5 if change == "cell" else np.nan
    for tested_estimator in (estimator, pickle.loads(pickle.dumps(estimator))):
        with pytest.raises(lci.DataError, match='cov_type="normal"'):
            tested_estimator.summary()
        pd.testing.assert_frame_equal(tested_estimator.summary(cov_type="normal").table, expected)


def test_changed_weights_and_deleted_files_raise(data, rng, tmp_path):
    weights = rng.random(90)
    estimator = lci.LCIGaussianMLE().fit(COMPLETE_DAG, data, weights)
    weights[0] += 1
    with pytest.raises(lci.DataError, match="weights have changed"):
        estimator.summary()
    data.to_parquet(tmp_path / "rows.parquet")
    regression = FIT_FUNCTIONS["regression"](dd.read_parquet(tmp_path / "rows.parquet"))
    (tmp_path / "rows.parquet").unlink()
    with pytest.raises(lci.DataError, match=r'can no longer be read.*cov_type="normal"'):
        regression.std_errors_  # noqa: B018
    with pytest.raises(lci.DataError, match='method="exact"'):
        regression.test_restrictions()
    assert regression.test_restrictions(method="exact").df == 1


@pytest.mark.parametrize("estimator_name", FIT_FUNCTIONS)
def test_pickle_stores_statistics_instead_of_rows(data, estimator_name):
    large_data = data.sample(20_000, replace=True, random_state=0, ignore_index=True)
    pickle_bytes = pickle.dumps(FIT_FUNCTIONS[estimator_name](large_data))
    expected = FIT_FUNCTIONS[estimator_name](large_data)
    expected_table, expected_covariance = expected.summary(0.9).table, expected.summary().covariance
    assert len(pickle_bytes) < 50_000
    for estimator_copy in (pickle.loads(pickle_bytes), copy.deepcopy(FIT_FUNCTIONS[estimator_name](large_data))):
        pd.testing.assert_frame_equal(estimator_copy.summary(0.9).table, expected_table)
        pd.testing.assert_frame_equal(estimator_copy.summary().covariance, expected_covariance)
        if estimator_name == "regression":
            assert estimator_copy.test_restrictions().pvalue == expected.test_restrictions().pvalue
    summary = pickle.loads(pickle.dumps(FIT_FUNCTIONS[estimator_name](large_data).summary()))
    pd.testing.assert_frame_equal(summary.covariance, expected_covariance)


def test_discrete_summary_has_multinomial_covariance_without_rereading_data(rng):
    data = pd.DataFrame({"A": list("aabbbc") * 10})
    estimator = lci.LCIDiscreteMLE().fit(oracle.build_dag([], "A"), data)
    data["A"] = "z"
    probabilities = np.array([2, 3, 1]) / 6
    np.testing.assert_allclose(
        estimator.summary().covariance, (np.diag(probabilities) - np.outer(probabilities, probabilities)) / 60
    )


def test_invalid_options_and_too_many_estimates_raise(data, monkeypatch):
    for estimator in (FIT_FUNCTIONS["gaussian"](data), FIT_FUNCTIONS["regression"](data)):
        with pytest.raises(ValueError, match="cov_type must be"):
            estimator.summary(cov_type="HC2")
    with pytest.raises(ValueError, match="covariance must be"):
        lci.LCIRegression(["y ~ x"], "full").fit(data)
    monkeypatch.setattr(summaries, "MAX_COVARIANCE_ESTIMATES", 5)
    with pytest.raises(lci.EstimationError, match="limited to 5 estimates"):
        FIT_FUNCTIONS["gaussian"](data).summary().covariance  # noqa: B018
