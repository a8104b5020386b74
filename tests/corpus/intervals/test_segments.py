import json
import pickle

import numpy as np
import pytest
import soundfile
from support import assert_same_batches, bytes_peeked, cuts_a_few_samples, noise, write_wav

import agnostic_loader as al

TALK = [(0.5, 1.25, "one", "ann"), (1.5, 2.0, "two", "bob"), (2.5, 3.75, "three", "bob")]


def recordings(rate=16000, **seconds):
    return al.from_records(
        [
            {"id": name, "audio": noise(round(length * rate), n), "sample_rate": rate}
            for n, (name, length) in enumerate(seconds.items())
        ]
    )


def counts(corpus):
    return {entry.reason: (entry.count, entry.total) for entry in corpus.dropped}


def test_each_interval_is_a_record_with_its_own_samples_text_and_speaker():
    whole = recordings(talk=4, other=2).with_column("text", ["all of it", "more"])
    corpus = whole.segment({"talk": TALK[::-1], "other": [(0, 2, "four")], "unused": [(0, 9)]})
    assert corpus.ids == ["talk-0", "talk-1", "talk-2", "other-0"]
    assert corpus.column("text") == ["one", "two", "three", "four"]
    assert corpus.column("speaker") == ["ann", "bob", "bob", None]
    for record, (start, end, text, speaker) in zip(corpus, TALK, strict=False):
        expected = whole[0]["audio"][int(start * 16000) : int(end * 16000)]
        np.testing.assert_array_equal(record.pop("audio"), expected)
        place = {"source_id": "talk", "start": start * 16000, "start_seconds": start}
        assert record.items() >= {"text": text, "speaker": speaker, **place}.items()
    assert {len(part) for part in corpus.split(0.5)} == {1, 3}


def test_bare_times_keep_the_recordings_speaker_but_not_its_text_or_tokens():
    whole = recordings(talk=4).with_column("text", ["ab"]).with_column("speaker", ["ann"])
    whole = whole.map(al.Tokenize(letters := al.Vocabulary("abcenortwh")))
    record = whole.segment({"talk": [(1, 2)]})[0]
    assert record["speaker"] == "ann"
    assert not record.keys() & {"text", "tokens"}
    retold = whole.segment({"talk": TALK}).with_column("text", ["a", "b", "c"])
    assert retold.map(al.Tokenize(letters))[2]["tokens"].tolist() == [2]


def test_only_the_stretch_is_read(tmp_path, monkeypatch):
    samples = write_wav(tmp_path / "talk.flac", 16000 * 60)
    corpus = al.open(tmp_path).segment({"talk": [(50, 51)]})
    sizes = bytes_peeked(monkeypatch)
    np.testing.assert_array_equal(corpus[0]["audio"], samples[800000:816000])
    assert 16000 < sum(sizes) < (tmp_path / "talk.flac").stat().st_size / 8
    assert "in part, since segment() keeps" in al.Loader(corpus, al.Batches(1)).explain()


def test_all_aligned_fields_are_cut():
    whole = recordings(talk=4).join("frame", {"talk": np.arange(400)})
    record = whole.segment({"talk": [(1.004, 1.996)]})[0]
    assert record["frame"].tolist() == list(range(100, 200))
    np.testing.assert_array_equal(record["audio"], whole[0]["audio"][16000:32000])


def test_real_textgrids_by_speaker(data):
    folder = data / "long/textgrid"
    whole = al.open(folder, columns={"text": None})
    turns = al.read_intervals(folder / "michaelandsickmichael.TextGrid", tier="*")
    corpus = whole.segment(turns, missing="drop")
    assert corpus.column("speaker") == ["michael"] * 3 + ["sickmichael"] * 4
    assert corpus.dropped[0].examples == ("'acoustic_corpus'",)
    samples, _ = soundfile.read(folder / "michaelandsickmichael.wav", dtype="float32")
    assert corpus[5]["text"] == "uh"
    np.testing.assert_array_equal(corpus[5]["audio"], samples[711683:721352, 1])


def test_windows_keep_each_parts_times():
    whole = recordings(talk=4)
    corpus = whole.segment({"talk": TALK}, max_seconds=2)
    assert corpus.column("text") == ["one two", "three"]
    assert corpus.column("speaker") == [None, "bob"]
    expected = [
        {"start": 0, "end": 0.75, "text": "one", "speaker": "ann"},
        {"start": 1, "end": 1.5, "text": "two", "speaker": "bob"},
    ]
    assert corpus[0]["parts"] == corpus.column("parts")[0] == expected
    np.testing.assert_array_equal(corpus[0]["audio"], whole[0]["audio"][8000:32000])
    assert not corpus.chunk(seconds=1)[0].keys() & {"parts", "text"}
    assert "parts" not in corpus.chunk(seconds=1).schema.columns


