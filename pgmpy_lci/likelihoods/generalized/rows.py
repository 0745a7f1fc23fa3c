"""Repeated passes over the rows of a dataset, in chunks that fit in the CPU cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import Design, DesignRows
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.value_matrix import to_value_matrix

# Takes a function that returns a list of statistics of a chunk, and returns their sums over all chunks.
type SumOverChunks = Callable[[Callable[[DesignRows], list[Any]]], list[Any]]

_VALUES_PER_CHUNK, _MAX_CHUNK_SIZE = 2**19, 8_000
_MAX_CACHED_VALUES = 2**22  # the design matrix of more is rebuilt in each pass


class ValueRows(NamedTuple):
    """Weighted rows of state indices and continuous values in original units, with NaN for missing values."""

    values: FloatArray  # (columns, rows)
    weights: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray) -> ValueRows:
        return cls(values, np.ones(values.shape[1]))

    @classmethod
    def concatenate(cls, chunks: Sequence[ValueRows]) -> ValueRows:
        if len(chunks) == 1:
            return chunks[0]
        return cls(np.hstack([chunk.values for chunk in chunks]), np.concatenate([chunk.weights for chunk in chunks]))

    def take(self, indices: Any) -> ValueRows:
        return ValueRows(self.values[:, indices], self.weights[indices])

    def iter_design_rows(self, design: Design) -> Iterator[DesignRows]:
        """Yield the encoded rows in at least one chunk."""
        chunk_size = max(min(_VALUES_PER_CHUNK // design.column_count, _MAX_CHUNK_SIZE), 4 * design.column_count)
        for start in range(0, len(self.weights) or 1, chunk_size):
            values, weights = self.take(slice(start, start + chunk_size))
            yield DesignRows.from_observed(design, design.encode(values), weights)


@dataclass(frozen=True)
class RowSource:
    """The rows of ``dataset``. They are converted once into ``chunks``, except for Dask data, which is read again."""

    dataset: Dataset
    states: Sequence[Sequence[Any] | None]
    chunks: list[ValueRows] | None

    @classmethod
    def from_dataset(cls, dataset: Dataset, states: Sequence[Sequence[Any] | None]) -> RowSource:
        source = cls(dataset, states, None)
        if not isinstance(dataset.frame, pd.DataFrame):
            return source
        return cls(dataset, states, source.summarize(lambda rows: [rows], lambda lists: list(chain(*lists))))

    def summarize[Statistic](
        self, compute_statistic: Callable[[ValueRows], Statistic], merge: Callable[[Sequence[Statistic]], Statistic]
    ) -> Statistic:
        if self.chunks is not None:
            return merge(list(map(compute_statistic, self.chunks)))
        return self.dataset.summarize(partial(_apply_to_frame, compute_statistic, self.states), merge)

    def collect(self) -> ValueRows:
        """Return all rows in memory."""
        return self.summarize(lambda rows: rows, ValueRows.concatenate)

    def encode(self, design: Design) -> SumOverChunks:
        """Return a function that makes one pass over the rows, in which each node is active where it is observed."""
        if self.chunks is not None:
            return encode_chunks(design, self.chunks)
        return lambda function: self.summarize(partial(_encode_and_sum, design, function), sum_lists)


def encode_chunks(design: Design, chunks: Sequence[ValueRows]) -> SumOverChunks:
    """Return a function that makes one pass over ``chunks``, in which each node is active where it is observed."""
    if design.column_count * sum(len(rows.weights) for rows in chunks) > _MAX_CACHED_VALUES:
        return lambda function: sum_lists([_encode_and_sum(design, function, rows) for rows in chunks])
    return partial(sum_over_rows, [design_rows for rows in chunks for design_rows in rows.iter_design_rows(design)])


def sum_over_rows(chunks: Iterable[DesignRows], function: Callable[[DesignRows], list[Any]]) -> list[Any]:
    return sum_lists(map(function, chunks))


def sum_lists(lists: Iterable[list[Any]]) -> list[Any]:
    """Return the elementwise sum of ``lists``."""
    return reduce(lambda totals, statistics: list(map(add, totals, statistics, strict=True)), lists)


def _encode_and_sum(design: Design, function: Callable[[DesignRows], list[Any]], rows: ValueRows) -> list[Any]:
    return sum_over_rows(rows.iter_design_rows(design), function)


def _apply_to_frame[Statistic](
    function: Callable[[ValueRows], Statistic],
    states: Sequence[Sequence[Any] | None],
    frame: pd.DataFrame,
    weights: Weights,
) -> Statistic:
    return function(ValueRows(to_value_matrix(frame, states), np.ones(len(frame)) if weights is None else weights))
