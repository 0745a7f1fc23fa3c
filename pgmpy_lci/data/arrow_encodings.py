"""Decode the Arrow encodings that pandas and Arrow's compute kernels don't support, and restore them after imputation.

These are run-end encoding, string and binary views, and dictionaries whose values include a null, NaN or duplicate.
pyarrow is optional, so it is imported only for a column that Arrow stores.
"""

from typing import Any

import pandas as pd


def decode_array(array: Any) -> Any:
    """Return a ``ChunkedArray`` with the same values, in which the validity bitmap marks every null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    decoded_type = _get_decoded_type(array.type)
    if pa.types.is_dictionary(array.type):
        return pa.chunked_array([_normalize_dictionary(chunk, decoded_type) for chunk in array.chunks], decoded_type)
    if pa.types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    return array.cast(decoded_type)


def encode_array(array: Any, original_type: Any) -> Any:
    """Invert :func:`decode_array`. If imputation changed the value type, only run-end encoding is restored."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(original_type):
        return pc.run_end_encode(array, run_end_type=original_type.run_end_type)
    return array.cast(original_type) if array.type == _get_decoded_type(original_type) else array


def needs_decoding(dtype: Any) -> bool:
    """Return True if :func:`decode_array` may change a pandas column of this ``dtype``."""
    if not isinstance(dtype, pd.ArrowDtype):
        return False
    import pyarrow as pa

    return pa.types.is_dictionary(dtype.pyarrow_dtype) or _get_decoded_type(dtype.pyarrow_dtype) != dtype.pyarrow_dtype


def decode_frame(frame: Any) -> Any:
    """Decode the ``ArrowDtype`` columns of a pandas or Dask ``frame``, without modifying it."""
    dtypes = (frame if isinstance(frame, pd.DataFrame) else frame._meta).dtypes
    indices = [index for index, dtype in enumerate(dtypes) if needs_decoding(dtype)]
    if not indices:
        return frame
    if not isinstance(frame, pd.DataFrame):
        return frame.map_partitions(decode_frame, meta=decode_frame(frame._meta), enforce_metadata=False)
    decoded_frame = frame.copy(deep=False)
    for index in indices:
        array = decode_array(frame.iloc[:, index].array.__arrow_array__())
        decoded_frame.isetitem(index, pd.arrays.ArrowExtensionArray(array))
    return decoded_frame


def encode_column(column: pd.Series, original_dtype: Any) -> pd.Series:
    """Apply :func:`encode_array` to a pandas ``column`` that had ``original_dtype`` before :func:`decode_frame`."""
    if not (needs_decoding(original_dtype) and isinstance(column.dtype, pd.ArrowDtype)):
        return column
    array = encode_array(column.array.__arrow_array__(), original_dtype.pyarrow_dtype)
    return pd.Series(pd.arrays.ArrowExtensionArray(array), index=column.index, name=column.name)


def _get_decoded_type(arrow_type: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_run_end_encoded(arrow_type):
        return arrow_type.value_type
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, _get_decoded_type(arrow_type.value_type), arrow_type.ordered)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(arrow_type, arrow_type)


def _normalize_dictionary(chunk: Any, decoded_type: Any) -> Any:
    """Remove nulls, NaNs and duplicates from the dictionary of ``chunk``. Rows with a null or NaN get a null index."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values, indices = chunk.dictionary.cast(decoded_type.value_type), chunk.indices
    levels = values.filter(pc.invert(values.is_null(nan_is_null=True))).unique()
    if len(levels) < len(values):
        indices = pc.index_in(values, levels, skip_nulls=True).cast(indices.type).take(indices)
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=decoded_type.ordered)
