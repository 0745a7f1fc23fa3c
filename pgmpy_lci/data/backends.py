"""Lossless conversion of polars and Arrow columns to pandas and back. A ``narwhals_frame`` wraps either library."""

import json
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray
from pgmpy_lci.data.arrow_encodings import decode_array, encode_array
from pgmpy_lci.data.assignment import compute_splice_indices, fill_column, find_common_dtype, round_to_decimals


def collect_frame(narwhals_frame: Any) -> Any:
    return narwhals_frame.collect() if isinstance(narwhals_frame, nw.LazyFrame) else narwhals_frame


def to_pandas(narwhals_frame: Any) -> pd.DataFrame:
    """Convert an eager ``narwhals_frame`` through NumPy, since polars' ``to_pandas`` requires pyarrow."""
    arrays = {series.name: _to_array(_decode_series(series)) for series in narwhals_frame.iter_columns()}
    return pd.DataFrame(arrays, copy=False)


def fill_native_column(narwhals_frame: Any, column: pd.Series, missing_mask: BoolArray, values: NDArray[Any]) -> Any:
    """Return a copy of the eager ``narwhals_frame`` with ``values`` at ``missing_mask`` in one column.

    ``column`` is that column as :func:`to_pandas` returned it. If the dtype is unchanged, only ``values`` are
    converted, and the observed values stay in their native library.
    """
    series = _decode_series(narwhals_frame[column.name])
    if series.dtype == nw.Decimal and values.dtype.kind == "f":
        precision, scale = _get_precision_and_scale(series)
        new_values, is_same_dtype = pd.Series(round_to_decimals(values, precision, scale)), True
    else:
        completed_column = fill_column(column, missing_mask, values, find_common_dtype(column, values))
        is_same_dtype = completed_column.dtype == column.dtype and (column.dtype != object or not missing_mask.all())
        is_categorical = isinstance(completed_column.dtype, pd.CategoricalDtype)
        new_values = completed_column[missing_mask] if is_same_dtype and not is_categorical else completed_column
    native_frame = narwhals_frame.to_native()
    if narwhals_frame.implementation.is_pyarrow():
        native_frame = _replace_arrow_column(native_frame, series.name, new_values, missing_mask, is_same_dtype)
    elif narwhals_frame.implementation.is_polars():
        native_frame = _replace_polars_column(native_frame, series.name, new_values, missing_mask, is_same_dtype)
    else:
        raise TypeError(
            "Missing values can be imputed in pandas, polars, Arrow and Dask data frames, not in "
            f"{narwhals_frame.implementation}. Convert the data to one of these."
        )
    return nw.from_native(native_frame)


def _decode_series(series: Any) -> Any:
    if not series.implementation.is_pyarrow():
        return series
    return nw.from_native(decode_array(series.to_native()), series_only=True).alias(series.name)


