"""Stability of a learned structure under bootstrap resampling."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci import progress
from pgmpy_lci._types import Node
from pgmpy_lci.adapters.refitting import Refitter, check_refittable, is_package_search
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, EstimationError
from pgmpy_lci.loading import load_snapshot
from pgmpy_lci.pgmpy_interop import clone_learner
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.scoring.score_selection import describe_score
from pgmpy_lci.selection.scoring.scores import NativeScore, Score
from pgmpy_lci.selection.source_graphs import get_essential_arcs
from pgmpy_lci.structure.knowledge import Knowledge

_MAX_INITIAL_FAILURES = 20  # failed resamples before the first success


def bootstrap_edges(search: Any, data: Any, n_resamples: int = 100, random_state: Any = 0) -> pd.DataFrame:
    """Run a learner on bootstrap resamples, and count the edges of the essential graphs that it finds.

    Resampling repeats rows, which inflates spurious associations, so interpret the strengths as a ranking.
    :class:`LCISearch` and :class:`TOCISearch` select the column types and transforms once, from the full data. A
    resample that can't be fitted is replaced, and an error is raised if more than half fail. If a graph has no DAG
    extension, as is common with PC, its edges are counted as the learner returned them.

    Parameters
    ----------
    search
        An :class:`LCISearch`, a :class:`TOCISearch` or a pgmpy learner. It is cloned, not modified.
    data : DataFrame
    n_resamples : int
    random_state : int, Generator or None

    Returns
    -------
    DataFrame
        One row for each pair that is adjacent in some resample, by descending ``strength``. ``strength`` is the
        fraction of resamples in which ``source`` and ``target`` are adjacent. ``direction`` is the fraction of those in
        which the edge is directed to ``target``, where an undirected edge counts as one half. It is at least 0.5, and
        0.5 means that the data don't determine the direction. ``forced`` is True if ``direction`` exceeds 0.5 but the
        search's model class excludes the reverse edge: the conditional Gaussian model has none from a continuous to a
        discrete column, and ``closed_form`` none from a column that is missing where the other is observed. ``attrs``
        has the ``"nodes"`` and, for this package's searches, the same items as for :func:`rank_structures`.
    """
    if not isinstance(n_resamples, int | np.integer) or n_resamples < 1:
        raise ValueError(f"n_resamples must be a positive integer, not {n_resamples!r}.")
    if isinstance(search, type) or not hasattr(search, "get_params"):
        description = f"the class {search.__name__}" if isinstance(search, type) else f"a {type(search).__name__}"
        raise TypeError(f"search must be a learner to run on each resample, such as LCISearch(), not {description}.")
    dataset, search_params = Dataset(data), search.get_params()
    rng = np.random.default_rng(random_state)
    check_refittable(search, dataset)
    score = search.resolve_score(dataset) if is_package_search(search) else None
    if isinstance(score, GeneralizedScore):
        search = clone_learner(search).set_params(transform=score.get_transforms())
    learner = Refitter(search, None if score is None else score.column_types)

    # A directed edge adds 2 to its arc, and an undirected edge adds 1 to each of its two arcs.
    half_counts: Counter[tuple[Node, Node]] = Counter()
    success_count = failure_count = 0
    with (
        progress.hide_bars_unless(search_params.get("show_progress", True)),
        progress.create_bar("Bootstrap", n_resamples) as progress_bar,
    ):
        while success_count < n_resamples:
            try:
                fitted_learner = learner.fit_clone(
                    dataset.resample_rows(rng), hide_progress=True, prove_optimality=False
                )
            except (DataError, EstimationError) as error:
                failure_count += 1
                if failure_count > n_resamples or (failure_count >= _MAX_INITIAL_FAILURES and not success_count):
                    resample_count = failure_count + success_count
                    context = f"{failure_count} of {resample_count} resamples can't be fitted. In the last:"
                    raise error.with_context(context) from None
                continue
            arcs = get_essential_arcs(load_snapshot(fitted_learner))
            half_counts.update({(u, v): 1 if (v, u) in arcs else 2 for u, v in arcs})
            success_count += 1
            progress_bar.update()
    index_by_column = {name: j for j, name in enumerate(dataset.columns)}
    rows, is_reversal_excluded = [], _build_reversal_test(score, search_params.get("closed_form", False))
    for (u, v), forward_count in half_counts.items():
        backward_count = half_counts[v, u]
        total_count = forward_count + backward_count
        is_in_column_order = index_by_column[u] < index_by_column[v]
        if forward_count > backward_count or (forward_count == backward_count and is_in_column_order):
            is_forced = forward_count > backward_count and is_reversal_excluded(index_by_column[u], index_by_column[v])
            rows.append((u, v, total_count / (2 * n_resamples), forward_count / total_count, is_forced))
    rows.sort(key=lambda row: (-row[2], index_by_column[row[0]], index_by_column[row[1]]))
    edges = pd.DataFrame(rows, columns=["source", "target", "strength", "direction", "forced"])
    edges.attrs = {"nodes": list(dataset.columns)} | ({} if score is None else describe_score(score))
    return edges


def _build_reversal_test(score: Score | None, closed_form: bool) -> Callable[[int, int], bool]:
    """Return a function of u and v that is True if the model class of ``score`` has no edge v → u."""
    if not isinstance(score, NativeScore):
        return lambda u, v: False
    constraints = score.build_constraints(Knowledge(score.columns), None)
    knowledge = (constraints.restrict_to_closed_forms(score.likelihood) if closed_form else constraints).knowledge
    return lambda u, v: knowledge.find_edge_violation(v, u) is not None
