"""The suspension of the garbage collector."""

import gc

import pytest

from pgmpy_lci.jit.garbage_collection import iter_with_paused_collection, pause_garbage_collection


@pytest.mark.parametrize("was_enabled", [True, False])
def test_collector_state_is_restored_after_error(request, was_enabled):
    request.addfinalizer(gc.enable)
    (gc.enable if was_enabled else gc.disable)()
    with pytest.raises(KeyError), pause_garbage_collection():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled() == was_enabled


def test_batched_items_are_generated_lazily_and_consumed_with_the_collector_enabled():
    generator_states = []

    def iter_integers():
        for i in range(100):
            generator_states.append(gc.isenabled())
            yield i

    items = iter_with_paused_collection(iter_integers())
    assert [(next(items), gc.isenabled()) for _ in range(10)] == [(i, True) for i in range(10)]
    assert len(generator_states) <= 20
    assert (list(items), generator_states) == (list(range(10, 100)), [False] * 100)
