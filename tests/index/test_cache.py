import os
import pickle

import numpy as np
import pytest
from support import matrices, write_ark, write_files, write_wav

import agnostic_loader as al
from agnostic_loader.storage.files import signature


def snapshot(folder):
    return {path: signature(path) for path in [folder, *folder.rglob("*")]}


def test_the_index_is_built_once_and_inputs_are_never_touched(tmp_path, cache):
    write_ark(tmp_path / "feats", matrices([5, 6]), "CM")
    inputs = snapshot(write_files(tmp_path, text="u000 a\nu001 b\n"))
    al.from_kaldi(tmp_path)
    (index,) = cache.rglob("*.arrow")
    cached = signature(index)
    assert len(list(al.Loader(al.from_kaldi(tmp_path), al.Batches(1)))) == 2
    assert list(cache.rglob("*.arrow")) == [index]
    assert (signature(index), snapshot(tmp_path)) == (cached, inputs)


def test_an_archive_rewritten_under_the_same_script_and_date_is_noticed(tmp_path):
    script = write_ark(tmp_path / "x", matrices([6], 4))
    assert al.from_kaldi(script)[0]["features"].shape == (6, 4)
    before = (tmp_path / "x.ark").stat()
    write_ark(tmp_path / "other", matrices([4], 6))
    (tmp_path / "other.ark").replace(tmp_path / "x.ark")
    os.utime(tmp_path / "x.ark", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert al.from_kaldi(script)[0]["features"].shape == (4, 6)


def test_files_that_change_appear_or_vanish_are_noticed(tmp_path):
    write_wav(tmp_path / "in/a.wav", 100)
    (tmp_path / "m.csv").write_text("path\nin/a.wav\nin/b.wav\n")
    for change, lengths in [
        (lambda: None, [100]),
        (lambda: write_wav(tmp_path / "in/a.wav", 200), [200]),
        (lambda: write_wav(tmp_path / "in/b.wav", 300), [200, 300]),
        ((tmp_path / "in/a.wav").unlink, [300]),
    ]:
        change()
        assert al.from_folder(tmp_path / "in").lengths().tolist() == lengths
        assert al.open(tmp_path / "m.csv", on_error="drop").lengths().tolist() == lengths


def test_a_new_file_in_a_data_directory_is_noticed(tmp_path):
    write_ark(tmp_path / "feats", matrices([5]))
    assert "text" not in al.from_kaldi(tmp_path)[0]
    assert al.from_kaldi(write_files(tmp_path, text="u000 new\n"))[0]["text"] == "new"


@pytest.mark.parametrize("keep", [0, 10, -10])
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, keep):
    script = write_ark(tmp_path / "x", matrices([5, 6]))
    al.from_kaldi(script)
    (entry,) = cache.rglob("*.arrow")
    entry.write_bytes(entry.read_bytes()[:keep])
    assert al.from_kaldi(script).lengths().tolist() == [5, 6]


def test_an_unusable_cache_folder_costs_only_a_warning(tmp_path, monkeypatch):
    script = write_ark(tmp_path / "x", matrices([5, 6]))
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(script / "below-a-file"))
    with pytest.warns(UserWarning, match="AGNOSTIC_LOADER_CACHE"):
        assert al.from_kaldi(script).lengths().tolist() == [5, 6]


def test_a_pickled_corpus_names_its_index_instead_of_holding_it(tmp_path):
    arrays = matrices([2] * 500)
    write_ark(tmp_path / "feats", arrays)
    write_files(tmp_path, text="".join(f"{key} {'word ' * 100}\n" for key in arrays))
    pickled = pickle.dumps(al.from_kaldi(tmp_path))
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled)[7]["features"], arrays["u007"])
