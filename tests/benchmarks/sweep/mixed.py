"""Cases on data from conditional Gaussian networks."""

from functools import partial

import numpy as np
import pandas as pd

import pgmpy_lci as lci
from tests.benchmarks.sweep.inputs import (
    BACKENDS,
    compute_if_lazy,
    copy_with_pickle,
    make_job,
    make_job_with_setup,
    rng,
)
from tests.mixed_reference import make_random_mixed_dag, make_random_mixed_network


def make_mixed_network(node_count):
    """Return a network in which a third of the nodes are discrete.

    It depends only on ``node_count``, so that it stays the same when the row count grows.
    """
    network_rng = np.random.default_rng(node_count)
    return make_random_mixed_network(
        make_random_mixed_dag(node_count // 3, node_count - node_count // 3, 2.6 / node_count, network_rng),
        network_rng,
        cardinalities=(2, 3, 4),
    )


def build_network_methods_case(node_count):
    network = make_mixed_network(node_count)

    def call_network_methods():
        return network.copy().do([*network][-1:]).discrete_network(), network.simulate(100, seed=0)

    return call_network_methods, "pickle", partial(copy_with_pickle, network)


def build_mixed_data_case(job, backend, row_count, missing_rate=0.0, node_count=12, incomplete_column_count=None):
    """Return a case that times ``job(network, data)(data)`` on mixed data. Only the second call is timed.

    Values are missing in the last ``incomplete_column_count`` columns, or in all columns if that is None.
    """
    network = make_mixed_network(node_count)
    data = network.simulate(row_count, seed=rng)
    data = data.mask(
        (rng.random(data.shape) < missing_rate)
        & (np.arange(node_count) >= node_count - (incomplete_column_count or node_count))
    )
    backend_data = BACKENDS[backend](data)
    return (
        partial(job(network, backend_data), backend_data),
        "`get_dummies` and `corr`",
        lambda: pd.get_dummies(data).corr(),
    )


def fit_mixed_estimator(network, data):
    return lci.LCIMixedMLE().fit(network, data)


def make_two_layer_chain(network):
    """Return the ``Chain`` whose layers are the discrete and then the continuous nodes of ``network``."""
    return lci.Chain([[v for v in network if v in network.states], [v for v in network if v not in network.states]])


NO_MISSING = {}


MISSING_IN_ALL_COLUMNS = {"missing_rate": 0.05}


MISSING_IN_THREE_COLUMNS = {"missing_rate": 0.2, "incomplete_column_count": 3}


# Jobs on 12 mixed columns, run with each backend: (label, base row count, missing value options, job).
MIXED_DATA_JOBS = [
    ("`LCIMixedMLE`", 100_000, NO_MISSING, make_job(fit_mixed_estimator)),
    (
        "`TOCIMixedMLE`",
        100_000,
        NO_MISSING,
        make_job(lambda network, data: lci.TOCIMixedMLE().fit(make_two_layer_chain(network), data)),
    ),
    ("mixed EM", 3000, MISSING_IN_ALL_COLUMNS, make_job(fit_mixed_estimator)),
    (
        "mixed fit, `summary` and `covariance`",
        30_000,
        NO_MISSING,
        make_job(lambda network, data: fit_mixed_estimator(network, data).summary().covariance),
    ),
    (
        "mixed EM and `summary`",
        1000,
        MISSING_IN_ALL_COLUMNS,
        make_job(lambda network, data: fit_mixed_estimator(network, data).summary()),
    ),
    ("`log_likelihood`", 10_000, MISSING_IN_ALL_COLUMNS, make_job(lambda network, data: network.log_likelihood(data))),
    (
        "`predict`",
        10_000,
        NO_MISSING,
        make_job(lambda network, data: compute_if_lazy(network.predict(data[list(network)[1:-1]]))),
    ),
    ("mixed `goodness_of_fit`", 3000, NO_MISSING, make_job(lci.goodness_of_fit)),
    (
        "`goodness_of_fit` of a search",
        3000,
        NO_MISSING,
        make_job(lambda network, data: lci.goodness_of_fit(lci.LCISearch(), data)),
    ),
    (
        "mixed `LCISearch` and `model_`",
        30_000,
        NO_MISSING,
        make_job(lambda network, data: lci.LCISearch().fit(data).model_),
    ),
    ("mixed `TOCISearch`", 30_000, NO_MISSING, make_job(lambda network, data: lci.TOCISearch().fit(data))),
    (
        "`closed_form=True`",
        30_000,
        MISSING_IN_THREE_COLUMNS,
        make_job(lambda network, data: lci.LCISearch(closed_form=True).fit(data)),
    ),
    (
        "a search's `score`",
        30_000,
        NO_MISSING,
        make_job_with_setup(lambda network, data: lci.LCISearch().fit(data), lci.LCISearch.score),
    ),
    ("`rank_repairs`", 10_000, NO_MISSING, make_job(lci.rank_repairs)),
    (
        "`rank_structures` with `cv`",
        10_000,
        NO_MISSING,
        make_job(
            lambda network, data: lci.rank_structures([network, make_two_layer_chain(network)], data, test=False, cv=5)
        ),
    ),
    ("`LCIImputer.fit`", 10_000, MISSING_IN_THREE_COLUMNS, make_job(lambda network, data: lci.LCIImputer().fit(data))),
    (
        "`LCIImputer.transform`",
        30_000,
        MISSING_IN_THREE_COLUMNS,
        make_job_with_setup(
            lambda network, data: lci.LCIImputer().fit(data),
            lambda imputer, data: compute_if_lazy(imputer.transform(data)),
        ),
    ),
    (
        "`LCIImputer.draw`",
        10_000,
        MISSING_IN_THREE_COLUMNS,
        make_job_with_setup(lambda network, data: lci.LCIImputer().fit(data), lci.LCIImputer.draw),
    ),
    (
        "`LCIImputer.draw`, missing values in all columns",
        2000,
        MISSING_IN_ALL_COLUMNS,
        make_job_with_setup(lambda network, data: lci.LCIImputer().fit(data), lci.LCIImputer.draw),
    ),
]


CASES = [
    ("`ConditionalGaussianNetwork`: `copy`, `do` and `simulate`, {} nodes", 200, build_network_methods_case),
    (
        "`LCIMixedMLE`, {} columns × 2,000",
        60,
        lambda n: build_mixed_data_case(make_job(fit_mixed_estimator), "pandas", 2000, node_count=n),
    ),
    (
        "`rank_repairs`, {} columns × 2,000",
        20,
        lambda n: build_mixed_data_case(make_job(lci.rank_repairs), "pandas", 2000, node_count=n),
    ),
    *(
        (f"{label}, {backend}, {{}} rows", row_count, partial(build_mixed_data_case, job, backend, **missing_options))
        for label, row_count, missing_options, job in MIXED_DATA_JOBS
        for backend in BACKENDS
        if not (backend == "Dask" and "draw" in label)  # draw raises on Dask input
    ),
]
