"""Convert between the user's table and the matrix that a model imputes. Its rows need not be the training rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, FloatArray, Node
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.columns import factorize_column, is_categorical
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.states import check_label_variants
from pgmpy_lci.data.value_matrix import to_value_matrix
from pgmpy_lci.errors import format_names, warn_user
from pgmpy_lci.imputation.columns import ModeledColumns, encode_temporal
from pgmpy_lci.imputation.engine import MissingValues
from pgmpy_lci.imputation.model import ImputationModel

_MAX_INTEGER_MAGNITUDE = 2.0**63  # exclusive bound for a cast to int64


@dataclass(frozen=True)
class DatasetImputer:
    columns: ModeledColumns
    model: ImputationModel

    def impute_point_predictions(self, dataset: Dataset) -> Any:
        """Return a copy of the data in ``dataset``, with each missing value replaced by its point prediction."""
        return dataset.select_source_columns(self.columns.names).fill_missing_values(self._predict_frame, self._states)

    def iter_imputed_datasets(
        self, dataset: Dataset, iter_draws: Callable[[FloatArray], Iterator[MissingValues]], uses_donors: bool
    ) -> Iterator[Any]:
        """Yield an imputed copy of the in-memory ``dataset`` for each item that ``iter_draws`` yields for its values.

        If ``uses_donors``, integer columns keep their dtype, provided that the donors' values are integers.
        """
        names = self.columns.names
        frame = dataset.select_columns(names).frame
        values, unseen_masks = self._read_frame(frame)
        missing_mask = np.isnan(values)
        integer_indices = {j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "iu" and self._states[j] is None}
        for missing_values in iter_draws(values):
            imputed_values = self._decode_values(missing_values, missing_mask, unseen_masks)
            for j in integer_indices.intersection(imputed_values) if uses_donors else ():
                imputed_values[j] = imputed_values[j][0], _cast_to_integer_if_lossless(imputed_values[j][1])
            reindexed_values = dict(enumerate(imputed_values.values()))
            yield dataset.select_source_columns([names[j] for j in imputed_values] or names).fill_missing_values(
                partial(_get_precomputed_values, reindexed_values), self._states
            )

    @property
    def _states(self) -> list[Any]:
        """The values that may be imputed in each column, or None if they are floats."""
        codecs, pairs = self.columns.codecs, zip(self.columns.names, self.model.states, strict=True)
        return [[codecs[name].example] if name in codecs else states for name, states in pairs]

    def _predict_frame(self, frame: pd.DataFrame) -> ImputedValues:
        values, unseen_masks = self._read_frame(frame)
        return self._decode_values(self.model.predict(values), np.isnan(values), unseen_masks)

    def _read_frame(self, frame: pd.DataFrame) -> tuple[FloatArray, dict[int, BoolArray]]:
        """Return the values of ``frame``, with states unseen in training as missing, and their masks by column."""
        masked_frame, unseen_masks = encode_temporal(self.columns.codecs, frame), {}
        for j, (name, states) in enumerate(zip(self.columns.names, self.model.states, strict=True)):
            if states is None:
                continue
            (codes, labels), known_states = factorize_column(frame.iloc[:, j]), {None, *states}
            used_codes = np.flatnonzero(np.bincount(codes)).tolist()
            if unseen_codes := [i for i in used_codes if labels[i] not in known_states]:
                if not is_categorical(frame.dtypes.iloc[j]):
                    check_label_variants(name, [*states, *(labels[i] for i in unseen_codes)], states)
                warn_user(
                    f"The training data has no state {format_names(labels[i] for i in unseen_codes)} in {name!r}. "
                    "These values are left unchanged, and are ignored when imputing the other columns. To use them, "
                    "fit on data that contains them."
                )
                unseen_masks[j] = np.isin(codes, unseen_codes)
                masked_frame.isetitem(j, frame.iloc[:, j].astype(object).mask(unseen_masks[j]).array)
        return to_value_matrix(masked_frame, self.model.states), unseen_masks

    def _decode_values(
        self, missing_values: MissingValues, missing_mask: BoolArray, unseen_masks: Mapping[int, BoolArray]
    ) -> ImputedValues:
        """Return ``missing_values`` as states and dates, without those in ``unseen_masks``, which were not missing."""
        imputed_values: ImputedValues = {}
        for j, values in sorted(missing_values.items()):
            name, states, mask = self.columns.names[j], self.model.states[j], missing_mask[j]
            if j in unseen_masks:
                values, mask = values[~unseen_masks[j][mask]], mask & ~unseen_masks[j]
            if states is not None:
                values = np.fromiter(states, dtype=object)[values.astype(np.intp)]
            elif name in self.columns.codecs:
                values = self.columns.codecs[name].decode(values)
            if len(values):
                imputed_values[j] = mask, values
        return imputed_values


def fill_derived_columns(data: Any, functions: Mapping[Node, Callable[[pd.DataFrame], Any]]) -> Any:
    """Return ``data`` with the missing values of each key of ``functions`` computed by its function, in their order."""
    for name, function in functions.items():
        dataset = Dataset(data)
        impute_frame = partial(_compute_derived_values, name, function)
        if isinstance(dataset.frame, pd.DataFrame):
            data = dataset.fill_missing_values(impute_frame, [])
        else:
            data = data.map_partitions(fill_derived_columns, {name: function}, meta=data._meta, enforce_metadata=False)
    return data


def _compute_derived_values(name: Node, function: Callable[[pd.DataFrame], Any], frame: pd.DataFrame) -> ImputedValues:
    j = list(frame.columns).index(name)
    if not (missing_mask := frame.iloc[:, j].isna().to_numpy()).any():
        return {}
    result = function(frame.copy(deep=False))
    if np.shape(result) != (len(frame),):
        raise ValueError(
            f"derived[{name!r}] must return a value for each of {len(frame):,} rows, not shape {np.shape(result)}."
        )
    column = pd.Series(result)
    if isinstance(result, pd.Series) and not column.index.equals(frame.index):
        if not (column.index.is_unique and frame.index.isin(column.index).all()):
            raise ValueError(
                f"derived[{name!r}] returned a Series whose index differs from the table's. Keep the index, or return "
                "an array in row order."
            )
        column = column.reindex(frame.index)
    missing_mask = missing_mask & column.notna().to_numpy()
    values = column[missing_mask]
    is_float = values.dtype.kind == "f" and not is_categorical(frame.dtypes.iloc[j])
    if is_float and frame.dtypes.iloc[j].kind in "iu":
        return {j: (missing_mask, _cast_to_integer_if_lossless(values.to_numpy(dtype=float)))}
    return {j: (missing_mask, values.to_numpy(dtype=float if is_float else object))} if len(values) else {}


def _cast_to_integer_if_lossless(values: FloatArray) -> Any:
    is_integer = (values == values.round()) & (abs(values) < _MAX_INTEGER_MAGNITUDE)
    return values.astype(np.int64) if is_integer.all() else values


def _get_precomputed_values(imputed_values: ImputedValues, frame: pd.DataFrame) -> ImputedValues:
    """Return ``imputed_values``. The unused ``frame`` is part of the callback signature."""
    return imputed_values
