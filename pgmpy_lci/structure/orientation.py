"""The transitive DAGs in the equivalence class of an LCI model. They differ only in the order of twins."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush

from pgmpy_lci.errors import LCIError
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.knowledge import Knowledge
from pgmpy_lci.structure.obstruction import compute_out_degrees

_MAX_EXACT_TWINS = 14  # a larger block of twins that the knowledge reorders is ordered greedily


def find_twin_blocks(graph: EssentialGraph) -> list[list[int]]:
    """Return the blocks of nodes of the LCI model ``graph`` that a transitive DAG may order freely.

    Each block is in the order of the source graph. The closed out-neighborhoods of the endpoints of an undirected edge
    are nested, so endpoints of equal degree are twins.
    """
    degrees = compute_out_degrees(graph)
    blocks: dict[int, list[int]] = {}
    for v in graph.representative_dag.order:
        earlier_twins = (u for u in graph.line_parents[v] if u in blocks and degrees[u] == degrees[v])
        first_twin = next(earlier_twins, v)
        blocks.setdefault(first_twin, []).append(v)
    return list(blocks.values())


def orient_transitively(
    graph: EssentialGraph,
    knowledge: Knowledge | None = None,
    is_preferred_edge: Callable[[int, int], bool] | None = None,
) -> Dag:
    """Return a transitive DAG of the LCI model ``graph``.

    Each undirected edge is oriented from the higher degree to the lower, and twins keep the order of the source graph.
    If ``knowledge`` reorders twins, the result reverses the fewest edges u → v for which ``is_preferred_edge(u, v)``,
    by default all edges of the source graph. Raise ``LCIError`` if every transitive DAG violates ``knowledge``.
    """
    degrees = compute_out_degrees(graph)
    tie_breakers = list(graph.representative_dag.rank)
    if knowledge:
        for block in find_twin_blocks(graph):
            for i, v in enumerate(_order_twins(block, knowledge, is_preferred_edge or (lambda u, v: True))):
                tie_breakers[v] = i
    parents = [list(parent_indices) for parent_indices in graph.compelled_parents]
    for v, parent_indices in enumerate(graph.line_parents):
        for u in parent_indices:
            if degrees[u] > degrees[v] or (degrees[u] == degrees[v] and tie_breakers[u] < tie_breakers[v]):
                parents[v].append(u)
            else:
                parents[u].append(v)
    if knowledge and (violation := knowledge.find_violation(parents)):
        raise LCIError(
            f"No transitive DAG of this model {knowledge.requirement_text}: the closest {violation}. "
            f"transitive_completion() searches for a larger model that does. {knowledge.hint}"
        )
    return Dag.from_parents(graph.nodes, map(sorted, parents))


def _order_twins(block: list[int], knowledge: Knowledge, is_preferred_edge: Callable[[int, int], bool]) -> list[int]:
    """Return ``block`` in an order that satisfies ``knowledge``, or unchanged if there is no such order."""
    twin_count = len(block)
    prerequisites = []  # for each twin, the indices in block of the twins that must precede it
    for v in block:
        prerequisites.append([i for i, u in enumerate(block) if u != v and knowledge.find_edge_violation(v, u)])
    greedy_order = _sort_topologically(prerequisites)
    if len(greedy_order) < twin_count or greedy_order == sorted(greedy_order):
        return block
    if twin_count > _MAX_EXACT_TWINS:
        return [block[i] for i in greedy_order]

    prerequisite_masks = [sum(1 << i for i in indices) for indices in prerequisites]
    parent_masks = []
    for j, v in enumerate(block):
        parent_masks.append(sum(1 << i for i in range(j) if is_preferred_edge(block[i], v)))
    # Dynamic programming over subsets: the bitmask of a prefix maps to its fewest reversals and its best order.
    best_prefixes: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}
    for prefix_mask in range((1 << twin_count) - 1):
        if prefix_mask in best_prefixes:
            reversal_count, order = best_prefixes[prefix_mask]
            for j in range(twin_count):
                if not prefix_mask >> j & 1 and not prerequisite_masks[j] & ~prefix_mask:
                    candidate = (reversal_count + (parent_masks[j] & ~prefix_mask).bit_count(), (*order, j))
                    extended_mask = prefix_mask | 1 << j
                    best_prefixes[extended_mask] = min(candidate, best_prefixes.get(extended_mask, candidate))
    return [block[i] for i in best_prefixes[(1 << twin_count) - 1][1]]


def _sort_topologically(prerequisites: Sequence[Sequence[int]]) -> list[int]:
    """Return the lexicographically smallest topological order. It is incomplete if ``prerequisites`` has a cycle."""
    in_degrees = list(map(len, prerequisites))
    successors: list[list[int]] = [[] for _ in prerequisites]
    for j, indices in enumerate(prerequisites):
        for i in indices:
            successors[i].append(j)
    heap, order = [j for j, in_degree in enumerate(in_degrees) if not in_degree], []
    while heap:
        order.append(heappop(heap))
        for j in successors[order[-1]]:
            in_degrees[j] -= 1
            if not in_degrees[j]:
                heappush(heap, j)
    return order
