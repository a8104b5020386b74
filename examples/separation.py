"""Separates two voices with a small Flax NNX model, trained on mixtures that are drawn anew.

Run it again after a kill, and it goes on exactly. PATH is any corpus with a column `speaker`.
"""

import argparse
from pathlib import Path

import grain
import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
from flax import nnx

import agnostic_loader as al
from agnostic_loader.adapters.jax import to_jax

RATE, WINDOW, WIDTH = 8000, 256, 96
BINS = WINDOW // 2 + 1


def mixtures(speech: al.Corpus) -> al.Corpus:
    speech = speech.map(al.Resample(RATE), al.Crop(8192, short="wrap"))
    pairs = speech.attach("other", speech, different="speaker")
    return pairs.map(al.Mix("audio", "other_audio", snr=(-5, 5), sources="sources"))


class Model(nnx.Module):
    """Masks the mixture's spectrum: (rows, samples) becomes (rows, samples, 2)."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(BINS, WIDTH, rngs=rngs)
        self.convolutions = nnx.List(
            [nnx.Conv(WIDTH, WIDTH, 3, kernel_dilation=step, rngs=rngs) for step in (1, 2, 4, 8)]
        )
        self.norms = nnx.List([nnx.LayerNorm(WIDTH, rngs=rngs) for _ in self.convolutions])
        self.output = nnx.Linear(WIDTH, BINS, rngs=rngs)

    def __call__(self, audio: jax.Array) -> jax.Array:
        spectrum = jax.scipy.signal.stft(audio, nperseg=WINDOW)[2]
        hidden = self.input(jax.nn.standardize(jnp.log(abs(spectrum.mT) + 1e-4), (1, 2)))
        for convolve, norm in zip(self.convolutions, self.norms, strict=True):
            hidden += nnx.relu(convolve(norm(hidden)))
        mask = nnx.sigmoid(self.output(hidden)).mT
        first = jax.scipy.signal.istft(mask * spectrum, nperseg=WINDOW)[1]
        return jnp.stack([first, audio - first], -1)


def best_snr(estimates: jax.Array, sources: jax.Array) -> jax.Array:
    """Each row's mean signal-to-noise ratio in dB, in the better of the two orders."""
    errors = jnp.stack([estimates - sources, estimates[..., ::-1] - sources])
    ratios = ((sources**2).sum(-2) + 1e-8) / ((errors**2).sum(-2) + 1e-8)
    return (10 * jnp.log10(ratios)).mean(-1).max(0)


@nnx.jit
def mean_snr(model: Model, batch: dict[str, jax.Array]) -> jax.Array:
    return batch["weight"] @ best_snr(model(batch["audio"]), batch["sources"])


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, batch: dict[str, jax.Array]) -> jax.Array:
    loss, gradients = nnx.value_and_grad(lambda model: -mean_snr(model, batch))(model)
    optimizer.update(model, gradients)
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="by default a synthetic sample")
    parser.add_argument("--checkpoints", type=Path, default=Path("separation-run"))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--log-every", type=int, default=50)
    options = parser.parse_args()

    speech = al.open(options.path) if options.path else al.synthetic_corpus()
    train, test = map(mixtures, speech.split(0.2))  # Split first, so that partners stay apart too.
    loader = al.Loader(train, al.Batches(16), endless=True)
    held_out = al.Loader(test[:256], al.Batches(256), shuffle=False).batch(0)
    print(loader.describe())

    model = Model(nnx.Rngs(0))
    method = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(2e-3))
    trained = model, nnx.Optimizer(model, method, wrt=nnx.Param)
    print(f"held-out SNR before: {mean_snr(model, held_out):.2f} dB")
    keep = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    with (
        ocp.CheckpointManager(options.checkpoints.resolve(), options=keep) as manager,
        to_jax(loader, epochs=None) as batches,
    ):
        if done := manager.latest_step() or 0:
            wanted = ocp.args.Composite(
                model=ocp.args.StandardRestore(nnx.state(trained)),
                loader=grain.checkpoint.CheckpointRestore(batches),
            )
            nnx.update(trained, manager.restore(done, args=wanted)["model"])
            print(f"resumed after step {done}")
        for step in range(done + 1, options.steps + 1):
            loss = train_step(*trained, next(batches))
            if step % options.log_every == 0:
                print(f"step {step} loss {float(loss)!r}", flush=True)
            if step % options.save_every == 0 or step == options.steps:
                both = ocp.args.Composite(
                    model=ocp.args.StandardSave(nnx.state(trained)),
                    loader=grain.checkpoint.CheckpointSave(batches),
                )
                manager.save(step, args=both)
    print(f"held-out SNR after: {mean_snr(model, held_out):.2f} dB")


if __name__ == "__main__":
    main()
