"""EM for incomplete mixed data in which missing states couple the discrete and the continuous part."""

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.likelihoods.discrete.em import DiscreteEM
from pgmpy_lci.likelihoods.em import EStep, concatenate_e_steps
from pgmpy_lci.likelihoods.gaussian.conditioning import Expectation
from pgmpy_lci.likelihoods.mixed.em import RegressionEM, RowScores
from pgmpy_lci.likelihoods.mixed.mixture_expansion import MixtureExpansion


class CoupledEM(DiscreteEM):
    """Joint EM for the discrete and continuous parts, for data whose missing states couple them.

    The parameter vector lists the square roots of the CPT entries, then the regression parameters.
    """

    def __init__(self, expansion: MixtureExpansion, equivalent_sample_size: float) -> None:
        partitioned_dag = expansion.partitioned_dag
        super().__init__(
            partitioned_dag.discrete_dag,
            expansion.groups.counts,
            equivalent_sample_size,
            expansion.coupling.ancestral_mask[partitioned_dag.discrete_indices],
        )
        self._expansion, self.regression_em = expansion, RegressionEM(expansion)

    @property
    def cost_ns(self) -> float:
        return self._expansion.circuit.cost_ns + self.regression_em.cost_ns

    def initialize_extra_parameters(self, rng: np.random.Generator | None = None) -> FloatArray:
        return self.regression_em.initialize_parameters(rng)

    def run_e_step(self, parameter_vector: FloatArray) -> EStep:
        regression_parameters = self.get_extra_parameters(parameter_vector)
        expectation = self.regression_em.compute_expectation(regression_parameters)
        sqrt_entries = parameter_vector[: len(parameter_vector) - len(regression_parameters)]
        log_likelihood, responsibilities, expected_counts = self._compute_posterior(
            self.replace_zeros(sqrt_entries), expectation
        )
        return concatenate_e_steps(
            self.build_cpt_e_step(sqrt_entries, log_likelihood, expected_counts),
            self.regression_em.build_e_step(regression_parameters, expectation, 0, responsibilities),
        )

    def compute_expected_counts(self, parameter_vector: FloatArray) -> FloatArray:
        expectation = self.regression_em.compute_expectation(self.get_extra_parameters(parameter_vector))
        return self._compute_posterior(parameter_vector, expectation)[2]

    def score_rows(self, parameter_vector: FloatArray, expansion: MixtureExpansion) -> RowScores:
        """Return the score and the expected regressors of each row of ``expansion``. The CPT scores come first."""
        probabilities = self.compute_probabilities(self.replace_zeros(parameter_vector))
        log_priors = expansion.circuit.evaluate_rows(probabilities)[0]
        regression_parameters = self.get_extra_parameters(parameter_vector)
        regression_scores = self.regression_em.score_rows(regression_parameters, expansion, log_priors)
        term_scores = self.compute_cpt_scores(parameter_vector, expansion.circuit)
        cpt_scores = regression_scores.responsibility_matrix @ term_scores
        return regression_scores._replace(scores=np.column_stack([cpt_scores, regression_scores.scores]))

    def compute_log_likelihood(self, parameter_vector: FloatArray) -> float:
        expectation = self.regression_em.compute_expectation(self.get_extra_parameters(parameter_vector))
        return self._compute_posterior(parameter_vector, expectation)[0]

    def describe_unconverged_nodes(self, gradient: FloatArray) -> str:
        regression_gradient = self.get_extra_parameters(gradient)
        is_regression_steepest = len(regression_gradient) and abs(regression_gradient).max() == abs(gradient).max()
        if is_regression_steepest:
            return self.regression_em.describe_unconverged_nodes(regression_gradient)
        return super().describe_unconverged_nodes(gradient)

    def _compute_posterior(
        self, parameter_vector: FloatArray, expectation: Expectation
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the log-likelihood, the responsibility of each term, and the expected count of each CPT entry."""
        expansion = self._expansion
        log_priors, compute_expected_counts = expansion.circuit.evaluate_rows(
            self.compute_probabilities(parameter_vector)
        )
        log_likelihood, responsibilities = expansion.compute_posterior(expectation, log_priors)
        term_weights = responsibilities * expansion.groups.weights[expansion.group_by_term]
        return log_likelihood, responsibilities, compute_expected_counts(term_weights)
