"""The conditional probability table (CPT): pgmpy's ``TabularCPD`` wrapped in the CPD protocol."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from scipy import sparse, special

from pgmpy_lci._types import FloatArray, IndexArray, Node, States
from pgmpy_lci.cpds.design import Encoding, NodeRows
from pgmpy_lci.cpds.node_model import DiscreteModel, Family, Fitting, NodeModel, SummaryTerms
from pgmpy_lci.cpds.protocol import CPD, NativeCPD
from pgmpy_lci.errors import LCIError
from pgmpy_lci.json_fields import JsonField

MAX_CPT_ENTRIES = 2**24
MAX_CPT_PARENTS = 62  # NumPy allows 64 axes
_MAX_EXPANDED_ENTRIES = 2**12  # beyond it, a table that gains parents is not repeated for each of their states
SUM_TOLERANCE = 0.01  # for the sum of a CPT column, as in pgmpy: published CPTs are rounded to a few digits


def normalize_cpt(weights: FloatArray) -> FloatArray:
    """Return ``weights`` normalized along axis 0.

    A parent configuration with zero total weight gets a uniform distribution, as in pgmpy.
    """
    totals = weights.sum(axis=0, keepdims=True)
    return np.divide(weights, totals, out=np.full(weights.shape, 1 / len(weights)), where=totals > 0)


@dataclass(frozen=True, eq=False)
class TableModel(DiscreteModel):
    """The parameters are the probabilities, ordered by parent configuration. The predictor is that configuration.

    With a logit penalty, the table gets one pseudo-row, divided evenly among its entries.
    """

    name: ClassVar[str] = "table"
    max_size: ClassVar[int] = MAX_CPT_ENTRIES

    table_parents: Sequence[int]  # the parents that index the table
    counts: FloatArray = field(default_factory=lambda: np.zeros(0), kw_only=True)  # (configurations, states)

    @classmethod
    def iter_candidates(cls, family: Family, is_requested: bool) -> Iterator[Self]:
        if len(family.discrete_parents) == len(family.parents) <= MAX_CPT_PARENTS:
            yield cls(family, family.parents)

    @property
    def size(self) -> int:
        return self.family.encoding.state_count * prod(encoding.state_count for encoding in self._parent_encodings)

    @cached_property
    def coefficients(self) -> FloatArray:
        return self.regressors.build_index_coefficients(self._strides)

    @property
    def has_zero_probabilities(self) -> bool:
        return not self.parameters.all()

    def count_parameters(self) -> int:
        configuration_count = prod(encoding.observed_state_count for encoding in self._parent_encodings)
        return (self.family.encoding.observed_state_count - 1) * configuration_count

    def fit(self, is_approximate: bool = False) -> Fitting[Self]:
        counts = (yield self._count_entries).reshape(-1, self.family.encoding.state_count)
        probabilities = normalize_cpt(counts.T + self._pseudo_count).T
        log_likelihood = float(special.xlogy(counts, probabilities).sum())
        return replace(self, parameters=probabilities.ravel(), log_likelihood=log_likelihood, counts=counts)

    def compute_log_density(self, predictors: FloatArray, response: FloatArray) -> FloatArray:
        entries = (predictors[0] + 0.5).astype(np.intp) * self.family.encoding.state_count + response.astype(np.intp)
        return self._log_probabilities.take(entries)

    def compute_probabilities(self, predictors: FloatArray) -> FloatArray:
        return self._table.T.take((predictors[0] + 0.5).astype(np.intp), axis=1)

    def sample_parameters(self, rng: np.random.Generator) -> Self:
        return replace(self, parameters=normalize_cpt(rng.standard_gamma(self.counts + self._pseudo_count).T).T.ravel())

    @cached_property
    def covariance_factor(self) -> Any:
        table, row_counts = self._table, self.counts.sum(axis=1)
        scales = np.divide(1, np.sqrt(row_counts), out=np.zeros(len(table)), where=row_counts > 0)
        blocks = (np.eye(table.shape[1]) - table[:, :, None]) * (np.sqrt(table) * scales[:, None])[:, None]
        return sparse.bsr_array((blocks, np.arange(len(table)), np.arange(len(table) + 1))).tocsr()

    def compute_scores(self, rows: NodeRows) -> Any:
        entries = self._get_entry_indices(rows)
        scores = 1 / self.parameters[entries]
        return sparse.csc_array((scores, entries, np.arange(len(entries) + 1)), shape=(self.size, len(entries)))

    def build_summary_terms(self) -> SummaryTerms:
        assignments = [[f"{parent.name}={state}" for state in parent.states or ()] for parent in self._parent_encodings]
        conditions = (f" | {', '.join(texts)}" if texts else "" for texts in product(*assignments))
        labels = [f"P({state}{condition})" for condition in conditions for state in self.family.encoding.states or ()]
        row_counts = np.repeat(self.counts.sum(axis=1), self.counts.shape[1])
        return SummaryTerms(labels, self.parameters, sparse.eye_array(self.size, format="csr"), row_counts=row_counts)

    def to_cpd(self) -> TabularCPD:
        states = {encoding.name: encoding.states or () for encoding in (self.family.encoding, *self._parent_encodings)}
        return TableCPD.from_array(self._table.T.reshape(list(map(len, states.values()))), [*states], states).unwrap()

    @property
    def _parent_encodings(self) -> list[Encoding]:
        return [self.family.design.encodings[u] for u in self.table_parents]

    @property
    def _strides(self) -> dict[int, int]:
        """The factor of each parent's state index in the index of the configuration."""
        cardinalities = [encoding.state_count for encoding in self._parent_encodings]
        return {u: prod(cardinalities[i + 1 :]) for i, u in enumerate(self.table_parents)}

    @property
    def _pseudo_count(self) -> float:
        return 1 / self.size if self.family.penalties.logit else 0

    @property
    def _table(self) -> FloatArray:
        return self.parameters.reshape(-1, self.family.encoding.state_count)

    @cached_property
    def _log_probabilities(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.parameters)

    def _get_entry_indices(self, rows: NodeRows) -> IndexArray:
        configurations = sum(stride * rows.get_values(u) for u, stride in self._strides.items())
        return (configurations * self.family.encoding.state_count + rows.get_values(self.family.node)).astype(np.intp)

    def _count_entries(self, rows: NodeRows) -> FloatArray:
        return np.bincount(self._get_entry_indices(rows), rows.weights, self.size).astype(float, copy=False)


