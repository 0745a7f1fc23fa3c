"""Seeded datasets that satisfy their DAG, with errors that need not be normal. Columns are in topological order."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from tests.reference_implementations import build_dag


class Scenario(NamedTuple):
    graph: object
    data: pd.DataFrame
    slopes: np.ndarray  # [u, v] for the edge u → v


def sample_rare_binary_errors(rng, shape):
    """Return standardized Bernoulli(0.05) errors, resampled until the columns are linearly independent."""
    while True:
        indicators = rng.random(shape) < 0.05
        for column in indicators.T:
            while not column.any():
                column[:] = rng.random(len(column)) < 0.05
        if np.linalg.matrix_rank(indicators - indicators.mean(axis=0)) == shape[1]:
            return (indicators - 0.05) / np.sqrt(0.05 * 0.95)


def sample_heteroscedastic_errors(rng, shape):
    """Return normal errors in which the variance of every later column depends on the first column."""
    errors = rng.standard_normal(shape)
    errors[:, 1:] *= np.exp(0.4 * errors[:, :1] - 0.16)
    return errors


ERRORS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "lognormal": lambda rng, shape: (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e),
    "t₃": lambda rng, shape: rng.standard_t(3, shape) / np.sqrt(3),
    "rare ones": sample_rare_binary_errors,
    "unequal variances": sample_heteroscedastic_errors,
    "joint t₅": lambda rng, shape: rng.standard_normal(shape) * np.sqrt(3 / rng.chisquare(5, (shape[0], 1))),
}


def make_edges(topology, node_count, rng):
    """Return the edges of a DAG on ``range(node_count)``.

    ``topology`` is "sparse" (up to two parents per node), "chain" (layers of three nodes) or "one" (all edges but one).
    """
    pairs = list(combinations(range(node_count), 2))
    if topology == "chain":
        return [(u, v) for u, v in pairs if u // 3 < v // 3]
    if topology == "one":
        return pairs[:-1]
    edges = [(int(u), v) for v in range(node_count) for u in rng.permutation(v)[: rng.integers(3)]]
    return edges if len(edges) < len(pairs) else edges[:-1]


def build_scenario(edges, values, slopes):
    names = [f"x{j}" for j in range(values.shape[1])]
    graph = build_dag([(names[u], names[v]) for u, v in edges], names)
    return Scenario(graph, pd.DataFrame(values, columns=names), slopes)


def simulate_scenario(rng, error_distribution, row_count, node_count, topology="sparse", extra_slope=0.0):
    """Return a random linear scenario. ``extra_slope`` is the slope of an additional edge that its graph omits."""
    edges, slopes = make_edges(topology, node_count, rng), np.zeros((node_count, node_count))
    for u, v in edges:
        slopes[u, v] = rng.uniform(0.3, 0.8) * rng.choice([-1, 1])
    slopes /= np.sqrt(np.count_nonzero(slopes, axis=0).clip(1))
    noise = ERRORS[error_distribution](rng, (row_count, node_count))
    if extra_slope:
        u, v = rng.choice(sorted(set(combinations(range(node_count), 2)) - set(edges)))
        noise[:, v] += extra_slope * noise[:, u]
    return build_scenario(edges, noise @ np.linalg.inv(np.eye(node_count) - slopes), slopes)


def resample_scenario(rng, frame, row_count, topology="sparse"):
    """Resample ``frame`` after transforming its covariance to that of a fitted DAG (Bollen and Stine, 1992)."""
    values = np.asarray((frame - frame.mean()) / frame.std(ddof=0))
    node_count, correlation = values.shape[1], np.corrcoef(values.T)
    edges, slopes = make_edges(topology, node_count, rng), np.zeros((node_count, node_count))
    for v in range(node_count):
        parents = [u for u, child in edges if child == v]
        slopes[parents, v] = np.linalg.solve(correlation[np.ix_(parents, parents)], correlation[parents, v])
    loadings = np.sqrt(1 - (slopes * correlation).sum(axis=0))[:, None] * np.linalg.inv(np.eye(node_count) - slopes)
    transformed_values = values @ np.linalg.solve(linalg.sqrtm(correlation), linalg.sqrtm(loadings.T @ loadings))
    return build_scenario(edges, transformed_values[rng.integers(len(values), size=row_count)], slopes)


def add_missing_values(data, rng, at_random=True, missing_rate=0.15):
    """Return ``data`` with missing values in all columns but the second and the last.

    If ``at_random``, the missingness probability depends on those two columns (MAR). Otherwise it is constant (MCAR).
    """
    missing_probabilities = np.full(data.shape, float(missing_rate))
    if at_random:
        for j, predictor_index in enumerate((1, -1)):
            is_high = data.iloc[:, predictor_index] > data.iloc[:, predictor_index].median()
            missing_probabilities[:, j::2] *= np.where(is_high, 1.8, 0.2)[:, None]
    missing_probabilities[:, [1, -1]] = 0
    return data.mask(rng.random(data.shape) < missing_probabilities)


def simulate_grouped_scenario(rng, error_distribution, row_count, level_count, std_ratio=1.0):
    """Return a scenario with six continuous columns and a discrete column "group" that is a parent of "x0".

    At the first level of "group", all errors are multiplied by ``std_ratio``.
    """
    graph, data, slopes = simulate_scenario(rng, error_distribution, row_count, 6)
    level_codes = rng.permutation(row_count) % level_count
    data = data.mul(np.where(level_codes == 0, std_ratio, 1), axis=0)
    data += np.outer(rng.normal(size=level_count)[level_codes], np.linalg.inv(np.eye(6) - slopes)[0])
    return Scenario(
        build_dag([("group", "x0"), *graph.edges()], [*data, "group"]),
        data.assign(group=pd.Categorical(level_codes)),
        slopes,
    )
