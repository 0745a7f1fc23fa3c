"""Reading of network files, and ``save_network``. The file suffix determines the format."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pgmpy_lci import pgmpy_interop
from pgmpy_lci._types import DataType
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.formats import bif, file_io, gaussian_json, hugin, mixed_json, xdsl, xmlbif
from pgmpy_lci.formats.discrete import Family, NameRule, build_families
from pgmpy_lci.json_fields import parse_json
from pgmpy_lci.structure.dag import Dag


class _DiscreteFormat(NamedTuple):
    parse_network: Callable[[bytes], Any]
    iter_lines: Callable[[Sequence[Family]], Iterator[str]]
    name_rule: NameRule


_DISCRETE_FORMATS = {
    "BIF": _DiscreteFormat(bif.parse_network, bif.iter_lines, bif.NAME_RULE),
    "XMLBIF": _DiscreteFormat(xmlbif.parse_network, xmlbif.iter_lines, xmlbif.NAME_RULE),
    "NET": _DiscreteFormat(hugin.parse_network, hugin.iter_lines, hugin.NAME_RULE),
    "XDSL": _DiscreteFormat(xdsl.parse_network, xdsl.iter_lines, xdsl.NAME_RULE),
}
_FORMAT_BY_SUFFIX = {
    ".bif": "BIF",
    ".xmlbif": "XMLBIF",
    ".bifxml": "XMLBIF",
    ".xml": "XMLBIF",
    ".net": "NET",
    ".xdsl": "XDSL",
    ".json": "JSON",
}
_GENIE_HINT = "open it in GeNIe and save it as .xdsl"
_PGMPY_HINT = "read it with pgmpy.readwrite and pass the network to save_network"
_UNSUPPORTED_FORMATS = {  # the name of each format, and how to convert it
    ".dne": ("Netica's DNE", _GENIE_HINT),
    ".dsc": ("Microsoft's DSC", _GENIE_HINT),
    ".uai": ("UAI", _PGMPY_HINT),
    ".xbn": ("Microsoft's XBN", _PGMPY_HINT),
}


def read_network_file(path: str | PathLike[str], network_classes: Mapping[DataType, type]) -> Any:
    """Return the network in the file at ``path``. ``network_classes`` has the class for each data type."""
    format_name = get_format_name(Path(path))
    with _add_error_context(f"{path} can't be read as a network in {format_name}."):
        content = file_io.read_bytes(Path(path))
        if format_name in _DISCRETE_FORMATS:
            return _DISCRETE_FORMATS[format_name].parse_network(content)
        return _parse_json_network(file_io.decode_utf8(content), network_classes)


def save_network(network: Any, path: str | PathLike[str]) -> None:
    """Write ``network`` without rounding, in the format that :func:`load_network` infers from the suffix of ``path``.

    The write is atomic. Only mixed and generalized networks keep their roles, and names that are not strings.

    Raises
    ------
    LCIError
        If a CPD is missing, if the format does not support the type of network, or if other programs' readers of the
        format don't accept one of the names or a variable with a single state.

    Examples
    --------
    >>> import pgmpy_lci as lci, tempfile
    >>> from pgmpy.models import DiscreteBayesianNetwork
    >>> network = DiscreteBayesianNetwork.get_random(n_nodes=4, n_states=2, seed=0)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     lci.save_network(network, f"{directory}/random.net.gz")
    ...     set(lci.load_network(f"{directory}/random.net.gz").edges()) == set(network.edges())
    True
    """
    format_name = get_format_name(Path(path))
    snapshot = pgmpy_interop.read_graph(network)
    if snapshot.data_type is None:
        raise TypeError(
            f"Expected a discrete, Gaussian, mixed or generalized Bayesian network, not a {type(network).__name__}."
        )
    if (snapshot.data_type == "discrete") != (format_name in _DISCRETE_FORMATS):
        raise LCIError(
            f"The network is {snapshot.data_type}, but {path} has the {format_name} suffix. "
            "A Gaussian, mixed or generalized network can only be saved as .json, and a discrete one only in other "
            "formats."
        )
    if snapshot.data_type in mixed_json.FORMATS:
        return save_mixed_network(network, path)
    dag = Dag.from_parents(snapshot.nodes, snapshot.predecessors)
    nodes_with_cpd = {cpd.variable for cpd in snapshot.cpds}
    if missing_nodes := [node for node in dag.nodes if node not in nodes_with_cpd]:
        raise LCIError(f"The network has no CPD for {format_names(missing_nodes)}. Fit it first.")
    if not dag.nodes:
        raise LCIError("The network has no variables.")
    if format_name not in _DISCRETE_FORMATS:
        return _save_json(gaussian_json.to_document(dag, snapshot.cpds), path)
    discrete_format = _DISCRETE_FORMATS[format_name]
    lines = discrete_format.iter_lines(build_families(dag, snapshot.cpds, format_name, discrete_format.name_rule))
    file_io.write_text(Path(path), "\n".join(lines) + "\n")


def get_format_name(path: Path) -> str:
    """Return the name of the format for the suffix of ``path``, or raise ``LCIError`` if it is unsupported."""
    suffix = _get_suffix(path)
    if suffix in _UNSUPPORTED_FORMATS:
        format_name, hint = _UNSUPPORTED_FORMATS[suffix]
        raise LCIError(
            f"{path} has the suffix of {format_name} format, which is not supported. The supported suffixes are "
            f"{format_names(_FORMAT_BY_SUFFIX, formatter=str)}. To convert an existing file: {hint}."
        )
    if suffix not in _FORMAT_BY_SUFFIX:
        raise LCIError(
            f"{path} must end in one of {format_names(_FORMAT_BY_SUFFIX, formatter=str)}, "
            "since the suffix determines the format."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def _get_suffix(path: Path) -> str:
    """Return the lowercase suffix of ``path``, ignoring a trailing ``.gz``."""
    return (path.with_suffix("") if file_io.is_compressed(path) else path).suffix.lower()


def load_mixed_network(source: Any, network_class: Any) -> Any:
    """Read a ``network_class`` from an open file, or from a path with any suffix."""
    data_type = network_class.network_data_type
    with _add_error_context(f"The file can't be read as a {mixed_json.FORMATS[data_type]}."):
        content = source.read() if hasattr(source, "read") else file_io.read_bytes(Path(source))
        text = content if isinstance(content, str) else file_io.decode_utf8(content)
        return _parse_json_network(text, {data_type: network_class}, is_mixed=True)


def save_mixed_network(network: Any, path: str | PathLike[str]) -> None:
    suffix = _get_suffix(Path(path))
    if suffix in _UNSUPPORTED_FORMATS or _FORMAT_BY_SUFFIX.get(suffix) in _DISCRETE_FORMATS:
        raise LCIError(
            f"A {mixed_json.FORMATS[network.network_data_type]} is saved as JSON, but {path} has the suffix {suffix} "
            "of a discrete format. Use the suffix .json, or pass network.discrete_network() to save_network to save "
            "the discrete variables."
        )
    _save_json(mixed_json.to_document(network), path)


def _save_json(document: dict[str, Any], path: str | PathLike[str]) -> None:
    file_io.write_text(Path(path), json.dumps(document, indent=1, allow_nan=False))


def _parse_json_network(text: str, network_classes: Mapping[DataType, type], is_mixed: bool = False) -> Any:
    try:
        document = parse_json(text)
        # Gaussian files have no "format" field, so a file with a misspelled value gets the mixed reader's error.
        is_mixed = is_mixed or ("format" in document.to_dict() and "nodes" not in document.to_dict())
        return (
            mixed_json.from_document(document, network_classes) if is_mixed else gaussian_json.from_document(document)
        )
    except RecursionError:
        raise LCIError("The JSON arrays or objects are nested too deeply.") from None


@contextmanager
def _add_error_context(context: str) -> Iterator[None]:
    """Prepend ``context`` to the message of any ``LCIError`` raised in the ``with`` block."""
    try:
        yield
    except LCIError as error:
        raise error.with_context(context) from None
