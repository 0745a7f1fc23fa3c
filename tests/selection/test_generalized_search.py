"""Tests of the search among generalized linear networks, against the estimator's fits of all small models."""

import pickle
from functools import cache
from itertools import combinations
from math import log

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from pgmpy.causal_discovery import ExpertKnowledge
from scipy import special, stats
from sklearn.base import clone

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.generalized import training_data
from pgmpy_lci.selection.generalized import moves
from pgmpy_lci.selection.generalized import score as generalized_score
from pgmpy_lci.selection.generalized.approximate_score import ApproximateScore
from pgmpy_lci.selection.generalized.refinement import Refinement
from pgmpy_lci.selection.generalized.search_rows import encode_sample
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge
from tests import reference_implementations as oracle
from tests.generators import mask_at_random
from tests.selection.generalized_data import build_family_scorer, find_best_score, generate_mixed_table
from tests.test_limits import assert_interruptible, default_sigint_handler  # noqa: F401

SEARCH_CLASSES = [lci.LCISearch, lci.TOCISearch]


@cache
def get_small_case(seed):
    """Return a table of five columns, its transforms, and the estimator's score of a family."""
    data = generate_mixed_table(5, 400, seed)[0]
    transforms = lci.LCISearch("bic-glm", exact_limit=0).fit(data).model_.transforms
    return data, transforms, build_family_scorer(data, transforms)


@pytest.fixture
def event_data(rng):
    level = rng.normal(size=1000)
    event = np.where(rng.random(1000) < special.expit(3 * level), "yes", "no")
    return pd.DataFrame({"level": level, "event": event, "noise": rng.normal(size=1000)})


def get_skeleton(graph):
    return set(map(frozenset, graph.edges))


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
@pytest.mark.parametrize("seed", [1, 2])
def test_search_finds_brute_force_optimum_with_and_without_proof(search_class, seed):
    data, transforms, score_family = get_small_case(seed)
    expected = find_best_score(data.columns, score_family, chains_only=search_class is lci.TOCISearch)
    proved, heuristic = (search_class("bic-glm", transform=transforms, exact_limit=n).fit(data) for n in (None, 0))
    assert proved.score_ == pytest.approx(expected, abs=1e-4)
    assert expected - 0.5 < heuristic.score_ < expected + 1e-4
    assert (proved.is_optimal_, heuristic.is_optimal_, heuristic.score_bound_) == (True, False, np.inf)


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
@pytest.mark.parametrize("exact_limit", [None, 0])
def test_constrained_search_finds_brute_force_optimum(search_class, exact_limit):
    data, transforms, score_family = get_small_case(1)
    knowledge = ExpertKnowledge(required_edges=[("v3", "v1")], forbidden_edges=[("v0", "v2")])
    search = search_class("bic-glm", knowledge, 3, transform=transforms, exact_limit=exact_limit).fit(data)

    def score_allowed_family(node, parents):
        is_allowed = len(parents) <= 3 and (node != "v1" or "v3" in parents) and (node != "v2" or "v0" not in parents)
        return score_family(node, parents) if is_allowed else -np.inf

    expected = find_best_score(data.columns, score_allowed_family, chains_only=search_class is lci.TOCISearch)
    assert search.score_ == pytest.approx(expected, abs=1e-4)


def test_approximate_scores_are_near_exact_ones_and_exact_for_normal_nodes(rng):
    data = generate_mixed_table(5, 1500, 0, ["binary", "ordinal", "nominal"])[0].assign(x=rng.normal(size=1500))
    codes = data.v0.cat.codes
    data["v3"] = pd.Categorical(np.searchsorted([-1, 0, 1], rng.logistic(data.x)), ordered=True)
    data = data.assign(v4=rng.normal(data.x + codes, 1 + codes), y=rng.normal(data.x * data.v1.cat.codes))
    score = lci.LCISearch("bic-glm").resolve_score(Dataset(data))
    rows = encode_sample(score.data, score.columns, score.initial_scales)
    fitter, distributions = ApproximateScore(rows, score.penalty_per_parameter, 0.0, 100), set()
    with KernelPool(1) as pool:
        compiled_score = CompiledScore(fitter, score.build_constraints(Knowledge(score.columns), None), pool)
        for v, is_discrete in enumerate(rows.design.discrete_mask):
            others = [u for u in range(7) if u != v]
            parent_sets = [(), *combinations(others, 1), *combinations(others, 4), tuple(others)]
            dags = (Dag.from_parents(score.columns, [parents * (u == v) for u in range(7)]) for parents in parent_sets)
            approximate = np.array([compiled_score.compute_node_scores(dag)[v] for dag in dags])
            fits = [max(fitter.fit_family(v, parents), key=fitter.score_fit) for parents in parent_sets]
            exact = np.array(list(map(fitter.score_fit, fits)))
            gains = np.array([fit.log_likelihood - fits[0].log_likelihood for fit in fits])
            errors = abs(approximate - approximate[0] - (exact - exact[0]))
            assert (errors < (1 + 0.15 * gains if is_discrete else 0.5)).all()
            distributions |= {fit.name for fit in fits}
    assert distributions >= {"table", "logistic", "ordinal", "gaussian", "heteroscedastic", "stratified"}


