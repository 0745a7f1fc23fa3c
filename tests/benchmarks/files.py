"""Benchmarks of reading and writing network files, against pgmpy and pyAgrum: python -m tests.benchmarks.files"""

import tempfile
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pyagrum
from pgmpy import readwrite

import pgmpy_lci as lci
from tests.benchmarks.core import make_dag_with_random_edges
from tests.benchmarks.report import (
    format_duration,
    format_relative_speed,
    measure_best_time,
    print_heading,
    publish_table,
    report_speedup,
    report_time_ratio,
)
from tests.generators import load_example_network, make_random_discrete_network

SUFFIX_BY_FORMAT = {"BIF": "bif", "NET": "net", "XMLBIF": "bifxml", "XDSL": "xdsl"}


def load_with_pgmpy(format_name, path):
    return getattr(readwrite, f"{format_name}Reader")(str(path)).get_model()


def main(directory):
    print_heading("Network files")
    table_rows, rng = [], np.random.default_rng(0)
    large_networks = [
        make_random_discrete_network(
            nx.relabel_nodes(make_dag_with_random_edges(node_count, node_count, rng), "x{}".format), rng
        )
        for node_count in (2000, 20_000)
    ]
    for format_name, suffix in SUFFIX_BY_FORMAT.items():
        path = directory / f"network.{suffix}"
        lci.save_network(load_example_network("alarm"), path)
        elapsed = measure_best_time(partial(lci.load_network, path))
        pgmpy_time = measure_best_time(partial(load_with_pgmpy, format_name, path), 2)
        report_speedup(
            f"Reading alarm in {format_name}", elapsed, pgmpy_time, "pgmpy", 20 if format_name in ("BIF", "NET") else 1
        )
        pyagrum_comparison = (
            ""
            if format_name == "XDSL"
            else format_relative_speed(elapsed, measure_best_time(partial(pyagrum.loadBN, str(path))))
        )
        table_rows.append(
            [format_name, format_duration(elapsed), format_relative_speed(elapsed, pgmpy_time), pyagrum_comparison]
        )

        times = []
        for network in large_networks:
            times.append(
                [
                    measure_best_time(partial(lci.save_network, network, path)),
                    measure_best_time(partial(lci.load_network, path)),
                ]
            )
        for operation, (small_time, large_time) in zip(("Writing", "Reading"), np.transpose(times), strict=True):
            report_time_ratio(f"{operation} 20,000 variables in {format_name}", large_time, small_time, "2,000", 15)
    publish_table("files", ["Format", "Time to read alarm", "Relative to pgmpy", "Relative to pyAgrum"], table_rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
