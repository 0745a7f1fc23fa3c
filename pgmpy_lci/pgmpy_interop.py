"""Conversion between pgmpy's graphs and CPDs and the package's internal representation.

Inside the package, a variable is its index in a tuple of nodes, and a graph is the parent indices of each node.
A CPD is a plain array that follows the order of those parents. The axes of a CPT are the node, then its parents.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import networkx as nx
import numpy as np
from pgmpy.base import ADMG, DAG, PDAG, AncestralBase
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.independencies import IndependenceAssertion, Independencies
from pgmpy.models import (
    ClusterGraph,
    DiscreteBayesianNetwork,
    DiscreteMarkovNetwork,
    DynamicBayesianNetwork,
    FactorGraph,
    FunctionalBayesianNetwork,
    LinearGaussianBayesianNetwork,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from pgmpy_lci._types import ColumnTypes, DataType, FloatArray, MixedParameters, Node, Regression, Roles
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD
from pgmpy_lci.cpds.consistency import check_parent_states
from pgmpy_lci.cpds.registry import collect_states
from pgmpy_lci.cpds.table import TableCPD
from pgmpy_lci.errors import InvalidStructureError, LCIError, format_names

if TYPE_CHECKING:
    from pgmpy_lci.structure.dag import Dag
    from pgmpy_lci.structure.partitioned_dag import PartitionedDag

PGMPY_NETWORK_CLASSES: dict[DataType, type] = {
    "gaussian": LinearGaussianBayesianNetwork,
    "discrete": DiscreteBayesianNetwork,
}
_DATA_TYPE_BY_TAGS: dict[tuple[object, ...], DataType] = {("continuous",): "gaussian", ("discrete",): "discrete"}
_IS_LEARNED_KEY = "is_learned"  # in networkx's graph attributes
_UNSUPPORTED_GRAPHS = (
    ((ADMG, AncestralBase), "its bidirected edges represent latent variables"),
    (DynamicBayesianNetwork, "it is a template for many DAGs; unroll it first"),
    (
        (FactorGraph, ClusterGraph),
        "its nodes are factors or clusters, not variables; pass the network that it was built from",
    ),
    (nx.MultiGraph, "it may have parallel edges"),
)


@dataclass(frozen=True)
class GraphSnapshot:
    """An immutable copy of the caller's graph, not yet checked for cycles."""

    graph_type: Literal["dag", "pdag", "undirected"]
    nodes: tuple[Node, ...]
    predecessors: Sequence[tuple[int, ...]]  # for node v, each u with an arc u → v; an undirected edge is two arcs
    roles: Roles
    data_type: DataType | None = None  # of a Bayesian network
    network_class: type = DAG  # the class in which to build another DAG of the network
    cpds: tuple[Any, ...] = ()
    factors: tuple[Any, ...] = ()  # of a Markov network
    transforms: Mapping[Node, float] = field(default_factory=dict)  # of a generalized linear network
    is_learned: bool = False  # whether it is a fitted learner's graph, or a search's model_
    knowledge: Any = None  # of a learner
    column_types: ColumnTypes | None = None  # of a network's variables, or of a learner's training data
    treats_numeric_as_continuous: bool = False  # whether the source treats all numeric columns as continuous

    @property
    def discrete_nodes(self) -> frozenset[int]:
        """The indices of the discrete nodes of a conditional Gaussian network, or of a search on mixed data."""
        if self.column_types is None or self.column_types.data_type != "mixed":
            return frozenset()
        discrete_columns = self.column_types.discrete_columns
        return frozenset(v for v, node in enumerate(self.nodes) if node in discrete_columns)

    @property
    def has_generalized_cpds(self) -> bool:
        """True for a generalized linear network with CPDs, which convert only to a supergraph."""
        return self.data_type == "generalized" and bool(self.cpds)

    def get_indices_with_role(self, role: str) -> list[int]:
        if not self.roles:
            return []
        return [v for v, node in enumerate(self.nodes) if role in self.roles.get(node, ())]


