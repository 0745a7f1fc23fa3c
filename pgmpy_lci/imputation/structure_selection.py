"""Select the DAG of the imputation model.

A model that omits an edge imputes as if that association were 0, which shrinks it in the user's analysis. So the
saturated DAG omits an edge only where no row observes both columns, or where a logit would be too large.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.cpds.design import Design, Encoding
from pgmpy_lci.data.missing_patterns import compute_jointly_observed
from pgmpy_lci.errors import EstimationError, format_names, warn_user
from pgmpy_lci.imputation.identities import Identity
from pgmpy_lci.likelihoods.generalized.ordinal_selection import compute_design_covariance
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.likelihoods.generalized.training_data import SAMPLE_SIZE
from pgmpy_lci.structure.dag import Dag

MAX_DESIGN_COLUMNS = 5_000
MAX_DESIGN_VALUES = 2**29  # 4 GB
MAX_SATURATED_OPERATIONS = 5e11

MAX_LOGIT_SIZE = 500  # parameters of a multinomial logit, unless keep needs more
_MAX_CPT_SIZE = 100_000
# Rare states are merged as predictors while a refit of all nodes would take more operations than this.
_MAX_REFIT_OPERATIONS, _MIN_UNMERGED_COLUMNS, _MIN_MERGED_STATES = 4e8, 80, 12


def check_design_size(encodings: Sequence[Encoding], row_count: int | None = None) -> None:
    """Raise ``EstimationError`` if the design matrix of ``encodings`` has too many columns, or values on those rows."""
    column_count = sum(encoding.column_count for encoding in encodings)
    widest_names = [
        encoding.name
        for encoding in sorted(encodings, key=lambda encoding: -encoding.column_count)
        if encoding.column_count > 1
    ]
    hint = (
        f"Remove columns, or merge rare states of {format_names(widest_names[:5])}."
        if widest_names
        else "Remove columns."
    )
    if column_count > MAX_DESIGN_COLUMNS:
        cause = (
            f"The table has {column_count:,} dummy-coded columns, and the imputer's limit is {MAX_DESIGN_COLUMNS:,}."
        )
        raise EstimationError(cause, hint)
    if row_count is not None and column_count * row_count > MAX_DESIGN_VALUES:
        raise EstimationError(
            f"The table has {column_count:,} dummy-coded columns on {row_count:,} rows, and the imputer's limit is "
            f"{MAX_DESIGN_VALUES:,} values.",
            f"Fit on a sample of the rows. {hint}",
        )


def check_saturated_size(design: Design, row_count: int) -> None:
    """Raise ``EstimationError`` if fitting every node on all earlier ones would take too many operations."""
    column_counts = np.cumsum(
        sorted((encoding.column_count for encoding in design.encodings), reverse=True), dtype=float
    )
    if (column_counts**2 * (row_count + column_counts)).sum() > MAX_SATURATED_OPERATIONS:
        raise EstimationError(
            f"The default model connects all columns, and {design.column_count - 1:,} dummy-coded columns on "
            f"{row_count:,} rows exceed its limit of {MAX_SATURATED_OPERATIONS:.0e} operations for one fit.",
            'Pass structure="search", keep=[...], naming in keep the columns of your analysis.',
        )


def merge_rare_states(design: Design, row_count: int, exempt_nodes: Collection[int]) -> Design:
    """Return ``design`` with the rarest states of its widest columns sharing one effect, if it would be too slow."""
    encodings = list(design.encodings)
    max_column_count = max(np.sqrt(_MAX_REFIT_OPERATIONS / (row_count + 1_000) / len(encodings)), _MIN_UNMERGED_COLUMNS)
    counts = np.array([0 if v in exempt_nodes else encoding.state_count for v, encoding in enumerate(encodings)])
    limit = int(counts.max())
    while limit > _MIN_MERGED_STATES and design.column_count - (counts - limit).clip(min=0).sum() > max_column_count:
        limit -= 1
    if not (merged_nodes := np.flatnonzero(counts > limit).tolist()):
        return design
    for v in merged_nodes:
        ranks = np.argsort(np.argsort(-encodings[v].state_frequencies, kind="stable"))
        encodings[v] = replace(encodings[v], groups=np.minimum(ranks, limit - 1), scores=None)
    warn_user(
        f"As predictors of other columns, only the {limit - 1} most frequent states of "
        f"{format_names(encodings[v].name for v in merged_nodes)} get their own effects. To model every state, list "
        "the column in keep."
    )
    return Design(encodings)


def count_logit_columns(encoding: Encoding) -> int:
    """Return the number of regressors that ``encoding`` adds to the logit of a child."""
    return 1 if encoding.scores is not None else encoding.column_count


def count_logit_outputs(encoding: Encoding) -> int:
    """Return the number of linear predictors of a nominal column's logit, and 0 for any other column."""
    return 0 if encoding.scores is not None else max(encoding.state_count - 1, 0)


