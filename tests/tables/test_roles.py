"""Guesses are checked against what a column holds, and the user has the last word."""

import numpy as np
import pytest
from clips import assert_clips, clip, put, put_clips, sentence
from support import assert_same_batches, noise

import agnostic_loader as al


@pytest.fixture
def listed(tmp_path):
    put_clips(tmp_path, 4)

    def open_(line, header=None, name="list.csv", **options):
        values = [
            {"n": n, "text": sentence(n), "samples": len(clip(n)), "odd": n % 2} for n in range(4)
        ]
        lines = [line.format(**each) for each in values]
        return al.open(put(tmp_path / name, [header, *lines] if header else lines), **options)

    return open_


@pytest.mark.parametrize("separator", "\t,;|")
def test_positions_name_the_columns_of_a_file_without_a_header(listed, separator):
    line = separator.join(["EN", "{text}", "u{n}.wav", "s{odd}"])
    with pytest.raises(al.DataError, match=r"no header.*1: sentences.*2: the names of audio"):
        listed(line)
    assert_clips(corpus := listed(line, columns={"audio": 2, "text": 1, "speaker": 3}), range(4))
    assert (corpus[1]["speaker"], corpus[1]["column_0"]) == ("s1", "EN")


@pytest.mark.parametrize("line", ["u{n}.wav|4{odd}|{text}", "u{n}.wav|{text}|4{odd}"])
def test_the_lists_of_vits_have_a_speaker(listed, line):
    assert_clips(corpus := listed(line), range(4))
    assert corpus.column("speaker") == ["40", "41", "40", "41"]


@pytest.mark.parametrize(
    "line",
    [
        "u{n}.wav|0.{n}|{text}",
        "u{n}.wav|{text}|other {text}",
        "u{n}.wav\t0.1\t0.4\t{text}",
        "u{n}.wav\t{odd}\t{text}",
    ],
)
def test_columns_without_a_header_that_may_be_several_things_are_refused(listed, line):
    with pytest.raises(al.DataError, match="can be read in several ways.*columns="):
        listed(line)


@pytest.mark.parametrize("second", ["{samples}", "0.{n}5", "u{n}.txt", "utt_{n}"])
def test_numbers_files_and_codes_are_no_transcripts(listed, second):
    with pytest.warns(UserWarning, match="not taken for the transcript"):
        assert_clips(listed("u{n}.wav\t" + second), range(4), text=None)
    assert_clips(listed("u{n}.wav\t" + second, columns={"text": None}), range(4), text=None)


def test_a_few_repeated_words_may_be_keywords_or_speakers(listed):
    with pytest.warns(UserWarning, match="a few repeated words.*is taken for the transcript"):
        assert listed("u{n}.wav,yes").column("text") == ["yes"] * 4
    assert listed("u{n}.wav,yes", columns={"text": 1}).column("text") == ["yes"] * 4
    assert listed("u{n}.wav,alto", columns={"text": None, "speaker": 1})[0]["speaker"] == "alto"


def test_a_column_that_is_named_as_the_transcript_is_checked_too(listed):
    with pytest.raises(al.DataError, match="'transcript' holds file names"):
        listed("u{n}.wav,u{n}.txt", "path,transcript")
    with pytest.warns(UserWarning, match="'words' holds numbers.*'text': 'said'"):
        listed("u{n}.wav,1{n},{text}", "path,words,said")
    assert listed("u{n}.wav,{n}", "path,text").column("text") == ["0", "1", "2", "3"]


def test_sentences_under_an_unknown_name_are_a_warning(listed):
    with pytest.warns(UserWarning, match=r"\['raw_text'\] may hold them"):
        assert_clips(listed("u{n}.wav,{text}", "path,raw_text"), range(4), text=None)


def test_equal_candidates_are_not_ambiguous(listed):
    assert_clips(listed("u{n}.wav,{text},{text}", "path,sentence,transcript"), range(4))


def test_clips_that_are_already_cut_are_read_whole(listed, tmp_path):
    rows = [f"u{n}.wav,{0.2 * n:.2f},{0.2 * n + len(clip(n)) / 16000:.2f}" for n in range(4)]
    corpus = al.open(put(tmp_path / "m.csv", ["path,start,end", *rows]))
    assert_clips(corpus, range(4), text=None)
    figures = corpus.describe().figures
    assert figures["unread"] == ["the column 'start'", "the column 'end'"]
    assert "offset" not in figures["roles"]
    # The user's word is not questioned.
    chosen = al.open(tmp_path / "m.csv", columns={"offset": "start"}, on_error="drop")
    np.testing.assert_array_equal(chosen[1]["audio"], clip(1)[3200:])


def test_none_switches_a_role_off_and_keeps_its_column(listed):
    arguments = "u{n}.wav,1{n},1{n}.9,{text}", "path,start,end,text"
    with pytest.raises(al.DataError, match="already cut.*'offset': None, 'end': None"):
        listed(*arguments)
    assert_clips(corpus := listed(*arguments, columns={"offset": None, "end": None}), range(4))
    assert corpus.column("start").tolist() == [10, 11, 12, 13]


