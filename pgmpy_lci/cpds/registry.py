"""The registered node distributions. To add one, add a module to this package and an entry in ``CPD_CLASSES``."""

from collections.abc import Iterable
from typing import Any

from pgmpy_lci._types import Node
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD
from pgmpy_lci.cpds.hurdle import HurdleCPD
from pgmpy_lci.cpds.logistic import LogisticCPD
from pgmpy_lci.cpds.node_model import NodeModel
from pgmpy_lci.cpds.ordinal import OrdinalCPD
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.stratified import StratifiedGaussianCPD
from pgmpy_lci.cpds.table import PaddedTableCPD, TableCPD
from pgmpy_lci.errors import LCIError

# Of two distributions with equal BIC, the earlier is selected.
CPD_CLASSES: list[type[CPD]] = [
    TableCPD,
    ConditionalGaussianCPD,
    OrdinalCPD,
    LogisticCPD,
    StratifiedGaussianCPD,
    HurdleCPD,
    PaddedTableCPD,
]


def get_model_classes() -> dict[str, type[NodeModel]]:
    """Return the distributions that can be fitted, by name."""
    return {model_class.name: model_class for cpd_class in CPD_CLASSES for model_class in cpd_class.model_classes}


def wrap_cpd(cpd: object) -> CPD:
    """Return ``cpd`` wrapped in the ``CPD`` protocol, or raise ``LCIError`` if no registered class accepts it."""
    if (wrapped_cpd := _try_wrap_cpd(cpd)) is None:
        raise LCIError(
            "Expected a TabularCPD or a ConditionalGaussianCPD, or for a GeneralizedLinearNetwork also a LogisticCPD, "
            f"an OrdinalCPD, a StratifiedGaussianCPD or a HurdleCPD, not a {type(cpd).__name__}."
        )
    return wrapped_cpd


def collect_states(cpds: Iterable[object]) -> dict[Node, list[Any]]:
    """Return the states of each discrete variable that has a CPD among ``cpds``. Unregistered types are skipped."""
    wrapped_cpds = filter(None, map(_try_wrap_cpd, cpds))
    return {cpd.variable: cpd.get_states(cpd.variable) for cpd in wrapped_cpds if cpd.is_discrete}


def collect_ordinal_nodes(cpds: Iterable[object]) -> set[Node]:
    """Return the variables whose CPD depends on the order of their states."""
    return {cpd.variable for cpd in cpds if isinstance(cpd, OrdinalCPD)}


def collect_resolutions(cpds: Iterable[object]) -> dict[Node, float]:
    """Return the resolution of each variable whose CPD has a point mass at 0."""
    return {cpd.variable: cpd.resolution for cpd in cpds if isinstance(cpd, HurdleCPD)}


def _try_wrap_cpd(cpd: object) -> CPD | None:
    for cpd_class in CPD_CLASSES:
        if wrapped_cpd := cpd_class.wrap(cpd):
            return wrapped_cpd
    return None
