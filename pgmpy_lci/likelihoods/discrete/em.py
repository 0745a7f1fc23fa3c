"""EM for discrete data with missing values under any DAG."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts
from pgmpy_lci.likelihoods.discrete.elimination import Circuit, RowCircuit
from pgmpy_lci.likelihoods.em import LOOSE_TOLERANCE, EStep, format_largest_gradient_nodes, run_accelerated_em
from pgmpy_lci.likelihoods.information import Uncertainty, invert_observed_information
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask

_TOLERANCE = 1e-14  # gives probabilities with about seven significant digits
_UNACCELERATED_ITERATION_COUNT = 10
_JITTER = 0.05
_MIN_POSITIVE_VALUE = 1e-100  # replaces 0, whose logarithm is not finite
_MIN_SUPPORTED_COUNT = 1e-9  # expected count of a CPT column below which its probabilities are unidentified
_MIN_COLUMN_WEIGHT = 0.01  # bounds the step size in CPT columns whose expected count is near 0

# A probability below _BOUNDARY_THRESHOLD is reset to _RESET_PROBABILITY if the derivative of the log-likelihood with
# respect to it exceeds _MIN_RESET_GRADIENT, in units of the smallest row weight.
_BOUNDARY_THRESHOLD, _MIN_RESET_GRADIENT, _RESET_PROBABILITY = 1e-6, 1e-3, 1e-3
_MAX_RESET_ROUNDS = 30

# A variable that is missing in more than this fraction of the rows whose likelihood depends on it acts as a latent
# class variable, which causes local maxima.
_LATENT_MISSING_FRACTION = 1 / 3
_EQUAL_MAXIMA_TOLERANCE = 1e-5  # log-likelihood per unit weight
_RESTART_SMOOTHING = 0.01  # added to the best probabilities, for a restart near them
_MIN_AGREEING_STARTS = 6  # restarts stop if this many initial starts all reach the same maximum
_MAX_STALLED_RESTARTS = 30  # otherwise they stop after this many consecutive restarts without improvement
_MAX_RESTART_COST_NS = 4e9  # total over all restarts


class DiscreteEM:
    """EM for a discrete network.

    The parameter vector holds the square roots of all CPT entries, up to a scale factor for each CPT column. A
    probability of 0 is then an interior maximum, not a boundary that EM approaches only in the limit.
    ``equivalent_sample_size`` is divided evenly over the entries of each CPT.

    A subclass may append extra parameters to the vector, and pass an ``ancestral_mask`` that includes the values on
    which those parameters depend.
    """

    def __init__(
        self, dag: Dag, counts: Counts, equivalent_sample_size: float = 0, ancestral_mask: BoolArray | None = None
    ) -> None:
        self.dag, self.counts = dag, counts
        if ancestral_mask is None:
            ancestral_mask = compute_ancestral_mask(dag, counts.observed_mask)
        self.ancestral_mask = ancestral_mask
        self._cpt_shapes = [[counts.cardinalities[u] for u in dag.get_family(v)] for v in range(len(dag.nodes))]
        self._cpt_sizes = np.array([prod(shape) for shape in self._cpt_shapes])
        self._pseudo_counts = np.repeat(equivalent_sample_size / self._cpt_sizes, self._cpt_sizes)
        self._total_weight = counts.weighted_row_count + equivalent_sample_size
        self._min_row_weight = counts.weights.min(initial=np.inf)  # the unit of the count thresholds

        # Index the columns of all CPTs consecutively, and map each entry to its column.
        column_counts = self._cpt_sizes // counts.cardinalities
        column_offsets = np.cumsum(column_counts) - column_counts
        cpt_layouts = zip(column_offsets, column_counts, counts.cardinalities, strict=True)
        self._column_by_entry = flatten_cpts(
            np.tile(offset + np.arange(column_count), cardinality) for offset, column_count, cardinality in cpt_layouts
        ).astype(int)

    @cached_property
    def circuit(self) -> Circuit:
        return Circuit(self.dag, self.counts.cardinalities, self.counts.codes, self.counts.weights, self.ancestral_mask)

    @property
    def cost_ns(self) -> float:
        """The estimated cost of one E-step."""
        return self.circuit.cost_ns

    def maximize_likelihood(self, approximate: bool) -> tuple[FloatArray, int]:
        """Return the parameter vector at the maximum, and the number of iterations."""
        family_counts = [
            self.counts.compute_contingency_table(self.dag.get_family(v)) for v in range(len(self._cpt_sizes))
        ]
        # Smooth the counts, since EM never leaves a zero, and add jitter, since a symmetric start can be a saddle.
        rng = np.random.default_rng(0)
        smoothed_counts = flatten_cpts(family_counts) / self._min_row_weight + 0.5
        initial_entries = smoothed_counts * rng.lognormal(0, _JITTER, len(smoothed_counts))
        initial_vector = self.build_parameter_vector(initial_entries, self.initialize_extra_parameters())
        iteration_count = 0
        if self._latent_class_variables and not approximate:
            initial_vector, iteration_count = self._run_restarts(initial_vector, smoothed_counts, rng)
        parameter_vector, final_iteration_count = self._maximize_with_resets(initial_vector, approximate)
        return parameter_vector, iteration_count + final_iteration_count

    def initialize_extra_parameters(self, rng: np.random.Generator | None = None) -> FloatArray:
        """Return initial values of a subclass's extra parameters, which are random if ``rng`` is passed."""
        return np.zeros(0)

    def build_parameter_vector(self, cpt_entries: FloatArray, extra_parameters: FloatArray) -> FloatArray:
        """Return the parameter vector for ``cpt_entries``, which need not be normalized, and ``extra_parameters``."""
        return np.concatenate([np.sqrt(cpt_entries / self._sum_columns(cpt_entries)), extra_parameters])

    def compute_probabilities(self, parameter_vector: FloatArray) -> FloatArray:
        """Return the normalized entries of all CPTs as one vector."""
        squares = parameter_vector[: len(self._column_by_entry)] ** 2
        return squares / self._sum_columns(squares)

    def get_extra_parameters(self, parameter_vector: FloatArray) -> FloatArray:
        return parameter_vector[len(self._column_by_entry) :]

    def compute_expected_counts(self, parameter_vector: FloatArray) -> FloatArray:
        """Return the expected count of each CPT entry."""
        return self.circuit.compute_expectation(self.compute_probabilities(parameter_vector))[1]

    def build_cpts(self, parameter_vector: FloatArray) -> list[FloatArray]:
        """Return the CPTs, with 0 in the columns whose expected count is negligible."""
        probabilities = self.compute_probabilities(parameter_vector)
        return self.split_into_cpts(probabilities * self.compute_support_mask(parameter_vector))

    def compute_log_likelihood(self, parameter_vector: FloatArray) -> float:
        return self.circuit.compute_log_likelihood(self.compute_probabilities(parameter_vector))

    def _maximize_with_resets(self, initial_vector: FloatArray, approximate: bool) -> tuple[FloatArray, int]:
        """Run EM to a maximum, and return the parameter vector and the number of iterations.

        A probability near 0 changes too slowly for the convergence test to detect, even if it should increase. Such
        probabilities are reset to a larger value, and EM is resumed.
        """
        iteration_count = 0
        for _ in range(_MAX_RESET_ROUNDS):
            parameter_vector, round_iteration_count = run_accelerated_em(
                self.run_e_step,
                initial_vector,
                _TOLERANCE,
                self.describe_unconverged_nodes,
                1 if iteration_count else _UNACCELERATED_ITERATION_COUNT,
                approximate,
            )
            iteration_count += round_iteration_count
            probabilities = self.compute_probabilities(parameter_vector).clip(_MIN_POSITIVE_VALUE)
            clipped_vector = self.build_parameter_vector(probabilities, self.get_extra_parameters(parameter_vector))
            expected_counts = self.compute_expected_counts(clipped_vector) + self._pseudo_counts
            gradient = expected_counts / probabilities - self._sum_columns(expected_counts)
            reset_mask = (probabilities < _BOUNDARY_THRESHOLD) & (gradient > _MIN_RESET_GRADIENT * self._min_row_weight)
            if not reset_mask.any():
                return parameter_vector, iteration_count
            initial_vector = self.build_parameter_vector(
                np.where(reset_mask, _RESET_PROBABILITY, probabilities), self.get_extra_parameters(parameter_vector)
            )
        raise EstimationError(
            f"EM did not converge in {_MAX_RESET_ROUNDS} rounds: probabilities of "
            f"{self.describe_unconverged_nodes(gradient * reset_mask)} repeatedly decreased to 0 and increased again. "
            "Use fewer edges at these nodes, or a positive equivalent_sample_size."
        )

    def _run_restarts(
        self, initial_vector: FloatArray, smoothed_counts: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, int]:
        """Run EM with a loose tolerance from seeded starts. Return the best vector and its iteration count."""
        best_vector, best_iteration_count = run_accelerated_em(
            self.run_e_step,
            initial_vector,
            LOOSE_TOLERANCE,
            self.describe_unconverged_nodes,
            _UNACCELERATED_ITERATION_COUNT,
        )
        log_likelihoods = [self.run_e_step(best_vector).log_likelihood]
        stall_count = 0
        total_cost_ns = best_iteration_count * self.cost_ns
        margin = _EQUAL_MAXIMA_TOLERANCE * self.counts.weighted_row_count
        while stall_count < _MAX_STALLED_RESTARTS and total_cost_ns < _MAX_RESTART_COST_NS:
            cpt_entries = self._sample_restart_entries(
                len(log_likelihoods), self.compute_probabilities(best_vector), smoothed_counts, rng
            )
            restart_vector = self.build_parameter_vector(cpt_entries, self.initialize_extra_parameters(rng))
            try:
                parameter_vector, iteration_count = run_accelerated_em(
                    self.run_e_step,
                    restart_vector,
                    LOOSE_TOLERANCE,
                    self.describe_unconverged_nodes,
                    _UNACCELERATED_ITERATION_COUNT,
                )
                log_likelihood = self.run_e_step(parameter_vector).log_likelihood
            except EstimationError:  # EM reaches no maximum from this start
                parameter_vector, iteration_count, log_likelihood = best_vector, best_iteration_count, -np.inf
            stall_count, total_cost_ns = stall_count + 1, total_cost_ns + iteration_count * self.cost_ns
            if log_likelihood > max(log_likelihoods) + margin:
                best_vector, best_iteration_count, stall_count = parameter_vector, iteration_count, 0
            log_likelihoods.append(log_likelihood)
            if len(log_likelihoods) == _MIN_AGREEING_STARTS and np.ptp(log_likelihoods) < margin:
                break
        probabilities = self.compute_probabilities(best_vector).clip(_MIN_POSITIVE_VALUE)
        return self.build_parameter_vector(probabilities, self.get_extra_parameters(best_vector)), best_iteration_count

    def _sample_restart_entries(
        self, restart_index: int, best_probabilities: FloatArray, smoothed_counts: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Return unnormalized CPT entries for a restart.

        Restarts cycle through a sample from the posterior given the complete rows, a uniform sample of CPTs, and
        ``best_probabilities`` with two latent classes swapped. Local maxima differ in how they cluster the rows, and in
        how they match the clusters to the few observed labels.
        """
        if restart_index % 3 == 1:
            return rng.gamma(smoothed_counts).clip(_RESET_PROBABILITY)
        if restart_index % 3 == 2:
            return rng.exponential(size=len(best_probabilities)).clip(_RESET_PROBABILITY)
        v = int(rng.choice(self._latent_class_variables))
        permutation = np.arange(self.counts.cardinalities[v])
        state_pair = rng.choice(permutation, 2, replace=False)
        permutation[state_pair] = state_pair[::-1]
        cpts = self.split_into_cpts(best_probabilities + _RESTART_SMOOTHING)
        for u in (v, *self.dag.children[v]):
            cpts[u] = cpts[u].take(permutation, axis=(u, *self.dag.parents[u]).index(v))
        return flatten_cpts(cpts)

    @cached_property
    def _latent_class_variables(self) -> list[int]:
        """The variables that are missing so often that the likelihood may have several local maxima."""
        node_count, counts = len(self.dag.nodes), self.counts
        # The log-likelihood of the saturated model is concave.
        if self.dag.edge_count == node_count * (node_count - 1) // 2 and not len(self.initialize_extra_parameters()):
            return []
        ancestral_counts = self.ancestral_mask @ counts.weights
        is_often_missing = counts.weighted_observed_counts < (1 - _LATENT_MISSING_FRACTION) * ancestral_counts
        return [v for v in range(node_count) if is_often_missing[v] and counts.cardinalities[v] > 1]

    def describe_unconverged_nodes(self, gradient: FloatArray) -> str:
        node_by_entry = np.repeat(np.arange(len(self._cpt_sizes)), self._cpt_sizes)
        return format_largest_gradient_nodes(self.dag, node_by_entry, gradient[: len(node_by_entry)])

    def compute_uncertainty(
        self, parameter_vector: FloatArray, apply_extra_jacobian: Callable[[FloatArray], FloatArray] = np.asarray
    ) -> Uncertainty:
        """Return the uncertainty of the CPT entries, followed by any extra estimates, at a maximum.

        ``apply_extra_jacobian`` maps a step in the extra parameters to the first-order change in the extra estimates.
        """
        sqrt_entries = parameter_vector[: len(self._column_by_entry)]

        def apply_jacobian(step: FloatArray) -> FloatArray:
            cpt_step = step[: len(sqrt_entries)]
            column_products = self._sum_columns(sqrt_entries * cpt_step)
            probability_change = 2 * sqrt_entries * (cpt_step - sqrt_entries * column_products)
            return np.concatenate([probability_change, apply_extra_jacobian(self.get_extra_parameters(step))])

        # The circuit does not cover a subclass's extra parameters, whose information comes from finite differences.
        has_extra_parameters = len(parameter_vector) > len(sqrt_entries)
        compute_information = None if has_extra_parameters else partial(self._compute_information, parameter_vector)
        uncertainty = invert_observed_information(
            self.run_e_step, parameter_vector, apply_jacobian, self.cost_ns, compute_information
        )
        uncertainty.unidentified_mask[: len(sqrt_entries)] |= ~self.compute_support_mask(parameter_vector)
        return uncertainty

    def _compute_information(self, parameter_vector: FloatArray, directions: FloatArray) -> FloatArray:
        """Return the observed information in the basis of the diagonal matrix ``directions``, by Louis's identity.

        For a CPT column x with total count N, the complete-data log-likelihood is Σ nᵢ log xᵢ² − N log |x|².
        """
        sqrt_entries = self.replace_zeros(parameter_vector)
        squared_norms = self._sum_columns(sqrt_entries**2)
        probabilities = sqrt_entries**2 / squared_norms
        counts = self.circuit.compute_expectation(probabilities)[1] + self._pseudo_counts
        column_totals, norm_gradients = self._sum_columns(counts), 2 * sqrt_entries / squared_norms

        # The score is linear in the counts: 2 nᵢ / xᵢ − 2 N xᵢ / |x|².
        column_indicators = self._build_column_indicators()
        count_gradients = (
            sparse.diags_array(2 / sqrt_entries) - (column_indicators @ column_indicators.T) * norm_gradients[:, None]
        )
        score_covariance = count_gradients @ (count_gradients @ self.circuit.compute_count_covariance(probabilities)).T

        # The scale of a column changes no probability. Its information is set to 1, so that it is no null direction.
        step_sizes = directions.diagonal()
        column_weights = 1 / (squared_norms * step_sizes**2) - 4 * column_totals / squared_norms**2
        column_vectors = column_indicators * sqrt_entries[:, None]
        column_blocks = ((column_vectors * column_weights[:, None]) @ column_vectors.T).tocoo()
        information = np.negative(score_covariance, out=score_covariance)
        information[column_blocks.coords] += column_blocks.data
        information[np.diag_indices(len(counts))] += 2 * (counts / sqrt_entries**2 + column_totals / squared_norms)
        information *= step_sizes
        information *= step_sizes[:, None]
        return information

    def _build_column_indicators(self) -> Any:
        """Return the sparse matrix of shape (CPT entries, CPT columns) that marks each entry's column."""
        entry_count = len(self._column_by_entry)
        return sparse.csr_array((np.ones(entry_count), (np.arange(entry_count), self._column_by_entry)))

    def compute_cpt_scores(self, parameter_vector: FloatArray, circuit: RowCircuit) -> FloatArray:
        """Return the gradient of each row's log-likelihood in the CPT parameters, of shape (rows, CPT entries).

        Each CPT column of ``parameter_vector`` must have norm 1.
        """
        sqrt_entries = self.replace_zeros(parameter_vector[: len(self._column_by_entry)])
        expected_counts = circuit.compute_row_expected_counts(sqrt_entries**2)
        column_indicators = self._build_column_indicators()
        return 2 * (
            expected_counts.toarray() / sqrt_entries
            - (expected_counts @ column_indicators).toarray()[:, self._column_by_entry] * sqrt_entries
        )

    def compute_support_mask(self, parameter_vector: FloatArray) -> BoolArray:
        """Return a mask of the CPT entries whose column has a non-negligible expected count, including the prior."""
        column_totals = self._sum_columns(self.compute_expected_counts(parameter_vector) + self._pseudo_counts)
        return column_totals > _MIN_SUPPORTED_COUNT * self._min_row_weight

    def split_into_cpts(self, cpt_entries: NDArray[Any]) -> list[FloatArray]:
        """Reshape the vector ``cpt_entries`` into one array for each node."""
        flat_cpts = np.split(cpt_entries, np.cumsum(self._cpt_sizes)[:-1])
        return [flat_cpt.reshape(shape) for flat_cpt, shape in zip(flat_cpts, self._cpt_shapes, strict=True)]

    def _sum_columns(self, cpt_entries: FloatArray) -> FloatArray:
        """Return, for each of ``cpt_entries``, the sum of its CPT column."""
        return np.bincount(self._column_by_entry, cpt_entries)[self._column_by_entry]

    def run_e_step(self, parameter_vector: FloatArray) -> EStep:
        probabilities = self.compute_probabilities(self.replace_zeros(parameter_vector))
        return self.build_cpt_e_step(parameter_vector, *self.circuit.compute_expectation(probabilities))

    def replace_zeros(self, sqrt_entries: FloatArray) -> FloatArray:
        """Return ``sqrt_entries`` with values of negligible magnitude replaced by a tiny positive value."""
        return np.where(abs(sqrt_entries) > _MIN_POSITIVE_VALUE, sqrt_entries, _MIN_POSITIVE_VALUE)

    def build_cpt_e_step(
        self, parameter_vector: FloatArray, log_likelihood: float, expected_counts: FloatArray
    ) -> EStep:
        """Return the E-step for the CPT parameters, including the prior.

        ``log_likelihood`` and ``expected_counts`` must be evaluated at ``replace_zeros(parameter_vector)``.
        """
        sqrt_entries = self.replace_zeros(parameter_vector)
        squared_norms = self._sum_columns(sqrt_entries**2)
        probabilities = sqrt_entries**2 / squared_norms
        expected_counts = expected_counts + self._pseudo_counts
        column_totals = self._sum_columns(expected_counts)
        gradient = 2 * (expected_counts / sqrt_entries - column_totals * sqrt_entries / squared_norms)
        updated_probabilities = np.divide(
            expected_counts, column_totals, out=probabilities.copy(), where=column_totals > 0
        )
        scale = np.sqrt(squared_norms / (4 * (column_totals + _MIN_COLUMN_WEIGHT * self._min_row_weight)))
        log_likelihood += float(self._pseudo_counts @ np.log(probabilities))

        def run_m_step() -> FloatArray:
            return np.copysign(np.sqrt(updated_probabilities), sqrt_entries) * np.sqrt(squared_norms)

        return EStep(
            parameter_vector,
            log_likelihood,
            self._total_weight,
            gradient,
            run_m_step,
            apply_covariance_factor=scale.__mul__,
            whiten=scale.__mul__,
        )
