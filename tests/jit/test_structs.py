"""Structs, as compiled code reads them."""

from dataclasses import replace

import numba
import numpy as np
import pytest

from pgmpy_lci.jit.structs import Struct


class Record(Struct):
    scale: float
    cube: np.ndarray
    offset: int
    is_enabled: bool
    out: np.ndarray


@numba.njit
def scale_cube(record):
    for i in range(record.cube.shape[1]):
        if record.is_enabled:
            record.out[i] = record.scale * record.cube[-1][i, 2] + record.offset


def test_kernel_reads_scalars_and_writes_to_arrays_in_place():
    record = Record(0.25, np.arange(24, dtype=np.int32).reshape(2, 3, 4), -7, True, np.zeros(3))
    scale_cube(replace(record, is_enabled=False))
    assert not record.out.any()
    scale_cube(record)
    np.testing.assert_array_equal(record.out, 0.25 * record.cube[-1, :, 2] - 7)
    assert len(scale_cube.signatures) == 1


def test_noncontiguous_array_is_rejected():
    with pytest.raises(ValueError, match=r"Record\.out must be C-contiguous"):
        scale_cube(Record(1.0, np.zeros((2, 3, 4), dtype=np.int32), 0, True, np.zeros(6)[::2]))
