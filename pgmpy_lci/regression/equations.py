"""A system of regressions, represented by orthonormal bases of the column spaces of its regressors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.data.moments import Moments, compute_triangular_factor
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.gaussian.collinearity import (
    DEVIATION_TOLERANCE,
    MAGNITUDE_TOLERANCE,
    regress_on_leading_columns,
)
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.structure.lattice import Lattice

_SUBSPACE_TOLERANCE = 1e-6  # a basis lies in a column space if its projection residual has a smaller norm


@dataclass(frozen=True)
class Equations:
    """A system on the pseudo-rows of ``moments``, with an orthonormal basis and OLS residuals for each equation.

    Coefficients c on the basis of equation i correspond to ``ols_coefficients[i] + basis_to_terms[i] @ c`` on its
    terms.
    """

    responses: list[str]
    terms: list[list[str]]
    moments: Moments
    bases: list[FloatArray]  # each (pseudo-rows, terms)
    basis_to_terms: list[FloatArray]  # each (terms, terms)
    ols_coefficients: list[FloatArray]  # each (terms,)
    residuals: FloatArray  # (pseudo-rows, responses), with 0 for a missing response

    @classmethod
    def from_moments(cls, responses: list[str], terms: list[list[str]], moments: Moments) -> Equations:
        GaussianLikelihood(moments).check_columns_observed()
        index_by_name = {name: j for j, name in enumerate(moments.columns)}
        bases, basis_to_terms, ols_coefficients, residuals = [], [], [], []
        for response, term_names in zip(responses, terms, strict=True):
            column_indices = np.array([index_by_name[name] for name in (*term_names, response)])
            row_mask = moments.observed_mask[moments.pattern_indices, column_indices[-1]]
            # With an intercept the columns stay centered, so that a large mean causes no loss of precision.
            center = moments.center[column_indices] if term_names[0] == "Intercept" else np.zeros(len(column_indices))
            center[0] = 0
            offsets = moments.center[column_indices] - center
            columns = moments.pseudo_rows[:, column_indices + 1] + moments.pseudo_rows[:, :1] * offsets
            row_count = moments.weighted_observed_counts[column_indices[-1]]
            _check_full_rank(response, term_names, columns[row_mask], row_count, abs(center))

            basis, r_factor = np.linalg.qr(columns[:, :-1])
            uncentering_matrix = np.eye(len(term_names))
            uncentering_matrix[0] -= center[:-1]
            basis_coefficients = np.linalg.lstsq(basis[row_mask], columns[row_mask, -1])[0]
            bases.append(basis)
            basis_to_terms.append(uncentering_matrix @ linalg.solve_triangular(r_factor, np.eye(len(term_names))))
            ols_coefficients.append(basis_to_terms[-1] @ basis_coefficients + center[-1] * uncentering_matrix[:, 0])
            residuals.append(row_mask * (columns[:, -1] - basis @ basis_coefficients))
        return cls(responses, terms, moments, bases, basis_to_terms, ols_coefficients, np.column_stack(residuals))

    @property
    def observed_mask(self) -> BoolArray:
        """The responses that each missingness pattern observes, of shape (patterns, responses)."""
        return self.moments.observed_mask[:, -len(self.responses) :]

    @property
    def observed_counts(self) -> FloatArray:
        """The number of rows that observe each response, of shape (responses,)."""
        return self.moments.weighted_observed_counts[-len(self.responses) :]

    @property
    def term_indices(self) -> list[list[int]]:
        """For each equation, the indices of its terms in ``moments.columns``."""
        index_by_name = {name: j for j, name in enumerate(self.moments.columns)}
        return [[index_by_name[term] for term in term_names] for term_names in self.terms]

    @property
    def equation_by_term(self) -> IndexArray:
        """The equation index of each term, with the terms of all equations concatenated."""
        return np.repeat(np.arange(len(self.terms)), list(map(len, self.terms)))

    @property
    def has_missing_responses(self) -> bool:
        """Whether any row observes some but not all of the responses."""
        return bool((self.observed_mask.any(axis=1) & ~self.observed_mask.all(axis=1)).any())

    @property
    def reveals_rows(self) -> bool:
        """Whether the pseudo-rows hold more than one scatter matrix. Those of a small pattern are its rows."""
        return len(self.moments.weights) > 1 or bool(len(self.moments.pseudo_rows) >= self.moments.row_counts.sum())

    def drop_statistics(self) -> Equations:
        """Return the system with its patterns, row counts and coefficients, but with no pseudo-rows."""
        moments = replace(
            self.moments,
            center=np.zeros(len(self.moments.columns)),
            pseudo_rows=self.moments.pseudo_rows[:0],
            pattern_indices=self.moments.pattern_indices[:0],
        )
        return replace(self, moments=moments, bases=[basis[:0] for basis in self.bases], residuals=self.residuals[:0])

    def build_lattice(self) -> Lattice:
        """Return the lattice that orders the equations by inclusion of their column spaces.

        The spaces are compared on all rows, regardless of which responses those rows observe.
        """
        subspace_sets = [
            {j for j, candidate_basis in enumerate(self.bases) if _is_in_span(candidate_basis, basis)}
            for basis in self.bases
        ]
        # Rounding error could make the inclusions intransitive.
        closed_sets = (frozenset[int]().union(*(subspace_sets[j] for j in indices)) for indices in subspace_sets)
        return Lattice(self.responses, closed_sets)

    def project_coefficients(self, j: int, coefficients: FloatArray, i: int) -> FloatArray:
        """Convert ``coefficients`` from the basis of equation ``j`` to that of ``i``, whose span must contain it."""
        return self.bases[i].T @ (self.bases[j] @ coefficients)


def _is_in_span(columns: FloatArray, basis: FloatArray) -> bool:
    return bool(np.linalg.norm(columns - basis @ (basis.T @ columns)) < _SUBSPACE_TOLERANCE)


def _check_full_rank(
    response: str, terms: list[str], columns: FloatArray, row_count: float, absolute_center: FloatArray
) -> None:
    """Raise ``EstimationError`` if ``terms`` are collinear, or fit ``response`` exactly, on the rows that observe it.

    ``columns`` has shape (pseudo-rows, terms + 1), with the response last.
    """
    if row_count <= len(terms):
        raise EstimationError(
            f"Too few rows: {response!r} is observed in {row_count:g} rows, and its formula has {len(terms)} terms."
        )
    norms = np.linalg.norm(columns, axis=0)
    tolerances = DEVIATION_TOLERANCE * norms + MAGNITUDE_TOLERANCE * absolute_center * np.sqrt(row_count)
    column_indices = np.arange(len(norms))
    factor = compute_triangular_factor(columns)
    collinearity = regress_on_leading_columns(factor, column_indices, column_indices, norms, tolerances).collinearity
    if collinearity is not None:
        collinear_terms = format_names(terms[j] for j in collinearity.predictors)
        reason = f"collinear with {collinear_terms}" if collinear_terms else "constant"
        dependent_column = [*terms, response][collinearity.target_index]
        raise EstimationError(f"In the formula for {response!r}, {dependent_column!r} is {reason}. Remove a term.")
