"""Types, as pandas, Arrow, `json` and `datasets` write them."""

import json

import numpy as np
import pyarrow as pa
import pytest
from clips import assert_clips, clip, encoded, put, put_clips, put_tar, sentence
from pyarrow import parquet

import agnostic_loader as al

COLUMNS = {
    "is_gold": [True, False, True],
    "is_checked": [False, None, True],
    "snr": [9.5, None, 10.25],
    "votes": [None, 2, 3],
    "tags": [["a", "caf\xe9"], [], None],
    "scores": [{"wer": 0.5, "by": "7"}, None, {"wer": 1.0, "by": "x"}],
}
PATHS = [f"u{n}.wav" for n in range(3)]


def rows():
    return pa.table(COLUMNS).to_pylist()


def from_json_lines(folder):
    return al.open(
        put(folder / "a.jsonl", [r | {"path": p} for r, p in zip(rows(), PATHS, strict=True)])
    )


def from_parquet_of_paths(folder):
    parquet.write_table(pa.table(COLUMNS | {"path": PATHS}), folder / "a.parquet")
    return al.open(folder / "a.parquet")


def from_parquet_of_audio(folder):
    audio = [{"bytes": encoded(clip(n)), "path": PATHS[n]} for n in range(3)]
    parquet.write_table(pa.table(COLUMNS | {"audio": audio}), folder / "a.parquet")
    return al.open(folder / "a.parquet")


def from_table(folder):
    return al.from_table(pa.table(COLUMNS | {"path": PATHS}), root=folder)


def from_tar(folder):
    members = [(f"{n}.json", json.dumps(row)) for n, row in enumerate(rows())]
    return al.open(put_tar(folder / "a.tar", members + [(f"{n}.wav", clip(n)) for n in range(3)]))


def from_a_file_for_each_row(folder):
    for n, row in enumerate(rows()):
        put(folder / f"part{n}.jsonl", [row | {"path": PATHS[n]}])
    return al.open(folder / "part*.jsonl")


def assert_typed(corpus):
    assert corpus.column("is_gold").dtype == bool
    assert_clips(corpus.filter(corpus.column("is_gold")), [0, 2], text=None)
    assert np.asarray(corpus.column("is_checked"), bool).tolist() == [False, False, True]
    assert (corpus.column("is_checked") == False).tolist() == [True, False, False]  # noqa: E712
    np.testing.assert_equal(corpus.column("snr"), [9.5, np.nan, 10.25])
    np.testing.assert_equal(corpus.column("votes"), [np.nan, 2, 3])
    for name in ("is_gold", "is_checked", "tags", "scores"):
        assert corpus.column(name).tolist() == [record[name] for record in corpus] == COLUMNS[name]
    assert (corpus[0]["snr"], type(corpus[0]["is_gold"])) == (9.5, bool)


SOURCES = [
    from_json_lines,
    from_parquet_of_paths,
    from_parquet_of_audio,
    from_table,
    from_tar,
    from_a_file_for_each_row,
]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("format", [None, "shards", "tar"])
def test_types_last_from_the_file_through_an_export(tmp_path, source, format):
    put_clips(tmp_path, 3)
    corpus = source(tmp_path)
    assert_typed(al.export(corpus, tmp_path / "out", format=format) if format else corpus)
    if format == "tar":  # By its JSON members, without the export's index.
        assert_typed(al.open(tmp_path / "out/*.tar"))
    if format:
        assert_typed(al.export(corpus, tmp_path / "out", format=format))


def test_typed_columns_pass_a_users_function_and_stay_out_of_the_batch(tmp_path):
    put_clips(tmp_path, 3)
    corpus = from_table(tmp_path).map(lambda record: record)
    assert_typed(corpus)
    assert COLUMNS.keys().isdisjoint(al.Loader(corpus, al.Batches(3), workers=0).batch(0))


