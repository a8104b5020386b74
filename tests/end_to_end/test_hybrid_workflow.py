import numpy as np
import pytest
from support import corpus_of, one, read_ark, write_ark

import agnostic_loader as al


def features(corpus, *transforms):
    return corpus.map(*transforms)[0]["features"].tolist()


def test_splicing():
    corpus = one(features=[[1, 2], [3, 4], [5, 6]])
    assert features(corpus, al.Splice(1)) == [
        [1, 2, 1, 2, 3, 4],
        [1, 2, 3, 4, 5, 6],
        [3, 4, 5, 6, 5, 6],
    ]
    assert features(corpus, al.Splice(1, by_coefficient=True))[1] == [1, 3, 5, 2, 4, 6]


def test_trimming_keeps_labels_in_step_and_context_in_place():
    corpus = one(id="a", features=[[1], [2], [3], [4]]).join("pdfs", {"a": [11, 12, 13, 14]})
    record = corpus.map(al.Splice(1), al.Trim(1))[0]
    assert (record["features"].tolist(), record["pdfs"].tolist()) == (
        [[1, 2, 3], [2, 3, 4]],
        [12, 13],
    )
    for n in (2, 3):
        with pytest.raises(al.DataError, match=r"'a'.*no rows"):
            al.Loader(corpus.map(al.Trim(n)), al.Batches(1))


def test_deltas_apply_each_kernel_to_the_original_rows():
    found = np.array(features(one(features=[[0], [1], [4], [9], [16]]), al.Deltas()))
    expected = [[0, 1, 4, 9, 16], [0.9, 2.2, 4, 4.2, 3.1], [1, 1.11, 0.64, -0.25, -1.08]]
    np.testing.assert_allclose(found.T, expected, atol=1e-6)


@pytest.mark.parametrize("options", ["cmvn_001", "cmvn_002"])
def test_sliding_normalisation_equals_real_kaldis(data, options):
    folder = data / "kaldi_features/librispeech"
    corpus = al.from_kaldi(f"ark:{folder}/001/mfcc.ark.txt")
    found = features(corpus, al.Cmvn.from_conf(folder / options / "cmvn.conf"))
    np.testing.assert_allclose(
        found, read_ark(f"ark:{folder / options}/cmvn.ark.txt")["seg1"], atol=5e-5
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"window": 3, "center": True}, [-1, 0, 0, -1.667, 4.333]),
        ({"window": 2, "min_window": 2}, [-0.5, 0.5, 1, 1, 4.333]),
        ({}, [-3, -2, -1, 0, 6]),
    ],
)
def test_small_normalisations(options, expected):
    found = features(one(features=[[1], [2], [3], [4], [10]]), al.Cmvn(variance=False, **options))
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-3)


def test_long_sliding_windows_equal_a_plain_loop():
    values = np.random.default_rng(0).normal(5, 2, (2500, 2)).astype("f4")
    windows = [values[max(0, t - 600) : max(t + 1, 100)].astype("f8") for t in range(2500)]
    expected = [(row - w.mean(0)) / w.std(0) for row, w in zip(values, windows, strict=True)]
    np.testing.assert_allclose(
        features(one(features=values), al.Cmvn(window=600)), expected, atol=1e-6
    )


def test_normalising_by_real_speaker_statistics(data):
    folder = data / "kaldi_tables/kalpy"
    corpus = al.from_kaldi(folder / "feats.1.ark").with_column("speaker", ["1"])
    sums = al.read_kaldi(folder / "cmvn.ark")["1"]
    found = features(corpus, al.Cmvn(folder / "cmvn.ark", by="speaker", variance=False))
    np.testing.assert_allclose(found, corpus[0]["features"] - sums[0, :-1] / sums[0, -1], atol=1e-4)
    with pytest.raises(al.DataError, match=r"'1-1'.*no CMVN statistics for its speaker '2'"):
        corpus.with_column("speaker", ["2"]).map(al.Cmvn(folder / "cmvn.ark", by="speaker"))


