"""The approximate score of a family in a generalized linear network: that of its best distribution.

Tables and normal distributions are scored almost exactly. A logit takes passes over the rows, so its gain is estimated
from the mutual information that indicators and ranks would have if they were normal, and is capped by their entropy.
In a large family, only the most promising few parents are tried as the stratifier of a normal distribution.

References
----------
Andrews, Ramsey and Cooper (2019), Learning high-dimensional directed acyclic graphs with mixed data-types.
"""

from math import exp, log, tanh

import numpy as np

from pgmpy_lci._types import IntArray
from pgmpy_lci.jit.compiler import jit_callback, jit_force_inline, jit_internal
from pgmpy_lci.selection.scoring.families.level_regression import (
    GeneralizedData,
    collect_regressors,
    compute_residual_sum,
    factorize_columns,
    project_residuals,
    solve_coefficients,
)
from pgmpy_lci.selection.scoring.local_score import SINGULARITY_TOLERANCE, Scorer, has_complete_rows

_MAX_LOGIT_SIZE = 1_000  # a larger logit takes so long to fit that it is credited with no gain
MIN_ENTROPY_FRACTION = 1e-4  # that a logit leaves; its ridge prevents a perfect fit
MAX_SMALL_FAMILY_SIZE, MAX_STRATIFIERS = 36, 6  # a larger family tries only that many parents as stratifiers
_MAX_UNSCREENED_COLUMNS = 32  # with more, the strata are fitted only if an estimate suggests that they score best
_REDUCTION_MARGIN = 2  # multiplies the estimated reduction of a level's residual sum of squares
_MIN_LEVEL_RANK_FRACTION = 0.8  # of the pooled rank, for which that estimate penalizes each further level
_MAX_REWEIGHTING_ROUNDS = 12
_MIN_REWEIGHTING_GAIN = 0.3  # in log-likelihood; a smaller one ends the reweighting


@jit_callback
def score_generalized_family(scorer: Scorer, data: GeneralizedData, family_size: int) -> float:
    design_column_count = 0
    for u in scorer.family[: family_size - 1]:
        design_column_count += data.state_counts[u] - 1 if data.state_counts[u] else 1
    if design_column_count > data.max_design_column_count:
        return -np.inf
    v = scorer.family[family_size - 1]
    if not data.state_counts[v]:
        return _score_continuous_node(scorer, data, family_size)
    if data.state_counts[v] == 1:
        return -scorer.penalty_per_parameter * (family_size - 1)
    return _score_discrete_node(scorer, data, family_size)


@jit_internal
def _score_discrete_node(scorer: Scorer, data: GeneralizedData, family_size: int) -> float:
    v, penalty = scorer.family[family_size - 1], scorer.penalty_per_parameter
    output_count, total_entropy, column_count = data.state_counts[v] - 1, 0.0, 1
    for j in range(output_count):
        total_entropy += data.entropies[data.first_columns[v] + j]
    for u in scorer.family[: family_size - 1]:
        column_count += data.state_counts[u] - 1 if data.state_counts[u] and not data.score_columns[u] else 1
    nominal_fit = ordinal_fit = -total_entropy
    nominal_penalty, ordinal_penalty = penalty * output_count * column_count, np.inf
    if data.rank_columns[v]:
        ordinal_fit = _estimate_logit_fit(scorer, data, family_size, total_entropy, 1)
        ordinal_penalty = penalty * (output_count + column_count - 1)
    if output_count * column_count <= _MAX_LOGIT_SIZE:
        nominal_fit = _estimate_logit_fit(scorer, data, family_size, total_entropy, 0)
    logit_score = max(nominal_fit - nominal_penalty, ordinal_fit - ordinal_penalty)

    configuration_count = 1.0
    for u in scorer.family[: family_size - 1]:
        configuration_count *= data.state_counts[u]
    table_penalty = penalty * configuration_count * output_count
    if not 0 < configuration_count * (output_count + 1) <= len(data.cell_counts) or -table_penalty <= logit_score:
        return logit_score
    table_fit = _compute_table_log_likelihood(scorer, data, family_size, int(configuration_count))
    # The logits are submodels of the table.
    logit_score = max(min(nominal_fit, table_fit) - nominal_penalty, min(ordinal_fit, table_fit) - ordinal_penalty)
    return max(logit_score, table_fit - table_penalty)


