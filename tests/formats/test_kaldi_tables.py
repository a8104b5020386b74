import re
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import kaldi_native_io
import numpy as np
import pytest
from support import matrices, read_ark, write_ark

import agnostic_loader as al

ENCODINGS = ["FM", "DM", "CM", "CM2", "CM3", "text"]
OTHER_KINDS = {
    "ali.ark": "ints",
    "ali_ascii.ark": "ints",
    **dict.fromkeys(["1.cnet", "post.ark", "post_text.ark"], "posterior"),
    **dict.fromkeys(["conf.ark", "conf.scp", "conf_ascii.ark", "dv.ark"], "vector"),
    **dict.fromkeys(["ivector.ark", "ES2005a.ark", "mean.vec", "mean.vec.txt"], "vector"),
}


def test_every_real_table_has_its_published_shapes_and_sum(data):
    rows = re.findall(
        r"^\| `((?:kaldi_tables|derived/encodings)/\S+[^/])` \| (.*) \|$",
        (data / "SOURCES.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
    rows = [row for row in rows if not row[0].endswith((".seg", ".cntime", "feats_ascii.scp"))]
    assert len(rows) == 30
    for name, facts in rows:
        path = data / name
        old = ["tests/data", r"C:\Users\michael\Documents\Dev\kalpy\tests\data\kaldi"]
        kind = OTHER_KINDS.get(path.name, "matrix")
        table = al.read_kaldi(path, kind, root=path.parent, rewrite=dict.fromkeys(old, path.parent))
        values = list(table.values())
        if bare := re.match(r"shape \((.*?),?\)", facts):
            assert [", ".join(map(str, v.shape)) for v in values] == [bare[1]], name
            continue
        count, sizes = re.search(r"(\d+) entr(?:y|ies), ([^;]*)", facts).groups()
        assert len(table) == int(count), name
        if kind == "posterior":
            assert sizes == f"{sum(map(len, values))} steps", name
            continue
        shapes = ["x".join(map(str, v.shape)) for v in values]
        summary = f"first {shapes[0]}, leading sizes total {sum(map(len, values))}"
        assert sizes in (", ".join(shapes), summary), name
        if total := re.search(r"first key `(.*)`; sum ([-\d.e+]+)", facts):
            assert next(iter(table)) == total[1]
            found = sum(v.sum(dtype=np.float64) for v in values)
            assert found == pytest.approx(float(total[2]), rel=2e-6), name


@pytest.mark.parametrize(
    "name", ["kaldi_tables/kaldi_io/1.cnet", "derived/encodings/post_text.ark"]
)
def test_real_posteriors_equal_kaldis(data, name):
    with kaldi_native_io.SequentialPosteriorReader(f"ark:{data / name}") as reader:
        assert dict(al.read_kaldi(data / name, "posterior")) == dict(iter(reader))


@pytest.mark.parametrize("kind", ["matrix", "posterior", "ints"])
def test_confusion_network_times_are_refused(data, kind):
    with pytest.raises(al.DataError, match="float pairs" if kind == "posterior" else "1.cntime"):
        dict(al.read_kaldi(data / "kaldi_tables/kaldi_io/1.cntime", kind))


def test_a_real_script_with_ranges_and_a_repeated_key(data):
    folder = data / "kaldi_tables/kaldi_io"
    table = al.read_kaldi(folder / "feats_ascii.scp", rewrite={"tests/data": folder})
    values = iter(table.values())
    assert [next(values).shape for _ in range(4)] == [(285, 13), (199, 13), (199, 13), (6, 13)]
    with pytest.raises(al.DataError, match=r"line 5.*\[:,7:13\].*inclusive"):
        next(values)
    with pytest.raises(al.DataError, match="more than once"):
        table[list(table)[-1]]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_matrices_equal_what_kaldi_reads(tmp_path, encoding):
    script = write_ark(tmp_path / "x", matrices([1, 9, 300, 5000], 40), encoding)
    expected = read_ark(f"scp:{script}")
    for source in (script, f"ark:{tmp_path}/x.ark", f"s,cs,scp:{script}"):
        table, corpus = al.read_kaldi(source), al.from_kaldi(source)
        assert list(table) == corpus.ids == list(expected)
        batch = al.Loader(corpus, al.Batches(4), shuffle=False).batch(0)
        for row, (key, values) in enumerate(expected.items()):
            np.testing.assert_allclose(table[key], values, atol=1e-5)
            np.testing.assert_array_equal(corpus[row]["features"], table[key].astype("f4"))
            np.testing.assert_array_equal(
                batch["features"][row, : len(values)], corpus[row]["features"]
            )


def test_the_encoding_is_found_for_each_entry(tmp_path):
    write_ark(tmp_path / "x", matrices([8, 9]), "auto")
    assert re.findall(rb"\0B(CM2?) ", (tmp_path / "x.ark").read_bytes()) == [b"CM2", b"CM"]
    table = al.read_kaldi(tmp_path / "x.ark")
    for key, values in read_ark(f"ark:{tmp_path}/x.ark").items():
        np.testing.assert_allclose(table[key], values, atol=1e-5)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[3:5]", np.s_[3:6]),
        ("[0:9,2:4]", np.s_[:, 2:5]),
        ("[:,2:4]", np.s_[:, 2:5]),
        ("[:,0:0]", np.s_[:, :1]),
        ("[8:12]", np.s_[8:]),
    ],
)
def test_ranges_include_both_ends(tmp_path, encoding, text, wanted):
    script = write_ark(tmp_path / "x", matrices([10], 6), encoding)
    expected = read_ark(f"scp:{script}")["u000"][wanted]
    script.write_text(script.read_text().strip() + text)
    np.testing.assert_allclose(al.read_kaldi(script)["u000"], expected, atol=1e-5)
    np.testing.assert_allclose(al.from_kaldi(script)[0]["features"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "text", ["[8:13]", "[0:1,0:2]", "[3]", "[2:]", "[,0:0]", "[5:2]", "[0:4:2]"]
)
def test_ranges_that_kaldi_refuses_are_refused(tmp_path, text):
    script = write_ark(tmp_path / "x", matrices([10], 2))
    script.write_text(script.read_text().strip() + text)
    with pytest.raises(al.DataError, match=r"u000.*range"):
        al.read_kaldi(script)["u000"]
    with pytest.raises(al.DataError, match=r"u000.*range"):
        al.from_kaldi(script)


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        ("matrix", b"u [ 1 2 ; 3 inf ]", [[1, 2], [3, np.inf]]),
        ("matrix", b"\xef\xbb\xbfu  [\r\n 1 2\r\n 3 4 ]\r\n", [[1, 2], [3, 4]]),
        ("matrix", b"u\t[]\n", []),
        ("vector", b"u [ 1 1 1 1e-05 ]\n", [1, 1, 1, np.float32(1e-5)]),
        ("ints", b"u 7 9\n", [7, 9]),
        ("ints", b"u 3", [3]),
        ("ints", b"u \n", []),
        ("ints", b"u " + bytes.fromhex("0042 0402000000 0407000000 0409000000"), [7, 9]),
        ("matrix", b"u \0BCM " + bytes(20), []),
    ],
)
def test_small_objects(tmp_path, kind, content, expected):
    (tmp_path / "x.ark").write_bytes(content)
    table = al.read_kaldi(tmp_path / "x.ark", kind)
    assert list(table) == ["u"]
    assert table["u"].tolist() == expected
    assert table["u"].dtype == ("int32" if kind == "ints" else "float32")


