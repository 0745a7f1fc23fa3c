"""Sufficient statistics of Gaussian data with missing values, in square-root form.

Each missingness pattern is stored as a few pseudo-rows with the same cross-products as its original rows. Least squares
on them is as accurate as on the original data, and rare patterns take no more memory than their original rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node
from pgmpy_lci.data.columns import to_float_array
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.unique_rows import find_unique_patterns, sum_weights_by_group
from pgmpy_lci.errors import DataError, format_names

_MIN_CHOLESKY_RCOND = 1e-7  # Below this reciprocal condition number, cross-products are too inaccurate.
_MAX_MAGNITUDE = 1e140  # Above this, sums of squares overflow.
_MIN_CHOLESKY_ROWS_PER_COLUMN = 4  # Below this, Cholesky is barely faster than QR.
_MIN_CHOLESKY_PRODUCTS = 50_000  # Below this many multiplications, QR is as fast as the checks that Cholesky needs.
_QR_BLOCK_SIZE = 32


@dataclass(frozen=True)
class Moments:
    """Pseudo-rows ``[1, x − center]``, scaled by the square root of their weight, with 0 for missing values.

    Pseudo-row i belongs to the pattern ``k = pattern_indices[i]``, which observes the columns ``observed_mask[k]`` and
    represents ``row_counts[k]`` rows of the data, of total weight ``weights[k]``. Rows with no observed value don't
    contribute to the likelihood, and are dropped.
    """

    columns: tuple[Node, ...]
    center: FloatArray
    observed_mask: BoolArray
    weights: FloatArray
    row_counts: FloatArray
    pseudo_rows: FloatArray
    pattern_indices: IndexArray

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Moments:
        return dataset.summarize(cls._from_frame, cls.merge)

    @classmethod
    def _from_frame(cls, frame: pd.DataFrame, weights: Weights) -> Moments:
        return cls.from_array(tuple(frame.columns), to_float_matrix(frame), weights)

    @classmethod
    def from_array(cls, columns: tuple[Node, ...], values: FloatArray, weights: Weights = None) -> Moments:
        """Return the moments of ``values``, of shape (rows, columns), in which NaN is a missing value."""
        row_count, column_count = values.shape

        def build_rows(indices: IndexArray | slice) -> FloatArray:
            """Return the rows ``[1, x − center]`` at ``indices``, scaled by the square root of their weight."""
            selected_values = values[indices]
            is_column_major = selected_values.flags.f_contiguous
            rows = np.empty((len(selected_values), column_count + 1), order="F" if is_column_major else "C")
            rows[:, 0] = 1
            np.subtract(selected_values, center, out=rows[:, 1:])
            if weights is not None:
                rows *= np.sqrt(weights[indices])[:, None]
            return rows

        with np.errstate(all="ignore"):
            center = values.sum(axis=0) / row_count
            if np.isfinite(center).all():
                pattern_indices = np.zeros(row_count, dtype=np.intp)
                observed_mask = np.ones((1, column_count), dtype=bool)
            else:
                check_no_infinities(columns, values)
                pattern_indices, observed_mask = find_unique_patterns(values == values)
                center = get_first_observed_values(values)
            pattern_count = len(observed_mask)
            pattern_weights = row_counts = sum_weights_by_group(pattern_indices, None, pattern_count)
            if weights is not None:
                pattern_weights = sum_weights_by_group(pattern_indices, weights, pattern_count)
            moments = cls._compress_rows(
                columns, center, observed_mask, pattern_weights, row_counts, build_rows, pattern_indices
            )
        check_magnitudes(columns, moments.pseudo_rows[:, 1:])
        return moments

    @classmethod
    def from_pseudo_rows(
        cls, columns: tuple[Node, ...], center: FloatArray, pseudo_rows: FloatArray, weighted_row_count: float
    ) -> Moments:
        """Return the moments of complete data, from ``pseudo_rows`` that represent ``weighted_row_count`` rows."""
        observed_mask, weights = np.ones((1, len(columns)), dtype=bool), np.array([weighted_row_count])
        pattern_indices = np.zeros(len(pseudo_rows), dtype=np.intp)
        return cls(columns, center, observed_mask, weights, weights, pseudo_rows, pattern_indices)

    @classmethod
    def merge(cls, chunks: Sequence[Moments]) -> Moments:
        """Combine the moments of several chunks of rows. Recentering them causes no catastrophic cancellation."""
        counts = np.array([chunk.weighted_observed_counts for chunk in chunks])
        centers = np.array([chunk.center for chunk in chunks])
        reference_center = centers[counts.argmax(axis=0), np.arange(counts.shape[1])]
        total_counts = np.maximum(counts.sum(axis=0), np.finfo(float).tiny)
        center = reference_center + ((centers - reference_center) * counts).sum(axis=0) / total_counts

        merged_indices, observed_mask = find_unique_patterns(np.concatenate([chunk.observed_mask for chunk in chunks]))
        chunk_weights = np.concatenate([chunk.weights for chunk in chunks])
        chunk_row_counts = np.concatenate([chunk.row_counts for chunk in chunks])
        weights = sum_weights_by_group(merged_indices, chunk_weights, len(observed_mask))
        row_counts = sum_weights_by_group(merged_indices, chunk_row_counts, len(observed_mask))
        offsets = np.cumsum([0, *(len(chunk.observed_mask) for chunk in chunks[:-1])])
        old_pattern_indices = np.concatenate(
            [offset + chunk.pattern_indices for offset, chunk in zip(offsets, chunks, strict=True)]
        )
        rows = np.concatenate([chunk.recenter_rows(center) for chunk in chunks])
        columns, pattern_indices = chunks[0].columns, merged_indices[old_pattern_indices]
        return cls._compress_rows(
            columns, center, observed_mask, weights, row_counts, rows.__getitem__, pattern_indices
        )

    @property
    def weighted_row_count(self) -> float:
        """The total weight of the rows with an observed value."""
        return float(self.weights.sum())

    @property
    def is_complete(self) -> bool:
        return bool(self.observed_mask.all())

    @cached_property
    def weighted_observed_counts(self) -> FloatArray:
        """For each column, the total weight of the rows in which it is observed."""
        return self.weights @ self.observed_mask

    def count_rows_observing(self, variables: Sequence[int]) -> float:
        """Return the unweighted number of rows that observe all of ``variables``."""
        return float(self.row_counts[self.observed_mask[:, list(variables)].all(axis=1)].sum())

    def get_rows_observing(self, v: int) -> FloatArray:
        """Return the pseudo-rows of the patterns that observe variable ``v``."""
        return self.pseudo_rows if self.is_complete else self.pseudo_rows[self.observed_mask[self.pattern_indices, v]]

    def center_at_mean(self) -> Moments:
        """Return the same complete moments with their mean as the center, which may otherwise be a row of the data."""
        mean = self.center + self.pseudo_rows[:, 0] @ self.pseudo_rows[:, 1:] / self.weighted_row_count
        return replace(self, center=mean, pseudo_rows=self.recenter_rows(mean))

    def recenter_rows(self, center: FloatArray) -> FloatArray:
        """Return a copy of the pseudo-rows, centered at ``center``."""
        rows = self.pseudo_rows.copy()
        rows[:, 1:] += rows[:, :1] * (self.center - center) * self.observed_mask[self.pattern_indices]
        return rows

    def compute_correlation_factor(self) -> FloatArray:
        """Return an upper trapezoidal R such that RᵀR is the correlation matrix. The data must be complete.

        R has min(pseudo-rows − 1, columns) rows, which is an upper bound on the rank.
        """
        centered_factor = compute_trapezoidal_factor(self.pseudo_rows)[1:, 1:]
        return centered_factor / np.linalg.norm(centered_factor, axis=0)

    def select_columns(self, columns: Sequence[Node]) -> Moments:
        """Return the moments of ``columns``, in that order."""
        if tuple(columns) == self.columns:
            return self
        index_by_name = {name: j for j, name in enumerate(self.columns)}
        column_indices = np.array([index_by_name[name] for name in columns], dtype=np.intp)
        merged_indices, observed_mask = find_unique_patterns(self.observed_mask[:, column_indices])
        weights = sum_weights_by_group(merged_indices, self.weights, len(observed_mask))
        row_counts = sum_weights_by_group(merged_indices, self.row_counts, len(observed_mask))
        rows = self.pseudo_rows[:, np.r_[0, column_indices + 1]]
        center, pattern_indices = self.center[column_indices], merged_indices[self.pattern_indices]
        return self._compress_rows(
            tuple(columns), center, observed_mask, weights, row_counts, rows.__getitem__, pattern_indices
        )

    @classmethod
    def _compress_rows(
        cls,
        columns: tuple[Node, ...],
        center: FloatArray,
        observed_mask: BoolArray,
        weights: FloatArray,
        row_counts: FloatArray,
        get_rows: Callable[[IndexArray | slice], FloatArray],
        pattern_indices: IndexArray,
    ) -> Moments:
        """Drop the all-missing pattern, and replace the rows of each frequent pattern with their triangular factor.

        ``get_rows`` returns the pseudo-rows at some indices. Their entries for missing values may be arbitrary.
        """
        pattern_sizes = np.bincount(pattern_indices, minlength=len(observed_mask))
        column_counts = observed_mask.sum(axis=1) + 1
        is_retained = column_counts > 1
        is_frequent = is_retained & (pattern_sizes > 2 * column_counts)
        if len(pattern_sizes) == 1 and is_frequent[0] and observed_mask.all():
            rows = compute_triangular_factor(get_rows(slice(None)))
            return cls(columns, center, observed_mask, weights, row_counts, rows, pattern_indices[: len(rows)].copy())

        column_mask = np.column_stack([is_retained, observed_mask])
        rare_row_indices = np.flatnonzero((is_retained & ~is_frequent)[pattern_indices])
        blocks = [np.where(column_mask[pattern_indices[rare_row_indices]], get_rows(rare_row_indices), 0)]
        row_order = np.argsort(pattern_indices.astype(np.min_scalar_type(len(pattern_sizes))), kind="stable")
        end_offsets = np.cumsum(pattern_sizes)
        for k in np.flatnonzero(is_frequent):
            pattern_rows = get_rows(row_order[end_offsets[k] - pattern_sizes[k] : end_offsets[k]])
            blocks.append(np.zeros((column_counts[k], len(columns) + 1)))
            blocks[-1][:, column_mask[k]] = compute_triangular_factor(pattern_rows[:, column_mask[k]])

        old_pattern_indices = np.concatenate(
            [pattern_indices[rare_row_indices], np.repeat(np.flatnonzero(is_frequent), column_counts[is_frequent])]
        )
        new_pattern_indices = (np.cumsum(is_retained) - 1)[old_pattern_indices]
        return cls(
            columns,
            center,
            observed_mask[is_retained],
            weights[is_retained],
            row_counts[is_retained],
            np.concatenate(blocks),
            new_pattern_indices,
        )


def compute_triangular_factor(rows: FloatArray) -> FloatArray:
    """Return a square upper triangular R with RᵀR = rowsᵀrows."""
    factor = compute_trapezoidal_factor(rows)
    row_count, column_count = factor.shape
    if row_count == column_count:
        return factor
    return np.concatenate([factor, np.zeros((column_count - row_count, column_count))])


def compute_trapezoidal_factor(rows: FloatArray) -> FloatArray:
    """Return an upper trapezoidal R with RᵀR = rowsᵀrows. For ``rows`` of shape (n, p), R has shape (min(n, p), p).

    Use the Cholesky decomposition if it is faster and sufficiently accurate, and QR otherwise.
    """
    row_count, column_count = rows.shape
    product_count = row_count * column_count**2
    if row_count > _MIN_CHOLESKY_ROWS_PER_COLUMN * column_count and product_count > _MIN_CHOLESKY_PRODUCTS:
        cross_products = rows.T @ rows
        norms = np.sqrt(cross_products.diagonal())
        if norms.min() > 1 / _MAX_MAGNITUDE and norms.max() < _MAX_MAGNITUDE:
            cross_products /= norms[:, None] * norms
            factor, error_code = lapack.dpotrf(cross_products)
            one_norm = abs(cross_products).sum(axis=0).max()
            if not error_code and lapack.dpocon(factor, one_norm)[0] > _MIN_CHOLESKY_RCOND:
                return factor * norms
    max_rank = min(row_count, column_count)
    factor = np.zeros((max_rank, column_count))
    if max_rank:
        packed_qr = lapack.dgeqrf(rows)[0] if max_rank < _QR_BLOCK_SIZE else lapack.dgeqrt(_QR_BLOCK_SIZE, rows)[0]
        upper_mask = np.arange(column_count) >= np.arange(max_rank)[:, None]
        np.multiply(packed_qr[:max_rank], upper_mask, out=factor)
    return factor


def to_float_matrix(frame: pd.DataFrame) -> FloatArray:
    """Return a ``frame`` of continuous columns as floats of shape (rows, columns), with NaN for missing values."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(frame.dtypes)):
        return frame.to_numpy(dtype=float)
    return np.array([to_float_array(column) for _, column in frame.items()]).T


