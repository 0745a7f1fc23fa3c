"""Assign imputed values to the missing positions of a pandas column.

Observed values never change, and the dtype changes only if it can't represent the imputed values. These are a float
array for a continuous variable, and an object array of states for a discrete variable.
"""

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray
from pgmpy_lci.data.columns import is_categorical, to_categorical

type ImputedValues = dict[int, tuple[BoolArray, NDArray[Any]]]  # column index -> (missing mask, imputed values)

_MAX_EXACT_FLOAT_INTEGER = 2**53


def extract_imputed_values(
    missing_mask: BoolArray, completed_values: FloatArray, row_indices: IndexArray
) -> ImputedValues:
    """Return the imputed values of each continuous column that has missing values.

    ``missing_mask`` has shape (rows, columns). ``completed_values`` contains only the rows in ``row_indices``.
    """
    column_indices = np.flatnonzero(missing_mask.any(axis=0)).tolist()
    return {j: (missing_mask[:, j], completed_values[missing_mask[row_indices, j], j]) for j in column_indices}


def extract_imputed_states(missing_mask: BoolArray, codes: IntArray, states: Sequence[Sequence[Any]]) -> ImputedValues:
    """Return the imputed states of each discrete column that has missing values.

    ``missing_mask`` and the completed ``codes`` have shape (columns, rows).
    """
    column_indices = np.flatnonzero(missing_mask.any(axis=1)).tolist()
    state_arrays = {j: np.fromiter(states[j], dtype=object) for j in column_indices}
    return {j: (missing_mask[j], state_arrays[j][codes[j, missing_mask[j]]]) for j in column_indices}


def find_common_dtype(column: pd.Series, values: NDArray[Any]) -> Any:
    """Return a dtype for both ``values`` and the observed values of ``column``, preferring ``column.dtype``."""
    if values.dtype.kind == column.dtype.kind == "f":
        return column.dtype
    if column.dtype == np.float64 and all(type(state) is float for state in values):
        return column.dtype
    observed_values = column.dropna()
    if values.dtype.kind == "f":
        return _find_continuous_dtype(observed_values)
    states = list(dict.fromkeys(values))
    if is_categorical(column.dtype):
        return _extend_categorical_dtype(column, states)
    if observed_values.empty:  # The dtype of an all-missing column is only a file reader's default.
        inferred_dtype = pd.Series(states).dtype
        is_same_class = _classify_dtype(column.dtype) == _classify_dtype(inferred_dtype)
        return column.dtype if is_same_class and _can_represent(column.dtype, states) else inferred_dtype
    if _can_represent(column.dtype, states):
        return column.dtype
    all_values = [*observed_values.unique().tolist(), *states]
    wider_dtypes = (_get_dtype_with_same_backend(column.dtype, name) for name in ("int64", "float64"))
    return next((dtype for dtype in wider_dtypes if _can_represent(dtype, all_values)), np.dtype(object))


def select_representative_values(column: pd.Series) -> pd.Series:
    """Return the few values of ``column`` that determine the result of :func:`find_common_dtype`.

    These are one missing value, one observed value and, for an integer dtype, the minimum and the maximum.
    """
    missing_mask = column.isna().to_numpy()
    observed_values = column[~missing_mask]
    has_integers = column.dtype.kind in "iu" and len(observed_values) > 0
    extreme_indices = [observed_values.argmin(), observed_values.argmax()] if has_integers else []
    return pd.concat([column[missing_mask].head(1), observed_values.head(1), observed_values.iloc[extreme_indices]])


def fill_column(column: pd.Series, missing_mask: BoolArray, values: NDArray[Any], dtype: Any) -> pd.Series:
    """Return a copy of ``column`` with ``values`` at ``missing_mask``. ``dtype`` is from :func:`find_common_dtype`."""
    if isinstance(dtype, np.dtype) and dtype.kind == "f" and column.dtype == dtype:
        float_values = column.to_numpy(copy=True)
        float_values[missing_mask] = values
        return pd.Series(float_values, index=column.index, name=column.name, copy=False)
    converted_values = _round_to_dtype(dtype, values, column) if values.dtype.kind == "f" else values.tolist()
    imputed_series = pd.Series(converted_values, dtype=dtype)
    if missing_mask.all():
        return _build_series_like(column, imputed_series.array, dtype)
    original_array = (to_categorical(column) if isinstance(dtype, pd.CategoricalDtype) else column).astype(dtype).array
    concatenated_array = type(original_array)._concat_same_type([original_array, imputed_series.array])
    return _build_series_like(column, concatenated_array.take(compute_splice_indices(missing_mask)), dtype)


