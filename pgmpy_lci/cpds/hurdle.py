"""``HurdleCPD``: a non-negative variable with a point mass at 0, as a logit and a regression that is censored at 0.

This is Cragg's double hurdle. Truncating the regression instead would divide its density by a function of the parents,
which leaves the weights of the samplers unbounded.

References
----------
Cragg (1971), Some statistical models for limited dependent variables with application to the demand for durable goods.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg, special

from pgmpy_lci._types import BoolArray, FloatArray, Node, States
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD, GaussianModel
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.least_squares import LeastSquares, LevelFactors, NormalModel, count_required_rows, fit_additive
from pgmpy_lci.cpds.logistic import LogisticCPD
from pgmpy_lci.cpds.newton import Derivatives, NewtonModel, compute_softplus
from pgmpy_lci.cpds.node_model import Family, Fitting, NodeModel, SummaryTerms
from pgmpy_lci.cpds.protocol import CPD, NativeCPD
from pgmpy_lci.cpds.regressors import LinearTerms
from pgmpy_lci.data.states import is_number
from pgmpy_lci.errors import LCIError
from pgmpy_lci.json_fields import JsonField

_LOGIT_STATES = [False, True]  # whether the value comes from the regression
_MAX_LOG_ODDS = 700  # the exponential of more would overflow


@dataclass(frozen=True, eq=False)
class HurdleModel(NewtonModel, NormalModel):
    """The outputs are the mean of the regression, and the log odds that the value comes from it.

    The methods for the moments, which it inherits, describe the regression before it is censored.
    """

    name: ClassVar[str] = "hurdle"
    has_point_mass: ClassVar[bool] = True
    is_fully_penalized: ClassVar[bool] = False

    has_slopes: bool = field(default=True, kw_only=True)  # False if too few rows are positive for a regression
    pseudo_variance: float = field(default=1.0, kw_only=True)  # of one pseudo-row, since an exact fit is possible

    @property
    def size(self) -> int:
        return 2 * len(self.regressors.columns) + 1

    @property
    def coefficients(self) -> FloatArray:
        return self.parameters[:-1].reshape(2, -1)

    def count_parameters(self) -> int:
        return self.regressors.free_column_count + self._regression_parameter_count + 1

    def get_indices(self, predictors: FloatArray) -> tuple[int, int]:
        return 0, 0

    def fit(self, is_approximate: bool = False) -> Fitting[Self]:
        """A first fit starts from least squares on the positive rows."""
        if len(self.parameters):
            return (yield from super().fit(is_approximate))
        statistics = yield self._compute_level_factors
        pooled_variance, (zero_count, row_count) = fit_additive(self.family, statistics)[1], statistics.row_counts
        rows, has_slopes = statistics.factors[1].copy(), bool(row_count >= count_required_rows(self.regressors))
        rows[:, 1:-1] *= has_slopes
        solution, parameters = LeastSquares.solve(rows, 0), np.zeros(self.size)
        parameters[: len(solution.coefficients) + 1] = (
            *solution.coefficients,
            np.log((row_count + 1) / (zero_count + 1)),
        )
        parameters[-1] = np.log((solution.residual_sum + pooled_variance) / (row_count + 1)) / 2
        start = replace(self, parameters=parameters, has_slopes=has_slopes, pseudo_variance=pooled_variance)
        return (yield from start.fit(is_approximate))

    def read_response(self, rows: NodeRows) -> FloatArray:
        return rows.get_values(self.family.node)

    def build_penalty_matrix(self) -> FloatArray:
        is_slope = np.arange(len(self.regressors.columns)) > 0
        return np.diag(np.r_[np.zeros(len(is_slope)), is_slope, 0])

    def compute_pseudo_row_derivatives(self, trial: Self) -> Derivatives:
        """The variance has one pseudo-row, and the logit has one for each state at the mean of the regressors."""
        log_odds, variance_ratio = trial.coefficients[1, 0], self.pseudo_variance / trial.stds[0] ** 2
        probability, weight = special.expit(log_odds), self.pseudo_weight
        (gradient, curvatures), indices = np.zeros((2, self.size)), [len(self.regressors.columns), -1]
        gradient[indices] = weight * (1 - 2 * probability), 2 * weight * (variance_ratio - 1)
        curvatures[indices] = 2 * weight * probability * (1 - probability), 4 * weight * variance_ratio
        objective = log_odds - 2 * np.logaddexp(0, log_odds) - 2 * trial.parameters[-1] - variance_ratio
        return Derivatives(weight * objective, gradient, np.diag(curvatures))

    def compute_derivatives(
        self, matrix: FloatArray, response: FloatArray, weights: FloatArray, needs_information: bool = True
    ) -> Derivatives:
        terms = _RowTerms.from_predictors(self, self.coefficients @ matrix, response)
        row_gradients, regression_matrix = terms.compute_gradients() * weights, self._get_regression_matrix(matrix)
        gradient = np.r_[regression_matrix @ row_gradients[0], matrix @ row_gradients[1], row_gradients[2].sum()]
        log_likelihood = weights @ terms.log_densities
        if not needs_information:
            return Derivatives(log_likelihood, gradient, 0)
        curvatures, factors = terms.compute_curvatures() * weights, (regression_matrix, matrix, matrix[:1])
        blocks: list[list[Any]] = [[None] * 3 for _ in factors]
        for curvature, i, j in zip(curvatures, *np.triu_indices(3), strict=True):
            blocks[j][i] = (factors[j] * curvature) @ factors[i].T
            blocks[i][j] = blocks[j][i].T
        return Derivatives(log_likelihood, gradient, np.vstack([np.hstack(row) for row in blocks]))

    def compute_scores(self, rows: NodeRows) -> FloatArray:
        matrix = rows.get_matrix(self.regressors.columns)
        terms = _RowTerms.from_predictors(self, self.coefficients @ matrix, self.read_response(rows))
        gradients = terms.compute_gradients()
        return np.vstack([self._get_regression_matrix(matrix) * gradients[0], matrix * gradients[1], gradients[2]])

    def compute_leverages(self, rows: NodeRows) -> FloatArray:
        """Return the leverages in the regression, whose positive rows can be few."""
        matrix = rows.get_matrix(self.regressors.columns)
        leverages = np.square(self.covariance_factor[: len(matrix)].T @ matrix).sum(axis=0) / self.stds[0] ** 2
        return leverages * (self.read_response(rows) > self.family.encoding.zero_threshold)

    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        is_positive = response > self.family.encoding.zero_threshold
        normal_terms = np.where(is_positive, super().compute_log_density(predictors, response), 0)
        return normal_terms + self.compute_log_factor(predictors, response)

    def compute_log_factor(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        (means, log_odds), encoding = predictors, self.family.encoding
        means, log_odds, is_zero = np.broadcast_arrays(means, log_odds, response <= encoding.zero_threshold)
        log_factors = -compute_softplus(-log_odds)
        censored_masses = special.ndtr((encoding.zero - means[is_zero]) / self.stds[0])
        # A zero has the odds of skipping the regression plus the censored mass, relative to using the regression.
        skip_odds = np.exp(-log_odds[is_zero].clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        log_factors[is_zero] = np.log((skip_odds + censored_masses) / (skip_odds + 1))
        return log_factors

    def compute_skip_probabilities(self, predictors: FloatArray) -> FloatArray:
        return special.expit(-predictors[1])

    def compute_quantiles(self, predictors: FloatArray, probabilities: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            tail_probabilities = ((1 - probabilities) / special.expit(predictors[1])).clip(max=1)
        return (predictors[0] - self.stds[0] * special.ndtri(tail_probabilities)).clip(min=self.family.encoding.zero)

    def build_summary_terms(self) -> SummaryTerms:
        (labels, contrast_matrix), encoding = self.regressors.build_contrast_matrix(), self.family.encoding
        coefficients = np.array([self.to_response_units(self.coefficients[0]), self.coefficients[1]])
        return SummaryTerms(
            [*labels, *(f"hurdle: {label}" for label in labels)],
            (coefficients @ contrast_matrix.T).ravel(),
            linalg.block_diag(encoding.std * contrast_matrix, contrast_matrix, np.zeros((0, 1))),
            self._regression_parameter_count,
            row_fraction=encoding.state_frequencies[1],
        )

    def to_cpd(self) -> HurdleCPD:
        encoding = self.family.encoding
        logit = LogisticCPD(encoding.name, _LOGIT_STATES, *self.regressors.to_terms(self.coefficients[1]))
        regression = GaussianModel(self.family, parameters=np.append(self.coefficients[0], self.parameters[-1]))
        return HurdleCPD(encoding.name, logit, regression.to_cpd(), encoding.resolution or 1.0)

    @property
    def _regression_parameter_count(self) -> int:
        return self.regressors.free_column_count if self.has_slopes else 1

    def _get_regression_matrix(self, matrix: FloatArray) -> FloatArray:
        return matrix if self.has_slopes else matrix * (np.arange(len(matrix)) == 0)[:, None]

    def _compute_level_factors(self, rows: NodeRows) -> LevelFactors:
        """Return the factors of the rows with a zero, and of those with a positive value."""
        is_positive = self.read_response(rows) > self.family.encoding.zero_threshold
        return LevelFactors.from_rows(self.family, rows, is_positive.astype(np.intp), 2)


class _RowTerms(NamedTuple):
    """The terms of each row from which its derivatives follow, by the mean, the log odds and the log std."""

    log_densities: FloatArray
    std: float
    is_positive: BoolArray
    distances: FloatArray  # the mean minus the value, in standard deviations
    slopes: FloatArray  # minus the derivative of the log density by that distance
    priors: FloatArray  # the probabilities that the value comes from the regression
    posteriors: FloatArray  # the same, given the value

    @classmethod
    def from_predictors(cls, model: HurdleModel, predictors: FloatArray, response: FloatArray) -> _RowTerms:
        (means, log_odds), std = predictors, model.stds[0]
        is_positive, distances = response > model.family.encoding.zero_threshold, (means - response) / std
        log_densities, priors = model.compute_log_density(predictors, response), special.expit(log_odds)
        zeros, slopes, posteriors = np.flatnonzero(~is_positive), distances.copy(), np.ones(len(response))
        inverse_densities = np.exp(-log_densities[zeros])
        slopes[zeros] = priors[zeros] * np.exp(distances[zeros] ** 2 / -2) * inverse_densities / np.sqrt(2 * np.pi)
        posteriors[zeros] = 1 - special.expit(-log_odds[zeros]) * inverse_densities
        return cls(log_densities, std, is_positive, distances, slopes, priors, posteriors)

    def compute_gradients(self) -> FloatArray:
        _, std, is_positive, distances, slopes, priors, posteriors = self
        return np.array([-slopes / std, posteriors - priors, slopes * distances - is_positive])

    def compute_curvatures(self) -> FloatArray:
        """Return the upper triangle of the negative Hessian, of shape (6, rows)."""
        _, std, is_positive, distances, slopes, priors, posteriors = self
        curvatures = np.where(is_positive, 1, slopes * (slopes - distances))
        mixed_terms, std_terms = slopes * (1 - posteriors), slopes + distances * curvatures
        logit_terms = priors * (1 - priors) - posteriors * (1 - posteriors)
        return np.array(
            [
                *(curvatures / std**2, mixed_terms / std, -std_terms / std),
                *(logit_terms, -distances * mixed_terms, distances * std_terms),
            ]
        )


@dataclass
class HurdleCPD(NativeCPD):
    """The distribution of a non-negative variable with exact zeros, as in a two-part or Tobit model.

    With the probability that ``logit`` gives to True, the value comes from ``regression``, and is replaced by 0 if it
    is negative. Otherwise it is 0.

    Parameters
    ----------
    variable
    logit : LogisticCPD
        With the states ``[False, True]``.
    regression : ConditionalGaussianCPD
        With the same parents. It describes the transform of the variable, if the network has one.
    resolution : float
        The width of the interval that a 0 stands for. A log-likelihood counts a 0 with its probability divided by this
        width, so that it is comparable with a density. A fit uses the smallest positive value.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> logit = lci.LogisticCPD("debt", [False, True], -2, {"age": 0.03})
    >>> print(lci.HurdleCPD("debt", logit, lci.ConditionalGaussianCPD("debt", 500, 200, {"age": 10})))
    P(debt | age) = max(0, N(500 + 10*age; 200)) with log odds -2 + 0.03*age, else 0
    """

    is_discrete: ClassVar[bool] = False
    allows_continuous_parents: ClassVar[bool] = True
    json_name: ClassVar[str] = "hurdle"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (HurdleModel,)

    variable: Node
    logit: LogisticCPD
    regression: ConditionalGaussianCPD
    resolution: float = 1.0

    def __post_init__(self) -> None:
        regression = ConditionalGaussianCPD.wrap(self.regression)
        if regression is None or not isinstance(self.logit, LogisticCPD):
            raise LCIError(
                f"In the CPD of {self.variable!r}, logit must be a LogisticCPD and regression a "
                f"ConditionalGaussianCPD, not a {type(self.logit).__name__} and a {type(self.regression).__name__}."
            )
        self.regression = regression

    @property
    def evidence(self) -> list[Node]:
        """The continuous parents, followed by the discrete parents."""
        return self.regression.evidence

    @property
    def variables(self) -> list[Node]:
        return [self.variable, *self.evidence]

    def copy(self) -> Self:
        return replace(self, logit=self.logit.copy(), regression=self.regression.copy())

    def __str__(self) -> str:
        try:
            self.check_parameters()
        except LCIError:
            return repr(self)
        log_odds = " + ".join([f"{self.logit.intercept:.4g}", *self.logit.format_terms()])
        return (
            f"P({self.variable}{self.regression.format_condition()}) = "
            f"max(0, {self.regression.format_distribution()}) with log odds {log_odds}, else 0"
        )

    def get_states(self, node: Node) -> list[Any]:
        return self.regression.get_states(node)

    def check_parameters(self) -> None:
        parts = self.logit, self.regression
        logit_states, regression_states = ({u: set(cpd.get_states(u)) for u in cpd.evidence} for cpd in parts)
        if any(cpd.variable != self.variable for cpd in parts) or logit_states != regression_states:
            raise LCIError(
                f"The logit and the regression of {self.variable!r} must be CPDs of that variable with the same "
                f"parents and states, not {self.logit!r} and {self.regression!r}."
            )
        if self.logit.states != _LOGIT_STATES:
            raise LCIError(
                f"The logit of {self.variable!r} must have the states [False, True], not {self.logit.states}."
            )
        if not (is_number(self.resolution) and 0 < self.resolution < np.inf):
            raise LCIError(
                f"The resolution of {self.variable!r} must be a finite, positive number, not {self.resolution!r}."
            )
        for cpd in parts:
            cpd.check_parameters()

    def to_model(self, family: Family) -> HurdleModel:
        *coefficients, log_std = self.regression.to_model(family).parameters
        terms = LinearTerms(self.logit.intercept, self.logit.slopes, self.logit.effects)
        logit_coefficients = family.regressors.from_terms(terms)
        return HurdleModel(family, parameters=np.r_[coefficients, logit_coefficients[0], log_std])

    def add_parents(self, parents: Sequence[Node], states: States) -> Self:
        logit, regression = self.logit.add_parents(parents, states), self.regression.add_parents(parents, states)
        return replace(self, logit=logit, regression=regression)

    def drop_parents(self) -> Self:
        return replace(self, logit=self.logit.drop_parents(), regression=self.regression.drop_parents())

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self | None:
        logit = self.logit.marginalize_parents(parents, cpds)
        regression = self.regression.marginalize_parents(parents, cpds)
        return replace(self, logit=logit, regression=regression) if logit and regression else None

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        return {
            "logit": self.logit.to_dict(parents, states),
            "regression": self.regression.to_dict(parents, states),
            "resolution": float(self.resolution),
        }

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        logit = LogisticCPD.from_dict(entry.get_member("logit"), family, {**states, family[0]: _LOGIT_STATES})
        regression = ConditionalGaussianCPD.from_dict(entry.get_member("regression"), family, states)
        return cls(family[0], logit, regression, entry.get_member("resolution").to_float())
