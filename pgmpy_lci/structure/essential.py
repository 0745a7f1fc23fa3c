"""The essential graph, whose directed edges are those that all DAGs of a Markov equivalence class share."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pgmpy.base import DAG, PDAG

from pgmpy_lci import graphviz, pgmpy_interop
from pgmpy_lci._types import Node
from pgmpy_lci.jit.garbage_collection import pause_garbage_collection
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.display import GraphvizDisplayMixin
from pgmpy_lci.structure.immutable import ImmutableValue, join_truncated


def find_compelled_parents(dag: Dag) -> list[frozenset[int]]:
    """Return, for each node of ``dag``, the parents whose edges to it are compelled.

    The edges are labeled in one topological pass (Chickering 1995), in linear time. Either a node shares a chain
    component with its last parent, and has the same compelled parents, or all its incoming edges are compelled.

    References
    ----------
    Chickering (1995), A transformational characterization of equivalent Bayesian network structures.
    """
    get_rank, parents = dag.rank.__getitem__, dag.parents
    compelled_parents: list[frozenset[int]] = [frozenset()] * len(parents)
    for v in dag.order:
        parent_indices = parents[v]
        if not parent_indices:
            continue
        last_parent = parent_indices[0] if len(parent_indices) == 1 else max(parent_indices, key=get_rank)
        parent_set = frozenset(parent_indices)
        # There is an immorality at v if one of its other parents is not a parent of last_parent.
        has_excess_parents = len(parent_indices) > len(parents[last_parent]) + 1
        has_immorality = has_excess_parents or (
            len(parent_indices) > 1 and len(parent_set.difference(parents[last_parent])) > 1
        )
        if not has_immorality and compelled_parents[last_parent] <= parent_set:
            compelled_parents[v] = compelled_parents[last_parent]
        else:
            compelled_parents[v] = parent_set
    return compelled_parents


class EssentialGraph(ImmutableValue, GraphvizDisplayMixin):
    """A Markov equivalence class of DAGs (AMPT Definition 5.2). Two instances are equal if they are the same model.

    Obtain one from ``adapt(graph).essential_graph``.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from pgmpy.base import DAG
    >>> graph = lci.adapt(DAG([("a", "c"), ("b", "c"), ("a", "d")])).essential_graph
    >>> print(graph)
    EssentialGraph on 4 variables: a → c, b → c, a — d
    >>> len(list(graph.iter_dags()))
    2
    """

    _member: Dag
    _compelled: list[frozenset[int]]

    def __init__(self, member: Dag) -> None:
        vars(self).update(_member=member, _compelled=find_compelled_parents(member))

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The variables, in the order of the source graph."""
        return self._member.nodes

    @cached_property
    def arrows(self) -> frozenset[tuple[Node, Node]]:
        """The directed (compelled) edges, as (parent, child) pairs."""
        return frozenset(self._list_edges(directed=True))

    @cached_property
    def lines(self) -> frozenset[frozenset[Node]]:
        """The undirected edges, whose orientation differs between DAGs of the class."""
        return frozenset(map(frozenset, self._list_edges(directed=False)))

    @cached_property
    def chain_components(self) -> tuple[tuple[Node, ...], ...]:
        """The connected components of the undirected edges, in a topological order of the directed edges."""
        component_by_node: dict[int, list[int]] = {}
        components = []
        for v in self._member.order:
            if self.line_parents[v]:
                component_by_node[v] = component_by_node[self.line_parents[v][0]]
            else:
                component_by_node[v] = []
                components.append(component_by_node[v])
            component_by_node[v].append(v)
        return tuple(tuple(self._member.get_names(sorted(component))) for component in components)

    def to_pdag(self) -> PDAG:
        """Return the graph as a pgmpy ``PDAG``."""
        return pgmpy_interop.build_pdag(self.nodes, self._list_edges(directed=True), self._list_edges(directed=False))

    def to_dag(self) -> DAG:
        """Return one DAG of the class. If the source graph was a DAG, the result has the same edges."""
        return pgmpy_interop.build_dag(self.nodes, self._member.parents)

    def iter_dags(self) -> Iterator[DAG]:
        """Lazily yield every DAG of the class once.

        Reversals of covered edges connect the class (Chickering 1995). The search stores every DAG that it has visited.
        """
        initial_state: frozenset[tuple[int, int]] = frozenset()
        visited_states, queue = {initial_state}, deque([initial_state])
        reversible_edges = [(u, v) for v, parent_indices in enumerate(self.line_parents) for u in parent_indices]
        initial_parents = [tuple(sorted(parent_indices)) for parent_indices in self._member.parents]
        while queue:
            reversed_edges, parents = queue.popleft(), initial_parents.copy()
            for u, v in reversed_edges:
                parents[v] = tuple(w for w in parents[v] if w != u)
                parents[u] = tuple(sorted((*parents[u], v)))
            with pause_garbage_collection():
                dag = pgmpy_interop.build_dag(self.nodes, parents)
            yield dag
            for u, v in reversible_edges:
                parent, child = (v, u) if (u, v) in reversed_edges else (u, v)
                has_one_more_parent = len(parents[child]) == len(parents[parent]) + 1
                is_covered = has_one_more_parent and set(parents[parent]) < set(parents[child])
                if is_covered and (next_state := reversed_edges ^ {(u, v)}) not in visited_states:
                    visited_states.add(next_state)
                    queue.append(next_state)

    def to_graphviz(self) -> Any:
        """Render the directed and undirected edges as a ``pygraphviz.AGraph``. Requires the ``plot`` extra."""
        return graphviz.render_graph(self.nodes, self.get_predecessors())

    def count_graph_elements(self) -> int:
        return len(self.nodes) + sum(map(len, self._member.parents))

    @property
    def representative_dag(self) -> Dag:
        """One DAG of the class.

        :meta private:
        """
        return self._member

    @property
    def compelled_parents(self) -> list[frozenset[int]]:
        """For each node, the parents whose edges to it are compelled.

        :meta private:
        """
        return self._compelled

    @cached_property
    def line_parents(self) -> list[tuple[int, ...]]:
        """For each node, its parents in ``representative_dag`` whose edges are undirected in the essential graph.

        :meta private:
        """
        reversible_parents = []
        for parent_indices, compelled_indices in zip(self._member.parents, self._compelled, strict=True):
            if not compelled_indices:
                reversible_parents.append(parent_indices)
            elif len(compelled_indices) == len(parent_indices):
                reversible_parents.append(())
            else:
                reversible_parents.append(tuple(u for u in parent_indices if u not in compelled_indices))
        return reversible_parents

    def get_predecessors(self) -> list[tuple[int, ...]]:
        """Return the sources of each node's incoming arcs. An undirected edge is an arc in each direction.

        :meta private:
        """
        predecessors = [list(parent_indices) for parent_indices in self._member.parents]
        for v, parent_indices in enumerate(self.line_parents):
            for u in parent_indices:
                predecessors[u].append(v)
        return list(map(tuple, predecessors))

    def _list_edges(self, directed: bool) -> list[tuple[Node, Node]]:
        """Return the directed edges if ``directed``, and otherwise the undirected edges, as pairs of names."""
        parents = self._compelled if directed else self.line_parents
        return [
            (self.nodes[u], self.nodes[v]) for v, parent_indices in enumerate(parents) for u in sorted(parent_indices)
        ]

    def get_comparison_key(self) -> object:
        return frozenset(self.nodes), self.arrows, self.lines

    def __repr__(self) -> str:
        edges = [f"{u} → {v}" for u, v in self._list_edges(directed=True)]
        edges += [f"{u} — {v}" for u, v in self._list_edges(directed=False)]
        return f"EssentialGraph on {len(self.nodes):,} variables: {join_truncated(edges) or 'no edges'}"
