"""Simulated annealing over the minimal I-maps of a graph, to minimize the size of the transitive closure.

If v covers u in the closure, they are adjacent in some topological order. Swapping them in that order changes the
parents of only those two nodes: each gets its Markov boundary among the variables that precede it.
"""

from math import log

import numpy as np

from pgmpy_lci._types import IntArray
from pgmpy_lci.jit.bitsets import (
    add_node,
    clear_set,
    contains_node,
    copy_array,
    count_intersection,
    count_nodes,
    extract_nodes,
    make_empty_set,
    toggle_node,
    union_update,
)
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal, jit_kernel
from pgmpy_lci.jit.random_streams import create_stream, sample_index, sample_uniform
from pgmpy_lci.jit.structs import Struct

_FORBIDDEN_EDGE_COST = 10**6  # in units of edges
_MOVE_LENGTH_SCALE = 1.5  # scale of the exponential distribution of the number of extra reversals in a move
_EARLY_STOP_GAIN = 0.25  # a move ends once its cost reduction exceeds this fraction of the temperature


class SourceGraph(Struct):
    """The graph to complete, as factors: the families of a DAG, or the edges of an undirected graph.

    A family applies only if its child is an ancestor of the queried variables. Bitset arrays have shape (nodes, words).
    """

    factor_offsets: IntArray  # (nodes + 1,): the start of each node's slice of ``factors``
    factors: IntArray  # the factors that contain each node
    scope_offsets: IntArray  # (factors + 1,): the start of each factor's slice of ``scope_nodes``
    scope_nodes: IntArray  # the nodes of each factor, with the child first
    ancestors: IntArray  # bitsets that include the node itself; all nodes for an undirected graph
    fixed_parents: IntArray  # bitsets: the parents that each node must keep
    forbidden_parents: IntArray  # bitsets: the parents that each node must not have
    children: IntArray  # bitsets: a child that becomes an ancestor is a reversed edge, and costs 1
    edge_cost: int  # exceeds the total cost of all reversed edges
    stop_flag: IntArray  # (1,)


class IMap(Struct):
    """A minimal I-map and its transitive closure, each as bitsets of shape (nodes, words)."""

    parents: IntArray
    ancestors: IntArray
    cost: IntArray  # (1,)


def create_empty_imap(node_count: int) -> IMap:
    """Return an I-map with no edges."""
    parents = np.tile(make_empty_set(node_count), (node_count, 1))
    return IMap(parents, parents.copy(), np.zeros(1, dtype=np.int64))


class Workspace(Struct):
    """The scratch arrays of one replica: bitsets of shape (words,), then arrays of shape (nodes,)."""

    children: IntArray  # (nodes, words): the transpose of the trial state's parents
    preceding_nodes: IntArray  # the nodes before the one whose Markov boundary is computed
    ancestral_set: IntArray  # the ancestors, in the source graph, of that node and ``preceding_nodes``
    set_buffer: IntArray
    changed_nodes: IntArray  # the nodes whose ancestors changed in one reversal
    queued_nodes: IntArray  # the nodes whose ancestors are recomputed in one reversal
    reversed_nodes: IntArray  # the endpoints of the reversals of one move, whose parents may have changed
    modified_nodes: IntArray  # the nodes at which the trial state differs from the current state
    stale_nodes: IntArray  # the nodes at which the current state may differ from the best state
    node_buffer: IntArray
    # Linked lists of nodes, one per depth (ancestor count). A link is a node index plus 1, and 0 ends a list.
    head_by_depth: IntArray
    next_by_node: IntArray
    candidates: IntArray
    stream: IntArray  # (1,)


def create_workspace(node_count: int, rng: np.random.Generator) -> Workspace:
    node_sets = {
        name: make_empty_set(node_count)
        for name in (
            *("preceding_nodes", "ancestral_set", "set_buffer", "changed_nodes"),
            *("queued_nodes", "reversed_nodes", "modified_nodes", "stale_nodes"),
        )
    }
    node_arrays = {
        name: np.zeros(node_count, np.int64) for name in ("node_buffer", "head_by_depth", "next_by_node", "candidates")
    }
    children = np.tile(make_empty_set(node_count), (node_count, 1))
    return Workspace(children=children, **node_sets, **node_arrays, stream=create_stream(rng))


@jit_internal
def _find_markov_boundary(
    source: SourceGraph,
    v: int,
    preceding_nodes: IntArray,
    ancestral_set: IntArray,
    out: IntArray,
    visited: IntArray,
    stack: IntArray,
) -> None:
    """Set ``out`` to the Markov boundary of ``v`` within ``preceding_nodes``, plus the fixed parents of ``v``.

    The boundary consists of the nodes of ``preceding_nodes`` that are reachable from ``v`` through nodes outside that
    set, in the moral graph on ``ancestral_set``. The bitset ``visited`` and the array ``stack`` are scratch space.
    """
    copy_array(out, source.fixed_parents[v])
    clear_set(visited)
    add_node(visited, v)
    stack[0], stack_size = v, 1
    while stack_size:
        stack_size -= 1
        u = stack[stack_size]
        for factor in source.factors[source.factor_offsets[u] : source.factor_offsets[u + 1]]:
            start, end = source.scope_offsets[factor], source.scope_offsets[factor + 1]
            if not contains_node(ancestral_set, source.scope_nodes[start]):
                continue
            for w in source.scope_nodes[start:end]:
                if contains_node(preceding_nodes, w):
                    add_node(out, w)
                elif not contains_node(visited, w):
                    add_node(visited, w)
                    stack[stack_size] = w
                    stack_size += 1


