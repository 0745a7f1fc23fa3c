"""A DAG on discrete and continuous variables, partitioned into a subgraph for each type."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from pgmpy_lci._types import IndexArray
from pgmpy_lci.errors import make_continuous_parent_error
from pgmpy_lci.structure.dag import Dag


@dataclass(frozen=True)
class PartitionedDag:
    """A DAG in which no discrete node has a continuous parent, with its discrete and continuous subgraphs.

    Each subgraph indexes its nodes from 0, in their order in ``full_dag``. ``discrete_indices`` and
    ``continuous_indices`` map those indices to the indices of ``full_dag``.
    """

    full_dag: Dag
    discrete_indices: list[int]
    continuous_indices: list[int]
    discrete_dag: Dag
    continuous_dag: Dag
    discrete_parents: list[tuple[int, ...]]  # for each continuous node, as indices into discrete_dag

    @classmethod
    def from_dag(cls, dag: Dag, discrete_nodes: Collection[int]) -> PartitionedDag:
        """Partition ``dag``, or raise if one of ``discrete_nodes`` has a continuous parent."""
        discrete_indices = sorted(discrete_nodes)
        subgraph_indices = {v: i for i, v in enumerate(discrete_indices)}
        for v in discrete_indices:
            if continuous_parents := [u for u in dag.parents[v] if u not in subgraph_indices]:
                raise make_continuous_parent_error(dag.nodes[continuous_parents[0]], dag.nodes[v])
        continuous_indices = [v for v in range(len(dag.nodes)) if v not in subgraph_indices]
        discrete_parents = [
            tuple(subgraph_indices[u] for u in dag.parents[v] if u in subgraph_indices) for v in continuous_indices
        ]
        return cls(
            dag,
            discrete_indices,
            continuous_indices,
            dag.build_subgraph(discrete_indices),
            dag.build_subgraph(continuous_indices),
            discrete_parents,
        )

    def merge_sequences[Item](self, discrete_items: Sequence[Item], continuous_items: Sequence[Item]) -> list[Item]:
        """Merge one item per node of each subgraph into a list in the node order of ``full_dag``."""
        indices = self.discrete_indices + self.continuous_indices
        item_by_index = dict(zip(indices, [*discrete_items, *continuous_items], strict=True))
        return [item_by_index[v] for v in range(len(item_by_index))]

    def merge_mappings[Item](
        self, discrete_items: Mapping[int, Item], continuous_items: Mapping[int, Item]
    ) -> dict[int, Item]:
        """Merge two mappings keyed by subgraph indices into one keyed by the indices of ``full_dag``."""
        item_by_index = {self.discrete_indices[u]: item for u, item in discrete_items.items()}
        return item_by_index | {self.continuous_indices[v]: item for v, item in continuous_items.items()}


def get_level_indices(variable_indices: Sequence[int], cardinalities: Sequence[int]) -> IndexArray:
    """Return the indices of the levels of ``variable_indices`` in the concatenated levels of all discrete variables."""
    offsets = [0, *accumulate(cardinalities)]
    return np.array([i for v in variable_indices for i in range(offsets[v], offsets[v + 1])], dtype=np.intp)
