"""A ``ConditionalGaussianNetwork`` or a ``GeneralizedLinearNetwork`` as JSON. docs/files.md describes the format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import DataType
from pgmpy_lci.cpds.asinh import check_scales
from pgmpy_lci.cpds.consistency import check_parent_types
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.registry import CPD_CLASSES, wrap_cpd
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.formats.json_graph import build_dag_from_names
from pgmpy_lci.json_fields import JsonField, is_finite_number
from pgmpy_lci.structure.dag import Dag

FORMATS: dict[DataType, str] = {"mixed": "conditional Gaussian network", "generalized": "generalized linear network"}
# Each network is written in the oldest version that can hold it. Version 2 adds "transform" and new distributions.
_VERSIONS: dict[DataType, int] = {"mixed": 1, "generalized": 2}
# In version 1 "distribution" is optional, and these keys imply it.
_IMPLYING_KEYS = {"table": ("states", "table"), "gaussian": ("intercept", "terms", "std")}


def to_document(network: Any) -> dict[str, Any]:
    snapshot = pgmpy_interop.read_graph(network)
    dag = Dag.from_parents(snapshot.nodes, snapshot.predecessors)
    cpds = {cpd.variable: wrap_cpd(cpd) for cpd in network.cpds}
    if cpds:
        network.check_model()
    else:
        check_scales("transforms", snapshot.transforms, dag.nodes)
    states, variables = network.states, []
    for v, node in enumerate(dag.nodes):
        parents = dag.get_names(dag.parents[v])
        entry: dict[str, Any] = {
            "name": _encode_name(node),
            "parents": list(map(_encode_name, parents)),
            "roles": sorted(snapshot.roles.get(node, ())),
        }
        if node in states:
            entry["states"] = list(map(_encode_name, states[node]))
        if node in snapshot.transforms:
            entry["transform"] = float(snapshot.transforms[node])
        if cpd := cpds.get(node):
            entry |= {"distribution": cpd.json_name} | cpd.to_dict(parents, states)
        variables.append(entry)
    data_type = network.network_data_type
    return {"format": FORMATS[data_type], "version": _VERSIONS[data_type], "variables": variables}


def from_document(document: JsonField, network_classes: Mapping[DataType, type]) -> Any:
    """Return the network in ``document``, as the class for its data type in ``network_classes``."""
    format_name = document.to_dict().get("format")
    if (data_type := next((key for key, name in FORMATS.items() if name == format_name), None)) is None:
        raise LCIError(f'The field "format" is not {" or ".join(map(json.dumps, FORMATS.values()))}.')
    if data_type not in network_classes:
        raise LCIError(f"It holds a {format_name}. Read it with load_network.")
    version = document.get_member("version")
    if version.to_float() != _VERSIONS[data_type]:
        raise LCIError(
            f"The file has format version {version.value!r}, but this release reads {_VERSIONS[data_type]} for a "
            f"{format_name}. Upgrade pgmpy_lci."
        )
    variables = document.get_member("variables").get_items()
    dag = build_dag_from_names(
        [_decode_name(entry.get_member("name")) for entry in variables],
        [list(map(_decode_name, entry.get_member("parents").get_items())) for entry in variables],
    )
    entries = dict(zip(dag.nodes, variables, strict=True))
    cpd_classes = {node: cpd_class for node, entry in entries.items() if (cpd_class := _find_cpd_class(entry))}
    states = {node: _read_states(entries[node]) for node, cpd_class in cpd_classes.items() if cpd_class.is_discrete}

    cpds = []
    for v, (node, entry) in enumerate(entries.items()):
        if cpd_class := cpd_classes.get(node):
            family = dag.get_names(dag.get_family(v))
            check_parent_types(cpd_class, node, family[1:], states)
            cpds.append(cpd_class.from_dict(entry, family, states).unwrap())
    roles = {node: frozenset(entry.get_member("roles").to_strings()) for node, entry in entries.items()}
    nonempty_roles = {node: node_roles for node, node_roles in roles.items() if node_roles}
    transforms = {
        node: entry.get_member("transform").to_float() for node, entry in entries.items() if "transform" in entry.value
    }
    check_scales('"transform"', transforms, entries.keys() - states.keys() if data_type == "generalized" else ())
    network = pgmpy_interop.build_dag(
        dag.nodes, dag.parents, nonempty_roles, network_classes[data_type], cpds, transforms
    )
    if cpds:
        network.check_model()
    return network


def _read_states(entry: JsonField) -> list[Any]:
    field = entry.get_member("states")
    states = list(map(_decode_name, field.get_items()))
    if not states or len(set(states)) < len(states):
        raise field.make_error("a non-empty array of distinct states")
    return states


def _find_cpd_class(entry: JsonField) -> type[CPD] | None:
    """Return the CPD class of ``entry``, or None for a variable with no CPD."""
    class_by_name = {cpd_class.json_name: cpd_class for cpd_class in CPD_CLASSES}
    if "distribution" in entry.to_dict():
        field = entry.get_member("distribution")
        if field.to_string() not in class_by_name:
            raise field.make_error(f"one of {format_names(class_by_name, json.dumps)}")
        return class_by_name[field.value]
    names = [name for name, keys in _IMPLYING_KEYS.items() if not entry.to_dict().keys().isdisjoint(keys)]
    if len(names) > 1:
        raise LCIError(
            f'The object {entry.path} must have either "states" and "table", or "intercept", "terms" and "std", or '
            'else a "distribution".'
        )
    return class_by_name[names[0]] if names else None


def _encode_name(name: Any) -> Any:
    """Return a variable name or state as a JSON value.

    Strings, numbers and booleans are unchanged. A tuple becomes an array, and an interval becomes an object.
    """
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, tuple):
        return list(map(_encode_name, name))
    if isinstance(name, pd.Interval) and isinstance(name.left, int | float | np.number):
        return {"interval": [_encode_bound(name.left), _encode_bound(name.right)], "closed": name.closed}
    if type(name) not in (str, int, float, bool):
        raise LCIError(
            f"JSON can't represent the name {name!r}, a {type(name).__name__}. Rename it, or pickle the network."
        )
    return name


def _encode_bound(bound: Any) -> Any:
    """Return an interval bound as a JSON value. JSON has no infinity, so that is encoded as "inf" or "-inf"."""
    return _encode_name(bound) if np.isfinite(bound) else str(float(bound))


def _decode_name(field: JsonField) -> Any:
    if isinstance(field.value, dict):
        return _read_interval(field)
    if isinstance(field.value, list):
        return tuple(map(_decode_name, field.get_items()))
    if not (isinstance(field.value, str | int) or is_finite_number(field.value)):
        raise field.make_error("a string, a finite number, a boolean, an array or an interval")
    return field.value


def _read_interval(field: JsonField) -> Any:
    bounds, closed = field.get_member("interval"), field.get_member("closed")
    expected = 'an array [left, right] of numbers, "-inf" or "inf", with left <= right'
    left, right = (
        float(bound.value) if bound.value in ("-inf", "inf") else bound.value for bound in bounds.get_items(2, expected)
    )
    if not ({type(left), type(right)} <= {int, float} and left <= right):
        raise bounds.make_error(expected)
    if closed.value not in ("left", "right", "both", "neither"):
        raise closed.make_error('"left", "right", "both" or "neither"')
    return pd.Interval(left, right, closed.value)
