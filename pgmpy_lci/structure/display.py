"""Rich display of structures in a notebook."""

from contextlib import suppress
from typing import Any

_MAX_DISPLAYED_ELEMENTS = 600  # nodes plus edges; a larger graph is slow to lay out and is unreadable


class GraphvizDisplayMixin:
    """Display an object with Graphviz, or as text if its graph is too large or the ``plot`` extra is not installed."""

    def to_graphviz(self) -> Any:
        raise NotImplementedError

    def count_graph_elements(self) -> int:
        raise NotImplementedError

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        with suppress(ImportError):
            if self.count_graph_elements() <= _MAX_DISPLAYED_ELEMENTS:
                bundle |= self.to_graphviz()._repr_mimebundle_()
        return bundle
