from collections import Counter
from functools import cache
from itertools import permutations, starmap
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy import config
from pgmpy import structure_score as scores
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.metrics import SHD, FisherC
from scipy import special
from sklearn.datasets import load_diabetes, load_wine
from sklearn.utils.estimator_checks import parametrize_with_checks
from tqdm import tqdm

import pgmpy_lci as lci
from pgmpy_lci import loading, progress
from pgmpy_lci.selection import structural_em
from tests import reference_implementations as oracle
from tests.generators import (
    fit_network,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    make_random_poset,
    mask_at_random,
    sample_network,
)
from tests.selection.pgmpy_learners import FastPC

SEARCH_CLASSES = [lci.LCISearch, lci.TOCISearch]
PGMPY_SCORES = {
    "bic-g": scores.BICGauss,
    "aic-g": scores.AICGauss,
    "bic-d": scores.BIC,
    "aic-d": scores.AIC,
    "bdeu": scores.BDeu,
    "k2": scores.K2,
    "bds": scores.BDs,
}


def sample_data_for_score(score_name, node_count, rng, row_count=150):
    """Return ``row_count`` rows from a random network: Gaussian if ``score_name`` ends in "g", otherwise discrete."""
    graph = make_random_dag(node_count, 0.5, rng)
    return sample_network(
        make_random_gaussian_network(graph, rng)
        if score_name.endswith("g")
        else make_random_discrete_network(graph, rng),
        row_count,
        rng,
    )


def build_pgmpy_scorer(pgmpy_score, columns):
    """Return a function that scores a set of edges, as pairs of indices into ``columns``, with ``pgmpy_score``."""
    local_score = cache(lambda v, parents: pgmpy_score.local_score(columns[v], tuple(columns[u] for u in parents)))
    empty_graph_prior = pgmpy_score.structure_prior(oracle.build_dag([], columns))
    return lambda edges: (
        sum(starmap(local_score, oracle.list_families(frozenset(edges), len(columns))))
        + empty_graph_prior
        + len(edges) * pgmpy_score.structure_prior_ratio("+")
    )


@cache
def get_five_variable_case(score_name):
    """Return a table and its pgmpy score, which caches the local scores for all tests."""
    data = sample_data_for_score(score_name, 5, np.random.default_rng(0))
    return data, PGMPY_SCORES[score_name](data)


def list_candidate_models(search_class, node_count):
    """Return the edge sets of all models that ``search_class`` searches over: all posets, or all chains."""
    return (oracle.enumerate_posets if search_class is lci.LCISearch else oracle.enumerate_chains)(node_count)


def get_learned_edges(search):
    """Return the edges of a fitted ``search`` as a set of (parent index, child index) pairs."""
    return set(map(tuple, np.argwhere(search.adjacency_matrix_.to_numpy()).tolist()))


@pytest.mark.slow
@pytest.mark.parametrize("score_name", PGMPY_SCORES)
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_matches_brute_force_with_pgmpy_scores_on_five_variables(search_class, score_name):
    data, pgmpy_score = get_five_variable_case(score_name)
    score_edges = build_pgmpy_scorer(pgmpy_score, list(data))
    search = search_class(score_name).fit(data)
    assert search.is_optimal_
    assert (
        search.score_
        == pytest.approx(max(map(score_edges, list_candidate_models(search_class, 5))), abs=1e-8)
        == score_edges(get_learned_edges(search))
    )
    assert search.score_ == pytest.approx(pgmpy_score.score(search.causal_graph_), abs=1e-8)
    assert search_class(pgmpy_score).fit(data).score_ == pytest.approx(search.score_)


def compute_best_chain_score(local_score, node_count):
    """Return the best score over all chains, by dynamic programming over prefixes without pruning.

    ``local_score(v, prefix_mask)`` is the score of node ``v`` given the parents in the bitmask ``prefix_mask``.
    """

    @cache
    def compute_best_suffix_score(prefix_mask):
        remaining_nodes = [v for v in range(node_count) if not prefix_mask >> v & 1]
        layers = [(0, 0.0)]
        for v in remaining_nodes:
            node_score = local_score(v, prefix_mask)
            layers += [(layer_mask | 1 << v, layer_score + node_score) for layer_mask, layer_score in layers]
        return max(
            (
                layer_score + compute_best_suffix_score(prefix_mask | layer_mask)
                for layer_mask, layer_score in layers[1:]
            ),
            default=0.0,
        )

    return compute_best_suffix_score(0)