def test_a_file_of_one_matrix_without_a_key(tmp_path):
    stats = np.array([[4.0, 40, 2], [10, 1000, 0]])
    kaldi_native_io.DoubleMatrix(stats).write(str(tmp_path / "cmvn.ark"), binary=True)
    np.testing.assert_array_equal(al.read_kaldi(tmp_path / "cmvn.ark")["cmvn"], stats)


FM = b"u \0BFM " + struct.pack("<bibi", 4, 3, 4, 2) + bytes(24)


@pytest.mark.parametrize(
    ("content", "offset", "cause"),
    [
        (FM[:-1], 2, "3 x 2 matrix needs 24 bytes"),
        (FM[:9], 2, "cut short"),
        (FM, 1, "offset is wrong"),
        (FM, 3, "offset is wrong"),
        (FM, 999, "cut short"),
        (b"u \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 80), 2, "cut short"),
        (b"u \0BFM " + struct.pack("<bIbi", 4, 2**31, 4, 80), 2, "damaged"),
        (b"u \0BCM " + struct.pack("<ffii", 0, 1, 2**31 - 1, 2**31 - 1), 2, "cut short"),
        (b"u [ 1 2\n 3 ]", 2, "ragged"),
        (b"u [ 1 2\n 3 4", 2, "cut short"),
        (b"u \0B<Nnet3Eg> <NumIo> ", 2, "nnet3"),
        (b"u \0BFV " + struct.pack("<bi", 4, 0), 2, "kind='vector'"),
    ],
)
def test_damage_is_named_before_anything_large_is_allocated(tmp_path, content, offset, cause):
    (tmp_path / "x.ark").write_bytes(content)
    (tmp_path / "x.scp").write_text(f"u x.ark:{offset}\n")
    tracemalloc.start()
    try:
        with pytest.raises(al.DataError, match=rf"'u'.*x\.ark, offset {offset}: .*{cause}"):
            al.read_kaldi(tmp_path / "x.scp", root=tmp_path)["u"]
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_offsets_past_4_gib_and_paths_with_spaces_and_colons(tmp_path):
    folder = tmp_path / "my data:1"
    folder.mkdir()
    with (folder / "a b.ark").open("wb") as sparse:
        sparse.seek(5 * 2**30)
        sparse.write(bytes.fromhex("7520 0042 464d20 0401000000 0402000000 0000803f 00000040"))
    place = f"a b.ark:{5 * 2**30 + 2}"
    (tmp_path / "x.scp").write_text(f"u {folder}/{place}\nv C:\\Users\\me\\{place}\n")
    corpus = al.from_kaldi(tmp_path / "x.scp", rewrite={"C:\\Users\\me": folder})
    assert [record["features"].tolist() for record in corpus] == [[[1, 2]], [[1, 2]]]


def test_a_table_is_a_lazy_mapping(tmp_path):
    script = write_ark(tmp_path / "x", matrices([2, 3]))
    (tmp_path / "x.ark").unlink()
    table = al.read_kaldi(script)
    assert (len(table), "u001" in table, "u9" in table, table.get("u9")) == (2, True, False, None)
    with pytest.raises(al.DataError, match=r"'u001'.*line 2.*x\.ark does not exist.*root="):
        table["u001"]


def test_a_thread_that_ends_keeps_none_of_its_decoding_buffers(tmp_path, monkeypatch):
    monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", "numpy")
    # A width that no other test has, so that no buffer from before the trace can serve.
    corpus = al.from_kaldi(write_ark(tmp_path / "a", {"u": np.ones((50, 61), "f4")}, "CM"))
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: corpus[0]["features"].shape).result() == (50, 61)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2**18 < 2**20 < peak
