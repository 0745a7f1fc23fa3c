"""Every field of the Gaussian and mixed JSON formats is validated."""

import json
import re
from copy import deepcopy

import pytest

import pgmpy_lci as lci

GAUSSIAN_DOCUMENT = {
    "nodes": ["a", "b"],
    "arcs": [["a", "b"]],
    "cpds": {
        "a": {"coefficients": {"(Intercept)": [1]}, "variance": [4], "parents": []},
        "b": {"coefficients": {"(Intercept)": [0], "a": [25.7]}, "variance": [16], "parents": ["a"]},
    },
}
MIXED_DOCUMENT = {
    "format": "conditional Gaussian network",
    "version": 1,
    "variables": [
        {"name": "A", "parents": [], "roles": ["exposures"], "states": ["p", "q"], "table": [0.25, 0.75]},
        {
            "name": "B",
            "parents": ["A"],
            "roles": [],
            "states": [{"interval": [0, "inf"], "closed": "right"}, ["r", 2]],
            "table": [[1, 0.5], [0, 0.5]],
        },
        {"name": "x", "parents": [], "roles": [], "intercept": 0, "terms": [], "std": 1},
        {"name": "y", "parents": ["A", "x"], "roles": [], "intercept": 3, "terms": [[-1, 1], 2], "std": 5},
    ],
}


def load_text(directory, text):
    (directory / "a.json").write_text(text)
    return lci.load_network(directory / "a.json")


def iter_fields(value, keys=()):
    """Yield ``(keys, value)`` for ``value`` and for every field nested in it, where ``keys`` is the path."""
    yield keys, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_fields(child, (*keys, key))


def replace_field(document, keys, value):
    parent = document = deepcopy(document)
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    return document


def test_valid_documents_load(tmp_path):
    cpd = load_text(tmp_path, json.dumps(GAUSSIAN_DOCUMENT)).get_cpds("b")
    assert (cpd.beta.tolist(), cpd.std) == ([0, 25.7], 4)
    cpd = load_text(tmp_path, json.dumps(MIXED_DOCUMENT)).get_cpds("y")
    assert cpd == lci.ConditionalGaussianCPD("y", 3, 5, {"x": 2}, {"A": {"p": -1, "q": 1}})


@pytest.mark.parametrize("document", [GAUSSIAN_DOCUMENT, MIXED_DOCUMENT], ids=["gaussian", "mixed"])
def test_wrong_type_in_any_field_raises_with_its_path(tmp_path, document):
    for keys, value in list(iter_fields(document))[1:]:
        is_name = document is MIXED_DOCUMENT and (
            keys[2:3] == ("name",) or keys[2:-1][:1] in (("states",), ("parents",))
        )
        invalid_values = [None, float("nan")]
        if not is_name:
            invalid_values += [True, 7 if isinstance(value, str) else "25"]
            invalid_values += [[]] if isinstance(value, dict) else [{}]
        path_keys = keys[:-1] if "interval" in keys[:-1] else keys
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path_keys)[1:]
        expected = '"format" is not' if path == "format" else re.escape(f"The field {path} must be")
        for invalid_value in invalid_values:
            with pytest.raises(lci.LCIError, match=expected):
                load_text(tmp_path, json.dumps(replace_field(document, keys, invalid_value)))


@pytest.mark.parametrize(
    ("document", "old_text", "new_text", "message"),
    [
        (GAUSSIAN_DOCUMENT, "[25.7]", '"25.7"', 'coefficients.a must be an array of one number, not "25.7"'),
        (GAUSSIAN_DOCUMENT, "[25.7]", "[25, 7]", "coefficients.a must be an array of one number"),
        (GAUSSIAN_DOCUMENT, "25.7", "9" * 400, "must be a finite number"),
        (GAUSSIAN_DOCUMENT, "[16]", "[-16]", "cpds.b.variance must be non-negative"),
        (GAUSSIAN_DOCUMENT, "[1]", '[1], "b": [2]', "cpds.a.coefficients has a coefficient for the non-parent 'b'"),
        (GAUSSIAN_DOCUMENT, ', "a": [25.7]', "", "cpds.b.coefficients lacks the field 'a'"),
        (GAUSSIAN_DOCUMENT, "[25.7]", '[25.7], "a": [1]', "duplicate key 'a'"),
        (GAUSSIAN_DOCUMENT, '[["a", "b"]]', '[["a", "b", "a"]]', "arcs[0] must be an array [parent, child]"),
        (MIXED_DOCUMENT, '["p", "q"]', '["p", "p"]', "distinct states"),
        (MIXED_DOCUMENT, "[0.25, 0.75]", "[-0.25, 1.25]", "table[0] must be a probability"),
        (MIXED_DOCUMENT, "[0, 0.5]", "[0]", "table[1] must be an array of length 2, one item per state of 'A'"),
        (MIXED_DOCUMENT, "[-1, 1]", "[-1, 1, 0]", "one per state of 'A'"),
        (MIXED_DOCUMENT, "[[-1, 1], 2]", "[[-1, 1], 2, 3]", "one term per parent"),
        (MIXED_DOCUMENT, '"std": 5', '"sd": 5', "variables[3] lacks the field 'std'"),
        (MIXED_DOCUMENT, "[0.25, 0.75]", '[0.25, 0.75], "std": 1', "variables[0] must have either"),
        (MIXED_DOCUMENT, '[0, "inf"]', "[1, 0]", "left <= right"),
        (MIXED_DOCUMENT, '"parents": ["A"]', '"parents": ["x"]', "continuous parent"),
    ],
)
def test_invalid_value_raises(tmp_path, document, old_text, new_text, message):
    with pytest.raises(lci.LCIError, match=re.escape(message)):
        load_text(tmp_path, json.dumps(document).replace(old_text, new_text))
