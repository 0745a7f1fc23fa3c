"""Extend a PDAG to a DAG: orient its undirected edges without creating a cycle or a new immorality.

A PDAG is represented by ``predecessors``: it has an arc ``u → v`` for each u in ``predecessors[v]``, and an undirected
edge is an arc in each direction.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import networkx as nx

from pgmpy_lci._types import Node
from pgmpy_lci.errors import InvalidStructureError, format_names
from pgmpy_lci.structure.chordal import iter_maximum_cardinality_search
from pgmpy_lci.structure.dag import Dag

# For each node, its parents by directed edges, and its neighbors by undirected edges.
_PdagAdjacency = tuple[Sequence[frozenset[int]], Sequence[frozenset[int]]]
_MAX_REDUCTION_COST = 30_000  # arcs visited while reducing a conflict to a readable size


def extend_pdag(nodes: Sequence[Node], predecessors: Sequence[Collection[int]]) -> Dag:
    """Return a consistent extension of the PDAG ``predecessors``.

    The running time is close to linear for an essential graph. If there is no extension, raise
    ``InvalidStructureError`` naming a small set of variables whose induced subgraph has none.
    """
    directed_parents, neighbors = _split_edges(predecessors)
    parents = _extend_essential_graph(directed_parents, neighbors)
    if not parents:
        parents = _eliminate_sinks(range(len(nodes)), (directed_parents, neighbors))
    if len(parents) == len(nodes):
        with suppress(InvalidStructureError):
            return Dag.from_parents(nodes, (sorted(parents[v]) for v in range(len(nodes))))
    Dag.from_parents(nodes, map(sorted, directed_parents))  # raises for a directed cycle, the simplest conflict
    conflict_nodes = _reduce_conflict([v for v in range(len(nodes)) if v not in parents], directed_parents, neighbors)
    raise InvalidStructureError(_describe_conflict(nodes, conflict_nodes, directed_parents, neighbors))


def _extend_essential_graph(
    directed_parents: Sequence[frozenset[int]], neighbors: Sequence[frozenset[int]]
) -> Mapping[int, Collection[int]] | None:
    """Orient each undirected component separately, and return the parents of each node.

    Return ``None`` unless each component is chordal and all its nodes have the same ``directed_parents``. No new cycle
    can then arise, since a parent of one node of a component is a parent of all its nodes.
    """
    endpoints = [v for v, node_neighbors in enumerate(neighbors) if node_neighbors]
    if any(directed_parents[u] != directed_parents[v] for v in endpoints for u in neighbors[v] if u < v):
        return None
    endpoint_indices, parents = {v: i for i, v in enumerate(endpoints)}, dict(enumerate(directed_parents))
    endpoint_neighbors = [tuple(map(endpoint_indices.__getitem__, neighbors[v])) for v in endpoints]
    for i, visited_indices in iter_maximum_cardinality_search(endpoint_neighbors):
        if visited_indices:
            *earlier_neighbors, last_neighbor = visited_neighbors = [endpoints[j] for j in visited_indices]
            if not parents[last_neighbor].issuperset(earlier_neighbors):
                return None
            parents[endpoints[i]] = directed_parents[last_neighbor].union(visited_neighbors)
    return parents


def find_common_order(
    first_predecessors: Sequence[Collection[int]], second_predecessors: Sequence[Collection[int]]
) -> list[int] | None:
    """Return a node order that yields a consistent extension of both PDAGs, or ``None`` if there is none."""
    all_nodes = range(len(first_predecessors))
    eliminated_nodes = _eliminate_sinks(all_nodes, _split_edges(first_predecessors), _split_edges(second_predecessors))
    return list(eliminated_nodes)[::-1] if len(eliminated_nodes) == len(all_nodes) else None


def orient_away_from(
    prefix_nodes: Collection[int], predecessors: Sequence[Collection[int]]
) -> Sequence[Collection[int]]:
    """Return ``predecessors`` without the arcs into ``prefix_nodes`` from the other nodes.

    This orients each undirected edge between the two groups away from ``prefix_nodes``.
    """
    return [
        [u for u in sources if u in prefix_nodes] if v in prefix_nodes else sources
        for v, sources in enumerate(predecessors)
    ]


def find_ancestral_hull(nodes: Collection[int], predecessors: Sequence[Collection[int]]) -> set[int]:
    """Return the smallest superset of ``nodes`` that is ancestral in some extension of the PDAG ``predecessors``."""
    all_nodes = range(len(predecessors))
    return set(all_nodes).difference(_eliminate_sinks(all_nodes, _split_edges(predecessors), retained_nodes=nodes))


def _split_edges(predecessors: Sequence[Collection[int]]) -> _PdagAdjacency:
    """Return each node's parents by directed edges, and each node's neighbors by undirected edges."""
    # Allocate as few sets as possible: on a large graph, their garbage collection dominates the running time.
    empty_set = frozenset[int]()
    predecessor_sets = [frozenset(sources) if sources else empty_set for sources in predecessors]
    neighbors = [
        frozenset([u for u in sources if v in predecessor_sets[u]]) or empty_set
        for v, sources in enumerate(predecessor_sets)
    ]
    pairs = zip(predecessor_sets, neighbors, strict=True)
    directed_parents = [
        (sources - node_neighbors or empty_set) if node_neighbors else sources for sources, node_neighbors in pairs
    ]
    return directed_parents, neighbors


class _ResidualPdag:
    """The subgraph of a PDAG that remains as its sinks are removed.

    Neighborhoods are stored only for the endpoints of undirected edges. Nodes with equal closed neighborhoods share one
    set, so that comparing them takes constant time.
    """

    def __init__(
        self, nodes: Collection[int], directed_parents: Sequence[frozenset[int]], neighbors: Sequence[frozenset[int]]
    ) -> None:
        self._remaining_nodes, self._directed_parents = set(nodes), directed_parents
        self._undirected_neighbors = {v: self._remaining_nodes & neighbors[v] for v in nodes if neighbors[v]}
        self._closed_neighborhoods = {
            v: self._remaining_nodes.intersection((v, *directed_parents[v], *neighbors[v]))
            for v in self._undirected_neighbors
        }
        self._out_degrees = dict.fromkeys(nodes, 0)
        for v in nodes:
            for u in directed_parents[v] & self._remaining_nodes:
                self._out_degrees[u] += 1
                if u in self._closed_neighborhoods:
                    self._closed_neighborhoods[u].add(v)
        shared_sets: dict[frozenset[int], set[int]] = {}
        for v, neighborhood in self._closed_neighborhoods.items():
            self._closed_neighborhoods[v] = shared_sets.setdefault(frozenset(neighborhood), neighborhood)

    def can_be_sink(self, v: int) -> bool:
        """Return True if ``v`` can be a sink of a consistent extension.

        No directed edge may leave ``v``, and each of its undirected neighbors must be adjacent to all other nodes
        that are adjacent to ``v``.
        """
        if self._out_degrees[v]:
            return False
        if v not in self._undirected_neighbors:
            return True
        neighborhood = self._closed_neighborhoods[v]
        other_neighborhoods = map(self._closed_neighborhoods.__getitem__, self._undirected_neighbors[v])
        return all(neighborhood is other or neighborhood <= other for other in other_neighborhoods)

    def remove_sink(self, v: int) -> set[int]:
        """Remove ``v``, and return its parents in the extension, which are the remaining nodes adjacent to it."""
        self._remaining_nodes.remove(v)
        parents = self._remaining_nodes.intersection(self._closed_neighborhoods.pop(v, self._directed_parents[v]))
        for u in parents:
            if u in self._closed_neighborhoods:
                self._closed_neighborhoods[u].discard(v)
                self._undirected_neighbors[u].discard(v)
            self._out_degrees[u] -= u in self._directed_parents[v]
        return parents


def _eliminate_sinks(
    nodes: Collection[int], *graphs: _PdagAdjacency, retained_nodes: Collection[int] = ()
) -> dict[int, tuple[int, ...]]:
    """Repeatedly remove a node that can be a sink in all ``graphs`` (Dor and Tarsi 1992).

    The graphs are restricted to ``nodes``, and ``retained_nodes`` are never removed. Return the parents of each removed
    node, in order of removal.
    """
    residual_graphs = [_ResidualPdag(nodes, *graph) for graph in graphs]
    parents: dict[int, tuple[int, ...]] = {}
    queue, queued_nodes = deque(sorted(nodes, reverse=True)), set(nodes)
    while queue:
        v = queue.popleft()
        queued_nodes.remove(v)
        if v not in retained_nodes and all(graph.can_be_sink(v) for graph in residual_graphs):
            adjacent_nodes = set[int]().union(*(graph.remove_sink(v) for graph in residual_graphs))
            queue.extend(sorted(adjacent_nodes - queued_nodes, reverse=True))
            queued_nodes |= adjacent_nodes
            parents[v] = tuple(adjacent_nodes)
    return parents


def _reduce_conflict(
    conflict_nodes: list[int], directed_parents: Sequence[frozenset[int]], neighbors: Sequence[frozenset[int]]
) -> list[int]:
    """Return a subset of ``conflict_nodes`` that still has no extension, by dropping chunks of decreasing size."""
    cost, chunk_size = 0, len(conflict_nodes)
    while chunk_size > 1:
        chunk_size = (chunk_size + 1) // 2
        chunks = [conflict_nodes[start : start + chunk_size] for start in range(0, len(conflict_nodes), chunk_size)]
        for chunk in map(set, chunks):
            if cost > _MAX_REDUCTION_COST:
                return conflict_nodes
            remaining_nodes = [v for v in conflict_nodes if v not in chunk]
            cost += sum(1 + len(directed_parents[v]) + len(neighbors[v]) for v in remaining_nodes)
            eliminated_nodes = _eliminate_sinks(remaining_nodes, (directed_parents, neighbors))
            conflict_nodes = [v for v in remaining_nodes if v not in eliminated_nodes] or conflict_nodes
    return conflict_nodes


def _describe_conflict(
    nodes: Sequence[Node],
    conflict_nodes: list[int],
    directed_parents: Sequence[frozenset[int]],
    neighbors: Sequence[frozenset[int]],
) -> str:
    conflict_set = set(conflict_nodes)
    edges = [f"{nodes[u]} → {nodes[v]}" for v in conflict_nodes for u in sorted(directed_parents[v] & conflict_set)]
    edges += [f"{nodes[u]} — {nodes[v]}" for v in conflict_nodes for u in sorted(neighbors[v] & conflict_set) if u < v]
    edge_text = f" ({', '.join(edges)})" if len(edges) <= 30 else ""
    return (
        f"The PDAG has no consistent extension: every orientation of the undirected edges among "
        f"{format_names(nodes[v] for v in conflict_nodes)}{edge_text} creates a cycle or a new collider."
    )


def orient_acyclically(nodes: Sequence[Node], predecessors: Sequence[Collection[int]]) -> Dag:
    """Return a DAG with the skeleton of an arbitrary graph, and with each of its directed edges that is on no cycle."""
    directed_parents, neighbors = _split_edges(predecessors)
    graph = nx.DiGraph({v: sorted(parent_set) for v, parent_set in enumerate(directed_parents)}).reverse()
    condensation = nx.condensation(graph)
    components = (condensation.nodes[i]["members"] for i in nx.topological_sort(condensation))
    order = [v for component in components for v in sorted(component)]
    lower_neighbors = [[u for u in node_neighbors if u < v] for v, node_neighbors in enumerate(neighbors)]
    skeleton = [(*parent_set - {v}, *lower_neighbors[v]) for v, parent_set in enumerate(directed_parents)]
    return Dag(tuple(nodes), skeleton, order).orient_edges(order)
