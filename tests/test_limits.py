"""Size limits, interruption and read-only installations. The benchmarks measure the corresponding response times."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from copy import deepcopy
from itertools import combinations, pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pgmpy_lci as lci
from pgmpy_lci import progress
from pgmpy_lci.likelihoods import information
from pgmpy_lci.likelihoods.mixed.em import RegressionEM
from tests import generalized_reference
from tests import reference_implementations as oracle
from tests.generators import (
    fit_network,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)
from tests.mixed_reference import build_mixed_network, sample_mixed_data


def build_over_limit_calls():
    """Return ``{case name: (call, message pattern)}``, with a call that exceeds each documented limit."""
    rng = np.random.default_rng(0)
    binary_data = pd.DataFrame(rng.integers(2, size=(60, 400)))
    all_pairs_graph = oracle.build_dag(
        (parent, child) for child, pair in enumerate(combinations(range(24), 2), 24) for parent in pair
    )
    few_incomplete_rows = binary_data.mask((binary_data.index < 3)[:, None] & (binary_data.columns < 24))
    many_incomplete_rows = binary_data.mask(
        (binary_data.index > 9)[:, None] & (binary_data.columns > 4) & (binary_data.columns < 24)
    )
    long_path_adapter = lci.adapt(
        make_random_discrete_network(oracle.build_dag([*((i, i + 1) for i in range(30)), (-1, 1)]), rng)
    )
    long_path_adapter.transitive_completion(parameters=False)  # triggers JIT compilation
    huge_path_adapter, wide_data = lci.adapt(nx.path_graph(10_001)), pd.DataFrame(np.zeros((3, 20_001)))
    em_estimator = fit_network(
        lci.Chain([range(12), [12]]).to_dag(), mask_at_random(binary_data, 0.02, rng), lci.LCIDiscreteMLE()
    )[1]
    huge_cpt_estimator = lci.LCIDiscreteMLE().fit(lci.Chain([range(23), [23]]), binary_data)
    identifier_data = pd.DataFrame({0: range(4400), 1: rng.permutation(4400)})
    edgeless_graph = oracle.build_dag([], range(2))
    wide_binary_data = pd.DataFrame(rng.integers(2, size=(2000, 800)))
    mixed_data = pd.DataFrame(rng.integers(300, size=(900, 24))).astype("category").assign(x=rng.normal(size=900))
    incomplete_mixed_data = few_incomplete_rows.iloc[:, :24].assign(x=rng.normal(size=60))
    collider_graph = oracle.build_dag((v, "x") for v in range(24))
    few_rows_data = pd.DataFrame(rng.normal(size=(30, 3000)))
    factor_data = pd.DataFrame(rng.integers(500, size=(5_000, 20))).astype("category")
    return {
        "a discrete summary": (huge_cpt_estimator.summary, "parameters_"),
        "two identifiers": (
            lambda: lci.goodness_of_fit(edgeless_graph, identifier_data, kind="discrete"),
            "identifiers",
        ),
        "many states": (
            lambda: lci.goodness_of_fit(edgeless_graph, identifier_data[:3000], kind="discrete", n_permutations=10**7),
            "most states is 0",
        ),
        "many columns": (
            lambda: lci.goodness_of_fit(oracle.build_dag([], wide_binary_data), wide_binary_data, kind="discrete"),
            "fewer columns",
        ),
        "one CPD": (lambda: lci.LCIDiscreteMLE().fit(lci.Chain([range(40), [40]]), binary_data), "fewer parents"),
        "all CPDs": (lambda: lci.LCIDiscreteMLE().fit(lci.Chain([range(22), range(22, 40)]), binary_data), "in total"),
        "converted CPDs": (lambda: long_path_adapter.transitive_completion(keep_arrows=True), "parameters=False"),
        "one missingness pattern": (
            lambda: lci.LCIDiscreteMLE().fit(all_pairs_graph, few_incomplete_rows),
            "fewer edges",
        ),
        "all missing values": (lambda: lci.LCIDiscreteMLE().fit(all_pairs_graph, many_incomplete_rows), "a pass"),
        "standard errors": (em_estimator.summary, "parameters_"),
        "permutations": (
            lambda: lci.goodness_of_fit(
                oracle.build_dag([], range(9)), binary_data, kind="discrete", n_permutations=10**8
            ),
            "sample",
        ),
        "completion": (huge_path_adapter.transitive_completion, "components"),
        "search": (lambda: lci.LCISearch().fit(wide_data), "Select fewer columns"),
        "exact chain": (lambda: lci.TOCISearch(exact_limit=29).fit(binary_data), "up to 28"),
        "exact poset": (lambda: lci.LCISearch(exact_limit=23).fit(binary_data), "up to 22"),
        "dummy columns": (lambda: lci.LCISearch().fit(mixed_data), "Merge rare states"),
        "mixed EM": (lambda: lci.LCIMixedMLE().fit(collider_graph, incomplete_mixed_data), "limit"),
        "a wide imputer": (lambda: lci.LCIImputer().fit(few_rows_data), 'structure="search"'),
        "an imputer of many states": (
            lambda: lci.LCIImputer().fit(factor_data),
            "dummy-coded columns.*merge rare states",
        ),
    }


def build_over_limit_generalized_calls():
    """Return the same for generalized linear networks, queries and consensus graphs."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(300, size=(3_000, 8))).astype("category").assign(x=rng.normal(size=3_000))
    many_states_data = data.assign(label=pd.Categorical(np.arange(3_000) % 1_001))
    path_network = lci.GeneralizedLinearNetwork(pairwise([*range(200), "flag"]))
    path_network.add_cpds(*(lci.ConditionalGaussianCPD(v, 0, 1, {v - 1: 0.5} if v else {}) for v in range(200)))
    path_network.add_cpds(lci.LogisticCPD("flag", [False, True], 0, {199: 1}))
    path_edges = pd.DataFrame({"source": range(5_001), "target": range(1, 5_002), "strength": 1.0, "direction": 1.0})
    return {
        "states of a node": (lambda: lci.GeneralizedLinearNetwork([("x", "label")]).fit(many_states_data), "1,000"),
        "parameters of a node": (lambda: lci.GeneralizedLinearNetwork([("x", 0), (1, 0)]).fit(data), "5,000"),
        "generalized search": (lambda: lci.LCISearch("bic-glm").fit(data), "2,000"),
        "generalized chain": (lambda: lci.TOCISearch("bic-glm").fit(rng.normal(size=(200, 121))), "at most 120"),
        "unobserved continuous variables": (lambda: path_network.query(0, {"flag": True}), "Observe more"),
        "consensus": (lambda: lci.build_consensus(path_edges), "5,000"),
    }


