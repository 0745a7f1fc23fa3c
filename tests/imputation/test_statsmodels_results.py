import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.optimize import approx_fprime
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.tools.numdiff import approx_hess3
from statsmodels.tsa.api import VAR

import pgmpy_lci as lci

# Copies of one result have no between-imputation variance, so they pool to that result's own values.
pytestmark = pytest.mark.filterwarnings("ignore:All . results are identical")

GROUP_COUNT, GROUP_SIZE = 8, 15


@pytest.fixture
def data(rng):
    group = np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
    x, z, noise = rng.normal(size=(3, len(group)))
    intercepts, slopes = rng.normal(size=(2, GROUP_COUNT))[:, group]
    return pd.DataFrame({"group": group, "x": x, "z": z + x, "y": 3 * (intercepts + slopes * x + noise)})


@pytest.mark.parametrize("use_t", [True, False])
@pytest.mark.parametrize("build_model", [smf.ols, smf.glm])
def test_cluster_robust_results_use_the_cluster_count_as_df(data, build_model, use_t):
    result = build_model("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data.group}, use_t=use_t)
    pooled_table = lci.pool([result] * 5).table
    expected_df = 7 * (7 + 1) / (7 + 3)  # Barnard and Rubin's formula for 8 clusters and no missing information
    np.testing.assert_allclose(pooled_table.df, expected_df, rtol=1e-3)
    np.testing.assert_allclose(pooled_table.pvalue, 2 * stats.t.sf(abs(result.tvalues), expected_df), rtol=1e-3)


def assert_complete_df(result, expected_by_term):
    """Assert that ``pool`` gives each term Barnard and Rubin's value for these df and no missing information."""
    expected = np.array(list(expected_by_term.values()))
    actual = lci.pool([result] * 2).table.df[list(expected_by_term)]
    np.testing.assert_allclose(actual, expected * (expected + 1) / (expected + 3), rtol=1e-3)


def test_gee_and_clustered_cox_model_use_the_group_count_as_df(data):
    data = data.assign(arm=data.group % 2, time=abs(data.y))
    assert_complete_df(smf.gee("y ~ x", "group", data).fit(), {"x": GROUP_COUNT - 1})
    assert_complete_df(smf.gee("y ~ x + arm", "group", data).fit(), {"arm": GROUP_COUNT - 2})
    assert_complete_df(smf.phreg("time ~ x", data).fit(groups=data.group), {"x": GROUP_COUNT - 1})
    assert_complete_df(smf.phreg("time ~ x", data).fit(), {"x": len(data) - 1})


@pytest.mark.parametrize("unit", [1, 1e6])
def test_mixed_model_df_match_split_plot_anova(data, unit):
    data = data.assign(arm=unit * (data.group % 2), time=np.tile(np.arange(GROUP_SIZE) - 7, GROUP_COUNT))
    result = smf.mixedlm("y ~ arm + time", data, groups="group").fit()
    assert_complete_df(result, {"arm": GROUP_COUNT - 2, "time": len(data) - GROUP_COUNT - 1})


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("effects", ["correlated", "independent", "crossed"])
def test_mixed_model_df_match_satterthwaite_definition_on_unbalanced_data(data, rng, effects):
    data = data.assign(item=rng.integers(5, size=len(data)), constant=0).sample(70, random_state=0)
    data["y"] += 3 * data.item
    x, ones = data.x.to_numpy(), np.ones(len(data))
    same_group, same_item = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in ("group", "item"))
    slope_term, covariance_term = same_group * np.outer(x, x), same_group * np.add.outer(x, x)
    options, terms = {
        "correlated": ({"re_formula": "x"}, [same_group, covariance_term, slope_term]),
        "independent": ({"re_formula": "1", "vc_formula": {"slope": "0 + x"}}, [same_group, slope_term]),
        "crossed": (
            {"groups": "constant", "vc_formula": {"a": "0 + C(group)", "b": "0 + C(item)"}, "use_sparse": True},
            [same_group, same_item],
        ),
    }[effects]
    result = smf.mixedlm("y ~ x", data, **{"groups": "group"} | options).fit()
    terms, design = np.array([*terms, np.diag(ones)]), np.column_stack([ones, x])
    parameters = np.append(result.params.iloc[2:], 1) * result.scale

    def compute_effect_covariance(parameters):
        return np.linalg.inv(design.T @ np.linalg.solve(np.tensordot(parameters, terms, 1), design))

    precision = np.linalg.inv(np.tensordot(parameters, terms, 1))
    projection = precision - precision @ design @ compute_effect_covariance(parameters) @ design.T @ precision
    information = np.einsum("jab,kba->jk", projection @ terms, projection @ terms) / 2
    gradients = approx_fprime(parameters, lambda point: compute_effect_covariance(point).diagonal(), 1e-6)
    variances = np.diag(gradients @ np.linalg.solve(information, gradients.T))
    expected = 2 * compute_effect_covariance(parameters).diagonal() ** 2 / variances
    assert_complete_df(result, dict(zip(["Intercept", "x"], expected, strict=True)))


