"""A block-diagonal covariance matrix, whose submatrices are computed without assembling all of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pgmpy_lci._types import FloatArray, IndexArray


class BlockCovariance:
    """A function that returns the covariance matrix with the dense or sparse ``blocks`` at ``block_indices``."""

    def __init__(self, block_indices: Sequence[IndexArray], blocks: Sequence[Any]) -> None:
        self._blocks, sizes = blocks, list(map(len, block_indices))
        order = np.argsort(np.concatenate(block_indices))
        self._block_by_index = np.repeat(np.arange(len(blocks)), sizes)[order]
        self._offset_by_index = np.concatenate([np.arange(size) for size in sizes])[order]

    def __call__(self) -> FloatArray:
        return self.take_submatrix(np.arange(len(self._block_by_index)))

    def take_submatrix(self, indices: IndexArray) -> FloatArray:
        """Return the dense covariance of the estimates at ``indices``."""
        submatrix, block_numbers = np.zeros((len(indices), len(indices))), self._block_by_index[indices]
        for block_number in np.unique(block_numbers).tolist():
            positions, block = np.flatnonzero(block_numbers == block_number), self._blocks[block_number]
            offsets = np.ix_(*[self._offset_by_index[indices[positions]]] * 2)
            entries = sparse.csr_array(block)[offsets].toarray() if sparse.issparse(block) else block[offsets]
            submatrix[np.ix_(positions, positions)] = entries
        return submatrix
