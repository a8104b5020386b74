"""The options that say how records become batches."""

import functools
from typing import Any, NamedTuple

import click

import agnostic_loader as al
from agnostic_loader.cli.options import ABOVE_ZERO, POSITIVE, Command, is_given, with_options
from agnostic_loader.cli.options.pipeline import with_characters

_OF_BUCKETS = ("seconds", "row_multiple", "by", "cells", "max_rows")
_OF_BATCHES = ("size", "group", "per_group")
_OF_THE_LOADER = ("weights", "temperature", "weigh", "shortest_first", "shard_window", "lanes")

buckets_option = click.option(
    "--buckets", type=POSITIVE, default=8, show_default=True, help="The most shapes."
)


class Batching(NamedTuple):
    """Keyword arguments of `Buckets`, of `Batches` and of `Loader`."""

    buckets: dict[str, Any]
    batches: dict[str, Any]
    order: dict[str, Any]

    def with_tokens(self, corpus: al.Corpus) -> al.Corpus:
        """Adds the field `tokens`, if `--by` names it and the corpus lacks it."""
        is_needed = "tokens" in self.buckets.get("by", ()) and "tokens" not in corpus.schema.fields
        return with_characters(corpus) if is_needed else corpus

    def loader(self, corpus: al.Corpus, buckets: int = 8) -> al.Loader:
        policy = al.Batches(**self.batches) if self.batches else al.Buckets(buckets, **self.buckets)
        if "split" in corpus.schema.columns:  # Several splits are fine, as no command trains.
            corpus = corpus.without("split")
        return al.Loader(corpus, policy, **self.order)


def _weights(context: click.Context, option: click.Parameter, value: str | None) -> list[float]:
    try:
        return list(map(float, value.split(","))) if value else []
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a list of numbers, such as 1,3.") from None


def batching_options(command: Command) -> Command:
    """Adds the batching options to a command, which gets them as one `Batching`."""

    @functools.wraps(command)
    def wrapper(*arguments: Any, **rest: Any) -> None:
        buckets, batches, order = (
            {name: value for name in names if (value := rest.pop(name))}
            for names in (_OF_BUCKETS, _OF_BATCHES, _OF_THE_LOADER)
        )
        if batches and "size" not in batches:
            raise click.UsageError("--group and --per-group need --batch-size.")
        if batches and (given := list(filter(is_given, (*_OF_BUCKETS, "buckets")))):
            flag = "--" + given[0].replace("_", "-")
            raise click.UsageError(f"{flag} is for buckets, so it does not go with --batch-size.")
        command(*arguments, Batching(buckets, batches, order), **rest)

    return with_options(
        wrapper,
        click.option(
            "--seconds",
            type=ABOVE_ZERO,
            default=600,
            show_default=True,
            help="A batch's padded size.",
        ),
        click.option(
            "--row-multiple",
            type=POSITIVE,
            default=1,
            help="Make the rows a multiple of this, such as the device count.",
        ),
        click.option(
            "--by",
            multiple=True,
            metavar="FIELD",
            help="Repeat to bucket by several. With 'tokens', each character of the text is one.",
        ),
        click.option(
            "--cells",
            type=ABOVE_ZERO,
            help="The limit on rows x the padded lengths of --by, as for RNN-T.",
        ),
        click.option("--max-rows", type=POSITIVE, help="The limit on rows."),
        click.option("--batch-size", "size", type=POSITIVE, help="Fixed rows, and no buckets."),
        click.option("--group", metavar="COLUMN", help="With --batch-size: such as speaker."),
        click.option("--per-group", type=POSITIVE, help="The rows of each group in a batch."),
        click.option(
            "--weights",
            callback=_weights,
            metavar="A,B,...",
            help="Mix PATHS, with a weight for each in their order.",
        ),
        click.option("--temperature", type=ABOVE_ZERO, help="Mix PATHS by their sizes."),
        click.option(
            "--weigh",
            type=click.Choice(["records", "seconds"]),
            help="What a mixture shares out.  [default: records]",
        ),
        click.option(
            "--shortest-first", type=POSITIVE, metavar="EPOCHS", help="Start with short batches."
        ),
        click.option("--shard-window", type=POSITIVE, help="Shuffle this many shards at a time."),
        click.option("--lanes", type=POSITIVE, help="Deal the shards to this many lanes."),
    )
