"""The Pareto front of posets with respect to edit count and score.

A poset's edit count is a sum over its nodes, so a penalty per edit changes only the local scores. Each penalty yields a
vertex of the front's convex hull. The next penalty is the slope of the segment between two adjacent vertices.

References
----------
Aneja and Nair (1979), Bicriteria transportation problem.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import IntArray
from pgmpy_lci.selection.association import compute_association
from pgmpy_lci.selection.edits import SourceGraph
from pgmpy_lci.selection.posets.annealing import anneal_poset, anneal_posets_briefly
from pgmpy_lci.selection.posets.proof.driver import prove_best_poset
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.subset_scores import tabulate_subset_scores
from pgmpy_lci.structure.dag import Dag

_MAX_EXACT_NODES = 10
_MAX_ROWS_VISITED, _MAX_PROOF_COST = 1e9, 2e7
_MIN_EDIT_PENALTY = 1e-5  # breaks ties in favor of fewer edits
_MAX_EDIT_PENALTY_FRACTION = 1e-3  # relative to the penalty for violating a constraint
_FULL_ANNEALING_EFFORT = 4
_MAX_PENALTY_COUNT = 100
_SCORE_TOLERANCE = 1e-6  # smaller differences are rounding error


class _ParetoPoint(NamedTuple):
    edit_count: int
    score: float
    dag: Dag


def find_pareto_candidates(
    compiled_score: CompiledScore,
    source: SourceGraph,
    start_dags: Sequence[Dag],
    rng: np.random.Generator,
    is_approximate: bool = False,
) -> list[Dag]:
    """Return the best poset found for each edit count. ``start_dags[0]`` is the smallest allowed poset.

    If every search was exact, only the hull's vertices are returned: a start below the hull need not be optimal for its
    edit count. If the scores are only approximate, all points are returned for the caller to rescore.
    """
    pareto_front = _ParetoFront(compiled_score, source, start_dags, rng)
    max_edit_penalty = _MAX_EDIT_PENALTY_FRACTION * compiled_score.scorer.violation_penalty
    pareto_front.search_with_penalty(max_edit_penalty, full_annealing=True)
    pareto_front.search_with_penalty(_MIN_EDIT_PENALTY)
    # The last slope tried for each hull segment, keyed on the edit counts of its endpoints. If an endpoint's score
    # improves, the slope changes and the segment is pending again.
    tried_slopes: dict[tuple[int, int], float] = {}
    with progress.create_bar("Searching edit penalties") as progress_bar:
        for _ in range(_MAX_PENALTY_COUNT):
            slopes = {
                (left.edit_count, right.edit_count): (right.score - left.score) / (right.edit_count - left.edit_count)
                for left, right in pairwise(_compute_upper_hull(pareto_front.points))
            }
            pending_segments = [segment for segment, slope in slopes.items() if tried_slopes.get(segment) != slope]
            if not pending_segments:
                break
            # Untried segments have priority, so that retries cannot use up _MAX_PENALTY_COUNT before them.
            segment = max(pending_segments, key=lambda segment: (segment not in tried_slopes, segment[1] - segment[0]))
            tried_slopes[segment] = slopes[segment]
            pareto_front.search_with_penalty(slopes[segment])
            progress_bar.update()
    points = pareto_front.points
    if pareto_front.is_exact and not is_approximate:
        points = _compute_upper_hull(points)
    return [point.dag for point in points]


class _ParetoFront:
    """The points that are not dominated in edit count and score, sorted by increasing edit count."""

    def __init__(
        self, compiled_score: CompiledScore, source: SourceGraph, start_dags: Sequence[Dag], rng: np.random.Generator
    ) -> None:
        self._compiled_score, self._source, self._rng, self._start_dags = compiled_score, source, rng, start_dags
        self.points: list[_ParetoPoint] = []
        self.is_exact = True  # until a search falls back to annealing
        for start_dag in start_dags:
            self._add_point(start_dag)
        self._subset_scores = None
        if compiled_score.node_count <= _MAX_EXACT_NODES:
            self._subset_scores = tabulate_subset_scores(compiled_score, None, _MAX_ROWS_VISITED)

    def search_with_penalty(self, edit_penalty: float, full_annealing: bool = False) -> None:
        """Search for the poset that maximizes ``score - edit_penalty * edit_count``, and add it to the front."""
        compiled_score, nodes = self._compiled_score, self._source.nodes
        ranked_points = sorted(self.points, key=lambda point: edit_penalty * point.edit_count - point.score)
        start_dags = [point.dag for point in ranked_points[:2]] or [self._start_dags[0]]
        poset_parent_lists = self._solve_exactly(edit_penalty, start_dags[0])
        if poset_parent_lists is None:
            self.is_exact = False
            nearest_nodes = self._nearest_nodes
            with compiled_score.apply_edit_penalty(edit_penalty):
                if full_annealing:
                    poset_parent_lists = [
                        anneal_poset(compiled_score, nearest_nodes, self._start_dags, _FULL_ANNEALING_EFFORT, self._rng)
                    ]
                else:
                    poset_parent_lists = anneal_posets_briefly(compiled_score, nearest_nodes, start_dags, self._rng)
        for parents in poset_parent_lists:
            self._add_point(Dag.from_parents(nodes, parents))

    @cached_property
    def _nearest_nodes(self) -> IntArray:
        # A large edit penalty ranks the neighbors in the source graph first.
        with self._compiled_score.apply_edit_penalty(self._compiled_score.scorer.weighted_row_count):
            return compute_association(self._compiled_score).nearest_nodes

    def _solve_exactly(self, edit_penalty: float, incumbent_dag: Dag) -> list[list[tuple[int, ...]]] | None:
        """Return a one-element list with the parents in the optimal poset, or None if the proof exceeds its limits."""
        if self._subset_scores is None:
            return None
        parent_sets, scores = np.arange(self._subset_scores.shape[1]), self._subset_scores.copy()
        for node_scores, retained_parents, reversed_parents in zip(
            scores, self._source.retained_parents, self._source.reversed_parents, strict=True
        ):
            retained_counts, reversed_counts = (
                np.bitwise_count(parent_sets & sum(1 << u for u in parent_indices)).astype(int)
                for parent_indices in (retained_parents, reversed_parents)
            )
            node_scores += edit_penalty * (2 * retained_counts + reversed_counts - np.bitwise_count(parent_sets))
        proof = prove_best_poset(
            scores, incumbent_dag.parents, _MAX_PROOF_COST, self._compiled_score.pool, min_step=max(edit_penalty, 1)
        )
        return None if proof.parents is None else [proof.parents]

    def _add_point(self, dag: Dag) -> None:
        edit_count = self._source.compute_changes(dag).edit_count
        new_point = _ParetoPoint(edit_count, float(self._compiled_score.compute_node_scores(dag).sum()), dag)
        is_dominated = any(
            point.edit_count <= new_point.edit_count and point.score > new_point.score - _SCORE_TOLERANCE
            for point in self.points
        )
        if not is_dominated and new_point.score > -self._compiled_score.scorer.violation_penalty / 2:
            retained_points = [
                point
                for point in self.points
                if point.edit_count < new_point.edit_count or point.score > new_point.score + _SCORE_TOLERANCE
            ]
            self.points = sorted([*retained_points, new_point], key=lambda point: point.edit_count)


def _compute_upper_hull(points: Sequence[_ParetoPoint]) -> list[_ParetoPoint]:
    """Return the vertices of the upper convex hull of ``points``, which are sorted by edit count."""
    hull: list[_ParetoPoint] = []
    for new_point in points:
        while len(hull) > 1:
            previous_point, last_point = hull[-2:]
            slope = (new_point.score - previous_point.score) / (new_point.edit_count - previous_point.edit_count)
            interpolated_score = previous_point.score + slope * (last_point.edit_count - previous_point.edit_count)
            if last_point.score > interpolated_score + _SCORE_TOLERANCE:
                break
            hull.pop()
        hull.append(new_point)
    return hull
