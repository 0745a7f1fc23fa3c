"""Resolve an imputer's ``structure``, ``keep`` and ``derived`` to its modeled columns and their DAG."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import Node, States
from pgmpy_lci.adapters.refitting import Refitter
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, UnusableColumnsError, format_names
from pgmpy_lci.imputation.columns import ModeledColumns
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.likelihoods.registry import build_validated_likelihood
from pgmpy_lci.loading import load_observed_model
from pgmpy_lci.selection.search import LCISearch
from pgmpy_lci.structure.dag import Dag


class ModelSpecification(NamedTuple):
    columns: ModeledColumns
    dag: Dag | None  # None for the default
    declared_states: States  # in the CPDs of the structure


def specify_model(
    dataset: Dataset, structure: Any, keep: Sequence[Node], derived: Collection[Node], continuous: Any
) -> ModelSpecification:
    for argument, names in (("keep", keep), ("derived", derived)):
        if unknown_columns := [name for name in names if name not in dataset.columns]:
            raise DataError(
                f"{argument} contains {format_names(unknown_columns)}, for which X has no column. "
                f"Remove these names from {argument}, or add the columns to X."
            )
    if len(derived) == len(dataset.columns):
        raise DataError("derived contains every column of X. At least one column must be modeled.")
    is_search = isinstance(structure, str) and structure == "search"
    if structure is None or is_search or pgmpy_interop.is_unfitted_learner(structure):
        _check_not_derived(keep, derived, "keep")
        candidate_dataset = dataset.select_source_columns([name for name in dataset.columns if name not in derived])
        columns = ModeledColumns.from_dataset(candidate_dataset, TypeConstraints(continuous=continuous), keep)
        if structure is None:
            return ModelSpecification(columns, None, {})
        learner = _fit_learner(None if is_search else structure, dataset, columns)
        return ModelSpecification(
            columns, load_observed_model(learner).get_representative_dag().reindex_nodes(columns.names), {}
        )

    adapter = load_observed_model(structure)
    names = list(dict.fromkeys((*adapter.nodes, *keep)))
    _check_not_derived(names, derived, "structure or keep")
    type_constraints = TypeConstraints(continuous=continuous, sources=[adapter.snapshot])
    columns = ModeledColumns.from_dataset(dataset.select_source_columns(names), type_constraints, names)
    return ModelSpecification(
        columns, adapter.get_representative_dag().reindex_nodes(names), type_constraints.declared_states
    )


def _fit_learner(learner: Any, dataset: Dataset, columns: ModeledColumns) -> Any:
    """Fit a copy of ``learner``, or by default a search, to the ``columns`` that are not linear functions of others."""
    while True:
        encoded_dataset = Dataset(columns.encode_dataset(dataset).frame)
        type_constraints = TypeConstraints(resolved_types=columns.column_types)
        try:
            build_validated_likelihood(encoded_dataset, type_constraints, reject_collinear=True)
            break
        except UnusableColumnsError as error:
            if len(error.columns) == len(columns.names):
                raise
            columns = columns.select([name for name in columns.names if name not in error.columns])
    if learner is None:
        return LCISearch().fit_with_column_types(encoded_dataset.frame, columns.column_types, prove_optimality=False)
    continuous = [name for name in columns.names if name not in columns.discrete_columns]
    return Refitter.from_learner(learner, encoded_dataset, continuous=continuous).fit_clone(encoded_dataset.frame)


def _check_not_derived(names: Sequence[Node], derived: Collection[Node], argument: str) -> None:
    if derived_names := [name for name in names if name in derived]:
        raise DataError(
            f"{argument} contains {format_names(derived_names)}, but a column in derived is computed and not modeled. "
            "Name the columns that it is computed from instead."
        )
