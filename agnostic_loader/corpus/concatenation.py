"""The view of several corpora end to end.

`corpus = al.concat([corpus, more])` in a loop nests concatenations. Each such call only adds a node
to a tree, and checks the new part against a summary of the others. The tree is flattened once, when
its records are first needed. So the loop takes linear time, and a read goes through one level.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Union

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.history import Applied, Report, Structure
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.index.gathered import Gathering
from agnostic_loader.schema.chaining import chained, field_kinds
from agnostic_loader.schema.groups import group_codes, occurrences
from agnostic_loader.schema.schema import Schema
from agnostic_loader.schema.strings import Strings

_MOST_PARTS_FLATTENED_AT_ONCE = 32


class Concatenation(View):
    def __init__(
        self,
        parts: Sequence[View],
        names: Sequence[str] | Sequence[int] | None = None,
        prefixes: Sequence[str] | None = None,
    ) -> None:
        """With `names`, each record gets its part's name as `source`."""
        prefixed = list(zip(parts, prefixes or [""] * len(parts), strict=True))
        self._names, self._sizes = names, [part.size for part in parts]
        self._node = _Node(
            [_Part(_content(part), (prefix,) if prefix else ()) for part, prefix in prefixed],
            any(map(_has_identities, parts)),
        )
        # Without `names`, the parts are files of one source, and the prefixes their paths.
        marks = [*((prefixes or ()) if names else ())]
        marks += (mark for part in parts for mark in part.structure.prefixes)
        options = [part.structure.channel_options for part in parts]
        self.structure = Structure(
            frozenset(name for part in parts for name in part.structure.whole_only),
            are_pieces=any(part.structure.are_pieces for part in parts),
            ids_may_repeat=any(part.structure.ids_may_repeat for part in parts),
            sources=tuple(names or ()),
            labels=_labels(parts),
            channel_options=frozenset().union(*options if all(options) else ()),
            prefixes=tuple(filter(None, dict.fromkeys(marks))),
            rules=tuple(dict.fromkeys(rule for part in parts for rule in part.structure.rules)),
        )
        self.sample_rates = _sample_rates(parts)
        """The lowest and highest rate of the audio that stored features were made from."""
        self._count: int = sum(p._count if isinstance(p, Concatenation) else 1 for p in parts)
        self._summary: _Summary | None = None
        if self._count > max(len(parts), _MOST_PARTS_FLATTENED_AT_ONCE):
            self._summary = _summary_if_sound(prefixed)
        if self._summary is None:
            _ = self._flat  # This raises, with the records at fault, if the parts do not fit.

    def __getstate__(self) -> dict[str, Any]:
        """Flattens the tree, which may be too deep to pickle, and drops this process's hashes."""
        return {"_flat": self._flat, **vars(self), "_summary": None}

    @forks.cached_property
    def _flat(self) -> "_Flat":
        flat = _Flat(self._node, self._names, self._sizes, self.structure.are_pieces)
        parts = list(itertools.starmap(_Part, zip(flat.parts, flat.prefixes, strict=True)))
        self._node = _Node(parts, self._node.has_identities, " ".join(flat.applied.identities))
        return flat

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self._flat.schema

    @property
    def report(self) -> Report:  # type: ignore[override]
        return self._flat.report

    @property
    def applied(self) -> Applied:  # type: ignore[override]
        return self._flat.applied

    @forks.cached_property
    def inputs(self) -> list[Input]:  # type: ignore[override]
        needs = [Need(name, name) for name in self.schema.fields]
        parts = enumerate(self._flat.parts)
        return [Input(part, f"source {self._name_of(n)!r}", needs) for n, part in parts]

    def input_requests(self, records: Records) -> list[InputRequest]:
        """One request for each part that has some of the records."""
        flat, request, asked = self._flat, records.request, []
        if flat.copies is not None:  # No other kind of copy uses numbers below -1.
            copies = flat.copies[request.rows]
            request = request.of_copies(np.where(copies, -1 - copies, 0))
        numbers = self._parts_of(request)
        for number in sorted(set(numbers.tolist())):
            own = request[owners := (numbers == number).nonzero()[0]]
            # Copies of one corpus differ only by prefix, and must not share random draws.
            for prefix in flat.prefixes[number] if flat.parts[number].applied.is_random else ():
                own = own.named(prefix)
            own = own.at(own.rows - flat.starts[number])
            asked.append(InputRequest(flat.parts[number], own, owners))
        return asked

    def prepare(self, records: Records) -> None:
        parts = records.inputs
        for part in parts:
            part.remove(*self._flat.partial)
        records.gather(parts, self._flat.gathering.combined)
        if records.columns:
            self._rename(records)

    def provenance(self, request: Request) -> object:
        return "concat"

    def _parts_of(self, request: Request) -> Array:
        return self._flat.starts.searchsorted(request.rows, side="right") - 1

    def _name_of(self, number: int) -> str | int:
        return self._names[self._flat.owners[number]] if self._names else number

    def _rename(self, records: Records) -> None:
        numbers = self._parts_of(records.request).tolist()
        for record, number in zip(records.columns, numbers, strict=True):
            for name in ("id", "source_id") if self.structure.are_pieces else ("id",):
                record[name] = "".join(self._flat.prefixes[number]) + record[name]
            if self._names is not None:
                record["source"] = self._name_of(number)


