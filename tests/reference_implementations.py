"""Reference implementations of the papers' definitions and slow algorithms. They share no code with the package.

A graph is a collection of arcs (u, v). An undirected edge is represented by both arcs.
"""

from collections import defaultdict
from functools import cache, partial
from itertools import combinations, permutations, product, starmap

import networkx as nx
import numpy as np
from pgmpy.base import DAG, PDAG

PATTERNS = {
    "alpha": {(0, 1), (1, 2)},
    "beta": {(0, 1), (3, 1), (0, 2), (2, 0), (2, 3), (3, 2)},
    "gamma": {(1, 0), (1, 2), (2, 1), (2, 3)},
    "delta": {(0, 1), (1, 0), (1, 2), (2, 1), (2, 3)},
    "epsilon": {(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)},
}


def build_digraph(nodes, arcs):
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(arcs)
    return graph


def build_dag(arcs, nodes=(), graph_class=DAG):
    graph = graph_class()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(arcs)
    return graph


def build_pdag(nodes, arcs):
    graph = PDAG([(u, v) for u, v in arcs if (v, u) not in arcs], [(u, v) for u, v in arcs if (v, u) in arcs and u < v])
    graph.add_nodes_from(nodes)
    return graph


def get_arcs(essential_graph):
    return set(essential_graph.arrows) | {
        arc for undirected_edge in essential_graph.lines for arc in permutations(undirected_edge)
    }


@cache
def enumerate_dags(n):
    """Return the arc set of every DAG on ``range(n)``."""
    dags = set()
    for order in permutations(range(n)):
        pairs = list(combinations(order, 2))
        for edge_mask in product((False, True), repeat=len(pairs)):
            dags.add(frozenset(pair for pair, is_included in zip(pairs, edge_mask, strict=True) if is_included))
    return sorted(dags, key=sorted)


def compute_markov_signature(arcs):
    """Return the skeleton and the immoralities, which determine Markov equivalence (AMPT Theorem 5.1)."""
    arcs = set(arcs)
    skeleton = frozenset(map(frozenset, arcs))
    directed_edges = [(u, v) for u, v in arcs if (v, u) not in arcs]
    return skeleton, frozenset(
        (frozenset((a, c)), b)
        for (a, b), (c, d) in combinations(directed_edges, 2)
        if b == d and frozenset((a, c)) not in skeleton
    )


@cache
def enumerate_equivalence_classes(n):
    """Return the DAGs of each Markov equivalence class on ``range(n)``, keyed by Markov signature."""
    classes = defaultdict(list)
    for arcs in enumerate_dags(n):
        classes[compute_markov_signature(arcs)].append(arcs)
    return dict(classes)


def is_transitive(arcs):
    arcs = set(arcs)
    return all((a, d) in arcs for a, b in arcs for c, d in arcs if b == c)


@cache
def enumerate_posets(n):
    return [arcs for arcs in enumerate_dags(n) if is_transitive(arcs)]


@cache
def build_poset_adjacencies(n):
    """Return the adjacency matrices of ``enumerate_posets(n)``, as an array of shape (posets, n, n)."""
    return np.array([[[(u, v) in arcs for v in range(n)] for u in range(n)] for arcs in enumerate_posets(n)], float)


def iter_chains(nodes):
    """Yield every ordered partition of ``nodes``, by mapping the nodes onto consecutive layer indices from 0."""
    for layer_indices in product(range(len(nodes)), repeat=len(nodes)):
        if len(set(layer_indices)) == max(layer_indices) + 1:
            yield [
                [v for v, layer_index in zip(nodes, layer_indices, strict=True) if layer_index == k]
                for k in range(max(layer_indices) + 1)
            ]


def compute_chain_arcs(layers):
    return {
        (u, v) for earlier_layer, later_layer in combinations(layers, 2) for u in earlier_layer for v in later_layer
    }


@cache
def enumerate_chains(n):
    """Return the arc set of every chain on ``range(n)``."""
    return [frozenset(compute_chain_arcs(layers)) for layers in iter_chains(range(n))]


