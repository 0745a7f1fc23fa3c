"""Compare fits to incomplete data with R and with a direct row-by-row computation of the likelihood."""

from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.datasets import load_breast_cancer
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import pgmpy_lci as lci
from pgmpy_lci.likelihoods import em, information
from pgmpy_lci.likelihoods.discrete import em as discrete_em
from pgmpy_lci.likelihoods.discrete.cpt_layout import flatten_cpts
from pgmpy_lci.likelihoods.mixed import em as mixed_em
from tests import reference_implementations as oracle
from tests.generators import (
    build_discrete_network,
    compute_joint_distribution,
    fit_network,
    get_reference_path,
    load_reference_results,
    load_reference_table,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)
from tests.mixed_reference import make_random_mixed_dag, make_random_mixed_network

DIAMOND = oracle.build_dag(["ab", "ac", "bd", "cd"])


def compute_normal_log_likelihood(data, mean, covariance):
    """Return the observed-data log-likelihood of ``data`` under a multivariate normal distribution."""
    total_log_likelihood, values = 0, np.asarray(data)
    patterns = ~np.isnan(values) @ 2 ** np.arange(values.shape[1])
    for pattern in np.unique(patterns[patterns > 0]):
        rows = values[patterns == pattern]
        observed_mask = ~np.isnan(rows[0])
        cholesky_factor = np.linalg.cholesky(covariance[np.ix_(observed_mask, observed_mask)])
        whitened_rows = np.linalg.solve(cholesky_factor, (rows - mean)[:, observed_mask].T)
        log_normalizer = np.log(np.sqrt(2 * np.pi) * cholesky_factor.diagonal()).sum()
        total_log_likelihood -= np.sum(whitened_rows**2) / 2 + len(rows) * log_normalizer
    return total_log_likelihood


def get_joint_index(row):
    """Return the index into a joint probability array that selects all entries consistent with ``row``."""
    return tuple(slice(None) if np.isnan(value) else int(value) for value in row)


def make_discrete_log_likelihood(data):
    """Return a function that maps a joint probability array to the observed-data log-likelihood of ``data``."""
    row_counts = [(get_joint_index(row), frequency) for row, frequency in data.value_counts(dropna=False).items()]
    return lambda joint: sum(frequency * np.log(joint[index].sum()) for index, frequency in row_counts)


@pytest.mark.parametrize("dataset_name", ["airquality", "nhanes", "pima"])
@pytest.mark.parametrize("model_name", ["saturated", "pattern_dag", "sparse_dag"])
def test_gaussian_fit_matches_lavaan(dataset_name, model_name):
    columns = load_reference_results(f"missing_{dataset_name}")["columns"]
    expected = load_reference_results(f"missing_{dataset_name}")[model_name]
    graph = oracle.build_dag(expected.get("edges", combinations(columns, 2)), columns)
    estimator = fit_network(graph, load_reference_table(dataset_name), lci.LCIGaussianMLE())[1]
    scale = np.sqrt(np.diag(expected["cov"]))
    assert (estimator.n_iter_ == 0) == (model_name == "pattern_dag")
    assert estimator.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-8)
    assert abs((estimator.covariance_ - np.array(expected["cov"])) / np.outer(scale, scale)).max(axis=None) < 1e-7
    assert abs((estimator.mean_ - expected["mean"]) / scale).max() < 1e-7
    std_errors = estimator.summary(cov_type="normal").table.std_error
    for node, expected_fit in expected.get("nodes", {}).items():
        node_std_errors = std_errors[node][["Intercept", *expected_fit["parents"]]]
        np.testing.assert_allclose(
            node_std_errors, np.r_[expected_fit["intercept_se"], expected_fit["coef_se"]], rtol=1e-4
        )
    if model_name == "pattern_dag":
        assert (
            lci.adapt(lci.Lattice.from_missingness(load_reference_table(dataset_name))).essential_graph
            == lci.adapt(graph).essential_graph
        )


