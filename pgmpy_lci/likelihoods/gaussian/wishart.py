"""The Bartlett decomposition: a few rows whose cross-products are distributed like those of many normal rows."""

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray


def convert_to_bartlett_rows(
    errors: FloatArray, row_indices: IndexArray, df: IndexArray | int, rng: np.random.Generator
) -> None:
    """Convert standard normal ``errors``, of shape (..., rows, columns), to rows of a Bartlett factor, in place.

    Row i becomes row ``row_indices[i]`` of the triangular factor of a Wishart matrix with ``df[i]`` degrees of freedom.
    """
    errors *= np.arange(errors.shape[-1]) > row_indices[:, None]
    diagonal = np.sqrt(rng.chisquare(df - row_indices, errors.shape[:-1]))
    errors[..., np.arange(len(row_indices)), row_indices] = diagonal
