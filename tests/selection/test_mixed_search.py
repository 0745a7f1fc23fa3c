"""Tests of the searches, ranking and bootstrap on mixed data, against scores from pandas and statsmodels."""

import pickle
from functools import cache
from itertools import combinations, starmap
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.indexed_bitsets import pack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.selection import solver
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.families import conditional_gaussian
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.structure.knowledge import Knowledge
from tests import mixed_reference
from tests import reference_implementations as oracle
from tests.generators import mask_at_random
from tests.mixed_reference import (
    compute_total_score,
    is_discrete,
    make_local_score,
    make_random_mixed_dag,
    sample_mixed_data,
)
from tests.selection.test_closed_forms import build_local_scorer
from tests.selection.test_search import SEARCH_CLASSES, list_candidate_models


def sample_random_mixed_data(discrete_count, continuous_count, row_count, rng, density=0.5):
    graph = make_random_mixed_dag(discrete_count, continuous_count, density, rng)
    return sample_mixed_data(graph.edges(), row_count, rng, graph.nodes())


def compute_penalties(score_name, data):
    """Return the penalty per parameter and the penalty per edge that ``score_name`` applies to ``data``."""
    design_column_count = sum(data[v].nunique() - 1 if is_discrete(v) else 1 for v in data)
    return (
        1 if score_name == "aic-m" else np.log(len(data)) / 2,
        np.log(design_column_count) if score_name == "ebic-m" else 0,
    )


@cache
def get_five_variable_case(score_name, discrete_count):
    """Return a table and its local score function, which caches its values for both searches."""
    data = sample_random_mixed_data(discrete_count, 5 - discrete_count, 150, np.random.default_rng(discrete_count), 0.7)
    return data, make_local_score(data, *compute_penalties(score_name, data))


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count", range(6))
@pytest.mark.parametrize("score_name", ["bic-m", "aic-m", "ebic-m"])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_mixed_search_matches_brute_force_on_five_variables(search_class, score_name, discrete_count):
    data, local_score = get_five_variable_case(score_name, discrete_count)
    search, names = search_class(score_name).fit(data), list(data)
    score_family = cache(lambda v, parents: local_score(names[v], [names[u] for u in parents]))
    scores = (
        sum(starmap(score_family, oracle.list_families(edges, 5))) for edges in list_candidate_models(search_class, 5)
    )
    assert (search.is_optimal_, search.discrete_) == (True, list(filter(is_discrete, data)))
    assert search.score_ == pytest.approx(compute_total_score(local_score, search.causal_graph_)) == max(scores)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_exact_mixed_chain_search_matches_dynamic_programming_under_constraints(seed):
    rng = np.random.default_rng(seed)
    discrete_count = 1 + seed % 6
    data = sample_random_mixed_data(discrete_count, 7 - discrete_count, 200, rng, 0.7)
    names = sorted(data)
    local_score = build_local_scorer(data[names])
    pairs = list(combinations(names, 2))
    required_edges, forbidden_edges = (
        {pairs[i] for i in rng.choice(len(pairs), rng.integers(count_bound) * (seed > 5))} for count_bound in (2, 4)
    )
    # Forbidding only the edge from a discrete to a continuous column would select the generalized model.
    forbidden_edges |= {(v, u) for u, v in forbidden_edges if u.startswith("D") and not v.startswith("D")}
    max_indegree = rng.choice([2, 4, 6]) if seed > 11 else 6

    @cache
    def compute_constrained_score(v, prefix):
        is_feasible = all(u in prefix for u, w in required_edges if w == v) and not any(
            (u, v) in forbidden_edges for u in prefix
        )
        if not is_feasible or len(prefix) > max_indegree:
            return -np.inf
        return local_score(names.index(v), tuple(sorted(map(names.index, prefix))))

    @cache
    def compute_best_suffix_score(prefix):
        remaining_nodes = [v for v in names if v not in prefix]
        layers = (layer for i in range(len(remaining_nodes)) for layer in combinations(remaining_nodes, i + 1))
        suffix_scores = (
            sum(compute_constrained_score(v, prefix) for v in layer) + compute_best_suffix_score(prefix | set(layer))
            for layer in layers
        )
        return max(suffix_scores, default=0)

    search = lci.TOCISearch(
        expert_knowledge=ExpertKnowledge(forbidden_edges, required_edges), max_indegree=max_indegree
    )
    if compute_best_suffix_score(frozenset()) == -np.inf:
        with pytest.raises(lci.LCIError, match="expert knowledge"):
            search.fit(data)
    else:
        assert (search.fit(data).score_, search.is_optimal_) == (
            pytest.approx(compute_best_suffix_score(frozenset())),
            True,
        )


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_kernels_score_high_cardinality_and_nested_discrete_parents_when_cache_overflows(rng, monkeypatch):
    monkeypatch.setattr(conditional_gaussian, "_LOADING_CAPACITY", 0)
    town_codes = rng.integers(60, size=900)
    codes = {"A": town_codes, "B": rng.integers(40, size=900), "C": town_codes // 10, "D": rng.integers(2, size=900)}
    data = pd.DataFrame(codes).astype("category")
    for name in "xyz":
        data[name] = rng.normal(size=900) + rng.normal(size=60)[town_codes] + data.get("x", 0)
    score = choose_score("ebic-m", Dataset(data), TypeConstraints())
    local_score = make_local_score(data, *compute_penalties("ebic-m", data))
    families = [(rng.integers(4, 7), np.flatnonzero(rng.random(7) < 0.5)) for _ in range(40)]
    families = [(v, parents[parents != v]) for v, parents in families]
    with KernelPool(1) as pool:
        compiled_score = CompiledScore(
            score, Constraints.from_knowledge(Knowledge(score.columns), None, score.likelihood), pool
        )
        actual = compiled_score.compute_local_scores(
            np.array([v for v, _ in families]), pack_rows([parents for _, parents in families], 7)
        )
    expected = [
        local_score(data.columns[v], data.columns[parents]) - local_score(data.columns[v], [])
        for v, parents in families
    ]
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-7)


