"""A fitted Gaussian DAG model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import FloatArray, Regression
from pgmpy_lci.conversion.gaussian import compute_joint_mean, convert_regressions
from pgmpy_lci.data.assignment import ImputedValues, extract_imputed_values
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.moments import Moments, check_no_infinities, to_float_matrix
from pgmpy_lci.likelihoods.base import Fit, TrainingTotals
from pgmpy_lci.likelihoods.gaussian.conditioning import GaussianConditioner, StructuralEquations
from pgmpy_lci.likelihoods.gaussian.least_squares import build_too_few_rows_error
from pgmpy_lci.structure.dag import Dag

if TYPE_CHECKING:
    from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood


@dataclass(frozen=True)
class GaussianFit(Fit):
    """The regression of each node on its parents.

    ``mle_regressions`` holds the maximum likelihood estimates if the stds in ``regressions`` have been corrected.
    """

    likelihood: GaussianLikelihood
    dag: Dag
    regressions: list[Regression]
    log_likelihood: float
    n_iter: int = 0
    is_closed_form: bool = False
    mle_regressions: list[Regression] | None = None
    stored_totals: TrainingTotals | None = None

    @property
    def is_factorized(self) -> bool:
        return self.is_closed_form

    @property
    def states(self) -> list[None]:
        return [None] * len(self.regressions)

    @property
    def structural_equations(self) -> StructuralEquations:
        return StructuralEquations.from_regressions(self.dag, self.regressions)

    @property
    def stds(self) -> FloatArray:
        return np.array([regression.std for regression in self.regressions])

    @property
    def mle_stds(self) -> FloatArray:
        return np.array([regression.std for regression in self.mle_regressions or self.regressions])

    def build_cpds(self) -> list[Any]:
        return pgmpy_interop.build_gaussian_cpds(self.dag, self.regressions)

    def drop_statistics(self) -> Self:
        moments = Moments.from_array(self.dag.nodes, np.zeros((0, len(self.dag.nodes))))
        return replace(self, likelihood=replace(self.likelihood, moments=moments), stored_totals=self.totals)

    def reorient(self, dag: Dag, likelihood: GaussianLikelihood) -> Self:
        regression_by_node = dict(zip(self.dag.nodes, self.regressions, strict=True))
        source_dag = self.dag.reindex_nodes(dag.nodes)
        regressions = convert_regressions(source_dag, [regression_by_node[node] for node in dag.nodes], dag)
        return replace(self, likelihood=likelihood, dag=dag, regressions=regressions, is_closed_form=False)

    def with_unbiased_variances(self) -> Self:
        moments, regressions = self.likelihood.moments, []
        for v, regression in enumerate(self.regressions):
            weighted_row_count, parent_count = moments.weighted_observed_counts[v], len(regression.slopes)
            if weighted_row_count <= parent_count + 1:
                raise build_too_few_rows_error(moments, v, parent_count)
            std_correction = float(np.sqrt(weighted_row_count / (weighted_row_count - parent_count - 1)))
            regressions.append(regression._replace(std=regression.std * std_correction))
        log_likelihood = compute_gaussian_log_likelihood(self.dag, regressions, moments)
        return replace(self, regressions=regressions, log_likelihood=log_likelihood, mle_regressions=self.regressions)

    def compute_log_likelihood(self, dataset: Dataset) -> float:
        return compute_gaussian_log_likelihood(self.dag, self.regressions, Moments.from_dataset(dataset))

    def build_completed_likelihood(self, weight_scale: float, rng: np.random.Generator) -> GaussianLikelihood:
        """Return the likelihood of the expected cross-products. No sampling is needed, so ``rng`` is unused."""
        moments, equations = self.likelihood.moments, self.structural_equations
        conditioner = GaussianConditioner.from_moments(moments)
        expectation = conditioner.compute_expectation(equations.center_at(moments.center), moments.pseudo_rows)
        rows = expectation.compute_r_factor(1 / equations.matrix.diagonal()) * np.sqrt(weight_scale)
        completed_moments = Moments.from_pseudo_rows(
            moments.columns, moments.center, rows, moments.weighted_row_count * weight_scale
        )
        return replace(self.likelihood, moments=completed_moments)

    def impute_missing(self, frame: pd.DataFrame, rng: np.random.Generator | None = None) -> ImputedValues:
        """Return the conditional means of the missing values, or with ``rng`` a conditional sample."""
        values = to_float_matrix(frame)
        check_no_infinities(list(frame.columns), values)
        missing_mask = np.isnan(values)
        incomplete_rows = np.flatnonzero(missing_mask.any(axis=1))
        mean = compute_joint_mean(self.dag, self.regressions)
        completed_values = self.structural_equations.impute_missing(values[incomplete_rows] - mean, rng) + mean
        return extract_imputed_values(missing_mask, completed_values, incomplete_rows)


def compute_gaussian_log_likelihood(dag: Dag, regressions: Sequence[Regression], moments: Moments) -> float:
    equations = StructuralEquations.from_regressions(dag, regressions).center_at(moments.center)
    return GaussianConditioner.from_moments(moments).compute_expectation(equations, moments.pseudo_rows).log_likelihood


def compute_node_log_likelihoods(
    weighted_row_counts: FloatArray, residual_norms: FloatArray, stds: FloatArray
) -> FloatArray:
    """Return the log-likelihood of each node's regression. All arrays have shape (nodes,)."""
    return -(weighted_row_counts * np.log(2 * np.pi * stds**2) + (residual_norms / stds) ** 2) / 2
