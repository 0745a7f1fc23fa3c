"""The standard errors, confidence intervals and p-values of a summary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pgmpy_lci._types import BoolArray, FloatArray, IntArray
from pgmpy_lci.estimators.deferred_covariance import EstimateUncertainty
from pgmpy_lci.likelihoods.sandwich import Sandwich

_ZERO_TOLERANCE = 1e-8  # EM approaches 0 only in the limit, so a smaller probability or count is treated as 0
_COMPARISON_QUANTILE = 0.975  # used to select the wider interval, so that standard errors don't depend on ``level``


class Intervals(NamedTuple):
    """The inputs for confidence intervals at ``level``."""

    level: float
    uncertainty: EstimateUncertainty
    has_sampling_weights: bool = False

    def select_estimates(self, mask: BoolArray) -> Intervals:
        """Return a copy with the standard errors and the sandwich restricted to the estimates in ``mask``."""
        standard_errors, sandwich, compute_covariance = self.uncertainty
        sandwich = sandwich and Sandwich(*(statistic[mask] for statistic in sandwich))
        return self._replace(uncertainty=EstimateUncertainty(standard_errors[mask], sandwich, compute_covariance))

    def compute_coefficient_columns(
        self,
        estimates: Sequence[FloatArray],
        weighted_row_counts: FloatArray,
        term_counts: IntArray,
        std_corrections: FloatArray,
    ) -> dict[str, FloatArray]:
        """Return the summary columns for regression coefficients, each with one value for each estimate.

        All arguments are indexed by variable. ``std_corrections`` is the reported std divided by the MLE std.
        """
        variable_indices = np.repeat(np.arange(len(estimates)), list(map(len, estimates)))
        df = np.where(weighted_row_counts > term_counts, weighted_row_counts - term_counts, np.nan)[variable_indices]
        mle_errors, sandwich, _ = self.uncertainty
        corrected_errors = mle_errors * np.sqrt(weighted_row_counts[variable_indices] / df)
        if sandwich is None:
            columns = compute_t_columns(np.concatenate(estimates), corrected_errors, df, self.level)
            return columns | {"std_error": mle_errors * std_corrections[variable_indices]}
        normal_errors = corrected_errors * np.sqrt(sandwich.design_effect)
        hc2_errors = mle_errors * np.sqrt(sandwich.variance)
        standard_errors, df = _select_wider_interval(normal_errors, df, hc2_errors, sandwich.df)
        return compute_t_columns(np.concatenate(estimates), standard_errors, df, self.level)

    def compute_probability_columns(
        self, estimates: FloatArray, weighted_row_counts: FloatArray
    ) -> dict[str, FloatArray]:
        """Return the summary columns for CPT entries, with Clopper–Pearson intervals.

        Each interval uses the number of binomial trials that would reproduce the entry's standard error.
        """
        (standard_errors, sandwich, _), trial_counts = self.uncertainty, weighted_row_counts.copy()
        if sandwich is not None and self.has_sampling_weights:
            standard_errors = standard_errors * np.sqrt(np.maximum(sandwich.variance, sandwich.design_effect))
            trial_counts /= sandwich.design_effect
        is_interior = (standard_errors > 0) & (estimates > _ZERO_TOLERANCE) & (estimates < 1 - _ZERO_TOLERANCE)
        np.divide(estimates * (1 - estimates), standard_errors**2, out=trial_counts, where=is_interior)
        successes, failures = estimates * trial_counts, (1 - estimates) * trial_counts
        tail_probability = (1 - self.level) / 2
        lower_bounds = special.betaincinv(successes, failures + 1, tail_probability)
        upper_bounds = special.betaincinv(successes + 1, failures, 1 - tail_probability)
        return {
            "estimate": estimates,
            "std_error": standard_errors,
            "lower": np.where(successes > _ZERO_TOLERANCE, lower_bounds, 0),
            "upper": np.where(failures > _ZERO_TOLERANCE, upper_bounds, 1),
            "rows": weighted_row_counts,
        }

    def format_note(self, is_exact: bool, has_coefficients: bool = True, has_probabilities: bool = False) -> str:
        """Return the summary note that describes how the intervals were computed."""
        coefficient_method = "from t on the residual degrees of freedom, for normal errors"
        if self.uncertainty.sandwich is not None:
            coefficient_method = "robust, as the wider of the normal-theory and the HC2 t interval"
        methods = [coefficient_method] if has_coefficients else []
        if has_probabilities:
            methods.append("Clopper–Pearson for a CPT" if has_coefficients else "Clopper–Pearson")
        note = f"Intervals ({self.level:.4g}) are {', or '.join(methods)}."
        return note if is_exact else f"{note} They are approximate."


def _select_wider_interval(
    normal_errors: FloatArray, normal_df: FloatArray, robust_errors: FloatArray, robust_df: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return, for each estimate, the standard error and the degrees of freedom of the wider t interval."""
    robust_df = np.minimum(normal_df, robust_df)
    robust_half_widths = robust_errors * special.stdtrit(robust_df, _COMPARISON_QUANTILE)
    normal_half_widths = normal_errors * special.stdtrit(normal_df, _COMPARISON_QUANTILE)
    is_robust_wider = robust_half_widths > normal_half_widths
    return np.where(is_robust_wider, robust_errors, normal_errors), np.where(is_robust_wider, robust_df, normal_df)


def compute_t_columns(
    estimates: FloatArray, standard_errors: FloatArray, df: FloatArray, level: float
) -> dict[str, FloatArray]:
    """Return the summary columns with two-sided t intervals at ``level``, and p-values for a true value of 0."""
    half_width = special.stdtrit(df, (1 + level) / 2) * standard_errors
    return {
        "estimate": estimates,
        "std_error": standard_errors,
        "lower": estimates - half_width,
        "upper": estimates + half_width,
        "df": df,
        "pvalue": 2 * special.stdtr(df, -abs(estimates) / standard_errors),
    }


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def check_cov_type(cov_type: str) -> None:
    if cov_type not in ("robust", "normal"):
        raise ValueError(f"cov_type must be 'robust' or 'normal', not {cov_type!r}.")
