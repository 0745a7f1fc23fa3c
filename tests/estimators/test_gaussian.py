import mpmath
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import GES
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import LinearGaussianMLE
from scipy import stats
from sklearn.exceptions import NotFittedError
from statsmodels.api import OLS, add_constant
from statsmodels.datasets import longley

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    build_gaussian_network,
    compute_moments,
    fit_network,
    load_reference_results,
    load_reference_table,
    make_random_dag,
    make_random_gaussian_network,
    sample_network,
)

CHAIN = lci.Chain([["a"], ["b", "c"], ["d"]])


@pytest.fixture
def data(rng):
    return sample_network(make_random_gaussian_network(CHAIN.to_dag(), rng), 200, rng)


def fit_high_precision_regression(data, response, regressors):
    """Return the least squares coefficients, intercept first, and the MLE of the residual standard deviation.

    Both are computed from the exact floating-point values of ``data`` in 80-digit arithmetic.
    """
    with mpmath.workdps(80):
        x = mpmath.matrix(add_constant(data[regressors], has_constant="add").to_numpy().tolist())
        y = mpmath.matrix(data[response].tolist())
        beta = mpmath.lu_solve(x.T * x, x.T * y)
        return [float(coefficient) for coefficient in beta], float(mpmath.norm(y - x * beta) / mpmath.sqrt(len(data)))


@pytest.mark.parametrize("std_estimator", ["mle", "unbiased"])
def test_fit_matches_pgmpy_and_the_normal_density_on_random_dags(rng, std_estimator):
    for density in (0, 0.2, 0.5, 1):
        graph = make_random_dag(9, density, rng)
        data = sample_network(make_random_gaussian_network(graph, rng), 120, rng)
        model, estimator = fit_network(graph, data, lci.LCIGaussianMLE(std_estimator))
        for cpd, expected_cpd in zip(
            model.cpds, fit_network(graph, data, LinearGaussianMLE(std_estimator))[0].cpds, strict=True
        ):
            assert cpd.variables == expected_cpd.variables
            np.testing.assert_allclose([*cpd.beta, cpd.std], [*expected_cpd.beta, expected_cpd.std], rtol=1e-8)
        mean, covariance = compute_moments(model, list(model))
        np.testing.assert_allclose(estimator.mean_[list(model)], mean)
        np.testing.assert_allclose(estimator.covariance_.loc[list(model), list(model)], covariance, atol=1e-12)
        logpdf = stats.multivariate_normal(mean, covariance).logpdf
        assert estimator.log_likelihood_ == pytest.approx(logpdf(data).sum(), rel=1e-11)
        assert estimator.score(data[:7] + 1) == pytest.approx(logpdf(data[:7] + 1).sum(), rel=1e-11)
        assert estimator.n_iter_ == 0


def test_covariance_of_a_fork_matches_the_gvr_formula(data):
    sample_covariance = data.cov(ddof=0)
    fork = lci.Chain([["a"], ["b", "c"]])
    expected = sample_covariance.loc[list("abc"), list("abc")].copy()
    expected.loc["b", "c"] = expected.loc["c", "b"] = (
        sample_covariance.a.b * sample_covariance.a.c / sample_covariance.a.a
    )
    pd.testing.assert_frame_equal(fit_network(fork.to_dag(), data, lci.TOCIGaussianMLE(fork))[1].covariance_, expected)


