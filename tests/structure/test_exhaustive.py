"""Exhaustive tests on small graphs, against the reference implementations."""

from itertools import combinations, permutations, product
from math import factorial, prod

import networkx as nx
import pytest
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from tests import reference_implementations as oracle

# By node count: DAGs, essential graphs, LCI models, LCI-equivalent DAGs, transitive DAGs, chains, TOCI models.
EXPECTED_COUNTS = {
    3: (25, 11, 11, 25, 19, 13, 8),
    4: (543, 185, 125, 423, 219, 75, 40),
    5: (29_281, 8_782, 2_472, 11_991, 4_231, 541, 242),
}


@pytest.mark.slow
@pytest.mark.parametrize("n", EXPECTED_COUNTS)
def test_adapter_matches_definitions_on_all_dags(n):
    chain_signatures = {
        oracle.compute_markov_signature(oracle.compute_chain_arcs(layers)) for layers in oracle.iter_chains(range(n))
    }
    essential_graphs, lci_graphs, toci_graphs, lattices = set(), set(), set(), set()
    lci_dag_count = transitive_dag_count = 0
    for signature, equivalent_dags in oracle.enumerate_equivalence_classes(n).items():
        essential_arcs = set().union(*equivalent_dags)
        transitive_dags = [arcs for arcs in equivalent_dags if oracle.is_transitive(arcs)]
        for arcs in equivalent_dags:
            adapter = lci.adapt(oracle.build_digraph(range(n), arcs))
            assert oracle.get_arcs(adapter.essential_graph) == essential_arcs
            assert adapter.is_lci_equivalent() == bool(transitive_dags)
            assert adapter.is_toci_equivalent() == (signature in chain_signatures)
            essential_graphs.add(adapter.essential_graph)
            if not adapter.is_lci_equivalent():
                assert (
                    oracle.compute_induced_arcs(essential_arcs, adapter.obstruction().nodes)
                    == oracle.PATTERNS[adapter.obstruction().kind]
                )
                continue
            result = set(adapter.to_transitive_dag().edges())
            assert result in transitive_dags
            assert len(result - arcs) == min(len(candidate - arcs) for candidate in transitive_dags)
            lattice = adapter.to_lattice()
            assert set(lattice.to_dag().edges()) in transitive_dags
            assert prod(factorial(len(block)) for block in lattice.blocks) == len(transitive_dags)
            lci_graphs.add(adapter.essential_graph)
            lattices.add(lattice)
            lci_dag_count += 1
            transitive_dag_count += result == arcs
            if adapter.is_toci_equivalent():
                assert (
                    oracle.compute_markov_signature(oracle.compute_chain_arcs(adapter.to_chain().layers)) == signature
                )
                assert adapter.to_chain().to_lattice() == lattice
                toci_graphs.add(adapter.essential_graph)
    chain_count = len(set(lci.Chain.enumerate(range(n))))
    counts = (
        len(oracle.enumerate_dags(n)),
        len(essential_graphs),
        len(lci_graphs),
        lci_dag_count,
        transitive_dag_count,
        chain_count,
        len(toci_graphs),
    )
    assert counts == EXPECTED_COUNTS[n]
    assert len(lattices) == len(lci_graphs)


@pytest.mark.slow
def test_iter_dags_and_chain_components_match_definitions():
    for equivalent_dags in oracle.enumerate_equivalence_classes(5).values():
        graph = lci.adapt(oracle.build_digraph(range(5), equivalent_dags[-1])).essential_graph
        assert sorted(sorted(dag.edges()) for dag in graph.iter_dags()) == sorted(map(sorted, equivalent_dags))
        assert lci.adapt(graph).essential_graph == graph
        component_by_node = {v: i for i, component in enumerate(graph.chain_components) for v in component}
        assert all(component_by_node[u] < component_by_node[v] for u, v in graph.arrows)
        undirected_graph = nx.Graph(map(tuple, graph.lines))
        undirected_graph.add_nodes_from(range(5))
        assert set(map(frozenset, graph.chain_components)) == set(
            map(frozenset, nx.connected_components(undirected_graph))
        )


def find_consistent_extensions(n, arcs):
    directed_edges = {(u, v) for u, v in arcs if (v, u) not in arcs}
    return [
        dag
        for dag in oracle.enumerate_equivalence_classes(n).get(oracle.compute_markov_signature(arcs), [])
        if directed_edges <= dag
    ]


