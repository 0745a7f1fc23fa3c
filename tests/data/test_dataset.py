"""Every function that takes data returns the same results for any dataframe library, dtype and layout."""

import multiprocessing
from functools import cache

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context
from sklearn.base import clone

import pgmpy_lci as lci
from pgmpy_lci.data import dataset
from pgmpy_lci.data.missing_patterns import count_patterns
from tests import reference_implementations as oracle
from tests.generators import (
    compute_joint_distribution,
    fit_network,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)

GRAPH = oracle.build_dag(["ab", "ac", "bd", "cd"])
# The sampling profiler and the monitors only feed the dashboard, but use most of a small cluster's CPU time.
CLUSTER_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


@cache
def make_continuous_data(missing_rate):
    rng = np.random.default_rng(1)
    data = sample_network(make_random_gaussian_network(GRAPH, rng), 600, rng).astype("float32").astype(float)
    return mask_at_random(data.assign(d=(10 * data.d).round()), missing_rate, rng)


@cache
def make_discrete_data(missing_rate):
    rng = np.random.default_rng(2)
    data = sample_network(make_random_discrete_network(GRAPH, rng, concentration=5), 1500, rng).sort_values(
        "a", ignore_index=True
    )
    return mask_at_random(data.astype(str).radd("s").astype(object), missing_rate, rng)


def to_pandas(result):
    if isinstance(result, pl.DataFrame):
        return pd.DataFrame(result.to_dict(as_series=False))
    return result.to_pandas() if isinstance(result, pa.Table) else dask.compute(result)[0]


def compute_results(data, make_data):
    """Return a flat list of the numeric results of fitting, scoring, testing and imputing ``data``.

    ``make_data`` is the function that generated the values of ``data``, and selects the estimator.
    """
    model, estimator = fit_network(
        GRAPH, data, lci.LCIGaussianMLE() if make_data is make_continuous_data else lci.LCIDiscreteMLE()
    )
    imputed = estimator.impute(data)
    assert type(imputed) is type(data) or isinstance(data, pl.LazyFrame)
    if isinstance(data, pa.Table):
        assert imputed.schema.types == data.schema.types
    imputed = to_pandas(imputed)[list("abcd")][: len(make_data(0))]
    results = [
        estimator.log_likelihood_,
        estimator.score(data),
        estimator.summary().n_rows,
        lci.goodness_of_fit(GRAPH, data).pvalue,
    ]
    results.append(lci.rank_structures([GRAPH], data, test=False).score[0])
    if make_data is make_discrete_data:
        observed_state_indices = [
            [model.states[v].index(state) for state in sorted(set(column))]
            for v, column in make_discrete_data(0).items()
        ]
        joint = compute_joint_distribution(model, "abcd")[np.ix_(*observed_state_indices)]
        return [*results, *joint.ravel(), *(imputed == "s0").sum(), imputed.isna().sum().sum()]
    return [*results, *estimator.covariance_.to_numpy().ravel(), *imputed.astype(float).to_numpy().mean(axis=0)]


@cache
def compute_expected_results(make_data, missing_rate):
    return compute_results(make_data(missing_rate), make_data)


@cache
def compute_expected_search_score(make_data, missing_rate):
    return lci.LCISearch().fit(make_data(missing_rate)).score_


def add_unused_columns(data):
    """Return ``data`` with extra columns that cannot be modeled, two of which have the same name."""
    return data.assign(when=pd.Timestamp(0), junk=[[1]] * len(data), big=np.inf).rename(columns={"big": "junk"})


CONVERTERS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects with None": lambda frame: frame.astype(object).where(frame.notna(), None),
    "objects with NA": lambda frame: frame.astype(object).where(frame.notna(), pd.NA),
    "empty rows": lambda frame: frame.reindex(range(len(frame) + 9)),
    "repeated index": lambda frame: frame.set_axis([3] * len(frame)),
    "column order": lambda frame: frame[list("dbca")],
    "unused columns": add_unused_columns,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=11),
}
CONVERSION_CASES = [
    *(
        (make_data, name, convert)
        for make_data in (make_continuous_data, make_discrete_data)
        for name, convert in CONVERTERS.items()
    ),
    (make_continuous_data, "float32", lambda frame: frame.astype("float32")),
    (
        make_discrete_data,
        "categories",
        lambda frame: frame.astype(pd.CategoricalDtype(["unused", "s2", "s1", "s0"], ordered=True)),
    ),
    (make_discrete_data, "polars categories", lambda frame: pl.from_pandas(frame).cast(pl.Categorical)),
    (make_discrete_data, "arrow dictionaries", lambda frame: pa.Table.from_pandas(frame.astype("category"))),
]


@pytest.mark.slow
@pytest.mark.parametrize("missing_rate", [0, 0.03])
@pytest.mark.parametrize(
    ("make_data", "name", "convert"),
    CONVERSION_CASES,
    ids=[f"{make_data.__name__}, {name}" for make_data, name, _ in CONVERSION_CASES],
)
def test_results_are_invariant_to_the_data_representation(make_data, name, convert, missing_rate):
    baseline_data, converted_data = make_data(missing_rate), convert(make_data(missing_rate).copy())
    np.testing.assert_allclose(
        compute_results(converted_data, make_data), compute_expected_results(make_data, missing_rate), rtol=1e-6
    )
    if name == "unused columns":
        return
    assert lci.Lattice.from_missingness(converted_data) == lci.Lattice.from_missingness(baseline_data)
    if not missing_rate or name == "dask":
        expected_score = compute_expected_search_score(make_data, missing_rate)
        assert lci.LCISearch().fit(converted_data).score_ == pytest.approx(expected_score)


