"""Plots that compare two structures, or a dataset and a structure. They require the ``plot`` extra."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci import graphviz
from pgmpy_lci._types import BoolArray, FloatArray, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.missing_patterns import count_patterns
from pgmpy_lci.loading import load_snapshot
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.structure.lattice import build_pattern_lattice

_STYLES = {
    "kept": {"color": graphviz.GRAY},
    "reversed": {"color": graphviz.VERMILION, "penwidth": "3"},
    "added": {"color": graphviz.BLUE, "style": "dashed", "weight": "0"},
    "removed": {"color": "#999999", "style": "dotted", "constraint": "false", "penwidth": "2"},
}
_LEGEND = {"kept": "gray", "reversed": "thick orange", "added": "dashed blue", "removed": "dotted"}
_MAX_DISPLAYED_PATTERNS = 30
_MAX_ADDED_EDGES = 20
_DOTS_PER_INCH = 200

type _Arcs = set[tuple[int, int]]


class _Edge(NamedTuple):
    source: int
    target: int
    is_undirected: bool
    change: str


def plot_changes(before: Any, after: Any) -> Any:
    """Plot ``after``, highlighting the edges that were reversed, added or removed relative to ``before``.

    ``before`` and ``after`` are any sources that :func:`adapt` accepts. Orienting an undirected edge does not count as
    a change. If more than 20 edges were added, those that are implied by transitivity are counted in the caption and
    not drawn.

    Returns
    -------
    pygraphviz.AGraph
        It displays in a notebook, and ``.draw("changes.svg")`` saves it.
    """
    old_snapshot, new_snapshot = load_snapshot(before), load_snapshot(after)
    nodes = tuple(dict.fromkeys((*new_snapshot.nodes, *old_snapshot.nodes)))
    index_by_node = {node: v for v, node in enumerate(nodes)}
    new_arcs = _get_arcs(new_snapshot, index_by_node)
    edges = _classify_edges(_get_arcs(old_snapshot, index_by_node), new_arcs)
    change_counts = Counter(edge.change for edge in edges)

    def is_transitive_edge(u: int, v: int) -> bool:
        """Return True if the new graph has a directed path u → w → v."""
        parents = (w for w in new_snapshot.predecessors[v] if (v, w) not in new_arcs)
        return any((u, w) in new_arcs and (w, u) not in new_arcs for w in parents)

    graph, node_ids = graphviz.render_nodes(nodes)
    omitted_count = 0
    for u, v, is_undirected, change in edges:
        if change == "added" and change_counts[change] > _MAX_ADDED_EDGES and is_transitive_edge(u, v):
            omitted_count += 1
        else:
            style = {"dir": "none" if is_undirected else "forward", "class": change, **_STYLES[change]}
            graph.add_edge(node_ids[u], node_ids[v], **style)
    caption = ", ".join(
        f"{change_counts[change]} {change} ({style_description})"
        for change, style_description in _LEGEND.items()
        if change_counts[change]
    )
    if omitted_count:
        caption += f"\\n{omitted_count} added edges that are implied by transitivity are not drawn"
    graph.graph_attr["label"] = caption
    return graph


def _get_arcs(snapshot: GraphSnapshot, index_by_node: Mapping[Node, int]) -> _Arcs:
    """Return the arcs of ``snapshot`` as pairs of indices from ``index_by_node``."""
    node_indices = [index_by_node[node] for node in snapshot.nodes]
    return {
        (node_indices[u], node_indices[v])
        for v, node_predecessors in enumerate(snapshot.predecessors)
        for u in node_predecessors
    }


def _classify_edges(old_arcs: _Arcs, new_arcs: _Arcs) -> list[_Edge]:
    """Return each edge of either graph once, with its type of change."""
    edges = []
    unreversed_arcs = {(u, v) for u, v in old_arcs if (v, u) not in new_arcs}
    for u, v in sorted(new_arcs | unreversed_arcs):
        is_undirected = (v, u) in (new_arcs if (u, v) in new_arcs else old_arcs)
        if is_undirected and u > v:
            continue
        if (u, v) not in new_arcs:
            change = "removed"
        elif (u, v) in old_arcs or (is_undirected and (v, u) in old_arcs):
            change = "kept"
        else:
            change = "reversed" if (v, u) in old_arcs else "added"
        edges.append(_Edge(u, v, is_undirected, change))
    return edges


def plot_missingness(data: Any) -> Any:
    """Plot the most frequent missingness patterns of ``data`` next to the lattice that all its patterns generate.

    Returns
    -------
    matplotlib.figure.Figure
        It displays in a notebook, and ``.savefig("missingness.png")`` saves it.
    """
    try:
        from matplotlib.figure import Figure
        from matplotlib.image import imread
    except ImportError as error:
        raise ImportError(graphviz.MISSING_EXTRA_MESSAGE) from error

    dataset = Dataset(data)
    observed_mask, pattern_counts = count_patterns(dataset)
    diagram = build_pattern_lattice(dataset.columns, observed_mask).to_graphviz()
    diagram.graph_attr.update(dpi=str(_DOTS_PER_INCH), size="9,9", label="")
    image = imread(BytesIO(diagram.draw(format="png")))

    # Sizes are in inches, with space for each column and pattern, and for the unscaled diagram.
    diagram_height, diagram_width = np.divide(image.shape[:2], _DOTS_PER_INCH)
    widths = [min(1.5 + 0.3 * len(dataset.columns), 14), max(2, diagram_width)]
    height = max(2 + 0.25 * min(len(pattern_counts), _MAX_DISPLAYED_PATTERNS), 0.6 + diagram_height)
    figure = Figure(figsize=(sum(widths), height), layout="constrained")
    pattern_axes, lattice_axes = figure.subplots(1, 2, width_ratios=widths)
    _plot_patterns(pattern_axes, dataset.columns, observed_mask, pattern_counts)
    lattice_axes.imshow(image)
    lattice_axes.set_title("The lattice of the patterns", fontsize=10)
    lattice_axes.set_axis_off()
    figure._repr_png_ = partial(_render_png, figure)  # type: ignore[attr-defined]  # for notebooks without pyplot
    return figure


def _plot_patterns(
    axes: Any, column_names: tuple[Node, ...], observed_mask: BoolArray, pattern_counts: FloatArray
) -> None:
    """Plot the most frequent patterns from top to bottom, with the most often observed columns first.

    ``observed_mask`` has shape (pattern_count, column_count), and ``pattern_counts`` has shape (pattern_count,).
    """
    from matplotlib.colors import ListedColormap

    column_order = np.argsort(-(pattern_counts @ observed_mask), kind="stable")
    pattern_indices = np.argsort(-pattern_counts, kind="stable")[:_MAX_DISPLAYED_PATTERNS][::-1]
    colormap = ListedColormap([graphviz.PALE_ORANGE, graphviz.BLUE])
    displayed_mask = observed_mask[np.ix_(pattern_indices, column_order)]
    axes.pcolormesh(displayed_mask, cmap=colormap, vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    column_labels = [str(column_names[j]) for j in column_order]
    axes.set_xticks(np.arange(len(column_order)) + 0.5, column_labels, rotation=90, parse_math=False)
    count_labels = [f"{count:,.0f}" for count in pattern_counts[pattern_indices]]
    axes.set_yticks(np.arange(len(pattern_indices)) + 0.5, count_labels)
    axes.set(ylabel="Rows", frame_on=False)
    axes.tick_params(length=0)
    title = "Observed (dark), missing (pale)"
    if len(pattern_counts) > len(pattern_indices):
        title += f"\nthe most frequent {len(pattern_indices)} of {len(pattern_counts):,} patterns"
    axes.set_title(title, fontsize=10)


def _render_png(figure: Any) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
