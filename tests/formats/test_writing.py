"""Saved networks round-trip without loss through ``load_network`` and through other libraries' readers."""

import numpy as np
import pyagrum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.formats.pgmpy_readers import load_discrete_network
from tests.generators import (
    build_discrete_network,
    compute_joint_distribution,
    compute_moments,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
)
from tests.mixed_reference import build_mixed_network, make_random_mixed_network

SUFFIXES = ["bif", "net", "xmlbif", "xdsl"]
SIMPLE_NAMES = ["a", "B_2", "_c", "Yes", "e1", "states", "x9"]
SPECIAL_NAMES = [
    *(
        "a.b",
        "a-b",
        "0",
        "-1",
        "01",
        "1a",
        "1e",
        "1e3",
        "1.5",
        "table",
        "node",
        "data",
        "type",
        "class",
        "a b",
        " a",
        "a  b",
    ),
    *(
        "<5",
        "5-9",
        "a&b",
        "é",
        "雨",
        "a%b",
        "a//b",
        "/*",
        "(0, 1]",
        "{a}",
        "a;b",
        "a|b",
        "a=b",
        "it's",
        '"',
        "a\\",
        "]]>",
    ),
    *("", "a\nb", "\t", "\0"),
]


def make_network(names, states, rng, tiny_scale=1e-30):
    """Return a random discrete network on three ``names`` with ``states``, with children listed before parents.

    The probabilities of each node's first state are scaled at random by 1, 3e-9, ``tiny_scale`` or 0.
    """
    network = build_discrete_network(
        oracle.build_dag([(names[2], names[0]), (names[1], names[0]), (names[2], names[1])], names)
    )
    states_by_node = dict(zip(names, states, strict=True))
    for i, name in enumerate(names):
        cardinalities = list(map(len, states[i:]))
        cpt = rng.dirichlet([1] * cardinalities[0], int(np.prod(cardinalities[1:]))).T
        cpt[0] *= rng.choice([1, 3e-9, tiny_scale, 0], cpt.shape[1])
        state_names = {node: states_by_node[node] for node in names[i:]}
        network.add_cpds(
            TabularCPD(name, cardinalities[0], cpt / cpt.sum(axis=0), names[i + 1 :], cardinalities[1:], state_names)
        )
    return network


def compute_pyagrum_joint(path, names):
    """Load ``path`` with pyAgrum, and return the joint probability array with one axis for each of ``names``."""
    if path.suffix == ".xmlbif":
        path = path.rename(path.with_suffix(".bifxml"))
    network, joint = pyagrum.loadBN(str(path)), pyagrum.Tensor().fillWith(1)
    for name in names:
        joint *= network.cpt(name)
    return joint.reorganize(names[::-1]).toarray()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_simple_names_load_in_every_reader(tmp_path, rng, suffix):
    names, path = SIMPLE_NAMES[:3], tmp_path / f"a.{suffix}"
    original_network = make_network(names, [SIMPLE_NAMES[3:5], [0, 1, 2], SIMPLE_NAMES[3:]], rng, tiny_scale=1e-300)
    lci.save_network(original_network, path)
    expected, loaded_network = compute_joint_distribution(original_network, names), lci.load_network(path)
    assert list(loaded_network) == names[::-1]
    for network in (loaded_network, load_discrete_network(path)):
        np.testing.assert_array_equal(compute_joint_distribution(network, names) == 0, expected == 0)
        np.testing.assert_allclose(compute_joint_distribution(network, names), expected, rtol=1e-15)
        assert network.states[names[1]] == ["0", "1", "2"]
    if suffix != "xdsl":  # pyAgrum misreads XDSL
        np.testing.assert_allclose(compute_pyagrum_joint(path, names), expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_special_name_round_trips_and_loads_in_pyagrum_or_raises(tmp_path, rng, suffix):
    saved_names, path = [], tmp_path / f"a.{suffix}"
    for name in SPECIAL_NAMES:
        for names, states in [(["x", name, "y"], ["p", "q"]), (["x", "z", "y"], ["p", name])]:
            original_network = make_network(names, [states] * 3, rng)
            try:
                lci.save_network(original_network, path)
            except lci.LCIError as error:
                assert repr(name) in str(error)
                continue
            saved_names.append(name)
            assert lci.load_network(path).states == original_network.states
            if suffix != "xdsl":
                np.testing.assert_allclose(
                    compute_pyagrum_joint(path, names), compute_joint_distribution(original_network, names), 1e-6, 1e-37
                )
    assert len(saved_names) >= {"bif": 12, "net": 33, "xmlbif": 68, "xdsl": 64}[suffix]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from([*SUFFIXES, "xmlbif.gz"]),
    st.lists(st.sampled_from(SIMPLE_NAMES), min_size=7, max_size=7, unique=True),
    st.text(max_size=4) | st.sampled_from(SPECIAL_NAMES),
    st.integers(0, 10**6),
)
def test_names_and_probabilities_round_trip_exactly_or_the_name_raises(
    tmp_path_factory, suffix, names, special_name, seed
):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / f"a.{suffix}"
    path.unlink(missing_ok=True)
    if special_name not in names:
        names[rng.integers(7)] = special_name
    original_network = make_network(
        names[:3], [names[3:5], names[4:], names[3:]], rng, tiny_scale=10.0 ** -rng.integers(10, 322)
    )
    try:
        lci.save_network(original_network, path)
    except lci.LCIError as error:
        assert repr(special_name) in str(error)
        return
    loaded_network = lci.load_network(path)
    for cpd in original_network.cpds:
        loaded_cpd = loaded_network.get_cpds(cpd.variable)
        assert loaded_cpd.state_names == cpd.state_names
        np.testing.assert_array_equal(
            loaded_cpd.values.transpose(list(map(loaded_cpd.variables.index, cpd.variables))), cpd.values
        )


