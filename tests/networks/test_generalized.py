"""``GeneralizedLinearNetwork``: its density, samples, edits, conversions and files."""

import json
import pickle
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import ExpertKnowledge
from pgmpy.factors.discrete import TabularCPD
from scipy import special

import pgmpy_lci as lci
from tests import generalized_reference as reference


@pytest.fixture
def network():
    return reference.build_network()


@pytest.fixture(scope="module")
def data():
    return reference.build_network().simulate(100_000, seed=0)


def test_log_likelihood_equals_reference_density(network, data):
    expected = sum(np.log(reference.compute_density(**row)) for row in data.head(40).to_dict("records"))
    assert network.log_likelihood(data.head(40)) == pytest.approx(expected, rel=1e-12)
    assert reference.integrate_missing({}) == pytest.approx(1, abs=1e-8)


def test_fitted_density_integrates_to_one_in_original_units(data):
    network = lci.GeneralizedLinearNetwork([("group", "amount"), ("amount", "flag")]).fit(data.head(500))
    amounts = np.sinh(np.linspace(-4, 6, 31))
    rows = pd.DataFrame(product(reference.GROUPS, amounts, reference.FLAGS), columns=["group", "amount", "flag"])
    densities = np.exp([network.log_likelihood(rows[i : i + 1]) for i in rows.index])
    assert network.transforms
    assert densities @ np.hypot(rows.amount, 1) / 3 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row["amount"],
        lambda row: row["x"] * row["amount"] * (row["group"] == "b"),
        lambda row: row["x"] * (row["flag"] == "yes"),
        lambda row: (row["amount"] > 0) * row["amount"] * (row["grade"] == 2),
        lambda row: row["x"] * (row["color"] == "blue") * (row["grade"] == 3),
    ],
)
def test_samples_match_the_density(data, function):
    values = function(data)
    assert values.mean() == pytest.approx(reference.integrate_missing({}, function), abs=4 * values.sem())


def test_intervention_is_in_original_units(network):
    samples = network.simulate(20_000, do={"amount": 7.0, "flag": "yes"}, seed=0)
    assert (samples.amount == 7).all() and samples.grade.cat.ordered
    assert (samples.grade == 3).mean() == pytest.approx(special.expit(np.arcsinh(3.5) + 0.7 - 2.5), abs=0.015)
    mutilated_network = network.do(["amount", "flag", "grade"])
    assert mutilated_network.check_model() and mutilated_network.transforms == network.transforms
    assert not mutilated_network.in_degree("grade") and network == reference.build_network()


def test_copies_are_equal_and_independent(network):
    copy = network.copy()
    assert copy == network == pickle.loads(pickle.dumps(network))
    copy.get_cpds("color").slopes["x"][0] = 5
    copy.transforms["amount"] = 3
    assert copy != network == reference.build_network()


def test_removal_drops_the_transform_and_cpds_without_a_form(network):
    network.remove_nodes_from(["amount", "group"])
    assert network.transforms == {} and network.get_cpds("grade") is None
    assert network.get_cpds("flag") == lci.LogisticCPD("flag", reference.FLAGS, -1, {"x": 1.5})


@pytest.mark.parametrize(
    ("cpd", "message"),
    [
        (
            lci.LogisticCPD("color", reference.COLORS, 0.5, {"x": [1, 1]}, {"grade": dict.fromkeys([1, 2, 3], (0, 0))}),
            "list of 2 finite",
        ),
        (
            lci.LogisticCPD("flag", reference.FLAGS, 0, {"x": np.nan}, {"group": {"a": 0, "b": 1}}),
            "a finite number, not nan",
        ),
        (lci.LogisticCPD("flag", reference.FLAGS, 0, {"x": 1, "group": 1}), "State mismatch for 'group'"),
        (
            lci.OrdinalCPD("grade", [1, 2, 3], [2, 1], {"amount": 1}, {"flag": {"no": 0, "yes": 1}}),
            "strictly increasing",
        ),
        (
            lci.StratifiedGaussianCPD("x", "group", {"a": lci.ConditionalGaussianCPD("x", 0, 1)}),
            "State mismatch for 'group'",
        ),
        (
            lci.StratifiedGaussianCPD("x", "group", dict.fromkeys("ab", lci.ConditionalGaussianCPD("y", 0, 1))),
            "CPDs of that variable",
        ),
    ],
)
def test_check_model_names_an_invalid_cpd(network, cpd, message):
    network.add_cpds(cpd)
    with pytest.raises(lci.LCIError, match=message):
        network.check_model()


