"""The fields of a table's records: which columns name them, and where their values lie."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.formats.kaldi.entries import split_locations
from agnostic_loader.index.listing import Listing
from agnostic_loader.index.locate_arrays import locate_arrays
from agnostic_loader.index.locate_audio import Stated, locate_audio
from agnostic_loader.index.locate_keyed import locate_keyed, stated_rates
from agnostic_loader.index.stored_field import FieldLayout, StoredField
from agnostic_loader.schema.equal_values import dictionary_encode
from agnostic_loader.schema.long_columns import blockwise, slices, without_nulls, zeros
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.tables.numbers import parse_numbers, parse_seconds
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import SEGMENT_ROLES, SPELLINGS
from agnostic_loader.tables.suffixes import array_layout
from agnostic_loader.tables.table import (
    EFFECTS,
    NEW_LENGTH,
    NEW_RATE,
    SOURCE_DURATION,
    Table,
    entries_of,
)

# SpeechBrain's recipes replace these placeholders with the corpus's folder.
_DATA_ROOT = r"^(\{data_root\}|\$data_root|\{data_folder\}|\$data_folder)/*"
_ARRAY_MEMBERS = ("npy", "lilcom")


class _Files(NamedTuple):
    layout: FieldLayout | None
    """The layout of arrays, or None for audio."""
    paths: pa.DictionaryArray
    offset: Any = 0
    size: Any = -1
    selections: pa.Array | None = None


def field_columns(
    table: Table, roles: Mapping[str, str], options: Options, origin: str
) -> dict[str, str]:
    """The column behind each field. `audio` or `features` comes first, if there is one."""
    others = {field: name for field, name in roles.items() if field not in SPELLINGS}
    if table.members:
        return _member_fields(table, roles, others, origin)
    choices = ("audio", "path") if options.use == "audio" else ("features", "audio", "path")
    if not (role := next((role for role in choices if role in roles), None)):
        raise DataError(f"{origin} names no audio, which ", Option("use", "audio"), " asks for.")
    for name in (roles[role], *others.values()):
        if (first := _first(table.columns[name])).startswith("[") and first.endswith("]"):
            raise DataError(
                f"{origin}: the column {name!r} holds lists, such as {first[:60]!r}, and a record "
                "takes one file from a column. Give al.from_table a row for each file."
            )
    if role == "features" or array_layout(_first(table.columns[roles[role]])):
        if "audio" in roles and role == "features":
            table.findings.unread.append(f"the audio of {roles['audio']!r}; use='audio' reads it")
        return {"features": roles[role], **others}
    if options.use == "features":
        raise DataError(
            f"{origin} names no features, which ", Option("use", "features"), " asks for."
        )
    return {"audio": roles[role], **others}


def _member_fields(
    table: Table, roles: Mapping[str, str], others: dict[str, str], origin: str
) -> dict[str, str]:
    """The fields of a table with members. A single audio member becomes `audio`."""
    chosen = {role: roles[role] for role in ("audio", "features") if role in roles} | others
    renamed = {name: field for field, name in chosen.items()}
    fields = {
        renamed.get(name, name): name
        for name in table.members
        if name in renamed or name not in chosen
    } | chosen
    audio = [name for name, format in table.members.items() if format not in _ARRAY_MEMBERS]
    if "audio" not in fields and audio:
        if len(audio) > 1:
            raise DataError(
                f"{origin} has the audio fields {audio}. Say which is the main one, as in ",
                Option("columns", {"audio": audio[0]}),
                ".",
            )
        fields = {"audio" if name in audio else field: name for field, name in fields.items()}
    return fields


def without_data_root(written: pa.Array, rule: PathRule) -> tuple[pa.Array, PathRule]:
    """Removes SpeechBrain's placeholder, which means the root or what `rewrite=` maps it to."""
    if not _first(written).startswith(("{data_", "$data_")):
        return written, rule
    names = (re.sub(r"^(data_root|data_folder)$", r"{\1}", old) for old, _ in rule.rewrites)
    rewrites = {
        re.sub(_DATA_ROOT, "", old): new for old, (_, new) in zip(names, rule.rewrites, strict=True)
    }
    rule = PathRule.of(rewrites.pop("", rule.root), rewrites)
    return blockwise(lambda b: pc.replace_substring_regex(b, _DATA_ROOT, ""), written), rule


