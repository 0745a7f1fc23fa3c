"""Convert a Gaussian network's regressions to another DAG that can represent the same joint distribution.

Each new regression is computed from only the source regressions that determine it, so the joint distribution is never
built.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from pgmpy_lci._types import FloatArray, Regression
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.structure.dag import Dag

_SIMULATED_ROW_COUNT = 8
_MAX_CANCELLATION_RATIO = 1e9  # leaves about 7 of the 16 significant digits of a float


def compute_joint_mean(dag: Dag, regressions: Sequence[Regression]) -> FloatArray:
    """Return the mean of the joint distribution, of shape (node_count,)."""
    mean = np.zeros(len(dag.nodes))
    for v in dag.order:
        mean[v] = regressions[v].intercept + regressions[v].slopes @ mean.take(dag.parents[v])
    return mean


def convert_regressions(source: Dag, regressions: Sequence[Regression], target: Dag) -> list[Regression]:
    """Return the regressions of ``target``, an I-map of ``source`` with the same node indices."""
    mean, target_regressions = compute_joint_mean(source, regressions), {}
    for group in _find_nested_groups(source, target):
        plan = source.build_conditioning_plan(group, target.parents[group[0]])
        if plan.cpd_nodes == [group[0]]:
            v = group[0]
            target_regressions[v] = _align_slopes(regressions[v], source.parents[v], target.parents[v])
            continue
        columns = [*reversed(group), *plan.relevant_evidence]
        all_columns = [*plan.eliminated_nodes, *columns]
        residual_matrix = _build_residual_matrix(source, regressions, plan.cpd_nodes, all_columns)
        for j, row in enumerate(_eliminate_columns(residual_matrix, len(plan.eliminated_nodes), len(group))):
            v, regressors, slopes = columns[j], columns[j + 1 :], -row[j + 1 :] / row[j]
            regression = Regression(mean[v] - slopes @ mean.take(regressors), slopes, 1 / abs(row[j]))
            target_regressions[v] = _align_slopes(regression, regressors, target.parents[v])
    return [target_regressions[v] for v in range(len(target_regressions))]


def check_representable(source: Dag, target: Dag, target_regressions: Sequence[Regression], hint: str) -> None:
    """Raise ``EstimationError`` if rounding the slopes of ``target_regressions`` would change the joint distribution.

    This happens through catastrophic cancellation, where a variable is a tiny difference of its parents. The magnitudes
    are estimated from a few simulated rows. ``hint`` is appended to the error message.
    """
    values = np.random.default_rng(0).standard_normal((len(target_regressions), _SIMULATED_ROW_COUNT))
    has_rounding_error = [
        set(source_parents) != set(target_parents)
        for source_parents, target_parents in zip(source.parents, target.parents, strict=True)
    ]
    for v in target.order:
        parents, (_, slopes, std) = list(target.parents[v]), target_regressions[v]
        terms = slopes[:, None] * values[parents]
        values[v] = std * values[v] + terms.sum(axis=0)
        has_rounding_error[v] = has_rounding_error[v] or any(has_rounding_error[u] for u in parents)
        cancellation_mask = abs(terms).max(axis=1, initial=0) > _MAX_CANCELLATION_RATIO * abs(values[v]).max()
        if has_rounding_error[v] and cancellation_mask.any():
            raise EstimationError(
                f"The CPD of {target.nodes[v]!r} can't be represented in floating point: it would be a tiny "
                f"difference of {format_names(target.get_names(np.array(parents)[cancellation_mask]))}, "
                f"which are nearly collinear. {hint}"
            )


def _find_nested_groups(source: Dag, target: Dag) -> list[list[int]]:
    """Partition the nodes into groups in which each node's parents in ``target`` are the family of the previous node.

    One elimination serves a whole group. A node forms a singleton group if its parents are unchanged or it has an
    incoming edge that is not in the skeleton of ``source``, so that zero and unchanged slopes remain exact.
    """
    groups: list[list[int]] = []
    group_by_last_family: dict[frozenset[int], list[int]] = {}
    for v in target.order:
        target_parents, source_parents = frozenset(target.parents[v]), source.parents[v]
        if target_parents == set(source_parents) or not target_parents.issubset([*source_parents, *source.children[v]]):
            groups.append([v])
            continue
        group = group_by_last_family.pop(target_parents, [])
        if not group:
            groups.append(group)
        group.append(v)
        group_by_last_family[target_parents | {v}] = group
    return groups


def _align_slopes(regression: Regression, regressors: Sequence[int], parents: Sequence[int]) -> Regression:
    """Return ``regression`` with one slope for each of ``parents``, which is 0 for a parent not in ``regressors``."""
    slope_by_node = dict(zip(regressors, regression.slopes, strict=True))
    slopes = np.array([slope_by_node.get(u, 0.0) for u in parents])
    return Regression(float(regression.intercept), slopes, float(regression.std))


def _build_residual_matrix(
    source: Dag, regressions: Sequence[Regression], cpd_nodes: Sequence[int], columns: Sequence[int]
) -> FloatArray:
    """Return the matrix that maps the centered variables ``columns`` to the standardized residuals of ``cpd_nodes``.

    Its shape is (len(cpd_nodes), len(columns)).
    """
    if deterministic_nodes := [w for w in cpd_nodes if not regressions[w].std > 0]:
        raise EstimationError(
            f"Edges can't be reversed at {format_names(source.get_names(deterministic_nodes))}, "
            "whose std is not > 0. Set a positive std in these CPDs."
        )
    column_by_node = {u: j for j, u in enumerate(columns)}
    residual_matrix = np.zeros((len(cpd_nodes), len(column_by_node)))
    for row, w in zip(residual_matrix, cpd_nodes, strict=True):
        row[column_by_node[w]] = 1
        row[[column_by_node[u] for u in source.parents[w]]] = -regressions[w].slopes
        row /= regressions[w].std
    return residual_matrix


def _eliminate_columns(matrix: FloatArray, eliminated_count: int, query_count: int) -> FloatArray:
    """Eliminate the first ``eliminated_count`` columns of ``matrix``; return the next rows of its triangular factor.

    The result has shape (query_count, column_count - eliminated_count). A nearly deterministic node has a row of very
    large norm, beside which unpivoted QR would lose the other rows to rounding. Ordering the rows by partial pivoting
    preserves the relative accuracy of each (Powell and Reid 1969).
    """
    query_end = eliminated_count + query_count
    pivot_indices = linalg.lu(matrix[:, :query_end], p_indices=True)[0]
    triangular_factor = linalg.qr(matrix[np.argsort(pivot_indices)], mode="r")[0]
    return triangular_factor[eliminated_count:query_end, eliminated_count:]
