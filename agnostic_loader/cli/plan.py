"""`agnostic-loader plan`."""

import click

from agnostic_loader.cli import options
from agnostic_loader.cli.options.batching import batching_options
from agnostic_loader.cli.options.pipeline import pipeline_options
from agnostic_loader.cli.options.recipe import is_from_flags, recipe_options
from agnostic_loader.cli.options.source import Source
from agnostic_loader.loader.description import format_source, paddings
from agnostic_loader.recipes.recipe import Recipe

_COUNTS = (1, 2, 4, 8, 16, 30, 60)
_SHOWN = ("steps", "padding", "padding_by_field", "padding_at_most", "cells", "sources")


@click.command()
@recipe_options(pipeline_options(), batching_options, only_with_flags=["buckets"])
@click.option("--buckets", type=options.POSITIVE, multiple=True, help="Repeat to compare.")
@options.json_option
def plan(recipe: Recipe, source: Source, buckets: tuple[int, ...], as_json: bool) -> None:
    """Describe a recipe's batches, or compare numbers of shapes for PATHS. No audio is read."""
    if not is_from_flags(source) or options.is_given("size"):  # There is only one plan.
        description = recipe.loader.describe()
        options.report(description.figures, description.splitlines(), as_json)
        return
    assert recipe.make_loader
    corpus, seconds, plans = recipe.corpus, click.get_current_context().params["seconds"], []
    lines = [
        f"{len(corpus):,} records, {seconds:g} s a batch",
        "buckets  shapes     steps  largest/mean cells  padding",
    ]
    for count in buckets or _COUNTS:
        figures = recipe.make_loader(corpus, count).describe().figures
        shapes, steps, sizes = len(figures["shapes"]), figures["steps"], figures["cells"]
        plans.append({"buckets": count, "shapes": shapes, **{n: figures[n] for n in _SHOWN}})
        padding = ", ".join(f"{text} of {name}" for name, text in paddings(figures).items())
        ratio = sizes["largest"] / sizes["mean"]
        lines.append(f"{count:>7}  {shapes:>6}  {steps:>8,}  {ratio:>18.2f}  {padding}")
    lines += [f"source   {format_source(each)}" for each in figures["sources"]]
    lines += [f"dropped  {entry}" for entry in corpus.dropped]
    options.report({"records": len(corpus), "seconds": seconds, "plans": plans}, lines, as_json)
