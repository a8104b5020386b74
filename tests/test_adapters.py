import numpy as np
import pytest
from support import assert_same_batches, corpus_of, jax, order, to_jax, to_torch, torch

import agnostic_loader as al


@pytest.fixture
def loader():
    return al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=900))


def test_librispeech_gives_equal_values_in_all_three_and_few_traces(data):
    corpus = al.open(data / "corpora/librispeech")
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    corpus = corpus.map(al.Fbank(80), al.Stack(3), al.Tokenize(vocabulary))
    loader = al.Loader(corpus, al.Buckets(4, seconds=30))
    expected = list(loader.iterate(3))
    on_jax, on_torch = list(to_jax(loader, epochs=3)), to_torch(loader)
    assert_same_batches(on_jax, expected)
    assert_same_batches([batch for _ in range(3) for batch in on_torch], expected)

    traces = []

    @jax.jit
    def step(batch):
        traces.append(1)
        return batch["weight"] @ batch["features"].sum(axis=(1, 2))

    assert all(np.isfinite(step(batch)) for batch in on_jax)
    assert len(traces) == len(loader.shapes) == 4
    for batch in expected[: loader.steps()]:
        for row in np.flatnonzero(batch["valid"]):
            record = corpus[batch["index"][row]]
            features = batch["features"][row, : batch["features_lengths"][row]]
            np.testing.assert_array_equal(features, record["features"])
            assert vocabulary.decode(batch["tokens"][row]) == record["text"]


@pytest.mark.parametrize("prefetch", [0, 3])
def test_jax_state_counts_consumed_batches(loader, prefetch):
    with to_jax(loader, epochs=2, prefetch=prefetch) as batches:
        first = next(batches)
        state = batches.get_state()
    assert isinstance(first["features"], jax.Array)
    assert state["step"] == 1
    assert loader.ids(first) == loader.ids(loader.batch(0))
    assert_same_batches([first, *to_jax(loader, epochs=2, state=state)], loader.iterate(2))


def test_jax_follows_the_default_device(loader):
    with jax.default_device(jax.devices()[2]):
        assert next(to_jax(loader, epochs=1))["features"].devices() == {jax.devices()[2]}


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize(
    ("mesh", "spec", "shards"),
    [
        ((4, 1), ["data"], 4),
        ((2, 2), ["data", None], 2),
        ((2, 2), [("model", "data")], 4),
        ((2, 2), [], 1),
    ],
)
def test_a_sharding_gives_the_whole_batch_then_filler(loader, mesh, spec, shards):
    sharding = jax.NamedSharding(jax.make_mesh(mesh, ("data", "model")), jax.P(*spec))
    batches = to_jax(loader, sharding, epochs=1)
    for placed, whole in zip(batches, loader, strict=True):
        rows = len(whole["index"])
        assert len(placed["index"]) == rows + -rows % shards
        assert placed["features"].sharding.is_equivalent_to(sharding, 3)
        assert {name: (v.shape, v.dtype) for name, v in placed.items()} in batches.shapes
        assert_same_batches([{n: np.asarray(v)[:rows] for n, v in placed.items()}], [whole])
        assert not np.asarray(placed["valid"])[rows:].any()


def test_only_rows_can_be_sharded(loader):
    sharding = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P(None, "data"))
    with pytest.raises(al.UsageError, match="only rows"):
        to_jax(loader, sharding, epochs=1)


def test_torch_types_and_devices(loader):
    batch = next(iter(to_torch(loader, device="meta")))
    assert {name: (v.dtype, v.device.type) for name, v in batch.items()} == {
        "features": (torch.float32, "meta"),
        "features_lengths": (torch.int64, "cpu"),
        "index": (torch.int64, "meta"),
        "valid": (torch.bool, "meta"),
        "weight": (torch.float32, "meta"),
    }


def epoch(loader, number):
    return order(loader.iterate(range(number, number + 1)))


def test_torch_passes_move_the_epoch_unless_abandoned(loader):
    batches = to_torch(loader)
    assert len(batches) == loader.steps()
    assert order(batches) == epoch(loader, 0)
    next(iter(batches))
    assert order(batches) == epoch(loader, 1)
    batches.sampler.set_epoch(7)
    assert order(batches) == epoch(loader, 7)
    batches.set_epoch(7)
    assert order(batches) == epoch(loader, 7)


def test_torch_resumes_in_the_middle_and_at_the_end_of_an_epoch(loader):
    batches = to_torch(loader)
    batches.set_epoch(3)
    states = [batches.state_dict() for _ in batches]

    resumed = to_torch(loader, state=states[0])
    assert (resumed.state_dict(), len(resumed)) == (states[0], loader.steps())
    resumed.set_epoch(3)
    assert order(resumed) == epoch(loader, 3)[1:]
    assert order(resumed) == epoch(loader, 4)

    resumed.load_state_dict(states[-1])
    assert order(resumed) == epoch(loader, 4)
    resumed.load_state_dict(states[-1])
    resumed.set_epoch(3)
    assert order(resumed) == []
    assert order(resumed) == epoch(loader, 4)


def test_a_state_saved_under_jax_goes_on_under_torch(loader):
    with to_jax(loader, epochs=1) as batches:
        first = next(batches)
    assert_same_batches([first, *to_torch(loader, state=batches.get_state())], loader)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_batches_equal_the_cores(loader):
    batches = list(to_torch(loader, device="cuda"))
    assert batches[0]["features"].is_cuda
    assert not batches[0]["features_lengths"].is_cuda
    assert_same_batches([{n: v.cpu() for n, v in batch.items()} for batch in batches], loader)
