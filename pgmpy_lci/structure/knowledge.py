"""Expert knowledge on node indices: the directed edges that are required, and those that are allowed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import BoolArray, Node
from pgmpy_lci.errors import InvalidStructureError, LCIError, format_names
from pgmpy_lci.structure.dag import Dag


@dataclass(frozen=True)
class Knowledge:
    """A snapshot of pgmpy's ``ExpertKnowledge``. It is falsy if it has no constraints.

    ``exposure_by_edge`` maps each edge that is required only to preserve a causal effect to the exposure concerned.
    ``discrete_nodes`` are the discrete nodes of a mixed model, which may have only discrete parents. If only models
    with closed-form fits are allowed, ``observed_pattern_masks`` has, for each node, the bitmask of the missingness
    patterns that observe it, and a parent's mask must include its child's.
    """

    nodes: tuple[Node, ...]
    required_edges: frozenset[tuple[int, int]] = frozenset()
    forbidden_edges: frozenset[tuple[int, int]] = frozenset()
    search_space: frozenset[tuple[int, int]] | None = None
    tier_by_node: Mapping[int, int] = field(default_factory=dict)
    exposure_by_edge: Mapping[tuple[int, int], int] = field(default_factory=dict)
    discrete_nodes: frozenset[int] = frozenset()
    observed_pattern_masks: Sequence[int] = ()

    @classmethod
    def from_expert_knowledge(cls, source: Any, nodes: Sequence[Node], strict: bool = True) -> Knowledge:
        """Convert ``source``, an ``ExpertKnowledge`` or ``None``, to indices into ``nodes``.

        A name that is not in ``nodes`` is most likely a typo, and raises ``LCIError``. With ``strict=False``, meant for
        knowledge that a learner has already accepted, only required edges are checked, and other constraints on unknown
        names are ignored.
        """
        if source is None:
            return cls(tuple(nodes))
        if not hasattr(source, "required_edges"):
            raise TypeError(f"expert_knowledge must be pgmpy's ExpertKnowledge, not a {type(source).__name__}.")
        index_by_node = {node: i for i, node in enumerate(nodes)}
        tiers = pgmpy_interop.get_temporal_tiers(source)
        name_groups = [*source.required_edges]
        if strict:
            name_groups += [*source.forbidden_edges, *source.search_space, tiers]
        if unknown_names := {name for group in name_groups for name in group if name not in index_by_node}:
            raise LCIError(
                f"The expert knowledge names {format_names(sorted(unknown_names, key=repr))}, which the model lacks. "
                "Correct or remove these names."
            )

        def to_index_pairs(edges: Iterable[tuple[Node, Node]]) -> frozenset[tuple[int, int]]:
            return frozenset(
                (index_by_node[u], index_by_node[v]) for u, v in edges if u in index_by_node and v in index_by_node
            )

        return cls(
            tuple(nodes),
            to_index_pairs(source.required_edges),
            to_index_pairs(source.forbidden_edges),
            to_index_pairs(source.search_space) if source.search_space else None,
            {index_by_node[name]: tier for name, tier in tiers.items() if name in index_by_node},
        )

    def select_nodes(self, nodes: Sequence[Node]) -> Knowledge:
        """Return the user's constraints and the effect edges on ``nodes``.

        ``nodes`` must include both endpoints of every required edge.
        """
        index_by_node = {node: i for i, node in enumerate(nodes)}
        new_index = {v: index_by_node[node] for v, node in enumerate(self.nodes) if node in index_by_node}

        def reindex_edges(edges: Iterable[tuple[int, int]]) -> frozenset[tuple[int, int]]:
            return frozenset((new_index[u], new_index[v]) for u, v in edges if u in new_index and v in new_index)

        return Knowledge(
            tuple(nodes),
            reindex_edges(self.required_edges),
            reindex_edges(self.forbidden_edges),
            None if self.search_space is None else reindex_edges(self.search_space),
            {new_index[v]: tier for v, tier in self.tier_by_node.items() if v in new_index},
            {(new_index[u], new_index[v]): new_index[x] for (u, v), x in self.exposure_by_edge.items()},
        )

    def with_effect_edges(self, causal_dag: Dag, exposures: Iterable[int]) -> Knowledge:
        """Return a copy that also requires the edges that preserve the causal effects of ``exposures``.

        With these edges, a transitive I-map of ``causal_dag`` has the same distribution under do(exposures). An
        exposure must keep its parents and remain an ancestor of its descendants. Its new parents are then
        non-descendants that include the old parents, so its CPD, which an intervention removes, is the same factor of
        the joint distribution.
        """
        effect_edges: dict[tuple[int, int], int] = {}
        for x in exposures:
            effect_edges |= {(u, x): x for u in causal_dag.parents[x]}
            effect_edges |= {(x, v): x for v in causal_dag.find_descendants(x)}
        exposure_by_edge = {edge: x for edge, x in effect_edges.items() if edge not in self.required_edges}
        return replace(self, required_edges=self.required_edges.union(effect_edges), exposure_by_edge=exposure_by_edge)

    @property
    def requirement_text(self) -> str:
        """The constraints on a result, as a verb phrase for an error message."""
        phrases = ["satisfies the expert knowledge"] * self._has_user_constraints
        phrases += self._format_exposures("keeps the effects of")
        phrases += ["gives its discrete variables only discrete parents"] * bool(self.discrete_nodes)
        return " and ".join(phrases)

    @property
    def hint(self) -> str:
        """A sentence for an error message that explains how to remove the constraints."""
        remedies = ["pass expert_knowledge=ExpertKnowledge()"] * self._has_user_constraints
        remedies += self._format_exposures("remove the exposure role from")
        remedies += ["adapt a plain DAG with the same edges"] * bool(self.discrete_nodes)
        return f"To remove these constraints, {', or '.join(remedies)}."

    @property
    def exposure_hint(self) -> str:
        """The suffix of an error message about required edges. Empty unless some only preserve a causal effect."""
        phrases = self._format_exposures(" The required edges include those that keep the effects of")
        return "".join(f"{phrase}; remove the exposure role from start_dag to drop them." for phrase in phrases)

    @property
    def _has_user_constraints(self) -> bool:
        explicit_edges = self.required_edges.difference(self.exposure_by_edge)
        return bool(replace(self, required_edges=explicit_edges, discrete_nodes=frozenset(), observed_pattern_masks=()))

    def _format_exposures(self, prefix: str) -> list[str]:
        """Return one phrase, ``prefix`` followed by the names of the exposures, or ``[]`` if there are none."""
        exposures = sorted(set(self.exposure_by_edge.values()))
        return [f"{prefix} {format_names(self.nodes[x] for x in exposures)}"] if exposures else []

    def __bool__(self) -> bool:
        has_edge_constraints = bool(self.required_edges or self.forbidden_edges) or self.search_space is not None
        return has_edge_constraints or bool(self.tier_by_node or self.discrete_nodes or self.observed_pattern_masks)

    def find_edge_violation(self, u: int, v: int) -> str | None:
        """Return a phrase that describes the constraint that the edge u → v violates, or ``None`` if it is allowed."""
        if v in self.discrete_nodes and u not in self.discrete_nodes:
            return "gives a discrete variable a continuous parent"
        if self.observed_pattern_masks and self.observed_pattern_masks[v] & ~self.observed_pattern_masks[u]:
            return f"has no closed form, since some rows observe {self.nodes[v]!r} and not {self.nodes[u]!r}"
        if (v, u) in self.exposure_by_edge:
            return f"would change the effect of the exposure {self.nodes[self.exposure_by_edge[v, u]]!r}"
        if (v, u) in self.required_edges:
            return f"conflicts with the required edge {self.format_edge(v, u)}"
        if u in self.tier_by_node and v in self.tier_by_node and self.tier_by_node[u] > self.tier_by_node[v]:
            return "violates the temporal order"
        if self.search_space is not None and (u, v) not in self.search_space:
            return "is outside the search space"
        return "is forbidden" if (u, v) in self.forbidden_edges else None

    def list_one_way_edges(self) -> list[tuple[int, int]]:
        """Return the allowed edges whose reverse is forbidden or outside the search space, sorted."""
        edges = {(v, u) for u, v in self.forbidden_edges}
        edges.update((u, v) for u, v in self.search_space or () if (v, u) not in (self.search_space or ()))
        return sorted(edge for edge in edges if self.find_edge_violation(*edge) is None)

    def find_violation(self, parents: Sequence[Sequence[int]]) -> str | None:
        """Return a phrase that describes the first constraint that the DAG ``parents`` violates, or ``None``."""
        if not self:
            return None
        for v, parent_indices in enumerate(parents):
            for u in parent_indices:
                if reason := self.find_edge_violation(u, v):
                    return f"has the edge {self.format_edge(u, v)}, which {reason}"
        for u, v in sorted(self.required_edges):
            if u not in parents[v]:
                return f"lacks the required edge {self.format_edge(u, v)}"
        return None

    def build_required_dag(self) -> Dag:
        """Return the DAG of the required edges, or raise ``LCIError`` if they form a cycle."""
        parents: list[list[int]] = [[] for _ in self.nodes]
        for u, v in sorted(self.required_edges):
            parents[v].append(u)
        try:
            return Dag.from_parents(self.nodes, parents)
        except InvalidStructureError as error:
            raise LCIError(
                f"No DAG {self.requirement_text}, because of the required edges. {error} {self.hint}"
            ) from None

    def build_forbidden_mask(self) -> BoolArray:
        """Return a mask of shape (node_count, node_count) that is True at [v, u] if the edge u → v is not allowed."""
        node_count = len(self.nodes)
        tiers = np.array([self.tier_by_node.get(v, np.nan) for v in range(node_count)])
        mask = np.full((node_count, node_count), self.search_space is not None)
        for u, v in self.search_space or ():
            mask[v, u] = False
        for u, v in (*self.forbidden_edges, *((v, u) for u, v in self.required_edges)):
            mask[v, u] = True
        if self.observed_pattern_masks:
            index_by_bitmask = {bitmask: i for i, bitmask in enumerate(dict.fromkeys(self.observed_pattern_masks))}
            bitmask_indices = [index_by_bitmask[bitmask] for bitmask in self.observed_pattern_masks]
            is_forbidden = [
                [bool(child_mask & ~parent_mask) for parent_mask in index_by_bitmask] for child_mask in index_by_bitmask
            ]
            mask |= np.array(is_forbidden)[np.ix_(bitmask_indices, bitmask_indices)]
        is_discrete = np.isin(np.arange(node_count), list(self.discrete_nodes))
        return mask | (tiers[:, None] < tiers) | (is_discrete[:, None] & ~is_discrete)

    def format_edge(self, u: int, v: int) -> str:
        return f"{self.nodes[u]!r} → {self.nodes[v]!r}"
