"""Convert a network to another DAG, as a network of the same type with the same joint distribution."""

from collections.abc import Callable, Sequence
from typing import Any

from pgmpy.base import DAG

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import DataType, get_by_data_type
from pgmpy_lci.conversion.conditional_gaussian import convert_mixed_parameters, read_mixed_network
from pgmpy_lci.conversion.gaussian import check_representable, convert_regressions
from pgmpy_lci.conversion.generalized import extend_cpds
from pgmpy_lci.conversion.markov_factors import convert_factors
from pgmpy_lci.conversion.tabular import convert_cpts
from pgmpy_lci.errors import LCIError
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag


def convert_network(network: pgmpy_interop.GraphSnapshot, target: Dag, hint: str) -> DAG:
    """Return ``target``, an I-map of ``network``, as a pgmpy graph with any CPDs or factors of ``network`` converted.

    ``hint`` is appended to the error message if they can't be converted.
    """
    network_class, cpds = network.network_class, list[Any]()
    if network.factors:
        network_class = pgmpy_interop.PGMPY_NETWORK_CLASSES["discrete"]
        cpds = pgmpy_interop.build_tabular_cpds(target, *convert_factors(network, target, hint))
    elif network.cpds:
        if network.data_type is None:
            raise LCIError(f"A {type(network.cpds[0]).__name__} can't be converted to other parents. {hint}")
        source = Dag.from_parents(network.nodes, network.predecessors)
        cpds = get_by_data_type(_CPD_CONVERTERS, network.data_type)(source, network.cpds, target, hint)
    return pgmpy_interop.build_dag(
        network.nodes, target.parents, network.roles, network_class, cpds, network.transforms
    )


def _convert_gaussian_cpds(source: Dag, cpds: Sequence[Any], target: Dag, hint: str) -> list[Any]:
    regressions = convert_regressions(source, pgmpy_interop.read_regressions(source, cpds), target)
    check_representable(source, target, regressions, hint)
    return pgmpy_interop.build_gaussian_cpds(target, regressions)


def _convert_tabular_cpds(source: Dag, cpds: Sequence[Any], target: Dag, hint: str) -> list[Any]:
    cpts, states = pgmpy_interop.read_cpts(source, cpds)
    return pgmpy_interop.build_tabular_cpds(target, convert_cpts(source, cpts, target, hint), states)


def _convert_mixed_cpds(source: Dag, cpds: Sequence[Any], target: Dag, hint: str) -> list[Any]:
    source_partition, parameters = read_mixed_network(source, cpds, hint)
    target_partition = PartitionedDag.from_dag(target, source_partition.discrete_indices)
    target_parameters = convert_mixed_parameters(source_partition, parameters, target_partition, hint)
    return pgmpy_interop.build_mixed_cpds(target_partition, target_parameters)


_CPD_CONVERTERS: dict[DataType, Callable[[Dag, Sequence[Any], Dag, str], list[Any]]] = {
    "gaussian": _convert_gaussian_cpds,
    "discrete": _convert_tabular_cpds,
    "mixed": _convert_mixed_cpds,
    "generalized": extend_cpds,
}
