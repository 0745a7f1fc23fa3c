"""The imputer's ``sample_weight`` and ``weight_type``."""

import numpy as np
import pandas as pd
import pytest

import pgmpy_lci as lci
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random


def test_frequency_table_imputes_weighted_conditional_distribution():
    table = pd.DataFrame({"x": list("uuvvu"), "y": ["no", "yes", "no", "yes", None]})
    imputer = lci.LCIImputer().fit(table, sample_weight=[100, 900, 700, 300, 50])
    new_rows = pd.DataFrame({"x": ["u", "v"] * 500, "y": None})
    assert imputer.transform(new_rows).y[:2].tolist() == ["yes", "no"]
    imputed = pd.concat(imputer.draw(new_rows, 5), ignore_index=True)
    np.testing.assert_allclose((imputed.y == "yes").groupby(imputed.x).mean(), [0.9, 0.3], atol=0.04)
    assert_completes(imputer.draw(table, 1)[0], table)


@pytest.mark.parametrize("method", ["pmm", "model"])
def test_sampling_weights_give_weighted_mean_at_any_scale(rng, method):
    y = rng.normal(size=1000)
    data = mask_at_random(rng, pd.DataFrame({"x": rng.normal(size=1000), "y": y}), 0.4, ["y"])
    weights = np.where(y > 0, 4.5, 0.5)
    draws = [lci.LCIImputer(method=method).fit(data, None, scale * weights).draw(data, 5) for scale in (1, 1e-3)]
    pd.testing.assert_frame_equal(draws[0][0], draws[1][0])
    imputed_mean = np.mean([imputed.y[data.y.isna()] for imputed in draws[0]])
    assert imputed_mean == pytest.approx(np.average(y, weights=weights), abs=0.12)


def test_rows_of_weight_zero_are_imputed_but_not_fitted(rng):
    data = mask_at_random(rng, build_normal_frame(rng, 200), columns=["a"])
    data.loc[150:, "a"] += 1000
    imputer = lci.LCIImputer().fit(data, sample_weight=data.index < 150)
    pd.testing.assert_frame_equal(imputer.transform(data), lci.LCIImputer().fit(data[:150]).transform(data), atol=0.02)
    assert set(imputer.draw(data, 1)[0].a[data.a.isna()]) <= set(data.a[:150])
    with pytest.raises(lci.DataError, match="sample_weight is zero for every row"):
        lci.LCIImputer().fit(data, sample_weight=np.zeros(200))


def test_ambiguous_integer_weights_need_weight_type_for_draw(rng):
    data, weights = mask_at_random(rng, build_normal_frame(rng, 100), columns=["a"]), rng.integers(1, 5, 100)
    imputer = lci.LCIImputer().fit(data, sample_weight=weights)
    expected = lci.LCIImputer().fit(data.loc[data.index.repeat(weights)]).transform(data)
    pd.testing.assert_frame_equal(imputer.transform(data), expected, atol=0.02)
    with pytest.raises(lci.DataError, match=r"LCIImputer\(weight_type='sampling'\)"):
        imputer.draw(data)
    for weight_type in "frequency", "sampling":
        assert_completes(lci.LCIImputer(weight_type=weight_type).fit(data, None, weights).draw(data, 1)[0], data)
