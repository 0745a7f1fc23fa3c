"""The effect of non-normal errors on the mean and variance of a closed-form Gaussian likelihood ratio statistic.

For a node with n rows, k terms under the null and q extra terms, let m = n − k. Row i has leverage 1 − Mᵢ on the null
terms, and additional leverage dᵢ on the extra terms. Its null residual divided by √(RSS·Mᵢ) is uᵢ. The statistic is
approximately |Σ gᵢ|², where gᵢ concatenates, over the nodes, √n·uᵢ times row i of an orthonormal basis of the space
that the extra terms add. So its mean depends on Σ dᵢuᵢ², and its variance on Σ (gᵢ·gⱼ)² over all pairs of rows.

Summing over all pairs is too expensive. Instead the rows are assigned round-robin to buckets, with alternating signs,
and the sum is estimated from the pairs of buckets.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IntArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.row_chunks import RowChunks, sum_arrays
from pgmpy_lci.likelihoods.mixed.least_squares import NodeFit
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.likelihoods.mixed.regressors import RegressionTerms, Regressors
from pgmpy_lci.likelihoods.sandwich import MIN_EM_LEVERAGE_COMPLEMENT, MIN_LEVERAGE_COMPLEMENT
from pgmpy_lci.structure.partitioned_dag import PartitionedDag
from pgmpy_lci.validation.beta_product import BetaProduct

_TARGET_BUCKET_ENTRIES = 2**16  # up to this array size, each row has a separate bucket
_DEFAULT_BUCKET_COUNT, _MIN_BUCKETS = 128, 8
_MAX_BUCKET_ENTRIES = 2**25
_WORK_ARRAY_COUNT = 5
_OUTLIER_MULTIPLIER = 4  # a row is an outlier if its contribution exceeds this multiple of the mean contribution
_MIN_NORMAL_VARIANCE = 1e-6  # below this, single rows determine all extra terms and the variance ratio is undefined
_MIN_UNEXPLAINED_FRACTION = 0.02  # of a node's residual sum of squares, after subtracting what its excess explains


class MomentRatios(NamedTuple):
    """The mean and variance of the statistic, each divided by its value under normal errors."""

    mean: float = 1.0
    variance: float = 1.0


class _NestedGroup(NamedTuple):
    """Nodes whose terms each span the leading vectors of one orthonormal basis."""

    terms: RegressionTerms
    basis: FloatArray  # (1 + levels + parents, rank): the coefficients of each basis vector
    node_indices: list[int]  # indices into the tested nodes
    ranks: IntArray  # (nodes,)

    @property
    def span_mask(self) -> BoolArray:
        """A mask of shape (nodes, rank) of the basis vectors in each node's span."""
        return np.arange(self.basis.shape[1]) < self.ranks[:, None]


class _RowSums(NamedTuple):
    """Mergeable sums over rows, in the notation of the module docstring."""

    row_count: int
    excess: FloatArray  # (tested nodes,): Σ (d − Mq/m)(u² − 1/m)/M, which has mean 0 under normal errors
    squared_leverage: FloatArray  # (tested nodes,): Σ d²
    outlier_variance: float  # Σ (|g|² − outlier threshold)², over the rows that exceed the threshold
    # (buckets, vectors): Σ ±g, on the basis vectors of all null spans, then of all alternative spans
    buckets: FloatArray

    @classmethod
    def merge(cls, chunk_sums: Sequence[_RowSums]) -> _RowSums:
        """Merge consecutive chunks. Each resumes at the next bucket, and the sign alternates after each full round."""
        row_count, buckets = 0, np.zeros(chunk_sums[0].buckets.shape)
        for sums in chunk_sums:
            round_count, start = divmod(row_count, len(buckets))
            sign, remaining_count = (-1) ** round_count, len(buckets) - start
            buckets[start:] += sign * sums.buckets[:remaining_count]
            buckets[:start] -= sign * sums.buckets[remaining_count:]
            row_count += sums.row_count
        values_by_field = list(zip(*chunk_sums, strict=True))
        excess, squared_leverage, outlier_variance = map(sum_arrays, values_by_field[1:-1])
        return cls(row_count, excess, squared_leverage, outlier_variance, buckets)


