import itertools

import pytest
from support import corpus_of, order, to_torch, torch

import agnostic_loader as al


@pytest.fixture
def loader():
    return al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=900))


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


class Noisy(al.Transform):
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, record, rng):
        return {**record, "features": record["features"] + (self.scale and rng.normal())}


@pytest.mark.parametrize(
    ("transform", "warnings"),
    [(al.Cmvn(), 0), (Noisy(0), 0), (al.Crop(3), 1), (al.SpecAugment(), 1), (Noisy(1), 1)],
)
def test_a_plain_dataloader_reads_batches_and_is_warned_once_of_frozen_draws(
    transform, warnings, recwarn
):
    corpus = corpus_of([5] * 9).map(transform)
    found = [batch["features"] for batch in torch.utils.data.DataLoader(corpus, 4)]
    assert torch.cat(found).tolist() == [record["features"].tolist() for record in corpus]
    assert ["same augmentation" in str(each.message) for each in recwarn] == [True] * warnings


def test_an_endless_loader_has_no_length_and_goes_on_after_a_break():
    loader = al.Loader(corpus_of(range(5, 40)), al.Buckets(3, frames=99), endless=True)
    batches, expected = to_torch(loader), order(map(loader.batch, range(30)))
    with pytest.raises(TypeError, match="steps_per_epoch="):
        len(batches)
    assert [r for _ in range(2) for r in order(itertools.islice(batches, 10))] == expected[:20]
    resumed = to_torch(loader, state=batches.state_dict())
    assert order(itertools.islice(resumed, 10)) == expected[20:]


def test_bfloat16_stays_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    loader = al.Loader(al.from_records([{"features": [[1.5, -2]]}]), al.Batches(1))
    (batch,) = to_torch(loader.map(lambda b: {"x": b["features"].astype(bfloat16)}))
    assert (batch["x"].dtype, batch["x"].tolist()) == (torch.bfloat16, [[[1.5, -2]]])
