"""Find the columns that are exact linear functions of others, on all rows that observe the columns involved.

The target of an identity is its last column in an order that puts discrete columns first, and then those with fewer
missing values. One QR decomposition finds them if enough rows are complete. Otherwise each column is regressed on the
earlier ones stepwise, which needs only rows that observe the selected ones.
"""

from collections.abc import Collection

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.cpds.design import Design
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.imputation.identities import Identity
from pgmpy_lci.imputation.state_values import build_continuous_encoding, decode_state_indices, get_state_values
from pgmpy_lci.likelihoods.gaussian.collinearity import DEVIATION_TOLERANCE
from pgmpy_lci.likelihoods.linear_dependencies import MIN_RESIDUAL_DF

_MIN_CONTRIBUTION = 1e-5  # of a term, in standard deviations of the target
_MAX_LEVEL_COLUMNS = 300  # indicators that are searched together
_MAX_STEPWISE_ROWS, _MAX_STEPWISE_TERMS = 1_000, 15
_MAX_STEPWISE_COLUMNS = 300
_MAX_STEP_RATIO = 0.93  # of the residual sums of squares after and before a step
_NEARLY_EXACT = 1e-9  # a residual variance that cross-products can't tell from 0


def find_identities(design: Design, values: FloatArray, constants: Collection[int]) -> list[Identity]:
    """Return the identities in ``values``, of shape (columns, rows): state indices and unscaled continuous values.

    A discrete target is replaced by the numeric values of its states. Only a continuous one may have arbitrary effects.
    The continuous columns in ``constants`` are ignored.
    """
    return _IdentitySearch(design, values, constants).run()


