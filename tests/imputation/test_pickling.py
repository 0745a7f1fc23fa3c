"""A pickled imputer holds the training rows only with ``store_data=True``."""

import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import GES
from pgmpy.structure_score import BICGauss
from sklearn.pipeline import make_pipeline

import pgmpy_lci as lci
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random


@pytest.fixture(params=["continuous", "complete", "mixed"])
def data(request, rng):
    """Row 0 is alone in its missingness pattern, or in its level."""
    frame = build_normal_frame(rng, 120) + 10
    if request.param != "complete":
        frame = mask_at_random(rng, frame, columns=["a", "b"])
        frame.loc[0] = [10.123456789, 9.87654321, np.nan]
    return frame.assign(level=["rare", *rng.choice(["u", "v"], 119)]) if request.param == "mixed" else frame


def count_training_values(content, data):
    """Count the values of ``data``, other than each column's extremes, that ``content`` has within 1e-12."""
    values = np.sort(np.concatenate([np.sort(data[name].dropna())[1:-1] for name in "abc"]))
    floats = np.concatenate(
        [np.frombuffer(content, dtype, (len(content) - i) // 8, i) for i in range(8) for dtype in ("<f8", ">f8")]
    )
    with np.errstate(invalid="ignore"):
        floats = floats[(abs(floats) > 1e-6) & (abs(floats) < 20)]
    return int((abs(floats[:, None] - values) < 1e-12).any(axis=0).sum())


def test_pickle_has_no_training_value(data):
    pipeline, buffer = make_pipeline(lci.LCIImputer()).fit(data), io.BytesIO()
    pipeline[0].draw(data, 1)  # fills the caches
    joblib.dump(pipeline, buffer)
    assert count_training_values(pickle.dumps(pipeline), data) == count_training_values(buffer.getvalue(), data) == 0
    assert count_training_values(pickle.dumps(pipeline[0].set_params(store_data=True)), data) > 250


@pytest.mark.parametrize("is_fitted", [False, True])
def test_pickle_omits_statistics_of_a_fitted_search_and_refits_the_same_model(data, is_fitted):
    search = lci.TOCISearch(closed_form=True).fit(data)
    imputer = lci.LCIImputer(search).fit(data) if is_fitted else lci.LCIImputer(search)
    content = pickle.dumps(imputer)
    assert b"TOCISearch" not in content
    assert count_training_values(content, data) == 0
    assert imputer.structure is search
    pd.testing.assert_frame_equal(pickle.loads(content).fit_transform(data), imputer.fit_transform(data))
    assert pickle.loads(pickle.dumps(imputer.set_params(store_data=True))).structure.score_ == search.score_


def test_pickle_omits_the_rows_of_a_fitted_pgmpy_learner(rng):
    data = build_normal_frame(rng, 120) + 10
    learner = GES(scoring_method=BICGauss(data)).fit(data)  # the score holds the rows
    content = pickle.dumps(lci.LCIImputer(learner).fit(data))
    assert count_training_values(content, data) == 0
    assert pickle.loads(content).structure.essential_graph == lci.adapt(learner).essential_graph


def test_pickle_size_does_not_grow_with_missingness_patterns(rng):
    """Centered rows, which a search for the values would miss, would take 64 bytes each."""
    tables = [mask_at_random(rng, build_normal_frame(rng, count, "abcdefg"), 0.2) for count in (200, 1000)]
    small_size, large_size = (len(pickle.dumps(lci.LCIImputer().fit(table))) for table in tables)
    assert large_size < small_size + 200


@pytest.mark.parametrize("row_count", [6, 8])
def test_pickle_of_short_table_has_no_centered_training_value(rng, row_count):
    data = build_normal_frame(rng, row_count) + 10
    content = pickle.dumps(lci.LCIImputer(continuous=list(data)).fit(data))
    assert count_training_values(content, data - data.mean()) == 0


def test_loaded_imputer_imputes_training_table_as_before(data):
    imputer = lci.LCIImputer().fit(data)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(imputer))))
    pd.testing.assert_frame_equal(loaded.transform(data), imputer.transform(data))
    pd.testing.assert_frame_equal(loaded.draw(data, 2)[1], imputer.draw(data, 2)[1])


def test_loaded_imputer_takes_donors_from_its_argument(rng, data):
    loaded = pickle.loads(pickle.dumps(lci.LCIImputer().fit(data)))
    new_rows = data[:60].assign(a=mask_at_random(rng, data[["a"]] + 0.01).a)
    imputed = loaded.draw(new_rows, 1)[0]
    assert_completes(imputed, new_rows)
    assert set(imputed.a) == set(new_rows.a.dropna())
    record = data[:1].assign(a=np.nan)
    with pytest.raises(lci.DataError, match="store_data=True"):
        loaded.draw(record, 1)
    assert_completes(loaded.set_params(method="model").draw(record, 1)[0], record)


def test_copies_and_store_data_keep_training_rows(data):
    imputer, record = lci.LCIImputer().fit(data), data[:1].assign(a=np.nan)
    copies = [copy.copy(imputer), copy.deepcopy(imputer)]
    copies.append(pickle.loads(pickle.dumps(imputer.set_params(store_data=True))))
    expected = imputer.draw(record, 1)[0]
    assert expected.a[0] in set(data.a)
    for imputer_copy in copies:
        pd.testing.assert_frame_equal(imputer_copy.draw(record, 1)[0], expected)
