"""`Corpus.map`, and the view that calls a user's transform or function."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Record
from agnostic_loader.corpus.columns import WithoutColumns
from agnostic_loader.corpus.fitted import with_targets_fitted
from agnostic_loader.corpus.selection import without
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.pipeline import read_records
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request
from agnostic_loader.execution.view import View
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.parts import parts_column
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.strings import Strings, positions_in
from agnostic_loader.schema.timelines import clock_of
from agnostic_loader.transforms.base import (
    BuiltIn,
    Contract,
    Mapped,
    MappedBuiltIn,
    Transform,
    contract_of,
    identity_of,
    loaded,
)

Step = Transform | Callable[[Record], Record]

_SECONDS_TRIED, _RECORDS_TRIED = 1, 8
HOW_TO_DECLARE = (
    "To change or add a length or width, subclass al.Transform and state it in declare(schema), "
    "as in schema.with_field(name, schema.varying(name).resized(lambda n: n // 2))."
)


class Composite(Transform):
    """A transform that is made of others, and so builds its own view."""

    @abc.abstractmethod
    def view_of(self, parent: View) -> View: ...


def mapped(parent: View, step: Step) -> View:
    if isinstance(step, Composite):
        return step.view_of(parent)
    return by_the_rules(parent, _mapped(parent, _from_grain(step)))


def by_the_rules(before: View, after: View) -> View:
    for rule in before.structure.rules:
        after = rule(before, after)
    return after


def _mapped(parent: View, step: Step) -> View:
    if isinstance(step, type) or not callable(step):
        raise UsageError(
            f"map() takes transforms, as in al.Fbank(80), or functions of a record, not {step!r}."
        )
    identity, is_transform = "", isinstance(step, Transform)
    if isinstance(step, BuiltIn):
        contract = contract_of(step := loaded(step), parent.schema)
        identity = identity_of(step, contract)
    else:
        schema = step.declare(parent.schema) if isinstance(step, Transform) else parent.schema
        contract = Contract(schema)
    _check_declaration(step, declared := contract.schema, len(parent.schema))
    # A subclass of a built-in that overrides __call__ is the user's code, and must be called.
    if isinstance(step, BuiltIn) and type(step).__call__ is BuiltIn.__call__:
        view: View = MappedBuiltIn(parent, step, contract, identity)
    else:
        view = _UserMap(parent, step, contract._replace(draws=is_transform, inputs=()), identity)
    kept = np.ones(len(declared), bool)
    for rejected, reason in declared.rejections:
        view = without(view, rejected[kept], reason)
        kept &= ~rejected
    if isinstance(step, BuiltIn):
        for name in sorted(declared.timed.keys() - parent.schema.fields.keys()):
            view = with_targets_fitted(view, name, parent.schema.timed)
    for name in {parts_column(parent.schema, field) or "" for field in contract.moved} - {""}:
        if name in parent.applied.used_columns:
            raise UsageError(
                f"Tokens have been made from the times in {name!r}, so the audio cannot be cut or "
                "played at another speed: those times would be wrong. Put Speed before Tokenize."
            )
        if declared.columns.get(name) is parent.schema.columns[name]:
            view = WithoutColumns(view, (name,))
            view.report = view.report.adding(
                note=f"{name!r} is removed, since the frames have moved"
            )
    has_duration = "duration" in declared.columns.keys() - declared.fields.keys()
    if (
        has_duration
        and contract.moved
        and declared.timed
        and clock_of(parent.schema) in contract.moved
    ):
        view = _WithDurations(view)
    if parent.applied.runs_user_code and contract.columns:
        _try_changed_records(view, contract.columns)
    return view


class _WithDurations(View):
    """Keeps a manifest's `duration` true. If lengths are random, the column has the upper bound."""

    keeps_lengths = True

    def __init__(self, parent: View) -> None:
        super().__init__(parent)
        field = self.schema.fields[clock_of(self.schema)].duration
        self.schema = self.schema.with_column("duration", field.upper / field.rate)

    def prepare(self, records: Records) -> None:
        if records.columns:
            rows, rates = records.duration(clock_of(self.schema))
            records.set_column("duration", (rows / rates).tolist())

    def provenance(self, request: Request) -> object:
        return "durations"


def changed_by_functions(view: View, columns: Sequence[str]) -> Iterator[list[str]]:
    """For each mapped function that changes those columns, the ids of some such records."""
    found = (each.changed_ids(columns) for each in view.all_views() if isinstance(each, _UserMap))
    return filter(None, found)


