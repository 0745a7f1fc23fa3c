"""Obstruction enumeration, against a brute-force scan of the induced subgraphs."""

from functools import cache
from itertools import combinations, islice

import networkx as nx
import pytest

import pgmpy_lci as lci
from pgmpy_lci.structure.obstruction_enumeration import find_obstructed_edges
from tests import reference_implementations as oracle
from tests.generators import load_example_network, make_random_dag


@cache
def classify_subgraph(node_count, arcs):
    """Return the obstruction kind of the graph with ``arcs`` on ``range(node_count)``, or None."""
    if node_count < 5 and (kind := oracle.find_pattern(node_count, arcs)):
        return kind
    if node_count == 3 or len(arcs) != 2 * node_count:
        return None
    return "cycle" if nx.is_isomorphic(nx.Graph(list(arcs)), nx.cycle_graph(node_count)) else None


def scan_obstructions(nodes, arcs):
    """Return the obstruction kind of each node set that induces a forbidden subgraph or a chordless cycle."""
    kind_by_nodes = {}
    for node_count in range(3, min(len(nodes), 6 if len(nodes) < 10 else 4) + 1):
        for subset in combinations(nodes, node_count):
            if kind := classify_subgraph(node_count, oracle.compute_induced_arcs(arcs, subset)):
                kind_by_nodes[frozenset(subset)] = kind
    return kind_by_nodes


def assert_obstructions_match_scan(adapter, arcs):
    """Assert that the obstructions and obstructed edges match a scan of ``arcs``, and return the obstruction count."""
    obstructions, expected = list(adapter.obstructions()), scan_obstructions(adapter.nodes, arcs)
    assert {frozenset(obstruction.nodes): obstruction.kind for obstruction in obstructions} == expected
    assert (len(obstructions), obstructions[0] if obstructions else None) == (len(expected), adapter.obstruction())
    assert all(
        obstruction.kind == "cycle"
        or oracle.compute_induced_arcs(arcs, obstruction.nodes) == oracle.PATTERNS[obstruction.kind]
        for obstruction in obstructions
    )
    predecessors = [[i for i, u in enumerate(adapter.nodes) if (u, v) in arcs] for v in adapter.nodes]
    marked_edges = {frozenset(adapter.nodes[i] for i in edge) for edge in find_obstructed_edges(predecessors)}
    assert marked_edges == {frozenset(arc) for arc in arcs if any(nodes.issuperset(arc) for nodes in expected)}
    return len(obstructions)


@pytest.mark.slow
def test_obstructions_match_scan_on_all_five_node_models():
    for equivalent_dags in oracle.enumerate_equivalence_classes(5).values():
        assert_obstructions_match_scan(
            lci.adapt(oracle.build_digraph(range(5), equivalent_dags[0])), set().union(*equivalent_dags)
        )


@pytest.mark.slow
def test_obstructions_match_scan_on_undirected_graphs_up_to_six_nodes():
    for graph in nx.graph_atlas_g()[1:209]:
        assert_obstructions_match_scan(lci.adapt(graph), set(graph.to_directed().edges()))


def test_obstructions_match_scan_on_alarm_and_random_graphs(rng):
    for graph in [*(make_random_dag(8, 0.35, rng) for _ in range(30)), load_example_network("alarm")]:
        adapter = lci.adapt(graph)
        obstruction_count = assert_obstructions_match_scan(adapter, oracle.get_arcs(adapter.essential_graph))
    assert obstruction_count >= 39


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(30, 30), nx.path_graph(5000)])
def test_obstruction_enumeration_is_lazy(graph):
    assert len({frozenset(obstruction.nodes) for obstruction in islice(lci.adapt(graph).obstructions(), 50)}) == 50


def test_to_graphviz_highlights_all_obstructions_and_emphasizes_first():
    adapter = lci.adapt(oracle.build_dag(["ac", "bc", "cd", "ex"]))
    agraph = adapter.to_graphviz()
    pen_widths = {"".join(edge): float(edge.attr["penwidth"] or 1) for edge in agraph.edges()}
    primary_edge, secondary_edge = ("ac", "bc") if "a" in adapter.obstruction().nodes else ("bc", "ac")
    assert pen_widths["ex"] < pen_widths[secondary_edge] < pen_widths[primary_edge] == pen_widths["cd"]
