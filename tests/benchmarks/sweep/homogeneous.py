"""Cases on all-continuous or all-discrete data, and on regressions."""

from functools import partial
from types import SimpleNamespace

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
from pgmpy.parameter_estimator import DiscreteMLE, LinearGaussianMLE
from statsmodels.formula.api import ols

import pgmpy_lci as lci
from tests.benchmarks.sweep.inputs import (
    BACKENDS,
    make_sparse_dag,
    rng,
)
from tests.generators import (
    build_discrete_network,
    fit_network,
    make_random_discrete_network,
    make_random_gaussian_network,
    mask_at_random,
    sample_network,
)


def build_bootstrap_case(row_count):
    data = simulate_gaussian_data(10, row_count)[1]
    return lambda: lci.bootstrap_edges(lci.LCISearch(), data, 10), "one search", lambda: lci.LCISearch().fit(data)


def simulate_gaussian_data(node_count, row_count, missing_rate=0.0):
    """Return a sparse DAG and a DataFrame sampled from a Gaussian network on it."""
    graph = make_sparse_dag(node_count)
    return graph, mask_at_random(
        sample_network(make_random_gaussian_network(graph, rng), row_count, rng), missing_rate, rng
    )


def simulate_discrete_data(node_count, row_count, missing_rate=0.0):
    """Return a sparse DAG and a DataFrame sampled from a discrete network on it."""
    graph = make_sparse_dag(node_count)
    return graph, mask_at_random(
        sample_network(make_random_discrete_network(graph, rng), row_count, rng), missing_rate, rng
    )


def build_gaussian_fit_case(graph, data, convert_frame=lambda data: data):
    backend_data, complete_data = convert_frame(data), data.fillna(0)
    return (
        lambda: fit_network(graph, backend_data, lci.LCIGaussianMLE()),
        "`LinearGaussianMLE`, complete data",
        lambda: fit_network(graph, complete_data, LinearGaussianMLE()),
    )


def build_discrete_fit_case(graph, data, dtype=None):
    data = data.astype(dtype) if dtype else data
    return (
        lambda: fit_network(graph, data, lci.LCIDiscreteMLE()),
        "`DiscreteMLE`, dropping missing values",
        lambda: fit_network(graph, data, DiscreteMLE()),
    )


def build_estimator_method_case(graph, data, estimator, method_name):
    fitted_estimator = fit_network(graph, data, estimator)[1]
    return lambda: getattr(fitted_estimator, method_name)(data), "the fit", lambda: fit_network(graph, data, estimator)


def build_summary_case(graph, data, estimator):
    """Return a case that refits on each call, because an estimator caches the sums for its summary."""
    return (
        lambda: fit_network(graph, data, estimator)[1].summary(),
        "the fit alone",
        lambda: fit_network(graph, data, estimator),
    )


def build_goodness_of_fit_case(graph, data):
    if data.dtypes.iloc[0].kind == "i":
        graph = build_discrete_network(graph)
    return lambda: lci.goodness_of_fit(graph, data).table, "`corr`", data.corr


def build_likelihood_ratio_case(node_count):
    graph, data = simulate_gaussian_data(node_count, 5000)
    larger_model = (
        lci.adapt(graph).transitive_completion() if node_count <= 30 else nx.transitive_closure_dag(nx.DiGraph(graph))
    )
    larger_model = lci.adapt(lci.adapt(larger_model).essential_graph)
    return lambda: lci.likelihood_ratio_test(graph, larger_model, data), "`corr`", data.corr


def build_search_case(search, data):
    return lambda: search.fit(data), "`corr`", data.corr


def build_ranking_case(node_count):
    graph, data = simulate_gaussian_data(node_count, 2000)
    candidates = [graph, *(make_sparse_dag(node_count) for _ in range(4))]
    return (
        lambda: lci.rank_structures(candidates, data),
        "five pgmpy fits",
        lambda: [fit_network(candidate, data, LinearGaussianMLE()) for candidate in candidates],
    )


