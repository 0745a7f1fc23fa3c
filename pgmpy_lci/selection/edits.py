"""The edits between a source graph and a poset.

An edit adds an edge, removes one, or reverses a directed edge of the essential graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pgmpy_lci._types import Node
from pgmpy_lci.structure.dag import Dag

Edge = tuple[Node, Node]


class EdgeChanges(NamedTuple):
    """The edited edges. The field names are also columns of the result of ``rank_repairs``."""

    added: list[Edge]
    removed: list[Edge]
    turned: list[Edge]  # reversed edges, in their new direction

    @property
    def edit_count(self) -> int:
        return sum(map(len, self))


class SourceGraph(NamedTuple):
    """The graph from which edits are counted.

    ``retained_parents[v]`` lists the parents of v that cost no edit, and ``reversed_parents[v]`` those that would
    reverse a directed edge. Orienting an undirected edge is not an edit.
    """

    nodes: tuple[Node, ...]
    retained_parents: list[list[int]]
    reversed_parents: list[list[int]]
    edges: list[tuple[int, int]]  # each edge once, directed as in the user's graph

    @classmethod
    def from_arcs(cls, nodes: Sequence[Node], essential_graph_arcs: set[Edge], input_arcs: set[Edge]) -> SourceGraph:
        """Build from the arcs of the essential graph and of the user's graph. An undirected edge is two arcs."""
        index_by_node = {name: v for v, name in enumerate(nodes)}
        source = cls(tuple(nodes), [[] for _ in nodes], [[] for _ in nodes], [])
        arcs = sorted((index_by_node[u], index_by_node[v]) for u, v in essential_graph_arcs if u != v)
        for u, v in arcs:
            arc, reverse_arc = (nodes[u], nodes[v]), (nodes[v], nodes[u])
            source.retained_parents[v].append(u)
            if reverse_arc not in essential_graph_arcs:
                source.reversed_parents[u].append(v)
            if arc in input_arcs and (u < v or reverse_arc not in input_arcs):
                source.edges.append((u, v))
        return source

    def compute_changes(self, poset: Dag) -> EdgeChanges:
        arcs = sorted((u, v) for v, parent_indices in enumerate(poset.parents) for u in parent_indices)
        arc_set = set(arcs)
        added_edges = [
            (u, v) for u, v in arcs if u not in self.retained_parents[v] and u not in self.reversed_parents[v]
        ]
        removed_edges = [(u, v) for u, v in self.edges if (u, v) not in arc_set and (v, u) not in arc_set]
        reversed_edges = [(u, v) for u, v in arcs if u in self.reversed_parents[v]]
        return EdgeChanges(
            self._get_named_edges(added_edges),
            self._get_named_edges(removed_edges),
            self._get_named_edges(reversed_edges),
        )

    def _get_named_edges(self, edges: list[tuple[int, int]]) -> list[tuple[Node, Node]]:
        return [(self.nodes[u], self.nodes[v]) for u, v in edges]
