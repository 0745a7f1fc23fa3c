"""Graphviz rendering of nodes and edges, independent of the structure classes. Requires the ``plot`` extra."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import ceil, sqrt
from typing import Any

from pgmpy_lci._types import Node

# From Okabe and Ito's palette for color-blind readers. Each color also has a distinct line style or width.
BLUE = "#0072B2"
VERMILION = "#D55E00"
ORANGE = "#E69F00"
PALE_BLUE = "#E6F2FA"
PALE_ORANGE = "#FCE3CF"
GRAY = "#555555"
MISSING_EXTRA_MESSAGE = "Plotting requires the plot extra: install pgmpy_lci with [plot]."

_WRAP_LENGTH = 6  # variables per row of a layer, or text lines per block, before wrapping


def render_graph(
    nodes: Sequence[Node],
    predecessors: Sequence[Sequence[int]],
    highlighted_nodes: Collection[Node] = (),
    secondary_edges: Collection[frozenset[int]] = (),
) -> Any:
    """Return an ``AGraph`` with an arc u → v for each u in ``predecessors[v]``. Opposite arcs form an undirected edge.

    ``highlighted_nodes`` and the edges among them are bold. ``secondary_edges``, which are pairs of node indices, get
    a weaker highlight.
    """
    graph, node_ids = render_nodes(nodes)
    highlighted_indices = {v for v, node in enumerate(nodes) if node in highlighted_nodes}
    for v in highlighted_indices:
        graph.get_node(node_ids[v]).attr.update(color=VERMILION, fillcolor=PALE_ORANGE, penwidth="2.5")
    arcs = {(u, v) for v, node_predecessors in enumerate(predecessors) for u in node_predecessors}
    for u, v in sorted(arcs):
        is_undirected = (v, u) in arcs
        if u < v or not is_undirected:
            edge_style = {"color": VERMILION, "penwidth": "3"} if {u, v} <= highlighted_indices else {}
            if not edge_style and frozenset((u, v)) in secondary_edges:
                edge_style = {"color": ORANGE, "penwidth": "1.8"}
            graph.add_edge(node_ids[u], node_ids[v], dir="none" if is_undirected else "forward", **edge_style)
    return graph


def render_hasse_diagram(blocks: Sequence[Sequence[Node]], covers: Sequence[Sequence[int]]) -> Any:
    """Return an ``AGraph`` of the Hasse diagram of ``blocks``, where block i covers the blocks in ``covers[i]``.

    Minimal blocks are at the top, like the parents in a DAG.
    """
    graph = _create_graph()
    for i, block in enumerate(blocks):
        column_count = 1 + len(block) // _WRAP_LENGTH
        rows = [block[start : start + column_count] for start in range(0, len(block), column_count)]
        graph.add_node(f"block {i}", label="\\n".join(", ".join(map(_escape_label, row)) for row in rows))
        graph.add_edges_from((f"block {lower_index}", f"block {i}") for lower_index in covers[i])
    graph.graph_attr["label"] = "Each block depends on all\\nblocks with a path to it"
    return graph


def render_layers(layers: Sequence[Sequence[Node]]) -> Any:
    """Return an ``AGraph`` with a box for each layer. One edge into a box represents all edges from earlier layers."""
    graph, node_ids = render_nodes([node for layer in layers for node in layer])
    caption = "A layer's variables are independent\\ngiven all earlier layers"
    graph.graph_attr.update(compound="true", ranksep="0.45", label=caption)
    bottom_node_id = ""
    for layer_number, layer in enumerate(layers, 1):
        layer_ids, node_ids = node_ids[: len(layer)], node_ids[len(layer) :]
        row_count = ceil(len(layer_ids) / max(_WRAP_LENGTH, sqrt(len(layer_ids))))
        column_count = ceil(len(layer_ids) / row_count)
        middle_column = (column_count - 1) // 2
        graph.add_subgraph(layer_ids, f"cluster {layer_number}", label="", style="rounded", color=GRAY, margin="6")
        # Invisible edges wrap a wide layer into several rows.
        graph.add_edges_from(zip(layer_ids, layer_ids[column_count:], strict=False), style="invis")
        if bottom_node_id:
            tail_cluster, head_cluster = f"cluster {layer_number - 1}", f"cluster {layer_number}"
            graph.add_edge(bottom_node_id, layer_ids[middle_column], ltail=tail_cluster, lhead=head_cluster)
        last_row = layer_ids[(len(layer_ids) - 1) // column_count * column_count :]
        bottom_node_id = last_row[min(len(last_row) - 1, middle_column)]
    return graph


def render_nodes(nodes: Sequence[Node]) -> tuple[Any, list[str]]:
    """Return an ``AGraph`` of ``nodes`` with no edges, and the Graphviz identifier of each node.

    A unique name without special characters is its own identifier. Any other node gets ``#<index>``, which can't
    collide with such a name.
    """
    name_counts = Counter(map(str, nodes))
    graph, node_ids = _create_graph(), []
    for v, node in enumerate(nodes):
        is_valid_id = name_counts[str(node)] == 1 and re.fullmatch(r"[\w .+-]+", str(node))
        node_ids.append(str(node) if is_valid_id else f"#{v}")
        graph.add_node(node_ids[v], label=_escape_label(node))
    return graph, node_ids


def _create_graph() -> Any:
    """Return an empty directed ``AGraph`` with the default style, or raise ``ImportError`` without pygraphviz."""
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        raise ImportError(MISSING_EXTRA_MESSAGE) from error

    class DisplayableGraph(AGraph):
        """An ``AGraph`` that computes its layout when it is drawn or displayed."""

        def draw(self, path: Any = None, format: str | None = None, prog: str | None = None, args: str = "") -> Any:
            return super().draw(path, format, prog or (None if self.has_layout else "dot"), args)

        def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
            return {"image/svg+xml": self.draw(format="svg").decode()}

    graph = DisplayableGraph(directed=True, strict=False)
    graph.graph_attr.update(fontname="Helvetica", fontsize="11", nodesep="0.2", ranksep="0.35", pad="0.1")
    graph.node_attr.update(fontname="Helvetica", fontsize="12", shape="box", style="rounded,filled", height="0.3")
    graph.node_attr.update(color=GRAY, fillcolor=PALE_BLUE, margin="0.12,0.05", width="0.4")
    graph.edge_attr.update(color=GRAY, arrowsize="0.7")
    return graph


def _escape_label(name: Node) -> str:
    """Return ``name`` escaped so that Graphviz interprets no markup, entity or escape sequence in it."""
    printable_name = "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(name))
    escapes = {"\\": "\\\\", "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
    return printable_name.translate(str.maketrans(escapes)) or " "
