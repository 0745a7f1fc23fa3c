import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.formula.api import ols
from statsmodels.tools.numdiff import approx_hess

import pgmpy_lci as lci
from pgmpy_lci.validation import robust
from tests.generators import load_reference_results, load_reference_table
from tests.likelihoods.test_missing_data import compute_normal_log_likelihood

FORK_FORMULAS = ["a ~ x", "b ~ x + u", "c ~ x + v"]


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(rng.normal(size=(60, 6)), columns=list("xuvabc"))
    frame["b"] += frame.a + frame.u
    frame["c"] += 2 - frame.a
    return frame.assign(a=frame.a + frame.x, g=rng.choice(list("pqr"), 60))


def fit_reference_case(case):
    """Return an ``LCIRegression`` fitted to the equations and data of the R reference ``case``."""
    formulas = [f"{y} ~ {' + '.join(equation['regressors'])}" for y, equation in case["equations"].items()]
    return lci.LCIRegression(formulas).fit(load_reference_table(case["data"].removesuffix(".csv")))


@pytest.mark.parametrize(
    "name", ["kmenta_nested", "kmenta_nested_lavaan", "grunfeld_nested", "grunfeld_lci", "wine_lci", "wine_lci_diamond"]
)
def test_fit_matches_r_reference(name):
    case = load_reference_results("sur")["cases"][name]
    model = fit_reference_case(case)
    assert (model.log_likelihood_, model.n_iter_) == (pytest.approx(case["loglik"], abs=1e-7), 0)
    np.testing.assert_allclose(model.covariance_, case["resid_cov"], rtol=1e-7)
    for y, equation in case["equations"].items():
        assert list(model.coef_[y].index) == ["Intercept", *equation["regressors"]]
        np.testing.assert_allclose(model.coef_[y], equation["coef"], rtol=1e-7)
        if case["tool"] == "lavaan":
            np.testing.assert_allclose(model.summary(cov_type="normal").table.std_error[y], equation["se"], rtol=1e-4)


def test_restrictions_are_rejected_for_classic_grunfeld_model():
    case = load_reference_results("sur")["cases"]["grunfeld_classic_unrestricted"]
    model = fit_reference_case(case)
    result = model.test_restrictions()
    assert result.statistic == pytest.approx(2 * (case["loglik"] - model.log_likelihood_), abs=1e-6)
    assert (result.df, result.pvalue < 0.02) == (10, True)


@pytest.mark.parametrize(
    "missing_pattern", ["none", *(pytest.param(name, marks=pytest.mark.slow) for name in ("nested", "scattered"))]
)
def test_fit_maximizes_likelihood_with_and_without_restrictions(data, rng, missing_pattern):
    if missing_pattern != "none":
        data.loc[:9, ["b"]] = data.loc[7:15, ["c"]] = data.loc[:2, ["a", "b", "c"]] = np.nan
    if missing_pattern == "scattered":
        data.loc[20:30, "a"] = np.nan
    model = lci.LCIRegression(FORK_FORMULAS, covariance="lattice").fit(data)
    assert (model.n_iter_ > 0) == (missing_pattern == "scattered")
    assert model.lattice_ == lci.Lattice.from_sets([["a", "b"], ["a", "c"]])

    responses, (x, u, v) = data[list("abc")].to_numpy(), data[list("xuv")].to_numpy().T

    def compute_log_likelihood(theta, cross_loading=0.0):
        means = np.c_[
            theta[0] + theta[1] * x, theta[2] + theta[3] * x + theta[4] * u, theta[5] + theta[6] * x + theta[7] * v
        ]
        cholesky_factor = np.array(
            [[np.exp(theta[8]), 0, 0], [theta[9], np.exp(theta[10]), 0], [theta[11], cross_loading, np.exp(theta[12])]]
        )
        return compute_normal_log_likelihood(responses - means, np.zeros(3), cholesky_factor @ cholesky_factor.T)

    cholesky_factor = np.linalg.cholesky(model.covariance_)
    fitted_parameters = np.r_[
        *model.coef_.values(),
        np.log(cholesky_factor[0, 0]),
        cholesky_factor[1, 0],
        np.log(cholesky_factor[1, 1]),
        cholesky_factor[2, 0],
        np.log(cholesky_factor[2, 2]),
    ]
    assert model.log_likelihood_ == pytest.approx(compute_log_likelihood(fitted_parameters))
    assert (
        -optimize.minimize(lambda theta: -compute_log_likelihood(theta), fitted_parameters).fun
        < model.log_likelihood_ + 1e-8
    )
    std_errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(fitted_parameters, compute_log_likelihood))))
    np.testing.assert_allclose(model.summary(cov_type="normal").table.std_error, std_errors[:8], rtol=1e-3)
    optimum = optimize.minimize(
        lambda theta: -compute_log_likelihood(theta[:-1], theta[-1]), np.r_[fitted_parameters, 0]
    )
    unrestricted_log_likelihood = -optimum.fun
    unrestricted_model = lci.LCIRegression(FORK_FORMULAS, "free" if missing_pattern == "none" else "auto").fit(data)
    summary = unrestricted_model.summary(cov_type="normal")
    assert (summary.log_likelihood, summary.n_parameters) == (pytest.approx(unrestricted_log_likelihood), 14)
    np.testing.assert_allclose(summary.table.estimate, optimum.x[:8], atol=1e-4)
    covariance = np.linalg.inv(-approx_hess(optimum.x, lambda theta: compute_log_likelihood(theta[:-1], theta[-1])))
    np.testing.assert_allclose(summary.covariance, covariance[:8, :8], atol=1e-4)
    assert "is free" in str(summary)
    assert unrestricted_model.test_restrictions().pvalue == model.test_restrictions().pvalue

    result = model.test_restrictions(n_resamples=1999, method="exact")
    assert result.statistic == pytest.approx(2 * (unrestricted_log_likelihood - model.log_likelihood_), abs=1e-6)
    assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 1), abs=0.06)


