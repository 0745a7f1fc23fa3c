"""``impute`` changes only the missing values, for every dtype in every library."""

import datetime as dt
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgmpy_lci as lci
from tests import reference_implementations as oracle

GRAPH = oracle.build_dag(["xy"])
SMALL_INTEGERS, LARGE_INTEGERS = [1, 2, 7], [2**53 + 1, 2**53 + 2, 2**62 + 1]
FLOATS, STRINGS, BOOLEANS = [0.5, 1.25, -3.0], ["b", "a", "c"], [True, False, True]
DECIMALS = [Decimal("0.10"), Decimal("12345678901234567.89"), Decimal("-3.33")]
DATES = [dt.date(2020, 1, day) for day in SMALL_INTEGERS]
DATETIMES = [dt.datetime(2020, 1, day, 3, 4, 5, 678) for day in SMALL_INTEGERS]
UTC_DATETIMES = [timestamp.replace(tzinfo=dt.UTC) for timestamp in DATETIMES]
DURATIONS, TIMES = [dt.timedelta(hours=n) for n in SMALL_INTEGERS], [dt.time(n) for n in SMALL_INTEGERS]
INTEGER_DTYPE_NAMES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

ARROW_CASES = [
    *((pa.type_for_alias(name), SMALL_INTEGERS) for name in INTEGER_DTYPE_NAMES),
    (pa.int64(), LARGE_INTEGERS),
    (pa.uint64(), [2**64 - 1, 2**64 - 2, 5]),
    (pa.float32(), FLOATS),
    (pa.float64(), FLOATS),
    (pa.decimal128(19, 2), DECIMALS),
    (pa.bool_(), BOOLEANS),
    (pa.string(), STRINGS),
    (pa.large_string(), STRINGS),
    (pa.binary(), [string.encode() for string in STRINGS]),
    (pa.dictionary(pa.int16(), pa.string(), ordered=True), STRINGS),
    (pa.dictionary(pa.int8(), pa.int64()), LARGE_INTEGERS),
    (pa.date32(), DATES),
    (pa.timestamp("us"), DATETIMES),
    (pa.timestamp("ns", "Asia/Tokyo"), UTC_DATETIMES),
    (pa.duration("s"), DURATIONS),
    (pa.time64("us"), TIMES),
]
POLARS_CASES = [
    *((getattr(pl, name.replace("int", "Int").replace("u", "U")), SMALL_INTEGERS) for name in INTEGER_DTYPE_NAMES),
    (pl.Int64, LARGE_INTEGERS),
    (pl.Float32, FLOATS),
    (pl.Float64, FLOATS),
    (pl.Decimal(19, 2), DECIMALS),
    (pl.Boolean, BOOLEANS),
    (pl.String, STRINGS),
    (pl.Categorical, STRINGS),
    (pl.Enum(["c", "unused", "b", "a"]), STRINGS),
    (pl.Date, DATES),
    (pl.Datetime("us"), DATETIMES),
    (pl.Datetime("ns", "Asia/Tokyo"), UTC_DATETIMES),
    (pl.Duration("ms"), DURATIONS),
    (pl.Time, TIMES),
]
PANDAS_CASES = [
    *((name.replace("int", "Int").replace("u", "U"), SMALL_INTEGERS) for name in INTEGER_DTYPE_NAMES),
    ("Int64", LARGE_INTEGERS),
    *((name, FLOATS) for name in ("float32", "float64", "Float32", "Float64")),
    ("boolean", BOOLEANS),
    ("string", STRINGS),
    (pd.CategoricalDtype(["c", "unused", "b", "a"], ordered=True), STRINGS),
    ("datetime64[us]", DATETIMES),
    ("datetime64[ns, Asia/Tokyo]", UTC_DATETIMES),
    ("timedelta64[ns]", DURATIONS),
    *((pd.ArrowDtype(dtype), values) for dtype, values in ARROW_CASES),
]
PANDAS_ONLY_CASES = [
    *((object, values) for values in (LARGE_INTEGERS, FLOATS, DECIMALS, STRINGS, BOOLEANS)),
    ("Sparse[float]", FLOATS),
]


def make_pandas_frame(x, y, dtype):
    column = pa.array(y, dtype.pyarrow_dtype) if isinstance(dtype, pd.ArrowDtype) else y
    return pd.DataFrame({"x": x, "y": pd.Series(column, dtype=dtype)})


LIBRARIES = {
    "pandas": (make_pandas_frame, PANDAS_CASES + PANDAS_ONLY_CASES),
    "dask": (lambda *columns: dd.from_pandas(make_pandas_frame(*columns), npartitions=3), PANDAS_CASES),
    "polars": (lambda x, y, dtype: pl.DataFrame({"x": x, "y": pl.Series(y, dtype=dtype)}), POLARS_CASES),
    "arrow": (
        lambda x, y, dtype: pa.table({"x": x, "y": pa.array(y, dtype)}),
        [*ARROW_CASES, (pa.string_view(), STRINGS)],
    ),
}
CASES = [(library, dtype, values) for library, (_, dtype_cases) in LIBRARIES.items() for dtype, values in dtype_cases]


def get_y_column(data, output_directory=None):
    """Return the values and the dtype of the column ``y`` of ``data``.

    For a Dask frame, also assert that every partition has the declared dtype, and write the frame to
    ``output_directory`` to check that it can be saved, if that is given.
    """
    if isinstance(data, dd.DataFrame):
        with dask.config.set(scheduler="sync"):
            declared_dtype = data.y.dtype
            assert all(partition.y.dtype == declared_dtype for partition in dask.compute(*data.to_delayed()))
            if output_directory:
                data.to_parquet(output_directory)
            data = data.compute()
    column = data["y"]
    return (column.to_pylist(), column.type) if isinstance(data, pa.Table) else (column.to_list(), column.dtype)


