"""`agnostic-loader bench`."""

import time

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.timing import measure, stage_seconds


@click.command()
@options.source_options
@options.pipeline_options()
@options.buckets_option
@options.seconds_option
@options.workers_option
@click.option("--processes", is_flag=True, help="Use worker processes, not threads.")
@click.option(
    "--time", "limit", type=options.ABOVE_ZERO, default=3, show_default=True, help="Seconds."
)
@options.json_option
def bench(
    source: options.Source,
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
    stored, transforms = prepare(source.open())
    opening = time.perf_counter() - started
    corpus = options.transformed(stored, transforms)
    policy = al.Buckets(buckets, seconds=seconds)
    loader = al.Loader(corpus, policy, workers=workers, processes=processes)
    throughput = measure(loader, limit)
    description, stages = loader.describe(), stage_seconds(loader)
    total = sum(stages.values())
    lines = [
        *description.splitlines(),
        f"opened in {opening:.2f} s",
        f"speed     {throughput}",
        f"one batch takes one core {1000 * total:.1f} ms:",
        *(f"  {seconds / total:>6.0%}  {name}" for name, seconds in stages.items()),
    ]
    figures = {
        "plan": description.figures,
        "open_seconds": opening,
        "stage_seconds": stages,
        **throughput.figures(),
    }
    options.report(figures, lines, as_json)
