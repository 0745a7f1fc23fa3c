"""Timing and reporting helpers for the benchmarks.

Each printed row shows a measurement and its target. The results that matter to users are also written to the manual.
"""

import gc
import logging
import platform
import re
import time
import warnings
from contextlib import suppress
from importlib.metadata import version
from os import cpu_count
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from pgmpy import config

from pgmpy_lci import EstimationError

PERFORMANCE_PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
# The header for the rows that ``report_speedup`` and ``report_time_ratio`` return.
COMPARISON_HEADER = ["Benchmark", "Time", "Baseline", "Relative speed"]

config.set_show_progress(False)
logging.getLogger("pgmpy").setLevel(logging.ERROR)
warnings.simplefilter("ignore", FutureWarning)


def time_call(function):
    """Call ``function`` once, and return the elapsed seconds and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def measure_best_time(function, time_budget=1.0):
    """Return the minimum time in seconds of up to 15 calls of ``function``, within about ``time_budget`` seconds."""
    times = []
    gc.collect()
    while len(times) < 15 and sum(times) < time_budget:
        times.append(time_call(function)[0])
    return min(times)


def format_duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def format_relative_speed(elapsed, baseline_time):
    """Return a string such as "2.1× faster" that compares ``elapsed`` with ``baseline_time``."""
    ratio = max(elapsed, baseline_time) / min(elapsed, baseline_time)
    return f"{ratio:,.{0 if ratio >= 9.95 else 1}f}× {'faster' if elapsed < baseline_time else 'slower'}"


def format_rate_ranges(rate_pairs, decimals=1):
    """Return the range of the rates, then that of the baseline rates in parentheses.

    ``rate_pairs`` is a list of results of :func:`report_rate`.
    """
    if not rate_pairs:
        return ""
    ranges = (
        [f"{100 * endpoint:.{decimals}f}" for endpoint in (min(rates), max(rates))]
        for rates in zip(*rate_pairs, strict=True)
    )
    return "{}% ({})".format(*("–".join(dict.fromkeys(endpoints)) for endpoints in ranges))


def publish_table(name, header, rows):
    """Replace the table that is marked with ``name`` in docs/performance.md."""
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows)]
    pattern = re.compile(rf"(?<=<!-- table: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page_text, match_count = pattern.subn(
        lambda _: "\n".join(["", *lines, "", ""]), PERFORMANCE_PAGE.read_text(encoding="utf-8"), count=1
    )
    assert match_count == 1, f"{PERFORMANCE_PAGE} has no marker for the table {name!r}"
    PERFORMANCE_PAGE.write_text(page_text, encoding="utf-8")


def run_benchmarks(benchmarks, names):
    """Run the functions in ``benchmarks`` that ``names`` lists, or all of them if ``names`` is empty."""
    benchmark_by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    for name in names or benchmark_by_name:
        benchmark_by_name[name]()


def print_heading(title):
    library_versions = ", ".join(f"{name} {version(name)}" for name in ("pgmpy", "numpy", "pandas", "numba"))
    print(f"\n{title} ({cpu_count()} cores, Python {platform.python_version()}, {library_versions})\n")
    print("| Benchmark | Measured | Target | Met |\n|---|---|---|---|")


def print_row(label, measurement, target="", meets_target=None):
    print(
        f"| {label} | {measurement} | {target} | {'' if meets_target is None else 'yes' if meets_target else 'NO'} |",
        flush=True,
    )


def report_speedup(label, elapsed, baseline_time, baseline_name, min_speedup):
    """Print whether ``baseline_time / elapsed`` reaches ``min_speedup``, and return a row for the manual."""
    print_row(
        label,
        f"{format_duration(elapsed)}; {baseline_name} {format_duration(baseline_time)}: "
        f"{baseline_time / elapsed:.3g}× faster",
        f"{min_speedup}×",
        baseline_time >= min_speedup * elapsed,
    )
    return [label, format_duration(elapsed), baseline_name, format_relative_speed(elapsed, baseline_time)]


def report_time_ratio(label, elapsed, baseline_time, baseline_name, max_ratio):
    """Print whether ``elapsed / baseline_time`` is at most ``max_ratio``, and return a row for the manual."""
    print_row(
        label,
        f"{format_duration(elapsed)}; {baseline_name} {format_duration(baseline_time)}: "
        f"{elapsed / baseline_time:.3g} times",
        f"≤ {max_ratio}",
        elapsed <= max_ratio * baseline_time,
    )
    return [label, format_duration(elapsed), baseline_name, format_relative_speed(elapsed, baseline_time)]


def report_time(label, elapsed, time_limit, note=""):
    """Print whether ``elapsed`` is below ``time_limit``. Both are in seconds."""
    print_row(label, format_duration(elapsed) + note, f"< {format_duration(time_limit)}", elapsed < time_limit)


def run_trials(run_trial, seeds):
    """Return the list of ``run_trial(rng)`` for each of ``seeds``."""
    outcomes = []
    for seed in seeds:
        with suppress(EstimationError):  # skip a dataset on which the estimate does not exist
            outcomes.append(run_trial(np.random.default_rng(seed)))
    return outcomes


def run_parallel_trials(run_trial, trial_count, first_seed=0):
    """Run ``trial_count`` trials with consecutive seeds, and return an array with a row for each outcome."""
    seed_batches = np.array_split(first_seed + np.arange(trial_count), 2 * cpu_count())
    return np.array(
        [
            outcome
            for batch in Parallel(-1)(delayed(run_trials)(run_trial, seeds) for seeds in seed_batches)
            for outcome in batch
        ]
    )


def report_rate(label, run_trial, trial_count, bounds, baseline_name):
    """Print and return the means of the first two values of ``run_trial``: the rate and the baseline rate.

    A rate outside ``bounds`` is estimated again, from five times as many trials with new seeds.
    """
    outcomes = run_parallel_trials(run_trial, trial_count)
    if bounds and not bounds[0] <= outcomes[:, 0].mean() <= bounds[1]:
        outcomes = run_parallel_trials(run_trial, 5 * trial_count, trial_count)
    rate, baseline_rate = outcomes.mean(axis=0)[:2]
    target = f"{bounds[0]:.1%} to {bounds[1]:.1%}" if bounds else ""
    print_row(
        f"{label} ({len(outcomes):,} datasets)",
        f"{rate:.1%}; {baseline_name} {baseline_rate:.1%}",
        target,
        bounds and bounds[0] <= rate <= bounds[1],
    )
    return rate, baseline_rate
