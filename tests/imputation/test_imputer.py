import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pgmpy.causal_discovery import GES
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import estimator_checks

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import mask_at_random
from tests.imputation.regressions import fit_least_squares


@pytest.fixture
def continuous_data(rng):
    x = rng.lognormal(size=150)
    return mask_at_random(
        pd.DataFrame({"x": x, "y": x + rng.lognormal(size=150), "z": rng.normal(size=150)}), 0.15, rng
    )


@pytest.fixture
def survey_data(rng):
    """A dataframe with one column of each supported dtype, and missing values in every column."""
    row_count, age = 120, rng.integers(18, 80, 120)
    complete_data = pd.DataFrame(
        {
            "id": [f"person {index}" for index in range(row_count)],
            "day": pd.date_range("2020-01-01", periods=row_count),
            "age": pd.array(age, dtype="Int16"),
            "income": (age * rng.lognormal(size=row_count)).astype("float32"),
            "fee": pd.array(
                [Decimal(int(cents)) / 100 for cents in rng.integers(10**4, size=row_count)],
                pd.ArrowDtype(pa.decimal128(6, 2)),
            ),
            "town": pd.Categorical(rng.choice(["Ely", "Ayr"], row_count), ["Hull", "Ely", "Ayr"]),
            "smokes": pd.array(rng.random(row_count) < 0.3, dtype="boolean"),
            "job": rng.choice(["nurse", "cook"], row_count),
            "country": "UK",
        }
    )
    return mask_at_random(complete_data, 0.08, rng).set_axis(rng.integers(50, size=row_count))


def assert_imputed(imputed_data, data, passthrough_columns=()):
    """Assert that the observed values of ``data`` are unchanged and only ``passthrough_columns`` stay incomplete."""
    assert imputed_data.index.equals(data.index)
    assert list(imputed_data) == list(data)
    for name, column in data.items():
        observed_mask = column.notna().to_numpy()
        assert imputed_data[name][observed_mask].tolist() == column[observed_mask].tolist()
        assert imputed_data[name].isna().sum() == (name in passthrough_columns) * (~observed_mask).sum()


def test_pmm_preserves_dtypes_and_imputes_only_observed_values(survey_data):
    original_data = survey_data.copy()
    imputed_datasets = lci.LCIImputer().fit(survey_data).draw(survey_data, 3)
    for imputed_data in imputed_datasets:
        assert_imputed(imputed_data, survey_data, passthrough_columns=["id"])
        assert imputed_data.dtypes.equals(survey_data.dtypes)
        assert all(set(imputed_data[name].dropna()) <= set(survey_data[name].dropna()) for name in survey_data)
    assert not imputed_datasets[0].equals(imputed_datasets[1])
    imputed_datasets[0].iloc[:] = imputed_datasets[0].iloc[::-1].to_numpy()
    pd.testing.assert_frame_equal(survey_data, original_data)
    assert_imputed(imputed_datasets[1], survey_data, passthrough_columns=["id"])


def test_transform_and_model_sampling_upcast_only_integer_columns(survey_data):
    imputer = lci.LCIImputer(method="model").fit(survey_data)
    assert imputer.discrete_ == ["town", "smokes", "job", "country"]
    for imputed_data in (imputer.transform(survey_data), *imputer.draw(survey_data, 1)):
        assert_imputed(imputed_data, survey_data, passthrough_columns=["id"])
        assert imputed_data.dtypes.equals(survey_data.astype({"age": "Float64"}).dtypes)


def test_polars_and_arrow_input_matches_pandas(survey_data):
    def impute(data):
        imputer = lci.LCIImputer().fit(data)
        return [imputer.transform(data), *imputer.draw(data, 2)]

    survey_data = survey_data.reset_index(drop=True)
    expected_frames, polars_frame = list(map(pl.from_pandas, impute(survey_data))), pl.from_pandas(survey_data)
    for converted_data in (polars_frame, polars_frame.lazy(), pa.Table.from_pandas(survey_data)):
        for expected, actual in zip(expected_frames, impute(converted_data), strict=True):
            assert isinstance(actual, pa.Table if isinstance(converted_data, pa.Table) else pl.DataFrame)
            actual = pl.DataFrame(actual)
            assert (actual.schema, actual.rows()) == (expected.schema, expected.rows()), type(converted_data)


