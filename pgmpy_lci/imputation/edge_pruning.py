"""Remove the weakest edges of a default imputation model that would be too slow to fit and sample."""

from collections.abc import Collection, Sequence

import numpy as np

from pgmpy_lci._types import IndexArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.likelihoods.generalized.ordinal_selection import compute_design_covariance
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.structure.dag import Dag

_MIN_ROWS_PER_COLUMN = 5
_MIN_VARIANCE = 1e-6  # of a residual, relative to its whitened column
# AIC admits a sixth of the irrelevant candidates, so the threshold grows with the ratio of design columns to rows.
_THRESHOLD_SLOPE, _MAX_THRESHOLD = 40, 8


def prune_edges(dag: Dag, design: Design, rows: ValueRows, keep: Collection[int]) -> Dag:
    """Return ``dag`` with the parents that forward selection picks for each node, and all edges within ``keep``."""
    selector, parents = _ForwardSelector(design, rows), []
    for v, candidates in enumerate(dag.parents):
        threshold = min(_THRESHOLD_SLOPE * design.column_count / design.encodings[v].observed_count, _MAX_THRESHOLD)
        required_parents = [u for u in candidates if u in keep and v in keep]
        parents.append(sorted({*required_parents, *selector.select_parents(v, candidates, threshold)}))
    return Dag.from_parents(dag.nodes, parents)


class _ForwardSelector:
    """Forward selection in the linear regression of a node's design columns on those of its candidate parents."""

    def __init__(self, design: Design, rows: ValueRows) -> None:
        self._encodings, self._row_count = design.encodings, rows.weights.sum()
        self._correlation = compute_design_covariance(design, rows)
        # The columns of each variable as a regressor of a normal node, and as a response or a regressor of a logit.
        self._normal_columns, self._logit_columns = list[IndexArray](), list[IndexArray]()
        for encoding, block in zip(design.encodings, design.blocks, strict=True):
            columns = np.arange(block.start, block.stop)
            has_scores = encoding.scores is not None
            self._normal_columns.append(self._whiten_columns(columns[:-1] if has_scores else columns))
            self._logit_columns.append(self._whiten_columns(columns[-1:]) if has_scores else self._normal_columns[-1])

    def select_parents(self, v: int, candidates: Sequence[int], threshold: float) -> list[int]:
        """Add the best of ``candidates`` while its score statistic exceeds ``2 * df + threshold * sqrt(df)``."""
        encoding, responses = self._encodings[v], self._logit_columns[v]
        columns_by_node = self._logit_columns if encoding.is_discrete else self._normal_columns
        blocks = [columns_by_node[u] for u in candidates]
        columns, column_counts = np.concatenate([responses, *blocks]), np.array(list(map(len, blocks)), dtype=np.intp)
        response_count, owners = len(responses), np.repeat(np.arange(len(blocks)), column_counts)
        dfs = np.maximum(column_counts * response_count, 1)
        # The residual covariances and variances given the selected columns, and their partial Cholesky factor.
        covariances, variances = self._correlation[np.ix_(responses, columns)], np.ones(len(columns))
        factor, parents = np.zeros((0, len(columns))), list[int]()
        while len(parents) < len(candidates) and len(factor) * _MIN_ROWS_PER_COLUMN < encoding.observed_count:
            precisions = (variances > _MIN_VARIANCE) / variances.clip(min=_MIN_VARIANCE)
            squared_correlations = precisions[:response_count] @ covariances**2 * precisions
            statistics = self._row_count * np.bincount(owners, squared_correlations[response_count:], len(blocks))
            scores = (statistics - 2 * dfs) / np.sqrt(dfs)
            if scores[best := int(scores.argmax())] <= threshold:
                break
            parents.append(candidates[best])
            for j in response_count + np.flatnonzero(owners == best):
                if variances[j] > _MIN_VARIANCE:
                    row = (self._correlation[columns[j], columns] - factor[:, j] @ factor) / np.sqrt(variances[j])
                    covariances -= np.outer(row[:response_count], row)
                    factor, variances = np.vstack([factor, row]), variances - row**2
        return parents

    def _whiten_columns(self, columns: IndexArray) -> IndexArray:
        """Make ``columns`` orthonormal in place, and return as many of them as their rank."""
        eigenvalues, eigenvectors = np.linalg.eigh(self._correlation[np.ix_(columns, columns)])
        is_positive = eigenvalues > 1e-12
        transform = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])
        whitened_columns = columns[: transform.shape[1]]
        self._correlation[whitened_columns] = transform.T @ self._correlation[columns]
        self._correlation[:, whitened_columns] = self._correlation[:, columns] @ transform
        return whitened_columns
