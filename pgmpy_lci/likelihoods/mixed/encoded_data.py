"""Mixed data as arrays, encoded with the states of a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, IndexArray, IntArray
from pgmpy_lci.data.counts import encode_states
from pgmpy_lci.data.moments import check_no_infinities, to_float_matrix
from pgmpy_lci.structure.partitioned_dag import PartitionedDag


class EncodedData(NamedTuple):
    codes: IntArray  # (discrete columns, rows), with −1 for missing values
    values: FloatArray  # (rows, continuous columns), with NaN for missing values

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, partitioned_dag: PartitionedDag, states: Sequence[Sequence[Any]]
    ) -> EncodedData:
        """Encode ``frame`` with ``states``. The ``values`` of the result may be a view of ``frame``."""
        codes = encode_states(frame.iloc[:, partitioned_dag.discrete_indices], states)
        values = to_float_matrix(frame.iloc[:, partitioned_dag.continuous_indices])
        check_no_infinities(partitioned_dag.continuous_dag.nodes, values)
        return cls(codes, values)

    def find_incomplete_rows(self) -> IndexArray:
        """Return the indices of the rows that have a missing value."""
        return np.flatnonzero((self.codes < 0).any(axis=0) | np.isnan(self.values).any(axis=1))
