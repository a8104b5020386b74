"""Many sources of one layout, whose records a batch reads in one call."""

import numpy as np
import pytest
from support import matrices, noise, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.formats.kaldi.stored import Kaldi


def write(folder, number, lengths):
    arrays = {f"{number}-{name}": each for name, each in matrices(lengths, seed=number).items()}
    write_ark(folder / f"{number}", arrays, "CM2" if number == 1 else "FM")
    return folder / f"{number}.scp"


def sources(folder):
    return {f"s{n}": al.open(write(folder, n, [5 + n, 9, 30 - n]))[::-1] for n in range(6)}


def one_batch(corpus, **options):
    return al.Loader(corpus, al.Batches(len(corpus)), seed=3, **options).batch(0)


@pytest.mark.parametrize("is_nested", [False, True])
def test_each_row_is_its_sources_record_from_a_single_read(tmp_path, monkeypatch, is_nested):
    parts = sources(tmp_path)
    expected = [record["features"] for part in parts.values() for record in part]
    corpus = al.concat(parts)
    if is_nested:
        corpus = al.concat([corpus[:7], corpus[7:]])
    reads, read_many = [], Kaldi.read_many
    monkeypatch.setattr(Kaldi, "read_many", lambda *given: reads.append(0) or read_many(*given))
    batch = one_batch(corpus)
    assert len(reads) == 1
    for row, values, length in zip(
        *map(batch.get, ("index", "features", "features_lengths")), strict=True
    ):
        np.testing.assert_array_equal(values[:length], expected[row])


def test_a_change_to_any_sources_archive_is_noticed(tmp_path):
    corpus = al.concat(sources(tmp_path))
    one_batch(corpus)
    write(tmp_path, 4, [9, 9, 27])
    with pytest.raises(al.LoaderError, match=r"4\.ark.*changed"):
        one_batch(corpus)


def test_stated_lengths_and_faults_stay_with_their_records(tmp_path):
    parts = {}
    for number, name in enumerate("abc"):
        write_wav(tmp_path / f"{name}.wav", noise(8000 + 100 * number, number))
        (tmp_path / f"{name}.csv").write_text(f"id,path,duration\n{name},{name}.wav,0.51\n")
        parts[name] = al.open(tmp_path / f"{name}.csv", sample_rate=16000)
    corpus, expected = al.concat(parts), [part[0]["audio"] for part in parts.values()]
    (tmp_path / "b.wav").write_bytes(b"junk")
    with pytest.raises(al.DataError, match=r"(?s)'b'.*b\.wav"):
        one_batch(corpus)
    batch = one_batch(corpus, on_error="skip", shuffle=False)
    assert batch["valid"].tolist() == [True, False, True]
    assert batch["audio_lengths"].tolist() == [8000, 0, 8200]
    np.testing.assert_array_equal(batch["audio"][0, :8000], expected[0])
    np.testing.assert_array_equal(batch["audio"][2, :8200], expected[2])
