from contextlib import suppress
from decimal import MAX_PREC, Decimal, Inexact, localcontext
from functools import cache

import networkx as nx
import numpy as np
import pytest
from pgmpy.factors.discrete import TabularCPD

import pgmpy_lci as lci
from pgmpy_lci import pgmpy_interop
from pgmpy_lci.conversion.gaussian import check_representable, convert_regressions
from pgmpy_lci.structure.dag import Dag
from tests import reference_implementations as oracle
from tests.generators import (
    compute_joint_distribution,
    compute_moments,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
)


@cache
def enumerate_lci_dags():
    """Return the arcs of every five-node DAG that is Markov equivalent to a transitive DAG."""
    return [
        arcs
        for equivalent_dags in oracle.enumerate_equivalence_classes(5).values()
        if any(map(oracle.is_transitive, equivalent_dags))
        for arcs in equivalent_dags
    ]


def sample_lci_dags(rng, dag_count):
    candidates = enumerate_lci_dags()
    return [oracle.build_dag(sorted(candidates[i]), range(5)) for i in rng.choice(len(candidates), dag_count)]


def test_gaussian_conversion_preserves_distribution(rng):
    for graph in sample_lci_dags(rng, 150):
        source = make_random_gaussian_network(graph, rng)
        result = lci.adapt(source).to_transitive_dag()
        assert type(result) is type(source)
        assert result.check_model()
        for actual, expected in zip(compute_moments(result, range(5)), compute_moments(source, range(5)), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-11)


def test_gaussian_conversion_preserves_very_small_variances(rng):
    source = make_random_gaussian_network(oracle.build_dag([(0, 1), (1, 2)]), rng)
    for cpd in source.cpds:
        cpd.std *= 1e-9
    result = lci.adapt(source).to_transitive_dag()
    np.testing.assert_allclose(compute_moments(result, range(3))[1], compute_moments(source, range(3))[1], rtol=1e-10)


def compute_exact_covariance(model):
    """Return the covariance matrix of a Gaussian network, computed without rounding and then converted to floats."""
    covariance, visited_nodes, cpd_by_node = {}, [], {cpd.variable: cpd for cpd in model.cpds}
    with localcontext(prec=MAX_PREC, traps=[Inexact]):  # sums and products of floats are finite decimals
        for v in nx.topological_sort(model):
            cpd = cpd_by_node[v]
            slopes = dict(zip(cpd.evidence, map(Decimal, cpd.beta[1:].tolist()), strict=True))
            for w in [*visited_nodes, v]:
                covariance[v, w] = covariance[w, v] = sum(slope * covariance[u, w] for u, slope in slopes.items())
            covariance[v, v] += Decimal(cpd.std) * Decimal(cpd.std)
            visited_nodes.append(v)
    return np.array([[float(covariance[v, w]) for w in model] for v in model])


@pytest.mark.parametrize("small_std", [1e-12, 1e-15, 1e-100])
def test_edge_into_nearly_deterministic_node_can_be_reversed(rng, small_std):
    source = make_random_gaussian_network(oracle.build_dag(["ab", "bc"]), rng)
    source.cpds[0].std, source.cpds[1].std, source.cpds[1].beta[1] = 1000, small_std, 0.7
    result = lci.adapt(source).to_transitive_dag()
    assert compute_exact_covariance(result)[0, 0] == pytest.approx(1e6, rel=1e-13)
    assert result.get_cpds("a").std == pytest.approx(small_std / 0.7, rel=1e-13, abs=0)


@pytest.mark.slow
def test_completion_with_extreme_stds_preserves_covariance_or_raises(rng):
    error_messages = []
    for _ in range(150):
        source = make_random_gaussian_network(make_random_dag(7, 0.35, rng), rng)
        for cpd in source.cpds:
            cpd.std *= 10.0 ** rng.choice([3, 0, 0, -8, -14, -25])
        try:
            actual = compute_exact_covariance(lci.adapt(source).transitive_completion())
            expected = compute_exact_covariance(source)
        except lci.EstimationError as error:
            error_messages.append(str(error))
            continue
        scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
        np.testing.assert_allclose(actual / scales, expected / scales, atol=1e-6)
    assert 0 < len(error_messages) < 8
    assert all("can't be represented in floating point" in message for message in error_messages)


