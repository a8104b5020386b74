"""An export as a Kaldi data directory, whose archives kaldiio writes."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.corpus.splitting import ORIGINAL_ID, without_marks
from agnostic_loader.errors import UsageError, printable
from agnostic_loader.errors.messages import Option, warn
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.base import Place
from agnostic_loader.formats.kaldi.archives import (
    append_array,
    append_audio,
    audio_extent,
    is_storable,
)
from agnostic_loader.formats.kaldi.objects import Kind
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.jobs.export.job import Job, is_audio
from agnostic_loader.jobs.export.parts import Add, Part, Read, Target
from agnostic_loader.schema.strings import Strings, repeats
from agnostic_loader.sources.kaldi.sidecars import OWN_IDS
from agnostic_loader.storage.files import File
from agnostic_loader.storage.urls import is_url
from agnostic_loader.storage.writing import write_lines

_KALDI = Option("format", "kaldi")
_TABLES = {"features": "feats", "audio": "wav"}
_WORD = (r"[^\x00-\x20]+", "is empty or has white space, which Kaldi's files cannot hold")
_LINE = (r"[^\x00\n\r]*", "has a line break, which Kaldi's files cannot hold")
_TEXTS = {"id": _WORD, "speaker": _WORD, "language": _WORD, "text": _LINE}
_TAKEN = ("feats", "wav", "spk", "dur", "lang", "num_frames", "uniq")
_OWN_ID = "own id"
_REFUSED_TEXT = r"(^|\W)(</?s>|#0)($|\W)|[^\PZ ]|[^\P{Cc}\t]"


class ToKaldi(Target):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import_extra("kaldiio", "kaldi")
        _check_fields(job)
        _check_text(job)
        self.last = "feats.scp" if "features" in job.arrays else "wav.scp"

    def check(self, record: Record) -> None:
        """Checks text that a user's function made, which `_check_text` could not see."""
        for name, (pattern, fault) in _TEXTS.items():
            if isinstance(text := record.get(name), str) and not re.fullmatch(pattern, text):
                raise UsageError(f"its {name} {fault}.")

    def files(self, shard: int) -> list[str]:
        return [_archive(name, shard) for name in self.job.arrays]

    @contextlib.contextmanager
    def writer(self, partials: dict[str, Path]) -> Iterator[Add]:
        arrays = self.job.arrays
        with contextlib.ExitStack() as stack:
            opened = (stack.enter_context(partial.open("wb")) for partial in partials.values())
            files = dict(zip(arrays, opened, strict=True))

            def add(name: str, row: int, record: Record) -> int:
                entry = files[name], record["id"], record[name]
                if is_audio(name, arrays[name]):
                    return append_audio(*entry, self.job.rate(name, row))
                return append_array(*entry)

            yield lambda row, record: {name: (add(name, row, record),) for name in arrays}

    def reader(self, shard: int) -> Read:
        files = {name: File(self.job.path(_archive(name, shard))) for name in self.job.arrays}

        def read(name: str, listed: dict[str, Any]) -> Array:
            field, file = self.job.arrays[name], files[name]
            offset, rows, rate = (listed[f"{name}/{key}"] for key in ("offset", "rows", "rate"))
            place = Place(file.path, offset, -1, rows, field.row_shape, rate=rate)
            if is_audio(name, field):
                place = place._replace(size=audio_extent(file, offset)[1])
                return Audio("all" if field.shape else 0).read_whole(place, field.dtype)
            kind: Kind = "matrix" if field.row_shape else "vector"
            return Kaldi("ints" if field.dtype == np.int32 else kind).read_whole(place, field.dtype)

        return read

    def finish(self, parts: Iterable[Part]) -> None:
        job = self.job
        table = _in_kaldi_order(pa.concat_tables(part for part, _ in parts))

        def values(name: str) -> Iterator[Any]:
            return itertools.chain.from_iterable(chunk.to_pylist() for chunk in table[name].chunks)

        def write(name: str, entries: Iterable[Any], keys: Iterable[str] | None = None) -> None:
            pairs = zip(values("id") if keys is None else keys, entries, strict=True)
            write_lines(job.path(name), (f"{key} {'' if v is None else v}" for key, v in pairs))

        if _OWN_ID in table.column_names:
            write(OWN_IDS, values(_OWN_ID))
        # Without this file, a later split puts copies or chunks of one utterance on both sides.
        sources = (f"column/{ORIGINAL_ID}", "column/source_id", _OWN_ID, "id")
        names = [table[n].cast(pa.large_string()) for n in sources if n in table.column_names]
        structure = job.view.structure
        if structure.prefixes or structure.are_pieces or ORIGINAL_ID in job.columns:
            write("utt2uniq", without_marks(pc.coalesce(*names), structure.prefixes).to_pylist())
        speaker = "column/speaker" if "speaker" in job.columns else "id"
        write("utt2spk", values(speaker))
        by_speaker = table.select([speaker]).append_column("utterance", table["id"])
        grouped = by_speaker.group_by(speaker, use_threads=False)
        by_speaker = grouped.aggregate([("utterance", "list")])
        by_speaker = by_speaker.sort_by(speaker).to_pydict()
        write("spk2utt", map(" ".join, by_speaker["utterance_list"]), by_speaker[speaker])
        files = {"text": "text", "language": "utt2lang"} | {n: f"utt2{n}" for n in job.scalars}
        for column in files.keys() & job.columns.keys():
            write(files[column], values(f"column/{column}"))
        main = "features" if "features" in job.arrays else "audio"
        # Kaldi can do without these two tables, but refuses a length of 0 in them.
        has_lengths = pc.min(table[f"{main}/rows"]).as_py() > 0
        if has_lengths and job.arrays[main].rate is not None:
            lengths = zip(values(f"{main}/rows"), values(f"{main}/rate"), strict=True)
            write("utt2dur", (f"{rows / rate:.9g}" for rows, rate in lengths))
        if has_lengths and main == "features":
            write("utt2num_frames", values("features/rows"))
        if main == "features" and (rate := job.arrays[main].rate):
            write_lines(job.path("frame_shift"), [repr(1 / rate)])
        if "text" in job.columns:
            _warn_of_refused_text(table)
        for name in sorted(job.arrays, key=lambda name: name == main):
            places = zip(values("shard"), values(f"{name}/offset"), strict=True)
            located = (f"{job.path(_archive(name, shard))}:{offset}" for shard, offset in places)
            write(f"{_TABLES.get(name, name)}.scp", located)


