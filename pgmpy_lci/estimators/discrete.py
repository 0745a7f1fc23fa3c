"""The discrete estimators, for ``DiscreteBayesianNetwork.fit``."""

from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pgmpy.parameter_estimator import DiscreteParameterEstimator
from scipy import special

from pgmpy_lci._types import DataType, FloatArray, Node
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.cpds.registry import collect_states
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.estimators.base import ChainEstimator, StatisticsEstimator
from pgmpy_lci.estimators.intervals import Intervals
from pgmpy_lci.estimators.summary import Summary, build_network_summary, format_unobserved_pairs
from pgmpy_lci.estimators.weights import WeightType
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts_by_column
from pgmpy_lci.likelihoods.discrete.fit import DiscreteFit
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.reporting import make_multi_index
from pgmpy_lci.structure.chain import Chain

MAX_SUMMARY_ENTRIES = 2**21


class LCIDiscreteMLE(StatisticsEstimator[DiscreteFit], DiscreteParameterEstimator):
    """Maximum likelihood estimator for any discrete network. It uses every observed value, and drops no row.

    Missing values must be missing at random. The fit has a closed form when, in some Markov equivalent DAG, every row
    that observes a variable also observes its parents. Otherwise it is computed by EM. A parent configuration that
    never occurs in the data gets a uniform distribution.

    The summary is indexed by variable, parent configuration and state. Its intervals are Clopper–Pearson.

    Parameters
    ----------
    state_names : dict, optional
        The ordered states of some variables. By default, the states come from the network's CPDs and from categorical
        dtypes, and otherwise are the sorted values in the data.
    equivalent_sample_size : float
        The total pseudo-count of the BDeu prior, divided evenly among the entries of each CPD. 0 gives maximum
        likelihood.
    weight_type : {"frequency", "sampling"}, optional
        Whether ``sample_weight`` holds row counts, or sampling weights whose scale does not matter. By default,
        non-integer weights are sampling weights, and integers are row counts if the model's columns are a frequency
        table: all rows are distinct, and either few cells are empty or many counts are 1. Otherwise integers other than
        0 and 1 are ambiguous: the maximum likelihood fit is the same for both types, but ``summary`` and a positive
        ``equivalent_sample_size`` raise a ``DataError``.

    Attributes
    ----------
    parameters_ : list of TabularCPD
        The CPDs in the model's node order, each conditional on the node's parents in the model.
    log_likelihood_ : float
        The log-likelihood of the observed values.
    n_iter_ : int
        The number of EM iterations, or 0 for a closed-form fit.

    Examples
    --------
    >>> import pandas as pd, pgmpy_lci as lci
    >>> from pgmpy.models import DiscreteBayesianNetwork
    >>> data = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 1, None]})
    >>> model = DiscreteBayesianNetwork([("A", "B")]).fit(data, estimator=lci.LCIDiscreteMLE())
    >>> model.get_cpds("A").values
    array([0.5, 0.5])
    """

    data_type: ClassVar[DataType] = "discrete"

    def __init__(
        self,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        equivalent_sample_size: float = 0,
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.weight_type = weight_type
        self.equivalent_sample_size = equivalent_sample_size
        super().__init__(state_names)

    @property
    def state_names_(self) -> dict[Node, list[Any]]:
        """The states of every variable."""
        return {node: list(states) for node, states in self.fit_result.likelihood.declared_states.items()}

    def fit_dataset(self, model: Adapter, dataset: Dataset) -> DiscreteFit:
        equivalent_sample_size = check_nonnegative("equivalent_sample_size", self.equivalent_sample_size)
        user_states, cpd_states = self.state_names or {}, collect_states(model.snapshot.cpds)
        states = {**cpd_states, **user_states}
        likelihood = DiscreteLikelihood.from_dataset(dataset, states=states).with_prior(equivalent_sample_size)
        return fit_dag(likelihood.with_declared_states(user_states, cpd_states), model.get_representative_dag())

    def find_sample_size_setting(self, fit: DiscreteFit) -> str | None:
        return f"equivalent_sample_size={self.equivalent_sample_size}" if self.equivalent_sample_size else None

    def check_summary_size(self, fit: DiscreteFit) -> None:
        check_cpt_entry_count(fit)

    def build_summary(self, fit: DiscreteFit, chain: Chain | None, intervals: Intervals) -> Summary:
        fit = fit.with_declared_state_order()
        columns = build_probability_columns(fit, intervals)
        summary_table = pd.DataFrame(columns, index=make_multi_index(**build_entry_labels(fit)))
        notes = [
            intervals.format_note(fit.is_factorized, has_coefficients=False, has_probabilities=True),
            *format_unobserved_pairs(fit.dag.nodes, fit.totals.unobserved_pairs, "association"),
        ]
        return build_network_summary(
            "Discrete", fit, chain, summary_table, compute_variable_statistics(fit), notes, intervals.uncertainty
        )


class TOCIDiscreteMLE(ChainEstimator, LCIDiscreteMLE):
    """:class:`LCIDiscreteMLE` for a model that is Markov equivalent to a chain. Other models raise ``NotTOCIError``.

    Parameters
    ----------
    chain : Chain, optional
        The chain that the model must be equivalent to. By default it is derived from the model.
    state_names, equivalent_sample_size, weight_type
        As for :class:`LCIDiscreteMLE`.
    """

    def __init__(
        self,
        chain: Chain | None = None,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        equivalent_sample_size: float = 0,
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.chain = chain
        super().__init__(state_names, equivalent_sample_size, weight_type=weight_type)


def check_nonnegative(name: str, value: Any) -> float:
    """Return ``value`` of the parameter ``name`` as a float. Raise ``ValueError`` unless it is finite and >= 0."""
    if not isinstance(value, float | Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number >= 0, not {value!r}.")
    return float(value)


def check_cpt_entry_count(fit: DiscreteFit) -> None:
    entry_counts = [cpt.size for cpt in fit.cpts]
    if sum(entry_counts) > MAX_SUMMARY_ENTRIES:
        raise EstimationError(
            f"A summary has a row for each CPD entry, and is limited to {MAX_SUMMARY_ENTRIES:,} rows. The CPDs have "
            f"{sum(entry_counts):,} entries, and the largest is that of "
            f"{fit.dag.nodes[entry_counts.index(max(entry_counts))]!r}.",
            "The estimates themselves are in parameters_.",
        )


def build_entry_labels(fit: DiscreteFit) -> dict[str, list[Any]]:
    """Return the variable, the parent configuration as text, and the state of each CPT entry, in summary order."""
    entry_labels: dict[str, list[Any]] = {"variable": [], "given": [], "state": []}
    for v, node in enumerate(fit.dag.nodes):
        assignments_by_parent = [[f"{fit.dag.nodes[u]}={state}" for state in fit.states[u]] for u in fit.dag.parents[v]]
        configurations = [", ".join(assignments) for assignments in product(*assignments_by_parent)]
        states = fit.states[v]
        entry_labels["variable"] += [node] * (len(configurations) * len(states))
        entry_labels["given"] += [configuration for configuration in configurations for _ in states]
        entry_labels["state"] += states * len(configurations)
    return entry_labels


def build_probability_columns(fit: DiscreteFit, intervals: Intervals) -> dict[str, FloatArray]:
    """Return the summary columns, with one value for each CPT entry. States must be in declared order."""
    weighted_row_counts = flatten_cpts_by_column(
        np.broadcast_to(totals, cpt.shape) for totals, cpt in zip(fit.totals.column_totals, fit.cpts, strict=True)
    )
    return intervals.compute_probability_columns(flatten_cpts_by_column(fit.cpts), weighted_row_counts)


def compute_variable_statistics(fit: DiscreteFit) -> dict[str, Any]:
    """Return the columns of ``Summary.variables``. The log-likelihoods are NaN if ``fit.family_counts`` is None."""
    log_likelihoods = [np.nan] * len(fit.cpts)
    if fit.family_counts is not None:
        log_likelihoods = [
            special.xlogy(family_counts, cpt).sum()
            for family_counts, cpt in zip(fit.family_counts, fit.cpts, strict=True)
        ]
    totals = fit.totals
    return {"rows": totals.observed_counts, "parameters": totals.parameter_counts, "log_likelihood": log_likelihoods}
