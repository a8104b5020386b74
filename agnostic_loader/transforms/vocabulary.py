"""Symbols to numbers: the characters of transcripts, or the values of a column."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from agnostic_loader import forks
from agnostic_loader.aliases import Array, PathLike
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.randomness import derive
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.cache import cached_array
from agnostic_loader.storage.documents import load_document, save_document

BLANK = "<blank>"
_FORMAT_VERSION = 1

Symbol = str | int


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Vocabulary:
    """Numbers `symbols` from 0, in the order given.

        letters = al.Vocabulary(["<blank>", " ", *"ABC"], upper=True)
        letters.encode("a cab")  # array([2, 1, 4, 2, 3], dtype=int32)

    Args:
        upper: upper-case each text before encoding it.
        strip: remove white space from both ends of each text.
        unknown: the symbol for whatever is not listed; it is added last if it is not among
            `symbols`. Without one, an unlisted symbol is a `DataError`.
        characters: whether `decode` joins symbols into a text, or lists them.
    """

    symbols: tuple[Symbol, ...]
    upper: bool
    strip: bool
    unknown: Symbol | None
    characters: bool

    def __init__(
        self,
        symbols: Iterable[Symbol],
        *,
        upper: bool = False,
        strip: bool = False,
        unknown: Symbol | None = None,
        characters: bool = True,
    ) -> None:
        listed = [_plain(symbol) for symbol in symbols]
        if unknown is not None and unknown not in listed:
            listed.append(unknown)
        seen: set[Symbol] = set()
        for symbol in listed:
            if not isinstance(symbol, str | int) or symbol in seen:
                raise UsageError(
                    f"Symbols must be distinct strings or integers; {symbol!r} is not."
                )
            seen.add(symbol)
        characters = characters and all(isinstance(symbol, str) for symbol in listed)
        self.__dict__.update(
            symbols=tuple(listed), upper=upper, strip=strip, unknown=unknown, characters=characters
        )

    @classmethod
    def from_text(
        cls,
        texts: Iterable[str],
        *,
        upper: bool = False,
        strip: bool = False,
        unknown: str | None = None,
    ) -> "Vocabulary":
        """A blank as 0, then the characters of `texts`: the space, and the others by code point."""
        if hasattr(texts, "schema"):
            raise UsageError("from_text takes texts, not a corpus: pass corpus.column('text').")

        def code_points() -> Array:
            remaining, found = iter(texts), set[str]()
            while block := list(itertools.islice(remaining, 4096)):
                found |= _characters([_normalised(text or "", upper, strip) for text in block])
            return np.fromiter(map(ord, found), np.int32)

        key = texts.cache_key("characters", upper, strip) if isinstance(texts, Strings) else None
        found = map(chr, cached_array(key, code_points).tolist())
        ordered = sorted(found, key=lambda character: (character != " ", character))
        return cls([BLANK, *ordered], upper=upper, strip=strip, unknown=unknown)

    @classmethod
    def from_values(
        cls, values: Iterable[Symbol], *, unknown: Symbol | None = None
    ) -> "Vocabulary":
        """Class numbers: the distinct `values`, sorted, from 0."""
        distinct = {_plain(value) for value in values}
        if len({type(value) for value in distinct}) > 1:
            raise DataError("The values are not all strings or all integers; some may be missing.")
        return cls(sorted(distinct), unknown=unknown, characters=False)

    def __len__(self) -> int:
        return len(self.symbols)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.symbols[:8])) + (", ..." if len(self) > 8 else "")
        return f"Vocabulary({len(self):,} symbols: {shown})"

    def encode(self, symbols: str | Iterable[Symbol]) -> Array:
        """(N,) int32 numbers of a text's characters, or of a column's values."""
        if isinstance(symbols, str):
            symbols = _normalised(symbols, self.upper, self.strip) if self.characters else [symbols]
        numbers = self._numbers
        if self.unknown is not None:
            fallback = numbers[self.unknown]
            return np.array([numbers.get(symbol, fallback) for symbol in symbols], np.int32)
        try:
            return np.fromiter(map(numbers.__getitem__, symbols), np.int32)
        except KeyError as error:
            (symbol,) = error.args
            single = isinstance(symbol, str) and len(symbol) == 1
            raise DataError(
                f"{symbol!r}{f' (U+{ord(symbol):04X})' if single else ''} is not in the "
                "vocabulary. Add it, or give the vocabulary an unknown= symbol."
            ) from None

    def decode(self, numbers: Any) -> Any:
        """The text that `numbers` spell, without blanks; for `from_values`, a list of values."""
        listed = np.atleast_1d(numbers.tolist() if hasattr(numbers, "tolist") else numbers)
        if listed.ndim != 1 or ((listed < 0) | (listed >= len(self))).any():
            raise UsageError(f"decode takes one row of numbers from 0 to {len(self) - 1}: {listed}")
        symbols = [self.symbols[number] for number in listed.tolist()]
        return "".join(str(s) for s in symbols if s != BLANK) if self.characters else symbols

    @overload
    def accepts(self, text: str) -> bool: ...  # type: ignore[overload-overlap]
    @overload
    def accepts(self, text: Iterable[str]) -> Array: ...
    def accepts(self, text: Any) -> Any:
        """Whether a text is not empty and has only listed characters; for a column, a mask."""
        if isinstance(text, Iterable) and not isinstance(text, str):
            return np.fromiter(map(self.accepts, text), bool)
        if not self.characters:
            return text in self._numbers
        text = _normalised(text or "", self.upper, self.strip)
        return bool(text) and self._numbers.keys() >= set(text)

    def save(self, path: PathLike) -> None:
        """Writes JSON."""
        save_document(path, "vocabulary", _FORMAT_VERSION, dataclasses.asdict(self))

    @classmethod
    def load(cls, path: PathLike) -> "Vocabulary":
        """Reads what `save` wrote."""
        return load_document(path, "vocabulary", _FORMAT_VERSION, cls)

    def identity(self) -> str:
        content = json.dumps([self.symbols, self.upper, self.strip, self.unknown])
        return f"Vocabulary({len(self)} symbols, {derive(content):016x})"

    @forks.cached_property
    def _numbers(self) -> dict[Symbol, int]:
        return {symbol: number for number, symbol in enumerate(self.symbols)}


def count_characters(vocabulary: Vocabulary, texts: list[str]) -> tuple[list[int], int] | None:
    """Each text's tokens, and all unknown ones, if it is clear without encoding that none fails."""
    if not vocabulary.characters:
        return None
    texts = [_normalised(text, vocabulary.upper, vocabulary.strip) for text in texts]
    unlisted = _characters(texts) - (set(vocabulary.symbols) - {vocabulary.unknown})
    if unlisted and vocabulary.unknown is None:
        return None
    joined = "".join(texts) if unlisted else ""
    known = joined.translate(dict.fromkeys(map(ord, unlisted)))
    return list(map(len, texts)), len(joined) - len(known)


def _characters(texts: list[str]) -> set[str]:
    """Striking out the first texts' ASCII characters leaves little for `set`, which is slow."""
    common = {character for text in texts[:50] for character in text if character.isascii()}
    encoded = "".join(texts).encode(errors="surrogatepass")
    rest = encoded.translate(None, "".join(common).encode())
    return common | set(rest.decode(errors="surrogatepass"))


def _normalised(text: str, upper: bool, strip: bool) -> str:
    text = text.strip() if strip else text
    return text.upper() if upper else text


def _plain(symbol: Any) -> Any:
    return symbol.item() if isinstance(symbol, np.generic) else symbol
