"""Fit the generalized linear network of an imputer.

It differs from an estimator's in three ways. No column is transformed, since analyses are usually linear in the columns
and matching handles skewness. Interactions are selected by AIC, since omitting one biases the analysis more than a
spurious one does. And a ridge that grows with the ratio of columns to rows lets wide tables be fitted.
"""

from collections.abc import Sequence
from math import log

import numpy as np

from pgmpy_lci._types import BoolArray
from pgmpy_lci.cpds.conditional_gaussian import GaussianModel
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.cpds.node_model import Family, NodeModel, Penalties
from pgmpy_lci.cpds.regressors import LinearTerms, Regressors
from pgmpy_lci.imputation.generalized_engine import GeneralizedEngine
from pgmpy_lci.imputation.identities import Identity
from pgmpy_lci.imputation.normal_candidates import list_normal_candidates
from pgmpy_lci.imputation.structure_selection import MAX_LOGIT_SIZE
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.likelihoods.generalized.incomplete_rows import find_coupled_nodes
from pgmpy_lci.likelihoods.generalized.monte_carlo_em import Schedule, run_monte_carlo_em
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_on_observed_rows, list_candidates
from pgmpy_lci.likelihoods.generalized.rows import ValueRows, encode_chunks
from pgmpy_lci.likelihoods.generalized.training_data import SAMPLE_SIZE
from pgmpy_lci.structure.dag import Dag

_LOGIT_PENALTY, _GAUSSIAN_PENALTY = 0.2, 1e-9  # the minimum ridge: in total, and for each row
_IDENTITY_STD = 1e-4  # of a standardized target given its terms
# The fit only starts the chain and serves point predictions, so it may be less precise than an estimator's.
_SCHEDULE = Schedule(
    stacked_row_count=1_000, selection_sweeps=(5,), min_window=6, max_window=12, min_completions=0, must_converge=False
)
# Among many nodes some trace always drifts, and the time of a sweep grows with the square of a row's missing values.
_MAX_NARROW_NODES, _WIDE_SCHEDULE = 50, _SCHEDULE._replace(stacked_row_count=0, max_window=_SCHEDULE.min_window)


def fit_generalized_engine(
    dag: Dag, design: Design, rows: ValueRows, patterns: BoolArray, identities: Sequence[Identity]
) -> GeneralizedEngine:
    """Return the engine for ``dag``, in which the target of each of ``identities`` is a leaf below its terms."""
    models: dict[int, NodeModel] = {identity.target: _build_identity_model(design, identity) for identity in identities}
    identity_targets, is_complete = frozenset(models), patterns.all(axis=0)
    coupled_nodes = [v for v in find_coupled_nodes(dag, patterns) if v not in models]
    candidates = {
        v: _list_candidates(design, v, parents, rows, is_used=v in coupled_nodes or not is_complete[v])
        for v, parents in enumerate(dag.parents)
        if v not in models
    }
    coupled_candidates = {v: candidates.pop(v) for v in coupled_nodes}
    criterion = Criterion(discrete=max(log(rows.weights.sum()) / 2, 1), continuous=1)
    start_rows = (
        rows.take(slice(0, None, len(rows.weights) // SAMPLE_SIZE)) if len(rows.weights) > 4 * SAMPLE_SIZE else None
    )
    fits = fit_on_observed_rows(list(candidates.values()), encode_chunks(design, [rows]), start_rows, criterion)
    models |= zip(candidates, fits, strict=True)
    if coupled_nodes:
        rng = np.random.default_rng(0)  # so that point predictions don't depend on the imputer's seed
        schedule = _WIDE_SCHEDULE if len(coupled_nodes) > _MAX_NARROW_NODES else _SCHEDULE
        network = run_monte_carlo_em(dag, rows, models, coupled_candidates, criterion, rng, schedule)[0]
    else:
        network = NetworkModel(dag, design, [models[v] for v in range(len(dag.nodes))])
    return GeneralizedEngine(network, coupled_nodes, identity_targets)


def _list_candidates(design: Design, v: int, parents: Sequence[int], rows: ValueRows, is_used: bool) -> list[NodeModel]:
    """Return the candidate models of ``v``, or only the smallest unless ``is_used`` to impute the training rows."""
    encoding = design.encodings[v]
    column_count = Regressors(design, parents, uses_scores=encoding.is_discrete).free_column_count
    ridge = column_count * (column_count / encoding.observed_count) ** 2
    penalties = Penalties(_LOGIT_PENALTY + ridge, _GAUSSIAN_PENALTY * rows.weights.sum() + ridge)
    family = Family(design, v, parents, penalties)
    if not encoding.is_discrete:
        return list_normal_candidates(family, rows) if is_used else [GaussianModel(family)]
    candidates = [model for model in list_candidates(family) if encoding.scores is None or model.name != "logistic"]
    candidates = [model for model in candidates if model.name == "table" or model.size <= MAX_LOGIT_SIZE] or candidates
    return candidates if is_used else [min(candidates, key=lambda model: model.size)]


def _build_identity_model(design: Design, identity: Identity) -> GaussianModel:
    family, encodings = Family(design, identity.target, identity.terms), design.encodings
    slopes = {encodings[u].name: slope for u, slope in identity.slopes.items()}
    effects = {
        encodings[u].name: dict(zip(encodings[u].states or (), values, strict=True))
        for u, values in identity.effects.items()
    }
    terms = LinearTerms(identity.intercept - family.encoding.center, slopes, effects)
    coefficients = family.regressors.from_terms(terms) / family.encoding.std
    return GaussianModel(family, parameters=np.append(coefficients, log(_IDENTITY_STD)))
