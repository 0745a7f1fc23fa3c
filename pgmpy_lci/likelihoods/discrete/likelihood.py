"""The likelihood of discrete data with missing values."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln, xlogy

from pgmpy_lci._types import BoolArray, DataType, FloatArray, IndexArray, Node, States
from pgmpy_lci.cpds.table import normalize_cpt
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.data.states import resolve_states
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.discrete.cpt_layout import count_cpt_parameters, pad_cpts
from pgmpy_lci.likelihoods.discrete.em import DiscreteEM
from pgmpy_lci.likelihoods.discrete.fit import CPT_TOO_LARGE_HINT, DiscreteFit
from pgmpy_lci.structure.cpt_limits import check_cpt_sizes
from pgmpy_lci.structure.dag import Dag

_EM_COST_PER_ROW = 10  # in rows of Gaussian statistics
_MAX_CELLS_PER_COMPLETE_ROW = 2  # for a stable fit of the saturated model
_MAX_SATURATED_CELLS = 2**12  # for a fast fit of the saturated model
_MAX_INTERSECTIONS = 2**15  # of the sets of rows that observe each column; their number can be exponential


@dataclass(frozen=True)
class DiscreteLikelihood(Likelihood[DiscreteFit]):
    """The likelihood of discrete data, with a BDeu prior that divides ``equivalent_sample_size`` evenly over each CPT.

    ``counts`` stores the states in a canonical order, so that neither EM's initialization nor tie-breaking depends on
    the user's order. ``declared_states`` holds the user's order, which the returned CPDs use.
    """

    data_type: ClassVar[DataType] = "discrete"

    counts: Counts
    equivalent_sample_size: float = 0
    declared_states: Mapping[Node, list[Any]] = field(default_factory=dict)

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, discrete_columns: Collection[Node] = (), states: States | None = None
    ) -> Self:
        """Count the rows of ``dataset``. Only observed values become states, as scores and tests require."""
        return cls(Counts.from_dataset(dataset, states))

    def with_declared_states(self, user_states: States, cpd_states: States) -> Self:
        declared_states, canonical_states = {}, {}
        for node, observed_states in zip(self.columns, self.counts.states, strict=True):
            default_states = resolve_states(
                observed_states, self.counts.category_levels.get(node), cpd_states.get(node, ())
            )
            declared_states[node] = list(user_states.get(node, default_states))
            canonical_states[node] = _sort_observed_first(declared_states[node], observed_states)
        return replace(self, counts=self.counts.with_states(canonical_states), declared_states=declared_states)

    def with_prior(self, equivalent_sample_size: float) -> Self:
        return replace(self, equivalent_sample_size=equivalent_sample_size)

    def with_states(self, states: States) -> Self:
        return replace(self, counts=self.counts.with_states(states))

    def select(self, columns: Sequence[Node]) -> Self:
        counts = self.counts.select_columns(columns)
        return replace(self, counts=counts if len(columns) == len(self.columns) else counts.deduplicate_rows())

    def to_grouped_statistics(self) -> GroupedStatistics:
        return GroupedStatistics.from_counts(self.counts)

    @property
    def columns(self) -> tuple[Node, ...]:
        return self.counts.columns

    @property
    def weighted_row_count(self) -> float:
        return self.counts.weighted_row_count

    @property
    def observed_counts(self) -> FloatArray:
        return self.counts.weighted_observed_counts

    @property
    def patterns(self) -> BoolArray:
        return self.counts.observed_mask

    @property
    def observed_mask(self) -> BoolArray:
        return self.counts.observed_mask

    @property
    def is_complete(self) -> bool:
        return self.counts.is_complete

    @property
    def em_cost_in_rows(self) -> int:
        return _EM_COST_PER_ROW * len(self.counts.weights)

    @property
    def is_wide(self) -> bool:
        return False

    @property
    def design_column_counts(self) -> list[int]:
        return [cardinality - 1 for cardinality in self.counts.cardinalities]

    @property
    def constant_columns(self) -> list[Node]:
        return [
            name for name, cardinality in zip(self.columns, self.counts.cardinalities, strict=True) if cardinality == 1
        ]

    def supports_saturated_fit(self) -> bool:
        complete_row_weight = self.counts.weights[self.patterns.all(axis=1)].sum()
        max_cell_count = min(_MAX_CELLS_PER_COMPLETE_ROW * complete_row_weight, _MAX_SATURATED_CELLS)
        return bool(prod(self.counts.cardinalities) < max_cell_count)

    def count_parameters(self, dag: Dag) -> list[int]:
        return count_cpt_parameters(dag, self.counts.cardinalities)

    def count_identified_parameters(self, dag: Dag) -> list[int] | None:
        """For each node, sum ∏(cardinality − 1) over the jointly observed subsets of its family that contain it."""
        pattern_masks, cardinalities = compute_observed_pattern_masks(self.patterns), self.counts.cardinalities
        parameter_counts = []
        for v, parents in enumerate(dag.parents):
            # Subsets that the same rows observe share one entry.
            count_by_mask = Counter({pattern_masks[v]: cardinalities[v] - 1})
            for u in parents:
                for mask, parameter_count in list(count_by_mask.items()):
                    if mask & pattern_masks[u]:
                        count_by_mask[mask & pattern_masks[u]] += parameter_count * (cardinalities[u] - 1)
                if len(count_by_mask) > _MAX_INTERSECTIONS:
                    return None
            parameter_counts.append(count_by_mask.total())
        return parameter_counts

    def find_never_jointly_observed(self, family: Sequence[int]) -> Sequence[int]:
        """Check all of ``family`` at once, since a CPT is identified only by rows that observe the entire family."""
        return () if self.patterns[:, list(family)].all(axis=1).any() else family

    def fit_closed_form(self, dag: Dag) -> DiscreteFit:
        check_cpt_sizes(dag, self.counts.cardinalities, CPT_TOO_LARGE_HINT)
        family_counts = [self.counts.compute_contingency_table(dag.get_family(v)) for v in range(len(dag.nodes))]
        cpts = [normalize_cpt(counts + self.equivalent_sample_size / counts.size) for counts in family_counts]
        log_likelihood = sum(xlogy(counts, cpt).sum() for counts, cpt in zip(family_counts, cpts, strict=True))
        return DiscreteFit(self, dag, cpts, float(log_likelihood), family_counts=family_counts)

    def compute_closed_form_log_likelihood(self, dag: Dag) -> float:
        return sum(self.compute_node_log_likelihood(v, parents) for v, parents in enumerate(dag.parents))

    def compute_node_log_likelihood(self, v: int, parents: Sequence[int]) -> float:
        """Return the maximum log-likelihood of ``v`` given ``parents``, on the rows that observe ``v``."""
        counts = self.counts if self.is_complete else self.counts.filter_rows(self.patterns[:, v])
        family_counts = counts.compute_nonempty_cell_counts((*parents, v))
        parent_counts = counts.compute_nonempty_cell_counts(parents)
        return float(family_counts @ np.log(family_counts) - parent_counts @ np.log(parent_counts))

    def compute_log_marginal_likelihood(self, variables: Sequence[int]) -> float:
        """Return the BDeu log marginal likelihood of fully observed ``variables``, up to an additive constant."""
        log_cell_count = np.log([self.counts.cardinalities[v] for v in variables]).sum()
        pseudo_count = self.equivalent_sample_size * np.exp(-log_cell_count)
        cell_counts = self.counts.compute_nonempty_cell_counts(variables)
        return float((gammaln(pseudo_count + cell_counts) - gammaln(pseudo_count)).sum())

    def fit_em(self, dag: Dag, approximate: bool = False) -> DiscreteFit:
        check_cpt_sizes(dag, self.counts.cardinalities, CPT_TOO_LARGE_HINT)
        counts = self.build_em_counts()[0]
        em = DiscreteEM(dag, counts, self.equivalent_sample_size)
        parameter_vector, iteration_count = em.maximize_likelihood(approximate)
        cpts = self.extend_to_all_states(dag, em.build_cpts(parameter_vector))
        return DiscreteFit(self, dag, cpts, em.compute_log_likelihood(parameter_vector), iteration_count)

    def extend_to_all_states(self, dag: Dag, em_cpts: Sequence[FloatArray]) -> list[FloatArray]:
        """Return normalized CPTs over all states, given ``em_cpts`` over the states of :meth:`build_em_counts`."""
        return list(map(normalize_cpt, pad_cpts(dag, em_cpts, self.build_em_counts()[1], self.counts.cardinalities, 0)))

    def build_em_counts(self) -> tuple[Counts, list[IndexArray]]:
        """Return the counts that EM fits, and for each variable the indices of their states among all its states.

        Without a prior, unobserved states are excluded. EM would otherwise use them as latent classes for the missing
        values.
        """
        if self.equivalent_sample_size:
            return self.counts, [np.arange(cardinality) for cardinality in self.counts.cardinalities]
        return self.counts.drop_unobserved_states(), self.counts.observed_state_indices


def _sort_observed_first(states: Sequence[Any], observed_states: Sequence[Any]) -> list[Any]:
    """Return ``states`` in the order of ``observed_states``, followed by the unobserved states sorted by ``repr``."""
    index_by_state = {state: index for index, state in enumerate(observed_states)}
    return sorted(states, key=lambda state: (index_by_state.get(state, len(index_by_state)), repr(state)))
