"""The ``pgmpy-lci`` command. pgmpy is imported only after argument parsing, so that ``--help`` is fast."""

import argparse
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any

_PLOT_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_REPAIR_HINT = "With data, pgmpy_lci.rank_repairs lists the closest LCI models and their scores."
_MAX_LISTED_EDGES = 20  # per type of change, in the text output


class _FileError(Exception):
    """An error whose one-line message contains a file path and the reason for the failure."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with ``arguments`` (``sys.argv[1:]`` by default), and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="pgmpy-lci",
        description="Check whether a saved Bayesian network is an LCI model: Markov equivalent to a transitive DAG.",
        epilog="Exit status: 0 for a transitive DAG or a completion, 1 if there is none, 2 for bad input.",
    )
    mode_group = parser.add_mutually_exclusive_group(required=True)
    mode_group.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a .bif, .xmlbif, .net, .xdsl or .json file, or its .gz"
    )
    mode_group.add_argument(
        "--compile", action="store_true", help="compile and cache the search kernels, as for a container image"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--complete", action="store_true", help="find a small LCI model that contains the network")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="save the transitive network, with the same joint distribution"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help=f"save a plot as {', '.join(_PLOT_SUFFIXES)}")
    options = parser.parse_args(arguments)
    if options.compile:
        if options.json or options.complete or options.output or options.plot:
            parser.error("--compile takes no other option")
        return _compile_kernels()
    try:
        result, report = _analyze_network(options)
    except _FileError as error:
        print(f"pgmpy-lci: {error}", file=sys.stderr)
        return 2
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # some console encodings lack the character →
    print(json.dumps(result, default=str) if options.json else report)
    return 1 if result["edges"] is None else 0


def _compile_kernels() -> int:
    from pgmpy_lci.selection.precompile import compile_kernels

    if compile_kernels():
        print("All kernels are compiled and cached.")
        return 0
    print("pgmpy-lci: no cache directory is writable. Set NUMBA_CACHE_DIR to one that is.", file=sys.stderr)
    return 2


def _analyze_network(options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Load ``options.file`` and write the requested output files. Return the ``--json`` result and the text report."""
    from pgmpy_lci.formats.files import get_format_name
    from pgmpy_lci.loading import adapt, load_network

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    if options.output:
        with _convert_to_file_error(options.output):
            get_format_name(options.output)
    if options.plot and options.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise _FileError(f"{options.plot}: the --plot path must end in one of {', '.join(_PLOT_SUFFIXES)}")
    with _convert_to_file_error(options.file):
        network = load_network(options.file)
        adapter, transitive_dag = adapt(network), None
        if adapter.is_lci_equivalent() or options.complete:
            transitive_dag = _find_completion(adapter)
            if len(transitive_dag.edges()) > len(network.edges()) and not options.complete:
                transitive_dag = None  # the CPDs have no form on any equivalent transitive DAG

    writers: dict[Path, Callable[[Path], None]] = {}
    if options.output and transitive_dag is not None:
        writers[options.output] = partial(_write_converted_network, adapter, transitive_dag)
    if options.plot:
        writers[options.plot] = partial(_write_plot, adapter, transitive_dag if options.complete else None)
    _write_files_atomically(writers)

    obstruction = adapter.obstruction()
    edges = None if transitive_dag is None else list(transitive_dag.edges())
    changed_edges = [(u, v) for u, v in edges or () if not network.has_edge(u, v)]
    result = {
        "file": str(options.file),
        "variables": len(network),
        "lci": obstruction is None,
        "toci": adapter.is_toci_equivalent(),
        "obstruction": obstruction and _serialize_obstruction(obstruction),
        "obstructions": list(map(_serialize_obstruction, adapter.obstructions())) if options.json else None,
        "edges": edges,
        "turned": edges and [(u, v) for u, v in changed_edges if network.has_edge(v, u)],
        "added": edges and [(u, v) for u, v in changed_edges if not network.has_edge(v, u)],
    }
    return result, _format_result(result, options, adapter.snapshot.has_generalized_cpds)


