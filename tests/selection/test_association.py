"""Tests of the candidate parents that the search selects for each node, against least squares."""

import numpy as np
import pytest

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.indexed_bitsets import pack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.selection.association import MAX_NEAREST_COUNT, find_nearest_given_parents
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.structure.knowledge import Knowledge
from tests.generators import make_random_gaussian_network, make_random_poset, sample_network


def compute_rss(values, v, parents):
    """Return the residual sum of squares of column ``v`` of ``values``, regressed on ``parents`` and an intercept."""
    design = np.column_stack([np.ones(len(values)), values[:, parents]])
    return np.linalg.lstsq(design, values[:, v])[1][0]


@pytest.mark.parametrize("use_kernels", [False, True])
def test_top_candidate_parent_minimizes_residual_sum_of_squares_ratio(rng, use_kernels):
    data = sample_network(make_random_gaussian_network(make_random_poset(12, 0.2, rng), rng), 200, rng)
    parents = [list(rng.choice(np.delete(np.arange(12), v), v % 4, replace=False)) for v in range(12)]
    values, rss_ratios = data.to_numpy(), np.ones((12, 12))
    for v, node_parents in enumerate(parents):
        for u in set(range(12)) - {v, *node_parents}:
            rss_ratios[v, u] = compute_rss(values, v, [*node_parents, u]) / compute_rss(values, v, node_parents)

    score = choose_score("bic-g", Dataset(data), TypeConstraints())
    with KernelPool(1) as pool:
        compiled_score = CompiledScore(
            score, Constraints.from_knowledge(Knowledge(score.columns), None, score.likelihood), pool
        )
        if use_kernels:
            compiled_score.correlation_factor = None  # as for every score except the complete-data Gaussian one
        candidate_parents = find_nearest_given_parents(compiled_score, pack_rows(parents, 12), 3)
    symmetric_ratios = np.minimum(rss_ratios, rss_ratios.T)
    associated_nodes = np.flatnonzero(rss_ratios.min(axis=1) < 0.95)
    assert len(associated_nodes) > 6
    assert all(symmetric_ratios[v, candidate_parents[v, 0]] == symmetric_ratios[v].min() for v in associated_nodes)
    assert all(len({v, *node_candidates}) == 4 for v, node_candidates in enumerate(candidate_parents))


@pytest.mark.slow
def test_search_reaches_planted_poset_score_when_node_count_exceeds_neighbor_limit(rng):
    true_dag = make_random_poset(MAX_NEAREST_COUNT + 50, 2 / 250, rng)
    data = sample_network(make_random_gaussian_network(true_dag, rng), 1000, rng)
    ranking = lci.rank_structures({"truth": true_dag, "found": lci.LCISearch().fit(data)}, data, test=False)
    assert ranking.delta["found"] == 0