def _in_kaldi_order(table: pa.Table) -> pa.Table:
    """Sorts by id, in byte order. Kaldi requires that the speakers are then sorted too.

    If they are not, each id gets its speaker as a prefix, as in Kaldi's recipes.
    """
    table = table.sort_by("id")
    if "column/speaker" not in table.column_names or _rise(table["column/speaker"]):
        return table
    table = table.append_column(_OWN_ID, table["id"])
    # A hyphen sorts after a few characters that a speaker's name may have; "!" comes first of all.
    for separator in "-!":
        parts = table["column/speaker"], table[_OWN_ID], pa.scalar(separator, pa.large_string())
        ids = pc.binary_join_element_wise(*parts).combine_chunks()
        table = table.set_column(table.column_names.index("id"), "id", ids).sort_by("id")
        if _rise(table["column/speaker"]) and not len(repeats(ids)[0]):
            return table
    raise UsageError(
        "Kaldi cannot sort these speakers. Rename them with with_column('speaker', ...)."
    )


def _warn_of_refused_text(table: pa.Table) -> None:
    """Warns of text that Kaldi refuses. It is kept as written, since other programs accept it."""
    refused = table.filter(pc.match_substring_regex(table["column/text"], _REFUSED_TEXT))
    if len(refused):
        warn(
            f"Kaldi's validate_data_dir.sh will refuse the text of {len(refused):,} record(s), "
            f"such as {printable(refused['id'][0])!r}: it has <s>, </s> or #0, a control "
            "character, or white space other than spaces and tabs. with_column() replaces it."
        )


def _rise(values: pa.ChunkedArray) -> bool:
    return not pc.any(pc.greater(values[:-1], values[1:])).as_py()


def _archive(field: str, shard: int) -> str:
    return f"data/{_TABLES.get(field, field)}.{shard + 1}.ark"


def _check_fields(job: Job) -> None:
    if is_url(job.folder) or job.options.features != "float32":
        raise UsageError(_KALDI, " writes float32 features, to a local folder.")
    if not _TABLES.keys() & job.arrays.keys():
        raise UsageError(_KALDI, f" needs features or audio, not only {list(job.arrays)}.")
    for name, field in (job.arrays | job.scalars).items():
        axes = len(field.shape) + (field.lengths is not None)
        fits = is_storable(np.dtype(field.dtype), axes)
        is_free = name.replace("_", "").isalnum() and name not in _TAKEN
        if not fits or not is_free or (name == "features" and axes != 2):
            raise UsageError(f"Kaldi has no table for the field {name!r}, which is {field}.")
    if "features" in job.arrays and job.arrays["features"].rate is not None:
        job.view.schema.single_rate("features")


def _check_text(job: Job) -> None:
    schema = job.view.schema
    for name, (pattern, fault) in _TEXTS.items():
        if name == "id" or isinstance(schema.columns.get(name), Strings):
            texts = Strings.of(schema.column(name)).arrow().fill_null("")
            schema.refuse(
                ~np.asarray(pc.match_substring_regex(texts, f"^{pattern}$")),
                lambda _, said=f"its {name} {fault}": said,  # type: ignore[misc]
                f"Replace it with with_column({name!r}, ...).",
            )
    if len(again := repeats(schema.ids.arrow())[0]):
        raise UsageError(f"{schema.where(again[0])} stands twice, which Kaldi's files cannot hold.")
