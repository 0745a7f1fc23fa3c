"""Hill climbing on exact logit fits, which the approximate scores make affordable by ranking the moves.

A move's gain is predicted from the change in the approximate scores. The error of that prediction grows with the change
in the logits' fit, so the moves are tried in the order of their gain relative to that change.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.cpds.node_model import NodeModel
from pgmpy_lci.jit.indexed_bitsets import to_indexed_bitsets
from pgmpy_lci.selection.generalized.family_scores import FamilyFitter
from pgmpy_lci.selection.generalized.moves import Move, Neighborhood, list_bits
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.structure.dag import Dag

_NEAREST_COUNT = 16
_MIN_GAIN = 1e-3
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 0.6, 0.5  # plausible errors of a predicted change in a logit's log-likelihood
_MAX_REPAID_FRACTION = 0.7  # of its further penalty; a node whose multinomial logit gains less is not fitted so again
_ESCAPE_COUNT, _MAX_ESCAPE_NODES = 8, 12
_MAX_ESCAPE_LOSS = 2  # in penalties for one parameter
# At an effort of 1, the budget in fits. A fit whose Newton step exceeds the last number counts as several.
_MIN_FIT_BUDGET, _FITS_PER_NODE, _OPERATIONS_PER_FIT = 200, 10, 1e7


class Refinement:
    """The exact scores of discrete and hurdle nodes, cached. For normal ones, ``compiled_score`` is accurate enough."""

    def __init__(
        self,
        fitter: FamilyFitter,
        compiled_score: CompiledScore,
        nearest_nodes: IntArray,
        neighborhood: Neighborhood,
        effort: float,
    ) -> None:
        self._fitter, self._compiled_score = fitter, compiled_score
        self._neighborhood, self._effort = neighborhood, effort
        self._nearest_nodes = nearest_nodes[:, :_NEAREST_COUNT].tolist()
        self._non_normal_mask = fitter.rows.design.non_normal_mask
        self._fit_budget = effort * (_MIN_FIT_BUDGET + _FITS_PER_NODE * len(self._non_normal_mask))
        self._exact_scores: dict[tuple[int, int], float] = {}
        self._clearly_ordinal_nodes: set[int] = set()

    def run(self, start_dag: Dag) -> Dag:
        """Climb from ``start_dag``, which must satisfy the constraints, and return the best DAG visited.

        On few nodes, the search leaves a local maximum by moves with a small loss, and never revisits a DAG.
        """
        parents = best_parents = tuple(sum(1 << u for u in parent_indices) for parent_indices in start_dag.parents)
        escape_count = self._effort * _ESCAPE_COUNT if len(parents) <= _MAX_ESCAPE_NODES else 0
        visited_parents, gain_over_best = {parents}, 0.0
        with progress.create_bar("Fitting logits") as progress_bar:
            while self._non_normal_mask.any() and self._fit_budget > 0:
                moves = list(self._neighborhood.iter_moves(parents, self._nearest_nodes))
                if len(parents) <= _MAX_ESCAPE_NODES:
                    moves = [move for move in moves if _apply_move(parents, move) not in visited_parents]
                move, gain = self._select_moves(parents, moves, _MIN_GAIN)
                if not move and escape_count >= 1:
                    escape_count -= 1
                    move, gain = self._select_moves(
                        parents, moves, -_MAX_ESCAPE_LOSS * self._fitter.penalty_per_parameter
                    )
                if not move:
                    break
                parents, gain_over_best = _apply_move(parents, move), gain_over_best + gain
                visited_parents.add(parents)
                if gain_over_best > _MIN_GAIN:
                    best_parents, gain_over_best = parents, 0.0
                progress_bar.update()
        return Dag.from_parents(start_dag.nodes, map(list_bits, best_parents))

    def _select_moves(self, parents: Sequence[int], moves: Sequence[Move], min_gain: float) -> tuple[Move, float]:
        """Return the union of ``moves`` that each exceed ``min_gain`` and don't interfere, and its total gain."""
        if not moves:
            return {}, 0.0
        index_by_family: dict[tuple[int, int], int] = {}
        indices = [
            index_by_family.setdefault(family, len(index_by_family)) for move in moves for family in move.items()
        ]
        gains, errors = np.array(self._predict_gains(parents, list(index_by_family)))[:, indices]
        offsets = np.cumsum([0, *map(len, moves)])
        move_gains, move_errors = (np.add.reduceat(terms, offsets[:-1]) for terms in (gains, errors))
        promising_indices = np.flatnonzero(move_gains + move_errors > min_gain)
        priorities = move_gains[promising_indices] / (move_errors[promising_indices] + _ABSOLUTE_ERROR)
        combined_move, total_gain, changed_nodes, new_parents = dict[int, int](), 0.0, 0, 0
        for i in promising_indices[np.argsort(-priorities, kind="stable")].tolist():
            move, terms = moves[i], slice(offsets[i], offsets[i + 1])
            move_nodes, move_parents = sum(1 << v for v in move), reduce(or_, move.values())
            if changed_nodes & (move_nodes | move_parents) or new_parents & move_nodes:
                continue
            if self._fit_budget <= 0:
                break
            if (gain := self._evaluate_move(parents, move, gains[terms], errors[terms], min_gain)) > min_gain:
                combined_move, total_gain = combined_move | move, total_gain + gain
                changed_nodes, new_parents = changed_nodes | move_nodes, new_parents | move_parents
                if min_gain < 0 or not self._neighborhood.can_combine_moves:
                    break
        return combined_move, total_gain

    def _predict_gains(self, parents: Sequence[int], families: list[tuple[int, int]]) -> tuple[FloatArray, FloatArray]:
        """Return the gain if each of ``families`` replaces its node's current one, and a plausible error of that."""
        nodes, old_scores = np.array([v for v, _ in families]), self._compute_approximate_scores(enumerate(parents))
        gains, errors = self._compute_approximate_scores(families) - old_scores[nodes], np.zeros(len(families))
        is_feasible = gains > -self._compiled_score.scorer.violation_penalty / 2
        for i in np.flatnonzero(self._non_normal_mask[nodes] & is_feasible).tolist():
            v, mask = family = families[i]
            if family in self._exact_scores:
                gains[i] = self._compute_exact_gain(v, parents[v], mask)
            else:
                # The approximation is less reliable at a node where it is already far off.
                current_error = abs(self._compute_exact_score(v, parents[v]) - old_scores[v]) / (1 + abs(old_scores[v]))
                added_penalty = self._fitter.penalty_per_parameter * (mask.bit_count() - parents[v].bit_count())
                errors[i] = _ABSOLUTE_ERROR + (_RELATIVE_ERROR + 2 * current_error) * abs(gains[i] + added_penalty)
        return gains, errors

    def _evaluate_move(
        self, parents: Sequence[int], move: Move, gains: FloatArray, errors: FloatArray, min_gain: float
    ) -> float:
        """Return the exact gain of ``move``, or a bound of at most ``min_gain``. Uncertain families come first."""
        families, max_gain = list(move.items()), float(gains.sum() + errors.sum())
        for i in np.argsort(-errors, kind="stable").tolist():
            if errors[i] and max_gain > min_gain:
                v, mask = families[i]
                max_gain += self._compute_exact_gain(v, parents[v], mask) - gains[i] - errors[i]
        return max_gain

    def _compute_exact_gain(self, v: int, old_parents: int, new_parents: int) -> float:
        return self._compute_exact_score(v, new_parents) - self._compute_exact_score(v, old_parents)

    def _compute_exact_score(self, v: int, parents: int) -> float:
        if (v, parents) not in self._exact_scores:
            skipped_names = ["logistic"] * (v in self._clearly_ordinal_nodes)
            fits = self._fitter.fit_family(v, list_bits(parents), skipped_names, is_approximate=True)
            scores = map(self._fitter.score_fit, fits)
            self._exact_scores[v, parents] = max(scores, default=-self._compiled_score.scorer.violation_penalty)
            operation_count = sum(fit.size**2 for fit in fits if fit.is_iterative) * len(self._fitter.rows.weights)
            self._fit_budget -= max(operation_count / _OPERATIONS_PER_FIT, 1)
            if self._is_clearly_ordinal({fit.name: fit for fit in fits}):
                self._clearly_ordinal_nodes.add(v)
        return self._exact_scores[v, parents]

    def _is_clearly_ordinal(self, fit_by_name: Mapping[str, NodeModel]) -> bool:
        """Return True if the multinomial logit, the slowest fit, repays little of its penalty beyond the ordinal's."""
        if not fit_by_name.keys() >= {"logistic", "ordinal"}:
            return False
        nominal_fit, ordinal_fit = fit_by_name["logistic"], fit_by_name["ordinal"]
        parameter_count = nominal_fit.count_parameters() - ordinal_fit.count_parameters()
        gain = nominal_fit.log_likelihood - ordinal_fit.log_likelihood
        return gain < _MAX_REPAID_FRACTION * self._fitter.penalty_per_parameter * parameter_count

    def _compute_approximate_scores(self, families: Iterable[tuple[int, int]]) -> FloatArray:
        nodes, masks = zip(*families, strict=True)
        word_count = -(-len(self._non_normal_mask) // 64)
        words = np.frombuffer(b"".join(mask.to_bytes(8 * word_count, "little") for mask in masks), dtype="<i8")
        parent_sets = to_indexed_bitsets(words.reshape(-1, word_count))
        return self._compiled_score.compute_local_scores(np.array(nodes), parent_sets)[:, 0]


def _apply_move(parents: Sequence[int], move: Move) -> tuple[int, ...]:
    return tuple(move.get(v, mask) for v, mask in enumerate(parents))
