import sys

import numpy as np
import pytest
from support import assert_same_batches, matrices, noise, run_python, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.basics import engines

numba = pytest.importorskip("numba")


@pytest.fixture(autouse=True)
def no_wish(monkeypatch):
    monkeypatch.delenv("AGNOSTIC_LOADER_ENGINE", raising=False)
    yield
    engines._numba_works.cache_clear()


def loader(*steps):
    return al.Loader(al.synthetic_corpus()[:6].map(*steps), al.Batches(2))


def engine_of(*steps):
    described = loader(*steps).describe()
    name = described.figures["engine"]
    assert ["engine", name] in map(str.split, str(described).split("\n"))
    return name


def test_numba_is_used_unless_a_front_end_or_the_environment_says_otherwise(monkeypatch):
    steps = {name: (al.Fbank(engine=name), al.Cmvn()) for name in (None, "numba", "numpy")}
    first = {name: loader(*own).batch(0)["features"] for name, own in steps.items()}
    assert np.array_equal(first[None], first["numba"])
    assert not np.array_equal(first[None], first["numpy"])
    assert [engine_of(*own) for own in steps.values()] == ["numba", "numba", "numpy"]
    monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", "numpy")
    assert np.array_equal(loader(*steps[None]).batch(0)["features"], first["numpy"])
    assert [engine_of(*own) for own in steps.values()] == ["numpy", "numba", "numpy"]
    monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", "nunpy")
    with pytest.raises(al.UsageError, match="AGNOSTIC_LOADER_ENGINE must be one of"):
        loader().describe()


@pytest.mark.parametrize("fault", ["missing", "old", "turned off"])
def test_a_numba_that_cannot_serve_is_passed_over(monkeypatch, fault):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "numba", None)
    elif fault == "old":
        monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(0, 60)))
    else:
        monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    engines._numba_works.cache_clear()
    assert engine_of(al.Fbank()) == "numpy"
    assert_same_batches(*(loader(al.Fbank(engine=e)).iterate(1) for e in (None, "numpy")))


def test_a_run_resumes_on_the_other_engine(monkeypatch):
    steps = al.Speed(0.9, 1.1), al.Fbank(), al.Cmvn(), al.SpecAugment()
    batches = loader(*steps).iterate(2)
    next(batches)
    state, expected = batches.get_state(), list(batches)
    monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", "numpy")
    (resumed := loader(*steps).iterate(2)).set_state(state)
    for found, batch in zip(resumed, expected, strict=True):
        assert found["index"].tolist() == batch["index"].tolist()
        np.testing.assert_allclose(found["features"], batch["features"], rtol=0, atol=2e-3)


def test_numba_is_imported_only_for_work_that_uses_it(tmp_path):
    write_wav(tmp_path / "speech/a.wav", 4000)
    code = """
        import sys
        import agnostic_loader as al

        corpus = al.open(sys.argv[1])
        corpus.describe()
        corpus.map(al.Fbank(engine="numpy"), al.Cmvn(), al.SpecAugment())[0]
        print("numba" in sys.modules)
        corpus[0]
        print("numba" in sys.modules)
    """
    assert run_python(tmp_path, code, tmp_path / "speech").split() == ["False", "True"]


def test_each_loop_is_compiled_for_one_set_of_types(tmp_path):
    """Another set, as for an array that is read-only or strided, would be compiled again."""
    from agnostic_loader.dsp import compiled, kernel
    from agnostic_loader.formats import compiled as readers

    write_wav(tmp_path / "s/a.wav", noise(4000))
    arks = [write_ark(tmp_path / kind, matrices([9, 30], 5), kind) for kind in ("FM", "CM")]
    for corpus in al.open(tmp_path / "s").map(al.Mfcc(dither=1)), *map(al.from_kaldi, arks):
        sliding = al.Cmvn(window=np.int32(4), center=1, epsilon=1), al.Cmvn(window=3)
        for cmvn in al.Cmvn(epsilon=1), al.Cmvn(al.compute_stats(corpus), variance=0), *sliding:
            masked = corpus.map(cmvn, al.SpecAugment(), al.SpecAugment(time_masks=0, fill="mean"))
            for each in masked, masked.chunk(3):
                assert each[0] and al.Loader(each, al.Batches(1)).batch(0)
    loops = kernel.features, compiled.normalise, compiled.slide, compiled.mask, readers.read_dense
    assert [len(loop.signatures) for loop in (*loops, readers.read_compressed)] == [1] * 6


@pytest.mark.slow
def test_a_child_that_is_forked_during_compilation_makes_batches(tmp_path):
    code = """
        import os, signal, sys, threading, time
        import agnostic_loader as al

        corpus = al.synthetic_corpus().map(al.Fbank(), al.Cmvn())
        threading.Thread(target=corpus.__getitem__, args=[0]).start()
        for pause in 0.01, 0.05, 0.15, 0.15, 0.15, 0.15:
            time.sleep(pause)
            if not os.fork():
                signal.alarm(200)
                os._exit(corpus[1]["features"].shape[1])
        print(*(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(6)))
    """
    found = run_python(tmp_path, code, NUMBA_CACHE_DIR=str(tmp_path / "compiled"))
    assert found.split() == ["23"] * 6
