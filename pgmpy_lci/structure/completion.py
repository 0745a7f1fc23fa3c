"""Transitive completion: a transitive DAG with few edges whose model contains the model of a given graph."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from pgmpy_lci._types import IntArray
from pgmpy_lci.errors import LCIError
from pgmpy_lci.jit.bitsets import count_total_bits, pack_mask, pack_rows, unpack_rows
from pgmpy_lci.jit.population_annealing import Stage, anneal_population, build_cooling_schedule, clone_state
from pgmpy_lci.jit.threads import MAX_BRIEF_COST, KernelPool
from pgmpy_lci.structure.chordal import iter_maximum_cardinality_search
from pgmpy_lci.structure.completion_kernels import (
    IMap,
    SourceGraph,
    anneal_imap,
    create_empty_imap,
    create_workspace,
    initialize_imap,
)
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.dissection import compute_dissection_order
from pgmpy_lci.structure.knowledge import Knowledge

MAX_NODES = 10_000

_DISSECTION_START_COUNT = 2
# The parts of a larger graph improve independently, so resampling entire replicas gains little.
_MAX_SMALL_GRAPH_NODES = 128
_SMALL_GRAPH_REPLICA_COUNT, _LARGE_GRAPH_REPLICA_COUNT = 8, 2
_COOLING_STAGE_COUNT = 28
# Temperatures are in units of edges. The initial one is the square root of the node count. It randomizes a dense graph,
# which then converges to the widest basin of attraction rather than the one with the lowest cost. A small graph is
# therefore annealed a second time, from a temperature low enough to preserve the structure of the initial states.
_FINAL_TEMPERATURE, _SECOND_RUN_TEMPERATURE_RATIO, _SECOND_RUN_FINAL_TEMPERATURE = 0.25, 0.45, 0.7
# The fraction of the equilibrium selection strength that is applied, so that the few replicas stay in different basins.
_SELECTION_FRACTION = 0.25
# In units of reversed edges: these stages only break ties between results with the same edge count.
_TIE_BREAK_TEMPERATURES = (0.45, 0.2)
# The reversal budget of a search is the minimum of three limits, which bind on small, medium and large graphs.
_REVERSALS_PER_PAIR = 180
_REVERSALS_PER_NODE = 10_000
_MAX_NODE_VISITS = 4e9  # a reversal may visit all nodes
# Above this mean in-degree a reversal costs more, so the last two limits are scaled down.
_MAX_SPARSE_MEAN_INDEGREE = 3
_REVERSAL_COST_PER_NODE = 200  # arithmetic operations


def find_transitive_completion(
    graph: Dag | Sequence[Sequence[int]],
    knowledge: Knowledge,
    retained_parents: Sequence[Collection[int]] | None = None,
) -> Dag:
    """Return a transitive completion of ``graph``, which is a DAG or the adjacency lists of an undirected graph.

    ``retained_parents`` lists, for each node, the parents that the completion must keep.
    """
    node_count = len(knowledge.nodes)
    if node_count > MAX_NODES:
        raise LCIError(
            f"transitive_completion is limited to {MAX_NODES:,} variables, and this graph has {node_count:,}. "
            "Complete its connected components one by one, or use networkx.transitive_closure_dag."
        )
    fixed_parents = list(map(set, knowledge.build_required_dag().parents))
    for node_parents, extra_parents in zip(fixed_parents, retained_parents or (), strict=False):
        node_parents.update(extra_parents)
    if isinstance(graph, Dag):
        factors = [(v, *adjacent_nodes) for v, adjacent_nodes in enumerate(graph.parents)]
        initial_order = list(graph.order)
        ancestors, children = _compute_ancestor_sets(graph), pack_rows(graph.children, node_count)
    else:
        factors = [(v, u) for v, adjacent_nodes in enumerate(graph) for u in adjacent_nodes if u < v]
        initial_order = [v for v, _ in iter_maximum_cardinality_search(graph)]
        ancestors = np.tile(pack_mask(np.ones(node_count, dtype=bool)), (node_count, 1))
        children = np.zeros_like(ancestors)
    scope_nodes = np.fromiter(chain.from_iterable(factors), dtype=np.int64)
    scope_offsets = np.cumsum([0, *map(len, factors)])
    csr_arrays = np.ones(len(scope_nodes)), scope_nodes.copy(), scope_offsets.copy()
    incidence = sparse.csr_array(csr_arrays, shape=(len(factors), node_count))
    incidence_by_node = incidence.tocsc()

    rng, moral_graph = np.random.default_rng(0), _build_moral_graph(incidence)
    orders = [initial_order, *(compute_dissection_order(moral_graph, rng) for _ in range(_DISSECTION_START_COUNT))]
    with KernelPool(-1) as pool:
        source = SourceGraph(
            factor_offsets=incidence_by_node.indptr.astype(np.int64),
            factors=incidence_by_node.indices.astype(np.int64),
            scope_offsets=scope_offsets,
            scope_nodes=scope_nodes,
            ancestors=ancestors,
            fixed_parents=pack_rows(list(map(list, fixed_parents)), node_count),
            forbidden_parents=pack_mask(knowledge.build_forbidden_mask()) if knowledge else np.zeros_like(ancestors),
            children=children,
            edge_cost=len(scope_nodes) + 1,
            stop_flag=pool.stop_flag,
        )
        constrained_orders = [_reorder_for_constraints(order, fixed_parents, knowledge) for order in orders]
        ancestor_sets = _search_imaps(source, constrained_orders, pool, rng)
    completion = Dag.from_parents(knowledge.nodes, unpack_rows(ancestor_sets))
    if violation := knowledge.find_violation(completion.parents):
        raise LCIError(
            f"No transitive completion was found that {knowledge.requirement_text}: the closest {violation}. "
            f"{knowledge.hint}"
        )
    return completion


def _compute_ancestor_sets(dag: Dag) -> IntArray:
    """Return the ancestors of each node, including the node itself, as bitsets of shape (nodes, words)."""
    node_count = len(dag.nodes)
    ancestors = pack_rows([(v,) for v in range(node_count)], node_count)
    for v in dag.order:
        ancestors[v] |= np.bitwise_or.reduce(ancestors[list(dag.parents[v])])
    return ancestors


def _build_moral_graph(incidence: Any) -> Any:
    """Return the sparse adjacency matrix of the moral graph, from the (factors, nodes) ``incidence`` matrix."""
    moral_graph = (incidence.T @ incidence).tocsr()
    moral_graph.indices = moral_graph.indices.astype(np.int32)  # scipy.sparse.csgraph requires int32
    moral_graph.indptr = moral_graph.indptr.astype(np.int32)
    return moral_graph


def _reorder_for_constraints(order: list[int], fixed_parents: list[set[int]], knowledge: Knowledge) -> IntArray:
    """Return ``order`` rearranged so that each node follows its ``fixed_parents``.

    Where those permit, discrete nodes come first and the temporal order of ``knowledge`` is respected.
    """
    precedence_graph = nx.DiGraph()
    precedence_graph.add_nodes_from(order)
    precedence_graph.add_edges_from((u, v) for v, parents in enumerate(fixed_parents) for u in sorted(parents))
    sort_keys = {
        v: (v not in knowledge.discrete_nodes, knowledge.tier_by_node.get(v, -1), i) for i, v in enumerate(order)
    }
    try:
        return np.array(list(nx.lexicographical_topological_sort(precedence_graph, sort_keys.get)), dtype=np.int64)
    except nx.NetworkXUnfeasible:
        explicit_edges = knowledge.required_edges.difference(knowledge.exposure_by_edge)
        u, v = next(edge for edge in nx.find_cycle(precedence_graph) if edge in explicit_edges)
        raise LCIError(
            f"The required edge {knowledge.format_edge(u, v)} of the expert knowledge "
            "forms a cycle with the directed edges of the essential graph. Remove it, or set keep_arrows=False."
        ) from None


def _search_imaps(source: SourceGraph, orders: list[IntArray], pool: KernelPool, rng: np.random.Generator) -> IntArray:
    """Anneal from the minimal I-maps of ``orders``, and return the ancestor bitsets of the best I-map visited."""
    node_count = len(source.ancestors)
    is_small = node_count <= _MAX_SMALL_GRAPH_NODES
    replica_count = _SMALL_GRAPH_REPLICA_COUNT if is_small else _LARGE_GRAPH_REPLICA_COUNT
    workspaces = [create_workspace(node_count, rng) for _ in range(replica_count)]
    trial_states, replica_bests = ([create_empty_imap(node_count) for _ in workspaces] for _ in range(2))
    initial_states = [create_empty_imap(node_count) for _ in orders]
    for initial_state, order in zip(initial_states, orders, strict=True):
        pool.call_kernel(initialize_imap, source, initial_state, workspaces[0], order, is_brief=is_small)
    initial_states.sort(key=_get_cost)
    best_state = clone_state(initial_states[0])

    temperature_ranges = [(node_count**0.5, _FINAL_TEMPERATURE)]
    if is_small:
        temperature_ranges.append((_SECOND_RUN_TEMPERATURE_RATIO * node_count**0.5, _SECOND_RUN_FINAL_TEMPERATURE))
    schedules = [
        (source.edge_cost * np.geomspace(*endpoints, _COOLING_STAGE_COUNT)).tolist() for endpoints in temperature_ranges
    ]
    step_count = int(_compute_reversal_budget(best_state) / replica_count / _COOLING_STAGE_COUNT / len(schedules)) + 1
    is_brief = _REVERSAL_COST_PER_NODE * node_count * step_count * replica_count < MAX_BRIEF_COST

    def advance_population(population: list[IMap], temperature: float) -> None:
        nonlocal best_state
        for replica_best in replica_bests:
            replica_best.cost[0] = best_state.cost[0]
        replicas = zip(workspaces, population, trial_states, replica_bests, strict=True)
        pool.run_batches(anneal_imap, [[(source, *replica, step_count, temperature)] for replica in replicas], is_brief)
        if _get_cost(stage_best := min(replica_bests, key=_get_cost)) < _get_cost(best_state):
            best_state = clone_state(stage_best)

    def run_annealing(start_states: list[IMap], temperatures: Sequence[float]) -> None:
        population = [clone_state(start_states[i % len(start_states)]) for i in range(replica_count)]
        stages = [
            Stage(temperature, _SELECTION_FRACTION * selection_strength)
            for temperature, selection_strength in build_cooling_schedule(temperatures)
        ]
        anneal_population(
            population,
            replica_count,
            stages,
            advance_population,
            lambda state: -_get_cost(state),
            rng,
            "Transitive completion",
        )

    for temperatures in schedules:
        run_annealing(initial_states, temperatures)
    run_annealing([best_state], [source.edge_cost * _FINAL_TEMPERATURE, *_TIE_BREAK_TEMPERATURES])
    return best_state.ancestors


def _get_cost(state: IMap) -> int:
    return int(state.cost[0])


def _compute_reversal_budget(initial_state: IMap) -> float:
    """Return the total number of reversals for a search. It depends only on the graph, never on elapsed time."""
    node_count = len(initial_state.parents)
    density_ratio = max(1, count_total_bits(initial_state.parents) / node_count / _MAX_SPARSE_MEAN_INDEGREE)
    max_reversals = min(_REVERSALS_PER_NODE * node_count, _MAX_NODE_VISITS / node_count) / density_ratio
    return min(_REVERSALS_PER_PAIR * node_count**2, max_reversals)