def test_fit_matches_r_on_the_marks_dataset():
    expected = load_reference_results("marks")
    estimator = fit_network(
        oracle.build_dag(expected["dag"]["edges"]), load_reference_table("marks"), lci.LCIGaussianMLE()
    )[1]
    columns = expected["columns"]
    assert estimator.log_likelihood_ == pytest.approx(expected["dag"]["loglik"], abs=1e-8)
    np.testing.assert_allclose(estimator.covariance_.loc[columns, columns], expected["ggm"]["cov"], rtol=1e-11)
    for node, expected_fit in expected["dag"]["nodes"].items():
        node_summary = estimator.summary(cov_type="normal").table.loc[node].loc[["Intercept", *expected_fit["parents"]]]
        np.testing.assert_allclose(
            node_summary.estimate, np.r_[expected_fit["intercept"], expected_fit["coef"]], rtol=1e-9
        )
        np.testing.assert_allclose(
            node_summary.std_error, np.r_[expected_fit["intercept_se"], expected_fit["coef_se"]], rtol=1e-6
        )


def test_fit_matches_nist_certified_values_on_the_longley_dataset():
    data = longley.load_pandas().data
    graph = oracle.build_dag((x, "TOTEMP") for x in ["GNPDEFL", "GNP", "UNEMP", "ARMED", "POP", "YEAR"])
    cpd = fit_network(graph, data, lci.TOCIGaussianMLE(std_estimator="unbiased"))[0].get_cpds("TOTEMP")
    certified_coefficients = [
        -3482258.63459582,
        15.0618722713733,
        -0.0358191792925910,
        -2.02022980381683,
        -1.03322686717359,
    ]
    np.testing.assert_allclose(cpd.beta, [*certified_coefficients, -0.0511041056535807, 1829.15146461355], rtol=1e-10)
    assert cpd.std == pytest.approx(304.854073561965, rel=1e-10)


@pytest.mark.parametrize(
    "transform_data",
    [
        lambda data: data * [1e-7, 1e6, 1, 1e-3],
        lambda data: data + 1e9,
        lambda data: data.assign(c=data.b + 1e-5 * data.c),
    ],
    ids=["scales", "offset", "nearly collinear"],
)
def test_fit_is_accurate_to_eight_digits_on_ill_conditioned_data(data, transform_data):
    data = transform_data(data)
    for cpd in fit_network(CHAIN.to_dag(), data, lci.TOCIGaussianMLE(CHAIN))[0].cpds:
        beta, std = fit_high_precision_regression(data, cpd.variable, cpd.evidence)
        np.testing.assert_allclose([*cpd.beta, cpd.std], [*beta, std], rtol=1e-8)


def test_frequency_weights_match_repeated_rows(data, rng):
    weights = rng.integers(0, 4, len(data))
    model = build_gaussian_network(CHAIN.to_dag())
    weighted_estimator = lci.LCIGaussianMLE("unbiased", weight_type="frequency").fit(model, data, sample_weight=weights)
    repeated_estimator = lci.LCIGaussianMLE("unbiased").fit(model, data.loc[data.index.repeat(weights)])
    pd.testing.assert_frame_equal(weighted_estimator.summary().table, repeated_estimator.summary().table, rtol=1e-9)
    assert weighted_estimator.score(data, sample_weight=weights) == pytest.approx(repeated_estimator.log_likelihood_)
    rescaled_estimator = lci.LCIGaussianMLE().fit(model, data, sample_weight=weights / 999)
    pd.testing.assert_series_equal(rescaled_estimator.mean_, repeated_estimator.mean_)


def test_toci_accepts_any_dag_equivalent_to_the_chain(data):
    fits = [fit_network(dag, data, lci.TOCIGaussianMLE(CHAIN)) for dag in lci.adapt(CHAIN).essential_graph.iter_dags()]
    assert len(fits) == 3
    for model, estimator in fits:
        assert model.check_model()
        assert estimator.chain_ == fit_network(model, data, lci.TOCIGaussianMLE())[1].chain_ == CHAIN
        pd.testing.assert_frame_equal(estimator.covariance_, fits[0][1].covariance_)


