"""The intervals of many recordings, held as arrays."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio.channels import UNNAMED

GAP = ""
"""The label of whatever lies between intervals."""
ALL_TIERS = "*"
_UNNAMED = "speech"
_QUOTED = re.compile(r'"(?=.*[",;].)((?:[^"]|"")*+)"')
_TEXT = pa.large_string()
_COLUMNS = pa.schema(
    {
        "recording": _TEXT,
        "start": pa.float64(),
        "end": pa.float64(),
        "text": _TEXT,
        "speaker": _TEXT,
        "line": pa.int64(),
        "channel": _TEXT,
        "is_ignored": pa.bool_(),
    }
)


class Interval(NamedTuple):
    """From `start` to `end`, in seconds. What its file does not say is None."""

    start: float
    end: float
    text: str | None = None
    speaker: str | None = None


class Parsed(NamedTuple):
    """What one file holds."""

    path: str
    recordings: Sequence[str]
    """All the recordings that it names, even those without intervals."""
    rows: pa.Table


def rows_of(**columns: Any) -> pa.Table:
    """A parser's intervals, in any order. Only `recording`, `start` and `end` are required."""
    count = len(columns["start"])
    return pa.table(
        [columns[c.name] if c.name in columns else pa.nulls(count, c.type) for c in _COLUMNS],
        schema=_COLUMNS,
    )


def parsed_of(path: str, recording: str, found: Sequence[tuple[int, Interval]]) -> Parsed:
    """The `Parsed` of a file of one recording. `found` has each interval's line number, or 0."""
    columns = {key: [each[n] for _, each in found] for n, key in enumerate(Interval._fields)}
    rows = rows_of(recording=[recording] * len(found), line=[n for n, _ in found], **columns)
    return Parsed(path, [recording], rows)


def unquoted(found: list[tuple[int, Interval]]) -> list[tuple[int, Interval]]:
    """Undoes a spreadsheet's quoting, if all texts that have quotes are quoted in that way."""
    quoted = [each.text for _, each in found if each.text and '"' in each.text]
    if not all(map(_QUOTED.fullmatch, quoted)):
        return found
    plain: dict[str | None, str] = {text: text[1:-1].replace('""', '"') for text in quoted}
    return [(line, each._replace(text=plain.get(each.text, each.text))) for line, each in found]


def require_tiers(wanted: str | list[str] | None, seen: set[str]) -> None:
    if isinstance(wanted, list) and (unseen := set(wanted) - seen):
        raise UsageError(f"tier= names {sorted(unseen)}, but no file has such a tier of intervals.")


class Coded(NamedTuple):
    """Strings, as positions among the sorted distinct `values`; None is -1."""

    codes: Array
    values: pa.Array

    @classmethod
    def of(cls, strings: pa.ChunkedArray) -> "Coded":
        values = pc.unique(strings).drop_null().sort()
        return cls(pc.index_in(strings, values).fill_null(-1).to_numpy(), values)

    def take(self, rows: Array) -> pa.Array:
        codes = self.codes[rows]
        return self.values.take(pa.array(codes, mask=codes < 0))


