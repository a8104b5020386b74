"""The exact text in a loader's state and in an export, so that no renaming can change a format.

stored/spellings-1.json has each text as it was first written. Add to it; never rewrite it.
"""

import json
import shutil

import numpy as np
import pytest
from pyarrow import parquet
from support import ROOT, noise
from test_stored_formats import exported_records

import agnostic_loader as al

STORED = ROOT / "tests/stored"
PINNED = json.loads((STORED / "spellings-1.json").read_text(encoding="utf-8"))


def speech(prefix="u"):
    return al.from_records(
        [
            {"id": f"{prefix}{n}", "audio": np.arange(4000 + 800 * n) % 64 / 128}
            | {"sample_rate": 8000, "text": "ab" * (n + 1), "speaker": f"s{n % 2}"}
            for n in range(4)
        ]
    )


class Words:
    def encode(self, text):
        return [len(word) for word in text.split()]


class OwnStack(al.Stack):
    pass


def pipelines():
    audio, features = speech(), speech().map(al.Fbank())
    stats = al.Stats(10, np.arange(23.0), np.full(23, 4.0))
    voiced = {id_: np.ones(n) for id_, n in zip(features.ids, features.lengths(), strict=True)}
    sounds = [{"audio": noise(99), "sample_rate": 8000}]
    on_audio = {
        "AddNoise": al.AddNoise(speech("n"), snr=(5, 15), probability=0.5),
        "AddNoise from a list": al.AddNoise(sounds, 10),
        "Fbank": al.Fbank(80, snip_edges=False, dither=1.0, low_freq=40.5, into="mels"),
        "Frame": al.Frame(400, 160, field="audio"),
        "Gain": al.Gain((-10, 3), probability=0.25),
        "Copy": al.Copy("audio", into="view", aligned=False),
        "Crop by seconds": al.Crop(seconds=0.6, short="wrap"),
        "LogMel": al.LogMel(20, n_fft=256, hop=80, htk=True, norm=None),
        "LogMel.hifigan": al.LogMel.hifigan(sample_rate=8000, fmax=None),
        "LogMel.nemo": al.LogMel.nemo(sample_rate=8000, normalize=False),
        "Tokenize by a function": al.Tokenize(lambda *_: [1], field=("text", "speaker")),
        "Mfcc": al.Mfcc(20, bins=30, use_energy=False, window_type="hamming"),
        "Resample": al.Resample(16000),
        "Reverb": al.Reverb(sounds),
        "Speed": al.Speed(0.9, 1.0, 1.1),
        "Tokenize": al.Tokenize(al.Vocabulary("ab"), on_error="drop"),
        "Tokenize by any object": al.Tokenize(Words(), into="words"),
        "a function": lambda record: record,
    }
    on_features = {
        "Append": al.Append(["features", "features"], into="twice"),
        "Cmvn": al.Cmvn(),
        "Cmvn by statistics": al.Cmvn(stats, variance=False),
        "Cmvn by speaker": al.Cmvn({"s0": stats, "s1": stats}, by="speaker"),
        "Cmvn in a window": al.Cmvn(window=300, center=True, min_window=50),
        "Crop": al.Crop(20),
        "Deltas": al.Deltas(1, 3),
        "KeepVoiced": al.KeepVoiced(voiced, on_error="drop"),
        "SpecAugment": al.SpecAugment(time_masks=1, max_bins=4, fill="mean", max_share=0.5),
        "Splice": al.Splice(2, by_coefficient=True),
        "Stack": al.Stack(3),
        "Trim": al.Trim(2),
        "a subclass": OwnStack(2),
    }
    return {
        **{name: audio.map(step) for name, step in on_audio.items()},
        **{name: features.map(step) for name, step in on_features.items()},
        "LogMel.whisper": audio.map(al.Resample(16000), al.LogMel.whisper(128)),
        "segment": audio[:1].segment({"u0": [(0.1, 0.2), (0.3, 0.4)]}, max_seconds=0.25),
        "chunk": features.chunk(3),
        "chunk by seconds": audio.chunk(
            seconds=0.2, hop=0.1, count=2, keep_tail=True, min_length=0.05
        ),
        "concat": al.concat([features.chunk(9), speech("v").map(al.Fbank(), al.Cmvn())]),
        "concat with no transform": al.concat({"a": audio, "b": audio}, prefixes=["a", "b"]),
        "filter": audio.filter(min_seconds=0.6),
        "join": features.join("vad", voiced),
        "select": audio.select([3, 0, 0]),
        "split": audio.select(["u1", "u3"]),  # As split(0.5, by="speaker") once gave them.
        "with_column": audio.with_column("label", [1, 2, 3, 4]),
        "attach": (pairs := audio.attach("b", audio, different="speaker", probability=0.5)),
        "Mix": pairs.map(al.Mix("audio", "b_audio", snr=(0, 5), offset=0.1, activity="who")),
        "merge": audio.merge(1.5, by="speaker", gap=(0, 0.1), seed=1),
        "Chain": features.map(al.Chain([0], "features", into="features")),
        "Placeholders": features.map(al.Chain(al.Placeholders(3, "features", abs), into="ids")),
        "OneOf": audio.map(
            al.OneOf(al.Gain(), [al.Speed(2), al.Gain()], weights=[1, 2], choice="way")
        ),
        "Codec": audio.map(al.Codec("mp3", (16_000, 32_000))),
        "LowPass": audio.map(al.LowPass(3400, probability=0.5)),
        "a long pipeline": features.map(*[al.SpecAugment(time_masks=1)] * 30),
    }


