"""The indexed bitset operations, compared with Python's sets."""

import numba
import numpy as np
import pytest

from pgmpy_lci.jit.bitsets import unpack_rows
from pgmpy_lci.jit.indexed_bitsets import (
    copy_set,
    count_intersection,
    extract_nodes,
    hash_set,
    intersection_update,
    pack_rows,
    to_plain_bitsets,
    toggle_node,
    union_update,
)


@numba.njit
def apply_operations(sets, other, v, out):
    """Apply a different in-place operation to each of the four ``sets``, and write their elements to ``out``.

    Return ``(elements written, size of the intersection with other, hash)`` for each set.
    """
    union_update(sets[0], other)
    intersection_update(sets[1], other)
    copy_set(sets[2], other)
    toggle_node(sets[3], v)
    return [
        (extract_nodes(sets[i], out[i]), count_intersection(sets[i], other), hash_set(sets[i], np.uint64(1)))
        for i in range(4)
    ]


@pytest.mark.parametrize("node_count", [1, 64, 65, 4096, 4097, 20_000])
def test_indexed_bitsets_match_python_sets(rng, node_count):
    out, set_by_hash = np.zeros((4, node_count), dtype=np.int64), {}
    for _ in range(200):
        left_set = {node_count - 1, *rng.integers(node_count, size=5).tolist()}
        right_set = {*list(left_set)[:3], *rng.integers(node_count, size=3).tolist()}
        v = rng.choice([*left_set, *right_set])
        sets = pack_rows([list(left_set)] * 4, node_count)
        results = apply_operations(sets, pack_rows([list(right_set)], node_count)[0], v, out)
        expected_sets = [left_set | right_set, left_set & right_set, right_set, left_set ^ {v}]
        assert list(map(set, unpack_rows(to_plain_bitsets(sets)))) == expected_sets
        for expected, row, (element_count, intersection_size, set_hash) in zip(
            expected_sets, out, results, strict=True
        ):
            assert (row[:element_count].tolist(), intersection_size) == (sorted(expected), len(expected & right_set))
            assert set_by_hash.setdefault(set_hash, expected) == expected
    assert len(set_by_hash) == len(set(map(frozenset, set_by_hash.values())))