@cache
def list_families(arcs, n):
    """Return each node of ``range(n)`` with the sorted tuple of its parents in the frozenset ``arcs``."""
    return [(v, tuple(sorted(u for u, w in arcs if w == v))) for v in range(n)]


def compute_induced_arcs(arcs, nodes):
    """Return the arcs of the subgraph induced by ``nodes``, as pairs of indices into ``nodes``."""
    return frozenset([(i, j) for i, u in enumerate(nodes) for j, v in enumerate(nodes) if (u, v) in arcs])


@cache
def find_pattern(node_count, arcs):
    """Return the key in ``PATTERNS`` of a graph that is isomorphic to ``arcs`` on ``range(node_count)``, or None."""
    relabeled_graphs = [compute_induced_arcs(arcs, order) for order in permutations(range(node_count))]
    kinds = (kind for kind, pattern in PATTERNS.items() if len(set().union(*pattern)) == node_count)
    return next((kind for kind in kinds if PATTERNS[kind] in relabeled_graphs), None)


def has_forbidden_subgraph(nodes, arcs):
    """Return True if 3 or 4 of ``nodes`` induce one of ``PATTERNS`` (AMPT Remark 6.1)."""
    return any(
        find_pattern(node_count, compute_induced_arcs(arcs, subset))
        for node_count in (3, 4)
        for subset in combinations(nodes, node_count)
    )


def compute_essential_arcs(nodes, arcs):
    """Return the arcs of the essential graph, by the construction algorithm of AMPT Theorem 5.3.

    Each directed edge that is not strongly protected is made undirected, until no such edge remains.
    """
    arcs = set(arcs)

    def is_directed(u, v):
        return (u, v) in arcs and (v, u) not in arcs

    def is_nonadjacent(u, v):
        return u != v and (u, v) not in arcs and (v, u) not in arcs

    def is_strongly_protected(a, b):
        neighbors = [c for c in nodes if (a, c) in arcs and (c, a) in arcs and is_directed(c, b)]
        return any(is_nonadjacent(c, d) for c, d in combinations(neighbors, 2)) or any(
            (is_directed(c, a) and is_nonadjacent(c, b))
            or (is_directed(c, b) and is_nonadjacent(c, a))
            or (is_directed(a, c) and is_directed(c, b))
            for c in nodes
        )

    while reverse_arcs := {(b, a) for a, b in arcs if is_directed(a, b) and not is_strongly_protected(a, b)}:
        arcs |= reverse_arcs
    return arcs


def iter_local_independences(dag):
    """Yield ``(v, nondescendants, parents)`` for each nontrivial statement of the local Markov property of ``dag``."""
    for v in dag:
        parents = frozenset(dag.predecessors(v))
        if nondescendants := frozenset(dag) - nx.descendants(dag, v) - parents - {v}:
            yield v, nondescendants, parents


def is_separated(graph, v, other_nodes, given_nodes):
    """Return True if ``given_nodes`` separate ``v`` from ``other_nodes`` in the DAG or undirected ``graph``."""
    if graph.is_directed():
        return nx.is_d_separator(graph, {v}, set(other_nodes), set(given_nodes))
    return not nx.node_connected_component(nx.Graph(graph).subgraph(set(graph) - given_nodes), v) & other_nodes


@cache
def list_local_independences(arcs, n):
    return list(iter_local_independences(build_digraph(range(n), arcs)))


def iter_containing_posets(smaller, is_allowed=lambda arcs: True):
    """Yield the posets that satisfy ``is_allowed`` and contain the model of ``smaller``, by increasing edge count.

    ``smaller`` is a DAG or undirected graph on ``range(n)``.
    """
    n, is_implied = len(smaller), cache(partial(is_separated, smaller))
    for arcs in sorted(enumerate_posets(n), key=len):
        if is_allowed(arcs) and all(starmap(is_implied, list_local_independences(arcs, n))):
            yield arcs


def contains_model(larger, smaller):
    """Return True if ``smaller``, a DAG or undirected graph, implies the local Markov property of DAG ``larger``."""
    return all(is_separated(smaller, *independence) for independence in iter_local_independences(larger))
