"""Convert a discrete network's CPTs to another DAG that can represent the same joint distribution.

Each new conditional probability table (CPT) is computed from only the source CPTs that determine it, so the joint
distribution is never built. The axes of a CPT are the node, then its parents.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import opt_einsum

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.table import normalize_cpt
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.structure.cpt_limits import MAX_NETWORK_ENTRIES, check_cpt_sizes
from pgmpy_lci.structure.dag import ConditioningPlan, Dag


def expand_cpt(
    cpt: FloatArray,
    parents: Sequence[int],
    relevant_parents: Collection[int],
    cardinalities: Sequence[int] | Mapping[int, int],
) -> FloatArray:
    """Broadcast ``cpt``, whose parent axes are those of ``relevant_parents``, to one axis for each of ``parents``."""
    reshaped_cpt = cpt.reshape(len(cpt), *(cardinalities[u] if u in relevant_parents else 1 for u in parents))
    return np.broadcast_to(reshaped_cpt, (len(cpt), *(cardinalities[u] for u in parents)))


def convert_cpts(source: Dag, cpts: Sequence[FloatArray], target: Dag, hint: str) -> list[FloatArray]:
    """Return the CPTs of ``target``, an I-map of ``source`` with the same node indices."""
    check_cpt_sizes(target, list(map(len, cpts)), hint)
    return [compute_cpt(source, cpts, v, parents, hint) for v, parents in enumerate(target.parents)]


def compute_cpt(
    source: Dag, cpts: Sequence[FloatArray], v: int, evidence_nodes: Sequence[int], hint: str
) -> FloatArray:
    """Return the distribution of ``v`` given any other nodes ``evidence_nodes``, with axes ``(v, *evidence_nodes)``."""
    plan = source.build_conditioning_plan([v], evidence_nodes)
    if plan.cpd_nodes == [v]:
        cpt = cpts[v].transpose(0, *(source.parents[v].index(u) + 1 for u in plan.relevant_evidence))
    else:
        cpt = normalize_cpt(_compute_sum_product(source, cpts, v, plan, hint))
    return expand_cpt(cpt, evidence_nodes, plan.relevant_evidence, {u: len(cpts[u]) for u in evidence_nodes})


def _compute_sum_product(
    source: Dag, cpts: Sequence[FloatArray], v: int, plan: ConditioningPlan, hint: str
) -> FloatArray:
    """Multiply the CPTs of ``plan.cpd_nodes``, and marginalize to the axes ``(v, *plan.relevant_evidence)``."""
    operands: list[object] = []
    for w in plan.cpd_nodes:
        operands += [cpts[w], [w, *source.parents[w]]]
    path, path_info = opt_einsum.contract_path(*operands, [v, *plan.relevant_evidence], optimize="greedy")
    if path_info.largest_intermediate > MAX_NETWORK_ENTRIES:
        raise EstimationError(
            f"Computing the CPD of {source.nodes[v]!r} would require an intermediate array of "
            f"{int(path_info.largest_intermediate):,} entries. The limit is {MAX_NETWORK_ENTRIES:,}. {hint}"
        )
    return opt_einsum.contract(*operands, [v, *plan.relevant_evidence], optimize=path)
