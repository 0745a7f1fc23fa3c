"""Compare structures and learners on one dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci import progress
from pgmpy_lci._types import ColumnTypes, FloatArray, Node, States
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, EstimationError
from pgmpy_lci.likelihoods.base import FittedNetwork, Likelihood
from pgmpy_lci.likelihoods.fitting import compute_max_log_likelihood
from pgmpy_lci.likelihoods.registry import build_likelihood
from pgmpy_lci.loading import load_observed_model
from pgmpy_lci.reporting import make_index
from pgmpy_lci.selection.candidates import Candidate, get_candidate_dag, resolve_candidates
from pgmpy_lci.selection.cross_validation import count_observed_rows, fit_smoothed, get_declared_states, split_folds
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.scoring.score_selection import describe_score
from pgmpy_lci.selection.scoring.scores import NativeScore, Score
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.validation.fit_tests import DEFAULT_PERMUTATION_COUNT, LEARNED_STRUCTURE_NOTE, check_held_out, run_test
from pgmpy_lci.validation.identifiable_model import build_goodness_of_fit_comparison
from pgmpy_lci.validation.result import TestSettings

_COLUMNS = ["lci", "toci", "parameters", "log_likelihood", "score", "delta", "pvalue"]
_NO_PVALUE: dict[str, object] = {"error": f"No p-value: {LEARNED_STRUCTURE_NOTE}"}
_NO_GENERALIZED_TEST: dict[str, object] = {"error": "No p-value: a generalized linear network has no test of fit."}


def rank_structures(
    candidates: Mapping[Any, Any] | Iterable[Any],
    data: Any,
    scoring_method: Any = None,
    *,
    test: bool = True,
    continuous: Sequence[Node] | None = None,
    cv: Any = None,
    groups: Any = None,
    held_out: bool = False,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Score structures on the same variables, and list them best first. They need not be nested.

    Parameters
    ----------
    candidates : dict or iterable
        Inputs of :func:`adapt`, or unfitted learners from this package or pgmpy, by name. The items of a list are
        numbered. A learner is cloned, and fitted on the other candidates' variables, or else on every column.
    data : DataFrame
    scoring_method : optional
        As for :class:`LCISearch`. If a candidate gives a categorical or two-valued column a continuous parent, or is a
        generalized network, the default is ``"bic-glm"`` for all. That score depends on the direction of each edge, and
        undirected ones are oriented without regard to the data.
    test : bool
        Whether to run :func:`goodness_of_fit` on each candidate. This dominates the run time on sparse contingency
        tables and with missing values.
    continuous : list, optional
        As for :class:`LCISearch`. All candidates and folds share the same column types.
    cv : int, splitter or list of splits, optional
        Cross-validate on this number of shuffled folds, or on splits as for scikit-learn's ``cv``. An unfitted learner
        is refitted in each fold. Any other candidate keeps its structure, so its result is optimistically biased if it
        was selected on these rows.
    groups : array-like, optional
        Each row's group label, which is passed to the splitter. If ``cv`` is an integer, the folds are those of a
        shuffled ``GroupKFold``.
    held_out : bool
        The caller's statement that no row of ``data`` was used to fit a candidate. Without it a fitted learner, or a
        search's ``model_``, gets no p-value.
    random_state : int, Generator or None
        For the folds and the tests.

    Returns
    -------
    DataFrame
        ``lci`` and ``toci`` (whether the model is in each class), ``parameters``, ``log_likelihood``, ``score``,
        ``delta`` (the best score minus ``score``) and ``pvalue``, all on the full data. With ``cv`` it is sorted by
        ``held_out``, the mean log-likelihood of a held-out row, and ``held_out_se`` is the standard error over the
        folds of the difference from the best. ``error`` states why a value is NaN: the candidate failed, its test does
        not exist, or a learner selected it. No other structure selected on these rows has a valid p-value either.
        ``attrs`` has the ``"scoring_method"``, the ``"discrete"`` columns and the ``"transforms"`` that were used.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_linnerud
    >>> fork = lci.Chain([["Waist"], ["Weight", "Pulse"]])
    >>> edgeless = lci.Chain([["Waist", "Weight", "Pulse"]])
    >>> ranking = lci.rank_structures({"edgeless": edgeless, "fork": fork}, load_linnerud(as_frame=True).frame)
    >>> ranking["parameters"].to_dict()
    {'fork': 8, 'edgeless': 6}
    """
    check_held_out(held_out)
    if groups is not None and cv is None:
        raise ValueError("groups only defines the folds of cross-validation, but cv is None. Pass cv too.")
    inputs = dict(candidates.items() if isinstance(candidates, Mapping) else enumerate(candidates))
    if not inputs:
        raise ValueError("There are no candidates to rank. Pass at least one structure or learner in candidates.")
    if cv is not None and not isinstance(cv, int | np.integer) and not hasattr(cv, "split"):
        cv = list(cv)
    resolved_candidates, dataset, score = resolve_candidates(inputs, data, scoring_method, continuous)
    if isinstance(score, GeneralizedScore):
        models = (candidate.model for candidate in resolved_candidates.values() if candidate.model is not None)
        score = score.with_shared_transforms(get_candidate_dag(model, dataset, None) for model in models)
    splits = None if cv is None else split_folds(dataset, cv, groups, random_state)
    likelihood = score.get_likelihood(dataset)
    likelihood = likelihood and likelihood.to_simplest_type()
    # A score instance is bound to its own data.
    has_bound_data = isinstance(score, NativeScore) and hasattr(scoring_method, "data")
    scored_dataset = Dataset(scoring_method.data, dataset.columns) if has_bound_data else dataset
    candidate_list, rows = list(resolved_candidates.values()), []
    with progress.create_bar("Ranking", len(resolved_candidates)) as progress_bar:
        for candidate in candidate_list:
            rng = np.random.default_rng(random_state)
            test_settings = TestSettings("", scored_dataset, "auto", DEFAULT_PERMUTATION_COUNT, rng) if test else None
            rows.append(_compute_statistics(candidate, dataset, score, likelihood, test_settings, held_out))
            progress_bar.update()
    ranking = pd.DataFrame(rows, index=make_index(resolved_candidates), columns=_COLUMNS)
    ranking["delta"] = ranking["score"].max() - ranking["score"]
    if splits is not None:
        means, standard_errors = _cross_validate(candidate_list, dataset, score, splits)
        ranking["held_out"], ranking["held_out_se"] = means, standard_errors
    errors = [candidate.error or row.get("error") for candidate, row in zip(candidate_list, rows, strict=True)]
    ranking["error"] = pd.Series(errors, ranking.index, dtype=object)
    ranking.attrs = describe_score(score)
    return ranking.sort_values("score" if splits is None else "held_out", ascending=False, kind="stable")


