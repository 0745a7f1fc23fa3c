"""Random networks with every distribution, and their conditional distributions by brute force on a grid.

The densities are written out with SciPy, independently of the package. Continuous values are on transformed scales.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial import legendre
from pgmpy.factors.discrete import TabularCPD
from scipy import optimize, special, stats

import pgmpy_lci as lci

STEP = 0.15
GRID = STEP * np.arange(-110, 111)  # the trapezoid rule converges exponentially on these smooth densities
# A hurdle variable takes 0, followed by the points of a Gauss–Legendre rule on its positive values.
HALF_WIDTH, (LEGENDRE_POINTS, LEGENDRE_WEIGHTS) = 8, legendre.leggauss(160)
HURDLE_GRID, HURDLE_WEIGHTS = np.r_[0, HALF_WIDTH * (LEGENDRE_POINTS + 1)], np.r_[1, HALF_WIDTH * LEGENDRE_WEIGHTS]


def draw_terms(rng, parents, states, shape=(), scale=1.0):
    """Return a random intercept, slopes and effects, each with entries of ``shape``."""
    draw = partial(rng.uniform, -scale, scale, shape)
    slopes = {u: draw().tolist() for u in parents if u not in states}
    effects = {u: {state: draw().tolist() for state in states[u]} for u in parents if u in states}
    return draw().tolist(), slopes, effects


def compute_predictor(terms, values):
    """Return the linear predictor, with any outputs on the last axis. ``values`` holds state indices."""
    intercept, slopes, effects = terms
    total = np.array(intercept) + sum(np.multiply.outer(values[u], slope) for u, slope in slopes.items())
    return total + sum(np.array(list(effect.values()))[values[u]] for u, effect in effects.items())


def draw_table(rng, node, parents, states):
    shape = [len(states[u]) for u in parents]
    table = np.moveaxis(rng.dirichlet(np.full(len(states[node]), 0.7), shape), -1, 0)
    names = {u: states[u] for u in (node, *parents)}
    cpd = TabularCPD(node, len(table), table.reshape(len(table), -1), parents, shape, names)
    return cpd, lambda values: table[tuple(values[u] for u in (node, *parents))]


def draw_logistic(rng, node, parents, states):
    shape = (len(states[node]) - 1,) if len(states[node]) > 2 else ()
    terms = draw_terms(rng, parents, states, shape, 2.0)

    def compute_density(values):
        predictors = compute_predictor(terms, values)[... if shape else (..., None)]
        probabilities = special.softmax(np.insert(predictors, 0, 0, axis=-1), axis=-1)
        return (probabilities * np.eye(len(states[node]))[values[node]]).sum(axis=-1)

    return lci.LogisticCPD(node, states[node], *terms), compute_density


def draw_ordinal(rng, node, parents, states):
    _, slopes, effects = draw_terms(rng, parents, states, scale=2.0)
    bounds = np.array([-np.inf, *(np.cumsum(rng.uniform(0.5, 1.5, len(states[node]) - 1)) - 1.5), np.inf])

    def compute_density(values):
        location = compute_predictor((0, slopes, effects), values)
        return special.expit(bounds[values[node] + 1] - location) - special.expit(bounds[values[node]] - location)

    return lci.OrdinalCPD(node, states[node], bounds[1:-1], slopes, effects), compute_density


def draw_gaussian(rng, node, parents, states):
    terms, std = draw_terms(rng, parents, states, scale=0.9), rng.uniform(0.5, 0.9)
    cpd = lci.ConditionalGaussianCPD(node, terms[0], std, *terms[1:])
    return cpd, lambda values: stats.norm.pdf(values[node], compute_predictor(terms, values), std)


def draw_stratified(rng, node, parents, states):
    stratifier = next(u for u in parents if u in states)
    strata = [draw_gaussian(rng, node, [u for u in parents if u != stratifier], states) for _ in states[stratifier]]
    cpd = lci.StratifiedGaussianCPD(
        node, stratifier, dict(zip(states[stratifier], (s[0] for s in strata), strict=True))
    )
    return cpd, lambda values: sum((values[stratifier] == i) * s[1](values) for i, s in enumerate(strata))


def draw_hurdle(rng, node, parents, states):
    logit_terms, terms = draw_terms(rng, parents, states, scale=1.5), draw_terms(rng, parents, states, scale=0.8)
    terms, std = (terms[0] + 1, *terms[1:]), rng.uniform(0.5, 0.9)

    def compute_density(values):
        probability, mean = special.expit(compute_predictor(logit_terms, values)), compute_predictor(terms, values)
        zero_probability = 1 - probability * stats.norm.sf(0, mean, std)
        return np.where(values[node] > 0, probability * stats.norm.pdf(values[node], mean, std), zero_probability)

    logit = lci.LogisticCPD(node, [False, True], *logit_terms)
    return lci.HurdleCPD(node, logit, lci.ConditionalGaussianCPD(node, terms[0], std, *terms[1:])), compute_density


@dataclass
class GridDistribution:
    weights: np.ndarray  # on grid
    scale: float | None
    grid = GRID

    def decode(self, values):
        return values if self.scale is None else self.scale * np.sinh(values)

    def compute_moments(self):
        mean = self.weights @ self.decode(self.grid)
        return mean, np.sqrt(self.weights @ (self.decode(self.grid) - mean) ** 2)

    def compute_cdf_at_quantile(self, probability):
        return probability

    def compute_quantile(self, probability):
        def compute_cdf(value):  # the integral of the density's sinc interpolant
            return self.weights @ (0.5 + special.sici(np.pi * (value - GRID) / STEP)[0] / np.pi)

        return self.decode(optimize.brentq(lambda value: compute_cdf(value) - probability, GRID[0], GRID[-1]))


class HurdleGridDistribution(GridDistribution):
    grid = HURDLE_GRID

    def compute_cdf_at_quantile(self, probability):
        return max(probability, self.weights[0])

    def compute_quantile(self, probability):
        if probability <= self.weights[0]:
            return 0.0
        degrees = np.arange(len(LEGENDRE_POINTS))
        density = self.weights[1:] @ legendre.legvander(LEGENDRE_POINTS, degrees[-1]) * (degrees + 0.5)
        cdf = legendre.Legendre(density).integ(lbnd=-1, k=self.weights[0])
        return self.decode(HALF_WIDTH * (optimize.brentq(cdf - probability, -1, 1) + 1))


class RandomNetwork:
    """A random ``network`` of ``network_class``, with at most three continuous nodes."""

    def __init__(self, network_class, rng, node_count=6, continuous_count=3, hurdle_nodes=""):
        is_generalized, self.nodes = network_class is lci.GeneralizedLinearNetwork, list("abcdef"[:node_count])
        order = rng.permutation(self.nodes).tolist()
        discrete_nodes = (self.nodes if is_generalized else order)[: node_count - continuous_count]
        self.states = {node: [f"{node}{i}" for i in range(rng.integers(2, 5))] for node in discrete_nodes}
        self.network, self.densities, self.parents, self.scales = network_class(), {}, {}, {}
        self.hurdle_nodes = set(hurdle_nodes)
        self.network.add_nodes_from(self.nodes)
        for i, node in enumerate(order):
            self.parents[node] = parents = [u for u in order[:i] if rng.random() < 0.55]
            discrete_count = sum(u in self.states for u in parents)
            if node in self.states:
                draws = [draw_table] * (discrete_count == len(parents))
                draws += [draw_logistic, draw_ordinal] * is_generalized
            else:
                draws = [draw_gaussian] + [draw_stratified] * (is_generalized and discrete_count > 0)
                draws = [draw_hurdle] if node in self.hurdle_nodes else draws
                if is_generalized and rng.random() < 0.3:
                    self.scales[node] = self.network.transforms[node] = rng.uniform(0.5, 3)
            cpd, self.densities[node] = draws[rng.integers(len(draws))](rng, node, parents, self.states)
            self.network.add_edges_from((u, node) for u in parents)
            self.network.add_cpds(cpd)

    def count_grid_axes(self, known_nodes):
        """Return the largest number of unknown continuous nodes in a family."""
        return max(len({v, *parents} - {*self.states, *known_nodes}) for v, parents in self.parents.items())

    def compute_marginal(self, variable, evidence, do=()):
        """Return the probabilities of the states of ``variable``, or its ``GridDistribution``."""
        weights = self.integrate_density(variable, evidence, dict(do))
        weights = weights / weights.sum()
        distribution_class = HurdleGridDistribution if variable in self.hurdle_nodes else GridDistribution
        return weights if variable in self.states else distribution_class(weights, self.scales.get(variable))

    def integrate_density(self, variable, evidence, do):
        """Return the joint density of ``evidence`` and each value of ``variable``, or "", on transformed scales."""
        axes, volumes = {}, {}
        for node in self.nodes:
            if (value := (evidence | do).get(node)) is not None and node in self.states:
                axes[node] = np.array([self.states[node].index(value)])
            elif value is not None:
                axes[node] = np.array([np.arcsinh(value / self.scales[node]) if node in self.scales else value])
            elif node in self.states:
                axes[node] = np.arange(len(self.states[node]))
            else:
                axes[node], volumes[node] = (HURDLE_GRID, HURDLE_WEIGHTS) if node in self.hurdle_nodes else (GRID, STEP)
        families = [[node, *self.parents[node]] for node in self.nodes if node not in do]
        factors = [
            (
                self.densities[v](dict(zip([v, *us], np.ix_(*map(axes.get, [v, *us])), strict=True))).T
                * volumes.get(v, 1)
            ).T
            for v, *us in families
        ]
        return np.einsum(f"{','.join(map(''.join, families))}->{variable}", *factors, optimize=("greedy", 10**8))

    def is_exact(self, variable, known_nodes, do=()):
        """Return True if the manual promises an exact result: no relevant logit has an unknown continuous parent."""
        graph = self.network.do(list(do))
        ancestors = graph.get_ancestors([variable, *known_nodes])
        families = [{v, *graph.predecessors(v)} - set(known_nodes) for v in ancestors]
        component = {variable}
        for _ in self.nodes:
            component = component.union(*(family for family in families if family & component))
        logit_nodes = ancestors & {*self.states, *self.hurdle_nodes}
        logit_parents = {u for v in logit_nodes for u in graph.predecessors(v)} - self.states.keys()
        return len(component) == 1 or not component & (logit_parents | self.hurdle_nodes)
