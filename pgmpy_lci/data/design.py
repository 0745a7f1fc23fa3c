"""Build the design matrices and responses of regression formulas, and compute their moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval
from narwhals.dependencies import is_dask_dataframe

from pgmpy_lci._types import FloatArray
from pgmpy_lci.data.columns import (
    check_numeric_strings,
    infer_column_data_type,
    is_categorical,
    to_categorical,
    to_float_array,
)
from pgmpy_lci.data.dataset import Dataset, Weights, get_column_names, is_dataframe
from pgmpy_lci.data.formula_terms import can_depend_on_other_rows, find_referenced_columns, has_stateful_transform
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.data.row_chunks import RowChunks
from pgmpy_lci.data.states import check_label_variants, check_missing_markers, sort_states
from pgmpy_lci.errors import DataError, LCIError, format_names

_MAX_CACHED_ROWS = 1_000  # a table up to this size is encoded once for all passes: formulaic has a high cost per call


@dataclass(frozen=True)
class Design:
    """The encodings of regression formulas, fitted to data. ``terms[i]`` names the regressors of ``responses[i]``.

    ``response_specs`` and ``regressor_specs`` hold formulaic's model specification of each side of each formula.
    ``level_only_columns`` are the regressor columns that occur only in ``C(...)``. ``cross_row_factors`` lists the
    formula factors that may depend on other rows. These reproduce the fitted terms only on the entire training data,
    whose regressors have the hash ``training_digest``.
    """

    regressor_columns: list[str]
    level_only_columns: list[str]
    response_specs: list[Any]
    regressor_specs: list[Any]
    cross_row_factors: list[str]
    training_digest: bytes = b""

    @classmethod
    def fit_formulas(cls, formulas: Sequence[str], data: Any) -> tuple[Design, Dataset]:
        """Return the design of ``formulas`` fitted to ``data``, and a dataset of the columns that they reference."""
        left_sides, right_sides = map(list, zip(*map(_parse_formula, formulas), strict=True))
        available_columns = set(get_column_names(data))
        regressors = find_referenced_columns(_get_factors(right_sides), available_columns)
        responses = find_referenced_columns(_get_factors(left_sides), available_columns)
        if shared_columns := [name for name in responses if name in regressors]:
            raise LCIError(
                f"{format_names(shared_columns)} is both a response and a regressor. That is a simultaneous or "
                "recursive system; fit a recursive one as a network, with LCIGaussianMLE."
            )
        value_factors = (factor for factor in _get_factors(right_sides) if not factor.expr.startswith("C("))
        value_columns = find_referenced_columns(value_factors, available_columns)
        level_only_columns = [name for name in regressors if name not in value_columns]
        cross_row_factors = [
            factor.expr
            for factor in _get_factors([*left_sides, *right_sides])
            if can_depend_on_other_rows(factor, available_columns)
        ]
        unfitted_design = cls(regressors, level_only_columns, left_sides, right_sides, cross_row_factors)

        dataset = Dataset(data, [*regressors, *responses])
        is_in_memory = isinstance(dataset.frame, pd.DataFrame)
        design = unfitted_design._fit_frame(dataset.frame) if is_in_memory else unfitted_design._fit_partitions(dataset)
        if len(set(design.responses)) < len(left_sides):
            raise LCIError(
                "Each response needs exactly one formula, but the formulas have the responses "
                f"{format_names(design.responses)}."
            )
        if cross_row_factors:
            design = replace(design, training_digest=design._hash_regressors(dataset.frame))
        return design, dataset

    def compute_moments(self, dataset: Dataset) -> Moments:
        """Return the moments of the distinct terms, followed by the responses."""
        if self.cross_row_factors:
            return self._compute_frame_moments(dataset.frame, None)
        return dataset.summarize(self._compute_frame_moments, Moments.merge)

    def has_moments(self, moments: Moments, dataset: Dataset) -> bool:
        """Return True if the design's moments on ``dataset`` equal ``moments``, up to rounding error."""
        expected = GroupedStatistics.from_moments(moments)
        actual = GroupedStatistics.from_moments(self.compute_moments(dataset))
        return expected.is_close(actual)

    def build_row_chunks(self, dataset: Dataset) -> RowChunks:
        """Return the individual rows of the columns of :meth:`compute_moments`, with a center of 0."""
        is_small = isinstance(dataset.frame, pd.DataFrame) and len(dataset.frame) <= _MAX_CACHED_ROWS
        if self.cross_row_factors or is_small:
            return RowChunks.from_memory(self._encode_rows(dataset.frame, None))
        return RowChunks(dataset, self._encode_rows)

    @property
    def responses(self) -> list[str]:
        return [spec.column_names[0] for spec in self.response_specs]

    @property
    def terms(self) -> list[list[str]]:
        return [list(spec.column_names) for spec in self.regressor_specs]

    def predict(self, data: Any, coefficients: Sequence[FloatArray]) -> Any:
        """Return a data frame of each response's predicted mean. ``coefficients[i]`` corresponds to ``terms[i]``."""
        dataset = Dataset(data, self.regressor_columns or get_column_names(data)[:1])
        self._check_cross_row_factors(dataset, self.regressor_specs)
        return dataset.map_rows(partial(self._predict_frame, coefficients), dict.fromkeys(self.responses, float))

    def build_dataset(self, data: Any) -> Dataset:
        """Return a dataset of the columns of new ``data`` that the formulas reference."""
        response_factors = (factor for spec in self.response_specs for factor in spec.factors)
        responses = find_referenced_columns(response_factors, set(get_column_names(data)))
        dataset = Dataset(data, [*self.regressor_columns, *responses])
        self._check_cross_row_factors(dataset, [*self.response_specs, *self.regressor_specs])
        return dataset

    def _check_cross_row_factors(self, dataset: Dataset, specs: Sequence[Any]) -> None:
        """Raise if a factor of ``specs`` may depend on other rows, unless ``dataset`` has the training regressors."""
        used_factors = {factor.expr for spec in specs for factor in spec.factors}
        unsafe_factors = [expression for expression in self.cross_row_factors if expression in used_factors]
        if unsafe_factors and not (
            isinstance(dataset.frame, pd.DataFrame) and self._hash_regressors(dataset.frame) == self.training_digest
        ):
            raise DataError(
                f"{format_names(unsafe_factors)} may depend on other rows, so on this data it would differ from "
                "the fitted term. Compute it as a column of both datasets, or write its constants as numeric literals."
            )

    def _fit_frame(self, frame: pd.DataFrame) -> Design:
        normalized_frame = self._normalize_frame(frame)
        for name, column in normalized_frame.items():
            if is_categorical(column.dtype) and not is_categorical(frame[name].dtype):
                check_missing_markers(name, column.dtype.categories.tolist())
                check_label_variants(name, column.dtype.categories.tolist())
        response_specs = [_build_model_matrix(side, normalized_frame).model_spec for side in self.response_specs]
        regressor_specs = [_build_model_matrix(side, normalized_frame).model_spec for side in self.regressor_specs]
        return replace(self, response_specs=response_specs, regressor_specs=regressor_specs)

    def _fit_partitions(self, dataset: Dataset) -> Design:
        """Fit the encodings to one row for each level that occurs in any partition of the Dask ``dataset``."""
        stateful_factors = [
            factor.expr
            for factor in _get_factors([*self.response_specs, *self.regressor_specs])
            if has_stateful_transform(factor)
        ]
        if unsupported_factors := [*self.cross_row_factors, *stateful_factors]:
            raise DataError(
                f"{format_names(dict.fromkeys(unsupported_factors))} may depend on other rows, and a Dask data "
                "frame is read one partition at a time. Compute it as a column of the data first."
            )
        categorical_columns = [name for name, dtype in dataset.frame.dtypes.items() if is_categorical(dtype)]
        representative_rows = dataset.summarize(
            self._select_row_per_level, lambda chunks: self._select_row_per_level(pd.concat(chunks))
        )
        return self._fit_frame(representative_rows.astype(dict.fromkeys(categorical_columns, "category")))

    def _select_row_per_level(self, frame: pd.DataFrame, weights: Weights = None) -> pd.DataFrame:
        """Return the first row of ``frame``, and the first row with each level of each categorical factor."""
        normalized_frame, row_mask = self._normalize_frame(frame), np.arange(len(frame)) == 0
        for factor in _get_factors(self.regressor_specs) if len(frame) else ():
            if factor.eval_method.value != "literal":
                values = _evaluate_factor(factor, normalized_frame)
                if np.ndim(values) == 1 and (factor.expr.startswith("C(") or pd.Series(values).dtype.kind == "O"):
                    row_mask |= ~pd.Series(values).duplicated().to_numpy()
        return frame[row_mask]

    def _normalize_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        return _normalize_dtypes(frame, self.regressor_columns, self.level_only_columns)

    def _hash_regressors(self, frame: pd.DataFrame) -> bytes:
        rows = self._normalize_frame(frame[self.regressor_columns]).reset_index()
        return sha256(pd.util.hash_pandas_object(rows).to_numpy().tobytes()).digest()

    def _build_matrices(self, frame: pd.DataFrame, specs: Sequence[Any]) -> list[FloatArray]:
        """Return the model matrix of each of ``specs``, of shape (rows, terms)."""
        if not len(frame):
            return [np.empty((0, len(spec.column_names))) for spec in specs]
        for spec in specs:
            _check_levels(spec, frame)
        return [
            np.asarray(_build_model_matrix(spec, frame), dtype=float).reshape(len(frame), len(spec.column_names))
            for spec in specs
        ]

    def _build_regressor_matrices(self, frame: pd.DataFrame) -> list[FloatArray]:
        """Return the design matrix of each formula, of shape (rows, terms). Raise if a value is not finite."""
        matrices = self._build_matrices(frame, self.regressor_specs)
        for terms, matrix in zip(self.terms, matrices, strict=True):
            finite_mask = np.ravel(np.isfinite(matrix).all(axis=0))
            if nonfinite_terms := [term for term, is_finite in zip(terms, finite_mask, strict=True) if not is_finite]:
                raise DataError(
                    f"The regressor {format_names(nonfinite_terms)} is infinite or undefined in some rows. Drop "
                    "those rows, or change the term."
                )
        return matrices

    def _compute_frame_moments(self, frame: pd.DataFrame, weights: Weights) -> Moments:
        return Moments.from_array(*self._build_columns(frame))

    def _encode_rows(self, frame: pd.DataFrame, weights: Weights) -> GroupedStatistics:
        return GroupedStatistics.from_continuous_rows(*self._build_columns(frame))

    def _build_columns(self, frame: pd.DataFrame) -> tuple[tuple[str, ...], FloatArray]:
        """Return the names of the distinct terms and the responses, and their values, of shape (rows, names)."""
        frame = self._normalize_frame(frame)
        columns = {
            term: column
            for terms, matrix in zip(self.terms, self._build_regressor_matrices(frame), strict=True)
            for term, column in zip(terms, matrix.T, strict=True)
        }
        response_matrices = self._build_matrices(frame, self.response_specs)
        for name, spec, matrix in zip(self.responses, self.response_specs, response_matrices, strict=True):
            undefined_mask = np.isnan(matrix).any(axis=1)
            source_columns = find_referenced_columns(spec.factors, frame.columns)
            if undefined_mask.any() and frame.loc[undefined_mask, source_columns].notna().all(axis=1).any():
                raise DataError(
                    f"The response {name!r} is undefined in some rows where its column has a value. Drop those rows, "
                    "or change the response."
                )
            columns[name] = matrix[:, 0]
        return tuple(columns), np.array(list(columns.values())).T

    def _predict_frame(self, coefficients: Sequence[FloatArray], frame: pd.DataFrame) -> pd.DataFrame:
        matrices = self._build_regressor_matrices(self._normalize_frame(frame[self.regressor_columns]))
        means = [matrix @ beta for matrix, beta in zip(matrices, coefficients, strict=True)]
        return pd.DataFrame(dict(zip(self.responses, means, strict=True)), index=frame.index)


