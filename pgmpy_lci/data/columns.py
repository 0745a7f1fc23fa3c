"""Infer the data type of a pandas column, and convert the column to floats or to integer codes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, DataType, FloatArray
from pgmpy_lci.data.states import NUMBER_PATTERN, check_missing_markers, is_number
from pgmpy_lci.errors import DataError

_NUMERIC_INFERRED_TYPES = {"floating", "integer", "mixed-integer-float", "decimal"}
_VALUES_PER_CACHE_BLOCK = 2**16
_MIN_NUMERIC_STRINGS = 12  # A string column with fewer distinct numeric strings is treated as category codes.
_MIN_ALPHANUMERIC_CODES = 3  # Fewer may be typing errors in a numeric column.


def is_categorical(dtype: Any) -> bool:
    """Return True if ``dtype`` is a pandas categorical or an Arrow dictionary."""
    return isinstance(dtype, pd.CategoricalDtype) or hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type")


def is_ordered_categorical(dtype: Any) -> bool:
    """Return True if ``dtype`` is an ordered pandas categorical or an ordered Arrow dictionary."""
    return is_categorical(dtype) and bool(getattr(dtype, "pyarrow_dtype", dtype).ordered)


def to_categorical(column: pd.Series) -> pd.Series:
    """Return a pandas categorical or Arrow dictionary ``column`` as a pandas categorical."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return pd.Series(column.array.__arrow_array__().to_pandas().array, index=column.index, name=column.name)


def get_category_levels(column: pd.Series) -> list[Any] | None:
    """Return the levels of ``column`` in their declared order, or None if it is not categorical."""
    return to_categorical(column).dtype.categories.tolist() if is_categorical(column.dtype) else None


def infer_column_data_type(column: pd.Series) -> DataType | None:
    """Return "gaussian" for floats and integers and "discrete" otherwise, as pgmpy does.

    Return None for an object column with no observed value.
    """
    if column.dtype.kind in "fiu":
        return "gaussian"
    if is_categorical(column.dtype) or column.dtype.kind == "b":
        return "discrete"
    if len(column) and isinstance(column.iloc[0], str):
        return "discrete"
    values = column.dropna()
    if values.empty:
        return None
    return "gaussian" if pd.api.types.infer_dtype(values.to_numpy()) in _NUMERIC_INFERRED_TYPES else "discrete"


def check_numeric_strings(column: pd.Series, labels: Sequence[Any]) -> None:
    """Raise if a string ``column`` with the distinct ``labels`` appears to be continuous.

    Each of its values would otherwise become a state.
    """
    if column.dtype.kind in "OU" and not is_categorical(column.dtype):
        strings = [str(label) for label in labels if label is not None]
        numeric_count = sum(map(bool, map(re.compile(NUMBER_PATTERN).fullmatch, strings)))
        if numeric_count >= _MIN_NUMERIC_STRINGS and numeric_count > len(strings) / 2 and not _are_codes(strings):
            raise _build_not_numeric_error(column, "If these are states, convert the column to a category dtype.")
        if numeric_count:
            check_missing_markers(column.name, strings)


def _are_codes(strings: Sequence[str]) -> bool:
    """Return True if ``strings`` are codes such as "206", "207a" and "V10", and not numbers with units or markers."""
    matches = [match for text in strings if (match := re.fullmatch(r"([A-Za-z]*)[0-9]+([A-Za-z]?)", text))]
    affixes = [match.groups() for match in matches if any(match.groups())]
    has_one_unit = len(set(affixes)) == 1 and not affixes[0][0]  # as in "10k" and "20k"
    return len(matches) == len(strings) and len(affixes) >= _MIN_ALPHANUMERIC_CODES and not has_one_unit


