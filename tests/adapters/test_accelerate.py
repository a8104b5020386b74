import pytest
from support import corpus_of, has_cuda, optional, order, to_torch, torch

import agnostic_loader as al

accelerate = pytest.importorskip("accelerate")
adapter = optional("agnostic_loader.adapters.torch")
pytestmark = pytest.mark.slow


def test_save_state_keeps_the_place(tmp_path):
    loader = al.Loader(corpus_of(range(1, 13)), al.Batches(4))
    expected = order(loader.iterate(2))

    def run(step):
        accelerator, seen = accelerate.Accelerator(cpu=not has_cuda()), []
        batches = accelerator.prepare(adapter.to_accelerate(loader, accelerator))
        if step:
            accelerator.load_state(tmp_path / str(step))
        for _ in range(batches.epoch, 2):
            for batch in batches:
                seen.append(batch["index"].tolist())
                accelerator.save_state(tmp_path / str(step + len(seen)))
        return seen

    for step in range(6):
        assert run(step) == expected[step:], step


def test_accumulation_ends_with_each_epoch_and_skipped_batches_are_not_read():
    read, model = [], torch.nn.Linear(1, 1)
    corpus = corpus_of(range(1, 21)).map(lambda record: read.append(record["id"]) or record)
    accelerator = accelerate.Accelerator(cpu=not has_cuda(), gradient_accumulation_steps=2)
    batches = adapter.to_accelerate(al.Loader(corpus, al.Batches(4), workers=0), accelerator)

    def updates(epoch):
        for _ in epoch:
            with accelerator.accumulate(model):
                yield accelerator.sync_gradients

    assert [*updates(batches), *updates(batches)] == [False, True, False, True, True] * 2
    read.clear()
    assert list(updates(accelerator.skip_first_batches(batches, 2))) == [False, True, True]
    assert (len(read), batches.epoch) == (12, 3)
    assert not accelerator.gradient_state.in_dataloader


def test_gathering_drops_filler_from_every_batch_and_leaves_the_rest():
    accelerator = accelerate.Accelerator(cpu=not has_cuda())
    loader = al.Loader(corpus_of(range(10, 43)), al.Buckets(3, frames=200))
    assert not all(batch["valid"].all() for batch in loader.iterate(1))
    for batch, plain in zip(adapter.to_accelerate(loader, accelerator), loader, strict=True):
        expected, index = plain["index"][plain["valid"]].tolist(), batch["index"]
        found, (mean,) = accelerator.gather_for_metrics(({"index": index}, [torch.ones(())]))
        assert (found["index"].tolist(), mean.item()) == (expected, 1)
        assert accelerator.gather_for_metrics(list(map(str, index.tolist()))) == [
            *map(str, expected)
        ]
    assert len(accelerator.gather_for_metrics(index)) == len(index)


def test_lengths_stay_on_the_cpu_and_are_gathered_from_the_device(monkeypatch):
    accelerator = accelerate.Accelerator(cpu=not has_cuda())
    monkeypatch.setattr(type(accelerator), "device", torch.device("meta"))
    (batch,) = adapter.to_accelerate(al.Loader(corpus_of([3]), al.Batches(1)), accelerator)
    assert batch["features"].is_meta and batch["features_lengths"].is_cpu
    assert accelerator.gather_for_metrics(batch["features_lengths"]).is_meta


def test_preparing_to_torch_names_to_accelerate():
    batches = to_torch(al.Loader(corpus_of([3]), al.Batches(1)))
    with pytest.raises(al.UsageError, match="to_accelerate"):
        accelerate.Accelerator(cpu=not has_cuda()).prepare(batches)