@pytest.mark.parametrize("rate", [8000, 22050])
@pytest.mark.parametrize("seed", range(5))
def test_windows_against_a_plain_loop(seed, rate):
    rng, table, expected = np.random.default_rng(seed), {}, []
    for name in "abc":
        times = np.sort(rng.choice(20 * rate, 120, replace=False)).reshape(-1, 2).tolist()
        table[name] = [(a / rate, b / rate, f"{name}{n}") for n, (a, b) in enumerate(times)]
        first = None
        for n, (start, stop) in enumerate(times):
            if first is None or stop - first > 2.5 * rate:
                first = start
                expected.append([name, start, 0, []])
            expected[-1][2] = stop - first
            expected[-1][3].append(f"{name}{n}")
    corpus = recordings(rate, a=20, b=20, c=20).segment(table, max_seconds=2.5)
    found = [[r["source_id"], r["start"], len(r["audio"]), r["text"].split()] for r in corpus]
    assert found == expected


def test_no_field_of_a_window_exceeds_the_limit_by_one_row():
    whole = recordings(talk=70)
    exact = [(1, 11, "a"), (20, 31, "b"), (31, 41, "c"), (50, 61 + 1 / 16000, "d")]
    corpus = whole.segment({"talk": exact}, max_seconds=30)
    assert corpus.column("text") == ["a b", "c", "d"]
    assert corpus.lengths()[0] == 480000
    # At 220.5 samples a frame, 33 frames are 7,276 or 7,277 samples, and the limit is 7,276.
    whole = recordings(22050, talk=9).join("frame", {"talk": np.arange(900)})
    ticks = {"talk": [(n / 100, (n + 1) / 100) for n in range(900)]}
    corpus = whole.segment(ticks, max_seconds=0.33)
    assert corpus.lengths("frame").max() == 32
    later = whole.segment({"talk": ticks["talk"][1:]}, max_seconds=0.33)
    assert (len(later[0]["audio"]), later.lengths("audio").max()) == (7276, 7276)
    assert corpus.lengths("frame").sum() == 900


def test_windows_do_not_cut_through_overlapping_speech():
    table = {"talk": [(0, 1, "a"), (1.2, 2, "b"), (1.8, 3, "c"), (2.2, 2.4, "d"), (5, 6, "e")]}
    whole = recordings(talk=7)
    assert whole.segment(table, max_seconds=2.5).column("text") == ["a", "b c d", "e"]
    with pytest.raises(al.DataError, match=r"'talk'.* 1.2 s to 2 s, with the 2 that .* longer"):
        whole.segment(table, max_seconds=1.5)
    corpus = whole.segment(table, max_seconds=1.5, missing="drop")
    assert corpus.column("text") == ["a", "e"]
    assert counts(corpus) == {"intervals longer than max_seconds=1.5": (3, 5)}
    rounded = {"talk": [(n, n + 1.01, "w") for n in range(6)]}
    assert whole.segment(rounded, max_seconds=3.5).column("text") == ["w w w"] * 2


def test_a_window_does_not_span_what_an_stm_file_ignores(tmp_path):
    lines = ["0 1 a", "1 2 ignore_time_segment_in_scoring", "2 3 b", "3 4 c"]
    (path := tmp_path / "a.stm").write_text("".join(f"talk 1 ann {line}\n" for line in lines))
    assert recordings(talk=4).segment(path, max_seconds=30).column("text") == ["a", "b c"]


def test_parts_survive_filters_concatenation_functions_and_exports(tmp_path):
    windows = recordings(talk=4).segment({"talk": TALK}, max_seconds=2)
    corpus = al.concat([windows.filter(max_seconds=1.3), recordings(plain=1)])
    corpus = corpus.map(lambda record: record | {"count": len(record.get("parts") or ())})
    expected = [{"start": 0, "end": 1.25, "text": "three", "speaker": "bob"}]
    assert next(iter(al.Loader(corpus, al.Batches(2), shuffle=False)))["count"].tolist() == [1, 0]
    al.export(corpus, tmp_path / "out")
    for each in (corpus, pickle.loads(pickle.dumps(windows[1:])), al.open(tmp_path / "out")):
        assert each[0]["parts"] == each.column("parts")[0] == expected
        assert "parts" not in each.chunk(seconds=0.5)[0]


@pytest.mark.parametrize("max_seconds", [None, 30])
def test_an_interval_outside_its_recording(tmp_path, max_seconds):
    lines = ["talk 1 ann 1 2 in", "talk 1 ann 3 4.2 out", "other 1 ann 3 4.09 rounded"]
    (path := tmp_path / "a.stm").write_text("\n".join(lines))
    whole = recordings(talk=4, other=4)
    with pytest.raises(
        al.DataError, match=r"'talk'.*3 s to 4.2 s \(.*a.stm:2\) lies outside.* 4 s"
    ):
        whole.segment(path, max_seconds=max_seconds)
    corpus = whole.segment(path, max_seconds=max_seconds, missing="drop")
    assert (corpus.column("text"), corpus.lengths().tolist()) == (["in", "rounded"], [16000] * 2)
    assert counts(corpus) == {"intervals outside their recording": (1, 3)}
    with pytest.raises(al.DataError, match="-1 s to 2 s lies outside"):
        whole[:1].segment({"talk": [(-1, 2)]}, max_seconds=max_seconds)