def _compute_statistics(
    candidate: Candidate,
    dataset: Dataset,
    score: Score,
    likelihood: Likelihood[Any] | None,
    test_settings: TestSettings | None,
    held_out: bool,
) -> dict[str, object]:
    """Return the ranking row of ``candidate`` by column name, omitting the values that can't be computed."""
    if (model := candidate.model) is None:
        return {}
    statistics: dict[str, object] = {"lci": model.is_lci_equivalent(), "toci": model.is_toci_equivalent()}
    if candidate.error is not None:
        return statistics
    with candidate.record_failure():
        dag = get_candidate_dag(model, dataset, None if likelihood is None else score.column_types)
        if likelihood is None:
            return statistics | {"score": score.score_dag(dag)}
        if isinstance(score, GeneralizedScore):
            return (
                statistics
                | (_NO_GENERALIZED_TEST if test_settings else {})
                | {
                    "parameters": score.count_parameters(dag),
                    "log_likelihood": score.compute_log_likelihood(dag),
                    "score": score.score_dag(dag),
                }
            )
        log_likelihood = compute_max_log_likelihood(likelihood, dag)
        statistics |= {
            "parameters": sum(likelihood.count_parameters(dag)),
            "log_likelihood": log_likelihood,
            "score": score.score_dag(dag, log_likelihood),
        }
        if test_settings is not None:
            is_selected_on_data = candidate.learner is not None or (model.snapshot.is_learned and not held_out)
            statistics |= _NO_PVALUE if is_selected_on_data else _run_fit_test(dag, likelihood, test_settings)
    return statistics


