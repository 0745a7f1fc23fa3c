"""Every result satisfies the constraints, and a search raises only if no model in its class satisfies them."""

from itertools import permutations
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from pgmpy_lci.selection import solver
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.structure.knowledge import Knowledge
from tests import reference_implementations as oracle
from tests.generators import make_random_discrete_network, make_random_gaussian_network, mask_at_random, sample_network
from tests.selection.test_search import SEARCH_CLASSES, get_learned_edges, list_candidate_models, sample_data_for_score


def mask_first_value(data):
    return data.mask(np.arange(data.size).reshape(data.shape) == 0)


@pytest.mark.parametrize("transform_data", [lambda data: data, mask_first_value], ids=["complete", "one missing value"])
def test_knowledge_infeasible_for_chains_is_satisfied_by_poset(rng, transform_data):
    data = transform_data(sample_network(make_random_gaussian_network(oracle.build_dag(["ab", "cb"]), rng), 300, rng))
    knowledge = ExpertKnowledge(required_edges=[("a", "b")], forbidden_edges=[("a", "c"), ("c", "b")])
    with pytest.raises(lci.LCIError, match=r"No chain satisfies.*'c' → 'b' is forbidden.*'a' → 'c' is forbidden"):
        lci.TOCISearch(expert_knowledge=knowledge).fit(data)
    graph = lci.LCISearch(expert_knowledge=knowledge).fit(data).causal_graph_
    assert set(graph.edges()) == {("a", "b")}


def test_minimal_chain_exists_if_and_only_if_constraints_are_feasible(rng):
    chains, pairs, infeasible_count = list_candidate_models(lci.TOCISearch, 5), list(permutations(range(5), 2)), 0
    for _ in range(1500):
        required_edges, forbidden_edges = (
            {pairs[i] for i in rng.choice(20, rng.integers(count_bound))} for count_bound in (4, 7)
        )
        constraints = Constraints.from_knowledge(
            Knowledge.from_expert_knowledge(ExpertKnowledge(forbidden_edges, required_edges), range(5)), None, None
        )
        feasible_chains = [edges for edges in chains if required_edges <= edges and not edges & forbidden_edges]
        if not feasible_chains:
            infeasible_count += 1
            with pytest.raises(lci.LCIError, match="expert knowledge"):
                constraints.find_smallest_chain()
            continue
        minimal_chain_edges = oracle.compute_chain_arcs(constraints.find_smallest_chain())
        assert minimal_chain_edges in feasible_chains
        assert all({u for u, _ in minimal_chain_edges} <= {u for u, _ in edges} for edges in feasible_chains)
    assert 300 < infeasible_count < 1200


@pytest.mark.slow
@pytest.mark.parametrize("score_name", ["bic-g", "bic-d"])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_with_missing_values_finds_constrained_optimum_or_raises_if_infeasible(rng, search_class, score_name):
    data = mask_at_random(sample_data_for_score(score_name, 3, rng, row_count=200), 0.05, rng).set_axis(
        range(3), axis=1
    )
    models, pairs, infeasible_count = list_candidate_models(search_class, 3), list(permutations(range(3), 2)), 0
    scores = lci.rank_structures(
        [oracle.build_dag(edges, range(3)) for edges in models], data, score_name, test=False
    ).score
    for _ in range(30):
        required_edges, forbidden_edges = (
            {pairs[i] for i in rng.choice(6, rng.integers(count_bound))} for count_bound in (3, 4)
        )
        search = search_class(score_name, ExpertKnowledge(forbidden_edges, required_edges))
        feasible_indices = [
            i for i, edges in enumerate(models) if required_edges <= edges and not edges & forbidden_edges
        ]
        if feasible_indices:
            assert models.index(get_learned_edges(search.fit(data))) in feasible_indices
            assert search.score_ == pytest.approx(scores[feasible_indices].max())
        else:
            infeasible_count += 1
            with pytest.raises(lci.LCIError, match="expert knowledge"):
                search.fit(data)
    assert 3 < infeasible_count < 25


