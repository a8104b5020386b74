import itertools

import numpy as np
import pytest
from support import corpus_of, noise, write_wav

import agnostic_loader as al


def clips(lengths, **columns):
    records = [
        {"id": f"u{n}", "audio": noise(size, n), "sample_rate": 8000, "text": f"t{n}"}
        | {name: values[n] for name, values in columns.items()}
        for n, size in enumerate(lengths)
    ]
    return al.from_records(records)


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("gap", [0, 0.05, (0.01, 0.1)])
@pytest.mark.parametrize("by", [None, "speaker"])
def test_each_record_lies_once_at_its_time_with_silence_between(by, gap, seed):
    rng = np.random.default_rng(seed or 0)
    corpus = clips(rng.integers(400, 5000, 40), speaker=rng.choice(list("abc"), 40).tolist())
    merged, seen = corpus.merge(1.5, by=by, gap=gap, seed=seed), []
    for row, record in enumerate(merged):
        expected, parts = np.zeros(merged.lengths()[row], "f4"), record["parts"]
        for part in parts:
            own = corpus[int(part["text"][1:])]
            expected[round(part["start"] * 8000) : round(part["end"] * 8000)] = own["audio"]
            assert part["speaker"] == own["speaker"]
        np.testing.assert_array_equal(record["audio"], expected)
        for a, b in itertools.pairwise(parts):
            assert np.min(gap) - 1e-4 <= b["start"] - a["end"] <= np.max(gap) + 1e-4
        assert parts[0]["start"] == 0 and parts[-1]["end"] == len(expected) / 8000 <= 1.5
        assert record["text"] == " ".join(p["text"] for p in parts) == merged.column("text")[row]
        speakers = {part["speaker"] for part in parts}
        assert record["speaker"] == (speakers.pop() if len(speakers) == 1 else None)
        assert record["speaker"] or not by
        seen.append([int(part["text"][1:]) for part in parts])
    assert sorted(itertools.chain(*seen)) == list(range(40))
    assert (seen == sorted(map(sorted, seen))) == (seed is None)
    if not (by or gap):  # No window had room for the next record.
        firsts = corpus.lengths()[[own[0] for own in seen[1:]]]
        assert (merged.lengths()[:-1] + firsts > 12000).all()
    for piece in merged[:3].chunk(1777, keep_tail=True):
        whole = merged[merged.ids.index(piece["source_id"])]["audio"]
        np.testing.assert_array_equal(piece["audio"], whole[piece["start"] :][:1777])


def test_columns_fields_and_records_that_are_too_long():
    corpus = clips([800, 800, 9000, 800, 800, 800], split=["train"] * 5 + ["test"])
    corpus = corpus.with_column("label", [1, 1, 2, 3, 3, 4]).with_column("score", range(6))
    corpus = corpus.with_column("text", ["a", "", "b", "c", None, "d"]).with_column(
        "duration", [1] * 6
    )
    merged = corpus.map(al.Tokenize(lambda id_: [1], field="id")).merge(1)
    assert list(merged.ids) == ["u0-2", "u2-1", "u3-2", "u5-1"]
    assert list(merged.column("text")) == ["a", "b", None, "d"]
    assert list(merged.schema.fields) == ["audio", "label"]
    assert al.Loader(merged, al.Batches(4), shuffle=False).batch(0)["label"].tolist() == [
        1,
        2,
        3,
        4,
    ]
    assert "1 record(s) are longer" in merged.describe() and "tokens" in merged.describe()
    assert not len(corpus[:0].merge(1))


def test_windows_keep_their_parts_and_tokens_see_them_at_any_speed():
    def stamps(parts):
        return [round(100 * part[key]) for part in parts for key in ("start", "end")]

    merged = clips([800, 1600, 2400, 800]).merge(0.5, gap=0.1).merge(2, gap=0.2)
    assert stamps(merged[0]["parts"]) == [0, 10, 20, 40, 60, 90, 100, 110]
    corpus = merged.map(al.Speed(0.5, 2, choice="speed"), al.Tokenize(stamps, field="parts"))
    batches = list(al.Loader(corpus, al.Batches(1)).iterate(12))
    found = {batch["speed"].item(): batch["tokens"][0, -1] for batch in batches}
    assert found == {0: 220, 1: 55}
    assert stamps(merged.map(al.Speed(2)).column("parts")[0])[-1] == 55
    with pytest.raises(al.UsageError, match="drawn anew"):
        corpus.column("parts")
    assert "parts" not in merged.map(al.Speed(2), al.Crop(900))[0]
    with pytest.raises(al.UsageError, match="Put Speed before Tokenize"):
        merged.map(al.Tokenize(stamps, field="parts"), al.Speed(2))


