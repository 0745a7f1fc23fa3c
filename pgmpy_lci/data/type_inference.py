"""Type inference: determine which columns of a dataset are discrete, and which can't be modeled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.data.columns import (
    check_numeric_strings,
    factorize_column,
    infer_column_data_type,
    is_categorical,
    to_float_array,
)
from pgmpy_lci.data.counts import KnownStates
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.moments import check_magnitudes, check_no_infinities, compute_column_bounds, to_float_matrix
from pgmpy_lci.data.states import check_fractional_states, check_label_variants, check_missing_markers, sort_states
from pgmpy_lci.errors import DataError

MAX_INTEGER_CODES = 10  # A numeric column with more distinct values is continuous.
MIN_ROWS_PER_CODE = 5
MAX_LOW_CARDINALITY = 20  # A column with more states is an identifier if it has too few rows per state.
MIN_ROWS_PER_STATE = 2
MAX_MIXED_STATES = 1_000

_PREVIEW_ROW_COUNT = 200  # Usually enough to show that a column is continuous.
_TEMPORAL_INFERRED_TYPES = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


@dataclass(frozen=True)
class ColumnProfile:
    """The statistics of one column that type inference needs. Each row counts as ``max(weight, 1)`` rows."""

    is_numeric: bool
    unique_values: frozenset[Any] | None = None  # None if there are more than MAX_INTEGER_CODES distinct numbers
    observed_count: float = np.inf
    has_categorical_dtype: bool = False
    error_message: str | None = None  # why the column can't be modeled
    is_temporal: bool = False

    @property
    def is_constant(self) -> bool:
        return self.unique_values is not None and len(self.unique_values) == 1

    @property
    def is_binary(self) -> bool:
        return self.unique_values is not None and len(self.unique_values) == 2

    @property
    def is_discrete(self) -> bool:
        """Whether the column is non-numeric, has at most two values, or has integer codes with enough rows per code."""
        if not self.is_numeric or self.unique_values is None:
            return not self.is_numeric
        are_integers = all(value == round(value) for value in self.unique_values)
        value_count = len(self.unique_values)
        return value_count <= 2 or (are_integers and self.observed_count >= MIN_ROWS_PER_CODE * value_count)


type ColumnProfiles = dict[Node, ColumnProfile]


def profile_columns(dataset: Dataset, known_states: KnownStates | None = None) -> ColumnProfiles:
    """Return the profile of each column of ``dataset``, from all its rows.

    Labels that appear to be missing-value markers or continuous values set the profile's ``error_message``, unless
    they are in ``known_states``.
    """
    known_states = known_states or {}
    profiles = dataset.summarize(partial(_profile_frame, known_states), partial(_merge_profiles, dataset.columns))
    return {
        name: _finalize_profile(name, profile, known_states.get(name, ()))
        for name, profile in zip(dataset.columns, profiles, strict=True)
    }


def is_continuous_in_first_rows(dataset: Dataset) -> bool:
    """Return True if the first rows of ``dataset`` prove that no column is discrete, which avoids a full pass."""
    if not all(dtype.kind in "fiu" for dtype in set(dataset.frame.dtypes)):
        return False
    sorted_values = np.sort(to_float_matrix(dataset.get_first_rows(_PREVIEW_ROW_COUNT)), axis=0)
    differences = np.diff(sorted_values.clip(-1e300, 1e300), axis=0)
    return bool(((differences > 0).sum(axis=0) >= MAX_INTEGER_CODES).all())


def find_unusable_columns(
    profiles: ColumnProfiles, discrete_columns: Collection[Node], include_identifiers: bool = True
) -> dict[Node, str]:
    """Return an error message for each column that can't be modeled, given which are ``discrete_columns``."""
    is_mixed = any(name not in discrete_columns and not profile.error_message for name, profile in profiles.items())
    messages = {}
    for name, profile in profiles.items():
        message = profile.error_message
        if not message and profile.is_numeric and profile.unique_values and name not in discrete_columns:
            message = _describe_extreme_magnitude(name, profile.unique_values)
        if not message and include_identifiers:
            message = _describe_identifier(name, profile, is_mixed)
        if message:
            messages[name] = message
    return messages


def _describe_extreme_magnitude(name: Node, values: Collection[float]) -> str | None:
    """Return an error message if the range of the continuous ``values`` is too large or too small to square."""
    try:
        check_magnitudes([name], np.array([[max(values) / 2 - min(values) / 2]]))
    except DataError as error:
        return str(error)
    return None


def _describe_identifier(name: Node, profile: ColumnProfile, is_mixed: bool) -> str | None:
    """Return an error message if the column ``name`` is an identifier, and None otherwise."""
    state_count = len(profile.unique_values or ())
    if state_count > MAX_LOW_CARDINALITY and profile.observed_count < MIN_ROWS_PER_STATE * state_count:
        return (
            f"The column {name!r} is an identifier: it has {state_count:,} states on "
            f"{profile.observed_count:,.0f} rows."
        )
    if state_count > MAX_MIXED_STATES and is_mixed:
        return (
            f"The column {name!r} is an identifier: it has {state_count:,} states, and mixed data allows at most "
            f"{MAX_MIXED_STATES:,} per column."
        )
    return None


