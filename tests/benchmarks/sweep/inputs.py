"""The random generator, the DataFrame libraries and the job constructors that all cases share."""

import pickle
import tempfile
from functools import partial

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl

from tests.benchmarks.core import make_dag_with_random_edges

rng = np.random.default_rng()  # reseeded for each input, so that no input depends on which rows ran before it


BACKENDS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "Dask": partial(dd.from_pandas, npartitions=4)}


TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()


def reset_rng(label, size):
    rng.bit_generator.state = np.random.default_rng([size, *label.encode()]).bit_generator.state


def make_sparse_dag(node_count):
    return nx.relabel_nodes(make_dag_with_random_edges(node_count, int(1.3 * node_count), rng), "x{}".format)


def compute_if_lazy(data):
    return data.compute() if isinstance(data, dd.DataFrame) else data


def copy_with_pickle(value):
    return pickle.loads(pickle.dumps(value))


def make_job(function):
    """Return a job that times ``function(network, data)``."""
    return lambda network, data: partial(function, network)


def make_job_with_setup(setup, function):
    """Return a job that times ``function(setup(network, data), data)``, excluding the call of ``setup``."""
    return lambda network, data: partial(function, setup(network, data))
