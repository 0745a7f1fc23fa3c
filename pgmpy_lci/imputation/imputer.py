"""``LCIImputer``: a scikit-learn transformer that also draws multiple imputations."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.adapters.adapter import adapt_graph
from pgmpy_lci.data.dataset import Dataset, is_dataframe
from pgmpy_lci.data.missing_patterns import count_patterns, find_columns_with_missing
from pgmpy_lci.errors import DataError, format_names, warn_user
from pgmpy_lci.estimators.weights import (
    WeightType,
    apply_weight_type,
    build_ambiguous_weights_error,
    is_frequency_table,
)
from pgmpy_lci.imputation.engine import DrawRequest, MissingValues
from pgmpy_lci.imputation.matching import MIN_GIVEN_DONORS
from pgmpy_lci.imputation.model import fit_imputation_model
from pgmpy_lci.imputation.model_specification import specify_model
from pgmpy_lci.imputation.random_streams import hash_values
from pgmpy_lci.imputation.training_rows import MAX_EXPANDED_ROWS, TrainingRows
from pgmpy_lci.imputation.transform import DatasetImputer, fill_derived_columns
from pgmpy_lci.likelihoods.generalized.training_data import TrainingData
from pgmpy_lci.reporting import make_index


class LCIImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Impute missing values in continuous, discrete or mixed data, by point prediction or multiple imputation.

    Values must be missing at random, and the rows independent. Dates and durations are modeled as continuous.
    Identifiers and text pass through unchanged. A linear identity that the training data satisfies, such as a total and
    its parts, holds in every imputed table.

    Parameters
    ----------
    structure : None, "search", a structure or an unfitted learner
        The default regresses each column on all columns with fewer missing values. On a table where that is too
        slow, it is simplified with a warning. ``"search"`` uses the model of :class:`LCISearch`. Columns outside a
        given structure pass through.
    keep : list, optional
        Columns to model and to connect pairwise, regardless of ``structure``. List those of your analysis: an omitted
        edge shrinks their association.
    method : {"pmm", "model"}
        How :meth:`draw` imputes continuous columns. Predictive mean matching takes a value from one of the five
        training rows with the nearest predictions, and so preserves skewness and bounds. ``"model"`` samples from the
        model.
    continuous : list, optional
        Numeric columns to treat as continuous, even if type inference would classify them as discrete.
    random_state : int, Generator or None
        Seeds :meth:`draw`. With an integer, each call after :meth:`fit` uses the next random stream of that seed, so
        calls are independent and a script is reproducible.
    derived : dict, optional
        Maps a column to a function that computes it from the imputed table, which it gets as a pandas dataframe. The
        column is not modeled, and its missing values are computed after the others, in the order of the dict.
    store_data : bool
        Whether a pickle holds the training rows. Without them, the donors of :meth:`draw` come from its argument,
        and a fitted learner in ``structure`` is stored as its :func:`adapter <adapt>`, which has no statistics.
    weight_type : {"frequency", "sampling"}, optional
        As for :class:`LCIMixedMLE`. After a fit with ambiguous integer weights, :meth:`draw` raises.

    Attributes
    ----------
    causal_graph_ : DAG
        The DAG on the modeled columns.
    discrete_ : list
        The modeled columns that are treated as discrete.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> data = iris.assign(target=iris.target.where(iris.index % 4 > 0))
    >>> imputed_datasets = lci.LCIImputer().fit(data).draw(data, n_draws=5)
    >>> len(imputed_datasets), sorted(imputed_datasets[0].target.unique().tolist())
    (5, [0.0, 1.0, 2.0])
    """

    def __init__(
        self,
        structure: Any = None,
        keep: Sequence[Node] | None = None,
        method: str = "pmm",
        continuous: Sequence[Node] | None = None,
        random_state: Any = 0,
        *,
        derived: Mapping[Node, Callable[[pd.DataFrame], Any]] | None = None,
        store_data: bool = False,
        weight_type: WeightType = None,
    ) -> None:
        self.structure = structure
        self.keep = keep
        self.method = method
        self.continuous = continuous
        self.random_state = random_state
        self.derived = derived
        self.store_data = store_data
        self.weight_type = weight_type

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to all observed values of ``X``, a dataframe or an array. ``y`` is ignored.

        The imputer keeps a copy of the modeled columns in memory, for :meth:`draw`.

        Raises
        ------
        DataError
            If some columns can't be modeled. ``X.drop(columns=error.columns)`` removes them.
        EstimationError
            If the table exceeds a limit.
        """
        self._check_parameters()
        frame = X if is_dataframe(X) else self._convert_array_to_frame(X, reset=True)
        dataset, has_untyped_integers = apply_weight_type(
            Dataset(frame, None, sample_weight).collect_source(), self.weight_type
        )
        if dataset.has_weights and not dataset.count_observed_rows():
            raise DataError("sample_weight is zero for every row that has an observed value.")
        keep, derived = [] if self.keep is None else list(self.keep), dict(self.derived or {})
        columns, dag, states = specify_model(dataset, self.structure, keep, derived, self.continuous)
        encoded_dataset = columns.encode_dataset(dataset)
        data = TrainingData.from_dataset(
            encoded_dataset, columns.discrete_columns, cpd_states=states, has_only_observed_states=True
        )
        has_ambiguous_weights = has_untyped_integers and not is_frequency_table(encoded_dataset, data.source.states)
        if has_ambiguous_weights and data.weighted_row_count > MAX_EXPANDED_ROWS:
            raise build_ambiguous_weights_error("The imputation model", self)
        training_rows = TrainingRows.from_data(data, dataset)
        keep_indices = [columns.names.index(name) for name in keep]
        model = fit_imputation_model(data, training_rows.rows, dag, keep_indices, uses_donors=self.method == "pmm")
        model = replace(model, integer_columns=[columns.names.index(name) for name in columns.codecs])

        self._dataset_imputer, self._training_rows = DatasetImputer(columns, model), training_rows
        self._columns, self._derived, self._has_ambiguous_weights = dataset.columns, derived, has_ambiguous_weights
        self.causal_graph_ = model.build_graph()
        self.discrete_ = [name for name in columns.names if name in columns.discrete_columns]
        self._draw_call_count, self._is_fitted_on_dataframe = 0, is_dataframe(X)
        if is_dataframe(X):
            self.n_features_in_ = len(dataset.columns)
            self.__dict__.pop("feature_names_in_", None)
            if all(type(name) is str for name in dataset.columns):  # scikit-learn's condition for feature names
                self.feature_names_in_ = np.fromiter(dataset.columns, dtype=object)
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with missing values replaced by point predictions, clipped to the training range.

        These are the conditional means of continuous columns, and the most probable states of discrete ones.
        They vary less than observed values. They suit prediction; for standard errors use :meth:`draw`.
        """
        dataset = self._validate_dataset(X)
        self._warn_about_text_columns(dataset)
        return self._convert_output(X, self._dataset_imputer.impute_point_predictions(dataset))

    def draw(self, X: Any, n_draws: int = 20) -> list[Any]:
        """Return ``n_draws`` imputed copies of ``X``, each from a separate posterior sample of the parameters.

        Analyze each copy, and combine the results with :func:`pool`. ``X`` is usually the training data, but may
        contain any rows with the same columns. It must be in memory. Each call returns new samples.
        """
        if not isinstance(n_draws, int | np.integer) or n_draws < 1:
            raise ValueError(f"n_draws must be a positive integer, not {n_draws!r}.")
        dataset = self._validate_dataset(X).collect_source()
        self._check_parameters()
        if self._has_ambiguous_weights:
            raise build_ambiguous_weights_error("draw()", self)
        if not dataset.is_in_memory:
            raise DataError(
                "draw needs X in memory, not a Dask dataframe. Compute it, or use transform for point predictions."
            )
        self._warn_about_text_columns(dataset)
        uses_donors, imputed_datasets = self.method == "pmm", []

        def iter_draws(values: FloatArray) -> Iterator[MissingValues]:
            training_rows = self._training_rows.resolve(values)
            if uses_donors and training_rows is None:
                self._check_given_donors(values)
            request = DrawRequest(values, training_rows, int(n_draws), uses_donors, create_rng(values))
            return self._dataset_imputer.model.iter_draws(request)

        with self._open_random_stream() as create_rng, progress.create_bar("Imputing", n_draws) as progress_bar:
            for imputed_data in self._dataset_imputer.iter_imputed_datasets(dataset, iter_draws, uses_donors):
                imputed_datasets.append(self._convert_output(X, imputed_data))
                progress_bar.update()
        return imputed_datasets

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if hasattr(self.structure, "causal_graph_") and not self.store_data:
            state["structure"] = adapt_graph(self.structure)  # the graph and column types, without the statistics
        if "_training_rows" in state and not self.store_data:
            model = self._dataset_imputer.model
            model = replace(model, engine=model.engine.drop_row_statistics())
            state["_dataset_imputer"] = replace(self._dataset_imputer, model=model)
            state["_training_rows"] = self._training_rows.drop_rows()
        return state

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the training rows."""
        imputer = object.__new__(type(self))
        imputer.__dict__ = dict(vars(self))
        return imputer

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        imputer = memo[id(self)] = object.__new__(type(self))
        imputer.__dict__ = deepcopy(dict(vars(self)), memo)
        return imputer

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @contextmanager
    def _open_random_stream(self) -> Iterator[Callable[[FloatArray], np.random.Generator]]:
        """Yield a function from the values to impute to the generator for one call of ``draw``.

        A call that fails does not consume a stream of a seed. The stream also depends on the values, so that
        imputers of different groups are independent under the same seed.
        """
        if isinstance(self.random_state, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
            yield lambda _: np.random.default_rng(self.random_state)  # its state advances with each call
            return
        stream_index, self._draw_call_count = self._draw_call_count, self._draw_call_count + 1
        seed, model = int(np.random.default_rng(self.random_state).integers(2**63)), self._dataset_imputer.model
        try:
            yield lambda values: np.random.default_rng(
                [seed, stream_index, hash_values(values, model.states, model.ranges)]
            )
        except BaseException:
            if self._draw_call_count == stream_index + 1:  # no other thread has taken the next stream
                self._draw_call_count = stream_index
            raise

    def _check_given_donors(self, values: FloatArray) -> None:
        """Raise unless ``values`` has enough donors for each of its incomplete continuous columns."""
        names, states = self._dataset_imputer.columns.names, self._dataset_imputer.model.states
        observed_counts = (~np.isnan(values)).sum(axis=1)
        if sparse_columns := [
            name
            for name, column_states, count in zip(names, states, observed_counts, strict=True)
            if column_states is None and count < min(values.shape[1], MIN_GIVEN_DONORS)
        ]:
            raise DataError(
                f'method="pmm" needs donors, but the imputer has no training rows, and X has fewer than '
                f"{MIN_GIVEN_DONORS} observed values of {format_names(sparse_columns)}. A pickle holds the training "
                'rows only with store_data=True, and a fit on a Dask dataframe never does. Or use method="model".'
            )

    def _warn_about_text_columns(self, dataset: Dataset) -> None:
        """Warn if a column that is not modeled because it holds identifiers or text keeps missing values."""
        names = self._dataset_imputer.columns.text_columns
        patterns = count_patterns(dataset.select_columns(names))[0] if names else np.ones((1, 0), dtype=bool)
        if incomplete_columns := find_columns_with_missing(names, patterns):
            warn_user(
                f"The missing values of {format_names(incomplete_columns)} are not imputed: such a column holds "
                'identifiers or text. To model one as discrete, convert it with astype("category").'
            )

    def _validate_dataset(self, X: Any) -> Dataset:
        """Return ``X`` as a dataset, after checking that it has the training columns in the same order."""
        check_is_fitted(self, "causal_graph_")
        dataset = Dataset(X if self._should_match_by_name(X) else self._convert_array_to_frame(X, reset=False))
        if dataset.columns != self._columns:
            all_columns = (*self._columns, *dataset.columns)
            mismatched_columns = [name for name in all_columns if (name in dataset.columns) != (name in self._columns)]
            reason = "The column order differs"
            if mismatched_columns:
                reason = f"Only one of the two has {format_names(mismatched_columns)}"
            raise DataError(f"X must have the same columns as the training data, in the same order. {reason}.")
        return dataset

    def _should_match_by_name(self, X: Any) -> bool:
        """Return True if ``X`` and the training data are both dataframes.

        After a fit to an array, the columns of a dataframe are matched by position, as elsewhere in scikit-learn.
        """
        return is_dataframe(X) and self._is_fitted_on_dataframe

    def _convert_output(self, X: Any, imputed_data: Any) -> Any:
        """Fill in the derived columns. Return an array unless the columns of ``X`` are matched by name."""
        imputed_data = fill_derived_columns(imputed_data, self._derived)
        return imputed_data if self._should_match_by_name(X) else imputed_data.to_numpy(copy=True)

    def _convert_array_to_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        values = validate_data(
            self, X, reset=reset, dtype=[float, np.float32], ensure_all_finite="allow-nan", ensure_min_samples=1 + reset
        )
        names = [f"x{j}" for j in range(values.shape[1])] if reset else make_index(self._columns)
        return pd.DataFrame(values, columns=names)

    def _check_parameters(self) -> None:
        if self.method not in ("pmm", "model"):
            raise ValueError(f"method must be 'pmm' or 'model', not {self.method!r}.")
        if isinstance(self.structure, str) and self.structure.isalpha() and self.structure != "search":
            raise ValueError(f"structure must be None, 'search' or a structure, not {self.structure!r}.")
        if isinstance(self.keep, str) or not isinstance(self.keep, Collection | None):
            raise TypeError(f"keep must be a list of column names, not {self.keep!r}.")
        if not isinstance(self.derived, Mapping | None) or not all(map(callable, (self.derived or {}).values())):
            raise TypeError(
                f"derived must be a dict from column names to functions of the table, not {self.derived!r}."
            )
