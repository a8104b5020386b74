"""Who speaks when: a small diarization model in Flax NNX, trained on chunks of meetings.

FOLDER has the recordings, and RTTM their speakers' turns. Without them, meetings are made up from
the synthetic corpus.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import soundfile
from flax import nnx

import agnostic_loader as al
from agnostic_loader.adapters.jax import to_jax

RATE, BINS, STACK, WIDTH = 16000, 40, 4, 64


def loaders(folder: Path, rttm: Path) -> tuple[al.Loader, al.Loader]:
    meetings = al.open(folder, columns={"text": None, "split": None})
    chunks = meetings.chunk(seconds=5, hop=2.5)
    chunks = chunks.map(al.Resample(RATE), al.Fbank(BINS), al.Cmvn(), al.Stack(STACK))
    chunks = chunks.join("activity", rttm, kind="activity")  # (T, speakers), as long as features
    train, test = chunks.split(0.15)  # A meeting's chunks stay together.
    return al.Loader(train, al.Batches(16)), al.Loader(test, al.Batches(16), shuffle=False)


class Model(nnx.Module):
    def __init__(self, speakers: int, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(BINS * STACK, WIDTH, rngs=rngs)
        self.convolutions = nnx.List(
            [nnx.Conv(WIDTH, WIDTH, 3, kernel_dilation=step, rngs=rngs) for step in (1, 2, 4, 8)]
        )
        self.norms = nnx.List([nnx.LayerNorm(WIDTH, rngs=rngs) for _ in self.convolutions])
        self.output = nnx.Linear(2 * WIDTH, speakers, rngs=rngs)

    def __call__(self, features: jax.Array) -> jax.Array:
        hidden = self.input(features / 4)
        for convolve, norm in zip(self.convolutions, self.norms, strict=True):
            hidden += nnx.relu(convolve(norm(hidden)))
        # Voices are told apart within a chunk, so each frame is also compared with the rest.
        return self.output(jnp.concatenate([hidden, hidden - hidden.mean(1, keepdims=True)], -1))


def in_best_order(logits: jax.Array, activity: jax.Array) -> jax.Array:
    """One chunk's (T, speakers) outputs, each in the column of the speaker that it fits best."""
    costs = optax.sigmoid_binary_cross_entropy(logits[:, None, :], activity[:, :, None]).mean(0)
    speakers, outputs = optax.assignment.hungarian_algorithm(jax.lax.stop_gradient(costs))
    return logits[:, outputs[jnp.argsort(speakers)]]


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, batch: dict[str, jax.Array]) -> jax.Array:
    def loss_of(model: Model) -> jax.Array:
        logits = jax.vmap(in_best_order)(model(batch["features"]), batch["activity"])
        losses = optax.sigmoid_binary_cross_entropy(logits, batch["activity"]).mean((1, 2))
        return jnp.sum(batch["weight"] * losses)

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def count_errors(model: Model, batch: dict[str, jax.Array]) -> jax.Array:
    """The frames of speech that are missed, made up or confused, and all frames of speech."""
    truth = batch["activity"]
    found = jax.vmap(in_best_order)(model(batch["features"]), truth) > 0
    errors = jnp.maximum(found.sum(2), truth.sum(2)) - (found * truth).sum(2)
    return jnp.stack([errors.sum(1), truth.sum((1, 2))]) @ batch["valid"].astype(jnp.float32)


def make_meetings(folder: Path, count: int = 24, seconds: int = 30) -> Path:
    """Two or three voices take turns, with pauses and overlaps. It gives the RTTM file."""
    rng, clips, lines = np.random.default_rng(0), {}, []
    for record in al.synthetic_corpus().map(al.Resample(RATE)):
        loud = np.flatnonzero(np.abs(record["audio"]) > 0.01)
        clips.setdefault(record["speaker"], []).append(record["audio"][loud[0] : loud[-1]])
    for name in (f"meeting{number:02}" for number in range(count)):
        audio, start = rng.normal(0, 0.003, seconds * RATE), 0
        voices = rng.choice(sorted(clips), rng.integers(2, 4), replace=False).tolist()
        while True:
            voices.append(voices.pop(rng.integers(len(voices) - 1)))  # Not the last one again.
            clip = clips[voices[-1]][rng.integers(len(clips[voices[-1]]))]
            if start + len(clip) > len(audio):
                break
            audio[start : start + len(clip)] += clip / 2
            times = f"{start / RATE:.3f} {len(clip) / RATE:.3f}"
            lines.append(f"SPEAKER {name} 1 {times} <NA> <NA> {voices[-1]} <NA> <NA>\n")
            start += len(clip) + int(rng.uniform(-0.2, 0.6) * RATE)
        soundfile.write(folder / f"{name}.wav", audio, RATE)
    (folder / "turns.rttm").write_text("".join(lines))
    return folder / "turns.rttm"


def train_and_test(folder: Path, rttm: Path, epochs: int) -> None:
    train, test = loaders(folder, rttm)
    print(train.describe())
    model = Model(train.corpus.schema.fields["activity"].shape[0], nnx.Rngs(0))
    rate = optax.cosine_decay_schedule(3e-3, epochs * train.steps())
    optimizer = nnx.Optimizer(model, optax.adamw(rate), wrt=nnx.Param)
    for epoch in range(epochs):
        batches = to_jax(train, epochs=range(epoch, epoch + 1))
        losses = [train_step(model, optimizer, batch) for batch in batches]
        errors, speech = sum(count_errors(model, batch) for batch in to_jax(test, epochs=1))
        print(f"epoch {epoch} loss {np.mean(losses):.4f} held-out error {errors / speech:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("rttm", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    if options.folder and not options.rttm:
        parser.error("give the RTTM file after the folder")
    with tempfile.TemporaryDirectory() as scratch:
        rttm = options.rttm or make_meetings(Path(scratch))
        train_and_test(options.folder or Path(scratch), rttm, options.epochs)


if __name__ == "__main__":
    main()
