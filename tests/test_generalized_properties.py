"""Invariances, pickling and cloning of generalized linear networks, their queries, and consensus graphs."""

import pickle
from copy import deepcopy

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import pgmpy_lci as lci
from pgmpy_lci.reporting import make_index
from tests import generalized_reference as reference
from tests.generators import mask_at_random
from tests.reference_implementations import build_dag

GRAPH = build_dag(reference.EDGES, reference.NODES)
NEW_NAMES = dict(zip(reference.NODES, ["a b", 3, ("t", 0), -1.5, frozenset({1}), "z"], strict=True))
SAME_NAMES = {node: node for node in reference.NODES}


@pytest.fixture(scope="module")
def data():
    """Rows whose continuous values are integers, which every dtype in these tests represents exactly."""
    rows = reference.build_network().simulate(400, seed=0)
    return rows.assign(x=(64 * rows.x).round(), amount=(64 * rows.amount).round(), grade=rows.grade.astype(int))


def to_array(frame):
    return np.asarray(frame.compute() if isinstance(frame, dd.DataFrame) else frame, dtype=float)


def compute_results(graph, data, names=SAME_NAMES, x_scale=1.0, amount_scale=1.0):
    """Return the distributions of a fit, and an array of results in the units of the unscaled data."""
    estimator = lci.LCIGeneralizedMLE()
    network = lci.GeneralizedLinearNetwork(graph.copy()).fit(data, estimator)
    log_jacobian = 400 * np.log(x_scale * amount_scale)
    amount = network.query(names["amount"], {names["x"]: 20 * x_scale, names["grade"]: 2}, do={names["flag"]: "no"})
    index = estimator.summary().table.index
    wald_result = estimator.summary().test_terms([label for label in index if label[0] == names["flag"]])

    def drop_column(node):
        return data[[column for column in data.columns if column != names[node]]]

    results = [
        estimator.log_likelihood_ + log_jacobian,
        network.log_likelihood(data) + log_jacobian,
        network.query(names["flag"], {names["x"]: 20 * x_scale, names["amount"]: 100 * amount_scale}),
        np.r_[amount.mean(), amount.icdf([0.1, 0.9])] / amount_scale,
        to_array(network.predict_probability(drop_column("flag"))),
        to_array(network.predict_interval(drop_column("amount"))) / amount_scale,
        to_array(network.predict(drop_column("x"))) / x_scale,
        [wald_result.statistic, wald_result.df],
    ]
    return [estimator.distributions_[names[node]] for node in reference.NODES], np.concatenate(results, axis=None)


@pytest.fixture(scope="module")
def expected_results(data):
    return compute_results(GRAPH, data)


def assert_equal_results(actual, expected):
    assert actual[0] == expected[0]
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("x_scale", "amount_scale", "has_zeros"), [(1e-7, 1e6, False), (1e9, 1e-5, False), (1e9, 1e-5, True)]
)
def test_fit_and_queries_are_invariant_to_renaming_reordering_and_rescaling(
    data, expected_results, rng, x_scale, amount_scale, has_zeros
):
    if has_zeros:
        data = data.assign(amount=data.amount.clip(lower=0) * (data.index % 3 > 0))
        expected_results = compute_results(GRAPH, data)
        assert "hurdle" in expected_results[0]
    edges = [(NEW_NAMES[u], NEW_NAMES[v]) for u, v in reference.EDGES]
    graph = build_dag([edges[i] for i in rng.permutation(len(edges))], list(NEW_NAMES.values())[::-1])
    rescaled_data = data.assign(x=data.x * x_scale, amount=data.amount * amount_scale).iloc[:, rng.permutation(6)]
    renamed_data = rescaled_data.set_axis(make_index(map(NEW_NAMES.get, rescaled_data)), axis=1)
    assert_equal_results(compute_results(graph, renamed_data, NEW_NAMES, x_scale, amount_scale), expected_results)


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data.astype({"group": object, "color": "string", "x": "float32", "amount": "Int32"}),
        lambda data: data.astype({"group": str, "color": str, "grade": float}).convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        lambda data: dd.from_pandas(data, 2),
    ],
    ids=["numpy", "pyarrow", "polars", "dask"],
)
def test_fit_and_queries_are_invariant_to_dtype_and_dataframe_library(data, expected_results, convert):
    assert_equal_results(compute_results(GRAPH, convert(data)), expected_results)


