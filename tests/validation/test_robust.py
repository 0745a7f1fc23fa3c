"""Tests of the robust (default) test for continuous columns: its row-wise definition and size under non-normality."""

from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from sklearn.datasets import load_breast_cancer

import pgmpy_lci as lci
from pgmpy_lci.data import row_chunks
from pgmpy_lci.validation import discrete, robust
from pgmpy_lci.validation.beta_product import BetaProduct
from tests import reference_implementations as oracle
from tests import scenarios
from tests.generators import mask_at_random


def compute_orthonormal_basis(matrix):
    """Return an orthonormal basis of the column space of ``matrix``, with shape (row_count, rank)."""
    basis, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return basis[:, singular_values > 1e-9 * singular_values[0]]


class ReferenceMoments(NamedTuple):
    statistic: float
    distribution: BetaProduct
    mean: float
    variance: float
    mean_ratio: float
    variance_ratio: float
    outlier_ratio: float
    mean_ratio_std: float


def compute_reference_moments(data, families):
    """Return the quantities of the robust test from their definitions, summing over all pairs of rows.

    ``families`` maps each tested node to its parents under the null and its parents under the alternative.
    """
    statistic = mean_shift = normal_pair_sum = normal_trace = 0.0
    scores, beta_parameters = [], []
    for node, (null_parents, alternative_parents) in families.items():
        observed_mask = data[node].notna().to_numpy()
        observed_rows, n = data[observed_mask], observed_mask.sum()
        null_basis, alternative_basis = (
            compute_orthonormal_basis(
                pd.get_dummies(observed_rows[list(parents)].assign(one=1.0), dtype=float).to_numpy()
            )
            for parents in (null_parents, alternative_parents)
        )
        null_residuals, alternative_residuals = (
            observed_rows[node].to_numpy() - basis @ (basis.T @ observed_rows[node])
            for basis in (null_basis, alternative_basis)
        )
        extra_basis = compute_orthonormal_basis(alternative_basis - null_basis @ (null_basis.T @ alternative_basis))
        leverage_complement = 1 - (null_basis**2).sum(axis=1)
        extra_leverage = (extra_basis**2).sum(axis=1)
        residual_df = n - null_basis.shape[1]
        extra_df = extra_basis.shape[1]
        scaled_residuals = null_residuals / np.sqrt(null_residuals @ null_residuals * leverage_complement)
        df_ratio = residual_df / (residual_df - extra_df)
        statistic += n * np.log(null_residuals @ null_residuals / (alternative_residuals @ alternative_residuals))
        mean_shift -= n * np.log(
            max(
                1
                - df_ratio
                * (extra_leverage - leverage_complement * extra_df / residual_df)
                @ ((scaled_residuals**2 - 1 / residual_df) / leverage_complement.clip(0.1)),
                0.02,
            )
        )
        normal_pair_sum += (n * df_ratio / residual_df) ** 2 * (extra_df - extra_leverage @ extra_leverage)
        normal_trace += n * df_ratio * extra_df / residual_df
        scores.append(np.zeros((len(data), extra_df)))
        scores[-1][observed_mask] = np.sqrt(n * df_ratio) * scaled_residuals[:, None] * extra_basis
        beta_parameters.append(((residual_df - extra_df) / 2, extra_df / 2, n))
    beta_a, beta_b, n = np.array(beta_parameters).T
    mean = n @ (special.digamma(beta_a + beta_b) - special.digamma(beta_a))
    variance = n**2 @ (special.polygamma(1, beta_a) - special.polygamma(1, beta_a + beta_b))
    gram_matrix = np.hstack(scores) @ np.hstack(scores).T
    return ReferenceMoments(
        statistic,
        BetaProduct(beta_a, beta_b, n),
        mean,
        variance,
        max(1 + mean_shift / mean, 0.5),
        max(((gram_matrix**2).sum() - (gram_matrix.diagonal() ** 2).sum()) / normal_pair_sum, 0.5),
        ((gram_matrix.diagonal() - 4 * normal_trace / len(data)).clip(0) ** 2).sum() / variance,
        2 * np.sqrt((2 * beta_b / n).sum()) / (2 * beta_b).sum(),
    )


