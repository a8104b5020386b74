"""Copies to a GPU run ahead of the model, from and into memory that is used again."""

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, has_cuda, run_python, to_torch, torch

import agnostic_loader as al


@pytest.fixture(autouse=True)
def gpu():
    if not has_cuda():
        pytest.skip("needs a CUDA device")


def large_batches(**options):
    """Each has 10 MB, so that its buffers are pooled and its copy takes a while."""
    return al.Loader(corpus_of([1000] * 1280, width=80), al.Batches(32), **options)


def test_batches_equal_the_cores_and_resume():
    loader = al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=900))
    batches = to_torch(loader, device="cuda")
    first = next(iter(batches))
    assert first["features"].is_cuda and first["features_lengths"].is_cpu
    assert loader.ids(first) == loader.ids(loader.batch(0))
    assert all(batch["features"].is_cuda for batch in batches.warmup())
    found = [first, *to_torch(loader, device="cuda", state=batches.state_dict())]
    assert_same_batches([{n: v.cpu() for n, v in batch.items()} for batch in found], loader)


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("lag_in_cycles", [0, 20_000_000])
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_a_model_sees_each_batch_whole_whether_it_lags_or_not(
    processes, lag_in_cycles, on_own_stream
):
    loader, extremes = large_batches(processes=processes, workers=4), []
    batches = to_torch(loader, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream() if on_own_stream else None):
        for batch in batches:
            torch.cuda._sleep(lag_in_cycles)  # The loop drops the batch before the GPU reads it.
            extremes.append(torch.stack(batch["features"].flatten(1).aminmax(dim=1)))
        found = torch.cat(extremes, dim=1).cpu().numpy()
    batches.close()
    expected = np.concatenate([batch["index"] + 1 for batch in large_batches()])
    np.testing.assert_array_equal(found, [expected, expected])


@pytest.mark.slow
def test_jax_sees_each_batch_whole(tmp_path):
    pytest.importorskip("jax_plugins")
    code = """
    import jax, numpy as np
    from support import corpus_of
    import agnostic_loader as al
    from agnostic_loader.adapters.jax import to_jax

    if __name__ == "__main__":
        extremes = jax.jit(lambda values: (values.min(axis=(1, 2)), values.max(axis=(1, 2))))
        corpus = corpus_of([1000] * 1280, width=80)
        rows = jax.NamedSharding(jax.make_mesh((1,), ("data",)), jax.P("data"))
        for processes, sharding in (False, None), (False, rows), (True, None):
            loader = al.Loader(corpus, al.Batches(32), processes=processes, workers=4)
            found = [extremes(each["features"]) for each in to_jax(loader, sharding, epochs=2)]
            assert found[0][0].devices() == {jax.devices("cuda")[0]}
            expected = [[each["index"] + 1] * 2 for each in loader.iterate(2)]
            np.testing.assert_array_equal(found, expected)
    """
    run_python(tmp_path, code, JAX_PLATFORMS="cuda,cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
