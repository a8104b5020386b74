"""Writing a corpus as a manifest of NeMo's, or as Lhotse's cuts."""

import functools
import gzip
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Record
from agnostic_loader.corpus.locations import locations
from agnostic_loader.corpus.splitting import ORIGINAL_ID, originals_of, without_marks
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.base import Header, Place
from agnostic_loader.index.secrets import require_none
from agnostic_loader.schema.parts import parts_column
from agnostic_loader.schema.strings import JsonValues, Strings
from agnostic_loader.storage.cache.folder import is_spooled
from agnostic_loader.storage.paths import without_dots
from agnostic_loader.storage.urls import is_url
from agnostic_loader.storage.writing import Existing, written_whole
from agnostic_loader.tables.arrow_rows import from_column
from agnostic_loader.tables.roles import SPELLINGS, normalised

_HEADERS_KEPT = 4096
_OF_SUPERVISIONS = ("text", "speaker", "language", "gender")
_FROM_THE_AUDIO = ("duration", "sample_rate")
_ROLES = {name for role, others in SPELLINGS.items() for name in (role, *others)}
_ROLES -= {"id", "text", "speaker", "label", "split"}
"""A column of such a name would be taken to locate the audio, so it gets a prefix."""


class _Stretch(NamedTuple):
    path: str
    header: Header
    channels: list[int]
    start: float
    seconds: float


def save_for_nemo(view: View, path: str, existing: Existing) -> None:
    def row(audio: _Stretch, columns: Record) -> Record:
        if len(audio.channels) < audio.header.channels:
            raise _refusal("one channel of a file that has several")
        return {
            "audio_filepath": audio.path,
            "offset": audio.start,
            "duration": audio.seconds,
            **columns,
        }

    _write(view, path, existing, row)


def save_for_lhotse(view: View, path: str, existing: Existing) -> None:
    if view.structure.ids_may_repeat:
        raise UsageError(
            "Lhotse needs ids that all differ, but select() has repeated some records."
        )
    has_parts = parts_column(view.schema, "audio") == "parts"

    def cut(audio: _Stretch, columns: Record) -> Record:
        id_, header, every = columns.pop("id"), audio.header, list(range(audio.header.channels))
        channel = audio.channels if len(audio.channels) > 1 else audio.channels[0]
        said = {name: columns.pop(name) for name in _OF_SUPERVISIONS if name in columns}
        whole = [{"start": 0, "end": audio.seconds}]
        parts: Any = columns.pop("parts", whole) if has_parts else whole
        words = " ".join(part.get("text") or "" for part in parts).split()
        if words != (said.get("text") or "").split() and said.get("text"):
            parts = whole  # The text has been corrected since it was made from them.
        supervisions = [
            {
                "id": f"{id_}-{number}" if part is not whole[0] else id_,
                "recording_id": audio.path,
                "start": part["start"],
                "duration": min(part["end"], audio.seconds) - part["start"],
                "channel": channel,
                **{n: str(v) for n in _OF_SUPERVISIONS if (v := (said | part).get(n)) is not None},
            }
            for number, part in enumerate(parts)
        ]
        source = {"type": "url" if is_url(audio.path) else "file", "source": audio.path}
        recording = {
            "id": audio.path,
            "sources": [source | {"channels": every}],
            "sampling_rate": int(header.rate),
            "num_samples": header.rows,
            "duration": header.rows / header.rate,
            "channel_ids": every,
        }
        return {
            "id": id_,
            "start": audio.start,
            "duration": audio.seconds,
            "channel": channel,
            "supervisions": supervisions,
            "recording": recording,
            **({"custom": columns} if columns else {}),
            "type": "MultiCut" if len(audio.channels) > 1 else "MonoCut",
        }

    _write(view, path, existing, cut)


def _write(
    view: View, path: str, existing: Existing, make: Callable[[_Stretch, Record], Record]
) -> None:
    schema = view.schema
    if others := [n for n in schema.fields if n != "audio" and n not in schema.columns]:
        raise _refusal(f"the field {others[0]!r}")
    schema.varying("audio")
    opener: Any = gzip.open if path.endswith(".gz") else open
    with written_whole(path, existing) as partial, opener(partial, "wt", encoding="utf-8") as file:
        for row, audio, columns in _records(view):
            try:
                file.write(json.dumps(make(audio(), columns), ensure_ascii=False) + "\n")
            except (DataError, UsageError) as error:
                raise schema.blame(row, error) from None


def _records(view: View) -> Iterator[tuple[int, Callable[[], _Stretch], Record]]:
    schema = view.schema
    names = [name for name in ("id", *schema.columns) if name not in _FROM_THE_AUDIO]
    columns = {f"custom_{n}" if normalised(n) in _ROLES else n: schema.column(n) for n in names}
    if view.structure.are_pieces or view.structure.prefixes:  # So that split() keeps them together.
        originals = without_marks(originals_of(view).arrow(), view.structure.prefixes)
        columns[ORIGINAL_ID] = Strings.of(originals)
    probe = functools.lru_cache(_HEADERS_KEPT)(Audio.exact_header)

    def stretch(
        format: Any, place: Place | None, start: int, length: int, has_effects: bool
    ) -> _Stretch:
        if place is None:
            raise _refusal("a record without audio")
        if not isinstance(format, Audio) or place.offset or is_spooled(place.path):
            raise _refusal("audio that lies in an archive, or comes from a command")
        if has_effects:
            raise _refusal("changes of speed, rate or volume")
        if format.bare_dtype or place.path.lower().endswith((".pcm", ".raw")):
            raise _refusal("audio without a header")
        header = probe(format, place._replace(part=-1, row_shape=()))
        stop = min(start + length, header.rows)
        channel = format.channel_read(place, start, stop, header.channels)
        if channel == "mean" and header.channels > 1:
            raise _refusal("the mean of several channels")
        chosen = (
            list(range(header.channels)) if isinstance(channel, str) else np.ravel(channel).tolist()
        )
        return _Stretch(
            place.path, header, chosen, start / header.rate, (stop - start) / header.rate
        )

    for rows, found in locations(view):
        audios: list[Any] = [(None, None, 0, 0, False)] * len(rows)
        for each in found["audio"]:
            stored, places = each.stored, each.stored.places(each.rows)
            places.part, places.row_shape = each.parts, each.row_shape
            places.paths = without_dots(require_none(pa.array(places.paths))).to_pylist()
            starts = stored.numbers["start"][each.rows] + each.firsts
            lengths = schema.fields["audio"].upper[rows[each.records]]
            effects = (
                np.broadcast_to(stored.extras.get("new_length", -1), len(stored.paths))[each.rows]
                >= 0
            )
            given = each.records.tolist(), places, starts.tolist(), lengths.tolist(), effects
            for record, *own in zip(*given, strict=True):
                audios[record] = stored.format, *own
        values = [from_column(column, rows).to_pylist() for column in columns.values()]
        for own, column in zip(values, columns.values(), strict=True):
            own[:] = map(JsonValues.value_of, own) if isinstance(column, JsonValues) else own
        for row, audio, *cells in zip(rows.tolist(), audios, *values, strict=True):
            present = {n: v for n, v in zip(columns, cells, strict=True) if _is_present(v)}
            yield row, functools.partial(stretch, *audio), present


def _is_present(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _refusal(what: str) -> UsageError:
    return UsageError(
        f"This manifest cannot hold {what}. The format 'parquet' can, and al.export writes the "
        "values themselves."
    )
