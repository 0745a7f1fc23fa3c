"""The pseudo-inverse of the observed information, against an eigendecomposition."""

import numpy as np
import pytest
from scipy import stats

from pgmpy_lci.likelihoods.information import factorize_pseudo_inverse


@pytest.mark.parametrize(
    "eigenvalues",
    [
        np.linspace(0.1, 1, 80),
        np.r_[np.geomspace(1e-6, 1, 70), 0, 0, 1e-10, -1e-10, 3e-8],
        np.r_[np.ones(200), 5e-8],
        np.array([1e-3, 1e-5, 0]),
        np.array([1e-9, 0]),
    ],
    ids=["full rank", "weak and null directions", "one dense null direction", "only weak directions", "no information"],
)
def test_pseudo_inverse_omits_exactly_the_eigenvalues_below_the_threshold(rng, eigenvalues):
    eigenvectors = stats.ortho_group.rvs(len(eigenvalues), random_state=rng)
    inverse_factor, null_space = factorize_pseudo_inverse(eigenvectors * eigenvalues @ eigenvectors.T)
    is_null = eigenvalues < 1e-7
    standardized_factor = (eigenvectors * np.sqrt(abs(eigenvalues))).T[~is_null] @ inverse_factor
    np.testing.assert_allclose(standardized_factor @ standardized_factor.T, np.eye((~is_null).sum()), atol=1e-6)
    np.testing.assert_allclose(null_space @ null_space.T, eigenvectors * is_null @ eigenvectors.T, atol=1e-6)
    np.testing.assert_allclose(null_space.T @ inverse_factor, 0, atol=1e-9)
