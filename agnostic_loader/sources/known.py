"""The registry: all that `al.open` recognises, in the order in which it is tried.

A source reads many paths together. Manifests and folders have many layouts, which take longer to
tell apart. So layouts are tried only while an index is built, and not once it is in the cache.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.formats.kaldi.specifiers import is_rspecifier
from agnostic_loader.sources import several, unreadable
from agnostic_loader.sources.containers import exports, huggingface, parquet, tar, tfds
from agnostic_loader.sources.kaldi import directory as kaldi
from agnostic_loader.sources.layouts import languages, plain_folder, plain_manifest
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.corpora import (
    aishell,
    common_voice,
    fleurs,
    gigaspeech,
    librispeech,
    libritts,
    ljspeech,
    lrs,
    mls,
    must_c,
    peoples_speech,
    speech_commands,
    tedlium,
    timit,
    vctk,
    voxceleb,
    voxpopuli,
    yodas,
)
from agnostic_loader.sources.layouts.opening import Layout, open_folders, open_manifests
from agnostic_loader.sources.layouts.toolkits import (
    audio_folder,
    fairseq_audio,
    fairseq_s2t,
    lhotse,
    nemo,
    nemo_tarred,
    shar,
    speechbrain,
)
from agnostic_loader.tables.options import Options

# GigaSpeech is first, since the others parse the first record, which here is the whole file.
MANIFESTS: list[Layout] = [
    *(gigaspeech, must_c, yodas, tedlium, shar, lhotse, peoples_speech, nemo_tarred, nemo),
    *(
        speechbrain,
        voxpopuli,
        common_voice,
        fairseq_s2t,
        fairseq_audio,
        fleurs,
        ljspeech,
        plain_manifest,
    ),
]
WHOLE_FILES: list[Layout] = [
    *(librispeech, libritts, mls, vctk, aishell, lrs, voxceleb, timit, speech_commands),
    *(audio_folder, plain_folder),
]
"""The layouts of folders in which each file is a record."""
FOLDERS: list[Layout] = [tedlium, *WHOLE_FILES]


class Source(NamedTuple):
    name: str
    """The name of the source's public function."""
    read: Callable[[list[str], Options], Corpus]
    options: tuple[str, ...]
    """The options that it takes. If "split" is one, it indexes only the rows of that split."""


_AUDIO = ("on_error", "channel")
_FILES = (*_AUDIO, "use", "frame_rate", "executor", "encoding")
_LISTED = (*_FILES, "root", "rewrite", "sample_rate")
EXPORT = Source("from_shards", exports.open_exports, ("on_error",))
KALDI = Source("from_kaldi", kaldi.open_kaldi, (*_LISTED, "allow_commands"))
TFDS = Source("from_tfds", tfds.open_tfds, (*_AUDIO, "split", "data_dir", "columns", "sample_rate"))
PARQUET = Source("from_parquet", parquet.open_parquet, (*_AUDIO, "root", "rewrite", "columns"))
TAR = Source("from_tar", tar.open_tars, (*_AUDIO, "columns", "executor", "save_index", "encoding"))
MANIFEST = Source(
    "from_manifest", functools.partial(open_manifests, MANIFESTS), (*_LISTED, "columns", "split")
)
FOLDER = Source(
    "from_folder",
    functools.partial(open_folders, FOLDERS),
    (*_FILES, "columns", "split", "sample_rate"),
)


class Entry(NamedTuple):
    recognises: Callable[[Candidate], list[str] | dict[str, dict[str, str]]]
    """Gives the files to open for a path, perhaps with their `Marks`. Empty if it does not fit."""
    source: Source | None
    """The source that reads those files. With None, each of them is recognised in turn."""
    options: tuple[str, ...] = ()
    """The names of the options that `recognises` uses."""


KNOWN = [
    Entry(lambda each: [each.path] if is_rspecifier(each.path) else [], KALDI),
    Entry(exports.recognises, EXPORT),
    Entry(unreadable.refuse_remote_folder, None),
    Entry(tfds.recognises, TFDS),
    Entry(parquet.recognises, PARQUET),
    Entry(tar.recognises, TAR),
    Entry(unreadable.refuse_single_file, None),
    Entry(kaldi.recognises, KALDI),
    Entry(several.listed_shards, None, ("root", "rewrite")),
    Entry(lambda each: [] if each.is_folder else [each.path], MANIFEST),
    # Folders that stand for the files in them.
    Entry(huggingface.configuration_in, None, ("config",)),
    Entry(plain_manifest.metadata_in, MANIFEST),
    Entry(nemo_tarred.manifests_in, MANIFEST),
    Entry(gigaspeech.manifests_in, MANIFEST),
    Entry(shar.manifests_in, MANIFEST),
    Entry(voxpopuli.manifests_in, MANIFEST),
    Entry(plain_manifest.splits_in, MANIFEST),
    Entry(common_voice.manifests_in, MANIFEST),
    Entry(languages.manifests_in, MANIFEST),
    Entry(must_c.manifests_in, MANIFEST),
    Entry(yodas.manifests_in, MANIFEST),
    Entry(several.containers_in, None),
]
"""Any other folder goes to `FOLDER`, unless its subfolders are splits that are recognised here."""

OPTIONS = {name for each in KNOWN for name in (*each.options, *(each.source or FOLDER).options)}
