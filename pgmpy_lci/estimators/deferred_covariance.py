"""The second pass over the training data, deferred until its results are needed so that ``fit`` reads the data once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

from scipy import sparse

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, LCIError
from pgmpy_lci.likelihoods.sandwich import Estimates, Sandwich

MAX_PICKLED_ESTIMATES = 1_000  # the covariance of more estimates is not precomputed for a pickle

_MAX_SPARSE_FRACTION = 0.5  # of nonzero entries, below which a matrix is pickled in sparse form
_NORMAL_COVARIANCE_HINT = (
    'Refit, or use summary(cov_type="normal"), which assumes normal errors and does not read the training data.'
)
_UNSTORED_DATA_MESSAGE = (
    "Robust results need a second pass over the training data, which a pickle or a copy of an estimator does not store."
)


class EstimateUncertainty(NamedTuple):
    """The uncertainty of the estimates in a summary."""

    standard_errors: FloatArray  # from the observed information, at the maximum
    sandwich: Sandwich | None
    # Each estimate may have any scale in this matrix. Entries are arbitrary for an estimate with no standard error.
    compute_covariance: Callable[[], FloatArray]


class DeferredResults(ABC):
    """Lazily computed results that need a second pass over ``dataset``.

    It references the caller's data and does not copy it. A pickle stores the computed results instead of the data.

    ``matches_fit`` returns True if a dataset holds the training rows. ``jobs`` maps names to functions of the dataset.
    """

    def __init__(
        self,
        dataset: Dataset | None,
        matches_fit: Callable[[Dataset], bool],
        jobs: Mapping[str, Callable[[Dataset], Any]],
    ) -> None:
        self._dataset = dataset and dataset.reload_source()
        self.has_sampling_weights = dataset is not None and dataset.has_sampling_weights
        self._matches_fit = matches_fit
        self._jobs = dict(jobs)
        self._results: dict[str, Any] = {}

    @abstractmethod
    def compute_uncertainty(self, robust: bool) -> EstimateUncertainty: ...

    def get_result(self, job_name: str, hint: str = _NORMAL_COVARIANCE_HINT) -> Any:
        """Return the result of ``job_name``, computing it on first use. ``hint`` ends the error if the data changed."""
        if job_name not in self._results:
            self._results[job_name] = self._get_jobs()[job_name](self._reload_dataset(hint))
        return self._results[job_name]

    @property
    def _has_rows_in_memory(self) -> bool:
        return self._dataset is not None and self._dataset.is_in_memory

    def __getstate__(self) -> dict[str, Any]:
        if self._has_rows_in_memory:
            self._precompute_results()
        return vars(self) | {"_dataset": None, "_results": dict(self._results)}

    def _get_jobs(self) -> Mapping[str, Callable[[Dataset], Any]]:
        return self._jobs

    def _precompute_results(self) -> None:
        for job_name in self._jobs:
            with suppress(LCIError):  # the data has changed, or the computation exceeds a limit
                self.get_result(job_name)

    def _reload_dataset(self, hint: str) -> Dataset:
        """Return the training dataset. Raise ``DataError`` if it is unavailable or has changed since the fit."""
        prefix = "Robust results need a second pass over the training data"
        if self._dataset is None:
            raise DataError(f"{_UNSTORED_DATA_MESSAGE} {hint}")
        try:
            dataset = self._dataset.reload_source()
            is_unchanged = self._matches_fit(dataset)
        except Exception as error:  # each backend raises different exception types for deleted files
            raise DataError(f"{prefix}, which can no longer be read ({error}). {hint}") from error
        if not is_unchanged:
            raise DataError(f"{prefix}, but the data or its weights have changed since the fit. {hint}")
        return dataset


class DeferredCovariance(DeferredResults):
    """The covariance of the ``Estimates`` of a fit to sufficient statistics, and the results of ``extra_jobs``."""

    def __init__(
        self,
        dataset: Dataset | None,
        matches_fit: Callable[[Dataset], bool],
        build_estimates: Callable[[], Estimates],
        extra_jobs: Mapping[str, Callable[[Dataset], Any]] | None = None,
    ) -> None:
        super().__init__(dataset, matches_fit, extra_jobs or {})
        self._build_estimates = build_estimates

    @cached_property
    def estimates(self) -> Estimates:
        return self._build_estimates()

    def compute_uncertainty(self, robust: bool) -> EstimateUncertainty:
        if robust:
            standard_errors, sandwich = self.get_result("sandwich")
            job_name, compute_matrix = "covariance", partial(self.get_result, "covariance")
        else:
            standard_errors, sandwich = self.estimates.standard_errors, None
            job_name, compute_matrix = "normal_covariance", partial(self._compute_normal_covariance)
        is_cheap = len(standard_errors) <= MAX_PICKLED_ESTIMATES and (self._has_rows_in_memory or not robust)
        matrix = _DeferredMatrix(compute_matrix, lambda: is_cheap or job_name in self._results)
        return EstimateUncertainty(standard_errors, sandwich, matrix)

    def store_uncertainty(self, is_information_cheap: bool) -> StoredUncertainty:
        """Return the results that are cheap or already computed, without the fit and its sufficient statistics."""
        results: dict[bool, EstimateUncertainty | LCIError] = {
            True: DataError(f"{_UNSTORED_DATA_MESSAGE} {_NORMAL_COVARIANCE_HINT}"),
            False: DataError(
                "The standard errors need the training data, which a pickle or a copy of an estimator does not store. "
                f"With missing values and over {MAX_PICKLED_ESTIMATES:,} parameters they are not precomputed: call "
                "summary() before pickling, or refit."
            ),
        }
        has_sandwich = self._has_rows_in_memory or "sandwich" in self._results
        has_information = has_sandwich or is_information_cheap or "estimates" in vars(self)
        for robust, is_available in [(True, has_sandwich), (False, has_information)]:
            try:
                if is_available:
                    results[robust] = self.compute_uncertainty(robust)
            except LCIError as error:  # the data has changed, or the computation exceeds a limit
                results[robust] = copy(error)
        return StoredUncertainty(self.has_sampling_weights, results)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("estimates", None)
        return state

    def _get_jobs(self) -> Mapping[str, Callable[[Dataset], Any]]:
        return {"sandwich": self._compute_sandwich, "covariance": self._compute_robust_covariance, **self._jobs}

    def _precompute_results(self) -> None:
        super()._precompute_results()
        with suppress(LCIError):
            if len(self.compute_uncertainty(robust=True).standard_errors) <= MAX_PICKLED_ESTIMATES:
                self.get_result("covariance")

    def _compute_sandwich(self, dataset: Dataset) -> tuple[FloatArray, Sandwich]:
        """Return the normal-theory standard errors, and the sandwich statistics that are relative to them."""
        return self.estimates.standard_errors, self.estimates.compute_sandwich(dataset)

    def _compute_robust_covariance(self, dataset: Dataset) -> FloatArray:
        return self.estimates.compute_sandwich_covariance(dataset)

    def _compute_normal_covariance(self) -> FloatArray:
        if "normal_covariance" not in self._results:
            self._results["normal_covariance"] = self.estimates.compute_covariance()
        return self._results["normal_covariance"]


class StoredUncertainty(NamedTuple):
    """The replacement for a :class:`DeferredCovariance` in the pickle of an estimator."""

    has_sampling_weights: bool
    results: Mapping[bool, EstimateUncertainty | LCIError]  # by the value of ``robust``

    def compute_uncertainty(self, robust: bool) -> EstimateUncertainty:
        if isinstance(result := self.results[robust], LCIError):
            raise copy(result)
        return result


class _DeferredMatrix:
    """A function that returns a covariance matrix. Its pickle stores the matrix, and not what it is computed from."""

    def __init__(self, compute_matrix: Callable[[], FloatArray], should_store: Callable[[], bool]) -> None:
        self._compute_matrix, self._should_store = compute_matrix, should_store

    def __call__(self) -> FloatArray:
        return self._compute_matrix()

    def __reduce__(self) -> tuple[Any, ...]:
        matrix = None
        with suppress(LCIError):  # the data has changed
            matrix = self() if self._should_store() else None
        if matrix is not None and (matrix != 0).mean() < _MAX_SPARSE_FRACTION:
            return _StoredMatrix, (sparse.csr_array(matrix),)
        return _StoredMatrix, (matrix,)


class _StoredMatrix(NamedTuple):
    """An unpickled :class:`_DeferredMatrix`."""

    matrix: Any  # dense, sparse, or None if it was not computed

    def __call__(self) -> FloatArray:
        if self.matrix is None:
            raise DataError(
                "The covariance needs the training data, which a pickle or a copy does not store. It is precomputed "
                f"only for up to {MAX_PICKLED_ESTIMATES:,} estimates, and a robust one only from unchanged data in "
                "memory. Read summary.covariance before pickling, or refit."
            )
        return self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix
