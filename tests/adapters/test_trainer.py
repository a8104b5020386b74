import shutil

import numpy as np
import pytest
from support import ROOT, corpus_of, has_cuda, optional, order, to_torch, torch

import agnostic_loader as al

transformers = pytest.importorskip("transformers")
adapter = optional("agnostic_loader.adapters.torch")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


class Trainer(adapter.TrainerMixin, transformers.Trainer): ...


class Seq2SeqTrainer(adapter.TrainerMixin, transformers.Seq2SeqTrainer): ...


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, index, weight, label):
        self.seen.append(index.tolist())
        return {"loss": (self.scale * weight * label).sum(), "logits": index[:, None].float()}


def arguments(folder, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    return transformers.Seq2SeqTrainingArguments(folder, use_cpu=not has_cuda(), **quiet | options)


def fail_once(record):
    if record["id"] == "u5":
        raise al.DataError("it is damaged")
    return record


def labelled(lengths):
    return corpus_of(lengths).with_column("label", np.arange(len(lengths)))


@pytest.mark.parametrize("with_mixin", [True, False])
@pytest.mark.parametrize(("accumulation", "steps"), [(1, range(10)), (2, (0, 2, 4, 5, 7, 9))])
def test_training_resumes_at_any_step_and_reads_nothing_that_it_skips(
    tmp_path, accumulation, steps, with_mixin
):
    read = []
    corpus = labelled(range(1, 21)).map(lambda record: read.append(record["id"]) or record)
    loader = al.Loader(corpus, al.Batches(4), workers=0)
    expected = order(loader.iterate(2))

    class Plain(transformers.Trainer):
        def get_train_dataloader(self):
            return to_torch(loader)

    class Lenient(Recorder):
        def forward(self, index, weight, label, **rest):
            return super().forward(index, weight, label)

    for update, step in enumerate(steps):
        options = {"save_steps": 1 if not update else 99, "num_train_epochs": 2}
        given = arguments(tmp_path, gradient_accumulation_steps=accumulation, **options)
        model = Recorder() if with_mixin else Lenient()
        trainer = Trainer(model, given, train_dataset=loader) if with_mixin else Plain(model, given)
        read.clear()
        trainer.train(f"{tmp_path}/checkpoint-{update}" if update else None)
        assert (model.seen, len(read)) == (expected[step:], 4 * len(expected[step:]))


def test_a_resume_is_in_its_epoch_though_the_batch_sampler_is_told_none(tmp_path, monkeypatch):
    """Transformers 5.0 does not call its `set_epoch`."""
    monkeypatch.delattr(adapter.dataloader._Steps, "set_epoch")
    loader = al.Loader(labelled(range(1, 13)), al.Batches(4), workers=0)
    for checkpoint in None, f"{tmp_path}/checkpoint-4":
        given = arguments(tmp_path, num_train_epochs=2, save_steps=4)
        Trainer(model := Recorder(), given, train_dataset=loader).train(checkpoint)
    assert model.seen == order(loader.iterate(2))[4:]


def test_evaluation_counts_each_record_once_and_no_filler(tmp_path):
    loader = al.Loader(labelled(range(10, 43)), al.Buckets(3, frames=200))
    trainer = Trainer(
        Recorder(),
        arguments(tmp_path, label_names=["label"]),
        eval_dataset={"dev": loader},
        compute_metrics=lambda found: {"rows": len(found.predictions)},
    )
    metrics = trainer.evaluate()
    assert (metrics["eval_dev_rows"], metrics["eval_dev_loss"]) == (33, pytest.approx(16))


def test_predictions_are_in_the_corpus_order_or_refused(tmp_path):
    corpus = labelled(range(10, 43))
    trainer = Trainer(Recorder(), arguments(tmp_path, label_names=["label"]))
    for policy, shuffle in (al.Buckets(3, frames=200), True), (al.Batches(4), False):
        found = trainer.predict(al.Loader(corpus, policy, shuffle=shuffle))
        assert found.predictions[:, 0].tolist() == found.label_ids.tolist() == list(range(33))
    with pytest.raises(al.UsageError, match="leaves out or repeats"):
        trainer.predict(al.Loader(corpus, al.Batches(4, drop_remainder=True)))
    with pytest.raises(al.DataError, match=r"(?s)damaged.*skips no record"):
        trainer.predict(al.Loader(corpus.map(fail_once), al.Batches(4), on_error="skip"))
    trainer.args.eval_do_concat_batches = False
    with pytest.raises(al.UsageError, match="eval_do_concat_batches"):
        trainer.predict(al.Loader(corpus, al.Batches(4)))


def test_the_trainer_counts_labels_through_the_method_that_the_mixin_wraps(tmp_path, monkeypatch):
    counts = []

    class Model(Recorder):
        def forward(self, labels, **rest):
            counts.append(rest["num_items_in_batch"])
            return {"loss": self.scale.sum()}

    monkeypatch.setattr(adapter.trainer_loss.WeighedLoss, "_count_items", lambda *_: 7)
    loader = al.Loader(labelled([3, 3]), al.Batches(2)).map(lambda b: {"labels": b["label"]})
    given = arguments(tmp_path, num_train_epochs=1, save_strategy="no")
    (trainer := Trainer(Model(), given, train_dataset=loader)).train()
    trainer.evaluate(loader)
    assert counts == [7, 7]


def test_a_transformers_without_that_method_is_refused_on_several_ranks(tmp_path, monkeypatch):
    class WithoutIt:
        def __init__(self, model, args):
            self.args, self.train_dataset = args, None

    class Mixed(adapter.TrainerMixin, WithoutIt): ...

    given = arguments(tmp_path)
    monkeypatch.setattr(type(given), "world_size", 2)
    with pytest.raises(al.UsageError, match="release of Transformers"):
        Mixed(Recorder(), given)


def test_a_loss_over_groups_keeps_the_row_of_a_skipped_record(tmp_path):
    corpus = labelled([3] * 8).with_column("speaker", list("aabbccdd")).map(fail_once)
    loader = al.Loader(corpus, al.Batches(4, group="speaker", per_group=2), on_error="skip")
    given = arguments(tmp_path, num_train_epochs=1, save_strategy="no")
    Trainer(model := Recorder(), given, train_dataset=loader).train()
    assert model.seen == order(loader.iterate(1)) and -1 in np.ravel(model.seen)


@pytest.mark.parametrize("checkpoint", [True, "checkpoint-2"])
def test_a_resume_on_other_data_is_refused_unless_the_epoch_starts_again(tmp_path, checkpoint):
    corpus = labelled(range(1, 21))
    checkpoint = checkpoint is True or f"{tmp_path}/{checkpoint}"

    def train(loader, checkpoint, **options):
        given = arguments(tmp_path, **{"max_steps": 4, "save_strategy": "no"} | options)
        Trainer(model := Recorder(), given, train_dataset=loader).train(checkpoint)
        return model.seen

    train(al.Loader(corpus, al.Batches(4)), None, max_steps=2, save_strategy="steps", save_steps=2)
    for other, cause in [
        (al.Loader(corpus[::-1], al.Batches(4)), "ids"),
        (al.Loader(corpus, al.Batches(2)), r"Batches\(size=4\)"),
    ]:
        with pytest.raises(al.StateError, match=f"{cause}.*ignore_data_skip=True"):
            train(other, checkpoint)
    assert train(other, checkpoint, ignore_data_skip=True) == order(other)[:2]


def test_a_stored_checkpoints_fingerprint_is_read(tmp_path):
    shutil.copy(ROOT / "tests/stored/trainer-checkpoint-1.json", tmp_path / "agnostic_loader.json")
    loader = al.Loader(labelled(range(1, 21)), al.Batches(4), seed=1)
    with pytest.raises(al.StateError, match="another run: seed was 0 and is now 1. To"):
        Trainer(Recorder(), arguments(tmp_path), train_dataset=loader).train(tmp_path)


def test_labels_that_are_padded_with_a_real_token_are_warned_of(tmp_path):
    class Model(Recorder):
        config = transformers.PretrainedConfig()

        def forward(self, labels):
            return {"loss": self.scale.sum()}

    def train(pad, change=lambda tokens: tokens):
        corpus = corpus_of([3, 3], text=["a", "aaa"]).map(al.Tokenize(lambda text: [5] * len(text)))
        loader = al.Loader(corpus, al.Batches(2), pad=pad)
        loader = loader.map(lambda batch: {"labels": change(batch["tokens"])})
        Trainer(Model(), arguments(tmp_path, save_strategy="no"), train_dataset=loader).train()

    train({"tokens": -100})
    train(None, lambda tokens: np.where(tokens, tokens, -100))
    for pad, value in ((None, 0), ({"tokens": 7}, 7)):
        with pytest.warns(UserWarning, match=f"padded with {value}.*'tokens': -100"):
            train(pad)


def test_wrong_labels_for_a_model_of_transformers_are_refused(tmp_path):
    sizes = {"d_model": 8, "conv_channels": 8, "input_feat_per_channel": 4, "vocab_size": 9}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
    config = transformers.Speech2TextConfig(decoder_start_token_id=3, **sizes)
    model = transformers.Speech2TextForConditionalGeneration(config)

    def evaluate(token, pad):
        corpus = corpus_of([9, 9], text=["a", "aaa"])
        corpus = corpus.map(al.Tokenize(lambda text: [token] * len(text)))
        loader = al.Loader(corpus, al.Batches(2), pad=pad)
        loader = loader.map(lambda b: {"input_features": b["features"], "labels": b["tokens"]})
        return Trainer(model, arguments(tmp_path)).evaluate(loader)["eval_loss"]

    assert evaluate(5, {"tokens": -100}) > 0
    with pytest.raises(al.UsageError, match="padded with 0"):
        evaluate(5, None)
    with pytest.raises(al.UsageError, match="start token, 3"):
        evaluate(3, {"tokens": -100})


def test_epochs_of_different_lengths_are_refused_before_training(tmp_path):
    loader = al.Loader(
        labelled(np.random.default_rng(0).integers(5, 60, 400)), al.Packed(1, frames=70)
    )
    with pytest.raises(al.UsageError, match="steps_per_epoch="):
        Trainer(Recorder(), arguments(tmp_path), train_dataset=loader).train()


def test_a_speech_model_resumes_to_the_same_weights_and_generates(tmp_path):
    corpus = al.synthetic_corpus()[:14]
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    corpus = corpus.map(al.Fbank(8), al.Cmvn(), al.Tokenize(vocabulary))
    loader = al.Loader(corpus, al.Buckets(2, seconds=12), pad={"tokens": -100})
    sizes = {"d_model": 8, "conv_channels": 8, "input_feat_per_channel": 8, "vocab_size": 40}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}

    def train(checkpoint):
        torch.manual_seed(0)
        trainer = Seq2SeqTrainer(
            transformers.Speech2TextForConditionalGeneration(
                transformers.Speech2TextConfig(**sizes)
            ),
            arguments(
                tmp_path,
                num_train_epochs=2,
                save_steps=1,
                predict_with_generate=True,
                generation_max_length=4,
            ),
            train_dataset=loader,
            eval_dataset=loader,
            data_collator=lambda b: {"input_features": b["features"], "labels": b["tokens"]},
            compute_metrics=lambda found: {"rows": len(found.predictions)},
        )
        trainer.train(checkpoint)
        return trainer

    unbroken, resumed = train(None), train(f"{tmp_path}/checkpoint-{loader.steps() + 1}")
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )
    assert resumed.evaluate()["eval_rows"] == 14