class Intervals(Mapping[str, list[Interval]]):
    """A read-only mapping from each recording's id to its intervals, as `read_intervals` returns.

    A recording's intervals are in order of time. Each is a named tuple
    `(start, end, text, speaker)`, with times in seconds.

    Examples:
        >>> intervals = al.read_intervals("talks.stm")
        >>> [(each.start, each.speaker) for each in intervals["talk"]]
        [(1.0, 'ann'), (5.0, 'bob'), (12.0, 'ann')]
    """

    # Recording n is `names[n]`, and has the rows `bounds[n]` to `bounds[n + 1]` of the arrays.

    is_mixed = False
    """Whether the user has asked for several channels together."""
    needs_channels = False
    """Whether a recording has several channels, whose intervals each need that channel's audio."""
    voices: Literal["tiers", "cues"] | None = None
    """For formats without channels: whether one tier or one cue counts as an unnamed speaker."""
    are_from_files = True

    def __init__(
        self, files: Sequence[Parsed], title: str, channels: Mapping[str, int] | None = None
    ) -> None:
        """`channels` has the number of each channel that the files name."""
        self.title = title
        self.names = sorted({name for file in files for name in file.recordings})
        table = pa.concat_tables([file.rows for file in files])
        owners = pc.index_in(table["recording"], pa.array(self.names, _TEXT)).to_numpy()
        starts, ends = table["start"].to_numpy(), table["end"].to_numpy()
        order = np.lexsort((ends, starts, owners))
        is_ignored = table["is_ignored"].fill_null(False).to_numpy()[order]
        self.ignored_before = is_ignored.cumsum(dtype=np.int32)[~is_ignored]
        """For each interval, the number of earlier stretches that an STM file says to ignore."""
        order = order[~is_ignored]

        self.owners, self.starts, self.ends = owners[order], starts[order], ends[order]
        self.bounds = self.owners.searchsorted(np.arange(len(self.names) + 1))
        self.texts, self.speakers = (Coded.of(table[n].take(order)) for n in ("text", "speaker"))
        self.channels = np.broadcast_to(UNNAMED, len(order))
        if channels:
            codes = pc.index_in(table["channel"].take(order), pa.array(channels, _TEXT))
            self.channels = np.array([*channels.values(), UNNAMED])[codes.fill_null(-1).to_numpy()]
        self._paths = [file.path for file in files]
        self._files = np.repeat(np.arange(len(files), dtype=np.int32), [len(f.rows) for f in files])
        self._files, self._lines = self._files[order], table["line"].fill_null(0).to_numpy()[order]

        is_valid = np.isfinite(self.starts) & np.isfinite(self.ends) & (self.starts <= self.ends)
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise DataError(
                f"In {self.names[self.owners[row]]!r}, {self.where(row)} ends before it starts, "
                "or has a time that is not finite."
            )

    @classmethod
    def of(cls, given: Mapping[str, Iterable[Any]]) -> "Intervals":
        """Builds intervals from a dict of lists of `(start, end[, text[, speaker]])` tuples."""
        names: list[str] = []
        found: list[Interval] = []
        for name, listed in given.items():
            if not isinstance(name, str) or not isinstance(listed, Iterable):
                raise UsageError(
                    "A dict of intervals has a list for each recording's id, as in "
                    f"{{'talk': [(0.5, 2.0, 'hello')]}}, not {name!r}: {listed!r:.60}."
                )
            found += (_checked(name, each) for each in listed)
            names += [name] * (len(found) - len(names))
        columns = {key: [each[n] for each in found] for n, key in enumerate(Interval._fields)}
        made = cls([Parsed("", list(given), rows_of(recording=names, **columns))], "the dict")
        made.are_from_files = False
        return made

    @property
    def labels(self) -> list[str]:
        """The label that each id of `Corpus.join(kind="labels")` stands for.

        The first is "", for gaps, and the distinct texts follow in sorted order. Intervals that
        have no texts are labelled by speaker, or else as "speech".
        """
        return self.label_ids()[0]

    def label_ids(self) -> tuple[list[str], Array]:
        """`labels`, and each interval's position among them."""
        for coded in (self.texts, self.speakers):
            if len(coded.values):
                return [GAP, *coded.values.to_pylist()], coded.codes + np.int32(1)
        return [GAP, _UNNAMED], np.ones(len(self.starts), np.int32)

    def where(self, row: int) -> str:
        """An interval's times, file and line, for a message."""
        path, line = self._paths[self._files[row]], self._lines[row]
        origin = f" ({printable(path)}{f':{line}' if line else ''})" if path else ""
        return f"the interval from {self.starts[row]:.10g} s to {self.ends[row]:.10g} s{origin}"

    def __getitem__(self, name: str) -> list[Interval]:
        number = self.numbers[name]
        rows = np.arange(self.bounds[number], self.bounds[number + 1])
        times = self.starts[rows].tolist(), self.ends[rows].tolist()
        texts, speakers = (coded.take(rows).to_pylist() for coded in (self.texts, self.speakers))
        return list(map(Interval, *times, texts, speakers))

    def __contains__(self, name: object) -> bool:
        return name in self.numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Intervals({len(self.starts):,} in {len(self):,} recording(s), from {self.title})"

    @forks.cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}


def number_or_nan(text: str) -> float:
    """`float(text)`, or NaN. Unlike `float`, it refuses "1_0" and digits of other scripts."""
    try:
        return float(text) if text.isascii() and "_" not in text else math.nan
    except ValueError:
        return math.nan


def _checked(name: str, given: Any) -> Interval:
    values = tuple(given) if isinstance(given, tuple | list | np.ndarray) else ()
    if not (
        2 <= len(values) <= 4
        and all(isinstance(time, Real) for time in values[:2])
        and all(isinstance(text, str | None) for text in values[2:])
    ):
        raise UsageError(
            f"An interval of {name!r} is {given!r:.80}. It must be a start and an end in seconds, "
            "and then perhaps a text and a speaker, which are strings or None."
        )
    return Interval(float(values[0]), float(values[1]), *(text or None for text in values[2:]))
