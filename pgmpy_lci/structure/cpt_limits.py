"""Size limits on the conditional probability tables (CPTs) of a discrete network."""

from collections.abc import Sequence
from math import prod

from pgmpy_lci.cpds.table import MAX_CPT_ENTRIES, MAX_CPT_PARENTS
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.structure.dag import Dag

MAX_NETWORK_ENTRIES = 2**26


def check_cpt_sizes(dag: Dag, cardinalities: Sequence[int], hint: str) -> None:
    """Raise ``EstimationError``, ending in ``hint``, if the CPTs of ``dag`` exceed the limits. No CPT is allocated."""
    entry_counts = [
        cardinalities[v] * prod(cardinalities[u] for u in parent_indices)
        for v, parent_indices in enumerate(dag.parents)
    ]
    for node, parent_indices, entry_count in zip(dag.nodes, dag.parents, entry_counts, strict=True):
        if entry_count > MAX_CPT_ENTRIES or len(parent_indices) > MAX_CPT_PARENTS:
            if entry_count < 10**18:
                count_text = f"{entry_count:,}"
            else:
                count_text = f"over 10^{int(entry_count.bit_length() * 0.3)}"
            raise EstimationError(
                f"The CPD of {node!r} would have {count_text} entries for its {len(parent_indices)} parents "
                f"({format_names(dag.get_names(parent_indices))}). "
                f"The limit is {MAX_CPT_ENTRIES:,} entries and {MAX_CPT_PARENTS} parents. {hint}"
            )
    if sum(entry_counts) > MAX_NETWORK_ENTRIES:
        raise EstimationError(
            f"The CPDs would have {sum(entry_counts):,} entries in total, the largest CPD being that of "
            f"{dag.nodes[entry_counts.index(max(entry_counts))]!r}. The limit is {MAX_NETWORK_ENTRIES:,}. {hint}"
        )
