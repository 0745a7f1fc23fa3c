"""Regress columns on preceding columns, and detect the first one that is a linear function of them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pgmpy_lci._types import FloatArray, IndexArray

# A residual is treated as zero if rounding errors of this relative size in the data could explain it: a few float32
# roundings of a column's deviations from its mean, or a few float64 roundings of its magnitude.
DEVIATION_TOLERANCE = 3e-7
MAGNITUDE_TOLERANCE = 4 * np.finfo(float).eps

_OFFSET_FRACTION = 1e-7  # of the distance between a column's mean and its center, which counts as deviation
_MIN_RELATIVE_CONTRIBUTION = 1e-5  # of a reported predictor, relative to the largest term of the linear dependency


class Collinearity(NamedTuple):
    """A target that its terms fit exactly. If ``predictors`` is empty, the target is constant."""

    target_index: int  # index into ``targets``
    predictors: list[int]  # the columns of which the target is a linear function


class NestedRegressions(NamedTuple):
    inverse_factor: FloatArray  # (terms, terms): inverse of the triangular factor of the terms
    coefficients: FloatArray  # (terms, targets)
    residual_norms: FloatArray  # (targets,)
    collinearity: Collinearity | None  # if not None, the other fields are invalid


def compute_centered_and_noise_norms(
    r_factor: FloatArray, center: FloatArray, removed_norms: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the norm of each column about its mean, and the norm of its rounding errors.

    ``r_factor`` is a triangular factor whose first column is the intercept. ``center`` is the offset subtracted from
    each column, and ``removed_norms`` is the norm of any component that was already regressed out of it.
    """
    centered_norms = np.sqrt(np.square(r_factor[1:]).sum(axis=0))
    noise_norms = DEVIATION_TOLERANCE * (np.hypot(centered_norms, removed_norms) + _OFFSET_FRACTION * abs(r_factor[0]))
    noise_norms += MAGNITUDE_TOLERANCE * abs(center * r_factor[0, 0])
    noise_norms[0] = 0
    return centered_norms, noise_norms


def regress_on_leading_columns(
    r_factor: FloatArray,
    targets: IndexArray,
    term_counts: IndexArray,
    centered_norms: FloatArray,
    noise_norms: FloatArray,
) -> NestedRegressions:
    """Regress each column ``targets[j]`` of the square triangular ``r_factor`` on its first ``term_counts[j]`` columns.

    ``centered_norms`` and ``noise_norms`` are from :func:`compute_centered_and_noise_norms`. Collinearity among the
    terms is detected only if they are also targets.
    """
    max_term_count = term_counts.max()
    target_columns = r_factor.take(targets, axis=1)
    projections = target_columns * (np.arange(len(r_factor))[:, None] < term_counts)
    residual_norms = np.sqrt(np.square(target_columns - projections).sum(axis=0))

    leading_block = r_factor[:max_term_count, :max_term_count].copy()
    dependent_terms = np.flatnonzero(abs(leading_block.diagonal()) <= noise_norms[:max_term_count])
    leading_block[dependent_terms, dependent_terms] = 1  # keeps the results for the preceding columns finite
    inverse_factor = lapack.dtrtri(leading_block)[0]
    coefficients = inverse_factor @ projections[:max_term_count]

    residual_tolerances = noise_norms[targets] + noise_norms[:max_term_count] @ abs(coefficients)
    exact_fit_indices = np.flatnonzero(~(residual_norms > residual_tolerances))
    if not len(exact_fit_indices):
        return NestedRegressions(inverse_factor, coefficients, residual_norms, None)
    j = int(exact_fit_indices[0])
    contributions = abs(coefficients[:, j]) * centered_norms[:max_term_count]
    is_constant = centered_norms[targets[j]] <= noise_norms[targets[j]]
    predictors = (
        [] if is_constant else np.flatnonzero(contributions > _MIN_RELATIVE_CONTRIBUTION * contributions.max()).tolist()
    )
    return NestedRegressions(inverse_factor, coefficients, residual_norms, Collinearity(j, predictors))
