"""Benchmarks of out-of-core fits, size limit errors and Ctrl-C latency: python -m tests.benchmarks.scale"""

import resource
import signal
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import pgmpy_lci as lci
from tests.benchmarks.report import (
    COMPARISON_HEADER,
    format_duration,
    format_relative_speed,
    measure_best_time,
    print_heading,
    print_row,
    publish_table,
    report_time,
    time_call,
)
from tests.generators import (
    fit_network,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    make_random_poset,
    mask_at_random,
    sample_network,
)
from tests.test_limits import build_over_limit_calls


def benchmark_parquet_fit(directory, rng):
    graph = make_random_poset(20, 0.15, rng)
    true_network = make_random_gaussian_network(graph, rng)
    for partition_index in range(40):
        sample_network(true_network, 500_000, rng).to_parquet(directory / f"{partition_index:02}.parquet")
    cluster_options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "1GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**cluster_options) as cluster, Client(cluster) as client:
        worker_pids, initial_time_per_million = client.run(lambda: psutil.Process().pid), None
        table_rows = []
        for row_millions in (5, 10, 20):
            data = dd.read_parquet(sorted(directory.iterdir())[: 2 * row_millions])
            elapsed = measure_best_time(lambda data=data: fit_network(graph, data, lci.LCIGaussianMLE()), 8)
            baseline_time = time_call(data.sum().compute)[0]
            initial_time_per_million = initial_time_per_million or elapsed / row_millions
            measurement = (
                f"{format_duration(elapsed)}, or {format_duration(elapsed / row_millions)} per million rows; "
                f"summing the columns {format_duration(baseline_time)}"
            )
            print_row(
                f"Fit {row_millions} million rows × 20 from Parquet, two 1 GB workers",
                measurement,
                "linear",
                elapsed / row_millions < 1.25 * initial_time_per_million,
            )
            table_rows.append(
                [
                    f"{row_millions} million rows × 20",
                    format_duration(elapsed),
                    "summing the columns",
                    format_relative_speed(elapsed, baseline_time),
                ]
            )
        publish_table("scale", COMPARISON_HEADER, table_rows[::2])
        assert worker_pids == client.run(lambda: psutil.Process().pid), "a worker ran out of memory"


def benchmark_limit_errors():
    """Time how long each call that exceeds a size limit takes to raise, with a limited address space."""
    cases, original_limits = build_over_limit_calls(), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, original_limits[1]))
    times = {}
    for name, (call, message_pattern) in cases.items():
        start_time = time.perf_counter()
        with pytest.raises(ValueError, match=message_pattern):
            call()
        times[name] = time.perf_counter() - start_time
    resource.setrlimit(resource.RLIMIT_AS, original_limits)
    report_time(
        f"The slowest of {len(times)} size limit errors, with 512 MB of free address space",
        max(times.values()),
        1,
        f" ({max(times, key=times.get)})",
    )


def benchmark_interrupt_latency(rng):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores SIGINT by default
    graph = make_random_dag(40, 0.06, rng)
    gaussian_data = sample_network(make_random_gaussian_network(graph, rng), 200_000, rng)
    discrete_data = sample_network(make_random_discrete_network(graph, rng), 200_000, rng)
    incomplete_datasets = [mask_at_random(data, 0.3, rng) for data in (gaussian_data, discrete_data)]
    # Warm-up: compile the kernels.
    lci.LCISearch(effort=0.01).fit(gaussian_data), lci.TOCISearch().fit(gaussian_data.iloc[:, :9])
    imputer = lci.LCIImputer().fit(mask_at_random(gaussian_data[:20_000], 0.05, rng))
    for label, call in [
        ("`LCISearch`", lambda: lci.LCISearch(effort=1e3).fit(gaussian_data)),
        (
            "the exact chain search on 25 variables",
            lambda: lci.TOCISearch(exact_limit=25).fit(gaussian_data.iloc[:, :25]),
        ),
        ("Gaussian EM", lambda: fit_network(graph, incomplete_datasets[0], lci.LCIGaussianMLE())),
        ("discrete EM", lambda: fit_network(graph, incomplete_datasets[1], lci.LCIDiscreteMLE())),
        ("`LCIImputer.draw`", lambda: imputer.draw(incomplete_datasets[0][:20_000], 100)),
    ]:
        threading.Timer(3, signal.raise_signal, [signal.SIGINT]).start()
        start_time = time.perf_counter()
        with suppress(KeyboardInterrupt):
            while True:
                call()
        report_time(f"Ctrl-C in {label}", time.perf_counter() - start_time - 3, 1)


if __name__ == "__main__":
    print_heading("Scale")
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_parquet_fit(Path(temporary_directory), np.random.default_rng(0))
    benchmark_limit_errors()
    benchmark_interrupt_latency(np.random.default_rng(0))