class _Part(NamedTuple):
    content: Union[View, "_Node"]
    prefixes: tuple[str, ...]
    """The prefixes that its ids get, from the outermost concatenation in."""


class _Node(NamedTuple):
    parts: list[_Part]
    has_identities: bool
    """Whether any transform below it is named in states."""
    identity: str | None = None
    """The node's text in states, if `parts` have been flattened and no longer show the nesting."""


def _flattened(node: _Node) -> tuple[list[tuple[View, tuple[str, ...]]], str]:
    """The views with their prefixes, in order; and the transforms, as in `[[a | b] | c]`."""
    views, texts = [], []
    # Entries are text to add, or a part and whether its transforms are still to be named.
    stack: list[str | tuple[_Part, bool]] = [(_Part(node, ()), True)]
    while stack:
        if isinstance(entry := stack.pop(), str):
            texts.append(entry)
            continue
        (content, prefixes), is_named = entry
        if isinstance(content, View):
            views.append((content, prefixes))
            texts += [" ".join(content.applied.identities)] if is_named else []
            continue
        if is_named and content.identity is not None:
            texts.append(content.identity)
        is_named = is_named and content.has_identities and content.identity is None
        entries: list[str | tuple[_Part, bool]] = []
        for part in content.parts:
            if is_named:
                entries.append(" | " if entries else "[")
            entries.append((_Part(part.content, prefixes + part.prefixes), is_named))
        stack += reversed([*entries, "]"] if is_named else entries)
    return views, "".join(texts)


@dataclasses.dataclass(frozen=True)
class _Summary:
    """The field kinds and id hashes of some records, to check that others can follow them."""

    kinds: dict[str, tuple[object, ...]] | None
    """The `field_kinds` of those records. None if there are no records."""
    id_hashes: tuple[Array, ...]
    """Sorted runs, each over twice as long as the next, so that adding one is cheap."""

    @classmethod
    def of(cls, schema: Schema, prefix: str) -> "_Summary":
        if not len(schema):
            return cls(None, ())
        hashes = np.fromiter((hash(prefix + id_) for id_ in schema.ids), np.int64, len(schema))
        return cls(field_kinds(schema), (np.sort(hashes),))

    def fits(self, other: "_Summary") -> bool:
        """Whether the two can be chained: their fields match, and no ids have the same hash."""
        if self.kinds is None or other.kinds is None:
            return True
        pairs = (sorted((a, b), key=len) for a in self.id_hashes for b in other.id_hashes)
        return self.kinds == other.kinds and not any(
            (long.take(long.searchsorted(short), mode="clip") == short).any()
            for short, long in pairs
        )

    def __add__(self, other: "_Summary") -> "_Summary":
        runs: list[Array] = []
        for run in sorted(self.id_hashes + other.id_hashes, key=len, reverse=True):
            while runs and len(runs[-1]) <= 2 * len(run):
                run = np.sort(np.concatenate([runs.pop(), run]))
            runs.append(run)
        return _Summary(other.kinds if self.kinds is None else self.kinds, tuple(runs))


