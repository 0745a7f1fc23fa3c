"""The result of a query for a continuous variable."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.inference.engine import InferenceEngine
from pgmpy_lci.inference.estimates import Statistic


def build_quantile_statistic(probabilities: FloatArray) -> Statistic:
    return Statistic(methodcaller("compute_quantiles", probabilities), len(probabilities), "quantile")


class ContinuousDistribution:
    """The distribution of a continuous variable given evidence, with the method names of SciPy's random variables.

    All values are in original units. Later changes to the network don't affect it. Where the distribution is not exact,
    each method samples until its own result is accurate, and raises ``EstimationError`` if it can't.
    """

    def __init__(self, engine: InferenceEngine, values: FloatArray, v: int) -> None:
        self._engine, self._values, self._node_index = engine, values, v
        self._encoding = engine.network.design.encodings[v]
        self._mean = self._compute(Statistic(lambda marginals: marginals.compute_moments()[0][None], 1))[0]

    def mean(self) -> float:
        """Return the mean."""
        return float(self._mean)

    def standard_deviation(self) -> float:
        """Return the standard deviation."""
        return float(self._compute(Statistic(lambda marginals: np.sqrt(marginals.compute_moments()[1])[None], 1))[0])

    def variance(self) -> float:
        """Return the variance."""
        return self.standard_deviation() ** 2

    def median(self) -> float:
        """Return the median."""
        return self.icdf(0.5)

    def cdf(self, x: Any) -> Any:
        """Return the probability that the variable is at most ``x``, which is a number or an array."""
        points = np.asarray(x, dtype=float)
        if np.isnan(points).any():
            raise ValueError(f"x must not contain NaN, but is {x!r}.")
        return self._evaluate(points, np.isfinite(points), np.where(points > 0, 1.0, 0.0), _build_cdf_statistic)

    def ccdf(self, x: Any) -> Any:
        """Return the probability that the variable exceeds ``x``, which is a number or an array."""
        return 1 - self.cdf(x)

    def icdf(self, p: Any) -> Any:
        """Return the quantile for the probability ``p``, which is a number or an array."""
        probabilities = np.asarray(p, dtype=float)
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError(f"p must be between 0 and 1, not {p!r}.")
        limits = np.where(probabilities > 0, np.inf, 0 if self._encoding.has_point_mass else -np.inf)
        return self._evaluate(probabilities, probabilities % 1 > 0, limits, build_quantile_statistic)

    def sample(self, shape: int | tuple[int, ...] = (), *, rng: Any = None) -> Any:
        """Return an array of samples. ``rng`` is a seed or a generator; the default derives from the query's seed."""
        generator, results = np.random.default_rng(self._engine.seed if rng is None else rng), np.empty(shape)
        samples = self._engine.sample(self._values, results.size, generator)[self._node_index]
        results.flat = self._encoding.decode(samples)
        return results if results.ndim else float(results)

    def __repr__(self) -> str:
        return f"<ContinuousDistribution of {self._encoding.name!r} with mean {self._mean:.4g}>"

    def _evaluate(
        self, arguments: FloatArray, is_interior: Any, results: FloatArray, build: Callable[[FloatArray], Statistic]
    ) -> Any:
        """Return ``results``, with the statistic of ``arguments`` assigned where ``is_interior``."""
        if is_interior.any():
            results[is_interior] = self._compute(build(arguments[is_interior]))
        return results if results.ndim else float(results)

    def _compute(self, statistic: Statistic) -> FloatArray:
        return self._engine.compute_statistic(self._values, self._node_index, statistic)[:, 0]


def _build_cdf_statistic(points: FloatArray) -> Statistic:
    return Statistic(methodcaller("compute_cdf", points), len(points), "probability")
