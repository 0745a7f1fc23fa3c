import pickle
from itertools import combinations

import mpmath
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.api import OLS, add_constant

import pgmpy_lci as lci
from pgmpy_lci.validation.beta_product import BetaProduct
from tests import reference_implementations as oracle
from tests.generators import (
    fit_network,
    load_reference_results,
    load_reference_table,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)

CHAIN = lci.Chain([["a"], ["b", "c", "d"], ["e", "f"]])


@pytest.fixture
def data(rng):
    return sample_network(make_random_gaussian_network(CHAIN.to_dag(), rng), 40, rng)


def sample_standard_normal(rng, row_count, column_count):
    return pd.DataFrame(rng.normal(size=(row_count, column_count)))


def test_goodness_of_fit_matches_reference_statistic_on_marks_dataset():
    result = lci.goodness_of_fit(
        oracle.build_dag(load_reference_results("marks")["dag"]["edges"]), load_reference_table("marks")
    )
    assert (round(result.statistic, 6), result.df) == (0.895712, 4)


@pytest.mark.parametrize("row_count", [12, 60, 5000, 10**8])
@pytest.mark.parametrize("b_parameters", [[0.5, 0.5], [0.5, 1, 1.5, 2], [2.5] * 150])
def test_beta_product_survival_matches_single_beta_when_product_telescopes(row_count, b_parameters):
    """Beta(a, b) × Beta(a + b, c) is Beta(a, b + c), which gives a reference of any precision."""
    b = np.array(b_parameters)
    distribution = BetaProduct(row_count / 2 + b.cumsum() - b, b, np.ones(len(b)))
    for tail_probability in (1 - 1e-9, 0.9, 0.5, 0.05, 1e-6, 1e-30, 1e-100):
        y = (
            -np.log1p(-stats.beta.isf(tail_probability, b.sum(), row_count / 2))
            if row_count > 100
            else -np.log(stats.beta.ppf(tail_probability, row_count / 2, b.sum()))
        )
        expected = (
            stats.beta.sf(-np.expm1(-y), b.sum(), row_count / 2)
            if row_count > 100
            else stats.beta.cdf(np.exp(-y), row_count / 2, b.sum())
        )
        assert distribution.compute_survival(y) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("effect_size", [0, 0.5, 2, 12])
def test_chain_pvalue_matches_high_precision_laplace_inversion(data, effect_size):
    data = data.assign(c=data.c + effect_size * data.b, d=data.d + effect_size * data.b)
    result = lci.goodness_of_fit(CHAIN, data, method="exact")
    with mpmath.workdps(120):

        def compute_moment(s):
            """Return the moment of order ``s`` of the product of Betas, in which the gamma functions cancel."""
            return (35 + 2 * s) / 35 * 17 / (17 + s) * (18 / (18 + s)) ** 2

        def compute_laplace_transform(s):
            return (1 - compute_moment(s)) / s

        order, beta_moment = mpmath.pi, 1
        for predecessor_count, parent_count in [(2, 1), (3, 1), (5, 4)]:
            a, b = mpmath.mpf(39 - predecessor_count) / 2, mpmath.mpf(predecessor_count - parent_count) / 2
            beta_moment *= mpmath.beta(a + order, b) / mpmath.beta(a, b)
        assert mpmath.almosteq(compute_moment(order), beta_moment, 1e-100)
        expected = mpmath.invertlaplace(compute_laplace_transform, result.statistic / 40, method="talbot")
    assert result.pvalue == pytest.approx(float(expected), rel=1e-7, abs=0)
    assert result.pvalue < 1e-30 or effect_size < 12


def test_result_table_decomposes_statistic_by_layer_or_node(data):
    chain_result, dag_result = (lci.goodness_of_fit(model, data, method="exact") for model in (CHAIN, CHAIN.to_dag()))
    assert chain_result.table.independence.tolist() == ["", "b ⟂ c ⟂ d | a", "e ⟂ f | a, b, c, d"]
    assert (chain_result.table.df.tolist(), chain_result.table.pvalue[1], len(dag_result.table)) == ([0, 3, 1], 1, 6)
    assert dag_result.pvalue == pytest.approx(chain_result.pvalue)
    for result in (chain_result, dag_result):
        assert (result.table.statistic.sum(), result.table.df.sum()) == (pytest.approx(result.statistic), 4)
    assert chain_result.table.pvalue[3] == pytest.approx(OLS(data.f, add_constant(data[list("abcde")])).fit().pvalues.e)
    assert str(pickle.loads(pickle.dumps(chain_result))) == str(chain_result)


def test_html_repr_escapes_variable_names(data):
    result = lci.goodness_of_fit(oracle.build_dag([], ["<b>a</b>", "b"]), data.rename(columns={"a": "<b>a</b>"}))
    assert "<b>a</b>" in str(result)
    assert "<b>" not in result._repr_html_()


