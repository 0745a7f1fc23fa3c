"""Dates, times and durations as floats, so that they can predict other columns and be imputed."""

import datetime
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.errors import DataError

_RESOLUTIONS = ("D", "s", "ms", "us", "ns")
_EPOCH = np.datetime64(0, "s")
_TYPES_BY_DESCRIPTION: dict[str, Any] = {
    "periods": pd.Period,
    "durations": datetime.timedelta | np.timedelta64,
    "dates": datetime.date | np.datetime64,
    "times of day": datetime.time,
}


@dataclass(frozen=True)
class TemporalCodec:
    """Counts the ``resolution``, the coarsest unit that represents every training value, so that dates stay dates.

    Days are counted in the column's time zone, and smaller units in UTC.
    """

    resolution: str
    example: Any  # a value of the column's type, time zone and frequency

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> TemporalCodec:
        """Return the codec of the only column of ``dataset``."""
        resolution_index, example = dataset.summarize(_inspect_frame, partial(max, key=lambda item: item[0]))
        return cls(_RESOLUTIONS[resolution_index], example)

    def encode(self, column: pd.Series) -> FloatArray:
        """Return the number of units since the epoch, or in a duration, with NaN for missing values."""
        durations = _to_durations(column, self.example, is_local=self.resolution == "D")
        return durations / np.timedelta64(1, self.resolution)  # type: ignore[call-overload]

    def decode(self, values: FloatArray) -> NDArray[Any]:
        """Round ``values`` to whole units, and return them as an object array of the column's type."""
        durations, example = values.round().astype(np.int64).astype(f"m8[{self.resolution}]"), self.example
        if isinstance(example, pd.Period):
            return pd.PeriodIndex.from_ordinals(durations.view(np.int64), freq=example.freq).to_numpy(dtype=object)
        if isinstance(example, datetime.timedelta):
            index = pd.TimedeltaIndex(durations)
            return index.to_numpy(dtype=object) if isinstance(example, pd.Timedelta) else index.to_pytimedelta()
        if isinstance(example, datetime.time):  # a value outside the day would wrap around midnight
            max_count = np.timedelta64(1, "D").astype(durations.dtype).astype(np.int64) - 1
            return pd.DatetimeIndex(_EPOCH + durations.view(np.int64).clip(0, max_count).view(durations.dtype)).time
        timestamps = pd.DatetimeIndex(_EPOCH + durations)
        if not isinstance(example, datetime.datetime):
            return timestamps.date
        if example.tzinfo is not None and self.resolution == "D":
            is_dst = np.ones(len(timestamps), dtype=bool)  # the first of two midnights
            timestamps = timestamps.tz_localize(example.tzinfo, ambiguous=is_dst, nonexistent="shift_forward")
        elif example.tzinfo is not None:
            timestamps = timestamps.tz_localize("UTC").tz_convert(example.tzinfo)
        return timestamps.to_numpy(dtype=object) if isinstance(example, pd.Timestamp) else timestamps.to_pydatetime()


def _inspect_frame(frame: pd.DataFrame, weights: Weights) -> tuple[int, Any]:
    """Return the index of the resolution of the only column, or −1 if it is empty, and a value of its type."""
    column = frame.iloc[:, 0].dropna()
    if column.empty:
        return -1, None
    example = _build_example(column.iloc[0])
    durations = _to_durations(column, example, is_local=True)
    return next(
        i for i, unit in enumerate(_RESOLUTIONS) if (durations.astype(f"m8[{unit}]") == durations).all()
    ), example


def _build_example(value: Any) -> Any:
    """Return a constant of the type of ``value``, so that a pickle holds no training value."""
    match value:
        case pd.Period():
            return pd.Period(ordinal=0, freq=value.freq)
        case pd.Timedelta() | np.timedelta64():
            return pd.Timedelta(0)
        case datetime.timedelta():
            return datetime.timedelta()
        case pd.Timestamp() | np.datetime64():
            return pd.Timestamp(0, tz=getattr(value, "tzinfo", None))
        case datetime.datetime():
            return datetime.datetime(1970, 1, 1, tzinfo=value.tzinfo)
        case datetime.date():
            return datetime.date(1970, 1, 1)
    return datetime.time()


def _to_durations(column: pd.Series, example: Any, is_local: bool) -> NDArray[np.timedelta64]:
    """Return the time since the epoch or midnight of each value, with NaT if missing. A period counts as one day.

    ``column`` must be of the same temporal type as ``example``. If ``is_local``, the epoch is that of its time zone.
    """
    observed_values = column.dropna()
    if observed_values.empty:
        return np.full(len(column), np.timedelta64("NaT", "s"))
    description = next(
        description for description, types in _TYPES_BY_DESCRIPTION.items() if isinstance(example, types)
    )
    try:
        if not isinstance(value := observed_values.iloc[0], _TYPES_BY_DESCRIPTION[description]):
            raise TypeError(f"it contains {value!r}")
        if description == "periods":
            return pd.PeriodIndex(column, freq=example.freq).asi8.view("m8[D]")
        if description == "durations":
            return pd.TimedeltaIndex(column).to_numpy()
        if description == "times of day":
            return pd.TimedeltaIndex(column.astype(object).map(str, na_action="ignore")).to_numpy()
        timestamps = pd.DatetimeIndex(pd.to_datetime(column, utc=True))
        if is_local and getattr(value, "tzinfo", None) is not None:
            timestamps = timestamps.tz_convert(getattr(example, "tzinfo", None))
        return timestamps.tz_localize(None).to_numpy() - _EPOCH
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The column {column.name!r} must hold only {description}, but {error}. Convert it with "
            "pandas.to_datetime or pandas.to_timedelta."
        ) from None
