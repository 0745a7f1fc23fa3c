"""Compile a kernel, or load it from the cache, before its first call."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numba
from numba.core import event

from pgmpy_lci import progress
from pgmpy_lci.jit.cache import prune_stale_files
from pgmpy_lci.jit.garbage_collection import pause_garbage_collection


def load_kernel(kernel: Any, arguments: Sequence[Any]) -> None:
    """Make ``kernel`` callable with the types of ``arguments``, unless it is loaded. A kernel has one signature."""
    if getattr(kernel, "overloads", True):
        return
    with pause_garbage_collection(), event.install_listener("numba:compile", _CompileListener()):
        kernel.compile(tuple(map(numba.typeof, arguments)))
    if kernel.stats.cache_misses:
        prune_stale_files(kernel)


def load_callback(callback: Any, arguments: Sequence[Any]) -> int:
    """Return the address of the C function of a ``jit_callback`` for the types of ``arguments``."""
    load_kernel(callback, arguments)
    return _get_callback_address(callback)


@cache
def _get_callback_address(callback: Any) -> int:
    [result] = callback.overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


class _CompileListener(event.Listener):
    is_displayed: ClassVar[bool] = False

    def on_start(self, compile_event: Any) -> None:
        if progress.is_enabled() and not _CompileListener.is_displayed:
            _CompileListener.is_displayed = True
            print("pgmpy_lci: compiling with Numba, for some seconds. Later runs reuse it.", file=sys.stderr)

    def on_end(self, compile_event: Any) -> None:
        pass
