"""CSV, TSV and other delimited files, with the quirks that real ones have."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.kinds import MEDIA_SUFFIXES
from agnostic_loader.storage.text import lines
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import normalised
from agnostic_loader.tables.table import BLOCK_ROWS, Table, TableBuilder, strings

SEPARATORS = "\t,;|"
_SUFFIXES = sorted({*MEDIA_SUFFIXES, ".npy"})
FILE_NAME = re.compile(rf"\S({'|'.join(map(re.escape, _SUFFIXES))})\s*([\t,;|\"]|$)", re.IGNORECASE)
_WHOLLY_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]
    lines_before_records: int = 0
    quotes_are_text: bool = False
    """Whether quotes around a whole value belong to it, as in a line of dialogue."""


def read_delimited(path: str, dialect: Dialect, options: Options) -> Table:
    table, names = TableBuilder(), dialect.names
    for name in filter(None, names):
        if names.count(name) > 1:
            raise DataError(f"{printable(path)} has two columns named {name!r}. Rename one.")
    # Spreadsheets add nameless, empty columns at the end, and not always to every line.
    width = max(number for number, name in enumerate(names, 1) if name)

    def add(columns: Iterable[pa.Array], numbers: Sequence[int]) -> None:
        named = zip(names, columns, strict=False)
        table.add({name: pc.ascii_trim_whitespace(each) for name, each in named if name}, numbers)

    # Arrow splits the lines, up to the first block that needs a closer look.
    done = dialect.lines_before_records
    remaining = itertools.islice(lines(path, options.encoding), done, None)
    while block := list(itertools.islice(remaining, BLOCK_ROWS)):
        if not (columns := _plain_columns(block, dialect.separator, width)):
            break
        add(columns, range(done + 1, done + len(block) + 1))
        done += len(block)

    rows = _rows(path, itertools.chain(block, remaining), dialect, done)
    while True:
        # One flat list, since millions of short-lived lists keep the garbage collector busy.
        values: list[str] = []
        numbers, line = [], None
        for line, cells in itertools.islice(rows, BLOCK_ROWS):
            if not (cells and cells[0].strip()) and not any(map(str.strip, cells)):
                continue
            if len(cells) > width and not "".join(cells[width:]).strip():
                del cells[width:]
            if len(cells) == width:
                values += cells
                numbers.append(line)
                continue
            fault = (
                f"{printable(path)}:{line}: the row has {len(cells)} value(s), but the columns are "
                f"{names[:width]}. A value that holds {dialect.separator!r} must be in quotes."
            )
            if options.on_error != "drop":
                raise DataError(fault)
            table.faults.append(fault)
        if line is None:
            return dataclasses.replace(table.finish(), positions=names[:width])
        add((strings(values[position::width]) for position in range(width)), numbers)


def _plain_columns(block: list[str], separator: str, width: int) -> list[pa.Array]:
    """Splits lines with Arrow. Empty if any is quoted, blank, very long or of another width."""
    if '"' in "".join(block) or max(map(len, block)) >= csv.field_size_limit():
        return []
    cells = pc.split_pattern(strings(block), separator)
    if not pc.all(pc.equal(pc.list_value_length(cells), width)).as_py():
        return []
    columns = [pc.list_element(cells, position) for position in range(width)]
    return [] if pc.any(pc.equal(pc.utf8_trim_whitespace(columns[0]), "")).as_py() else columns


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of a single line, without the empty ones at its end."""
    if separator in ",;" and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    else:
        cells = _split(line, separator)
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _rows(
    path: str, remaining: Iterable[str], dialect: Dialect, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    if dialect.separator in ",;":
        return _quoted_rows(path, remaining, dialect.separator, skipped)
    # Files with tabs or bars hold one record a line, and often a quote that never closes.
    return (
        (number, _split(line, dialect.separator, dialect.quotes_are_text))
        for number, line in enumerate(remaining, skipped + 1)
    )


def _split(line: str, separator: str, quotes_are_text: bool = False) -> list[str]:
    """Splits a line and unquotes its cells. A cell with doubled quotes is always unquoted."""
    cells = line.split(separator)
    if '"' not in line:
        return cells
    matches = (_WHOLLY_QUOTED.fullmatch(cell.strip()) for cell in cells)
    return [
        m[1].replace('""', '"') if m and ('"' in m[1] or not quotes_are_text) else cell
        for m, cell in zip(matches, cells, strict=True)
    ]


def _quoted_rows(
    path: str, text: Iterable[str], separator: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    remaining, waiting = iter(text), list[str]()

    def quoted_lines() -> Iterator[str]:
        while (line := waiting.pop() if waiting else next(remaining, None)) is not None:
            yield line + "\n"

    reader = csv.reader(quoted_lines(), delimiter=separator, skipinitialspace=True, strict=True)
    number, limit = skipped + 1, csv.field_size_limit()
    try:
        for line in remaining:
            if '"' not in line and len(line) < limit:  # This is three times faster.
                yield number, line.split(separator)
                number += 1
                continue
            waiting.append(line)
            before, cells = reader.line_num, next(reader)
            if reader.line_num > before + 1 and any(
                FILE_NAME.search(cell.partition("\n")[2]) for cell in cells
            ):
                raise csv.Error("a quoted value runs on over the next record")
            yield number, cells
            number += reader.line_num - before
    except csv.Error as error:
        raise DataError(
            f"{printable(path)}:{number}: {error}. A value that starts with a quote must "
            f'end with one, double those inside it (""), and stay under '
            f"{csv.field_size_limit():,} characters."
        ) from None


def find_header(head: list[str], file_columns: Collection[str]) -> Dialect | None:
    """Finds the first line that names a file column. A title may precede it, but no record."""
    for number, line in enumerate(head, 1):
        if FILE_NAME.search(line):
            return None
        splits = {separator: _split(line, separator) for separator in SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = [normalised(cell.lstrip("#")) for cell in cells]
            has_tabs = any("\t" in cell.strip() for cell in cells)  # No column name has a tab.
            if not has_tabs and any(name in file_columns for name in names):
                return Dialect(separator if len(names) > 1 else ",", names, number)
    return None