@pytest.mark.parametrize("seed", range(12))
def test_exact_chain_search_matches_dynamic_programming_under_constraints(seed):
    rng, node_count = np.random.default_rng(seed), 9
    data = sample_network(
        make_random_gaussian_network(make_random_dag(node_count, rng.uniform(0, 0.5), rng), rng), 80, rng
    ).set_axis(range(node_count), axis=1)
    pairs = list(permutations(range(node_count), 2))
    forbidden_edges = [pairs[i] for i in rng.choice(len(pairs), seed % 3 * 4)]
    max_indegree, covariance = [None, 6, 3, None][seed % 4], data.cov(ddof=0).to_numpy()

    @cache
    def compute_local_score(v, prefix_mask):
        parents = [u for u in range(node_count) if prefix_mask >> u & 1]
        if any((u, v) in forbidden_edges for u in parents) or len(parents) > (max_indegree or node_count):
            return -np.inf
        variance = 1 / np.linalg.inv(covariance.take([v, *parents], 0).take([v, *parents], 1))[0, 0]
        return -40 * (np.log(2 * np.pi * variance) + 1) - (len(parents) + 2) / 2 * np.log(80)

    options = {"expert_knowledge": ExpertKnowledge(forbidden_edges), "max_indegree": max_indegree}
    assert lci.TOCISearch(**options).fit(data).score_ == pytest.approx(
        compute_best_chain_score(compute_local_score, node_count), abs=1e-6
    )


def compute_discrete_score(score_name, codes, v, parents):
    """Return the BIC or the BDeu score of column ``v`` of ``codes`` given ``parents``, from their contingency table."""
    family_codes = codes[:, [*parents, v]]
    shape = family_codes.max(axis=0) + 1
    counts = np.bincount(np.ravel_multi_index(family_codes.T, shape), minlength=shape.prod()).reshape(-1, shape[-1])
    totals = counts.sum(axis=1)
    if score_name == "bic-d":
        log_likelihood = special.xlogy(counts, counts).sum() - special.xlogy(totals, totals).sum()
        return log_likelihood - np.log(len(codes)) / 2 * (counts.size - totals.size)
    count_term, total_term = (
        (special.gammaln(table + 10 / table.size) - special.gammaln(10 / table.size)).sum()
        for table in (counts, totals)
    )
    return count_term - total_term


@pytest.mark.parametrize("score_name", ["bic-d", "bdeu"])
def test_exact_discrete_chain_search_matches_dynamic_programming(rng, score_name):
    data = sample_data_for_score(score_name, 8, rng, row_count=400)
    codes = data.to_numpy()
    expected = compute_best_chain_score(
        lambda v, prefix_mask: compute_discrete_score(
            score_name, codes, v, [u for u in range(8) if prefix_mask >> u & 1]
        ),
        8,
    )
    search = lci.TOCISearch(score_name).fit(data)
    assert (
        search.score_ == pytest.approx(expected, abs=1e-6) == PGMPY_SCORES[score_name](data).score(search.causal_graph_)
    )


@pytest.mark.parametrize("score_name", ["bic-g", "bic-d", "bdeu"])
def test_local_chain_search_scores_close_to_exact_search(rng, score_name):
    data = sample_data_for_score(score_name, 15 if score_name == "bic-g" else 10, rng, row_count=500)
    exact_search = lci.TOCISearch(score_name).fit(data)
    local_search = lci.TOCISearch(score_name, exact_limit=0).fit(data)
    assert (exact_search.is_optimal_, local_search.is_optimal_) == (True, False)
    assert exact_search.score_ - 2 < local_search.score_ <= exact_search.score_ + 1e-6
    assert local_search.chain_.to_dag() == local_search.causal_graph_
    for exact_limit in (None, 0):
        assert (
            lci.LCISearch(score_name, effort=0.01, exact_limit=exact_limit).fit(data).score_
            >= exact_search.score_ - 1e-6
        )


