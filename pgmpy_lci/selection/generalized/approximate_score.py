"""The statistics from which the kernels approximate the scores of a generalized linear network."""

from typing import Any

import numpy as np
from scipy import special

from pgmpy_lci._types import FloatArray, IntArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.cpds.stratified import MAX_SELECTED_LEVELS
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.generalized.family_scores import FamilyFitter
from pgmpy_lci.selection.generalized.stratifier_ranking import estimate_stratifier_gains
from pgmpy_lci.selection.scoring.families.generalized import (
    MAX_SMALL_FAMILY_SIZE,
    MAX_STRATIFIERS,
    MIN_ENTROPY_FRACTION,
    score_generalized_family,
)
from pgmpy_lci.selection.scoring.families.level_regression import GeneralizedData
from pgmpy_lci.selection.scoring.kernel_inputs import FamilyLimits, FamilyScore, KernelInputs, check_statistics_size

_STEP_MULTIPLIER = 0.03
_MAX_LEVEL_STATISTICS_SIZE = 2**25  # entries; the variables with the most levels are the first not to stratify
_MAX_STRONG_PARENTS, _MIN_STRONG_R_SQUARED = 3, 0.05
_MAX_PAIR_STATES = 64  # of a variable in an exact fit to one parent
_MIN_VARIANCE = 1e-9
_MIN_TABLE_SIZE = 2**12  # of the buffer for a contingency table, which also has room for four cells for each row


class ApproximateScore(FamilyFitter):
    """The approximation of the exact scores that the kernels compute."""

    def build_kernel_inputs(self) -> KernelInputs:
        rows, subset_by_mask = self.rows, dict[bytes, int]()
        row_subsets = [subset_by_mask.setdefault(mask.tobytes(), len(subset_by_mask)) for mask in rows.active_mask]
        weights = rows.weights * rows.active_mask[np.unique(row_subsets, return_index=True)[1]]
        matrix, fields = _build_columns(rows)
        check_statistics_size(len(weights), len(matrix) ** 2)
        fields |= _compute_cross_products(matrix, weights, fields["codes"], fields["state_counts"])
        fields["pair_reductions"] = self._compute_pair_reductions(fields, row_subsets)
        fields["pair_estimates"] = np.full_like(fields["pair_reductions"], np.nan)
        fields["stratifier_gains"] = self._compute_stratifier_gains(fields, row_subsets)
        column_count, row_count = matrix.shape

        def create_data(limits: FamilyLimits) -> Struct:
            return GeneralizedData(
                max_design_column_count=limits.max_design_column_count,
                weights=weights,
                **fields,
                columns=np.zeros(column_count, dtype=np.int64),
                factor=np.zeros((column_count, column_count)),
                pivots=np.zeros(column_count),
                coefficients=np.zeros(column_count),
                level_weights=np.zeros(column_count),
                stratifiers=np.zeros(len(row_subsets), dtype=np.int64),
                strata_bounds=np.zeros(len(row_subsets)),
                gradient=np.zeros(column_count),
                cell_keys=np.zeros(row_count, dtype=np.int32),
                cell_counts=np.zeros(max(4 * row_count, _MIN_TABLE_SIZE)),
            )

        family_score = FamilyScore(range(len(row_subsets)), score_generalized_family, create_data)
        return KernelInputs(np.array(row_subsets), weights.sum(axis=1), [family_score], _STEP_MULTIPLIER)

    def _compute_stratifier_gains(self, fields: dict[str, Any], row_subsets: list[int]) -> FloatArray:
        """Return the field ``stratifier_gains``, which is 0 if the kernels try every stratifier."""
        first_levels, state_counts = fields["first_levels"], fields["state_counts"]
        gains = np.zeros((len(state_counts), len(state_counts)))
        stratifiers = np.argsort(first_levels)[np.count_nonzero(first_levels == 0) :]
        if len(stratifiers) > MAX_STRATIFIERS and len(state_counts) > MAX_SMALL_FAMILY_SIZE:
            subset_products = np.split(fields["cross_products"], max(row_subsets) + 1)
            for v in np.flatnonzero(state_counts == 0).tolist():
                gains[v, stratifiers] = estimate_stratifier_gains(
                    subset_products[row_subsets[v]],
                    fields["first_columns"][v],
                    state_counts[stratifiers],
                    self.penalty_per_parameter,
                )
        return gains

    def _compute_pair_reductions(self, fields: dict[str, Any], row_subsets: list[int]) -> FloatArray:
        """Return the field ``pair_reductions``: from two-way tables, and from fits to the strongest other parents."""
        first_columns, state_counts = fields["first_columns"], fields["state_counts"]
        has_indicators, active_mask = (state_counts > 0) & (fields["score_columns"] == 0), self.rows.active_mask
        entropy_fractions = np.full((2, len(state_counts), len(state_counts)), np.nan)
        table_bounds = np.column_stack([first_columns, first_columns + state_counts])[has_indicators].T
        for v in np.flatnonzero(state_counts > 1).tolist():
            products = fields["cross_products"][row_subsets[v] * fields["matrices_per_subset"]]
            indicators = slice(first_columns[v], first_columns[v] + state_counts[v])
            total_entropy, tables = fields["entropies"][indicators].sum(), products[indicators].clip(min=0)
            cumulative_entropies = np.cumsum(special.entr(tables).sum(axis=0) - special.entr(tables.sum(axis=0)))
            entropy_fractions[0, v, has_indicators] = (
                np.diff(cumulative_entropies[table_bounds - 1], axis=0) / total_entropy
            )
            for u in _find_strong_parents(products, indicators, first_columns, v):
                is_skipped = has_indicators[u] or state_counts[v] > _MAX_PAIR_STATES
                if state_counts[u] <= _MAX_PAIR_STATES and (active_mask[u] >= active_mask[v]).all():
                    for fit in self.fit_family(v, [u], ["table", *["logistic"] * int(is_skipped)], is_approximate=True):
                        entropy_fractions[int(fit.name == "ordinal"), v, u] = -fit.log_likelihood / total_entropy
        return -np.log(entropy_fractions.clip(MIN_ENTROPY_FRACTION, 1))


