"""One search run: its score, constraints and threads, and the order in which the search methods are tried."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray
from pgmpy_lci.errors import EstimationError, LCIError
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.selection.association import Association, compute_association
from pgmpy_lci.selection.chains.exact import find_optimal_chain
from pgmpy_lci.selection.chains.local_search import search_chain_locally
from pgmpy_lci.selection.chains.mixed import find_optimal_mixed_chain
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.edits import SourceGraph
from pgmpy_lci.selection.neighbors import iter_neighboring_chains, iter_neighboring_posets
from pgmpy_lci.selection.posets.annealing import anneal_poset
from pgmpy_lci.selection.posets.proof.driver import Proof, prove_best_poset
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.scores import CallbackScore, KernelScore, NativeScore, PgmpyScore, Score
from pgmpy_lci.selection.scoring.subset_scores import tabulate_subset_scores
from pgmpy_lci.selection.structural_em import LocalSearch, StructuralEM
from pgmpy_lci.structure.chain import find_chain_layers
from pgmpy_lci.structure.dag import Dag

_MAX_EXACT_CHAIN_NODES, _MAX_EXACT_POSET_NODES = 22, 16
_MAX_EXACT_PGMPY_NODES = 10  # pgmpy takes milliseconds for each of the p 2^(p−1) local scores
_MAX_EXACT_INCOMPLETE_CHAIN_NODES = 24  # with missing values, the score table has a column for each node
_MAX_FAST_PROOF_NODES = 8  # up to this size, a proof is faster than annealing
_MAX_CHAIN_ROWS_VISITED, _MAX_POSET_ROWS_VISITED = 3e10, 3e9  # about a minute, and a few seconds
_MAX_PROOF_COST = 8e8  # about three seconds; enough for the hardest of 70 real datasets with 13 columns
_MAX_EXACT_START_CHAIN_NODES = 16  # up to this size, the optimal chain costs about as much as a local search
_INCUMBENT_EFFORT = 0.1  # of the annealing that precedes a proof
_MAX_CHAIN_START_NODES = 500  # above this size, the chain search takes longer than the entire poset search
_SCORE_TOLERANCE = 1e-6


class Solution(NamedTuple):
    dag: Dag
    optimality_gap: float = np.inf  # upper bound on how much higher than dag any model of the class can score


@dataclass
class SearchProblem:
    """A structure search problem.

    With missing values it is solved by structural EM, unless ``constraints`` allows only models with a closed-form fit.
    """

    score: KernelScore | CallbackScore
    constraints: Constraints
    pool: KernelPool
    rng: np.random.Generator
    effort: float
    observed_mask: BoolArray | None = None  # of the original rows, if ``score`` is on imputed ones
    singular_sets: Sequence[Sequence[int]] = ()  # that no family may contain

    def __post_init__(self) -> None:
        self._initial_rng = deepcopy(self.rng) if self.score.has_missing_values else self.rng
        self._chain_solutions: dict[tuple[int, float, float], Solution] = {}
        self._incumbent_dags: list[Dag] = []
        self._needs_em = self.score.has_missing_values and not self.constraints.knowledge.observed_pattern_masks

    @cached_property
    def closed_form_problem(self) -> SearchProblem:
        """This problem, restricted to the models that have a closed-form fit."""
        if not self._needs_em:
            return self
        assert isinstance(self.score, NativeScore)  # pgmpy's scores reject missing values
        constraints = self.constraints.restrict_to_closed_forms(self.score.likelihood)
        return replace(self, constraints=constraints, rng=self._initial_rng)

    def find_best_chain(self, exact_limit: int | None = None) -> Solution:
        if exact_limit is not None:
            return self._find_chain(exact_limit, np.inf, self.effort)
        return self._find_chain(self._limit_exact_nodes(_MAX_EXACT_CHAIN_NODES), _MAX_CHAIN_ROWS_VISITED, self.effort)

    def find_best_poset(
        self, user_start_dags: Sequence[Dag], exact_limit: int | None = None, prove_optimality: bool = True
    ) -> Solution:
        """Search among the transitive DAGs. ``user_start_dags`` are equivalent DAGs of the user's start structure.

        The result scores at least as high as the transitive closures of ``user_start_dags`` and, on few nodes, the
        result of :meth:`find_best_chain`, provided that those satisfy the constraints and can be fitted.
        """
        node_count, smallest_poset = len(self.score.columns), self.constraints.find_smallest_poset()
        if user_start_dags:
            assert isinstance(self.score, NativeScore | PgmpyScore)
            check_start_has_fit(self.score, user_start_dags[0])
        if node_count == 1:
            return self.find_best_chain()
        upper_bound = np.inf
        if not self._needs_em and (proof := self._try_proof(smallest_poset, exact_limit, prove_optimality)):
            if proof.parents is not None:
                return self._build_exact_solution(Dag.from_parents(smallest_poset.nodes, proof.parents), smallest_poset)
            upper_bound = proof.upper_bound

        start_dags = [smallest_poset]
        if self._needs_chain_start():
            # A poset may satisfy the constraints and have a fit even if no chain does.
            with suppress(LCIError):
                start_dags.append(self._find_start_chain())
        start_dags += self._incumbent_dags + [dag.compute_transitive_closure() for dag in user_start_dags]
        if self._needs_em:
            with suppress(LCIError):
                solution = self.closed_form_problem.find_best_poset(user_start_dags, exact_limit, prove_optimality)
                start_dags.append(solution.dag)
            return self._run_structural_em(self.improve_poset, iter_neighboring_posets, start_dags)
        best_dag = self.improve_poset(self.compiled_score, start_dags, self.effort)
        optimality_gap = upper_bound - self.compiled_score.compute_node_scores(best_dag).sum()
        return Solution(best_dag, float(optimality_gap) if optimality_gap > _SCORE_TOLERANCE else 0.0)

    def iter_complete_data_scores(self, source: SourceGraph, imputation_dags: Sequence[Dag]) -> Iterator[CompiledScore]:
        """Yield scores that count the edits to ``source``: one, or with missing values one for each imputation model.

        The imputation models are the saturated model, if supported, and ``imputation_dags``. Scores on imputed data are
        used only to propose candidates.
        """
        score, constraints = self.score, self.constraints
        if not (isinstance(score, NativeScore) and score.has_missing_values):
            yield CompiledScore(score, constraints, self.pool, source=source)
            return
        likelihood = score.likelihood
        saturated_dags = [Dag.build_saturated(likelihood.columns)] * likelihood.supports_saturated_fit()
        for dag in [*saturated_dags, *imputation_dags]:
            try:
                completed_likelihood = fit_dag(likelihood, dag, approximate=True).build_completed_likelihood(
                    1, self.rng
                )
            except LCIError:
                continue
            completed_score = replace(score, likelihood=completed_likelihood)
            yield CompiledScore(completed_score, constraints, self.pool, likelihood.observed_mask, source=source)

    def _limit_exact_nodes(self, node_count: int) -> int:
        return min(node_count, _MAX_EXACT_PGMPY_NODES) if isinstance(self.score, PgmpyScore) else node_count

    def _needs_chain_start(self) -> bool:
        node_count = len(self.score.columns)
        if self._needs_em:  # the best closed-form poset is a start too, and EM over chains costs as much as over posets
            return node_count <= _MAX_EXACT_START_CHAIN_NODES
        return node_count <= _MAX_CHAIN_START_NODES or self.association.max_hub_gain > 0

    def _find_start_chain(self) -> Dag:
        if len(self.score.columns) <= _MAX_EXACT_START_CHAIN_NODES:
            return self.find_best_chain().dag
        # The costlier scores are those with CPTs, for which a chain's large parent sets are rarely a good start.
        return self._find_chain(0, 0, self.effort * self.compiled_score.step_multiplier**2).dag

    def _find_chain(self, exact_limit: int, max_rows_visited: float, effort: float) -> Solution:
        """Return the result of :meth:`_search_chain`, which is cached."""
        limits = exact_limit, max_rows_visited, effort
        if limits not in self._chain_solutions:
            self._chain_solutions[limits] = self._search_chain(*limits)
        return self._chain_solutions[limits]

    def _search_chain(self, exact_limit: int, max_rows_visited: float, effort: float) -> Solution:
        """Search among the chains, exactly if ``exact_limit`` and ``max_rows_visited`` allow it."""
        nodes, smallest_layers = self.score.columns, self.constraints.find_smallest_chain()
        start_dags = [Dag.from_layers(nodes, smallest_layers)]
        if len(nodes) == 1:
            return Solution(start_dags[0], np.inf if self._needs_em else 0.0)
        if self._needs_em:
            with suppress(LCIError):  # the constraints may allow no model with a closed-form fit
                start_dags.append(self.closed_form_problem._find_chain(exact_limit, max_rows_visited, effort).dag)
            return self._run_structural_em(self.improve_chain, iter_neighboring_chains, start_dags)
        if self.score.has_missing_values:
            exact_limit = min(exact_limit, _MAX_EXACT_INCOMPLETE_CHAIN_NODES)
        if len(nodes) <= exact_limit:
            is_complete_mixed = self.constraints.knowledge.discrete_nodes and not self.score.has_missing_values
            find_optimal_layers = find_optimal_mixed_chain if is_complete_mixed else find_optimal_chain
            if layers := find_optimal_layers(self.compiled_score, smallest_layers, max_rows_visited, self.rng):
                return self._build_exact_solution(Dag.from_layers(nodes, layers), start_dags[0])
        return Solution(self.improve_chain(self.compiled_score, start_dags, effort))

    def _try_proof(self, smallest_poset: Dag, exact_limit: int | None, prove_optimality: bool) -> Proof | None:
        """Run the exact poset search, or return None if the problem exceeds the limits on nodes or rows visited.

        If ``prove_optimality`` is False and ``exact_limit`` is None, it runs only where it is faster than annealing.
        """
        max_rows_visited = max_cost = np.inf
        if exact_limit is None:
            exact_limit = self._limit_exact_nodes(_MAX_EXACT_POSET_NODES)
            exact_limit = exact_limit if prove_optimality else min(exact_limit, _MAX_FAST_PROOF_NODES)
            max_rows_visited, max_cost = _MAX_POSET_ROWS_VISITED, _MAX_PROOF_COST
        if len(smallest_poset.nodes) > exact_limit:
            return None
        if (scores := tabulate_subset_scores(self.compiled_score, smallest_poset, max_rows_visited)) is None:
            return None

        def find_incumbent() -> Sequence[Sequence[int]]:
            self._incumbent_dags = [self.improve_poset(self.compiled_score, [smallest_poset], _INCUMBENT_EFFORT)]
            return self._incumbent_dags[0].parents

        return prove_best_poset(scores, smallest_poset.parents, max_cost, self.pool, find_incumbent=find_incumbent)

    @cached_property
    def compiled_score(self) -> CompiledScore:
        return CompiledScore(self.score, self.constraints, self.pool, self.observed_mask, self.singular_sets)

    @cached_property
    def association(self) -> Association:
        return compute_association(self.compiled_score)

    def _build_exact_solution(self, best_dag: Dag, fallback_dag: Dag) -> Solution:
        """Return ``best_dag`` as optimal if it satisfies the constraints, or else ``fallback_dag`` with no bound.

        A constraint can force a CPT so large that its penalty exceeds the penalty for violating the constraint.
        """
        return Solution(best_dag, 0.0) if self.constraints.allows(best_dag) else Solution(fallback_dag)

    def _run_structural_em(
        self, improve: LocalSearch, iter_neighbors: Callable[[Dag], Iterable[Dag]], start_dags: Sequence[Dag]
    ) -> Solution:
        return Solution(self._structural_em.run(improve, iter_neighbors, start_dags, self.effort))

    @cached_property
    def _structural_em(self) -> StructuralEM:
        assert isinstance(self.score, NativeScore)  # pgmpy's scores reject missing values
        return StructuralEM(self.score, self.constraints, self.pool, self.rng)

    def improve_chain(self, compiled_score: CompiledScore, start_dags: Sequence[Dag], effort: float) -> Dag:
        layers, _ = search_chain_locally(compiled_score, find_chain_layers(start_dags[0]), effort, self.rng)
        best_dag = Dag.from_layers(start_dags[0].nodes, layers)
        return best_dag if self.constraints.allows(best_dag) else start_dags[0]

    def improve_poset(self, compiled_score: CompiledScore, start_dags: Sequence[Dag], effort: float) -> Dag:
        association = compute_association(compiled_score) if self._needs_em else self.association
        parents = anneal_poset(compiled_score, association.nearest_nodes, start_dags, effort, self.rng)
        best_dag = Dag.from_parents(start_dags[0].nodes, parents)
        return best_dag if self.constraints.allows(best_dag) else start_dags[0]


def check_start_has_fit(score: Score, start_dag: Dag) -> None:
    try:
        score.score_dag(start_dag)
    except EstimationError as error:
        raise EstimationError(f"start_dag can't be fitted to the data. {error}") from None