class _Flat:
    """The flattened parts of a concatenation, with their joint schema, report and history."""

    def __init__(
        self, node: _Node, names: Sequence[Any] | None, sizes: list[int], are_pieces: bool
    ) -> None:
        views, identity = _flattened(node)
        self.prefixes, self.gathering = [prefixes for _, prefixes in views], Gathering()
        self.parts = parts = [
            _OnePiece(part) if are_pieces and not part.structure.are_pieces else part
            for part, _ in views
        ]
        self.starts = np.cumsum([0, *(part.size for part in parts)])
        self.owners = np.searchsorted(np.cumsum(sizes), self.starts[:-1], "right")
        """Each part's position among those that `concat` was given."""
        self.owners = self.owners.clip(0, len(sizes) - 1)
        # Parts with no records are ignored here, since an empty selection has lost its rates.
        filled = [pair for pair in zip(parts, self.prefixes, strict=True) if pair[0].size]
        schemas = [_prefixed(part, "".join(prefixes)) for part, prefixes in filled]
        self.schema = schema = chained(schemas or [parts[0].schema])
        if names is not None:
            owners = np.repeat(np.arange(len(sizes)), sizes)
            source = Strings.of(names).take(owners) if isinstance(names[0], str) else owners
            self.schema = dataclasses.replace(schema, columns={**schema.columns, "source": source})
        self.partial = {name for each in schemas for name in each.columns}
        """The columns that only some parts have, and which are therefore left out."""
        self.partial -= {*self.schema.columns, *schema.fields}

        self.report = Report.chained([part.report for part in parts])
        self.applied = Applied.combined([p.applied for p in parts], (identity,) if identity else ())
        self.copies = _renamed_copies(filled) if self.applied.is_renamed_since_random else None


class _OnePiece(View):
    """Gives whole records the columns of pieces, so that they can be chained with pieces."""

    def __init__(self, parent: View) -> None:
        super().__init__(parent)
        old = parent.schema
        zeros = np.zeros(len(old), np.int64)
        place = {"source_id": old.ids, "start": zeros, "start_seconds": zeros.astype(float)}
        self.schema = dataclasses.replace(old, columns={**old.columns, **place})  # type: ignore[dict-item]
        self.structure = dataclasses.replace(parent.structure, are_pieces=True)

    def prepare(self, records: Records) -> None:
        for record in records.columns:
            record |= {"source_id": record["id"], "start": 0, "start_seconds": 0.0}


def completed(parts: Sequence[View]) -> list[View]:
    """The parts, each with empty fields in place of those that only others have."""
    models = {name: part.schema for part in parts[::-1] if part.size for name in part.schema.fields}
    in_order = {name: models[name] for part in parts if part.size for name in part.schema.fields}
    for name, schema in models.items():
        maker = next(part for part in parts if part.schema is schema)
        for part in parts if name not in schema.timed else ():
            unused = maker.applied.used_columns - part.applied.used_columns
            for column in sorted(unused & part.schema.columns.keys()):
                if name not in part.schema.fields and any(part.schema.columns[column][:100]):
                    raise UsageError(
                        f"One corpus has {column!r} but no {name!r}, which would be empty there. "
                        f"Tokenize it too, or remove the column with without({column!r})."
                    )
    return [_Completed(part, in_order) for part in parts]


