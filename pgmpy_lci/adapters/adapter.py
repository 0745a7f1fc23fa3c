"""Adapters, which give every supported graph type and fitted learner one interface."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import networkx as nx
from pgmpy.base import DAG

from pgmpy_lci import graphviz, pgmpy_interop
from pgmpy_lci._types import Node
from pgmpy_lci.adapters import graph_parsers
from pgmpy_lci.conversion.networks import convert_network
from pgmpy_lci.data.dataset import Dataset, is_dataframe
from pgmpy_lci.errors import InvalidStructureError, LCIError, NotLCIError, NotTOCIError
from pgmpy_lci.structure.chain import Chain, find_chain_layers
from pgmpy_lci.structure.chordal import find_perfect_orientation
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.display import GraphvizDisplayMixin
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.extension import extend_pdag
from pgmpy_lci.structure.knowledge import Knowledge
from pgmpy_lci.structure.lattice import Lattice
from pgmpy_lci.structure.obstruction import Obstruction, find_obstruction
from pgmpy_lci.structure.obstruction_enumeration import find_obstructed_edges, iter_obstructions
from pgmpy_lci.structure.orientation import find_twin_blocks, orient_transitively

_STRUCTURE_ONLY_HINT = "transitive_completion(parameters=False) returns only the structure."


class Adapter(GraphvizDisplayMixin):
    """LCI tests and conversions for one graph, based on the snapshot that :func:`adapt` took of it."""

    def __init__(self, snapshot: pgmpy_interop.GraphSnapshot) -> None:
        self.snapshot = snapshot

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The variables, in the order of the source graph."""
        return self.snapshot.nodes

    @cached_property
    def essential_graph(self) -> EssentialGraph:
        """The Markov equivalence class. Raises ``InvalidStructureError`` for a non-chordal undirected graph."""
        return EssentialGraph(self.get_representative_dag())

    def obstruction(self) -> Obstruction | None:
        """Return an induced subgraph that rules out every transitive DAG, or ``None`` for an LCI model."""
        return self._obstruction

    def obstructions(self) -> Iterator[Obstruction]:
        """Lazily yield every obstruction, once per set of variables. The first is :meth:`obstruction`.

        An undirected graph that is not chordal can have exponentially many.
        """
        if (first_obstruction := self._obstruction) is not None:
            yield first_obstruction
            first_nodes = set(first_obstruction.nodes)
            for obstruction in iter_obstructions(self.nodes, self._get_essential_predecessors()):
                if obstruction.nodes[0] not in first_nodes or set(obstruction.nodes) != first_nodes:
                    yield obstruction

    def is_lci_equivalent(self) -> bool:
        """Return True if some transitive DAG has this model (AMPT Theorem 6.1). Expert knowledge is ignored."""
        return self._obstruction is None

    def is_toci_equivalent(self) -> bool:
        """Return True if some chain has this model."""
        try:
            self.to_chain()
        except NotTOCIError:
            return False
        return True

    def to_transitive_dag(self, expert_knowledge: Any = None) -> DAG:
        """Return the Markov equivalent transitive DAG that reverses the fewest edges.

        A reversal preserves the statistical model but not its causal interpretation, so no edge is reversed at a
        variable that the source graph marks as an exposure. A Gaussian, discrete or conditional Gaussian network is
        returned as the same type of network, with CPDs for the same joint distribution if it had CPDs. A Markov network
        with factors is returned as a discrete network.

        Parameters
        ----------
        expert_knowledge : ExpertKnowledge, optional
            Constraints that the result must satisfy. The default is the learner's expert knowledge; pass an empty
            ``ExpertKnowledge()`` to ignore it.

        Raises
        ------
        NotLCIError
            If there is no such DAG. Its ``obstruction`` attribute gives the reason.
        LCIError
            If every such DAG violates the expert knowledge, changes the effect of an exposure, or gives a discrete
            variable of a mixed model a continuous parent. Also if it would reverse an edge under the CPDs of a
            generalized linear network.
        """
        graph = self._get_lci_graph()
        target = orient_transitively(graph, self._build_knowledge(expert_knowledge), self._has_directed_edge)
        return convert_network(self.snapshot, target, _STRUCTURE_ONLY_HINT)

    def to_lattice(self) -> Lattice:
        """Return the model's canonical lattice, with twins merged into blocks, or raise ``NotLCIError``."""
        graph = self._get_lci_graph()
        parents = orient_transitively(graph).parents
        smallest_sets = [frozenset[int]()] * len(parents)
        for block in find_twin_blocks(graph):
            join_irreducible = frozenset((block[-1], *parents[block[-1]]))
            for v in block:
                smallest_sets[v] = join_irreducible
        return Lattice(self.nodes, smallest_sets)

    def to_chain(self) -> Chain:
        """Return a chain with this model, or raise ``NotTOCIError``."""
        if self._obstruction is not None:
            raise NotTOCIError(
                f"Every chain is an LCI model, and this model is not. {self._obstruction} "
                "TOCISearch finds the best chain for a dataset, and rank_repairs the closest LCI models."
            )
        transitive_dag = orient_transitively(self.essential_graph)
        if discrete_nodes := self.snapshot.discrete_nodes:
            knowledge = Knowledge(self.nodes, discrete_nodes=discrete_nodes)
            with suppress(LCIError):  # TOCI equivalence does not depend on the variable types
                transitive_dag = orient_transitively(self.essential_graph, knowledge)
        return Chain(map(transitive_dag.get_names, find_chain_layers(transitive_dag)))

    def transitive_completion(
        self, expert_knowledge: Any = None, keep_arrows: bool = False, parameters: bool = True
    ) -> DAG:
        """Return a sparse transitive DAG whose model contains this one. For an LCI model, return its transitive DAG.

        The search is simulated annealing with a fixed seed, so the result is reproducible but not proved minimum. It
        searches beyond the equivalence class, and so **may reverse compelled edges**, though among equally sparse
        results it prefers fewer reversals. If the source graph marks exposures, the distribution under any intervention
        on them is preserved. The CPDs of a generalized linear network allow no reversal, so with ``parameters`` its
        completion is its transitive closure.

        Parameters
        ----------
        expert_knowledge : ExpertKnowledge, optional
            As for :meth:`to_transitive_dag`. If no completion is found that satisfies it, an ``LCIError`` names the
            violating edge.
        keep_arrows : bool
            If True, reverse no compelled edge. The result then usually has more edges.
        parameters : bool
            If True, convert a network's CPDs or factors, preserving its joint distribution. If False, return a plain
            ``DAG``, which is useful when the conditional probability tables would be too large.

        Examples
        --------
        >>> import networkx as nx, pgmpy_lci as lci
        >>> path = nx.path_graph(7, nx.DiGraph)
        >>> len(nx.transitive_closure(path).edges()), len(lci.adapt(path).transitive_completion().edges())
        (21, 10)
        """
        knowledge, target = self._build_knowledge(expert_knowledge), None
        if parameters and self.snapshot.has_generalized_cpds:
            target = self.get_representative_dag().compute_transitive_closure()
            if violation := knowledge.find_violation(target.parents):
                raise LCIError(
                    "The CPDs of a generalized linear network can be kept only on its transitive closure, which "
                    f"violates the constraints: {violation}. {_STRUCTURE_ONLY_HINT}"
                )
        elif self._obstruction is None:
            with suppress(LCIError):  # a larger model may still satisfy the knowledge
                target = orient_transitively(self.essential_graph, knowledge, self._has_directed_edge)
        if target is None:
            from pgmpy_lci.structure.completion import find_transitive_completion

            is_undirected = self.snapshot.graph_type == "undirected"
            retained_parents = self.essential_graph.compelled_parents if keep_arrows and not is_undirected else None
            graph = self.snapshot.predecessors if is_undirected else self.get_representative_dag()
            target = find_transitive_completion(graph, knowledge, retained_parents)
        if parameters:
            return convert_network(self.snapshot, target, _STRUCTURE_ONLY_HINT)
        return pgmpy_interop.build_dag(self.nodes, target.parents, self.snapshot.roles)

    def to_graphviz(self) -> Any:
        """Render the essential graph and all obstructions as a ``pygraphviz.AGraph``. Requires the ``plot`` extra."""
        obstruction, predecessors = self._obstruction, self._get_essential_predecessors()
        if obstruction is None:
            agraph, caption = graphviz.render_graph(self.nodes, predecessors), "An LCI model"
        else:
            obstructed_edges = find_obstructed_edges(predecessors)
            agraph = graphviz.render_graph(self.nodes, predecessors, obstruction.nodes, obstructed_edges)
            caption = (
                "Not an LCI model: each orange edge lies in an\\n"
                f"obstruction, and the first ({obstruction.kind}) is in bold"
            )
        agraph.graph_attr["label"] = caption
        return agraph

    def _get_essential_predecessors(self) -> Sequence[Sequence[int]]:
        """Return each node's predecessors in the essential graph, or in the source graph if that is not chordal."""
        has_chordless_cycle = self._obstruction is not None and self._obstruction.kind == "cycle"
        return self.snapshot.predecessors if has_chordless_cycle else self.essential_graph.get_predecessors()

    def count_graph_elements(self) -> int:
        return len(self.nodes) + sum(map(len, self.snapshot.predecessors))

    def get_representative_dag(self) -> Dag:
        """Return a DAG that has the model of the source graph and all its directed edges.

        :meta private:
        """
        raise NotImplementedError

    @cached_property
    def _obstruction(self) -> Obstruction | None:
        return find_obstruction(self.essential_graph)

    def _get_lci_graph(self) -> EssentialGraph:
        """Return the essential graph, or raise ``NotLCIError`` if it has an obstruction."""
        if self._obstruction is not None:
            raise NotLCIError(
                f"Not an LCI model. {self._obstruction} transitive_completion() gives a small one that contains it, "
                "and rank_repairs(structure, data) lists the closest ones with their scores.",
                self._obstruction,
            )
        return self.essential_graph

    @cached_property
    def _predecessor_sets(self) -> list[frozenset[int]]:
        return list(map(frozenset, self.snapshot.predecessors))

    def _has_directed_edge(self, u: int, v: int) -> bool:
        """Return True if the source graph has the directed edge u → v."""
        return u in self._predecessor_sets[v] and v not in self._predecessor_sets[u]

    def _build_knowledge(self, expert_knowledge: Any) -> Knowledge:
        """Return the constraints on a result.

        They are ``expert_knowledge`` (if ``None``, the learner's), the variable types, and the exposures' effects.
        """
        if expert_knowledge is None:
            knowledge = Knowledge.from_expert_knowledge(self.snapshot.knowledge, self.nodes, strict=False)
        else:
            knowledge = Knowledge.from_expert_knowledge(expert_knowledge, self.nodes)
        return self.add_effect_edges(replace(knowledge, discrete_nodes=self.snapshot.discrete_nodes))

    def add_effect_edges(self, knowledge: Knowledge) -> Knowledge:
        """Return ``knowledge`` with the required edges that preserve the effects of the source graph's exposures.

        :meta private:
        """
        exposures = self.snapshot.get_indices_with_role("exposures")
        if not exposures or self.snapshot.graph_type == "undirected":
            return knowledge
        return knowledge.with_effect_edges(self._choose_causal_dag(exposures, knowledge), exposures)

    def _choose_causal_dag(self, exposures: list[int], knowledge: Knowledge) -> Dag:
        """Return the DAG that defines the causal effects of ``exposures`` in the source graph."""
        return self.get_representative_dag()

    def __repr__(self) -> str:
        status = "an LCI model." if self._obstruction is None else f"not an LCI model. {self._obstruction}"
        return f"{type(self).__name__} on {len(self.nodes):,} variables: {status}"


