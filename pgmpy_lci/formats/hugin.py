"""Hugin's NET language, for discrete chance nodes."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.table import SUM_TOLERANCE
from pgmpy_lci.formats.discrete import (
    CPDDefinition,
    Family,
    NameRule,
    Variable,
    build_network,
    make_parse_error,
    make_unsupported_model_error,
    parse_floats,
    reshape_to_rows,
)
from pgmpy_lci.formats.file_io import decode_utf8
from pgmpy_lci.formats.scanner import Scanner

NAME_RULE = NameRule(
    variable=re.compile(r"(?!(?:net|node|potential|data|experience)\Z)[A-Za-z_]\w*", re.ASCII),
    state=re.compile(r'(?:(?!["\\])[ -~])+'),
    allows_single_state=False,
)

_UNSUPPORTED_NODES = {
    "continuous": "a continuous node",
    "decision": "a decision node, as an influence diagram does",
    "utility": "a utility node, as an influence diagram does",
    "function": "a function node",
    "temporal": "a dynamic network",
    "instance": "an instance of another class",
}

type _Attributes = dict[str, tuple[int, str]]  # the line number and the text of each attribute


def parse_network(content: bytes) -> Any:
    scanner = Scanner(
        decode_utf8(content), string_pattern=r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', line_comment_pattern="%|//"
    )
    variables, definitions = [], []
    if in_class := scanner.accept_token("class"):
        scanner.read_through("{")
    while scanner.peek_token() != ("}" if in_class else ""):
        scanner.accept_token("discrete")
        line_number, keyword = scanner.line_number, scanner.peek_token()
        if keyword in _UNSUPPORTED_NODES:
            raise make_unsupported_model_error(line_number, _UNSUPPORTED_NODES[keyword])
        if scanner.accept_token("node"):
            name = scanner.read_name()
            variables.append(Variable(line_number, name, _parse_states(scanner, _parse_block(scanner))))
        elif scanner.accept_token("potential"):
            scanner.expect_token("(")
            node, _, parents = scanner.read_through(")").partition("|")
            read_rows = partial(_build_cpt_rows, line_number, _parse_block(scanner))
            definitions.append(CPDDefinition(line_number, node.strip(), scanner.split_names(parents), read_rows))
        elif in_class:
            _parse_attribute(scanner)
        else:
            scanner.expect_token("net", "node", "potential")
            _parse_block(scanner)
    if scanner.accept_token("}") and scanner.peek_token():
        raise make_unsupported_model_error(scanner.line_number, "more than one class")
    return build_network(variables, definitions)


def _parse_block(scanner: Scanner) -> _Attributes:
    scanner.expect_token("{")
    attributes = {}
    while not scanner.accept_token("}"):
        line_number, (key, text) = scanner.line_number, _parse_attribute(scanner)
        attributes[key] = line_number, text
    return attributes


def _parse_attribute(scanner: Scanner) -> tuple[str, str]:
    """Consume ``key = text;`` and return the key and the text."""
    key = scanner.read_name()
    scanner.expect_token("=")
    text = scanner.read_until(";}")
    scanner.accept_token(";")
    return key, text.strip()


def _parse_states(scanner: Scanner, attributes: _Attributes) -> list[str]:
    """Return the state names. A node of subtype number, interval or boolean may have empty labels."""

    def parse_list(key: str) -> list[str]:
        line_number, text = attributes.get(key, (0, "()"))
        if text[:1] + text[-1:] != "()":
            raise make_parse_error(line_number, f"expected {key} in parentheses, followed by ';'.")
        return scanner.split_names(text[1:-1])

    labels = parse_list("states")
    if any(labels):
        return labels
    subtype, values = attributes.get("subtype", (0, ""))[1], parse_list("state_values")
    if subtype == "interval":
        return [f"{lower} - {upper}" for lower, upper in pairwise(values)]
    return ["false", "true"] if subtype == "boolean" else values or list(map(str, range(len(labels))))


def _build_cpt_rows(line_number: int, attributes: _Attributes, family_states: list[list[str]]) -> FloatArray:
    """Return the CPT of a potential, of shape (parent configuration count, state count).

    As in Hugin, the weights may be unnormalized, and a potential without data is uniform.
    """
    state_count = len(family_states[0])
    if "data" not in attributes:
        if "model_data" in attributes:
            raise make_unsupported_model_error(line_number, "a node that is defined by an equation")
        if attributes.keys() - {"experience", "fading", "model_nodes"}:
            raise make_parse_error(line_number, "the potential has no data.")
        return np.full((prod(map(len, family_states[1:])), state_count), 1 / state_count)
    line_number, text = attributes["data"]
    token_groups = [token_group.split() for token_group in text.replace(",", " ").replace("(", ")").split(")")]
    values = parse_floats(line_number, [token for token_group in token_groups for token in token_group])
    rows = reshape_to_rows(line_number, values, family_states)
    if any(len(token_group) % state_count for token_group in token_groups):
        raise make_parse_error(line_number, f"each row of the data must have {state_count} numbers.")
    with np.errstate(all="ignore"):  # invalid probabilities raise when the network is built
        row_sums = abs(rows).sum(axis=1, keepdims=True)
        return rows if np.allclose(row_sums, 1, atol=SUM_TOLERANCE) else rows / row_sums


def iter_lines(families: Sequence[Family]) -> Iterator[str]:
    yield "net\n{\n}"
    for name, states, _, _ in families:
        quoted_states = " ".join(f'"{state}"' for state in states)
        yield f"node {name}\n{{\n  states = ({quoted_states});\n}}"
    for family in families:
        parents = " ".join(parent.name for parent in family.parents)
        yield f"potential ({family.name}{parents and ' | '}{parents})\n{{\n  data ="
        # Nested parentheses span one row, the states of the last parent, those of the last two parents, and so on.
        span_lengths = list(accumulate((len(parent.states) for parent in reversed(family.parents)), mul, initial=1))
        for i, row in enumerate(family.iter_row_texts()):
            opening_count = sum(not i % span_length for span_length in span_lengths)
            closing_count = sum(not (i + 1) % span_length for span_length in span_lengths)
            yield f"    {'(' * opening_count}{row}{')' * closing_count}{';' * (i + 1 == len(family.cpt_rows))}"
        yield "}"
