"""`agnostic-loader bench`."""

import os
import pkgutil
import sys
import time

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.batching import Batching, batching_options, buckets_option
from agnostic_loader.cli.options.pipeline import Pipeline, pipeline_options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.cli.timing import Setting, cheapest_of_the_fastest, compare, stage_seconds
from agnostic_loader.loader.loader import run_of
from agnostic_loader.parallel.cores import usable_cores

_WITH_A_LOADER = ("paths", "workers", "processes", "limit", "as_json", "function")


@click.command()
@source_options()
@pipeline_options()
@buckets_option
@batching_options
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
@click.option(
    "--loader",
    "function",
    metavar="MODULE:FUNCTION",
    help="Instead of PATHS, a function of yours that returns a Loader.",
)
def bench(
    source: Source,
    pipeline: Pipeline,
    batching: Batching,
    buckets: int,
    workers: int | None,
    processes: bool,
    limit: float,
    as_json: bool,
    function: str | None,
) -> None:
    """Measure how fast PATHS become batches, and find the best number of workers."""
    if bool(function) == bool(source.paths):
        raise click.UsageError("Give either PATHS or --loader.")
    started = time.perf_counter()
    if function:
        _refuse_other_options()
        loader, opening = _users_loader(function), time.perf_counter() - started
    else:
        corpus, opening = batching.open(source), time.perf_counter() - started
        loader = batching.loader(batching.with_tokens(pipeline.applied(corpus)), buckets)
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


bench.params[0].required = False


def _refuse_other_options() -> None:
    for option in bench.params:
        if option.name not in _WITH_A_LOADER and options.is_given(str(option.name)):
            raise click.UsageError(
                f"{option.opts[0]} does not go with --loader, which sets all that."
            )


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


def _users_loader(name: str) -> al.Loader:
    sys.path.insert(0, os.getcwd())  # Find modules in the working directory, as `python -m` does.
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise al.UsageError(f"--loader {name} names no function: {error}.") from None
    if not isinstance(loader := function() if callable(function) else function, al.Loader):
        raise al.UsageError(f"--loader {name} must give a Loader, not {loader!r:.60}.")
    return loader
