"""Labels that differ only in case or surrounding whitespace raise, unless they are declared states."""

import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.structure_score import BIC

import pgmpy_lci as lci
from pgmpy_lci.data import dataset
from tests import reference_implementations as oracle

DISCRETE_DAG, MIXED_DAG = oracle.build_dag(["ab"]), oracle.build_dag(["ab", "by"])
VARIANTS, GENOTYPES = ["yes", "Yes", "yes "], ["AA", "Aa", "aa"]
EXPECTED_MESSAGE = re.escape("differ only in case or surrounding whitespace: ['Yes', 'yes', 'yes ']")
CONVERTERS = {
    "pandas": lambda data: data,
    "polars": pl.from_pandas,
    "arrow": lambda data: pa.Table.from_batches(pa.Table.from_pandas(data).to_batches(40)),
    "dask": lambda data: dd.from_pandas(data, npartitions=3),
}
ENTRY_POINTS = {
    "discrete estimator": lambda data: lci.LCIDiscreteMLE().fit(DISCRETE_DAG, data),
    "mixed estimator": lambda data: lci.LCIMixedMLE().fit(MIXED_DAG, data),
    "goodness_of_fit": lambda data: lci.goodness_of_fit(MIXED_DAG, data),
    "rank_structures": lambda data: lci.rank_structures([DISCRETE_DAG], data, "bic-d", test=False),
    "imputer": lambda data: lci.LCIImputer().fit(data),
    "regression": lambda data: lci.LCIRegression(["y ~ b"]).fit(data),
}


def make_data(labels, other_label="no"):
    """Return 40 rows for each of ``labels``, so that no Dask partition or Arrow chunk has two of them."""
    rng = np.random.default_rng(0)
    column = [value for label in labels for value in [label, other_label] * 20]
    return pd.DataFrame({"a": rng.choice(["p", "q"], len(column)), "b": column, "y": rng.normal(size=len(column))})


@pytest.mark.parametrize("library", CONVERTERS)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_variants_raise_unless_the_column_is_categorical(entry_point, library):
    data = make_data(VARIANTS)
    with pytest.raises(lci.DataError, match=f"'b' has labels that {EXPECTED_MESSAGE}"):
        ENTRY_POINTS[entry_point](CONVERTERS[library](data))
    ENTRY_POINTS[entry_point](CONVERTERS[library](data.astype({"b": "category"})))


def test_searches_and_pgmpy_scores_raise():
    data = make_data(VARIANTS)[["a", "b"]]
    for score in ("bic-d", "k2", BIC(data)):
        with pytest.raises(lci.DataError, match=EXPECTED_MESSAGE):
            lci.LCISearch(score).fit(data)


def test_variants_in_different_row_chunks_raise(monkeypatch):
    monkeypatch.setattr(dataset, "_VALUES_PER_CHUNK", 1)
    with pytest.raises(lci.DataError, match=EXPECTED_MESSAGE):
        lci.LCIDiscreteMLE().fit(DISCRETE_DAG, make_data(np.repeat(VARIANTS, 5).tolist()))


def test_one_error_lists_every_column_and_group():
    data = make_data(["straße", "STRASSE", "\tno\xa0"]).assign(c=["x", "X"] * 60)
    with pytest.raises(lci.DataError) as exc_info:
        lci.LCISearch().fit(data)
    assert exc_info.value.columns == ["b", "c"]
    assert r"['\tno\xa0', 'no'], ['STRASSE', 'straße']" in str(exc_info.value)


def test_inner_whitespace_distinguishes_states():
    estimator = lci.LCIDiscreteMLE().fit(DISCRETE_DAG, make_data(["a b", "ab"]))
    assert estimator.state_names_["b"] == ["a b", "ab", "no"]


@pytest.mark.parametrize(("estimator_class", "dag"), [(lci.LCIDiscreteMLE, DISCRETE_DAG), (lci.LCIMixedMLE, MIXED_DAG)])
def test_state_names_declare_variants(estimator_class, dag):
    data = make_data(GENOTYPES)
    estimator = estimator_class(state_names={"b": [*GENOTYPES, "no"]}).fit(dag, data)
    expected = estimator_class().fit(dag, data.replace({"AA": "g0", "Aa": "g1", "aa": "g2"})).log_likelihood_
    assert estimator.score(data) == pytest.approx(expected)
    estimator.summary()
    with pytest.raises(lci.DataError, match=re.escape("['AA', 'Aa', 'aA', 'aa']")):
        estimator.score(make_data(["AA", "aA"]))


def test_cpds_declare_variants():
    data = make_data(GENOTYPES)
    network = DiscreteBayesianNetwork([("a", "b")]).fit(data[["a", "b"]])
    assert lci.LCIDiscreteMLE().fit(network, data).state_names_["b"] == [*GENOTYPES, "no"]
    edgeless_network = DiscreteBayesianNetwork()
    edgeless_network.add_nodes_from("ab")
    edgeless_network.fit(data[["a", "b"]])
    expected = lci.goodness_of_fit(edgeless_network, data.astype({"b": "category"})).statistic
    assert lci.goodness_of_fit(edgeless_network, data).statistic == pytest.approx(expected)
    assert len(lci.rank_structures([network, edgeless_network], data)) == 2
    assert lci.LCIImputer(network).fit(data).transform(data).equals(data)


def test_variant_of_a_cpd_state_raises_unless_the_cpd_is_discarded():
    network = DiscreteBayesianNetwork([("a", "b")]).fit(make_data(["yes"])[["a", "b"]])
    with pytest.raises(lci.DataError, match=re.escape("['Yes', 'yes']. The model's states include 'yes'.")):
        lci.LCIDiscreteMLE().fit(network, make_data(["Yes"]))
    assert lci.LCIDiscreteMLE().fit(network, make_data(["Yes"], "No")).state_names_["b"] == ["No", "Yes"]


@pytest.mark.parametrize("library", CONVERTERS)
def test_transform_raises_for_a_variant_of_a_fitted_state(library):
    imputer = lci.LCIImputer().fit(make_data(["yes"]))
    with pytest.raises(lci.DataError, match=re.escape("['Yes', 'yes']")):
        dask.compute(imputer.transform(CONVERTERS[library](make_data(["Yes"], None))))


def test_imputer_passes_an_identifier_with_variants_through():
    data = make_data(["yes"]).assign(name=["de Vries", "De Vries", *(f"name {index}" for index in range(38))])
    assert lci.LCIImputer().fit_transform(data).equals(data)
    with pytest.raises(lci.DataError, match="differ only in case"):
        lci.LCIDiscreteMLE().fit(oracle.build_dag([], ["name"]), data)