class _IdentitySearch:
    def __init__(self, design: Design, values: FloatArray, constants: Collection[int]) -> None:
        self._encodings, self._values, self._observed_mask = design.encodings, values, ~np.isnan(values)
        observed_counts = self._observed_mask.sum(axis=1)
        columns = [v for v, encoding in enumerate(design.encodings) if encoding.state_count != 1 and v not in constants]
        self._order = sorted(columns, key=lambda v: (self._encodings[v].state_count or np.inf, -observed_counts[v]))
        self._state_values, self._scaling, self._standardized = {}, {}, {}
        for v in self._order:
            column, encoding = values[v], self._encodings[v]
            if (state_values := get_state_values(encoding.states)) is not None:
                self._state_values[v], column = state_values, decode_state_indices(column, state_values)
                encoding = build_continuous_encoding(encoding, state_values)
            if not encoding.is_discrete:
                self._scaling[v] = encoding.center, encoding.std
                self._standardized[v] = (column - encoding.center) / encoding.std
        self._identities: dict[int, Identity] = {}

    def run(self) -> list[Identity]:
        if (
            not self._scan(list(self._standardized), uses_levels=False)
            and len(self._standardized) <= _MAX_STEPWISE_COLUMNS
        ):
            for i, target in enumerate(columns := list(self._standardized)):
                candidates = [u for u in columns[:i] if u not in self._identities]
                if candidates and not self._is_used(target):
                    self._search_stepwise(target, candidates)
        state_counts = np.cumsum([self._encodings[v].state_count for v in self._order])
        columns = [
            v
            for v, state_count in zip(self._order, state_counts, strict=True)
            if v not in self._identities and (state_count <= _MAX_LEVEL_COLUMNS or not self._encodings[v].is_discrete)
        ]
        if len({self._encodings[v].is_discrete for v in columns}) == 2 and not self._scan(columns, uses_levels=True):
            self._scan([v for v in columns if self._observed_mask[v].all()], uses_levels=True)
        return list(self._identities.values())

    def _is_used(self, v: int) -> bool:
        return any(v == target or v in identity.terms for target, identity in self._identities.items())

    def _scan(self, columns: list[int], uses_levels: bool) -> bool:
        """Add the identities among ``columns`` that hold in their complete rows. Return True if no other can exist."""
        row_indices = np.flatnonzero(self._observed_mask[columns].all(axis=0))
        blocks = [self._build_block(v, row_indices, uses_levels) for v in columns]
        ends = np.cumsum([1, *map(len, blocks)])
        if len(row_indices) < ends[-1] + MIN_RESIDUAL_DF:
            return False
        matrix = np.vstack([np.ones(len(row_indices)), *blocks]) / np.sqrt(len(row_indices))
        residual_stds, is_conclusive = abs(compute_triangular_factor(matrix.T).diagonal()), True
        for i, target in enumerate(columns):
            can_be_target = not (uses_levels and self._encodings[target].is_discrete) and not self._is_used(target)
            if can_be_target and residual_stds[ends[i]] < DEVIATION_TOLERANCE:
                predictors = [u for u in columns[:i] if u not in self._identities]
                is_conclusive &= self._add_if_exact(target, predictors, uses_levels, row_indices)
        return is_conclusive

    def _search_stepwise(self, target: int, candidates: list[int]) -> None:
        """Add the candidate that most reduces the residuals where it is observed, until the fit is exact or stalls."""
        row_indices, predictors = np.flatnonzero(self._observed_mask[target]), list[int]()
        while candidates and len(predictors) < _MAX_STEPWISE_TERMS:
            rows = row_indices[:: 1 + len(row_indices) // _MAX_STEPWISE_ROWS]
            regressors = np.vstack([np.ones(len(rows)), *(self._standardized[u][rows] for u in predictors)])
            basis = np.linalg.qr(regressors.T)[0]
            residuals = self._standardized[target][rows] - basis @ (self._standardized[target][rows] @ basis)
            mask = self._observed_mask[candidates].take(rows, axis=1).astype(float)
            candidate_values = np.nan_to_num(np.array([self._standardized[u][rows] for u in candidates]))
            # For each candidate, the cross-products of it and the residuals, given the predictors, on its own rows.
            products = mask @ (basis[:, :, None] * basis[:, None]).reshape(len(rows), -1)
            products = products.reshape(-1, basis.shape[1], basis.shape[1]) + 1e-12 * np.eye(basis.shape[1])
            projections = np.stack([candidate_values @ basis, (mask * residuals) @ basis], axis=2)
            explained = projections.mT @ np.linalg.solve(products, projections)
            candidate_sums = np.square(candidate_values).sum(axis=1) - explained[:, 0, 0]
            previous_sums = mask @ residuals**2 - explained[:, 1, 1]
            sums = previous_sums - (candidate_values @ residuals - explained[:, 0, 1]) ** 2 / candidate_sums.clip(1e-9)
            row_counts = mask.sum(axis=1)
            is_valid = (row_counts >= len(predictors) + 2 + MIN_RESIDUAL_DF) & (previous_sums > _NEARLY_EXACT)
            ratios = np.where(is_valid, sums / previous_sums.clip(_NEARLY_EXACT), np.inf)
            if ratios[best := int(ratios.argmin())] > _MAX_STEP_RATIO:
                return
            predictors.append(candidates.pop(best))
            row_indices = row_indices[self._observed_mask[predictors[-1], row_indices]]
            if sums[best] < _NEARLY_EXACT * row_counts[best]:
                self._add_if_exact(target, predictors, False, row_indices)
                return

    def _add_if_exact(self, target: int, predictors: list[int], uses_levels: bool, row_indices: IndexArray) -> bool:
        """Add the identity of ``target`` if the predictors that contribute at ``row_indices`` fit it in every row."""
        blocks, coefficients, _ = self._fit_regression(target, predictors, uses_levels, row_indices)
        contributions = [(vector @ block).std() for vector, block in zip(coefficients[1:], blocks, strict=True)]
        predictors = [u for u, std in zip(predictors, contributions, strict=True) if std > _MIN_CONTRIBUTION]
        if not predictors:
            return False
        row_indices = np.flatnonzero(self._observed_mask[[target, *predictors]].all(axis=0))
        _, ((intercept,), *coefficients), residual_std = self._fit_regression(
            target, predictors, uses_levels, row_indices
        )
        if residual_std > DEVIATION_TOLERANCE:
            return False
        target_center, target_std = self._scaling[target]
        intercept, slopes, effects = target_center + target_std * intercept, {}, {}
        for u, vector in zip(predictors, coefficients, strict=True):
            if uses_levels and self._encodings[u].is_discrete:
                effects[u] = target_std * vector @ self._encodings[u].basis[: len(vector)]
                continue
            center, std = self._scaling[u]
            slope = target_std * vector[0] / std
            intercept -= slope * center
            if u in self._state_values:
                effects[u] = slope * self._state_values[u]
            else:
                slopes[u] = float(slope)
        self._identities[target] = Identity(target, float(intercept), slopes, effects)
        return True

    def _fit_regression(
        self, target: int, predictors: list[int], uses_levels: bool, row_indices: IndexArray
    ) -> tuple[list[FloatArray], list[FloatArray], float]:
        """Return the predictors' blocks, the coefficients of the constant and of each block, and the residual std."""
        blocks = [self._build_block(u, row_indices, uses_levels) for u in predictors]
        matrix, response = np.vstack([np.ones(len(row_indices)), *blocks]).T, self._standardized[target][row_indices]
        coefficients = np.linalg.lstsq(matrix, response, DEVIATION_TOLERANCE)[0]
        residual_std = float(np.sqrt(np.square(response - matrix @ coefficients).mean()))
        return blocks, np.split(coefficients, np.cumsum([1, *map(len, blocks)])[:-1]), residual_std

    def _build_block(self, v: int, row_indices: IndexArray, uses_levels: bool) -> FloatArray:
        encoding = self._encodings[v]
        if uses_levels and encoding.is_discrete:
            return encoding.build_columns(self._values[v, row_indices])[: encoding.contrast_count]
        return self._standardized[v][None, row_indices]
