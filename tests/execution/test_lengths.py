"""Lengths that are drawn or estimated: a planner can ask for them, and no transform minds them."""

import dataclasses

import numpy as np
import pytest
import soundfile
from support import noise, write_wav

import agnostic_loader as al
from agnostic_loader.execution.common import EachRecord
from agnostic_loader.execution.pipeline import drawn_lengths
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import view_of
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.loader.loader import run_of
from agnostic_loader.transforms.base import BuiltIn, Contract


@pytest.fixture
def uncertain(tmp_path):
    """MP3 files and WAV files, whose stated durations are a little too long."""
    lines = ["path,duration,sample_rate"]
    for n, suffix in enumerate(["mp3", "wav"] * 3):
        write_wav(tmp_path / f"{n}.{suffix}", noise(16_000 + 999 * n, n))
        lines.append(f"{n}.{suffix},{(16_000 + 999 * n + 160) / 16_000},16000")
    (tmp_path / "all.csv").write_text("\n".join(lines))
    return al.open(tmp_path / "all.csv")


@dataclasses.dataclass(frozen=True, repr=False)
class Backwards(BuiltIn):
    def contract(self, schema):
        return Contract(schema)

    def prepare(self, records):
        records["audio"] = EachRecord(records["audio"], lambda _, audio: audio[::-1])


def test_a_transform_gets_exact_lengths_without_asking(uncertain, tmp_path):
    corpus = al.concat([uncertain[:3], uncertain[3:]]).map(Backwards())
    batch = al.Loader(corpus, al.Batches(6), shuffle=False).batch(0)
    for row, path in enumerate(sorted(tmp_path.glob("?.*"))):
        expected = soundfile.read(path)[0][::-1]
        assert batch["audio_lengths"][row] == len(expected) < corpus.lengths()[row]
        np.testing.assert_allclose(batch["audio"][row, : len(expected)], expected, atol=1e-6)


def test_lengths_are_settled_once(uncertain, monkeypatch):
    calls, real = [], Audio.check_lengths
    monkeypatch.setattr(Audio, "check_lengths", lambda *given: calls.append(1) or real(*given))
    steps = al.Gain(probability=0.5), al.Crop(9000), al.Speed(0.9, 1), Backwards(), al.Fbank()
    al.Loader(uncertain.map(*steps), al.Batches(6)).batch(0)
    assert len(calls) == 1


def planned_and_found(loader, epoch):
    schedule = run_of(loader).maker.schedule
    (plan,) = schedule.epoch(epoch).plans
    view = view_of(loader.corpus)
    execution = Execution(view.schema, plan.records, skip=True)
    request = execution.request(schedule.seed, epoch, plan.occurrences)
    return drawn_lengths(view, request, schedule.planner.lengths), loader.batch(0, epoch)


def test_a_planner_learns_drawn_lengths_without_reading(monkeypatch):
    speech = al.synthetic_corpus().map(al.Speed(0.9, 1, 1.1), al.Fbank(9), al.Crop(130))
    corpus = al.concat([speech[:90], speech[90:]])
    loader = al.Loader(corpus, al.Batches(120), weights=[1, 3], seed=4)
    for epoch in (0, 3):
        lengths, batch = planned_and_found(loader, epoch)
        np.testing.assert_array_equal(lengths["features"], batch["features_lengths"])
        assert (lengths["features"] < corpus.lengths()[batch["index"]]).any()
    monkeypatch.setattr(Audio, "read_many", None)
    al.Batches(9).planner(view_of(corpus)).drawn_lengths(np.arange(120), 0)


def test_a_planner_learns_estimated_lengths_and_keeps_the_bound_of_a_bad_record(
    uncertain, tmp_path
):
    (tmp_path / "3.wav").unlink()
    loader = al.Loader(uncertain, al.Batches(6), shuffle=False, on_error="skip")
    lengths, batch = planned_and_found(loader, 0)
    expected = np.where(batch["valid"], batch["audio_lengths"], uncertain.lengths())
    assert lengths["audio"].tolist() == expected.tolist() and batch["valid"].sum() == 5
