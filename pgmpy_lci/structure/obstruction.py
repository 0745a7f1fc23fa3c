"""The LCI test (AMPT Theorem 6.1), and the forbidden induced subgraphs that certify a negative result.

The closed out-neighborhood of a node consists of the node, its children and its neighbors by undirected edges.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from pgmpy_lci._types import Node
from pgmpy_lci.structure.essential import EssentialGraph

# For each kind, its edges among the nodes a, b, c, d, and the reason why no orientation of them is transitive.
_MESSAGE_TEMPLATES = {
    "alpha": ("{0} → {1} → {2}", "Both edges are compelled, and no edge joins {0} and {2}"),
    "beta": (
        "{0} → {1} ← {3} and {0} — {2} — {3}",
        "An undirected edge must be oriented out of {2}, and no edge joins {2} and {1}",
    ),
    "gamma": (
        "{0} ← {1} — {2} → {3}",
        "Either orientation of the undirected edge leaves a two-step path with no shortcut",
    ),
    "delta": (
        "{0} — {1} — {2} → {3}",
        "Every allowed orientation of the undirected edges leaves a path with no shortcut",
    ),
    "epsilon": (
        "{0} — {1} — {2} — {3}",
        "Every allowed orientation of the undirected edges leaves a path with no shortcut",
    ),
}


@dataclass(frozen=True)
class Obstruction:
    """An induced subgraph that rules out every transitive DAG. ``str(obstruction)`` explains it in a sentence.

    Attributes
    ----------
    kind : str
        ``"alpha"`` for a → b → c, ``"beta"`` for a → b ← d with a — c — d, ``"gamma"`` for a ← b — c → d, ``"delta"``
        for a — b — c → d, ``"epsilon"`` for a — b — c — d, or ``"cycle"`` for a chordless cycle of an undirected graph.
    nodes : tuple
        The variables a, b, c, d, or the variables of the cycle in order.
    """

    kind: Literal["alpha", "beta", "gamma", "delta", "epsilon", "cycle"]
    nodes: tuple[Node, ...]

    def __str__(self) -> str:
        if self.kind == "cycle":
            cycle = " — ".join(map(str, (*self.nodes, self.nodes[0])))
            return f"The cycle {cycle} has no chord, so no DAG has this graph's independences."
        edges, reason = (template.format(*self.nodes) for template in _MESSAGE_TEMPLATES[self.kind])
        return f"The essential graph contains {edges}. {reason}, so no equivalent DAG is transitive."


def find_obstruction(graph: EssentialGraph) -> Obstruction | None:
    """Return one of the five forbidden subgraphs of ``graph``, or ``None`` for an LCI model."""
    return _find_alpha(graph) or _find_four_node_obstruction(graph)


def compute_out_degrees(graph: EssentialGraph) -> list[int]:
    """Return each node's number of undirected edges and outgoing directed edges: AMPT's degree v(a)."""
    degrees = list(map(len, graph.line_parents))
    for parent_indices in graph.representative_dag.parents:
        for u in parent_indices:
            degrees[u] += 1
    return degrees


def _find_alpha(graph: EssentialGraph) -> Obstruction | None:
    """Find a → b → c with a and c nonadjacent. In an essential graph, an edge between them could only be a → c."""
    compelled_parents, get_rank = graph.compelled_parents, graph.representative_dag.rank.__getitem__
    checked_parent_sets = set()
    for c in graph.representative_dag.order:
        parent_set = compelled_parents[c]
        if not parent_set or parent_set in checked_parent_sets:
            continue
        checked_parent_sets.add(parent_set)
        checked_nodes: set[int] = set()
        for b in sorted(parent_set, key=get_rank, reverse=True):
            # No alpha ends at an earlier node, so the parents of a checked b need no check.
            if b not in checked_nodes:
                if not compelled_parents[b] <= parent_set:
                    a = min(compelled_parents[b] - parent_set)
                    return Obstruction("alpha", tuple(graph.representative_dag.get_names((a, b, c))))
                checked_nodes |= compelled_parents[b]
    return None


def _find_four_node_obstruction(graph: EssentialGraph) -> Obstruction | None:
    """Find the obstruction at an undirected edge whose endpoints have non-nested closed out-neighborhoods.

    The nodes are ranked by degree. If each node's neighborhood is contained in that of its next higher-ranked
    undirected neighbor, then by induction it is contained in that of every higher-ranked one, so one comparison per
    node suffices.
    """
    dag, degrees, node_count = graph.representative_dag, compute_out_degrees(graph), len(graph.nodes)
    sort_keys = [degree * node_count - rank for degree, rank in zip(degrees, dag.rank, strict=True)]
    next_neighbors: dict[int, int] = {}
    for v, parent_indices in enumerate(graph.line_parents):
        for u in parent_indices:
            lower_node, upper_node = (u, v) if sort_keys[u] < sort_keys[v] else (v, u)
            if lower_node not in next_neighbors or sort_keys[upper_node] < sort_keys[next_neighbors[lower_node]]:
                next_neighbors[lower_node] = upper_node

    neighborhoods: dict[int, set[int]] = {}
    for y, x in next_neighbors.items():
        if degrees[y] == 1:
            continue
        for endpoint in (x, y):
            if endpoint not in neighborhoods:
                neighborhoods[endpoint] = {endpoint, *dag.children[endpoint], *graph.line_parents[endpoint]}
        if not neighborhoods[y] <= neighborhoods[x]:
            w, z = min(neighborhoods[x] - neighborhoods[y]), min(neighborhoods[y] - neighborhoods[x])
            return classify_obstruction(dag.nodes, graph.compelled_parents, w, x, y, z)
    return None


def classify_obstruction(
    nodes: Sequence[Node], compelled_parents: Sequence[Collection[int]], w: int, x: int, y: int, z: int
) -> Obstruction:
    """Return the obstruction induced by ``w``, ``x``, ``y`` and ``z``, given that they contain no alpha.

    The edge x — y is undirected. Of their two closed out-neighborhoods, ``w`` is only in that of ``x``, and ``z`` is
    only in that of ``y``.
    """

    def get_names(indices: Sequence[int]) -> list[Node]:
        return [nodes[v] for v in indices]

    if x in compelled_parents[w]:
        w, x, y, z = z, y, x, w
    if y not in compelled_parents[z]:
        return Obstruction("epsilon", tuple(get_names((w, x, y, z))))
    if x in compelled_parents[w]:
        return Obstruction("gamma", tuple(get_names((w, x, y, z))))
    if w in compelled_parents[z]:
        return Obstruction("beta", tuple(get_names((w, z, x, y))))
    return Obstruction("delta", tuple(get_names((w, x, y, z))))