@pytest.mark.slow
def test_bootstrap_controls_type_i_error_where_chi_square_does_not(rng):
    regressors, results = pd.DataFrame(rng.normal(size=(14, 6)), columns=list("pqrstu")), []
    for _ in range(120):
        data = regressors.assign(**{y: rng.normal(size=14) for y in "abc"})
        results.append(lci.LCIRegression(["a ~ p + q", "b ~ r + s", "c ~ t + u"]).fit(data).test_restrictions(39, rng))
    assert 0.04 < np.mean([result.pvalue <= 0.1 for result in results]) < 0.17
    assert np.mean([stats.chi2.sf(result.statistic, 3) <= 0.1 for result in results]) > 0.2


def test_nesting_is_determined_by_column_space(data):
    data = data.assign(total=data.x + data.u, difference=data.x - data.u, is_q=1.0 * (data.g == "q"))
    formulas = ["a ~ x + is_q", "b ~ total + difference + g - 1", "c ~ u + x + C(g)"]
    model = lci.LCIRegression(formulas).fit(data)
    assert model.lattice_.blocks == (("a",), ("b", "c"))
    assert (model.test_restrictions().df, model.test_restrictions().pvalue) == (0, 1)


@pytest.mark.parametrize(
    "formula", ["a ~ x + g", "a ~ x - 1", "a ~ 1", "np.exp(a) ~ I(x**2) + C(k)", "a ~ center(x):g"]
)
def test_single_equation_matches_ordinary_least_squares(data, formula):
    data = data.assign(k=np.arange(60) % 3).set_axis([5] * 60)
    model, ols_result = lci.LCIRegression([formula]).fit(data), ols(formula, data).fit()
    expected = pd.concat([ols_result.params, ols_result.conf_int(), ols_result.pvalues], axis=1)
    actual = model.summary(cov_type="normal").table.droplevel("variable")[["estimate", "lower", "upper", "pvalue"]]
    expected, actual = (frame.rename(lambda term: term.replace(" ", "")) for frame in (expected, actual))
    assert set(actual.index) == set(expected.index)
    np.testing.assert_allclose(actual.loc[expected.index], expected)
    assert model.log_likelihood_ == pytest.approx(ols_result.llf)
    predictions = pickle.loads(pickle.dumps(model)).predict(data.drop(columns="a")[:2])
    assert list(predictions.index) == [5, 5]
    np.testing.assert_allclose(predictions.iloc[:, 0], ols_result.fittedvalues[:2])


