import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import PC
from pgmpy.structure_score import K2, BICGauss
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    fit_network,
    load_reference_table,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)
from tests.mixed_reference import sample_mixed_data
from tests.selection.pgmpy_learners import build_memoized_ges

CANDIDATES = {
    "empty": lci.Chain([list("abcd")]),
    "path": oracle.build_dag(["ab", "bc", "cd"]),
    ("lci", 1): oracle.build_dag(["ba", "bc", "bd", "cd"]),
}


def test_ranking_reports_order_scores_and_pvalues_of_candidates(rng):
    data = sample_network(make_random_gaussian_network(CANDIDATES["path"], rng), 300, rng)
    ranking = lci.rank_structures(CANDIDATES, data)
    assert list(ranking.index) == ["path", ("lci", 1), "empty"]
    assert ranking[["lci", "toci", "parameters"]].to_numpy().tolist() == [[0, 0, 11], [1, 0, 12], [1, 1, 8]]
    for key, row in ranking.iterrows():
        graph = lci.adapt(CANDIDATES[key]).essential_graph.to_dag()
        assert row.score == pytest.approx(BICGauss(data).score(graph)) == ranking.score.max() - row.delta
        assert row.log_likelihood == pytest.approx(fit_network(graph, data, lci.LCIGaussianMLE())[1].log_likelihood_)
        assert row.pvalue == pytest.approx(lci.goodness_of_fit(graph, data).pvalue)
    assert np.isnan(lci.rank_structures([CANDIDATES["path"]], data[:4]).pvalue[0])
    with pytest.raises(lci.LCIError, match="the candidate 1 has 'c', 'd'"):
        lci.rank_structures([CANDIDATES["path"], oracle.build_dag(["ab"])], data)


def test_ranking_accepts_pgmpy_score_name(rng):
    data = sample_network(make_random_discrete_network(CANDIDATES["path"], rng), 300, rng)
    ranking = lci.rank_structures(CANDIDATES, data, "k2")
    assert ranking.score["path"] == pytest.approx(K2(data).score(CANDIDATES["path"]))
    assert ranking.log_likelihood["path"] == pytest.approx(
        fit_network(CANDIDATES["path"], data, lci.LCIDiscreteMLE())[1].log_likelihood_
    )


def test_bootstrap_distinguishes_directed_undirected_and_spurious_edges(rng):
    data = sample_network(make_random_gaussian_network(oracle.build_dag(["ac", "bc", "xy"]), rng), 2000, rng)
    search = lci.LCISearch()
    edge_summary = lci.bootstrap_edges(search, data, n_resamples=40)
    assert edge_summary.equals(lci.bootstrap_edges(search, data, n_resamples=40))
    assert not hasattr(search, "causal_graph_")
    strong_edges = edge_summary[edge_summary.strength > 0.5].set_index(["source", "target"])
    assert strong_edges.strength.tolist() == [1, 1, 1]
    assert min(strong_edges.direction["a", "c"], strong_edges.direction["b", "c"]) > 0.85
    assert strong_edges.direction.min() == pytest.approx(0.5, abs=0.1)
    with pytest.raises(lci.LCIError, match="original rows"):
        lci.bootstrap_edges(lci.LCISearch(BICGauss(data)), data)


def test_bootstrap_counts_pdag_without_consistent_extension(rng):
    class NonExtendablePDAGLearner(BaseEstimator):
        def fit(self, X):
            self.causal_graph_ = oracle.build_pdag("abcde", {*nx.cycle_graph("abcd").to_directed().edges(), ("a", "e")})
            return self

    edge_summary = lci.bootstrap_edges(
        NonExtendablePDAGLearner(), sample_mixed_data([], 20, rng, "abcde"), n_resamples=3
    )
    assert (edge_summary.strength.tolist(), sorted(edge_summary.direction)) == ([1] * 5, [0.5] * 4 + [1])


