"""A chain of nested sets, stored as its layers: the difference set of GvR Definition 3.2."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, combinations, groupby, pairwise, permutations
from typing import Any

from pgmpy.base import DAG
from pgmpy.independencies import Independencies

from pgmpy_lci import graphviz, pgmpy_interop
from pgmpy_lci._types import Node
from pgmpy_lci.errors import InvalidStructureError, NotTOCIError, format_names
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.display import GraphvizDisplayMixin
from pgmpy_lci.structure.immutable import ImmutableValue, join_truncated, to_ordered_tuple
from pgmpy_lci.structure.lattice import Lattice


class Chain(ImmutableValue, GraphvizDisplayMixin):
    """A totally ordered (TOCI) model: the variables of each layer are independent given all earlier layers.

    Parameters
    ----------
    layers : sequence of collections of variables
        Disjoint, nonempty layers, from first to last. The order within a layer does not affect equality.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> chain = lci.Chain([["a"], ["b", "c"], ["d"]])
    >>> chain.jumps
    (('b', 'c'),)
    >>> chain.independencies()
    (c ⟂ b | a)

    Notes
    -----
    This is the difference set of Gauraha and von Rosen, Definition 3.2.
    """

    _layers: tuple[tuple[Node, ...], ...]

    def __init__(self, layers: Iterable[Iterable[Node]]) -> None:
        if isinstance(layers, set | frozenset):
            raise TypeError(
                f"The layers of a chain need an order, but layers is a {type(layers).__name__}. Pass a list."
            )
        layer_tuples = tuple(to_ordered_tuple(layer) for layer in to_ordered_tuple(layers))
        if () in layer_tuples:
            raise InvalidStructureError(f"Layer {layer_tuples.index(()) + 1} of the chain is empty. Remove it.")
        occurrence_counts = Counter(v for layer in layer_tuples for v in layer)
        if duplicates := [v for v, count in occurrence_counts.items() if count > 1]:
            raise InvalidStructureError(
                f"The layers overlap: {format_names(duplicates)} must appear once only. "
                "To pass nested sets, use Chain.from_sets."
            )
        vars(self).update(_layers=layer_tuples)

    @classmethod
    def from_sets(cls, sets: Iterable[Iterable[Node]]) -> Chain:
        """Build a chain from the nested ``sets``, in any order. The largest set contains all variables."""
        ordered_sets = [dict.fromkeys(to_ordered_tuple(elements)) for elements in to_ordered_tuple(sets)]
        sets_by_size = sorted(ordered_sets, key=len)
        layers = []
        for subset, superset in pairwise([{}, *sets_by_size]):
            added_variables = [v for v in superset if v not in subset]
            if removed_variables := [v for v in subset if v not in superset]:
                raise InvalidStructureError(
                    f"The sets are not nested: one contains {format_names(removed_variables)} but not "
                    f"{format_names(added_variables)}, and another the reverse. "
                    "For arbitrary sets use Lattice.from_sets."
                )
            if added_variables:
                layers.append(added_variables)
        return cls(layers)

    @classmethod
    def enumerate(cls, variables: Iterable[Node]) -> Iterator[Chain]:
        """Lazily yield every chain on ``variables``. There are 13 on three variables, 75 on four and 541 on five."""

        def iter_splits(unassigned_variables: tuple[Node, ...]) -> Iterator[tuple[tuple[Node, ...], tuple[Node, ...]]]:
            """Yield each possible next layer, largest first, and the variables that remain unassigned."""
            for layer_size in range(len(unassigned_variables), 0, -1):
                for layer in combinations(unassigned_variables, layer_size):
                    layer_set = set(layer)
                    yield layer, tuple(v for v in unassigned_variables if v not in layer_set)

        layers: list[tuple[Node, ...]] = []
        stack = [iter_splits(to_ordered_tuple(variables))]
        while stack:
            split = next(stack[-1], None)
            del layers[len(stack) - 1 :]
            if split is None:
                stack.pop()
            elif split[1]:
                layers.append(split[0])
                stack.append(iter_splits(split[1]))
            else:
                yield cls([*layers, split[0]])

    @property
    def layers(self) -> tuple[tuple[Node, ...], ...]:
        """The layers, from first to last."""
        return self._layers

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        """The variables, in layer order."""
        return tuple(v for layer in self._layers for v in layer)

    @cached_property
    def sets(self) -> tuple[frozenset[Node], ...]:
        """The nested sets, from the empty set to the set of all variables."""
        return tuple(accumulate(self._layers, lambda prefix, layer: prefix.union(layer), initial=frozenset[Node]()))

    @property
    def jumps(self) -> tuple[tuple[Node, ...], ...]:
        """The layers of two or more variables, the last layer included. Only these restrict the distribution."""
        return tuple(layer for layer in self._layers if len(layer) > 1)

    def independencies(self) -> Independencies:
        """Return conditional independencies that imply all others: t − 1 assertions for a jump of t variables."""
        return pgmpy_interop.build_independencies(
            ([layer[i]], layer[:i], self.variables[: layer_range.start])
            for layer, layer_range in zip(self._layers, self.get_layer_ranges(), strict=True)
            for i in range(1, len(layer))
        )

    def equivalent_chains(self) -> Iterator[Chain]:
        """Yield the chains with the same model, this one first. They permute consecutive one-variable layers."""
        groups = self._group_layers()
        # A lazy Cartesian product: itertools.product would first materialize the permutations of each group.
        iterators = [permutations(group) for group in groups]
        current_permutations = [next(iterator) for iterator in iterators]
        while True:
            yield Chain(layer for group in current_permutations for layer in group)
            for i in range(len(groups)):
                next_permutation = next(iterators[i], None)
                if next_permutation is not None:
                    current_permutations[i] = next_permutation
                    break
                iterators[i] = permutations(groups[i])
                current_permutations[i] = next(iterators[i])
            else:
                return

    def to_dag(self) -> DAG:
        """Return the transitive DAG with an edge from each variable to every variable of a later layer."""
        return pgmpy_interop.build_dag(self.variables, self.to_indexed_dag().parents)

    def to_lattice(self) -> Lattice:
        """Return the model's canonical lattice. It differs from the ring ``sets``, which imposes no restriction."""
        smallest_sets: list[frozenset[int]] = []
        for group in self._group_layers():
            start = len(smallest_sets)
            if len(group[0]) == 1:
                smallest_sets += [frozenset(range(start + len(group)))] * len(group)
            else:
                layer = range(start, start + len(group[0]))
                smallest_sets += [frozenset((*range(start), v)) for v in layer]
        return Lattice(self.variables, smallest_sets)

    def to_graphviz(self) -> Any:
        """Render the layers as a ``pygraphviz.AGraph``. Requires the ``plot`` extra."""
        return graphviz.render_layers(self._layers)

    def count_graph_elements(self) -> int:
        return 2 * len(self.variables)

    def _group_layers(self) -> list[tuple[tuple[Node, ...], ...]]:
        """Group consecutive one-variable layers. Each jump forms a separate group."""
        return [tuple(group) for _, group in groupby(self._layers, key=lambda layer: len(layer) == 1 or layer)]

    def get_layer_ranges(self) -> list[range]:
        """Return each layer as a range of indices into ``variables``.

        :meta private:
        """
        offsets = accumulate(map(len, self._layers), initial=0)
        return [range(start, end) for start, end in pairwise(offsets)]

    def to_indexed_dag(self) -> Dag:
        return Dag.from_layers(self.variables, self.get_layer_ranges())

    def get_comparison_key(self) -> object:
        return tuple(map(frozenset, self._layers))

    def __repr__(self) -> str:
        return f"Chain([{join_truncated([repr(list(layer)) for layer in self._layers])}])"


