"""Real processes, which talk over 127.0.0.1."""

import json

import numpy as np
import pytest
from forked_ranks import run_forked
from support import corpus_of, environment, free_port, order, python_command, run_ranks

import agnostic_loader as al

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Batches of")]

LOADER = al.Loader(corpus_of(range(10, 43)), al.Buckets(3, frames=200))
PRELUDE = """
    import json, os, sys, warnings
    import agnostic_loader as al, numpy as np
    from support import corpus_of, order

    warnings.simplefilter("ignore")
    folder, rank, world = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address = "127.0.0.1:" + os.environ["MASTER_PORT"]
    corpus = corpus_of(range(10, 43)).with_column("label", np.arange(33))
    loader = al.Loader(corpus, al.Buckets(3, frames=200), workers=0)
"""
TORCH = """
    import torch, torch.distributed as dist
    from agnostic_loader.adapters.torch import TrainerMixin, to_accelerate, to_torch

    dist.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=world)
"""
JAX = """
    import jax
    from agnostic_loader.adapters.jax import to_jax

    jax.distributed.initialize(
        address, world, rank,
        cluster_detection_method="deactivate", coordinator_bind_address=address,
    )
"""


def run(tmp_path, code, world=2):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": str(world), "LOCAL_WORLD_SIZE": str(world)}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "JAX_NUM_CPU_DEVICES": "2"}
    ending = "\n    print(json.dumps(result), flush=True)\n"
    ending += "    dist.barrier(), dist.destroy_process_group()\n" * (TORCH in code)
    command = python_command(tmp_path, PRELUDE + code + ending, tmp_path)
    variables = [environment(RANK=str(n), LOCAL_RANK=str(n), **shared) for n in range(world)]
    if TORCH in code:
        printed = run_forked(tmp_path, command, variables)
    else:
        printed = run_ranks([command] * world, variables)
    return [json.loads(out.splitlines()[-1]) for out in printed]


def of_rank(rank, epochs=1):
    return order(LOADER.shard(rank, 2).iterate(epochs))


def valid_rows():
    return [[row for row in rows if row >= 0] for rows in order(LOADER.iterate(1))]