@jit_force_inline
def _compute_node_cost(source: SourceGraph, v: int, ancestors: IntArray) -> int:
    edge_count = count_nodes(ancestors)
    forbidden_edge_count = count_intersection(ancestors, source.forbidden_parents[v])
    penalized_edge_count = edge_count + _FORBIDDEN_EDGE_COST * forbidden_edge_count
    return source.edge_cost * penalized_edge_count + count_intersection(ancestors, source.children[v])


@jit_internal
def _update_ancestors(
    source: SourceGraph, state: IMap, v: int, new_ancestors: IntArray, node_buffer: IntArray, changed_nodes: IntArray
) -> int:
    """Recompute the ancestors of ``v`` from those of its parents, and return the change in cost.

    If they changed, ``v`` is added to ``changed_nodes``. ``new_ancestors`` and ``node_buffer`` are scratch space.
    """
    copy_array(new_ancestors, state.parents[v])
    for u in node_buffer[: extract_nodes(state.parents[v], node_buffer)]:
        union_update(new_ancestors, state.ancestors[u])
    cost_change = _compute_node_cost(source, v, new_ancestors) - _compute_node_cost(source, v, state.ancestors[v])
    for i in range(len(new_ancestors)):
        if new_ancestors[i] != state.ancestors[v, i]:
            state.ancestors[v, i] = new_ancestors[i]
            add_node(changed_nodes, v)
    return cost_change


@jit_kernel
def initialize_imap(source: SourceGraph, state: IMap, workspace: Workspace, order: IntArray) -> None:
    """Set the empty ``state`` to the minimal I-map for ``order``, a permutation of shape (nodes,)."""
    preceding_nodes, ancestral_set = workspace.preceding_nodes, workspace.ancestral_set
    clear_set(preceding_nodes)
    clear_set(ancestral_set)
    for v in order:
        union_update(ancestral_set, source.ancestors[v])
        _find_markov_boundary(
            source, v, preceding_nodes, ancestral_set, state.parents[v], workspace.set_buffer, workspace.node_buffer
        )
        state.cost[0] += _update_ancestors(
            source, state, v, workspace.set_buffer, workspace.node_buffer, workspace.changed_nodes
        )
        add_node(preceding_nodes, v)


@jit_internal
def _toggle_child(workspace: Workspace, state: IMap, v: int) -> None:
    """Toggle ``v`` in ``workspace.children`` of each of its parents in ``state``."""
    node_buffer = workspace.node_buffer
    for u in node_buffer[: extract_nodes(state.parents[v], node_buffer)]:
        toggle_node(workspace.children[u], v)


@jit_internal
def _enqueue_children(workspace: Workspace, state: IMap, v: int) -> int:
    """Add the children of ``v`` that are not yet queued to the lists of their depths, and return the largest depth."""
    node_buffer, max_depth = workspace.node_buffer, 0
    for w in node_buffer[: extract_nodes(workspace.children[v], node_buffer)]:
        if not contains_node(workspace.queued_nodes, w):
            add_node(workspace.queued_nodes, w)
            depth = count_nodes(state.ancestors[w])
            workspace.next_by_node[w] = workspace.head_by_depth[depth]
            workspace.head_by_depth[depth] = w + 1
            max_depth = max(max_depth, depth)
    return max_depth


@jit_force_inline
def _reverse_cover(source: SourceGraph, state: IMap, workspace: Workspace, u: int, v: int) -> int:
    """Move ``v`` before the node ``u`` that it covers, and return the change in cost."""
    preceding_nodes = workspace.preceding_nodes
    ancestral_set = workspace.ancestral_set
    changed_nodes = workspace.changed_nodes
    set_buffer, node_buffer = workspace.set_buffer, workspace.node_buffer
    copy_array(preceding_nodes, state.ancestors[v])
    toggle_node(preceding_nodes, u)
    copy_array(ancestral_set, source.ancestors[v])
    for w in node_buffer[: extract_nodes(preceding_nodes, node_buffer)]:
        if not contains_node(ancestral_set, w):
            union_update(ancestral_set, source.ancestors[w])
    _toggle_child(workspace, state, u)
    _toggle_child(workspace, state, v)
    _find_markov_boundary(source, v, preceding_nodes, ancestral_set, state.parents[v], set_buffer, node_buffer)
    add_node(preceding_nodes, v)
    union_update(ancestral_set, source.ancestors[u])
    _find_markov_boundary(source, u, preceding_nodes, ancestral_set, state.parents[u], set_buffer, node_buffer)

    clear_set(changed_nodes)
    clear_set(workspace.queued_nodes)
    cost_change = 0
    for w in (v, u):
        _toggle_child(workspace, state, w)
        add_node(workspace.reversed_nodes, w)
        add_node(workspace.queued_nodes, w)
        add_node(changed_nodes, w)
        cost_change += _update_ancestors(source, state, w, set_buffer, node_buffer, changed_nodes)
    # Only the children of a changed node can change. Their former ancestor counts give a topological order.
    head_by_depth, next_by_node = workspace.head_by_depth, workspace.next_by_node
    depth, max_depth = 0, max(_enqueue_children(workspace, state, u), _enqueue_children(workspace, state, v))
    while depth <= max_depth:
        w = head_by_depth[depth] - 1
        head_by_depth[depth] = 0
        while w >= 0:
            cost_change += _update_ancestors(source, state, w, set_buffer, node_buffer, changed_nodes)
            if contains_node(changed_nodes, w):
                max_depth = max(max_depth, _enqueue_children(workspace, state, w))
            w = next_by_node[w] - 1
        depth += 1
    union_update(workspace.modified_nodes, changed_nodes)
    return cost_change


