"""Graphs in the formats of other tools produce the same adapter as the equivalent pgmpy graph."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from causallearn.graph.Edge import Edge
from causallearn.graph.Endpoint import Endpoint
from causallearn.graph.GeneralGraph import GeneralGraph
from causallearn.graph.GraphNode import GraphNode
from causallearn.search.ConstraintBased.PC import pc
from causallearn.search.ScoreBased.GES import ges

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    compute_joint_distribution,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    sample_network,
)


def test_adapt_parses_adjacency_matrices_and_model_strings(rng):
    for _ in range(30):
        graph = make_random_dag(6, 0.4, rng)
        expected = lci.adapt(graph).essential_graph
        model_string = " ".join(
            f"[{v}{'|' * bool(graph.get_parents(v))}{':'.join(graph.get_parents(v))}]" for v in graph
        )
        dag_matrix, essential_matrix = (
            nx.to_pandas_adjacency(structure, weight=None) for structure in (graph, expected.to_pdag())
        )
        assert isinstance(lci.adapt(dag_matrix), lci.DAGAdapter)
        for source in (
            model_string,
            dag_matrix,
            essential_matrix.astype(bool),
            essential_matrix[::-1],
            pl.from_pandas(essential_matrix.astype(int)),
        ):
            assert lci.adapt(source).essential_graph == expected
            assert lci.adapt(source).nodes == tuple(graph)


def test_adapt_accepts_causal_learn_results(rng):
    graph = oracle.build_dag([("X1", "X3"), ("X2", "X3"), ("X3", "X4"), ("X5", "X6")], [f"X{i}" for i in range(1, 7)])
    values = sample_network(make_random_gaussian_network(graph, rng), 3000, rng).to_numpy()
    for learned_graph in (pc(values, 0.001, show_progress=False), ges(values)["G"]):
        assert lci.adapt(learned_graph).essential_graph == lci.adapt(graph).essential_graph


@pytest.mark.parametrize("endpoint", [Endpoint.ARROW, Endpoint.CIRCLE])
def test_causal_learn_latent_variable_edges_raise(endpoint):
    nodes = [GraphNode("a"), GraphNode("b")]
    graph = GeneralGraph(nodes)
    graph.add_edge(Edge(*nodes, endpoint, Endpoint.ARROW))
    with pytest.raises(TypeError, match="between 'a', 'b' is bidirected or has a circle"):
        lci.adapt(graph)


def test_hint_for_causal_learn_matrix_preserves_directions():
    names = list("abcdef")
    nodes = {name: GraphNode(name) for name in names}
    graph = GeneralGraph(list(nodes.values()))
    for parent, child in ("ac", "bc", "cd"):
        graph.add_directed_edge(nodes[parent], nodes[child])
    graph.add_edge(Edge(nodes["e"], nodes["f"], Endpoint.TAIL, Endpoint.TAIL))
    matrix = pd.DataFrame(graph.graph, names, names)
    with pytest.raises(lci.InvalidStructureError, match=r"causal-learn.*pass matrix == -1\.$"):
        lci.adapt(matrix)
    assert (
        lci.adapt(matrix == -1).essential_graph == lci.adapt(oracle.build_dag(["ac", "bc", "cd", "ef"])).essential_graph
    )


@pytest.mark.parametrize(
    ("values", "hint"),
    [
        ([[0, -1], [0, 0]], "matrix != 0"),
        ([[0, -0.4], [-0.4, 0]], "matrix != 0"),
        ([[0, 2], [1, 0]], "a circle"),
        ([[0, -1, 0], [1, 0, 1], [0, 1, 0]], "bidirected"),
        ([[0, 2], [3, 0]], "its row is a parent"),
        ([[0, 1], [np.nan, 0]], "fillna"),
        ([["0", "1"], ["0", "0"]], "astype"),
    ],
)
def test_nonzero_test_is_suggested_only_if_it_preserves_the_graph(values, hint):
    with pytest.raises(lci.InvalidStructureError, match=hint) as exc_info:
        lci.adapt(pd.DataFrame(values))
    assert ("!= 0" in str(exc_info.value)) == ("!= 0" in hint)


def test_default_index_with_permuted_integer_columns_raises():
    matrix = pd.DataFrame([[0, 0, 1], [0, 0, 0], [0, 0, 0]], columns=[2, 0, 1])
    with pytest.raises(lci.InvalidStructureError, match=r"ambiguous.*set_axis\(matrix.columns\).*sort_index\(axis=1\)"):
        lci.adapt(matrix)
    assert list(lci.adapt(matrix.set_axis(matrix.columns)).to_transitive_dag().edges()) == [(2, 1)]
    assert list(lci.adapt(matrix.sort_index(axis=1)).to_transitive_dag().edges()) == [(0, 1)]


def test_adapt_loads_cpds_from_file_path(tmp_path, rng):
    source, path = make_random_discrete_network(oracle.build_dag(["ab", "bc"]), rng), tmp_path / "[1].net"
    lci.save_network(source, path)
    for path_argument in (path, str(path)):
        np.testing.assert_allclose(
            compute_joint_distribution(lci.adapt(path_argument).to_transitive_dag(), "abc"),
            compute_joint_distribution(source, "abc"),
        )


def test_antiparallel_edges_raise_with_working_hint():
    graph = nx.DiGraph([("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")])
    with pytest.raises(lci.InvalidStructureError, match=r"represent undirected edges.*to_pandas_adjacency") as exc_info:
        lci.adapt(graph)
    assert "learner" not in str(exc_info.value)
    assert lci.adapt(nx.to_pandas_adjacency(graph, weight=None)).to_chain() == lci.Chain([["b"], ["a", "c"]])


@pytest.mark.parametrize(
    ("source", "error_class", "message"),
    [
        ("[a][b|a] c [d]", lci.InvalidStructureError, "'c'"),
        ("[a][b|a:c]", lci.InvalidStructureError, "no entry for 'c'"),
        ("[a][a]", lci.InvalidStructureError, "twice"),
        ("[a|b][b|c][c|a]", lci.InvalidStructureError, "cycle"),
        ("asia", lci.LCIError, "must end in"),
        (pd.DataFrame(np.zeros((3, 2))), TypeError, "fit a learner"),
        (pd.DataFrame([[0, 0.4], [0, 0]]), lci.InvalidStructureError, "0.4 from 0 to 1"),
        (pd.DataFrame([[0, np.nan], [0, 0]]), lci.InvalidStructureError, "nan from 0 to 1"),
        (pd.DataFrame(np.eye(2)), lci.InvalidStructureError, "itself"),
        (pd.DataFrame(0, ["a", "b"], ["a", "c"]), lci.InvalidStructureError, "'b', 'c'"),
    ],
)
def test_invalid_graph_source_raises_with_reason(source, error_class, message):
    with pytest.raises(error_class, match=message):
        lci.adapt(source)
