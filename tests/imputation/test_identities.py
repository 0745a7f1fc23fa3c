"""A linear identity of the training data holds in every imputed table."""

import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG

import pgmpy_lci as lci
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random


def add_total(frame):
    return frame.assign(total=frame.a + frame.b + frame.c)


def build_likert_items(rng, row_count):
    return (build_normal_frame(rng, row_count) + 3).round().clip(1, 5)


def build_indicators(rng, row_count, dtype):
    data = build_normal_frame(rng, row_count, "abcx")
    return pd.get_dummies(data[["a", "b", "c"]].idxmax(axis=1)).astype(dtype).assign(x=data.x)


TOTAL = ["a + b + c - total"]
# Each case has a function of the generator and the row count, and expressions that equal 0.
CASES = {
    "total": (lambda rng, n: add_total(build_normal_frame(rng, n, "abcx")), TOTAL),
    "float32": (lambda rng, n: add_total(build_normal_frame(rng, n).astype("float32")), TOTAL),
    "integers": (lambda rng, n: add_total((20 * build_normal_frame(rng, n)).round().astype("Int64")), TOTAL),
    "likert": (lambda rng, n: add_total(build_likert_items(rng, n)), TOTAL),
    "binary_items": (lambda rng, n: add_total((build_normal_frame(rng, n) > 0).astype(float)), TOTAL),
    "one_hot": (lambda rng, n: build_indicators(rng, n, float), ["a + b + c - 1"]),
    "boolean_one_hot": (lambda rng, n: build_indicators(rng, n, "boolean"), ["a + b + c - 1"]),
    "overlapping": (
        lambda rng, n: add_total(build_normal_frame(rng, n)).eval("change = a - b"),
        [*TOTAL, "a - b - change"],
    ),
    "duplicate": (lambda rng, n: build_normal_frame(rng, n).eval("d = 1.8 * a + 32"), ["1.8 * a + 32 - d"]),
    "discrete_duplicate": (lambda rng, n: build_likert_items(rng, n).eval("d = 6 - a"), ["a + d - 6"]),
    "constant": (lambda rng, n: build_normal_frame(rng, n).assign(d=2.5), ["d - 2.5"]),
}


def assert_identities_hold(imputer, tables, expressions):
    for data in tables:
        draws = [imputer.set_params(method=method).draw(data, 1) for method in ("pmm", "model")]
        for imputed in imputer.transform(data), *draws[0], *draws[1]:
            assert_completes(imputed, data)
            for expression in expressions:
                np.testing.assert_allclose(imputed.astype(float).eval(expression), 0, atol=1e-4)
        assert draws[0][0].dtypes.equals(data.dtypes)


@pytest.mark.parametrize("case", CASES)
def test_identities_hold_on_training_and_new_rows(rng, case):
    build_frame, expressions = CASES[case]
    data, new_rows = mask_at_random(rng, build_frame(rng, 150)), mask_at_random(rng, build_frame(rng, 60), 0.5)
    assert_identities_hold(lci.LCIImputer().fit(data), [data, new_rows], expressions)


@pytest.mark.parametrize("case", ["likert", "overlapping"])
def test_identities_of_complete_training_data_hold_on_new_rows(rng, case):
    build_frame, expressions = CASES[case]
    imputer = lci.LCIImputer().fit(build_frame(rng, 150))
    assert_identities_hold(imputer, [mask_at_random(rng, build_frame(rng, 60), 0.5)], expressions)


def test_identity_is_found_without_complete_rows(rng):
    data = add_total(build_normal_frame(rng, 150, "abcxyz"))
    data = mask_at_random(rng, data.assign(**{name: data[name][data.index % 3 != i] for i, name in enumerate("xyz")}))
    assert data.dropna().empty
    assert_identities_hold(lci.LCIImputer().fit(data), [data], TOTAL)


def test_subscales_and_their_total_hold_together(rng):
    items = (build_normal_frame(rng, 300, "abcdef") + 3).round().clip(1, 5)
    complete = items.eval("s = a + b + c").eval("t = d + e + f").eval("total = s + t")
    new_rows = mask_at_random(rng, complete[:100], 0.4)
    expressions = ["a + b + c - s", "d + e + f - t", "s + t - total"]
    assert_identities_hold(lci.LCIImputer().fit(complete), [new_rows], expressions)


def test_parts_of_small_total_stay_in_their_observed_range(rng):
    data = add_total(pd.DataFrame(rng.exponential(size=(200, 3)) ** 2, columns=list("abc")))
    imputer, new_rows = lci.LCIImputer().fit(data), data.assign(a=np.nan, b=np.nan)
    for imputed in imputer.transform(new_rows), *imputer.draw(new_rows, 3):
        np.testing.assert_allclose(imputed.eval(TOTAL[0]), 0, atol=1e-6)
        assert (imputed.min() >= data.min() - 1e-6).all()


def test_identity_holds_with_structure(rng):
    structure = DAG([("a", "b"), ("total", "c"), ("total", "x")])
    data = mask_at_random(rng, CASES["total"][0](rng, 150), columns=["a", "total"])
    assert_identities_hold(lci.LCIImputer(structure).fit(data), [data], TOTAL)


def test_discrete_identity_holds_with_many_missing_items(rng):
    items = (build_normal_frame(rng, 200, "abcdef") + 3).round().clip(1, 5)
    data = mask_at_random(rng, items, 0.1).assign(total=items.sum(axis=1))
    new_rows = mask_at_random(rng, items[:8], 0.8).assign(total=data.total)
    assert_identities_hold(lci.LCIImputer().fit(data), [new_rows], [" + ".join(items) + " - total"])
