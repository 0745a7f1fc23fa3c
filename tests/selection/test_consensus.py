"""Tests of ``build_consensus``, against all posets on five variables."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import make_random_gaussian_network, make_random_poset, sample_network

COLUMNS = ["source", "target", "strength", "direction"]


def compute_weights(edges, threshold, node_count):
    weights = np.full((node_count, node_count), -threshold)
    for u, v, strength, direction in edges[COLUMNS].itertuples(index=False):
        weights[u, v] += strength * min(1, 2 * direction)
        weights[v, u] += strength * min(1, 2 * (1 - direction))
    return weights


def test_consensus_has_the_largest_weight_of_all_posets(rng):
    adjacencies = oracle.build_poset_adjacencies(5)
    for _ in range(60):
        pairs = [rng.permutation(pair) for pair in combinations(range(5), 2) if rng.random() < 0.8]
        edges = pd.DataFrame([(*pair, rng.random() ** 0.5, max(rng.random(), 0.5)) for pair in pairs], columns=COLUMNS)
        threshold = rng.uniform(0.2, 0.8)
        dag, weights = lci.build_consensus(edges, threshold, range(5)), compute_weights(edges, threshold, 5)
        assert list(dag) == list(range(5))
        assert oracle.is_transitive(set(dag.edges))
        assert sum(weights[edge] for edge in dag.edges) == pytest.approx((adjacencies * weights).sum(axis=(1, 2)).max())


@pytest.mark.parametrize("center", "abc")
def test_undirected_edges_do_not_become_a_v_structure(center):
    edges = pd.DataFrame([(leaf, center, 1.0, 0.5) for leaf in "abc" if leaf != center], columns=COLUMNS)
    assert {u for u, _ in lci.build_consensus(edges, nodes=list("abc")).edges} == {center}


def test_consensus_recovers_a_large_poset_from_noisy_strengths(rng):
    closure = nx.transitive_closure_dag(nx.gn_graph(40, seed=0))
    rows = [(u, v, rng.uniform(0.6, 1), rng.uniform(0.8, 1)) for u, v in closure.edges]
    rows += [(u, v, rng.uniform(0, 0.5), 0.5) for u, v in nx.non_edges(closure.to_undirected()) if rng.random() < 0.2]
    assert set(lci.build_consensus(pd.DataFrame(rows, columns=COLUMNS)).edges) == set(closure.edges)


def test_consensus_of_a_bootstrap_is_the_true_model_and_keeps_isolated_columns(rng):
    poset = make_random_poset(5, 0.4, rng)
    data = sample_network(make_random_gaussian_network(poset, rng), 3000, rng).assign(noise=rng.normal(size=3000))
    edges = lci.bootstrap_edges(lci.LCISearch(), data, 20)
    consensus = lci.build_consensus(edges[edges.strength > 0.3])
    assert list(consensus) == list(data)
    assert oracle.compute_markov_signature(set(consensus.edges)) == oracle.compute_markov_signature(set(poset.edges))
    assert "held_out" in lci.rank_structures([consensus], data).error[0]


def test_graphviz_output_shows_strengths_and_escapes_names():
    rows = [("<a>", 'b"', 1.0, 1.0), ('b"', "c", 0.9, 1.0), ("<a>", "c", 0.25, 1.0)]
    agraph = lci.build_consensus(pl.DataFrame(rows, COLUMNS, orient="row")).to_graphviz()
    styles = sorted((float(edge.attr["penwidth"]), edge.attr["label"], edge.attr["style"]) for edge in agraph.edges())
    assert [style[1:] for style in styles] == [(" 0.25", "dashed"), (" 0.90", "solid"), (" 1.00", "solid")]
    assert "&lt;a&gt;" in agraph.draw(format="svg").decode()


def test_empty_table_gives_isolated_nodes():
    dag = lci.build_consensus(pd.DataFrame([], columns=COLUMNS), nodes=["a", ("b", 1)])
    assert (list(dag), list(dag.edges)) == (["a", ("b", 1)], [])


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([("a", "b", 1, 1)], {"threshold": 50}, "threshold must be a number between 0 and 1, not 50"),
        ([("a", "b", 1, 1)], {"nodes": ["a"]}, "edges names 'b', which nodes lacks"),
        ([("a", "b", 80, 1)], {}, "'a' → 'b' must be numbers between 0 and 1"),
        ([("a", "b", 1, None)], {}, "'a' → 'b' must be numbers between 0 and 1"),
        ([("a", "b", 1, 1), ("b", "a", 1, 0)], {}, "'b' → 'a' repeats a pair"),
        ([("a", "a", 1, 1)], {}, "repeats a variable"),
    ],
)
def test_invalid_input_is_named(rows, arguments, message):
    with pytest.raises(ValueError, match=message):
        lci.build_consensus(pd.DataFrame(rows, columns=COLUMNS), **arguments)
