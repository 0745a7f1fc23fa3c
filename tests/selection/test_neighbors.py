"""The neighborhood of a poset, against networkx's transitive closure."""

from itertools import combinations, permutations

import networkx as nx

from pgmpy_lci.selection.neighbors import iter_neighboring_posets
from pgmpy_lci.structure.dag import Dag
from tests import reference_implementations as oracle


def test_neighbors_of_each_poset_are_its_node_swaps_and_the_closures_of_its_single_edits():
    for arcs in oracle.enumerate_posets(4):
        swaps = ({u: v, v: u} for u, v in combinations(range(4), 2))
        expected = {frozenset((swap.get(u, u), swap.get(v, v)) for u, v in arcs) for swap in swaps}
        edited_graphs = (oracle.build_digraph(range(4), arcs ^ {pair}) for pair in permutations(range(4), 2))
        acyclic_graphs = filter(nx.is_directed_acyclic_graph, edited_graphs)
        expected |= {frozenset(nx.transitive_closure(graph).edges()) for graph in acyclic_graphs}

        actual = set()
        poset = Dag.from_parents(range(4), [[u for u, w in arcs if w == v] for v in range(4)])
        for neighbor in iter_neighboring_posets(poset):
            neighbor_arcs = frozenset((u, v) for v, parents in enumerate(neighbor.parents) for u in parents)
            assert all(neighbor.rank[u] < neighbor.rank[v] for u, v in neighbor_arcs)
            actual.add(neighbor_arcs)
        assert actual - {arcs} == expected - {arcs}