def test_features_and_their_labels_stay_in_step():
    labels = [np.full(n, n) for n in (3, 4, 5)]
    record = corpus_of([3, 4, 5], 1, pdf=labels).merge(1)[0]
    assert record["pdf"].tolist() == (record["features"][:, 0] + 2).tolist()
    assert len(record["pdf"]) == 12


def test_clips_whose_lengths_are_estimates_lie_where_parts_says(tmp_path):
    for number, record in enumerate(al.synthetic_corpus()[:5]):
        options = {"format": "MP3", "compression_level": 0.95, "bitrate_mode": "CONSTANT"}
        write_wav(tmp_path / f"{number}.mp3", record["audio"], **options)
    corpus = al.open(tmp_path)
    assert corpus.schema.fields["audio"].min_lengths is not None
    merged = corpus.map(al.Gain(0)).merge(30), corpus.merge(30)
    for each in merged:
        audio = al.Loader(each, al.Batches(1)).batch(0)["audio"][0]
        for part, own in zip(each[0]["parts"], corpus, strict=True):
            placed = audio[round(part["start"] * 16000) : round(part["end"] * 16000)]
            np.testing.assert_allclose(placed[: len(own["audio"])], own["audio"], atol=1e-6)
            assert not placed[len(own["audio"]) :].any()


def test_a_state_notices_another_layout_and_an_export_keeps_parts(tmp_path):
    corpus = clips([800] * 8)
    state = al.Loader(corpus.merge(0.2), al.Batches(2)).iterate(1).get_state()
    with pytest.raises(al.StateError):
        al.Loader(corpus.select([0, 3, 2, 1, 4, 5, 6, 7]).merge(0.2), al.Batches(2)).iterate(
            1, state
        )
    exported = al.export(corpus.merge(0.2), tmp_path)
    assert exported.map(al.Speed(2))[1]["parts"][1]["end"] == 0.1
    assert "parts" not in exported.map(al.Crop(900))[1]


def test_refusals():
    corpus = clips([800] * 3).with_column("speaker", ["a", None, "a"])
    turns = {id_: [(0, 0.05, "", id_)] for id_ in corpus.ids}
    for given, options, cause in [
        (corpus, {"by": "speaker"}, "'u1'.*no 'speaker'"),
        (corpus, {"gap": -1}, "gap must be"),
        (corpus.map(al.Speed(0.9, 1)), {}, "Map Speed or Crop after it"),
        (corpus.map(al.Fbank()), {"gap": 1}, "Merge the audio"),
        (corpus.map(al.Resample(16000), al.LogMel.whisper()), {}, "padded to a fixed"),
        (corpus.join("who", turns, kind="activity"), {}, "different speakers"),
    ]:
        with pytest.raises(al.LoaderError, match=cause):
            given.merge(5, **options)


def test_what_merging_must_not_lose_or_leak():
    speech = al.synthetic_corpus()
    with pytest.raises(al.UsageError, match="would lose what your function"):
        speech.map(lambda r: r | {"text": r["text"].upper()}).merge(4)
    key = "text"  # The function's own code does not show what it changes.
    hidden = speech.map(lambda r: r | {key: r[key].upper()}).merge(4)
    for read in lambda: hidden[0], lambda: al.Loader(hidden, al.Batches(2)).batch(0):
        with pytest.raises(al.UsageError, match="would lose what your function"):
            read()
    quieter = speech.map(lambda r: r | {"audio": r["audio"] / 2}).merge(4)
    assert quieter[0]["text"] == speech.merge(4)[0]["text"]
    mixed = al.concat({"a": speech[:100], "b": speech[100:]}).merge(4, seed=0)
    assert set(mixed.column("source")) == {"a", "b"}

    chunks = speech.chunk(seconds=0.3)
    train, test = chunks.merge(0.6, by="source_id").split(0.2)
    assert len(test) and not set(train.column("source_id")) & set(test.column("source_id"))
    for merged, by in (chunks.merge(2), None), (speech.merge(4, seed=0), "speaker"):
        with pytest.raises(al.DataError, match="Split before merge"):
            merged.split(0.3, by=by)
