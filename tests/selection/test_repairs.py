"""Tests of ``rank_repairs``, against the Pareto front of all posets on five variables."""

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch
from pgmpy.structure_score import K2
from sklearn.datasets import load_diabetes

import pgmpy_lci as lci
from pgmpy_lci.selection.posets import pareto_front
from tests import reference_implementations as oracle
from tests.generators import (
    load_example_network,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    make_random_poset,
    mask_at_random,
    sample_network,
)
from tests.mixed_reference import make_random_mixed_dag, make_random_mixed_network
from tests.selection.pgmpy_learners import FastPC
from tests.selection.test_closed_forms import build_closed_form_scorer
from tests.selection.test_search import build_pgmpy_scorer


def compute_skeleton(edges):
    return frozenset(map(frozenset, edges))


def count_edits(essential_edges, edges):
    """Return the number of additions, reversals and removals that convert ``essential_edges`` into ``edges``."""
    essential_edges, edges = frozenset(essential_edges), frozenset(edges)
    return len(edges - essential_edges) + len(compute_skeleton(essential_edges) - compute_skeleton(edges))


def count_edits_to_all_posets(essential_edges):
    """Return :func:`count_edits` for each poset on five nodes."""
    essential_mask, poset_masks = np.zeros((5, 5), dtype=bool), oracle.build_poset_adjacencies(5)
    for edge in essential_edges:
        essential_mask[edge] = True
    skeleton_mask = essential_mask | essential_mask.T
    new_arc_counts, shared_edge_counts = np.tensordot([~essential_mask, skeleton_mask], poset_masks, [(1, 2), (1, 2)])
    return (new_arc_counts + skeleton_mask.sum() // 2 - shared_edge_counts).astype(int)


def check_repair_rows(repairs, source, data, essential_edges=None):
    """Assert that ``repairs`` is a Pareto front of transitive DAGs whose edit and score columns are correct."""
    essential_edges = oracle.get_arcs(lci.adapt(source).essential_graph) if essential_edges is None else essential_edges
    assert (np.diff(repairs.edits) > 0).all()
    assert (np.diff(repairs.score) > 0).all()
    for row in repairs.itertuples():
        edges = set(row.dag.edges())
        assert oracle.is_transitive(edges)
        assert row.edits == count_edits(essential_edges, edges) == len(row.added) + len(row.removed) + len(row.turned)
        assert set(row.turned) == {(u, v) for u, v in edges - essential_edges if (v, u) in essential_edges}
        assert set(row.added) == edges - essential_edges - set(row.turned)
        assert not any(row.dag.has_edge(u, v) or row.dag.has_edge(v, u) for u, v in row.removed)
    ranking = lci.rank_structures(repairs.dag, data, test=False).sort_index()
    np.testing.assert_allclose(
        repairs[["score", "parameters"]], ranking[["score", "parameters"]].astype(float), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count_or_k2", [0, 2, 5, "k2"])
def test_repairs_are_pareto_optimal_and_include_every_hull_vertex_on_five_variables(rng, discrete_count_or_k2):
    for _ in range(2 if discrete_count_or_k2 == "k2" else 8):
        discrete_count = 5 if discrete_count_or_k2 == "k2" else discrete_count_or_k2
        true_dag, source = (make_random_mixed_dag(discrete_count, 5 - discrete_count, 0.5, rng) for _ in range(2))
        data = make_random_mixed_network(true_dag, rng).simulate(300, seed=rng)
        source = true_dag if rng.random() < 0.5 else source
        score_edges = (
            build_pgmpy_scorer(K2(data), list(data)) if discrete_count_or_k2 == "k2" else build_closed_form_scorer(data)
        )
        index_by_node = {name: j for j, name in enumerate(data)}
        essential_edges = {
            (index_by_node[u], index_by_node[v]) for u, v in oracle.get_arcs(lci.adapt(source).essential_graph)
        }
        edit_counts = count_edits_to_all_posets(essential_edges)
        scores = np.array(list(map(score_edges, oracle.enumerate_posets(5))))

        repairs = lci.rank_repairs(source, data, "k2" if discrete_count_or_k2 == "k2" else None)
        for row in repairs.itertuples():
            assert row.score == pytest.approx(scores[edit_counts <= row.edits].max(), abs=1e-5)
            assert row.score > scores[edit_counts < row.edits].max(initial=-np.inf)
        hull_edit_counts = {
            edit_counts[(scores - edit_penalty * edit_counts).argmax()]
            for edit_penalty in np.geomspace(1e-4, 1e5, 2000)
        }
        assert hull_edit_counts <= set(repairs.edits)
        if discrete_count_or_k2 != "k2":
            check_repair_rows(repairs, source, data)
            source_score = lci.rank_structures([source], data, test=False).score[0]
            np.testing.assert_allclose(repairs.delta, source_score - repairs.score, atol=1e-6)


def compute_hull_vertices(best_scores):
    """Return the items of ``best_scores`` that are vertices of the Pareto front's upper convex hull."""
    vertices, edit_counts, scores = {}, best_scores.index.to_numpy(), best_scores.to_numpy()
    for i, (edit_count, score) in enumerate(best_scores.items()):
        max_penalty = ((scores[:i] - score) / (edit_counts[:i] - edit_count)).min(initial=np.inf)
        min_penalty = ((scores[i + 1 :] - score) / (edit_counts[i + 1 :] - edit_count)).max(initial=0)
        if max_penalty > min_penalty + 1e-4:
            vertices[edit_count] = score
    return vertices


def check_hull_against_brute_force(data, sources):
    score_poset, index_by_node = build_closed_form_scorer(data), {name: index for index, name in enumerate(data)}
    scores = pd.Series(map(score_poset, oracle.enumerate_posets(5)))
    for source in sources:
        essential_edges = {
            (index_by_node[u], index_by_node[v]) for u, v in oracle.get_arcs(lci.adapt(source).essential_graph)
        }
        best_scores = scores.groupby(count_edits_to_all_posets(essential_edges)).max()
        expected = compute_hull_vertices(best_scores[np.isfinite(best_scores)])
        actual = lci.rank_repairs(source, data).set_index("edits").score
        assert actual.reindex(expected).to_dict() == pytest.approx(expected, abs=1e-5), list(source.edges())
        np.testing.assert_allclose(actual, best_scores[actual.index], rtol=0, atol=1e-5)


def test_annealing_finds_hull_vertices_of_exact_search(monkeypatch):
    data = load_diabetes(as_frame=True).data[["bmi", "bp", "s1", "s2", "s3", "s4", "s5"]]
    source = nx.path_graph(data.columns, nx.DiGraph)
    expected = lci.rank_repairs(source, data).set_index("edits").score
    monkeypatch.setattr(pareto_front, "_MAX_EXACT_NODES", 0)
    actual = lci.rank_repairs(source, data).set_index("edits").score
    assert len(expected) > 4
    np.testing.assert_allclose(actual.reindex(expected.index), expected, rtol=0, atol=1e-5)


def test_hull_segment_is_retried_after_an_endpoint_improves():
    data = load_diabetes(as_frame=True, scaled=False).data[["s1", "s2", "s3", "s4", "s5"]]
    source = oracle.build_dag([("s1", "s3"), ("s2", "s3"), ("s3", "s4"), ("s4", "s5")])
    scores = lci.rank_repairs(source, data).set_index("edits").score
    assert scores.reindex([2, 3]).tolist() == pytest.approx([-6320.70, -6145.74], abs=0.01)
    check_hull_against_brute_force(data, [source])


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count", [0, 2, 5])
def test_random_five_variable_cases_include_every_hull_vertex(rng, discrete_count):
    for _ in range(10):
        true_dag = make_random_mixed_dag(discrete_count, 5 - discrete_count, 0.7, rng)
        sources = [make_random_mixed_dag(discrete_count, 5 - discrete_count, 0.5, rng) for _ in range(10)]
        check_hull_against_brute_force(make_random_mixed_network(true_dag, rng).simulate(300, seed=rng), sources)


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        (oracle.build_digraph("abcd", ["ab", "bc", "cd", "da"]), "form a cycle"),
        (nx.cycle_graph("abcd"), "not chordal"),
        (oracle.build_dag(["ad", "bd", "cd"]), "Too few rows"),
    ],
)
def test_error_column_states_why_delta_is_nan(rng, source, expected_reason):
    data = pd.DataFrame(rng.normal(size=(4, 4)), columns=list("abcd"))
    repairs = lci.rank_repairs(source, data)
    assert repairs.delta.isna().all()
    assert set(repairs.error.str.contains(f"delta is NaN.*{expected_reason}")) == {True}
    assert set(lci.rank_repairs(oracle.build_dag(["ab"]), data).error) == {None}


