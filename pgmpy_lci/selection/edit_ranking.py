"""``rank_repairs``: the score gained by each additional edit to a structure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci import pgmpy_interop, progress
from pgmpy_lci._types import Node
from pgmpy_lci.adapters.adapter import adapt_snapshot
from pgmpy_lci.adapters.preconditions import check_no_latents
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError, LCIError
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.loading import load_snapshot
from pgmpy_lci.selection.candidates import get_candidate_dag
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.edits import Edge, EdgeChanges, SourceGraph
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.limits import check_column_count, check_dummy_column_count
from pgmpy_lci.selection.scoring.score_selection import choose_score, describe_score
from pgmpy_lci.selection.scoring.scores import NativeScore, Score
from pgmpy_lci.selection.source_graphs import get_essential_arcs, get_named_arcs, get_start_dags
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge

_COLUMNS = ["edits", *EdgeChanges._fields, "parameters", "score", "delta", "fits_as_well", "dag", "error"]
_SCORE_TOLERANCE = 1e-6  # smaller differences are rounding error


def rank_repairs(
    structure: Any,
    data: Any,
    scoring_method: Any = None,
    expert_knowledge: Any = None,
    *,
    continuous: Sequence[Node] | None = None,
    n_jobs: int | None = -1,
) -> pd.DataFrame:
    """List the LCI models that trade edits to a structure for score, from the fewest edits to the best score.

    An edit adds an edge, removes one, or reverses a directed edge of the essential graph. Orienting an undirected edge
    is not an edit, though it can change the model. No directed edge at an exposure is reversed. On up to ten variables
    without missing values, each row is usually proved optimal for its number of edits. Otherwise the search uses
    simulated annealing with a fixed seed.

    Parameters
    ----------
    structure
        Any input of :func:`adapt`, or a graph with cycles or conflicts that it rejects.
    data : DataFrame
    scoring_method, continuous, n_jobs : optional
        As for :class:`LCISearch`. If ``structure`` gives a categorical or two-valued column a continuous parent, the
        default is ``"bic-glm"``, whose rows are not proved optimal.
    expert_knowledge : ExpertKnowledge, optional
        Constraints that every listed model must satisfy. If ``structure`` is a learner, the default is its expert
        knowledge; pass an empty ``ExpertKnowledge()`` to ignore that.

    Returns
    -------
    DataFrame
        Sorted by increasing ``edits`` and ``score``. ``added``, ``removed`` and ``turned`` list the added, removed and
        reversed edges, the last in their new direction. ``parameters`` is the model's parameter count, and ``dag`` is
        its transitive DAG. ``delta`` is the score of ``structure`` minus ``score``, so a negative value is a gain. If
        ``structure`` can't be scored, ``delta`` is NaN and ``error`` states the reason. Otherwise ``error`` is None.
        ``fits_as_well`` is True if ``delta`` is at most 0: this LCI model scores at least as high as ``structure``, so
        the data don't support the obstructions of ``structure``. ``attrs`` is as for :func:`rank_structures`.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from pgmpy.base import DAG
    >>> from sklearn.datasets import load_diabetes
    >>> dag = DAG([("age", "bp"), ("bmi", "bp"), ("bp", "target")])
    >>> repairs = lci.rank_repairs(dag, load_diabetes(as_frame=True).frame)
    >>> int(repairs.edits[0]), repairs.score.is_monotonic_increasing
    (1, True)
    """
    snapshot = load_snapshot(structure)
    check_no_latents(snapshot)
    variables, available_columns = set(snapshot.nodes), Dataset(data, snapshot.nodes).available_columns
    # In the column order that a search would use.
    dataset = Dataset(data, [name for name in available_columns if name in variables])
    check_column_count(dataset)
    raw_knowledge = snapshot.knowledge if expert_knowledge is None else expert_knowledge
    knowledge = Knowledge.from_expert_knowledge(raw_knowledge, dataset.columns, strict=expert_knowledge is not None)
    start_dags = get_start_dags(snapshot, dataset.columns)
    type_constraints = TypeConstraints(None, continuous, [snapshot], start_dag=start_dags[0], knowledge=knowledge)
    score = choose_score(scoring_method, dataset, type_constraints, reject_collinear=True)

    # Constant columns are included, since retaining their edges saves edits.
    search_score = score.prepare_for_search(dataset.columns)
    check_dummy_column_count(search_score)
    input_arcs = get_named_arcs(snapshot.nodes, snapshot.predecessors)
    source = SourceGraph.from_arcs(search_score.columns, get_essential_arcs(snapshot), input_arcs)
    constraints = _build_constraints(search_score, raw_knowledge, snapshot, input_arcs)
    source_dags = [dag.reindex_nodes(search_score.columns) for dag in start_dags]
    posets, best_poset = _find_candidate_posets(search_score, constraints, source, source_dags, n_jobs)
    if isinstance(score, GeneralizedScore):
        score = replace(score, scales=score.fit_dag(best_poset).scales)  # the search has made this fit

    source_score, source_error = np.nan, None
    try:
        column_types = None if score.data_type is None else score.column_types
        source_score = score.score_dag(get_candidate_dag(adapt_snapshot(snapshot), dataset, column_types))
    except LCIError as error:
        source_error = f"delta is NaN because the source structure can't be scored: {error}"
    rows, likelihood = list[dict[str, Any]](), score.get_likelihood(dataset)
    edited_dags = [(source.compute_changes(poset), poset.reindex_nodes(dataset.columns)) for poset in posets]
    with progress.create_bar("Scoring repairs", len(posets)) as progress_bar:
        for changes, dag in sorted(edited_dags, key=lambda pair: pair[0].edit_count):
            progress_bar.update()
            try:
                dag_score = score.score_dag(dag)
            except EstimationError:
                continue
            if rows and dag_score <= rows[-1]["score"] + _SCORE_TOLERANCE:
                continue
            output_dag = dag.reindex_nodes(snapshot.nodes)
            row = {
                "edits": changes.edit_count,
                **changes._asdict(),
                "score": dag_score,
                "delta": source_score - dag_score,
                "fits_as_well": source_score - dag_score <= _SCORE_TOLERANCE,
                "parameters": _count_parameters(score, likelihood, dag),
                "dag": pgmpy_interop.build_dag(output_dag.nodes, map(sorted, output_dag.parents), snapshot.roles),
                "error": source_error,
            }
            rows = [*(previous_row for previous_row in rows if previous_row["edits"] < changes.edit_count), row]
    repairs = pd.DataFrame(rows, columns=_COLUMNS)
    repairs.attrs = describe_score(score)
    return repairs


def _count_parameters(score: Score, likelihood: Likelihood[Any] | None, dag: Dag) -> float:
    if isinstance(score, NativeScore):
        return score.count_parameters(dag)
    return np.nan if likelihood is None else sum(likelihood.count_parameters(dag))


def _build_constraints(
    score: Score, raw_knowledge: Any, snapshot: pgmpy_interop.GraphSnapshot, input_arcs: set[Edge]
) -> Constraints:
    """Return the constraints of ``raw_knowledge``, and forbid reversing any directed edge at an exposure."""
    knowledge = Knowledge.from_expert_knowledge(raw_knowledge, score.columns, strict=False)
    index_by_node = {name: v for v, name in enumerate(score.columns)}
    exposures = {snapshot.nodes[x] for x in snapshot.get_indices_with_role("exposures")}
    directed_edges = [(u, v) for u, v in input_arcs if (v, u) not in input_arcs]
    forbidden_reversals = {
        (index_by_node[v], index_by_node[u]) for u, v in directed_edges if u in exposures or v in exposures
    }
    knowledge = replace(knowledge, forbidden_edges=knowledge.forbidden_edges | forbidden_reversals)
    return score.build_constraints(knowledge, None)


def _find_candidate_posets(
    score: Score, constraints: Constraints, source: SourceGraph, source_dags: Sequence[Dag], n_jobs: int | None
) -> tuple[list[Dag], Dag]:
    """Return candidate posets that satisfy ``constraints``, the source graph first if it is one, and the best poset."""
    # These imports load Numba, so they are deferred until a search runs.
    from pgmpy_lci.jit.threads import KernelPool
    from pgmpy_lci.selection.generalized.solver import create_problem
    from pgmpy_lci.selection.posets.pareto_front import find_pareto_candidates

    with KernelPool(n_jobs) as pool:
        problem = create_problem(score, constraints, pool, np.random.default_rng(0), effort=1.0)
        best_dag, discrete_nodes = problem.find_best_poset([]).dag, constraints.knowledge.discrete_nodes
        closures = [
            dag.orient_edges(dag.get_order_with_prefix(discrete_nodes)).compute_transitive_closure()
            for dag in source_dags
        ]
        start_dags, front_dags = [constraints.find_smallest_poset(), *closures[::-1], best_dag], []
        is_generalized = isinstance(score, GeneralizedScore)
        if len(score.columns) > 1:
            for compiled_score in problem.iter_complete_data_scores(source, [source_dags[0], best_dag]):
                is_approximate = score.has_missing_values or is_generalized
                front_dags += find_pareto_candidates(compiled_score, source, start_dags, problem.rng, is_approximate)
    allowed_dags = filter(constraints.allows, [*closures * is_generalized, *front_dags, best_dag])
    unique_dags = {dag.to_key(): dag for dag in allowed_dags}
    if not score.has_missing_values or is_generalized:
        return list(unique_dags.values()), best_dag
    assert isinstance(score, NativeScore)  # pgmpy's scores reject missing values
    find_singular_sets = score.likelihood.build_exact_fit_finder()
    return [dag for dag in unique_dags.values() if not find_singular_sets(dag)], best_dag
