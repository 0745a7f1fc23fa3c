"""Checks of the package's layering, based on its syntax trees. docs/architecture.md describes the layers."""

import ast
import inspect
from collections import defaultdict
from functools import cache
from pathlib import Path

import networkx as nx
import pytest

import pgmpy_lci as lci

LAYERS = [
    *("errors", "_types", "progress", "reporting", "json_fields", "graphviz", "jit", "data", "cpds", "pgmpy_interop"),
    *("structure", "conversion", "adapters", "inference", "likelihoods", "estimators", "formats", "networks"),
    *("loading", "validation", "regression", "selection", "imputation", "plotting", "cli", "__main__"),
]
DATA_TYPE_CLASSES = {
    "Moments",
    "Counts",
    *(f"{data_type}{suffix}" for data_type in ("Gaussian", "Discrete", "Mixed") for suffix in ("Likelihood", "Fit")),
}

ROOT = Path(lci.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(ROOT.rglob("*.py"))
}


def iter_imports(node, module):
    """Yield the qualified names imported at run time under ``node``, including inside functions."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, f"{module} has a relative import"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):  # an expression contains no import statement
            yield from iter_imports(child, module)


@cache
def list_imports(tree, module):
    return list(iter_imports(tree, module))


@cache
def group_syntax_nodes(tree):
    """Return the nodes of ``tree`` by their class."""
    nodes_by_class = defaultdict(list)
    for node in ast.walk(tree):
        nodes_by_class[type(node)].append(node)
    return nodes_by_class


def build_import_graph(modules):
    """Return a graph with an edge from each module to each package module and external library that it imports."""
    graph = nx.DiGraph()
    graph.add_nodes_from(modules)
    for module, tree in modules.items():
        for name in list_imports(tree, module):
            library, _, relative_name = name.partition(".")
            if library != "pgmpy_lci":
                graph.add_edge(module, f"library {library}")
            else:
                graph.add_edge(
                    module,
                    relative_name if relative_name in modules else relative_name.rpartition(".")[0] or "__init__",
                )
    return graph


def find_layer_violations(modules):
    """Return the ``(importer, imported)`` pairs in which ``imported`` comes later in ``LAYERS`` than ``importer``."""

    def get_layer_index(module):
        return LAYERS.index(module.split(".")[0]) if module != "__init__" else len(LAYERS)

    edges = build_import_graph(modules).subgraph(modules).edges()
    return [
        (importer, imported) for importer, imported in edges if get_layer_index(imported) > get_layer_index(importer)
    ]


def find_defined_names(tree):
    nodes = group_syntax_nodes(tree)
    return {
        *(node.name for node in nodes[ast.FunctionDef] + nodes[ast.ClassDef]),
        *(node.id for node in nodes[ast.Name] if isinstance(node.ctx, ast.Store)),
        *(node.attr for node in nodes[ast.Attribute] if isinstance(node.ctx, ast.Store)),
    }


def find_private_name_violations(modules):
    """Return the ``(module, name)`` pairs in which ``module`` uses a private name that only other modules define."""
    names_by_module = {module: find_defined_names(tree) for module, tree in modules.items()}
    private_names = {
        name for names in names_by_module.values() for name in names if name.startswith("_") and name[-1] != "_"
    }
    violations = []
    for module, tree in modules.items():
        used_names = {node.attr for node in group_syntax_nodes(tree)[ast.Attribute]}
        used_names |= {node.name for node in group_syntax_nodes(tree)[ast.alias]}
        violations += [(module, name) for name in sorted(used_names & private_names - names_by_module[module])]
    return violations


def test_imports_respect_layer_order():
    assert find_layer_violations(MODULES) == []


def test_import_graph_is_acyclic():
    assert list(nx.simple_cycles(build_import_graph(MODULES))) == []


def test_private_names_are_used_only_in_defining_module():
    assert find_private_name_violations(MODULES) == []


def test_layout_checks_detect_violations_inside_functions():
    invalid_modules = MODULES | {
        "data.dataset": ast.parse("def f(g):\n    from pgmpy_lci import plotting\n    g._compelled")
    }
    assert find_layer_violations(invalid_modules) == [("data.dataset", "plotting")]
    assert not nx.is_directed_acyclic_graph(build_import_graph(invalid_modules))
    assert find_private_name_violations(invalid_modules) == [("data.dataset", "_compelled")]


@pytest.mark.parametrize(
    ("layers", "library"),
    [(["data"], "pgmpy"), (["likelihoods", "estimators", "networks", "validation", "regression"], "numba")],
)
def test_layers_do_not_import_slow_loading_library(layers, library):
    graph = build_import_graph(MODULES)
    graph.remove_edge("adapters.adapter", "structure.completion")  # imported only when a completion is searched for
    for module in MODULES:
        if module.split(".")[0] in layers:
            assert not nx.has_path(graph, module, f"library {library}"), module


def test_no_isinstance_checks_on_data_type_classes():
    for module, tree in MODULES.items():
        for node in group_syntax_nodes(tree)[ast.Call]:
            if isinstance(node.func, ast.Name) and node.func.id == "isinstance":
                assert DATA_TYPE_CLASSES.isdisjoint(ast.unparse(node.args[1]).split(" | ")), module


@pytest.mark.parametrize("module", ["networks.base", "formats.mixed_json"])
def test_network_and_json_format_do_not_name_a_cpd_class(module):
    names = {node.id for node in ast.walk(MODULES[module]) if isinstance(node, ast.Name)}
    assert {name for name in names if name.endswith("CPD")} <= {"CPD"}


@pytest.mark.parametrize("name", [name for name in lci.__all__ if not name.endswith("Error")])
def test_public_signatures_can_be_inspected(name):
    """Annotations are evaluated on demand, which fails for a name that is imported only for type checking."""
    public_object = getattr(lci, name)
    methods = [method for _, method in inspect.getmembers(public_object, inspect.isfunction)]
    for function in (public_object, *methods):
        assert isinstance(inspect.signature(function), inspect.Signature)
