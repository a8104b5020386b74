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
from agnostic_loader.cli.options.batching import batching_options, buckets_option
from agnostic_loader.cli.options.pipeline import pipeline_options
from agnostic_loader.cli.options.recipe import is_from_flags, recipe_options
from agnostic_loader.cli.options.source import Source
from agnostic_loader.corpus.description import lengths_of
from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import warn
from agnostic_loader.loader.loader import run_of
from agnostic_loader.recipes.recipe import Recipe
from agnostic_loader.report.contents import batch_at, characters, gather
from agnostic_loader.report.page import render
from agnostic_loader.storage.urls import name_of
from agnostic_loader.storage.writing import refuse_existing, written_whole

# Transcripts and ids are plain text, so a dollar sign must not start a formula.
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_PADDING_STYLE = {"facecolor": "0.9", "edgecolor": "0.7", "hatch": "//", "linewidth": 0}


@click.command()
@recipe_options(pipeline_options(), buckets_option, batching_options)
@click.option("--step", type=click.IntRange(min=0), default=0, help="Which batch of epoch 0.")
@click.option("--rows", type=click.IntRange(1, 32), default=6, show_default=True, help="To draw.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="An .html or .png file.  [default: report.html, or for PATHS batch.png]",
)
@options.overwrite_option
def show(
    recipe: Recipe, source: Source, step: int, rows: int, output: str | None, overwrite: bool
) -> None:
    """Write a page on which to look at and listen to batches, or a picture of one batch."""
    output = output or ("batch.png" if is_from_flags(source) else "report.html")
    refuse_existing(output, overwrite)
    if output.lower().endswith((".html", ".htm")):
        title = (
            " ".join(map(name_of, source.paths)) or click.get_current_context().params["function"]
        )
        page = render(gather(recipe.loader, step, rows), title)
        with written_whole(output) as partial:
            partial.write_text(page, "utf-8", "replace")
    else:
        _write_picture(recipe.loader, step, rows, output)
    click.echo(f"Wrote {printable(output)}")


def _write_picture(loader: al.Loader, step: int, rows: int, output: str) -> None:
    matplotlib = import_extra("matplotlib", "plot")
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        figure = draw(loader, step, rows)
        with written_whole(output) as partial:
            figure.savefig(partial, format="png", dpi=110)
    if any("Glyph" in str(complaint.message) for complaint in complaints):
        warn("The font lacks some characters; set font.family in matplotlibrc.")


def draw(loader: al.Loader, step: int, most_rows: int) -> Any:
    shown, schema = batch_at(loader, step, most_rows), loader.corpus.schema
    name, rate = schema.primary, schema.single_rate(schema.primary)
    width = shown.widths[name]
    make = import_extra("matplotlib.figure", "plot").Figure
    figure = make(figsize=(11, 2.6 + 1.3 * len(shown.records)), layout="constrained")
    figure.suptitle(f"Step {step}: {name} {shown.shapes.get(name, '')}, with its padding hatched")
    top, bottom = figure.subfigures(2, height_ratios=[1.3 * len(shown.records), 2.2])
    row_axes = top.subplots(len(shown.records), sharex=True, squeeze=False)[:, 0]
    for record, axes in zip(shown.records, row_axes, strict=True):
        title = record.id + (f": {record.text}" if record.text else "")
        axes.set_title(textwrap.fill(printable(title), 125, max_lines=2), loc="left", fontsize=9)
        _draw_row(axes, record.fields[name], width, rate)
    axes.set_xlabel("seconds")

    spreads = {"seconds": lengths_of(schema)[1]}
    if "text" in schema.columns and "text" not in schema.drawn:
        spreads["characters"] = characters(schema.columns["text"])
    histogram_axes = bottom.subplots(1, len(spreads), squeeze=False)[0]
    for axes, (unit, values) in zip(histogram_axes, spreads.items(), strict=True):
        axes.hist(values, bins=40)
        axes.set(xlabel=unit, ylabel="records")
        widths = [shape.widths[name] for shape in run_of(loader).maker.batch_shapes()]
        if unit == "seconds" and None not in widths:
            for each in widths:
                edge = axes.axvline(each / rate, color="tab:red", linewidth=0.8)
            axes.legend([edge], ["padded lengths"])
    return figure


def _draw_row(axes: Any, values: Array, width: int, rate: float) -> None:
    length = len(values)
    if values.ndim == 1:
        axes.plot(np.arange(length) / rate, values, linewidth=0.4)
    else:
        picture = values.reshape(length, -1).T
        extent = (0, length / rate, 0, len(picture))
        axes.imshow(picture, origin="lower", aspect="auto", extent=extent, interpolation="nearest")
    axes.axvspan(length / rate, width / rate, **_PADDING_STYLE)
    axes.set_xlim(0, width / rate)
