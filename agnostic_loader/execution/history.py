"""What a view remembers of the views below it."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import printable
from agnostic_loader.schema.schema import Schema

UNINDEXED = "cannot be indexed"
_NAMED_RECORDS = 5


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
class Report:
    """What `describe()` and `inspect` tell the user."""

    dropped: tuple[Dropped, ...] = ()
    notes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    roles: tuple[tuple[str, str], ...] = ()
    """Each role, such as "text", with the column or file that it comes from."""
    unread: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """The source's warnings, in the form that `Message.dump` gives."""

    @classmethod
    def chained(cls, reports: Sequence["Report"]) -> "Report":
        """Joins reports. An entry that several of them have is kept once."""
        names = [field.name for field in dataclasses.fields(cls)]
        entries = {n: [entry for each in reports for entry in getattr(each, n)] for n in names}
        dropped = tuple(entries.pop("dropped"))
        return cls(dropped, **{name: tuple(dict.fromkeys(e)) for name, e in entries.items()})

    def adding(self, *, dropped: Dropped | None = None, note: str | None = None) -> "Report":
        return dataclasses.replace(
            self,
            dropped=(*self.dropped, dropped) if dropped else self.dropped,
            notes=(*self.notes, note) if note else self.notes,
        )


class Applied(NamedTuple):
    """What has been done to the records so far, from reading on."""

    identities: tuple[str, ...] = ()
    """How a state and an export name each built-in transform and each cut."""
    transform_count: int = 0
    """The number of transforms, the user's included. It is part of the next one's random key."""
    runs_user_code: bool = False
    needs_columns: bool = False
    """Whether a step needs each record's own columns, as a user's code does."""
    holds_records: bool = False
    """Whether `prepare` may have to read records, for a user's code or to learn their lengths."""
    is_random: bool = False
    """Whether some transform makes random choices, or may, as a user's `Transform` does."""
    is_composed: bool = False
    """Whether records are put together from several, or take one of several ways. Their lengths
    vary so much that epochs are planned with the drawn ones, and not with their bounds."""
    is_merged: bool = False
    is_renamed_since_random: bool = False
    """Whether ids were replaced after such a transform, which keys its choices by the old ones."""
    moved_in_time: bool = False
    """Whether frames were cut or moved, so that a table by record id no longer lines up."""
    used_columns: frozenset[str] = frozenset()
    """The columns that fields have been made from, as tokens are from the text."""
    differs_by_rank: bool = False
    """Whether ranks may have found different records, and so must divide them by their ids."""
    engines: frozenset[str] = frozenset()
    """The engines that front ends were told to use."""

    @classmethod
    def combined(cls, parts: Sequence["Applied"], identities: tuple[str, ...]) -> "Applied":
        """A fact holds of the whole if it holds of any part."""
        _, counts, *facts = zip(*parts, strict=True)
        return cls(identities, max(counts), *(functools.reduce(operator.or_, f) for f in facts))


@dataclasses.dataclass(frozen=True)
class Structure:
    """How the records relate to the utterances and corpora that they came from."""

    whole_only: frozenset[str] = frozenset({"text"})
    """The columns that describe a whole utterance, which `chunk()` therefore removes."""
    are_pieces: bool = False
    ids_may_repeat: bool = False
    """Whether `select` has made copies of records."""
    sources: tuple[str | int, ...] = ()
    """The names that `concat` was given, in their order."""
    labels: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each field of label ids that `join` has made, with what its ids stand for."""
    channel_options: frozenset[str | int] = frozenset()
    """The `channel=` of each source of audio files, until intervals have named the channels."""
    prefixes: tuple[str, ...] = ()
    """The id prefixes that `concat` added. Ids that differ only by these may name one record."""
    rules: tuple[Callable[[Any, Any], Any], ...] = ()
    """Checks for values that refer to a record's frames, such as durations. After each transform or
    join, a rule gets the views before and after it, and returns the view to use, or raises."""
