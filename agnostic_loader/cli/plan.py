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
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD",
    help="Repeat to bucket by several. With 'tokens', each character of the text is one.",
)
@click.option("--cells", type=options.ABOVE_ZERO, help="Bounds rows x the lengths of --by.")
@click.option("--max-rows", type=options.POSITIVE, help="Bounds the rows.")
@options.json_option
def plan(
    source: options.Source,
    prepare: options.Prepare,
    seconds: float,
    counts: tuple[int, ...],
    row_multiple: int,
    by: tuple[str, ...],
    cells: float | None,
    max_rows: int | None,
    as_json: bool,
) -> None:
    """Compare the padding of PATHS for several numbers of shapes. No audio is read."""
    corpus = options.transformed(*prepare(source.open()))
    if "tokens" in by and "tokens" not in corpus.schema.fields:
        corpus, _ = options.with_characters(corpus)
    plans = []
    lines = [
        f"{len(corpus):,} records, {seconds:g} s a batch",
        "buckets  shapes     steps  largest/mean cells  padding",
    ]
    for count in counts or _COUNTS:
        policy = al.Buckets(
            count,
            seconds=seconds,
            row_multiple=row_multiple,
            by=by or None,
            cells=cells,
            max_rows=max_rows,
        )
        figures = al.Loader(corpus, policy).describe().figures
        shapes, steps, sizes = len(figures["shapes"]), figures["steps"], figures["cells"]
        shown = {name: figures[name] for name in ("steps", "padding", "padding_by_field", "cells")}
        plans.append({"buckets": count, "shapes": shapes, **shown})
        padding = ", ".join(f"{share:.1%} of {n}" for n, share in shown["padding_by_field"].items())
        ratio = sizes["largest"] / sizes["mean"]
        lines.append(f"{count:>7}  {shapes:>6}  {steps:>8,}  {ratio:>18.2f}  {padding}")
    lines += [f"dropped  {entry}" for entry in corpus.dropped]
    options.report({"records": len(corpus), "seconds": seconds, "plans": plans}, lines, as_json)