def test_gaussian_em_matches_the_numerical_maximum_and_hessian(rng):
    data = mask_at_random(sample_network(make_random_gaussian_network(DIAMOND, rng), 80, rng), 0.25, rng)
    model, estimator = fit_network(DIAMOND, data, lci.LCIGaussianMLE())

    def evaluate_log_likelihood(x):
        equations = np.eye(4)
        equations[[1, 2, 3, 3], [0, 0, 1, 2]] = -x[[2, 4, 6, 7]]
        inverse = np.linalg.inv(equations)
        return compute_normal_log_likelihood(data, inverse @ x[[0, 1, 3, 5]], inverse * np.exp(2 * x[8:]) @ inverse.T)

    fitted_parameters = np.r_[np.concatenate([cpd.beta for cpd in model.cpds]), np.log([cpd.std for cpd in model.cpds])]
    assert (
        estimator.log_likelihood_
        == pytest.approx(evaluate_log_likelihood(fitted_parameters), abs=1e-9)
        == estimator.score(data)
    )
    assert abs(approx_fprime(fitted_parameters, evaluate_log_likelihood, centered=True)).max() < 1e-5
    std_errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(fitted_parameters, evaluate_log_likelihood))))
    np.testing.assert_allclose(estimator.summary(cov_type="normal").table.std_error, std_errors[:8], rtol=1e-4)


@pytest.mark.slow
def test_em_converges_for_strongly_correlated_columns_with_many_missing_values(rng):
    data = load_breast_cancer(as_frame=True).data.iloc[:, [0, 2, 3, 20, 22, 23]]
    data = data.mask(rng.random(data.shape) < [0.6, 0.5, 0.1, 0.6, 0.3, 0.4])
    estimator = fit_network(oracle.build_dag(combinations(data, 2)), data, lci.LCIGaussianMLE())[1]
    mean, cholesky_factor = estimator.mean_.to_numpy(), np.linalg.cholesky(estimator.covariance_)

    def evaluate_log_likelihood(x):
        perturbed_factor = cholesky_factor @ (np.eye(6) + x[6:].reshape(6, 6))
        return compute_normal_log_likelihood(
            data, mean + cholesky_factor @ x[:6], perturbed_factor @ perturbed_factor.T
        )

    assert abs(approx_fprime(np.zeros(42), evaluate_log_likelihood, epsilon=1e-5, centered=True)).max() < 1e-3


def test_em_escapes_the_saddle_point_of_the_murray_dataset():
    x, y = [1, 1, -1, -1, 2, 2, -2, -2] + [np.nan] * 4, [1, -1, 1, -1] + [np.nan] * 4 + [2, 2, -2, -2]
    covariance = fit_network(oracle.build_dag(["xy"]), pd.DataFrame({"x": x, "y": y}), lci.LCIGaussianMLE())[
        1
    ].covariance_
    np.testing.assert_allclose(abs(covariance), [[8 / 3, 4 / 3], [4 / 3, 8 / 3]], rtol=1e-6)


@pytest.mark.slow
def test_closed_form_is_used_iff_an_equivalent_dag_matches_the_missingness(rng):
    complete_data = pd.DataFrame(rng.normal(size=(60, 4)))
    outcomes = set()
    for equivalent_dags in oracle.enumerate_equivalence_classes(4).values():
        observed_mask = np.repeat(np.r_[rng.random((2, 4)) < 0.7, np.ones((1, 4), bool)], 20, axis=0)
        data = complete_data.where(observed_mask)
        has_closed_form = any(
            all((observed_mask[:, u] >= observed_mask[:, v]).all() for u, v in edges) for edges in equivalent_dags
        )
        estimator, equivalent_estimator = (
            fit_network(oracle.build_dag(edges, range(4)), data, lci.LCIGaussianMLE())[1]
            for edges in (equivalent_dags[0], equivalent_dags[-1])
        )
        assert (estimator.n_iter_ == 0) == has_closed_form
        np.testing.assert_allclose(estimator.covariance_, equivalent_estimator.covariance_, atol=1e-10)
        expected = compute_normal_log_likelihood(data, estimator.mean_.to_numpy(), estimator.covariance_.to_numpy())
        assert estimator.log_likelihood_ == pytest.approx(expected)
        outcomes.add(has_closed_form)
    assert outcomes == {True, False}


