"""``load_network`` and ``adapt``, which accept a path and so depend on every format and network class."""

from os import PathLike
from typing import Any

from pgmpy_lci.adapters.adapter import Adapter, adapt_graph, take_snapshot
from pgmpy_lci.adapters.graph_parsers import is_model_string
from pgmpy_lci.adapters.preconditions import adapt_observed_model
from pgmpy_lci.formats.files import read_network_file
from pgmpy_lci.networks.registry import NETWORK_CLASSES
from pgmpy_lci.pgmpy_interop import GraphSnapshot


def load_network(path: str | PathLike[str]) -> Any:
    """Read a Bayesian network with its CPDs.

    Parameters
    ----------
    path : str or path
        A discrete network in ``.bif``, ``.net``, ``.xdsl``, or ``.xmlbif`` (also ``.bifxml`` and ``.xml``); or a
        Gaussian, mixed or generalized network in ``.json``. Any of these suffixes may be followed by ``.gz``.

    Returns
    -------
    DiscreteBayesianNetwork, LinearGaussianBayesianNetwork, ConditionalGaussianNetwork or GeneralizedLinearNetwork

    Raises
    ------
    LCIError
        If the file is malformed (the message gives the line number); if it contains another type of model, such as a
        dynamic network or an influence diagram; or if its uncompressed size exceeds 256 MiB.
    """
    return read_network_file(path, NETWORK_CLASSES)


def adapt(source: Any) -> Adapter:
    """Wrap a graph or a fitted learner to check whether it is an LCI model. ``source`` is never modified.

    Parameters
    ----------
    source
        A pgmpy ``DAG`` or Bayesian network, ``PDAG``, undirected graph or Markov network; a networkx ``DiGraph`` or
        ``Graph``; a fitted learner; a ``Chain``, ``Lattice`` or ``EssentialGraph``; the path of a
        :func:`network file <load_network>`; a bnlearn model string; a causal-learn ``CausalGraph`` or ``GeneralGraph``;
        or an adjacency DataFrame whose entry (u, v) is 1 for a directed edge u → v and 0 otherwise. An undirected edge
        has 1 in both (u, v) and (v, u).

    Returns
    -------
    DAGAdapter, PDAGAdapter or UndirectedAdapter

    Raises
    ------
    InvalidStructureError
        For a cyclic DAG, or a PDAG with no consistent extension.
    TypeError
        For ADMGs, MAGs, dynamic networks, factor graphs and junction trees.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from pgmpy.base import DAG
    >>> path = lci.adapt(DAG([("a", "b"), ("b", "c")]))
    >>> list(path.to_transitive_dag().edges())
    [('b', 'a'), ('b', 'c')]
    >>> lci.adapt(DAG([("a", "b"), ("b", "c"), ("c", "d")])).obstruction()
    Obstruction(kind='epsilon', nodes=(...))
    """
    return adapt_graph(_load_if_path(source))


def load_snapshot(source: Any) -> GraphSnapshot:
    """Return a snapshot of any ``source`` that :func:`adapt` accepts, without checking that it is a valid model."""
    return take_snapshot(_load_if_path(source))


def load_observed_model(source: Any) -> Adapter:
    """Return ``adapt(source)``, or raise ``DataError`` if it has latent variables."""
    return adapt_observed_model(_load_if_path(source))


def _load_if_path(source: Any) -> Any:
    is_path = isinstance(source, str | PathLike) and not is_model_string(source)
    return load_network(source) if is_path else source