def loaders():
    tokens = speech().map(al.Tokenize(al.Vocabulary("ab")))
    corpus = al.concat({"a": tokens, "b": tokens[:2]}, prefixes=["a", "b"])
    policies = {
        "Batches": al.Batches(2, by_length=True, balance="speaker", drop_remainder=True),
        "Buckets": al.Buckets(2, seconds=4.5, row_multiple=2, length_multiple=8, by="audio"),
        "Buckets by frames": al.Buckets(3, frames=20_000),
        "Packed": al.Packed(2, seconds=2.0),
        "TokenStream": al.TokenStream(2, 5, blank=3),
    }
    options = {"seed": 5, "reshuffle": False, "steps_per_epoch": 7, "weights": [1, 2]}
    return {
        **{name: al.Loader(each, al.Batches(2)) for name, each in pipelines().items()},
        **{name: al.Loader(corpus, policy) for name, policy in policies.items()},
        "the loader's options": al.Loader(corpus, al.Batches(2), **options),
    }


def index_of(folder):
    with parquet.ParquetFile(folder / "index.parquet") as file:
        about = json.loads(file.metadata.metadata[b"agnostic-loader"])
        about.pop("file_crc32", None)  # The first release wrote none.
        return about | {"shards": list(about["shards"])}, file.read()


def export_of_pieces(folder):
    pieces = speech().map(al.Fbank(), al.Crop(40)).chunk(10)
    al.export(al.concat({"a": pieces, "b": pieces}, prefixes=["a", "b"]), folder)
    (part,) = (folder / "parts").iterdir()
    about = json.loads(parquet.read_metadata(part).metadata[b"agnostic-loader"])
    return {"index": index_of(folder)[0], "part": [part.name, *about]}


def test_every_transform_and_policy_is_pinned():
    public = [getattr(al, name) for name in al.__all__]
    named = {c.__name__ for c in public if isinstance(c, type) and hasattr(c, "identity")}
    assert named - {"Stats", "Vocabulary"} <= PINNED["states"].keys() == loaders().keys()


@pytest.mark.parametrize(("name", "loader"), loaders().items(), ids=list(loaders()))
def test_the_text_of_a_state(name, loader):
    assert loader.iterate(1).get_state() == PINNED["states"][name]


def test_a_new_export_has_the_keys_and_index_of_the_stored_one(tmp_path):
    corpus = al.from_records(exported_records())
    al.export(corpus, tmp_path, features="float16", shard_megabytes=0.004)
    new, old = (
        (json.loads((folder / "export.json").read_text()), *index_of(folder))
        for folder in (tmp_path, STORED / "export-1")
    )
    np.testing.assert_allclose(new[0].pop("sample"), old[0].pop("sample"))
    del new[0]["settings"], new[0]["corpus"]  # They only explain a refusal, and may be absent.
    assert new == old


def test_what_an_export_keeps_of_the_views_and_transforms(tmp_path):
    found = export_of_pieces(tmp_path)
    for key in ("provenance", "checksums", "file_crc32"):  # Parts of earlier releases lack them.
        found["part"].remove(key)
    assert found["index"]["history"].pop("prefixes") == ["a", "b"]
    assert found == PINNED["export of pieces"]


def test_a_rerun_accepts_the_stored_export_and_sees_one_changed_value(tmp_path):
    shutil.copytree(STORED / "export-1", tmp_path, dirs_exist_ok=True)
    records, options = exported_records(), {"features": "float16", "shard_megabytes": 0.004}
    assert len(al.export(al.from_records(records), tmp_path, **options)) == len(records)
    records[1]["features"] = records[1]["features"] + np.eye(*records[1]["features"].shape)
    with pytest.raises(al.UsageError, match="export of other records"):
        al.export(al.from_records(records), tmp_path, **options)


def whisper_and_a_view():
    corpus = speech()[:2].map(al.Resample(16000), al.Copy("audio", into="view", aligned=False))
    return corpus.map(al.LogMel.whisper(2), al.Resample(100, field="view"))


def test_a_stored_export_keeps_true_durations_and_fields_that_are_not_aligned():
    stored = al.open(STORED / "export-1-padded")
    assert stored.filter(max_seconds=0.55).ids == ["u0"]
    batch = al.Loader(stored.map(al.Crop(5, field="view")), al.Batches(2), shuffle=False).batch(0)
    assert batch["features_lengths"].tolist() == [50, 60] and batch["view"].shape == (2, 5)
    np.testing.assert_allclose(batch["features"][1], whisper_and_a_view()[1]["features"], atol=1e-3)
