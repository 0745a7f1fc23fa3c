"""The interface of ``query``, ``predict_probability``, ``predict_interval`` and ``simulate(evidence=)``."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pgmpy.factors.discrete import TabularCPD
from scipy import special, stats

import pgmpy_lci as lci
from pgmpy_lci.inference import engine
from tests import generalized_reference as reference


@pytest.fixture(params=[lci.ConditionalGaussianNetwork, lci.GeneralizedLinearNetwork])
def network(request):
    """The road is never dry in rain, and there is never snow."""
    network = request.param([("sky", "road"), ("road", "speed"), ("speed", "noise")])
    network.add_node("coin")
    states = {"sky": ["sun", "rain", "snow"], "road": ["dry", "wet"]}
    network.add_cpds(
        TabularCPD("sky", 3, [[0.7], [0.3], [0]], state_names={"sky": states["sky"]}),
        TabularCPD("road", 2, [[0.9, 0, 0.25], [0.1, 1, 0.75]], ["sky"], [3], states),
        TabularCPD("coin", 2, [[0.5], [0.5]]),
        lci.ConditionalGaussianCPD("speed", 50, 10, effects={"road": {"dry": 0, "wet": -20}}),
        lci.ConditionalGaussianCPD("noise", 0, 5, {"speed": 1}),
    )
    return network


def test_discrete_query_returns_a_series_by_state(network):
    expected = pd.Series(
        [0.07 / 0.37, 0.3 / 0.37, 0], pd.Index(["sun", "rain", "snow"], name="sky"), name="probability"
    )
    pd.testing.assert_series_equal(network.query("sky", {"road": "wet"}), expected, check_index_type=False)
    assert network.query("sky", pd.Series({"road": "wet"})).tolist() == pytest.approx(expected.tolist())


def test_intervention_cuts_the_parents_and_leaves_the_network_unchanged(network):
    original = network.copy()
    assert network.query("sky", do={"road": "wet"}).tolist() == pytest.approx([0.7, 0.3, 0])
    assert network.query("road", do={"sky": "snow"}).tolist() == pytest.approx([0.25, 0.75])
    assert network.query("road", {"noise": 0}, do={"speed": 0}).tolist() == pytest.approx([0.63, 0.37])
    samples = network.simulate(50, do={"speed": 0.1}, evidence={"road": "dry"}, seed=0)
    assert (set(samples.sky), set(samples.road), set(samples.speed)) == ({"sun"}, {"dry"}, {0.1})
    assert network == original


def test_continuous_query_behaves_like_a_scipy_random_variable(network):
    actual, expected = network.query("speed", {"road": "dry", "noise": 60}), stats.Normal(mu=58, sigma=np.sqrt(20))
    network.clear()
    actual = pickle.loads(pickle.dumps(actual))
    for name in ("mean", "median", "standard_deviation", "variance"):
        assert getattr(actual, name)() == pytest.approx(getattr(expected, name)())
    points, levels = [[-np.inf, 50], [61, np.inf]], [[0, 0.01], [0.7, 1]]
    for name, argument in (("cdf", points), ("ccdf", points), ("icdf", levels), ("cdf", 55), ("icdf", [])):
        np.testing.assert_allclose(getattr(actual, name)(argument), getattr(expected, name)(argument), strict=True)
    assert isinstance(actual.sample(), float)
    assert actual.sample((2, 3)).tolist() == actual.sample((2, 3)).tolist() != actual.sample((2, 3), rng=1).tolist()
    assert stats.kstest(actual.sample(2_000), expected.cdf).pvalue > 0.01
    assert repr(actual) == "<ContinuousDistribution of 'speed' with mean 58>"
    with pytest.raises(ValueError, match="p must be between 0 and 1, not 95"):
        actual.icdf(95)
    with pytest.raises(ValueError, match="x must not contain NaN"):
        actual.cdf(np.nan)


def test_seed_controls_only_sampled_results():
    network = reference.build_network()
    first, repeated, other = (network.query("flag", {"color": "red"}, seed=seed).tolist() for seed in (0, 0, 1))
    assert first == repeated != other
    assert network.query("flag", {"x": 1}, seed=1).equals(network.query("flag", {"x": 1}, seed=None))
    pd.testing.assert_frame_equal(*(network.simulate(5, evidence={"color": "red"}, seed=0) for _ in range(2)))


@pytest.mark.parametrize(
    ("evidence", "do", "message"),
    [
        ({"sky": "snow"}, None, "evidence sky='snow' has probability 0"),
        ({"sky": "rain", "road": "dry", "speed": 3}, None, "evidence sky='rain', road='dry' has probability 0"),
        ({"road": "dry"}, {"sky": "rain"}, "road='dry' has probability 0"),
        ({"road": "icy"}, None, "'road' has no state 'icy'. Its states are 'dry', 'wet'"),
        (None, {"road": None}, "'road' has no state None"),
        ({"road": "dry"}, {"road": "dry"}, "Both evidence and do assign 'road'"),
        ({"speed": np.nan}, None, r"evidence\['speed'\] must be a finite number, not nan"),
        ({"speed": "fast"}, None, r"evidence\['speed'\] must be a finite number, not 'fast'"),
        ({"rain": 1}, None, "no variable 'rain'"),
    ],
)
def test_invalid_evidence_is_named(network, evidence, do, message):
    with pytest.raises(lci.LCIError, match=message):
        network.query("coin", evidence, do)
    with pytest.raises(lci.LCIError, match=message):
        network.simulate(1, do, evidence=evidence)


def test_invalid_arguments_are_named(network):
    data = network.simulate(3, seed=0)
    calls = {
        "no variable 'rain'": lambda: network.query("rain"),
        "'sky' is also in evidence": lambda: network.query("sky", {"sky": "sun"}),
        "'sky' is also in do": lambda: network.query("sky", do={"sky": "sun"}),
        "evidence must be a dict": lambda: network.query("sky", [("road", "wet")]),
        "every discrete variable: 'sky', 'road', 'coin'": lambda: network.predict_probability(data),
        "every continuous variable: 'speed', 'noise'": lambda: network.predict_interval(data.drop(columns="sky")),
        "level must be .* not 90": lambda: network.predict_interval(data[["sky"]], 90),
        r"x=1e\+200 underflows": lambda: reference.build_network().query("group", {"x": 1e200}),
        "'road'.*'icy'": lambda: network.predict_interval(pd.DataFrame({"road": ["icy"]})),
        "sky='snow' has probability 0": lambda: network.predict_interval(pd.DataFrame({"sky": ["sun", "snow"]})),
        "sky='snow' has": lambda: network.predict_probability(pd.DataFrame({"sky": ["snow"], "speed": 1.0})),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_unfitted_network_reports_the_missing_cpds(network):
    with pytest.raises(lci.LCIError, match="CPD"):
        type(network)(network.edges()).query("speed", {"sky": "sun"})


def test_ambiguous_column_names_raise():
    network = lci.ConditionalGaussianNetwork()
    network.add_nodes_from(["a", "a_b", "c"])
    for node, states in {"a": ["b_c", "d"], "a_b": ["c", "d"], "c": [0, 1]}.items():
        network.add_cpds(TabularCPD(node, 2, [[0.5], [0.5]], state_names={node: states}))
    with pytest.raises(lci.LCIError, match="columns would be named 'a_b_c'"):
        network.predict_probability(pd.DataFrame({"c": [0]}))
    with pytest.raises(lci.DataError, match="no continuous variable"):
        network.predict_interval(pd.DataFrame({"c": [0]}))


def test_any_hashable_names_a_variable():
    first, second, third = ("a", 1), 0, ("b", 2, 3)
    network = lci.GeneralizedLinearNetwork([(first, second), (second, third)])
    network.add_cpds(
        lci.LogisticCPD(first, [False, True], 0),
        lci.ConditionalGaussianCPD(second, 0, 1, effects={first: {False: 0, True: 2}}),
        lci.ConditionalGaussianCPD(third, 0, 1, {second: 1}),
    )
    data = pd.DataFrame({second: [2.0]})
    assert network.query(first, {second: 2}).loc[True] == pytest.approx(special.expit(2))
    assert list(network.predict_probability(data)) == ["('a', 1)_False", "('a', 1)_True"]
    assert network.predict_interval(data, 0.5).iloc[0].to_dict() == pytest.approx(
        dict(zip([(third, "lower"), (third, "upper")], stats.norm.interval(0.5, 2), strict=True))
    )


def test_results_keep_the_index_and_the_library(network):
    data = pd.DataFrame({"sky": ["rain", None, "sun"], "noise": [30, 45, np.nan], "note": "text"}, index=[5, 7, 9])
    probabilities, intervals = network.predict_probability(data), network.predict_interval(data)
    assert list(probabilities) == ["road_dry", "road_wet", "coin_0", "coin_1"]
    assert list(intervals) == [("speed", "lower"), ("speed", "upper")]
    for method, expected in ((network.predict_probability, probabilities), (network.predict_interval, intervals)):
        assert expected.index.equals(data.index)
        pd.testing.assert_frame_equal(method(data.head(0)), expected.head(0))
        pd.testing.assert_frame_equal(method(dd.from_pandas(data, npartitions=2)).compute(), expected)
        names = [name if isinstance(name, str) else "_".join(name) for name in expected]
        polars_data = pl.from_pandas(data)
        for table, table_class in (
            (polars_data, pl.DataFrame),
            (polars_data.lazy(), pl.DataFrame),
            (pa.table(data), pa.Table),
        ):
            result = method(table)
            assert isinstance(result, table_class)
            pd.testing.assert_frame_equal(result.to_pandas(), pd.DataFrame(expected.to_numpy(), columns=names))


def test_chunks_bound_the_memory_and_do_not_change_the_result(network, monkeypatch):
    data = network.simulate(8_000, seed=0)[["noise", "sky"]]

    def predict_with_peak_memory():
        tracemalloc.start()
        result, peak_memory = network.predict_probability(data), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result, peak_memory

    expected, unchunked_memory = predict_with_peak_memory()
    monkeypatch.setattr(engine, "_VALUES_PER_CHUNK", len(data) * len(network) // 8)
    actual, chunked_memory = predict_with_peak_memory()
    pd.testing.assert_frame_equal(actual, expected)
    assert chunked_memory < unchunked_memory / 3


def test_impute_and_predict_equal_the_queries():
    data, estimator = reference.build_network().simulate(400, seed=0), lci.LCIGeneralizedMLE()
    network = lci.GeneralizedLinearNetwork(reference.EDGES).fit(data, estimator)
    for variable in ("x", "amount", "grade"):
        rows = data.head(3).drop(columns=variable)
        distributions = [network.query(variable, evidence) for evidence in rows.to_dict("records")]
        expected = [item.idxmax() if variable in network.states else item.mean() for item in distributions]
        assert network.predict(rows)[variable].tolist() == pytest.approx(expected)
        assert estimator.impute(rows.assign(**{variable: np.nan}))[variable].tolist() == pytest.approx(expected)


def test_intervention_gives_the_adjusted_effect_of_ols(rng):
    data = pd.DataFrame({"sex": rng.integers(2, size=500), "age": rng.normal(45, 10, 500)})
    data["treated"] = (rng.random(500) < special.expit(0.1 * (data.age - 45) + data.sex)).astype(int)
    data["gain"] = 3 * data.treated - 0.2 * data.age + data.sex + rng.normal(size=500)
    edges = [*((u, v) for u in ("sex", "age") for v in ("treated", "gain")), ("treated", "gain")]
    network = lci.GeneralizedLinearNetwork(edges).fit(
        data, lci.LCIGeneralizedMLE({"gain": "gaussian"}, transform=False)
    )
    effect = network.query("gain", do={"treated": 1}).mean() - network.query("gain", do={"treated": 0}).mean()
    assert effect == pytest.approx(smf.ols("gain ~ treated + age + sex", data).fit().params["treated"], abs=1e-9)
    assert set(network.simulate(100, seed=0).treated) == {0, 1}
