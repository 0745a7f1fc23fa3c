"""Fit clones of a structure learner, from this package or from pgmpy, to subsets or resamples of a dataset's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import ColumnTypes, DataType, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, LCIError


@dataclass(frozen=True)
class Refitter:
    """A structure learner that can be refitted to different rows.

    For this package's searches, ``column_types`` is inferred once, on the full dataset. Otherwise it is ``None``.
    """

    learner: Any
    column_types: ColumnTypes | None

    @classmethod
    def from_learner(
        cls, learner: Any, dataset: Dataset, data_type: DataType | None = None, continuous: Sequence[Node] | None = None
    ) -> Refitter:
        """Prepare ``learner`` for refitting to rows of ``dataset``.

        ``data_type`` and ``continuous`` are the caller's settings, and apply where the search does not set them itself.
        """
        check_refittable(learner, dataset)
        if is_package_search(learner):
            return cls(learner, learner.resolve_score(dataset, data_type, continuous).column_types)
        return cls(learner, None)

    def fit_clone(self, data: Any, hide_progress: bool = False, prove_optimality: bool = True) -> Any:
        """Return a clone of the learner, fitted to ``data``. Only this package's searches use ``prove_optimality``."""
        learner = pgmpy_interop.clone_learner(self.learner)
        if hide_progress and "show_progress" in learner.get_params():
            learner.set_params(show_progress=False)
        if self.column_types is not None:
            return learner.fit_with_column_types(data, self.column_types, prove_optimality)
        try:
            return learner.fit(data)
        except (ArithmeticError, LookupError, ValueError) as error:  # pgmpy raises these for data that it can't fit
            raise DataError(f"{type(learner).__name__} can't be fitted to these rows: {error}") from error


def is_package_search(learner: Any) -> bool:
    return hasattr(learner, "fit_with_column_types")


def check_refittable(learner: Any, dataset: Dataset) -> None:
    """Raise if clones of ``learner`` can't be fitted to other rows of ``dataset``."""
    scoring_method = learner.get_params().get("scoring_method")
    if hasattr(scoring_method, "local_score"):
        raise LCIError(
            "scoring_method must be a string such as 'bic-g' when the learner is refitted; got a "
            f"{type(scoring_method).__name__} score instance, which is bound to the "
            "original rows and would ignore any others."
        )
    if not is_package_search(learner) and not isinstance(dataset.frame, pd.DataFrame):
        raise DataError(f"{type(learner).__name__} can't read a Dask DataFrame. Pass data.compute(), or use LCISearch.")
