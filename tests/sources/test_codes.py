"""A codec's tokens stay integers, also those that float32 cannot hold."""

import json

import numpy as np
import pytest

import agnostic_loader as al

CODES = {f"u{n}": 2**24 + np.arange((150 + 20 * n) * 4).reshape(-1, 4) for n in range(5)}


def opened(folder, how):
    (folder / "codes").mkdir()
    for number, (id_, codes) in enumerate(CODES.items()):
        np.save(folder / "codes" / id_, codes.astype(["i8", "i4", "u4"][number % 3]))
    if how == "folder":
        return al.open(folder / "codes", use="codes", frame_rate=75)
    if how == "streams":
        return al.from_streams(codes=al.Stream(folder / "codes", ".npy", rate=75))
    rows = ({"id": id_, "audio": "absent.wav", how: f"codes/{id_}.npy"} for id_ in CODES)
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    columns = {} if how == "codes" else {"codes": how}
    return al.open(folder / "a.jsonl", use="codes", frame_rate=75, columns=columns)


@pytest.mark.parametrize("how", ["folder", "streams", "codes", "encodec"])
def test_through_chunks_packing_and_export(tmp_path, how):
    pieces = opened(tmp_path, how).chunk(seconds=1, keep_tail=True)
    al.export(pieces, tmp_path / "export", features="float16")
    for corpus in (pieces, al.open(tmp_path / "export")):
        seen = 0
        for batch in al.Loader(corpus, al.Packed(2, seconds=3), pad={"codes": -1}):
            assert batch["codes"].dtype == np.int32
            for row, slot in zip(*batch["valid"].nonzero(), strict=True):
                index, seen = batch["index"][row, slot], seen + 1
                whole = CODES[corpus.column("source_id")[index]]
                found = batch["codes"][row, batch["codes_segments"][row] == slot + 1]
                np.testing.assert_array_equal(found, whole[corpus.column("start")[index] :][:75])
        assert seen == 15


def test_features_are_floats_as_ever_and_floats_are_no_codes(tmp_path):
    opened(tmp_path, "folder")
    assert al.open(tmp_path / "codes")[0]["features"].dtype == np.float32
    np.save(tmp_path / "codes/other", np.ones((9, 4)))
    with pytest.raises(al.DataError, match="no arrays that are all of integers"):
        al.open(tmp_path / "codes", use="codes")


def test_codes_that_a_table_in_memory_names(tmp_path):
    np.save(tmp_path / "a.npy", values := np.arange(12).reshape(6, 2))
    record = al.from_table({"path": [str(tmp_path / "a.npy")]}, use="codes")[0]
    assert (record["codes"].dtype, record["codes"].tolist()) == (np.int32, values.tolist())
