"""Find the continuous columns that have a point mass at 0, and measure it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.errors import UnusableColumnsError
from pgmpy_lci.likelihoods.generalized.rows import RowSource, ValueRows

_MIN_ZERO_FRACTION = 0.05
_MIN_ZERO_COUNT, _MIN_POSITIVE_COUNT = 5, 10
_MIN_DISTINCT_POSITIVE_VALUES = 3


def find_zero_inflated_columns(design: Design, sample: ValueRows) -> list[int]:
    """Return the continuous columns of ``sample`` that are non-negative, with enough zeros and positive values."""
    nodes = []
    for v in np.flatnonzero(~design.discrete_mask & (np.fmin.reduce(sample.values, axis=1) == 0)).tolist():
        values = sample.values[v]
        zero_count, positive_count = sample.weights @ (values == 0), sample.weights @ (values > 0)
        if (
            zero_count >= max(_MIN_ZERO_COUNT, _MIN_ZERO_FRACTION * (zero_count + positive_count))
            and positive_count >= _MIN_POSITIVE_COUNT
            and len(np.unique(values[values > 0])) >= _MIN_DISTINCT_POSITIVE_VALUES
        ):
            nodes.append(v)
    return nodes


def encode_point_masses(
    design: Design, source: RowSource, nodes: Sequence[int], required_nodes: Sequence[int]
) -> Design:
    """Return ``design`` with a point mass at each of ``required_nodes``, and at the non-negative ones of ``nodes``."""
    if not (nodes := sorted({*nodes, *required_nodes})):
        return design
    encodings, errors = list(design.encodings), {}
    statistics = source.summarize(partial(_summarize_signs, nodes), _merge_signs)
    for v, (negative_count, zero_count, positive_count, min_positive_value) in zip(nodes, statistics, strict=True):
        name, counts = encodings[v].name, np.array([zero_count, positive_count])
        if positive_count and not negative_count:
            encodings[v] = replace(
                encodings[v], resolution=float(min_positive_value), frequencies=counts / counts.sum()
            )
        elif v in required_nodes:
            problem = "negative values" if negative_count else "no positive value"
            errors[name] = f"The column {name!r} has {problem}, so it can't have the distribution 'hurdle'."
    if errors:
        raise UnusableColumnsError.from_reasons(errors)
    return Design(encodings)


def _summarize_signs(nodes: Sequence[int], rows: ValueRows) -> FloatArray:
    """For each of ``nodes``, count the negative, zero and positive values, and find the smallest positive one."""
    values = rows.values[nodes]
    counts = [mask @ rows.weights for mask in (values < 0, values == 0, values > 0)]
    return np.column_stack([*counts, values.min(axis=1, where=(values > 0) & (rows.weights > 0), initial=np.inf)])


def _merge_signs(chunks: Sequence[FloatArray]) -> FloatArray:
    statistics = np.array(chunks)
    return np.column_stack([statistics[..., :-1].sum(axis=0), statistics[..., -1].min(axis=0)])
