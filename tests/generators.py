"""Inputs for tests and benchmarks: the reference data directory, and seeded random networks and datasets."""

import json
import os
from importlib.resources import files
from itertools import combinations
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork
from pgmpy.parameter_estimator import GaussianParameterEstimator

import pgmpy_lci as lci
from tests.reference_implementations import build_dag


def get_reference_path(relative_path):
    """Return ``relative_path`` under ``PGMPY_LCI_DATA``, or skip the test if that variable is not set."""
    data_directory = os.environ.get("PGMPY_LCI_DATA")
    if not data_directory:
        pytest.skip("PGMPY_LCI_DATA is not set")
    return Path(data_directory) / relative_path


def load_reference_results(name):
    return json.loads(get_reference_path(f"reference/{name}.json").read_text())


def load_reference_table(name):
    return pd.read_csv(get_reference_path(f"tables/{name}.csv"))


def load_published_dags(collection):
    """Return the DAGs of the published networks in ``collection``, keyed by network name."""
    networks = json.loads(get_reference_path(f"networks/{collection}.json").read_text())
    return {name: build_dag(map(tuple, network["edges"]), network["nodes"]) for name, network in networks.items()}


def load_example_network(name):
    """Load a discrete network bundled with pgmpy, whose loader would download it instead."""
    return lci.load_network(files("pgmpy.utils") / "example_models" / f"{name}.bif.gz")


def build_gaussian_network(graph):
    return build_dag(graph.edges(), graph.nodes(), LinearGaussianBayesianNetwork)


def build_discrete_network(graph):
    return build_dag(graph.edges(), graph.nodes(), DiscreteBayesianNetwork)


def make_random_dag(node_count, density, rng):
    """Return a DAG with a random topological order, each possible edge having probability ``density``."""
    names = [f"x{i}" for i in range(node_count)]
    order = [names[i] for i in rng.permutation(node_count)]
    return build_dag([pair for pair in combinations(order, 2) if rng.random() < density], names)


def make_random_poset(node_count, density, rng):
    """Return the transitive closure of a random DAG with edge probability ``density``."""
    graph = make_random_dag(node_count, density, rng)
    return build_dag(sorted(nx.transitive_closure_dag(nx.DiGraph(graph)).edges()), graph.nodes())


def make_random_gaussian_network(graph, rng):
    """Return a linear Gaussian network on ``graph`` with random CPDs."""
    model = build_gaussian_network(graph)
    for v in model:
        parents = model.get_parents(v)
        beta = rng.uniform(0.4, 1, len(parents) + 1) * rng.choice([-1, 1], len(parents) + 1)
        model.cpds.append(LinearGaussianCPD(v, beta, rng.uniform(0.7, 1.3), parents))
    return model


def make_random_discrete_network(graph, rng, cardinalities=(2, 3), concentration=1.0):
    """Return a discrete network on ``graph`` with random CPDs.

    Each node's cardinality is sampled from ``cardinalities``, and each CPT column from a symmetric Dirichlet
    distribution with parameter ``concentration``.
    """
    model = build_discrete_network(graph)
    states = {v: ["no", "maybe", "yes", "always"][: rng.choice(cardinalities)] for v in model}
    for v in model:
        parents = model.get_parents(v)
        parent_cardinalities = [len(states[u]) for u in parents]
        cpt = rng.dirichlet([concentration] * len(states[v]), int(np.prod(parent_cardinalities))).T
        state_names = {u: states[u] for u in (v, *parents)}
        model.cpds.append(
            TabularCPD(v, len(states[v]), cpt, parents or None, parent_cardinalities or None, state_names)
        )
    return model


def sample_network(model, row_count, rng):
    """Sample ``row_count`` rows from a Gaussian or discrete network. Discrete states are integer codes."""
    cpds, columns = {cpd.variable: cpd for cpd in model.cpds}, {}
    for v in nx.topological_sort(model):
        cpd = cpds[v]
        parent_columns = [columns[u] for u in cpd.variables[1:]]
        if isinstance(cpd, LinearGaussianCPD):
            mean = cpd.beta[0] + sum(slope * x for slope, x in zip(cpd.beta[1:], parent_columns, strict=True))
            columns[v] = mean + cpd.std * rng.standard_normal(row_count)
        else:
            cumulative_probabilities = cpd.values.cumsum(axis=0)[(slice(-1), *parent_columns)].reshape(
                len(cpd.values) - 1, -1
            )
            columns[v] = (rng.random(row_count) > cumulative_probabilities).sum(axis=0)
    return pd.DataFrame({v: columns[v] for v in model})


def compute_moments(model, order):
    """Return the mean and covariance of a Gaussian network in ``order``, by inverting its structural equations."""
    index_by_node = {v: i for i, v in enumerate(order)}
    equations, intercepts, noise_stds = np.eye(len(order)), np.zeros(len(order)), np.zeros(len(order))
    for cpd in model.cpds:
        i = index_by_node[cpd.variable]
        equations[i, [index_by_node[u] for u in cpd.evidence]] = -cpd.beta[1:]
        intercepts[i], noise_stds[i] = cpd.beta[0], cpd.std
    loadings = np.linalg.inv(equations) * noise_stds
    return np.linalg.solve(equations, intercepts), loadings @ loadings.T


def compute_joint_distribution(model, order):
    """Return the joint probabilities of a discrete network, with one axis for each variable in ``order``."""
    index_by_node = {v: i for i, v in enumerate(order)}
    operands = [operand for cpd in model.cpds for operand in (cpd.values, [index_by_node[v] for v in cpd.variables])]
    return np.einsum(*operands, range(len(order)))


def mask_at_random(data, missing_rate, rng):
    """Return ``data`` with each value missing completely at random, with probability ``missing_rate``."""
    return data.mask(rng.random(data.shape) < missing_rate)


def fit_network(graph, data, estimator):
    """Fit a new network on ``graph`` through pgmpy's ``fit``, and return ``(network, estimator)``."""
    build_network = (
        build_gaussian_network if isinstance(estimator, GaussianParameterEstimator) else build_discrete_network
    )
    return build_network(graph).fit(data, estimator=estimator), estimator
