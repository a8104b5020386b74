"""`agnostic-loader demo`."""

import json
from itertools import islice

import click
import numpy as np

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.timing import measure


@click.command()
@options.json_option
def demo(as_json: bool) -> None:
    """Run the main job on a small synthetic corpus."""
    corpus = al.synthetic_corpus()
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    corpus = corpus.map(al.Fbank(80), al.Stack(3), al.Tokenize(vocabulary))
    policy = al.Buckets(4, seconds=20)
    loader = al.Loader(corpus, policy, seed=0)
    unbroken = list(loader.iterate(1))

    with loader.iterate(1) as batches:
        before = list(islice(batches, len(unbroken) // 2))
        saved = json.dumps(batches.get_state())
    other = al.Loader(corpus, policy, seed=0, workers=0)
    resumed = before + list(other.iterate(1, state=json.loads(saved)))
    same = len(resumed) == len(unbroken) and all(
        np.array_equal(a[name], b[name])
        for a, b in zip(resumed, unbroken, strict=True)
        for name in a
    )
    if not same:
        raise al.LoaderError("The resumed run differs from the unbroken one.")

    first, description, throughput = unbroken[0], loader.describe(), measure(loader, 1)
    spoken = vocabulary.decode(first["tokens"][0, : first["tokens_lengths"][0]])
    records = sum(int(batch["valid"].sum()) for batch in unbroken)
    lines = [
        "Synthetic speech (espeak-ng) -> fbank 80 -> stack 3 -> tokens -> buckets",
        "",
        "The plan",
        *(f"  {line}" for line in description.splitlines()),
        "",
        f"One epoch: {records} records in {len(unbroken)} batches. The first:",
        *(f"  {name:<18}{values.dtype!s:<9}{values.shape}" for name, values in first.items()),
        f"  Its first row is {loader.ids(first)[0]!r}, which says {spoken!r}.",
        "",
        f"Stopped after step {len(before)}, and saved {len(saved)} bytes of JSON.",
        f"Resumed in a new loader with other workers: all {len(resumed)} batches are identical.",
        "",
        f"Throughput: {throughput}",
    ]
    figures = {"plan": description.figures, "resumed_at_step": len(before), **throughput.figures()}
    options.report(figures, lines, as_json)
