"""A loader's batches as `jax.Array`s."""

import dataclasses
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from agnostic_loader.aliases import Array, Batch, Shapes
from agnostic_loader.errors import UsageError, import_extra, require_int
from agnostic_loader.loader.iterator import BatchIterator, Epochs, calling_line
from agnostic_loader.loader.loader import Loader, run_of, shared_run
from agnostic_loader.loader.state import State
from agnostic_loader.loader.warmup import warmup_batches
from agnostic_loader.planning.share import Share

if TYPE_CHECKING:
    import jax
else:
    jax = import_extra("jax", "jax")

__all__ = ["to_jax"]

_MOST_SHAPES = 4096


class JaxIterator(BatchIterator):
    """The loader's iterator, of arrays that are already on their devices."""

    def __init__(
        self, loader: Loader, sharding: Any, epochs: Epochs, state: State | None, prefetch: int
    ) -> None:
        run = run_of(loader)
        self._whole = run.maker
        if sharding is None or isinstance(sharding, jax.Device):
            # The default device is a setting of this thread, and batches are placed on another.
            device = sharding or jax.config.values["jax_default_device"]
            device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
            whole = _Placer(lambda values: [values], lambda parts: jax.device_put(parts[0], device))
            prefetch = _lookahead(prefetch, device or jax.local_devices()[0])
            super().__init__(run, epochs, state, whole.place, prefetch)
            return
        blocks = _Blocks(sharding)
        if run.maker.shares and not sharding.is_fully_addressable:
            raise UsageError(
                "With a sharding over several hosts, pass the whole loader, not loader.shard(): "
                "each host then reads the rows that its devices hold."
            )
        if run.maker.drops_filler and blocks.count > 1:
            raise UsageError(
                "A sharding gives each device as many rows as the others, so it needs filler. "
                "Make the loader without filler='drop'."
            )
        everything = Share(blocks.count, tuple(range(blocks.count)), interleaved=False)
        self._whole = dataclasses.replace(run.maker, shares=(*run.maker.shares, everything))
        run = shared_run(loader, everything._replace(owned=blocks.owned))
        prefetch = _lookahead(prefetch, next(iter(sharding.device_set)))
        super().__init__(run, epochs, state, _Placer(blocks.split, blocks.put).place, prefetch)

    @property
    def shapes(self) -> tuple[Shapes, ...]:
        """Every `{field: (shape, dtype)}` of the global arrays, for compiling ahead."""
        as_placed = jax.dtypes.canonicalize_dtype  # A loader's function may give 64-bit types.
        return tuple(
            {name: (shape, as_placed(dtype)) for name, (shape, dtype) in shapes.items()}
            for shapes in self._whole.shapes()
        )

    def warmup(self) -> Iterator[dict[str, Any]]:
        """As `Loader.warmup`, with batches like this iterator's. Its position stays."""
        return map(self._place or dict, warmup_batches(self._run.maker))


def to_jax(
    loader: Loader,
    sharding: "jax.sharding.Sharding | jax.Device | None" = None,  # type: ignore[name-defined,unused-ignore]
    *,
    epochs: Epochs,
    state: State | None = None,
    prefetch: int = 2,
) -> JaxIterator:
    """An iterator like `loader.iterate(epochs, state)`, of dicts of `jax.Array`.

        rows = jax.NamedSharding(mesh, jax.P("data"))
        with to_jax(loader, rows, epochs=10, state=saved) as batches:
            for batch in batches: ...

    Args:
        sharding: how to divide the rows among devices. Arrays are then global: the unsharded
            batch, and filler up to a multiple of the shards. A host reads only its devices' rows.
        prefetch: how many batches are moved to accelerators before they are asked for.
    """
    if epochs == 1 and state is None:
        way_out = "Pass the run's total as epochs=, or epochs=range(epoch, epoch + 1)."
        run_of(loader).warn_of_a_replay(calling_line(), way_out)
    if sharding is None and not run_of(loader).maker.shares and jax.process_count() > 1:
        warnings.warn(
            f"Without a sharding, each of the {jax.process_count()} hosts gets the whole batch. "
            "Pass one, as in jax.NamedSharding(mesh, jax.P('data')), to divide the rows.",
            stacklevel=2,
        )
    return JaxIterator(loader, sharding, epochs, state, require_int("prefetch", prefetch, 0))


class _Blocks:
    """The blocks of rows that a sharding makes, and which of them this host's devices hold."""

    def __init__(self, sharding: Any) -> None:
        if isinstance(sharding, jax.sharding.NamedSharding):
            spec = tuple(sharding.spec)
            if any(axis is not None for axis in spec[1:]):
                raise UsageError(
                    f"A sharding may divide only rows, as P('data') does, not {sharding.spec}."
                )
            sharding = sharding.update(spec=spec[:1])
        elif not isinstance(sharding, jax.sharding.Sharding):
            raise UsageError(f"sharding must be a jax.sharding.Sharding, not {sharding!r}.")
        self._sharding = sharding
        devices = len(sharding.device_set)
        (size,) = sharding.shard_shape((devices,))
        self.count = devices // size
        local = sharding.addressable_devices_indices_map((devices,))
        self._block = {device: (index[0].start or 0) // size for device, index in local.items()}
        single = jax.sharding.SingleDeviceSharding
        self._targets = [single(device, memory_kind=sharding.memory_kind) for device in self._block]
        self.owned = tuple(sorted(set(self._block.values())))

    def split(self, values: Array) -> list[Array]:
        """A part for each of this host's devices."""
        rows = len(values) // len(self.owned)
        return [values[self.owned.index(block) * rows :][:rows] for block in self._block.values()]

    def put(self, parts: list[Array]) -> "jax.Array":
        shape = (len(parts[0]) * self.count, *parts[0].shape[1:])
        pieces = jax.device_put(parts, self._targets)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, pieces)


class _Placer:
    """Moves batches to devices, and for a shape that it has seen, repeats what JAX did then.

    `jax.device_put` runs enough Python to hold up the workers, before it calls one function of
    jaxlib. That function is not public, so it is called only where it is still as expected.
    """

    def __init__(
        self, split: Callable[[Array], list[Array]], put: Callable[[list[Array]], "jax.Array"]
    ) -> None:
        self._split, self._put = split, put
        self._seen: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._batched_put = _batched_device_put()

    def place(self, batch: Batch) -> dict[str, "jax.Array"]:
        # A guard against implicit transfers cannot tell that these are explicit.
        with jax.transfer_guard_host_to_device("allow"):
            return {name: self._placed(values) for name, values in batch.items()}

    def _placed(self, values: Array) -> Any:
        parts, key = self._split(values), (values.shape, values.dtype)
        if key in self._seen:
            kind, sharding, devices, is_committed = self._seen[key]
            return self._batched_put(kind, sharding, parts, devices, is_committed)
        array = self._put(parts)
        if self._batched_put and array.dtype == values.dtype and len(self._seen) < _MOST_SHAPES:
            devices = list(array.sharding.addressable_devices_indices_map(array.shape))
            self._seen[key] = jax.typeof(array), array.sharding, devices, array.committed
        return array


def _batched_device_put() -> Any:
    module = sys.modules.get("jax._src.interpreters.pxla")
    function = getattr(module, "batched_device_put", None)
    names = list(inspect.signature(function).parameters) if function else []
    return function if names[:5] == ["aval", "sharding", "xs", "devices", "committed"] else None


def _lookahead(prefetch: int, device: Any) -> int:
    """The CPU adopts a batch's memory, so there a thread would only add its own cost."""
    return 0 if device.platform == "cpu" else prefetch
