import resource

import kaldi_native_io
import numpy as np
import pytest
import soundfile
from support import matrices, noise, one, optional, read_ark, torch

import agnostic_loader as al

jnp = optional("jax.numpy")

ARRAYS = matrices([3, 9, 5], 3)


@pytest.fixture
def corpus():
    return al.from_records([{"id": key, "features": values} for key, values in ARRAYS.items()])


def write_all(corpus, convert=np.asarray, field="features", **options):
    with al.Writer(corpus, **options) as writer:
        for batch in al.Loader(corpus, al.Buckets(1, seconds=10 if field == "audio" else 0.2)):
            writer.write(batch, convert(batch[field]))


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "convert", [np.asarray, jnp.asarray, lambda x: torch.tensor(x, requires_grad=True)]
)
def test_columns_go_to_their_streams_unpadded_and_denormalised(corpus, tmp_path, convert):
    stats = al.compute_stats(corpus)
    streams = {"a": al.Stream(tmp_path, ".raw", dim=2), "b": al.Stream(tmp_path, ".npy", dim=1)}
    write_all(corpus.map(al.Cmvn(stats)), convert, stats=stats, **streams)
    assert len(files(tmp_path)) == 6
    for key, values in ARRAYS.items():
        raw = np.fromfile(tmp_path / f"{key}.raw", "<f4").reshape(-1, 2)
        np.testing.assert_allclose(raw, values[:, :2], atol=1e-6)
        np.testing.assert_allclose(np.load(tmp_path / f"{key}.npy"), values[:, 2:], atol=1e-6)


def test_kaldi_reads_our_archives_and_htk_files(corpus, tmp_path):
    write_all(corpus, feats=al.Stream(tmp_path, ".ark"))
    write_all(corpus, feats=al.Stream(tmp_path, ".htk", rate=200))
    for specifier in (f"scp:{tmp_path}/feats.scp", f"ark:{tmp_path}/feats.ark"):
        np.testing.assert_equal(read_ark(specifier), ARRAYS)
    (tmp_path / "htk.scp").write_text(f"u001 {tmp_path}/u001.htk\n")
    with kaldi_native_io.SequentialHtkMatrixReader(f"scp:{tmp_path}/htk.scp") as reader:
        np.testing.assert_array_equal(reader.value[0], ARRAYS["u001"])
        assert reader.value[1].sample_period == 50000


def test_audio_is_written_at_the_corpus_rate_and_clipped(tmp_path):
    samples = np.append(noise(500), [1.5, -1.5])
    records = {"a/b": samples, "full": [1, -1], "loud": [0, 2]}
    corpus = al.from_records(
        [{"id": k, "audio": np.float32(v), "sample_rate": 8000} for k, v in records.items()]
    )
    writer = al.Writer(corpus, audio=al.Stream(tmp_path, ".wav"))
    for batch in al.Loader(corpus, al.Batches(2), shuffle=False):
        writer.write(batch, batch["audio"])
    assert writer.clipped == 2
    with pytest.warns(UserWarning, match=r"2 record\(s\), such as 'a/b'.* clipped"):
        writer.close()
    written, rate = soundfile.read(tmp_path / "a/b.wav")
    assert rate == 8000
    np.testing.assert_array_equal(written, np.clip(samples, -1, 32767 / 32768))


@pytest.mark.parametrize("chunking", [{}, {"hop": 1}, {"count": 7}])
def test_pieces_are_joined_in_order(corpus, tmp_path, chunking):
    write_all(corpus.chunk(2, keep_tail=True, **chunking), out=al.Stream(tmp_path, ".npy"))
    np.testing.assert_equal({key: np.load(tmp_path / f"{key}.npy") for key in ARRAYS}, ARRAYS)


def test_a_record_with_missing_pieces_is_not_written(corpus, tmp_path):
    pieces = corpus.chunk(3)
    batch = al.Loader(pieces, al.Batches(2), shuffle=False).batch(0)
    writer = al.Writer(pieces, out=al.Stream(tmp_path, ".npy"))
    writer.write(batch, batch["features"])
    with pytest.raises(al.DataError, match="'u001', only 1 of 3 pieces"):
        writer.close()
    assert files(tmp_path) == ["u000.npy"]