def test_ranking_records_errors_of_failed_candidates_and_ranks_valid_ones(rng):
    data = sample_mixed_data(["Ax", "xy"], 200, rng, "Axyz").assign(
        z=lambda frame: frame.z.mask(frame.y.notna() & (frame.index > 0))
    )
    data.loc[:20, "y"], data.loc[:20, "z"] = np.nan, rng.normal(size=21)
    candidates = {
        "loop": oracle.build_dag(["xy", "yx"], "Axyz"),
        "square": nx.cycle_graph("Axyz"),
        "continuous parent": oracle.build_dag(["xA", "yA"], "Axyz"),
        "never together": oracle.build_dag(["yz"], "Axyz"),
        "fine": oracle.build_dag(["Ax", "xy"], "Axyz"),
    }
    generalized_errors = lci.rank_structures(candidates, data, test=False, cv=2).error.dropna()
    assert set(generalized_errors.index) == {"loop", "square", "never together"}
    ranking = lci.rank_structures(candidates, data, "bic-m", cv=3)
    assert (ranking.index[0], ranking.error["fine"], ranking.delta["fine"]) == ("fine", None, 0)
    assert ranking[["score", "held_out"]][1:].isna().all(axis=None)
    for key, expected_reason in zip(
        candidates, ["cycle", "not chordal", "continuous parent", "No row observes both"], strict=False
    ):
        assert expected_reason in ranking.error[key]
    assert ranking.lci["never together"]


def compute_fold_log_likelihoods(candidate, data, splits):
    """Return an array of shape (2, fold_count): each test fold's total log-likelihood and count of nonempty rows."""
    states, fold_results = {name: sorted(data[name].dropna().unique()) for name in data if name.isupper()}, []
    for train_indices, test_indices in splits:
        train_data, test_data = data.iloc[train_indices], data.iloc[test_indices]
        graph = clone(candidate).fit(train_data) if isinstance(candidate, BaseEstimator) else candidate
        estimator = lci.LCIMixedMLE(state_names=states, equivalent_sample_size=1, std_estimator="unbiased")
        fold_results.append((estimator.fit(graph, train_data).score(test_data), test_data.notna().any(axis=1).sum()))
    return np.transpose(fold_results)


@pytest.mark.parametrize(
    ("columns", "missing_fraction"), [("wxyz", 0), ("xyz", 0.1), ("ABC", 0), ("ABxy", 0), ("Axy", 0.1)]
)
def test_held_out_scores_match_manual_cross_validation(rng, columns, missing_fraction):
    data = mask_at_random(
        sample_mixed_data(["AB", "BC", "Ax", "xy", "yz", "wz"], 150, rng)[list(columns)], missing_fraction, rng
    )
    if "A" in columns:
        data.loc[0, "A"] = "only once"
    candidates = {
        "empty": oracle.build_dag([], columns),
        "first": oracle.build_dag([columns[:2]], columns),
        "LCI": lci.LCISearch(closed_form=True),
    }
    candidates |= {"GES": build_memoized_ges()} if columns == "wxyz" else {}
    splits = list(KFold(4, shuffle=True, random_state=7).split(data))
    ranking = lci.rank_structures(candidates, data, cv=4, random_state=7)
    fold_results = {key: compute_fold_log_likelihoods(candidate, data, splits) for key, candidate in candidates.items()}
    best_fold_means = np.divide(*fold_results[ranking.index[0]])
    for key, (log_likelihoods, row_counts) in fold_results.items():
        assert ranking.held_out[key] == pytest.approx(log_likelihoods.sum() / row_counts.sum(), abs=1e-6)
        assert ranking.held_out_se[key] == pytest.approx(
            np.std(log_likelihoods / row_counts - best_fold_means, ddof=1) / 2, abs=1e-6
        )
    assert ranking.held_out.is_monotonic_decreasing
    assert ranking.score["LCI"] == pytest.approx(clone(candidates["LCI"]).fit(data).score_)
    assert (np.isnan(ranking.pvalue["LCI"]), hasattr(candidates["LCI"], "score_")) == (True, False)
    assert lci.rank_structures(candidates, data, cv=iter(splits)).held_out.equals(ranking.held_out)


def test_cross_validation_supports_splitters_and_dask_and_shares_column_types(rng):
    data = sample_mixed_data(["xy"], 400, rng).assign(code=lambda frame: (frame.x > 0) + np.arange(400) % 3)
    candidates = {"fork": oracle.build_dag(["xy"], data), "LCI": lci.LCISearch()}
    ranking = lci.rank_structures(candidates, data, cv=TimeSeriesSplit(3))
    log_likelihoods, row_counts = compute_fold_log_likelihoods(
        oracle.build_dag(["xy"], ["x", "y", "CODE"]),
        data.rename(columns={"code": "CODE"}),
        TimeSeriesSplit(3).split(data),
    )
    assert ranking.held_out["fork"] == pytest.approx(log_likelihoods.sum() / row_counts.sum())

    dask_ranking = lci.rank_structures(candidates, dd.from_pandas(data, npartitions=3), cv=3)
    assert dask_ranking.held_out.to_dict() == pytest.approx(ranking.held_out.to_dict(), abs=0.1)
    with pytest.raises(lci.DataError, match="number of folds"):
        lci.rank_structures(candidates, dd.from_pandas(data, npartitions=3), cv=KFold())
    with pytest.raises(ValueError, match="at least 2"):
        lci.rank_structures(candidates, data, cv=1)

    ranking_with_pc = lci.rank_structures({"LCI": lci.LCISearch(), "PC": PC(ci_test="pearsonr", n_jobs=1)}, data, cv=2)
    assert ranking_with_pc.score["LCI"] == pytest.approx(lci.LCISearch("bic-g").fit(data).score_)
    assert ranking_with_pc.held_out.notna().all()


