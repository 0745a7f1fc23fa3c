"""Structure search on data with missing values, by structural EM.

The search runs on the data as completed by the best model so far. Each proposed structure is then fitted to the
observed values, and is accepted or rejected by that observed-data score alone.

References
----------
Friedman (1997), Learning belief networks in the presence of missing values and hidden variables.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.jit.indexed_bitsets import pack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.base import Fit
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.scores import NativeScore
from pgmpy_lci.structure.dag import Dag, DagKey
from pgmpy_lci.structure.essential import EssentialGraph

# Takes a score, the start DAGs and an effort, and returns the best DAG found.
type LocalSearch = Callable[[CompiledScore, Sequence[Dag], float], Dag]
type _Neighborhood = Callable[[Dag], Iterable[Dag]]

_MAX_ITERATIONS = 12
_MAX_STALL_COUNT = 2  # iterations without improvement, after which the next iteration is the last
_EARLY_EFFORT_FRACTION = 1 / 8  # relative to the effort of the last iteration
_SCORE_TOLERANCE = 1e-6  # smaller differences are rounding error
# The budget for fitting neighbors of the best DAG, in entries (rows × nodes) of the sufficient statistics.
_REFINEMENT_BUDGET = 3e5
_OVERHEAD_ROWS = 300  # the fixed cost of a fit, in rows
_TYPICAL_EM_ITERATIONS, _FAILED_FIT_COST = 50, 3  # a slower or failed fit counts as several typical fits
_MAX_REFINEMENT_NODES = 30  # above this size, enumerating the neighbors costs more than it gains
_MAX_TWO_MOVE_NODES = 4


class _FitSummary(NamedTuple):
    log_likelihood: float
    cost: float  # in units of one typical fit


class StructuralEM:
    """Structural EM on one dataset. Its runs share the maximum log-likelihood of each model that has been fitted."""

    def __init__(
        self, score: NativeScore, constraints: Constraints, pool: KernelPool, rng: np.random.Generator
    ) -> None:
        self._score, self._likelihood = score, score.likelihood
        self._constraints, self._pool, self._rng = constraints, pool, rng
        self._find_singular_sets = self._likelihood.build_exact_fit_finder()
        self._fit_summaries: dict[DagKey, _FitSummary] = {}

    def run(self, improve: LocalSearch, iter_neighbors: _Neighborhood, start_dags: Sequence[Dag], effort: float) -> Dag:
        """Return the best DAG found, which scores at least as high as any allowed start that can be fitted.

        ``start_dags[0]`` is the smallest DAG that the constraints allow. Every other allowed DAG contains its families,
        so ``EstimationError`` is raised if it can't be fitted.
        """
        self._singular_sets: list[Sequence[int]] = []
        self._total_cost = 0.0  # in units of one typical fit
        self._has_fit: dict[DagKey, bool] = {}
        self._fit_smallest_dag(start_dags[0])
        for start_dag in filter(self._constraints.allows, start_dags[1:]):
            self._evaluate_candidate(start_dag)
        # A start that violates a constraint or can't be fitted may still be close to a good structure.
        infeasible_starts = [dag for dag in start_dags[1:] if not self._has_fit.get(dag.to_key())]
        with progress.create_bar("Structural EM") as progress_bar:
            compiled_score = self._run_em_iterations(improve, infeasible_starts, effort, progress_bar)
            self._refine_best_dag(compiled_score, iter_neighbors, effort, progress_bar)
        return self._best_fit.dag

    def _fit_smallest_dag(self, dag: Dag) -> None:
        try:
            self._best_fit = fit_dag(self._likelihood, dag)
        except EstimationError as error:
            if not self._constraints.knowledge.required_edges:
                raise
            raise EstimationError(f"The smallest model with the required edges can't be fitted. {error}") from None
        self._best_score = self._score.score_dag(dag, self._best_fit.log_likelihood)
        self._has_fit[dag.to_key()] = True

    def _run_em_iterations(
        self, improve: LocalSearch, extra_starts: Sequence[Dag], effort: float, progress_bar: Any
    ) -> CompiledScore:
        """Alternate between completing the data and searching on them. Return the score of the last completed data."""
        likelihood, imputation_fit = self._likelihood, self._best_fit
        # Prefer the saturated model, whose imputations favor no structure.
        if likelihood.supports_saturated_fit() and not self._record_singular_sets(self._saturated_dag):
            imputation_fit = self._saturated_fit or imputation_fit
        # Completed data overstate the evidence for the edges of the imputation model, so every second iteration weights
        # the rows by the approximate fraction that observes a pair of variables.
        pair_coverage = float(np.mean(likelihood.observed_counts / likelihood.weighted_row_count) ** 2)
        observed_mask, stall_count = likelihood.observed_mask, 0
        for iteration in range(_MAX_ITERATIONS):
            weight_scale = pair_coverage if iteration % 2 else 1
            completed_likelihood = imputation_fit.build_completed_likelihood(weight_scale, self._rng)
            score = replace(self._score, likelihood=completed_likelihood)
            compiled_score = CompiledScore(score, self._constraints, self._pool, observed_mask, self._singular_sets)
            is_last_iteration = stall_count >= _MAX_STALL_COUNT or iteration == _MAX_ITERATIONS - 1
            iteration_effort = effort if is_last_iteration else effort * _EARLY_EFFORT_FRACTION
            proposed_dag = improve(compiled_score, [self._best_fit.dag, *extra_starts], iteration_effort)
            singular_set_count = len(self._singular_sets)
            if self._evaluate_candidate(proposed_dag):
                stall_count = 0
            elif len(self._singular_sets) == singular_set_count:
                stall_count += 1
            imputation_fit, extra_starts = self._best_fit, []
            progress_bar.update()
            if is_last_iteration:
                break
        return compiled_score

    def _refine_best_dag(
        self, compiled_score: CompiledScore, iter_neighbors: _Neighborhood, effort: float, progress_bar: Any
    ) -> None:
        """Hill-climb on the observed-data score, trying the neighbors that ``compiled_score`` ranks highest."""
        node_count = compiled_score.node_count
        fit_cost_in_rows = self._likelihood.em_cost_in_rows + _OVERHEAD_ROWS
        max_fit_count = int(effort * _REFINEMENT_BUDGET / fit_cost_in_rows / node_count)
        max_cost = self._total_cost + max_fit_count
        has_improved = node_count <= _MAX_REFINEMENT_NODES
        while has_improved and self._total_cost < max_cost:
            nearby_dags = _list_nearby_dags(self._best_fit.dag, iter_neighbors)
            nearby_dags = [
                dag for dag in nearby_dags if dag.to_key() not in self._has_fit and self._constraints.allows(dag)
            ]
            completed_scores = _compute_total_scores(compiled_score, nearby_dags)
            has_improved = False
            for i in np.argsort(-completed_scores, kind="stable")[: 2 * node_count + 4]:
                progress_bar.update()
                is_feasible = completed_scores[i] > -compiled_score.scorer.violation_penalty / 2
                has_improved = is_feasible and self._evaluate_candidate(nearby_dags[i])
                if has_improved or self._total_cost >= max_cost:
                    break

    def _evaluate_candidate(self, dag: Dag) -> bool:
        """Fit ``dag``, and return True if it becomes the best so far. Skip it if it was tried or can't be fitted."""
        if dag.to_key() in self._has_fit:
            return False
        candidate_fit, summary = None, None
        if not self._record_singular_sets(dag):
            summary = self._fit_summaries.get(model_key := self._make_model_key(dag))
            if summary is None or self._is_improvement(dag, summary.log_likelihood):
                candidate_fit = self._fit_candidate(dag)
                summary = None if candidate_fit is None else self._fit_summaries[model_key]
        self._has_fit[dag.to_key()] = summary is not None
        self._total_cost += _FAILED_FIT_COST if summary is None else summary.cost
        if candidate_fit is None or not self._is_improvement(dag, candidate_fit.log_likelihood):
            return False
        self._best_fit, self._best_score = candidate_fit, self._score.score_dag(dag, candidate_fit.log_likelihood)
        return True

    def _is_improvement(self, dag: Dag, log_likelihood: float) -> bool:
        return self._score.score_dag(dag, log_likelihood) > self._best_score + _SCORE_TOLERANCE

    def _record_singular_sets(self, dag: Dag) -> bool:
        """Return True if some family of ``dag`` is singular, and exclude those from later searches.

        Completed data conceal the linear dependencies in the complete rows.
        """
        singular_sets = self._find_singular_sets(dag)
        self._singular_sets += [nodes for nodes in singular_sets if nodes not in self._singular_sets]
        return bool(singular_sets)

    def _fit_candidate(self, dag: Dag) -> Fit | None:
        """Return the fit of ``dag``, or None if it has none. It is approximate, so the final result is rescored."""
        try:
            fit = fit_dag(self._likelihood, dag, approximate=True)
        except EstimationError:
            return None
        cost = max(1, fit.n_iter / _TYPICAL_EM_ITERATIONS)
        self._fit_summaries[self._make_model_key(dag)] = _FitSummary(fit.log_likelihood, cost)
        return fit

    def _make_model_key(self, dag: Dag) -> DagKey:
        """Return a key that is equal for the DAGs for which ``fit_dag`` reaches the same maximum."""
        if not self._likelihood.can_reorient(dag):
            return dag.to_key()
        return tuple(map(frozenset, EssentialGraph(dag).get_predecessors()))

    @cached_property
    def _saturated_dag(self) -> Dag:
        return Dag.build_saturated(self._likelihood.columns)

    @cached_property
    def _saturated_fit(self) -> Fit | None:
        return self._fit_candidate(self._saturated_dag)


def _list_nearby_dags(dag: Dag, iter_neighbors: _Neighborhood) -> list[Dag]:
    """Return the distinct DAGs one move from ``dag``, or up to two moves on few nodes, where fits are cheap."""
    dag_by_key = {neighbor.to_key(): neighbor for neighbor in iter_neighbors(dag)}
    if len(dag.nodes) <= _MAX_TWO_MOVE_NODES:
        dag_by_key |= {
            second_neighbor.to_key(): second_neighbor
            for neighbor in dag_by_key.values()
            for second_neighbor in iter_neighbors(neighbor)
        }
    return list(dag_by_key.values())


def _compute_total_scores(compiled_score: CompiledScore, dags: Sequence[Dag]) -> FloatArray:
    """Return the score of each DAG, of shape (len(dags),)."""
    if not dags:
        return np.zeros(0)
    nodes = np.tile(np.arange(compiled_score.node_count), len(dags))
    parent_lists = [parent_indices for dag in dags for parent_indices in dag.parents]
    parent_sets = pack_rows(parent_lists, compiled_score.node_count)
    return compiled_score.compute_local_scores(nodes, parent_sets).reshape(len(dags), -1).sum(axis=1)
