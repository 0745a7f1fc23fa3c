"""Benchmarks of the LCI test and the closed-form fits: python -m tests.benchmarks.core"""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.parameter_estimator import DiscreteMLE, LinearGaussianMLE

import pgmpy_lci as lci
from tests.benchmarks.report import (
    COMPARISON_HEADER,
    measure_best_time,
    print_heading,
    publish_table,
    report_speedup,
    report_time_ratio,
    time_call,
)
from tests.generators import build_discrete_network, build_gaussian_network, load_published_dags
from tests.reference_implementations import build_dag


def make_dag_with_random_edges(node_count, edge_count, rng):
    order = rng.permutation(node_count)
    pairs = np.unique(np.sort(rng.integers(node_count, size=(edge_count + 100, 2))), axis=0)
    pairs = rng.permutation(pairs[pairs[:, 0] < pairs[:, 1]])[:edge_count]
    return build_dag(order[pairs].tolist(), range(node_count))


def make_sparse_lci_model(node_count, rng):
    """Return disjoint copies of a random poset of 1,000 nodes, oriented as another DAG of its equivalence class."""
    closure = nx.transitive_closure_dag(nx.DiGraph(make_dag_with_random_edges(1000, 700, rng).edges()))
    equivalent_dag = lci.adapt(lci.adapt(closure).essential_graph).essential_graph.to_dag()
    names = rng.permutation(node_count).tolist()
    return build_dag(
        ((names[u + k], names[v + k]) for k in range(0, node_count, 1000) for u, v in equivalent_dag.edges()),
        range(node_count),
    )


def benchmark_lci_test(rng):
    """Time ``is_lci_equivalent``, and return the rows for the manual."""
    networks, table_rows = load_published_dags("bnlearn"), []
    for name in ("link", "munin"):
        graph = networks[name]
        elapsed = measure_best_time(lambda graph=graph: lci.adapt(graph).is_lci_equivalent())
        label = f"LCI test, {name} ({len(graph):,} variables)"
        table_rows.append(report_speedup(label, elapsed, measure_best_time(graph.to_pdag), "pgmpy's `to_pdag`", 50))
    chain_dag = lci.Chain(rng.permutation(1000).reshape(100, 10).tolist()).to_dag()
    for label, graph, expected, max_ratio in [
        ("random DAG of 100,000 nodes", make_dag_with_random_edges(100_000, 200_000, rng), False, 5),
        ("chain of 1,000 nodes in 100 layers", chain_dag, True, 5),
        ("sparse LCI model of 100,000 nodes", make_sparse_lci_model(100_000, rng), True, 12),
    ]:
        assert lci.adapt(graph).is_lci_equivalent() == expected
        elapsed = measure_best_time(lambda graph=graph: lci.adapt(graph).is_lci_equivalent(), 3)
        baseline_time = measure_best_time(lambda graph=graph: list(nx.topological_sort(graph)))
        table_rows.append(
            report_time_ratio(f"LCI test, {label}", elapsed, baseline_time, "a topological sort", max_ratio)
        )
    return table_rows[1:3]


def benchmark_gaussian_chain(rng):
    """Time ``TOCIGaussianMLE``, and return a row for the manual."""
    values = rng.normal(size=(20_000, 200)) + rng.normal(size=(20_000, 5)) @ rng.normal(size=(5, 200))
    data = pd.DataFrame(values).add_prefix("x")
    chain = lci.Chain(np.reshape(data.columns.tolist(), (20, 10)).tolist())
    model = build_gaussian_network(chain.to_dag())

    def compute_scatter_matrix():
        centered_values = values - values.mean(axis=0)
        return centered_values.T @ centered_values

    elapsed = measure_best_time(lambda: model.fit(data, estimator=lci.TOCIGaussianMLE(chain)))
    label = "Gaussian chain, 20,000 × 200"
    report_time_ratio(label, elapsed, measure_best_time(compute_scatter_matrix), "centered XᵀX", 3)
    pgmpy_time = measure_best_time(lambda: model.fit(data, estimator=LinearGaussianMLE()))
    return report_speedup(label, elapsed, pgmpy_time, "pgmpy's `LinearGaussianMLE`", 100)


def benchmark_discrete_chain(rng):
    """Time ``TOCIDiscreteMLE``, and return a row for the manual."""
    data = pd.DataFrame({f"x{j}": rng.integers(2, size=1_000_000) for j in range(12)})
    chain = lci.Chain(np.reshape(data.columns.tolist(), (4, 3)).tolist())
    model = build_discrete_network(chain.to_dag())
    elapsed = measure_best_time(lambda: model.fit(data, estimator=lci.TOCIDiscreteMLE(chain)))
    pgmpy_time = measure_best_time(lambda: model.fit(data, estimator=DiscreteMLE()), 2)
    return report_speedup("Discrete chain, 1,000,000 × 12", elapsed, pgmpy_time, "pgmpy's `DiscreteMLE`", 50)


def benchmark_startup():
    scripts = [
        "import pgmpy.models",
        "import pgmpy_lci, pgmpy.base as b; pgmpy_lci.adapt(b.DAG([(1, 2)])).is_lci_equivalent()",
    ]
    times = [
        [
            time_call(lambda script=script: subprocess.run([sys.executable, "-c", script], check=True))[0]
            for script in scripts
        ]
        for _ in range(5)
    ]
    import_time, elapsed = np.min(times, axis=0)
    report_time_ratio("A new process that tests one DAG", elapsed, import_time, "importing `pgmpy.models`", 1.1)


if __name__ == "__main__":
    print_heading("The LCI test and closed-form fits")
    shared_rng = np.random.default_rng(0)
    publish_table(
        "core",
        COMPARISON_HEADER,
        [*benchmark_lci_test(shared_rng), benchmark_gaussian_chain(shared_rng), benchmark_discrete_chain(shared_rng)],
    )
    benchmark_startup()
