"""Goodness-of-fit tests for file-matching designs, in which some variables are never jointly observed."""

from itertools import combinations
from math import prod

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import make_random_discrete_network, make_random_gaussian_network, mask_at_random, sample_network
from tests.likelihoods.test_missing_data import compute_normal_log_likelihood, make_discrete_log_likelihood

# Maps each design name to the model's edges and the columns that each file observes.
DESIGNS = {
    "a lattice": (["xa", "xb", "ya", "xy"], ["xya", "xyb"]),
    "no common file": (["ab", "cd"], ["ab", "bc", "cd"]),
    "an equivalent order": (["ax", "xy", "yb"], ["axy", "xyb"]),
    "no common order": (["ax", "cx", "by", "dy"], ["acxy", "bdxy"]),
    "a cycle of files": (["ab", "cd"], ["ab", "bc", "cd", "da"]),
    "three forms": (["ab"], ["ab", "bc", "ca"]),
}


def sample_matched_files(design_name, build_network, row_count, rng, **options):
    """Return the DAG of a design, data sampled from it, and the columns of each file.

    The rows are assigned to the files in rotation, and each row observes only the columns of its file.
    """
    edges, files = DESIGNS[design_name]
    graph = oracle.build_dag(edges, sorted(set("".join(files))))
    complete_data = sample_network(build_network(graph, rng, **options), row_count, rng)
    observed_mask = np.array([[v in file for v in complete_data] for file in files])
    return graph, complete_data.where(observed_mask[np.arange(row_count) % len(files)]), files


@pytest.mark.slow
@pytest.mark.parametrize("design_name", DESIGNS)
def test_gaussian_alternative_is_unrestricted_maximum_likelihood_fit(rng, design_name):
    graph, data, files = sample_matched_files(design_name, make_random_gaussian_network, 1200, rng)
    node_count, null_fit = len(graph), lci.LCIGaussianMLE().fit(graph, data)
    mean = null_fit.mean_.to_numpy()
    cholesky_factor = np.linalg.cholesky(null_fit.covariance_)
    lower_indices = np.tril_indices(node_count)

    def compute_deviance(x):
        perturbation = np.eye(node_count)
        perturbation[lower_indices] += x[node_count:] / 30
        return -2 * compute_normal_log_likelihood(
            data, mean + x[:node_count] / 30, cholesky_factor @ perturbation @ (cholesky_factor @ perturbation).T
        )

    optimum = optimize.minimize(
        compute_deviance, np.zeros(node_count + len(lower_indices[0])), method="L-BFGS-B", options={"ftol": 1e-12}
    )
    result = lci.goodness_of_fit(graph, data)
    assert result.df == len({pair for file in files for pair in combinations(sorted(file), 2)}) - graph.size()
    assert result.statistic == pytest.approx(-2 * null_fit.log_likelihood_ - optimum.fun, abs=1e-3)
    assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, result.df), abs=0.06)
    assert (result.table.statistic.sum(), result.table.df.sum()) == (pytest.approx(result.statistic), result.df)
    assert lci.rank_structures([graph], data).pvalue[0] == result.pvalue


@pytest.mark.slow
@pytest.mark.parametrize("design_name", DESIGNS)
def test_discrete_alternative_is_unrestricted_maximum_likelihood_fit(rng, design_name):
    cardinality_choices = [2] if design_name == "no common order" else [2, 3]
    graph, data, files = sample_matched_files(
        design_name, make_random_discrete_network, 3000, rng, cardinalities=cardinality_choices, concentration=8
    )
    cardinalities, null_fit = data.nunique(), lci.LCIDiscreteMLE().fit(graph, data)
    compute_joint_log_likelihood = make_discrete_log_likelihood(data)
    optimum = optimize.minimize(
        lambda x: -2 * compute_joint_log_likelihood(special.softmax(x).reshape(cardinalities)),
        np.zeros(cardinalities.prod()),
        method="SLSQP",
    )
    observed_subsets = {
        subset for file in files for subset_size in (1, 2, 3, 4) for subset in combinations(sorted(file), subset_size)
    }
    result = lci.goodness_of_fit(graph, data, kind="discrete")
    assert (
        result.df
        == sum(prod(cardinalities[v] - 1 for v in subset) for subset in observed_subsets)
        - null_fit.summary().n_parameters
    )
    assert result.statistic == pytest.approx(-2 * null_fit.log_likelihood_ - optimum.fun, abs=1e-3)
    assert (result.table.statistic.sum(), result.table.df.sum()) == (pytest.approx(result.statistic), result.df)


