"""The covariance of estimates, computed from the observed information."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.em import EStep
from pgmpy_lci.likelihoods.sandwich import scale_by_standard_errors

MAX_INFORMATION_PARAMETERS = 5_000
MAX_INFORMATION_COST_NS = 5 * 10**11

_MAX_SPARSE_FRACTION = 0.02  # of nonzero entries
_FINITE_DIFFERENCE_DECREASE = 1e-9  # decrease in log-likelihood per unit weight over one finite-difference step
_MIN_RELATIVE_INFORMATION = 1e-7  # fraction of the complete-data information below which a direction is null
_MIN_CHOLESKY_PIVOT = 1e-2  # far above that fraction, so that the factorized part has no null direction
_MAX_NULL_SPACE_FRACTION = 1e-6  # of an estimate's squared gradient; above this, the estimate is unidentified


class Uncertainty(NamedTuple):
    """The covariance ``covariance_factor.T @ covariance_factor`` of estimates, invalid where ``unidentified_mask``."""

    covariance_factor: FloatArray  # (directions, estimates)
    unidentified_mask: BoolArray  # (estimates,)
    directions: FloatArray  # (parameters, directions): ``directions @ directions.T`` is the inverse information

    def compute_standardized_influences(self, scores: FloatArray) -> FloatArray:
        """Return the influence of each row on each estimate, in standard errors, of shape (estimates, rows).

        ``scores`` has shape (rows, parameters).
        """
        standardized_factor = scale_by_standard_errors(self.covariance_factor.T, self.compute_standard_errors())
        return standardized_factor @ (scores @ self.directions).T

    def compute_standard_errors(self) -> FloatArray:
        """Return the standard error of each estimate, or NaN if it is unidentified."""
        return np.where(self.unidentified_mask, np.nan, np.linalg.norm(self.covariance_factor, axis=0))

    def compute_covariance(self) -> FloatArray:
        return self.covariance_factor.T @ self.covariance_factor


def invert_observed_information(
    run_e_step: Callable[[FloatArray], EStep],
    parameter_vector: FloatArray,
    apply_jacobian: Callable[[FloatArray], FloatArray],
    e_step_cost_ns: float,
    compute_information: Callable[[FloatArray], FloatArray] | None = None,
) -> Uncertainty:
    """Return the uncertainty of the estimates at ``parameter_vector``, which must maximize the likelihood.

    ``apply_jacobian`` maps a parameter step to the first-order change in the estimates (the delta method).
    ``compute_information`` maps an array with one direction per row to the information matrix in that basis. By
    default, the information is computed by central differences of the exact gradient.
    """
    _check_information_limits(len(parameter_vector), e_step_cost_ns)
    state = run_e_step(parameter_vector)
    state.run_m_step()  # updates the complete-data information
    basis = np.array([state.apply_covariance_factor(unit_vector) for unit_vector in np.eye(len(parameter_vector))])
    information = (
        compute_information(basis) if compute_information else _compute_numerical_information(run_e_step, state, basis)
    )

    inverse_factor, null_space = factorize_pseudo_inverse((information + information.T) / 2)
    jacobian = _transpose_blocks(np.array([apply_jacobian(direction) for direction in basis]))
    null_space_loadings = np.square(jacobian @ null_space).sum(axis=1)
    unidentified_mask = null_space_loadings > _MAX_NULL_SPACE_FRACTION * (jacobian**2).sum(axis=1)
    return Uncertainty((jacobian @ inverse_factor).T, unidentified_mask, _transpose_blocks(basis) @ inverse_factor)


def factorize_pseudo_inverse(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return F such that FFᵀ is the pseudo-inverse of ``information``, and an orthonormal basis of its null space.

    ``information`` is relative to the complete-data information. A pivoted Cholesky factorization inverts its
    well-conditioned part, so only the Schur complement of that part needs an eigendecomposition.
    """
    size = len(information)
    cholesky_factor, pivots, rank, _ = lapack.dpstrf(information.T, tol=_MIN_CHOLESKY_PIVOT)
    if not information.diagonal().max() > _MIN_CHOLESKY_PIVOT:  # LAPACK accepts any positive first pivot
        rank = 0
    leading_indices, trailing_indices = pivots[:rank] - 1, pivots[rank:] - 1
    leading_factor = np.tril(cholesky_factor[:rank, :rank].T).T
    if rank:
        leading_factor = lapack.dtrtri(leading_factor, overwrite_c=True)[0]
    loadings = leading_factor.T @ information[np.ix_(leading_indices, trailing_indices)]
    schur_complement = information[np.ix_(trailing_indices, trailing_indices)] - loadings.T @ loadings

    # These directions are conjugate to the leading coordinates, so they span the null space.
    conjugates = np.zeros((size, size - rank))
    conjugates[leading_indices], conjugates[trailing_indices] = -leading_factor @ loadings, np.eye(size - rank)
    eigenvalues, eigenvectors = linalg.eigh(schur_complement, conjugates.T @ conjugates)
    is_informative, weak_directions = eigenvalues > _MIN_RELATIVE_INFORMATION, conjugates @ eigenvectors
    null_space = weak_directions[:, ~is_informative]

    inverse_factor = np.zeros((size, rank + is_informative.sum()))
    inverse_factor[leading_indices, :rank] = leading_factor
    inverse_factor[:, rank:] = weak_directions[:, is_informative] / np.sqrt(eigenvalues[is_informative])
    inverse_factor -= null_space @ (null_space.T @ inverse_factor)
    return inverse_factor, null_space


def _transpose_blocks(matrix: FloatArray) -> Any:
    """Return the transpose of a block diagonal basis or Jacobian, as a sparse array if its products are then faster."""
    nonzero_mask = matrix != 0
    if np.count_nonzero(nonzero_mask) >= _MAX_SPARSE_FRACTION * matrix.size:
        return matrix.T
    flat_indices = np.flatnonzero(nonzero_mask)
    rows, columns = np.divmod(flat_indices, matrix.shape[1])
    return sparse.csr_array((matrix.take(flat_indices), (columns, rows)), matrix.shape[::-1])


def _compute_numerical_information(
    run_e_step: Callable[[FloatArray], EStep], state: EStep, basis: FloatArray
) -> FloatArray:
    """Return the observed information in the directions that are the rows of ``basis``, by central differences."""
    step_size = np.sqrt(_FINITE_DIFFERENCE_DECREASE * state.total_weight)
    information = np.empty((len(basis), len(basis)))
    with progress.create_bar("Observed information", len(basis)) as progress_bar:
        for row, direction in zip(information, basis, strict=True):
            backward_state = run_e_step(state.parameter_vector - step_size * direction)
            forward_state = run_e_step(state.parameter_vector + step_size * direction)
            row[:] = state.whiten(backward_state.gradient - forward_state.gradient) / (2 * step_size)
            progress_bar.update()
    return information


def _check_information_limits(parameter_count: int, e_step_cost_ns: float) -> None:
    if parameter_count > MAX_INFORMATION_PARAMETERS:
        raise EstimationError(
            "Standard errors after EM, or of a system of regressions, are limited to "
            f"{MAX_INFORMATION_PARAMETERS:,} parameters, and this model has {parameter_count:,}. "
            "The point estimates are available in parameters_ or coef_."
        )
    if 2 * parameter_count * e_step_cost_ns > MAX_INFORMATION_COST_NS:
        raise EstimationError(
            f"Standard errors after EM, for {parameter_count:,} parameters and this many incomplete rows, exceed "
            "the limit of about ten minutes of computation. To compute them, fit a sample of the rows. The point "
            "estimates are available in parameters_."
        )
