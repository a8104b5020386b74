"""What follows from a contract, for the transform that docs/architecture.md adds in one file."""

import re

import numpy as np
import pytest
from support import ROOT, assert_same_batches, noise, write_wav

import agnostic_loader as al


@pytest.fixture(scope="module")
def crosstalk():
    page, names = (ROOT / "docs/architecture.md").read_text(), {"al": al, "__name__": __name__}
    (code,) = [
        block for block in re.findall(r"(?s)```python\n(.*?)```", page) if "BuiltIn" in block
    ]
    exec(code.partition("\ncalls = ")[0], names)
    return names["Crosstalk"]


@pytest.fixture
def voices(tmp_path):
    for n in range(3):
        write_wav(tmp_path / f"voices/{n}.wav", noise(700 * (n + 1), n))
    return al.open(tmp_path / "voices")


def speech():
    return al.from_records([{"audio": noise(n, n), "sample_rate": 16000} for n in (500, 999, 3000)])


def test_values_and_draws(crosstalk, voices):
    drawn = set()
    for batch in al.Loader(speech().map(crosstalk(voices)), al.Batches(3), shuffle=False).iterate(
        9
    ):
        for row, record in enumerate(speech()):
            audio = record["audio"]
            rest = batch["audio"][row, : len(audio)] - audio - 0.5 * np.pad(audio, (800, 0))[:-800]
            (voice,) = [
                voice["id"]
                for voice in voices
                if np.allclose(rest, 0.1 * np.resize(voice["audio"], len(audio)), atol=1e-6)
            ]
            drawn.add((row, voice))
    assert len(drawn) == 9


def test_explain_and_workers(crosstalk, voices):
    corpus = speech().map(crosstalk(voices.map(al.Gain())), al.Crop(400))
    loader = al.Loader(corpus, al.Batches(2))
    assert "from the voices:\n  read audio from audio files: in part" in loader.explain()
    assert_same_batches(loader.iterate(2), al.Loader(corpus, al.Batches(2), workers=0).iterate(2))


def test_a_state_covers_the_second_corpus(crosstalk, voices):
    def iterate(others, state=None):
        return al.Loader(speech().map(crosstalk(others)), al.Batches(2)).iterate(1, state)

    state = iterate(voices).get_state()
    assert len(list(iterate(voices[:], state))) == 2
    for others in (voices[:2], voices.map(al.Gain(3))):
        with pytest.raises(al.StateError, match="transforms was"):
            iterate(others, state)


def test_an_exports_rerun_sees_that_the_second_corpus_has_changed(crosstalk, voices, tmp_path):
    for _ in range(2):
        al.export(speech().map(crosstalk(voices)), tmp_path / "export")
    for n in range(3):
        write_wav(tmp_path / f"voices/{n}.wav", noise(700 * (n + 1), n + 9))
    with pytest.raises(al.UsageError, match="export of other records"):
        al.export(speech().map(crosstalk(voices)), tmp_path / "export")
