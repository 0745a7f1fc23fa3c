"""What the manual says that a pickle reveals, and does not reveal, of the training rows."""

import copy
import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG

import pgmpy_lci as lci
from pgmpy_lci.estimators import base, deferred_covariance
from pgmpy_lci.likelihoods import information
from tests.generators import mask_at_random
from tests.imputation.tables import build_normal_frame

EDGES = [("a", "b"), ("b", "c")]
ROW_COUNT = 150
DISCRETE_COLUMNS = {lci.LCIGaussianMLE: "", lci.LCIMixedMLE: "ab", lci.LCIDiscreteMLE: "abc"}


def make_data(estimator_class, missing_rate, rng):
    """Return data whose discrete columns have an unobserved first level, and levels that are not sorted."""
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)).cumsum(axis=1), columns=list("abc"))
    for name in DISCRETE_COLUMNS[estimator_class]:
        data[name] = pd.Categorical(np.where(data[name] > 0, "high", "low"), ["never", "low", "high"])
    return mask_at_random(data, missing_rate, rng)


def collect_pickled_objects(value):
    """Return the instances of classes that a pickle of ``value`` contains."""
    objects = []

    class RecordingPickler(pickle.Pickler):
        def reducer_override(self, pickled_object):
            if not isinstance(pickled_object, type):
                objects.append(pickled_object)
            return NotImplemented

    RecordingPickler(io.BytesIO()).dump(value)
    return objects


def copy_with_pickle(value):
    return pickle.loads(pickle.dumps(value))


def assert_summaries_equal(actual, expected):
    assert str(actual) == str(expected)
    pd.testing.assert_frame_equal(actual.table, expected.table)
    pd.testing.assert_frame_equal(actual.covariance, expected.covariance)


@pytest.mark.parametrize("missing_rate", [0, 0.15])
@pytest.mark.parametrize("estimator_class", DISCRETE_COLUMNS)
def test_unpickled_estimator_has_the_same_results_without_statistics(rng, estimator_class, missing_rate):
    data = make_data(estimator_class, missing_rate, rng)
    estimator = estimator_class().fit(DAG(EDGES), data)
    loaded = copy_with_pickle(copy_with_pickle(estimator))
    for cov_type in ("robust", "normal"):
        expected = estimator.summary(0.8, cov_type)
        assert_summaries_equal(loaded.summary(0.8, cov_type), expected)
        assert_summaries_equal(copy_with_pickle(estimator.summary(0.8, cov_type)), expected)
    test_data = mask_at_random(data, 0.3, rng)
    assert loaded.score(test_data) == estimator.score(test_data)
    pd.testing.assert_frame_equal(loaded.impute(test_data), estimator.impute(test_data))
    for name in ("mean_", "covariance_", "state_names_", "discrete_"):
        assert str(getattr(loaded, name, None)) == str(getattr(estimator, name, None))
    assert_pickle_has_no_rows([estimator, estimator.summary()], data)


@pytest.mark.parametrize("weight_type", [None, "sampling"])
@pytest.mark.parametrize("estimator_class", DISCRETE_COLUMNS)
def test_pickle_of_weighted_fit_has_no_statistics(rng, estimator_class, weight_type):
    data, weights = make_data(estimator_class, 0, rng), rng.integers(100, 900, ROW_COUNT)
    estimator = estimator_class(weight_type=weight_type).fit(DAG(EDGES), data, weights)
    assert not any(len(value.weights) for value in collect_pickled_objects(estimator) if hasattr(value, "weights"))
    if weight_type:
        assert_summaries_equal(copy_with_pickle(estimator).summary(), estimator.summary())


def assert_pickle_has_no_rows(value, data):
    """Assert that the pickle of ``value`` has no sufficient statistics, and no continuous value of ``data``."""
    objects = collect_pickled_objects(value)
    statistics = [item for item in objects if hasattr(item, "weights")]
    assert statistics and not any(len(getattr(item, "pseudo_rows", item.weights)) for item in statistics)
    floats = np.concatenate([item.ravel() for item in objects if type(item) is np.ndarray and item.dtype == float])
    assert not np.isin(data.select_dtypes(float), floats).any()


@pytest.mark.parametrize("missing_rate", [0, 0.15])
@pytest.mark.parametrize("estimator_class", DISCRETE_COLUMNS)
def test_unpickled_search_has_the_same_model_without_statistics(rng, estimator_class, missing_rate):
    data = make_data(estimator_class, missing_rate, rng)
    search = lci.LCISearch().fit(data)
    loaded = copy_with_pickle(copy_with_pickle(search))
    assert (loaded.score(data), loaded.model_.cpds) == (search.score(data), search.model_.cpds)
    assert_pickle_has_no_rows(search, data)