def test_annealing_reaches_sum_of_optima_of_independent_column_blocks_for_any_n_jobs(rng):
    blocks = [sample_random_mixed_data(2, 3, 400, rng, 0.7).add_suffix(suffix) for suffix in "ab"]
    data = pd.concat(blocks, axis=1)
    search = lci.LCISearch(exact_limit=0).fit(data)
    assert not search.is_optimal_
    assert search.score_ >= sum(lci.LCISearch().fit(block).score_ for block in blocks) - 1e-6
    assert (
        oracle.is_transitive(search.causal_graph_.edges()),
        mixed_reference.is_valid_mixed_dag(search.causal_graph_),
    ) == (
        True,
        True,
    )
    for n_jobs, input_data in [(1, data), (3, data), (-1, dd.from_pandas(data, npartitions=3))]:
        assert lci.LCISearch(n_jobs=n_jobs, exact_limit=0).fit(input_data).score_ == pytest.approx(search.score_)


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count", [1, 2])
def test_mixed_searches_maximize_observed_data_score_with_missing_values(rng, discrete_count):
    data = mask_at_random(sample_random_mixed_data(discrete_count, 3 - discrete_count, 200, rng, 0.8), 0.2, rng)

    @cache
    def compute_observed_data_score(edges):
        graph = oracle.build_dag([tuple(data.columns[list(edge)]) for edge in edges], data)
        if not mixed_reference.is_valid_mixed_dag(graph):
            return -np.inf
        return -lci.LCIMixedMLE().fit(graph, data).summary().bic / 2

    for search_class in SEARCH_CLASSES:
        best_score = max(map(compute_observed_data_score, list_candidate_models(search_class, 3)))
        assert search_class().fit(data).score_ == pytest.approx(best_score)


