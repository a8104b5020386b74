"""The view that applies one transform, and holds a user's transform to what it declared."""

import dataclasses
from collections.abc import Callable

import numpy as np

from agnostic_loader.aliases import Record
from agnostic_loader.corpus.fitted import aligned
from agnostic_loader.corpus.selection import without
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import Reading, View
from agnostic_loader.randomness import derive
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.rows import with_arrays, with_rows
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Context, Transform
from agnostic_loader.transforms.tokenize import Tokenize

Step = Transform | Callable[[Record], Record]

HOW_TO_DECLARE = (
    "To change or add a length or width, subclass al.Transform and state it in declare(schema), "
    "as in schema.with_field(name, schema.varying(name).resized(lambda n: n // 2))."
)


def mapped(parent: View, step: Step) -> View:
    if isinstance(step, type) or not callable(step):
        raise UsageError(
            f"map() takes transforms, as in al.Fbank(80), or functions of a record, not {step!r}."
        )
    declared = step.declare(parent.schema) if isinstance(step, Transform) else parent.schema
    _check_declaration(step, declared, len(parent.schema))
    view: View = _Mapped(parent, step, dataclasses.replace(declared, rejections=()))
    kept = np.ones(len(declared), bool)
    for rejected, reason in declared.rejections:
        view = without(view, rejected[kept], reason)
        kept &= ~rejected
    if isinstance(step, BuiltIn):
        # Features made here are now comparable with labels that were joined to the audio.
        for name in sorted(declared.timed.keys() - parent.schema.fields.keys()):
            for other, field in parent.schema.timed.items():
                if other in declared.fields and np.array_equal(
                    field.rate, declared.fields[name].rate
                ):
                    view = aligned(view, other, name, drop=False)
    return view


class _Mapped(View):
    def __init__(self, parent: View, step: Step, schema: Schema) -> None:
        self._parent, self._step, self.schema = parent, step, schema
        # A subclass that overrides __call__ is the user's code, and must be called as such.
        self._built_in = step if type(step).__call__ is BuiltIn.__call__ else None
        before = parent.history
        self._position = before.transform_count
        self.history = dataclasses.replace(
            before,
            built_ins=(
                *before.built_ins,
                *([step.identity()] if isinstance(step, BuiltIn) else []),
            ),
            moved_in_time=before.moved_in_time or getattr(step, "moves_in_time", False),
            tokenized=before.tokenized | ({step.field} if isinstance(step, Tokenize) else set()),
            transform_count=before.transform_count + 1,
            runs_user_code=before.runs_user_code or self._built_in is None,
        )

    def read(self, row: int, reading: Reading) -> Record:
        record = self._parent.read(row, reading)
        key_parts = (reading.key, record["id"], self._position)
        if isinstance(self._built_in, BuiltIn):
            context = Context(self._parent.schema, row, key_parts, reading.shared)
            return self._built_in.apply(record, context)

        given = with_arrays(record)
        lengths = {name: len(v) for name, v in given.items() if isinstance(v, np.ndarray)}
        if isinstance(self._step, Transform):
            result = self._step(given, np.random.Generator(np.random.PCG64(derive(*key_parts))))
        else:
            result = self._step(given)
        if not isinstance(result, dict):
            raise UsageError(f"{_name(self._step)} must return the record, not {result!r:.60}.")
        columns = {name: record[name] for name in self.schema.columns if name in record}
        result = {**columns, **result, "id": record["id"]}
        for name, field in self.schema.fields.items():
            result[name] = self._checked(result, name, field, row, lengths.get(name))
        return with_rows(result)

    def _checked(
        self, record: Record, name: str, field: Field, row: int, old_length: int | None
    ) -> object:
        who = _name(self._step)
        if name not in record:
            raise UsageError(
                f"{who} returned no {name!r}. Keep every field, as in {{**record, ...}}; to remove "
                "one, subclass al.Transform and return schema.without(name) from declare(schema)."
            )
        values = np.asarray(record[name])
        if field.lengths is None:
            fits, wanted = values.shape == field.shape, str(field.shape)
        else:
            lower, upper = int(field.lower[row]), int(field.upper[row])
            if field is self._parent.schema.fields.get(name) and old_length is not None:
                lower = upper = old_length
            fits = values.shape[1:] == field.shape and lower <= (values.shape or (-1,))[0] <= upper
            length = f"{upper}" if lower == upper else f"{lower} to {upper}"
            wanted = f"({', '.join([length, *map(str, field.shape)])})"
        if not fits:
            raise UsageError(
                f"{who} gave {name!r} the shape {values.shape}, but the plan expects {wanted}. "
                + HOW_TO_DECLARE
            )
        try:
            values = cast(values, np.dtype(field.dtype))
        except (DataError, ValueError, TypeError) as error:
            raise UsageError(f"{who} changed the type of {name!r}: {error}") from None
        return values if values.ndim else values.item()


def _check_declaration(step: Step, declared: object, count: int) -> None:
    if not isinstance(declared, Schema) or len(declared) != count:
        raise UsageError(f"{_name(step)}.declare must return a schema of the same records.")
    for name, field in declared.fields.items():
        if field.lengths is None:
            continue
        if field.upper.shape != (count,) or field.lower.shape != (count,):
            raise UsageError(f"{_name(step)} must declare one length of {name!r} for each record.")
        if field.lower.min(initial=0) < 0 or (field.lower > field.upper).any():
            raise UsageError(
                f"{_name(step)} declares lengths of {name!r} below 0, or below their min_lengths."
            )


def _name(step: Step) -> str:
    return getattr(step, "__name__", type(step).__name__)
