"""Convert a Markov network's factors to the CPDs of a DAG with the same joint distribution."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.conversion.tabular import expand_cpt
from pgmpy_lci.cpds.table import normalize_cpt
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.structure.cpt_limits import check_cpt_sizes
from pgmpy_lci.structure.dag import Dag


class _LogFactor(NamedTuple):
    """A factor stored in log space, so that a product of many factors neither overflows nor underflows."""

    variables: list[int]  # one for each axis of log_values
    log_values: FloatArray

    def align_axes(self, variables: list[int]) -> FloatArray:
        """Return ``log_values`` with one axis for each of ``variables``, a superset of the scope, for broadcasting."""
        axes = [variables.index(v) for v in self.variables]
        new_axes = tuple(axis for axis in range(len(variables)) if axis not in axes)
        return np.expand_dims(self.log_values.transpose(np.argsort(axes)), new_axes)


def convert_factors(network: GraphSnapshot, target: Dag, hint: str) -> tuple[list[FloatArray], list[list[Any]]]:
    """Return each node's CPT and each node's states in ``target``, an I-map of the undirected graph of ``network``.

    This is bucket elimination in reverse topological order. Since ``target`` is an I-map, the factors in a variable's
    bucket contain only that variable and its parents. Their normalized product is its CPD, and the normalizer is a new
    factor on the parents. The axes of a CPT are the node, then its parents. ``hint`` is appended to any error message.
    """
    states = _collect_states(network, hint)
    cardinalities = list(map(len, states))
    check_cpt_sizes(target, cardinalities, hint)
    buckets: list[list[_LogFactor]] = [[] for _ in target.nodes]  # a factor is in the bucket of its last variable

    def add_to_bucket(factor: _LogFactor) -> None:
        if factor.variables:
            buckets[max(factor.variables, key=target.rank.__getitem__)].append(factor)
        elif factor.log_values == -np.inf:
            raise LCIError(f"The factors give every joint state the weight 0, so they define no distribution. {hint}")

    for factor in _read_factors(network, states, hint):
        add_to_bucket(factor)
    cpts = {}
    for v in reversed(target.order):
        scope = {u for factor in buckets[v] for u in factor.variables}
        relevant_parents = [u for u in target.parents[v] if u in scope]
        log_product = np.zeros([cardinalities[u] for u in (v, *relevant_parents)])
        for factor in buckets[v]:
            log_product += factor.align_axes([v, *relevant_parents])
        log_scale = np.nan_to_num(log_product.max(axis=0), neginf=0)
        weights = np.exp(log_product - log_scale)
        add_to_bucket(_LogFactor(relevant_parents, _compute_log(weights.sum(axis=0)) + log_scale))
        cpts[v] = expand_cpt(normalize_cpt(weights), target.parents[v], relevant_parents, cardinalities)
    return [cpts[v] for v in range(len(cardinalities))], states


def _collect_states(network: GraphSnapshot, hint: str) -> list[list[Any]]:
    """Return each variable's states, ordered as in the first factor that contains the variable."""
    states: dict[Any, list[Any]] = {}
    for factor in network.factors:
        for name in factor.variables:
            states.setdefault(name, list(factor.state_names[name]))
    if missing_nodes := [node for node in network.nodes if node not in states]:
        raise LCIError(f"The factors can't be converted: no factor contains {format_names(missing_nodes)}. {hint}")
    return [states[node] for node in network.nodes]


def _read_factors(network: GraphSnapshot, states: Sequence[Sequence[Any]], hint: str) -> list[_LogFactor]:
    """Check the factors of ``network`` against its graph, and return them with each axis ordered as in ``states``."""
    index_by_node = {node: v for v, node in enumerate(network.nodes)}
    neighbors = list(map(set, network.predecessors))
    factors = []
    for factor in network.factors:
        message_prefix = f"The factors can't be converted: the factor on {format_names(factor.variables)}"
        variables = [index_by_node[name] for name in factor.variables if name in index_by_node]
        is_clique = all(u in neighbors[v] for u, v in combinations(variables, 2))
        if len(variables) < len(factor.variables) or not is_clique:
            raise LCIError(f"{message_prefix} is not on a clique of the graph. {hint}")
        values = np.asarray(factor.values, dtype=float)
        if not (np.isfinite(values) & (values >= 0)).all():
            raise LCIError(f"{message_prefix} has a value that is negative or not finite. {hint}")
        for axis, v in enumerate(variables):
            factor_states = list(factor.state_names[network.nodes[v]])
            if set(factor_states) != set(states[v]):
                raise LCIError(
                    f"{message_prefix} gives {network.nodes[v]!r} other states ({format_names(factor_states)}) "
                    f"than an earlier factor does ({format_names(states[v])}). {hint}"
                )
            values = values.take([factor_states.index(state) for state in states[v]], axis=axis)
        factors.append(_LogFactor(variables, _compute_log(values)))
    return factors


def _compute_log(values: FloatArray) -> FloatArray:
    """Return the elementwise logarithm of ``values``, with no warning for zeros."""
    with np.errstate(divide="ignore"):
        return np.log(values)
