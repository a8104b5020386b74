"""The batches and states of pipelines, and an export of intervals, as a release gave them.

stored/batches-1.json and stored/export-1-intervals were written by d5523e0, and
stored/batches-1-composed.json when records could first be put together. Never rewrite them.
"""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, corpus_of, in_shards

import agnostic_loader as al

STORED = ROOT / "tests/stored"
TURNS = [(0.02, 0.11, "a b", "x"), (0.11, 0.2, "b", "y"), (0.24, 0.33, "a", "x")]


def recordings(prefix, lengths, rate=16000):
    """Chirps, made without a random generator whose stream could change."""
    return [
        {"id": f"{prefix}{n}", "audio": np.sin((np.arange(size) + 9 * n) ** 1.5 / 99) / (2 + n)}
        | {"sample_rate": rate, "text": "ab " * (n + 1), "speaker": f"s{n % 2}"}
        for n, size in enumerate(lengths)
    ]


def speech():
    return al.from_records(recordings("u", range(5600, 9200, 600)))


def with_turns(corpus, **kinds):
    for name, kind in kinds.items():
        corpus = corpus.join(name, dict.fromkeys(corpus.ids, TURNS), kind=kind)
    return corpus


def pipelines():
    audio, features = speech(), speech().map(al.Fbank(8))
    listed = recordings("n", [900, 30000, 7000]) + recordings("m", [500, 20000], 8000)
    noises, lengths = al.from_records(listed), zip(audio.ids, features.lengths(), strict=True)
    frames = {id_: np.arange(n) for id_, n in lengths}
    letters = al.Tokenize(al.Vocabulary(" ab"))
    stats = {f"s{n}": al.Stats(9, np.arange(8.0) + n, 4 + n) for n in range(2)}
    noisy, cropped = audio.map(al.AddNoise(noises)), audio.map(al.Crop(4000))
    # One chirp rises above 4 kHz, so resampling leaves only rounding errors, which AddNoise scales
    # up. They are those of the pinned batches only if the record is resampled whole.
    resampled_whole = noises.map(al.Gain(-3), al.Resample(8000), lambda record: record)
    return {
        "noise": noisy,
        "noise from a list": audio.map(al.AddNoise(listed, snr=(0, 9), probability=0.5)),
        "noise of two corpora": audio.map(
            al.AddNoise(al.concat([noises, noises[:2]], prefixes=["a", "b"]), probability=0.7)
        ),
        "noise with a gain": audio.map(al.AddNoise(resampled_whole)),
        "noise, then a crop": noisy.map(al.Crop(seconds=0.1), al.AddNoise(noises, 5)),
        "noise, then chunks": noisy.chunk(3000, count=3),
        "reverberation": audio.map(al.Reverb(noises, probability=0.6), al.Reverb(listed[:1])),
        "speed": audio.map(al.Speed(0.9, 1, 1.1), al.Gain(probability=0.5), al.Resample(8000)),
        "copies": cropped.select([0, 0, 1, 0, 2, 1]).map(al.Gain()),
        "prefixes": al.concat([cropped, cropped, noisy], prefixes=["a", "b", "c"]).map(al.Gain()),
        "two views": audio.map(
            al.Copy("audio", into="clean"),
            al.Copy("audio", into="view", aligned=False),
            al.AddNoise(noises),
            al.Crop(7000, short="wrap"),
        ),
        "dither": audio.map(al.Mfcc(6, dither=1.0, snip_edges=False), al.Deltas(), al.Trim(2)),
        "masks": features.map(al.Cmvn(), al.SpecAugment(probability=0.7, fill="mean"), al.Stack(2)),
        "windows": features.map(al.Cmvn(window=9, min_window=3), al.Splice(1), al.Frame(4, 3)),
        "statistics": features.map(al.Cmvn(stats, by="speaker"), al.Crop(45, short="pad")),
        "voiced": features.join("pdf", frames).map(
            al.KeepVoiced({id_: values % 3 > 0 for id_, values in frames.items()})
        ),
        "appended": features.join("i", {"s0": [1.0, 2], "s1": [3.0, 4]}, via="speaker").map(
            al.Append(["features", "i"])
        ),
        "whisper": audio.map(al.LogMel.whisper(4), al.SpecAugment(), letters),
        "nemo": audio.map(al.LogMel.nemo(8)),
        "hifigan": audio.map(al.Resample(22050), al.LogMel.hifigan(8), al.Crop(9)),
        "segments": audio.segment(dict.fromkeys(audio.ids, TURNS), max_seconds=0.2).map(letters),
        "targets": with_turns(features, who="activity", what="labels").map(al.Crop(20)),
        "durations": with_turns(audio, phones="durations").map(al.Fbank(8)),
    }


