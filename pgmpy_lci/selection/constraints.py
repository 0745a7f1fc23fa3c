"""Expert knowledge and limits on parents, and the smallest poset and chain that satisfy them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np

from pgmpy_lci._types import BoolArray, IndexArray
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge

_MIN_ROWS_PER_PARENT = 4


@dataclass(frozen=True)
class Constraints:
    """The constraints on the DAGs that a search may return."""

    knowledge: Knowledge
    max_indegree: int
    design_column_counts: Sequence[int]  # the number of design-matrix columns of each variable
    max_design_column_count: int  # the limit on their sum over the parents of a continuous node

    @classmethod
    def from_knowledge(
        cls, knowledge: Knowledge, max_indegree: int | None, likelihood: Likelihood[Any] | None
    ) -> Constraints:
        """Build the constraints for a search on the data of ``likelihood``.

        On wide data the size of each regression is limited too, because with few rows per parent some family would fit
        by chance.
        """
        node_count = len(knowledge.nodes)
        max_indegree = node_count if max_indegree is None else int(max_indegree)
        if likelihood is None:
            return cls(knowledge, max_indegree, [1] * node_count, node_count)
        design_column_counts = likelihood.design_column_counts
        if likelihood.is_wide:
            max_design_column_count = int(likelihood.weighted_row_count // _MIN_ROWS_PER_PARENT)
        else:
            max_design_column_count = sum(design_column_counts) + node_count
        if not likelihood.discrete_indices:
            max_indegree = min(max_indegree, max_design_column_count)
        knowledge = replace(knowledge, discrete_nodes=likelihood.discrete_indices)
        return cls(knowledge, max_indegree, design_column_counts, max_design_column_count)

    def restrict_to_closed_forms(self, likelihood: Likelihood[Any]) -> Constraints:
        """Return constraints that allow a parent only if it is observed in every row that observes its child."""
        pattern_masks = compute_observed_pattern_masks(likelihood.patterns)
        return replace(self, knowledge=replace(self.knowledge, observed_pattern_masks=pattern_masks))

    @cached_property
    def forbidden_mask(self) -> BoolArray:
        """Boolean array of shape (node_count, node_count) that is True at [v, u] if the edge u → v is forbidden."""
        return self.knowledge.build_forbidden_mask()

    def allows(self, dag: Dag) -> bool:
        exceeds_limit = any(map(self._describe_exceeded_limit, range(len(dag.nodes)), dag.parents, strict=True))
        return not exceeds_limit and not self.knowledge.find_violation(dag.parents)

    def check_satisfied(self, dag: Dag) -> None:
        """Raise ``LCIError`` if ``dag``, the result of any search method, violates the constraints."""
        if not self.allows(dag):
            violation = self.knowledge.find_violation(dag.parents) or "exceeds the limit on the number of parents"
            raise LCIError(f"No model was found that satisfies the expert knowledge: the best model found {violation}.")

    def find_smallest_poset(self) -> Dag:
        """Return the transitive closure of the required edges, which every allowed poset contains.

        Raise ``LCIError`` with the reason if no poset is allowed.
        """
        closure = self.knowledge.build_required_dag().compute_transitive_closure()
        if violation := self.knowledge.find_violation(closure.parents):
            raise LCIError(
                f"No transitive DAG satisfies the expert knowledge: the closure of the required edges {violation}. "
                f"Drop one of these constraints.{self.knowledge.exposure_hint}"
            )
        for v, (node, parent_indices) in enumerate(zip(closure.nodes, closure.parents, strict=True)):
            if exceeded_limit := self._describe_exceeded_limit(v, parent_indices):
                raise LCIError(
                    f"No transitive DAG satisfies the expert knowledge: the required edges imply that {node!r} has the "
                    f"parents {format_names(closure.get_names(parent_indices))}, and {exceeded_limit}."
                    f"{self.knowledge.exposure_hint}"
                )
        return closure

    def find_smallest_chain(self) -> list[list[int]]:
        """Return the layers of the chain with every node as late as possible, which minimizes the parent sets.

        A required edge u → v puts u before v. A forbidden edge u → v puts v no later than u. Raise ``LCIError`` with
        the reason if no chain is allowed.
        """
        self.find_smallest_poset()
        knowledge = self.knowledge
        edge_sources, edge_targets = np.array(sorted(knowledge.required_edges), dtype=int).reshape(-1, 2).T
        layers: list[list[int]] = []
        remaining_mask = np.ones(len(knowledge.nodes), dtype=bool)
        # Each iteration removes the last layer: the nodes that need not precede any remaining node.
        while remaining_mask.any():
            earlier_mask = self._mark_no_later_than(edge_sources[remaining_mask[edge_targets]])
            if (earlier_mask == remaining_mask).all():
                raise self._build_contradiction_error()
            layers.insert(0, np.flatnonzero(remaining_mask & ~earlier_mask).tolist())
            remaining_mask = earlier_mask
        last_layer_parents = sorted(v for layer in layers[:-1] for v in layer)
        for v in layers[-1]:
            if exceeded_limit := self._describe_exceeded_limit(v, last_layer_parents):
                parent_names = format_names(knowledge.nodes[u] for u in last_layer_parents)
                raise LCIError(
                    f"No chain satisfies the expert knowledge: {parent_names} must all be parents of the last layer, "
                    f"and {exceeded_limit}, or use LCISearch."
                )
        return layers

    def _describe_exceeded_limit(self, v: int, parents: Sequence[int]) -> str | None:
        """Describe the limit that ``parents`` exceeds for node ``v``, or return None if there is none."""
        if (
            v not in self.knowledge.discrete_nodes
            and sum(self.design_column_counts[u] for u in parents) > self.max_design_column_count
        ):
            unit = " dummy-coded columns" if self.knowledge.discrete_nodes else ""
            return f"the row count allows at most {self.max_design_column_count}{unit}. Require fewer edges"
        if len(parents) > self.max_indegree:
            return f"at most {self.max_indegree} are allowed. Increase max_indegree"
        return None

    def _mark_no_later_than(self, nodes: IndexArray) -> BoolArray:
        """Return a mask of ``nodes`` and of all nodes that the forbidden edges prevent from coming after them."""
        no_later_mask = np.zeros(len(self.forbidden_mask), dtype=bool)
        while len(nodes):
            no_later_mask[nodes] = True
            nodes = np.flatnonzero(self.forbidden_mask[:, nodes].any(axis=1) & ~no_later_mask)
        return no_later_mask

    def _build_contradiction_error(self) -> LCIError:
        """Return an error that names a cycle of required and forbidden edges that no chain can satisfy."""
        knowledge = self.knowledge
        precedence_graph = nx.from_numpy_array(self.forbidden_mask, create_using=nx.DiGraph)
        precedence_graph.add_edges_from(sorted(knowledge.required_edges))
        u, v = next((u, v) for u, v in sorted(knowledge.required_edges) if nx.has_path(precedence_graph, v, u))
        reasons = [
            f"{knowledge.format_edge(a, b)} is required"
            if (a, b) in knowledge.required_edges
            else f"{knowledge.format_edge(b, a)} {knowledge.find_edge_violation(b, a)}"
            for a, b in pairwise(nx.shortest_path(precedence_graph, v, u))
        ]
        return LCIError(
            f"No chain satisfies the expert knowledge. {knowledge.format_edge(u, v)} is required, so "
            f"{knowledge.nodes[u]!r} comes first; but a chain connects all variables of different layers, and "
            f"{' and '.join(reasons)}. LCISearch has no such limit."
        )