def _to_array(series: Any) -> Any:
    """Return the values of a narwhals ``series`` as a NumPy array or a pandas extension array."""
    dtype = series.dtype
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        return series.to_native().to_pandas().array
    if dtype == nw.Enum:
        return _convert_polars_categorical(series, list(dtype.categories), ordered=True)
    if dtype == nw.Categorical:  # polars declares no levels for this dtype.
        return _convert_polars_categorical(series, sorted(series.unique().drop_nulls().to_list()), ordered=False)
    if dtype in (nw.Int128, nw.UInt128):
        return np.array(series.to_list(), dtype=object)
    if (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():  # NumPy would cast to float or object.
        array_class = pd.arrays.IntegerArray if dtype.is_integer() else pd.arrays.BooleanArray
        return array_class(series.fill_null(0 if dtype.is_integer() else False).to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:  # NumPy has no time zones, and gets the times in UTC.
        utc_times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(utc_times, tz="UTC").tz_convert(dtype.time_zone).array
    if dtype == nw.Unknown and series.null_count() == len(series):
        return np.full(len(series), None)
    return series.to_numpy()


def _convert_polars_categorical(series: Any, levels: list[str], ordered: bool) -> pd.Categorical:
    """Convert ``series`` through its integer codes, to avoid allocating a string for each row."""
    import polars as pl

    codes = series.to_native().cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(-1)
    return pd.Categorical.from_codes(codes.to_numpy(), levels, ordered=ordered)


def _get_precision_and_scale(series: Any) -> tuple[int, int]:
    """Return the total and the fractional number of digits of a decimal ``series``."""
    native_series = series.to_native()
    dtype = native_series.type if series.implementation.is_pyarrow() else native_series.dtype
    return dtype.precision or 38, dtype.scale


def _to_numpy_or_list(column: pd.Series) -> Any:
    """Return a complete ``column`` as a NumPy array if it is numeric, boolean or timezone-naive time, else a list."""
    if column.dtype.kind in "fiubmM" and not isinstance(column.dtype, pd.DatetimeTZDtype):
        values = column.to_numpy()
        # polars doesn't support seconds as a time unit.
        is_in_seconds = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "s"
        return values.astype(f"{values.dtype.kind}8[ms]") if is_in_seconds else values
    return column.tolist()


def _replace_polars_column(
    polars_frame: Any, name: str, new_values: pd.Series, missing_mask: BoolArray, is_same_dtype: bool
) -> Any:
    """Return ``polars_frame`` with the column ``name`` imputed.

    ``new_values`` has only the imputed values if ``is_same_dtype`` and it is not categorical, else the full column.
    """
    import polars as pl

    original_series, has_categories = polars_frame[name], isinstance(new_values.dtype, pd.CategoricalDtype)
    if has_categories and all(isinstance(level, str) for level in new_values.cat.categories):
        levels = new_values.cat.categories.tolist()
        dtype = pl.Enum(levels) if original_series.dtype == pl.Enum else original_series.dtype
        level_by_code = pl.Series(name, levels).cast(dtype)
        return polars_frame.with_columns(level_by_code.gather(new_values.cat.codes.to_numpy(dtype=np.intp)))
    series = pl.Series(name, _to_numpy_or_list(new_values))
    if is_same_dtype and not has_categories:
        concatenated_series = pl.concat([original_series, series.cast(original_series.dtype)])
        series = concatenated_series.gather(compute_splice_indices(missing_mask))
    return polars_frame.with_columns(series)


def _replace_arrow_column(
    arrow_table: Any, name: str, new_values: pd.Series, missing_mask: BoolArray, is_same_dtype: bool
) -> Any:
    """Return ``arrow_table`` with the column ``name`` imputed. See :func:`_replace_polars_column`."""
    import pyarrow as pa

    index = arrow_table.schema.get_field_index(name)
    original_type = arrow_table[name].type
    decoded_array = decode_array(arrow_table[name])
    decoded_type = decoded_array.type
    if isinstance(new_values.dtype, pd.CategoricalDtype):
        array = pa.array(new_values.array)
        if is_same_dtype or array.type.index_type.bit_width <= decoded_type.index_type.bit_width:
            value_type = decoded_type.value_type if is_same_dtype or not missing_mask.all() else array.type.value_type
            array = array.cast(pa.dictionary(decoded_type.index_type, value_type, decoded_type.ordered))
    elif is_same_dtype:
        imputed_array = pa.array(_to_numpy_or_list(new_values)).cast(decoded_type)
        array = pa.chunked_array([*decoded_array.chunks, imputed_array]).take(compute_splice_indices(missing_mask))
    else:
        array = pa.array(_to_numpy_or_list(new_values))
    array = encode_array(array, original_type)
    arrow_table = arrow_table.set_column(index, arrow_table.field(index).with_type(array.type), array)
    if array.type == original_type or (pandas_metadata := arrow_table.schema.pandas_metadata) is None:
        return arrow_table
    # A table created from pandas stores the original dtypes in its metadata, and to_pandas would cast the column back.
    pandas_metadata["columns"] = [entry for entry in pandas_metadata["columns"] if entry["field_name"] != name]
    return arrow_table.replace_schema_metadata({**arrow_table.schema.metadata, b"pandas": json.dumps(pandas_metadata)})
