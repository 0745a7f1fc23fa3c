"""Decorators that compile functions with Numba, and cache the kernels."""

from collections.abc import Callable
from typing import Any

import numba

from pgmpy_lci.jit.cache import compute_cache_key, get_source_path
from pgmpy_lci.jit.pipeline import CalleePipeline, KernelPipeline

# Kernels allocate no memory, so reference counting is disabled: it would cost more than their arithmetic.
_NUMBA_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_CALLEE_OPTIONS = _NUMBA_OPTIONS | {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": CalleePipeline,
}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is called from Python, and cache it under a hash of the source files that it uses."""
    return _jit_cached(function, nogil=True, no_cfunc_wrapper=True)


def jit_callback[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache a function that kernels call through a C function pointer, so that they don't contain it."""
    return _jit_cached(function, no_cpython_wrapper=True, no_cfunc_wrapper=False)


def _jit_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # Numba names its cache files after the function, and detects changes only in the file that defines the function.
    function.__qualname__ += f"_{compute_cache_key(get_source_path(function))}"
    options |= _NUMBA_OPTIONS | {"pipeline_class": KernelPipeline}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the installation directory nor the user's cache directory is writable
        return numba.njit(function, **options)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is called only from compiled code, and is never inlined."""
    return numba.njit(function, forceinline=False, **_CALLEE_OPTIONS)


def jit_force_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function for the inner loops of kernels, and force LLVM to inline it."""
    return numba.njit(function, forceinline=True, **_CALLEE_OPTIONS)


def jit_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and inline a function whose floating-point sums LLVM may reorder, so that it can vectorize them."""
    return numba.njit(function, forceinline=True, fastmath={"reassoc", "contract"}, **_CALLEE_OPTIONS)


def jit_inline_always[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function at the level of Numba's IR, before type inference, so that it can call its caller."""
    return numba.njit(function, inline="always", **_CALLEE_OPTIONS)
