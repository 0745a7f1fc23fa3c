import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE
from pgmpy.structure_score import BIC

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    build_discrete_network,
    compute_joint_distribution,
    fit_network,
    make_random_discrete_network,
    mask_at_random,
    sample_network,
)

GRAPH = oracle.build_dag(["ab", "bc"])
LEVELS = ["low", "never", "mid", "high"]
CATEGORICAL_CONVERTERS = {
    "pandas": lambda frame: frame.astype(pd.CategoricalDtype(LEVELS, ordered=True)),
    "polars": lambda frame: pl.from_pandas(frame).cast(pl.Enum(LEVELS)),
    "arrow": lambda frame: pa.Table.from_pandas(CATEGORICAL_CONVERTERS["pandas"](frame)),
    "arrow in pandas": lambda frame: CATEGORICAL_CONVERTERS["arrow"](frame).to_pandas(types_mapper=pd.ArrowDtype),
    "dask": lambda frame: dd.from_pandas(CATEGORICAL_CONVERTERS["pandas"](frame), npartitions=5),
}


@pytest.fixture
def string_data(rng):
    codes = sample_network(make_random_discrete_network(GRAPH, rng, cardinalities=[3], concentration=2), 300, rng)
    return codes.map(["low", "mid", "high"].__getitem__)


@pytest.mark.parametrize("library", CATEGORICAL_CONVERTERS)
def test_categorical_dtype_defines_the_states_and_their_order(string_data, library):
    for equivalent_sample_size, pgmpy_estimator in [
        (0, DiscreteMLE(dict.fromkeys("abc", LEVELS))),
        (3, DiscreteBayesianEstimator(state_names=dict.fromkeys("abc", LEVELS), equivalent_sample_size=3)),
    ]:
        model, estimator = fit_network(
            GRAPH, CATEGORICAL_CONVERTERS[library](string_data), lci.LCIDiscreteMLE(None, equivalent_sample_size)
        )
        assert model.states == estimator.state_names_ == dict.fromkeys("abc", LEVELS)
        for actual_cpd, expected_cpd in zip(
            model.cpds, fit_network(GRAPH, string_data, pgmpy_estimator)[0].cpds, strict=True
        ):
            np.testing.assert_allclose(actual_cpd.values, expected_cpd.values)
        assert estimator.summary().table.loc["a"].estimate.tolist() == model.get_cpds("a").values.tolist()


@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_results_are_invariant_to_unobserved_levels_and_level_order(string_data, rng, missing_rate):
    incomplete_data = mask_at_random(string_data, missing_rate, rng)
    categorical_data = CATEGORICAL_CONVERTERS["pandas"](incomplete_data)
    (model, actual), (_, expected) = (
        fit_network(GRAPH, data, lci.LCIDiscreteMLE()) for data in (categorical_data, incomplete_data)
    )
    assert compute_joint_distribution(model, "abc")[:, 1].sum() == 0
    assert actual.summary().n_parameters == expected.summary().n_parameters == 14
    assert actual.log_likelihood_ == pytest.approx(expected.log_likelihood_) == actual.score(incomplete_data)
    std_errors = expected.summary().table.std_error
    np.testing.assert_allclose(actual.summary().table.std_error[std_errors.index], std_errors, rtol=1e-4)
    assert (actual.impute(categorical_data).astype(str) == expected.impute(incomplete_data)).all(axis=None)
    pd.testing.assert_frame_equal(
        lci.rank_structures([GRAPH], categorical_data), lci.rank_structures([GRAPH], incomplete_data)
    )
    assert lci.LCISearch().fit(categorical_data).score_ == pytest.approx(lci.LCISearch().fit(incomplete_data).score_)


def test_unknown_categories_are_merged_across_partitions(string_data):
    dask_frame = dd.from_pandas(string_data.sort_values("a", ignore_index=True), npartitions=6).astype("category")
    assert fit_network(GRAPH, dask_frame, lci.LCIDiscreteMLE())[0].states["a"] == ["high", "low", "mid"]


