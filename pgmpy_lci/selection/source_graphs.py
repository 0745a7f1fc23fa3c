"""The DAGs, edges and causal effects of a user's structure, as input to a search. It need not be a valid model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pgmpy_lci._types import Node, Roles
from pgmpy_lci.adapters.adapter import adapt_snapshot
from pgmpy_lci.errors import DataError, InvalidStructureError, format_names
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.extension import orient_acyclically
from pgmpy_lci.structure.knowledge import Knowledge
from pgmpy_lci.structure.orientation import orient_transitively


class StructureInputs(NamedTuple):
    """A search's ``expert_knowledge`` and ``start_dag``, read for the columns of one dataset."""

    knowledge: Knowledge
    start_snapshot: GraphSnapshot | None = None
    start_dags: Sequence[Dag] = ()  # Markov equivalent DAGs of ``start_dag``

    def get_roles(self) -> Roles:
        """Return the roles of ``start_dag``, except ``latents``: each of its nodes has a column."""
        roles = {} if self.start_snapshot is None else self.start_snapshot.roles
        return {
            node: remaining_roles for node, role_names in roles.items() if (remaining_roles := role_names - {"latents"})
        }

    def add_to_type_constraints(self, type_constraints: TypeConstraints) -> TypeConstraints:
        """Add the knowledge, ``start_dag``, and its column types if it is a network or learner on all columns."""
        type_constraints = replace(type_constraints, knowledge=self.knowledge)
        if self.start_snapshot is None:
            return type_constraints
        sources = [self.start_snapshot] if set(self.start_snapshot.nodes) == set(self.knowledge.nodes) else []
        return replace(type_constraints, sources=sources, start_dag=self.start_dags[0])


def get_start_dags(snapshot: GraphSnapshot, columns: Sequence[Node]) -> list[Dag]:
    """Return ``snapshot`` as a DAG on all ``columns``, followed by an equivalent transitive DAG if one exists."""
    available_columns = set(columns)
    if unknown_nodes := [node for node in snapshot.nodes if node not in available_columns]:
        raise DataError(f"start_dag has {format_names(unknown_nodes)}, for which the data have no column.")
    try:
        adapter = adapt_snapshot(snapshot)
        dags = [adapter.get_representative_dag()]
        if adapter.is_lci_equivalent():
            dags.append(orient_transitively(adapter.essential_graph))
    except InvalidStructureError:
        dags = [orient_acyclically(snapshot.nodes, snapshot.predecessors)]
    return [dag.reindex_nodes(columns) for dag in dags]


def add_start_effect_edges(snapshot: GraphSnapshot, dag: Dag, knowledge: Knowledge) -> Knowledge:
    """Return ``knowledge`` with the required edges that preserve the effects of the exposures of ``snapshot``.

    ``dag`` is the first result of :func:`get_start_dags`.
    """
    if not snapshot.get_indices_with_role("exposures"):
        return knowledge
    columns = knowledge.nodes
    index_by_node = {node: v for v, node in enumerate(columns)}
    predecessors: list[tuple[int, ...]] = [()] * len(columns)
    for node, predecessor_indices in zip(snapshot.nodes, snapshot.predecessors, strict=True):
        predecessors[index_by_node[node]] = tuple(index_by_node[snapshot.nodes[u]] for u in predecessor_indices)
    reindexed_snapshot = GraphSnapshot(snapshot.graph_type, columns, predecessors, snapshot.roles)
    try:
        return adapt_snapshot(reindexed_snapshot).add_effect_edges(knowledge)
    except InvalidStructureError:  # no DAG has all its edges, so keep the effects of the search's starting DAG
        return knowledge.with_effect_edges(dag, reindexed_snapshot.get_indices_with_role("exposures"))


def get_essential_arcs(snapshot: GraphSnapshot) -> set[tuple[Node, Node]]:
    """Return the arcs of the essential graph of ``snapshot``, with two arcs for each undirected edge.

    If ``snapshot`` is not a valid model, return its own arcs.
    """
    try:
        return get_named_arcs(snapshot.nodes, adapt_snapshot(snapshot).essential_graph.get_predecessors())
    except InvalidStructureError:
        return get_named_arcs(snapshot.nodes, snapshot.predecessors)


def get_named_arcs(nodes: Sequence[Node], predecessors: Sequence[Sequence[int]]) -> set[tuple[Node, Node]]:
    return {(nodes[u], nodes[v]) for v, predecessor_indices in enumerate(predecessors) for u in predecessor_indices}
