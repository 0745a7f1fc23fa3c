"""Correct a Gaussian likelihood ratio statistic for non-normal errors, by converting it to the normal-theory scale.

References
----------
Wilson and Hilferty (1931), The distribution of chi-square.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.row_chunks import RowChunks
from pgmpy_lci.likelihoods.mixed.distribution import ConditionalGaussian
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag
from pgmpy_lci.validation.moment_ratios import MomentRatios, ResidualSums
from pgmpy_lci.validation.simulation import (
    aggregate_rows,
    build_template_rows,
    mask_continuous_values,
    sample_continuous_values,
)

_REFERENCE_DATASET_COUNT = 5
_MAX_REFERENCE_ROWS, _REFERENCE_ROWS_PER_TERM = 20_000, 20  # a model with many terms raises the row limit
_MIN_RATIO = 0.5
_MIN_REFERENCE_RATIO = 0.01  # a ratio is uninformative if missingness alone reduces it below this

# These were chosen by simulation, on real datasets that were transformed to satisfy a model and then resampled.
_MAX_OUTLIER_RATIO, _MAX_MEAN_RATIO = 0.1, 1.15  # the p-value is conservative if both are exceeded
_MAX_MEAN_RATIO_Z_SCORE = 4  # and if the mean ratio exceeds 1 by this many of its standard deviations
_MAX_KURTOSIS_Z_SCORE = 2  # and if the kurtosis of the leverages exceeds 1 by this many
_MIN_STD_INFLATION, _MAX_STD_INFLATION = 2.0, 4.0
# Beyond any of these, true models were rejected too often even with the inflation.
_MAX_INFLATED_OUTLIER_RATIO, _MAX_INFLATED_MEAN_RATIO, _MIN_INFLATED_ROW_COUNT = 20, 3, 200

HIGH_LEVERAGE_REASON = (
    "a few high-leverage rows dominate the statistic, so no p-value is valid. Transform skewed columns, check those "
    "rows for errors, or compare structures by cross-validation with rank_structures(cv=...)"
)

_CONSERVATIVE_NOTE = (
    "; conservative, because a few high-leverage rows dominate the statistic. For more power, transform skewed columns"
)


@dataclass(frozen=True)
class RobustCorrection:
    """The residual sums of the data, from which the moment ratios of the statistic are computed.

    Missing values that prevent a closed-form fit are imputed. ``reference_sums`` then holds the sums of simulated
    normal datasets that are masked and imputed in the same way, and the ratios are relative to theirs.
    """

    partitioned_dag: PartitionedDag
    data_sums: ResidualSums
    reference_sums: Sequence[ResidualSums] = ()

    @cached_property
    def overall_ratios(self) -> MomentRatios:
        return self._compute_uncached_ratios(self.partitioned_dag.continuous_indices)

    def compute_ratios(self, nodes: Sequence[int]) -> MomentRatios:
        """Return the moment ratios of the contribution of ``nodes``, which are indices into the full DAG."""
        if len(nodes) == len(self.partitioned_dag.full_dag.nodes):
            return self.overall_ratios
        return self._compute_uncached_ratios(nodes)

    def _compute_uncached_ratios(self, nodes: Sequence[int]) -> MomentRatios:
        continuous_indices = np.flatnonzero(np.isin(self.partitioned_dag.continuous_indices, nodes)).tolist()
        data_ratios = self.data_sums.compute_ratios(continuous_indices)
        if not self.reference_sums:
            return data_ratios
        reference_ratios = np.mean([sums.compute_ratios(continuous_indices) for sums in self.reference_sums], axis=0)
        if (reference_ratios > _MIN_REFERENCE_RATIO).all():
            return MomentRatios(*np.divide(data_ratios, reference_ratios))
        return MomentRatios()

    def compute_std_inflation(self, normal_variance: float, get_leverage_sums: Callable[[], ResidualSums]) -> float:
        """Return the factor by which the standard deviation of the statistic may exceed its estimate, or else 1.

        If a few rows have both high leverage and large errors, the population has more such rows that the sample lacks.
        The moment ratios are then too small, and no resampling of the rows reveals by how much. Heavy-tailed errors
        that are independent of the regressors leave the mean ratio near 1, and need no inflation.

        ``normal_variance`` is the variance of the statistic under normal errors. The result is infinite if no factor is
        known to be enough, and the test then has no p-value. ``get_leverage_sums`` may make a pass over the rows, and
        is called only if they have outliers.
        """
        reference_variance = np.mean([sums.outlier_variance for sums in self.reference_sums] or [0])
        outlier_ratio = (self.data_sums.outlier_variance - reference_variance) / normal_variance
        max_mean_ratio = max(_MAX_MEAN_RATIO, 1 + _MAX_MEAN_RATIO_Z_SCORE * self.data_sums.mean_ratio_std)
        if outlier_ratio <= _MAX_OUTLIER_RATIO or self.overall_ratios.mean <= max_mean_ratio:
            return 1.0
        # A grossly false null also gives outlying contributions, even on normal data.
        kurtosis, kurtosis_std = get_leverage_sums().leverage_kurtosis
        reference_kurtosis = np.mean([sums.leverage_kurtosis[0] for sums in self.reference_sums] or [1])
        if kurtosis <= max(reference_kurtosis, 1) * (1 + _MAX_KURTOSIS_Z_SCORE * kurtosis_std):
            return 1.0
        is_extreme = outlier_ratio > _MAX_INFLATED_OUTLIER_RATIO or self.overall_ratios.mean > _MAX_INFLATED_MEAN_RATIO
        if is_extreme or self.data_sums.row_count < _MIN_INFLATED_ROW_COUNT:
            return np.inf
        outlier_fraction = outlier_ratio / max(self.overall_ratios.variance, 1)
        return float(min(_MIN_STD_INFLATION * np.sqrt(1 + outlier_fraction), _MAX_STD_INFLATION))


def estimate_robust_correction(
    null_model: ConditionalGaussian,
    alternative: Dag,
    groups: GroupedStatistics,
    row_source: RowChunks,
    rng: np.random.Generator,
    get_alternative_model: Callable[[], ConditionalGaussian],
    normal_variance: float,
) -> tuple[RobustCorrection, float]:
    """Return the correction and the ``std_inflation`` for ``row_source``, whose sufficient statistics are ``groups``.

    ``null_model`` is the fitted null model, and ``alternative`` must contain all its edges. Rows with a
    missing state are skipped, so a caller that has sampled those states must add the imputed rows to
    ``row_source`` in memory.
    """
    partitioned_null = null_model.partitioned_dag
    partitioned_alternative = PartitionedDag.from_dag(alternative, partitioned_null.discrete_indices)
    row_source = row_source.map_rows(_select_usable_rows)
    likelihood = MixedLikelihood(groups)
    if likelihood.can_factorize_regressions(partitioned_alternative):
        centered_rows = row_source.map_rows(partial(_align_center, groups))
        data_sums = ResidualSums.from_rows(partitioned_null, partitioned_alternative, likelihood, centered_rows)
        correction = RobustCorrection(partitioned_null, data_sums)
        return correction, correction.compute_std_inflation(normal_variance, lambda: data_sums)

    def compute_imputed_sums(incomplete_rows: RowChunks, model: ConditionalGaussian = null_model) -> ResidualSums:
        imputed_rows = incomplete_rows.map_rows(partial(_impute_conditional_means, model))
        imputed_groups = imputed_rows.summarize(aggregate_rows, GroupedStatistics.merge, len(groups.columns))
        return ResidualSums.from_rows(
            partitioned_null,
            partitioned_alternative,
            MixedLikelihood(imputed_groups),
            imputed_rows.map_rows(partial(_align_center, imputed_groups)),
        )

    term_count = len(groups.center) + sum(groups.counts.cardinalities)
    template = build_template_rows(groups, max(_MAX_REFERENCE_ROWS, _REFERENCE_ROWS_PER_TERM * term_count))
    observed_mask = template.continuous_observed_mask
    reference_datasets = (
        mask_continuous_values(sample_continuous_values(null_model, template, rng), observed_mask)
        for _ in range(_REFERENCE_DATASET_COUNT)
    )
    correction = RobustCorrection(
        partitioned_null,
        compute_imputed_sums(row_source),
        [compute_imputed_sums(RowChunks.from_memory(rows)) for rows in reference_datasets],
    )
    # A false null imputes rows of high leverage, so the leverage is that of the rows as the alternative imputes them.
    return correction, correction.compute_std_inflation(
        normal_variance, lambda: compute_imputed_sums(row_source, get_alternative_model())
    )


def describe_robust_method(null_distribution: str, std_inflation: float, is_approximate: bool = False) -> str:
    """Return the ``method`` of a result whose ``null_distribution`` under normal errors was corrected."""
    label = "robust and approximate" if is_approximate else "robust"
    note = _CONSERVATIVE_NOTE if std_inflation > 1 else ""
    return f"{label} ({null_distribution}, corrected for non-normal errors){note}"


def convert_to_normal_scale(
    statistic: float, mean: float, variance: float, ratios: MomentRatios, std_inflation: float
) -> float:
    """Return the value with the same tail probability under normal errors as ``statistic`` has under the actual errors.

    ``mean`` and ``variance`` are the moments under normal errors. Both distributions are approximated by gamma
    distributions, whose cube roots are nearly normal. A positive z-score is divided by ``std_inflation``. If that and
    both ``ratios`` are 1, the result equals ``statistic``.
    """
    mean_ratio, variance_ratio = (max(ratio, _MIN_RATIO) for ratio in ratios)
    cube_root_variance = variance / (9 * mean**2)
    actual_cube_root_variance = cube_root_variance * variance_ratio / mean_ratio**2
    cube_root = np.cbrt(statistic / (mean_ratio * mean))
    z_score = (cube_root - 1 + actual_cube_root_variance) / np.sqrt(actual_cube_root_variance)
    z_score = min(z_score, z_score / std_inflation)
    return float(mean * max(1 - cube_root_variance + z_score * np.sqrt(cube_root_variance), 0) ** 3)


def _select_usable_rows(rows: GroupedStatistics) -> GroupedStatistics:
    """Return the ``rows`` that observe every discrete column and at least one continuous column."""
    is_usable = rows.continuous_observed_mask.any(axis=1) & rows.counts.observed_mask.all(axis=1)
    return rows if is_usable.all() else rows.take(np.flatnonzero(is_usable))


def _align_center(groups: GroupedStatistics, rows: GroupedStatistics) -> GroupedStatistics:
    """Return ``rows`` expressed relative to the center of ``groups``."""
    if np.array_equal(rows.center, groups.center):
        return rows
    return replace(rows, center=groups.center, means=rows.means + (rows.center - groups.center))


def _impute_conditional_means(distribution: ConditionalGaussian, rows: GroupedStatistics) -> GroupedStatistics:
    centered_means = distribution.compute_conditional_means(rows.counts.codes) - rows.center
    return replace(rows, means=distribution.impute_continuous(rows.means, centered_means))
