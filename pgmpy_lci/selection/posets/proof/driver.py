"""The outer loop of the exact poset search.

The threshold is lowered from the best DAG's score until some poset exceeds it. Each failed pass proves an upper bound.
Once the passes become costly, a heuristic search provides an incumbent, and one pass at its score can end the proof.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray
from pgmpy_lci.jit.bitsets import unpack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.selection.posets.proof.prover import COST, HALTED, MAX_COST, build_prover, tabulate_bounds
from pgmpy_lci.selection.posets.proof.states import solve_root_state
from pgmpy_lci.selection.scoring.potentials import split_by_membership

_STEP_FRACTION = 1 / 8  # relative to the total decrease of the bound so far
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-7, 1e-13
_UNLIMITED_COST = 2**62
_MAX_COST_WITHOUT_INCUMBENT = 2e6  # about the cost of a short annealing run
_MAX_BRIEF_NODES = 10  # up to this size, a pass ends too soon to need an interrupt

# With a good incumbent and a cost limit, each pass closes a fixed fraction of the optimality gap, from the best DAG to
# the incumbent. Once the minimum fraction is closed, the total cost is extrapolated from the last two passes.
_OPTIMALITY_GAP_STEP_FRACTION, _MIN_CLOSED_FRACTION = 0.1, 0.55
# The estimated total cost, relative to the limit, below which the next pass is the last, and above which the search is
# abandoned. For proofs that closed on real datasets, the estimate was 0.5 to 2 times the cost.
_LAST_PASS_COST_RATIO, _ABANDON_COST_RATIO = 0.18, 1.5
_MIN_ABANDONED_COST_RATIO = 0.05  # of the cost so far, below which an estimate is too unreliable to abandon the search


class Proof(NamedTuple):
    upper_bound: float  # on the score of any poset
    parents: list[tuple[int, ...]] | None  # in a poset that attains upper_bound; None if the search halted


class _Pass(NamedTuple):
    """The totals after a pass that found no poset."""

    decrease: float  # of the upper bound, from the best DAG's score
    cost: float


def prove_best_poset(
    scores: FloatArray,
    incumbent_parents: Sequence[Sequence[int]],
    max_cost: float,
    pool: KernelPool,
    min_step: float = 1,
    find_incumbent: Callable[[], Sequence[Sequence[int]]] | None = None,
) -> Proof:
    """Maximize the sum of ``scores[v, D(v)]`` over all posets, where D(v) is the bitmask of the parents of v.

    ``scores`` has shape (node_count, 2**node_count) and is modified in place. ``incumbent_parents`` lists each node's
    parents in any one poset. The search halts after ``max_cost`` cost units. Each pass lowers the threshold by at least
    ``min_step``, until it reaches the incumbent's score.

    ``find_incumbent`` returns the parents in a nearly optimal poset, and is called only if the search is not soon
    complete. The search then also halts as soon as it is expected to exceed ``max_cost``.
    """
    node_count = len(scores)
    offset, incumbent_score = _normalize_scores(scores, incumbent_parents)
    call_kernel = partial(pool.call_kernel, is_brief=node_count <= _MAX_BRIEF_NODES)
    prover = build_prover(scores, pool.stop_flag)
    state_value = np.zeros(1)
    down_sets = np.zeros(node_count, dtype=np.int64)
    call_kernel(
        tabulate_bounds,
        prover.max_over_subsets,
        prover.max_over_supersets,
        prover.best_prefix_scores,
        prover.best_suffix_scores,
        pool.stop_flag,
    )
    prover.counters[MAX_COST] = min(max_cost, _UNLIMITED_COST)
    best_dag_score = upper_bound = float(prover.best_prefix_scores[-1])
    tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * max(abs(incumbent_score), abs(offset))
    passes = [_Pass(0.0, 0.0)]
    has_good_incumbent = False
    with progress.create_bar("Best poset") as progress_bar:
        while True:
            if find_incumbent and not has_good_incumbent and passes[-1].cost > _MAX_COST_WITHOUT_INCUMBENT:
                incumbent_parents = max(incumbent_parents, find_incumbent(), key=partial(_score_poset, scores))
                incumbent_score, has_good_incumbent = _score_poset(scores, incumbent_parents), True
            step: float | None = _STEP_FRACTION * passes[-1].decrease
            if has_good_incumbent:
                step = _choose_step(passes, best_dag_score - incumbent_score, max_cost)
            if step is None:
                return Proof(offset + upper_bound, None)
            threshold = max(upper_bound - max(step, min_step), incumbent_score + tolerance)
            call_kernel(solve_root_state, prover, threshold, state_value, down_sets, False)
            if prover.counters[HALTED]:
                return Proof(offset + upper_bound, None)
            upper_bound = float(state_value[0])
            if upper_bound > threshold:
                break
            if upper_bound <= incumbent_score + tolerance:
                return Proof(offset + incumbent_score, list(map(tuple, incumbent_parents)))
            passes.append(_Pass(best_dag_score - upper_bound, float(prover.counters[COST])))
            progress_bar.update()

    # Reconstruct the poset: apply the best move, then solve the remaining state, whose value is now known.
    prover.counters[MAX_COST] = _UNLIMITED_COST
    for _ in range(node_count):
        call_kernel(solve_root_state, prover, float(state_value[0]) - tolerance, state_value, down_sets, True)
    return Proof(offset + upper_bound, None if prover.counters[HALTED] else unpack_rows(down_sets[:, None]))


def _choose_step(passes: Sequence[_Pass], optimality_gap: float, max_cost: float) -> float | None:
    """Return the decrease of the threshold for the next pass.

    Return None if closing ``optimality_gap`` would exceed ``max_cost``, with a cost that is a power of the decrease.
    """
    if max_cost == np.inf:
        return np.inf
    if len(passes) < 2 or passes[-1].decrease < _MIN_CLOSED_FRACTION * optimality_gap or min(passes[-2]) <= 0:
        return _OPTIMALITY_GAP_STEP_FRACTION * optimality_gap
    previous_pass, last_pass = passes[-2:]
    exponent = log(last_pass.cost / previous_pass.cost) / log(last_pass.decrease / previous_pass.decrease)
    log_cost_ratio = log(last_pass.cost / max_cost) + exponent * log(max(optimality_gap / last_pass.decrease, 1))
    if log_cost_ratio > log(_ABANDON_COST_RATIO) and last_pass.cost > _MIN_ABANDONED_COST_RATIO * max_cost:
        return None
    return np.inf if log_cost_ratio < log(_LAST_PASS_COST_RATIO) else _OPTIMALITY_GAP_STEP_FRACTION * optimality_gap


def _score_poset(scores: FloatArray, parents: Sequence[Sequence[int]]) -> float:
    return float(sum(scores[v, sum(1 << u for u in parent_indices)] for v, parent_indices in enumerate(parents)))


def _normalize_scores(scores: FloatArray, incumbent_parents: Sequence[Sequence[int]]) -> tuple[float, float]:
    """Shift ``scores`` in place so that each node's maximum is 0, and clip those that are too low to be optimal.

    A family is clipped only if no poset that contains it can score as high as the incumbent. Constraint penalties would
    otherwise destroy the precision of the bounds. Return the total offset and the incumbent's shifted score.
    """
    for v, node_scores in enumerate(scores):
        without_node, with_node = split_by_membership(node_scores, v)
        with_node[:] = without_node
    max_scores = scores.max(axis=1)
    scores -= max_scores[:, None]
    incumbent_score = _score_poset(scores, incumbent_parents)
    np.maximum(scores, 2 * incumbent_score - 1, out=scores)
    return float(max_scores.sum()), incumbent_score
