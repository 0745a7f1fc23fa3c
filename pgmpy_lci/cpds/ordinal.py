"""``OrdinalCPD``: a proportional odds model.

With predictor η and thresholds a < b around a state, its probability is σ(b − η) − σ(a − η). That equals
σ(b − η) σ(η − a) (1 − exp(a − b)), which does not cancel in the tails, and whose logarithm has separable derivatives.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg, special

from pgmpy_lci._types import FloatArray, IndexArray, Node, States
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.linear_terms import LinearCPD, check_distinct_states, read_numbers, read_terms
from pgmpy_lci.cpds.logit_model import LogitModel
from pgmpy_lci.cpds.newton import Derivatives, compute_softplus, compute_weighted_products
from pgmpy_lci.cpds.node_model import Family, NodeModel, SummaryTerms
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.regressors import LinearTerms
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.json_fields import JsonField

_MAX_LOGIT = 700  # against a row's state, which only a rejected step of a fit reaches; it avoids an overflow


@dataclass(frozen=True, eq=False)
class OrdinalModel(LogitModel):
    """The parameters are the thresholds, followed by the coefficients of all regressors but the constant."""

    name: ClassVar[str] = "ordinal"

    @classmethod
    def iter_candidates(cls, family: Family, is_requested: bool) -> Iterator[Self]:
        if is_requested or (family.parents and family.encoding.is_ordered):
            yield cls(family)

    @property
    def size(self) -> int:
        return self._threshold_count + len(self.regressors.columns) - 1

    @cached_property
    def coefficients(self) -> FloatArray:
        return np.concatenate([[0], self.parameters[self._threshold_count :]])[None]

    @property
    def has_valid_parameters(self) -> bool:
        return not (self._bounds[1:] <= self._bounds[:-1]).any()

    def count_parameters(self) -> int:
        return self.family.encoding.observed_state_count + self.regressors.free_column_count - 2

    def compute_initial_parameters(self, frequencies: FloatArray) -> FloatArray:
        thresholds = special.logit(np.cumsum(frequencies)[:-1])
        return np.concatenate([thresholds, np.zeros(len(self.regressors.columns) - 1)])

    def build_penalty_matrix(self) -> FloatArray:
        return np.diag((np.arange(self.size) >= self._threshold_count).astype(float))

    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        codes = response.astype(np.intp)
        upper_terms = compute_softplus(predictors[0] - self._bounds[1:].take(codes))
        lower_terms = compute_softplus(self._bounds.take(codes) - predictors[0])
        return self._log_spacing_terms.take(codes) - upper_terms - lower_terms

    def compute_probabilities(self, predictors: FloatArray) -> FloatArray:
        return np.diff(special.expit(np.subtract.outer(self._bounds, predictors[0])), axis=0)

    def compute_derivatives(
        self, matrix: FloatArray, codes: IndexArray, weights: FloatArray, needs_information: bool = True
    ) -> Derivatives:
        threshold_count = self._threshold_count
        softplus_sums, above, below = self._compute_tail_probabilities(matrix, codes)
        upper_gradients, lower_gradients = above * weights, below * weights
        counts, spacing_slopes = np.bincount(codes, weights, threshold_count + 1), self._spacing_slopes
        gradient = np.empty(self.size)
        gradient[:threshold_count] = (np.bincount(codes, upper_gradients, len(counts)) + counts * spacing_slopes)[:-1]
        gradient[:threshold_count] -= (np.bincount(codes, lower_gradients, len(counts)) + counts * spacing_slopes)[1:]
        gradient[threshold_count:] = matrix[1:] @ (lower_gradients - upper_gradients)
        log_likelihood = counts @ self._log_spacing_terms - weights @ softplus_sums
        if not needs_information:
            return Derivatives(log_likelihood, gradient, 0)

        upper_curvatures, lower_curvatures = upper_gradients * (1 - above), lower_gradients * (1 - below)
        information, thresholds = np.zeros((self.size, self.size)), np.arange(threshold_count)
        indicators = self._build_indicators(codes)
        cross_sums = (indicators[:-1] * upper_curvatures + indicators[1:] * lower_curvatures) @ matrix.T
        spacing_curvatures = counts * spacing_slopes * (1 + spacing_slopes)
        information[thresholds, thresholds] = cross_sums[:, 0] + spacing_curvatures[:-1] + spacing_curvatures[1:]
        information[thresholds[1:], thresholds[:-1]] = -spacing_curvatures[1:-1]
        information[thresholds[:-1], thresholds[1:]] = -spacing_curvatures[1:-1]
        information[:threshold_count, threshold_count:] = -cross_sums[:, 1:]
        information[threshold_count:, :threshold_count] = -cross_sums[:, 1:].T
        slope_information = compute_weighted_products(matrix[1:], upper_curvatures + lower_curvatures)
        information[threshold_count:, threshold_count:] = slope_information
        return Derivatives(log_likelihood, gradient, information)

    def compute_scores(self, rows: NodeRows) -> FloatArray:
        matrix, codes = rows.get_matrix(self.regressors.columns), rows.get_codes(self.family.node)
        _, above, below = self._compute_tail_probabilities(matrix, codes)
        indicators, spacing_slopes = self._build_indicators(codes), self._spacing_slopes[codes]
        threshold_scores = indicators[:-1] * (above + spacing_slopes) - indicators[1:] * (below + spacing_slopes)
        return np.vstack([threshold_scores, matrix[1:] * (below - above)])

    def build_summary_terms(self) -> SummaryTerms:
        labels, contrast_matrix = self.regressors.build_contrast_matrix()
        threshold_labels = [f"{lower}/{upper}" for lower, upper in pairwise(self.family.encoding.states or ())]
        jacobian = linalg.block_diag(np.eye(self._threshold_count), contrast_matrix[1:, 1:])
        jacobian[: self._threshold_count, self._threshold_count :] = -contrast_matrix[0, 1:]
        return SummaryTerms([*threshold_labels, *labels[1:]], jacobian @ self.parameters, jacobian)

    def to_cpd(self) -> OrdinalCPD:
        encoding, (intercept, slopes, effects) = self.family.encoding, self.regressors.to_terms(self.coefficients[0])
        return OrdinalCPD(encoding.name, encoding.states or (), self._bounds[1:-1] - intercept, slopes, effects)

    @property
    def _threshold_count(self) -> int:
        return self.family.encoding.state_count - 1

    @cached_property
    def _bounds(self) -> FloatArray:
        """The thresholds, between −inf and inf. State k lies between bounds k and k + 1."""
        return np.concatenate([[-np.inf], self.parameters[: self._threshold_count], [np.inf]])

    @cached_property
    def _log_spacing_terms(self) -> FloatArray:
        """log(1 − exp(a − b)) for the bounds a < b of each state."""
        return np.log(-np.expm1(self._bounds[:-1] - self._bounds[1:]))

    @cached_property
    def _spacing_slopes(self) -> FloatArray:
        """The derivative of each of ``_log_spacing_terms`` with respect to the upper bound."""
        return np.exp(self._bounds[:-1] - self._bounds[1:] - self._log_spacing_terms)

    def _build_indicators(self, codes: IndexArray) -> FloatArray:
        return (codes == np.arange(self._threshold_count + 1)[:, None]).astype(float)

    def _compute_tail_probabilities(
        self, matrix: FloatArray, codes: IndexArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return −log σ(b − η) − log σ(η − a), and the probabilities of a state above and below ``codes``."""
        predictors = self.coefficients[0] @ matrix
        upper_logits, lower_logits = predictors - self._bounds[1:].take(codes), self._bounds.take(codes) - predictors
        upper_odds, lower_odds = (np.exp(np.minimum(logits, _MAX_LOGIT)) for logits in (upper_logits, lower_logits))
        upper_totals, lower_totals = 1 + upper_odds, 1 + lower_odds
        return np.log(upper_totals * lower_totals), upper_odds / upper_totals, lower_odds / lower_totals


