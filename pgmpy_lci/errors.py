"""Exception classes. Each message names the offending variables and a remedy."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pgmpy_lci.structure.obstruction import Obstruction

_MAX_LISTED_NAMES = 20


class LCIError(ValueError):
    """Base class of the package's errors. ``columns`` lists the columns whose removal resolves it, or is empty."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.columns: list[Any] = []

    def with_context(self, context: str) -> Self:
        """Return a copy of this error with ``context`` prepended to its message.

        :meta private:
        """
        error = copy(self)
        error.args = (f"{context} {self}",)
        return error


class InvalidStructureError(LCIError):
    """A graph, lattice or chain does not describe a DAG model."""


class ContinuousParentError(InvalidStructureError):
    """A discrete variable has or may need a continuous parent, which only the generalized model allows."""


class NotLCIError(LCIError):
    """The model has no equivalent transitive DAG. ``obstruction`` is the certificate."""

    def __init__(self, message: str, obstruction: Obstruction | None = None) -> None:
        super().__init__(message)
        self.obstruction = obstruction


class NotTOCIError(LCIError):
    """The model is not the model of any chain, or not that of the specified chain."""


class DataError(LCIError):
    """The data can't be interpreted as the variables of the model."""


class EstimationError(LCIError):
    """The data are valid, but the fit or test does not exist for them, or exceeds a limit."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause} {hint}".strip())
        self.cause = cause  # the message without the hint, for callers to which the hint does not apply


class UnusableColumnsError(DataError, EstimationError):
    """Some columns can't be modeled: their values are invalid, or the likelihood has no maximum with them."""

    @classmethod
    def from_reasons(cls, reasons: Mapping[Any, str]) -> Self:
        """Return an error that lists ``reasons``, which maps each unusable column to an explanation."""
        lines = [f"- {reason}" for reason in reasons.values()]
        subject = "One column" if len(lines) == 1 else f"{len(lines):,} columns"
        header = f"{subject} can't be modeled. Use data.drop(columns=error.columns), or fix each."
        error = cls("\n".join([header, *lines]))
        error.columns = list(reasons)
        return error


def make_continuous_parent_error(parent: object, child: object) -> ContinuousParentError:
    return ContinuousParentError(
        f"The edge {parent!r} → {child!r} gives a discrete variable a continuous parent, which a conditional Gaussian "
        "network can't have. Use a GeneralizedLinearNetwork or the score 'bic-glm', which allow the edge. "
        f"Alternatively, reverse or remove the edge, bin {parent!r} with pandas.qcut, or pass continuous=[{child!r}] "
        f"to the estimator or function that reads the data, which requires {child!r} to be numeric and models it as "
        "Gaussian."
    )


def make_temporal_order_error(edges: Sequence[tuple[object, object]]) -> ContinuousParentError:
    """Return the error for ``edges`` from a continuous column to a discrete column of a later tier."""
    edge_names = format_names((f"{parent!r} → {child!r}" for parent, child in edges), str)
    child_names = format_names(dict.fromkeys(child for _, child in edges))
    return ContinuousParentError(
        "The temporal order puts a continuous column before a discrete one, which can't be its child in a conditional "
        f"Gaussian network, so these edges are impossible: {edge_names}. Use the score 'bic-glm', whose "
        "GeneralizedLinearNetwork allows them. Alternatively, put both columns of each edge in one tier, bin the "
        f"earlier one with pandas.qcut, or pass continuous=[{child_names}], which requires numeric columns and models "
        "them as Gaussian."
    )


def warn_user(message: str) -> None:
    """Issue a ``UserWarning``, attributed to the innermost caller outside this package."""
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))


def format_names(names: Iterable[object], formatter: Callable[[object], str] = repr) -> str:
    """Return ``names`` as a comma-separated string for a message, truncated after ``_MAX_LISTED_NAMES`` items."""
    all_names = list(names)
    joined_names = ", ".join(map(formatter, all_names[:_MAX_LISTED_NAMES]))
    omitted_count = len(all_names) - _MAX_LISTED_NAMES
    return f"{joined_names} and {omitted_count:,} more" if omitted_count > 0 else joined_names
