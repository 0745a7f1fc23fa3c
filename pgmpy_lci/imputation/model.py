"""The fitted model of an imputer: an engine, with the identities and ranges that its imputations must respect."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.moments import compute_column_bounds
from pgmpy_lci.data.unique_rows import find_unique_patterns
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.imputation.default_model import select_default_model
from pgmpy_lci.imputation.engine import DrawRequest, Engine, MissingValues
from pgmpy_lci.imputation.gaussian_engine import GaussianEngine, build_frame
from pgmpy_lci.imputation.generalized_fit import fit_generalized_engine
from pgmpy_lci.imputation.identities import Identity, IdentitySolver
from pgmpy_lci.imputation.identity_search import find_identities
from pgmpy_lci.imputation.state_values import build_continuous_encoding, decode_states, get_state_values
from pgmpy_lci.imputation.structure_selection import (
    add_clique,
    attach_identities,
    check_design_size,
)
from pgmpy_lci.likelihoods.fitting import find_closed_form_dag, fit_dag
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.structure.dag import Dag

_MIN_ROWS_PER_COLUMN = 10  # for the unpenalized Gaussian fit of a table with few complete rows


@dataclass(frozen=True)
class ImputationModel:
    """Methods take values of shape (columns, rows): state indices, and continuous values in original units."""

    engine: Engine
    states: Sequence[Sequence[Any] | None]
    ranges: FloatArray  # (2, columns)
    solver: IdentitySolver
    # The state values of the discrete columns that the engine treats as continuous. So does the solver, for a target.
    state_values: Mapping[int, FloatArray]
    integer_columns: Collection[int] = ()  # rounded before the identities are enforced, since their dtype rounds them

    def predict(self, values: FloatArray) -> MissingValues:
        """Return point predictions, clipped to the training range unless an identity determines them."""
        prepared_values = self.prepare_values(values)
        predictions = {v: column.clip(*self.ranges[:, v]) for v, column in self.engine.predict(prepared_values).items()}
        return self._apply_identities(values, prepared_values, predictions, is_bounded=True)

    def iter_draws(self, request: DrawRequest) -> Iterator[MissingValues]:
        prepared_request = request._replace(values=self.prepare_values(request.values))
        if (rows := request.training_rows) is not None:
            training_values = prepared_request.values if request.is_training_data else self.prepare_values(rows.values)
            prepared_request = prepared_request._replace(training_rows=rows._replace(values=training_values))
        for missing_values in self.engine.iter_draws(prepared_request):
            yield self._apply_identities(request.values, prepared_request.values, missing_values, request.uses_donors)

    def build_graph(self) -> Any:
        """Return the DAG of the columns that are modeled, and not computed by an identity."""
        dag = self.engine.dag
        target_names = {self.solver.encodings[identity.target].name for identity in self.solver.identities}
        subgraph = dag.build_subgraph([v for v, node in enumerate(dag.nodes) if node not in target_names])
        return pgmpy_interop.build_dag(subgraph.nodes, subgraph.parents)

    def prepare_values(self, values: FloatArray) -> FloatArray:
        """Return ``values`` as the engine takes them: with those that the identities determine filled in."""
        return _prepare_values(self.solver, self.state_values, values)

    def _apply_identities(
        self, values: FloatArray, prepared_values: FloatArray, imputed: MissingValues, is_bounded: bool
    ) -> MissingValues:
        if not self.solver.identities:
            return {
                v: _find_nearest_indices(self.state_values[v], column).astype(float)
                if v in self.state_values
                else column
                for v, column in imputed.items()
            }
        missing_mask = np.isnan(prepared_values)
        completed_values = np.where(missing_mask, 0, prepared_values)
        for v, column in imputed.items():
            completed_values[v, missing_mask[v]] = column.round() if v in self.integer_columns else column
        self._solve_identities(completed_values, missing_mask, is_bounded)
        for identity in self.solver.identities:
            if identity.effects:
                self._repair_discrete_terms(identity, completed_values, missing_mask, is_bounded)
        for v, target_values in self.state_values.items():
            completed_values[v] = _find_nearest_indices(target_values, completed_values[v])
        return {v: completed_values[v, mask] for v, mask in enumerate(np.isnan(values)) if mask.any()}

    def _solve_identities(self, completed_values: FloatArray, missing_mask: BoolArray, is_bounded: bool) -> None:
        """Recompute imputed continuous values in place, and round each discrete target to its nearest state."""
        self.solver.enforce_identities(completed_values, missing_mask)
        if is_bounded:
            self.solver.move_into_ranges(completed_values, missing_mask, self.ranges)
        for v, target_values in self.state_values.items():
            completed_values[v] = target_values[_find_nearest_indices(target_values, completed_values[v])]

    def _repair_discrete_terms(
        self, identity: Identity, completed_values: FloatArray, missing_mask: BoolArray, is_bounded: bool
    ) -> None:
        """Where imputed states violate ``identity``, predict them again one at a time, given its target.

        The imputed states and targets of the identities that share a discrete term with it are replaced too.
        """
        is_violated = self.solver.find_violations(identity, completed_values)
        if not len(indices := np.flatnonzero(is_violated & missing_mask[list(identity.effects)].any(axis=0))):
            return
        overlapping = [other for other in self.solver.identities if other.effects.keys() & identity.effects.keys()]
        terms = sorted({v for other in overlapping for v in other.effects})
        unknowns = [*terms, *(other.target for other in overlapping if other is not identity)]
        rows, is_missing = completed_values.take(indices, axis=1), missing_mask.take(indices, axis=1)
        rows[unknowns] = np.where(is_missing[unknowns], np.nan, rows[unknowns])
        for v in terms:
            if is_missing[v].any():
                rows[v, is_missing[v]] = self.engine.predict(rows[:, is_missing[v]])[v]
        rows = np.where(np.isnan(rows), completed_values[:, indices], rows)
        self._solve_identities(rows, is_missing, is_bounded)
        completed_values[:, indices] = rows


def fit_imputation_model(
    data: TrainingData, rows: ValueRows | None, dag: Dag | None, keep: Collection[int], uses_donors: bool
) -> ImputationModel:
    """Fit ``dag``, or by default the saturated one. ``rows`` is None for a Dask table, which is read if necessary."""
    if data.design.discrete_mask.any():
        check_design_size(data.design.encodings)
    design = data.build_design({}, allows_constants=True)[0]
    ranges = data.source.summarize(lambda chunk: compute_column_bounds(chunk.values.T), _merge_bounds)
    constants = [v for v, (lower, upper) in enumerate(ranges.T) if lower == upper and not design.discrete_mask[v]]
    identities = find_identities(design, data.sample.values, constants)
    if identities and rows is not None and len(rows.weights) > len(data.sample.weights):
        identities = find_identities(design, rows.values, constants)  # one may hold only in the sample
    identities += (Identity(v, ranges[0, v], {}, {}) for v in constants)
    encodings, state_values = list(design.encodings), {}
    for v in (identity.target for identity in identities):
        if (target_values := get_state_values(encodings[v].states)) is not None:
            state_values[v], encodings[v] = target_values, build_continuous_encoding(encodings[v], target_values)
    solver = IdentitySolver(identities, encodings)
    engine = _fit_gaussian_engine(data, rows, dag, keep, solver)
    if engine is None:
        rows = rows or data.source.collect()
        prepared_rows = rows._replace(values=_prepare_values(solver, state_values, rows.values))
        engine, scores = _fit_generalized_engine(Design(encodings), prepared_rows, dag, keep, identities, uses_donors)
        state_values |= scores
    ranges[:, list(state_values)] = [[-np.inf], [np.inf]]
    return ImputationModel(engine, data.source.states, ranges, solver, state_values)


def _fit_gaussian_engine(
    data: TrainingData, rows: ValueRows | None, dag: Dag | None, keep: Collection[int], solver: IdentitySolver
) -> Engine | None:
    """Return the engine for a continuous, unweighted table whose maximum likelihood fit exists, and otherwise None."""
    dataset = data.source.dataset
    if data.design.discrete_mask.any() or dataset.has_weights or not data.patterns[:, solver.involved_columns].all():
        return None
    targets = {identity.target for identity in solver.identities}
    nodes = [v for v in range(len(dataset.columns)) if v not in targets]
    if not nodes or (dag is None and data.weighted_row_count <= len(nodes)):
        return None
    if dag is None:
        order = sorted(range(len(nodes)), key=lambda i: -solver.encodings[nodes[i]].observed_count)
        subgraph = Dag.build_saturated([dataset.columns[v] for v in nodes], order)
    else:
        subgraph = attach_identities(add_clique(dag, keep), solver.identities).build_subgraph(nodes)
    if rows is not None:
        dataset = Dataset(build_frame(rows.values[nodes] if targets else rows.values, subgraph))
    likelihood = GaussianLikelihood.from_dataset(dataset.select_columns(subgraph.nodes))
    is_wide = likelihood.weighted_row_count < _MIN_ROWS_PER_COLUMN * len(nodes)
    if dag is None and is_wide and not likelihood.supports_saturated_fit():
        return None
    with suppress(EstimationError):
        return GaussianEngine(fit_dag(likelihood, find_closed_form_dag(likelihood, subgraph) or subgraph), nodes)
    return None


def _fit_generalized_engine(
    design: Design,
    rows: ValueRows,
    dag: Dag | None,
    keep: Collection[int],
    identities: Sequence[Identity],
    uses_donors: bool,
) -> tuple[Engine, Mapping[int, FloatArray]]:
    """Return the engine, and the state values of the discrete columns of ``design`` that it treats as continuous."""
    patterns = find_unique_patterns(~np.isnan(rows.values).T)[1]
    if dag is None:
        dag, design, state_values = select_default_model(design, rows, patterns, keep, identities, uses_donors)
        rows = rows._replace(values=decode_states(rows.values, state_values))
    else:
        check_design_size(design.encodings, len(rows.weights))
        dag, state_values = add_clique(dag, keep), {}
    return fit_generalized_engine(attach_identities(dag, identities), design, rows, patterns, identities), state_values


def _prepare_values(solver: IdentitySolver, state_values: Mapping[int, FloatArray], values: FloatArray) -> FloatArray:
    values = decode_states(values, state_values)
    return solver.fill_determined(values) if solver.identities else values


def _merge_bounds(bounds: Sequence[FloatArray]) -> FloatArray:
    return compute_column_bounds(np.concatenate(bounds))


def _find_nearest_indices(candidates: FloatArray, values: FloatArray) -> IndexArray:
    return abs(candidates[:, None] - values).argmin(axis=0)