def test_dask_input_supports_fit_and_transform_but_not_draw(continuous_data):
    dask_frame = dd.from_pandas(continuous_data, 3)
    imputer = lci.LCIImputer().fit(dask_frame)
    expected = lci.LCIImputer().fit_transform(continuous_data)
    pd.testing.assert_frame_equal(imputer.transform(dask_frame).compute(), expected, rtol=1e-6)
    with pytest.raises(lci.DataError, match="Compute it"):
        imputer.draw(dask_frame)
    assert_imputed(imputer.draw(continuous_data, 1)[0], continuous_data)
    rows = continuous_data.head(15).assign(x=np.nan)
    with pytest.raises(lci.DataError, match=r'fewer than 20 observed values of .x.*use method="model"'):
        imputer.draw(rows)
    assert_imputed(imputer.set_params(method="model").draw(rows, 1)[0], rows)


def test_transform_imputes_conditional_mean_clipped_to_observed_range(continuous_data):
    estimator = lci.LCIGaussianMLE().fit(oracle.build_dag(["xy", "xz", "yz"]), continuous_data)
    rows = pd.concat(
        [continuous_data, pd.DataFrame({"x": [np.nan, np.nan], "y": [-50, 500.0], "z": 0.0})], ignore_index=True
    )
    means = estimator.impute(rows)
    assert means.x.min() < 0
    expected = rows.fillna(means.clip(continuous_data.min(), continuous_data.max(), axis=1))
    pd.testing.assert_frame_equal(lci.LCIImputer().fit(continuous_data).transform(rows), expected, rtol=1e-6)


def test_new_rows_may_have_unseen_missing_patterns_and_states(survey_data):
    training_data = survey_data.dropna()
    imputer = lci.LCIImputer().fit(training_data)
    rows = survey_data.head(4).assign(job=["pilot", None, "cook", "pilot"], income=np.float32("nan"))
    with pytest.warns(UserWarning, match="The training data has no state 'pilot' in 'job'"):
        transformed_data, sampled_data = imputer.transform(rows), imputer.draw(rows, 1)[0]
    for imputed_data in (transformed_data, sampled_data):
        assert_imputed(imputed_data, rows, passthrough_columns=["id"])
    assert set(sampled_data.income) <= set(training_data.income)
    assert transformed_data.income.tolist() == imputer.transform(rows.replace({"job": {"pilot": None}})).income.tolist()
    assert len(imputer.transform(rows[:0])) == len(imputer.draw(rows[:0], 1)[0]) == 0


def test_complete_dependent_column_is_excluded_and_derived_in_new_rows(rng, continuous_data):
    data = continuous_data.assign(G=rng.choice(list("ab"), 150), years=rng.normal(40, 9, 150))
    data["months"] = 12 * data.years + 3 * (data.G == "a")
    imputer = lci.LCIImputer().fit(data)
    assert list(imputer.causal_graph_) == ["x", "y", "z", "G", "years"]
    rows = data.head(9).assign(months=np.nan, years=data.years.mask(data.index < 3))
    for imputed_data in (imputer.transform(rows), *imputer.draw(rows, 2)):
        assert_imputed(imputed_data, rows)
        np.testing.assert_allclose(imputed_data.months, 12 * imputed_data.years + 3 * (imputed_data.G == "a"))


def test_unusable_columns_raise_data_error(survey_data):
    data = survey_data.assign(infinite=np.inf, empty=np.nan, marked=survey_data.job.fillna("?"))
    with pytest.raises(lci.DataError, match="'marked' contains the string") as exc_info:
        lci.LCIImputer().fit(data)
    assert exc_info.value.columns == ["infinite", "empty", "marked"]
    with pytest.raises(lci.DataError, match="No column can be modeled"):
        lci.LCIImputer().fit(survey_data[["id"]])


def test_search_connects_keep_columns(rng):
    data = pd.DataFrame(rng.normal(size=(25, 30))).add_prefix("x")
    data.loc[:4, "x0"] = np.nan
    imputer = lci.LCIImputer("search", keep=["x0", "x1", "x2"]).fit(data)
    assert imputer.causal_graph_.to_undirected().subgraph(["x0", "x1", "x2"]).size() == 3
    assert_imputed(imputer.draw(data, 1)[0], data)


