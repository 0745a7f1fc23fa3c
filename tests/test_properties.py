"""Properties that must hold across the package: invariances, pickling, cloning and compatibility with pgmpy."""

import pickle

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination
from pgmpy.metrics import SHD, StructureScore
from sklearn.base import clone

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    compute_joint_distribution,
    compute_moments,
    fit_network,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)
from tests.mixed_reference import is_discrete, make_random_mixed_dag, make_random_mixed_network

NAMES = ["z", 3, ("t", 0), "a b", -1.5, frozenset({1})]
SEEDS = st.integers(0, 10**6)


def rename_and_shuffle(graph, data, rng):
    """Rename the variables, and shuffle the nodes, edges, rows and columns.

    Return the new names in the node order of ``graph``, the new graph and the new data.
    """
    names = {v: NAMES[i] for v, i in zip(graph, rng.permutation(6), strict=True)}
    edges = [(names[u], names[v]) for u, v in graph.edges()]
    renamed_graph = oracle.build_dag([edges[i] for i in rng.permutation(len(edges))], NAMES)
    data = data.iloc[rng.permutation(len(data)), rng.permutation(6)]
    return (
        list(names.values()),
        renamed_graph,
        data.set_axis(pd.Index([names[v] for v in data], tupleize_cols=False), axis=1),
    )


@settings(max_examples=20)
@given(SEEDS, st.sampled_from([0, 0.05]))
def test_gaussian_results_are_invariant_to_renaming_reordering_and_rescaling(seed, missing_rate):
    rng = np.random.default_rng(seed)
    graph = make_random_dag(6, 0.4, rng)
    data = mask_at_random(sample_network(make_random_gaussian_network(graph, rng), 150, rng), missing_rate, rng)
    scales = 10.0 ** rng.integers(-7, 7, 6)
    names, renamed_graph, transformed_data = rename_and_shuffle(graph, (data + 100) * scales, rng)
    for predicate_name in ("is_lci_equivalent", "is_toci_equivalent"):
        assert getattr(lci.adapt(graph), predicate_name)() == getattr(lci.adapt(renamed_graph), predicate_name)()
    original_fit = fit_network(graph, data, lci.LCIGaussianMLE())[1]
    transformed_fit = fit_network(renamed_graph, transformed_data, lci.LCIGaussianMLE())[1]
    order = [NAMES.index(name) for name in names]
    rescaled_covariance = transformed_fit.covariance_.to_numpy()[np.ix_(order, order)] / np.outer(scales, scales)
    np.testing.assert_allclose(rescaled_covariance, original_fit.covariance_, atol=1e-6)
    if not missing_rate:
        for method, tolerance in [("exact", 1e-6), ("auto", 0.02)]:  # the correction depends on the node order
            actual, expected = (
                lci.goodness_of_fit(*pair, method=method) for pair in ((renamed_graph, transformed_data), (graph, data))
            )
            assert actual.pvalue == pytest.approx(expected.pvalue, abs=tolerance)
        for search_class in (lci.LCISearch, lci.TOCISearch):
            assert search_class().fit(transformed_data).score_ + 150 * np.log(scales).sum() == pytest.approx(
                search_class().fit(data).score_
            )


@settings(max_examples=20)
@given(SEEDS, st.sampled_from([0, 0.05]))
def test_discrete_fit_is_invariant_to_renaming_and_reordering(seed, missing_rate):
    rng = np.random.default_rng(seed)
    graph = make_random_dag(6, 0.3, rng)
    data = mask_at_random(
        sample_network(make_random_discrete_network(graph, rng, concentration=4), 1000, rng), missing_rate, rng
    )
    names, renamed_graph, transformed_data = rename_and_shuffle(graph, data, rng)
    original_network = fit_network(graph, data, lci.LCIDiscreteMLE())[0]
    transformed_network = fit_network(renamed_graph, transformed_data, lci.LCIDiscreteMLE())[0]
    np.testing.assert_allclose(
        compute_joint_distribution(transformed_network, names),
        compute_joint_distribution(original_network, list(graph)),
        atol=1e-6,
    )


def make_mixed_graph_and_data(missing_rate, rng):
    """Return a DAG on two discrete and four continuous nodes, and 300 rows sampled from a network on it."""
    graph = make_random_mixed_dag(2, 4, 0.5, rng)
    return graph, mask_at_random(
        make_random_mixed_network(graph, rng).simulate(300, seed=rng)[list(graph)], missing_rate, rng
    )