def append_responses(formulas: Sequence[str], data: Any, y: Any) -> Any:
    """Return ``data`` with its absent response columns taken from scikit-learn's ``y``, by name or else by position."""
    if y is None:
        return data
    if is_dask_dataframe(data):
        raise DataError("y must be None for a Dask data frame. Include the responses as columns of the data frame.")
    available_columns, y_frame = set(get_column_names(data)), pd.DataFrame(Dataset(y).frame if is_dataframe(y) else y)
    response_columns = (
        find_referenced_columns(_get_factors([_parse_formula(text)[0]]), available_columns.union(y_frame.columns))
        for text in formulas
    )
    response_names = dict.fromkeys(name for names in response_columns for name in names)
    absent_columns = [name for name in response_names if name not in available_columns]
    if not absent_columns:
        return data
    frame = Dataset(data).frame
    y_frame = y_frame[absent_columns] if set(absent_columns) <= set(y_frame.columns) else y_frame
    if y_frame.shape != (len(frame), len(absent_columns)):
        raise DataError(
            f"y must have the data's {len(frame):,} rows, and a column for each of "
            f"{format_names(absent_columns)}; got shape {y_frame.shape}."
        )
    return pd.concat([frame, y_frame.set_axis(absent_columns, axis=1).set_axis(frame.index)], axis=1)


