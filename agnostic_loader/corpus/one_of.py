"""`OneOf`: each record goes through one of several transforms."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Record
from agnostic_loader.basics.settings import Settings
from agnostic_loader.corpus.mapped import Composite, Step, mapped
from agnostic_loader.errors import UsageError, require_fraction, require_positive
from agnostic_loader.execution.history import Applied
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import InputRequest, View
from agnostic_loader.schema.chaining import drawn_in_any, field_kinds
from agnostic_loader.schema.parts import TimedParts
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import Contract, Mapped, Transform, with_choice


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class OneOf(Composite, Settings):
    """Applies one of several transforms to each record, drawn anew in each epoch.

    The transforms may change lengths, but must all give the same fields, shapes and rates.

    Args:
        *transforms: Transforms or functions, as `Corpus.map` takes them. A list of them counts as
            one, and is applied in its order.
        weights: How often each is drawn, relative to the others. By default all are equally likely.
        probability: The chance, from 0 to 1, that any is applied to a record in a given epoch.
        choice: The name of a field that gets the position of what was drawn, or -1 for nothing.

    Examples:
        >>> noise, room = al.AddNoise(al.open("noises")), al.Reverb(al.open("rirs"))
        >>> corpus = al.synthetic_corpus().map(al.OneOf(noise, room, [room, noise], choice="way"))
        >>> sorted(set(al.Loader(corpus, al.Batches(32)).batch(0)["way"].tolist()))
        [0, 1, 2]
    """

    stored_order = "transforms weights probability choice"

    transforms: tuple[Any, ...]
    weights: tuple[float, ...] | None = None
    probability: float = 1.0
    choice: str | None = None

    def __init__(
        self,
        *transforms: Step | Sequence[Step],
        weights: Sequence[float] | None = None,
        probability: float = 1.0,
        choice: str | None = None,
    ) -> None:
        if not transforms:
            raise UsageError("OneOf needs transforms, as in OneOf(al.Codec('gsm'), al.Gain()).")
        if weights is not None:
            if np.shape(weights) != (len(transforms),):
                raise UsageError(f"weights needs one number for each transform, not {weights!r}.")
            weights = tuple(each and require_positive("A weight", each) for each in weights)
            require_positive("The sum of the weights", sum(weights))
        vars(self).update(
            transforms=tuple(tuple(t) if isinstance(t, list) else t for t in transforms),
            weights=weights,
            probability=require_fraction("probability", probability),
            choice=choice,
        )

    def view_of(self, parent: View) -> View:
        return _Ways(parent, self)

    def declare(self, schema: Schema) -> Schema:
        source = View.__new__(View)
        source.schema = schema
        return self.view_of(source).schema

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        rng = rng or np.random.default_rng(0)
        number = int(self._numbers(rng.random()))
        for step in self._ways()[number] if number >= 0 else ():
            record = step(record, rng) if isinstance(step, Transform) else step(record)
        return record | ({self.choice: number} if self.choice else {})

    def _ways(self) -> list[tuple[Any, ...]]:
        return [each if isinstance(each, tuple) else (each,) for each in self.transforms]

    def _numbers(self, uniform: Any) -> Any:
        """What numbers from 0 to 1 draw."""
        ends = np.cumsum(self.weights or [1] * len(self.transforms))
        numbers = (ends / ends[-1] * self.probability).searchsorted(uniform, "right")
        return np.where(numbers < len(ends), numbers, -1)


class _Ways(Mapped):
    """Each way is a chain of views on the parent. It gets only the records that have drawn it."""

    def __init__(self, parent: View, step: OneOf) -> None:
        self._step, self._base = step, View(parent)
        count = parent.applied.transform_count + 1  # The ways' draws must differ from the choice.
        self._base.applied = parent.applied._replace(transform_count=count, is_composed=True)
        self._ways = [functools.reduce(mapped, way, self._base) for way in step._ways()]
        self._ways += [self._base] if step.probability < 1 else []
        views = [v for way in self._ways for v in way.chain()[: -len(self._base.chain())]]
        self.calls_user = any(view.calls_user for view in views)
        contract = Contract(
            with_choice(_covering(parent.schema, [way.schema for way in self._ways]), step.choice),
            [need for view in views for need in view.needs],
            draws=True,
            inputs=[each for view in views for each in view.inputs],
        )
        super().__init__(parent, contract, step.identity())
        own = (way.applied.identities[len(parent.applied.identities) :] for way in self._ways)
        # The steps' own identities also name their inputs, and the files that they have read.
        identity = f"{step.identity()} of [{' | '.join(map(' '.join, own))}]"
        applied = [self.applied, *(way.applied for way in self._ways)]
        self.applied = Applied.combined(applied, (*parent.applied.identities, identity))

    def input_requests(self, records: Records) -> list[InputRequest]:
        return []  # Each way asks for its own.

    def prepare(self, records: Records) -> None:
        numbers, before = self._step._numbers(records.draws().uniform()), dict(records.arrays)
        parts, unchanged = [], set(before)
        for number in np.unique(numbers).tolist():
            given = dict((own := records.taken(np.flatnonzero(numbers == number))).arrays)
            parts.append(prepare(self._ways[number], own.request, (self._base, own)))
            own.remove(*self._ways[number].schema.columns.keys() - self.schema.columns.keys())
            unchanged &= {name for name, each in own.arrays.items() if each is given.get(name)}
        records.gather(parts)
        records.arrays |= {name: before[name] for name in unchanged}
        if self._step.choice:
            records.add_number(self._step.choice, numbers.astype(np.int32))


def _covering(before: Schema, ways: list[Schema]) -> Schema:
    """A schema that holds for a record whichever way it takes."""
    first = ways[0]
    for way in ways:
        if len(way) != len(before):
            raise UsageError("A transform in OneOf leaves records out. Leave them out before it.")
        is_alike = field_kinds(way) == field_kinds(first)
        if not (
            is_alike and all(np.all(f.rate == way.fields[n].rate) for n, f in first.timed.items())
        ):
            one, other = ({n: str(f) for n, f in each.fields.items()} for each in (first, way))
            raise UsageError(
                f"Every record must get the same fields from OneOf, but one may get {one}, and "
                f"another {other}."
            )
    fields = {name: _widest([way.fields[name] for way in ways]) for name in first.fields}
    schema = dataclasses.replace(
        first, fields=fields, starts=max(way.starts for way in ways), drawn=drawn_in_any(ways)
    )
    for name, column in first.columns.items():
        others = [way.columns.get(name) for way in ways]
        if any(other is None for other in others):
            schema = schema.without(name)
        elif name not in schema.drawn and not all(_are_equal(column, each) for each in others):
            is_timed = isinstance(column, TimedParts)
            schema = schema.with_column(name, column, "times" if is_timed else "values")
    return schema


def _are_equal(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, np.ndarray) and np.array_equal(one, other))


def _widest(fields: list[Field]) -> Field:
    if (first := fields[0]).lengths is None or all(field is first for field in fields):
        return first
    lower, upper = np.min([f.lower for f in fields], 0), np.max([f.upper for f in fields], 0)
    widest = first.between(lower, upper)
    if not first.length_column:
        return widest
    return widest.padded_from(_widest([f.duration for f in fields]), first.length_column)
