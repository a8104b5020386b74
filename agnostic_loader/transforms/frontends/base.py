"""What all front ends do to a record: audio goes, and frames of features come."""

import abc
import functools
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.engines import ENGINES, Engine
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.dsp.extractor import Extractor
from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.execution.channels import for_each_channel
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.schema import Schema
from agnostic_loader.schema.timelines import is_waveform
from agnostic_loader.transforms.base import BuiltIn, Contract
from agnostic_loader.transforms.frontends.engines import BlocksOfFrames, CompiledFrames


class FrontEnd(BuiltIn):
    sample_rate: float | None
    field: str
    into: str
    engine: Engine | None

    def __post_init__(self) -> None:
        if self.engine is not None:
            require_choice("engine", self.engine, ENGINES)
        if self.engine == "numba":
            import_extra("numba", "numba")

    def contract(self, schema: Schema) -> Contract:
        audio, name = schema.varying(self.field), self.stored_name or type(self).__name__
        if audio.shape and (len(audio.shape) > 1 or not is_waveform(audio)):
            raise UsageError(
                f"{name} takes audio of (N,) or (N, channels), but {self.field!r} is {audio}."
            )
        rate = schema.single_rate(self.field)
        if not len(schema):
            rate = self.sample_rate or 16000
        if self.sample_rate not in (None, rate):
            raise DataError(
                f"{name} is set for {self.sample_rate:g} Hz, but {schema.where(0)} "
                f"is at {rate:g} Hz. Put al.Resample({self.sample_rate:g}) before it."
            )
        if self.into in schema.fields and self.field not in ("audio", self.into):
            raise UsageError(
                f"{name} of {self.field!r} would replace {self.into!r}. To keep both, give it "
                f"into=; otherwise call corpus.without({self.into!r}) first."
            )
        extractor = _shared_extractor(self, rate)
        features = audio.resized(
            functools.partial(self._frame_count, extractor),
            shape=(*audio.shape, extractor.width),
            dtype="float32",
            rate=rate / extractor.shift,
        )
        declared = schema.without(self.field).with_field(self.into, features)
        needs = [Need(self.into, self.field, self._why_whole())]
        return Contract(declared, needs, draws=bool(extractor.options.dither), engine=self.engine)

    def prepare(self, records: Records) -> None:
        if records.schema.fields[self.field].shape:
            return for_each_channel(records, self.field, self.into, self._prepare_mono)
        return self._prepare_mono(records)

    def _prepare_mono(self, records: Records) -> None:
        audio = records[self.field]
        extractor = _shared_extractor(self, records.schema.fields[self.field].rate)
        keys = records.draws().word() if extractor.options.dither else np.zeros_like(audio.lengths)
        records.remove(self.field)
        kind = CompiledFrames if records.request.execution.is_compiled else BlocksOfFrames
        frames = kind(self._signal(extractor, audio), extractor, keys)
        records[self.into] = self._finished(frames, records)

    @abc.abstractmethod
    def _extractor(self, rate: float) -> Extractor: ...

    @abc.abstractmethod
    def _frame_count(self, extractor: Extractor, samples: Array) -> Any: ...

    @abc.abstractmethod
    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        """The samples that the frames cover, with any padding. Frame 0 starts at the first."""

    def _finished(self, frames: Operation, records: Records) -> Operation:
        return frames

    def _why_whole(self) -> str:
        """Why `_finished` needs all frames, if it does."""
        return ""


@functools.lru_cache(32)
def _shared_extractor(front_end: FrontEnd, rate: float) -> Extractor:
    return front_end._extractor(rate)
