"""The inputs of the search kernels for each data type.

With missing values, each node is scored on the rows that observe it. Nodes with the same missing rows share a *row
subset* and its statistics. Only columns observed in all rows of the subset can be their parents, so the statistics of
the other columns may be arbitrary.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import DataType, FloatArray, IndexArray, get_by_data_type
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.selection.scoring.cross_products import build_covariance_fields, compute_cross_products
from pgmpy_lci.selection.scoring.families.conditional_gaussian import (
    create_covariance_cache,
    score_conditional_gaussian_family,
)
from pgmpy_lci.selection.scoring.families.discrete import create_discrete_data, score_discrete_family
from pgmpy_lci.selection.scoring.families.gaussian import create_gaussian_data, score_gaussian_family

# How the exact searches tabulate a score. A GENERIC score is evaluated for one family at a time.
GENERIC, GAUSSIAN, DISCRETE, MIXED = range(4)

MAX_SUBSET_STATISTICS_SIZE = 2**28  # total entries in the statistics of all row subsets of incomplete data

# The step count of a search relative to one with a Gaussian score, whose steps are the cheapest.
_CALLBACK_STEP_MULTIPLIER = 0.02
_MIXED_STEP_MULTIPLIER = 0.5
_DISCRETE_STEP_MULTIPLIER, _LARGE_DISCRETE_STEP_MULTIPLIER, _MAX_SMALL_DISCRETE_NODES = 0.06, 0.15, 20
_FRACTIONAL_WEIGHT_UNIT = 2.0**-12  # in rows: the kernels accumulate weights as integers


class FamilyLimits(NamedTuple):
    """The limits of one search on the families that it scores."""

    max_family_size: int
    max_design_column_count: int  # of a continuous node's parents
    prune_threshold: float  # no gain in fit can offset a larger penalty


class FamilyScore(NamedTuple):
    """The score of the families of ``nodes``. ``local_score.py`` describes the interface of ``callback``."""

    nodes: range
    callback: Any
    create_data: Callable[[FamilyLimits], Struct]  # called once for each thread


class KernelInputs(NamedTuple):
    row_subset_by_node: IndexArray
    subset_row_counts: FloatArray
    family_scores: Sequence[FamilyScore] = ()
    step_multiplier: float = 1.0
    score_type: int = GENERIC
    max_family_cost: float = np.inf  # about the most arithmetic operations that scoring one family takes
    cardinalities: Sequence[int] = ()  # of the nodes with probability tables
    correlations: FloatArray = np.zeros((0, 0))  # for a GAUSSIAN score: (row subsets × nodes, nodes)
    correlation_factor: FloatArray | None = None  # for complete Gaussian data: R such that RᵀR is ``correlations``
    grouped_statistics: GroupedStatistics | None = None  # for a MIXED score


def build_callback_inputs(node_count: int, row_count: float) -> KernelInputs:
    return KernelInputs(np.zeros(node_count, dtype=np.intp), np.array([row_count]), (), _CALLBACK_STEP_MULTIPLIER)


def build_kernel_inputs(likelihood: Likelihood[Any]) -> KernelInputs:
    """Return the kernel inputs for ``likelihood``.

    For mixed data, the discrete columns must come first, in order of decreasing cardinality.
    """
    node_by_pattern_mask = dict[int, int]()
    representatives = [
        node_by_pattern_mask.setdefault(pattern_mask, v)
        for v, pattern_mask in enumerate(compute_observed_pattern_masks(likelihood.patterns))
    ]
    unique_representatives = list(node_by_pattern_mask.values())
    row_subset_by_node = np.searchsorted(unique_representatives, representatives)
    base_inputs = KernelInputs(row_subset_by_node, likelihood.observed_counts[unique_representatives])
    build_inputs = get_by_data_type(_INPUT_BUILDERS, likelihood.data_type)
    return build_inputs(likelihood, base_inputs, unique_representatives)


def _build_gaussian_inputs(
    likelihood: GaussianLikelihood, base_inputs: KernelInputs, representatives: list[int]
) -> KernelInputs:
    node_count, correlation_factor = len(likelihood.columns), None
    if likelihood.is_complete:
        correlation_factor = likelihood.moments.compute_correlation_factor()
        correlations = correlation_factor.T @ correlation_factor
    else:
        groups = likelihood.to_grouped_statistics()
        check_statistics_size(len(representatives), node_count**2)
        correlations = np.concatenate([compute_cross_products(groups, v)[0] for v in representatives])
    correlations = np.ascontiguousarray(correlations)

    def create_data(limits: FamilyLimits) -> Struct:
        return create_gaussian_data(correlations, limits.max_family_size)

    return base_inputs._replace(
        family_scores=[FamilyScore(range(node_count), score_gaussian_family, create_data)],
        score_type=GAUSSIAN,
        max_family_cost=node_count**3,
        correlations=correlations,
        correlation_factor=correlation_factor,
    )


def _build_discrete_inputs(
    likelihood: DiscreteLikelihood, base_inputs: KernelInputs, representatives: list[int]
) -> KernelInputs:
    counts = likelihood.counts
    is_large = len(counts.columns) > _MAX_SMALL_DISCRETE_NODES
    step_multiplier = _LARGE_DISCRETE_STEP_MULTIPLIER if is_large else _DISCRETE_STEP_MULTIPLIER
    check_statistics_size(len(representatives), len(counts.weights))
    weights = np.array(
        [
            counts.weights * counts.observed_mask[:, v] if v < len(counts.columns) else 0 * counts.weights
            for v in representatives
        ]
    )
    weight_unit = 1.0 if (weights % 1 == 0).all() else _FRACTIONAL_WEIGHT_UNIT
    # Sorted rows would increment the same counter consecutively, which serializes the updates.
    row_permutation = np.random.default_rng(0).permutation(len(counts.weights))
    codes = np.maximum(counts.codes.take(row_permutation, axis=1), 0).astype(np.int32)
    integer_weights = np.rint(weights.take(row_permutation, axis=1) / weight_unit).astype(np.int64)

    def create_data(limits: FamilyLimits) -> Struct:
        return create_discrete_data(
            likelihood.equivalent_sample_size,
            limits.prune_threshold,
            weight_unit,
            codes,
            integer_weights,
            limits.max_family_size,
        )

    return base_inputs._replace(
        family_scores=[FamilyScore(range(len(counts.columns)), score_discrete_family, create_data)],
        step_multiplier=step_multiplier,
        score_type=DISCRETE,
        max_family_cost=codes.size,
        cardinalities=counts.cardinalities,
    )


def _build_mixed_inputs(
    likelihood: MixedLikelihood, base_inputs: KernelInputs, representatives: list[int]
) -> KernelInputs:
    groups, discrete_count = likelihood.groups, len(likelihood.discrete_indices)
    check_statistics_size(len(representatives), sum(likelihood.design_column_counts[1:]) ** 2)
    continuous_column_by_subset = {
        row_subset: v for v, row_subset in enumerate(base_inputs.row_subset_by_node[discrete_count:].tolist())
    }
    matrices_by_subset = [
        compute_cross_products(groups, continuous_column_by_subset.get(row_subset, 0))
        for row_subset in range(len(representatives))
    ]
    discrete_inputs = _build_discrete_inputs(likelihood.discrete_likelihood, base_inputs, representatives)
    shared_fields = build_covariance_fields(groups.counts.cardinalities, matrices_by_subset)

    def create_data(limits: FamilyLimits) -> Struct:
        return create_covariance_cache(
            shared_fields, discrete_count, limits.max_design_column_count, limits.max_family_size
        )

    continuous_nodes = range(discrete_count, len(likelihood.columns))
    continuous_score = FamilyScore(continuous_nodes, score_conditional_gaussian_family, create_data)
    return discrete_inputs._replace(
        family_scores=[*discrete_inputs.family_scores, continuous_score],
        score_type=MIXED,
        max_family_cost=discrete_inputs.max_family_cost + int(shared_fields["matrix_sizes"].max()) ** 3,
        step_multiplier=_MIXED_STEP_MULTIPLIER,
        grouped_statistics=groups,
    )


_INPUT_BUILDERS: dict[DataType, Callable[[Any, KernelInputs, list[int]], KernelInputs]] = {
    "gaussian": _build_gaussian_inputs,
    "discrete": _build_discrete_inputs,
    "mixed": _build_mixed_inputs,
}


def check_statistics_size(subset_count: int, entry_count: int) -> None:
    if subset_count > 1 and subset_count * entry_count > MAX_SUBSET_STATISTICS_SIZE:
        raise EstimationError(
            f"A search among closed-form models stores {entry_count:,} values for each of the "
            f"{subset_count:,} different sets of rows that observe a column, which exceeds the total limit of "
            f"{MAX_SUBSET_STATISTICS_SIZE:,}.",
            "Select fewer columns with missing values.",
        )
