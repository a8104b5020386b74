"""`agnostic-loader export`."""

from collections.abc import Callable
from typing import Any

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.pipeline import pipeline_options
from agnostic_loader.cli.options.recipe import recipe_options
from agnostic_loader.cli.options.source import Source
from agnostic_loader.corpus.description import hours, total_duration
from agnostic_loader.execution.view import view_of
from agnostic_loader.recipes.recipe import Recipe
from agnostic_loader.storage.stores import sizes_in
from agnostic_loader.storage.urls import absolute


def _choice(flag: str, *choices: str, help: str) -> Callable[[options.Command], options.Command]:
    return click.option(
        flag, type=click.Choice(choices), default=choices[0], show_default=True, help=help
    )


@click.command()
@recipe_options(pipeline_options(default_bins=0), keep_stored=True)
@click.argument("directory")
@_choice(
    "--format", "shards", "tar", "kaldi", help="ArrayRecord, WebDataset, or a Kaldi directory."
)
@_choice("--audio", "flac", "pcm", help="How samples are stored.")
@click.option("--round-audio", is_flag=True, help="Round and clip all audio to 16 bits.")
@_choice("--features", "float32", "float16", help="How features are stored.")
@click.option("--shard-megabytes", type=options.ABOVE_ZERO, default=256, show_default=True)
@click.option("--shuffle", is_flag=True, help="Put the records in a fixed random order.")
@options.workers_option
@options.json_option
def export(recipe: Recipe, source: Source, directory: str, as_json: bool, **how: Any) -> None:
    """Write PATHS or a recipe to DIRECTORY as shards. A rerun finishes an interrupted export."""
    corpus = recipe.corpus
    written = al.export(
        corpus, directory, on_error=source.on_error, executor=source.executor, **how
    )
    folder = absolute(directory).rstrip("/") + ("/data" if how["format"] == "kaldi" else "")
    suffixes = (".array_record", ".tar", ".ark")
    sizes = [size for name, size in sizes_in(folder).items() if name.endswith(suffixes)]
    total = hours(written.schema)
    figures = {"records": len(written), "hours": total, "shards": len(sizes), "bytes": sum(sizes)}
    duration = total_duration(written.schema)
    lines = [
        f"{directory} holds {len(written):,} records{duration}, in {len(sizes):,} shard(s) of "
        f"{sum(sizes) / 1e6:,.1f} MB in all.",
        *(
            ["Its random transforms were drawn once, and every epoch will see that draw."]
            * view_of(corpus).applied.is_random
        ),
        *(f"dropped  {entry}" for entry in corpus.dropped if entry.count),
    ]
    options.report(figures, lines, as_json)
