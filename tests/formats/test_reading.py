"""``load_network`` reads hand-written files and files written by other tools."""

import gzip
import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyagrum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.models import LinearGaussianBayesianNetwork
from pgmpy.readwrite import BIFWriter, XDSLReader

import pgmpy_lci as lci
from pgmpy_lci.formats import file_io
from tests.formats.pgmpy_readers import read_bif
from tests.generators import compute_joint_distribution, compute_moments, get_reference_path

# One network in many formats and syntax variants: the node pressure has the parents fuel and valve.
JOINT = np.einsum(
    "f,v,fvp->fvp", [0.4, 0.6], [0.5, 0.3, 0.2], [[[0.1, 0.9], [1, 0], [1, 0]], [[0.3, 0.7], [0.8, 0.2], [1, 0]]]
)
STATES = {"fuel": ["oil", "gas"], "valve": ["open", "half open", "shut"], "pressure": ["low", "high"]}
PUMP_FILES = {
    "rows.bif": """/* a pump,
        in two lines */ network pump { property "drawn { by hand }"; }
        variable fuel { type discrete [ 2 ] { oil, gas }; property source = http; }  // or coal
        variable valve { property 5" wide;
            type discrete[3] {open, half open, shut}; }
        probability (Pressure | fuel, valve) { (gas, half open) 0.8, 0.2; default 1, 0;
            (oil, open) .1, 9e-1; (gas, open) 0.3 0.7; }
        variable pressure { type discrete [ 2 ] { low high }; }
        probability ( fuel ) { table 0.4, 0.6 ; } probability ( valve ) { table 0.5, 0.3, 0.2; }""",
    "quoted.bif": """network "pump" { }
        variable "fuel" { type discrete[2] { "oil" "gas" }; property "url = http://example; or not" ; }
        variable "valve" { type discrete[3] { "open" "half open" "shut" }; }
        variable "pressure" { type discrete[2] { "low" "high" }; }
        probability ( "fuel" ) { table 0.4 0.6 ; }
        probability ( "valve" ) { table 0.5 0.3 0.2 ; }
        probability ( "pressure" "fuel" "valve" ) { table 0.1 1 1 0.3 0.8 1  0.9 0 0 0.7 0.2 0 ; }""",
    "counts.net": """net { HR_Desc = "100% \\"sure\\"; node x { }
        and more"; }
        discrete node fuel { % states = ("coal");
            states = (oil gas); }
        node valve { label = "potential"; states = ("open" "half open" "shut"); }
        node pressure{states=("low" "high");}
        potential (fuel |) { data = (40 60); experience = 100; }
        potential (valve) { data = (0.5 0.3 0.2); }
        potential (pressure | fuel valve) { data
            = (((0.1 0.9) (1 0) (1 0))  % fuel=oil
               ((0.3 0.7) (0.8 0.2) (1 0))); }""",
    "class.net": """class pump { inputs = (); node_size = (80 40);
        node fuel { states = ("oil" "gas"); } node valve { states = ("open" "half open" "shut"); }
        node pressure { states = ("low" "high"); }
        potential (fuel) { data = (0.4 0.6); } potential (valve) { data = (0.5 0.3 0.2); }
        potential (pressure | valve fuel) { data = (0.1 0.9 0.3 0.7 1 0 0.8 0.2 1 0 1 0); } } % class pump""",
    "laid out.bifxml": """<?xml version="1.0"?>
        <!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
        <BIF VERSION="0.3"><NETWORK><NAME>pump</NAME>
        <VARIABLE TYPE="nature"><NAME>
            fuel
        </NAME><OUTCOME>oil</OUTCOME><OUTCOME>gas</OUTCOME><PROPERTY>a = b = c</PROPERTY></VARIABLE>
        <VARIABLE><NAME>valve</NAME><OUTCOME>open</OUTCOME><OUTCOME>half&#32;open</OUTCOME><OUTCOME>shut</OUTCOME></VARIABLE>
        <VARIABLE><NAME>pressure</NAME><OUTCOME><![CDATA[low]]></OUTCOME><OUTCOME>high</OUTCOME></VARIABLE>
        <DEFINITION><FOR>fuel</FOR><TABLE>0.4 0.6</TABLE></DEFINITION>
        <PROBABILITY><FOR>valve</FOR><TABLE>0.5 0.3 0.2</TABLE></PROBABILITY>
        <DEFINITION><FOR>pressure</FOR><GIVEN>fuel</GIVEN><GIVEN>valve</GIVEN>
        <TABLE>0.1 0.9 1 0 1 0 <!-- gas -->
            0.3 0.7 0.8 0.2 1 0</TABLE></DEFINITION></NETWORK></BIF>""",
    "submodel.xdsl": """<smile id="pump"><nodes>
        <cpt id="fuel"><state id="oil"/><state id="gas"/><probabilities>0.4 0.6</probabilities></cpt>
        <submodel id="inside"><cpt id="valve"><state id="open"/><state id="half open"/><state id="shut"/>
            <property id="size">5</property><probabilities>0.5 0.3 0.2</probabilities></cpt></submodel>
        <cpt id="pressure"><state id="low"/><state id="high"/><parents> fuel  valve </parents>
            <probabilities>0.1 0.9 1 0 1 0 0.3 0.7 0.8 0.2 1 0</probabilities></cpt></nodes>
        <extensions><genie><submodel id="inside"><node id="valve"/></submodel></genie></extensions></smile>""",
    "nested.bif": """network pump { property author = me;
        variable fuel { type discrete [2] { oil, gas }; }
        variable valve { type discrete [3] { open, half open, shut }; }
        variable pressure { type discrete [2] { low, high }; }
        probability (fuel) { table 0.4, 0.6; } probability (valve) { table 0.5, 0.3, 0.2; }
        probability (pressure | fuel, valve) { table 0.1 1 1 0.3 0.8 1 0.9 0 0 0.7 0.2 0; } }""",
    "padded version 0.2.xml": """
        <?xml version="1.0"?><BIF><NETWORK><NAME>pump</NAME>
        <VARIABLE><NAME> fuel </NAME><TYPE>discrete</TYPE><VALUE> oil</VALUE><VALUE>gas </VALUE></VARIABLE>
        <VARIABLE><NAME>valve</NAME><VALUE>open</VALUE><VALUE> half open </VALUE><VALUE>shut</VALUE></VARIABLE>
        <VARIABLE><NAME>pressure</NAME><VALUE> <![CDATA[low]]> </VALUE><VALUE> &#104;igh</VALUE></VARIABLE>
        <PROBABILITY><FOR>fuel</FOR><TABLE>0.4 0.6</TABLE></PROBABILITY>
        <PROBABILITY><FOR>valve </FOR><TABLE>0.5 0.3 0.2</TABLE></PROBABILITY>
        <PROBABILITY><FOR>pressure</FOR><GIVEN>fuel</GIVEN><GIVEN> valve</GIVEN>
        <TABLE>0.1 1 1 0.3 0.8 1 0.9 0 0 0.7 0.2 0</TABLE></PROBABILITY></NETWORK></BIF>""",
    "agrum.xdsl": """ <?xml version="1.0" ?><smile id="pump"><nodes>
        <cpt id="fuel"><state id="oil"/><state id="gas"/><probabilities>0.4 0.6</probabilities></cpt>
        <cpt id="valve"><state id="open"/><state id="half open"/><state id="shut"/>
            <probabilities>0.5 0.3 0.2</probabilities></cpt>
        <cpt id="pressure"><state id="low"/><state id="high"/><parents>fuel valve</parents>
            <probabilities>0.1 0.9 0.3 0.7 1 0 0.8 0.2 1 0 1 0</probabilities></cpt></nodes>
        <extensions><genie app="aGrUM 3.3.1"/></extensions></smile>""",
}
FILE_TRANSFORMS = {
    "unchanged": lambda file_name, content: (file_name, content),
    "byte order mark": lambda file_name, content: (file_name, b"\xef\xbb\xbf" + content),
    "Windows line endings": lambda file_name, content: (file_name, content.replace(b"\n", b"\r\n")),
    "old Mac line endings": lambda file_name, content: (file_name, content.replace(b"\n", b"\r")),
    "tabs": lambda file_name, content: (file_name, re.sub(rb"  +|(?<=[\d,=]) (?=[\d(])", b"\t", content)),
    "uppercase file name": lambda file_name, content: (file_name.upper(), content),
    "gzip": lambda file_name, content: (f"{file_name}.GZ", gzip.compress(content)),
}