@pytest.mark.parametrize("covariance", ["lattice", "free"])
def test_pickle_of_regression_omits_the_statistics_of_missingness_patterns(rng, covariance):
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=list("abuv"))
    regression = lci.LCIRegression(["a ~ u", "b ~ v"], covariance).fit(data)
    assert copy_with_pickle(regression).test_restrictions(19).pvalue == regression.test_restrictions(19).pvalue
    data.loc[3, "b"] = np.nan
    loaded = copy_with_pickle(copy_with_pickle(regression.fit(data)))
    assert_pickle_has_no_rows(regression, data)
    for cov_type in ("robust", "normal"):
        assert_summaries_equal(loaded.summary(cov_type=cov_type), regression.summary(cov_type=cov_type))
    assert loaded.score(data) == regression.score(data)
    pd.testing.assert_frame_equal(loaded.predict(data), regression.predict(data))
    with pytest.raises(lci.DataError, match="before pickling"):
        loaded.test_restrictions()


def test_pickles_of_regression_and_pooled_summaries_have_no_statistics(rng):
    datasets = [make_data(lci.LCIMixedMLE, 0, rng) for _ in range(2)]
    pooled = lci.pool(lci.LCIMixedMLE().fit(DAG(EDGES), data).summary() for data in datasets)
    regression_summary = lci.LCIRegression(["c ~ a + b"]).fit(datasets[0]).summary()
    for summary in (pooled, regression_summary):
        modules = {type(value).__module__ for value in collect_pickled_objects(summary)}
        assert not any(module.startswith(("pgmpy_lci.data", "pgmpy_lci.likelihoods")) for module in modules)
        loaded, terms = copy_with_pickle(summary), summary.table.index[-1:]
        assert_summaries_equal(loaded, summary)
        assert loaded.test_terms(terms).pvalue == summary.test_terms(terms).pvalue


def test_pickle_of_large_model_has_only_requested_results(rng, monkeypatch):
    for module in (base, deferred_covariance):
        monkeypatch.setattr(module, "MAX_PICKLED_ESTIMATES", 2)
    estimator = lci.LCIDiscreteMLE().fit(DAG(EDGES), make_data(lci.LCIDiscreteMLE, 0.15, rng))
    with pytest.raises(lci.DataError, match=r"call summary\(\) before pickling"):
        copy_with_pickle(estimator).summary()
    summary = estimator.summary()
    for loaded_summary in (copy_with_pickle(summary), copy_with_pickle(estimator).summary()):
        pd.testing.assert_frame_equal(loaded_summary.table, summary.table)
        with pytest.raises(lci.DataError, match=r"Read summary\.covariance before pickling"):
            loaded_summary.covariance  # noqa: B018
    expected = summary.covariance
    pd.testing.assert_frame_equal(copy_with_pickle(estimator).summary().covariance, expected)


def test_exceeded_limit_raises_in_summary_and_not_in_pickling(rng, monkeypatch):
    monkeypatch.setattr(information, "MAX_INFORMATION_PARAMETERS", 2)
    estimator = lci.LCIGaussianMLE().fit(DAG(EDGES), make_data(lci.LCIGaussianMLE, 0.15, rng))
    loaded = copy_with_pickle(estimator)
    with pytest.raises(lci.EstimationError, match="limited to 2 parameters"):
        loaded.summary()


def test_pickling_does_not_read_dask_data(rng):
    data = make_data(lci.LCIGaussianMLE, 0, rng)
    expected = lci.LCIGaussianMLE().fit(DAG(EDGES), data)
    estimator = lci.LCIGaussianMLE().fit(DAG(EDGES), dd.from_pandas(data, npartitions=2))
    loaded = copy_with_pickle(estimator)
    assert_summaries_equal(loaded.summary(cov_type="normal"), expected.summary(cov_type="normal"))
    with pytest.raises(lci.DataError, match="does not store"):
        loaded.summary()
    assert_summaries_equal(copy.copy(estimator).summary(), expected.summary())
    assert_summaries_equal(copy_with_pickle(estimator).summary(), expected.summary())


@pytest.mark.parametrize("network_class", [lci.ConditionalGaussianNetwork, lci.GeneralizedLinearNetwork])
def test_size_of_pickled_network_does_not_depend_on_rows(rng, network_class):
    tables = [build_normal_frame(rng, row_count) for row_count in (50, 500)]
    tables[1].loc[7, "c"] = np.nan
    contents = [pickle.dumps(network_class(EDGES).fit(table)) for table in tables]
    assert len(contents[0]) == len(contents[1])
    assert not any(value.tobytes() in contents[1] for value in tables[1].dropna().to_numpy().ravel())