def apply_move(parents, move):
    return frozenset((u, v) for v, mask in enumerate(parents) for u in moves.list_bits(move.get(v, mask)))


@pytest.mark.parametrize("is_chain", [False, True])
def test_moves_stay_in_their_class_and_connect_all_of_it(is_chain):
    nodes, iter_moves = range(4), moves.iter_chain_moves if is_chain else moves.iter_poset_moves
    models = map(oracle.compute_chain_arcs, oracle.iter_chains(nodes)) if is_chain else oracle.enumerate_posets(4)
    models, move_graph = set(map(frozenset, models)), nx.DiGraph()
    for arcs in models:
        parents = [sum(1 << u for u, w in arcs if w == v) for v in nodes]
        nearest_nodes = [[u for u in nodes if u != v] for v in nodes]
        move_graph.add_edges_from((arcs, apply_move(parents, move)) for move in iter_moves(parents, nearest_nodes))
    assert set(move_graph) == models
    assert nx.is_strongly_connected(move_graph)
    assert not nx.number_of_selfloops(move_graph)


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_refinement_finds_a_threshold_that_the_approximate_scores_miss(search_class, rng, monkeypatch):
    data = pd.DataFrame(rng.normal(size=(1000, 6))).assign(event=lambda table: table.sum(axis=1) > 0)
    data[6] = rng.normal(data[0])
    knowledge = ExpertKnowledge(required_edges=[(0, 6)])
    refined = search_class("bic-glm", knowledge, transform=False).fit(data)
    assert set(refined.causal_graph_.predecessors("event")) >= set(range(6))
    monkeypatch.setattr(Refinement, "run", lambda self, dag: dag)
    assert refined.score_ > clone(refined).fit(data).score_ + 20


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_model_is_the_default_fit_and_has_the_score_in_original_units(search_class):
    data = generate_mixed_table(13, 600, 5)[0]
    search = search_class("bic-glm", max_indegree=8, n_jobs=1).fit(data)
    model, estimator = search.model_, lci.LCIGeneralizedMLE()
    refit = lci.GeneralizedLinearNetwork()
    refit.add_nodes_from(data)
    refit.add_edges_from(search.causal_graph_.edges)
    refit.fit(data, estimator=estimator)
    parameter_count = sum(node.count_parameters() for node in estimator.fit_result.network.models)
    assert (type(model), search.scoring_method_) == (lci.GeneralizedLinearNetwork, "bic-glm")
    assert model.transforms == refit.transforms != {}
    assert model.log_likelihood(data) == pytest.approx(refit.log_likelihood(data), abs=1e-3)
    assert search.score_ == pytest.approx(model.log_likelihood(data) - log(600) / 2 * parameter_count, abs=1e-3)
    assert search.score(data) == pytest.approx(model.log_likelihood(data) / 600)
    assert oracle.is_transitive(set(model.edges))
    assert max(degree for _, degree in model.in_degree) <= 8
    assert set(clone(search).set_params(n_jobs=2).fit(data).causal_graph_.edges) == set(model.edges)
    assert pickle.loads(pickle.dumps(search)).score(data) == search.score(data)