@pytest.fixture(scope="module")
def regression_baseline():
    """Return a pandas DataFrame, and the regression that is fitted to it."""
    data = make_continuous_data(0).assign(g=make_discrete_data(0).a[::2].to_numpy()[:600])
    data.loc[::9, "d"] = np.nan
    return data, lci.LCIRegression(["c ~ a + g", "d ~ a + g + b"]).fit(data.copy())


@pytest.mark.parametrize("name", sorted(CONVERTERS.keys() - {"empty rows"}))
def test_regression_is_invariant_to_the_data_representation(regression_baseline, name):
    baseline_data, expected = regression_baseline
    converted_data = baseline_data[list("gdbca")] if name == "column order" else CONVERTERS[name](baseline_data)
    actual = clone(expected).fit(converted_data)
    pd.testing.assert_frame_equal(actual.summary().table, expected.summary().table)
    np.testing.assert_allclose(to_pandas(actual.predict(converted_data)), expected.predict(baseline_data))


@pytest.mark.parametrize("dtype", ["float32", "Float64", "Int64", "int64[pyarrow]", "category", "object", "boolean"])
def test_impute_preserves_dtypes(dtype):
    data = pd.DataFrame({"a": [0, 0, 1, 1, None], "b": [0, 0, 1, None, 0]}).astype(dtype)
    imputed = fit_network(oracle.build_dag(["ab"]), data, lci.LCIDiscreteMLE())[1].impute(data)
    pd.testing.assert_frame_equal(imputed, pd.DataFrame({"a": [0, 0, 1, 1, 0.0], "b": [0, 0, 1, 1, 0.0]}).astype(dtype))
    assert data.isna().sum().sum() == 2


def test_masking_values_keeps_the_weights():
    weighted_dataset = dataset.Dataset(pd.DataFrame({"a": list("xyzx")}), sample_weight=[1, 2, 4, 8])
    patterns, weights = count_patterns(weighted_dataset.mask_values({"a": ["x"]}))
    assert dict(zip(patterns[:, 0], weights, strict=True)) == {False: 9, True: 6}


def test_impute_does_not_round_values_in_an_integer_column():
    data = pd.DataFrame({"a": [1, 2, None]}, dtype="Int64")
    assert fit_network(oracle.build_dag([], "a"), data, lci.LCIGaussianMLE())[1].impute(data).a.tolist() == [1, 2, 1.5]


@pytest.mark.parametrize("make_data", [make_continuous_data, make_discrete_data])
def test_results_are_invariant_to_row_chunking(make_data, monkeypatch):
    expected = compute_expected_results(make_data, 0.03)
    monkeypatch.setattr(dataset, "_VALUES_PER_CHUNK", 1)
    np.testing.assert_allclose(compute_results(make_data(0.03), make_data), expected, rtol=1e-6)


def test_small_integers_in_row_major_layout_are_counted_correctly(rng):
    values = rng.integers(3, size=(70_000, 2))
    for offset in (0, 254, -1):
        row_major_frame = pd.DataFrame(values + offset, copy=False)
        model, estimator = fit_network(oracle.build_dag([(0, 1)]), row_major_frame, lci.LCIDiscreteMLE())
        assert estimator.state_names_[1] == [offset, offset + 1, offset + 2]
        np.testing.assert_allclose(compute_joint_distribution(model, [0, 1]), pd.crosstab(*values.T, normalize=True))


@pytest.fixture
def _cluster_config():
    """Configure Dask to fork its workers from one new process, so that they share the cost of the imports."""
    start_method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    with dask.config.set(CLUSTER_CONFIG | {"distributed.worker.multiprocessing-method": start_method}):
        get_mp_context().set_forkserver_preload(["distributed", "dask.dataframe", "pgmpy.base", "sklearn.base"])
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("_cluster_config")
def test_dask_cluster_with_two_workers_matches_pandas():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=None
        ) as cluster,
        Client(cluster),
    ):
        for make_data in (make_continuous_data, make_discrete_data):
            baseline_data = make_data(0.03) + 1e9 if make_data is make_continuous_data else make_data(0.03).copy()
            baseline_data.loc[:200, "c"] = np.nan  # c is entirely missing in the first partitions
            dask_frame = dd.from_pandas(baseline_data, npartitions=12)
            np.testing.assert_allclose(
                compute_results(dask_frame, make_data), compute_results(baseline_data, make_data), rtol=1e-5
            )
        assert lci.TOCISearch().fit(dask_frame).chain_ == lci.TOCISearch().fit(baseline_data).chain_

        baseline_data = make_continuous_data(0).assign(w=np.arange(600) % 3)
        # The query leaves empty partitions.
        dask_frame = dd.from_pandas(baseline_data, npartitions=6).query("index < 100 or index >= 300")
        actual, expected = (
            lci.LCIGaussianMLE().fit(GRAPH, data, data.w) for data in (dask_frame, dask_frame.compute())
        )
        pd.testing.assert_frame_equal(actual.covariance_, expected.covariance_, rtol=1e-12)
        with pytest.raises(lci.DataError, match="infinities in 'b'"):
            lci.LCIGaussianMLE().fit(GRAPH, dask_frame.assign(b=np.inf))
        with pytest.raises(lci.DataError, match="center"):
            lci.LCIRegression(["a ~ center(b)"]).fit(dask_frame)
