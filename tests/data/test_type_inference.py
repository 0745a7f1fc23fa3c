"""Inference of discrete and continuous column types, and the single error that lists all unusable columns."""

import datetime
import pickle
from dataclasses import replace
from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pgmpy.causal_discovery import GES, ExpertKnowledge

import pgmpy_lci as lci
from pgmpy_lci._types import ColumnTypes
from pgmpy_lci.data.columns import is_ordered_categorical
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.pgmpy_interop import read_graph
from pgmpy_lci.structure.dag import Dag
from tests import reference_implementations as oracle
from tests.generators import build_gaussian_network, mask_at_random

CONVERTERS = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, lambda data: dd.from_pandas(data, npartitions=4)]


def infer_discrete_columns(data, graph=None, sample_weight=None, **estimator_params):
    """Return the columns of ``data`` that ``LCIMixedMLE(**estimator_params)`` treats as discrete."""
    return lci.LCIMixedMLE(**estimator_params).fit(graph or oracle.build_dag([], data), data, sample_weight).discrete_


@pytest.fixture
def survey_data(rng):
    data = pd.DataFrame({"grade": rng.integers(1, 5, 200), "word": rng.choice(["a", "b"], 200)})
    return data.assign(height=rng.normal(size=200) + data.grade, flag=rng.integers(2, size=200))


@pytest.mark.parametrize("convert", CONVERTERS)
def test_type_inference_at_its_thresholds(rng, convert):
    row_indices = np.arange(50)
    discrete_columns = {
        "category": pd.Categorical(row_indices % 15 / 4),
        "words": np.where(row_indices % 2, "2020-01-01", "2021-01-01"),
        "booleans": row_indices % 3 == 0,
        "two fractions": row_indices % 2 + 0.5,
        "ten codes": row_indices % 10 * 100,
        "incomplete codes": np.where(row_indices < 35, np.nan, row_indices % 3),
        "nullable codes": pd.array(np.where(row_indices < 1, None, row_indices % 4), dtype="Int64"),
    }
    continuous_columns = {
        "eleven codes": row_indices % 11,
        "three fractions": row_indices % 3 + 0.5,
        "too few rows for each": np.where(row_indices < 36, np.nan, row_indices % 3),
        "one late fraction": np.where(row_indices == 49, 0.5, row_indices % 3),
    }
    if convert is pl.from_pandas:  # polars supports only string categories
        del discrete_columns["category"]
    data = pd.DataFrame(continuous_columns | discrete_columns)
    assert lci.LCIMixedMLE().fit(oracle.build_dag([], data), convert(data)).discrete_ == list(discrete_columns)


def test_type_inference_uses_all_rows_and_counts_weights_as_rows(rng):
    data = pd.DataFrame({"x": np.r_[np.zeros(500), np.arange(20)], "y": np.r_[np.arange(20), np.zeros(500)]})
    assert lci.LCISearch().fit(data).discrete_ == []
    assert infer_discrete_columns(data, sample_weight=data.index >= 18) == ["y"]
    frequency_table = pd.DataFrame({"code": [1, 2, 3]})
    assert [infer_discrete_columns(frequency_table, sample_weight=[frequency] * 3) for frequency in (4, 5)] == [
        [],
        ["code"],
    ]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_magnitude_is_unusable_in_a_continuous_column_with_few_values(rng, scale):
    data = pd.DataFrame({"x": rng.normal(size=40), "y": np.arange(40) % 4 * scale})
    graph = oracle.build_dag([], "xy")
    for estimator_class in (lci.LCIMixedMLE, lci.LCIGeneralizedMLE):
        with pytest.raises(lci.DataError, match="'y' are too large or too small") as exc_info:
            estimator_class(continuous=["y"]).fit(graph, data)
        assert exc_info.value.columns == ["y"]
    assert lci.LCIMixedMLE().fit(graph, data.assign(y=data.y.clip(upper=scale))).discrete_ == ["y"]


