"""The three ways to name a pipeline: a recipe's file, `--loader`, and paths with flags."""

import dataclasses
import functools
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import click

import agnostic_loader as al
from agnostic_loader.cli.options import Command, is_given, with_options
from agnostic_loader.cli.options.batching import (
    Batching,
    buckets_option,
)
from agnostic_loader.cli.options.pipeline import Pipeline
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.recipes import recipe
from agnostic_loader.recipes.reading import read_recipe
from agnostic_loader.recipes.recipe import Recipe
from agnostic_loader.sources.unreadable import is_recipe

_WITH_ANY = ("paths", "function", "scheduler", "drop_bad")


def recipe_options(
    *flags: Callable[[Command], Command], **how: Any
) -> Callable[[Command], Command]:
    """Adds the source's options and `flags` to a command, which gets a `Recipe` and a `Source`."""

    def decorate(command: Command) -> Command:
        own = {parameter.name for parameter in getattr(command, "__click_params__", ())}
        own -= set(how.pop("only_with_flags", ()))

        @functools.wraps(command)
        def wrapper(source: Source, *given: Any, function: str | None, **rest: Any) -> None:
            if bool(function) == bool(source.paths):
                raise click.UsageError("Give either PATHS, a recipe, or --loader.")
            source = source._replace(on_error=how.get("on_error", source.on_error))
            buckets = rest.pop("buckets") if buckets_option in flags else None
            if not function and not any(map(is_recipe, source.paths)):
                found = _from_flags(source, *given, keep_stored=how.get("keep_stored", False))
                if buckets and found.make_loader:
                    found = dataclasses.replace(
                        found, make_loader=functools.partial(found.make_loader, buckets=buckets)
                    )
                return command(found, source, **rest)
            if len(source.paths) > 1:
                raise click.UsageError("A recipe lists its own sources, so give no other PATHS.")
            for option in click.get_current_context().command.params:
                if option.name not in (*own, *_WITH_ANY) and is_given(str(option.name)):
                    named = "--loader" if function else "a recipe"
                    raise click.UsageError(
                        f"{option.opts[0]} does not go with {named}, which sets all that."
                    )
            if function:
                return command(_from_function(function), source, **rest)
            options = {"executor": source.executor} | (
                {"on_error": "drop"} if source.on_error == "drop" else {}
            )
            return command(read_recipe(source.paths[0], {}, options), source, **rest)

        loader_option = click.option(
            "--loader",
            "function",
            metavar="MODULE:FUNCTION",
            help="Instead of PATHS, a function of yours that returns a Loader.",
        )
        return with_options(wrapper, source_options(required=False), *flags, loader_option)

    return decorate


def _from_flags(
    source: Source,
    pipeline: Pipeline | None = None,
    batching: Batching | None = None,
    *,
    keep_stored: bool,
) -> Recipe:
    content: Any = source.open
    steps: list[recipe.Step] = []
    if pipeline:
        steps.append(functools.partial(pipeline.applied, keep_stored=keep_stored))
    if not batching:
        return Recipe(recipe.Source(content), steps)
    if batching.order.keys() & {"weights", "temperature"}:  # Each path is then a source.
        if len(set(source.paths)) < max(2, len(source.paths)):
            raise click.UsageError("A mixture needs two or more PATHS, all different.")
        content = {
            path: recipe.Source(source._replace(paths=(path,)).open) for path in source.paths
        }
    joined = functools.partial(al.concat, prefixes=[f"{n}/" for n in range(len(source.paths))])
    return Recipe(recipe.Source(content), [*steps, batching.with_tokens], joined, batching.loader)


def _from_function(name: str) -> Recipe:
    @functools.cache
    def loader() -> al.Loader:
        sys.path.insert(
            0, os.getcwd()
        )  # Find modules in the working directory, as `python -m` does.
        try:
            function = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise al.UsageError(f"--loader {name} names no function: {error}.") from None
        if not isinstance(found := function() if callable(function) else function, al.Loader):
            raise al.UsageError(f"--loader {name} must give a Loader, not {found!r:.60}.")
        return found

    return Recipe(recipe.Source(lambda: loader().corpus), make_loader=lambda _: loader())


def is_from_flags(source: Source) -> bool:
    return bool(source.paths) and not is_recipe(source.paths[0])
