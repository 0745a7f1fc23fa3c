"""The design columns of a node's parents, and the conversion of their coefficients to the terms of a CPD."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray, Node
from pgmpy_lci.cpds.design import Design, Encoding


class LinearTerms(NamedTuple):
    """A linear predictor as a CPD states it. Each value is a number, or a sequence with one number per output."""

    intercept: Any
    slopes: Mapping[Node, Any]
    effects: Mapping[Node, Mapping[Any, Any]]


@dataclass(frozen=True, eq=False)
class Regressors:
    """The constant and the columns of ``parents``. If ``uses_scores``, an ordinal parent has a single column."""

    design: Design
    parents: Sequence[int]
    uses_scores: bool = False

    @cached_property
    def columns(self) -> IndexArray:
        """The indices in the design matrix."""
        indices = [0]
        for parent, (_, basis_rows, _) in zip(self.parents, self._blocks, strict=True):
            offset = self.design.blocks[parent].start
            indices += range(offset + basis_rows.start, offset + basis_rows.stop)
        return np.array(indices, dtype=np.intp)

    @cached_property
    def column_selector(self) -> IndexArray | slice:
        """``columns``, as a slice if possible, so that indexing with it does not copy."""
        is_prefix = np.array_equal(self.columns, np.arange(len(self.columns)))
        return slice(len(self.columns)) if is_prefix else self.columns

    @cached_property
    def free_column_count(self) -> int:
        """The number of columns, excluding those of states that don't occur in the training data."""
        return 1 + sum(
            min(encoding.observed_state_count - 1, encoding.contrast_count) if self._has_contrasts(encoding) else 1
            for encoding, _, _ in self._blocks
        )

    def compute_predictors(self, coefficients: FloatArray, values: FloatArray) -> FloatArray:
        """Return the predictors of the encoded ``values``, of shape (outputs, rows), without a design matrix."""
        predictors = np.repeat(coefficients[:, :1], values.shape[1], axis=1)
        for parent, (encoding, basis_rows, block) in zip(self.parents, self._blocks, strict=True):
            if encoding.is_discrete:
                effects = coefficients[:, block] @ encoding.basis[basis_rows]
                predictors += effects.take(values[parent].astype(np.intp), axis=1)
            else:
                predictors += coefficients[:, block] * values[parent]
        return predictors

    def to_terms(self, coefficients: FloatArray) -> LinearTerms:
        """Convert ``coefficients``, of shape (columns,) or (outputs, columns), to terms on the transformed scales.

        The effects of each discrete parent average 0 over the training rows.
        """
        intercept, slopes, effects = coefficients[..., 0], {}, {}
        for encoding, basis_rows, block in self._blocks:
            if encoding.states is not None:
                state_effects = (coefficients[..., block] @ encoding.basis[basis_rows]).T.tolist()
                effects[encoding.name] = dict(zip(encoding.states, state_effects, strict=True))
            else:
                slope = coefficients[..., block.start] / encoding.std
                slopes[encoding.name], intercept = slope.tolist(), intercept - slope * encoding.center
        return LinearTerms(intercept.tolist(), slopes, effects)

    def from_terms(self, terms: LinearTerms) -> FloatArray:
        """Invert :meth:`to_terms`, with a result of shape (outputs, columns). No parent may be coded by its score."""
        intercept = np.array(terms.intercept, dtype=float).reshape(-1)
        coefficients = np.zeros((len(intercept), len(self.columns)))
        for encoding, basis_rows, block in self._blocks:
            if encoding.states is not None:
                effects = np.array([np.ravel(terms.effects[encoding.name][state]) for state in encoding.states]).T
                intercept += effects @ encoding.state_frequencies
                coefficients[:, block] = 2 * (effects - effects.mean(axis=1)[:, None]) @ encoding.basis[basis_rows].T
            else:
                slope = np.ravel(terms.slopes[encoding.name])
                intercept += slope * encoding.center
                coefficients[:, block.start] = slope * encoding.std
        coefficients[:, 0] = intercept
        return coefficients

    def build_index_coefficients(self, strides: Mapping[int, int]) -> FloatArray:
        """Return the coefficients of Σ ``strides[u]`` × (the state index of parent u), of shape (1, columns)."""
        slopes, effects = {}, {}
        for parent, (encoding, _, _) in zip(self.parents, self._blocks, strict=True):
            slopes[encoding.name] = 0.0
            effects[encoding.name] = {s: strides.get(parent, 0) * i for i, s in enumerate(encoding.states or ())}
        return self.from_terms(LinearTerms(0.0, slopes, effects))

    def build_contrast_matrix(self) -> tuple[list[Any], FloatArray]:
        """Return the labels of the summary terms, and the matrix that maps the coefficients to them.

        The terms are the intercept, the contrasts of each discrete parent with its first observed state, and the
        slopes. A parent that is coded by its score has a slope.
        """
        matrix = np.zeros((len(self.columns), len(self.columns)))
        matrix[0, 0], labels = 1, list[Any](["Intercept"])
        for encoding, basis_rows, block in sorted(self._blocks, key=lambda item: not self._has_contrasts(item[0])):
            if encoding.states is not None and self._has_contrasts(encoding):
                basis, baseline = encoding.basis[basis_rows].T, int(np.argmax(encoding.state_frequencies > 0))
                matrix[0, block] = basis[baseline]
                contrasts = np.delete(basis - basis[baseline], baseline, axis=0)
                matrix[len(labels) : len(labels) + len(contrasts), block] = contrasts
                labels += [f"{encoding.name}[T.{state}]" for i, state in enumerate(encoding.states) if i != baseline]
            else:
                matrix[0, block], matrix[len(labels), block] = -encoding.center / encoding.std, 1 / encoding.std
                labels.append(encoding.name)
        return labels, matrix

    def _has_contrasts(self, encoding: Encoding) -> bool:
        return encoding.is_discrete and not (self.uses_scores and encoding.scores is not None)

    @cached_property
    def _blocks(self) -> list[tuple[Encoding, slice, slice]]:
        """For each parent: its encoding, the selected part of its design block, and the range of its coefficients."""
        blocks, offset = [], 1
        for encoding in (self.design.encodings[parent] for parent in self.parents):
            stop = encoding.contrast_count if self._has_contrasts(encoding) else encoding.column_count
            start = 0 if self._has_contrasts(encoding) else stop - 1
            blocks.append((encoding, slice(start, stop), slice(offset, offset + stop - start)))
            offset += stop - start
        return blocks
