"""Cases on graphs and network files."""

import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from pgmpy.base import PDAG

import pgmpy_lci as lci
from tests.benchmarks.sweep.inputs import (
    TEMPORARY_DIRECTORY,
    copy_with_pickle,
    make_sparse_dag,
    rng,
)
from tests.generators import (
    make_random_discrete_network,
    make_random_gaussian_network,
)
from tests.reference_implementations import build_dag


def build_lci_test_case(graph):
    directed_graph = graph if graph.is_directed() else graph.to_directed()
    return lambda: lci.adapt(graph).obstruction(), "copy", nx.DiGraph(directed_graph.edges()).copy


def build_invalid_pdag_case(node_count):
    graph = PDAG([], [(i, (i + 1) % node_count) for i in range(node_count)])

    def assert_adapt_raises():
        with pytest.raises(lci.InvalidStructureError):
            lci.adapt(graph)

    return assert_adapt_raises, "copy", nx.DiGraph(graph.edges()).copy


def make_star_dag(node_count):
    return build_dag([(-1, 0), *((0, v) for v in range(1, node_count))])


def make_dense_chain(edge_count):
    """Return a ``Chain`` of 10 equal layers whose DAG has about ``edge_count`` edges."""
    node_count = 10 * int((edge_count / 45) ** 0.5)
    return lci.Chain(np.arange(node_count).reshape(10, -1).tolist())


def make_partially_oriented_pdag(graph):
    """Return ``graph`` as a PDAG in which each reversible edge is undirected with probability 0.7."""
    essential_graph = lci.adapt(graph).essential_graph
    undirected_edges = [
        edge for edge in graph.edges() if frozenset(edge) in essential_graph.lines and rng.random() < 0.7
    ]
    return PDAG(list(set(graph.edges()) - set(undirected_edges)), undirected_edges)


def build_conversion_case(graph, method_name):
    return lambda: getattr(lci.adapt(graph), method_name)(), "its `copy`", graph.copy


def build_chain_case(call, chain):
    """Return a case that times ``call`` against copying the DAG of ``chain``."""
    return call, "copy", nx.DiGraph(chain.to_dag().edges()).copy


def build_from_dag_case(edge_count):
    graph = make_dense_chain(edge_count).to_dag()
    return build_chain_case(lambda: lci.Lattice.from_dag(graph), make_dense_chain(edge_count))


def build_from_sets_case(edge_count):
    join_irreducibles = make_dense_chain(edge_count).to_lattice().join_irreducibles
    return build_chain_case(
        lambda: lci.Lattice.from_sets(join_irreducibles).independencies(), make_dense_chain(edge_count)
    )


def build_iter_dags_case(node_count):
    graph = make_sparse_dag(node_count)
    return lambda: list(islice(lci.adapt(graph).essential_graph.iter_dags(), 20)), "one `DAG.copy`", graph.copy


def build_graphviz_case(node_count):
    graph = make_sparse_dag(node_count)
    return (
        lambda: lci.adapt(graph).to_graphviz().draw(format="svg"),
        "pgmpy's",
        lambda: graph.to_graphviz().draw(format="svg", prog="dot"),
    )


def build_cli_case(node_count):
    path = Path(TEMPORARY_DIRECTORY.name) / f"{node_count}.bif"
    make_random_discrete_network(make_sparse_dag(node_count), rng).save(str(path))
    load_script = f"from pgmpy.models import DiscreteBayesianNetwork as N; N.load({str(path)!r})"
    return (
        lambda: subprocess.run([sys.executable, "-m", "pgmpy_lci", path], stdout=subprocess.DEVNULL),
        "loading the file",
        lambda: subprocess.run([sys.executable, "-c", load_script]),
    )


def build_obstructions_case(node_count):
    graph = make_sparse_dag(node_count)
    return lambda: list(lci.adapt(graph).obstructions()), "copy", nx.DiGraph(graph.edges()).copy


def build_notation_case(notation, node_count):
    graph = make_sparse_dag(node_count)
    if notation == "matrix":
        source = nx.to_pandas_adjacency(graph, weight=None, dtype=int)
    else:
        source = "".join(f"[{v}{'|' * bool(graph.get_parents(v))}{':'.join(graph.get_parents(v))}]" for v in graph)
    return lambda: lci.adapt(source).obstruction(), "the DAG itself", lambda: lci.adapt(graph).obstruction()


