"""``pool``: combine the estimates from the same analysis of several imputed datasets.

References
----------
Rubin (1987), Multiple imputation for nonresponse in surveys.
Barnard and Rubin (1999), Small-sample degrees of freedom with multiple imputation.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.errors import EstimationError, LCIError, format_names, warn_user
from pgmpy_lci.estimators.intervals import check_level, compute_t_columns
from pgmpy_lci.estimators.summary import Summary
from pgmpy_lci.estimators.wald import WaldTestResult
from pgmpy_lci.imputation.pooled_wald import compute_d1_test
from pgmpy_lci.imputation.statsmodels_results import read_estimates
from pgmpy_lci.reporting import ReportContent

# Lower bound on the fraction of variance due to missing values, as in mice. It keeps the degrees of freedom finite.
_MIN_BETWEEN_FRACTION = 1e-4


class _AlignedAnalyses(NamedTuple):
    """The results of all analyses. Float arrays have shape (imputations, terms), in the order of the pooled table."""

    estimates: FloatArray
    std_errors: FloatArray
    complete_df: FloatArray
    covariances: Sequence[Any]  # the ``covariance`` of each analysis, in its own order of terms
    term_indices: Sequence[IndexArray]  # reorders each of ``covariances`` to the order of the pooled table


@dataclass(frozen=True, repr=False, eq=False)
class PooledSummary(Summary):
    """A summary of pooled estimates. There is no likelihood, so the log-likelihood, AIC and BIC are NaN."""

    _analyses: _AlignedAnalyses = field(kw_only=True)
    _untestable_masks: dict[str, BoolArray] = field(kw_only=True)

    def get_untestable_masks(self) -> dict[str, BoolArray]:
        return self._untestable_masks

    def compute_wald_test(self, indices: IndexArray) -> WaldTestResult:
        complete_df = np.nan_to_num(self._analyses.complete_df[:, indices], nan=np.inf, posinf=np.inf)
        return compute_d1_test(
            self.table.iloc[indices][["estimate", "std_error"]],
            self._analyses.estimates[:, indices],
            _compute_within_test_covariance(self._analyses, indices),
            float(complete_df.mean(axis=0).min()),
        )

    def build_content(self) -> ReportContent:
        return ReportContent(self.title, {"Estimates": len(self.table)}, [self.table], self.notes)


class _Analysis(NamedTuple):
    """The result of the analysis of one imputed dataset."""

    terms: pd.Index
    columns: FloatArray  # (5, terms): estimate, std_error, df, is_variance_component and is_probability
    covariance: Any  # a matrix in the order of the terms, a summary that can build it, or None
    row_count: float


def pool(results: Iterable[Any], level: float = 0.95) -> Summary:
    """Combine the same analysis of several imputed datasets, by Rubin's rules.

    Parameters
    ----------
    results : iterable
        Two or more summaries, or objects with ``params`` and ``bse``, such as statsmodels' results. Terms are matched
        by name. The complete-data degrees of freedom are those of a summary, Satterthwaite's for ``MixedLM``, and
        follow the group count for ``GEE`` and cluster-robust fits. Otherwise they are ``df_resid``, or infinite. The
        variance components of ``MixedLM`` are pooled in the units of its ``cov_re`` and ``vcomp``, and get no interval
        or p-value.
    level : float
        The confidence level of the intervals.

    Returns
    -------
    Summary
        Its ``table`` has t intervals on Barnard and Rubin's degrees of freedom, and the fraction of
        ``missing_information``. It has no likelihood. Its ``test_terms`` is the D1 test.

    Warns
    -----
    UserWarning
        If all results are identical, so that the between-imputation variance is 0.

    Examples
    --------
    >>> from types import SimpleNamespace
    >>> import pgmpy_lci as lci
    >>> results = [SimpleNamespace(params=[mean], bse=[0.3]) for mean in (4.8, 5.0, 5.2)]
    >>> lci.pool(results).table[["estimate", "std_error", "missing_information"]].round(2)
       estimate  std_error  missing_information
    0       5.0       0.38                 0.44
    """
    check_level(level)
    analyses = list(map(_read_analysis, results))
    if (imputation_count := len(analyses)) < 2:
        raise LCIError(f"results must contain the analyses of at least two imputed datasets, not {imputation_count}.")
    _check_generalized_models([analysis.covariance for analysis in analyses])
    terms = analyses[0].terms
    term_indices = [_align_terms(terms, analysis.terms) for analysis in analyses]
    tables = np.array([analysis.columns[:, indices] for analysis, indices in zip(analyses, term_indices, strict=True)])
    estimates, std_errors, complete_df, is_variance_component, is_probability = tables.swapaxes(0, 1)
    if all(np.array_equal(table, tables[0], equal_nan=True) for table in tables[1:]):
        warn_user(
            f"All {imputation_count} results are identical, so the between-imputation variance is 0. If the analysis "
            "uses imputed values, the pooled standard errors are too small. Take the datasets from one call of "
            "draw(data, n_draws): transform is deterministic, and refitted or copied imputers with equal random_state "
            "repeat their samples."
        )

    between_variance = (1 + 1 / imputation_count) * estimates.var(axis=0, ddof=1)
    total_variance = np.square(std_errors).mean(axis=0) + between_variance
    between_fraction = np.divide(between_variance, total_variance, out=0 * total_variance, where=total_variance > 0)
    df = _compute_degrees_of_freedom(between_fraction, imputation_count, complete_df.mean(axis=0))
    with np.errstate(divide="ignore", invalid="ignore"):  # an estimate may have variance 0
        table = pd.DataFrame(compute_t_columns(estimates.mean(axis=0), np.sqrt(total_variance), df, level), index=terms)
    table["missing_information"] = between_fraction + (1 - between_fraction) * 2 / (df + 3)
    probability_mask = is_probability[0] > 0
    if probability_mask.any():
        table.loc[probability_mask, ["lower", "upper"]] = table.loc[probability_mask, ["lower", "upper"]].clip(0, 1)
        table.loc[probability_mask, "pvalue"] = np.nan
    notes = [f"Intervals ({level:.4g}) are from t, on Barnard and Rubin's degrees of freedom."]
    if is_variance_component.any():
        table.loc[is_variance_component[0] > 0, ["lower", "upper", "pvalue"]] = np.nan
        notes.append(
            "Variance components are in the units of cov_re and vcomp, with delta-method standard errors. Their "
            "sampling distribution is skewed, so they have no interval or p-value."
        )
    covariances = [analysis.covariance for analysis in analyses]
    aligned_analyses = _AlignedAnalyses(estimates, std_errors, complete_df, covariances, term_indices)
    return PooledSummary(
        title=f"Pooled over {imputation_count} imputed datasets, by Rubin's rules",
        table=table,
        variables=pd.DataFrame(),
        layers=None,
        n_rows=analyses[0].row_count,
        n_parameters=len(table),
        log_likelihood=np.nan,
        notes=tuple(notes),
        _compute_unscaled_covariance=partial(_compute_total_covariance, aligned_analyses),
        _analyses=aligned_analyses,
        _untestable_masks={"CPT probabilities": probability_mask, "variance components": is_variance_component[0] > 0},
    )


def _compute_degrees_of_freedom(
    between_fraction: FloatArray, imputation_count: int, complete_df: FloatArray
) -> FloatArray:
    """Return Barnard and Rubin's degrees of freedom for each term.

    ``between_fraction`` is the fraction of the total variance that is between imputations, and ``complete_df`` the
    complete-data degrees of freedom.
    """
    between_fraction = np.maximum(between_fraction, _MIN_BETWEEN_FRACTION)
    large_sample_df = (imputation_count - 1) / between_fraction**2
    finite_df = np.where(np.isinf(complete_df), np.nan, complete_df)
    observed_df = (finite_df + 1) / (finite_df + 3) * finite_df * (1 - between_fraction)
    adjusted_df = large_sample_df * observed_df / (large_sample_df + observed_df)
    return np.where(np.isnan(finite_df), large_sample_df, adjusted_df)


def _read_analysis(result: Any) -> _Analysis:
    if isinstance(result, Summary):
        table = result.table.reindex(columns=["estimate", "std_error", "df", "rows"])
        *columns, row_counts = table.to_numpy(dtype=float).T
        return _Analysis(
            table.index, np.array([*columns, np.zeros(len(table)), ~np.isnan(row_counts)]), result, result.n_rows
        )
    if not (hasattr(result, "params") and hasattr(result, "bse")):
        raise TypeError(
            f"pool takes summaries, or results with params and bse, not a {type(result).__name__}. Analyze each "
            "imputed dataset, and pass what its summary() or statsmodels' fit() returns."
        )
    terms, *columns, covariance = read_estimates(result)
    return _Analysis(terms, np.array([*columns, np.zeros(len(terms))]), covariance, getattr(result, "nobs", np.nan))


def _check_generalized_models(sources: Sequence[Any]) -> None:
    """Raise ``LCIError`` if the summaries of generalized linear networks among ``sources`` estimate different terms.

    A coefficient has the same label under every transform, so matching labels does not detect different scales.
    """
    summaries = [source for source in sources if isinstance(source, Summary)]
    if not any("scale" in summary.variables for summary in summaries):
        return
    scales = [set(summary.variables.get("scale", pd.Series()).dropna().items()) for summary in summaries]
    terms = [set(summary.table.index) for summary in summaries]
    for description, item_sets in [("transforms", scales), ("terms", terms)]:
        if mismatched_items := set.union(*item_sets) - set.intersection(*item_sets):
            names = sorted({item[0] for item in mismatched_items}, key=repr)
            raise LCIError(
                f"The results have different {description} for {format_names(names)}, so their estimates can't be "
                "averaged. Fit one dataset first, and pass that estimator's distributions_ and transforms_ as "
                "distributions= and transform= for all datasets. If the terms still differ, replace 'stratified' with "
                "'heteroscedastic', and convert each discrete column that is not 'ordinal' to an unordered categorical."
            )


def _align_terms(terms: pd.Index, result_terms: pd.Index) -> IndexArray:
    """Return the index in ``result_terms`` of each of ``terms``."""
    if result_terms.equals(terms):
        return np.arange(len(terms))
    if mismatched_terms := set(terms).symmetric_difference(result_terms):
        raise LCIError(
            f"Only some of the results have {format_names(sorted(mismatched_terms, key=repr))}. Fit the same "
            "model to every dataset, and convert each discrete column to a categorical dtype, so that all datasets "
            "have the same levels."
        )
    if not (terms.is_unique and result_terms.is_unique):
        raise LCIError(
            "The results list their terms in different orders, and some term names are duplicated: "
            f"{format_names(terms)} versus {format_names(result_terms)}. "
            "Use unique names, or the same order in all results."
        )
    return result_terms.get_indexer(terms)


def _compute_total_covariance(analyses: _AlignedAnalyses) -> FloatArray:
    """Return the within- plus between-imputation covariance, of shape (terms, terms)."""
    imputation_count, term_count = analyses.estimates.shape
    total_covariance = np.atleast_2d(np.cov(analyses.estimates.T)) * (1 + 1 / imputation_count)
    for source, indices in zip(analyses.covariances, analyses.term_indices, strict=True):
        matrix = source.covariance.to_numpy() if isinstance(source, Summary) else source
        _check_covariance_shape(matrix, term_count)
        total_covariance += matrix[np.ix_(indices, indices)] / imputation_count
    return total_covariance


def _compute_within_test_covariance(analyses: _AlignedAnalyses, indices: IndexArray) -> FloatArray:
    """Return the mean over the analyses of the covariance that each would use to test the terms at ``indices``."""
    imputation_count, term_count = analyses.estimates.shape
    covariance_sum = np.zeros((len(indices), len(indices)))
    for source, term_indices, std_errors in zip(
        analyses.covariances, analyses.term_indices, analyses.std_errors, strict=True
    ):
        if isinstance(source, Summary):
            covariance_sum += source.compute_test_covariance(term_indices[indices])
        elif len(indices) == 1:  # cov_params() is not needed
            covariance_sum += std_errors[indices] ** 2
        else:
            _check_covariance_shape(source, term_count)
            covariance_sum += source[np.ix_(term_indices[indices], term_indices[indices])]
    return covariance_sum / imputation_count


def _check_covariance_shape(matrix: Any, term_count: int) -> None:
    if np.shape(matrix) != (term_count, term_count):
        raise EstimationError(
            "The pooled covariance needs results whose cov_params() covers all their params: expected shape "
            f"{(term_count, term_count)}, got {None if matrix is None else np.shape(matrix)}."
        )
