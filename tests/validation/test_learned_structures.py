"""No p-value is computed from the rows on which the structure was learned."""

import pickle
from unittest.mock import Mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pgmpy.causal_discovery import GES, ExpertInLoop, HillClimbSearch
from pgmpy.structure_score import BICGauss
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pgmpy_lci as lci
from pgmpy_lci.validation import gaussian
from tests import reference_implementations as oracle
from tests import scenarios
from tests.generators import mask_at_random
from tests.mixed_reference import sample_mixed_data


@pytest.mark.parametrize("columns", ["xyz", "ABC", "ABxy"])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
@pytest.mark.parametrize("search_class", [lci.LCISearch, lci.TOCISearch])
def test_fitted_search_gets_pvalue_only_with_held_out(rng, columns, missing_fraction, search_class):
    data = mask_at_random(
        sample_mixed_data(["AB", "Ax", "xy"], 300, rng, "ABCxyz")[list(columns)], missing_fraction, rng
    )
    data = data.dropna(subset=["A", "B"]) if columns == "ABxy" else data  # imputed states would change the statistic
    search = search_class().fit(data)
    baseline_result = lci.goodness_of_fit(search.causal_graph_, data)
    shuffled_data = data.sample(frac=1, random_state=0).iloc[:, ::-1].assign(other=1)
    for source, input_data in [
        (search, data),
        (lci.adapt(search), shuffled_data),
        (pickle.loads(pickle.dumps(search)), pl.from_pandas(data)),
        (search, dd.from_pandas(data, npartitions=3)),
        (search.model_, data),
        (pickle.loads(pickle.dumps(search.model_)), data),
    ]:
        result = lci.goodness_of_fit(source, input_data)
        assert (result.statistic, result.df) == (pytest.approx(baseline_result.statistic, abs=1e-5), baseline_result.df)
        assert np.isnan([result.pvalue, *result.table.pvalue]).all()
        assert result.table.statistic.sum() == pytest.approx(baseline_result.statistic, abs=1e-5)
        assert "held_out=True" in result.method
    assert np.isnan(lci.likelihood_ratio_test(oracle.build_dag([], columns), search, data).pvalue)

    ranking = lci.rank_structures({"search": search, "empty": oracle.build_dag([], columns)}, data)
    assert ranking.pvalue.isna().to_dict() == ranking.error.notna().to_dict() == {"search": True, "empty": False}
    assert "held_out=True" in ranking.error["search"]

    test_rows = mask_at_random(
        sample_mixed_data(["AB", "Ax", "xy"], 300, rng, "ABCxyz")[list(columns)], missing_fraction, rng
    )
    expected = lci.goodness_of_fit(search.causal_graph_, test_rows).pvalue
    assert lci.goodness_of_fit(search.model_, test_rows, held_out=True).pvalue == pytest.approx(expected)


@pytest.mark.parametrize("learner", [lci.LCISearch(), HillClimbSearch(show_progress=False), GES()])
def test_learned_structure_gets_no_pvalue_on_modified_training_rows(rng, learner):
    data = sample_mixed_data(["ab", "bc", "de"], 200, rng)
    fitted_learner, empty_dag = clone(learner).fit(data), oracle.build_dag([], "abcde")
    for frame in (data, data.iloc[1:], (data - data.mean()) / data.std()):
        assert np.isnan(lci.goodness_of_fit(fitted_learner, frame).pvalue)
        assert np.isnan(lci.likelihood_ratio_test(empty_dag, fitted_learner, frame).pvalue)
        assert np.isnan(lci.rank_structures([fitted_learner], frame).pvalue[0])

    test_rows = sample_mixed_data(["ab", "bc", "de"], 200, rng)
    expected = lci.goodness_of_fit(fitted_learner.causal_graph_, test_rows).pvalue
    assert lci.goodness_of_fit(fitted_learner, test_rows, held_out=True).pvalue == pytest.approx(expected)
    ranking = lci.rank_structures({"fitted": fitted_learner, "unfitted": learner}, test_rows, held_out=True)
    assert ranking.pvalue["fitted"] == pytest.approx(expected)
    assert np.isnan(ranking.pvalue["unfitted"])  # the ranking fits it to these rows
    assert lci.likelihood_ratio_test(empty_dag, fitted_learner, test_rows, held_out=True).pvalue < 1e-6
    with pytest.raises(TypeError, match="held_out must be True or False, got DataFrame"):
        lci.goodness_of_fit(fitted_learner, data, held_out=test_rows)