@pytest.mark.parametrize(
    ("graph", "chain", "message"),
    [
        (oracle.build_dag(["ab", "ac", "ad", "cd"]), None, "not a chain model"),
        (oracle.build_dag(["ab", "bc", "cd"]), None, "a — b|d — c"),
        (oracle.build_dag(["ab", "ac", "ad", "cd"]), CHAIN, "not Markov equivalent"),
        (oracle.build_dag(["ab"]), CHAIN, "'c', 'd'"),
    ],
)
def test_toci_raises_for_a_dag_that_does_not_match_a_chain(data, graph, chain, message):
    with pytest.raises(lci.NotTOCIError, match=message):
        fit_network(graph, data, lci.TOCIGaussianMLE(chain))


@pytest.mark.parametrize(
    ("corrupt_data", "error_class", "message"),
    [
        (lambda frame: frame.assign(c=frame.a - 2 * frame.b), lci.EstimationError, "'c' is collinear with 'a', 'b'"),
        (lambda frame: frame.assign(d=3 * frame.b + 1), lci.EstimationError, "'d' is collinear with 'b':"),
        (lambda frame: frame.assign(d=frame.a + frame.c) + 1e9, lci.EstimationError, "'d' is collinear with 'a', 'c'"),
        (lambda frame: frame.assign(d=frame.a + frame.c).astype("float32"), lci.EstimationError, "'d' is collinear"),
        (lambda frame: frame.assign(b=0.1), lci.EstimationError, "'b' is constant"),
        (lambda frame: frame.assign(a=0), lci.EstimationError, "'a' is constant"),
        (lambda frame: frame[:4], lci.EstimationError, "Too few rows: 'd'.*at least 5"),
        (lambda frame: frame[:1], lci.EstimationError, "Too few rows"),
        (lambda frame: frame[:0], lci.EstimationError, "Too few rows"),
        (lambda frame: frame.assign(b=None), lci.EstimationError, "none observes 'b'"),
        (lambda frame: frame.rename(columns={"c": "C"}), lci.DataError, "no column for 'c'. Is 'c' the column 'C'"),
        (lambda frame: frame[list("abcdb")], lci.DataError, "more than one column named 'b'"),
        (lambda frame: frame.assign(b=frame.b.mask(frame.index == 3, np.inf)), lci.DataError, "infinities in 'b'"),
        (
            lambda frame: frame.assign(b=frame.b.astype(object).mask(frame.index == 3, "?")),
            lci.DataError,
            r"'b'.*contains '\?'",
        ),
        (
            lambda frame: frame.assign(b=frame.b.astype(str).str.replace(".", ",")),
            lci.DataError,
            r"'b'.*contains '-?\d,\d",
        ),
        (lambda frame: frame.assign(b=frame.b > 0), lci.DataError, "'b' is not numeric"),
        (lambda frame: frame.assign(b=pd.Timestamp(0)), lci.DataError, "'b' is not numeric"),
        (lambda frame: frame.assign(b=frame.b * 1e200), lci.DataError, "'b' are too large"),
        (lambda frame: frame.to_numpy(), TypeError, "ndarray"),
    ],
)
def test_failed_fit_reports_its_cause_and_leaves_model_and_estimator_unchanged(
    data, corrupt_data, error_class, message
):
    model, estimator = fit_network(CHAIN.to_dag(), data, lci.TOCIGaussianMLE())
    cpd_ids, original_log_likelihood = list(map(id, model.cpds)), estimator.log_likelihood_
    with pytest.raises(error_class, match=message):
        model.fit(corrupt_data(data), estimator=estimator)
    assert (list(map(id, model.cpds)), list(map(id, estimator.parameters_))) == (cpd_ids, cpd_ids)
    assert estimator.log_likelihood_ == original_log_likelihood


def test_collinear_columns_in_different_families_are_accepted(data):
    assert fit_network(oracle.build_dag(["ab", "ac"]), data.assign(c=data.b), lci.LCIGaussianMLE())[0].check_model()


