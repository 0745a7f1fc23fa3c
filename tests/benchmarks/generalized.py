"""Benchmark generalized linear networks: the speed of a logit, simulated means, and intervals with missing values.

Run ``python -m tests.benchmarks.generalized [benchmark ...]``. ``benchmark_simulated_means`` needs ``PGMPY_LCI_DATA``.
"""

import sys
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import pgmpy_lci as lci
from pgmpy_lci.cpds.design import Design, Encoding
from pgmpy_lci.cpds.logistic import LogisticModel
from pgmpy_lci.cpds.node_model import Family
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_on_observed_rows
from pgmpy_lci.likelihoods.generalized.rows import ValueRows, encode_chunks
from pgmpy_lci.likelihoods.generalized.training_data import SAMPLE_SIZE
from tests.benchmarks import report
from tests.benchmarks.held_out import iter_held_out_tables
from tests.estimators.test_generalized_missing import EDGES, TRUE_ESTIMATES, generate_logit_data

PARENT_COUNT = 10
COEFFICIENT_TOLERANCE = 1e-5


def fit_logit_node(values):
    """Fit only the logit of the last row of ``values``, including the standardization. Return the slopes."""
    matrix, row_count = values[:-1], values.shape[1]
    centers = matrix.mean(axis=1)
    stds = np.sqrt(np.vecdot(matrix, matrix) / row_count - centers**2)
    encodings = [Encoding(j, center=center, std=std) for j, (center, std) in enumerate(zip(centers, stds, strict=True))]
    encodings.append(
        Encoding("y", [0, 1], np.array([1 - (frequency := values[-1].mean()), frequency]), observed_count=row_count)
    )
    design, rows = Design(encodings), ValueRows(values, np.ones(row_count))
    model = LogisticModel(Family(design, PARENT_COUNT, range(PARENT_COUNT)))
    start_rows = rows.take(slice(SAMPLE_SIZE)) if row_count >= SAMPLE_SIZE else None
    (fitted_model,) = fit_on_observed_rows([[model]], encode_chunks(design, [rows]), start_rows, Criterion(0, 0))
    return list(fitted_model.to_cpd().slopes.values())


def time_fastest_peer(matrix, response, expected_slopes):
    """Return the time and the name of the fastest peer whose slopes are within ``COEFFICIENT_TOLERANCE``."""
    design = np.ascontiguousarray(matrix.T)
    design_with_constant = sm.add_constant(design)
    timings = [(report.measure_best_time(lambda: sm.Logit(response, design_with_constant).fit(disp=0)), "statsmodels")]
    for solver in ("lbfgs", "newton-cholesky"):
        for tolerance in 10.0 ** -np.arange(3, 12):
            fit = partial(
                LogisticRegression(alpha=0, solver=solver, tol=tolerance, max_iter=1_000).fit, design, response
            )
            if abs(fit().coef_[0] - expected_slopes).max() < COEFFICIENT_TOLERANCE:
                timings.append((report.measure_best_time(fit), f"scikit-learn, {solver}"))
                break
    return min(timings)


def benchmark_logit_speed():
    report.print_heading(f"A binary logit on {PARENT_COUNT} correlated parents, on one thread")
    table_rows = []
    for row_count in (1_000, 10_000, 100_000, 1_000_000):
        rng = np.random.default_rng(row_count)
        matrix = rng.normal(size=(PARENT_COUNT, row_count)) + 0.7 * rng.normal(size=row_count)
        response = (rng.random(row_count) < special.expit(rng.normal(0, 0.4, PARENT_COUNT) @ matrix - 1)).astype(int)
        expected_slopes = sm.Logit(response, sm.add_constant(matrix.T)).fit(disp=0).params[1:]
        values = np.vstack([matrix, response])  # like the peers' arrays, it is built before the timing
        assert abs(fit_logit_node(values) - expected_slopes).max() < COEFFICIENT_TOLERANCE
        data, network = pd.DataFrame(matrix.T).assign(y=response), lci.GeneralizedLinearNetwork()
        network.add_edges_from((j, "y") for j in range(PARENT_COUNT))
        with threadpool_limits(1):
            peer_time, peer_name = time_fastest_peer(matrix, response, expected_slopes)
            node_time = report.measure_best_time(partial(fit_logit_node, values))
            network_time = report.measure_best_time(
                partial(network.fit, data, lci.LCIGeneralizedMLE(transform=False, penalty=0))
            )
            default_time = report.measure_best_time(partial(network.fit, data))
        table_rows.append(report.report_speedup(f"{row_count:,} rows", node_time, peer_time, peer_name, 2))
        table_rows[-1] += map(report.format_duration, (network_time, default_time))
        report.print_row("The entire network, without and with transforms", " and ".join(table_rows[-1][-2:]))
    report.publish_table("logit", [*report.COMPARISON_HEADER, "`network.fit`", "With `transform=True`"], table_rows)


def benchmark_simulated_means():
    report.print_heading("Simulated means of saturated networks on real tables")
    errors = []
    for _, entry, train_data, _ in iter_held_out_tables():
        continuous_columns = [name for name in train_data if name not in entry["discrete"]]
        network = lci.GeneralizedLinearNetwork(combinations(train_data, 2))
        network.fit(train_data, lci.LCIGeneralizedMLE(continuous=continuous_columns))
        real, simulated = train_data[continuous_columns], network.simulate(20_000, seed=0)[continuous_columns]
        errors += (abs(simulated.mean() - real.mean()) / real.std()).tolist()
    fraction = np.mean(np.array(errors) <= 0.25)
    measurement = f"{fraction:.1%} of {len(errors)} columns; at most {max(errors):.2f}"
    report.print_row("Within 0.25 standard deviations", measurement, "97%", fraction >= 0.97)


def run_missing_trial(rng):
    """Return each estimate divided by its true value, and then whether each interval covers that value."""
    estimator = lci.LCIGeneralizedMLE().fit(lci.GeneralizedLinearNetwork(EDGES), generate_logit_data(rng))
    table, truth = estimator.summary().table.loc[list(TRUE_ESTIMATES)], np.array(list(TRUE_ESTIMATES.values()))
    return [*table.estimate / truth, *((table.lower <= truth) & (truth <= table.upper))]


def benchmark_missing_values():
    report.print_heading("A logit and its continuous parent, each 25% missing at random, on 500 rows")
    outcomes, table_rows = report.run_parallel_trials(run_missing_trial, 300), []
    for (variable, term), ratio, coverage in zip(TRUE_ESTIMATES, *outcomes.mean(axis=0).reshape(2, -1), strict=True):
        table_rows.append([f"`{term}` in `{variable}`", f"{ratio:.3f}", f"{coverage:.1%}"])
        label, is_met = f"{table_rows[-1][0]} ({len(outcomes)} datasets)", abs(ratio - 1) <= 0.05 and coverage >= 0.92
        report.print_row(label, ", ".join(table_rows[-1][1:]), "1 ± 0.05, 92%", is_met)
    report.publish_table("generalized missing", ["Term", "Mean estimate ÷ truth", "Coverage"], table_rows)


if __name__ == "__main__":
    report.run_benchmarks([benchmark_logit_speed, benchmark_simulated_means, benchmark_missing_values], sys.argv[1:])
