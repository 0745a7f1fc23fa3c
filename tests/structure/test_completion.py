from itertools import groupby, permutations

import networkx as nx
import numpy as np
import pytest
from pgmpy.base import DAG
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    compute_joint_distribution,
    compute_moments,
    load_published_dags,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
)


def compute_min_edge_count(source, is_allowed=lambda arcs: True):
    """Return the minimum edge count of a five-node poset that is an I-map of ``source`` and ``is_allowed``, or None."""
    return next(map(len, oracle.iter_containing_posets(source, is_allowed)), None)


def assert_is_completion(result, source):
    assert list(result) == list(source)
    assert oracle.is_transitive(result.edges())
    assert oracle.contains_model(result, source)


@pytest.mark.slow
def test_completion_of_five_node_dags_has_minimum_edge_count(rng):
    dags = oracle.enumerate_dags(5)
    for i in rng.choice(len(dags), 25):
        source = oracle.build_digraph(range(5), dags[i])
        adapter = lci.adapt(source)
        unconstrained_completion = adapter.transitive_completion()
        constrained_completion = adapter.transitive_completion(keep_arrows=True)
        assert_is_completion(unconstrained_completion, source)
        assert_is_completion(constrained_completion, source)
        assert adapter.essential_graph.arrows <= set(constrained_completion.edges())
        min_edge_count, sparsest_posets = next(groupby(oracle.iter_containing_posets(source), len))
        assert unconstrained_completion.number_of_edges() == min_edge_count
        min_lost_edge_count = min(len(dags[i] - poset) for poset in sparsest_posets)
        assert len(dags[i] - set(unconstrained_completion.edges())) == min_lost_edge_count
        assert constrained_completion.number_of_edges() == compute_min_edge_count(
            source, adapter.essential_graph.arrows.issubset
        )
        assert not adapter.is_lci_equivalent() or unconstrained_completion == adapter.to_transitive_dag()


@pytest.mark.slow
def test_completion_is_minimum_for_all_five_node_undirected_graphs():
    for graph in (graph for graph in nx.graph_atlas_g() if len(graph) == 5):
        result = lci.adapt(graph).transitive_completion()
        assert_is_completion(result, graph)
        assert result.number_of_edges() == compute_min_edge_count(graph)


@pytest.mark.slow
def test_completion_satisfies_knowledge_whenever_feasible(rng):
    dags, pairs = [arcs for arcs in oracle.enumerate_dags(5) if len(arcs) < 6], list(permutations(range(5), 2))
    for i in rng.choice(len(dags), 30):
        source = oracle.build_digraph(range(5), dags[i])
        forbidden, required = ({pairs[j] for j in rng.choice(20, edge_count)} for edge_count in (4, 1))
        min_edge_count = compute_min_edge_count(
            source, lambda arcs, required=required, forbidden=forbidden: required <= arcs and not arcs & forbidden
        )
        if min_edge_count is None:
            with pytest.raises(lci.LCIError, match=r"expert knowledge.*\d → \d"):
                lci.adapt(source).transitive_completion(ExpertKnowledge(forbidden, required))
        else:
            result = lci.adapt(source).transitive_completion(ExpertKnowledge(forbidden, required))
            assert_is_completion(result, source)
            assert required <= set(result.edges()) - forbidden == set(result.edges())
            assert result.number_of_edges() == min_edge_count


def test_completion_of_larger_graphs_is_valid(rng):
    for source in (make_random_dag(70, 0.03, rng), nx.grid_2d_graph(5, 5)):
        assert_is_completion(lci.adapt(source).transitive_completion(), source)
    assert lci.adapt(nx.path_graph(63, nx.DiGraph)).transitive_completion().number_of_edges() == 258


def test_completion_of_published_networks_reaches_best_known_edge_counts():
    networks = load_published_dags("bnlearn")
    best_edge_counts = {"asia": 13, "child": 46, "insurance": 135, "alarm": 127}
    assert {
        name: lci.adapt(networks[name]).transitive_completion().number_of_edges() for name in best_edge_counts
    } == best_edge_counts


def test_completion_preserves_joint_distribution(rng):
    for _ in range(12):
        graph = make_random_dag(8, 0.3, rng)
        for source, compute_distribution in [
            (make_random_gaussian_network(graph, rng), compute_moments),
            (make_random_discrete_network(graph, rng, concentration=0.05), compute_joint_distribution),
        ]:
            result = lci.adapt(source).transitive_completion()
            assert type(result) is type(source)
            assert result.check_model()
            for actual, expected in zip(
                compute_distribution(result, list(graph)), compute_distribution(source, list(graph)), strict=True
            ):
                np.testing.assert_allclose(actual, expected, atol=1e-11)


def test_completion_raises_above_cpt_size_and_node_count_limits(rng):
    long_path = oracle.build_dag([*((i, i + 1) for i in range(30)), (-1, 1)])
    adapter = lci.adapt(make_random_discrete_network(long_path, rng))
    with pytest.raises(lci.EstimationError, match="parameters=False"):
        adapter.transitive_completion(keep_arrows=True)
    assert type(adapter.transitive_completion(keep_arrows=True, parameters=False)) is DAG
    with pytest.raises(lci.LCIError, match="limited to 10,000"):
        lci.adapt(nx.path_graph(10_001)).transitive_completion()


def test_completion_of_dense_published_network_reaches_best_known_edge_count():
    network = load_published_dags("bnrep")["parkinson"]
    completion = lci.adapt(network).transitive_completion()
    assert completion.size() <= 347
    assert oracle.is_transitive(completion.edges())
