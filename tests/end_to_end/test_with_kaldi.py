"""Against Kaldi's own programs."""

import os
import subprocess

import numpy as np
import pytest
from support import assert_same_batches, matrices, read_ark, write_ark

import agnostic_loader as al


@pytest.mark.parametrize("variance", [False, True])
@pytest.mark.parametrize(("window", "least"), [(20, 100), (50, 51), (1, 30), (100, 20), (7, 1500)])
def test_sliding_cmvn_equals_kaldis(kaldi, tmp_path, window, least, variance, engine):
    script = write_ark(tmp_path / "in", matrices([2, 19, 60, 101, 2100]))
    options = [f"--cmn-window={window}", f"--min-cmn-window={least}", f"--norm-vars={variance}"]
    kaldi("apply-cmvn-sliding", *map(str.lower, options), f"scp:{script}", f"ark:{tmp_path}/out")
    expected = read_ark(f"ark:{tmp_path}/out")
    corpus = al.open(script).map(al.Cmvn(window=window, min_window=least, variance=variance))
    for record in corpus:
        np.testing.assert_allclose(record["features"], expected[record["id"]], atol=1e-4)
    for piece in corpus.chunk(50):
        whole = expected[piece["source_id"]]
        np.testing.assert_allclose(piece["features"], whole[piece["start"] :][:50], atol=1e-4)


def table(path):
    return [line.split(" ", 1) for line in path.read_text("utf-8").splitlines()]


def assert_valid_data_directory(kaldi, folder):
    """The rules of validate_data_dir.sh, which Kaldi's packages lack. KALDI_ROOT has it run too."""
    utt2spk = table(folder / "utt2spk")
    for order in ("-k1,1", "-k2"):
        assert kaldi("sort", order, folder / "utt2spk") == (folder / "utt2spk").read_text("utf-8")
    keys = [key for key, _ in utt2spk]
    assert len(set(keys)) == len(keys)
    spk2utt = table(folder / "spk2utt")
    assert [[key, speaker] for speaker, own in spk2utt for key in own.split()] == utt2spk
    for path in (*folder.glob("utt2*"), *folder.glob("*.scp"), folder / "text"):
        assert [key for key, _ in table(path)] == keys
        if path.name in ("utt2dur", "utt2num_frames"):
            assert all(float(length) > 0 for _, length in table(path))
    if root := os.environ.get("KALDI_ROOT"):
        command = ["utils/validate_data_dir.sh", "--no-wav", folder]
        subprocess.run(command, cwd=f"{root}/egs/wsj/s5", check=True)


@pytest.mark.parametrize(
    "speakers", [["a", "a", "b", "b"], ["b", "a", "b", "a"], ["a-b", "a", "a+", "a"]], ids=str
)
@pytest.mark.parametrize("shortest", [0, 3])
def test_an_export_is_a_valid_data_directory(kaldi, tmp_path, speakers, shortest):
    arrays = matrices([9, shortest, 5, 7])
    corpus = al.from_records(
        [
            {"id": id_, "features": values, "speaker": speaker, "text": f"é {id_}"}
            for (id_, values), speaker in zip(arrays.items(), speakers, strict=True)
        ]
    )
    opened = al.export(corpus, folder := tmp_path / "data", format="kaldi")
    assert_valid_data_directory(kaldi, folder)
    kaldi("copy-feats", f"scp:{folder}/feats.scp", f"ark:{tmp_path}/copy")
    copied, speaker_of = read_ark(f"ark:{tmp_path}/copy"), dict(table(folder / "utt2spk"))
    assert (list(copied) == list(arrays)) == (speakers == sorted(speakers))
    for key, values in copied.items():
        assert values.tolist() == arrays[key[-4:]].tolist()
        assert speaker_of[key] == speakers[int(key[-1])]
    assert (opened.ids, opened.column("speaker")) == (corpus.ids, speakers)
    batches = (al.Loader(each.filter(min_frames=1), al.Batches(2)) for each in (opened, corpus))
    assert_same_batches(*batches)


@pytest.mark.parametrize("text", ["<s> a", "a #0", "a\u00a0b", "a\x07"])
def test_text_that_kaldis_check_refuses_is_a_warning(tmp_path, text):
    records = [{"features": np.ones((2, 2), "f4"), "text": each} for each in ("a#0b\tc é", text)]
    with pytest.warns(UserWarning, match="text of 1 record.*'1'"):
        assert al.export(al.from_records(records), tmp_path, format="kaldi")[1]["text"] == text


def test_a_writers_empty_matrix_is_kaldis_and_its_errors_are_ours(kaldi, tmp_path):
    corpus = al.from_records([{"features": values} for values in matrices([3, 2]).values()])
    batch = al.Loader(corpus, al.Batches(2), shuffle=False).batch(0)
    with al.Writer(corpus, out=al.Stream(tmp_path, ".ark")) as writer:
        writer.write(batch, batch["features"], lengths=np.array([0, 2]))
    assert kaldi("feat-to-len", f"scp:{tmp_path}/out.scp", "ark,t:-").split() == list("0012")
    for output in batch["features"].astype("int32"), batch["features"] > 0:
        with (
            pytest.raises(al.UsageError, match="record '0': a Kaldi archive holds"),
            al.Writer(corpus, other=al.Stream(tmp_path, ".ark")) as writer,
        ):
            writer.write(batch, output)