class _RowPassPlan:
    """The quantities that the pass over the rows needs, precomputed from the sufficient statistics."""

    def __init__(self, null: PartitionedDag, alternative: PartitionedDag, likelihood: MixedLikelihood) -> None:
        groups, cardinalities = likelihood.groups, likelihood.groups.counts.cardinalities
        null_fits, alternative_fits = likelihood.fit_least_squares(null), likelihood.fit_least_squares(alternative)
        self.tested_nodes = [v for v in sorted(null_fits) if alternative_fits[v].rank > null_fits[v].rank]
        self.row_counts = (groups.weights @ groups.continuous_observed_mask)[self.tested_nodes]  # n
        self.residual_dfs = self.row_counts - [null_fits[v].rank for v in self.tested_nodes]  # m
        self.extra_dfs = np.array([alternative_fits[v].rank - null_fits[v].rank for v in self.tested_nodes])  # q
        self._groups_by_model = [
            list(self._iter_nested_groups(*model, cardinalities))
            for model in ((null, null_fits), (alternative, alternative_fits))
        ]

        # One coefficient matrix yields the null residuals of all tested nodes, each divided by its norm.
        continuous_offset = 1 + sum(cardinalities)
        self._all_terms = RegressionTerms(np.arange(sum(cardinalities)), list(range(len(null_fits))))
        self._coefficients = np.zeros((continuous_offset + len(null_fits), len(self.tested_nodes)))
        for column, v in zip(self._coefficients.T, self.tested_nodes, strict=True):
            levels, parents = RegressionTerms.from_node(null, v, cardinalities)
            column[[0, *(1 + levels), *(continuous_offset + u for u in parents)]] = -null_fits[v].coefficients
            column[continuous_offset + v] = 1
            column /= null_fits[v].residual_norm

        # For each model, the index into the tested nodes of each column of the bucket sums.
        self.vector_node_indices = [
            np.array(
                [i for group in nested_groups for i in np.repeat(group.node_indices, group.ranks).tolist()],
                dtype=np.intp,
            )
            for nested_groups in self._groups_by_model
        ]
        self.null_vector_count = len(self.vector_node_indices[0])
        self._vector_count = sum(map(len, self.vector_node_indices))
        row_count = int(groups.weights[groups.continuous_observed_mask.any(axis=1)].sum().round())
        self.bucket_count = min(row_count, _choose_bucket_count(self._vector_count))
        # The scale of each node's term of |g|².
        self.scales = self.row_counts * self.residual_dfs / (self.residual_dfs - self.extra_dfs)
        self._outlier_threshold = _OUTLIER_MULTIPLIER * (self.scales @ (self.extra_dfs / self.residual_dfs)) / row_count
        self._basis_sizes = [group.basis.shape[1] for group in chain(*self._groups_by_model)]
        self.values_per_row = sum(self._basis_sizes) + _WORK_ARRAY_COUNT * len(self.tested_nodes)

    def _iter_nested_groups(
        self, partitioned_dag: PartitionedDag, fits: Mapping[int, NodeFit], cardinalities: Sequence[int]
    ) -> Iterator[_NestedGroup]:
        """Yield the tested nodes, grouped by the orthonormal basis that their ``fits`` share."""
        indices_by_representative: dict[int, list[int]] = {}
        for i, v in enumerate(self.tested_nodes):
            indices_by_representative.setdefault(fits[v].representative, []).append(i)
        for representative, node_indices in indices_by_representative.items():
            ranks = np.array([fits[self.tested_nodes[i]].rank for i in node_indices])
            basis = fits[representative].compute_orthonormal_basis()[:, : ranks.max()]
            terms = RegressionTerms.from_node(partitioned_dag, representative, cardinalities)
            yield _NestedGroup(terms, basis, node_indices, ranks)

    def compute_sums(self, rows: GroupedStatistics) -> _RowSums:
        """Return the sums over one chunk of ``rows``.

        The work arrays have one column per row. They share one buffer, since allocation costs as much as the sums.
        """
        sorted_rows, signs = self._sort_by_bucket(rows)
        regressors = Regressors.from_groups(sorted_rows)
        observed_mask = sorted_rows.continuous_observed_mask.T[self.tested_nodes]
        buffer = np.empty((self.values_per_row, observed_mask.shape[1]))
        blocks = iter(np.split(buffer, np.cumsum(self._basis_sizes)))
        vectors_by_model = [
            [regressors.multiply_design(group.terms, group.basis, next(blocks)) for group in nested_groups]
            for nested_groups in self._groups_by_model
        ]
        # These are M, d, u and u². The first two initially hold the leverages under the null and the alternative.
        work_arrays = next(blocks).reshape(_WORK_ARRAY_COUNT, *observed_mask.shape)
        leverage_complement, extra_leverage, residuals, squared_residuals, scratch = work_arrays
        for leverages, nested_groups, vectors_by_group in zip(
            (leverage_complement, extra_leverage), self._groups_by_model, vectors_by_model, strict=True
        ):
            for group, vectors in zip(nested_groups, vectors_by_group, strict=True):
                leverages[group.node_indices] = group.span_mask.astype(float) @ np.square(vectors)
        extra_leverage -= leverage_complement
        extra_leverage *= observed_mask
        np.subtract(1, leverage_complement, out=leverage_complement)
        np.maximum(leverage_complement, MIN_LEVERAGE_COMPLEMENT, out=leverage_complement)
        regressors.multiply_design(self._all_terms, self._coefficients, residuals)
        residuals /= np.sqrt(leverage_complement, out=scratch)
        residuals *= observed_mask

        np.square(residuals, out=squared_residuals)
        contributions = np.einsum("v,vi,vi->i", self.scales, squared_residuals, extra_leverage)
        outlier_variance = _compute_squared_norm(np.maximum(contributions - self._outlier_threshold, 0))
        squared_leverage = np.einsum("vi,vi->v", extra_leverage, extra_leverage)
        squared_residuals -= 1 / self.residual_dfs[:, None]
        extra_leverage -= np.multiply(leverage_complement, (self.extra_dfs / self.residual_dfs)[:, None], out=scratch)
        extra_leverage *= observed_mask
        squared_residuals /= np.maximum(leverage_complement, MIN_EM_LEVERAGE_COMPLEMENT, out=leverage_complement)
        excess = np.einsum("vi,vi->v", extra_leverage, squared_residuals)

        residuals *= np.outer(np.sqrt(self.scales), signs, out=scratch)
        buckets = self._sum_by_bucket(residuals, vectors_by_model)
        return _RowSums(len(rows.weights), excess, squared_leverage, outlier_variance, buckets)

    def _sort_by_bucket(self, rows: GroupedStatistics) -> tuple[GroupedStatistics, FloatArray]:
        """Return ``rows`` sorted by bucket, and their signs. Rows with no continuous value pad the last round."""
        row_count, round_count = len(rows.weights), -(-len(rows.weights) // self.bucket_count)
        row_indices = np.arange(round_count * self.bucket_count).reshape(round_count, self.bucket_count).T.ravel()
        values = rows.means.T.take(row_indices, axis=1, mode="clip")
        values[:, row_indices >= row_count] = np.nan
        codes = rows.counts.codes.take(row_indices, axis=1, mode="clip")
        return rows.with_rows(codes, values.T), np.tile((-1.0) ** np.arange(round_count), self.bucket_count)

    def _sum_by_bucket(
        self, signed_residuals: FloatArray, vectors_by_model: Sequence[Sequence[FloatArray]]
    ) -> FloatArray:
        """Return Σ ±g over the rows of each bucket, of shape (buckets, vectors)."""

        def split_by_bucket(values: FloatArray) -> FloatArray:
            """Reshape ``values`` from (k, rows) to (buckets, k, rounds)."""
            return values.reshape(len(values), self.bucket_count, values.shape[1] // self.bucket_count).swapaxes(0, 1)

        buckets, start = np.empty((self.bucket_count, self._vector_count)), 0
        for group, vectors in zip(chain(*self._groups_by_model), chain(*vectors_by_model), strict=True):
            products = split_by_bucket(signed_residuals[group.node_indices]) @ split_by_bucket(vectors).mT
            for i, rank in enumerate(group.ranks):
                buckets[:, start : start + rank] = products[:, i, :rank]
                start += rank
        return buckets


def _choose_bucket_count(vector_count: int) -> int:
    max_bucket_count = max(_MAX_BUCKET_ENTRIES // max(vector_count, 1), _MIN_BUCKETS)
    return max(_TARGET_BUCKET_ENTRIES // max(vector_count, 1), min(_DEFAULT_BUCKET_COUNT, max_bucket_count))


@dataclass(frozen=True)
class ResidualSums:
    """The sums over the rows of one dataset, which determine the moment ratios of any set of continuous nodes."""

    _plan: _RowPassPlan
    _sums: _RowSums | None

    @classmethod
    def from_rows(
        cls, null: PartitionedDag, alternative: PartitionedDag, likelihood: MixedLikelihood, row_source: RowChunks
    ) -> ResidualSums:
        """Compute the sums in one pass over ``row_source``, the rows that ``likelihood`` summarizes.

        ``alternative`` must contain every edge of ``null``, and have a closed-form fit.
        """
        plan = _RowPassPlan(null, alternative, likelihood)
        if not plan.tested_nodes:
            return cls(plan, None)
        sums = row_source.summarize(plan.compute_sums, _RowSums.merge, plan.values_per_row, 4 * plan.bucket_count)
        return cls(plan, sums)

    @property
    def row_count(self) -> int:
        return 0 if self._sums is None else self._sums.row_count

    @property
    def outlier_variance(self) -> float:
        """The variance that the statistic would gain if each outlying row were randomly duplicated or dropped."""
        return 0.0 if self._sums is None else self._sums.outlier_variance

    @property
    def leverage_kurtosis(self) -> tuple[float, float]:
        """Σ d² divided by its mean for normal regressors, and a bound on the standard deviation of that ratio.

        It is Mardia's kurtosis of the extra terms. Unlike the residuals, it is not affected by a false null.
        """
        if self._sums is None:
            return 1.0, 0.0
        plan = self._plan
        moments = plan.extra_dfs * (plan.extra_dfs + 2)
        scales = plan.row_counts / (plan.residual_dfs * (plan.residual_dfs + 2))
        std = scales @ np.sqrt(8 * moments / plan.row_counts)
        return float(self._sums.squared_leverage.sum() / (scales @ moments)), float(std / (scales @ moments))

    @property
    def mean_ratio_std(self) -> float:
        """The approximate standard deviation of the mean ratio of all nodes, if all columns are normal."""
        extra_dfs = self._plan.extra_dfs
        return float(2 * np.sqrt((extra_dfs / self._plan.row_counts).sum()) / max(extra_dfs.sum(), 1))

    def compute_ratios(self, nodes: Sequence[int]) -> MomentRatios:
        """Return the moment ratios of the contribution of ``nodes``, which are indices among the continuous nodes."""
        plan, sums, node_mask = self._plan, self._sums, np.isin(self._plan.tested_nodes, nodes)
        if sums is None or not node_mask.any():
            return MomentRatios()
        row_counts = plan.row_counts[node_mask]
        residual_dfs = plan.residual_dfs[node_mask]
        extra_dfs = plan.extra_dfs[node_mask]
        unexplained_fractions = np.maximum(
            1 - sums.excess[node_mask] * residual_dfs / (residual_dfs - extra_dfs), _MIN_UNEXPLAINED_FRACTION
        )
        normal_mean = BetaProduct((residual_dfs - extra_dfs) / 2, extra_dfs / 2, row_counts).mean
        mean_ratio = 1 - row_counts @ np.log(unexplained_fractions) / normal_mean

        buckets_by_model = np.split(sums.buckets, [plan.null_vector_count], axis=1)
        vector_masks = [node_mask[node_indices] for node_indices in plan.vector_node_indices]
        if not node_mask.all():
            buckets_by_model = [
                buckets[:, np.flatnonzero(vector_mask)]
                for buckets, vector_mask in zip(buckets_by_model, vector_masks, strict=True)
            ]
        between_bucket_sum = _sum_between_bucket_products(*buckets_by_model)
        empirical_variance = between_bucket_sum / _compute_between_bucket_fraction(sums.row_count, plan.bucket_count)
        node_variances = np.square(plan.scales / plan.residual_dfs) * (plan.extra_dfs - sums.squared_leverage)
        normal_variance = node_variances[node_mask].sum()
        return MomentRatios(
            float(mean_ratio),
            float(empirical_variance / normal_variance) if normal_variance > _MIN_NORMAL_VARIANCE else 1.0,
        )


def _compute_between_bucket_fraction(row_count: int, bucket_count: int) -> float:
    """Return the fraction of the pairs of rows that are in different buckets."""
    round_count, remainder = divmod(row_count, bucket_count)
    within_pair_count = bucket_count * round_count * (round_count - 1) + 2 * remainder * round_count
    return 1 - within_pair_count / (row_count * (row_count - 1))


def _sum_between_bucket_products(null_buckets: FloatArray, alternative_buckets: FloatArray) -> float:
    """Return the sum of the squared inner products of distinct buckets.

    The products are taken in the orthogonal complement of the null span within the alternative span. Each argument has
    shape (buckets, vectors of that model).
    """
    if len(alternative_buckets) <= null_buckets.shape[1] + alternative_buckets.shape[1]:
        inner_products = alternative_buckets @ alternative_buckets.T - null_buckets @ null_buckets.T
        all_pairs_sum = _compute_squared_norm(inner_products)
    else:
        all_pairs_sum = (
            _compute_squared_norm(alternative_buckets.T @ alternative_buckets)
            - 2 * _compute_squared_norm(alternative_buckets.T @ null_buckets)
            + _compute_squared_norm(null_buckets.T @ null_buckets)
        )
    alternative_diagonal = np.einsum("bj,bj->b", alternative_buckets, alternative_buckets)
    null_diagonal = np.einsum("bj,bj->b", null_buckets, null_buckets)
    return all_pairs_sum - _compute_squared_norm(alternative_diagonal - null_diagonal)


def _compute_squared_norm(values: FloatArray) -> float:
    return float(np.vdot(values, values))
