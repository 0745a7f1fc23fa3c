"""A search's result as a fitted network."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from pgmpy.base import DAG

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import ColumnTypes, Roles, get_by_data_type
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import ContinuousParentError, DataError, LCIError
from pgmpy_lci.likelihoods.base import Fit, FittedNetwork, Likelihood
from pgmpy_lci.likelihoods.column_types import orient_discrete_first
from pgmpy_lci.likelihoods.generalized.fit import FitSettings, GeneralizedFit, fit_generalized
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.likelihoods.registry import build_likelihood
from pgmpy_lci.networks.registry import NETWORK_CLASSES
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.cross_validation import count_observed_rows, fit_smoothed, mask_unknown_states
from pgmpy_lci.selection.generalized.family_scores import PENALTIES
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.scoring.scores import Score
from pgmpy_lci.structure.dag import Dag


class FittedModel:
    """The network for a search's DAG. Unless the search has fitted it, it is fitted on first use.

    It stores the sufficient statistics and not the data, which may be modified before the network is requested. A
    pickle stores only the fit, since rows can be recovered from their statistics.
    """

    def __init__(self, dag: Dag, score: Score, dataset: Dataset, roles: Roles, constraints: Constraints) -> None:
        self._dag, self._roles, self._data_type = dag, roles, score.column_types.data_type
        self._source: FittedNetwork | Likelihood[Any] | LCIError
        try:
            if isinstance(score, GeneralizedScore):
                self._source = score.fit_dag(dag)
            elif (likelihood := score.get_likelihood(dataset)) is not None:
                self._source = likelihood
            else:
                self._source = self._prepare_pgmpy_mixed_fit(score.column_types, dataset, constraints)
        except LCIError as error:  # a pgmpy score accepted a column that no network class supports
            self._source = error.with_traceback(None)

    @cached_property
    def network(self) -> DAG:
        dag, fit, network_class = self._dag, self._fit, get_by_data_type(NETWORK_CLASSES, self._data_type)
        transforms = fit.transforms if isinstance(fit, GeneralizedFit) else None
        network = pgmpy_interop.build_dag(
            dag.nodes, dag.parents, self._roles, network_class, fit.build_cpds(), transforms
        )
        pgmpy_interop.mark_as_learned(network)
        return network

    def compute_mean_log_likelihood(self, dataset: Dataset) -> float:
        dataset = mask_unknown_states(dataset, self._fit)
        log_likelihood = self._fit.compute_log_likelihood(dataset)
        if not (row_count := count_observed_rows(dataset)):
            raise DataError("X has no rows to score: no row observes any of the model's variables.")
        return log_likelihood / row_count

    def __getstate__(self) -> dict[str, Any]:
        source: FittedNetwork | LCIError
        try:
            source = self._fit.drop_statistics() if isinstance(self._fit, Fit) else self._fit
        except LCIError as error:
            source = error.with_traceback(None)
        return {name: value for name, value in vars(self).items() if name != "_fit"} | {"_source": source}

    @cached_property
    def _fit(self) -> FittedNetwork:
        if isinstance(self._source, LCIError):
            raise self._source
        return self._source if isinstance(self._source, FittedNetwork) else fit_smoothed(self._source, self._dag, {})

    def _prepare_pgmpy_mixed_fit(
        self, column_types: ColumnTypes, dataset: Dataset, constraints: Constraints
    ) -> GeneralizedFit | Likelihood[Any]:
        """pgmpy's conditional Gaussian scores allow a continuous parent of a discrete node, and tie with its reversal.

        If an equivalent DAG within ``constraints`` has no such edge, use that. Otherwise fit the generalized model.
        """
        with suppress(ContinuousParentError):
            if constraints.allows(dag := orient_discrete_first(self._dag, column_types.discrete_columns)):
                self._dag = dag
                return build_likelihood(dataset, column_types)
        self._data_type, data = "generalized", TrainingData.from_dataset(dataset, column_types.discrete_columns)
        return fit_generalized(data.add_point_masses({}), self._dag, FitSettings(PENALTIES), np.random.default_rng(0))
