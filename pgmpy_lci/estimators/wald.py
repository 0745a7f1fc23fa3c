"""The Wald test that several estimates are all 0, in its F form."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci._types import FloatArray
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.reporting import Report, ReportContent

_MIN_EIGENVALUE_RATIO = 1e-12  # of a correlation matrix; a smaller ratio is indistinguishable from rounding error


@dataclass(frozen=True, repr=False, eq=False)
class WaldTestResult(Report):
    """The result of :meth:`Summary.test_terms`. It is displayed as text, and as HTML in a notebook.

    Attributes
    ----------
    statistic : float
        The F statistic: the Wald statistic divided by ``df``.
    df : int
        The number of terms.
    df_denominator : float
        The denominator degrees of freedom. If it is infinite, ``df * statistic`` is referred to χ² on ``df``.
    table : DataFrame
        The ``estimate`` and ``std_error`` of the terms.
    """

    title: str
    statistic: float
    df: int
    df_denominator: float
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def pvalue(self) -> float:
        if np.isinf(self.df_denominator):
            return float(special.chdtrc(self.df, self.df * self.statistic))
        return float(special.fdtrc(self.df, self.df_denominator, self.statistic))

    def build_content(self) -> ReportContent:
        statistics: dict[str, object] = {
            "F statistic": self.statistic,
            "Numerator df": self.df,
            "Denominator df": self.df_denominator,
            "p-value": self.pvalue,
        }
        return ReportContent(self.title, statistics, [self.table], self.notes)


def compute_whitening_matrix(covariance: FloatArray, terms: pd.Index) -> FloatArray:
    """Return W such that ``W.T @ W`` is the inverse of ``covariance``. Raise if ``terms`` are linearly dependent.

    The rank is that of the correlation matrix, so it does not depend on the units of the estimates.
    """
    if not (np.isfinite(covariance).all() and (covariance.diagonal() > 0).all()):
        raise EstimationError(
            f"The covariance of the terms {format_names(terms)} has a non-finite entry or a variance of 0.",
            "Remove the inestimable terms from terms.",
        )
    std_errors = np.sqrt(covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / std_errors / std_errors[:, None])
    if (rank := int((eigenvalues > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]).sum())) < len(terms):
        raise EstimationError(
            f"The estimates of the terms {format_names(terms)} are linearly dependent: their covariance has rank "
            f"{rank}, not {len(terms)}.",
            "Remove the redundant terms from terms, or the collinear regressors from the model.",
        )
    whitening_matrix: FloatArray = (eigenvectors / np.sqrt(eigenvalues)).T / std_errors
    return whitening_matrix