def read_graph(source: Any) -> GraphSnapshot:
    """Return a snapshot of a pgmpy or networkx graph, or of a fitted learner's graph."""
    learner = None if isinstance(source, nx.Graph) else source
    graph = source if learner is None else _get_learned_graph(learner)
    for graph_classes, reason in _UNSUPPORTED_GRAPHS:
        if isinstance(graph, graph_classes):
            raise TypeError(f"A {type(graph).__name__} is not a DAG model: {reason}.")
    nodes, predecessors = _read_nodes_and_predecessors(graph, learner)
    data_type, network_class = _find_network_class(graph)
    is_markov = isinstance(graph, DiscreteMarkovNetwork)
    column_types = _get_column_types(graph, "discrete" if is_markov else data_type, learner)
    if column_types is None:
        treats_numeric_as_continuous = learner is not None and not hasattr(learner, "column_types_")
    else:
        treats_numeric_as_continuous = column_types.data_type == "gaussian" and not column_types.is_inferred
    return GraphSnapshot(
        graph_type="pdag" if isinstance(graph, PDAG) else "dag" if graph.is_directed() else "undirected",
        nodes=nodes,
        predecessors=predecessors,
        roles=_read_roles(graph),
        data_type=data_type,
        network_class=network_class,
        cpds=tuple(getattr(graph, "cpds", ())),
        factors=tuple(graph.factors) if is_markov else (),
        transforms=dict(graph.transforms) if data_type == "generalized" else {},
        is_learned=learner is not None or graph.graph.get(_IS_LEARNED_KEY, False),
        knowledge=getattr(learner, "expert_knowledge", None),
        column_types=column_types,
        treats_numeric_as_continuous=treats_numeric_as_continuous,
    )


def _read_nodes_and_predecessors(graph: nx.Graph, learner: Any) -> tuple[tuple[Node, ...], list[tuple[int, ...]]]:
    """Return the nodes of ``graph`` in a deterministic order, and the predecessor indices of each node."""
    # PDAG and the learners take their node order from sets, which would make results depend on the hash seed.
    is_unordered = hasattr(learner, "feature_names_in_") or isinstance(graph, PDAG)
    nodes = tuple(graph)
    if is_unordered:
        rank_by_name = {name: i for i, name in enumerate(getattr(learner, "feature_names_in_", ()))}
        nodes = tuple(sorted(nodes, key=lambda node: (rank_by_name.get(node, len(rank_by_name)), repr(node))))
    index_by_node = dict(zip(nodes, range(len(nodes)), strict=True))
    predecessors_by_node = graph._pred if graph.is_directed() else graph._adj  # the public views are 3x slower
    get_index = index_by_node.__getitem__
    predecessors = [tuple(map(get_index, predecessors_by_node[node])) for node in nodes]
    if is_unordered:
        predecessors = [tuple(sorted(node_predecessors)) for node_predecessors in predecessors]
    allows_undirected_edges = not graph.is_directed() or isinstance(graph, PDAG)
    if allows_undirected_edges and (self_loop_nodes := [node for node in nodes if node in predecessors_by_node[node]]):
        raise InvalidStructureError(
            f"An edge joins a variable to itself at {format_names(self_loop_nodes)}. Remove it."
        )
    return nodes, predecessors


def _read_roles(graph: nx.Graph) -> Roles:
    roles = {node: frozenset(attributes["roles"]) for node, attributes in graph._node.items() if "roles" in attributes}
    if not graph.is_directed():  # a Markov network stores its latent variables in a separate attribute
        roles |= {node: frozenset({"latents"}) for node in getattr(graph, "latents", ()) if node in graph}
    return roles


def _find_network_class(graph: nx.Graph) -> tuple[DataType | None, type]:
    """Return the data type and base network class of a Bayesian network, or ``(None, DAG)`` for any other graph."""
    if isinstance(graph, FunctionalBayesianNetwork):  # subclasses the discrete network, but allows any data type
        return None, DAG
    if package_class := find_package_network_class(type(graph)):
        return package_class.network_data_type, package_class
    for data_type, network_class in PGMPY_NETWORK_CLASSES.items():
        if isinstance(graph, network_class):
            return data_type, network_class
    return None, DAG


def find_package_network_class(graph_class: type) -> Any:
    """Return the network class of this package from which ``graph_class`` derives, or None."""
    package_classes = (cls for cls in graph_class.__mro__ if cls.__module__.startswith("pgmpy_lci."))
    return next((cls for cls in package_classes if "network_data_type" in vars(cls)), None)


