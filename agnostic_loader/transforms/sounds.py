"""Noise and reverberation: augmentation with sounds that are drawn from a second corpus."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Range, Record
from agnostic_loader.basics.memo import memo
from agnostic_loader.basics.randomness import Draws, below
from agnostic_loader.dsp.convolution import Response, reach
from agnostic_loader.dsp.normalisation import energy
from agnostic_loader.dsp.resampling import resample, resampled_length
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import Extended, either
from agnostic_loader.execution.history import Applied
from agnostic_loader.execution.measuring import Measuring
from agnostic_loader.execution.operation import Mapper, Operation, read_arrays, run
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import HasView, Input, Need, View, view_of
from agnostic_loader.schema import inference
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.strings import Strings
from agnostic_loader.transforms.augment import Augmentation, decibel_range
from agnostic_loader.transforms.base import Contract, Partners
from agnostic_loader.transforms.resample import resample_field

_EMPTY = "it has no samples."


@dataclasses.dataclass(frozen=True, repr=False)
class _WithSounds(Augmentation):
    """Each record that is changed draws one sound. The sounds of a batch are read together."""

    corpus: HasView | Any
    """The user's corpus or sequence. In the copy that `loaded` makes, it is a `_SoundCorpus`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sounds: Any = self.corpus
        if not hasattr(sounds, "__getitem__") or isinstance(sounds, str | dict) or not len(sounds):
            raise UsageError(
                "Sounds come from a corpus, as in al.open('noises/'), or from a list of records "
                f"with audio and sample_rate, not from {sounds!r:.60}."
            )
        if not isinstance(sounds, HasView):
            return
        if "audio" not in (schema := view_of(sounds).schema).fields:
            raise UsageError(
                f"The corpus of noises or impulse responses has {list(schema.fields)}, but no "
                "audio. If its files name some, open it with use='audio'."
            )

    @property
    def _sounds(self) -> "_SoundCorpus":
        assert isinstance(self.corpus, _SoundCorpus)
        return self.corpus

    def load_settings(self) -> dict[str, Any]:
        is_loaded = isinstance(self.corpus, _SoundCorpus)
        return {} if is_loaded else {"corpus": _SoundCorpus(self.corpus)}

    def choose(self, records: Records) -> list[Partners]:
        is_chosen, draws = self._draws(records)  # `prepare` starts the same stream again.
        # One word chooses the sound, and keys the sound's own random transforms.
        keys = self._sound_words(draws)[is_chosen]
        return [Partners(below(keys, self._sounds.view.size), keys, is_chosen.nonzero()[0])]

    def _sound_words(self, draws: Draws) -> Any:
        return draws.word()

    def _require_channels(self, audio: Field) -> None:
        if (own := self._sounds.shape) not in ((), audio.shape):
            raise UsageError(
                f"The sounds have {own[0]} channels, but {self.field!r} is {audio}. They must be "
                "mono or have its channels. Choose one with the source's channel=."
            )