def _parse_formula(text: str) -> tuple[Any, Any]:
    """Return the left and right sides of the formula ``text``."""
    try:
        formula = Formula(text)
    except (FormulaicError, SyntaxError) as error:
        raise LCIError(f"The formula {text!r} can't be read: {str(error).splitlines()[0]}") from None
    left_side, right_side = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if (
        not isinstance(left_side, SimpleFormula)
        or not isinstance(right_side, SimpleFormula)
        or len(left_side) != 1
        or not len(right_side)
    ):
        raise LCIError(f"The formula {text!r} must have one response and some regressors, as in 'y ~ x1 + x2'.")
    return left_side, right_side


def _get_factors(sides: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(factor for side in sides for term in side for factor in term.factors))


def _normalize_dtypes(
    frame: pd.DataFrame, regressors: Sequence[str], level_only_columns: Sequence[str]
) -> pd.DataFrame:
    """Return ``frame`` as NumPy floats and as categoricals of the observed levels, with a ``RangeIndex``.

    Integer-valued ``level_only_columns`` become int64, which gives more readable term names. Other integer columns
    become floats, since integer arithmetic can overflow.
    """
    columns: dict[Any, Any] = {}
    for name, column in frame.items():
        if name not in regressors or infer_column_data_type(column) != "discrete":
            values = to_float_array(column)
            has_integer_levels = name in level_only_columns and np.isfinite(values).all() and (values % 1 == 0).all()
            columns[name] = values.astype(np.int64) if has_integer_levels else values
        elif is_categorical(column.dtype):
            columns[name] = to_categorical(column).array.remove_unused_categories()
        else:
            check_numeric_strings(column, column.dropna().unique().tolist())
            values = column.astype(object)
            levels = sort_states(name, values.dropna().unique())
            columns[name] = pd.Categorical(values, levels)
        if name in regressors and (missing_count := pd.isna(columns[name]).sum()):
            raise DataError(
                f"The regressor {name!r} is missing in {missing_count:,} rows. Only responses may have missing values: "
                "impute the regressor, drop those rows, or fit a network with LCIGaussianMLE."
            )
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


