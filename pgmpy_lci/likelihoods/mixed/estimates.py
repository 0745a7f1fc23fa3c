"""The uncertainty of a network's estimates, assembled from blocks that are independent under the model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.row_chunks import RowChunks
from pgmpy_lci.likelihoods.base import Fit
from pgmpy_lci.likelihoods.discrete.estimates import (
    ClosedFormCPTEstimates,
    IterativeCPTEstimates,
    build_cpt_indicators,
    build_fitted_parameter_vector,
    to_summary_order,
)
from pgmpy_lci.likelihoods.mixed.conversion import to_mixed_fit
from pgmpy_lci.likelihoods.mixed.coupled_em import CoupledEM
from pgmpy_lci.likelihoods.mixed.em import RegressionEM
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.least_squares import NodeFit
from pgmpy_lci.likelihoods.mixed.mixture_expansion import Coupling, MixtureExpansion
from pgmpy_lci.likelihoods.mixed.regressors import RegressionTerms, Regressors
from pgmpy_lci.likelihoods.sandwich import (
    MIN_EM_LEVERAGE_COMPLEMENT,
    MIN_LEVERAGE_COMPLEMENT,
    Estimates,
    Influence,
    scale_by_standard_errors,
)
from pgmpy_lci.structure.partitioned_dag import get_level_indices


class _EstimateBlock(Protocol):
    """One diagonal block of the covariance of the estimates."""

    estimate_indices: IndexArray  # into the vector of all estimates
    values_per_row: int  # stored at once while the influences are computed

    @property
    def standard_errors(self) -> FloatArray: ...

    def compute_covariance(self) -> FloatArray: ...

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]: ...


class NetworkEstimates(Estimates):
    """The estimates of a network, ordered by node.

    A discrete node has its CPT entries, column by column. A continuous node has its intercept, its level contrasts and
    its slopes.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = to_mixed_fit(fit).with_declared_state_order()
        partitioned_dag = self._fit.partitioned_dag
        term_counts = [self._fit.count_estimates(v) for v in range(len(partitioned_dag.discrete_parents))]
        cpt_sizes = [cpt.size for cpt in self._fit.discrete_fit.cpts]
        ends = np.cumsum(partitioned_dag.merge_sequences(cpt_sizes, term_counts))
        indices_by_node = np.split(np.arange(ends[-1]), ends[:-1])
        self._estimate_count = ends[-1]
        cpt_indices = np.concatenate(
            [indices_by_node[0][:0], *(indices_by_node[v] for v in partitioned_dag.discrete_indices)]
        )
        term_indices = [indices_by_node[v] for v in partitioned_dag.continuous_indices]
        self._blocks = list(_iter_blocks(self._fit, cpt_indices, term_indices))

    @cached_property
    def standard_errors(self) -> FloatArray:
        standard_errors = np.empty(self._estimate_count)
        for block in self._blocks:
            standard_errors[block.estimate_indices] = block.standard_errors
        return standard_errors

    def compute_covariance(self) -> FloatArray:
        covariance = np.zeros((self._estimate_count, self._estimate_count))
        for block in self._blocks:
            covariance[np.ix_(block.estimate_indices, block.estimate_indices)] = block.compute_covariance()
        return covariance

    def build_row_chunks(self, dataset: Dataset) -> RowChunks:
        return RowChunks.from_dataset(dataset, self._fit.likelihood.groups)

    @property
    def values_per_row(self) -> int:
        return len(self._fit.dag.nodes) + max(block.values_per_row for block in self._blocks)

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        for block in self._blocks:
            yield from block.iter_influences(rows, leverage_weights)


def _iter_blocks(
    fit: MixedFit, cpt_indices: IndexArray, term_indices: Sequence[IndexArray]
) -> Iterator[_EstimateBlock]:
    """Yield the independent blocks of the estimates of ``fit``.

    ``cpt_indices`` locates the CPT entries among all estimates, and ``term_indices`` those of each continuous node.
    """
    partitioned_dag, discrete_fit = fit.partitioned_dag, fit.discrete_fit
    is_coupled = (
        bool(term_indices)
        and not fit.is_closed_form
        and Coupling.from_groups(partitioned_dag, fit.likelihood.groups).is_coupled
    )
    if discrete_fit.cpts and not is_coupled:
        family_counts = discrete_fit.family_counts
        if family_counts is None:
            yield IterativeCPTEstimates(discrete_fit, cpt_indices)
        else:
            yield ClosedFormCPTEstimates(discrete_fit, family_counts, cpt_indices)
    if term_indices and not fit.is_closed_form:
        yield _EMRegressions(fit, cpt_indices if is_coupled else cpt_indices[:0], term_indices)
    elif term_indices:
        yield _ClosedFormRegressions(fit, term_indices)


