"""Queries on random networks, against brute-force enumeration and quadrature, and against pgmpy."""

import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination

import pgmpy_lci as lci
from pgmpy_lci.inference import engine
from pgmpy_lci.inference.gibbs import GibbsChain
from pgmpy_lci.inference.network_model import NetworkModel
from tests.inference.random_networks import GRID, RandomNetwork
from tests.reference_implementations import build_dag
from tests.selection.generalized_data import generate_mixed_table

NETWORK_CLASSES = [lci.ConditionalGaussianNetwork, lci.GeneralizedLinearNetwork]
LEVELS = [0.05, 0.5, 0.95]
HURDLE_SEED = 100  # the seeds from here on give networks with hurdle nodes


def draw_case(seed):
    """Return a random network and a generator. Three of four seeds give a generalized network."""
    rng = np.random.default_rng(seed)
    if seed >= HURDLE_SEED:
        return RandomNetwork(lci.GeneralizedLinearNetwork, rng, hurdle_nodes="ef"[: rng.integers(1, 3)]), rng
    return RandomNetwork(NETWORK_CLASSES[seed % 4 > 0], rng, continuous_count=rng.integers(1, 4)), rng


def list_hurdle_seeds(count):
    return range(HURDLE_SEED, HURDLE_SEED + count)


def assert_quantiles_are_close(quantiles, distribution, levels, tolerance):
    """The tolerance is in standard deviations. With a point mass, an error that small in probability also passes."""
    margin, level_margin = tolerance * distribution.compute_moments()[1], tolerance * (distribution.grid is not GRID)
    for quantile, level in zip(quantiles, levels, strict=True):
        lower, expected, upper = (distribution.compute_quantile(level + sign * level_margin) for sign in (-1, 0, 1))
        assert min(lower, expected - margin) <= quantile <= max(upper, expected + margin)


def assert_query_equals_brute_force(case, variable, evidence, do, is_exact=False):
    expected, actual = case.compute_marginal(variable, evidence, do), case.network.query(variable, evidence, do)
    tolerance = 1e-6 if is_exact or case.is_exact(variable, evidence | do, do) else 0.01
    if variable in case.states:
        assert actual.to_dict() == pytest.approx(dict(zip(case.states[variable], expected, strict=True)), abs=tolerance)
        return
    (mean, std), quantiles = expected.compute_moments(), list(map(expected.compute_quantile, LEVELS))
    assert [actual.mean(), actual.standard_deviation()] == pytest.approx([mean, std], abs=tolerance * std)
    assert_quantiles_are_close(actual.icdf(LEVELS), expected, LEVELS, tolerance)
    assert actual.cdf(quantiles) == pytest.approx(list(map(expected.compute_cdf_at_quantile, LEVELS)), abs=tolerance)


@pytest.mark.parametrize("seed", [*range(16), *list_hurdle_seeds(8)])
def test_query_equals_brute_force(seed):
    case, rng = draw_case(seed)
    (row,) = case.network.simulate(1, seed=seed).to_dict("records")
    for _ in range(2):
        roles = None
        while roles is None or case.count_grid_axes([v for v in roles if roles[v] != "unknown"]) > 2:
            variable, *others = rng.permutation(case.nodes).tolist()
            roles = {v: rng.choice(["evidence", "do", "unknown"], p=[0.45, 0.1, 0.45]) for v in others}
        evidence, do = ({v: row[v] for v in roles if roles[v] == role} for role in ("evidence", "do"))
        assert_query_equals_brute_force(case, variable, evidence, do)


@pytest.mark.parametrize("seed", [1, 2, 3, 5, *list_hurdle_seeds(3)])
def test_single_unobserved_variable_is_exact(seed):
    case, _ = draw_case(seed)
    (row,) = case.network.simulate(1, seed=seed).to_dict("records")
    for variable in case.nodes:
        evidence = {v: value for v, value in row.items() if v != variable}
        assert case.is_exact(variable, evidence)
        assert_query_equals_brute_force(case, variable, evidence, {})


