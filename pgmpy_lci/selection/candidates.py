"""The candidates of a ranking: structures and unfitted learners that share one dataset and its column types."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import ColumnTypes, Node
from pgmpy_lci.adapters.adapter import Adapter
from pgmpy_lci.adapters.preconditions import align_models
from pgmpy_lci.adapters.refitting import Refitter
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import InvalidStructureError, LCIError
from pgmpy_lci.likelihoods.column_types import TypeConstraints, orient_discrete_first
from pgmpy_lci.loading import load_observed_model
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.selection.scoring.scores import Score
from pgmpy_lci.structure.dag import Dag


@dataclass
class Candidate:
    """One entry of a ranking. ``model`` is the structure, or the result of ``learner`` on the full data."""

    model: Adapter | None = None
    learner: Refitter | None = None
    error: str | None = None

    @contextmanager
    def record_failure(self, context: str = "") -> Iterator[None]:
        """Suppress any ``LCIError``, and store its message in ``error``, prefixed with ``context``."""
        try:
            yield
        except LCIError as error:
            self.error = f"{context} {error}".strip()


def resolve_candidates(
    inputs: Mapping[Any, Any], data: Any, scoring_method: Any, continuous: Sequence[Node] | None
) -> tuple[dict[Any, Candidate], Dataset, Score]:
    """Return the candidates by key, each with its model or its error, and their shared dataset and score."""
    candidates = {key: Candidate() for key in inputs}
    for key, candidate in candidates.items():
        if not pgmpy_interop.is_unfitted_learner(inputs[key]):
            with candidate.record_failure():
                candidate.model = _load_model(inputs[key])
    models = {
        f"the candidate {key!r}": candidate.model
        for key, candidate in candidates.items()
        if candidate.model is not None
    }
    dataset = Dataset(data, align_models(models)[0].nodes if models else None)

    # pgmpy's learners infer their own column types, so they are fitted first, as are searches whose
    # scoring_method or knowledge fixes their model class. The remaining searches use the shared column types.
    pending_searches = []
    for key, candidate in candidates.items():
        if pgmpy_interop.is_unfitted_learner(inputs[key]):
            with candidate.record_failure():
                candidate.learner = learner = Refitter.from_learner(inputs[key], dataset, continuous=continuous)
                column_types = learner.column_types
                if (
                    column_types is None
                    or column_types.data_type == "generalized"
                    or inputs[key].scoring_method is not None
                ):
                    candidate.model = _load_model(learner.fit_clone(dataset.frame))
                else:
                    pending_searches.append((candidate, learner, column_types))
    type_snapshots = [_build_type_snapshot(column_types, dataset.columns) for *_, column_types in pending_searches]
    score = _choose_shared_score(list(candidates.values()), type_snapshots, dataset, scoring_method, continuous)
    for candidate, learner, _ in pending_searches:
        with candidate.record_failure():
            candidate.learner = replace(learner, column_types=score.column_types)
            candidate.model = _load_model(candidate.learner.fit_clone(dataset.frame))
    return candidates, dataset, score


def get_candidate_dag(model: Adapter, dataset: Dataset, column_types: ColumnTypes | None) -> Dag:
    """Return a DAG of ``model`` on ``dataset.columns``.

    If ``column_types`` are those of a model that needs it, the DAG is oriented so that no discrete node has a
    continuous parent.
    """
    dag = model.get_representative_dag().reindex_nodes(dataset.columns)
    if column_types is None or column_types.data_type == "generalized":
        return dag
    return orient_discrete_first(dag, column_types.discrete_columns)


def _load_model(structure: Any) -> Adapter:
    model = load_observed_model(structure)
    model.get_representative_dag()  # raises for an undirected graph that is not equivalent to any DAG
    return model


def _build_type_snapshot(column_types: ColumnTypes, nodes: tuple[Node, ...]) -> pgmpy_interop.GraphSnapshot:
    """Return an edgeless graph that only records the ``column_types`` that a search inferred."""
    return pgmpy_interop.GraphSnapshot("dag", nodes, [()] * len(nodes), {}, column_types=column_types)


def _choose_shared_score(
    candidates: Sequence[Candidate],
    type_snapshots: Sequence[pgmpy_interop.GraphSnapshot],
    dataset: Dataset,
    scoring_method: Any,
    continuous: Any,
) -> Score:
    """Return the score under column types that are consistent with all ``candidates``.

    If ``scoring_method`` excludes the generalized model, a candidate in which a categorical or two-valued variable has
    a continuous parent is marked as failed, and affects neither the other candidates nor the column types.
    """

    def choose_score_for(selected_candidates: Sequence[Candidate]) -> Score:
        models = [
            candidate.model
            for candidate in selected_candidates
            if candidate.model is not None and candidate.error is None
        ]
        dags = [get_candidate_dag(model, dataset, None) for model in models]
        sources = [*type_snapshots, *(model.snapshot for model in models)]
        return choose_score(scoring_method, dataset, TypeConstraints(None, continuous, sources, dags))

    try:
        return choose_score_for(candidates)
    except InvalidStructureError:
        for candidate in candidates:
            with candidate.record_failure():
                choose_score_for([candidate])
        return choose_score_for(candidates)
