"""Benchmarks on mixed data: the times of searches and fits."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.benchmarks.report import (
    COMPARISON_HEADER,
    measure_best_time,
    print_heading,
    publish_table,
    report_speedup,
    report_time_ratio,
    time_call,
)
from tests.generators import mask_at_random
from tests.mixed_reference import is_discrete, make_random_mixed_dag, make_random_mixed_network

SEARCH_CLASSES = (lci.LCISearch, lci.TOCISearch)


def simulate_mixed_data(discrete_count, continuous_count, row_count, rng, mean_parent_count=1.5):
    """Return a random mixed DAG and a DataFrame sampled from a network on it."""
    graph = make_random_mixed_dag(
        discrete_count, continuous_count, 2 * mean_parent_count / (discrete_count + continuous_count), rng
    )
    return graph, make_random_mixed_network(graph, rng, cardinalities=(2, 3, 4)).simulate(row_count, seed=rng)


def encode_dummies(data):
    return pd.get_dummies(data, drop_first=True, dtype=float)


def compare_with_gaussian_search(rng):
    """Time each search against the Gaussian search on the same data, dummy-coded."""
    for discrete_count, continuous_count, row_count, missing_rate in [
        (3, 5, 500, 0),
        (6, 8, 2_000, 0),
        (12, 6, 2_000, 0),
        (5, 15, 100_000, 0),
        (15, 25, 2_000, 0),
        (20, 80, 2_000, 0),
        (4, 8, 1_000, 0.05),
    ]:
        data = simulate_mixed_data(discrete_count, continuous_count, row_count, rng)[1]
        dummies = encode_dummies(data)
        data, dummies = mask_at_random(data, missing_rate, rng), mask_at_random(dummies, missing_rate, rng)
        for search_class in SEARCH_CLASSES:
            search_class().fit(data), search_class("bic-g").fit(dummies)  # warm-up: compile the kernels
            mixed_time, gaussian_time = (
                measure_best_time(
                    lambda search_class=search_class, score_name=score_name, frame=frame: search_class(score_name).fit(
                        frame
                    )
                )
                for score_name, frame in ((None, data), ("bic-g", dummies))
            )
            shape_label = f"{discrete_count} discrete and {continuous_count} continuous columns, {row_count:,} rows"
            report_time_ratio(
                f"`{search_class.__name__}`, {shape_label}{f', {missing_rate:.0%} missing' * bool(missing_rate)}",
                mixed_time,
                gaussian_time,
                "Gaussian",
                3,
            )


def compare_with_pgmpy_score(rng):
    data = simulate_mixed_data(3, 5, 1_000, rng)[1]
    for search_class in SEARCH_CLASSES:
        baseline_time = time_call(lambda search_class=search_class: search_class("bic-cg").fit(data))[0]
        report_speedup(
            f"`{search_class.__name__}`, 8 columns",
            measure_best_time(lambda search_class=search_class: search_class().fit(data)),
            baseline_time,
            "with `bic-cg`",
            100,
        )


def fit_with_ols(graph, data):
    for v in [v for v in graph if not is_discrete(v)]:
        parents = graph.get_parents(v)
        regressors = encode_dummies(data[parents]) if parents else data[[]]
        sm.OLS(data[v], regressors.assign(Intercept=1.0)).fit()


def benchmark_closed_form_fits(rng):
    times, table_rows = {}, []
    for discrete_count, continuous_count, row_count in [
        (4, 12, 1_000),
        (4, 12, 100_000),
        (4, 12, 1_000_000),
        (10, 30, 100_000),
    ]:
        graph, data = simulate_mixed_data(discrete_count, continuous_count, row_count, np.random.default_rng(1))
        graph = (
            lci.adapt(oracle.build_dag(graph.edges(), graph.nodes()))
            .get_representative_dag()
            .compute_transitive_closure()
        )
        graph = oracle.build_dag(
            [(graph.nodes[u], graph.nodes[v]) for v in graph.order for u in graph.parents[v]], graph.nodes
        )
        network = oracle.build_dag(graph.edges(), graph.nodes(), lci.ConditionalGaussianNetwork)
        times[discrete_count, row_count] = elapsed = measure_best_time(
            lambda network=network, data=data: network.copy().fit(data)
        )
        label = f"{discrete_count} discrete and {continuous_count} continuous columns, {row_count:,} rows"
        ols_time = measure_best_time(lambda graph=graph, data=data: fit_with_ols(graph, data))
        table_rows.append(report_speedup(label, elapsed, ols_time, "statsmodels' OLS per node", 10))
    publish_table("mixed fits", COMPARISON_HEADER, table_rows[:3:2])
    report_time_ratio("Closed-form fit, 1,000,000 rows", times[4, 1_000_000], times[4, 100_000], "100,000 rows", 12)


def main():
    rng = np.random.default_rng(0)
    warm_up_data = simulate_mixed_data(3, 4, 100, rng)[1]
    for search_class in SEARCH_CLASSES:  # compile the kernels
        search_class().fit(warm_up_data), search_class("bic-g").fit(encode_dummies(warm_up_data))
    print_heading("Mixed data")
    compare_with_gaussian_search(rng)
    benchmark_closed_form_fits(rng)
    compare_with_pgmpy_score(rng)


if __name__ == "__main__":
    main()
