"""A validated DAG on node indices, the graph representation that every algorithm in the package takes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pgmpy_lci._types import BoolArray, Node
from pgmpy_lci.errors import InvalidStructureError

type DagKey = tuple[frozenset[int], ...]


class ConditioningPlan(NamedTuple):
    """The nodes involved in computing the distribution of query nodes given evidence nodes."""

    cpd_nodes: list[int]  # the nodes whose CPDs are required
    eliminated_nodes: list[int]  # the nodes to marginalize out
    relevant_evidence: list[int]  # the evidence nodes that the distribution depends on, in their original order


@dataclass(frozen=True, eq=False)
class Dag:
    """Node names, each node's parent indices, and a topological order. Construct one with :meth:`from_parents`."""

    nodes: tuple[Node, ...]
    parents: Sequence[tuple[int, ...]]
    order: Sequence[int]

    @classmethod
    def from_parents(cls, nodes: Sequence[Node], parents: Iterable[Iterable[int]]) -> Dag:
        """Sort the graph topologically in linear time, or raise ``InvalidStructureError`` naming a cycle."""
        parent_tuples = list(map(tuple, parents))
        reverse_order = _eliminate_sinks(parent_tuples)
        if len(reverse_order) < len(parent_tuples):
            cycle = " → ".join(repr(nodes[v]) for v in _find_cycle(parent_tuples, set(reverse_order)))
            raise InvalidStructureError(f"The directed edges form a cycle: {cycle}.")
        return cls(tuple(nodes), parent_tuples, reverse_order[::-1])

    @classmethod
    def build_saturated(cls, nodes: Sequence[Node], order: Sequence[int] | None = None) -> Dag:
        """Return the complete DAG with the topological order ``order``, by default the order of ``nodes``."""
        return cls.from_layers(nodes, [(v,) for v in (range(len(nodes)) if order is None else order)])

    @classmethod
    def from_layers(cls, nodes: Sequence[Node], layers: Iterable[Sequence[int]]) -> Dag:
        """Return the DAG in which the parents of each node are all the nodes of earlier ``layers``."""
        parents: list[tuple[int, ...]] = [()] * len(nodes)
        order: list[int] = []
        for layer in layers:
            earlier_nodes = tuple(order)
            for v in layer:
                parents[v] = earlier_nodes
            order += layer
        return cls(tuple(nodes), parents, order)

    @cached_property
    def rank(self) -> list[int]:
        """The index of each node in ``order``."""
        rank = [0] * len(self.order)
        for i, v in enumerate(self.order):
            rank[v] = i
        return rank

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.nodes]
        for v, parent_indices in enumerate(self.parents):
            for u in parent_indices:
                children[u].append(v)
        return children

    @property
    def edge_count(self) -> int:
        return sum(map(len, self.parents))

    def to_key(self) -> DagKey:
        """Return a hashable value that is equal for DAGs with the same edges between node indices."""
        return tuple(map(frozenset, self.parents))

    def get_family(self, v: int) -> tuple[int, ...]:
        """Return ``v`` followed by its parents."""
        return (v, *self.parents[v])

    def get_names(self, indices: Iterable[int]) -> list[Node]:
        return [self.nodes[v] for v in indices]

    def reindex_nodes(self, nodes: Sequence[Node]) -> Dag:
        """Return the same graph, indexed in the order of ``nodes``. Any additional nodes are isolated."""
        index_by_node = {node: i for i, node in enumerate(nodes)}
        new_indices = [index_by_node[node] for node in self.nodes]
        parents: list[tuple[int, ...]] = [()] * len(nodes)
        for v, parent_indices in zip(new_indices, self.parents, strict=True):
            parents[v] = tuple(new_indices[u] for u in parent_indices)
        isolated_nodes = sorted(set(range(len(nodes))).difference(new_indices))
        return Dag(tuple(nodes), parents, [*(new_indices[v] for v in self.order), *isolated_nodes])

    def build_subgraph(self, indices: Sequence[int]) -> Dag:
        """Return the subgraph induced by the nodes ``indices``, indexed in that order."""
        new_indices = {v: i for i, v in enumerate(indices)}
        parents = [tuple(new_indices[u] for u in self.parents[v] if u in new_indices) for v in indices]
        return Dag(tuple(self.get_names(indices)), parents, [new_indices[v] for v in self.order if v in new_indices])

    def find_ancestral_set(self, start_nodes: Iterable[int]) -> set[int]:
        """Return ``start_nodes`` and all their ancestors."""
        return _find_reachable(start_nodes, self.parents)

    def find_descendants(self, v: int) -> set[int]:
        return _find_reachable(self.children[v], self.children)

    def compute_transitive_closure(self) -> Dag:
        ancestors: list[set[int]] = [set() for _ in self.nodes]
        for v in self.order:
            for u in sorted(self.parents[v], key=self.rank.__getitem__, reverse=True):
                if u not in ancestors[v]:
                    ancestors[v] |= ancestors[u]
                    ancestors[v].add(u)
        return Dag(self.nodes, [tuple(sorted(node_ancestors)) for node_ancestors in ancestors], self.order)

    def get_order_with_prefix(self, prefix_nodes: Collection[int]) -> list[int]:
        """Return ``order`` with ``prefix_nodes`` moved to the front, otherwise preserving the relative order."""
        return sorted(self.order, key=lambda v: v not in prefix_nodes)

    def orient_edges(self, order: Sequence[int]) -> Dag:
        """Return the DAG with the same skeleton and every edge oriented along ``order``."""
        rank = {v: i for i, v in enumerate(order)}
        parents: list[list[int]] = [[] for _ in order]
        for v, parent_indices in enumerate(self.parents):
            for u in parent_indices:
                parent, child = (u, v) if rank[u] < rank[v] else (v, u)
                parents[child].append(parent)
        return Dag(self.nodes, [tuple(sorted(parent_indices)) for parent_indices in parents], order)

    def compute_minimal_i_map(self, order: Sequence[int]) -> Dag:
        """Return the sparsest DAG with the topological order ``order`` whose model contains this DAG's."""
        parents = {v: self.find_markov_boundary(v, order[:i]) for i, v in enumerate(order)}
        return Dag(self.nodes, [parents[v] for v in range(len(order))], order)

    def find_markov_boundary(self, v: int, evidence_nodes: Sequence[int]) -> tuple[int, ...]:
        """Return the smallest subset of ``evidence_nodes`` that d-separates ``v`` from the remaining ones."""
        return tuple(sorted(self.build_conditioning_plan([v], evidence_nodes).relevant_evidence))

    def build_conditioning_plan(self, query_nodes: Collection[int], evidence_nodes: Sequence[int]) -> ConditioningPlan:
        """Return the plan for computing the distribution of ``query_nodes`` given ``evidence_nodes``."""
        cpd_nodes = self._find_requisite_nodes(query_nodes, evidence_nodes)
        scope = {u for w in cpd_nodes for u in self.get_family(w)}
        eliminated_nodes = sorted(scope.difference(evidence_nodes, query_nodes))
        return ConditioningPlan(cpd_nodes, eliminated_nodes, [u for u in evidence_nodes if u in scope])

    def _find_requisite_nodes(self, query_nodes: Collection[int], evidence_nodes: Iterable[int]) -> list[int]:
        """Return the nodes whose CPDs determine the distribution of ``query_nodes`` given ``evidence_nodes``.

        Their families form the part of the moral ancestral graph that is reachable from ``query_nodes`` without passing
        through an evidence node. The evidence nodes in those families d-separate ``query_nodes`` from the other ones.
        """
        evidence_set = set(evidence_nodes)
        if len(query_nodes) == 1 and evidence_set == set(self.parents[min(query_nodes)]):
            return list(query_nodes)
        ancestral_set = self.find_ancestral_set(evidence_set.union(query_nodes))
        visited_nodes, stack, requisite_nodes = set(query_nodes), list(query_nodes), set[int]()
        while stack:
            u = stack.pop()
            for w in ancestral_set.intersection(self.children[u]).union([u]) - requisite_nodes:
                requisite_nodes.add(w)
                unvisited_nodes = {w, *self.parents[w]} - evidence_set - visited_nodes
                visited_nodes |= unvisited_nodes
                stack.extend(unvisited_nodes)
        return sorted(requisite_nodes)


