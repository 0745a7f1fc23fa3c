"""The uncertainty of the CPT entries of a discrete fit, in the order of its summary."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts, flatten_cpts_by_column, pad_cpts, select_cpt_states
from pgmpy_lci.likelihoods.discrete.elimination import RowCircuit
from pgmpy_lci.likelihoods.discrete.em import DiscreteEM
from pgmpy_lci.likelihoods.discrete.fit import DiscreteFit
from pgmpy_lci.likelihoods.information import Uncertainty
from pgmpy_lci.likelihoods.sandwich import Influence
from pgmpy_lci.structure.dag import compute_ancestral_mask


class ClosedFormCPTEstimates:
    """The estimates of CPTs fitted in closed form, whose columns are independent multinomials."""

    def __init__(self, fit: DiscreteFit, family_counts: list[FloatArray], estimate_indices: IndexArray) -> None:
        self._fit, self.estimate_indices = fit, estimate_indices
        # The total of each CPT column includes the pseudo-counts of the prior.
        column_totals = [
            counts.sum(axis=0) + fit.likelihood.equivalent_sample_size / counts[0].size for counts in family_counts
        ]
        self._column_totals = [np.where(totals > 0, totals, np.nan) for totals in column_totals]
        self.values_per_row = 4 * sum(fit.likelihood.counts.cardinalities)

    @cached_property
    def standard_errors(self) -> FloatArray:
        cpts_with_totals = zip(self._fit.cpts, self._column_totals, strict=True)
        return flatten_cpts_by_column(np.sqrt(cpt * (1 - cpt) / totals) for cpt, totals in cpts_with_totals)

    def compute_covariance(self) -> FloatArray:
        blocks = []
        for cpt, totals in zip(self._fit.cpts, self._column_totals, strict=True):
            for probabilities, total in zip(cpt.reshape(len(cpt), -1).T, totals.ravel(), strict=True):
                blocks.append((np.diag(probabilities) - np.outer(probabilities, probabilities)) / total)
        return linalg.block_diag(*blocks)

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        entry_indicators, column_indicators = build_cpt_indicators(self._fit, rows.counts)
        probabilities, standard_errors = flatten_cpts_by_column(self._fit.cpts), self.standard_errors
        scales = np.divide(
            standard_errors,
            probabilities * (1 - probabilities),
            out=np.zeros(len(standard_errors)),
            where=standard_errors > 0,
        )
        shifts = (entry_indicators - column_indicators * probabilities[:, None]) * scales[:, None]
        yield Influence(self.estimate_indices[None], column_indicators, shifts, np.ones((1, len(leverage_weights))))


class IterativeCPTEstimates:
    """The estimates of CPTs fitted by EM."""

    def __init__(self, fit: DiscreteFit, estimate_indices: IndexArray) -> None:
        self._fit, self.estimate_indices, self.values_per_row = fit, estimate_indices, len(estimate_indices)
        self._em = DiscreteEM(fit.dag, fit.likelihood.build_em_counts()[0], fit.likelihood.equivalent_sample_size)
        self._parameter_vector = build_fitted_parameter_vector(fit, self._em, np.zeros(0))
        self._uncertainty = to_summary_order(fit, self._em, self._em.compute_uncertainty(self._parameter_vector))
        self.standard_errors = self._uncertainty.compute_standard_errors()

    def compute_covariance(self) -> FloatArray:
        return self._uncertainty.compute_covariance()

    def iter_influences(self, rows: GroupedStatistics, leverage_weights: FloatArray) -> Iterator[Influence]:
        em, dag = self._em, self._fit.dag
        counts = rows.counts.with_states(em.counts.states_by_name)
        circuit = RowCircuit(dag, counts.cardinalities, counts.codes, compute_ancestral_mask(dag, counts.observed_mask))
        scores = em.compute_cpt_scores(self._parameter_vector, circuit)
        column_indicators = build_cpt_indicators(self._fit, rows.counts)[1]
        influences = self._uncertainty.compute_standardized_influences(scores)
        yield Influence(self.estimate_indices[None], column_indicators, influences, np.ones((1, len(leverage_weights))))


def build_cpt_indicators(fit: DiscreteFit, counts: Counts) -> tuple[Any, Any]:
    """Return two sparse indicator matrices of shape (CPT entries, rows), with the entries in summary order.

    The first marks the rows that observe each entry's states. The second marks those that observe any entry of its
    column.
    """
    entry_coordinates, column_coordinates, entry_count = [], [], 0
    for v, cpt in enumerate(fit.cpts):
        family_codes = counts.codes[[*fit.dag.parents[v], v]]
        rows = np.flatnonzero(family_codes.min(axis=0) >= 0)
        entry_indices = np.ravel_multi_index(tuple(family_codes[:, rows]), (*cpt.shape[1:], len(cpt)))
        column_entries = (entry_indices - entry_indices % len(cpt))[:, None] + np.arange(len(cpt))
        entry_coordinates.append((entry_count + entry_indices, rows))
        column_coordinates.append((entry_count + column_entries.ravel(), rows.repeat(len(cpt))))
        entry_count += cpt.size

    def build_matrix(coordinates_by_node: list[Any]) -> Any:
        entries, rows = map(np.concatenate, zip(*coordinates_by_node, strict=True))
        return sparse.csr_array((np.ones(len(rows)), (entries, rows)), (entry_count, len(counts.weights)))

    return build_matrix(entry_coordinates), build_matrix(column_coordinates)


def build_fitted_parameter_vector(fit: DiscreteFit, em: DiscreteEM, extra_parameters: FloatArray) -> FloatArray:
    """Return the parameter vector of ``em`` for the CPTs of ``fit``, followed by ``extra_parameters``."""
    em_cpts = select_cpt_states(fit.dag, fit.cpts, fit.likelihood.build_em_counts()[1])
    return em.build_parameter_vector(flatten_cpts(em_cpts), extra_parameters)


def to_summary_order(fit: DiscreteFit, em: DiscreteEM, uncertainty: Uncertainty) -> Uncertainty:
    """Reindex ``uncertainty`` from the CPT entries that ``em`` fits to all entries, in summary order.

    Entries that EM excluded are marked as unidentified. Any extra estimates stay after the CPT entries.
    """
    counts, state_indices = fit.likelihood.build_em_counts()
    entry_count = sum(prod(counts.cardinalities[u] for u in fit.dag.get_family(v)) for v in fit.dag.order)
    index_arrays = em.split_into_cpts(np.arange(entry_count))
    padded_indices = pad_cpts(fit.dag, index_arrays, state_indices, fit.likelihood.counts.cardinalities, -1)
    entry_indices = flatten_cpts_by_column(padded_indices).astype(int)
    order = np.r_[entry_indices, entry_count : len(uncertainty.unidentified_mask)]
    return Uncertainty(
        uncertainty.covariance_factor[:, order],
        uncertainty.unidentified_mask[order] | (order < 0),
        uncertainty.directions,
    )