def test_learned_structure_skips_simulation_for_its_discarded_pvalue(rng, monkeypatch):
    data = pd.DataFrame(rng.normal(size=(30, 4)), columns=list("abcd"))
    search, incomplete_data = lci.LCISearch().fit(data), mask_at_random(data, 0.15, rng)
    simulate_null_mean = Mock(return_value=1.0)
    monkeypatch.setattr(gaussian, "simulate_null_mean", simulate_null_mean)
    statistic = lci.goodness_of_fit(search, incomplete_data).statistic
    simulate_null_mean.assert_not_called()
    assert lci.goodness_of_fit(search, incomplete_data, held_out=True).statistic == statistic
    simulate_null_mean.assert_called_once()


def test_copy_of_mixed_model_gets_no_pvalue(rng):
    data = sample_mixed_data(["Ax", "xy"], 200, rng)
    assert np.isnan(lci.goodness_of_fit(lci.LCISearch().fit(data).model_.copy(), data).pvalue)


def test_expert_in_loop_is_recognized_as_unfitted_learner(rng):
    data = sample_mixed_data(["ab", "bc"], 200, rng)
    learner = ExpertInLoop(orientation_fn=lambda u, v, **_: tuple(sorted((u, v))), show_progress=False)
    with pytest.raises(NotFittedError, match="ExpertInLoop is not fitted"):
        lci.adapt(learner)
    result = lci.goodness_of_fit(learner, data)
    test_rows = data[np.random.default_rng(0).permutation(200) % 2 == 1]
    assert result.pvalue == pytest.approx(lci.goodness_of_fit(result.structure.causal_graph_, test_rows).pvalue)
    assert np.isfinite(lci.rank_structures([learner], data).score[0])


@pytest.mark.parametrize("learner", [lci.LCISearch(), lci.TOCISearch(), GES()])
def test_unfitted_learner_is_fitted_on_one_half_and_tested_on_the_other(rng, learner):
    data = scenarios.simulate_scenario(rng, "normal", 301, 5).data
    result = lci.goodness_of_fit(learner, data, random_state=3)
    train_mask = np.random.default_rng(3).permutation(301) % 2 == 0
    expected_learner = type(learner)().fit(data[train_mask])
    assert lci.adapt(result.structure).essential_graph == lci.adapt(expected_learner).essential_graph
    assert result.pvalue == pytest.approx(
        lci.goodness_of_fit(expected_learner, data[~train_mask], held_out=True).pvalue
    )
    assert not hasattr(learner, "causal_graph_")


def test_split_halves_use_column_types_inferred_from_full_data(rng):
    data = scenarios.simulate_scenario(rng, "normal", 60, 3).data.assign(code=np.arange(60) % 10)
    assert lci.LCISearch().fit(data[::2].assign(code=np.arange(30) % 10)).discrete_ == []
    assert lci.goodness_of_fit(lci.LCISearch(), data).structure.discrete_ == ["code"]
    for options in ({"continuous": ["code"]}, {"kind": "gaussian"}):
        assert lci.goodness_of_fit(lci.LCISearch(), data, **options).structure.discrete_ == []
    assert 0 <= lci.goodness_of_fit(lci.LCISearch(), dd.from_pandas(data, npartitions=2)).pvalue <= 1


@pytest.mark.slow
def test_split_test_has_nominal_size_and_rejects_misspecified_model_class(rng):
    def simulate_pvalue(edges, row_count):
        data = sample_mixed_data(edges, row_count, rng)
        return lci.goodness_of_fit(lci.LCISearch(max_indegree=1), data, random_state=rng).pvalue

    assert stats.kstest([simulate_pvalue(["ab", "ac", "de"], 400) for _ in range(60)], "uniform").pvalue > 0.01
    assert simulate_pvalue(["ab", "bc", "cd"], 1000) < 1e-4


def test_split_test_raises_for_score_instance_and_for_pgmpy_learner_on_dask(rng):
    data = scenarios.simulate_scenario(rng, "normal", 60, 3).data
    with pytest.raises(lci.LCIError, match="score instance"):
        lci.goodness_of_fit(lci.LCISearch(BICGauss(data)), data)
    with pytest.raises(lci.DataError, match="GES can't read a Dask DataFrame"):
        lci.goodness_of_fit(GES(), dd.from_pandas(data, npartitions=2))
