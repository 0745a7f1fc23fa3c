"""The likelihood of mixed data: the marginal likelihood of the discrete part, times the conditional continuous part."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pgmpy_lci._types import BoolArray, DataType, FloatArray, Node, Regression, States
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_jointly_observed, compute_observed_pattern_masks
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.data.unique_rows import find_unique_patterns, sum_weights_by_group
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.discrete.fit import CPT_TOO_LARGE_HINT, DiscreteFit
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.gaussian.fit import compute_node_log_likelihoods
from pgmpy_lci.likelihoods.gaussian.likelihood import (
    GaussianLikelihood,
    can_fit_saturated_gaussian,
    find_unobserved_pair,
)
from pgmpy_lci.likelihoods.level_basis import LevelBasis
from pgmpy_lci.likelihoods.linear_dependencies import ExactFitFinder, find_linear_dependencies
from pgmpy_lci.likelihoods.mixed.coupled_em import CoupledEM
from pgmpy_lci.likelihoods.mixed.em import RegressionEM
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.least_squares import (
    NodeFit,
    build_level_basis,
    get_family_columns,
    regress_on_levels,
    select_submatrix,
    to_regressions_and_effects,
)
from pgmpy_lci.likelihoods.mixed.mixture_expansion import Coupling, build_merged_expansion
from pgmpy_lci.structure.cpt_limits import check_cpt_sizes
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag

_EM_ROWS_PER_GROUP = 4
_EM_OVERHEAD_ROWS = 600


@dataclass(frozen=True)
class MixedLikelihood(Likelihood[MixedFit]):
    """The likelihood of mixed data, which may have missing values.

    ``equivalent_sample_size`` and ``declared_states`` apply to the discrete part.
    """

    data_type: ClassVar[DataType] = "mixed"

    groups: GroupedStatistics
    equivalent_sample_size: float = 0
    declared_states: Mapping[Node, list[Any]] = field(default_factory=dict)

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, discrete_columns: Collection[Node] = (), states: States | None = None
    ) -> Self:
        return cls(GroupedStatistics.from_dataset(dataset, discrete_columns, states))

    @cached_property
    def discrete_likelihood(self) -> DiscreteLikelihood:
        return DiscreteLikelihood(
            self.groups.counts.deduplicate_rows(), self.equivalent_sample_size, self.declared_states
        )

    @cached_property
    def moments(self) -> Moments:
        """The moments of the continuous columns, ignoring the discrete columns."""
        return self.groups.to_moments()

    def with_declared_states(self, user_states: States, cpd_states: States) -> Self:
        discrete_likelihood = self.discrete_likelihood.with_declared_states(user_states, cpd_states)
        return replace(
            self.with_states(discrete_likelihood.counts.states_by_name),
            declared_states=discrete_likelihood.declared_states,
        )

    def with_prior(self, equivalent_sample_size: float) -> Self:
        return replace(self, equivalent_sample_size=equivalent_sample_size)

    def with_states(self, states: States) -> Self:
        return replace(self, groups=self.groups.with_states(states))

    def select(self, columns: Sequence[Node]) -> Self:
        return replace(self, groups=self.groups.select_columns(columns))

    def to_grouped_statistics(self) -> GroupedStatistics:
        return self.groups

    def to_simplest_type(self) -> Likelihood[Any]:
        if not self.discrete_indices:
            return GaussianLikelihood(self.moments)
        return self.discrete_likelihood if len(self.discrete_indices) == len(self.columns) else self

    def partition_dag(self, dag: Dag) -> PartitionedDag:
        return PartitionedDag.from_dag(dag, self.discrete_indices)

    @property
    def columns(self) -> tuple[Node, ...]:
        return self.groups.columns

    @property
    def weighted_row_count(self) -> float:
        return self.groups.counts.weighted_row_count

    @cached_property
    def observed_counts(self) -> FloatArray:
        patterns, weights, _ = self._pattern_statistics
        return weights @ patterns

    @property
    def patterns(self) -> BoolArray:
        return self._pattern_statistics[0]

    @property
    def observed_mask(self) -> BoolArray:
        """Each pattern, repeated once for each of its rows, up to the row count that the largest regression needs."""
        patterns, _, row_counts = self._pattern_statistics
        return np.repeat(patterns, np.minimum(row_counts, sum(self.design_column_counts) + 2).astype(int), axis=0)

    @property
    def is_complete(self) -> bool:
        return bool(self.patterns.all())

    @property
    def em_cost_in_rows(self) -> int:
        return _EM_OVERHEAD_ROWS + _EM_ROWS_PER_GROUP * (len(self.groups.weights) + len(self.groups.scatter_rows))

    @property
    def constant_columns(self) -> list[Node]:
        return self.discrete_likelihood.constant_columns

    @cached_property
    def discrete_indices(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.groups.is_discrete).tolist())

    @cached_property
    def design_column_counts(self) -> list[int]:
        cardinalities = dict(zip(sorted(self.discrete_indices), self.groups.counts.cardinalities, strict=True))
        return [cardinalities.get(v, 2) - 1 for v in range(len(self.columns))]

    def supports_saturated_fit(self) -> bool:
        patterns, weights, _ = self._pattern_statistics
        complete_row_weight = weights[patterns.all(axis=1)].sum()
        return (
            can_fit_saturated_gaussian(sum(self.design_column_counts), complete_row_weight)
            and self.discrete_likelihood.supports_saturated_fit()
        )

    def can_reorient(self, dag: Dag) -> bool:
        """Return True if all level effects on each incomplete continuous node are estimable from its observed rows.

        An effect that is not estimable is fixed by a convention, which reversing an edge at that node would violate.
        """
        partitioned_dag, cardinalities = self.partition_dag(dag), self.groups.counts.cardinalities
        has_missing = ~self.groups.continuous_observed_mask.all(axis=0)
        return all(
            self._get_rank(v, discrete_parents) == 1 + sum(cardinalities[u] - 1 for u in discrete_parents)
            for v, discrete_parents in enumerate(partitioned_dag.discrete_parents)
            if discrete_parents and has_missing[v]
        )

    def find_linear_dependencies(self) -> dict[Node, str]:
        return find_linear_dependencies(self.groups)

    def build_exact_fit_finder(self) -> ExactFitFinder:
        return ExactFitFinder(self.groups)

    def count_parameters(self, dag: Dag) -> list[int]:
        partitioned_dag = self.partition_dag(dag)
        continuous_counts = [
            2 + sum(self.design_column_counts[u] for u in dag.parents[v]) for v in partitioned_dag.continuous_indices
        ]
        return partitioned_dag.merge_sequences(
            self.discrete_likelihood.count_parameters(partitioned_dag.discrete_dag), continuous_counts
        )

    def count_estimable_parameters(self, dag: Dag) -> list[int]:
        partitioned_dag = self.partition_dag(dag)
        ranks = self.compute_ranks(partitioned_dag)
        continuous_counts = [
            1 + rank + len(parents) for rank, parents in zip(ranks, partitioned_dag.continuous_dag.parents, strict=True)
        ]
        return partitioned_dag.merge_sequences(
            self.discrete_likelihood.count_parameters(partitioned_dag.discrete_dag), continuous_counts
        )

    def count_identified_parameters(self, dag: Dag) -> list[int] | None:
        partitioned_dag = self.partition_dag(dag)
        jointly_observed = compute_jointly_observed(self.groups.continuous_observed_mask)
        discrete_counts = self.discrete_likelihood.count_identified_parameters(partitioned_dag.discrete_dag)
        if discrete_counts is None:
            return None
        slope_counts = [
            int(jointly_observed[v].take(parents).sum())
            for v, parents in enumerate(partitioned_dag.continuous_dag.parents)
        ]
        ranks = self.compute_ranks(partitioned_dag)
        continuous_counts = [1 + rank + slope_count for rank, slope_count in zip(ranks, slope_counts, strict=True)]
        return partitioned_dag.merge_sequences(discrete_counts, continuous_counts)

    def find_never_jointly_observed(self, family: Sequence[int]) -> Sequence[int]:
        """Return members of ``family`` that must be observed jointly and never are, or ``()``.

        A CPT needs a row that observes the entire family. A regression needs a row for each pair.
        """
        if self.discrete_indices.issuperset(family):
            return () if self.patterns[:, list(family)].all(axis=1).any() else family
        return find_unobserved_pair(self._jointly_observed, family)

    def compute_ranks(self, partitioned_dag: PartitionedDag) -> list[int]:
        """Return, for each continuous node, the rank of the constant and the level indicators in its observed rows."""
        return [
            self._get_rank(v, discrete_parents) for v, discrete_parents in enumerate(partitioned_dag.discrete_parents)
        ]

    def build_basis(self, v: int, discrete_parents: Sequence[int]) -> LevelBasis:
        """Return the basis of the levels of ``discrete_parents`` in the rows that observe ``v``, and cache its rank."""
        groups, observed_mask = self.groups, self.groups.continuous_observed_mask[:, v]
        codes = groups.counts.codes[list(discrete_parents)].compress(observed_mask, axis=1)
        basis = build_level_basis(groups, v, discrete_parents, codes, groups.weights[observed_mask])
        self._rank_cache[self.observed_pattern_masks[v], frozenset(discrete_parents)] = basis.rank
        return basis

    def fit_least_squares(self, partitioned_dag: PartitionedDag) -> dict[int, NodeFit]:
        """Fit each continuous node on the rows that observe it. Those rows must also observe its parents."""
        nodes_by_design: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        for v, discrete_parents in enumerate(partitioned_dag.discrete_parents):
            nodes_by_design.setdefault((self.observed_pattern_masks[v], discrete_parents), []).append(v)
        groups, node_fits = self.groups, dict[int, NodeFit]()
        for (_, discrete_parents), nodes in nodes_by_design.items():
            columns, first_node = get_family_columns(partitioned_dag, nodes), nodes[0]
            values = select_submatrix(groups.means, groups.continuous_observed_mask[:, first_node], columns)
            scatter = select_submatrix(groups.scatter_rows, groups.scatter_observed_mask[:, first_node], columns)
            basis = self.build_basis(first_node, discrete_parents)
            node_fits |= regress_on_levels(partitioned_dag, groups, nodes, basis, values, scatter)
        return node_fits

    def fit_closed_form(self, dag: Dag) -> MixedFit:
        partitioned_dag = self.partition_dag(dag)
        discrete_fit = self.discrete_likelihood.fit_closed_form(partitioned_dag.discrete_dag)
        regressions, effects, continuous_log_likelihood = self._fit_closed_form_regressions(partitioned_dag)
        log_likelihood = discrete_fit.log_likelihood + continuous_log_likelihood
        return MixedFit(self, dag, discrete_fit, regressions, effects, log_likelihood, is_closed_form=True)

    def compute_closed_form_log_likelihood(self, dag: Dag) -> float:
        partitioned_dag = self.partition_dag(dag)
        return (
            self.discrete_likelihood.compute_closed_form_log_likelihood(partitioned_dag.discrete_dag)
            + self._fit_closed_form_regressions(partitioned_dag)[2]
        )

    def fit_em(self, dag: Dag, approximate: bool = False) -> MixedFit:
        partitioned_dag = self.partition_dag(dag)
        if Coupling.from_groups(partitioned_dag, self.groups).is_coupled:
            return self._fit_coupled_em(partitioned_dag, approximate)
        discrete_fit = fit_dag(
            self.discrete_likelihood, partitioned_dag.discrete_dag, require_identified=False, approximate=approximate
        )
        if self.can_factorize_regressions(partitioned_dag):
            regressions, effects, continuous_log_likelihood = self._fit_closed_form_regressions(partitioned_dag)
            iteration_count = 0
        else:
            em = RegressionEM(build_merged_expansion(partitioned_dag, self.groups))
            parameter_vector, iteration_count = em.maximize_likelihood(approximate)
            regressions, effects = em.unpack_parameters(parameter_vector)
            continuous_log_likelihood = em.run_e_step(parameter_vector).log_likelihood
        log_likelihood = discrete_fit.log_likelihood + continuous_log_likelihood
        return MixedFit(
            self, dag, discrete_fit, regressions, effects, log_likelihood, discrete_fit.n_iter + iteration_count
        )

    def can_factorize_regressions(self, partitioned_dag: PartitionedDag) -> bool:
        """Return True if every row that observes a continuous node also observes its continuous parents."""
        pattern_masks = self.observed_pattern_masks
        return all(
            pattern_masks[u] & pattern_masks[v] == pattern_masks[v]
            for v, parents in enumerate(partitioned_dag.continuous_dag.parents)
            for u in parents
        )

    def build_em_groups(self) -> GroupedStatistics:
        """Return the groups, restricted to the states that EM may assign to missing values."""
        counts = self.discrete_likelihood.build_em_counts()[0]
        return self.groups.with_states(counts.states_by_name)

    def _fit_coupled_em(self, partitioned_dag: PartitionedDag, approximate: bool) -> MixedFit:
        check_cpt_sizes(partitioned_dag.discrete_dag, self.groups.counts.cardinalities, CPT_TOO_LARGE_HINT)
        em_groups = self.build_em_groups()
        em = CoupledEM(build_merged_expansion(partitioned_dag, em_groups, approximate), self.equivalent_sample_size)
        parameter_vector, iteration_count = em.maximize_likelihood(approximate)
        regressions, em_effects = em.regression_em.unpack_parameters(em.get_extra_parameters(parameter_vector))
        effects = np.zeros((len(self.groups.levels), len(regressions)))
        effects[self.groups.compute_shared_level_mask(em_groups)] = em_effects
        em_cpts = em.build_cpts(parameter_vector)
        cpts = self.discrete_likelihood.extend_to_all_states(partitioned_dag.discrete_dag, em_cpts)
        discrete_fit = DiscreteFit(
            self.discrete_likelihood, partitioned_dag.discrete_dag, cpts, np.nan, iteration_count
        )
        log_likelihood = em.compute_log_likelihood(parameter_vector)
        return MixedFit(
            self, partitioned_dag.full_dag, discrete_fit, regressions, effects, log_likelihood, iteration_count
        )

    def _fit_closed_form_regressions(
        self, partitioned_dag: PartitionedDag
    ) -> tuple[list[Regression], FloatArray, float]:
        """Return the regressions, the effects, and the log-likelihood of the continuous part."""
        node_fits = self.fit_least_squares(partitioned_dag)
        weighted_row_counts = self.observed_counts[partitioned_dag.continuous_indices]
        residual_norms = np.array([node_fits[v].residual_norm for v in range(len(node_fits))])
        stds = residual_norms / np.sqrt(weighted_row_counts)
        coefficients = {v: node_fit.coefficients for v, node_fit in node_fits.items()}
        log_likelihood = float(compute_node_log_likelihoods(weighted_row_counts, residual_norms, stds).sum())
        return *to_regressions_and_effects(partitioned_dag, self.groups, coefficients, stds), log_likelihood

    def _get_rank(self, v: int, discrete_parents: Sequence[int]) -> int:
        cached_rank = self._rank_cache.get((self.observed_pattern_masks[v], frozenset(discrete_parents)))
        return cached_rank or self.build_basis(v, discrete_parents).rank

    @cached_property
    def _rank_cache(self) -> dict[tuple[int, frozenset[int]], int]:
        return {}

    @cached_property
    def _pattern_statistics(self) -> tuple[BoolArray, FloatArray, FloatArray]:
        """The distinct masks of observed columns, with the total weight and the row count of each."""
        pattern_indices, patterns = find_unique_patterns(self.groups.observed_mask)
        return (
            patterns,
            sum_weights_by_group(pattern_indices, self.groups.weights),
            sum_weights_by_group(pattern_indices, self.groups.row_counts),
        )

    @cached_property
    def observed_pattern_masks(self) -> list[int]:
        """For each continuous column, a bitmask of the patterns that observe it."""
        return compute_observed_pattern_masks(self.patterns[:, ~self.groups.is_discrete])

    @cached_property
    def _jointly_observed(self) -> BoolArray:
        return compute_jointly_observed(self.patterns)