class DAGAdapter(Adapter):
    """The adapter for a DAG, a Bayesian network, a chain or a lattice."""

    def __init__(self, snapshot: pgmpy_interop.GraphSnapshot) -> None:
        super().__init__(snapshot)
        self._dag = Dag.from_parents(snapshot.nodes, snapshot.predecessors)

    def get_representative_dag(self) -> Dag:
        return self._dag


class PDAGAdapter(Adapter):
    """The adapter for a PDAG.

    Its model is that of its consistent extensions, so its directed edges need not be compelled.
    """

    def __init__(self, snapshot: pgmpy_interop.GraphSnapshot) -> None:
        super().__init__(snapshot)
        self._extension = extend_pdag(snapshot.nodes, snapshot.predecessors)

    def get_representative_dag(self) -> Dag:
        return self._extension

    def _choose_causal_dag(self, exposures: list[int], knowledge: Knowledge) -> Dag:
        """Return the consistent extension that defines the causal effects of ``exposures``.

        Undirected edges at an exposure leave its effect unidentified. They are oriented as in a transitive DAG that
        satisfies ``knowledge`` if possible, and otherwise in the directions that ``knowledge`` allows.
        """
        exposure_set, predecessors = set(exposures), self.snapshot.predecessors
        arcs = [
            (u, v) for v, sources in enumerate(predecessors) for u in sources if u in exposure_set or v in exposure_set
        ]
        exclusion_sets = []  # alternative sets of arcs to remove, in order of preference
        if self._obstruction is None:
            directed_edges = (arc for arc in arcs if self._has_directed_edge(*arc))
            extended_knowledge = replace(knowledge, required_edges=knowledge.required_edges.union(directed_edges))
            with suppress(LCIError):
                parents = orient_transitively(self.essential_graph, extended_knowledge, self._has_directed_edge).parents
                exclusion_sets.append({(u, v) for u, v in arcs if u not in parents[v]})
        forbidden_arcs = [(u, v) for u, v in arcs if knowledge.find_edge_violation(u, v)]
        exclusion_sets.append({(u, v) for u, v in forbidden_arcs if not knowledge.find_edge_violation(v, u)})
        for excluded_arcs in exclusion_sets:
            oriented_predecessors = [
                [u for u in sources if (u, v) not in excluded_arcs or self._has_directed_edge(u, v)]
                for v, sources in enumerate(predecessors)
            ]
            with suppress(InvalidStructureError):
                extension = extend_pdag(self.nodes, oriented_predecessors)
                if EssentialGraph(extension) == self.essential_graph:
                    return extension
        return self._extension


