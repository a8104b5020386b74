"""The rows of a global `jax.Array` that lie on this host. JAX itself is not needed for that."""

from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError


def spans_hosts(values: Any) -> bool:
    return not getattr(values, "is_fully_addressable", True)


def held_rows(values: Any, *, first_replica_only: bool = False) -> Array:
    """The numbers of the rows that this host holds, or that no host before it holds too."""
    is_held = np.zeros(len(values), bool)
    for shard in values.addressable_shards:
        is_held[shard.index[0]] |= not (first_replica_only and shard.replica_id)
    return is_held.nonzero()[0]


def take_rows(values: Any, rows: Array) -> Array:
    """`values[rows]` in this host's memory, where `rows` rise."""
    taken = np.empty((len(rows), *values.shape[1:]), values.dtype)
    filled: dict[str, int] = {}
    for shard in values.addressable_shards:
        first, stop, _ = shard.index[0].indices(len(values))
        some = slice(*rows.searchsorted([first, stop]))
        taken[(some, *shard.index[1:])] = part = np.asarray(shard.data)[rows[some] - first]
        filled[str(shard.index)] = part.size
    if sum(filled.values()) < taken.size:
        raise UsageError(
            f"This host lacks part of its own rows of an array of shape {values.shape}. Give it "
            "the batch's sharding first, as with jax.jit(model, out_shardings=batch_sharding)."
        )
    return taken


def as_numpy(values: Any) -> Array:
    """A NumPy, JAX or torch array in this host's memory, with the rows that this host holds."""
    if spans_hosts(values):
        values = take_rows(values, held_rows(values))
    if hasattr(values, "detach"):  # A torch tensor, which NumPy takes only from the CPU.
        values = values.detach().cpu()
        is_narrow = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if is_narrow else values).numpy()
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.kind == "V" else array  # JAX's bfloat16.
