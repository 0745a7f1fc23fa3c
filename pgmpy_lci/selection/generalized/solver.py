"""One search among generalized linear networks: the order of its stages, with and without missing values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.data.missing_patterns import find_unobserved_pairs
from pgmpy_lci.errors import EstimationError, LCIError
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.edits import SourceGraph
from pgmpy_lci.selection.generalized.approximate_score import ApproximateScore
from pgmpy_lci.selection.generalized.family_scores import ExactScore, FamilyFitter
from pgmpy_lci.selection.generalized.moves import CHAIN_NEIGHBORHOOD, POSET_NEIGHBORHOOD, Neighborhood
from pgmpy_lci.selection.generalized.refinement import Refinement
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.generalized.search_rows import StackedImputations, encode_sample
from pgmpy_lci.selection.limits import check_generalized_chain_size
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.scores import Score
from pgmpy_lci.selection.solver import SearchProblem, Solution, check_start_has_fit
from pgmpy_lci.structure.dag import Dag

_MAX_EXACT_NODES, _MAX_EXACT_DESIGN_COLUMNS = 5, 50  # each of the p 2^(p−1) exact scores takes milliseconds
_MAX_APPROXIMATE_POSET_NODES, _MAX_APPROXIMATE_CHAIN_NODES = 8, 11  # for the optimum of the approximate scores
# Imputed values conceal the edges that their model lacks, so the rounds before the last search have lower penalties.
_EARLY_PENALTY_FRACTIONS = (0.3, 0.6)
_EARLY_EFFORT_FRACTION = 1 / 4
_MIN_EDGE_PENALTY = 1e-5  # an aliased parent adds no parameter
_MAX_PENALTY_DOUBLINGS = 4  # while the result can't be fitted


class _ModelClass(NamedTuple):
    """The searches among posets, or among chains."""

    start_dags: Sequence[Dag]  # the smallest one that the constraints allow comes first
    find_optimum: Callable[[SearchProblem], Solution]
    find_approximate: Callable[[SearchProblem, Sequence[Dag]], Dag]
    neighborhood: Neighborhood
    exact_limit: int


@dataclass
class GeneralizedProblem:
    """The counterpart of ``SearchProblem`` for a generalized score."""

    score: GeneralizedScore
    constraints: Constraints
    pool: KernelPool
    rng: np.random.Generator
    effort: float

    @cached_property
    def closed_form_problem(self) -> GeneralizedProblem:
        """This problem, restricted to the models in which each node is fitted on the rows that observe it."""
        if not self._needs_em:
            return self
        return replace(self, constraints=self.constraints.restrict_to_closed_forms(self.score.likelihood))

    def find_best_chain(self, exact_limit: int | None = None) -> Solution:
        check_generalized_chain_size(self.score)
        return self._solve(self._build_chain_class(exact_limit), [])

    def find_best_poset(
        self, user_start_dags: Sequence[Dag], exact_limit: int | None = None, prove_optimality: bool = True
    ) -> Solution:
        """Search among the transitive DAGs. The result scores at least as high as the closure of the first start."""
        if user_start_dags:
            check_start_has_fit(self.score, user_start_dags[0])
        closures = [dag.compute_transitive_closure() for dag in user_start_dags]
        return self._solve(self._build_poset_class(closures, exact_limit), closures[:1])

    def iter_complete_data_scores(self, source: SourceGraph, imputation_dags: Sequence[Dag]) -> Iterator[CompiledScore]:
        """Yield scores that count the edits to ``source``: one, or one for each of ``imputation_dags``."""
        rows = encode_sample(self.score.data, self.score.columns, self.score.initial_scales)
        if not self._needs_em:
            is_small = len(self.score.columns) <= self._default_exact_limit
            score = self._build_score(ExactScore, rows) if is_small else self._build_score(ApproximateScore, rows)
            yield CompiledScore(score, self.constraints, self.pool, source=source)
            return
        imputations, observed_mask = StackedImputations(rows, self.score.penalty_per_parameter), rows.active_mask.T
        for dag in imputation_dags:
            score = self._build_score(ApproximateScore, imputations.impute_from(dag, self.rng))
            yield CompiledScore(score, self.constraints, self.pool, observed_mask, self._unobserved_pairs, source)

    @property
    def _needs_em(self) -> bool:
        return self.score.has_missing_values and not self.constraints.knowledge.observed_pattern_masks

    @property
    def _default_exact_limit(self) -> int:
        return _MAX_EXACT_NODES if sum(self.constraints.design_column_counts) <= _MAX_EXACT_DESIGN_COLUMNS else 0

    @cached_property
    def _unobserved_pairs(self) -> list[list[int]]:
        """The pairs of nodes that no row observes, and that no family can therefore contain."""
        return find_unobserved_pairs(self.score.likelihood.patterns).tolist()

    def _build_poset_class(self, start_dags: Sequence[Dag], exact_limit: int | None) -> _ModelClass:
        node_count = len(self.score.columns)
        return _ModelClass(
            [self.constraints.find_smallest_poset(), *start_dags],
            lambda problem: problem.find_best_poset([], node_count),
            _find_approximate_poset,
            POSET_NEIGHBORHOOD,
            self._default_exact_limit if exact_limit is None else exact_limit,
        )

    def _build_chain_class(self, exact_limit: int | None) -> _ModelClass:
        node_count = len(self.score.columns)
        return _ModelClass(
            [Dag.from_layers(self.score.columns, self.constraints.find_smallest_chain())],
            lambda problem: problem.find_best_chain(node_count),
            _find_approximate_chain,
            CHAIN_NEIGHBORHOOD,
            self._default_exact_limit if exact_limit is None else exact_limit,
        )

    def _solve(self, model_class: _ModelClass, user_dags: Sequence[Dag]) -> Solution:
        """Search with the initial transforms, and again if the fit of the result rejects some of them."""
        score, scales = self.score, self.score.initial_scales
        if self._needs_em and score.data.source.chunks is None:
            raise EstimationError(
                "A generalized search with missing values fits by Monte Carlo EM, which does not support a Dask "
                "dataframe.",
                "Pass data.compute(), a sample of the rows, or closed_form=True.",
            )
        solution = self._search_until_fitted(model_class, scales)
        dags = [solution.dag]
        if (fitted_scales := score.fit_dag(solution.dag).scales) != scales and not self._needs_em:
            scales, model_class = fitted_scales, model_class._replace(start_dags=[*model_class.start_dags, *dags])
            solution = self._search_until_fitted(model_class, scales)
            dags.insert(0, solution.dag)
        for dag in filter(self.constraints.allows, user_dags):
            with suppress(EstimationError):
                score.fit_dag(dag)
                dags.append(dag)
        best_dag = max(dags, key=score.score_dag)
        is_exact = best_dag is solution.dag and score.data.start_rows is None
        return solution if is_exact and score.fit_dag(best_dag).scales == scales else Solution(best_dag)

    def _search_until_fitted(self, model_class: _ModelClass, scales: Mapping[int, float]) -> Solution:
        """Return a solution that can be fitted. Where a family has no fit, a higher penalty removes some."""
        rows = encode_sample(self.score.data, self.score.columns, scales)
        observed_mask = rows.active_mask.T if self._needs_em else None
        if self._needs_em:
            model_class, rows = self._impute_rows(model_class, rows)
        for doubling_count in range(_MAX_PENALTY_DOUBLINGS + 1):
            solution = self._search_rows(model_class, rows, 2**doubling_count, observed_mask)
            with suppress(EstimationError):
                self.score.fit_dag(solution.dag)
                return Solution(solution.dag) if doubling_count else solution
        return Solution(model_class.start_dags[0])

    def _impute_rows(self, model_class: _ModelClass, rows: DesignRows) -> tuple[_ModelClass, DesignRows]:
        """Alternate between imputing ``rows`` and searching. Return the last result as a start, and the imputations."""
        imputations = StackedImputations(rows, self.score.penalty_per_parameter)
        start_dags, effort = model_class.start_dags, self.effort * _EARLY_EFFORT_FRACTION
        dag = start_dags[0]
        with suppress(LCIError):  # the constraints may allow no model with a closed-form fit
            score, constraints = self._build_score(ApproximateScore, rows), self.closed_form_problem.constraints
            dag = model_class.find_approximate(SearchProblem(score, constraints, self.pool, self.rng, effort), [dag])
        with progress.create_bar("Structural EM", len(_EARLY_PENALTY_FRACTIONS)) as progress_bar:
            for fraction in _EARLY_PENALTY_FRACTIONS:
                score = self._build_score(ApproximateScore, imputations.impute_from(dag, self.rng), fraction)
                problem = self._build_problem(score, effort, rows.active_mask.T)
                dag = model_class.find_approximate(problem, [*start_dags, dag])
                progress_bar.update()
        return model_class._replace(start_dags=[*start_dags, dag]), imputations.impute_from(dag, self.rng)

    def _search_rows(
        self, model_class: _ModelClass, rows: DesignRows, penalty_factor: float, observed_mask: BoolArray | None
    ) -> Solution:
        """Search on ``rows``. If those are imputed, ``observed_mask`` marks the values of the original rows."""
        node_count = len(self.score.columns)
        if node_count == 1 or (node_count <= model_class.exact_limit and observed_mask is None):
            exact_score = self._build_score(ExactScore, rows, penalty_factor)
            return model_class.find_optimum(self._build_problem(exact_score, self.effort, None))
        score = self._build_score(ApproximateScore, rows, penalty_factor)
        problem = self._build_problem(score, self.effort, observed_mask)
        dag = model_class.find_approximate(problem, model_class.start_dags)
        nearest_nodes, neighborhood = problem.association.nearest_nodes, model_class.neighborhood
        return Solution(Refinement(score, problem.compiled_score, nearest_nodes, neighborhood, self.effort).run(dag))

    def _build_score[Fitter: FamilyFitter](
        self, score_class: type[Fitter], rows: DesignRows, penalty_factor: float = 1
    ) -> Fitter:
        return score_class(
            rows,
            penalty_factor * self.score.penalty_per_parameter,
            penalty_factor * self.score.penalty_per_edge + _MIN_EDGE_PENALTY,
            self.constraints.max_design_column_count,
        )

    def _build_problem(
        self, score: ExactScore | ApproximateScore, effort: float, observed_mask: BoolArray | None
    ) -> SearchProblem:
        singular_sets = () if observed_mask is None else self._unobserved_pairs
        return SearchProblem(score, self.constraints, self.pool, self.rng, effort, observed_mask, singular_sets)


def create_problem(
    score: Score, constraints: Constraints, pool: KernelPool, rng: np.random.Generator, effort: float
) -> SearchProblem | GeneralizedProblem:
    if isinstance(score, GeneralizedScore):
        return GeneralizedProblem(score, constraints, pool, rng, effort)
    return SearchProblem(score, constraints, pool, rng, effort)


def _find_approximate_poset(problem: SearchProblem, start_dags: Sequence[Dag]) -> Dag:
    if len(problem.score.columns) <= _MAX_APPROXIMATE_POSET_NODES:
        return problem.find_best_poset([], _MAX_APPROXIMATE_POSET_NODES).dag
    return problem.improve_poset(problem.compiled_score, start_dags, problem.effort)


def _find_approximate_chain(problem: SearchProblem, start_dags: Sequence[Dag]) -> Dag:
    if len(start_dags) == 1 or len(problem.score.columns) <= _MAX_APPROXIMATE_CHAIN_NODES:
        return problem.find_best_chain(_MAX_APPROXIMATE_CHAIN_NODES).dag
    return problem.improve_chain(problem.compiled_score, start_dags[::-1], problem.effort)
