"""NeMo's tarred sets: a manifest whose rows name members of the tars `audio_<shard_id>.tar`."""

import os
import re

from agnostic_loader.sources.containers.tar_members import members_by_name
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.toolkits import nemo
from agnostic_loader.storage import stores, urls
from agnostic_loader.tables.table import FALLBACK_ID, Table, strings

NAME = "a tarred NeMo set"
# A shard holds a file only once. The names of its further segments have this addition.
_FURTHER_SEGMENT = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def manifests_in(folder: Candidate) -> list[str]:
    return folder.named(r"tarred_audio_manifest\.json")


def recognises(candidate: Candidate) -> bool:
    first = candidate.first_object
    is_marked = "shard_id" in first or candidate.name.startswith("tarred_audio_manifest")
    if not is_marked or not isinstance(name := first.get("audio_filepath"), str):
        return False
    return "/" not in name and not candidate.find(name) and _folder(candidate) is not None


def read(candidate: Candidate) -> Table:
    folder = _folder(candidate)
    assert folder is not None
    table = nemo.read(candidate)
    if not len(table):
        return table
    names = table.columns.pop("audio_filepath").fill_null("").to_pylist()
    if "shard_id" in table.columns:
        shards = [f"audio_{number}.tar" for number in table.columns["shard_id"].to_pylist()]
        tars = {shard: [urls.join(folder, shard)] for shard in dict.fromkeys(shards)}
    else:  # Early manifests do not say in which tar a file lies.
        shards = ["the tars"] * len(names)
        tars = {"the tars": stores.matches(f"{folder}/audio_*.tar")}
    found = {shard: members_by_name(paths, candidate.inputs) for shard, paths in tars.items()}
    members = [
        found[shard].get(name) or found[shard].get(_FURTHER_SEGMENT.sub("", name))
        for shard, name in zip(shards, names, strict=True)
    ]
    table.put_members("audio", members)
    table.columns[FALLBACK_ID] = strings([os.path.splitext(name)[0] for name in names])
    rows = zip(members, names, shards, strict=True)
    table.refuse([None if member else f"{name!r} is not in {tar}." for member, name, tar in rows])
    table.findings.roles["audio"] = "the members that 'audio_filepath' names"
    return table


def _folder(candidate: Candidate) -> str | None:
    """The tars' folder: the manifest's own, or its parent if each shard has a manifest."""
    name = f"audio_{candidate.first_object.get('shard_id', 0)}.tar"
    tar = candidate.find(name, f"../{name}")
    return tar and urls.folder_of(tar)
