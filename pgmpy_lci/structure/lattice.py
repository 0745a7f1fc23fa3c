"""A ring of subsets, stored as the poset of its blocks (AMPT §7)."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from pgmpy.base import DAG
from pgmpy.independencies import Independencies

from pgmpy_lci import graphviz, pgmpy_interop
from pgmpy_lci._types import BoolArray, Node
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks, count_patterns
from pgmpy_lci.errors import InvalidStructureError, format_names
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.display import GraphvizDisplayMixin
from pgmpy_lci.structure.immutable import ImmutableValue, join_truncated, to_ordered_tuple


class Lattice(ImmutableValue, GraphvizDisplayMixin):
    """A ring of subsets of the variables. In its model, any two elements are independent given their intersection.

    Construct one with :meth:`from_sets`, :meth:`from_dag` or an adapter's ``to_lattice()``. A lattice can have
    exponentially many elements, so only the poset is stored: ``in`` tests membership, and iteration lazily yields the
    elements as frozensets.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> lattice = lci.Lattice.from_sets([{"a", "b"}, {"a", "c"}])
    >>> [sorted(element) for element in lattice]
    [[], ['a'], ['a', 'c'], ['a', 'b'], ['a', 'b', 'c']]
    >>> lattice.independencies()
    (c ⟂ b | a)
    """

    _variables: tuple[Node, ...]
    _blocks: list[tuple[int, ...]]
    _below: list[frozenset[int]]  # for each block, the variables of the blocks strictly below it

    def __init__(self, variables: Sequence[Node], smallest: Iterable[frozenset[int]]) -> None:
        # smallest[v] is the smallest element that contains v, a join-irreducible. Variables that share it form a block.
        block_by_element: dict[frozenset[int], list[int]] = {}
        for v, element in enumerate(smallest):
            block_by_element.setdefault(element, []).append(v)
        irreducibles = sorted(block_by_element, key=lambda element: len(element) - len(block_by_element[element]))
        blocks = [tuple(block_by_element[element]) for element in irreducibles]
        lower_sets = [element.difference(block_by_element[element]) for element in irreducibles]
        vars(self).update(_variables=tuple(variables), _below=lower_sets, _blocks=blocks)

    @classmethod
    def from_sets(cls, sets: Iterable[Iterable[Node]], variables: Iterable[Node] | None = None) -> Lattice:
        """Return the ring that ``sets`` generate under union and intersection, with the empty set and the full set.

        ``variables`` defaults to the union of ``sets``. Variables that are in no set form a top block.
        """
        generators = [to_ordered_tuple(generator) for generator in to_ordered_tuple(sets)]
        generator_variables = dict.fromkeys(v for generator in generators for v in generator)
        nodes = tuple(generator_variables if variables is None else dict.fromkeys(to_ordered_tuple(variables)))
        index_by_node = {node: i for i, node in enumerate(nodes)}
        if unknown_variables := [v for v in generator_variables if v not in index_by_node]:
            raise InvalidStructureError(
                f"The sets contain {format_names(unknown_variables)}, which variables does not list. "
                "Add them to variables, or pass variables=None."
            )
        full_set = frozenset(range(len(nodes)))
        smallest_sets = [full_set] * len(nodes)
        index_sets = [frozenset(index_by_node[v] for v in generator) for generator in generators]
        for index_set in sorted(index_sets, key=len):
            intersections = {full_set: index_set}  # the variables of a block share one intersection
            for v in index_set:
                element = smallest_sets[v]
                if element not in intersections:
                    intersections[element] = element if element <= index_set else element & index_set
                smallest_sets[v] = intersections[element]
        return cls(nodes, smallest_sets)

    @classmethod
    def from_dag(cls, dag: Any) -> Lattice:
        """Return the ring of ancestral sets of the transitive DAG ``dag``.

        Any other graph raises ``InvalidStructureError``.
        """
        snapshot = pgmpy_interop.read_graph(dag)
        if snapshot.graph_type != "dag":
            raise InvalidStructureError(
                f"Lattice.from_dag takes a DAG, but got a {type(dag).__name__} that is not one. "
                "For other graphs use adapt(graph).to_lattice()."
            )
        graph = Dag.from_parents(snapshot.nodes, snapshot.predecessors)
        families = [frozenset((v, *parent_indices)) for v, parent_indices in enumerate(graph.parents)]
        for v in graph.order:
            checked_nodes: set[int] = set()
            for u in sorted(graph.parents[v], key=graph.rank.__getitem__, reverse=True):
                if u not in checked_nodes:
                    if missing_parents := families[u] - families[v]:
                        grandparent, parent, child = graph.get_names((min(missing_parents), u, v))
                        raise InvalidStructureError(
                            f"The DAG is not transitive: it has {grandparent!r} → {parent!r} → {child!r} and no "
                            f"{grandparent!r} → {child!r}. "
                            "adapt(dag).to_lattice() takes any DAG that is equivalent to a transitive one."
                        )
                    checked_nodes |= families[u]
        return cls(graph.nodes, families)

    @classmethod
    def from_missingness(cls, data: Any) -> Lattice:
        """Return the ring generated by the sets of columns that the rows of ``data`` observe.

        This is the largest model that has a closed-form fit under the missingness patterns of ``data``. Real data often
        reject it, since a few scattered missing values remove most of its edges: check it with ``goodness_of_fit``.
        """
        dataset = Dataset(data)
        return build_pattern_lattice(dataset.columns, count_patterns(dataset)[0])

    @property
    def variables(self) -> tuple[Node, ...]:
        """The variables, which form the largest element."""
        return self._variables

    @cached_property
    def blocks(self) -> tuple[tuple[Node, ...], ...]:
        """The groups of variables that no element separates. Each block follows all the blocks below it."""
        return tuple(self._get_names(block) for block in self._blocks)

    @cached_property
    def join_irreducibles(self) -> tuple[frozenset[Node], ...]:
        """For each block, the smallest element that contains it. Every element is a union of these."""
        pairs = zip(self._blocks, self._below, strict=True)
        return tuple(frozenset(self._get_names((*block, *lower_set))) for block, lower_set in pairs)

    def independencies(self) -> Independencies:
        """Return conditional independencies that imply all others.

        Each block is independent of the earlier blocks, given the blocks below it.
        """
        return pgmpy_interop.build_independencies(self.iter_independence_assertions())

    def to_dag(self) -> DAG:
        """Return the transitive DAG of the model, in which each block is a complete subgraph."""
        return pgmpy_interop.build_dag(self._variables, self.to_indexed_dag().parents)

    def to_graphviz(self) -> Any:
        """Render the Hasse diagram of the blocks as a ``pygraphviz.AGraph``. Requires the ``plot`` extra."""
        return graphviz.render_hasse_diagram(self.blocks, self._find_lower_covers())

    def count_graph_elements(self) -> int:
        return len(self._variables) + sum(map(len, self._find_lower_covers()))

    def __contains__(self, element: object) -> bool:
        if isinstance(element, str) or not isinstance(element, Iterable):
            return False
        variable_set = frozenset(element)
        required_sets = (
            irreducible
            for block, irreducible in zip(self.blocks, self.join_irreducibles, strict=True)
            if block[0] in variable_set
        )
        return frozenset[Node]().union(*required_sets) == variable_set

    def __iter__(self) -> Iterator[frozenset[Node]]:
        # Count in binary over the blocks, skipping any block whose lower blocks are not all included.
        element: set[int] = set()
        while True:
            yield frozenset(self._get_names(element))
            for block, lower_set in zip(reversed(self._blocks), reversed(self._below), strict=True):
                if block[0] in element:
                    element.difference_update(block)
                elif lower_set <= element:
                    element.update(block)
                    break
            else:
                return

    def iter_independence_assertions(self) -> Iterator[tuple[Sequence[Node], Sequence[Node], Sequence[Node]]]:
        """Yield ``(A, B, C)`` for each assertion A ⟂ B | C of :meth:`independencies`.

        :meta private:
        """
        earlier_nodes: set[int] = set()
        for block, lower_set in zip(self._blocks, self._below, strict=True):
            if len(earlier_nodes) > len(lower_set):
                yield (
                    self._get_names(block),
                    self._get_names(sorted(earlier_nodes - lower_set)),
                    self._get_names(sorted(lower_set)),
                )
            earlier_nodes.update(block)

    def to_indexed_dag(self) -> Dag:
        parents: list[tuple[int, ...]] = [()] * len(self._variables)
        for block, lower_set in zip(self._blocks, self._below, strict=True):
            for i, v in enumerate(block):
                parents[v] = tuple(sorted((*lower_set, *block[:i])))
        return Dag(self._variables, parents, [v for block in self._blocks for v in block])

    def _find_lower_covers(self) -> list[list[int]]:
        """Return, for each block, the indices of the blocks immediately below it: the edges of the Hasse diagram."""
        block_by_node = {v: i for i, block in enumerate(self._blocks) for v in block}
        covers: list[list[int]] = []
        for lower_set in self._below:
            covers.append([])
            implied_nodes: set[int] = set()
            for i in sorted({block_by_node[v] for v in lower_set}, reverse=True):
                if self._blocks[i][0] not in implied_nodes:
                    covers[-1].insert(0, i)
                    implied_nodes |= self._below[i]
        return covers

    def _get_names(self, indices: Iterable[int]) -> tuple[Node, ...]:
        return tuple(self._variables[v] for v in indices)

    def get_comparison_key(self) -> object:
        return frozenset(self.join_irreducibles)

    def __repr__(self) -> str:
        labels = ["{" + join_truncated(list(map(str, block))) + "}" for block in self.blocks]
        parts = [
            f"{label} above {join_truncated([labels[i] for i in covers])}" if covers else label
            for label, covers in zip(labels, self._find_lower_covers(), strict=True)
        ]
        return f"Lattice on {len(self._variables):,} variables: {join_truncated(parts, '; ')}"


def build_pattern_lattice(columns: Sequence[Node], observed_mask: BoolArray) -> Lattice:
    """Return the ring generated by the missingness patterns ``observed_mask``, of shape (pattern_count, column_count).

    Column u is below column v if every pattern that observes v also observes u.
    """
    pattern_masks = compute_observed_pattern_masks(observed_mask)
    smallest_sets = {}
    for pattern_mask in set(pattern_masks):
        smallest_sets[pattern_mask] = frozenset(
            u for u, candidate_mask in enumerate(pattern_masks) if pattern_mask & candidate_mask == pattern_mask
        )
    return Lattice(columns, (smallest_sets[pattern_mask] for pattern_mask in pattern_masks))