def _build_model_matrix(side: Any, frame: pd.DataFrame) -> Any:
    """Return the model matrix of ``side``, which is one side of a formula or its fitted model specification."""
    options: dict[str, Any] = {"na_action": "ignore"} if isinstance(side, SimpleFormula) else {}
    try:
        with np.errstate(all="ignore"):
            return side.get_model_matrix(frame, context={}, output="numpy", **options)
    except (FormulaicError, DataMismatchWarning) as error:
        raise DataError(f"The terms {getattr(side, 'formula', side)} can't be built from this data: {error}") from None


def _evaluate_factor(factor: Any, frame: pd.DataFrame, transform_state: Any = None) -> Any:
    """Return the unencoded values of ``factor`` on ``frame``, using the fitted ``transform_state`` if there is one."""
    if factor.eval_method.value == "lookup":
        return frame[factor.expr]
    namespace = LayeredMapping(LayeredMapping(dict(frame.items()), name="data"), TRANSFORMS)
    try:
        with np.errstate(all="ignore"):
            values = stateful_eval(factor.expr, namespace, {}, transform_state, None)
    except (ArithmeticError, AttributeError, NameError, TypeError, ValueError) as error:
        raise DataError(f"The term {factor.expr} can't be built from this data: {error}") from None
    return getattr(values, "__wrapped__", values)


def _check_levels(spec: Any, frame: pd.DataFrame) -> None:
    """Raise if ``frame`` has a level unknown to ``spec``. formulaic would only warn, and encode it as the baseline."""
    for factor, contrasts in spec.factor_contrasts.items():
        values, known_levels = pd.Series(_evaluate_factor(factor, frame, spec.transform_state)), set(contrasts.levels)
        if unseen_levels := [level for level in values.unique().tolist() if level not in known_levels]:
            raise DataError(
                f"The term {factor.expr} takes the value {format_names(unseen_levels)}, which is none of its "
                f"levels ({format_names(contrasts.levels)}). Drop those rows, or fit on data that has the level."
            )
