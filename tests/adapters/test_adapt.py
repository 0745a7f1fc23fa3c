import copy
import os
import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from pgmpy import base, models
from pgmpy.causal_discovery import GES, PC, ExpertKnowledge
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import NotFittedError

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import make_random_gaussian_network, sample_network
from tests.selection.pgmpy_learners import FastPC

PATH_EDGES = [("a", "b"), ("b", "c")]


@pytest.fixture
def path_data(rng):
    return sample_network(make_random_gaussian_network(oracle.build_dag(PATH_EDGES), rng), 1000, rng)[["c", "a", "b"]]


@pytest.mark.parametrize(
    ("source", "adapter_class"),
    [
        (base.DAG(PATH_EDGES), lci.DAGAdapter),
        (nx.DiGraph(PATH_EDGES), lci.DAGAdapter),
        (models.DiscreteBayesianNetwork(PATH_EDGES), lci.DAGAdapter),
        (models.NaiveBayes(["a", "c"], "b"), lci.DAGAdapter),
        (lci.Chain([["b"], ["a", "c"]]), lci.DAGAdapter),
        (lci.Lattice.from_sets([["a", "b"], ["b", "c"]]), lci.DAGAdapter),
        (base.PDAG(PATH_EDGES[1:], PATH_EDGES[:1]), lci.PDAGAdapter),
        (lci.adapt(base.DAG(PATH_EDGES)).essential_graph, lci.PDAGAdapter),
        (lci.adapt(base.DAG(PATH_EDGES)).essential_graph.to_pdag(), lci.PDAGAdapter),
        (nx.Graph(PATH_EDGES), lci.UndirectedAdapter),
        (base.UndirectedGraph(PATH_EDGES), lci.UndirectedAdapter),
        (models.DiscreteMarkovNetwork(PATH_EDGES), lci.UndirectedAdapter),
    ],
)
def test_adapt_returns_adapter_class_for_each_source_type(source, adapter_class):
    adapter = pickle.loads(pickle.dumps(lci.adapt(source)))
    assert type(adapter) is adapter_class
    assert isinstance(adapter.to_transitive_dag(), base.DAG)
    assert set(adapter.to_transitive_dag().edges()) == {("b", "a"), ("b", "c")}


@pytest.mark.parametrize(
    "source_class",
    [
        base.ADMG,
        base.MAG,
        models.DynamicBayesianNetwork,
        models.FactorGraph,
        models.JunctionTree,
        nx.MultiDiGraph,
        list,
    ],
)
def test_unsupported_source_type_raises_with_type_name(source_class):
    with pytest.raises(TypeError, match=source_class.__name__):
        lci.adapt(source_class())


@pytest.mark.parametrize("learner_class", [GES, PC])
def test_adapt_accepts_only_fitted_learners(learner_class, path_data):
    with pytest.raises(NotFittedError, match="not fitted"):
        lci.adapt(learner_class())
    result = lci.adapt(learner_class().fit(path_data)).to_transitive_dag()
    assert (list(result), set(result.edges())) == (["c", "a", "b"], {("b", "a"), ("b", "c")})


@pytest.mark.filterwarnings("ignore")
def test_adapt_accepts_legacy_estimate_results(path_data):
    from pgmpy import estimators

    legacy_estimator = estimators.PC(path_data)
    for return_type in ("dag", "pdag"):
        assert lci.adapt(legacy_estimator.estimate(ci_test="pearsonr", return_type=return_type)).to_chain().layers[
            0
        ] == ("b",)
    with pytest.raises(TypeError, match="skeleton"):
        lci.adapt(legacy_estimator.estimate(ci_test="pearsonr", return_type="skeleton"))
    with pytest.raises(TypeError, match=r"estimate\(\)"):
        lci.adapt(legacy_estimator)