@pytest.mark.parametrize("score_name", ["bic-g", "bdeu", pytest.param("k2", marks=pytest.mark.slow)])
def test_annealing_reaches_sum_of_optima_of_independent_column_blocks(rng, score_name):
    left_block = sample_data_for_score(score_name, 4, rng, row_count=25)
    right_block = sample_data_for_score(score_name, 3, rng, row_count=25).add_prefix("y")
    data = left_block.merge(right_block, how="cross")  # exactly independent, so each block is optimized separately
    block_scores = [lci.LCISearch(score_name).fit(data[block.columns]).score_ for block in (left_block, right_block)]
    search = lci.LCISearch(score_name, exact_limit=0).fit(data)
    assert not search.is_optimal_
    assert oracle.is_transitive(search.causal_graph_.edges())
    assert search.score_ >= sum(block_scores) - 1e-6
    assert search.lattice_ == lci.adapt(search).to_lattice()


@pytest.mark.slow
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_finds_constrained_optimum_or_raises_if_infeasible(rng, search_class):
    data = sample_data_for_score("bic-g", 4, rng).set_axis(list("abcd"), axis=1)
    score_edges = build_pgmpy_scorer(scores.BICGauss(data), "abcd")
    pairs = list(permutations(range(4), 2))
    infeasible_count = 0
    for _ in range(120):
        forbidden_edges, required_edges, search_space = (
            {pairs[i] for i in rng.choice(12, rng.choice(edge_counts))}
            for edge_counts in ([0, 2], [0, 1, 2], [0, 0, 20])
        )
        max_indegree, (earlier_node, later_node) = rng.choice([1, 2, 3]), pairs[rng.integers(12)]
        named_edge_lists = [
            [("abcd"[u], "abcd"[v]) for u, v in edges] for edges in (forbidden_edges, required_edges, search_space)
        ]
        search = search_class(
            None,
            ExpertKnowledge(*named_edge_lists[:2], [["abcd"[earlier_node]], ["abcd"[later_node]]], named_edge_lists[2]),
            max_indegree,
        )
        feasible_models = [
            edges
            for edges in list_candidate_models(search_class, 4)
            if required_edges <= edges <= (search_space or edges)
            and not edges & {*forbidden_edges, (later_node, earlier_node)}
            and all(sum(w == v for _, w in edges) <= max_indegree for v in range(4))
        ]
        if feasible_models:
            assert get_learned_edges(search.fit(data)) in feasible_models
            assert search.score_ == pytest.approx(max(map(score_edges, feasible_models)))
        else:
            infeasible_count += 1
            with pytest.raises(lci.LCIError, match=r"expert knowledge.*'[a-d]'"):
                search.fit(data)
    assert 10 < infeasible_count < 100


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_beyond_64_variables_satisfies_constraints_and_is_independent_of_n_jobs(rng, search_class):
    true_dag = make_random_poset(70, 2 / 70, rng)
    data = sample_network(make_random_gaussian_network(true_dag, rng), 500, rng)
    forbidden_edges = list(true_dag.edges())[:3]
    knowledge = ExpertKnowledge(forbidden_edges, [("x68", "x69")])
    serial_search, parallel_search = (
        search_class(None, knowledge, 12, n_jobs=n_jobs, effort=0.2).fit(data) for n_jobs in (1, 3)
    )
    assert serial_search.causal_graph_ == parallel_search.causal_graph_
    assert serial_search.causal_graph_.has_edge("x68", "x69")
    assert not any(serial_search.causal_graph_.has_edge(*edge) for edge in forbidden_edges)
    assert serial_search.adjacency_matrix_.sum().max() <= 12
    assert oracle.is_transitive(serial_search.causal_graph_.edges())
    assert (len(knowledge.forbidden_edges), len(knowledge.required_edges)) == (3, 1)


