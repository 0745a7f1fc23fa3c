"""The worked examples of both papers, with their errors corrected."""

import networkx as nx
import numpy as np
import pytest
from pgmpy.independencies import Independencies

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import compute_moments, make_random_gaussian_network


def parse_dag(text):
    """Return the DAG with the space-separated edges in ``text``, where "ab" is a → b."""
    return oracle.build_dag(tuple(pair) for pair in text.split())


def parse_sets(text):
    """Return the space-separated sets of one-character variables in ``text``, where "∅" is the empty set."""
    return {frozenset(token.strip("∅")) for token in text.split()}


def enumerate_equivalent_dags(source):
    """Return the edge sets of the DAGs that are Markov equivalent to ``source``."""
    return {frozenset(dag.edges()) for dag in lci.adapt(source).essential_graph.iter_dags()}


def test_ampt_figure_1_1():
    models = [lci.adapt(parse_dag(text)).essential_graph for text in ("ba ac", "ab ac", "ca ab", "ba ca")]
    assert models[0] == models[1] == models[2] != models[3]


def test_ampt_figures_1_2_and_7_1_and_the_missing_data_example():
    lattice = lci.Lattice.from_sets([{"a", "b"}, {"a", "c"}, {"a", "b", "c"}])
    assert set(lattice) == parse_sets("∅ a ab ac abc")
    assert set(lattice.join_irreducibles) == parse_sets("a ab ac")
    assert lattice.blocks == (("a",), ("b",), ("c",))
    assert lattice.independencies() == Independencies(["b", "c", "a"])


def test_ampt_figures_2_1_and_5_1():
    assert enumerate_equivalent_dags(parse_dag("ab ac bd cd")) == {
        frozenset(parse_dag(f"{upper_edges} bd cd").edges()) for upper_edges in ("ab ac", "ba ac", "ab ca")
    }
    obstruction = lci.adapt(parse_dag("ab ac bd cd")).obstruction()
    assert (obstruction.kind, obstruction.nodes[1:3], {obstruction.nodes[0], obstruction.nodes[3]}) == (
        "beta",
        ("d", "a"),
        {"b", "c"},
    )


def test_ampt_figures_3_1_and_4_1():
    lattice = lci.Lattice.from_dag(parse_dag("ab ac ad bd cd"))
    assert set(lattice) == parse_sets("∅ a ab ac abc abcd")
    assert set(lattice.join_irreducibles) == parse_sets("a ab ac abcd")
    assert lattice.independencies() == Independencies(["b", "c", "a"])


def test_ampt_figure_5_2():
    adapter = lci.adapt(parse_dag("ba ac ad bd cd"))
    assert adapter.essential_graph.arrows == {("a", "d"), ("b", "d"), ("c", "d")}
    assert len(enumerate_equivalent_dags(adapter)) == 3
    assert adapter.to_transitive_dag() == parse_dag("ab ac ad bd cd")


def test_ampt_figure_5_3_dag_equals_its_essential_graph():
    adapter = lci.adapt(parse_dag("ab cb ad bd"))  # a → d and b → d are essential, though in no immorality
    assert not adapter.essential_graph.lines
    assert adapter.obstruction().kind == "alpha"


def test_ampt_four_node_path_is_not_lci():
    assert len(enumerate_equivalent_dags(parse_dag("ab bc cd"))) == 4
    with pytest.raises(lci.NotLCIError) as exc_info:
        lci.adapt(parse_dag("ab bc cd")).to_transitive_dag()
    assert exc_info.value.obstruction.kind == "epsilon"
    assert "a — b — c — d" in str(exc_info.value) or "d — c — b — a" in str(exc_info.value)


def test_orientation_algorithm_counterexample_is_oriented_without_immoralities():
    undirected_graph = nx.Graph([(0, 1), (1, 4), (1, 5), (2, 3), (2, 4), (2, 5), (4, 5)])
    assert (
        oracle.compute_markov_signature(lci.adapt(undirected_graph).essential_graph.to_dag().edges())[1] == frozenset()
    )


def test_gvr_introduction():
    assert lci.Chain.from_sets(parse_sets("∅ 123")).independencies() == Independencies(["2", "1"], ["3", ["1", "2"]])
    assert lci.Chain.from_sets(parse_sets("∅ 1 123")).independencies() == Independencies(["2", "3", "1"])


def test_gvr_section_2():
    assert set(lci.Lattice.from_sets(parse_sets("∅ 1 12 13 1234"))) == parse_sets("∅ 1 12 13 123 1234")
    assert lci.Chain.from_sets(parse_sets("∅ 1 13 1234")).layers == (("1",), ("3",), ("2", "4"))
    with pytest.raises(lci.InvalidStructureError):
        lci.Chain.from_sets(parse_sets("∅ 1 12 13 1234"))


@pytest.mark.parametrize(
    ("nested_sets", "jumps", "assertions", "equivalent_count"),
    [
        ("∅ 1234", "1234", ["2 1 ", "3 12 ", "4 123 "], 1),
        ("∅ 1 1234", "234", ["3 2 1", "4 23 1"], 1),
        ("∅ 12 1234", "12 34", ["2 1 ", "4 3 12"], 1),  # also Table 1
        ("∅ 1 12 1234", "34", ["4 3 12"], 2),
        ("∅ 123 1234", "123", ["2 1 ", "3 12 "], 1),
        ("∅ 1 123 1234", "23", ["3 2 1"], 1),
        ("∅ 12 123 1234", "12", ["2 1 "], 2),  # the paper overlooks swapping 3 and 4
        ("∅ 1 12 123 1234", "", [], 24),
    ],
)
def test_gvr_eight_chains(nested_sets, jumps, assertions, equivalent_count):
    chain = lci.Chain.from_sets(parse_sets(nested_sets))
    assert set(chain.sets) == parse_sets(nested_sets)
    assert chain.jumps == tuple(map(tuple, jumps.split()))
    assert chain.independencies() == Independencies(
        *(list(map(list, assertion.split(" "))) for assertion in assertions)
    )
    assert len(list(chain.equivalent_chains())) == equivalent_count
    # Theorem 4.1: the immoralities are the pairs inside jumps, except for the last layer.
    immorality_pairs = {pair for pair, _ in oracle.compute_markov_signature(chain.to_dag().edges())[1]}
    assert immorality_pairs == {
        frozenset((u, v)) for layer in chain.layers[:-1] for u in layer for v in layer if u != v
    }


def test_gvr_figures_1_and_2():
    assert lci.adapt(parse_dag("12 13")).to_chain() == lci.Chain([["1"], ["2", "3"]])
    adapter = lci.adapt(parse_dag("12 13 14 34"))
    assert adapter.is_lci_equivalent()
    with pytest.raises(lci.NotTOCIError, match="'2' is adjacent to neither '3' nor '4'"):
        adapter.to_chain()


def test_gvr_equations_11_and_12(rng):
    def compute_covariance(source):
        return compute_moments(make_random_gaussian_network(lci.adapt(source).to_transitive_dag(), rng), "1234")[1]

    zero_indices = np.argwhere(np.triu(abs(np.linalg.inv(compute_covariance(parse_dag("12 13 14 34")))) < 1e-12)) + 1
    assert zero_indices.tolist() == [[2, 3], [2, 4]]
    sixth_chain_covariance = compute_covariance(lci.Chain([["1"], ["2", "3"], ["4"]]))
    assert (
        abs(np.linalg.inv(sixth_chain_covariance[:3, :3])[1, 2])
        < 1e-12
        < 0.01
        < abs(np.linalg.inv(sixth_chain_covariance)[1, 2])
    )
