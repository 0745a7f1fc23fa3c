"""Convert a generalized linear network to a supergraph. Its CPDs have no exact form on any other DAG."""

from collections.abc import Sequence
from typing import Any

from pgmpy_lci.conversion.preconditions import check_source_cpds
from pgmpy_lci.cpds.registry import collect_states, wrap_cpd
from pgmpy_lci.errors import LCIError
from pgmpy_lci.structure.dag import Dag


def extend_cpds(source: Dag, cpds: Sequence[Any], target: Dag, hint: str) -> list[Any]:
    """Return ``cpds`` with the extra parents of ``target``, which have no effect. Raise if it lacks an edge."""
    for v, node in enumerate(source.nodes):
        if reversed_parents := sorted(set(source.parents[v]).difference(target.parents[v])):
            raise LCIError(
                f"The transitive DAG would reverse the edge {source.nodes[reversed_parents[0]]!r} → {node!r}, and the "
                "CPDs of a generalized linear network have no exact form after a reversal. transitive_completion() "
                f"keeps the joint distribution by adding edges. {hint} Fit that structure to the data for new CPDs."
            )
    check_source_cpds(source, cpds, hint)
    cpd_by_node, states, extended_cpds = {cpd.variable: cpd for cpd in cpds}, collect_states(cpds), []
    for node, source_parents, target_parents in zip(source.nodes, source.parents, target.parents, strict=True):
        cpd, new_parents = cpd_by_node[node].copy(), sorted(set(target_parents).difference(source_parents))
        extended_cpds.append(
            wrap_cpd(cpd).add_parents(source.get_names(new_parents), states).unwrap() if new_parents else cpd
        )
    return extended_cpds
