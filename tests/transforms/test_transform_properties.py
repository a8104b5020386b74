"""For every transform: declared lengths are true, and a chunk is the slice of the whole."""

import dataclasses
import json
import struct

import numpy as np
import pytest
from support import assert_same_batches, matrices, noise, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.execution.common import Loaded
from agnostic_loader.recipes.arguments import Arguments
from agnostic_loader.recipes.nodes import read_yaml
from agnostic_loader.transforms.base import loaded


def any_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def count(rng, low=1, high=6):
    return int(rng.integers(low, high))


def frames(corpus, rng):
    return {
        id_: np.append(1, rng.integers(0, 2, n - 1))
        for id_, n in zip(corpus.ids, corpus.lengths(), strict=True)
    }


ON_AUDIO = {
    "Fbank": lambda r, c: al.Fbank(
        snip_edges=any_of(r, True, False), dither=any_of(r, 0, 1), use_energy=True
    ),
    "Mfcc": lambda r, c: al.Mfcc(snip_edges=any_of(r, True, False), frame_shift_ms=count(r, 3, 40)),
    "LogMel": lambda r, c: any_of(
        r,
        al.LogMel(9, hop=count(r, 30, 500), pad_mode=any_of(r, "constant", "reflect")),
        al.LogMel(9, n_fft=256, win_length=count(r, 9, 256), center=False),
        al.LogMel.hifigan(9, sample_rate=8000, fmax=None),
        al.LogMel.nemo(9, sample_rate=8000, normalize=any_of(r, True, False)),
    ),
    "Copy": lambda r, c: al.Copy("audio", into="other", aligned=any_of(r, True, False)),
    "Resample": lambda r, c: al.Resample(any_of(r, 4000, 8000, 11025, 16000, 44100)),
    "Speed": lambda r, c: al.Speed(*any_of(r, [0.9, 1, 1.1], [1.1], [0.8], [2.0])),
    "Gain": lambda r, c: al.Gain(probability=0.7),
    "AddNoise": lambda r, c: al.AddNoise(
        [{"audio": noise(count(r, 9, 9999)), "sample_rate": 11025}]
    ),
    "Reverb": lambda r, c: al.Reverb(
        [{"audio": noise(count(r, 9, 999), n), "sample_rate": 8000} for n in range(3)]
    ),
    "Codec": lambda r, c: al.Codec(any_of(r, "mp3", "opus", "gsm", "mulaw"), probability=0.7),
    "LowPass": lambda r, c: al.LowPass((count(r, 200, 3000), 3900)),
    "OneOf": lambda r, c: al.OneOf(al.Gain(), al.LowPass(900), al.Crop(count(r, 9000, 30000))),
    "Mix": lambda r, c: al.Mix("audio", "other", snr=any_of(r, None, 3, (0, 9)), sources="tracks"),
    "Frame": lambda r, c: al.Frame(count(r, 1, 400), count(r, 30, 200)),
}
ON_FEATURES = {
    "SpecAugment": lambda r, c: al.SpecAugment(fill=any_of(r, 0, "mean")),
    "Stack": lambda r, c: al.Stack(count(r)),
    "Splice": lambda r, c: al.Splice(count(r, 0), any_of(r, True, False)),
    "Deltas": lambda r, c: al.Deltas(count(r, 1, 4), count(r, 1, 4)),
    "Trim": lambda r, c: al.Trim(count(r, 0)),
    "Crop": lambda r, c: al.Crop(count(r, 1, 60), short=any_of(r, "keep", "pad", "wrap")),
    "Append": lambda r, c: al.Append(["features", "vector", "features"]),
    "Cmvn": lambda r, c: any_of(
        r, al.Cmvn(), al.Cmvn(al.compute_stats(c)), al.Cmvn(window=count(r, 2, 400))
    ),
    "Chain": lambda r, c: al.Chain([1] * count(r, 0), "features", "features", into="features"),
    "KeepVoiced": lambda r, c: al.KeepVoiced(frames(c, r)),
    "Tokenize": lambda r, c: al.Tokenize(al.Vocabulary.from_text(c.column("text"), upper=True)),
}


def test_every_transform_is_covered():
    public = [getattr(al, name) for name in al.__all__]
    transforms = {c.__name__ for c in public if isinstance(c, type) and issubclass(c, al.Transform)}
    assert transforms == {*ON_AUDIO, *ON_FEATURES, "Transform"}


