"""Orient an undirected graph without an immorality, or find a chordless cycle that makes this impossible."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from heapq import heappop, heappush


def iter_maximum_cardinality_search(neighbors: Sequence[Collection[int]]) -> Iterator[tuple[int, list[int]]]:
    """Yield each node in maximum cardinality search order, with its previously visited neighbors in visit order.

    The next node is the one with the most visited neighbors, and ties go to the lowest index. Taken as parents, the
    visited neighbors form no immorality if and only if the graph is chordal (Tarjan and Yannakakis 1984). AMPT's
    Orientation Algorithm lacks that guarantee.
    """
    visited_neighbors: list[list[int]] = [[] for _ in neighbors]
    is_visited = [False] * len(neighbors)
    buckets = [list(range(len(neighbors)))]  # buckets[k] is a heap of the nodes with k visited neighbors
    while buckets:
        if not buckets[-1]:
            buckets.pop()
            continue
        v = heappop(buckets[-1])
        if is_visited[v]:
            continue
        is_visited[v] = True
        yield v, visited_neighbors[v]
        for w in neighbors[v]:
            if not is_visited[w]:
                visited_neighbors[w].append(v)
                if len(visited_neighbors[w]) == len(buckets):
                    buckets.append([])
                heappush(buckets[len(visited_neighbors[w])], w)


def find_perfect_orientation(neighbors: Sequence[Collection[int]]) -> tuple[list[list[int]], list[int]]:
    """Return ``(parents, cycle)`` for the undirected graph with the adjacency lists ``neighbors``.

    If the graph is chordal, ``parents`` lists each node's parents in a perfect orientation and ``cycle`` is empty.
    Otherwise ``cycle`` is a chordless cycle and ``parents`` is incomplete.
    """
    parents: list[list[int]] = [[] for _ in neighbors]
    families: dict[int, set[int]] = {}
    for v, visited_neighbors in iter_maximum_cardinality_search(neighbors):
        if len(visited_neighbors) > 1 and not families[visited_neighbors[-1]].issuperset(visited_neighbors):
            return parents, _find_chordless_cycle(v, set(families), [set(adjacency) for adjacency in neighbors])
        parents[v] = visited_neighbors
        families[v] = {v, *visited_neighbors}
    return parents, []


def _find_chordless_cycle(v: int, chordal_nodes: set[int], neighbors: Sequence[set[int]]) -> list[int]:
    """Return a chordless cycle through ``v``, given that ``chordal_nodes`` induce none until ``v`` is added.

    Some connected component of the non-neighbors of ``v`` is adjacent to two nonadjacent neighbors of ``v``.
    """
    neighborhood = neighbors[v] & chordal_nodes
    unvisited_nodes = chordal_nodes - neighborhood
    for start in sorted(unvisited_nodes):
        if start not in unvisited_nodes:
            continue
        component = _find_shortest_paths(start, unvisited_nodes, neighbors)
        unvisited_nodes -= component.keys()
        boundary = {w for u in component for w in neighbors[u] & neighborhood}
        for endpoint in sorted(boundary):
            if nonadjacent_nodes := boundary - neighbors[endpoint] - {endpoint}:
                cycle = [v, min(nonadjacent_nodes)]
                predecessors = _find_shortest_paths(endpoint, {*component, cycle[1]}, neighbors)
                while cycle[-1] != endpoint:
                    cycle.append(predecessors[cycle[-1]])
                return cycle
    raise AssertionError("maximum cardinality search failed on a chordal graph")


def _find_shortest_paths(start: int, allowed_nodes: set[int], neighbors: Sequence[set[int]]) -> dict[int, int]:
    """Map each node reachable from ``start`` within ``allowed_nodes`` to its predecessor on a shortest path."""
    predecessors, queue = {start: start}, deque([start])
    while queue:
        u = queue.popleft()
        for w in sorted(neighbors[u] & allowed_nodes):
            if w not in predecessors:
                predecessors[w] = u
                queue.append(w)
    return predecessors