@dataclass(frozen=True)
class TableCPD:
    """A discrete variable's probabilities for each joint state of its discrete parents."""

    is_discrete: ClassVar[bool] = True
    allows_continuous_parents: ClassVar[bool] = False
    json_name: ClassVar[str] = "table"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = (TableModel,)

    tabular_cpd: TabularCPD

    @property
    def variable(self) -> Node:
        return self.tabular_cpd.variable

    @property
    def variables(self) -> list[Node]:
        return self.tabular_cpd.variables

    @classmethod
    def wrap(cls, cpd: object) -> Self | None:
        return cls(cpd) if isinstance(cpd, TabularCPD) else None

    def unwrap(self) -> TabularCPD:
        return self.tabular_cpd

    @classmethod
    def from_array(cls, probabilities: FloatArray, family: Sequence[Node], states: States) -> Self:
        """Return the CPD of ``family[0]``, given an array with one axis for each member of ``family``."""
        tabular_cpd = TabularCPD(
            family[0],
            len(probabilities),
            probabilities.reshape(len(probabilities), -1),
            evidence=list(family[1:]) or None,
            evidence_card=probabilities.shape[1:] or None,
            state_names={node: list(states[node]) for node in family},
        )
        return cls(tabular_cpd)

    def to_array(self, parents: Sequence[Node], states: States) -> FloatArray:
        """Return the probabilities, with axes for the variable and ``parents``, each in the order of ``states``."""
        family = [self.variable, *parents]
        probabilities = np.asarray(self.tabular_cpd.values, dtype=float)
        probabilities = probabilities.transpose([self.variables.index(node) for node in family])
        for axis, node in enumerate(family):
            if (cpd_states := self.get_states(node)) != list(states[node]):
                index_by_state = {state: i for i, state in enumerate(cpd_states)}
                probabilities = probabilities.take([index_by_state[state] for state in states[node]], axis=axis)
        return probabilities

    def get_states(self, node: Node) -> list[Any]:
        if node in self.tabular_cpd.state_names:
            return list(self.tabular_cpd.state_names[node])
        return list(range(self.tabular_cpd.cardinality[self.variables.index(node)]))

    def check_parameters(self) -> None:
        if not (abs(np.sum(self.tabular_cpd.values, axis=0) - 1) <= SUM_TOLERANCE).all():
            raise LCIError(
                f"The columns of the CPD of {self.variable!r} do not each sum to 1 within {SUM_TOLERANCE}. "
                "Normalize each column."
            )

    def to_model(self, family: Family) -> TableModel:
        encodings, names = family.design.encodings, set(self.variables)
        parents = [u for u in family.parents if encodings[u].name in names]
        states = {encodings[u].name: encodings[u].states or () for u in (family.node, *parents)}
        probabilities = self.to_array(list(states)[1:], states)
        return TableModel(family, parents, parameters=np.moveaxis(probabilities, 0, -1).ravel())

    def add_parents(self, parents: Sequence[Node], states: States) -> CPD:
        family = [*self.variables, *parents]
        shape = [len(states.get(node, ())) for node in family]
        if not 0 < prod(shape) <= _MAX_EXPANDED_ENTRIES or len(family) > MAX_CPT_PARENTS:
            return PaddedTableCPD(self, {}).add_parents(parents, states)
        probabilities = self.to_array(self.variables[1:], states)[..., *[None] * len(parents)]
        return self.from_array(np.broadcast_to(probabilities, shape), family, states)

    def drop_parents(self) -> Self:
        return self.marginalize_parents(self.variables[1:], ())

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> Self:
        return type(self)(self.tabular_cpd.marginalize(list(parents), inplace=False))

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        return {"table": self.to_array(parents, states).tolist()}

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        items, shape = [entry.get_member("table")], [len(states[node]) for node in family]
        for node, state_count in zip(family, shape, strict=True):
            expected = f"an array of length {state_count}, one item per state of {node!r}"
            items = [item for array in items for item in array.get_items(state_count, expected)]
        for item in items:
            if not 0 <= item.to_float() <= 1 + SUM_TOLERANCE:
                raise item.make_error("a probability")
        return cls.from_array(np.array([item.value for item in items], dtype=float).reshape(shape), family, states)