@jit_internal
def _estimate_logit_fit(
    scorer: Scorer, data: GeneralizedData, family_size: int, total_entropy: float, is_ordinal: int
) -> float:
    """Return the estimated log-likelihood of a logit, corrected by its known errors for single parents.

    The corrections add to the log of the ratio by which the parents reduce the entropy. That of the strongest parent
    applies in full, and those of the others to the extent that they are not redundant.
    """
    v, parents = scorer.family[family_size - 1], scorer.family[: family_size - 1]
    reduction = _estimate_log_reduction(scorer, data, v, parents, total_entropy, is_ordinal)
    exact_reductions, estimates = data.pair_reductions[is_ordinal, v], data.pair_estimates[is_ordinal, v]
    exact_total = estimated_total = strongest_exact = strongest_estimate = 0.0
    for j in range(len(parents)):
        u = parents[j]
        if np.isnan(estimates[u]):
            estimates[u] = _estimate_log_reduction(scorer, data, v, parents[j : j + 1], total_entropy, is_ordinal)
        exact_reduction = estimates[u] if np.isnan(exact_reductions[u]) else exact_reductions[u]
        exact_total, estimated_total = exact_total + exact_reduction, estimated_total + estimates[u]
        if exact_reduction > strongest_exact:
            strongest_exact, strongest_estimate = exact_reduction, estimates[u]
    further_reduction, further_estimate = max(reduction - strongest_estimate, 0.0), estimated_total - strongest_estimate
    weight = further_reduction / further_estimate if further_reduction < further_estimate else 1.0
    further_reduction += weight * (exact_total - strongest_exact - further_estimate)
    return -total_entropy * exp(-strongest_exact - further_reduction)


@jit_internal
def _estimate_log_reduction(
    scorer: Scorer, data: GeneralizedData, v: int, parents: IntArray, total_entropy: float, is_ordinal: int
) -> float:
    """Return the log of the ratio by which ``parents`` reduce the entropy of ``v``, from normal correlations."""
    column_count, orthogonal_count = collect_regressors(data, parents, True, -1)
    first_response = data.rank_columns[v] if is_ordinal else data.first_columns[v]
    response_count = 1 if is_ordinal else data.state_counts[v] - 1
    for j in range(response_count):
        data.columns[column_count + j] = first_response + j
    row_subset, gain = scorer.row_subset_by_node[v], 0.0
    factorize_columns(data, row_subset * data.matrices_per_subset, 1, column_count + response_count, orthogonal_count)
    for j in range(response_count):
        entropy, square_sum = data.entropies[first_response + j], data.square_sums[first_response + j]
        residual_fraction = max(data.pivots[column_count + j] / square_sum, SINGULARITY_TOLERANCE)
        gain += entropy * tanh(-scorer.subset_row_counts[row_subset] / 2 * log(residual_fraction) / entropy)
    return -log(max(1 - gain / total_entropy, MIN_ENTROPY_FRACTION))