def build_saturated_dag(
    design: Design, rows: ValueRows, patterns: BoolArray, nodes: Collection[int], keep: Collection[int]
) -> tuple[Dag, list[str]]:
    """Connect all of ``nodes``, in order of increasing count of missing values. Also return warnings of omitted edges.

    A nominal column whose logit would be too large comes first, where it needs only a table.
    """
    encodings, jointly_observed = design.encodings, compute_jointly_observed(patterns)
    column_counts, output_counts = list(map(count_logit_columns, encodings)), list(map(count_logit_outputs, encodings))
    total_column_count = 1 + sum(column_counts[v] for v in nodes)
    is_large = [
        output_count > 1 and output_count * (total_column_count - column_count) > MAX_LOGIT_SIZE
        for output_count, column_count in zip(output_counts, column_counts, strict=True)
    ]
    order = sorted(
        (v for v in nodes if encodings[v].state_count != 1),
        key=lambda v: (-encodings[v].state_count * is_large[v], -encodings[v].observed_count),
    )
    parents: list[list[int]] = [[] for _ in encodings]
    unobserved_pairs, omitted_pairs, strengths = [], [], None
    for i, v in enumerate(order):
        parents[v] = [u for u in order[:i] if jointly_observed[u, v]]
        unobserved_pairs += [(u, v) for u in order[:i] if not jointly_observed[u, v]]
        if is_large[v] and output_counts[v] * (1 + sum(column_counts[u] for u in parents[v])) > MAX_LOGIT_SIZE:
            strengths = _compute_association_strengths(design, rows) if strengths is None else strengths
            selected_parents = _select_parents(design, v, parents[v], strengths[v], keep)
            omitted_pairs += [(u, v) for u in parents[v] if u not in selected_parents]
            parents[v] = selected_parents
    names, messages = [encoding.name for encoding in encodings], []
    if unobserved_pairs:
        messages.append(
            f"No row observes both of {format_names((names[u], names[v]) for u, v in unobserved_pairs)}. The model has "
            "no edge for such a pair, so its imputed association comes from the other columns alone."
        )
    if omitted_pairs := [(u, v) for u, v in omitted_pairs if not patterns[:, [u, v]].all()]:
        messages.append(
            f"The model has no edge for {format_names((names[u], names[v]) for u, v in omitted_pairs)}, which have too "
            "many states, so their imputed association is too weak. To connect a pair, list both in keep."
        )
    return Dag.from_parents(names, map(sorted, parents)), messages


def _select_parents(
    design: Design, v: int, candidates: Sequence[int], strengths: FloatArray, keep: Collection[int]
) -> list[int]:
    """Return the strongest ``candidates`` that the logit of ``v`` can hold, or else one parent for a table."""
    encodings = design.encodings
    parents = [u for u in candidates if u in keep and v in keep]
    free_column_count = (
        MAX_LOGIT_SIZE // (encodings[v].state_count - 1) - 1 - sum(encodings[u].column_count for u in parents)
    )
    for u in sorted(set(candidates).difference(parents), key=lambda u: (-strengths[u], u)):
        encoding = encodings[u]
        if encoding.column_count <= free_column_count:
            parents, free_column_count = [*parents, u], free_column_count - encoding.column_count
        elif (
            not parents
            and encoding.groups is None
            and 0 < encoding.state_count * encodings[v].state_count <= _MAX_CPT_SIZE
        ):
            return [u]
    return parents


def _compute_association_strengths(design: Design, rows: ValueRows) -> FloatArray:
    """Return, for each pair of variables, the sum of the squared correlations of their columns, minus its null mean."""
    sample = rows.take(slice(0, None, 1 + len(rows.weights) // SAMPLE_SIZE))
    covariance = compute_design_covariance(design, sample)
    stds = np.sqrt(covariance.diagonal()).clip(min=1e-9)
    excess = np.square(covariance / stds / stds[:, None]) - 1 / len(sample.weights)
    block_sums = np.array([excess[block].sum(axis=0) for block in design.blocks])
    return np.array([block_sums[:, block].sum(axis=1) for block in design.blocks])


def add_clique(dag: Dag, nodes: Collection[int]) -> Dag:
    """Return a copy of ``dag`` with an edge between every pair of ``nodes``, along its topological order."""
    parents, preceding_nodes = list(dag.parents), list[int]()
    for v in filter(nodes.__contains__, dag.order):
        parents[v] = tuple(dict.fromkeys((*parents[v], *preceding_nodes)))
        preceding_nodes.append(v)
    return Dag(dag.nodes, parents, dag.order)


def attach_identities(dag: Dag, identities: Sequence[Identity]) -> Dag:
    """Make each target a leaf below its terms, which are connected to its former neighbors instead."""
    for identity in identities:
        if neighbors := {*dag.parents[identity.target], *dag.children[identity.target]}:
            dag = add_clique(dag, neighbors.union(identity.terms))
    terms = {identity.target: identity.terms for identity in identities}
    parents = (terms.get(v, [u for u in dag.parents[v] if u not in terms]) for v in range(len(dag.nodes)))
    return Dag.from_parents(dag.nodes, parents)
