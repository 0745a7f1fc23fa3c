"""Decide whether one score can represent an ordered column. Numeric codes may be region numbers, for which it can't.

Contrasts and scores are treated as normal, and the column's mutual information with all others is compared under both
encodings.
"""

from collections.abc import Collection

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.cpds.regressors import Regressors
from pgmpy_lci.likelihoods.generalized.rows import ValueRows

_PENALTY_PER_PARAMETER = 2  # twice that of AIC
_RIDGE = 1e-6


def find_nominal_columns(design: Design, sample: ValueRows, ordinal_nodes: Collection[int]) -> list[int]:
    """Return the columns with scores, except ``ordinal_nodes``, whose contrasts are worth their further parameters."""
    encodings = design.encodings
    candidates = [v for v, encoding in enumerate(encodings) if encoding.scores is not None and v not in ordinal_nodes]
    if not candidates:
        return []
    covariance = compute_design_covariance(design, sample) + _RIDGE * np.eye(design.column_count)
    compact_columns = Regressors(design, range(len(encodings)), uses_scores=True).columns[1:]
    precision, nominal_nodes = np.linalg.inv(covariance[np.ix_(compact_columns, compact_columns)]), []
    for v in candidates:
        score_column = design.blocks[v].stop - 1
        contrasts, j = slice(design.blocks[v].start, score_column), np.searchsorted(compact_columns, score_column)
        precision_of_others = precision - np.outer(precision[j], precision[j]) / precision[j, j]
        cross_covariance, marginal_covariance = covariance[contrasts, compact_columns], covariance[contrasts, contrasts]
        residual_covariance = marginal_covariance - cross_covariance @ precision_of_others @ cross_covariance.T
        contrast_information = np.linalg.slogdet(marginal_covariance)[1] - np.linalg.slogdet(residual_covariance)[1]
        score_information = np.log(precision[j, j] * covariance[score_column, score_column])
        gain = sample.weights @ ~np.isnan(sample.values[v]) * (contrast_information - score_information) / 2
        parameter_count = (encodings[v].observed_state_count - 2) * (len(compact_columns) - 1)
        if gain > _PENALTY_PER_PARAMETER * parameter_count + _RIDGE:
            nominal_nodes.append(v)
    return nominal_nodes


def compute_design_covariance(design: Design, sample: ValueRows) -> FloatArray:
    """Return the mean cross-products of the centered design columns, with each missing value replaced by its mean."""
    cross_products = np.zeros((design.column_count, design.column_count))
    for rows in sample.iter_design_rows(design):
        matrix = rows.matrix * np.sqrt(rows.weights)
        for block, observed_mask in zip(design.blocks, rows.active_mask, strict=True):
            matrix[block] *= observed_mask
        cross_products += matrix @ matrix.T
    return cross_products / sample.weights.sum()
