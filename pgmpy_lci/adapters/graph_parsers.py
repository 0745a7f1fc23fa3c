"""Parsers for the graph formats of other tools: adjacency matrices, bnlearn model strings and causal-learn graphs."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import InvalidStructureError, format_names
from pgmpy_lci.pgmpy_interop import GraphSnapshot

_FAMILY_PATTERN = r"\s*\[([^\[\]|]+)(?:\|([^\[\]|]+))?\]\s*"
_TAIL, _ARROWHEAD, _CIRCLE = -1, 1, 2  # causal-learn's edge marks
_GENERAL_HINT = "Set an entry to 1 only if its row is a parent of its column, or the edge is undirected."


def is_model_string(source: Any) -> bool:
    return isinstance(source, str) and source.lstrip().startswith("[") and source.rstrip().endswith("]")


def from_model_string(text: str) -> GraphSnapshot:
    """Parse ``text``, a DAG written as ``[A][B|A][C|A:B]``."""
    if unparsed_text := re.sub(_FAMILY_PATTERN, "", text):
        raise InvalidStructureError(
            f"A model string must have the form '[A][B|A][C|A:B]'; can't parse {unparsed_text[:40]!r}."
        )
    parents: dict[str, list[str]] = {}
    for node, parent_text in re.findall(_FAMILY_PATTERN, text):
        if node.strip() in parents:
            raise InvalidStructureError(f"The model string lists {node.strip()!r} twice. Merge its two entries.")
        parents[node.strip()] = [parent.strip() for parent in parent_text.split(":") if parent_text]
    if undeclared_parents := dict.fromkeys(u for names in parents.values() for u in names if u not in parents):
        raise InvalidStructureError(
            f"The model string has no entry for {format_names(undeclared_parents)}. "
            "Add an entry for each parent, such as '[A]'."
        )
    index_by_node = {node: v for v, node in enumerate(parents)}
    predecessors = [tuple(dict.fromkeys(index_by_node[u] for u in names)) for names in parents.values()]
    return GraphSnapshot("dag", tuple(parents), predecessors, {})


def from_adjacency(dataset: Dataset) -> GraphSnapshot:
    """Parse ``dataset`` as a square adjacency matrix, in which entry [u, v] is 1 for an arc u → v.

    Rows without labels are taken to be in the order of the columns.
    """
    frame, nodes = dataset.frame, dataset.columns
    if not isinstance(frame, pd.DataFrame) or len(frame) != len(nodes):
        raise TypeError(
            "A data frame passed as a graph must be a square adjacency matrix of 0 and 1. "
            "If it contains data, fit a learner to it."
        )
    has_default_index = frame.index.equals(pd.RangeIndex(len(frame)))
    if set(frame.index) == set(nodes):
        if has_default_index and list(frame.index) != list(nodes):
            raise InvalidStructureError(
                f"The adjacency matrix has the default index and the columns {format_names(nodes)}, so its row "
                "order is ambiguous. If the rows are in the order of the columns, pass "
                "matrix.set_axis(matrix.columns). If the index labels the rows, pass matrix.sort_index(axis=1)."
            )
        frame = frame.iloc[frame.index.get_indexer(frame.columns)]
    elif not has_default_index:
        mismatched_nodes = sorted(set(nodes).symmetric_difference(frame.index), key=repr)
        raise InvalidStructureError(
            f"Only the rows or only the columns of the adjacency matrix have {format_names(mismatched_nodes)}. "
            "Use the same labels for both."
        )
    is_valid = frame.isin([0, 1]).to_numpy(dtype=bool)
    if not is_valid.all():
        u, v = np.argwhere(~is_valid)[0].tolist()
        raise InvalidStructureError(
            "An adjacency matrix must contain only 0 and 1; "
            f"got {frame.iat[u, v]} from {nodes[u]!r} to {nodes[v]!r}. " + _choose_conversion_hint(frame)
        )
    return _from_arc_mask(nodes, frame.to_numpy(dtype=bool))


def _choose_conversion_hint(frame: pd.DataFrame) -> str:
    """Return a hint that converts ``frame`` to 0 and 1 without changing its edges or their directions."""
    if frame.isna().to_numpy().any():
        return "If a missing value means no edge, pass matrix.fillna(0)."
    if not all(isinstance(value, Real | np.bool) for value in frame.to_numpy(dtype=object).flat):
        return "Move any column of row labels to the index, and pass matrix.astype(float)."
    values = frame.to_numpy(dtype=float)
    is_nonzero = values != 0
    if (is_nonzero == is_nonzero.T).all() and np.isin(values, (0, _TAIL, _ARROWHEAD, _CIRCLE)).all():
        if ((values == _TAIL) | (values.T == _TAIL))[is_nonzero].all() and _CIRCLE not in values:
            return "For causal-learn's edge marks (-1 for a tail, 1 for an arrowhead), pass matrix == -1."
        return (
            "If these are causal-learn's edge marks, the graph has a bidirected edge or a circle, and is not a DAG "
            f"model. Otherwise: {_GENERAL_HINT}"
        )
    if (is_nonzero & is_nonzero.T & (values != values.T)).any():
        return _GENERAL_HINT
    return "For weights, pass matrix != 0."


def is_from_causal_learn(source: Any) -> bool:
    is_graph = hasattr(getattr(source, "G", source), "get_node_names")
    return is_graph and type(source).__module__.startswith("causallearn.")


def from_causal_learn(source: Any) -> GraphSnapshot:
    """Parse a causal-learn graph, whose matrix entry [u, v] is the edge mark at u of the edge between u and v."""
    graph = getattr(source, "G", source)
    nodes, edge_marks = graph.get_node_names(), np.asarray(graph.graph)
    is_bidirected = (edge_marks == _ARROWHEAD) & (edge_marks.T == _ARROWHEAD)
    is_supported = np.isin(edge_marks, (0, _TAIL, _ARROWHEAD)) & ~is_bidirected
    if not is_supported.all():
        endpoint_names = format_names(nodes[v] for v in np.argwhere(~is_supported)[0])
        raise TypeError(
            f"This {type(source).__name__} is not a DAG model: the edge between {endpoint_names} is bidirected "
            "or has a circle, which allows for latent variables."
        )
    return _from_arc_mask(nodes, edge_marks == _TAIL)


def _from_arc_mask(nodes: Sequence[Node], arc_mask: BoolArray) -> GraphSnapshot:
    """Return the graph with an arc u → v where ``arc_mask[u, v]``. Two opposite arcs form an undirected edge."""
    if self_loops := [nodes[v] for v in np.flatnonzero(arc_mask.diagonal()).tolist()]:
        raise InvalidStructureError(f"An edge joins a variable to itself at {format_names(self_loops)}. Remove it.")
    predecessors = [tuple(np.flatnonzero(column).tolist()) for column in arc_mask.T]
    return GraphSnapshot("pdag" if (arc_mask & arc_mask.T).any() else "dag", tuple(nodes), predecessors, {})