def test_large_offsets_and_scales_preserve_precision(data):
    baseline_model = lci.LCIRegression(FORK_FORMULAS).fit(data)
    transformed_model = lci.LCIRegression(FORK_FORMULAS).fit(
        data.assign(x=data.x + 1e8, b=data.b + 1e8, v=data.v * 1e-7)
    )
    assert transformed_model.lattice_ == baseline_model.lattice_
    np.testing.assert_allclose(transformed_model.covariance_, baseline_model.covariance_, rtol=1e-6)
    assert transformed_model.coef_["c"]["v"] == pytest.approx(baseline_model.coef_["c"]["v"] * 1e7)


def test_summary_lists_conditional_independences(data):
    names = {"a": "<b>a</b>", "x": "x 1"}
    summary = (
        lci.LCIRegression(["`<b>a</b>` ~ `x 1`", "b ~ `x 1` + u", "c ~ `x 1` + v"])
        .fit(data.rename(columns=names))
        .summary()
    )
    assert "c ⟂ b | <b>a</b>" in str(summary)
    assert "<b>" not in summary._repr_html_()
    assert (summary.n_rows, summary.n_parameters) == (60, 13)


@pytest.mark.parametrize(
    ("formulas", "corrupt_data", "error_type", "message"),
    [
        (
            FORK_FORMULAS,
            lambda frame: frame.assign(u=frame.u.mask(frame.index < 2)),
            lci.DataError,
            "regressor 'u' is missing in 2 rows",
        ),
        (
            ["a ~ g"],
            lambda frame: frame.assign(g=frame.g.mask(frame.index < 1)),
            lci.DataError,
            "regressor 'g' is missing",
        ),
        (FORK_FORMULAS, lambda frame: frame.rename(columns={"v": "V"}), lci.DataError, "no column for 'v'.*'V'"),
        (["a ~ np.log(zz)"], lambda frame: frame, lci.DataError, "zz"),
        (
            FORK_FORMULAS,
            lambda frame: frame.assign(u=frame.u.astype(str).mask(frame.index < 1, "?")),
            lci.DataError,
            r"'u'.*'\?'",
        ),
        (["a ~ np.log(x)"], lambda frame: frame, lci.DataError, "log.* undefined"),
        (["np.log(a) ~ x"], lambda frame: frame, lci.DataError, "log.* undefined"),
        (["g ~ x"], lambda frame: frame, lci.DataError, "'g' is not numeric"),
        (
            FORK_FORMULAS,
            lambda frame: frame.assign(u=2 * frame.x),
            lci.EstimationError,
            "for 'b', 'u' is collinear with 'x'",
        ),
        (FORK_FORMULAS, lambda frame: frame.assign(u=0.1), lci.EstimationError, "'u' is constant"),
        (FORK_FORMULAS, lambda frame: frame[:3], lci.EstimationError, "Too few rows"),
        (["a ~ x", "b ~ a"], lambda frame: frame, lci.LCIError, "'a' is both a response and a regressor"),
        (["a ~ x", "a ~ u"], lambda frame: frame, lci.LCIError, "exactly one formula"),
        (["x + u"], lambda frame: frame, lci.LCIError, "one response"),
        (["a ~ x +* u"], lambda frame: frame, lci.LCIError, "can't be read"),
    ],
)
def test_invalid_input_raises_descriptive_errors(data, formulas, corrupt_data, error_type, message):
    with pytest.raises(error_type, match=message):
        lci.LCIRegression(formulas).fit(corrupt_data(data))


def test_predict_raises_on_unseen_level(data):
    with pytest.raises(lci.DataError, match="'z'"):
        lci.LCIRegression(["a ~ g"]).fit(data).predict(data.assign(g="z"))


def test_default_covariance_corrects_for_dropout(rng):
    data = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("uvab"))
    data["b"] = (data.a + data.b / 2).mask(data.a > 0)
    default_model, lattice_model = (
        lci.LCIRegression(["a ~ u", "b ~ v"], covariance).fit(data) for covariance in ("auto", "lattice")
    )
    assert abs(default_model.coef_["b"]["Intercept"]) < 0.06 < 0.7 < -lattice_model.coef_["b"]["Intercept"]
    assert "correction for the missing values" in str(default_model.summary())
    assert lci.LCIRegression(["a ~ u", "b ~ v"]).fit(data.assign(a=data.a.mask(data.b.isna()))).n_iter_ == 0
    assert lci.LCIRegression(["a ~ u", "b ~ u + v"], "free").fit(data).n_iter_ == 0


