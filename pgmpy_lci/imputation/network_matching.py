"""Predictive mean matching under a generalized linear network.

The prediction of a column counts all its children: the discrete ones by Gauss–Hermite quadrature, and also those that
were only sampled forward. Omitting either would shrink their association with it.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import blas

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.cpds.least_squares import NormalModel
from pgmpy_lci.imputation.engine import MissingValues
from pgmpy_lci.imputation.matching import count_matching_rounds, match_donors, sample_neighbors
from pgmpy_lci.inference.gibbs import ChainedRows
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.likelihoods.generalized.rows import ValueRows

_POINTS, _POINT_WEIGHTS = (array[:, None] for array in np.polynomial.hermite_e.hermegauss(4))


class NetworkMatcher:
    """Replace the sampled continuous values of ``recipients`` with observed values of ``donors``.

    The two may be the same object. ``donor_rows`` has the donors in original units. A column with fewer than
    ``min_donor_count`` donors keeps its sampled values.
    """

    def __init__(
        self,
        donors: ChainedRows,
        donor_rows: ValueRows,
        recipients: ChainedRows,
        identity_targets: Collection[int],
        min_donor_count: int,
    ) -> None:
        self._donors, self._recipients, self._identity_targets = donors, recipients, identity_targets
        is_matched = ~recipients.design.discrete_mask & ((~donors.missing_mask).sum(axis=1) >= min_donor_count)
        nodes = [v for v in recipients.incomplete_nodes if is_matched[v] and v not in identity_targets]
        self._donor_indices = {v: np.flatnonzero(~donors.missing_mask[v]) for v in nodes}
        self._donor_values = {v: donor_rows.values[v, indices] for v, indices in self._donor_indices.items()}
        self._weights = None if (donor_rows.weights == 1).all() else donor_rows.weights
        self._nodes = count_matching_rounds(self._donor_values.values()) * nodes

    def match(self, network: NetworkModel, rng: np.random.Generator) -> MissingValues:
        """Match each column in turn, in place. Return the matched values, exactly as the donors observe them."""
        matched_values, coefficients = {}, network.coefficient_matrix
        predictors = {
            chains: [coefficients @ rows.matrix for rows in chains.chunks]
            for chains in dict.fromkeys([self._donors, self._recipients] if self._nodes else ())
        }
        for v in self._nodes:
            children = [child for child in network.dag.children[v] if child not in self._identity_targets]
            compute_means = partial(compute_conditional_means, network, v, children)
            means = {
                chains: np.concatenate(list(map(compute_means, chains.chunks, chunk_predictors, strict=True)))
                for chains, chunk_predictors in predictors.items()
            }
            donor_means, recipient_means = means[self._donors], means[self._recipients]
            indices, missing_mask = self._donor_indices[v], self._recipients.missing_mask[v]
            weights = None if self._weights is None else self._weights[indices]
            matches = match_donors(donor_means[indices], recipient_means[missing_mask], rng, weights)
            values, encoding = self._donor_values[v][matches], network.design.encodings[v]
            # A value that an observed target constrains must stay near its sample.
            targets = [child for child in network.dag.children[v] if child in self._identity_targets]
            if (is_constrained := ~self._recipients.missing_mask[targets].all(axis=0)[missing_mask]).any():
                samples = encoding.decode(self._recipients.get_column(v)[is_constrained])
                values[is_constrained] = self._donor_values[v][sample_neighbors(self._donor_values[v], samples, rng)]
            previous_values = [rows.values[v].copy() for rows in self._recipients.chunks]
            self._recipients.set_column(v, encoding.encode(values))
            chunks = zip(self._recipients.chunks, predictors[self._recipients], previous_values, strict=True)
            slopes = coefficients[:, network.design.blocks[v].start]
            for rows, chunk_predictors, previous_column in chunks:  # a rank-one update, in place
                blas.dger(1, rows.values[v] - previous_column, slopes, a=chunk_predictors.T, overwrite_a=True)
            matched_values[v] = values
        return matched_values


def compute_conditional_means(
    network: NetworkModel, v: int, children: Sequence[int], rows: DesignRows, predictors: FloatArray
) -> FloatArray:
    """Return the mean of the continuous node ``v`` in each of ``rows``, given its parents and ``children``.

    ``predictors`` has the outputs of all nodes.
    """
    values, slopes = rows.values[v], network.coefficient_matrix[:, network.design.blocks[v].start]
    mean, std = cast(NormalModel, network.models[v]).get_moments(predictors[network.output_slices[v]])
    precision = std**-2.0
    gradient, discrete_children = (mean - values) * precision, []
    for child in children:
        model, child_outputs = network.models[child], network.output_slices[child]
        if isinstance(model, NormalModel):
            mean, std = model.get_moments(predictors[child_outputs])
            scaled_slope = slopes[child_outputs][model.get_indices(predictors[child_outputs])[0]] / std
            precision = precision + scaled_slope**2
            gradient += (rows.values[child] - mean) * (scaled_slope / std)
        else:
            discrete_children.append(child)
    shifts = gradient / precision
    if discrete_children:
        candidates = shifts + _POINTS * precision**-0.5
        log_weights = np.log(_POINT_WEIGHTS)
        for child in discrete_children:
            child_outputs = network.output_slices[child]
            candidate_predictors = predictors[child_outputs, None] + slopes[child_outputs, None, None] * candidates
            log_weights = log_weights + network.models[child].compute_log_density(
                candidate_predictors, rows.values[child]
            )
        weights = np.exp(log_weights - log_weights.max(axis=0))
        shifts = (weights * candidates).sum(axis=0) / weights.sum(axis=0)
    return values + shifts