def test_continuous_parameter_overrides_type_inference(survey_data):
    assert lci.LCISearch().fit(survey_data).discrete_ == ["grade", "word", "flag"]
    assert lci.TOCISearch(continuous=["grade"]).fit(survey_data).discrete_ == ["word", "flag"]
    assert infer_discrete_columns(survey_data, continuous=["flag"]) == ["grade", "word"]
    numeric_data = survey_data.drop(columns="word")
    assert (
        lci.LCISearch(continuous=list(numeric_data)).fit(numeric_data).score_
        == lci.LCISearch("bic-g").fit(numeric_data).score_
    )
    edgeless_dag = oracle.build_dag([], ["grade", "height"])
    assert [
        lci.goodness_of_fit(edgeless_dag, survey_data, continuous=columns).df for columns in (None, ["grade", "flag"])
    ] == [3, 1]
    assert lci.rank_structures([edgeless_dag], survey_data, continuous=["grade"])["parameters"].item() == 4
    for names, message in [(["word"], "must then be numeric"), (["age"], "no column"), ("grade", "a list")]:
        with pytest.raises((lci.DataError, TypeError), match=message):
            lci.LCISearch(continuous=names).fit(survey_data)
    with pytest.raises(ValueError, match="treats every column as discrete"):
        lci.LCISearch("bic-d", continuous=["grade"]).fit(survey_data.drop(columns="height"))


def test_discrete_columns_are_maximal_among_those_that_an_equivalent_dag_allows(rng):
    data = pd.DataFrame({0: rng.integers(3, size=90), 1: rng.integers(4, size=90), 2: rng.integers(5, size=90)})
    data[3] = rng.normal(size=90)
    parameter_counts = {0: 2, 1: 3, 2: 4}
    for equivalent_dags in oracle.enumerate_equivalence_classes(4).values():
        subsets = [set(subset) for subset_size in range(4) for subset in combinations(range(3), subset_size)]
        feasible_subsets = [
            subset
            for subset in subsets
            if any(all(u in subset for u, v in edges if v in subset) for edges in equivalent_dags)
        ]
        graph = oracle.build_dag(equivalent_dags[-1], range(4))
        discrete_columns = set(
            lci.LCISearch(start_dag=graph).resolve_score(Dataset(data)).column_types.discrete_columns
        )
        assert discrete_columns in feasible_subsets
        assert not any(discrete_columns < subset for subset in feasible_subsets)
    assert (
        lci.rank_structures([oracle.build_dag([(3, 0), (1, 0)])], data)["parameters"].item()
        == parameter_counts[1] + 2 + 6
    )
    with pytest.raises(lci.LCIError, match=r"edge 3 → 0 gives a discrete variable a continuous parent"):
        lci.goodness_of_fit(oracle.build_dag([(3, 0), (1, 0)]), data.astype({0: "category"}))


def test_expert_knowledge_makes_codes_after_continuous_columns_continuous(survey_data):
    def find_discrete_columns(**knowledge):
        return lci.LCISearch("bic-m", ExpertKnowledge(**knowledge)).fit(survey_data).discrete_

    assert find_discrete_columns(required_edges=[("height", "grade"), ("flag", "grade")]) == ["word", "flag"]
    assert find_discrete_columns(temporal_order=[["word"], ["height", "flag"], ["grade"]]) == ["word", "flag"]
    with pytest.raises(lci.LCIError, match=r"requires an edge.*'grade' → 'word' gives a discrete"):
        find_discrete_columns(required_edges=[("height", "grade"), ("grade", "word")])
    with pytest.raises(lci.LCIError, match=r"these edges are impossible: 'height' → 'word'\."):
        find_discrete_columns(temporal_order=[["height", "flag", "grade"], ["word"]])


BINARY_CHILD_EDGES = [("height", "flag"), ("word", "flag")]  # No equivalent DAG reverses either edge.
BINARY_CHILD_MESSAGE = r"'height' → 'flag'.*GeneralizedLinearNetwork.*continuous=\['flag'\]"


@pytest.mark.parametrize("values", [(0, 1), (-0.5, 2.5)])
def test_continuous_parent_of_binary_column_raises_unless_continuous_names_it(survey_data, values):
    data = survey_data.assign(flag=np.take(values, survey_data.flag))
    graph = oracle.build_dag(BINARY_CHILD_EDGES)
    with pytest.raises(lci.InvalidStructureError, match=BINARY_CHILD_MESSAGE):
        lci.ConditionalGaussianNetwork(BINARY_CHILD_EDGES).fit(data)
    assert lci.LCIImputer(structure=graph).fit(data).discrete_ == ["flag", "word"]
    assert infer_discrete_columns(data, graph, continuous=["flag"]) == ["word"]
    assert infer_discrete_columns(data.assign(height=pd.qcut(data.height, 3)), graph) == list(graph)


