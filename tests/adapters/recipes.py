"""The manual's recipes, as one rank of a run. Each trains for an epoch and then evaluates.

`reference` does the same in a plain loop, on the real rows of each global batch. On a GPU, which
all ranks share, each rank counts as a host.
"""

import inspect
import json
import os
import sys
import warnings

import numpy as np
import torch
import torch.distributed as dist
import transformers
from torch.nn import functional

import agnostic_loader as al
from agnostic_loader.adapters.torch import TrainerMixin, to_accelerate, to_torch

RATE, SYMBOLS, BAD = 0.05, 6, "u3"
DEVICE = os.environ.get("DEVICE", "cpu")
IS_ON_CPU = DEVICE == "cpu"


def fail_on_the_bad_record(record):
    if record["id"] == BAD:
        raise al.DataError("it is damaged")
    return record


def loader_of(kind, **options):
    """Batches of 5, 5 and 1 leave ranks with uneven rows, and with none."""
    rng = np.random.default_rng(0)
    records = [
        {
            "id": f"u{n}",
            "features": rng.normal(size=(rng.integers(12, 25), 4)).astype("f4"),
            "text": "".join(map(str, rng.integers(1, SYMBOLS, rng.integers(1, 6)))),
        }
        for n in range(11)
    ]
    corpus = al.from_records(records).with_column("label", rng.integers(1, SYMBOLS, 11))
    corpus = corpus.map(al.Tokenize(lambda text: list(map(int, text))))
    options |= {"pad": {"tokens": -100}, "masks": True, "workers": 0}
    if kind == "batches":
        return al.Loader(corpus, al.Batches(5), **options)
    corpus = corpus.map(fail_on_the_bad_record)
    return al.Loader(corpus, al.Buckets(1, frames=100), on_error="skip", **options)


class Model(torch.nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, SYMBOLS)

    @staticmethod
    def inputs(batch):
        return {"x": batch["features"], "mask": batch["features_mask"], "labels": batch["tokens"]}

    def scores(self, x):
        return functional.linear(x, self.weight, self.bias)

    def token_loss(self, x, labels, reduction):
        scores = self.scores(x[:, : labels.shape[1]]).mT
        return functional.cross_entropy(scores, labels, reduction=reduction)


class Weighted(Model):
    @staticmethod
    def inputs(batch):
        return {"x": batch["features"], "labels": batch["label"], "share": batch["weight"]}

    def forward(self, x, labels, share):
        losses = functional.cross_entropy(self.scores(x[:, 0]), labels, reduction="none")
        return {"loss": share @ losses, "losses": losses}


class TokenMean(Model):
    def forward(self, x, mask, labels):
        return {"loss": self.token_loss(x, labels, "mean")}


class FrameMean(Model):
    def forward(self, x, mask, labels):
        return {"loss": self.scores(x)[mask].square().mean()}


class ByItems(Model):
    def forward(self, x, mask, labels, **rest):
        items = rest.get("num_items_in_batch", (labels != -100).sum())
        return {"loss": self.token_loss(x, labels, "sum") / items}


class Hybrid(Model):
    def forward(self, x, mask, labels):
        return {"loss": self.token_loss(x, labels, "sum") + 9 * self.token_loss(x, labels, "mean")}


