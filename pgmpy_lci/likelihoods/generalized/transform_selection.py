"""Select the scale c of asinh(x / c), or no transform, for each continuous column.

The criterion is the profile likelihood of the saturated Gaussian model, with the Jacobian. The columns are optimized
together, since transforming each for its own margin would break the linear relations between them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.asinh import apply_transform, compute_log_jacobian, compute_untransformed_mean
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.cpds.least_squares import NormalModel
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.likelihoods.generalized.rows import ValueRows

_GRID_SIZE = 7
_MIN_DISTINCT_VALUES = 8
# The inverse transform is exponential, so the best density can have an absurd mean. These bound its error, in standard
# deviations: under a normal margin, and under the fitted network.
_MAX_MARGINAL_MEAN_ERROR, _MAX_NETWORK_MEAN_ERROR = 0.1, 0.2
_SIMULATED_ROW_COUNT = 4_000
_MAX_GROUP_COLUMNS = 200  # design columns that are optimized together
_SUFFICIENT_ROW_COUNT = 100
_MAX_SWEEPS = 8
_RIDGE = 1e-12


def select_scales(design: Design, sample: ValueRows, min_scales: Mapping[int, float]) -> dict[int, float]:
    """Return the scale of each column of ``sample`` that should be transformed. It must exceed any in ``min_scales``.

    With missing values or few rows, each group of columns that has enough complete rows is optimized separately. A
    column with a point mass is then optimized again on its positive values, which are all that its scale describes.
    """
    observed_mask = ~np.isnan(sample.values)

    def list_scales(v: int, row_mask: BoolArray) -> list[float | None]:
        scales = _build_grid(sample.values[v, row_mask], sample.weights[row_mask])
        return [None, *(scale for scale in scales if scale > min_scales.get(v, 0))]

    grids = {v: list_scales(v, observed_mask[v]) for v in np.flatnonzero(~design.discrete_mask).tolist()}
    _decide_grids(design, sample, observed_mask, grids)
    for v in np.flatnonzero(design.point_mass_mask).tolist():
        positive_mask = sample.values[v] > 0
        grids[v] = list_scales(v, positive_mask)
        _decide_grids(design, sample, observed_mask & positive_mask, grids)
    return {v: scale for v, (scale,) in grids.items() if scale is not None}


def _decide_grids(
    design: Design, sample: ValueRows, observed_mask: BoolArray, grids: dict[int, list[float | None]]
) -> None:
    """Reduce each of ``grids`` to its best scale."""
    while undecided_nodes := [v for v, grid in grids.items() if len(grid) > 1]:
        nodes, row_mask = _select_group(design, observed_mask, sample.weights, undecided_nodes)
        rows = sample if row_mask.all() else sample.take(row_mask)
        discrete_nodes, group_grids = [v for v in nodes if v not in grids], {v: grids[v] for v in nodes if v in grids}
        grids |= {v: [scale] for v, scale in _optimize_group(design, rows, discrete_nodes, group_grids).items()}


def find_biased_transforms(network: NetworkModel, sample: ValueRows) -> list[int]:
    """Return the transformed nodes whose mean under ``network`` is far from their mean in ``sample``."""
    encodings, biased_nodes = network.design.encodings, []
    if all(encoding.transform_scale is None for encoding in encodings):
        return []
    simulated_values = network.simulate(_SIMULATED_ROW_COUNT, {}, np.random.default_rng(0))
    for v, (encoding, model) in enumerate(zip(encodings, network.models, strict=True)):
        if encoding.transform_scale is None or not isinstance(model, NormalModel):
            continue
        predictors = model.regressors.compute_predictors(model.coefficients, simulated_values)
        mean, std = model.get_moments(predictors)
        model_mean = encoding.decode_moments(mean, std**2, model.compute_skip_probabilities(predictors))[0].mean()
        observed_mask = ~np.isnan(sample.values[v])
        data_mean, data_variance = _compute_moments(sample.values[v, observed_mask], sample.weights[observed_mask])
        # If values are missing at random, the observed ones are not representative. The encoded mean shows how far.
        tolerance = _MAX_NETWORK_MEAN_ERROR + (0 if observed_mask.all() else 3 * abs(simulated_values[v].mean()))
        if not abs(model_mean - data_mean) <= tolerance * np.sqrt(data_variance):
            biased_nodes.append(v)
    return biased_nodes


def find_unskewed_transforms(design: Design, sample: ValueRows) -> list[int]:
    """Return the transformed nodes whose margin in ``sample`` is at least as close to normal without the transform."""
    unskewed_nodes = []
    for v, (encoding, values) in enumerate(zip(design.encodings, sample.values, strict=True)):
        if encoding.transform_scale is not None:
            row_mask = values > 0 if encoding.has_point_mass else ~np.isnan(values)
            rows = ValueRows(values[None, row_mask], sample.weights[row_mask])
            if _optimize_group(design, rows, [], {0: [None, encoding.transform_scale]})[0] is None:
                unskewed_nodes.append(v)
    return unskewed_nodes


def _build_grid(values: FloatArray, weights: FloatArray) -> list[float]:
    """Return candidate scales that span the magnitudes of ``values``, except those that imply a wrong mean."""
    distinct_values, indices = np.unique(values, return_inverse=True)
    if len(distinct_values) < _MIN_DISTINCT_VALUES:
        return []
    weights, is_nonzero = np.bincount(indices, weights), distinct_values != 0
    magnitudes = abs(distinct_values[is_nonzero])
    lower, upper = np.quantile(magnitudes, [0.01, 0.99], method="inverted_cdf", weights=weights[is_nonzero])
    # If 0 is in the range, a scale below the resolution of the data would inflate the density of the exact zeros.
    lower = lower / 4 if distinct_values[0] > 0 else max(lower, np.diff(distinct_values).min())
    scales = np.geomspace(lower, upper, _GRID_SIZE) if lower < upper else np.array([lower])
    mean, variance = _compute_moments(distinct_values, weights)
    transformed_moments = _compute_moments(np.arcsinh(distinct_values / scales[:, None]), weights)
    implied_means = scales * compute_untransformed_mean(*transformed_moments, 1.0)
    return scales[abs(implied_means - mean) <= _MAX_MARGINAL_MEAN_ERROR * np.sqrt(variance)].tolist()


def _compute_moments(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the weighted mean and variance along the last axis of ``values``."""
    fractions = weights / weights.sum()
    mean = np.asarray(values @ fractions)
    return mean, np.square(values - mean[..., None]) @ fractions


