"""Propose the models of an incomplete continuous column from one additive regression on the rows that observe it.

Fitting a heteroscedastic and a stratified model for every discrete parent would dominate the time. Score tests find the
best parent for each instead, and drop those for which the data give no support.
"""

from dataclasses import replace
from math import log

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.conditional_gaussian import GaussianModel
from pgmpy_lci.cpds.node_model import Family, NodeModel
from pgmpy_lci.cpds.stratified import HeteroscedasticModel, Stratification, StratifiedModel
from pgmpy_lci.likelihoods.generalized.rows import ValueRows

_MAX_LEVELS = 12
_MAX_ROWS = 20_000
_RANK_TOLERANCE = 1e-10
_MIN_ROWS_PER_STRATIFIED_PARAMETER = 8


def list_normal_candidates(family: Family, rows: ValueRows) -> list[NodeModel]:
    """Return the additive model of ``family``, and the most promising heteroscedastic and stratified one, if any."""
    values, weights = _build_filled_rows(family, rows)
    matrix = family.design.build_matrix(values)[family.regressors.columns] * np.sqrt(weights)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix @ matrix.T)
    is_null = eigenvalues < _RANK_TOLERANCE * eigenvalues[-1]
    if is_null.any() and len(weights) < _MAX_ROWS:
        # Otherwise an effect that no row identifies, such as that of a level that never has the column, would drift.
        null_slopes = eigenvectors[:, is_null].T * (np.arange(len(matrix)) > 0)
        family = replace(family, penalties=family.penalties._replace(null_directions=null_slopes))
    candidates: list[NodeModel] = [GaussianModel(family)]
    orthonormal_rows = (eigenvectors[:, ~is_null] / np.sqrt(eigenvalues[~is_null])).T @ matrix
    residuals = values[family.node] * np.sqrt(weights)
    residuals -= orthonormal_rows @ residuals @ orthonormal_rows
    row_count, rank = weights.sum(), len(orthonormal_rows)
    parents = [u for u in family.discrete_parents if 1 < family.design.encodings[u].state_count <= _MAX_LEVELS]
    if not parents or row_count < 2 * rank or not (variance := residuals @ residuals / (row_count - rank)) > 1e-12:
        return candidates

    squares = residuals**2 / weights
    deviations = squares - weights @ squares / row_count
    variance_gains, interaction_gains = {}, {}
    for u in parents:
        indicators = values[u] == np.arange(family.design.encodings[u].state_count)[:, None]
        counts = indicators @ weights
        indicators, counts = indicators[counts > 0], counts[counts > 0]
        df = len(counts) - 1
        # Levene's statistic, which unlike a likelihood ratio is not inflated by heavy tails, minus BIC's penalty.
        between_sum = np.square(indicators @ (weights * deviations)) @ (1 / counts)
        variance_gains[u] = row_count * between_sum / (weights @ deviations**2 + 1e-300) - df * log(row_count)
        slope_count = rank - 1 - df
        if df and slope_count and (rank - df + 1) * len(counts) * _MIN_ROWS_PER_STRATIFIED_PARAMETER <= row_count:
            level_scores = np.square((indicators * residuals) @ orthonormal_rows.T).sum(axis=1)
            interaction_gains[u] = level_scores @ (row_count / counts) / variance - 2 * df * slope_count
    for model_class, gains in ((HeteroscedasticModel, variance_gains), (StratifiedModel, interaction_gains)):
        if gains and max(gains.values()) > 2 * log(len(gains)):  # allows for the choice among the parents
            candidates.append(model_class(family, Stratification(family, max(gains, key=gains.__getitem__))))
    return candidates


def _build_filled_rows(family: Family, rows: ValueRows) -> tuple[FloatArray, FloatArray]:
    """Return the encoded rows that observe the node. A parent's missing values get its mean or mode in them."""
    indices = np.flatnonzero(~np.isnan(rows.values[family.node]))
    if len(indices) > _MAX_ROWS:
        indices = indices[np.linspace(0, len(indices) - 1, _MAX_ROWS).astype(np.intp)]
    values = family.design.encode(rows.values.take(indices, axis=1))
    missing_mask = np.isnan(values)
    values[missing_mask] = 0
    for v in filter(missing_mask.any(axis=1).__getitem__, family.parents):
        observed_values = values[v, ~missing_mask[v]] if not missing_mask[v].all() else np.zeros(1)
        is_discrete = family.design.encodings[v].is_discrete
        fill_value = np.bincount(observed_values.astype(np.intp)).argmax() if is_discrete else observed_values.mean()
        values[v, missing_mask[v]] = fill_value
    return values, rows.weights[indices]
