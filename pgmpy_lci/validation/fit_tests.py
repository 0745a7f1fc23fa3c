"""``goodness_of_fit`` and ``likelihood_ratio_test``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import DataType, Node, get_by_data_type
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.adapters.preconditions import align_models
from pgmpy_lci.adapters.refitting import Refitter
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import ContinuousParentError, LCIError
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.column_types import TypeConstraints, orient_discrete_first
from pgmpy_lci.likelihoods.registry import build_validated_likelihood
from pgmpy_lci.loading import load_observed_model
from pgmpy_lci.pgmpy_interop import is_unfitted_learner
from pgmpy_lci.structure.chain import Chain
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.validation.discrete import run_discrete_test
from pgmpy_lci.validation.gaussian import run_gaussian_test
from pgmpy_lci.validation.identifiable_model import build_goodness_of_fit_comparison
from pgmpy_lci.validation.mixed import run_mixed_test
from pgmpy_lci.validation.nested_models import ModelComparison
from pgmpy_lci.validation.result import LikelihoodRatioResult, TestSettings

DEFAULT_PERMUTATION_COUNT = 499

_CONTINUOUS_PARENT_HINT = (
    "The tests of fit support no other model of mixed data. Compare structures with this edge by cross-validation, "
    "with rank_structures(candidates, data, scoring_method='bic-glm', cv=5). Alternatively, bin the parent with "
    "pandas.qcut, or encode the child as numbers and name it in continuous=, and test a plain DAG such as a search's "
    "causal_graph_."
)
LEARNED_STRUCTURE_NOTE = (
    "a learner selected this structure, and no p-value is valid on its training rows. If data contains none of those "
    "rows, pass held_out=True. Otherwise pass the unfitted learner to goodness_of_fit, which fits it on one half of "
    "the rows and tests on the other."
)


class _TestSpec(NamedTuple):
    """The test function of one data type, and the values of ``method`` that it accepts."""

    run: Callable[[ModelComparison, Any, TestSettings], LikelihoodRatioResult]
    methods: tuple[str, ...]


_TEST_BY_DATA_TYPE: dict[DataType, _TestSpec] = {
    "gaussian": _TestSpec(run_gaussian_test, ("auto", "exact")),
    "discrete": _TestSpec(run_discrete_test, ("auto", "exact", "chi2", "permutation")),
    "mixed": _TestSpec(run_mixed_test, ("auto", "exact", "chi2", "permutation")),
}


def goodness_of_fit(
    structure: Any,
    data: Any,
    *,
    kind: DataType | None = None,
    method: str = "auto",
    n_permutations: int = DEFAULT_PERMUTATION_COUNT,
    random_state: Any = 0,
    continuous: Sequence[Node] | None = None,
    held_out: bool = False,
) -> LikelihoodRatioResult:
    """Test the independences of ``structure`` against the saturated model. Its CPDs, if any, are ignored.

    For continuous columns, the null hypothesis is that the absent edges have zero coefficients. The p-value is robust
    to skewed, heavy-tailed and heteroskedastic errors. If a few high-leverage rows dominate the statistic, it is
    conservative, and the result's ``method`` says so. For discrete columns, it comes from the χ² approximation if the
    expected counts are large enough, and otherwise from permutations. For mixed data, both tests are combined by
    Fisher's method, and the saturated model has additive effects. With missing values the p-value is approximate.

    No p-value is valid for a structure that was selected on the same rows. So for a fitted learner, or the ``model_``
    of a search, the p-value is NaN unless ``held_out`` is True.

    If some variables are never jointly observed, the alternative is the largest model that is identifiable from the
    missingness patterns.

    Parameters
    ----------
    structure
        Any input that :func:`adapt` accepts. The result's ``table`` has one row per layer for a ``Chain``, and one per
        node otherwise. An unfitted learner, from this package or pgmpy, is copied and fitted on a random half of the
        rows. The learned structure is tested on the other half, and the fitted copy is the result's ``structure``.
    data : DataFrame
    kind : {"gaussian", "discrete", "mixed"}, optional
        The data type. By default the column types are those of the network or fitted learner, or else are inferred.
    method : {"auto", "exact", "chi2", "permutation"}
        ``"exact"`` assumes normal errors in the continuous columns. ``"chi2"`` and ``"permutation"`` select the test of
        the discrete columns. On a sparse contingency table, ``"chi2"`` is severely liberal or conservative.
    n_permutations : int
    random_state : int, Generator or None
    continuous : list, optional
        Numeric columns to treat as continuous, even if type inference would classify them as discrete.
    held_out : bool
        Set to True to declare that no row of ``data`` was used to select the structure.

    Raises
    ------
    EstimationError
        If the Gaussian fit of the model or of the alternative does not exist, or the permutations exceed their limit.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_linnerud
    >>> data = load_linnerud(as_frame=True).frame
    >>> result = lci.goodness_of_fit(lci.Chain([["Waist"], ["Weight", "Pulse"]]), data)
    >>> result.df, result.pvalue > 0.05
    (1, True)
    """
    check_held_out(held_out)
    rng, title = np.random.default_rng(random_state), "Goodness of fit"
    if is_unfitted_learner(structure):
        _check_options(kind, method, n_permutations)
        structure, data = _fit_learner_on_half(structure, Dataset(data), kind, continuous, rng)
        title += ", on the held-out half of the rows"
        held_out = True
    adapter = load_observed_model(structure)
    dag, layers = adapter.get_representative_dag(), None
    if isinstance(chain := getattr(structure, "chain_", structure), Chain):
        dag, layers = chain.to_indexed_dag(), chain.get_layer_ranges()
    dataset = Dataset(data, dag.nodes)
    likelihood, (null_dag,) = _prepare_likelihood_and_dags(dataset, [dag], kind, continuous, [adapter])
    comparison = build_goodness_of_fit_comparison(null_dag, likelihood, layers if null_dag is dag else None)
    settings = TestSettings(title, dataset, method, n_permutations, rng)
    result = _run_test_with_selection_check([adapter], held_out, comparison, likelihood, settings)
    return replace(result, structure=structure)


def likelihood_ratio_test(
    null: Any,
    alternative: Any,
    data: Any,
    *,
    kind: DataType | None = None,
    method: str = "auto",
    n_permutations: int = DEFAULT_PERMUTATION_COUNT,
    random_state: Any = 0,
    continuous: Sequence[Node] | None = None,
    held_out: bool = False,
) -> LikelihoodRatioResult:
    """Test the model ``null`` against the larger model ``alternative`` on the same variables.

    The options are those of :func:`goodness_of_fit`. Nesting is decided on the models, regardless of which Markov
    equivalent DAGs represent them. Under normal errors, the null distribution is exact if the two models have DAGs with
    a common topological order; otherwise it is χ² scaled to the exact mean.

    Raises
    ------
    LCIError
        If the models are not nested. The message names an independence that ``alternative`` has and ``null`` lacks.
    """
    check_held_out(held_out)
    adapters = {"the null": load_observed_model(null), "the alternative": load_observed_model(alternative)}
    dags = align_models(adapters)
    dataset = Dataset(data, dags[0].nodes)
    likelihood, (null_dag, alternative_dag) = _prepare_likelihood_and_dags(
        dataset, dags, kind, continuous, adapters.values()
    )
    comparison = ModelComparison.from_dags(null_dag, alternative_dag, likelihood.discrete_indices)
    rng = np.random.default_rng(random_state)
    settings = TestSettings("Likelihood ratio test", dataset, method, n_permutations, rng)
    result = _run_test_with_selection_check(adapters.values(), held_out, comparison, likelihood, settings)
    return replace(result, structure=null)


def run_test(comparison: ModelComparison, likelihood: Likelihood[Any], settings: TestSettings) -> LikelihoodRatioResult:
    """Validate ``settings``, and run the test for the data type of ``likelihood``."""
    _check_options(likelihood.data_type, settings.method, settings.permutation_count)
    return get_by_data_type(_TEST_BY_DATA_TYPE, likelihood.data_type).run(comparison, likelihood, settings)


def check_held_out(held_out: object) -> None:
    if not isinstance(held_out, bool | np.bool_):
        raise TypeError(f"held_out must be True or False, got {type(held_out).__name__}. Pass held-out rows as data.")


def check_not_generalized(adapters: Iterable[Adapter], data_type: DataType | None) -> None:
    """Raise for a generalized linear network, which has no saturated alternative that it is nested in."""
    source_types = [adapter.snapshot.data_type for adapter in adapters]
    if data_type == "generalized" or "generalized" in source_types:
        raise LCIError(
            "The tests of fit don't support a GeneralizedLinearNetwork: its distributions and transforms are selected "
            "for each structure, so the models are not nested. Compare structures by cross-validation, with the "
            "log_likelihood of held-out rows. To test the structure under another model, pass a plain DAG."
        )


def _run_test_with_selection_check(
    adapters: Iterable[Adapter],
    held_out: bool,
    comparison: ModelComparison,
    likelihood: Likelihood[Any],
    settings: TestSettings,
) -> LikelihoodRatioResult:
    """Run the test. The p-values are NaN if a learner selected any of the models and ``held_out`` is False."""
    if held_out or not any(adapter.snapshot.is_learned for adapter in adapters):
        return run_test(comparison, likelihood, settings)
    _check_options(likelihood.data_type, settings.method, settings.permutation_count)
    statistic_settings = settings._replace(method="exact", permutation_count=1, should_calibrate=False)
    return run_test(comparison, likelihood, statistic_settings).mask_pvalues(LEARNED_STRUCTURE_NOTE)


def _check_options(data_type: DataType | None, method: str, permutation_count: int) -> None:
    """Validate ``method`` and ``permutation_count``. ``data_type`` is None if it has not been inferred yet."""
    methods = get_by_data_type(_TEST_BY_DATA_TYPE, data_type or "mixed").methods
    if method not in methods:
        qualifier = f" for {data_type} data" if data_type else ""
        raise ValueError(f"method must be {' or '.join(map(repr, methods))}{qualifier}, not {method!r}.")
    if not isinstance(permutation_count, int | np.integer) or permutation_count < 1:
        raise ValueError(f"n_permutations must be a positive integer, not {permutation_count!r}.")


def _fit_learner_on_half(
    learner: Any, dataset: Dataset, data_type: DataType | None, continuous: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Return a copy of ``learner`` fitted on a random half of the rows, and the other half."""
    refitter = Refitter.from_learner(learner, dataset, data_type, continuous)
    train_data, test_data = dataset.split_in_half(rng)
    try:
        return refitter.fit_clone(train_data), test_data
    except LCIError as error:
        raise error.with_context("On the training half of the rows:") from None


