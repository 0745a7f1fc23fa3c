"""The Wald test of several terms over imputed datasets, which mice and mitml call D1.

References
----------
Li, Raghunathan and Rubin (1991), Large-sample significance levels from multiply imputed data using moment-based
statistics and an F reference distribution.
Reiter (2007), Small-sample degrees of freedom for multi-component significance tests with multiple imputation for
missing data.
"""

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray
from pgmpy_lci.estimators.wald import WaldTestResult, compute_whitening_matrix


def compute_d1_test(
    table: pd.DataFrame, estimates: FloatArray, within_covariance: FloatArray, complete_df: float
) -> WaldTestResult:
    """Return the test that the terms of ``table`` are all 0.

    ``estimates`` has shape (imputations, terms), and ``within_covariance`` is the mean of their covariance matrices.
    """
    imputation_count, term_count = estimates.shape
    whitened_estimates = estimates @ compute_whitening_matrix(within_covariance, table.index).T
    variance_increase = float((1 + 1 / imputation_count) * whitened_estimates.var(axis=0, ddof=1).mean())
    statistic = float(np.square(whitened_estimates.mean(axis=0)).mean() / (1 + variance_increase))
    df_denominator, df_method = _compute_denominator_df(variance_increase, term_count, imputation_count, complete_df)
    return WaldTestResult(
        f"Wald test (D1) that all these terms are 0, pooled over {imputation_count} imputed datasets",
        statistic,
        term_count,
        df_denominator,
        table,
        (f"The relative increase in variance is {variance_increase:.4g}. The denominator df is {df_method}.",),
    )


def _compute_denominator_df(
    variance_increase: float, term_count: int, imputation_count: int, complete_df: float
) -> tuple[float, str]:
    """Return the denominator degrees of freedom, and a description of their formula."""
    between_df = term_count * (imputation_count - 1)
    if variance_increase == 0:
        large_sample_df = np.inf
    elif between_df > 4:
        large_sample_df = 4 + (between_df - 4) * (1 + (1 - 2 / between_df) / variance_increase) ** 2
    else:
        large_sample_df = between_df * (1 + 1 / term_count) * (1 + 1 / variance_increase) ** 2 / 2
    if np.isinf(complete_df):
        return large_sample_df, "Li, Raghunathan and Rubin's"
    adjusted_df = (complete_df + 1) / (complete_df + 3) * complete_df
    if (reiter_df := _compute_reiter_df(variance_increase, between_df, adjusted_df)) is not None:
        return reiter_df, "Reiter's"
    # For one term and at most 5 imputations, this equals Barnard and Rubin's degrees of freedom.
    combined_df = 1 / (1 / large_sample_df + (1 + variance_increase) / adjusted_df)
    return combined_df, "Barnard and Rubin's combination, since Reiter's needs more imputations or rows"


def _compute_reiter_df(variance_increase: float, between_df: int, adjusted_df: float) -> float | None:
    """Return Reiter's degrees of freedom, or None where the moments that the formula matches do not exist."""
    if between_df < 4:
        return None
    a = variance_increase * between_df / (between_df - 2)
    c1, c2 = adjusted_df - 2 * (1 + a), adjusted_df - 4 * (1 + a)
    if c2 <= 0 or (between_df == 4 and a == 0):
        return None
    if between_df == 4:  # the limit of the formula, which divides by between_df - 4
        return 4.0
    correction = a**2 * (
        c1 / ((1 + a) ** 2 * c2)
        + 8 * c1 / ((1 + a) * c2**2)
        + 4 / ((1 + a) * c2)
        + 4 / (c2 * c1)
        + 16 * c1 / c2**3
        + 8 / c2**2
    )
    return 4 + 1 / (1 / c2 + correction / (between_df - 4))
