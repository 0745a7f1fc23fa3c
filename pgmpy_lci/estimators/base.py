"""Base classes of the estimators for ``model.fit``, shared by all data types."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from sklearn.exceptions import NotFittedError

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import DataType, Node
from pgmpy_lci.adapters.adapter import Adapter, DAGAdapter
from pgmpy_lci.adapters.preconditions import adapt_observed_model
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.type_inference import profile_columns
from pgmpy_lci.errors import NotTOCIError, format_names
from pgmpy_lci.estimators.deferred_covariance import (
    MAX_PICKLED_ESTIMATES,
    DeferredCovariance,
    DeferredResults,
    StoredUncertainty,
)
from pgmpy_lci.estimators.intervals import Intervals, check_cov_type, check_level
from pgmpy_lci.estimators.summary import Summary
from pgmpy_lci.estimators.weights import (
    WeightType,
    apply_weight_type,
    build_ambiguous_weights_error,
    describe_weights,
    is_frequency_table,
)
from pgmpy_lci.likelihoods.base import Fit, FittedNetwork
from pgmpy_lci.likelihoods.mixed.estimates import NetworkEstimates
from pgmpy_lci.structure.chain import Chain
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph


class NetworkEstimator[FitT: FittedNetwork]:
    """An estimator of the CPDs of any DAG. Subclasses fit a dataset and build its summary."""

    data_type: ClassVar[DataType]
    _tags: ClassVar[dict[str, Any]] = {"supports_weighted_data": True}
    weight_type: WeightType
    _chain: Chain | None
    _deferred_covariance: DeferredResults | StoredUncertainty

    def fit(self, model: Any, data: Any, sample_weight: Any = None) -> Self:
        """Estimate the CPDs of ``model`` from ``data``, without modifying ``model``.

        ``model`` may also be a fitted structure learner. If it holds a PDAG, the CPDs are those of one of its
        extensions. The estimator's ``weight_type`` determines how ``sample_weight`` is interpreted.

        Raises
        ------
        DataError
            For latent variables, and for columns that are absent, duplicated or not of the model's data type. Also for
            an unbiased variance or a prior, if integer weights are ambiguous and ``weight_type`` is not set.
        EstimationError
            If the fit does not exist or exceeds a limit: for collinear or constant columns, too few rows, parameters
            that may be unidentified because of missing values, and CPTs that are too large.
        """
        adapter = adapt_observed_model(model)
        if not (isinstance(adapter, DAGAdapter) or adapter.snapshot.is_learned):
            raise TypeError(
                f"CPDs need a DAG, but model is a {type(model).__name__}. "
                "Convert it with adapt(model).essential_graph.to_dag()."
            )
        if adapter.snapshot.data_type not in (None, self.data_type):
            raise TypeError(
                f"A {self.data_type} estimator can't fit a {type(model).__name__}. "
                "Use the estimator for the data type of model, or pass a plain DAG."
            )
        dataset, has_untyped_integers = apply_weight_type(Dataset(data, adapter.nodes, sample_weight), self.weight_type)
        chain = None
        if isinstance(self, ChainEstimator):
            try:
                chain = _resolve_chain(adapter, self.chain)
            except NotTOCIError:
                if (reduced_model := _drop_isolated_constants(adapter, dataset)) is None:
                    raise
                chain = _resolve_chain(reduced_model, self.chain)
        fit = self.fit_dataset(adapter, dataset)
        has_ambiguous_weights = has_untyped_integers and not is_frequency_table(dataset, fit.states)
        if has_ambiguous_weights:
            fit = self.refit_with_ambiguous_weights(adapter, dataset, fit)
            if setting := self.find_sample_size_setting(fit):
                raise build_ambiguous_weights_error(setting, self)
        self.parameters_ = fit.build_cpds()
        self._has_ambiguous_weights = has_ambiguous_weights
        self._fit, self._chain = fit, chain
        self._needs_rows = dataset.has_sampling_weights or self.has_coefficients(fit)
        summary_dataset = dataset if self._needs_rows and not has_ambiguous_weights else None
        self._deferred_covariance = self.defer_covariance(fit, summary_dataset)
        self._weight_notes = describe_weights(dataset)
        self.log_likelihood_, self.n_iter_ = fit.log_likelihood * dataset.weight_divisor, fit.n_iter
        return self

    def score(self, data: Any, sample_weight: Any = None) -> float:
        """Return the total log-likelihood of the observed values in ``data``, or −inf if a row has probability 0."""
        return self.fit_result.compute_log_likelihood(Dataset(data, self.fit_result.dag.nodes, sample_weight))

    def impute(self, data: Any) -> Any:
        """Return a copy of ``data`` with the missing values in the model's columns imputed.

        Continuous values are imputed by their conditional means, and discrete values by the row's jointly most probable
        states; a generalized linear network uses the most probable state of each variable. The index and the observed
        values are preserved, as is each dtype that can hold the imputed values. Imputed values have less variance than
        real ones, so don't treat them as observed.
        """
        fit = self.fit_result
        return Dataset(data, fit.dag.nodes).fill_missing_values(fit.impute_missing, fit.states)

    def summary(self, level: float = 0.95, cov_type: str = "robust") -> Summary:
        """Return the estimates with their standard errors and confidence intervals.

        Parameters
        ----------
        level : float
            The confidence level of the intervals.
        cov_type : {"robust", "normal"}
            Robust intervals allow for skewed errors, unequal variances and sampling weights. They require a second pass
            over the training data. ``"normal"`` intervals use only the observed information.

        Raises
        ------
        DataError
            If robust intervals need the training data, and it has changed or is unavailable. Also if integer weights
            are ambiguous, and ``weight_type`` was not set for the fit.
        """
        check_level(level)
        check_cov_type(cov_type)
        check_fitted(self)
        if self._has_ambiguous_weights:
            raise build_ambiguous_weights_error("summary()", self)
        self.check_summary_size(self.fit_result)
        uncertainty = self._deferred_covariance.compute_uncertainty(robust=cov_type == "robust" and self._needs_rows)
        intervals = Intervals(level, uncertainty, self._deferred_covariance.has_sampling_weights)
        summary = self.build_summary(self.fit_result, self._chain, intervals)
        return replace(summary, notes=(*summary.notes, *self._weight_notes))

    @property
    def fit_result(self) -> FitT:
        check_fitted(self)
        return self._fit

    def fit_dataset(self, model: Adapter, dataset: Dataset) -> FitT:
        raise NotImplementedError

    def refit_with_ambiguous_weights(self, model: Adapter, dataset: Dataset, fit: FitT) -> FitT:
        """Return the fit to keep, given that ``fit`` counted the ambiguous weights of ``dataset`` as rows."""
        return fit

    def find_sample_size_setting(self, fit: FitT) -> str | None:
        """Return ``name=value`` of a constructor parameter that makes ``fit`` depend on the sample size, if any."""
        raise NotImplementedError

    def has_coefficients(self, fit: FitT) -> bool:
        """Return True if the summary of ``fit`` has more than probabilities, so that a robust one needs the rows."""
        return any(states is None for states in fit.states)

    def defer_covariance(self, fit: FitT, dataset: Dataset | None) -> DeferredResults:
        """Return the source of the standard errors. ``dataset`` is None if no summary needs the training rows."""
        raise NotImplementedError

    def check_summary_size(self, fit: FitT) -> None:
        """Raise ``EstimationError`` if the summary of ``fit`` would exceed a size limit."""

    def build_summary(self, fit: FitT, chain: Chain | None, intervals: Intervals) -> Summary:
        raise NotImplementedError


class StatisticsEstimator[FitT: Fit](NetworkEstimator[FitT]):
    """An estimator of a Gaussian, discrete or conditional Gaussian network.

    The statistics of a small group of rows are those rows. So a pickle or a deep copy stores only the results that
    depend on them: the totals of the fit, the standard errors and the covariance.
    """

    def defer_covariance(self, fit: FitT, dataset: Dataset | None) -> DeferredCovariance:
        return DeferredCovariance(dataset, fit.likelihood.matches_dataset, partial(NetworkEstimates, fit))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_fit" not in state or self._fit.stored_totals is not None:
            return state
        fit = state["_fit"] = self._fit.drop_statistics()
        # Ambiguous weights allow no summary, and the uncertainty of closed-form CPTs needs only their family counts.
        if self._has_ambiguous_weights or (fit.is_factorized and not self._needs_rows):
            state["_deferred_covariance"] = self.defer_covariance(fit, None)
        elif isinstance(self._deferred_covariance, DeferredCovariance):
            is_information_cheap = fit.is_factorized or sum(fit.totals.parameter_counts) <= MAX_PICKLED_ESTIMATES
            state["_deferred_covariance"] = self._deferred_covariance.store_uncertainty(is_information_cheap)
        return state

    def __copy__(self) -> Self:
        """Return a copy that shares the fit and the training data. By default ``copy`` would use ``__getstate__``."""
        estimator = object.__new__(type(self))
        vars(estimator).update(vars(self))
        return estimator


class ChainEstimator:
    """A mixin for estimators that fit only models that are Markov equivalent to a chain."""

    chain: Chain | None
    _chain: Chain | None

    @property
    def chain_(self) -> Chain | None:
        """The chain that was fitted."""
        check_fitted(self)
        return self._chain


def check_fitted(estimator: Any) -> None:
    if "log_likelihood_" not in vars(estimator):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def _drop_isolated_constants(model: Adapter, dataset: Dataset) -> Adapter | None:
    """Return ``model`` without the isolated nodes whose columns are constant, which a structure search also omits.

    Return ``None`` if there is no such node, or if no node would remain.
    """
    dag = model.get_representative_dag()
    isolated_nodes = dag.get_names(v for v in range(len(dag.nodes)) if not dag.parents[v] and not dag.children[v])
    profiles = profile_columns(dataset.select_columns(isolated_nodes)) if isolated_nodes else {}
    constant_nodes = {name for name, profile in profiles.items() if profile.is_constant}
    reduced_dag = dag.build_subgraph([v for v, node in enumerate(dag.nodes) if node not in constant_nodes])
    if not (constant_nodes and reduced_dag.nodes):
        return None
    return DAGAdapter(pgmpy_interop.GraphSnapshot("dag", reduced_dag.nodes, reduced_dag.parents, {}))


def _resolve_chain(model: Adapter, requested_chain: Any) -> Chain:
    """Return ``requested_chain``, or the chain of ``model`` if it is ``None``.

    Raise ``NotTOCIError`` if ``model`` is not Markov equivalent to the chain.
    """
    if requested_chain is None:
        return model.to_chain()
    chain = requested_chain if isinstance(requested_chain, Chain) else Chain(requested_chain)
    hint = "Build the model from chain.to_dag(), or pass chain=None."
    if mismatched_nodes := set(chain.variables).symmetric_difference(model.nodes):
        raise NotTOCIError(
            f"Only one of the model and the chain has {format_names(sorted(mismatched_nodes, key=repr))}. {hint}"
        )
    if _is_chain_dag(model.get_representative_dag(), chain):
        return chain
    model_graph, chain_graph = model.essential_graph, EssentialGraph(chain.to_indexed_dag())
    if model_graph != chain_graph:
        mismatched_edges = (model_graph.arrows ^ chain_graph.arrows) | (model_graph.lines ^ chain_graph.lines)
        pair = min((sorted(edge, key=repr) for edge in mismatched_edges), key=repr)
        raise NotTOCIError(
            f"The model is not Markov equivalent to the chain: the two differ at {format_names(pair)}. {hint}"
        )
    return chain


def _is_chain_dag(dag: Dag, chain: Chain) -> bool:
    """Return True if the parents of each node of ``dag`` are exactly the nodes in the earlier layers of ``chain``.

    This is faster than comparing the essential graphs.
    """
    predecessor_counts: dict[Node, int] = {}
    for layer, index_range in zip(chain.layers, chain.get_layer_ranges(), strict=True):
        predecessor_counts |= dict.fromkeys(layer, index_range.start)
    expected_counts = [predecessor_counts[node] for node in dag.nodes]
    return all(
        len(parents) == expected_count and max(map(expected_counts.__getitem__, parents), default=-1) < expected_count
        for parents, expected_count in zip(dag.parents, expected_counts, strict=True)
    )
