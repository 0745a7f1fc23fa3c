"""The design matrices of a network's regressions, evaluated on individual rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.likelihoods.level_basis import build_indicator_matrix
from pgmpy_lci.structure.partitioned_dag import PartitionedDag, get_level_indices


class RegressionTerms(NamedTuple):
    """The regressors of a continuous node other than the constant: levels, then continuous parents."""

    level_indices: IndexArray
    parents: list[int]

    @classmethod
    def from_node(cls, partitioned_dag: PartitionedDag, v: int, cardinalities: Sequence[int]) -> RegressionTerms:
        return cls(
            get_level_indices(partitioned_dag.discrete_parents[v], cardinalities),
            list(partitioned_dag.continuous_dag.parents[v]),
        )


class Regressors(NamedTuple):
    """The values of all possible regressors in a set of rows."""

    level_indicators: Any  # (rows, levels): sparse
    continuous_values: FloatArray  # (rows, continuous nodes): centered, with 0 for missing values

    @classmethod
    def from_groups(cls, rows: GroupedStatistics) -> Regressors:
        return cls(build_indicator_matrix(rows.counts.codes, rows.counts.cardinalities), rows.zero_filled_means)

    def multiply_design(
        self, terms: RegressionTerms, coefficients: FloatArray, out: FloatArray | None = None
    ) -> FloatArray:
        """Multiply the design matrix of ``terms`` by ``coefficients``, of shape (1 + levels + parents, columns).

        Return the transposed product, of shape (columns, rows).
        """
        slope_offset = 1 + len(terms.level_indices)
        constant, effects, slopes = coefficients[:1], coefficients[1:slope_offset], coefficients[slope_offset:]
        product = np.matmul(slopes.T, self.continuous_values.T[terms.parents], out=out)
        product += constant.T
        if len(effects):
            padded_effects = np.zeros((self.level_indicators.shape[1], effects.shape[1]))
            padded_effects[terms.level_indices] = effects
            product += (self.level_indicators @ padded_effects).T
        return product