@pytest.mark.slow
def test_search_scores_at_least_as_high_as_planted_poset(rng):
    true_dag = make_random_poset(100, 2 / 100, rng)
    data = sample_network(make_random_gaussian_network(true_dag, rng), 1000, rng)
    ranking = lci.rank_structures({"truth": true_dag, "found": lci.LCISearch().fit(data)}, data)
    assert ranking.delta["found"] == 0


def sample_planted_chain(seed):
    """Return 300 rows from a chain of four layers of three variables. Its score has many local maxima."""
    rng = np.random.default_rng(seed)
    chain = lci.Chain([range(start, start + 3) for start in range(0, 12, 3)])
    return sample_network(make_random_gaussian_network(chain.to_dag(), rng), 300, rng)


def search_with_minimal_effort(data, start_dag=None):
    """Return the score of the shortest annealing run, with the exact search disabled."""
    return lci.LCISearch(start_dag=start_dag, exact_limit=0, effort=1e-6).fit(data).score_


@pytest.mark.parametrize("seed", [2, 3])  # from the empty graph alone, the shortest run scores below the chain
def test_search_never_scores_below_best_chain(seed):
    data = sample_planted_chain(seed)
    assert search_with_minimal_effort(data) >= lci.TOCISearch().fit(data).score_ - 1e-6


@pytest.mark.parametrize("seed", [6, 8])  # without the closed-form start, the shortest run scores below it
def test_structural_em_never_scores_below_best_closed_form_poset(seed):
    data = sample_planted_chain(seed)
    data.loc[0, 11] = np.nan
    assert lci.LCISearch(effort=1e-6).fit(data).score_ >= lci.LCISearch(closed_form=True).fit(data).score_ - 1e-6


def test_search_reads_start_dag_once(monkeypatch):
    snapshot_spy = Mock(wraps=loading.take_snapshot)
    monkeypatch.setattr(loading, "take_snapshot", snapshot_spy)
    lci.LCISearch(start_dag=oracle.build_dag([("age", "bp")])).fit(load_diabetes(as_frame=True).data.iloc[:, :4])
    snapshot_spy.assert_called_once()


def test_search_never_scores_below_transitive_closure_of_start_dag():
    data = sample_planted_chain(7)
    best_search = lci.LCISearch().fit(data)
    start_dag = nx.transitive_reduction(nx.DiGraph(best_search.causal_graph_))
    assert not oracle.is_transitive(start_dag.edges())
    assert set(nx.transitive_closure_dag(start_dag).edges()) == set(best_search.causal_graph_.edges())
    assert search_with_minimal_effort(data) < best_search.score_ - 1, "the search must need start_dag on this dataset"
    assert search_with_minimal_effort(data, start_dag) >= best_search.score_ - 1e-6


@pytest.mark.slow
def test_search_beyond_64_variables_never_scores_below_start_dag(rng):
    """Only one replica begins at ``start_dag``. With these seeds its first accepted step lowers the score."""
    data = sample_network(make_random_gaussian_network(make_random_dag(66, 0.04, rng), rng), 200, rng)
    fitted_start = lci.LCISearch(effort=0.1).fit(data)
    for seed in (11, 21, 27):
        assert (
            lci.LCISearch(start_dag=fitted_start, effort=1e-6, random_state=seed).fit(data).score_
            >= fitted_start.score_ - 1e-6
        )


