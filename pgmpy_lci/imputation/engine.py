"""The interface of the two imputation engines: one for continuous tables, and one for any table."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.structure.dag import Dag

type MissingValues = dict[int, FloatArray]  # for each incomplete column, its imputed values in row order


class DrawRequest(NamedTuple):
    """``values`` is the same array object as in ``training_rows`` if the rows to impute are the training rows."""

    values: FloatArray  # (columns, rows): state indices and continuous values in original units; NaN if missing
    training_rows: ValueRows | None  # without them, donors come from ``values``
    draw_count: int
    uses_donors: bool
    rng: np.random.Generator

    @property
    def is_training_data(self) -> bool:
        return self.training_rows is not None and self.training_rows.values is self.values


class Engine(Protocol):
    @property
    def dag(self) -> Dag: ...

    def predict(self, values: FloatArray) -> MissingValues:
        """Return a point prediction of each missing value."""

    def iter_draws(self, request: DrawRequest) -> Iterator[MissingValues]:
        """Yield the imputations, each from a separate sample of the parameters."""

    def drop_row_statistics(self) -> Self:
        """Return an engine from which no training row can be recovered."""