def test_default_score_connects_integer_coded_column_to_its_indicator(rng):
    codes = rng.integers(3, size=300)
    data = pd.DataFrame({"a": codes, "b": (codes == 1).astype(int)})
    assert [len(lci.LCISearch(score_name).fit(data).causal_graph_.edges()) for score_name in (None, "bic-g")] == [1, 0]


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_model_is_fitted_network_of_class_matching_data_type(rng, search_class):
    data = mask_at_random(sample_mixed_data(["AB", "Ax", "xy", "Ay"], 200, rng), 0.1, rng)
    expected_by_columns = {
        "xy": (LinearGaussianBayesianNetwork, lci.LCIGaussianMLE(std_estimator="unbiased")),
        "AB": (DiscreteBayesianNetwork, lci.LCIDiscreteMLE(equivalent_sample_size=1)),
        "yAxB": (lci.ConditionalGaussianNetwork, lci.LCIMixedMLE(std_estimator="unbiased", equivalent_sample_size=1)),
    }
    search = search_class(return_type="pdag")
    assert not hasattr(search, "model_")
    for columns, (network_class, estimator) in expected_by_columns.items():
        frame = data[list(columns)].copy()
        search.fit(frame)
        frame[:] = np.nan
        model = pickle.loads(pickle.dumps(search)).model_
        assert (type(model), list(model), search.model_ is search.model_) == (network_class, list(columns), True)
        assert list(map(str, model.cpds)) == list(map(str, estimator.fit(model, data).parameters_))
    assert type(search_class("bic-cg").fit(data[["A", "x"]].dropna()).model_) is lci.ConditionalGaussianNetwork


@pytest.mark.parametrize("columns", ["AB", "xy", "ABxy"])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_constant_columns_stay_isolated_and_do_not_affect_result(rng, search_class, columns):
    data = sample_mixed_data(["AB", "Ax", "xy", "Ay"], 200, rng)[list(columns)]
    data_with_constants = data.assign(one=1.5, word=np.where(rng.random(200) < 0.5, "same", None))
    search, baseline_search = search_class().fit(data_with_constants), search_class().fit(data)
    assert oracle.compute_markov_signature(search.causal_graph_.edges()) == oracle.compute_markov_signature(
        baseline_search.causal_graph_.edges()
    )
    assert search.score_ == pytest.approx(baseline_search.score_)
    assert search.discrete_[-2:] == ["one", "word"]
    assert search.model_.states["one"] == [1.5]
    estimator = lci.TOCIMixedMLE() if search_class is lci.TOCISearch else lci.LCIMixedMLE()
    assert set(estimator.fit(search.causal_graph_, data_with_constants).impute(data_with_constants).word) == {"same"}
    assert estimator.summary().variables.loc["one", "parameters"] == 0
    assert (
        lci.goodness_of_fit(search.causal_graph_, data_with_constants).df
        == lci.goodness_of_fit(baseline_search, data).df
    )
    assert not search_class().fit(data_with_constants[["one", "word"]]).causal_graph_.edges()


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_dummy_columns_count_toward_high_dimensional_threshold(rng, search_class):
    data = pd.DataFrame({name: rng.permutation(60) % 20 for name in "ABC"}).astype("category")
    for name in "xyz":
        data[name] = rng.normal(size=60) * 0.01 + data.A.cat.codes
    search = search_class().fit(data)
    assert search.score_ == pytest.approx(
        compute_total_score(make_local_score(data, *compute_penalties("ebic-m", data)), search.causal_graph_)
    )
    assert not any(is_discrete(u) for u, _ in search.causal_graph_.edges())  # 19 dummy columns exceed len(data) / 4
    assert search_class().fit(data.drop(columns="C")).causal_graph_.has_edge("A", "x")
    with pytest.raises(lci.LCIError, match="the row count allows at most 15 dummy-coded columns"):
        search_class(expert_knowledge=ExpertKnowledge(required_edges=[("A", "x")])).fit(data)


