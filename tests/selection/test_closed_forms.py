"""Tests of the searches with ``closed_form=True``, against brute force."""

from collections import Counter
from functools import cache
from itertools import starmap
from math import log, prod

import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from pgmpy_lci.selection.scoring import kernel_inputs
from tests import reference_implementations as oracle
from tests.generators import load_reference_table, mask_at_random
from tests.mixed_reference import is_discrete, make_random_mixed_dag, make_random_mixed_network
from tests.selection.test_search import SEARCH_CLASSES, get_learned_edges, list_candidate_models

ESTIMATORS = {"gaussian": lci.LCIGaussianMLE, "discrete": lci.LCIDiscreteMLE, "mixed": lci.LCIMixedMLE}


def sample_data_with_dropout(discrete_count, node_count, row_count, rng):
    """Return random mixed data in which each column is missing on a random subset of three overlapping row blocks.

    The missing rows of some pairs of columns are therefore nested, and those of other pairs are not.
    """
    data = make_random_mixed_network(
        make_random_mixed_dag(discrete_count, node_count - discrete_count, 0.7, rng), rng
    ).simulate(row_count, seed=rng)
    row_block_mask = rng.random((row_count, 3)) < 0.2
    missing_block_mask = rng.random((3, node_count)) < 0.3
    missing_block_mask[0, 0] = True
    return data.mask(row_block_mask @ missing_block_mask).dropna(how="all")


def build_local_scorer(data):
    """Return a function that maps a column index and a tuple of parent indices to their BIC on ``data``.

    Each node is scored on the rows that observe it. The score is −inf if the family has no closed-form fit.
    """
    names, penalty = list(data), log(len(data)) / 2
    rows_by_node, value_counts = {node: data[data[node].notna()] for node in data}, data.nunique().to_dict()
    is_complete = {node: rows.notna().all().to_dict() for node, rows in rows_by_node.items()}
    labels_by_node = {node: rows.to_numpy(dtype=object) for node, rows in rows_by_node.items()}
    design_blocks = {name: pd.get_dummies(data[[name]], dtype=float).to_numpy(dtype=float) for name in data}
    observed_mask = data.notna().to_numpy()

    @cache
    def compute_local_score(v, parent_indices):
        node, parent_names = names[v], [names[u] for u in parent_indices]
        cardinalities = [value_counts[name] for name in parent_names if is_discrete(name)]
        if not all(is_complete[node][name] for name in parent_names) or (
            is_discrete(node) and len(cardinalities) < len(parent_names)
        ):
            return -np.inf
        if is_discrete(node):
            family_counts, parent_counts = (
                np.array(list(Counter(map(tuple, labels_by_node[node][:, group_columns].tolist())).values()))
                for group_columns in ([*parent_indices, v], list(parent_indices))
            )
            return (
                family_counts @ np.log(family_counts)
                - parent_counts @ np.log(parent_counts)
                - penalty * prod(cardinalities) * (value_counts[node] - 1)
            )
        design = np.hstack([*map(design_blocks.get, parent_names), np.ones((len(data), 1))])[observed_mask[:, v]]
        response = design_blocks[node][observed_mask[:, v], 0]
        variance = np.var(response - design @ np.linalg.lstsq(design, response)[0])
        return -len(response) / 2 * (log(2 * np.pi * variance) + 1) - penalty * (
            2 + len(parent_names) + sum(cardinalities) - 2 * len(cardinalities)
        )

    return compute_local_score


def build_closed_form_scorer(data):
    """Return a function that maps a set of edges, as pairs of column indices, to the sum of their local scores."""
    compute_local_score, node_count = build_local_scorer(data), data.shape[1]
    return lambda edges: sum(starmap(compute_local_score, oracle.list_families(frozenset(edges), node_count)))


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count", [0, 2, 3, 5])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_closed_form_search_matches_brute_force_on_five_variables(rng, search_class, discrete_count):
    for max_indegree in (None, None, None, None, 2):
        data = sample_data_with_dropout(discrete_count, 5, 300, rng)
        score_edges = build_closed_form_scorer(data)
        search = search_class(closed_form=True, max_indegree=max_indegree).fit(data)
        feasible_models = [
            edges
            for edges in list_candidate_models(search_class, 5)
            if all(len(parents) <= (max_indegree or 4) for _, parents in oracle.list_families(edges, 5))
        ]
        assert (
            search.score_
            == pytest.approx(max(map(score_edges, feasible_models)), abs=1e-6)
            == score_edges(get_learned_edges(search))
        )
        assert (search.is_optimal_, search.score_bound_) == (True, search.score_)
        assert ESTIMATORS[search.column_types_.data_type]().fit(search.causal_graph_, data).n_iter_ == 0


