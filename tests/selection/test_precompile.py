"""Which kernels a call compiles."""

import importlib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher
from sklearn.datasets import load_diabetes

import pgmpy_lci as lci
from pgmpy_lci.cli import main
from pgmpy_lci.jit import loading, threads
from pgmpy_lci.likelihoods.gaussian.collinearity import DEVIATION_TOLERANCE
from pgmpy_lci.selection.scoring import local_score
from tests.test_layout import MODULES, build_import_graph


@pytest.fixture
def loaded_kernels(monkeypatch):
    """The names of the kernels and callbacks that the test uses."""
    names, load_kernel = set(), loading.load_kernel

    def record_kernel(kernel, arguments):
        names.add(kernel.__name__)
        load_kernel(kernel, arguments)

    for module in (loading, threads):
        monkeypatch.setattr(module, "load_kernel", record_kernel)
    return names


def list_cached_kernels():
    root = Path(lci.__file__).parent
    paths = [path for path in root.rglob("*.py") if b"jit.compiler import" in path.read_bytes()]
    modules = [importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts)) for path in paths]
    dispatchers = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    return [dispatcher for dispatcher in dispatchers if not isinstance(dispatcher._cache, NullCache)]


def test_compile_option_compiles_each_kernel_for_one_signature(loaded_kernels, capsys):
    assert main(["--compile"]) == 0
    assert "compiled and cached" in capsys.readouterr().out
    kernels = list_cached_kernels()
    assert {kernel.__name__: len(kernel.signatures) for kernel in kernels} == dict.fromkeys(loaded_kernels, 1)


def test_compile_option_fails_without_cache_directory(monkeypatch, capsys):
    monkeypatch.setattr(local_score.score_families, "_cache", NullCache())
    assert main(["--compile"]) == 2
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["--compile", "asia.bif"], ["--compile", "--json"]])
def test_command_requires_either_file_or_compile_option(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "--compile" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("search_class", [lci.LCISearch, lci.TOCISearch])
def test_five_variables_need_no_heuristic_search(loaded_kernels, search_class):
    assert search_class().fit(load_diabetes(as_frame=True, scaled=False).data.iloc[:, :5]).is_optimal_
    assert "score_discrete_family" in loaded_kernels
    assert loaded_kernels.isdisjoint({"run_iterated_local_search", "run_annealing_steps", "score_gaussian_family"})


def test_compiled_modules_import_only_compiled_modules_and_the_compiler():
    """Otherwise an edit to plain Python would invalidate the cache of compiled kernels."""
    graph = build_import_graph(MODULES).subgraph(MODULES)
    compiled_modules = set(graph.predecessors("jit.compiler"))
    compiler_modules = {"_types", "jit.cache", "jit.compiler", "jit.pipeline", "jit.structs"}
    assert "selection.posets.kernels" in compiled_modules
    for module in compiled_modules:
        assert nx.descendants(graph, module) <= compiled_modules | compiler_modules, module


def test_kernels_and_fits_share_singularity_tolerance():
    np.testing.assert_equal(local_score.SINGULARITY_TOLERANCE, DEVIATION_TOLERANCE**2)
