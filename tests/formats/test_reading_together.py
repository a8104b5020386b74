"""The quick ways to read fall back in silence, so these tests take the slow ways away."""

import ctypes
import platform
import sys

import numpy as np
import pytest
from clips import put_tar
from support import cuts_a_few_samples, matrices, noise, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.formats.audio import extent
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.formats.npy import Npy
from agnostic_loader.storage import ranges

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
def test_the_usual_encodings_need_no_parser_or_decoder(tmp_path, monkeypatch, kind, steps):
    corpus = corpus_in(tmp_path, kind).map(*steps)
    for format in (Audio, Kaldi, Npy):
        monkeypatch.setattr(format, "_read_rows", too_slow)
        monkeypatch.setattr(format, "probe", too_slow)
    read(corpus)


def has_io_submit():
    """Asks the kernel, so that a fault in the module under test does not skip the test."""
    numbers = {"x86_64": (206, 207), "aarch64": (0, 1)}.get(platform.machine())
    if sys.platform != "linux" or not numbers:
        return False
    (setup, destroy), context = map(ctypes.c_long, numbers), ctypes.c_uint64(0)
    call = ctypes.CDLL(None).syscall
    return call(setup, ctypes.c_long(128), ctypes.byref(context)) == 0 == call(destroy, context)


def test_linux_reads_a_batch_with_one_system_call(tmp_path, monkeypatch):
    if not has_io_submit():
        pytest.skip("needs Linux's io_submit")
    corpus, calls, call = corpus_in(tmp_path, "FM"), [], ranges._call
    monkeypatch.setattr(ranges, "read_range", too_slow)
    monkeypatch.setattr(ranges, "_call", lambda *given: calls.append(given[0]) or call(*given))
    read(corpus)
    assert calls.count("submit") == 1


def test_a_decoder_reads_a_file_through_its_own_descriptor(tmp_path, monkeypatch):
    write_wav(tmp_path / "a.flac", noise(600))
    monkeypatch.setattr(extent, "memory_file", too_slow)
    monkeypatch.setattr(extent, "_Callbacks", too_slow)
    read(al.open(tmp_path))
