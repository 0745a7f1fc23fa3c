"""Tests of the exact poset search (branch and bound), against enumeration."""

from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
from pgmpy.causal_discovery import ExpertKnowledge
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import pgmpy_lci as lci
from pgmpy_lci.jit.bitsets import unpack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.selection import solver
from pgmpy_lci.selection.posets.proof import driver
from pgmpy_lci.selection.posets.proof.driver import prove_best_poset
from tests import reference_implementations as oracle
from tests.generators import (
    load_reference_results,
    load_reference_table,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    sample_network,
)
from tests.mixed_reference import make_random_mixed_dag, make_random_mixed_network


@cache
def enumerate_posets(node_count):
    """Return all posets as an array of shape (poset_count, node_count) that holds each node's down-set as a bitmask.

    Each poset on one node fewer is extended by a new node with every possible down-set and up-set.
    """
    if not node_count:
        return np.zeros((1, 0), dtype=np.int64)
    new_node, poset_batches = node_count - 1, []
    for down_set in range(2**new_node):
        for up_set in range(2**new_node):
            posets = enumerate_posets(new_node) | (up_set >> np.arange(new_node) & 1) << new_node
            posets = np.column_stack([posets, np.full(len(posets), down_set)])
            for u in range(node_count):  # keep only relations that are transitive and irreflexive
                is_child = posets >> u & 1 == 1
                violation_mask = is_child & ((posets[:, [u]] & ~posets != 0) | (np.arange(node_count) == u))
                posets = posets[~violation_mask.any(axis=1)]
            poset_batches.append(posets)
    return np.concatenate(poset_batches)


def generate_local_scores(node_count, case_index, rng):
    """Return random local scores of shape (node_count, 2**node_count), indexed by node and parent bitmask.

    ``case_index`` selects the distribution of the scores and which parent sets are penalized as forbidden.
    """
    parent_sets = np.arange(2**node_count)
    shape, membership = (node_count, len(parent_sets)), parent_sets[:, None] >> np.arange(node_count) & 1
    scores = [
        lambda: 10 * rng.normal(size=shape),
        lambda: rng.integers(3, size=shape) * 1.0,  # ties
        lambda: rng.normal(size=shape) + membership.sum(axis=1),  # dense
        lambda: (
            rng.normal(size=(node_count, node_count)) @ membership.T + rng.normal(size=shape) / 10
        ),  # nearly additive
    ][case_index % 4]()
    forbidden_parent_counts = (rng.random((node_count, node_count)) < 0.2) @ membership.T
    return scores - 1e9 * [0, forbidden_parent_counts, rng.random(shape) < 0.3][case_index % 3]


@pytest.mark.slow
@pytest.mark.parametrize(("node_count", "case_count"), [(1, 12), (2, 120), (3, 480), (4, 1200), (5, 1200), (6, 240)])
def test_exact_poset_search_matches_enumeration_for_arbitrary_local_scores(rng, node_count, case_count):
    posets, nodes = enumerate_posets(node_count), np.arange(node_count)
    assert len(posets) == [1, 3, 19, 219, 4231, 130_023][node_count - 1]
    down_sets_by_node, poset_tuples = posets.T.copy(), set(map(tuple, posets.tolist()))
    with KernelPool(1) as pool:
        for case_index in range(case_count):
            scores = generate_local_scores(node_count, case_index, rng)
            poset_scores = sum(map(np.take, scores, down_sets_by_node, strict=True))
            initial_poset = posets[[0, poset_scores.argmax(), rng.integers(len(posets))][case_index % 5 % 3]]
            bound, parents = prove_best_poset(scores.copy(), unpack_rows(initial_poset[:, None]), np.inf, pool)
            down_sets = [sum(1 << u for u in node_parents) for node_parents in parents]
            assert tuple(down_sets) in poset_tuples
            assert [bound, scores[nodes, down_sets].sum()] == pytest.approx([poset_scores.max()] * 2, abs=1e-4, rel=0)


def test_exact_poset_search_returns_valid_bound_when_budget_is_exhausted(rng):
    optimality_gaps = []
    with KernelPool(1) as pool:
        for case_index in range(0, 120, 3):
            scores = generate_local_scores(8, case_index, rng)
            best_score = prove_best_poset(scores.copy(), [()] * 8, np.inf, pool).upper_bound
            for work_budget in (0, 3e3, 3e4):
                bound, parents = prove_best_poset(scores.copy(), [()] * 8, work_budget, pool)
                assert bound >= best_score - 1e-9
                optimality_gaps += [bound - best_score] * (parents is None)
    assert len(optimality_gaps) > 40


@pytest.mark.parametrize("max_cost", [1e9, np.inf])
def test_exact_poset_search_matches_enumeration_for_any_late_incumbent(rng, monkeypatch, max_cost):
    monkeypatch.setattr(driver, "_MAX_COST_WITHOUT_INCUMBENT", -1)
    posets, nodes = enumerate_posets(5), np.arange(5)
    with KernelPool(1) as pool:
        for case_index in range(60):
            scores = generate_local_scores(5, case_index, rng)
            poset_scores = scores[nodes, posets].sum(axis=1)
            incumbent = posets[np.argsort(-poset_scores)[[0, 1, 30, 2000, -1][case_index % 5]]]
            find_incumbent = Mock(return_value=unpack_rows(incumbent[:, None]))
            bound, parents = prove_best_poset(scores.copy(), [()] * 5, max_cost, pool, find_incumbent=find_incumbent)
            find_incumbent.assert_called_once()
            down_sets = [sum(1 << u for u in node_parents) for node_parents in parents]
            assert (posets == down_sets).all(axis=1).any()
            assert [bound, scores[nodes, down_sets].sum()] == pytest.approx([poset_scores.max()] * 2, abs=1e-4, rel=0)


