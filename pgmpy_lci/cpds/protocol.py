"""The interface of a node's conditional distribution. Networks and their JSON format depend only on it."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Protocol, Self

from pgmpy_lci._types import Node, States
from pgmpy_lci.cpds.node_model import Family, NodeModel
from pgmpy_lci.json_fields import JsonField


class CPD(Protocol):
    """The distribution of ``variable`` given its parents, in terms of their names and states.

    Numeric work is done by its :class:`NodeModel`. In every method, ``states`` has the network's states of each
    discrete variable, which a CPD may list in another order for a parent.
    """

    is_discrete: ClassVar[bool]
    allows_continuous_parents: ClassVar[bool]
    json_name: ClassVar[str]  # the value of "distribution" in a variable's JSON object
    model_classes: ClassVar[Sequence[type[NodeModel]]]  # those whose fits become a CPD of this class

    @property
    def variable(self) -> Node: ...

    @property
    def variables(self) -> list[Node]:
        """The variable, then its parents."""

    @classmethod
    def wrap(cls, cpd: object) -> Self | None:
        """Return ``cpd`` wrapped in this interface, or None if it is another type of distribution."""

    def unwrap(self) -> Any:
        """Return the object that a network stores in ``cpds``."""

    def get_states(self, node: Node) -> list[Any]:
        """Return the states that this CPD lists for one of its variables, or an empty list for a continuous one."""

    def check_parameters(self) -> None:
        """Raise ``LCIError`` unless the parameters define a distribution."""

    def to_model(self, family: Family) -> NodeModel:
        """Return the same distribution in numeric form. No encoding of ``family`` has scores or is standardized."""

    def add_parents(self, parents: Sequence[Node], states: States) -> CPD:
        """Return the same distribution with further ``parents``, which have no effect."""

    def drop_parents(self) -> CPD:
        """Return a CPD with no parents, as the placeholder for a variable under an intervention."""

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> CPD | None:
        """Return the CPD with ``parents`` averaged out, with equal weights on states, or None if it has no such form.

        ``cpds`` lists the network's CPDs in topological order.
        """

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        """Return the parameters as JSON values, in the order of ``parents`` and ``states``."""

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        """Return the CPD that :meth:`to_dict` wrote, for ``family``: the variable, then its parents."""


class NativeCPD:
    """The base class of the CPDs that implement the protocol themselves, so that they need no wrapper."""

    @classmethod
    def wrap(cls, cpd: object) -> Self | None:
        return cpd if isinstance(cpd, cls) else None

    def unwrap(self) -> Self:
        return self
