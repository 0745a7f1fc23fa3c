"""Code shared by the four discrete formats: validation of declarations, and conversion to and from a network."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from pgmpy.models import DiscreteBayesianNetwork

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.table import SUM_TOLERANCE
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.structure.cpt_limits import check_cpt_sizes
from pgmpy_lci.structure.dag import Dag


def make_parse_error(line_number: int, reason: str) -> LCIError:
    return LCIError(f"Line {line_number}: {reason}")


def make_unsupported_model_error(line_number: int, description: str) -> LCIError:
    return make_parse_error(
        line_number, f"the file contains {description}. Only a static Bayesian network with explicit CPTs can be read."
    )


class Variable(NamedTuple):
    line_number: int
    name: str
    states: list[str]


class CPDDefinition(NamedTuple):
    """A CPD as declared in a file.

    ``read_rows`` takes the states of the node and of each parent, and returns the CPT with shape
    (parent configuration count, state count).
    """

    line_number: int
    name: str
    parents: list[str]
    read_rows: Callable[[list[list[str]]], FloatArray]


class Family(NamedTuple):
    """A variable to be written, with its parents and CPT.

    ``cpt_rows`` has shape (parent configuration count, state count), and the last parent varies fastest.
    """

    name: str
    states: list[str]
    parents: list[Variable]
    cpt_rows: FloatArray

    def iter_row_texts(self, separator: str = " ") -> Iterator[str]:
        """Yield each CPT row as text. ``repr`` gives the shortest string that round-trips to the same float."""
        return (separator.join(map(repr, row)) for row in self.cpt_rows.tolist())


class NameRule(NamedTuple):
    """The variable names and states that other programs' readers of a format accept."""

    variable: re.Pattern[str]
    state: re.Pattern[str]
    allows_single_state: bool = True


def parse_floats(line_number: int, tokens: Sequence[str]) -> list[float]:
    try:
        return list(map(float, tokens))
    except ValueError as error:
        raise make_parse_error(line_number, f"expected a number: {error}."[:200]) from None


def reshape_to_rows(line_number: int, values: Sequence[float], family_states: list[list[str]]) -> FloatArray:
    """Reshape the flat ``values``, in which the node's state varies fastest, to one row per parent configuration.

    ``family_states`` lists the states of the node, then those of each parent.
    """
    if len(values) != (entry_count := prod(map(len, family_states))):
        raise make_parse_error(
            line_number, f"the CPT has {len(values):,} numbers, but the states of its family require {entry_count:,}."
        )
    return np.reshape(values, (-1, len(family_states[0])))


def build_network(variables: Sequence[Variable], definitions: Sequence[CPDDefinition]) -> Any:
    """Validate ``variables`` and ``definitions``, and return their ``DiscreteBayesianNetwork``."""
    index_by_name = _build_variable_index(variables)
    definition_by_node: dict[str, CPDDefinition] = {}
    for definition in definitions:
        if undeclared_names := [name for name in (definition.name, *definition.parents) if name not in index_by_name]:
            raise make_parse_error(
                definition.line_number, f"no variable is declared for {format_names(undeclared_names)}."
            )
        if definition_by_node.setdefault(definition.name, definition) is not definition:
            raise make_parse_error(definition.line_number, f"{definition.name!r} has a second CPD.")
        if duplicates := _find_duplicates([definition.name, *definition.parents]):
            raise make_parse_error(
                definition.line_number, f"the family of {definition.name!r} lists {format_names(duplicates)} twice."
            )
    if variables_without_cpd := [variable for variable in variables if variable.name not in definition_by_node]:
        raise make_parse_error(
            variables_without_cpd[0].line_number,
            f"there is no CPD for {format_names(variable.name for variable in variables_without_cpd)}.",
        )

    dag = Dag.from_parents(
        list(index_by_name),
        ([index_by_name[name] for name in definition_by_node[node].parents] for node in index_by_name),
    )
    states, cpts = [variable.states for variable in variables], []
    check_cpt_sizes(dag, list(map(len, states)), "")
    for v, node in enumerate(index_by_name):
        family_states = [states[u] for u in dag.get_family(v)]
        rows = definition_by_node[node].read_rows(family_states)
        if reason := _find_probability_error(node, rows):
            raise make_parse_error(definition_by_node[node].line_number, reason)
        cpts.append(rows.T.reshape(list(map(len, family_states))))
    return pgmpy_interop.build_dag(
        dag.nodes,
        dag.parents,
        network_class=DiscreteBayesianNetwork,
        cpds=pgmpy_interop.build_tabular_cpds(dag, cpts, states),
    )


