"""Distinguish a frequency table from a survey with integer weights whose rows happen to be distinct."""

from math import comb

import numpy as np

from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.unique_rows import find_unique_rows

_MIN_SURVEY_ROWS = 20
_MAX_CELLS_PER_ROW = 4  # of a dense table
_MIN_EXPECTED_TIES = 20  # pairs of equal rows; a sample that should have this many has at least one
_MIN_SINGLETON_INDEX = 0.7  # the fraction of weights that are 1, times their design effect


def is_plausible_tabulation(counts: Counts) -> bool:
    """Return True if the weights of the distinct rows in ``counts`` are more plausibly counts than survey weights.

    Distinct rows are evidence of a tabulation only if there are so few cells that a sample would repeat a row. A
    tabulation with more cells has a long tail: many counts are 1, and the others are small or very unequal.
    """
    weights, row_count = counts.weights, len(counts.weights)
    max_cell_count = max(_MAX_CELLS_PER_ROW * row_count, comb(row_count, 2) // _MIN_EXPECTED_TIES)
    if row_count < _MIN_SURVEY_ROWS or _count_cells(counts) <= max_cell_count:
        return True
    design_effect = np.square(weights).mean() / weights.mean() ** 2  # Kish's
    return bool((weights.round() == 1).mean() * design_effect >= _MIN_SINGLETON_INDEX)


def _count_cells(counts: Counts) -> int:
    """Return the number of joint states of the columns, where a missing value is a state.

    A column that the preceding ones determine is skipped, as a district determines its region. Columns are taken by
    decreasing number of states and then by name, so that their order in the data has no effect.
    """
    row_count = len(counts.weights)
    state_counts = np.add(counts.cardinalities, ~counts.observed_mask.all(axis=0)).tolist()
    group_indices, group_count, cell_count = np.zeros(row_count, dtype=np.intp), 1, 1
    for j in sorted(range(len(state_counts)), key=lambda j: (-state_counts[j], repr(counts.columns[j]))):
        keys = [(group_indices, group_count), (counts.codes[j] + 1, counts.cardinalities[j] + 1)]
        group_indices, representative_indices = find_unique_rows(keys, row_count)
        if len(representative_indices) > group_count:
            group_count, cell_count = len(representative_indices), cell_count * state_counts[j]
    return cell_count
