"""Ctrl-C is lost if it is raised in a callback from C, or in a finalizer."""

import contextlib
import os
import signal
import sys
import threading

import clips
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from pyarrow import parquet
from support import noise, run_python

import agnostic_loader as al
from agnostic_loader.storage.files import File

SAMPLES = noise(16000 * 20)


@contextlib.contextmanager
def no_code_that_loses_interrupts():
    """Watches the main thread, which alone runs signal handlers."""
    found = set()

    def watch(frame, event, _):
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if event == "call" and module.startswith(("soundfile", "agnostic_loader")):
            # The tarfile module is Python, and lets an interrupt through.
            is_callback = name == "readinto" and "tarfile" not in frame.f_back.f_code.co_filename
            if is_callback or name.startswith("vio_") or name == "__del__":
                found.add(f"{module}.{name}")

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    assert not found


def m4a(folder):
    av = pytest.importorskip("av")
    with av.open(str(folder / "a.m4a"), "w") as container:
        stream = container.add_stream("alac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(SAMPLES[None].astype("f4"), format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return (folder / "a.m4a").read_bytes()


CONTENTS = {
    "flac": lambda _: clips.encoded(SAMPLES, "FLAC"),
    "float wav": lambda _: clips.encoded(SAMPLES, subtype="FLOAT"),
    "piped wav": lambda _: (wav := clips.encoded(SAMPLES))[:40] + bytes(4) + wav[44:],
    "m4a": m4a,
}


@pytest.mark.parametrize("container", ["folder", "tar", "parquet"])
@pytest.mark.parametrize("kind", CONTENTS)
def test_indexing_and_reading(tmp_path, kind, container):
    content = CONTENTS[kind](tmp_path)
    if container == "parquet":
        audio = pa.table({"audio": [{"bytes": content, "path": "a.wav"}]})
        parquet.write_table(audio, path := tmp_path / "a.parquet")
    elif container == "tar":
        path = clips.put_tar(tmp_path / "a.tar", [("a.wav", content), ("b.wav", SAMPLES)])
    else:
        path = clips.put(tmp_path / "folder/a.wav", content).parent
    with no_code_that_loses_interrupts():
        corpus = al.open(path)
        whole, chunk = corpus[0]["audio"], corpus.chunk(seconds=1)[15]["audio"]
    np.testing.assert_array_equal(whole, SAMPLES)
    np.testing.assert_array_equal(chunk, SAMPLES[15 * 16000 : 16 * 16000])


@pytest.mark.parametrize("has_memfd", [True, False])
@pytest.mark.parametrize("format", ["shards", "tar"])
def test_exporting(tmp_path, monkeypatch, format, has_memfd):
    if not has_memfd:  # As on macOS.
        monkeypatch.delattr(os, "memfd_create", raising=False)
        monkeypatch.setattr("agnostic_loader.storage.memory_files._kept", [])
    corpus = al.from_records([{"id": "a", "audio": SAMPLES, "sample_rate": 16000}])
    with no_code_that_loses_interrupts():
        found = al.export(corpus, tmp_path / "out", format=format)[0]["audio"]
    np.testing.assert_array_equal(found, SAMPLES)


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_writing(tmp_path, suffix):
    corpus = al.from_records([{"id": "a", "audio": SAMPLES, "sample_rate": 16000}])
    batch = al.Loader(corpus, al.Batches(1), workers=0).batch(0)
    stream = al.Stream(tmp_path, suffix)
    with no_code_that_loses_interrupts(), al.Writer(corpus, audio=stream) as writer:
        writer.write(batch, batch["audio"])
    found, rate = soundfile.read(tmp_path / f"a{suffix}")
    assert rate == 16000 and np.array_equal(found, SAMPLES)


def test_an_interrupt_ends_the_wait_for_a_decoder_that_has_callbacks(tmp_path, monkeypatch):
    path = clips.put_tar(tmp_path / "a.tar", [("a.sph", SAMPLES)])
    chunks, peek, released = al.open(path).chunk(seconds=1), File.peek, threading.Event()

    def stalled(*arguments):
        if threading.current_thread() is not threading.main_thread() and not released.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(20)
        return peek(*arguments)

    monkeypatch.setattr(File, "peek", stalled)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            chunks[3]
    finally:
        released.set()
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_array_equal(chunks[3]["audio"], SAMPLES[48000:64000])


@pytest.mark.slow
def test_flac_that_has_no_room_is_never_handed_on_in_part(tmp_path):
    code = """
        import resource, signal, sys
        import numpy as np
        import agnostic_loader as al
        from agnostic_loader.formats.audio.encoding import encode_flac

        sys.dont_write_bytecode = True  # The limit would cut a .pyc file short.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        samples = np.random.default_rng(0).integers(-9000, 9000, 9000).astype(np.int16)
        size = len(encode_flac(samples, 16000))
        for limit in (size - 1, size // 2, 50, 0):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            try:
                assert False, (limit, len(encode_flac(samples, 16000) or ""))
            except al.LoaderError as error:
                assert "no room" in str(error)
    """
    run_python(tmp_path, code)
