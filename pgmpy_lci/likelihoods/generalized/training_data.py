"""The training data of a generalized linear network: its states, a sample of its rows, and the resulting design."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import fsum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmpy_lci._types import BoolArray, FloatArray, Node, States
from pgmpy_lci.cpds.asinh import apply_transform
from pgmpy_lci.cpds.design import Design, Encoding
from pgmpy_lci.data.columns import is_categorical, is_ordered_categorical
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.row_chunks import sum_arrays
from pgmpy_lci.data.states import is_number, resolve_states
from pgmpy_lci.data.type_inference import MAX_MIXED_STATES
from pgmpy_lci.data.unique_rows import find_unique_patterns
from pgmpy_lci.errors import DataError, UnusableColumnsError
from pgmpy_lci.likelihoods.gaussian.collinearity import MAGNITUDE_TOLERANCE
from pgmpy_lci.likelihoods.generalized.ordinal_selection import find_nominal_columns
from pgmpy_lci.likelihoods.generalized.point_masses import encode_point_masses, find_zero_inflated_columns
from pgmpy_lci.likelihoods.generalized.rows import RowSource, ValueRows

SAMPLE_SIZE = 20_000  # rows on which transforms and ordinal columns are selected, and iterative fits are started


class _Overview(NamedTuple):
    """The result of the first pass over the rows."""

    patterns: BoolArray
    totals: FloatArray  # the weight of the rows with an observed value, and a checksum of the rows
    first_values: FloatArray  # an observed value of each column, or NaN
    sample: ValueRows
    sample_keys: FloatArray  # the sample has the rows with the smallest random keys

    @classmethod
    def from_rows(cls, rows: ValueRows) -> _Overview:
        observed_mask, checksum = ~np.isnan(rows.values), compute_checksum(rows)
        if observed_mask.all():
            patterns, row_count = observed_mask.T[:1], float(rows.weights.sum())
        else:
            patterns, row_count = (
                find_unique_patterns(observed_mask.T)[1],
                float(rows.weights @ observed_mask.any(axis=0)),
            )
        first_values = np.array(
            [row[mask.argmax()] if len(row) else np.nan for row, mask in zip(rows.values, observed_mask, strict=True)]
        )
        keys = np.random.default_rng(len(rows.weights)).random(len(rows.weights))
        return cls(patterns, np.array([row_count, checksum]), first_values, rows, keys).truncate_sample()

    @classmethod
    def merge(cls, chunks: Sequence[_Overview]) -> _Overview:
        if len(chunks) == 1:
            return chunks[0]
        patterns, totals, first_values, samples, keys = zip(*chunks, strict=True)
        return cls(
            find_unique_patterns(np.concatenate(patterns))[1],
            sum_arrays(totals),
            np.fmax.reduce(first_values),
            ValueRows.concatenate(samples),
            np.concatenate(keys),
        ).truncate_sample()

    def truncate_sample(self) -> _Overview:
        if len(self.sample_keys) <= SAMPLE_SIZE:
            return self
        indices = np.sort(np.argpartition(self.sample_keys, SAMPLE_SIZE)[:SAMPLE_SIZE])
        return self._replace(sample=self.sample.take(indices), sample_keys=self.sample_keys[indices])


@dataclass(frozen=True)
class TrainingData:
    """The encodings of the continuous columns in ``design`` are not yet standardized."""

    source: RowSource
    design: Design
    overview: _Overview

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        discrete_columns: Collection[Node],
        user_states: States | None = None,
        cpd_states: States | None = None,
        ordered_columns: Collection[Node] = (),
        has_only_observed_states: bool = False,
    ) -> TrainingData:
        """Read ``dataset``. The states of ``ordered_columns`` are ordered whatever their dtype.

        With ``has_only_observed_states``, declared states that don't occur are omitted, and unordered ones are sorted.
        """
        discrete_names = [name for name in dataset.columns if name in discrete_columns]
        encodings = {name: Encoding(name) for name in dataset.columns}
        if discrete_names:
            discrete_dataset = dataset.select_columns(discrete_names)
            encodings |= _encode_discrete(
                discrete_dataset, user_states or {}, cpd_states or {}, ordered_columns, has_only_observed_states
            )
        source = RowSource.from_dataset(dataset, [encoding.states for encoding in encodings.values()])
        return cls(source, Design(list(encodings.values())), source.summarize(_Overview.from_rows, _Overview.merge))

    def add_point_masses(self, distributions: Mapping[int, str], is_automatic: bool = True) -> TrainingData:
        """Return the data with a point mass at 0 in each column whose distribution is ``"hurdle"``.

        If ``is_automatic``, so do the zero-inflated columns that ``distributions`` does not name.
        """
        nodes = find_zero_inflated_columns(self.design, self.sample) if is_automatic else []
        required_nodes = [v for v, name in distributions.items() if name == "hurdle"]
        nodes = [v for v in nodes if v not in distributions]
        return replace(self, design=encode_point_masses(self.design, self.source, nodes, required_nodes))

    @property
    def patterns(self) -> BoolArray:
        """The distinct masks of observed columns, of shape (patterns, columns)."""
        return self.overview.patterns

    @property
    def weighted_row_count(self) -> float:
        return float(self.overview.totals[0])

    @property
    def checksum(self) -> float:
        return float(self.overview.totals[1])

    @property
    def sample(self) -> ValueRows:
        """All rows, or ``SAMPLE_SIZE`` random ones."""
        return self.overview.sample

    @property
    def start_rows(self) -> ValueRows | None:
        """The rows on which to start an iterative fit, or None if the sample has all rows."""
        return self.sample if len(self.sample.weights) == SAMPLE_SIZE else None

    def build_design(
        self, scales: Mapping[int, float], ordinal_nodes: Collection[int] = (), allows_constants: bool = False
    ) -> tuple[Design, FloatArray]:
        """Return the design with the transform ``scales``, and the total log Jacobian of each column.

        An ordered column is coded by a score if it is in ``ordinal_nodes``, or if a score fits about as well.
        """
        encodings, log_jacobians, errors = list(self.design.encodings), np.zeros(len(self.design.encodings)), {}
        if continuous_nodes := np.flatnonzero(~self.design.discrete_mask).tolist():
            for v, scale in scales.items():
                encodings[v] = replace(encodings[v], transform_scale=scale)
            offsets = {v: apply_transform(self.overview.first_values[v], scales.get(v)) for v in continuous_nodes}
            sums = self.source.summarize(partial(_sum_moments, tuple(encodings), offsets), sum_arrays)
            for (v, offset), (count, total, square_total, jacobian) in zip(offsets.items(), sums, strict=True):
                name, mean = encodings[v].name, total / count
                std = np.sqrt(max(square_total / count - mean**2, 0))
                if std <= MAGNITUDE_TOLERANCE * abs(offset):
                    if not allows_constants:
                        errors[name] = f"The column {name!r} is constant, so it has no density. Model it as discrete."
                    std = abs(offset) or 1.0
                encodings[v] = encoding = replace(
                    encodings[v], center=float(offset + mean), std=std, observed_count=count
                )
                density_count = count if encoding.frequencies is None else count * encoding.frequencies[1]
                log_jacobians[v] = jacobian - density_count * np.log(std)
        if errors:
            raise UnusableColumnsError.from_reasons(errors)
        for v in find_nominal_columns(Design(encodings), self.sample, ordinal_nodes):
            encodings[v] = replace(encodings[v], scores=None)
        return Design(encodings), log_jacobians


def compute_checksum(rows: ValueRows) -> float:
    """Return the weighted sum of a hash in [0, 1) of each row. It does not depend on the order of the rows."""
    keys = np.zeros(len(rows.weights), dtype=np.uint64)
    for column in rows.values.view(np.uint64):
        keys ^= column
        keys *= 0x9E3779B97F4A7C15
        keys ^= keys >> 32
    return float(rows.weights @ (keys >> 11).astype(float)) / 2**53


def has_checksum(states: Sequence[Sequence[Any] | None], checksum: float, dataset: Dataset) -> bool:
    """Return True if the rows of ``dataset`` have ``checksum``."""
    try:
        return bool(np.isclose(RowSource(dataset, states, None).summarize(compute_checksum, fsum), checksum, 1e-12, 0))
    except DataError:
        return False


def _sum_moments(encodings: Sequence[Encoding], offsets: Mapping[int, Any], rows: ValueRows) -> FloatArray:
    """For each column in ``offsets``, sum the weights, the deviations from it, their squares and the log Jacobians."""
    sums = np.zeros((len(offsets), 4))
    for column_sums, (v, offset) in zip(sums, offsets.items(), strict=True):
        values, weights = rows.values[v], rows.weights
        if (missing_mask := np.isnan(values)).any():
            values, weights = values[~missing_mask], weights[~missing_mask]
        deviations = apply_transform(values, encodings[v].transform_scale) - offset
        column_sums[:3] = weights.sum(), weights @ deviations, weights @ deviations**2
        if encodings[v].transform_scale or encodings[v].has_point_mass:
            column_sums[3] = encodings[v].sum_log_jacobians(values, weights)
    return sums


def _encode_discrete(
    dataset: Dataset,
    user_states: States,
    cpd_states: States,
    ordered_columns: Collection[Node],
    has_only_observed_states: bool,
) -> dict[Node, Encoding]:
    """Return the encoding of each column of ``dataset``. Every ordered column has scores."""
    counts = Counts.from_dataset(dataset, {**cpd_states, **user_states})
    states_by_name = {
        name: user_states.get(name)
        or resolve_states(states, counts.category_levels.get(name), cpd_states.get(name, ()))
        for name, states in counts.states_by_name.items()
    }
    if has_only_observed_states:
        for (name, states), dtype in zip(counts.states_by_name.items(), dataset.frame.dtypes, strict=True):
            levels = states_by_name[name] if is_ordered_categorical(dtype) else states
            states_by_name[name] = list(filter(set(states).__contains__, levels))
    if errors := {
        name: f"The column {name!r} has {len(states):,} states, and the limit is {MAX_MIXED_STATES:,}."
        for name, states in states_by_name.items()
        if len(states) > MAX_MIXED_STATES
    }:
        raise UnusableColumnsError.from_reasons(errors)
    counts, encodings = counts.with_states(states_by_name), {}
    for (name, states), codes, dtype in zip(
        counts.states_by_name.items(), counts.codes, dataset.frame.dtypes, strict=True
    ):
        state_counts = np.bincount(codes + 1, counts.weights, len(states) + 1)[1:]
        frequencies = state_counts / state_counts.sum()
        encoding = Encoding(name, states, frequencies, observed_count=float(state_counts.sum()))
        is_increasing = all(map(is_number, states)) and pd.Index(states).is_monotonic_increasing
        is_ordered = is_ordered_categorical(dtype) if is_categorical(dtype) else is_increasing
        if (is_ordered or name in ordered_columns) and encoding.observed_state_count > 2:
            scores = np.array(states, dtype=float) if is_increasing else np.arange(len(states), dtype=float)
            center = float(frequencies @ scores)
            std = float(np.sqrt(frequencies @ (scores - center) ** 2))
            encoding = replace(encoding, is_ordered=True, scores=scores, center=center, std=std)
        encodings[name] = encoding
    return encodings