@pytest.mark.parametrize("unit", [1, 100])
def test_group_variance_matches_balanced_anova(data, unit):
    data = data.assign(y=unit * data.y)
    between_mean_square = GROUP_SIZE * data.groupby("group").y.mean().var()
    within_mean_square = data.groupby("group").y.var().mean()
    variance = (
        2
        * (between_mean_square**2 / (GROUP_COUNT - 1) + within_mean_square**2 / (len(data) - GROUP_COUNT))
        / GROUP_SIZE**2
    )
    result = smf.mixedlm("y ~ 1", data, groups="group").fit(gtol=1e-8)
    pooled_summary = lci.pool([result] * 3)
    component = pooled_summary.table.loc["group Var"]
    assert component.estimate == pytest.approx((between_mean_square - within_mean_square) / GROUP_SIZE, rel=1e-4)
    assert component.std_error == pytest.approx(np.sqrt(variance), rel=1e-4)
    assert component[["lower", "upper", "pvalue"]].isna().all()
    assert pooled_summary.table.loc["Intercept"].notna().all()
    assert "Variance components" in str(pooled_summary)


@pytest.mark.parametrize("is_correlated", [True, False])
def test_mixed_model_covariance_matches_the_inverse_hessian(data, is_correlated):
    options = {"re_formula": "x"} if is_correlated else {"re_formula": "1", "vc_formula": {"slope": "0 + x"}}
    result = smf.mixedlm("y ~ x", data, groups="group", **options).fit(reml=False, gtol=1e-8)
    design = np.column_stack([np.ones(len(data)), data.x])
    is_same_group = np.equal.outer(data.group.to_numpy(), data.group.to_numpy())

    def compute_log_likelihood(parameters):
        components = parameters[2:-1]
        random_covariance = components[[[0, 1], [1, 2]]] if is_correlated else np.diag(components)
        covariance = is_same_group * (design @ random_covariance @ design.T) + parameters[-1] * np.eye(len(data))
        return stats.multivariate_normal.logpdf(data.y, design @ parameters[:2], covariance)

    expected = np.r_[result.fe_params, result.cov_re.to_numpy()[np.tril_indices(result.k_re)], result.vcomp]
    hessian = approx_hess3(np.r_[expected, result.scale], compute_log_likelihood, epsilon=1e-3)
    pooled_summary = lci.pool([result] * 2)
    np.testing.assert_allclose(pooled_summary.table.estimate, expected)
    np.testing.assert_allclose(pooled_summary.covariance, np.linalg.inv(-hessian)[:-1, :-1], rtol=1e-3, atol=1e-3)


def test_each_mixed_model_is_rescaled_by_its_residual_variance(data):
    results = [smf.mixedlm("y ~ x", data.assign(y=data.y + shift * data.z), groups="group").fit() for shift in (0, 3)]
    expected = np.mean([result.cov_re.iloc[0, 0] for result in results])
    assert lci.pool(results).table.estimate["group Var"] == pytest.approx(expected)


def test_nan_error_of_a_zeroed_fixed_effect_does_not_propagate(data):
    model = MixedLM(data.y.to_numpy(), data[["x", "z"]].to_numpy(), data.group.to_numpy())
    result = model.fit_regularized(alpha=np.array([0, 1e6]))
    std_errors = lci.pool([result] * 2).table.std_error
    assert std_errors.isna().tolist() == [False, True, False]
    assert std_errors[0] == pytest.approx(result.bse[0])


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_vector_autoregression_covariance_is_ordered_by_equation(data, convert):
    series = data[["x", "z"]].to_numpy()
    result = VAR(convert(data[["x", "z"]])).fit(1)
    design = np.column_stack([np.ones(len(series) - 1), series[:-1]])
    expected = np.kron(result.sigma_u, np.linalg.inv(design.T @ design))
    np.testing.assert_allclose(lci.pool([result] * 2).covariance, expected)


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda formula, data: smf.phreg(formula, data).fit(),
        lambda formula, data: smf.ols(formula, data).fit().get_robustcov_results("HC3"),
    ],
)
def test_unlabeled_params_are_matched_by_design_column(data, fit_model):
    results = [fit_model(formula, data.assign(y=abs(data.y))) for formula in ("y ~ x + z", "y ~ z + x")]
    pooled_table = lci.pool(results).table.loc[["x", "z"]]
    np.testing.assert_allclose(pooled_table.estimate, results[0].params[-2:])
    np.testing.assert_allclose(pooled_table.std_error, results[0].bse[-2:])