def test_conditional_gaussian_network_rejects_generalized_cpds(network):
    with pytest.raises(lci.LCIError, match=r"not a LogisticCPD. Use a GeneralizedLinearNetwork"):
        lci.ConditionalGaussianNetwork(reference.EDGES).add_cpds(network.get_cpds("flag"))


def test_discrete_network_expands_logits(network, data):
    with pytest.raises(lci.LCIError, match="'x' → 'flag' gives a discrete variable a continuous parent"):
        network.discrete_network()
    edges = [("group", "flag"), ("flag", "grade"), ("group", "color"), ("grade", "color"), ("group", "amount")]
    estimator = lci.LCIGeneralizedMLE({"color": "logistic", "grade": "ordinal"}, transform=False)
    fitted_network = lci.GeneralizedLinearNetwork(edges).fit(data.head(1_000), estimator)
    discrete_network, rows = fitted_network.discrete_network(), data.head(10).assign(amount=np.nan)
    expected = sum(
        np.log(discrete_network.get_state_probability(row)) for row in rows[[*reference.STATES]].to_dict("records")
    )
    assert discrete_network.check_model() and fitted_network.log_likelihood(rows) == pytest.approx(expected)
    gaussian_cpd = fitted_network.gaussian_network({"group": "b"}).get_cpds("amount")
    assert gaussian_cpd.beta[0] == pytest.approx(data.head(1_000).query("group == 'b'").amount.mean())


def test_completion_adds_edges_and_keeps_the_distribution(network, data, tmp_path):
    network.add_edges_from(
        [("flag", "alarm"), ("group", "coin"), ("coin", "die"), ("amount", "cost"), ("coin", "cost")]
    )
    states = {"flag": reference.FLAGS, "group": reference.GROUPS, "alarm": [0, 1], "coin": [0, 1], "die": [0, 1]}
    for child, parent in (("alarm", "flag"), ("coin", "group"), ("die", "coin")):
        state_names = {node: states[node] for node in (child, parent)}
        network.add_cpds(TabularCPD(child, 2, [[1, 0.3], [0, 0.7]], [parent], [2], state_names=state_names))
    strata = {state: lci.ConditionalGaussianCPD("cost", state, 1 + state, {"amount": 2}) for state in (0, 1)}
    network.add_cpds(lci.StratifiedGaussianCPD("cost", "coin", strata))
    completion, rows = lci.adapt(network).transitive_completion(), network.simulate(50, seed=0)
    assert set(completion.edges) == set(nx.transitive_closure(nx.DiGraph(network.edges)).edges)
    completion.save(tmp_path / "completion.json")
    for candidate in (completion, completion.copy(), lci.load_network(tmp_path / "completion.json")):
        assert candidate.log_likelihood(rows) == pytest.approx(network.log_likelihood(rows), rel=1e-12)
    assert lci.adapt(completion).to_transitive_dag() == completion
    with pytest.raises(lci.LCIError, match=r"only on its transitive closure.*parameters=False"):
        lci.adapt(network).transitive_completion(ExpertKnowledge(forbidden_edges=[("x", "alarm")]))


def test_reversal_raises_only_under_cpds(data):
    path = lci.GeneralizedLinearNetwork([("x", "flag"), ("flag", "grade")])
    assert set(lci.adapt(path).to_transitive_dag().edges) == {("flag", "x"), ("flag", "grade")}
    adapter = lci.adapt(path.fit(data.head(200)))
    with pytest.raises(
        lci.LCIError, match=r"reverse the edge 'x' → 'flag'.*transitive_completion\(\).*parameters=False"
    ):
        adapter.to_transitive_dag()
    assert adapter.is_lci_equivalent() and len(adapter.transitive_completion(parameters=False).edges) == 2


def test_tests_of_fit_point_to_cross_validation(network, data):
    with pytest.raises(lci.LCIError, match=r"GeneralizedLinearNetwork.*cross-validation"):
        lci.goodness_of_fit(network, data)
    with pytest.raises(lci.LCIError, match=r"GeneralizedLinearNetwork.*cross-validation"):
        lci.likelihood_ratio_test(nx.DiGraph(network.edges), network, data)


