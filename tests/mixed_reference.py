"""Random conditional Gaussian networks, and their distributions computed by enumerating the joint discrete states.

Nodes whose names start with an uppercase letter are discrete.
"""

from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import statsmodels.api as sm

import pgmpy_lci as lci
from tests.generators import make_random_discrete_network
from tests.reference_implementations import build_dag


def is_discrete(node):
    return node[0].isupper()


def build_mixed_network(arcs, nodes=()):
    return build_dag(arcs, nodes, lci.ConditionalGaussianNetwork)


def make_random_mixed_dag(discrete_count, continuous_count, density, rng):
    order = [f"D{i}" for i in rng.permutation(discrete_count)] + [f"x{i}" for i in rng.permutation(continuous_count)]
    return build_dag(
        [pair for pair in combinations(order, 2) if rng.random() < density], rng.permutation(order).tolist()
    )


def make_random_mixed_network(graph, rng, cardinalities=(2, 3), concentration=4.0):
    """Return a conditional Gaussian network on ``graph`` with random CPDs."""
    model, discrete_nodes = build_mixed_network(graph.edges(), graph.nodes()), list(filter(is_discrete, graph))
    discrete_network = make_random_discrete_network(
        build_dag([edge for edge in graph.edges() if edge[1] in discrete_nodes], discrete_nodes),
        rng,
        cardinalities,
        concentration,
    )
    model.add_cpds(*discrete_network.cpds)
    for v in [v for v in model if v not in discrete_nodes]:
        parents = model.get_parents(v)
        slopes = {u: rng.uniform(0.4, 1) * rng.choice([-1, 1]) for u in parents if u not in discrete_nodes}
        effects = {u: {state: rng.normal() for state in model.states[u]} for u in parents if u in discrete_nodes}
        model.add_cpds(lci.ConditionalGaussianCPD(v, rng.normal(), rng.uniform(0.7, 1.3), slopes, effects))
    return model


def sample_mixed_data(arcs, row_count, rng, nodes=()):
    """Sample ``row_count`` rows from a random network on ``arcs``. Discrete columns hold strings, with object dtype."""
    frame = make_random_mixed_network(build_dag(arcs, nodes), rng).simulate(row_count, seed=rng)
    return frame.astype({name: object for name in frame if is_discrete(name)})


def iter_mixture_components(model):
    """Yield ``(state, probability, mean, covariance)`` for each joint discrete state.

    ``mean`` and ``covariance`` are those of the continuous nodes, in sorted order.
    """
    states, cpds = model.states, {cpd.variable: cpd for cpd in model.cpds}
    continuous_nodes = sorted(set(model) - set(states))
    equations = np.eye(len(continuous_nodes))
    for i, v in enumerate(continuous_nodes):
        for u, slope in cpds[v].slopes.items():
            equations[i, continuous_nodes.index(u)] = -slope
    inverse = np.linalg.inv(equations)
    covariance = inverse * [cpds[v].std ** 2 for v in continuous_nodes] @ inverse.T
    for joint_state in product(*(states[v] for v in sorted(states))):
        state = dict(zip(sorted(states), joint_state, strict=True))
        cpt_entries = [
            cpds[v].values[tuple(cpds[v].state_names[u].index(state[u]) for u in cpds[v].variables)] for v in states
        ]
        intercepts = [
            cpds[v].intercept + sum(state_effects[state[u]] for u, state_effects in cpds[v].effects.items())
            for v in continuous_nodes
        ]
        yield state, np.prod(cpt_entries), inverse @ intercepts, covariance


