import pickle
from itertools import combinations, islice

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgmpy_lci as lci
from tests import reference_implementations as oracle


def enumerate_subsets(variables):
    return [frozenset(subset) for size in range(len(variables) + 1) for subset in combinations(variables, size)]


def generate_ring(sets, variables):
    """Return the closure of ``sets``, the empty set and ``variables`` under union and intersection."""
    ring = {frozenset(), frozenset(variables), *map(frozenset, sets)}
    while new_sets := {c for a in ring for b in ring for c in (a | b, a & b)} - ring:
        ring |= new_sets
    return ring


def assert_independencies_match_dag(independencies, graph):
    """Assert that each independence holds in ``graph``, and that they separate exactly its nonadjacent pairs."""
    separated_pairs = set()
    for assertion in independencies.get_assertions():
        assert nx.is_d_separator(graph, set(assertion.event1), set(assertion.event2), set(assertion.event3))
        separated_pairs |= {frozenset((u, v)) for u in assertion.event1 for v in assertion.event2}
    assert separated_pairs == set(map(frozenset, nx.non_edges(nx.Graph(graph))))


@given(st.lists(st.sets(st.integers(0, 5)), max_size=5))
def test_lattice_from_sets_equals_generated_ring(sets):
    ring, lattice = generate_ring(sets, range(6)), lci.Lattice.from_sets(sets, range(6))
    assert sorted(map(sorted, lattice)) == sorted(map(sorted, ring))
    assert {element for element in enumerate_subsets(range(7)) if element in lattice} == ring
    block_by_element = {
        element: element - frozenset().union(*(subset for subset in ring if subset < element)) for element in ring
    }
    assert dict(zip(lattice.join_irreducibles, map(frozenset, lattice.blocks), strict=True)) == {
        element: block for element, block in block_by_element.items() if block
    }
    graph = lattice.to_dag()
    assert oracle.is_transitive(graph.edges())
    assert all(nx.is_d_separator(graph, set(a - b), set(b - a), set(a & b)) for a, b in combinations(ring, 2))
    assert_independencies_match_dag(lattice.independencies(), graph)
    assert lattice == lci.Lattice.from_sets(ring) == pickle.loads(pickle.dumps(lattice))


def test_lattice_from_dag_returns_ancestral_ring_or_raises():
    for arcs in oracle.enumerate_dags(4):
        if oracle.is_transitive(arcs):
            ancestral_sets = {
                subset for subset in enumerate_subsets(range(4)) if all(u in subset for u, v in arcs if v in subset)
            }
            assert set(lci.Lattice.from_dag(oracle.build_digraph(range(4), arcs))) == ancestral_sets
        else:
            with pytest.raises(lci.InvalidStructureError, match="not transitive"):
                lci.Lattice.from_dag(oracle.build_digraph(range(4), arcs))


def test_chain_matches_definitions_on_five_variables():
    chains_by_signature = {}
    for layers in oracle.iter_chains(range(5)):
        chains_by_signature.setdefault(oracle.compute_markov_signature(oracle.compute_chain_arcs(layers)), set()).add(
            lci.Chain(layers)
        )
    assert sorted(map(repr, lci.Chain.enumerate(range(5)))) == sorted(
        repr(chain) for chains in chains_by_signature.values() for chain in chains
    )
    for chains in chains_by_signature.values():
        for chain in chains:
            equivalent_chains = list(chain.equivalent_chains())
            assert (equivalent_chains[0], len(equivalent_chains), set(equivalent_chains)) == (
                chain,
                len(chains),
                chains,
            )
            assert set(chain.to_dag().edges()) == oracle.compute_chain_arcs(chain.layers)
            assert lci.Chain.from_sets(reversed(chain.sets)) == chain
            assert_independencies_match_dag(chain.independencies(), chain.to_dag())


def test_lattice_and_chain_enumeration_is_lazy():
    assert len(set(islice(lci.Lattice.from_sets([i] for i in range(2000)), 100))) == 100
    assert len(set(islice(lci.Chain.enumerate(range(2000)), 100))) == 100
    assert len(set(islice(lci.Chain([i] for i in range(2000)).equivalent_chains(), 100))) == 100


@pytest.mark.parametrize(
    ("build_structure", "error_class", "message"),
    [
        (lambda: lci.Chain([["a", "b"], ["b"]]), lci.InvalidStructureError, "overlap: 'b'"),
        (lambda: lci.Chain([["a"], []]), lci.InvalidStructureError, "Layer 2 of the chain is empty"),
        (lambda: lci.Chain(["ab", "c"]), TypeError, r"\['ab'\]"),
        (lambda: lci.Chain({("a",), ("b",)}), TypeError, "need an order"),
        (lambda: lci.Chain.from_sets([{"a"}, {"b", "c"}]), lci.InvalidStructureError, "not nested.*'a'.*'b', 'c'"),
        (lambda: lci.Lattice.from_sets([{"a", "z"}], ["a"]), lci.InvalidStructureError, "'z'"),
        (lambda: lci.Lattice.from_dag(nx.path_graph(2)), lci.InvalidStructureError, "takes a DAG"),
    ],
)
def test_invalid_input_raises_with_reason(build_structure, error_class, message):
    with pytest.raises(error_class, match=message):
        build_structure()


def test_structures_are_immutable_hashable_and_picklable():
    chain = lci.Chain([[("t", 1)], [2, "a b"]])
    for structure in (chain, chain.to_lattice(), lci.adapt(chain).essential_graph):
        assert {structure} == {pickle.loads(pickle.dumps(structure))}
        with pytest.raises(AttributeError):
            structure.layers = ()
    assert chain == lci.Chain([[("t", 1)], ["a b", 2]]) != lci.Chain([[2, "a b"], [("t", 1)]])
