"""Suspension of the cyclic garbage collector. This module does not import Numba."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

_MAX_BATCH_SIZE = 2**16


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector in the ``with`` block, which allocates many containers that stay alive.

    Each few thousand allocations would trigger a collection, and some of those traverse the entire heap.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def iter_with_paused_collection[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield ``items``, which are generated in batches while the collector is paused.

    The batch size doubles, so at most twice as many items are generated as are consumed.
    """
    batch_size = 1
    while True:
        with pause_garbage_collection():
            batch = list(islice(items, batch_size))
        if not batch:
            return
        yield from batch
        batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)