@pytest.mark.slow
@pytest.mark.parametrize("discrete_count", [0, 4, 9])
@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_local_search_is_near_closed_form_optimum_and_structural_em_never_scores_below_it(
    rng, search_class, discrete_count
):
    data = sample_data_with_dropout(discrete_count, 9, 500, rng)
    exact_search, local_search = (
        search_class(closed_form=True, exact_limit=exact_limit).fit(data) for exact_limit in (None, 0)
    )
    assert (
        exact_search.score_ - 2
        < local_search.score_
        == pytest.approx(build_closed_form_scorer(data)(get_learned_edges(local_search)))
    )
    assert (local_search.score_ < exact_search.score_ + 1e-6, local_search.is_optimal_) == (True, False)
    em_search = search_class(effort=1e-6).fit(data)
    assert (em_search.score_ > exact_search.score_ - 1e-6, em_search.is_optimal_, em_search.score_bound_) == (
        True,
        False,
        np.inf,
    )


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
@pytest.mark.parametrize("exact_limit", [None, 0])
def test_search_excludes_parents_that_are_constant_or_too_many_for_observed_rows_of_child(
    rng, search_class, exact_limit
):
    data = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    data = data.assign(dose=np.where(data.index < 50, 0.1, data.a), Town=np.arange(200) // 5 % 40).astype(
        {"Town": "category"}
    )
    data = data.assign(early=data.b.mask(data.index >= 50) + data.c + rng.normal(size=200), rare=rng.normal(size=200))
    data.loc[3:, "rare"] = np.nan
    for frame in (data, data.drop(columns="Town")):
        search = search_class(closed_form=True, exact_limit=exact_limit).fit(frame)
        assert not search.causal_graph_.has_edge("dose", "early")
        assert search.causal_graph_.in_degree("rare") <= 1
        assert search.model_.check_model()


@pytest.mark.parametrize("search_class", SEARCH_CLASSES)
def test_closed_form_has_no_effect_on_complete_data_and_raises_if_infeasible(rng, search_class, monkeypatch):
    data = make_random_mixed_network(oracle.build_dag(["ab", "bc", "ad"]), rng).simulate(200, seed=0)
    assert search_class(closed_form=True).fit(data).causal_graph_ == search_class().fit(data).causal_graph_
    data, knowledge = mask_at_random(data, 0.1, rng), ExpertKnowledge(required_edges=[("a", "b")])
    with pytest.raises(lci.LCIError, match="no closed form, since some rows observe 'b' and not 'a'"):
        search_class(expert_knowledge=knowledge, closed_form=True).fit(data)
    assert search_class(expert_knowledge=knowledge).fit(data).causal_graph_.has_edge("a", "b")
    with pytest.raises(ValueError, match="closed_form must be"):
        search_class(closed_form="yes").fit(data)
    monkeypatch.setattr(kernel_inputs, "MAX_SUBSET_STATISTICS_SIZE", 20)
    with pytest.raises(lci.EstimationError, match="4 different sets of rows"):
        search_class(closed_form=True).fit(data)
    assert search_class().fit(data).causal_graph_.size() > 0


def test_closed_form_search_outscores_missingness_lattice_on_pima():
    data = load_reference_table("pima")
    search = lci.LCISearch("bic-g", closed_form=True).fit(data)
    ranking = lci.rank_structures(
        {"found": search, "missingness": lci.Lattice.from_missingness(data)}, data, test=False
    )
    assert ranking.score["found"] == pytest.approx(search.score_)
    assert ranking.delta["missingness"] > 0