def load_content(directory, file_name, content):
    """Write ``content`` to ``file_name`` in ``directory``, and return the network loaded from that file."""
    (directory / file_name).unlink(missing_ok=True)  # truncating a file is much slower than creating one
    (directory / file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return lci.load_network(directory / file_name)


@pytest.mark.parametrize("transform_name", FILE_TRANSFORMS)
@pytest.mark.parametrize("file_name", PUMP_FILES)
def test_every_syntax_variant_loads_the_same_network(tmp_path, file_name, transform_name):
    network = load_content(tmp_path, *FILE_TRANSFORMS[transform_name](file_name, PUMP_FILES[file_name].encode()))
    assert network.check_model()
    assert network.states == STATES
    np.testing.assert_allclose(compute_joint_distribution(network, STATES), JOINT, rtol=1e-15)


def test_xdsl_written_by_pyagrum_has_the_same_cpds(tmp_path):
    pyagrum.initRandom(1)
    pyagrum_network = pyagrum.fastBN("a[2]->d[3]<-b[3];c[4]->d;a->b")
    pyagrum.saveBN(pyagrum_network, str(tmp_path / "a.xdsl"))
    for cpd in lci.load_network(tmp_path / "a.xdsl").cpds:
        expected = pyagrum_network.cpt(cpd.variable).reorganize(cpd.variables[::-1]).toarray()
        np.testing.assert_allclose(cpd.values, expected, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_xmlbif_strips_padding_and_keeps_escaped_spaces(tmp_path, encoding):
    text = "\ufeff" + PUMP_FILES["laid out.bifxml"].replace(">oil<", "> &#32;oil&#x20; <")
    assert load_content(tmp_path, "a.xml", text.encode(encoding)).states["fuel"] == [" oil ", "gas"]


@pytest.mark.parametrize(("file_name", "format_name"), [("a.dne", "Netica"), ("a.DSC.gz", "DSC"), ("a.uai", "UAI")])
def test_unsupported_format_raises_with_its_name(tmp_path, file_name, format_name):
    with pytest.raises(lci.LCIError, match=f"{format_name}.* not supported"):
        load_content(tmp_path, file_name, "")


def test_hugin_nodes_without_labels_or_data_get_defaults(tmp_path):
    text = """node n { states = ("" ""); subtype = number; state_values = (0 2.5); }
        node i { states = ("" ""); subtype = interval; state_values = (-infinity 0 1); }
        node b { subtype = boolean; states = ("" ""); }
        potential (n) { } potential (i | n) { } potential (b) { data = (1 3); }"""
    network = load_content(tmp_path, "a.net", text)
    assert network.states == {"n": ["0", "2.5"], "i": ["-infinity - 0", "0 - 1"], "b": ["false", "true"]}
    np.testing.assert_allclose(compute_joint_distribution(network, "nib"), np.full((2, 2, 2), [1 / 16, 3 / 16]))


def test_bif_with_unquoted_special_characters_loads(tmp_path):
    """The first release wrote BIF files with pgmpy's writer, which does not quote names."""
    states_by_node = {"my fuel": ["<5", "5-9 %"], "x[1]": ["a/b", "c; d", "{e"], "p=q": ["é", "it's (a"]}
    pump_network = load_content(tmp_path, "a.bifxml", PUMP_FILES["laid out.bifxml"])
    text = str(BIFWriter(pump_network))
    for (old_name, old_states), (new_name, new_states) in zip(STATES.items(), states_by_node.items(), strict=True):
        for old_text, new_text in sorted(
            zip([old_name, *old_states], [new_name, *new_states], strict=True),
            key=lambda replacement: -len(replacement[0]),
        ):
            text = text.replace(old_text, new_text)
    network = load_content(tmp_path, "a.bif", text)
    assert network.states == states_by_node
    np.testing.assert_allclose(compute_joint_distribution(network, states_by_node), JOINT)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "line_number", "message"),
    [
        ("rows.bif", "0.8, 0.2;", "0.8, 0.2, 0;", 6, "3 numbers for 2 states"),
        ("rows.bif", "0.8, 0.2;", "0,8; 0,2;", 6, "expected '\\('"),
        ("rows.bif", "0.3 0.7", "0.3 0.6", 6, "sums to 0.9"),
        ("rows.bif", "0.3 0.7", "0.3 O.7", 7, "'O.7'"),
        ("rows.bif", "0.3 0.7", "nan 0.7", 6, "not probabilities"),
        ("rows.bif", "(gas, open)", "(gas, ajar)", 7, "'ajar'"),
        ("rows.bif", "(gas, open)", "(oil, open)", 7, "duplicate an earlier entry"),
        ("rows.bif", "default 1, 0;", "", 6, "lacks 3 of its 6 rows"),
        ("rows.bif", "[3]", "[4]", 5, "has 4 states, and lists 3"),
        ("rows.bif", "low high", "low low", 8, "'low' twice"),
        ("rows.bif", "fuel, valve)", "fuel, tap)", 6, "no variable is declared for 'tap'"),
        ("rows.bif", "probability ( valve )", "probability ( fuel )", 9, "second CPD"),
        ("rows.bif", "variable pressure", "variable fuel", 8, "declared twice"),
        ("quoted.bif", 'probability ( "fuel" ) { table 0.4 0.6 ; }', "", 2, "no CPD for 'fuel'"),
        ("counts.net", "(0.8 0.2) (1 0)", "(0.8 0.2 1) (0)", 9, "each row"),
        ("counts.net", "(0.5 0.3 0.2)", "(0.5 0.5)", 8, "2 numbers, but the states of its family require 3"),
        ("counts.net", "data = (0.5", "dat = (0.5", 8, "no data"),
        ("counts.net", "data = (0.5", "model_data = (0.5", 8, "equation"),
        ("counts.net", "(40 60)", "(40 -60)", 7, "not probabilities"),
        ("counts.net", "discrete node", "continuous node", 3, "continuous node"),
        ("counts.net", "node valve", "decision valve", 5, "decision node"),
        ("counts.net", "node valve", "utility valve", 5, "utility node"),
        ("class.net", "node pressure", "temporal node pressure", 3, "dynamic network"),
        ("laid out.bifxml", '"nature"', '"decision"', 4, "decision node 'fuel'"),
        ("laid out.bifxml", "<FOR>valve</FOR>", "", 10, "one <for>"),
        ("laid out.bifxml", "</PROBABILITY>", "", 13, "mismatched tag"),
        ("laid out.bifxml", "<!ELEMENT BIF ( NETWORK )*>", '<!ENTITY a "b">', 2, "entity"),
        ("submodel.xdsl", '<cpt id="fuel">', '<cpt id="fuel" dynamic="plate">', 2, "dynamic network"),
        ("submodel.xdsl", "</nodes>", '<noisymax id="z"/></nodes>', 6, "noisy-MAX node 'z'"),
        ("submodel.xdsl", "</nodes>", '<equation id="z"/></nodes>', 6, "equation node 'z'"),
        ("nested.bif", "0.2 0; } }", "0.2 0; }", 6, "not the end of the file"),
        ("padded version 0.2.xml", "<BIF>", '<BIF VERSION="0.3">', 8, "table order is ambiguous"),
        ("laid out.bifxml", 'VERSION="0.3"', 'VERSION="0.2"', 11, "table order is ambiguous"),
        ("padded version 0.2.xml", ">discrete<", ">continuous<", 3, "continuous node 'fuel'"),
        ("padded version 0.2.xml", "<FOR>fuel</FOR>", "<FOR>fuel</FOR><ENTRY/>", 6, "<ENTRY> is not supported"),
        ("padded version 0.2.xml", "BIF>", "ns:XMLBIF>", 2, "root element is <ns:XMLBIF>, not <BIF>"),
        ("agrum.xdsl", "smile", "BIF", 1, "root element is <BIF>, not <smile>"),
        ("agrum.xdsl", "3.3.1", "3.10.0", 5, "table order of 'pressure' is unknown.*as BIF"),
    ],
)
def test_invalid_file_raises_with_the_line_number(tmp_path, file_name, old_text, new_text, line_number, message):
    with pytest.raises(lci.LCIError, match=f"{file_name} can't be read .* Line {line_number}: .*{message}"):
        load_content(tmp_path, file_name, PUMP_FILES[file_name].replace(old_text, new_text))