def _get_column_types(graph: Any, data_type: DataType | None, learner: Any) -> ColumnTypes | None:
    """Return the column types that ``graph`` or ``learner`` specifies, or None if there are none.

    They come from a network's class or CPDs, from a fitted search of this package, or from the data type that a pgmpy
    learner's score or independence test supports.
    """
    if data_type in ("mixed", "generalized"):
        is_fitted = set(graph) == {cpd.variable for cpd in graph.cpds}
        return ColumnTypes(data_type, frozenset(graph.states), is_inferred=True) if is_fitted else None
    if hasattr(learner, "column_types_"):
        return learner.column_types_
    if data_type is None and (method := getattr(learner, "scoring_method", None) or getattr(learner, "ci_test", None)):
        data_type = get_supported_data_type(method)
    return None if data_type is None else ColumnTypes(data_type, frozenset(graph if data_type == "discrete" else ()))


def get_supported_data_type(method: Any) -> DataType | None:
    """Return the data type that the pgmpy score or independence test ``method`` supports, or None if not unique."""
    if isinstance(method, str):
        from pgmpy import ci_tests, structure_score

        classes = [*vars(structure_score).values(), *vars(ci_tests).values()]
        class_by_name = {cls.get_class_tag("name"): cls for cls in classes if hasattr(cls, "get_class_tag")}
        method = class_by_name.get(method.lower())
    tags = method.get_class_tags() if hasattr(method, "get_class_tags") else {}
    supported_types = tags.get("data_types") or (tags.get("supported_datatype"),)
    return _DATA_TYPE_BY_TAGS.get(tuple(supported_types))


def is_unfitted_learner(source: Any) -> bool:
    """Return True for a structure learner before ``fit``. pgmpy's ``ExpertInLoop`` has no ``return_type``."""
    if isinstance(source, type) or hasattr(source, "causal_graph_"):
        return False
    is_from_pgmpy = any(cls.__module__.startswith("pgmpy.causal_discovery") for cls in type(source).__mro__)
    is_estimator = hasattr(source, "fit") and hasattr(source, "get_params")
    return is_estimator and (is_from_pgmpy or hasattr(source, "return_type"))


def mark_as_learned(graph: DAG) -> None:
    """Record in ``graph`` that a search selected it, so that the tests of fit require ``held_out=True``."""
    graph.graph[_IS_LEARNED_KEY] = True


def _get_learned_graph(learner: Any) -> nx.Graph:
    class_name = type(learner).__name__
    if isinstance(getattr(learner, "causal_graph_", None), nx.Graph):
        return learner.causal_graph_
    if hasattr(learner, "estimate"):
        raise TypeError(f"This {class_name} stores no graph. Pass the result of its estimate().")
    if is_unfitted_learner(learner):
        raise NotFittedError(f"This {class_name} is not fitted yet. Call its fit(data) first.")
    if isinstance(learner, tuple) and learner and isinstance(learner[0], nx.Graph):
        raise TypeError("A skeleton with separating sets is not a model. Pass return_type='pdag' to estimate().")
    raise TypeError(
        "Expected a DAG, PDAG, undirected graph, fitted learner, Chain, Lattice or EssentialGraph, or a path, model "
        f"string, adjacency DataFrame or causal-learn graph, not a {class_name}."
    )


def get_temporal_tiers(knowledge: Any) -> dict[Node, int]:
    """Return the tier index of each variable in the temporal order of the ``ExpertKnowledge`` ``knowledge``."""
    temporal_order = knowledge.temporal_order
    if isinstance(temporal_order, Collection) and all(isinstance(tier, Collection) for tier in temporal_order):
        return {node: tier_index for tier_index, tier in enumerate(temporal_order) for node in tier}
    return dict(knowledge.temporal_ordering)  # pgmpy has exhausted any iterator to build this mapping


def clone_learner(learner: Any) -> Any:
    """Return an unfitted copy of ``learner``, even if its temporal order is a generator, which can't be copied."""
    learner, knowledge = copy(learner), getattr(learner, "expert_knowledge", None)
    if hasattr(knowledge, "temporal_ordering"):
        tier_by_node = get_temporal_tiers(knowledge)
        tier_count = max(tier_by_node.values(), default=0) + 1
        layers: list[list[Node]] = [[] for _ in range(tier_count)]
        for node, tier_index in tier_by_node.items():
            layers[tier_index].append(node)
        learner.expert_knowledge = copy(knowledge)
        learner.expert_knowledge.temporal_order = layers
    return clone(learner)


