"""Compare each ``weight_type`` with statsmodels and with fits to repeated rows."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.base import clone
from statsmodels.formula.api import ols, wls

import pgmpy_lci as lci
from tests import reference_implementations as oracle

GRAPH = oracle.build_dag(["xy"])
GAUSSIAN_CLASSES = [lci.LCIGaussianMLE, lci.TOCIGaussianMLE]
DISCRETE_CLASSES = [lci.LCIDiscreteMLE, lci.TOCIDiscreteMLE]
MIXED_CLASSES = [lci.LCIMixedMLE, lci.TOCIMixedMLE]
ESTIMATOR_CLASSES = GAUSSIAN_CLASSES + DISCRETE_CLASSES + MIXED_CLASSES
AMBIGUITY_MESSAGE = r"depends on the sample size.*weight_type='sampling'.*weight_type='frequency'"
ROW_COUNT = 120


@pytest.fixture
def data(rng):
    x = rng.normal(size=ROW_COUNT)
    return pd.DataFrame({"x": x, "y": x + (1 + abs(x)) * rng.normal(size=ROW_COUNT)})


@pytest.fixture
def survey_weights(rng):
    return rng.lognormal(7, 0.5, ROW_COUNT).round()


def convert_columns(data, estimator_class):
    """Return ``data`` with the column types that ``estimator_class`` fits."""
    if estimator_class in DISCRETE_CLASSES:
        return data > 0
    return data.assign(x=data.x > 0) if estimator_class in MIXED_CLASSES else data


def convert_backend(data, weights, backend):
    """Return ``data`` and ``weights``, converted to the dataframe library ``backend``."""
    if backend == "dask":
        dask_frame = dd.from_pandas(data.assign(weight=weights), npartitions=3)
        return dask_frame, dask_frame.weight
    return (pl.from_pandas(data), pl.Series(weights)) if backend == "polars" else (data, weights)


def repeat_rows(data, counts):
    return data.loc[data.index.repeat(counts)]


def assert_summaries_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-6)
    assert (actual.n_rows, actual.aic, actual.bic) == pytest.approx((expected.n_rows, expected.aic, expected.bic))


@pytest.mark.parametrize("backend", ["pandas", "polars", "dask"])
def test_integer_survey_weights_match_weighted_least_squares(data, survey_weights, backend):
    reference_fit = wls("y ~ x", data, weights=survey_weights / survey_weights.mean()).fit()
    converted_data, weights = convert_backend(data, survey_weights, backend)

    default_estimator = lci.LCIGaussianMLE().fit(GRAPH, converted_data, weights)
    np.testing.assert_allclose(default_estimator.parameters_[1].beta, reference_fit.params)
    assert default_estimator.parameters_[1].std == pytest.approx(np.sqrt(reference_fit.ssr / ROW_COUNT))
    with pytest.raises(lci.DataError, match=AMBIGUITY_MESSAGE):
        default_estimator.summary()

    estimator = lci.LCIGaussianMLE("unbiased", weight_type="sampling").fit(GRAPH, converted_data, weights)
    assert estimator.parameters_[1].std == pytest.approx(np.sqrt(reference_fit.scale))
    np.testing.assert_allclose(estimator.summary(cov_type="normal").table.std_error["y"], reference_fit.bse)
    assert estimator.summary().table.std_error["y", "x"] == pytest.approx(reference_fit.HC2_se["x"])
    assert estimator.summary().n_rows == pytest.approx(ROW_COUNT)


@pytest.mark.parametrize("backend", ["pandas", "polars", "dask"])
def test_frequency_weights_match_least_squares_on_repeated_rows(data, rng, backend):
    counts = rng.integers(5, size=ROW_COUNT)
    reference_fit = ols("y ~ x", repeat_rows(data, counts)).fit()
    estimator = lci.LCIGaussianMLE("unbiased", weight_type="frequency")
    estimator.fit(GRAPH, *convert_backend(data, counts, backend))
    np.testing.assert_allclose(estimator.summary(cov_type="normal").table.std_error["y"], reference_fit.bse)
    assert estimator.summary().table.std_error["y", "x"] == pytest.approx(reference_fit.HC2_se["x"])


@pytest.mark.parametrize("missing_rate", [0, 0.15])
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_every_estimator_applies_weight_type(data, rng, estimator_class, missing_rate):
    data = convert_columns(data, estimator_class).mask(rng.random(data.shape) < missing_rate)
    counts = rng.integers(5, size=ROW_COUNT)
    repeated_estimator = estimator_class().fit(GRAPH, repeat_rows(data, counts))
    frequency_estimator = estimator_class(weight_type="frequency").fit(GRAPH, data, counts)
    assert_summaries_equal(frequency_estimator.summary(), repeated_estimator.summary())
    sampling_estimator = estimator_class(weight_type="sampling").fit(GRAPH, data, counts)
    assert_summaries_equal(sampling_estimator.summary(), estimator_class().fit(GRAPH, data, counts / 7).summary())

    default_estimator = estimator_class().fit(GRAPH, data, counts)
    for estimator in (default_estimator, frequency_estimator, sampling_estimator):
        assert estimator.log_likelihood_ == pytest.approx(repeated_estimator.log_likelihood_)
        assert estimator.score(data) == pytest.approx(repeated_estimator.score(data))
    for cov_type in ("robust", "normal"):
        with pytest.raises(lci.DataError, match=AMBIGUITY_MESSAGE):
            default_estimator.summary(cov_type=cov_type)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (lci.LCIGaussianMLE, "std_estimator", "unbiased"),
        (lci.LCIDiscreteMLE, "equivalent_sample_size", 5),
        (lci.LCIMixedMLE, "std_estimator", "unbiased"),
        (lci.LCIMixedMLE, "equivalent_sample_size", 5),
    ],
)
def test_settings_that_depend_on_sample_size_require_weight_type(data, survey_weights, estimator_class, name, value):
    data = convert_columns(data, estimator_class)
    estimator = estimator_class(**{name: value}).fit(GRAPH, data)
    expected = estimator.summary()
    with pytest.raises(lci.DataError, match=f"{name}={value!r} {AMBIGUITY_MESSAGE}"):
        estimator.fit(GRAPH, data, survey_weights)
    assert_summaries_equal(estimator.summary(), expected)


def test_settings_without_effect_do_not_require_weight_type(data, survey_weights):
    continuous_estimator = lci.LCIMixedMLE(equivalent_sample_size=5).fit(GRAPH, data, survey_weights)
    np.testing.assert_allclose(continuous_estimator.mean_, np.average(data, axis=0, weights=survey_weights))
    discrete_estimator = lci.LCIMixedMLE(std_estimator="unbiased").fit(GRAPH, data > 0, survey_weights)
    assert discrete_estimator.parameters_[0].values[1] == pytest.approx(np.average(data.x > 0, weights=survey_weights))


@pytest.mark.parametrize("weight_type", ["frequency", "sampling"])
def test_prior_is_relative_to_the_sample_size_of_weight_type(data, survey_weights, weight_type):
    estimator = lci.LCIDiscreteMLE(equivalent_sample_size=10, weight_type=weight_type)
    model = DiscreteBayesianNetwork([("x", "y")]).fit(data > 1, estimator, sample_weight=survey_weights)
    sample_size = survey_weights.sum() if weight_type == "frequency" else ROW_COUNT
    state_count = sample_size * np.average(data.x > 1, weights=survey_weights)
    assert model.get_cpds("x").values[1] == pytest.approx((state_count + 5) / (sample_size + 10))


@pytest.mark.parametrize("backend", ["pandas", "polars", "dask"])
@pytest.mark.parametrize("estimator_class", [lci.LCIDiscreteMLE, lci.LCIMixedMLE])
def test_frequency_table_requires_distinct_rows(estimator_class, backend):
    frequency_table = pd.DataFrame({"x": [*"aabbb", None, None, "a"], "y": [*"uvuv", None, None, None, "u"]})
    counts = np.array([12, 5, 7, 20, 3, 2, 2, 0])  # the last row duplicates the first
    estimator = estimator_class(equivalent_sample_size=2).fit(GRAPH, *convert_backend(frequency_table, counts, backend))
    expected = estimator_class(equivalent_sample_size=2).fit(GRAPH, repeat_rows(frequency_table, counts))
    assert_summaries_equal(estimator.summary(), expected.summary())
    with pytest.raises(lci.DataError, match=AMBIGUITY_MESSAGE):
        estimator_class().fit(GRAPH, *convert_backend(frequency_table, counts + 1, backend)).summary()
    sampling_estimator = estimator_class(weight_type="sampling").fit(
        GRAPH, *convert_backend(frequency_table, counts, backend)
    )
    assert sampling_estimator.summary().n_rows == pytest.approx(5)


@pytest.mark.parametrize("estimator_class", [lci.LCIDiscreteMLE, lci.LCIMixedMLE])
def test_frequency_table_with_many_cells_is_detected(rng, estimator_class):
    frequency_table = pd.MultiIndex.from_product([range(8), range(8)], names=["x", "y"]).to_frame(index=False)
    counts = rng.integers(1, 30, len(frequency_table))
    assert estimator_class().fit(GRAPH, frequency_table, counts).summary().n_rows == counts.sum()


def sample_answers(row_count, column_count, noise_rate, rng):
    """Return a Markov chain of binary columns, each of which flips the previous one with probability ``noise_rate``."""
    flips = rng.random((row_count, column_count)) < [0.5, *[noise_rate] * (column_count - 1)]
    return pd.DataFrame(flips.cumsum(axis=1) % 2)


@pytest.mark.parametrize("row_count", [50, 500])
@pytest.mark.parametrize("weight_range", [(1, 6), (1, 2000), (500, 1500)])
def test_survey_with_distinct_rows_has_ambiguous_weights(rng, row_count, weight_range):
    survey = sample_answers(row_count, 30, 0.5, rng)
    assert not survey.duplicated().any()
    weights = np.append(1, rng.integers(*weight_range, row_count - 1))
    estimator = lci.LCIDiscreteMLE().fit(oracle.build_dag([], survey.columns), survey, weights)
    assert estimator.parameters_[0].values[1] == pytest.approx(np.average(survey[0], weights=weights))
    with pytest.raises(lci.DataError, match=AMBIGUITY_MESSAGE):
        estimator.summary()


@pytest.mark.parametrize(("column_count", "noise_rate"), [(6, 0.5), (12, 0.5), (12, 0.01), (30, 0.05), (30, 0)])
def test_value_counts_are_frequency_weights(rng, column_count, noise_rate):
    counts = sample_answers(3000, column_count, noise_rate, rng).value_counts()
    table = counts.index.to_frame(index=False)
    estimator = lci.LCIDiscreteMLE().fit(oracle.build_dag([], table.columns), table, counts.to_numpy())
    assert estimator.summary().n_rows == 3000


def test_nested_columns_do_not_make_a_frequency_table_sparse(rng):
    table = pd.DataFrame({"district": range(60)}).eval("county = district // 2").eval("region = district // 6")
    counts = rng.integers(500, 1500, len(table))
    estimator = lci.LCIDiscreteMLE().fit(oracle.build_dag([], ["region", "county", "district"]), table, counts)
    assert estimator.summary().n_rows == counts.sum()


def test_type_inference_does_not_count_ambiguous_weights_as_rows(data, survey_weights):
    data, weights = data[:24].assign(x=np.arange(24) % 8), survey_weights[:24]
    estimator = lci.LCIMixedMLE().fit(GRAPH, data, weights)
    assert estimator.discrete_ == []
    assert estimator.parameters_[1].slopes["x"] == pytest.approx(wls("y ~ x", data, weights=weights).fit().params["x"])
    assert lci.LCIMixedMLE(weight_type="frequency").fit(GRAPH, data, weights).discrete_ == ["x"]
    collinear_data = data.assign(y=2 * data.x)  # has a maximum only if the columns are discrete
    assert lci.LCIMixedMLE().fit(GRAPH, collinear_data, weights).discrete_ == ["x", "y"]


def test_zero_one_weights_select_rows(data):
    mask = data.index % 3 > 0
    actual, expected = lci.LCIGaussianMLE().fit(GRAPH, data, mask), lci.LCIGaussianMLE().fit(GRAPH, data[mask])
    assert_summaries_equal(actual.summary(), expected.summary())


@pytest.mark.parametrize("copy_estimator", [copy.deepcopy, lambda estimator: pickle.loads(pickle.dumps(estimator))])
def test_copies_keep_the_interpretation_of_weights(data, survey_weights, copy_estimator):
    for weight_type in ("frequency", "sampling"):
        estimator = lci.LCIGaussianMLE(weight_type=weight_type).fit(GRAPH, data, survey_weights)
        assert_summaries_equal(copy_estimator(estimator).summary(), estimator.summary())
    default_estimator = copy_estimator(lci.LCIGaussianMLE().fit(GRAPH, data, survey_weights))
    with pytest.raises(lci.DataError, match=AMBIGUITY_MESSAGE):
        default_estimator.summary()
    assert default_estimator.fit(GRAPH, data).summary().n_rows == ROW_COUNT


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_weight_type_is_an_estimator_parameter(estimator_class):
    assert estimator_class().get_params()["weight_type"] is None
    estimator = estimator_class().set_params(weight_type="sampling")
    assert clone(estimator).weight_type == estimator.clone().weight_type == "sampling"


@pytest.mark.parametrize("weight_type", ["survey", "Frequency", True, np.ones(3)])
def test_invalid_weight_type_raises(data, weight_type):
    with pytest.raises(ValueError, match="weight_type must be 'frequency', 'sampling' or None, not"):
        lci.LCIGaussianMLE(weight_type=weight_type).fit(GRAPH, data)


def test_frequency_weights_must_be_integers(data, survey_weights):
    with pytest.raises(lci.DataError, match="weight_type='frequency' requires each sample_weight to be an integer"):
        lci.LCIGaussianMLE(weight_type="frequency").fit(GRAPH, data, survey_weights + 0.5)
