"""E-steps and M-steps for the regressions of incomplete mixed data under any DAG."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Regression
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.em import EStep, format_largest_gradient_nodes, run_accelerated_em
from pgmpy_lci.likelihoods.gaussian.collinearity import DEVIATION_TOLERANCE
from pgmpy_lci.likelihoods.gaussian.conditioning import Expectation, StructuralEquations, factorize_covariance
from pgmpy_lci.likelihoods.gaussian.em import JITTER, TOLERANCE, UNACCELERATED_ITERATION_COUNT, check_variance_bounded
from pgmpy_lci.likelihoods.information import Uncertainty, invert_observed_information
from pgmpy_lci.likelihoods.mixed.least_squares import (
    NodeFit,
    build_level_basis,
    get_family_columns,
    regress_on_levels,
    select_submatrix,
    to_regressions_and_effects,
)
from pgmpy_lci.likelihoods.mixed.louis import ScoreFactors, compute_observed_information
from pgmpy_lci.likelihoods.mixed.mixture_expansion import MixtureExpansion
from pgmpy_lci.likelihoods.mixed.regressors import Regressors
from pgmpy_lci.structure.dag import compute_ancestral_mask
from pgmpy_lci.structure.partitioned_dag import get_level_indices

_COST_PER_VALUE_NS, _COST_PER_NODE_NS = 50, 2e5  # approximate, for one EM step
# A node's preconditioner is rebuilt once this fraction of its weight has shifted between terms, or once the log(std) of
# a member of its family has changed by this much. A stale preconditioner changes only the rate of convergence.
_MAX_WEIGHT_DRIFT, _MAX_LOG_STD_DRIFT = 0.3, 0.3
_MAX_DENSE_FACTOR_SIZE = 100  # coefficients


class RowScores(NamedTuple):
    """The per-row results of an E-step."""

    scores: FloatArray  # (rows, parameters): the gradient of each row's log-likelihood
    regressors: Regressors  # with missing values replaced by their conditional expectations
    responsibility_matrix: Any  # (rows, terms): sparse, the posterior probability of each term within its row


class RegressionEM:
    """EM for the continuous part.

    The parameter vector lists, for each node, the coefficients of a ``NodeFit`` and then log(std).

    A node's effects are restricted to the basis of the rows that observe it. Its M-step is therefore not least squares
    on all rows that observe it or a descendant. It is an exact line search on those rows, along a direction that is
    preconditioned by the rows that observe the node. This generalized M-step never decreases the likelihood.
    """

    def __init__(self, expansion: MixtureExpansion) -> None:
        self.expansion = expansion
        partitioned_dag, groups = self._partitioned_dag, self._groups = expansion.partitioned_dag, expansion.groups
        # The coefficient matrix has a column for each node. Its rows are the constant, the levels and the nodes.
        self._slope_offset = 1 + sum(groups.counts.cardinalities)
        matrix_rows_by_node = []
        for v, discrete_parents in enumerate(partitioned_dag.discrete_parents):
            family = np.array([*partitioned_dag.continuous_dag.parents[v], v])
            level_indices = get_level_indices(discrete_parents, groups.counts.cardinalities)
            matrix_rows_by_node.append(np.r_[0, 1 + level_indices, self._slope_offset + family])
        parameter_counts = np.array(list(map(len, matrix_rows_by_node)))
        ends = np.cumsum(parameter_counts)
        self._coefficient_slices = [
            slice(start, end - 1) for start, end in zip(ends - parameter_counts, ends, strict=True)
        ]
        self._log_std_indices = ends - 1
        self._node_by_parameter = np.repeat(np.arange(len(ends)), parameter_counts)
        self._matrix_indices = np.concatenate(matrix_rows_by_node), self._node_by_parameter

        # A missing value with no observed descendant marginalizes out, so it is excluded from its node's M-step.
        # The mask has shape (nodes, patterns).
        self._ancestral_mask = compute_ancestral_mask(partitioned_dag.continuous_dag, expansion.patterns)
        self._unique_ancestral_masks = np.unique(self._ancestral_mask, axis=0, return_inverse=True)
        self._ancestral_counts = self._ancestral_mask @ expansion.pattern_weights
        self._observed_counts = expansion.pattern_weights @ expansion.patterns
        group_ancestral_mask = expansion.coupling.ancestral_mask
        # A node's design is fixed if its family is complete in every group that observes the node or a descendant.
        self._has_fixed_design = [
            groups.observed_mask[:, partitioned_dag.full_dag.get_family(index)][group_ancestral_mask[index]].all()
            for index in partitioned_dag.continuous_indices
        ]
        self.node_fits: dict[int, NodeFit] = {}  # the preconditioners, from a recent M-step
        self._stds_by_node_fit = np.ones((len(ends), len(ends)))  # row v: the stds when ``node_fits[v]`` was built
        self._dense_factors: dict[int, FloatArray] = {}  # the covariance factors of the small ones, as matrices
        self._scales = np.ones(len(ends))

    @property
    def cost_ns(self) -> float:
        """The approximate cost of one E-step."""
        value_cost_ns = _COST_PER_VALUE_NS * self.expansion.rows.size
        node_cost_ns = _COST_PER_NODE_NS * len(self._log_std_indices)
        return self.expansion.conditioner.cost_ns + value_cost_ns + node_cost_ns

    def maximize_likelihood(self, approximate: bool) -> tuple[FloatArray, int]:
        """Return the parameter vector at the maximum, and the iteration count. The expansion must be uncoupled."""
        return run_accelerated_em(
            self.run_e_step,
            self.initialize_parameters(),
            TOLERANCE,
            self.describe_unconverged_nodes,
            UNACCELERATED_ITERATION_COUNT,
            approximate,
        )

    def compute_uncertainty(
        self, parameter_vector: FloatArray, apply_jacobian: Callable[[FloatArray], FloatArray]
    ) -> Uncertainty:
        """Invert the observed information at ``parameter_vector``. The expansion must not be coupled.

        ``apply_jacobian`` maps a step in the parameters to the change in the quantities of interest.
        """
        return invert_observed_information(
            self.run_e_step,
            parameter_vector,
            apply_jacobian,
            self.cost_ns,
            partial(self._compute_information, parameter_vector),
        )

    def _compute_information(self, parameter_vector: FloatArray, directions: FloatArray) -> FloatArray:
        """Return the observed information in the basis of the rows of ``directions``, by Louis's identity.

        If parameter i is a coefficient, direction i may change only the coefficients of the same node. If it is a
        log(std), direction i may change only that parameter.
        """
        expansion = self.expansion
        equations = self._build_equations(parameter_vector)
        expectation = self.compute_expectation(parameter_vector)
        regressor_indices, node_indices = self._matrix_indices
        is_log_std = np.isin(np.arange(len(parameter_vector)), self._log_std_indices)

        # Write the first factor of each parameter's score as a linear form in the constant, the levels and the
        # continuous values. Then change the basis from parameters to directions.
        inverse_stds = equations.matrix.diagonal()
        linear_forms = np.zeros((self._slope_offset + len(inverse_stds), len(parameter_vector)))
        linear_forms[regressor_indices, np.arange(len(parameter_vector))] = inverse_stds[node_indices]
        linear_forms[:, self._log_std_indices] -= self._build_coefficient_matrix(parameter_vector) * inverse_stds
        linear_forms = linear_forms @ directions.T
        level_forms = linear_forms[1 : self._slope_offset]
        row_forms = np.delete(linear_forms, slice(1, self._slope_offset), axis=0)
        sqrt_weights = np.sqrt(np.append(self._groups.weights, np.ones(len(self._groups.scatter_rows))))[:, None]

        def compute_expected_factors(row_indices: IndexArray) -> FloatArray:
            values = expectation.rows[row_indices] @ row_forms
            if len(level_forms):
                values += expansion.level_indicators[row_indices] @ level_forms
            return values * sqrt_weights[row_indices]

        score_factors = ScoreFactors(node_indices, is_log_std, row_forms[1:], compute_expected_factors)
        return compute_observed_information(
            score_factors,
            expansion.conditioner,
            equations,
            expectation.residuals * sqrt_weights,
            expectation.conditional_covariance,
        )

    def split_coefficients(self, parameter_vector: FloatArray) -> list[FloatArray]:
        """Return the coefficients of each node, without its log(std)."""
        return [parameter_vector[coefficient_slice] for coefficient_slice in self._coefficient_slices]

    def score_rows(
        self, parameter_vector: FloatArray, expansion: MixtureExpansion, log_priors: FloatArray | float = 0
    ) -> RowScores:
        """Return the score and the expected regressors of each row of ``expansion``.

        ``log_priors`` is the log-probability of each term's states.
        """
        equations, (regressor_indices, node_indices) = self._build_equations(parameter_vector), self._matrix_indices
        effects = self._build_coefficient_matrix(parameter_vector)[1 : self._slope_offset]
        expectation = expansion.compute_expectation(equations, effects)
        responsibilities = expansion.compute_posterior(expectation, log_priors)[1]
        responsibility_matrix = sparse.csr_array(
            (responsibilities, (expansion.group_by_term, np.arange(expansion.term_count))),
            (len(expansion.groups.weights), expansion.term_count),
        )

        # This is the gradient of build_e_step, for each term separately. Missing values add the conditional
        # covariances of the continuous values with the standardized residuals.
        cross_covariances = expansion.conditioner.compute_pattern_covariances(equations) @ equations.matrix.T
        is_continuous = regressor_indices >= self._slope_offset
        design = np.column_stack(
            [expectation.rows[:, :1], expansion.level_indicators.toarray(), expectation.rows[:, 1:]]
        )
        scores = design[:, regressor_indices] * expectation.residuals[:, node_indices]
        continuous_regressors = regressor_indices[is_continuous] - self._slope_offset
        covariance_terms = cross_covariances[:, continuous_regressors, node_indices[is_continuous]]
        scores[:, is_continuous] += covariance_terms[expansion.pattern_by_row]
        scores *= equations.matrix.diagonal()[node_indices]
        residual_variances = np.einsum("vu,kuv->kv", equations.matrix, cross_covariances)[expansion.pattern_by_row]
        scores[:, self._log_std_indices] = expectation.residuals**2 + residual_variances - 1
        regressors = Regressors(
            responsibility_matrix @ expansion.level_indicators, responsibility_matrix @ expectation.rows[:, 1:]
        )
        return RowScores(responsibility_matrix @ scores, regressors, responsibility_matrix)

    def describe_unconverged_nodes(self, gradient: FloatArray) -> str:
        return format_largest_gradient_nodes(self._partitioned_dag.continuous_dag, self._node_by_parameter, gradient)

    def initialize_parameters(self, rng: np.random.Generator | None = None) -> FloatArray:
        """Return an initial parameter vector near independence, with random level effects if ``rng`` is given.

        The slopes are jittered, because a symmetric start can be a saddle point.
        """
        regressor_indices, node_indices = self._matrix_indices
        means, stds = self._marginal_means_and_stds
        parameter_vector, is_slope = np.zeros(len(node_indices)), regressor_indices >= self._slope_offset
        jitter = np.random.default_rng(0).normal(0, JITTER, is_slope.sum())
        family_sizes = np.bincount(node_indices[is_slope])[node_indices[is_slope]]
        std_ratios = stds[node_indices[is_slope]] / stds[regressor_indices[is_slope] - self._slope_offset]
        parameter_vector[is_slope] = jitter / np.sqrt(family_sizes) * std_ratios
        parameter_vector[self._log_std_indices] = np.log(stds)
        parameter_vector[regressor_indices == 0] = means
        if rng is not None:
            for v, coefficient_slice in enumerate(self._coefficient_slices):
                basis = self.node_fits[v].basis
                coordinates = rng.standard_normal(basis.rank) * np.sqrt(self._observed_counts[v] / basis.rank)
                effects = basis.compute_coefficients(coordinates)[1:] * stds[v]
                parameter_vector[coefficient_slice][1 : basis.coefficient_count] = effects
        return parameter_vector

    @cached_property
    def _ancestral_row_mask(self) -> BoolArray:
        """The mask of the rows that observe each node or a descendant, of shape (rows, nodes)."""
        return self._ancestral_mask.T.take(self.expansion.pattern_by_row, axis=0)

    @cached_property
    def _marginal_means_and_stds(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the standard deviation of the centered observed values of each node."""
        groups = self._groups
        means = groups.weights @ groups.zero_filled_means / self._observed_counts
        between_squares = groups.weights @ np.nan_to_num(groups.means - means) ** 2
        sums_of_squares = between_squares + np.square(groups.scatter_rows).sum(axis=0)
        stds = np.sqrt(sums_of_squares / self._observed_counts)
        return means, np.where(stds > 0, stds, 1)  # the first M-step raises for a constant column

    def unpack_parameters(self, parameter_vector: FloatArray) -> tuple[list[Regression], FloatArray]:
        """Return the uncentered regressions, and the effects, of shape (levels, continuous nodes)."""
        coefficients = dict(enumerate(self.split_coefficients(parameter_vector)))
        stds = np.exp(parameter_vector[self._log_std_indices])
        return to_regressions_and_effects(self._partitioned_dag, self._groups, coefficients, stds)

    def pack_parameters(self, regressions: Sequence[Regression], effects: FloatArray) -> FloatArray:
        """Return the parameter vector. This is the inverse of :meth:`unpack_parameters`."""
        center, parameter_values = self._groups.center, list[float]()
        for v, (intercept, slopes, std) in enumerate(regressions):
            intercept_offset = center[v] - slopes @ center.take(self._partitioned_dag.continuous_dag.parents[v])
            discrete_parents = self._partitioned_dag.discrete_parents[v]
            level_indices = get_level_indices(discrete_parents, self._groups.counts.cardinalities)
            parameter_values += [intercept - intercept_offset, *effects[level_indices, v], *slopes, np.log(std)]
        return np.array(parameter_values)

    def run_e_step(self, parameter_vector: FloatArray) -> EStep:
        expectation = self.compute_expectation(parameter_vector)
        return self.build_e_step(parameter_vector, expectation, *self.expansion.compute_posterior(expectation, 0))

    def compute_expectation(self, parameter_vector: FloatArray) -> Expectation:
        """Condition each term on its observed values. Raise ``EstimationError`` if a variance diverges or collapses."""
        coefficient_matrix = self._build_coefficient_matrix(parameter_vector)
        stds = np.exp(parameter_vector[self._log_std_indices])
        check_variance_bounded(self._partitioned_dag.continuous_dag, stds, self._marginal_means_and_stds[1])
        try:
            return self.expansion.compute_expectation(
                self._build_equations(parameter_vector), coefficient_matrix[1 : self._slope_offset]
            )
        except np.linalg.LinAlgError:
            raise self._build_zero_variance_error(stds) from None

    def _build_zero_variance_error(self, stds: FloatArray) -> EstimationError:
        dag = self._partitioned_dag.full_dag
        v = self._partitioned_dag.continuous_indices[np.argmin(stds / self._marginal_means_and_stds[1])]
        return EstimationError(
            f"The residual variance of {dag.nodes[v]!r} converges to 0: its parents, "
            f"{format_names(dag.get_names(dag.parents[v]))}, fit it exactly, so the likelihood has no maximum.",
            f"Use fewer edges into {dag.nodes[v]!r}.",
        )

    def build_e_step(
        self,
        parameter_vector: FloatArray,
        expectation: Expectation,
        log_likelihood: float,
        responsibilities: FloatArray,
    ) -> EStep:
        """Return the E-step result, given the posterior probability of each term within its group."""
        expansion, equations = self.expansion, self._build_equations(parameter_vector)
        weights = np.ones(len(expectation.rows))
        weights[: expansion.term_count] = responsibilities * self._groups.weights[expansion.group_by_term]
        total_weight = expansion.pattern_weights.sum()

        # The expected cross-products of each standardized residual with each regressor, and with itself.
        weighted_residuals = expectation.residuals * weights[:, None]
        cross_covariance = expectation.conditional_covariance @ equations.matrix.T
        row_products = expectation.rows.T @ weighted_residuals
        cross_products = np.concatenate(
            [row_products[:1], expansion.sum_by_level(weighted_residuals), row_products[1:] + cross_covariance]
        )
        sums_of_squares = np.einsum("ij,ij->j", weighted_residuals, expectation.residuals)
        sums_of_squares += np.einsum("ij,ji->i", equations.matrix, cross_covariance)

        gradient = cross_products[self._matrix_indices] * equations.matrix.diagonal()[self._node_by_parameter]
        gradient[self._log_std_indices] = sums_of_squares - total_weight
        run_m_step = partial(self._run_m_step, parameter_vector, expectation, weights, gradient)
        whiten = partial(self._apply_covariance_factor, transpose=True)
        return EStep(
            parameter_vector,
            log_likelihood,
            total_weight,
            gradient,
            run_m_step,
            self._apply_covariance_factor,
            whiten,
        )

    def _build_coefficient_matrix(self, parameter_vector: FloatArray) -> FloatArray:
        """Return the coefficients as a matrix of shape (1 + levels + nodes, nodes), without the log(std) entries."""
        matrix = np.zeros((self._slope_offset + len(self._log_std_indices), len(self._log_std_indices)))
        matrix[self._matrix_indices] = parameter_vector
        np.fill_diagonal(matrix[self._slope_offset :], 0)
        return matrix

    def _build_equations(self, parameter_vector: FloatArray) -> StructuralEquations:
        coefficient_matrix = self._build_coefficient_matrix(parameter_vector)
        stds = np.exp(parameter_vector[self._log_std_indices])
        unscaled_matrix = np.eye(len(stds)) - coefficient_matrix[self._slope_offset :].T
        return StructuralEquations(unscaled_matrix / stds[:, None], coefficient_matrix[0] / stds)

    def _run_m_step(
        self, parameter_vector: FloatArray, expectation: Expectation, weights: FloatArray, gradient: FloatArray
    ) -> FloatArray:
        """Return the next parameter vector, and update the preconditioner."""
        expansion, stds = self.expansion, np.exp(parameter_vector[self._log_std_indices])
        unique_masks, mask_index_by_node = self._unique_ancestral_masks
        equations = self._build_equations(parameter_vector)
        covariance_sums = expansion.conditioner.sum_conditional_covariances(equations, unique_masks)
        conditional_covariances = covariance_sums[mask_index_by_node.ravel()]
        direction = np.zeros(len(parameter_vector))
        for v, coefficient_slice in enumerate(self._coefficient_slices):
            self._update_node_fit(v, expectation.rows, weights, conditional_covariances[v], stds)
            whitened_gradient = self._apply_node_factor(v, gradient[coefficient_slice], transpose=True)
            direction[coefficient_slice] = self._apply_node_factor(v, whitened_gradient)

        def sum_expected_squares(values: FloatArray, node_coefficients: FloatArray) -> FloatArray:
            """Return, for each node v, the expected sum of squares of a linear form over v's ancestral rows.

            Column v of ``values`` holds the form's expectation in each row, and column v of ``node_coefficients`` holds
            its coefficients on the nodes. The ancestral rows are those that observe v or a descendant.
            """
            variance_sums = np.einsum("iv,vij,jv->v", node_coefficients, conditional_covariances, node_coefficients)
            return weights @ (values**2 * self._ancestral_row_mask) + variance_sums

        # Along the direction, each node's expected sum of squares is quadratic in the step length.
        constants, effects, slopes = np.split(self._build_coefficient_matrix(direction), [1, self._slope_offset])
        prediction_changes = expectation.rows @ np.concatenate([constants, slopes]) + expansion.sum_effects(effects)
        curvatures = sum_expected_squares(prediction_changes, slopes)
        descent_rates = np.bincount(self._node_by_parameter, gradient * direction) * stds**2
        step_lengths = np.divide(descent_rates, curvatures, out=np.zeros(len(stds)), where=curvatures > 0)
        new_parameters = parameter_vector + step_lengths[self._node_by_parameter] * direction

        new_residuals = expectation.residuals * stds - step_lengths * prediction_changes
        residual_coefficients = np.eye(len(stds)) - self._build_coefficient_matrix(new_parameters)[self._slope_offset :]
        new_stds = np.sqrt(sum_expected_squares(new_residuals, residual_coefficients).clip(0) / self._ancestral_counts)
        if not (new_stds > DEVIATION_TOLERANCE * self._marginal_means_and_stds[1]).all():
            raise self._build_zero_variance_error(new_stds)
        new_parameters[self._log_std_indices] = np.log(new_stds)
        self._scales = new_stds * np.sqrt(self._observed_counts / self._ancestral_counts)
        return new_parameters

    def _update_node_fit(
        self, v: int, rows: FloatArray, weights: FloatArray, conditional_covariance: FloatArray, stds: FloatArray
    ) -> None:
        """Regress ``v`` on its parents' expected values in the rows that observe it, unless its last fit is current."""
        if v in self.node_fits and self._has_fixed_design[v]:
            return
        expansion = self.expansion
        discrete_parents = self._partitioned_dag.discrete_parents[v]
        columns = get_family_columns(self._partitioned_dag, [v])
        row_mask = expansion.patterns[:, v].take(expansion.pattern_by_row)
        term_mask, scatter_mask = row_mask[: expansion.term_count], row_mask[expansion.term_count :]
        term_weights = weights[: expansion.term_count][term_mask]
        basis = self.node_fits[v].basis if v in self.node_fits else None
        if basis is None or abs(basis.weights - term_weights).sum() > _MAX_WEIGHT_DRIFT * self._observed_counts[v]:
            codes = expansion.codes[list(discrete_parents)].compress(term_mask, axis=1)
            basis = build_level_basis(self._groups, v, discrete_parents, codes, term_weights)
        elif abs(np.log(stds / self._stds_by_node_fit[v]))[columns].max() <= _MAX_LOG_STD_DRIFT:
            return
        observed_fraction = self._observed_counts[v] / self._ancestral_counts[v]
        family_covariance = conditional_covariance[np.ix_(columns, columns)] * observed_fraction
        term_rows, scatter_rows = np.split(rows[:, 1:], [expansion.term_count])
        observed_scatter = select_submatrix(scatter_rows, scatter_mask, columns)
        scatter = np.concatenate([observed_scatter, factorize_covariance(family_covariance, stds[columns])])
        values = select_submatrix(term_rows, term_mask, columns)
        self.node_fits |= regress_on_levels(self._partitioned_dag, self._groups, [v], basis, values, scatter)
        self._stds_by_node_fit[v] = stds
        if (coefficient_count := len(self.node_fits[v].coefficients)) <= _MAX_DENSE_FACTOR_SIZE:
            self._dense_factors[v] = self.node_fits[v].apply_covariance_factor(np.eye(coefficient_count))

    def _apply_node_factor(self, v: int, vector: FloatArray, transpose: bool = False) -> FloatArray:
        """Multiply ``vector`` by the covariance factor of ``node_fits[v]``, or by its transpose."""
        if (factor := self._dense_factors.get(v)) is not None:
            return vector @ factor if transpose else factor @ vector
        node_fit = self.node_fits[v]
        return node_fit.apply_transposed_factor(vector) if transpose else node_fit.apply_covariance_factor(vector)

    def _apply_covariance_factor(self, vector: FloatArray, transpose: bool = False) -> FloatArray:
        """Multiply ``vector`` by L, or by Lᵀ if ``transpose``, where LLᵀ inverts the complete-data information."""
        # The information on log(std) is twice the row count.
        product = vector / np.sqrt(2 * self._ancestral_counts[self._node_by_parameter])
        for v, coefficient_slice in enumerate(self._coefficient_slices):
            product[coefficient_slice] = (
                self._apply_node_factor(v, vector[coefficient_slice], transpose) * self._scales[v]
            )
        return product
