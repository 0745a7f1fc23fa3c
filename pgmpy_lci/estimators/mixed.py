"""The estimators for data with discrete and continuous columns, for ``ConditionalGaussianNetwork.fit``."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from pgmpy_lci._types import DataType, FloatArray, Node
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.cpds.registry import collect_states
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import LCIError
from pgmpy_lci.estimators import discrete, gaussian
from pgmpy_lci.estimators.base import ChainEstimator, StatisticsEstimator
from pgmpy_lci.estimators.intervals import Intervals
from pgmpy_lci.estimators.summary import Summary, build_network_summary, format_unobserved_pairs
from pgmpy_lci.estimators.weights import WeightType
from pgmpy_lci.likelihoods.column_types import TypeConstraints, orient_discrete_first
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.likelihoods.registry import build_validated_likelihood
from pgmpy_lci.reporting import make_index, make_multi_index
from pgmpy_lci.structure.chain import Chain

SUMMARY_COLUMNS = ["estimate", "std_error", "lower", "upper", "df", "pvalue", "rows"]


class LCIMixedMLE(StatisticsEstimator[MixedFit], BaseParameterEstimator):
    """Maximum likelihood estimator for any conditional Gaussian network. It uses every observed value.

    A discrete variable has a CPT. A continuous variable has a regression on its continuous parents and on the levels of
    its discrete parents, with one variance. Missing values must be missing at random. The fit has a closed form when,
    in some Markov equivalent DAG, every row that observes a variable also observes its parents. Otherwise it is
    computed by EM.

    The summary is indexed by variable and term. The term ``name[T.level]`` is the contrast of a level with the first
    level that occurs in the data, in the order of the states. A contrast that is not estimable from the rows that
    observe the variable has no standard error.

    Parameters
    ----------
    continuous : list, optional
        Numeric columns to treat as continuous, even if type inference or the network's CPDs would make them discrete.
    state_names, equivalent_sample_size
        As for :class:`LCIDiscreteMLE`. A column that has ``state_names`` is discrete.
    std_estimator : {"mle", "unbiased"}
        As for :class:`LCIGaussianMLE`.
    weight_type : {"frequency", "sampling"}, optional
        As for :class:`LCIDiscreteMLE` if all columns are discrete, and otherwise as for :class:`LCIGaussianMLE`.

    Attributes
    ----------
    parameters_ : list of TabularCPD and ConditionalGaussianCPD
        The CPDs in the model's node order, each conditional on the node's parents in the model.
    log_likelihood_ : float
        The log-likelihood of the observed values.
    n_iter_ : int
        The number of EM iterations, or 0 for a closed-form fit.

    Examples
    --------
    >>> import pandas as pd, pgmpy_lci as lci
    >>> data = pd.DataFrame({"diet": list("aaabbb"), "gain": [1.0, 2.5, 2.5, 4.5, 5.5, None]})
    >>> estimator = lci.LCIMixedMLE()
    >>> model = lci.ConditionalGaussianNetwork([("diet", "gain")]).fit(data, estimator=estimator)
    >>> estimator.summary().table.loc["gain", "estimate"].round(6).to_dict()
    {'Intercept': 2.0, 'diet[T.b]': 3.0}
    """

    data_type: ClassVar[DataType] = "mixed"
    _tags: ClassVar[dict[str, Any]] = {
        "supported_model_types": (DAG,),
        "supports_weighted_data": True,
    }

    def __init__(
        self,
        continuous: Sequence[Node] | None = None,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        equivalent_sample_size: float = 0,
        std_estimator: str = "mle",
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.continuous = continuous
        self.state_names = state_names
        self.equivalent_sample_size = equivalent_sample_size
        self.std_estimator = std_estimator
        self.weight_type = weight_type
        super().__init__()

    @property
    def state_names_(self) -> dict[Node, list[Any]]:
        """The states of every discrete variable."""
        return {node: list(states) for node, states in self.fit_result.likelihood.declared_states.items()}

    @property
    def discrete_(self) -> list[Node]:
        """The variables that were treated as discrete."""
        return list(self.fit_result.partitioned_dag.discrete_dag.nodes)

    @property
    def mean_(self) -> pd.Series:
        """The mean of the continuous variables, marginalized over the discrete variables."""
        names = make_index(self.fit_result.partitioned_dag.continuous_dag.nodes)
        return pd.Series(self.fit_result.distribution.compute_moments()[0], index=names)

    @property
    def covariance_(self) -> pd.DataFrame:
        """The covariance of the continuous variables, marginalized over the discrete variables."""
        names = make_index(self.fit_result.partitioned_dag.continuous_dag.nodes)
        return pd.DataFrame(self.fit_result.distribution.compute_moments()[1], index=names, columns=names)

    def fit_dataset(self, model: Adapter, dataset: Dataset) -> MixedFit:
        return self._fit_with_constraints(model, dataset, self._build_type_constraints(model))

    def refit_with_ambiguous_weights(self, model: Adapter, dataset: Dataset, fit: MixedFit) -> MixedFit:
        """Use the column types for sampling weights, which assume the fewest rows, unless they have no fit."""
        type_constraints = self._build_type_constraints(model)
        with suppress(LCIError):
            column_types, column_errors = type_constraints.infer_column_types(dataset.with_sampling_weights())
            if not column_errors and column_types.discrete_columns != set(fit.discrete_fit.dag.nodes):
                return self._fit_with_constraints(
                    model, dataset, replace(type_constraints, resolved_types=column_types)
                )
        return fit

    def _build_type_constraints(self, model: Adapter) -> TypeConstraints:
        states = {**collect_states(model.snapshot.cpds), **(self.state_names or {})}
        dag = model.get_representative_dag()
        return TypeConstraints("mixed", self.continuous, [model.snapshot], [dag], states=states)

    def _fit_with_constraints(self, model: Adapter, dataset: Dataset, type_constraints: TypeConstraints) -> MixedFit:
        equivalent_sample_size = discrete.check_nonnegative("equivalent_sample_size", self.equivalent_sample_size)
        is_unbiased = gaussian.check_std_estimator(self.std_estimator)
        user_states = self.state_names or {}
        cpd_states = collect_states(model.snapshot.cpds)
        dag = model.get_representative_dag()
        base_likelihood, column_types = build_validated_likelihood(dataset, type_constraints)
        likelihood = cast(MixedLikelihood, base_likelihood).with_prior(equivalent_sample_size)
        if model.snapshot.graph_type != "dag":
            dag = orient_discrete_first(dag, column_types.discrete_columns)
        # This raises for a continuous parent of a discrete node, even if an equivalent DAG has no such edge.
        likelihood.partition_dag(dag)
        mle_fit = fit_dag(likelihood.with_declared_states(user_states, cpd_states), dag)
        return mle_fit.with_unbiased_variances() if is_unbiased else mle_fit

    def find_sample_size_setting(self, fit: MixedFit) -> str | None:
        if self.equivalent_sample_size and fit.discrete_fit.cpts:
            return f"equivalent_sample_size={self.equivalent_sample_size}"
        return "std_estimator='unbiased'" if self.std_estimator == "unbiased" and fit.regressions else None

    def check_summary_size(self, fit: MixedFit) -> None:
        discrete.check_cpt_entry_count(fit.discrete_fit)

    def build_summary(self, fit: MixedFit, chain: Chain | None, intervals: Intervals) -> Summary:
        fit = fit.with_declared_state_order()
        partitioned_dag = fit.partitioned_dag
        terms_by_node = partitioned_dag.merge_sequences(
            _format_cpt_terms(fit), [_format_regression_terms(fit, v) for v in range(len(fit.regressions))]
        )
        node_by_term = np.repeat(np.arange(len(terms_by_node)), list(map(len, terms_by_node)))
        index = make_multi_index(
            variable=fit.dag.get_names(node_by_term), term=[term for terms in terms_by_node for term in terms]
        )
        columns = {name: np.full(len(index), np.nan) for name in SUMMARY_COLUMNS}
        cpt_mask = np.isin(node_by_term, partitioned_dag.discrete_indices)
        cpt_columns = discrete.build_probability_columns(fit.discrete_fit, intervals.select_estimates(cpt_mask))
        for name, column in cpt_columns.items():
            columns[name][cpt_mask] = column
        for name, column in _build_coefficient_columns(fit, intervals.select_estimates(~cpt_mask)).items():
            columns[name][~cpt_mask] = column
        summary_table = pd.DataFrame(columns, index=index)

        discrete_statistics = discrete.compute_variable_statistics(fit.discrete_fit)
        log_likelihoods: Sequence[float] | float = np.nan
        if fit.is_factorized:
            contributions = list(_compute_continuous_contributions(fit))
            log_likelihoods = partitioned_dag.merge_sequences(discrete_statistics["log_likelihood"], contributions)
        variable_statistics = {
            "rows": fit.totals.observed_counts,
            "parameters": fit.totals.parameter_counts,
            "log_likelihood": log_likelihoods,
            "std": partitioned_dag.merge_sequences([np.nan] * len(partitioned_dag.discrete_indices), list(fit.stds)),
        }
        notes = [
            intervals.format_note(
                fit.is_factorized, has_coefficients=bool(fit.regressions), has_probabilities=bool(fit.discrete_fit.cpts)
            ),
            *format_unobserved_pairs(fit.dag.nodes, fit.totals.unobserved_pairs, "association"),
        ]
        return build_network_summary(
            "Conditional Gaussian",
            fit,
            chain,
            summary_table,
            variable_statistics,
            notes,
            intervals.uncertainty,
            intervals.level,
        )


class TOCIMixedMLE(ChainEstimator, LCIMixedMLE):
    """:class:`LCIMixedMLE` for a model that is Markov equivalent to a chain. Other models raise ``NotTOCIError``.

    Parameters
    ----------
    chain : Chain, optional
        The chain that the model must be equivalent to. By default it is derived from the model.
    continuous, state_names, equivalent_sample_size, std_estimator, weight_type
        As for :class:`LCIMixedMLE`.
    """

    def __init__(
        self,
        chain: Chain | None = None,
        continuous: Sequence[Node] | None = None,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        equivalent_sample_size: float = 0,
        std_estimator: str = "mle",
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.chain = chain
        super().__init__(continuous, state_names, equivalent_sample_size, std_estimator, weight_type=weight_type)


def _format_cpt_terms(fit: MixedFit) -> list[list[Any]]:
    """Return, for each discrete node, the labels of its CPT entries as ``P(state | parent=state, ...)``."""
    terms: dict[Node, list[Any]] = {node: [] for node in fit.partitioned_dag.discrete_dag.nodes}
    for node, configuration, state in zip(*discrete.build_entry_labels(fit.discrete_fit).values(), strict=True):
        terms[node].append(f"P({state} | {configuration})" if configuration else f"P({state})")
    return list(terms.values())


def _format_regression_terms(fit: MixedFit, v: int) -> list[Any]:
    """Return the labels of the estimates of continuous node ``v``: intercept, level contrasts, then slopes."""
    partitioned_dag, terms = fit.partitioned_dag, list[Any](["Intercept"])
    for u in partitioned_dag.discrete_parents[v]:
        baseline = fit.get_baseline(u)
        contrast_states = [state for i, state in enumerate(fit.discrete_fit.states[u]) if i != baseline]
        terms += [f"{partitioned_dag.discrete_dag.nodes[u]}[T.{state}]" for state in contrast_states]
    return terms + partitioned_dag.continuous_dag.get_names(partitioned_dag.continuous_dag.parents[v])


def _build_coefficient_columns(fit: MixedFit, intervals: Intervals) -> dict[str, FloatArray]:
    """Return the columns of the summary table for the estimates of the continuous nodes."""
    if not fit.regressions:
        return {}
    continuous_indices = fit.partitioned_dag.continuous_indices
    estimates = list(map(fit.compute_estimates, range(len(fit.regressions))))
    term_counts = np.take(fit.totals.parameter_counts, continuous_indices) - 1
    weighted_row_counts, std_corrections = fit.totals.observed_counts[continuous_indices], fit.stds / fit.mle_stds
    return intervals.compute_coefficient_columns(estimates, weighted_row_counts, term_counts, std_corrections)


def _compute_continuous_contributions(fit: MixedFit) -> FloatArray:
    """Return each continuous node's contribution to the log-likelihood of a closed-form ``fit``."""
    weighted_row_counts = fit.totals.observed_counts[fit.partitioned_dag.continuous_indices]
    return gaussian.compute_closed_form_contributions(weighted_row_counts, fit.mle_stds, fit.stds)
