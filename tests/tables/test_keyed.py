"""`with_columns`, from each kind of table."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import corpus_of, optional

import agnostic_loader as al

ROWS = {
    "id": ["007", "1.10", "x"],
    "score": [0.1, 2, 3],
    "text": ["1", "2", "3"],
    "keep": [True, False, True],
}
FILES = {
    "a.csv": "id,score,text,keep\n007,0.1,1,true\n1.10,2,2,false\nx,3,3,true\n",
    "b.csv": "\ufeffID;Score;Text;Keep\r\n007;0.1;1;TRUE\r\n1.10;2;2;FALSE\r\nx;3;3;TRUE\r\n\r\n",
    "c.jsonl": '{"id": "007", "score": 0.1, "text": "1", "keep": true}\n'
    '{"id": 1.10, "score": 2, "text": 2, "keep": false}\n',
}


@pytest.fixture
def corpus():
    return corpus_of([3, 4], text=["a", "b"]).with_column("id", ["1.10", "007"])


@pytest.mark.parametrize("kind", [*FILES, "dict", "parquet", "pandas", "polars"])
def test_rows_are_matched_by_id_and_keep_their_types(kind, corpus, tmp_path):
    table = ROWS
    if kind in FILES:
        (table := tmp_path / kind).write_bytes(FILES[kind].encode())
    elif kind == "parquet":
        parquet.write_table(pa.table(ROWS), table := tmp_path / "a.parquet")
    elif kind != "dict":
        table = optional(kind).DataFrame(ROWS)
    joined = corpus.with_columns(table)
    assert [(r["score"], r["text"], r["keep"]) for r in joined] == [
        (2, "2", False),
        (0.1, "1", True),
    ]
    assert joined.filter(joined.column("keep")).ids == ["007"]
    assert "score" not in al.Loader(joined, al.Batches(2)).batch(0)


def test_missing_rows_and_a_label_that_stays_in_the_batch(corpus, tmp_path):
    table = {"id": ["007"], "n": [1], "said": ["x"], "keep": [True], "list": [[1, 2]]}
    with pytest.raises(al.DataError, match="'1.10'.*no row.*missing='drop'"):
        corpus.with_columns(table)
    assert corpus.with_columns(table, missing="drop").dropped[-1].count == 1
    joined = corpus.with_columns(table, missing="keep")
    for each in joined, al.export(joined, tmp_path):
        found = [[record[name] for name in list(table)[1:]] for record in each]
        np.testing.assert_equal(found, [[np.nan, None, None, None], [1, "x", True, [1, 2]]])
    labelled = corpus.with_column("label", [0, 0]).with_columns(
        {"id": ROWS["id"], "label": [5, 6, 7]}
    )
    assert al.Loader(labelled, al.Batches(2), shuffle=False).batch(0)["label"].tolist() == [6, 5]


def test_a_small_table_corrects_some_records_and_a_saved_corpus_is_a_table(corpus, tmp_path):
    fixed = corpus.with_columns(
        {"ID": ["007"], "Text": ["c"], "v": np.ones((1, 2))}, missing="keep"
    )
    assert fixed.column("text") == ["a", "c"] and fixed[1]["v"].tolist() == [1, 1]
    speech = al.synthetic_corpus()[:2]
    speech.with_column("score", [1, 2])[::-1].save(tmp_path / "s.parquet")
    assert speech.with_columns(tmp_path / "s.parquet").column("score").tolist() == [1, 2]


def test_refusals(corpus, tmp_path):
    for table, cause in [
        ({"name": ["007"]}, "needs a column 'id'"),
        ({"id": ["007", "007", "1.10"], "n": [1, 2, 3]}, "'007' twice"),
        ({"id": ROWS["id"], "features": [1, 2, 3]}, "cannot replace 'features'"),
        ({"id": ROWS["id"], "raw": [b"a"] * 3}, "holds binary"),
        (tmp_path, "no Parquet files"),
        (tmp_path / "none", "does not exist"),
    ]:
        with pytest.raises(al.LoaderError, match=cause):
            corpus.with_columns(table)
    with pytest.raises(al.UsageError, match="already used 'text'"):
        corpus.map(al.Tokenize(al.Vocabulary("ab"))).with_columns(ROWS)