def test_em_matches_the_closed_form_on_an_independent_component(rng):
    data = sample_network(make_random_gaussian_network(oracle.build_dag(["ab", "xy"]), rng), 90, rng)
    data = data.mask(np.c_[np.zeros(90, bool), data.a > 0, rng.random((90, 2)) < 0.3])
    closed_form_estimator, em_estimator = (
        fit_network(oracle.build_dag(edges), data, lci.LCIGaussianMLE())[1] for edges in (["ba"], ["ba", "xy"])
    )
    assert closed_form_estimator.n_iter_ == 0 < em_estimator.n_iter_
    np.testing.assert_allclose(closed_form_estimator.summary().table, em_estimator.summary().table[:3], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "Int64", "category"])
@pytest.mark.parametrize("edge", ["AB", "BA"])
def test_discrete_fit_uses_incomplete_rows(dtype, edge):
    data = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 1, None]}).astype(dtype)
    model, estimator = fit_network(oracle.build_dag([edge]), data, lci.LCIDiscreteMLE())
    assert compute_joint_distribution(model, "AB").tolist() == [[0.25, 0.25], [0, 0.5]]
    assert estimator.n_iter_ == 0


def test_discrete_em_matches_the_numerical_maximum_and_hessian(rng):
    data = mask_at_random(
        sample_network(make_random_discrete_network(DIAMOND, rng, cardinalities=[2], concentration=4), 600, rng),
        0.3,
        rng,
    )
    model, estimator = fit_network(DIAMOND, data, lci.LCIDiscreteMLE())
    evaluate_joint = make_discrete_log_likelihood(data)

    def evaluate_log_likelihood(success_probabilities):
        a, b, c, d = (
            np.array([1 - node_probabilities, node_probabilities])
            for node_probabilities in np.split(success_probabilities, [1, 3, 5])
        )
        return evaluate_joint(np.einsum("a,ba,ca,dbc->abcd", a[:, 0], b, c, d.reshape(2, 2, 2)))

    optimum = optimize.minimize(lambda x: -evaluate_log_likelihood(special.expit(x)), np.zeros(9), jac="3-point")
    fitted_parameters = np.concatenate([cpd.values[1].ravel() for cpd in model.cpds])
    np.testing.assert_allclose(fitted_parameters, special.expit(optimum.x), atol=1e-6)
    assert estimator.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-8) == estimator.score(data)
    std_errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(fitted_parameters, evaluate_log_likelihood))))
    np.testing.assert_allclose(estimator.summary().table.std_error[1::2], std_errors, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("equivalent_sample_size", [0, 3])
def test_discrete_em_on_sparse_data_reaches_the_same_fixed_point_for_equivalent_dags(rng, equivalent_sample_size):
    for _ in range(8):
        graph = make_random_dag(6, 0.45, rng)
        data = mask_at_random(
            sample_network(make_random_discrete_network(graph, rng, concentration=0.5), 150, rng), 0.25, rng
        )
        data = data.apply(lambda column: column.rank(method="dense") - 1)
        *_, equivalent_dag = lci.adapt(graph).essential_graph.iter_dags()
        (model, estimator), (equivalent_model, _) = (
            fit_network(structure, data, lci.LCIDiscreteMLE(None, equivalent_sample_size))
            for structure in (graph, equivalent_dag)
        )
        joint = compute_joint_distribution(model, list(graph))
        np.testing.assert_allclose(compute_joint_distribution(equivalent_model, list(graph)), joint, atol=1e-12)
        assert estimator.log_likelihood_ == pytest.approx(make_discrete_log_likelihood(data)(joint))
        expected_counts = np.zeros(joint.shape)
        for row in data.to_numpy():
            expected_counts[get_joint_index(row)] += joint[get_joint_index(row)] / joint[get_joint_index(row)].sum()
        joint_states = pd.DataFrame(product(*map(range, joint.shape)), columns=data.columns)
        refit_estimator = lci.LCIDiscreteMLE(
            estimator.state_names_, equivalent_sample_size / expected_counts[expected_counts > 0].mean()
        )
        refitted_model = build_discrete_network(graph).fit(joint_states, refit_estimator, expected_counts.ravel())
        np.testing.assert_allclose(compute_joint_distribution(refitted_model, list(graph)), joint, atol=1e-6)

        imputed = estimator.impute(data)
        for row, imputed_row in zip(data.to_numpy(), imputed.to_numpy(), strict=True):
            assert joint[get_joint_index(imputed_row)] == pytest.approx(joint[get_joint_index(row)].max())


def test_long_path_of_missing_values_is_marginalized_exactly(rng):
    graph = oracle.build_dag(pairwise(range(60)))
    data = sample_network(make_random_discrete_network(graph, rng, cardinalities=[2], concentration=3), 200, rng)
    model, estimator = fit_network(graph, data, lci.LCIDiscreteMLE())
    marginal = model.cpds[0].values
    for cpd in model.cpds[1:]:
        marginal = cpd.values @ marginal
    assert estimator.score(pd.DataFrame([[np.nan] * 59 + [1]])) == pytest.approx(np.log(marginal[1]))


def test_too_many_joint_states_of_missing_values_raises(rng):
    graph = oracle.build_dag((parent, pair) for pair in combinations(range(24), 2) for parent in pair)
    data = pd.DataFrame(rng.integers(2, size=(30, len(graph))), columns=pd.Index(list(graph), tupleize_cols=False))
    data = data.mask(np.outer(data.index == 0, [isinstance(v, int) for v in graph]))
    with pytest.raises(lci.EstimationError, match=r"16,777,216 joint states.*limit is 1,048,576"):
        fit_network(graph, data, lci.LCIDiscreteMLE())


@pytest.mark.parametrize("estimator", [lci.LCIGaussianMLE(), lci.LCIDiscreteMLE()])
def test_family_never_jointly_observed_raises(rng, estimator):
    data = pd.DataFrame(rng.integers(3, size=(40, 2)), columns=["a", "b"]).mask([[True, False], [False, True]] * 20)
    with pytest.raises(lci.EstimationError, match=r"No row observes .*'[ab]', '[ab]'.*identify"):
        fit_network(oracle.build_dag(["ab"]), data, estimator)


def test_unbounded_likelihood_raises(rng):
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    with pytest.raises(lci.EstimationError, match="collinear"):
        fit_network(oracle.build_dag(["ab"]), mask_at_random(data.assign(b=2 * data.a), 0.2, rng), lci.LCIGaussianMLE())


def test_em_raises_if_it_does_not_converge(rng, monkeypatch):
    monkeypatch.setattr(em, "MAX_ITERATIONS", 3)
    with pytest.raises(lci.EstimationError, match=r"did not converge.*'[a-d]'"):
        fit_network(
            DIAMOND,
            mask_at_random(sample_network(make_random_gaussian_network(DIAMOND, rng), 80, rng), 0.3, rng),
            lci.LCIGaussianMLE(),
        )


def test_imputed_values_are_conditional_means(rng):
    data = mask_at_random(sample_network(make_random_gaussian_network(DIAMOND, rng), 100, rng), 0.4, rng).set_axis(
        [7] * 100
    )
    estimator = fit_network(DIAMOND, data, lci.LCIGaussianMLE())[1]
    mean, covariance = estimator.mean_.to_numpy(), estimator.covariance_.to_numpy()
    imputed = estimator.impute(data.assign(note="text")[["note", *"dcba"]])
    assert list(imputed) == ["note", *"dcba"]
    pd.testing.assert_frame_equal(imputed[list("abcd")].where(data.notna().to_numpy()), data, check_exact=True)
    for row, imputed_row in zip(data.to_numpy(), imputed[list("abcd")].to_numpy(), strict=True):
        observed_mask = ~np.isnan(row)
        shift = covariance[:, observed_mask] @ np.linalg.solve(
            covariance[np.ix_(observed_mask, observed_mask)], (row - mean)[observed_mask]
        )
        np.testing.assert_allclose(imputed_row, mean + shift)


def test_from_missingness_returns_the_ring_of_sets_generated_by_the_patterns(rng):
    for _ in range(20):
        patterns = rng.random((4, 70)) < 0.8
        data = pd.DataFrame(np.where(patterns[np.arange(50) % 4], "text", None))
        expected = lci.Lattice.from_sets([np.flatnonzero(row).tolist() for row in patterns], range(70))
        assert lci.Lattice.from_missingness(data) == expected


@pytest.mark.slow
def test_increasing_a_zero_probability_does_not_improve_the_em_fit(rng):
    alarm = lci.load_network(get_reference_path("networks/alarm.bif"))
    data = mask_at_random(sample_network(alarm, 300, rng), 0.25, rng)
    discrete_fit = fit_network(alarm, data, lci.LCIDiscreteMLE())[1].fit_result
    em_problem = discrete_em.DiscreteEM(discrete_fit.dag, discrete_fit.likelihood.counts)
    cpt_entries = flatten_cpts(discrete_fit.cpts)
    for zero_index in np.flatnonzero(cpt_entries < 1e-6):
        perturbed_entries = cpt_entries.copy()
        perturbed_entries[zero_index] += 1e-5
        assert (
            em_problem.circuit.compute_log_likelihood(perturbed_entries / em_problem._sum_columns(perturbed_entries))
            < discrete_fit.log_likelihood + 1e-7
        )


def test_too_few_complete_rows_raises(rng):
    data = pd.DataFrame(rng.normal(size=(8, 5))).mask(np.eye(8, 5, dtype=bool))
    with pytest.raises(lci.EstimationError, match="Too few rows"):
        fit_network(oracle.build_dag(combinations(range(5), 2)), data, lci.LCIGaussianMLE())


@pytest.mark.parametrize("estimator", [lci.LCIGaussianMLE(), lci.LCIDiscreteMLE()])
def test_impute_and_score_accept_complete_empty_and_all_missing_data(rng, estimator):
    data = pd.DataFrame(rng.integers(3, size=(40, 2)), columns=["a", "b"])
    estimator.fit(oracle.build_dag(["ab"]), data)
    for frame in (data, data[:0]):
        pd.testing.assert_frame_equal(estimator.impute(frame), frame)
    all_missing_row = pd.DataFrame({"a": [None], "b": [np.nan]})
    assert (estimator.score(data[:0]), estimator.score(all_missing_row)) == (0, 0)
    assert estimator.impute(all_missing_row).notna().all(axis=None)


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1e12])
def test_estimates_are_invariant_to_the_scale_of_weights(rng, scale):
    weights = rng.uniform(0.5, 2, 200)
    for build_network, estimator_class in [
        (make_random_gaussian_network, lci.LCIGaussianMLE),
        (make_random_discrete_network, lci.LCIDiscreteMLE),
    ]:
        data = mask_at_random(sample_network(build_network(DIAMOND, rng), 200, rng), 0.35, rng)
        actual, expected = (
            estimator_class().fit(DIAMOND, data, sample_weight) for sample_weight in (weights * scale, weights)
        )
        assert actual.log_likelihood_ == pytest.approx(scale * expected.log_likelihood_, rel=1e-12, abs=0)
        summary_tables = actual.summary().table, expected.summary().table
        np.testing.assert_allclose(summary_tables[0].estimate, summary_tables[1].estimate, atol=1e-6)
        np.testing.assert_allclose(summary_tables[0].std_error, summary_tables[1].std_error, rtol=1e-3, atol=1e-5)


