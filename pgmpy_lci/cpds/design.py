"""The numeric encoding of variables, and the design matrix that all nodes of a network share.

Encoded rows are one float array of shape (variables, rows), with NaN for missing values. A discrete variable holds
state indices, and a continuous one its transformed and standardized values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node
from pgmpy_lci.cpds.asinh import (
    apply_transform,
    compute_censored_moments,
    compute_log_jacobian,
    compute_untransformed_mean,
    compute_untransformed_variance,
    invert_transform,
)


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoding of one variable, which is continuous if ``states`` is None."""

    name: Node
    states: Sequence[Any] | None = None
    frequencies: FloatArray | None = None  # in the training data: of the states, or of 0 and of positive values
    is_ordered: bool = False  # whether there are three or more states, in a meaningful order
    scores: FloatArray | None = None  # the number that represents each state of an ordinal variable
    groups: IndexArray | None = None  # states in the same group share their effect on other variables
    transform_scale: float | None = None
    resolution: float | None = None  # if set, the variable is non-negative with a point mass at 0, of this width
    center: float = 0.0  # of the transformed values, or of the scores
    std: float = 1.0
    observed_count: float = 0.0  # the weighted number of training rows that observe the variable

    @property
    def is_discrete(self) -> bool:
        return self.states is not None

    @property
    def has_point_mass(self) -> bool:
        return self.resolution is not None

    @property
    def zero(self) -> float:
        """The encoding of a continuous 0."""
        return -self.center / self.std

    @property
    def zero_threshold(self) -> float:
        """The largest encoded value that is the point mass, allowing for rounding. It is −inf if there is none."""
        return self.zero + 1e-15 * abs(self.zero) if self.has_point_mass else -np.inf

    @property
    def state_count(self) -> int:
        return len(self.states or ())

    @property
    def enumerated_state_count(self) -> int:
        """``state_count``, or else 2 with a point mass, for zero and positive, and 1 without."""
        return self.state_count or 1 + self.has_point_mass

    @cached_property
    def state_frequencies(self) -> FloatArray:
        """``frequencies``, or a uniform distribution if there is no training data."""
        count = self.enumerated_state_count
        return np.full(count, 1 / count) if self.frequencies is None else self.frequencies

    @cached_property
    def observed_state_count(self) -> int:
        return int(np.count_nonzero(self.state_frequencies))

    @property
    def column_count(self) -> int:
        return self.contrast_count + (self.scores is not None) if self.is_discrete else 1

    @cached_property
    def contrast_count(self) -> int:
        return self.state_count - 1 if self.groups is None else int(self.groups.max())

    @cached_property
    def basis(self) -> FloatArray:
        """The design columns of each state, of shape (column_count, states): the contrasts, then any score.

        Helmert contrasts are orthogonal, so a ridge or a minimum-norm solution does not depend on the state order.
        They are scaled like an indicator: the coefficient of a binary variable is the difference of its two effects.
        """
        degrees = np.arange(1, self.contrast_count + 1)[:, None]
        states = np.arange(self.state_count) if self.groups is None else self.groups
        contrasts = ((states < degrees) - degrees * (states == degrees)) / np.sqrt(2 * degrees * (degrees + 1))
        contrasts -= contrasts @ self.state_frequencies[:, None]
        return contrasts if self.scores is None else np.vstack([contrasts, (self.scores - self.center) / self.std])

    @cached_property
    def group_basis(self) -> FloatArray:
        """``basis`` for one state of each group. A variable with groups has no scores."""
        return self.basis if self.groups is None else self.basis[:, np.unique(self.groups, return_index=True)[1]]

    def build_columns(self, values: FloatArray) -> FloatArray:
        """Return the design columns of the complete encoded ``values``, of shape (column_count, *values.shape)."""
        return self.basis.take(values.astype(np.intp), axis=1) if self.is_discrete else values[None]

    def encode(self, values: Any) -> Any:
        """Return the encoding of state indices, or of continuous ``values`` in original units."""
        return values if self.is_discrete else (apply_transform(values, self.transform_scale) - self.center) / self.std

    def decode(self, values: FloatArray) -> FloatArray:
        """Invert :meth:`encode`."""
        if self.is_discrete:
            return values
        decoded_values = invert_transform(self.center + self.std * values, self.transform_scale)
        return np.where(values <= self.zero_threshold, 0, decoded_values) if self.has_point_mass else decoded_values

    def decode_moments(self, means: Any, variances: Any, skip_probabilities: Any = 0.0) -> tuple[Any, Any]:
        """Return the moments, in original units, of variables that are normal on the encoded scale.

        With a point mass they are censored at 0, and are also 0 with ``skip_probabilities``.
        """
        arguments = self.center + self.std * means, self.std**2 * variances, self.transform_scale
        if not self.has_point_mass:
            return compute_untransformed_mean(*arguments), compute_untransformed_variance(*arguments)
        (means, variances), fractions = compute_censored_moments(*arguments), 1 - skip_probabilities
        return fractions * means, fractions * (variances + skip_probabilities * means**2)

    def sum_log_jacobians(self, values: FloatArray, weights: FloatArray) -> float:
        """Return the term that converts the log-likelihood of the observed ``values`` to their original units."""
        if self.is_discrete:
            return 0.0
        total = 0.0
        if self.resolution is not None:
            if weights @ (values < 0):
                return -np.inf
            total, values = -np.log(self.resolution) * (weights @ (values == 0)), np.where(values > 0, values, np.nan)
        total -= np.log(self.std) * (weights @ ~np.isnan(values))
        if self.transform_scale is not None:
            total += weights @ np.nan_to_num(compute_log_jacobian(values, self.transform_scale))
        return float(total)