def test_json_round_trip_is_exact(data, tmp_path):
    network = lci.GeneralizedLinearNetwork(reference.EDGES, exposures={"flag"}).fit(data.head(2_000))
    path = tmp_path / "network.json"
    lci.save_network(network, path)
    assert lci.load_network(path) == lci.GeneralizedLinearNetwork.load(path) == network
    assert lci.load_network(path).exposures == {"flag"} and json.loads(path.read_text())["version"] == 2
    with pytest.raises(lci.LCIError, match=r"holds a generalized linear network. Read it with load_network"):
        lci.ConditionalGaussianNetwork.load(path)


def test_stored_version_2_file_opens(network):
    assert lci.load_network(Path(__file__).parents[1] / "stored" / "generalized_2.json") == network


@pytest.mark.parametrize(
    ("node", "key", "value", "message"),
    [
        ("flag", "distribution", "probit", r'variables\[3\].distribution must be one of "table"'),
        ("flag", "transform", 1, "names 'flag', but only a continuous variable"),
        ("amount", "transform", -1, "scale of 'amount' must be a finite, positive number"),
        ("amount", "stratifier", 1, r'variables\[2\].stratifier must be the index in "parents" of a discrete parent'),
        ("color", "intercept", 1, r"variables\[5\].intercept must be an array of 2 numbers"),
        ("grade", "thresholds", [3, 1], "strictly increasing thresholds"),
    ],
)
def test_invalid_json_names_the_field(network, tmp_path, node, key, value, message):
    network.save(path := tmp_path / "network.json")
    document = json.loads(path.read_text())
    document["variables"][reference.NODES.index(node)][key] = value
    path.write_text(json.dumps(document))
    with pytest.raises(lci.LCIError, match=message):
        lci.load_network(path)


@pytest.mark.parametrize("value", [np.nan, np.inf, "high", None, [1, 2]])
def test_simulate_rejects_invalid_continuous_intervention(network, value):
    with pytest.raises(lci.LCIError, match=r"do\['x'\] must be a finite number"):
        network.simulate(2, do={"x": value})


@pytest.mark.parametrize("n_samples", [-1, 2.5])
def test_simulate_rejects_invalid_n_samples(network, n_samples):
    with pytest.raises(ValueError, match="n_samples must be a non-negative integer"):
        network.simulate(n_samples)


def test_check_model_rejects_misplaced_parent_terms(network):
    effects = {"group": dict.fromkeys(reference.GROUPS, 0)}
    network.add_cpds(lci.LogisticCPD("flag", reference.FLAGS, 0, {"x": 1, "group": 1}, effects))
    with pytest.raises(lci.LCIError, match="more than one term for 'group'"):
        network.check_model()
    network.add_cpds(lci.LogisticCPD("flag", reference.FLAGS, 0, {"x": 1, "group": 1}))
    with pytest.raises(lci.LCIError, match="a discrete parent in effects"):
        network.check_model()


def test_cpds_reject_terms_that_are_not_mappings():
    with pytest.raises(TypeError, match="slopes must be a dict"):
        lci.LogisticCPD("y", [0, 1], 0, [1.5])
    with pytest.raises(TypeError, match=r"effects\['group'\] must be a dict"):
        lci.OrdinalCPD("y", [0, 1], [0], effects={"group": [0, 1]})
    with pytest.raises(lci.LCIError, match="strata must map"):
        lci.StratifiedGaussianCPD("y", "group", [lci.ConditionalGaussianCPD("y", 0, 1)])


def test_fit_error_names_distributions_for_non_numeric_column(data):
    estimator = lci.LCIGeneralizedMLE({"flag": "gaussian"})
    with pytest.raises(lci.DataError, match=r"^distributions= names 'flag'.*from distributions=\.$"):
        lci.GeneralizedLinearNetwork([("x", "flag")]).fit(data.head(50), estimator)


def test_load_accepts_integral_float_stratifier(network, tmp_path):
    path = tmp_path / "network.json"
    network.save(path)
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    assert lci.load_network(path).get_cpds("amount") == network.get_cpds("amount")
