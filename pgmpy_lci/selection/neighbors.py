"""The neighborhoods of a poset and of a chain in local search."""

from collections.abc import Iterator
from itertools import combinations, permutations

from pgmpy_lci.structure.chain import find_chain_layers
from pgmpy_lci.structure.dag import Dag


def iter_neighboring_posets(poset: Dag) -> Iterator[Dag]:
    """Yield the posets that swap two nodes, remove a covering relation, or add a relation and those it implies."""
    yield from _iter_node_swaps(poset)
    ancestors, sorted_parents = list(map(set, poset.parents)), [tuple(sorted(parents)) for parents in poset.parents]
    for u, v in permutations(range(len(ancestors)), 2):
        creates_cycle = v in ancestors[u]
        is_implied = any(u in ancestors[w] for w in ancestors[v])
        if not creates_cycle and not is_implied:
            toggled_parents = list(sorted_parents)
            if u in ancestors[v]:  # no other relation depends on a covering one
                toggled_parents[v] = tuple(sorted(ancestors[v] - {u}))
            else:
                for w in (v, *poset.children[v]):
                    toggled_parents[w] = tuple(sorted({u, *ancestors[u], *ancestors[w]}))
            # In a transitive DAG, each node has more parents than any of its parents.
            order = sorted(range(len(ancestors)), key=list(map(len, toggled_parents)).__getitem__)
            yield Dag(poset.nodes, toggled_parents, order)


def iter_neighboring_chains(chain: Dag) -> Iterator[Dag]:
    """Yield the chains that swap two nodes, or move one node to another layer or to a new layer."""
    yield from _iter_node_swaps(chain)
    for x in range(len(chain.nodes)):
        layers = [other_nodes for layer in find_chain_layers(chain) if (other_nodes := [v for v in layer if v != x])]
        for i in range(len(layers) + 1):
            yield Dag.from_layers(chain.nodes, [*layers[:i], [x], *layers[i:]])
            if i < len(layers):
                yield Dag.from_layers(chain.nodes, [*layers[:i], [*layers[i], x], *layers[i + 1 :]])


def _iter_node_swaps(dag: Dag) -> Iterator[Dag]:
    for u, v in combinations(range(len(dag.nodes)), 2):
        names = list(dag.nodes)
        names[u], names[v] = names[v], names[u]
        yield Dag(tuple(names), dag.parents, dag.order).reindex_nodes(dag.nodes)
