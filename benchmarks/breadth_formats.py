"""The formats that `breadth.py` times, and how a corpus is written in each."""

import contextlib
import io
import itertools
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import corpora
import kaldiio
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from corpora import RATE

import agnostic_loader as al
from agnostic_loader.formats.htk import encode_htk

Arrays = Iterable[tuple[str, np.ndarray]]
Write = Callable[[Path, Arrays], object]
PLAIN = {"audio": "wav", "features": "float ark"}
"""The quickest format for each field, with which all other rows are compared."""


class Format(NamedTuple):
    field: str
    write: Write
    open: Callable[[Path], al.Corpus] = al.open


def written(name: str, folder: Path, seconds: np.ndarray) -> Path:
    """The folder of a corpus in that format, with records of those lengths."""
    own = folder / "breadth" / f"{name} {len(seconds)} {seconds.sum():.0f}".replace(" ", "-")
    if not (finished := Path(f"{own}.finished")).exists():
        shutil.rmtree(own, ignore_errors=True)
        own.mkdir(parents=True)
        field, write, _ = FORMATS[name]
        write(own, (corpora.speech if field == "audio" else corpora.features)(seconds))
        finished.touch()
    return own


def _files(suffix: str, write: Callable[..., object], **options: Any) -> Write:
    return lambda folder, arrays: [
        write(folder / f"{name}.{suffix}", values, **options) for name, values in arrays
    ]


def _by_soundfile(file: Any, samples: np.ndarray, channels: int = 1, **options: Any) -> None:
    with soundfile.SoundFile(file, "w", RATE, channels, **options) as sound:
        for start in range(0, len(samples), RATE):  # The Vorbis encoder crashes on long writes.
            sound.write(samples[start : start + RATE, None].repeat(channels, axis=1))


