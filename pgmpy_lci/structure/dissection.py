"""Nested dissection: a node order that puts small, balanced separators first."""

from typing import Any

import numpy as np
from scipy.sparse import csgraph

_SEARCH_COUNT = 3  # breadth-first searches per separator


def compute_dissection_order(graph: Any, rng: np.random.Generator) -> list[int]:
    """Return a nested dissection order of the nodes of ``graph``, a symmetric sparse adjacency matrix.

    Each separator is taken from one level of a breadth-first search.
    """
    order: list[int] = []
    stack = [np.arange(graph.shape[0])]
    while stack:
        nodes = stack.pop()
        if len(nodes) < 3:
            order += nodes.tolist()
            continue
        subgraph = graph[nodes][:, nodes]
        component_count, component_labels = csgraph.connected_components(subgraph)
        if component_count > 1:
            nodes_by_component = nodes[np.argsort(component_labels, kind="stable")]
            component_ends = np.cumsum(np.bincount(component_labels))
            stack += np.split(nodes_by_component, component_ends[:-1])
            continue
        best_score, separator_mask = 0.0, np.ones(len(nodes), dtype=bool)
        start = rng.integers(len(nodes))
        for _ in range(_SEARCH_COUNT):  # each search starts in the last level of the previous one, at the periphery
            levels = csgraph.dijkstra(subgraph, indices=start, unweighted=True).astype(int)
            sources, targets = subgraph.nonzero()
            has_deeper_neighbor = np.bincount(sources[levels[targets] > levels[sources]], minlength=len(nodes)) > 0
            separator_sizes = np.bincount(levels, has_deeper_neighbor)
            deeper_counts = len(nodes) - np.cumsum(np.bincount(levels))
            # The score of a level is the number of separated pairs per separator node.
            scores = deeper_counts * (len(nodes) - deeper_counts - separator_sizes) / np.maximum(separator_sizes, 1)
            if scores.max() > best_score:
                best_score, separator_mask = scores.max(), has_deeper_neighbor & (levels == scores.argmax())
            start = rng.choice(np.flatnonzero(levels == levels.max()))
        order += nodes[separator_mask].tolist()
        stack.append(nodes[~separator_mask])
    return order
