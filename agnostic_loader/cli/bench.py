"""`agnostic-loader bench`."""

import time

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.timing import measure


@click.command()
@options.source_options
@options.pipeline_options
@options.buckets_option
@options.seconds_option
@options.workers_option
@click.option("--processes", is_flag=True, help="Use worker processes, not threads.")
@click.option(
    "--time", "limit", type=options.SECONDS, default=3, show_default=True, help="Seconds."
)
@options.json_option
def bench(
    open_corpus: options.OpenCorpus,
    prepare: options.Prepare,
    buckets: int,
    seconds: float,
    workers: int | None,
    processes: bool,
    limit: float,
    as_json: bool,
) -> None:
    """Measure how fast PATHS become batches."""
    started = time.perf_counter()
    stored, transforms = prepare(open_corpus())
    opening = time.perf_counter() - started
    corpus = options.transformed(stored, transforms)
    policy = al.Buckets(buckets, seconds=seconds)
    loader = al.Loader(corpus, policy, workers=workers, processes=processes)
    throughput = measure(loader, limit)
    description = loader.describe()
    lines = [
        *description.splitlines(),
        f"pipeline  {', '.join(['read', *map(repr, transforms), 'pad'])}",
        f"opened in {opening:.2f} s",
        f"speed     {throughput}",
    ]
    figures = {"plan": description.figures, "open_seconds": opening, **throughput.figures()}
    options.report(figures, lines, as_json)
