"""``ConditionalGaussianNetwork``: its methods, its file format, and its handling by ``adapt`` and the CLI."""

import io
import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination

import pgmpy_lci as lci
from pgmpy_lci.cli import main
from tests import mixed_reference
from tests import reference_implementations as oracle
from tests.generators import compute_moments, mask_at_random
from tests.mixed_reference import build_mixed_network, make_random_mixed_dag, make_random_mixed_network

ARCS = ["AB", "Ax", "Bx", "xy", "Ay"]


@pytest.fixture
def model(rng):
    return make_random_mixed_network(oracle.build_dag(ARCS), rng)


def assert_same_distribution(expected_model, actual_model):
    for expected_component, actual_component in zip(
        mixed_reference.iter_mixture_components(expected_model),
        mixed_reference.iter_mixture_components(actual_model),
        strict=True,
    ):
        assert expected_component[0] == actual_component[0]
        for expected, actual in zip(expected_component[1:], actual_component[1:], strict=True):
            np.testing.assert_allclose(expected, actual, atol=1e-10)


def test_simulate_matches_distribution_and_is_reproducible(model):
    frame = model.simulate(60_000, seed=1)
    assert list(frame) == list(model)
    assert frame.A.cat.categories.tolist() == model.states["A"]
    for state, probability, mean, covariance in mixed_reference.iter_mixture_components(model):
        state_rows = frame.loc[(state["A"] == frame.A) & (state["B"] == frame.B), ["x", "y"]]
        assert len(state_rows) / len(frame) == pytest.approx(probability, abs=0.01)
        np.testing.assert_allclose(state_rows.mean(), mean, atol=0.1)
        np.testing.assert_allclose(state_rows.cov(), covariance, atol=0.15)
    pd.testing.assert_frame_equal(model.simulate(5, seed=2), model.simulate(5, seed=2))


def test_simulate_and_do_apply_interventions(model):
    frame, cpd = model.simulate(20_000, do={"x": 3, "B": "no"}, seed=0), model.get_cpds("y")
    assert set(zip(frame.x, frame.B, strict=True)) == {(3, "no")}
    expected = {state: cpd.intercept + 3 * cpd.slopes["x"] + effect for state, effect in cpd.effects["A"].items()}
    assert frame.groupby("A", observed=True).y.mean().to_dict() == pytest.approx(expected, abs=0.06)
    intervened_model = model.do(["x", "B"])
    assert (set(intervened_model.edges()), intervened_model.check_model(), len(model.edges())) == (
        {("x", "y"), ("A", "y")},
        True,
        5,
    )
    assert intervened_model.get_cpds("y") == cpd
    with pytest.raises(lci.LCIError, match="'B' has no state 'never'"):
        model.simulate(do={"B": "never"})


def test_discrete_and_gaussian_networks_match_mixture_components(model):
    mixture_components = list(mixed_reference.iter_mixture_components(model))
    inferred_probability = (
        VariableElimination(model.discrete_network()).query(["B"], show_progress=False).get_value(B="no")
    )
    assert inferred_probability == pytest.approx(
        sum(probability for state, probability, *_ in mixture_components if state["B"] == "no")
    )
    for state, _, mean, covariance in mixture_components:
        for actual, expected in zip(
            compute_moments(model.gaussian_network(state), "xy"), (mean, covariance), strict=True
        ):
            np.testing.assert_allclose(actual, expected)
    with pytest.raises(lci.LCIError, match="depend on 'B'"):
        model.gaussian_network({"A": "no"})


def test_predict_accepts_each_dataframe_library_and_preserves_index(model, rng):
    frame = mask_at_random(model.simulate(40, seed=0), 0.2, rng).set_axis(range(100, 140))
    evidence = frame[["y", "B"]]
    states, log_densities, _ = mixed_reference.compute_posteriors(model, evidence.assign(A=None, x=np.nan))
    predictions = model.predict(evidence.assign(other=1))
    assert (list(predictions), list(predictions.index)) == (["A", "x"], list(frame.index))
    assert predictions.A.tolist() == states.A[log_densities.argmax(axis=0)].tolist()
    pd.testing.assert_frame_equal(model.predict(dd.from_pandas(evidence, npartitions=3)).compute(), predictions)
    pd.testing.assert_frame_equal(model.predict(pl.from_pandas(evidence)), predictions.reset_index(drop=True))
    assert model.predict(evidence.head(0)).shape == (0, 2)
    with pytest.raises(lci.DataError, match="a column for every variable"):
        model.predict(frame)


