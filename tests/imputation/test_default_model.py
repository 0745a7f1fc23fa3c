"""The simplifications of a default model that would be too slow, on small tables with lowered limits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import pgmpy_lci as lci
from pgmpy_lci.imputation import default_model
from tests.imputation.tables import assert_completes, build_normal_frame, mask_at_random

pytestmark = pytest.mark.filterwarnings("ignore:.*would be too slow")


@pytest.fixture
def items(rng, monkeypatch):
    """Return binary and ordered columns, whose logits count as too slow."""
    monkeypatch.setattr(default_model, "_MAX_LOGIT_COST", 0)
    traits = build_normal_frame(rng, 2000, "abcde")
    grades = pd.cut(traits.c, [-9, -0.5, 0.5, 9], labels=["low", "medium", "high"])
    return traits.assign(a=np.where(traits.a > 1, "yes", "no"), b=traits.b.round().clip(-2, 2) * 10, c=grades)


def encode_items(frame):
    return frame.assign(a=frame.a == "yes", c=frame.c.cat.codes).astype(float)


@pytest.mark.parametrize("has_identity", [False, True])
def test_matching_on_linear_regressions_preserves_states_and_associations(rng, items, has_identity):
    items = items.assign(total=items.d + items.e) if has_identity else items
    data = mask_at_random(rng, items, 0.3, list("abc"))
    with pytest.warns(UserWarning, match="'a', 'b', 'c' are imputed by matching"):
        imputer = lci.LCIImputer().fit(data)
    draws, loaded = imputer.draw(data, 5), pickle.loads(pickle.dumps(imputer))
    assert imputer.discrete_ == list("abc")
    for statistic in (pd.DataFrame.corr, lambda frame: (frame == frame.max()).mean()):
        actual = np.mean([statistic(encode_items(draw)) for draw in draws], axis=0)
        np.testing.assert_allclose(actual, statistic(encode_items(items)), atol=0.06)
    without_donors = data[:3].assign(b=np.nan)
    for imputed, table in (
        (draws[0], data),
        (imputer.transform(data), data),
        (loaded.draw(without_donors, 1)[0], without_donors),
    ):
        assert_completes(imputed, table)
        assert imputed.dtypes.equals(data.dtypes)
        assert all(set(imputed[name]) <= set(items[name]) for name in "abc")


def test_keep_and_model_sampling_retain_logits(rng, items, monkeypatch, recwarn):
    monkeypatch.setattr(default_model, "_MIN_SPEEDUP", 1)
    data = mask_at_random(rng, items[:100])
    lci.LCIImputer(method="model").fit(data)
    assert not recwarn
    with pytest.warns(UserWarning, match="so 'b', 'c' are imputed by matching"):
        lci.LCIImputer(keep=["a"]).fit(data)


def select_by_least_squares(data, name, candidates, min_statistic):
    """Return the result of forward selection by the score statistic, with one regression for each candidate."""
    selected, residual_sum = [], data[name].var(ddof=0) * len(data)
    while sums := {u: sm.OLS(data[name], sm.add_constant(data[[*selected, u]])).fit().ssr for u in candidates}:
        best = min(sums, key=sums.get)
        if len(data) * (1 - sums[best] / residual_sum) <= min_statistic:
            break
        selected, candidates, residual_sum = [*selected, best], candidates - {best}, sums[best]
    return set(selected)


def test_pruning_is_forward_selection_and_spares_keep(rng, monkeypatch):
    monkeypatch.setattr(default_model, "_MAX_SATURATED_COST", 0)
    data = pd.DataFrame(rng.normal(size=(90, 8)).cumsum(axis=1), columns=list("abcdefgh"))
    data["e"] += data.a
    data["c"] = 1.0 * (data.c > 0)
    with pytest.warns(UserWarning, match=r"omits the weakest \d+ of 28 edges"):
        graph = lci.LCIImputer(keep=["a", "h"]).fit(data).causal_graph_
    for i, name in enumerate(data):
        expected = select_by_least_squares(data, name, set(data.columns[:i]), min_statistic=2 + 40 * 9 / 90)
        assert set(graph.predecessors(name)) == expected | ({"a"} if name == "h" else set())
