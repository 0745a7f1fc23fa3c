"""The joint distribution of a conditional Gaussian network: log-likelihood, imputation, prediction and moments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, IntArray, MixedParameters
from pgmpy_lci.conversion.conditional_gaussian import compute_total_effects, read_mixed_network
from pgmpy_lci.conversion.gaussian import compute_joint_mean
from pgmpy_lci.conversion.tabular import compute_cpt
from pgmpy_lci.data.assignment import ImputedValues, extract_imputed_states, extract_imputed_values
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.unique_rows import find_unique_rows
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts
from pgmpy_lci.likelihoods.discrete.elimination import LOG_ZERO, RowCircuit
from pgmpy_lci.likelihoods.discrete.fit import CPT_TOO_LARGE_HINT
from pgmpy_lci.likelihoods.gaussian.conditioning import Expectation, StructuralEquations
from pgmpy_lci.likelihoods.level_basis import build_indicator_matrix
from pgmpy_lci.likelihoods.mixed.encoded_data import EncodedData
from pgmpy_lci.likelihoods.mixed.mixture_expansion import TERMS_PER_CHUNK, MixtureExpansion, iter_group_chunks
from pgmpy_lci.likelihoods.mixed.sampling import CenteredParameters, StateSampler, sample_missing_values
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask
from pgmpy_lci.structure.partitioned_dag import PartitionedDag, get_level_indices

_ROWS_PER_CIRCUIT = 2**13


@dataclass(frozen=True)
class ConditionalGaussian:
    partitioned_dag: PartitionedDag
    parameters: MixedParameters

    @classmethod
    def from_network(cls, network: Any) -> ConditionalGaussian:
        snapshot = pgmpy_interop.read_graph(network)
        return cls(*read_mixed_network(Dag.from_parents(snapshot.nodes, snapshot.predecessors), snapshot.cpds))

    @cached_property
    def structural_equations(self) -> StructuralEquations:
        """The structural equations of the continuous nodes when all level effects are 0."""
        return StructuralEquations.from_regressions(self.partitioned_dag.continuous_dag, self.parameters.regressions)

    def center_at(self, center: FloatArray) -> CenteredParameters:
        """Return the parameters of this distribution after ``center`` is subtracted from the continuous nodes."""
        centered_equations = self.structural_equations.center_at(center)
        return CenteredParameters(self._cpt_entries, centered_equations, self.parameters.effects)

    def compute_expectation(self, expansion: MixtureExpansion) -> Expectation:
        """Condition each term of ``expansion`` on its observed continuous values."""
        centered_equations = self.structural_equations.center_at(expansion.groups.center)
        return expansion.compute_expectation(centered_equations, self.parameters.effects)

    def score_dataset(self, dataset: Dataset) -> float:
        """Return the log-likelihood of the observed values in ``dataset``."""
        states = dict(zip(self.partitioned_dag.discrete_dag.nodes, self.parameters.states, strict=True))
        return self.compute_log_likelihood(GroupedStatistics.from_dataset(dataset, states, states).with_states(states))

    def compute_log_likelihood(self, groups: GroupedStatistics) -> float:
        """Return the log-likelihood of ``groups``, which is −inf if the states of any group have probability 0."""
        log_likelihood = 0.0
        for expansion in self._iter_expansions(groups):
            log_priors = expansion.circuit.evaluate_rows(self._cpt_entries)[0]
            if (expansion.compute_group_maxima(log_priors) < LOG_ZERO / 2).any():
                return -np.inf
            log_likelihood += expansion.compute_posterior(self.compute_expectation(expansion), log_priors)[0]
        return log_likelihood

    def impute_missing(self, frame: pd.DataFrame, rng: np.random.Generator | None = None) -> ImputedValues:
        """Return imputed values for ``frame``: each row's jointly most probable states and its conditional means.

        If ``rng`` is given, sample the missing values from their conditional distribution instead.
        """
        partitioned_dag, states = self.partitioned_dag, self.parameters.states
        codes, values = encoded_data = EncodedData.from_frame(frame, partitioned_dag, states)
        discrete_missing_mask = codes < 0
        continuous_missing_mask = np.isnan(values)
        incomplete_rows = encoded_data.find_incomplete_rows()
        counts = Counts(
            partitioned_dag.discrete_dag.nodes, states, codes[:, incomplete_rows], np.ones(len(incomplete_rows))
        )
        rows = GroupedStatistics.from_individual_rows(partitioned_dag.full_dag.nodes, counts, values[incomplete_rows])

        if rng is None:
            predictions = [self._predict_missing(expansion) for expansion in self._iter_expansions(rows)]
            codes[:, incomplete_rows] = np.concatenate([chunk_codes for chunk_codes, _ in predictions], axis=1)
            completed_values = np.concatenate([chunk_values for _, chunk_values in predictions])
        else:
            (sample,) = sample_missing_values(partitioned_dag, rows, [self.center_at(rows.center)], rng)
            codes.T[discrete_missing_mask.T] = sample.codes
            rows.means[continuous_missing_mask[incomplete_rows]] = sample.continuous_values
            completed_values = rows.means + rows.center
        discrete_imputations = extract_imputed_states(discrete_missing_mask, codes, states)
        continuous_imputations = extract_imputed_values(continuous_missing_mask, completed_values, incomplete_rows)
        return partitioned_dag.merge_mappings(discrete_imputations, continuous_imputations)

    def sample_states(self, groups: GroupedStatistics, rng: np.random.Generator) -> IntArray:
        """Return codes of shape (discrete nodes, groups), with missing states sampled given the observed values."""
        parameters = self.center_at(groups.center)
        return np.concatenate(
            [
                StateSampler(self.partitioned_dag, chunk).sample_codes(parameters, rng)
                for chunk in iter_group_chunks(self.partitioned_dag, groups)
            ],
            axis=1,
        )

    def sum_missing_states(self, codes: IndexArray, factor_mask: BoolArray) -> FloatArray:
        """Return the log of the product of the CPTs in ``factor_mask``, summed over the states whose code is −1.

        Both arguments have shape (discrete nodes, rows).
        """
        log_sums = self._map_circuits(codes, factor_mask, lambda circuit: circuit.evaluate_rows(self._cpt_entries)[0])
        return np.where(log_sums < LOG_ZERO / 2, -np.inf, log_sums)

    def sample_missing_states(self, codes: IndexArray, factor_mask: BoolArray, rng: np.random.Generator) -> IndexArray:
        """Return ``codes`` with each −1 sampled, in proportion to the product of the CPTs in ``factor_mask``."""
        return self._map_circuits(codes, factor_mask, lambda circuit: circuit.sample_states(self._cpt_entries, rng))

    def _map_circuits(self, codes: IndexArray, factor_mask: BoolArray, function: Callable[[RowCircuit], Any]) -> Any:
        """Concatenate ``function`` of the circuits of chunks of rows, so that the size limits apply only per row."""
        dag, results, start, step = self.partitioned_dag.discrete_dag, [], 0, _ROWS_PER_CIRCUIT
        while start < codes.shape[1]:
            rows = slice(start, start + step)
            try:
                circuit = RowCircuit(dag, self._cardinalities, codes[:, rows], factor_mask[:, rows])
            except EstimationError:
                if (row_count := codes[:, rows].shape[1]) == 1:
                    raise
                step = max(row_count // 16, 1)
            else:
                results.append(function(circuit))
                start += step
        return np.concatenate(results, axis=-1)

    def compute_conditional_means(self, codes: IntArray) -> FloatArray:
        """Return the means given ``codes``, of shape (rows, continuous nodes). A missing state adds no effect."""
        base_mean = compute_joint_mean(self.partitioned_dag.continuous_dag, self.parameters.regressions)
        return base_mean + build_indicator_matrix(codes, self._cardinalities) @ self._total_effects

    def impute_continuous(self, values: FloatArray, means: FloatArray) -> FloatArray:
        """Return ``values`` with each NaN replaced by its conditional mean, for rows whose means are ``means``."""
        return means + self.structural_equations.impute_missing(values - means)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the covariance of the continuous nodes, marginalized over the discrete nodes."""
        dag, cpts = self.partitioned_dag.discrete_dag, self.parameters.cpts
        mean = compute_joint_mean(self.partitioned_dag.continuous_dag, self.parameters.regressions)
        covariance = self.structural_equations.compute_covariance(self.partitioned_dag.continuous_dag.order)
        marginals = {u: compute_cpt(dag, cpts, u, (), CPT_TOO_LARGE_HINT) for u in self._discrete_parents}
        centered_effects = {}
        for u, marginal in marginals.items():
            effects = self._total_effects[get_level_indices([u], self._cardinalities)]
            mean += marginal @ effects
            centered_effects[u] = effects - marginal @ effects
        for u in marginals:
            for v, marginal in marginals.items():
                u_given_v = np.eye(len(marginal)) if u == v else compute_cpt(dag, cpts, u, (v,), CPT_TOO_LARGE_HINT)
                covariance += centered_effects[u].T @ (u_given_v * marginal) @ centered_effects[v]
        return mean, covariance

    def _predict_missing(self, expansion: MixtureExpansion) -> tuple[IntArray, FloatArray]:
        """Return the jointly most probable codes, and the continuous values with conditional means imputed.

        The shapes are (discrete nodes, groups) and (groups, continuous nodes).
        """
        log_densities = expansion.compute_log_densities(self.compute_expectation(expansion))
        full_circuit = self._build_full_circuit(expansion.codes)
        max_log_priors = full_circuit.compute_max_log_probabilities(self._cpt_entries)
        best_terms = expansion.find_best_terms(log_densities + max_log_priors)
        log_priors = expansion.circuit.evaluate_rows(self._cpt_entries)[0]
        responsibilities = expansion.normalize_by_group(log_densities + log_priors)[1]

        # A state that is still missing is not coupled, so it has no effect on any observed continuous value. It
        # contributes its mean effect to the missing continuous values.
        values = (expansion.groups.means + expansion.groups.center)[expansion.group_by_term]
        means = self.compute_conditional_means(expansion.codes)
        for u in self._discrete_parents:
            if len(term_indices := np.flatnonzero(expansion.codes[u] < 0)):
                means[term_indices] += self._compute_mean_effects(u, expansion.codes[:, term_indices])
        completed_values = expansion.sum_by_group(self.impute_continuous(values, means) * responsibilities[:, None])
        return full_circuit.find_most_probable_states(self._cpt_entries)[:, best_terms], completed_values

    def _compute_mean_effects(self, u: int, codes: IntArray) -> FloatArray:
        """Return the expected total effects of discrete node ``u``, of shape (rows, continuous nodes).

        ``u`` is missing in every row of ``codes``, and the expectation is conditional on the row's other states.
        """
        dag, cardinality = self.partitioned_dag.discrete_dag, self._cardinalities[u]
        keys = (
            (node_codes + 1, state_count + 1)
            for node_codes, state_count in zip(codes, self._cardinalities, strict=True)
        )
        group_indices, representative_indices = find_unique_rows(keys, codes.shape[1])
        effects, mean_effects = self._total_effects[get_level_indices([u], self._cardinalities)], []
        chunk_count = 1 + len(representative_indices) * cardinality // TERMS_PER_CHUNK
        for chunk in np.array_split(representative_indices, chunk_count):
            candidate_codes = np.repeat(codes[:, chunk], cardinality, axis=1)
            candidate_codes[u] = np.tile(np.arange(cardinality), len(chunk))
            ancestral_mask = compute_ancestral_mask(dag, (candidate_codes >= 0).T)
            circuit = RowCircuit(dag, self._cardinalities, candidate_codes, ancestral_mask)
            log_probabilities = circuit.evaluate_rows(self._cpt_entries)[0]
            mean_effects.append(special.softmax(log_probabilities.reshape(-1, cardinality), axis=1) @ effects)
        return np.concatenate(mean_effects)[group_indices]

    def _iter_expansions(self, groups: GroupedStatistics) -> Iterator[MixtureExpansion]:
        return (
            MixtureExpansion(self.partitioned_dag, chunk) for chunk in iter_group_chunks(self.partitioned_dag, groups)
        )

    def _build_full_circuit(self, codes: IntArray) -> RowCircuit:
        """Return a circuit over all discrete nodes, including missing ones that have no observed descendant."""
        active_mask = np.ones(codes.shape, dtype=bool)
        return RowCircuit(self.partitioned_dag.discrete_dag, self._cardinalities, codes, active_mask)

    @cached_property
    def _cpt_entries(self) -> FloatArray:
        return flatten_cpts(self.parameters.cpts)

    @cached_property
    def _cardinalities(self) -> list[int]:
        return list(map(len, self.parameters.states))

    @cached_property
    def _discrete_parents(self) -> list[int]:
        """The discrete nodes that have a continuous child."""
        return sorted(set[int]().union(*self.partitioned_dag.discrete_parents))

    @cached_property
    def _total_effects(self) -> FloatArray:
        return compute_total_effects(
            self.partitioned_dag.continuous_dag, self.parameters.regressions, self.parameters.effects
        )