def test_log_likelihood_of_zero_probability_row_is_negative_infinity(model):
    model.get_cpds("A").values = np.eye(len(model.states["A"]))[0]
    assert model.log_likelihood(pd.DataFrame({"A": ["maybe"], "B": None, "x": 0.0, "y": np.nan})) == -np.inf


def test_cpds_can_be_replaced_and_removed_and_are_validated(model):
    model_copy = model.copy()
    model_copy.add_cpds(LinearGaussianCPD("y", [1, 2], 3, ["x"]))
    assert model_copy.get_cpds("y") == lci.ConditionalGaussianCPD("y", 1, 3, {"x": 2}) != model.get_cpds("y")
    invalid_cpds = {
        "CPD of 'y' does not match": model_copy.get_cpds("y"),
        "State mismatch for 'A'.*'y'": lci.ConditionalGaussianCPD("y", 0, 1, {"x": 1}, {"A": {1: 0}}),
        "positive std": lci.ConditionalGaussianCPD("y", 0, 0, {"x": 1}, model.get_cpds("y").effects),
        "edge 'x' → 'y' gives a discrete": TabularCPD("y", 2, [[0.5], [0.5]]),
    }
    for message, cpd in invalid_cpds.items():
        model_copy.add_cpds(cpd)
        with pytest.raises(lci.LCIError, match=message):
            model_copy.check_model()
    model_copy.remove_cpds("y")
    with pytest.raises(lci.LCIError, match="no CPD for 'y'"):
        model_copy.simulate()
    assert model.check_model()


@pytest.mark.parametrize("seed", range(25))
def test_transitive_completion_preserves_joint_distribution(seed):
    rng = np.random.default_rng(seed)
    model = make_random_mixed_network(make_random_mixed_dag(2 + seed % 2, 4, 0.4, rng), rng)
    completion = lci.adapt(model).transitive_completion()
    assert isinstance(completion, lci.ConditionalGaussianNetwork)
    assert (completion.check_model(), oracle.is_transitive(completion.edges())) == (True, True)
    assert_same_distribution(model, completion)


def test_to_transitive_dag_succeeds_iff_valid_mixed_transitive_dag_exists(rng):
    names, success_count = ["A", "B", "x", "y"], 0
    for equivalent_dags in oracle.enumerate_equivalence_classes(4).values():
        graphs = [oracle.build_dag([(names[u], names[v]) for u, v in arcs], names) for arcs in equivalent_dags]
        valid_graphs = list(filter(mixed_reference.is_valid_mixed_dag, graphs))
        for graph in valid_graphs:
            adapter = lci.adapt(model := make_random_mixed_network(graph, rng))
            assert adapter.is_lci_equivalent() == any(map(oracle.is_transitive, equivalent_dags))
            if any(oracle.is_transitive(candidate.edges()) for candidate in valid_graphs):
                assert_same_distribution(model, adapter.to_transitive_dag())
                success_count += 1
            else:
                with pytest.raises(lci.LCIError):
                    adapter.to_transitive_dag()
    assert success_count > 50


def test_to_transitive_dag_error_names_continuous_to_discrete_edge(rng):
    adapter = lci.adapt(make_random_mixed_network(oracle.build_dag(["Dx", "xy"]), rng))
    with pytest.raises(lci.LCIError, match=r"'x' → 'D', which gives a discrete variable a continuous parent"):
        adapter.to_transitive_dag()
    assert set(map(frozenset, adapter.transitive_completion().edges())) == set(map(frozenset, ["Dx", "xy", "Dy"]))


def test_save_pickle_and_copy_are_lossless(tmp_path, rng):
    data = pd.DataFrame({("a", 1): pd.cut(rng.normal(size=60), [-np.inf, 0, 1, np.inf]), 2: rng.random(60) < 0.5})
    data["é"], data["alone"] = rng.normal(size=(2, 60))
    model = lci.ConditionalGaussianNetwork([(("a", 1), 2), (2, "é"), (("a", 1), "é")], exposures={2})
    model.add_node("alone")
    for network in (model.copy(), model.fit(data)):
        network.save(tmp_path / "network.json")
        for restored in (network.load(tmp_path / "network.json"), pickle.loads(pickle.dumps(network)), network.copy()):
            assert (list(restored), restored.exposures, restored.states, restored) == (
                list(network),
                {2},
                network.states,
                network,
            )
    assert model.load(tmp_path / "network.json").log_likelihood(data) == model.log_likelihood(data)
    assert json.loads((tmp_path / "network.json").read_text())["version"] == 1


@pytest.mark.parametrize("name", ["x.xdsl", "x.BIF", "x.net.gz", "x.xml", "x.dne"])
def test_save_raises_for_the_suffix_of_another_format(model, tmp_path, name):
    with pytest.raises(lci.LCIError, match=r"Use the suffix \.json"):
        model.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
    model.save(tmp_path / "x.model")
    assert model.load((tmp_path / "x.model").rename(tmp_path / "x.xdsl")) == model


