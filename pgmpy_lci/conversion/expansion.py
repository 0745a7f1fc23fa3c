"""Expand the CPDs of discrete variables to tables."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np
from pgmpy.factors.discrete import TabularCPD

from pgmpy_lci.cpds.design import Design, Encoding
from pgmpy_lci.cpds.node_model import DiscreteModel, Family
from pgmpy_lci.cpds.registry import collect_states, wrap_cpd
from pgmpy_lci.cpds.table import TableCPD
from pgmpy_lci.structure.cpt_limits import check_cpt_sizes
from pgmpy_lci.structure.dag import Dag

_CONFIGURATIONS_PER_CHUNK = 2**16


def expand_to_tabular_cpds(cpds: Sequence[Any]) -> list[TabularCPD]:
    """Return a new ``TabularCPD`` for each of ``cpds``, which must be those of an entire discrete network."""
    if all(isinstance(cpd, TabularCPD) for cpd in cpds):
        return [cpd.copy() for cpd in cpds]
    states = collect_states(cpds)
    index_by_node, cardinalities = {node: v for v, node in enumerate(states)}, list(map(len, states.values()))
    dag = Dag.from_parents(list(states), ([index_by_node[u] for u in cpd.variables[1:]] for cpd in cpds))
    check_cpt_sizes(dag, cardinalities, "Use the generalized network itself, or give its logits fewer parents.")
    tabular_cpds = []
    for cpd in map(wrap_cpd, cpds):
        shape = [len(states[node]) for node in cpd.variables]
        design = Design([Encoding(node, states[node]) for node in cpd.variables])
        model = cast(DiscreteModel, cpd.to_model(Family(design, 0, range(1, len(shape)))))
        probabilities = np.empty((shape[0], prod(shape[1:])))
        for start in range(0, probabilities.shape[1], _CONFIGURATIONS_PER_CHUNK):
            configurations = np.arange(start, min(start + _CONFIGURATIONS_PER_CHUNK, probabilities.shape[1]))
            values = np.array(np.unravel_index(configurations, shape), dtype=float)
            predictors = model.regressors.compute_predictors(model.coefficients, values)
            probabilities[:, configurations] = model.compute_probabilities(predictors)
        tabular_cpds.append(TableCPD.from_array(probabilities.reshape(shape), cpd.variables, states).unwrap())
    return tabular_cpds