def _build_series_like(column: pd.Series, values: Any, dtype: Any) -> pd.Series:
    """Return ``values`` with the index and name of ``column``. Without the copy, categorical codes are read-only."""
    return pd.Series(values, index=column.index, name=column.name, dtype=dtype).copy()


def compute_splice_indices(missing_mask: BoolArray) -> IndexArray:
    """Return the ``take`` indices that move imputed values, appended to their column, to the missing positions."""
    indices = np.arange(len(missing_mask))
    indices[missing_mask] = np.arange(len(missing_mask), len(missing_mask) + np.count_nonzero(missing_mask))
    return indices


def _find_continuous_dtype(observed_values: pd.Series) -> Any:
    """Return the dtype of a column after float imputation. Integers that float64 would round keep their dtype."""
    dtype = observed_values.dtype
    if dtype.kind in "iu":
        max_magnitude = 0 if observed_values.empty else max(-int(observed_values.min()), int(observed_values.max()))
        is_exact_as_float = max_magnitude <= _MAX_EXACT_FLOAT_INTEGER
        return _get_dtype_with_same_backend(dtype, "float64") if is_exact_as_float else dtype
    return dtype if dtype.kind == "f" or len(observed_values) or _is_decimal(dtype) else np.dtype(float)


def _extend_categorical_dtype(column: pd.Series, states: Sequence[Any]) -> Any:
    """Return the dtype of the categorical ``column``, with any new ``states`` appended to its levels."""
    categorical_dtype = to_categorical(column).dtype
    levels = categorical_dtype.categories.tolist()
    new_levels = [state for state in states if state not in levels]
    if not new_levels:
        return column.dtype
    # Dask can concatenate partitions only if their categories have the same dtype.
    levels_dtype = find_common_dtype(pd.Series(categorical_dtype.categories), np.fromiter(states, dtype=object))
    categories = pd.Index([*levels, *new_levels], dtype=levels_dtype, tupleize_cols=False)
    return pd.CategoricalDtype(categories, categorical_dtype.ordered)


def _round_to_dtype(dtype: Any, values: FloatArray, column: pd.Series) -> Any:
    """Round ``values`` to the nearest values of an integer or decimal ``dtype``. Otherwise return them unchanged."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.numpy_dtype)
        return [min(max(round(value), limits.min), limits.max) for value in values.tolist()]
    if _is_decimal(dtype):
        precision, scale = dtype.pyarrow_dtype.precision, dtype.pyarrow_dtype.scale
        return round_to_decimals(values, precision, scale)
    if dtype == np.dtype(object) and any(isinstance(value, Decimal) for value in column.dropna().head(1)):
        return [Decimal(repr(value)) for value in values.tolist()]
    return values


def round_to_decimals(values: FloatArray, precision: int, scale: int) -> list[Decimal]:
    """Round and clip ``values`` to decimals of at most ``precision`` digits, of which ``scale`` are fractional."""
    context, max_decimal = Context(prec=precision), Decimal((0, (9,) * precision, -scale))
    clipped_values = (min(max(Decimal(value), max_decimal.copy_negate()), max_decimal) for value in values.tolist())
    return [value.quantize(max_decimal, context=context) for value in clipped_values]


def _is_decimal(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and dtype.type is Decimal


def _can_represent(dtype: Any, states: list[Any]) -> bool:
    try:
        with np.errstate(all="ignore"):
            return bool(pd.Series(states, dtype=dtype).tolist() == states)
    except TypeError, ValueError, OverflowError, NotImplementedError:
        return False


def _classify_dtype(dtype: Any) -> str:
    """Return ``dtype.kind``, with integers mapped to the code of floats, and strings to the code of objects."""
    return {"i": "f", "u": "f", "U": "O"}.get(dtype.kind, dtype.kind)


def _get_dtype_with_same_backend(dtype: Any, name: str) -> Any:
    """Return the 64-bit dtype ``name`` in the backend of ``dtype``: NumPy, pandas masked arrays or Arrow."""
    if isinstance(dtype, pd.ArrowDtype):
        return pd.api.types.pandas_dtype(f"{name}[pyarrow]")
    return np.dtype(name) if isinstance(dtype, np.dtype) else pd.api.types.pandas_dtype(name.capitalize())
