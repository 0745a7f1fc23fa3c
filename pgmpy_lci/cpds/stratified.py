"""``StratifiedGaussianCPD``: a regression whose variance, or coefficients and variance, depend on a discrete parent.

Each level's variance gets one pseudo-row of the pooled variance, since the response can be constant in a level.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD
from scipy import linalg

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray, Node, States
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD
from pgmpy_lci.cpds.least_squares import (
    LeastSquares,
    LevelFactorRequest,
    NormalModel,
    count_required_rows,
    fit_additive,
)
from pgmpy_lci.cpds.node_model import Family, Fitting, NodeModel, SummaryTerms
from pgmpy_lci.cpds.protocol import CPD, NativeCPD
from pgmpy_lci.cpds.regressors import LinearTerms, Regressors
from pgmpy_lci.errors import LCIError
from pgmpy_lci.json_fields import JsonField

MAX_SELECTED_LEVELS = 64  # of a stratifier that BIC considers; more take hundreds of rounds on a wide design

_MAX_REWEIGHTING_ROUNDS = 200
_VARIANCE_TOLERANCE, _APPROXIMATE_VARIANCE_TOLERANCE = 1e-8, 0.2  # on the change of a log variance in one round
_MAX_ROUNDING_ERROR = 1e-4  # a smaller change that no longer decreases is due to a nearly singular fit


@dataclass(frozen=True, eq=False)
class Stratification:
    """The discrete parent of ``family`` that defines the levels."""

    family: Family
    stratifier: int

    @cached_property
    def regressors(self) -> Regressors:
        """The regressors within a level."""
        return Regressors(self.family.design, [u for u in self.family.parents if u != self.stratifier])

    @cached_property
    def column_mask(self) -> BoolArray:
        """The mask of ``regressors`` among those of the family."""
        return np.isin(self.family.regressors.columns, self.regressors.columns)

    @cached_property
    def index_coefficients(self) -> FloatArray:
        return self.family.regressors.build_index_coefficients({self.stratifier: 1})

    @property
    def name(self) -> Node:
        return self.family.design.encodings[self.stratifier].name

    @property
    def levels(self) -> Sequence[Any]:
        return self.family.design.encodings[self.stratifier].states or ()


@dataclass(frozen=True, eq=False)
class _LevelModel(NormalModel):
    """A model with one variance for each level. Its last output is the index of the level."""

    stratification: Stratification

    @classmethod
    def iter_candidates(cls, family: Family, is_requested: bool) -> Iterator[Self]:
        for parent in family.discrete_parents:
            level_count = family.design.encodings[parent].observed_state_count
            if level_count > 1 and (is_requested or level_count <= MAX_SELECTED_LEVELS):
                yield cls(family, Stratification(family, parent))

    def move_to_family(self, family: Family) -> Self:
        return replace(self, family=family, stratification=replace(self.stratification, family=family))

    @property
    def stratifier(self) -> Node:
        return self.stratification.name

    @property
    def level_count(self) -> int:
        return len(self.stratification.levels)

    def _sample_stds(self, model_df: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Sample the standard deviations, given the degrees of freedom that the coefficients take from each level."""
        df = (self.row_counts + 1 - model_df).clip(min=1)
        return self.stds * np.where(self.row_counts > 0, np.sqrt((self.row_counts + 1) / rng.chisquare(df)), 1)

    def _build_cpd(self, level_coefficients: FloatArray) -> StratifiedGaussianCPD:
        """Return the CPD with ``level_coefficients``, of shape (levels, regressors within a level)."""
        stratification, encoding, strata = self.stratification, self.family.encoding, {}
        converted_coefficients = self.to_response_units(level_coefficients)
        for level, coefficients, std in zip(stratification.levels, converted_coefficients, self.stds, strict=True):
            intercept, slopes, effects = stratification.regressors.to_terms(coefficients)
            strata[level] = ConditionalGaussianCPD(encoding.name, intercept, float(std * encoding.std), slopes, effects)
        return StratifiedGaussianCPD(encoding.name, stratification.name, strata)

    def _split_by_level(self, coefficients: FloatArray) -> FloatArray:
        """Return the additive ``coefficients`` as one regression for each level, whose effect is in the intercept."""
        stratification = self.stratification
        level_coefficients = np.tile(coefficients[stratification.column_mask], (self.level_count, 1))
        contrasts = self.family.design.encodings[stratification.stratifier].basis[: self.level_count - 1]
        level_coefficients[:, 0] += coefficients[~stratification.column_mask] @ contrasts
        return level_coefficients


