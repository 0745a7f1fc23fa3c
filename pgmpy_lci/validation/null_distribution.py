"""The null distribution of a Gaussian likelihood ratio statistic under normal errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.validation.beta_product import BetaProduct
from pgmpy_lci.validation.nested_models import ModelComparison


class NullDistribution(NamedTuple):
    """The distribution, defined by each node's row count and its number of identified regressors in each model.

    The arrays have shape (nodes,). The distribution is a product of Betas if ``is_aligned``, and otherwise χ² scaled to
    the exact mean.
    """

    row_counts: FloatArray
    null_regressor_counts: FloatArray
    alternative_regressor_counts: FloatArray
    is_continuous: BoolArray
    is_aligned: bool

    @classmethod
    def from_comparison(cls, comparison: ModelComparison, likelihood: Likelihood[Any]) -> NullDistribution:
        null_counts, alternative_counts = (
            np.array(likelihood.count_estimable_parameters(dag), dtype=float) - 2
            for dag in (comparison.null, comparison.alternative)
        )
        if comparison.identified_dfs is not None:
            alternative_counts = null_counts + comparison.identified_dfs
        is_continuous = ~np.isin(np.arange(len(null_counts)), list(likelihood.discrete_indices))
        return cls(likelihood.observed_counts, null_counts, alternative_counts, is_continuous, comparison.is_aligned)

    def restrict_to(self, nodes: Sequence[int]) -> NullDistribution:
        """Return the distribution of the contribution of ``nodes`` to the statistic."""
        indices = list(nodes)
        return NullDistribution(
            self.row_counts[indices],
            self.null_regressor_counts[indices],
            self.alternative_regressor_counts[indices],
            self.is_continuous[indices],
            self.is_aligned,
        )

    def with_row_count(self, row_count: float) -> NullDistribution:
        return self._replace(row_counts=np.full(len(self.row_counts), row_count))

    @property
    def df(self) -> float:
        return float(self.alternative_regressor_counts.sum() - self.null_regressor_counts.sum())

    @property
    def mean(self) -> float:
        """The mean, which is exact for complete data, with or without a common topological order."""
        row_counts, null_counts, alternative_counts = (
            counts[self.is_continuous]
            for counts in (self.row_counts, self.null_regressor_counts, self.alternative_regressor_counts)
        )
        if not self.is_aligned:
            row_counts = np.full(len(row_counts), row_counts.mean())
        null_terms = special.digamma((row_counts - 1 - null_counts) / 2)
        alternative_terms = special.digamma((row_counts - 1 - alternative_counts) / 2)
        return float(row_counts @ (null_terms - alternative_terms))

    @property
    def variance(self) -> float:
        return self._beta_product.variance if self.is_aligned else 2 * self.mean**2 / self.df

    def compute_survival(self, statistic: float) -> float:
        """Return the probability of a value of at least ``statistic``."""
        if self.is_aligned:
            return self._beta_product.compute_survival(statistic)
        return float(special.chdtrc(self.df, statistic * self.df / self.mean)) if self.df else 1.0

    @property
    def _beta_product(self) -> BetaProduct:
        return BetaProduct.from_regressions(
            self.row_counts, self.null_regressor_counts, self.alternative_regressor_counts
        )
