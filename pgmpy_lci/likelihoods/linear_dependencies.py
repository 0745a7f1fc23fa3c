"""Find continuous columns that are exact linear functions of other continuous columns and of discrete levels.

Any such dependency makes the likelihood unbounded. Each column is tested on the rows that observe it, against the
columns that are observed in all of those rows. Columns are tested in increasing order of their missing value count, so
removing the reported column loses the least data.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.data.type_inference import MAX_LOW_CARDINALITY
from pgmpy_lci.data.unique_rows import find_unique_patterns
from pgmpy_lci.errors import format_names
from pgmpy_lci.likelihoods.gaussian.collinearity import compute_centered_and_noise_norms, regress_on_leading_columns
from pgmpy_lci.likelihoods.level_basis import LevelBasis
from pgmpy_lci.structure.dag import Dag

MIN_RESIDUAL_DF = 10  # rows beyond the rank of the design; with fewer, rounded values can fit exactly by chance

_MIN_DUPLICATE_CORRELATION = 1 - 1e-9
_COLUMN_BATCH_SIZE = 512
_MAX_JOINT_LEVELS = 2_000  # tested in one regression, excluding the discrete column with the most levels


class _LinearDependency(NamedTuple):
    """A continuous column and the predictors that determine it, as indices among the columns of their type."""

    column: int
    continuous_predictors: Sequence[int]
    discrete_predictors: Sequence[int]


def find_linear_dependencies(groups: GroupedStatistics) -> dict[Node, str]:
    """Return the columns whose removal eliminates all linear dependencies, each mapped to an explanation."""
    reasons: dict[Node, str] = {}
    while new_reasons := _scan_columns(groups):  # removing columns adds residual degrees of freedom, so repeat
        reasons |= new_reasons
        remaining_columns = [name for name in groups.columns if name not in new_reasons]
        if not set(remaining_columns).intersection(groups.within_moments.columns):
            break
        groups = groups.select_columns(remaining_columns)
    return reasons


def _scan_columns(groups: GroupedStatistics) -> dict[Node, str]:
    """Return an explanation for each dependent continuous column, or only for the first identifier column found."""
    patterns = find_unique_patterns(groups.observed_mask)[1]
    discrete_masks, continuous_masks = (
        compute_observed_pattern_masks(patterns[:, type_mask])
        for type_mask in (groups.is_discrete, ~groups.is_discrete)
    )
    columns_by_mask: dict[int, list[int]] = {}
    for v in np.argsort(-groups.row_counts @ groups.continuous_observed_mask, kind="stable").tolist():
        columns_by_mask.setdefault(continuous_masks[v], []).append(v)

    reasons: dict[Node, str] = {}
    # On complete continuous data, report chance fits too: a search would find any exact fit with a residual df of 1.
    min_residual_df = 1 if patterns.all() and not discrete_masks else MIN_RESIDUAL_DF
    independent_by_mask: dict[int, list[int]] = {}
    for pattern_mask, targets in columns_by_mask.items():
        continuous_predictors = [
            u for mask, columns in independent_by_mask.items() if mask & pattern_mask == pattern_mask for u in columns
        ]
        discrete_predictors = [u for u, mask in enumerate(discrete_masks) if mask & pattern_mask == pattern_mask]
        row_subset = _RowSubset(groups, targets[:1], [], min_residual_df)
        for dependency in row_subset.iter_dependencies(targets, continuous_predictors, discrete_predictors):
            if (identifier := row_subset.find_identifier_column(dependency)) is not None:
                return {groups.counts.columns[identifier]: _explain_identifier(groups, identifier, dependency.column)}
            pruned_dependency = row_subset.prune_discrete_predictors(dependency)
            reasons[groups.within_moments.columns[dependency.column]] = _explain_dependency(groups, pruned_dependency)
        independent_by_mask[pattern_mask] = [v for v in targets if groups.within_moments.columns[v] not in reasons]
    return reasons


class ExactFitFinder:
    """Find the families of a DAG whose node is a linear function of its parents on the family's complete rows."""

    def __init__(self, groups: GroupedStatistics) -> None:
        self._groups = groups
        self._indices_by_type = [
            np.flatnonzero(groups.is_discrete).tolist(),
            np.flatnonzero(~groups.is_discrete).tolist(),
        ]
        self._cache: dict[tuple[int, frozenset[int]], Sequence[int]] = {}

    def __call__(self, dag: Dag) -> list[Sequence[int]]:
        """Return, for each such family, a small subset that also fits exactly on the subset's complete rows."""
        families = [(v, frozenset(dag.parents[v])) for v in self._indices_by_type[1]]
        for family in families:
            if family not in self._cache:
                self._cache[family] = self._find_confirmed_subset(*family)
        return [self._cache[family] for family in families if self._cache[family]]

    def _find_confirmed_subset(self, v: int, parents: Collection[int]) -> Sequence[int]:
        """Return the dependent subset if it also fits exactly on its own complete rows, otherwise the full family."""
        subset = self._find_dependent_subset(v, parents)
        if subset and not self._find_dependent_subset(v, set(subset) - {v}):
            return sorted({v, *parents})
        return subset

    def _find_dependent_subset(self, v: int, parents: Collection[int]) -> Sequence[int]:
        """Return ``v`` and the parents that determine it, the full family if it has too few rows, or ``[]``."""
        discrete_indices, continuous_indices = self._indices_by_type
        discrete_parents, continuous_parents = (
            [i for i, u in enumerate(indices) if u in parents] for indices in self._indices_by_type
        )
        candidate = _LinearDependency(continuous_indices.index(v), continuous_parents, discrete_parents)
        row_subset = _RowSubset(
            self._groups, [candidate.column, *continuous_parents], discrete_parents, min_residual_df=1
        )
        if not row_subset.can_test(candidate):
            return sorted({v, *parents})
        if (dependency := row_subset.verify_dependency(candidate)) is None:
            return []
        dependency = row_subset.prune_discrete_predictors(dependency)
        return sorted(
            [
                v,
                *(continuous_indices[u] for u in dependency.continuous_predictors),
                *(discrete_indices[u] for u in dependency.discrete_predictors),
            ]
        )


