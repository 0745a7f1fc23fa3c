"""``build_consensus``: one LCI model from the edge strengths of a bootstrap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from scipy.sparse import csgraph

from pgmpy_lci import graphviz, pgmpy_interop
from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, format_names
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.structure.knowledge import Knowledge

if TYPE_CHECKING:
    from pgmpy_lci.selection.scoring.kernel_inputs import KernelInputs

MAX_CONSENSUS_NODES = 5_000  # that have an edge; their weights take 200 MB
_MAX_EXACT_NODES = 10
_SCORE_UNIT = 20  # of a weight of 1, which suits the annealer's temperatures
_MIN_PEN_WIDTH, _MAX_PEN_WIDTH = 0.5, 4.5


class ConsensusDAG(DAG):
    """A pgmpy ``DAG`` whose edges have a ``strength``."""

    def to_graphviz(self, plot_edge_strength: bool = True) -> Any:
        """Return a ``pygraphviz.AGraph`` in which an edge's width, and optionally its label, show its strength.

        An edge that is below the threshold, and is kept for transitivity, is dashed. Requires the ``plot`` extra.
        """
        graph, node_ids = graphviz.render_nodes(list(self))
        id_by_node = dict(zip(self, node_ids, strict=True))
        for u, v, strength in self.edges(data="strength", default=0.0):
            graph.add_edge(
                id_by_node[u],
                id_by_node[v],
                penwidth=f"{_MIN_PEN_WIDTH + (_MAX_PEN_WIDTH - _MIN_PEN_WIDTH) * strength:.2f}",
                style="dashed" if strength < self.graph.get("threshold", 0) else "solid",
                label=f" {strength:.2f}" if plot_edge_strength else "",
                fontname="Helvetica",
                fontsize="9",
            )
        graph.graph_attr["label"] = "Width shows bootstrap strength"
        if any(edge.attr["style"] == "dashed" for edge in graph.edges()):
            graph.graph_attr["label"] += "\\nDashed edges are kept for transitivity"
        return graph


def build_consensus(edges: Any, threshold: float = 0.5, nodes: Iterable[Node] | None = None) -> DAG:
    """Return the transitive DAG that agrees best with the edges of a bootstrap.

    The edge ``source`` → ``target`` has the weight ``strength`` × min(1, 2 × ``direction``) − ``threshold``, and its
    reverse has the same with 1 − ``direction``. An unlisted edge has the weight −``threshold``. The result has the
    largest total weight: exactly if the edges of positive weight connect at most ten variables at a time, and otherwise
    as far as :class:`LCISearch` finds it. Ties go to fewer edges, and to fewer v-structures.

    Parameters
    ----------
    edges : DataFrame
        The result of :func:`bootstrap_edges`.
    threshold : float
        The strength, between 0 and 1, above which an edge counts in favor of a model. A higher one gives fewer edges.
    nodes : list, optional
        All variables, in order. The default is the columns that were resampled, or else those that ``edges`` names.

    Returns
    -------
    DAG
        Each edge has the attribute ``strength``. ``to_graphviz()`` draws the edges with proportional widths.

    Examples
    --------
    >>> import pandas as pd
    >>> import pgmpy_lci as lci
    >>> rows = [("a", "b", 1.0, 1.0), ("b", "c", 0.9, 1.0), ("a", "c", 0.3, 1.0), ("c", "d", 0.2, 0.5)]
    >>> edges = pd.DataFrame(rows, columns=["source", "target", "strength", "direction"])
    >>> list(lci.build_consensus(edges).edges(data="strength"))
    [('a', 'b', 1.0), ('a', 'c', 0.3), ('b', 'c', 0.9)]
    """
    if not isinstance(threshold, float | Real) or not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a number between 0 and 1, not {threshold!r}.")
    table = Dataset(edges, ["source", "target", "strength", "direction"]).collect_source().frame
    linked_nodes = list(
        dict.fromkeys(node for pair in zip(table["source"], table["target"], strict=True) for node in pair)
    )
    all_nodes = _resolve_nodes(nodes, linked_nodes, getattr(edges, "attrs", {}).get("nodes", ()))
    strengths, supports = _read_edges(table, linked_nodes)
    weights, strength_by_edge = supports - threshold, dict[tuple[Node, Node], float]()
    # A transitive DAG stays transitive without its edges between components, and those have no positive weight.
    component_count, labels = csgraph.connected_components(weights > 0, directed=False)
    for indices in (np.flatnonzero(labels == label) for label in range(component_count)):
        if len(indices) > 1:
            for v, parents in zip(indices, _find_best_poset(weights[np.ix_(indices, indices)]), strict=True):
                strength_by_edge |= {
                    (linked_nodes[u], linked_nodes[v]): strengths[v, u] for u in indices[list(parents)]
                }
    dag, index_by_node = ConsensusDAG(), {node: v for v, node in enumerate(all_nodes)}
    dag.add_nodes_from(all_nodes)
    for edge in sorted(strength_by_edge, key=lambda edge: tuple(map(index_by_node.get, edge))):
        dag.add_edge(*edge)
        dag.edges[edge]["strength"] = float(strength_by_edge[edge])
    dag.graph["threshold"] = float(threshold)
    pgmpy_interop.mark_as_learned(dag)
    return dag


def _resolve_nodes(
    nodes: Iterable[Node] | None, linked_nodes: list[Node], resampled_nodes: Iterable[Node]
) -> list[Node]:
    if len(linked_nodes) > MAX_CONSENSUS_NODES:
        raise DataError(
            f"A consensus supports at most {MAX_CONSENSUS_NODES:,} variables with an edge, not {len(linked_nodes):,}. "
            "Remove the rows of edges with a low strength."
        )
    if nodes is None:
        return list(dict.fromkeys([*resampled_nodes, *linked_nodes]))
    if isinstance(nodes, str):
        raise TypeError(f"nodes must be a list of variables, not {nodes!r}.")
    unique_nodes = dict.fromkeys(nodes)
    if unknown_nodes := [node for node in linked_nodes if node not in unique_nodes]:
        raise DataError(
            f"edges names {format_names(unknown_nodes)}, which nodes lacks. Add them, or remove their rows."
        )
    return list(unique_nodes)


def _read_edges(table: pd.DataFrame, nodes: list[Node]) -> tuple[FloatArray, FloatArray]:
    """Return the strength of each pair and the support of each edge, both of shape (children, parents)."""
    fractions = table[["strength", "direction"]].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    index_by_node, listed_pairs = {node: v for v, node in enumerate(nodes)}, set()
    strengths, supports = np.zeros((2, len(nodes), len(nodes)))
    for source, target, (strength, direction) in zip(table["source"], table["target"], fractions, strict=True):
        u, v = index_by_node[source], index_by_node[target]
        if not (0 <= strength <= 1 and 0 <= direction <= 1):
            raise DataError(f"The strength and direction of {source!r} → {target!r} must be numbers between 0 and 1.")
        if u == v or (pair := frozenset((u, v))) in listed_pairs:
            raise DataError(
                f"edges must have one row for each pair of different variables, but {source!r} → {target!r} repeats a "
                f"{'variable' if u == v else 'pair'}. Remove that row."
            )
        listed_pairs.add(pair)
        strengths[v, u] = strengths[u, v] = strength
        supports[v, u], supports[u, v] = strength * min(1, 2 * direction), strength * min(1, 2 * (1 - direction))
    return strengths, supports


@dataclass(frozen=True)
class _EdgeWeightScore:
    weights: FloatArray
    has_missing_values = False
    weighted_row_count = 100.0  # only sets the temperatures
    penalty_per_parameter = penalty_per_edge = 0.0

    @property
    def columns(self) -> tuple[Node, ...]:
        return tuple(range(len(self.weights)))

    def build_kernel_inputs(self) -> KernelInputs:
        from pgmpy_lci.selection.scoring.families.edge_weights import EdgeWeights, score_edge_weights
        from pgmpy_lci.selection.scoring.kernel_inputs import FamilyScore, KernelInputs

        node_count = len(self.weights)
        family_score = FamilyScore(range(node_count), score_edge_weights, lambda limits: EdgeWeights(self.weights))
        return KernelInputs(np.zeros(node_count, dtype=np.intp), np.array([self.weighted_row_count]), [family_score])


def _find_best_poset(weights: FloatArray) -> Iterable[Iterable[int]]:
    """Return each node's parents in the poset with the largest total of ``weights``."""
    # These imports load Numba, so they are deferred until a search runs.
    from pgmpy_lci.jit.threads import KernelPool
    from pgmpy_lci.selection.solver import SearchProblem

    score = _EdgeWeightScore(_SCORE_UNIT * weights)
    constraints = Constraints.from_knowledge(Knowledge(score.columns), None, None)
    with KernelPool(-1) as pool:
        problem = SearchProblem(score, constraints, pool, np.random.default_rng(0), effort=1.0)
        return problem.find_best_poset([], _MAX_EXACT_NODES if len(weights) <= _MAX_EXACT_NODES else None).dag.parents
