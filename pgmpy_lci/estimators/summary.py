"""A fit's estimates with their standard errors and confidence intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node
from pgmpy_lci.data.missing_patterns import find_unobserved_pairs
from pgmpy_lci.errors import EstimationError, LCIError, format_names
from pgmpy_lci.estimators.block_covariance import BlockCovariance
from pgmpy_lci.estimators.deferred_covariance import EstimateUncertainty
from pgmpy_lci.estimators.term_selection import find_term_indices
from pgmpy_lci.estimators.wald import WaldTestResult, compute_whitening_matrix
from pgmpy_lci.likelihoods.base import FittedNetwork
from pgmpy_lci.likelihoods.sandwich import scale_by_standard_errors
from pgmpy_lci.reporting import Report, ReportContent, make_index
from pgmpy_lci.structure.chain import Chain

MAX_COVARIANCE_ESTIMATES = 5_000


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Report):
    """The result of ``summary()``. It is displayed as text, and as HTML in a notebook.

    Attributes
    ----------
    table : DataFrame
        One row for each estimate, with ``estimate``, ``std_error``, and the interval's ``lower`` and ``upper`` bounds.
    variables : DataFrame
        For each variable: the number of ``rows`` that observe it, its number of ``parameters``, and its contribution to
        the ``log_likelihood``, which is NaN if missing values prevent the likelihood from factorizing.
    layers : DataFrame or None
        For a chain, the parameter count and the log-likelihood of each layer, with ``aic`` and ``bic``.
    n_rows, n_parameters, log_likelihood, aic, bic
        For the entire model. AIC and BIC are on the usual scale, −2 log-likelihood plus a penalty: lower is better.
    """

    title: str
    table: pd.DataFrame
    variables: pd.DataFrame
    layers: pd.DataFrame | None
    n_rows: float
    n_parameters: int
    log_likelihood: float
    notes: tuple[str, ...]
    _compute_unscaled_covariance: Callable[[], FloatArray]
    # The index of each row of ``table`` in the unscaled covariance matrix.
    _covariance_indices: IndexArray | slice = field(default_factory=lambda: slice(None))
    # The confidence level of the t intervals in ``table``. None means that the p-values are based on ``std_error``.
    _level: float | None = None

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, rescaled to the reported standard errors, and labeled as ``table`` is.

        It is computed on first use, for up to 5,000 estimates. A robust covariance requires another pass over the
        training data.
        """
        index = self.table.index
        return pd.DataFrame(self._compute_covariance(np.arange(len(index))), index=index, columns=index)

    def _compute_covariance(self, indices: IndexArray) -> FloatArray:
        """Return :attr:`covariance` at ``indices``. A block-diagonal matrix is read only at those."""
        source, source_indices = self._compute_unscaled_covariance, np.arange(len(self.table))[self._covariance_indices]
        estimate_count = len(indices if isinstance(source, BlockCovariance) else source_indices)
        if estimate_count > MAX_COVARIANCE_ESTIMATES:
            raise EstimationError(
                f"The covariance is limited to {MAX_COVARIANCE_ESTIMATES:,} estimates, and this model has "
                f"{len(self.table):,}. Fit a model with only the variables to compare and their parents."
            )
        source_indices, standard_errors = source_indices[indices], self.table["std_error"].to_numpy()[indices]
        if isinstance(source, BlockCovariance):
            matrix = np.nan_to_num(source.take_submatrix(source_indices))
        else:
            matrix = np.nan_to_num(source()[np.ix_(source_indices, source_indices)])
        stds = np.sqrt(matrix.diagonal())
        correlations = scale_by_standard_errors(scale_by_standard_errors(matrix, stds).T, stds)
        np.fill_diagonal(correlations, 1)
        return correlations * np.outer(standard_errors, standard_errors)

    def test_terms(self, terms: Any) -> WaldTestResult:
        """Test that the coefficients ``terms`` are all 0, by a Wald F test that uses :attr:`covariance`.

        The denominator degrees of freedom are the smallest ``df`` of the terms, so one term gets the ``pvalue`` in
        ``table``. On the result of :func:`pool` the test is D1, as in mice, which has its own degrees of freedom.

        Parameters
        ----------
        terms : label, list, Index or boolean mask
            Rows of ``table``. A tuple is one label, such as ``(variable, term)``.

        Returns
        -------
        WaldTestResult
            With the F ``statistic``, ``df``, ``df_denominator`` and ``pvalue``.

        Raises
        ------
        LCIError
            If ``terms`` is empty, or a term is unknown, duplicated, a CPT probability or a variance component.
        EstimationError
            If a term is inestimable, or the estimates are linearly dependent.
        """
        indices = find_term_indices(terms, self.table.index)
        for description, mask in self.get_untestable_masks().items():
            if mask[indices].any():
                raise LCIError(
                    f"terms contains {description}: {format_names(self.table.index[indices[mask[indices]]])}. The "
                    "value 0 is on the boundary of their range, where the Wald test is invalid. Pass only regression "
                    "coefficients, or compare nested models with a likelihood ratio test."
                )
        table = self.table.iloc[indices].reindex(columns=["estimate", "std_error", "pvalue"])
        is_estimable = np.isfinite(table).all(axis=1) & (table["std_error"] > 0)
        if not is_estimable.all():
            raise EstimationError(
                f"The terms {format_names(table.index[~is_estimable])} are inestimable: each needs a finite estimate, "
                "a positive std_error and a pvalue in summary.table.",
                "Remove them from terms.",
            )
        return self.compute_wald_test(indices)

    def get_untestable_masks(self) -> dict[str, BoolArray]:
        """Return a mask of the rows of ``table`` for each kind of estimate that :meth:`test_terms` rejects.

        :meta private:
        """
        return {"CPT probabilities": self.table["rows"].notna().to_numpy()} if "rows" in self.table else {}

    def compute_wald_test(self, indices: IndexArray) -> WaldTestResult:
        """Return the test that the estimable coefficients at ``indices`` of ``table`` are all 0.

        :meta private:
        """
        table = self.table.iloc[indices]
        whitening_matrix = compute_whitening_matrix(self.compute_test_covariance(indices), table.index)
        return WaldTestResult(
            "Wald test that all these terms are 0",
            float(np.square(whitening_matrix @ table["estimate"].to_numpy()).mean()),
            len(indices),
            float(_get_degrees_of_freedom(table).min()),
            table[["estimate", "std_error"]],
        )

    def compute_test_covariance(self, indices: IndexArray) -> FloatArray:
        """Return :attr:`covariance` at ``indices``, rescaled to the standard errors that the p-values are based on.

        With ``cov_type="normal"`` these are corrected for the degrees of freedom, whereas ``std_error`` may not be.

        :meta private:
        """
        table = self.table.iloc[indices]
        reported_errors = test_errors = table["std_error"].to_numpy()
        if self._level is not None:
            quantiles = special.stdtrit(_get_degrees_of_freedom(table), (1 + self._level) / 2)
            test_errors = (table["upper"] - table["lower"]).to_numpy() / (2 * quantiles)
        if len(indices) == 1:  # no correlation is needed, and so no pass over the training data
            return np.diag(test_errors**2)
        scales = np.divide(test_errors, reported_errors, out=np.ones(len(indices)), where=reported_errors > 0)
        covariance: FloatArray = self._compute_covariance(indices) * np.outer(scales, scales)
        return covariance

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return log(self.n_rows) * self.n_parameters - 2 * self.log_likelihood

    def build_content(self) -> ReportContent:
        statistics: dict[str, object] = {
            "Rows used": self.n_rows,
            "Parameters": self.n_parameters,
            "Log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        layer_tables = [] if self.layers is None else [self.layers]
        return ReportContent(self.title, statistics, [*layer_tables, self.variables, self.table], self.notes)


def _get_degrees_of_freedom(table: pd.DataFrame) -> FloatArray:
    """Return the ``df`` column of ``table``, with infinity where it is missing."""
    df: FloatArray = table.reindex(columns=["df"])["df"].fillna(np.inf).to_numpy(dtype=float)
    return df


def build_network_summary(
    data_type_label: str,
    fit: FittedNetwork,
    chain: Chain | None,
    summary_table: pd.DataFrame,
    variable_statistics: Mapping[str, object],
    notes: Sequence[str],
    uncertainty: EstimateUncertainty,
    level: float | None = None,
) -> Summary:
    """Return the summary of a network ``fit``. With a ``chain``, it is sorted by layer and has a table of layers.

    ``level`` is that of the t intervals. It is required if the p-values are not based on the ``std_error`` column.
    """
    weighted_row_count = fit.weighted_row_count
    variables = pd.DataFrame(variable_statistics, index=make_index(fit.dag.nodes, "variable"))
    title = format_fit_title(f"{data_type_label} {'DAG' if chain is None else 'chain'} model", fit.n_iter)
    parameter_count = int(variables["parameters"].sum())
    summary = Summary(
        title,
        summary_table,
        variables,
        None,
        weighted_row_count,
        parameter_count,
        fit.log_likelihood,
        tuple(notes),
        uncertainty.compute_covariance,
        _level=level,
    )
    return summary if chain is None else _group_by_layer(summary, chain)


def _group_by_layer(summary: Summary, chain: Chain) -> Summary:
    """Return ``summary`` sorted by the layers of ``chain``, with a ``layer`` column and a table of layers.

    A constant variable that ``chain`` omits is assigned to the first layer, and contributes nothing to its totals.
    """
    layer_by_node = {name: layer_number for layer_number, layer in enumerate(chain.layers, 1) for name in layer}
    variables, summary_table = summary.variables, summary.table
    variables.insert(0, "layer", [layer_by_node.get(name, 1) for name in variables.index])
    summary_table.insert(0, "layer", [layer_by_node.get(name, 1) for name, *_ in summary_table.index])
    layers = variables.groupby("layer")[["parameters", "log_likelihood"]].sum(min_count=1)
    layers.insert(0, "variables", [", ".join(map(str, layer)) for layer in chain.layers])
    layers["aic"] = 2 * layers["parameters"] - 2 * layers["log_likelihood"]
    layers["bic"] = log(summary.n_rows) * layers["parameters"] - 2 * layers["log_likelihood"]
    row_order = np.argsort(summary_table["layer"].to_numpy(), kind="stable")
    variables = variables.sort_values("layer", kind="stable")
    return replace(
        summary, table=summary_table.iloc[row_order], variables=variables, layers=layers, _covariance_indices=row_order
    )


def format_fit_title(model_name: str, iteration_count: int) -> str:
    method = f"EM in {iteration_count} steps" if iteration_count else "closed form"
    return f"{model_name}, by maximum likelihood ({method})"


def describe_unobserved_pairs(names: Sequence[Node], patterns: BoolArray, quantity: str) -> list[str]:
    """Apply :func:`format_unobserved_pairs` to the pairs that none of the missingness ``patterns`` observes jointly."""
    return format_unobserved_pairs(names, find_unobserved_pairs(patterns), quantity)


def format_unobserved_pairs(names: Sequence[Node], pair_indices: IndexArray, quantity: str) -> list[str]:
    """Return a list with a note on the pairs of variables that no row observes jointly, or ``[]`` if there are none."""
    if not len(pair_indices):
        return []
    pair_names = format_names((names[u], names[v]) for u, v in pair_indices.tolist())
    return [f"The {quantity} of a pair that is never jointly observed comes from the model alone, for {pair_names}."]
