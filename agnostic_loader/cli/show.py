"""`agnostic-loader show`."""

import textwrap
import warnings
from typing import Any

import click
import numpy as np

import agnostic_loader as al
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.cli import options
from agnostic_loader.cli.options.batching import Batching, batching_options, buckets_option
from agnostic_loader.cli.options.pipeline import Pipeline, pipeline_options, with_characters
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.corpus.description import lengths_of
from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import warn
from agnostic_loader.storage.writing import refuse_existing, written_whole

# Transcripts and ids are plain text, so a dollar sign must not start a formula.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_PADDING_STYLE = {"facecolor": "0.9", "edgecolor": "0.7", "hatch": "//", "linewidth": 0}


@click.command()
@source_options()
@pipeline_options()
@buckets_option
@batching_options
@click.option("--step", type=click.IntRange(min=0), default=0, help="Which batch of epoch 0.")
@click.option("--rows", type=click.IntRange(1, 32), default=6, show_default=True, help="To draw.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False), default="batch.png", show_default=True
)
@options.overwrite_option
def show(
    source: Source,
    pipeline: Pipeline,
    batching: Batching,
    buckets: int,
    step: int,
    rows: int,
    output: str,
    overwrite: bool,
) -> None:
    """Draw one batch of PATHS, and histograms of lengths, as a PNG."""
    matplotlib = import_extra("matplotlib", "plot")
    refuse_existing(output, overwrite)
    corpus, vocabulary = pipeline.applied(batching.open(source)), None
    if "text" in corpus.schema.columns:
        corpus, vocabulary = with_characters(corpus)
    loader = batching.loader(corpus, buckets)
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        figure = draw(loader, step, rows, vocabulary)
        with written_whole(output) as partial:
            figure.savefig(partial, format="png", dpi=110)
    if any("Glyph" in str(complaint.message) for complaint in complaints):
        warn("The font lacks some characters; set font.family in matplotlibrc.")
    click.echo(f"Wrote {printable(output)}")


def draw(loader: al.Loader, step: int, most_rows: int, vocabulary: al.Vocabulary | None) -> Any:
    corpus, batch = loader.corpus, loader.batch(step)
    name = corpus.schema.primary
    rate, lengths = corpus.schema.single_rate(name), batch[f"{name}_lengths"]
    # Rows from the longest to the shortest, so that the picture shows the range of the padding.
    by_length = np.argsort(-lengths)[: batch["valid"].sum()]
    rows = by_length[np.unique(np.linspace(0, len(by_length) - 1, most_rows).astype(int))]

    make = import_extra("matplotlib.figure", "plot").Figure
    figure = make(figsize=(11, 2.6 + 1.3 * len(rows)), layout="constrained")
    padding = 1 - lengths.sum() / batch[name].shape[0] / batch[name].shape[1]
    figure.suptitle(f"Step {step}: {name} {batch[name].shape}, {padding:.0%} padding (hatched)")
    top, bottom = figure.subfigures(2, height_ratios=[1.3 * len(rows), 2.2])
    row_axes = top.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
    for row, axes in zip(rows, row_axes, strict=True):
        title = corpus.ids[int(batch["index"][row])]
        if vocabulary:
            title += f": {vocabulary.decode(batch['tokens'][row])}"
        axes.set_title(textwrap.fill(printable(title), 125, max_lines=2), loc="left", fontsize=9)
        _draw_row(axes, batch[name][row], lengths[row], rate)
    axes.set_xlabel("seconds")

    spreads = {"seconds": lengths_of(corpus.schema)[1]}
    if vocabulary:
        spreads["characters"] = corpus.lengths("tokens")
    histogram_axes = bottom.subplots(1, len(spreads), squeeze=False)[0]
    for axes, (unit, values) in zip(histogram_axes, spreads.items(), strict=True):
        axes.hist(values, bins=40)
        axes.set(xlabel=unit, ylabel="records")
        if unit == "seconds" and None not in (widths := [s[name][0][1] for s in loader.shapes]):
            for width in widths:
                edge = axes.axvline(width / rate, color="tab:red", linewidth=0.8)
            axes.legend([edge], ["padded lengths"])
    return figure


def _draw_row(axes: Any, values: Array, length: int, rate: float) -> None:
    if values.ndim == 1:
        axes.plot(np.arange(length) / rate, values[:length], linewidth=0.4)
    else:
        picture = values[:length].reshape(length, -1).T
        extent = (0, length / rate, 0, len(picture))
        axes.imshow(picture, origin="lower", aspect="auto", extent=extent, interpolation="nearest")
    axes.axvspan(length / rate, len(values) / rate, **_PADDING_STYLE)
    axes.set_xlim(0, len(values) / rate)