@dataclass(frozen=True)
class PaddedTableCPD(NativeCPD):
    """A table with further parents that have no effect. A completion needs it to give a table a continuous parent."""

    is_discrete: ClassVar[bool] = True
    allows_continuous_parents: ClassVar[bool] = True
    json_name: ClassVar[str] = "padded table"
    model_classes: ClassVar[Sequence[type[NodeModel]]] = ()

    table: TableCPD
    ignored_parents: Mapping[Node, Sequence[Any]]  # the states of each; empty for a continuous one

    @property
    def variable(self) -> Node:
        return self.table.variable

    @property
    def variables(self) -> list[Node]:
        return [*self.table.variables, *self.ignored_parents]

    def copy(self) -> Self:
        return replace(self, table=TableCPD(self.table.tabular_cpd.copy()), ignored_parents=dict(self.ignored_parents))

    def __str__(self) -> str:
        return f"{self.table.tabular_cpd}\nIt does not depend on {', '.join(map(str, self.ignored_parents))}."

    def get_states(self, node: Node) -> list[Any]:
        return list(self.ignored_parents[node]) if node in self.ignored_parents else self.table.get_states(node)

    def check_parameters(self) -> None:
        self.table.check_parameters()

    def to_model(self, family: Family) -> TableModel:
        return self.table.to_model(family)

    def add_parents(self, parents: Sequence[Node], states: States) -> Self:
        new_parents = {parent: list(states.get(parent, ())) for parent in parents}
        return replace(self, ignored_parents={**self.ignored_parents, **new_parents})

    def drop_parents(self) -> TableCPD:
        return self.table.drop_parents()

    def marginalize_parents(self, parents: Collection[Node], cpds: Sequence[CPD]) -> CPD:
        table = self.table.marginalize_parents([u for u in parents if u not in self.ignored_parents], cpds)
        ignored_parents = {u: states for u, states in self.ignored_parents.items() if u not in parents}
        return PaddedTableCPD(table, ignored_parents) if ignored_parents else table

    def to_dict(self, parents: Sequence[Node], states: States) -> dict[str, Any]:
        table_parents = [parent for parent in parents if parent not in self.ignored_parents]
        is_ignored = [parent in self.ignored_parents for parent in parents]
        return {"ignored": is_ignored} | self.table.to_dict(table_parents, states)

    @classmethod
    def from_dict(cls, entry: JsonField, family: Sequence[Node], states: States) -> Self:
        ignored_parents, expected = [], f"an array of {len(family) - 1} booleans, one per parent"
        items = entry.get_member("ignored").get_items(len(family) - 1, expected)
        for parent, item in zip(family[1:], items, strict=True):
            if not (item.value is True or (item.value is False and parent in states)):
                raise item.make_error("a boolean that is true for a continuous parent")
            ignored_parents += [parent] * item.value
        table = TableCPD.from_dict(entry, [node for node in family if node not in ignored_parents], states)
        return cls(table, {}).add_parents(ignored_parents, states)