@pytest.mark.parametrize("max_seconds", [None, 30])
@pytest.mark.parametrize("table", [{"talk": TALK}, {"talk": TALK, "other": []}])
def test_a_recording_without_intervals(table, max_seconds):
    whole = recordings(talk=4, other=4)
    with pytest.raises(al.DataError, match=r"no intervals for 'other'.*missing='drop'"):
        whole.segment(table, max_seconds=max_seconds)
    corpus = whole.segment(table, max_seconds=max_seconds, missing="drop")
    assert counts(corpus) == {"without intervals in the dict": (1, 2)}
    nothing = whole[1:].segment(table, max_seconds=max_seconds, missing="drop")
    assert len(nothing) == len(nothing.column("text").arrow()) == 0
    assert "records   0" in nothing.describe()
    assert len(whole.segment({}, max_seconds=max_seconds, missing="drop")) == 0


def test_an_empty_interval_is_no_record_but_may_be_a_part():
    whole, table = recordings(talk=4), {"talk": [(1, 1, "a"), (1, 2, "b")]}
    with pytest.raises(al.DataError, match="1 s to 1 s has no row of 'audio'"):
        whole.segment(table)
    assert whole.segment(table, missing="drop").ids == ["talk-1"]
    assert whole.segment(table, max_seconds=30).column("text") == ["a b"]


def test_pieces_are_segmented_by_the_times_of_their_recording():
    whole = recordings(talk=4)
    scored = whole.segment({"talk": [(1.25, 3.8)]})
    corpus = scored.segment({"talk": TALK}, max_seconds=30)
    assert (corpus.ids, corpus[0]["source_id"]) == (["talk-0-0"], "talk")
    assert [(part["start"], part["end"]) for part in corpus[0]["parts"]] == [(0, 0.5), (1, 2.25)]
    np.testing.assert_array_equal(corpus[0]["audio"], whole[0]["audio"][24000:60000])
    assert counts(corpus) == {"intervals that lie in no piece": (1, 3)}
    with pytest.raises(al.DataError, match=r"'talk-0'.*0.5 s to 1.25 s crosses an end"):
        whole.chunk(seconds=1).segment({"talk": TALK})
    assert whole.chunk(seconds=1).segment({"talk": TALK}, missing="drop").column("text") == ["two"]
    with pytest.raises(al.DataError, match="8 s to 9 s lies outside the recording"):
        scored.segment({"talk": [*TALK, (8, 9)]})


def test_ids_that_are_paths_find_their_recordings():
    table = {"talk": [(0, 1, "a")], "dev/ann/1": [(0, 1, "b")], "dev/bob/1": [(0, 1, "c")]}
    whole = recordings(a=1, b=1)

    def texts(*ids):
        return whole.with_column("id", ids).segment(table, missing="drop").column("text")

    assert texts("/data/audio/talk.wav", "bob/1") == ["a", "c"]
    assert texts("talk.1", "train/bob/1") == []
    for ids in [("x/talk", "y/talk"), ("talk", "y/talk"), ("talk", "1")]:
        with pytest.raises(al.DataError, match="not clear which"):
            texts(*ids)


def test_a_state_resumes_and_notices_intervals_that_have_moved():
    def loader(shift):
        table = {"talk": [(n + shift, n + shift + 0.5) for n in range(9)]}
        return al.Loader(recordings(talk=10).segment(table, max_seconds=2), al.Batches(2))

    with loader(0).iterate(1) as batches:
        next(batches)
        state = json.loads(json.dumps(batches.get_state()))
        assert_same_batches(loader(0).iterate(1, state=state), batches)
    assert state["transforms"].startswith("Segmenting(max_seconds=2, starts='")
    with pytest.raises(al.StateError, match="transforms was"):
        loader(0.25).iterate(1, state=state)


@pytest.mark.parametrize("step", [al.Crop(100), al.Trim(5), al.Speed(0.9)])
@cuts_a_few_samples
def test_records_that_have_moved_in_time_are_refused(step):
    with pytest.raises(al.UsageError, match="before Trim, Crop"):
        recordings(talk=4).map(step).segment({"talk": TALK})


@pytest.mark.parametrize("step", [al.Trim(400), al.Crop(seconds=0.1)])
def test_the_times_of_parts_do_not_outlast_a_step_that_cuts_the_audio(step):
    speech = al.synthetic_corpus()[:1]
    windows = speech.segment({speech.ids[0]: [(0, 0.2, "a"), (0.3, 0.4, "b")]}, max_seconds=1)
    moved = windows.map(step)
    assert "parts" not in moved[0] and "parts" not in moved.schema.columns
    assert moved[0]["text"] == "a b"
    stamps = al.Tokenize(lambda parts: [round(50 * part["end"]) for part in parts], field="parts")
    assert windows.map(al.Gain(), stamps)[0]["tokens"].tolist() == [10, 20]
    with pytest.raises(al.UsageError, match="those times would be wrong"):
        windows.map(stamps, step)
