"""The implementation that the network classes for discrete and continuous variables share."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from os import PathLike
from typing import Any, ClassVar, Self

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import DataType, Node
from pgmpy_lci.conversion.expansion import expand_to_tabular_cpds
from pgmpy_lci.cpds.consistency import check_cpds
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.registry import collect_ordinal_nodes, collect_resolutions, collect_states, wrap_cpd
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.formats.files import load_mixed_network, save_mixed_network
from pgmpy_lci.inference.engine import InferenceEngine
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.networks.prediction import predict_intervals, predict_probabilities
from pgmpy_lci.networks.queries import build_conditioned_engine, parse_assignments, query_variable
from pgmpy_lci.reporting import make_index
from pgmpy_lci.structure.dag import Dag


class MixedNetwork(DAG):
    """A DAG with CPDs that implement the protocol of ``cpds``. The CPDs determine which variables are discrete."""

    network_data_type: ClassVar[DataType]  # identifies a subclass to modules that can't import it
    estimator_class: ClassVar[type]

    def __init__(
        self,
        ebunch: Iterable[tuple[Node, Node]] | None = None,
        latents: set[Node] | None = None,
        exposures: set[Node] | None = None,
        outcomes: set[Node] | None = None,
        roles: dict[str, Iterable[Node]] | None = None,
    ) -> None:
        super().__init__(ebunch=ebunch, latents=latents, exposures=exposures, outcomes=outcomes, roles=roles)
        self.cpds: list[Any] = []

    def add_cpds(self, *cpds: Any) -> None:
        """Add ``cpds``, replacing any existing CPDs of their variables. A ``LinearGaussianCPD`` is also accepted."""
        cpd_by_variable = self._get_cpd_by_variable()
        for cpd in map(wrap_cpd, cpds):
            self.check_cpd_class(cpd)
            self.check_nodes(cpd.variables)
            cpd_by_variable[cpd.variable] = cpd.unwrap()
        self.cpds = list(cpd_by_variable.values())

    def get_cpds(self, node: Node | None = None) -> Any:
        """Return the CPD of ``node``, or ``None`` if it has none. If ``node`` is omitted, return a list of all CPDs."""
        if node is None:
            return self.cpds
        self.check_nodes([node])
        return self._get_cpd_by_variable().get(node)

    def remove_cpds(self, *cpds: Any) -> None:
        """Remove ``cpds``, each specified as a CPD or as its variable."""
        variables = [getattr(cpd, "variable", cpd) for cpd in cpds]
        self.check_nodes(variables)
        self.cpds = [cpd for cpd in self.cpds if cpd.variable not in variables]

    def remove_node(self, n: Node) -> None:
        """Remove a variable and its CPD, and update its children's CPDs as :meth:`remove_nodes_from` does."""
        if n not in self:
            raise nx.NetworkXError(f"The network has no variable {n!r}.")
        self.remove_nodes_from([n])

    def remove_nodes_from(self, nodes: Iterable[Node]) -> None:
        """Remove variables and their CPDs, and marginalize them out of their children's CPDs.

        As in pgmpy's ``DiscreteBayesianNetwork``, states get equal weights. In a continuous child, the mean and the
        variance of the removed terms are added to the intercept and the residual variance; if an ancestor has no CPD to
        compute them from, the child's CPD is removed. The result is not the marginal distribution: refit it to data.
        """
        removed_nodes = {node for node in nodes if node in self}
        cpds, sorted_cpds, retained_cpds = self._wrap_cpds(), list[CPD](), []
        for node, cpd in cpds.items():
            if node in removed_nodes:
                continue
            if removed_parents := [parent for parent in cpd.variables[1:] if parent in removed_nodes]:
                sorted_cpds = sorted_cpds or [cpds[name] for name in nx.topological_sort(self) if name in cpds]
                if marginalized_cpd := cpd.marginalize_parents(removed_parents, sorted_cpds):
                    retained_cpds.append(marginalized_cpd.unwrap())
            else:
                retained_cpds.append(cpd.unwrap())
        super().remove_nodes_from(removed_nodes)
        self.cpds = retained_cpds

    def clear(self) -> None:
        """Remove all variables, edges and CPDs."""
        super().clear()
        self.cpds = []

    @property
    def states(self) -> dict[Node, list[Any]]:
        """The states of each discrete variable."""
        return collect_states(self.cpds)

    def check_model(self) -> bool:
        """Return ``True`` if the CPDs define a joint distribution on this graph, and raise ``LCIError`` otherwise."""
        if not nx.is_directed_acyclic_graph(self):
            raise LCIError(
                f"The edges form a cycle through {format_names(u for u, _ in nx.find_cycle(self))}. "
                "Remove an edge of the cycle."
            )
        for cpd in self.cpds:
            self.check_cpd_class(wrap_cpd(cpd))
        check_cpds(self._pred, self.cpds)
        return True

    def copy(self) -> Self:
        """Return an independent copy of the graph, its roles and its CPDs."""
        network = self._copy_subgraph_into(type(self)(), self)
        network.graph.update(self.graph)
        network.cpds = [cpd.copy() for cpd in self.cpds]
        return network

    def do(self, nodes: Any, inplace: bool = False) -> Self:
        """Return the network with the edges into ``nodes`` removed, as under an intervention on them.

        Each of ``nodes`` keeps a CPD without parents, which is only a placeholder for the intervention value. To set
        values, pass ``do`` to :meth:`query` or :meth:`simulate`.
        """
        targets = [nodes] if nodes in self or isinstance(nodes, str | int) else list(nodes)
        self.check_nodes(targets)
        network = self if inplace else self.copy()
        network.remove_edges_from([(u, v) for v in targets for u in self._pred[v]])
        cpds = network._wrap_cpds()
        network.add_cpds(*(cpds[node].drop_parents().unwrap() for node in targets if node in cpds))
        return network

    def query(
        self,
        variable: Node,
        evidence: Mapping[Node, Any] | None = None,
        do: Mapping[Node, Any] | None = None,
        seed: Any = 0,
    ) -> Any:
        """Return the distribution of ``variable`` given ``evidence``, under the intervention ``do``.

        Parameters
        ----------
        variable : hashable
            A variable that is in neither ``evidence`` nor ``do``.
        evidence, do : dict, optional
            Each maps discrete variables to states, and continuous ones to numbers in original units. The evidence is
            observed after the intervention.
        seed : int or numpy.random.Generator, default 0
            Used only where the result is not exact. It is then sampled to within about 0.01, as a probability or in
            standard deviations.

        Returns
        -------
        pandas.Series or ContinuousDistribution
            For a discrete variable, the probability of each state. For a continuous one, an object with the methods
            ``mean``, ``standard_deviation``, ``cdf``, ``icdf`` and ``sample``.

        Raises
        ------
        DataError
            If the evidence has probability 0.
        EstimationError
            If sampling does not converge, or variable elimination exceeds its size limit.
        """
        self.check_nodes([variable])
        return query_variable(self, variable, *parse_assignments(self, evidence, do), seed)

    def predict_probability(self, data: Any) -> Any:
        """Return the distribution of each discrete variable that has no column in ``data``, given each row.

        The result has a column ``f"{variable}_{state}"`` for each state, and the index and the library of ``data``.
        Rows may have missing values. The accuracy and the errors are those of :meth:`query`.
        """
        return predict_probabilities(self.build_engine(), data)

    def predict_interval(self, data: Any, level: float = 0.9) -> Any:
        """Return an interval for each continuous variable that has no column in ``data``, given each row.

        The interval has probability ``level`` and equal tails, and treats the parameters as known. The result has the
        columns ``(variable, "lower")`` and ``(variable, "upper")``, and the index and the library of ``data``. In
        polars and Arrow, the names are ``f"{variable}_lower"`` and ``f"{variable}_upper"``. Rows may have missing
        values. The accuracy and the errors are those of :meth:`query`.
        """
        return predict_intervals(self.build_engine(), data, level)

    def simulate(
        self,
        n_samples: int = 1000,
        do: Mapping[Node, Any] | None = None,
        *,
        evidence: Mapping[Node, Any] | None = None,
        include_latents: bool = False,
        seed: Any = None,
    ) -> pd.DataFrame:
        """Sample ``n_samples`` rows, with categorical columns for the discrete variables.

        ``do`` maps variables to the values that an intervention sets. The rows are conditional on ``evidence``, which
        maps variables to the values that are observed after the intervention.
        """
        if not isinstance(n_samples, int | np.integer) or n_samples < 0:
            raise ValueError(f"n_samples must be a non-negative integer, not {n_samples!r}.")
        evidence, do = parse_assignments(self, evidence, do)
        engine, known_values = build_conditioned_engine(self, evidence, do)
        values, samples = engine.sample(known_values, n_samples, np.random.default_rng(seed)), dict[Node, Any]()
        encodings, fixed_values = engine.network.design.encodings, evidence | do
        for (node, dtype), encoding, row in zip(self.get_dtypes().items(), encodings, values, strict=True):
            if encoding.is_discrete:
                samples[node] = pd.Categorical.from_codes(row.astype(np.intp), dtype=dtype)
            else:
                samples[node] = np.full(n_samples, fixed_values[node]) if node in fixed_values else encoding.decode(row)
        excluded_nodes = () if include_latents else self.latents
        output_nodes = [node for node in self if node not in excluded_nodes]
        return pd.DataFrame(dict(enumerate(map(samples.get, output_nodes)))).set_axis(make_index(output_nodes), axis=1)

    def fit(self, data: Any, estimator: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the CPDs from ``data``, and return ``self``."""
        estimator = self.estimator_class() if estimator is None else estimator
        if not issubclass(type(estimator), self.estimator_class):
            name = self.estimator_class.__name__
            raise TypeError(f"estimator must be an instance of {name} or TO{name[1:]}, not {estimator!r}.")
        self.set_parameters(estimator.fit(self, data, sample_weight))
        return self

    def discrete_network(self) -> DiscreteBayesianNetwork:
        """Return the subnetwork of the discrete variables, which supports pgmpy's inference.

        Logits are expanded to tables. No discrete variable may have a continuous parent.
        """
        self.check_model()
        self._check_discrete_first("have no network of their own")
        network = self._copy_subgraph_into(DiscreteBayesianNetwork(), self.states)
        network.cpds = expand_to_tabular_cpds([cpd for cpd in self.cpds if cpd.variable in network])
        return network

    def gaussian_network(self, states: Mapping[Node, Any]) -> LinearGaussianBayesianNetwork:
        """Return the network of the continuous variables, conditional on ``states``.

        ``states`` must map each discrete parent of a continuous variable to one of its states. No discrete variable may
        have a continuous parent, and no variable may be transformed or have a hurdle distribution.
        """
        self.check_model()
        self.check_states(states)
        self._check_discrete_first("are not Gaussian given the discrete ones", subject="continuous")
        if transforms := self.get_transforms():
            raise LCIError(
                f"The transformed variables {format_names(transforms)} are not Gaussian. Fit with "
                "LCIGeneralizedMLE(transform=False)."
            )
        if resolutions := collect_resolutions(self.cpds):
            raise LCIError(
                f"The variables {format_names(resolutions)} have a point mass at 0, so they are not Gaussian. Fit with "
                "LCIGeneralizedMLE(transform=False)."
            )
        discrete_nodes = self.states.keys()
        cpds = [cpd.unwrap() for cpd in self._wrap_cpds().values() if not cpd.is_discrete]
        discrete_parents = dict.fromkeys(u for cpd in cpds for u in cpd.evidence if u in discrete_nodes)
        if missing_parents := [u for u in discrete_parents if u not in states]:
            raise LCIError(f"The continuous variables depend on {format_names(missing_parents)}. Add each to states.")
        network = self._copy_subgraph_into(LinearGaussianBayesianNetwork(), {cpd.variable for cpd in cpds})
        network.cpds = [cpd.given(states) for cpd in cpds]
        return network

    def save(self, filename: str | PathLike[str]) -> None:
        """Write the graph, its roles and its CPDs as JSON, without rounding. Raise for another format's suffix."""
        save_mixed_network(self, filename)

    @classmethod
    def load(cls, filename: Any) -> Any:
        """Read a network that :meth:`save` wrote. ``filename`` is a path or an open file."""
        return load_mixed_network(filename, pgmpy_interop.find_package_network_class(cls))

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, MixedNetwork) and other.network_data_type == self.network_data_type):
            return False
        has_equal_cpds = self._get_cpd_by_variable() == other._get_cpd_by_variable()
        return bool(super().__eq__(other)) and has_equal_cpds and self.get_transforms() == other.get_transforms()

    __hash__ = DAG.__hash__

    def check_cpd_class(self, cpd: CPD) -> None:
        """Raise ``LCIError`` if this class of network can't hold ``cpd``."""

    def get_transforms(self) -> Mapping[Node, float]:
        """Return the scale of each transformed variable."""
        return {}

    def set_parameters(self, estimator: Any) -> None:
        """Replace the parameters with those of the fitted ``estimator``."""
        self.cpds = list(estimator.parameters_)

    def build_model(self) -> NetworkModel:
        """Check the network, and return it in numeric form."""
        self.check_model()
        snapshot = pgmpy_interop.read_graph(self)
        dag = Dag.from_parents(snapshot.nodes, snapshot.predecessors)
        return NetworkModel.from_cpds(dag, self.cpds, self.get_transforms())

    def build_engine(self) -> InferenceEngine:
        """Check the network, and return the engine for its conditional distributions."""
        return InferenceEngine(self.build_model())

    def get_dtypes(self) -> dict[Node, Any]:
        """Return the dtype of each variable in a result."""
        states, ordinal_nodes = self.states, collect_ordinal_nodes(self.cpds)
        return {
            node: pd.CategoricalDtype(make_index(states[node]), node in ordinal_nodes) if node in states else float
            for node in self
        }

    def _check_discrete_first(self, consequence: str, subject: str = "discrete") -> None:
        states = self.states
        if edge := next(((u, v) for v in states for u in self._pred[v] if u not in states), None):
            raise LCIError(
                f"The edge {edge[0]!r} → {edge[1]!r} gives a discrete variable a continuous parent, so the {subject} "
                f"variables {consequence}. Use query, simulate or predict on the entire network."
            )

    def _get_cpd_by_variable(self) -> dict[Node, Any]:
        return {cpd.variable: cpd for cpd in self.cpds}

    def _wrap_cpds(self) -> dict[Node, CPD]:
        return {cpd.variable: wrap_cpd(cpd) for cpd in self.cpds}

    def _copy_subgraph_into(self, network: Any, retained_nodes: Any) -> Any:
        """Copy the subgraph induced by ``retained_nodes``, with its roles, into the empty ``network`` and return it."""
        nodes = [node for node in self if node in retained_nodes]
        nx.DiGraph.add_nodes_from(network, ((node, deepcopy(self.nodes[node])) for node in nodes))
        for v in nodes:
            edges = [(u, v, dict(attributes)) for u, attributes in self._pred[v].items() if u in retained_nodes]
            nx.DiGraph.add_edges_from(network, edges)
        return network

    def check_nodes(self, names: Iterable[Node]) -> None:
        """Raise ``LCIError`` unless all ``names`` are variables."""
        if unknown_nodes := [name for name in names if name not in self]:
            raise LCIError(f"The network has no variable {format_names(unknown_nodes)}.")

    def check_states(self, state_by_node: Mapping[Node, Any]) -> None:
        """Raise ``LCIError`` unless ``state_by_node`` maps discrete variables to their states."""
        states = self.states
        for node, state in state_by_node.items():
            if node not in states:
                raise LCIError(f"{node!r} is not one of the discrete variables: {format_names(states)}.")
            if state not in states[node]:
                raise LCIError(f"{node!r} has no state {state!r}. Its states are {format_names(states[node])}.")