@jit_force_inline
def _compute_table_log_likelihood(
    scorer: Scorer, data: GeneralizedData, family_size: int, configuration_count: int
) -> float:
    v, cell_keys, cell_counts = scorer.family[family_size - 1], data.cell_keys, data.cell_counts
    for i in range(len(cell_keys)):
        cell_keys[i] = 0
    for u in scorer.family[:family_size]:
        radix, codes = np.int32(data.state_counts[u]), data.codes[u]
        for i in range(len(cell_keys)):
            cell_keys[i] = cell_keys[i] * radix + codes[i]
    weights, state_count, log_likelihood = data.weights[scorer.row_subset_by_node[v]], data.state_counts[v], 0.0
    for i in range(len(cell_keys)):
        cell_counts[np.uint32(cell_keys[i])] += weights[i]
    for configuration in range(configuration_count):
        total = 0.0
        for i in range(configuration * state_count, (configuration + 1) * state_count):
            count = cell_counts[i]
            if count:
                log_likelihood += count * log(count)
                total += count
                cell_counts[i] = 0
        if total:
            log_likelihood -= total * log(total)
    return log_likelihood


@jit_internal
def _score_continuous_node(scorer: Scorer, data: GeneralizedData, family_size: int) -> float:
    v, penalty = scorer.family[family_size - 1], scorer.penalty_per_parameter
    row_subset = scorer.row_subset_by_node[v]
    row_count, pooled_matrix = scorer.subset_row_counts[row_subset], row_subset * data.matrices_per_subset
    response, orthogonal_count = collect_regressors(data, scorer.family[: family_size - 1], False, -1)
    data.columns[response] = data.first_columns[v]
    rank = factorize_columns(data, pooled_matrix, 1, response + 1, orthogonal_count)
    pooled_variance = data.pivots[response] / row_count
    if family_size > 1 and not (
        pooled_variance > SINGULARITY_TOLERANCE
        and row_count > rank + 1
        and has_complete_rows(scorer, family_size, rank + 2)
    ):
        return -np.inf
    pooled_variance = max(pooled_variance, SINGULARITY_TOLERANCE)  # a column can be constant in a sample of the rows
    additive_fit = -row_count / 2 * (log(pooled_variance) + 1)
    best_score = additive_fit - penalty * (rank + 1)

    # Only the parent whose levels differ most in their residual variance is worth the reweighting.
    solve_coefficients(data, response + 1, orthogonal_count)
    best_stratifier, best_gain = -1, 0.0
    stratifier_count = _collect_stratifiers(scorer, data, family_size)
    for i in range(stratifier_count):
        u = data.stratifiers[i]
        level_fit = _fit_level_variances(data, pooled_matrix, u, response + 1, orthogonal_count, pooled_variance)
        gain = level_fit - additive_fit - penalty * (data.state_counts[u] - 1) / 2
        if gain > best_gain:
            best_stratifier, best_gain = u, gain
        data.strata_bounds[i] = np.inf
        if response > _MAX_UNSCREENED_COLUMNS:
            strata_fit = _estimate_strata_fit(data, pooled_matrix, u, response + 1, orthogonal_count, pooled_variance)
            data.strata_bounds[i] = strata_fit - penalty * (rank + 1) * (
                1 + (data.state_counts[u] - 1) * _MIN_LEVEL_RANK_FRACTION
            )
    if best_stratifier >= 0:
        first_matrix, level_count = (
            pooled_matrix + data.first_levels[best_stratifier],
            data.state_counts[best_stratifier],
        )
        level_fit = -np.inf
        for _ in range(_MAX_REWEIGHTING_ROUNDS):
            previous_fit, level_fit = (
                level_fit,
                _fit_level_variances(
                    data, pooled_matrix, best_stratifier, response + 1, orthogonal_count, pooled_variance
                ),
            )
            if level_fit < previous_fit + _MIN_REWEIGHTING_GAIN:
                break
            factorize_columns(data, first_matrix, level_count, response + 1, orthogonal_count)
            solve_coefficients(data, response + 1, orthogonal_count)
        best_score = max(best_score, level_fit - penalty * (rank + level_count))
    for i in range(stratifier_count):
        if data.strata_bounds[i] > best_score:
            best_score = max(best_score, _score_strata(scorer, data, family_size, data.stratifiers[i], pooled_variance))
    return best_score


