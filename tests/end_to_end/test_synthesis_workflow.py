import struct
import tracemalloc

import kaldi_native_io
import numpy as np
import pytest
from support import corpus_of, cuts_a_few_samples, one, order, write_wav

import agnostic_loader as al


def ramp(rows, columns=1):
    return np.arange(rows * columns, dtype="f4").reshape(rows, columns)


@pytest.fixture
def streams(tmp_path):
    ramp(10, 2).tofile(tmp_path / "a.mgc")
    np.save(tmp_path / "a.npy", ramp(11))
    np.save(tmp_path / "a.spk.npy", [7, 8, 9.0])
    write_wav(tmp_path / "a.wav", 790)
    (tmp_path / "a.txt").write_text("all of it\n")
    return {
        "mgc": al.Stream(tmp_path, ".mgc", dim=2, rate=200),
        "f0": al.Stream(tmp_path, ".npy", rate=200),
        "voice": al.Stream(tmp_path, ".spk.npy", repeat=True),
        "wave": al.Stream(tmp_path, ".wav"),
        "phones": al.Stream(tmp_path, ".txt"),
    }


def test_streams_are_cut_to_their_common_duration(streams):
    record = al.from_streams(["a"], **streams)[0]
    assert [len(record[name]) for name in ("mgc", "f0", "wave")] == [9, 9, 720]
    assert (record["voice"].tolist(), record["phones"]) == ([[7, 8, 9]] * 9, "all of it")
    np.testing.assert_array_equal(record["mgc"], ramp(9, 2))


def test_ids_come_from_a_list_a_file_or_a_folder(streams, tmp_path):
    (tmp_path / "train.list").write_bytes(b"\xef\xbb\xbfa\r\n\r\n")
    for ids in (tmp_path / "train.list", tmp_path, None):
        assert al.from_streams(ids, **streams).ids == ["a"]


def test_streams_that_disagree_are_named_or_dropped(streams, tmp_path):
    np.save(tmp_path / "a.npy", ramp(12))
    with pytest.raises(al.DataError, match=r"'a'.*'mgc' has 10 rows.*'f0' has 12 rows.*rate="):
        al.from_streams(["a"], **streams)
    assert al.from_streams(["a"], on_error="drop", **streams).dropped[0].count == 1
    assert len(al.from_streams(["a"], tolerance=0.2, **streams)) == 1


@cuts_a_few_samples
def test_pieces_keep_streams_of_different_rates_aligned(streams):
    corpus = al.from_streams(["a"], **streams)
    pieces = corpus.chunk(4, keep_tail=True)
    assert pieces.lengths("mgc").tolist() == pieces.lengths("voice").tolist() == [4, 4, 1]
    assert [len(piece["wave"]) for piece in pieces] == [320, 320, 80]
    assert [(piece["source_id"], piece["start"]) for piece in pieces] == [
        ("a", 0),
        ("a", 4),
        ("a", 8),
    ]
    np.testing.assert_array_equal(pieces[1]["wave"], corpus[0]["wave"][320:640])
    assert "phones" not in pieces[0]
    assert len(corpus.chunk(4, keep_tail=True, min_length=2)) == 2
    assert corpus.chunk(240, by="wave").lengths("mgc").tolist() == [3, 3, 3]


def test_streams_are_joined_by_columns(streams):
    corpus = al.from_streams(["a"], **streams).map(al.Append(["mgc", "f0", "voice"], into="inputs"))
    assert corpus.schema.fields["inputs"].shape == (6,)
    assert corpus[0]["inputs"][1].tolist() == [2, 3, 1, 7, 8, 9]
    assert "mgc" not in corpus[0]
    with pytest.raises(al.UsageError, match="one rate"):
        corpus.map(al.Append(["inputs", "wave"]))


def test_real_vocoder_streams(data):
    folder = data / "raw/arctic/synth-examples"
    dims = {"mgc": 40, "lf0": 1, "bap": 5}
    corpus = al.from_streams(
        **{n: al.Stream(folder, f".{n}", dim=d, rate=200) for n, d in dims.items()}
    )
    assert corpus.lengths().tolist() == [683, 653]
    for name, dim in dims.items():
        expected = np.fromfile(folder / f"{corpus.ids[1]}.{name}", "<f4").reshape(-1, dim)
        np.testing.assert_array_equal(corpus[1][name], expected)
    with pytest.raises(al.DataError, match="not a whole number of rows of 60"):
        al.from_streams(mgc=al.Stream(folder, ".mgc", dim=60))