def _by_ffmpeg(path: Path, samples: np.ndarray, codec: str) -> None:
    """Encoding an hour takes minutes, so the packets of its first minute are repeated."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, RATE, layout="mono", bit_rate=32000)
        frame = av.AudioFrame.from_ndarray(samples[None, : 60 * RATE], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        packets = stream.encode(frame)
        if len(samples) <= 60 * RATE:
            container.mux(packets + stream.encode(None))
            return
        first, step, base = packets[0].pts, packets[2].pts - packets[1].pts, packets[0].time_base
        times = range(first, int(len(samples) / RATE / base), step)
        for time, data in zip(times, itertools.cycle(map(bytes, packets))):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, base
            packet.pts, packet.dts, packet.duration = time, time, step
            container.mux(packet)


def _amr(path: Path, samples: np.ndarray) -> None:
    """PyAV has no encoder for it. But any bits make a valid frame of 20 ms, so these are random."""
    frames = np.random.default_rng(0).integers(0, 256, (len(samples) * 50 // RATE, 32), np.uint8)
    frames[:, 0] = 0x3C  # A good frame, at 12.2 kbit/s.
    path.write_bytes(b"#!AMR\n" + frames.tobytes())


def _sndfile(suffix: str, **options: Any) -> Format:
    return Format("audio", _files(suffix, _by_soundfile, **options))


def _ffmpeg(suffix: str, codec: str) -> Format:
    return Format("audio", _files(suffix, _by_ffmpeg, codec=codec))


def _in_a_tar(name: str) -> Format:
    def write(folder: Path, arrays: Arrays) -> None:
        FORMATS[name].write(folder, arrays)
        corpora.write_tar(folder / "all.tar", files := sorted(folder.iterdir()))
        for file in files:
            file.unlink()

    return Format("audio", write, lambda folder: al.open(folder / "all.tar"))


def _table(arrays: Arrays) -> pa.Table:
    """As a Hugging Face dataset of FLAC files."""
    rows = []
    for name, samples in arrays:
        _by_soundfile(file := io.BytesIO(), samples, format="FLAC")
        rows.append({"id": name, "audio": {"bytes": file.getvalue(), "path": f"{name}.flac"}})
    return pa.Table.from_pylist(rows)


def _parquet(folder: Path, arrays: Arrays) -> None:
    pq.write_table(_table(arrays), folder / "all.parquet")


def _arrow(folder: Path, arrays: Arrays) -> None:
    table = _table(arrays)
    with pa.ipc.new_stream(folder / "all.arrow", table.schema) as file:
        file.write_table(table)


def _tfds(folder: Path, arrays: Arrays) -> None:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look for the dataset online.
    tfds.disable_progress_bar()
    audio = tfds.features.Tensor(shape=(None,), dtype=np.float32, encoding="bytes")
    features = tfds.features.FeaturesDict({"audio": audio})

    with tfds.core.registered.skip_registration():  # It takes each name only once.

        class Speech(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self) -> Any:
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _split_generators(self, _: object) -> Any:
                return {"train": self._generate_examples()}

            def _generate_examples(self) -> Any:
                return ((name, {"audio": samples}) for name, samples in arrays)

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    with contextlib.redirect_stdout(None):
        Speech(data_dir=folder, file_format="array_record").download_and_prepare(
            download_config=config
        )


def _exported(field: str, **options: Any) -> Format:
    def write(folder: Path, arrays: Arrays) -> None:
        rate = {"sample_rate": RATE} if field == "audio" else {}
        records = [{"id": name, field: values, **rate} for name, values in arrays]
        al.export(al.from_records(records), folder, round_audio=True, **options)

    return Format(field, write)


def _ark(dtype: str = "f4", **options: Any) -> Format:
    def write(folder: Path, arrays: Arrays) -> None:
        matrices = {name: values.astype(dtype) for name, values in arrays}
        kaldiio.save_ark(str(folder / "feats.ark"), matrices, str(folder / "feats.scp"), **options)

    return Format("features", write)


def _text_ark(folder: Path, arrays: Arrays) -> None:
    """kaldiio takes minutes to write an hour."""
    with (folder / "feats.ark").open("w") as file:
        for name, values in arrays:
            np.savetxt(file, values, "%.7g", header=f"{name} [", footer="]", comments="")


def _lhotse(storage: str) -> Format:
    def write(folder: Path, arrays: Arrays) -> None:
        import lhotse

        with lhotse.features.io.get_writer(storage)(folder / "features") as writer:
            lhotse.FeatureSet.from_features(
                lhotse.Features(
                    *("fbank", *values.shape, 0.01, RATE, 0, len(values) / 100),
                    *(storage, writer.storage_path, writer.write(name, values), name),
                )
                for name, values in arrays
            ).to_file(folder / "features.jsonl")

    return Format("features", write, lambda folder: al.open(folder / "features.jsonl"))


FORMATS: dict[str, Format] = {
    "wav": _sndfile("wav"),
    "wav 24-bit": _sndfile("wav", subtype="PCM_24"),
    "wav float": _sndfile("wav", subtype="FLOAT"),
    "wav mu-law": _sndfile("wav", subtype="ULAW"),
    "wav stereo": _sndfile("wav", channels=2),
    "sphere": _sndfile("sph", format="NIST"),
    **{suffix: _sndfile(suffix) for suffix in ("aiff", "au", "caf", "w64", "rf64", "flac", "ogg")},
    "flac 24-bit": _sndfile("flac", subtype="PCM_24"),
    "pcm": Format(
        "audio",
        _files("pcm", lambda path, samples: (samples * 32767).astype("<i2").tofile(path)),
        partial(al.open, sample_rate=RATE),
    ),
    "mp3": _ffmpeg("mp3", "libmp3lame"),
    "opus": _ffmpeg("opus", "libopus"),
    "m4a": _ffmpeg("m4a", "aac"),
    "aac": _ffmpeg("aac", "aac"),
    "webm": _ffmpeg("webm", "libopus"),
    "wma": _ffmpeg("wma", "wmav2"),
    "amr": Format("audio", _files("amr", _amr)),
    **{f"{name} in a tar": _in_a_tar(name) for name in ("wav", "flac", "mp3")},
    "flac in parquet": Format("audio", _parquet),
    "flac in arrow": Format("audio", _arrow, lambda folder: al.open(folder / "all.arrow")),
    "tfds": Format(
        "audio", _tfds, lambda folder: al.open(folder / "speech/1.0.0", sample_rate=RATE)
    ),
    **{f"exported audio, {to}": _exported("audio", format=to) for to in ("shards", "tar", "kaldi")},
    "float ark": _ark(),
    "double ark": _ark("f8"),
    "CM ark": _ark(compression_method=2),
    "CM2 ark": _ark(compression_method=3),
    "CM3 ark": _ark(compression_method=5),
    "text ark": Format("features", _text_ark, lambda folder: al.open(folder / "feats.ark")),
    "npy": Format("features", _files("npy", np.save)),
    "npy float16": Format("features", _files("npy", lambda path, x: np.save(path, x.astype("f2")))),
    "htk": Format("features", _files("htk", lambda path, x: path.write_bytes(encode_htk(x, 100)))),
    "raw": Format(
        "features",
        _files("raw", lambda path, values: values.tofile(path)),
        lambda folder: al.from_streams(features=al.Stream(folder, ".raw", dim=80)),
    ),
    **{
        storage: _lhotse(storage)
        for storage in ("lilcom_chunky", "lilcom_files", "chunked_lilcom_hdf5", "numpy_hdf5")
    },
    **{f"exported features, {to}": _exported("features", format=to) for to in ("shards", "tar")},
}