def test_start_dag_accepts_any_graph_type_and_bounds_score_from_below():
    data = load_diabetes(as_frame=True).frame.drop(columns="sex")
    best_search = lci.LCISearch().fit(data)
    assert (
        lci.LCISearch(start_dag=best_search, effort=1e-6, random_state=5).fit(data).score_ >= best_search.score_ - 1e-6
    )
    for start_dag in (
        FastPC().fit(data),
        nx.cycle_graph(data.columns[:5]),
        nx.cycle_graph(data.columns, nx.DiGraph),
    ):
        for exact_limit in (None, 0):
            search = lci.LCISearch(start_dag=start_dag, exact_limit=exact_limit).fit(data)
            assert search.score_ == pytest.approx(best_search.score_, abs=2)
    with pytest.raises(lci.DataError, match="start_dag has 'height'"):
        lci.LCISearch(start_dag=oracle.build_dag([("age", "height")])).fit(data)
    # On diabetes the shortest run reaches the optimum from any start, so the bound needs a harder dataset.
    chain_data = sample_planted_chain(7)
    fitted_start = lci.LCISearch().fit(chain_data)
    assert search_with_minimal_effort(chain_data, fitted_start) >= fitted_start.score_ - 1e-6


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_uses_extended_bic_on_high_dimensional_data(rng, search_class):
    true_dag = make_random_poset(60, 2 / 60, rng)
    data = sample_network(make_random_gaussian_network(true_dag, rng), 30, rng)
    search = search_class().fit(data)
    edge_count = search.causal_graph_.number_of_edges()
    assert edge_count <= true_dag.number_of_edges()
    assert search.score_ == pytest.approx(scores.BICGauss(data).score(search.causal_graph_) - edge_count * np.log(60))
    assert search_class("aic-g", effort=0.05).fit(data).adjacency_matrix_.sum().max() <= 7
    with pytest.raises(lci.EstimationError, match="'x9' is collinear with 'x3'"):
        search_class().fit(data.assign(x9=1 - 2 * data.x3))


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_raises_on_invalid_data_and_parameters(rng, search_class):
    data = sample_data_for_score("bic-g", 6, rng)
    with pytest.raises(lci.EstimationError, match="'x4' is collinear with 'x0', 'x2'"):
        search_class().fit(data.assign(x4=data.x0 - data.x2))
    with pytest.raises(lci.EstimationError, match="'x1' is constant"):
        search_class("bic-g").fit(data.assign(x1=3))
    with pytest.raises(lci.DataError, match=r"'x0' is not numeric.*'-?\d,\d"):
        search_class().fit(data.map(lambda value: str(value).replace(".", ",")))
    for score_name in ("k2", "bdeu"):
        with pytest.raises(lci.DataError, match="missing values"):
            search_class(score_name).fit(mask_at_random(data.round(), 0.1, rng))
    for parameter_name, value in [
        ("scoring_method", "bic"),
        ("max_indegree", -1),
        ("return_type", "pag"),
        ("effort", 0),
    ]:
        with pytest.raises(ValueError, match=repr(value)):
            search_class(**{parameter_name: value}).fit(data)


def test_exception_in_custom_score_propagates_to_caller(rng):
    class FailingScore(scores.K2):
        def _local_score(self, variable, parents):
            return 1 / (2 - len(parents))

    data = sample_data_for_score("k2", 6, rng)
    with pytest.raises(ZeroDivisionError):
        lci.LCISearch(FailingScore(data)).fit(data)


@pytest.mark.slow
@pytest.mark.parametrize("score_name", ["bic-g", "bic-d"])
def test_searches_maximize_observed_data_score_with_missing_values(rng, score_name):
    data = mask_at_random(sample_data_for_score(score_name, 3, rng, row_count=200), 0.25, rng).set_axis(
        range(3), axis=1
    )

    @cache
    def compute_observed_data_score(edges):
        summary = fit_network(
            oracle.build_dag(edges, range(3)),
            data,
            lci.LCIGaussianMLE() if score_name == "bic-g" else lci.LCIDiscreteMLE(),
        )[1].summary()
        return -summary.bic / 2

    for search_class in SEARCH_CLASSES:
        search = search_class(score_name).fit(data)
        assert not search.is_optimal_
        assert (
            search.score_
            == pytest.approx(compute_observed_data_score(frozenset(get_learned_edges(search))))
            == max(map(compute_observed_data_score, list_candidate_models(search_class, 3)))
        )


@pytest.mark.slow
def test_search_with_missing_values_reaches_true_score_and_avoids_pairs_never_jointly_observed(rng):
    true_dag = make_random_poset(10, 0.25, rng)
    data = mask_at_random(sample_network(make_random_gaussian_network(true_dag, rng), 400, rng), 0.15, rng)
    assert lci.rank_structures([lci.LCISearch().fit(data), true_dag], data, test=False).delta[0] < 1e-6
    u, v = next(iter(true_dag.edges()))
    data.loc[:199, u] = data.loc[200:, v] = np.nan
    graph = lci.LCISearch().fit(data).causal_graph_
    assert not any({u, v} <= {w, *graph.predecessors(w)} for w in graph)