class _RowSubset:
    """The rows that observe all of ``continuous_columns`` and ``discrete_columns``.

    An exact fit counts as a dependency only if it has at least ``min_residual_df`` residual degrees of freedom.
    """

    def __init__(
        self,
        groups: GroupedStatistics,
        continuous_columns: list[int],
        discrete_columns: list[int],
        min_residual_df: int,
    ) -> None:
        self._groups, self._min_residual_df = groups, min_residual_df
        observes_discrete = groups.counts.observed_mask[:, discrete_columns].all(axis=1)
        self._group_indices = np.flatnonzero(
            groups.continuous_observed_mask[:, continuous_columns].all(axis=1) & observes_discrete
        )
        self._scatter_indices = np.flatnonzero(groups.scatter_observed_mask[:, continuous_columns].all(axis=1))
        self._row_count = groups.row_counts[self._group_indices].sum()
        self._basis_cache: dict[tuple[int, ...], LevelBasis] = {}

    def iter_dependencies(
        self, targets: list[int], continuous_predictors: list[int], discrete_predictors: list[int]
    ) -> Iterator[_LinearDependency]:
        """Yield the dependencies of ``targets``. With too few rows or too many levels, test subsets of predictors."""
        cardinalities, remaining_targets = self._groups.counts.cardinalities, list(targets)
        level_counts = sorted(cardinalities[u] for u in discrete_predictors)
        predictor_sets = (
            [(discrete_predictors, continuous_predictors)] if sum(level_counts[:-1]) <= _MAX_JOINT_LEVELS else []
        )
        if not predictor_sets or not self._has_enough_rows(
            self._get_basis(discrete_predictors), len(continuous_predictors) + len(targets) - 1
        ):
            predictor_sets = [*(([u], continuous_predictors) for u in discrete_predictors), ([], continuous_predictors)]
        for discrete_subset, continuous_subset in predictor_sets:
            for dependency in self._iter_exact_fits(discrete_subset, continuous_subset, remaining_targets):
                remaining_targets.remove(dependency.column)
                yield dependency

    def find_identifier_column(self, dependency: _LinearDependency) -> int | None:
        """Return a high-cardinality discrete predictor that alone determines the column, or ``None``.

        Also return ``None`` if the dependency holds without the high-cardinality predictors.
        """
        cardinalities, v = self._groups.counts.cardinalities, dependency.column
        large_predictors = [u for u in dependency.discrete_predictors if cardinalities[u] > MAX_LOW_CARDINALITY]
        small_predictors = [u for u in dependency.discrete_predictors if u not in large_predictors]
        if not large_predictors or self.verify_dependency(dependency._replace(discrete_predictors=small_predictors)):
            return None
        return next((u for u in large_predictors if self.verify_dependency(_LinearDependency(v, [], [u]))), None)

    def prune_discrete_predictors(self, dependency: _LinearDependency) -> _LinearDependency:
        """Return ``dependency`` without redundant discrete predictors, removing the highest cardinalities first."""
        cardinalities = self._groups.counts.cardinalities
        for u in sorted(dependency.discrete_predictors, key=cardinalities.__getitem__, reverse=True):
            candidate = dependency._replace(discrete_predictors=[v for v in dependency.discrete_predictors if v != u])
            if self.verify_dependency(candidate):
                dependency = candidate
        return dependency

    def can_test(self, dependency: _LinearDependency) -> bool:
        return len(self._group_indices) > 0 and self._has_enough_rows(
            self._get_basis(dependency.discrete_predictors), len(dependency.continuous_predictors)
        )

    def verify_dependency(self, dependency: _LinearDependency) -> _LinearDependency | None:
        """Return ``dependency`` with only the necessary continuous predictors, or ``None`` if it does not hold."""
        exact_fits = self._iter_exact_fits(
            dependency.discrete_predictors, dependency.continuous_predictors, [dependency.column]
        )
        return next(exact_fits, None)

    def _get_basis(self, discrete_predictors: Sequence[int]) -> LevelBasis:
        counts, key = self._groups.counts, tuple(discrete_predictors)
        if key not in self._basis_cache:
            codes = counts.codes[list(discrete_predictors)].take(self._group_indices, axis=1)
            self._basis_cache[key] = LevelBasis(
                codes, [counts.cardinalities[u] for u in discrete_predictors], counts.weights[self._group_indices]
            )
        return self._basis_cache[key]

    def _has_enough_rows(self, basis: LevelBasis, predictor_count: int) -> bool:
        return bool(self._row_count >= basis.rank + predictor_count + self._min_residual_df)

    def _iter_exact_fits(
        self, discrete_predictors: Sequence[int], continuous_predictors: Sequence[int], targets: Sequence[int]
    ) -> Iterator[_LinearDependency]:
        """Regress each target on the predictors and the preceding independent targets, and yield the exact fits."""
        groups = self._groups
        columns = np.array([*continuous_predictors, *targets], dtype=np.intp)
        basis = self._get_basis(discrete_predictors)
        if not targets or (discrete_predictors and not self._has_enough_rows(basis, 0)):
            return
        means = groups.means[np.ix_(self._group_indices, columns)]
        scatter = groups.scatter_rows[np.ix_(self._scatter_indices, columns)]
        _, r_factor, fitted_norms = basis.regress_columns(means, scatter)
        nonzero_rows = r_factor[: 1 + len(means) + len(scatter)]  # on wide data, most rows are 0
        centered_norms, noise_norms = compute_centered_and_noise_norms(
            nonzero_rows, np.append(0, groups.center[columns]), np.append(0, fitted_norms)
        )
        if self._has_enough_rows(basis, len(columns) - 1):
            dependent_columns = _iter_dependent_columns(r_factor, centered_norms, noise_norms)
        else:
            include_duplicates = self._has_enough_rows(basis, 1)
            dependent_columns = _iter_constant_or_duplicate_columns(
                nonzero_rows, centered_norms, noise_norms, include_duplicates
            )
        for j, predictors in dependent_columns:
            if j > len(continuous_predictors):
                predictor_columns = [int(columns[i - 1]) for i in predictors]
                yield _LinearDependency(int(columns[j - 1]), predictor_columns, discrete_predictors)