@pytest.mark.parametrize(("scoring_method", "penalty"), [("bic-glm", log(1000) / 2), ("aic-glm", 1)])
def test_score_matches_statsmodels(event_data, scoring_method, penalty):
    knowledge = ExpertKnowledge(forbidden_edges=[("event", "level")])
    search = lci.LCISearch(scoring_method, knowledge).fit(event_data[["level", "event"]])
    level = event_data.level
    logit = sm.Logit(event_data.event == "yes", sm.add_constant(level)).fit(disp=False)
    expected = logit.llf + stats.norm(level.mean(), level.std(ddof=0)).logpdf(level).sum() - 4 * penalty
    assert search.score_ == pytest.approx(expected, abs=0.02)  # the ridge costs about 0.001


def test_transform_parameter_is_validated_and_cloned(event_data):
    data = event_data.assign(level=np.exp(event_data.level))
    assert list(lci.LCISearch("bic-glm").fit(data).model_.transforms) == ["level"]
    assert clone(lci.TOCISearch("bic-glm", transform=False)).fit(data).model_.transforms == {}
    assert lci.LCISearch("bic-glm").set_params(transform={"noise": 2}).fit(data).model_.transforms == {"noise": 2}
    with pytest.raises(lci.LCIError, match="transform names 'event'"):
        lci.LCISearch("bic-glm", transform={"event": 1}).fit(data)


ONE_WAY_KNOWLEDGE = {
    "forbidden": ExpertKnowledge(forbidden_edges=[("event", "level")]),
    "required": ExpertKnowledge(required_edges=[("level", "event")]),
    "temporal": ExpertKnowledge(temporal_order=[["level", "noise"], ["event"]]),
    "search space": ExpertKnowledge(search_space=[("level", "event"), ("level", "noise"), ("noise", "event")]),
}


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
@pytest.mark.parametrize("knowledge", ONE_WAY_KNOWLEDGE.values(), ids=ONE_WAY_KNOWLEDGE)
@pytest.mark.parametrize("is_numeric", [False, True])
def test_default_is_generalized_if_knowledge_leaves_only_a_continuous_parent(
    event_data, search_class, knowledge, is_numeric
):
    data = event_data.assign(event=(event_data.event == "yes").astype(int)) if is_numeric else event_data
    search = search_class(expert_knowledge=knowledge).fit(data)
    assert (search.scoring_method_, search.discrete_) == ("bic-glm", ["event"])
    assert search.model_.get_cpds("event").slopes["level"] == pytest.approx(3, abs=0.4)
    with pytest.raises(lci.LCIError, match=r"'level' → 'event'.*bic-glm.*continuous=\['event'\]"):
        search_class("bic-m", knowledge).fit(data)


def test_default_stays_conditional_gaussian_if_that_loses_no_edge(event_data):
    both_directions = ExpertKnowledge(forbidden_edges=[("event", "noise"), ("noise", "event")])
    for search in (lci.LCISearch(expert_knowledge=both_directions), lci.LCISearch(start_dag="[level][event|level]")):
        assert search.fit(event_data).scoring_method_ == "bic-m"
        assert list(search.causal_graph_.edges) == [("event", "level")]


def test_integer_codes_keep_an_edge_that_is_allowed_only_from_a_continuous_column(event_data, rng):
    data = event_data.assign(event=np.searchsorted([-1, 0, 1], rng.normal(event_data.level)))
    assert lci.LCISearch().fit(data).discrete_ == ["event"]
    search = lci.LCISearch(expert_knowledge=ONE_WAY_KNOWLEDGE["forbidden"]).fit(data)
    assert list(search.causal_graph_.edges) == [("level", "event")]


def test_start_dag_selects_the_generalized_model_and_keeps_its_exposure(event_data):
    collider = oracle.build_dag([("level", "event"), ("noise", "event")])
    assert lci.LCISearch(start_dag=collider).fit(event_data).scoring_method_ == "bic-glm"
    model = lci.GeneralizedLinearNetwork([("noise", "level")]).fit(event_data)
    model.add_node("event")
    assert lci.LCISearch(start_dag=model.fit(event_data)).fit(event_data).scoring_method_ == "bic-glm"
    search = lci.LCISearch(start_dag=collider.with_role("exposures", "event")).fit(event_data)
    assert set(search.model_.edges) == set(collider.edges)
    assert search.model_.get_role("exposures") == ["event"]


