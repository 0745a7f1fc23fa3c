"""The fit of a generalized linear network: its transforms, the distribution of each node, and their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import log
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.cpds.node_model import Family, NodeModel, Penalties
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.missing_patterns import compute_jointly_observed
from pgmpy_lci.errors import EstimationError, format_names, warn_user
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.inference.prediction import impute_missing, score_dataset, score_values
from pgmpy_lci.likelihoods.base import FittedNetwork
from pgmpy_lci.likelihoods.gaussian.likelihood import find_unobserved_pair
from pgmpy_lci.likelihoods.generalized.incomplete_rows import find_coupled_nodes
from pgmpy_lci.likelihoods.generalized.monte_carlo_em import Schedule, run_monte_carlo_em
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_on_observed_rows, list_candidates
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData, has_checksum
from pgmpy_lci.likelihoods.generalized.transform_selection import (
    find_biased_transforms,
    find_unskewed_transforms,
    select_scales,
)
from pgmpy_lci.structure.dag import Dag

DEFAULT_LOGIT_PENALTY = 0.1

_SCALE_GROWTH = 3  # the least factor by which a scale grows if it biases the mean

type _FamilyKey = tuple[Design, int, tuple[int, ...]]  # with a node and its parents


@dataclass(frozen=True)
class FitCache:
    """The results that fits of different DAGs or scales share. Their data and other settings must be equal."""

    designs: dict[frozenset[tuple[int, float]], tuple[Design, FloatArray]] = field(default_factory=dict)  # by scales
    candidates: dict[_FamilyKey, list[NodeModel]] = field(default_factory=dict)
    models: dict[object, NodeModel] = field(default_factory=dict)  # by the family's nodes and their encodings

    def fit_families(
        self, candidates: Sequence[Sequence[NodeModel]], data: TrainingData, criterion: Criterion
    ) -> list[NodeModel]:
        """Return the best of each list of ``candidates`` on the rows that observe its node. They have one design."""
        families = [models[0].family for models in candidates]
        keys = list(map(_build_encoding_key, families))
        if pending := {key: models for key, models in zip(keys, candidates, strict=True) if key not in self.models}:
            sum_over_chunks = data.source.encode(families[0].design)
            fits = fit_on_observed_rows([*pending.values()], sum_over_chunks, data.start_rows, criterion)
            self.models.update(zip(pending, fits, strict=True))
        for key, family in zip(keys, families, strict=True):
            if self.models[key].family.design is not family.design:
                self.models[key] = self.models[key].move_to_family(family)
        return [self.models[key] for key in keys]


@dataclass(frozen=True)
class FitSettings:
    """The caller's choices, with nodes as indices."""

    penalties: Penalties
    distributions: Mapping[int, str] = field(default_factory=dict)
    scales: Mapping[int, float] | None = None  # None selects them
    penalty_per_parameter: float | None = None  # with which distributions are selected; None is that of BIC
    schedule: Schedule = field(default_factory=Schedule)
    cache: FitCache = field(default_factory=FitCache)


@dataclass(frozen=True)
class GeneralizedFit(FittedNetwork):
    dag: Dag
    network: NetworkModel
    log_likelihood: float
    node_log_likelihoods: FloatArray  # NaN if there are coupled nodes
    n_iter: int
    coupled_nodes: Sequence[int]  # fitted by Monte Carlo EM; the others are fitted on the rows that observe them
    row_count: float
    checksum: float
    has_selected_distributions: bool

    @property
    def weighted_row_count(self) -> float:
        return self.row_count

    @property
    def states(self) -> Sequence[Sequence[Any] | None]:
        return self.network.states

    @property
    def scales(self) -> dict[int, float]:
        """The scale of each transformed node."""
        scales = (encoding.transform_scale for encoding in self.network.design.encodings)
        return {v: scale for v, scale in enumerate(scales) if scale is not None}

    @property
    def transforms(self) -> dict[Node, float]:
        """``scales`` by name."""
        return {self.dag.nodes[v]: scale for v, scale in self.scales.items()}

    def matches_dataset(self, dataset: Dataset) -> bool:
        return has_checksum(self.states, self.checksum, dataset)

    def build_cpds(self) -> list[Any]:
        return [model.to_cpd() for model in self.network.models]

    def compute_log_likelihood(self, dataset: Dataset) -> float:
        return score_dataset(self.network, dataset)

    def impute_missing(self, frame: pd.DataFrame) -> ImputedValues:
        return impute_missing(self.network, frame)


