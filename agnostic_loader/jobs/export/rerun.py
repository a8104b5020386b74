"""What a rerun finds in an export's folder: which shards are whole, and whether they still hold
the corpus's records."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.errors.messages import Message, warn
from agnostic_loader.errors.redaction import unsigned_url
from agnostic_loader.jobs.export.job import Job, is_audio
from agnostic_loader.jobs.export.parts import (
    PARTS,
    Target,
    part_name,
    stored_records,
    write_part,
)
from agnostic_loader.parallel.tasks import in_blocks, map_tasks
from agnostic_loader.sources.containers import exports
from agnostic_loader.storage import stores
from agnostic_loader.storage.cache.downloads import PARALLEL_DOWNLOADS
from agnostic_loader.storage.files import File, crc32, signature
from agnostic_loader.storage.urls import is_url

# Relative tolerances for a field's mean and largest error. Another processor rounds differently in
# transforms, and slightly so even in lossy decoders.
_TOLERANCES_OF_TRANSFORMS, _TOLERANCES_OF_DECODERS = (1e-4, 2e-3), (1e-6, 1e-6)


def listing(target: Target) -> dict[str, int]:
    """The size of each file in the export's folders."""
    # List the index's folder first: once the index has appeared, all other files are there.
    folders = sorted({"", PARTS, *map(os.path.dirname, target.files(0))})
    return {
        os.path.join(folder, name): size
        for folder in folders
        for name, size in stores.sizes_in(target.job.path(folder).rstrip("/")).items()
    }


def missing_shards(target: Target, found: dict[str, int], **how: Any) -> list[int]:
    """The shards that must be written. Raises if an existing shard differs from the corpus."""
    job = target.job
    index = _index_without_parts(job, found)
    kept = list(range(len(job)))
    if index is None:
        is_whole = functools.partial(whole_shard, target, found)
        checks = map_tasks(is_whole, kept, "Checking shards", workers=PARALLEL_DOWNLOADS)
        kept = [shard for shard, whole in enumerate(checks) if whole]
    if kept:
        _compare_shards(target, kept, index, how)
    return sorted(set(range(len(job))) - set(kept))


def _index_without_parts(job: Job, found: dict[str, int]) -> pa.Table | None:
    """The final index, if the export is complete but some of its parts have been deleted."""
    with contextlib.suppress(DataError):
        if exports.INDEX in found and not all(part_name(n) in found for n in range(len(job))):
            table, about = exports.read_parquet(job.path(exports.INDEX))
            if about["export"] == job.fingerprint and about["shards"].items() <= found.items():
                return table
    return None


def whole_shard(target: Target, found: dict[str, int], shard: int) -> dict[str, Any] | None:
    """The metadata of a shard's part, if the shard's files are intact and can be kept."""
    job = target.job
    with contextlib.suppress(DataError):
        if found.keys() >= {part_name(shard), *target.files(shard)}:
            table, about = exports.read_parquet(job.path(part_name(shard)))
            # Retry dropped records only if that cannot lose others: errors raise, or none was kept.
            if about["faults"] and (job.options.on_error == "raise" or not len(table)):
                return None
            if about["export"] != job.fingerprint or not about["sizes"].items() <= found.items():
                return None
            # An object store checks its own objects, and a checksum here would download them all.
            checksums = {} if is_url(job.folder) else about.get("checksums", {})
            if all(crc32(File(job.path(n)), 0, found[n]) == checksums[n] for n in checksums):
                return about
    return None


class _Comparison(NamedTuple):
    faults: list[str]
    """The errors of the records that could not be compared, because their files are gone."""
    new_provenance: str | None = None
    """Set if all records are equal, although the shard's part has another provenance."""