def test_result_scores_at_least_as_high_as_the_closure_of_start_dag():
    data, edges = generate_mixed_table(14, 500, 6)
    closure = nx.transitive_closure_dag(oracle.build_digraph(data.columns, edges))
    search = lci.LCISearch("bic-glm", start_dag=oracle.build_dag(edges), effort=1e-6, transform=False).fit(data)
    estimator = lci.LCIGeneralizedMLE(transform=False).fit(oracle.build_dag(closure.edges, data.columns), data)
    parameter_count = sum(node.count_parameters() for node in estimator.fit_result.network.models)
    assert search.score_ >= estimator.log_likelihood_ - log(500) / 2 * parameter_count - 1e-6


def test_pgmpy_score_with_a_continuous_parent_gives_a_generalized_model(event_data):
    search = lci.LCISearch("bic-cg", ONE_WAY_KNOWLEDGE["required"]).fit(event_data[["level", "event"]])
    assert search.model_.get_cpds("event").slopes["level"] == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
@pytest.mark.parametrize("exact_limit", [None, 0])
def test_closed_form_search_finds_brute_force_optimum(search_class, exact_limit, rng):
    data, transforms, _ = get_small_case(2)
    keys = rng.random(len(data))
    data = data.assign(v1=data.v1.mask(keys < 0.2), v2=data.v2.mask(keys < 0.4), v3=data.v3.mask(keys > 0.8))
    search = search_class("bic-glm", closed_form=True, transform=transforms, exact_limit=exact_limit)
    expected = find_best_score(data.columns, build_family_scorer(data, transforms), search_class is lci.TOCISearch)
    assert search.fit(data).score_ == pytest.approx(expected, abs=1e-4)
    assert search.is_optimal_ == (exact_limit is None)


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_with_values_missing_at_random_recovers_the_logit(search_class, rng):
    dose, age = rng.normal(size=(2, 1500))
    event = np.where(rng.random(1500) < special.expit(2 * dose - 1.5 * age), "yes", "no")
    data = pd.DataFrame({"dose": dose, "age": age, "event": event})
    data["dose"] = data.dose.mask(rng.random(1500) < np.where(event == "yes", 0.8, 0.3))
    data["age"] = data.age.mask(rng.random(1500) < 0.3)
    search = search_class(expert_knowledge=ExpertKnowledge(temporal_order=[["dose", "age"], ["event"]])).fit(data)
    assert set(search.causal_graph_.edges) == {("dose", "event"), ("age", "event")}
    assert search.model_.get_cpds("event").slopes == pytest.approx({"dose": 2, "age": -1.5}, abs=0.35)
    assert search.score_ == pytest.approx(search.model_.log_likelihood(data) - 8 * log(1500) / 2, abs=4)
    assert not search.is_optimal_


def test_no_family_has_two_columns_that_no_row_observes_together(rng):
    x = rng.normal(size=400)
    data = pd.DataFrame({"x": x, "y": rng.normal(x), "z": np.where(rng.normal(x) > 0, "a", "b")})
    data.loc[:199, "y"] = data.loc[200:, "z"] = None
    graph = lci.LCISearch("bic-glm").fit(data).causal_graph_
    assert set(graph.edges) == {("x", "y"), ("x", "z")}


def test_search_removes_parents_until_the_result_can_be_fitted(event_data, monkeypatch):
    data, fit_generalized = (
        event_data.assign(noise=event_data.noise + 0.16 * event_data.level),
        generalized_score.fit_generalized,
    )

    def fit_sparse_dag(data, dag, *arguments):
        if dag.edge_count > 1:
            raise lci.EstimationError("Monte Carlo EM did not converge.")
        return fit_generalized(data, dag, *arguments)

    assert lci.LCISearch("bic-glm").fit(data).causal_graph_.number_of_edges() == 2
    monkeypatch.setattr(generalized_score, "fit_generalized", fit_sparse_dag)
    search = lci.LCISearch("bic-glm").fit(data)
    assert (get_skeleton(search.causal_graph_), search.is_optimal_) == ({frozenset(["level", "event"])}, False)


