"""Time every public function and class at a tenth of a base size, at that size, and at ten times that size.

Run as ``python -m tests.benchmarks.sweep [KEYWORD ...]``. Keywords select the rows whose labels contain them, or the
modules that they name. The growth is the time at ten times the base size divided by the time at the base size, so it
is at most about 10 for a linear algorithm. A baseline is also timed at the base size.

Each module lists its ``CASES`` as (label with {} for the base size, base size, function that builds the case for a
size). A case is a tuple: the callable to time, the baseline's name, and the baseline's callable. The label seeds the
random input, so changing it changes that input.
"""

import sys

from pgmpy_lci import LCIError
from tests.benchmarks.report import format_duration, measure_best_time
from tests.benchmarks.sweep import generalized, graphs, homogeneous, mixed
from tests.benchmarks.sweep.inputs import reset_rng

MODULES = {"graphs": graphs, "homogeneous": homogeneous, "mixed": mixed, "generalized": generalized}


def run_case(label, base_size, build_case):
    sized_cases = []
    for size in (max(base_size // 10, 5), base_size, 10 * base_size):
        reset_rng(label, size)
        sized_cases.append(build_case(size))
    (small_call, _, _), (base_call, baseline_name, baseline_call), (large_call, _, _) = sized_cases
    small_call(), base_call()  # warm-up: compile the kernels
    times = [measure_best_time(*pair) for pair in ((small_call, 0.2), (base_call, 0.2), (large_call, 1.5))]
    baseline = f"{baseline_name} {format_duration(measure_best_time(baseline_call, 0.2))}"
    cells = [label.format(f"{base_size:,}"), *map(format_duration, times), f"{times[2] / times[1]:.1f}", baseline]
    print(f"| {' | '.join(cells)} |", flush=True)


def main(keywords):
    print("| Benchmark | 0.1 × base size | Base size | 10 × base size | Growth | Baseline |\n|---|---|---|---|---|---|")
    for module_name, module in MODULES.items():
        for label, base_size, build_case in module.CASES:
            if not keywords or module_name in keywords or any(keyword in label for keyword in keywords):
                try:
                    run_case(label, base_size, build_case)
                except LCIError as error:
                    print(f"| {label.format(f'{base_size:,}')} | {type(error).__name__}: {str(error)[:100]} |")


if __name__ == "__main__":
    main(sys.argv[1:])
