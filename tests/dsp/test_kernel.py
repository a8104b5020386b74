"""The compiled engine. `transforms/frontends/` holds it to the references' values."""

import os
import shutil
import sys

import numpy as np
import pytest
from support import ROOT, noise, run_python

import agnostic_loader as al

pytest.importorskip("numba")


def audio(*lengths):
    return al.from_records([{"audio": noise(n, n), "sample_rate": 8000} for n in lengths])


@pytest.mark.parametrize("kind", [al.Fbank, al.Mfcc])
@pytest.mark.parametrize("dither", [0, 30])
@pytest.mark.parametrize("snip_edges", [True, False])
def test_a_frame_is_the_same_in_any_chunk_and_batch_and_near_numpys(kind, dither, snip_edges):
    corpus, options = audio(45, 201, 777, 3000, 170_000), {"dither": dither, "use_energy": True}
    compiled, plain = (
        corpus.map(kind(**options, snip_edges=snip_edges, engine=e)) for e in ("numba", "numpy")
    )
    whole = {record["id"]: record["features"] for record in compiled}
    for record in plain:
        np.testing.assert_allclose(whole[record["id"]], record["features"], rtol=0, atol=2e-3)
    pieces = compiled.chunk(7, keep_tail=True)
    sources, starts = list(pieces.column("source_id")), pieces.column("start")
    for batch in al.Loader(pieces, al.Batches(50)):
        for row in np.flatnonzero(batch["valid"]):
            index, length = batch["index"][row], batch["features_lengths"][row]
            expected = whole[sources[index]][starts[index] :][:7]
            np.testing.assert_array_equal(batch["features"][row, :length], expected)


@pytest.mark.parametrize("samples", [6, 14, 30, 194, 400, 1024])
def test_any_even_size_of_transform(samples):
    options = {"frame_length_ms": samples / 8, "round_to_power_of_two": samples == 6}
    compiled, plain = (
        audio(2000).map(al.Fbank(3, **options, low_freq=900, engine=e))[0]["features"]
        for e in ("numba", "numpy")
    )
    np.testing.assert_allclose(compiled, plain, rtol=0, atol=2e-3)


def test_a_sample_that_overflows_spoils_only_its_own_frames():
    samples, fbank = noise(4000), al.Fbank(engine="numba")
    clean = fbank({"audio": samples, "sample_rate": 8000})["features"]
    samples[1000] = 1e30
    features = fbank({"audio": samples, "sample_rate": 8000})["features"]
    assert np.flatnonzero((features != clean).any(axis=1)).tolist() == [11, 12]


def test_the_missing_extra_and_an_unknown_engine_are_named(monkeypatch):
    with pytest.raises(al.UsageError, match="engine must be one of 'numpy', 'numba'"):
        al.Mfcc(engine="torch")
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match=r"agnostic-loader\[numba\]"):
        al.Fbank(engine="numba")


@pytest.mark.slow
@pytest.mark.parametrize("has_a_home", [True, False])
def test_an_installation_that_cannot_be_written_to_works_and_caches_elsewhere(tmp_path, has_a_home):
    package = tmp_path / "agnostic_loader"
    left_out = shutil.ignore_patterns("__pycache__", "adapters")
    shutil.copytree(ROOT / "agnostic_loader", package, ignore=left_out)
    (package / "dsp/__pycache__").touch()  # Permissions would not stop root, but a file does.
    home = str(tmp_path / "home") if has_a_home else os.devnull
    code = """
        import sys
        import agnostic_loader as al
        from agnostic_loader.dsp import kernel

        assert kernel.__file__.startswith(sys.argv[1])
        al.synthetic_corpus().map(al.Fbank(engine="numba"))[0]
        print(len(kernel.features.stats.cache_hits))
    """
    variables = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    hits = [int(run_python(tmp_path, code, package, **variables)) for _ in range(1 + has_a_home)]
    assert hits == [0, 1][: 1 + has_a_home]