def test_onset_makes_offset_the_end(listed):
    corpus = listed("u{n}.wav,0.1,0.3", "path,onset,offset")
    np.testing.assert_array_equal(corpus[0]["audio"], clip(0)[1600:4800])


def test_records_that_share_a_file_with_unknown_times_are_a_warning(listed):
    with pytest.warns(UserWarning, match=r"has the columns \['t0', 't1'\]"):
        listed("r{n},u0.wav,0.{n},0.4", "id,path,t0,t1")


def test_ids_that_repeat_get_a_number_but_a_record_may_not(listed):
    corpus = listed("s{odd},u{n}.wav", "id,path")
    assert corpus.ids == ["s0", "s1", "s0#2", "s1#2"]
    with pytest.raises(al.DataError, match=r"'s0'.*list\.csv:4.*on line 2"):
        listed("s{odd},u{odd}.wav", "id,path")


def test_a_first_segment_needs_no_offset(tmp_path):
    put(tmp_path / "a.wav", samples := noise(48000))
    times = [{"duration": 1}, {"offset": 1.5, "duration": 1}, {"offset": 1.5, "duration": 0.5}]
    corpus = al.open(put(tmp_path / "m.json", [{"audio_filepath": "a.wav", **t} for t in times]))
    assert corpus.ids == ["a.wav", "a.wav@1.5", "a.wav@1.5#2"]
    expected = [samples[:16000], samples[24000:40000], samples[24000:32000]]
    np.testing.assert_equal([record["audio"] for record in corpus], expected)


def test_several_columns_of_audio_become_fields(listed):
    arguments = "$data_root/u{n}.wav,$data_root/u{odd}.wav", "noisy_wav,clean_wav"
    with pytest.raises(al.DataError, match="several columns of audio files"):
        listed(*arguments)
    corpus = listed(*arguments, columns={"audio": "noisy_wav", "clean": "clean_wav"})
    batch = al.Loader(corpus, al.Batches(4), shuffle=False).batch(0)
    np.testing.assert_array_equal(batch["audio"][2, : len(clip(2))], clip(2))
    np.testing.assert_array_equal(batch["clean"][2, : batch["clean_lengths"][2]], clip(0))
    with pytest.raises(al.UsageError, match="must be one of.*but is 'txt'"):
        listed("u{n}.wav,{text}", "path,said", columns={"txt": "said"})


def test_one_segment_cuts_two_files_only_if_they_are_equally_long(listed):
    columns = {"clean": "other"}
    corpus = listed("u{n}.wav,u{n}.wav,0.1,0.2", "path,other,start,end", columns=columns)
    np.testing.assert_array_equal(corpus[1]["clean"], clip(1)[1600:3200])
    with pytest.raises(al.DataError, match="'clean' has another length"):
        listed("u{n}.wav,u0.wav,0.1,0.2", "path,other,start,end", columns=columns)


def test_audio_that_is_an_object(tmp_path):
    put_clips(tmp_path, 1)
    row = {"audio": {"path": "u0.wav", "bytes": None, "start_time": 0.1, "end_time": 0.2}}
    (record,) = al.open(put(tmp_path / "m.jsonl", [row]))
    np.testing.assert_array_equal(record["audio"], clip(0)[1600:3200])
    row["audio"]["gain"] = 2
    with pytest.raises(al.DataError, match="its 'audio' has 'gain', which is not read"):
        al.open(put(tmp_path / "m.jsonl", [row]))


def test_lists_of_numbers_stay_numbers(tmp_path):
    put_clips(tmp_path, 2)
    rows = [
        {"path": "u0.wav", "phones": [5, 6], "voice": [0.5, -1e-3], "digits": ["1", "2"]},
        {"path": "u1.wav", "phones": [], "voice": [1, 2.0], "digits": ["3"]},
    ]
    corpus = al.open(put(tmp_path / "m.jsonl", rows))
    al.export(corpus.map(lambda record: record), tmp_path / "export")
    for each in (corpus, al.open(tmp_path / "export"), al.concat([corpus[:1], corpus[1:]])):
        assert [record["phones"] for record in each] == list(each.column("phones")) == [[5, 6], []]
    assert corpus[0]["digits"] == ["1", "2"]
    with_voice = corpus.with_column("voice", corpus.column("voice"))
    batches = al.Loader(with_voice, al.Batches(2), shuffle=False).iterate(1)
    expected = {"voice": np.float32([[0.5, -1e-3], [1, 2]])}
    assert_same_batches(({"voice": batch["voice"]} for batch in batches), [expected])


@pytest.mark.parametrize("files", ['["u{n}.wav"]', '[{{"file": "u{n}.wav"}}]'])
def test_a_list_of_files_in_a_row_is_refused_by_name(listed, files):
    line = '{{"sentence": "{text}", "recordings": ' + files + "}}"
    with pytest.raises(al.DataError, match=r"'recordings' holds lists.*from_table"):
        listed(line, name="list.jsonl", columns={"audio": "recordings"})