def random_corpus(name, rng):
    sizes = [1, 2, *rng.integers(1, 30, 3), *rng.integers(30, 300, 2), 1500]
    if name in ON_AUDIO:
        lengths = [n * 80 - count(rng, 0, 80) for n in sizes]
        corpus = al.from_records([{"audio": noise(n, n), "sample_rate": 8000} for n in lengths])
        if name == "Mix":
            return corpus.map(al.Copy("audio", into="other"), al.Gain(field="other"))
        # A function takes whole records, so that chunks are not resampled by themselves.
        of_random_length = corpus.map(al.Speed(0.9, 1.1), lambda record: record)
        return of_random_length if rng.random() < 0.3 else corpus
    records = [
        {
            "features": rng.normal(size=(n, 3)),
            "pdfs": np.arange(n),
            "vector": [1.5, 2.5],
            "text": "aß" * n,
        }
        | ({} if name == "KeepVoiced" else {"fine": np.arange(int(n * 2.5) - count(rng, 0, 2))})
        for n in sizes
    ]
    if name == "Chain":
        return al.from_records(records).without("pdfs", "fine")
    return al.from_records(records, rates={} if name == "KeepVoiced" else {"fine": 250})


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", [*ON_AUDIO, *ON_FEATURES])
def test_declared_shapes_are_true_and_a_chunk_is_a_slice(name, seed, engine):
    rng = np.random.default_rng([seed, *name.encode()])
    corpus = random_corpus(name, rng)
    corpus = corpus.map((ON_AUDIO | ON_FEATURES)[name](rng, corpus))
    records = {record["id"]: record for record in corpus}
    for field_name, field in corpus.schema.fields.items():
        for row, record in enumerate(records.values()):
            values = record[field_name]
            assert values.dtype == field.dtype
            assert values.shape[field.lengths is not None :] == field.shape
            if field.lengths is not None:
                assert field.lower[row] <= len(values) <= field.upper[row]

    primary = corpus.schema.primary
    size = int(corpus.lengths().max()) // count(rng, 3, 30) + 1
    pieces = corpus.chunk(size, hop=max(1, size - count(rng, 0)), keep_tail=True)
    pieces = pieces.select(rng.permutation(len(pieces))[:40])
    batch = al.Loader(pieces, al.Batches(len(pieces)), shuffle=False).batch(0)
    for row, piece in enumerate(pieces):
        expected = records[piece["source_id"]][primary][piece["start"] :][:size]
        rounding = 2e-6 if name in ("Resample", "Speed", "AddNoise") else 0  # These resample.
        np.testing.assert_allclose(piece[primary], expected, rtol=0, atol=rounding, strict=True)
        np.testing.assert_array_equal(batch[primary][row, : len(expected)], piece[primary])
        assert batch[f"{primary}_lengths"][row] == len(expected) <= pieces.lengths()[row]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", [name for name in (*ON_AUDIO, *ON_FEATURES) if name != "OneOf"])
