"""Backward compatibility of stored files. ``stored/values_1.pickle`` was written by version 0.1.0."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from pgmpy.base import DAG

import pgmpy_lci as lci
from tests.formats.pgmpy_readers import read_bif
from tests.generators import compute_joint_distribution, get_reference_path


def assert_equivalent(loaded, expected):
    assert (loaded, hash(loaded), repr(loaded)) == (expected, hash(expected), repr(expected))
    if not isinstance(expected, lci.Obstruction):
        assert loaded.to_dag() == expected.to_dag()
        assert lci.adapt(loaded).obstruction() == lci.adapt(expected).obstruction()
        assert loaded.to_graphviz().string() == expected.to_graphviz().string()


def test_first_release_pickles_load_with_and_without_cached_properties():
    adapter = lci.adapt(DAG([("a", "c"), ("b", "c"), ("c", 4), ("b", ("e", 5))]))
    expected_values = [
        lci.Chain([["a"], ["b", 3], [("d", 4)]]),
        lci.Lattice.from_sets([["a", "b"], ["a", 3], ["a", 3, "x", "y"]]),
        adapter.essential_graph,
        adapter.obstruction(),
    ]
    stored_values = pickle.loads((Path(__file__).parent / "stored/values_1.pickle").read_bytes())
    for loaded, expected in zip(stored_values, 2 * expected_values, strict=True):
        assert_equivalent(loaded, expected)


def test_pickle_in_reference_directory_loads():
    stored_values = pickle.loads(get_reference_path("files/released/values.pickle").read_bytes())
    path_adapter = lci.adapt(DAG([("a", "b"), ("b", "c")]))
    assert_equivalent(stored_values["chain"], path_adapter.to_chain())
    assert_equivalent(stored_values["lattice"], path_adapter.to_lattice())
    assert_equivalent(stored_values["essential"], path_adapter.essential_graph)
    assert_equivalent(stored_values["obstruction"], lci.Obstruction("alpha", ("a", "c", "d")))


@pytest.mark.parametrize(
    ("original_text", "replacement", "message"),
    [
        ('"name": "diet"', '"name": "Diet"', "no variable for the parent 'diet'"),
        ('"name": "age", ', "", "lacks the field 'name'"),
    ],
)
def test_corrupt_mixed_network_error_names_missing_item(tmp_path, original_text, replacement, message):
    text = (Path(__file__).parent / "stored" / "mixed_1.json").read_text(encoding="utf-8")
    (tmp_path / "damaged.json").write_text(text.replace(original_text, replacement), encoding="utf-8")
    with pytest.raises(lci.LCIError, match=message):
        lci.ConditionalGaussianNetwork.load(tmp_path / "damaged.json")


@pytest.mark.parametrize("release", ["released", "released_1e0a840"])
@pytest.mark.parametrize("suffix", ["bif", "net", "xdsl", "xmlbif"])
def test_released_discrete_network_file_has_the_distribution_of_its_source(release, suffix):
    source = read_bif(path=get_reference_path("networks/asia.bif"))
    loaded = lci.load_network(get_reference_path(f"files/{release}/asia.{suffix}"))
    assert loaded.states == source.states
    tolerance = 1e-8 if (release, suffix) == ("released", "net") else 1e-12  # that file has rounded probabilities
    np.testing.assert_allclose(
        compute_joint_distribution(loaded, list(source)),
        compute_joint_distribution(source, list(source)),
        atol=tolerance,
    )