@dataclass(frozen=True, eq=False)
class HeteroscedasticModel(_LevelModel):
    """An additive mean, fitted by iteratively reweighted least squares."""

    name: ClassVar[str] = "heteroscedastic"

    @property
    def size(self) -> int:
        return len(self.regressors.columns) + self.level_count

    @cached_property
    def coefficients(self) -> FloatArray:
        return np.vstack([self.parameters[: -self.level_count], self.stratification.index_coefficients])

    @property
    def solution_stds(self) -> FloatArray:
        return np.ones(1)

    def get_indices(self, predictors: FloatArray) -> tuple[int, IndexArray]:
        return 0, (predictors[-1] + 0.5).astype(np.intp)

    def fit(self, is_approximate: bool = False) -> Fitting[Self]:
        statistics = yield LevelFactorRequest(self.family, self.stratification.stratifier)
        row_counts, pooled_variance = statistics.row_counts, fit_additive(self.family, statistics)[1]
        rows = np.concatenate(statistics.factors)
        levels = np.repeat(np.arange(self.level_count), list(map(len, statistics.factors)))
        variances = self.stds**2 if len(self.parameters) else np.full(self.level_count, pooled_variance)
        tolerance = _APPROXIMATE_VARIANCE_TOLERANCE if is_approximate else _VARIANCE_TOLERANCE
        _, penalty, null_directions = self.family.penalties
        change = np.inf
        for _ in range(_MAX_REWEIGHTING_ROUNDS):
            weighted_rows = rows / np.sqrt(variances)[levels, None]
            solution = LeastSquares.solve(weighted_rows, penalty / pooled_variance, null_directions)
            residuals = rows[:, -1] - rows[:, :-1] @ solution.coefficients
            residual_sums = np.bincount(levels, residuals**2, self.level_count)
            previous_variances, variances = variances, (residual_sums + pooled_variance) / (row_counts + 1)
            previous_change, change = change, abs(np.log(variances / previous_variances)).max()
            if change < tolerance or previous_change <= change < _MAX_ROUNDING_ERROR:
                break
        return replace(
            self,
            parameters=np.concatenate([solution.coefficients, np.log(variances) / 2]),
            log_likelihood=self.compute_log_likelihood(residual_sums, row_counts, variances),
            solutions=(solution,),
            row_counts=row_counts,
        )

    def sample_parameters(self, rng: np.random.Generator) -> Self:
        (solution,) = self.solutions
        stds = self._sample_stds(solution.model_df * self.row_counts / self.row_counts.sum(), rng)
        std_ratio = np.sqrt(np.average((stds / self.stds) ** 2, weights=self.row_counts))
        deviation = std_ratio * solution.inverse_factor @ rng.standard_normal(solution.inverse_factor.shape[1])
        return replace(self, parameters=np.concatenate([solution.coefficients + deviation, np.log(stds)]))

    def build_summary_terms(self) -> SummaryTerms:
        labels, contrast_matrix = self.regressors.build_contrast_matrix()
        estimates = contrast_matrix @ self.to_response_units(self.coefficients[0])
        return SummaryTerms(labels, estimates, self.build_jacobian(contrast_matrix), round(self.solutions[0].model_df))

    def to_cpd(self) -> StratifiedGaussianCPD:
        return self._build_cpd(self._split_by_level(self.coefficients[0]))


