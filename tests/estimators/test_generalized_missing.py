"""The generalized estimator with missing values, against direct maximization of the observed-data likelihood."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import pgmpy_lci as lci

EDGES = [("z", "x"), ("z", "y"), ("x", "y")]
TRUE_ESTIMATES = {("y", "Intercept"): -0.5, ("y", "x"): 1.0, ("y", "z"): -0.7, ("x", "z"): 0.5}


def generate_logit_data(rng, row_count=500):
    """Return rows in which x and its binary child y are each about 25% missing at random."""
    z = rng.normal(size=row_count)
    x = 0.5 * z + rng.normal(size=row_count)
    y = (rng.random(row_count) < special.expit(-0.5 + x - 0.7 * z)).astype(float)
    y[rng.random(row_count) < special.expit(0.8 * z - 1.25)] = np.nan
    x[rng.random(row_count) < special.expit(1.2 * (y == 1) - 0.5 * z - 1.6)] = np.nan
    return pd.DataFrame({"z": z, "x": x, "y": y})


def compute_log_likelihood(parameters, data):
    """Return the log-likelihood of x and y given z, with a missing x integrated by Gauss–Hermite quadrature."""
    intercept, x_slope, z_slope, x_intercept, z_effect, log_std = parameters
    points, weights = np.polynomial.hermite_e.hermegauss(30)
    z, x, y = (data[name].to_numpy()[:, None] for name in "zxy")
    mean, std = x_intercept + z_effect * z, np.exp(log_std)
    log_odds = intercept + x_slope * np.where(np.isnan(x), mean + std * points, x) + z_slope * z
    probabilities = special.expit((2 * y - 1) * log_odds) @ weights / weights.sum()
    return np.nansum(np.log(probabilities)) + np.nansum(stats.norm.logpdf(x, mean, std))


def test_nested_missing_values_fit_each_node_on_the_rows_that_observe_it(rng):
    data = generate_logit_data(rng)
    data["y"] = data.y.where(data.x.notna())
    estimator = lci.LCIGeneralizedMLE(transform=False, penalty=0).fit(lci.GeneralizedLinearNetwork(EDGES), data)
    estimates = estimator.summary().table.estimate
    assert estimator.n_iter_ == 0
    assert estimates["y"].to_dict() == pytest.approx(smf.logit("y ~ z + x", data).fit(disp=0).params.to_dict())
    assert estimates["x"].to_dict() == pytest.approx(smf.ols("x ~ z", data).fit().params.to_dict())
    assert estimator.log_likelihood_ == pytest.approx(estimator.score(data))


def test_monte_carlo_em_reaches_the_maximum_with_its_information(rng):
    data = generate_logit_data(rng)
    estimator = lci.LCIGeneralizedMLE(transform=False, penalty=0).fit(lci.GeneralizedLinearNetwork(EDGES), data)
    expected = optimize.minimize(lambda parameters: -compute_log_likelihood(parameters, data), np.zeros(6))
    expected_errors = np.linalg.inv(-approx_hess(expected.x, compute_log_likelihood, args=(data,))).diagonal() ** 0.5
    terms = [("y", "Intercept"), ("y", "x"), ("y", "z"), ("x", "Intercept"), ("x", "z")]
    table = estimator.summary(cov_type="normal").table.loc[terms]
    assert estimator.n_iter_ > 0
    assert (abs(table.estimate - expected.x[:5]) < 0.1 * expected_errors[:5]).all()
    np.testing.assert_allclose(table.std_error, expected_errors[:5], rtol=0.02)
    z_log_likelihood = stats.norm.logpdf(data.z, data.z.mean(), data.z.std(ddof=0)).sum()
    assert estimator.log_likelihood_ == pytest.approx(z_log_likelihood - expected.fun, abs=0.05)


def test_monte_carlo_em_agrees_with_exact_em_on_separated_clusters(rng):
    cluster = rng.choice(["a", "b", "c"], 600, p=[0.6, 0.3, 0.1])
    x = 30 * np.searchsorted(["a", "b", "c"], cluster) + rng.normal(size=600)
    data = pd.DataFrame(
        {"cluster": cluster, "x": x, "w": x + rng.normal(0, 0.01, 600), "y": 0.03 * x + rng.normal(size=600)}
    )
    is_high = data.y > 0.5
    data.loc[is_high & (rng.random(600) < 0.6), ["cluster", "x", "w"]] = np.nan
    edges = [("cluster", "x"), ("x", "w"), ("w", "y")]
    expected = lci.LCIMixedMLE().fit(lci.ConditionalGaussianNetwork(edges), data)
    estimator = lci.LCIGeneralizedMLE({"x": "gaussian"}, transform=False, penalty=0)
    table = estimator.fit(lci.GeneralizedLinearNetwork(edges), data).summary(cov_type="normal").table
    expected_table = expected.summary(cov_type="normal").table
    assert (abs(table.estimate - expected_table.estimate) < 0.2 * expected_table.std_error).all()
    np.testing.assert_allclose(table.std_error, expected_table.std_error, rtol=0.05)
    assert estimator.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=0.1)


def test_seed_determines_the_fit(rng):
    data = generate_logit_data(rng, 100)
    first, second, third = (
        lci.GeneralizedLinearNetwork(EDGES).fit(data, lci.LCIGeneralizedMLE(random_state=seed)) for seed in (0, 0, 1)
    )
    assert first == second != third


def test_unsupported_missing_values_name_the_variables(rng):
    data = generate_logit_data(rng)
    with pytest.raises(lci.EstimationError, match=r"observe 'y' but not its parent 'x'.*Dask.*compute\(\)"):
        lci.GeneralizedLinearNetwork(EDGES).fit(dd.from_pandas(data, npartitions=2))
    with pytest.raises(lci.EstimationError, match="No row observes both of 'y', 'x'"):
        lci.GeneralizedLinearNetwork(EDGES).fit(data.assign(y=data.y.where(data.x.isna())))
