"""What a transform states about itself, and the view that applies it to a corpus."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import combined, derive, derive_each
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import DataError
from agnostic_loader.execution.history import Applied
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.schema import inference
from agnostic_loader.schema.groups import Copies, group_codes
from agnostic_loader.schema.parts import TimedParts
from agnostic_loader.schema.schema import Field, Schema


class Transform(abc.ABC):
    """The base class for a transform of your own that changes a field's length or shape.

    Batches are planned before any data is read. So a transform has two methods: `declare` says in
    advance what it does to shapes and lengths, and `__call__` transforms one record. Every record
    is checked against the declaration. To change only values, pass a plain function to `Corpus.map`
    instead.

    Several threads call one transform at once, so it must keep no state between records.

    Examples:
        >>> class EveryOther(al.Transform):
        ...     def declare(self, schema):
        ...         old = schema.varying("features")
        ...         new = old.resized(lambda n: (n + 1) // 2, rate=old.rate / 2)
        ...         return schema.with_field("features", new)
        ...
        ...     def __call__(self, record, rng):
        ...         return {**record, "features": record["features"][::2]}
        >>> al.synthetic_corpus().map(al.Fbank(80), EveryOther())[0]["features"].shape
        (70, 80)
    """

    def declare(self, schema: Schema) -> Schema:
        """Says which fields and lengths the output has, for all records at once.

        It is called when the transform is mapped over a corpus. By default nothing changes.

        Args:
            schema: The fields, lengths and columns of the input.

        Returns:
            The schema of the output.

        Examples:
            >>> declared = al.Fbank(80).declare(al.synthetic_corpus().schema)
            >>> declared.fields["features"].shape, declared.fields["features"].lengths[:3].tolist()
            ((80,), [140, 134, 128])
        """
        return schema

    @abc.abstractmethod
    def __call__(self, record: Record, rng: np.random.Generator) -> Record:
        """Transforms one record. A built-in transform can also be called without `rng`.

        Args:
            record: A dict of the record's fields and columns.
            rng: The only source of randomness that keeps runs reproducible. It is seeded by the
                loader's seed, the epoch, the record and the transform.

        Returns:
            The transformed record.

        Examples:
            >>> record = {"audio": np.zeros(16000, np.float32), "sample_rate": 16000}
            >>> al.Fbank(80)(record)["features"].shape
            (98, 80)
        """


class Contract(NamedTuple):
    """All that the library knows of a built-in transform, once that is mapped over some records.

    `explain()`, random keys, the checks of later steps and an export's rerun follow from it.
    """

    schema: Schema
    """The fields and lengths of the transform's output."""
    needs: Sequence[Need] = ()
    """An entry for each field that is made from another, needs whole records, or is cut."""
    draws: bool = False
    """Whether the transform calls `records.draws()`."""
    moved: Sequence[str] = ()
    """The fields of which the transform cuts frames out, or changes their times."""
    composes: bool = False
    """Whether the transform puts fields together, as `Applied.is_composed` says."""
    needs_columns: bool = False
    """Whether the transform reads `records.columns` even where the caller does not want them."""
    columns: Sequence[str] = ()
    """The columns from which a field is made. They must not be replaced afterwards."""
    rules: Sequence[Callable[[View, View], View]] = ()
    """What later steps must keep to, as `Structure.rules` describes."""
    inputs: Sequence[Input] = ()
    """The other corpora that the transform reads. `choose` picks their records."""
    has_outside_data: bool = False
    """Whether the transform uses a table or model that can change while `identity()` does not."""
    names_inputs: bool = False
    """Whether `identity()` alone names the inputs. Otherwise a state adds their ids and steps."""
    engine: str | None = None
    """The engine that the transform was told to use, which the rest of its pipeline follows."""


class Partners(NamedTuple):
    """The records that a transform takes from one of its inputs."""

    rows: Array
    keys: Array
    """The partners' random keys, which the input's own random transforms use."""
    owners: Array
    """The number of the record that each partner goes into, in rising order."""


class BuiltIn(Transform, Settings):
    """A frozen dataclass that adds operations for many records at once, and is named in states."""

    @abc.abstractmethod
    def contract(self, schema: Schema) -> Contract:
        """States what this transform does to records of `schema`, or raises if they do not suit."""

    def choose(self, records: Records) -> Sequence[Partners]:
        """Picks partners from each input. Inputs that give any appear in `records.inputs`."""
        return ()

    @abc.abstractmethod
    def prepare(self, records: Records) -> None:
        """Puts this transform's operations on top of those of the fields."""

    def load_settings(self) -> dict[str, Any]:
        """Values that replace settings in the copy that `loaded` makes, as a file's contents do."""
        return {}

    def declare(self, schema: Schema) -> Schema:
        return loaded(self).contract(schema).schema

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        source = _OneRecord(inference.standard_record({"id": "", **record}))
        contract = contract_of(self._loaded_once, source.schema)
        for rejected, reason in contract.schema.rejections:
            if rejected[0]:
                raise DataError(f"The record cannot be transformed: {reason}.")
        view = _CalledDirectly(source, self._loaded_once, contract)
        # A bit generator's raw stream, unlike a Generator's methods, is stable across releases.
        view.key = derive(0 if rng is None else int(rng.bit_generator.random_raw()))
        execution = Execution(source.schema, np.zeros(1, int), with_columns=True)
        (result,) = prepare(view, execution.request()).read()
        return {name: value for name, value in result.items() if name != "id" or "id" in record}

    @forks.cached_property
    def _loaded_once(self) -> "BuiltIn":
        return loaded(self)


def with_choice(schema: Schema, name: str | None) -> Schema:
    """The schema with a field for the number of what a transform draws, if that is wanted."""
    if name is None:
        return schema
    schema.require_unused(name)
    return schema.with_field(name, Field((), "int32"))


def loaded(step: BuiltIn) -> BuiltIn:
    """A copy of `step` with its files' present contents. The user's own object stays plain data."""
    if contents := step.load_settings():
        step = copy.copy(step)
        vars(step).update(contents, _loaded_once=step)
    return step


def contract_of(step: BuiltIn, schema: Schema) -> Contract:
    """The step's contract, with the schema of `declare` if a user's subclass overrides that."""
    contract = step.contract(schema)
    if type(step).declare is BuiltIn.declare:
        return contract
    return contract._replace(schema=step.declare(schema))


def identity_of(step: BuiltIn, contract: Contract) -> str:
    """How states and exports name the transform, with the records and steps of its inputs."""
    views = [] if contract.names_inputs else [each.view for each in contract.inputs]
    digests = (derive(view.schema.ids.digest().hex(), *view.applied.identities) for view in views)
    return step.identity() + "".join(f" from {digest:016x}" for digest in digests)


class Mapped(View):
    """The view of any transform or function. `identity` is its text in states, if it has one."""

    def __init__(self, parent: View, contract: Contract, identity: str = "") -> None:
        super().__init__(parent)
        self.schema = dataclasses.replace(contract.schema, rejections=())
        self.needs, self.draws, self.inputs = contract.needs, contract.draws, contract.inputs
        self.title = self.summary = identity
        self.moved, self.keeps_lengths = contract.moved, self.schema.fields == parent.schema.fields
        timed = {name for name, each in self.schema.columns.items() if isinstance(each, TimedParts)}
        self.structure = dataclasses.replace(
            self.structure,
            whole_only=self.structure.whole_only | timed,
            rules=(*self.structure.rules, *contract.rules),
        )
        self._ids, before = parent.schema.ids, parent.applied
        self._number, self._copies = before.transform_count, None
        if self.draws and parent.structure.ids_may_repeat:
            self._copies = Copies.among(group_codes(self._ids)[1])
        own = Applied(
            transform_count=before.transform_count + 1,
            runs_user_code=self.calls_user,
            holds_records=self.calls_user or any(i.view.applied.holds_records for i in self.inputs),
            needs_columns=self.calls_user or contract.needs_columns,
            is_random=self.draws,
            is_composed=contract.composes,
            moved_in_time=bool(contract.moved),
            used_columns=frozenset(contract.columns),
            engines=frozenset([contract.engine] if contract.engine else []),
        )
        identities = (*before.identities, identity) if identity else before.identities
        self.applied = Applied.combined([before, own], identities)

    def random_keys(self, request: Request) -> Array:
        assert self.draws, f"{self.title} draws, but its contract says that it does not"
        if self._copies:  # Draws are keyed by id, which the copies that `select` made share.
            request = request.of_copies(*self._copies.of(request.rows))
        if (
            self.applied.is_composed
        ):  # Plans draw for every record. Older pipelines keep their keys.
            return combined(request.keys, self._ids.hashes[request.rows], self._number)
        return derive_each(request.keys.tolist(), self._ids.values_at(request.rows), self._number)


class MappedBuiltIn(Mapped):
    def __init__(self, parent: View, step: BuiltIn, contract: Contract, identity: str = "") -> None:
        super().__init__(parent, contract, identity)
        self.step = step
        is_ours = type(step).__module__.startswith("agnostic_loader.")
        self._is_fully_named = is_ours and not (contract.inputs or contract.has_outside_data)

    def input_requests(self, records: Records) -> list[InputRequest]:
        ask = records.request.of_partners
        pairs = zip(self.inputs, self.step.choose(records), strict=True)
        return [
            InputRequest(view, ask(view.schema, rows, keys, owners, label), owners)
            for (view, label, _), (rows, keys, owners) in pairs
            if len(rows)
        ]

    def prepare(self, records: Records) -> None:
        self.step.prepare(records)

    def provenance(self, request: Request) -> object:
        return self.title if self._is_fully_named else None


class _CalledDirectly(MappedBuiltIn):
    key: int

    def random_keys(self, request: Request) -> Array:
        return np.array([self.key], np.uint64)


class _OneRecord(View):
    def __init__(self, record: Record) -> None:
        self._record, outline = record, inference.outline(record)
        if fault := inference.disagreement(outline, outline):
            raise DataError(f"The record cannot be transformed: {fault}")
        self.schema = inference.infer_schema([outline], {})

    def prepare(self, records: Records) -> None:
        records.load([self._record], self.schema, inference.standard_values)
