from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmpy_lci as lci
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.validation import permutation
from tests import reference_implementations as oracle
from tests.generators import (
    build_discrete_network,
    fit_network,
    load_reference_table,
    make_random_discrete_network,
    mask_at_random,
    sample_network,
)


def build_fork_chain(node_count):
    """Return the chain in which node 0 is the only parent of every other node."""
    return lci.Chain([[0], range(1, node_count)])


def sample_fork_data(node_count, row_count, rng):
    return sample_network(
        make_random_discrete_network(build_fork_chain(node_count).to_dag(), rng, cardinalities=[3], concentration=3),
        row_count,
        rng,
    ).astype("category")


def run_g_test(x, y):
    """Return SciPy's result for the G-test of independence of ``x`` and ``y``, whose statistic is the deviance."""
    return stats.chi2_contingency(stats.contingency.crosstab(x, y).count, correction=False, lambda_="log-likelihood")


def test_dense_contingency_table_uses_chi_square(rng):
    data = sample_fork_data(3, 5000, rng)
    stratum_results = [
        run_g_test(stratum_data[1], stratum_data[2]) for _, stratum_data in data.groupby(0, observed=True)
    ]
    result = lci.goodness_of_fit(build_fork_chain(3), data)
    assert (result.method, result.df) == ("chi-square", sum(stratum_result.dof for stratum_result in stratum_results))
    assert result.statistic == pytest.approx(sum(stratum_result.statistic for stratum_result in stratum_results))
    assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 12)) == result.table.pvalue[2]
    integer_data = data.astype(int)
    assert lci.goodness_of_fit(build_fork_chain(3), integer_data, kind="discrete").pvalue == result.pvalue
    assert lci.goodness_of_fit(
        build_discrete_network(build_fork_chain(3).to_dag()), integer_data
    ).pvalue == pytest.approx(result.pvalue)


@pytest.mark.slow
def test_permutation_pvalue_matches_exhaustive_enumeration():
    x, y = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 1, 2, 2, 2])
    observed_deviance = run_g_test(x, y).statistic
    expected = np.mean(
        [
            run_g_test(x, np.array(permuted_y)).statistic > observed_deviance - 1e-9
            for permuted_y in set(permutations(y))
        ]
    )
    result = lci.goodness_of_fit(
        oracle.build_dag([], "xy"), pd.DataFrame({"x": x, "y": y}), kind="discrete", n_permutations=20_000
    )
    assert result.statistic == pytest.approx(observed_deviance)
    assert result.pvalue == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("costs", [(0, 1), (1, 0)], ids=["sampled tables", "shuffled rows"])
def test_conditional_pvalue_matches_exhaustive_enumeration_within_strata(monkeypatch, costs):
    monkeypatch.setattr(permutation, "estimate_permutation_costs", lambda *_: costs)
    # (x, y) for each state of z. Their margins differ, so permuting across the strata gives another distribution.
    strata = [([0, 0, 0, 1, 1], [0, 0, 0, 1, 1]), ([0, 1, 1, 2, 2, 2], [1, 2, 2, 2, 2, 2])]
    data = pd.concat([pd.DataFrame({"z": z, "x": x, "y": y}) for z, (x, y) in enumerate(strata)], ignore_index=True)
    observed_deviance = sum(run_g_test(np.array(x), np.array(y)).statistic for x, y in strata)
    permuted_deviances = [
        [run_g_test(np.array(x), np.array(permuted_y)).statistic for permuted_y in set(permutations(y))]
        for x, y in strata
    ]
    expected = np.mean([sum(terms) > observed_deviance - 1e-9 for terms in product(*permuted_deviances)])
    result = lci.goodness_of_fit(oracle.build_dag(["zx", "zy"]), data, kind="discrete", n_permutations=10_000)
    assert result.statistic == pytest.approx(observed_deviance)
    assert result.pvalue == pytest.approx(expected, abs=0.005)


