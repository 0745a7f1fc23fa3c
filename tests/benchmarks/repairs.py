"""Benchmarks of ``rank_repairs`` on published networks, against an integer program.

Run as ``python -m tests.benchmarks.repairs``.
"""

from itertools import permutations

import numpy as np
from scipy import optimize, sparse

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.benchmarks.report import measure_best_time, print_heading, print_row, report_time_ratio, time_call
from tests.generators import load_example_network, sample_network

KNOWN_MIN_EDIT_COUNTS = {"asia": 2, "child": 5, "insurance": 16, "alarm": 13}
NETWORKS_WITHOUT_TARGET = ["sachs", "survey", "water", "hailfinder", "win95pts", "hepar2"]
TIMEOUT_SECONDS = 120


def solve_min_edit_count(network):
    """Return a lower bound on the edit count from HiGHS, and whether it is proved to be the minimum.

    Transitivity constraints are added lazily, when a solution violates them.
    """
    essential_arcs, nodes = oracle.get_arcs(lci.adapt(network).essential_graph), list(network)
    node_count = len(nodes)
    edit_savings = np.array(
        [[1 if (u, v) in essential_arcs else 0 if (v, u) in essential_arcs else -1 for v in nodes] for u in nodes]
    )
    # The bounds exclude self-loops, so these triples exclude 2-cycles.
    triples = [(u, v, u) for u, v in permutations(range(node_count), 2) if u < v]
    while True:
        u, v, w = np.transpose(triples)
        column_indices = np.column_stack([u * node_count + v, v * node_count + w, u * node_count + w]).ravel()
        constraint_matrix = sparse.coo_array(
            (np.tile([1, 1, -1], len(u)), (np.repeat(np.arange(len(u)), 3), column_indices)), (len(u), node_count**2)
        )
        result = optimize.milp(
            -edit_savings.ravel(),
            integrality=1,
            bounds=(0, 1 - np.eye(node_count).ravel()),
            constraints=optimize.LinearConstraint(constraint_matrix, ub=1),
            options={"time_limit": TIMEOUT_SECONDS},
        )
        adjacency = result.x.reshape(node_count, node_count) > 0.5
        violated_triples = np.argwhere(adjacency[:, :, None] & adjacency[None] & ~adjacency[:, None]).tolist()
        if result.status or not violated_triples:
            return network.size() + int(np.ceil(result.mip_dual_bound - 1e-6)), not result.status
        triples += violated_triples


def main():
    print_heading("Repairs of the true network, on 5,000 rows sampled from it")
    for name in [*KNOWN_MIN_EDIT_COUNTS, *NETWORKS_WITHOUT_TARGET]:
        network = load_example_network(name)
        data = sample_network(network, 5000, np.random.default_rng(0))
        data = data.astype("category")
        search = lci.LCISearch()
        lci.rank_repairs(network, data[:500])  # warm-up: compile the kernels
        (elapsed, repairs) = time_call(lambda network=network, data=data: lci.rank_repairs(network, data))
        search_time = measure_best_time(lambda search=search, data=data: search.fit(data))
        lower_bound, is_optimal = solve_min_edit_count(network)
        measurement = f"{repairs.edits[0]} edits; the integer program {'' if is_optimal else 'at least '}{lower_bound}"
        print_row(
            f"{name}, the first of {len(repairs)} rows",
            measurement,
            KNOWN_MIN_EDIT_COUNTS.get(name, ""),
            repairs.edits[0] == KNOWN_MIN_EDIT_COUNTS[name] if name in KNOWN_MIN_EDIT_COUNTS else None,
        )
        score_difference = repairs.score.iloc[-1] - search.score_
        report_time_ratio(
            f"Time; the last row's score minus the search's is {score_difference:+.1f}",
            elapsed,
            search_time,
            "`LCISearch`",
            20,
        )


if __name__ == "__main__":
    main()
