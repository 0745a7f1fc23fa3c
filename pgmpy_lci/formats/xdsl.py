"""XDSL, the format of GeNIe and SMILE."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from xml.sax.saxutils import escape, quoteattr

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
    make_unsupported_model_error,
    parse_floats,
    reshape_to_rows,
)
from pgmpy_lci.formats.xml_tree import PRINTABLE_PATTERN, Element, parse_xml

NAME_RULE = NameRule(variable=re.compile(rf"(?:(?!\s){PRINTABLE_PATTERN})+"), state=re.compile(f"{PRINTABLE_PATTERN}+"))

_NODE_TYPE_BY_TAG = {"mau": "utility", "noisymax": "noisy-MAX", "noisyadder": "noisy-adder"}
_MAX_VERIFIED_AGRUM_VERSION = (3, 3)


def parse_network(content: bytes) -> Any:
    root = parse_xml(content, "smile")
    if dynamic_elements := [element for element in root.iter_children("dynamic") if element.children]:
        raise make_unsupported_model_error(dynamic_elements[0].line_number, "a dynamic network")
    variables, definitions, agrum_version = [], [], _get_agrum_version(root)
    for node in _iter_node_elements(root.get_child("nodes")):
        name = node.get_attribute("id")
        if node.tag not in ("cpt", "deterministic"):
            node_type = _NODE_TYPE_BY_TAG.get(node.tag, node.tag)
            raise make_unsupported_model_error(node.line_number, f"the {node_type} node {name!r}")
        if "dynamic" in node.attributes:
            raise make_unsupported_model_error(node.line_number, "a dynamic network")
        states = [state.get_attribute("id") for state in node.iter_children("state")]
        variables.append(Variable(node.line_number, name, states))
        parents = [parent for element in node.iter_children("parents") for parent in element.text.split()]
        if node.tag == "cpt":
            cpt_element = node.get_child("probabilities")
            values = parse_floats(cpt_element.line_number, cpt_element.text.split())
            read_rows = partial(reshape_to_rows, cpt_element.line_number, values)
        else:
            read_rows = partial(_build_deterministic_rows, node.get_child("resultingstates"))
        if agrum_version is not None and len(parents) > 1:
            if not () < agrum_version <= _MAX_VERIFIED_AGRUM_VERSION:
                raise make_parse_error(
                    node.line_number,
                    f"the table order of {name!r} is unknown. aGrUM up to 3.3 reverses GeNIe's parent order, and "
                    "another version wrote this file. Save the network from aGrUM as BIF.",
                )
            read_rows = partial(_reorder_agrum_rows, read_rows)
        definitions.append(CPDDefinition(node.line_number, name, parents, read_rows))
    return build_network(variables, definitions)


def _get_agrum_version(root: Element) -> tuple[int, ...] | None:
    """Return the major and minor version of the aGrUM that wrote the file, or None for another application."""
    for extensions in root.iter_children("extensions"):
        for genie in extensions.iter_children("genie"):
            if (application := genie.attributes.get("app", "")).startswith("aGrUM"):
                return tuple(map(int, re.findall(r"\d{1,9}", application)[:2]))
    return None


def _reorder_agrum_rows(
    read_rows: Callable[[list[list[str]]], FloatArray], family_states: list[list[str]]
) -> FloatArray:
    """Return the CPT rows in GeNIe's order, where the last parent varies fastest. In aGrUM's, the first does."""
    rows = read_rows(family_states)
    return rows[np.arange(len(rows)).reshape(list(map(len, family_states[1:])), order="F").ravel()]


def _iter_node_elements(nodes_element: Element) -> Iterator[Element]:
    """Yield the node elements in document order, including those in submodels."""
    stack = nodes_element.children[::-1]
    while stack:
        element = stack.pop()
        if element.tag in ("submodel", "nodes"):
            stack += element.children[::-1]
        elif element.tag not in ("name", "property"):
            yield element


def _build_deterministic_rows(result_element: Element, family_states: list[list[str]]) -> FloatArray:
    """Return the one-hot CPT of a deterministic node, of shape (parent configuration count, state count)."""
    state_names, index_by_state = result_element.text.split(), {state: i for i, state in enumerate(family_states[0])}
    if unknown_states := [name for name in dict.fromkeys(state_names) if name not in index_by_state]:
        raise make_parse_error(result_element.line_number, f"the node has no state {format_names(unknown_states)}.")
    flat_indices = [index_by_state[name] for name in state_names]
    state_indices = reshape_to_rows(result_element.line_number, flat_indices, [[""], *family_states[1:]])
    return (state_indices == np.arange(len(index_by_state))).astype(float)


def iter_lines(families: Sequence[Family]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<smile version="1.0" id="unnamed" numsamples="10000">\n<nodes>'
    for family in families:
        yield f"<cpt id={quoteattr(family.name)}>"
        yield from (f"  <state id={quoteattr(state)}/>" for state in family.states)
        if family.parents:
            yield f"  <parents>{escape(' '.join(parent.name for parent in family.parents))}</parents>"
        yield f"  <probabilities>{' '.join(family.iter_row_texts())}</probabilities>\n</cpt>"
    # No <extensions>: with it pyAgrum opens the file, and reads the parents in the wrong order.
    yield "</nodes>\n</smile>"
