"""The distribution of Y = −Σ wᵢ log Bᵢ for independent Bᵢ ~ Beta(aᵢ, bᵢ).

This is the null distribution of a Gaussian likelihood ratio statistic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from pgmpy_lci._types import FloatArray

# The trapezoidal rule along a hyperbola that opens to the right, where the integrand decays doubly exponentially.
_STEP_SIZE = 0.07
_QUADRATURE_NODES = np.arange(0, 7, _STEP_SIZE)
_CONTOUR = 0.5 * (np.cosh(_QUADRATURE_NODES) - 1) + 1j * np.sinh(_QUADRATURE_NODES)
_TANGENTS = 0.5 * np.sinh(_QUADRATURE_NODES) + 1j * np.cosh(_QUADRATURE_NODES)
_QUADRATURE_WEIGHTS = _TANGENTS * np.where(_QUADRATURE_NODES > 0, _STEP_SIZE, _STEP_SIZE / 2) / np.pi


@dataclass(frozen=True)
class BetaProduct:
    """The distribution of Y, given the shape parameters ``a`` and ``b`` and the weight of each Beta variable."""

    a: FloatArray
    b: FloatArray
    weights: FloatArray

    @classmethod
    def from_regressions(
        cls, row_counts: FloatArray, null_regressor_counts: NDArray[Any], alternative_regressor_counts: NDArray[Any]
    ) -> BetaProduct:
        """Return the null distribution for nested regressions. Each argument has shape (nodes,)."""
        is_tested = alternative_regressor_counts > null_regressor_counts
        residual_dfs = row_counts - 1 - alternative_regressor_counts
        extra_term_counts = alternative_regressor_counts - null_regressor_counts
        return cls(residual_dfs[is_tested] / 2, extra_term_counts[is_tested] / 2, row_counts[is_tested])

    @property
    def mean(self) -> float:
        return self._compute_cgf_derivative(0)

    @property
    def variance(self) -> float:
        return self._compute_cgf_second_derivative(0)

    def compute_survival(self, y: float) -> float:
        """Return P(Y ≥ y), with a small relative error even in the far tail.

        The moment generating function E exp(sY) is inverted along a contour through the saddlepoint, which avoids
        cancellation. If ``y`` is below the mean, the contour passes left of the pole at 0 and yields the lower tail.
        """
        if y <= 1e-14 or not len(self.a):
            return 1.0
        if len(self.a) == 1:
            a, b, log_ratio = self.a[0], self.b[0], -y / self.weights[0]
            if np.exp(log_ratio) < 0.5:
                return float(special.betainc(a, b, np.exp(log_ratio)))
            return float(special.betaincc(b, a, -np.expm1(log_ratio)))
        pole, is_upper_tail = float((self.a / self.weights).min()), y > self.mean

        def map_to_domain(t: float) -> float:
            """Map a real ``t`` to s in (0, pole) for the upper tail, or to s < 0 for the lower tail."""
            return pole * special.expit(t) if is_upper_tail else -np.exp(t)

        def compute_log_integrand_derivative(t: float) -> float:
            return self._compute_cgf_derivative(map_to_domain(t)) - y - 1 / map_to_domain(t)

        max_t = 30 if is_upper_tail else np.log(4 * (self.b.sum() + 1) / y)
        saddlepoint = map_to_domain(optimize.brentq(compute_log_integrand_derivative, -30, max_t, xtol=1e-5))
        contour_scale = 1 / np.sqrt(self._compute_cgf_second_derivative(saddlepoint) + 1 / saddlepoint**2)
        s = saddlepoint + contour_scale * _CONTOUR
        tilted_a = self.a - self.weights * s[:, None]
        cgf_terms = _compute_log_gamma_ratio(tilted_a, self.b) - _compute_log_gamma_ratio(self.a, self.b)
        integral = contour_scale * (np.exp(cgf_terms.sum(axis=1) - s * y) / s * _QUADRATURE_WEIGHTS).imag.sum()
        return float(np.clip(integral if is_upper_tail else 1 + integral, 0, 1))

    def _compute_cgf_derivative(self, s: float) -> float:
        """Return the derivative of the cumulant generating function (CGF), log E exp(sY)."""
        tilted_a = self.a - self.weights * s
        exact_terms = special.digamma(tilted_a + self.b) - special.digamma(tilted_a)
        asymptotic_terms = self.b / (tilted_a + (self.b - 1) / 2 + (tilted_a < 1))
        return float(self.weights @ np.where(tilted_a > 1e5 * self.b, asymptotic_terms, exact_terms))

    def _compute_cgf_second_derivative(self, s: float) -> float:
        """Return the second derivative of the CGF. Where the exact terms cancel, a lower bound is equally accurate."""
        tilted_a = self.a - self.weights * s
        exact_terms = special.zeta(2, tilted_a) - special.zeta(2, tilted_a + self.b)
        return float(self.weights**2 @ np.maximum(exact_terms, self.b / (tilted_a + self.b) ** 2))


def _compute_log_gamma_ratio(z: NDArray[Any], b: FloatArray) -> NDArray[Any]:
    """Return log Γ(z) − log Γ(z + b). For large ``z``, one term of an asymptotic expansion avoids cancellation."""
    is_large = abs(z) > 1e5 * b
    expansion = -b * np.log(np.where(is_large, z + (b - 1) / 2, 1))
    return np.where(is_large, expansion, special.loggamma(z) - special.loggamma(z + b))