@pytest.mark.parametrize(
    "knowledge", [{"required_edges": [("height", "flag")]}, {"temporal_order": [["word", "grade", "height"], ["flag"]]}]
)
def test_knowledge_does_not_make_binary_column_continuous(survey_data, knowledge):
    search = lci.LCISearch("bic-m", expert_knowledge=ExpertKnowledge(**knowledge))
    with pytest.raises(lci.LCIError, match=BINARY_CHILD_MESSAGE):
        search.fit(survey_data)
    assert search.set_params(continuous=["flag"]).fit(survey_data).discrete_ == ["grade", "word"]


def test_start_dag_does_not_make_binary_column_continuous(survey_data):
    search = lci.LCISearch("bic-m", start_dag=oracle.build_dag(BINARY_CHILD_EDGES))
    assert search.fit(survey_data).discrete_ == ["grade", "word", "flag"]


def test_tests_of_fit_and_gaussian_networks_treat_binary_child_as_continuous(survey_data):
    graph = oracle.build_dag(BINARY_CHILD_EDGES)
    expected = lci.goodness_of_fit(graph, survey_data, continuous=["flag"])
    assert lci.goodness_of_fit(graph, survey_data).statistic == expected.statistic
    gaussian_network = build_gaussian_network(oracle.build_dag([("height", "flag"), ("grade", "flag")]))
    search = lci.LCISearch("bic-m", start_dag=gaussian_network)
    assert search.fit(survey_data.drop(columns="word")).discrete_ == ["grade"]


def test_generalized_types_ignore_the_structure(survey_data):
    dag = Dag(("height", "word", "grade", "flag"), ((), (), (0, 1), (0, 1)), (0, 1, 2, 3))

    def infer_types(data=survey_data, **constraints):
        return TypeConstraints("generalized", **constraints).infer_column_types(Dataset(data))[0][:2]

    assert infer_types(structures=[dag], start_dag=dag) == ("generalized", {"grade", "word", "flag"})
    assert infer_types(continuous=["flag"]) == ("generalized", {"grade", "word"})
    assert infer_types(survey_data[["height"]]) == ("generalized", set())
    assert infer_types(pd.DataFrame({"count": range(50)}), states={"count": []}) == ("generalized", {"count"})


@pytest.mark.parametrize("source_type", ["mixed", "generalized"])
@pytest.mark.parametrize("data_type", [None, "mixed", "generalized"])
def test_mixed_and_generalized_sources_declare_the_discrete_columns(survey_data, data_type, source_type):
    source_types = ColumnTypes(source_type, frozenset({"word", "flag"}), is_inferred=True)
    source = replace(read_graph(oracle.build_dag([], survey_data)), column_types=source_types)
    column_types, _ = TypeConstraints(data_type, sources=[source]).infer_column_types(Dataset(survey_data))
    assert column_types[:2] == (data_type or "mixed", {"word", "flag"})


def test_ordered_categoricals_are_recognized():
    levels = ["low", "medium", "high"]
    data = pd.DataFrame({"ordered": pd.Categorical(levels * 4, levels, ordered=True), "codes": [1, 2, 3] * 4})
    data = data.assign(unordered=data.ordered.cat.as_unordered(), strings=levels * 4)
    arrow_table = pa.Table.from_pandas(data)
    for table in (
        data,
        dd.from_pandas(data, npartitions=3),
        arrow_table,
        arrow_table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_pandas(data).cast({"ordered": pl.Enum(levels)}),
    ):
        dtypes = Dataset(table).frame.dtypes
        assert [name for name, dtype in dtypes.items() if is_ordered_categorical(dtype)] == ["ordered"]


