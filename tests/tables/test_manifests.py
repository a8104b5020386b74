import csv
import gzip
import json

import numpy as np
import pytest
from support import write_wav

import agnostic_loader as al

TEXTS = ["null", 'say "hi", then; go', "", "NA"]
CLEAN = 'id,path,text\n007,0.wav,null\n1.10,1.wav,"say ""hi"", then; go"\nc,2.wav,\nd,3.wav,NA\n'
ROWS = [
    {"id": id_, "path": f"{n}.wav", "text": text}
    for n, (id_, text) in enumerate(zip(["007", "1.10", "c", "d"], TEXTS, strict=True))
]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
TABS = "id\tpath\ttext\n" + "".join("\t".join(row.values()) + "\n" for row in ROWS)


@pytest.fixture
def manifest(tmp_path):
    for number in range(4):
        write_wav(tmp_path / f"{number}.wav", 1600 * (number + 1))

    def write(content, name="m.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


SAME = {
    "clean.csv": CLEAN,
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no-final-newline.csv": CLEAN.strip(),
    "case.csv": CLEAN.replace("id,path,text", " ID , Wav Filename,TRANSCRIPT"),
    "empty-rows.csv": "\n" + CLEAN.replace("\nc,", "\n,,\n\n  \nc,") + ",,\n",
    "title.csv": "Training data, final,\nsep=,\n\n" + CLEAN,
    "empty-column.csv": CLEAN.replace("\n", ",\n"),
    "spaces.csv": CLEAN.replace(".wav,", ".wav , "),
    "semicolons.csv": CLEAN.replace(",", ";").replace('"";', '"",'),
    "tabs.csv": TABS,
    "quoted.tsv": TABS.replace(TEXTS[1], '"say ""hi"", then; go"'),
    "bars.txt": TABS.replace("\t", "|"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": JSON_LINES,
    "lines.json": "\ufeff\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "number-id.jsonl": JSON_LINES.replace('"1.10"', "1.10").replace('"text": "NA"', '"Text": "NA"'),
    "list.json": json.dumps(ROWS, indent=2),
    "by-id.json": json.dumps(
        {r["id"]: {"wav": r["path"], "wrd": r["text"]} for r in ROWS}, indent=1
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_a_manifest_as_people_save_it_gives_the_same_corpus(manifest, name):
    corpus = al.open(manifest(SAME[name], name))
    assert corpus.ids == ["007", "1.10", "c", "d"]
    assert corpus.column("text") == TEXTS
    assert [len(record["audio"]) for record in corpus] == [1600, 3200, 4800, 6400]


@pytest.mark.parametrize("text", ["null", "NA", "nan", "None", "", "007", "1e3"])
def test_transcripts_stay_strings(manifest, text):
    record = al.open(manifest(f"id,path,text,speaker\n{text or 1},0.wav,{text},{text}\n"))[0]
    assert (record["id"], record["text"], record["speaker"]) == (text or "1", text, text)


def test_a_quoted_line_break_stays_in_its_record(manifest):
    corpus = al.open(manifest('path,text\r\n0.wav,"a\r\nb"\r\n1.wav,c\r\n'))
    assert corpus.column("text") == ["a\nb", "c"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "path,text\n0.wav,yes, please\n", r"m\.csv:2: the row has 3 value"),
        ("m.csv", "path,text\n0.wav\n", r"m\.csv:2: the row has 1 value"),
        ("m.csv", 'path,text\n0.wav,"open\n1.wav,b\n', r"m\.csv:2: .*quote"),
        ("m.csv", 'path,text\n0.wav,"open\n1.wav,shut"\n', r"m\.csv:2: .*runs on over"),
        ("m.csv", "path,text,Text\n0.wav,a,b\n", "two columns named 'text'"),
        ("m.csv", "path,sentence,transcript\n0.wav,a,b\n", "either may be the text"),
        ("m.csv", "clip,text\n0.wav,a\n", "columns="),
        ("m.csv", "id,path\na,0.wav\na,0.wav\n", r"'a'.*m\.csv:3.*on line 2"),
        ("m.csv", "id,path\na,\n", "'a'.*'path' is empty"),
        ("m.csv", "path;duration\n0.wav;0.1 s\n", "must be a time.*'0.1 s'"),
        ("m.csv", "path,text\n", "lists no records"),
        ("m.csv", "path,text\n0.wav,é\n".encode("cp1252"), "not UTF-8"),
        ("m.csv", CLEAN.encode("utf-16-le"), "encoding='utf-16'"),
        ("m.json", JSON_LINES + "\n\n{broken\n", r"m\.json:7: .*not valid JSON"),
        ("m.jsonl", JSON_LINES + "[1]\n", r"m\.jsonl:5: .*must be an object"),
        ("m.jsonl", '{"clip": "0.wav"}\n', r"columns are \['clip'\]"),
        ("m.csv.gz", gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
    ],
)
def test_an_ambiguous_or_broken_manifest_names_the_cause(manifest, name, content, cause):
    with pytest.raises(al.DataError, match=cause):
        al.open(manifest(content, name))


def test_without_a_header_or_ids_the_path_is_the_id(manifest):
    corpus = al.open(manifest("./0.wav,yes\n1.wav,no\n"))
    assert (corpus.ids, corpus.column("text")) == (["./0.wav", "1.wav"], ["yes", "no"])


def test_columns_names_other_spellings_and_the_rest_are_kept(manifest):
    path = manifest("Clip,caption,snr,room,label\n0.wav,yes,1.5,007,3\n1.wav,no,-2,8,0\n")
    corpus = al.from_manifest(path, columns={"audio": "Clip", "text": "caption"})
    assert (corpus.column("text"), corpus.column("room")) == (["yes", "no"], ["007", "8"])
    assert corpus.column("snr").tolist() == [1.5, -2]
    batch = al.Loader(corpus, al.Batches(2), shuffle=False).batch(0)
    assert batch.keys() == {"audio", "audio_lengths", "label", "index", "valid", "weight"}
    assert batch["label"].tolist() == [3, 0]


def test_relative_paths_start_from_the_manifest(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert len(al.open(manifest(CLEAN))) == 4
    (tmp_path / "lists").mkdir()
    moved = manifest(CLEAN, "lists/m.csv")
    with pytest.raises(
        al.DataError, match=rf"'007'.*{tmp_path}/lists/0\.wav does not exist.*root="
    ):
        al.open(moved)
    assert len(al.open(moved, root=tmp_path)) == 4


def test_bad_rows_can_be_dropped_and_are_counted(manifest):
    corpus = al.open(manifest(CLEAN + "e,gone.wav,x\nf,0.wav,x,y\n"), on_error="drop")
    assert len(corpus) == 4
    description = al.Loader(corpus, al.Batches(2)).describe()
    assert "2 of 6 (33.3%), cannot be indexed" in description
    assert "gone.wav does not exist" in description


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", "<f2"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_npy_features_of_any_layout(manifest, tmp_path, dtype, layout):
    values = np.arange(30).reshape(10, 3).astype(dtype, order=layout)
    np.save(tmp_path / "a.npy", values)
    for content in ("path\na.npy\n", "path,frames\na.npy,10\n"):
        features = al.open(manifest(content))[0]["features"]
        assert features.dtype == np.float32
        np.testing.assert_array_equal(features, values)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda b: b[:-1], "cut short"),
        (lambda b: b[:30], "damaged"),
        (lambda b: b[1:], "not a .npy"),
    ],
)
def test_a_damaged_npy_file_is_named(manifest, tmp_path, damage, cause):
    np.save(tmp_path / "a.npy", np.ones((10, 3)))
    (tmp_path / "a.npy").write_bytes(damage((tmp_path / "a.npy").read_bytes()))
    with pytest.raises(al.DataError, match=rf"'x'.*a\.npy.*{cause}"):
        al.open(manifest("id,path\nx,a.npy\n"))


def test_json_keys_that_differ_only_in_case_are_refused(tmp_path):
    (tmp_path / "m.jsonl").write_text('{"path": "a.wav", "text": "a", "Text": "b"}\n')
    with pytest.raises(al.DataError, match=r"m\.jsonl:1: two of the keys .* are spelled alike"):
        al.open(tmp_path / "m.jsonl")


def test_a_long_file_that_has_quotes_only_far_down_is_read_as_csv_reads_it(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((3, 2), "f4"))
    rows = [[f"u{n}", "a.npy", "3", f"text {n}"] for n in range(10_000)]
    rows[8191][3] = 'one, "two"\nthree'
    with (path := tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "path", "frames", "text"], *rows])
    assert al.open(path).column("text") == [row[3] for row in rows]
    path.write_text(path.read_text() + "odd,a.npy\n")
    with pytest.raises(al.DataError, match=r"m\.csv:10003: the row has 2"):
        al.open(path)