def loaders():
    tokens = speech().map(al.Fbank(8), al.Tokenize(al.Vocabulary(" ab")), al.SpecAugment())
    lengths = [5 + n * 37 % 41 for n in range(40)]
    mixed = al.concat([corpus_of(lengths[:30]), corpus_of(lengths[30:])], prefixes=["a", "b"])
    mixed = mixed.with_column("speaker", [f"s{n % 5}" for n in range(40)]).map(al.SpecAugment())
    shards = in_shards(mixed, [n // 5 for n in range(40)])
    long, windows = {"steps_per_epoch": 9, "shortest_first": 1}, {"shard_window": 3}
    groups = al.Batches(4, group="speaker", per_group=2)
    return {
        **{name: al.Loader(each, al.Batches(6), seed=3) for name, each in pipelines().items()},
        "packed": al.Loader(tokens, al.Packed(2, frames=90), masks=True),
        "stream": al.Loader(tokens, al.TokenStream(2, 12), steps_per_epoch=4),
        "sorted passes": al.Loader(mixed, al.Buckets(2, frames=300), **long),
        "sorted windows": al.Loader(shards, al.Batches(8), weights=[1, 1], **long, **windows),
        "packed windows": al.Loader(shards, al.Packed(3, frames=120), **windows),
        "groups in windows": al.Loader(shards, groups, steps_per_epoch=7, **windows),
        "copies in lanes": al.Loader(
            shards, al.Batches(8), weights=[1, 2], shard_window=1, lanes=2, **long
        ).shard(1, 2),
    }


def composed_loaders():
    audio, letters = speech(), al.Tokenize(al.Vocabulary(" ab"))
    pairs = audio.attach("b", audio.map(al.Speed(0.9, 1.1)), different="speaker", probability=0.8)
    mix = al.Mix("audio", "b_audio", snr=(0, 9), offset=(0, 0.3), sources="s", activity="who")
    ways = al.OneOf(al.Gain(), al.LowPass((900, 3000)), al.Speed(0.8, 1.2), choice="way")
    chain = al.Chain("b_tokens", al.Placeholders(9, "features", lambda n: n // 9), into="ids")
    chat = audio.map(al.Fbank(8)).attach("b", audio.map(letters).without("audio")).map(chain)
    return {
        "mixtures": al.Loader(pairs.map(mix), al.Buckets(2, seconds=3)),
        "one of": al.Loader(audio.map(ways), al.Batches(4, by_length=True)),
        "merged": al.Loader(audio.merge(1.2, gap=(0, 0.1), seed=1), al.Batches(2)),
        "chat": al.Loader(chat, al.Packed(2, frames=40, by="ids", separate=["features"])),
    }


def outline(batch):
    """Each array's shape, its magnitude, and a sum that shows where its values lie."""
    found = {}
    for name, array in batch.items():
        values = array.ravel().astype(float)
        sums = np.abs(values).sum(), values @ np.sin(np.arange(len(values)) ** 1.3 + 1)
        found[name] = [list(array.shape), *(float(f"{each:.7g}") for each in sums)]
    return found


def export_of_intervals(folder):
    windows = speech()[:2].segment(dict.fromkeys(["u0", "u1"], TURNS), max_seconds=0.4)
    turns = {id_: [(0, 0.1, "a"), (0.1, 0.3, "b")] for id_ in windows.ids}
    return al.export(windows.join("phones", turns, kind="durations"), folder)


@pytest.fixture(scope="module")
def all_loaders():
    return loaders() | composed_loaders()


PINNED = json.loads((STORED / "batches-1.json").read_text(encoding="utf-8"))
PINNED |= json.loads((STORED / "batches-1-composed.json").read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("ignore:.*do not divide evenly")
@pytest.mark.parametrize("name", PINNED)
def test_the_batches_of_two_epochs_and_a_resume(name, all_loaders):
    loader, pinned = all_loaders[name], PINNED[name]
    batches = list(loader.iterate(2))
    batches += loader.iterate(2, pinned["state"])
    for batch, expected in zip(batches, pinned["batches"] + pinned["batches"][1:], strict=True):
        assert batch.keys() == expected.keys()
        for key, (shape, magnitude, placed) in outline(batch).items():
            assert shape == expected[key][0], key
            # A sum of n terms with changing signs is about 1 / sqrt(n) of their magnitude.
            allowed = 1e-3 * magnitude / np.sqrt(batch[key].size)
            assert magnitude == pytest.approx(expected[key][1], rel=1e-4), key
            assert placed == pytest.approx(expected[key][2], abs=allowed), key
    assert all_loaders.keys() == PINNED.keys()


def test_a_stored_export_keeps_its_durations_and_parts_in_step(tmp_path):
    stored = al.open(STORED / "export-1-intervals")
    record = stored.map(al.Fbank(8))[0]
    assert record["phones"].tolist() == [10, 19, 0] and len(record["features"]) == 29
    assert [part["text"] for part in record["parts"]] == ["a b", "b", "a"]
    with pytest.raises(al.UsageError, match="would no longer sum"):
        stored.map(al.Crop(seconds=0.1))
    assert "parts" not in stored.without("phones").map(al.Crop(seconds=0.1))[0]
    shutil.copytree(STORED / "export-1-intervals", tmp_path, dirs_exist_ok=True)
    assert len(export_of_intervals(tmp_path)) == 2
