"""The arguments that commands share, and what they make of them."""

import contextlib
import functools
import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, Literal, NamedTuple

import click

import agnostic_loader as al
from agnostic_loader.errors import import_extra, printable
from agnostic_loader.messages import Message, Option

Command = Callable[..., None]

POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(min=0, min_open=True)

_SOURCE_OPTIONS = (
    "root",
    "rewrite",
    "columns",
    "allow_commands",
    "use",
    "channel",
    "sample_rate",
    "split",
)


def with_flags(message: str | BaseException, command: click.Command | None) -> str:
    """A message with its options written as the command's flags, where it has them."""
    flags = {parameter.name: parameter.opts[0] for parameter in (command.params if command else ())}

    def as_flag(option: Option) -> str:
        name, value, _ = Option("drop_bad", True) if option[:2] == ("on_error", "drop") else option
        if name not in flags:
            return str(option)
        if isinstance(value, dict):
            pairs = (f"{key}={'' if each is None else each}" for key, each in value.items())
            return " ".join(f"{flags[name]} {pair}" for pair in pairs)
        return flags[name] if value in (None, True) else f"{flags[name]} {shlex.quote(str(value))}"

    return "".join(p if isinstance(p, str) else as_flag(p) for p in Message(message).parts)


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


def _columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    pairs = _pairs(context, option, values).items()
    return {role: int(name) if name.isdecimal() else name or None for role, name in pairs}


def _channel(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    return int(value) if value and value.isdecimal() else value


def _with(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


class Source(NamedTuple):
    paths: tuple[str, ...]
    options: dict[str, Any]
    on_error: Literal["raise", "drop"]
    executor: Executor | None

    def open(self) -> al.Corpus:
        return al.open(self.paths, on_error=self.on_error, executor=self.executor, **self.options)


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


def source_options(command: Command) -> Command:
    """Passes a `Source`."""

    @functools.wraps(command)
    def wrapper(paths: tuple[str, ...], drop_bad: bool, scheduler: str | None, **rest: Any) -> None:
        given = {name: value for name in _SOURCE_OPTIONS if (value := rest.pop(name))}
        with _cluster(scheduler) as executor:
            command(Source(paths, given, "drop" if drop_bad else "raise", executor), **rest)

    pair: dict[str, Any] = {"multiple": True, "callback": _pairs}
    return _with(
        wrapper,
        click.argument("paths", nargs=-1, required=True),
        click.option("--root", metavar="FOLDER", help="What relative paths start from."),
        click.option("--rewrite", metavar="OLD=NEW", help="Replace a path prefix.", **pair),
        click.option(
            "--column",
            "columns",
            metavar="ROLE=NAME",
            multiple=True,
            callback=_columns,
            help="A role's column, by name or position from 0. ROLE= gives it none.",
        ),
        click.option(
            "--use", type=click.Choice(["features", "audio", "codes"]), help="What to read."
        ),
        click.option("--channel", callback=_channel, metavar="N|mean", help="Of several."),
        click.option("--sample-rate", type=POSITIVE, help="Trust durations, at this rate."),
        click.option("--split", help="Such as train; for TFDS also train[:10%]."),
        click.option("--allow-commands", is_flag=True, help="Run the commands in Kaldi's files."),
        click.option("--drop-bad", is_flag=True, help="Leave out what cannot be indexed."),
        click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster to do the reading."),
    )


def pipeline_options(fbank: int = 80) -> Callable[[Command], Command]:
    """Passes `prepare`, which filters a corpus and gives it with the transforms to apply."""
    return functools.partial(_pipeline_options, fbank)


def _pipeline_options(bins: int, command: Command) -> Command:
    @functools.wraps(command)
    def wrapper(
        *arguments: Any,
        resample: int | None,
        fbank: int,
        stack: int,
        max_seconds: float | None,
        **options: Any,
    ) -> None:
        def prepare(corpus: al.Corpus) -> tuple[al.Corpus, list[al.Transform]]:
            transforms: list[al.Transform] = []
            if "audio" in corpus.schema.fields:
                rates = corpus.column("sample_rate")
                if resample or ((bins or fbank) and len(set(rates)) > 1):
                    transforms.append(al.Resample(resample or int(min(rates))))
                transforms += [al.Fbank(fbank)] if fbank else []
            transforms += [al.Stack(stack)] if stack > 1 else []
            return (corpus.filter(max_seconds=max_seconds) if max_seconds else corpus), transforms

        command(*arguments, prepare, **options)

    return _with(
        wrapper,
        click.option("--resample", type=POSITIVE, metavar="HZ", help="[default: the lowest rate]"),
        click.option(
            "--fbank",
            type=click.IntRange(min=0),
            default=bins,
            show_default=True,
            metavar="BINS",
            help="Filterbank for audio; 0 keeps the samples.",
        ),
        click.option("--stack", type=POSITIVE, default=1, metavar="N", help="Join every N frames."),
        click.option("--max-seconds", type=ABOVE_ZERO, help="Leave out longer records."),
    )


Prepare = Callable[[al.Corpus], tuple[al.Corpus, list[al.Transform]]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the output if it exists."
)
buckets_option = click.option(
    "--buckets", type=POSITIVE, default=8, show_default=True, help="The most shapes."
)
seconds_option = click.option(
    "--seconds", type=ABOVE_ZERO, default=600, show_default=True, help="A batch's padded size."
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=0), help="Threads.  [default: by the cores]"
)


def transformed(corpus: al.Corpus, transforms: list[al.Transform]) -> al.Corpus:
    """Records that are too short for one frame are left out, and counted."""
    corpus = corpus.map(*transforms)
    return corpus if corpus.lengths().all() else corpus.filter(min_frames=1)


def with_characters(corpus: al.Corpus) -> tuple[al.Corpus, al.Vocabulary]:
    """With a token for each character of the text."""
    corpus = corpus.with_column("text", [text or "" for text in corpus.column("text")])
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    return corpus.map(al.Tokenize(vocabulary)), vocabulary


def report(figures: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(map(printable, lines)))
