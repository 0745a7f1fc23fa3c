"""The likelihood ratio test of nested discrete DAG models."""

from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci import progress
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.validation.nested_models import ModelComparison
from pgmpy_lci.validation.permutation import (
    PermutationSample,
    compute_joint_pvalue,
    estimate_permutation_costs,
    permute_node,
)
from pgmpy_lci.validation.result import LikelihoodRatioResult, TestSettings
from pgmpy_lci.validation.stochastic_imputation import impute_counts

MAX_PERMUTED_ROWS = 10**9  # NumPy's limit for hypergeometric sampling
MAX_PERMUTED_CELLS = 2**24  # per permutation and node
MAX_PERMUTATION_COST_NS = 15 * 10**10
_MAX_EM_PARAMETERS = 2**13
_MIN_EXPECTED_COUNT = 2  # per cell, for the χ² approximation
_MAX_BIAS = 0.15  # in standard deviations of the χ² distribution
_MAX_EXTRA_CELLS = 5e5  # a contingency table is built and checked only up to this many cells beyond the unique rows


def run_discrete_test(
    comparison: ModelComparison, likelihood: DiscreteLikelihood, settings: TestSettings
) -> LikelihoodRatioResult:
    """Test ``comparison`` by the χ² approximation or by permutations, as :func:`choose_discrete_test` decides."""
    likelihood.check_columns_observed()
    df = sum(comparison.compute_dfs(likelihood))
    aligned_comparison, use_chi_square = choose_discrete_test(comparison, likelihood, settings)
    statistic, contributions = _compute_statistic(comparison, likelihood)
    pvalues: list[float] | None = None
    if statistic is not None and use_chi_square:
        pvalue, method = _compute_chi_square_pvalue(df, statistic), "chi-square"
    elif settings.method == "chi2":
        raise EstimationError(
            "method='chi2' requires a fit of the alternative model, which can't be computed with these missing values. "
            "Use method='auto', or compare with a smaller alternative by likelihood_ratio_test."
        )
    else:
        counts = likelihood.counts
        if not likelihood.is_complete:
            counts = impute_counts(comparison.null, likelihood, settings.rng)
        samples_by_node = _permute_tested_nodes(aligned_comparison, counts, settings)
        samples_by_group = [
            [samples_by_node[v] for v in nodes if v in samples_by_node] for nodes in comparison.node_groups
        ]
        pvalue = compute_joint_pvalue(list(samples_by_node.values()))
        pvalues = list(map(compute_joint_pvalue, samples_by_group))
        method = f"permutation ({settings.permutation_count} draws)"
        if not comparison.is_aligned:
            method += ", against a larger model that shares the null's order"
        if not likelihood.is_complete:
            method += ", with missing states sampled once under the null"
        if statistic is None:
            contributions = [float(sum(sample.deviance[0] for sample in samples)) for samples in samples_by_group]
            statistic = sum(contributions)
            method += ", and the deviance of that completed dataset"
    if not comparison.is_identified and comparison.identified_dfs is None:
        method += "; the degrees of freedom are an upper bound"
    if not likelihood.is_complete:
        method = f"approximate ({method})"
    table_factory = partial(_build_table, comparison, likelihood, contributions, pvalues)
    return LikelihoodRatioResult(settings.title, statistic, df, pvalue, method, table_factory)


def choose_discrete_test(
    comparison: ModelComparison, likelihood: DiscreteLikelihood, settings: TestSettings
) -> tuple[ModelComparison, bool]:
    """Return the comparison for the permutation test, and whether to use the χ² approximation instead.

    Raise ``EstimationError`` if permutations are needed and exceed the limits.
    """
    aligned_comparison = comparison.align_to_null()
    use_chi_square = settings.method == "chi2" or (
        settings.method != "permutation" and _is_chi_square_accurate(aligned_comparison, likelihood)
    )
    if not use_chi_square:
        _check_permutation_limits(aligned_comparison, likelihood.counts, settings.permutation_count)
    return aligned_comparison, use_chi_square


def _compute_statistic(
    comparison: ModelComparison, likelihood: DiscreteLikelihood
) -> tuple[float | None, list[float] | None]:
    """Return the statistic and the contribution of each node group.

    With missing values the contributions are None, and so is the statistic if EM fails or has too many parameters.
    """
    if likelihood.is_complete:
        gains = [0.0] * len(likelihood.columns)
        parent_pairs = zip(comparison.null.parents, comparison.alternative.parents, strict=True)
        for v, (null_parents, alternative_parents) in enumerate(parent_pairs):
            if set(null_parents) != set(alternative_parents):
                alternative_maximum = likelihood.compute_node_log_likelihood(v, alternative_parents)
                gains[v] = alternative_maximum - likelihood.compute_node_log_likelihood(v, null_parents)
        contributions = [max(0.0, 2 * sum(gains[v] for v in nodes)) for nodes in comparison.node_groups]
        return sum(contributions), contributions
    if sum(likelihood.count_parameters(comparison.alternative)) <= _MAX_EM_PARAMETERS:
        with suppress(EstimationError):
            return comparison.compute_statistic(likelihood), None
    return None, None


