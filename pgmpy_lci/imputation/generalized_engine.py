"""The imputation engine for any table: data augmentation on a generalized linear network.

Between Gibbs sweeps, each node is refitted from its last estimate, and its parameters are sampled: exactly for a table
or a normal node, and from the Laplace approximation for a logit.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.node_model import NodeModel
from pgmpy_lci.imputation.engine import DrawRequest, MissingValues
from pgmpy_lci.imputation.matching import MIN_GIVEN_DONORS
from pgmpy_lci.imputation.network_matching import NetworkMatcher
from pgmpy_lci.imputation.thinning import Thinning
from pgmpy_lci.inference.engine import InferenceEngine
from pgmpy_lci.inference.gibbs import ChainedRows
from pgmpy_lci.inference.integration import Accuracy
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.inference.prediction import predict_missing
from pgmpy_lci.likelihoods.generalized.node_fitting import fit_models
from pgmpy_lci.likelihoods.generalized.rows import ValueRows, sum_over_rows
from pgmpy_lci.structure.dag import Dag

_THINNING = Thinning(interval=2, max_interval=8, max_correlation=0.5, min_step_count=16)
# Among many nodes, some trace always has a high autocorrelation, if only by chance.
_MAX_NARROW_COEFFICIENTS, _MAX_WIDE_INTERVAL = 1_000, 4
_BURN_IN_SWEEPS, _BURN_IN_STEPS = 4, 4  # at the fitted parameters, and then with sampled ones
_SWEEPS_PER_DRAW = 4  # for rows that are not the training rows
# A standard error of 0.05 standard deviations adds 0.25% to the squared error of a point imputation.
_PREDICTION_ACCURACY = Accuracy(
    max_standard_error=0.05,
    min_effective_size=16,
    min_point_count=4,
    min_particle_count=0,
    max_particle_count=2**13,
    max_exact_states=2**10,
    max_enumerated_states=8,
    is_required=False,
)


class _Sample(NamedTuple):
    network: NetworkModel
    missing_values: MissingValues | None  # encoded, of the training rows, if the chain sampled them


@dataclass(frozen=True)
class GeneralizedEngine:
    network: NetworkModel
    coupled_nodes: Sequence[int]  # those whose posterior depends on the imputed values
    identity_targets: Collection[int]  # leaves with fixed parameters, which constrain their parents where observed

    @property
    def dag(self) -> Dag:
        return self.network.dag

    def predict(self, values: FloatArray) -> MissingValues:
        return predict_missing(InferenceEngine(self.network, accuracy=_PREDICTION_ACCURACY), values)

    def iter_draws(self, request: DrawRequest) -> Iterator[MissingValues]:
        if not np.isnan(request.values).any():
            yield from ({} for _ in range(request.draw_count))
            return
        rng, encodings = request.rng, self.network.design.encodings
        recipients, donors, donor_rows = self._start_recipients_and_donors(request)
        matcher, min_donor_count = None, MIN_GIVEN_DONORS if request.training_rows is None else 1
        if request.uses_donors:
            matcher = NetworkMatcher(donors, donor_rows, recipients, self.identity_targets, min_donor_count)
        updated_chains = dict.fromkeys([donors, recipients] if matcher else [recipients])
        for network, donor_values in self._iter_samples(request, recipients, donors):
            for chains in updated_chains:
                _update_missing_values(chains, network, donor_values if chains is donors else None, rng)
            sampled_values = {v: encodings[v].decode(recipients.get_column(v)) for v in recipients.incomplete_nodes}
            yield sampled_values | (matcher.match(network, rng) if matcher else {})

    def drop_row_statistics(self) -> Self:
        return self

    def _start_recipients_and_donors(self, request: DrawRequest) -> tuple[ChainedRows, ChainedRows, ValueRows]:
        """Return the chains of the rows to impute, those of the donors, and the donors in original units.

        The donors are the training rows if those are available and needed, and otherwise the rows to impute.
        """
        training_rows, rng = request.training_rows, request.rng
        if training_rows is not None and request.is_training_data:
            chains = self._start_chains(training_rows, rng)
            return chains, chains, training_rows
        recipient_rows = ValueRows.from_values(request.values)
        recipients = self._start_chains(recipient_rows, rng)
        if training_rows is not None and (self.coupled_nodes or request.uses_donors):
            return recipients, self._start_chains(training_rows, rng), training_rows
        return recipients, recipients, recipient_rows

    def _iter_samples(self, request: DrawRequest, recipients: ChainedRows, donors: ChainedRows) -> Iterator[_Sample]:
        """Yield a network for each draw, with sampled parameters for the incomplete nodes and their children."""
        incomplete_nodes = {*recipients.incomplete_nodes, *donors.incomplete_nodes}
        sampled_nodes = incomplete_nodes.union(*(self.dag.children[v] for v in incomplete_nodes))
        sorted_nodes = sorted(sampled_nodes.difference(self.identity_targets))
        sample_network = partial(self._sample_network, sorted_nodes, request.rng)
        if request.training_rows is not None and self.coupled_nodes:
            yield from self._run_data_augmentation(donors, sample_network, request.draw_count, request.rng)
        else:
            yield from (_Sample(sample_network(self.network.models), None) for _ in range(request.draw_count))

    def _start_chains(self, rows: ValueRows, rng: np.random.Generator) -> ChainedRows:
        design = self.network.design
        chains = ChainedRows(self.dag, design, design.encode(rows.values), rows.weights, rng)
        chains.run_sweeps(self.network, _BURN_IN_SWEEPS, rng)
        return chains

    def _sample_network(
        self, nodes: Sequence[int], rng: np.random.Generator, fits: Sequence[NodeModel]
    ) -> NetworkModel:
        models = list(fits)
        for v in nodes:
            models[v] = models[v].sample_parameters(rng)
        return replace(self.network, models=models)

    def _run_data_augmentation(
        self, chains: ChainedRows, sample_network: partial[NetworkModel], count: int, rng: np.random.Generator
    ) -> list[_Sample]:
        fits, network = list(self.network.models), self.network
        sum_over_chunks = partial(sum_over_rows, chains.chunks)

        def run_step() -> FloatArray:
            nonlocal network
            refits = fit_models([fits[v] for v in self.coupled_nodes], sum_over_chunks, is_approximate=True)
            for v, refit in zip(self.coupled_nodes, refits, strict=True):
                fits[v] = refit
            network = sample_network(fits)
            chains.run_sweeps(network, 1, rng)
            return chains.sum_unknown_values()

        def get_state() -> _Sample:
            return _Sample(network, {v: chains.get_column(v) for v in chains.incomplete_nodes})

        for _ in range(_BURN_IN_STEPS):
            run_step()
        is_wide = len(self.coupled_nodes) * self.network.design.column_count > _MAX_NARROW_COEFFICIENTS
        thinning = _THINNING._replace(max_interval=_MAX_WIDE_INTERVAL) if is_wide else _THINNING
        return thinning.sample(run_step, get_state, count)


def _update_missing_values(
    chains: ChainedRows, network: NetworkModel, missing_values: MissingValues | None, rng: np.random.Generator
) -> None:
    """Set the state of ``chains`` to a sample under ``network``: ``missing_values`` if given, or else a new one."""
    if missing_values is None:
        chains.run_sweeps(network, _SWEEPS_PER_DRAW, rng)
    else:
        for v, column in missing_values.items():
            chains.set_column(v, column)
    chains.sample_inactive(network, rng)
