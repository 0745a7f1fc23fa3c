"""Convert a conditional Gaussian network to another DAG that can represent the same joint distribution.

The discrete nodes form a discrete network. Conditional on them, the continuous nodes form a Gaussian network in which
only the means depend on the discrete states.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import FloatArray, MixedParameters, Regression
from pgmpy_lci.conversion.gaussian import check_representable, convert_regressions
from pgmpy_lci.conversion.preconditions import check_source_cpds
from pgmpy_lci.conversion.tabular import convert_cpts
from pgmpy_lci.cpds.registry import collect_states
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag, get_level_indices


def read_mixed_network(dag: Dag, cpds: Sequence[Any], hint: str = "") -> tuple[PartitionedDag, MixedParameters]:
    """Check a conditional Gaussian network's ``cpds`` against ``dag``, and return its partitioned DAG and parameters.

    ``hint`` is appended to the error message if the check fails.
    """
    check_source_cpds(dag, cpds, hint)
    states = collect_states(cpds)
    partition = PartitionedDag.from_dag(dag, [v for v, node in enumerate(dag.nodes) if node in states])
    return partition, pgmpy_interop.read_mixed_parameters(partition, cpds)


def convert_mixed_parameters(
    source: PartitionedDag, parameters: MixedParameters, target: PartitionedDag, hint: str
) -> MixedParameters:
    """Return the parameters of ``target``, an I-map of ``source`` with the same node indices."""
    cpts, states, regressions, effects = parameters
    regressions, effects = convert_continuous_parameters(source, regressions, effects, list(map(len, states)), target)
    check_representable(source.continuous_dag, target.continuous_dag, regressions, hint)
    target_cpts = convert_cpts(source.discrete_dag, cpts, target.discrete_dag, hint)
    return MixedParameters(target_cpts, states, regressions, effects)


def convert_continuous_parameters(
    source: PartitionedDag,
    regressions: Sequence[Regression],
    effects: FloatArray,
    cardinalities: Sequence[int],
    target: PartitionedDag,
) -> tuple[list[Regression], FloatArray]:
    """Return the regressions and the level effects of the continuous nodes of ``target``, an I-map of ``source``.

    ``effects`` and the returned effects have shape (level_count, continuous_count): the term that each level of each
    discrete variable adds to each continuous node's intercept.
    """
    target_regressions = convert_regressions(source.continuous_dag, regressions, target.continuous_dag)
    total_effects = compute_total_effects(source.continuous_dag, regressions, effects)
    direct_effects = np.zeros(effects.shape)
    for v, parents in enumerate(target.continuous_dag.parents):
        levels = get_level_indices(target.discrete_parents[v], cardinalities)
        has_same_continuous_parents = set(parents) == set(source.continuous_dag.parents[v])
        retains_discrete_parents = set(target.discrete_parents[v]) >= set(source.discrete_parents[v])
        if has_same_continuous_parents and retains_discrete_parents:
            direct_effects[levels, v] = effects[levels, v]
        else:
            indirect_effects = total_effects[levels][:, parents] @ target_regressions[v].slopes
            direct_effects[levels, v] = total_effects[levels, v] - indirect_effects
    return target_regressions, direct_effects


def compute_total_effects(dag: Dag, regressions: Sequence[Regression], effects: FloatArray) -> FloatArray:
    """Return the effect of each level on each continuous node's mean, summed over all paths.

    ``effects`` are the direct effects. They and the result have shape (level_count, continuous_count).
    """
    total_effects = effects.copy()
    for v in dag.order:
        total_effects[:, v] += total_effects[:, dag.parents[v]] @ regressions[v].slopes
    return total_effects
