"""Benchmarks of the searches and the transitive completion: python -m tests.benchmarks.selection [FUNCTION ...]

The baselines are the hill climbing of pgmpy and of R's bnlearn (conda-forge's r-bnlearn), and flopsearch.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import flopsearch
import networkx as nx
import numba
import numpy as np
from pgmpy.causal_discovery import GES, PC, HillClimbSearch
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

import pgmpy_lci as lci
from tests.benchmarks.report import (
    format_duration,
    format_relative_speed,
    measure_best_time,
    print_heading,
    print_row,
    publish_table,
    report_speedup,
    report_time,
    run_benchmarks,
    run_parallel_trials,
    time_call,
)
from tests.generators import (
    get_reference_path,
    load_example_network,
    load_published_dags,
    load_reference_table,
    make_random_dag,
    make_random_gaussian_network,
    make_random_poset,
    sample_network,
)
from tests.selection.test_repairs import run_verdict_trial

BEST_KNOWN_EDGE_COUNTS = {
    "asia": 13,
    "child": 46,
    "insurance": 135,
    "alarm": 127,
    "barley": 275,
    "hailfinder": 172,
    "hepar2": 244,
}
BNLEARN_SCRIPT = """
suppressMessages(library(bnlearn))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], colClasses=if (arguments[2] == "bic") "factor" else "numeric")
time_search <- function() {
    start_time <- Sys.time()
    learned_dag <<- hc(data, score=arguments[2])
    as.numeric(Sys.time() - start_time, units="secs")
}
cat(min(replicate(5, time_search())), modelstring(learned_dag))
"""


@numba.njit
def compute_best_chain_score(potential, node_count):
    """Return the best chain's score without pruning: one addition for each of the 3^p (prefix, next layer) pairs."""
    suffix_scores = np.zeros(1 << node_count)
    layer_scores = np.zeros(1 << node_count)
    layers = np.zeros(1 << node_count, np.int64)
    for prefix in range((1 << node_count) - 2, -1, -1):
        layer_count, best_score = 1, -np.inf
        for v in range(node_count):
            if not prefix >> v & 1:
                local_score = potential[prefix | 1 << v] - potential[prefix]
                for i in range(layer_count):
                    layer_scores[layer_count + i] = layer_scores[i] + local_score
                    layers[layer_count + i] = layers[i] | 1 << v
                    best_score = max(
                        best_score, layer_scores[layer_count + i] + suffix_scores[prefix | layers[layer_count + i]]
                    )
                layer_count *= 2
        suffix_scores[prefix] = best_score
    return suffix_scores[0]


def compute_bic_potential(data):
    """Return the set function whose differences are the local BIC scores, of shape (2^p,) and indexed by bitmask."""
    row_count = len(data)
    schur_complements = data.cov(ddof=0).to_numpy()[None]
    potential = np.zeros(1)
    subset_sizes = np.zeros(1)
    for _ in data:
        local_scores = -row_count / 2 * (np.log(2 * np.pi * schur_complements[:, 0, 0]) + 1) - (
            subset_sizes + 2
        ) / 2 * np.log(row_count)
        potential = np.r_[potential, potential + local_scores]
        subset_sizes = np.r_[subset_sizes, subset_sizes + 1]
        trailing_blocks = schur_complements[:, 1:, 1:]
        schur_complements = np.r_[
            trailing_blocks,
            trailing_blocks
            - schur_complements[:, 1:, :1] * schur_complements[:, :1, 1:] / schur_complements[:, :1, :1],
        ]
    return potential


def run_pgmpy_hill_climbing(data, score_name):
    """Return the time of pgmpy's hill climbing, and the score of the transitive closure of its DAG."""
    elapsed, learner = time_call(lambda: HillClimbSearch(scoring_method=score_name, return_type="dag").fit(data))
    closure = nx.transitive_closure_dag(nx.DiGraph(learner.causal_graph_))
    return elapsed, lci.rank_structures([closure], data, score_name, test=False).score[0]


