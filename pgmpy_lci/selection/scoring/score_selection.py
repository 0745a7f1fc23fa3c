"""Select the score of a search or ranking from its ``scoring_method`` and the column types."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
from pgmpy import structure_score

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import ColumnTypes, DataType
from pgmpy_lci.data.columns import infer_column_data_type
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.missing_patterns import count_patterns, find_columns_with_missing
from pgmpy_lci.errors import ContinuousParentError, DataError, format_names
from pgmpy_lci.likelihoods.column_types import TypeConstraints, infer_data_type
from pgmpy_lci.likelihoods.registry import build_validated_likelihood
from pgmpy_lci.selection.generalized.score import GeneralizedScore
from pgmpy_lci.selection.scoring.scores import NATIVE_SCORES, BDeuScore, Criterion, NativeScore, PgmpyScore, Score

# An instance of exactly one of these classes is replaced by the equivalent native score, which is faster.
_NATIVE_NAME_BY_CLASS = {
    structure_score.BICGauss: "bic-g",
    structure_score.AICGauss: "aic-g",
    structure_score.BIC: "bic-d",
    structure_score.AIC: "aic-d",
    structure_score.BDeu: "bdeu",
}
_DEFAULT_EQUIVALENT_SAMPLE_SIZE = 10  # pgmpy's default


def choose_score(
    scoring_method: Any,
    dataset: Dataset,
    type_constraints: TypeConstraints,
    reject_collinear: bool = False,
    transform: Any = True,
) -> Score:
    """Return the score for ``scoring_method``.

    The default is the BIC for the data type of ``dataset``, or the extended BIC if it has no more rows than columns. It
    is that of the generalized model if ``type_constraints`` need a continuous parent of a discrete column. If
    ``reject_collinear`` is true, as for a search, a column that is linearly dependent on others is rejected.
    ``transform`` is the user's argument, and applies only to the generalized model.
    """

    def build_score(criterion: Criterion | None, data_type: DataType | None) -> NativeScore:
        constraints = replace(type_constraints, data_type=data_type)
        likelihood, column_types = build_validated_likelihood(dataset, constraints, reject_collinear=reject_collinear)
        score = _build_native_score(criterion or ("ebic" if likelihood.is_wide else "bic"), likelihood, column_types)
        if column_types.data_type != "generalized":
            return score
        return GeneralizedScore.from_mixed_score(score, dataset, type_constraints.sources, transform)

    if scoring_method is None:
        if type_constraints.data_type is not None or type_constraints.resolved_types is not None:
            return build_score(None, type_constraints.data_type)
        if type_constraints.requires_generalized_model(ColumnTypes("generalized")):  # depends only on the sources
            return build_score(None, "generalized")
        with suppress(ContinuousParentError):
            if not type_constraints.requires_generalized_model((score := build_score(None, None)).column_types):
                return score
        return build_score(None, "generalized")
    if isinstance(scoring_method, structure_score.BaseStructureScore):
        return _convert_score_instance(scoring_method, dataset, type_constraints, reject_collinear)
    if not isinstance(scoring_method, str):
        raise TypeError(f"scoring_method must be a name or an instance of a pgmpy score, not {scoring_method!r}.")
    if score_spec := NATIVE_SCORES.get(scoring_method.lower()):
        return build_score(*score_spec)
    if not isinstance(dataset.frame, pd.DataFrame):
        raise DataError(
            f"For a Dask DataFrame, scoring_method must be one of {format_names(NATIVE_SCORES)}, "
            f"not {scoring_method!r}."
        )
    try:
        pgmpy_score = structure_score.get_scoring_method(scoring_method, dataset.frame)
    except ValueError as error:
        native_names = format_names(NATIVE_SCORES)
        raise ValueError(f"{error}. The built-in values of scoring_method are {native_names}.") from None
    _check_states(pgmpy_score, dataset)
    return _wrap_pgmpy_score(pgmpy_score, dataset, type_constraints)


def describe_score(score: Score) -> dict[str, Any]:
    """Return the ``attrs`` of a result: the name of ``score``, its discrete columns, and its transforms."""
    return {
        "scoring_method": score.name,
        "discrete": [name for name in score.columns if name in score.column_types.discrete_columns],
        "transforms": score.get_transforms() if isinstance(score, GeneralizedScore) else {},
    }


def _convert_score_instance(
    score: Any, dataset: Dataset, type_constraints: TypeConstraints, reject_collinear: bool
) -> Score:
    """Return the score for a pgmpy instance, using the instance's data and, if it is discrete, its states."""
    score_dataset = Dataset(score.data, dataset.columns)
    _check_states(score, dataset)
    if type(score) not in _NATIVE_NAME_BY_CLASS:
        return _wrap_pgmpy_score(score, score_dataset, type_constraints)
    criterion, data_type = NATIVE_SCORES[_NATIVE_NAME_BY_CLASS[type(score)]]
    likelihood, column_types = build_validated_likelihood(
        score_dataset, replace(type_constraints, data_type=data_type), reject_collinear=reject_collinear
    )
    equivalent_sample_size = getattr(score, "equivalent_sample_size", 0)
    likelihood = likelihood.with_states(score.state_names)
    return _build_native_score(criterion, likelihood, column_types, equivalent_sample_size)


def _build_native_score(
    criterion: Criterion,
    likelihood: Any,
    column_types: ColumnTypes,
    equivalent_sample_size: float = _DEFAULT_EQUIVALENT_SAMPLE_SIZE,
) -> NativeScore:
    likelihood.check_columns_observed()
    if criterion != "bdeu":
        return NativeScore(criterion, likelihood, column_types)
    if not likelihood.is_complete:
        columns_with_missing = format_names(find_columns_with_missing(likelihood.columns, likelihood.patterns))
        raise DataError(
            f"scoring_method='bdeu' has no closed form with missing values, which occur in {columns_with_missing}. "
            "Use 'bic-d'."
        )
    return BDeuScore(criterion, replace(likelihood, equivalent_sample_size=float(equivalent_sample_size)), column_types)


def _check_states(score: Any, dataset: Dataset) -> None:
    """Raise if the pgmpy ``score`` would treat values as states that the native scores reject."""
    data_type = pgmpy_interop.get_supported_data_type(score)
    discrete_columns = [
        name for name, dtype in dataset.frame.dtypes.items() if data_type == "discrete" or dtype.kind in "OU"
    ]
    if discrete_columns and data_type != "gaussian":
        Counts.from_dataset(Dataset(dataset.frame, discrete_columns))


def _wrap_pgmpy_score(score: Any, dataset: Dataset, type_constraints: TypeConstraints) -> PgmpyScore:
    if columns_with_missing := find_columns_with_missing(dataset.columns, count_patterns(dataset)[0]):
        raise DataError(
            f"{type(score).__name__} would drop the rows with missing values in "
            f"{format_names(columns_with_missing)}. "
            "Set scoring_method to 'bic-g', 'bic-d' or 'bic-m', which use every observed value."
        )
    if (data_type := pgmpy_interop.get_supported_data_type(score)) is not None:
        column_types = TypeConstraints(data_type, type_constraints.continuous).infer_column_types(dataset)[0]
        return PgmpyScore(score, dataset.columns, column_types)
    discrete_columns = frozenset(
        name for name, column in dataset.frame.items() if infer_column_data_type(column) != "gaussian"
    )
    column_types = ColumnTypes(infer_data_type(len(discrete_columns), len(dataset.columns)), discrete_columns)
    return PgmpyScore(score, dataset.columns, column_types)
