"""Transcripts to token numbers."""

import dataclasses
from typing import Any, Literal, Protocol

import numpy as np

from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.formats.base import Array
from agnostic_loader.records.rows import Record, Rows
from agnostic_loader.records.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Context


class Tokenizer(Protocol):
    def encode(self, text: Any, /) -> Any: ...


@dataclasses.dataclass(frozen=True, repr=False)
class Tokenize(BuiltIn):
    """Adds `tokens` (L,) int32, made from `text`.

        corpus.map(al.Tokenize(al.Vocabulary.from_text(corpus.column("text"))))
        corpus.map(al.Tokenize(sentencepiece.SentencePieceProcessor("bpe.model")))

    `tokenizer` is anything whose `encode(text)` gives numbers, or an object with `ids` as Hugging
    Face's does. It must be deterministic: every text is encoded once here, to find its length.
    With `on_error="drop"`, records that the vocabulary cannot spell are left out and counted.
    """

    tokenizer: Tokenizer
    _: dataclasses.KW_ONLY
    field: str = "text"
    into: str = "tokens"
    on_error: Literal["raise", "drop"] = "raise"

    def __post_init__(self) -> None:
        require_choice("on_error", self.on_error, ("raise", "drop"))
        if isinstance(self.tokenizer, str) or not hasattr(self.tokenizer, "encode"):
            raise UsageError(
                "Tokenize takes an object with encode(text), such as a Vocabulary or a loaded "
                f"SentencePiece model, not {self.tokenizer!r}."
            )

    def declare(self, schema: Schema) -> Schema:
        lengths = np.zeros(len(schema), np.int64)
        failed = np.zeros(len(schema), bool)
        for row, text in enumerate(schema.column(self.field)):
            try:
                lengths[row] = len(self._encode(text))
            except DataError as error:
                if self.on_error == "raise":
                    raise DataError(
                        f"{schema.where(row)}: {error} Tokenize(on_error='drop') leaves such "
                        "records out, and with_column() replaces the text."
                    ) from None
                failed[row] = True
        tokenized = schema.with_field(self.into, Field((), "int32", lengths))
        return tokenized.rejecting(failed, f"{self.field} cannot be tokenized")

    def apply(self, record: Record, context: Context) -> Record:
        record[self.into] = Rows.of(np.asarray(self._encode(record.get(self.field)), np.int32))
        return record

    def _encode(self, text: object) -> Array | list[int]:
        if not isinstance(text, str):
            raise DataError(f"{self.field!r} is {text!r}, not a text.")
        try:
            encoded = self.tokenizer.encode(text)
        except (LookupError, ValueError) as error:
            raise DataError(f"the tokenizer fails on {text!r:.80} with {error!r}.") from error
        numbers: Array | list[int] = getattr(encoded, "ids", encoded)
        if len(numbers) and isinstance(numbers[0], str):
            raise UsageError(f"The tokenizer must give numbers, but gives {numbers[:3]!r}.")
        return numbers