def simulate_planted_poset(node_count, row_count, seed):
    """Return a random transitive DAG and ``row_count`` rows sampled from a Gaussian network on it."""
    rng = np.random.default_rng(seed)
    true_dag = make_random_poset(node_count, 2 / node_count, rng)
    return true_dag, sample_network(make_random_gaussian_network(true_dag, rng), row_count, rng)


def compute_score_gain(true_dag, search, data):
    """Return the score of the fitted ``search`` minus that of ``true_dag``."""
    return search.score_ - lci.rank_structures([true_dag], data, test=False).score[0]


def benchmark_real_datasets():
    for name, data, best_chain_score, best_known_score, tolerance, time_limit in [
        ("wine", load_wine(as_frame=True).data, -3550.570, -3510.37, 2, 0.5),
        ("log sachs", np.log(load_reference_table("sachs")), -115768.490, -115755.93, 2, 0.5),
        ("chickenpox", load_reference_table("chickenpox"), -48777.638, -48690.57, 2, 2),
        ("breast cancer", load_breast_cancer(as_frame=True).data, None, 17324.39, 5, 10),
    ]:
        results = [
            time_call(lambda seed=seed, data=data: lci.LCISearch(random_state=seed).fit(data).score_)
            for seed in range(5)
        ]
        times, scores = np.transpose(results)
        print_row(
            f"`LCISearch`, {name}",
            f"{scores[0]:.2f}; minimum over 5 seeds {scores.min():.2f}",
            f"≥ {best_known_score - tolerance:.2f}",
            scores.min() >= best_known_score - tolerance,
        )
        baseline_note = ""
        if best_chain_score:
            hill_climbing_time, score = run_pgmpy_hill_climbing(
                data.set_axis([f"x{j}" for j in range(data.shape[1])], axis=1), "bic-g"
            )
            baseline_note = f"; hill climbing {format_duration(hill_climbing_time)}, closure score {score:.2f}"
        report_time("Median time", np.median(times), time_limit, baseline_note)
        if best_chain_score:
            score = lci.TOCISearch().fit(data).score_
            print_row(
                f"`TOCISearch`, {name}", f"{score:.3f}", f"{best_chain_score:.3f}", abs(score - best_chain_score) < 1e-3
            )
    pixels = load_digits(as_frame=True).data
    report_time(
        "`LCISearch`, 50 pixels of digits, as continuous",
        time_call(lambda: lci.LCISearch(scoring_method="bic-g").fit(pixels[pixels.std().nlargest(50).index]))[0],
        10,
    )

    compute_best_chain_score(np.zeros(4), 2)
    for name, data in [
        ("chickenpox", load_reference_table("chickenpox")),
        ("planted", simulate_planted_poset(20, 1000, 0)[1]),
    ]:
        baseline_time, score = time_call(
            lambda potential=compute_bic_potential(data): compute_best_chain_score(potential, 20)  # noqa: B008
        )
        assert abs(score - lci.TOCISearch().fit(data).score_) < 1e-4
        report_speedup(
            f"Exact chain search on 20 variables, {name}",
            measure_best_time(lambda data=data: lci.TOCISearch().fit(data), 2),
            baseline_time,
            "unpruned recursion",
            8,
        )


def benchmark_local_chain_search():
    optimality_gaps = []
    for seed in range(48):
        rng = np.random.default_rng(100 + seed)
        data = sample_network(
            make_random_gaussian_network(make_random_dag(18, [0.1, 0.25, 0.5][seed % 3], rng), rng),
            10 ** (2 + seed % 2),
            rng,
        )
        optimality_gaps.append(lci.TOCISearch().fit(data).score_ - lci.TOCISearch(exact_limit=0).fit(data).score_)
    measurement = (
        f"optimal in {np.less(optimality_gaps, 1e-6).sum()}; maximum optimality gap {max(optimality_gaps):.1f}"
    )
    print_row("Local chain search on 48 datasets of 18 variables", measurement)


