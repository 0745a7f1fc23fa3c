"""The optimal chain, by dynamic programming over prefixes with branch and bound.

Let g(T) be the best score of the variables outside T, given that T forms the first layers. Then g(T) is the maximum,
over next layers B, of Σ s(v | T) for v in B, plus g(T ∪ B).

One table, indexed by the bitmask of a subset, holds g in its first column. The other columns hold the local scores: one
potential for the native scores on complete data, and otherwise one column per node. Interleaving g with the scores
reduces cache misses.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.selection.chains.exact_kernels import SCORE_COLUMN, SUFFIX_COLUMN, create_workspace, solve_block
from pgmpy_lci.selection.chains.local_search import search_chain_locally
from pgmpy_lci.selection.scoring import potentials
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.kernel_inputs import DISCRETE, GAUSSIAN, GENERIC
from pgmpy_lci.selection.scoring.local_score import Scorer
from pgmpy_lci.selection.scoring.subset_scores import estimate_dummy_cost, tabulate_subset_scores
from pgmpy_lci.structure.dag import Dag

_BLOCK_BITS = 13  # a task solves the prefixes that differ only in this many low bits
_BLOCKS_PER_BATCH = 128  # between updates of the progress bar
_MAX_UNPRUNED_ROWS_VISITED = 3e5  # up to this cost, tabulating is faster than the local search that prunes the table


class _ScoreTable(NamedTuple):
    """The input of the dynamic program. The variables of ``table`` are permuted by ``order``."""

    table: FloatArray
    order: IntArray


def find_optimal_chain(
    compiled_score: CompiledScore, initial_layers: list[list[int]], max_rows_visited: float, rng: np.random.Generator
) -> list[list[int]] | None:
    """Return the layers of the optimal chain, or ``None`` if tabulating scores would exceed ``max_rows_visited``.

    ``initial_layers`` is the smallest chain that satisfies the constraints.
    """
    build_table = _TABLE_BUILDERS[GENERIC if compiled_score.has_missing_values else compiled_score.inputs.score_type]
    score_table = build_table(compiled_score, initial_layers, max_rows_visited, rng)
    if score_table is None:
        return None
    next_layers = solve_prefixes(compiled_score.pool, compiled_score.scorer, score_table.table)
    return extract_layers(0, next_layers, score_table.order.tolist())


def find_incumbent_score(
    compiled_score: CompiledScore, initial_layers: list[list[int]], rng: np.random.Generator
) -> float:
    """Return the score of a chain, with which to prune the contingency tables. If those are few, any chain will do."""
    scorer = compiled_score.scorer
    subset_count = 1 << len(scorer.cardinalities)
    cost = subset_count * compiled_score.family_data[0].weights.shape[1]
    if (
        cost > _MAX_UNPRUNED_ROWS_VISITED
        or cost + estimate_dummy_cost(scorer, np.arange(subset_count)) > _MAX_UNPRUNED_ROWS_VISITED
    ):
        return search_chain_locally(compiled_score, initial_layers, 0, rng)[1]
    initial_dag = Dag.from_layers(compiled_score.constraints.knowledge.nodes, initial_layers)
    return float(compiled_score.compute_node_scores(initial_dag).sum())


def extract_layers(prefix: int, next_layers: IntArray, nodes: Sequence[int]) -> list[list[int]]:
    """Return the optimal layers after ``prefix`` by following ``next_layers``. Bit i stands for ``nodes[i]``."""
    layers = []
    while prefix < len(next_layers) - 1:
        layer = int(next_layers[prefix])
        layers.append(sorted(v for i, v in enumerate(nodes) if layer >> i & 1))
        prefix |= layer
    return layers


def solve_prefixes(pool: KernelPool, scorer: Scorer, table: FloatArray) -> IntArray:
    """Fill in g, and return the bitmask of the optimal next layer after each prefix, with shape (subsets,).

    A nonzero initial value of g(T) in ``table`` is an additional score for ending the chain with one layer after T.
    """
    node_count = len(table).bit_length() - 1
    next_layers = np.zeros(1 << node_count, dtype=np.int32)
    is_unconstrained_potential = table.shape[1] == 2 and not _has_edge_constraints(scorer)
    low_bit_count = min(node_count, _BLOCK_BITS)
    blocks = np.arange(1 << (node_count - low_bit_count))

    def build_worker_batch(block: int) -> list[tuple[Any, ...]]:
        first_prefix, prefix_count = block << low_bit_count, 1 << low_bit_count
        workspace = create_workspace()
        return [(scorer, workspace, table, next_layers, first_prefix, prefix_count, is_unconstrained_potential)]

    with progress.create_bar("Best chain", len(blocks)) as progress_bar:
        # A block depends only on itself and on blocks with more high bits set, so blocks with equal counts run in
        # parallel.
        for high_bit_count in range(node_count - low_bit_count, -1, -1):
            level_blocks = blocks[np.bitwise_count(blocks) == high_bit_count]
            for batch in np.array_split(level_blocks, 1 + len(level_blocks) // _BLOCKS_PER_BATCH):
                pool.run_batches(solve_block, map(build_worker_batch, batch.tolist()))
                progress_bar.update(len(batch))
    return next_layers


def _build_gaussian_table(
    compiled_score: CompiledScore, initial_layers: list[list[int]], max_rows_visited: float, rng: np.random.Generator
) -> _ScoreTable:
    order, correlations = np.arange(compiled_score.node_count), compiled_score.inputs.correlations
    # The bounds prune earlier if the most correlated variables are tried first.
    if not _has_edge_constraints(compiled_score.scorer):
        order = np.argsort(np.square(correlations).sum(axis=0), kind="stable")
    table = create_potential_table(compiled_score.node_count)
    potentials.fill_gaussian_potential(
        compiled_score.pool, compiled_score.scorer, correlations[np.ix_(order, order)], table
    )
    return _ScoreTable(table, order)


def _build_discrete_table(
    compiled_score: CompiledScore, initial_layers: list[list[int]], max_rows_visited: float, rng: np.random.Generator
) -> _ScoreTable | None:
    scorer, data = compiled_score.scorer, compiled_score.family_data[0]
    incumbent_score = find_incumbent_score(compiled_score, initial_layers, rng)
    required_mask = potentials.find_required_subsets(scorer, data, incumbent_score)
    if np.count_nonzero(required_mask) * data.weights.shape[1] > max_rows_visited:
        return None
    table = create_potential_table(compiled_score.node_count)
    potentials.fill_discrete_potential(compiled_score.pool, scorer, data, table, required_mask)
    return _ScoreTable(table, np.arange(compiled_score.node_count))


def _build_per_node_table(
    compiled_score: CompiledScore, initial_layers: list[list[int]], max_rows_visited: float, rng: np.random.Generator
) -> _ScoreTable | None:
    minimal_dag = Dag.from_layers(compiled_score.constraints.knowledge.nodes, initial_layers)
    scores = tabulate_subset_scores(compiled_score, minimal_dag, max_rows_visited, for_chain=True)
    if scores is None:
        return None
    table = np.zeros((1 << compiled_score.node_count, 1 + compiled_score.node_count))
    table[:, SCORE_COLUMN:] = scores.T
    return _ScoreTable(table, np.arange(compiled_score.node_count))


_TABLE_BUILDERS = {GAUSSIAN: _build_gaussian_table, DISCRETE: _build_discrete_table, GENERIC: _build_per_node_table}


def _has_edge_constraints(scorer: Scorer) -> bool:
    return bool(scorer.forbidden_parents.any() or scorer.required_parents.any())


def create_potential_table(node_count: int) -> FloatArray:
    """Return a table of shape (subsets, 2), with g set to 0 and the potential to NaN."""
    table = np.full((1 << node_count, 2), np.nan)
    table[:, SUFFIX_COLUMN] = 0
    return table
