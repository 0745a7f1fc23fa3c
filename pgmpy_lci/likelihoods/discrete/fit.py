"""A fitted discrete DAG model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.conversion.tabular import convert_cpts
from pgmpy_lci.data.assignment import ImputedValues, extract_imputed_states
from pgmpy_lci.data.counts import Counts, encode_states
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.likelihoods.base import Fit, TrainingTotals
from pgmpy_lci.likelihoods.discrete.cpt_layout import count_cpt_parameters, flatten_cpts, select_cpt_states
from pgmpy_lci.likelihoods.discrete.elimination import Circuit
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask

if TYPE_CHECKING:
    from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood

CPT_TOO_LARGE_HINT = "Use fewer parents or fewer states; continuous columns need a Gaussian model."

_IMPUTATION_CHUNK_SIZE = 2**15  # rows
_MAX_SAMPLES_PER_ROW = 10  # independent completions of one incomplete row
_MAX_SAMPLED_ROWS = 20_000


@dataclass(frozen=True)
class DiscreteFit(Fit):
    """The CPT of each node. ``family_counts`` holds the contingency tables if ``is_factorized``, else ``None``."""

    likelihood: DiscreteLikelihood
    dag: Dag
    cpts: list[FloatArray]
    log_likelihood: float
    n_iter: int = 0
    family_counts: list[FloatArray] | None = None
    stored_totals: TrainingTotals | None = None

    @property
    def is_factorized(self) -> bool:
        return self.family_counts is not None

    @property
    def states(self) -> list[list[Any]]:
        return self.likelihood.counts.states

    def build_cpds(self) -> list[Any]:
        reordered_fit = self.with_declared_state_order()
        return pgmpy_interop.build_tabular_cpds(self.dag, reordered_fit.cpts, reordered_fit.states)

    def with_declared_state_order(self) -> Self:
        """Return the same fit with the states of each variable in the order that the user declared."""
        counts = self.likelihood.counts.with_states(self.likelihood.declared_states)
        if counts.states == self.states:
            return self
        state_indices = []
        for old_states, new_states in zip(self.states, counts.states, strict=True):
            index_by_state = {state: i for i, state in enumerate(old_states)}
            state_indices.append(np.array([index_by_state[state] for state in new_states]))
        return replace(
            self,
            likelihood=replace(self.likelihood, counts=counts),
            cpts=select_cpt_states(self.dag, self.cpts, state_indices),
            family_counts=self.family_counts and select_cpt_states(self.dag, self.family_counts, state_indices),
        )

    def compute_totals(self) -> TrainingTotals:
        reordered_fit = self.with_declared_state_order()
        counts = reordered_fit.likelihood.counts
        observed_states = counts.observed_states
        parameter_counts = count_cpt_parameters(self.dag, list(map(len, observed_states)))
        families = map(self.dag.get_family, range(len(self.cpts)))
        contingency_tables = reordered_fit.family_counts or map(counts.compute_contingency_table, families)
        return TrainingTotals.from_likelihood(self.likelihood, parameter_counts)._replace(
            observed_states=list(map(frozenset, observed_states)),
            column_totals=[table.sum(axis=0) for table in contingency_tables],
        )

    def drop_statistics(self) -> Self:
        likelihood = replace(self.likelihood, counts=self.likelihood.counts.drop_rows())
        return replace(self, likelihood=likelihood, stored_totals=self.totals)

    def reorient(self, dag: Dag, likelihood: DiscreteLikelihood) -> Self:
        cpt_by_node = dict(zip(self.dag.nodes, self.cpts, strict=True))
        source_dag = self.dag.reindex_nodes(dag.nodes)
        cpts = convert_cpts(source_dag, [cpt_by_node[node] for node in dag.nodes], dag, CPT_TOO_LARGE_HINT)
        return replace(self, likelihood=likelihood, dag=dag, cpts=cpts, family_counts=None)

    def compute_log_likelihood(self, dataset: Dataset) -> float:
        dag, states = self.dag, dict(zip(self.dag.nodes, self.states, strict=True))
        counts = Counts.from_dataset(dataset, states).with_states(states)
        if counts.is_complete:
            family_counts = flatten_cpts(
                counts.compute_contingency_table(dag.get_family(v)) for v in range(len(self.cpts))
            )
            return float(xlogy(family_counts, flatten_cpts(self.cpts)).sum())
        ancestral_mask = compute_ancestral_mask(dag, counts.observed_mask)
        circuit = Circuit(dag, counts.cardinalities, counts.codes, counts.weights, ancestral_mask)
        return circuit.compute_log_likelihood(flatten_cpts(self.cpts))

    def build_completed_likelihood(self, weight_scale: float, rng: np.random.Generator) -> DiscreteLikelihood:
        """Sample a few completions of each incomplete row, since expected counts would have too many nonzero cells."""
        counts = self.likelihood.counts.sort_rows()
        sample_counts = compute_sample_counts(counts.weights * ~counts.observed_mask.all(axis=1))
        codes = self._impute_codes(np.repeat(counts.codes, sample_counts, axis=1), rng)
        weights = np.repeat(counts.weights * weight_scale / sample_counts, sample_counts)
        return replace(self.likelihood, counts=Counts.merge([replace(counts, codes=codes, weights=weights)]))

    def impute_missing(self, frame: pd.DataFrame, rng: np.random.Generator | None = None) -> ImputedValues:
        """Return the jointly most probable missing states of each row, or with ``rng`` a conditional sample."""
        codes = encode_states(frame, self.states)
        missing_mask = codes < 0
        incomplete_rows = np.flatnonzero(missing_mask.any(axis=0))
        for start in range(0, len(incomplete_rows), _IMPUTATION_CHUNK_SIZE):
            chunk = incomplete_rows[start : start + _IMPUTATION_CHUNK_SIZE]
            codes[:, chunk] = self._impute_codes(codes[:, chunk], rng)
        return extract_imputed_states(missing_mask, codes, self.states)

    def _impute_codes(self, codes: IntArray, rng: np.random.Generator | None) -> IntArray:
        """Return ``codes``, of shape (nodes, rows), with each −1 replaced by an imputed state."""
        active_mask = np.ones(codes.shape, dtype=bool)
        circuit = Circuit(self.dag, self.likelihood.counts.cardinalities, codes, np.ones(codes.shape[1]), active_mask)
        probabilities = flatten_cpts(self.cpts)
        if rng is None:
            return circuit.find_most_probable_states(probabilities)
        return circuit.sample_states(probabilities, rng)


def compute_sample_counts(incomplete_weights: FloatArray) -> IntArray:
    """Return the number of completions to sample for each distinct row, which is at least 1.

    ``incomplete_weights`` holds the weight of each row, or 0 for a row that needs no sampling.
    """
    samples_per_unit_weight = min(_MAX_SAMPLES_PER_ROW, _MAX_SAMPLED_ROWS / incomplete_weights.sum())
    return np.maximum(1, incomplete_weights * samples_per_unit_weight).astype(int)
