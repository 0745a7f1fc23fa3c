"""Count and rearrange the entries of a network's CPTs. The axes of a CPT are the node followed by its parents."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.structure.dag import Dag


def count_cpt_parameters(dag: Dag, cardinalities: Sequence[int]) -> list[int]:
    """Return the number of free parameters in the CPT of each node."""
    return [(cardinalities[v] - 1) * prod(cardinalities[u] for u in parents) for v, parents in enumerate(dag.parents)]


def flatten_cpts(cpts: Iterable[FloatArray]) -> FloatArray:
    """Return the entries of all ``cpts`` as one vector, each CPT in C order."""
    return np.concatenate([cpt.ravel() for cpt in cpts] or [np.zeros(0)])


def flatten_cpts_by_column(cpts: Iterable[FloatArray]) -> FloatArray:
    """Return the entries of all ``cpts`` in summary order: by node, then by parent states, then by the node's state."""
    return flatten_cpts(np.moveaxis(cpt, 0, -1) for cpt in cpts)


def select_cpt_states(dag: Dag, cpts: Sequence[FloatArray], state_indices: Sequence[IndexArray]) -> list[FloatArray]:
    """Return ``cpts`` restricted to the states ``state_indices[v]`` of each variable v, in that order."""
    return [cpt[_build_family_index(dag, v, state_indices)] for v, cpt in enumerate(cpts)]


def pad_cpts(
    dag: Dag,
    cpts: Sequence[FloatArray],
    state_indices: Sequence[IndexArray],
    cardinalities: Sequence[int],
    fill_value: float,
) -> list[FloatArray]:
    """Expand ``cpts``, which cover the states ``state_indices``, to all states. New entries are ``fill_value``."""
    padded_cpts = []
    for v, cpt in enumerate(cpts):
        shape = tuple(cardinalities[u] for u in dag.get_family(v))
        if cpt.shape == shape:
            padded_cpts.append(cpt)
        else:
            padded_cpts.append(np.full(shape, fill_value, dtype=cpt.dtype))
            padded_cpts[v][_build_family_index(dag, v, state_indices)] = cpt
    return padded_cpts


def _build_family_index(dag: Dag, v: int, state_indices: Sequence[IndexArray]) -> tuple[IndexArray, ...]:
    """Return the open mesh that selects ``state_indices`` from the CPT of ``v``."""
    return np.ix_(*(state_indices[u] for u in dag.get_family(v)))
