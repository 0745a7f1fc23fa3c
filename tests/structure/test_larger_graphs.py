"""Graphs too large to enumerate, against the papers' slow algorithms and pgmpy."""

from itertools import combinations, islice, pairwise

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import load_published_dags


@st.composite
def generate_dags(draw):
    """Generate random DAGs, and transitive closures with up to two edges removed, to cover LCI and non-LCI models."""
    order = draw(st.permutations(range(draw(st.integers(6, 10)))))
    graph = oracle.build_digraph(
        sorted(order), draw(st.sets(st.sampled_from(list(combinations(order, 2))), min_size=4))
    )
    if draw(st.booleans()):
        graph = nx.transitive_closure_dag(graph)
        graph.remove_edges_from(draw(st.sets(st.sampled_from(sorted(graph.edges())), max_size=2)))
    return graph


@given(generate_dags())
def test_adapter_matches_construction_algorithm_and_forbidden_subgraph_scan(graph):
    essential_arcs = oracle.compute_essential_arcs(graph, graph.edges())
    for adapter in (lci.adapt(graph), lci.adapt(oracle.build_pdag(graph, essential_arcs))):
        assert oracle.get_arcs(adapter.essential_graph) == essential_arcs
        assert adapter.is_lci_equivalent() != oracle.has_forbidden_subgraph(graph, essential_arcs)
        if adapter.is_lci_equivalent():
            edges = adapter.to_transitive_dag().edges()
            assert oracle.is_transitive(edges)
            assert oracle.compute_markov_signature(edges) == oracle.compute_markov_signature(graph.edges())
        else:
            assert (
                oracle.compute_induced_arcs(essential_arcs, adapter.obstruction().nodes)
                == oracle.PATTERNS[adapter.obstruction().kind]
            )


@given(generate_dags(), st.randoms(use_true_random=False))
def test_extra_directed_edges_in_pdag_do_not_change_essential_graph(graph, random):
    essential_arcs = oracle.compute_essential_arcs(graph, graph.edges())
    pdag_arcs = {arc for arc in sorted(essential_arcs) if graph.has_edge(*arc) or random.random() < 0.6}
    assert oracle.get_arcs(lci.adapt(oracle.build_pdag(graph, pdag_arcs)).essential_graph) == essential_arcs


@pytest.mark.parametrize(("collection", "network_count", "lci_count"), [("bnlearn", 28, 0), ("bnrep", 215, 40)])
def test_essential_graphs_of_published_networks_match_pgmpy(collection, network_count, lci_count):
    networks = load_published_dags(collection)
    adapters = [lci.adapt(graph) for graph in networks.values()]
    assert (len(adapters), sum(adapter.is_lci_equivalent() for adapter in adapters)) == (network_count, lci_count)
    for graph, adapter in zip(networks.values(), adapters, strict=True):
        assert oracle.get_arcs(adapter.essential_graph) == set(graph.to_pdag().edges())


def test_deep_graphs_do_not_exceed_recursion_limit():
    node_count = 20_000
    assert lci.adapt(nx.path_graph(node_count, nx.DiGraph)).obstruction().kind == "epsilon"
    assert lci.adapt(nx.path_graph(node_count)).obstruction().kind == "epsilon"
    assert len(lci.adapt(nx.cycle_graph(node_count)).obstruction().nodes) == node_count
    with pytest.raises(lci.InvalidStructureError, match="cycle"):
        lci.adapt(nx.cycle_graph(node_count, nx.DiGraph))


def test_iter_dags_is_lazy():
    graph = lci.adapt(nx.complete_graph(30)).essential_graph
    assert len({frozenset(dag.edges()) for dag in islice(graph.iter_dags(), 50)}) == 50


def test_extension_error_names_only_conflicting_variables():
    cycle_edges = [("p", "q"), ("q", "r"), ("r", "s"), ("s", "p")]
    upstream_edges = [*pairwise(f"n{i:02}" for i in range(50)), *(("n49", v) for v in "pqrs")]
    with pytest.raises(lci.InvalidStructureError, match=r"among 'p', 'q', 'r', 's' \(p — q"):
        lci.adapt(oracle.build_pdag([], {*upstream_edges, *cycle_edges, *((v, u) for u, v in cycle_edges)}))


def test_temporal_order_reorders_large_block_of_twins():
    complete_dag = oracle.build_digraph(range(20), combinations(range(20), 2))
    result = lci.adapt(complete_dag).to_transitive_dag(ExpertKnowledge(temporal_order=[range(10, 20), range(10)]))
    assert list(nx.topological_sort(result)) == [*range(10, 20), *range(10)]
