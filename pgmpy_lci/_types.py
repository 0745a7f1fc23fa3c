"""Type aliases and named tuples that are shared across the package."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Node = Hashable
type Roles = Mapping[Node, frozenset[str]]
type States = Mapping[Node, Sequence[Any]]
type DataType = Literal["gaussian", "discrete", "mixed", "generalized"]

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[Any]  # any integer dtype
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]


class Regression(NamedTuple):
    """The conditional normal distribution of a node given its parents. ``slopes`` has shape (parent_count,)."""

    intercept: float
    slopes: FloatArray
    std: float


class MixedParameters(NamedTuple):
    """The parameters of a conditional Gaussian network.

    ``cpts`` and ``states`` have one item per discrete node, and ``regressions`` has one per continuous node.
    ``effects`` has shape (total state count of the discrete nodes, continuous node count), and holds the term that each
    state adds to the intercept of a continuous child.
    """

    cpts: list[FloatArray]
    states: list[list[Any]]
    regressions: list[Regression]  # on the continuous parents
    effects: FloatArray


class ColumnTypes(NamedTuple):
    """The data type of a dataset, and the columns that are treated as discrete."""

    data_type: DataType
    discrete_columns: frozenset[Node] = frozenset()
    is_inferred: bool = False  # True if set by type inference, False if specified by a model or a score


def get_by_data_type[Value](registry: Mapping[DataType, Value], data_type: DataType) -> Value:
    """Return ``registry[data_type]``. An unregistered ``data_type`` raises ``ValueError``; there is no default."""
    if not isinstance(data_type, str) or data_type not in registry:
        raise ValueError(f"kind must be {' or '.join(map(repr, registry))}, not {data_type!r}.")
    return registry[data_type]
