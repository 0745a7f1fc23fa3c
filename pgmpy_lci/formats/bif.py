"""The Bayesian Interchange Format (BIF), as JavaBayes, bnlearn, pgmpy and aGrUM write it."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.errors import format_names
from pgmpy_lci.formats.discrete import (
    CPDDefinition,
    Family,
    NameRule,
    Variable,
    build_network,
    make_parse_error,
    parse_floats,
    reshape_to_rows,
)
from pgmpy_lci.formats.file_io import decode_utf8
from pgmpy_lci.formats.scanner import Scanner

_TOP_LEVEL_KEYWORDS = ("network", "variable", "probability")
_NETWORK_BLOCK_KEYWORDS = ("variable", "probability", "property", "}")
_NOT_KEYWORD_PATTERN = r"(?!(?:network|variable|probability|property|type|discrete|default|table)\Z)"
NAME_RULE = NameRule(
    variable=re.compile(rf"{_NOT_KEYWORD_PATTERN}[A-Za-z_][\w.]*", re.ASCII),
    state=re.compile(rf"{_NOT_KEYWORD_PATTERN}[A-Za-z_][\w.-]*|-?\d+|\d+(?![eE])[A-Za-z_]\w*", re.ASCII),
    allows_single_state=False,
)


class _Entry(NamedTuple):
    line_number: int
    keyword: str  # "table", "default", or "(" for the row of one parent configuration
    parent_states_text: str
    probabilities: list[float]


def parse_network(content: bytes) -> Any:
    scanner = Scanner(decode_utf8(content), string_pattern=r'"[^"\n]*"', line_comment_pattern="//")
    variables, probability_blocks = [], []
    in_network_block = False  # some dialects nest the other blocks in it
    while scanner.peek_token() or in_network_block:
        keywords = _NETWORK_BLOCK_KEYWORDS if in_network_block else _TOP_LEVEL_KEYWORDS
        line_number, keyword = scanner.line_number, scanner.expect_token(*keywords)
        if keyword == "network":
            scanner.read_through("{")
            in_network_block = True
        elif keyword == "}":
            in_network_block = False
        elif keyword == "property":
            scanner.read_until(";")
        elif keyword == "variable":
            name = scanner.read_through("{").strip().strip('"')
            variables.append(Variable(line_number, name, _parse_states(scanner)))
        else:
            scanner.expect_token("(")
            probability_blocks.append((line_number, scanner.read_through(")"), list(_iter_entries(scanner))))
        scanner.accept_token(";")

    # Some published files refer to a variable in a different letter case than its declaration.
    name_by_spelling = {variable.name.lower(): variable.name for variable in variables}
    name_by_spelling |= {variable.name: variable.name for variable in variables}
    declared_names = {variable.name for variable in variables}
    definitions = []
    for line_number, header, entries in probability_blocks:
        family = [name for part in header.split("|", 1) for name in _split_names(scanner, part, name_by_spelling)]
        name, *parents = (
            spelling if spelling in declared_names else name_by_spelling.get(spelling.lower(), spelling)
            for spelling in family or [""]
        )
        read_rows = partial(_build_cpt_rows, scanner, line_number, entries)
        definitions.append(CPDDefinition(line_number, name, parents, read_rows))
    return build_network(variables, definitions)


def _iter_statements(scanner: Scanner, *keywords: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and the keyword of each statement in a block, skipping ``property`` statements."""
    while not scanner.accept_token("}"):
        line_number, keyword = scanner.line_number, scanner.expect_token(*keywords, "property", "}")
        if keyword == "property":
            scanner.read_until(";")
        else:
            yield line_number, keyword
        scanner.accept_token(";")


def _parse_states(scanner: Scanner) -> list[str]:
    states: list[str] = []
    for line_number, _ in _iter_statements(scanner, "type"):
        if states:
            raise make_parse_error(line_number, "the variable has more than one type statement.")
        scanner.expect_token("discrete")
        scanner.expect_token("[")
        state_count_text = scanner.read_through("]").strip()
        scanner.expect_token("{")
        text = scanner.read_through("}")
        states = _split_names(scanner, text, [text.strip()] if state_count_text == "1" else [])
        if state_count_text != str(len(states)):
            reason = f"the type has {state_count_text[:20]} states, and lists {len(states)}."
            raise make_parse_error(line_number, reason)
    return states