def test_structural_em_fits_each_rejected_markov_equivalence_class_once(rng, monkeypatch):
    data, fit_spy = mask_at_random(sample_data_for_score("bic-g", 3, rng), 0.1, rng), Mock(wraps=structural_em.fit_dag)
    monkeypatch.setattr(structural_em, "fit_dag", fit_spy)
    search = lci.LCISearch().fit(data)
    fitted_dags = [call.args[1] for call in fit_spy.call_args_list if call.kwargs.get("approximate")]
    fit_counts = Counter(
        oracle.compute_markov_signature((u, v) for v, parents in enumerate(dag.parents) for u in parents)
        for dag in fitted_dags
    )
    fit_counts.pop(oracle.compute_markov_signature(get_learned_edges(search)))
    assert len(fit_counts) >= 5
    assert set(fit_counts.values()) == {1}


def test_fitted_search_follows_pgmpy_learner_interface():
    data = load_wine(as_frame=True).data.iloc[:, :6]
    dag_search, pdag_search = (lci.LCISearch(return_type=return_type).fit(data) for return_type in ("dag", "pdag"))
    assert set(pdag_search.causal_graph_.edges()) == set(dag_search.causal_graph_.to_pdag().edges())
    for search in (dag_search, pdag_search):
        expected = nx.to_pandas_adjacency(search.causal_graph_, weight=None, dtype=int)
        pd.testing.assert_frame_equal(search.adjacency_matrix_, expected)
        assert (
            search.score(true_graph=dag_search.causal_graph_)
            == search.score(true_graph=dag_search.causal_graph_, metric=SHD())
            == 0
        )
        assert search.score(X=data, metric=FisherC(ci_test="pearsonr")) == FisherC(ci_test="pearsonr")(
            data, dag_search.causal_graph_
        )


@parametrize_with_checks([lci.LCISearch(effort=0.01), lci.TOCISearch()])
def test_search_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("score_name", ["bic-g", "bic-d"])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_search_handles_one_or_two_columns_and_zero_max_indegree(rng, search_class, score_name):
    data = sample_data_for_score(score_name, 7, rng)
    for frame in (data, mask_at_random(data, 0.1, rng)):
        assert list(search_class(score_name).fit(frame[["x0"]]).causal_graph_) == ["x0"]
        assert (
            search_class(score_name).fit(frame[["x0"]].assign(y=frame.x0 + (frame.index % 9 == 0))).causal_graph_.size()
            == 1
        )
        assert search_class(score_name, max_indegree=0).fit(frame).causal_graph_.size() == 0


def test_required_edges_may_force_cpt_with_more_entries_than_rows(rng):
    data = sample_network(
        make_random_discrete_network(
            oracle.build_dag(["ae", "be", "ab"], "abcde"), rng, cardinalities=[4], concentration=0.2
        ),
        40,
        rng,
    )
    required_edges = {(0, 4), (1, 4), (2, 4), (3, 4)}
    search = lci.LCISearch("bic-d", ExpertKnowledge(required_edges=[(u, "e") for u in "abcd"])).fit(data)
    score_edges = build_pgmpy_scorer(scores.BIC(data), "abcde")
    assert search.score_ == pytest.approx(
        max(score_edges(edges) for edges in oracle.enumerate_posets(5) if required_edges <= edges)
    )


def test_progress_is_displayed_only_if_config_and_show_progress_are_enabled(rng, capsys, monkeypatch):
    monkeypatch.setattr(progress, "tqdm", lambda **options: tqdm(**options | {"delay": 0}))
    data = mask_at_random(sample_data_for_score("bic-g", 3, rng), 0.1, rng)
    for config_enabled, show_progress in [(True, True), (True, False), (False, True)]:
        monkeypatch.setattr(config, "SHOW_PROGRESS", config_enabled)
        lci.LCISearch(show_progress=show_progress).fit(data)
        assert ("EM" in capsys.readouterr().err) == (config_enabled and show_progress)