def _select_group(
    design: Design, observed_mask: BoolArray, weights: FloatArray, undecided_nodes: list[int]
) -> tuple[list[int], BoolArray]:
    """Return columns that include the most often observed of ``undecided_nodes``, and the mask of their complete rows.

    A column is added if the complete rows remain twice the design columns, and either a third of those of the first
    column or enough to show skewness. Columns in different groups could lose a linear relation.
    """
    observed_counts, undecided_set = observed_mask @ weights, set(undecided_nodes)
    first_node = max(undecided_nodes, key=lambda v: observed_counts[v])
    nodes, row_mask, column_count = [first_node], observed_mask[first_node], 1
    widths = [encoding.column_count for encoding in design.encodings]
    min_row_count = min(observed_counts[first_node] / 3, _SUFFICIENT_ROW_COUNT)
    for v in sorted(range(len(widths)), key=lambda v: (widths[v], v not in undecided_set, -observed_counts[v])):
        if v != first_node and column_count + widths[v] <= _MAX_GROUP_COLUMNS:
            row_count = weights @ (new_mask := row_mask & observed_mask[v])
            if row_count >= max(min_row_count, 2 * (column_count + widths[v])):
                nodes, row_mask, column_count = [*nodes, v], new_mask, column_count + widths[v]
    return sorted(nodes), row_mask


