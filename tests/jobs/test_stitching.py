import numpy as np
import pytest
from support import corpus_of, one

import agnostic_loader as al

TALK = one(id="talk", audio=np.zeros(16000 * 60 + 7777, "f4"), sample_rate=16000)


def written(folder, pieces, true_rate, frames_for, field="audio", **stream):
    """The output of a model whose every frame holds its own number within the recording."""
    with al.Writer(pieces, out=al.Stream(folder, ".npy", **stream)) as writer:
        for batch in al.Loader(pieces, al.Batches(7)):
            lengths = frames_for(batch[f"{field}_lengths"])
            firsts = np.floor(pieces.column("start_seconds")[batch["index"]] * true_rate + 0.5)
            writer.write(batch, firsts[:, None] + np.arange(lengths.max()), lengths)
    (path,) = folder.iterdir()
    return np.load(path)


def wav2vec2(samples):
    return (samples - 400) // 320 + 1


@pytest.mark.parametrize("hop", [2, 1, 0.5, 1.37])
@pytest.mark.parametrize("frames_for", [wav2vec2, lambda samples: samples // 320 + 1])
def test_each_window_is_placed_at_its_time(tmp_path, frames_for, hop):
    windows = TALK.chunk(seconds=2, hop=hop, keep_tail=True, min_length=0.1)
    found = written(tmp_path, windows, 50, frames_for, rate=50)
    assert len(found) == pytest.approx(frames_for(TALK.lengths()[0]), abs=1)
    expected = np.arange(len(found))
    if hop == 2 and frames_for is wav2vec2:  # No window has the frame at a seam.
        expected[99::100] -= 1
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("rate", "frames_for"),
    [(100, lambda n: n), (25, lambda n: (n - 3) // 4), (300, lambda n: 3 * n)],
)
def test_a_rate_that_the_lengths_show_need_not_be_given(tmp_path, rate, frames_for):
    windows = TALK.chunk(seconds=2, hop=1).map(al.Fbank(8))  # 198 frames each.
    found = written(tmp_path, windows, rate, frames_for, "features")
    np.testing.assert_array_equal(found, np.arange(58 * rate + frames_for(198)))


def test_frames_that_a_front_end_loses_at_each_seam_are_filled_in(tmp_path):
    found = written(tmp_path, TALK.chunk(seconds=2).map(al.Fbank(8)), 100, np.array, "features")
    expected = np.arange(5998)
    np.testing.assert_array_equal(found, np.minimum(expected, expected // 200 * 200 + 197))


def test_the_output_for_whispers_padding_is_left_out(tmp_path):
    windows = TALK.chunk(seconds=10).map(al.LogMel.whisper())
    found = written(tmp_path, windows, 50, lambda n: np.full(len(n), 1500), "features")
    np.testing.assert_array_equal(found[:3000], np.arange(3000))


def test_trimmed_windows_give_the_trimmed_record(tmp_path):
    windows = corpus_of([100]).chunk(20, hop=10).map(al.Trim(5))
    np.testing.assert_array_equal(
        written(tmp_path, windows, 100, np.array, "features"), np.arange(5, 95)
    )


@pytest.mark.parametrize(
    ("stream", "cause"),
    [({}, "exact rate.*rate=50"), ({"rate": 100}, "499 frames.* would be 1,000")],
)
def test_an_unclear_or_wrong_rate_is_refused(tmp_path, stream, cause):
    with pytest.raises(al.UsageError, match=cause):
        written(tmp_path, TALK.chunk(seconds=10, hop=5), 50, wav2vec2, **stream)
    assert not list(tmp_path.iterdir())


def test_a_gap_between_pieces_is_refused(tmp_path):
    with pytest.raises(al.DataError, match="no piece covers 0.1 s to 0.11 s"):
        written(tmp_path, corpus_of([40]).chunk(10, hop=11), 100, np.array, "features")


@pytest.mark.parametrize("transform", [al.Crop(seconds=1), al.Speed(0.9)])
def test_pieces_that_no_longer_cover_their_times_are_refused(tmp_path, transform):
    with pytest.raises(al.UsageError, match="Crop or Speed"):
        al.Writer(TALK.chunk(seconds=2).map(transform), out=al.Stream(tmp_path, ".npy"))


@pytest.mark.parametrize("hop", [220, 256])
def test_a_vocoders_samples_are_joined_with_none_added(tmp_path, hop):
    windows = one(id="mel", features=np.zeros((900, 2), "f4")).chunk(300)
    found = written(tmp_path, windows, 100 * hop, lambda n: n * hop, "features", rate=22050)
    np.testing.assert_array_equal(found, np.arange(900 * hop))


def test_each_overlapping_window_keeps_its_one_vector(tmp_path):
    found = written(tmp_path, TALK.chunk(seconds=10, hop=5), 1, np.ones_like)
    np.testing.assert_array_equal(found, np.arange(0, 55, 5))


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("first", [0, 0, 0, 0, 0, 0, 2, 2, 4, 4]),
        ("mean", [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]),
        ("centre", [0, 0, 0, 0, 2, 2, 4, 4, 4, 4]),
    ],
)
def test_overlapping_windows(tmp_path, overlap, expected):
    windows = corpus_of([10]).chunk(6, hop=2)
    with al.Writer(windows, overlap=overlap, out=al.Stream(tmp_path, ".npy")) as writer:
        for batch in al.Loader(windows, al.Batches(2)):
            starts = windows.column("start")[batch["index"]]
            writer.write(batch, batch["features"] * starts[:, None, None].astype("f4"))
    assert np.load(tmp_path / "u0.npy").T.tolist() == [expected] * 4


def test_labels_have_no_mean(tmp_path):
    windows = corpus_of([10]).chunk(6, hop=2)
    writer = al.Writer(windows, overlap="mean", out=al.Stream(tmp_path, ".npy"))
    with pytest.raises(al.UsageError, match="needs floats"):
        writer.write(al.Loader(windows, al.Batches(3)).batch(0), np.ones((3, 6), "i4"))