def test_tensor_parallel_ranks_get_the_same_rows(tmp_path):
    pytest.importorskip("lightning")
    code = """
    from lightning.fabric import Fabric, strategies

    mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    by_group = order(to_torch(loader, group=mesh.get_group("data")))
    strategy = strategies.ModelParallelStrategy(lambda model, _: model, 2, 2)
    (fabric := Fabric(accelerator="cpu", strategy=strategy, devices=4)).launch()
    batches = list(fabric.setup_dataloaders(to_torch(loader)))
    weights = [fabric.all_reduce(batch["weight"].sum()).item() for batch in batches]
    result = [by_group, order(batches), weights]
    """
    for rank, (by_group, by_strategy, weights) in enumerate(run(tmp_path, TORCH + code, 4)):
        assert by_group == by_strategy == of_rank(rank // 2)
        assert weights == pytest.approx([1] * LOADER.steps())


def test_accelerate_steps_a_schedule_once_and_gathers_the_valid_rows_in_order(tmp_path):
    pytest.importorskip("accelerate")
    code = """
    from accelerate import Accelerator, DataLoaderConfiguration

    try:
        to_accelerate(loader, Accelerator(cpu=True))
    except al.UsageError as error:
        result = {"refusal": str(error), "gathered": [], "ids": [], "own": []}
    config = DataLoaderConfiguration(split_batches=True)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    model, batches = torch.nn.Linear(4, 1), to_accelerate(loader, accelerator)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer := torch.optim.SGD(model.parameters()))
    model, optimizer, batches, prepared = accelerator.prepare(model, optimizer, batches, schedule)
    for batch in batches:
        accelerator.backward(model(batch["features"]).mean())
        optimizer.step(), prepared.step()
        result["own"].append(batch["index"].tolist())
        result["gathered"].append(accelerator.gather_for_metrics(batch["index"]).tolist())
        result["ids"].append(accelerator.gather_for_metrics(batch["index"].tolist()))
    result["steps"] = schedule.last_epoch
    speakers = corpus.with_column("speaker", np.arange(33) // 3)
    in_groups = al.Loader(speakers, al.Batches(12, group="speaker", per_group=3))
    gather, batches = accelerator.gather_for_metrics, to_accelerate(in_groups, accelerator)
    result["groups"] = [order(in_groups), [gather(batch["index"]).tolist() for batch in batches]]
    """
    for rank, found in enumerate(run(tmp_path, TORCH + code)):
        assert "split_batches=True" in found["refusal"]
        assert (found["steps"], found["own"]) == (LOADER.steps(), of_rank(rank))
        assert found["gathered"] == found["ids"] == valid_rows()
        assert found["groups"][0] == found["groups"][1]


IN_LANES = """
    from support import in_shards

    corpus = in_shards(corpus, np.arange(33) // 4)
    loader = al.Loader(corpus, al.Buckets(3, frames=400), shard_window=1, lanes=2, workers=0)
    whole = [[row for row in rows if row >= 0] for rows in order(loader)]
"""


def test_accelerate_gathers_the_rows_of_lanes_in_order(tmp_path):
    pytest.importorskip("accelerate")
    code = """
    from accelerate import Accelerator, DataLoaderConfiguration

    config = DataLoaderConfiguration(split_batches=True)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    batches = to_accelerate(loader, accelerator)
    result = [whole, [accelerator.gather_for_metrics(b["index"]).tolist() for b in batches]]
    """
    for whole, gathered in run(tmp_path, TORCH + IN_LANES + code):
        assert gathered == whole and sum(map(len, whole)) == 33


def test_jax_hosts_hold_the_shards_of_their_own_lanes(tmp_path):
    pytest.importorskip("jax")
    code = """
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        to_jax(al.Loader(corpus, al.Batches(6), shard_window=1, lanes=2), rows, epochs=range(1))
    policy = al.Buckets(3, frames=400, row_multiple=4)
    loader = al.Loader(corpus, policy, shard_window=1, lanes=2, workers=0)
    ids = [id_ for batch in to_jax(loader, rows, epochs=range(1)) for id_ in loader.ids(batch)]
    result = [[corpus.ids.index(id_) for id_ in ids], [str(each.message) for each in warned]]
    """
    (first, warned), (second, _) = run(tmp_path, JAX + IN_LANES + code)
    assert sorted(first + second) == list(range(33))
    assert not {row // 4 for row in first} & {row // 4 for row in second}
    assert any("do not divide among 4 devices" in text for text in warned)


def test_ranks_with_unequal_rows_and_no_valid_in_their_batches_are_gathered(tmp_path):
    pytest.importorskip("transformers")
    code = """
    from transformers import Trainer, TrainingArguments

    class SpeechTrainer(TrainerMixin, Trainer): ...

    class Model(torch.nn.Linear):
        def forward(self, labels):
            loss = labels.float().mean() + 0 * self.weight.sum()
            return {"loss": loss, "logits": labels[:, None]}

    loader = al.Loader(corpus[:31], al.Batches(5), filler="drop", workers=0)
    loader = loader.map(lambda batch: {"labels": batch["label"]})
    arguments = TrainingArguments(folder, use_cpu=True, ddp_backend="gloo", num_train_epochs=1)
    trainer = SpeechTrainer(Model(1, 1, False), arguments, train_dataset=loader)
    trainer.train()
    output, gather = trainer.predict(loader), trainer.accelerator.gather_for_metrics
    listed = [gather(batch["labels"].tolist()) for batch in trainer.get_test_dataloader(loader)]
    result = [output.predictions[:, 0].tolist(), sum(listed, []), output.metrics["test_loss"]]
    """
    shuffled = np.concatenate(order(al.Loader(LOADER.corpus[:31], al.Batches(5)))).tolist()
    for predicted, listed, loss in run(tmp_path, TORCH + code):
        assert (predicted, listed) == (list(range(31)), shuffled)
        assert loss == pytest.approx(15)


def test_the_trainer_resumes_and_evaluates(tmp_path):
    pytest.importorskip("transformers")
    code = """
    from transformers import Trainer, TrainingArguments

    class SpeechTrainer(TrainerMixin, Trainer): ...

    class Model(torch.nn.Linear):
        def forward(self, index, valid, label):
            draws = torch.rand(()).item(), np.random.rand()
            seen.extend([[index[valid].tolist(), draws]] * self.training)
            loss = (label * valid).sum() / valid.sum().clamp(min=1) + 0 * self.weight.sum()
            return {"loss": loss, "logits": index[:, None]}

    runs = []
    for checkpoint in None, f"{folder}/checkpoint-2":
        options = {"use_cpu": True, "ddp_backend": "gloo", "label_names": ["label"]}
        arguments = TrainingArguments(folder, num_train_epochs=2, save_steps=2, **options)
        seen, trainer = [], SpeechTrainer(Model(1, 1, False), arguments, train_dataset=loader)
        trainer.train(checkpoint)
        runs.append(seen)
    output = trainer.predict(loader)
    result = [*runs, output.predictions[:, 0].tolist(), output.metrics["test_loss"]]
    """
    for rank, (unbroken, resumed, predicted, loss) in enumerate(run(tmp_path, TORCH + code)):
        real = [[row for row in rows if row >= 0] for rows in of_rank(rank, 2)]
        assert [rows for rows, _ in unbroken] == real
        assert resumed == unbroken[2:]
        assert predicted == list(range(33))
        assert loss == pytest.approx(16)


def test_lightning_and_fabric_add_no_sampler_of_their_own(tmp_path):
    pytest.importorskip("lightning")
    code = """
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch["index"].tolist())
            return self.scale * batch["weight"].sum()

        validation_step = predict_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    seen, options = [], {"accelerator": "cpu", "strategy": "ddp", "devices": 2}
    trainer = lightning.Trainer(max_epochs=1, num_sanity_val_steps=0, barebones=True, **options)
    trainer.fit(Model(), to_torch(loader), to_torch(loader))
    trainer.predict(Model(), to_torch(loader))
    (fabric := lightning.Fabric(**options)).launch()
    result = seen + order(fabric.setup_dataloaders(to_torch(loader)))
    """
    for rank, seen in enumerate(run(tmp_path, TORCH + code)):
        # Lightning predicts in the epoch that follows those it has trained.
        assert seen == of_rank(rank) + of_rank(rank, 2) + of_rank(rank)


def test_jax_hosts_name_and_write_the_rows_that_they_hold(tmp_path):
    pytest.importorskip("jax")
    code = """
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        to_jax(loader, epochs=2)
    result = {"warning": str(warned[0].message)}
    # In the first mesh each host holds rows of its own; in the second, replicas of all rows.
    for axes in ("data", "model"), ("model", "data"):
        mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), axes)
        by_column = "model" if axes[0] == "data" else None
        columns = jax.NamedSharding(mesh, jax.P("data", None, by_column))
        model, result[axes[0]] = jax.jit(lambda x: 2 * x, out_shardings=columns), []
        with al.Writer(corpus, out=al.Stream(f"{folder}/{axes[0]}", ".npy")) as writer:
            for batch in to_jax(loader, jax.NamedSharding(mesh, jax.P("data")), epochs=range(1)):
                result[axes[0]] += loader.ids(batch)
                writer.write(batch, model(batch["features"]))
    """
    first, second = run(tmp_path, JAX + code)
    everything = sorted(LOADER.corpus.ids)
    assert "each of the 2 hosts gets the whole batch" in first["warning"]
    assert first["data"] and second["data"] and sorted(first["data"] + second["data"]) == everything
    assert sorted(first["model"]) == sorted(second["model"]) == everything
    for name in ("data", "model"):
        for record in LOADER.corpus:
            written = np.load(tmp_path / name / f"{record['id']}.npy")
            np.testing.assert_array_equal(written, 2 * record["features"])