def build_dag(
    nodes: Sequence[Node],
    parents: Iterable[Iterable[int]],
    roles: Roles | None = None,
    network_class: type = DAG,
    cpds: Iterable[Any] = (),
    transforms: Mapping[Node, float] | None = None,
) -> DAG:
    """Build a DAG, or a network of ``network_class``, from parents that are known to be acyclic."""
    graph = network_class()
    arcs = ((nodes[u], node) for node, parent_indices in zip(nodes, parents, strict=True) for u in parent_indices)
    _populate_graph(graph, nodes, arcs, roles)
    if network_class is not DAG:
        graph.cpds.extend(cpds)  # add_cpds is quadratic in the number of nodes
    if transforms:
        graph.transforms = dict(transforms)
    return graph


def build_pdag(
    nodes: Sequence[Node],
    directed_edges: Sequence[tuple[Node, Node]],
    undirected_edges: Sequence[tuple[Node, Node]],
    roles: Roles | None = None,
) -> PDAG:
    """Build a PDAG that preserves the order of ``nodes``, which the ``PDAG`` constructor does not."""
    graph = PDAG()
    reversed_edges = [(v, u) for u, v in undirected_edges]
    _populate_graph(graph, nodes, [*directed_edges, *undirected_edges, *reversed_edges], roles)
    graph.directed_edges, graph.undirected_edges = set(directed_edges), set(undirected_edges)
    return graph


def _populate_graph(
    graph: nx.DiGraph, nodes: Sequence[Node], arcs: Iterable[tuple[Node, Node]], roles: Roles | None
) -> None:
    """Add ``nodes``, ``arcs`` and ``roles`` to the empty ``graph``, without checking for cycles."""
    # pgmpy's add_edge searches for a cycle at every call, and networkx's takes twice as long as this.
    nx.DiGraph.add_nodes_from(graph, nodes)
    successors_by_node, predecessors_by_node = graph._succ, graph._pred
    for u, v in arcs:
        successors_by_node[u][v] = predecessors_by_node[v][u] = {}
    for node, node_roles in (roles or {}).items():
        graph.nodes[node]["roles"] = set(node_roles)


def build_independencies(triples: Iterable[tuple[Sequence[Node], Sequence[Node], Sequence[Node]]]) -> Independencies:
    """Convert ``triples`` (A, B, C), meaning "A is independent of B given C", to pgmpy's ``Independencies``."""
    assertions = [IndependenceAssertion(*map(list, triple)) for triple in triples]
    return Independencies(*assertions)


def read_regressions(dag: Dag, cpds: Sequence[Any]) -> list[Regression]:
    """Return the regression of each node of ``dag``, with slopes in the order of ``dag.parents``."""
    regressions = []
    for cpd, axes in _align_cpds(dag, cpds, LinearGaussianCPD):
        beta = np.asarray(cpd.beta, dtype=float)
        slopes = beta[axes[1:]]
        regressions.append(Regression(float(beta[0]), slopes, float(cpd.std)))
    return regressions


def read_cpts(dag: Dag, cpds: Sequence[Any]) -> tuple[list[FloatArray], list[list[Any]]]:
    """Return the CPT and the states of each node of ``dag``.

    A CPD may list a parent's states in any order. Each CPT axis follows the order of the returned states.
    """
    tabular_cpds = [cpd for cpd, _ in _align_cpds(dag, cpds, TabularCPD)]
    states, cpts = collect_states(tabular_cpds), []
    for cpd, parents in zip(map(TableCPD, tabular_cpds), dag.parents, strict=True):
        check_parent_states(cpd, states)
        cpts.append(cpd.to_array(dag.get_names(parents), states))
    return cpts, list(states.values())


