"""Select the columns that an imputer models, and convert the temporal ones to floats."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from pgmpy_lci._types import ColumnTypes, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.type_inference import MAX_MIXED_STATES, ColumnProfile, profile_columns
from pgmpy_lci.errors import DataError, UnusableColumnsError, format_names
from pgmpy_lci.imputation.temporal import TemporalCodec
from pgmpy_lci.likelihoods.column_types import TypeConstraints, infer_data_type


@dataclass(frozen=True)
class ModeledColumns:
    names: Sequence[Node]
    discrete_columns: frozenset[Node]
    codecs: Mapping[Node, TemporalCodec]  # of the columns with dates, times or durations
    text_columns: Sequence[Node]  # not modeled, since they hold identifiers or text

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, type_constraints: TypeConstraints, keep: Collection[Node]
    ) -> ModeledColumns:
        """Select all columns of ``dataset`` but identifiers and text. Raise for one of those in ``keep``.

        Any other unusable column raises ``UnusableColumnsError``.
        """
        column_types, errors = type_constraints.infer_column_types(dataset)
        discrete_columns = set(column_types.discrete_columns)
        if column_types.data_type == "gaussian" and not column_types.is_inferred:  # no column was inspected
            non_numeric_columns = [name for name, dtype in dataset.frame.dtypes.items() if dtype.kind not in "fiu"]
            profiles = profile_columns(dataset.select_columns(non_numeric_columns)) if non_numeric_columns else {}
        else:
            profiles = profile_columns(dataset.select_columns(list(errors))) if errors else {}
        codecs, excluded_columns = {}, []
        for name, profile in profiles.items():
            if profile.is_temporal:
                codecs[name] = TemporalCodec.from_dataset(dataset.select_columns([name]))
            elif name not in errors or profile.error_message:
                continue
            elif profile.has_categorical_dtype:
                discrete_columns.add(name)
            elif name in keep:
                errors[name] += _explain_identifier_in_keep(profile)
                continue
            else:
                excluded_columns.append(name)
            errors.pop(name, None)
        if errors:
            raise UnusableColumnsError.from_reasons(errors)
        if not (names := [name for name in dataset.columns if name not in excluded_columns]):
            raise DataError(
                f"No column can be modeled: {format_names(dataset.columns)} contain only identifiers or text. Include "
                "a numeric or categorical column."
            )
        return cls(names, frozenset(discrete_columns), codecs, excluded_columns)

    @property
    def column_types(self) -> ColumnTypes:
        data_type = infer_data_type(len(self.discrete_columns), len(self.names))
        return ColumnTypes(data_type, self.discrete_columns, is_inferred=True)

    def select(self, names: Sequence[Node]) -> ModeledColumns:
        codecs = {name: codec for name, codec in self.codecs.items() if name in names}
        return replace(self, names=names, discrete_columns=self.discrete_columns.intersection(names), codecs=codecs)

    def encode_dataset(self, dataset: Dataset) -> Dataset:
        """Return these columns of ``dataset``, with the same weights and with floats for the temporal ones."""
        dataset = dataset.select_columns(self.names)
        if not self.codecs:
            return dataset
        dtypes = dict(dataset.frame.dtypes.items()) | dict.fromkeys(self.codecs, float)
        return dataset.with_frame(dataset.map_rows(partial(encode_temporal, self.codecs), dtypes))


def encode_temporal(codecs: Mapping[Node, TemporalCodec], frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of ``frame`` in which the columns with ``codecs`` are floats."""
    encoded_frame = frame.copy(deep=False)
    for j, name in enumerate(frame.columns):
        if name in codecs:
            encoded_frame.isetitem(j, codecs[name].encode(frame.iloc[:, j]))
    return encoded_frame


def _explain_identifier_in_keep(profile: ColumnProfile) -> str:
    can_be_discrete = len(profile.unique_values or ()) <= MAX_MIXED_STATES
    alternative = ', or model it with astype("category")' if can_be_discrete else ""
    return f" It is in keep or structure: remove it there{alternative}."
