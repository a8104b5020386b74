"""Cut or altered files give the right answer or a DataError, quickly and in little memory."""

import contextlib
import gzip
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from support import matrices, write_ark

import agnostic_loader as al


@pytest.fixture(autouse=True)
def little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28


def altered(content, seed, count=150):
    rng = np.random.default_rng(seed)
    pieces = [
        b"",
        b"\0",
        b"\xff\xff\xff\x7f",
        b"\xff\xff\xff\xff",
        b"[",
        b"]",
        b":",
        b" ",
        b"\n",
        b"9" * 25,
        b"|",
    ]
    for _ in range(count):
        at = int(rng.integers(len(content)) * rng.choice([1, 0.15]))
        piece = pieces[rng.integers(len(pieces))] if rng.random() < 0.7 else rng.bytes(1)
        yield content[:at] + piece + content[at + rng.choice([0, 1, len(piece)]) :]


TABLES = {
    **{
        encoding: ("matrix", matrices([9, 2], 3))
        for encoding in ("FM", "DM", "CM", "CM2", "CM3", "text")
    },
    "FV": ("vector", {"a": np.ones(5, "f4"), "b": np.ones(2, "f4")}),
    "ints": ("ints", {"a": [1, 2, 3], "b": [4]}),
    "posterior": ("posterior", {"a": [[(1, 0.5), (2, 0.5)], []], "b": [[(3, 1.0)]]}),
}


@pytest.mark.parametrize("encoding", TABLES)
def test_a_cut_archive_gives_whole_entries_or_an_error(tmp_path, encoding):
    kind, arrays = TABLES[encoding]
    write_ark("x", arrays, encoding)
    content, whole = (tmp_path / "x.ark").read_bytes(), list(al.read_kaldi("x.ark", kind).items())
    accepted = set()
    for size in range(len(content)):
        (tmp_path / "x.ark").write_bytes(content[:size])
        with contextlib.suppress(al.DataError):
            found = list(al.read_kaldi("x.ark", kind).items())
            np.testing.assert_equal(found, whole[: len(found)])
            accepted.add(len(found))
    assert accepted >= {0, 1}


def outcomes(variants, read):
    """Any other exception fails the test. Both outcomes must occur, or it tried too little."""
    seen = set()
    for variant in variants:
        try:
            with np.errstate(all="ignore"):
                read(variant)
            seen.add("read")
        except al.DataError:
            seen.add("refused")
    return seen


@pytest.mark.parametrize("encoding", TABLES)
def test_altered_archives(tmp_path, encoding):
    kind, arrays = TABLES[encoding]
    write_ark("x", arrays, encoding)

    def read(content):
        (tmp_path / "x.ark").write_bytes(content)
        values = list(al.read_kaldi("x.ark", kind).values())
        assert sum(np.size(v) if kind != "posterior" else len(v) for v in values) <= len(content)

    assert outcomes(altered((tmp_path / "x.ark").read_bytes(), 0), read) == {"read", "refused"}


def test_altered_scripts_give_stored_rows_or_an_error(tmp_path):
    arrays = matrices([9, 4], 3)
    script = write_ark("x", arrays).read_bytes().rstrip() + b"[1:2,0:2]\n"
    stored = np.concatenate(list(arrays.values()))

    def read(content):
        (tmp_path / "y.scp").write_bytes(content)
        assert all(np.isin(values, stored).all() for values in al.read_kaldi("y.scp").values())
        assert all(np.isin(record["features"], stored).all() for record in al.from_kaldi("y.scp"))

    assert outcomes(altered(script, 1, 300), read) == {"read", "refused"}


def test_altered_rspecifiers():
    arrays = matrices([2])
    write_ark("x", arrays)

    def read(text):
        np.testing.assert_equal(dict(al.read_kaldi(text.decode("latin-1"))), arrays)

    variants = (text for text in altered(b"s,cs,ark:./x.ark", 2, 400) if b"p," not in text)
    assert outcomes(variants, read) == {"read", "refused"}


@pytest.mark.parametrize("suffix", ["htk", "npy"])
def test_altered_htk_and_npy_files(tmp_path, suffix):
    np.save("a.npy", np.ones((5, 2), "f4"))
    htk = struct.pack(">iihh", 5, 100000, 8, 9) + bytes(40)
    content = htk if suffix == "htk" else (tmp_path / "a.npy").read_bytes()

    def read(content):
        (tmp_path / f"b.{suffix}").write_bytes(content)
        assert al.from_streams(["b"], x=al.Stream(".", f".{suffix}"))[0]["x"].size <= len(content)

    assert outcomes(altered(content, 3), read) == {"read", "refused"}


def test_altered_option_files(tmp_path):
    def read(content):
        (tmp_path / "c").write_bytes(content)
        assert al.Mfcc.from_conf("c").ceps > 0

    content = b"--num-ceps=13 # usual\n--use-energy=false\n--frame-length=25\n--low-freq=20\n"
    assert outcomes(altered(content, 4, 400), read) == {"read", "refused"}


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def test_pickles_are_refused_and_nothing_in_them_runs(tmp_path):
    (tmp_path / "x.ark").write_bytes(b"u PKL" + pickle.dumps(Trap()))
    (tmp_path / "x.scp").write_text("u x.ark:2\n")
    (tmp_path / "d").mkdir()
    np.save("d/a.npy", np.array([Trap()]))
    for path in ("x.ark", "x.scp", "d"):
        with pytest.raises(al.DataError, match="never loaded"):
            al.open(path)[0]
    assert not (tmp_path / "ran").exists()


def test_limits_on_lines_and_unpacked_size(tmp_path):
    (tmp_path / "long.csv").write_bytes(b"path\n" + b"x" * 2**25)
    with pytest.raises(al.DataError, match=r"long\.csv:2: .*limit of 16,777,216"):
        al.open("long.csv")
    (tmp_path / "bomb.ark.gz").write_bytes(gzip.compress(b"u [" + b" 0" * 2**22) * 200)
    (tmp_path / "bomb.jsonl.gz").write_bytes(gzip.compress(b" " * 2**20 + b"\n") * 2000)
    for path in ("bomb.ark.gz", "bomb.jsonl.gz"):
        with pytest.raises(al.DataError, match="200 times its size"):
            al.open(path)