@dataclass
class OrdinalCPD(LinearCPD):
    """A proportional odds model: the log odds of exceeding each state are one linear predictor minus a threshold.

    Parameters
    ----------
    variable
    states : list
        In increasing order.
    thresholds : list of float
        One for each state but the last, in increasing order.
    slopes : dict, optional
        The coefficient of each continuous parent. A positive one favors the higher states.
    effects : dict, optional
        For each discrete parent, a dict from its states to their additive effects on the log odds.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> print(lci.OrdinalCPD("pain", ["none", "mild", "severe"], [-1, 2], {"age": 0.03}))
    logit P(pain > k | age) = 0.03*age - k[none: -1, mild: 2]
    """

    is_discrete: ClassVar[bool] = True
    json_name: ClassVar[str] = "ordinal"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (OrdinalModel,)

    variable: Node
    states: Sequence[Any]
    thresholds: Any
    slopes: Mapping[Node, float] = field(default_factory=dict)
    effects: Mapping[Node, Mapping[Any, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.states, self.thresholds = list(self.states), np.ravel(self.thresholds).tolist()
        self.normalize_terms()

    def __str__(self) -> str:
        texts = (f"{state}: {threshold:.4g}" for state, threshold in zip(self.states, self.thresholds, strict=False))
        formula = f"{' + '.join(self.format_terms()) or 0} - k[{format_names(texts, formatter=str)}]"
        return f"logit P({self.variable} > k{self.format_condition()}) = {formula}"

    def get_states(self, node: Node) -> list[Any]:
        return list(self.states) if node == self.variable else super().get_states(node)

    def check_parameters(self) -> None:
        check_distinct_states(self.variable, self.states)
        self.check_terms(*self.thresholds)
        if len(self.thresholds) != len(self.states) - 1 or (np.diff(self.thresholds) <= 0).any():
            raise LCIError(
                f"The CPD of {self.variable!r} must have {len(self.states) - 1} strictly increasing thresholds, one "
                f"for each state but the last; got {self.thresholds}."
            )

    def to_model(self, family: Family) -> OrdinalModel:
        (coefficients,) = family.regressors.from_terms(LinearTerms(0.0, self.slopes, self.effects))
        return OrdinalModel(family, parameters=np.concatenate([self.thresholds - coefficients[:1], coefficients[1:]]))

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self | None:
        if not self.slopes.keys().isdisjoint(parents):
            return None
        cpd, mean_effect = self.remove_effects(parents)
        return replace(cpd, thresholds=np.subtract(self.thresholds, mean_effect))

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        return {"thresholds": list(map(float, self.thresholds)), "terms": self.write_terms(parents, states)}

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        variable, *parents = family
        thresholds = read_numbers(entry.get_member("thresholds"), (len(states[variable]) - 1,))
        return cls(variable, states[variable], thresholds, *read_terms(entry, parents, states))