@pytest.mark.slow
def test_monte_carlo_em_and_sampled_predictions_are_invariant_to_renaming_and_rescaling(data, rng):
    incomplete_data = mask_at_random(data, 0.1, rng)
    scales = pd.Series({"x": 2.0**-20, "amount": 2.0**30})
    renamed_data = incomplete_data.assign(**incomplete_data[scales.index] * scales).add_prefix("new ")
    graph = build_dag([(f"new {u}", f"new {v}") for u, v in reference.EDGES], renamed_data)
    original_fit = lci.LCIGeneralizedMLE().fit(GRAPH, incomplete_data)
    renamed_fit = lci.LCIGeneralizedMLE().fit(graph, renamed_data)
    assert renamed_fit.n_iter_ == original_fit.n_iter_ > 0
    log_jacobian = incomplete_data[scales.index].count() @ np.log(scales)
    assert renamed_fit.log_likelihood_ + log_jacobian == pytest.approx(original_fit.log_likelihood_, abs=1e-3)
    np.testing.assert_allclose(
        renamed_fit.impute(renamed_data[:60])[["new x", "new amount"]] / scales.to_numpy(),
        original_fit.impute(incomplete_data[:60])[scales.index],
        rtol=1e-4,
    )


@pytest.mark.slow
def test_estimators_networks_and_results_can_be_pickled_and_cloned(data, rng):
    chain = lci.Chain([["group"], ["x"], ["amount", "flag", "grade"]])
    incomplete_data, evidence = data.assign(x=data.x.mask(rng.random(400) < 0.1)), {"flag": "yes", "grade": 2}
    for estimator in (
        lci.LCIGeneralizedMLE({"grade": "ordinal", "amount": "stratified"}, {"amount": 50}, random_state=4),
        lci.TOCIGeneralizedMLE(chain, penalty=1, weight_type="sampling"),
    ):
        network = lci.GeneralizedLinearNetwork(chain.to_dag()).fit(incomplete_data, estimator)
        for copy in (pickle.loads(pickle.dumps(estimator)), clone(estimator).fit(chain, incomplete_data)):
            assert (copy.get_params(), str(copy.summary())) == (estimator.get_params(), str(estimator.summary()))
        for copy in (pickle.loads(pickle.dumps(network)), deepcopy(network), network.copy()):
            assert copy == network
            assert copy.simulate(9, evidence=evidence, seed=0).equals(network.simulate(9, evidence=evidence, seed=0))
    distribution = network.query("amount", evidence)
    assert pickle.loads(pickle.dumps(distribution)).icdf(0.3) == distribution.icdf(0.3)
    wald_result = estimator.summary().test_terms(("flag", "x"))
    assert str(pickle.loads(pickle.dumps(wald_result))) == str(wald_result)


@pytest.mark.parametrize("search_class", [lci.LCISearch, lci.TOCISearch])
def test_generalized_search_can_be_pickled_and_cloned(data, search_class):
    data = data[["group", "x", "amount", "flag"]]
    search = search_class("aic-glm", transform=False).fit(data)
    for copy in (pickle.loads(pickle.dumps(search)), clone(search).fit(data)):
        assert (copy.model_, copy.score(data)) == (search.model_, search.score(data))
        assert copy.get_params() == search.get_params()


def test_consensus_is_invariant_to_renaming_row_order_and_dtype(rng):
    pairs = [(u, v) for i, u in enumerate(reference.NODES) for v in reference.NODES[:i]]
    edges = pd.DataFrame(pairs, columns=["source", "target"])
    edges = edges.assign(strength=rng.permutation(np.arange(1, 16)) / 16, direction=rng.integers(20, 32, 15) / 32)
    consensus = lci.build_consensus(edges)
    expected = set(consensus.edges())
    assert len(expected) > 3
    assert set(pickle.loads(pickle.dumps(consensus)).edges()) == expected
    for converted_edges in (edges[::-1], edges.convert_dtypes(dtype_backend="pyarrow"), pl.from_pandas(edges)):
        assert set(lci.build_consensus(converted_edges).edges()) == expected
    renamed_edges = edges.assign(**{key: edges[key].map(NEW_NAMES.get) for key in ("source", "target")})
    assert set(lci.build_consensus(renamed_edges).edges()) == {(NEW_NAMES[u], NEW_NAMES[v]) for u, v in expected}