def test_fit_preserves_the_states_of_existing_cpds(rng):
    network = make_random_discrete_network(oracle.build_dag(["ab"]), rng, cardinalities=[3])

    def fit_states(values, estimator=None):
        data = pd.DataFrame({"a": values, "b": "no"})
        return network.copy().fit(data, estimator=estimator or lci.LCIDiscreteMLE()).states["a"]

    assert fit_states(["yes", "no"]) == ["no", "maybe", "yes"]
    assert fit_states(["yes", "always"]) == ["no", "maybe", "yes", "always"]
    assert fit_states([1, 0]) == [0, 1]
    assert fit_states(["yes", "no"], lci.LCIDiscreteMLE({"a": ["yes", "no"]})) == ["yes", "no"]
    network = build_discrete_network(network).fit(pd.DataFrame({"a": [0, 1], "b": "no"}))
    assert (fit_states([1, 1]), fit_states([1, 2])) == ([0, 1], [1, 2])


def make_entry_point_calls(data):
    """Return functions of no arguments, each of which passes ``data`` to one entry point as discrete data."""
    return [
        lambda: fit_network(GRAPH, data, lci.LCIDiscreteMLE()),
        lambda: fit_network(GRAPH, dd.from_pandas(data, npartitions=30), lci.LCIDiscreteMLE()),
        lambda: lci.goodness_of_fit(GRAPH, data, kind="discrete", n_permutations=9),
        lambda: lci.rank_structures([GRAPH], data, "k2", test=False),
        lambda: lci.rank_structures([GRAPH], data, BIC(data), test=False),
        lambda: lci.LCISearch("bic-d").fit(data),
    ]


@pytest.mark.parametrize("marker", ["?", "", "nan", " NA ", "-"])
def test_missing_value_marker_in_a_string_column_raises_unless_declared(string_data, marker):
    data = string_data.assign(b=string_data.b.mask(string_data.index == 7, marker))
    for call_entry_point in [
        *make_entry_point_calls(data),
        lambda: lci.LCIRegression(["y ~ b"]).fit(data.assign(y=np.sin(data.index))),
    ]:
        with pytest.raises(lci.DataError, match=f"'b' contains the string {marker!r}".replace("?", r"\?")):
            call_entry_point()
    for call_entry_point in make_entry_point_calls(data.astype("category")):
        call_entry_point()
    estimator = lci.LCIDiscreteMLE({"b": [marker, *LEVELS]}).fit(GRAPH, data)
    assert estimator.score(data) == pytest.approx(estimator.log_likelihood_)


def test_minus_sign_is_a_state_if_the_column_has_a_plus_sign():
    data = dd.from_pandas(pd.DataFrame({"a": list("----++")}), npartitions=3)
    assert lci.LCIDiscreteMLE().fit(oracle.build_dag([], "a"), data).state_names_ == {"a": ["+", "-"]}


@pytest.mark.parametrize("dtype", [float, str])
def test_many_distinct_non_integer_values_raise_in_a_discrete_column(string_data, dtype):
    def make_non_integer_data(distinct_count):
        return string_data.assign(b=(np.arange(300) * distinct_count // 300 + 0.5).astype(dtype))

    for distinct_count in (21, 300):
        for call_entry_point in make_entry_point_calls(make_non_integer_data(distinct_count)):
            with pytest.raises(lci.DataError, match=r"'b' has more than 20 distinct non-integer values.*category"):
                call_entry_point()
    for data, distinct_count in [(make_non_integer_data(20), 20), (make_non_integer_data(300).astype("category"), 300)]:
        assert len(lci.LCIDiscreteMLE().fit(GRAPH, data).state_names_["b"]) == distinct_count
    assert len(lci.LCIDiscreteMLE().fit(GRAPH, string_data.assign(b=np.arange(300.0))).state_names_["b"]) == 300