def test_alignments_and_posteriors_are_joined_by_key(tmp_path):
    ali = write_ark(tmp_path / "ali", {"u1": [4, 5, 6], "other": [1], "u0": [7, 8]}, "ints")
    frames = {"u0": [[(1, 0.4), (2, 0.6)], [(3, 1.0)]], "u1": [[(9, 1.0)]] * 3}
    write_ark(tmp_path / "post", frames, "posterior")
    corpus = corpus_of([2, 3]).join("pdfs", ali, kind="ints")
    corpus = corpus.join("best", al.read_kaldi(f"ark:{tmp_path}/post.ark", "posterior"))
    batch = al.Loader(corpus, al.Batches(2), shuffle=False, pad={"pdfs": -1}).batch(0)
    assert (batch["pdfs"].tolist(), batch["best"].tolist()) == (
        [[7, 8, -1], [4, 5, 6]],
        [[2, 3, 0], [9] * 3],
    )
    with pytest.raises(al.UsageError, match="kind='ints' or kind='posterior'"):
        corpus.join("again", ali)


def test_lookups_through_a_column_or_a_map_file(tmp_path):
    corpus = corpus_of([4, 1], width=1, speaker=["s", "t"])
    (tmp_path / "utt2spk").write_text("u1 t\nu0 s\n")
    vectors = write_ark(tmp_path / "v", {"s": np.float32([5, 6]), "t": np.float32([7, 8])}, "FV")
    online = write_ark(tmp_path / "m", {"s": np.float32([[1], [2]]), "t": np.float32([[3], [4]])})
    for via in ("speaker", tmp_path / "utt2spk"):
        joined = corpus.join("ivector", vectors, via=via).join("online", online, via=via)
        assert (joined[0]["ivector"].tolist(), joined[1]["ivector"].tolist()) == ([5, 6], [7, 8])
        assert (joined[0]["online"].tolist(), joined[1]["online"].tolist()) == (
            [[1], [2], [2], [2]],
            [[3]],
        )
        assert features(joined, al.Append(["features", "ivector", "online"]))[3] == [1, 5, 6, 2]
        assert al.Loader(joined, al.Batches(2)).batch(0)["ivector"].shape == (2, 2)


def test_a_missing_alignment_is_an_error_or_is_named_in_the_report():
    corpus, table = corpus_of([1, 1, 1]), {"u0": [1], "u2": [1]}
    with pytest.raises(al.DataError, match=r"record 'u1'.*no key 'u1'.*missing='drop'"):
        corpus.join("pdfs", table)
    kept = corpus.join("pdfs", table, missing="drop")
    assert (
        "1 of 3 (33.3%), not in the table of 'pdfs': 'u1'"
        in al.Loader(kept, al.Batches(1)).describe()
    )


def test_labels_under_five_frames_off_are_cut_and_others_refused():
    corpus = corpus_of([10, 10]).join("a", {"u0": range(10), "u1": range(14)})
    corpus = corpus.join("b", {"u0": range(6), "u1": range(10)})
    for name in ("features", "a", "b"):
        assert corpus.lengths(name).tolist() == [len(record[name]) for record in corpus] == [6, 10]
    table = {"u0": range(6), "u1": range(15)}
    with pytest.raises(al.DataError, match=r"'u1'.*'c' has 15 rows and 'features' has 10.*rate="):
        corpus.join("c", table)
    assert corpus.join("c", table, missing="drop").ids == ["u0"]


def test_labels_at_a_lower_rate_stay_aligned():
    corpus = one(id="a", features=np.arange(30)[:, None]).join(
        "pdfs", {"a": range(10)}, rate=100 / 3
    )
    piece = corpus.chunk(9)[2]
    assert (piece["features"][0, 0], piece["pdfs"].tolist()) == (18, [6, 7, 8])
