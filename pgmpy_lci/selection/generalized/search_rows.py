"""The rows on which a generalized search scores families: a sample of the data, with any missing values imputed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.cpds.design import Design, DesignRows
from pgmpy_lci.cpds.node_model import Family
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.inference.gibbs import ChainedRows
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_models, list_candidates, select_models
from pgmpy_lci.likelihoods.generalized.rows import sum_over_rows
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.selection.generalized.family_scores import PENALTIES
from pgmpy_lci.structure.dag import Dag

_MAX_COPIES, _STACKED_ROW_COUNT = 5, 6_000  # the incomplete rows are copied until there are about this many
_SWEEP_COUNT = 5


def encode_sample(data: TrainingData, columns: Sequence[Node], scales: Mapping[int, float]) -> DesignRows:
    """Return ``columns`` of the sample of ``data``, with each node active where it is observed.

    The encodings have the sample's frequencies, so a state that only other rows have is treated as unobserved.
    """
    design, (values, weights) = data.build_design(scales)[0], data.sample
    index_by_name = {encoding.name: v for v, encoding in enumerate(design.encodings)}
    indices = [index_by_name[name] for name in columns]
    values, encodings = design.encode(values)[indices], [design.encodings[v] for v in indices]
    observed_mask = ~np.isnan(values)
    for v, (encoding, mask) in enumerate(zip(encodings, observed_mask, strict=True)):
        if encoding.is_discrete and data.start_rows is not None and mask.any():
            counts = np.bincount(values[v, mask].astype(np.intp), weights[mask], encoding.state_count)
            encodings[v] = replace(encoding, frequencies=counts / counts.sum(), observed_count=float(counts.sum()))
    row_mask = observed_mask.any(axis=0)
    return DesignRows.from_observed(Design(encodings), values.compress(row_mask, axis=1), weights[row_mask])


class StackedImputations:
    """Weighted copies of the incomplete ``rows``, each completed by a Gibbs chain, followed by the complete rows."""

    def __init__(self, rows: DesignRows, penalty_per_parameter: float) -> None:
        self._criterion = Criterion(penalty_per_parameter, penalty_per_parameter)
        self._design, is_complete = rows.design, rows.active_mask.all(axis=0)
        copy_count = int(np.clip(_STACKED_ROW_COUNT // (np.count_nonzero(~is_complete) or 1), 1, _MAX_COPIES))
        indices = np.r_[np.tile(np.flatnonzero(~is_complete), copy_count), np.flatnonzero(is_complete)]
        self._values = np.where(rows.active_mask, rows.values, np.nan).take(indices, axis=1)
        self._weights = np.where(is_complete, rows.weights, rows.weights / copy_count)[indices]
        self._imputed_values: dict[int, FloatArray] = {}

    def impute_from(self, dag: Dag, rng: np.random.Generator) -> DesignRows:
        """Return the rows as completed by ``dag``, or as before if it can't be fitted. The first come from margins."""
        chains = ChainedRows(dag, self._design, self._values, self._weights, rng)
        for v, values in self._imputed_values.items():
            chains.set_column(v, values)
        with suppress(EstimationError):
            self._run_stochastic_em(dag, chains, rng)
        self._imputed_values = {v: chains.get_column(v) for v in chains.incomplete_nodes}
        return DesignRows.from_observed(self._design, np.hstack([rows.values for rows in chains.chunks]), self._weights)

    def _run_stochastic_em(self, dag: Dag, chains: ChainedRows, rng: np.random.Generator) -> None:
        design, sum_over_chunks = self._design, partial(sum_over_rows, chains.chunks)
        candidates = [list_candidates(Family(design, v, parents, PENALTIES)) for v, parents in enumerate(dag.parents)]
        network = NetworkModel(dag, design, select_models(candidates, sum_over_chunks, self._criterion))
        for _ in range(_SWEEP_COUNT):
            chains.run_sweeps(network, 1, rng)
            network = NetworkModel(dag, design, fit_models(network.models, sum_over_chunks, is_approximate=True))
        chains.sample_inactive(network, rng)
