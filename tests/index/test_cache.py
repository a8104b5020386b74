import os
import pickle
import time

import numpy as np
import pytest
from clips import clip, put
from support import matrices, write_ark, write_files, write_wav

import agnostic_loader as al
from agnostic_loader.index import listing
from agnostic_loader.storage.cache import entries
from agnostic_loader.storage.cache.entries import cached_array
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


def damage(path, rng):
    content, at = bytearray(path.read_bytes()), rng.integers(path.stat().st_size)
    before, size = path.stat(), rng.choice([1, 64, 4096])
    content[at : at + size] = bytes(byte ^ 4 for byte in content[at : at + size])
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_large", [False, True])
def test_damage_anywhere_in_a_cached_index_never_gives_other_records(
    tmp_path, cache, monkeypatch, is_large
):
    if is_large:
        monkeypatch.setattr(entries, "_MOST_ALWAYS_CHECKED", 0)
    write_ark(tmp_path / "feats", arrays := matrices(range(1, 60)))
    write_files(tmp_path, text="".join(f"{key} said by {key}\n" for key in arrays))
    al.open(tmp_path)
    (entry,), rng = cache.rglob("*.arrow"), np.random.default_rng(0)
    for _ in range(40):
        time.sleep(0.005)  # The kernel dates files by a coarse clock.
        damage(entry, rng)
        corpus = al.open(tmp_path)
        assert corpus.column("text") == [f"said by {key}" for key in arrays]
        np.testing.assert_equal({record["id"]: record["features"] for record in corpus}, arrays)


def test_a_large_index_is_not_read_through_at_each_start(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_MOST_ALWAYS_CHECKED", 0)
    al.open(script := write_ark(tmp_path / "feats", matrices([5, 6])))
    monkeypatch.delattr(entries, "_checksum")
    assert al.open(script).lengths().tolist() == [5, 6]


def test_a_damaged_cached_array_is_computed_again(cache):
    rng, computed = np.random.default_rng(0), []
    for _ in range(2):
        cached_array("key", lambda: computed.append(1) or np.arange(999))
    assert len(computed) == 1
    for _ in range(9):
        damage(next(cache.rglob("*.npy")), rng)
        assert cached_array("key", lambda: np.arange(999)).tolist() == list(range(999))


@pytest.mark.parametrize("source", ["folder", "manifest", "streams"])
def test_any_edited_transcript_is_read_however_many_there_are(tmp_path, monkeypatch, source):
    monkeypatch.setattr(listing, "MOST_WATCHED_FILES", 2)
    folder = tmp_path / "clips"
    texts = [put(folder / f"u{n}.txt", "old words") for n in range(7)]
    rows = [f"{put(text.with_suffix('.wav'), clip(0))},{text}" for text in texts]
    manifest = put(tmp_path / "list.csv", ["path,words", *rows])
    streams = {"audio": al.Stream(folder, ".wav"), "text": al.Stream(folder, ".txt")}
    opened = {
        "folder": lambda: al.open(folder),
        "manifest": lambda: al.open(manifest, columns={"text": "words"}),
        "streams": lambda: al.from_streams(**streams),
    }[source]
    for done, text in enumerate(texts):
        assert opened().column("text") == ["new words"] * done + ["old words"] * (7 - done)
        text.write_text("new words")