def _iter_dependent_columns(
    r_factor: FloatArray, centered_norms: FloatArray, noise_norms: FloatArray
) -> Iterator[tuple[int, list[int]]]:
    """Yield ``(column, predictors)`` for each column of ``r_factor`` that depends on preceding independent columns."""
    retained_columns = np.arange(len(r_factor))
    while len(retained_columns) > 1:
        indices = np.arange(1, len(retained_columns))
        collinearity = regress_on_leading_columns(
            r_factor, indices, indices, centered_norms[retained_columns], noise_norms[retained_columns]
        ).collinearity
        if collinearity is None:
            return
        j = collinearity.target_index + 1
        yield int(retained_columns[j]), retained_columns[collinearity.predictors].tolist()
        retained_columns = np.delete(retained_columns, j)
        r_factor = compute_triangular_factor(np.delete(r_factor, j, axis=1))


def _iter_constant_or_duplicate_columns(
    r_factor: FloatArray, centered_norms: FloatArray, noise_norms: FloatArray, include_duplicates: bool
) -> Iterator[tuple[int, list[int]]]:
    """Yield ``(column, predictors)`` for each column that is constant or perfectly correlated with a preceding one.

    This is the test for data with so few rows that every column is a linear function of enough other columns.
    """
    is_constant = centered_norms <= noise_norms
    unit_columns = np.divide(r_factor[1:], centered_norms, out=np.zeros(r_factor[1:].shape), where=~is_constant)
    for start in range(0, len(centered_norms), _COLUMN_BATCH_SIZE):
        end = start + _COLUMN_BATCH_SIZE
        is_correlated = abs(unit_columns[:, start:end].T @ unit_columns[:, :end]) > _MIN_DUPLICATE_CORRELATION
        is_duplicate = np.tril(is_correlated, start - 1) & include_duplicates
        for j in np.flatnonzero(is_constant[start:end] | is_duplicate.any(axis=1)).tolist():
            if start + j:
                yield start + j, np.flatnonzero(is_duplicate[j])[:1].tolist()


