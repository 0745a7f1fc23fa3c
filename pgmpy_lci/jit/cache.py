"""The on-disk cache of compiled kernels: its keys, and the removal of stale files."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_ANNOTATION_MODULES = {_PACKAGE_DIRECTORY / "_types.py"}  # Numba ignores annotations
_KEY_LENGTH = 16


def find_source_files(path: Path) -> list[Path]:
    """Return ``path`` and the package's modules that it imports at the top level, directly or indirectly, sorted."""
    paths, pending_paths = {path}, [path]
    while pending_paths:
        new_paths = _find_imported_files(pending_paths.pop()) - paths
        paths |= new_paths
        pending_paths += new_paths
    return sorted(paths)


@cache
def compute_cache_key(path: Path) -> str:
    """Return a hash of the source files whose functions and constants a kernel in ``path`` can contain."""
    return sha256(b"".join(map(Path.read_bytes, find_source_files(path)))).hexdigest()[:_KEY_LENGTH]


def get_source_path(function: Callable[..., Any]) -> Path:
    return Path(function.__code__.co_filename)


def prune_stale_files(kernel: Any) -> None:
    """Delete the cache files of the kernels of ``kernel``'s module that were compiled from other source code."""
    if kernel.stats.cache_path is None:
        return
    source_path = get_source_path(kernel.py_func)
    for path in Path(kernel.stats.cache_path).glob(f"{source_path.stem}.*.nb[ic]"):
        if compute_cache_key(source_path) not in path.name:
            with suppress(OSError):  # another process may have deleted it
                path.unlink()


@cache
def _find_imported_files(path: Path) -> frozenset[Path]:
    module_names = []
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.ImportFrom):
            module_names += [f"{statement.module}", *(f"{statement.module}.{alias.name}" for alias in statement.names)]
        elif isinstance(statement, ast.Import):
            module_names += [alias.name for alias in statement.names]
    paths = {
        _PACKAGE_DIRECTORY.joinpath(*name.split(".")[1:]).with_suffix(".py")
        for name in module_names
        if name.startswith("pgmpy_lci.")
    }
    return frozenset(filter(Path.is_file, paths - _ANNOTATION_MODULES))
