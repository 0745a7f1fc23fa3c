"""The moves of a local search among posets or chains, as changes to the parent sets. Each set is a bitmask."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from operator import or_
from typing import NamedTuple

type Move = dict[int, int]  # the new parents of each node whose parents change

_MAX_LAYER_DISTANCE = 2


def iter_poset_moves(parents: Sequence[int], nearest_nodes: Sequence[Sequence[int]]) -> Iterator[Move]:
    """Yield the moves that remove, reverse or swap a covering relation, or add a relation and those it implies."""
    up_sets: list[list[int]] = [[v] for v in range(len(parents))]
    implied_parents = [0] * len(parents)
    for v, mask in enumerate(parents):
        for u in list_bits(mask):
            up_sets[u].append(v)
            implied_parents[v] |= parents[u]
    for v, mask in enumerate(parents):
        for u in list_bits(mask & ~implied_parents[v]):
            yield {v: (remaining_parents := mask ^ 1 << u)}
            yield _swap_nodes(parents, u, v, up_sets[u])
            if remaining_parents != parents[u] or len(up_sets[u]) > len(up_sets[v]) + 1:
                reversal = {w: parents[w] | remaining_parents | 1 << v for w in up_sets[u]} | {v: remaining_parents}
                yield _drop_unchanged(parents, reversal)
        for u in nearest_nodes[v]:
            if not (mask >> u & 1 or parents[u] >> v & 1):
                yield _drop_unchanged(parents, {w: parents[w] | parents[u] | 1 << u for w in up_sets[v]})


def iter_chain_moves(parents: Sequence[int], nearest_nodes: Sequence[Sequence[int]]) -> Iterator[Move]:
    """Yield the moves that swap two nodes, or put one node in a nearby layer or in a new one."""
    prefixes = sorted(set(parents))
    layer_indices = [prefixes.index(mask) for mask in parents]
    layers = [end ^ start for start, end in zip(prefixes, [*prefixes[1:], (1 << len(parents)) - 1], strict=True)]
    list_members = cache(list_bits)
    for x, index in enumerate(layer_indices):
        for u in nearest_nodes[x]:
            if layer_indices[u] > index:
                yield _swap_nodes(parents, x, u, range(len(parents)))
        start = max(index - _MAX_LAYER_DISTANCE, 0)
        nearby_layers = [
            rest for layer in layers[start : index + _MAX_LAYER_DISTANCE + 1] if (rest := layer & ~(1 << x))
        ]
        for i in range(len(nearby_layers) + 1):
            earlier_layers, later_layers = nearby_layers[:i], nearby_layers[i:]
            variants = [[1 << x, *later_layers]] + [[layer | 1 << x, *later_layers[1:]] for layer in later_layers[:1]]
            for new_layers in ([*earlier_layers, *variant] for variant in variants):
                pairs = zip(new_layers, accumulate(new_layers, or_, initial=prefixes[start]), strict=False)
                if move := {v: prefix for layer, prefix in pairs for v in list_members(layer) if parents[v] != prefix}:
                    yield move


class Neighborhood(NamedTuple):
    # Takes the parents of each node, and the nodes with which each may be linked or swapped.
    iter_moves: Callable[[Sequence[int], Sequence[Sequence[int]]], Iterator[Move]]
    can_combine_moves: bool  # if neither changes a node that the other changes or makes a parent


POSET_NEIGHBORHOOD = Neighborhood(iter_poset_moves, can_combine_moves=True)
CHAIN_NEIGHBORHOOD = Neighborhood(iter_chain_moves, can_combine_moves=False)


def list_bits(mask: int) -> list[int]:
    """Return the indices of the set bits of ``mask``, in increasing order."""
    indices = []
    while mask:
        lowest_bit = mask & -mask
        indices.append(lowest_bit.bit_length() - 1)
        mask ^= lowest_bit
    return indices


def _swap_nodes(parents: Sequence[int], u: int, v: int, affected_nodes: Sequence[int]) -> Move:
    """Return the move that exchanges ``u`` and ``v``. ``affected_nodes`` has both, and all their descendants."""
    pair, move = 1 << u | 1 << v, {}
    for w in affected_nodes:
        mask = parents[v if w == u else u if w == v else w]
        move[w] = mask ^ pair if (mask & pair).bit_count() == 1 else mask
    return _drop_unchanged(parents, move)


def _drop_unchanged(parents: Sequence[int], move: Move) -> Move:
    return {v: mask for v, mask in move.items() if mask != parents[v]}