def _profile_frame(known_states: KnownStates, frame: pd.DataFrame, weights: Weights) -> list[ColumnProfile]:
    row_weights = np.ones(len(frame)) if weights is None else np.maximum(weights, 1)
    profiles = []
    for name, column in frame.items():
        try:
            profiles.append(_profile_column(column, row_weights, name in known_states))
        except DataError as error:
            profiles.append(ColumnProfile(is_numeric=False, error_message=str(error)))
    return profiles


def _profile_column(column: pd.Series, row_weights: FloatArray, has_known_states: bool) -> ColumnProfile:
    if _is_temporal(column):
        message = f"The column {column.name!r} contains dates or times. Convert it to a numeric or category dtype."
        return ColumnProfile(is_numeric=False, error_message=message, is_temporal=True)
    if infer_column_data_type(column) != "discrete":
        return _profile_numeric_column(column.name, to_float_array(column), row_weights)
    codes, labels = factorize_column(column)
    if not has_known_states:
        check_numeric_strings(column, labels)
    label_weights = np.bincount(codes, row_weights, len(labels))
    observed_codes = [i for i in np.flatnonzero(label_weights).tolist() if labels[i] is not None]
    return ColumnProfile(
        False,
        frozenset(labels[i] for i in observed_codes),
        label_weights[observed_codes].sum(),
        is_categorical(column.dtype),
    )


def _profile_numeric_column(name: Node, values: FloatArray, row_weights: FloatArray) -> ColumnProfile:
    bounds = compute_column_bounds(values[:, None])
    check_no_infinities([name], bounds)
    unique_values = _collect_observed_values(values[:_PREVIEW_ROW_COUNT])
    if len(unique_values) <= MAX_INTEGER_CODES:
        unique_values = _collect_observed_values(pd.unique(values)[: MAX_INTEGER_CODES + 2])
    if len(unique_values) > MAX_INTEGER_CODES:
        message = _describe_extreme_magnitude(name, bounds.ravel().tolist())
        return ColumnProfile(is_numeric=message is None, error_message=message)
    return ColumnProfile(True, unique_values, row_weights @ (values == values))


def _collect_observed_values(values: FloatArray) -> frozenset[float]:
    return frozenset(values[values == values].tolist())


def _is_temporal(column: pd.Series) -> bool:
    if column.dtype.kind in "fiub" or is_categorical(column.dtype) or (len(column) and isinstance(column.iloc[0], str)):
        return False
    preview = column.head(_PREVIEW_ROW_COUNT).dropna()
    preview = preview if len(preview) else column.dropna().head(_PREVIEW_ROW_COUNT)
    return len(preview) > 0 and pd.api.types.infer_dtype(preview.to_numpy(dtype=object)) in _TEMPORAL_INFERRED_TYPES


def _merge_profiles(names: Sequence[Node], chunks: Sequence[list[ColumnProfile]]) -> list[ColumnProfile]:
    profiles_by_column = zip(*chunks, strict=True)
    return [_merge_column_profiles(name, profiles) for name, profiles in zip(names, profiles_by_column, strict=True)]


def _merge_column_profiles(name: Node, profiles: Sequence[ColumnProfile]) -> ColumnProfile:
    if invalid_profiles := [profile for profile in profiles if profile.error_message]:
        return invalid_profiles[0]
    is_numeric = all(profile.is_numeric for profile in profiles)
    unique_values = frozenset[Any]().union(*(profile.unique_values or () for profile in profiles))
    has_continuous_chunk = any(profile.unique_values is None for profile in profiles)
    if has_continuous_chunk or (is_numeric and len(unique_values) > MAX_INTEGER_CODES):
        message = f"The column {name!r} mixes numbers with strings. Convert it with pandas.to_numeric."
        return ColumnProfile(is_numeric, error_message=None if is_numeric else message)
    observed_count = sum(profile.observed_count for profile in profiles)
    has_categorical_dtype = any(profile.has_categorical_dtype for profile in profiles)
    return ColumnProfile(is_numeric, unique_values, observed_count, has_categorical_dtype)


def _finalize_profile(name: Node, profile: ColumnProfile, known_states: Collection[Any]) -> ColumnProfile:
    """Return ``profile``, or a profile with an error message if a check that needs the entire column fails."""
    if not profile.observed_count:
        message = f"The column {name!r} is empty. Too few rows: none observes {name!r}."
        return ColumnProfile(False, error_message=message)
    if profile.is_numeric or profile.unique_values is None:
        return profile
    try:
        states = sort_states(name, profile.unique_values)
        if not profile.has_categorical_dtype:
            check_fractional_states(name, states, known_states)
            # The imputer passes identifiers through. If a model uses one, Counts.check_states checks its labels.
            if not _describe_identifier(name, profile, is_mixed=True):
                check_missing_markers(name, states, known_states)
                check_label_variants(name, states, known_states)
    except DataError as error:
        return ColumnProfile(False, error_message=str(error))
    return profile
