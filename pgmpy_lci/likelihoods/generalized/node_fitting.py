"""Fit node models, with all of them sharing each pass over the rows, and select each node's distribution."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci.cpds.design import DesignRows, NodeRows
from pgmpy_lci.cpds.node_model import Family, NodeModel
from pgmpy_lci.cpds.registry import get_model_classes
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.generalized.rows import SumOverChunks, ValueRows, encode_chunks

_MIN_START_STATE_COUNT = 5  # with fewer rows of a state, the start may be worse than none
_TIE_TOLERANCE = 1e-6  # of a penalized log-likelihood


class Criterion(NamedTuple):
    """The penalty of one parameter of a discrete and of a continuous node."""

    discrete: float
    continuous: float

    def compute_score(self, fit: NodeModel) -> float:
        return fit.log_likelihood - (self.discrete if fit.is_discrete else self.continuous) * fit.count_parameters()


def list_candidates(family: Family, distribution: str | None = None) -> list[NodeModel]:
    """Return the unfitted models of ``family``: those of ``distribution``, or else all that BIC could select."""
    encoding = family.encoding
    candidates = [
        model
        for name, model_class in get_model_classes().items()
        if distribution in (None, name) and model_class.is_discrete == encoding.is_discrete
        if model_class.has_point_mass == encoding.has_point_mass
        for model in model_class.iter_candidates(family, distribution is not None)
    ]
    parent_names = format_names(family.design.encodings[u].name for u in family.parents) or "none"
    if not candidates:
        raise EstimationError(
            f"{encoding.name!r} can't have the distribution {distribution!r} with its parents ({parent_names}). A "
            "table needs discrete parents only, and a heteroscedastic or stratified node needs a discrete parent that "
            "varies.",
            "Remove it from distributions.",
        )
    smallest_model = min(candidates, key=lambda model: model.size)
    if not (candidates := [model for model in candidates if model.size <= model.max_size]):
        raise EstimationError(
            f"The {smallest_model.name} distribution of {encoding.name!r} would have {smallest_model.size:,} "
            f"parameters for its parents ({parent_names}). The limit is {smallest_model.max_size:,}.",
            "Remove some of its parents, or merge rare states.",
        )
    min_size = min(model.size for model in candidates)
    return [model for model in candidates if model.size <= max(4 * min_size, encoding.observed_count)]


def fit_on_observed_rows(
    candidates: Sequence[Sequence[NodeModel]],
    sum_over_chunks: SumOverChunks,
    start_rows: ValueRows | None,
    criterion: Criterion,
) -> list[NodeModel]:
    """Run :func:`select_models` with a progress bar. A fit to ``start_rows`` leaves two or three passes to make."""
    if start_rows is not None:
        startable_models = [model for models in candidates for model in models if _can_start(model, start_rows)]
        if startable_models:
            fits = fit_models(startable_models, encode_chunks(startable_models[0].family.design, [start_rows]))
            starts = {model: fit for model, fit in zip(startable_models, fits, strict=True) if not fit.warning}
            candidates = [[starts.get(model, model) for model in models] for models in candidates]

    def sum_with_progress(function: Callable[[DesignRows], list[Any]]) -> list[Any]:
        progress_bar.update()
        return sum_over_chunks(function)

    with progress.create_bar("Fitting") as progress_bar:
        return select_models(candidates, sum_with_progress, criterion)


def _can_start(model: NodeModel, rows: ValueRows) -> bool:
    if not (model.is_iterative and model.is_discrete):
        return False
    codes = rows.values[model.family.node]
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=model.family.encoding.state_count)
    return bool(counts.min() >= _MIN_START_STATE_COUNT)


def select_models(
    candidates: Sequence[Sequence[NodeModel]], sum_over_chunks: SumOverChunks, criterion: Criterion
) -> list[NodeModel]:
    """Fit each list of ``candidates``, and return the model with the best penalized log-likelihood from each."""
    fits, selected_models = iter(fit_models([model for models in candidates for model in models], sum_over_chunks)), []
    for models in candidates:
        if not (fitted_models := [fit for _ in models if (fit := next(fits)) is not None]):
            raise EstimationError(
                f"Too few rows for the {models[0].name} distribution of {models[0].family.encoding.name!r}: each level "
                "of one discrete parent needs 3k + 5 rows for its k coefficients.",
                "Use 'heteroscedastic', or remove it from distributions.",
            )
        scores = [criterion.compute_score(fit) for fit in fitted_models]
        pairs = zip(fitted_models, scores, strict=True)
        selected_models.append(next(fit for fit, score in pairs if score >= max(scores) - _TIE_TOLERANCE))
    return selected_models


def fit_models(models: Sequence[NodeModel], sum_over_chunks: SumOverChunks, is_approximate: bool = False) -> list[Any]:
    """Return the fit of each of ``models``, or None for one that has too few rows. A refit is never None."""
    fittings = [model.fit(is_approximate) for model in models]
    results: list[Any] = [None] * len(models)
    statistics: dict[int, Any] = dict.fromkeys(range(len(models)))
    while True:
        requests = {}
        for i, statistic in statistics.items():
            try:
                requests[i] = (models[i].family.node, fittings[i].send(statistic))
            except StopIteration as stop:
                results[i] = stop.value
        if not requests:
            return results
        distinct_requests = list(dict.fromkeys(requests.values()))
        sums = sum_over_chunks(partial(_compute_requested_statistics, distinct_requests))
        sum_by_request = dict(zip(distinct_requests, sums, strict=True))
        statistics = {i: sum_by_request[request] for i, request in requests.items()}


def _compute_requested_statistics(
    requests: Sequence[tuple[int, Callable[[NodeRows], Any]]], rows: DesignRows
) -> list[Any]:
    return [compute_statistic(rows.select_active(node)) for node, compute_statistic in requests]