def _build_table(
    comparison: ModelComparison,
    likelihood: DiscreteLikelihood,
    contributions: list[float] | None,
    pvalues: list[float] | None,
) -> pd.DataFrame:
    dfs = comparison.compute_dfs(likelihood)
    contributions = contributions or comparison.compute_contributions(likelihood)
    pvalues = pvalues or list(map(_compute_chi_square_pvalue, dfs, contributions, strict=True))
    return comparison.build_table(contributions, dfs, pvalues)


def _compute_chi_square_pvalue(df: int, statistic: float) -> float:
    return float(special.chdtrc(float(min(df, 10**300)), statistic)) if df else 1.0


def _is_chi_square_accurate(comparison: ModelComparison, likelihood: DiscreteLikelihood) -> bool:
    """Return True if every expected count E is large enough, and the bias Σ 1/(6E) is small relative to the χ² std."""
    counts, bias = likelihood.counts, 0.0
    max_cell_count = min(counts.weighted_row_count / _MIN_EXPECTED_COUNT, len(counts.weights) + _MAX_EXTRA_CELLS)
    for v, parents in enumerate(comparison.null.parents):
        if not (extra_parents := comparison.get_extra_parents(v)):
            continue
        if prod(counts.cardinalities[u] for u in (v, *parents, *extra_parents)) > max_cell_count:
            return False
        extra_state_count = prod(counts.cardinalities[u] for u in extra_parents)
        shape = counts.cardinalities[v], extra_state_count, -1
        contingency_table = counts.compute_contingency_table([v, *extra_parents, *parents]).reshape(shape)
        stratum_totals = np.maximum(contingency_table.sum(axis=(0, 1)), 1)
        expected_counts = contingency_table.sum(axis=0) * contingency_table.sum(axis=1, keepdims=True) / stratum_totals
        if expected_counts.min() < _MIN_EXPECTED_COUNT:
            return False
        bias += (1 / expected_counts).sum() / 6
    return bool(bias <= _MAX_BIAS * np.sqrt(2 * sum(comparison.compute_dfs(likelihood))))


def _check_permutation_limits(comparison: ModelComparison, counts: Counts, permutation_count: int) -> None:
    """Raise ``EstimationError`` if the size or cost of the permutations exceeds its limit.

    Both are estimated from the cardinalities, without building a contingency table. Each permutation samples a node's
    states in every joint state of its parents under the alternative.
    """
    complete_mask = counts.observed_mask.all(axis=1)
    # An upper bound on the number of unique rows after the missing states are sampled.
    unique_row_count = complete_mask.sum() + counts.weights[~complete_mask].sum()
    log_cardinalities, log_row_count, cost_ns = np.log(counts.cardinalities), np.log(unique_row_count), 0.0
    parent_pairs = zip(comparison.null.parents, comparison.alternative.parents, strict=True)
    for v, (null_parents, alternative_parents) in enumerate(parent_pairs):
        extra_parent_count = len(alternative_parents) - len(null_parents)
        if not extra_parent_count or counts.cardinalities[v] == 1:
            continue
        joint_state_count = np.exp(min(log_cardinalities.take(alternative_parents).sum(), log_row_count))
        cell_count = joint_state_count * counts.cardinalities[v]
        if cell_count > MAX_PERMUTED_CELLS:
            raise EstimationError(
                f"Permuting the {counts.cardinalities[v]:,} states of {counts.columns[v]!r} among "
                f"{joint_state_count:,.0f} distinct rows exceeds the limit of {MAX_PERMUTED_CELLS:,} cells.",
                "Drop columns that are identifiers, merge rare states, or test a sample of the rows.",
            )
        costs_ns = estimate_permutation_costs(
            joint_state_count, counts.cardinalities[v], counts.weighted_row_count, extra_parent_count
        )
        cost_ns += permutation_count * min(costs_ns)
        if cost_ns > MAX_PERMUTATION_COST_NS or counts.weighted_row_count >= MAX_PERMUTED_ROWS:
            max_cardinality_column = counts.columns[int(np.argmax(counts.cardinalities))]
            raise EstimationError(
                f"Permuting {unique_row_count:,.0f} distinct rows of {len(counts.columns):,} columns with "
                f"n_permutations={permutation_count} exceeds the limit of a few minutes of run time, or of 10^9 rows. "
                f"The column with the most states is {max_cardinality_column!r}, with "
                f"{max(counts.cardinalities):,}.",
                "Test a sample of the rows or fewer columns, or lower n_permutations.",
            )


def _permute_tested_nodes(
    comparison: ModelComparison, counts: Counts, settings: TestSettings
) -> dict[int, PermutationSample]:
    """Return the permutation statistics of each node that has extra parents under the alternative."""
    _check_permutation_limits(comparison, counts, settings.permutation_count)
    extra_parents = {v: sorted(comparison.get_extra_parents(v)) for v in range(len(counts.columns))}
    tested_nodes = [v for v, parents in extra_parents.items() if parents]
    samples_by_node, counts = {}, counts.sort_rows()
    with progress.create_bar("Permutation test", len(tested_nodes)) as progress_bar:
        for v in tested_nodes:
            samples_by_node[v] = permute_node(
                counts, v, comparison.null.parents[v], extra_parents[v], settings.permutation_count, settings.rng
            )
            progress_bar.update()
    return samples_by_node
