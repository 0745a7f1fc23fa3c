"""The graph of a JSON network, Gaussian or mixed."""

from collections.abc import Sequence

from pgmpy_lci._types import Node
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.structure.dag import Dag


def build_dag_from_names(nodes: Sequence[Node], parents: Sequence[Sequence[Node]]) -> Dag:
    """Return the ``Dag`` in which ``parents[v]`` lists the names of the parents of ``nodes[v]``."""
    index_by_node = {node: v for v, node in enumerate(nodes)}
    if duplicates := dict.fromkeys(node for v, node in enumerate(nodes) if index_by_node[node] != v):
        raise LCIError(f"The file lists the variable {format_names(duplicates)} twice.")
    for node, parent_names in zip(nodes, parents, strict=True):
        if unknown_parents := [u for u in parent_names if u not in index_by_node]:
            raise LCIError(f"The file lists no variable for the parent {format_names(unknown_parents)} of {node!r}.")
        if len(set(parent_names)) < len(parent_names):
            raise LCIError(f"The file lists a parent of {node!r} twice.")
    return Dag.from_parents(nodes, ([index_by_node[u] for u in parent_names] for parent_names in parents))