@dataclass(frozen=True, eq=False)
class Design:
    """The layout of the design matrix: a constant, then one block of columns for each variable."""

    encodings: Sequence[Encoding]

    @cached_property
    def blocks(self) -> list[slice]:
        offsets = np.cumsum([1, *(encoding.column_count for encoding in self.encodings)]).tolist()
        return list(starmap(slice, pairwise(offsets)))

    @property
    def column_count(self) -> int:
        return self.blocks[-1].stop

    @cached_property
    def discrete_mask(self) -> BoolArray:
        return np.array([encoding.is_discrete for encoding in self.encodings])

    @cached_property
    def zero_thresholds(self) -> FloatArray:
        return np.array([encoding.zero_threshold for encoding in self.encodings])

    @cached_property
    def point_mass_mask(self) -> BoolArray:
        return self.zero_thresholds > -np.inf

    @cached_property
    def non_normal_mask(self) -> BoolArray:
        """The variables that are not normal given their parents."""
        return self.discrete_mask | self.point_mass_mask

    def encode(self, values: FloatArray) -> FloatArray:
        """Encode ``values``, of shape (variables, rows), which holds state indices and original units."""
        centers, inverse_stds = self._standardization
        encoded_values = np.subtract(values, centers, order="C")
        encoded_values *= inverse_stds
        for v, encoding in enumerate(self.encodings):
            if encoding.transform_scale is not None:
                encoded_values[v] = encoding.encode(values[v])
        return encoded_values

    def build_matrix(self, values: FloatArray) -> FloatArray:
        """Return the design matrix of the complete encoded ``values``, of shape (columns, rows)."""
        matrix = np.empty((self.column_count, values.shape[1]))
        matrix[0] = 1
        for is_discrete, variables in self._runs:
            if is_discrete:
                for v in range(variables.start, variables.stop):
                    codes = values[v].astype(np.intp)
                    self.encodings[v].basis.take(codes, axis=1, out=matrix[self.blocks[v]], mode="clip")
            else:
                matrix[self.blocks[variables.start].start : self.blocks[variables.stop - 1].stop] = values[variables]
        return matrix

    @cached_property
    def _runs(self) -> list[tuple[bool, slice]]:
        """The maximal ranges of consecutive variables that are all discrete or all continuous."""
        mask = self.discrete_mask
        bounds = [0, *(np.flatnonzero(mask[1:] != mask[:-1]) + 1).tolist(), len(mask)]
        return [(bool(mask[start]), slice(start, stop)) for start, stop in pairwise(bounds)]

    @cached_property
    def _standardization(self) -> FloatArray:
        """The center and the inverse standard deviation of each variable, of shape (2, variables, 1)."""
        pairs = [(0, 1) if item.is_discrete else (item.center, 1 / item.std) for item in self.encodings]
        return np.array(pairs, dtype=float).T[:, :, None]


