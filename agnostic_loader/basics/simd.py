"""What the compiled loops share: Numba's options, and a vector of 16 floats.

Numba vectorises a loop only where it can tell that arrays do not overlap, and never a transpose.
So such steps use values of LLVM's own vector type, which LLVM fits to the CPU.

Numba's cache watches only a function's own file. After a change here, delete the `.nbi` files.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array

LANES = 16
_VECTOR, _ORDER = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

forks.wait_for(global_compiler_lock)

step: Callable[[Callable[..., Any]], Any] = numba.njit(error_model="numpy", no_cpython_wrapper=True)
"""Compiles a function that only compiled code calls."""


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles a function at its first call, to run without the GIL, and keeps the code on disk."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Neither the installation nor the user's cache can be written.
        return numba.njit(function, nogil=True, error_model="numpy")


class _Lanes(numba.types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(function, _Lanes, _Lanes)(
        lambda _, builder, __, values: getattr(builder, instruction)(*values, flags=["contract"])
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.mul(arguments[1], arguments[1].type(LANES))
    return builder.bitcast(builder.gep(data, [first]), _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, row: Any) -> Any:
    """A row of a (rows, 16) array, as a vector."""
    return _lanes(array, numba.intp), lambda *call: call[1].load(_row(*call), align=4)


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=4)

    return numba.void(array, numba.intp, _lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def broadcast(typing: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _ORDER(None))

    return _lanes(numba.float32), generate


@step
def transpose(source: Array, starts: Array, target: Array, places: Array) -> None:
    """Sets `target[places[j] + i] = source[starts[i] + j]` for all i and j, in flat arrays."""
    rows, columns = len(starts), len(places)
    if min(rows, columns) < LANES:
        for i in range(rows):
            for j in range(columns):
                target[places[j] + i] = source[starts[i] + j]
        return
    for j in range(0, columns, LANES):
        for i in range(0, rows, LANES):  # The last tile overlaps the one before.
            _tile(source, starts, min(i, rows - LANES), target, places, min(j, columns - LANES))


@intrinsic  # type: ignore[untyped-decorator]
def _tile(typing: Any, source: Any, starts: Any, i: Any, target: Any, places: Any, j: Any) -> Any:
    """`transpose` for 16 rows from `i` on, and 16 columns from `j` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def addresses(side: int, shift: Any) -> list[Any]:
            values, offsets = (
                context.make_array(signature.args[n])(context, builder, arguments[n]).data
                for n in (side, side + 1)
            )
            values, first = (
                builder.gep(values, [shift]),
                builder.gep(offsets, [arguments[side + 2]]),
            )
            loaded = (builder.load(builder.gep(first, [shift.type(n)])) for n in range(LANES))
            return [builder.bitcast(builder.gep(values, [n]), _VECTOR.as_pointer()) for n in loaded]

        rows, half = [builder.load(at, align=4) for at in addresses(0, arguments[5])], LANES // 2
        zips = [[low + n // 2 + n % 2 * LANES for n in range(LANES)] for low in (0, half)]
        for _ in range(4):  # Interleaving rows n and n + 8, four times over, transposes them.
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, _ORDER(each)) for pair in pairs for each in zips]
        for row, at in zip(rows, addresses(3, arguments[2]), strict=True):
            builder.store(row, at, align=4)

    return numba.void(source, starts, numba.intp, target, places, numba.intp), generate
