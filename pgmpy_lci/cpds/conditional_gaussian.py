"""``ConditionalGaussianCPD``: a linear regression on continuous parents and on the levels of discrete ones."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD

from pgmpy_lci._types import FloatArray, Node, States
from pgmpy_lci.cpds.least_squares import LevelFactorRequest, NormalModel, fit_additive
from pgmpy_lci.cpds.linear_terms import LinearCPD, read_terms
from pgmpy_lci.cpds.node_model import Family, Fitting, NodeModel, SummaryTerms
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.regressors import LinearTerms
from pgmpy_lci.errors import LCIError
from pgmpy_lci.json_fields import JsonField


@dataclass(frozen=True, eq=False)
class GaussianModel(NormalModel):
    """An additive mean, and one variance."""

    name: ClassVar[str] = "gaussian"

    @property
    def size(self) -> int:
        return len(self.regressors.columns) + 1

    @property
    def coefficients(self) -> FloatArray:
        return self.parameters[None, :-1]

    def get_indices(self, predictors: FloatArray) -> tuple[int, int]:
        return 0, 0

    def fit(self, is_approximate: bool = False) -> Fitting[Self]:
        statistics = yield LevelFactorRequest(self.family, None)
        solution, variance = fit_additive(self.family, statistics)
        row_counts = statistics.row_counts
        return replace(
            self,
            parameters=np.append(solution.coefficients, np.log(variance) / 2),
            log_likelihood=self.compute_log_likelihood(row_counts * variance, row_counts, np.array([variance])),
            solutions=(solution,),
            row_counts=row_counts,
        )

    def sample_parameters(self, rng: np.random.Generator) -> Self:
        (solution,), (row_count,) = self.solutions, self.row_counts
        std = self.stds[0] * np.sqrt(row_count / rng.chisquare(max(row_count - solution.model_df, 1)))
        deviation = solution.inverse_factor @ rng.normal(0, std, solution.inverse_factor.shape[1])
        return replace(self, parameters=np.append(solution.coefficients + deviation, np.log(std)))

    def build_summary_terms(self) -> SummaryTerms:
        labels, contrast_matrix = self.regressors.build_contrast_matrix()
        estimates = contrast_matrix @ self.to_response_units(self.coefficients[0])
        return SummaryTerms(labels, estimates, self.build_jacobian(contrast_matrix), round(self.solutions[0].model_df))

    def to_cpd(self) -> ConditionalGaussianCPD:
        encoding = self.family.encoding
        intercept, slopes, effects = self.regressors.to_terms(self.to_response_units(self.coefficients[0]))
        return ConditionalGaussianCPD(encoding.name, intercept, float(self.stds[0] * encoding.std), slopes, effects)


@dataclass
class ConditionalGaussianCPD(LinearCPD):
    """The conditional normal distribution of a continuous variable, whose mean has one additive term per parent.

    Parameters
    ----------
    variable
    intercept, std : float
    slopes : dict, optional
        The coefficient of each continuous parent.
    effects : dict, optional
        For each discrete parent, a dict from its states to their additive effects on the mean. Fitted effects have
        mean 0 over the rows.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> print(lci.ConditionalGaussianCPD("y", 1, 0.5, {"x": 2}, {"group": {"a": -1, "b": 1}}))
    P(y | x, group) = N(1 + 2*x + group[a: -1, b: 1]; 0.5)
    """

    is_discrete: ClassVar[bool] = False
    json_name: ClassVar[str] = "gaussian"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (GaussianModel,)

    variable: Node
    intercept: float
    std: float
    slopes: Mapping[Node, float] = field(default_factory=dict)
    effects: Mapping[Node, Mapping[Any, float]] = field(default_factory=dict)

    def given(self, states: Mapping[Node, Any]) -> LinearGaussianCPD:
        """Return the ``LinearGaussianCPD`` conditional on ``states``, which maps each discrete parent to a state."""
        intercept = self.intercept + sum(effect_by_state[states[u]] for u, effect_by_state in self.effects.items())
        return LinearGaussianCPD(self.variable, [intercept, *self.slopes.values()], self.std, list(self.slopes))

    def __str__(self) -> str:
        return f"P({self.variable}{self.format_condition()}) = {self.format_distribution()}"

    def format_distribution(self) -> str:
        return f"N({' + '.join([f'{self.intercept:.4g}', *self.format_terms()])}; {self.std:.4g})"

    @classmethod
    def wrap(cls, cpd: Any) -> Self | None:
        if isinstance(cpd, LinearGaussianCPD):
            slopes = dict(zip(cpd.evidence, map(float, cpd.beta[1:]), strict=True))
            return cls(cpd.variable, float(cpd.beta[0]), float(cpd.std), slopes)
        return cpd if isinstance(cpd, cls) else None

    def check_parameters(self) -> None:
        effects = [effect for effect_by_state in self.effects.values() for effect in effect_by_state.values()]
        if not (np.isfinite([self.intercept, self.std, *self.slopes.values(), *effects]).all() and self.std > 0):
            raise LCIError(
                f"The CPD of {self.variable!r} must have a finite intercept, slopes and effects, and a finite, "
                f"positive std; got {self}."
            )

    def to_model(self, family: Family) -> GaussianModel:
        coefficients = family.regressors.from_terms(LinearTerms(self.intercept, self.slopes, self.effects))
        return GaussianModel(family, parameters=np.append(coefficients, np.log(self.std)))

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self | None:
        """Add the mean and the variance of the removed terms to the intercept and the residual variance."""
        removed_terms = replace(
            self,
            slopes={parent: slope for parent, slope in self.slopes.items() if parent in parents},
            effects={parent: effect_by_state for parent, effect_by_state in self.effects.items() if parent in parents},
        )
        gaussian_cpds = filter(None, map(ConditionalGaussianCPD.wrap, cpds))
        ancestors = [cpd for cpd in gaussian_cpds if cpd.variable != self.variable]
        if (moments := _compute_moments([*ancestors, removed_terms])) is None:
            return None
        mean, variance = moments
        slopes = {parent: slope for parent, slope in self.slopes.items() if parent not in parents}
        effects = {parent: effect_by_state for parent, effect_by_state in self.effects.items() if parent not in parents}
        return replace(self, intercept=mean, std=variance**0.5, slopes=slopes, effects=effects)

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        return {"intercept": float(self.intercept), "terms": self.write_terms(parents, states), "std": float(self.std)}

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        slopes, effects = read_terms(entry, family[1:], states)
        intercept, std = (entry.get_member(key).to_float() for key in ("intercept", "std"))
        return cls(family[0], intercept, std, slopes, effects)


def _compute_moments(cpds: Sequence[ConditionalGaussianCPD]) -> tuple[float, float] | None:
    """Return the mean and variance of the last CPD's variable, if discrete variables are uniform and independent.

    ``cpds`` is in topological order. Return None if it lacks a continuous ancestor.
    """
    mean = variance = 0.0
    total_slopes = defaultdict[Node, float](float, {cpds[-1].variable: 1.0})
    total_effects = defaultdict[Node, defaultdict[Any, float]](lambda: defaultdict(float))
    for cpd in reversed(cpds):
        if (weight := total_slopes.pop(cpd.variable, None)) is None:
            continue
        mean += weight * cpd.intercept
        variance += (weight * cpd.std) ** 2
        for parent, slope in cpd.slopes.items():
            total_slopes[parent] += weight * slope
        for parent, effect_by_state in cpd.effects.items():
            for state, effect in effect_by_state.items():
                total_effects[parent][state] += weight * effect
    if total_slopes:
        return None
    effect_values = [list(effect_by_state.values()) for effect_by_state in total_effects.values()]
    return float(mean + sum(map(np.mean, effect_values))), float(variance + sum(map(np.var, effect_values)))
