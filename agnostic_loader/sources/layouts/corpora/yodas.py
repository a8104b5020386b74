"""YODAS: for each shard of a subset, `text/00000000.txt` and `audio/00000000.tar.gz`.

In YODAS2 the tar has whole videos, and `text/00000000.json` has each one's utterances.
"""

import glob
import os
import re
from collections.abc import Iterator

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.sources.containers.tar_members import put_members
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.json_rows import Entry
from agnostic_loader.tables.table import Table

NAME = "YODAS"
_TEXTS = re.compile(r"\d{8}\.(txt|json)")
_TIMES = re.compile(r".*-\d{5}-(\d{8})-(\d{8})")
"""An id ends with the utterance's number, and its start and end in hundredths of a second."""


def manifests_in(folder: Candidate) -> list[str]:
    """The text files of a subset such as `en000`, for the shards whose audio is downloaded."""
    if not folder.entries.keys() >= {"audio", "text"}:
        return []
    paths = sorted(glob.glob(f"{glob.escape(folder.path)}/text/{'[0-9]' * 8}.*"))
    return [p for p in paths if _TEXTS.fullmatch(os.path.basename(p)) and os.path.exists(_tar(p))]


def recognises(candidate: Candidate) -> bool:
    return bool(_TEXTS.fullmatch(candidate.name) and candidate.find(_tar_of(candidate)))


def read(candidate: Candidate) -> Table:
    if candidate.suffix == ".json":
        table = candidate.tabulate(_utterances(candidate))
        names = table.columns["video_id"].to_pylist() if len(table) else []
        table.roles, table.kinds["video_id"] = {"offset": "offset", "end": "end"}, "text"
    else:
        ids, texts, lines = read_keyed_lines(candidate.path, candidate.options.encoding)
        table, names = Table({"id": ids, "text": texts}, lines), ids.to_pylist()
    if names:
        members = [f"{name}.wav" for name in names]
        put_members(table, "audio", [_tar_of(candidate)], members, candidate.inputs)
        table.roles |= {"id": "id", "text": "text"}
    return table


def _tar(texts: str) -> str:
    folder, name = os.path.split(texts)
    return os.path.join(os.path.dirname(folder), "audio", f"{name[:8]}.tar.gz")


def _tar_of(candidate: Candidate) -> str:
    return _tar(os.path.join(candidate.folder, candidate.name))


def _utterances(candidate: Candidate) -> Iterator[Entry]:
    for line, video in candidate.objects():
        try:
            for id_, text in video["text"].items():
                start, end = (f"{int(n) / 100}" for n in _TIMES.findall(id_)[0])
                row = {"id": id_, "text": text, "offset": start, "end": end}
                yield line, row | {"video_id": video["audio_id"]}
        except (LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{printable(candidate.path)} is not as in YODAS2 ({error!r})."
            ) from None