def test_a_contract_says_what_the_operations_do(name, seed, monkeypatch):
    rng = np.random.default_rng([seed, *name.encode()])
    corpus = al.synthetic_corpus().map(al.Resample(8000))
    record = {"audio": np.concatenate([each["audio"] for each in corpus[:30]]), "sample_rate": 8000}
    if name in ON_FEATURES:
        record = {"features": rng.normal(size=(3000, 3)), "vector": [1.5, 2.5], "text": "a"}
    corpus = al.from_records([record] * 9)
    if name == "Mix":
        corpus = corpus.map(al.Copy("audio", into="other"))
    step = (ON_AUDIO | ON_FEATURES)[name](rng, corpus)
    contract, mapped = loaded(step).contract(corpus.schema), corpus.map(step)

    loader = al.Loader(mapped, al.Batches(9), shuffle=False)
    first, second = (loader.batch(0, epoch)[mapped.schema.primary] for epoch in range(2))
    assert contract.draws == (not np.array_equal(first, second))

    size, asked, real = len(corpus[0][corpus.schema.primary]), [], Loaded.read

    def read(self, out):
        asked.extend(out.spans.lengths[self.lengths[out.spans.records] == size])
        return real(self, out)

    monkeypatch.setattr(Loaded, "read", read)
    loader = al.Loader(
        mapped.map(al.Trim(int(mapped.schema.varying().lower.min() - 1) // 2)), al.Batches(9)
    )
    loader.batch(0)
    is_whole = any(need.whole for need in contract.needs if need.field == corpus.schema.primary)
    assert is_whole == (max(asked) == size)


@pytest.mark.parametrize("name", [*ON_AUDIO, *ON_FEATURES])
def test_a_recipe_can_give_every_setting(name, tmp_path):
    rng = np.random.default_rng(0)
    corpus = random_corpus(name, rng)
    step = (ON_AUDIO | ON_FEATURES)[name](rng, corpus)
    settings = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    corpus.map(step)
    objects = {}

    def by_name(value):
        objects[key := f"object{len(objects)}"] = value
        return value.tolist() if isinstance(value, np.generic) else key

    given = {n: by_name(v) if isinstance(v, dict | list) else v for n, v in settings.items()}
    (path := tmp_path / "step.yaml").write_text(
        json.dumps({type(step).__name__: given}, default=by_name)
    )
    rebuilt = Arguments(objects | {type(step).__name__: type(step)}, None).call(
        read_yaml(str(path))
    )()
    assert all(getattr(step, name) is value for name, value in settings.items())
    loaders = (al.Loader(corpus.map(s), al.Batches(8), on_error="skip") for s in (step, rebuilt))
    assert_same_batches(*(loader.iterate(1) for loader in loaders))


LOSSY = {"OGG/VORBIS": 1e-6, "OGG/OPUS": 2e-3, "MP3/MPEG_LAYER_III": 1e-6}
AUDIO = [
    "WAV/PCM_16",
    "WAV/PCM_24",
    "WAV/FLOAT",
    "WAV/ULAW",
    "WAV/GSM610",
    "FLAC/PCM_16",
    "NIST/PCM_16",
]
ARRAYS = [
    "FM",
    "DM",
    "CM",
    "CM2",
    "CM3",
    "text",
    "ints",
    "posterior",
    "npy",
    "fortran",
    "raw",
    "htk",
]


def stored(storage, folder):
    values = matrices([4200], 80)["u000"]
    if "/" in storage:
        format, subtype = storage.split("/")
        speech = np.concatenate([record["audio"] for record in al.synthetic_corpus()[:8]])
        write_wav(folder / "a.wav", speech, format=format, subtype=subtype)
    elif storage in ("npy", "fortran"):
        np.save(folder / "a.npy", np.asfortranarray(values) if storage == "fortran" else values)
    elif storage == "htk":
        header = struct.pack(">iihh", len(values), 100000, 320, 9)
        (folder / "a.htk").write_bytes(header + values.astype(">f4").tobytes())
    elif storage == "raw":
        values.tofile(folder / "a.f32")
        return al.from_streams(features=al.Stream(folder, ".f32", dim=80)), "features"
    elif storage in ("ints", "posterior"):
        labels = [n if storage == "ints" else [(n, 1.0)] for n in range(300)]
        corpus = al.from_records([{"features": values[:300]}])
        return corpus.join("x", write_ark(folder / "a", {"0": labels}, storage), kind=storage), "x"
    else:
        values = values[:300] if storage == "text" else values
        return al.from_kaldi(write_ark(folder / "a", {"a": values}, storage)), "features"
    return al.from_folder(folder), "audio" if "/" in storage else "features"


@pytest.mark.parametrize("storage", [*AUDIO, *LOSSY, *ARRAYS])
def test_a_chunk_is_the_slice_of_the_whole_in_every_storage_format(tmp_path, storage, engine):
    corpus, name = stored(storage, tmp_path)
    whole, rng = corpus[0][name], np.random.default_rng(0)
    for size in rng.integers(len(whole) // 30, len(whole) // 2, 3).tolist():
        pieces = corpus.chunk(size, keep_tail=True)
        batch = al.Loader(pieces, al.Batches(len(pieces)), shuffle=False).batch(0)
        for row, piece in enumerate(pieces):
            expected = whole[row * size :][:size]
            for found in (piece[name], batch[name][row, : batch[f"{name}_lengths"][row]]):
                np.testing.assert_allclose(found, expected, rtol=0, atol=LOSSY.get(storage, 0))
