"""`al.export`: a corpus to shards, in steps that a rerun picks up."""

import functools
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Literal

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.basics.randomness import derive, permutation
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import (
    DataError,
    LoaderError,
    printable,
    require_choice,
    require_positive,
)
from agnostic_loader.errors.messages import Message, warn
from agnostic_loader.execution.view import view_of
from agnostic_loader.index.listing import OnError
from agnostic_loader.jobs.export.claiming import claim_folder
from agnostic_loader.jobs.export.job import Job, Options
from agnostic_loader.jobs.export.parts import Part, part_name
from agnostic_loader.jobs.export.rerun import listing, missing_shards
from agnostic_loader.jobs.export.to_kaldi import ToKaldi
from agnostic_loader.jobs.export.to_shards import ToShards, ToTars
from agnostic_loader.jobs.export.writing import write_shard
from agnostic_loader.parallel.tasks import check_executor, map_tasks
from agnostic_loader.sources.containers import exports
from agnostic_loader.sources.kaldi.directory import from_kaldi
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.cache.downloads import PARALLEL_DOWNLOADS, distrust
from agnostic_loader.storage.writing import PARTIAL, is_being_written, remove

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
    """Writes a corpus to shards, with its transforms applied, and opens the result.

    Each record is stored as `corpus[i]` gives it, so this is also offline feature extraction. With
    the default options, no value changes. `from_shards` opens the export later.

    After any interruption, the same call writes only what is missing. A folder with other content
    is refused, even if only one record has changed.

    Args:
        corpus: The records to write.
        directory: A new or empty folder, or a URL.
        format: "shards" writes ArrayRecord files, and "tar" writes WebDataset tars, each with a
            Parquet index. Tars can be read from a bucket record by record. "kaldi" writes a Kaldi
            data directory, and needs the `kaldi` extra.
        audio: How to store samples that are whole numbers: "flac" is smaller, and "pcm" is faster
            to read. Other samples, such as those after `Resample`, stay float32.
        round_audio: Whether to round and clip all audio to 16 bits. Without it, the "kaldi" format
            still rounds, but refuses samples beyond -1 to 1.
        features: The type in which the field `features` is stored. "float16" halves its size, and
            keeps about three digits.
        shard_megabytes: The size of a shard before compression, in megabytes.
        shuffle: Whether to put the records in a fixed random order, which suits
            `Loader(shard_window=)`.
        on_error: "raise" stops at the first record that cannot be read. "drop" leaves such records
            out, and warns of them.
        workers: The number of threads. By default there is one for each core.
        executor: A `concurrent.futures.Executor`, such as a Dask cluster's, that writes each shard
            as one task, in place of local threads.

    Returns:
        The corpus that reads the export.

    Examples:
        >>> corpus = al.synthetic_corpus()[:8].map(al.Fbank(80))
        >>> exported = al.export(corpus, "exports/train", features="float16")
        >>> len(exported), exported[0]["features"].shape
        (8, (140, 80))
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
    rounds = bool(round_audio) or format == "kaldi"
    options = Options(format, audio, rounds, features, size, on_error)
    job = Job.of(view_of(corpus), urls.absolute(directory).rstrip("/"), options, bool(round_audio))
    target = _TARGETS[format](job)
    distrust(job.folder)
    settings = options._asdict() | {"shuffle": bool(shuffle)}
    del settings["on_error"]  # A rerun may change it.
    found = claim_folder(target, settings)
    missing = missing_shards(target, found, workers=workers, executor=executor)
    try:
        write = functools.partial(write_shard, target, found)
        list(map_tasks(write, missing, "Writing shards", workers=workers, executor=executor))
        if not stores.exists(job.path(target.last)):
            distrust(job.folder)
            target.finish(_parts(job))
    except LoaderError as error:
        kept = " Finished shards are kept, and a rerun writes only the others."
        error.args = (Message(error, kept),)
        raise
    for name in listing(target):
        if name.endswith(PARTIAL) and not is_being_written(job.path(name)):
            remove(job.path(name))
    return from_kaldi(job.folder) if format == "kaldi" else exports.from_shards(job.folder)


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
        warn(f"The export leaves out {len(faults):,} bad record(s): {faults[0]}")
