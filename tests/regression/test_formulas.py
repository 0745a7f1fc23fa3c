"""A formula either evaluates identically under any partitioning of the rows, or raises an error."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

import pgmpy_lci as lci
from pgmpy_lci.data import dataset
from tests import reference_implementations as oracle

CROSS_ROW_TERMS = [
    "I(a > np.median(a))",
    "I(a - a.mean())",
    "np.minimum(a, np.quantile(a, 0.99))",
    "I(a.clip(upper=a.mean() + 2 * a.std()))",
    "np.cumsum(a)",
    "np.maximum.accumulate(b)",
    "I(a.rank())",
    "I(a.shift(1).fillna(0))",
    "I(a.groupby(g).transform('mean'))",
    "I(a * len(a))",
    "I(a / (a @ a))",
    "I(a - a[0])",
    "I(a.apply('cumsum'))",
    "np.isin(np.round(a, 2), np.round(b, 2))",
    "I(g.cat.codes)",
    "I(`a b` / `a b`.max())",
]
ROW_WISE_TERMS = [
    "I(a**2 - b)",
    "np.log1p(np.abs(a))",
    "np.where(a > b, a, 0)",
    "C(a > b)",
    "C(np.digitize(a, [-1, 0, 1]))",
    "I(a.clip(0, 1).round(1))",
    "I(g.isin(['p', 'q']))",
    "I(g.str.upper() == 'P')",
    "I(a.apply(lambda b: b**3))",
    "C(g, contr.treatment('q')):a",
    "C(np.where(a > 1, 'high', 'low'))",
    "exp(`a b`)",
    "Q('a b')",
]


@pytest.fixture
def data(rng):
    a, b = np.sort(rng.normal(size=600)), rng.normal(size=600)
    return pd.DataFrame({"a": a, "b": b, "a b": a + b, "g": np.repeat(list("pqr"), 200), "y": a + rng.normal(size=600)})


@pytest.mark.parametrize("term", CROSS_ROW_TERMS)
def test_cross_row_term_requires_full_training_data_in_memory(data, term, monkeypatch):
    model = lci.LCIRegression([f"y ~ {term}"])
    with pytest.raises(lci.DataError, match="other rows"):
        model.fit(dd.from_pandas(data, npartitions=6))
    expected = model.fit(data).coef_["y"]
    monkeypatch.setattr(dataset, "_VALUES_PER_CHUNK", 1)
    pd.testing.assert_series_equal(model.fit(data).coef_["y"], expected)
    assert model.predict(data).y.mean() == pytest.approx(data.y.mean())
    with pytest.raises(lci.DataError, match="other rows"):
        model.predict(data[:50])


def test_median_split_of_chunked_data_matches_statsmodels(data, monkeypatch):
    monkeypatch.setattr(dataset, "_VALUES_PER_CHUNK", 1)
    formula = "y ~ I(1.0 * (a > np.median(a)))"
    np.testing.assert_allclose(lci.LCIRegression([formula]).fit(data).coef_["y"], ols(formula, data).fit().params)
    with pytest.raises(lci.DataError, match="other rows"):
        lci.LCIRegression(["I(y - y.mean()) ~ a"]).fit(dd.from_pandas(data, npartitions=2))


@pytest.mark.parametrize("term", ROW_WISE_TERMS)
def test_row_wise_term_is_invariant_to_partitioning(data, term):
    dask_frame = dd.from_pandas(data, npartitions=6)
    actual, expected = (lci.LCIRegression([f"y ~ {term}"]).fit(frame) for frame in (dask_frame, data))
    pd.testing.assert_series_equal(actual.coef_["y"], expected.coef_["y"])
    pd.testing.assert_frame_equal(actual.predict(dask_frame).compute(), expected.predict(data))
    pd.testing.assert_frame_equal(expected.predict(data[:3]), expected.predict(data)[:3])


def test_empty_partitions_are_ignored_and_empty_training_data_raises(data):
    dask_frame = dd.from_pandas(data, npartitions=6).query("index >= 100 and (index < 300 or index >= 400)")
    actual, expected = (
        lci.LCIRegression(["y ~ a + g", "b ~ C(g)"]).fit(frame) for frame in (dask_frame, dask_frame.compute())
    )
    pd.testing.assert_frame_equal(actual.summary().table, expected.summary().table)
    pd.testing.assert_frame_equal(actual.predict(dask_frame).compute(), expected.predict(dask_frame.compute()))
    pd.testing.assert_frame_equal(actual.predict(data[:0]), actual.predict(data)[:0])
    for empty_data in (data[:0], dask_frame.query("a > 99")):
        with pytest.raises(lci.EstimationError, match="Too few rows"):
            lci.LCIRegression(["y ~ a + g"]).fit(empty_data)


def test_weights_stay_aligned_after_parquet_read_or_shuffle(data, tmp_path):
    data = data.assign(w=np.arange(600) % 4)
    dd.from_pandas(data, npartitions=12).to_parquet(tmp_path, write_index=False)
    parquet_frame, graph = dd.read_parquet(tmp_path), oracle.build_dag(["ay", "by"])
    shuffled_frame, expected = parquet_frame.shuffle("g"), lci.LCIGaussianMLE().fit(graph, data, data.w).covariance_
    for frame, weights in [
        (parquet_frame, parquet_frame.w),
        (parquet_frame, dd.read_parquet(tmp_path, "w")),
        (shuffled_frame, shuffled_frame.w),
    ]:
        pd.testing.assert_frame_equal(lci.LCIGaussianMLE().fit(graph, frame, weights).covariance_, expected)


@pytest.mark.parametrize("term", ["g", "C(g)", "a:C(g.str.upper())"])
def test_unseen_level_raises_regardless_of_warning_filters(data, term, monkeypatch):
    model = lci.LCIRegression([f"y ~ {term}"]).fit(data)
    monkeypatch.setattr(warnings, "simplefilter", lambda *args, **options: None)  # as if another thread had reset them
    with ThreadPoolExecutor(4) as executor:
        errors = [
            future.exception() for future in [executor.submit(model.predict, data.assign(g="z")) for _ in range(8)]
        ]
    assert all(isinstance(error, lci.DataError) and "'z'" in str(error).lower() for error in errors)