def find_chain_layers(transitive_dag: Dag) -> list[list[int]]:
    """Return the layers of the chain that ``transitive_dag`` represents, or raise ``NotTOCIError``.

    In a transitive DAG a parent has a lower in-degree than its child. So the DAG represents a chain if and only if the
    parents of each node are all the nodes of lower in-degree.
    """
    layers: dict[int, list[int]] = {}
    for v, parent_indices in enumerate(transitive_dag.parents):
        layers.setdefault(len(parent_indices), []).append(v)
    earlier_nodes: set[int] = set()
    for in_degree in sorted(layers):
        if in_degree != len(earlier_nodes):
            v = layers[in_degree][0]
            u = min(earlier_nodes.difference(transitive_dag.parents[v]))
            w = min(set(transitive_dag.parents[v]).difference(transitive_dag.parents[u]))
            nonadjacent_node, child, parent = transitive_dag.get_names((u, v, w))
            raise NotTOCIError(
                f"The model is an LCI model but not a chain model: {nonadjacent_node!r} is adjacent to neither "
                f"{parent!r} nor {child!r}, so all three would share a layer, yet those two are adjacent. "
                "TOCISearch finds the best chain."
            )
        earlier_nodes.update(layers[in_degree])
    return [layers[in_degree] for in_degree in sorted(layers)]
