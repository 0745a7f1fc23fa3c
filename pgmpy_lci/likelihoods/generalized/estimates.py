"""The covariance of the estimates of a generalized linear network: from the information, and by the sandwich.

A node that is fitted on its own rows is one block of the covariance. The nodes of Monte Carlo EM form one more, whose
observed information comes from Louis's identity. Scores are whitened, so the complete-data information is the identity.

References
----------
Louis (1982), Finding the observed information matrix when using the EM algorithm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows, NodeRows
from pgmpy_lci.cpds.node_model import SummaryTerms
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.inference.importance import ImportanceSampler, Particles
from pgmpy_lci.likelihoods.generalized.fit import GeneralizedFit
from pgmpy_lci.likelihoods.generalized.rows import RowSource, ValueRows, sum_lists
from pgmpy_lci.likelihoods.sandwich import MIN_LEVERAGE_COMPLEMENT

MAX_COUPLED_PARAMETERS = 5_000
_VALUES_PER_BLOCK = 2**20
_MIN_OBSERVED_INFORMATION = 1e-3  # as a fraction; Monte Carlo error can make a smaller one negative
_ESTIMABILITY_TOLERANCE = 1e-6


class CovarianceBlock(NamedTuple):
    """The covariances, dense or sparse, of the summary terms at ``indices``."""

    indices: IndexArray
    normal: Any
    robust: Any = None
    design_effect: Any = 1.0  # the variance caused by unequal sampling weights alone
    df: Any = np.inf  # the effective number of rows that determine each robust variance


@dataclass(frozen=True)
class GeneralizedEstimates:
    fit: GeneralizedFit

    @cached_property
    def terms(self) -> list[SummaryTerms]:
        return [model.build_summary_terms() for model in self.fit.network.models]

    @cached_property
    def estimable_mask(self) -> BoolArray:
        masks = []
        for model, terms in zip(self.fit.network.models, self.terms, strict=True):
            if terms.row_counts is not None:
                masks.append(terms.row_counts > 0)
            else:
                null_norms = np.linalg.norm(terms.jacobian @ model.null_space, axis=1)
                masks.append(null_norms <= _ESTIMABILITY_TOLERANCE * np.linalg.norm(terms.jacobian, axis=1))
        return np.concatenate(masks)

    def compute_normal_blocks(self) -> list[CovarianceBlock]:
        """Return the model-based covariance of a fit that has no coupled nodes."""
        return [CovarianceBlock(self._get_indices([v]), factor @ factor.T) for v, factor in enumerate(self._factors)]

    def compute_blocks(self, dataset: Dataset) -> list[CovarianceBlock]:
        """Return both covariances, from one pass over the training ``dataset``."""
        source, blocks = RowSource.from_dataset(dataset, self.fit.states), []
        if self.fit.coupled_nodes:
            blocks.append(self._compute_coupled_block(source.collect(), dataset))
        nodes = [v for v in range(len(self.terms)) if v not in self.fit.coupled_nodes]
        sums = source.encode(self.fit.network.design)(partial(self._sum_chunk, nodes, dataset.has_sampling_weights))
        for i, v in enumerate(nodes):
            covariance, baseline_sums, fourth_power_sums = sums[3 * i : 3 * i + 3]
            variances, factor = covariance.diagonal(), self._factors[v]
            # For normal errors the fourth moment of a residual is three times its squared variance.
            df = _divide_with_default(3 * variances**2, fourth_power_sums, np.inf)
            design_effect = _divide_with_default(variances, baseline_sums, 1)
            blocks.append(CovarianceBlock(self._get_indices([v]), factor @ factor.T, covariance, design_effect, df))
        return blocks

    @cached_property
    def _factors(self) -> list[Any]:
        """For each node, the matrix that maps a whitened score to the change of its summary terms."""
        pairs = zip(self.fit.network.models, self.terms, strict=True)
        return [terms.jacobian @ model.covariance_factor for model, terms in pairs]

    def _get_indices(self, nodes: Sequence[int]) -> IndexArray:
        offsets = self._offsets
        return np.concatenate([np.arange(offsets[v], offsets[v + 1]) for v in nodes])

    @cached_property
    def _offsets(self) -> IndexArray:
        return np.cumsum([0, *(len(terms.labels) for terms in self.terms)])

    def _sum_chunk(self, nodes: Sequence[int], has_sampling_weights: bool, chunk: DesignRows) -> list[Any]:
        sums = []
        for v in nodes:
            indices = np.flatnonzero(chunk.active_mask[v])
            values_per_row = 1 if sparse.issparse(self._factors[v]) else self.fit.network.models[v].size
            blocks = np.array_split(indices, 1 + len(indices) * values_per_row // _VALUES_PER_BLOCK)
            sums += sum_lists(self._sum_influences(v, has_sampling_weights, NodeRows(chunk, block)) for block in blocks)
        return sums

    def _sum_influences(self, v: int, has_sampling_weights: bool, rows: NodeRows) -> list[Any]:
        """Return the HC2 covariance of the terms of ``v``, their variance at weight 1, and their fourth moments."""
        model, weights = self.fit.network.models[v], rows.weights
        observation_weights = weights if has_sampling_weights else np.ones(len(weights))
        complements = np.maximum(1 - observation_weights * model.compute_leverages(rows), MIN_LEVERAGE_COMPLEMENT)
        influences = self._factors[v] @ (model.covariance_factor.T @ model.compute_scores(rows)) * complements**-0.5
        weighted_influences, squares = influences * np.sqrt(weights * observation_weights), influences**2
        return [
            weighted_influences @ weighted_influences.T,
            squares @ weights,
            squares**2 @ (weights * observation_weights**3),
        ]

    def _compute_coupled_block(self, rows: ValueRows, dataset: Dataset) -> CovarianceBlock:
        network, nodes = self.fit.network, self.fit.coupled_nodes
        if (size := sum(self._factors[v].shape[1] for v in nodes)) > MAX_COUPLED_PARAMETERS:
            raise EstimationError(
                f"Standard errors after Monte Carlo EM are limited to {MAX_COUPLED_PARAMETERS:,} parameters, and this "
                f"fit has {size:,}.",
                "The estimates themselves are in parameters_.",
            )
        information, meat, baseline_meat = np.eye(size), np.zeros((size, size)), np.zeros((size, size))
        sampler = ImportanceSampler(network, network.design.encode(rows.values), "moments", values_per_particle=size)
        with progress.create_bar("Standard errors", len(rows.weights)) as progress_bar:
            for particles in sampler.iter_particles():
                scores, weights = self._compute_whitened_scores(particles), rows.weights[particles.row_indices]
                mean_scores = particles.sum_by_row(scores * particles.probabilities)
                deviations = scores - mean_scores.repeat(particles.counts, axis=1)
                deviations *= np.sqrt(particles.probabilities * weights.repeat(particles.counts))
                information -= deviations @ deviations.T
                baseline_meat += (products := (mean_scores * weights) @ mean_scores.T)
                meat += (mean_scores * weights**2) @ mean_scores.T if dataset.has_sampling_weights else products
                progress_bar.update(len(weights))
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        factor = sparse.block_diag([sparse.coo_array(self._factors[v]) for v in nodes]).toarray()
        bread = (factor @ eigenvectors / eigenvalues.clip(min=_MIN_OBSERVED_INFORMATION)) @ eigenvectors.T
        covariance = bread @ meat @ bread.T
        design_effect = _divide_with_default(covariance.diagonal(), (bread @ baseline_meat * bread).sum(axis=1), 1)
        return CovarianceBlock(self._get_indices(nodes), bread @ factor.T, covariance, design_effect)

    def _compute_whitened_scores(self, particles: Particles) -> FloatArray:
        """Return the scores of the coupled nodes, of shape (parameters, particles). They are 0 where inactive."""
        blocks = []
        for v in self.fit.coupled_nodes:
            model = self.fit.network.models[v]
            indices = np.flatnonzero(particles.rows.active_mask[v] & (particles.probabilities > 0))
            scores = model.covariance_factor.T @ model.compute_scores(NodeRows(particles.rows, indices))
            blocks.append(np.zeros((scores.shape[0], len(particles.probabilities))))
            blocks[-1][:, indices] = scores.toarray() if sparse.issparse(scores) else scores
        return np.vstack(blocks)


def _divide_with_default(numerators: FloatArray, denominators: FloatArray, default: float) -> FloatArray:
    return np.divide(numerators, denominators, out=np.full(len(numerators), float(default)), where=denominators > 0)