def build_regression_case(row_count, run_after_fit=lambda regression, data: regression):
    data = pd.DataFrame(rng.normal(size=(row_count, 8)), columns=list("abcduvwx")).assign(
        g=rng.choice(list("pqrs"), row_count)
    )
    formulas = ["a ~ x + g", "b ~ x + g + u", "c ~ x + g + v", "d ~ x + g + u + v + w"]
    return (
        lambda: run_after_fit(lci.LCIRegression(formulas).fit(data), data),
        "four `ols`",
        lambda: [ols(formula, data).fit() for formula in formulas],
    )


def build_from_missingness_case(row_count):
    data = simulate_gaussian_data(40, row_count, 0.05)[1]
    return lambda: lci.Lattice.from_missingness(data), "`isna().value_counts`", lambda: data.isna().value_counts()


def build_pool_case(term_count):
    results = [
        SimpleNamespace(params=pd.Series(estimates), bse=pd.Series(estimates) ** 2)
        for estimates in rng.normal(size=(20, term_count))
    ]
    return (
        lambda: lci.pool(results),
        "a DataFrame of `params`",
        lambda: pd.DataFrame([result.params for result in results]),
    )


def build_imputer_case(node_count):
    data = simulate_gaussian_data(node_count, 5000)[1]
    data = data.mask((rng.random(data.shape) < 0.2) & (np.arange(node_count) < 4))
    return lambda: lci.LCIImputer().fit(data).draw(data, 5), "`corr`", data.corr


def build_free_covariance_case(backend, row_count):
    data = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcuvw"))
    formulas = ["a ~ u", "b ~ v", "c ~ u + w"]
    backend_data = BACKENDS[backend](data.assign(c=data.c.mask(data.a > 0.5)))
    regression = lci.LCIRegression(formulas, "free")
    return (
        lambda: regression.fit(backend_data).score(backend_data),
        "three `ols`",
        lambda: [ols(formula, data).fit() for formula in formulas],
    )


