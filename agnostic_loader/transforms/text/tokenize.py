"""Transcripts to token numbers."""

import dataclasses
import functools
import hashlib
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import cloudpickle
import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.common import Loaded
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.schema import Column, Field, Schema
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.cache.entries import cached_array
from agnostic_loader.transforms.base import BuiltIn, Contract
from agnostic_loader.transforms.text.vocabulary import Vocabulary, count_characters

_TEXTS_CHECKED = 250
_TEXTS_AT_ONCE = 2**16
_UNKNOWN_WORTH_A_WARNING = 0.1


class Tokenizer(Protocol):
    def encode(self, text: Any, /) -> Any: ...


@dataclasses.dataclass(frozen=True, repr=False)
class Tokenize(BuiltIn):
    """Encodes each record's transcript, and adds the field `tokens`, (L,) int32.

    Every text is encoded once when the transform is mapped, to find its length, and again when the
    record is read. So the tokenizer must be deterministic. There is a warning if more than a tenth
    of all tokens are the tokenizer's unknown token.

    Args:
        tokenizer: A function of the text, or any object with `encode(text)`, such as a
            `Vocabulary`, a `SentencePieceProcessor` or a Hugging Face tokenizer. It returns
            integers, or an object with `ids` or `input_ids` as Hugging Face's tokenizers do.
        field: The column to encode. A function can take several columns as its arguments, as in
            `field=("text", "language")`.
        into: The name of the field that gets the tokens.
        on_error: "raise" stops at the first text that cannot be encoded. "drop" leaves such records
            out, and counts them in `corpus.dropped`.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> vocabulary = al.Vocabulary.from_text(corpus.column("text"))
        >>> record = corpus.map(al.Tokenize(vocabulary))[0]
        >>> record["text"], record["tokens"].shape
        ('four zero nine one', (18,))
    """

    stored_order = "tokenizer field into on_error"

    tokenizer: Tokenizer | Callable[..., Any]
    _: dataclasses.KW_ONLY
    field: str | Sequence[str] = "text"
    into: str = "tokens"
    on_error: Literal["raise", "drop"] = "raise"

    def __post_init__(self) -> None:
        require_choice("on_error", self.on_error, ("raise", "drop"))
        is_usable = hasattr(self.tokenizer, "encode") or callable(self.tokenizer)
        if isinstance(self.tokenizer, str | type) or not is_usable:
            raise UsageError(
                "Tokenize takes a function, or an object with encode(text), such as a Vocabulary "
                f"or a loaded SentencePiece model, not {self.tokenizer!r}."
            )
        if hasattr(self.tokenizer, "feature_extractor") and not hasattr(self.tokenizer, "encode"):
            raise UsageError("This is a processor. Give Tokenize its processor.tokenizer.")
        if not isinstance(self.field, str):
            if not self.field or not self._is_function:
                raise UsageError(
                    f"field={self.field!r} needs a function with one argument for each column."
                )
            object.__setattr__(self, "field", tuple(self.field))
        if inspect.isfunction(self.tokenizer):
            try:
                inspect.signature(self.tokenizer).bind(*self._names)
            except TypeError as error:
                raise UsageError(
                    f"The function gets the columns {list(self._names)}, but does not take them: "
                    f"{error}. Name one for each argument, as in field=('text', 'language')."
                ) from None

    @property
    def _names(self) -> Sequence[str]:
        return [self.field] if isinstance(self.field, str) else self.field

    def contract(self, schema: Schema) -> Contract:
        columns = [self._column(schema, name) for name in self._names]

        def is_current(known: Array) -> bool:
            rows = np.r_[:_TEXTS_CHECKED, len(schema) - _TEXTS_CHECKED : len(schema)]
            if type(self.tokenizer) is not Vocabulary:  # Dropped texts are never read again.
                rows = np.append(rows, np.flatnonzero(known < 0))
            return np.array_equal(self._count(schema, rows)[:-1], known[rows])

        counts = cached_array(
            self._cache_key(columns),
            lambda: self._count(schema, np.arange(len(schema))),
            is_current,
        )
        lengths, unknown = counts[:-1], counts.item(-1)
        failed = lengths < 0
        if failed.any():
            if self.on_error == "raise":
                self._refuse(schema, int(np.argmax(failed)))
            lengths = np.maximum(lengths, 0)
        if unknown and unknown > _UNKNOWN_WORTH_A_WARNING * (total := int(lengths.sum())):
            warn(
                f"{unknown / total:.0%} of the {total:,} tokens are the tokenizer's unknown token. "
                "It may expect another case or script; with_column() replaces the text."
            )
        tokenized = schema.with_field(self.into, Field((), "int32", lengths))
        return Contract(
            tokenized.rejecting(failed, f"{' and '.join(self._names)} cannot be tokenized"),
            [Need(self.into, None)],
            columns=self._names,
            needs_columns=any(name in schema.drawn for name in self._names),
            has_outside_data=type(self.tokenizer) is not Vocabulary,
        )

    def prepare(self, records: Records) -> None:
        def encode(planned: int, *values: object) -> Array:
            if len(tokens := self._encode(*values)) != planned:
                raise UsageError(
                    f"{self.into!r} has {len(tokens):,} rows, but {planned:,} were planned. A "
                    "tokenizer must be deterministic, and text must be changed with with_column(), "
                    "not by a function."
                )
            return cast(np.asarray(tokens), np.dtype(np.int32))

        if records.request.execution.is_dry_run:
            return records.declare(self.into)
        lengths = records.declared.fields[self.into].upper[records.request.rows].tolist()
        tokens = records.request.for_each(encode, lengths, *map(records.column, self._names))
        records[self.into] = Loaded(records.request, tokens, (), np.int32)

    @property
    def _is_function(self) -> bool:
        """A Hugging Face tokenizer can be called too, but counts as an object."""
        return not hasattr(self.tokenizer, "encode")

    def _column(self, schema: Schema, name: str) -> Column:
        # Times that are drawn must not change the number of tokens, as with Whisper's timestamps.
        column = schema.columns[name] if schema.drawn.get(name) == "times" else schema.column(name)
        if not isinstance(column, Strings) and (column.ndim > 1 or not self._is_function):
            raise UsageError(f"Tokenize needs text, but the column {name!r} holds numbers.")
        return column

    def _count(self, schema: Schema, rows: Array) -> Array:
        """Each row's token count, or -1 if it cannot be encoded; then the total of unknowns."""
        counts, unknown = np.full(len(rows) + 1, -1), _unknown_token(self.tokenizer)
        unknown_total, columns = 0, [self._column(schema, name) for name in self._names]
        for first in range(0, len(rows), _TEXTS_AT_ONCE):
            values = [column.take(rows[first:][:_TEXTS_AT_ONCE]).tolist() for column in columns]
            is_plain = type(self.tokenizer) is Vocabulary and None not in values[0]
            if is_plain and (counted := count_characters(self.tokenizer, values[0])):  # type: ignore[arg-type]
                counts[first:][: len(values[0])] = counted[0]
                unknown_total += counted[1]
                continue
            for position, arguments in enumerate(zip(*values, strict=True), first):
                try:
                    counts[position] = len(numbers := self._encode(*arguments))
                except DataError:
                    continue
                except Exception as error:
                    if self._is_function:
                        raise schema.blame(rows.item(position), error) from error
                    raise
                unknown_total += 0 if unknown is None else list(numbers).count(unknown)
        counts[-1] = unknown_total
        return counts

    def _cache_key(self, columns: list[Column]) -> object:
        keys = [column.cache_key() if isinstance(column, Strings) else None for column in columns]
        if None in keys or (fingerprint := self._fingerprint()) is None:
            return None
        return "tokens and unknown tokens", fingerprint, *keys

    def _fingerprint(self) -> str | None:
        """A pickle holds a tokenizer's model but not its code, so some lengths are checked too."""
        if type(self.tokenizer) is Vocabulary:
            return self.tokenizer.identity()
        try:
            dumps = cloudpickle.dumps if self._is_function else pickle.dumps
            return hashlib.sha256(dumps(self.tokenizer)).hexdigest()
        except Exception:
            return None

    def _refuse(self, schema: Schema, row: int) -> None:
        try:
            self._encode(
                *(self._column(schema, name)[row : row + 1].tolist()[0] for name in self._names)
            )
        except DataError as error:
            raise DataError(
                f"{schema.where(row)}: {error} Tokenize(on_error='drop') leaves such records "
                "out, and with_column() replaces the text."
            ) from None

    def _encode(self, *values: object) -> Array | list[int]:
        encode: Any = getattr(self.tokenizer, "encode", self.tokenizer)
        is_function = encode is self.tokenizer
        for name, value in zip(self._names, values, strict=True):
            if value is None or not (is_function or isinstance(value, str)):
                raise DataError(f"{name!r} is {value!r}, not a text.")
        try:
            encoded = encode(*values)
        except (LookupError, ValueError) as error:
            given = ", ".join(f"{value!r:.80}" for value in values)
            raise DataError(f"the tokenizer fails on {given} with {error!r}.") from error
        numbers: Array | list[int] = getattr(encoded, "ids", encoded)
        if type(numbers) is not list and isinstance(encoded, Mapping):
            numbers = encoded.get("input_ids", encoded)
        if not _is_a_row(numbers):
            raise UsageError(f"The tokenizer must give numbers, in one row, not {numbers!r:.60}.")
        return numbers