def build_file_round_trip_case(make_network, suffix, node_count):
    network = make_network(make_sparse_dag(node_count), rng)
    path = Path(TEMPORARY_DIRECTORY.name) / f"{node_count}.{suffix}"
    return (
        lambda: (lci.save_network(network, path), lci.load_network(path)),
        "pickle",
        partial(copy_with_pickle, network),
    )


CASES = [
    ("LCI test, path of {} nodes", 10_000, lambda n: build_lci_test_case(nx.path_graph(n, nx.DiGraph))),
    ("LCI test, star of {} nodes", 10_000, lambda n: build_lci_test_case(make_star_dag(n))),
    ("LCI test, dense layers, {} edges", 50_000, lambda n: build_lci_test_case(make_dense_chain(n).to_dag())),
    (
        "LCI test, essential PDAG, {} nodes",
        10_000,
        lambda n: build_lci_test_case(lci.adapt(make_sparse_dag(n)).essential_graph.to_pdag()),
    ),
    (
        "LCI test, PDAG with extra directed edges, {} nodes",
        10_000,
        lambda n: build_lci_test_case(make_partially_oriented_pdag(make_sparse_dag(n))),
    ),
    (
        "LCI test, complete PDAG with extra directed edges, {} edges",
        20_000,
        lambda n: build_lci_test_case(
            make_partially_oriented_pdag(build_dag(nx.complete_graph(int((2 * n) ** 0.5)).edges()))
        ),
    ),
    (
        "LCI test, complete undirected graph, {} edges",
        50_000,
        lambda n: build_lci_test_case(nx.complete_graph(int((2 * n) ** 0.5))),
    ),
    (
        "LCI test, undirected grid, {} nodes",
        10_000,
        lambda n: build_lci_test_case(nx.grid_2d_graph(int(n**0.5), int(n**0.5))),
    ),
    ("`InvalidStructureError`, PDAG cycle of {} undirected edges", 10_000, build_invalid_pdag_case),
    (
        "`to_transitive_dag`, star of {} nodes",
        1000,
        lambda n: build_conversion_case(make_star_dag(n), "to_transitive_dag"),
    ),
    (
        "`to_transitive_dag`, Gaussian star, {} nodes",
        1000,
        lambda n: build_conversion_case(make_random_gaussian_network(make_star_dag(n), rng), "to_transitive_dag"),
    ),
    (
        "`to_transitive_dag`, discrete star, {} nodes",
        1000,
        lambda n: build_conversion_case(make_random_discrete_network(make_star_dag(n), rng), "to_transitive_dag"),
    ),
    (
        "`to_lattice`, dense layers, {} edges",
        20_000,
        lambda n: build_chain_case(lci.adapt(make_dense_chain(n)).to_lattice, make_dense_chain(n)),
    ),
    (
        "`to_chain`, dense layers, {} edges",
        20_000,
        lambda n: build_chain_case(lci.adapt(make_dense_chain(n)).to_chain, make_dense_chain(n)),
    ),
    ("`Chain.to_dag`, {} edges", 20_000, lambda n: build_chain_case(make_dense_chain(n).to_dag, make_dense_chain(n))),
    ("`Lattice.from_dag`, {} edges", 20_000, build_from_dag_case),
    ("`Lattice.from_sets` and `independencies`, {} edges", 20_000, build_from_sets_case),
    ("20 of `iter_dags`, {} nodes", 1000, build_iter_dags_case),
    (
        "`transitive_completion`, Gaussian, {} nodes",
        60,
        lambda n: build_conversion_case(make_random_gaussian_network(make_sparse_dag(n), rng), "transitive_completion"),
    ),
    ("`to_graphviz` as SVG, {} nodes", 50, build_graphviz_case),
    ("CLI, {} nodes", 50, build_cli_case),
    ("`obstructions`, {} nodes", 10_000, build_obstructions_case),
    ("`adapt` of a model string, {} nodes", 5000, partial(build_notation_case, "model string")),
    ("`adapt` of a matrix, {} entries", 400_000, lambda n: build_notation_case("matrix", int(n**0.5))),
    *(
        (
            f"`save_network` and `load_network`, {suffix}, {{}} nodes",
            1000,
            partial(build_file_round_trip_case, make_network, suffix),
        )
        for make_network, suffixes in [
            (make_random_discrete_network, ["bif", "net", "xmlbif", "xdsl"]),
            (make_random_gaussian_network, ["json"]),
        ]
        for suffix in suffixes
    ),
]
