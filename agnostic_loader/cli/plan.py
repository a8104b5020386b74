"""`agnostic-loader plan`."""

import click

import agnostic_loader as al
from agnostic_loader.cli import options

_COUNTS = (1, 2, 4, 8, 16, 30, 60)


@click.command()
@options.source_options
@options.pipeline_options()
@options.seconds_option
@click.option(
    "--buckets", "counts", type=options.POSITIVE, multiple=True, help="Repeat to compare."
)
@click.option("--row-multiple", type=options.POSITIVE, default=1, help="As for the devices.")
@options.json_option
def plan(
    source: options.Source,
    prepare: options.Prepare,
    seconds: float,
    counts: tuple[int, ...],
    row_multiple: int,
    as_json: bool,
) -> None:
    """Compare the padding of PATHS for several numbers of shapes. No audio is read."""
    corpus = options.transformed(*prepare(source.open()))
    plans = []
    lines = [
        f"{len(corpus):,} records, {seconds:g} s a batch",
        "buckets  shapes     steps  padding",
    ]
    for count in counts or _COUNTS:
        policy = al.Buckets(count, seconds=seconds, row_multiple=row_multiple)
        figures = al.Loader(corpus, policy).describe().figures
        shapes, steps, padding = len(figures["shapes"]), figures["steps"], figures["padding"]
        plans.append({"buckets": count, "shapes": shapes, "steps": steps, "padding": padding})
        lines.append(f"{count:>7}  {shapes:>6}  {steps:>8,}  {padding:>7.1%}")
    lines += [f"dropped  {entry}" for entry in corpus.dropped]
    options.report({"records": len(corpus), "seconds": seconds, "plans": plans}, lines, as_json)
