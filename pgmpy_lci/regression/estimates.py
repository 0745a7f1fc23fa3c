"""The uncertainty of the coefficients of a system of regressions."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.design import Design
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.data.row_chunks import RowChunks
from pgmpy_lci.likelihoods.information import invert_observed_information
from pgmpy_lci.likelihoods.sandwich import (
    MIN_EM_LEVERAGE_COMPLEMENT,
    MIN_LEVERAGE_COMPLEMENT,
    Estimates,
    Influence,
    scale_by_standard_errors,
)
from pgmpy_lci.regression.em import SystemEM
from pgmpy_lci.regression.system import SystemFit


class SystemEstimates(Estimates):
    """The coefficients, concatenated by equation. Leverage is computed separately from the terms of each equation."""

    def __init__(self, fit: SystemFit, design: Design) -> None:
        self._fit, self._design, self._em = fit, design, SystemEM(fit.equations, fit.dag)
        self._parameter_vector = self._em.pack_parameters(fit.basis_coefficients, fit.error_distribution)
        equations = fit.equations
        self._uncertainty = invert_observed_information(
            self._em.run_e_step, self._parameter_vector, self._compute_coefficient_change, self._em.estimated_cost_ns
        )
        row_masks = equations.observed_mask[equations.moments.pattern_indices].T
        # A square root of (XᵀX)⁻¹ for each equation, on the rows that observe its response.
        self._inverse_gram_factors = [
            basis_to_terms @ np.linalg.inv(compute_triangular_factor(basis[row_mask]))
            for basis_to_terms, basis, row_mask in zip(
                equations.basis_to_terms, equations.bases, row_masks, strict=True
            )
        ]

    @cached_property
    def standard_errors(self) -> FloatArray:
        return self._uncertainty.compute_standard_errors()

    def compute_covariance(self) -> FloatArray:
        return self._uncertainty.compute_covariance()

    def build_row_chunks(self, dataset: Dataset) -> RowChunks:
        return self._design.build_row_chunks(dataset)

    @property
    def values_per_row(self) -> int:
        return len(self._parameter_vector) + len(self._inverse_gram_factors) ** 2

    def iter_influences(self, rows: GroupedStatistics, weights: FloatArray) -> Iterator[Influence]:
        fit, equations = self._fit, self._fit.equations
        errors = fit.compute_residuals(rows.means)
        design_matrices = [rows.means[:, indices] for indices in equations.term_indices]
        basis_regressors = np.column_stack(
            [X @ basis_to_terms for X, basis_to_terms in zip(design_matrices, equations.basis_to_terms, strict=True)]
        )
        standardized_influences = self._uncertainty.compute_standardized_influences(
            self._em.compute_row_scores(self._parameter_vector, basis_regressors, errors)
        )
        for i, inverse_gram_factor in enumerate(self._inverse_gram_factors):
            basis_vectors = (design_matrices[i] @ inverse_gram_factor).T * ~np.isnan(errors[:, i])
            is_least_squares = not (fit.n_iter or fit.dag.parents[i])
            leverage_complement = np.maximum(
                1 - np.square(basis_vectors).sum(axis=0),
                MIN_LEVERAGE_COMPLEMENT if is_least_squares else MIN_EM_LEVERAGE_COMPLEMENT,
            )
            row_norms = np.linalg.norm(inverse_gram_factor, axis=1)
            least_squares_weights = scale_by_standard_errors(inverse_gram_factor, row_norms) @ basis_vectors
            estimate_indices = np.flatnonzero(equations.equation_by_term == i)
            yield Influence(
                estimate_indices[None],
                least_squares_weights,
                standardized_influences[estimate_indices],
                1 / np.sqrt(leverage_complement)[None],
            )

    def _compute_coefficient_change(self, step: FloatArray) -> FloatArray:
        """Return the change in the concatenated term coefficients for a ``step`` of the parameter vector."""
        transforms_and_steps = zip(
            self._fit.equations.basis_to_terms, self._em.unpack_basis_coefficients(step), strict=True
        )
        return np.concatenate([basis_to_terms @ basis_step for basis_to_terms, basis_step in transforms_and_steps])