def test_fitted_search_and_network_store_their_column_types(survey_data):
    numeric_data = survey_data.drop(columns="word")
    discrete_grade_search = lci.LCISearch().fit(numeric_data)
    continuous_grade_search = lci.LCISearch(continuous=["grade"]).fit(numeric_data)
    small_data = numeric_data.groupby("grade").head(3)
    assert discrete_grade_search.model_.copy().fit(small_data).states.keys() == {"grade", "flag"}
    assert continuous_grade_search.model_.copy().fit(numeric_data).states.keys() == {"flag"}
    for search in (discrete_grade_search, continuous_grade_search):
        for model in (search, search.model_):
            assert lci.rank_structures([model], numeric_data)["score"].item() == pytest.approx(search.score_)
    with pytest.raises(lci.LCIError, match=r"For 'grade'.*can't be compared"):
        lci.rank_structures([discrete_grade_search, continuous_grade_search], numeric_data)
    gaussian_score = lci.rank_structures([discrete_grade_search], numeric_data, "bic-g")["score"].item()
    for gaussian_model in (GES().fit(numeric_data), build_gaussian_network(oracle.build_dag([], numeric_data))):
        assert (
            lci.rank_structures([discrete_grade_search, gaussian_model], numeric_data)["score"][0]
            == gaussian_score
            != discrete_grade_search.score_
        )


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("search_class", [lci.LCISearch, lci.TOCISearch])
def test_error_lists_all_unusable_columns_and_dropping_them_resolves_it(survey_data, rng, search_class, convert):
    subject_indices = np.arange(200) // 4
    unusable_columns = {
        "empty": (np.nan, "is empty"),
        "stamp": (pd.date_range("2020", periods=200), "dates"),
        "day": ([datetime.date(2020, 1, 1 + i % 3) for i in range(200)], "dates"),
        "text": ([f"{value:.2f}" for value in survey_data.height], "not numeric"),
        "marked": (rng.choice(["a", "b", "?"], 200), r"the string '\?'"),
        "infinite": (np.r_[rng.normal(size=199), np.inf], "infinities"),
        "name": ([f"no. {i // 2 + (i == 199)}" for i in range(200)], "identifier: it has 101 states"),
        "subject": ([f"s{i}" for i in subject_indices], "50 states alone determine 'born'"),
        "inches": (survey_data.height / 2.54 + 1, "collinear with 'height':"),
        "points": (survey_data.grade**2 / 7 - survey_data.height, "collinear with 'height' and the levels of 'grade':"),
    }
    if convert is CONVERTERS[-1]:  # Dask converts date objects to strings
        del unusable_columns["day"]
    data = survey_data.assign(
        born=rng.normal(size=50)[subject_indices], **{name: values for name, (values, _) in unusable_columns.items()}
    )
    with pytest.raises(lci.DataError, match=f"{len(unusable_columns)} columns") as exc_info:
        search_class().fit(convert(data))
    error = pickle.loads(pickle.dumps(exc_info.value))
    assert (error.columns, str(error)) == (list(unusable_columns), str(exc_info.value))
    for line, (name, (_, reason)) in zip(str(error).splitlines()[1:], unusable_columns.items(), strict=True):
        assert repr(name) in line
        assert pd.Series(line).str.contains(reason).item()
    assert search_class().fit(convert(data.drop(columns=error.columns))).n_features_in_ == 5
    assert lci.NotLCIError("no").columns == []


def test_error_lists_all_unusable_columns_of_continuous_data(rng):
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("xyz"))
    data = data.assign(total=data.x + data.y, late=np.r_[rng.normal(size=299), -np.inf], twice=2 * data.z)
    with pytest.raises(lci.DataError) as exc_info:
        lci.LCISearch().fit(data)
    assert exc_info.value.columns == ["total", "late", "twice"]


def test_collinearity_error_lists_the_least_observed_column_and_ignores_spurious_fits(rng):
    data = pd.DataFrame(rng.normal(size=(100, 12))).add_prefix("x")
    data.insert(0, "total", mask_at_random(data.x0 + data.x1, 0.2, rng))
    data["rare"] = data.x2.head(8) + data.x3.head(8).round()
    with pytest.raises(lci.EstimationError) as exc_info:
        lci.LCISearch().fit(data)
    assert exc_info.value.columns == ["total"]


def test_limit_of_1000_states_applies_only_to_mixed_data(rng):
    data = pd.DataFrame({"town": pd.Categorical(np.arange(3003) % 1001), "flag": rng.random(3003) < 0.5})
    assert lci.LCISearch().fit(data).discrete_ == ["town", "flag"]
    with pytest.raises(lci.DataError, match="1,001 states, and mixed data allows at most 1,000"):
        lci.LCISearch().fit(data.assign(x=rng.normal(size=3003)))