@jit_force_inline
def _sample_cover(source: SourceGraph, state: IMap, workspace: Workspace, x: int, moves_earlier: bool) -> int:
    """Return a random neighbor of ``x`` whose edge can be reversed, or −1 if there is none.

    The neighbor is a parent that ``x`` covers if ``moves_earlier``, and otherwise a child that covers ``x``.
    """
    candidates, node_buffer = workspace.candidates, workspace.node_buffer
    candidate_count = extract_nodes(state.parents[x] if moves_earlier else workspace.children[x], candidates)
    while candidate_count:
        i = sample_index(workspace.stream, candidate_count)
        neighbor = candidates[i]
        candidate_count -= 1
        candidates[i] = candidates[candidate_count]
        u, v = (neighbor, x) if moves_earlier else (x, neighbor)
        is_blocked = contains_node(source.fixed_parents[v], u)
        for w in node_buffer[: extract_nodes(state.parents[v], node_buffer)]:
            is_blocked |= contains_node(state.ancestors[w], u)
        if not is_blocked:
            return neighbor
    return -1


@jit_force_inline
def _copy_rows(target: IMap, source: IMap, dirty_nodes: IntArray, node_buffer: IntArray) -> None:
    """Copy the rows of the nodes in the bitset ``dirty_nodes`` from ``source`` to ``target``, then clear that set."""
    for v in node_buffer[: extract_nodes(dirty_nodes, node_buffer)]:
        copy_array(target.parents[v], source.parents[v])
        copy_array(target.ancestors[v], source.ancestors[v])
    clear_set(dirty_nodes)


@jit_kernel
def anneal_imap(
    source: SourceGraph,
    workspace: Workspace,
    state: IMap,
    trial_state: IMap,
    best_state: IMap,
    step_count: int,
    temperature: float,
) -> None:
    """Run Metropolis moves that shift a random node past several others, for about ``step_count`` reversals.

    ``best_state`` is replaced by each visited state of a lower cost. ``trial_state`` is scratch space.
    """
    node_buffer, stream = workspace.node_buffer, workspace.stream
    for v in range(len(node_buffer)):
        add_node(workspace.modified_nodes, v)
        add_node(workspace.stale_nodes, v)
        clear_set(workspace.children[v])
    for v in range(len(node_buffer)):
        _toggle_child(workspace, state, v)
    _copy_rows(trial_state, state, workspace.modified_nodes, node_buffer)
    while step_count > 0 and not source.stop_flag[0]:
        x = sample_index(stream, len(node_buffer))
        moves_earlier = sample_uniform(stream) < 0.5
        step_count -= 1
        cost_change = 0
        clear_set(workspace.reversed_nodes)
        for _ in range(1 - int(_MOVE_LENGTH_SCALE * log(sample_uniform(stream)))):
            neighbor = _sample_cover(source, trial_state, workspace, x, moves_earlier)
            if neighbor < 0:
                break
            u, v = (neighbor, x) if moves_earlier else (x, neighbor)
            cost_change += _reverse_cover(source, trial_state, workspace, u, v)
            step_count -= 1
            if cost_change < -_EARLY_STOP_GAIN * temperature:
                break
        if cost_change <= -temperature * log(sample_uniform(stream)):
            union_update(workspace.stale_nodes, workspace.modified_nodes)
            _copy_rows(state, trial_state, workspace.modified_nodes, node_buffer)
            state.cost[0] += cost_change
            if state.cost[0] < best_state.cost[0]:
                best_state.cost[0] = state.cost[0]
                _copy_rows(best_state, state, workspace.stale_nodes, node_buffer)
        else:
            for v in workspace.candidates[: extract_nodes(workspace.reversed_nodes, workspace.candidates)]:
                _toggle_child(workspace, trial_state, v)
                _toggle_child(workspace, state, v)
            _copy_rows(trial_state, state, workspace.modified_nodes, node_buffer)
