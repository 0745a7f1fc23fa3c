"""A fitted conditional Gaussian DAG model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import BoolArray, FloatArray, MixedParameters, Regression
from pgmpy_lci.conversion.conditional_gaussian import convert_continuous_parameters
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.likelihoods.base import Fit, TrainingTotals
from pgmpy_lci.likelihoods.discrete.fit import DiscreteFit, compute_sample_counts
from pgmpy_lci.likelihoods.gaussian.conditioning import factorize_covariance
from pgmpy_lci.likelihoods.level_basis import LevelBasis
from pgmpy_lci.likelihoods.mixed.distribution import ConditionalGaussian
from pgmpy_lci.likelihoods.mixed.least_squares import build_too_few_rows_error
from pgmpy_lci.likelihoods.mixed.mixture_expansion import MixtureExpansion
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag, get_level_indices

if TYPE_CHECKING:
    from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood


@dataclass(frozen=True)
class MixedFit(Fit):
    """The CPTs of the discrete nodes, and the regressions and level effects of the continuous nodes.

    The estimates of a continuous node are its intercept at the baseline levels, the contrast of each other level with
    its baseline, and its slopes. ``mle_regressions`` holds the maximum likelihood regressions if the standard
    deviations in ``regressions`` have been corrected, and is ``None`` otherwise.
    """

    likelihood: MixedLikelihood
    dag: Dag
    discrete_fit: DiscreteFit
    regressions: list[Regression]
    effects: FloatArray  # (levels, continuous nodes)
    log_likelihood: float
    n_iter: int = 0
    is_closed_form: bool = False
    mle_regressions: list[Regression] | None = None
    stored_totals: TrainingTotals | None = None

    @property
    def is_factorized(self) -> bool:
        return self.is_closed_form

    @cached_property
    def partitioned_dag(self) -> PartitionedDag:
        return self.likelihood.partition_dag(self.dag)

    @cached_property
    def distribution(self) -> ConditionalGaussian:
        parameters = MixedParameters(self.discrete_fit.cpts, self.discrete_fit.states, self.regressions, self.effects)
        return ConditionalGaussian(self.partitioned_dag, parameters)

    @property
    def states(self) -> list[list[Any] | None]:
        states_by_index = dict(zip(self.partitioned_dag.discrete_indices, self.discrete_fit.states, strict=True))
        return [states_by_index.get(v) for v in range(len(self.dag.nodes))]

    @property
    def stds(self) -> FloatArray:
        return np.array([regression.std for regression in self.regressions])

    @property
    def mle_stds(self) -> FloatArray:
        return np.array([regression.std for regression in self.mle_regressions or self.regressions])

    def build_cpds(self) -> list[Any]:
        parameters = self.with_declared_state_order().distribution.parameters
        return pgmpy_interop.build_mixed_cpds(self.partitioned_dag, parameters)

    def with_declared_state_order(self) -> Self:
        """Return the same fit with the states of each variable in the order that the user declared."""
        discrete_fit = self.discrete_fit.with_declared_state_order()
        if discrete_fit is self.discrete_fit:
            return self
        names = self.partitioned_dag.discrete_dag.nodes
        likelihood = self.likelihood.with_states(dict(zip(names, discrete_fit.states, strict=True)))
        effects = self.select_effects(likelihood.groups)
        return replace(self, likelihood=likelihood, discrete_fit=discrete_fit, effects=effects)

    def compute_totals(self) -> TrainingTotals:
        estimable_counts = self.likelihood.count_estimable_parameters(self.dag)
        continuous_counts = [estimable_counts[v] for v in self.partitioned_dag.continuous_indices]
        counts = self.partitioned_dag.merge_sequences(self.discrete_fit.totals.parameter_counts, continuous_counts)
        return TrainingTotals.from_likelihood(self.likelihood, counts)

    def drop_statistics(self) -> Self:
        # The center holds the first observed value of each column.
        groups = replace(self.likelihood.groups.drop_rows(), center=np.zeros(len(self.regressions)))
        return replace(
            self,
            likelihood=replace(self.likelihood, groups=groups),
            discrete_fit=self.discrete_fit.drop_statistics(),
            stored_totals=self.totals,
        )

    def reorient(self, dag: Dag, likelihood: MixedLikelihood) -> Self:
        source, target = likelihood.partition_dag(self.dag.reindex_nodes(dag.nodes)), likelihood.partition_dag(dag)
        index_by_node = {name: v for v, name in enumerate(self.partitioned_dag.continuous_dag.nodes)}
        regressions = [self.regressions[index_by_node[name]] for name in source.continuous_dag.nodes]
        effects = self.select_effects(likelihood.groups)
        regressions, effects = convert_continuous_parameters(
            source, regressions, effects, likelihood.groups.counts.cardinalities, target
        )
        discrete_fit = self.discrete_fit.reorient(target.discrete_dag, likelihood.discrete_likelihood)
        return type(self)(likelihood, dag, discrete_fit, regressions, effects, self.log_likelihood, self.n_iter)

    def select_effects(self, groups: GroupedStatistics) -> FloatArray:
        """Return the effects for the levels and continuous columns of ``groups``, which may be a reordered subset."""
        index_by_node = {name: v for v, name in enumerate(self.partitioned_dag.continuous_dag.nodes)}
        index_by_level = {level: i for i, level in enumerate(self.likelihood.groups.levels)}
        level_indices = [index_by_level[level] for level in groups.levels]
        node_indices = [index_by_node[name] for name in groups.within_moments.columns]
        return self.effects[level_indices][:, node_indices]

    def with_unbiased_variances(self) -> Self:
        regressions, ranks = [], self.likelihood.compute_ranks(self.partitioned_dag)
        continuous_indices = self.partitioned_dag.continuous_indices
        for v, (regression, index) in enumerate(zip(self.regressions, continuous_indices, strict=True)):
            weighted_row_count, term_count = self.likelihood.observed_counts[index], ranks[v] + len(regression.slopes)
            if weighted_row_count <= term_count:
                raise build_too_few_rows_error(self.partitioned_dag, v, weighted_row_count, ranks[v])
            std_correction = float(np.sqrt(weighted_row_count / (weighted_row_count - term_count)))
            regressions.append(regression._replace(std=regression.std * std_correction))
        corrected_fit = replace(self, regressions=regressions, mle_regressions=self.regressions)
        log_likelihood = corrected_fit.distribution.compute_log_likelihood(self.likelihood.groups)
        return replace(corrected_fit, log_likelihood=log_likelihood)

    def compute_log_likelihood(self, dataset: Dataset) -> float:
        return self.distribution.score_dataset(dataset)

    def impute_missing(self, frame: pd.DataFrame, rng: np.random.Generator | None = None) -> ImputedValues:
        return self.distribution.impute_missing(frame, rng)

    def build_completed_likelihood(self, weight_scale: float, rng: np.random.Generator) -> MixedLikelihood:
        """Return the likelihood of the completed data, with the weight of each row multiplied by ``weight_scale``.

        Missing states are sampled for several copies of each row. Given those states, the continuous columns contribute
        their expected cross-products.
        """
        groups = self.likelihood.groups
        if not groups.counts.is_complete:
            groups = groups.sort_groups()
            sample_counts = compute_sample_counts(groups.weights * ~groups.counts.observed_mask.all(axis=1))
            groups = groups.split_groups(sample_counts)
            groups = groups.with_codes(self.distribution.sample_states(groups, rng))
        expectation = self.distribution.compute_expectation(MixtureExpansion(self.partitioned_dag, groups))
        means, deviations = np.split(expectation.rows[:, 1:], [len(groups.weights)])
        covariance_rows = factorize_covariance(expectation.conditional_covariance, self.stds)
        deviations = np.concatenate([deviations, covariance_rows]) * np.sqrt(weight_scale)
        pseudo_rows = np.column_stack([np.zeros(len(deviations)), deviations])
        scatter = Moments.from_pseudo_rows(
            groups.within_moments.columns, np.zeros(len(self.stds)), pseudo_rows, weighted_row_count=0
        )
        counts = replace(groups.counts, weights=groups.weights * weight_scale)
        completed_groups = GroupedStatistics.from_points(
            groups.columns, counts, groups.row_counts, groups.center, means, [scatter]
        )
        return replace(self.likelihood, groups=completed_groups)

    def compute_estimates(self, v: int) -> FloatArray:
        """Return the intercept, the level contrasts and the slopes of continuous node ``v``, as one vector."""
        intercept, slopes, _ = self.regressions[v]
        cardinalities = self.likelihood.groups.counts.cardinalities
        effects = self.effects[get_level_indices(self.partitioned_dag.discrete_parents[v], cardinalities), v]
        return np.concatenate([self._get_contrasts(v) @ np.append(intercept, effects), slopes])

    def get_baseline(self, u: int) -> int:
        """Return the index of the first observed level of discrete node ``u``."""
        observed_states = self.discrete_fit.totals.observed_states[u]
        return next(i for i, state in enumerate(self.discrete_fit.states[u]) if state in observed_states)

    def count_estimates(self, v: int) -> int:
        cardinalities = self.likelihood.groups.counts.cardinalities
        contrast_count = sum(cardinalities[u] - 1 for u in self.partitioned_dag.discrete_parents[v])
        return 1 + contrast_count + len(self.regressions[v].slopes)

    def transform_to_estimates(self, v: int, steps: FloatArray) -> FloatArray:
        """Map ``steps`` in the centered coefficients of continuous node ``v`` to changes in its estimates.

        ``steps`` has shape (coefficients, ...), and the result has shape (estimates, ...).
        """
        changes, slope_count = steps.copy(), len(self.regressions[v].slopes)
        level_steps, slope_steps = np.split(steps, [len(steps) - slope_count])
        if self.partitioned_dag.discrete_parents[v]:
            changes = np.concatenate([self._get_contrasts(v) @ level_steps, slope_steps])
        changes[0] -= self.likelihood.groups.center.take(self.partitioned_dag.continuous_dag.parents[v]) @ slope_steps
        return changes

    def compute_estimable_mask(self, v: int, basis: LevelBasis) -> BoolArray:
        """Return a mask of the estimates of ``v`` that are estimable from its observed rows, which have ``basis``."""
        level_mask = basis.is_estimable(self._get_contrasts(v)) if self.partitioned_dag.discrete_parents[v] else True
        return np.append(level_mask, np.ones(len(self.regressions[v].slopes), dtype=bool))

    def _get_contrasts(self, v: int) -> Any:
        """Return the sparse matrix that maps the constant and effects of ``v`` to its intercept and contrasts."""
        cardinalities = self.likelihood.groups.counts.cardinalities
        discrete_parents = self.partitioned_dag.discrete_parents[v]
        if discrete_parents not in self._contrast_cache:
            starts = np.cumsum([1, *(cardinalities[u] for u in discrete_parents)])
            baselines = starts[:-1] + np.array(list(map(self.get_baseline, discrete_parents)), dtype=np.intp)
            levels = np.delete(np.arange(starts[-1]), [0, *baselines])
            # Row 0 adds the baselines' effects to the constant. Each other row subtracts a baseline from a level.
            level_pairs = np.column_stack([baselines.repeat(np.diff(starts) - 1), levels])
            columns = np.concatenate([[0], baselines, level_pairs.ravel()])
            entries = np.append(np.ones(len(starts)), np.tile([-1, 1], len(levels)))
            row_starts = np.append(0, len(starts) + 2 * np.arange(len(levels) + 1))
            shape = 1 + len(levels), starts[-1]
            self._contrast_cache[discrete_parents] = sparse.csr_array((entries, columns, row_starts), shape)
        return self._contrast_cache[discrete_parents]

    @cached_property
    def _contrast_cache(self) -> dict[tuple[int, ...], Any]:
        return {}
