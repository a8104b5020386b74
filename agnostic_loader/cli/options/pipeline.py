"""The options that say which records to keep and how to transform them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import click

import agnostic_loader as al
from agnostic_loader.basics.engines import ENGINES, Engine
from agnostic_loader.cli.options import ABOVE_ZERO, POSITIVE, Command, is_given, with_options
from agnostic_loader.errors.messages import warn

_LOG_MELS: dict[str, Callable[..., al.LogMel]] = {
    "whisper": al.LogMel.whisper,
    "hifigan": al.LogMel.hifigan,
    "nemo": al.LogMel.nemo,
    "librosa": al.LogMel,
}


class Pipeline(NamedTuple):
    front_end: al.Fbank | al.LogMel | None
    resample: int | None
    needs_one_rate: bool
    stack: int
    max_seconds: float | None

    def applied(self, corpus: al.Corpus, *, keep_stored: bool = False) -> al.Corpus:
        """Filters and transforms, and drops empty records unless `keep_stored` and no transform."""
        transforms = self._transforms(corpus)
        corpus = corpus.filter(max_seconds=self.max_seconds) if self.max_seconds else corpus
        if keep_stored and not transforms:
            return corpus
        corpus = corpus.map(*transforms)
        return corpus if corpus.lengths().all() else corpus.filter(min_frames=1)

    def _transforms(self, corpus: al.Corpus) -> list[al.Transform]:
        transforms: list[al.Transform] = []
        if "audio" in corpus.schema.fields:
            rates = set(corpus.column("sample_rate"))
            rate = self.resample or (self.front_end and self.front_end.sample_rate)
            if self.resample or (self.needs_one_rate and rates != {rate or min(rates)}):
                transforms.append(al.Resample(int(rate or min(rates))))
            if self.front_end:
                transforms.append(self.front_end)
        elif isinstance(self.front_end, al.LogMel):
            raise click.UsageError("--log-mel needs audio. If there is some, pass --use audio.")
        elif self.resample or (self.front_end and is_given("fbank")):
            warn("--fbank and --resample have no effect on stored features. See --use audio.")
        return transforms + ([al.Stack(self.stack)] if self.stack > 1 else [])


def _log_mel(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    name, colon, bins = value.partition(":")
    if name not in _LOG_MELS or (colon and not bins.isdecimal()):
        raise click.BadParameter(f"Give one of {', '.join(_LOG_MELS)}, or as in whisper:128.")
    return _LOG_MELS[name](int(bins or 80))


def pipeline_options(default_bins: int = 80) -> Callable[[Command], Command]:
    """Adds the transforms' options to a command, which gets them as one `Pipeline`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(
            *arguments: Any,
            resample: int | None,
            fbank: int,
            log_mel: al.LogMel | None,
            engine: Engine | None,
            stack: int,
            max_seconds: float | None,
            **rest: Any,
        ) -> None:
            if log_mel and is_given("fbank"):
                raise click.UsageError("Give either --fbank or --log-mel.")
            front_end = log_mel or (al.Fbank(fbank) if fbank else None)
            front_end = front_end and dataclasses.replace(front_end, engine=engine)
            needs_one_rate = bool(default_bins or front_end)
            pipeline = Pipeline(front_end, resample, needs_one_rate, stack, max_seconds)
            command(*arguments, pipeline, **rest)

        return with_options(
            wrapper,
            click.option(
                "--resample",
                type=POSITIVE,
                metavar="HZ",
                help="[default: the model's rate for --log-mel, or the lowest]",
            ),
            click.option(
                "--fbank",
                type=click.IntRange(min=0),
                default=default_bins,
                show_default=True,
                metavar="BINS",
                help="Kaldi's filterbank for audio; 0 keeps the samples.",
            ),
            click.option(
                "--log-mel",
                callback=_log_mel,
                metavar="NAME[:BINS]",
                help=f"In place of --fbank, the front end of {', '.join(_LOG_MELS)}; 80 bins.",
            ),
            click.option(
                "--engine",
                type=click.Choice(ENGINES),
                help="What computes the features.  [default: numba, if it is installed]",
            ),
            click.option("--stack", type=POSITIVE, default=1, metavar="N", help="Join N frames."),
            click.option("--max-seconds", type=ABOVE_ZERO, help="Leave out longer records."),
        )

    return decorate


def with_characters(corpus: al.Corpus) -> al.Corpus:
    """The corpus with a token for each character of its text."""
    corpus = corpus.with_column("text", [text or "" for text in corpus.column("text")])
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    return corpus.map(al.Tokenize(vocabulary))
