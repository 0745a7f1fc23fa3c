"""Read the user's data from any supported library as pandas chunks, and compute mergeable statistics on them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe

from pgmpy_lci._types import BoolArray, FloatArray, Node
from pgmpy_lci.data.arrow_encodings import decode_frame, encode_column
from pgmpy_lci.data.assignment import ImputedValues, fill_column, find_common_dtype, select_representative_values
from pgmpy_lci.data.backends import collect_frame, fill_native_column, to_pandas
from pgmpy_lci.data.columns import to_float_array
from pgmpy_lci.errors import DataError, format_names

type Weights = FloatArray | None

_VALUES_PER_CHUNK = 2**23  # Large data is read in chunks of about this size, so that it is never copied in full.
_MERGE_FAN_IN = 8
_INTEGER_TOLERANCE = 1e-9  # The rounding error allowed in a frequency weight.
_MAX_FREQUENCY_WEIGHT = 2.0**53  # Above this, every float is an integer.
_WEIGHT_COLUMN = "pgmpy_lci sample_weight"


class Dataset:
    """Selected ``columns`` of pandas, Dask, polars or Arrow ``data``, with weights. Other columns are not read."""

    def __init__(self, data: Any, columns: Sequence[Node] | None = None, sample_weight: Any = None) -> None:
        self._source = data
        self.available_columns = available_columns = get_column_names(data)
        self._narwhals_frame = None if _is_pandas_or_dask(data) else nw.from_native(data)
        self.columns = tuple(available_columns if columns is None else columns)
        self._column_indices = _locate_columns(self.columns, available_columns)
        self._weights = sample_weight
        self.weight_divisor = 1.0
        self.has_sampling_weights = False

    @cached_property
    def frame(self) -> Any:
        """The selected columns, as a pandas or Dask data frame."""
        if self._narwhals_frame is not None:
            return to_pandas(collect_frame(self._narwhals_frame.select(self.columns)))
        if is_dask_dataframe(self._source):
            return decode_frame(self._source[list(self.columns)])
        has_all_columns = self._column_indices == list(range(self._source.shape[1]))
        return decode_frame(self._source if has_all_columns else self._source.take(self._column_indices, axis=1))

    def select_columns(self, columns: Sequence[Node]) -> Dataset:
        """Return a dataset of ``columns``, whose source is the converted :attr:`frame`."""
        return self if tuple(columns) == self.columns else self._with_source(self.frame, columns)

    def select_source_columns(self, columns: Sequence[Node]) -> Dataset:
        """Return a dataset of ``columns``. Unlike :meth:`select_columns`, keep the original source and its library."""
        return self._with_source(self._source, columns)

    def with_frame(self, frame: Any) -> Dataset:
        """Return a dataset of ``frame``, which has the same rows and columns, with the same weights."""
        return self._with_source(frame, self.columns)

    def collect_source(self) -> Dataset:
        """Return a dataset whose lazy polars query has been run, once. Other sources, including Dask, are unchanged."""
        if not isinstance(self._narwhals_frame, nw.LazyFrame):
            return self
        return self._with_source(collect_frame(self._narwhals_frame).to_native(), self.columns)

    def reload_source(self) -> Dataset:
        """Return an uncached dataset, which reads the current contents of the source on first use."""
        return self.select_source_columns(self.columns)

    def _with_source(self, data: Any, columns: Sequence[Node]) -> Dataset:
        """Return a dataset of ``columns`` of ``data``, with the same weights."""
        dataset = Dataset(data, columns, self._weights)
        dataset.weight_divisor, dataset.has_sampling_weights = self.weight_divisor, self.has_sampling_weights
        return dataset

    @property
    def is_in_memory(self) -> bool:
        return not is_dask_dataframe(self._source) and not isinstance(self._narwhals_frame, nw.LazyFrame)

    def classify_weights(self) -> tuple[bool, bool]:
        """Return whether all positive weights are integers, and whether all are 1. The dataset must have weights."""
        first_column = self.select_columns(self.columns[:1])
        are_integers, are_ones = first_column.summarize(_classify_weights, partial(np.all, axis=0))
        return bool(are_integers), bool(are_ones)

    def count_observed_rows(self) -> int:
        """Count the rows with a positive weight and an observed value. The dataset must have weights."""
        return int(self.summarize(_compute_weight_and_row_count, partial(np.sum, axis=0))[1])

    def with_sampling_weights(self) -> Dataset:
        """Scale the weights to a mean of 1 over the rows with an observed value. The dataset must have weights."""
        total_weight, row_count = self.summarize(_compute_weight_and_row_count, partial(np.sum, axis=0))
        dataset = self._with_source(self._source, self.columns)
        dataset.weight_divisor = float(total_weight / row_count) if row_count else 1.0
        dataset.has_sampling_weights = True
        return dataset

    @property
    def has_weights(self) -> bool:
        return self._weights is not None

    def get_first_rows(self, row_count: int) -> pd.DataFrame:
        """Return at most ``row_count`` rows of positive weight.

        For Dask, only the first partition is read, and the result is empty if there are weights.
        """
        if not isinstance(self.frame, pd.DataFrame):
            return self.frame.partitions[0].compute().head(row_count) if self._weights is None else self.frame._meta
        if self._weights is None:
            return self.frame.head(row_count)
        return self.frame.iloc[np.flatnonzero(_check_weights(self._weights, self.frame))[:row_count]]

    def summarize[Statistic](
        self,
        compute_statistic: Callable[[pd.DataFrame, Weights], Statistic],
        merge: Callable[[Sequence[Statistic]], Statistic],
    ) -> Statistic:
        """Apply ``compute_statistic`` to each chunk of rows and ``merge`` the results. Rows of weight 0 are dropped."""
        summarize_partition = partial(_summarize_partition, compute_statistic, merge, self.weight_divisor)
        if isinstance(self.frame, pd.DataFrame):
            return summarize_partition(self.frame, self._weights)

        from dask.delayed import delayed

        if self._weights is None:
            delayed_summarize = delayed(partial(summarize_partition, sample_weight=None), traverse=False)
        else:
            delayed_summarize = delayed(partial(_split_weight_column, summarize_partition), traverse=False)
        tasks = list(map(delayed_summarize, self._partitions))
        while len(tasks) > 1:
            starts = range(0, len(tasks), _MERGE_FAN_IN)
            tasks = [delayed(merge)(tasks[start : start + _MERGE_FAN_IN]) for start in starts]
        return tasks[0].compute()

    @cached_property
    def _partitions(self) -> list[Any]:
        """The delayed Dask partitions, each with any weights as its last column.

        Rows and weights come from one expression, so that an upstream shuffle orders them identically. Dask's full
        optimizer is skipped, since it would fuse the input files of the rows and of the weights differently.
        """
        if self._weights is None:
            return self.frame.to_delayed()
        if getattr(self._weights, "npartitions", None) != self.frame.npartitions:
            raise DataError(
                "The sample_weight of a Dask data frame must be a Dask Series with the same partitions "
                f"(npartitions={self.frame.npartitions}). Pass a column of that data frame."
            )
        meta = _append_weight_column(self.frame._meta, [])
        weighted_frame = self.frame.map_partitions(
            _append_weight_column, self._weights, meta=meta, enforce_metadata=False
        )
        return weighted_frame.simplify().to_delayed(optimize_graph=False)

    def map_rows(self, function: Callable[[pd.DataFrame], pd.DataFrame], dtypes: dict[Any, Any]) -> Any:
        """Apply ``function``, which returns one row per input row, with the output ``dtypes``.

        Return a Dask data frame for Dask input, and a pandas data frame otherwise.
        """
        if isinstance(self.frame, pd.DataFrame):
            return function(self.frame)
        return self.frame.map_partitions(function, meta=dtypes)

    def resample_rows(self, rng: np.random.Generator) -> Any:
        """Return a bootstrap sample of :attr:`frame`. Dask data is resampled within each partition."""
        return self.frame.sample(frac=1, replace=True, random_state=int(rng.integers(2**32)))

    def mask_values(self, values: Mapping[Node, Sequence[Any]]) -> Dataset:
        """Return a dataset in which ``values[name]`` are missing values in each column ``name``."""
        dtypes = dict(self.frame.dtypes.items()) | dict.fromkeys(values, object)
        return self.with_frame(self.map_rows(partial(_mask_values, values), dtypes))

    def split_in_half(self, rng: np.random.Generator) -> tuple[Any, Any]:
        """Split the rows at random into two data frames, each of which preserves the row order."""
        if not isinstance(self.frame, pd.DataFrame):
            return tuple(self.frame.random_split([0.5, 0.5], random_state=int(rng.integers(2**32))))
        is_first_half = rng.permutation(len(self.frame)) % 2 == 0
        return self.frame.iloc[is_first_half], self.frame.iloc[~is_first_half]

    def fill_missing_values(
        self, impute_frame: Callable[[pd.DataFrame], ImputedValues], states: Sequence[Sequence[Any] | None]
    ) -> Any:
        """Return a copy of the entire source, in its library, with the selected columns imputed by ``impute_frame``.

        ``states[j]`` lists the values that may be imputed in column j, or is None for a continuous column.
        """
        if self._narwhals_frame is not None:
            eager_frame = collect_frame(self._narwhals_frame)  # Collect once: a lazy query's row order may vary.
            frame = to_pandas(eager_frame.select(self.columns))
            for j, (missing_mask, values) in impute_frame(frame).items():
                eager_frame = fill_native_column(eager_frame, frame.iloc[:, j], missing_mask, values)
            return eager_frame.to_native()
        if isinstance(self._source, pd.DataFrame):
            return _fill_partition(impute_frame, self._column_indices, {}, {}, self._source)
        dtypes = self._resolve_imputed_dtypes(states)
        meta = self._source._meta.copy()
        for j, dtype in dtypes.items():
            empty_column = pd.Series([], index=meta.index, dtype=dtype)
            source_index = self._column_indices[j]
            meta.isetitem(source_index, encode_column(empty_column, meta.dtypes.iloc[source_index]))
        unknown_categories = {j: states[j] or () for j in range(len(self.columns)) if j not in dtypes}
        fill_partition = partial(_fill_partition, impute_frame, self._column_indices, dtypes, unknown_categories)
        return self._source.map_partitions(fill_partition, meta=meta, enforce_metadata=False)

    def _resolve_imputed_dtypes(self, states: Sequence[Sequence[Any] | None]) -> dict[int, Any]:
        """Return, by column index, the dtypes that all Dask partitions will have after imputation.

        The rows are read only if a dtype may change.
        """
        from dask.dataframe.utils import has_known_categories

        dtypes, unresolved_columns = {}, {}
        for j, (_, column) in enumerate(self.frame._meta.items()):
            column_states = states[j]
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            if column_states is not None and is_categorical and not has_known_categories(column):
                continue  # The levels may differ between partitions.
            values = np.zeros(1) if column_states is None else np.fromiter(column_states, dtype=object)
            dtypes[j] = column.dtype
            is_non_nullable = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub"
            if not is_non_nullable and find_common_dtype(column, values) != column.dtype:
                unresolved_columns[j] = values
        if unresolved_columns:
            unresolved_dataset = Dataset(self._source, [self.columns[j] for j in unresolved_columns])
            representatives = unresolved_dataset.summarize(
                lambda frame, _: [select_representative_values(column) for _, column in frame.items()],
                lambda chunks: [select_representative_values(pd.concat(parts)) for parts in zip(*chunks, strict=True)],
            )
            for (j, values), representative_values in zip(unresolved_columns.items(), representatives, strict=True):
                if representative_values.isna().any():
                    dtypes[j] = find_common_dtype(representative_values, values)
        return dtypes


def is_dataframe(data: Any) -> bool:
    """Return True if ``data`` is a pandas, Dask, polars or Arrow data frame, or another that narwhals supports."""
    return _is_pandas_or_dask(data) or isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def get_column_names(data: Any) -> list[Any]:
    if not is_dataframe(data):
        raise TypeError(f"Expected a pandas, polars, Arrow or Dask data frame, not a {type(data).__name__}.")
    return list(data.columns) if _is_pandas_or_dask(data) else nw.from_native(data).collect_schema().names()


def _is_pandas_or_dask(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or is_dask_dataframe(data)


def _locate_columns(columns: Sequence[Node], available_columns: Sequence[Node]) -> list[int]:
    """Return the index in ``available_columns`` of each of ``columns``. Raise unless each occurs exactly once."""
    if not columns:
        raise DataError("There are no variables to read: the model has no nodes, or the data has no columns.")
    name_counts = Counter(available_columns)
    if absent_columns := [name for name in columns if name not in name_counts]:
        requested_columns = set(columns)
        unused_columns = {str(name).lower(): name for name in available_columns if name not in requested_columns}
        hints = [
            f" Is {name!r} the column {unused_columns[match]!r}?"
            for name in absent_columns[:3]
            for match in get_close_matches(str(name).lower(), unused_columns, n=1)
        ]
        raise DataError(f"The data has no column for {format_names(absent_columns)}.{''.join(hints)}")
    if duplicate_columns := [name for name in dict.fromkeys(columns) if name_counts[name] > 1]:
        raise DataError(f"The data has more than one column named {format_names(duplicate_columns)}. Keep one of each.")
    index_by_name = {name: j for j, name in enumerate(available_columns)}
    return [index_by_name[name] for name in columns]


def _summarize_partition[Statistic](
    compute_statistic: Callable[[pd.DataFrame, Weights], Statistic],
    merge: Callable[[Sequence[Statistic]], Statistic],
    weight_divisor: float,
    frame: pd.DataFrame,
    sample_weight: Any,
) -> Statistic:
    """Return the statistic of the rows of ``frame`` with positive weight, in chunks if ``frame`` is large."""
    weights = None if sample_weight is None else _check_weights(sample_weight, frame) / weight_divisor
    if weights is not None and not weights.all():
        frame, weights = frame.iloc[weights > 0], weights[weights > 0]
    chunk_size = max(_VALUES_PER_CHUNK // frame.shape[1], 50 * frame.shape[1])
    if len(frame) <= 2 * chunk_size:
        return compute_statistic(frame, weights)
    chunks = [slice(start, start + chunk_size) for start in range(0, len(frame), chunk_size)]
    statistics = [compute_statistic(frame.iloc[chunk], None if weights is None else weights[chunk]) for chunk in chunks]
    return merge(statistics)


def _mask_values(values: Mapping[Node, Sequence[Any]], frame: pd.DataFrame) -> pd.DataFrame:
    columns = [
        column.astype(object).mask(column.isin(values[name])) if name in values else column
        for name, column in frame.items()
    ]
    return pd.concat(columns, axis=1).set_axis(frame.columns, axis=1)


def _classify_weights(frame: pd.DataFrame, weights: Any) -> BoolArray:
    """Return two booleans: whether all ``weights`` are positive integers, and whether all are 1."""
    nearest_integers = weights.round().clip(1, _MAX_FREQUENCY_WEIGHT)
    are_integers = (abs(weights - nearest_integers) < _INTEGER_TOLERANCE).all()
    are_ones = (abs(weights - 1) < _INTEGER_TOLERANCE).all()
    return np.array([are_integers, are_ones])


def _compute_weight_and_row_count(frame: pd.DataFrame, weights: Any) -> FloatArray:
    """Return ``[total weight, row count]`` of the rows of ``frame`` with an observed value."""
    has_observed_value = frame.notna().any(axis=1).to_numpy()
    return np.array([weights @ has_observed_value, has_observed_value.sum()])


def _append_weight_column(frame: pd.DataFrame, sample_weight: Any) -> pd.DataFrame:
    weighted_frame = frame.copy(deep=False)
    weighted_frame.insert(frame.shape[1], _WEIGHT_COLUMN, _check_weights(sample_weight, frame))
    return weighted_frame


def _split_weight_column[Result](function: Callable[[pd.DataFrame, Any], Result], frame: pd.DataFrame) -> Result:
    """Call ``function`` with the rows and the weights of a ``frame`` from :func:`_append_weight_column`."""
    return function(frame.iloc[:, :-1], frame.iloc[:, -1])


def _check_weights(sample_weight: Any, frame: pd.DataFrame) -> FloatArray:
    """Validate ``sample_weight`` against the rows of ``frame``, and return it as a 1-D float array."""
    weights = to_float_array(pd.Series(np.ravel(np.asarray(sample_weight)), name="sample_weight"), allow_booleans=True)
    if len(weights) != len(frame):
        raise DataError(f"sample_weight has {len(weights):,} entries for {len(frame):,} rows. Pass one weight per row.")
    weight_index = sample_weight.index if isinstance(sample_weight, pd.Series) else frame.index
    if not weight_index.equals(frame.index) and weight_index.isin(frame.index).all():
        raise DataError(
            "sample_weight has the data's index in another order. Pass sample_weight.loc[data.index] to match by "
            "label, or sample_weight.to_numpy() to match by position."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(
            "Each sample_weight must be a finite number, and not negative; got "
            f"{weights[~np.isfinite(weights) | (weights < 0)][0]}."
        )
    return weights


def _fill_partition(
    impute_frame: Callable[[pd.DataFrame], ImputedValues],
    column_indices: list[int],
    dtypes: dict[int, Any],
    unknown_categories: Mapping[int, Sequence[Any]],
    frame: pd.DataFrame,
) -> pd.DataFrame:
    """Return a copy of ``frame`` with the columns at ``column_indices`` imputed.

    A column with no entry in ``dtypes`` gets the dtype that the values of this partition require.

    ``unknown_categories`` has the model's states for each Dask column with unknown categories. Every partition gains
    all of them, so that the partitions' dtypes stay compatible whichever values are imputed.
    """
    imputed_frame = frame.set_axis(frame.columns, axis=1)  # A copy, which is lazy under pandas' copy-on-write.
    decoded_frame = decode_frame(frame.iloc[:, column_indices])
    imputed_values = impute_frame(decoded_frame)
    dtypes = dtypes | {
        j: find_common_dtype(decoded_frame.iloc[:, j], np.fromiter(states, dtype=object))
        for j, states in unknown_categories.items()
    }
    for j in sorted(imputed_values.keys() | dtypes.keys()):
        column = decoded_frame.iloc[:, j]
        if j in imputed_values:
            missing_mask, values = imputed_values[j]
            dtype = dtypes[j] if j in dtypes else find_common_dtype(column, values)
            column = fill_column(column, missing_mask, values, dtype)
        else:
            column = column.astype(dtypes[j])
        imputed_frame.isetitem(column_indices[j], encode_column(column, frame.iloc[:, column_indices[j]].dtype))
    return imputed_frame