def compute_reference_pvalue(data, families, node=None):
    """Return the p-value of the robust test of all ``families``, or of the row of ``node`` in its table."""
    overall = compute_reference_moments(data, families)
    moments = overall if node is None else compute_reference_moments(data, {node: families[node]})
    statistic, distribution, mean, variance, mean_ratio, variance_ratio, *_ = moments
    cube_root_variance = variance / (9 * mean**2)
    z_score = (
        np.cbrt(statistic / (mean_ratio * mean)) - 1 + cube_root_variance * variance_ratio / mean_ratio**2
    ) / np.sqrt(cube_root_variance * variance_ratio / mean_ratio**2)
    if z_score > 0 and overall.outlier_ratio > 0.1 and overall.mean_ratio > 1 + max(0.15, 4 * overall.mean_ratio_std):
        z_score /= min(2 * np.sqrt(1 + overall.outlier_ratio / max(overall.variance_ratio, 1)), 4)
    return distribution.compute_survival(
        mean * max(1 - cube_root_variance + z_score * np.sqrt(cube_root_variance), 0) ** 3
    )


def compute_normal_theory_pvalue(graph, data, statistic):
    """Return the p-value that ``method="exact"`` gives ``statistic``. The columns are in topological order."""
    parent_counts, predecessor_counts = np.array([graph.in_degree(v) for v in data]), np.arange(data.shape[1])
    row_counts = data.count().to_numpy(float)
    return BetaProduct.from_regressions(row_counts, parent_counts, predecessor_counts).compute_survival(statistic)


def test_robust_pvalue_and_table_rows_match_reference(rng):
    data = scenarios.simulate_scenario(rng, "unequal variances", 250, 5).data.set_axis(list("abcde"), axis=1)
    result = lci.goodness_of_fit(lci.Chain([["a"], ["b", "c", "d"], ["e"]]), data)
    assert result.pvalue == pytest.approx(compute_reference_pvalue(data, {"c": ("a", "ab"), "d": ("a", "abc")}))
    assert result.pvalue == pytest.approx(result.table.pvalue[2])
    assert result.method.startswith("robust")

    families = {"c": ("b", "ab"), "d": ("", "ac"), "e": ("ad", "abd")}
    null, alternative = (
        oracle.build_dag(["ab", *(u + v for v, parent_sets in families.items() for u in parent_sets[i])], "abcde")
        for i in (0, 1)
    )
    result = lci.likelihood_ratio_test(null, alternative, data)
    assert result.pvalue == pytest.approx(compute_reference_pvalue(data, families))
    for node in families:
        assert result.table.pvalue[node] == pytest.approx(compute_reference_pvalue(data, families, node))


def test_conservative_pvalue_and_table_rows_match_reference(rng):
    data = scenarios.simulate_scenario(rng, "joint t₅", 250, 4, "chain", extra_slope=0.6).data
    data = data.set_axis(list("abcd"), axis=1)
    families = {"b": ("", "a"), "c": ("", "ab")}
    null_edges = ["ad", "bd", "cd"]
    null, alternative = oracle.build_dag(null_edges, "abcd"), oracle.build_dag([*null_edges, "ab", "ac", "bc"], "abcd")
    result = lci.likelihood_ratio_test(null, alternative, data)
    assert "conservative" in result.method
    assert 0.4 > result.pvalue == pytest.approx(compute_reference_pvalue(data, families))
    for node in families:
        assert result.table.pvalue[node] == pytest.approx(compute_reference_pvalue(data, families, node))