@pytest.mark.parametrize("build_calls", [build_over_limit_calls, build_over_limit_generalized_calls])
def test_exceeding_each_limit_raises_before_large_allocation(build_calls):
    for name, (call, hint) in build_calls().items():
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=hint):
                call()
            assert tracemalloc.get_traced_memory()[1] < 100e6, name
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("make_network", "estimator"),
    [(make_random_gaussian_network, lci.LCIGaussianMLE()), (make_random_discrete_network, lci.LCIDiscreteMLE())],
)
def test_standard_error_limit_after_em_depends_on_row_count(rng, monkeypatch, make_network, estimator):
    graph = oracle.build_dag(
        combinations(range(7), 2) if make_network is make_random_gaussian_network else [(0, v) for v in range(1, 7)]
    )
    data = mask_at_random(sample_network(make_network(graph, rng), 3000, rng), 0.2, rng)
    monkeypatch.setattr(
        information, "MAX_INFORMATION_COST_NS", 1.2e8 if make_network is make_random_gaussian_network else 4e5
    )
    assert estimator.fit(graph, data.dropna()[:60].mask(np.eye(60, 7, dtype=bool))).summary().table.std_error.max() > 0
    with pytest.raises(lci.EstimationError, match="sample of the rows"):
        estimator.fit(graph, data).summary()


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """Install Python's default SIGINT handler, because a background process started by a script ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def assert_interruptible(slow_call):
    """Assert that SIGINT, sent after 0.5 s, stops ``slow_call`` and leaves no additional threads running."""
    progress.create_bar("").close()  # the first bar starts tqdm's monitor thread
    thread_count = threading.active_count()
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            slow_call()
    finally:
        timer.cancel()
    timer.join()
    assert threading.active_count() <= thread_count


@pytest.mark.parametrize(
    ("slow_search", "node_count"),
    [(lci.LCISearch(effort=1e6), 30), (lci.TOCISearch(effort=1e6), 30), (lci.LCISearch(exact_limit=18), 18)],
)
def test_sigint_stops_long_running_search(rng, slow_search, node_count):
    data = sample_network(make_random_gaussian_network(make_random_dag(node_count, 0.3, rng), rng), 200, rng)
    for warmup_data in (data.iloc[:, :5], data):
        type(slow_search)(effort=0.001).fit(warmup_data)  # triggers JIT compilation
    assert_interruptible(lambda: slow_search.fit(data))
    assert not hasattr(slow_search, "causal_graph_")


def test_sigint_stops_rank_repairs(rng):
    graph = make_random_dag(150, 0.03, rng)
    data = sample_network(make_random_gaussian_network(graph, rng), 500, rng)
    lci.rank_repairs(oracle.build_dag([], data.columns[:12]), data)  # triggers JIT compilation
    assert_interruptible(lambda: lci.rank_repairs(graph, data))


def test_sigint_stops_draw_and_leaves_imputer_unchanged(rng):
    data = mask_at_random(sample_mixed_data([("A", "x"), ("x", "y")], 200, rng), 0.1, rng)
    imputer = lci.LCIImputer().fit(data)
    expected = deepcopy(imputer).draw(data, 1)[0]
    assert_interruptible(lambda: imputer.draw(data, 10**5))
    assert imputer.draw(data, 1)[0].equals(expected)


def test_sigint_during_mixed_em_leaves_network_unchanged(rng, monkeypatch):
    data = sample_mixed_data([("A", "x"), ("x", "y")], 200, rng)
    network = build_mixed_network([("A", "x"), ("x", "y")]).fit(data, estimator=lci.LCIMixedMLE())
    original_cpds = list(network.cpds)
    monkeypatch.setattr(RegressionEM, "build_e_step", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        network.fit(mask_at_random(data, 0.1, rng), estimator=lci.LCIMixedMLE())
    assert network.cpds == original_cpds


def test_sigint_stops_generalized_fit_and_predictions_and_leaves_network_unchanged(rng):
    network = generalized_reference.build_network()
    data, estimator = mask_at_random(network.simulate(300_000, seed=0), 0.3, rng), lci.LCIGeneralizedMLE()
    assert_interruptible(lambda: network.fit(data, estimator))
    assert not hasattr(estimator, "parameters_")
    assert_interruptible(lambda: network.predict_interval(data.drop(columns="x")))
    assert_interruptible(lambda: network.simulate(3_000_000, evidence={"color": "red"}))
    assert network == generalized_reference.build_network()


def test_sigint_stops_build_consensus(rng):
    def make_edge_table(node_count):
        edges = pd.DataFrame(nx.gnm_random_graph(node_count, 3 * node_count, 0).edges(), columns=["source", "target"])
        return edges.assign(strength=rng.uniform(0.3, 1, len(edges)), direction=0.5)

    lci.build_consensus(make_edge_table(30))  # triggers JIT compilation
    edges = make_edge_table(3_000)
    assert_interruptible(lambda: lci.build_consensus(edges))


@pytest.mark.slow
def test_kernels_run_without_writable_cache_directory(tmp_path):
    package_directory = shutil.copytree(
        Path(lci.__file__).parent, tmp_path / "pgmpy_lci", ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in [package_directory, *(path for path in package_directory.rglob("*") if path.is_dir())]:
        (directory / "__pycache__").touch()  # unlike permissions, a file with this name also blocks root
    unwritable_path = str(package_directory / "__pycache__")
    environment = os.environ | {
        "HOME": unwritable_path,
        "XDG_CACHE_HOME": unwritable_path,
        "NUMBA_CACHE_DIR": "",
        "PYTHONPATH": "",
    }
    script = "import networkx as nx, pgmpy_lci as p\n"
    script += "print(p.__file__, p.adapt(nx.path_graph(7)).transitive_completion().size())"
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.stdout.strip() == f"{package_directory / '__init__.py'} 10", process.stderr
    assert "compiling with Numba" in process.stderr


@pytest.mark.slow
def test_kernel_cache_is_replaced_only_when_imported_module_changes(tmp_path):
    package_directory = shutil.copytree(
        Path(lci.__file__).parent, tmp_path / "pgmpy_lci", ignore=shutil.ignore_patterns("__pycache__")
    )
    header = "from pgmpy_lci.jit.compiler import jit_internal, jit_kernel\n"
    (package_directory / "outer.py").write_text(
        f"{header}from pgmpy_lci.inner import version\n@jit_kernel\ndef run(): return version()"
    )
    script = "from pgmpy_lci.jit.loading import load_kernel\n"
    script += "from pgmpy_lci.outer import run; load_kernel(run, ()); print(run(), len(run.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": ""}

    def run_with_version(version):
        """Make the callee return ``version``, run the kernel in a new process, and return (result, cache hits)."""
        (package_directory / "inner.py").write_text(f"{header}@jit_internal\ndef version(): return {version}")
        with (package_directory / "cli.py").open("a") as unrelated_file:
            unrelated_file.write("\n")
        output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
        return tuple(map(int, output.split()))

    assert [run_with_version(version) for version in (1, 1, 22)] == [(1, 0), (1, 1), (22, 0)]
    assert sorted(path.suffix for path in package_directory.rglob("outer.*.nb?")) == [".nbc", ".nbi"]
