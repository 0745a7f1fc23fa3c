"""Queries with steep logits, rare evidence and many unobserved variables, against closed forms."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from scipy import special, stats

import pgmpy_lci as lci
from pgmpy_lci.inference import integration
from pgmpy_lci.likelihoods.discrete import elimination

TRANSITIONS = np.array([[0.9, 0.2], [0.1, 0.8]])  # one column for each previous state


def build_threshold_network(parents, slope, threshold):
    """Return standard normal ``parents`` of a logit ``y``, which tends to be 1 if their sum exceeds ``threshold``."""
    network = lci.GeneralizedLinearNetwork([(parent, "y") for parent in parents])
    network.add_cpds(*(lci.ConditionalGaussianCPD(parent, 0, 1) for parent in parents))
    network.add_cpds(lci.LogisticCPD("y", [0, 1], -slope * threshold, dict.fromkeys(parents, slope)))
    return network


def build_markov_chain(network_class, length, transitions=TRANSITIONS):
    """Return binary states 0, 1, …, each with a normal measurement "x0", "x1", … whose mean is twice the state."""
    network = network_class([*pairwise(range(length)), *((t, f"x{t}") for t in range(length))])
    network.add_cpds(
        TabularCPD(0, 2, [[0.5], [0.5]]), *(TabularCPD(t, 2, transitions, [t - 1], [2]) for t in range(1, length))
    )
    network.add_cpds(*(lci.ConditionalGaussianCPD(f"x{t}", 0, 1, effects={t: {0: 0, 1: 2}}) for t in range(length)))
    return network


def run_forward_backward(likelihoods, step):
    """Return the distribution of the state at ``step``, given ``likelihoods`` of shape (steps, states)."""
    forward, backward = likelihoods[0], np.ones(2)
    for likelihood in likelihoods[1 : step + 1]:
        forward = TRANSITIONS @ forward * likelihood
    for likelihood in likelihoods[:step:-1]:
        backward = (backward * likelihood) @ TRANSITIONS
    return forward * backward / (forward @ backward)


@pytest.mark.parametrize("threshold", [-2, 1, 30])
def test_quadrature_resolves_a_step_in_the_far_tail(threshold):
    actual, expected = (
        build_threshold_network("a", 1e7, threshold).query("a", {"y": 1}),
        stats.truncnorm(threshold, np.inf),
    )
    levels = [0.001, 0.5, 0.999]
    assert [actual.mean(), actual.standard_deviation(), *actual.icdf(levels)] == pytest.approx(
        [expected.mean(), expected.std(), *expected.ppf(levels)], abs=1e-6 * expected.std()
    )


def test_quadrature_includes_the_tails_of_a_transformed_variable():
    network = build_threshold_network("a", 0.5, 0)
    network.transforms["a"] = 1
    network.add_cpds(lci.ConditionalGaussianCPD("a", 0, 4))
    grid = np.linspace(-70, 70, 701)
    weights = special.softmax(stats.norm.logpdf(grid, 0, 4) + special.log_expit(0.5 * grid))
    mean, actual = weights @ np.sinh(grid), network.query("a", {"y": 1})
    assert [actual.mean(), actual.variance()] == pytest.approx([mean, weights @ (np.sinh(grid) - mean) ** 2], rel=1e-6)


def test_sampling_adapts_to_evidence_of_probability_one_in_a_billion():
    network, sums = build_threshold_network("ab", 5, 8.7), np.linspace(0, 16, 801)
    weights = special.softmax(stats.norm.logpdf(sums, 0, np.sqrt(2)) + special.log_expit(5 * (sums - 8.7)))
    mean, std = weights @ sums / 2, np.sqrt(0.5 + np.cov(sums, aweights=weights, ddof=0) / 4)
    actual = network.query("a", {"y": 1})
    assert [actual.mean(), actual.standard_deviation()] == pytest.approx([mean, std], abs=0.01 * std)
    samples = actual.sample(2_000)
    assert len(set(samples)) > 1_950
    assert [samples.mean(), samples.std()] == pytest.approx([mean, std], abs=4 * std / np.sqrt(2_000))


def test_gibbs_sampling_answers_where_importance_weights_degenerate(monkeypatch):
    causes, conditional = range(20), np.array([[0.98, 0.978], [0.02, 0.022]])
    network = lci.GeneralizedLinearNetwork([edge for i in causes for edge in (("root", i), (i, f"x{i}"))])
    network.add_cpds(
        TabularCPD("root", 2, [[0.5], [0.5]]), *(TabularCPD(i, 2, conditional, ["root"], [2]) for i in causes)
    )
    network.add_cpds(*(lci.ConditionalGaussianCPD(f"x{i}", 0, 1, effects={i: {0: 0, 1: 4}}) for i in causes))
    evidence, weights = {f"x{i}": 4 for i in causes}, (stats.norm.pdf(4, [0, 4]) @ conditional) ** len(causes)
    monkeypatch.setattr(integration, "_MAX_SAMPLED_VALUES", 2**22)
    assert network.query("root", evidence).tolist() == pytest.approx(weights / weights.sum(), abs=0.01)
    monkeypatch.setattr(integration, "_MIN_GIBBS_POINTS", np.inf)
    with pytest.raises(lci.EstimationError, match=r"Sampling 'root', 0, 1.* given x0=4, x1=4.* error of 0.002"):
        network.query("root", evidence)


def build_copied_code_network(parents):
    """Add a "code" with 40 states, which shifts the first of ``parents``, and a "copy" that reveals it up to parity."""
    network, states = build_threshold_network(parents, 2, 0), list(range(40))
    network.add_edges_from([("code", "copy"), ("code", parents[0])])
    network.add_cpds(
        TabularCPD("code", 40, np.full((40, 1), 1 / 40)),
        TabularCPD("copy", 20, np.eye(20).repeat(2, axis=1), ["code"], [40]),
        lci.ConditionalGaussianCPD(parents[0], 0, 1, effects={"code": {state: 3 * (state % 2) for state in states}}),
    )
    return network


def compute_copied_code_density(grid, likelihood):
    density = (stats.norm.pdf(grid) + stats.norm.pdf(grid, 3)) * likelihood
    return density / density.sum()


def test_quadrature_skips_impossible_joint_states():
    grid = np.linspace(-9, 12, 4_201)
    density = compute_copied_code_density(grid, special.expit(-2 * grid))
    distribution = build_copied_code_network(["x"]).query("x", {"y": 0, "copy": 7})
    assert distribution.mean() == pytest.approx(density @ grid, abs=1e-8)
    assert distribution.icdf(density[:1_800].sum() + density[1_800] / 2) == pytest.approx(grid[1_800], abs=1e-5)


def test_states_are_enumerated_if_sampling_them_converges_slowly(monkeypatch):
    monkeypatch.setattr(integration.ParticleSource, "iter_gibbs_blocks", None)
    grid = np.linspace(-9, 12, 421)
    density = compute_copied_code_density(grid, special.expit(-2 * np.add.outer(grid, grid)) @ stats.norm.pdf(grid))
    prediction = build_copied_code_network(["x", "z"]).predict(pd.DataFrame({"y": [0], "copy": [7]}))
    assert prediction.x[0] == pytest.approx(density @ grid, abs=0.01)


def test_predict_does_not_estimate_the_missing_values_of_other_columns(monkeypatch):
    monkeypatch.setattr(integration, "_MAX_OPERATIONS", 10)  # any sampling raises
    network = build_threshold_network(["u", "v"], 2, 0)
    network.add_edge("w", "x")
    network.add_cpds(lci.ConditionalGaussianCPD("w", 0, 1), lci.ConditionalGaussianCPD("x", 1, 1, {"w": 2}))
    assert network.predict(pd.DataFrame({"u": [np.nan], "v": np.nan, "y": 1, "w": 3})).x.tolist() == pytest.approx([7])


def test_chains_that_cannot_mix_raise(monkeypatch):
    # All states are equal, so no chain moves. The evidence makes both values likely, though 1 is rarely proposed.
    network = build_markov_chain(lci.GeneralizedLinearNetwork, 20, np.eye(2))
    network.add_cpds(TabularCPD(0, 2, [[1 - 1e-9], [1e-9]]))
    monkeypatch.setattr(integration, "_MAX_SAMPLED_VALUES", 2**20)
    with pytest.raises(lci.EstimationError, match="did not reach"):
        network.query(0, {f"x{t}": 1.52 for t in range(20)})


def test_conditional_gaussian_network_eliminates_many_states_exactly(monkeypatch):
    network, likelihoods = build_markov_chain(lci.ConditionalGaussianNetwork, 40), np.ones((40, 2))
    likelihoods[0], likelihoods[30], likelihoods[39] = [1, 0], stats.norm.pdf(1.7, [0, 2]), [0, 1]
    evidence, expected = {0: 0, "x30": 1.7, 39: 1}, run_forward_backward(likelihoods, 33)
    assert network.query(33, evidence).tolist() == pytest.approx(expected, abs=1e-12)
    assert network.query("x33", evidence).cdf(0.5) == pytest.approx(expected @ stats.norm.cdf(0.5, [0, 2]), abs=1e-12)
    assert network.simulate(4_000, evidence=evidence, seed=0)[33].eq(1).mean() == pytest.approx(expected[1], abs=0.03)

    data = pd.DataFrame({0: 0, "x30": 1.7, **{t: [None] for t in range(1, 39) if t != 33}, 39: 1})
    monkeypatch.setattr(elimination, "MAX_CIRCUIT_TERMS", 1)
    with pytest.raises(lci.EstimationError, match="more than the limit"):
        network.predict_probability(data)


def test_too_many_unobserved_continuous_variables_are_rejected_before_sampling():
    with pytest.raises(lci.EstimationError, match=r"depends on 250 unobserved continuous variables: 0, 1, .* limit"):
        build_threshold_network(range(250), 1, 0).query(0, {"y": 1})


def test_irrelevant_unobserved_variables_do_not_prevent_an_exact_result():
    network = build_markov_chain(lci.GeneralizedLinearNetwork, 40)
    evidence = {19: 0, 21: 1} | {f"x{t}": 1.5 for t in range(40)}
    weights = TRANSITIONS[:, 0] * TRANSITIONS[1] * stats.norm.pdf(1.5, [0, 2])
    assert network.query(20, evidence).tolist() == pytest.approx(weights / weights.sum(), abs=1e-12)


@pytest.mark.parametrize(
    ("network_class", "error_class"),
    [(lci.ConditionalGaussianNetwork, lci.DataError), (lci.GeneralizedLinearNetwork, lci.EstimationError)],
)
def test_impossible_evidence_behind_many_unobserved_states_raises(network_class, error_class, monkeypatch):
    monkeypatch.setattr(integration, "_MAX_SAMPLED_VALUES", 2**20)
    with pytest.raises(error_class, match=r"0=0, 24=1.* (has probability 0|is impossible)"):
        build_markov_chain(network_class, 25, np.eye(2)).query("x0", {0: 0, 24: 1})
