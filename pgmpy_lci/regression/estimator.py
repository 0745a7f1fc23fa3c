"""``LCIRegression``: seemingly unrelated regressions in closed form."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.design import Design, append_responses
from pgmpy_lci.data.missing_patterns import compute_jointly_observed
from pgmpy_lci.data.row_chunks import sum_arrays
from pgmpy_lci.errors import DataError
from pgmpy_lci.estimators.base import check_fitted
from pgmpy_lci.estimators.deferred_covariance import DeferredCovariance
from pgmpy_lci.estimators.intervals import Intervals, check_cov_type, check_level
from pgmpy_lci.estimators.summary import Summary, describe_unobserved_pairs, format_fit_title
from pgmpy_lci.regression.equations import Equations
from pgmpy_lci.regression.estimates import SystemEstimates
from pgmpy_lci.regression.restrictions import ResidualDiagnostics, compute_residual_diagnostics, run_restrictions_test
from pgmpy_lci.regression.system import fit_lattice_model, fit_unrestricted_model
from pgmpy_lci.reporting import make_index, make_multi_index
from pgmpy_lci.structure.independence_format import format_independence
from pgmpy_lci.validation.result import LikelihoodRatioResult


class LCIRegression(BaseEstimator):
    """Regressions with correlated errors, fitted by maximum likelihood under an LCI model for the errors.

    The equations are ordered by inclusion of the column spaces of their regressors. The errors of two non-nested
    equations are assumed independent given the errors of the equations nested in both, which is the weakest assumption
    that yields a closed form. It may fit poorly, so check it with :meth:`test_restrictions`. Nested equations are
    unrestricted.

    Responses may be missing at random. The correction for missing responses relies on the covariance of the errors, so
    by default no independence is imposed in that case.

    Parameters
    ----------
    formulas : list of str
        One formula per response, in formulaic's syntax, such as ``"y ~ x + C(group)"``. A formula is evaluated as
        Python code, so don't use one from an untrusted source.
    covariance : {"auto", "lattice", "free"}
        ``"lattice"`` imposes the independences. ``"free"`` leaves the covariance of the errors unrestricted, and fits
        iteratively. ``"auto"`` leaves it unrestricted only if responses have missing values.

    Attributes
    ----------
    coef_ : dict
        Maps each response to a Series of coefficients indexed by term, with ``"Intercept"`` first.
    covariance_ : DataFrame
        The covariance of the errors. If it is unrestricted, it is NaN for a pair that is never jointly observed.
    log_likelihood_ : float
        The log-likelihood of the observed responses, given the regressors.
    lattice_ : Lattice
        The lattice that the column spaces induce on the responses, whether or not it was imposed.
    n_iter_ : int
        The number of EM iterations, or 0 for the closed form.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_linnerud
    >>> formulas = ["Weight ~ Situps", "Waist ~ Situps + Jumps", "Pulse ~ Situps + Chins"]
    >>> system = lci.LCIRegression(formulas).fit(load_linnerud(as_frame=True).frame)
    >>> system.lattice_.independencies()
    (Pulse ⟂ Waist | Weight)
    """

    def __init__(self, formulas: Sequence[str], covariance: str = "auto") -> None:
        self.formulas = formulas
        self.covariance = covariance

    def fit(self, data: Any, y: Any = None) -> Self:
        """Fit the system.

        The responses are columns of ``data``, or else of ``y``, matched by name or in the order of ``formulas``.

        Raises
        ------
        DataError
            If a regressor has missing values, or a column is absent or incompatible with its formula.
        EstimationError
            If terms are collinear, or there are too few rows.
        """
        formulas = [self.formulas] if isinstance(self.formulas, str) else list(self.formulas)
        if not formulas or not all(isinstance(formula, str) for formula in formulas):
            raise TypeError(f"formulas must be a list of strings such as 'y ~ x', not {self.formulas!r}.")
        if self.covariance not in ("auto", "lattice", "free"):
            raise ValueError(f"covariance must be 'auto', 'lattice' or 'free', not {self.covariance!r}.")
        design, dataset = Design.fit_formulas(formulas, append_responses(formulas, data, y))
        equations = Equations.from_moments(design.responses, design.terms, design.compute_moments(dataset))
        lattice = equations.build_lattice()
        fit = restricted_fit = fit_lattice_model(equations, lattice)
        covariance = fit.covariance
        use_free_covariance = self.covariance == "free" or (
            self.covariance == "auto" and equations.has_missing_responses
        )
        if use_free_covariance and restricted_fit.restriction_count:
            fit = fit_unrestricted_model(restricted_fit)
            covariance = np.where(compute_jointly_observed(equations.observed_mask), fit.covariance, np.nan)

        jobs = {}
        if restricted_fit.restriction_count:
            jobs["residual_diagnostics"] = partial(compute_residual_diagnostics, restricted_fit, design)
        self._deferred_results = DeferredCovariance(
            dataset, partial(design.has_moments, equations.moments), partial(SystemEstimates, fit, design), jobs
        )
        self._formulas, self._design, self._fit, self._restricted_fit = formulas, design, fit, restricted_fit
        self.coef_ = _label_by_term(design, fit.coefficients)
        self.covariance_ = pd.DataFrame(covariance, index=design.responses, columns=design.responses)
        self.log_likelihood_, self.lattice_, self.n_iter_ = fit.log_likelihood, lattice, fit.n_iter
        return self

    @property
    def std_errors_(self) -> dict[str, pd.Series]:
        """The robust standard errors of :meth:`summary`, in the layout of ``coef_``. They are computed on first use."""
        standard_errors = self.summary().table["std_error"].to_numpy()
        split_indices = np.cumsum(list(map(len, self._design.terms)))
        return _label_by_term(self._design, np.split(standard_errors, split_indices[:-1]))

    def predict(self, data: Any) -> Any:
        """Return the mean of each response given the regressors, as a DataFrame with the index of ``data``."""
        check_fitted(self)
        return self._design.predict(data, self._fit.coefficients)

    def score(self, data: Any, y: Any = None) -> float:
        """Return the mean log-likelihood per row of the observed responses, given the regressors."""
        check_fitted(self)
        dataset = self._design.build_dataset(append_responses(self._formulas, data, y))
        log_likelihood, row_count = self._design.build_row_chunks(dataset).summarize(
            self._fit.compute_log_likelihood_and_row_count, sum_arrays, len(dataset.columns)
        )
        if not row_count:
            raise DataError("There are no rows to score: none observes any response.")
        return float(log_likelihood / row_count)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the sufficient statistics if training rows can be recovered from them."""
        state = dict(super().__getstate__())
        if (
            isinstance(results := state.get("_deferred_results"), DeferredCovariance)
            and self._fit.equations.reveals_rows
        ):
            equations, is_restricted = self._fit.equations.drop_statistics(), self._fit is self._restricted_fit
            state["_deferred_results"] = results.store_uncertainty(is_information_cheap=True)
            state["_restricted_fit"] = replace(self._restricted_fit, equations=equations)
            state["_fit"] = state["_restricted_fit"] if is_restricted else replace(self._fit, equations=equations)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def summary(self, level: float = 0.95, cov_type: str = "robust") -> Summary:
        """Return the coefficients with standard errors and t intervals, and a note on the imposed independences.

        ``cov_type`` is as for :meth:`LCIGaussianMLE.summary`.
        """
        check_fitted(self)
        check_level(level)
        check_cov_type(cov_type)
        fit, equations, row_counts = self._fit, self._fit.equations, self._fit.equations.observed_counts
        intervals = Intervals(level, self._deferred_results.compute_uncertainty(robust=cov_type == "robust"))
        term_counts = np.array(list(map(len, equations.terms)))
        regressor_counts = term_counts + self._restricted_fit.identified_parent_counts
        columns = intervals.compute_coefficient_columns(
            fit.coefficients, row_counts, regressor_counts, np.ones(len(row_counts))
        )
        responses = np.repeat(equations.responses, term_counts).tolist()
        index = make_multi_index(variable=responses, term=[term for terms in equations.terms for term in terms])
        parameter_counts = term_counts + fit.identified_parent_counts + 1
        variable_statistics = {
            "rows": row_counts,
            "parameters": parameter_counts,
            "std": np.sqrt(fit.covariance.diagonal()),
        }
        return Summary(
            title=format_fit_title("LCI regression", self.n_iter_),
            table=pd.DataFrame(columns, index=index),
            variables=pd.DataFrame(variable_statistics, index=make_index(equations.responses, "variable")),
            layers=None,
            n_rows=float(equations.moments.weights @ equations.observed_mask.any(axis=1)),
            n_parameters=int(parameter_counts.sum()),
            log_likelihood=self.log_likelihood_,
            notes=(*self._describe_error_model(), intervals.format_note(is_exact=False)),
            _compute_unscaled_covariance=intervals.uncertainty.compute_covariance,
            _level=level,
        )

    def test_restrictions(
        self, n_resamples: int = 499, random_state: Any = 0, method: str = "auto"
    ) -> LikelihoodRatioResult:
        """Test the independences of ``lattice_`` against a free covariance, by a parametric bootstrap.

        By default the statistic is first corrected for the tails of the residuals, which requires another pass over the
        training data. If a few high-leverage rows dominate the statistic, the p-value is conservative or NaN, and the
        result's ``method`` says so. ``method="exact"`` assumes normal errors.
        """
        check_fitted(self)
        if not isinstance(n_resamples, int | np.integer) or n_resamples < 1:
            raise ValueError(f"n_resamples must be a positive integer, not {n_resamples!r}.")
        if method not in ("auto", "exact"):
            raise ValueError(f"method must be 'auto' or 'exact', not {method!r}.")
        if self._restricted_fit.restriction_count and not len(self._fit.equations.residuals):
            raise DataError(
                "This test needs the statistics of each missingness pattern. A pickle or a copy omits them, since "
                "training rows can be recovered from them. Call test_restrictions before pickling, or refit."
            )
        hint = 'Refit, or pass method="exact", which assumes normal errors and does not read the training data.'

        def get_diagnostics() -> ResidualDiagnostics:
            return self._deferred_results.get_result("residual_diagnostics", hint)

        rng = np.random.default_rng(random_state)
        return run_restrictions_test(
            self._restricted_fit,
            self._format_independences(),
            n_resamples,
            rng,
            get_diagnostics if method == "auto" else None,
        )

    def _describe_error_model(self) -> list[str]:
        """Return the summary's notes on the covariance of the errors."""
        equations = self._fit.equations
        if self._fit is self._restricted_fit:
            unobserved_pair_notes = describe_unobserved_pairs(
                equations.responses, equations.observed_mask, "covariance"
            )
            return [f"Independences imposed on the errors: {self._format_independences()}.", *unobserved_pair_notes]
        note = "The covariance of the errors is free: no independence is imposed."
        if equations.has_missing_responses:
            note += " An independence would remove the correction for the missing values in the responses."
        return [note]

    def _format_independences(self) -> str:
        assertions = self.lattice_.iter_independence_assertions()
        return (
            "; ".join(format_independence([x, y], conditioning_set) for x, y, conditioning_set in assertions) or "none"
        )


def _label_by_term(design: Design, values_by_equation: Sequence[FloatArray]) -> dict[str, pd.Series]:
    """Return a dict from each response to its values, as a Series indexed by term."""
    equations = zip(design.responses, design.terms, values_by_equation, strict=True)
    return {response: pd.Series(values, index=terms, name=response) for response, terms, values in equations}
