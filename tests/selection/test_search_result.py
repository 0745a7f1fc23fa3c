"""A search's ``model_`` is the model that ``score`` reports, and its result keeps the exposures of ``start_dag``."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pgmpy.base import DAG, PDAG
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.inference import VariableElimination

import pgmpy_lci as lci
from tests import mixed_reference


@pytest.mark.parametrize("search_class", [lci.LCISearch, lci.TOCISearch])
@pytest.mark.parametrize("columns", ["xy", "ABxy"])
def test_model_log_likelihood_equals_score(rng, search_class, columns):
    data = mixed_reference.sample_mixed_data(["AB", "Ax", "xy"], 300, rng)[list(columns)]
    search, test_rows = search_class().fit(data[:200]), data[200:]
    assert search.model_.log_likelihood(test_rows) / 100 == pytest.approx(search.score(test_rows))


def test_model_gives_unseen_state_combination_its_pseudo_count():
    data = pd.DataFrame({"a": ["no"] * 30 + ["yes"] * 10, "b": ["low"] * 30 + ["high"] * 10})
    search = lci.LCISearch(expert_knowledge=ExpertKnowledge(required_edges=[("a", "b")])).fit(data)
    expected = (30 + 1 / 2) / (40 + 1) * (1 / 4) / (30 + 1 / 2)
    assert search.model_.get_state_probability({"a": "no", "b": "high"}) == pytest.approx(expected)
    assert search.score(pd.DataFrame({"a": ["no"], "b": ["high"]})) == pytest.approx(np.log(expected))
    assert (VariableElimination(search.model_).query(["a"], {"b": "high"}).values > 0).all()


@pytest.fixture
def trial_data(rng):
    """Data from the path age → treatment → outcome, whose transitive DAG reverses the first edge."""
    age = rng.normal(size=2000)
    treatment = age + rng.normal(size=2000)
    outcome = 3 * treatment + rng.normal(size=2000)
    return pd.DataFrame({"outcome": outcome, "treatment": treatment, "age": age, "noise": rng.normal(size=2000)})


EDGES = [("age", "treatment"), ("treatment", "outcome")]


@pytest.mark.parametrize("exact_limit", [None, 0])
@pytest.mark.parametrize("is_binary", [False, True])
def test_search_keeps_roles_and_effect_of_exposure(trial_data, exact_limit, is_binary):
    if is_binary:
        trial_data["outcome"] += 3 * ((trial_data.treatment > 0) - trial_data.treatment)
        trial_data["treatment"] = (trial_data.treatment > 0).astype(int)
    start_dag = DAG(EDGES, exposures={"treatment"}, outcomes={"outcome"})
    search = lci.LCISearch(start_dag=start_dag, exact_limit=exact_limit)
    if is_binary:
        with pytest.raises(lci.LCIError, match=r"exposure of start_dag.*'age' → 'treatment'"):
            lci.LCISearch("bic-m", start_dag=start_dag).fit(trial_data)
        generalized_model = search.fit(trial_data).model_
        assert isinstance(generalized_model.get_cpds("treatment"), lci.LogisticCPD)
        assert set(generalized_model.predecessors("treatment")) >= set(start_dag.predecessors("treatment"))
        search.set_params(continuous=["treatment"])
    search.fit(trial_data)
    for graph in (search.causal_graph_, search.model_):
        assert (graph.exposures, graph.outcomes) == ({"treatment"}, {"outcome"})
        assert set(graph.edges()) == {*EDGES, ("age", "outcome")}
    cpd = search.model_.get_cpds("outcome")
    expected = smf.ols("outcome ~ treatment + age", trial_data).fit().params["treatment"]
    assert cpd.beta[1 + cpd.evidence.index("treatment")] == pytest.approx(expected)
    assert (start_dag.exposures, set(start_dag.edges())) == ({"treatment"}, set(EDGES))


def test_pdag_result_directs_edges_at_exposure(trial_data):
    start_pdag = PDAG(directed_ebunch=EDGES, exposures={"treatment"})
    search = lci.LCISearch(start_dag=start_pdag, return_type="pdag").fit(trial_data)
    assert search.causal_graph_.directed_edges >= set(EDGES)
    assert search.adjacency_matrix_.loc["outcome", "treatment"] == 0
    assert set(lci.adapt(search).to_transitive_dag().edges()) >= set(EDGES)


def test_exposure_in_cyclic_start_dag_keeps_its_edges(trial_data):
    start_dag = DAG(EDGES, exposures={"treatment"})
    start_dag.add_edges_from([("outcome", "noise"), ("noise", "outcome")])
    assert set(lci.LCISearch(start_dag=start_dag).fit(trial_data).causal_graph_.edges()) >= set(EDGES)


@pytest.mark.parametrize(
    "options", [{"max_indegree": 1}, {"expert_knowledge": ExpertKnowledge(forbidden_edges=[("age", "outcome")])}]
)
def test_constraint_conflicting_with_exposure_raises_error_naming_it(trial_data, options):
    with pytest.raises(lci.LCIError, match="keep the effects of 'treatment'; remove the exposure role"):
        lci.LCISearch(start_dag=DAG(EDGES, exposures={"treatment"}), **options).fit(trial_data)
