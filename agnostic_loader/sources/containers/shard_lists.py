"""Paths that stand for many containers: a list such as WeNet's, or a folder of containers."""

import glob
import os
import re

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.rows.table import strings
from agnostic_loader.sources.several import expand
from agnostic_loader.sources.suffixes import has_audio
from agnostic_loader.storage.text import lines

_LISTS_SHARDS = re.compile(rb"[^\n,{]*\.(tar|tar\.gz|tgz)\s*(\n|$)")


def recognises(candidate: Candidate) -> list[str]:
    if candidate.is_folder or not _LISTS_SHARDS.match(candidate.start):
        return []
    listed = strings(list(filter(None, map(str.strip, lines(candidate.path)))))
    return expand(candidate.rule.resolve(listed).to_pylist())


def containers_in(folder: Candidate) -> list[str]:
    """A folder's containers, unless it also has subfolders or audio, as after unpacking one."""
    names = folder.entries
    if any(names.values()) or has_audio(names):
        return []
    for suffix in (".tar", ".parquet", ".arrow", ".ark"):
        if any(name.endswith(suffix) for name in names):
            return expand(os.path.join(glob.escape(folder.path), f"*{suffix}"))
    return []
