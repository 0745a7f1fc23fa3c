"""Imputations preserve what an analysis estimates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import pgmpy_lci as lci
from tests.imputation.regressions import fit_least_squares, fit_logit
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random


@pytest.mark.parametrize(("row_count", "column_count", "binary_count"), [(200, 30, 0), (200, 30, 1), (15, 18, 0)])
def test_wide_table_is_imputed_better_than_by_column_means(rng, row_count, column_count, binary_count):
    complete = build_normal_frame(rng, row_count, range(column_count))
    complete.iloc[:, :binary_count] = np.sign(complete.iloc[:, :binary_count])
    data = mask_at_random(rng, complete)
    imputer = lci.LCIImputer().fit(data)
    assert_completes(imputer.draw(data, 1)[0], data)
    errors = [
        np.square(imputed - complete).sum(axis=None) for imputed in (imputer.transform(data), data.fillna(data.mean()))
    ]
    assert errors[0] < 0.85 * errors[1]


def build_logit_data(rng, row_count):
    x = rng.normal(size=row_count)
    y = rng.random(row_count) < expit(x)
    return pd.DataFrame({"x": np.where(rng.random(row_count) < 0.2 + 0.3 * y, np.nan, x), "y": y.astype(int)})


@pytest.mark.parametrize("is_fitted", [False, True])
def test_generalized_network_as_structure_keeps_its_edges(rng, is_fitted):
    data, network = build_logit_data(rng, 200), lci.GeneralizedLinearNetwork([("x", "y")])
    imputer = lci.LCIImputer(network.fit(data) if is_fitted else network).fit(data)
    assert (list(imputer.causal_graph_.edges()), imputer.discrete_) == ([("x", "y")], ["y"])
    assert_completes(imputer.draw(data, 1)[0], data)


@pytest.mark.slow
def test_pooled_logit_matches_generalized_maximum_likelihood(rng):
    data, network = build_logit_data(rng, 1500), lci.GeneralizedLinearNetwork([("x", "y")])
    estimator = lci.LCIGeneralizedMLE(transform=False, penalty=0).fit(network, data)
    table = estimator.summary(cov_type="normal").table.loc["y"]
    expected = table[[("x" in label if isinstance(label, tuple) else label == "x") for label in table.index]].iloc[0]
    draws = lci.LCIImputer(network).fit(data).draw(data, 40)
    pooled = lci.pool([fit_logit(imputed, "y", ["x"]) for imputed in draws]).table.loc["x"]
    assert pooled.estimate == pytest.approx(expected.estimate, abs=0.5 * expected.std_error)
    assert pooled.std_error == pytest.approx(expected.std_error, rel=0.2)


def test_interaction_is_preserved(rng):
    complete = pd.DataFrame({"x": rng.normal(size=2000), "g": rng.integers(2, size=2000)})
    complete["y"] = complete.x * (0.3 + 0.6 * complete.g) + rng.normal(size=2000)
    data = mask_at_random(rng, complete, 0.25, ["x", "y"])
    draws = lci.LCIImputer().fit(data).draw(data, 5)
    expected, *estimates = (smf.ols("y ~ x * g", frame).fit().params["x:g"] for frame in (complete, *draws))
    assert np.mean(estimates) == pytest.approx(expected, abs=0.09)


def test_product_is_preserved_as_an_ordinary_column_if_missing_completely_at_random(rng):
    complete = build_normal_frame(rng, 4000, "xz").eval("product = x * z")
    complete["y"] = 0.5 * complete.sum(axis=1) + rng.normal(size=4000)
    data = complete.assign(x=mask_at_random(rng, complete[["x"]], 0.3).x).eval("product = x * z")
    frames = complete, *lci.LCIImputer(keep=list(data)).fit(data).draw(data, 5)
    expected, *estimates = (fit_least_squares(frame, "y", ["x", "z", "product"]).params["product"] for frame in frames)
    assert np.mean(estimates) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_column_of_half_zeros_keeps_its_fraction_of_zeros(rng, is_mixed):
    complete = build_normal_frame(rng, 2000)
    complete = complete.assign(a=complete.a.clip(lower=0), c=complete.c > 0 if is_mixed else complete.c)
    data = mask_at_random(rng, complete, 0.3, ["a", "b"])
    fractions = [(imputed.a[data.a.isna()] == 0).mean() for imputed in lci.LCIImputer().fit(data).draw(data, 5)]
    assert np.mean(fractions) == pytest.approx((data.a.dropna() == 0).mean(), abs=0.04)


@pytest.mark.parametrize("has_equal_patterns", [False, True])
def test_imputers_of_different_groups_are_independent_under_one_seed(rng, has_equal_patterns):
    means = []
    for i in range(2):
        data = build_normal_frame(rng, 100, "ab")
        data.loc[: 40 + (0 if has_equal_patterns else i), "a"] = np.nan
        means.append([imputed.a.mean() for imputed in lci.LCIImputer(method="model").fit(data).draw(data, 60)])
    assert abs(np.corrcoef(means)[0, 1]) < 0.4