GAUSSIAN_JSON = """{"nodes": ["a", "b"], "arcs": [["a", "b"]], "cpds": {
    "a": {"coefficients": {"(Intercept)": [1]}, "variance": [2], "parents": []},
    "b": {"coefficients": {"(Intercept)": [0], "a": [0.5]}, "variance": [1], "parents": ["a"]}}}"""
VALID_FILES = PUMP_FILES | {
    "gaussian.json": GAUSSIAN_JSON,
    "mixed.json": (Path(__file__).parents[1] / "stored" / "mixed_1.json").read_text(encoding="utf-8"),
}
FUZZ_TOKENS = [*'(){}[]<>;,|="%/*\\&-0\n', "", "1e999", "null", "[]", "table", "node", "<cpt>", "\0", "é"]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('"nodes": ["a", "b"]', '"nodes": ["a", "b", "a"]', "the variable 'a' twice"),
        ('"nodes": ["a", "b"]', '"nodes": ["a", "b", "c"]', "nodes and cpds differ at 'c'"),
        ('"nodes": ["a", "b"]', '"nodes": ["a"]', "nodes and cpds differ at 'b'"),
        ('"parents": ["a"]', '"parents": ["z"]', "no variable for the parent 'z' of 'b'"),
        ('"parents": ["a"]', '"parents": ["a", "a"]', "a parent of 'b' twice"),
        ('[["a", "b"]]', "[]", r"arcs .* differ at \('a', 'b'\)"),
    ],
)
def test_inconsistent_json_graph_raises(tmp_path, old_text, new_text, message):
    with pytest.raises(lci.LCIError, match=message):
        load_content(tmp_path, "a.json", GAUSSIAN_JSON.replace(old_text, new_text))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(list(VALID_FILES)), st.integers(0, 10**6))
