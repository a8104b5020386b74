import numpy as np
import pytest
from support import assert_same_batches, corpus_of, write_wav

import agnostic_loader as al

FAULTS = {"empty": "is empty", "cut": "cut short", "missing": "does not exist", "tiny": "no rows"}


def manifest(folder, faults):
    for number in range(96):
        write_wav(folder / f"good{number}.wav", 800 + 16 * number)
    (folder / "empty.wav").touch()
    write_wav(folder / "tiny.wav", 100)
    write_wav(folder / "cut.wav", 2000, format="FLAC")
    (folder / "cut.wav").write_bytes((folder / "cut.wav").read_bytes()[:-900])
    names = [*(f"good{number}" for number in range(96)), *faults]
    (folder / "m.csv").write_text("id,path\n" + "".join(f"{name},{name}.wav\n" for name in names))
    return folder / "m.csv"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_clip_is_an_error_with_its_id_and_path(tmp_path, fault):
    with pytest.raises(al.DataError, match=rf"'{fault}'.*{tmp_path}/{fault}\.wav.*{FAULTS[fault]}"):
        list(al.Loader(al.open(manifest(tmp_path, [fault])).map(al.Fbank()), al.Batches(8)))


@pytest.mark.parametrize(
    "policy", [al.Buckets(3, seconds=1), al.Batches(8), al.Packed(2, seconds=1)]
)
def test_bad_clips_can_be_dropped_and_skipped(tmp_path, caplog, policy):
    corpus = al.open(manifest(tmp_path, FAULTS), on_error="drop").map(al.Fbank())
    loader = al.Loader(corpus, policy, on_error="skip")
    with loader.iterate(1) as batches:
        assert sum(batch["valid"].sum() for batch in batches) == 96
    assert (batches.skipped, batches.step, len(caplog.records)) == (2, loader.steps(), 2)
    description = loader.describe()
    assert "2 of 100 (2.0%), cannot be indexed" in description
    assert "2 unreadable so far" in description
    assert all(f"{fault}.wav" in description for fault in FAULTS)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("policy", [al.Buckets(2, frames=4000), al.Packed(2, frames=4000)])
def test_a_skipped_record_becomes_filler_and_nothing_else_changes(tmp_path, policy, late):
    for number in range(9):
        write_wav(tmp_path / f"{number}.wav", 800 + number)
    corpus = al.from_folder(tmp_path).with_column("label", np.arange(1, 10))
    corpus = corpus if late else corpus.map(lambda record: {**record, "extra": 1})
    whole = list(al.Loader(corpus, policy, pad={"audio": 7}))
    (tmp_path / "4.wav").unlink()
    skipping = list(al.Loader(corpus, policy, pad={"audio": 7}, on_error="skip"))
    for found, expected in zip(skipping, whole, strict=True):
        gone = expected["index"] == 4
        for name in {"label", "extra", "audio_lengths", "valid", "weight"} & set(expected):
            expected[name][gone] = 0
        expected["index"][gone] = -1
        if isinstance(policy, al.Buckets):
            expected["audio"][gone] = 7
        else:
            assert (found["audio"][found["audio_segments"] == 0] == 7).all()
            for name in ("audio", "audio_segments", "audio_positions"):
                del found[name], expected[name]
    assert_same_batches(skipping, whole)


def test_skipping_has_a_limit_and_covers_only_bad_data():
    def unreadable(record):
        raise al.DataError("no good")

    corpus = corpus_of([1] * 100)
    with pytest.raises(al.DataError, match=r"30 records.*max_skipped=25.*no good"):
        list(al.Loader(corpus.map(unreadable), al.Batches(10), on_error="skip"))
    with pytest.raises(al.LoaderError, match="KeyError"):
        list(al.Loader(corpus.map(lambda r: r["typo"]), al.Batches(10), on_error="skip"))
