"""`agnostic-loader stats`."""

import dataclasses
import itertools
from typing import Literal

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.pipeline import pipeline_options
from agnostic_loader.cli.options.recipe import recipe_options
from agnostic_loader.cli.options.source import Source
from agnostic_loader.recipes.recipe import Recipe
from agnostic_loader.storage.writing import refuse_existing


@click.command()
@recipe_options(pipeline_options())
@click.option("--field", help="[default: features]")
@click.option("--positive-only", is_flag=True, help="Count only values above 0, as for F0.")
@click.option("--output", "-o", type=click.Path(dir_okay=False), help="A file to save them in.")
@click.option(
    "--format", type=click.Choice(["json", "kaldi"]), default="json", help="That file's format."
)
@options.overwrite_option
@options.workers_option
@options.json_option
def stats(
    recipe: Recipe,
    source: Source,
    field: str | None,
    positive_only: bool,
    output: str | None,
    format: Literal["json", "kaldi"],
    overwrite: bool,
    workers: int | None,
    as_json: bool,
) -> None:
    """Compute the mean and deviation of each feature column of PATHS, or of a recipe.

    A recipe's transforms are applied up to its first Cmvn, which these statistics are for.
    """
    refuse_existing(output, overwrite)
    steps = itertools.takewhile(lambda step: getattr(step, "__name__", "") != "Cmvn", recipe.steps)
    corpus = dataclasses.replace(recipe, steps=list(steps)).corpus
    found = al.compute_stats(
        corpus,
        field or corpus.schema.primary,
        positive_only,
        workers=workers,
        executor=source.executor,
    )
    if output:
        found.save(output, format=format)
    rows = int(found.count.max())
    lines = [f"{len(corpus):,} records, {rows:,} rows", "column          mean           std"]
    for column, (mean, std) in enumerate(zip(found.mean, found.std, strict=True)):
        lines.append(f"{column:>6}  {mean:>12.6g}  {std:>12.6g}")
    figures = {"rows": rows, "mean": found.mean.tolist(), "std": found.std.tolist()}
    options.report({"records": len(corpus), **figures}, lines, as_json)