def convert_to_order(network, order):
    """Return ``network`` converted to its minimal I-map for ``order``, a list of node indices."""
    snapshot = pgmpy_interop.read_graph(network)
    source = Dag.from_parents(snapshot.nodes, snapshot.predecessors)
    target = source.compute_minimal_i_map(order)
    regressions = convert_regressions(source, pgmpy_interop.read_regressions(source, snapshot.cpds), target)
    check_representable(source, target, regressions, "")
    return pgmpy_interop.build_dag(
        target.nodes,
        target.parents,
        network_class=type(network),
        cpds=pgmpy_interop.build_gaussian_cpds(target, regressions),
    )


@pytest.mark.parametrize(("std_exponents", "tolerance"), [([0], 1e-11), ([3, 0, 0, 0, -8, -14, -25], 1e-4)])
def test_dense_network_conversion_preserves_covariance_in_any_order(rng, std_exponents, tolerance):
    checked_count = 0
    for _ in range(100):
        source = make_random_gaussian_network(make_random_dag(7, rng.choice([0.6, 0.9, 1]), rng), rng)
        for cpd in source.cpds:
            cpd.std *= 10.0 ** rng.choice(std_exponents)
        with suppress(lci.EstimationError):
            result, expected = convert_to_order(source, rng.permutation(7).tolist()), compute_exact_covariance(source)
            scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
            np.testing.assert_allclose(compute_exact_covariance(result) / scales, expected / scales, atol=tolerance)
            checked_count += 1
    assert checked_count >= (100 if std_exponents == [0] else 80)


def test_deterministic_node_with_unchanged_parents_is_copied(rng):
    source = make_random_gaussian_network(
        oracle.build_dag(["ab", "ac", "bc", "ad", "bd", "cd", "ae", "be", "ce", "de"]), rng
    )
    source.get_cpds("c").std = 0.0
    result = convert_to_order(source, [list(source).index(v) for v in "baced"])
    assert result.get_cpds("c").std == 0
    np.testing.assert_allclose(compute_exact_covariance(result), compute_exact_covariance(source), rtol=1e-11)


@pytest.mark.parametrize("concentration", [1.0, 0.001], ids=["positive", "with zeros"])
def test_discrete_conversion_preserves_distribution_and_states(rng, concentration):
    for graph in sample_lci_dags(rng, 80):
        source = make_random_discrete_network(graph, rng, concentration=concentration)
        result = lci.adapt(source).to_transitive_dag()
        assert type(result) is type(source)
        assert result.check_model()
        assert result.states == source.states
        np.testing.assert_allclose(
            compute_joint_distribution(result, range(5)), compute_joint_distribution(source, range(5)), atol=1e-14
        )


def test_parent_states_are_matched_by_name(rng):
    source = make_random_discrete_network(oracle.build_dag([("a", "b"), ("b", "c")]), rng, cardinalities=[2])
    expected = compute_joint_distribution(source, "abc")
    states = {"b": ["no", "maybe"], "a": ["maybe", "no"]}
    source.add_cpds(TabularCPD("b", 2, source.get_cpds("b").values[:, ::-1], ["a"], [2], states))
    np.testing.assert_allclose(compute_joint_distribution(lci.adapt(source).to_transitive_dag(), "abc"), expected)


def test_mismatched_or_missing_cpds_raise(rng):
    source = make_random_discrete_network(oracle.build_dag([("a", "b"), ("b", "c")]), rng)
    source.add_edge("a", "c")
    with pytest.raises(lci.LCIError, match="CPD of 'c' does not match"):
        lci.adapt(source).to_transitive_dag()
    source.cpds.pop()
    with pytest.raises(lci.LCIError, match="no TabularCPD for 'c'"):
        lci.adapt(source).to_transitive_dag()
