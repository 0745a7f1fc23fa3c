"""Validate and order the states of a discrete variable."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from pgmpy_lci.errors import DataError, format_names

NUMBER_PATTERN = r"\s*[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*"
MAX_FRACTIONAL_STATES = 20  # A column with more distinct non-integer values is considered continuous.

_FRACTION_PATTERN = r"\s*[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?\s*"
_MISSING_MARKERS = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_MISSING_SYMBOLS = {".", "-", "*"}


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def sort_states(name: object, labels: Iterable[Any]) -> list[Any]:
    """Return the distinct ``labels`` of the column ``name``, except None, sorted as in pgmpy.

    Raise if they include an infinity, or both strings and numbers.
    """
    states = [label.item() if isinstance(label, np.generic) else label for label in set(labels) - {None}]
    numeric_states = [state for state in states if is_number(state)]
    if any(abs(state) == np.inf for state in numeric_states):
        raise DataError(
            f"The column {name!r} contains an infinity. Replace it with a state, or with NaN for a missing value."
        )
    if numeric_states and (string_states := sorted(state for state in states if isinstance(state, str))):
        raise _build_missing_marker_error(name, "mixes numbers with strings, such as", string_states[0])
    try:
        return sorted(states)
    except TypeError:
        return sorted(states, key=repr)


def check_missing_markers(name: object, labels: Sequence[Any], declared_states: Collection[Any] = ()) -> None:
    """Raise if ``labels`` has a missing-value marker such as "?" that is not in ``declared_states``.

    File readers parse such a marker as a string unless it is declared as missing. A symbol such as "-" is accepted
    alongside other symbols, as in a column of "+" and "-".
    """
    text_by_label = {label: label.strip().lower() for label in labels if isinstance(label, str)}
    non_markers = [text for text in text_by_label.values() if text not in _MISSING_MARKERS | _MISSING_SYMBOLS]
    has_symbol_states = any(not any(map(str.isalnum, text)) for text in non_markers)
    markers = _MISSING_MARKERS if has_symbol_states else _MISSING_MARKERS | _MISSING_SYMBOLS
    marker_labels = [label for label, text in text_by_label.items() if text in markers and label not in declared_states]
    if marker_labels:
        has_numeric_states = non_markers and all(re.fullmatch(NUMBER_PATTERN, text) for text in non_markers)
        reason = "mixes numbers with strings, such as" if has_numeric_states else "contains the string"
        raise _build_missing_marker_error(name, reason, marker_labels[0])


def check_fractional_states(name: object, labels: Iterable[Any], declared_states: Collection[Any] = ()) -> None:
    """Raise if over ``MAX_FRACTIONAL_STATES`` of the ``labels`` are non-integer numbers not in ``declared_states``."""
    fractions = (label for label in labels if _is_fraction(label) and label not in declared_states)
    examples = list(islice(fractions, MAX_FRACTIONAL_STATES + 1))
    if len(examples) > MAX_FRACTIONAL_STATES:
        raise DataError(
            f"The column {name!r} has more than {MAX_FRACTIONAL_STATES} distinct non-integer values, such as "
            f"{format_names(examples[:3])}, and each would be a state. Use a Gaussian model or score, or bin it "
            "with pandas.qcut. If these are states, convert the column to a category dtype."
        )


def check_label_variants(name: object, labels: Collection[Any], declared_states: Collection[Any] = ()) -> None:
    """Raise if some ``labels`` differ only in case or surrounding whitespace, unless all are in ``declared_states``.

    The ``declared_states`` are compared too, except where they include none of the ``labels``: the states of a CPD are
    then discarded by :func:`resolve_states`.
    """
    model_states = set() if set(declared_states).isdisjoint(labels) else set(declared_states)
    variants_by_key = defaultdict(list)
    for label in sorted(label for label in {*labels, *model_states} if isinstance(label, str)):
        variants_by_key[label.strip().casefold()].append(label)
    groups = [group for group in variants_by_key.values() if len(group) > 1 and not model_states.issuperset(group)]
    if groups:
        model_variants = [label for group in groups for label in group if label in model_states]
        model_note = f" The model's states include {format_names(model_variants)}." if model_variants else ""
        raise DataError(
            f"The column {name!r} has labels that differ only in case or surrounding whitespace: "
            f"{format_names((f'[{format_names(group)}]' for group in groups), str)}.{model_note} If each group is one "
            "state, replace its labels with one spelling. If they are distinct states, convert the column with "
            "astype('category')."
        )


def merge_levels(name: object, chunk_levels: Sequence[list[Any] | None]) -> list[Any] | None:
    """Return the union of the levels that the chunks of the column ``name`` declare, or None if no chunk declares any.

    The order is preserved if every list is a subsequence of the longest. Otherwise the levels are sorted.
    """
    level_lists = [levels for levels in chunk_levels if levels is not None]
    if not level_lists:
        return None
    longest_levels = max(level_lists, key=len)
    if all(_is_subsequence(levels, longest_levels) for levels in level_lists):
        return longest_levels
    return sort_states(name, (level for levels in level_lists for level in levels))


def resolve_states(
    observed_states: Sequence[Any], levels: Sequence[Any] | None, cpd_states: Sequence[Any]
) -> list[Any]:
    """Return the states to fit: ``cpd_states``, then any additional ``levels``, or else ``observed_states``.

    ``levels`` is None unless the column is categorical. ``cpd_states`` are discarded if they include none of the
    column's states, or if they are pgmpy's default integers and ``observed_states`` has other values.
    """
    column_states = observed_states if levels is None else levels
    has_default_names = list(cpd_states) == list(range(len(cpd_states)))
    has_unknown_states = not set(cpd_states).issuperset(observed_states)
    if set(cpd_states).isdisjoint(column_states) or (has_default_names and has_unknown_states):
        return list(column_states)
    return list(dict.fromkeys([*cpd_states, *column_states]))


def _is_fraction(label: Any) -> bool:
    if isinstance(label, str):
        return re.fullmatch(_FRACTION_PATTERN, label) is not None
    return not isinstance(label, int) and is_number(label) and abs(label) != np.inf and label != int(label)


def _is_subsequence(levels: Sequence[Any], all_levels: Sequence[Any]) -> bool:
    remaining_levels = iter(all_levels)
    return all(level in remaining_levels for level in levels)


def _build_missing_marker_error(name: object, reason: str, example: str) -> DataError:
    return DataError(
        f"The column {name!r} {reason} {example!r}. If that marks a missing value, replace it with NaN or read the "
        "file with na_values= set. If it is a state, convert the column with astype('string').astype('category')."
    )