def iter_pdags(n, rng):
    """Yield the arcs of every partially directed graph on ``n`` nodes, or of 6,000 random ones if ``n >= 5``."""
    pairs = list(combinations(range(n), 2))
    mark_assignments = product(range(4), repeat=len(pairs)) if n < 5 else rng.integers(4, size=(6000, len(pairs)))
    for marks in mark_assignments:
        yield {
            arc
            for (u, v), mark in zip(pairs, marks, strict=True)
            for arc in [(u, v)] * (mark & 1) + [(v, u)] * (mark >> 1)
        }


@pytest.mark.slow
@pytest.mark.parametrize("n", [4, 5])
def test_adapt_extends_pdag_or_raises(n, rng):
    for arcs in iter_pdags(n, rng):
        if not find_consistent_extensions(n, arcs):
            with pytest.raises(lci.InvalidStructureError, match=r"cycle|no consistent extension"):
                lci.adapt(oracle.build_pdag(range(n), arcs))
            continue
        adapter = lci.adapt(oracle.build_pdag(range(n), arcs))
        equivalent_dags = oracle.enumerate_equivalence_classes(n)[oracle.compute_markov_signature(arcs)]
        assert oracle.get_arcs(adapter.essential_graph) == set().union(*equivalent_dags)
        if adapter.is_lci_equivalent():
            min_reversal_count = min(len(dag - arcs) for dag in equivalent_dags if oracle.is_transitive(dag))
            assert len(set(adapter.to_transitive_dag().edges()) - arcs) == min_reversal_count


@pytest.mark.slow
def test_adapter_matches_definitions_on_undirected_graphs_up_to_seven_nodes(rng):
    for graph in nx.graph_atlas_g()[1:]:
        shuffled_graph = nx.Graph()
        shuffled_graph.add_nodes_from(rng.permutation(len(graph)).tolist())
        shuffled_graph.add_edges_from(graph.edges())
        adapter, arcs = lci.adapt(shuffled_graph), set(graph.to_directed().edges())
        if not nx.is_chordal(graph):
            cycle = adapter.obstruction().nodes
            assert adapter.obstruction().kind == "cycle"
            assert len(cycle) == len(set(cycle)) == graph.subgraph(cycle).number_of_edges() > 3
            assert all(graph.has_edge(cycle[i - 1], cycle[i]) for i in range(len(cycle)))
            with pytest.raises(lci.InvalidStructureError, match="not chordal"):
                _ = adapter.essential_graph
        elif oracle.has_forbidden_subgraph(graph, arcs):
            assert oracle.compute_induced_arcs(arcs, adapter.obstruction().nodes) == oracle.PATTERNS["epsilon"]
        else:
            edges = adapter.to_transitive_dag().edges()
            assert oracle.is_transitive(edges)
            assert oracle.compute_markov_signature(edges) == oracle.compute_markov_signature(arcs)


def test_to_transitive_dag_satisfies_knowledge_with_minimum_reversals_or_raises(rng):
    pairs = list(permutations(range(5), 2))
    classes = [
        dags
        for dags in oracle.enumerate_equivalence_classes(5).values()
        if len(dags) > 5 and any(map(oracle.is_transitive, dags))
    ]
    outcomes = set()
    for equivalent_dags in classes * 2 + [max(classes, key=len)] * 300:
        source = equivalent_dags[rng.integers(len(equivalent_dags))]
        forbidden, required = ({pairs[i] for i in rng.choice(20, edge_count)} for edge_count in (2, rng.integers(2)))
        earlier_node, later_node = pairs[rng.integers(20)]
        knowledge = ExpertKnowledge(forbidden, required, [[earlier_node], [later_node]])
        feasible_dags = [
            dag
            for dag in equivalent_dags
            if required <= dag and not dag & {*forbidden, (later_node, earlier_node)} and oracle.is_transitive(dag)
        ]
        adapter = lci.adapt(oracle.build_digraph(range(5), source))
        outcomes.add(bool(feasible_dags))
        if feasible_dags:
            result = set(adapter.to_transitive_dag(knowledge).edges())
            assert result in feasible_dags
            assert len(result - source) == min(len(dag - source) for dag in feasible_dags)
        else:
            with pytest.raises(lci.LCIError, match=r"expert knowledge.*\d → \d"):
                adapter.to_transitive_dag(knowledge)
    assert outcomes == {True, False}
