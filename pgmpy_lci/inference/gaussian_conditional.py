"""The normal distribution of each row's unknown continuous values, given all its other values.

It accounts for the continuous nodes only, whose standardized residuals are linear in the unknown values. So the mean
solves one small least squares problem for each row. All rows are solved together, by Gram–Schmidt orthogonalization.

A value at its point mass has no normal residual. If it is unknown, it is *pinned*: it stays at 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import Design, DesignRows
from pgmpy_lci.cpds.least_squares import NormalModel
from pgmpy_lci.inference.network_model import NetworkModel, mark_children
from pgmpy_lci.structure.dag import Dag


@dataclass(frozen=True, eq=False)
class ContinuousUnknowns:
    """The layout of the unknown continuous values. Slot k of a row is its k-th one.

    ``row_indices`` lists the rows that have any, by decreasing count, so the rows that use a slot are a prefix of it.
    """

    row_indices: IndexArray
    nodes_by_slot: list[IndexArray]
    equation_nodes: IndexArray  # the continuous nodes whose residual may depend on an unknown value
    equation_mask: BoolArray  # (equation nodes, row_indices)
    weight_mask: BoolArray  # (nodes, row_indices): the active non-normal nodes whose CPD involves an unknown value
    design_columns: IndexArray  # the first design column of each node

    @classmethod
    def from_masks(
        cls,
        dag: Dag,
        design: Design,
        unknown_mask: BoolArray,
        active_mask: BoolArray,
        node_order: IndexArray | None = None,
    ) -> ContinuousUnknowns:
        """Return the layout of the continuous values in ``unknown_mask``. Only nodes in ``active_mask`` inform them.

        The slots of a row follow ``node_order``, a permutation of the nodes.
        """
        is_discrete = design.discrete_mask[:, None]
        counts = (unknown_mask & ~is_discrete).sum(axis=0)
        row_indices = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        counts, unknown_mask = counts[row_indices], unknown_mask.take(row_indices, axis=1) & ~is_discrete
        node_order = np.arange(len(unknown_mask)) if node_order is None else node_order
        nodes, starts = node_order[np.nonzero(unknown_mask[node_order].T)[1]], np.cumsum(counts) - counts
        nodes_by_slot = [nodes[starts[counts > slot] + slot] for slot in range(counts.max(initial=0))]
        affected_mask = unknown_mask | (mark_children(dag, unknown_mask) & active_mask.take(row_indices, axis=1))
        equation_nodes = np.flatnonzero(affected_mask.any(axis=1) & ~design.discrete_mask)
        design_columns = np.array([block.start for block in design.blocks])
        return cls(
            row_indices,
            nodes_by_slot,
            equation_nodes,
            affected_mask[equation_nodes],
            affected_mask & design.non_normal_mask[:, None],
            design_columns,
        )

    def repeat(self, count: int) -> ContinuousUnknowns:
        """Return the layout of the rows if each of them is repeated ``count`` times."""
        return replace(
            self,
            row_indices=(count * self.row_indices[:, None] + np.arange(count)).ravel(),
            nodes_by_slot=[nodes.repeat(count) for nodes in self.nodes_by_slot],
            equation_mask=self.equation_mask.repeat(count, axis=1),
            weight_mask=self.weight_mask.repeat(count, axis=1),
        )

    def take(self, positions: IndexArray) -> ContinuousUnknowns:
        """Return the layout of the rows at the increasing ``positions`` in ``row_indices``."""
        return replace(
            self,
            row_indices=self.row_indices[positions],
            nodes_by_slot=[nodes[positions[: np.searchsorted(positions, len(nodes))]] for nodes in self.nodes_by_slot],
            equation_mask=self.equation_mask.take(positions, axis=1),
            weight_mask=self.weight_mask.take(positions, axis=1),
        )

    @cached_property
    def slot_mask(self) -> BoolArray:
        """The slots that each row uses, of shape (slots, row_indices)."""
        return np.arange(len(self.row_indices)) < np.array(list(map(len, self.nodes_by_slot)))[:, None]

    @cached_property
    def slot_counts(self) -> IndexArray:
        return self.slot_mask.sum(axis=0)

    @cached_property
    def value_indices(self) -> tuple[IndexArray, IndexArray]:
        """The node and the row of each entry of ``slot_mask`` that is True."""
        rows = [self.row_indices[: len(nodes)] for nodes in self.nodes_by_slot]
        return np.concatenate(self.nodes_by_slot), np.concatenate(rows)

    def compute_min_shifts(self, rows: DesignRows) -> FloatArray | None:
        """Return the shift that takes each value to its point mass, or −inf, of shape (slots, row_indices).

        It is not negative for a pinned value. Return None if no unknown value has a point mass.
        """
        if not rows.design.point_mass_mask[self.equation_nodes].any():
            return None
        min_shifts, indices = np.full(self.slot_mask.shape, -np.inf), self.value_indices
        min_shifts[self.slot_mask] = rows.design.zero_thresholds[indices[0]] - rows.values[indices]
        return min_shifts

    def get_values(self, rows: DesignRows) -> FloatArray:
        """Return the unknown values of ``rows``, of shape (slots, row_indices)."""
        values = np.zeros(self.slot_mask.shape)
        for slot_values, nodes in zip(values, self.nodes_by_slot, strict=True):
            slot_values[: len(nodes)] = rows.values[nodes, self.row_indices[: len(nodes)]]
        return values

    def set_values(self, rows: DesignRows, values: FloatArray) -> None:
        """Invert :meth:`get_values`, and update the design matrix."""
        for slot_values, nodes in zip(values, self.nodes_by_slot, strict=True):
            indices, slot_values = self.row_indices[: len(nodes)], slot_values[: len(nodes)]
            rows.matrix[self.design_columns[nodes], indices] = rows.values[nodes, indices] = slot_values

    def compute_predictor_shifts(self, network: NetworkModel, shifts: FloatArray) -> FloatArray:
        """Return the change of all predictors, of shape (outputs, row_indices), that ``shifts`` would cause."""
        design_shifts = np.zeros((network.design.column_count, len(self.row_indices)))
        design_shifts[self.design_columns[self.value_indices[0]], self.slot_mask.nonzero()[1]] = shifts[self.slot_mask]
        return network.coefficient_operator @ design_shifts


@dataclass(frozen=True, eq=False)
class GaussianConditional:
    """The unknown values are their mean plus R⁻¹z, for a standard normal z and an upper triangular R for each row.

    All arrays have one column for each of the ``row_indices`` of the layout.
    """

    factor_columns: list[FloatArray]  # column k of R, of shape (k + 1, rows that use slot k)
    position: FloatArray  # (slots, rows): the z of the current values
    predictors: FloatArray  # (outputs, rows): of all nodes, at the current values
    min_shifts: FloatArray | None  # (slots, rows): the lower bounds of the changes, or −inf where there is none
    free_mask: BoolArray  # (slots, rows): the slots that are used and not pinned

    @classmethod
    def from_rows(cls, network: NetworkModel, rows: DesignRows, unknowns: ContinuousUnknowns) -> GaussianConditional:
        row_indices, equation_nodes = unknowns.row_indices, unknowns.equation_nodes
        predictors = network.coefficient_operator @ rows.matrix.take(row_indices, axis=1)
        mean_outputs = np.empty(unknowns.equation_mask.shape, dtype=np.intp)
        scales = unknowns.equation_mask.astype(float)
        for i, v in enumerate(equation_nodes.tolist()):
            model, outputs = cast(NormalModel, network.models[v]), network.output_slices[v]
            mean_output, levels = model.get_indices(predictors[outputs])
            mean_outputs[i] = outputs.start + mean_output
            scales[i] /= model.stds[levels]
            if model.has_point_mass:
                scales[i] *= rows.values[v].take(row_indices) > network.design.zero_thresholds[v]
        free_mask = unknowns.slot_mask
        if (min_shifts := unknowns.compute_min_shifts(rows)) is not None:
            free_mask = free_mask & (min_shifts < 0)
            min_shifts[~free_mask] = -np.inf
        means = np.take_along_axis(predictors, mean_outputs, axis=0)
        residuals = (rows.values[equation_nodes].take(row_indices, axis=1) - means) * scales

        coefficient_offsets = mean_outputs * network.design.column_count
        bases = np.empty((len(unknowns.nodes_by_slot), *scales.shape))
        factor_columns, position = [], np.zeros(unknowns.slot_mask.shape)
        for slot, nodes in enumerate(unknowns.nodes_by_slot):
            count = len(nodes)
            slopes = network.coefficient_matrix.take(coefficient_offsets[:, :count] + unknowns.design_columns[nodes])
            gradients = ((equation_nodes[:, None] == nodes) - slopes) * scales[:, :count]
            column, is_pinned = np.empty((slot + 1, count)), ~free_mask[slot, :count]
            gradients[:, is_pinned] = 0
            if slot:
                column[:slot] = np.einsum("ser,er->sr", bases[:slot, :, :count], gradients)
                gradients -= np.einsum("ser,sr->er", bases[:slot, :, :count], column[:slot])
            column[slot] = np.sqrt(np.einsum("er,er->r", gradients, gradients)) + is_pinned
            basis = np.divide(gradients, column[slot], out=bases[slot, :, :count])
            position[slot, :count] = np.einsum("er,er->r", basis, residuals[:, :count])
            residuals[:, :count] -= basis * position[slot, :count]
            factor_columns.append(column)
        return cls(factor_columns, position, predictors, min_shifts, free_mask)

    def solve(self, vectors: FloatArray) -> FloatArray:
        """Return R⁻¹ ``vectors``, of shape (slots, rows). It is 0 in the slots that are not free."""
        solution = np.where(self.free_mask, vectors, 0)
        for slot, column in reversed(list(enumerate(self.factor_columns))):
            count = column.shape[1]
            solution[slot, :count] /= column[slot]
            solution[:slot, :count] -= column[:slot] * solution[slot, :count]
        return solution

    def compute_variances(self) -> FloatArray:
        """Return the marginal variances, of shape (slots, rows): the squared norms of the rows of R⁻¹."""
        inverse = np.zeros((len(self.position), *self.position.shape))  # (columns, slots, rows)
        for slot, column in enumerate(self.factor_columns):
            count = column.shape[1]
            inverse[slot, :slot, :count] = -np.einsum("csr,cr->sr", inverse[:slot, :slot, :count], column[:slot])
            inverse[slot, slot, :count] = 1
            inverse[slot, : slot + 1, :count] /= column[slot]
        return np.einsum("csr,csr->sr", inverse, inverse)

    def compute_log_determinants(self) -> FloatArray:
        """Return log det R for each row."""
        log_determinants = np.zeros(self.position.shape[1])
        for column in self.factor_columns:
            log_determinants[: column.shape[1]] += np.log(column[-1])
        return log_determinants
