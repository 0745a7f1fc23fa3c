"""Format conditional independence assertions for display."""

from collections.abc import Sequence

from pgmpy_lci._types import Node
from pgmpy_lci.errors import format_names


def format_independence(groups: Sequence[Sequence[Node]], conditioning_set: Sequence[Node]) -> str:
    """Return "A ⟂ B | C" for ``groups`` given ``conditioning_set``, or "" if fewer than two groups are nonempty."""
    group_texts = [format_names(group, formatter=str) for group in groups if group]
    if len(group_texts) < 2:
        return ""
    condition_text = f" | {format_names(conditioning_set, formatter=str)}" if conditioning_set else ""
    return " ⟂ ".join(group_texts) + condition_text
