"""`al.export`: a corpus to shards, in steps that a rerun picks up."""

import functools
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Literal

import numpy as np

from agnostic_loader.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus, view_of
from agnostic_loader.errors import (
    DataError,
    LoaderError,
    UsageError,
    printable,
    require_choice,
    require_positive,
)
from agnostic_loader.index.listing import OnError
from agnostic_loader.jobs.export.job import Job, Options
from agnostic_loader.jobs.export.parts import Part, Target, part_name, write_shard
from agnostic_loader.jobs.export.rerun import listing, missing_shards
from agnostic_loader.jobs.export.to_kaldi import ToKaldi
from agnostic_loader.jobs.export.to_shards import ToShards
from agnostic_loader.jobs.export.to_tars import ToTars
from agnostic_loader.messages import Message
from agnostic_loader.parallel.tasks import check_executor, map_tasks
from agnostic_loader.randomness import derive, permutation
from agnostic_loader.sources.containers import exports
from agnostic_loader.sources.kaldi.directory import from_kaldi
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.documents import save_document
from agnostic_loader.storage.downloads import PARALLEL_DOWNLOADS, distrust
from agnostic_loader.storage.writing import PARTIAL, remove

_TARGETS = {"shards": ToShards, "tar": ToTars, "kaldi": ToKaldi}


def export(
    corpus: Corpus,
    directory: PathLike,
    *,
    format: Literal["shards", "tar", "kaldi"] = "shards",
    audio: Literal["flac", "pcm"] = "flac",
    round_audio: bool = False,
    features: Literal["float32", "float16"] = "float32",
    shard_megabytes: float = 256,
    shuffle: bool = False,
    on_error: OnError = "raise",
    workers: int | None = None,
    executor: Executor | None = None,
) -> Corpus:
    """Writes every record as `corpus[i]` gives it, transforms applied, and opens the result.

        al.export(corpus.map(al.Fbank(80)), "exports/train", features="float16")
        corpus = al.from_shards("exports/train")

    After any interruption, the same call writes only what is missing. A folder with other content
    is refused, also if only one record has changed. With the default options no value changes.

    Args:
        directory: a new or empty folder, or a URL.
        format: ArrayRecord shards or WebDataset tars, each with a Parquet index; or a Kaldi data
            directory (`kaldi` extra). Tars can be read from a bucket record by record.
        audio: how whole-number samples are stored. Others, as after `Resample`, stay float32.
        round_audio: round and clip all audio to 16 bits, as Kaldi's format always does.
        shard_megabytes: a shard's size before compression.
        shuffle: put the records in a fixed random order, which suits `Loader(shard_window=)`.
        on_error: "drop" leaves out the records that cannot be read, and warns of them.
        workers: threads; by default one a core.
        executor: runs one task for each shard, in place of those threads.
    """
    require_choice("format", format, _TARGETS)
    require_choice("audio", audio, ("flac", "pcm"))
    require_choice("features", features, ("float32", "float16"))
    require_choice("on_error", on_error, ("raise", "drop"))
    check_executor(executor)
    if not len(view_of(corpus).schema):
        raise DataError("The corpus has no records.")
    if shuffle:
        corpus = corpus.select(permutation(derive("export"), len(corpus)))
    size = require_positive("shard_megabytes", shard_megabytes)
    options = Options(
        format, audio, bool(round_audio) or format == "kaldi", features, size, on_error
    )
    job = Job.of(view_of(corpus), urls.absolute(directory).rstrip("/"), options)
    target = _TARGETS[format](job)
    distrust(job.folder)
    _claim_folder(target)
    missing = missing_shards(target, workers=workers, executor=executor)
    try:
        if missing and stores.exists(job.path(target.last)):
            remove(job.path(target.last))
        write = functools.partial(write_shard, target)
        list(map_tasks(write, missing, "Writing shards", workers=workers, executor=executor))
        if not stores.exists(job.path(target.last)):
            distrust(job.folder)
            target.finish(_parts(job))
    except LoaderError as error:
        error.args = (
            Message(error, " Finished shards are kept, and a rerun writes only the others."),
        )
        raise
    for name in listing(target):
        if name.endswith(PARTIAL):  # Of a worker that was killed.
            remove(job.path(name))
    return from_kaldi(job.folder) if format == "kaldi" else exports.from_shards(job.folder)


def _claim_folder(target: Target) -> None:
    job, folder = target.job, printable(target.job.folder)
    names = [
        n for n in stores.sizes_in(job.folder) if not n.endswith(PARTIAL) and n != "lost+found"
    ]
    if not names:
        content = {"export": job.fingerprint, "last": target.last, "sample": job.sample()}
        save_document(job.path(exports.MARK), "export", target.version, content)
        return
    if not exports.is_export(job.folder):
        raise UsageError(f"{folder} holds other files, such as {names[0]!r}. Name a new folder.")
    mark = exports.read_mark(job.folder)
    if mark["export"] == job.fingerprint:
        samples = zip(mark["sample"], job.sample(), strict=True)
        if all(not then or not now or np.allclose(then, now, rtol=1e-4) for then, now in samples):
            return
    raise UsageError(
        f"{folder} holds an export of other records, transforms or options. Name a new folder."
    )


def _parts(job: Job) -> Iterator[Part]:
    faults, paths = [], [job.path(part_name(shard)) for shard in range(len(job))]
    parts = map_tasks(exports.read_parquet, paths, "Writing the index", workers=PARALLEL_DOWNLOADS)
    for table, about in parts:
        if about["export"] != job.fingerprint:
            raise DataError(f"Another export has written to {printable(job.folder)} meanwhile.")
        faults += about["faults"]
        yield table, about
    if len(faults) == len(job.view.schema):
        raise DataError(f"No record can be read. The first fault: {faults[0]}")
    if faults:
        warnings.warn(
            f"The export leaves out {len(faults):,} bad record(s): {faults[0]}", stacklevel=4
        )
