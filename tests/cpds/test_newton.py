"""Newton's method from a poor start, against the unpenalized fit of statsmodels."""

from dataclasses import replace

import numpy as np
import statsmodels.api as sm
from scipy import special

from pgmpy_lci.cpds.design import Design, Encoding
from pgmpy_lci.cpds.logistic import LogisticModel
from pgmpy_lci.cpds.node_model import Family
from pgmpy_lci.likelihoods.generalized.node_fitting import fit_models
from pgmpy_lci.likelihoods.generalized.rows import ValueRows, encode_chunks


def test_approximate_refit_replaces_stale_information_after_rejected_steps(rng):
    """Each factor makes another number of steps be halved, so one of them rejects every pass that is due to refresh."""
    x = rng.normal(size=(2_000, 8))
    y = rng.binomial(1, special.expit(x[:, 0])).astype(float)
    encodings = [
        *map(Encoding, range(8)),
        Encoding("y", [0, 1], np.bincount(y.astype(int)) / 2_000, observed_count=2e3),
    ]
    design = Design(encodings)
    sum_over_chunks = encode_chunks(design, [ValueRows.from_values(np.vstack([x.T, y]))])
    (fit,) = fit_models([LogisticModel(Family(design, 8, range(8)))], sum_over_chunks)
    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=False)
    for inflation in 2 ** np.arange(2, 5, 0.125):
        scales = np.r_[inflation, np.full(8, 0.2)]
        stale_information = fit.covariance_factor * scales, fit.null_space
        start = replace(fit, parameters=fit.parameters + 0.3, information_inverse=stale_information)
        pass_counts = []

        def count_passes(function, pass_counts=pass_counts):
            pass_counts.append(1)
            return sum_over_chunks(function)

        (refit,) = fit_models([start], count_passes, is_approximate=True)
        assert (abs(refit.parameters - expected.params) < 2 * expected.bse).all()
        assert len(pass_counts) < 25