@pytest.mark.slow
@pytest.mark.parametrize(("network_name", "min_edit_count"), [("asia", 2), ("child", 5)])
def test_repairs_of_published_networks_start_at_minimum_edit_count(rng, network_name, min_edit_count):
    network = load_example_network(network_name)
    data = sample_network(network, 5000, rng)
    repairs = lci.rank_repairs(network, data)
    assert repairs.edits[0] == min_edit_count
    assert repairs.score.iloc[-1] >= lci.LCISearch().fit(data).score_ - 1e-6
    check_repair_rows(repairs, network, data)
    change_graph = lci.plot_changes(network, repairs.dag.iloc[-1])
    edge_classes = [edge.attr["class"] for edge in change_graph.edges()]
    assert edge_classes.count("removed") == len(repairs.removed.iloc[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("node_count", "missing_fraction"), [(6, 0), (14, 0), (5, 0.1)])
@pytest.mark.parametrize("build_network", [make_random_gaussian_network, make_random_discrete_network])
def test_repairs_of_lci_source_start_with_zero_edits(rng, build_network, node_count, missing_fraction):
    source = make_random_poset(node_count, 1.5 / node_count, rng)
    data = mask_at_random(
        sample_network(build_network(make_random_dag(node_count, 2 / node_count, rng), rng), 300, rng),
        missing_fraction,
        rng,
    )
    repairs = lci.rank_repairs(source, data)
    assert (repairs.edits[0], repairs.delta[0] < 1e-6, len(repairs) > 1) == (0, True, True)
    assert repairs.score.iloc[-1] >= lci.LCISearch().fit(data).score_ - 1e-6
    check_repair_rows(repairs, source, data)
    if node_count == 6:
        assert lci.rank_repairs(source, dd.from_pandas(data, npartitions=2)).edits.equals(repairs.edits)


def test_graphs_without_equivalent_dag_are_repaired_from_their_literal_edges(rng):
    data = sample_network(make_random_gaussian_network(oracle.build_dag(["ab", "bc", "cd"]), rng), 300, rng).assign(
        constant=1
    )
    undirected_cycle_edges = set(nx.cycle_graph("abcd").to_directed().edges())
    for source, edges in [
        (oracle.build_digraph("abcd", ["ab", "bc", "cd", "da"]), {tuple(edge) for edge in ["ab", "bc", "cd", "da"]}),
        (nx.cycle_graph("abcd"), undirected_cycle_edges),
        (
            oracle.build_pdag([*"abcd", "constant"], undirected_cycle_edges | {("constant", "a")}),
            undirected_cycle_edges | {("constant", "a")},
        ),
    ]:
        repairs = lci.rank_repairs(source, data)
        assert repairs.delta.isna().all()
        check_repair_rows(repairs, source, data, edges)


def test_every_repair_satisfies_expert_knowledge_and_exposures(rng):
    source = oracle.build_dag(["ab", "bc", "cd", "de"])
    data = sample_network(make_random_gaussian_network(source, rng), 500, rng)
    assert any(dag.has_edge("b", "a") or dag.has_edge("c", "b") for dag in lci.rank_repairs(source, data).dag)
    source.exposures = {"b"}
    for dag in lci.rank_repairs(source, data).dag:
        assert (dag.has_edge("b", "a"), dag.has_edge("c", "b"), set(dag.exposures)) == (False, False, {"b"})

    knowledge = ExpertKnowledge(required_edges=[("a", "e")], forbidden_edges=[("c", "d"), ("d", "c")])
    learner = HillClimbSearch("bic-g", expert_knowledge=knowledge).fit(data)
    for dag in lci.rank_repairs(learner, data).dag:
        assert dag.has_edge("a", "e")
        assert not dag.to_undirected().has_edge("c", "d")
    unconstrained_repairs = lci.rank_repairs(learner, data, expert_knowledge=ExpertKnowledge())
    assert unconstrained_repairs.score.iloc[-1] == pytest.approx(lci.LCISearch().fit(data).score_)


def test_continuous_parents_of_discrete_node_are_repaired_and_not_lci_error_suggests_rank_repairs(rng):
    data = make_random_mixed_network(oracle.build_dag(["Ax", "Ay"]), rng).simulate(300, seed=0)
    repairs = lci.rank_repairs(oracle.build_dag(["xA", "yA"]), data, "bic-m")
    assert (repairs.edits[0], repairs.delta.isna().all(), repairs.fits_as_well.any()) == (2, True, False)
    assert lci.rank_repairs(oracle.build_dag([], "x"), data).edits.tolist() == [0]
    with pytest.raises(lci.NotLCIError, match="rank_repairs"):
        lci.adapt(nx.path_graph(4)).to_lattice()


def test_repairs_do_not_depend_on_n_jobs(rng):
    true_dag = make_random_dag(12, 0.25, rng)
    data = sample_network(make_random_gaussian_network(true_dag, rng), 200, rng)
    serial, parallel = (lci.rank_repairs(true_dag, data, n_jobs=n_jobs).drop(columns="dag") for n_jobs in (1, 3))
    assert len(serial) > 2
    assert serial.equals(parallel)


def run_verdict_trial(learner, rng):
    """Fit ``learner`` to 2,000 rows of a random LCI model of nine variables.

    Return whether the verdict is no, whether some repair fits as well, and whether the first and the last such repair
    are the true model.
    """
    poset = make_random_poset(9, 0.3, rng)
    data = sample_network(make_random_gaussian_network(poset, rng), 2000, rng)
    repairs, true_signature = (
        lci.rank_repairs(learner.fit(data), data),
        oracle.compute_markov_signature(set(poset.edges)),
    )
    is_true = [
        oracle.compute_markov_signature(set(dag.edges)) == true_signature for dag in repairs.dag[repairs.fits_as_well]
    ]
    try:
        is_lci = lci.adapt(learner).is_lci_equivalent()
    except lci.InvalidStructureError:
        is_lci = False
    return not is_lci, bool(is_true), any(is_true[:1]), any(is_true[-1:])


@pytest.mark.slow
def test_repairs_show_that_most_obstructions_of_pc_on_lci_data_are_noise():
    learner = FastPC(show_progress=False)
    outcomes = np.array([run_verdict_trial(learner, np.random.default_rng(seed)) for seed in range(8)])
    is_rejected, has_equal_fit, is_first_true, is_last_true = outcomes.T
    assert is_rejected.sum() >= 4
    assert has_equal_fit[is_rejected].mean() >= 0.75
    assert 3 <= is_first_true.sum() < is_last_true.sum()