def compute_ancestral_mask(dag: Dag, observed_mask: BoolArray) -> BoolArray:
    """Return a mask, of shape (nodes, rows), of the observed values and their ancestors.

    ``observed_mask`` has shape (rows, nodes). All other values marginalize out of the likelihood.
    """
    ancestral_mask = observed_mask.T.copy()
    for v in reversed(dag.order):
        ancestral_mask[list(dag.parents[v])] |= ancestral_mask[v]
    return ancestral_mask


def _find_reachable(start_nodes: Iterable[int], adjacency: Sequence[Sequence[int]]) -> set[int]:
    """Return ``start_nodes`` and all nodes reachable from them through the adjacency lists ``adjacency``."""
    visited_nodes = set(start_nodes)
    stack = list(visited_nodes)
    while stack:
        unvisited_nodes = set(adjacency[stack.pop()]) - visited_nodes
        visited_nodes |= unvisited_nodes
        stack.extend(unvisited_nodes)
    return visited_nodes


def _eliminate_sinks(parents: Sequence[tuple[int, ...]]) -> list[int]:
    """Repeatedly remove sinks, and return them in order of removal. All nodes are removed unless there is a cycle."""
    child_counts = [0] * len(parents)
    for parent_indices in parents:
        for u in parent_indices:
            child_counts[u] += 1
    eliminated_nodes = [v for v in range(len(parents) - 1, -1, -1) if not child_counts[v]]
    for v in eliminated_nodes:
        for u in parents[v]:
            child_counts[u] -= 1
            if not child_counts[u]:
                eliminated_nodes.append(u)
    return eliminated_nodes


def _find_cycle(parents: Sequence[tuple[int, ...]], eliminated_nodes: set[int]) -> list[int]:
    """Return a directed cycle, with its first node repeated at the end.

    Every node outside ``eliminated_nodes`` has a child outside them, so following such children must repeat a node.
    """
    child_by_node = {u: v for v in range(len(parents)) if v not in eliminated_nodes for u in parents[v]}
    path_indices: dict[int, int] = {}
    v = min(child_by_node)
    while v not in path_indices:
        path_indices[v] = len(path_indices)
        v = child_by_node[v]
    return [*list(path_indices)[path_indices[v] :], v]