def test_poset_search_succeeds_when_minimal_chain_is_too_large_to_fit(rng):
    required_edges = [(v, v + 14) for v in range(14)]
    data = mask_first_value(
        sample_network(
            make_random_discrete_network(oracle.build_dag(required_edges), rng, cardinalities=[3], concentration=3),
            300,
            rng,
        )
    )
    knowledge = ExpertKnowledge(required_edges=required_edges)
    assert set(required_edges) <= set(lci.LCISearch("bic-d", knowledge, effort=0.1).fit(data).causal_graph_.edges())
    with pytest.raises(lci.EstimationError, match="smallest model with the required edges can't be fitted"):
        lci.TOCISearch("bic-d", knowledge).fit(data)


def test_start_dag_must_be_estimable_but_its_transitive_closure_need_not_be(rng, monkeypatch):
    data = sample_network(make_random_gaussian_network(oracle.build_dag(["ab", "bc", "cd"]), rng), 300, rng)
    matched_data = data.assign(a=data.a[:150], d=data.d[150:])
    with pytest.raises(lci.EstimationError, match=r"start_dag can't be fitted.*'[ad]', '[ad]'"):
        lci.LCISearch(start_dag=oracle.build_dag(["ad"])).fit(matched_data)
    with pytest.raises(lci.EstimationError, match="start_dag can't be fitted"):
        lci.LCISearch(start_dag=lci.Chain(["abc"[i]] for i in range(3))).fit(data[:3])
    annealer_spy = Mock(wraps=solver.anneal_poset)
    monkeypatch.setattr(solver, "anneal_poset", annealer_spy)
    search = lci.LCISearch(start_dag=oracle.build_dag(["ab", "bc", "cd"])).fit(matched_data)
    # The closure is the complete DAG. It has no fit, as no row observes both a and d, but it still seeds the annealer.
    assert any(start_dag.edge_count == 6 for call in annealer_spy.call_args_list for start_dag in call.args[2])
    assert search.score_ == pytest.approx(lci.LCISearch().fit(matched_data).score_)


def test_error_attributes_indegree_limit_to_row_count_instead_of_max_indegree(rng):
    knowledge = ExpertKnowledge(required_edges=[(u, 9) for u in range(3)])
    with pytest.raises(lci.LCIError, match="the row count allows at most 2"):
        lci.LCISearch(expert_knowledge=knowledge).fit(pd.DataFrame(rng.normal(size=(8, 10))))


@pytest.mark.parametrize(
    "convert_tiers",
    [list, iter, lambda tiers: (tier for tier in tiers), lambda tiers: list(map(iter, tiers))],
    ids=["list", "iterator", "generator", "list of iterators"],
)
def test_temporal_order_is_enforced_for_any_iterable_type(rng, convert_tiers):
    collider_dag = oracle.build_dag(["ab", "cb"])
    data = sample_network(make_random_gaussian_network(collider_dag, rng), 500, rng)
    knowledge = ExpertKnowledge(temporal_order=convert_tiers([["b"], ["a", "c"]]))
    for search_class in SEARCH_CLASSES:
        assert not list(search_class(expert_knowledge=knowledge).fit(data).causal_graph_.predecessors("b"))
    assert not list(lci.adapt(collider_dag).transitive_completion(knowledge).predecessors("b"))
    assert lci.bootstrap_edges(lci.LCISearch(expert_knowledge=knowledge), data, 2).direction.max() == 0.5


def test_temporal_order_none_is_accepted(rng):
    knowledge = ExpertKnowledge(required_edges=[("b", "a")])
    knowledge.temporal_order = None
    assert list(lci.adapt(oracle.build_dag(["ab"])).to_transitive_dag(knowledge).edges()) == [("b", "a")]
