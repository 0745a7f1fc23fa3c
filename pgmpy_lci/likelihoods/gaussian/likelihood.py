"""The likelihood of Gaussian data with missing values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pgmpy_lci._types import BoolArray, DataType, FloatArray, Node, States
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_jointly_observed, compute_observed_pattern_masks
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.gaussian.em import GaussianEM
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit, compute_node_log_likelihoods
from pgmpy_lci.likelihoods.gaussian.least_squares import LeastSquaresFit, build_uncentered_regression, fit_least_squares
from pgmpy_lci.likelihoods.linear_dependencies import ExactFitFinder, find_linear_dependencies
from pgmpy_lci.structure.dag import Dag

_MIN_COMPLETE_ROWS_PER_COLUMN = 1.5  # for a stable fit of the saturated model
_MAX_SATURATED_COLUMNS = 100  # for a fast fit of the saturated model


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood[GaussianFit]):
    data_type: ClassVar[DataType] = "gaussian"

    moments: Moments

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, discrete_columns: Collection[Node] = (), states: States | None = None
    ) -> Self:
        return cls(Moments.from_dataset(dataset))

    def select(self, columns: Sequence[Node]) -> Self:
        return replace(self, moments=self.moments.select_columns(columns))

    def to_grouped_statistics(self) -> GroupedStatistics:
        return GroupedStatistics.from_moments(self.moments)

    @property
    def columns(self) -> tuple[Node, ...]:
        return self.moments.columns

    @property
    def weighted_row_count(self) -> float:
        return self.moments.weighted_row_count

    @property
    def observed_counts(self) -> FloatArray:
        return self.moments.weighted_observed_counts

    @property
    def patterns(self) -> BoolArray:
        return self.moments.observed_mask

    @property
    def observed_mask(self) -> BoolArray:
        return self.moments.observed_mask[self.moments.pattern_indices]

    @property
    def is_complete(self) -> bool:
        return self.moments.is_complete

    @property
    def em_cost_in_rows(self) -> int:
        return len(self.moments.pseudo_rows)

    def supports_saturated_fit(self) -> bool:
        return can_fit_saturated_gaussian(len(self.columns), self.moments.weights[self.patterns.all(axis=1)].sum())

    def find_linear_dependencies(self) -> dict[Node, str]:
        return find_linear_dependencies(self.to_grouped_statistics())

    def build_exact_fit_finder(self) -> ExactFitFinder:
        return ExactFitFinder(self.to_grouped_statistics())

    def count_parameters(self, dag: Dag) -> list[int]:
        return [len(parents) + 2 for parents in dag.parents]

    def count_identified_parameters(self, dag: Dag) -> list[int]:
        return [int(self._jointly_observed[v].take(parents).sum()) + 2 for v, parents in enumerate(dag.parents)]

    def find_never_jointly_observed(self, family: Sequence[int]) -> Sequence[int]:
        """Check only pairs, since a covariance is identified by the rows that observe its two variables."""
        return find_unobserved_pair(self._jointly_observed, family)

    def fit_closed_form(self, dag: Dag) -> GaussianFit:
        moments = self.moments
        nodes_by_mask: dict[int, dict[int, Sequence[int]]] = {}  # nodes with equal missingness use the same rows
        for v, pattern_mask in enumerate(compute_observed_pattern_masks(moments.observed_mask)):
            nodes_by_mask.setdefault(pattern_mask, {})[v] = dag.parents[v]
        fit_by_node: dict[int, LeastSquaresFit] = {}
        for parents_by_node in nodes_by_mask.values():
            fit_by_node |= fit_least_squares(moments, moments.get_rows_observing(min(parents_by_node)), parents_by_node)

        fits = [fit_by_node[v] for v in range(len(dag.nodes))]
        residual_norms = np.array([node_fit.residual_norm for node_fit in fits])
        stds = residual_norms / np.sqrt(moments.weighted_observed_counts)
        regressions = [
            build_uncentered_regression(moments.center, v, dag.parents[v], node_fit.coefficients, stds[v])
            for v, node_fit in enumerate(fits)
        ]
        node_log_likelihoods = compute_node_log_likelihoods(moments.weighted_observed_counts, residual_norms, stds)
        log_likelihood = float(node_log_likelihoods.sum())
        return GaussianFit(self, dag, regressions, log_likelihood, is_closed_form=True)

    def fit_em(self, dag: Dag, approximate: bool = False) -> GaussianFit:
        regressions, log_likelihood, iteration_count = GaussianEM(dag, self.moments).maximize_likelihood(approximate)
        return GaussianFit(self, dag, regressions, log_likelihood, iteration_count)

    @cached_property
    def _jointly_observed(self) -> BoolArray:
        return compute_jointly_observed(self.patterns)


def can_fit_saturated_gaussian(column_count: int, complete_row_weight: float) -> bool:
    return bool(
        column_count < _MAX_SATURATED_COLUMNS and _MIN_COMPLETE_ROWS_PER_COLUMN * column_count < complete_row_weight
    )


def find_unobserved_pair(jointly_observed: BoolArray, family: Sequence[int]) -> Sequence[int]:
    """Return the first pair in ``family`` that no row observes jointly, or ``()`` if there is none."""
    family_mask = jointly_observed.take(family, axis=0).take(family, axis=1)
    return () if family_mask.all() else [family[i] for i in np.argwhere(~family_mask)[0]]
