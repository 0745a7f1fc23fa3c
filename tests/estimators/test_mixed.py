"""Compare the mixed estimators with statsmodels and with a likelihood computed by enumerating the joint states."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_hess

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.likelihoods.mixed.em import RegressionEM
from pgmpy_lci.likelihoods.mixed.mixture_expansion import MixtureExpansion, build_merged_expansion
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag
from tests import mixed_reference
from tests.generators import mask_at_random
from tests.mixed_reference import (
    build_mixed_network,
    is_discrete,
    make_random_mixed_dag,
    make_random_mixed_network,
    sample_mixed_data,
)

EDGES = ["AB", "Ax", "Bx", "xy", "Ay"]


def fit_mixed_network(edges, data, sample_weight=None, nodes=(), **estimator_params):
    """Fit a new network with ``edges`` and ``nodes`` to ``data``, and return the network and its estimator."""
    estimator = lci.LCIMixedMLE(**estimator_params)
    return build_mixed_network(edges, nodes).fit(data, estimator, sample_weight), estimator


def get_estimates(estimator):
    return estimator.summary().table["estimate"]


@pytest.mark.parametrize("seed", range(6))
def test_complete_data_fit_matches_least_squares_with_dummy_variables(seed):
    rng = np.random.default_rng(seed)
    graph = make_random_mixed_dag(3, 4, 0.6, rng)
    data = sample_mixed_data(graph.edges(), [40, 3000][seed % 2], rng, graph.nodes())
    data["x0"] = data["x0"] * 1e3 + 1e5
    _, estimator = fit_mixed_network(graph.edges(), data, nodes=graph.nodes(), std_estimator="unbiased")
    summary = estimator.summary(cov_type="normal")
    for v in [v for v in graph if not is_discrete(v)]:
        ols_fit, actual = mixed_reference.fit_ols(data, v, graph.get_parents(v)), summary.table.loc[v]
        expected = pd.concat([ols_fit.params, ols_fit.bse, ols_fit.conf_int(), ols_fit.pvalues], axis=1).loc[
            actual.index
        ]
        np.testing.assert_allclose(actual[["estimate", "std_error", "lower", "upper", "pvalue"]], expected, rtol=1e-8)
        assert summary.variables.loc[v, "std"] == pytest.approx(ols_fit.scale**0.5, rel=1e-9)
    assert estimator.n_iter_ == 0
    assert summary.variables["log_likelihood"].sum() == pytest.approx(estimator.log_likelihood_)


def set_parameters(model, parameter_vector):
    """Set the free parameters of ``model`` from ``parameter_vector``, in summary order.

    Probabilities are parameterized by logits, and standard deviations by their logarithms.
    """
    parameter_iterator = iter(parameter_vector)
    for cpd in model.cpds:
        if is_discrete(cpd.variable):
            logits = np.array([next(parameter_iterator) for _ in range(cpd.values[1:].size)]).reshape(
                cpd.values[1:].shape
            )
            cpd.values = np.exp(np.concatenate([np.zeros((1, *logits.shape[1:])), logits]))
            cpd.values /= cpd.values.sum(axis=0)
        else:
            cpd.intercept = next(parameter_iterator)
            cpd.effects = {
                u: {state: next(parameter_iterator) if i else 0 for i, state in enumerate(state_effects)}
                for u, state_effects in cpd.effects.items()
            }
            cpd.slopes = {u: next(parameter_iterator) for u in cpd.slopes}
            cpd.std = np.exp(next(parameter_iterator))


@pytest.mark.parametrize("columns_with_missing", ["Cx", "ABCxy"])
def test_em_on_merged_groups_reaches_the_maximum_of_the_enumerated_likelihood(rng, columns_with_missing):
    edges = ["AB", "BC", "Bx", "xy", "Ay"]
    data = sample_mixed_data(edges, 3000, rng)
    data[["x", "y"]] = (2 * data[["x", "y"]]).round() / 2
    data[list(columns_with_missing)] = mask_at_random(data[list(columns_with_missing)], 0.25, rng)
    model, estimator = fit_mixed_network(edges, data)
    groups = GroupedStatistics.from_dataset(Dataset(data, list("ABCxy")), list("ABC"))
    dag = Dag.from_parents(groups.columns, [(), (0,), (1,), (1,), (0, 3)])
    merged_groups = build_merged_expansion(PartitionedDag.from_dag(dag, {0, 1, 2}), groups).groups
    assert len(merged_groups.weights) < 0.7 * len(groups.weights)
    assert estimator.log_likelihood_ == pytest.approx(mixed_reference.compute_log_likelihood(model, data), abs=1e-7)

    def compute_log_likelihood(node, intercept_step, std_step):
        perturbed_model = model.copy()
        cpd = perturbed_model.get_cpds(node)
        cpd.intercept, cpd.std = cpd.intercept + intercept_step, cpd.std + std_step
        return mixed_reference.compute_log_likelihood(perturbed_model, data)

    for node in "xy":
        for step in 1e-4 * np.eye(2):
            derivative = (compute_log_likelihood(node, *step) - compute_log_likelihood(node, *-step)) / 2e-4
            assert derivative == pytest.approx(0, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("columns_with_missing", ["x", "A", "AB", "ABxy"])
def test_em_matches_the_numerical_maximum_and_hessian(rng, columns_with_missing):
    data = sample_mixed_data(["AB", "Bx", "xy", "Ay"], 120, rng).replace("yes", "no")
    data[list(columns_with_missing)] = mask_at_random(data[list(columns_with_missing)], 0.25, rng)
    model, estimator = fit_mixed_network(["AB", "Bx", "xy", "Ay"], data)
    summary = estimator.summary(cov_type="normal")

    compute_log_likelihood, trial_model = mixed_reference.make_log_likelihood(model, data), model.copy()

    def compute_loss(parameter_vector):
        set_parameters(trial_model, parameter_vector)
        return -compute_log_likelihood(trial_model)

    optimum = optimize.minimize(compute_loss, np.zeros(summary.n_parameters), method="L-BFGS-B", tol=1e-12)
    assert estimator.n_iter_ > 0
    assert estimator.log_likelihood_ == pytest.approx(mixed_reference.compute_log_likelihood(model, data), abs=1e-8)
    assert estimator.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-6)
    std_errors = np.sqrt(np.linalg.inv(approx_hess(optimum.x, compute_loss)).diagonal())
    coefficient_indices = [3, 4, 6, 7, 8]  # 0-2 are logits, 3-4 belong to x, 5 is its log(std), 6-8 belong to y
    np.testing.assert_allclose(summary.table.loc[["x", "y"], "estimate"], optimum.x[coefficient_indices], atol=1e-4)
    np.testing.assert_allclose(summary.table.loc[["x", "y"], "std_error"], std_errors[coefficient_indices], rtol=1e-3)
    probability, std_error = summary.table.loc["A"].iloc[0][["estimate", "std_error"]]
    assert std_error == pytest.approx(std_errors[0] * probability * (1 - probability), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_score_imputation_and_moments_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    graph = make_random_mixed_dag(3, 3, 0.5, rng)
    data = sample_mixed_data(graph.edges(), 400, rng, graph.nodes())
    model, estimator = fit_mixed_network(
        graph.edges(), mask_at_random(data, 0.1, rng), nodes=graph.nodes(), equivalent_sample_size=seed % 2 + 0.1
    )
    test_data = mask_at_random(data.head(80), 0.5, rng)
    assert (
        estimator.score(test_data)
        == pytest.approx(mixed_reference.compute_log_likelihood(model, test_data))
        == model.log_likelihood(test_data)
    )

    states, log_densities, conditional_means = mixed_reference.compute_posteriors(model, test_data)
    imputed = estimator.impute(test_data)
    assert imputed[states.columns].to_numpy().tolist() == states.iloc[log_densities.argmax(axis=0)].to_numpy().tolist()
    expected = (special.softmax(log_densities, axis=0)[:, :, None] * conditional_means).sum(axis=0)
    np.testing.assert_allclose(imputed[["x0", "x1", "x2"]], expected, atol=1e-9)

    state_probabilities, component_means, component_covariances = (
        np.array(values) for values in list(zip(*mixed_reference.iter_mixture_components(model), strict=True))[1:]
    )
    continuous_nodes = ["x0", "x1", "x2"]
    np.testing.assert_allclose(estimator.mean_[continuous_nodes], state_probabilities @ component_means)
    covariance = component_covariances[0] + np.cov(component_means.T, aweights=state_probabilities, ddof=0)
    np.testing.assert_allclose(estimator.covariance_.loc[continuous_nodes, continuous_nodes], covariance, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_em_result_is_a_local_maximum(seed):
    rng = np.random.default_rng(seed)
    graph = make_random_mixed_dag(2, 3, 0.6, rng)
    data = mask_at_random(sample_mixed_data(graph.edges(), 300, rng, graph.nodes()), 0.2, rng)
    model, estimator = fit_mixed_network(graph.edges(), data, nodes=graph.nodes())
    compute_log_likelihood = mixed_reference.make_log_likelihood(model, data)
    assert estimator.log_likelihood_ == pytest.approx(compute_log_likelihood(model))
    for _ in range(6):
        perturbed_model = model.copy()
        for cpd in perturbed_model.cpds:
            if is_discrete(cpd.variable):
                cpd.values = cpd.values * rng.lognormal(0, 1e-4, cpd.values.shape)
                cpd.normalize()
            else:
                cpd.intercept, cpd.std = rng.normal([cpd.intercept, cpd.std], 1e-4)
                cpd.slopes = {u: rng.normal(slope, 1e-4) for u, slope in cpd.slopes.items()}
                cpd.effects = {
                    u: {state: rng.normal(effect, 1e-4) for state, effect in state_effects.items()}
                    for u, state_effects in cpd.effects.items()
                }
        assert 0 < estimator.log_likelihood_ - compute_log_likelihood(perturbed_model) < 1e-3


def test_monotone_missingness_has_a_closed_form_for_either_edge_orientation(rng):
    data = sample_mixed_data(["Ax", "Ay", "xy"], 200, rng)
    data.loc[:60, "y"] = np.nan
    data.loc[:20, "x"] = np.nan
    (forward_model, forward_estimator), (reversed_model, reversed_estimator) = (
        fit_mixed_network(["Ax", "Ay", edge], data) for edge in ("xy", "yx")
    )
    assert forward_estimator.n_iter_ == reversed_estimator.n_iter_ == 0
    assert mixed_reference.compute_log_likelihood(reversed_model, data) == pytest.approx(
        mixed_reference.compute_log_likelihood(forward_model, data)
    )
    expected = mixed_reference.fit_ols(data.dropna(), "y", "Ax").params
    np.testing.assert_allclose(get_estimates(forward_estimator).loc["y"][expected.index], expected)


def test_closed_form_never_reverses_an_edge_into_a_discrete_node(rng):
    data = sample_mixed_data(["Ax"], 200, rng)
    data.loc[:50, "A"] = None
    model, estimator = fit_mixed_network(["Ax"], data)
    assert estimator.n_iter_ > 0
    assert estimator.log_likelihood_ == pytest.approx(mixed_reference.compute_log_likelihood(model, data))


@pytest.mark.parametrize("missing_rate", [0, 0.2])
def test_frequency_weights_match_repeated_rows_in_every_library(rng, missing_rate):
    data, weights = mask_at_random(sample_mixed_data(EDGES, 300, rng), missing_rate, rng), rng.integers(4, size=300)
    repeated_data = data.loc[data.index.repeat(weights)].reset_index(drop=True)
    expected = fit_mixed_network(EDGES, repeated_data)[1]
    dask_frame = dd.from_pandas(data.assign(w=weights).sort_values("A", ignore_index=True), npartitions=7)
    inputs = [
        (data, weights),
        (dask_frame, dask_frame.w),
        (pl.from_pandas(repeated_data), None),
        (pa.Table.from_pandas(repeated_data), None),
    ]
    expected_table = expected.summary().table
    for input_data, input_weights in inputs:
        estimator = fit_mixed_network(EDGES, input_data, input_weights, weight_type="frequency")[1]
        assert estimator.log_likelihood_ == pytest.approx(expected.log_likelihood_)
        assert estimator.score(input_data, input_weights) == pytest.approx(expected.log_likelihood_)
        pd.testing.assert_frame_equal(estimator.summary().table, expected_table, rtol=1e-4, atol=1e-6)
    imputed = expected.impute(dd.from_pandas(data, npartitions=3)).compute()
    pd.testing.assert_frame_equal(imputed.astype({"A": object, "B": object}), expected.impute(data), check_dtype=False)


@pytest.mark.parametrize("has_missing_states", [False, True])
def test_level_never_observed_with_a_node_gets_the_mean_effect_without_likelihood_loss(rng, has_missing_states):
    data = sample_mixed_data(["Ax", "Ay", "xy"], 300, rng).assign(
        A=rng.choice(list("pqrs"), 300, p=[0.1, 0.2, 0.3, 0.4])
    )
    data["y"] += 3 * (data.A == "q")
    data["x"] = data.x.mask((data.A == "q") | (rng.random(300) < 0.2))
    data["y"] = data.y.mask(rng.random(300) < 0.2)
    data["A"] = data.A.mask((rng.random(300) < 0.1) & has_missing_states)
    model, estimator = fit_mixed_network(["Ax", "Ay", "xy"], data)
    effects, level_counts = pd.Series(model.get_cpds("x").effects["A"]), data.dropna(subset="x").A.value_counts()
    assert effects["q"] == pytest.approx(np.average(effects[level_counts.index], weights=level_counts), abs=1e-9)
    std_errors = estimator.summary().table["std_error"]
    assert std_errors.index[std_errors.isna()].tolist() == [("x", "A[T.q]")]
    if not has_missing_states:
        for step in (-0.01, 0.01):
            model.get_cpds("x").effects["A"]["q"] = effects["q"] + step
            assert mixed_reference.compute_log_likelihood(model, data) < estimator.log_likelihood_


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_nested_discrete_parents_are_counted_by_rank_and_level_order_has_no_effect(rng, missing_rate):
    town_indices = rng.integers(6, size=200)
    data = pd.DataFrame(
        {"Town": np.array(list("abcdef"))[town_indices], "State": np.array(list("PQ"))[town_indices // 3]}
    )
    data = data.assign(x=town_indices + rng.normal(size=200), y=rng.normal(size=200))
    data[["x", "y"]] = mask_at_random(data[["x", "y"]], missing_rate, rng)
    edges = [("Town", "x"), ("State", "x"), ("Town", "y"), ("State", "y"), "xy"]
    model, estimator = fit_mixed_network(edges, data)
    summary = estimator.summary()
    assert estimator.log_likelihood_ == pytest.approx(
        fit_mixed_network(edges[::2], data, nodes=data)[1].log_likelihood_
    )
    assert summary.variables["parameters"][["x", "y"]].tolist() == [7, 8]
    identified_terms = summary.table.loc["x", "std_error"].dropna().index.tolist()
    assert identified_terms == ["Intercept", "Town[T.b]", "Town[T.c]"]

    unobserved_combinations = pd.DataFrame({"Town": ["a", "f"], "State": ["Q", "P"], "x": np.nan, "y": np.nan})
    reordered_data = data.astype(
        {"Town": pd.CategoricalDtype(list("fedcba")), "State": pd.CategoricalDtype(list("QP"))}
    )
    pd.testing.assert_frame_equal(
        fit_mixed_network(edges, reordered_data)[1].impute(unobserved_combinations),
        estimator.impute(unobserved_combinations),
    )
    label_mapping = dict(zip("abcdefPQ", "fedcbaQP", strict=True))
    relabeled_imputation = fit_mixed_network(edges, data.replace(label_mapping))[1].impute(
        unobserved_combinations.replace(label_mapping)
    )
    np.testing.assert_allclose(
        relabeled_imputation[["x", "y"]], estimator.impute(unobserved_combinations)[["x", "y"]], atol=1e-6
    )
    assert model.get_cpds("x").evidence == ["Town", "State"]


@pytest.mark.parametrize("missing_rate", [0, 0.2])
def test_declared_levels_keep_their_order_and_do_not_change_the_fit(rng, missing_rate):
    data = mask_at_random(sample_mixed_data(EDGES, 300, rng), missing_rate, rng)
    levels = ["never", *sorted(data.A.dropna().unique(), reverse=True)]
    model, categorical_estimator = fit_mixed_network(EDGES, data.astype({"A": pd.CategoricalDtype(levels)}))
    string_estimator = fit_mixed_network(EDGES, data)[1]
    assert model.states["A"] == categorical_estimator.state_names_["A"] == levels
    assert categorical_estimator.log_likelihood_ == pytest.approx(string_estimator.log_likelihood_)
    summary = categorical_estimator.summary()
    assert summary.n_parameters == string_estimator.summary().n_parameters
    std_errors = summary.table.loc["y", "std_error"]
    assert std_errors.isna().to_dict() == {"Intercept": False, "A[T.never]": True, "x": False} | {
        f"A[T.{level}]": False for level in levels[2:]
    }
    assert std_errors["x"] == pytest.approx(string_estimator.summary().table.loc[("y", "x"), "std_error"], rel=1e-4)
    assert model.fit(data).states["A"] == levels


@pytest.mark.parametrize(("edges", "estimator_class"), [(["xy"], lci.LCIGaussianMLE), (["AB"], lci.LCIDiscreteMLE)])
def test_single_type_data_matches_the_gaussian_or_discrete_estimator(rng, edges, estimator_class):
    data = mask_at_random(sample_mixed_data(EDGES, 200, rng), 0.2, rng)
    actual, expected = fit_mixed_network(edges, data)[1], estimator_class().fit(mixed_reference.build_dag(edges), data)
    assert actual.log_likelihood_ == pytest.approx(expected.log_likelihood_)
    columns = ["estimate", "std_error", "lower", "upper"]
    np.testing.assert_allclose(actual.summary().table[columns], expected.summary().table[columns], rtol=1e-4)
    pd.testing.assert_frame_equal(actual.impute(data), expected.impute(data), atol=1e-6)


@pytest.mark.slow
def test_rarely_observed_class_is_imputed_from_a_continuous_child(rng):
    labels = rng.choice(list("abc"), 600)
    data = pd.DataFrame({"A": labels, "x": rng.normal(size=600) + 5 * (labels == "a") - 5 * (labels == "c")})
    data.loc[9:, "A"] = None
    assert (labels == fit_mixed_network(["Ax"], data)[1].impute(data).A).mean() > 0.97


def test_toci_estimator_validates_its_model_and_summarizes_by_layer(rng):
    data, chain = sample_mixed_data(EDGES, 200, rng), lci.Chain([["A"], ["B", "x"], ["y"]])
    estimator = lci.TOCIMixedMLE(chain)
    build_mixed_network(chain.to_dag().edges()).fit(data, estimator)
    unpickled_estimator = pickle.loads(pickle.dumps(estimator))
    assert unpickled_estimator.chain_ == chain
    assert unpickled_estimator.summary().layers["log_likelihood"].sum() == pytest.approx(estimator.log_likelihood_)
    with pytest.raises(lci.NotTOCIError):
        build_mixed_network(["Ax", "By"]).fit(data, lci.TOCIMixedMLE())


def test_failed_fit_reports_its_cause_and_leaves_the_network_unchanged(rng):
    data = sample_mixed_data(EDGES, 100, rng)
    for edges in (["xA"], ["xA", "yA"]):
        with pytest.raises(
            lci.LCIError, match=r"edge 'x' → 'A' gives a discrete.*reverse or remove.*qcut.*continuous="
        ):
            fit_mixed_network(edges, data)
    model = fit_mixed_network(EDGES, data)[0]
    original_model = model.copy()
    with pytest.raises(lci.EstimationError, match="'y' is collinear with 'x' and the levels of 'A'"):
        model.fit(data.assign(y=data.x + (data.A == "no")))
    with pytest.raises(lci.EstimationError, match=r"'x' .* 'A', 'B'.* no maximum"):
        model.fit(mask_at_random(data.assign(x=1e3 + (data.A == "no") / 3), 0.1, rng))
    with pytest.raises(lci.EstimationError, match="Too few rows: 'y' is observed in 2"):
        model.fit(data.assign(y=data.y.head(2)))
    with pytest.raises(lci.EstimationError, match="No row observes both of 'y', 'A'"):
        model.fit(data.assign(y=data.y.head(50), A=data.A.tail(50)))
    with pytest.raises(TypeError, match="LCIMixedMLE"):
        model.fit(data, lci.LCIGaussianMLE())
    assert model == original_model


def test_too_many_joint_states_of_missing_parents_raises_with_their_names(rng):
    graph = mixed_reference.build_dag([(f"D{i}", "x") for i in range(18)])
    data = make_random_mixed_network(graph, rng, cardinalities=(3,)).simulate(300, seed=0)
    data.loc[0, data.columns != "x"] = np.nan
    with pytest.raises(lci.EstimationError, match=r"387,420,488 terms.*'D0', 'D1'"):
        fit_mixed_network(graph.edges(), data)
    data.loc[0, "x"], data.loc[0, "D0"] = np.nan, "no"  # with x missing, its parents marginalize out
    assert not fit_mixed_network(graph.edges(), data)[1].impute(data).isna().any().any()


def test_e_step_raises_for_a_diverging_variance(rng):
    data = mask_at_random(make_random_mixed_network(build_mixed_network(EDGES), rng).simulate(100, seed=rng), 0.2, rng)
    fit = fit_mixed_network(EDGES, data)[1].fit_result
    em = RegressionEM(MixtureExpansion(fit.partitioned_dag, fit.likelihood.groups))
    diverged_regressions = [regression._replace(std=1e100) for regression in fit.regressions]
    with pytest.raises(lci.EstimationError, match="grows without bound"):
        em.run_e_step(em.pack_parameters(diverged_regressions, fit.effects))