def compute_mixed_results(graph, data, has_missing):
    """Return an array of log-likelihoods and scores, and a list of statistics that are invariant to rescaling.

    Both must be invariant to variable names, ordering and dtypes.
    """
    test_result = lci.goodness_of_fit(graph, data)
    scores, scale_invariants = [lci.LCIMixedMLE().fit(graph, data).log_likelihood_], [test_result.df]
    if not has_missing:  # with missing values the searches are heuristic, and the test samples the missing states
        repairs = lci.rank_repairs(graph, data)
        scores += [lci.LCISearch().fit(data).score_, lci.TOCISearch().fit(data).score_, *repairs.score.iloc[[0, -1]]]
        scale_invariants += [repairs.edits.iloc[0], repairs.parameters.iloc[-1], test_result.statistic]
    return np.array(scores), scale_invariants


@pytest.mark.slow
@settings(max_examples=10)
@given(SEEDS, st.sampled_from([0, 0.04]))
def test_mixed_results_are_invariant_to_renaming_reordering_and_rescaling(seed, missing_rate):
    rng = np.random.default_rng(seed)
    graph, data = make_mixed_graph_and_data(missing_rate, rng)
    scales = pd.Series({v: 10.0 ** rng.integers(-7, 7) for v in graph if not is_discrete(v)})
    rescaled_data = data.assign(**{v: (data[v] + 100) * scale for v, scale in scales.items()})
    reordered_data = rescaled_data.assign(D0=data.D0.cat.reorder_categories(data.D0.cat.categories[::-1]))
    _, renamed_graph, transformed_data = rename_and_shuffle(graph, reordered_data, rng)
    (scores, scale_invariants) = compute_mixed_results(graph, data, missing_rate)
    transformed_results = compute_mixed_results(renamed_graph, transformed_data, missing_rate)
    np.testing.assert_allclose(transformed_results[0] + data[scales.index].count() @ np.log(scales), scores, atol=1e-4)
    np.testing.assert_allclose(transformed_results[1], scale_invariants, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("missing_rate", [0, 0.04])
def test_mixed_results_are_invariant_to_dtype_and_dataframe_library(rng, missing_rate):
    graph, data = make_mixed_graph_and_data(missing_rate, rng)
    continuous_columns, discrete_columns = [v for v in graph if not is_discrete(v)], list(filter(is_discrete, graph))
    data[continuous_columns] = (64 * data[continuous_columns]).round()  # exactly representable in every dtype below
    codes = {v: data[v].cat.codes.where(data[v].notna()) for v in discrete_columns}
    expected = np.concatenate(compute_mixed_results(graph, data, missing_rate))
    for converted_data in (
        data.astype(dict.fromkeys(discrete_columns, object) | dict.fromkeys(continuous_columns, "float32")),
        data.astype(dict.fromkeys(discrete_columns, "string") | dict.fromkeys(continuous_columns, "Int16")),
        data.assign(**codes).convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(data),
        dd.from_pandas(data, 3),
    ):
        np.testing.assert_allclose(
            np.concatenate(compute_mixed_results(graph, converted_data, missing_rate)), expected, atol=1e-4
        )


@pytest.mark.slow
@settings(max_examples=10)
@given(SEEDS)
def test_held_out_score_and_obstructions_are_invariant_to_renaming_and_rescaling(seed):
    rng = np.random.default_rng(seed)
    graph, data = make_mixed_graph_and_data(0.04, rng)
    names = dict(zip(graph, NAMES, strict=True))
    renamed_graph = oracle.build_dag([(names[u], names[v]) for u, v in graph.edges()], NAMES)
    transformed_data = data.assign(x0=1e6 * data.x0).set_axis(pd.Index(NAMES, tupleize_cols=False), axis=1)
    original_score, transformed_score = (
        lci.rank_structures([structure], frame, test=False, cv=3).held_out[0]
        for structure, frame in [(graph, data), (renamed_graph, transformed_data)]
    )
    assert transformed_score + data.x0.notna().mean() * np.log(1e6) == pytest.approx(original_score)
    expected_obstructions = {
        (obstruction.kind, frozenset(map(names.get, obstruction.nodes)))
        for obstruction in lci.adapt(graph).obstructions()
    }
    assert expected_obstructions == {
        (obstruction.kind, frozenset(obstruction.nodes)) for obstruction in lci.adapt(renamed_graph).obstructions()
    }


def test_mixed_results_can_be_pickled_and_estimators_cloned(rng):
    data = make_mixed_graph_and_data(0.04, rng)[1]
    chain = lci.Chain([["D0", "D1"], ["x0", "x1"], ["x2", "x3"]])
    for estimator in (lci.LCIMixedMLE(), lci.TOCIMixedMLE(chain)):
        network = lci.ConditionalGaussianNetwork(chain.to_dag()).fit(data, estimator=estimator)
        for copy in (pickle.loads(pickle.dumps(estimator)), clone(estimator).fit(chain, data)):
            assert (copy.get_params(), str(copy.summary())) == (estimator.get_params(), str(estimator.summary()))
        assert pickle.loads(pickle.dumps(network)).simulate(20, seed=0).equals(network.simulate(20, seed=0))
    for search in (lci.LCISearch(continuous=["x0"], closed_form=True), lci.TOCISearch()):
        search.fit(data)
        for copy in (pickle.loads(pickle.dumps(search)), clone(search).fit(data)):
            assert (copy.discrete_, copy.score(data)) == (search.discrete_, search.score(data))
    imputer = lci.LCIImputer(chain, method="model", keep=["x0", "x1"], random_state=3).fit(data)
    imputed_frames = imputer.draw(data, 3)
    assert clone(imputer).fit(data).draw(data, 3)[-1].equals(imputed_frames[-1])
    pooled_result = lci.pool([lci.LCIMixedMLE().fit(chain, frame).summary() for frame in imputed_frames])
    assert pickle.loads(pickle.dumps(pooled_result)).table.equals(pooled_result.table)


def test_results_can_be_pickled_and_estimators_cloned(rng):
    chain = lci.Chain([["a"], ["b", "c"]])
    data = mask_at_random(sample_network(make_random_gaussian_network(chain.to_dag(), rng), 200, rng), 0.05, rng)
    discrete_data = np.sign(data)
    for estimator, frame in [
        (lci.LCIGaussianMLE("unbiased"), data),
        (lci.TOCIGaussianMLE(chain), data),
        (lci.LCIDiscreteMLE({"a": [1, -1]}, 2), discrete_data),
        (lci.TOCIDiscreteMLE(chain), discrete_data),
    ]:
        fitted_estimator = fit_network(chain.to_dag(), frame, estimator)[1]
        for copy in (
            pickle.loads(pickle.dumps(fitted_estimator)),
            clone(fitted_estimator).fit(chain, frame),
            fitted_estimator.clone().fit(chain, frame),
        ):
            assert (copy.get_params(), str(copy.summary())) == (
                fitted_estimator.get_params(),
                str(fitted_estimator.summary()),
            )
    regression = lci.LCIRegression(["a ~ 1", "b ~ c"]).fit(data.dropna())
    assert clone(regression).fit(data.dropna()).log_likelihood_ == regression.log_likelihood_
    with pytest.raises(lci.NotLCIError) as exc_info:
        lci.adapt(nx.cycle_graph(4)).to_lattice()
    assert pickle.loads(pickle.dumps(exc_info.value)).obstruction == exc_info.value.obstruction
    for result in (
        fitted_estimator.summary(),
        regression.summary(),
        regression.test_restrictions(),
        lci.goodness_of_fit(chain, data),
        lci.goodness_of_fit(chain, discrete_data, kind="discrete"),
        lci.TOCISearch().fit(data),
    ):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_networks_support_pgmpy_inference_simulation_scoring_and_io(rng, tmp_path):
    graph = oracle.build_dag(["ab", "bc", "cd", "ed"], "abcdef")
    source = make_random_discrete_network(graph, rng)
    data = source.simulate(300, seed=0)
    for network in (
        lci.adapt(source).transitive_completion(),
        fit_network(graph, mask_at_random(data, 0.1, rng), lci.LCIDiscreteMLE())[0],
    ):
        assert network.check_model()
        joint = compute_joint_distribution(network, "abcdef")[..., 0, :, :].sum(axis=(1, 2, 3, 4))
        posterior = VariableElimination(network).query(["a"], {"d": network.states["d"][0]}, show_progress=False)
        np.testing.assert_allclose(posterior.values, joint / joint.sum())
        assert network.simulate(20, seed=0).shape == (20, 6)
        assert np.isfinite(StructureScore()(data, network))
        network.save(str(tmp_path / "network.bif"))
        assert SHD()(network, network.load(str(tmp_path / "network.bif"))) == 0

    source = make_random_gaussian_network(graph, rng)
    data = sample_network(source, 300, rng)
    for network in (lci.adapt(source).transitive_completion(), fit_network(graph, data, lci.LCIGaussianMLE())[0]):
        assert network.check_model()
        assert network.simulate(20, seed=0).shape == (20, 6)
        assert np.corrcoef(np.ravel(network.predict(data.drop(columns="d"))), data.d)[0, 1] > 0.3
        network.save(str(tmp_path / "network.json"))
        loaded_network = network.load(str(tmp_path / "network.json"))
        np.testing.assert_allclose(
            compute_moments(loaded_network, "abcdef")[1], compute_moments(network, "abcdef")[1], atol=1e-12
        )


def test_every_public_name_is_importable():
    assert [getattr(lci, name).__name__ for name in lci.__all__] == lci.__all__
    assert set(lci.__all__) <= set(dir(lci))
