"""``LogisticCPD``: a binary or multinomial logit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray, Node, States
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.linear_terms import LinearCPD, check_distinct_states, read_numbers, read_terms
from pgmpy_lci.cpds.logit_model import LogitModel
from pgmpy_lci.cpds.newton import Derivatives, compute_softplus, compute_weighted_products
from pgmpy_lci.cpds.node_model import Family, NodeModel, SummaryTerms, select_outputs
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.regressors import LinearTerms
from pgmpy_lci.errors import LCIError
from pgmpy_lci.json_fields import JsonField


@dataclass(frozen=True, eq=False)
class LogisticModel(LogitModel):
    """The predictors are the log odds of each state but the first against the first."""

    name: ClassVar[str] = "logistic"

    @classmethod
    def iter_candidates(cls, family: Family, is_requested: bool) -> Iterator[Self]:
        if is_requested or family.parents:  # without parents, it is the same model as a table
            yield cls(family)

    @property
    def size(self) -> int:
        return self._output_count * len(self.regressors.columns)

    @cached_property
    def coefficients(self) -> FloatArray:
        return self.parameters.reshape(self._output_count, len(self.regressors.columns))

    def count_parameters(self) -> int:
        return (self.family.encoding.observed_state_count - 1) * self.regressors.free_column_count

    def compute_initial_parameters(self, frequencies: FloatArray) -> FloatArray:
        coefficients = np.zeros((self._output_count, len(self.regressors.columns)))
        coefficients[:, 0] = np.log(frequencies[1:] / frequencies[0])
        return coefficients.ravel()

    def extend_first_step(self, step: FloatArray, decrement: float) -> FloatArray:
        """Return the step to the linear discriminant of a binary response, which is the fit for normal parents."""
        if self._output_count != 1:
            return step
        encoding = self.family.encoding
        r_squared, frequency = min(decrement / encoding.observed_count, 0.8), encoding.state_frequencies[1]
        extended_step = step / (1 - r_squared)
        if 0.02 < frequency < 0.98:  # for a rare state, the discriminant's intercept is far from the fit
            extended_step[0] += (frequency - 0.5) * r_squared / ((1 - r_squared) * frequency * (1 - frequency))
            return extended_step
        return step

    def build_penalty_matrix(self) -> FloatArray:
        """Penalize the deviations from the mean over all states, so that the order of the states is irrelevant."""
        is_slope = np.arange(len(self.regressors.columns)) > 0
        if self._output_count == 1:
            return np.diag(is_slope.astype(float))
        return np.kron(2 * (np.eye(self._output_count) - 1 / (self._output_count + 1)), np.diag(is_slope)).astype(float)

    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        if len(predictors) == 1:
            return -compute_softplus((1 - 2 * response) * predictors[0])
        return select_outputs(_compute_log_probabilities(predictors), response.astype(np.intp))

    def compute_probabilities(self, predictors: FloatArray) -> FloatArray:
        return np.exp(_compute_log_probabilities(predictors))

    def compute_derivatives(
        self, matrix: FloatArray, codes: IndexArray, weights: FloatArray, needs_information: bool = True
    ) -> Derivatives:
        predictors = self.coefficients @ matrix
        if len(predictors) == 1:
            return _compute_binary_derivatives(predictors[0], matrix, codes, weights, needs_information)
        log_probabilities = _compute_log_probabilities(predictors)
        log_likelihood, probabilities = (
            weights @ select_outputs(log_probabilities, codes),
            np.exp(log_probabilities[1:]),
        )
        gradient = ((self._build_indicators(codes) - probabilities) * weights) @ matrix.T
        if not needs_information:
            return Derivatives(log_likelihood, gradient.ravel(), 0)
        weighted_matrix = matrix * np.sqrt(weights)
        expanded_matrix = (probabilities[:, None] * weighted_matrix).reshape(self.size, len(codes))
        information = -(expanded_matrix @ expanded_matrix.T)
        diagonal_blocks = (expanded_matrix @ weighted_matrix.T).reshape(-1, len(matrix), len(matrix))
        outputs = np.arange(len(predictors))
        information.reshape(2 * self.coefficients.shape)[outputs, :, outputs] += diagonal_blocks
        return Derivatives(log_likelihood, gradient.ravel(), information)

    def compute_scores(self, rows: NodeRows) -> FloatArray:
        matrix, codes = rows.get_matrix(self.regressors.columns), rows.get_codes(self.family.node)
        residuals = self._build_indicators(codes) - self.compute_probabilities(self.coefficients @ matrix)[1:]
        return (residuals[:, None] * matrix).reshape(self.size, len(codes))

    def build_summary_terms(self) -> SummaryTerms:
        labels, contrast_matrix = self.regressors.build_contrast_matrix()
        if self._output_count != 1:
            labels = [f"{state}: {label}" for state in (self.family.encoding.states or ())[1:] for label in labels]
        jacobian = np.kron(np.eye(self._output_count), contrast_matrix)
        return SummaryTerms(labels, jacobian @ self.parameters, jacobian)

    def to_cpd(self) -> LogisticCPD:
        encoding = self.family.encoding
        terms = self.regressors.to_terms(self.coefficients[0] if self._output_count == 1 else self.coefficients)
        return LogisticCPD(encoding.name, encoding.states or (), *terms)

    @property
    def _output_count(self) -> int:
        return self.family.encoding.state_count - 1

    def _build_indicators(self, codes: IndexArray) -> FloatArray:
        return (codes == np.arange(1, self._output_count + 1)[:, None]).astype(float)


def _compute_log_probabilities(predictors: FloatArray) -> FloatArray:
    """Return the log probability of each state, of shape (states, ...)."""
    logits = np.zeros((len(predictors) + 1, *predictors.shape[1:]))
    logits[1:] = predictors
    logits -= logits.max(axis=0)
    logits -= np.log(np.exp(logits).sum(axis=0))
    return logits


def _compute_binary_derivatives(
    log_odds: FloatArray, matrix: FloatArray, codes: IndexArray, weights: FloatArray, needs_information: bool
) -> Derivatives:
    """Return the derivatives of a binary logit, with one exponential and one logarithm for each row."""
    magnitudes = abs(log_odds)
    odds = np.exp(-magnitudes)  # of the less probable state
    max_probabilities = 1 / (1 + odds)
    centered_response = codes - 0.5
    residuals = centered_response - np.copysign(max_probabilities - 0.5, log_odds)
    log_likelihood = (centered_response * weights) @ log_odds - weights @ magnitudes / 2
    log_likelihood += weights @ np.log(max_probabilities)
    information = compute_weighted_products(matrix, odds * weights * max_probabilities**2) if needs_information else 0
    return Derivatives(log_likelihood, matrix @ (residuals * weights), information)


@dataclass
class LogisticCPD(LinearCPD):
    """A logistic regression: the log odds of each state against the first have one additive term per parent.

    For a binary variable, the intercept and each slope and effect are numbers. Otherwise each is a list, with one
    number for each state but the first.

    Parameters
    ----------
    variable
    states : list
    intercept : float or list
    slopes : dict, optional
        The coefficient of each continuous parent.
    effects : dict, optional
        For each discrete parent, a dict from its states to their additive effects on the log odds.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> print(lci.LogisticCPD("sick", ["no", "yes"], -3, {"dose": 0.5}, {"sex": {"f": 0, "m": 1}}))
    log P(sick = yes | dose, sex) / P(no) = -3 + 0.5*dose + sex[f: 0, m: 1]
    """

    is_discrete: ClassVar[bool] = True
    json_name: ClassVar[str] = "logistic"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (LogisticModel,)

    variable: Node
    states: Sequence[Any]
    intercept: Any
    slopes: Mapping[Node, Any] = field(default_factory=dict)
    effects: Mapping[Node, Mapping[Any, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.states, self.intercept = list(self.states), np.asarray(self.intercept).tolist()
        self.normalize_terms()

    def __str__(self) -> str:
        try:
            self.check_parameters()
        except LCIError:
            return repr(self)
        lines = []
        for output, state in enumerate(self.states[1:]):
            intercept = self.intercept[output] if self.term_shape else self.intercept
            formula = " + ".join([f"{intercept:.4g}", *self.format_terms(output if self.term_shape else None)])
            lines.append(f"log P({self.variable} = {state}{self.format_condition()}) / P({self.states[0]}) = {formula}")
        return "\n".join(lines) or f"P({self.variable} = {self.states[0]}{self.format_condition()}) = 1"

    @property
    def term_shape(self) -> tuple[int, ...]:
        return _get_term_shape(self.states)

    def get_states(self, node: Node) -> list[Any]:
        return list(self.states) if node == self.variable else super().get_states(node)

    def check_parameters(self) -> None:
        check_distinct_states(self.variable, self.states)
        self.check_terms(self.intercept)

    def to_model(self, family: Family) -> LogisticModel:
        coefficients = family.regressors.from_terms(LinearTerms(self.intercept, self.slopes, self.effects))
        return LogisticModel(family, parameters=coefficients.ravel())

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self | None:
        if not self.slopes.keys().isdisjoint(parents):
            return None
        cpd, mean_effect = self.remove_effects(parents)
        return replace(cpd, intercept=self.intercept + mean_effect)

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        intercept = np.asarray(self.intercept, dtype=float).tolist()
        return {"intercept": intercept, "terms": self.write_terms(parents, states)}

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        variable, *parents = family
        term_shape = _get_term_shape(states[variable])
        intercept = read_numbers(entry.get_member("intercept"), term_shape)
        return cls(variable, states[variable], intercept, *read_terms(entry, parents, states, term_shape))


def _get_term_shape(states: Sequence[Any]) -> tuple[int, ...]:
    return () if len(states) == 2 else (len(states) - 1,)
