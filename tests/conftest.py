import gc
import logging

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from pgmpy import config
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
threadpool_limits(1)  # the workers of pytest-xdist already use all CPU cores
gc.set_threshold(100_000)  # Numba compilation allocates millions of small objects
config.set_show_progress(False)
logging.getLogger("pgmpy").setLevel(logging.ERROR)


# These rarely need the search kernels, which take longest to compile.
EARLY_DIRECTORIES = [
    "formats",
    "likelihoods",
    "regression",
    "structure",
    "conversion",
    "networks",
    "estimators",
    "validation",
]


def pytest_collection_modifyitems(items):
    """Put ``EARLY_DIRECTORIES`` first, so that one worker runs them while the next one compiles the search kernels."""
    ranks = {directory: rank for rank, directory in enumerate(EARLY_DIRECTORIES)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _shared_kernel_compilation(tmp_path_factory):
    """Compile each kernel in one pytest-xdist worker. Another that needs it waits, and loads it from Numba's cache."""
    compile_function, lock_directory = Dispatcher.compile, tmp_path_factory.getbasetemp().parent

    def compile_with_lock(dispatcher, signature):
        if isinstance(dispatcher._cache, NullCache):
            return compile_function(dispatcher, signature)
        with global_compiler_lock, FileLock(lock_directory / f"{dispatcher.__module__}.{dispatcher.__name__}.lock"):
            return compile_function(dispatcher, signature)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Dispatcher, "compile", compile_with_lock)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
