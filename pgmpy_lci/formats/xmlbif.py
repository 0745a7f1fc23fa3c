"""XMLBIF: reads versions 0.2 and 0.3, and writes 0.3."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from xml.sax.saxutils import escape

from pgmpy_lci._types import FloatArray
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
from pgmpy_lci.formats.xml_tree import PRINTABLE_PATTERN, Element, parse_xml

_NAME_PATTERN = re.compile(rf"(?!\s*\Z){PRINTABLE_PATTERN}+")
NAME_RULE = NameRule(variable=_NAME_PATTERN, state=_NAME_PATTERN)

_CPD_TAG_BY_VERSION = {"0.2": "probability", "0.3": "definition"}


def parse_network(content: bytes) -> Any:
    root = parse_xml(content, "BIF")
    network, version = root.get_child("network"), root.attributes.get("version", "")
    variables, definitions = [], []
    for element in network.iter_children("variable"):
        name = element.get_child("name").text
        child_types = [child.text for child in element.iter_children("type")]
        for node_type in (element.attributes.get("type", "nature"), *child_types):
            if node_type.lower() not in ("nature", "chance", "discrete"):
                raise make_unsupported_model_error(element.line_number, f"the {node_type.lower()} node {name!r}")
        states = [child.text for child in element.iter_children("outcome", "value")]
        variables.append(Variable(element.line_number, name, states))
    for element in network.iter_children("definition", "probability"):
        if entry := next(element.iter_children("entry", "default"), None):
            raise make_parse_error(
                entry.line_number, f"<{entry.tag.upper()}> is not supported. List all probabilities in one <TABLE>."
            )
        cpt_element, parents = element.get_child("table"), [child.text for child in element.iter_children("given")]
        if parents and element.tag != _CPD_TAG_BY_VERSION.get(version, element.tag):
            raise make_parse_error(
                element.line_number,
                f"<{element.tag.upper()}> is not an element of version {version}, so the table order is ambiguous. Use "
                "<DEFINITION> in version 0.3 if the node's state varies fastest, or <PROBABILITY> in version 0.2 "
                "if it varies slowest.",
            )
        read_rows = partial(_read_rows, cpt_element, element.tag == "probability")
        definitions.append(CPDDefinition(element.line_number, element.get_child("for").text, parents, read_rows))
    return build_network(variables, definitions)


def _read_rows(cpt_element: Element, is_version_0_2: bool, family_states: list[list[str]]) -> FloatArray:
    """Return the CPT, of shape (parent configuration count, state count).

    In the file, the node's state varies slowest in version 0.2, and fastest in 0.3.
    """
    values = parse_floats(cpt_element.line_number, cpt_element.text.split())
    rows = reshape_to_rows(cpt_element.line_number, values, family_states)
    return rows.reshape(len(family_states[0]), -1).T if is_version_0_2 else rows


def iter_lines(families: Sequence[Family]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unnamed</NAME>'
    for name, states, _, _ in families:
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{_escape_name(name)}</NAME>'
        yield from (f"  <OUTCOME>{_escape_name(state)}</OUTCOME>" for state in states)
        yield "</VARIABLE>"
    for family in families:
        yield f"<DEFINITION>\n  <FOR>{_escape_name(family.name)}</FOR>"
        yield from (f"  <GIVEN>{_escape_name(parent.name)}</GIVEN>" for parent in family.parents)
        yield f"  <TABLE>{' '.join(family.iter_row_texts())}</TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"


def _escape_name(name: str) -> str:
    """Escape ``name`` for XML, including leading, trailing and repeated spaces, which some readers drop."""
    return re.sub(r"^ | $|(?<= ) ", "&#32;", escape(name))