def test_robust_pvalue_matches_reference_with_discrete_parents_and_factorizing_missingness(rng):
    data = scenarios.simulate_scenario(rng, "lognormal", 120, 3).data.set_axis(list("xyz"), axis=1)
    town_codes = rng.integers(6, size=120)
    data = data.assign(T=pd.Categorical(town_codes), S=pd.Categorical(town_codes // 2), z=data.z.mask(data.x > 0.5))
    null = oracle.build_dag(["ST", "Sx", "xy", "Tz"])
    alternative = oracle.build_dag(["ST", "Sx", "Tx", "xy", "Sy", "Tz", "Sz", "xz", "yz"])
    families = {"x": ("S", "ST"), "y": ("x", "xS"), "z": ("T", "TSxy")}
    assert lci.likelihood_ratio_test(null, alternative, data).pvalue == pytest.approx(
        compute_reference_pvalue(data, families)
    )


def test_bucketed_variance_approximates_sum_over_row_pairs_on_large_data(rng):
    data = scenarios.simulate_scenario(rng, "joint t₅", 2500, 12, "chain").data
    names = list(data)
    families = {v: (names[: j - j % 3], names[:j]) for j, v in enumerate(names) if j % 3}
    result = lci.goodness_of_fit(lci.Chain(np.reshape(names, (-1, 3)).tolist()), data)
    assert stats.norm.ppf(result.pvalue) == pytest.approx(
        stats.norm.ppf(compute_reference_pvalue(data, families)), abs=0.1
    )


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_robust_pvalue_is_independent_of_backend_and_chunk_size(rng, missing_fraction, monkeypatch):
    graph, data, _ = scenarios.simulate_grouped_scenario(rng, "unequal variances", 5000, 3)
    data = mask_at_random(data, missing_fraction, rng).astype({"group": float})
    data.iloc[:7] = np.nan
    expected = lci.goodness_of_fit(graph, data).pvalue
    monkeypatch.setattr(row_chunks, "_VALUES_PER_CHUNK", 2**14)
    for input_data in (data[7:], pl.from_pandas(data), dd.from_pandas(data, npartitions=11)):
        assert lci.goodness_of_fit(graph, input_data).pvalue == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["unequal variances", "joint t₅"])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_robust_test_has_nominal_size_where_exact_test_overrejects(rng, errors, missing_fraction, monkeypatch):
    """This checks the moment ratios alone. The inflation for high-leverage rows can only increase a p-value."""
    monkeypatch.setattr(robust, "_MAX_MEAN_RATIO", np.inf)
    pvalues = []
    for _ in range(100):
        graph, data, _ = scenarios.simulate_scenario(rng, errors, 600, 7)
        data = scenarios.add_missing_values(data, rng, missing_rate=missing_fraction)
        result = lci.goodness_of_fit(graph, data)
        pvalues.append([result.pvalue, compute_normal_theory_pvalue(graph, data, result.statistic)])
    assert lci.goodness_of_fit(graph, data, method="exact").pvalue == pytest.approx(pvalues[-1][1], rel=0.01)
    robust_pvalues, exact_pvalues = np.transpose(pvalues)
    assert stats.kstest(robust_pvalues, "uniform").pvalue > 0.01
    assert (exact_pvalues < 0.05).mean() > 0.3


def test_robust_test_detects_omitted_edge(rng, monkeypatch):
    graph, data, _ = scenarios.simulate_scenario(rng, "joint t₅", 1000, 8, extra_slope=0.5)
    datasets = data, mask_at_random(data, 0.1, rng)
    assert max(lci.goodness_of_fit(graph, dataset).pvalue for dataset in datasets) < 1e-3
    monkeypatch.setattr(robust, "_MAX_MEAN_RATIO", np.inf)
    assert max(lci.goodness_of_fit(graph, dataset).pvalue for dataset in datasets) < 1e-4


@pytest.mark.slow
def test_result_method_reports_high_leverage_rows(rng):
    graph, data, _ = scenarios.simulate_scenario(rng, "normal", 500, 8)
    assert "leverage" not in lci.goodness_of_fit(graph, data).method
    assert "leverage" not in lci.goodness_of_fit(graph, mask_at_random(data, 0.2, rng)).method
    data.iloc[:2] *= 10
    assert "leverage" in lci.goodness_of_fit(graph, data).method


@pytest.mark.parametrize("row_count", [60, 200])
def test_true_model_is_rarely_rejected_on_skewed_real_data(rng, row_count):
    """Without the treatment of high-leverage rows, over half of these samples are rejected."""
    frame = load_breast_cancer(as_frame=True).data
    results = [lci.goodness_of_fit(*scenarios.resample_scenario(rng, frame, row_count)[:2]) for _ in range(20)]
    assert np.mean([result.pvalue <= 0.05 for result in results]) <= 0.15
    assert all(np.isnan(result.pvalue) == result.method.startswith("none: a few high-leverage") for result in results)
    assert np.isnan([result.pvalue for result in results]).mean() > 0.5 or row_count >= 200


def test_false_model_is_rejected_by_the_conservative_pvalue():
    frame = load_breast_cancer(as_frame=True).data.iloc[:, :5]
    result = lci.goodness_of_fit(oracle.build_dag([], frame), frame)
    assert ("conservative" in result.method, result.pvalue < 1e-3) == (True, True)


@pytest.mark.parametrize(("column_count", "missing_rate"), [(3, 0), (6, 0), (4, 0.15)])
def test_grossly_false_model_is_rejected_on_small_normal_data(rng, column_count, missing_rate):
    graph, pvalues = oracle.build_dag([], range(column_count)), []
    for _ in range(20):
        data = pd.DataFrame(3 * rng.normal(size=(100, 1)) + rng.normal(size=(100, column_count)))
        pvalues.append(lci.goodness_of_fit(graph, mask_at_random(data, missing_rate, rng)).pvalue)
    assert np.count_nonzero(np.less(pvalues, 1e-6)) >= 18


def test_every_test_withholds_its_pvalue_if_a_gross_outlier_dominates(rng):
    data = pd.DataFrame(rng.normal(size=(400, 5)), columns=list("abcuv")).assign(g=rng.choice(["p", "q"], 400))
    data.loc[0, list("abc")] = 60
    graph = oracle.build_dag([], "abc")
    mixed_graph = oracle.build_dag([], "abcg")
    for result in (
        lci.goodness_of_fit(graph, data),
        lci.goodness_of_fit(graph, mask_at_random(data, 0.05, rng).combine_first(data[:1])),
        lci.goodness_of_fit(mixed_graph, data),
        lci.likelihood_ratio_test(graph, oracle.build_dag(["ab"], "abc"), data),
        lci.LCIRegression(["a ~ u", "b ~ v"]).fit(data).test_restrictions(19),
    ):
        assert np.isnan(result.pvalue) and result.statistic > 100
        assert "no p-value is valid" in result.method
        assert result.table.pvalue[result.table.df > 0].isna().all()
    (row,) = lci.rank_structures([graph], data).itertuples()
    assert np.isnan(row.pvalue) and "high-leverage" in row.error
    assert lci.goodness_of_fit(graph, data, method="exact").pvalue < 1e-10


def test_mixed_test_and_ranking_are_conservative_with_high_leverage_rows(rng, monkeypatch):
    graph, data, _ = scenarios.simulate_grouped_scenario(rng, "joint t₅", 200, 3)
    data["x5"] += data.x0 + data.x1
    result = lci.goodness_of_fit(graph, data)
    assert "conservative" in result.method
    assert lci.rank_structures([graph], data).pvalue[0] == pytest.approx(result.pvalue)
    monkeypatch.setattr(robust, "_MAX_MEAN_RATIO", np.inf)
    assert lci.goodness_of_fit(graph, data).pvalue < result.pvalue / 10


def test_approximate_node_contributions_under_em_are_close_to_sequential_refits(rng):
    data = mask_at_random(scenarios.simulate_scenario(rng, "normal", 600, 18, "chain").data, 0.03, rng)
    names = list(data)
    graph = lci.Chain(np.reshape(names, (-1, 3)).tolist()).to_dag()
    result = lci.goodness_of_fit(graph, data)
    assert result.table.statistic.sum() == pytest.approx(result.statistic)
    for node, independence_assertion in result.table.independence[result.table.df > 0].items():
        alternative = graph.copy()
        alternative.add_edges_from(
            (u, node) for u in independence_assertion.split(" ⟂ ")[1].split(" | ")[0].split(", ")
        )
        step_result = lci.likelihood_ratio_test(graph, alternative, data, method="exact")
        assert result.table.statistic[node] == pytest.approx(step_result.statistic, rel=0.03, abs=0.03)
        graph = alternative


@pytest.mark.slow
def test_sparse_discrete_test_has_nominal_size_when_missing_at_random(rng, monkeypatch):
    monkeypatch.setattr(discrete, "_MAX_EM_PARAMETERS", 0)  # EM yields only the statistic, which no p-value depends on
    pvalues = []
    for _ in range(60):
        data = pd.DataFrame(rng.integers(3, size=(200, 6)))
        data = data.mask(np.outer(data[5] == 0, [1, 1, 1, 1, 1, 0]) * rng.random(data.shape) > 0.5)
        alternative = lci.Chain([[v] for v in (5, 0, 1, 2, 3, 4)])
        options = {"kind": "discrete", "n_permutations": 99, "random_state": rng}
        pvalues.append(lci.likelihood_ratio_test(oracle.build_dag([], range(6)), alternative, data, **options).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    monkeypatch.undo()
    data_with_copy = data.assign(copy=data[0])
    assert lci.goodness_of_fit(oracle.build_dag([], data_with_copy), data_with_copy, kind="discrete").pvalue < 0.01


def test_robust_correction_is_small_on_normal_data_with_many_missing_values(rng):
    """Imputed conditional means inflate the moment ratios, here over twofold. The simulated datasets cancel that."""
    data = mask_at_random(pd.DataFrame(rng.normal(size=(2000, 4))), 0.03, rng)
    data.loc[:1199, 1:] = np.nan
    graph = oracle.build_dag([(0, 1), (0, 2), (0, 3)])
    robust_pvalue, exact_pvalue = (
        lci.goodness_of_fit(graph, data, method=method).pvalue for method in ("auto", "exact")
    )
    assert stats.norm.isf(robust_pvalue) == pytest.approx(stats.norm.isf(exact_pvalue), abs=0.25)


def test_inflation_rarely_applies_to_small_normal_data_with_omitted_edge(rng):
    """An omitted edge raises the mean ratio, as does chance. Inflating there would cost a quarter of the power."""
    cases = [scenarios.simulate_scenario(rng, "normal", 60, 3, "one", extra_slope=0.35) for _ in range(40)]
    assert sum("conservative" in lci.goodness_of_fit(graph, data).method for graph, data, _ in cases) <= 2