def wav2vec2(kind, **options):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 8,
        "vocab_size": SYMBOLS,
        "num_labels": SYMBOLS,
    }
    sizes |= {"conv_dim": [4], "conv_kernel": [4], "conv_stride": [4], "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1, "num_conv_pos_embeddings": 2, "classifier_proj_size": 8}
    draws = "hidden_dropout activation_dropout attention_dropout final_dropout layerdrop"
    sizes |= dict.fromkeys([*draws.split(), "mask_time_prob"], 0.0)
    model = kind(transformers.Wav2Vec2Config(**sizes, **options))
    model.inputs = lambda batch: {
        "input_values": batch["features"].reshape(len(batch["features"]), -1),
        "attention_mask": batch["features_mask"].repeat(4, axis=1),
        "labels": batch["tokens" if options else "label"],
    }
    return model


def whisper():
    torch.manual_seed(0)
    sizes = {"d_model": 8, "num_mel_bins": 4, "max_source_positions": 6, "vocab_size": SYMBOLS + 1}
    sizes |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
    config = transformers.WhisperConfig(
        decoder_start_token_id=SYMBOLS, begin_suppress_tokens=None, init_std=0.3, **sizes
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.model.encoder.embed_positions.requires_grad_(False)
    model.inputs = lambda batch: {
        "input_features": batch["features"][:, :12].swapaxes(1, 2),
        "labels": batch["tokens"],
    }
    return model


MODELS = {
    "weighted": Weighted,
    "token mean": TokenMean,
    "frame mean": FrameMean,
    "by items": ByItems,
    "classifier": lambda: wav2vec2(transformers.Wav2Vec2ForSequenceClassification),
    "ctc mean": lambda: wav2vec2(transformers.Wav2Vec2ForCTC, ctc_loss_reduction="mean"),
    "ctc sum": lambda: wav2vec2(transformers.Wav2Vec2ForCTC, ctc_loss_reduction="sum"),
    "whisper": whisper,
}


def flat(model):
    return torch.cat([values.detach().cpu().reshape(-1) for values in model.parameters()])


def outcome(name, model, loss):
    return {"change": (flat(model) - flat(MODELS[name]())).tolist(), "loss": float(loss)}


def sgd(model):
    return torch.optim.SGD(model.parameters(), RATE)


def reference(name, kind, accumulation=1, is_per_record=False):
    optimizer, batches = sgd(model := MODELS[name]()), []
    for batch in loader_of(kind):
        real = {key: values[batch["valid"]] for key, values in batch.items()}
        inputs = {key: torch.tensor(values) for key, values in model.inputs(real).items()}
        batches.append(inputs | {"labels": inputs["labels"].long()})
    if is_per_record:
        model.register_forward_hook(lambda _, __, out: {"loss": out.loss / len(out.logits)})
    for first in range(0, len(batches), accumulation):
        together = batches[first : first + accumulation]
        # The Trainer leaves the division to any model that takes further keywords.
        if inspect.getfullargspec(inspect.unwrap(model.forward)).varkw:
            items = sum((inputs["labels"] >= 0).sum() for inputs in together)
            sum(model(**each, num_items_in_batch=items)["loss"] for each in together).backward()
        else:
            torch.stack([model(**inputs)["loss"] for inputs in together]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        losses = [model.eval()(**inputs)["loss"].item() for inputs in batches]
    return outcome(name, model, np.average(losses, weights=[len(b["labels"]) for b in batches]))


def with_bookkeeping(name):
    """Models that compute their own loss get no filler, and the weighted one does."""
    inputs = MODELS[name]().inputs
    loader = loader_of("batches", filler="keep" if name == "weighted" else "drop")
    return loader.map(lambda b: inputs(b) | {"weight": b["weight"], "valid": b["valid"]})


def loss_of(name, model, batch, reduce):
    """`reduce` averages over the ranks where a framework does, and sums under plain DDP."""
    weight, valid = batch.pop("weight"), batch.pop("valid")
    if name in ("token mean", "by items"):
        tokens = (batch["labels"][valid] != -100).sum().float()
        if name == "by items":
            return model(**batch, num_items_in_batch=reduce(tokens.clone()))["loss"] * valid.any()
        return model(**batch)["loss"] * tokens / reduce(tokens.clone())
    factors = {"weighted": 1, "classifier": weight.sum(), "ctc sum": weight.max()}
    return model(**batch)["loss"] * factors[name]


def own_batches(loader):
    return to_torch(loader, device=DEVICE)


def lightnings_ranks():
    layout = "devices" if IS_ON_CPU else "num_nodes"
    return {"accelerator": DEVICE, "devices": 1, layout: dist.get_world_size()}


def summed(values):
    dist.all_reduce(values)
    return values


def evaluated(name, model, batches, reduce):
    """The mean over records. Like `loss_of`, it is right for either kind of `reduce`."""
    total, records = 0, 0
    for batch in batches:
        rows = reduce(batch["valid"].sum().float())
        with torch.no_grad():
            total += reduce(loss_of(name, model, batch, reduce)) * rows
        records += rows
    return total / records


def plain_ddp(name):
    optimizer = sgd(model := MODELS[name]().to(DEVICE))
    shared, loader = torch.nn.parallel.DistributedDataParallel(model), with_bookkeeping(name)
    for batch in own_batches(loader):
        (loss_of(name, shared, batch, summed) * dist.get_world_size()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return outcome(name, model, evaluated(name, model, own_batches(loader), summed))


def with_lightning(name, **options):
    import lightning
    import torchmetrics

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.mean = MODELS[name](), torchmetrics.MeanMetric()

        def configure_model(self):
            pass

        def training_step(self, batch):
            return loss_of(name, self.model, batch, self.trainer.strategy.reduce)

        def validation_step(self, batch):
            losses = self.model(batch["x"], batch["labels"], batch["share"])["losses"]
            self.mean.update(losses[batch["valid"]])
            self.log("loss", self.mean)

        def configure_optimizers(self):
            return sgd(self)

    options = {"strategy": "ddp"} | lightnings_ranks() | options
    options |= {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, **options)
    loader, is_weighted = with_bookkeeping(name), name == "weighted"
    trainer.fit(task := Task(), to_torch(loader), to_torch(loader) if is_weighted else None)
    if is_weighted:
        return outcome(name, task.model, trainer.callback_metrics["loss"])
    model = task.model.to(DEVICE)
    return outcome(name, model, evaluated(name, model, own_batches(loader), summed))


def with_fabric(name, strategy="ddp", **options):
    import lightning

    fabric = lightning.Fabric(strategy=strategy, **lightnings_ranks())
    fabric.launch()
    model, loader = MODELS[name](), with_bookkeeping(name)
    shared, optimizer = fabric.setup(model, sgd(model))
    for batch in fabric.setup_dataloaders(to_torch(loader), **options):
        fabric.backward(loss_of(name, shared, batch, fabric.all_reduce))
        optimizer.step()
        optimizer.zero_grad()
    batches = fabric.setup_dataloaders(to_torch(loader), **options)
    return outcome(name, model, evaluated(name, model, batches, fabric.all_reduce))


def share_one_model(accelerator):
    """Accelerate refuses a `ParallelismConfig` on the CPU, so it is given the mesh of one."""
    shape, names = (1, dist.get_world_size()), ("dp_replicate", "tp")
    accelerator.state.device_mesh = dist.init_device_mesh(DEVICE, shape, mesh_dim_names=names)


def with_accelerate(name, is_tensor_parallel=False):
    from accelerate import Accelerator, DataLoaderConfiguration

    config = DataLoaderConfiguration(split_batches=True)
    accelerator = Accelerator(cpu=IS_ON_CPU, dataloader_config=config)
    model, loader = MODELS[name](), with_bookkeeping(name)
    shared, optimizer = accelerator.prepare(model, sgd(model))
    if is_tensor_parallel:
        share_one_model(accelerator)

    def mean(values):
        return accelerator.reduce(values, "mean")

    for batch in to_accelerate(loader, accelerator):
        with accelerator.accumulate(shared):
            accelerator.backward(loss_of(name, shared, batch, mean))
            optimizer.step()
            optimizer.zero_grad()
    if name == "weighted":
        each = [
            accelerator.gather_for_metrics(model(b["x"], b["labels"], b["share"])["losses"])
            for b in to_accelerate(loader, accelerator)
        ]
        loss = torch.cat(each).detach().mean()
    else:
        loss = evaluated(name, model, to_accelerate(loader, accelerator), mean)
    accelerator.state.device_mesh = None
    return outcome(name, model, loss)


class SpeechTrainer(TrainerMixin, transformers.Seq2SeqTrainer): ...


class OwnLossTrainer(SpeechTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"]


def trainer_of(model, kind, accumulation=1, trainer=SpeechTrainer, **options):
    options |= {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant"}
    options |= {"use_cpu": IS_ON_CPU, "save_strategy": "no", "max_grad_norm": 0}
    options |= {"ddp_backend": "gloo"} if IS_ON_CPU else {}
    options |= {"num_train_epochs": 1, "gradient_accumulation_steps": accumulation}
    arguments = transformers.Seq2SeqTrainingArguments(sys.argv[1], disable_tqdm=True, **options)
    loader = loader_of(kind).map(model.inputs)
    return trainer(model, arguments, train_dataset=loader, eval_dataset=loader)


def with_trainer(name, kind, accumulation=1, is_tensor_parallel=False, **options):
    trainer = trainer_of(model := MODELS[name](), kind, accumulation, **options)
    if is_tensor_parallel:
        share_one_model(trainer.accelerator)
        model._tp_size = dist.get_world_size()
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    trainer.accelerator.state.device_mesh = None
    return outcome(name, model, loss)


def every_recipe():
    """Yields each recipe's name, the arguments of its `reference`, and its outcome."""
    import lightning

    for name in ("weighted", "classifier", "token mean", "by items"):
        for recipe in (plain_ddp, with_lightning, with_fabric, with_accelerate):
            yield recipe.__name__, (name, "batches"), recipe(name)
    for recipe in (plain_ddp, with_accelerate):
        yield recipe.__name__, ("ctc sum", "batches", 1, True), recipe("ctc sum")
    weighted, own = ("weighted", "batches"), {"use_distributed_sampler": False}
    yield "lightning, no sampler", weighted, with_lightning("weighted", **own)
    yield "fabric, no sampler", weighted, with_fabric("weighted", **own)
    sizes = {"data_parallel_size": 1, "tensor_parallel_size": dist.get_world_size()}
    strategy = lightning.pytorch.strategies.ModelParallelStrategy(**sizes)
    yield "lightning, one model", weighted, with_lightning("weighted", strategy=strategy)
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, _: model, **sizes)
    yield "fabric, one model", weighted, with_fabric("weighted", strategy)
    yield "accelerate, one model", weighted, with_accelerate("weighted", is_tensor_parallel=True)

    for name in MODELS:
        for case in (name, "batches", 1), (name, "buckets with a bad record", 2):
            yield "trainer", case, with_trainer(*case)
    case = "whisper", "batches"
    generating = {"predict_with_generate": True, "generation_max_length": 3}
    trainer = trainer_of(model := whisper(), "batches", **generating)
    trainer.compute_metrics = lambda output: {}
    trainer.train()
    yield "trainer, generating", case, outcome("whisper", model, trainer.evaluate()["eval_loss"])
    yield "trainer, own compute_loss", weighted, with_trainer(*weighted, trainer=OwnLossTrainer)
    case = "by items", "batches"
    yield "trainer, no averaging", case, with_trainer(*case, average_tokens_across_devices=False)
    for case in weighted, ("by items", "batches"), ("token mean", "batches"):
        yield "trainer, one model", case, with_trainer(*case, is_tensor_parallel=True)


if __name__ == "__main__":
    # NCCL refuses ranks that share a GPU.
    dist.init_process_group("gloo" if IS_ON_CPU or os.environ["WORLD_SIZE"] != "1" else "nccl")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        outcomes = list(every_recipe())
        trainer_of(Hybrid(), "batches").evaluate()
    unfit = [str(each.message) for each in warned if "model's loss" in str(each.message)]
    with open(f"{sys.argv[1]}/{dist.get_rank()}.json", "w") as file:
        json.dump({"outcomes": outcomes, "unfit": unfit}, file)
    dist.barrier()
    os._exit(0)  # The frameworks' many process groups can hang in their destructors.
