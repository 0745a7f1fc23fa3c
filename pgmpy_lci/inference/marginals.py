"""The distributions of one continuous variable in a batch of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.cpds.design import Encoding

_VALUES_PER_CHUNK = 2**20
_PROBIT_TOLERANCE = 1e-10  # of a quantile's probability


def mix_moments(weights: FloatArray, means: FloatArray, variances: FloatArray | float) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the variance of mixtures whose components are on the last axis."""
    mean = np.vecdot(weights, means)
    return mean, np.vecdot(weights, variances + np.square(means - mean[..., None]))


@dataclass(frozen=True, eq=False)
class Marginals(ABC):
    """Attributes are on the encoded scale. The ``compute_*`` methods take and return original units."""

    encoding: Encoding
    weights: FloatArray  # (rows, components), adding up to 1 in each row

    @abstractmethod
    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of each row."""

    def compute_cdf(self, points: FloatArray) -> FloatArray:
        """Return the distribution functions at ``points``, of shape (points, rows)."""
        return self._map_pairs(self.evaluate_cdf, self.encoding.encode(points)).clip(0, 1)

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the quantiles for ``probabilities`` in the open interval (0, 1), of shape (probabilities, rows)."""
        return self.encoding.decode(self._map_pairs(self.invert_cdf, probabilities))

    @abstractmethod
    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        """Return the distribution function of ``rows[i]`` at the encoded ``points[i]``, for each i."""

    @abstractmethod
    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        """Invert :meth:`evaluate_cdf`."""

    def _map_pairs(self, function: Callable[[FloatArray, IndexArray], FloatArray], arguments: FloatArray) -> FloatArray:
        """Apply ``function`` to every pair of an argument and a row, in chunks."""
        row_count, component_count = self.weights.shape
        results, step = np.empty(len(arguments) * row_count), max(_VALUES_PER_CHUNK // component_count, 1)
        for start in range(0, len(results), step):
            argument_indices, rows = np.divmod(np.arange(start, min(start + step, len(results))), row_count)
            results[start : start + step] = function(arguments[argument_indices], rows)
        return results.reshape(len(arguments), row_count)


def find_quantiles(
    evaluate_cdf: Callable[[FloatArray, IndexArray], Any],
    probabilities: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> FloatArray:
    """Solve ``evaluate_cdf(x, i) = probabilities[i]`` for x between ``lower[i]`` and ``upper[i]``, for each i."""
    probits, limits = special.ndtri(probabilities), np.nextafter([0, 1], 0.5)
    result = elementwise.find_root(  # On the probit scale, a distribution function is close to linear.
        lambda x, indices: special.ndtri(evaluate_cdf(x, indices).clip(*limits)) - probits[indices],
        (lower, upper),
        args=(np.arange(len(probabilities)),),
        tolerances={"fatol": _PROBIT_TOLERANCE},
    )
    # Rounding can put the root just outside the bracket.
    return np.where(result.success, result.x, np.where(result.f_bracket[0] > 0, lower, upper))


@dataclass(frozen=True, eq=False)
class NormalMixtures(Marginals):
    means: FloatArray
    stds: FloatArray

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return mix_moments(self.weights, *self.encoding.decode_moments(self.means, self.stds**2))

    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        return np.vecdot(self.weights[rows], special.ndtr((points[:, None] - self.means[rows]) / self.stds[rows]))

    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        quantiles = self.means[rows] + self.stds[rows] * special.ndtri(probabilities)[:, None]
        if quantiles.shape[1] == 1:
            return quantiles[:, 0]
        bracket = quantiles.min(axis=1), quantiles.max(axis=1)
        return find_quantiles(lambda x, indices: self.evaluate_cdf(x, rows[indices]), probabilities, *bracket)


@dataclass(frozen=True, eq=False)
class WeightedSamples(Marginals):
    values: FloatArray

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return mix_moments(self.weights, self.encoding.decode(self.values), 0.0)

    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        return np.vecdot(self.weights[rows], self.values[rows] <= points[:, None])

    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        sorted_values, cumulative_weights = self._steps
        return sorted_values[rows, (cumulative_weights[rows, :-1] < probabilities[:, None]).sum(axis=1)]

    @cached_property
    def _steps(self) -> tuple[FloatArray, FloatArray]:
        order = np.argsort(self.values, axis=1)
        return np.take_along_axis(self.values, order, 1), np.take_along_axis(self.weights, order, 1).cumsum(axis=1)


@dataclass(frozen=True, eq=False)
class ZeroInflated(Marginals):
    """A mixture of 0 and ``component``, whose negative values also count as 0."""

    component: Marginals

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        means, variances = (
            np.column_stack([np.zeros_like(array), array]) for array in self.component.compute_moments()
        )
        return mix_moments(self.weights, means, variances)

    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        (zero_weights, weights), threshold = self.weights[rows].T, self.encoding.zero_threshold
        probabilities = zero_weights + weights * self.component.evaluate_cdf(points.clip(min=threshold), rows)
        return np.where(points >= self.encoding.zero, probabilities, 0)

    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        zero_weights, weights = self.weights[rows].T
        quantiles, is_positive = np.full(len(rows), self.encoding.zero), probabilities > zero_weights
        probabilities = ((probabilities - zero_weights)[is_positive] / weights[is_positive]).clip(
            max=np.nextafter(1, 0)
        )
        quantiles[is_positive] = self.component.invert_cdf(probabilities, rows[is_positive])
        return quantiles
