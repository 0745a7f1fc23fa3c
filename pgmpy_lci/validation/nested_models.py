"""Two nested models, represented where possible by DAGs with a common topological order."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from pgmpy_lci.errors import LCIError
from pgmpy_lci.likelihoods.base import Likelihood
from pgmpy_lci.likelihoods.fitting import compute_max_log_likelihood
from pgmpy_lci.reporting import make_index
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.extension import find_common_order, orient_away_from
from pgmpy_lci.structure.independence_format import format_independence


@dataclass(frozen=True)
class ModelComparison:
    """A null model and the alternative against which it is tested.

    If ``is_aligned``, ``alternative`` contains every edge of ``null``, and the test decomposes by layer or by node.

    If ``is_goodness_of_fit``, ``alternative`` is not the user's choice, but the largest model that is identifiable from
    the missingness patterns. Unless ``is_identified``, its DAG also has unidentified parameters, and ``identified_dfs``
    holds each node's identified degrees of freedom, if they could be computed.
    """

    null: Dag
    alternative: Dag
    is_aligned: bool = True
    layers: Sequence[Sequence[int]] | None = None
    is_goodness_of_fit: bool = False
    is_identified: bool = True
    identified_dfs: list[int] | None = None

    @classmethod
    def from_dags(cls, null: Dag, alternative: Dag, leading_nodes: Collection[int] = ()) -> ModelComparison:
        """Check that the models are nested, and reorient their DAGs to a common topological order if one exists.

        ``leading_nodes`` have no parents outside that set in either DAG, and the reorientation preserves this.
        """
        if _has_all_edges(alternative, null):
            return cls(null, alternative)
        _check_nested(null, alternative)
        order = find_common_order(
            *(orient_away_from(leading_nodes, EssentialGraph(dag).get_predecessors()) for dag in (null, alternative))
        )
        if order is None:
            return cls(null, alternative, is_aligned=False)
        return cls(null.orient_edges(order), alternative.orient_edges(order))

    def align_to_null(self, leading_nodes: Collection[int] = ()) -> ModelComparison:
        """Return a comparison whose alternative contains every edge of the null.

        If the models have no common order, the alternative is replaced by its minimal I-map in a topological order of
        the null that starts with ``leading_nodes``.
        """
        if self.is_aligned or _has_all_edges(self.alternative, self.null):
            return self
        order = self.null.get_order_with_prefix(leading_nodes)
        return ModelComparison(self.null, self.alternative.compute_minimal_i_map(order))

    @property
    def node_groups(self) -> Sequence[Sequence[int]]:
        """The nodes of each row of the result table."""
        if not self.is_aligned:
            return [self.null.order]
        return self.layers or [[v] for v in self.alternative.order]

    def get_extra_parents(self, v: int) -> list[int]:
        """Return the parents that node ``v`` has only under the alternative."""
        null_parents = set(self.null.parents[v])
        return [u for u in self.alternative.parents[v] if u not in null_parents]

    def compute_dfs(self, likelihood: Likelihood[Any]) -> list[int]:
        """Return the degrees of freedom of each node group."""
        node_dfs = self.identified_dfs
        if node_dfs is None:
            parameter_counts = zip(
                likelihood.count_estimable_parameters(self.null),
                likelihood.count_estimable_parameters(self.alternative),
                strict=True,
            )
            node_dfs = [alternative_count - null_count for null_count, alternative_count in parameter_counts]
        return [sum(node_dfs[v] for v in nodes) for nodes in self.node_groups]

    def compute_statistic(self, likelihood: Likelihood[Any], approximate: bool = False) -> float:
        """Return the likelihood ratio statistic. If ``approximate``, EM uses a loose tolerance and one start."""
        alternative_maximum = self._maximize_log_likelihood(likelihood, self.alternative, approximate)
        null_maximum = self._maximize_log_likelihood(likelihood, self.null, approximate)
        return max(0.0, 2 * (alternative_maximum - null_maximum))

    def compute_contributions(self, likelihood: Likelihood[Any]) -> list[float]:
        """Return the contribution of each node group to the statistic.

        The independences of the groups are dropped sequentially, which is also valid with missing values.
        """
        parents = list(self.null.parents)
        log_likelihoods = [self._maximize_log_likelihood(likelihood, self.null)]
        for nodes, df in zip(self.node_groups, self.compute_dfs(likelihood), strict=True):
            for v in nodes:
                parents[v] = self.alternative.parents[v]
            should_refit = df or not self.is_identified
            intermediate_dag = Dag.from_parents(self.null.nodes, parents)
            log_likelihoods.append(
                self._maximize_log_likelihood(likelihood, intermediate_dag) if should_refit else log_likelihoods[-1]
            )
        return [max(0.0, 2 * (next_value - previous_value)) for previous_value, next_value in pairwise(log_likelihoods)]

    def build_table(self, statistics: Sequence[float], dfs: Sequence[int], pvalues: Sequence[float]) -> pd.DataFrame:
        """Return the result table. Each argument has one entry per node group."""
        null, order = self.null, self.alternative.order
        if not self.is_aligned:
            index = make_index(["all"], "variable")
            assertions = ["those of the null that the alternative lacks"]
        elif self.layers:
            index = pd.RangeIndex(1, len(self.layers) + 1, name="layer")
            assertions = [
                _format_assertion(null, ([v] for v in layer), null.parents[layer[0]]) for layer in self.layers
            ]
        else:
            index = make_index(null.get_names(order), "variable")
            assertions = [_format_assertion(null, [[v], self.get_extra_parents(v)], null.parents[v]) for v in order]
        columns = {"independence": assertions, "statistic": statistics, "df": dfs, "pvalue": pvalues}
        return pd.DataFrame(columns, index=index)

    def _maximize_log_likelihood(self, likelihood: Likelihood[Any], dag: Dag, approximate: bool = False) -> float:
        return compute_max_log_likelihood(
            likelihood, dag, require_identified=self.is_identified, approximate=approximate
        )


def _has_all_edges(supergraph: Dag, subgraph: Dag) -> bool:
    return all(
        set(subgraph_parents) <= set(supergraph_parents)
        for subgraph_parents, supergraph_parents in zip(subgraph.parents, supergraph.parents, strict=True)
    )


def _check_nested(null: Dag, alternative: Dag) -> None:
    """Raise ``LCIError`` unless the minimal I-map of ``null`` in the order of ``alternative`` is a subgraph of it."""
    for v, required_parents in enumerate(null.compute_minimal_i_map(alternative.order).parents):
        parents = alternative.parents[v]
        if missing_parents := set(required_parents).difference(parents):
            # Find an independence that the ordered Markov property of the alternative implies for v and the null lacks.
            dependent_nodes = [u for u in sorted(missing_parents) if u in null.find_markov_boundary(v, (*parents, u))]
            preceding_nonparents = [u for u in alternative.order[: alternative.rank[v]] if u not in parents]
            assertion = _format_assertion(null, [[v], dependent_nodes[:1] or preceding_nonparents], parents)
            raise LCIError(
                f"The models are not nested: the alternative has the independence {assertion}, and the null lacks it. "
                "The null must be the model with fewer edges. To compare any models use rank_structures."
            )


def _format_assertion(dag: Dag, independent_sets: Iterable[Sequence[int]], conditioning_set: Sequence[int]) -> str:
    return format_independence([dag.get_names(nodes) for nodes in independent_sets], dag.get_names(conditioning_set))
