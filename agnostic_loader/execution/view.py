"""What lies behind a `Corpus`: a tree of views, each reading through those below it."""

import abc
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.formats.base import Stored
from agnostic_loader.randomness import derive
from agnostic_loader.schema.schema import Schema

UNINDEXED = "cannot be indexed"
_NAMED_RECORDS = 5
Located = dict[str, list[Stored] | Array]
"""Where each record's rows start, for a field that varies in length; else its values."""


@dataclasses.dataclass(frozen=True)
class Dropped:
    """Records that one step left out: `count` of the `total` that it was given."""

    reason: str
    count: int
    total: int
    examples: tuple[str, ...]

    @classmethod
    def of(cls, schema: Schema, mask: Array, reason: str) -> "Dropped":
        rows = np.flatnonzero(mask)
        examples = tuple(map(repr, schema.ids[rows[:_NAMED_RECORDS]]))
        return cls(reason, len(rows), len(schema), examples)

    def __str__(self) -> str:
        share = self.count / max(self.total, 1)
        shown = self.examples[:_NAMED_RECORDS]
        named = ", ".join(shown) + (", ..." if self.count > len(shown) else "")
        summary = f"{self.count:,} of {self.total:,} ({share:.1%}), {self.reason}"
        return printable(f"{summary}: {named}" if self.count else summary)


@dataclasses.dataclass(frozen=True)
class History:
    """What was done on the way to a view."""

    dropped: tuple[Dropped, ...] = ()
    notes: tuple[str, ...] = ()
    built_ins: tuple[str, ...] = ()
    transform_count: int = 0
    runs_user_code: bool = False
    whole_only: frozenset[str] = frozenset({"text"})
    """The columns that are true only of a whole record."""
    tokenized: frozenset[str] = frozenset()
    """The columns that tokens have been made from."""
    are_pieces: bool = False
    moved_in_time: bool = False
    """Whether a record's frames are no longer those that tables by its id describe."""
    sources: tuple[str | int, ...] = ()
    """The names that `concat` was given, in their order."""

    def adding(self, *, dropped: Dropped | None = None, note: str | None = None) -> "History":
        return dataclasses.replace(
            self,
            dropped=(*self.dropped, dropped) if dropped else self.dropped,
            notes=(*self.notes, note) if note else self.notes,
        )


class Reading(NamedTuple):
    """One read of one record."""

    key: int
    cut: list[str]
    """Gathers the files whose audio ran past its planned length."""
    shared: dict[object, Any]
    """Where transforms gather work that the records of one batch can do together."""

    @classmethod
    def of(cls, seed: int = 0, epoch: int = 0) -> "Reading":
        return cls(derive("draws", seed, epoch), [], {})

    def varied(self, by: int | str) -> "Reading":
        """This read with other random draws, for a further copy of a record."""
        return self._replace(key=derive(self.key, by)) if by else self


class View(abc.ABC):
    schema: Schema
    history: History

    @abc.abstractmethod
    def read(self, row: int, reading: Reading) -> Record:
        """A fresh dict, whose arrays are `Rows` that have mostly not been read yet."""

    def locate(self, rows: Array) -> Located | None:
        """Every field of many records at once, if nothing but reading them is left to do."""
        return None

    def blame(self, row: int, error: Exception) -> LoaderError:
        """`error`, which arose in reading `row`, as one that names the record."""
        where = self.schema.where(row)
        for kind in (DataError, UsageError):
            if isinstance(error, kind):
                blamed: LoaderError = kind(f"{where}: {error}")
                break
        else:
            blamed = LoaderError(f"{where}: {type(error).__name__}: {error}")
            blamed.__cause__ = error
        blamed.__suppress_context__ = True
        return blamed
