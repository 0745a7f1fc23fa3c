"""Preconditions on a structure that is fitted to data."""

from collections.abc import Mapping
from typing import Any

from pgmpy_lci.adapters.adapter import Adapter, adapt_graph
from pgmpy_lci.errors import DataError, LCIError, format_names
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.structure.dag import Dag


def adapt_observed_model(structure: Any) -> Adapter:
    """Return the adapter of ``structure``, or raise ``DataError`` if it has latent variables."""
    adapter = adapt_graph(structure)
    check_no_latents(adapter.snapshot)
    return adapter


def check_no_latents(snapshot: GraphSnapshot) -> None:
    if latents := snapshot.get_indices_with_role("latents"):
        raise DataError(
            f"The model marks {format_names(snapshot.nodes[v] for v in latents)} as latent, but fitting requires "
            "every variable to be observed in some rows. Remove the role if the data have such a column; otherwise "
            "see pgmpy's DiscreteEM."
        )


def align_models(models: Mapping[str, Adapter]) -> list[Dag]:
    """Return a DAG for each of ``models``, all in the node order of the first.

    Raise ``LCIError`` if their variables differ. The keys of ``models`` name them in the message.
    """
    first_name = next(iter(models))
    nodes = models[first_name].nodes
    for name, model in models.items():
        if mismatched_nodes := set(nodes).symmetric_difference(model.nodes):
            raise LCIError(
                f"Only one of {first_name} and {name} has {format_names(sorted(mismatched_nodes, key=repr))}. "
                "The models must have the same variables: add any that have no edges with add_nodes_from."
            )
    return [model.get_representative_dag().reindex_nodes(nodes) for model in models.values()]
