"""Arrow encodings and Dask's unknown categories give the same fits and imputed values as unencoded columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import pgmpy_lci as lci
from tests import reference_implementations as oracle

DAG = oracle.build_dag(["xy"])
PARENT_CODES = [0, 0, 0, 1, 1, 0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0, 1, 2]
MISSING_INDICES = {2, 3, 9, 10}
STRINGS, FLOATS, INTEGERS, BOOLEANS = ["b", "a", "c"], [0.5, 1.25, -3.0], [1, 2, 7], [True, False, True]


def encode_nulls(values, arrow_type=None):
    return pa.array(values, arrow_type).dictionary_encode(null_encoding="encode")


def encode_run_ends(values):
    return pc.run_end_encode(pa.array(values), run_end_type=pa.int16())


def make_chunked_encoder(encode):
    """Return a function that splits 18 values into three chunks and applies ``encode`` to each."""
    return lambda values: pa.chunked_array([encode(values[start : start + 6]) for start in (0, 6, 12)])


def encode_duplicates(values):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.uint8()), pa.array(values))


def encode_nans(values):
    return pa.array([np.nan if value is None else value for value in values]).dictionary_encode()


ENCODINGS = {
    "null in dictionary": (encode_nulls, STRINGS),
    "null in integer dictionary": (encode_nulls, INTEGERS),
    "null in boolean dictionary": (encode_nulls, BOOLEANS),
    "NaN in dictionary": (encode_nans, FLOATS),
    "duplicates in dictionary": (encode_duplicates, STRINGS),
    "dictionary of views": (lambda values: pa.array(values, pa.string_view()).dictionary_encode(), STRINGS),
    "chunked dictionaries": (make_chunked_encoder(lambda values: pa.array(values).dictionary_encode()), STRINGS),
    "chunked dictionaries with nulls": (make_chunked_encoder(encode_nulls), STRINGS),
    "run-end strings": (encode_run_ends, STRINGS),
    "run-end integers": (encode_run_ends, INTEGERS),
    "run-end floats": (encode_run_ends, FLOATS),
    "run-end booleans": (encode_run_ends, BOOLEANS),
    "chunked run-end strings": (make_chunked_encoder(encode_run_ends), STRINGS),
    "string_view": (lambda values: pa.array(values, pa.string_view()), STRINGS),
    "binary_view": (lambda values: pa.array(values, pa.binary_view()), [b"b", b"a", b"c"]),
    "large_string": (lambda values: pa.array(values, pa.large_string()), STRINGS),
}
CASES = [(library, name) for library in ("arrow", "pandas") for name in ENCODINGS]
CASES += [("dask", name) for name in ENCODINGS if "dictionar" in name]


def make_data(library, **columns):
    table = pa.table(columns)
    if library == "arrow":
        return table
    frame = pd.DataFrame({name: pd.arrays.ArrowExtensionArray(table[name]) for name in columns})
    return frame if library == "pandas" else dd.from_pandas(frame, npartitions=3)


def get_arrow_column(data):
    """Return the column ``y`` of ``data`` as an Arrow array."""
    data = data.compute() if isinstance(data, dd.DataFrame) else data
    return data["y"] if isinstance(data, pa.Table) else pa.array(data["y"])


def mask_values(values):
    return [None if index in MISSING_INDICES else value for index, value in enumerate(values)]


@pytest.mark.parametrize(("library", "encoding"), CASES)
def test_encoded_states_are_fitted_and_imputed(library, encoding):
    encode, states = ENCODINGS[encoding]
    expected = [states[code] for code in PARENT_CODES]
    data = make_data(library, x=PARENT_CODES, y=encode(mask_values(expected)))
    estimator = lci.LCIDiscreteMLE().fit(DAG, data)
    counts = np.bincount(PARENT_CODES)  # y is a function of x, so only x contributes to the log-likelihood
    assert estimator.log_likelihood_ == pytest.approx(counts @ np.log(counts / counts.sum()))
    training_data = pd.DataFrame({"x": PARENT_CODES, "y": pd.Categorical(expected)})
    for imputed in (estimator.impute(data), lci.LCIImputer(DAG).fit(training_data).transform(data)):
        assert get_arrow_column(imputed).to_pylist() == expected
        assert get_arrow_column(imputed).type == get_arrow_column(data).type


@pytest.mark.parametrize("library", ["arrow", "pandas"])
@pytest.mark.parametrize("dtype", [int, float])
def test_run_end_encoded_continuous_columns_are_fitted_and_imputed(library, dtype, rng):
    x = rng.normal(size=40)
    values = mask_values((100 * (x + rng.normal(size=40))).astype(dtype).tolist())
    data = make_data(library, x=encode_run_ends(x), y=encode_run_ends(values))
    y = np.array(values, dtype=float)
    coefficients = np.polyfit(x[~np.isnan(y)], y[~np.isnan(y)], 1)
    imputed = get_arrow_column(lci.LCIGaussianMLE().fit(DAG, data).impute(data))
    assert imputed.type == pa.run_end_encoded(pa.int16(), pa.float64())
    np.testing.assert_allclose(imputed.to_pylist(), np.where(np.isnan(y), np.polyval(coefficients, x), y))
    np.testing.assert_allclose(lci.LCIRegression(["y ~ x"]).fit(data).predict(data).y, np.polyval(coefficients, x))
    assert set(get_arrow_column(lci.LCIImputer().fit(data).draw(data, 1)[0]).to_pylist()) == set(values) - {None}


@pytest.mark.parametrize("library", ["arrow", "pandas"])
@pytest.mark.parametrize(
    "column",
    [
        pa.nulls(3),
        encode_nulls([None] * 3),
        encode_nulls([None] * 3, pa.string()),
        encode_run_ends([None] * 3),
        encode_run_ends(pa.nulls(3, pa.string())),
        pa.nulls(3, pa.string_view()),
    ],
    ids=lambda column: str(column.type),
)
def test_all_null_encoded_column_is_imputed(library, column):
    for states in (STRINGS, INTEGERS):
        estimator = lci.LCIDiscreteMLE().fit(DAG, pd.DataFrame({"x": [0, 1, 2], "y": states}))
        assert get_arrow_column(estimator.impute(make_data(library, x=[0, 1, 2], y=column))).to_pylist() == states


@pytest.mark.parametrize("library", ["arrow", "pandas", "dask"])
def test_impute_adds_a_state_to_chunked_dictionaries(library):
    estimator = lci.LCIDiscreteMLE().fit(DAG, pd.DataFrame({"x": [0, 1, 2, 3], "y": list("abcd")}))
    column = make_chunked_encoder(encode_nulls)([*"aaaaa", None, *"bbbbbb", *"cccccc"])
    data = make_data(library, x=[0] * 5 + [3] + [1] * 6 + [2] * 6, y=column)
    assert get_arrow_column(estimator.impute(data)).to_pylist() == list("aaaaadbbbbbbcccccc")


@pytest.mark.parametrize("use_imputer", [False, True])
@pytest.mark.parametrize(
    ("dtype", "states"),
    [("str", STRINGS), (object, STRINGS), ("Int64", INTEGERS), ("float32", FLOATS), ("Int8", [1, 2, 300])],
)
def test_impute_adds_a_state_to_a_partition_with_unknown_categories(dtype, states, use_imputer):
    training_data = pd.DataFrame({"x": list("pqr") * 9, "y": pd.Categorical(states * 9)})
    values = [states[0], None, states[1], states[1], None, None]
    frame = pd.DataFrame({"x": list("prqqpq"), "y": pd.Series(values, dtype=dtype)})
    data = dd.from_pandas(frame, npartitions=3).astype({"y": "category"})
    assert not data.y.cat.known
    if use_imputer:
        imputed = lci.LCIImputer(DAG).fit(training_data).transform(data)
    else:
        imputed = lci.LCIDiscreteMLE().fit(DAG, training_data).impute(data)
    expected = [states[code] for code in (0, 2, 1, 1, 0, 1)]
    assert imputed.compute().y.tolist() == imputed.y.compute().tolist() == expected
    assert imputed.compute().y.dtype == "category"


def test_ordered_unknown_categories_stay_equal_across_partitions():
    estimator = lci.LCIDiscreteMLE().fit(DAG, pd.DataFrame({"x": [0, 1], "y": ["a", "b"]}))
    frame = pd.DataFrame({"x": [0, 1, 0, 0], "y": pd.Categorical(["a", None, "a", "a"], ordered=True)})
    data = dd.from_pandas(frame, npartitions=2)
    imputed = estimator.impute(data.assign(y=data.y.cat.as_unknown())).compute()
    assert imputed.y.tolist() == list("abaa")
    assert imputed.y.cat.ordered
