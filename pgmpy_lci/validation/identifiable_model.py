"""The alternative of a goodness-of-fit test: the largest model that is identifiable from the missingness patterns.

That is the saturated model, unless some variables are never jointly observed, as in file matching. The data then
identify only the covariance of each jointly observed pair, or the joint distribution of each jointly observed set of
discrete variables.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmpy_lci.data.missing_patterns import compute_jointly_observed
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.structure.chordal import find_perfect_orientation
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.extension import extend_pdag, find_common_order, orient_away_from
from pgmpy_lci.validation.nested_models import ModelComparison


def build_goodness_of_fit_comparison(
    null: Dag, likelihood: Likelihood[Any], layers: Sequence[Sequence[int]] | None = None
) -> ModelComparison:
    """Return the comparison of ``null`` with the largest identifiable model."""
    order = null.order if layers is None else [v for layer in layers for v in layer]
    order = sorted(order, key=lambda v: v not in likelihood.discrete_indices)
    saturated_comparison = ModelComparison(
        null, Dag.build_saturated(null.nodes, order), layers=layers, is_goodness_of_fit=True
    )
    if likelihood.is_complete or not _is_unidentified(order, likelihood):
        return saturated_comparison
    decomposable_comparison = _build_decomposable_comparison(saturated_comparison, likelihood)
    if decomposable_comparison is not None:
        return decomposable_comparison

    # No DAG has exactly the identified parameters. The saturated model attains the same likelihood, along a ridge.
    alternative_counts = likelihood.count_identified_parameters(saturated_comparison.alternative)
    null_counts = alternative_counts and likelihood.count_identified_parameters(null)
    dfs = None
    if null_counts and alternative_counts:
        count_pairs = zip(null_counts, alternative_counts, strict=True)
        dfs = [alternative_count - null_count for null_count, alternative_count in count_pairs]
    return replace(saturated_comparison, is_identified=False, identified_dfs=dfs)


def _is_unidentified(family: Sequence[int], likelihood: Likelihood[Any]) -> bool:
    """Return True if the missingness patterns don't identify the CPD of ``family``.

    The discrete columns of mixed data count as fully observed, since their missing states are sampled before the test.
    """
    return bool(likelihood.find_never_jointly_observed([v for v in family if v not in likelihood.discrete_indices]))


def _build_decomposable_comparison(
    saturated_comparison: ModelComparison, likelihood: Likelihood[Any]
) -> ModelComparison | None:
    """Return the comparison with the decomposable model whose edges are exactly the jointly observed pairs.

    Return None unless that model exists, is identified and contains the null.
    """
    null, jointly_observed = saturated_comparison.null, compute_jointly_observed(likelihood.patterns)
    discrete_nodes = sorted(likelihood.discrete_indices)
    jointly_observed[discrete_nodes] = jointly_observed[:, discrete_nodes] = True
    neighbors: Sequence[Collection[int]] = [
        [u for u in np.flatnonzero(neighbor_mask).tolist() if u != v]
        for v, neighbor_mask in enumerate(jointly_observed)
    ]
    parents, chordless_cycle = find_perfect_orientation(neighbors)
    if chordless_cycle:
        return None
    alternative, neighbors = Dag.from_parents(null.nodes, parents), orient_away_from(discrete_nodes, neighbors)
    if discrete_nodes:
        alternative = extend_pdag(null.nodes, neighbors)
    if any(_is_unidentified(dag.get_family(v), likelihood) for dag in (null, alternative) for v in dag.order):
        return None
    if (order := find_common_order(null.parents, neighbors)) is not None:
        return replace(saturated_comparison, alternative=alternative.orient_edges(order))
    null_predecessors = orient_away_from(discrete_nodes, EssentialGraph(null).get_predecessors())
    if (order := find_common_order(null_predecessors, neighbors)) is not None:
        null, alternative = null.orient_edges(order), alternative.orient_edges(order)
        return replace(saturated_comparison, null=null, alternative=alternative, layers=None)
    return replace(saturated_comparison, alternative=alternative, is_aligned=False, layers=None)
