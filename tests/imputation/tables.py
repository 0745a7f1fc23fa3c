"""Tables with missing values, and conversions between dataframe libraries, for the imputer's tests."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}


def convert_to_pandas(table):
    if isinstance(table, dd.DataFrame):
        return table.compute()
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def build_normal_frame(rng, row_count, names="abc"):
    """Return standard normal columns with pairwise correlation 0.5."""
    values = (rng.normal(size=(row_count, len(names))) + rng.normal(size=(row_count, 1))) / np.sqrt(2)
    return pd.DataFrame(values, columns=list(names))


def mask_at_random(rng, frame, fraction=0.2, columns=None):
    mask = rng.random(frame.shape) < fraction
    return frame.mask(mask if columns is None else mask & frame.columns.isin(columns))


def assert_completes(imputed, incomplete):
    """Assert that ``imputed`` has no missing value, and equals ``incomplete`` where that is observed."""
    assert not imputed.isna().any(axis=None)
    for name, column in incomplete.items():
        assert imputed[name][column.notna()].tolist() == column.dropna().tolist()