@dataclasses.dataclass(frozen=True, repr=False)
class AddNoise(_WithSounds):
    """Adds a random stretch of a randomly chosen noise to the audio, which keeps its shape.

    The noise is resampled if its rate differs, and looped if it is shorter than the record. Its
    level is set against the mean power of the record as it is here, so after any earlier `Crop`.

    Args:
        corpus: The noises: a `Corpus`, or any sequence of records that have `audio` and
            `sample_rate`. For audio of (N, channels), they have as many channels, or one that is
            added to all.
        snr: The signal-to-noise ratio in decibels: one number, or a range `(low, high)` to draw
            from uniformly.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> noisy = speech.map(al.AddNoise(al.open("noises"), snr=10))
        >>> clean, noise = speech[0]["audio"], noisy[0]["audio"] - speech[0]["audio"]
        >>> round(10 * np.log10((clean @ clean) / (noise @ noise)))
        10
    """

    snr: Range = (10.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        decibel_range("snr", self.snr)

    def contract(self, schema: Schema) -> Contract:
        self._require_channels(schema.varying(self.field))
        noises = Input(self._sounds.view, "the noises", [Need(self.field, "audio", cuts=True)])
        return super().contract(schema)._replace(inputs=[noises], names_inputs=True)

    def _why_whole(self) -> str:
        return "measures the whole record's power"

    def _sound_words(self, draws: Draws) -> Any:
        return draws.words(2)[1]  # The first word draws the SNR.

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        (noises,), snrs = records.inputs, draws.uniform(*decibel_range("snr", self.snr))
        _sound_words, start_words, next_words = draws.words(3)[:, noises.owners]
        sound_rates = self._sounds.rates(noises)
        speech_rates = records.rates(self.field)[noises.owners]
        # Only a stretch of a long noise is read. A short one is read whole, and looped.
        lengths = source.lengths[noises.owners]
        needed = np.ceil(lengths * sound_rates / speech_rates).astype(np.int64)
        needed += sound_rates != speech_rates  # One more, so that resampling cannot fall short.
        spare = noises.lower("audio") - needed
        starts = below(start_words, spare.clip(0) + 1)
        noises.cut("audio", starts, np.where(spare < 0, np.iinfo(np.int64).max, starts + needed))
        # A stretch is looped too, if it turns out shorter than its header promised.
        loop_words = np.where(spare < 0, start_words, next_words)

        @functools.cache  # Only a read may need the exact lengths, so planning does not ask.
        def noise() -> Operation:
            resample_field(noises, "audio", sound_rates, speech_rates)
            stretches = noises["audio"]
            for number in (stretches.lengths == 0).nonzero()[0].tolist():
                noises.request.fail(number, DataError(_EMPTY))
            looped = Extended(stretches, lengths, "wrap", -below(loop_words, stretches.lengths))
            return either(stretches.lengths < lengths, looped, stretches)

        return records.measured(_Noisy(source, noise, noises.owners, snrs))


class _Noisy(Measuring):
    """Its measure is the factor on the noise."""

    in_place = True

    def __init__(
        self, source: Operation, noise: Callable[[], Operation], owners: Array, snrs: Array
    ) -> None:
        super().__init__(source)
        self._noise, self._owners, self._snrs = noise, owners, snrs

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        numbers = self._owners.searchsorted(spans.records)
        return [(self._noise(), Spans(numbers, spans.starts, spans.stops))]

    def apply(self, values: Ragged, out: Ragged) -> None:
        def add(record: int, speech: Array, noise: Array) -> None:
            if not self.is_measured:
                self.measures[record] = _gain(noise, speech, -self._snrs.item(record))
            noise *= self.measures[record]
            speech += noise if noise.ndim == speech.ndim else noise[:, None]

        ((operation, spans),), records = self.others(out.spans), out.spans.records
        run(operation, noises := operation.scratch(spans))
        self.request.for_each(add, records.tolist(), out.arrays(), noises.arrays(), records=records)


@dataclasses.dataclass(frozen=True, repr=False)
class Reverb(_WithSounds):
    """Convolves the audio with a randomly chosen room impulse response.

    The result keeps the record's length (N,) and its power. It is aligned on the peak of the
    response, so frame labels stay in step with the audio.

    Responses of (R, channels), as from a microphone array, give audio of (N, channels), which keeps
    the delays and the levels between them. A record that is not changed is copied to each channel.

    Args:
        corpus: The impulse responses: a `Corpus`, or any sequence of records that have
            `audio` and `sample_rate`. A response is resampled if its rate differs.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> reverberant = speech.map(al.Reverb(al.open("rirs")))
        >>> speech[0]["audio"].shape, reverberant[0]["audio"].shape
        ((22798,), (22798,))
    """

    def contract(self, schema: Schema) -> Contract:
        need = Need(self.field, "audio", "convolves with all of it")
        responses = Input(self._sounds.view, "the impulse responses", [need])
        if not (audio := schema.varying(self.field)).shape and self._sounds.shape:
            audio = dataclasses.replace(audio, shape=self._sounds.shape)
        self._require_channels(audio)
        contract = super().contract(schema.with_field(self.field, audio))
        return contract._replace(inputs=[responses], names_inputs=True)

    def prepare(self, records: Records) -> None:
        if self._sounds.shape and not records.schema.fields[self.field].shape:
            records[self.field] = _OnEachChannel(records[self.field], row_shape=self._sounds.shape)
        super().prepare(records)

    def _why_whole(self) -> str:
        return "keeps the whole record's power"

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        (responses,) = records.inputs
        rates = self._sounds.rates(responses), records.rates(self.field)[responses.owners]
        return records.measured(_Reverberant(source, responses, *rates))


class _OnEachChannel(Mapper):
    def apply(self, values: Ragged, out: Ragged) -> None:
        out.padded()[...] = values.padded()[..., None]


class _Reverberant(Measuring):
    """Its measure is the factor that restores the record's power."""

    def __init__(
        self, source: Operation, responses: Records, own_rates: Array, speech_rates: Array
    ) -> None:
        super().__init__(source)
        self._audio, self._owners = responses.with_headers_checked("audio"), responses.owners
        self._rates = list(zip(own_rates.tolist(), speech_rates.tolist(), strict=True))
        self._keys = responses.memo_keys(responses.request)
        self._reach = reach(resampled_length(self._audio.lengths, own_rates, speech_rates))

    def needs(self, spans: Spans) -> Spans:
        return spans.widened(self._reach[self._owners.searchsorted(spans.records)], self.lengths)

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        numbers = self._owners.searchsorted(spans.records)
        return [(self._audio, Spans.whole(self._audio.lengths, numbers))]

    def apply(self, values: Ragged, out: Ragged) -> None:
        def convolve(
            record: int, response: Response, dry: Array, origin: int, start: int, wet: Array
        ) -> None:
            response.convolve(dry, origin, start, wet)
            if not self.is_measured:
                self.measures[record] = _gain(wet, dry)
            wet *= self.measures[record]

        records, origins = out.spans.records, values.spans.starts.tolist()
        given = records.tolist(), self._responses(records), values.arrays(), origins
        wanted = out.spans.starts.tolist(), out.arrays()
        self.request.for_each(convolve, *given, *wanted, records=records)

    def _responses(self, records: Array) -> list[Response | None]:
        """Each record's response. Only those whose spectra are not at hand are read."""

        def transform(number: int, samples: Array) -> Response | None:
            old, new = self._rates[number]
            if not len(samples := samples if old == new else resample(samples, old, new)):
                self._audio.request.fail(number, DataError(_EMPTY))
                return None
            if not samples[(response := Response.of(samples)).peak].any():
                raise DataError("the impulse response that it drew is silent.")
            if keys:
                memo.keep((keys[number], new), response, response.spectra.nbytes)
            return response

        numbers, keys = self._owners.searchsorted(records), self._keys
        found = [memo.get((keys[n], self._rates[n][1])) if keys else None for n in numbers.tolist()]
        if lacking := [place for place, response in enumerate(found) if response is None]:
            numbers, records = numbers[lacking], records[lacking]
            samples = read_arrays(self._audio, Spans.whole(self._audio.lengths, numbers))
            made = self.request.for_each(transform, numbers.tolist(), samples, records=records)
            for place, response in zip(lacking, made, strict=True):
                found[place] = response
        return found


class _SoundCorpus:
    """A corpus, or any other sequence of records, as a view."""

    def __init__(self, records: Any) -> None:
        self._is_corpus = isinstance(records, HasView)
        self.view = view_of(records) if self._is_corpus else _Sequence(records)
        self.shape = self.view.schema.varying("audio").shape

    def identity(self) -> str:
        ids = self.view.schema.ids.digest() if self._is_corpus else b""
        return f"{self.view.size} sounds {hashlib.sha256(ids).hexdigest()[:8]}"

    def rates(self, sounds: Records) -> Array:
        return sounds.rates("audio") if self._is_corpus else sounds.numbers["sample_rate"]


class _Sequence(View):
    """A plain sequence of sounds. It may be long and lazy, so only drawn items are looked at."""

    summary = "take each sound, whole, from a sequence"

    def __init__(self, items: Any) -> None:
        self._items, zeros = items, np.zeros(len(items), np.int64)
        ids, origins = Strings.of(map(str, range(len(items)))), Strings.of([""]).take(zeros)
        self.is_repeatable = isinstance(items, list | tuple)  # Another may make up each item.
        is_at_hand = self.is_repeatable and isinstance(items[0], Mapping)
        self._shape = np.shape(items[0].get("audio", 0))[1:2] if is_at_hand else ()
        audio = Field(self._shape, lengths=zeros)
        self.schema = Schema(ids, {"audio": audio, "sample_rate": Field()}, {}, origins)
        self.applied = Applied(holds_records=not self.is_repeatable)

    def prepare(self, records: Records) -> None:
        items = records.request.for_each_by_user(self._item, records.request.rows.tolist())
        records.load(items, self.schema, inference.standard_values)

    def _item(self, row: int) -> Record:
        record = inference.standard_record(self._items[row])
        shape = np.shape(record.get("audio", 0))
        if not shape or shape[1:] != self._shape or "sample_rate" not in record:
            kind = f"{self._shape[0]}-channel" if self._shape else "mono"
            raise DataError(f"it needs {kind} 'audio' and a 'sample_rate'.")
        return record


def _gain(samples: Array, reference: Array, decibels: float = 0) -> float:
    """The factor that puts `samples` that far above the power of `reference`. 0 for silence."""
    wanted = energy(reference) * 10 ** (decibels / 10) * (samples.size / reference.size)
    return math.sqrt(wanted / (energy(samples) or math.inf))