@pytest.mark.parametrize("has_discrete_column", [False, True])
def test_search_avoids_family_that_is_collinear_on_complete_rows(rng, has_discrete_column):
    data = sample_mixed_data(["Ax", "xw", "Aw", "wv"], 300, rng, "Axywv").drop(
        columns=[] if has_discrete_column else "A"
    )
    data["z"] = data.x + data.y
    data.loc[:30, "x"], data.loc[30:60, "y"] = np.nan, np.nan
    search = lci.LCISearch().fit(data)
    families = [{v, *search.causal_graph_.get_parents(v)} for v in data]
    assert not any(family >= set("xyz") for family in families)
    assert sum("z" in edge for edge in search.causal_graph_.edges()) > 0
    assert search.causal_graph_.has_edge("w", "v") or search.causal_graph_.has_edge("v", "w")


def test_start_dag_edges_from_continuous_to_discrete_nodes_are_reversed(rng, monkeypatch):
    data = sample_random_mixed_data(3, 4, 300, rng)
    start_dag = oracle.build_dag([("x0", "D0"), ("x1", "D0"), ("D0", "D1")])
    annealer_spy = Mock(wraps=solver.anneal_poset)
    monkeypatch.setattr(solver, "anneal_poset", annealer_spy)
    best_score = lci.LCISearch().fit(data).score_
    for exact_limit in (None, 0):
        assert lci.LCISearch("bic-m", start_dag=start_dag, exact_limit=exact_limit).fit(data).score_ == pytest.approx(
            best_score
        )
    start_edge_sets = [
        {(dag.nodes[u], dag.nodes[v]) for v, parents in enumerate(dag.parents) for u in parents}
        for dag in annealer_spy.call_args.args[2]
    ]
    assert {("D0", "x0"), ("D0", "x1"), ("D0", "D1")} in start_edge_sets


def test_ranking_gives_markov_equivalent_dags_equal_scores(rng):
    data = sample_mixed_data(["Ax", "xy", "Ay"], 200, rng)
    graphs = {"full": ["Ax", "xy", "Ay"], "turned": ["xA", "yA", "yx"], "path": ["Ax", "xy"], "fork": ["xA", "xy"]}
    ranking = lci.rank_structures({name: oracle.build_dag(edges) for name, edges in graphs.items()}, data)
    local_score = make_local_score(data, *compute_penalties("bic-m", data))
    expected = [
        compute_total_score(local_score, oracle.build_dag(graphs[name])) for name in ("full", "full", "path", "path")
    ]
    np.testing.assert_allclose(ranking.loc[list(graphs), "score"], expected)
    assert ranking.loc["fork", "pvalue"] == lci.goodness_of_fit(oracle.build_dag(graphs["path"]), data).pvalue


def test_bootstrap_fixes_column_types_and_replaces_failed_resamples(rng):
    size_values = rng.integers(1, 11, 60).astype(float)
    size_values[0] = 11  # many resamples omit this value, and on those the column would be inferred as discrete
    data = pd.DataFrame({"size": size_values, "weight": size_values + rng.normal(size=60), "rare": np.nan})
    data.loc[:3, "rare"] = [0.1, 0.7, 1.9, 3.2]  # some resamples contain fewer than two of these values
    recorded_column_types = []

    class RecordingSearch(lci.LCISearch):
        def fit_with_column_types(self, X, *args):
            recorded_column_types.append(args[0])
            return super().fit_with_column_types(X, *args)

    edge_summary = lci.bootstrap_edges(RecordingSearch(max_indegree=1), data, n_resamples=25)
    assert edge_summary.iloc[0].tolist() == ["size", "weight", 1, 0.5, False]
    assert (
        len(recorded_column_types) > 25,
        {column_types.discrete_columns for column_types in recorded_column_types},
    ) == (
        True,
        {frozenset()},
    )
    with pytest.raises(lci.DataError, match="identifier") as exc_info:
        lci.bootstrap_edges(lci.LCISearch(), data.assign(name=data.index.map("no. {}".format)))
    assert exc_info.value.columns == ["name"]
    rare_indicator_data = pd.DataFrame(np.eye(60)[:, :4]).assign(x=data.weight)
    with pytest.raises(lci.EstimationError, match=r"(?s)6 of \d+ resamples can't be fitted.*is constant"):
        lci.bootstrap_edges(lci.LCISearch("bic-g"), rare_indicator_data, n_resamples=5)
