"""Random number generation in kernels. Each task has a separate stream, so results don't depend on the threads.

References
----------
Steele, Lea and Flood (2014), Fast splittable pseudorandom number generators.
"""

import numpy as np

from pgmpy_lci._types import IntArray
from pgmpy_lci.jit.compiler import jit_force_inline

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15


def create_stream(rng: np.random.Generator) -> IntArray:
    """Return the state of a new random stream, with shape (1,), seeded from ``rng``."""
    return rng.integers(2**64, size=1, dtype=np.uint64)


@jit_force_inline
def hash_splitmix64(value: np.uint64) -> np.uint64:
    """Apply the SplitMix64 finalizer, a bijection on 64-bit integers that also serves as a hash function."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jit_force_inline
def sample_uniform(stream: IntArray) -> float:
    """Sample uniformly from the open interval (0, 1)."""
    stream[0] += np.uint64(_GOLDEN_GAMMA)
    top_bits = hash_splitmix64(stream[0]) >> np.uint64(12)
    return (float(top_bits) + 0.5) / 2.0**52


@jit_force_inline
def sample_index(stream: IntArray, count: int) -> int:
    """Sample uniformly from 0, …, ``count`` − 1."""
    return int(sample_uniform(stream) * count)


@jit_force_inline
def shuffle_prefix(stream: IntArray, values: IntArray, length: int) -> None:
    """Shuffle the first ``length`` elements of ``values`` in place."""
    for i in range(1, length):
        j = sample_index(stream, i + 1)
        values[i], values[j] = values[j], values[i]
