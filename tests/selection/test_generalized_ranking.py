"""Tests of the rankings and the bootstrap on graphs that give a discrete variable a continuous parent."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pgmpy.causal_discovery import ExpertKnowledge
from scipy import special
from sklearn.model_selection import KFold

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import mask_at_random
from tests.selection.generalized_data import build_family_scorer, generate_mixed_table

NODES = ["age", "glucose", "diabetes", "insulin"]
COLLIDER = [("age", "diabetes"), ("glucose", "diabetes")]
CANDIDATES = {
    "true": oracle.build_dag([*COLLIDER, ("glucose", "insulin")], NODES),
    "discrete first": oracle.build_dag([("diabetes", "age"), ("diabetes", "glucose")], NODES),
    "not lci": oracle.build_dag([*COLLIDER, ("diabetes", "insulin")], NODES),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    age, glucose = rng.normal(size=(2, 800))
    diabetes = np.where(rng.random(800) < special.expit(1.5 * age + 2 * glucose), "pos", "neg")
    return pd.DataFrame(dict(zip(NODES, [age, glucose, diabetes, np.exp(rng.normal(glucose) / 2)], strict=True)))


def score_graph(graph, score_family):
    return sum(score_family(node, tuple(graph.predecessors(node))) for node in graph)


def test_ranking_scores_all_candidates_with_one_generalized_model(data):
    ranking = lci.rank_structures(CANDIDATES | {"search": lci.LCISearch()}, data)
    transforms = ranking.attrs["transforms"]
    assert ranking.attrs == {"scoring_method": "bic-glm", "discrete": ["diabetes"], "transforms": transforms}
    assert list(transforms) == ["insulin"]
    score_family = build_family_scorer(data, transforms)
    for name, graph in CANDIDATES.items():
        assert ranking.score[name] == pytest.approx(score_graph(graph, score_family), abs=1e-4)
    assert ranking.score["search"] == pytest.approx(ranking.score["true"])
    assert ranking.pvalue.isna().all()
    assert ranking.error.str.contains("no test of fit").all()

    data = data.assign(y=(data.diabetes == "pos").astype(int), z=np.arcsinh(data.insulin / transforms["insulin"]))
    fits = [smf.ols(formula, data).fit() for formula in ("age ~ 1", "glucose ~ 1", "z ~ glucose")]
    expected = sum(fit.llf for fit in fits) + smf.logit("y ~ age + glucose", data).fit(disp=False).llf
    expected -= np.log(np.hypot(data.insulin, transforms["insulin"])).sum()
    assert ranking.loc["true", ["parameters", "log_likelihood"]].tolist() == pytest.approx([10, expected], abs=0.01)


def test_ranking_keeps_the_conditional_gaussian_model_unless_it_is_needed_or_named(data):
    candidates = {"discrete first": CANDIDATES["discrete first"]}
    assert lci.rank_structures(candidates, data).attrs == {
        "scoring_method": "bic-m",
        "discrete": ["diabetes"],
        "transforms": {},
    }
    assert lci.rank_structures(candidates, data, "aic-glm", test=False).error.isna().all()
    assert "bic-glm" in lci.rank_structures(CANDIDATES, data, "bic-m").error["true"]
    search = lci.LCISearch(expert_knowledge=ExpertKnowledge(required_edges=COLLIDER))
    assert "bic-glm" in lci.rank_structures([search], data, "bic-m").error[0]
    search.fit(data)
    assert lci.rank_structures([search.model_], data).score[0] == pytest.approx(search.score_)


def test_cross_validation_fits_the_transforms_on_the_training_rows(data):
    data["diabetes"] = data.diabetes.mask(data.index == 0, "unclear")  # a state that one training fold lacks
    folds, graph, total = KFold(3), CANDIDATES["true"], 0
    for train_indices, test_indices in folds.split(data):
        estimator = lci.LCIGeneralizedMLE(state_names={"diabetes": ["neg", "pos", "unclear"]})
        model = lci.GeneralizedLinearNetwork(graph.edges).fit(data.iloc[train_indices], estimator=estimator)
        total += model.log_likelihood(data.iloc[test_indices])
    ranking = lci.rank_structures(CANDIDATES, data, cv=folds)
    assert ranking.index[0] == "true"
    assert ranking.held_out["true"] == pytest.approx(total / len(data))


def test_repairs_include_the_best_model_of_each_hull_vertex(data):
    repairs = lci.rank_repairs(CANDIDATES["not lci"], data)
    score_family = build_family_scorer(data, repairs.attrs["transforms"])
    assert repairs.attrs["scoring_method"] == "bic-glm"
    assert repairs.score.tolist() == pytest.approx([score_graph(dag, score_family) for dag in repairs.dag], abs=1e-4)
    assert (repairs.score + repairs.delta).tolist() == pytest.approx(
        [score_graph(CANDIDATES["not lci"], score_family)] * len(repairs)
    )
    assert repairs.edits.iloc[0] == 1
    assert set(repairs.dag.iloc[-1].edges) == set(CANDIDATES["true"].edges)
    assert repairs.fits_as_well.tolist() == (repairs.delta <= 0).tolist()
    assert repairs.parameters.iloc[-1] == pytest.approx(10)


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_repairs_of_an_lci_model_start_with_a_model_of_no_edits(missing_rate, rng):
    table = generate_mixed_table(7, 300, 1)[0]
    graph = lci.LCISearch("bic-glm", max_indegree=1).fit(table).causal_graph_
    repairs = lci.rank_repairs(graph, mask_at_random(table, missing_rate, rng), "bic-glm")
    assert (repairs.edits[0], repairs.fits_as_well.all()) == (0, True)
    assert repairs.score.is_monotonic_increasing


def test_bootstrap_of_a_generalized_search_finds_the_collider(data):
    edges = lci.bootstrap_edges(lci.LCISearch("bic-glm", exact_limit=0), data, 8)
    strong_edges = edges[edges.strength > 0.8].set_index(["source", "target"])
    assert (strong_edges.direction[COLLIDER] > 0.8).all()
    assert not edges.forced.any()
    assert (edges.attrs["scoring_method"], list(edges.attrs["transforms"])) == ("bic-glm", ["insulin"])
    knowledge = ExpertKnowledge(temporal_order=[["age", "glucose", "insulin"], ["diabetes"]])
    assert lci.bootstrap_edges(lci.TOCISearch(expert_knowledge=knowledge), data, 1).attrs["scoring_method"] == "bic-glm"


def test_bootstrap_flags_directions_that_the_model_class_forces(rng):
    group, dose = rng.integers(2, size=500), rng.normal(size=500)
    data = pd.DataFrame({"group": np.array(["a", "b"])[group], "dose": dose, "y": rng.normal(dose + 2 * group)})
    edges = lci.bootstrap_edges(lci.LCISearch(), data, 5).set_index(["source", "target"])
    assert edges.loc[[("group", "y"), ("dose", "y")], "forced"].tolist() == [True, False]
    data["y"] = data.y.mask(rng.random(500) < 0.2)
    edges = lci.bootstrap_edges(lci.LCISearch(closed_form=True), data, 5).set_index(["source", "target"])
    assert edges.forced["dose", "y"]


@pytest.mark.parametrize("search", [CANDIDATES["true"], lci.LCISearch])
def test_bootstrap_rejects_anything_but_a_learner(search, data):
    with pytest.raises(TypeError, match=r"such as LCISearch\(\), not (a DAG|the class LCISearch)"):
        lci.bootstrap_edges(search, data)


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_fits_that_share_families_equal_separate_fits(missing_rate, rng):
    table = generate_mixed_table(5, 200, 1)[0]
    table["v3"] = table["v3"].mask(rng.random(200) < missing_rate)
    shared_edges = [("v0", "v1"), ("v0", "v3")]
    edge_lists = [shared_edges, [*shared_edges, ("v1", "v2")], [*shared_edges, ("v2", "v1"), ("v3", "v4")]]
    graphs = [oracle.build_dag(edges, table.columns) for edges in edge_lists]
    ranking = lci.rank_structures(graphs, table, "bic-glm")
    estimator = lci.LCIGeneralizedMLE(transform=ranking.attrs["transforms"])
    for i, graph in enumerate(graphs):
        expected = estimator.fit(graph, table).fit_result
        tolerance = 0.5 if expected.coupled_nodes else 1e-8
        assert ranking.log_likelihood[i] == pytest.approx(expected.log_likelihood, abs=tolerance)