def to_float_array(column: pd.Series, allow_booleans: bool = False) -> FloatArray:
    """Return a continuous ``column`` as floats, with NaN for missing values."""
    if column.dtype.kind in ("fiub" if allow_booleans else "fiu"):
        return column.to_numpy(dtype=float, na_value=np.nan)
    missing_mask = column.isna()
    if infer_column_data_type(column) == "discrete" and not missing_mask.all():
        raise _build_not_numeric_error(column, "A discrete column requires a discrete model or score.")
    return np.where(missing_mask, np.nan, column.to_numpy(dtype=object)).astype(float)


def _build_not_numeric_error(column: pd.Series, hint: str) -> DataError:
    values = pd.Series(column.dropna().unique(), dtype=object)
    unparsable_values = values[pd.to_numeric(values.astype(str), errors="coerce").isna()].tolist()
    example = (unparsable_values or [value for value in values if not is_number(value)] or [*values, None])[0]
    return DataError(
        f"The column {column.name!r} is not numeric: it has dtype {column.dtype} and contains {example!r}. "
        f"Convert it with pandas.to_numeric, or read the file with decimal= and na_values= set. {hint}"
    )


def factorize_column(column: pd.Series) -> tuple[NDArray[Any], list[Any]]:
    """Return ``(codes, labels)`` for a discrete ``column``, such that row i has the value ``labels[codes[i]]``.

    Some labels may be unused. The label of a missing value is None.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub" and len(column):
        values = column.to_numpy()
        if values.dtype.kind == "b":
            return values.view(np.uint8), [False, True]
        if (downcast_result := _downcast_to_uint8(values)) is not None:  # Use the values as codes, to avoid hashing.
            return downcast_result[0], list(range(downcast_result[1] + 1))
    if is_categorical(column.dtype):
        categorical_column = to_categorical(column)
        codes, labels = categorical_column.array.codes, categorical_column.dtype.categories.tolist()
    elif np.all(column.array[:1].isna()) and column.isna().all():
        codes, labels = np.full(len(column), -1), []  # Some backends can't factorize an all-missing column.
    else:
        try:
            codes, unique_values = column.array.factorize()
        except (TypeError, NotImplementedError) as error:
            raise DataError(
                f"The column {column.name!r} contains values that can't be states: {error}. Convert them to strings."
            ) from None
        labels = unique_values.tolist()
    labels = [None if label != label else label for label in labels]  # Arrow distinguishes NaN from null.
    if len(codes) and codes.min() < 0:
        return codes + 1, [None, *labels]
    return codes, labels


def split_columns(frame: pd.DataFrame, column_mask: BoolArray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the columns of ``frame`` in ``column_mask``, and the others."""
    selected, others = (
        frame if mask.all() else frame.take(np.flatnonzero(mask), axis=1) for mask in (column_mask, ~column_mask)
    )
    return selected, others


def downcast_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a row-major ``frame`` of integers in [0, 255] as column-major uint8, and any other unchanged.

    This avoids one pass over the entire array for each column.
    """
    dtypes = set(frame.dtypes)
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    if len(frame) and isinstance(dtype, np.dtype) and dtype.kind in "iu":
        is_row_major = not frame.iloc[:, 0].to_numpy().flags.contiguous
        if is_row_major and (downcast_result := _downcast_to_uint8(frame.to_numpy())) is not None:
            return pd.DataFrame(np.asfortranarray(downcast_result[0]), columns=frame.columns, copy=False)
    return frame


def _downcast_to_uint8(values: NDArray[Any]) -> tuple[NDArray[np.uint8], int] | None:
    """Return ``values`` as uint8 and an inclusive upper bound on them, or None if any is outside [0, 255].

    Each block is checked while it is still in the CPU cache.
    """
    uint8_values, upper_bound = np.empty(values.shape, dtype=np.uint8), 0
    block_size = 1 + _VALUES_PER_CACHE_BLOCK // values[:1].size
    for start in range(0, len(values), block_size):
        block = uint8_values[start : start + block_size] = values[start : start + block_size]
        upper_bound |= int(np.bitwise_or.reduce(block, axis=None))
        if not 0 <= upper_bound < 256:
            return None
    return uint8_values, upper_bound