def benchmark_planted_posets():
    table_rows = []
    for seed in range(3):
        true_dag, data = simulate_planted_poset(200, 2000, seed)
        elapsed, search = time_call(lambda data=data: lci.LCISearch().fit(data))
        flop_time, flop_adjacency = time_call(lambda data=data: flopsearch.flop(data.to_numpy(), 1.0, restarts=20))
        true_skeleton, *learned_skeletons = (
            adjacency + adjacency.T > 0
            for adjacency in (
                nx.to_numpy_array(true_dag, weight=None),
                search.adjacency_matrix_.to_numpy(),
                flop_adjacency,
            )
        )
        error_count, flop_error_count = ((skeleton != true_skeleton).sum() // 2 for skeleton in learned_skeletons)
        score_gain = compute_score_gain(true_dag, search, data)
        print_row(
            f"Planted poset, 200 variables, replicate {seed + 1}",
            f"true DAG's score {score_gain:+.0f}; {error_count} skeleton errors, "
            f"FLOP {flop_error_count}: {error_count / flop_error_count:.2f}",
            "≥ true DAG's score; ≤ 0.4",
            score_gain >= 0 and error_count <= 0.4 * flop_error_count,
        )
        report_speedup("Time", elapsed, flop_time, "FLOP", 4)
        table_rows.append(
            [
                seed + 1,
                format_duration(elapsed),
                format_relative_speed(elapsed, flop_time),
                error_count,
                flop_error_count,
            ]
        )
    publish_table(
        "planted",
        ["Replicate", "`LCISearch`", "Relative to FLOP", "Skeleton errors", "FLOP's skeleton errors"],
        table_rows,
    )
    true_dag, data = simulate_planted_poset(60, 30, 0)
    edge_count = lci.LCISearch().fit(data).causal_graph_.size()
    print_row(
        "Planted poset, 60 variables, 30 rows",
        f"{edge_count} edges",
        f"≤ {true_dag.size()}",
        edge_count <= true_dag.size(),
    )


def benchmark_discrete_datasets():
    alarm_data = sample_network(
        DiscreteBayesianNetwork.load(str(get_reference_path("networks/alarm.bif"))), 5000, np.random.default_rng(0)
    )
    for name, data in [("sachs_discrete", load_reference_table("sachs_discrete")), ("alarm, 5,000 rows", alarm_data)]:
        search, (baseline_time, closure_score) = lci.LCISearch("bic-d"), run_pgmpy_hill_climbing(data, "bic-d")
        report_speedup(
            f"`LCISearch`, {name}",
            measure_best_time(lambda search=search, data=data: search.fit(data), 2),
            baseline_time,
            "hill climbing",
            10,
        )
        print_row(
            "Score",
            f"{search.score_:,.0f}; hill climbing's closure {closure_score:,.0f}",
            "higher",
            search.score_ > closure_score,
        )


def run_bnlearn_hill_climbing(data, score_name):
    """Return the time of bnlearn's hill climbing, and a DAG that is Markov equivalent to its result."""
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory) / "rows.csv", index=False)
        command = ["Rscript", "-e", BNLEARN_SCRIPT, path, "bic" if score_name == "bic-d" else score_name]
        elapsed, model_string = subprocess.check_output(command, text=True).split()
    return float(elapsed), lci.adapt(model_string).essential_graph.to_dag()


