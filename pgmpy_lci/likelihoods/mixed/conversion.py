"""Conversion of any fit to a ``MixedFit``, so that one second pass over the rows serves all data types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgmpy_lci._types import DataType, get_by_data_type
from pgmpy_lci.likelihoods.base import Fit
from pgmpy_lci.likelihoods.discrete.fit import DiscreteFit
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit
from pgmpy_lci.likelihoods.mixed.fit import MixedFit
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood


def to_mixed_fit(fit: Fit) -> MixedFit:
    return get_by_data_type(_CONVERTERS, fit.likelihood.data_type)(fit)


def _convert_gaussian_fit(fit: GaussianFit) -> MixedFit:
    likelihood = MixedLikelihood(fit.likelihood.to_grouped_statistics())
    empty_dag = fit.dag.build_subgraph([])
    empty_discrete_fit = DiscreteFit(likelihood.discrete_likelihood, empty_dag, [], 0.0, family_counts=[])
    effects = np.zeros((0, len(fit.regressions)))
    return MixedFit(
        likelihood,
        fit.dag,
        empty_discrete_fit,
        fit.regressions,
        effects,
        fit.log_likelihood,
        fit.n_iter,
        fit.is_factorized,
        fit.mle_regressions,
    )


def _convert_discrete_fit(fit: DiscreteFit) -> MixedFit:
    likelihood = MixedLikelihood(
        fit.likelihood.to_grouped_statistics(), fit.likelihood.equivalent_sample_size, fit.likelihood.declared_states
    )
    effects = np.zeros((sum(fit.likelihood.counts.cardinalities), 0))
    return MixedFit(likelihood, fit.dag, fit, [], effects, fit.log_likelihood, fit.n_iter, fit.is_factorized)


_CONVERTERS: dict[DataType, Callable[[Any], MixedFit]] = {
    "gaussian": _convert_gaussian_fit,
    "discrete": _convert_discrete_fit,
    "mixed": lambda fit: fit,
}