@dataclass(frozen=True, eq=False)
class StratifiedModel(_LevelModel):
    """A regression for each level. What the rows of a level don't identify comes from the additive regression."""

    name: ClassVar[str] = "stratified"

    @property
    def size(self) -> int:
        return self.level_count * (len(self.stratification.regressors.columns) + 1)

    @cached_property
    def coefficients(self) -> FloatArray:
        coefficients = np.zeros((self.level_count + 1, len(self.regressors.columns)))
        coefficients[:-1, self.stratification.column_mask] = self._level_coefficients
        coefficients[-1:] = self.stratification.index_coefficients
        return coefficients

    def get_indices(self, predictors: FloatArray) -> tuple[IndexArray, IndexArray]:
        levels = (predictors[-1] + 0.5).astype(np.intp)
        return levels, levels

    def fit(self, is_approximate: bool = False) -> Fitting[Self | None]:
        """A first fit needs enough rows in each observed level."""
        stratification, min_row_count = self.stratification, count_required_rows(self.stratification.regressors)
        statistics = yield LevelFactorRequest(self.family, stratification.stratifier)
        row_counts = statistics.row_counts
        if not len(self.parameters) and ((row_counts > 0) & (row_counts < min_row_count)).any():
            return None
        additive_solution, pooled_variance = fit_additive(self.family, statistics)
        level_rows = [factor[:, np.append(stratification.column_mask, True)] for factor in statistics.factors]
        solutions = [LeastSquares.solve(rows, self.family.penalties.gaussian * bool(len(rows))) for rows in level_rows]
        residual_sums = np.array(list(map(LeastSquares.compute_residual_sum, solutions, level_rows, strict=True)))
        variances = (residual_sums + pooled_variance) / (row_counts + 1)
        pairs = zip(solutions, self._split_by_level(additive_solution.coefficients), strict=True)
        coefficients = np.array(
            [fit.coefficients + fit.null_space @ (pooled @ fit.null_space) for fit, pooled in pairs]
        )
        return replace(
            self,
            parameters=np.concatenate([coefficients.ravel(), np.log(variances) / 2]),
            log_likelihood=self.compute_log_likelihood(residual_sums, row_counts, variances),
            solutions=tuple(solutions),
            row_counts=row_counts,
        )

    def sample_parameters(self, rng: np.random.Generator) -> Self:
        stds = self._sample_stds(np.array([solution.model_df for solution in self.solutions]), rng)
        factors = (solution.inverse_factor for solution in self.solutions)
        deviations = np.array([factor @ rng.standard_normal(factor.shape[1]) for factor in factors])
        coefficients = self._level_coefficients + stds[:, None] * deviations
        return replace(self, parameters=np.concatenate([coefficients.ravel(), np.log(stds)]))

    def build_mean_gradients(self, matrix: FloatArray, levels: Any) -> FloatArray:
        indicators = levels == np.arange(self.level_count)[:, None]
        gradients = indicators[:, None] * matrix[self.stratification.column_mask]
        return gradients.reshape(self.size - self.level_count, len(levels))

    def build_summary_terms(self) -> SummaryTerms:
        labels, contrast_matrix = self.stratification.regressors.build_contrast_matrix()
        prefixes = [f"{self.stratification.name}[{level}]" for level in self.stratification.levels]
        return SummaryTerms(
            [text for prefix in prefixes for text in (prefix, *(f"{prefix}:{label}" for label in labels[1:]))],
            (self.to_response_units(self._level_coefficients) @ contrast_matrix.T).ravel(),
            self.build_jacobian(linalg.block_diag(*[contrast_matrix] * self.level_count)),
            round(sum(solution.model_df for solution in self.solutions)),
        )

    def to_cpd(self) -> StratifiedGaussianCPD:
        return self._build_cpd(self._level_coefficients)

    @property
    def _level_coefficients(self) -> FloatArray:
        return self.parameters[: -self.level_count].reshape(self.level_count, -1)


