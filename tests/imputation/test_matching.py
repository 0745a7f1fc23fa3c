import numpy as np
import pytest

from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.data.value_matrix import to_value_matrix
from pgmpy_lci.imputation.gaussian_engine import compute_conditional_slopes
from pgmpy_lci.imputation.matching import match_donors, sample_neighbors
from pgmpy_lci.imputation.network_matching import compute_conditional_means
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from tests import generalized_reference as reference


@pytest.mark.parametrize("candidate_count", [1, 3, 5, 6, 40])
def test_neighbors_are_exactly_the_five_nearest(rng, candidate_count):
    candidates = 1e9 + rng.normal(size=candidate_count)
    for query in 1e9 + 2 * rng.normal(size=30):
        nearest_indices = np.argsort(abs(candidates - query))[:5]
        assert set(sample_neighbors(candidates, np.full(200, query), rng)) == set(nearest_indices)


def test_matching_samples_all_tied_donors_with_bootstrap_variance(rng):
    values, predictions = rng.normal(size=60), np.repeat([0.0, 7.0], 30) + rng.normal(0, 1e-15, 60)
    donor_indices = np.array([match_donors(predictions, np.full(2000, 0.1), rng) for _ in range(400)])
    assert set(donor_indices.ravel()) == set(range(30))
    assert values[donor_indices].mean(axis=1).std() == pytest.approx(values[:30].std() / np.sqrt(30), rel=0.15)


def test_donors_are_sampled_in_proportion_to_their_weights(rng):
    weights = np.tile([1.0, 3.0], 2_000)
    assert (match_donors(np.zeros(4_000), np.zeros(20_000), rng, weights) % 2).mean() == pytest.approx(0.75, abs=0.02)


def test_gaussian_slopes_regress_on_all_other_columns(rng):
    matrix, others = np.tril(rng.uniform(0.5, 1, (4, 4))), [0, 2, 3]
    covariance = np.linalg.inv(matrix.T @ matrix)
    expected = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, 1])
    slopes = compute_conditional_slopes(StructuralEquations(matrix, np.zeros(4)), 1)
    np.testing.assert_allclose(slopes, np.insert(expected, 1, 0))


def test_network_prediction_counts_continuous_and_discrete_children():
    network = reference.build_network()
    model, data, v = network.build_model(), network.simulate(10, seed=0), reference.NODES.index("x")
    rows = DesignRows.from_observed(model.design, model.design.encode(to_value_matrix(data, model.states)), np.ones(10))
    expected = [
        reference.integrate_missing(row, lambda completed_row: completed_row["x"]) / reference.integrate_missing(row)
        for row in data.drop(columns="x").to_dict("records")
    ]
    np.testing.assert_allclose(
        compute_conditional_means(model, v, model.dag.children[v], rows, model.coefficient_matrix @ rows.matrix),
        expected,
        atol=0.03,
    )
