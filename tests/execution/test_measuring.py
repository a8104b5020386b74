import numpy as np
import pytest
from support import noise, write_wav

import agnostic_loader as al
from agnostic_loader.formats.audio.stored import Audio

SAMPLES = 16000 * 60
STEPS = {
    "AddNoise": lambda sounds: [al.AddNoise(sounds)],
    "Reverb": lambda sounds: [al.Reverb(sounds)],
    "Cmvn": lambda sounds: [al.Fbank(), al.Cmvn()],
    "SpecAugment": lambda sounds: [al.Fbank(), al.SpecAugment(fill="mean")],
    "NeMo": lambda sounds: [al.LogMel.nemo(20)],
    "all": lambda sounds: [al.Reverb(sounds), al.AddNoise(sounds), al.Fbank(), al.Cmvn()],
}


@pytest.fixture
def corpora(tmp_path):
    for n in range(2):
        write_wav(tmp_path / f"speech/{n}.wav", noise(SAMPLES, n) * np.linspace(0, 1 + n, SAMPLES))
        write_wav(tmp_path / f"sounds/{n}.wav", noise(900, n) / (1 + n), 8000 * (1 + n))
    return al.open(tmp_path / "speech"), al.open(tmp_path / "sounds")


@pytest.fixture
def reads(monkeypatch):
    """The samples of each read, by the name of the file's folder."""
    noted, real = {"speech": [], "sounds": []}, Audio.read_many

    def read_many(self, places, out):
        for path, rows in zip(places.paths, out.spans.lengths.tolist(), strict=True):
            noted[path.split("/")[-2]].append(rows)
        return real(self, places, out)

    monkeypatch.setattr(Audio, "read_many", read_many)
    return noted


@pytest.mark.parametrize("name", STEPS)
def test_the_pieces_of_a_recording_measure_it_once_and_are_its_slices(corpora, reads, engine, name):
    corpus = corpora[0].map(*STEPS[name](corpora[1]))
    pieces, field = corpus.chunk(seconds=2), corpus.schema.primary
    for seed, epoch in (0, 0), (0, 1), (1, 1):
        wholes = al.Loader(corpus, al.Batches(2), shuffle=False, seed=seed).batch(0, epoch)[field]
        reads["speech"].clear()
        loader = al.Loader(pieces, al.Batches(2), seed=seed)
        for batch in (loader.batch(step, epoch) for step in range(len(pieces) // 2)):
            for index, values in zip(batch["index"], batch[field], strict=True):
                whole = wholes[int(pieces.column("source_id")[index])]
                expected = whole[pieces.column("start")[index] :][: len(values)]
                np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4)
        # What does not depend on a random draw is kept for later epochs too.
        is_measured = epoch == 0 or name not in ("Cmvn", "NeMo")
        passes = 3 if name == "all" else 1
        assert sum(rows > SAMPLES / 10 for rows in reads["speech"]) == 2 * passes * is_measured


def test_a_piece_is_the_same_whichever_came_first(corpora):
    def pieces():
        return corpora[0].map(al.Speed(0.9), *STEPS["all"](corpora[1])).chunk(seconds=7)

    forwards = [record["features"] for record in pieces()]
    for number in 0, 5, len(forwards) - 1:
        np.testing.assert_array_equal(pieces()[number]["features"], forwards[number])


def test_a_recording_that_cannot_be_measured_costs_only_its_own_pieces(tmp_path):
    for n in range(2):
        np.save(tmp_path / f"{n}.npy", np.arange(200, dtype="f4").reshape(100, 2))
    pieces = al.open(tmp_path).map(al.Cmvn()).chunk(25)
    np.save(tmp_path / "0.npy", np.append(np.ones(199, "f4"), np.float32("nan")).reshape(100, 2))
    loader = al.Loader(pieces, al.Batches(8), shuffle=False, on_error="skip")
    for _ in range(2):
        assert loader.batch(0)["valid"].tolist() == [False] * 4 + [True] * 4


def test_a_response_is_read_once_unless_it_may_change(corpora, reads):
    speech, sounds = corpora[0].chunk(seconds=5), corpora[1]
    for responses, count in (sounds, 2), (sounds.map(al.Gain()), 24), (sounds.map(lambda r: r), 24):
        corpus = speech.map(al.Reverb(responses))
        reads["sounds"].clear()
        assert len([corpus[n] for n in range(len(corpus))]) == 24
        assert len(reads["sounds"]) == count


def test_responses_that_are_made_up_on_demand_are_not_kept(corpora):
    class Rooms:
        made = 0

        def __len__(self):
            return 1

        def __getitem__(self, index):
            self.made += 1
            return {"audio": noise(500, self.made), "sample_rate": 16000}

    corpus = corpora[0].chunk(seconds=1).map(al.Reverb(Rooms()))
    assert not np.array_equal(corpus[0]["audio"], corpus[0]["audio"])