def test_real_htk_files(data):
    files = sorted((data / "htk/kaldi").glob("test.wav.*_htk.*"))
    assert len(files) == 11
    for path in files:
        corpus = al.from_streams([path.name], features=al.Stream(path.parent, "", format="htk"))
        assert corpus.schema.fields["features"].rate == 100
        row_bytes = struct.unpack_from(">h", path.read_bytes(), 8)[0]
        expected = np.fromfile(path, ">f4", offset=12).reshape(142, row_bytes // 4)
        np.testing.assert_array_equal(corpus[0]["features"], expected)


@pytest.mark.parametrize("byte_order", "<>")
def test_htk_in_each_byte_order_and_what_is_refused(tmp_path, byte_order):
    def write(kind, extra=b""):
        header = struct.pack(f"{byte_order}iihh", 3, 50000, 8, kind)
        (tmp_path / "a.htk").write_bytes(
            header + ramp(3, 2).astype(f"{byte_order}f4").tobytes() + extra
        )
        return al.from_folder(tmp_path)

    for corpus in (lambda: write(9), lambda: write(9 | 0o10000, b"\1\2")):
        assert corpus().schema.fields["features"].rate == 200
        np.testing.assert_array_equal(corpus()[0]["features"], ramp(3, 2))
    with pytest.raises(al.DataError, match="compressed HTK"):
        write(9 | 0o2000)
    with pytest.raises(al.DataError, match="neither byte order"):
        write(9, b"\0")


def test_statistics_cover_every_corpus_at_any_worker_count():
    rng = np.random.default_rng(0)
    arrays = [(rng.normal(size=(t, 3)) * [1, 0, 5] + [1e4, 2, t]).astype("f4") for t in range(150)]
    parts = [
        al.from_records([{"features": a} for a in some]) for some in (arrays[:40], arrays[40:])
    ]
    corpus = al.concat(parts, prefixes=["a", "b"])
    results = [al.compute_stats(corpus, "features", workers=n) for n in (0, 1, 3)]
    everything = np.concatenate(arrays).astype("f8")
    np.testing.assert_allclose(results[0].mean, everything.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(
        results[0].std, everything.std(axis=0) + np.array([0, 1, 0]), rtol=1e-10
    )
    assert len({stats.mean.tobytes() + stats.std.tobytes() for stats in results}) == 1


def test_statistics_take_constant_memory():
    def peak(count):
        corpus = corpus_of([500] * count, width=80)
        tracemalloc.start()
        try:
            al.compute_stats(corpus, workers=2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 20 * 500 * 80 * 4


def test_statistics_of_positive_values_and_of_bad_ones():
    stats = al.compute_stats(one(f0=[0.0, 100, 0, 200, 0], features=np.ones((5, 1))), "f0", True)
    assert (stats.mean.tolist(), stats.std.tolist()) == ([150], [50])
    with pytest.raises(al.DataError, match=r"'bad'.*NaN"):
        al.compute_stats(one(id="bad", features=[[np.nan]]))


def test_statistics_are_saved_also_for_kaldi(tmp_path):
    corpus = one(features=[[1, 10], [3, 30]])
    stats = al.compute_stats(corpus)
    for format in ("json", "kaldi"):
        stats.save(tmp_path / format, format=format)
        assert corpus.map(al.Cmvn(tmp_path / format))[0]["features"].tolist() == [[-1, -1], [1, 1]]
    sums = kaldi_native_io.DoubleMatrix.read(str(tmp_path / "kaldi")).numpy()
    assert sums.tolist() == [[4, 40, 2], [10, 1000, 0]]
    with pytest.raises(al.UsageError, match="have 2 columns"):
        corpus.map(al.Stack(2), al.Cmvn(stats))


def test_balanced_batches():
    corpus = al.concat([corpus_of([1, 2, 3, 4]), corpus_of([5, 6])], prefixes=["a", "b"])
    assert (corpus[5]["id"], len(corpus[5]["features"])) == ("bu1", 6)
    (batch,) = al.Loader(corpus, al.Batches(4, balance="source"), shuffle=False)
    assert (batch["index"].tolist(), batch["features"].shape) == ([0, 1, 4, 5], (4, 6, 4))
    with pytest.raises(al.UsageError, match="multiple of 2"):
        al.Loader(corpus, al.Batches(3, balance="source"))


def test_a_larger_corpus_is_covered_across_balanced_epochs():
    corpus = al.concat([corpus_of([1] * 23), corpus_of([1] * 5)], prefixes=["a", "b"])
    loader = al.Loader(corpus, al.Batches(4, balance="source"))
    batches = order(loader.iterate(5))
    assert [[row >= 23 for row in rows] for rows in batches[:3]] == [[0, 0, 1, 1]] * 2 + [[0, 1]]
    assert {row for rows in batches for row in rows} == set(range(28))
    assert "18 left out of this epoch by balance" in loader.describe()


def test_batches_by_length_change_company_and_put_the_longest_first():
    lengths = np.random.default_rng(0).permutation(203) + 10
    loader = al.Loader(corpus_of(lengths), al.Batches(8, by_length=True))
    epochs = [order(loader.iterate(range(e, e + 1))) for e in (0, 1)]
    for rows in epochs[0]:
        assert lengths[rows].tolist() == sorted(lengths[rows], reverse=True)
        assert np.ptp(lengths[rows]) < 3 * 8
    assert [len(rows) for rows in epochs[0]] == [8] * 25 + [3]
    assert len({tuple(rows) for rows in epochs[0]} & {tuple(rows) for rows in epochs[1]}) < 5
