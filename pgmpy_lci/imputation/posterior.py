"""Sample from the posterior of a Gaussian network's parameters, given data with missing values.

If the likelihood factorizes, the samples are exact and independent. Otherwise they come from one thinned Markov chain
of data augmentation, which starts at the fitted parameters and alternately samples missing values and parameters.

References
----------
Tanner and Wong (1987), The calculation of posterior distributions by data augmentation.
"""

from math import ceil, log

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.imputation.conjugate import RegressionSampler
from pgmpy_lci.imputation.thinning import Thinning
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit
from pgmpy_lci.likelihoods.generalized.incomplete_rows import find_coupled_nodes
from pgmpy_lci.likelihoods.mixed.sampling import CenteredParameters, ContinuousSampler

_MIN_THINNING_INTERVAL, _MAX_THINNING_INTERVAL = 3, 100  # steps between retained samples
# The correlation between consecutive retained samples: the target of the initial interval, and the limit above which
# the interval is doubled. They reduce the variance among 20 samples by 1% and 3%.
_TARGET_CORRELATION, _MAX_CORRELATION = 0.1, 0.2
_MIN_STEP_COUNT = 50


class PosteriorSampler:
    """Sample the parameters of ``fit``, centered like ``groups``."""

    def __init__(self, fit: GaussianFit) -> None:
        has_closed_form = np.ones(len(fit.dag.nodes), dtype=bool)
        has_closed_form[find_coupled_nodes(fit.dag, fit.likelihood.patterns)] = False
        self.is_exact = bool(has_closed_form.all())
        self._fit, self.groups = fit, fit.likelihood.to_grouped_statistics().sort_groups()
        self._regression_sampler = RegressionSampler(fit, self.groups, has_closed_form)

    def sample(self, sample_count: int, rng: np.random.Generator) -> list[StructuralEquations]:
        """Return ``sample_count`` parameter samples: independent if ``is_exact``, and nearly so otherwise."""
        groups = self.groups
        if self.is_exact:
            return [self._regression_sampler.sample(groups.means, rng) for _ in range(sample_count)]
        equations, sampler = self._fit.structural_equations.center_at(groups.center), ContinuousSampler(groups)

        def run_step() -> FloatArray:
            nonlocal equations
            values = sampler.sample_statistics(CenteredParameters.from_equations(equations), groups.counts.codes, rng)
            equations = self._regression_sampler.sample(values, rng)
            return groups.weights @ values[: len(groups.weights)]

        interval = _compute_thinning_interval(self._estimate_autocorrelation_from_patterns())
        thinning = Thinning(interval, _MAX_THINNING_INTERVAL, _MAX_CORRELATION, _MIN_STEP_COUNT)
        return thinning.sample(run_step, lambda: equations, sample_count)

    def _estimate_autocorrelation_from_patterns(self) -> float:
        """Return a heuristic for the chain's autocorrelation.

        It is the largest fraction of rows in which a node, or either endpoint of an edge, is missing.
        """
        observed_mask, weights, dag = self.groups.observed_mask, self.groups.weights, self._fit.dag
        jointly_observed_fractions = (observed_mask.T * weights) @ observed_mask / weights.sum()
        return 1 - min(jointly_observed_fractions[v].take(dag.get_family(v)).min() for v in range(len(dag.nodes)))


def _compute_thinning_interval(autocorrelation: float) -> int:
    """Return the number of steps in which a lag-1 ``autocorrelation`` decays to the target, within the limits."""
    if not 0 < autocorrelation < 1:
        return _MIN_THINNING_INTERVAL if autocorrelation <= 0 else _MAX_THINNING_INTERVAL
    interval = ceil(log(_TARGET_CORRELATION) / log(autocorrelation))
    return min(max(interval, _MIN_THINNING_INTERVAL), _MAX_THINNING_INTERVAL)
