import sys
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pgmpy_lci as lci
from tests import reference_implementations as oracle

NAMES = ["<b>a</b>", 'say "x"', "back\\Nslash\\", "a&amp;b", "$x^{$", 1, "1", "%3", "node"]


def extract_svg_texts(agraph):
    return [element.text for element in ElementTree.fromstring(agraph.draw(format="svg")).findall(".//{*}text")]


def test_special_characters_in_node_names_are_rendered_literally():
    chain = lci.Chain([NAMES[:2], NAMES[2:]])
    adapter = lci.adapt(chain)
    for agraph in [
        *(structure.to_graphviz() for structure in (chain, chain.to_lattice(), adapter, adapter.essential_graph)),
        lci.plot_changes(oracle.build_dag([], NAMES), chain),
    ]:
        assert sorted(text for text in extract_svg_texts(agraph) if text in map(str, NAMES)) == sorted(map(str, NAMES))
    figure = lci.plot_missingness(pd.DataFrame(np.where(np.eye(9), np.nan, 1), columns=NAMES))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == list(map(str, NAMES))


def test_to_graphviz_highlights_obstruction():
    agraph = lci.adapt(oracle.build_dag(["ac", "bc", "cd", "ex"])).to_graphviz()
    bold_edges = {tuple(edge) for edge in agraph.edges() if edge.attr["penwidth"] == "3"}
    assert bold_edges in ({("a", "c"), ("c", "d")}, {("b", "c"), ("c", "d")})
    assert agraph.get_edge("e", "x").attr["dir"] == "none"
    agraph = lci.adapt(nx.cycle_graph(4)).to_graphviz()
    assert [edge.attr["penwidth"] for edge in agraph.edges()] == ["3"] * 4


def test_lattice_plot_shows_only_covering_relations():
    agraph = lci.Chain([["a"], ["b"], ["c", "d"], ["e"]]).to_lattice().to_graphviz()
    edges = {(u.attr["label"], v.attr["label"]) for u, v in agraph.edges()}
    assert edges == {("a\\nb", "c"), ("a\\nb", "d"), ("c", "e"), ("d", "e")}


def test_plot_changes_classifies_edges():
    original_graph = oracle.build_pdag("abcde", {("a", "b"), ("b", "c"), ("c", "d"), ("d", "c"), ("d", "e")})
    agraph = lci.plot_changes(original_graph, oracle.build_dag(["ab", "cb", "dc", "ae"]))
    class_by_edge = {"".join(edge): edge.attr["class"] for edge in agraph.edges()}
    assert class_by_edge == {"ab": "kept", "cb": "reversed", "dc": "kept", "ae": "added", "de": "removed"}
    assert "1 reversed (thick orange)" in agraph.graph_attr["label"]
    path = nx.path_graph(10, nx.DiGraph)
    dense_agraph = lci.plot_changes(path, nx.transitive_closure(path))
    assert (dense_agraph.number_of_edges(), "36 added edges" in dense_agraph.graph_attr["label"]) == (9, True)


def test_repr_mimebundle_returns_svg_or_falls_back_to_text(monkeypatch):
    chain = lci.Chain([["a"], ["b", "c"]])
    structures = [chain, chain.to_lattice(), lci.adapt(chain), lci.adapt(chain).essential_graph]
    assert all("<svg" in structure._repr_mimebundle_()["image/svg+xml"] for structure in structures)
    large_graph_bundle = lci.adapt(nx.path_graph(5000)).essential_graph._repr_mimebundle_()
    assert list(large_graph_bundle) == ["text/plain"]
    assert len(large_graph_bundle["text/plain"]) < 1000
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert [structure._repr_mimebundle_() for structure in structures] == [
        {"text/plain": repr(structure)} for structure in structures
    ]
    with pytest.raises(ImportError, match="plot extra"):
        chain.to_graphviz()
