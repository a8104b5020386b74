import gc
import json
import os
import threading
import time
from itertools import islice

import numpy as np
import pytest
from support import (
    assert_same_batches,
    corpus_of,
    jax,
    matrices,
    order,
    run_python,
    torch,
    write_ark,
)

import agnostic_loader as al

LENGTHS = np.random.default_rng(0).integers(5, 100, 200).tolist()
POLICY = al.Buckets(4, frames=600)


@pytest.fixture(scope="module")
def corpus():
    return corpus_of(LENGTHS)


def test_stopping_after_every_step_changes_nothing(corpus, tmp_path):
    loader = al.Loader(corpus, POLICY, workers=2)
    unbroken, states = [], []
    with loader.iterate(2) as batches:
        states.append(batches.get_state())
        for batch in batches:
            unbroken.append(batch)
            states.append(json.loads(json.dumps(batches.get_state())))
    for step, state in enumerate(states[:-1]):
        assert_same_batches(loader.iterate(2, state), unbroken[step:])

    code = """
        import json, sys, agnostic_loader as al, support
        lengths, states = json.loads(sys.argv[1])
        loader = al.Loader(support.corpus_of(lengths), al.Buckets(4, frames=600), workers=0)
        print(json.dumps([support.order(loader.iterate(2, state)) for state in states]))
    """
    elsewhere = json.loads(run_python(tmp_path, code, json.dumps([LENGTHS, states])))
    assert elsewhere == [order(unbroken[step:]) for step in range(len(states))]


def test_states_at_the_edges_of_an_epoch(corpus):
    loader = al.Loader(corpus, POLICY)
    steps, batches = loader.steps(), loader.iterate(1)
    before = batches.get_state()
    assert (before["epoch"], before["step"]) == (0, 0)
    assert len(list(islice(batches, steps))) == steps
    after_last = batches.get_state()
    assert (after_last["epoch"], after_last["step"]) == (0, steps)
    assert list(batches) == []
    assert batches.get_state() == after_last
    assert list(loader.iterate(1, after_last)) == []
    for epochs in (2, range(1, 2)):
        assert order(loader.iterate(epochs, after_last)) == order(loader.iterate(range(1, 2)))
    for state in (before, after_last):
        assert loader.iterate(3, state).get_state() == state
    batches.set_state(before)
    assert_same_batches(batches, [loader.batch(step) for step in range(steps)])


def test_resuming_reads_no_consumed_record(corpus):
    seen = []

    def build():
        return al.Loader(corpus.map(lambda r: seen.append(r["id"]) or r), POLICY)

    with build().iterate(1) as batches:
        consumed = {id_ for b in islice(batches, 15) for id_ in build().ids(b)}
    seen.clear()
    list(build().iterate(1, batches.get_state()))
    assert sorted(seen) == sorted(set(corpus.ids) - consumed)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: al.Loader(c, POLICY, seed=1), "seed was 0 and is now 1"),
        (lambda c: al.Loader(c, POLICY, shuffle=False), "shuffle was True"),
        (lambda c: al.Loader(c, al.Buckets(5, frames=600)), r"batching was .*count=4.*count=5"),
        (lambda c: al.Loader(c[1:], POLICY), "records was 200 and is now 199"),
        (lambda c: al.Loader(c[::-1], POLICY), "ids, or their order"),
        (lambda c: al.Loader(corpus_of([*LENGTHS[:-1], 3]), POLICY), "lengths differ"),
        (lambda c: al.Loader(c.map(al.Deltas()), POLICY), r"transforms was '' and is now 'Deltas"),
    ],
)
def test_a_state_from_another_run_is_refused_and_says_why(corpus, change, cause):
    state = al.Loader(corpus, POLICY).iterate(1).get_state()
    with pytest.raises(al.StateError, match=rf"{cause}.*range\(1, total\)"):
        change(corpus).iterate(1, state)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda s: json.dumps(s), "is the dict"),
        (lambda s: s | {"version": 3}, "version 3"),
        (lambda s: s | {"plan_version": 2}, "plan_version 2"),
        (lambda s: s | {"step": 999}, "step 999"),
        (lambda s: s | {"epoch": -1}, "must be counts"),
        (lambda s: {k: v for k, v in s.items() if k != "seed"}, "lacks seed"),
    ],
)
def test_a_damaged_state_is_refused(corpus, damage, cause):
    loader = al.Loader(corpus, POLICY)
    with pytest.raises(al.StateError, match=cause):
        loader.iterate(1, damage(loader.iterate(1).get_state()))


def test_looping_twice_warns_that_the_order_repeats(corpus):
    loader = al.Loader(corpus, POLICY)
    first = order(loader)
    with pytest.warns(UserWarning, match="iterate"):
        assert order(loader) == first


def test_buffers_are_fresh_writable_and_aligned(corpus):
    arrays = [values for batch in al.Loader(corpus, POLICY) for values in batch.values()]
    addresses = [values.ctypes.data for values in arrays]
    assert len(set(addresses)) == len(addresses)
    assert all(address % 64 == 0 for address in addresses)
    assert all(values.flags.writeable and values.flags.c_contiguous for values in arrays)


def test_no_thread_outlives_a_loop(corpus):
    def workers():
        for thread in threading.enumerate():
            if thread not in before:
                thread.join(5)
        return set(threading.enumerate()) - before

    before, loader = set(threading.enumerate()), al.Loader(corpus, POLICY, workers=3)
    for _ in loader.iterate(None):
        assert set(threading.enumerate()) - before
        break
    gc.collect()
    assert not workers()
    with pytest.raises(KeyError), loader.iterate(None) as batches:
        next(batches)["no such field"]
    assert not workers()
    with pytest.raises(al.UsageError, match="closed"):
        next(batches)


def test_memory_that_anything_still_refers_to_is_never_written_again():
    corpus = corpus_of([300] * 40, width=1000)
    keepers = [
        lambda values: values,
        lambda values: values[0, 5:].T,
        lambda values: memoryview(values[0]),
        torch.from_numpy,
        jax.device_put,
        lambda values: None,
    ]
    loader = al.Loader(corpus, al.Batches(1), shuffle=False)
    kept = [keepers[step % 6](batch["features"]) for step, batch in enumerate(loader)]
    assert all((np.asarray(v) == step + 1).all() for step, v in enumerate(kept) if v is not None)


@pytest.mark.parametrize(("delay", "threads"), [(0, 1), (0.02, 4)])
def test_threads_beyond_the_cores_start_only_if_reads_wait(tmp_path, monkeypatch, delay, threads):
    names, read = [], os.preadv

    def slow_disk(*arguments):
        names.append(threading.current_thread().name)
        time.sleep(delay)
        return read(*arguments)

    loader = al.Loader(
        al.open(write_ark(tmp_path / "a", matrices([5] * 40), "DM")), al.Batches(1), workers=4
    )
    expected = [loader.batch(step) for step in range(40)]
    monkeypatch.setattr(os, "preadv", slow_disk)
    monkeypatch.setattr("agnostic_loader.loader.workers.engine.usable_cores", lambda: 1)
    monkeypatch.setattr(
        "agnostic_loader.loader.workers.steps._SECONDS_JUDGED", 0.1 if delay else 60
    )
    assert_same_batches(loader, expected)
    assert len(set(names)) == threads
