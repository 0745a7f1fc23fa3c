"""The joint distribution of a network in numeric form: one node model for each node of a DAG."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from scipy import sparse

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD
from pgmpy_lci.cpds.design import Design, DesignRows, Encoding, take_submatrix
from pgmpy_lci.cpds.node_model import Family, NodeModel
from pgmpy_lci.cpds.registry import collect_resolutions, collect_states, wrap_cpd
from pgmpy_lci.cpds.table import TableCPD
from pgmpy_lci.structure.dag import Dag

_MAX_SPARSE_DENSITY = 0.05  # of a coefficient matrix; BLAS is faster on a denser one


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """Values and densities are on the encoded scales of ``design``, and masks have shape (nodes, rows)."""

    dag: Dag
    design: Design
    models: Sequence[NodeModel]

    @classmethod
    def from_cpds(cls, dag: Dag, cpds: Iterable[Any], transforms: Mapping[Node, float]) -> NetworkModel:
        """Return the model of ``cpds``, which must be consistent with ``dag``."""
        cpd_by_node = {cpd.variable: cpd for cpd in cpds}
        states, resolutions = collect_states(cpd_by_node.values()), collect_resolutions(cpd_by_node.values())
        design = Design(
            [
                Encoding(node, states.get(node), transform_scale=transforms.get(node), resolution=resolutions.get(node))
                for node in dag.nodes
            ]
        )
        families = (Family(design, v, parents) for v, parents in enumerate(dag.parents))
        return cls(dag, design, [wrap_cpd(cpd_by_node[family.encoding.name]).to_model(family) for family in families])

    def restrict(self, nodes: Sequence[int], factor_mask: BoolArray) -> NetworkModel:
        """Return the network of ``nodes``. Those in ``factor_mask`` keep their CPD, and need all their parents.

        The others get a placeholder with no parents, so they may only be conditioned on.
        """
        encodings, index_by_node, cpds = self.design.encodings, {v: i for i, v in enumerate(nodes)}, []
        for v in nodes:
            name, states = encodings[v].name, encodings[v].states
            cpds.append(self.models[v].to_cpd() if factor_mask[v] else build_placeholder_cpd(name, states))
        parents = [[index_by_node[u] for u in self.dag.parents[v]] if factor_mask[v] else [] for v in nodes]
        transforms = {encodings[v].name: scale for v in nodes if (scale := encodings[v].transform_scale)}
        return NetworkModel.from_cpds(Dag.from_parents(self.dag.get_names(nodes), parents), cpds, transforms)

    @property
    def states(self) -> list[Sequence[Any] | None]:
        return [encoding.states for encoding in self.design.encodings]

    @cached_property
    def output_slices(self) -> list[slice]:
        """The rows of each node in ``coefficient_matrix``."""
        offsets = np.cumsum([0, *(len(model.coefficients) for model in self.models)]).tolist()
        return list(starmap(slice, pairwise(offsets)))

    @cached_property
    def coefficient_matrix(self) -> FloatArray:
        """The coefficients of all nodes, of shape (outputs, design columns)."""
        matrix = np.zeros((self.output_slices[-1].stop, self.design.column_count))
        for model, outputs in zip(self.models, self.output_slices, strict=True):
            matrix[outputs, model.regressors.column_selector] = model.coefficients
        return matrix

    @cached_property
    def coefficient_operator(self) -> Any:
        """``coefficient_matrix`` in the format with which products are fastest."""
        matrix = self.coefficient_matrix
        return sparse.csr_array(matrix) if np.count_nonzero(matrix) < _MAX_SPARSE_DENSITY * matrix.size else matrix

    @cached_property
    def zero_probability_mask(self) -> BoolArray:
        """The nodes that can make evidence impossible."""
        return np.array([model.has_zero_probabilities for model in self.models])

    def compute_predictors(self, v: int, matrix: FloatArray, indices: IndexArray | None = None) -> FloatArray:
        """Return the predictors of node ``v`` in the rows at ``indices`` of the design ``matrix``."""
        model = self.models[v]
        if indices is not None and 4 * len(indices) < matrix.shape[1]:
            return model.coefficients @ take_submatrix(matrix, model.regressors.columns, indices)
        predictors = model.coefficients @ matrix[model.regressors.column_selector]
        return predictors if indices is None else predictors.take(indices, axis=1)

    def sum_log_densities(self, rows: DesignRows, mask: BoolArray) -> FloatArray:
        """Return, for each of ``rows``, the total log density of the nodes in ``mask`` given their parents."""
        totals = np.zeros(len(rows.weights))
        for v in np.flatnonzero(mask.any(axis=1)).tolist():
            indices = None if mask[v].all() else np.flatnonzero(mask[v])
            selector = slice(None) if indices is None else indices
            predictors = self.compute_predictors(v, rows.matrix, indices)
            totals[selector] += self.models[v].compute_log_density(predictors, rows.values[v, selector])
        return totals

    def sample_forward(
        self, rows: DesignRows, mask: BoolArray, get_uniforms: Callable[[int, IndexArray], FloatArray]
    ) -> None:
        """Replace each value in ``mask`` with a sample given its parents, in topological order.

        ``get_uniforms`` is called with a node and the indices of its rows.
        """
        is_sampled = mask.any(axis=1).tolist()
        for v in filter(is_sampled.__getitem__, self.dag.order):
            indices = np.flatnonzero(mask[v])
            predictors = self.compute_predictors(v, rows.matrix, indices)
            rows.set_values(v, indices, self.models[v].compute_quantiles(predictors, get_uniforms(v, indices)))

    def simulate(self, row_count: int, fixed_values: Mapping[int, Any], rng: np.random.Generator) -> FloatArray:
        """Return encoded rows, of shape (nodes, rows). The nodes in ``fixed_values`` are not sampled."""
        values = np.empty((len(self.models), row_count))
        for v in self.dag.order:
            if v in fixed_values:
                values[v] = fixed_values[v]
            else:
                model = self.models[v]
                predictors = model.regressors.compute_predictors(model.coefficients, values)
                values[v] = model.compute_quantiles(predictors, sample_uniforms(row_count, rng))
        return values


def build_placeholder_cpd(node: Node, states: Sequence[Any] | None) -> Any:
    """Return a CPD with no parents and no impossible value, for a variable whose value is given."""
    if states is None:
        return ConditionalGaussianCPD(node, 0, 1)
    return TableCPD.from_array(np.full(len(states), 1 / len(states)), [node], {node: states}).unwrap()


def sample_uniforms(count: int, rng: np.random.Generator) -> FloatArray:
    """Return uniform numbers in the open interval (0, 1), so that every quantile is finite."""
    return np.maximum(rng.random(count), 2.0**-54)


def mark_children(dag: Dag, mask: BoolArray) -> BoolArray:
    """Return the mask of the nodes that have a parent in ``mask``, both of shape (nodes, rows)."""
    child_mask = np.zeros_like(mask)
    for v in np.flatnonzero(mask.any(axis=1)).tolist():
        child_mask[dag.children[v]] |= mask[v]
    return child_mask


def mark_parents(dag: Dag, mask: BoolArray) -> BoolArray:
    """Return the mask of the nodes that have a child in ``mask``, both of shape (nodes, rows)."""
    parent_mask = np.zeros_like(mask)
    for v in np.flatnonzero(mask.any(axis=1)).tolist():
        parent_mask[list(dag.parents[v])] |= mask[v]
    return parent_mask
