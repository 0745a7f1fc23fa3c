"""Abstract base classes that each data type implements: a likelihood, and a DAG model fitted to it.

Estimators, tests, rankings and structural EM use only these two interfaces, and never branch on the data type.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, DataType, FloatArray, IndexArray, Node, States
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import find_unobserved_pairs
from pgmpy_lci.errors import DataError, EstimationError, format_names
from pgmpy_lci.structure.dag import Dag


class Likelihood[FitT: Fit](ABC):
    """The sufficient statistics of a dataset for one data type. Node ``v`` of a DAG is ``columns[v]``.

    Row counts are weighted. Rows in which all values are missing are excluded.
    """

    data_type: ClassVar[DataType]

    @classmethod
    @abstractmethod
    def from_dataset(
        cls, dataset: Dataset, discrete_columns: Collection[Node] = (), states: States | None = None
    ) -> Self:
        """Compute the sufficient statistics of ``dataset``. Mixed data requires ``discrete_columns``.

        Discrete values that resemble missing-value markers or continuous measurements raise ``DataError``, unless
        ``states`` lists them.
        """

    @abstractmethod
    def select(self, columns: Sequence[Node]) -> Self:
        """Return the likelihood restricted to ``columns``, in that order."""

    @abstractmethod
    def to_grouped_statistics(self) -> GroupedStatistics:
        """Return the statistics in the grouped representation, which supports every data type."""

    def matches_dataset(self, dataset: Dataset) -> bool:
        """Return True if ``dataset`` has the rows from which these statistics were computed, in any order."""
        groups = self.to_grouped_statistics()
        states = groups.counts.states_by_name
        try:
            selected_dataset = dataset.select_columns(self.columns)
            dataset_likelihood = self.from_dataset(selected_dataset, states, states).with_states(states)
        except DataError:
            return False
        return groups.is_close(dataset_likelihood.to_grouped_statistics())

    def to_simplest_type(self) -> Likelihood[Any]:
        """Return an equivalent likelihood of the simplest data type that can represent its columns."""
        return self

    def with_declared_states(self, user_states: States, cpd_states: States) -> Self:
        """Return the likelihood with ``user_states``, defaulting to ``cpd_states`` or a categorical dtype's states."""
        return self

    def with_prior(self, equivalent_sample_size: float) -> Self:
        """Return the likelihood with a BDeu prior, which divides ``equivalent_sample_size`` evenly over each CPT."""
        return self

    def with_states(self, states: States) -> Self:
        """Return the likelihood with ``states`` for the discrete variables that it names, observed or not."""
        return self

    @property
    @abstractmethod
    def columns(self) -> tuple[Node, ...]: ...

    @property
    @abstractmethod
    def weighted_row_count(self) -> float: ...

    @property
    @abstractmethod
    def observed_counts(self) -> FloatArray:
        """The weighted number of rows that observe each column, of shape (columns,)."""

    @property
    @abstractmethod
    def patterns(self) -> BoolArray:
        """The missingness patterns, True where observed, of shape (patterns, columns). Duplicates are possible."""

    @property
    @abstractmethod
    def observed_mask(self) -> BoolArray:
        """The observed values of each row of the statistics, of shape (rows, columns). Similar data rows are merged."""

    @property
    @abstractmethod
    def is_complete(self) -> bool: ...

    @property
    @abstractmethod
    def em_cost_in_rows(self) -> int:
        """The cost of one EM fit, as the number of rows of Gaussian statistics that would take the same time."""

    @property
    def is_wide(self) -> bool:
        """Whether there are so few rows that a variable could be fitted exactly, which makes its score infinite."""
        return sum(self.design_column_counts) >= self.weighted_row_count

    @property
    def constant_columns(self) -> list[Node]:
        """The discrete columns that have one state."""
        return []

    @property
    def discrete_indices(self) -> frozenset[int]:
        """The indices of the discrete columns of mixed data, which can't have continuous parents. Otherwise empty."""
        return frozenset()

    @property
    def design_column_counts(self) -> list[int]:
        """The number of design matrix columns of each variable."""
        return [1] * len(self.columns)

    def can_reorient(self, dag: Dag) -> bool:
        """Return True if the fit of any Markov equivalent DAG can be converted to a fit of ``dag``."""
        return True

    def find_linear_dependencies(self) -> dict[Node, str]:
        """Return the columns whose removal eliminates all linear dependencies, each mapped to an explanation."""
        return {}

    def build_exact_fit_finder(self) -> Callable[[Dag], list[Sequence[int]]]:
        """Return a function that lists the subsets of a DAG's families that fit exactly on their complete rows."""
        return lambda dag: []

    @abstractmethod
    def supports_saturated_fit(self) -> bool:
        """Return True if there are enough complete rows for a fast and stable fit of the saturated model."""

    @abstractmethod
    def count_parameters(self, dag: Dag) -> list[int]:
        """Return the number of free parameters of each node, as Python integers, which can't overflow."""

    def count_estimable_parameters(self, dag: Dag) -> list[int]:
        """Return the number of free parameters of each node, excluding aliased effects of discrete parents."""
        return self.count_parameters(dag)

    @abstractmethod
    def count_identified_parameters(self, dag: Dag) -> list[int] | None:
        """Return the number of parameters of each node that are identified under the missingness patterns.

        Return ``None`` if counting them is too expensive.
        """

    @abstractmethod
    def find_never_jointly_observed(self, family: Sequence[int]) -> Sequence[int]:
        """Return members of ``family`` that must be observed jointly to identify its CPD, but never are.

        The result is empty if there are none.
        """

    @abstractmethod
    def fit_closed_form(self, dag: Dag) -> FitT:
        """Fit ``dag`` in closed form. Every row that observes a node must observe its parents."""

    def compute_closed_form_log_likelihood(self, dag: Dag) -> float:
        """Return the log-likelihood of :meth:`fit_closed_form`. A subclass may compute it without building the fit."""
        return self.fit_closed_form(dag).log_likelihood

    @abstractmethod
    def fit_em(self, dag: Dag, approximate: bool = False) -> FitT:
        """Fit any DAG by EM.

        With ``approximate``, use a loose tolerance and a single start, and raise on a slow or large problem.
        """

    def check_columns_observed(self) -> None:
        if empty_columns := [name for name, count in zip(self.columns, self.observed_counts, strict=True) if not count]:
            raise EstimationError(
                f"Too few rows: none observes {format_names(empty_columns)}, so their CPDs can't be estimated."
            )

    def check_identified(self, dag: Dag) -> None:
        for v, node in enumerate(dag.nodes):
            if unobserved_set := self.find_never_jointly_observed(dag.get_family(v)):
                raise EstimationError(
                    f"No row observes {'both' if len(unobserved_set) == 2 else 'all'} of "
                    f"{format_names(dag.get_names(unobserved_set))}, so the data may not identify the CPD of {node!r}.",
                    f"Remove an edge at {node!r}.",
                )


