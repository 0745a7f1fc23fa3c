"""Simulate datasets with normal errors from a fitted null, with the states and missingness patterns of the data."""

from dataclasses import replace

import numpy as np

from pgmpy_lci._types import BoolArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.likelihoods.mixed.distribution import ConditionalGaussian


def build_template_rows(groups: GroupedStatistics, max_row_count: float = np.inf) -> GroupedStatistics:
    """Return one row for each data row that observes a continuous value.

    If there are more than ``max_row_count``, return a systematic sample of that size across ``groups``.
    """
    groups = groups.take(np.flatnonzero(groups.continuous_observed_mask.any(axis=1))).sort_groups()
    cumulative_weights = np.cumsum(groups.weights)
    step = max(cumulative_weights[-1] / max_row_count, 1)
    group_indices = np.searchsorted(cumulative_weights, np.arange(step / 2, cumulative_weights[-1], step))
    return groups.with_rows(groups.counts.codes[:, group_indices], groups.means[group_indices])


def sample_continuous_values(
    distribution: ConditionalGaussian, template: GroupedStatistics, rng: np.random.Generator
) -> GroupedStatistics:
    """Return the rows of ``template`` with all continuous values sampled from ``distribution``, given their states."""
    order = distribution.partitioned_dag.continuous_dag.order
    standard_normals = rng.standard_normal(template.means.shape)
    errors = standard_normals @ distribution.structural_equations.compute_covariance_factor(order).T
    centered_means = distribution.compute_conditional_means(template.counts.codes) - template.center
    return replace(template, means=centered_means + errors)


def mask_continuous_values(rows: GroupedStatistics, observed_mask: BoolArray) -> GroupedStatistics:
    """Return ``rows`` with NaN where ``observed_mask``, of shape (rows, continuous columns), is False."""
    return replace(rows, means=np.where(observed_mask, rows.means, np.nan))


def aggregate_rows(rows: GroupedStatistics) -> GroupedStatistics:
    """Return the sufficient statistics of ``rows``, in which each row is a separate group."""
    if not rows.counts.columns:
        return GroupedStatistics.from_moments(Moments.from_array(rows.columns, rows.means + rows.center))
    return GroupedStatistics.from_points(rows.columns, rows.counts, rows.row_counts, rows.center, rows.means)
