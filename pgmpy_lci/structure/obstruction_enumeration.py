"""Enumerate the forbidden subgraphs of an essential or undirected graph, and find the edges that lie in any."""

from collections.abc import Iterator, Sequence
from itertools import product

import networkx as nx

from pgmpy_lci._types import Node
from pgmpy_lci.jit.garbage_collection import iter_with_paused_collection, pause_garbage_collection
from pgmpy_lci.structure.chordal import find_perfect_orientation
from pgmpy_lci.structure.obstruction import Obstruction, classify_obstruction


class _MixedGraph:
    """A graph with directed and undirected edges.

    ``parents[v]`` has the sources of the directed edges into v. If v has an undirected edge,
    ``out_neighborhoods[v]`` has v, its children and its neighbors by undirected edges.
    """

    @pause_garbage_collection()
    def __init__(self, predecessors: Sequence[Sequence[int]]) -> None:
        self.parents = list(map(set, predecessors))
        self.undirected_edges = sorted(
            ((u, v) for v, sources in enumerate(predecessors) for u in sources if u < v and v in self.parents[u]),
            key=lambda edge: edge[::-1],
        )
        self.out_neighborhoods = {v: {v} for edge in self.undirected_edges for v in edge}
        for v, sources in enumerate(predecessors):
            for u in sources:
                if u in self.out_neighborhoods:
                    self.out_neighborhoods[u].add(v)
        for u, v in self.undirected_edges:
            self.parents[u].remove(v)
            self.parents[v].remove(u)

    def iter_unshielded_paths(self) -> Iterator[tuple[list[int], int, int]]:
        """Yield ``(grandparents, b, c)`` for each edge b → c such that some parents of b are not adjacent to c."""
        for c, parent_set in enumerate(self.parents):
            for b in sorted(parent_set):
                if grandparents := self.parents[b] - parent_set:
                    yield sorted(grandparents), b, c

    def iter_non_nested_edges(self) -> Iterator[tuple[list[int], int, int, list[int]]]:
        """Yield ``(x_neighbors, x, y, y_neighbors)`` for each edge x — y whose out-neighborhoods are not nested.

        ``x_neighbors`` are in the out-neighborhood of x but not that of y, and conversely for ``y_neighbors``.
        """
        for x, y in self.undirected_edges:
            x_neighborhood, y_neighborhood = self.out_neighborhoods[x], self.out_neighborhoods[y]
            if not (x_neighborhood <= y_neighborhood or y_neighborhood <= x_neighborhood):
                yield sorted(x_neighborhood - y_neighborhood), x, y, sorted(y_neighborhood - x_neighborhood)

    @pause_garbage_collection()
    def has_chordal_components(self) -> bool:
        """Return True if the undirected edges form a chordal graph."""
        index_by_node: dict[int, int] = {}
        edges = [[index_by_node.setdefault(v, len(index_by_node)) for v in edge] for edge in self.undirected_edges]
        neighbors: list[list[int]] = [[] for _ in index_by_node]
        for u, v in edges:
            neighbors[u].append(v)
            neighbors[v].append(u)
        return not find_perfect_orientation(neighbors)[1]

    def contains_alpha(self, w: int, x: int, y: int, z: int) -> bool:
        """Return True if the graph has the path x → w → z or y → z → w."""
        parents = self.parents
        return (x in parents[w] and w in parents[z]) or (y in parents[z] and z in parents[w])


def iter_obstructions(nodes: Sequence[Node], predecessors: Sequence[Sequence[int]]) -> Iterator[Obstruction]:
    graph = _MixedGraph(predecessors)
    yield from iter_with_paused_collection(_iter_forbidden_subgraphs(nodes, graph))
    if not graph.has_chordal_components():
        cycles = (cycle for cycle in nx.chordless_cycles(nx.Graph(graph.undirected_edges)) if len(cycle) > 3)
        yield from (Obstruction("cycle", tuple(nodes[v] for v in cycle)) for cycle in cycles)


def _iter_forbidden_subgraphs(nodes: Sequence[Node], graph: _MixedGraph) -> Iterator[Obstruction]:
    for grandparents, b, c in graph.iter_unshielded_paths():
        for a in grandparents:
            yield Obstruction("alpha", (nodes[a], nodes[b], nodes[c]))
    for x_neighbors, x, y, y_neighbors in graph.iter_non_nested_edges():
        for w, z in product(x_neighbors, y_neighbors):
            is_four_cycle = w in graph.out_neighborhoods.get(z, ()) and z in graph.out_neighborhoods.get(w, ())
            # A beta has two undirected edges, so it is visited twice.
            is_duplicate = (w in graph.parents[z] and w > y) or (z in graph.parents[w] and z > x)
            if not (is_four_cycle or is_duplicate or graph.contains_alpha(w, x, y, z)):
                yield classify_obstruction(nodes, graph.parents, w, x, y, z)


def find_obstructed_edges(predecessors: Sequence[Sequence[int]]) -> set[frozenset[int]]:
    """Return the edges that lie in some obstruction, without enumerating the obstructions.

    The endpoints of each edge of a chordless cycle have non-nested neighborhoods, so cycles need no separate search.
    """
    graph, edges = _MixedGraph(predecessors), list[tuple[int, int]]()
    for grandparents, b, c in graph.iter_unshielded_paths():
        edges += [(b, c), *((a, b) for a in grandparents)]
    for x_neighbors, x, y, y_neighbors in graph.iter_non_nested_edges():
        if path_starts := [w for w in x_neighbors if not all(graph.contains_alpha(w, x, y, z) for z in y_neighbors)]:
            path_ends = [z for z in y_neighbors if not all(graph.contains_alpha(w, x, y, z) for w in x_neighbors)]
            edges += [(x, y), *product(path_starts, [x]), *product([y], path_ends)]
    return set(map(frozenset, edges))
