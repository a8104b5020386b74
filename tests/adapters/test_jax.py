import numpy as np
import pytest
from support import assert_same_batches, corpus_of, jax, to_jax

import agnostic_loader as al


@pytest.fixture
def loader():
    return al.Loader(corpus_of(range(10, 70)), al.Buckets(3, frames=900))


@pytest.mark.parametrize("prefetch", [0, 3])
def test_jax_state_counts_consumed_batches(loader, prefetch, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setattr("agnostic_loader.adapters.jax._lookahead", lambda depth, device: depth)
    with to_jax(loader, epochs=2, prefetch=prefetch) as batches:
        first = next(batches)
        state = batches.get_state()
    assert isinstance(first["features"], jax.Array)
    assert state["step"] == 1
    assert loader.ids(first) == loader.ids(loader.batch(0))
    assert_same_batches([first, *to_jax(loader, epochs=2, state=state)], loader.iterate(2))


def test_jax_follows_the_default_device(loader):
    with jax.default_device(jax.devices()[2]):
        assert next(to_jax(loader, epochs=1))["features"].devices() == {jax.devices()[2]}


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize(
    ("mesh", "spec", "shards"),
    [
        ((4, 1), ["data"], 4),
        ((2, 2), ["data", None], 2),
        ((2, 2), [("model", "data")], 4),
        ((2, 2), [], 1),
    ],
)
def test_a_sharding_gives_the_whole_batch_then_filler(loader, mesh, spec, shards):
    sharding = jax.NamedSharding(jax.make_mesh(mesh, ("data", "model")), jax.P(*spec))
    batches = to_jax(loader, sharding, epochs=1)
    for placed, whole in zip(batches, loader, strict=True):
        rows = len(whole["index"])
        assert len(placed["index"]) == rows + -rows % shards
        assert placed["features"].sharding.is_equivalent_to(sharding, 3)
        assert {name: (v.shape, v.dtype) for name, v in placed.items()} in batches.shapes
        assert_same_batches([{n: np.asarray(v)[:rows] for n, v in placed.items()}], [whole])
        assert not np.asarray(placed["valid"])[rows:].any()


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
@pytest.mark.parametrize("shape", [(4, 1), (2, 2)])
def test_the_weighted_sum_gives_the_mean_loss_and_its_gradient_on_any_mesh(kind, shape):
    mesh = jax.make_mesh(shape, ("data", "model"), (jax.sharding.AxisType[kind],) * 2)
    loader = al.Loader(corpus_of([3] * 7), al.Batches(7))  # Record n's features are n + 1.

    def loss(scale, batch):
        losses = (scale * batch["features"]).mean(axis=(1, 2)) ** 2
        return (batch["weight"] * losses).sum()

    (batch,) = to_jax(loader, jax.NamedSharding(mesh, jax.P("data")), epochs=1)
    mean_square = np.mean(np.arange(1, 8) ** 2)
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh  # Its name in JAX 0.7.0.
    with set_mesh(mesh):
        found = jax.jit(jax.value_and_grad(loss))(3.0, batch)
    np.testing.assert_allclose(found, [9 * mean_square, 6 * mean_square], rtol=1e-6)
    np.testing.assert_allclose(jax.jit(loss)(1.0, batch), mean_square, rtol=1e-6)


def test_only_rows_can_be_sharded(loader):
    sharding = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P(None, "data"))
    with pytest.raises(al.UsageError, match="only rows"):
        to_jax(loader, sharding, epochs=1)


def test_a_shardings_kind_of_memory_is_kept():
    if "pinned_host" not in [memory.kind for memory in jax.devices()[0].addressable_memories()]:
        pytest.skip("this release of JAX has no pinned memory on the CPU")
    loader = al.Loader(corpus_of(range(1, 9)), al.Batches(8))
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    pinned = jax.NamedSharding(mesh, jax.P("data"), memory_kind="pinned_host")
    (batch,) = to_jax(loader, pinned, epochs=1)
    assert {values.sharding.memory_kind for values in batch.values()} == {"pinned_host"}
    assert_same_batches([batch], loader)


@pytest.mark.parametrize("target", ["default", "device", "rows", "reversed", "replicated"])
def test_every_batch_is_placed_as_device_put_would(target):
    devices = np.array(jax.devices())
    mesh = jax.sharding.Mesh(devices[::-1] if target == "reversed" else devices, "data")
    by_rows = jax.NamedSharding(mesh, jax.P(None if target == "replicated" else "data"))
    sharding = {"default": None, "device": devices[-1]}.get(target, by_rows)
    loader = al.Loader(corpus_of([5] * 24), al.Batches(8))
    with jax.transfer_guard_host_to_device("disallow"):
        found = list(to_jax(loader, sharding, epochs=2))
    assert_same_batches(found, loader.iterate(2))
    for placed, batch in zip(found, loader.iterate(2), strict=True):
        assert list(placed) == list(batch)
        for name, expected in jax.device_put(batch, sharding).items():
            assert placed[name].committed == expected.committed
            assert placed[name].sharding == expected.sharding
            assert jax.typeof(placed[name]) == jax.typeof(expected)
            np.testing.assert_array_equal(
                jax.jit(lambda x: x + x)(placed[name]), expected + expected
            )


@pytest.mark.parametrize("is_sharded", [False, True])
def test_cpu_devices_use_a_batchs_memory_without_a_copy(is_sharded):
    made = []
    loader = al.Loader(corpus_of([16] * 8), al.Batches(8), workers=0)
    loader = loader.map(lambda batch: made.append(batch["features"]) or batch)
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    (batch,) = to_jax(loader, by_rows if is_sharded else None, epochs=1)
    for shard in batch["features"].addressable_shards:
        assert shard.data.unsafe_buffer_pointer() == made[-1][shard.index].ctypes.data


@pytest.mark.parametrize("is_sharded", [False, True])
def test_64_bit_arrays_are_narrowed_as_jax_does(is_sharded):
    loader = al.Loader(corpus_of([5] * 8), al.Batches(4))
    loader = loader.map(lambda b: {"x": b["features"].astype("f8"), "n": b["index"].astype("i8")})
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
    batches = to_jax(loader, by_rows if is_sharded else None, epochs=1)
    for placed, batch in zip(batches, loader, strict=True):
        assert (placed["x"].dtype, placed["n"].dtype) == (np.float32, np.int32)
        np.testing.assert_array_equal(placed["x"], batch["x"])