def test_corrupted_file_raises_lci_error_or_loads_a_valid_network(tmp_path_factory, file_name, seed):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.getbasetemp()
    # The loop accepts any LCIError, so first check that valid files load, also after an edit that keeps them valid.
    valid_content = VALID_FILES[file_name].encode() + b"\n"
    for suffix, file_bytes in [("", valid_content), (".gz", gzip.compress(valid_content))]:
        valid_network = load_content(directory, file_name + suffix, file_bytes)
        assert valid_network.cpds
        assert valid_network.check_model()
    valid_tokens = re.findall(r"[\w.]+|\s+|.", VALID_FILES[file_name])
    for _ in range(40):
        tokens = valid_tokens.copy()
        for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
            tokens[index : index + rng.choice([0, 1, 1, 9, 999])] = [
                rng.choice(FUZZ_TOKENS if rng.random() < 0.7 else tokens)
            ]
        content, is_compressed = "".join(tokens).encode(), rng.random() < 0.1
        if is_compressed:
            content = bytearray(gzip.compress(content))
            content[rng.integers(len(content))] ^= 4
        try:
            network = load_content(directory, file_name + ".gz" * is_compressed, bytes(content))
        except lci.LCIError:
            continue
        assert not network.cpds or network.check_model()


def test_cpd_and_file_size_limits_raise_early(tmp_path, monkeypatch):
    variables = "".join(f"variable v{i} {{ type discrete [2] {{a, b}}; }}" for i in range(41))
    families = [*(f"v{i}" for i in range(40)), "v40 | " + ", ".join(f"v{i}" for i in range(40))]
    with pytest.raises(lci.LCIError, match="'v40' would have 2,199,023,255,552 entries"):
        load_content(
            tmp_path, "a.bif", variables + "".join(f"probability ({family}) {{ default 1, 0; }}" for family in families)
        )
    monkeypatch.setattr(file_io, "MAX_FILE_BYTES", 2**20)
    for file_name, content in [("a.net", b" " * 2**21), ("a.net.gz", gzip.compress(b" " * 2**21))]:
        with pytest.raises(lci.LCIError, match="limit of 1 MiB"):
            load_content(tmp_path, file_name, content)