@pytest.mark.parametrize("missing", ["", "NA", "nan"])
def test_a_csv_file_of_pandas(tmp_path, missing):
    pandas = pytest.importorskip("pandas")
    put_clips(tmp_path, 3)
    names = ("is_gold", "is_checked", "snr", "votes")
    frame = pandas.DataFrame({n: COLUMNS[n] for n in names} | {"path": PATHS, "language": "nan"})
    frame.assign(code=["007", None, "1"]).to_csv(tmp_path / "a.csv", index=False, na_rep=missing)
    corpus = al.open(tmp_path / "a.csv")
    assert corpus.column("is_gold").tolist() == COLUMNS["is_gold"]
    assert corpus.column("is_checked").tolist() == COLUMNS["is_checked"]
    np.testing.assert_equal(corpus.column("snr"), frame["snr"].to_numpy())
    assert (corpus[0]["language"], corpus[0]["code"]) == ("nan", "007")


def test_strings_of_digits_stay_strings_beside_audio_and_long_lists_are_not_read(tmp_path):
    columns = {"audio": [encoded(clip(0))], "chapter": ["12"], "values": [[0.5] * 5000]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    corpus = al.open(tmp_path / "a.parquet")
    assert corpus[0]["chapter"] == "12" and "values" not in corpus[0]
    assert "'values'" in str(corpus.describe())


@pytest.mark.parametrize("route", ["memory", "saved", "parquet"])
def test_a_class_label_gives_its_names(tmp_path, route):
    datasets = pytest.importorskip("datasets")
    paths = list(map(str, put_clips(tmp_path, 3)))
    dataset = datasets.Dataset.from_dict({"path": paths, "label": [1, 0, -1]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    if route == "memory":
        corpus = al.from_table(dataset)
    else:
        save = dataset.save_to_disk if route == "saved" else dataset.to_parquet
        save(str(tmp_path / "out"))
        corpus = al.open(tmp_path / "out")
    assert corpus.column("label").tolist() == [1, 0, -1]
    assert corpus.column("label_name") == ["yes", "no", None]


def test_a_list_of_one_text_is_that_text_and_longer_ones_are_no_text(tmp_path):
    def shard(name, count):
        members = [(f"{n}.json", json.dumps({"text": [sentence(n)] * count})) for n in range(2)]
        return put_tar(tmp_path / name, members + [(f"{n}.wav", clip(n)) for n in range(2)])

    assert_clips(al.open(shard("one.tar", 1)), [0, 1])
    with pytest.warns(UserWarning, match="lists of several.*'text_list'"):
        corpus = al.open(shard("two.tar", 2))
    for each in (corpus, al.open(tmp_path / "two.tar", columns={"text": None})):
        assert_clips(each, [0, 1], text=None)
        assert_clips(each.with_column("text", [t[0] for t in each.column("text_list")]), [0, 1])


def test_no_signature_in_a_list_reaches_an_export(tmp_path):
    put_clips(tmp_path, 1)
    row = {"path": "u0.wav", "sources": [{"url": "https://a.test/a.wav?signature=s3cret"}]}
    exported = al.export(al.open(put(tmp_path / "a.jsonl", [row])), tmp_path / "out")
    assert exported[0]["sources"] == [{"url": "https://a.test/a.wav"}]


def test_arrows_numbers_are_exact_or_stay_text(tmp_path):
    put_clips(tmp_path, 3)
    exact = {
        "whole": [1.0, 2.0, -3.0],
        "extreme": [1e300, -np.inf, 1e-7],
        "id64": [2**59 + 1, 1, 2],
    }
    others = {"none": pa.nulls(3, pa.float32()), "gap64": [2**59 + 1, None, 2]}
    corpus = al.from_table(pa.table(exact | others | {"path": PATHS}), root=tmp_path)
    assert repr({name: corpus.column(name).tolist() for name in exact}) == repr(exact)
    assert np.isnan(corpus.column("none")).all() and corpus[0]["gap64"] == str(2**59 + 1)