@pytest.mark.parametrize("columns", ["xyz", "ABC", "ABxy"])
def test_search_score_is_mean_held_out_log_likelihood(rng, columns):
    data = mask_at_random(sample_mixed_data(["AB", "BC", "Ax", "xy", "yz"], 300, rng)[list(columns)], 0.05, rng)
    search = lci.TOCISearch().fit(data[:200])
    log_likelihoods, row_counts = compute_fold_log_likelihoods(
        search.causal_graph_, data, [(np.arange(200), np.arange(200, 300))]
    )
    assert search.score(data[200:].reindex(range(200, 310))) == pytest.approx(log_likelihoods[0] / row_counts[0])
    with pytest.raises(lci.DataError, match="can't handle missing values"):
        search.score(data, metric="correlation_score")
    if "A" in columns:
        unseen_state_data = data[200:].assign(A=data.A.mask(data.index < 220, "new"))
        for test_data in (unseen_state_data, dd.from_pandas(unseen_state_data, npartitions=2)):
            with pytest.warns(UserWarning, match="'new' in 'A'"):
                assert search.score(test_data) == pytest.approx(
                    search.score(unseen_state_data.assign(A=unseen_state_data.A.mask(unseen_state_data.A == "new")))
                )


def test_grid_search_on_pima_matches_manual_cross_validation():
    data, indegree_grid = load_reference_table("pima").select_dtypes("number"), [0, 1, 3]
    grid_search = GridSearchCV(lci.LCISearch("bic-g", closed_form=True), {"max_indegree": indegree_grid}, cv=3).fit(
        data
    )
    mean_scores = []
    for max_indegree in indegree_grid:
        fold_scores = []
        for train_indices, test_indices in KFold(3).split(data):
            search = lci.LCISearch("bic-g", max_indegree=max_indegree, closed_form=True).fit(data.iloc[train_indices])
            estimator = lci.LCIGaussianMLE("unbiased").fit(search, data.iloc[train_indices])
            fold_scores.append(estimator.score(data.iloc[test_indices]) / len(test_indices))
        mean_scores.append(np.mean(fold_scores))
    assert grid_search.cv_results_["mean_test_score"] == pytest.approx(mean_scores)
    assert grid_search.best_params_["max_indegree"] == indegree_grid[np.argmax(mean_scores)] > 0


def test_cross_validation_skips_fold_without_observed_values(rng):
    data = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    data.iloc[:10] = np.nan
    candidates, splits = [oracle.build_dag(["ab"], "ab"), oracle.build_dag([], "ab")], list(KFold(4).split(data))
    expected = lci.rank_structures(candidates, data, cv=splits[1:])
    pd.testing.assert_frame_equal(lci.rank_structures(candidates, data, cv=splits), expected)
    assert expected.held_out.notna().all()
    with pytest.raises(lci.DataError, match="No test fold"):
        lci.rank_structures(candidates, data, cv=splits[:1])
    ranking = lci.rank_structures(candidates, data, cv=[splits[0][::-1]])
    assert ranking.error.str.startswith("In fold 1:").all()


def test_cross_validation_passes_groups_to_splitter(rng):
    data, groups = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"]), rng.integers(6, size=60)
    candidates = [oracle.build_dag(["ab"], "ab"), oracle.build_dag([], "ab")]
    for cv, splitter in [(GroupKFold(3), GroupKFold(3)), (3, GroupKFold(3, shuffle=True, random_state=0))]:
        expected = lci.rank_structures(candidates, data, cv=list(splitter.split(data, groups=groups)))
        pd.testing.assert_frame_equal(lci.rank_structures(candidates, data, cv=cv, groups=groups), expected)
    for cv in (None, list(KFold(3).split(data))):
        with pytest.raises(ValueError, match="groups"):
            lci.rank_structures(candidates, data, cv=cv, groups=groups)
