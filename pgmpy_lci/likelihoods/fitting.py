"""Maximum likelihood fitting: in closed form if the DAG or a Markov equivalent DAG has one, otherwise by EM."""

from typing import Any

from pgmpy_lci.data.missing_patterns import compute_observed_pattern_masks
from pgmpy_lci.errors import InvalidStructureError
from pgmpy_lci.likelihoods.base import Fit, Likelihood
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.essential import EssentialGraph
from pgmpy_lci.structure.extension import extend_pdag, orient_away_from


def fit_dag[FitT: Fit](
    likelihood: Likelihood[FitT], dag: Dag, *, require_identified: bool = True, approximate: bool = False
) -> FitT:
    """Return the fit of ``dag`` that maximizes the observed-data likelihood.

    If ``require_identified`` is False, accept any of several maximizers. ``approximate`` is passed to EM.
    """
    likelihood.check_columns_observed()
    closed_form_dag = find_closed_form_dag(likelihood, dag)
    if closed_form_dag is dag:
        return likelihood.fit_closed_form(dag)
    if closed_form_dag is not None:
        return likelihood.fit_closed_form(closed_form_dag).reorient(dag, likelihood)
    canonical_dag = build_canonical_dag(likelihood, dag)
    reordered_likelihood = likelihood.select(canonical_dag.nodes)
    if require_identified:
        reordered_likelihood.check_identified(canonical_dag)
    return reordered_likelihood.fit_em(canonical_dag, approximate).reorient(dag, likelihood)


def compute_max_log_likelihood(
    likelihood: Likelihood[Any], dag: Dag, *, require_identified: bool = True, approximate: bool = False
) -> float:
    """Return the log-likelihood of :func:`fit_dag`. A discrete closed form builds no CPT, so it has no size limit."""
    likelihood.check_columns_observed()
    closed_form_dag = find_closed_form_dag(likelihood, dag)
    if closed_form_dag is None:
        return fit_dag(likelihood, dag, require_identified=require_identified, approximate=approximate).log_likelihood
    return likelihood.compute_closed_form_log_likelihood(closed_form_dag)


def find_closed_form_dag(likelihood: Likelihood[Any], dag: Dag) -> Dag | None:
    """Return a Markov equivalent DAG in which every row that observes a node observes its parents, or ``None``.

    Return ``dag`` itself if it qualifies. The observed-data likelihood factorizes over such a DAG, so each node is
    fitted on the rows that observe it.
    """
    if likelihood.is_complete:
        return dag
    pattern_masks, discrete_indices = compute_observed_pattern_masks(likelihood.patterns), likelihood.discrete_indices

    def is_edge_allowed(u: int, v: int) -> bool:
        is_parent_observed = pattern_masks[u] & pattern_masks[v] == pattern_masks[v]
        return is_parent_observed and (u in discrete_indices or v not in discrete_indices)

    if all(is_edge_allowed(u, v) for v, parents in enumerate(dag.parents) for u in parents):
        return dag
    if not likelihood.can_reorient(dag):
        return None
    essential_graph = EssentialGraph(dag)
    allowed_predecessors = [
        [u for u in predecessors if is_edge_allowed(u, v)]
        for v, predecessors in enumerate(essential_graph.get_predecessors())
    ]
    try:
        candidate_dag = extend_pdag(dag.nodes, allowed_predecessors)
    except InvalidStructureError:
        return None
    return candidate_dag if EssentialGraph(candidate_dag) == essential_graph else None


def build_canonical_dag(likelihood: Likelihood[Any], dag: Dag) -> Dag:
    """Return a Markov equivalent DAG, with nodes sorted by ``repr``, that depends only on the model.

    EM finds a local maximum. Running it on this DAG makes all DAGs of one model reach the same maximum.
    """
    nodes = sorted(dag.nodes, key=repr)
    reindexed_dag, discrete_nodes = dag.reindex_nodes(nodes), set(dag.get_names(likelihood.discrete_indices))
    if not likelihood.can_reorient(dag):
        return Dag.from_parents(nodes, map(sorted, reindexed_dag.parents))
    discrete_indices = {v for v, node in enumerate(nodes) if node in discrete_nodes}
    return extend_pdag(nodes, orient_away_from(discrete_indices, EssentialGraph(reindexed_dag).get_predecessors()))