@pytest.mark.parametrize("seed", [*range(8), *list_hurdle_seeds(3)])
def test_continuous_variable_beside_unobserved_discrete_ones_is_exact(seed):
    rng, is_relevant = np.random.default_rng(seed), False
    while not is_relevant:
        case = RandomNetwork(lci.GeneralizedLinearNetwork, rng, 6, 2, "f" * (seed >= HURDLE_SEED))
        (row,), variable = case.network.simulate(1, seed=seed).to_dict("records"), "f"
        evidence = {v: value for v, value in row.items() if v not in (variable, "a", "b")}
        is_relevant = not case.is_exact(variable, evidence)  # it has no closed form, and is not the only unknown
    assert_query_equals_brute_force(case, variable, evidence, {}, is_exact=True)


@pytest.mark.parametrize("seed", [*range(20, 26), *list_hurdle_seeds(3)])
def test_rows_with_missing_values_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    is_generalized = seed % 3 > 0 or seed >= HURDLE_SEED
    case = RandomNetwork(NETWORK_CLASSES[is_generalized], rng, 6, 2, "ef" * (seed >= HURDLE_SEED))
    discrete, continuous = next(iter(case.states)), next(v for v in case.nodes if v not in case.states)
    data = case.network.simulate(6, seed=seed).drop(columns=[discrete, continuous])
    data = data.mask(rng.random(data.shape) < 0.3).iloc[[0, 1, 2, 3, 4, 5, 0]].reset_index(drop=True)
    methods = case.network.predict_probability, case.network.predict_interval, case.network.predict
    probabilities, intervals, predictions = (method(data) for method in methods)
    for i, row in data.iterrows():
        evidence, tolerance = row.dropna().to_dict(), 0.01 if is_generalized else 1e-6
        assert probabilities.loc[i].tolist() == pytest.approx(case.compute_marginal(discrete, evidence), abs=tolerance)
        expected = case.compute_marginal(continuous, evidence)
        mean, std = expected.compute_moments()
        assert predictions.loc[i, continuous] == pytest.approx(mean, abs=tolerance * std)
        assert_quantiles_are_close(intervals.loc[i, continuous], expected, (0.05, 0.95), tolerance)


@pytest.mark.parametrize("seed", range(3))
def test_wide_network_is_restricted_to_the_relevant_nodes_without_changing_results(seed, monkeypatch):
    data, edges = generate_mixed_table(60, 300, seed)
    network = lci.GeneralizedLinearNetwork(build_dag(edges, data)).fit(data)
    targets = [
        max(nodes, key=network.degree) for nodes in (network.states, [v for v in data if v not in network.states])
    ]
    rows = data[:5].drop(columns=targets)
    rows = rows.mask(np.random.default_rng(seed).random(rows.shape) < 0.15)
    std, node_counts, restrict = data[targets[1]].std(), [], NetworkModel.restrict

    def compute_results():
        values = network.predict_interval(rows) / std, network.predict(rows)[targets[1]] / std
        return np.column_stack([network.predict_probability(rows), *values])

    def record_restriction(model, nodes, factor_mask):
        node_counts.append(len(nodes))
        return restrict(model, nodes, factor_mask)

    monkeypatch.setattr(NetworkModel, "restrict", record_restriction)
    actual = compute_results()
    assert node_counts and max(node_counts) <= 30
    monkeypatch.setattr(engine, "_MIN_RESTRICTED_NODES", 61)
    np.testing.assert_allclose(actual, compute_results(), atol=0.005)


@pytest.mark.parametrize("seed", [*range(30, 34), *list_hurdle_seeds(3)])
def test_simulated_rows_follow_the_joint_conditional_distribution(seed):
    rng, sample_count = np.random.default_rng(seed), 5_000
    is_generalized = seed % 4 > 0 or seed >= HURDLE_SEED
    case = RandomNetwork(NETWORK_CLASSES[is_generalized], rng, 6, 2, "ef" * (seed >= HURDLE_SEED))
    (row,) = case.network.simulate(1, seed=seed).to_dict("records")
    evidence = {v: row[v] for v in sorted(case.nodes, key=lambda v: len(case.parents[v]))[-2:]}
    samples = case.network.simulate(sample_count, evidence=evidence, seed=0)
    assert (samples[list(evidence)] == pd.Series(evidence)).all(axis=None)
    first_variable = next(v for v in case.states if v not in evidence)
    condition = {first_variable: samples[first_variable].mode()[0]}
    for known, rows in (
        (evidence, samples),
        (evidence | condition, samples[samples[first_variable].eq(*condition.values())]),
    ):
        for variable in (v for v in case.nodes if v not in known):
            expected = case.compute_marginal(variable, known)
            if variable in case.states:
                actual = rows[variable].value_counts(normalize=True, sort=False).tolist()
            else:
                actual = [rows[variable].le(expected.compute_quantile(p)).mean() for p in LEVELS]
                expected = list(map(expected.compute_cdf_at_quantile, LEVELS))
            assert actual == pytest.approx(expected, abs=2 / np.sqrt(len(rows)))  # at least four standard errors


