"""The views that `Corpus.map` adds: one for a built-in transform, and one for a user's code."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Record
from agnostic_loader.corpus.fitted import with_targets_fitted
from agnostic_loader.corpus.selection import without
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request
from agnostic_loader.execution.view import Needs, View
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.groups import Copies, group_codes
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.augment import AddNoise, Reverb
from agnostic_loader.transforms.base import BuiltIn, Transform
from agnostic_loader.transforms.cmvn import Cmvn
from agnostic_loader.transforms.text.tokenize import Tokenize
from agnostic_loader.transforms.text.vocabulary import Vocabulary
from agnostic_loader.transforms.voiced import KeepVoiced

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
    # A subclass of a built-in that overrides __call__ is the user's code, and must be called.
    kind = _BuiltInMap if type(step).__call__ is BuiltIn.__call__ else _UserMap
    for name, old in parent.schema.timed.items() if kind is _UserMap else ():
        # A field that is declared anew is still the same view of the record.
        if old.timeline and (new := declared.timed.get(name)) and not new.timeline:
            declared = declared.with_field(name, dataclasses.replace(new, _timeline=old.timeline))
    view: View = kind(parent, step, dataclasses.replace(declared, rejections=()))
    kept = np.ones(len(declared), bool)
    for rejected, reason in declared.rejections:
        view = without(view, rejected[kept], reason)
        kept &= ~rejected
    if isinstance(step, BuiltIn):
        for name in sorted(declared.timed.keys() - parent.schema.fields.keys()):
            view = with_targets_fitted(view, name, parent.schema.timed)
    return view


class _Map(View):
    def __init__(self, parent: View, step: Step, schema: Schema) -> None:
        super().__init__(parent)
        self._step, self._input, self.schema = step, parent.schema, schema
        before, identity = parent.applied, (step.identity(),) if isinstance(step, BuiltIn) else ()
        self.title = identity[0] if identity else name_of(step)
        self.is_random = isinstance(step, Transform)
        if isinstance(step, BuiltIn) and isinstance(self, _BuiltInMap):
            self.is_random = step.is_random
        self._copies = None
        if self.is_random and parent.structure.ids_may_repeat:
            self._copies = Copies.among(group_codes(schema.ids)[1])
        self.applied = dataclasses.replace(
            before,
            identities=before.identities + identity,
            count=before.count + 1,
            runs_user_code=before.runs_user_code or isinstance(self, _UserMap),
            is_random=before.is_random or self.is_random,
            moved_in_time=before.moved_in_time or getattr(step, "moves_in_time", False),
            tokenized=before.tokenized | set(step._names if isinstance(step, Tokenize) else ()),
        )

    def _vary_copies(self, records: Records) -> None:
        """Draws are keyed by id, which the copies that `select` made share."""
        if self._copies:
            records.request = records.request.of_copies(*self._copies.of(records.request.rows))


class _BuiltInMap(_Map):
    _step: BuiltIn

    def prepare(self, records: Records) -> None:
        self._vary_copies(records)
        self._step.prepare(records)

    def explain(self, needs: Needs) -> list[str]:
        self._step.explain_needs(needs, self._input)
        return [self.title]

    def provenance(self, request: Request) -> object:
        step = self._step
        # An identity tells only roughly of other recordings, tables, statistics and tokenizers.
        uses_other_data = (
            isinstance(step, AddNoise | Reverb | KeepVoiced)
            or (isinstance(step, Cmvn) and step.stats is not None)
            or (isinstance(step, Tokenize) and type(step.tokenizer) is not Vocabulary)
        )
        is_ours = type(step).__module__.startswith("agnostic_loader.")
        return step.identity() if is_ours and not uses_other_data else None


class _UserMap(_Map):
    """Reads the records, calls the user's code on each, and holds it to what it declared."""

    def __init__(self, parent: View, step: Step, schema: Schema) -> None:
        super().__init__(parent, step, schema)
        kept = {*schema.fields, *schema.columns}
        self._removed = [name for name in parent.schema.fields if name not in kept]

    def prepare(self, records: Records) -> None:
        self._vary_copies(records)
        request = records.request
        # A plain function takes no random generator, so its records' ids need no hashing.
        keys = records.random_keys().tolist() if self.is_random else [0] * len(request)
        call = functools.partial(self._call, request.execution)
        results = request.for_each_by_user(call, records.read(), request.rows.tolist(), keys)
        records.load(results, self.schema)

    def explain(self, needs: Needs) -> list[str]:
        needs.clear()
        needs |= dict.fromkeys(self._input.fields, f"whole, since {self.title} gets whole records")
        return [f"{self.title}: your own code, called for one record at a time"]

    def _call(self, execution: Execution, record: Record, row: int, key: int) -> Record:
        if isinstance(self._step, Transform):
            unused = (bits := np.random.PCG64(key)).state
            result = self._step(dict(record), np.random.Generator(bits))
            execution.has_drawn |= bits.state != unused
        else:
            result = self._step(dict(record))
        if not isinstance(result, dict):
            raise UsageError(f"{name_of(self._step)} must return the record, not {result!r:.60}.")
        if returned := [name for name in self._removed if name in result]:
            raise UsageError(
                f"{name_of(self._step)} returned {returned[0]!r}, which its declare() removes. "
                "Leave that key out of the record, or keep the field in declare()."
            )
        columns = {name: record[name] for name in self.schema.columns if name in record}
        result = {**columns, **result, "id": record["id"]}
        for name, field in self.schema.fields.items():
            is_unchanged = field.lengths is not None and field is self._input.fields.get(name)
            length = len(record[name]) if is_unchanged else None
            result[name] = self._checked(result, name, field, row, length)
        # The user's code may reuse a buffer of its own for the next record.
        for name, value in result.items():
            if isinstance(value, np.ndarray) and value is not record.get(name):
                result[name] = value.copy()
        return result

    def _checked(
        self, record: Record, name: str, field: Field, row: int, old_length: int | None
    ) -> object:
        """The values in the field's type. With `old_length`, the length must not have changed."""
        who = name_of(self._step)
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
            if old_length is not None:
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
        raise UsageError(f"{name_of(step)}.declare must return a schema of the same records.")
    for name, field in declared.fields.items():
        if field.lengths is None:
            continue
        if field.upper.shape != (count,) or field.lower.shape != (count,):
            raise UsageError(
                f"{name_of(step)} must declare one length of {name!r} for each record."
            )
        if field.lower.min(initial=0) < 0 or (field.lower > field.upper).any():
            raise UsageError(
                f"{name_of(step)} declares lengths of {name!r} below 0, or below their min_lengths."
            )


def name_of(step: object) -> str:
    return getattr(step, "__name__", type(step).__name__)