@pytest.mark.parametrize("suffix", ["bif", "net"])
def test_single_state_variable_raises_where_pyagrum_cannot_read_it(tmp_path, suffix):
    original_network = DiscreteBayesianNetwork([("a", "b")])
    original_network.add_cpds(TabularCPD("a", 1, [[1]]), TabularCPD("b", 2, [[0.3], [0.7]], ["a"], [1]))
    with pytest.raises(lci.LCIError, match=r"'a' has only the state '0'\. Choose \.xmlbif"):
        lci.save_network(original_network, tmp_path / f"a.{suffix}")
    assert not list(tmp_path.iterdir())
    lci.save_network(original_network, tmp_path / "a.xmlbif")
    np.testing.assert_allclose(compute_pyagrum_joint(tmp_path / "a.xmlbif", ["a", "b"]).ravel(), [0.3, 0.7])
    original_network.remove_node("a")
    lci.save_network(original_network, tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(compute_pyagrum_joint(tmp_path / f"a.{suffix}", ["b"]), [0.3, 0.7])


def test_save_aligns_parent_states_listed_in_a_different_order(tmp_path):
    original_network = DiscreteBayesianNetwork([("a", "b")])
    original_network.cpds += [
        TabularCPD("a", 2, [[0.9], [0.1]], state_names={"a": ["x", "y"]}),
        TabularCPD("b", 2, [[0.2, 0.7], [0.8, 0.3]], ["a"], [2], {"a": ["y", "x"], "b": ["p", "q"]}),
    ]
    lci.save_network(original_network, tmp_path / "a.net")
    assert lci.load_network(tmp_path / "a.net").get_cpds("b").get_value(a="x", b="p") == 0.7


def test_gaussian_and_mixed_networks_round_trip(tmp_path, rng):
    gaussian_model = make_random_gaussian_network(make_random_dag(6, 0.5, rng), rng)
    lci.save_network(gaussian_model, tmp_path / "a.json")
    for loaded_network in (
        lci.load_network(tmp_path / "a.json"),
        LinearGaussianBayesianNetwork.load(tmp_path / "a.json"),
    ):
        for actual, expected in zip(
            compute_moments(loaded_network, list(gaussian_model)),
            compute_moments(gaussian_model, list(gaussian_model)),
            strict=True,
        ):
            np.testing.assert_array_equal(actual, expected)
    mixed_model = make_random_mixed_network(build_mixed_network(["Ax", "xy", "AB"]), rng)
    lci.save_network(mixed_model, tmp_path / "a.json.gz")
    assert lci.load_network(tmp_path / "a.json.gz") == mixed_model


def test_failed_save_preserves_the_file_and_successful_save_preserves_its_permissions(tmp_path, rng):
    path, valid_network = tmp_path / "a.bif", make_random_discrete_network(oracle.build_dag(["ab"]), rng)
    path.write_text("old")
    path.chmod(0o600)
    corrupted_network = valid_network.copy()
    corrupted_network.cpds[0].values[0] = np.nan
    for network, error_class, message in [
        (oracle.build_dag(["ab"]), TypeError, "not a DAG"),
        (build_discrete_network(valid_network), lci.LCIError, "no CPD for 'a', 'b'"),
        (corrupted_network, lci.LCIError, "not probabilities"),
        (make_random_gaussian_network(valid_network, rng), lci.LCIError, "only be saved as .json"),
        (
            make_random_discrete_network(oracle.build_dag([("top-soil", "b")]), rng),
            lci.LCIError,
            "the name 'top-soil'. Choose .xmlbif",
        ),
        (make_random_discrete_network(oracle.build_dag([(1, "1")]), rng), lci.LCIError, "both be written as '1'"),
    ]:
        with pytest.raises(error_class, match=message):
            lci.save_network(network, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    lci.save_network(valid_network, path)
    assert path.stat().st_mode & 0o777 == 0o600
