"""Text and HTML rendering of results, and pandas indexes of variable names."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import pandas as pd

from pgmpy_lci._types import Node

_MAX_DISPLAYED_ROWS = 200


class ReportContent(NamedTuple):
    title: str
    statistics: dict[str, object]
    tables: Sequence[pd.DataFrame]
    notes: Sequence[str] = ()


class Report:
    """Base class of results with a title, labeled statistics, tables and notes. Names are escaped in the HTML."""

    def build_content(self) -> ReportContent:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, statistics, tables, notes = self.build_content()
        label_width = max(map(len, statistics))
        statistic_lines = [f"{label:<{label_width}}  {_format_value(value)}" for label, value in statistics.items()]
        statistics_text = "\n".join(statistic_lines)
        table_texts = [
            table.to_string(float_format=_format_value, max_rows=_MAX_DISPLAYED_ROWS) for table in tables if len(table)
        ]
        return "\n\n".join([f"{title}\n{statistics_text}", *table_texts, *notes])

    def _repr_html_(self) -> str:
        title, statistics, tables, notes = self.build_content()
        statistics_html = "".join(
            f"<tr><th>{escape(label)}</th><td>{escape(_format_value(value))}</td></tr>"
            for label, value in statistics.items()
        )
        tables_html = "".join(
            table.to_html(float_format=_format_value, max_rows=_MAX_DISPLAYED_ROWS) for table in tables if len(table)
        )
        notes_html = "".join(f"<p>{escape(note)}</p>" for note in notes)
        # These CSS classes prevent MathJax from parsing a name with dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(title)}</strong></p>'
            f"<table>{statistics_html}</table>{tables_html}{notes_html}</div>"
        )


def make_index(names: Iterable[Node], name: str | None = None) -> pd.Index:
    """Return an index of ``names`` in which a tuple is a single label, not a MultiIndex entry."""
    return pd.Index(list(names), name=name, tupleize_cols=False)


def make_multi_index(**levels: Sequence[object]) -> pd.MultiIndex:
    """Return a MultiIndex with one level per keyword. Levels keep their order, and may mix label types."""
    factorized_levels = [pd.factorize(pd.Series(level, dtype=object)) for level in levels.values()]
    codes, unique_values = zip(*factorized_levels, strict=True)
    return pd.MultiIndex(unique_values, codes, names=list(levels))


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2f}".removesuffix(".00") if 1e4 <= abs(value) < 1e12 else f"{value:.6g}"