@pytest.mark.parametrize("id_", ["../x", "/tmp/x", "a/../../x"])
def test_an_id_cannot_leave_the_folder(tmp_path, id_):
    with pytest.raises(al.DataError, match=r"outside the output folder.*with_column"):
        write_all(one(id=id_, features=[[1]]), out=al.Stream(tmp_path / "out", ".npy"))
    assert files(tmp_path) == []


def test_a_failure_leaves_no_partial_file_and_keeps_the_old_one(corpus, tmp_path):
    stream = al.Stream(tmp_path, ".ark")
    write_all(corpus, feats=stream)
    with pytest.raises(al.UsageError, match="overwrite=True"):
        write_all(corpus, feats=stream)
    batch = al.Loader(corpus, al.Batches(1)).batch(0)
    with pytest.raises(KeyError), al.Writer(corpus, overwrite=True, feats=stream) as writer:
        writer.write(batch, batch["features"] * 0)
        batch["interrupted"]
    assert files(tmp_path) == ["feats.ark", "feats.scp"]
    np.testing.assert_equal(read_ark(f"scp:{tmp_path}/feats.scp"), ARRAYS)


def test_an_output_of_another_rate_needs_its_lengths(corpus, tmp_path):
    batch = al.Loader(corpus, al.Batches(3)).batch(0)
    with al.Writer(corpus, out=al.Stream(tmp_path, ".npy")) as writer:
        with pytest.raises(al.UsageError, match="lengths="):
            writer.write(batch, batch["features"][:, ::2])
        writer.write(batch, batch["features"][:, ::2], (batch["features_lengths"] + 1) // 2)
    np.testing.assert_array_equal(np.load(tmp_path / "u002.npy"), ARRAYS["u002"][::2])


@pytest.mark.parametrize("suffix", [".ark", ".npy"])
@pytest.mark.parametrize("is_given_again", [True, False])
def test_nothing_is_lost_to_a_disk_that_was_full_for_a_while(
    tmp_path, monkeypatch, suffix, is_given_again
):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # The limit would cut a .pyc file short.
    arrays = matrices([3, 3, 3, 900, 3, 3, 3, 3])
    corpus = al.from_records([{"id": key, "features": values} for key, values in arrays.items()])
    first, second = al.Loader(corpus, al.Batches(6), shuffle=False)
    with al.Writer(corpus, features=al.Stream(tmp_path, suffix)) as writer:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            with pytest.raises(al.LoaderError, match="cannot be written"):
                writer.write(first, first["features"])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        for batch in [first] * is_given_again + [second]:
            writer.write(batch, batch["features"])
    if suffix == ".ark":
        found = [read_ark(f"{kind}:{tmp_path}/features.{kind}") for kind in ("ark", "scp")]
    else:
        found = [{path.stem: np.load(path) for path in tmp_path.iterdir()}]
    np.testing.assert_equal(found, [arrays] * len(found))


def test_an_archive_that_lacks_records_is_warned_of(corpus, tmp_path):
    writer = al.Writer(corpus, features=al.Stream(tmp_path, ".ark"))
    batch = al.Loader(corpus, al.Batches(2)).batch(1)
    writer.write(batch, batch["features"])
    with pytest.warns(UserWarning, match="holds 1 of 3 records"):
        writer.close()


def test_a_file_that_exists_costs_no_other_record_and_is_never_passed_over(corpus, tmp_path):
    (tmp_path / "u000.npy").write_text("mine")
    writer = al.Writer(corpus, features=al.Stream(tmp_path, ".npy"))
    batch = al.Loader(corpus, al.Batches(3), shuffle=False).batch(0)
    for cause in ("u000.npy exists", "written already"):
        with pytest.raises(al.UsageError, match=cause):
            writer.write(batch, batch["features"])
    assert files(tmp_path) == ["u000.npy", "u001.npy", "u002.npy"]
    assert (tmp_path / "u000.npy").read_text() == "mine"


def test_output_that_is_no_number_is_not_written_as_audio(tmp_path):
    corpus = one(id="a", audio=noise(9), sample_rate=8000)
    with pytest.raises(al.DataError, match="'a'.* NaN"):
        write_all(corpus, lambda x: x * np.nan, "audio", audio=al.Stream(tmp_path, ".wav"))
    assert files(tmp_path) == []
