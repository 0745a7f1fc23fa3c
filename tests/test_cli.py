import json
import subprocess
import sys

import numpy as np
import pytest
from pgmpy.models import LinearGaussianBayesianNetwork

import pgmpy_lci as lci
from pgmpy_lci.cli import main
from tests import reference_implementations as oracle
from tests.formats.pgmpy_readers import load_discrete_network
from tests.generators import (
    compute_joint_distribution,
    compute_moments,
    make_random_discrete_network,
    make_random_gaussian_network,
)

LCI_DAG, NON_LCI_DAG = oracle.build_dag(["ab", "bc"]), oracle.build_dag(["ac", "bc", "cd"])


@pytest.fixture
def cli_runner(capsys, tmp_path, monkeypatch):
    """A function that runs a command line in ``tmp_path`` and returns ``(exit_code, stdout, stderr)``."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line):
        capsys.readouterr()
        return main(command_line.split()), *capsys.readouterr()

    return run_command


@pytest.mark.parametrize("suffix", ["bif", "xmlbif", "net", "xdsl", "json"])
def test_cli_reads_and_writes_each_format(cli_runner, rng, suffix, tmp_path):
    is_gaussian = suffix == "json"
    make_network, compute_distribution = (
        (make_random_gaussian_network, lambda model, order: compute_moments(model, order)[1])
        if is_gaussian
        else (make_random_discrete_network, compute_joint_distribution)
    )
    load_network = LinearGaussianBayesianNetwork.load if is_gaussian else load_discrete_network
    for graph, option in [(LCI_DAG, ""), (NON_LCI_DAG, "--complete")]:
        source = make_network(graph, rng)
        source.save(f"in.{suffix}")
        exit_code, stdout, _ = cli_runner(f"in.{suffix} --json --output out.{suffix} --plot out.svg {option}")
        saved_network = load_network(f"out.{suffix}")
        assert (exit_code, json.loads(stdout)["lci"]) == (0, graph is LCI_DAG)
        assert set(map(tuple, json.loads(stdout)["edges"])) == set(saved_network.edges())
        assert oracle.is_transitive(saved_network.edges())
        np.testing.assert_allclose(
            compute_distribution(saved_network, list(graph)), compute_distribution(source, list(graph)), atol=1e-7
        )
        assert "<svg" in (tmp_path / "out.svg").read_text()
    assert len(list(tmp_path.iterdir())) == 3


def test_non_lci_input_reports_obstruction_and_writes_no_network(cli_runner, rng, tmp_path):
    make_random_discrete_network(NON_LCI_DAG, rng).save("in.bif")
    exit_code, stdout, _ = cli_runner("in.bif --output out.bif")
    assert (exit_code, "not an LCI model" in stdout, "→ c → d" in stdout) == (1, True, True)
    assert not (tmp_path / "out.bif").exists()


def test_json_lists_every_obstruction(cli_runner, rng):
    make_random_discrete_network(oracle.build_dag(["ac", "bc", "cd", "ce"]), rng).save("in.bif")
    report = json.loads(cli_runner("in.bif --json")[1])
    assert sorted("".join(obstruction["nodes"]) for obstruction in report["obstructions"]) == [
        "acd",
        "ace",
        "bcd",
        "bce",
    ]
    assert report["obstructions"][0] == report["obstruction"]


@pytest.mark.parametrize(
    "transform_text",
    [
        str.rstrip,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n"),
    ],
    ids=["no final newline", "byte order mark", "CRLF", "trailing spaces"],
)
def test_cli_ignores_whitespace_line_endings_and_byte_order_mark(cli_runner, rng, tmp_path, transform_text):
    make_random_discrete_network(NON_LCI_DAG, rng).save("in.bif")
    expected = cli_runner("in.bif")
    (tmp_path / "in.bif").write_bytes(transform_text((tmp_path / "in.bif").read_text()).encode())
    assert cli_runner("in.bif") == expected


@pytest.mark.parametrize(
    ("command_line", "reported_path", "message"),
    [
        ("absent.bif", "absent.bif", "No such file"),
        ("table.csv", "table.csv", "must end in"),
        ("prose.bif", "prose.bif", "Line 1: expected 'network'"),
        ("prose.xdsl", "prose.xdsl", "XDSL"),
        ("prose.json", "prose.json", "JSON"),
        ("cut.bif", "cut.bif", "Line"),
        ("noisy.xdsl", "noisy.xdsl", "'z'"),
        ("in.bif --output old.json", "old.json", "Gaussian"),
        ("in.bif --output nowhere/out.bif", "nowhere/out.bif", "No such file"),
        ("in.bif --output old.xdsl --plot nowhere/out.png", "nowhere/out.png", "No such file"),
        ("in.bif --plot out.doc", "out.doc", "must end in"),
        ("spaced.xmlbif --output old.xdsl", "old.xdsl", "don't accept the name 'b b'"),
        ("signs.bif --output old.bif", "old.bif", "'>5'"),
    ],
)
def test_invalid_input_prints_one_error_line_and_modifies_no_file(
    cli_runner, rng, tmp_path, command_line, reported_path, message
):
    for name in ("in.bif", "in.xdsl"):
        make_random_discrete_network(LCI_DAG, rng, cardinalities=[2]).save(name)
    make_random_discrete_network(oracle.build_dag([("a", "b b")]), rng).save("spaced.xmlbif")
    text = (tmp_path / "in.bif").read_text()
    (tmp_path / "cut.bif").write_text(text[:-20])
    (tmp_path / "signs.bif").write_text(text.replace("maybe", ">5"))
    (tmp_path / "noisy.xdsl").write_text(
        (tmp_path / "in.xdsl").read_text().replace("</nodes>", '<noisymax id="z"/></nodes>')
    )
    for name in ("prose.bif", "prose.xdsl", "prose.json", "old.json", "old.xdsl", "old.bif"):
        (tmp_path / name).write_text("Not a network.\n")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    exit_code, stdout, stderr = cli_runner(command_line)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert stderr.startswith(f"pgmpy-lci: {reported_path}: ")
    assert message in stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_help_does_not_import_numpy():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pgmpy_lci", "--help"], capture_output=True, text=True
    )
    assert (process.returncode, "--complete" in process.stdout, "numpy" in process.stderr) == (0, True, False)


def test_cli_completes_generalized_network_without_reversal(cli_runner):
    network = lci.GeneralizedLinearNetwork([("x", "y"), ("y", "z")], transforms={"x": 2.0})
    network.add_cpds(
        lci.ConditionalGaussianCPD("x", 0, 1),
        lci.LogisticCPD("y", [0, 1], 0, {"x": 1}),
        lci.LogisticCPD("z", [0, 1], 0, effects={"y": {0: -1, 1: 1}}),
    )
    network.save("in.json")
    exit_code, stdout, _ = cli_runner("in.json --output out.json")
    assert exit_code == 1
    assert "reverse an edge" in stdout
    assert "out.json was not written" in stdout
    exit_code, stdout, _ = cli_runner("in.json --complete --json --output out.json")
    result = json.loads(stdout)
    assert (exit_code, result["turned"], result["added"]) == (0, [], [["x", "z"]])
    assert lci.load_network("out.json") == lci.adapt(network).transitive_completion()
