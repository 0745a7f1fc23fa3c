"""The observed information of discrete EM, against finite differences of its gradient."""

import numpy as np
import pytest

from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.likelihoods.discrete import elimination
from pgmpy_lci.likelihoods.discrete import em as em_module
from pgmpy_lci.likelihoods.discrete.em import DiscreteEM
from pgmpy_lci.likelihoods.information import invert_observed_information
from pgmpy_lci.structure.dag import Dag
from tests import reference_implementations as oracle
from tests.generators import make_random_discrete_network, sample_network


@pytest.mark.parametrize(
    ("equivalent_sample_size", "min_dense_fraction", "tolerance"),
    # Without a prior some probabilities are 0, and finite differences are less accurate.
    [(0, 0.3, 0.03), (5, 0, 1e-4), (5, 0.3, 1e-4), (5, 1, 1e-4)],
)
def test_information_matches_finite_differences_in_one_e_step(
    rng, monkeypatch, equivalent_sample_size, min_dense_fraction, tolerance
):
    monkeypatch.setattr(elimination, "_MIN_DENSE_FRACTION", min_dense_fraction)
    monkeypatch.setattr(elimination, "_DENSE_CHUNK_ROWS", 7)
    network = make_random_discrete_network(oracle.build_dag(["ab", "ac", "bd", "cd", "de"]), rng)
    data = sample_network(network, 3000, rng)[list("abcde")].astype("category")
    counts = Counts.from_dataset(Dataset(data.mask(rng.random(data.shape) < 0.3)))
    em = DiscreteEM(Dag.from_parents("abcde", [[], [0], [0], [1, 2], [3]]), counts, equivalent_sample_size)
    parameter_vector = em.maximize_likelihood(approximate=False)[0]
    with monkeypatch.context() as patch:  # omit the argument ``compute_information``
        patch.setattr(em_module, "invert_observed_information", lambda *args: invert_observed_information(*args[:-1]))
        expected = em.compute_uncertainty(parameter_vector).compute_covariance()

    e_step_arguments, run_e_step = [], em.run_e_step
    monkeypatch.setattr(em, "run_e_step", lambda vector: e_step_arguments.append(vector) or run_e_step(vector))
    actual = em.compute_uncertainty(parameter_vector).compute_covariance()
    assert len(e_step_arguments) == 1
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-5 * tolerance)
