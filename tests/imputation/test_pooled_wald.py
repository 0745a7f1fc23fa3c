"""``test_terms`` on a pooled summary, against R's mice 3.19.0 and mitml 0.4.5."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.imputation.regressions import fit_least_squares


def build_imputed_datasets(imputation_count, row_count=60):
    """Return datasets that differ in the first fifth of the rows of ``x`` and ``z``."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("yxzw"))
    data["y"] += 0.4 * data.x
    datasets = [data.copy() for _ in range(imputation_count)]
    for dataset in datasets:
        dataset.iloc[: row_count // 5, 1:3] = rng.normal(size=(row_count // 5, 2))
    return datasets


def fit_regressions(imputation_count, row_count=60):
    return [fit_least_squares(data, "y", "xzw") for data in build_imputed_datasets(imputation_count, row_count)]


def get_statistics(result):
    return result.statistic, result.df, result.df_denominator, result.pvalue


# D1(as.mira(lapply(datasets, lm, formula = y ~ x + z + w)), the same without the terms)
@pytest.mark.parametrize(
    ("imputation_count", "terms", "expected"),
    [
        (6, ["x", "z"], (4.511315967, 2, 24.37709969, 0.02153190326)),
        (6, ["x"], (7.288422766, 1, 6.855482888, 0.03126549558)),
        (3, ["x", "z", "w"], (2.669179484, 3, 11.22178907, 0.09825536053)),
        (5, ["x"], (6.532145426, 1, 4, 0.06291696026)),
    ],
)
def test_pooled_test_equals_mice(imputation_count, terms, expected):
    pooled = pickle.loads(pickle.dumps(lci.pool(fit_regressions(imputation_count))))
    assert get_statistics(pooled.test_terms(terms)) == pytest.approx(expected)


def test_pooled_summaries_equal_pooled_regressions_in_any_term_order():
    parent_orders = ["xzw", "wzx", "zxw"] * 2
    summaries = [
        lci.LCIGaussianMLE().fit(oracle.build_dag([(u, "y") for u in parents]), data).summary(cov_type="normal")
        for parents, data in zip(parent_orders, build_imputed_datasets(6), strict=True)
    ]
    expected = get_statistics(lci.pool(fit_regressions(6)).test_terms(["x", "z"]))
    assert get_statistics(lci.pool(summaries).test_terms([("y", "x"), ("y", "z")])) == pytest.approx(expected)


# testModels(fits, null_fits, method = "D1"), with no df.com
@pytest.mark.parametrize(
    ("imputation_count", "expected"),
    [
        (6, (4.511315967, 2, 56.50984666, 0.01521567139)),
        (3, (3.249022176, 2, 20.00237057, 0.05999887995)),
    ],
)
def test_pooled_test_without_residual_df_equals_mitml(imputation_count, expected):
    results = [
        SimpleNamespace(params=fit.params, bse=fit.bse, cov_params=fit.cov_params)
        for fit in fit_regressions(imputation_count)
    ]
    assert get_statistics(lci.pool(results).test_terms(["x", "z"])) == pytest.approx(expected)


@pytest.mark.parametrize(("imputation_count", "row_count"), [(2, 60), (3, 60), (4, 60), (5, 9)])
def test_one_term_equals_the_table_where_reiter_formula_is_invalid(imputation_count, row_count):
    pooled = lci.pool(fit_regressions(imputation_count, row_count))
    result = pooled.test_terms("x")
    assert [result.df_denominator, result.pvalue] == pytest.approx(list(pooled.table.loc["x", ["df", "pvalue"]]))
    assert "Barnard and Rubin" in repr(result)


def test_identical_results_give_the_chi_square_test():
    fit = fit_regressions(1)[0]
    with pytest.warns(UserWarning, match="identical"):
        pooled = lci.pool([SimpleNamespace(params=fit.params, bse=fit.bse, cov_params=fit.cov_params)] * 2)
    expected = fit.wald_test("x = 0, z = 0", use_f=False, scalar=True)
    assert pooled.test_terms(["x", "z"]).pvalue == pytest.approx(expected.pvalue)


def test_several_terms_need_cov_params():
    pooled = lci.pool([SimpleNamespace(params=fit.params, bse=fit.bse) for fit in fit_regressions(3)])
    assert pooled.test_terms("x").pvalue == pytest.approx(pooled.table.pvalue["x"])
    with pytest.raises(lci.EstimationError, match="cov_params"):
        pooled.test_terms(["x", "z"])


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
def test_linearly_dependent_terms_raise():
    datasets = [data.assign(total=data.x + data.z) for data in build_imputed_datasets(3)]
    pooled = lci.pool([smf.ols("y ~ x + z + total", data).fit() for data in datasets])
    with pytest.raises(lci.EstimationError, match=r"'x', 'z', 'total' are linearly dependent.*rank 2, not 3"):
        pooled.test_terms(["x", "z", "total"])


def test_variance_components_and_probabilities_raise():
    groups = np.arange(60) % 6
    datasets = [data.assign(y=data.y + groups, group=groups) for data in build_imputed_datasets(2)]
    pooled = lci.pool([smf.mixedlm("y ~ x + z", data, groups="group").fit() for data in datasets])
    assert pooled.test_terms(["x", "z"]).df == 2
    with pytest.raises(lci.LCIError, match="variance components: 'group Var'"):
        pooled.test_terms(["x", "group Var"])
    graph = oracle.build_dag([("group", "x")])
    pooled = lci.pool([lci.LCIMixedMLE().fit(graph, data).summary() for data in datasets])
    with pytest.raises(lci.LCIError, match=r"CPT probabilities: \('group'"):
        pooled.test_terms(pooled.table.index)
