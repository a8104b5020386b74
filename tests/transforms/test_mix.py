import numpy as np
import pytest
from support import noise, write_wav

import agnostic_loader as al
from agnostic_loader.execution.common import Loaded
from agnostic_loader.transforms import mix

RATE = 8000


def voices(lengths, channels=None):
    return al.from_records(
        [
            {"id": f"u{n}", "audio": noise(size, n, channels) / (n + 1), "sample_rate": RATE}
            | {"text": f"t{n}", "speaker": f"s{n}"}
            for n, size in enumerate(lengths)
        ]
    )


def power(samples):
    return np.square(samples, dtype=float).mean()


@pytest.mark.parametrize("channels", [None, 2])
@pytest.mark.parametrize("snr", [None, 3, (-5, 5)])
def test_three_tracks_against_numpy(snr, channels, engine):
    corpus = voices(np.random.default_rng(0).integers(900, 9000, 12), channels)
    three = corpus.attach("b", corpus).attach("c", corpus, probability=0.6)
    step = al.Mix(
        "audio", "b_audio", "c_audio", snr=snr, offset=(0.1, 0.8), sources="s", activity="who"
    )
    mixed, snrs = three.map(step), []
    assert list(mixed.schema.fields) == ["audio", "s", "who"]
    for given, record in zip(three, mixed, strict=True):
        np.testing.assert_array_equal(record["s"].sum(axis=1), record["audio"])
        middles = (np.arange(len(record["audio"]) // 80) + 0.5) / 100
        parts, ends = list(record["parts"]), []
        assert parts == sorted(parts, key=lambda part: part["start"])
        for track, prefix in enumerate(["", "b_", "c_"]):
            source, dry = record["s"][:, track], given[f"{prefix}audio"]
            if not len(dry):
                assert not source.any() and not record["who"][:, track].any()
                continue
            start = np.flatnonzero(source.reshape(len(source), -1).any(axis=1))[0]
            ends.append(stop := start + len(dry))
            gain = np.sqrt(power(source[start:stop]) / power(dry))
            np.testing.assert_allclose(source[start:stop], gain * dry, atol=1e-6)
            assert not source[stop:].any() and (800 <= start <= 6400 if track else not start)
            assert gain == pytest.approx(1) or (track and snr)
            snrs += [10 * np.log10(power(given["audio"]) / power(source[start:stop]))][:track]
            said = {"text": given[f"{prefix}text"], "speaker": given[f"{prefix}speaker"]}
            parts.remove({"start": start / RATE, "end": stop / RATE} | said)
            active = (start / RATE <= middles) & (middles < stop / RATE)
            assert record["who"][:, track].tolist() == active.tolist()
            assert record["who_speakers"][track] == said["speaker"]
        assert not parts and len(record["audio"]) == max(ends)
    if snr:
        assert np.min(snr) - 1e-3 < min(snrs) and max(snrs) < np.max(snr) + 1e-3
        assert np.ptp(snrs) >= 0.7 * np.ptp(snr)


def test_a_mixture_is_lhotses(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    for number, record in enumerate(al.synthetic_corpus()[18:22]):
        write_wav(tmp_path / f"{number}.wav", record["audio"] / (1 + number))
    corpus = al.open(tmp_path)
    pairs = corpus.attach("other", corpus)
    for snr, offset in (7, 0.3), (-4, 0), (None, 2.5):
        for record in pairs.map(
            al.Mix("audio", "other_audio", snr=snr, offset=offset, sources="s")
        ):
            paths = (tmp_path / f"{record[name]}.wav" for name in ("id", "other_id"))
            first, other = (lhotse.Recording.from_file(path).to_cut() for path in paths)
            cut = first.mix(other, offset_other_by=offset, allow_padding=True, snr=snr)
            np.testing.assert_allclose(record["audio"], cut.load_audio()[0], atol=1e-5)
            if offset < first.duration:
                np.testing.assert_allclose(
                    record["s"].T, np.vstack(cut.load_audio(mixed=False)), atol=1e-5
                )


def test_silence_keeps_the_levels():
    records = [{"audio": noise(800) * n, "sample_rate": RATE} for n in (0, 1)]
    corpus = al.from_records(records)
    for record in corpus.attach("b", corpus).map(al.Mix("audio", "b_audio", snr=20)):
        np.testing.assert_array_equal(record["audio"], noise(800))


def test_a_conversation_is_active_only_within_its_utterances_at_any_speed():
    corpus = voices([4000] * 12).with_column("speaker", list("aaabbbcccddd"))
    tracks = corpus.merge(9, by="speaker", gap=(0.2, 0.6))
    talks = tracks.attach("b", tracks.map(al.Speed(0.9, 1.1)), different="speaker")
    talks = talks.map(
        al.Mix("audio", "b_audio", offset=(0, 1), activity="who"), al.Speed(0.8, 1.25)
    )
    batch = al.Loader(talks.map(al.Fbank(8)), al.Batches(4), shuffle=False).batch(0)
    assert (batch["who_lengths"] == batch["features_lengths"]).all()
    for row, record in enumerate(talks):
        assert len(record["parts"]) == 6 and len(record["who"]) == len(record["audio"]) // 80
        middles = (np.arange(len(record["who"])) + 0.5) / 100
        for column, speaker in enumerate(record["who_speakers"]):
            own = np.array(
                [(p["start"], p["end"]) for p in record["parts"] if p["speaker"] == speaker]
            )
            active = ((own[:, :1] <= middles) & (middles < own[:, 1:])).any(axis=0)
            is_clear = abs(middles - own.reshape(-1, 1)).min(axis=0) > 0.0063
            assert (record["who"][:, column] == active)[is_clear].all()
        frames = batch["who_lengths"][row]
        np.testing.assert_array_equal(batch["who"][row, :frames], record["who"][:frames])


@pytest.mark.parametrize("room", [mix._MOST_VALUES_HELD, 0])
@pytest.mark.parametrize("snr", [None, 5])
def test_tracks_are_read_once_and_in_part_where_no_power_is_needed(monkeypatch, snr, room, engine):
    monkeypatch.setattr(mix, "_MOST_VALUES_HELD", room)
    corpus, asked, real = voices([40_000] * 4), [], Loaded.read
    mixed = corpus.attach("b", corpus).map(al.Mix("audio", "b_audio", snr=snr, sources="s"))
    wholes = {record["id"]: record for record in mixed}
    monkeypatch.setattr(
        Loaded, "read", lambda s, out: asked.extend(out.spans.lengths) or real(s, out)
    )
    batch = al.Loader(mixed.map(al.Crop(1000)), al.Batches(4)).batch(0)
    np.testing.assert_array_equal(batch["s"].sum(axis=2), batch["audio"])
    assert asked == [40_000 if snr else 1000] * (8 if room else 16)
    asked.clear()
    for piece in mixed.chunk(4000):
        for name in "audio", "s":
            expected = wholes[piece["source_id"]][name][piece["start"] :][:4000]
            np.testing.assert_array_equal(piece[name], expected)
    assert asked.count(40_000) == (8 if snr else 0)


def test_two_speaker_mixtures_of_librispeech_pad_little_and_describe_says_how_much(data):
    seconds = np.loadtxt(data / "lengths/librispeech_train-clean-100.txt")[::10]
    ones = np.ones(200_000, "f4")
    corpus = al.from_records(
        [{"audio": ones[: int(n * 4000)], "sample_rate": 4000} for n in seconds]
    )
    for offset in 0, (0, 8):
        mixed = corpus.attach("b", corpus).map(al.Mix("audio", "b_audio", offset=offset))
        loader = al.Loader(mixed, al.Buckets(8, seconds=300))
        sizes = [(b["audio_lengths"].sum(), b["audio"].size) for b in loader.iterate(range(2, 3))]
        padding = 1 - np.divide(*np.sum(sizes, axis=0))
        figures = loader.describe(2).figures
        assert figures["padding"] == pytest.approx(padding) and not figures["padding_at_most"]
        assert padding < 0.1


def test_refusals():
    corpus = voices([800, 900])
    pairs = corpus.attach("b", corpus)
    for given, arguments, options, cause in [
        (pairs, ["audio"], {}, "two or more"),
        (pairs, ["audio", "audio"], {}, "different fields"),
        (pairs, ["audio", "b_audio"], {"offset": -1}, "offset must be"),
        (pairs, ["audio", "b_audio"], {"sources": "text"}, "not in use"),
        (pairs.map(al.Resample(4000)), ["audio", "b_audio"], {}, "one rate"),
        (pairs.map(al.Fbank(8)), ["features", "b_audio"], {}, "before the front end"),
        (pairs.map(al.Copy("audio", into="clean")), ["audio", "b_audio"], {}, "Use sources="),
    ]:
        with pytest.raises(al.UsageError, match=cause):
            given.map(al.Mix(*arguments, **options))
