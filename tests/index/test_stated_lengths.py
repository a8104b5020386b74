"""A length that a manifest states changes neither what is read nor how much."""

import os
import tracemalloc

import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same_batches, noise, write_wav

import agnostic_loader as al


def openings(folder, name, samples):
    """The same file with its length scanned, stated exactly, and stated as rounded seconds."""
    for number, (header, values, options) in enumerate(
        [
            ("", "", {}),
            (",samples,sample_rate", f",{samples},16000", {}),
            (",duration", f",{samples / 16000:.1f}", {"sample_rate": 16000}),
        ]
    ):
        (path := folder / f"{number}.csv").write_text(f"id,audio{header}\na,{name}{values}\n")
        yield al.open(path, **options)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_crops_reach_both_ends_and_are_the_same_however_lengths_are_known(tmp_path, name):
    soundfile.write(tmp_path / name, np.arange(16100, dtype=np.int16), 16000)
    scanned, *stated = corpora = list(openings(tmp_path, name, 16100))
    for number, corpus in enumerate(corpora):
        stated.append(al.export(corpus, tmp_path / f"export{number}"))

    def crops(corpus):
        loader = al.Loader(corpus.map(al.Crop(8000)), al.Batches(1), workers=0)
        return list(loader.iterate(150))

    expected = crops(scanned)
    starts = [batch["audio"][0, 0] * 32768 for batch in expected]
    assert min(starts) < 300 and 7800 < max(starts) <= 8100
    for corpus in stated:
        assert_same_batches(crops(corpus), expected)


def test_a_crop_of_an_mp3_reaches_its_true_end(tmp_path):
    write_wav(tmp_path / "a.mp3", noise(16000))
    whole = (corpus := al.open(tmp_path))[0]["audio"]
    loader = al.Loader(corpus.map(al.Crop(len(whole) - 3)), al.Batches(1), workers=0)
    crops = [batch["audio"][0] for batch in loader.iterate(40)]
    found = {
        start for start in range(4) for crop in crops if np.allclose(crop[:99], whole[start:][:99])
    }
    assert found == {0, 1, 2, 3}


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's /proc/self/io")
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_a_short_piece_of_a_long_file_reads_little(tmp_path, subtype, engine):
    write_wav(tmp_path / "a.wav", samples := 16000 * 120, subtype=subtype)
    for audio in openings(tmp_path, "a.wav", samples):
        features = audio.map(al.Fbank(80))
        for corpus in features.chunk(200), features.map(al.Crop(200)), audio.map(al.Crop(32000)):
            corpus[-1]
            before = bytes_read()
            corpus[-1]
            assert 64_000 <= bytes_read() - before < 400_000


def test_chunks_of_a_long_mp3_are_transformed_without_holding_it(tmp_path):
    speech = np.concatenate([record["audio"] for record in al.synthetic_corpus()])
    for name, count in (("long", 2**21 + 9999), ("short", 40_000)):
        write_wav(tmp_path / f"{name}.mp3", np.resize(speech, count))
    corpus = al.open(tmp_path).map(al.Frame(400, 160))
    whole = {
        id_: sliding_window_view(soundfile.read(tmp_path / f"{id_}.mp3")[0], 400)[::160]
        for id_ in corpus.ids
    }
    assert [len(record["audio"]) for record in corpus] == list(map(len, whole.values()))
    pieces = corpus.chunk(100)
    loader = al.Loader(pieces[-9:], al.Batches(9), shuffle=False)
    tracemalloc.start()
    batch = loader.batch(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**21
    for found, piece in zip(batch["audio"], loader.corpus, strict=True):
        expected = whole[piece["source_id"]][piece["start"] :][:100]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