def _build_variable_index(variables: Sequence[Variable]) -> dict[str, int]:
    """Return the index of each variable by name. Raise ``LCIError`` for duplicate names or invalid states."""
    if not variables:
        raise LCIError("The file declares no variables.")
    index_by_name: dict[str, int] = {}
    for v, (line_number, name, states) in enumerate(variables):
        if index_by_name.setdefault(name, v) != v:
            raise make_parse_error(line_number, f"{name!r} is declared twice.")
        if not states:
            raise make_parse_error(line_number, f"{name!r} has no states.")
        if duplicates := _find_duplicates(states):
            raise make_parse_error(line_number, f"{name!r} lists the state {format_names(duplicates)} twice.")
    return index_by_name


def build_families(dag: Dag, cpds: Sequence[Any], format_name: str, name_rule: NameRule) -> list[Family]:
    """Return the families of ``dag`` with names and states as strings, in topological order with ties by index.

    Raise ``LCIError`` if a name or state violates ``name_rule``, or if a CPT is invalid.
    """
    cpts, states = pgmpy_interop.read_cpts(dag, cpds)
    state_texts = (list(map(str, node_states)) for node_states in states)
    variables = [Variable(0, str(node), node_states) for node, node_states in zip(dag.nodes, state_texts, strict=True)]
    if duplicates := _find_duplicates([variable.name for variable in variables]):
        raise LCIError(f"Two variables would both be written as {format_names(duplicates)}. Rename one.")
    for _, name, node_states in variables:
        invalid_states = [state for state in node_states if not name_rule.state.fullmatch(state)]
        invalid_states += _find_duplicates(node_states)
        if invalid_states or not name_rule.variable.fullmatch(name):
            subject = f"the name {name!r}"
            if invalid_states:
                subject = f"the states {format_names(invalid_states)} of {name!r}"
            hint = "Rename them" if format_name == "XMLBIF" else "Choose .xmlbif, or rename them"
            raise LCIError(f"Other readers of {format_name} don't accept {subject}. {hint}.")
        if len(node_states) == 1 and not name_rule.allows_single_state:
            raise LCIError(
                f"pyAgrum can't read a variable with one state from {format_name}, and {name!r} has only the state "
                f"{node_states[0]!r}. Choose .xmlbif, or remove the variable with network.remove_node."
            )

    families = []
    for v in nx.lexicographical_topological_sort(nx.DiGraph(dict(enumerate(dag.children)))):
        _, name, node_states = variables[v]
        rows = cpts[v].reshape(len(node_states), -1).T + 0.0  # converts −0.0, which no reader accepts, to 0.0
        if reason := _find_probability_error(name, rows):
            raise LCIError(f"The network can't be saved: {reason}")
        families.append(Family(name, node_states, [variables[u] for u in dag.parents[v]], rows))
    return families


def _find_probability_error(name: str, rows: FloatArray) -> str | None:
    """Return the reason why ``rows`` are not probability distributions, or None if they are."""
    if not 0 <= rows.min() <= rows.max() <= 1 + SUM_TOLERANCE:
        return f"the CPT of {name!r} has values outside [0, 1], which are not probabilities."
    row_sums = rows.sum(axis=1)
    worst_sum = row_sums[abs(row_sums - 1).argmax()]
    if not np.isclose(worst_sum, 1, atol=SUM_TOLERANCE):
        return f"a conditional distribution of {name!r} sums to {worst_sum:g}, not 1."
    return None


def _find_duplicates(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if count > 1]