def make_posterior_function(model, data):
    """Return a function that maps a network with the nodes and states of ``model`` to its posteriors on ``data``.

    The function returns the last two results of :func:`compute_posteriors`.
    """
    states = model.states
    values = data[sorted(set(model) - set(states))].to_numpy(dtype=float)
    pattern_keys = np.isnan(values) @ 2.0 ** np.arange(values.shape[1])
    patterns = []
    for key in np.unique(pattern_keys):
        rows = np.flatnonzero(pattern_keys == key)
        if len(columns := np.flatnonzero(~np.isnan(values[rows[0]]))):
            patterns.append((rows, columns, values[np.ix_(rows, columns)]))
    is_consistent = np.ones((1, len(data)), dtype=bool)  # (joint states, rows)
    for v in sorted(states):
        labels = data[v].to_numpy(dtype=object, na_value=None)
        state_masks = np.array([np.equal(labels, None) | (labels == state) for state in states[v]])
        is_consistent = (is_consistent[:, None] & state_masks).reshape(len(is_consistent) * len(state_masks), -1)

    def evaluate_posteriors(network):
        _, probabilities, means, (covariance, *_) = zip(*iter_mixture_components(network), strict=True)
        means = np.array(means)[:, None]
        with np.errstate(divide="ignore"):
            log_densities = np.log(np.array(probabilities)[:, None] * is_consistent)
        conditional_means = means.repeat(len(data), axis=1)
        for rows, columns, observed_values in patterns:
            observed_covariance = covariance[columns][:, columns]
            residuals = observed_values - means[:, :, columns]
            scaled_residuals = np.linalg.solve(observed_covariance, residuals.mT).mT
            log_determinant = np.linalg.slogdet(2 * np.pi * observed_covariance)[1]
            log_densities[:, rows] -= (log_determinant + (residuals * scaled_residuals).sum(axis=2)) / 2
            conditional_means[:, rows] += scaled_residuals @ covariance[columns]
        return log_densities, conditional_means

    return evaluate_posteriors


def compute_posteriors(model, data):
    """Return the joint discrete states, and the log-density and conditional means of each row for each joint state.

    The states are a DataFrame with one row per joint state. The log-densities, of the state and the row's observed
    values jointly, have shape (states, rows). The means have shape (states, rows, continuous nodes).
    """
    joint_states = pd.DataFrame([state for state, *_ in iter_mixture_components(model)])
    return joint_states, *make_posterior_function(model, data)(model)


def make_log_likelihood(model, data):
    """Return a function that maps a network with the nodes and states of ``model`` to its likelihood on ``data``."""
    evaluate_posteriors = make_posterior_function(model, data)
    return lambda network: np.logaddexp.reduce(evaluate_posteriors(network)[0], axis=0).sum()


def compute_log_likelihood(model, data):
    return make_log_likelihood(model, data)(model)


def fit_ols(data, v, parents):
    """Return statsmodels' regression of ``v`` on ``parents``, with discrete parents treatment-coded."""
    design = (
        pd.get_dummies(data[list(parents)], prefix_sep="[T.", drop_first=True, dtype=float)
        if len(parents)
        else data[[]]
    )
    design = design.rename(columns=lambda name: f"{name}]" if "[T." in name else name)
    return sm.OLS(data[v], design.assign(Intercept=1.0)).fit()


def make_local_score(data, parameter_penalty, edge_penalty=0.0):
    """Return a function ``(v, parents)`` that scores a family on complete ``data``, using pandas and statsmodels."""
    score_cache = {}
    design_blocks = {u: pd.get_dummies(data[[u]], drop_first=True).to_numpy(dtype=float) for u in data}
    state_counts = {u: data[u].nunique() for u in data if is_discrete(u)}

    def compute_uncached_score(v, parents):
        design_column_counts = [state_counts[u] - 1 if is_discrete(u) else 1 for u in parents]
        if not is_discrete(v):
            # statsmodels' default rcond is so small that nested discrete parents can appear linearly independent.
            design = np.hstack([np.ones((len(data), 1)), *(design_blocks[u] for u in parents)])
            model = sm.OLS(data[v].to_numpy(dtype=float), design)
            coefficients = np.linalg.lstsq(model.exog, model.endog, rcond=1e-10)[0]
            return model.loglike(coefficients) - parameter_penalty * (sum(design_column_counts) + 2)
        if not all(map(is_discrete, parents)):
            return -np.inf
        family_counts, parent_counts = (
            data.groupby([np.zeros(len(data)), *names]).size() for names in ([*parents, v], parents)
        )
        maximized_log_likelihood = family_counts @ np.log(family_counts) - parent_counts @ np.log(parent_counts)
        return maximized_log_likelihood - parameter_penalty * (state_counts[v] - 1) * np.prod(
            np.add(design_column_counts, 1)
        )

    def compute_local_score(v, parents):
        key = v, tuple(sorted(parents))
        if key not in score_cache:
            score_cache[key] = compute_uncached_score(v, list(key[1])) - edge_penalty * len(parents)
        return score_cache[key]

    return compute_local_score


def compute_total_score(local_score, graph):
    return sum(local_score(v, list(graph.predecessors(v))) for v in graph)


def is_valid_mixed_dag(graph):
    """Return True if ``graph`` is acyclic and no discrete node has a continuous parent."""
    return nx.is_directed_acyclic_graph(graph) and all(is_discrete(u) or not is_discrete(v) for u, v in graph.edges())
