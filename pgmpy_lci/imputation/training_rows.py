"""The training rows of an imputer, which a pickle omits, and the rows that replace them after loading."""

from dataclasses import dataclass, replace

import numpy as np

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData, compute_checksum

MAX_EXPANDED_ROWS = 10**7


@dataclass(frozen=True)
class TrainingRows:
    rows: ValueRows | None  # None after a fit on Dask data, and after loading
    checksum: float | None  # of unweighted rows, by which they are recognized when they are passed again

    @classmethod
    def from_data(cls, data: TrainingData, dataset: Dataset) -> TrainingRows:
        """Return the rows of ``data``, with the weights that make a posterior reflect their sample size."""
        if not dataset.has_weights:
            return cls(data.source.collect() if data.source.chunks else None, data.checksum)
        values, weights = data.source.collect()
        if dataset.has_sampling_weights:  # scaled to Kish's effective sample size
            return cls(ValueRows(values, weights * weights.sum() / (weights @ weights)), None)
        # Each of the equal rows that a frequency weight represents has its own missing values.
        counts = np.where(np.isnan(values).any(axis=0), weights.round(), 1)
        if counts.sum() > max(MAX_EXPANDED_ROWS, len(counts)):
            raise EstimationError(
                f"The frequency weights stand for {counts.sum():,.0f} incomplete rows, and the imputer's limit is "
                f"{MAX_EXPANDED_ROWS:,}.",
                "Pass weight_type='sampling', or fit on a sample.",
            )
        repeats = counts.astype(np.intp)
        return cls(ValueRows(values.repeat(repeats, axis=1), (weights / counts).repeat(repeats)), None)

    def drop_rows(self) -> TrainingRows:
        return replace(self, rows=None)

    def resolve(self, values: FloatArray) -> ValueRows | None:
        """Return the training rows, if available. If they equal ``values``, they hold that array object."""
        if self.rows is not None:
            is_equal = np.array_equal(self.rows.values, values, equal_nan=True)
            return self.rows._replace(values=values) if is_equal else self.rows
        rows = ValueRows.from_values(values)
        return rows if self.checksum and np.isclose(compute_checksum(rows), self.checksum, 1e-12, 0) else None
