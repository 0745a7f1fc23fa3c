"""The importance sampler and the Gibbs chain, against enumeration and quadrature of the reference density."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination

import pgmpy_lci as lci
from pgmpy_lci.data.value_matrix import to_value_matrix
from pgmpy_lci.inference.gibbs import GibbsChain
from tests import generalized_reference as reference

# An outlier: amount suggests a high x, and flag and color a low one.
ROW = {"group": "b", "x": 1.7, "amount": 2.5, "flag": "no", "grade": 3, "color": "blue"}


def build_frame(missing_node_sets):
    rows = [{node: None if node in nodes else value for node, value in ROW.items()} for nodes in missing_node_sets]
    return pd.DataFrame(rows).astype({"x": float, "amount": float})


def compute_expectation(observed_values, function):
    return reference.integrate_missing(observed_values, function) / reference.integrate_missing(observed_values)


@pytest.mark.parametrize(
    "missing_nodes", [*combinations(ROW, 1), *combinations(ROW, 2), ("group", "x", "flag", "grade")]
)
def test_log_likelihood_equals_quadrature(missing_nodes):
    observed_values = {node: value for node, value in ROW.items() if node not in missing_nodes}
    continuous_count = len({"x", "amount"}.intersection(missing_nodes))
    log_likelihood = reference.build_network().log_likelihood(build_frame([missing_nodes] * 20)) / 20
    expected = np.log(reference.integrate_missing(observed_values))
    assert log_likelihood == pytest.approx(expected, abs=[1e-10, 3e-3, 0.02][continuous_count])


@pytest.mark.parametrize(
    "missing_nodes", [("amount",), ("group", "x"), ("x", "amount", "flag"), ("amount", "grade", "color")]
)
def test_predictions_equal_quadrature(missing_nodes):
    observed_values = {node: value for node, value in ROW.items() if node not in missing_nodes}
    predictions = reference.build_network().predict(pd.DataFrame([observed_values])).iloc[0]
    for node in missing_nodes:
        if states := reference.STATES.get(node):
            weights = [reference.integrate_missing(observed_values | {node: state}) for state in states]
            assert predictions[node] == states[np.argmax(weights)]
        else:
            expected = compute_expectation(observed_values, lambda row, node=node: row[node])
            assert predictions[node] == pytest.approx(expected, abs=0.01)


def test_prediction_of_a_row_does_not_depend_on_the_others():
    network = reference.build_network()
    data = network.simulate(30, seed=0).drop(columns=["x", "grade"])
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.4)
    pd.testing.assert_frame_equal(network.predict(data), pd.concat(network.predict(data[i : i + 1]) for i in range(30)))


@pytest.mark.parametrize(
    "missing_nodes",
    [("x",), ("x", "amount"), ("group", "x", "amount"), ("group", "flag", "grade"), ("amount", "grade", "color")],
)
def test_gibbs_chain_samples_the_conditional_distribution(missing_nodes, rng):
    model = reference.build_network().build_model()
    values = np.tile(model.design.encode(to_value_matrix(build_frame([missing_nodes]), model.states)), 20_000)
    chain = GibbsChain.from_values(model.dag, model.design, values, np.ones(20_000), rng)
    for _ in range(25):
        chain.run_sweep(model, rng)
    chain.sample_inactive(model, rng)
    observed_values = {node: value for node, value in ROW.items() if node not in missing_nodes}

    def encode_value(row, node):
        encoding = model.design.encodings[reference.NODES.index(node)]
        return encoding.states.index(row[node]) if encoding.is_discrete else encoding.encode(row[node])

    for u, v in zip(missing_nodes, (*missing_nodes[1:], missing_nodes[0]), strict=True):
        products = chain.rows.values[reference.NODES.index(u)] * (1 + chain.rows.values[reference.NODES.index(v)])
        expected = compute_expectation(
            observed_values, lambda row, u=u, v=v: encode_value(row, u) * (1 + encode_value(row, v))
        )
        assert products.mean() == pytest.approx(expected, abs=4 * products.std() / np.sqrt(20_000))


def test_many_missing_states_are_sampled_accurately():
    nodes, states = list(range(10)), ["a", "b", "c"]
    network = lci.GeneralizedLinearNetwork(pairwise(nodes))
    effects = {"a": [-2, -2], "b": [3, 0], "c": [0, 2]}
    network.add_cpds(*(lci.LogisticCPD(v, states, [0, 0], effects={v - 1: effects} if v else {}) for v in nodes))
    data = pd.DataFrame([["a", *[None] * 8, "c"]] * 50)
    expected = VariableElimination(network.discrete_network()).query([0, 9], show_progress=False)
    expected_probability = expected.values[(0, 2) if expected.variables[0] == 0 else (2, 0)]
    assert network.log_likelihood(data) / 50 == pytest.approx(np.log(expected_probability), abs=0.03)
