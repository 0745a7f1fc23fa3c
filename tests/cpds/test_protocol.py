"""The properties that every registered CPD class must have, and a custom distribution in a network."""

import json
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

import pgmpy_lci as lci
from pgmpy_lci.cpds.conditional_gaussian import GaussianModel
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.cpds.registry import CPD_CLASSES, get_model_classes, wrap_cpd
from pgmpy_lci.json_fields import JsonField
from tests import generalized_reference as reference

DISTRIBUTIONS = [
    ("group", "table"),
    ("x", "gaussian"),
    ("amount", "heteroscedastic"),
    ("amount", "stratified"),
    ("amount", "hurdle"),
    ("flag", "logistic"),
    ("grade", "ordinal"),
    ("color", "logistic"),
]


def fit_node(node, distribution, row_count):
    """Return the fitted model of ``node``, and its encoded training rows."""
    data = reference.build_network().simulate(row_count, seed=0)
    if distribution == "hurdle":
        data["amount"] = data.amount.clip(lower=0) * (np.random.default_rng(0).logistic(size=row_count) < data.x + 1)
    estimator = lci.LCIGeneralizedMLE({node: distribution}, {"amount": reference.AMOUNT_SCALE}, penalty=0)
    network = estimator.fit(lci.GeneralizedLinearNetwork(reference.EDGES), data).fit_result.network
    values = np.array([data[name].cat.codes if name in reference.STATES else data[name] for name in network.dag.nodes])
    rows = DesignRows.from_observed(network.design, network.design.encode(values), np.ones(row_count))
    return network.models[network.dag.nodes.index(node)], rows


def test_every_distribution_is_covered():
    assert {distribution for _, distribution in DISTRIBUTIONS} == set(get_model_classes())


@pytest.mark.parametrize(("node", "distribution"), DISTRIBUTIONS)
def test_scores_equal_numerical_gradient(node, distribution):
    model, rows = fit_node(node, distribution, 200)

    def compute_log_densities(parameters):
        moved_model = replace(model, parameters=parameters)
        predictors = moved_model.coefficients @ rows.matrix[model.regressors.columns]
        return moved_model.compute_log_density(predictors, rows.values[model.family.node])

    steps = 1e-6 * np.eye(model.size)
    expected = [
        compute_log_densities(model.parameters + s) - compute_log_densities(model.parameters - s) for s in steps
    ]
    scores = np.eye(model.size) @ model.compute_scores(rows.select_active(model.family.node))
    np.testing.assert_allclose(scores, np.array(expected) / 2e-6, atol=1e-6)
    assert compute_log_densities(model.parameters).sum() == pytest.approx(model.log_likelihood)


@pytest.mark.parametrize(("node", "distribution"), DISTRIBUTIONS)
def test_posterior_samples_have_the_sampling_covariance(node, distribution, rng):
    model, rows = fit_node(node, distribution, 3_000)
    factor = np.eye(model.size) @ model.covariance_factor
    influences = factor @ factor.T @ model.compute_scores(rows.select_active(model.family.node))
    samples = np.array([model.sample_parameters(rng).parameters for _ in range(1_000)])
    np.testing.assert_allclose(samples.std(axis=0), np.linalg.norm(factor, axis=1), rtol=0.1)
    if distribution not in ("heteroscedastic", "hurdle"):  # they lack the reference's interaction
        np.testing.assert_allclose(samples.std(axis=0), np.linalg.norm(influences, axis=1), rtol=0.15)


@pytest.mark.parametrize("node", reference.NODES)
def test_dict_round_trip_with_reversed_parents_preserves_density(node):
    network = reference.build_network()
    data, cpd = network.simulate(20, seed=0), wrap_cpd(network.get_cpds(node))
    expected, parents = network.log_likelihood(data), cpd.variables[:0:-1]
    entry = JsonField(json.loads(json.dumps(cpd.to_dict(parents, network.states))))
    network.add_cpds(type(cpd).from_dict(entry, [node, *parents], network.states).unwrap())
    assert network.log_likelihood(data) == pytest.approx(expected, rel=1e-12)


@dataclass(frozen=True, eq=False)
class UnitVarianceModel(GaussianModel):
    name: ClassVar = "unit variance"

    def to_cpd(self):
        return UnitVarianceCPD(**vars(super().to_cpd()) | {"std": 1.0})


@dataclass
class UnitVarianceCPD(lci.ConditionalGaussianCPD):
    json_name: ClassVar = "unit variance"
    model_classes: ClassVar = (UnitVarianceModel,)


def test_registered_distribution_is_fitted_saved_and_loaded(request, tmp_path):
    data = reference.build_network().simulate(200, seed=0)
    CPD_CLASSES.insert(0, UnitVarianceCPD)
    request.addfinalizer(lambda: CPD_CLASSES.remove(UnitVarianceCPD))
    estimator = lci.LCIGeneralizedMLE({"amount": "unit variance"}, transform=False)
    network = lci.GeneralizedLinearNetwork([("x", "amount")]).fit(data, estimator)
    network.save(tmp_path / "network.json")
    loaded_network = lci.load_network(tmp_path / "network.json")
    assert loaded_network == network
    assert type(loaded_network.get_cpds("amount")) is UnitVarianceCPD
    assert loaded_network.simulate(10_000, do={"x": 0}, seed=0).amount.std() == pytest.approx(1, abs=0.03)
