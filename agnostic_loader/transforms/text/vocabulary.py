"""Symbols to numbers: the characters of transcripts, or the values of a column."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.cache.entries import cached_array
from agnostic_loader.storage.documents import load_document, save_document

BLANK = "<blank>"
_FORMAT_VERSION = 1

Symbol = str | int


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Vocabulary:
    """Maps symbols, such as characters or speaker names, to numbers and back.

    The symbols are numbered from 0, in the order given, and `len(vocabulary)` is their count.
    `from_text` and `from_values` collect them from a corpus.

    Args:
        symbols: Distinct strings or integers.
        upper: Whether to convert each text to upper case before encoding it.
        strip: Whether to remove white space from both ends of each text before encoding it.
        unknown: The symbol that stands for any that is not listed. It is added at the end if it is
            not among `symbols`. Without one, an unlisted symbol is a `DataError`.
        characters: Whether the symbols are the characters of texts. If True, `encode` splits a
            string into characters and `decode` joins them. If False, a string is one symbol and
            `decode` returns a list.

    Examples:
        >>> letters = al.Vocabulary(["<blank>", " ", *"ABC"], upper=True)
        >>> letters.encode("a cab")
        array([2, 1, 4, 2, 3], dtype=int32)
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
        """Makes a vocabulary of the characters that occur in some texts.

        Number 0 is `"<blank>"`, for CTC. The space comes next if it occurs, and then the other
        characters in the order of their code points.

        Args:
            texts: The transcripts, such as `corpus.column("text")`.
            upper: Whether to convert each text to upper case, both here and when encoding.
            strip: Whether to remove white space from both ends of each text, likewise.
            unknown: A symbol that stands for characters which `texts` do not have.

        Examples:
            >>> al.Vocabulary.from_text(["no", "on one"]).symbols
            ('<blank>', ' ', 'e', 'n', 'o')
        """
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
        """Makes a vocabulary of class labels: the distinct values, sorted and numbered from 0.

        Args:
            values: All strings or all integers, such as `corpus.column("speaker")`.
            unknown: A symbol that stands for any other value.

        Examples:
            >>> speakers = al.Vocabulary.from_values(al.synthetic_corpus().column("speaker"))
            >>> speakers.symbols
            ('f1', 'f2', 'f4', 'm1', 'm3', 'm7')
        """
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
        """Gives the numbers of a text's characters, or of a column's values.

        Args:
            symbols: A text, or a sequence of symbols.

        Returns:
            An (L,) int32 array with one number for each symbol.

        Examples:
            >>> al.Vocabulary.from_values(["ann", "bob"]).encode(["bob", "bob", "ann"])
            array([1, 1, 0], dtype=int32)
        """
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
        """Turns numbers back into symbols.

        Blanks are left out of a text, but repeated characters are not merged as in CTC decoding.

        Args:
            numbers: One row of numbers, (L,), as a list or a NumPy, JAX or torch array.

        Returns:
            The text. A vocabulary that is not of characters, such as one made by `from_values`,
            returns a list of symbols.

        Examples:
            >>> al.Vocabulary.from_text(["one"]).decode([3, 0, 2, 1])
            'one'
        """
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
        """Tells whether a text is not empty and has only characters that are listed.

        Args:
            text: One text, or a sequence of them such as `corpus.column("text")`.

        Returns:
            A bool for one text. For a sequence, an array of bools that `Corpus.filter` takes.

        Examples:
            >>> al.Vocabulary.from_text(["one"]).accepts(["neon", "two", ""])
            array([ True, False, False])
        """
        if isinstance(text, Iterable) and not isinstance(text, str):
            return np.fromiter(map(self.accepts, text), bool)
        if not self.characters:
            return text in self._numbers
        text = _normalised(text or "", self.upper, self.strip)
        return bool(text) and self._numbers.keys() >= set(text)

    def save(self, path: PathLike) -> None:
        """Writes the symbols and the options to a JSON file.

        Args:
            path: The file to write.

        Examples:
            >>> al.Vocabulary.from_text(["one"]).save("letters.json")
            >>> len(al.Vocabulary.load("letters.json"))
            4
        """
        save_document(path, "vocabulary", _FORMAT_VERSION, dataclasses.asdict(self))

    @classmethod
    def load(cls, path: PathLike) -> "Vocabulary":
        """Reads a vocabulary that `save` wrote.

        Args:
            path: The JSON file.

        Examples:
            >>> al.Vocabulary.from_text(["one"]).save("letters.json")
            >>> al.Vocabulary.load("letters.json")
            Vocabulary(4 symbols: '<blank>', 'e', 'n', 'o')
        """
        return load_document(path, "vocabulary", _FORMAT_VERSION, cls)

    def identity(self) -> str:
        content = json.dumps([self.symbols, self.upper, self.strip, self.unknown])
        return f"Vocabulary({len(self)} symbols, {derive(content):016x})"

    @forks.cached_property
    def _numbers(self) -> dict[Symbol, int]:
        return {symbol: number for number, symbol in enumerate(self.symbols)}


def count_characters(vocabulary: Vocabulary, texts: list[str]) -> tuple[list[int], int] | None:
    """Each text's token count and the total of unknowns, or None if only encoding can tell."""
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
    """All characters of `texts`. `set` is slow, so the first texts' ASCII is struck out first."""
    common = {character for text in texts[:50] for character in text if character.isascii()}
    encoded = "".join(texts).encode(errors="surrogatepass")
    rest = encoded.translate(None, "".join(common).encode())
    return common | set(rest.decode(errors="surrogatepass"))


def _normalised(text: str, upper: bool, strip: bool) -> str:
    text = text.strip() if strip else text
    return text.upper() if upper else text


def _plain(symbol: Any) -> Any:
    return symbol.item() if isinstance(symbol, np.generic) else symbol
