"""The check of a mixed or generalized network's CPDs before they are converted."""

from collections.abc import Sequence
from typing import Any

from pgmpy_lci.cpds.consistency import check_cpds
from pgmpy_lci.errors import LCIError
from pgmpy_lci.structure.dag import Dag


def check_source_cpds(source: Dag, cpds: Sequence[Any], hint: str) -> None:
    """Raise ``LCIError``, with ``hint`` appended, unless ``cpds`` define a joint distribution on ``source``."""
    try:
        check_cpds(dict(zip(source.nodes, map(source.get_names, source.parents), strict=True)), cpds)
    except LCIError as error:
        raise type(error)(f"{error} {hint}".strip()) from None
