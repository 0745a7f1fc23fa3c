"""The exact score of a generalized linear network, from its fit to all rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pgmpy_lci._types import DataType, Node
from pgmpy_lci.cpds.asinh import allows_point_masses, resolve_transform
from pgmpy_lci.cpds.registry import collect_ordinal_nodes, collect_states
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.generalized.fit import FitCache, FitSettings, GeneralizedFit, fit_generalized
from pgmpy_lci.likelihoods.generalized.monte_carlo_em import Schedule
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.likelihoods.generalized.transform_selection import select_scales
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.generalized.family_scores import PENALTIES
from pgmpy_lci.selection.scoring.scores import NativeScore
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge

# A score is the likelihood of the returned parameters, so it is valid before EM converges. Nearly collinear columns can
# drift for thousands of iterations, with no gain in held-out likelihood.
_EM_SCHEDULE = Schedule(max_window=64, must_converge=False)


@dataclass(frozen=True)
class GeneralizedScore(NativeScore):
    """The penalized log-likelihood of a network whose distributions are selected by the same criterion.

    ``likelihood`` is that of the conditional Gaussian model, and only describes the columns. ``scales`` has the
    transforms by index in ``data``. If it is None, each fit selects them as the estimator does.
    """

    data: TrainingData
    scales: Mapping[int, float] | None
    _fits: dict[object, GeneralizedFit | EstimationError] = field(default_factory=dict, repr=False)  # shared by copies
    _cache: FitCache = field(default_factory=FitCache, repr=False)  # also shared

    @classmethod
    def from_mixed_score(
        cls, score: NativeScore, dataset: Dataset, sources: Sequence[GraphSnapshot], transform: Any
    ) -> Self:
        """Return the score with the criterion and columns of ``score``, and the states in the CPDs of ``sources``."""
        cpds, discrete_columns = [cpd for source in sources for cpd in source.cpds], score.column_types.discrete_columns
        scales = resolve_transform(transform, dataset.columns, discrete_columns)
        data = TrainingData.from_dataset(
            dataset, discrete_columns, {}, collect_states(cpds), collect_ordinal_nodes(cpds)
        ).add_point_masses({}, allows_point_masses(transform))
        return cls(score.criterion, score.likelihood, score.column_types, data, scales)

    @property
    def data_type(self) -> DataType:
        return "generalized"

    @cached_property
    def initial_scales(self) -> Mapping[int, float]:
        """``scales``, or else those that suit the saturated model."""
        return select_scales(self.data.design, self.data.sample, {}) if self.scales is None else self.scales

    def with_shared_transforms(self, dags: Iterable[Dag]) -> Self:
        """Return the score with fixed ``scales``: those that the fit of the best of ``dags`` selects."""
        if self.scales is not None:
            return self
        initial_score, score_by_dag = replace(self, scales=self.initial_scales), {}
        for dag in dags:
            with suppress(EstimationError):
                score_by_dag[dag] = initial_score.score_dag(dag)
        with suppress(EstimationError):
            if score_by_dag:
                return replace(self, scales=self.fit_dag(max(score_by_dag, key=score_by_dag.__getitem__)).scales)
        return initial_score

    def with_rows(self, dataset: Dataset) -> Self:
        """Return the score of other rows with the same columns and states. The transforms are selected again."""
        encodings = self.data.design.encodings
        states = {encoding.name: encoding.states for encoding in encodings if encoding.states is not None}
        ordered_columns = [encoding.name for encoding in encodings if encoding.is_ordered]
        data = TrainingData.from_dataset(dataset, states, states, ordered_columns=ordered_columns)
        hurdle_nodes = [v for v, encoding in enumerate(encodings) if encoding.has_point_mass]
        data = data.add_point_masses(dict.fromkeys(hurdle_nodes, "hurdle"), is_automatic=False)
        return type(self)(
            self.criterion, self.likelihood.from_dataset(dataset, states, states), self.column_types, data, None
        )

    def get_transforms(self) -> dict[Node, float]:
        """Return ``initial_scales`` by name."""
        return {self.data.design.encodings[v].name: scale for v, scale in self.initial_scales.items()}

    def prepare_for_search(self, retained_nodes: Collection[Node]) -> Self:
        return replace(self, likelihood=self.likelihood.select(self.list_searched_columns(retained_nodes)))

    def build_constraints(self, knowledge: Knowledge, max_indegree: int | None) -> Constraints:
        constraints = super().build_constraints(knowledge, max_indegree)
        return replace(constraints, knowledge=knowledge)

    def fit_dag(self, dag: Dag) -> GeneralizedFit:
        """Return the fit of ``dag`` to all rows and columns of ``data``. Columns that ``dag`` lacks are isolated."""
        dag = dag.reindex_nodes([encoding.name for encoding in self.data.design.encodings])
        dag = Dag.from_parents(dag.nodes, map(sorted, dag.parents))
        key = tuple(dag.parents), None if self.scales is None else frozenset(self.scales.items())
        if key not in self._fits:
            settings = FitSettings(PENALTIES, {}, self.scales, self.penalty_per_parameter, _EM_SCHEDULE, self._cache)
            try:
                self._fits[key] = fit = fit_generalized(self.data, dag, settings, np.random.default_rng(0))
                self._fits[key[0], frozenset(fit.scales.items())] = fit
            except EstimationError as error:
                self._fits[key] = error.with_traceback(None)
        if isinstance(result := self._fits[key], EstimationError):
            raise result
        return result

    def compute_log_likelihood(self, dag: Dag) -> float:
        return self.fit_dag(dag).log_likelihood

    def count_parameters(self, dag: Dag) -> int:
        return sum(model.count_parameters() for model in self.fit_dag(dag).network.models)