@dataclass
class StratifiedGaussianCPD(NativeCPD):
    """A normal distribution with a separate regression and variance for each state of one discrete parent.

    A heteroscedastic node is the case in which the regressions differ only in their intercepts and variances.

    Parameters
    ----------
    variable
    stratifier
        The discrete parent.
    strata : dict
        For each state of ``stratifier``, a :class:`ConditionalGaussianCPD` of ``variable`` given its other parents.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> placebo = lci.ConditionalGaussianCPD("gain", 0, 1, {"dose": 0})
    >>> drug = lci.ConditionalGaussianCPD("gain", 1, 2, {"dose": 0.5})
    >>> print(lci.StratifiedGaussianCPD("gain", "arm", {"placebo": placebo, "drug": drug}))
    P(gain | arm = placebo, dose) = N(0 + 0*dose; 1)
    P(gain | arm = drug, dose) = N(1 + 0.5*dose; 2)
    """

    is_discrete: ClassVar[bool] = False
    allows_continuous_parents: ClassVar[bool] = True
    json_name: ClassVar[str] = "stratified"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (HeteroscedasticModel, StratifiedModel)

    variable: Node
    stratifier: Node
    strata: Mapping[Any, ConditionalGaussianCPD]

    def __post_init__(self) -> None:
        items = self.strata.items() if hasattr(self.strata, "items") else ()
        strata = {state: ConditionalGaussianCPD.wrap(cpd) for state, cpd in items}
        self.strata = {state: cpd for state, cpd in strata.items() if cpd is not None}
        if not strata or len(self.strata) < len(strata):
            raise LCIError(f"strata must map each state of {self.stratifier!r} to a ConditionalGaussianCPD.")

    @property
    def evidence(self) -> list[Node]:
        """The stratifier, followed by the other parents."""
        return [self.stratifier, *self._first_stratum.evidence]

    @property
    def variables(self) -> list[Node]:
        return [self.variable, *self.evidence]

    def copy(self) -> Self:
        return replace(self, strata={state: cpd.copy() for state, cpd in self.strata.items()})

    def given(self, states: Mapping[Node, Any]) -> LinearGaussianCPD:
        """Return the ``LinearGaussianCPD`` conditional on ``states``, which maps each discrete parent to a state."""
        return self.strata[states[self.stratifier]].given(states)

    def __str__(self) -> str:
        other_parents = "".join(f", {parent}" for parent in self.evidence[1:])
        return "\n".join(
            f"P({self.variable} | {self.stratifier} = {state}{other_parents}) = {cpd.format_distribution()}"
            for state, cpd in self.strata.items()
        )

    def get_states(self, node: Node) -> list[Any]:
        return list(self.strata) if node == self.stratifier else self._first_stratum.get_states(node)

    def check_parameters(self) -> None:
        expected_states = {parent: set(self.get_states(parent)) for parent in self.evidence[1:]}
        for state, cpd in self.strata.items():
            parent_states = {parent: set(cpd.get_states(parent)) for parent in cpd.evidence}
            if cpd.variable != self.variable or parent_states != expected_states or self.stratifier in parent_states:
                raise LCIError(
                    f"The strata of {self.variable!r} must be CPDs of that variable with the same parents and states, "
                    f"excluding {self.stratifier!r}. The stratum {state!r} is {cpd}."
                )
            cpd.check_parameters()

    def to_model(self, family: Family) -> StratifiedModel:
        stratifier = next(u for u in family.parents if family.design.encodings[u].name == self.stratifier)
        stratification = Stratification(family, stratifier)
        strata = [self.strata[level] for level in stratification.levels]
        terms = (LinearTerms(cpd.intercept, cpd.slopes, cpd.effects) for cpd in strata)
        coefficients = np.ravel(list(map(stratification.regressors.from_terms, terms)))
        parameters = np.concatenate([coefficients, np.log([cpd.std for cpd in strata])])
        return StratifiedModel(family, stratification, parameters=parameters)

    def add_parents(self, parents: Sequence[Node], states: States) -> Self:
        return replace(self, strata={state: cpd.add_parents(parents, states) for state, cpd in self.strata.items()})

    def drop_parents(self) -> ConditionalGaussianCPD:
        return self._first_stratum.drop_parents()

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self | None:
        strata = {state: cpd.marginalize_parents(parents, cpds) for state, cpd in self.strata.items()}
        valid_strata = {state: cpd for state, cpd in strata.items() if cpd is not None}
        is_valid = self.stratifier not in parents and len(valid_strata) == len(strata)
        return replace(self, strata=valid_strata) if is_valid else None

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        other_parents = [parent for parent in parents if parent != self.stratifier]
        strata = [self.strata[state].to_dict(other_parents, states) for state in states[self.stratifier]]
        return {"stratifier": parents.index(self.stratifier), "strata": strata}

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        (variable, *parents), field = family, entry.get_member("stratifier")
        index = field.value  # JSON does not distinguish 0.0 from 0
        if isinstance(index, bool) or index not in [i for i, parent in enumerate(parents) if parent in states]:
            raise field.make_error('the index in "parents" of a discrete parent')
        stratifier = parents.pop(int(index))
        level_count = len(states[stratifier])
        expected = f"an array of length {level_count}, one item per state of {stratifier!r}"
        items = entry.get_member("strata").get_items(level_count, expected)
        strata = (ConditionalGaussianCPD.from_dict(item, [variable, *parents], states) for item in items)
        return cls(variable, stratifier, dict(zip(states[stratifier], strata, strict=True)))

    @property
    def _first_stratum(self) -> ConditionalGaussianCPD:
        return next(iter(self.strata.values()))