def _explain_dependency(groups: GroupedStatistics, dependency: _LinearDependency) -> str:
    names = groups.within_moments.columns
    continuous_names = format_names(names[u] for u in sorted(dependency.continuous_predictors))
    discrete_names = format_names(groups.counts.columns[u] for u in dependency.discrete_predictors)
    return describe_linear_dependency(names[dependency.column], continuous_names, discrete_names)


def describe_linear_dependency(
    column: Node, continuous_names: str, discrete_names: str, row_qualifier: str = ""
) -> str:
    """Return a message that ``column`` is a linear function of the named predictors, or constant if there are none.

    Both lists of names are already formatted. ``row_qualifier`` is a phrase that identifies the affected rows.
    """
    terms = " and ".join(filter(None, [continuous_names, discrete_names and f"the levels of {discrete_names}"]))
    if not terms:
        return f"The column {column!r} is constant{row_qualifier}."
    return (
        f"The column {column!r} is collinear with {terms}{row_qualifier}: it is a linear function of them, so the "
        "likelihood has no maximum."
    )


def _explain_identifier(groups: GroupedStatistics, identifier: int, v: int) -> str:
    return (
        f"The column {groups.counts.columns[identifier]!r} is an identifier: its "
        f"{groups.counts.cardinalities[identifier]:,} states alone determine {groups.within_moments.columns[v]!r}."
    )
