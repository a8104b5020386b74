"""NIST's RTTM, CTM and UEM files. They may have millions of lines, so Arrow splits them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.intervals.table import Parsed, rows_of
from agnostic_loader.storage.text import line_blocks

_LINES_AT_ONCE = 2**15
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NOT_GIVEN = ("<NA>", "<na>", "NA", "-", "")
_RTTM_TYPES = """
    SPEAKER SPKR-INFO SEGMENT NOSCORE NO_RT_METADATA LEXEME NON-LEX NON-SPEECH FILLER EDIT IP SU CB
    A/P
""".split()
_CTM_TYPES = "lex frag fp un-lex for-lex non-lex misc noscore".split()


class _Lines:
    """Some lines, split into fields. `files` and `numbers` say where in `paths` each stands."""

    def __init__(
        self, paths: Sequence[str], form: str, fields: pa.Array, files: Array, numbers: Array
    ) -> None:
        self._paths, self._form, self._fields = paths, form, fields
        self.files, self.numbers = files, numbers
        self.counts: Array = pc.list_value_length(fields).to_numpy()

    def only(self, mask: Array) -> "_Lines":
        fields = self._fields.filter(mask)
        return _Lines(self._paths, self._form, fields, self.files[mask], self.numbers[mask])

    def rows(self, **columns: Any) -> tuple[pa.Table, Array]:
        """An interval for each line, and its file."""
        return rows_of(**columns, line=self.numbers), self.files

    def field(self, position: int) -> pa.Array:
        """Each line's field at `position`, or "" if the line is too short."""
        places = self._fields.offsets.to_numpy()[:-1] + position
        values = self._fields.values.take(pa.array(places, mask=self.counts <= position))
        return values.fill_null("")

    def given(self, position: int) -> pa.Array:
        """The field, with None for RTTM's <NA>."""
        values = self.field(position)
        return pc.if_else(_among(values, ("<NA>", "<na>", "")), None, values)

    def seconds(self, position: int, what: str) -> Array:
        values = self.field(position)
        self.require(_are_numbers(values), f"its {what} is not a number of seconds, such as 1.25")
        seconds: Array = values.cast(pa.float64()).to_numpy()
        return seconds

    def times(self, position: int) -> dict[str, Array]:
        """Starts and ends, from start and duration fields. Rounding makes 0.1 + 0.2 end at 0.3."""
        starts, durations = self.seconds(position, "start"), self.seconds(position + 1, "duration")
        self.require(durations >= 0, "its duration is negative")
        return {"start": starts, "end": np.maximum(starts, np.round(starts + durations, 9))}

    def require_fields(self, fewest: int | Array, most: int) -> None:
        self.require(self.counts >= fewest, "it has too few fields")
        self.require(self.counts <= most, "it has too many fields, as when a name has a space")

    def require_confidence(self, position: int) -> None:
        values = self.field(position)
        is_right = _among(values, _NOT_GIVEN).copy()
        is_right[~is_right] = _are_numbers(pc.ascii_rtrim(values.filter(~is_right), "*"))
        self.require(is_right, "its confidence is not a number, as when a name has a space")

    def require(self, is_right: Array, fault: str) -> None:
        if not is_right.all():
            row = int(is_right.argmin())
            raise DataError(
                f"{printable(self._paths[self.files[row]])}:{self.numbers[row]}: {fault}: "
                f"{' '.join(self._fields[row].as_py())[:120]!r}. A line is `{self._form}`, with "
                "spaces between the fields, or a comment that starts with ';;'."
            )


def read_rttm(paths: Sequence[str], encoding: str | None) -> list[Parsed]:
    form = "SPEAKER recording channel start duration <NA> <NA> speaker <NA> <NA>"
    return _read(paths, encoding, form, _turns)


def read_ctm(paths: Sequence[str], encoding: str | None) -> list[Parsed]:
    return _read(paths, encoding, "recording channel start duration word [confidence]", _words)


def read_uem(paths: Sequence[str], encoding: str | None) -> list[Parsed]:
    return _read(paths, encoding, "recording channel start end", _regions)


def _turns(lines: _Lines) -> tuple[pa.Table, Array]:
    types = pc.ascii_upper(lines.field(0))
    lines.require(_among(types, _RTTM_TYPES), "it does not start with one of RTTM's types")
    lines = lines.only(_among(types, ["SPEAKER"]))
    # Some programs end lines at the speaker. Among longer lines, such a line has been cut short.
    lines.require_fields(8 + np.isin(lines.files, lines.files[lines.counts > 8]), 10)
    lines.require_confidence(8)
    return lines.rows(
        recording=lines.field(1),
        channel=lines.field(2),
        **lines.times(3),
        text=lines.given(5),
        speaker=lines.given(7),
    )


def _words(lines: _Lines) -> tuple[pa.Table, Array]:
    lines.require_fields(5, 8)
    times = lines.times(2)
    lines.require_confidence(5)
    # The long form adds the word's type and speaker. Kaldi puts other things there.
    speakers = pc.if_else(_among(lines.field(6), _CTM_TYPES), lines.given(7), None)
    return lines.rows(
        recording=lines.field(0),
        channel=lines.field(1),
        **times,
        text=lines.field(4),
        speaker=speakers,
    )


def _regions(lines: _Lines) -> tuple[pa.Table, Array]:
    lines.require_fields(4, 4)
    return lines.rows(
        recording=lines.field(0),
        channel=lines.field(1),
        start=lines.seconds(2, "start"),
        end=lines.seconds(3, "end"),
    )


def _read(
    paths: Sequence[str],
    encoding: str | None,
    form: str,
    parse: Callable[[_Lines], tuple[pa.Table, Array]],
) -> list[Parsed]:
    tables, counts = [], np.zeros(len(paths), np.int64)
    for block, files, numbers in _blocks(paths, encoding):
        text = pc.utf8_trim_whitespace(pa.array(block, pa.large_string()))
        is_used = ~np.asarray(pc.match_substring_regex(text, r"^(;;|#|$)"))
        fields = pc.utf8_split_whitespace(text.filter(is_used))
        table, files = parse(_Lines(paths, form, fields, files[is_used], numbers[is_used]))
        tables.append(table)
        counts += np.bincount(files, minlength=len(paths))
    rows = pa.concat_tables(tables)
    own = map(rows.slice, (counts.cumsum() - counts).tolist(), counts.tolist())
    return [
        Parsed(path, pc.unique(each["recording"]).to_pylist(), each)
        for path, each in zip(paths, own, strict=True)
    ]


def _blocks(paths: Sequence[str], encoding: str | None) -> Iterator[tuple[list[str], Array, Array]]:
    """Lines, with their files and numbers. Small files share a block, to save calls to Arrow."""
    text: list[str] = []
    files: list[int] = []
    numbers: list[int] = []
    for file, path in enumerate(paths):
        count = 0
        for block in line_blocks(path, encoding):
            if len(text) >= _LINES_AT_ONCE:
                yield text, np.array(files), np.array(numbers)
                text, files, numbers = [], [], []
            text += block
            files += [file] * len(block)
            numbers += range(count + 1, (count := count + len(block)) + 1)
    yield text, np.array(files, np.int64), np.array(numbers, np.int64)


def _are_numbers(values: pa.Array) -> Array:
    try:
        return np.asarray(pc.is_finite(values.cast(pa.float64())))
    except pa.ArrowInvalid:  # Arrow does not say which value is at fault.
        return np.asarray(pc.match_substring_regex(values, _NUMBER))


def _among(values: pa.Array, choices: Iterable[str]) -> Array:
    return np.asarray(pc.is_in(values, pa.array(choices, values.type)))