def test_row_shuffling_and_table_sampling_give_same_null_distribution(rng, monkeypatch):
    counts = Counts.from_dataset(Dataset(pd.DataFrame(rng.integers([2, 3, 4, 6], size=(150, 4)))))
    null_samples = []
    for costs in [(0, 1), (1, 0)]:
        monkeypatch.setattr(permutation, "estimate_permutation_costs", lambda *_, costs=costs: costs)
        null_samples.append(permutation.permute_node(counts, 3, [0], [1, 2], 3000, rng))
    sampled_table_statistics, shuffled_row_statistics = null_samples
    assert shuffled_row_statistics.deviance[0] == pytest.approx(sampled_table_statistics.deviance[0])
    assert stats.ks_2samp(shuffled_row_statistics.deviance, sampled_table_statistics.deviance).pvalue > 0.001
    assert (
        stats.ks_2samp(
            shuffled_row_statistics.max_pairwise_deviance, sampled_table_statistics.max_pairwise_deviance
        ).pvalue
        > 0.001
    )


@pytest.mark.slow
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_permutation_test_has_nominal_size_on_sparse_contingency_table(rng, missing_fraction):
    results = [
        lci.goodness_of_fit(
            build_fork_chain(9 if missing_fraction else 5),
            mask_at_random(sample_fork_data(9 if missing_fraction else 5, 100, rng), missing_fraction, rng),
            n_permutations=39,
        )
        for _ in range(150)
    ]
    assert results[0].method.startswith("approximate (permutation" if missing_fraction else "permutation")
    assert 0.04 < np.mean([result.pvalue <= 0.1 for result in results]) < 0.16


def test_goodness_of_fit_detects_duplicated_column_when_rows_are_unique(rng):
    data = sample_fork_data(15, 250, rng)
    data[14] = data[13]
    result = lci.goodness_of_fit(build_fork_chain(15).to_dag(), data)
    assert result.pvalue < 0.01
    assert result.table.pvalue.idxmin() in (13, 14)
    assert (
        result.pvalue == lci.goodness_of_fit(build_fork_chain(15).to_dag(), data.sample(frac=1, random_state=1)).pvalue
    )


def test_goodness_of_fit_on_seventy_variables_avoids_full_contingency_table(rng):
    result = lci.goodness_of_fit(build_fork_chain(70), sample_fork_data(70, 60, rng), n_permutations=19)
    assert result.df == result.table.df.sum() == 3**70 - 1 - (2 + 69 * 6)


def test_likelihood_ratio_statistic_matches_fits_of_nested_discrete_models(rng):
    data = sample_fork_data(4, 3000, rng)
    null, alternative = oracle.build_dag([(1, 0), (0, 2), (0, 3)]), oracle.build_dag([(0, 1), (2, 0), (3, 0), (3, 2)])
    result = lci.likelihood_ratio_test(null, alternative, data)
    log_likelihoods = [
        fit_network(graph, data, lci.LCIDiscreteMLE())[1].log_likelihood_ for graph in (null, alternative)
    ]
    assert (result.statistic, result.df) == (pytest.approx(2 * (log_likelihoods[1] - log_likelihoods[0])), 12)


def test_statistic_uses_observed_data_likelihood_with_missing_values(rng):
    data = mask_at_random(sample_fork_data(3, 5000, rng), 0.1, rng)
    log_likelihoods = [
        fit_network(graph, data, lci.LCIDiscreteMLE())[1].log_likelihood_
        for graph in (build_fork_chain(3).to_dag(), oracle.build_dag([(0, 1), (0, 2), (1, 2)]))
    ]
    result = lci.goodness_of_fit(build_fork_chain(3), data)
    assert (result.statistic, result.method) == (
        pytest.approx(2 * (log_likelihoods[1] - log_likelihoods[0])),
        "approximate (chi-square)",
    )


def test_goodness_of_fit_rejects_naive_bayes_on_titanic():
    result = lci.goodness_of_fit(lci.Chain([["Survived"], ["Class", "Sex", "Age"]]), load_reference_table("titanic"))
    assert (result.df, result.pvalue) == (20, 1 / 500)


def test_goodness_of_fit_raises_on_invalid_options(rng):
    data = sample_fork_data(3, 50, rng)
    for options in ({"method": "best"}, {"n_permutations": 0}, {"kind": "ordinal"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            lci.goodness_of_fit(build_fork_chain(3), data, **options)
    with pytest.raises(lci.EstimationError, match="exceeds the limit"):
        lci.goodness_of_fit(build_fork_chain(3), data, n_permutations=10**9)
