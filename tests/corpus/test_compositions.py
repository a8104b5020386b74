"""Views and transforms in orders where one could quietly undo another."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import corpus_of, noise, one, torch, write_wav

import agnostic_loader as al


def ramp(length, id_="a"):
    return one(id=id_, features=np.arange(length)[:, None])


@pytest.mark.parametrize("transform", [al.Trim(2), al.Crop(18)])
def test_labels_cannot_be_joined_after_frames_have_moved(transform):
    with pytest.raises(al.DataError, match=r"out of step.*Join before"):
        ramp(20).map(transform).join("pdfs", {"a": range(20)})


def test_a_whole_records_rows_cannot_be_joined_to_its_pieces():
    with pytest.raises(al.UsageError, match="before chunk"):
        ramp(20).chunk(10).join("m", {"a": np.ones((20, 2))}, via="source_id")


@pytest.mark.parametrize(("labels", "common"), [(96, 96), (100, 98)])
def test_labels_joined_to_audio_are_fitted_to_its_features(labels, common):
    audio = one(id="a", audio=noise(16000), sample_rate=16000)
    record = audio.join("pdfs", {"a": range(labels)}).map(al.Fbank())[0]
    assert len(record["features"]) == len(record["pdfs"]) == common
    with pytest.raises(al.DataError, match="5 or more frames apart"):
        audio.join("pdfs", {"a": range(103)}).map(al.Fbank())


def test_tokens_and_embeddings_are_not_taken_for_frames():
    assert ramp(5).join("tokens", {"a": [1, 2]}).lengths().tolist() == [5]
    assert ramp(20).map(al.Crop(8)).join("xv", {"a": np.ones(8)}).chunk(4)[0]["xv"].shape == (8,)
    records = [{"features": np.ones((8, 1)), "xv": np.ones(8)}]
    assert al.from_records(records, rates={"xv": None}).chunk(4)[0]["xv"].shape == (8,)


def test_labels_in_records_stay_aligned_when_one_is_a_frame_short():
    corpus = corpus_of([30, 20], pdfs=[np.arange(29), np.arange(20)])
    assert corpus.chunk(10)[1]["pdfs"].tolist() == list(range(10, 20))


def test_a_users_source_id_column_is_not_taken_for_ours(tmp_path):
    corpus = corpus_of([4, 4], source_id=["video", "video"])
    assert [len(part) for part in corpus.split(0.5)] == [1, 1]
    assert corpus.chunk(2).column("source_id") == ["u0", "u0", "u1", "u1"]


def test_pieces_and_whole_records_can_be_concatenated():
    corpus = al.concat([ramp(20).chunk(10), ramp(10, "b")], prefixes=["x", "y"]).chunk(5)
    places = [("xa", 0), ("xa", 5), ("xa", 10), ("xa", 15), ("yb", 0), ("yb", 5)]
    assert [(record["source_id"], record["start"]) for record in corpus] == places
    assert list(zip(corpus.column("source_id"), corpus.column("start"), strict=True)) == places


def test_what_chunking_leaves_out_is_reported():
    assert "20.0% of the frames" in al.Loader(ramp(25).chunk(10), al.Batches(1)).describe()
    assert "leaves out 1 chunk" in al.Loader(ramp(25).chunk(10, count=1), al.Batches(1)).describe()


def test_the_writer_refuses_gaps_and_keeps_integer_audio(tmp_path):
    def write(corpus, output, **streams):
        with al.Writer(corpus, **streams) as writer:
            batch = al.Loader(corpus, al.Batches(9)).batch(0)
            writer.write(batch, batch["features"] if output is None else output)

    with pytest.raises(al.DataError, match=r"0\.04 s to 0\.08 s.*gap"):
        write(ramp(20).chunk(4, hop=8), None, out=al.Stream(tmp_path, ".npy"))
    write(ramp(3), np.int16([[0, -100, 20000]]), out=al.Stream(tmp_path, ".wav", rate=8000))
    assert soundfile.read(tmp_path / "a.wav", dtype="int16")[0].tolist() == [0, -100, 20000]
    with pytest.raises(al.UsageError, match=r"not as \.mp3"):
        write(ramp(3), None, out=al.Stream(tmp_path, ".mp3", rate=8000))


def test_states_tell_similar_pipelines_apart():
    a, b, masks = ramp(40), ramp(40, "b"), al.SpecAugment()
    for first, second in [
        (a.map(masks), a.map(masks, masks)),
        (a.chunk(5, hop=2, count=2), a.chunk(5, hop=10, count=2)),
        (a.map(al.Cmvn()).chunk(10), a.chunk(10).map(al.Cmvn())),
        (al.concat([a.map(masks), b]), al.concat([a, b.map(masks)])),
    ]:
        state = al.Loader(first, al.Batches(1)).iterate(1).get_state()
        with pytest.raises(al.StateError, match="transforms was"):
            al.Loader(second, al.Batches(1)).iterate(1, state)


def test_a_list_of_weights_follows_the_order_given_to_concat():
    corpus = al.concat(
        {"big": corpus_of([1] * 9), "small": corpus_of([1] * 3)}, prefixes=["b", "s"]
    )
    figures = al.Loader(corpus[::-1], al.Batches(4), weights=[3, 1]).describe().figures
    assert {s["name"]: s["in_epoch"] for s in figures["sources"]} == {"big": 9, "small": 3}


def test_a_function_may_add_tuples_and_tensors():
    corpus = ramp(2).map(lambda record: {**record, "pair": (1, 2), "tensor": torch.ones(3)})
    batch = al.Loader(corpus, al.Batches(1)).batch(0)
    assert (batch["pair"].tolist(), batch["tensor"].tolist()) == ([[1, 2]], [[1, 1, 1]])


def test_records_are_judged_by_the_majority_and_extras_are_tolerated():
    records = [
        {"features": np.ones((3, width)), "words": ["a"], "file": Path("x")} for width in (5, 2, 2)
    ]
    corpus = al.from_records(records, on_error="drop")
    assert (corpus.ids, corpus[0]["file"]) == (["1", "2"], "x")


@pytest.mark.parametrize(
    ("audio", "rate", "cause"),
    [
        (np.full(9, 128, "u1"), 8000, "16-bit"),
        (np.zeros((1, 800)), 8000, "first axis"),
        (np.zeros(9), 0, "above 0"),
    ],
)
def test_audio_in_another_convention_is_refused(audio, rate, cause):
    with pytest.raises(al.DataError, match=cause):
        one(audio=audio, sample_rate=rate)[0]


def test_rounded_durations_are_checked_unless_the_user_opts_out(tmp_path):
    write_wav(tmp_path / "a.wav", 32000)
    (tmp_path / "m.csv").write_text("path,duration,sample_rate\na.wav,2.0,16000\n")
    corpus = al.open(tmp_path / "m.csv").filter(min_seconds=2, max_seconds=2)
    assert (len(corpus.chunk(seconds=1)), corpus.column("duration").tolist()) == (2, [2])


def test_labels_and_columns_of_manifests_keep_their_values(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 2), "i2"))
    for name, row in [("x", "x,1234567890123,1"), ("y", "y,1234567890124,NA")]:
        (tmp_path / f"{name}.csv").write_text(f"id,label,snr,path\n{row},a.npy\n")
    corpus = al.open([tmp_path / "x.csv", tmp_path / "y.csv"])
    assert (corpus.column("label"), corpus.column("snr")) == (
        ["1234567890123", "1234567890124"],
        ["1", "NA"],
    )
    assert corpus[0]["features"].dtype == np.float32
    (tmp_path / "x.csv").write_text("id,label,path\nx,3,a.npy\ny,,a.npy\n")
    with pytest.raises(al.DataError, match=r"'y'.*label is empty"):
        al.open(tmp_path / "x.csv")
