"""The files of a Kaldi data directory that say more about each utterance."""

import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.splitting import ORIGINAL_ID
from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.channels import numbers_of, unless_mono
from agnostic_loader.formats.kaldi.keyed_lines import KeyedLines, read_keyed_lines
from agnostic_loader.index.listing import Inputs, Listing
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE
from agnostic_loader.schema.strings import positions_in, repeats
from agnostic_loader.sources.layouts import unread
from agnostic_loader.storage.text import lines
from agnostic_loader.tables.numbers import parse_numbers

OWN_IDS = "utt2own_id"
"""The file with the original ids, if an export had to prefix them with their speakers."""


class DataDirectory:
    def __init__(self, path: str, inputs: Inputs, encoding: str) -> None:
        self.path, self._inputs, self._encoding = path, inputs, encoding
        self._found: set[str] = set()

    def find(self, name: str) -> str | None:
        """The path of the file, plain or gzipped. The index is rebuilt if either appears."""
        candidates = [os.path.join(self.path, name + suffix) for suffix in ("", ".gz")]
        self._inputs.watch(*candidates)
        found = next(filter(os.path.lexists, candidates), None)
        self._found.add(os.path.basename(found or ""))
        return found

    def report(self, listing: Listing) -> None:
        """Notes the files that were not looked at. Call it last."""
        findings = listing.findings
        findings.layout = "a Kaldi data directory"
        names = sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        others = [name for name in names if name not in self._found - {"feats.scp", "feats.scp.gz"}]
        others = [name for name in others if name not in findings.roles.values()]
        findings.unread += unread.summary(others)
        likely = [name for name in others if re.match(r"(?i)text|trans", name)]
        if likely and "text" not in listing.columns:
            findings.warn(
                f"{printable(self.path)} has no file 'text', so its records have no transcripts. "
                f"{likely[0]!r} may hold them; join('text', ..., kind='text') adds it."
            )

    def add_columns(self, listing: Listing) -> None:
        for name, column in (("text", "text"), ("utt2spk", "speaker"), ("utt2lang", "language")):
            if not (path := self.find(name)):
                continue
            listing.findings.roles[column] = os.path.basename(path)
            values = listing.columns[column] = self._by_utterance(listing, path)
            listing.fail_where(
                values.is_null(),
                lambda _, path=path: f"it has no line in {printable(path)}.",  # type: ignore[misc]
            )
            if name != "text":
                one_word = pc.match_substring_regex(values, r"^[^ \t]+$").fill_null(True)
                fault = f"its line in {printable(path)} must be the id and one word."
                listing.fail_where(pc.invert(one_word), lambda _, fault=fault: fault)  # type: ignore[misc]

        if path := self.find("utt2uniq"):
            listing.findings.roles[ORIGINAL_ID] = os.path.basename(path)
            listing.columns[ORIGINAL_ID] = self._by_utterance(listing, path)

    def numbers(self, listing: Listing, name: str, *, whole: bool = False) -> Array | None:
        """Each utterance's number in the file `name`, NaN where it has no line."""
        if not (path := self.find(name)):
            return None
        values = self._by_utterance(listing, path)
        return parse_numbers(listing, f"its value in {printable(path)}", values, whole=whole)

    def channels(self, recordings: pa.Array) -> Array | float:
        """Each recording's channel as a `Place.part`. Mono fits too: a command may extract it."""
        if not (path := self.find("reco2file_and_channel")):
            return np.nan
        table = read_keyed_lines(path, self._encoding)
        names = pc.replace_substring_regex(table.values, r"^\S*\s*", "", max_replacements=1)
        numbers = numbers_of(names.unique().to_pylist())
        parts = np.array([*map(unless_mono, numbers.values()), np.nan])
        of_lines = parts[positions_in(names, pa.array(numbers, names.type))]
        return np.append(of_lines, np.nan)[positions_in(recordings, table.keys)]

    def own_ids(self, listing: Listing) -> pa.Array | None:
        path = self.find(OWN_IDS)
        return self._by_utterance(listing, path).fill_null(listing.ids) if path else None

    def frame_rate(self) -> float:
        if not (path := self.find("frame_shift")):
            return DEFAULT_FRAME_RATE
        text = " ".join(lines(path, self._encoding))
        try:
            if 1e-6 < float(text) < 1e3:
                return 1 / float(text)
        except ValueError:
            pass
        raise DataError(
            f"{printable(path)} must hold the seconds between frames, not {text!r:.40}."
        )

    def _by_utterance(self, listing: Listing, path: str) -> pa.Array:
        table = read_keyed_lines(path, self._encoding)
        positions = positions_in(listing.ids, table.keys)
        refuse_repeated_keys(listing, path, table, positions)
        if unused := len(table.keys) - np.count_nonzero(positions >= 0):
            listing.findings.notes.append(
                f"{max(unused, 0):,} line(s) of {os.path.basename(path)} belong to no utterance of "
                f"{os.path.basename(listing.origin)}"
            )
        return table.values.take(pa.array(positions, mask=positions < 0))


def refuse_repeated_keys(listing: Listing, path: str, table: KeyedLines, used: Array) -> None:
    """Fails the records whose line, at `used` in `table`, has a key that stands twice."""
    again = dict(zip(*(rows.tolist() for rows in reversed(repeats(table.keys))), strict=True))
    listing.fail_where(
        np.isin(used, list(again)),
        lambda row: (
            f"{printable(path)} has the key {table.keys[used[row]].as_py()!r} on lines "
            f"{table.lines[used[row]]} and {table.lines[again[used[row]]]}. Keep one."
        ),
    )
