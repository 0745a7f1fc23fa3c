"""Node sets for the search kernels, whose operations scale with the nonzero words rather than the capacity.

An indexed bitset is a plain bitset followed by its index, which has one bit per word, set if that word is nonzero. The
words of the index are stored in reverse order, from the end of the array.

Most operations are inlined for a set of one word, whose index is unused, and call a function for a longer set. Inlining
the loops over words would multiply the compile time of the search kernels.
"""

from collections.abc import Sequence

import numpy as np

from pgmpy_lci._types import IntArray
from pgmpy_lci.jit import bitsets
from pgmpy_lci.jit.bitsets import count_bits, disable_vectorization, find_lowest_bit
from pgmpy_lci.jit.compiler import jit_force_inline, jit_internal
from pgmpy_lci.jit.random_streams import hash_splitmix64

_ONE_WORD = 2  # the length of a set of up to 64 nodes
_WORD_MULTIPLIER = 0xA24BAED4963EE407  # any odd number with well-mixed bits


def to_indexed_bitsets(words: IntArray) -> IntArray:
    """Append the index to each plain bitset along the last axis of ``words``."""
    return np.concatenate([words, bitsets.pack_mask(words != 0)[..., ::-1]], axis=-1)


def make_empty_set(node_count: int) -> IntArray:
    word_count = (node_count + 63) // 64
    return np.zeros(word_count + (word_count + 63) // 64, dtype=np.int64)


def pack_rows(rows: Sequence[Sequence[int]], node_count: int) -> IntArray:
    """Return an indexed bitset for each list of indices below ``node_count`` in ``rows``, with shape (rows, words)."""
    if not any(map(len, rows)):
        return np.zeros((len(rows), len(make_empty_set(node_count))), dtype=np.int64)
    return to_indexed_bitsets(bitsets.pack_rows(rows, node_count))


def to_plain_bitsets(indexed_sets: IntArray) -> IntArray:
    """Return a view of ``indexed_sets`` without the index words of the last axis."""
    return indexed_sets[..., : indexed_sets.shape[-1] - (indexed_sets.shape[-1] + 64) // 65]


@jit_force_inline
def find_next_word(bitset: IntArray, start: int) -> int:
    """Return the index of the first nonzero word from ``start`` on, or −1. A one-word set may yield a zero word."""
    if len(bitset) == _ONE_WORD:
        return -start
    while start + (start >> 6) + 1 < len(bitset):
        index_bits = np.uint64(bitset[np.uint64(len(bitset) - 1 - (start >> 6))]) >> np.uint64(start & 63)
        if index_bits:
            return start + find_lowest_bit(np.int64(index_bits))
        start = (start | 63) + 1
    return -1


@jit_force_inline
def _set_word(bitset: IntArray, i: int, word: int) -> None:
    bitset[np.uint64(i)] = word
    index_offset = np.uint64(len(bitset) - 1 - (i >> 6))
    bitset[index_offset] = bitset[index_offset] & ~(1 << (i & 63)) | (word != 0) << (i & 63)


@jit_force_inline
def toggle_node(bitset: IntArray, v: int) -> None:
    _set_word(bitset, v >> 6, bitset[np.uint64(v >> 6)] ^ 1 << (v & 63))


@jit_force_inline
def add_node(bitset: IntArray, v: int) -> None:
    _set_word(bitset, v >> 6, bitset[np.uint64(v >> 6)] | 1 << (v & 63))


@jit_force_inline
def clear_set(bitset: IntArray) -> None:
    if len(bitset) == _ONE_WORD:
        bitset[0] = 0
    else:
        _clear_words(bitset)


@jit_force_inline
def union_update(target: IntArray, source: IntArray) -> None:
    if len(target) == _ONE_WORD:
        target[0] |= source[0]
    else:
        _update_union_by_word(target, source)


@jit_force_inline
def copy_set(target: IntArray, source: IntArray) -> None:
    if len(target) == _ONE_WORD:
        target[0] = source[0]
    else:
        _copy_words(target, source)


@jit_force_inline
def intersection_update(target: IntArray, source: IntArray) -> None:
    i = find_next_word(target, 0)
    while i >= 0:
        disable_vectorization()
        _set_word(target, i, target[np.uint64(i)] & source[np.uint64(i)])
        i = find_next_word(target, i + 1)


@jit_force_inline
def count_intersection(bitset: IntArray, other: IntArray) -> int:
    """Return the size of the intersection. ``other`` may be a plain bitset, and should be the larger set."""
    return count_bits(bitset[0] & other[0]) if len(bitset) == _ONE_WORD else _count_common_bits(bitset, other)


@jit_force_inline
def count_nodes(bitset: IntArray) -> int:
    return count_intersection(bitset, bitset)


@jit_internal
def extract_nodes(bitset: IntArray, out: IntArray) -> int:
    """Write the nodes of ``bitset`` to the start of ``out`` in ascending order, and return their count."""
    node_count, i = 0, find_next_word(bitset, 0)
    while i >= 0:
        word = bitset[np.uint64(i)]
        while word:
            out[np.uint64(node_count)] = 64 * i + find_lowest_bit(word)
            word &= word - 1
            node_count += 1
        i = find_next_word(bitset, i + 1)
    return node_count


@jit_force_inline
def hash_set(bitset: IntArray, key: np.uint64) -> np.uint64:
    """Return a 64-bit hash of ``bitset``, seeded with ``key``."""
    return hash_splitmix64(key ^ np.uint64(bitset[0])) if len(bitset) == _ONE_WORD else _hash_words(bitset, key)


@jit_internal
def _clear_words(bitset: IntArray) -> None:
    for offset in range(_count_index_words(bitset)):
        index_bits = bitset[np.uint64(len(bitset) - 1 - offset)]
        bitset[np.uint64(len(bitset) - 1 - offset)] = 0
        while index_bits:
            bitset[np.uint64(64 * offset + find_lowest_bit(index_bits))] = 0
            index_bits &= index_bits - 1


@jit_internal
def _update_union_by_word(target: IntArray, source: IntArray) -> None:
    for offset in range(_count_index_words(source)):
        index_bits = source[np.uint64(len(source) - 1 - offset)]
        target[np.uint64(len(source) - 1 - offset)] |= index_bits
        while index_bits:
            i = np.uint64(64 * offset + find_lowest_bit(index_bits))
            target[i] |= source[i]
            index_bits &= index_bits - 1


@jit_internal
def _copy_words(target: IntArray, source: IntArray) -> None:
    for offset in range(_count_index_words(source)):
        index_offset = np.uint64(len(source) - 1 - offset)
        index_bits = target[index_offset] | source[index_offset]
        target[index_offset] = source[index_offset]
        while index_bits:
            i = np.uint64(64 * offset + find_lowest_bit(index_bits))
            target[i] = source[i]
            index_bits &= index_bits - 1


@jit_internal
def _count_common_bits(bitset: IntArray, other: IntArray) -> int:
    bit_count = 0
    for offset in range(_count_index_words(bitset)):
        index_bits = bitset[np.uint64(len(bitset) - 1 - offset)]
        while index_bits:
            i = np.uint64(64 * offset + find_lowest_bit(index_bits))
            bit_count += count_bits(bitset[i] & other[i])
            index_bits &= index_bits - 1
    return bit_count


@jit_internal
def _hash_words(bitset: IntArray, key: np.uint64) -> np.uint64:
    for offset in range(_count_index_words(bitset)):
        index_bits = bitset[np.uint64(len(bitset) - 1 - offset)]
        while index_bits:
            i = np.uint64(64 * offset + find_lowest_bit(index_bits))
            key = hash_splitmix64(key + i * np.uint64(_WORD_MULTIPLIER) ^ np.uint64(bitset[i]))
            index_bits &= index_bits - 1
    return key


@jit_force_inline
def _count_index_words(bitset: IntArray) -> int:
    return np.int64(np.uint64(len(bitset) + 64) // np.uint64(65))  # type: ignore[return-value]
