"""EM with quasi-Newton acceleration.

An E-step yields the gradient of the observed-data log-likelihood (Fisher's identity) and the complete-data
information. L-BFGS uses that information as its preconditioner and approximates the missing information. If the line
search fails, an unaccelerated EM step is taken.

References
----------
Jamshidian and Jennrich (1997), Acceleration of the EM algorithm by using quasi-Newton methods.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.structure.dag import Dag

MAX_ITERATIONS = 10_000
MAX_APPROXIMATE_ITERATIONS = 500
LOOSE_TOLERANCE = 1e-8  # sufficient for comparing log-likelihoods, but not for reporting estimates

_HISTORY_SIZE = 30  # number of secant pairs that L-BFGS stores
_M_STEP_INTERVAL = 8  # iterations between M-steps, which update the complete-data information
_MIN_CONVERGED_ITERATIONS = 3  # consecutive iterations with a predicted gain below the tolerance, to stop
_ROUNDING_GAIN = 1e-10  # predicted gain per unit weight that rounding errors can cause on ill-conditioned data
_LOG_LIKELIHOOD_RELATIVE_ERROR = 1e-13
_MAX_LINE_SEARCH_TRIALS = 8
_WOLFE_C1, _WOLFE_C2 = 1e-4, 0.9  # the standard constants of the sufficient increase and curvature conditions


class EStep(NamedTuple):
    """The result of an E-step at ``parameter_vector``.

    The covariance factor is a matrix L such that LLᵀ is the inverse of the complete-data information.
    """

    parameter_vector: FloatArray
    log_likelihood: float
    total_weight: float  # of all rows
    gradient: FloatArray
    run_m_step: Callable[[], FloatArray]  # returns the next parameter vector, and may also update L
    apply_covariance_factor: Callable[[FloatArray], FloatArray]  # multiplies by L
    whiten: Callable[[FloatArray], FloatArray]  # multiplies by Lᵀ


def concatenate_e_steps(leading_step: EStep, trailing_step: EStep) -> EStep:
    """Combine the E-steps of two parameter blocks whose complete-data log-likelihoods are additive."""

    def apply_blockwise(
        apply_leading: Callable[[FloatArray], FloatArray],
        apply_trailing: Callable[[FloatArray], FloatArray],
        vector: FloatArray,
    ) -> FloatArray:
        leading_size = len(leading_step.parameter_vector)
        return np.concatenate([apply_leading(vector[:leading_size]), apply_trailing(vector[leading_size:])])

    return EStep(
        parameter_vector=np.concatenate([leading_step.parameter_vector, trailing_step.parameter_vector]),
        log_likelihood=leading_step.log_likelihood + trailing_step.log_likelihood,
        total_weight=leading_step.total_weight,
        gradient=np.concatenate([leading_step.gradient, trailing_step.gradient]),
        run_m_step=lambda: np.concatenate([leading_step.run_m_step(), trailing_step.run_m_step()]),
        apply_covariance_factor=partial(
            apply_blockwise, leading_step.apply_covariance_factor, trailing_step.apply_covariance_factor
        ),
        whiten=partial(apply_blockwise, leading_step.whiten, trailing_step.whiten),
    )


class _SecantPair(NamedTuple):
    step: FloatArray
    gradient_difference: FloatArray  # the gradient before the step minus the gradient after it
    curvature: float  # step @ gradient_difference


def format_largest_gradient_nodes(dag: Dag, node_by_parameter: IndexArray, gradient: FloatArray) -> str:
    """Return the formatted node names of the three parameters with the largest absolute ``gradient``."""
    largest_indices = np.argsort(-abs(gradient))[:3]
    return format_names(dag.get_names(dict.fromkeys(node_by_parameter[largest_indices])))


def run_accelerated_em(
    run_e_step: Callable[[FloatArray], EStep],
    initial_vector: FloatArray,
    tolerance: float,
    describe_unconverged_nodes: Callable[[FloatArray], str],
    unaccelerated_iteration_count: int,
    approximate: bool = False,
) -> tuple[FloatArray, int]:
    """Maximize the log-likelihood until the predicted gain per unit weight is below ``tolerance``.

    Return the parameter vector at the maximum and the number of iterations. The first
    ``unaccelerated_iteration_count`` iterations are standard EM, which is fast and stable far from the maximum. If EM
    does not converge, ``describe_unconverged_nodes`` maps the whitened gradient to the node names for the error.
    """
    current_state = run_e_step(initial_vector)
    max_iterations = MAX_APPROXIMATE_ITERATIONS if approximate else MAX_ITERATIONS
    tolerance = max(tolerance, LOOSE_TOLERANCE) if approximate else tolerance
    history: deque[_SecantPair] = deque(maxlen=_HISTORY_SIZE)
    min_gain, stall_count, converged_count = np.inf, 0, 0
    with progress.create_bar("EM") as progress_bar:
        for iteration in range(1, max_iterations + 1):
            is_unaccelerated = iteration <= unaccelerated_iteration_count
            needs_m_step = is_unaccelerated or iteration % _M_STEP_INTERVAL == 0
            m_step_vector = current_state.run_m_step() if needs_m_step else None
            direction = _compute_search_direction(current_state, history)
            gain = float(current_state.gradient @ direction)

            converged_count = converged_count + 1 if gain < tolerance * current_state.total_weight else 0
            stall_count = 0 if gain < min_gain else stall_count + 1
            min_gain = min(min_gain, gain)
            rounding_gain = _ROUNDING_GAIN * current_state.total_weight
            is_at_precision_limit = stall_count > 2 * _HISTORY_SIZE and gain < rounding_gain
            if converged_count >= _MIN_CONVERGED_ITERATIONS or is_at_precision_limit:
                return current_state.run_m_step(), iteration

            next_state = None if is_unaccelerated else _run_line_search(run_e_step, current_state, direction, gain)
            if next_state is None:
                history.clear()
                next_state = run_e_step(current_state.run_m_step() if m_step_vector is None else m_step_vector)
            step = next_state.parameter_vector - current_state.parameter_vector
            gradient_difference = current_state.gradient - next_state.gradient
            if (curvature := float(step @ gradient_difference)) > 0:
                history.append(_SecantPair(step, gradient_difference, curvature))
            current_state = next_state
            progress_bar.update()
    raise EstimationError(
        f"EM did not converge in {max_iterations:,} iterations: the estimates for "
        f"{describe_unconverged_nodes(current_state.whiten(current_state.gradient))} were still changing. "
        "Too few rows observe them with their parents.",
        "Use fewer edges at these nodes.",
    )


def _compute_search_direction(state: EStep, history: deque[_SecantPair]) -> FloatArray:
    """Return the ascent direction from the L-BFGS two-loop recursion."""
    # On a small problem, direct BLAS calls take a third of the time of NumPy's operators.
    direction, alphas = state.gradient.copy(), []
    for step, gradient_difference, curvature in reversed(history):
        alphas.append(blas.ddot(step, direction) / curvature)
        direction = blas.daxpy(gradient_difference, direction, len(direction), -alphas[-1])
    direction = state.apply_covariance_factor(state.whiten(direction))
    for step, gradient_difference, curvature in history:
        coefficient = alphas.pop() - blas.ddot(gradient_difference, direction) / curvature
        direction = blas.daxpy(step, direction, len(direction), coefficient)
    return direction


def _run_line_search(
    run_e_step: Callable[[FloatArray], EStep], state: EStep, direction: FloatArray, directional_derivative: float
) -> EStep | None:
    """Return the E-step at a point along ``direction`` that satisfies the weak Wolfe conditions.

    Fall back to a point that satisfies only the sufficient increase condition, or to ``None``.
    """
    lower_bound, upper_bound, step_size = 0.0, np.inf, 1.0
    best_state = None
    rounding_error = _LOG_LIKELIHOOD_RELATIVE_ERROR * abs(state.log_likelihood)
    for _ in range(_MAX_LINE_SEARCH_TRIALS):
        try:
            with np.errstate(all="ignore"):
                trial_state = run_e_step(state.parameter_vector + step_size * direction)
        except EstimationError, np.linalg.LinAlgError:  # the step overshot into a singular model
            trial_state = None
        min_log_likelihood = state.log_likelihood + _WOLFE_C1 * step_size * directional_derivative - rounding_error
        if trial_state is None or not trial_state.log_likelihood >= min_log_likelihood:
            upper_bound = step_size
        elif trial_state.gradient @ direction > _WOLFE_C2 * directional_derivative:
            lower_bound, best_state = step_size, trial_state
        else:
            return trial_state
        step_size = 4 * step_size if upper_bound == np.inf else lower_bound + (upper_bound - lower_bound) / 3
    return best_state
