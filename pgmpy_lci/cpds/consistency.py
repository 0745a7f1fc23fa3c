"""Check that CPDs agree with a graph and with each other."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from pgmpy_lci._types import Node, States
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.registry import wrap_cpd
from pgmpy_lci.errors import LCIError, format_names, make_continuous_parent_error


def check_cpds(parents_by_node: Mapping[Node, Collection[Node]], cpds: Sequence[object]) -> None:
    """Raise ``LCIError`` unless ``cpds`` define a joint distribution on the acyclic graph ``parents_by_node``."""
    cpd_by_node = {cpd.variable: cpd for cpd in map(wrap_cpd, cpds)}
    states = {node: cpd.get_states(node) for node, cpd in cpd_by_node.items() if cpd.is_discrete}
    if missing_nodes := [node for node in parents_by_node if node not in cpd_by_node]:
        raise LCIError(f"There is no CPD for {format_names(missing_nodes)}. Call fit, or add_cpds.")
    for node, cpd in cpd_by_node.items():
        parents = parents_by_node.get(node, ())
        check_parent_types(type(cpd), node, parents, states)
        if node not in parents_by_node or set(cpd.variables[1:]) != set(parents):
            raise LCIError(
                f"The CPD of {node!r} does not match its parents in the graph: the CPD has {cpd.variables[1:]!r}, "
                f"and the graph has {list(parents)!r}. Call fit, or correct the CPDs with add_cpds or remove_cpds."
            )
        if duplicate_parents := [u for u, count in Counter(cpd.variables[1:]).items() if count > 1]:
            raise LCIError(
                f"The CPD of {node!r} has more than one term for {format_names(duplicate_parents)}. List a continuous "
                "parent only in slopes, and a discrete parent only in effects or as the stratifier."
            )
        check_parent_states(cpd, states)
        cpd.check_parameters()


def check_parent_types(cpd_class: type[CPD], node: Node, parents: Collection[Node], states: States) -> None:
    """Raise ``InvalidStructureError`` if ``node`` has a continuous parent and ``cpd_class`` allows none."""
    if not cpd_class.allows_continuous_parents and (continuous_parents := [u for u in parents if u not in states]):
        raise make_continuous_parent_error(continuous_parents[0], node)


def check_parent_states(cpd: CPD, states: States) -> None:
    """Raise ``LCIError`` unless ``cpd`` lists each parent's ``states``, in any order."""
    for parent in cpd.variables[1:]:
        cpd_states, parent_states = cpd.get_states(parent), states.get(parent, ())
        if len(cpd_states) != len(parent_states) or set(cpd_states) != set(parent_states):
            hint = "Use the same states in both CPDs."
            if not (cpd_states and parent_states):
                hint = "List a continuous parent in slopes, and a discrete parent in effects."
            raise LCIError(
                f"State mismatch for {parent!r}: its CPD has {list(parent_states)!r}, but the CPD of "
                f"{cpd.variable!r} has {cpd_states!r}. {hint}"
            )