def test_expert_knowledge_defaults_to_that_of_learner(path_data):
    adapter = lci.adapt(PC(expert_knowledge=ExpertKnowledge(required_edges=[("a", "b")])).fit(path_data))
    assert adapter.is_lci_equivalent()
    with pytest.raises(lci.LCIError, match="required edge 'a' → 'b'"):
        adapter.to_transitive_dag()
    assert ("b", "a") in adapter.to_transitive_dag(ExpertKnowledge()).edges()
    with pytest.raises(lci.LCIError, match="'b' → 'c', which is outside the search space"):
        adapter.to_transitive_dag(ExpertKnowledge(search_space=[("b", "a"), ("c", "b")]))
    with pytest.raises(lci.LCIError, match="names 'A'"):
        adapter.to_transitive_dag(ExpertKnowledge(forbidden_edges=[("b", "A")]))


def test_fast_pc_of_the_tests_matches_pgmpy():
    data = load_wine(as_frame=True).data.iloc[:, :5]
    actual, expected = FastPC().fit(data).causal_graph_, PC(n_jobs=1).fit(data).causal_graph_
    assert set(actual.edges) == set(expected.edges) != set()


def test_inconsistent_pc_output_on_real_data_raises():
    with pytest.raises(lci.InvalidStructureError, match=r"'s\d'.*LCISearch\(start_dag"):
        lci.adapt(FastPC().fit(load_diabetes(as_frame=True).frame))
    wine_learner = FastPC(significance_level=0.05).fit(load_wine(as_frame=True).data)
    with pytest.raises(lci.InvalidStructureError, match="cycle"):
        lci.adapt(wine_learner)


def test_cycle_error_lists_nodes_of_cycle():
    with pytest.raises(lci.InvalidStructureError, match="cycle: 'a' → 'b' → 'c' → 'a'"):
        lci.adapt(oracle.build_dag([("z", "a"), *PATH_EDGES, ("c", "a"), ("c", "d")]))
    with pytest.raises(lci.InvalidStructureError, match="itself at 'a'"):
        lci.adapt(nx.Graph([("a", "a")]))


def test_pdag_is_read_from_arcs_not_stale_edge_sets():
    graph = base.PDAG([], [("a", "b"), ("b", "c"), ("c", "d")])
    graph.remove_node("d")
    assert lci.adapt(graph).is_lci_equivalent()


def test_adapt_preserves_nodes_and_roles_and_does_not_mutate_source():
    nodes = ["a b/c", 0, ("t", 1), np.str_("alone"), frozenset()]
    source = oracle.build_dag([(nodes[0], 0), (0, nodes[2])], nodes)
    source.latents, source.exposures = {"alone"}, {nodes[2]}
    original = copy.deepcopy(source)
    adapter = lci.adapt(source)
    result = adapter.to_transitive_dag()
    assert (list(result), result.latents, result.exposures) == (nodes, {"alone"}, {nodes[2]})
    result.latents = set()
    assert source == original
    source.add_edge(nodes[2], "later")
    assert adapter.is_lci_equivalent()


def test_empty_graph_is_lci_model():
    assert len(lci.adapt(base.DAG()).to_transitive_dag()) == 0


def test_output_is_independent_of_hash_seed_and_imports_are_lazy():
    script = """
import sys, pgmpy_lci as lci
assert "pgmpy" not in sys.modules
from pgmpy.base import PDAG
print(lci.adapt(PDAG([], [(a, b) for a in "pqrs" for b in "pqrstu" if a < b and a != "t"])).to_transitive_dag().edges())
print(lci.adapt(PDAG([], list(zip("abcdefg", "bcdefgh")))).obstruction())
print(lci.Lattice.from_sets({frozenset("abc"), frozenset("cde")}), lci.Chain([set("abc"), set("de")]))
import numpy as np, pandas as pd
data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
data = data.assign(y=data.y[10:])
for table in data, data.assign(label=["u", "v", None] * 20):
    imputer = lci.LCIImputer().fit(table)
    print(imputer.transform(table), imputer.draw(table, 1))
assert "numba" not in sys.modules
"""
    outputs = {
        subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1