def _prepare_likelihood_and_dags(
    dataset: Dataset, dags: Sequence[Dag], data_type: DataType | None, continuous: Any, adapters: Iterable[Adapter]
) -> tuple[Likelihood[Any], list[Dag]]:
    """Return the likelihood of ``dataset``, and ``dags`` reoriented so that the discrete nodes come first.

    The column types come from ``data_type`` and ``continuous``, or else from ``adapters``, or else from type inference.
    """
    adapters = list(adapters)
    check_not_generalized(adapters, data_type)
    if data_type is not None:
        get_by_data_type(_TEST_BY_DATA_TYPE, data_type)
    sources = [adapter.snapshot for adapter in adapters]
    type_constraints = TypeConstraints(data_type, continuous, sources, dags, binary_can_be_continuous=True)
    try:
        likelihood, column_types = build_validated_likelihood(dataset, type_constraints)
        oriented_dags = [orient_discrete_first(dag, column_types.discrete_columns) for dag in dags]
    except ContinuousParentError as error:  # its hint is the generalized model, which these tests don't support
        reason = str(error).partition(" Use a GeneralizedLinearNetwork")[0]
        raise ContinuousParentError(f"{reason} {_CONTINUOUS_PARENT_HINT}") from None
    return likelihood.to_simplest_type(), oriented_dags