@jit_force_inline
def _collect_stratifiers(scorer: Scorer, data: GeneralizedData, family_size: int) -> int:
    """Fill ``data.stratifiers`` with the parents that have the highest ``stratifier_gains``, and return their count."""
    stratifiers, gains, count = data.stratifiers, data.stratifier_gains[scorer.family[family_size - 1]], 0
    for j in range(family_size - 1):
        u = scorer.family[j]
        if data.first_levels[u]:
            for i in range(count):
                if gains[u] > gains[stratifiers[i]]:
                    stratifiers[i], u = u, stratifiers[i]
            if count < MAX_STRATIFIERS or family_size <= MAX_SMALL_FAMILY_SIZE:
                stratifiers[count] = u
                count += 1
    return count


@jit_force_inline
def _estimate_strata_fit(
    data: GeneralizedData,
    pooled_matrix: int,
    stratifier: int,
    column_count: int,
    orthogonal_count: int,
    pooled_variance: float,
) -> float:
    """Return an optimistic estimate of the log-likelihood of a regression for each level, without a factorization.

    It assumes that the cross-products of the regressors in each level are proportional to those in all rows.
    """
    log_likelihood = 0.0
    for level in range(data.state_counts[stratifier]):
        matrix = pooled_matrix + data.first_levels[stratifier] + level
        row_count = data.cross_products[matrix, 0, 0]
        if row_count:
            residual_sum, statistic = project_residuals(data, matrix, column_count, orthogonal_count)
            reduction = _REDUCTION_MARGIN * statistic * data.cross_products[pooled_matrix, 0, 0] / row_count
            log_likelihood += _compute_level_log_likelihood(
                row_count, max(residual_sum - reduction, 0), pooled_variance
            )
    return log_likelihood


@jit_internal
def _fit_level_variances(
    data: GeneralizedData,
    pooled_matrix: int,
    stratifier: int,
    column_count: int,
    orthogonal_count: int,
    pooled_variance: float,
) -> float:
    """Return the log-likelihood of ``data.coefficients`` with a variance for each level, and store their inverses."""
    log_likelihood = 0.0
    for level in range(data.state_counts[stratifier]):
        matrix = pooled_matrix + data.first_levels[stratifier] + level
        row_count = data.cross_products[matrix, 0, 0]
        residual_sum = compute_residual_sum(data, matrix, column_count, orthogonal_count)
        data.level_weights[level] = (row_count + 1) / (residual_sum + pooled_variance)
        log_likelihood += _compute_level_log_likelihood(row_count, residual_sum, pooled_variance)
    return log_likelihood


@jit_force_inline
def _score_strata(
    scorer: Scorer, data: GeneralizedData, family_size: int, stratifier: int, pooled_variance: float
) -> float:
    """Return the score of a regression for each level of ``stratifier``, or −inf if a level has too few rows."""
    v, score = scorer.family[family_size - 1], 0.0
    first_matrix = scorer.row_subset_by_node[v] * data.matrices_per_subset + data.first_levels[stratifier]
    response, orthogonal_count = collect_regressors(data, scorer.family[: family_size - 1], False, stratifier)
    data.columns[response] = data.first_columns[v]
    for level in range(data.state_counts[stratifier] - 1, -1, -1):  # from the rarest level, which is the first to fail
        row_count = data.cross_products[first_matrix + level, 0, 0]
        if row_count:
            if row_count < 3 * response + 5:
                return -np.inf
            rank = factorize_columns(data, first_matrix + level, 1, response + 1, orthogonal_count)
            level_fit = _compute_level_log_likelihood(row_count, data.pivots[response], pooled_variance)
            score += level_fit - scorer.penalty_per_parameter * (rank + 1)
    return score


@jit_force_inline
def _compute_level_log_likelihood(row_count: float, residual_sum: float, pooled_variance: float) -> float:
    """Return the log-likelihood of a level whose variance has one pseudo-row of ``pooled_variance``."""
    variance = (residual_sum + pooled_variance) / (row_count + 1)
    return -(row_count * log(variance) + residual_sum / variance) / 2
