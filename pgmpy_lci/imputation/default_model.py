"""Select the default generalized imputation model: the saturated one, simplified only if it would be too slow.

There are two simplifications. The second can cost accuracy, so it applies only if the first is far from enough:

1. Binary and ordered columns are modeled as continuous. Matching still imputes their observed states.
2. Each column keeps only the parents that improve its regression.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.errors import format_names, warn_user
from pgmpy_lci.imputation.edge_pruning import prune_edges
from pgmpy_lci.imputation.identities import Identity
from pgmpy_lci.imputation.state_values import build_continuous_encoding, decode_states, get_state_scores
from pgmpy_lci.imputation.structure_selection import (
    MAX_LOGIT_SIZE,
    build_saturated_dag,
    check_design_size,
    check_saturated_size,
    count_logit_columns,
    count_logit_outputs,
    merge_rare_states,
)
from pgmpy_lci.likelihoods.generalized.incomplete_rows import find_coupled_nodes
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.structure.dag import Dag

# The cost of one step of data augmentation, in units of a logit's rows × parameters². The weights are from profiles.
_MAX_LOGIT_COST, _MAX_SATURATED_COST = 4.5e9, 1e10  # above these, the first and the second simplification apply
_MIN_SPEEDUP = 2  # of the first simplification
_MAX_COUNTED_ROWS = 10_000  # so that the length of a table alone never simplifies its model
_NORMAL_WEIGHT = 12  # a normal node recomputes its cross-products in each step, and a logit reuses its information
_UNCOUPLED_WEIGHT = 0.1  # such a node is fitted only once
_EDGE_COST, _CANDIDATE_COST = 3e6, 1_500  # of an edge with a discrete endpoint, and of each density that it evaluates


class DefaultModel(NamedTuple):
    dag: Dag
    design: Design
    state_values: Mapping[int, FloatArray]  # of the discrete columns that are continuous in ``design``


def select_default_model(
    design: Design,
    rows: ValueRows,
    patterns: BoolArray,
    keep: Collection[int],
    identities: Sequence[Identity],
    uses_donors: bool,
) -> DefaultModel:
    """Return the model of all columns but the targets of ``identities``, and warn about each simplification."""
    row_count, exempt_nodes = len(rows.weights), {*keep, *(u for identity in identities for u in identity.effects)}
    design = merge_rare_states(design, row_count, exempt_nodes)
    check_saturated_size(design, row_count)
    check_design_size(design.encodings, row_count)
    nodes = sorted(set(range(len(design.encodings))).difference(identity.target for identity in identities))
    dag, messages = build_saturated_dag(design, rows, patterns, nodes, keep)
    cost, state_values = _estimate_step_cost(dag, design, rows, patterns), dict[int, FloatArray]()
    if uses_donors and cost > _MAX_LOGIT_COST:
        all_scores = {v: get_state_scores(design.encodings[v]) for v in nodes if v not in exempt_nodes}
        scores = {v: values for v, values in all_scores.items() if values is not None}
        linear_design = Design(
            [build_continuous_encoding(e, scores[v]) if v in scores else e for v, e in enumerate(design.encodings)]
        )
        linear_rows = rows._replace(values=decode_states(rows.values, scores))
        linear_dag, linear_messages = build_saturated_dag(linear_design, linear_rows, patterns, nodes, keep)
        if (linear_cost := _estimate_step_cost(linear_dag, linear_design, rows, patterns)) < cost / _MIN_SPEEDUP:
            dag, design, rows, cost, state_values = linear_dag, linear_design, linear_rows, linear_cost, scores
            messages = [
                *linear_messages,
                f"Logits would be too slow on this table, so {format_names(dag.get_names(list(scores)))} are imputed "
                "by matching on linear regressions. To give a column its logit, list it in keep.",
            ]
    if cost > _MAX_SATURATED_COST:
        edge_count, dag = sum(map(len, dag.parents)), prune_edges(dag, design, rows, keep)
        if omitted_count := edge_count - sum(map(len, dag.parents)):
            messages.append(
                f"Connecting all columns would be too slow on this table, so the model omits the weakest "
                f"{omitted_count:,} of {edge_count:,} edges. List the columns of your analysis in keep to connect them."
            )
    for message in messages:
        warn_user(message)
    return DefaultModel(dag, design, state_values)


def _estimate_step_cost(dag: Dag, design: Design, rows: ValueRows, patterns: BoolArray) -> float:
    """Return the cost of one step of data augmentation: a refit of the nodes of ``dag``, and a Gibbs sweep."""
    encodings, is_discrete, row_count = (
        design.encodings,
        design.discrete_mask,
        min(len(rows.weights), _MAX_COUNTED_ROWS),
    )
    normal_columns = np.array([encoding.column_count for encoding in encodings])
    logit_columns, state_counts = np.array([(count_logit_columns(e), max(e.state_count, 1)) for e in encodings]).T
    missing_counts = row_count * np.isnan(rows.values).mean(axis=1)
    edge_costs = (missing_counts > 0) * _EDGE_COST + _CANDIDATE_COST * missing_counts * state_counts
    coupled_nodes, cost = set(find_coupled_nodes(dag, patterns)), 0.0
    for v, parents in enumerate(map(list, dag.parents)):
        if is_discrete[v]:
            size = max(count_logit_outputs(encodings[v]), 1) * logit_columns[parents].sum()
            node_cost = row_count * min(float(size), MAX_LOGIT_SIZE) ** 2 + edge_costs[parents].sum()
        else:
            size = normal_columns[parents].sum()
            node_cost = (
                _NORMAL_WEIGHT * (row_count + size) * float(size) ** 2 + edge_costs[parents] @ is_discrete[parents]
            )
        cost += node_cost * (1 if v in coupled_nodes else _UNCOUPLED_WEIGHT)
    return cost
