"""Benchmarks of fits with missing data: python -m tests.benchmarks.missing_data

The baselines are R's lavaan (Debian's r-cran-lavaan) and pyAgrum (from PyPI).
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.datasets import load_diabetes, load_wine
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import pgmpy_lci as lci
from tests.benchmarks.report import (
    COMPARISON_HEADER,
    format_duration,
    format_relative_speed,
    measure_best_time,
    print_heading,
    print_row,
    publish_table,
    report_speedup,
    report_time,
    report_time_ratio,
    time_call,
)
from tests.generators import (
    build_discrete_network,
    build_gaussian_network,
    get_reference_path,
    load_reference_table,
    make_random_gaussian_network,
    make_random_poset,
    mask_at_random,
    sample_network,
)

LAVAAN_SCRIPT = """
suppressMessages(library(lavaan))
data <- read.csv(commandArgs(TRUE)[1])
fit_model <- function() lavaan(commandArgs(TRUE)[2], data, missing="ml", se="none", test="none", h1=FALSE,
                               baseline=FALSE, fixed.x=FALSE, meanstructure=TRUE, int.ov.free=TRUE, auto.var=TRUE)
times <- c(system.time(fit <- fit_model())[3], system.time(fit_model())[3])
cat(min(times), format(fit@loglik$loglik, digits=14))
"""
PYAGRUM_SCRIPT = """
import sys, pyagrum
network = pyagrum.loadBN(sys.argv[2])
learner = pyagrum.BNLearner(sys.argv[1], network, ["?"])
learner.useEM(1e-4)
learner.useSmoothingPrior(1e-6)
learner.learnParameters(network.dag())
"""
TIMEOUT_SECONDS = 60


def fit_with_lavaan(graph, data, directory):
    """Return lavaan's time in seconds and its log-likelihood."""
    data.to_csv(directory / "rows.csv", index=False)
    (directory / "fit.R").write_text(LAVAAN_SCRIPT)
    formulas = [f"{v} ~ {u}" for u, v in graph.edges()] + [f"{v} ~~ {v}" for v in graph]
    output = subprocess.check_output(
        ["Rscript", directory / "fit.R", directory / "rows.csv", ";".join(formulas)], text=True
    )
    return map(float, output.split()[-2:])


def main(directory):
    rng = np.random.default_rng(0)
    print_heading("Missing data")
    table_rows = []
    graph = make_random_poset(20, 0.15, rng)
    complete_data, patterns = sample_network(make_random_gaussian_network(graph, rng), 10_000, rng), {frozenset()}
    while len(patterns) < 30:
        missing_nodes = rng.choice(list(graph), rng.integers(1, 4)).tolist()
        patterns.add(frozenset(missing_nodes).union(*(nx.descendants(graph, v) for v in missing_nodes)))
    missing_masks = np.array(sorted([v in pattern for v in complete_data] for pattern in patterns))
    for label, data, min_speedup in [
        (
            "Gaussian, 10,000 × 20, observed sets in the model's lattice",
            complete_data.mask(missing_masks[rng.integers(30, size=10_000)]),
            100,
        ),
        ("Gaussian, 10,000 × 20, 5% missing", mask_at_random(complete_data, 0.05, rng), 30),
    ]:
        model, estimator = build_gaussian_network(graph), lci.LCIGaussianMLE()
        elapsed = measure_best_time(
            lambda model=model, data=data, estimator=estimator: model.fit(data, estimator=estimator)
        )
        (lavaan_time, lavaan_log_likelihood) = fit_with_lavaan(graph, data, directory)
        table_rows.append(report_speedup(label, elapsed, lavaan_time, "lavaan", min_speedup))
        difference = estimator.log_likelihood_ - lavaan_log_likelihood
        print_row(
            "Log-likelihood minus lavaan's",
            f"{difference:.1e}, in {estimator.n_iter_} iterations",
            "≥ 0",
            difference > -1e-7,
        )

    path = get_reference_path("networks/alarm.bif")
    alarm = DiscreteBayesianNetwork.load(str(path))
    data = mask_at_random(
        sample_network(alarm, 5000, rng).apply(lambda codes: codes.map(dict(enumerate(alarm.states[codes.name])))),
        0.2,
        rng,
    )
    estimator = lci.LCIDiscreteMLE()
    elapsed = measure_best_time(lambda: build_discrete_network(alarm).fit(data, estimator=estimator), 3)
    data.to_csv(directory / "rows.csv", index=False, na_rep="?")
    try:
        command = [sys.executable, "-c", PYAGRUM_SCRIPT, directory / "rows.csv", path]
        comparison = format_relative_speed(
            elapsed, time_call(lambda: subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS))[0]
        )
    except subprocess.TimeoutExpired:
        comparison = f"over {format_relative_speed(elapsed, TIMEOUT_SECONDS)}"
    report_time(
        "alarm, 5,000 rows, 20% missing", elapsed, 10, f" in {estimator.n_iter_} iterations; {comparison} than pyAgrum"
    )
    table_rows.append(
        [
            "Discrete, alarm, 5,000 rows, 20% missing",
            format_duration(elapsed),
            f"pyAgrum, {TIMEOUT_SECONDS} s timeout",
            comparison,
        ]
    )
    publish_table("missing data", COMPARISON_HEADER, table_rows)

    datasets = {
        "wine": load_wine(as_frame=True).data,
        "diabetes": load_diabetes(as_frame=True).data,
        "wine_red": load_reference_table("wine_red"),
    }
    for name, complete_data in datasets.items():
        times, squared_errors = [], []
        for _ in range(5):
            data = mask_at_random(complete_data, 0.1, rng)
            model, estimator = build_gaussian_network(lci.LCISearch().fit(data).causal_graph_), lci.LCIGaussianMLE()
            imputation_methods = [
                lambda estimator=estimator, model=model, data=data: estimator.fit(model, data).impute(data),
                lambda data=data: IterativeImputer().fit_transform(data),
            ]
            times.append([measure_best_time(method, 0.3) for method in imputation_methods])
            squared_errors.append(
                [
                    np.sum(((np.asarray(method()) - complete_data) / complete_data.std()).to_numpy() ** 2)
                    for method in imputation_methods
                ]
            )
        report_speedup(
            f"Fit and impute 10% of {name}, mean of 5 masks", *np.mean(times, axis=0), "`IterativeImputer`", 5
        )
        rmse_ratio = np.sqrt(np.divide(*np.sum(squared_errors, axis=0)))
        print_row("Standardized RMSE relative to `IterativeImputer`", f"{rmse_ratio:.3f}", "≤ 1.02", rmse_ratio <= 1.02)

    missing_masks = rng.random((3000, 30)) < 0.1
    data = pd.DataFrame(np.where(missing_masks[rng.integers(3000, size=2_000_000)], np.nan, 1.0))
    elapsed = measure_best_time(lambda: lci.Lattice.from_missingness(data))
    report_time_ratio(
        "`from_missingness`, 30 × 2,000,000, 3,000 patterns", elapsed, measure_best_time(data.isna), "`isna`", 10
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
