"""pgmpy's file readers as oracles. ``BIFReader`` takes seconds to build its grammar, which all files can share."""

from functools import cache
from unittest.mock import patch

from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader


@cache
def _build_grammars():
    reader = object.__new__(BIFReader)
    return reader.get_variable_grammar(), reader.get_probability_grammar()


def _share_bif_grammar():
    """Return a context manager in which each ``BIFReader`` reuses one copy of pgmpy's grammar."""
    variable_grammar, probability_grammar = _build_grammars()
    return patch.multiple(
        BIFReader,
        get_variable_grammar=lambda _: variable_grammar,
        get_probability_grammar=lambda _: probability_grammar,
    )


def read_bif(**source):
    """Return the network that ``BIFReader`` reads from the ``path`` or ``string`` in ``source``."""
    with _share_bif_grammar():
        return BIFReader(**source).get_model()


def load_discrete_network(path):
    with _share_bif_grammar():
        return DiscreteBayesianNetwork.load(str(path))