class _Completed(View):
    def __init__(self, parent: View, models: dict[str, Schema]) -> None:
        """`models` has a schema for each field."""
        super().__init__(parent)
        schema, zeros = parent.schema, np.broadcast_to(0, parent.size)
        lacking = [name for name in models if name not in schema.fields]
        self._empty = [name for name in lacking if models[name].fields[name].lengths is not None]
        self._numbers: list[str] = []
        for name in self._empty:
            field = models[name].fields[name].take(zeros)
            empty = field.between(zeros, zeros, _absent=zeros == 0)
            if column := field.length_column:
                empty = empty.padded_from(field.duration.between(zeros, zeros), column)
                schema = schema.with_field(column, models[name].fields[column])
                self._numbers.append(column)
            schema = schema.with_field(name, empty)
            # Columns of numbers are kept only if every corpus has them.
            for column in {field.length_column, "sample_rate"} & models[name].columns.keys():
                if column not in schema.columns:
                    own = np.asarray(models[name].columns[column])[:1] * (column == "sample_rate")
                    schema = schema.with_column(column, np.broadcast_to(own, parent.size))
        for name in (name for name in lacking if name not in schema.fields):
            raise UsageError(
                f"{name!r} has a fixed shape, so it cannot be empty where a corpus lacks it. Give "
                "that corpus a value with with_column(), or remove the field with without()."
            )
        fields = {name: schema.fields[name] for name in models} if parent.size else schema.fields
        self.schema = dataclasses.replace(schema, fields=fields)
        self._columns = [name for name in schema.columns if name not in parent.schema.columns]

    def prepare(self, records: Records) -> None:
        for name in self._empty + self._numbers:
            records.declare(name)
        for name in self._columns if records.columns else ():
            records.set_column(name, self.schema.columns[name].take(records.request.rows).tolist())

    def provenance(self, request: Request) -> object:
        return self._empty


def _prefixed(part: View, prefix: str) -> Schema:
    schema = part.schema
    if not prefix:
        return schema
    columns = dict(schema.columns)
    if part.structure.are_pieces:
        columns["source_id"] = Strings.of(columns["source_id"]).joined(prefix)
    return dataclasses.replace(schema, ids=schema.ids.joined(prefix), columns=columns)


def _content(part: View) -> View | _Node:
    return part._node if isinstance(part, Concatenation) else part


def _has_identities(part: View) -> bool:
    content = _content(part)
    return (
        content.has_identities if isinstance(content, _Node) else bool(content.applied.identities)
    )


def _summary_if_sound(prefixed: list[tuple[View, str]]) -> _Summary | None:
    total = _Summary(None, ())
    for part, prefix in prefixed:
        known = part._summary if isinstance(part, Concatenation) and not prefix else None
        if not total.fits(summary := known or _Summary.of(part.schema, prefix)):
            return None
        total += summary
    return total


def _labels(parts: Sequence[View]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The merged label lists. One may extend another, but no id may stand for two labels."""
    found: dict[str, tuple[str, ...]] = {}
    for part in parts:
        for name, own in part.structure.labels:
            if name not in part.schema.fields:
                continue
            for number, pair in enumerate(zip(other := found.get(name, ()), own, strict=False)):
                if pair[0] != pair[1]:
                    raise UsageError(
                        f"In {name!r}, the id {number} stands for {pair[0]!r} in one corpus and "
                        f"for {pair[1]!r} in another. Give both joins the same vocabulary=."
                    )
            found[name] = max(other, own, key=len)
    return tuple(found.items())


def _sample_rates(parts: Sequence[View]) -> tuple[float, ...]:
    rates: list[float] = []
    for part in parts:
        if isinstance(part, Concatenation):
            rates += part.sample_rates
        elif part.size and "audio" not in part.schema.fields:
            column = part.schema.columns.get("sample_rate")
            rates += [column.min(), column.max()] if isinstance(column, np.ndarray) else []
    return (min(rates), max(rates)) if rates else ()


def _renamed_copies(parts: list[tuple[View, tuple[str, ...]]]) -> Array:
    """For each record, how many earlier parts had its id when they made their random draws."""
    ids = [_ids_at_last_draw(part).joined("".join(prefixes)) for part, prefixes in parts]
    codes = group_codes(Strings.chained(ids))[1] if ids else np.empty(0, np.int64)
    # Within a part, copies have their own draws already, so each part counts an id once.
    owners = np.repeat(np.arange(len(parts)), list(map(len, ids)))
    pairs, inverse = np.unique(owners * len(codes) + codes, return_inverse=True)
    copies: Array = occurrences(pairs % max(len(codes), 1))[inverse]
    return copies


def _ids_at_last_draw(part: View) -> Strings:
    rows: Array = np.arange(part.size)
    request = Execution(part.schema, rows).request()
    for view in part.chain() if part.applied.is_random else ():
        if view.draws or view.parent is None:
            return view.schema.ids.take(request.rows)
        request = view.parent_request(request)
    return part.schema.ids.joined("\0")  # It draws nothing, so it is no copy of one that does.
