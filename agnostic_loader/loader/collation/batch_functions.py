"""The user's functions of a whole batch, which `Loader.map` adds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.corpus.mapped import name_of
from agnostic_loader.errors import LoaderError, UsageError

BatchFunction = Callable[[Batch], Mapping[str, Any]]


def applied(function: BatchFunction, batch: Batch) -> Batch:
    try:
        result = function(dict(batch))
    except LoaderError:
        raise
    except Exception as error:
        raise LoaderError(
            f"The loader's function {name_of(function)} failed with {error!r}, on a batch of "
            f"{list(batch)}."
        ) from error
    if not isinstance(result, Mapping) or not result:
        raise UsageError(
            f"The loader's function {name_of(function)} must return a dict of one or more arrays, "
            f"not {result!r:.60}."
        )
    return {name: _as_array(function, name, values) for name, values in result.items()}


def require_rows_first(batch: Batch, rows: int, places_a_row: Iterable[int]) -> None:
    """`places_a_row` are those of the fields that are separate from packed rows."""
    allowed = [(rows * places,) for places in (1, *places_a_row)]
    for name, values in batch.items():
        if values.shape[:1] not in allowed:
            raise UsageError(
                f"A sharding divides the first axis, so it must hold the batch's {rows} rows, but "
                f"the loader's function gave {name!r} the shape {values.shape}."
            )


def mapped_shapes(functions: Sequence[BatchFunction], extremes: Sequence[Shapes]) -> Shapes:
    """The shapes that the functions give for blank batches. A size that varies is None."""
    results = []
    for shapes in extremes:
        batch = _blank_batch(shapes)
        for function in functions:
            try:
                with np.errstate(all="ignore"):
                    batch = applied(function, batch)
            except LoaderError as error:
                error.add_note("To find the shapes, it was given a batch that holds only zeros.")
                raise
        results.append({name: (values.shape, values.dtype) for name, values in batch.items()})
    shapes = {}
    for name, (shape, dtype) in results[0].items():
        pairs = zip(shape, results[-1][name][0], strict=True)
        shapes[name] = tuple(a if a == b else None for a, b in pairs), dtype
    return shapes


def _blank_batch(shapes: Shapes) -> Batch:
    """A batch of zeros, in which every row is valid and has the full length."""
    batch = {name: np.zeros(*each) for name, each in shapes.items()}
    for name, values in batch.items():
        field, _, suffix = name.rpartition("_")
        if name in ("valid", "weight") or (field in batch and suffix in ("mask", "segments")):
            values[...] = 1
        elif field in batch and suffix == "lengths":
            values[...] = shapes[field][0][1]
    return batch


def _as_array(function: BatchFunction, name: str, values: Any) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        array = np.empty(0, object)
    if array.dtype.kind not in "fiubcV":  # JAX's bfloat16 is of the last kind.
        raise UsageError(
            f"The loader's function {name_of(function)} must give arrays of numbers, but {name!r} "
            f"is {values!r:.60}. To find a row's id or text later, keep 'index'."
        )
    # Torch adopts a transposed view as it is, but none that is reversed or cannot be written.
    return array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy()
