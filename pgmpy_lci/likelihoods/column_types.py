"""Determine which columns are discrete: from the arguments, otherwise from the models, otherwise by type inference."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pgmpy_lci._types import ColumnTypes, DataType, Node
from pgmpy_lci.cpds.registry import collect_states
from pgmpy_lci.data.counts import to_state_sets
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.type_inference import (
    ColumnProfiles,
    find_unusable_columns,
    is_continuous_in_first_rows,
    profile_columns,
)
from pgmpy_lci.errors import (
    ContinuousParentError,
    DataError,
    InvalidStructureError,
    LCIError,
    format_names,
    make_continuous_parent_error,
    make_temporal_order_error,
)
from pgmpy_lci.pgmpy_interop import GraphSnapshot
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.extension import extend_pdag, find_ancestral_hull, orient_away_from
from pgmpy_lci.structure.knowledge import Knowledge

_PER_COLUMN_DATA_TYPES = ("mixed", "generalized")  # These data types don't determine which columns are discrete.


@dataclass(frozen=True)
class TypeConstraints:
    """All inputs of one call that constrain the column types.

    With ``data_type="generalized"`` any node may have any parent, so ``structures``, ``start_dag`` and ``knowledge``
    have no effect.
    """

    data_type: DataType | None = None  # from an estimator's class, a named score, or ``kind=``
    continuous: Any = None  # the user's ``continuous=`` argument, not yet validated
    sources: Sequence[GraphSnapshot] = ()  # those of networks and fitted learners store column types
    structures: Sequence[Dag] = ()  # each must have an equivalent DAG in which the discrete columns come first
    start_dag: Dag | None = None  # should also have one, if treating integer codes as continuous achieves that
    knowledge: Knowledge | None = None
    states: Mapping[Node, Sequence[Any]] = field(default_factory=dict)  # of columns that are declared discrete
    resolved_types: ColumnTypes | None = None  # inferred from the full dataset, if this call is on a resample
    binary_can_be_continuous: bool = False  # whether a continuous parent makes a two-valued numeric column continuous
    continuous_argument: str = "continuous="  # the source of ``continuous``, for error messages

    @property
    def declared_states(self) -> dict[Node, Sequence[Any]]:
        """The labels that are valid states of each column: ``states``, or else those in the CPDs of ``sources``."""
        cpd_states: dict[Node, list[Any]] = {}
        for source in self.sources:
            for name, states in collect_states(source.cpds).items():
                cpd_states.setdefault(name, []).extend(states)
        return {**cpd_states, **self.states}

    def infer_column_types(self, dataset: Dataset, full_scan: bool = False) -> tuple[ColumnTypes, dict[Node, str]]:
        """Return the column types, and an error message for each column that can't be modeled.

        Unless ``full_scan`` is True, validation is skipped if the first rows show that all columns are continuous.
        """
        if self.resolved_types is not None:
            return self.resolved_types, {}
        continuous_columns = _validate_continuous_names(self.continuous, dataset)
        declared_types, numeric_is_continuous = self._get_declared_types()
        if (
            declared_types is not None
            and declared_types.data_type == "discrete"
            and continuous_columns
            and not declared_types.is_inferred
        ):
            raise ValueError(
                f"continuous= names {format_names(continuous_columns)}, but the score, kind or network "
                "treats every column as discrete. Use the score 'bic-m', or kind='mixed'."
            )
        if (
            declared_types is not None
            and declared_types.data_type not in _PER_COLUMN_DATA_TYPES
            and (declared_types.data_type == "gaussian" or not continuous_columns)
        ):
            discrete_names = dataset.columns if declared_types.data_type == "discrete" else ()
            return declared_types._replace(discrete_columns=frozenset(discrete_names)), {}
        if declared_types is None and not (full_scan or self.states) and is_continuous_in_first_rows(dataset):
            return ColumnTypes(self.data_type or "gaussian", is_inferred=True), {}

        profiles = profile_columns(dataset, to_state_sets(self.declared_states))
        usable_columns = [name for name, profile in profiles.items() if not profile.error_message]
        if non_numeric_columns := [
            name for name in usable_columns if name in continuous_columns and not profiles[name].is_numeric
        ]:
            raise DataError(
                f"{self.continuous_argument} names {format_names(non_numeric_columns)}, which must then be numeric. "
                f"Convert each with pandas.to_numeric, or remove it from {self.continuous_argument}."
            )
        required_discrete = {
            name
            for name in usable_columns
            if not profiles[name].is_numeric or (name in self.states and name not in continuous_columns)
        }
        if declared_types is not None:
            discrete_candidates = {name for name in usable_columns if name in declared_types.discrete_columns}
            required_discrete &= discrete_candidates | set(self.states)
        else:
            discrete_candidates = (
                set() if numeric_is_continuous else {name for name in usable_columns if profiles[name].is_discrete}
            )
        unusable_columns = set(dataset.columns).difference(usable_columns)
        discrete_columns = discrete_candidates.difference(continuous_columns) | required_discrete | unusable_columns
        if self.data_type != "generalized":
            discrete_columns = self._apply_structural_constraints(profiles, required_discrete, discrete_columns)

        column_errors = find_unusable_columns(profiles, discrete_columns, include_identifiers=declared_types is None)
        discrete_columns = discrete_columns.difference(column_errors)
        data_type = self.data_type or infer_data_type(len(discrete_columns), len(profiles) - len(column_errors))
        return ColumnTypes(data_type, frozenset(discrete_columns), is_inferred=True), column_errors

    def requires_generalized_model(self, column_types: ColumnTypes) -> bool:
        """Return True if a source is generalized, or ``start_dag`` needs a continuous parent of a discrete column."""
        if any(source.column_types and source.column_types.data_type == "generalized" for source in self.sources):
            return True
        try:
            if self.start_dag is not None and column_types.data_type == "mixed":
                orient_discrete_first(self.start_dag, column_types.discrete_columns)
        except ContinuousParentError:
            return True
        return False

    def _get_declared_types(self) -> tuple[ColumnTypes | None, bool]:
        """Return the column types from the arguments or models, and whether all numeric columns are continuous."""
        if self.data_type is not None and self.data_type not in _PER_COLUMN_DATA_TYPES:
            return ColumnTypes(self.data_type), False
        source_types = [source.column_types for source in self.sources if source.column_types is not None]
        if self.data_type is not None:
            source_types = [
                column_types for column_types in source_types if column_types.data_type in _PER_COLUMN_DATA_TYPES
            ]
        numeric_is_continuous = self.data_type is None and any(
            source.treats_numeric_as_continuous for source in self.sources
        )
        if numeric_is_continuous:
            source_types = [column_types for column_types in source_types if not column_types.is_inferred]
        if len({(column_types.data_type, column_types.discrete_columns) for column_types in source_types}) > 1:
            conflicting_columns = frozenset[Node]().union(
                *(column_types.discrete_columns ^ source_types[0].discrete_columns for column_types in source_types)
            )
            if conflicting_columns:
                raise LCIError(
                    f"For {format_names(sorted(conflicting_columns, key=repr))}, some of these networks or learners "
                    "are Gaussian and some discrete, and their likelihoods can't be compared. Pass DAGs without CPDs, "
                    "or specify the data type with kind= or a scoring_method."
                )
        return min(source_types, key=lambda column_types: column_types.is_inferred, default=None), numeric_is_continuous

    def _apply_structural_constraints(
        self, profiles: ColumnProfiles, required_discrete: set[Node], discrete_columns: set[Node]
    ) -> set[Node]:
        """Return ``discrete_columns`` without the integer codes that a DAG or ``knowledge`` gives continuous parents.

        Two-valued columns are treated like ``required_discrete``, unless ``binary_can_be_continuous`` is True or a
        source treats them as continuous.
        """
        if not (self.binary_can_be_continuous or any(source.treats_numeric_as_continuous for source in self.sources)):
            required_discrete = required_discrete | {name for name in discrete_columns if profiles[name].is_binary}
        while len(discrete_columns) < len(profiles):
            retained_columns = discrete_columns
            if self.knowledge is not None:
                ignored_columns = {
                    name for name, profile in profiles.items() if profile.is_constant or profile.error_message
                }
                retained_columns = retained_columns - _find_discrete_after_continuous(
                    self.knowledge, retained_columns, required_discrete, ignored_columns
                )
            if self.start_dag is not None:
                ancestral_subset = _select_ancestral_subset([self.start_dag], retained_columns, set())
                retained_columns = required_discrete | ancestral_subset
            retained_columns = _select_ancestral_subset(self.structures, retained_columns, required_discrete)
            if retained_columns == discrete_columns:
                break
            discrete_columns = retained_columns
        return discrete_columns


def infer_data_type(discrete_count: int, column_count: int) -> DataType:
    return "gaussian" if not discrete_count else "discrete" if discrete_count == column_count else "mixed"


def _validate_continuous_names(continuous: Any, dataset: Dataset) -> list[Node]:
    """Validate the ``continuous`` argument, and return its names that are selected columns of ``dataset``."""
    if continuous is None:
        return []
    if isinstance(continuous, str) or not isinstance(continuous, Collection):
        raise TypeError(f"continuous must be a list of column names, not {continuous!r}.")
    available_columns, selected_columns = set(dataset.available_columns), set(dataset.columns)
    if unknown_names := [name for name in continuous if name not in available_columns]:
        raise DataError(f"continuous= names {format_names(unknown_names)}, for which the data has no column.")
    return [name for name in continuous if name in selected_columns]


def _find_discrete_after_continuous(
    knowledge: Knowledge, discrete_columns: set[Node], required_discrete: set[Node], ignored_columns: set[Node]
) -> set[Node]:
    """Return the discrete columns that ``knowledge`` requires or allows only as the child of a continuous column.

    Raise if one is in ``required_discrete``. Only required edges apply to ``ignored_columns``.
    """
    nodes, discrete_children = knowledge.nodes, set[Node]()
    for u, v in sorted(knowledge.required_edges):
        if nodes[u] not in discrete_columns and nodes[v] in discrete_columns:
            if nodes[v] in required_discrete:
                raise make_continuous_parent_error(nodes[u], nodes[v]).with_context(
                    "The expert knowledge, or an exposure of start_dag, requires an edge."
                )
            discrete_children.add(nodes[v])
    for u, v in knowledge.list_one_way_edges():
        if nodes[u] not in discrete_columns and nodes[v] in discrete_columns and nodes[v] not in ignored_columns:
            if nodes[v] in required_discrete:
                raise make_continuous_parent_error(nodes[u], nodes[v]).with_context(
                    "The expert knowledge allows an edge in only one direction. To exclude it, forbid both."
                )
            discrete_children.add(nodes[v])
    tiers = {nodes[v]: tier for v, tier in sorted(knowledge.tier_by_node.items()) if nodes[v] not in ignored_columns}
    continuous_tiers = {name: tier for name, tier in tiers.items() if name not in discrete_columns}
    min_continuous_tier = min(continuous_tiers.values(), default=None)
    later_columns = [
        name
        for name, tier in tiers.items()
        if name in discrete_columns and min_continuous_tier is not None and tier > min_continuous_tier
    ]
    if pairs := [
        (u, v)
        for v in later_columns
        if v in required_discrete
        for u, tier in continuous_tiers.items()
        if tier < tiers[v]
    ]:
        raise make_temporal_order_error(pairs)
    return discrete_children.union(later_columns)


def _select_ancestral_subset(
    structures: Sequence[Dag], discrete_columns: set[Node], required_discrete: set[Node]
) -> set[Node]:
    """Return a maximal subset of ``discrete_columns`` that is ancestral in a Markov equivalent of each DAG.

    The subset includes ``required_discrete``. Raise if there is no such subset.
    """
    if all(
        set(dag.get_names(dag.find_ancestral_set(_get_node_indices(dag, discrete_columns)))) <= discrete_columns
        for dag in structures
    ):
        return discrete_columns
    predecessors_by_dag = [EssentialGraph(dag).get_predecessors() for dag in structures]

    def compute_closure(names: set[Node]) -> set[Node]:
        previous_count = -1
        while previous_count < len(names):
            previous_count = len(names)
            for dag, predecessors in zip(structures, predecessors_by_dag, strict=True):
                names = names.union(dag.get_names(find_ancestral_hull(_get_node_indices(dag, names), predecessors)))
        return names

    subset = compute_closure(required_discrete)
    if not subset <= discrete_columns:
        raise _build_unavoidable_edge_error(structures, subset, discrete_columns, required_discrete)
    # If two columns exclude each other, the one that is earlier in the first DAG's topological order stays discrete.
    for name in structures[0].get_names(structures[0].order):
        if (
            name in discrete_columns
            and name not in subset
            and (closure := compute_closure(subset | {name})) <= discrete_columns
        ):
            subset = closure
    return subset


def _get_node_indices(dag: Dag, names: Iterable[Node]) -> set[int]:
    name_set = set(names)
    return {v for v, node in enumerate(dag.nodes) if node in name_set}


def _build_unavoidable_edge_error(
    structures: Sequence[Dag], closure: set[Node], discrete_columns: set[Node], required_discrete: set[Node]
) -> LCIError:
    """Return an error for an edge on a path from a continuous column to ``required_discrete``, if possible the last."""
    edges = []
    for dag in structures:
        reachable_nodes = set[int]().union(
            *({u} | dag.find_descendants(u) for u in _get_node_indices(dag, closure - discrete_columns))
        )
        for v in sorted(_get_node_indices(dag, closure & discrete_columns)):
            parents = dag.get_names(u for u in dag.parents[v] if u in reachable_nodes)
            edges += [(parent, dag.nodes[v]) for parent in parents if parent not in required_discrete]
    return make_continuous_parent_error(*max(edges, key=lambda edge: edge[1] in required_discrete))


def orient_discrete_first(dag: Dag, discrete_columns: Collection[Node]) -> Dag:
    """Return an equivalent DAG in which no discrete node has a continuous parent, or raise naming such an edge."""
    discrete_indices = _get_node_indices(dag, discrete_columns)
    invalid_edges = [(u, v) for v in sorted(discrete_indices) for u in dag.parents[v] if u not in discrete_indices]
    if not invalid_edges:
        return dag
    essential_graph = EssentialGraph(dag)
    with suppress(InvalidStructureError):
        reoriented_dag = extend_pdag(dag.nodes, orient_away_from(discrete_indices, essential_graph.get_predecessors()))
        if EssentialGraph(reoriented_dag) == essential_graph:
            return reoriented_dag
    raise make_continuous_parent_error(*dag.get_names(invalid_edges[0]))
