"""Heteroskedasticity-consistent covariance of estimates: HC2 for closed forms, and the score sandwich after EM.

References
----------
MacKinnon and White (1985), Some heteroskedasticity-consistent covariance matrix estimators with improved finite sample
properties.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.row_chunks import RowChunks, sum_arrays

# Lower bounds on 1 − leverage, which is 0 for a row that is fitted exactly.
MIN_LEVERAGE_COMPLEMENT = 1e-9
MIN_EM_LEVERAGE_COMPLEMENT = 0.1  # after EM, where a row's influence does not vanish with its residual


class Influence(NamedTuple):
    """The influence of unit-weight rows on a block of estimates.

    Row i changes the estimate ``estimate_indices[c, j]`` by ``multipliers[c, i] × shifts[j, i]`` model-based standard
    errors, where c indexes the responses that share one design matrix. ``least_squares_weights`` and ``shifts`` may be
    sparse.
    """

    estimate_indices: IndexArray  # (responses, terms)
    least_squares_weights: Any  # (terms, rows), on any scale
    shifts: Any  # (terms, rows)
    multipliers: FloatArray  # (responses, rows)


class Sandwich(NamedTuple):
    """Arrays of shape (estimates,). ``variance`` and ``design_effect`` are relative to the model-based variance."""

    variance: FloatArray
    design_effect: FloatArray  # the variance caused by unequal sampling weights alone
    df: FloatArray  # the effective number of rows that determine the estimate


class Estimates(ABC):
    """The estimates of a fit, in the order of its summary, and their uncertainty at the maximum of the likelihood."""

    @property
    @abstractmethod
    def standard_errors(self) -> FloatArray:
        """The model-based standard errors, from the observed information. NaN for unidentified estimates."""

    @abstractmethod
    def compute_covariance(self) -> FloatArray:
        """Return the model-based covariance matrix, whose diagonal is ``standard_errors ** 2``."""

    @abstractmethod
    def build_row_chunks(self, dataset: Dataset) -> RowChunks: ...

    @property
    @abstractmethod
    def values_per_row(self) -> int:
        """The number of values per row that :meth:`iter_influences` keeps in memory at one time."""

    @abstractmethod
    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        """Yield the influence of ``rows`` on each block of estimates, scaling leverages by ``leverage_weights``."""

    def compute_sandwich(self, dataset: Dataset) -> Sandwich:
        """Return the relative robust variance, design effect and degrees of freedom of each estimate."""
        estimate_count, has_sampling_weights = len(self.standard_errors), dataset.has_sampling_weights
        sums = self.build_row_chunks(dataset).summarize(
            partial(self._sum_influence_moments, estimate_count, has_sampling_weights), sum_arrays, self.values_per_row
        )
        variance, baseline_sums, square_sums, fourth_power_sums = sums
        has_support = fourth_power_sums > 0
        design_effect = np.divide(square_sums, baseline_sums, out=np.ones(estimate_count), where=has_support)
        df = np.divide(square_sums**2, fourth_power_sums, out=np.full(estimate_count, np.inf), where=has_support)
        return Sandwich(variance, design_effect, df)

    def compute_sandwich_covariance(self, dataset: Dataset) -> FloatArray:
        """Return the full robust covariance matrix, with each estimate in units of its model-based standard error."""
        estimate_count = len(self.standard_errors)
        sum_products = partial(self._sum_influence_products, estimate_count, dataset.has_sampling_weights)
        return self.build_row_chunks(dataset).summarize(
            sum_products, sum_arrays, max(self.values_per_row, estimate_count)
        )

    def _sum_influence_moments(
        self, estimate_count: int, has_sampling_weights: bool, rows: GroupedStatistics
    ) -> FloatArray:
        """Return the four sums over ``rows`` that :meth:`compute_sandwich` needs, of shape (4, estimates)."""
        sums, observation_weights = np.zeros((4, estimate_count)), _get_observation_weights(rows, has_sampling_weights)
        squared_weights = rows.weights * observation_weights
        for indices, least_squares_weights, shifts, multipliers in self.iter_influences(rows, observation_weights):
            squares = least_squares_weights**2
            squared_shifts = squares if shifts is least_squares_weights else shifts**2
            sums[0, indices] = (squared_shifts @ (multipliers**2 * squared_weights).T).T
            sums[1, indices], sums[2, indices] = squares @ rows.weights, squares @ squared_weights
            sums[3, indices] = squares**2 @ (squared_weights * observation_weights**2)
        return sums

    def _sum_influence_products(
        self, estimate_count: int, has_sampling_weights: bool, rows: GroupedStatistics
    ) -> FloatArray:
        """Return the weighted sum of the outer products of the row influences, of shape (estimates, estimates)."""
        row_influences = np.zeros((estimate_count, len(rows.weights)))
        observation_weights = _get_observation_weights(rows, has_sampling_weights)
        for indices, _, shifts, multipliers in self.iter_influences(rows, observation_weights):
            row_influences[indices] = multipliers[:, None] * (shifts.toarray() if sparse.issparse(shifts) else shifts)
        row_influences *= np.sqrt(rows.weights * observation_weights)
        return row_influences @ row_influences.T


def scale_by_standard_errors(values: FloatArray, standard_errors: FloatArray) -> FloatArray:
    """Divide each row of ``values`` by its standard error. A row whose standard error is 0 or NaN becomes 0."""
    scales = np.divide(1, standard_errors, out=np.zeros(len(standard_errors)), where=standard_errors > 0)
    return values * scales[:, None]


def _get_observation_weights(rows: GroupedStatistics, has_sampling_weights: bool) -> FloatArray:
    """Return the weight of one observation in each row. A frequency weight of k means k observations of weight 1."""
    return rows.weights if has_sampling_weights else np.ones(len(rows.weights))
