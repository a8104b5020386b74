"""The quick ways to read fall back in silence, so these tests take the slow ways away."""

import numpy as np
import pytest
import soundfile
from clips import put_tar
from support import cuts_a_few_samples, matrices, noise, read_ark, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.formats.audio import extent
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.formats.npy import Npy

ARRAYS = matrices(range(600, 606))


def too_slow(*arguments):
    pytest.fail("the slow way was taken")


def corpus_in(folder, kind):
    if kind in ("FM", "CM"):
        return al.from_kaldi(write_ark(folder / "a", ARRAYS, kind))
    if kind == "wav in a tar":
        return al.open(put_tar(folder / "a.tar", [(f"{id_}.wav", noise(600)) for id_ in ARRAYS]))
    for id_, values in ARRAYS.items():
        if kind == "npy":
            np.save(folder / f"{id_}.npy", values)
        else:
            write_wav(folder / f"{id_}.wav", noise(600))
    if kind == "wav of stated length":
        rows = "".join(f"{id_}.wav,600,16000\n" for id_ in ARRAYS)
        (folder / "list.csv").write_text("audio,samples,sample_rate\n" + rows)
        return al.open(folder / "list.csv")
    return al.from_folder(folder)


def read(corpus):
    assert al.Loader(corpus, al.Batches(len(corpus))).batch(0)["valid"].all()


@cuts_a_few_samples
@pytest.mark.parametrize("steps", [(), (al.Crop(50),)], ids=["whole", "cropped"])
@pytest.mark.parametrize("kind", ["FM", "CM", "npy", "wav", "wav in a tar", "wav of stated length"])
def test_the_usual_encodings_need_no_parser_or_decoder(tmp_path, monkeypatch, kind, steps, engine):
    if (kind, engine) == ("CM", "numpy"):
        pytest.skip("NumPy decodes one matrix at a time")
    corpus = corpus_in(tmp_path, kind).map(*steps)
    for format in (Audio, Kaldi, Npy):
        monkeypatch.setattr(format, "_read_rows", too_slow)
        monkeypatch.setattr(format, "probe", too_slow)
    read(corpus)


def test_a_decoder_reads_a_file_through_its_own_descriptor(tmp_path, monkeypatch):
    write_wav(tmp_path / "a.aiff", noise(600))
    monkeypatch.setattr(extent, "memory_file", too_slow)
    monkeypatch.setattr(extent, "_Callbacks", too_slow)
    read(al.open(tmp_path))


def test_wavs_that_ffmpeg_wrote_need_no_decoder(tmp_path, monkeypatch, engine):
    av = pytest.importorskip("av")
    write_wav(tmp_path / "0.wav", noise(500))
    for n in range(1, 4):
        samples = (noise(500 + n, n) * 32768).astype("i2")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = 16000
        with av.open(str(tmp_path / f"{n}.wav"), "w") as file:
            stream = file.add_stream("pcm_s16le", 16000, layout="mono")
            file.mux([*stream.encode(frame), *stream.encode(None)])
    assert b"LIST" in (tmp_path / "1.wav").read_bytes()[:44]
    corpus = al.open(tmp_path)
    monkeypatch.setattr(Audio, "_read_rows", too_slow)
    for n, row in enumerate(al.Loader(corpus, al.Batches(4), shuffle=False).batch(0)["audio"]):
        np.testing.assert_array_equal(row[: 500 + n], soundfile.read(tmp_path / f"{n}.wav")[0])


@pytest.mark.parametrize("width", [1, 13, 16, 40, 83])
def test_compressed_matrices_are_kaldis_and_have_the_same_bits_on_each_engine(
    tmp_path, monkeypatch, width
):
    """Remote ranges are always decoded by NumPy, so the engines must agree."""
    pytest.importorskip("numba")
    script = write_ark(tmp_path / "a", matrices([1, 9, 15, 16, 127, 129, 300, 9000], width), "CM")
    corpus, kaldis, found = al.from_kaldi(script), read_ark(f"scp:{script}"), []
    pieces = corpus.chunk(211, keep_tail=True)
    for engine in "numpy", "numba":
        monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", engine)
        found.append([record["features"] for record in corpus])
        for piece in pieces:
            whole = found[0][list(kaldis).index(piece["source_id"])]
            np.testing.assert_array_equal(piece["features"], whole[piece["start"] :][:211])
        monkeypatch.setattr(Kaldi, "_read_rows", too_slow)
    for plain, compiled, expected in zip(*found, kaldis.values(), strict=True):
        assert plain.tobytes() == compiled.tobytes()
        np.testing.assert_allclose(plain, expected, rtol=0, atol=1e-6)


@pytest.mark.usefixtures("silent_disk")
@pytest.mark.parametrize("steps", [(), (al.Crop(5),)], ids=["whole", "cropped"])
@pytest.mark.parametrize("kind", ["FM", "CM", "npy"])
def test_a_long_array_that_lacks_its_last_byte_is_refused(tmp_path, kind, steps, engine):
    arrays, path = matrices([20_000]), tmp_path / ("u.npy" if kind == "npy" else "a.ark")
    np.save(path, arrays["u000"]) if kind == "npy" else write_ark(tmp_path / "a", arrays, kind)
    corpus = al.open(tmp_path if kind == "npy" else path).map(*steps)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(al.DataError, match="cut short"):
        corpus[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 32767, 32768, 79_999])
def test_a_value_that_is_no_number_is_found_anywhere(tmp_path, place, value, engine):
    values = np.full((20_000, 4), np.finfo("f4").max, "f4")
    np.save(tmp_path / "good.npy", values)
    values.flat[place] = value
    np.save(tmp_path / "bad.npy", values)
    corpus = al.open(tmp_path)
    assert corpus[1]["features"].min() == np.finfo("f4").max
    with pytest.raises(al.DataError, match="NaN or infinity"):
        corpus[0]