def test_invalid_models_and_arguments_raise(data):
    latent_model = build_gaussian_network(CHAIN.to_dag())
    latent_model.latents = {"a"}
    with pytest.raises(lci.DataError, match="'a' as latent"):
        latent_model.fit(data, estimator=lci.LCIGaussianMLE())
    with pytest.raises(TypeError, match="DiscreteBayesianNetwork"):
        lci.LCIGaussianMLE().fit(DiscreteBayesianNetwork([("a", "b")]), data)
    with pytest.raises(TypeError, match="need a DAG"):
        lci.LCIGaussianMLE().fit(nx.Graph([("a", "b")]), data)
    with pytest.raises(ValueError, match="std_estimator"):
        fit_network(CHAIN.to_dag(), data, lci.LCIGaussianMLE("MLE"))
    with pytest.raises(NotFittedError):
        lci.LCIGaussianMLE().score(data)
    for weights, message in [
        ([1, 2], "2 entries for 200 rows"),
        (-np.ones(200), "not negative"),
        (np.full(200, np.nan), "finite"),
        (data.a.abs()[::-1], "another order"),
    ]:
        with pytest.raises(lci.DataError, match=message):
            lci.LCIGaussianMLE().fit(CHAIN, data, sample_weight=weights)


def test_summary_matches_ordinary_least_squares(data):
    summary = fit_network(CHAIN.to_dag(), data[:12], lci.TOCIGaussianMLE(std_estimator="unbiased"))[1].summary(
        0.9, "normal"
    )
    ols_fit = OLS(data.d[:12], add_constant(data[list("abc")][:12])).fit()
    expected = np.column_stack([ols_fit.params, ols_fit.bse, ols_fit.conf_int(0.1), ols_fit.pvalues])
    np.testing.assert_allclose(summary.table.loc["d", ["estimate", "std_error", "lower", "upper", "pvalue"]], expected)

    mle_summary = fit_network(CHAIN.to_dag(), data[:12], lci.TOCIGaussianMLE())[1].summary(0.9, "normal")
    pd.testing.assert_frame_equal(mle_summary.table.drop(columns="std_error"), summary.table.drop(columns="std_error"))
    assert mle_summary.layers.log_likelihood[3] == pytest.approx(ols_fit.llf)
    assert mle_summary.layers.parameters.tolist() == [2, 6, 5]
    assert (
        mle_summary.layers.bic.sum()
        == pytest.approx(mle_summary.bic)
        == 13 * np.log(12) - 2 * mle_summary.log_likelihood
    )
    assert mle_summary.layers.aic.sum() == pytest.approx(mle_summary.aic) == 26 - 2 * mle_summary.log_likelihood


def test_node_names_may_be_any_hashable_and_are_escaped_in_html(data):
    names = ["<b>a</b>", 0, ("t", 1), "x/y z"]
    chain = lci.Chain([names[:1], names[1:3], names[3:]])
    estimator = fit_network(chain.to_dag(), data.set_axis(names, axis=1), lci.TOCIGaussianMLE())[1]
    np.testing.assert_allclose(
        estimator.covariance_, fit_network(CHAIN.to_dag(), data, lci.LCIGaussianMLE())[1].covariance_
    )
    assert list(estimator.mean_.index) == names
    assert "<b>a</b>" in str(estimator.summary())
    assert "<b>" not in estimator.summary()._repr_html_()
    assert "&lt;b&gt;a" in estimator.summary()._repr_html_()


def test_fit_accepts_a_fitted_learner_as_the_model(data):
    for learner in (GES().fit(data), lci.LCISearch(return_type="pdag").fit(data)):
        actual, expected = (
            lci.LCIGaussianMLE().fit(model, data) for model in (learner, lci.adapt(learner).essential_graph.to_dag())
        )
        pd.testing.assert_frame_equal(actual.covariance_, expected.covariance_)
        with pytest.raises(TypeError, match="CPDs need a DAG"):
            lci.LCIGaussianMLE().fit(learner.causal_graph_, data)
