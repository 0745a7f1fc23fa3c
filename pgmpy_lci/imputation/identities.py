"""Linear identities between columns, such as a total and its parts, and their solution for missing values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import Encoding
from pgmpy_lci.data.unique_rows import find_unique_patterns

_RANK_TOLERANCE = 1e-6
_VIOLATION_TOLERANCE = 1e-4  # in standard deviations of the target
_SIGNIFICANT_DIGITS = 10  # of a solved value, relative to its column's standard deviation


class Identity(NamedTuple):
    """``target`` equals ``intercept`` plus a term for each other column, in original units."""

    target: int
    intercept: float
    slopes: Mapping[int, float]  # of continuous columns
    effects: Mapping[int, FloatArray]  # of each state of discrete columns

    @property
    def terms(self) -> list[int]:
        return [*self.slopes, *self.effects]


@dataclass(frozen=True)
class IdentitySolver:
    """Methods take values of shape (columns, rows): state indices, and continuous values in original units.

    Every target is continuous in ``encodings``, and is not a term of any identity.
    """

    identities: Sequence[Identity]
    encodings: Sequence[Encoding]

    def fill_determined(self, values: FloatArray) -> FloatArray:
        """Return a copy of ``values`` in which each continuous value that the observed ones determine is filled in."""
        missing_mask = np.isnan(values)
        solved_values = np.where(missing_mask, self._centers[:, None], values)
        unsolved_mask = missing_mask.copy()
        for pattern, row_indices in self._group_rows(missing_mask):
            is_usable = np.array([not pattern[list(identity.effects)].any() for identity in self.identities])
            unknowns = np.flatnonzero(pattern & self._is_continuous)
            matrix = self._matrix[np.ix_(is_usable, unknowns)]
            inverse = np.linalg.pinv(matrix, _RANK_TOLERANCE)
            is_determined = (inverse * matrix.T).sum(axis=1) > 1 - _RANK_TOLERANCE
            residuals = self._compute_residuals(solved_values.take(row_indices, axis=1))[is_usable]
            self._shift_values(solved_values, unknowns[is_determined], row_indices, inverse[is_determined] @ residuals)
            unsolved_mask[np.ix_(unknowns[is_determined], row_indices)] = False
        solved_values[unsolved_mask] = np.nan
        return solved_values

    def enforce_identities(self, values: FloatArray, missing_mask: BoolArray) -> None:
        """Recompute as few of the imputed continuous ``values`` as make the identities hold, in place.

        Targets are preferred, and then columns with larger variance, which are the least likely to leave their range.
        """
        for pattern, row_indices in self._group_rows(missing_mask):
            unknowns = list[int]()
            for v in filter(pattern.__getitem__, self._preferred_columns):
                if np.linalg.matrix_rank(self._matrix[:, [*unknowns, v]], _RANK_TOLERANCE) > len(unknowns):
                    unknowns.append(v)
            residuals = self._compute_residuals(values.take(row_indices, axis=1))
            shifts = np.linalg.pinv(self._matrix[:, unknowns]) @ residuals
            self._shift_values(values, np.array(unknowns, dtype=np.intp), row_indices, shifts)

    def move_into_ranges(self, values: FloatArray, missing_mask: BoolArray, ranges: FloatArray) -> None:
        """Clip each imputed value to ``ranges`` and recompute the others, in place, in rows where that succeeds."""
        columns = [v for v in self.involved_columns if self._is_continuous[v]]
        lower, upper = ranges[:, columns, None]
        tolerance = self._stds[columns, None] * 10.0 ** (2 - _SIGNIFICANT_DIGITS)

        def find_outliers(rows: FloatArray, mask: BoolArray) -> BoolArray:
            return mask[columns] & ((rows[columns] < lower - tolerance) | (rows[columns] > upper + tolerance))

        if not len(indices := np.flatnonzero(find_outliers(values, missing_mask).any(axis=0))):
            return
        rows, free_mask = values.take(indices, axis=1), missing_mask.take(indices, axis=1)
        while (outlier_mask := find_outliers(rows, free_mask)).any():
            rows[columns] = np.where(outlier_mask, rows[columns].clip(lower, upper), rows[columns])
            free_mask[columns] &= ~outlier_mask
            self.enforce_identities(rows, free_mask)
        is_solved = (abs(self._compute_residuals(rows)) < _RANK_TOLERANCE).all(axis=0)
        values[:, indices[is_solved]] = rows[:, is_solved]

    def find_violations(self, identity: Identity, values: FloatArray) -> BoolArray:
        """Return a mask of the rows of the complete ``values`` that violate ``identity``."""
        return abs(replace(self, identities=[identity])._compute_residuals(values)[0]) > _VIOLATION_TOLERANCE

    @cached_property
    def involved_columns(self) -> list[int]:
        return sorted({v for identity in self.identities for v in (identity.target, *identity.terms)})

    @cached_property
    def _is_continuous(self) -> BoolArray:
        return np.array([not encoding.is_discrete for encoding in self.encodings])

    @cached_property
    def _centers(self) -> FloatArray:
        return np.array([0 if encoding.is_discrete else encoding.center for encoding in self.encodings], dtype=float)

    @cached_property
    def _stds(self) -> FloatArray:
        return np.array([encoding.std for encoding in self.encodings])

    @cached_property
    def _matrix(self) -> FloatArray:
        """The derivative of each residual with respect to each standardized continuous column."""
        matrix = np.zeros((len(self.identities), len(self.encodings)))
        for row, (target, _, slopes, _) in zip(matrix, self.identities, strict=True):
            row[list(slopes)], row[target] = np.negative(list(slopes.values())), 1
            row *= self._stds / self._stds[target]
        return matrix

    @cached_property
    def _preferred_columns(self) -> list[int]:
        terms = [v for v in self.involved_columns if self._is_continuous[v]]
        terms.sort(key=lambda v: -abs(self._matrix[:, v]).max())
        return list(dict.fromkeys([*(identity.target for identity in self.identities), *terms]))

    def _compute_residuals(self, values: FloatArray) -> FloatArray:
        residuals = np.empty((len(self.identities), values.shape[1]))
        for row, (target, intercept, slopes, effects) in zip(residuals, self.identities, strict=True):
            terms: list[Any] = [slope * values[u] for u, slope in slopes.items()]
            terms += [effect.take(values[u].astype(np.intp)) for u, effect in effects.items()]
            row[:] = (values[target] - sum(terms, intercept)) / self._stds[target]
        return residuals

    def _shift_values(
        self, values: FloatArray, columns: IndexArray, row_indices: IndexArray, shifts: FloatArray
    ) -> None:
        """Subtract the standardized ``shifts``. Rounding error is removed, so that a sum of integers is an integer."""
        for v, column_shifts in zip(columns, shifts, strict=True):
            decimals = _SIGNIFICANT_DIGITS - int(np.ceil(np.log10(self._stds[v])))
            values[v, row_indices] = np.round(values[v, row_indices] - self._stds[v] * column_shifts, decimals)

    def _group_rows(self, missing_mask: BoolArray) -> list[tuple[BoolArray, IndexArray]]:
        """Return each pattern of missing involved columns, as a mask of all columns, with the indices of its rows."""
        involved_mask = missing_mask[self.involved_columns]
        row_indices = np.flatnonzero(involved_mask[self._is_continuous[self.involved_columns]].any(axis=0))
        pattern_indices, involved_patterns = find_unique_patterns(involved_mask.T[row_indices])
        patterns = np.zeros((len(involved_patterns), len(self.encodings)), dtype=bool)
        patterns[:, self.involved_columns] = involved_patterns
        groups = np.split(row_indices[np.argsort(pattern_indices)], np.cumsum(np.bincount(pattern_indices)))
        return list(zip(patterns, groups, strict=False))