def _find_completion(adapter: Any) -> Any:
    """Return the structure of ``adapter.transitive_completion()``, without converting the CPDs."""
    from pgmpy_lci.pgmpy_interop import build_dag

    if not adapter.snapshot.has_generalized_cpds:
        return adapter.transitive_completion(parameters=False)
    closure = adapter.get_representative_dag().compute_transitive_closure()
    return build_dag(closure.nodes, closure.parents, adapter.snapshot.roles)


def _serialize_obstruction(obstruction: Any) -> dict[str, Any]:
    return {"kind": obstruction.kind, "nodes": obstruction.nodes, "reason": str(obstruction)}


def _write_converted_network(adapter: Any, transitive_dag: Any, path: Path) -> None:
    from pgmpy_lci.conversion.networks import convert_network
    from pgmpy_lci.formats.files import save_network
    from pgmpy_lci.loading import adapt

    target = adapt(transitive_dag).get_representative_dag()
    save_network(convert_network(adapter.snapshot, target, "Omit --output."), path)


def _write_plot(adapter: Any, completion: Any, path: Path) -> None:
    """Plot the changes from ``adapter`` to ``completion``, or the essential graph if ``completion`` is None."""
    from pgmpy_lci.plotting import plot_changes

    diagram = adapter.to_graphviz() if completion is None else plot_changes(adapter, completion)
    path.write_bytes(diagram.draw(format=path.suffix.lower()[1:]))


def _write_files_atomically(writers: Mapping[Path, Callable[[Path], None]]) -> None:
    """Run each writer on a temporary file, and replace the target paths only after all writers have succeeded."""
    from pgmpy_lci.formats.file_io import replace_atomically

    with ExitStack() as stack:
        for target_path, write_file in writers.items():
            stack.enter_context(_convert_to_file_error(target_path))
            write_file(stack.enter_context(replace_atomically(target_path)))


@contextmanager
def _convert_to_file_error(path: Path) -> Iterator[None]:
    """Re-raise any exception in the ``with`` block as a ``_FileError`` that names ``path``."""
    try:
        yield
    except _FileError:
        raise
    except Exception as error:  # an uncaught exception would exit with status 1, which means "not an LCI model"
        reason = getattr(error, "strerror", None) or str(error).removeprefix(f"{path} ") or type(error).__name__
        raise _FileError(" ".join(f"{path}: {reason}".split())) from None


def _format_result(result: dict[str, Any], options: argparse.Namespace, has_generalized_cpds: bool) -> str:
    if result["lci"]:
        lines = [f"{options.file}: an LCI model{', and a TOCI chain' if result['toci'] else ''}."]
    else:
        lines = [f"{options.file}: not an LCI model.", result["obstruction"]["reason"]]
    if result["edges"] is None:
        if result["lci"] and has_generalized_cpds:
            lines.append("Its transitive DAGs reverse an edge, which a generalized linear network's CPDs don't allow.")
        elif result["lci"]:
            lines.append("Its transitive DAGs give a discrete variable a continuous parent.")
        output_notice = f"{options.output} was not written. " if options.output else ""
        completion_hint = f"{output_notice}--complete finds a small LCI model that contains this one."
        return "\n".join([*lines, completion_hint, _REPAIR_HINT])
    subject = "An equivalent transitive DAG" if result["lci"] and not result["added"] else "A transitive completion"
    reversed_edges, added_edges = result["turned"], result["added"]
    lines.append(
        f"{subject} has {len(result['edges'])} edges: {len(reversed_edges)} reversed, {len(added_edges)} added."
    )
    lines += [f"  reversed: {u} → {v}" for u, v in reversed_edges[:_MAX_LISTED_EDGES]]
    lines += [f"  added: {u} → {v}" for u, v in added_edges[:_MAX_LISTED_EDGES]]
    if max(len(reversed_edges), len(added_edges)) > _MAX_LISTED_EDGES:
        lines.append("  --json lists all changed edges.")
    return "\n".join(lines)