class UndirectedAdapter(Adapter):
    """The adapter for an undirected graph or a Markov network (AMPT Corollary 6.1)."""

    def __init__(self, snapshot: pgmpy_interop.GraphSnapshot) -> None:
        super().__init__(snapshot)
        self._parents, self._cycle = find_perfect_orientation(snapshot.predecessors)

    def get_representative_dag(self) -> Dag:
        if self._cycle:
            raise InvalidStructureError(
                f"The graph is not chordal. {self._obstruction} transitive_completion() gives a DAG that contains it."
            )
        return Dag.from_parents(self.nodes, self._parents)

    @cached_property
    def _obstruction(self) -> Obstruction | None:
        if self._cycle:
            return Obstruction("cycle", tuple(self.nodes[v] for v in self._cycle))
        return find_obstruction(self.essential_graph)


_ADAPTER_CLASSES = {"dag": DAGAdapter, "pdag": PDAGAdapter, "undirected": UndirectedAdapter}


def take_snapshot(source: Any) -> pgmpy_interop.GraphSnapshot:
    """Return a snapshot of any ``source`` that ``adapt`` takes, except a path, without checking that it is a model."""
    if isinstance(source, Adapter):
        return source.snapshot
    if isinstance(source, Chain | Lattice):
        dag = source.to_indexed_dag()
        return pgmpy_interop.GraphSnapshot("dag", dag.nodes, dag.parents, {})
    if isinstance(source, EssentialGraph):
        return pgmpy_interop.GraphSnapshot("pdag", source.nodes, source.get_predecessors(), {})
    if graph_parsers.is_model_string(source):
        return graph_parsers.from_model_string(source)
    if isinstance(source, str | PathLike):
        raise TypeError(f"Expected a graph, got the path {str(source)!r}. Read the file with load_network first.")
    if graph_parsers.is_from_causal_learn(source):
        return graph_parsers.from_causal_learn(source)
    if not isinstance(source, nx.Graph) and is_dataframe(source):
        return graph_parsers.from_adjacency(Dataset(source))
    return pgmpy_interop.read_graph(source)