@pytest.mark.parametrize("nodes", ["A", "B", "x", "y", "Ax", "xB", "ABxy"])
def test_node_removal_leaves_a_valid_network(model, tmp_path, nodes):
    original, network = model.copy(), model.copy()
    network.add_cpds(*model.cpds)  # shared CPD objects must not be mutated
    if len(nodes) == 1:
        network.remove_node(nodes)
    else:
        network.remove_nodes_from(iter([*nodes, "unknown"]))
    assert {cpd.variable for cpd in network.cpds} == set(network) == set(model) - set(nodes)
    assert network.check_model()
    assert model == original
    network.save(tmp_path / "a.json")
    assert network.load(tmp_path / "a.json") == network


def test_remove_node_updates_tables_as_pgmpy_does(model):
    expected = model.discrete_network()
    expected.remove_node("A")
    model.remove_node("A")
    assert model.get_cpds("B") == expected.get_cpds("B")


@pytest.mark.parametrize("nodes", ["Ax", "xA"])
def test_node_removal_preserves_the_moments_of_a_continuous_child(nodes):
    network = lci.ConditionalGaussianNetwork([("A", "x"), ("A", "y"), ("x", "y"), ("z", "y")])
    network.add_cpds(
        TabularCPD("A", 2, [[0.5], [0.5]]),
        lci.ConditionalGaussianCPD("x", 10, 2, effects={"A": {0: 0, 1: 2}}),
        lci.ConditionalGaussianCPD("z", 0, 1),
        lci.ConditionalGaussianCPD("y", 1, 1, {"x": 3, "z": 5}, {"A": {0: 0, 1: 4}}),
    )
    network.remove_nodes_from(nodes)
    cpd = network.get_cpds("y")  # y = 31 + 10 A + 5 z + 6 e1 + e2
    assert (cpd.slopes, cpd.effects) == ({"z": 5}, {})
    assert (cpd.intercept, cpd.std**2) == pytest.approx((31 + 5, 25 + 36 + 1))


def test_remove_node_without_cpd_and_clear(model):
    model.remove_cpds("x")
    model.remove_node("x")
    with pytest.raises(lci.LCIError, match="no CPD for 'y'"):
        model.check_model()
    with pytest.raises(nx.NetworkXError, match="'x'"):
        model.remove_node("x")
    model.clear()
    assert model == lci.ConditionalGaussianNetwork()


def test_load_reads_format_version_1():
    model = lci.ConditionalGaussianNetwork.load(Path(__file__).parents[1] / "stored" / "mixed_1.json")
    assert (model.states, model.outcomes) == ({"diet": ["hay", "oats"], "twin": [False, True]}, {"gain"})
    assert model.get_cpds("twin").get_value(twin=True, diet="oats") == 0.25
    assert model.get_cpds("gain") == lci.ConditionalGaussianCPD(
        "gain", 1, 0.5, {"age": 2}, {"diet": {"hay": -1, "oats": 3}}
    )


def test_invalid_files_and_node_names_raise_without_overwriting(model, tmp_path):
    model.save(path := tmp_path / "network.json")
    text = path.read_text()
    corrupt_contents = {
        "version 2.*Upgrade": text.replace('"version": 1', '"version": 2'),
        '"format" is not': "{}",
        "can't be read": text[:200],
        "lacks the field 'intercept'": text.replace('"intercept"', '"constant"'),
    }
    for message, content in corrupt_contents.items():
        with pytest.raises(lci.LCIError, match=message):
            model.load(io.StringIO(content))
    with pytest.raises(lci.LCIError, match="can't represent the name frozenset"):
        build_mixed_network([(frozenset(), "x")]).save(path)
    assert [file_path.read_text() for file_path in tmp_path.iterdir()] == [text]


def test_cli_reads_and_writes_mixed_network(tmp_path, rng, capsys):
    model = make_random_mixed_network(oracle.build_dag(["Dx", "xy"]), rng)
    input_path = tmp_path / "in.json"
    output_path = tmp_path / "out.json"
    model.save(input_path)
    assert (main([str(input_path), "--output", str(output_path)]), output_path.exists()) == (1, False)
    assert "give a discrete variable a continuous parent" in capsys.readouterr().out
    assert main([str(input_path), "--complete", "--output", str(output_path)]) == 0
    assert "A transitive completion has 3 edges" in capsys.readouterr().out
    completion = model.load(output_path)
    assert len(completion.edges()) == 3
    assert_same_distribution(model, completion)
