"""Noise and reverberation: augmentation with sounds that are drawn from a second corpus."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import Draws, below
from agnostic_loader.dsp.resampling import resample
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import EachRecord
from agnostic_loader.execution.history import Applied
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import HasView, Input, Need, View, view_of
from agnostic_loader.schema import inference
from agnostic_loader.schema.ragged import Spans
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.strings import Strings
from agnostic_loader.transforms.augment import Augmentation, Range, decibel_range
from agnostic_loader.transforms.base import Contract, Partners


@dataclasses.dataclass(frozen=True, repr=False)
class _WithSounds(Augmentation):
    """Each record that is changed draws one sound. The sounds of a batch are read together."""

    corpus: Any
    """The user's corpus or sequence. In the copy that `loaded` makes, it is a `_SoundCorpus`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sounds = self.corpus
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
        if schema.varying("audio").shape:
            raise UsageError(
                "The sounds must be mono. Choose a channel with the source's channel=."
            )

    def load_settings(self) -> dict[str, Any]:
        is_loaded = isinstance(self.corpus, _SoundCorpus)
        return {} if is_loaded else {"corpus": _SoundCorpus(self.corpus)}

    def choose(self, records: Records) -> list[Partners]:
        is_chosen, draws = self._draws(records)  # `prepare` starts the same stream again.
        # One word chooses the sound, and keys the sound's own random transforms.
        keys = self._sound_words(draws)[is_chosen]
        return [Partners(below(keys, self.corpus.view.size), keys, is_chosen.nonzero()[0])]

    def _sound_words(self, draws: Draws) -> Any:
        return draws.word()


@dataclasses.dataclass(frozen=True, repr=False)
class AddNoise(_WithSounds):
    """Adds a random stretch of a randomly chosen noise to the audio, which stays (N,).

    The noise is resampled if its rate differs, and looped if it is shorter than the record. Its
    level is set against the mean power of the record as it is here, so after any earlier `Crop`.

    Args:
        corpus: The noises, in mono: a `Corpus`, or any sequence of records that have `audio` and
            `sample_rate`.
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
        noises = Input(self.corpus.view, "the noises", [Need(self.field, "audio", cuts=True)])
        return super().contract(schema)._replace(inputs=[noises], names_inputs=True)

    def _why_whole(self) -> str:
        return "measures the whole record's power"

    def _sound_words(self, draws: Draws) -> Any:
        return draws.words(2)[1]  # The first word draws the SNR.

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        (noises,), snrs = records.inputs, draws.uniform(*decibel_range("snr", self.snr))
        _sound_words, start_words, next_words = draws.words(3)[:, noises.owners]
        sound_rates = self.corpus.rates(noises)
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

        def noisy(record: int, speech: Array, number: int, noise: Array) -> Array:
            if len(noise) < len(speech):
                start = below(loop_words.item(number), len(noise))
                noise = np.resize(np.roll(noise, -start), len(speech))
            energy = _energy(speech) / 10 ** (snrs.item(record) / 10)
            speech += _with_energy(noise[: len(speech)], energy)
            return speech

        return _Mixed(source, noisy, noises, sound_rates, speech_rates)


@dataclasses.dataclass(frozen=True, repr=False)
class Reverb(_WithSounds):
    """Convolves the audio with a randomly chosen room impulse response.

    The result keeps the record's length (N,) and its power. It is aligned on the peak of the
    response, so frame labels stay in step with the audio.

    Args:
        corpus: The impulse responses, in mono: a `Corpus`, or any sequence of records that have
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
        responses = Input(self.corpus.view, "the impulse responses", [need])
        return super().contract(schema)._replace(inputs=[responses], names_inputs=True)

    def _why_whole(self) -> str:
        return "keeps the whole record's power"

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        (responses,) = records.inputs
        speech_rates = records.rates(self.field)[responses.owners]
        return _Mixed(source, _reverberant, responses, self.corpus.rates(responses), speech_rates)


def _reverberant(record: int, dry: Array, number: int, response: Array) -> Array:
    if not response.any():
        raise DataError("the impulse response that it drew is silent.")
    size = 2 ** (len(dry) + len(response)).bit_length()
    size = size // 4 * 3 if size // 4 * 3 >= len(dry) + len(response) else size
    wet = np.fft.irfft(np.fft.rfft(dry, size) * np.fft.rfft(response, size), size)
    return _with_energy(wet[np.argmax(np.abs(response)) :][: len(dry)], _energy(dry))


class _Mixed(EachRecord):
    """Calls `mix(record, speech, the sound's number, the sound at the speech's rate)` for each."""

    def __init__(
        self,
        source: Operation,
        mix: Callable[[int, Array, int, Array], Array],
        sounds: Records,
        sound_rates: Array,
        speech_rates: Array,
    ) -> None:
        def mixed(record: int, speech: Array, sound: Array) -> Array:
            number = int(sounds.owners.searchsorted(record))
            if sound_rates[number] != speech_rates[number]:
                sound = resample(sound, sound_rates.item(number), speech_rates.item(number))
            if not len(sound):
                sounds.request.fail(number, DataError("it has no samples."))
                return speech
            return mix(record, speech, number, sound)

        super().__init__(source, mixed)
        self._audio, self._owners = sounds.with_headers_checked("audio"), sounds.owners

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        numbers = self._owners.searchsorted(spans.records)
        return [(self._audio, Spans.whole(self._audio.lengths, numbers))]


class _SoundCorpus:
    """A corpus, or any other sequence of records, as a view."""

    def __init__(self, records: Any) -> None:
        self._is_corpus = isinstance(records, HasView)
        self.view = view_of(records) if self._is_corpus else _Sequence(records)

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
        self.schema = Schema(
            ids, {"audio": Field(lengths=zeros), "sample_rate": Field()}, {}, origins
        )
        self.applied = Applied(holds_records=not isinstance(items, list | tuple))

    def prepare(self, records: Records) -> None:
        items = records.request.for_each_by_user(self._item, records.request.rows.tolist())
        records.load(items, self.schema, inference.standard_values)

    def _item(self, row: int) -> Record:
        record = inference.standard_record(self._items[row])
        if np.ndim(record.get("audio", 0)) != 1 or "sample_rate" not in record:
            raise DataError("it needs mono 'audio' and a 'sample_rate'.")
        return record


def _energy(samples: Array) -> float:
    return float(np.square(samples).sum(dtype=np.float64))


def _with_energy(samples: Array, energy: float) -> Array:
    """Scales `samples` to that energy. Silence stays silent."""
    scaled: Array = samples * np.float32(np.sqrt(energy / (_energy(samples) or np.inf)))
    return scaled
