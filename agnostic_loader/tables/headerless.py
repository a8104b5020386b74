"""Lists without a header, whose columns are told apart by what they hold."""

import itertools
import statistics

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.tables.delimited import (
    FILE_NAME,
    SEPARATORS,
    Dialect,
    cells_of,
    read_delimited,
)
from agnostic_loader.tables.evidence import Content, content_of, sample
from agnostic_loader.tables.options import Columns, Options
from agnostic_loader.tables.roles import FILE_ROLES, normalised
from agnostic_loader.tables.table import Table

_MOST_DIGITS_OF_A_SPEAKER = 4


def read_headerless(path: str, head: list[str], options: Options) -> Table:
    """Reads a list into `column_0`, `column_1` and so on. `head` is the file's first lines."""
    chosen = options.columns
    filled = [line for line in head if line.strip(SEPARATORS + " ")]
    is_placed = any(isinstance(chosen.get(role), int) for role in FILE_ROLES)
    if not (separator := _separator(filled, is_placed)):
        if header := _header_of_other_names(head):
            return read_delimited(path, header, options)
        raise _no_header(path, filled[0])
    # Take the most common width, since any line may hold a stray separator, even the first.
    width = statistics.mode(len(cells_of(line, separator)) for line in filled)
    if not is_placed:
        width = max(width, min(2, max(len(cells_of(line, separator)) for line in filled)))
    names = [f"column_{position}" for position in range(width)]
    table = read_delimited(path, Dialect(separator, names), options)
    table.guessed_roles = ()
    if not is_placed and len(table):
        _guess_roles(table, path, chosen, separator)
    return table


def _separator(lines: list[str], is_placed: bool) -> str | None:
    """The separator after the first line's file name, or else one that every line has."""
    first = lines[0]
    if match := FILE_NAME.search(first):
        after = first[match.end(1) :].lstrip('" ')[:1]
        if after:
            return after
        return next((each for each in "\t|" if each in first), "," if "," in first else "\t")
    if is_placed:
        return next((each for each in "\t|;," if all(each in line for line in lines)), "\t")
    return None


def _header_of_other_names(head: list[str]) -> Dialect | None:
    """A header of unknown names: the line above the first record, if it has as many cells."""
    for number, (above, line) in enumerate(itertools.pairwise(head), 1):
        if separator := _separator([line], is_placed=False):
            names = list(map(normalised, cells_of(above, separator)))
            is_as_wide = len(names) == len(cells_of(line, separator)) > 1
            return Dialect(separator, names, number) if is_as_wide else None
    return None


def _guess_roles(table: Table, path: str, chosen: Columns, separator: str) -> None:
    values = {name: sample(column) for name, column in table.columns.items()}
    contents = {name: content_of(each) for name, each in values.items()}
    files = [name for name, each in values.items() if each and FILE_NAME.search(each[0])]
    given = {table.positions[n] for n in chosen.values() if isinstance(n, int) and n < len(values)}
    rest = [name for name in contents if name not in (*files[:1], *given)]
    roles = {"path": files[0]} if files else {}
    if "text" in chosen:
        rest = []  # The user has chosen the text, so the other columns need no guess.
    elif len(rest) == 1:
        roles |= _text_if_it_may_be(table, path, rest.pop(), values)
    elif len(sentences := [name for name in rest if contents[name] is Content.SENTENCES]) == 1:
        rest.remove(roles.setdefault("text", sentences[0]))
        if len(rest) == 1 and (role := _role_beside(rest[0], table, values[rest[0]], separator)):
            roles[role] = rest.pop()
    if rest or not files:
        found = "; ".join(
            f"{n}: {contents[name].value}, as {''.join(values[name][:1])[:24]!r}"
            for n, name in enumerate(contents)
        )
        prose = [name for name in contents if contents[name] is Content.SENTENCES]
        example = {"path": 0, "text": table.positions.index(prose[0]) if prose else None}
        example |= {role: table.positions.index(name) for role, name in roles.items()}
        raise DataError(
            f"{printable(path)} has no header, and its columns ({found}) can be read in several "
            "ways. Add a header, or give the position of each role that it has, as in ",
            Option("columns", example),
            ".",
        )
    table.roles = roles


def _text_if_it_may_be(
    table: Table, path: str, name: str, values: dict[str, list[str]]
) -> dict[str, str]:
    """Gives the one column beside the files the role `text`, if its content may be text."""
    content, position = content_of(values[name]), table.positions.index(name)
    is_digits = content is Content.NUMBERS and all(len(value) == 1 for value in values[name])
    is_text = content in (Content.SENTENCES, Content.WORDS)
    if position and (is_text or content is Content.NOTHING):
        return {"text": name}
    # Keywords and spoken digits look like speakers and classes.
    is_kept = is_text or ((content is Content.LABELS or is_digits) and position > 0)
    if content is not Content.SENTENCES:
        table.findings.warn(
            f"{printable(path)} has no header, and its column {position} holds {content.value}, "
            f"such as {values[name][:1]}. It is {'' if is_kept else 'not '}taken for the "
            "transcript. ",
            how_to_choose_text(position),
        )
    return {"text": name} if is_kept else {}


def how_to_choose_text(position: int) -> Message:
    as_text = Option("columns", {"text": position})
    as_speaker = Option("columns", {"text": None, "speaker": position})
    return Message("Say what it is, as in ", as_text, " or ", as_speaker, ".")


def _role_beside(name: str, table: Table, values: list[str], separator: str) -> str | None:
    """The role of the one column beside the files and the sentences: id, speaker or none."""
    content, is_first = content_of(values), name == table.positions[0]
    if is_first:
        return "id" if content is Content.NAMES and len(set(values)) == len(values) else None
    if content is Content.NUMBERS:
        repeat = len(set(values)) < len(values)
        are_small = max(map(len, values)) <= _MOST_DIGITS_OF_A_SPEAKER
        is_speaker = all(map(str.isdecimal, values)) and (repeat or are_small)
    else:
        is_speaker = content in (Content.LABELS, Content.NAMES)
    # `path|speaker|text` is the convention of VITS, and of many programs derived from it.
    return "speaker" if is_speaker and separator == "|" else None


def _no_header(path: str, first: str) -> DataError:
    return DataError(
        f"{printable(path)} has no header with a column that names a file, such as 'path' or "
        f"'audio'; it starts with {first[:80]!r}. Say which column it is, as in ",
        Option("columns", {"audio": "clip"}),
        ", or without a header ",
        Option("columns", {"audio": 0, "text": 1}),
        ". If it is no table with tabs, commas, semicolons or bars, parse it yourself, and give "
        "al.from_table the rows, or join() a dict of the texts.",
    )