def _compare_shards(
    target: Target, shards: list[int], index: pa.Table | None, how: dict[str, Any]
) -> None:
    job = target.job
    if index is not None:
        starts = np.searchsorted(index["shard"].to_numpy(), np.arange(len(job) + 1))

    def task(numbers: range) -> tuple[int, pa.Table | None]:
        shard = shards[numbers[0]]
        return shard, None if index is None else index.take(np.arange(*starts[shard : shard + 2]))

    compare = functools.partial(compare_shard, target)
    found = list(
        in_blocks(compare, len(shards), block=1, title="Comparing shards", argument=task, **how)
    )
    if faults := [fault for each in found for fault in each.faults]:
        warn(
            f"{len(faults):,} record(s) could not be compared with the export, which keeps them "
            f"as they were: {faults[0]}"
        )
    with contextlib.suppress(LoaderError):  # A failure only makes the next rerun read again.
        for shard, each in zip(shards, found, strict=True):
            if each.new_provenance:
                table, about = exports.read_parquet(job.path(part_name(shard)))
                write_part(target, shard, table, about | {"provenance": each.new_provenance})


def compare_shard(target: Target, task: tuple[int, pa.Table | None]) -> _Comparison:
    job, (shard, table), provenance = target.job, task, None
    if table is None:
        table, about = exports.read_parquet(job.path(part_name(shard)))
        if (provenance := job.provenance(shard)) and provenance == about.get("provenance"):
            return _Comparison([])
    faults, read = [], target.reader(shard)
    for row, record, listed in _pairs(target, shard, table):
        if isinstance(record, DataError):
            if not _is_gone(job, row):
                raise _refusal(target, shard, Message(record, " It could be read before."))
            faults.append(str(record))
            continue
        stored = {name: read(name, listed) for name in job.arrays}
        stored |= {name: listed[f"column/{name}"] for name in job.columns}
        if changed := [name for name in stored if _differ(job, name, stored[name], record[name])]:
            where = job.view.schema.where(row)
            raise _refusal(target, shard, f"the {changed[0]!r} of {where} has changed.")
    return _Comparison(faults, None if faults else provenance)


def _is_gone(job: Job, row: int) -> bool:
    """Whether a record's source file was deleted, which does not count as a change."""
    files = job.view.schema.record_files
    return files is not None and signature(files.paths[int(files.codes[row])])[0] < 0


def _refusal(target: Target, shard: int, cause: str) -> UsageError:
    start = f"{printable(target.job.folder)} holds an export of other records: "
    way_out = f" Name a new folder, or delete {target.files(shard)[0]} to have it written anew."
    return UsageError(Message(start, cause, way_out))


def _pairs(
    target: Target, shard: int, table: pa.Table
) -> Iterator[tuple[int, Record | DataError, dict[str, Any]]]:
    """The corpus's records that the shard holds, each with its row of the export's index."""
    ids, rows = target.job.view.schema.ids, iter(table.to_pylist())
    listed = next(rows, None)
    for row, record in stored_records(target, shard):
        if listed and listed["id"] == unsigned_url(ids[row]):
            yield row, record, listed
            listed = next(rows, None)


def _differ(job: Job, name: str, stored: Any, current: Any) -> bool:
    if current is None or isinstance(current, str):
        return bool(stored != current)
    then, now = np.asarray(stored), np.asarray(current)
    if then.shape != now.shape or now.dtype.kind not in "fc":
        return not np.array_equal(then, now)
    is_finite = np.isfinite(now)
    if not np.array_equal(then[~is_finite], now[~is_finite], equal_nan=True):
        return True
    then, now = then[is_finite], now[is_finite]
    step = _rounding_step(job, name, now)
    now = now.astype(np.result_type(now, np.float64))
    errors, sizes = np.maximum(np.abs(then - now) - step, 0), np.abs(now)
    applied = job.view.applied
    # The loose tolerance is only for a pipeline that runs a transform. A cut has an identity but
    # is no transform, and an export that is read again keeps the count but no identity.
    is_computed = applied.transform_count and (applied.identities or applied.runs_user_code)
    of_mean, of_largest = _TOLERANCES_OF_TRANSFORMS if is_computed else _TOLERANCES_OF_DECODERS
    is_close = errors.sum() <= of_mean * sizes.sum()
    return not (is_close and errors.max(initial=0) <= of_largest * sizes.max(initial=0))


def _rounding_step(job: Job, name: str, values: Array) -> Array | float:
    """One quantisation step where the export rounds, since a tiny difference can cross one."""
    if values.dtype == np.float16:
        return np.asarray(np.abs(values), np.float64) * 2**-10 + 2**-24
    is_rounded = name in job.arrays and is_audio(name, job.arrays[name]) and job.options.round_audio
    return 2**-15 if is_rounded else 0
