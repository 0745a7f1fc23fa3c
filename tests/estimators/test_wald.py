"""``Summary.test_terms`` on the summaries of networks and regressions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import pgmpy_lci as lci
from tests import reference_implementations as oracle

SLOPES = [("y", "x"), ("y", "z")]
EDGES = [("x", "y"), ("z", "y"), ("w", "y")]


@pytest.fixture
def data(rng):
    data = pd.DataFrame(rng.normal(size=(40, 4)), columns=list("yxzw"))
    data["z"] += data.x
    return data.assign(y=data.y + 0.3 * data.x, group=np.resize(list("abc"), 40))


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: lci.LCIGaussianMLE().fit(oracle.build_dag(EDGES), data),
        lambda data: lci.LCIGaussianMLE(std_estimator="unbiased").fit(oracle.build_dag(EDGES), data),
        lambda data: lci.TOCIGaussianMLE().fit(oracle.build_dag(EDGES, list("yxzw")), data),
        lambda data: lci.LCIMixedMLE().fit(oracle.build_dag([*EDGES, ("group", "w")]), data),
        lambda data: lci.LCIRegression(["y ~ x + z + w"]).fit(data),
    ],
    ids=["gaussian", "unbiased", "chain", "mixed", "regression"],
)
def test_normal_test_equals_statsmodels_and_one_term_equals_the_table(data, fit):
    estimator = fit(data)
    expected = smf.ols("y ~ x + z + w", data).fit().f_test("x = 0, z = 0")
    result = estimator.summary(level=0.8, cov_type="normal").test_terms(SLOPES)
    assert (result.statistic, result.df, result.df_denominator, result.pvalue) == pytest.approx(
        (expected.fvalue, expected.df_num, expected.df_denom, expected.pvalue)
    )
    for cov_type in ("normal", "robust"):
        summary = estimator.summary(cov_type=cov_type)
        pvalues = summary.table.pvalue.dropna()
        assert [summary.test_terms(term).pvalue for term in pvalues.index] == pytest.approx(
            list(pvalues), rel=1e-9, abs=0
        )


def test_robust_test_uses_hc2_correlations_and_ignores_units(data):
    summary = lci.LCIGaussianMLE().fit(oracle.build_dag(EDGES), data).summary()
    hc2_fit = smf.ols("y ~ x + z + w", data).fit(cov_type="HC2")
    correlation = hc2_fit.cov_params().loc["x", "z"] / (hc2_fit.bse["x"] * hc2_fit.bse["z"])
    table = summary.table.loc[SLOPES]
    t1, t2 = table.estimate / table.std_error
    result = summary.test_terms(SLOPES)
    assert result.statistic == pytest.approx((t1**2 - 2 * correlation * t1 * t2 + t2**2) / (1 - correlation**2) / 2)
    assert result.df_denominator == table.df.min()
    rescaled_summary = lci.LCIGaussianMLE().fit(oracle.build_dag(EDGES), data.assign(x=data.x * 1e9)).summary()
    assert rescaled_summary.test_terms(SLOPES).statistic == pytest.approx(result.statistic)


def test_terms_may_be_labels_an_index_or_a_mask(data):
    summary = lci.LCIMixedMLE().fit(oracle.build_dag([("group", "y"), ("x", "y")]), data).summary(cov_type="normal")
    index = summary.table.index
    mask = np.array([variable == "y" and term.startswith("group") for variable, term in index])
    full_fit = smf.ols("y ~ group + x", data).fit()
    expected_pvalue = full_fit.compare_f_test(smf.ols("y ~ x", data).fit())[1]
    for terms in (mask, mask.tolist(), pd.Series(mask, index), index[mask], list(index[mask])[::-1]):
        assert summary.test_terms(terms).pvalue == pytest.approx(expected_pvalue)
    result = summary.test_terms(mask)
    for text in (repr(result), result._repr_html_()):
        assert "F statistic" in text
        assert f"{expected_pvalue:.6g}" in text


def test_invalid_terms_raise(data):
    summary = lci.LCIMixedMLE().fit(oracle.build_dag([("group", "y"), ("x", "y")]), data).summary()
    index = summary.table.index
    for terms, message in [
        ([], "terms is empty"),
        ("y", r"contains 'y', which.*\('y', 'x'\)"),
        (["y", "x"], "contains 'y', 'x', which"),
        ([["y", "x"]], r"contains \['y', 'x'\], which"),
        ([("y", "x"), ("y", "x")], r"\('y', 'x'\) more than once"),
        ([True], "mask of length 1"),
        (np.zeros(len(index), dtype=bool), "False for every row"),
        (pd.Series(True, index[::-1]), "index differs"),
        (index, r"CPT probabilities: \('group'"),
    ]:
        with pytest.raises(lci.LCIError, match=message):
            summary.test_terms(terms)
    discrete_summary = lci.LCIDiscreteMLE().fit(oracle.build_dag([], ["group"]), data).summary()
    with pytest.raises(lci.LCIError, match="CPT probabilities"):
        discrete_summary.test_terms(discrete_summary.table.index[0])


def test_coefficient_of_unobserved_level_is_inestimable(data):
    data["group"] = pd.Categorical(data.group, list("abcd"))
    summary = lci.LCIMixedMLE().fit(oracle.build_dag([("group", "y")]), data).summary()
    with pytest.raises(lci.EstimationError, match=r"terms \('y', '[^']*d[^']*'\) are inestimable"):
        summary.test_terms([label for label in summary.table.index if label[0] == "y"])
