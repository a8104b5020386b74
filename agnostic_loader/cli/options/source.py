"""The options that say what to open."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, Literal, NamedTuple

import click

import agnostic_loader as al
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.cli.options import POSITIVE, Command, with_options
from agnostic_loader.errors import printable


class Source(NamedTuple):
    paths: tuple[str, ...]
    options: dict[str, Any]
    on_error: Literal["raise", "drop"]
    executor: Executor | None

    def open(self) -> al.Corpus:
        return al.open(self.paths, on_error=self.on_error, executor=self.executor, **self.options)


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


def _columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = _pairs(context, option, values).items()
    return {role: int(name) if name.isdecimal() else name or None for role, name in pairs}


def _channel(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    return int(value) if value and value.isdecimal() else value


_OPTIONS: dict[str, Callable[[Command], Command]] = {
    "root": click.option("--root", metavar="FOLDER", help="What relative paths start from."),
    "rewrite": click.option(
        "--rewrite", metavar="OLD=NEW", multiple=True, callback=_pairs, help="Replace a prefix."
    ),
    "columns": click.option(
        "--column",
        "columns",
        metavar="ROLE=NAME",
        multiple=True,
        callback=_columns,
        help="A role's column, by name or position from 0. ROLE= gives it none.",
    ),
    "use": click.option(
        "--use", type=click.Choice(["features", "audio", "codes"]), help="What to read."
    ),
    "channel": click.option(
        "--channel",
        callback=_channel,
        metavar="N|mean",
        help="Which channel of multi-channel audio to read, or their mean.",
    ),
    "sample_rate": click.option(
        "--sample-rate", type=POSITIVE, help="Trust durations, at this rate."
    ),
    "encoding": click.option("--encoding", help="The encoding of text files, such as cp949."),
    "config": click.option("--config", help="Which of a Hub dataset's configurations to open."),
    "split": click.option("--split", help="Such as train; for TFDS also train[:10%]."),
    "allow_commands": click.option(
        "--allow-commands", is_flag=True, help="Run the commands in Kaldi's files."
    ),
}


def source_options(*only: str, required: bool = True) -> Callable[[Command], Command]:
    """Adds the source options, or `only` these, to a command, which gets one `Source`."""
    names = only or tuple(_OPTIONS)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(
            paths: tuple[str, ...], drop_bad: bool, scheduler: str | None, **rest: Any
        ) -> None:
            given = {name: value for name in names if (value := rest.pop(name))}
            with _cluster(scheduler) as executor:
                command(Source(paths, given, "drop" if drop_bad else "raise", executor), **rest)

        return with_options(
            wrapper,
            click.argument("paths", nargs=-1, required=required),
            *(_OPTIONS[name] for name in names),
            click.option("--drop-bad", is_flag=True, help="Leave out what cannot be indexed."),
            click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster to read on."),
        )

    return decorate


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise al.UsageError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            click.echo(f"Waiting for workers to join {printable(address)}.", err=True)
        yield client.get_executor()