def _try_changed_records(view: View, columns: Sequence[str]) -> None:
    """Reads a few records whose text a function changes, so that wrong plans fail at once."""
    for ids in changed_by_functions(view, columns):
        rows = positions_in(Strings.of(ids).arrow(), view.schema.ids.arrow())
        list(read_records(view, rows[rows >= 0][:_RECORDS_TRIED]))


def _from_grain(step: Any) -> Any:
    """Grain's `Map` as a function, and its `RandomMap` as a transform. Anything else stays."""
    if isinstance(step, Transform) or not (grain := sys.modules.get("grain.transforms")):
        return step
    if isinstance(step, grain.RandomMap):
        return _RandomMap(step)
    if not isinstance(step, grain.Map):
        return step
    function: Any = functools.partial(step.map)
    function.__name__ = name_of(step)
    return function


class _RandomMap(Transform):
    def __init__(self, step: Any) -> None:
        self._step, self.__name__ = step, name_of(step)

    def __call__(self, record: Record, rng: np.random.Generator) -> Any:
        return self._step.random_map(record, rng)


class _UserMap(Mapped):
    """Reads the records, calls the user's code on each, and holds it to what it declared."""

    calls_user = True

    def __init__(self, parent: View, step: Step, contract: Contract, identity: str) -> None:
        super().__init__(parent, contract, identity)
        self._step, self._input = step, parent.schema
        self.title = identity or name_of(step)
        if earlier := sum(getattr(each, "_name", "") == self.title for each in parent.chain()):
            self.title += f" ({earlier + 1})"
        self._name = identity or name_of(step)
        self.summary = f"{self.title}: your own code, called for one record at a time"
        for name, old in parent.schema.timed.items():
            # A field that is declared anew stays on the timeline that it had.
            if old.timeline and (new := self.schema.timed.get(name)) and not new.timeline:
                new = dataclasses.replace(new, _timeline=old.timeline)
                self.schema = self.schema.with_field(name, new)
        kept = {*self.schema.fields, *self.schema.columns}
        self._removed = [name for name in parent.schema.fields if name not in kept]

    def prepare(self, records: Records) -> None:
        request = records.request
        if request.execution.only_lengths:
            return self._declare_lengths(records)
        # A plain function takes no random generator, so its records' ids need no hashing.
        keys = self.random_keys(request).tolist() if self.draws else [0] * len(request)
        call = functools.partial(self._call, request.execution)
        results = request.for_each_by_user(call, records.read(), request.rows.tolist(), keys)
        records.load(results, self.schema)

    def changed_ids(self, names: Sequence[str]) -> list[str]:
        """Records in which a function seems to change those columns, those that it resizes first.

        If its code names one, it is tried for a moment on records whose arrays are zeros.
        """
        schema, found, deadline = self._input, [], time.monotonic() + _SECONDS_TRIED
        names = [name for name in names if name in schema.columns and _mentions(self._step, name)]
        if not names or isinstance(self._step, Transform):
            return []
        for row, id_, *values in zip(itertools.count(), schema.ids, *schema.columns.values()):
            record = {"id": id_, **dict(zip(schema.columns, values, strict=True))}
            for name, field in schema.fields.items():
                rows = () if field.lengths is None else (field.lengths[row],)
                record.setdefault(name, np.zeros((*rows, *field.shape), field.dtype))
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                result = self._step(dict(record))
                if changed := [name for name in names if result[name] != record[name]]:
                    found.append((len(result[changed[0]]) == len(record[changed[0]]), id_))
            if time.monotonic() > deadline or len(found) >= 100 * _RECORDS_TRIED:
                break
        return [id_ for _, id_ in sorted(found)]

    def _declare_lengths(self, records: Records) -> None:
        """Gives the records the lengths that `_checked` allows, without the user's code."""
        records.remove(*self._removed)
        for name, field in self.schema.fields.items():
            if field is not self._input.fields.get(name):
                records.declare(name)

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


def _mentions(value: Any, name: str) -> bool:
    """Whether a function's own code has that string."""
    if isinstance(value := getattr(value, "co_consts", value), tuple):
        return any(_mentions(each, name) for each in value)
    if callable(value):
        function = getattr(value, "func", value)
        code = getattr(function, "__code__", getattr(type(function).__call__, "__code__", None))
        return _mentions(code, name)
    return isinstance(value, str) and value == name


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
