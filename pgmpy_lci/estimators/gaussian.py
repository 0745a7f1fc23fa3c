"""The Gaussian estimators, for ``LinearGaussianBayesianNetwork.fit``."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pgmpy.parameter_estimator import GaussianParameterEstimator

from pgmpy_lci._types import DataType, FloatArray
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.conversion.gaussian import compute_joint_mean
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.estimators.base import ChainEstimator, StatisticsEstimator
from pgmpy_lci.estimators.intervals import Intervals
from pgmpy_lci.estimators.summary import Summary, build_network_summary, format_unobserved_pairs
from pgmpy_lci.estimators.weights import WeightType
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit, compute_node_log_likelihoods
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.reporting import make_index, make_multi_index
from pgmpy_lci.structure.chain import Chain


class LCIGaussianMLE(StatisticsEstimator[GaussianFit], GaussianParameterEstimator):
    """Maximum likelihood estimator for any linear Gaussian network. It uses every observed value.

    Missing values must be missing at random. The fit has a closed form when, in some Markov equivalent DAG, every row
    that observes a variable also observes its parents. Otherwise it is computed by EM.

    The summary is indexed by variable and term. Its intervals are robust to skewed errors and unequal variances.

    Parameters
    ----------
    std_estimator : {"mle", "unbiased"}
        The divisor of each residual sum of squares: the number of rows that observe the variable (``"mle"``), or the
        residual degrees of freedom (``"unbiased"``).
    weight_type : {"frequency", "sampling"}, optional
        Whether ``sample_weight`` holds row counts, or sampling weights whose scale does not matter. By default,
        non-integer weights are sampling weights. Integers other than 0 and 1 are ambiguous: the maximum likelihood fit
        is the same for both types, but ``summary`` and ``std_estimator="unbiased"`` raise a ``DataError``.

    Attributes
    ----------
    parameters_ : list of LinearGaussianCPD
        The CPDs in the model's node order, each conditional on the node's parents in the model.
    log_likelihood_ : float
        The log-likelihood of the observed values.
    n_iter_ : int
        The number of EM iterations, or 0 for a closed-form fit.

    Examples
    --------
    >>> import pandas as pd, pgmpy_lci as lci
    >>> from pgmpy.models import LinearGaussianBayesianNetwork
    >>> data = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1.1, 1.8, 3.1, None, None]})
    >>> estimator = lci.LCIGaussianMLE()
    >>> model = LinearGaussianBayesianNetwork([("x", "y")]).fit(data, estimator=estimator)
    >>> estimator.mean_.round(6).to_dict()
    {'x': 3.0, 'y': 3.0}
    """

    data_type: ClassVar[DataType] = "gaussian"

    def __init__(self, std_estimator: str = "mle", *, weight_type: WeightType = None) -> None:
        self.std_estimator = std_estimator
        self.weight_type = weight_type
        super().__init__()

    @property
    def mean_(self) -> pd.Series:
        """The joint mean."""
        dag = self.fit_result.dag
        return pd.Series(compute_joint_mean(dag, self.fit_result.regressions), index=make_index(dag.nodes))

    @property
    def covariance_(self) -> pd.DataFrame:
        """The joint covariance, unrounded."""
        dag = self.fit_result.dag
        covariance = self.fit_result.structural_equations.compute_covariance(dag.order)
        return pd.DataFrame(covariance, index=make_index(dag.nodes), columns=make_index(dag.nodes))

    def fit_dataset(self, model: Adapter, dataset: Dataset) -> GaussianFit:
        is_unbiased = check_std_estimator(self.std_estimator)
        mle_fit = fit_dag(GaussianLikelihood.from_dataset(dataset), model.get_representative_dag())
        return mle_fit.with_unbiased_variances() if is_unbiased else mle_fit

    def find_sample_size_setting(self, fit: GaussianFit) -> str | None:
        return "std_estimator='unbiased'" if self.std_estimator == "unbiased" else None

    def build_summary(self, fit: GaussianFit, chain: Chain | None, intervals: Intervals) -> Summary:
        dag, weighted_row_counts = fit.dag, fit.totals.observed_counts
        term_counts = np.array([len(parents) + 1 for parents in dag.parents])
        node_by_term = np.repeat(np.arange(len(term_counts)), term_counts)
        terms = [term for parents in dag.parents for term in ("Intercept", *dag.get_names(parents))]
        estimates = [np.append(regression.intercept, regression.slopes) for regression in fit.regressions]
        std_corrections = fit.stds / fit.mle_stds
        columns = intervals.compute_coefficient_columns(estimates, weighted_row_counts, term_counts, std_corrections)
        summary_table = pd.DataFrame(columns, index=make_multi_index(variable=dag.get_names(node_by_term), term=terms))

        log_likelihoods: FloatArray | float = np.nan
        if fit.is_factorized:
            log_likelihoods = compute_closed_form_contributions(weighted_row_counts, fit.mle_stds, fit.stds)
        variable_statistics = {
            "rows": weighted_row_counts,
            "parameters": fit.totals.parameter_counts,
            "log_likelihood": log_likelihoods,
            "std": fit.stds,
        }
        notes = [
            intervals.format_note(fit.is_factorized),
            *format_unobserved_pairs(fit.dag.nodes, fit.totals.unobserved_pairs, "covariance"),
        ]
        return build_network_summary(
            "Gaussian", fit, chain, summary_table, variable_statistics, notes, intervals.uncertainty, intervals.level
        )


class TOCIGaussianMLE(ChainEstimator, LCIGaussianMLE):
    """:class:`LCIGaussianMLE` for a model that is Markov equivalent to a chain. Other models raise ``NotTOCIError``.

    Parameters
    ----------
    chain : Chain, optional
        The chain that the model must be equivalent to. By default it is derived from the model.
    std_estimator, weight_type
        As for :class:`LCIGaussianMLE`.
    """

    def __init__(
        self, chain: Chain | None = None, std_estimator: str = "mle", *, weight_type: WeightType = None
    ) -> None:
        self.chain = chain
        super().__init__(std_estimator, weight_type=weight_type)


def check_std_estimator(std_estimator: str) -> bool:
    """Return True if ``std_estimator`` is ``"unbiased"``, and False if it is ``"mle"``. Raise for any other value."""
    if std_estimator not in ("mle", "unbiased"):
        raise ValueError(f"std_estimator must be 'mle' or 'unbiased', not {std_estimator!r}.")
    return std_estimator == "unbiased"


def compute_closed_form_contributions(
    weighted_row_counts: FloatArray, mle_stds: FloatArray, stds: FloatArray
) -> FloatArray:
    """Return each node's contribution to the log-likelihood of a closed-form fit, evaluated at ``stds``."""
    return compute_node_log_likelihoods(weighted_row_counts, mle_stds * np.sqrt(weighted_row_counts), stds)
