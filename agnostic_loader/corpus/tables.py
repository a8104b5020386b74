"""A table of values by key, as a view with the one field `value`, ready to be joined."""

import os
from collections.abc import Mapping
from typing import Any

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.in_memory import InMemory
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.errors.messages import Message, warn
from agnostic_loader.execution.view import View
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.formats.kaldi.objects import Kind
from agnostic_loader.formats.kaldi.posteriors import best_ids
from agnostic_loader.formats.kaldi.specifiers import parse_specifier
from agnostic_loader.formats.kaldi.table import KaldiTable, as_table
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs, Listing
from agnostic_loader.index.locate_arrays import locate_arrays
from agnostic_loader.index.stored_field import FieldLayout

Table = PathLike | Mapping[str, Any]
VALUE = "value"


def array_table(table: Table, kind: Kind | None) -> View:
    if isinstance(table, str | os.PathLike) and not (specifier := parse_specifier(table)).is_stream:

        def build() -> Index:
            inputs = Inputs()
            inputs.watch(os.path.expanduser(specifier.source))
            opened = as_table(table, kind)
            assert isinstance(opened, KaldiTable)
            return _index(opened, inputs)

        return cached_index(("joined table", os.getcwd(), specifier, kind), build)
    table = as_table(table, kind)
    if isinstance(table, KaldiTable):
        if kind not in (None, table.kind):
            raise UsageError(f"kind={kind!r}, but the table was read as {table.kind!r}.")
        return _index(table, Inputs())
    if not table:
        raise DataError("The table to join is empty.")
    convert = best_ids if kind == "posterior" else lambda values: values
    return InMemory([{"id": key, VALUE: convert(v)} for key, v in table.items()], {}, "raise")


def text_table(table: Table, encoding: str) -> View:
    """The view of a dict of strings, or of a file of `key text` lines such as utt2spk."""
    if isinstance(table, Mapping):
        return array_table({key: str(value) for key, value in table.items()}, None)
    keys, values, lines = read_keyed_lines(os.path.expanduser(table), encoding)
    if (first := values[:100].to_pylist()) and all("\t" in value for value in first):
        warn(
            f"{printable(table)} has several columns after each key, as in {first[0][:60]!r}, "
            "and all are taken for one value. To choose one, open the file as a manifest with "
            "columns=, or give a dict."
        )
    listing = Listing(table, keys, lines, Inputs(), "raise", way_out="")
    listing.columns[VALUE] = values
    return listing.finish()


def _index(table: KaldiTable, inputs: Inputs) -> Index:
    entries = table.entries
    hint = Message(" Open the table with al.read_kaldi first.", table.rule.hint())
    listing = Listing(
        entries.origin, entries.keys, entries.lines, inputs, "raise", hint, way_out=""
    )
    listing.storages[VALUE] = locate_arrays(
        listing,
        FieldLayout("kaldi", {"kind": table.kind}),
        table.paths,
        offset=entries.offsets,
        selections=entries.ranges,
        rate=0,
    )
    return listing.finish()
