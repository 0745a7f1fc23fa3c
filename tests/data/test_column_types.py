"""The column types of a fitted learner or a model propagate to the functions that take it as an argument."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG
from pgmpy.causal_discovery import PC, HillClimbSearch
from pgmpy.ci_tests import ChiSquare
from pgmpy.models import DiscreteMarkovNetwork, FunctionalBayesianNetwork
from pgmpy.structure_score import K2

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import make_random_gaussian_network, sample_network

COMPLETE_DAG = oracle.build_dag(["ab", "ac", "bc"])


@pytest.fixture
def integer_data(rng):
    """Integer codes in which b depends nonlinearly on a."""
    a, c = rng.integers(3, size=(2, 900))
    return pd.DataFrame({"a": a, "b": ((a == 1) ^ (rng.random(900) < 0.2)).astype(int), "c": c})


@pytest.mark.parametrize(
    "build_model",
    [
        lambda data: lci.LCISearch("bic-d", max_indegree=0).fit(data),
        lambda data: pickle.loads(pickle.dumps(lci.TOCISearch("k2").fit(data))),
        lambda data: lci.adapt(lci.LCISearch("bic-d").fit(data)),
        lambda data: lci.LCISearch("bic-d").fit(data).set_params(scoring_method="bic-g"),
        lambda data: HillClimbSearch(scoring_method="bic-d").fit(data),
        lambda data: HillClimbSearch(scoring_method=K2(data)).fit(data),
        lambda data: PC(ci_test="chi_square", n_jobs=1).fit(data),
        lambda data: PC(ci_test=ChiSquare(data), n_jobs=1).fit(data),
        lambda data: oracle.build_dag(["ab"], "abc", DiscreteMarkovNetwork),
    ],
)
def test_discrete_column_types_of_a_model_propagate(integer_data, build_model):
    model = build_model(integer_data)
    graph = lci.adapt(model).essential_graph.to_dag()
    expected = lci.goodness_of_fit(graph, integer_data, kind="discrete")
    for result in (
        lci.goodness_of_fit(model, integer_data),
        lci.likelihood_ratio_test(model, COMPLETE_DAG, integer_data),
    ):
        assert (result.statistic, result.df) == (pytest.approx(expected.statistic), expected.df)
    ranking = lci.rank_structures([model, COMPLETE_DAG], integer_data, test=False)
    pd.testing.assert_frame_equal(
        ranking, lci.rank_structures([graph, COMPLETE_DAG], integer_data, "bic-d", test=False)
    )
    assert lci.LCISearch(start_dag=model).fit(integer_data).score_ == lci.LCISearch("bic-d").fit(integer_data).score_
    assert lci.goodness_of_fit(model, integer_data, kind="gaussian").df == 3 - graph.size()
    assert type(lci.adapt(model).to_transitive_dag()) is DAG


def test_rank_structures_raises_for_conflicting_column_types_without_a_score(integer_data):
    searches = [lci.LCISearch(score_name).fit(integer_data) for score_name in ("bic-d", "bic-g")]
    with pytest.raises(lci.LCIError, match="Gaussian and some discrete"):
        lci.rank_structures(searches, integer_data)
    assert lci.rank_structures(searches, integer_data, "bic-d").score[0] == pytest.approx(searches[0].score_)


def test_functional_network_is_not_treated_as_discrete(rng):
    network = FunctionalBayesianNetwork.__new__(FunctionalBayesianNetwork)  # __init__ requires Pyro
    super(FunctionalBayesianNetwork, network).__init__([("a", "b"), ("b", "c")])
    data = sample_network(make_random_gaussian_network(oracle.build_dag(["ab", "bc"]), rng), 100, rng)
    assert lci.goodness_of_fit(network, data).df == 1
    assert type(lci.adapt(network).to_transitive_dag()) is DAG
    network.cpds.append(np.sin)
    with pytest.raises(lci.LCIError, match=r"can't be converted.*parameters=False"):
        lci.adapt(network).to_transitive_dag()
