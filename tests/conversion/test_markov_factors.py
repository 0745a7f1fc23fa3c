import networkx as nx
import numpy as np
import pytest
from pgmpy.base import DAG
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import compute_joint_distribution

STATES = ["lo", "mid", "hi"]


def make_random_markov_network(graph, rng, zero_fraction=0.0):
    """Return a Markov network on ``graph`` and its joint distribution, with one axis per node.

    Each node, maximal clique and edge has a factor, whose axes and states are shuffled.
    """
    network, operands = oracle.build_dag(graph.edges(), graph.nodes(), DiscreteMarkovNetwork), []
    for clique in [*([v] for v in graph), *nx.find_cliques(graph), *graph.edges()]:
        variables = rng.permutation(clique).tolist()
        values = rng.exponential(size=[3] * len(clique)) * (rng.random([3] * len(clique)) >= zero_fraction)
        values.flat[0] = 1
        order = rng.permutation(3) if len(clique) > 1 else np.arange(3)
        states = {v: [STATES[i] for i in order] for v in variables}
        network.add_factors(DiscreteFactor(variables, values.shape, values[np.ix_(*[order] * len(clique))], states))
        operands += [values, variables]
    joint = np.einsum(*operands, list(graph))
    return network, joint / joint.sum()


@pytest.mark.parametrize("zero_fraction", [0, 0.2])
def test_conversion_preserves_distribution_on_all_five_node_graphs(rng, zero_fraction):
    for graph in (graph for graph in nx.graph_atlas_g() if len(graph) == 5):
        network, joint = make_random_markov_network(graph, rng, zero_fraction)
        adapter = lci.adapt(network)
        result = adapter.to_transitive_dag() if adapter.is_lci_equivalent() else adapter.transitive_completion()
        assert type(result) is DiscreteBayesianNetwork
        assert result.check_model()
        assert result.states == dict.fromkeys(graph, STATES)
        np.testing.assert_allclose(compute_joint_distribution(result, list(graph)), joint, atol=1e-14)


def test_product_of_many_large_factors_does_not_overflow():
    network = DiscreteMarkovNetwork([("hub", leaf) for leaf in range(400)])
    network.add_factors(*(DiscreteFactor(["hub", leaf], [2, 2], [1e9, 3e9, 2e9, 2e9]) for leaf in range(400)))
    result = lci.adapt(network).to_transitive_dag()
    np.testing.assert_allclose(result.get_cpds("hub").values, [0.5, 0.5])
    np.testing.assert_allclose(result.get_cpds(7).values, [[0.25, 0.5], [0.75, 0.5]])


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"ab": [1, 1, 1, 1]}, "no factor contains 'c'"),
        ({"ab": [1, 1, 1, 1], "ac": [1, 1, 1, 1]}, "'a', 'c' is not on a clique"),
        ({"ab": [1, 1, 1, 1], "bc": [1, -1, 1, 1]}, "'b', 'c' has a value that is negative"),
        ({"ab": [1, 0, 1, 0], "bc": [0, 0, 1, 1]}, "no distribution"),
        ({"ab": [1, 1, 1, 1], "bc": [1, 1, 1, 1, 1, 1]}, "gives 'b' other states"),
    ],
)
def test_invalid_factors_raise_with_reason(factors, message):
    network = DiscreteMarkovNetwork(["ab", "bc"])
    network.add_factors(
        *(DiscreteFactor(list(scope), [len(values) // 2, 2], values) for scope, values in factors.items())
    )
    with pytest.raises(lci.LCIError, match=f"{message}.*parameters=False"):
        lci.adapt(network).to_transitive_dag()
    assert type(lci.adapt(network).transitive_completion(parameters=False)) is DAG