@pytest.mark.parametrize("seed", list_hurdle_seeds(4))
def test_likelihood_of_incomplete_rows_with_hurdles_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    case = RandomNetwork(lci.GeneralizedLinearNetwork, rng, 6, 2, "ef"[: rng.integers(1, 3)])
    data = case.network.simulate(12, seed=seed)
    data = data.mask(rng.random(data.shape) < 0.4)
    for i, row in data.iterrows():
        evidence = row.dropna().to_dict()
        density_nodes = [v for v in case.scales if v in evidence and (evidence[v] or v not in case.hurdle_nodes)]
        log_jacobian = -sum(np.log(np.hypot(evidence[v], case.scales[v])) for v in density_nodes)
        expected = np.log(case.integrate_density("", evidence, {})) + log_jacobian
        assert case.network.log_likelihood(data.loc[[i]]) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", list_hurdle_seeds(4))
def test_gibbs_chain_with_hurdles_reaches_the_conditional_distribution(seed):
    rng, chain_count = np.random.default_rng(seed), 4_000
    case = RandomNetwork(lci.GeneralizedLinearNetwork, rng, 6, 2, "ef"[: rng.integers(1, 3)])
    (row,), model = case.network.simulate(1, seed=seed).to_dict("records"), case.network.build_model()
    evidence = {v: row[v] for v in "abc"}
    values = [case.states[v].index(evidence[v]) if v in evidence else np.nan for v in case.nodes]
    values = np.tile(np.array(values, dtype=float)[:, None], chain_count)
    chain = GibbsChain.from_values(model.dag, model.design, values, np.ones(chain_count), rng)
    for _ in range(25):
        chain.run_sweep(model, rng)
    chain.sample_inactive(model, rng)
    for variable, samples, encoding in zip("ef", chain.rows.values[4:], model.design.encodings[4:], strict=True):
        expected = case.compute_marginal(variable, evidence)
        actual = [np.mean(encoding.decode(samples) <= expected.compute_quantile(p)) for p in LEVELS]
        assert actual == pytest.approx(
            list(map(expected.compute_cdf_at_quantile, LEVELS)), abs=2 / np.sqrt(chain_count)
        )


@pytest.mark.parametrize("network_class", NETWORK_CLASSES)
@pytest.mark.parametrize("seed", range(3))
def test_discrete_network_equals_variable_elimination(network_class, seed):
    rng = np.random.default_rng(seed)
    case = RandomNetwork(network_class, rng, continuous_count=0)
    inference = VariableElimination(case.network.discrete_network())
    data = case.network.simulate(8, seed=seed).drop(columns=["a", "b"])
    data = data.mask(rng.random(data.shape) < np.linspace(0, 1, len(data))[:, None])
    probabilities = case.network.predict_probability(data)
    for i, row in data.iterrows():
        evidence = row.dropna().to_dict()
        expected = [inference.query([variable], evidence, show_progress=False).values for variable in "ab"]
        assert probabilities.loc[i].tolist() == pytest.approx(np.concatenate(expected), abs=1e-9)
        assert case.network.query("a", evidence).tolist() == pytest.approx(expected[0], abs=1e-9)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_intervals_cover_simulated_data(seed):
    case, rng = draw_case(seed)
    data = case.network.simulate(3_000, seed=seed)
    variable = next(v for v in case.nodes if v not in case.states)
    evidence = data.drop(columns=variable)
    evidence.iloc[rng.random(len(data)) < 0.01, 0] = np.nan
    intervals = case.network.predict_interval(evidence)[variable]
    assert 0.88 <= data[variable].between(intervals.lower, intervals.upper).mean() <= 0.92
