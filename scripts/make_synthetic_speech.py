"""Writes the synthetic corpus that ships in the package. Needs the espeak-ng program."""

import csv
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from agnostic_loader.basics.randomness import Draws

FOLDER = Path(__file__).parents[1] / "agnostic_loader" / "sources" / "synthetic_speech"
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
VOICES = ("m1", "m3", "m7", "f1", "f2", "f4")
UTTERANCES_A_VOICE = 20
RATE = 16000


def speak(text: str, voice: str, words_a_minute: int, pitch: int) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as spoken:
        options = ["-v", f"en-us+{voice}", "-s", str(words_a_minute), "-p", str(pitch), "-z"]
        subprocess.run(["espeak-ng", *options, "-w", spoken.name, text], check=True)
        samples, rate = soundfile.read(spoken.name)
    samples = np.pad(soxr.resample(samples, rate, RATE), RATE // 20)
    return 0.5 * samples / np.abs(samples).max()


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    draws = Draws(0)
    with (FOLDER / "manifest.csv").open("w", newline="") as file:
        manifest = csv.writer(file, lineterminator="\n")
        manifest.writerow(["id", "audio", "speaker", "text"])
        for voice in VOICES:
            for number in range(UTTERANCES_A_VOICE):
                name = f"{voice}-{number:02}"
                text = " ".join(DIGITS[draws.below(10)] for _ in range(1 + draws.below(4)))
                samples = speak(text, voice, 140 + draws.below(50), 35 + draws.below(30))
                # Eight bits keep the whole corpus under a megabyte.
                soundfile.write(FOLDER / f"{name}.flac", samples, RATE, subtype="PCM_S8")
                manifest.writerow([name, f"{name}.flac", voice, text])


if __name__ == "__main__":
    main()
