"""Regress each node on its parents, from pseudo-rows. Nested parent sets, as in a chain, share one factorization."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray, Regression
from pgmpy_lci.data.moments import Moments, compute_triangular_factor
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.likelihoods.gaussian.collinearity import compute_centered_and_noise_norms, regress_on_leading_columns
from pgmpy_lci.likelihoods.linear_dependencies import describe_linear_dependency

# Builds the error for a singular regression from (node, parent count, dependent column, predictors of that column).
type CollinearityErrorBuilder = Callable[[int, int, int, Sequence[int]], EstimationError]


class LeastSquaresFit(NamedTuple):
    """A regression on the centered data. Its terms are the intercept followed by the parents."""

    coefficients: FloatArray
    residual_norm: float
    inverse_factor: FloatArray  # inverse triangular factor of the terms, in the order of the factorization
    term_indices: list[int]  # the row of ``inverse_factor`` for each term
    representative: int  # the node with the largest ``inverse_factor`` that has this one as a leading block

    @property
    def covariance_factor(self) -> FloatArray:
        """A matrix L with LLᵀ = (XᵀX)⁻¹."""
        return self.inverse_factor[self.term_indices]


def build_uncentered_regression(
    center: FloatArray, v: int, parents: Sequence[int], coefficients: FloatArray, std: float
) -> Regression:
    """Return the regression of ``v`` on the original data, given its ``coefficients`` on the data minus ``center``."""
    slopes = coefficients[1:]
    intercept = coefficients[0] + (center[v] - slopes @ center.take(parents))
    return Regression(float(intercept), slopes, float(std))


def fit_least_squares(
    moments: Moments, rows: FloatArray, parents_by_node: Mapping[int, Sequence[int]]
) -> dict[int, LeastSquaresFit]:
    """Regress each node on its parents, or raise ``EstimationError`` naming the columns that make a fit singular."""
    removed_norms = np.zeros(len(moments.center))
    return regress_nodes(
        rows, parents_by_node, moments.center, removed_norms, partial(_build_singular_fit_error, moments)
    )


def regress_nodes(
    rows: FloatArray,
    parents_by_node: Mapping[int, Sequence[int]],
    center: FloatArray,
    removed_norms: FloatArray,
    build_error: CollinearityErrorBuilder,
) -> dict[int, LeastSquaresFit]:
    """Regress each node on its parents, given the pseudo-rows ``[1, x − center]``.

    ``removed_norms`` holds the norm of any component already regressed out of each column, whose rounding errors
    remain in the column.
    """
    fits: dict[int, LeastSquaresFit] = {}
    for regressors, nested_group in iter_nested_groups(parents_by_node):
        # The variable −1 is the intercept.
        index_by_variable = {u: j for j, u in enumerate(dict.fromkeys((-1, *regressors, *nested_group)))}
        variables = np.array(list(index_by_variable))
        r_factor = compute_triangular_factor(rows.take(variables + 1, axis=1))
        centered_norms, noise_norms = compute_centered_and_noise_norms(
            r_factor, center[variables], removed_norms[variables]
        )

        # To test for collinearity, each regressor is also regressed on the preceding regressors.
        regressor_indices = range(1, len(regressors) + 1)
        targets = np.array([*regressor_indices, *(index_by_variable[v] for v in nested_group)])
        term_counts = np.array([*regressor_indices, *(len(parents) + 1 for parents in nested_group.values())])
        inverse_factor, coefficients, residual_norms, collinearity = regress_on_leading_columns(
            r_factor, targets, term_counts, centered_norms, noise_norms
        )
        if collinearity is not None:
            j = collinearity.target_index
            column = int(variables[targets[j]])
            if j < len(regressors):
                v = next(v for v, parents in nested_group.items() if len(parents) >= term_counts[j])
            else:
                v = column
            raise build_error(v, len(nested_group[v]), column, sorted(variables[collinearity.predictors]))

        representative = next(reversed(nested_group))
        for j, (v, parents) in enumerate(nested_group.items(), len(regressors)):
            term_indices = [0, *map(index_by_variable.__getitem__, parents)]
            leading_block = inverse_factor[: len(term_indices), : len(term_indices)]
            fits[v] = LeastSquaresFit(
                coefficients[:, j].take(term_indices), residual_norms[j], leading_block, term_indices, representative
            )
    return fits


def iter_nested_groups(
    parents_by_node: Mapping[int, Sequence[int]],
) -> Iterator[tuple[list[int], dict[int, Sequence[int]]]]:
    """Partition the nodes into groups with nested parent sets.

    Yield ``(regressors, nested_group)``, where ``nested_group`` maps each node to its parents, and each of those parent
    sets is a prefix of ``regressors``.
    """
    regressors: dict[int, None] = {}
    nested_group: dict[int, Sequence[int]] = {}
    previous_parents: Sequence[int] = ()
    for v in sorted(parents_by_node, key=lambda v: len(parents_by_node[v])):
        if parents_by_node[v] != previous_parents:
            if not regressors.keys() <= set(parents_by_node[v]):
                yield list(regressors), nested_group
                regressors, nested_group = {}, {}
            regressors |= dict.fromkeys(parents_by_node[v])
        nested_group[v] = previous_parents = parents_by_node[v]
    yield list(regressors), nested_group


def _build_singular_fit_error(
    moments: Moments, v: int, parent_count: int, column: int, predictors: Sequence[int]
) -> EstimationError:
    """Return the error for the regression of ``v``, in which ``column`` is a linear function of ``predictors``."""
    column_name = moments.columns[column]
    predictor_names = format_names(moments.columns[u] for u in predictors)
    if moments.count_rows_observing([v]) < parent_count + 2:
        return build_too_few_rows_error(moments, v, parent_count)
    row_qualifier = "" if moments.is_complete else f" in the rows used for {moments.columns[v]!r}"
    reason = describe_linear_dependency(column_name, predictor_names, "", row_qualifier)
    if not predictors:
        return EstimationError(reason, "Remove it from the model.")
    complete_row_count = moments.count_rows_observing([column, *predictors])
    if complete_row_count < len(predictors) + 2 and not moments.is_complete:
        return EstimationError(
            f"Too few rows: only {complete_row_count:g} observe all of {column_name!r}, {predictor_names}. A "
            "regression can fit those exactly, so the likelihood has no maximum.",
            "Use more rows or fewer edges.",
        )
    return EstimationError(reason, "Remove one of these columns.")


def build_too_few_rows_error(moments: Moments, v: int, parent_count: int) -> EstimationError:
    row_count = moments.count_rows_observing([v])
    # If there are enough rows, their total weight is too small, so report that instead.
    row_count = row_count if row_count < parent_count + 2 else moments.weighted_observed_counts[v]
    return EstimationError(
        f"Too few rows: {moments.columns[v]!r} is observed in {row_count:g}, and with {parent_count} parents it needs "
        f"at least {parent_count + 2}.",
        "Use more rows or fewer edges.",
    )