def _is_a_row(numbers: Any) -> bool:
    if isinstance(numbers, Mapping | str) or not hasattr(numbers, "__len__"):
        return False
    if not len(numbers) or type(first := numbers[0]) is int:
        return True
    return not isinstance(first, str) and not np.ndim(first)


def _unknown_token(tokenizer: Any) -> int | None:
    """The number of a tokenizer's unknown token. None if it has none, or if that cannot be told."""
    while isinstance(tokenizer, functools.partial):
        tokenizer = tokenizer.func
    tokenizer = getattr(tokenizer, "__self__", tokenizer)  # A method, such as `encode`.
    number: Any = None
    if isinstance(tokenizer, Vocabulary):
        number = None if tokenizer.unknown is None else tokenizer.symbols.index(tokenizer.unknown)
    elif hasattr(tokenizer, "unk_token_id"):  # Transformers
        # A byte-level tokenizer, such as Whisper's, knows everything, and names its end token here.
        is_the_end = tokenizer.unk_token_id == getattr(tokenizer, "eos_token_id", None)
        number = None if is_the_end else tokenizer.unk_token_id
    elif callable(getattr(tokenizer, "unk_id", None)):  # SentencePiece
        number = tokenizer.unk_id()
    elif hasattr(tokenizer, "token_to_id") and hasattr(tokenizer, "model"):  # Tokenizers
        # A Unigram model has no `unk_token` attribute.
        number = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", "<unk>") or "")
    return number if isinstance(number, int) else None