@dataclass(frozen=True, eq=False)
class DesignRows:
    """A chunk of encoded rows. ``active_mask[v]`` selects the rows to which node ``v`` is fitted."""

    design: Design
    values: FloatArray  # (variables, rows)
    weights: FloatArray  # (rows,)
    active_mask: BoolArray  # (variables, rows)

    @classmethod
    def from_observed(cls, design: Design, values: FloatArray, weights: FloatArray) -> DesignRows:
        """Return rows in which each node is active where it is observed. Missing ``values`` are set to 0 in place."""
        missing_mask = np.isnan(values)
        if missing_mask.any():
            values[missing_mask] = 0
        return cls(design, values, weights, ~missing_mask)

    @cached_property
    def matrix(self) -> FloatArray:
        return self.design.build_matrix(self.values)

    def set_values(self, v: int, indices: IndexArray, values: FloatArray) -> None:
        """Assign the ``values`` of variable ``v`` in the rows at ``indices``, and update the design matrix."""
        self.values[v, indices] = values
        self.matrix[self.design.blocks[v], indices] = self.design.encodings[v].build_columns(values)

    def take(self, indices: IndexArray) -> DesignRows:
        """Return a copy of the rows at ``indices``."""
        values, active_mask = self.values.take(indices, axis=1), self.active_mask.take(indices, axis=1)
        rows = DesignRows(self.design, values, self.weights[indices], active_mask)
        vars(rows)["matrix"] = self.matrix.take(indices, axis=1)  # fills the cached property
        return rows

    def select_active(self, node: int) -> NodeRows:
        is_complete = self.active_mask[node].all()
        return NodeRows(self, None if is_complete else np.flatnonzero(self.active_mask[node]))


@dataclass(frozen=True, eq=False)
class NodeRows:
    """The rows of ``chunk`` at ``indices``, or all its rows if that is None."""

    chunk: DesignRows
    indices: IndexArray | None

    @property
    def weights(self) -> FloatArray:
        return self._select(self.chunk.weights)

    def get_values(self, v: int) -> FloatArray:
        return self._select(self.chunk.values[v])

    def get_codes(self, v: int) -> IndexArray:
        return self.get_values(v).astype(np.intp)

    def get_matrix(self, columns: IndexArray | slice) -> FloatArray:
        """Return ``columns`` of the design matrix, of shape (columns, rows). The result may be a view."""
        if isinstance(columns, slice) or self.indices is None or len(self.indices) > len(self.chunk.weights) // 2:
            return self._select(self.chunk.matrix[columns])
        return take_submatrix(self.chunk.matrix, columns, self.indices)

    def _select(self, array: FloatArray) -> FloatArray:
        return array if self.indices is None else array.take(self.indices, axis=-1)


def take_submatrix(matrix: Any, first_indices: IndexArray, second_indices: IndexArray) -> Any:
    """Return ``matrix[np.ix_(first_indices, second_indices)]``, in time proportional to the size of the result."""
    if 3 * len(first_indices) > len(matrix):
        return matrix.take(second_indices, axis=1)[first_indices]
    return matrix.take(np.add.outer(first_indices * matrix.shape[1], second_indices))