def fit_generalized(data: TrainingData, dag: Dag, settings: FitSettings, rng: np.random.Generator) -> GeneralizedFit:
    """Return the penalized maximum likelihood fit of ``dag``.

    Transforms are selected under an additive model, which may use one to imitate an interaction. So those that don't
    improve their column's own margin are kept only if they improve the BIC of the network.
    """
    if find_coupled_nodes(dag, data.patterns):
        _check_em_is_possible(data, dag)
    if settings.scales is not None:
        fit = _fit_with_scales(data, dag, settings, settings.scales, rng)
    else:
        fit = _fit_with_selected_scales(data, dag, settings, {}, rng)
        if unskewed_nodes := find_unskewed_transforms(fit.network.design, data.sample):
            simpler_fit = _fit_with_selected_scales(data, dag, settings, dict.fromkeys(unskewed_nodes, np.inf), rng)
            fit = max(simpler_fit, fit, key=_compute_penalized_log_likelihood)
    for message in filter(None, (model.warning for model in fit.network.models)):
        warn_user(message)
    return fit


def _compute_penalized_log_likelihood(fit: GeneralizedFit) -> float:
    """Return the BIC score of ``fit``, with each transform counted as two parameters, as in their selection."""
    parameter_count = 2 * len(fit.scales) + sum(model.count_parameters() for model in fit.network.models)
    return fit.log_likelihood - parameter_count * log(fit.row_count) / 2


def _fit_with_selected_scales(
    data: TrainingData, dag: Dag, settings: FitSettings, min_scales: dict[int, float], rng: np.random.Generator
) -> GeneralizedFit:
    """Select scales above ``min_scales``, and repeat with larger ones where the fitted network has a biased mean."""
    while True:
        scales = select_scales(data.design, data.sample, min_scales)
        fit = _fit_with_scales(data, dag, settings, scales, rng)
        if not (biased_nodes := find_biased_transforms(fit.network, data.sample)):
            return fit
        min_scales = min_scales | {v: _SCALE_GROWTH * scales[v] for v in biased_nodes}


def _fit_with_scales(
    data: TrainingData, dag: Dag, settings: FitSettings, scales: Mapping[int, float], rng: np.random.Generator
) -> GeneralizedFit:
    ordinal_nodes = [v for v, name in settings.distributions.items() if name == "ordinal"]
    cache, scales_key = settings.cache, frozenset(scales.items())
    if scales_key not in cache.designs:
        cache.designs[scales_key] = data.build_design(scales, ordinal_nodes)
    design, log_jacobians = cache.designs[scales_key]
    keys = [(design, v, tuple(parents)) for v, parents in enumerate(dag.parents)]
    for v, key in enumerate(keys):
        if key not in cache.candidates:
            cache.candidates[key] = list_candidates(Family(*key, settings.penalties), settings.distributions.get(v))
    candidates = {v: cache.candidates[key] for v, key in enumerate(keys)}
    has_choices = any(len(models) > 1 for models in candidates.values())
    coupled_candidates = {v: candidates.pop(v) for v in find_coupled_nodes(dag, data.patterns)}
    penalty = (
        log(data.weighted_row_count) / 2 if settings.penalty_per_parameter is None else settings.penalty_per_parameter
    )
    criterion = Criterion(penalty, penalty)
    models = cache.fit_families([*candidates.values()], data, criterion)
    if coupled_candidates:
        rows, fixed_models = data.source.collect(), dict(zip(candidates, models, strict=True))
        network, n_iter = run_monte_carlo_em(
            dag, rows, fixed_models, coupled_candidates, criterion, rng, settings.schedule
        )
        log_likelihood, contributions = score_values(network, *rows), np.full(len(dag.nodes), np.nan)
    else:
        network, n_iter = NetworkModel(dag, design, models), 0
        contributions = log_jacobians + [model.log_likelihood for model in models]
        log_likelihood = float(contributions.sum())
    row_count, coupled_nodes = data.weighted_row_count, list(coupled_candidates)
    return GeneralizedFit(
        dag, network, log_likelihood, contributions, n_iter, coupled_nodes, row_count, data.checksum, has_choices
    )


def _build_encoding_key(family: Family) -> object:
    """Return the nodes of ``family``, with all that can differ between their encodings in two designs."""
    nodes, encodings = (family.node, *family.parents), family.design.encodings
    return tuple((v, encodings[v].transform_scale, encodings[v].scores is None) for v in nodes)


def _check_em_is_possible(data: TrainingData, dag: Dag) -> None:
    jointly_observed = compute_jointly_observed(data.patterns)
    for v, node in enumerate(dag.nodes):
        if pair := find_unobserved_pair(jointly_observed, dag.get_family(v)):
            raise EstimationError(
                f"No row observes both of {format_names(dag.get_names(pair))}, so the data may not identify the CPD of "
                f"{node!r}.",
                f"Remove an edge at {node!r}.",
            )
    if data.source.chunks is None:
        patterns = data.patterns
        parent, child = next(
            dag.get_names((u, v)) for v in dag.order for u in dag.parents[v] if (patterns[:, v] > patterns[:, u]).any()
        )
        raise EstimationError(
            f"Some rows observe {child!r} but not its parent {parent!r}. That needs Monte Carlo EM, which does not "
            "support a Dask dataframe.",
            "Pass data.compute(), or a sample of the rows.",
        )