def test_draw_imputes_rows_with_all_discrete_columns_missing(rng):
    data = pd.DataFrame(rng.integers(4, size=(200, 14))).add_prefix("F").mask(np.arange(200)[:, None] < [3] * 14)
    data["age"] = rng.normal(40, 9, 200)
    assert_imputed(lci.LCIImputer().fit(data).draw(data, 1)[0], data)


@pytest.mark.parametrize("structure", [oracle.build_dag(["xy"]), lci.Chain([["y"], ["x"]])])
def test_columns_outside_structure_pass_through_unless_in_keep(continuous_data, structure):
    assert_imputed(
        lci.LCIImputer(structure).fit(continuous_data).draw(continuous_data, 1)[0],
        continuous_data,
        passthrough_columns=["z"],
    )
    imputer = lci.LCIImputer(structure, keep=["z", "y"]).fit(continuous_data)
    assert_imputed(imputer.transform(continuous_data), continuous_data)
    assert imputer.causal_graph_.size() == 2


@pytest.mark.parametrize("learner", [lci.TOCISearch(), GES(scoring_method="bic-g")])
def test_fitted_and_unfitted_learners_impute_equal_values(continuous_data, learner):
    complete_data = continuous_data.dropna()
    prefit_imputer, learner_imputer = (
        lci.LCIImputer(structure).fit(complete_data) for structure in (clone(learner).fit(complete_data), learner)
    )
    pd.testing.assert_frame_equal(prefit_imputer.transform(continuous_data), learner_imputer.transform(continuous_data))


