"""Build the likelihood for a data type, and report all columns that can't be modeled in a single error."""

from typing import Any

from pgmpy_lci._types import ColumnTypes, DataType, States, get_by_data_type
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, UnusableColumnsError
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.likelihoods.discrete.likelihood import DiscreteLikelihood
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood

_LIKELIHOOD_CLASSES: dict[DataType, type[Likelihood[Any]]] = {
    "gaussian": GaussianLikelihood,
    "discrete": DiscreteLikelihood,
    "mixed": MixedLikelihood,
}


def build_likelihood(dataset: Dataset, column_types: ColumnTypes, states: States | None = None) -> Likelihood[Any]:
    likelihood_class = get_by_data_type(_LIKELIHOOD_CLASSES, column_types.data_type)
    return likelihood_class.from_dataset(dataset, column_types.discrete_columns, states)


def build_validated_likelihood(
    dataset: Dataset, type_constraints: TypeConstraints, *, reject_collinear: bool = False, full_scan: bool = False
) -> tuple[Likelihood[Any], ColumnTypes]:
    """Return the likelihood of ``dataset`` and its column types, or raise one error that lists every unusable column.

    With ``reject_collinear``, as in a structure search, a column that is a linear function of other columns is also
    unusable. ``full_scan`` disables the shortcut of type inference that inspects only the first rows. The
    generalized model has no sufficient statistics, so its columns are validated with the mixed likelihood.
    """
    column_types, column_errors = type_constraints.infer_column_types(dataset, full_scan)
    usable_columns = [name for name in dataset.columns if name not in column_errors]
    if column_errors and not (usable_columns and reject_collinear):
        raise UnusableColumnsError.from_reasons(column_errors)
    try:
        usable_dataset = dataset.select_columns(usable_columns)
        likelihood_types = (
            column_types._replace(data_type="mixed") if column_types.data_type == "generalized" else column_types
        )
        likelihood = build_likelihood(usable_dataset, likelihood_types, type_constraints.declared_states)
    except DataError:
        if full_scan or not column_types.is_inferred:
            raise
        return build_validated_likelihood(dataset, type_constraints, reject_collinear=reject_collinear, full_scan=True)
    if reject_collinear:
        likelihood.check_columns_observed()
        column_errors |= likelihood.find_linear_dependencies()
    if column_errors:
        raise UnusableColumnsError.from_reasons(
            {name: column_errors[name] for name in dataset.columns if name in column_errors}
        )
    return likelihood, column_types