def test_an_endless_run_goes_on_with_half_the_batch_and_twice_the_accumulation(tmp_path):
    corpus = labelled(range(1, 61))

    def train(size, steps, checkpoint=None, on_change="continue"):
        options = {"endless": True, "on_change": on_change, "steps_per_epoch": steps}
        loader = al.Loader(corpus, al.Batches(size), **options)
        given = arguments(
            tmp_path, max_steps=10, save_steps=1, gradient_accumulation_steps=6 // size
        )
        given.save_strategy = "no" if checkpoint else given.save_strategy
        trainer = Trainer(model := Recorder(), given, train_dataset=loader)
        trainer.train(checkpoint and f"{tmp_path}/checkpoint-{checkpoint}")
        return model.seen

    seen = train(6, 4)
    assert sorted(np.ravel(seen)) == list(range(60))
    for step in 3, 4, 5:
        assert train(6, 4, step, "raise") == seen[step:]
        for steps in 4, 8:
            assert sorted(np.ravel(train(3, steps, step))) == sorted(np.ravel(seen[step:]))
    with pytest.raises(al.StateError, match="on_change='continue'"):
        train(3, 4, 3, "raise")


def test_audio_beside_packed_tokens_reaches_the_model_with_its_rows(tmp_path):
    class Listener(Recorder):
        def forward(self, ids, index, features, features_row, features_segment):
            used = features_row >= 0
            owners = index[features_row[used].long(), features_segment[used].long() - 1]
            self.seen += zip(owners.tolist(), features[used, 0, 0].tolist(), strict=True)
            return {"loss": self.scale.sum()}

    corpus = al.from_records([{"features": np.full((4 + n, 2), n, "f4")} for n in range(21)])
    corpus = corpus.map(al.Chain(al.Placeholders(1, "features", lambda n: n // 2), into="ids"))
    policy = al.Packed(4, frames=24, by="ids", separate=["features"])
    given = arguments(tmp_path, num_train_epochs=1, save_strategy="no")
    loader = al.Loader(corpus, policy, steps_per_epoch=al.Loader(corpus, policy).steps())
    Trainer(model := Listener(), given, train_dataset=loader).train()
    assert sorted(model.seen) == [(n, n) for n in range(21)]


def test_samples_a_second_counts_the_records(tmp_path):
    given = arguments(tmp_path, num_train_epochs=2, save_strategy="no")
    loader = al.Loader(labelled(range(1, 61)), al.Batches(25))
    metrics = Trainer(Recorder(), given, train_dataset=loader).train().metrics
    assert metrics["train_samples_per_second"] * metrics["train_runtime"] == pytest.approx(
        120, rel=0.01
    )
