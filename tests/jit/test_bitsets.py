"""The plain bitset operations, compared with Python's sets."""

import numba
import numpy as np
import pytest

from pgmpy_lci.jit.bitsets import (
    add_node,
    clear_set,
    copy_array,
    count_intersection,
    count_nodes,
    extract_nodes,
    pack_rows,
    toggle_node,
    union_update,
)


@numba.njit
def apply_operations(sets, other, v, out):
    """Apply a different in-place operation to each of the five ``sets``, and write their elements to ``out``.

    Return ``(elements written, set size, size of the intersection with other)`` for each set.
    """
    union_update(sets[0], other)
    copy_array(sets[1], other)
    toggle_node(sets[2], v)
    add_node(sets[3], v)
    clear_set(sets[4])
    return [
        (extract_nodes(sets[i], out[i]), count_nodes(sets[i]), count_intersection(sets[i], other)) for i in range(5)
    ]


@pytest.mark.parametrize("node_count", [1, 64, 65, 128, 1000])
def test_plain_bitsets_match_python_sets(rng, node_count):
    out = np.zeros((5, node_count), dtype=np.int64)
    for _ in range(50):
        left_set = {node_count - 1, *rng.integers(node_count, size=5).tolist()}
        right_set = {*list(left_set)[:3], *rng.integers(node_count, size=3).tolist()}
        v = rng.choice([*left_set, *right_set])
        results = apply_operations(
            pack_rows([list(left_set)] * 5, node_count), pack_rows([list(right_set)], node_count)[0], v, out
        )
        expected_sets = [left_set | right_set, right_set, left_set ^ {v}, left_set | {v}, set()]
        for expected, row, (element_count, set_size, intersection_size) in zip(
            expected_sets, out, results, strict=True
        ):
            assert row[:element_count].tolist() == sorted(expected)
            assert (set_size, intersection_size) == (len(expected), len(expected & right_set))