@pytest.fixture
def provers(monkeypatch):
    """The provers that the test creates."""
    created_provers, build_prover = [], driver.build_prover

    def record_prover(*arguments):
        created_provers.append(build_prover(*arguments))
        return created_provers[-1]

    monkeypatch.setattr(driver, "build_prover", record_prover)
    return created_provers


def test_incumbent_from_annealing_reduces_cost_of_proof(provers, monkeypatch):
    wine = load_wine(as_frame=True).data
    search = lci.LCISearch().fit(wine)
    monkeypatch.setattr(driver, "_MAX_COST_WITHOUT_INCUMBENT", np.inf)
    assert lci.LCISearch().fit(wine).score_ == pytest.approx(search.score_, abs=1e-6)
    assert search.is_optimal_
    assert provers[0].counters[driver.COST] < 0.8 * provers[1].counters[driver.COST]


def test_proof_is_abandoned_before_its_budget_is_exhausted(provers):
    search = lci.LCISearch().fit(load_breast_cancer(as_frame=True).data.iloc[:, :15])
    assert search.score_ < search.score_bound_ < np.inf
    assert provers[0].counters[driver.COST] < provers[0].counters[driver.MAX_COST] / 2


def test_start_chain_is_not_proved_optimal_beyond_16_variables(rng, monkeypatch):
    chain_spy = Mock(wraps=solver.find_optimal_chain)
    monkeypatch.setattr(solver, "find_optimal_chain", chain_spy)
    for node_count in (16, 17):
        lci.LCISearch(exact_limit=0, effort=0.01).fit(rng.normal(size=(50, node_count)))
    assert [call.args[0].node_count for call in chain_spy.call_args_list] == [16]


@pytest.mark.parametrize("score_name", ["bic-g", "bic-d", "bdeu", "bic-m"])
@pytest.mark.parametrize("seed", range(4))
def test_annealing_score_is_close_to_and_never_above_proved_optimum(score_name, seed):
    rng = np.random.default_rng(seed)
    if score_name == "bic-m":
        data = make_random_mixed_network(make_random_mixed_dag(4, 5, 0.4, rng), rng).simulate(400, seed=rng)
    else:
        data = sample_network(
            (make_random_gaussian_network if score_name == "bic-g" else make_random_discrete_network)(
                make_random_dag(9, 0.35, rng), rng
            ),
            400,
            rng,
        )
    required_parent, required_child, forbidden_parent, forbidden_child = sorted(data)[:4]
    options = (
        {
            "expert_knowledge": ExpertKnowledge(
                [(forbidden_parent, forbidden_child)], [(required_parent, required_child)]
            ),
            "max_indegree": 4,
        }
        if seed % 2
        else {}
    )
    exact_search, annealed_search = (
        lci.LCISearch(score_name, exact_limit=exact_limit, **options).fit(data) for exact_limit in (None, 0)
    )
    assert (exact_search.is_optimal_, exact_search.score_bound_) == (True, exact_search.score_)
    assert (annealed_search.is_optimal_, annealed_search.score_bound_) == (False, np.inf)
    assert exact_search.score_ - 2 < annealed_search.score_ < exact_search.score_ + 1e-6
    assert oracle.is_transitive(exact_search.causal_graph_.edges())


def test_search_reaches_known_optima_on_real_datasets():
    data_by_name = {"wine": load_wine(as_frame=True).data, "diabetes": load_diabetes(as_frame=True).data}
    data_by_name |= {
        "logsachs": np.log(load_reference_table("sachs")),
        "wine_red": load_reference_table("wine_red"),
        "sachs_discrete": load_reference_table("sachs_discrete"),
    }
    for case in [case for case in load_reference_results("optima") if case["name"] in data_by_name]:
        search = lci.LCISearch(case["score"]).fit(data_by_name.pop(case["name"]))
        assert (search.score_, search.is_optimal_) == (pytest.approx(case["optimum"], abs=1e-6), True)
    assert not data_by_name


def test_incomplete_proof_reports_score_bound_and_exact_limit_removes_budget(monkeypatch):
    wine = load_wine(as_frame=True).data
    monkeypatch.setattr(solver, "_MAX_PROOF_COST", 1e6)
    truncated_search, exact_search = lci.LCISearch().fit(wine), lci.LCISearch(exact_limit=13).fit(wine)
    assert (truncated_search.is_optimal_, exact_search.is_optimal_) == (False, True)
    assert (
        truncated_search.score_ - 1e-6 <= exact_search.score_ < truncated_search.score_bound_ < -3490.95
    )  # the best DAG's score
    assert lci.LCISearch(exact_limit=12).fit(wine).score_bound_ == np.inf
    assert lci.TOCISearch(exact_limit=0).fit(wine).score_bound_ == np.inf
    with pytest.raises(ValueError, match="up to 22"):
        lci.LCISearch(exact_limit=23).fit(wine)


def test_exact_poset_search_is_skipped_by_default_when_counting_cost_exceeds_limit(rng, monkeypatch):
    data = sample_network(make_random_discrete_network(make_random_dag(7, 0.4, rng), rng), 500, rng)
    monkeypatch.setattr(solver, "_MAX_POSET_ROWS_VISITED", 1000)
    assert [lci.LCISearch(exact_limit=exact_limit).fit(data).is_optimal_ for exact_limit in (None, 7)] == [False, True]
