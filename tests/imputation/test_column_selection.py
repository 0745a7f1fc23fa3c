"""The imputer ignores no column, state or association silently."""

import pandas as pd
import pytest
from pgmpy.base import DAG

import pgmpy_lci as lci
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random


@pytest.fixture
def data(rng):
    return mask_at_random(rng, build_normal_frame(rng, 60).assign(name=[f"person {i}" for i in range(60)]))


@pytest.mark.filterwarnings("error")
def test_identifier_warns_only_if_it_keeps_missing_values(data):
    imputer = lci.LCIImputer().fit(data)
    imputer.transform(data.dropna(subset="name"))
    for impute in imputer.transform, lambda frame: imputer.draw(frame, 1)[0]:
        with pytest.warns(UserWarning, match="'name' are not imputed"):
            imputed = impute(data)
        assert imputed.name.equals(data.name)
        assert_completes(imputed.drop(columns="name"), data.drop(columns="name"))


@pytest.mark.parametrize(
    ("labels", "are_codes"),
    [
        (["207a", "207b", "229a"], True),
        (["V10", "V11", "V12"], True),
        (["10k", "20k", "30k"], False),
        (["1o", "2l"], False),
        (["207a", "207b", "229a", "1.5"], False),
        (["207a", "207b", "229a", "NA"], False),
    ],
)
def test_digit_strings_among_alphanumeric_codes_are_states(rng, labels, are_codes):
    data = build_normal_frame(rng, 60).assign(code=(5 * [*map(str, range(12)), *labels])[:60])
    if are_codes:
        assert lci.LCIImputer().fit(data).discrete_ == ["code"]
    else:
        with pytest.raises(lci.DataError, match="'code' is not numeric"):
            lci.LCIImputer().fit(data)


def test_identifier_passes_through_even_if_a_label_resembles_a_missing_value(data):
    data = data.assign(name=data.name.fillna("Na"))
    assert lci.LCIImputer().fit_transform(data).name.equals(data.name)


@pytest.mark.parametrize("structure", [None, DAG([("a", "b")])])
def test_identifier_in_keep_raises(data, structure):
    with pytest.raises(lci.DataError, match=r"'name' is an identifier.*keep"):
        lci.LCIImputer(structure, keep=["a", "name"]).fit(data)


@pytest.mark.filterwarnings("ignore:The model has no edge")
def test_declared_categorical_is_modeled(data):
    data = data.astype({"name": "category"})
    imputer = lci.LCIImputer().fit(data)
    assert imputer.discrete_ == ["name"]
    assert_completes(imputer.draw(data, 1)[0], data)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_pair_that_is_never_jointly_observed_warns_and_has_no_edge(rng, is_mixed):
    data = build_normal_frame(rng, 200)
    data = data.assign(a=data.a > 0 if is_mixed else data.a, b=data.b[:100], c=data.c[100:])
    with pytest.warns(UserWarning, match=r"No row observes both of \('b', 'c'\)"):
        imputer = lci.LCIImputer().fit(data)
    assert set(imputer.causal_graph_.edges()) == {("a", "b"), ("a", "c")}
    assert_completes(imputer.draw(data, 1)[0], data)


def test_merged_rare_states_warn(rng, monkeypatch):
    monkeypatch.setattr("pgmpy_lci.imputation.structure_selection._MAX_REFIT_OPERATIONS", 1)
    data = pd.DataFrame({"town": [f"t{i % 100}" for i in range(400)], "y": rng.normal(size=400)})
    data = mask_at_random(rng, data, columns=["y"])
    with pytest.warns(UserWarning, match="most frequent states of 'town'"):
        assert_completes(lci.LCIImputer().fit(data).draw(data, 1)[0], data)


def test_omitted_edge_warns_and_keep_restores_it(rng):
    data = pd.DataFrame({name: rng.integers(25, size=300) for name in "abc"}).astype("category")
    data = mask_at_random(rng, data, 0.1, ["c"])
    with pytest.warns(UserWarning, match="has no edge for .*'c'"):
        assert len(lci.LCIImputer().fit(data).causal_graph_.edges()) < 3
    with pytest.warns(UserWarning, match="has no edge for"):
        assert lci.LCIImputer(keep=["b", "c"]).fit(data).causal_graph_.has_edge("b", "c")
