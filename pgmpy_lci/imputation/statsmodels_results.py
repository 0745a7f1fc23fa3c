"""Read estimates and their uncertainty from statsmodels' results, or from any object with ``params`` and ``bse``."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import approx_fprime

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.errors import LCIError
from pgmpy_lci.imputation.grouped_df import compute_gee_df, compute_satterthwaite_df

_RELATIVE_STEP = 1e-6  # of the finite differences


class Estimates(NamedTuple):
    """The result of one analysis. The arrays and ``covariance`` are in the order of ``terms``."""

    terms: pd.Index
    values: FloatArray
    std_errors: FloatArray
    df: FloatArray
    is_variance_component: BoolArray
    covariance: FloatArray | None


def read_estimates(result: Any) -> Estimates:
    """Return the estimates of ``result``, and their covariance if it has ``cov_params``."""
    values, std_errors = _index_by_term(result.params, result), _index_by_term(result.bse, result)
    terms = values.index
    if len(std_errors) != len(terms):
        raise LCIError(f"A result has {len(terms)} params, and {len(std_errors)} standard errors in bse.")
    if not std_errors.index.equals(terms) and terms.is_unique and std_errors.index.isin(terms).all():
        std_errors = std_errors.reindex(terms)
    estimates = Estimates(
        terms,
        values.to_numpy(dtype=float),
        std_errors.to_numpy(dtype=float),
        df=np.full(len(terms), _compute_complete_df(result), dtype=float),
        is_variance_component=np.zeros(len(terms), dtype=bool),
        covariance=_read_covariance(result) if hasattr(result, "cov_params") else None,
    )
    return _rescale_variance_components(estimates, result) if hasattr(result, "cov_re_unscaled") else estimates


def _compute_complete_df(result: Any) -> float | FloatArray:
    """Return the degrees of freedom of all ``params``, or of each. For grouped rows they follow the group count."""
    model, residual_df = getattr(result, "model", None), getattr(result, "df_resid", np.inf)
    if hasattr(result, "cov_re_unscaled"):
        return np.append(compute_satterthwaite_df(result), np.full(len(result.params) - result.k_fe, residual_df))
    if hasattr(model, "cov_struct"):
        return compute_gee_df(model)
    if hasattr(model, "surv") and (groups := getattr(model, "groups", None)) is not None:  # a cluster-robust PHReg
        return len(np.unique(groups)) - 1
    return getattr(result, "df_resid_inference", residual_df)


def _index_by_term(values: Any, result: Any) -> pd.Series:
    """Flatten 2-D ``values``, which have a column for each equation, in column-major order.

    ``PHReg`` and ``get_robustcov_results`` return unlabeled arrays, even where the design matrix has column names.
    """
    if isinstance(values, pd.Series):
        return values
    if np.ndim(values) == 2:
        return pd.DataFrame(values).unstack()
    design = getattr(getattr(getattr(result, "model", None), "data", None), "orig_exog", None)
    if isinstance(values, np.ndarray) and isinstance(design, pd.DataFrame) and design.shape[1] == values.size:
        return pd.Series(values, index=design.columns, dtype=float)
    return pd.Series(values, dtype=float)


def _read_covariance(result: Any) -> FloatArray:
    """Return ``cov_params()`` in the order of ``_index_by_term``.

    For 2-D ``params`` it is column-major in ``MNLogit`` and row-major in ``VAR``, and may have no labels. Its diagonal
    identifies the order.
    """
    covariance, std_errors = np.asarray(result.cov_params()), np.asarray(result.bse)
    if std_errors.ndim == 2 and covariance.shape == (std_errors.size, std_errors.size):
        is_row_major, is_column_major = (
            np.allclose(covariance.diagonal(), std_errors.ravel(order) ** 2, atol=0) for order in ("C", "F")
        )
        if is_row_major and not is_column_major:
            indices = np.arange(std_errors.size).reshape(std_errors.shape).ravel("F")
            return covariance[np.ix_(indices, indices)]
    return covariance


def _rescale_variance_components(estimates: Estimates, result: Any) -> Estimates:
    """Convert the variance parameters of a ``MixedLM`` result from ratios to the units of ``cov_re`` and ``vcomp``.

    ``params`` holds each component divided by the residual variance ``scale``, which is profiled out of
    ``cov_params()``. The delta method adds its uncertainty: ``scale`` is a function of the ratios, plus an independent
    error with variance ``2 * scale**2 / residual_df``. ``bse_re`` is not used, since it multiplies by ``sqrt(scale)``
    and so is not in the units of a variance.
    """
    model, parameters, covariance = result.model, estimates.values, np.array(estimates.covariance)
    fixed_effects, ratios = np.split(parameters, [model.k_fe])
    rows, columns = np.tril_indices(model.k_re)

    def compute_log_scale(packed_ratios: FloatArray) -> Any:
        random_covariance = np.empty((model.k_re, model.k_re))
        random_covariance[rows, columns] = random_covariance[columns, rows] = packed_ratios[: len(rows)]
        return np.log(model.get_scale(fixed_effects, random_covariance, packed_ratios[len(rows) :]))

    magnitudes = np.fmax(abs(ratios), estimates.std_errors[model.k_fe :])
    gradient = approx_fprime(ratios, compute_log_scale, _RELATIVE_STEP * np.where(magnitudes > 0, magnitudes, 1))
    is_component = np.arange(len(parameters)) >= model.k_fe
    multipliers = np.where(is_component, result.scale, 1)
    components = is_component * multipliers * parameters
    jacobian = result.scale * np.eye(len(ratios)) + np.outer(components[is_component], gradient)
    # Only the components' rows and columns are transformed: fit_regularized leaves NaN for zeroed fixed effects.
    covariance[is_component] = jacobian @ covariance[is_component]
    covariance[:, is_component] = covariance[:, is_component] @ jacobian.T
    residual_df = model.n_totobs - model.k_fe * model.reml
    covariance += 2 / residual_df * np.outer(components, components)
    variances = covariance.diagonal()  # negative where the Hessian is indefinite, as at a boundary
    std_errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
    return Estimates(estimates.terms, multipliers * parameters, std_errors, estimates.df, is_component, covariance)
