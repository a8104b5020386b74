import itertools
import json

import grain
import numpy as np
import pytest
from support import assert_same_batches, corpus_of, optional, order

import agnostic_loader as al
from agnostic_loader.adapters.grain import to_grain

ONE_THREAD = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def ramps():
    records = [{"id": f"u{n}", "features": np.arange(999.0)[:, None]} for n in range(8)]
    return al.from_records(records).map(al.Crop(2))


def test_a_loader_gives_its_epochs_and_repeats_go_on_with_later_ones():
    loader = al.Loader(ramps(), al.Batches(3))
    assert isinstance(to_grain(loader), grain.IterDataset)
    assert_same_batches(to_grain(loader), loader.iterate(1))
    for dataset in to_grain(loader, epochs=4), to_grain(loader, epochs=2).repeat(2):
        assert_same_batches(dataset, loader.iterate(4))
    assert_same_batches(itertools.islice(to_grain(loader).repeat(), 12), loader.iterate(4))
    endless = al.Loader(ramps(), al.Batches(3), endless=True, steps_per_epoch=2)
    assert_same_batches(itertools.islice(to_grain(endless), 12), endless.iterate(6))


def test_a_loader_mixes_with_other_datasets_and_resumes_among_them():
    loader = al.Loader(corpus_of(range(5, 40)), al.Buckets(3, frames=99), endless=True)
    ours = to_grain(loader).map(lambda batch: batch["index"].tolist())
    other = grain.MapDataset.range(99).repeat().to_iter_dataset(ONE_THREAD)
    mixed = grain.IterDataset.mix([ours, other], [2, 1])
    mixed = grain.experimental.ThreadPrefetchIterDataset(mixed, prefetch_buffer_size=2)
    elements, resumed = iter(mixed), iter(mixed)
    before = list(itertools.islice(elements, 30))
    assert [e for e in before if isinstance(e, list)] == order(map(loader.batch, range(20)))
    resumed.set_state(json.loads(json.dumps(elements.get_state())))
    assert list(itertools.islice(resumed, 30)) == list(itertools.islice(elements, 30))
    elements.close()
    resumed.close()


def test_a_corpus_draws_in_each_repeat_what_a_loader_does_in_that_epoch():
    corpus = ramps()
    loader = al.Loader(corpus, al.Batches(8), seed=4, shuffle=False)
    expected = np.array([batch["features"][:, 0, 0] for batch in loader.iterate(3)])
    records = to_grain(corpus, seed=4)
    assert isinstance(records, grain.MapDataset) and len(records) == 8
    assert len(np.unique(expected)) > 20
    for dataset, count in (records, 8), (records.shuffle(1), 8), (records[::2], 4):
        found = list(dataset.repeat(3).to_iter_dataset(ONE_THREAD))
        assert len(found) == 3 * count
        for number, record in enumerate(found):
            assert record["features"][0, 0] == expected[number // count, int(record["id"][1:])]
    assert (to_grain(corpus)[-1]["features"] == corpus[-1]["features"]).all()


def test_a_corpus_takes_grains_transformations():
    class Negated(grain.transforms.Map):
        def map(self, record):
            return record | {"features": -record["features"]}

    class Shifted(grain.transforms.RandomMap):
        def random_map(self, record, rng):
            return record | {"features": record["features"] + rng.random()}

    class Own(al.Transform):
        def __call__(self, record, rng):
            return record | {"features": rng.random() - record["features"]}

    plain = corpus_of([3, 4, 5])
    found = al.Loader(plain.map(Negated(), Shifted()), al.Batches(3))
    assert_same_batches(
        found.iterate(2),
        al.Loader(plain.map(lambda record: record, Own()), al.Batches(3)).iterate(2),
    )
    assert "Negated" in found.explain() and "Shifted" in found.explain()


def test_arguments_of_the_other_kind_are_refused():
    loader = al.Loader(ramps(), al.Batches(3))
    for data, options in (loader, {"seed": 1}), (ramps(), {"epochs": 2}), ([], {}):
        with pytest.raises(al.UsageError):
            to_grain(data, **options)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["grain", "jax"])
@pytest.mark.parametrize("interface", ["handler", "v1"])
def test_orbax_saves_and_restores_an_iterator(tmp_path, adapter, interface):
    ocp = pytest.importorskip("orbax.checkpoint")
    loader = al.Loader(corpus_of(range(5, 40)), al.Buckets(3, frames=99), endless=True)

    def made():
        if adapter == "grain":
            return iter(to_grain(loader))
        return optional("agnostic_loader.adapters.jax").to_jax(loader, epochs=None)

    with made() as batches, made() as resumed:
        list(itertools.islice(batches, 7))
        if interface == "v1":
            from orbax.checkpoint import v1

            v1.save_checkpointables(tmp_path / "saved", {"data": batches})
            v1.load_checkpointables(tmp_path / "saved", {"data": resumed})
        else:
            with ocp.CheckpointManager(tmp_path) as manager:
                manager.save(7, args=grain.checkpoint.CheckpointSave(batches))
                manager.wait_until_finished()
                manager.restore(7, args=grain.checkpoint.CheckpointRestore(resumed))
        assert resumed.step == 7
        assert order(itertools.islice(resumed, 9)) == order(itertools.islice(batches, 9))