def _optimize_group(
    design: Design, rows: ValueRows, discrete_nodes: list[int], grids: Mapping[int, Sequence[float | None]]
) -> dict[int, float | None]:
    """Return the best scale in each of ``grids``, for ``rows`` in which these columns are complete."""
    row_count = rows.weights.sum()
    candidates = [(v, scale) for v, grid in grids.items() for scale in grid]
    transformed_values = np.array([apply_transform(rows.values[v], scale) for v, scale in candidates])
    means, variances = _compute_moments(transformed_values, rows.weights)
    stds, sqrt_fractions = np.sqrt(np.where(variances > 0, variances, 1)), np.sqrt(rows.weights / row_count)
    standardized_values = (transformed_values - means[:, None]) / stds[:, None] * sqrt_fractions
    # The mean log Jacobian of each candidate, less a penalty that is twice BIC's for its scale.
    jacobian_terms = -np.log(stds)
    for i, (v, scale) in enumerate(candidates):
        if scale is not None:
            jacobian_terms[i] += (
                rows.weights @ compute_log_jacobian(rows.values[v], scale) - np.log(row_count)
            ) / row_count

    covariance = standardized_values @ standardized_values.T
    if discrete_nodes:
        contrasts = np.vstack([design.encodings[v].build_columns(rows.values[v]) for v in discrete_nodes])
        contrasts = (contrasts - _compute_moments(contrasts, rows.weights)[0][:, None]) * sqrt_fractions
        cross_covariance = contrasts @ standardized_values.T
        covariance -= cross_covariance.T @ np.linalg.pinv(contrasts @ contrasts.T, 1e-10, True) @ cross_covariance
    covariance += _RIDGE * np.eye(len(covariance))

    options = np.split(np.arange(len(candidates)), np.cumsum(list(map(len, grids.values())))[:-1])
    marginal_scores = jacobian_terms - np.log(covariance.diagonal().clip(min=_RIDGE)) / 2
    starts = [[option[0] for option in options], [option[marginal_scores[option].argmax()] for option in options]]
    results = (_ascend_coordinates(covariance, jacobian_terms, options, start) for start in np.unique(starts, axis=0))
    return dict(candidates[i] for i in max(results, key=lambda result: result[0])[1])


def _ascend_coordinates(
    covariance: FloatArray, jacobian_terms: FloatArray, options: Sequence[IndexArray], selection: IndexArray
) -> tuple[float, IndexArray]:
    """Maximize the profile likelihood over one index from each of ``options``. Return it, and those indices.

    Each column in turn is deleted from a Cholesky factor of the selection, and its best option is appended. Unlike an
    updated inverse, that stays accurate on nearly collinear columns.
    """

    def append_best(factor: FloatArray, indices: IndexArray, option: IndexArray) -> tuple[FloatArray, IndexArray]:
        columns = linalg.solve_triangular(factor, covariance[option][:, indices].T, "T", check_finite=False)
        stds = np.sqrt((covariance[option, option] - np.square(columns).sum(axis=0)).clip(min=_RIDGE))
        best, extended_factor = np.argmax(jacobian_terms[option] - np.log(stds)), np.zeros((len(factor) + 1,) * 2)
        extended_factor[:-1, :-1], extended_factor[:, -1] = factor, np.append(columns[:, best], stds[best])
        return extended_factor, np.append(indices, option[best])

    free_options = [option for option in options if len(option) > 1]
    factor, indices, fixed_count = np.zeros((0, 0)), selection[:0], len(options) - len(free_options)
    for j in np.argsort([len(option) > 1 for option in options], kind="stable"):
        factor, indices = append_best(factor, indices, selection[[j]])
    for _ in range(_MAX_SWEEPS):
        previous_indices = indices
        for option in free_options:
            factor = linalg.qr_delete(np.eye(len(factor)), factor, fixed_count, which="col", check_finite=False)[1]
            factor, indices = append_best(factor[:-1], np.delete(indices, fixed_count), option)
        if np.array_equal(indices, previous_indices):
            break
    return float(jacobian_terms[indices].sum() - np.log(abs(factor.diagonal())).sum()), indices