def _find_strong_parents(products: FloatArray, indicators: slice, first_columns: IntArray, v: int) -> list[int]:
    """Return the few nodes with a column that is most correlated with the ``indicators`` of ``v``."""
    means, row_count = products[0] / products[0, 0], products[0, 0]
    variances = (products.diagonal() / row_count - means**2).clip(min=_MIN_VARIANCE)
    covariances = products[indicators] / row_count - np.outer(means[indicators], means)
    r_squares = (covariances**2 / np.outer(variances[indicators], variances)).sum(axis=0)
    strengths = np.maximum.reduceat(r_squares, first_columns)
    strengths[v] = 0
    strongest_nodes = np.argsort(-strengths, kind="stable")[:_MAX_STRONG_PARENTS]
    return strongest_nodes[strengths[strongest_nodes] > _MIN_STRONG_R_SQUARED].tolist()


def _build_columns(rows: DesignRows) -> tuple[FloatArray, dict[str, Any]]:
    """Return the columns of ``GeneralizedData``, of shape (columns, rows), and the fields that describe them."""
    state_counts, first_columns, score_columns, rank_columns = np.zeros((4, len(rows.values)), dtype=np.int64)
    codes, columns = np.zeros(rows.values.shape, dtype=np.int32), [np.ones(len(rows.weights))]
    responses: dict[int, tuple[float, float]] = {}  # the entropy and the sum of squares, by column
    for v, (encoding, values) in enumerate(zip(rows.design.encodings, rows.values, strict=True)):
        first_columns[v] = len(columns)
        if not encoding.is_discrete:
            columns.append(values)
            continue
        states = values.astype(np.intp)
        counts = np.bincount(states, rows.weights * rows.active_mask[v], encoding.state_count)
        state_order, state_counts[v] = np.argsort(-counts, kind="stable"), np.count_nonzero(counts) or 1
        codes[v] = np.argsort(state_order).clip(max=state_counts[v] - 1)[states]
        sorted_counts = counts[state_order[: state_counts[v]]]
        remaining_counts = sorted_counts[::-1].cumsum()[::-1]
        fractions = sorted_counts[:-1] / remaining_counts[:-1]
        entropies = remaining_counts[:-1] * (special.entr(fractions) + special.entr(1 - fractions))
        responses |= enumerate(zip(entropies, sorted_counts[:-1] * (1 - fractions), strict=True), len(columns))
        columns += list(codes[v] == np.arange(state_counts[v])[:, None])
        if encoding.scores is not None:
            score_columns[v] = len(columns)
            columns.append(encoding.basis[-1, states])
        if encoding.is_ordered and state_counts[v] > 1:
            midranks = (counts.cumsum() - counts / 2) / counts.sum() - 0.5
            rank_columns[v], responses[len(columns)] = len(columns), (entropies.sum(), counts @ midranks**2)
            columns.append(midranks[states])
    entropies, square_sums = np.array([responses.get(j, (0.0, 0.0)) for j in range(len(columns))]).T.copy()
    return np.array(columns), {
        "state_counts": state_counts,
        "first_columns": first_columns,
        "score_columns": score_columns,
        "rank_columns": rank_columns,
        "entropies": entropies,
        "square_sums": square_sums,
        "codes": codes,
    }


def _compute_cross_products(
    matrix: FloatArray, weights: FloatArray, codes: IntArray, state_counts: IntArray
) -> dict[str, Any]:
    """Return the fields with the cross-products of ``matrix`` under each row of ``weights``, in all and by level."""
    first_levels, matrix_count = np.zeros_like(state_counts), 1
    max_matrix_count = _MAX_LEVEL_STATISTICS_SIZE // (len(weights) * len(matrix) ** 2) * (not state_counts.all())
    for v in np.argsort(state_counts, kind="stable"):
        if 1 < state_counts[v] <= min(max_matrix_count - matrix_count, MAX_SELECTED_LEVELS):
            first_levels[v], matrix_count = matrix_count, matrix_count + int(state_counts[v])
    cross_products = np.empty((len(weights), matrix_count, len(matrix), len(matrix)))
    for subset_products, subset_weights in zip(cross_products, weights, strict=True):
        weighted_rows = np.multiply(matrix.T, np.sqrt(subset_weights)[:, None], order="C")
        subset_products[0] = weighted_rows.T @ weighted_rows
        for v in np.flatnonzero(first_levels):
            for level in range(state_counts[v]):
                level_rows = weighted_rows[codes[v] == level]
                np.matmul(level_rows.T, level_rows, out=subset_products[first_levels[v] + level])
    return {
        "matrices_per_subset": matrix_count,
        "cross_products": cross_products.reshape(-1, len(matrix), len(matrix)),
        "first_levels": first_levels,
    }
