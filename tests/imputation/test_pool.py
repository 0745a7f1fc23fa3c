import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import pgmpy_lci as lci
from tests import reference_implementations as oracle

ESTIMATES, STD_ERRORS = [1.2, 1.9, 0.7, 1.5, 1.45], [0.5, 0.45, 0.62, 0.55, 0.4]


@pytest.mark.parametrize(
    ("estimates", "df_resid", "expected"),
    [
        (ESTIMATES, 10, [1.35, 0.702765963888406, 3.56231904586163, 0.634169652080882]),
        (ESTIMATES, 298, [1.35, 0.702765963888406, 15.9894250927873, 0.529219696030313]),
        (ESTIMATES, None, [1.35, 0.702765963888406, 17.8185005771057, 0.524350561436318]),
        ([1] * 5, 10, [1, 0.509784268097791, 8.46069212873403, 0.174509530273973]),
    ],
)
def test_pool_matches_mice_pool_scalar(estimates, df_resid, expected):
    """The expected values are from mice 3.15.0."""
    df_attributes = {} if df_resid is None else {"df_resid": df_resid}
    results = [
        SimpleNamespace(params=[estimate], bse=[std_error], **df_attributes)
        for estimate, std_error in zip(estimates, STD_ERRORS, strict=True)
    ]
    actual = lci.pool(results, level=0.9).table.iloc[0]
    np.testing.assert_allclose(actual[["estimate", "std_error", "df", "missing_information"]], expected, rtol=1e-12)
    estimate, std_error, df, _ = expected
    np.testing.assert_allclose(actual[["lower", "upper"]], stats.t.interval(0.9, df, estimate, std_error))
    assert actual.pvalue == pytest.approx(2 * stats.t.sf(estimate / std_error, df))


@pytest.fixture(scope="module")
def imputed_datasets():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80), "z": rng.normal(size=80), "G": rng.choice(list("abc"), 80)})
    data = data.assign(y=data.x + rng.normal(size=80)).mask(rng.random((80, 4)) < 0.1)
    return lci.LCIImputer().fit(data).draw(data, 4)


def test_pooled_summaries_match_pooled_statsmodels_results(imputed_datasets):
    estimator = lci.LCIGaussianMLE("unbiased")
    pooled_summaries = lci.pool(
        estimator.fit(oracle.build_dag(["xy", "zy"]), frame).summary(cov_type="normal") for frame in imputed_datasets
    )
    results = [smf.ols("y ~ x + z", frame).fit() for frame in imputed_datasets]
    pooled_statsmodels = pickle.loads(pickle.dumps(lci.pool(results)))
    pd.testing.assert_frame_equal(
        pooled_summaries.table.loc["y"], pooled_statsmodels.table, check_names=False, check_index_type=False
    )
    total_covariance = (
        sum(result.cov_params() for result in results) / 4
        + 1.25 * pd.DataFrame(result.params for result in results).cov()
    )
    np.testing.assert_allclose(pooled_statsmodels.covariance, total_covariance)
    np.testing.assert_allclose(pooled_summaries.covariance.loc["y", "y"], total_covariance)
    assert isinstance(pooled_statsmodels, lci.Summary)
    assert "missing_information" in str(pooled_statsmodels)
    assert "AIC" not in pooled_statsmodels._repr_html_()


def test_terms_are_matched_by_name(imputed_datasets):
    expected = lci.pool(smf.ols("y ~ x + z", frame).fit() for frame in imputed_datasets)
    formulas = ["y ~ x + z", "y ~ z + x"] * 2
    actual = lci.pool(smf.ols(formula, frame).fit() for formula, frame in zip(formulas, imputed_datasets, strict=True))
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(actual.covariance, expected.covariance)


def test_pooled_multinomial_model_has_one_row_per_equation_and_term(imputed_datasets):
    results = [
        smf.mnlogit("code ~ x", frame.assign(code=frame.G.factorize(sort=True)[0])).fit(disp=0)
        for frame in imputed_datasets
    ]
    pooled_summary = lci.pool(results)
    assert pooled_summary.table.estimate[1, "x"] == pytest.approx(
        np.mean([result.params.loc["x", 1] for result in results])
    )
    assert pooled_summary.covariance.shape == (4, 4)


def test_pooled_probability_intervals_are_clipped_to_unit_interval():
    imputed_datasets = [pd.DataFrame({"A": list("a" * a_count + "b" * (20 - a_count))}) for a_count in (1, 2, 1)]
    pooled_table = lci.pool(
        lci.LCIDiscreteMLE().fit(oracle.build_dag([], "A"), frame).summary() for frame in imputed_datasets
    ).table
    assert (pooled_table.lower.min(), pooled_table.upper.max()) == (0, 1)
    assert pooled_table.pvalue.isna().all()


def test_pool_warns_only_if_all_results_are_identical(imputed_datasets):
    results = [
        smf.ols("y ~ x", frame).fit() for frame in (imputed_datasets[0], imputed_datasets[0], imputed_datasets[1])
    ]
    summary = lci.LCIGaussianMLE().fit(oracle.build_dag(["xy"]), imputed_datasets[0]).summary()
    for identical_results in (results[:2], [summary] * 2, [SimpleNamespace(params=[1, np.nan], bse=[1, np.nan])] * 2):
        with pytest.warns(UserWarning, match="All 2 results are identical") as records:
            lci.pool(identical_results)
        assert records[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        lci.pool(results)


def test_invalid_input_raises_descriptive_errors(imputed_datasets):
    result = smf.ols("y ~ x", imputed_datasets[0]).fit()
    with pytest.raises(lci.LCIError, match="at least two"):
        lci.pool([result])
    with pytest.raises(lci.LCIError, match="Only some of the results have 'z'"):
        lci.pool([result, smf.ols("y ~ x + z", imputed_datasets[1]).fit()])
    with pytest.raises(TypeError, match="not a DataFrame"):
        lci.pool(imputed_datasets)
    with pytest.raises(ValueError, match="level"):
        lci.pool([result, result], level=95)
    with pytest.raises(lci.EstimationError, match="cov_params"):
        _ = lci.pool(SimpleNamespace(params=[mean], bse=[1]) for mean in (1, 2)).covariance


def test_pool_rejects_generalized_summaries_of_different_models(imputed_datasets):
    def fit_summary(frame, distribution="gaussian", scale=1.0):
        distributions = {"y": distribution, "G": "table"}
        estimator = lci.LCIGeneralizedMLE(distributions, transform={"x": scale} if scale else False)
        return estimator.fit(oracle.build_dag(["xy", "Gy"]), frame).summary()

    first_frame, second_frame, *_ = imputed_datasets
    first_summary = fit_summary(first_frame)
    for distribution in ("gaussian", "heteroscedastic"):
        pooled_summary = lci.pool([first_summary, fit_summary(second_frame, distribution)])
        assert pooled_summary.table.index.equals(first_summary.table.index)
    for scale in (3.0, None):
        with pytest.raises(lci.LCIError, match=r"different transforms for 'x'.*transforms_"):
            lci.pool([first_summary, fit_summary(second_frame, scale=scale)])
    with pytest.raises(lci.LCIError, match=r"different terms for 'y'.*distributions_"):
        lci.pool([first_summary, fit_summary(second_frame, "stratified")])