def assert_discrete_networks_equal(actual, expected):
    assert set(actual.edges()) == set(expected.edges())
    for expected_cpd in expected.cpds:
        actual_cpd = actual.get_cpds(expected_cpd.variable)
        assert (actual_cpd.variables, actual_cpd.state_names) == (expected_cpd.variables, expected_cpd.state_names)
        np.testing.assert_array_equal(actual_cpd.values, expected_cpd.values)


@pytest.mark.slow
@pytest.mark.parametrize("network_name", ["child", "alarm", "insurance"])
def test_bundled_discrete_networks_match_pgmpy(network_name):
    path = files("pgmpy.utils") / "example_models" / f"{network_name}.bif.gz"
    assert_discrete_networks_equal(lci.load_network(path), read_bif(string=gzip.decompress(path.read_bytes()).decode()))


def test_bundled_gaussian_network_matches_pgmpy():
    path = files("pgmpy.utils") / "example_models" / "ecoli70.json"
    actual, expected = lci.load_network(path), LinearGaussianBayesianNetwork.load(str(path))
    for actual_moment, expected_moment in zip(
        compute_moments(actual, list(actual)), compute_moments(expected, list(actual)), strict=True
    ):
        np.testing.assert_array_equal(actual_moment, expected_moment)


def test_published_files_match_the_reference_readers():
    expected_errors = {"aGrUM_Pinball": "decision", "make-believe_RS_Latch": "dynamic"}
    directory = get_reference_path("files/published")
    for path in sorted(directory.iterdir()):
        if path.stem in expected_errors:
            with pytest.raises(lci.LCIError, match=expected_errors.pop(path.stem)):
                lci.load_network(path)
        elif path.stem == "make-believe_Asia":  # pgmpy can't read its deterministic node
            asia = lci.load_network(get_reference_path("networks/asia.bif"))
            np.testing.assert_allclose(
                compute_joint_distribution(lci.load_network(path), list(asia)),
                compute_joint_distribution(asia, list(asia)),
            )
        elif path.suffix == ".xdsl":
            assert_discrete_networks_equal(lci.load_network(path), XDSLReader(str(path)).get_model())
        else:
            actual, expected = lci.load_network(path), pyagrum.loadBN(str(path))
            assert set(actual) == expected.names()
            for cpd in actual.cpds:
                expected_cpt = expected.cpt(cpd.variable).normalizeAsCPT().reorganize(cpd.variables[::-1])
                np.testing.assert_allclose(cpd.values, expected_cpt.toarray(), atol=1e-5)
                assert tuple(cpd.state_names[cpd.variable]) == expected.variable(cpd.variable).labels()
    assert not expected_errors