def test_saturated_model_has_zero_df_and_too_few_rows_raise(data):
    result = lci.goodness_of_fit(oracle.build_dag(combinations("cab", 2)), data)
    assert (result.statistic, result.df, result.pvalue) == (0, 0, 1)
    with pytest.raises(lci.EstimationError, match="Too few rows"):
        lci.goodness_of_fit(CHAIN, data[:6])
    assert (
        lci.likelihood_ratio_test(oracle.build_dag([], "abcdef"), oracle.build_dag(["ab"], "abcdef"), data[:4]).df == 1
    )


@pytest.mark.slow
def test_goodness_of_fit_has_nominal_size_where_chi_square_overrejects(rng):
    results = [
        lci.goodness_of_fit(lci.Chain([range(4), range(4, 12)]), sample_standard_normal(rng, 20, 12))
        for _ in range(400)
    ]
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.01
    assert np.mean([stats.chi2.sf(result.statistic, result.df) < 0.05 for result in results]) > 0.5


@pytest.mark.slow
def test_likelihood_ratio_test_checks_nesting_of_markov_equivalence_classes(rng):
    equivalence_classes = list(oracle.enumerate_equivalence_classes(4).values())
    data = sample_standard_normal(rng, 30, 4)
    for _ in range(900):
        null_class, alternative_class = sorted(
            (equivalence_classes[i] for i in rng.integers(len(equivalence_classes), size=2)),
            key=lambda class_dags: len(class_dags[0]),
        )
        null, alternative = (
            oracle.build_digraph(rng.permutation(4).tolist(), class_dags[rng.integers(len(class_dags))])
            for class_dags in (null_class, alternative_class)
        )
        if not oracle.contains_model(alternative, null):
            with pytest.raises(lci.LCIError, match="not nested") as exc_info:
                lci.likelihood_ratio_test(null, alternative, data, kind="gaussian")
            assertion_parts = (
                str(exc_info.value).split("independence ")[1].split(", and")[0].replace("|", "⟂").split("⟂")
            )
            x_nodes, y_nodes, conditioning_nodes = (
                {int(character) for character in part if character.isdigit()} for part in [*assertion_parts, ""][:3]
            )
            assert nx.is_d_separator(alternative, x_nodes, y_nodes, conditioning_nodes)
            assert not nx.is_d_separator(null, x_nodes, y_nodes, conditioning_nodes)
            continue
        result = lci.likelihood_ratio_test(null, alternative, data, kind="gaussian")
        log_likelihoods = [
            fit_network(graph, data, lci.LCIGaussianMLE())[1].log_likelihood_ for graph in (null, alternative)
        ]
        assert (
            result.statistic
            == pytest.approx(2 * (log_likelihoods[1] - log_likelihoods[0]), abs=1e-9)
            == result.table.statistic.sum()
        )
        assert result.df == len(alternative_class[0]) - len(null_class[0])
        assert ("Betas" in result.method) == any(
            null_dag_edges <= alternative_dag_edges
            for null_dag_edges in null_class
            for alternative_dag_edges in alternative_class
        )


@pytest.mark.slow
def test_models_without_common_topological_order_use_bartlett_correction(rng):
    equivalence_classes = list(oracle.enumerate_equivalence_classes(4).values())
    null_edges, alternative_edges = next(
        (null_class[0], alternative_class[0])
        for alternative_class in equivalence_classes[::-1]
        for null_class in equivalence_classes
        if len(null_class[0]) < len(alternative_class[0])
        and not any(
            null_dag_edges <= alternative_dag_edges
            for null_dag_edges in null_class
            for alternative_dag_edges in alternative_class
        )
        and oracle.contains_model(
            oracle.build_digraph(range(4), alternative_class[0]), oracle.build_digraph(range(4), null_class[0])
        )
    )
    null = oracle.build_dag(sorted(null_edges), range(4))
    alternative = oracle.build_dag(sorted(alternative_edges), range(4))
    true_network = make_random_gaussian_network(null, rng)
    results = [lci.likelihood_ratio_test(null, alternative, sample_network(true_network, 15, rng)) for _ in range(400)]
    assert "Bartlett" in results[0].method
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.01


def test_likelihood_ratio_test_raises_if_variables_differ(data):
    with pytest.raises(lci.LCIError, match="Only one of the null and the alternative has 'c'"):
        lci.likelihood_ratio_test(oracle.build_dag(["ab"]), oracle.build_dag(["ab", "bc"]), data)


def test_goodness_of_fit_rejects_missingness_lattice_on_pima():
    result = lci.goodness_of_fit(
        lci.Lattice.from_missingness(load_reference_table("pima")), load_reference_table("pima")
    )
    expected = load_reference_results("missing_pima")
    assert result.statistic == pytest.approx(2 * (expected["saturated"]["loglik"] - expected["pattern_dag"]["loglik"]))
    assert (round(result.statistic), result.df, "approximate" in result.method) == (552, 8, True)
    assert result.table.statistic.sum() == pytest.approx(result.statistic)


@pytest.mark.slow
def test_goodness_of_fit_calibrates_by_simulation_for_small_incomplete_data(data, rng):
    data = mask_at_random(data, 0.12, rng)
    result = lci.goodness_of_fit(CHAIN, data)
    assert "simulation" in result.method
    assert result.pvalue == lci.goodness_of_fit(CHAIN, data).pvalue > stats.chi2.sf(result.statistic, result.df)