def test_level_never_observed_with_continuous_child_has_mean_effect(rng):
    data = pd.DataFrame({"G": np.repeat(list("abc"), 100), "x": rng.normal(size=300)})
    data["y"] = (10 + 4 * (data.G == "b") + rng.normal(size=300)).mask(data.G == "c")
    data["x"] = data.x.mask(data.index % 3 == 0)
    imputed_datasets = lci.LCIImputer(oracle.build_dag(["Gy", "yx"]), method="model").fit(data).draw(data)
    np.testing.assert_allclose([imputed_data.y[200:].mean() for imputed_data in imputed_datasets], 12, atol=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pmm", "model"])
def test_pooled_estimates_and_std_errors_match_maximum_likelihood(rng, method):
    x = rng.normal(size=1000)
    data = pd.DataFrame({"w": x + rng.normal(size=1000), "x": x, "y": x + rng.normal(size=1000)})
    data = data.mask((rng.random((1000, 3)) < [0, 0.5, 0.5]) & (data[["w"]].to_numpy() > -1))
    imputed_datasets = lci.LCIImputer(method=method).fit(data).draw(data, 150)
    pooled_table = lci.pool(fit_least_squares(imputed_data, "y", ["w", "x"]) for imputed_data in imputed_datasets).table
    mle_table = (
        lci.LCIGaussianMLE().fit(oracle.build_dag(["wx", "wy", "xy"]), data).summary(cov_type="normal").table.loc["y"]
    )
    np.testing.assert_allclose((pooled_table.estimate - mle_table.estimate) / mle_table.std_error, 0, atol=0.5)
    np.testing.assert_allclose(pooled_table.std_error, mle_table.std_error, rtol=0.12)


def test_draw_is_reproducible_and_invariant_to_pickling_renaming_and_rescaling(survey_data):
    imputer = lci.LCIImputer().fit(survey_data)
    unpickled_imputer = pickle.loads(pickle.dumps(imputer))
    expected = imputer.draw(survey_data, 2)[1]
    for equivalent_imputer in (unpickled_imputer, clone(imputer).fit(survey_data), imputer.fit(survey_data)):
        pd.testing.assert_frame_equal(equivalent_imputer.draw(survey_data, 2)[1], expected)
    assert not imputer.fit(survey_data).set_params(random_state=1).draw(survey_data, 2)[1].equals(expected)

    def rename_and_rescale(data):
        data = data.assign(
            income=data.income.astype(float) * 1e-9 + 1e-3,
            town=data.town.cat.reorder_categories(["Ayr", "Ely", "Hull"]),
        )
        return data.set_axis(pd.Index([0, ("t", 1), -1.5, "a b", *data.columns[4:]], tupleize_cols=False), axis=1)

    actual = lci.LCIImputer().fit(rename_and_rescale(survey_data)).draw(rename_and_rescale(survey_data), 2)[1]
    pd.testing.assert_frame_equal(actual, rename_and_rescale(expected), check_exact=True)


def test_imputer_supports_arrays_pipelines_and_set_output(continuous_data):
    values, expected = continuous_data.to_numpy(), lci.LCIImputer().fit_transform(continuous_data)
    imputer = lci.LCIImputer().fit(values)
    np.testing.assert_allclose(imputer.transform(values), expected)
    assert imputer.draw(values, 1)[0].shape == values.shape
    assert list(imputer.set_output(transform="polars").transform(values).columns) == ["x0", "x1", "x2"]
    assert lci.LCIImputer().fit(continuous_data).get_feature_names_out().tolist() == ["x", "y", "z"]
    assert (
        make_pipeline(lci.LCIImputer(), LinearRegression())
        .fit(continuous_data, expected.y)
        .score(continuous_data, expected.y)
        > 0.99
    )


@pytest.mark.parametrize("columns", [[0, 1, 2], [2, 0, 1], [0.5, 1.5, 2.5]])
@pytest.mark.parametrize(
    "build_transformer",
    [
        lambda imputer: imputer,
        lambda imputer: ColumnTransformer([("impute", imputer, [1, 2])], remainder="passthrough"),
        lambda imputer: make_pipeline(imputer, PolynomialFeatures()),
    ],
)
def test_feature_names_of_non_string_columns_match_simple_imputer(continuous_data, columns, build_transformer):
    data = continuous_data.set_axis(columns, axis=1)
    actual, expected = (build_transformer(imputer).fit(data) for imputer in (lci.LCIImputer(), SimpleImputer()))
    assert actual.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()


def test_refit_on_integer_columns_resets_feature_names_and_matches_columns_by_name(continuous_data):
    data = continuous_data.set_axis([2, 0, 1], axis=1)
    imputer = lci.LCIImputer().fit(continuous_data).fit(data)
    assert not hasattr(imputer, "feature_names_in_")
    assert_imputed(imputer.transform(data), data)
    with pytest.raises(lci.DataError, match="order differs"):
        imputer.transform(data[[0, 1, 2]])


@pytest.mark.filterwarnings("ignore")
def test_imputer_passes_sklearn_estimator_checks():
    results = estimator_checks.check_estimator(lci.LCIImputer(), on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []
    for name in ("set_output_transform", "set_output_transform_pandas", "set_output_transform_polars"):
        getattr(estimator_checks, f"check_{name}")("LCIImputer", lci.LCIImputer())
    for name in ("transformer_get_feature_names_out", "transformer_get_feature_names_out_pandas"):
        getattr(estimator_checks, f"check_{name}")("LCIImputer", lci.LCIImputer())


def test_invalid_parameters_and_data_raise_descriptive_errors(continuous_data):
    for parameters, error_type, message in [
        ({"method": "mean"}, ValueError, "'pmm' or 'model'"),
        ({"keep": "x"}, TypeError, "list of column names"),
        ({"keep": ["w"]}, lci.DataError, "keep contains 'w'"),
        ({"structure": oracle.build_dag(["xw"])}, lci.DataError, "no column for 'w'"),
        ({"structure": "saturated"}, ValueError, "'search'"),
    ]:
        with pytest.raises(error_type, match=message):
            lci.LCIImputer(**parameters).fit(continuous_data)
    imputer = lci.LCIImputer().fit(continuous_data)
    for rows, message in [
        (continuous_data[["y", "x", "z"]], "order differs"),
        (continuous_data[["x", "y"]], "has 'z'"),
    ]:
        with pytest.raises(lci.DataError, match=message):
            imputer.transform(rows)
    with pytest.raises(lci.DataError, match="infinities in 'z'"):
        imputer.draw(continuous_data.assign(z=np.inf))
    with pytest.raises(ValueError, match="n_draws"):
        imputer.draw(continuous_data, 0)