def _align_cpds(dag: Dag, cpds: Sequence[Any], cpd_class: Any) -> list[tuple[Any, list[int]]]:
    """Return, for each node of ``dag``, its CPD and the indices in ``cpd.variables`` of the node and its parents."""
    cpd_by_node = {cpd.variable: cpd for cpd in cpds if isinstance(cpd, cpd_class)}
    hint = "To use only the structure, remove the network's CPDs first."
    if missing_nodes := [node for node in dag.nodes if node not in cpd_by_node]:
        raise LCIError(
            f"The CPDs can't be converted: there is no {cpd_class.__name__} for {format_names(missing_nodes)}. {hint}"
        )
    aligned_cpds = []
    for v, node in enumerate(dag.nodes):
        family = dag.get_names((v, *dag.parents[v]))
        axis_by_node = {name: i for i, name in enumerate(cpd_by_node[node].variables)}
        if axis_by_node.keys() != set(family):
            raise LCIError(
                f"The CPD of {node!r} does not match its parents in the graph: the CPD has the variables "
                f"{list(axis_by_node)!r}, but the family is {list(family)!r}. {hint}"
            )
        aligned_cpds.append((cpd_by_node[node], [axis_by_node[name] for name in family]))
    return aligned_cpds


def build_gaussian_cpds(dag: Dag, regressions: Sequence[Regression]) -> list[LinearGaussianCPD]:
    cpds = []
    for v, (intercept, slopes, std) in enumerate(regressions):
        beta = np.concatenate(([intercept], slopes))
        cpds.append(LinearGaussianCPD(dag.nodes[v], beta, std, dag.get_names(dag.parents[v])))
    return cpds


def build_tabular_cpds(dag: Dag, cpts: Sequence[FloatArray], states: Sequence[Sequence[Any]]) -> list[TabularCPD]:
    states_by_node = dict(zip(dag.nodes, states, strict=True))
    return [
        TableCPD.from_array(cpt, dag.get_names(dag.get_family(v)), states_by_node).unwrap()
        for v, cpt in enumerate(cpts)
    ]


def read_mixed_parameters(partitioned_dag: PartitionedDag, cpds: Sequence[Any]) -> MixedParameters:
    """Return the parameters in ``cpds`` as arrays, in the node order of each part of ``partitioned_dag``."""
    discrete_dag, continuous_dag = partitioned_dag.discrete_dag, partitioned_dag.continuous_dag
    cpts, states = read_cpts(discrete_dag, cpds)
    state_offsets = np.cumsum([0, *map(len, states)])
    regressions, effects = [], np.zeros((state_offsets[-1], len(partitioned_dag.discrete_parents)))
    cpd_by_node = {cpd.variable: cpd for cpd in cpds}
    for v, node in enumerate(continuous_dag.nodes):
        cpd = cpd_by_node[node]
        parents = continuous_dag.get_names(continuous_dag.parents[v])
        slopes = np.array([cpd.slopes[u] for u in parents], dtype=float)
        regressions.append(Regression(float(cpd.intercept), slopes, float(cpd.std)))
        for j in partitioned_dag.discrete_parents[v]:
            effect_by_state = cpd.effects[discrete_dag.nodes[j]]
            effects[state_offsets[j] : state_offsets[j + 1], v] = [effect_by_state[state] for state in states[j]]
    return MixedParameters(cpts, states, regressions, effects)


def build_mixed_cpds(partitioned_dag: PartitionedDag, parameters: MixedParameters) -> list[Any]:
    """Return the CPDs with these ``parameters``, in the node order of the full DAG."""
    discrete_dag, continuous_dag = partitioned_dag.discrete_dag, partitioned_dag.continuous_dag
    cpts, states, regressions, effects = parameters
    effect_blocks, cpds = np.split(effects, np.cumsum(list(map(len, states)), dtype=int)), []
    for v, (intercept, slopes, std) in enumerate(regressions):
        parents = continuous_dag.get_names(continuous_dag.parents[v])
        node_slopes = dict(zip(parents, slopes.tolist(), strict=True))
        node_effects = {
            discrete_dag.nodes[j]: dict(zip(states[j], effect_blocks[j][:, v].tolist(), strict=True))
            for j in partitioned_dag.discrete_parents[v]
        }
        cpds.append(ConditionalGaussianCPD(continuous_dag.nodes[v], intercept, std, node_slopes, node_effects))
    return partitioned_dag.merge_sequences(build_tabular_cpds(discrete_dag, cpts, states), cpds)
