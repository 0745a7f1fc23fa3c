"""Likelihood ratio tests of mixed models: agreement with F-tests and G-tests, and size on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmpy_lci as lci
from tests import mixed_reference
from tests import reference_implementations as oracle
from tests.generators import mask_at_random
from tests.mixed_reference import sample_mixed_data


def test_mixed_pvalue_combines_f_test_and_g_test_by_fisher_method(rng):
    data = sample_mixed_data(["Ax"], 600, rng, "ABx")
    result = lci.goodness_of_fit(oracle.build_dag(["Ax"], "ABx"), data, method="exact")
    alternative_fit, null_fit = mixed_reference.fit_ols(data, "x", "AB"), mixed_reference.fit_ols(data, "x", "A")
    _, f_pvalue, f_df = alternative_fit.compare_f_test(null_fit)
    g_test = stats.chi2_contingency(pd.crosstab(data.A, data.B), correction=False, lambda_="log-likelihood")
    assert (result.statistic, result.df) == (
        pytest.approx(g_test.statistic + 2 * (alternative_fit.llf - null_fit.llf)),
        g_test.dof + f_df,
    )
    assert result.pvalue == pytest.approx(stats.combine_pvalues([f_pvalue, g_test.pvalue]).pvalue)
    assert sorted(result.table["pvalue"]) == pytest.approx(sorted([1, f_pvalue, g_test.pvalue]))
    assert result.table["statistic"].sum() == pytest.approx(result.statistic)

    continuous_only_result = lci.likelihood_ratio_test(
        oracle.build_dag(["xA", "AB"]), oracle.build_dag(["BA", "Ax", "Bx"]), data, method="exact"
    )
    assert (continuous_only_result.pvalue, "Fisher" in continuous_only_result.method) == (
        pytest.approx(f_pvalue),
        False,
    )


def test_degrees_of_freedom_of_nested_discrete_parents_use_design_rank(rng):
    town_codes = rng.integers(6, size=100)
    data = pd.DataFrame(
        {"Town": pd.Categorical(town_codes), "State": pd.Categorical(town_codes // 3), "x": rng.normal(size=100)}
    )
    result = lci.goodness_of_fit(oracle.build_dag([("State", "Town"), ("State", "x")]), data, method="exact")
    _, expected_pvalue, expected_df = mixed_reference.fit_ols(data, "x", ["Town"]).compare_f_test(
        mixed_reference.fit_ols(data, "x", ["State"])
    )
    assert (result.df, result.pvalue) == (expected_df, pytest.approx(expected_pvalue))


def test_chain_result_has_one_table_row_per_layer(rng):
    chain = lci.Chain([["A"], ["x", "B", "C"], ["y", "z"]])
    data = sample_mixed_data(chain.to_dag().edges(), 500, rng)
    chain_result, dag_result = lci.goodness_of_fit(chain, data), lci.goodness_of_fit(chain.to_dag(), data)
    assert (chain_result.statistic, chain_result.df) == (pytest.approx(dag_result.statistic), dag_result.df)
    assert chain_result.table["df"].tolist() == [0, chain_result.df - 1, 1]
    assert chain_result.table["statistic"].sum() == pytest.approx(chain_result.statistic)


def test_continuous_columns_never_jointly_observed_add_no_degrees_of_freedom(rng):
    data = sample_mixed_data(["Ax", "Ay", "Az"], 400, rng)
    data.loc[:199, "x"], data.loc[200:, "y"] = np.nan, np.nan
    result = lci.goodness_of_fit(oracle.build_dag(["Ax", "Ay", "Az"]), data)
    assert (result.df, result.table["df"].sum()) == (2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("columns_with_missing", ["", "AB"])
def test_mixed_test_has_nominal_size_and_rejects_false_model(rng, columns_with_missing):
    edges, pvalues = ["AB", "Ax", "Bz", "xy", "Ay"], []
    for _ in range(40 if columns_with_missing else 150):
        data = sample_mixed_data(edges, 200, rng)
        for name in columns_with_missing:  # missing at random, depending on the fully observed column y
            data[name] = data[name].mask(rng.random(200) < 0.4 * (data.y > data.y.median()))
        pvalues.append(lci.goodness_of_fit(oracle.build_dag(edges), data, n_permutations=99).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    assert lci.goodness_of_fit(oracle.build_dag(["AB", "Ax", "Bz", "Ay"]), data).pvalue < 1e-4


def test_error_for_continuous_parent_names_remedies_that_work(rng):
    data = pd.DataFrame(rng.normal(size=(300, 2)), columns=["x", "y"])
    data["event"] = np.where(data.x + data.y + rng.logistic(size=300) > 0, "yes", "no")
    search = lci.LCISearch("bic-glm").fit(data)
    with pytest.raises(lci.LCIError, match=r"→ 'event'.*rank_structures.*qcut.*continuous=") as exc_info:
        lci.goodness_of_fit(search, data, held_out=True)
    assert "GeneralizedLinearNetwork" not in str(exc_info.value)

    graph = search.causal_graph_
    assert np.isfinite(lci.rank_structures([graph], data, scoring_method="bic-glm", cv=5).held_out[0])
    assert lci.goodness_of_fit(graph, data.assign(x=pd.qcut(data.x, 2), y=pd.qcut(data.y, 2))).df == 1
    assert lci.goodness_of_fit(graph, data.assign(event=(data.event == "yes") * 1), continuous=["event"]).df == 1


def test_result_is_independent_of_row_order_with_missing_values_in_all_columns(rng):
    data = mask_at_random(sample_mixed_data(["AB", "Ax", "xy"], 600, rng), 0.05, rng)
    graph = oracle.build_dag(["AB", "Ax", "xy"])
    result, reversed_result = (lci.goodness_of_fit(graph, frame) for frame in (data, data[::-1]))
    assert result.pvalue == pytest.approx(reversed_result.pvalue, rel=1e-5)
    assert result.method.startswith("approximate")
    assert result.table["statistic"].sum() == pytest.approx(result.statistic)
