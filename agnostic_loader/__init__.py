"""Speech data, as it lies on disk, to training batches for JAX and PyTorch.

What `__all__` lists here and in the adapters is public. Everything else is internal.
"""

import typing

from agnostic_loader.corpus.corpus import Corpus, concat
from agnostic_loader.corpus.ctc import ctc_feasible
from agnostic_loader.corpus.one_of import OneOf
from agnostic_loader.errors import DataError, LoaderError, StateError, UsageError
from agnostic_loader.formats.intervals.reading import read_intervals
from agnostic_loader.formats.kaldi.table import read_kaldi
from agnostic_loader.jobs.column_writer import ColumnWriter
from agnostic_loader.jobs.duplicates import duplicates
from agnostic_loader.jobs.export.exporting import export
from agnostic_loader.jobs.statistics import compute_stats
from agnostic_loader.jobs.validation import validate
from agnostic_loader.jobs.writer import Writer
from agnostic_loader.loader.loader import Loader
from agnostic_loader.planning.policies.batches import Batches
from agnostic_loader.planning.policies.buckets import Buckets
from agnostic_loader.planning.policies.packed import Packed
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.recipes.reading import from_recipe
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.sources.containers.exports import from_shards
from agnostic_loader.sources.containers.parquet import from_parquet
from agnostic_loader.sources.containers.tar import from_tar
from agnostic_loader.sources.containers.tfds import from_tfds
from agnostic_loader.sources.dataframes import from_table
from agnostic_loader.sources.detect import open
from agnostic_loader.sources.kaldi.directory import from_kaldi
from agnostic_loader.sources.layouts.folder import from_folder
from agnostic_loader.sources.layouts.streams import Stream, from_streams
from agnostic_loader.sources.manifest import from_manifest
from agnostic_loader.sources.records import from_records
from agnostic_loader.sources.synthetic import synthetic_corpus
from agnostic_loader.transforms.append import Append
from agnostic_loader.transforms.augment import Gain, SpecAugment
from agnostic_loader.transforms.base import Transform
from agnostic_loader.transforms.chain import Chain, Placeholders
from agnostic_loader.transforms.channel_effects import Codec, LowPass
from agnostic_loader.transforms.cmvn import Cmvn
from agnostic_loader.transforms.copy import Copy
from agnostic_loader.transforms.cuts import Crop, Trim
from agnostic_loader.transforms.framing import Deltas, Frame, Splice, Stack
from agnostic_loader.transforms.frontends.kaldi import Fbank, Mfcc
from agnostic_loader.transforms.frontends.log_mel import LogMel
from agnostic_loader.transforms.mix import Mix
from agnostic_loader.transforms.resample import Resample, Speed
from agnostic_loader.transforms.sounds import AddNoise, Reverb
from agnostic_loader.transforms.stats import Stats
from agnostic_loader.transforms.text.tokenize import Tokenize
from agnostic_loader.transforms.text.vocabulary import Vocabulary
from agnostic_loader.transforms.voiced import KeepVoiced

__all__ = [
    "AddNoise",
    "Append",
    "Batches",
    "Buckets",
    "Chain",
    "Cmvn",
    "Codec",
    "ColumnWriter",
    "Copy",
    "Corpus",
    "Crop",
    "DataError",
    "Deltas",
    "Fbank",
    "Field",
    "Frame",
    "Gain",
    "KeepVoiced",
    "Loader",
    "LoaderError",
    "LogMel",
    "LowPass",
    "Mfcc",
    "Mix",
    "OneOf",
    "Packed",
    "Placeholders",
    "Resample",
    "Reverb",
    "Schema",
    "SpecAugment",
    "Speed",
    "Splice",
    "Stack",
    "StateError",
    "Stats",
    "Stream",
    "TokenStream",
    "Tokenize",
    "Transform",
    "Trim",
    "UsageError",
    "Vocabulary",
    "Writer",
    "compute_stats",
    "concat",
    "ctc_feasible",
    "duplicates",
    "export",
    "from_folder",
    "from_kaldi",
    "from_manifest",
    "from_parquet",
    "from_recipe",
    "from_records",
    "from_shards",
    "from_streams",
    "from_table",
    "from_tar",
    "from_tfds",
    "open",
    "read_intervals",
    "read_kaldi",
    "synthetic_corpus",
    "validate",
]


if not typing.TYPE_CHECKING:

    def __getattr__(name):
        message = f"module {__name__!r} has no attribute {name!r}"
        if name in ("to_jax", "to_torch"):
            message += f". Use: from {__name__}.adapters.{name[3:]} import {name}"
        raise AttributeError(message)
