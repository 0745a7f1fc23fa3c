"""Random tables and a brute-force search, for the tests and benchmarks of the generalized search."""

from functools import cache
from itertools import starmap

import numpy as np
import pandas as pd
from scipy import special

import pgmpy_lci as lci
from tests import reference_implementations as oracle

KINDS = ("normal", "skewed", "binary", "ordinal", "nominal")


def generate_mixed_table(column_count, row_count, seed, kinds=KINDS):
    """Return a table from a random sparse DAG with nodes of random ``kinds``, and the DAG's edges."""
    rng, columns, signals, edges = np.random.default_rng(seed), {}, {}, []
    for v in range(column_count):
        name, kind = f"v{v}", rng.choice(kinds)
        parents = [f"v{u}" for u in rng.choice(max(v, 1), min(v, rng.integers(3)), replace=False)]
        edges += [(parent, name) for parent in parents]
        predictor = sum(
            (rng.choice([-1, 1]) * rng.uniform(0.4, 1.2) * signals[u] for u in parents), np.zeros(row_count)
        )
        if kind in ("normal", "skewed"):
            discrete_parents = [signals[u] for u in parents if columns[u].dtype == "category"]
            std = np.exp(0.4 * discrete_parents[0]) if discrete_parents and rng.random() < 0.5 else 1
            values = rng.normal(predictor, std)
            columns[name] = np.exp(values / values.std()) if kind == "skewed" else values
        elif kind == "binary":
            values = rng.binomial(1, special.expit(1.5 * predictor))
            columns[name] = pd.Categorical.from_codes(values, ["no", "yes"])
        elif kind == "ordinal":
            values = np.searchsorted([-1.5, 0, 1.5], rng.logistic(1.5 * predictor))
            columns[name] = pd.Categorical.from_codes(values, ["none", "low", "medium", "high"], ordered=True)
        else:
            values = rng.gumbel(np.outer([0, 1.5, -1], predictor)).argmax(axis=0)
            columns[name] = pd.Categorical.from_codes(values, ["a", "b", "c"])
        signals[name] = (values - values.mean()) / values.std()
    data = pd.DataFrame(columns)
    return data[rng.permutation(data.columns)], edges


def build_family_scorer(data, transforms):
    """Return the BIC of a node given its parents, from the estimator's fit of a graph with only those edges.

    It is −inf if some row observes the node but not a parent.
    """

    @cache
    def score_family(node, parents):
        if data.loc[data[node].notna(), list(parents)].isna().any(axis=None):
            return -np.inf
        graph = oracle.build_dag([(parent, node) for parent in parents], data.columns)
        fit = lci.LCIGeneralizedMLE(transform=transforms).fit(graph, data).fit_result
        v = fit.dag.nodes.index(node)
        return fit.node_log_likelihoods[v] - np.log(len(data)) / 2 * fit.network.models[v].count_parameters()

    return score_family


def find_best_score(nodes, score_family, chains_only=False):
    """Return the best total of ``score_family`` over all posets, or chains, of ``nodes``."""
    names, models = list(nodes), (oracle.enumerate_chains if chains_only else oracle.enumerate_posets)(len(nodes))
    score_indices = cache(lambda v, parents: score_family(names[v], tuple(names[u] for u in parents)))
    return max(sum(starmap(score_indices, oracle.list_families(arcs, len(names)))) for arcs in models)
