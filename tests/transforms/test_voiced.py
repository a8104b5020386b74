import kaldiio
import numpy as np
import pytest
from support import corpus_of, write_ark

import agnostic_loader as al
from agnostic_loader.formats.kaldi import table as kaldi_table


@pytest.mark.parametrize("storage", ["dict", "scp", "ark", "text", "double", "mixed"])
def test_voiced_frames_are_counted_and_bad_decisions_found_among_many(
    tmp_path, monkeypatch, storage
):
    monkeypatch.setattr(kaldi_table, "_VALUES_A_BLOCK", 700)
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(2, 60, 199), 900]
    vad = {
        f"u{n}": np.append(rng.random(t - 1) < 0.7, 1).astype("f4") for n, t in enumerate(lengths)
    }
    vad["u3"][0], vad["u40"][-1], vad["u41"][:], vad["u90"] = 0.5, 2, 0, vad["u90"][1:]
    del vad["u150"]
    bad = {"u3", "u40", "u41", "u90", "u150"}
    shuffled = {key: vad[key] for key in rng.permutation(list(vad)).tolist()}
    table = script = write_ark(tmp_path / "a", shuffled, "FV")
    if storage in ("text", "double"):
        doubles = {key: values.astype("f8") for key, values in shuffled.items()}
        kaldiio.save_ark(table := str(tmp_path / "b.ark"), doubles, text=storage == "text")
    elif storage == "mixed":  # A range, a repeated key, a missing file and one that is cut short.
        longer = {"u7": np.append(np.float32(5), vad["u7"]), "u9": vad["u9"]}
        ranged, cut = write_ark(tmp_path / "b", longer, "FV").read_text().splitlines()
        (tmp_path / "b.ark").write_bytes((tmp_path / "b.ark").read_bytes()[:-1])
        lines = dict(line.split() for line in script.read_text().splitlines())
        del lines["u7"], lines["u9"]
        lines["u8"], extra = "gone.ark:3", [f"{ranged}[1:{lengths[7]}]", cut, f"u10 {lines['u10']}"]
        script.write_text("\n".join([*map(" ".join, lines.items()), *extra]))
        bad |= {"u8", "u9", "u10"}
    elif storage != "scp":
        table = shuffled if storage == "dict" else tmp_path / "a.ark"

    kept = corpus_of(lengths).map(al.KeepVoiced(table, on_error="drop"))
    expected = {key: values.sum() for key, values in vad.items() if key not in bad}
    assert dict(zip(kept.ids, kept.lengths(), strict=True)) == expected
    assert [len(record["features"]) for record in kept] == list(expected.values())
    with pytest.raises(al.DataError, match="'u3'.*must be 0 or 1"):
        corpus_of(lengths).map(al.KeepVoiced(table))


def test_the_chunks_of_a_record_look_up_its_decisions_once():
    class Counting(dict):
        def __getitem__(self, id_):
            asked.append(id_)
            return super().__getitem__(id_)

    values, asked = np.arange(900, dtype="f4")[:, None], []
    corpus = al.from_records([{"id": "a", "features": values}])
    chunks = corpus.map(al.KeepVoiced(Counting(a=np.arange(900) % 3 > 0))).chunk(100)
    asked.clear()
    found = np.concatenate([chunk["features"] for chunk in chunks])
    np.testing.assert_array_equal(found, np.delete(values, slice(0, None, 3), axis=0))
    assert asked == ["a"]