def test_free_covariance_matches_r_or_raises_if_likelihood_is_unbounded(data):
    with pytest.raises(lci.EstimationError, match='covariance="lattice"'):
        lci.LCIRegression(FORK_FORMULAS, "free").fit(data[:5])
    case = load_reference_results("sur")["cases"]["grunfeld_classic_unrestricted"]
    model = lci.LCIRegression(fit_reference_case(case).formulas, "free").fit(load_reference_table("grunfeld"))
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-7)
    for y, equation in case["equations"].items():
        np.testing.assert_allclose(model.coef_[y], equation["coef"], rtol=1e-5)


@pytest.mark.slow
def test_robust_restriction_test_is_calibrated_under_heavy_tails(rng, monkeypatch):
    """This checks the moment ratios alone. The inflation for high-leverage rows can only increase a p-value."""
    monkeypatch.setattr(robust, "_MAX_MEAN_RATIO", np.inf)
    pvalues = []
    for _ in range(80):
        errors = rng.normal(size=(150, 4)) / np.sqrt(rng.chisquare(5, (150, 1)))
        data = pd.DataFrame(np.c_[errors, rng.normal(size=(150, 4))], columns=list("abcdpqrs"))
        model = lci.LCIRegression(["a ~ p", "b ~ q", "c ~ r", "d ~ s"]).fit(data)
        pvalues.append([model.test_restrictions(99, rng, method).pvalue for method in ("auto", "exact")])
    robust_pvalues, exact_pvalues = np.transpose(pvalues)
    assert stats.kstest(robust_pvalues, "uniform").pvalue > 0.01 > stats.kstest(exact_pvalues, "uniform").pvalue


def test_restriction_test_is_conservative_with_high_leverage_rows(rng, monkeypatch):
    errors = rng.normal(size=(400, 3)) / np.sqrt(rng.chisquare(5, (400, 1)))
    errors[:, 1] += 0.2 * errors[:, 0]
    data = pd.DataFrame(np.c_[errors, rng.normal(size=(400, 3))], columns=list("abcpqr"))
    model = lci.LCIRegression(["a ~ p", "b ~ q", "c ~ r"])
    result = model.fit(data).test_restrictions()
    monkeypatch.setattr(robust, "_MAX_MEAN_RATIO", np.inf)
    assert "conservative" in result.method
    assert model.fit(data).test_restrictions().pvalue < result.pvalue < 0.2


def test_regression_supports_pipelines_and_scores_mean_log_likelihood(data):
    data = data.assign(b=data.b.mask(data.index < 5))
    model, regressors = lci.LCIRegression(FORK_FORMULAS[::-1]).fit(data), data[list("xuv")]
    assert model.score(data) == pytest.approx(model.log_likelihood_ / 60)
    scaled_pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), lci.LCIRegression(FORK_FORMULAS[::-1])
    )
    for responses in (data[list("abc")], data[list("cba")].to_numpy()):
        pipeline = clone(scaled_pipeline).fit(regressors, responses)
        pd.testing.assert_frame_equal(pipeline.predict(regressors), model.predict(data))
        assert pipeline.score(regressors, responses) == pytest.approx(model.score(data))
    residuals = data[40:][list("cba")] - model.predict(data[40:])
    assert model.score(data[40:]) == pytest.approx(
        stats.multivariate_normal.logpdf(residuals, cov=model.covariance_).mean()
    )
    grid_search = GridSearchCV(
        make_pipeline(lci.LCIRegression(FORK_FORMULAS)), {"lciregression__formulas": [["a ~ 1"], ["a ~ x"]]}
    )
    assert grid_search.fit(data).best_params_ == {"lciregression__formulas": ["a ~ x"]}
    with pytest.raises(lci.DataError, match="a column for each of 'c', 'b', 'a'"):
        model.fit(regressors, data.a)


def test_grossly_false_restrictions_are_rejected_with_missing_responses(rng):
    for _ in range(10):
        errors = 3 * rng.normal(size=(100, 1)) + rng.normal(size=(100, 3))
        errors[rng.random(errors.shape) < 0.1] = np.nan
        data = pd.DataFrame(np.c_[errors, rng.normal(size=(100, 3))], columns=list("abcpqr"))
        model = lci.LCIRegression(["a ~ p", "b ~ q", "c ~ r"]).fit(data)
        assert model.test_restrictions(19, rng).pvalue == 1 / 20
