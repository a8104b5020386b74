"""The options that commands share, and how their results and advice are printed."""

import functools
import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import click

from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import Message, Option

Command = Callable[..., None]

POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(min=0, min_open=True)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the output if it exists."
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=0), help="Threads.  [default: by the cores]"
)


def with_options(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def is_given(name: str) -> bool:
    """Whether the user typed that option."""
    origin = click.get_current_context().get_parameter_source(name)
    return origin is click.core.ParameterSource.COMMANDLINE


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
        is_bare = value is None or value is True
        return flags[name] if is_bare else f"{flags[name]} {shlex.quote(str(value))}"

    return "".join(p if isinstance(p, str) else as_flag(p) for p in Message(message).parts)


def report(figures: Mapping[str, Any], lines: list[str], as_json: bool) -> None:
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(map(printable, lines)))