def _iter_entries(scanner: Scanner) -> Iterator[_Entry]:
    scanner.expect_token("{")
    for line_number, keyword in _iter_statements(scanner, "(", "table", "default"):
        parent_states_text = scanner.read_through(")") if keyword == "(" else ""
        probabilities = parse_floats(line_number, scanner.read_until(";}").replace(",", " ").split())
        yield _Entry(line_number, keyword, parent_states_text, probabilities)


def _split_names(scanner: Scanner, text: str, known_names: Collection[str]) -> list[str]:
    """Return the names in ``text``.

    A name may contain spaces if it is quoted, if it is delimited by commas, or if it is the entire ``text`` and is in
    ``known_names``.
    """
    if '"' not in text and ("," in text or text.strip() in known_names):
        return [name for part in text.split(",") if (name := part.strip())]
    return scanner.split_names(text)


def _build_cpt_rows(
    scanner: Scanner, line_number: int, entries: Sequence[_Entry], family_states: list[list[str]]
) -> FloatArray:
    """Return the CPT that ``entries`` define, of shape (parent configuration count, state count)."""
    node_states, *parent_states = family_states
    rows = np.empty((prod(map(len, parent_states)), len(node_states)))
    is_specified, has_default = np.zeros(len(rows), dtype=bool), False
    state_index_maps = [{state: i for i, state in enumerate(state_names)} for state_names in parent_states]
    for entry in entries:
        if entry.keyword == "table":  # in a table statement, the node's state varies slowest
            row_selector: Any = slice(None)
            values: Any = reshape_to_rows(entry.line_number, entry.probabilities, family_states)
            values = values.reshape(len(node_states), -1).T
        elif len(entry.probabilities) != len(node_states):
            reason = f"the row has {len(entry.probabilities)} numbers for {len(node_states)} states."
            raise make_parse_error(entry.line_number, reason)
        elif entry.keyword == "default":
            rows[~is_specified], has_default = entry.probabilities, True
            continue
        else:
            row_selector, values = _get_row_index(scanner, entry, state_index_maps), entry.probabilities
        if is_specified[row_selector].any():
            raise make_parse_error(entry.line_number, "these probabilities duplicate an earlier entry.")
        rows[row_selector], is_specified[row_selector] = values, True
    if not (has_default or is_specified.all()):
        missing_row_count = np.count_nonzero(~is_specified)
        raise make_parse_error(line_number, f"the CPT lacks {missing_row_count:,} of its {len(rows):,} rows.")
    return rows


def _get_row_index(scanner: Scanner, entry: _Entry, state_index_maps: list[dict[str, int]]) -> int:
    """Return the index of the CPT row for the parent states in ``entry``. The last parent varies fastest."""
    known_states: Collection[str] = state_index_maps[0] if len(state_index_maps) == 1 else ()
    parent_states = _split_names(scanner, entry.parent_states_text, known_states)
    has_state_per_parent = len(parent_states) == len(state_index_maps)
    if not (has_state_per_parent and all(map(dict.__contains__, state_index_maps, parent_states, strict=True))):
        reason = f"the row is for {format_names(parent_states)}, which is not one state of each parent."
        raise make_parse_error(entry.line_number, reason)
    row_index = 0
    for index_by_state, state in zip(state_index_maps, parent_states, strict=True):
        row_index = row_index * len(index_by_state) + index_by_state[state]
    return row_index


def iter_lines(families: Sequence[Family]) -> Iterator[str]:
    yield "network unnamed {\n}"
    for name, states, _, _ in families:
        yield f"variable {name} {{\n  type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n}}"
    for family in families:
        parents = ", ".join(parent.name for parent in family.parents)
        yield f"probability ( {family.name}{parents and ' | '}{parents} ) {{"
        joint_states = product(*(parent.states for parent in family.parents))
        for parent_states, row in zip(joint_states, family.iter_row_texts(", "), strict=True):
            yield f"  ({', '.join(parent_states)}) {row};" if parent_states else f"  table {row};"
        yield "}"
