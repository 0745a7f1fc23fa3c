"""Bitsets for Numba kernels. A set of node indices below n is an array of ⌈n/64⌉ 64-bit words."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from pgmpy_lci._types import BoolArray, IntArray
from pgmpy_lci.jit.compiler import jit_force_inline


def pack_mask(mask: BoolArray) -> IntArray:
    """Pack the last axis of the Boolean array ``mask``, of length n, into ⌈n/64⌉ words."""
    *leading_shape, bit_length = mask.shape
    packed_bytes = np.zeros((*leading_shape, (bit_length + 63) // 64 * 8), dtype=np.uint8)
    packed_bytes[..., : (bit_length + 7) // 8] = np.packbits(mask, axis=-1, bitorder="little")
    return packed_bytes.view("<i8")


def make_empty_set(node_count: int) -> IntArray:
    return np.zeros((node_count + 63) // 64, dtype=np.int64)


def pack_rows(rows: Sequence[Sequence[int]], node_count: int) -> IntArray:
    """Return a bitset for each list of indices below ``node_count`` in ``rows``, with shape (rows, words)."""
    words = np.zeros((len(rows), (node_count + 63) // 64), dtype=np.int64)
    nodes = np.fromiter(chain.from_iterable(rows), dtype=np.int64)
    row_indices = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    np.bitwise_or.at(words, (row_indices, nodes >> 6), 1 << (nodes & 63))
    return words


def unpack_rows(words: IntArray) -> list[tuple[int, ...]]:
    """Return the sorted node indices of each bitset in ``words``, which has shape (rows, words)."""
    masks = (np.unpackbits(np.ascontiguousarray(row).view(np.uint8), bitorder="little") for row in words)
    return [tuple(np.flatnonzero(row.view(bool)).tolist()) for row in masks]


def count_total_bits(words: IntArray) -> int:
    """Return the total number of set bits in ``words``, an array of any shape."""
    # The view is unsigned because np.bitwise_count counts the bits of a signed word's absolute value.
    return int(np.bitwise_count(words.view(np.uint64)).sum())


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate_code


@intrinsic
def find_lowest_bit(context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of ``word``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), generate_code


@intrinsic
def disable_vectorization(context: Any) -> Any:
    """Prevent LLVM from vectorizing the enclosing loop, without emitting any instruction.

    Vectorizing a loop over a few words increases both its run time and its compile time.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), generate_code


@jit_force_inline
def contains_node(bitset: IntArray, v: int) -> bool:
    # An unsigned index avoids Numba's check for negative indices.
    return (bitset[np.uint64(v) >> np.uint64(6)] >> (v & 63)) & 1 != 0


@jit_force_inline
def copy_array(target: NDArray[Any], source: NDArray[Any]) -> None:
    for i in range(len(target)):
        disable_vectorization()
        target[i] = source[i]


@jit_force_inline
def toggle_node(bitset: IntArray, v: int) -> None:
    bitset[np.uint64(v >> 6)] ^= 1 << (v & 63)


@jit_force_inline
def add_node(bitset: IntArray, v: int) -> None:
    bitset[np.uint64(v >> 6)] |= 1 << (v & 63)


@jit_force_inline
def clear_set(bitset: IntArray) -> None:
    for i in range(len(bitset)):
        disable_vectorization()
        bitset[i] = 0


@jit_force_inline
def union_update(target: IntArray, source: IntArray) -> None:
    for i in range(len(source)):
        disable_vectorization()
        target[i] |= source[i]


@jit_force_inline
def count_intersection(bitset: IntArray, other: IntArray) -> int:
    node_count = 0
    for i in range(len(bitset)):
        disable_vectorization()
        node_count += count_bits(bitset[i] & other[i])
    return node_count


@jit_force_inline
def count_nodes(bitset: IntArray) -> int:
    return count_intersection(bitset, bitset)


@jit_force_inline
def extract_nodes(bitset: IntArray, out: IntArray) -> int:
    """Write the nodes of ``bitset`` to the start of ``out`` in ascending order, and return their count."""
    node_count = 0
    for i in range(len(bitset)):
        word = bitset[i]
        while word:
            out[np.uint64(node_count)] = 64 * i + find_lowest_bit(word)
            word &= word - 1
            node_count += 1
    return node_count
