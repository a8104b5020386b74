"""One task of an export: writing a shard and its part. An equal export may run meanwhile."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from agnostic_loader.basics.aliases import Record
from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Option
from agnostic_loader.jobs.export.claiming import check_claim
from agnostic_loader.jobs.export.job import Job
from agnostic_loader.jobs.export.parts import (
    Add,
    Target,
    index_schema,
    part_name,
    stored_records,
    write_part,
)
from agnostic_loader.jobs.export.rerun import compare_shard, whole_shard
from agnostic_loader.storage import stores
from agnostic_loader.storage.files import File, crc32, signature
from agnostic_loader.storage.writing import remove, written_whole


class _WrittenMeanwhileError(Exception):
    """Raised to discard the temporary files, if another export has written the shard."""


def write_shard(target: Target, found: dict[str, int], shard: int) -> None:
    """Writes a shard and its part. It replaces only files that were `found` at the start."""
    job, faults = target.job, list[str]()
    provenance = job.provenance(shard)  # Before reading, to catch a file that changes meanwhile.
    with contextlib.suppress(_WrittenMeanwhileError), contextlib.ExitStack() as stack:
        partials = {
            name: stack.enter_context(
                written_whole(job.path(name), "replace" if name in found else "keep")
            )
            for name in target.files(shard)
        }
        with target.writer(partials) as add:
            records = _readable(job, stored_records(target, shard), faults)
            rows = [_write(target, row, record, add) | {"shard": shard} for row, record in records]
        files = {name: File(str(partial)) for name, partial in partials.items()}
        sizes = {name: file.size for name, file in files.items()}
        checksums = {name: crc32(file, 0, file.size) for name, file in files.items()}
        _make_way(target, shard, checksums)
        # The part goes first, so that a shard which has appeared is never written again.
        about = {"export": job.fingerprint, "sizes": sizes, "checksums": checksums}
        table = pa.Table.from_pylist(rows, index_schema(target))
        write_part(target, shard, table, about | {"faults": faults, "provenance": provenance})


def _make_way(target: Target, shard: int, checksums: dict[str, int]) -> None:
    """Marks the export as unfinished, unless an equal one has written this shard meanwhile."""
    job = target.job
    check_claim(job)
    # Look for the index before the part, or another export's new index could pass for stale.
    has_index = stores.exists(job.path(target.last))
    if stores.exists(job.path(part_name(shard))):
        sizes = {n: signature(job.path(n))[0] for n in (part_name(shard), *target.files(shard))}
        if about := whole_shard(target, sizes, shard):
            if about.get("checksums") != checksums:
                compare_shard(target, (shard, None))
            raise _WrittenMeanwhileError
    if has_index:
        remove(job.path(target.last))


def _readable(
    job: Job, records: Iterable[tuple[int, Record | DataError]], faults: list[str]
) -> Iterator[tuple[int, Record]]:
    for row, record in records:
        if not isinstance(record, DataError):
            yield row, record
        elif job.options.on_error == "drop":
            faults.append(str(record))
        else:
            drop = Option("on_error", "drop")
            raise DataError(record, " With ", drop, ", the export leaves bad records out.")


def _write(target: Target, row: int, record: Record, add: Add) -> dict[str, Any]:
    """Writes a record, and returns its row of the index."""
    job, places = target.job, add(row, record)
    listed, applied = {"id": record["id"]}, job.view.applied
    listed |= {f"column/{name}": record[name] for name in job.columns}
    for name, field in job.arrays.items():
        rows = length = least = len(record[name])
        # Random lengths are now exact. Estimated ones keep their bounds, so plans stay the same.
        if field.lengths is not None and not (applied.moved_in_time or applied.runs_user_code):
            length, least = int(field.upper[row]), min(rows, int(field.lower[row]))
        numbers = {"rows": rows, "length": length, "least": least, "rate": job.rate(name, row)}
        numbers |= zip(target.numbers, places[name], strict=True)
        listed |= {f"{name}/{key}": value for key, value in numbers.items()}
    return listed
