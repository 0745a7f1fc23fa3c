"""The estimators for ``GeneralizedLinearNetwork.fit``."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from pgmpy_lci._types import DataType, Node
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.cpds.asinh import allows_point_masses, resolve_transform
from pgmpy_lci.cpds.node_model import Penalties
from pgmpy_lci.cpds.registry import collect_ordinal_nodes, collect_states, get_model_classes
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError, LCIError, UnusableColumnsError, format_names
from pgmpy_lci.estimators.base import ChainEstimator, NetworkEstimator
from pgmpy_lci.estimators.discrete import MAX_SUMMARY_ENTRIES, check_nonnegative
from pgmpy_lci.estimators.generalized_summary import DeferredBlockCovariance, build_generalized_summary
from pgmpy_lci.estimators.intervals import Intervals
from pgmpy_lci.estimators.summary import Summary
from pgmpy_lci.estimators.weights import WeightType
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.likelihoods.generalized.fit import DEFAULT_LOGIT_PENALTY, FitSettings, GeneralizedFit, fit_generalized
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.structure.chain import Chain


class LCIGeneralizedMLE(NetworkEstimator[GeneralizedFit], BaseParameterEstimator):
    """Penalized maximum likelihood estimator for a generalized linear network on any DAG. It uses every observed value.

    Missing values must be missing at random. If every row that observes a variable also observes its parents, each
    variable is fitted on its own rows. Otherwise the fit is by Monte Carlo EM, which needs the data in memory.

    The summary is indexed by variable and term. Its intervals are conditional on the selected distributions and
    transforms.

    Parameters
    ----------
    distributions : dict, optional
        The distribution of some variables: ``"table"``, ``"logistic"`` or ``"ordinal"``, which make a column discrete,
        or ``"gaussian"``, ``"heteroscedastic"``, ``"stratified"`` or ``"hurdle"``, which make it continuous. Any other
        non-negative column with at least 5% zeros gets ``"hurdle"``, and the rest get the one with the best BIC.
    transform : bool or dict
        Whether to model skewed continuous columns as asinh(x / c). A dict maps the columns to transform to their c.
        False also disables the automatic choice of ``"hurdle"``.
    penalty : float
        The ridge on the coefficients of a logit, for standardized columns. If it is positive, each table also gets one
        pseudo-row. 0 gives the plain maximum likelihood estimate.
    continuous, state_names
        As for :class:`LCIMixedMLE`.
    random_state : int, Generator or None
        Seeds Monte Carlo EM.
    weight_type : {"frequency", "sampling"}, optional
        As for :class:`LCIMixedMLE`. The penalty and BIC depend on the sample size, so ambiguous integer weights raise.

    Attributes
    ----------
    parameters_ : list of CPDs
        In the model's node order. They describe the transformed variables.
    log_likelihood_ : float
        The log-likelihood of the observed values, in original units.
    n_iter_ : int
        The number of Monte Carlo EM iterations, or 0 if each variable was fitted on its own rows.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from statsmodels.datasets import spector
    >>> data = spector.load_pandas().data
    >>> estimator = lci.LCIGeneralizedMLE(penalty=0)
    >>> model = lci.GeneralizedLinearNetwork([("GPA", "GRADE"), ("PSI", "GRADE")]).fit(data, estimator=estimator)
    >>> estimator.distributions_
    {'GPA': 'gaussian', 'GRADE': 'logistic', 'PSI': 'table'}
    >>> estimator.summary().table.loc["GRADE", "estimate"].round(3).to_dict()
    {'Intercept': -11.602, 'PSI[T.1.0]': 2.338, 'GPA': 3.063}
    """

    data_type: ClassVar[DataType] = "generalized"
    _tags: ClassVar[dict[str, Any]] = {"supported_model_types": (DAG,), "supports_weighted_data": True}

    def __init__(
        self,
        distributions: Mapping[Node, str] | None = None,
        transform: bool | Mapping[Node, float] = True,
        penalty: float = DEFAULT_LOGIT_PENALTY,
        continuous: Sequence[Node] | None = None,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        random_state: Any = 0,
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.distributions = distributions
        self.transform = transform
        self.penalty = penalty
        self.continuous = continuous
        self.state_names = state_names
        self.random_state = random_state
        self.weight_type = weight_type
        super().__init__()

    @property
    def distributions_(self) -> dict[Node, str]:
        """The distribution of every variable."""
        return {model.family.encoding.name: model.name for model in self.fit_result.network.models}

    @property
    def transforms_(self) -> dict[Node, float]:
        """The scale c of every variable that is modeled as asinh(x / c)."""
        return self.fit_result.transforms

    @property
    def state_names_(self) -> dict[Node, list[Any]]:
        """The states of every discrete variable."""
        return {e.name: list(e.states) for e in self.fit_result.network.design.encodings if e.states is not None}

    @property
    def discrete_(self) -> list[Node]:
        """The variables that were treated as discrete."""
        return list(self.state_names_)

    def fit_dataset(self, model: Adapter, dataset: Dataset) -> GeneralizedFit:
        penalties, dag = Penalties(check_nonnegative("penalty", self.penalty)), model.get_representative_dag()
        distributions, model_classes = self._validate_distributions(dag.nodes), get_model_classes()
        user_states, cpd_states = self.state_names or {}, collect_states(model.snapshot.cpds)
        discrete_names = [name for name, value in distributions.items() if model_classes[value].is_discrete]
        type_constraints = TypeConstraints(
            "generalized",
            _extend_names(self.continuous, [name for name in distributions if name not in discrete_names]),
            [model.snapshot],
            states={name: [] for name in discrete_names} | cpd_states | dict(user_states),
            continuous_argument=self._describe_continuous_arguments(distributions),
        )
        column_types, column_errors = type_constraints.infer_column_types(dataset)
        if column_errors:
            raise UnusableColumnsError.from_reasons(column_errors)
        discrete_columns = column_types.discrete_columns.union(discrete_names)
        ordered_columns = {name for name, value in distributions.items() if value == "ordinal"}
        ordered_columns.update(collect_ordinal_nodes(model.snapshot.cpds))
        scales = resolve_transform(self.transform, dag.nodes, discrete_columns)
        data = TrainingData.from_dataset(dataset, discrete_columns, user_states, cpd_states, ordered_columns)
        index_by_node = {node: v for v, node in enumerate(dag.nodes)}
        settings = FitSettings(penalties, {index_by_node[name]: value for name, value in distributions.items()}, scales)
        data = data.add_point_masses(settings.distributions, allows_point_masses(self.transform))
        return fit_generalized(data, dag, settings, np.random.default_rng(self.random_state))

    def find_sample_size_setting(self, fit: GeneralizedFit) -> str | None:
        models = fit.network.models
        if self.penalty and any(model.is_discrete for model in models):
            return f"penalty={self.penalty}"
        if self.transform is True and not all(model.is_discrete for model in models):
            return "transform=True"
        has_pseudo_rows = any(model.name in ("heteroscedastic", "stratified", "hurdle") for model in models)
        return "The choice of distributions" if fit.has_selected_distributions or has_pseudo_rows else None

    def has_coefficients(self, fit: GeneralizedFit) -> bool:
        return True

    def defer_covariance(self, fit: GeneralizedFit, dataset: Dataset | None) -> DeferredBlockCovariance:
        return DeferredBlockCovariance(dataset, fit)

    def check_summary_size(self, fit: GeneralizedFit) -> None:
        if (size := sum(model.size for model in fit.network.models)) > MAX_SUMMARY_ENTRIES:
            raise EstimationError(
                f"A summary is limited to {MAX_SUMMARY_ENTRIES:,} rows, and the CPDs have {size:,} parameters.",
                "The estimates themselves are in parameters_.",
            )

    def build_summary(self, fit: GeneralizedFit, chain: Chain | None, intervals: Intervals) -> Summary:
        return build_generalized_summary(fit, chain, intervals)

    def _validate_distributions(self, nodes: Sequence[Node]) -> Mapping[Node, str]:
        distributions, model_classes = {} if self.distributions is None else self.distributions, get_model_classes()
        if not isinstance(distributions, Mapping):
            raise TypeError(f"distributions must be a dict from variables to names, not {distributions!r}.")
        if unknown_nodes := [name for name in distributions if name not in nodes]:
            raise LCIError(f"distributions names {format_names(unknown_nodes)}, for which the model has no variable.")
        for name, value in distributions.items():
            if not isinstance(value, str) or value not in model_classes:
                raise ValueError(
                    f"distributions[{name!r}] must be one of {format_names(model_classes)}, not {value!r}."
                )
            is_discrete = model_classes[value].is_discrete
            if name in ((self.continuous if is_discrete else self.state_names) or ()):
                argument = "continuous" if is_discrete else "state_names"
                raise ValueError(f"distributions[{name!r}] is {value!r}, but {argument} also names {name!r}. Keep one.")
        return distributions

    def _describe_continuous_arguments(self, distributions: Mapping[Node, str]) -> str:
        """Return the names of the arguments with which the caller has declared columns continuous."""
        if all(get_model_classes()[name].is_discrete for name in distributions.values()):
            return "continuous="
        return "distributions=" if self.continuous is None else "continuous= or distributions="


class TOCIGeneralizedMLE(ChainEstimator, LCIGeneralizedMLE):
    """:class:`LCIGeneralizedMLE` for a model that is Markov equivalent to a chain. Other models raise ``NotTOCIError``.

    The CPDs follow the edges of the model, which are never reversed.

    Parameters
    ----------
    chain : Chain, optional
        The chain that the model must be equivalent to. By default it is derived from the model.
    distributions, transform, penalty, continuous, state_names, random_state, weight_type
        As for :class:`LCIGeneralizedMLE`.
    """

    def __init__(
        self,
        chain: Chain | None = None,
        distributions: Mapping[Node, str] | None = None,
        transform: bool | Mapping[Node, float] = True,
        penalty: float = DEFAULT_LOGIT_PENALTY,
        continuous: Sequence[Node] | None = None,
        state_names: Mapping[Node, Sequence[Any]] | None = None,
        random_state: Any = 0,
        *,
        weight_type: WeightType = None,
    ) -> None:
        self.chain = chain
        super().__init__(
            distributions, transform, penalty, continuous, state_names, random_state, weight_type=weight_type
        )


def _extend_names(names: Any, further_names: list[Node]) -> Any:
    """Return ``names`` with ``further_names``, or unchanged if it is invalid, for type inference to report."""
    if names is None:
        return further_names
    return [*names, *further_names] if isinstance(names, Collection) and not isinstance(names, str) else names
