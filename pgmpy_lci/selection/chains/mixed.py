"""The optimal chain for mixed data, from two smaller dynamic programs.

No discrete node may follow a continuous one. The layer that contains the last discrete nodes is therefore the first
that can contain continuous nodes, and all later layers have every discrete node as a parent. The dynamic program over
the continuous nodes, given all discrete ones, scores each continuation from that layer. The one over the discrete nodes
then ends with the best continuation.
"""

from dataclasses import replace

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray, IntArray
from pgmpy_lci.jit.indexed_bitsets import to_indexed_bitsets
from pgmpy_lci.selection.chains.exact import (
    create_potential_table,
    extract_layers,
    find_incumbent_score,
    solve_prefixes,
)
from pgmpy_lci.selection.chains.exact_kernels import SCORE_COLUMN, SUFFIX_COLUMN
from pgmpy_lci.selection.scoring import potentials
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.families.conditional_gaussian import CONDITIONAL_SINGULARITY_TOLERANCE
from pgmpy_lci.selection.scoring.local_score import Scorer
from pgmpy_lci.selection.scoring.subset_scores import estimate_dummy_cost

_SUMS_PER_CHUNK = 2**20


def find_optimal_mixed_chain(
    compiled_score: CompiledScore, initial_layers: list[list[int]], max_rows_visited: float, rng: np.random.Generator
) -> list[list[int]] | None:
    """Return the layers of the optimal chain for a mixed score. See :func:`find_optimal_chain` for the parameters."""
    scorer, discrete_data = compiled_score.scorer, compiled_score.family_data[0]
    discrete_count = len(scorer.cardinalities)
    discrete_scorer = replace(scorer, max_indegree=min(scorer.max_indegree, discrete_count - 1))
    correlation_factor = compiled_score.compute_residual_correlation_factor()
    correlations = correlation_factor.T @ correlation_factor
    incumbent_score = find_incumbent_score(compiled_score, initial_layers, rng)
    min_discrete_score = incumbent_score - _compute_continuous_bound(correlations, scorer.weighted_row_count)
    required_mask = potentials.find_required_subsets(discrete_scorer, discrete_data, min_discrete_score)
    prefixes = np.flatnonzero(required_mask)
    estimated_cost = len(prefixes) * discrete_data.weights.shape[1] + estimate_dummy_cost(discrete_scorer, prefixes)
    if estimated_cost > max_rows_visited:
        return None

    suffix_scores, next_layers = _solve_continuous_part(compiled_score, correlations)
    table = create_potential_table(discrete_count)
    table[:, SUFFIX_COLUMN] = -scorer.violation_penalty
    table[prefixes, SUFFIX_COLUMN] = _find_best_continuations(compiled_score, prefixes, suffix_scores)[0]
    table[-1, SUFFIX_COLUMN] = suffix_scores[0]
    potentials.fill_discrete_potential(compiled_score.pool, discrete_scorer, discrete_data, table, required_mask)
    layers = extract_layers(0, solve_prefixes(compiled_score.pool, discrete_scorer, table), range(discrete_count))

    last_prefix = np.array([sum(1 << v for layer in layers[:-1] for v in layer)])
    mixed_layer_bits = int(_find_best_continuations(compiled_score, last_prefix, suffix_scores)[1][0])
    continuous_nodes = range(discrete_count, compiled_score.node_count)
    layers[-1] += [v for i, v in enumerate(continuous_nodes) if mixed_layer_bits >> i & 1]
    return layers + extract_layers(mixed_layer_bits, next_layers, continuous_nodes)


def _build_continuous_scorer(compiled_score: CompiledScore) -> Scorer:
    """Return a Gaussian scorer of the continuous nodes given all discrete ones.

    It omits the penalty for the discrete parents, which is the same for each node.
    """
    scorer, discrete_count = compiled_score.scorer, len(compiled_score.scorer.cardinalities)
    max_continuous_parents = compiled_score.constraints.max_design_column_count - int((scorer.cardinalities - 1).sum())
    forbidden_parents = scorer.forbidden_parents[discrete_count:, :1]
    required_parents = scorer.required_parents[discrete_count:, :1]
    # A node with a forbidden discrete parent is made to require a parent that no prefix contains.
    unsatisfiable_bits = (forbidden_parents & (1 << discrete_count) - 1 != 0) << len(forbidden_parents)
    return replace(
        scorer,
        penalty_per_parameter=scorer.penalty_per_parameter + scorer.penalty_per_edge,
        max_indegree=min(scorer.max_indegree - discrete_count, max_continuous_parents),
        forbidden_parents=forbidden_parents >> discrete_count,
        required_parents=required_parents >> discrete_count | unsatisfiable_bits,
    )


def _compute_continuous_bound(correlations: FloatArray, weighted_row_count: float) -> float:
    """Return an upper bound on the total score of the continuous nodes: that of the unpenalized saturated model."""
    eigenvalues = np.linalg.eigvalsh(correlations)
    if eigenvalues.min() < CONDITIONAL_SINGULARITY_TOLERANCE:
        eigenvalues[:] = CONDITIONAL_SINGULARITY_TOLERANCE
    return float(-weighted_row_count / 2 * np.log(eigenvalues).sum())


def _solve_continuous_part(compiled_score: CompiledScore, correlations: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return, for each prefix of continuous nodes, the best score of the remaining nodes and the optimal next layer."""
    scorer, continuous_count = compiled_score.scorer, len(correlations)
    dummy_count, discrete_count = (scorer.cardinalities - 1).sum(), len(scorer.cardinalities)
    discrete_parent_penalty = scorer.penalty_per_parameter * dummy_count + scorer.penalty_per_edge * discrete_count
    table = create_potential_table(continuous_count)
    continuous_scorer = _build_continuous_scorer(compiled_score)
    potentials.fill_gaussian_potential(compiled_score.pool, continuous_scorer, correlations, table)
    table[:, SCORE_COLUMN] -= discrete_parent_penalty * np.bitwise_count(np.arange(len(table)))
    next_layers = solve_prefixes(compiled_score.pool, continuous_scorer, table)
    return table[:, SUFFIX_COLUMN], next_layers


def _find_best_continuations(
    compiled_score: CompiledScore, prefixes: IndexArray, suffix_scores: FloatArray
) -> tuple[FloatArray, IndexArray]:
    """For each set of discrete nodes in ``prefixes``, choose the continuous nodes that have exactly those parents.

    Return the best total score of all continuous nodes and the bitmask of the chosen nodes, each of shape (prefixes,).
    """
    continuous_nodes = np.arange(len(compiled_score.scorer.cardinalities), compiled_score.node_count)
    best_scores, best_subsets = [], []
    chunk_count = min(len(prefixes), 1 + len(prefixes) * len(suffix_scores) // _SUMS_PER_CHUNK)
    for chunk in np.array_split(prefixes, chunk_count):
        parent_sets = to_indexed_bitsets(np.repeat(chunk, len(continuous_nodes))[:, None])
        scores = compiled_score.compute_local_scores(np.tile(continuous_nodes, len(chunk)), parent_sets)
        subset_totals = np.zeros((len(chunk), 1))
        for node_scores in scores.reshape(len(chunk), -1).T:
            subset_totals = np.hstack([subset_totals, subset_totals + node_scores[:, None]])
        subset_totals += suffix_scores
        best_scores.append(subset_totals.max(axis=1))
        best_subsets.append(subset_totals.argmax(axis=1))
    return np.concatenate(best_scores), np.concatenate(best_subsets)
