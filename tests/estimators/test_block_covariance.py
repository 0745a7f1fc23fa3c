"""Submatrices of a block-diagonal covariance."""

import numpy as np
import pytest
from scipy import linalg, sparse

import pgmpy_lci as lci
from pgmpy_lci.estimators import summary as summaries
from pgmpy_lci.estimators.block_covariance import BlockCovariance
from tests.selection.generalized_data import generate_mixed_table


def test_submatrix_equals_that_of_the_dense_matrix(rng):
    blocks, order = [rng.normal(size=(size, size)) for size in (3, 1, 4)], rng.permutation(8)
    expected = np.zeros((8, 8))
    expected[np.ix_(order, order)] = linalg.block_diag(*blocks)
    covariance = BlockCovariance(np.split(order, [3, 4]), [*blocks[:2], sparse.coo_array(blocks[2])])
    np.testing.assert_array_equal(covariance(), expected)
    indices = rng.permutation(8)[:5]
    np.testing.assert_array_equal(covariance.take_submatrix(indices), expected[np.ix_(indices, indices)])


def test_generalized_wald_test_is_exempt_from_the_limit_on_the_covariance(monkeypatch):
    data = generate_mixed_table(4, 200, 0, ["normal"])[0]
    summary = lci.TOCIGeneralizedMLE().fit(lci.Chain([["v3"], ["v1", "v0"], ["v2"]]), data).summary()
    terms = [("v2", "v3"), ("v0", "v3"), ("v2", "v1")]
    with monkeypatch.context() as patch:
        patch.setattr(summaries, "MAX_COVARIANCE_ESTIMATES", 3)
        statistic = summary.test_terms(terms).statistic
        with pytest.raises(lci.EstimationError, match="limited to 3 estimates"):
            summary.covariance  # noqa: B018
    estimates, covariance = summary.table.estimate.loc[terms], summary.covariance.loc[terms, terms]
    assert statistic == pytest.approx(estimates @ np.linalg.solve(covariance, estimates) / 3)
