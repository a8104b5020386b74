"""A loader's batches as `jax.Array`s."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agnostic_loader.adapters.grain import GrainIterator
from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import warn
from agnostic_loader.loader.iterator import Epochs, calling_line
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.loader.state import State
from agnostic_loader.loader.workers.engine import ToDevice
from agnostic_loader.planning.rank import Share

if TYPE_CHECKING:
    import jax
else:
    jax = import_extra("jax", "jax")

__all__ = ["to_jax"]


class JaxIterator(GrainIterator):
    """The iterator that `to_jax` returns, whose arrays are already on their devices.

    It has everything that the iterator of `Loader.iterate` has, and also `shapes` and `warmup`.
    Grain's checkpoint handler and Orbax can save it, and restore it on any number of hosts.

    Attributes:
        epoch: The epoch of the last batch.
        step: The number of that epoch's batches that have been handed out.
        seconds_waited: The total time, in seconds, that the caller has waited for batches.
        skipped: The number of times that this iterator has skipped an unreadable record.

    Examples:
        >>> from agnostic_loader.adapters.jax import to_jax
        >>> loader = al.Loader(al.synthetic_corpus().map(al.Fbank(80)), al.Buckets(2, seconds=20))
        >>> with to_jax(loader, epochs=1) as batches:
        ...     print([shapes["features"][0] for shapes in batches.shapes])
        [(18, 107, 80), (10, 182, 80)]
    """

    def __init__(
        self, loader: Loader, sharding: Any, epochs: Epochs, state: State | None, prefetch: int
    ) -> None:
        run = run_of(loader)
        self._whole = run.maker
        if sharding is None or isinstance(sharding, jax.Device):
            # JAX's default device is thread-local, and another thread places the batches.
            device = sharding or jax.config.values["jax_default_device"]
            device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
            prefetch = _lookahead(prefetch, device or jax.local_devices()[0])
            self._to_devices: ToDevice = functools.partial(_on_device, device)
            super().__init__(run, epochs, state, self._to_devices, prefetch)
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
        run = run.shared(everything._replace(owned=blocks.owned))
        prefetch = _lookahead(prefetch, next(iter(sharding.device_set)))
        self._to_devices = blocks.place
        super().__init__(run, epochs, state, self._to_devices, prefetch)

    @property
    def shapes(self) -> tuple[Shapes, ...]:
        """Every shape of the global arrays, as dicts of `{key: (shape, dtype)}`, for compiling."""
        as_placed = jax.dtypes.canonicalize_dtype  # A loader's function may give 64-bit types.
        return tuple(
            {name: (shape, as_placed(dtype)) for name, (shape, dtype) in shapes.items()}
            for shapes in self._whole.shapes()
        )

    def warmup(self) -> Iterator[dict[str, Any]]:
        """Yields one batch of each shape as `Loader.warmup` does, as arrays on their devices.

        The iterator's position does not change.

        Examples:
            >>> from agnostic_loader.adapters.jax import to_jax
            >>> loader = al.Loader(al.synthetic_corpus(), al.Buckets(2, seconds=20))
            >>> with to_jax(loader, epochs=1) as batches:
            ...     print([batch["audio"].shape for batch in batches.warmup()])
            [(18, 17288), (10, 29506)]
        """
        return map(self._to_devices, self._run.maker.warmup())


def to_jax(
    loader: Loader,
    sharding: "jax.sharding.Sharding | jax.Device | None" = None,  # type: ignore[name-defined,unused-ignore]
    *,
    epochs: Epochs,
    state: State | None = None,
    prefetch: int = 2,
) -> JaxIterator:
    """Gives a loader's batches as dicts of `jax.Array`, on one device or divided among several.

    Args:
        loader: The `Loader` whose batches to convert. Under a sharding over several hosts, pass the
            whole loader on each.
        sharding: How to divide the rows among devices, as `jax.NamedSharding(mesh, jax.P("data"))`
            does. The arrays, such as (B, T, D), are then global: they hold the unsharded batch, and
            filler rows up to a multiple of the shards. Each host reads only the rows of its own
            devices. It can also be a single device, and by default it is JAX's default device.
        epochs: The total number of epochs in the run, counted from epoch 0 even when resuming. It
            can also be a `range` of epochs, or None for no end.
        state: The result of an earlier iterator's `get_state()`, to resume from.
        prefetch: The number of batches that are moved to accelerators before they are asked for.

    Returns:
        An iterator like that of `loader.iterate(epochs, state)`.

    Examples:
        >>> from agnostic_loader.adapters.jax import to_jax
        >>> loader = al.Loader(al.synthetic_corpus().map(al.Fbank(80)), al.Batches(60))
        >>> with to_jax(loader, epochs=1) as batches:
        ...     print([batch["features"].shape for batch in batches])
        [(60, 182, 80), (60, 180, 80)]
    """
    if epochs == 1 and state is None:
        way_out = "Pass the run's total as epochs=, or epochs=range(epoch, epoch + 1)."
        run_of(loader).warn_of_a_replay(calling_line(), way_out)
    if sharding is None and not run_of(loader).maker.shares and jax.process_count() > 1:
        warn(
            f"Without a sharding, each of the {jax.process_count()} hosts gets the whole batch. "
            "Pass one, as in jax.NamedSharding(mesh, jax.P('data')), to divide the rows."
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
        self.owned = tuple(sorted({(index[0].start or 0) // size for index in local.values()}))

    def place(self, batch: Batch) -> dict[str, "jax.Array"]:
        """Makes global arrays from a batch that holds only this host's blocks."""
        # JAX's guard against implicit transfers would take these explicit ones for implicit.
        with jax.transfer_guard_host_to_device("allow"):
            return {name: self._global_array(values) for name, values in batch.items()}

    def _global_array(self, values: Array) -> "jax.Array":
        rows = len(values) // len(self.owned)

        def block_at(index: Any) -> Array:
            first = rows * self.owned.index((index[0].start or 0) // rows)
            return values[first : first + rows]

        shape = (rows * self.count, *values.shape[1:])
        return jax.make_array_from_callback(shape, self._sharding, block_at)


def _on_device(device: Any, batch: Batch) -> dict[str, "jax.Array"]:
    # One call is faster than one for each array. It gets a list, since JAX sorts a dict's keys.
    return dict(zip(batch, jax.device_put(list(batch.values()), device), strict=True))


def _lookahead(prefetch: int, device: Any) -> int:
    """The number of batches to move ahead: 0 on a CPU, which uses their memory without a copy."""
    return 0 if device.platform == "cpu" else prefetch
