"""An additional pass over the rows of a dataset, for sums that its sufficient statistics don't determine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci.data.columns import split_columns
from pgmpy_lci.data.counts import encode_states
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import to_float_matrix

_VALUES_PER_CHUNK = 2**20


@dataclass(frozen=True)
class RowChunks:
    """The rows of ``dataset``, followed by ``in_memory_rows``. They are processed in chunks, with one group per row."""

    dataset: Dataset | None
    encode_frame: Callable[[pd.DataFrame, Weights], GroupedStatistics]
    in_memory_rows: GroupedStatistics | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, template: GroupedStatistics) -> RowChunks:
        """Encode the rows of ``dataset`` with the columns, states and center of its statistics, ``template``."""
        return cls(dataset.select_columns(template.columns), partial(encode_rows, template.drop_rows()))

    @classmethod
    def from_memory(cls, rows: GroupedStatistics) -> RowChunks:
        return cls(None, partial(encode_rows, rows), rows)

    def map_rows(self, transform: Callable[[GroupedStatistics], GroupedStatistics]) -> RowChunks:
        """Return the rows with ``transform`` applied: lazily for ``dataset``, and eagerly for ``in_memory_rows``."""
        return RowChunks(
            self.dataset,
            partial(_apply_to_frame, transform, self.encode_frame),
            self.in_memory_rows and transform(self.in_memory_rows),
        )

    def summarize[Statistic](
        self,
        compute_statistic: Callable[[GroupedStatistics], Statistic],
        merge: Callable[[Sequence[Statistic]], Statistic],
        values_per_row: int,
        min_chunk_size: int = 64,
    ) -> Statistic:
        """Apply ``compute_statistic`` to each chunk, and ``merge`` the results in order.

        ``values_per_row`` is the number of values that ``compute_statistic`` may allocate per row. It sets the chunk
        size, which is at least ``min_chunk_size`` rows.
        """
        chunk_size = max(_VALUES_PER_CHUNK // values_per_row, min_chunk_size)
        summarize_rows = partial(_summarize_in_chunks, compute_statistic, merge, chunk_size)
        statistics: list[Statistic] = []
        if self.dataset is not None:
            summarize_frame = partial(_apply_to_frame, summarize_rows, self.encode_frame)
            statistics.append(self.dataset.summarize(summarize_frame, merge))
        if self.in_memory_rows is not None:
            statistics.append(summarize_rows(self.in_memory_rows))
        return merge(statistics) if len(statistics) > 1 else statistics[0]


def sum_arrays(arrays: Sequence[Any]) -> Any:
    """Return the elementwise sum of ``arrays``. This is the merge function for statistics that are sums."""
    return reduce(np.add, arrays)


def encode_rows(template: GroupedStatistics, frame: pd.DataFrame, weights: Weights) -> GroupedStatistics:
    """Return one group per row of ``frame``, with the columns, states and center of ``template``."""
    discrete_frame, continuous_frame = split_columns(frame, template.is_discrete)
    codes = encode_states(discrete_frame, template.counts.states)
    return template.with_rows(codes, to_float_matrix(continuous_frame) - template.center, weights)


def _apply_to_frame[Statistic](
    function: Callable[[GroupedStatistics], Statistic],
    encode_frame: Callable[[pd.DataFrame, Weights], GroupedStatistics],
    frame: pd.DataFrame,
    weights: Weights,
) -> Statistic:
    return function(encode_frame(frame, weights))


def _summarize_in_chunks[Statistic](
    compute_statistic: Callable[[GroupedStatistics], Statistic],
    merge: Callable[[Sequence[Statistic]], Statistic],
    chunk_size: int,
    rows: GroupedStatistics,
) -> Statistic:
    statistic = compute_statistic(rows.take(slice(chunk_size)))
    for start in range(chunk_size, len(rows.weights), chunk_size):
        statistic = merge([statistic, compute_statistic(rows.take(slice(start, start + chunk_size)))])
    return statistic
