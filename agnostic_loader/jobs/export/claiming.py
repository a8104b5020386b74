"""Marking a folder as one export's own, and refusing one that belongs to anything else."""

import hashlib
from typing import Any

import numpy as np

from agnostic_loader.errors import UsageError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.jobs.export.job import Job
from agnostic_loader.jobs.export.parts import Target, part_name
from agnostic_loader.jobs.export.rerun import listing
from agnostic_loader.schema.strings import Strings
from agnostic_loader.sources.containers import exports
from agnostic_loader.storage import stores
from agnostic_loader.storage.cache.downloads import distrust
from agnostic_loader.storage.documents import save_document
from agnostic_loader.storage.urls import is_url
from agnostic_loader.storage.writing import PARTIAL


def claim_folder(target: Target, settings: dict[str, Any]) -> dict[str, int]:
    """Marks an empty folder as this export's, or checks its mark. Returns its `listing`."""
    job, folder = target.job, printable(target.job.folder)
    names = [
        n for n in stores.sizes_in(job.folder) if not n.endswith(PARTIAL) and n != "lost+found"
    ]
    if not names:
        content = {"export": job.fingerprint, "last": target.last, "sample": job.sample}
        made_from = {"settings": settings, "corpus": _summary(job)}
        # If several exports start together, one writes the mark and the others must match it.
        path = job.path(exports.MARK)
        save_document(path, "export", target.version, content | made_from, replace=False)
    elif not exports.is_export(job.folder):
        raise UsageError(f"{folder} holds other files, such as {names[0]!r}. Name a new folder.")
    mark = exports.read_mark(job.folder)
    if mark["export"] != job.fingerprint:
        raise _refusal(job, _difference(mark, settings, job))
    if _cannot_be_compared(target, found := listing(target)):
        samples = zip(mark["sample"], job.sample, strict=True)
        if any(then and now and not np.allclose(then, now, rtol=1e-4) for then, now in samples):
            raise _refusal(job, ": their values have changed")
    return found


def _cannot_be_compared(target: Target, found: dict[str, int]) -> bool:
    """Whether a shard has lost its part of the index, or no shard is complete with its part yet."""
    has = [(part_name(n) in found, target.files(n)[0] in found) for n in range(len(target.job))]
    return (True, True) not in has or (False, True) in has


def check_claim(job: Job) -> None:
    """Raises if another export has replaced the mark. Some stores cannot prevent that."""
    if is_url(job.folder):
        distrust(job.folder)
        if exports.read_mark(job.folder)["export"] != job.fingerprint:
            raise _refusal(job, ", which began at the same time")


def _refusal(job: Job, cause: str) -> UsageError:
    start = f"{printable(job.folder)} holds an export of other records, transforms or options"
    return UsageError(
        Message(start, cause, ". Repeat that export as it was, or name a new folder.")
    )


def _summary(job: Job) -> dict[str, str]:
    """A short digest of each input of the fingerprint, keyed by how a message names it."""
    schema = job.view.schema
    found: dict[str, Any] = {
        "the records or their order": schema.ids,
        "the transforms": ascii(job.view.applied.identities).encode(),
    }
    found |= {
        f"the lengths of {n!r}": f.upper for n, f in job.arrays.items() if f.lengths is not None
    }
    found |= {f"the column {name!r}": column for name, column in schema.columns.items()}

    def digest(values: Any) -> str:
        content = values.digest() if isinstance(values, Strings) else values
        return hashlib.sha256(np.ascontiguousarray(content).data).hexdigest()[:8]

    return {name: digest(values) for name, values in found.items()}


def _difference(mark: dict[str, Any], settings: dict[str, Any], job: Job) -> str:
    """Describes the first difference from the marked export. Early releases' marks show none."""
    for name, then in mark.get("settings", {}).items():
        if then != settings.get(name):
            return Message(": it was written with another ", Option(name), f" ({then})")
    before, now = mark.get("corpus", {}), _summary(job)
    changed = [name for name in {**now, **before} if before and before.get(name) != now.get(name)]
    return f": there is a change in {changed[0]}" if changed else ""
