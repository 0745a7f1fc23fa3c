"""The numeric form of a node's distribution, which fitting, summaries and inference use instead of its CPD."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.cpds.design import Design, Encoding, NodeRows
from pgmpy_lci.cpds.regressors import Regressors

# A fit is a generator, so that all nodes can share each pass over the data. It yields a function of a chunk of rows,
# and is sent the sum of that function's results over all chunks.
type Fitting[Result] = Generator[Callable[[NodeRows], Any], Any, Result]


class Penalties(NamedTuple):
    """The ridge penalties on the coefficients of standardized columns and contrasts. Intercepts are not penalized."""

    logit: float = 0.0  # if positive, each table also gets one pseudo-row
    gaussian: float = 0.0
    null_directions: FloatArray | None = None  # (directions, regressor columns): constrained to 0 in an additive mean


@dataclass(frozen=True, eq=False)
class Family:
    """A node and its parents, as indices into ``design``."""

    design: Design
    node: int
    parents: Sequence[int]
    penalties: Penalties = field(default_factory=Penalties)

    @property
    def encoding(self) -> Encoding:
        return self.design.encodings[self.node]

    @cached_property
    def discrete_parents(self) -> list[int]:
        """The parents whose state the design matrix determines."""
        encodings = self.design.encodings
        return [u for u in self.parents if encodings[u].is_discrete and encodings[u].groups is None]

    @cached_property
    def regressors(self) -> Regressors:
        return Regressors(self.design, self.parents)

    @cached_property
    def score_regressors(self) -> Regressors:
        return Regressors(self.design, self.parents, uses_scores=True)


class SummaryTerms(NamedTuple):
    """A node's rows in a summary. ``jacobian`` is the derivative of ``estimates`` with respect to the parameters."""

    labels: list[Any]
    estimates: FloatArray
    jacobian: Any  # (terms, parameters); may be sparse
    residual_df_loss: int = 0  # the number of coefficients to subtract from the rows for the degrees of freedom
    row_counts: FloatArray | None = None  # of each probability's parent configuration; None for coefficients
    row_fraction: float = 1.0  # of the observed rows: those that count toward the degrees of freedom


@dataclass(frozen=True, eq=False)
class NodeModel(ABC):
    """A distribution of a node that depends on its parents only through linear predictors.

    ``coefficients @ matrix[regressors.columns]`` gives the predictors, of shape (outputs, rows). An index, such as
    the column of a table, is also an output. In every method, ``predictors`` has shape (outputs, ...), and the other
    array arguments broadcast against its trailing axes. Values and densities are on the encoded scale.
    """

    name: ClassVar[str]  # the value in an estimator's ``distributions``
    is_discrete: ClassVar[bool]
    has_point_mass: ClassVar[bool] = False  # whether it is for the continuous variables whose encoding has one at 0
    is_iterative: ClassVar[bool] = False  # whether a good start saves passes over the data
    max_size: ClassVar[int] = 5_000  # a Newton step or a least squares fit takes rows × size² operations

    family: Family
    parameters: FloatArray = field(default_factory=lambda: np.zeros(0), kw_only=True)  # empty before the first fit
    log_likelihood: float = field(default=np.nan, kw_only=True)  # of the rows of the last fit

    @classmethod
    def iter_candidates(cls, family: Family, is_requested: bool) -> Iterator[Self]:
        """Yield the unfitted models of this class for ``family``. ``is_requested`` is True if the user named it."""
        yield cls(family)

    def move_to_family(self, family: Family) -> Self:
        """Return the same model for ``family``, which has the same encodings in another design."""
        return replace(self, family=family)

    @property
    def regressors(self) -> Regressors:
        return self.family.regressors

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of ``parameters``, which is known before the fit."""

    @property
    @abstractmethod
    def coefficients(self) -> FloatArray:
        """The coefficients of the predictors, of shape (outputs, regressor columns)."""

    @abstractmethod
    def count_parameters(self) -> int:
        """Return the number of free parameters of the fitted model."""

    @abstractmethod
    def fit(self, is_approximate: bool = False) -> Fitting[Self | None]:
        """Return the penalized maximum likelihood fit, or None if the data are too few for this distribution.

        An iterative fit starts from ``parameters``. With ``is_approximate`` it stops once the remaining error is small
        relative to the standard errors.
        """

    @property
    def stratifier(self) -> Node | None:
        """The discrete parent for whose levels the model has separate parameters, if there is one."""
        return None

    @property
    def has_zero_probabilities(self) -> bool:
        """Whether some value is impossible given some values of the parents."""
        return False

    @property
    def warning(self) -> str | None:
        """A message for the user if the fit is not a maximum."""
        return None

    @abstractmethod
    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray: ...

    def compute_log_factor(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        """Return the part of the log density that the samplers can't integrate as a normal. It is at most 0."""
        return self.compute_log_density(predictors, response)

    @abstractmethod
    def compute_quantiles(self, predictors: FloatArray, probabilities: FloatArray) -> FloatArray:
        """Return the inverse of the distribution function. For uniform ``probabilities``, that is a sample."""

    @abstractmethod
    def sample_parameters(self, rng: np.random.Generator) -> Self:
        """Return the fitted model with parameters from their posterior distribution, or its normal approximation."""

    @property
    @abstractmethod
    def covariance_factor(self) -> Any:
        """A matrix L, dense or sparse, for which LLᵀ is the inverse information of the fitted parameters."""

    @property
    def null_space(self) -> FloatArray:
        """An orthonormal basis of the parameter changes that the fit does not identify, of shape (size, dimension)."""
        return np.zeros((self.size, 0))

    @abstractmethod
    def compute_scores(self, rows: NodeRows) -> Any:
        """Return the gradient of each row's log density, of shape (size, rows). It may be sparse."""

    def compute_leverages(self, rows: NodeRows) -> FloatArray:
        """Return each row's leverage at weight 1, for the HC2 correction. The default of 0 gives HC0."""
        return np.zeros(len(rows.weights))

    @abstractmethod
    def build_summary_terms(self) -> SummaryTerms: ...

    @abstractmethod
    def to_cpd(self) -> Any:
        """Return the object that a network stores in ``cpds``."""


@dataclass(frozen=True, eq=False)
class DiscreteModel(NodeModel):
    """A model whose response is a state index."""

    is_discrete: ClassVar[bool] = True

    @abstractmethod
    def compute_probabilities(self, predictors: FloatArray) -> FloatArray:
        """Return the probability of each state, of shape (states, ...)."""

    def compute_quantiles(self, predictors: FloatArray, probabilities: FloatArray) -> FloatArray:
        return select_states(self.compute_probabilities(predictors), probabilities)


def select_states(state_probabilities: FloatArray, quantile_levels: FloatArray) -> FloatArray:
    """Return the states at ``quantile_levels`` of the distributions along axis 0 of ``state_probabilities``."""
    cumulative_probabilities = np.cumsum(state_probabilities, axis=0)
    is_exceeded = cumulative_probabilities[:-1] <= quantile_levels * cumulative_probabilities[-1]
    return is_exceeded.sum(axis=0, dtype=float)


def select_outputs(outputs: FloatArray, indices: Any) -> FloatArray:
    """Return ``outputs[indices[i], i]`` for each index i of the trailing axes, against which ``indices`` broadcasts."""
    stride = outputs[0].size
    return outputs.reshape(-1).take(indices * stride + np.arange(stride).reshape(outputs.shape[1:]))