@pytest.mark.slow
def test_goodness_of_fit_has_nominal_size_on_small_matched_files(rng):
    pvalues = [
        lci.goodness_of_fit(*sample_matched_files("a lattice", make_random_gaussian_network, 16, rng)[:2]).pvalue
        for _ in range(300)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_missingness_lattice_has_zero_degrees_of_freedom(rng):
    data = sample_matched_files("a lattice", make_random_gaussian_network, 100, rng)[1]
    for model in (lci.Lattice.from_missingness(data), lci.Chain([["x"], ["y"], ["a", "b"]])):
        result = lci.goodness_of_fit(model, data)
        assert (result.statistic, result.df, result.pvalue) == (0, 0, 1)


def test_error_attributes_inestimable_alternative_to_missing_values(rng):
    graph, data, _ = sample_matched_files("a lattice", make_random_gaussian_network, 100, rng)
    data.loc[data.b.dropna().index[3:], "b"] = np.nan
    with pytest.raises(lci.EstimationError, match=r"these missing values.*'b'.*likelihood_ratio_test") as exc_info:
        lci.goodness_of_fit(graph, data)
    assert "edge" not in str(exc_info.value)


def test_degrees_of_freedom_are_upper_bound_with_many_missingness_patterns(rng):
    data = mask_at_random(pd.DataFrame(rng.integers(2, size=(200, 40))), 0.2, rng)
    result = lci.goodness_of_fit(oracle.build_dag([], data), data, kind="discrete", n_permutations=9)
    assert (result.df, "upper bound" in result.method) == (2**40 - 41, True)


def test_summary_names_pairs_identified_only_by_model(rng):
    for build_network, estimator in [
        (make_random_gaussian_network, lci.LCIGaussianMLE()),
        (make_random_discrete_network, lci.LCIDiscreteMLE()),
    ]:
        graph, data, _ = sample_matched_files("a lattice", build_network, 200, rng)
        assert "from the model alone, for ('a', 'b')." in str(estimator.fit(graph, data).summary())
        assert "model alone" not in str(estimator.fit(graph, data.fillna({"a": data.y + data.index % 2})).summary())


def test_responses_never_jointly_observed_add_no_degrees_of_freedom(rng):
    data = pd.DataFrame(rng.normal(size=(80, 6)), columns=list("abcuvw"))
    data = data.assign(a=data.a[:40], b=data.b[40:])
    restricted_fit, unrestricted_fit = (
        lci.LCIRegression(["a ~ u", "b ~ v", "c ~ w"], covariance).fit(data) for covariance in ("lattice", "auto")
    )
    result = restricted_fit.test_restrictions(n_resamples=19)
    assert result.df == 2 == unrestricted_fit.summary().n_parameters - restricted_fit.summary().n_parameters
    assert result.statistic == pytest.approx(
        2 * (unrestricted_fit.log_likelihood_ - restricted_fit.log_likelihood_), abs=1e-6
    )
    assert "from the model alone, for ('a', 'b')." in str(restricted_fit.summary())
    assert unrestricted_fit.covariance_.isna().stack().pipe(
        lambda missing_mask: list(missing_mask.index[missing_mask])
    ) == [("a", "b"), ("b", "a")]
    assert np.isfinite(unrestricted_fit.summary().table.std_error).all()
