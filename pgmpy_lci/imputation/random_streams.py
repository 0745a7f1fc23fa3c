"""Derive part of the seed of ``LCIImputer.draw`` from its argument, so that different tables get different streams."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray

_MAX_SHORT_ROW_COUNT = 32
_BINS_PER_RANGE = 1e4 * np.pi  # irrational, so that no value on a regular grid is at the boundary of two bins


def hash_values(values: FloatArray, states: Sequence[Sequence[Any] | None], ranges: FloatArray) -> int:
    """Return a hash of ``values`` that does not depend on the units of a column or on the order of its states.

    ``values`` has shape (columns, rows), and ``ranges`` has the training minimum and maximum of each column. The hash
    covers the missingness mask and the comparisons of consecutive rows. Those don't distinguish short tables, such as
    single records, so for them it also covers each state, and each continuous value's position in its range.
    """
    checksum = zlib.crc32(np.packbits(np.isnan(values)))
    for column, column_states, (lower, upper) in zip(values, states, ranges.T, strict=True):
        compare = np.greater if column_states is None else np.equal
        checksum = zlib.crc32(np.packbits(compare(column[1:], column[:-1])), checksum)
        if len(column) > _MAX_SHORT_ROW_COUNT:
            continue
        observed_values = column[~np.isnan(column)]
        if column_states is not None:
            checksum = zlib.crc32(ascii([str(column_states[int(i)]) for i in observed_values]).encode(), checksum)
        elif lower < upper:
            bins = np.floor((observed_values - lower) / (upper - lower) * _BINS_PER_RANGE + 0.5)
            checksum = zlib.crc32(bins.astype("<f8"), checksum)
    return checksum