def compare_with_bnlearn():
    pixels, table_rows = load_digits(as_frame=True).data, []
    for name, data, score_name in [
        ("wine", load_wine(as_frame=True).data, "bic-g"),
        ("chickenpox", load_reference_table("chickenpox"), "bic-g"),
        ("breast cancer", load_breast_cancer(as_frame=True).data, "bic-g"),
        ("alarm, discrete", sample_network(load_example_network("alarm"), 5000, np.random.default_rng(0)), "bic-d"),
        ("digits", pixels[pixels.std().nlargest(50).index], "bic-g"),
    ]:
        data, search = data.set_axis([f"x{j}" for j in range(data.shape[1])], axis=1), lci.LCISearch(score_name)
        search.fit(data)  # warm-up: load the kernels
        elapsed = measure_best_time(partial(search.fit, data))
        (bnlearn_time, bnlearn_dag) = run_bnlearn_hill_climbing(data, score_name)
        candidates = {"DAG": bnlearn_dag, "completion": lci.adapt(bnlearn_dag).transitive_completion()}
        score_differences = (
            lci.rank_structures(candidates, data, score_name, test=False).score[list(candidates)] - search.score_
        )
        label = f"{name}, {len(data):,} × {data.shape[1]}"
        table_rows.append([label, *(f"{difference:+,.0f}" for difference in score_differences)])
        speed = f"{format_duration(elapsed)}, {format_relative_speed(elapsed, bnlearn_time)} than bnlearn"
        print_row(label, "{}, whose DAG scores {} and its completion {}".format(speed, *table_rows[-1][1:]))
    header = ["Dataset", "ΔBIC of `hc`'s DAG", "ΔBIC of its completion"]
    publish_table("hill climbing", header, table_rows)


def benchmark_completions():
    networks = (
        load_published_dags("bnrep")
        | load_published_dags("bnlearn")
        | {"a path of 255": nx.path_graph(255, nx.DiGraph)}
    )
    lci.adapt(networks["asia"]).transitive_completion()
    table_rows = []
    for name, max_edge_count in (
        BEST_KNOWN_EDGE_COUNTS | {"parkinson": 347, "a path of 255": 1568, "diabetes": 5100, "munin": 7000}
    ).items():
        elapsed, completion = time_call(lambda graph=networks[name]: lci.adapt(graph).transitive_completion())
        closure_edge_count = nx.transitive_closure_dag(nx.DiGraph(networks[name])).size()
        time_limit = 1 if name in BEST_KNOWN_EDGE_COUNTS else 30
        print_row(
            f"Completion of {name} (closure {closure_edge_count:,})",
            f"{completion.size():,} edges in {format_duration(elapsed)}",
            f"≤ {max_edge_count:,}; {time_limit} s",
            completion.size() <= max_edge_count and elapsed < time_limit,
        )
        if name in ("asia", "alarm", "parkinson", "munin"):
            table_rows.append(
                [
                    name,
                    *(
                        f"{edge_count:,}"
                        for edge_count in (networks[name].size(), closure_edge_count, completion.size())
                    ),
                    format_duration(elapsed),
                ]
            )
    publish_table("completions", ["Network", "Edges", "Closure edges", "Completion edges", "Time"], table_rows)


def benchmark_verdicts():
    learners = {
        "PC": PC(ci_test="pearsonr", show_progress=False, n_jobs=1),
        "GES": GES("bic-g"),
        "Hill climbing": HillClimbSearch("bic-g", show_progress=False),
    }
    rows = []
    for name, learner in learners.items():
        outcomes = run_parallel_trials(partial(run_verdict_trial, learner), 25)
        rows.append([name, *outcomes[outcomes[:, 0]].sum(axis=0)])
        print_row(name, ", ".join(map(str, rows[-1][1:])))
    publish_table("verdicts", ["Learner", "Verdict no", "A repair fits as well", "First is true", "Last is true"], rows)


if __name__ == "__main__":
    print_heading("Selection")
    benchmarks = [
        benchmark_real_datasets,
        benchmark_local_chain_search,
        benchmark_planted_posets,
        benchmark_discrete_datasets,
        benchmark_completions,
        benchmark_verdicts,
        compare_with_bnlearn,
    ]
    run_benchmarks(benchmarks, sys.argv[1:])
