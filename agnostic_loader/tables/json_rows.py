"""JSON Lines, and JSON files that hold a list of records or a dict of them by id."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

import pyarrow as pa

from agnostic_loader.errors import DataError, printable
from agnostic_loader.storage.text import lines
from agnostic_loader.storage.urls import name_of
from agnostic_loader.tables.roles import SPELLINGS, normalised
from agnostic_loader.tables.table import (
    BLOCK_ROWS,
    REFUSAL,
    Kind,
    Member,
    Table,
    TableBuilder,
)

Entry = tuple[int, dict[str, Any]]
"""A line number, or 0 inside a JSON document, and the object there."""


class _Number(str):
    """A number as it is written."""

    __slots__ = ()


decode_plain = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)
_encode = json.JSONEncoder(ensure_ascii=False).encode


def decode(text: str) -> Any:
    """Parses JSON, keeping numbers as they are written, so that an id such as 1.10 stays so.

    Marking them as `_Number` is slower, and is needed only inside lists and inner objects.
    """
    return DECODER.decode(text) if "[" in text or text.rfind("{") > 0 else decode_plain(text)


def first_line(path: str, encoding: str | None = None) -> str:
    return next(filter(None, map(str.strip, lines(path, encoding))), "")


def is_json(path: str, first: str) -> bool:
    """Whether a file is JSON, by its name or by `first`, its first line that is not blank."""
    by_name = name_of(path).lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    return by_name or first.startswith("{")


def read_objects(
    path: str,
    faults: list[str] | None,
    decode: Callable[[str], Any] = decode_plain,
    encoding: str | None = None,
) -> Iterator[Entry]:
    """Yields a JSON file's records. Broken lines raise, or go into `faults` if it is a list."""
    first = first_line(path, encoding)
    if first.startswith("[") or first.endswith(("{", "[", ",")):
        yield from _document(path, decode, encoding)
        return
    for number, line in enumerate(lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            value = decode(line)
            if not isinstance(value, dict):
                raise ValueError("a record must be an object")
        except (ValueError, RecursionError) as error:
            fault = _fault(path, number, error)
            if faults is None:
                raise fault from None
            faults.append(str(fault))
            continue
        if _is_by_id(value):
            yield from ((number, {"id": key, **record}) for key, record in value.items())
        else:
            yield number, value


def tabulate(path: str, entries: Iterator[Entry]) -> Table:
    builder, spelled = TableBuilder(), functools.lru_cache(None)(normalised)
    kinds: dict[str, Kind | None] = {}
    while block := list(itertools.islice(entries, BLOCK_ROWS)):
        records = [record for _, record in block]
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        if len(set(map(spelled, keys))) < len(keys):
            records = [_respelled(path, *entry) for entry in block]
            keys = dict.fromkeys(map(spelled, keys))
        columns = {}
        for key in filter(spelled, keys):
            name = spelled(key)
            values = [record.get(key) for record in records]
            if types := set(map(type, values)) - {type(None)}:
                kind = _kind_of(types)
                kinds[name] = kind if kinds.get(name, kind) == kind else None
            columns[name] = _strings(path, values, types)
        builder.add(columns, [line for line, _ in block])
    table = builder.finish()
    table.kinds = {name: kind for name, kind in kinds.items() if kind}
    return table


def tabulate_members(path: str, rows: Iterator[dict[str, Any]]) -> Table:
    """Makes a table from rows that hold `Member`s beside their strings and numbers."""
    members: dict[str, dict[int, Member]] = {}

    def plain_parts() -> Iterator[Entry]:
        for number, row in enumerate(rows):
            for name in [name for name, value in row.items() if isinstance(value, Member)]:
                members.setdefault(normalised(name), {})[number] = row.pop(name)
            yield number + 1, row

    table = tabulate(path, plain_parts())
    for name, found in members.items():
        table.put_members(name, [found.get(row) for row in range(len(table))])
    return table


def with_files_lifted(entries: Iterator[Entry], keys: Collection[str]) -> Iterator[Entry]:
    """Flattens the objects under `keys`, such as {"path": "a.wav", "start_time": 1.5}."""
    names = {name: role for role, others in SPELLINGS.items() for name in (role, *others)}
    for line, record in entries:
        for key in keys:
            if not isinstance(inner := record.get(key), dict):
                continue
            record[key] = ""
            for name, value in inner.items():
                if (role := names.get(normalised(name))) in ("path", "audio"):
                    record[key] = value
                elif role and name not in record and len(keys) == 1:
                    record[name] = value
                elif value is not None and record.get(name) != value:
                    record[REFUSAL] = f"its {key!r} has {name!r}, which is not read; name one file."
        yield line, record


def _document(path: str, decode: Callable[[str], Any], encoding: str | None) -> Iterator[Entry]:
    try:
        document = decode("\n".join(lines(path, encoding)))
    except (ValueError, RecursionError) as error:
        raise _fault(path, getattr(error, "lineno", 1), error) from None
    if isinstance(document, dict):
        by_id = _is_by_id(document)
        document = [{"id": key, **v} for key, v in document.items()] if by_id else [document]
    for position, record in enumerate(document):
        if not isinstance(record, dict):
            raise DataError(f"{printable(path)}: item {position} is {record!r:.40}, not an object.")
        yield 0, record


def _is_by_id(value: dict[str, Any]) -> bool:
    for record in value.values():
        if not isinstance(record, dict):
            return False
    return bool(value) and "audio" not in value


def _fault(path: str, line: int, error: Exception) -> DataError:
    cause = (
        f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
    )
    return DataError(f"{printable(path)}:{line}: this is not valid JSON ({cause}).")


def _respelled(path: str, line: int, record: dict[str, Any]) -> dict[str, Any]:
    respelled = {normalised(key): value for key, value in record.items()}
    if len(respelled) < len(record):
        raise DataError(
            f"{printable(path)}:{line}: two of the keys {list(record)} are spelled alike."
        )
    return respelled


def _kind_of(types: set[type]) -> Kind | None:
    """The kind of a column with these types. None for strings, which JSON's numbers are too."""
    return "json" if types <= {bool, list, dict} else "number" if types <= {int, float} else None


def _strings(path: str, values: list[Any], types: set[type]) -> pa.Array:
    if not types <= {str, _Number}:
        values = [value if isinstance(value, str | None) else _as_json(value) for value in values]
    try:
        return pa.array(values, pa.large_string())
    except UnicodeEncodeError as error:
        raise DataError(f"{printable(path)}: {error.object!r:.60} is not valid Unicode.") from None


def _as_json(value: Any) -> str:
    """As `json.dumps`, with each number as it was written."""
    if isinstance(value, list):
        are_numbers = set(map(type, value)) <= {_Number}
        return f"[{', '.join(value if are_numbers else map(_as_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_encode(k)}: {_as_json(v)}' for k, v in value.items())}}}"
    return value if type(value) is _Number else _encode(value)