class FittedNetwork(ABC):
    """The fitted parameters of a DAG model. ``n_iter`` is the number of EM iterations, or 0 if it needed none."""

    dag: Dag
    log_likelihood: float
    n_iter: int

    @property
    @abstractmethod
    def weighted_row_count(self) -> float:
        """The total weight of the training rows that have an observed value."""

    @property
    @abstractmethod
    def states(self) -> Sequence[Sequence[Any] | None]:
        """The states of each variable, or ``None`` for a continuous variable."""

    @abstractmethod
    def build_cpds(self) -> list[Any]:
        """Return the parameters as CPDs for a pgmpy network."""

    @abstractmethod
    def compute_log_likelihood(self, dataset: Dataset) -> float:
        """Return the log-likelihood of the observed values of ``dataset``."""

    @abstractmethod
    def impute_missing(self, frame: pd.DataFrame) -> ImputedValues:
        """Return point predictions of the missing values of each row of ``frame``, given its observed values."""


class TrainingTotals(NamedTuple):
    """The aggregates of the training data that a summary reports."""

    weighted_row_count: float
    observed_counts: FloatArray  # (nodes,): the weighted number of rows that observe each node
    parameter_counts: list[int]  # of each node, excluding aliased effects and unobserved states
    unobserved_pairs: IndexArray  # (pairs, 2): the nodes that no row observes jointly
    # These two are only for a discrete fit.
    observed_states: Sequence[Collection[Any]] = ()  # of each node
    column_totals: Sequence[FloatArray] = ()  # of each family's contingency table, in the declared order of the states

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood[Any], parameter_counts: list[int]) -> TrainingTotals:
        unobserved_pairs = find_unobserved_pairs(likelihood.patterns)
        return cls(likelihood.weighted_row_count, likelihood.observed_counts, parameter_counts, unobserved_pairs)


class Fit(FittedNetwork):
    """A model that was fitted to the sufficient statistics in ``likelihood``.

    ``stored_totals`` is set only by :meth:`drop_statistics`.
    """

    likelihood: Likelihood[Any]
    stored_totals: TrainingTotals | None

    @property
    def weighted_row_count(self) -> float:
        return (self.stored_totals or self.likelihood).weighted_row_count

    @cached_property
    def totals(self) -> TrainingTotals:
        return self.stored_totals or self.compute_totals()

    def compute_totals(self) -> TrainingTotals:
        return TrainingTotals.from_likelihood(self.likelihood, self.likelihood.count_estimable_parameters(self.dag))

    @abstractmethod
    def drop_statistics(self) -> Self:
        """Return the fit with the likelihood of no rows, since training rows can be recovered from their statistics.

        The result keeps its parameters and :attr:`totals`, and can score and impute new data.
        """

    @property
    @abstractmethod
    def is_factorized(self) -> bool:
        """Whether the likelihood factorizes over ``dag`` itself, so each node was fitted on the rows observing it."""

    @abstractmethod
    def reorient(self, dag: Dag, likelihood: Any) -> Self:
        """Return the same joint distribution parameterized by the Markov equivalent ``dag``.

        The node order of ``dag`` may differ. ``likelihood`` is this fit's likelihood with its columns in that order.
        """

    def with_unbiased_variances(self) -> Self:
        """Return the fit with each residual sum of squares divided by its degrees of freedom, not its row count."""
        return self

    @abstractmethod
    def build_completed_likelihood(self, weight_scale: float, rng: np.random.Generator) -> Likelihood[Any]:
        """Return the complete-data likelihood of the training rows, with weights multiplied by ``weight_scale``.

        Missing values are completed from this fit.
        """

    @abstractmethod
    def impute_missing(self, frame: pd.DataFrame, rng: np.random.Generator | None = None) -> ImputedValues:
        """Return point predictions of the missing values of each row of ``frame``, given its observed values.

        With ``rng``, sample from their conditional distribution instead.
        """
