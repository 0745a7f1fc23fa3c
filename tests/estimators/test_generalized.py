"""The generalized estimators on complete data, against statsmodels and scikit-learn."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import special
from sklearn.linear_model import LogisticRegression
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pgmpy_lci as lci
from tests import generalized_reference as reference


@pytest.fixture(scope="module")
def data():
    return reference.build_network().simulate(1_500, seed=1)


def fit_star(data, child, parents, sample_weight=None, **options):
    """Return the estimator after a fit of the network in which ``parents`` are the roots above ``child``."""
    estimator = lci.LCIGeneralizedMLE(**{"penalty": 0, "transform": False} | options)
    return estimator.fit(lci.GeneralizedLinearNetwork([(parent, child) for parent in parents]), data, sample_weight)


def get_node_summary(estimator, node, cov_type="normal"):
    summary = estimator.summary(cov_type=cov_type)
    return summary.table.loc[node], summary.variables.loc[node]


def test_binary_logit_equals_statsmodels(data):
    estimator = fit_star(data, "flag", ["color", "x", "amount"])
    model = smf.logit("y ~ color + x + amount", data.assign(y=data.flag.cat.codes))
    expected, (table, variable) = model.fit(disp=0), get_node_summary(estimator, "flag")
    assert table.estimate.to_dict() == pytest.approx(expected.params.to_dict(), rel=1e-6)
    assert table.std_error.to_dict() == pytest.approx(expected.bse.to_dict(), rel=1e-3)
    assert (variable.log_likelihood, variable.parameters) == pytest.approx((expected.llf, 5), rel=1e-10)
    expected_errors = np.maximum(expected.bse, model.fit(disp=0, cov_type="HC0").bse)
    np.testing.assert_allclose(get_node_summary(estimator, "flag", "robust")[0].std_error, expected_errors, rtol=0.01)


def test_multinomial_logit_equals_statsmodels(data):
    table, variable = get_node_summary(fit_star(data, "color", ["flag", "x"]), "color")
    expected = smf.mnlogit("y ~ flag + x", data.assign(y=data.color.cat.codes)).fit(disp=0)
    assert list(table.index) == [f"{state}: {term}" for state in ("green", "blue") for term in expected.params.index]
    np.testing.assert_allclose(table.estimate, expected.params.T.to_numpy().ravel(), rtol=1e-6)
    np.testing.assert_allclose(table.std_error, expected.bse.T.to_numpy().ravel(), rtol=1e-3)
    assert variable.log_likelihood == pytest.approx(expected.llf, rel=1e-10)


def test_ordinal_logit_equals_statsmodels(data):
    table, variable = get_node_summary(fit_star(data, "grade", ["flag", "amount"]), "grade")
    model = OrderedModel(data.grade, data[["amount"]].assign(flag=data.flag.cat.codes), distr="logit")
    expected = model.fit(method="newton", disp=0)
    assert variable.distribution == "ordinal"
    expected_estimates = [*model.transform_threshold_params(expected.params)[1:-1], *expected.params.iloc[[1, 0]]]
    np.testing.assert_allclose(table.estimate[["1/2", "2/3", "flag[T.yes]", "amount"]], expected_estimates, rtol=1e-6)
    np.testing.assert_allclose(table.std_error[["amount", "flag[T.yes]", "1/2"]], expected.bse.iloc[:3], rtol=1e-3)
    assert variable.log_likelihood == pytest.approx(expected.llf, rel=1e-10)


def test_stratified_node_equals_least_squares_by_group(data):
    estimator = fit_star(data, "amount", ["x", "group"], distributions={"amount": "stratified"})
    pooled_variance = smf.ols("amount ~ x + group", data).fit().ssr / len(data)
    for level, rows in data.groupby("group"):
        expected, cpd = smf.ols("amount ~ x", rows).fit(), estimator.parameters_[1].strata[level]
        assert [cpd.intercept, cpd.slopes["x"]] == pytest.approx(expected.params.tolist())
        assert cpd.std**2 == pytest.approx((expected.ssr + pooled_variance) / (len(rows) + 1))


def test_heteroscedastic_node_is_a_fixed_point_of_weighted_least_squares(data):
    estimator = fit_star(data, "amount", ["x", "group"], distributions={"amount": "heteroscedastic"})
    variances = {level: cpd.std**2 for level, cpd in estimator.parameters_[1].strata.items()}
    expected = smf.wls("amount ~ x + group", data, weights=1 / data.group.map(variances).astype(float)).fit()
    assert get_node_summary(estimator, "amount")[0].estimate.to_dict() == pytest.approx(expected.params.to_dict())
    squares = (expected.resid**2).groupby(data.group)
    pooled_variance = smf.ols("amount ~ x + group", data).fit().ssr / len(data)
    assert variances == pytest.approx(((squares.sum() + pooled_variance) / (squares.size() + 1)).to_dict())


def test_gaussian_node_has_hc2_errors(data):
    table = get_node_summary(
        fit_star(data, "amount", ["x", "color"], distributions={"amount": "gaussian"}), "amount", "robust"
    )[0]
    model = smf.ols("amount ~ color + x", data)
    assert table.estimate.to_dict() == pytest.approx(model.fit().params.to_dict())
    np.testing.assert_allclose(table.std_error, np.maximum(model.fit().bse, model.fit(cov_type="HC2").bse), rtol=1e-8)


def test_penalty_equals_ridge_of_scikit_learn(data):
    rows = data.head(60)
    standardized_x = (rows.x - rows.x.mean()) / rows.x.std(ddof=0)
    expected = LogisticRegression(alpha=3, tol=1e-12).fit(np.c_[standardized_x, rows.group.cat.codes], rows.flag)
    cpd = fit_star(rows, "flag", ["x", "group"], penalty=3).parameters_[1]
    estimates = [cpd.slopes["x"] * rows.x.std(ddof=0), cpd.effects["group"]["b"] - cpd.effects["group"]["a"]]
    np.testing.assert_allclose(estimates, expected.coef_[0], rtol=1e-5)


def test_penalized_fit_ignores_the_order_of_states(data):
    rows = data.head(80).assign(grade=data.grade.cat.as_unordered())
    reordered_rows = rows.assign(
        **{name: rows[name].cat.reorder_categories(reference.STATES[name][::-1]) for name in ("color", "grade")}
    )
    first, second = (fit_star(table, "color", ["x", "grade"], penalty=5) for table in (rows, reordered_rows))
    assert first.log_likelihood_ == pytest.approx(second.log_likelihood_, rel=1e-9)


@pytest.mark.parametrize("distribution", ["logistic", "ordinal"])
def test_separated_data_gives_a_finite_fit(distribution):
    separated = pd.DataFrame({"x": np.arange(30.0), "y": np.repeat([0, 1, 2], 10)})
    estimator = fit_star(separated, "y", ["x"], penalty=0.1, distributions={"y": distribution})
    assert np.isfinite(estimator.summary().table[["estimate", "std_error"]]).all(axis=None)
    with pytest.warns(UserWarning, match="separate its states.*positive penalty"):
        estimator = fit_star(separated, "y", ["x"], distributions={"y": distribution})
    assert get_node_summary(estimator, "y")[1].log_likelihood == pytest.approx(0, abs=1e-6)


def test_constant_level_gets_a_small_positive_variance(rng):
    works = rng.random(300) < 0.6
    jobs = pd.DataFrame({"works": works, "hours": works * rng.normal(40, 5, 300)})
    estimator = fit_star(jobs, "hours", ["works"])
    strata = estimator.parameters_[1].strata
    assert estimator.distributions_["hours"] == "heteroscedastic"
    assert 0 < strata[False].std < 0.5 and strata[True].std == pytest.approx(5, abs=0.7)


def test_bic_selects_the_true_distributions_and_transform():
    estimator = lci.LCIGeneralizedMLE()
    network = lci.GeneralizedLinearNetwork(reference.EDGES).fit(
        reference.build_network().simulate(5_000, seed=0), estimator
    )
    expected = {"group": "table", "x": "gaussian", "amount": "stratified", "grade": "ordinal"}
    assert estimator.distributions_ == expected | {"flag": "logistic", "color": "logistic"}
    assert list(network.transforms) == ["amount"]  # the additive model that proposes the scales also transforms x


def test_interaction_of_discrete_parents_selects_a_table(rng):
    table = pd.DataFrame(rng.integers(2, size=(400, 2)), columns=["a", "b"])
    table["y"] = table.a ^ table.b ^ (rng.random(400) < 0.1)
    assert fit_star(table, "y", ["a", "b"]).distributions_["y"] == "table"


@pytest.mark.parametrize(
    ("effects", "expected_terms"),
    [([-1, 0, 1, 2], ["code"]), ([1, -1, 1, -1], ["code[T.1]", "code[T.2]", "code[T.3]"])],
)
def test_numeric_codes_enter_a_logit_as_a_score_only_if_that_fits(effects, expected_terms, rng):
    table = pd.DataFrame({"code": rng.integers(4, size=1_000), "x": rng.normal(size=1_000)})
    table["y"] = rng.random(1_000) < special.expit(np.take(effects, table.code) + table.x)
    terms = get_node_summary(fit_star(table, "y", ["code", "x"]), "y")[0].estimate
    formula = "y ~ code + x" if expected_terms == ["code"] else "y ~ C(code) + x"
    assert list(terms.index) == ["Intercept", *expected_terms, "x"]
    np.testing.assert_allclose(terms, smf.logit(formula, table.astype({"y": int})).fit(disp=0).params, rtol=1e-6)


def test_transforms_preserve_a_linear_relation_and_the_mean(rng):
    parts = pd.DataFrame(rng.lognormal(0, 0.8, (1_000, 3)), columns=["a", "b", "amount"])
    parts["total"] = parts.a + parts.b + rng.normal(0, 0.01, 1_000)
    network = lci.GeneralizedLinearNetwork([("a", "total"), ("b", "total")])
    network.add_node("amount")
    simulated = network.fit(parts).simulate(20_000, seed=0)
    assert list(network.transforms) == ["amount"]
    assert (simulated.amount < 0).mean() < 0.001
    assert simulated.amount.mean() == pytest.approx(parts.amount.mean(), rel=0.05)


def test_transform_is_weakened_if_the_network_would_have_an_absurd_mean(rng):
    group = (rng.random(2_000) < 0.03).astype(int)
    amounts = pd.DataFrame(
        {"group": group, "amount": np.exp(np.where(group, 2 - rng.exponential(3, 2_000), rng.normal(0, 0.7, 2_000)))}
    )
    simulated = lci.GeneralizedLinearNetwork([("group", "amount")]).fit(amounts).simulate(100_000, seed=0)
    assert abs(simulated.amount.mean() - amounts.amount.mean()) < 0.25 * amounts.amount.std()


def test_frequency_weights_equal_repeated_rows(data, rng):
    rows, counts = data.head(400), rng.integers(4, size=400)
    network = lci.GeneralizedLinearNetwork(reference.EDGES)
    weighted = lci.LCIGeneralizedMLE(weight_type="frequency").fit(network, rows, counts)
    repeated = lci.LCIGeneralizedMLE().fit(network, rows.loc[rows.index.repeat(counts)])
    pd.testing.assert_frame_equal(weighted.summary().table, repeated.summary().table, rtol=1e-6)
    with pytest.raises(lci.DataError, match=r"penalty=0.1 depends on the sample size.*weight_type"):
        network.fit(rows, sample_weight=counts)


def test_sampling_weights_have_sandwich_errors_on_any_scale(data, rng):
    weights = rng.lognormal(0, 0.7, len(data))
    table = get_node_summary(fit_star(data, "flag", ["x"], 1_000 * weights), "flag", "robust")[0]
    expected = LogisticRegression(alpha=0, tol=1e-12).fit(data[["x"]], data.flag, weights)
    design, probabilities = np.c_[np.ones(len(data)), data.x], expected.predict_proba(data[["x"]])[:, 1]
    bread = np.linalg.inv(design.T * (weights * probabilities * (1 - probabilities)) @ design)
    influences = bread @ design.T * (weights * (data.flag.cat.codes.to_numpy() - probabilities))
    np.testing.assert_allclose(table.estimate, [*expected.intercept_, *expected.coef_[0]], rtol=1e-5)
    assert (table.std_error / np.linalg.norm(influences, axis=1)).between(0.999, 1.1).all()


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: dd.from_pandas(frame, npartitions=3)]
)
def test_every_table_library_gives_the_same_summary(data, convert):
    plain_data = data.astype({"group": str, "flag": str, "color": str, "grade": int})
    plain_data["color"] = plain_data.color.where(plain_data.x < 1)
    network = lci.GeneralizedLinearNetwork(reference.EDGES)
    expected, estimator = (lci.LCIGeneralizedMLE().fit(network, table) for table in (plain_data, convert(plain_data)))
    pd.testing.assert_frame_equal(estimator.summary().table, expected.summary().table, rtol=1e-6)
    assert estimator.score(convert(plain_data)) == pytest.approx(expected.log_likelihood_)


def test_long_table_is_fitted_exactly_from_a_sampled_start(rng):
    table = pd.DataFrame(rng.normal(size=(150_000, 3)), columns=list("abc"))
    table["y"] = (rng.random(len(table)) < special.expit(table.a - 2 * table.b)).astype(int)
    estimates = get_node_summary(fit_star(table, "y", list("abc")), "y")[0].estimate
    np.testing.assert_allclose(estimates, smf.logit("y ~ a + b + c", table).fit(disp=0).params, atol=5e-6)


def test_slope_that_a_level_does_not_identify_comes_from_the_additive_regression(rng):
    group = np.repeat(["varied", "constant"], 100)
    x = np.where(group == "varied", rng.normal(size=200), 2)
    table = pd.DataFrame({"group": group, "x": x, "y": 5 * x + rng.normal(0, 0.1, 200)})
    estimator = lci.LCIGeneralizedMLE({"y": "stratified"}, transform=False)
    strata = lci.GeneralizedLinearNetwork([("group", "y"), ("x", "y")]).fit(table, estimator).get_cpds("y").strata
    for x_value in (2, -1):
        mean = strata["constant"].intercept + strata["constant"].slopes["x"] * x_value
        assert mean == pytest.approx(5 * x_value, abs=0.1)


def test_rescaling_changes_only_the_jacobian(data):
    network = lci.GeneralizedLinearNetwork(reference.EDGES)
    original = lci.LCIGeneralizedMLE().fit(network, data)
    rescaled = lci.LCIGeneralizedMLE().fit(network, data.assign(amount=data.amount * 1e-30, x=data.x * 1e30))
    assert rescaled.transforms_["amount"] == pytest.approx(1e-30 * original.transforms_["amount"])
    assert rescaled.log_likelihood_ == pytest.approx(original.log_likelihood_)


@pytest.mark.parametrize("penalty", [0, 0.1])
def test_unobserved_states_are_improbable_and_not_counted(data, penalty):
    network = lci.GeneralizedLinearNetwork(reference.EDGES)
    states = {"grade": [0, 1, 2, 2.5, 3], "color": ["black", *reference.COLORS], "group": ["a", "c", "b"]}
    plain, padded = (
        lci.LCIGeneralizedMLE(transform=False, penalty=penalty, state_names=s).fit(network, data)
        for s in (None, states)
    )
    assert padded.summary().n_parameters == plain.summary().n_parameters
    assert padded.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=2 if penalty else 1e-3)
    assert network.fit(data, padded).check_model()


def test_summary_states_distributions_scales_and_conditions(data):
    estimator = lci.LCIGeneralizedMLE().fit(lci.GeneralizedLinearNetwork(reference.EDGES), data)
    summary = estimator.summary()
    assert summary.variables.loc["amount", ["distribution", "stratifier"]].tolist() == ["stratified", "group"]
    assert summary.variables.scale.dropna().to_dict() == estimator.transforms_
    assert "conditional on the selected distributions and transforms" in repr(summary)
    assert summary.variables.log_likelihood.sum() == pytest.approx(estimator.score(data))


def test_wald_test_equals_statsmodels(data):
    summary = fit_star(data, "flag", ["color", "x"]).summary(cov_type="normal")
    expected = smf.logit("y ~ color + x", data.assign(y=data.flag.cat.codes)).fit(disp=0)
    result = summary.test_terms([("flag", "color[T.green]"), ("flag", "color[T.blue]")])
    assert result.statistic == pytest.approx(expected.f_test(np.eye(4)[1:3]).fvalue, rel=1e-3)


def test_pickle_has_the_summary_but_no_rows(data):
    rows = data.copy()
    estimator = lci.LCIGeneralizedMLE().fit(lci.GeneralizedLinearNetwork(reference.EDGES), rows)
    unsummarized_estimator, content = (
        lci.LCIGeneralizedMLE().fit(lci.GeneralizedLinearNetwork(reference.EDGES), rows),
        pickle.dumps(estimator),
    )
    assert not any(value.tobytes() in content for value in rows.x.to_numpy())
    pd.testing.assert_frame_equal(pickle.loads(content).summary().table, estimator.summary().table)
    rows.loc[[0, 1], "x"] = rows.x[[1, 0]].to_numpy()
    with pytest.raises(lci.DataError, match="changed since the fit"):
        unsummarized_estimator.summary()


def test_chain_estimator_keeps_the_edges_and_sorts_by_layer(data):
    chain = lci.Chain([["x"], ["flag", "amount"], ["grade"]])
    estimator = lci.TOCIGeneralizedMLE(chain)
    network = lci.GeneralizedLinearNetwork(chain.to_dag().edges()).fit(data, estimator)
    assert network.get_cpds("flag").evidence == ["x"]
    assert estimator.summary().layers.log_likelihood.sum() == pytest.approx(network.log_likelihood(data))
    with pytest.raises(lci.NotTOCIError):
        lci.GeneralizedLinearNetwork(reference.EDGES).fit(data, lci.TOCIGeneralizedMLE())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distributions": {"flag": "probit"}}, r"distributions\['flag'\] must be one of 'table'"),
        ({"distributions": {"flg": "logistic"}}, "distributions names 'flg'"),
        ({"distributions": {"flag": "table"}}, "'flag' can't have the distribution 'table'"),
        ({"distributions": {"flag": "gaussian"}}, "'flag', which must then be numeric"),
        ({"distributions": {"x": "ordinal"}, "continuous": ["x"]}, "continuous also names 'x'"),
        ({"penalty": -1}, "penalty must be a finite number >= 0, not -1"),
        ({"transform": {"flag": 1}}, "transform names 'flag', but only a continuous"),
        ({"transform": {"x": 0}}, "the scale of 'x' must be a finite, positive number"),
    ],
)
def test_invalid_options_leave_the_network_unchanged(data, options, message):
    network = reference.build_network()
    with pytest.raises(ValueError, match=message):
        network.fit(data, lci.LCIGeneralizedMLE(**options))
    assert network == reference.build_network()


def test_fits_that_do_not_exist_name_the_cause(data):
    with pytest.raises(lci.EstimationError, match="'total' is collinear with 'x', 'amount'"):
        fit_star(data.assign(total=data.x + data.amount), "total", ["x", "amount"])
    with pytest.raises(lci.EstimationError, match="Too few rows for the stratified distribution of 'amount'"):
        fit_star(data.head(15), "amount", ["x", "group"], distributions={"amount": "stratified"})
    with pytest.raises(lci.DataError, match="'x' is constant"):
        fit_star(data.assign(x=0.1), "flag", ["x"], continuous=["x"])
    factors = data.assign(a=pd.Categorical(data.index % 300), b=pd.Categorical(data.index % 301))
    with pytest.raises(lci.EstimationError, match=r"logistic distribution of 'a' would have 90,298 parameters"):
        fit_star(factors, "a", ["b", "x"])