@dataclasses.dataclass
class Locator:
    """Finds the lengths of one field after another, and adds each to the listing."""

    listing: Listing
    table: Table
    roles: Mapping[str, str]
    options: Options
    rule: PathRule

    def add(self, fields: Mapping[str, str]) -> None:
        storages = self.listing.storages
        main = next((name for name in ("audio", "features") if name in fields), None)
        for field, name in fields.items():
            files = self._files(field, name)
            entries = self.table.columns.get(entries_of(name))
            if entries is not None and name not in self.table.members:
                rate = self.options.frame_rate if field == main else None
                storages[field] = locate_keyed(self.listing, files.paths, entries, rate)
                continue
            if files.layout:
                storages[field] = self._arrays(files, files.layout, field, field == main, entries)
                continue
            stated = self._stated(files, field == main)
            storages[field] = locate_audio(
                self.listing,
                files.paths,
                stated,
                self.options.channel,
                offset=files.offset,
                size=files.size,
                in_snappy=self.table.members.get(name) == "snappy audio",
            )
            if field == main and EFFECTS in self.table.columns:
                storages[field] = self._with_effects(storages[field])
            if field == main or "sample_rate" not in self.listing.columns:
                self.listing.columns["sample_rate"] = storages[field].rates
        if main == "audio" and self.roles.keys() & SEGMENT_ROLES:
            self._check_cut_alike()

    def _numbers(self, role: str, whole: bool = False) -> Array:
        """The numbers in a role's column, with NaN where there are none."""
        if role not in self.roles:
            return np.broadcast_to(np.nan, len(self.table))
        name = self.roles[role]
        if role in ("offset", "end", "duration"):
            return parse_seconds(self.listing, name, self.table.columns[name])
        return parse_numbers(self.listing, repr(name), self.table.columns[name], whole=whole)

    def _hidden_numbers(self, name: str) -> Array:
        if name not in self.table.columns:
            return np.broadcast_to(np.nan, len(self.table))
        return parse_numbers(self.listing, name[1:].replace("_", " "), self.table.columns[name])

    def _with_effects(self, stored: StoredField) -> StoredField:
        def or_else(new: Array, old: Array) -> Array:
            return np.where(np.isnan(new), old, new).astype(np.int64)

        length, rate = map(self._hidden_numbers, (NEW_LENGTH, NEW_RATE))
        return StoredField(
            stored.layout,
            stored.paths,
            **stored.numbers,
            effects=without_nulls(self.table.columns[EFFECTS]),
            new_length=blockwise(or_else, length, np.broadcast_to(-1, len(length))),
            new_rate=blockwise(or_else, rate, stored.rates),
        )

    def _files(self, field: str, name: str) -> _Files:
        column = self.table.columns[name]
        if format := self.table.members.get(name):
            paths = column.field("path")
            self.listing.fail_where(pc.equal(paths, ""), lambda _: f"it has no {name!r}.")
            numbers = (column.field(key).to_numpy() for key in ("offset", "size"))
            layout = FieldLayout(format, {}) if format in _ARRAY_MEMBERS else None
            return _Files(layout, paths.dictionary_encode(), *numbers)
        written = without_nulls(column)
        self.listing.fail_where(pc.equal(written, ""), lambda _: f"its {name!r} is empty.")
        if entries_of(name) in self.table.columns:
            return _Files(FieldLayout("lhotse", {}), self._paths(written))
        if (layout := array_layout(_first(written))) or field == "features":
            files, offsets, selections = blockwise(split_locations, written)
            return _Files(
                layout or FieldLayout("npy", {}), self._paths(files), offsets, -1, selections
            )
        return _Files(None, self._paths(written))

    def _paths(self, written: pa.Array) -> pa.DictionaryArray:
        coded = dictionary_encode(written)
        resolved = blockwise(self.rule.resolve, coded.dictionary)
        return pa.DictionaryArray.from_arrays(coded.indices, resolved)

    def _stated(self, files: _Files, is_main: bool) -> Stated:
        offset, duration, end = map(self._numbers, ("offset", "duration", "end"))
        first, last = self._numbers("start_sample", True), self._numbers("stop_sample", True)
        whole_file = blockwise(lambda *times: np.isnan(times).all(0), offset, end, first, last)
        if is_main and EFFECTS in self.table.columns:
            new, in_file = map(self._hidden_numbers, (NEW_LENGTH, SOURCE_DURATION))
            duration = blockwise(lambda n, *d: np.where(np.isnan(n), *d), new, duration, in_file)
        # NeMo writes 0 for "to the end".
        duration = blockwise(lambda d: np.where(d > 0, d, np.nan), duration)
        known = self.options.columns.keys() | self.table.roles.keys()
        stated = Stated(
            start=offset,
            end=end,
            duration=blockwise(lambda o, d: np.where(np.isnan(o), np.nan, d), offset, duration),
            start_sample=first,
            # SpeechBrain means "to the end" by a stop that equals the start.
            stop_sample=blockwise(lambda a, b: np.where(b == a, np.nan, b), first, last),
            times_are_guessed=known.isdisjoint(SEGMENT_ROLES),
        )
        if not is_main:
            return stated
        rate, samples = self._numbers("sample_rate", True), self._numbers("samples", True)
        usual_rate = self.options.sample_rate or np.nan
        return dataclasses.replace(
            stated,
            channel=self._numbers("channel", True),
            seconds=blockwise(lambda whole, d: np.where(whole, d, np.nan), whole_file, duration),
            samples=blockwise(
                np.where, whole_file, samples, self._numbers("recording_samples", True)
            ),
            rate=blockwise(lambda r: np.where(np.isnan(r), usual_rate, r), rate),
            trust_rounded=self.options.sample_rate is not None,
            may_be_first_segment=_share_a_file_with_segments(files, whole_file),
        )

    def _check_cut_alike(self) -> None:
        """Fails records whose audio fields differ in duration, since one segment cuts them all."""
        main = self.listing.storages["audio"].numbers
        for field, storage in self.listing.storages.items():
            if storage.layout.format == "audio":
                own = storage.numbers
                numbers = own["rows"], own["rate"], main["rows"], main["rate"]
                cause = "has another length than its audio, so one start and end cannot cut both."
                self.listing.fail_where(
                    blockwise(_durations_differ, *numbers),
                    lambda _, fault=f"its {field!r} {cause}": fault,  # type: ignore[misc]
                )

    def _arrays(
        self,
        files: _Files,
        layout: FieldLayout,
        field: str,
        is_main: bool,
        entries: pa.Array | None,
    ) -> StoredField:
        where = {"offset": files.offset, "size": files.size, "selections": files.selections}
        if not is_main:
            rate: Any = 0 if entries is None else stated_rates(entries)
            if field == "features":
                rate = self.options.frame_rate if self.options.as_codes else None
            return locate_arrays(self.listing, layout, files.paths, rate=rate, **where)
        times = map(self._numbers, SEGMENT_ROLES)
        self.listing.fail_where(
            blockwise(lambda *blocks: np.greater(blocks, 0).any(0), *times),
            lambda _: Message(
                "it has a start or an end, but only audio is cut by time. Add rows as in "
                "a.npy[0:99], or if the files are already cut, pass ",
                Option("columns", {"offset": None, "end": None}),
                ".",
            ),
        )
        shift = self._numbers("frame_shift")
        self.listing.fail_where(
            blockwise(lambda s: (s == 0) | (s >= 1), shift),
            lambda row: f"frame_shift is in seconds, not {shift[row]:g}.",
        )
        rate = self.options.frame_rate
        if rate is None and not blockwise(np.isnan, shift).all():
            rate = blockwise(lambda s: 1 / np.where(s > 0, s, 1 / DEFAULT_FRAME_RATE), shift)
        frames = self._numbers("frames", True)
        return locate_arrays(self.listing, layout, files.paths, frames=frames, rate=rate, **where)


def _first(written: pa.Array) -> str:
    row = pc.index(pc.not_equal(written, "").fill_null(False), True).as_py()
    return "" if row < 0 else str(written[row].as_py())


def _durations_differ(rows: Array, rate: Array, other_rows: Array, other_rate: Array) -> Array:
    gap = rows / np.maximum(rate, 1) - other_rows / np.maximum(other_rate, 1)
    return np.asarray(np.abs(gap) > LENGTH_TOLERANCE_SECONDS)


def _share_a_file_with_segments(files: _Files, is_whole: Array) -> Array | bool:
    """Which records state no times, but share their file with records that are segments."""
    if is_whole.all() or not is_whole.any():
        return False
    codes = files.paths.indices.to_numpy()
    if np.ndim(files.offset):  # Members of one container count as separate files.
        codes = np.unique(codes.astype(np.int64) << 40 ^ files.offset, return_inverse=True)[1]
    has_segments = zeros(len(codes), bool)
    for rows in slices(len(codes)):
        has_segments[codes[rows][~is_whole[rows]]] = True
    return np.asarray(blockwise(lambda whole, code: whole & has_segments[code], is_whole, codes))
