"""Dates, times and durations predict other columns, and are imputed in their own dtype."""

import datetime
from functools import cache

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pgmpy_lci as lci
from tests.imputation.tables import CONVERTERS, assert_completes, convert_to_pandas, mask_at_random

START = pd.Timestamp("2021-01-01")


def build_dates(days):
    return pd.Series(START + pd.to_timedelta(days, unit="D"))


BUILDERS = {
    **{unit: lambda days, unit=unit: build_dates(days).dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "microseconds": lambda days: build_dates(days).dt.as_unit("ns") + pd.to_timedelta(days, unit="us"),
    "zoned": lambda days: build_dates(days + 0.25).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "zoned_dates": lambda days: build_dates(days).dt.tz_localize("Europe/Paris"),
    "timedelta": lambda days: pd.Series(pd.to_timedelta(days, unit="D")),
    "timedelta_objects": lambda days: pd.Series([datetime.timedelta(int(day)) for day in days], dtype=object),
    "date": lambda days: build_dates(days).dt.date,
    "time": lambda days: build_dates(days / 512).dt.time,
    "datetime": lambda days: build_dates(days).dt.to_pydatetime(),
    "period": lambda days: pd.Series(pd.PeriodIndex.from_ordinals(days, freq="M")),
    "arrow_date": lambda days: build_dates(days).dt.date.astype(pd.ArrowDtype(pa.date32())),
    "arrow_timestamp": lambda days: build_dates(days).astype(pd.ArrowDtype(pa.timestamp("ms", "UTC"))),
    "arrow_duration": lambda days: pd.Series(pd.to_timedelta(days, unit="D")).astype(pd.ArrowDtype(pa.duration("s"))),
}


def build_frames(rng, column_type):
    """Return a complete table in which ``x`` nearly determines ``when``, and a copy with missing ``when``."""
    days = rng.integers(400, size=80)
    complete = pd.DataFrame({"x": days + rng.normal(size=80), "when": BUILDERS[column_type](days)})
    return complete, complete.assign(when=complete.when.where(complete.index % 4 > 0))


@pytest.mark.parametrize("column_type", BUILDERS)
def test_temporal_column_is_imputed_in_its_dtype(rng, column_type):
    complete, data = build_frames(rng, column_type)
    imputer = lci.LCIImputer().fit(data)
    matched = imputer.draw(data, 1)[0]
    assert set(matched.when) == set(data.when.dropna())
    predicted = imputer.transform(data)
    for imputed in matched, predicted, imputer.set_params(method="model").draw(data, 1)[0]:
        assert_completes(imputed, data)
        assert imputed.when.dtype == data.when.dtype
        assert set(map(type, imputed.when)) == set(map(type, complete.when))
        assert imputed.when.rank().corr(complete.when.rank()) > 0.98
    for missing_column in None, np.nan, data.when.where(data.x > 1e9):
        assert imputer.transform(data.assign(when=missing_column)).when[0] == predicted.when[0]


@cache
def impute_with_pandas(column_type):
    """Return an incomplete table and its point imputation."""
    data = build_frames(np.random.default_rng(0), column_type)[1]
    return data, lci.LCIImputer().fit_transform(data)


@pytest.mark.parametrize("library", ["polars", "arrow", "dask"])
@pytest.mark.parametrize("column_type", ["ms", "zoned", "zoned_dates", "timedelta", "date", "time"])
def test_temporal_imputation_of_other_libraries_matches_pandas(column_type, library):
    data, expected = impute_with_pandas(column_type)
    with dask.config.set({"dataframe.convert-string": False}):
        table = CONVERTERS[library](data)
        imputer = lci.LCIImputer().fit(table)
        imputed = imputer.transform(table)
    expected = expected if library == "dask" else convert_to_pandas(CONVERTERS[library](expected))
    collected = convert_to_pandas(imputed)
    assert collected.when.tolist() == expected.when.tolist()
    if library == "dask":
        assert imputed.when.dtype == collected.when.dtype == data.when.dtype
        return
    assert imputed.schema == imputer.draw(table, 1)[0].schema == table.schema
    assert imputer.transform(table[:1]).schema == table.schema  # its only date is missing


@pytest.mark.parametrize("column_type", ["ns", "zoned_dates"])
def test_dates_have_no_time_of_day(rng, column_type):
    data = build_frames(rng, column_type)[1]
    imputer = lci.LCIImputer(method="model").fit(data)
    for imputed in imputer.transform(data), imputer.draw(data, 1)[0]:
        assert set(imputed.when.dt.time) == {datetime.time()}


def test_sampled_times_of_day_do_not_wrap_around_midnight(rng):
    seconds = rng.exponential(600, size=200).round()
    data = pd.DataFrame({"x": rng.normal(size=200), "when": pd.to_datetime(seconds, unit="s").time})
    data = mask_at_random(rng, data, 0.4, ["when"])
    assert lci.LCIImputer(method="model").fit(data).draw(data, 1)[0].when.max() < datetime.time(6)


@pytest.mark.parametrize("dates", [[START], [START, START + pd.Timedelta(days=7)]])
def test_column_with_one_or_two_dates_is_imputed_with_them(rng, dates):
    data = mask_at_random(rng, pd.DataFrame({"x": rng.normal(size=60), "when": dates * (60 // len(dates))}))
    assert set(lci.LCIImputer().fit(data).draw(data, 1)[0].when) == set(dates)


@pytest.mark.parametrize("method", ["pmm", "model"])
def test_end_date_equals_start_date_plus_duration(rng, method):
    data = pd.DataFrame({"start": build_dates(rng.integers(400, size=150))})
    data["stay"] = pd.to_timedelta(rng.integers(90, size=150), unit="D")
    data["end"] = data.start + data.stay
    imputer, data = lci.LCIImputer(method=method).fit(mask_at_random(rng, data)), mask_at_random(rng, data, 0.6)
    for imputed in imputer.transform(data), *imputer.draw(data, 2):
        assert_completes(imputed, data)
        assert (imputed.end == imputed.start + imputed.stay).all()


def test_mean_is_unbiased_if_missingness_depends_on_date(rng):
    days = rng.integers(1000, size=2000)
    y = pd.Series(days / 300 + rng.normal(size=2000))
    data = pd.DataFrame({"when": build_dates(days), "y": y.mask(rng.random(2000) < days / 1200)})
    assert data.y.mean() < y.mean() - 0.25
    imputed_means = [imputed.y.mean() for imputed in lci.LCIImputer().fit(data).draw(data, 5)]
    assert np.mean(imputed_means) == pytest.approx(y.mean(), abs=0.08)


@pytest.mark.parametrize("value", ["2021-01-01", 3.0, pd.Timedelta(days=1)])
def test_new_rows_with_another_type_in_date_column_raise(rng, value):
    data = build_frames(rng, "s")[1]
    with pytest.raises(lci.DataError, match="'when'"):
        lci.LCIImputer().fit(data).transform(data.assign(when=value))
