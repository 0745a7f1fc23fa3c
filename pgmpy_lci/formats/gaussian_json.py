"""A linear Gaussian network in the JSON format of pgmpy and the bnlearn repository."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np
from pgmpy.models import LinearGaussianBayesianNetwork

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import Regression
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.formats.json_graph import build_dag_from_names
from pgmpy_lci.json_fields import JsonField
from pgmpy_lci.structure.dag import Dag

_INTERCEPT = "(Intercept)"


def from_document(document: JsonField) -> Any:
    nodes, cpds = document.get_member("nodes").to_strings(), document.get_member("cpds")
    if not nodes:
        raise LCIError("The field nodes lists no variables.")
    if mismatched_nodes := set(nodes).symmetric_difference(cpds.to_dict()):
        raise LCIError(f"The fields nodes and cpds differ at {format_names(sorted(mismatched_nodes, key=repr))}.")
    parents = {node: cpds.get_member(node).get_member("parents").to_strings() for node in nodes}
    dag = build_dag_from_names(nodes, [parents[node] for node in nodes])
    arcs = {
        tuple(endpoint.to_string() for endpoint in arc.get_items(2, "an array [parent, child]"))
        for arc in document.get_member("arcs").get_items()
    }
    if mismatched_arcs := arcs.symmetric_difference((u, node) for node in nodes for u in parents[node]):
        raise LCIError(f"The arcs and the parents in cpds differ at {format_names(sorted(mismatched_arcs, key=repr))}.")
    regressions = [
        _read_regression(cpds.get_member(node), [nodes[u] for u in parent_indices])
        for node, parent_indices in zip(nodes, dag.parents, strict=True)
    ]
    return pgmpy_interop.build_dag(
        dag.nodes,
        dag.parents,
        network_class=LinearGaussianBayesianNetwork,
        cpds=pgmpy_interop.build_gaussian_cpds(dag, regressions),
    )


def _read_regression(cpd: JsonField, parents: Sequence[str]) -> Regression:
    if _INTERCEPT in parents:
        raise LCIError(f"The field {cpd.path}.parents lists {_INTERCEPT!r}, a reserved name. Rename that variable.")
    coefficients, terms = cpd.get_member("coefficients"), (_INTERCEPT, *parents)
    intercept, *slopes = (_read_scalar(coefficients.get_member(term)) for term in terms)
    if non_parents := sorted(coefficients.to_dict().keys() - terms):
        raise LCIError(
            f"The field {coefficients.path} has a coefficient for the non-parent {format_names(non_parents)}. "
            'Remove the coefficient, or add the variable to "parents" and "arcs".'
        )
    variance_field = cpd.get_member("variance")
    if (variance := _read_scalar(variance_field)) < 0:
        raise variance_field.make_error("non-negative")
    return Regression(intercept, np.array(slopes), sqrt(variance))


def _read_scalar(field: JsonField) -> float:
    """Return the only item of ``field``. The format comes from R, where a scalar is a vector of length 1."""
    return field.get_items(1, "an array of one number")[0].to_float()


def to_document(dag: Dag, cpds: Sequence[Any]) -> dict[str, Any]:
    names = list(map(str, dag.nodes))
    if len({*names, _INTERCEPT}) <= len(names):
        raise LCIError(f"As strings, the variable names must be unique and differ from {_INTERCEPT!r}. Rename them.")
    entries, arcs = {}, []
    regressions = pgmpy_interop.read_regressions(dag, cpds)
    for name, parent_indices, (intercept, slopes, std) in zip(names, dag.parents, regressions, strict=True):
        parents = [names[u] for u in parent_indices]
        if not np.isfinite([intercept, *slopes, std * std]).all():
            raise LCIError(f"The CPD of {name!r} has a coefficient or variance that is not finite.")
        terms = zip((_INTERCEPT, *parents), (intercept, *slopes.tolist()), strict=True)
        coefficients = {term: [value] for term, value in terms}
        entries[name] = {"coefficients": coefficients, "variance": [std * std], "parents": parents}
        arcs += [[parent, name] for parent in parents]
    return {"nodes": names, "arcs": arcs, "cpds": entries}