def test_long_table_is_searched_on_a_sample_and_fitted_on_all_rows(monkeypatch, rng):
    monkeypatch.setattr(training_data, "SAMPLE_SIZE", 500)
    x = rng.normal(size=6000)
    grade = np.searchsorted([-1, 1], rng.logistic(2 * x))
    grade[:1], spike = 3, np.r_[np.zeros(5998), 1, 2]
    data = pd.DataFrame({"x": x, "grade": pd.Categorical(grade, ordered=True), "spike": spike, "y": rng.normal(x)})
    for table in (data, dd.from_pandas(data, npartitions=3)):
        search = lci.LCISearch("bic-glm", continuous=["spike"], transform=False).fit(table)
        assert get_skeleton(search.causal_graph_) == {frozenset(["x", "grade"]), frozenset("xy")}
        assert (search.model_.states["grade"], search.is_optimal_) == ([0, 1, 2, 3], False)
        assert search.model_.get_cpds("spike").std == pytest.approx(spike.std())


def test_result_is_the_same_for_polars_dask_renamed_and_rescaled_tables():
    data = generate_mixed_table(9, 500, 7, ["normal", "skewed", "binary", "nominal"])[0]
    data = data.astype(dict.fromkeys(data.select_dtypes("category"), str))
    expected = lci.LCISearch("bic-glm").fit(data)
    for table in (pl.from_pandas(data), dd.from_pandas(data, npartitions=3)):
        assert lci.LCISearch("bic-glm").fit(table).score_ == pytest.approx(expected.score_)
    numbers = data.select_dtypes("number")
    rescaled = lci.LCISearch("bic-glm").fit(data.assign(**numbers * 1000).rename(columns=lambda name: (name, 1)))
    assert rescaled.score_ == pytest.approx(expected.score_ - numbers.size * log(1000))
    assert np.array_equal(rescaled.adjacency_matrix_, expected.adjacency_matrix_)


def test_dask_table_with_missing_values_needs_closed_form(event_data, rng):
    data = event_data.assign(event=event_data.event.mask(rng.random(1000) < 0.3))
    with pytest.raises(lci.EstimationError, match=r"data.compute\(\).*closed_form=True"):
        lci.LCISearch("bic-glm").fit(dd.from_pandas(data, npartitions=2))
    search = lci.LCISearch("bic-glm", closed_form=True).fit(dd.from_pandas(data, npartitions=2))
    assert list(search.causal_graph_.edges) == [("level", "event")]


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_constant_unobserved_and_single_columns(search_class, event_data, rng):
    data = event_data.assign(site="a", event=pd.Categorical(event_data.event, ["unused", "no", "yes"]))
    search = search_class("bic-glm", exact_limit=0).fit(data)
    assert search.causal_graph_.degree["site"] == 0
    assert search.model_.states == {"event": ["unused", "no", "yes"], "site": ["a"]}
    for table in (data[["level"]], data[["event"]], mask_at_random(data[["level", "site"]], 0.2, rng)):
        assert search_class("bic-glm").fit(table).model_.check_model()
    with pytest.raises(lci.DataError, match="linear function") as error_info:
        search_class("bic-glm").fit(data.assign(total=data.level + data.noise))
    assert len(error_info.value.columns) == 1


def test_wide_table_limits_the_parents_and_uses_the_extended_criterion():
    data = generate_mixed_table(30, 24, 8, ["normal", "normal", "binary"])[0]
    binary, number = data.select_dtypes("category").columns[0], data.select_dtypes("number").columns[0]
    search = lci.LCISearch(expert_knowledge=ExpertKnowledge(required_edges=[(number, binary)])).fit(data)
    assert search.scoring_method_ == "ebic-glm"
    assert max(degree for _, degree in lci.LCISearch("aic-glm", effort=0.1).fit(data).causal_graph_.in_degree) == 6


def test_too_many_dummy_columns_raise():
    data = pd.DataFrame({j: pd.Categorical(np.arange(3000) % (701 + j)) for j in range(3)})
    with pytest.raises(lci.DataError, match="at most 2,000 dummy-coded columns"):
        lci.LCISearch("bic-glm").fit(data)


@pytest.mark.parametrize(
    "search", [lci.LCISearch("bic-glm", effort=1e6), lci.TOCISearch("bic-glm", exact_limit=12)], ids=["anneal", "exact"]
)
def test_sigint_stops_generalized_search(search):
    data = generate_mixed_table(12, 300, 9)[0]
    type(search)("bic-glm", effort=0.001).fit(data)  # triggers JIT compilation
    assert_interruptible(lambda: search.fit(data))
    assert not hasattr(search, "causal_graph_")
