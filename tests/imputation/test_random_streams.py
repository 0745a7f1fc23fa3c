import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import pgmpy_lci as lci


@pytest.fixture
def data(rng):
    """y = x + N(0, 1), with y missing in the first 100 of 400 rows."""
    x = rng.normal(size=400)
    return pd.DataFrame({"x": x, "y": np.where(np.arange(400) < 100, np.nan, x + rng.normal(size=400))})


def sample_imputed_values(imputer, data):
    """Return column ``y`` of one imputed dataset, as a tuple."""
    return tuple(imputer.draw(data, 1)[0].y)


@pytest.mark.parametrize("method", ["pmm", "model"])
def test_one_draw_call_per_row_preserves_residual_std(data, method):
    imputer = lci.LCIImputer(method=method).fit(data)
    imputed_data = pd.concat(imputer.draw(data.iloc[[index]], 1)[0] for index in range(60))
    assert (imputed_data.y - imputed_data.x).std() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_copies_in_worker_processes_impute_different_records_independently(data, is_discrete):
    data = data.assign(x=pd.Categorical(data.index % 30)) if is_discrete else data
    imputer = lci.LCIImputer(method="model").fit(data)
    imputed_data = pd.concat(copy.copy(imputer).draw(data.iloc[[index]], 1)[0] for index in range(30))
    residual_std = (imputed_data.y - imputer.transform(data[:30]).y).std()
    assert residual_std == pytest.approx(data.y.std() if is_discrete else 1, rel=0.35)


def test_draw_of_one_record_is_invariant_to_rescaling(data):
    expected, actual = (
        sample_imputed_values(lci.LCIImputer(method="model").fit(table), table[:1])
        for table in (data, data.assign(x=1e3 * data.x + 7))
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "create_seed",
    [int, np.int64, np.random.SeedSequence, np.random.default_rng, np.random.PCG64, np.random.RandomState],
)
def test_successive_calls_differ_and_a_script_is_reproducible(data, create_seed):
    imputers = [lci.LCIImputer(random_state=create_seed(3)).fit(data) for _ in range(2)]
    first_run, second_run = ([sample_imputed_values(imputer, data) for _ in range(4)] for imputer in imputers)
    assert first_run == second_run
    assert len(set(first_run)) == 4


def test_fit_and_clone_restart_the_stream_and_a_pickle_continues_it(data):
    imputer = lci.LCIImputer().fit(data)
    first_sample = sample_imputed_values(imputer, data)
    unpickled_imputer = pickle.loads(pickle.dumps(imputer))
    imputer.transform(data)
    assert sample_imputed_values(unpickled_imputer, data) == sample_imputed_values(imputer, data) != first_sample
    assert imputer.get_params() == lci.LCIImputer().get_params()
    assert (
        sample_imputed_values(clone(imputer).fit(data), data)
        == sample_imputed_values(imputer.fit(data), data)
        == first_sample
    )


def test_consecutive_seeds_share_no_stream(data):
    imputers = [lci.LCIImputer(random_state=seed).fit(data) for seed in range(3)]
    assert len({sample_imputed_values(imputer, data) for imputer in imputers for _ in range(3)}) == 9


def test_a_generator_advances_across_fits(data):
    imputer = lci.LCIImputer(random_state=np.random.default_rng(0))
    assert sample_imputed_values(imputer.fit(data), data) != sample_imputed_values(imputer.fit(data), data)


def test_unseeded_copies_are_independent(data):
    imputer = lci.LCIImputer(random_state=None).fit(data)
    assert sample_imputed_values(pickle.loads(pickle.dumps(imputer)), data) != sample_imputed_values(imputer, data)
