"""``LCISearch`` and ``TOCISearch``: structure learners with pgmpy's learner interface."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from pgmpy_lci import pgmpy_interop, progress
from pgmpy_lci._types import ColumnTypes, DataType, Node, Roles
from pgmpy_lci.adapters.adapter import DAGAdapter
from pgmpy_lci.data.dataset import Dataset, is_dataframe
from pgmpy_lci.data.missing_patterns import count_patterns, find_columns_with_missing
from pgmpy_lci.errors import DataError, format_names
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.loading import load_snapshot
from pgmpy_lci.reporting import make_index
from pgmpy_lci.selection.fitted_model import FittedModel
from pgmpy_lci.selection.limits import check_column_count, check_dummy_column_count
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.selection.scoring.scores import Score
from pgmpy_lci.selection.source_graphs import StructureInputs, add_start_effect_edges, get_start_dags
from pgmpy_lci.structure.chain import Chain, find_chain_layers
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.knowledge import Knowledge

if TYPE_CHECKING:
    from pgmpy_lci.selection.generalized.solver import GeneralizedProblem
    from pgmpy_lci.selection.solver import SearchProblem, Solution

MAX_EXACT_CHAIN_NODES = 28  # at this size, the tables over node subsets take 9 GB
MAX_EXACT_POSET_NODES = 22  # at this size, they take 2.6 GB


class _BaseSearch(BaseEstimator):
    """Base class of :class:`LCISearch` and :class:`TOCISearch`."""

    scoring_method: Any
    expert_knowledge: Any
    max_indegree: int | None
    return_type: str
    random_state: Any
    n_jobs: int | None
    show_progress: bool
    effort: float
    continuous: Sequence[Node] | None
    closed_form: bool
    exact_limit: int | None
    _MAX_EXACT_LIMIT: ClassVar[int]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search on every column of a DataFrame or array. ``y`` is ignored.

        Raises
        ------
        DataError
            If some columns can't be modeled, such as dates, identifiers and columns that are collinear with others. The
            message states the reason for each, and ``X.drop(columns=error.columns)`` resolves the error.
        EstimationError
            If the required edges or ``start_dag`` can't be fitted.
        LCIError
            If no model of the class satisfies the expert knowledge.
        """
        return self.fit_with_column_types(X, None)

    def fit_with_column_types(self, X: Any, column_types: ColumnTypes | None, prove_optimality: bool = True) -> Self:
        """Search on ``X`` with ``column_types`` that were inferred from a larger dataset, or infer them if None.

        If ``prove_optimality`` is False and ``exact_limit`` is None, the exact poset search runs only where it is
        faster than annealing.

        :meta private:
        """
        dataset = Dataset(self._to_frame(X, reset=True))
        nodes = dataset.columns
        score, inputs = self._build_score(
            dataset, TypeConstraints(continuous=self.continuous, resolved_types=column_types)
        )
        knowledge, roles = inputs.knowledge, inputs.get_roles()
        search_score = score.prepare_for_search({nodes[v] for edge in knowledge.required_edges for v in edge})
        check_dummy_column_count(search_score)
        constraints = search_score.build_constraints(knowledge.select_nodes(search_score.columns), self.max_indegree)

        # These imports load Numba, so they are deferred until a search runs.
        from pgmpy_lci.jit.threads import KernelPool
        from pgmpy_lci.selection.generalized.solver import create_problem

        rng = np.random.default_rng(self.random_state)
        with progress.hide_bars_unless(self.show_progress), KernelPool(self.n_jobs) as pool:
            problem = create_problem(search_score, constraints, pool, rng, self.effort)
            problem = problem.closed_form_problem if self.closed_form else problem
            best_dag, optimality_gap = self._solve_problem(problem, inputs.start_dags, prove_optimality)
            problem.constraints.check_satisfied(best_dag)
            dag = best_dag.reindex_nodes(nodes)
            dag = Dag(nodes, [tuple(sorted(parent_indices)) for parent_indices in dag.parents], dag.order)
            model = FittedModel(dag, score, dataset, roles, constraints)
            self.score_ = score.score_dag(dag)
        self.is_optimal_, self.score_bound_ = optimality_gap == 0, self.score_ + optimality_gap
        self.scoring_method_, self.column_types_, self._dag = score.name, score.column_types, dag
        self.discrete_ = [name for name in nodes if name in score.column_types.discrete_columns]
        self._model = model
        self._set_structure_attribute(dag, set(best_dag.nodes))
        self._set_graph(dag, roles)
        if is_dataframe(X):
            self.n_features_in_ = len(nodes)
            self.feature_names_in_ = np.fromiter(nodes, dtype=object)
        return self

    def resolve_score(
        self, dataset: Dataset, data_type: DataType | None = None, continuous: Sequence[Node] | None = None
    ) -> Score:
        """Return the score and column types that this search would use for ``dataset``.

        The search's ``scoring_method`` and ``continuous`` take precedence over the arguments.

        :meta private:
        """
        if self.continuous is not None:
            continuous = self.continuous
        return self._build_score(dataset, TypeConstraints(data_type, continuous))[0]

    def _build_score(self, dataset: Dataset, type_constraints: TypeConstraints) -> tuple[Score, StructureInputs]:
        """Validate the parameters, infer the column types of ``dataset``, and return the score and the inputs."""
        self._check_params()
        check_column_count(dataset)
        inputs = self._read_structure_inputs(dataset.columns)
        type_constraints = inputs.add_to_type_constraints(type_constraints)
        score = choose_score(
            self.scoring_method, dataset, type_constraints, reject_collinear=True, transform=self._transform
        )
        return score, inputs

    @property
    def model_(self) -> Any:
        """The learned network, fitted as :meth:`score` describes. It is built on first use."""
        check_is_fitted(self, "causal_graph_")
        return self._model.network

    def score(self, X: Any = None, y: Any = None, *, true_graph: Any = None, metric: Any = None) -> Any:
        """Return the mean log-likelihood of a row of ``X``, which should be held out. ``y`` is ignored.

        The network is ``model_``: it is fitted to the training rows, with unbiased variances, and with one pseudo-count
        distributed over each CPT so that no state has probability 0. A generalized network is fitted as by
        :class:`LCIGeneralizedMLE`. A state that was neither observed nor declared is treated as a missing value, with a
        warning. The score that the search maximized is ``score_``.

        If ``metric`` or ``true_graph`` is passed, return one of ``pgmpy.metrics`` instead, as pgmpy's learners do.
        ``metric`` is a name or an instance. Metrics that use the data reject missing values.
        """
        check_is_fitted(self, "causal_graph_")
        if X is None and true_graph is None:
            raise ValueError("score needs either X or true_graph, but both are None.")
        dataset = None if X is None else Dataset(self._to_frame(X, reset=False), self._dag.nodes)
        if dataset is not None and metric is None and true_graph is None:
            return self._model.compute_mean_log_likelihood(dataset)
        return self._evaluate_metric(metric, dataset, true_graph)

    def _evaluate_metric(self, metric: Any, dataset: Dataset | None, true_graph: Any) -> Any:
        from pgmpy.metrics import get_metrics

        if metric is None or isinstance(metric, str):
            metric_filter = {"requires_true_graph": True, "is_default": True} if metric is None else {"name": metric}
            metric_classes = get_metrics(**metric_filter)
            if not metric_classes:
                raise ValueError(f"pgmpy has no metric named {metric!r}.")
            metric = metric_classes[0]()
        graph = self.causal_graph_
        if not isinstance(graph, metric.get_tag("supported_graph_types")):
            graph = pgmpy_interop.build_dag(self._dag.nodes, self._dag.parents)
        if dataset is None or (true_graph is not None and metric.get_tag("requires_true_graph")):
            return metric.evaluate(true_causal_graph=true_graph, est_causal_graph=graph)
        if columns_with_missing := find_columns_with_missing(dataset.columns, count_patterns(dataset)[0]):
            raise DataError(
                f"pgmpy's {type(metric).__name__} can't handle missing values, as in "
                f"{format_names(columns_with_missing)}. Omit metric to get the log-likelihood of the observed values."
            )
        return metric.evaluate(dataset.frame, graph)

    # scikit-learn takes any estimator with the attribute ``transform`` for a transformer, so that one is write-only.
    @property
    def transform(self) -> Any:
        """:meta private:"""
        raise AttributeError("A search is not a transformer. Read this parameter with get_params()['transform'].")

    @transform.setter
    def transform(self, value: Any) -> None:
        self._transform = value

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return [name for name in super()._get_param_names() if name != "transform"]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name."""
        return super().get_params(deep) | {"transform": self._transform}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _set_graph(self, dag: Dag, roles: Roles) -> None:
        predecessors: Sequence[Collection[int]]
        if self.return_type.lower() == "dag":
            predecessors = dag.parents
            self.causal_graph_ = pgmpy_interop.build_dag(dag.nodes, map(sorted, dag.parents), roles)
        else:
            predecessors = _get_pdag_predecessors(dag, roles)
            edges = [(u, v) for v, parents in enumerate(dag.parents) for u in parents]
            directed_edges = [(dag.nodes[u], dag.nodes[v]) for u, v in edges if v not in predecessors[u]]
            undirected_edges = [(dag.nodes[u], dag.nodes[v]) for u, v in edges if v in predecessors[u]]
            self.causal_graph_ = pgmpy_interop.build_pdag(dag.nodes, directed_edges, undirected_edges, roles)
        adjacency = np.zeros((len(dag.nodes), len(dag.nodes)), dtype=int)
        for v, predecessor_indices in enumerate(predecessors):
            adjacency[list(predecessor_indices), v] = 1
        index = make_index(dag.nodes)
        self.adjacency_matrix_ = pd.DataFrame(adjacency, index=index, columns=index.copy(), copy=False)

    def _read_structure_inputs(self, columns: Sequence[Node]) -> StructureInputs:
        return StructureInputs(Knowledge.from_expert_knowledge(self.expert_knowledge, columns))

    def _solve_problem(
        self, problem: SearchProblem | GeneralizedProblem, start_dags: Sequence[Dag], prove_optimality: bool
    ) -> Solution:
        raise NotImplementedError

    def _set_structure_attribute(self, dag: Dag, searched_nodes: Collection[Node]) -> None:
        raise NotImplementedError

    def _to_frame(self, X: Any, reset: bool) -> Any:
        if is_dataframe(X):
            return X
        values = validate_data(self, X, reset=reset, ensure_all_finite=False, ensure_min_samples=2)
        names = [f"x{j}" for j in range(values.shape[1])] if reset else make_index(self._dag.nodes)
        return pd.DataFrame(values, columns=names)

    def _check_params(self) -> None:
        if str(self.return_type).lower() not in ("dag", "pdag", "cpdag"):
            raise ValueError(f"return_type must be 'dag' or 'pdag', not {self.return_type!r}.")
        if self.max_indegree is not None and (
            not isinstance(self.max_indegree, int | np.integer) or self.max_indegree < 0
        ):
            raise ValueError(f"max_indegree must be None or a non-negative integer, not {self.max_indegree!r}.")
        if not isinstance(self.effort, float | Real) or not 0 < self.effort < np.inf:
            raise ValueError(f"effort must be a positive number, not {self.effort!r}.")
        if self.exact_limit is not None and self.exact_limit not in range(self._MAX_EXACT_LIMIT + 1):
            raise ValueError(
                f"exact_limit must be None or an integer up to {self._MAX_EXACT_LIMIT}, not {self.exact_limit!r}."
            )
        if self.closed_form not in (True, False):
            raise ValueError(f"closed_form must be True or False, not {self.closed_form!r}.")


class LCISearch(_BaseSearch):
    """Search for the transitive DAG with the best score: exactly on about 13 variables, and otherwise by annealing.

    The result never scores below the transitive closure of ``start_dag`` if that satisfies ``expert_knowledge`` and
    ``max_indegree``, nor, on up to 16 columns and except for the generalized scores, below the chain that
    :class:`TOCISearch` finds. Missing values are assumed to be missing at random, and are handled by structural EM,
    which starts from the result of ``closed_form=True``.

    Parameters
    ----------
    scoring_method : str or pgmpy score, optional
        ``"bic-g"``, ``"aic-g"`` and ``"ebic-g"`` treat every column as continuous, and ``"bic-d"``, ``"aic-d"`` and
        ``"bdeu"`` as discrete. ``"bic-m"``, ``"aic-m"`` and ``"ebic-m"`` infer the type of each column: strings,
        booleans, indicators and codes are discrete. ``"bic-glm"``, ``"aic-glm"`` and ``"ebic-glm"`` infer the types
        too, and give a :class:`GeneralizedLinearNetwork`, which usually predicts best. Any other pgmpy score can be
        passed by name or as an instance, and is much slower. The default is ``"bic-m"``, or ``"ebic-m"`` if some column
        is continuous and there are at least as many dummy-coded columns as rows. It is the same criterion of the
        generalized model if ``expert_knowledge`` or ``start_dag`` gives a categorical or two-valued column a continuous
        parent, or allows an edge only in that direction.
    expert_knowledge : ExpertKnowledge, optional
        It applies to every edge of the result, including those implied by transitivity.
    max_indegree : int, optional
        The maximum number of parents, which in a transitive DAG are all ancestors. If there are at least as many
        dummy-coded columns as rows, those of a continuous variable's parents are also limited to a quarter of the row
        count.
    return_type : {"dag", "pdag"}
    random_state : int, Generator or None
        The same seed gives the same result for any ``n_jobs``.
    n_jobs : int
        The number of threads, or −1 for all cores.
    show_progress : bool
    start_dag : optional
        Any structure on a subset of the columns, including one with cycles or conflicts that :func:`adapt` rejects. An
        error is raised if it can't be fitted to the data. The result keeps its roles, and each exposure keeps its
        parents and its descendants.
    effort : float
        Trades time for quality where the search is not exact: the number of steps is about proportional to it.
    continuous : list, optional
        Numeric columns to treat as continuous even if they would be inferred to be discrete.
    closed_form : bool
        Search only among the models whose fit needs no EM: those in which every row that observes a variable observes
        its parents. This is much faster, and the result can be proved optimal. Without missing values it has no effect.
    exact_limit : int, optional
        The maximum number of variables on which to prove a DAG optimal, up to 22, with no limit on the run time. 0
        disables proofs. The default tries up to 16 within a budget of a few seconds, 10 for a score that pgmpy
        computes, and 5 for a generalized score.
    transform : bool or dict
        As for :class:`LCIGeneralizedMLE`. It applies only to the generalized scores.

    Attributes
    ----------
    causal_graph_ : DAG or PDAG
    adjacency_matrix_ : DataFrame
    lattice_ : Lattice
    score_ : float
        The score of the result, recomputed after the search. With missing values it is the observed-data score.
    scoring_method_ : str
        The name of the score that was used.
    is_optimal_ : bool
        Whether the result is proved optimal in its class. Structural EM never proves optimality.
    score_bound_ : float
        An upper bound on the score of any model of the class. It is ``inf`` if no proof was attempted.
    discrete_ : list
        The columns that were treated as discrete, in the order of the data. A constant one stays isolated.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_wine
    >>> search = lci.LCISearch().fit(load_wine(as_frame=True).data)
    >>> round(search.score_, 2), search.is_optimal_
    (-3510.37, True)
    """

    _MAX_EXACT_LIMIT: ClassVar[int] = MAX_EXACT_POSET_NODES

    def __init__(
        self,
        scoring_method: Any = None,
        expert_knowledge: Any = None,
        max_indegree: int | None = None,
        return_type: str = "dag",
        random_state: Any = 0,
        n_jobs: int | None = -1,
        show_progress: bool = True,
        start_dag: Any = None,
        effort: float = 1.0,
        continuous: Sequence[Node] | None = None,
        closed_form: bool = False,
        exact_limit: int | None = None,
        *,
        transform: bool | Mapping[Node, float] = True,
    ) -> None:
        self.scoring_method = scoring_method
        self.expert_knowledge = expert_knowledge
        self.max_indegree = max_indegree
        self.return_type = return_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.show_progress = show_progress
        self.start_dag = start_dag
        self.effort = effort
        self.continuous = continuous
        self.closed_form = closed_form
        self.transform = transform
        self.exact_limit = exact_limit

    def _read_structure_inputs(self, columns: Sequence[Node]) -> StructureInputs:
        inputs = super()._read_structure_inputs(columns)
        if self.start_dag is None:
            return inputs
        snapshot = load_snapshot(self.start_dag)
        start_dags = get_start_dags(snapshot, columns)
        return StructureInputs(add_start_effect_edges(snapshot, start_dags[0], inputs.knowledge), snapshot, start_dags)

    def _solve_problem(
        self, problem: SearchProblem | GeneralizedProblem, start_dags: Sequence[Dag], prove_optimality: bool
    ) -> Solution:
        discrete_nodes, oriented_dags = problem.constraints.knowledge.discrete_nodes, []
        for dag in start_dags:
            index_by_node = {name: v for v, name in enumerate(dag.nodes)}
            subgraph = dag.build_subgraph([index_by_node[name] for name in problem.score.columns])
            oriented_dags.append(subgraph.orient_edges(subgraph.get_order_with_prefix(discrete_nodes)))
        return problem.find_best_poset(oriented_dags, self.exact_limit, prove_optimality)

    def _set_structure_attribute(self, dag: Dag, searched_nodes: Collection[Node]) -> None:
        self.lattice_ = DAGAdapter(pgmpy_interop.GraphSnapshot("dag", dag.nodes, dag.parents, {})).to_lattice()


class TOCISearch(_BaseSearch):
    """Search for the chain with the best score: exactly on up to 22 variables, and otherwise by local search.

    Parameters
    ----------
    scoring_method, expert_knowledge, max_indegree, return_type, random_state, n_jobs, show_progress
        As for :class:`LCISearch`.
    effort, continuous, closed_form, transform
        As for :class:`LCISearch`.
    exact_limit : int, optional
        The maximum number of variables on which to prove a chain optimal, up to 28. Each additional variable multiplies
        the run time by about 2.5. The default is 22, but 10 for a score that pgmpy computes and 5 for a generalized
        score, and no proof is attempted if counting discrete data would take more than about a minute. With missing
        values, a proof requires ``closed_form`` and at most 24 variables.

    Attributes
    ----------
    chain_ : Chain
        Without any constant columns.
    causal_graph_, adjacency_matrix_, score_, scoring_method_, is_optimal_, score_bound_, discrete_
        As for :class:`LCISearch`.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_wine
    >>> search = lci.TOCISearch().fit(load_wine(as_frame=True).data)
    >>> round(search.score_, 2), search.is_optimal_
    (-3550.57, True)
    """

    _MAX_EXACT_LIMIT: ClassVar[int] = MAX_EXACT_CHAIN_NODES

    def __init__(
        self,
        scoring_method: Any = None,
        expert_knowledge: Any = None,
        max_indegree: int | None = None,
        return_type: str = "dag",
        random_state: Any = 0,
        n_jobs: int | None = -1,
        show_progress: bool = True,
        exact_limit: int | None = None,
        effort: float = 1.0,
        continuous: Sequence[Node] | None = None,
        closed_form: bool = False,
        *,
        transform: bool | Mapping[Node, float] = True,
    ) -> None:
        self.scoring_method = scoring_method
        self.expert_knowledge = expert_knowledge
        self.max_indegree = max_indegree
        self.return_type = return_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.show_progress = show_progress
        self.exact_limit = exact_limit
        self.effort = effort
        self.continuous = continuous
        self.closed_form = closed_form
        self.transform = transform

    def _solve_problem(
        self, problem: SearchProblem | GeneralizedProblem, start_dags: Sequence[Dag], prove_optimality: bool
    ) -> Solution:
        return problem.find_best_chain(self.exact_limit)

    def _set_structure_attribute(self, dag: Dag, searched_nodes: Collection[Node]) -> None:
        chain = dag.build_subgraph([v for v, name in enumerate(dag.nodes) if name in searched_nodes])
        self.chain_ = Chain(map(chain.get_names, find_chain_layers(chain)))


def _get_pdag_predecessors(dag: Dag, roles: Roles) -> list[set[int]]:
    """Return each node's predecessors in the essential graph, with the edges at exposures directed as in ``dag``.

    An undirected edge at an exposure would leave its effect undefined.
    """
    predecessors = list(map(set, EssentialGraph(dag).get_predecessors()))
    for x, node in enumerate(dag.nodes):
        if "exposures" in roles.get(node, ()):
            predecessors[x].difference_update(dag.children[x])
            for u in dag.parents[x]:
                predecessors[u].discard(x)
    return predecessors
