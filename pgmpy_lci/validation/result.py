"""The result of a likelihood ratio test."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.reporting import Report, ReportContent


class TestSettings(NamedTuple):
    """The dataset and the options of a test."""

    title: str
    dataset: Dataset
    method: str
    permutation_count: int
    rng: np.random.Generator
    should_calibrate: bool = True  # False skips the simulation of the null mean, if the p-value will be discarded


@dataclass(frozen=True, repr=False, eq=False)
class LikelihoodRatioResult(Report):
    """The result of a test of a model's independences. It prints as text, and as HTML in a notebook.

    Attributes
    ----------
    statistic : float
        Twice the increase in log-likelihood from dropping the independences.
    df : int
        The degrees of freedom: the number of parameters that dropping the independences adds.
    pvalue : float
        NaN if a learner selected the structure, unless the test was called with ``held_out=True``.
    method : str
        How the p-value was computed, and whether high-leverage rows made it conservative.
    structure
        The tested structure: the argument itself, or for an unfitted learner, a copy fitted on the other half of the
        rows.
    """

    title: str
    statistic: float
    df: int
    pvalue: float
    method: str
    _table_factory: Callable[[], pd.DataFrame]
    structure: Any = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The test by layer or by node, with the columns ``independence``, ``statistic``, ``df`` and ``pvalue``.

        It shows where the model fails. The statistics sum to the overall statistic. The p-values are not adjusted for
        multiple testing.
        """
        return self._table_factory()

    def mask_pvalues(self, reason: str) -> LikelihoodRatioResult:
        """Return a copy in which every p-value is NaN and ``method`` states ``reason``.

        :meta private:
        """
        return replace(
            self,
            pvalue=np.nan,
            method=f"none: {reason}",
            _table_factory=partial(_build_masked_table, self._table_factory),
        )

    def build_content(self) -> ReportContent:
        statistics = {"Statistic": self.statistic, "Degrees of freedom": self.df, "p-value": self.pvalue}
        return ReportContent(self.title, {**statistics, "Method": self.method}, [self.table])


def _build_masked_table(table_factory: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    return table_factory().assign(pvalue=np.nan)
