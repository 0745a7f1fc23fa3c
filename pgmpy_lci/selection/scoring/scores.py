"""The scores of searches and rankings, and their exact values for a DAG. Higher scores are better.

References
----------
Foygel and Drton (2010), Extended Bayesian information criteria for Gaussian graphical models.
Heckerman, Geiger and Chickering (1995), Learning Bayesian networks: the combination of knowledge and statistical data.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import ColumnTypes, DataType, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.fitting import compute_max_log_likelihood
from pgmpy_lci.likelihoods.registry import build_likelihood
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge

if TYPE_CHECKING:
    from pgmpy_lci.selection.scoring.kernel_inputs import KernelInputs

type Criterion = Literal["bic", "aic", "ebic", "bdeu"]


NATIVE_SCORES: dict[str, tuple[Criterion, DataType]] = {
    "bic-g": ("bic", "gaussian"),
    "aic-g": ("aic", "gaussian"),
    "ebic-g": ("ebic", "gaussian"),
    "bic-d": ("bic", "discrete"),
    "aic-d": ("aic", "discrete"),
    "bdeu": ("bdeu", "discrete"),
    "bic-m": ("bic", "mixed"),
    "aic-m": ("aic", "mixed"),
    "ebic-m": ("ebic", "mixed"),
    "bic-glm": ("bic", "generalized"),
    "aic-glm": ("aic", "generalized"),
    "ebic-glm": ("ebic", "generalized"),
}
_MAX_PARAMETER_COUNT = 10**300


class DecomposableScore(Protocol):
    """A sum of local scores, one for each node given its parents."""

    @property
    def columns(self) -> tuple[Node, ...]: ...

    @property
    def has_missing_values(self) -> bool: ...

    @property
    def weighted_row_count(self) -> float: ...


class KernelScore(DecomposableScore, Protocol):
    """A score that the search kernels compute."""

    @property
    def penalty_per_parameter(self) -> float: ...

    @property
    def penalty_per_edge(self) -> float: ...

    def build_kernel_inputs(self) -> KernelInputs: ...


@runtime_checkable
class CallbackScore(DecomposableScore, Protocol):
    """A score that Python computes, when a search kernel calls back."""

    def compute_local_score(self, v: int, parents: Sequence[int]) -> float: ...


@dataclass(frozen=True)
class NativeScore:
    """A penalized log-likelihood. With missing values, it uses the observed-data likelihood."""

    criterion: Criterion
    likelihood: Likelihood[Any]
    column_types: ColumnTypes

    @property
    def columns(self) -> tuple[Node, ...]:
        return self.likelihood.columns

    @property
    def data_type(self) -> DataType:
        return self.likelihood.data_type

    @property
    def name(self) -> str:
        """The value of ``scoring_method`` that selects this score."""
        return next(name for name, spec in NATIVE_SCORES.items() if spec == (self.criterion, self.data_type))

    @property
    def has_missing_values(self) -> bool:
        return not self.likelihood.is_complete

    @property
    def weighted_row_count(self) -> float:
        return self.likelihood.weighted_row_count

    @property
    def penalty_per_parameter(self) -> float:
        return 1.0 if self.criterion == "aic" else log(self.weighted_row_count) / 2

    @property
    def penalty_per_edge(self) -> float:
        """The additional penalty of the extended BIC: 2γ log p, with γ = 1/2 and p the dummy-coded column count."""
        return log(max(sum(self.likelihood.design_column_counts), 1)) if self.criterion == "ebic" else 0.0

    def list_searched_columns(self, retained_nodes: Collection[Node]) -> list[Node]:
        """Return the columns without the constant ones, except those in ``retained_nodes``.

        The CPT of a constant column has no free parameters, so it would otherwise get every other discrete column as a
        parent.
        """
        excluded_nodes = set(self.likelihood.constant_columns).difference(retained_nodes)
        return [name for name in self.columns if name not in excluded_nodes] or [self.columns[0]]

    def prepare_for_search(self, retained_nodes: Collection[Node]) -> NativeScore:
        """Return the score of the searched columns. On mixed data the discrete ones come first, the largest first."""
        likelihood, searched_columns = self.likelihood, set(self.list_searched_columns(retained_nodes))
        column_indices = [v for v, name in enumerate(self.columns) if name in searched_columns]
        if 0 < len(likelihood.discrete_indices.intersection(column_indices)) < len(column_indices):
            column_indices.sort(
                key=lambda v: (v not in likelihood.discrete_indices, -likelihood.design_column_counts[v])
            )
        return replace(self, likelihood=likelihood.select([self.columns[v] for v in column_indices]).to_simplest_type())

    def build_constraints(self, knowledge: Knowledge, max_indegree: int | None) -> Constraints:
        return Constraints.from_knowledge(knowledge, max_indegree, self.likelihood)

    def build_kernel_inputs(self) -> KernelInputs:
        from pgmpy_lci.selection.scoring.kernel_inputs import build_kernel_inputs  # loads Numba

        return build_kernel_inputs(self.likelihood)

    def get_likelihood(self, dataset: Dataset) -> Likelihood[Any]:
        return self.likelihood

    def compute_log_likelihood(self, dag: Dag) -> float:
        return compute_max_log_likelihood(self.likelihood, dag)

    def count_parameters(self, dag: Dag) -> int:
        return sum(self.likelihood.count_parameters(dag))

    def score_dag(self, dag: Dag, log_likelihood: float | None = None) -> float:
        """Return the score of ``dag``. Its maximum ``log_likelihood`` is computed unless it is passed."""
        if log_likelihood is None:
            log_likelihood = self.compute_log_likelihood(dag)
        parameter_count = min(self.count_parameters(dag), _MAX_PARAMETER_COUNT)
        return log_likelihood - self.penalty_per_parameter * parameter_count - self.penalty_per_edge * dag.edge_count


@dataclass(frozen=True)
class BDeuScore(NativeScore):
    """The log marginal likelihood of complete discrete data, under the prior of ``likelihood``."""

    likelihood: DiscreteLikelihood

    @property
    def penalty_per_parameter(self) -> float:
        return 0.0

    def get_likelihood(self, dataset: Dataset) -> DiscreteLikelihood:
        return replace(self.likelihood, equivalent_sample_size=0)

    def score_dag(self, dag: Dag, log_likelihood: float | None = None) -> float:
        compute_log_evidence = self.likelihood.compute_log_marginal_likelihood
        return sum(
            compute_log_evidence(dag.get_family(v)) - compute_log_evidence(parents)
            for v, parents in enumerate(dag.parents)
        )


@dataclass(frozen=True)
class PgmpyScore:
    """Any other pgmpy score. The wrapped instance holds its data."""

    score: Any
    columns: tuple[Node, ...]
    column_types: ColumnTypes
    has_missing_values = False

    @property
    def data_type(self) -> DataType | None:
        return pgmpy_interop.get_supported_data_type(self.score)

    @property
    def name(self) -> str:
        return type(self.score).__name__

    @property
    def weighted_row_count(self) -> float:
        return len(self.score.data)

    def prepare_for_search(self, retained_nodes: Collection[Node]) -> PgmpyScore:
        return self

    def build_constraints(self, knowledge: Knowledge, max_indegree: int | None) -> Constraints:
        return Constraints.from_knowledge(knowledge, max_indegree, None)

    def get_likelihood(self, dataset: Dataset) -> Likelihood[Any] | None:
        """Return the likelihood of ``dataset`` for the score's data type, or ``None`` for pgmpy's mixed model."""
        return None if self.data_type is None else build_likelihood(dataset, self.column_types)

    def compute_local_score(self, v: int, parents: Sequence[int]) -> float:
        log_prior = self.score.structure_prior_ratio("+") * len(parents)
        parent_names = tuple(self.columns[u] for u in parents)
        return float(self.score.local_score(self.columns[v], parent_names) + log_prior)

    def score_dag(self, dag: Dag, log_likelihood: float | None = None) -> float:
        return float(self.score.score(pgmpy_interop.build_dag(dag.nodes, dag.parents)))


type Score = NativeScore | PgmpyScore