def adapt_graph(source: Any) -> Adapter:
    """Return the adapter of any ``source`` that ``adapt`` takes, except a path."""
    return source if isinstance(source, Adapter) else adapt_snapshot(take_snapshot(source))


def adapt_snapshot(snapshot: pgmpy_interop.GraphSnapshot) -> Adapter:
    try:
        return _ADAPTER_CLASSES[snapshot.graph_type](snapshot)
    except InvalidStructureError as error:
        raise InvalidStructureError(_explain_invalid_structure(error, snapshot)) from None


def _explain_invalid_structure(error: InvalidStructureError, snapshot: pgmpy_interop.GraphSnapshot) -> str:
    """Return an error message that gives the likely cause of ``error`` in ``snapshot``, and a remedy."""
    arcs = {(u, v) for v, sources in enumerate(snapshot.predecessors) for u in sources if u != v}
    if snapshot.graph_type == "dag" and (pair := min((arc for arc in arcs if arc[::-1] in arcs), default=None)):
        u, v = (snapshot.nodes[endpoint] for endpoint in pair)
        return (
            f"The directed edges form a cycle: the graph has both {u!r} → {v!r} and {v!r} → {u!r}. "
            "If such pairs represent undirected edges, as in an essential graph, pass "
            "networkx.to_pandas_adjacency(graph, weight=None) or a pgmpy PDAG."
        )
    is_learned = snapshot.is_learned or snapshot.graph_type == "pdag"
    cause = ", which happens when a learner's tests contradict each other" if is_learned else ""
    return (
        f"{error} No DAG has this graph's edges{cause}. Remove or reverse one of these edges. "
        "rank_repairs(graph, data) and LCISearch(start_dag=graph) accept the graph unchanged."
    )