class _NodeDesign(NamedTuple):
    """One node's regression terms, with the matrices that map a row to its leverage and least-squares weights."""

    node: int
    terms: RegressionTerms
    orthonormal_basis: FloatArray  # (coefficients, rank)
    covariance_factor: FloatArray  # (estimates, rank): L such that LLᵀ is the covariance, for errors of variance 1

    def compute_row_weights(
        self, regressors: Regressors, rows: GroupedStatistics, leverage_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the least-squares weights, of shape (estimates, rows), and 1 − leverage, of shape (rows,).

        The least-squares weights are scaled so that each estimate has variance 1.
        """
        observed_mask = rows.continuous_observed_mask[:, self.node]
        coordinates = regressors.multiply_design(self.terms, self.orthonormal_basis)
        leverage_complement = 1 - np.einsum("ki,ki,i->i", coordinates, coordinates, leverage_weights * observed_mask)
        unit_factor = scale_by_standard_errors(self.covariance_factor, np.linalg.norm(self.covariance_factor, axis=1))
        # Level indicators are sparse, so with many rows it is cheaper to multiply the two small matrices first.
        if len(self.terms.level_indices) and len(leverage_complement) > len(self.orthonormal_basis):
            coefficients = self.orthonormal_basis @ unit_factor.T
            return regressors.multiply_design(self.terms, coefficients) * observed_mask, leverage_complement
        return unit_factor @ coordinates * observed_mask, leverage_complement


class _SharedDesign:
    """Closed-form regressions that have the same rows and parents."""

    def __init__(self, fit: MixedFit, node_fits: dict[int, NodeFit], indices_by_node: IndexArray) -> None:
        self._nodes = list(node_fits)
        self._indices_by_node = indices_by_node
        self.estimate_indices = indices_by_node.ravel()
        first_node, first_fit = next(iter(node_fits.items()))
        terms = RegressionTerms.from_node(fit.partitioned_dag, first_node, fit.likelihood.groups.counts.cardinalities)
        orthonormal_basis = first_fit.compute_orthonormal_basis()
        covariance_factor = fit.transform_to_estimates(first_node, orthonormal_basis)
        self._design = _NodeDesign(first_node, terms, orthonormal_basis, covariance_factor)
        self._coefficients = np.column_stack([node_fit.coefficients for node_fit in node_fits.values()])
        self._stds = fit.mle_stds[self._nodes]
        unit_standard_errors = np.linalg.norm(self._design.covariance_factor, axis=1)
        unit_standard_errors[~fit.compute_estimable_mask(first_node, first_fit.basis)] = np.nan
        self.standard_errors = np.outer(self._stds, unit_standard_errors).ravel()
        self.values_per_row = sum(indices_by_node.shape)

    def compute_covariance(self) -> FloatArray:
        covariance_factor = self._design.covariance_factor
        return linalg.block_diag(*((covariance_factor * std) @ (covariance_factor * std).T for std in self._stds))

    def compute_influence(
        self, regressors: Regressors, rows: GroupedStatistics, leverage_weights: FloatArray
    ) -> Influence:
        least_squares_weights, leverage_complement = self._design.compute_row_weights(
            regressors, rows, leverage_weights
        )
        fitted_values = regressors.multiply_design(self._design.terms, self._coefficients)
        residuals = regressors.continuous_values.T[self._nodes] - fitted_values
        leverage_scales = np.sqrt(np.maximum(leverage_complement, MIN_LEVERAGE_COMPLEMENT))
        studentized_residuals = residuals / self._stds[:, None] / leverage_scales
        return Influence(self._indices_by_node, least_squares_weights, least_squares_weights, studentized_residuals)


class _ClosedFormRegressions:
    """Regressions fitted in closed form. The estimates of different nodes are independent."""

    def __init__(self, fit: MixedFit, term_indices: Sequence[IndexArray]) -> None:
        node_fits, nodes_by_design = fit.likelihood.fit_least_squares(fit.partitioned_dag), dict[object, list[int]]()
        for v, node_fit in node_fits.items():
            nodes_by_design.setdefault((node_fit.basis, fit.partitioned_dag.continuous_dag.parents[v]), []).append(v)
        self._designs = [
            _SharedDesign(fit, {v: node_fits[v] for v in nodes}, np.array([term_indices[v] for v in nodes]))
            for nodes in nodes_by_design.values()
        ]
        self.estimate_indices = np.concatenate([design.estimate_indices for design in self._designs])
        self.standard_errors = np.concatenate([design.standard_errors for design in self._designs])
        self.values_per_row = max(design.values_per_row for design in self._designs)

    def compute_covariance(self) -> FloatArray:
        return linalg.block_diag(*(design.compute_covariance() for design in self._designs))

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        regressors = Regressors.from_groups(rows)
        return (design.compute_influence(regressors, rows, leverage_weights) for design in self._designs)


class _EMRegressions:
    """Regressions fitted by EM. If missing states couple them to the CPTs, the block starts with the CPT entries."""

    def __init__(self, fit: MixedFit, cpt_indices: IndexArray, term_indices: Sequence[IndexArray]) -> None:
        self._fit = fit
        self._cpt_indices = cpt_indices
        self._term_indices = term_indices
        self.estimate_indices = np.concatenate([cpt_indices, *term_indices])
        likelihood, regressions = fit.likelihood, fit.mle_regressions or fit.regressions
        self._groups = groups = likelihood.build_em_groups() if len(cpt_indices) else likelihood.groups
        has_effect = likelihood.groups.compute_shared_level_mask(groups)
        cardinalities = likelihood.groups.counts.cardinalities
        # For each node, a mask of the coefficients that EM fits. It fits no effect for a state that is never observed.
        self._fitted_masks: list[BoolArray] = []
        for v, parents in enumerate(fit.partitioned_dag.continuous_dag.parents):
            level_indices = get_level_indices(fit.partitioned_dag.discrete_parents[v], cardinalities)
            self._fitted_masks.append(np.r_[True, has_effect[level_indices], np.ones(len(parents), dtype=bool)])

        expansion = MixtureExpansion(fit.partitioned_dag, groups)
        self._coupled_em = CoupledEM(expansion, likelihood.equivalent_sample_size) if len(cpt_indices) else None
        self._regression_em = em = self._coupled_em.regression_em if self._coupled_em else RegressionEM(expansion)
        self._parameter_vector = em.pack_parameters(regressions, fit.select_effects(groups))
        if self._coupled_em:
            self._parameter_vector = build_fitted_parameter_vector(
                fit.discrete_fit, self._coupled_em, self._parameter_vector
            )
            em_uncertainty = self._coupled_em.compute_uncertainty(self._parameter_vector, self._apply_jacobian)
            uncertainty = to_summary_order(fit.discrete_fit, self._coupled_em, em_uncertainty)
        else:
            uncertainty = em.compute_uncertainty(self._parameter_vector, self._apply_jacobian)
        estimable_masks = [
            fit.compute_estimable_mask(v, likelihood.build_basis(v, discrete_parents))
            for v, discrete_parents in enumerate(fit.partitioned_dag.discrete_parents)
        ]
        uncertainty.unidentified_mask[len(cpt_indices) :] |= ~np.concatenate(estimable_masks)
        self._uncertainty, self.standard_errors = uncertainty, uncertainty.compute_standard_errors()

        self._designs = []
        for v, node_fit in sorted(em.node_fits.items()):
            orthonormal_basis = node_fit.compute_orthonormal_basis()
            terms = RegressionTerms.from_node(fit.partitioned_dag, v, groups.counts.cardinalities)
            covariance_factor = self._transform_to_estimates(v, orthonormal_basis)
            self._designs.append(_NodeDesign(v, terms, orthonormal_basis, covariance_factor))
        mixture_terms_per_row = expansion.term_count / likelihood.groups.row_counts.sum()
        values_per_term = len(self._parameter_vector) + len(term_indices) ** 2
        self.values_per_row = int(max(mixture_terms_per_row, 1) * values_per_term)

    def compute_covariance(self) -> FloatArray:
        return self._uncertainty.compute_covariance()

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        expansion = MixtureExpansion(self._fit.partitioned_dag, rows.with_states(self._groups.counts.states_by_name))
        scores, regressors, _ = (self._coupled_em or self._regression_em).score_rows(self._parameter_vector, expansion)
        cpt_changes, *changes_by_node = np.split(
            self._uncertainty.compute_standardized_influences(scores),
            np.cumsum([len(self._cpt_indices), *map(len, self._term_indices)]),
        )
        if len(self._cpt_indices):
            row_weights = build_cpt_indicators(self._fit.discrete_fit, rows.counts)[1]
            yield Influence(self._cpt_indices[None], row_weights, cpt_changes, np.ones((1, len(leverage_weights))))
        for design, indices, changes in zip(self._designs, self._term_indices, changes_by_node, strict=False):
            row_weights, leverage_complement = design.compute_row_weights(regressors, rows, leverage_weights)
            multipliers = 1 / np.sqrt(np.maximum(leverage_complement, MIN_EM_LEVERAGE_COMPLEMENT))[None]
            yield Influence(indices[None], row_weights, changes, multipliers)

    def _apply_jacobian(self, step: FloatArray) -> FloatArray:
        """Return the change in the regression estimates for a ``step`` in the regressions' parameter vector."""
        node_steps = self._regression_em.split_coefficients(step)
        return np.concatenate([self._transform_to_estimates(v, node_step) for v, node_step in enumerate(node_steps)])

    def _transform_to_estimates(self, v: int, steps: FloatArray) -> FloatArray:
        """Map ``steps`` in the coefficients that EM fits for node ``v`` to changes in all of its estimates."""
        padded_steps = np.zeros((len(self._fitted_masks[v]), *steps.shape[1:]))
        padded_steps[self._fitted_masks[v]] = steps
        return self._fit.transform_to_estimates(v, padded_steps)