def _run_fit_test(dag: Dag, likelihood: Likelihood[Any], test_settings: TestSettings) -> dict[str, object]:
    """Return the goodness-of-fit p-value of ``dag`` under ``"pvalue"``, or why there is none under ``"error"``."""
    try:
        result = run_test(build_goodness_of_fit_comparison(dag, likelihood), likelihood, test_settings)
    except EstimationError as error:
        return {"error": f"No p-value: {error}"}
    return (
        {"error": f"No p-value. The method is {result.method}."}
        if np.isnan(result.pvalue)
        else {"pvalue": result.pvalue}
    )


def _cross_validate(
    candidates: Sequence[Candidate], dataset: Dataset, score: Score, splits: Iterable[tuple[Any, Any]]
) -> tuple[FloatArray, FloatArray]:
    """Return the mean log-likelihood of a held-out row, and the standard error of its difference from the best.

    Both arrays have shape (len(candidates),).
    """
    column_types, fold_log_likelihoods, row_counts = score.column_types, [], []
    if isinstance(score, GeneralizedScore):
        prepare_fits = partial(_prepare_generalized_fits, score)
    else:
        states = get_declared_states(build_likelihood(dataset, column_types))
        prepare_fits = partial(_prepare_smoothed_fits, column_types, states)
    with progress.create_bar("Cross-validation") as progress_bar:
        for fold_number, (train_frame, test_frame) in enumerate(splits, 1):
            test_dataset = Dataset(test_frame)
            # A fold with no observed value has log-likelihood 0 for every candidate.
            if not (row_count := count_observed_rows(test_dataset)):
                continue
            row_counts.append(row_count)
            fold_log_likelihoods.append(np.full(len(candidates), np.nan))
            context, dags = f"In fold {fold_number}:", {}
            for i, candidate in enumerate(candidates):
                if candidate.error is None and (model := candidate.model) is not None:
                    with candidate.record_failure(context):
                        if candidate.learner is not None:
                            model = load_observed_model(candidate.learner.fit_clone(train_frame, hide_progress=True))
                        dags[i] = get_candidate_dag(model, dataset, column_types)
                progress_bar.update()
            get_fit_function = cache(partial(prepare_fits, Dataset(train_frame), dags.values()))
            for i, dag in dags.items():
                with candidates[i].record_failure(context):
                    fold_log_likelihoods[-1][i] = get_fit_function()(dag).compute_log_likelihood(test_dataset)
    if not row_counts:
        raise DataError("No test fold of cv has an observed value, so there are no rows to score.")
    means = np.sum(fold_log_likelihoods, axis=0) / sum(row_counts)
    fold_means = np.divide(fold_log_likelihoods, np.array(row_counts)[:, None])
    if len(fold_means) < 2 or np.isnan(means).all():
        return means, np.full(len(means), np.nan)
    differences = fold_means - fold_means[:, [np.nanargmax(means)]]
    return means, differences.std(axis=0, ddof=1) / np.sqrt(len(differences))


def _prepare_smoothed_fits(
    column_types: ColumnTypes, states: States, dataset: Dataset, dags: Iterable[Dag]
) -> Callable[[Dag], FittedNetwork]:
    return partial(fit_smoothed, build_likelihood(dataset, column_types, states), states=states)


def _prepare_generalized_fits(
    score: GeneralizedScore, dataset: Dataset, dags: Iterable[Dag]
) -> Callable[[Dag], FittedNetwork]:
    return score.with_rows(dataset).with_shared_transforms(dags).fit_dag