CASES = [
    ("`from_missingness`, 40 × {} rows", 100_000, build_from_missingness_case),
    ("Gaussian fit, 30 × {} rows", 100_000, lambda n: build_gaussian_fit_case(*simulate_gaussian_data(30, n))),
    (
        "Gaussian fit, polars, 30 × {} rows",
        100_000,
        lambda n: build_gaussian_fit_case(*simulate_gaussian_data(30, n), pl.from_pandas),
    ),
    (
        "Gaussian fit, Dask, 30 × {} rows",
        100_000,
        lambda n: build_gaussian_fit_case(*simulate_gaussian_data(30, n), lambda data: dd.from_pandas(data, 8)),
    ),
    ("Gaussian fit, {} columns × 2,000", 300, lambda n: build_gaussian_fit_case(*simulate_gaussian_data(n, 2000))),
    (
        "Gaussian EM, 10% missing, 30 × {} rows",
        10_000,
        lambda n: build_gaussian_fit_case(*simulate_gaussian_data(30, n, 0.1)),
    ),
    (
        "Gaussian EM, 5% missing, {} columns × 2,000",
        40,
        lambda n: build_gaussian_fit_case(*simulate_gaussian_data(n, 2000, 0.05)),
    ),
    (
        "Gaussian `score`, 10% missing, 30 × {} rows",
        10_000,
        lambda n: build_estimator_method_case(*simulate_gaussian_data(30, n, 0.1), lci.LCIGaussianMLE(), "score"),
    ),
    (
        "Gaussian `impute`, 10% missing, 30 × {} rows",
        10_000,
        lambda n: build_estimator_method_case(*simulate_gaussian_data(30, n, 0.1), lci.LCIGaussianMLE(), "impute"),
    ),
    (
        "Gaussian fit and `summary`, {} columns",
        100,
        lambda n: build_summary_case(*simulate_gaussian_data(n, 2000), lci.LCIGaussianMLE()),
    ),
    (
        "Gaussian EM and `summary`, 20 × {} rows",
        2000,
        lambda n: build_summary_case(*simulate_gaussian_data(20, n, 0.1), lci.LCIGaussianMLE()),
    ),
    ("discrete fit, 30 × {} rows", 100_000, lambda n: build_discrete_fit_case(*simulate_discrete_data(30, n))),
    (
        "discrete fit, strings, 30 × {} rows",
        50_000,
        lambda n: build_discrete_fit_case(*simulate_discrete_data(30, n), str),
    ),
    ("discrete fit, {} columns × 5,000", 100, lambda n: build_discrete_fit_case(*simulate_discrete_data(n, 5000))),
    (
        "discrete EM, 10% missing, 30 × {} rows",
        10_000,
        lambda n: build_discrete_fit_case(*simulate_discrete_data(30, n, 0.1)),
    ),
    (
        "discrete `score`, 30 × {} rows",
        100_000,
        lambda n: build_estimator_method_case(*simulate_discrete_data(30, n), lci.LCIDiscreteMLE(), "score"),
    ),
    (
        "discrete `impute`, 10% missing, 30 × {} rows",
        10_000,
        lambda n: build_estimator_method_case(*simulate_discrete_data(30, n, 0.1), lci.LCIDiscreteMLE(), "impute"),
    ),
    (
        "discrete EM and `summary`, 20 × {} rows",
        2000,
        lambda n: build_summary_case(*simulate_discrete_data(20, n, 0.1), lci.LCIDiscreteMLE()),
    ),
    (
        "`goodness_of_fit`, Gaussian, {} columns",
        50,
        lambda n: build_goodness_of_fit_case(*simulate_gaussian_data(n, 2000)),
    ),
    (
        "`goodness_of_fit`, 5% missing, 10 × {} rows",
        500,
        lambda n: build_goodness_of_fit_case(*simulate_gaussian_data(10, n, 0.05)),
    ),
    (
        "`goodness_of_fit`, permutations, 15 × {} rows",
        2000,
        lambda n: build_goodness_of_fit_case(*simulate_discrete_data(15, n)),
    ),
    ("`likelihood_ratio_test`, {} columns", 30, build_likelihood_ratio_case),
    ("`TOCISearch`, {} columns", 30, lambda n: build_search_case(lci.TOCISearch(), simulate_gaussian_data(n, 2000)[1])),
    ("`LCISearch`, {} columns", 30, lambda n: build_search_case(lci.LCISearch(), simulate_gaussian_data(n, 2000)[1])),
    (
        "`LCISearch`, discrete, 15 × {} rows",
        10_000,
        lambda n: build_search_case(lci.LCISearch("bic-d"), simulate_discrete_data(15, n)[1]),
    ),
    (
        "`LCISearch`, 10% missing, 15 × {} rows",
        1000,
        lambda n: build_search_case(lci.LCISearch(), simulate_gaussian_data(15, n, 0.1)[1]),
    ),
    (
        "`LCISearch`, discrete, 10% missing, 15 × {} rows",
        1000,
        lambda n: build_search_case(lci.LCISearch("bic-d"), simulate_discrete_data(15, n, 0.1)[1]),
    ),
    ("`rank_structures`, five of {} nodes", 30, build_ranking_case),
    ("`bootstrap_edges`, 10 resamples of 10 × {} rows", 10_000, build_bootstrap_case),
    ("`LCIRegression`, {} rows", 50_000, build_regression_case),
    (
        "`LCIRegression` with `test_restrictions` and `predict`, {} rows",
        50_000,
        lambda n: build_regression_case(
            n, lambda regression, data: (regression.test_restrictions(), regression.predict(data))
        ),
    ),
    ("`LCIImputer`, {} columns × 5,000", 30, build_imputer_case),
    ("`pool`, 20 results of {} terms", 1000, build_pool_case),
    *(
        (f"`LCIRegression`, free, {backend}, {{}} rows", 50_000, partial(build_free_covariance_case, backend))
        for backend in BACKENDS
    ),
]
