"""A thread pool that runs kernels so that Ctrl-C can interrupt them."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from types import TracebackType
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs

from pgmpy_lci.jit.loading import load_kernel

MAX_BRIEF_COST = 1e7  # arithmetic operations, or about ten milliseconds

_POLL_INTERVAL_SECONDS = 0.2  # a wait without a timeout can't be interrupted on Windows


class KernelPool:
    """A thread pool for kernels. The main thread only waits, so it receives Ctrl-C and then sets ``stop_flag``.

    Every long-running kernel polls ``stop_flag[0]``.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self.thread_count = effective_n_jobs(n_jobs)
        self.stop_flag = np.zeros(1, dtype=np.int64)
        self._executor = ThreadPoolExecutor(self.thread_count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: type | None, exc_value: BaseException | None, traceback: TracebackType | None) -> None:
        self.stop_flag[0] = 1
        self._executor.shutdown(cancel_futures=True)

    def run_batches(
        self, kernel: Any, worker_batches: Iterable[Sequence[tuple[Any, ...]]], is_brief: bool = False
    ) -> None:
        """Call ``kernel`` on each argument tuple. Calls in one batch share a thread, and may share buffers.

        If ``is_brief``, the calls need neither parallelism nor an interrupt, and run in the calling thread. That saves
        two context switches.
        """
        worker_batches = [batch for batch in worker_batches if batch]
        if worker_batches:
            load_kernel(kernel, worker_batches[0][0])
        if is_brief:
            _run_batch(kernel, [arguments for batch in worker_batches for arguments in batch])
            return
        futures = [self._executor.submit(_run_batch, kernel, batch) for batch in worker_batches]
        while wait(futures, timeout=_POLL_INTERVAL_SECONDS).not_done:
            pass
        for future in futures:
            future.result()  # re-raises any exception from the kernel

    def call_kernel(self, kernel: Any, *arguments: Any, is_brief: bool = False) -> None:
        self.run_batches(kernel, [[arguments]], is_brief)


def _run_batch(kernel: Any, batch: Sequence[tuple[Any, ...]]) -> None:
    for arguments in batch:
        kernel(*arguments)
