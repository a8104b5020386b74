"""`agnostic-loader bench`."""

import time

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.batching import batching_options, buckets_option
from agnostic_loader.cli.options.pipeline import pipeline_options
from agnostic_loader.cli.options.recipe import recipe_options
from agnostic_loader.cli.options.source import Source
from agnostic_loader.cli.timing import Setting, cheapest_of_the_fastest, compare, stage_seconds
from agnostic_loader.loader.loader import run_of
from agnostic_loader.parallel.cores import usable_cores
from agnostic_loader.recipes.recipe import Recipe


@click.command()
@recipe_options(pipeline_options(), buckets_option, batching_options)
@click.option("--workers", type=click.IntRange(min=0), help="Try only this many.")
@click.option("--processes", is_flag=True, help="Try only worker processes, not threads.")
@click.option(
    "--time",
    "limit",
    type=options.ABOVE_ZERO,
    default=3,
    show_default=True,
    help="Seconds for each setting.",
)
@options.json_option
def bench(
    recipe: Recipe,
    source: Source,
    workers: int | None,
    processes: bool,
    limit: float,
    as_json: bool,
) -> None:
    """Measure how fast PATHS or a recipe become batches, and find the best number of workers."""
    started = time.perf_counter()
    loader, opening = recipe.loader, time.perf_counter() - started
    found = compare(loader, _settings(loader, workers, processes), limit)
    best = cheapest_of_the_fastest(found)
    description, stages = loader.describe(), stage_seconds(loader)
    total = sum(stages.values())
    lines = [
        *description.splitlines(),
        f"opened in {opening:.2f} s",
        f"one batch takes one core {1000 * total:.1f} ms:",
        *(f"  {seconds / total:>6.0%}  {name}" for name, seconds in stages.items()),
        "speed:",
        *(f"  {setting!s:<28}{throughput}" for setting, throughput in found.items()),
        *([f"Use Loader(..., {best})."] if len(found) > 1 else []),
    ]
    figures = {
        "plan": description.figures,
        "open_seconds": opening,
        "stage_seconds": stages,
        **best._asdict(),
        **found[best].figures(),
        "tried": [setting._asdict() | each.figures() for setting, each in found.items()],
    }
    options.report(figures, lines, as_json)


def _settings(loader: al.Loader, workers: int | None, processes: bool) -> list[Setting]:
    """The settings to try, cheapest first. More threads than cores help if reads have to wait."""
    if workers is not None:
        return [Setting(workers, processes)]
    cores = usable_cores()
    counts = sorted({*(2**n for n in range(cores.bit_length())), cores})
    in_processes = [Setting(count, True) for count in counts[-3:]]
    if processes:
        return in_processes
    on_threads = [Setting(count, False) for count in (*counts, 2 * cores, 4 * cores)]
    may_hold_the_gil = run_of(loader).maker.collator.view.applied.runs_user_code or cores > 4
    return on_threads + in_processes if may_hold_the_gil else on_threads
