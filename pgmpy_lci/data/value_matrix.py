"""Mixed data as one float matrix of shape (columns, rows): state indices or continuous values, with NaN if missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.columns import factorize_column, to_float_array
from pgmpy_lci.data.counts import recode_column
from pgmpy_lci.data.moments import check_no_infinities


def to_value_matrix(frame: pd.DataFrame, states: Sequence[Sequence[Any] | None]) -> FloatArray:
    """Return the values of ``frame``. ``states`` has the states of each column, or None for a continuous one."""
    values = np.empty(frame.shape[::-1])
    for row, (name, column), column_states in zip(values, frame.items(), states, strict=True):
        if column_states is None:
            row[:] = to_float_array(column)
        else:
            row[:] = codes = recode_column(name, *factorize_column(column), column_states)
            row[codes < 0] = np.nan
    check_no_infinities(list(frame.columns), values.T)
    return values
