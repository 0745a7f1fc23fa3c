"""Hurdle nodes: their selection, their fit against a direct maximization, and the networks that hold them."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from statsmodels.datasets import fair
from statsmodels.tools.numdiff import approx_hess

import pgmpy_lci as lci

EDGES = [("x", "debt"), ("debt", "y")]
TRUE_PARAMETERS = np.array([1.5, 0.7, 0.5, -1, 0])
TERMS = [("debt", term) for term in ("Intercept", "x", "hurdle: Intercept", "hurdle: x")]


def generate_debts(rng, row_count=1_000, intercept=TRUE_PARAMETERS[0]):
    x, debt_errors, y_errors = rng.normal(size=(3, row_count))
    debt = (intercept + 0.7 * x + debt_errors).clip(min=0) * (rng.logistic(size=row_count) < 0.5 - x)
    return pd.DataFrame({"x": x, "debt": debt, "y": debt + y_errors})


def compute_densities(parameters, x, debt):
    probabilities, means = special.expit(parameters[2] + parameters[3] * x), parameters[0] + parameters[1] * x
    regression = stats.norm(means, np.exp(parameters[4]))
    return np.where(debt > 0, probabilities * regression.pdf(debt), 1 - probabilities * regression.sf(0))


def fit_estimator(data, sample_weight=None, **arguments):
    estimator = lci.LCIGeneralizedMLE(**{"transform": {}, "penalty": 0} | arguments)
    return estimator.fit(lci.GeneralizedLinearNetwork(EDGES), data, sample_weight)


def test_fit_maximizes_the_likelihood(rng):
    data = generate_debts(rng)

    def compute_log_likelihood(parameters):
        return np.log(compute_densities(parameters, data.x, data.debt)).sum()

    expected = optimize.minimize(lambda parameters: -compute_log_likelihood(parameters), TRUE_PARAMETERS)
    errors = np.linalg.inv(-approx_hess(expected.x, compute_log_likelihood)).diagonal() ** 0.5
    estimator = fit_estimator(data)
    summary = estimator.summary(cov_type="normal")
    assert estimator.distributions_["debt"] == "hurdle"
    np.testing.assert_allclose(summary.table.estimate[TERMS], expected.x[:4], atol=1e-4)
    np.testing.assert_allclose(summary.table.std_error[TERMS], errors[:4], rtol=1e-2)
    np.testing.assert_allclose(estimator.summary(cov_type="robust").table.std_error[TERMS], errors[:4], rtol=0.15)
    zero_term = -(data.debt == 0).sum() * np.log(data.debt[data.debt > 0].min())
    assert summary.variables.log_likelihood["debt"] == pytest.approx(zero_term - expected.fun)
    assert summary.variables.parameters["debt"] == 5
    assert estimator.score(data) == pytest.approx(estimator.log_likelihood_)


def test_fit_without_censoring_is_a_logit_and_least_squares(rng):
    data = generate_debts(rng, intercept=20)
    regressors, is_positive = sm.add_constant(data.x), data.debt > 0
    regression = sm.OLS(data.debt[is_positive], regressors[is_positive]).fit()
    expected = [*regression.params, *sm.Logit(is_positive, regressors).fit(disp=0).params]
    np.testing.assert_allclose(fit_estimator(data).summary().table.estimate[TERMS], expected, atol=1e-5)


def test_monte_carlo_em_reaches_the_maximum_with_its_information(rng):
    data = generate_debts(rng, 600)
    data.loc[rng.random(600) < special.expit(data.y - 2), "debt"] = np.nan
    points, weights = np.polynomial.legendre.leggauss(60)
    grid, weights = np.r_[0, 5 * (points + 1)], np.r_[1, 5 * weights]
    (x, debt, y), is_missing = data.to_numpy().T[..., None], data.debt.isna().to_numpy()

    def compute_log_likelihood(parameters):
        debts = np.where(np.isnan(debt), grid, debt)
        densities = compute_densities(parameters, x, debts)
        densities *= stats.norm.pdf(y, parameters[5] + parameters[6] * debts, np.exp(parameters[7]))
        return np.log(np.where(is_missing, densities @ weights, densities[:, 0])).sum()

    expected = optimize.minimize(lambda parameters: -compute_log_likelihood(parameters), [*TRUE_PARAMETERS, 0, 1, 0])
    errors = np.linalg.inv(-approx_hess(expected.x, compute_log_likelihood)).diagonal() ** 0.5
    table = fit_estimator(data).summary(cov_type="normal").table.loc[[*TERMS, ("y", "Intercept"), ("y", "debt")]]
    indices = [0, 1, 2, 3, 5, 6]
    assert (abs(table.estimate - expected.x[indices]) < 0.15 * errors[indices]).all()
    np.testing.assert_allclose(table.std_error, errors[indices], rtol=0.05)


def test_weights_and_libraries_give_the_same_fit(rng):
    data, counts = generate_debts(rng, 200), rng.integers(3, size=200)
    repeated = data.loc[data.index.repeat(counts)].reset_index(drop=True)
    expected = fit_estimator(repeated, penalty=0.1)
    for estimator in (
        fit_estimator(data, counts, penalty=0.1, weight_type="frequency"),
        fit_estimator(pl.from_pandas(repeated), penalty=0.1),
        fit_estimator(dd.from_pandas(repeated.sort_values("debt", ignore_index=True), 3), penalty=0.1),
    ):
        assert estimator.log_likelihood_ == pytest.approx(expected.log_likelihood_)
        pd.testing.assert_frame_equal(estimator.summary().table, expected.summary().table, atol=1e-6)


def test_rescaling_changes_the_likelihood_as_for_a_density(rng):
    data = generate_debts(rng, 300)
    data["debt"] = np.expm1(data.debt)
    original, rescaled = (fit_estimator(data.assign(debt=data.debt * factor), transform=True) for factor in (1, 1e6))
    assert rescaled.transforms_["debt"] == pytest.approx(1e6 * original.transforms_["debt"])
    assert rescaled.log_likelihood_ == pytest.approx(original.log_likelihood_ - 300 * np.log(1e6))


def test_default_search_reproduces_the_zeros_of_a_real_column():
    data = fair.load_pandas().data[["rate_marriage", "religious", "age", "affairs"]]
    search = lci.LCISearch("bic-glm").fit(data)
    samples, rows = search.model_.simulate(20_000, seed=0).affairs, data[:300].drop(columns="affairs")
    assert samples.min() == 0
    assert (samples == 0).mean() == pytest.approx((data.affairs == 0).mean(), abs=0.01)
    assert samples.mean() == pytest.approx(data.affairs.mean(), rel=0.1)
    assert search.model_.predict_interval(rows).affairs.lower.min() == 0
    assert search.model_.query("affairs").icdf([0, 0.5]).tolist() == [0, 0]
    assert search.model_.query("affairs").cdf(-1e-9) == 0


@pytest.mark.parametrize(
    ("change", "arguments", "is_hurdle"),
    [
        (lambda debt: debt, {"transform": True}, True),
        (lambda debt: debt, {"transform": False}, False),
        (lambda debt: debt, {"distributions": {"debt": "gaussian"}}, False),
        (lambda debt: debt.mask(debt.index == 7, -1), {}, False),
        (lambda debt: debt + (debt.index > 12), {}, False),
        (lambda debt: debt + 1, {"distributions": {"debt": "hurdle"}, "transform": False}, True),
    ],
)
def test_hurdle_is_selected_for_non_negative_columns_with_zeros(change, arguments, is_hurdle, rng):
    data = generate_debts(rng, 300)
    estimator = fit_estimator(data.assign(debt=change(data.debt)), penalty=0.1, **arguments)
    assert (estimator.distributions_["debt"] == "hurdle") == is_hurdle


def test_few_positive_rows_give_a_regression_without_slopes(rng):
    data = pd.DataFrame(rng.normal(size=(100, 12))).assign(debt=np.r_[rng.uniform(5, 6, 10), np.zeros(90)])
    network = lci.GeneralizedLinearNetwork([(j, "debt") for j in range(12)]).fit(data)
    regression = network.get_cpds("debt").regression
    assert list(regression.slopes.values()) == pytest.approx(np.zeros(12), abs=1e-9)
    assert 0 < network.predict(data.drop(columns="debt")).debt.max() < 7


@pytest.mark.parametrize("compute_debt", [lambda x: x.clip(lower=0), lambda x: x.abs() * (x.index % 2)])
def test_deterministic_positive_values_have_a_finite_fit(compute_debt, rng):
    data = generate_debts(rng, 300).assign(debt=lambda frame: compute_debt(frame.x))
    estimator = fit_estimator(data, penalty=0.1)
    assert estimator.distributions_["debt"] == "hurdle"
    assert estimator.score(data) == pytest.approx(estimator.log_likelihood_)


def test_negative_values_are_impossible(rng):
    data = generate_debts(rng, 200)
    network, negated = lci.GeneralizedLinearNetwork(EDGES).fit(data), data.assign(debt=-data.debt)
    assert network.log_likelihood(negated) == -np.inf
    with pytest.raises(lci.DataError, match=r"'debt' is -2, but its hurdle distribution has no negative values"):
        network.query("y", {"debt": -2})
    with pytest.raises(lci.LCIError, match="'debt' has negative values, so it can't have the distribution 'hurdle'"):
        fit_estimator(negated, distributions={"debt": "hurdle"})
    with pytest.raises(lci.LCIError, match="point mass at 0"):
        lci.GeneralizedLinearNetwork(EDGES).fit(data, lci.LCIGeneralizedMLE(transform={})).gaussian_network({})


def test_copies_files_and_added_parents_preserve_the_density(rng, tmp_path):
    data = generate_debts(rng, 200).assign(group=rng.choice(["a", "b", "c"], 200))
    estimator = lci.LCIGeneralizedMLE()
    network = lci.GeneralizedLinearNetwork([("group", "x"), ("x", "debt"), ("debt", "y")]).fit(data, estimator)
    completed = lci.adapt(network).transitive_completion()
    completed.save(tmp_path / "network.json")
    assert lci.load_network(tmp_path / "network.json") == completed == completed.copy()
    assert set(completed.get_cpds("debt").evidence) == {"group", "x"}
    for copy in (completed, pickle.loads(pickle.dumps(network))):
        assert copy.log_likelihood(data) == pytest.approx(estimator.log_likelihood_)
    completed.remove_node("group")
    assert completed.get_cpds("debt").logit.slopes == network.get_cpds("debt").logit.slopes
    assert not network.do("debt").get_cpds("debt").evidence


def test_stored_version_2_file_opens():
    network = lci.load_network(Path(__file__).parents[1] / "stored" / "hurdle_2.json")
    data = pd.DataFrame({"x": [0.3, -1.0], "debt": [0.0, 2.5]})
    densities = stats.norm.pdf(data.x) * compute_densities(TRUE_PARAMETERS, data.x, data.debt) / [0.25, 1]
    assert network.log_likelihood(data) == pytest.approx(np.log(densities).sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logit": lci.LogisticCPD("debt", ["no", "yes"], 0)}, r"states \[False, True\]"),
        ({"logit": lci.LogisticCPD("debt", [False, True], 0, {"x": 1})}, "same parents and states"),
        ({"logit": 0.5}, "logit must be a LogisticCPD"),
        ({"regression": lci.ConditionalGaussianCPD("debt", 0, 0)}, "positive std"),
        ({"resolution": 0}, "resolution of 'debt' must be a finite, positive number"),
    ],
)
def test_invalid_cpd_is_rejected(arguments, message):
    parts = {"logit": lci.LogisticCPD("debt", [False, True], 0), "regression": lci.ConditionalGaussianCPD("debt", 0, 1)}
    with pytest.raises(lci.LCIError, match=message):
        lci.HurdleCPD("debt", **parts | arguments).check_parameters()
