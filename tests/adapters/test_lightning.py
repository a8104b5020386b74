import numpy as np
import pytest
from support import corpus_of, has_cuda, order, to_torch, torch

import agnostic_loader as al

lightning = pytest.importorskip("lightning")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:::lightning", "ignore::DeprecationWarning", "ignore::FutureWarning"
    ),
]
ACCELERATOR = "cuda" if has_cuda() else "cpu"


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scale, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        parts = batch if isinstance(batch, list) else [batch]
        self.seen.append(order(parts))
        return self.scale * parts[0]["weight"].sum()

    validation_step = test_step = predict_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator=ACCELERATOR,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        **quiet | options,
    )


@pytest.mark.parametrize("sizes", [[16], [20, 8], [4, 16], [12, 16, 8]], ids=str)
def test_training_gets_a_new_order_each_epoch_and_resumes_anywhere(tmp_path, sizes):
    loaders = [al.Loader(corpus_of(range(1, 1 + size)), al.Batches(4)) for size in sizes]
    steps = max(sizes) // 4
    # A shorter loader is cycled, through the epochs that follow Lightning's.
    by_loader = [
        [rows for epoch in range(3) for rows in order(each.iterate(range(epoch, 9)))[:steps]]
        for each in loaders
    ]
    expected = [list(rows) for rows in zip(*by_loader, strict=True)]

    def fit(*callbacks, checkpoint=None):
        adapted = [to_torch(loader) for loader in loaders]
        trainer(*callbacks, max_epochs=3).fit(model := Recorder(), adapted, ckpt_path=checkpoint)
        return model.seen

    save = lightning.pytorch.callbacks.ModelCheckpoint
    by_step = save(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    assert fit(by_step, save(tmp_path, "{epoch}", save_top_k=-1)) == expected
    for step in range(1, 3 * steps):
        assert fit(checkpoint=tmp_path / f"step={step}.ckpt") == expected[step:], step
    for epoch in (0, 1):
        assert fit(checkpoint=tmp_path / f"epoch={epoch}.ckpt") == expected[steps * (epoch + 1) :]


@pytest.mark.parametrize("stage", ["validate", "test", "predict", "fit"])
@pytest.mark.parametrize("from_hooks", [False, True])
def test_evaluation_sees_every_batch_and_gets_no_advice_on_samplers(stage, from_hooks, recwarn):
    loader = al.Loader(corpus_of(range(1, 12)), al.Batches(4), shuffle=False)

    class WithHooks(Recorder):
        def train_dataloader(self):
            return to_torch(loader)

        val_dataloader = test_dataloader = predict_dataloader = train_dataloader

    given = [] if from_hooks else [to_torch(loader) for _ in range(1 + (stage == "fit"))]
    getattr(trainer(max_epochs=2, num_sanity_val_steps=2), stage)(model := WithHooks(), *given)
    once = [[rows] for rows in order(loader)]
    assert model.seen == (once[:2] + 4 * once if stage == "fit" else once)
    assert not [each for each in recwarn if "sampler" in str(each)]


def test_overfitting_needs_a_loader_that_does_not_shuffle():
    corpus, options = corpus_of(range(1, 12)), {"max_epochs": 2, "overfit_batches": 1}
    with pytest.raises(al.UsageError, match="shuffle=False"):
        trainer(**options).fit(Recorder(), to_torch(al.Loader(corpus, al.Batches(4))))
    fixed = to_torch(al.Loader(corpus, al.Batches(4), shuffle=False))
    trainer(**options).fit(model := Recorder(), fixed)
    assert model.seen == [[[0, 1, 2, 3]]] * 2


def test_fabric_resumes_anywhere_though_it_counts_its_passes_from_0(tmp_path):
    loader = al.Loader(corpus_of(range(1, 13)), al.Batches(4))
    fabric = lightning.Fabric(accelerator=ACCELERATOR)
    expected = order(loader.iterate(3))

    def run(step):
        batches, seen = to_torch(loader), []
        prepared = fabric.setup_dataloaders(batches)
        if step:
            fabric.load(tmp_path / f"{step}.ckpt", {"batches": batches})
        for _ in range(batches.epoch, 3):
            for batch in prepared:
                seen.append(batch["index"].tolist())
                fabric.save(tmp_path / f"{step + len(seen)}.ckpt", {"batches": batches})
        return seen

    for step in range(9):
        assert run(step) == expected[step:], step
    prepared = fabric.setup_dataloaders(to_torch(loader))
    assert order(next(iter(prepared)) for _ in range(3)) == expected[::3]


def test_fabric_leaves_the_choice_of_an_epoch_to_the_user():
    loader = al.Loader(corpus_of(range(1, 13)), al.Batches(4))
    prepared = lightning.Fabric(accelerator=ACCELERATOR).setup_dataloaders(to_torch(loader))
    for epoch in (5, 0):
        prepared.sampler.set_epoch(epoch)
        assert order(prepared) == order(loader.iterate(range(epoch, epoch + 1)))


@pytest.mark.parametrize("use_distributed_sampler", [True, False])
@pytest.mark.parametrize("stage", ["fabric", "fit", "validate", "test", "predict"])
def test_the_strategy_sets_the_rows_and_the_weights(stage, use_distributed_sampler):
    """The adapter finds the strategy by the names of Lightning's methods on the call stack."""
    package = lightning.fabric if stage == "fabric" else lightning.pytorch
    loader, seen = al.Loader(corpus_of(range(1, 13)), al.Batches(6)), []
    option = {"use_distributed_sampler": use_distributed_sampler}

    class SecondOfThree(package.strategies.SingleDeviceStrategy):
        @property
        def distributed_sampler_kwargs(self):
            return {"rank": 1, "num_replicas": 3}

    class Model(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            seen.append(batch)
            return batch

    if stage == "fabric":
        fabric = lightning.Fabric(strategy=SecondOfThree())
        seen += fabric.setup_dataloaders(to_torch(loader), **option)
    else:
        run = getattr(trainer(strategy=SecondOfThree(), max_epochs=1, **option), stage)
        run(Model(), to_torch(loader))
    assert order(seen) == order(loader.shard(1, 3))
    np.testing.assert_allclose([batch["weight"].tolist() for batch in seen], 3 / 6)


def test_epochs_that_lightning_would_cut_short_are_refused_and_others_are_whole():
    corpus = corpus_of(np.random.default_rng(0).integers(5, 60, 100))
    loaders = (al.Loader(corpus, al.Packed(1, frames=70), seed=seed) for seed in range(20))
    loader = next(each for each in loaders if each.steps(1) > each.steps(0))

    def steps_run(*given, **options):
        trainer(**options).fit(model := Recorder(), *map(to_torch, given or [loader]))
        return len(model.seen)

    with pytest.raises(al.UsageError, match=f"epoch 1 .*steps_per_epoch={loader.steps(0)}"):
        trainer(max_epochs=2).fit(model := Recorder(), to_torch(loader))
    assert not model.seen
    with pytest.raises(al.UsageError, match="steps_per_epoch"):
        steps_run(al.Loader(corpus, al.Batches(100)), loader, max_epochs=2)
    assert steps_run(max_epochs=1) == loader.steps(0)
    assert steps_run(max_steps=5) == 5
    assert steps_run(max_epochs=2, limit_train_batches=3) == 6
    both = loader.steps(0) + loader.steps(1)
    assert steps_run(max_epochs=2, reload_dataloaders_every_n_epochs=1) == both


def test_an_endless_run_resumes_at_any_step_and_after_a_change(tmp_path):
    def made(corpus, steps=3):
        options = {"endless": True, "on_change": "continue", "steps_per_epoch": steps}
        return al.Loader(corpus, al.Batches(4), **options)

    def fit(loader, *callbacks, step=None):
        path = step and tmp_path / f"step={step}.ckpt"
        trainer(*callbacks, max_steps=7).fit(model := Recorder(), to_torch(loader), ckpt_path=path)
        return [rows for (rows,) in model.seen]

    corpus = corpus_of(range(1, 41))
    save = lightning.pytorch.callbacks.ModelCheckpoint
    seen = fit(made(corpus), save(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    assert seen == order(made(corpus).iterate(3))[:7]
    for step in 2, 3, 4:
        assert fit(made(corpus), step=step) == seen[step:]
        rest = np.ravel(fit(made(corpus[:30]), step=step))
        expected = [n for rows in seen[step:] for n in rows if n < 30]
        assert set(expected) <= set(rest) and len(rest) == 4 * (7 - step)
    with pytest.raises(al.UsageError, match="steps_per_epoch="):
        fit(made(corpus, None))
