"""Writes tests/tfds/ with TFDS's real `Audio` feature, in both of its storage modes.

It needs an environment with tensorflow, tensorflow-datasets, pydub and soundfile. The tests read
the result without TensorFlow.
"""

import io
import shutil
from pathlib import Path

import numpy as np
import soundfile
import tensorflow_datasets as tfds

ROOT = Path(__file__).parents[1]
SPEECH = ROOT / "agnostic_loader" / "sources" / "synthetic_speech"
NAMES = ("f1-00", "m1-00", "m3-00")
FIRST, LAST = 2000, 3600


def as_wav(name: str) -> io.BytesIO:
    samples, rate = soundfile.read(SPEECH / f"{name}.flac", start=FIRST, stop=LAST, dtype="int16")
    soundfile.write(wav := io.BytesIO(), samples, rate, format="WAV")
    wav.seek(0)
    return wav


def write(name: str, file_format: str, audio: tfds.features.Audio) -> None:
    features = {
        "id": np.str_,
        "speech": audio,
        "text": tfds.features.Text(),
        "speaker_id": np.int64,
        "label": tfds.features.ClassLabel(names=["female", "male"]),
    }
    examples = [
        (
            n,
            {
                "id": id_,
                "speech": as_wav(id_),
                "text": f"é {n}",
                "speaker_id": n,
                "label": min(n, 1),
            },
        )
        for n, id_ in enumerate(NAMES)
    ]
    shutil.rmtree(ROOT / "tests" / "tfds" / name, ignore_errors=True)
    tfds.dataset_builders.store_as_tfds_dataset(
        name,
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": examples},
        data_dir=ROOT / "tests" / "tfds",
        file_format=file_format,
        disable_shuffling=True,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


if __name__ == "__main__":
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    write("samples", "array_record", tfds.features.Audio(file_format="wav", sample_rate=16000))
    write("files", "array_record", tfds.features.Audio(file_format="wav", lazy_decode=True))
    zipped = tfds.features.Audio(
        file_format="wav", dtype=np.int16, sample_rate=16000, encoding="zlib"
    )
    write("zipped", "tfrecord", zipped)
