"""Lhotse Shar: `cuts.000000.jsonl.gz`, with each cut's audio in `recording.000000.tar`."""

import os
import re

import pyarrow.compute as pc

from agnostic_loader.errors import DataError, printable
from agnostic_loader.sources.containers.tar_members import members_by_name
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.toolkits import lhotse
from agnostic_loader.sources.layouts.toolkits.lhotse_custom import CustomFields
from agnostic_loader.storage import urls
from agnostic_loader.tables.table import Member, Table

NAME = "Lhotse Shar"
_CUTS = re.compile(r"cuts(?P<number>\.\d+)?\.jsonl(\.gz)?")
_IN_A_TAR = re.compile(r'"(storage_)?type": ?"shar"')


def manifests_in(folder: Candidate) -> list[str]:
    has_tars = folder.named(r"(recording|features)(\.\d+)?\.tar")
    return folder.named(_CUTS.pattern) if has_tars else []


def recognises(candidate: Candidate) -> bool:
    return bool(_CUTS.fullmatch(candidate.name)) and any(map(_IN_A_TAR.search, candidate.head))


def read(candidate: Candidate) -> Table:
    table = lhotse.read_with(candidate, custom := CustomFields(candidate.options.columns))
    table.findings.layout = NAME
    main = {"features": "features"} if "features" in table.columns else {"audio": "recording"}
    for column, stem in (main | custom.arrays).items():
        if column in table.columns:
            _put_members(candidate, table, column, stem)
    if table.members.keys() & main:  # The tars hold only what the cuts cover.
        for role in ("offset", "recording_samples"):
            table.columns.pop(role, None)
            table.roles.pop(role, None)
    return table


def _put_members(candidate: Candidate, table: Table, column: str, stem: str) -> None:
    name = f"{stem}{candidate.name.removeprefix('cuts').partition('.jsonl')[0]}.tar"
    if not (tar := candidate.find(name)):
        if pc.any(pc.not_equal(table.columns[column], "")).as_py():
            return  # Shar was not asked to hold this field, so the cuts still name its files.
        raise DataError(
            f"{printable(candidate.path)} is a shard of Lhotse Shar without its {name}."
        )
    by_id: dict[str, Member] = {}
    format = "audio" if column == "audio" else "npy"
    for member_name, member in members_by_name([tar], candidate.inputs).items():
        id_, suffix = os.path.splitext(member_name)
        if suffix not in (".json", ".nodata", ".nometa"):
            by_id[id_] = member
            format = "lilcom" if suffix == ".llc" else format
    found = list(map(by_id.get, table.columns["id"].to_pylist()))
    table.put_members(column, found)
    table.refuse([None if each else f"it is not in {urls.name_of(tar)}." for each in found])
    table.members[column] = format
    table.findings.roles[column] = f"{stem}.*.tar"
