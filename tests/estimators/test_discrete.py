import numpy as np
import pandas as pd
import pytest
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE
from scipy import stats

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    build_discrete_network,
    compute_joint_distribution,
    fit_network,
    make_random_dag,
    make_random_discrete_network,
    sample_network,
)

CHAIN = lci.Chain([["a"], ["b", "c"], ["d"]])


@pytest.fixture
def data(rng):
    return sample_network(make_random_discrete_network(CHAIN.to_dag(), rng), 300, rng)


@pytest.mark.parametrize("row_count", [25, 3000])
def test_fit_matches_pgmpy_on_random_dags(rng, row_count):
    for density in (0, 0.3, 0.8):
        graph = make_random_dag(6, density, rng)
        codes = sample_network(make_random_discrete_network(graph, rng), row_count, rng)
        data = codes.assign(x0=codes.x0.map(dict(enumerate("zyx"))), x1=codes.x1 * 500 - 7, x2=codes.x2 > 0)
        weights = rng.random(row_count)
        weights /= weights.mean()  # the scale to which equivalent_sample_size is relative
        for lci_estimator, pgmpy_estimator in [
            (lci.LCIDiscreteMLE(), DiscreteMLE()),
            (lci.LCIDiscreteMLE(equivalent_sample_size=5), DiscreteBayesianEstimator(equivalent_sample_size=5)),
        ]:
            models = [
                build_discrete_network(graph).fit(data, estimator, sample_weight=weights)
                for estimator in (lci_estimator, pgmpy_estimator)
            ]
            assert models[0].check_model()
            assert lci_estimator.state_names_ == pgmpy_estimator.state_names_
            np.testing.assert_allclose(
                *(compute_joint_distribution(model, list(graph)) for model in models), atol=1e-14
            )
            state_indices = tuple(data[v].map(lci_estimator.state_names_[v].index) for v in graph)
            expected = weights @ np.log(compute_joint_distribution(models[1], list(graph))[state_indices])
            assert (
                lci_estimator.log_likelihood_
                == pytest.approx(expected)
                == lci_estimator.score(data, sample_weight=weights)
            )


def test_zero_weight_row_adds_no_state():
    data = pd.DataFrame({"a": ["x", "y", "z"]})
    assert lci.LCIDiscreteMLE().fit(oracle.build_dag([], "a"), data, [1, 3, 0]).state_names_ == {"a": ["x", "y"]}


def test_declared_states_keep_their_order_and_unobserved_parent_states_get_uniform_probabilities():
    data = pd.DataFrame({"a": ["lo", "lo", "hi"], "b": [0, 1, 1]})
    model, estimator = fit_network(
        oracle.build_dag(["ab"]), data, lci.TOCIDiscreteMLE(state_names={"a": ["lo", "mid", "hi"]})
    )
    assert model.get_cpds("b").values.tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 1]]
    assert estimator.chain_ == lci.Chain([["a"], ["b"]])
    assert estimator.score(pd.DataFrame({"a": ["hi"], "b": [0]})) == -np.inf
    with pytest.raises(lci.DataError, match="'b' contains 7"):
        estimator.score(data.assign(b=7))
    with pytest.raises(lci.DataError, match="'a' contains 'hi'"):
        fit_network(model, data, lci.LCIDiscreteMLE({"a": ["lo"]}))


def test_many_columns_do_not_overflow_the_row_keys(rng):
    data = pd.DataFrame(rng.integers(2, size=(40, 150)))
    near_duplicates = data.copy()
    near_duplicates[0] = 1
    data = pd.concat([data, near_duplicates])
    model = fit_network(oracle.build_dag([], data.columns), data, lci.LCIDiscreteMLE())[0]
    np.testing.assert_allclose([cpd.values[1] for cpd in model.cpds], data.mean())


@pytest.mark.parametrize(
    ("corrupt_data", "message"),
    [
        (
            lambda frame: frame.assign(b=frame.b.astype(object).mask(frame.index == 3, "?")),
            r"'b' mixes numbers with strings, such as '\?'",
        ),
        (
            lambda frame: frame.assign(b=frame.b.astype(str).mask(frame.index == 3, "?")),
            r"'b' mixes numbers with strings, such as '\?'",
        ),
        (lambda frame: frame.assign(b=frame.b.mask(frame.index == 3, np.inf)), "'b' contains an infinity"),
        (lambda frame: frame.assign(b=[[0]] * len(frame)), "'b' contains values that can't be states"),
        (lambda frame: frame.drop(columns="b"), "no column for 'b'"),
    ],
)
def test_invalid_column_raises_with_its_name(data, corrupt_data, message):
    model = build_discrete_network(CHAIN.to_dag())
    with pytest.raises(lci.DataError, match=message):
        model.fit(corrupt_data(data), estimator=lci.TOCIDiscreteMLE(CHAIN))
    assert model.cpds == []


def test_cpd_above_the_size_limit_raises(rng):
    data = pd.DataFrame(rng.integers(2, size=(50, 71)))
    with pytest.raises(lci.EstimationError, match=r"CPD of 70 .* limit is 16,777,216"):
        fit_network(lci.Chain([range(70), [70]]).to_dag(), data, lci.TOCIDiscreteMLE())


def test_summary_reports_binomial_standard_errors_and_intervals(data):
    summary = fit_network(CHAIN.to_dag(), data, lci.TOCIDiscreteMLE())[1].summary()
    for (a, b), success_count in data.groupby(["a", "b"]).size().items():
        trial_count, row = (data.a == a).sum(), summary.table.loc[[("b", f"a={a}", b)]].iloc[0]
        assert row.std_error == pytest.approx(np.sqrt(success_count * (trial_count - success_count) / trial_count**3))
        assert (row.lower, row.upper) == pytest.approx(
            tuple(stats.binomtest(success_count, trial_count).proportion_ci())
        )
    assert summary.layers.log_likelihood.sum() == pytest.approx(summary.log_likelihood)
    assert summary.table.lower.between(0, 1).all()
    assert "Clopper" in str(summary)
