"""Predictive mean matching: replace each sampled value with the observed value of a row with a similar prediction.

The prediction of a column is its conditional mean given all other columns. Donors and recipients are predicted with the
same sampled parameters, so that a recipient finds the donors that equal it. The donors are resampled by the bootstrap,
which makes the imputations reflect the uncertainty of their distribution.
"""

from collections.abc import Iterable

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray

DONOR_COUNT = 5
MIN_GIVEN_DONORS = 20  # observed values of a column, where the donors come from the table to impute

_MAX_RESAMPLED_DONORS = 10**6  # for frequency weights
_POINT_MASS_FRACTION, _POINT_MASS_SAMPLE_SIZE = 0.2, 1_000
_POINT_MASS_ROUNDS = 3


def match_donors(
    donor_predictions: FloatArray,
    recipient_predictions: FloatArray,
    rng: np.random.Generator,
    donor_weights: FloatArray | None = None,
) -> IndexArray:
    """Return a donor index for each recipient, from a bootstrap sample of the donors with ``donor_weights``."""
    if donor_weights is None:
        indices = rng.integers(len(donor_predictions), size=len(donor_predictions))
    else:
        count = min(round(donor_weights.sum()), max(len(donor_weights), _MAX_RESAMPLED_DONORS)) or 1
        indices = np.repeat(np.arange(len(donor_weights)), rng.multinomial(count, donor_weights / donor_weights.sum()))
    return indices[sample_neighbors(donor_predictions[indices], recipient_predictions, rng)]


def sample_neighbors(candidates: FloatArray, queries: FloatArray, rng: np.random.Generator) -> IndexArray:
    """Return the index of one of the ``DONOR_COUNT`` nearest ``candidates`` of each query, or of one tied with it."""
    center, scale = candidates.mean(), np.ptp(candidates) or 1
    # In single precision, predictions that differ only by rounding error are tied.
    rounded_candidates = (2 + (candidates - center) / scale).astype(np.float32)
    order = np.argsort(rounded_candidates)
    sorted_candidates, count = rounded_candidates[order], min(DONOR_COUNT, len(order))

    # The nearest candidates form a contiguous window, which advances where the next is nearer than its first one.
    breakpoints = (sorted_candidates[:-count].astype(float) + sorted_candidates[count:]) / 2
    query_order = np.argsort(queries)  # a sorted search stays in the CPU cache
    positions = np.empty(len(queries), dtype=np.intp)
    positions[query_order] = np.searchsorted(breakpoints, 2 + (queries[query_order] - center) / scale)
    positions += rng.integers(count, size=len(queries))
    is_group_start = np.append(True, sorted_candidates[1:] > sorted_candidates[:-1])
    bounds = np.append(np.flatnonzero(is_group_start), len(order))
    groups = np.cumsum(is_group_start)[positions]
    starts, ends = bounds[groups - 1], bounds[groups]
    return order[starts + (rng.random(len(queries)) * (ends - starts)).astype(np.intp)]


def count_matching_rounds(donor_columns: Iterable[FloatArray]) -> int:
    """Return how often to match every column: repeatedly if one has a point mass, such as the zeros of rainfall.

    A row's other missing values start as samples from the model, which are never exactly at the point mass.
    """
    columns = list(donor_columns)
    for values in columns if len(columns) > 1 else ():
        sample = values[:: 1 + len(values) // _POINT_MASS_SAMPLE_SIZE]
        if np.unique(sample, return_counts=True)[1].max() > _POINT_MASS_FRACTION * len(sample):
            return _POINT_MASS_ROUNDS
    return 1
