"""Validation of evidence and interventions, and the query of one variable given them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.inference.distribution import ContinuousDistribution
from pgmpy_lci.inference.engine import InferenceEngine
from pgmpy_lci.inference.integration import Accuracy
from pgmpy_lci.inference.network_model import build_placeholder_cpd
from pgmpy_lci.reporting import make_index

if TYPE_CHECKING:
    from pgmpy_lci.networks.base import MixedNetwork

type Assignment = dict[Node, float]  # a state index, or a number in original units

# A single row can afford more enumeration, and a larger first sample, which is less likely to miss a rare event.
_QUERY_ACCURACY = Accuracy(min_point_count=128, min_particle_count=2**14, max_exact_states=2**18)


def parse_assignments(network: MixedNetwork, evidence: Any, do: Any) -> tuple[Assignment, Assignment]:
    """Validate the arguments ``evidence`` and ``do``, and return them in numeric form."""
    evidence, do = _parse_assignment(network, "evidence", evidence), _parse_assignment(network, "do", do)
    if shared_nodes := [node for node in evidence if node in do]:
        raise LCIError(
            f"Both evidence and do assign {format_names(shared_nodes)}. Use evidence for an observed value, or do for "
            "one that an intervention sets."
        )
    return evidence, do


def build_conditioned_engine(
    network: MixedNetwork, evidence: Assignment, do: Assignment
) -> tuple[InferenceEngine, FloatArray]:
    """Return the engine of ``network`` under ``do``, and the known values, of shape (nodes, 1). Raise if impossible."""
    engine = replace((_intervene(network, do) if do else network).build_engine(), accuracy=_QUERY_ACCURACY)
    known_values = evidence | do
    values = np.array([known_values.get(node, np.nan) for node in network], dtype=float)[:, None]
    if evidence:
        engine.check_evidence(values)
    return engine, values


def query_variable(network: MixedNetwork, variable: Node, evidence: Assignment, do: Assignment, seed: Any) -> Any:
    """Return the probabilities of the states of ``variable``, or its :class:`ContinuousDistribution`."""
    for argument, assignment in (("evidence", evidence), ("do", do)):
        if variable in assignment:
            raise LCIError(f"The queried variable {variable!r} is also in {argument}. Remove it from {argument}.")
    engine, values = build_conditioned_engine(network, evidence, do)
    engine, v = replace(engine, seed=int(np.random.default_rng(seed).integers(2**63))), list(network).index(variable)
    if (states := engine.network.states[v]) is None:
        return ContinuousDistribution(engine, values, v)
    probabilities = engine.compute_expectations(values, np.arange(len(values))[:, None] == v)[v][:, 0]
    return pd.Series(probabilities, make_index(states).set_names([variable]), name="probability")


def _parse_assignment(network: MixedNetwork, argument: str, assignment: Any) -> Assignment:
    if assignment is None:
        return {}
    if not isinstance(assignment, Mapping | pd.Series):
        raise TypeError(f"{argument} must be a dict that maps variables to values, not {assignment!r}.")
    values, states = dict(assignment), network.states
    network.check_nodes(values)
    if len(network.cpds) < len(network):  # The types of the variables are unknown, so report that first.
        network.check_model()
    network.check_states({node: value for node, value in values.items() if node in states})
    return {
        node: states[node].index(value) if node in states else _parse_number(argument, node, value)
        for node, value in values.items()
    }


def _parse_number(argument: str, node: Node, value: Any) -> float:
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(value)):
            return number
    raise LCIError(f"{node!r} is continuous, so {argument}[{node!r}] must be a finite number, not {value!r}.")


def _intervene(network: MixedNetwork, nodes: Iterable[Node]) -> MixedNetwork:
    """Return a copy in which ``nodes`` have no parents, and no impossible values."""
    result, states = network.copy(), network.states
    for node in nodes:
        result.remove_edges_from(list(result.in_edges(node)))
        result.add_cpds(build_placeholder_cpd(node, states.get(node)))
    return result
