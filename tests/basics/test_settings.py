import dataclasses

import numpy as np
import pytest
from support import corpus_of, write_ark

import agnostic_loader as al
from agnostic_loader.basics.settings import Settings


def subclasses(kind):
    for each in kind.__subclasses__():
        if each.__module__.startswith("agnostic_loader."):
            yield each
            yield from subclasses(each)


@pytest.mark.parametrize(
    "kind", dict.fromkeys(filter(dataclasses.is_dataclass, subclasses(Settings)))
)
def test_a_spelling_does_not_depend_on_the_order_of_fields(kind, monkeypatch):
    settings = type("Concrete", (kind,), dict.fromkeys(getattr(kind, "__abstractmethods__", ())))
    settings = object.__new__(settings)
    vars(settings).update({field.name: -7 for field in dataclasses.fields(kind)})
    before = settings.identity()
    monkeypatch.setattr(
        kind, "__dataclass_fields__", dict(reversed(kind.__dataclass_fields__.items()))
    )
    assert settings.identity() == before and "=-7" in before


def test_the_options_of_a_users_subclass_are_spelt_in_their_own_order():
    @dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
    class Mine(al.Gain):
        z: int = 0
        a: int = 0

    assert repr(Mine(3, z=1, a=2, probability=0.5)) == "Mine(probability=0.5, db=3, z=1, a=2)"


def test_files_are_read_when_a_transform_is_mapped(tmp_path):
    corpus, path = corpus_of([3], width=1), tmp_path / "stats.json"
    normalise, keep = al.Cmvn(path), al.KeepVoiced(tmp_path / "vad.scp")
    with pytest.raises(al.DataError, match="stats.json"):
        corpus.map(normalise)
    found = []
    for mean, decisions in ((5, [1, 0, 1]), (9, [0, 0, 1])):
        al.Stats(1, [mean], 4).save(path)
        write_ark(tmp_path / "vad", {"u0": np.float32(decisions)}, "FV")
        mapped = corpus.map(normalise, keep)
        found.append(mapped[0]["features"].ravel().tolist())
    assert found == [[-2, -2], [-4]]
    assert normalise.stats == path and normalise(corpus[0])["features"][0] == -4
    state = al.Loader(mapped, al.Batches(1)).iterate(1).get_state()
    assert "Cmvn(stats=Stats(" in state["transforms"]
