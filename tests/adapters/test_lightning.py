import numpy as np
import pytest
from support import corpus_of, order, to_torch, torch

import agnostic_loader as al

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.slow


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scale, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch["index"].tolist())
        return self.scale * batch["weight"].sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings(
    "ignore:::lightning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
def test_lightning_gets_a_new_order_each_epoch_and_resumes_anywhere(tmp_path):
    loader = al.Loader(corpus_of(range(1, 17)), al.Batches(4))
    expected = order(loader.iterate(3))

    def fit(checkpoint=None, callbacks=()):
        trainer = lightning.Trainer(
            max_epochs=3,
            accelerator="cpu",
            callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model := Recorder(), to_torch(loader), ckpt_path=checkpoint)
        return model.seen

    save = lightning.pytorch.callbacks.ModelCheckpoint
    by_step = save(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    by_epoch = save(tmp_path, "{epoch}", save_top_k=-1)
    assert fit(callbacks=[by_step, by_epoch]) == expected
    for step in range(1, 12):
        assert fit(tmp_path / f"step={step}.ckpt") == expected[step:], step
    for epoch in (0, 1):
        assert fit(tmp_path / f"epoch={epoch}.ckpt") == expected[4 * (epoch + 1) :]


def test_a_pass_that_stops_at_a_stale_length_warns():
    corpus = corpus_of(np.random.default_rng(0).integers(5, 60, 100))
    loader = al.Loader(corpus, al.Packed(1, frames=70))
    shortest, *_, longest = sorted(range(8), key=loader.steps)
    batches = to_torch(loader)
    batches.set_epoch(shortest)
    told = len(batches)
    batches.set_epoch(longest)
    with pytest.warns(UserWarning, match="steps_per_epoch"):
        list(zip(range(told), batches, strict=False))