@pytest.mark.parametrize(("library", "dtype", "values"), CASES, ids=lambda value: str(value)[:24])
def test_impute_changes_only_missing_values(library, dtype, values, rng, tmp_path):
    x = rng.permutation(np.arange(36) % 3).tolist()
    missing_mask = (np.arange(36) % 5 == 1) & (np.arange(36) < 24)  # the last partition is complete
    make_data, complete_values = LIBRARIES[library][0], [values[state] for state in x]
    data = make_data(
        x,
        [None if is_missing else value for is_missing, value in zip(missing_mask, complete_values, strict=True)],
        dtype,
    )
    expected, original_dtype = get_y_column(make_data(x, complete_values, dtype))
    assert get_y_column(lci.LCIDiscreteMLE().fit(GRAPH, data).impute(data), tmp_path) == (expected, original_dtype)

    if type(values[0]) in (int, float, Decimal) and "dictionary" not in str(dtype):
        imputed = lci.LCIGaussianMLE().fit(GRAPH, data).impute(data)
        imputed_values, imputed_dtype = get_y_column(imputed, tmp_path)
        assert type(imputed) is type(data)
        assert all(
            value == original_value
            for is_missing, value, original_value in zip(missing_mask, imputed_values, complete_values, strict=True)
            if not is_missing
        )
        coefficients = np.polyfit(np.array(x)[~missing_mask], np.array(complete_values, dtype=float)[~missing_mask], 1)
        means = np.polyval(coefficients, x).clip(max=2.0**64)  # the upper limit of an integer column
        np.testing.assert_allclose(np.array(imputed_values, dtype=float)[missing_mask], means[missing_mask], rtol=1e-6)
        assert (imputed_dtype != original_dtype) == (values is SMALL_INTEGERS)


ALL_MISSING_DTYPES = {
    "pandas": ["float64", object, "string", "boolean", "Int8", "category", "datetime64[ns]", pd.ArrowDtype(pa.null())],
    "dask": ["float64", object, "boolean", "Int8", "datetime64[ns]"],
    "polars": [pl.Null, pl.String, pl.Float64, pl.Int8, pl.Boolean, pl.Categorical, pl.Date],
    "arrow": [pa.null(), pa.string(), pa.float64(), pa.int8(), pa.bool_(), pa.dictionary(pa.int8(), pa.string())],
}


@pytest.mark.parametrize(
    ("library", "dtype"),
    [(library, dtype) for library in ALL_MISSING_DTYPES for dtype in ALL_MISSING_DTYPES[library]],
    ids=str,
)
def test_all_missing_column_of_any_dtype_is_imputed(library, dtype, tmp_path):
    data, x = LIBRARIES[library][0]([0, 1, 2], [None] * 3, dtype), [0, 1, 2] * 2
    for values in (STRINGS, LARGE_INTEGERS, FLOATS, BOOLEANS):
        estimator = lci.LCIDiscreteMLE().fit(GRAPH, pd.DataFrame({"x": x, "y": values * 2}))
        imputed_values = get_y_column(estimator.impute(data), tmp_path)[0]
        assert (imputed_values, list(map(type, imputed_values))) == (values, list(map(type, values)))
    estimator = lci.LCIGaussianMLE().fit(GRAPH, pd.DataFrame({"x": x, "y": [0, 1.5, 3, 1, 2.5, 4]}))
    assert get_y_column(estimator.impute(data), tmp_path)[0] == pytest.approx([0.5, 2, 3.5])


@pytest.mark.parametrize(
    ("library", "dtype", "values"),
    [
        *((library, "Int8", values) for library in ("pandas", "dask") for values in ([1, 300], [1, 0.5])),
        *((library, pd.CategoricalDtype(["a"]), ["a", "b"]) for library in ("pandas", "dask")),
        ("pandas", "float32", [0.5, 0.1]),
        ("polars", pl.Int8, [1, 300]),
        ("polars", pl.Enum(["a"]), ["a", "b"]),
        ("polars", pl.Categorical, ["a", "b"]),
        ("arrow", pa.int8(), [1, 300]),
        ("arrow", pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
    ],
    ids=str,
)
def test_impute_widens_a_dtype_that_cannot_represent_a_state(library, dtype, values, tmp_path):
    estimator = lci.LCIDiscreteMLE().fit(GRAPH, pd.DataFrame({"x": [0, 1], "y": values}))
    data = LIBRARIES[library][0]([0, 0, 1], [values[0], values[0], None], dtype)
    assert get_y_column(estimator.impute(data), tmp_path)[0] == [values[0], *values]


def test_widened_arrow_column_converts_back_to_pandas():
    data = pa.Table.from_pandas(pd.DataFrame({"y": [1, 2, None]}, index=list("pqr"), dtype="Int64"))
    imputed = lci.LCIGaussianMLE().fit(oracle.build_dag([], "y"), data).impute(data)
    assert imputed.to_pandas().y.to_dict() == {"p": 1, "q": 2, "r": 1.5}


def test_impute_supports_lazy_frames_with_nondeterministic_row_order(rng):
    x = rng.normal(size=900)
    data = pl.DataFrame(
        {"key": range(900), "x": x, "y": np.where(np.arange(900) % 9, x + rng.normal(size=900), np.nan)}
    )
    estimator = lci.LCIGaussianMLE().fit(GRAPH, data)
    for lazy_frame in (
        data.lazy().unique(),
        data.lazy().select(pl.struct(pl.all()).shuffle().alias("row")).unnest("row"),
    ):
        np.testing.assert_allclose(estimator.impute(lazy_frame).sort("key"), estimator.impute(data), rtol=1e-12)
