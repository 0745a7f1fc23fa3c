"""The rows of a fit with missing values: those that the sampler completes, and those that need no completion."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pgmpy_lci._types import BoolArray
from pgmpy_lci.cpds.design import Design, DesignRows
from pgmpy_lci.inference.gibbs import ChainedRows
from pgmpy_lci.inference.network_model import NetworkModel, mark_children
from pgmpy_lci.likelihoods.generalized.rows import ValueRows, encode_chunks, sum_lists
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask


def find_coupled_nodes(dag: Dag, patterns: BoolArray) -> list[int]:
    """Return the nodes that can't be fitted on the rows that observe them, given the missingness ``patterns``."""
    ancestral_mask = compute_ancestral_mask(dag, patterns)
    unknown_mask = ancestral_mask & ~patterns.T
    return np.flatnonzero((unknown_mask | (mark_children(dag, unknown_mask) & ancestral_mask)).any(axis=1)).tolist()


def find_coupled_rows(dag: Dag, rows: ValueRows) -> BoolArray:
    """Return the mask of the ``rows`` in which a missing value has an observed descendant."""
    missing_mask = np.isnan(rows.values)
    return (compute_ancestral_mask(dag, ~missing_mask.T) & missing_mask).any(axis=0)


class AugmentedRows:
    """``fixed_rows``, followed by Gibbs chains on ``sampled_rows``."""

    def __init__(
        self, dag: Dag, design: Design, fixed_rows: ValueRows, sampled_rows: ValueRows, rng: np.random.Generator
    ) -> None:
        self._sum_over_fixed_rows = encode_chunks(design, [fixed_rows]) if len(fixed_rows.weights) else None
        self._chains = ChainedRows(dag, design, design.encode(sampled_rows.values), sampled_rows.weights, rng)

    def run_sweep(self, network: NetworkModel, rng: np.random.Generator) -> None:
        self._chains.run_sweeps(network, 1, rng)

    def sum_over_chunks(self, function: Callable[[DesignRows], list[Any]]) -> list[Any]:
        fixed_sums: Sequence[list[Any]] = [self._sum_over_fixed_rows(function)] if self._sum_over_fixed_rows else []
        return sum_lists([*fixed_sums, *map(function, self._chains.chunks)])
