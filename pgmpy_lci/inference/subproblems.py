"""The decomposition of rows with missing values into independent inference problems.

Two missing values are connected if they are in the family of one relevant node. Given the observed values, each
connected component is independent of the others, so it is solved alone.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.data.unique_rows import find_unique_patterns, find_unique_rows
from pgmpy_lci.inference.network_model import NetworkModel, mark_parents
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask


@dataclass(frozen=True, eq=False)
class Subproblems:
    """Components of rows. Each mask has shape (nodes, subproblems)."""

    source_values: FloatArray  # (nodes, source rows): encoded, with NaN for a missing value
    row_indices: IndexArray  # a source row of each subproblem
    unknown_mask: BoolArray  # the missing values of the component
    factor_mask: BoolArray  # the nodes whose CPDs involve them
    active_mask: BoolArray  # the factors that are observed or have an observed descendant. The others are barren
    target_mask: BoolArray  # the unknown values whose distribution is requested

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def values(self) -> FloatArray:
        """The values of each subproblem, with 0 for a missing one."""
        values = self.source_values.take(self.row_indices, axis=1)
        return np.where(np.isnan(values), 0, values)

    def take(self, indices: IndexArray) -> Subproblems:
        masks = (self.unknown_mask, self.factor_mask, self.active_mask, self.target_mask)
        return Subproblems(self.source_values, self.row_indices[indices], *(m.take(indices, axis=1) for m in masks))

    def drop_targets(self) -> Subproblems:
        return replace(self, target_mask=np.zeros_like(self.target_mask))

    def mark_evidence(self, dag: Dag) -> BoolArray:
        """Return the mask of the nodes in the families of the factors, except for the unknown ones."""
        return (self.factor_mask | mark_parents(dag, self.factor_mask)) & ~self.unknown_mask


class Decomposition(NamedTuple):
    """Source row ``row_indices[i]`` contains subproblem ``subproblem_indices[i]``. Equal subproblems are merged."""

    subproblems: Subproblems
    row_indices: IndexArray
    subproblem_indices: IndexArray


def decompose_rows(
    network: NetworkModel, values: FloatArray, scope_mask: BoolArray, target_mask: BoolArray
) -> Decomposition:
    """Return the components that contain a family of ``target_mask``, among the families of ``scope_mask``.

    ``values`` is encoded, with NaN for a missing value. All arrays have shape (nodes, rows).
    """
    dag, node_count, missing_mask = network.dag, len(values), np.isnan(values)
    pattern_by_row, patterns = find_unique_patterns(np.vstack([missing_mask, scope_mask, target_mask]).T)
    missing_patterns, scope_patterns, target_patterns = np.split(np.ascontiguousarray(patterns.T), 3)
    value_labels, family_labels = _label_components(dag, missing_patterns, scope_patterns)

    # A layout is one component of one pattern.
    target_nodes, target_pattern_indices = np.nonzero(target_patterns)
    keys = np.unique(target_pattern_indices * node_count + family_labels[target_nodes, target_pattern_indices])
    pattern_by_layout, labels = np.divmod(keys, node_count)
    unknown_mask = value_labels.take(pattern_by_layout, axis=1) == labels
    factor_mask = (family_labels.take(pattern_by_layout, axis=1) == labels) | unknown_mask
    active_mask = compute_ancestral_mask(dag, (factor_mask & ~unknown_mask).T) & factor_mask
    masks = unknown_mask, factor_mask, active_mask, target_patterns.take(pattern_by_layout, axis=1) & unknown_mask
    layouts = Subproblems(values, pattern_by_layout, *masks)

    layout_counts = np.bincount(pattern_by_layout, minlength=len(patterns))
    counts, first_layouts = layout_counts[pattern_by_row], (np.cumsum(layout_counts) - layout_counts)[pattern_by_row]
    row_indices = np.arange(len(counts)).repeat(counts)
    layout_indices = np.arange(len(row_indices)) + (first_layouts - np.cumsum(counts) + counts).repeat(counts)
    subproblem_indices, representatives = _find_equal_subproblems(network, layouts, layout_indices, row_indices)
    subproblems = replace(layouts.take(layout_indices[representatives]), row_indices=row_indices[representatives])
    return Decomposition(subproblems, row_indices, subproblem_indices)


def _label_components(dag: Dag, missing_mask: BoolArray, scope_mask: BoolArray) -> tuple[IndexArray, IndexArray]:
    """Return the component of each missing value, and that of each family in ``scope_mask``.

    A component's label is its smallest node. An entry that belongs to no component is the node count.
    """
    node_count = len(missing_mask)
    value_labels = np.where(missing_mask, np.arange(node_count)[:, None], node_count)
    family_labels, has_missing = np.full(missing_mask.shape, node_count), missing_mask.any(axis=1).tolist()
    families = [
        (v, members)
        for v in dag.order
        if scope_mask[v].any() and (members := [u for u in dag.get_family(v) if has_missing[u]])
    ]
    previous_total = -1
    while previous_total != (total := value_labels.sum()):
        for v, members in families:
            member_labels = value_labels[members]
            np.copyto(family_labels[v], member_labels.min(axis=0), where=scope_mask[v])
            value_labels[members] = np.where(missing_mask[members] & scope_mask[v], family_labels[v], member_labels)
        previous_total, families = total, families[::-1]
    return value_labels, family_labels


def _find_equal_subproblems(
    network: NetworkModel, layouts: Subproblems, layout_indices: IndexArray, row_indices: IndexArray
) -> tuple[IndexArray, IndexArray]:
    """Group the pairs of a layout and a row that have equal masks and equal evidence, all of which is discrete."""
    design, evidence_mask = network.design, layouts.mark_evidence(network.dag)
    mask_indices, _ = find_unique_patterns(
        np.vstack([layouts.unknown_mask, layouts.factor_mask, layouts.target_mask]).T
    )
    is_distinct = evidence_mask[~design.discrete_mask].any(axis=0)
    keys = [
        (mask_indices[layout_indices], len(layouts)),
        (is_distinct[layout_indices] * row_indices, layouts.source_values.shape[1]),
    ]
    for v in np.flatnonzero((evidence_mask & ~is_distinct).any(axis=1)).tolist():
        codes = np.nan_to_num(layouts.source_values[v, row_indices]).astype(np.intp) * evidence_mask[v, layout_indices]
        keys.append((codes, design.encodings[v].state_count))
    return find_unique_rows(keys, len(row_indices))