def compute_column_bounds(values: FloatArray) -> FloatArray:
    """Return the minimum and maximum of each column, of shape (2, columns). They are NaN for an all-missing column."""
    return np.array([ufunc.reduce(values, initial=np.nan) for ufunc in (np.fmin, np.fmax)])


def check_no_infinities(columns: Sequence[Node], values: FloatArray) -> None:
    if (infinite_mask := np.isinf(values)).any():
        infinite_columns = [columns[j] for j in np.flatnonzero(infinite_mask.any(axis=0)).tolist()]
        raise DataError(
            f"There are infinities in {format_names(infinite_columns)}. Replace them with finite values, or with "
            "NaN for missing values."
        )


def check_magnitudes(columns: Sequence[Node], deviations: FloatArray) -> None:
    """Raise if the sum of squares of a column of ``deviations`` could overflow or underflow."""
    max_deviations = np.fmax.reduce(abs(deviations), axis=0, initial=0)
    is_in_range = (max_deviations == 0) | ((max_deviations > 1 / _MAX_MAGNITUDE) & (max_deviations < _MAX_MAGNITUDE))
    if not is_in_range.all():
        extreme_columns = [columns[j] for j in np.flatnonzero(~is_in_range).tolist()]
        raise DataError(
            f"The values of {format_names(extreme_columns)} are too large or too small to square. Rescale them."
        )


def get_first_observed_values(values: FloatArray) -> FloatArray:
    """Return the first observed value of each column, or 0 if it has none.

    Any point within the range of the values is a suitable center.
    """
    if not len(values):
        return np.zeros(values.shape[1])
    first_values = values[0].copy()
    if np.isfinite(first_values).all():
        return first_values
    missing_indices = np.flatnonzero(np.isnan(first_values))
    first_values[missing_indices] = values[np.isnan(values[:, missing_indices]).argmin(axis=0), missing_indices]
    return np.nan_to_num(first_values)
