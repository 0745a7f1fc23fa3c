"""Columns in ``derived`` are computed from the imputed table."""

import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG

import pgmpy_lci as lci
from tests.imputation.tables import CONVERTERS, assert_completes, convert_to_pandas, mask_at_random

DERIVED = {
    "bmi": lambda frame: frame.weight / frame.height**2,
    "is_obese": lambda frame: frame.bmi > 27,
    "label": lambda frame: np.where(frame.is_obese, "high", "low"),
    "band": lambda frame: pd.cut(frame.bmi, [0, 22, 27, 99], labels=["low", "mid", "high"]),
    "rounded": lambda frame: frame.bmi.round(),
}


@pytest.fixture
def data(rng):
    frame = pd.DataFrame({"height": rng.normal(1.7, 0.1, 100), "weight": rng.normal(75, 10, 100)})
    frame = frame.assign(**DERIVED).astype({"is_obese": "boolean", "rounded": "Int64"})
    frame = mask_at_random(rng, frame)
    frame.loc[frame[["height", "weight"]].isna().any(axis=1), list(DERIVED)] = None
    return frame


@pytest.mark.parametrize("library", CONVERTERS)
def test_chained_derived_columns_equal_their_functions(data, library):
    table = CONVERTERS[library](data)
    imputer = lci.LCIImputer(derived=DERIVED).fit(table)
    assert set(imputer.causal_graph_) == {"height", "weight"}
    for result in [imputer.transform(table), *([] if library == "dask" else imputer.draw(table, 1))]:
        imputed = convert_to_pandas(result)
        assert_completes(imputed, data)
        for name, function in DERIVED.items():
            assert imputed[name].tolist() == function(imputed).tolist()
        if library in ("polars", "arrow"):
            assert result.schema == table.schema
        else:
            assert imputed.dtypes.equals(table.dtypes)


def test_derived_column_of_array_is_named_by_index(data):
    values = data[["height", "weight", "bmi"]].to_numpy()
    imputer = lci.LCIImputer(derived={"x2": lambda frame: frame.x1 / frame.x0**2}).fit(values)
    for imputed in imputer.transform(values), imputer.draw(values, 1)[0]:
        np.testing.assert_allclose(imputed[:, 2], imputed[:, 1] / imputed[:, 0] ** 2)


def test_derived_series_is_aligned_by_index(data):
    data = data[["height", "weight", "bmi"]]
    imputed = lci.LCIImputer(derived={"bmi": lambda frame: DERIVED["bmi"](frame).sort_values()}).fit_transform(data)
    np.testing.assert_allclose(imputed.bmi, DERIVED["bmi"](imputed))


@pytest.mark.parametrize(
    ("parameters", "error_class", "message"),
    [
        ({"derived": ["bmi"]}, TypeError, "derived must be a dict"),
        ({"derived": {"bmi": "weight"}}, TypeError, "derived must be a dict"),
        ({"derived": {"BMI": len}}, lci.DataError, "derived contains 'BMI'"),
        ({"derived": {"bmi": len}}, ValueError, r"derived\['bmi'\] must return a value for each of 100 rows"),
        ({"derived": {"bmi": len}, "keep": ["bmi"]}, lci.DataError, "keep contains 'bmi'"),
        ({"derived": {"bmi": len}, "structure": DAG([("height", "bmi")])}, lci.DataError, "structure or keep contains"),
        ({"derived": dict.fromkeys(["height", "weight", "bmi"], len)}, lci.DataError, "derived contains every column"),
    ],
)
def test_invalid_derived_raises(data, parameters, error_class, message):
    with pytest.raises(error_class, match=message):
        lci.LCIImputer(**parameters).fit_transform(data[["height", "weight", "bmi"]])
