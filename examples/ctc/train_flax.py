"""A CTC model in Flax NNX, trained by steps on a mixture of corpora.

Orbax saves it with the iterator. A rerun goes on from there, even if the data has changed.
"""

import time

import grain
import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import pipeline
from flax import nnx

import agnostic_loader as al
from agnostic_loader.adapters.jax import to_jax

WIDTH, DILATIONS = 96, (1, 2, 4, 2)


class Model(nnx.Module):
    def __init__(self, symbols: int, rngs: nnx.Rngs) -> None:
        small = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # As in torch.
        self.input = nnx.Linear(pipeline.BINS * pipeline.STACK, WIDTH, kernel_init=small, rngs=rngs)
        self.convolutions = nnx.List(
            [
                nnx.Conv(WIDTH, WIDTH, 5, kernel_dilation=step, kernel_init=small, rngs=rngs)
                for step in DILATIONS
            ]
        )
        self.summaries = nnx.List(
            [nnx.Linear(WIDTH, WIDTH, kernel_init=small, rngs=rngs) for _ in DILATIONS]
        )
        self.norms = nnx.List([nnx.LayerNorm(WIDTH, rngs=rngs) for _ in DILATIONS])
        self.output = nnx.Linear(WIDTH, symbols, kernel_init=small, rngs=rngs)

    def __call__(self, features: jax.Array, lengths: jax.Array) -> jax.Array:
        present = 1 - padding(features, lengths)[..., None]
        hidden = self.input(features)
        for convolve, summarise, norm in zip(
            self.convolutions, self.summaries, self.norms, strict=True
        ):
            inputs = norm(hidden) * present
            mean = inputs.sum(1, keepdims=True) / present.sum(1, keepdims=True).clip(1)
            hidden += nnx.relu(convolve(inputs) + summarise(mean))
        return self.output(hidden)


def padding(values: jax.Array, lengths: jax.Array) -> jax.Array:
    return (jnp.arange(values.shape[1]) >= lengths[:, None]).astype(jnp.float32)


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, batch: dict[str, jax.Array]) -> jax.Array:
    def loss_of(model: Model) -> jax.Array:
        logits, tokens = model(batch["features"], batch["features_lengths"]), batch["tokens"]
        frames = padding(logits, batch["features_lengths"])
        losses = optax.ctc_loss(logits, frames, tokens, padding(tokens, batch["tokens_lengths"]))
        return jnp.sum(batch["weight"] * losses)

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def best_path(model: Model, batch: dict[str, jax.Array]) -> jax.Array:
    return model(batch["features"], batch["features_lengths"]).argmax(-1)


def main() -> None:
    options = pipeline.arguments(__doc__, "--steps", 1200)
    data = pipeline.load(options)
    loader = al.Loader(data.train, data.batching, temperature=2, endless=True, on_change="continue")
    print(loader.describe())
    total = options.steps
    rate = optax.warmup_cosine_decay_schedule(1e-4, 3e-3, total // 10, total)
    model = Model(len(data.vocabulary), nnx.Rngs(0))
    method = optax.chain(optax.clip_by_global_norm(5.0), optax.adamw(rate))
    optimizer = nnx.Optimizer(model, method, wrt=nnx.Param)

    mesh = jax.sharding.Mesh(jax.devices(), "data")
    trained = (model, optimizer)
    nnx.update(trained, jax.device_put(nnx.state(trained), jax.NamedSharding(mesh, jax.P())))
    keep = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    rows = jax.NamedSharding(mesh, jax.P("data"))
    with (
        ocp.CheckpointManager(options.checkpoints, options=keep) as manager,
        to_jax(loader, rows, epochs=None) as batches,
    ):
        if done := manager.latest_step() or 0:
            wanted = ocp.args.Composite(
                model=ocp.args.StandardRestore(nnx.state(trained)),
                loader=grain.checkpoint.CheckpointRestore(batches),
            )
            nnx.update(trained, manager.restore(done, args=wanted)["model"])
            print(f"resumed after step {done}")

        started = time.perf_counter()
        for step in range(done + 1, total + 1):
            loss = train_step(model, optimizer, next(batches))
            if step % options.log_every == 0:
                print(f"step {step} loss {float(loss)!r}", flush=True)
            if step % options.save_every == 0 or step == total:
                both = ocp.args.Composite(
                    model=ocp.args.StandardSave(nnx.state(trained)),
                    loader=grain.checkpoint.CheckpointSave(batches),
                )
                manager.save(step, args=both)
        elapsed = time.perf_counter() - started
        print(f"waited {batches.seconds_waited:.1f} s of {elapsed:.1f} s for data")

    correct = 0
    for batch in to_jax(data.test, rows, epochs=1):
        columns = (best_path(model, batch), batch["features_lengths"], batch["index"])
        correct += pipeline.count_correct(data, *(column.tolist() for column in columns))
    print(f"accuracy {correct / len(data.test.corpus):.3f} on {len(data.test.corpus)} utterances")


if __name__ == "__main__":
    main()