@pytest.mark.parametrize("transform_name", FILE_TRANSFORMS)
def test_small_reference_files_load_or_raise_as_expected(tmp_path, transform_name):
    expected_errors = {
        "xdsl_dynamic": "dynamic",
        "xdsl_noisymax": "noisy",
        "net_gaussian": "continuous",
        "bif_latin1": "as UTF-8",
        "xmlbif_namespaced": "root element is <ns:XMLBIF>",
        "gaussian_string_fields": r"cpds\.b\.coefficients\.a must be",
    }
    default_cpts = [[0.7, 0.3], [[0.9, 0.2], [0.1, 0.8]], [[0.6, 0.25], [0.4, 0.75]]]
    cpts_by_file = {
        "xdsl_deterministic": [[0.7, 0.3], [0.6, 0.4], [[[0, 1], [1, 1]], [[1, 0], [0, 0]]]],
        "out_two_parents": [[0.7, 0.3], [0.6, 0.4], [[[0.1, 0.7], [0.8, 0.95]], [[0.9, 0.3], [0.2, 0.05]]]],
        "bif_nested_blocks": default_cpts[:2],
        "xmlbif_padded_names": default_cpts[:2],
        "xmlbif_version_0_2": [[0.7, 0.3], [0.5, 0.5], [[[0.1, 0.9], [0.8, 0.2]], [[0.9, 0.1], [0.2, 0.8]]]],
        "xdsl_written_by_agrum": [[0.5, 0.5], [0.7, 0.3], [[[0.1, 0.2], [0.7, 0.9]], [[0.9, 0.8], [0.3, 0.1]]]],
    }
    for path in sorted(get_reference_path("files/small").iterdir()):
        transformed_file = FILE_TRANSFORMS[transform_name](path.name, path.read_bytes())
        if path.stem in expected_errors:
            with pytest.raises(lci.LCIError, match=expected_errors.pop(path.stem)):
                load_content(tmp_path, *transformed_file)
        else:
            network = load_content(tmp_path, *transformed_file)
            expected = cpts_by_file.get(path.stem, default_cpts[: 2 if path.suffix == ".net" else 3])
            assert [cpd.values.tolist() for cpd in network.cpds] == expected
            assert network.states["rain"][1] in ("wet", "5-9")
    assert not expected_errors


def test_files_of_the_first_release_load():
    asia = lci.load_network(get_reference_path("networks/asia.bif"))
    for suffix in ("bif", "net", "xdsl", "xmlbif"):
        network = lci.load_network(get_reference_path(f"files/released/asia.{suffix}"))
        assert (network.states, network.size()) == (asia.states, 13)
        np.testing.assert_allclose(
            compute_joint_distribution(network, list(asia)), compute_joint_distribution(asia, list(asia)), atol=1e-8
        )
    path = get_reference_path("files/released/fork.json")
    actual, expected = lci.load_network(path), LinearGaussianBayesianNetwork.load(str(path))
    np.testing.assert_array_equal(compute_moments(actual, "abc")[1], compute_moments(expected, "abc")[1])


def test_files_of_the_second_release_load():
    asia = lci.load_network(get_reference_path("networks/asia.bif"))
    for suffix in ("bif", "net", "xdsl", "xmlbif"):
        network = lci.load_network(get_reference_path(f"files/released_1e0a840/asia.{suffix}"))
        np.testing.assert_array_equal(
            compute_joint_distribution(network, list(asia)), compute_joint_distribution(asia, list(asia))
        )
    assert lci.load_network(get_reference_path("files/released_1e0a840/penguins.json")).check_model()
