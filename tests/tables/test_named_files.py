import pytest
from clips import assert_clips, clip, put, sentence

import agnostic_loader as al


@pytest.mark.parametrize("written", ["u{n}.flac", "u{n}", "s{n}/u{n}", "./s{n}/u{n}.flac"])
def test_names_without_their_folders_or_suffix_are_found_below_a_root(tmp_path, written):
    for n in range(3):
        put(tmp_path / f"wav/s{n}/u{n}.flac", clip(n))
        put(tmp_path / f"wav/s{n}/au{n}.flac", clip(5))
    path = put(tmp_path / "list.tsv", [f"{written.format(n=n)}\tA\t{sentence(n)}" for n in (2, 0)])
    columns = {"audio": 0, "text": 2}
    with pytest.raises(al.DataError, match=r"does not exist.*root='FOLDER/\*\*'"):
        al.open(path, columns=columns)
    assert_clips(corpus := al.open(path, columns=columns, root=tmp_path / "**"), [2, 0])
    assert corpus.ids[0] == written.format(n=2)


def test_a_name_that_fits_several_files_or_none_is_refused(tmp_path):
    put(tmp_path / "clean/u0.wav", clip(0))
    path = put(tmp_path / "list.csv", ["path", "u0.wav", "u1.wav"])
    with pytest.raises(al.DataError, match=r"no file below .* is named 'u1\.wav'"):
        al.open(path, root=tmp_path / "**")
    assert len(al.open(path, root=tmp_path / "**", on_error="drop")) == 1
    put(tmp_path / "noisy/u0.wav", clip(1))
    with pytest.raises(al.DataError, match=r"may be .*clean/u0\.wav' or .*noisy/u0\.wav"):
        al.open(path, root=tmp_path / "**")


def test_a_column_may_name_the_files_of_the_transcripts(tmp_path):
    for n in range(2):
        put(tmp_path / f"u{n}.wav", clip(n))
        put(tmp_path / f"said/u{n}.txt", [sentence(n)])
    rows = [f"u{n}.wav,said/u{n}.txt" for n in range(2)]
    path = put(tmp_path / "list.csv", ["audio_path,text_path", *rows])
    with pytest.warns(UserWarning, match="columns={'text': 'text_path'}"):
        assert_clips(al.open(path), [0, 1], text=None)
    assert_clips(al.open(path, columns={"text": "text_path"}), [0, 1])
    (tmp_path / "said/u1.txt").unlink()
    with pytest.raises(al.DataError, match=r"u1\.txt does not exist"):
        al.open(path, columns={"text": "text_path"})


def test_joining_a_file_of_several_columns_as_text_is_a_warning(tmp_path):
    put(tmp_path / "wav/u0.wav", clip(0))
    path = put(tmp_path / "said.tsv", [f"u0\tspeaker\t{sentence(0)}"])
    with pytest.warns(UserWarning, match="several columns after each key"):
        al.open(tmp_path / "wav").join("text", path, kind="text")