def test_small_weights_do_not_raise_too_few_rows(rng):
    data = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc")).mask(np.tile(np.eye(3, dtype=bool), (30, 1)))
    actual, expected = (
        lci.LCIGaussianMLE().fit(oracle.build_dag(["ab", "cb"]), data, np.full(90, weight)) for weight in (0.04, 1)
    )
    np.testing.assert_allclose(actual.covariance_, expected.covariance_, atol=1e-6)


@pytest.mark.slow
def test_discrete_em_raises_if_a_zero_probability_is_suboptimal_at_the_round_limit(monkeypatch):
    monkeypatch.setattr(discrete_em, "_MAX_RESET_ROUNDS", 1)
    with pytest.raises(lci.EstimationError, match=r"did not converge in 1 rounds.*'x\d'"):
        for rng in map(np.random.default_rng, range(9, 309)):  # few datasets need a second round; the first does
            graph = make_random_dag(10, 0.4, rng)
            data = mask_at_random(sample_network(make_random_discrete_network(graph, rng), 60, rng), 0.25, rng)
            if all(len(data[[v, *graph.predecessors(v)]].dropna()) for v in graph):
                fit_network(graph, data, lci.LCIDiscreteMLE())


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 33, 96, 100])
def test_fit_with_few_labels_is_no_worse_than_random_restarts_of_unaccelerated_em(seed):
    rng = np.random.default_rng(seed)
    class_count, feature_count = rng.integers(2, 6), rng.integers(3, 11)
    labels, columns = rng.integers(class_count, size=500), {}
    for j in range(feature_count):
        uniform_samples = rng.random((500, 1))
        class_probabilities = rng.dirichlet([[0.3, 1, 3][seed % 4]] * rng.integers(2, 5), class_count)
        columns[j] = (uniform_samples > class_probabilities.cumsum(axis=1)[labels]).sum(axis=1)
    data = pd.DataFrame(columns).assign(label=np.where(np.arange(500) < 10, labels, np.nan))
    estimator = lci.LCIDiscreteMLE().fit(oracle.build_dag(("label", j) for j in columns), data)

    indicators = np.column_stack([pd.get_dummies(column, dtype=float) for column in columns.values()])
    feasible_mask = (data.label.to_numpy()[:, None] == np.unique(labels[:10])) | data.label.isna().to_numpy()[:, None]
    responsibilities = rng.dirichlet(np.ones(feasible_mask.shape[1]), (20, 500)) * feasible_mask  # (start, row, class)
    responsibilities = responsibilities.transpose(2, 0, 1).copy()  # (class, start, row)
    feasible_mask = feasible_mask.T[:, None].astype(float, order="C")
    for _ in range(300):
        class_counts = responsibilities.sum(axis=2, keepdims=True)
        log_cpts = np.log((responsibilities @ indicators / class_counts).clip(1e-300))
        joint = np.exp(log_cpts @ indicators.T)
        joint *= class_counts / class_counts.sum(axis=0)
        joint *= feasible_mask
        responsibilities = joint / joint.sum(axis=0)
    restart_log_likelihoods = np.log(joint.sum(axis=0)).sum(axis=1)
    assert np.ptp(restart_log_likelihoods) > 1
    assert estimator.log_likelihood_ > restart_log_likelihoods.max() - 1e-3


@pytest.mark.parametrize("discrete_count", [0, 2])
def test_louis_information_matches_finite_differences_of_the_gradient(rng, monkeypatch, discrete_count):
    graph = make_random_mixed_dag(discrete_count, 5, 0.6, rng)
    data = make_random_mixed_network(graph, rng).simulate(300, seed=rng)
    data = data.mask((rng.random(data.shape) < 0.3) & data.columns.str.startswith("x"))
    estimator = lci.LCIMixedMLE()
    louis_covariance = estimator.fit(graph, data).summary(cov_type="normal").covariance
    assert estimator.n_iter_
    monkeypatch.setattr(
        mixed_em, "invert_observed_information", lambda *args: information.invert_observed_information(*args[:4])
    )
    np.testing.assert_allclose(
        louis_covariance, estimator.fit(graph, data).summary(cov_type="normal").covariance, atol=1e-8
    )
