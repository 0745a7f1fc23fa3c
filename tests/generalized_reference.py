"""A small generalized linear network, and its density written out with SciPy, independently of the package."""

from itertools import product

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from scipy import special, stats

import pgmpy_lci as lci

GROUPS, FLAGS, GRADES, COLORS = ["a", "b"], ["no", "yes"], [1, 2, 3], ["red", "green", "blue"]
STATES = {"group": GROUPS, "flag": FLAGS, "grade": GRADES, "color": COLORS}
EDGES = [
    *[("group", "x"), ("group", "amount"), ("x", "amount"), ("x", "flag"), ("group", "flag")],
    *[("amount", "grade"), ("flag", "grade"), ("x", "color"), ("grade", "color")],
]
NODES = ["group", "x", "amount", "flag", "grade", "color"]
AMOUNT_SCALE = 2.0


def build_network():
    """Return a network with every distribution and one transform."""
    network = lci.GeneralizedLinearNetwork(transforms={"amount": AMOUNT_SCALE})
    network.add_nodes_from(NODES)
    network.add_edges_from(EDGES)
    strata = {
        "b": lci.ConditionalGaussianCPD("amount", 2, 0.3, {"x": -0.2}),
        "a": lci.ConditionalGaussianCPD("amount", 1, 0.6, {"x": 0.5}),
    }
    grade_effects = {3: [1, -1], 1: [0, 0], 2: [-0.5, 0.5]}
    network.add_cpds(
        TabularCPD("group", 2, [[0.6], [0.4]], state_names={"group": GROUPS}),
        lci.ConditionalGaussianCPD("x", 0, 1, effects={"group": {"a": 0, "b": 1}}),
        lci.StratifiedGaussianCPD("amount", "group", strata),
        lci.LogisticCPD("flag", FLAGS, -0.5, {"x": 1.5}, {"group": {"b": -1, "a": 0}}),
        lci.OrdinalCPD("grade", GRADES, [1, 2.5], {"amount": 1}, {"flag": {"no": 0, "yes": 0.7}}),
        lci.LogisticCPD("color", COLORS, [0.2, -0.3], {"x": [1, -1]}, {"grade": grade_effects}),
    )
    return network


def compute_density(group, x, amount, flag, grade, color):
    """Return the joint density in original units. ``x`` and ``amount`` may be arrays."""
    is_b, transformed_amount = group == "b", np.arcsinh(amount / AMOUNT_SCALE)
    density = (0.4 if is_b else 0.6) * stats.norm.pdf(x, is_b)
    amount_distribution = stats.norm(2 - 0.2 * x, 0.3) if is_b else stats.norm(1 + 0.5 * x, 0.6)
    density = density * amount_distribution.pdf(transformed_amount) / np.sqrt(amount**2 + AMOUNT_SCALE**2)
    density = density * stats.bernoulli.pmf(flag == "yes", special.expit(-0.5 + 1.5 * x - is_b))
    lower, upper = [-np.inf, 1, 2.5, np.inf][grade - 1 : grade + 1]
    latent_distribution = stats.logistic(transformed_amount + 0.7 * (flag == "yes"))
    density = density * (latent_distribution.cdf(upper) - latent_distribution.cdf(lower))
    green_effect, blue_effect = {1: (0, 0), 2: (-0.5, 0.5), 3: (1, -1)}[grade]
    odds = {"red": 1, "green": np.exp(0.2 + x + green_effect), "blue": np.exp(-0.3 - x + blue_effect)}
    return density * odds[color] / sum(odds.values())


def integrate_missing(row, function=lambda completed_row: 1):
    """Return the integral of ``function`` times the density, over the variables that the dict ``row`` lacks."""
    row, volume = dict(row), 1
    if "x" not in row:
        row["x"], volume = np.linspace(-7, 8, 76)[:, None], 0.2
    if "amount" not in row:
        transformed_grid = np.linspace(-6, 9, 151)
        row["amount"] = AMOUNT_SCALE * np.sinh(transformed_grid)
        volume = volume * 0.1 * AMOUNT_SCALE * np.cosh(transformed_grid)
    missing_nodes = [node for node in STATES if node not in row]
    completed_rows = (
        row | dict(zip(missing_nodes, states, strict=True)) for states in product(*map(STATES.get, missing_nodes))
    )
    return sum((function(item) * compute_density(**item) * volume).sum() for item in completed_rows)
