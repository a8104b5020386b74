"""`Corpus.attach`: each record with the fields and columns of a partner from a pool."""

import dataclasses
import hashlib
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import below, fraction
from agnostic_loader.basics.settings import Settings
from agnostic_loader.corpus.in_memory import has_own_numbers
from agnostic_loader.corpus.selection import without
from agnostic_loader.corpus.splitting import without_marks
from agnostic_loader.errors import UsageError, require_choice, require_fraction
from agnostic_loader.execution.common import Combined, Constant
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.schema.equal_values import first_rows
from agnostic_loader.schema.schema import PLACE, Column, Field, Schema, Starts
from agnostic_loader.schema.strings import JsonValues, Strings, positions_in
from agnostic_loader.transforms.base import Contract, Mapped


@dataclasses.dataclass(frozen=True, repr=False)
class Attaching(Settings):
    stored_name = "attach"
    stored_order = "name same different pick probability"

    name: str
    same: str | None = None
    different: str | None = None
    pick: Literal["random", "previous", "next"] = "random"
    probability: float = 1.0


def attached(parent: View, pool: View, how: Attaching, missing: str) -> View:
    require_choice("pick", how.pick, ("random", "previous", "next"))
    require_choice("missing", missing, ("raise", "drop", "empty"))
    require_fraction("probability", how.probability)
    if not isinstance(how.name, str) or not how.name:
        raise UsageError(f"attach() takes a name first, such as 'prompt', not {how.name!r:.60}.")
    if not pool.size:
        raise UsageError(f"The pool of {how.name!r} has no records.")
    names = "id", *pool.schema.fields, *pool.schema.columns
    parent.schema.require_unused(*(f"{how.name}_{name}" for name in names))
    for name in pool.schema.timed:
        pool.schema.single_rate(name)

    find = _any_other if how.pick == "random" else _neighbour
    found = find(_Keys.of(parent, pool, how), how)
    if missing == "raise":
        parent.schema.refuse(
            found.counts == 0,
            lambda _: f"the pool has no {_wanted(how)}",
            "With missing='drop', such records are left out, and with missing='empty' their "
            f"{how.name!r} is empty.",
        )
    elif missing == "drop":
        parent = without(parent, found.counts == 0, f"the pool has no {_wanted(how)}")
        found = found.take(found.counts > 0)
    return _Attached(parent, pool, how, found)


def _wanted(how: Attaching) -> str:
    conditions = [f"the same {how.same!r}"] if how.same else []
    conditions += [f"another {how.different!r}"] if how.different else []
    which = {"random": "other record", "previous": "record before it", "next": "record after it"}
    return " with ".join(filter(None, [which[how.pick], " and ".join(conditions)]))


class _Keys(NamedTuple):
    """Each of the first three is a pair of numbers: the records', and the pool's. -1 is missing."""

    same: tuple[Array, Array]
    different: tuple[Array, Array]
    ids: tuple[Array, Array]
    """The first row of the pool that has the id."""

    @classmethod
    def of(cls, parent: View, pool: View, how: Attaching) -> "_Keys":
        same, different = (_codes(parent.schema, pool.schema, n) for n in (how.same, how.different))

        def matched(ours: pa.Array, theirs: pa.Array, firsts: Array) -> "_Keys":
            rows = positions_in(ours, theirs)
            return cls(same, different, (np.where(rows < 0, -1, firsts[rows]), firsts))

        is_unrelated = how.pick == "random" and has_own_numbers(pool, parent)
        has_prefixes = parent.structure.prefixes or pool.structure.prefixes
        if how.pick == "random" and has_prefixes and not is_unrelated:
            # A copy, such as one at another speed, counts as the record itself.
            ours, theirs = (
                without_marks(v.schema.ids.arrow(), v.structure.prefixes) for v in (parent, pool)
            )
            firsts = first_rows(theirs)
            if all(np.array_equal(each[1], each[1][firsts]) for each in (same, different)):
                return matched(ours, theirs, firsts)
        ids = pool.schema.ids
        firsts = first_rows(ids.arrow()) if pool.structure.ids_may_repeat else np.arange(pool.size)
        if is_unrelated:
            return cls(same, different, (np.full(parent.size, -1), firsts))
        if parent.schema.ids is ids:
            return cls(same, different, (firsts, firsts))
        return matched(parent.schema.ids.arrow(), ids.arrow(), firsts)

    def usable(self, side: int) -> Array:
        usable: Array = (self.same[side] >= 0) & (self.different[side] >= 0)
        return usable


def _codes(own: Schema, pool: Schema, name: str | None) -> tuple[Array, Array]:
    """A number for each value of a column. Values that the pool lacks share the last one."""
    if name is None:
        return np.broadcast_to(0, len(own)), np.broadcast_to(0, len(pool))
    columns = own.column(name), pool.column(name)
    if len({isinstance(each, Strings) for each in columns}) > 1 or np.ndim(columns[1][:1]) > 1:
        raise UsageError(
            f"{name!r} must hold strings, or numbers, in both the corpus and the pool."
        )
    coded = _as_arrow(columns[1]).dictionary_encode()
    codes = coded.indices.fill_null(-1).to_numpy().astype(np.int64)
    if columns[0] is columns[1]:
        return codes, codes
    values = _as_arrow(columns[0])
    found = pc.index_in(values, coded.dictionary).fill_null(len(coded.dictionary))
    return pc.if_else(values.is_null(), -1, found).to_numpy().astype(np.int64), codes


def _as_arrow(column: Column) -> pa.Array:
    return column.arrow() if isinstance(column, Strings) else pa.array(column, from_pandas=True)


class _Candidates(NamedTuple):
    """A record's candidates are `counts` entries of `order` from `firsts` on, around the `gaps`."""

    order: Array
    """Rows of the pool. The records of a group follow each other."""
    groups: Array
    """Where each group starts in `order`, and then the end."""
    firsts: Array
    counts: Array
    gaps: tuple[tuple[Array, Array], ...] = ()
    """Stretches of `order` that are passed over, in rising order: their starts and sizes."""

    def take(self, chosen: Array) -> "_Candidates":
        gaps = tuple((starts[chosen], sizes[chosen]) for starts, sizes in self.gaps)
        return self._replace(firsts=self.firsts[chosen], counts=self.counts[chosen], gaps=gaps)

    def drawn(self, rows: Array, words: Array) -> Array:
        places = self.firsts[rows] + below(words, self.counts[rows])
        for starts, sizes in self.gaps:
            places += sizes[rows] * (places >= starts[rows])
        partners: Array = self.order[places]
        return partners

    def extreme(self, values: Array, of: np.ufunc) -> Array:
        """The least or the greatest of the pool's `values` in each record's group; 0 for none."""
        if not len(self.order):
            return np.zeros(len(self.firsts), np.int64)
        by_group = of.reduceat(values[self.order], self.groups[:-1])
        by_place = by_group.repeat(np.diff(self.groups))
        return np.where(self.counts > 0, by_place.take(self.firsts, mode="clip"), 0)


def _any_other(keys: _Keys, how: Attaching) -> _Candidates:
    width = max(each.max(initial=0) for each in keys.different) + 1
    own, pool = (keys.same[side] * width + keys.different[side] for side in (0, 1))
    order = np.flatnonzero(keys.usable(1))
    for key in keys.ids[1], pool:  # Copies of a record end up side by side.
        order = order[np.argsort(key[order], kind="stable")]
    pool, groups = pool[order], np.arange(keys.same[1].max() + 3) * width
    firsts, stops = (pool.searchsorted(groups)[keys.same[0] + n] for n in (0, 1))

    itself = _places(order, keys)
    copies = np.bincount(keys.ids[1][order], minlength=len(keys.ids[1]))[keys.ids[0]]
    gaps = [(itself, copies * ((firsts <= itself) & (itself < stops)))]
    if how.different:
        starts, ends = (pool.searchsorted(own, side) for side in ("left", "right"))
        alike, is_before = (starts, ends - starts), itself < starts
        alone = itself, gaps[0][1] * (is_before | (itself >= ends))
        gaps = [tuple(np.where(is_before, a, b)) for a, b in ((alone, alike), (alike, alone))]
    counts = (stops - firsts - sum(sizes for _, sizes in gaps)) * keys.usable(0)
    return _Candidates(order, _runs(pool // width), firsts, counts, tuple(gaps))


def _neighbour(keys: _Keys, how: Attaching) -> _Candidates:
    order = np.flatnonzero(keys.usable(1))
    order = order[np.argsort(keys.same[1][order], kind="stable")]
    same, itself = np.append(keys.same[1][order], -1), _places(order, keys)
    runs = _runs((keys.different if how.different else keys.ids)[1][order])
    after = runs.searchsorted(itself, "right").clip(0, len(runs) - 1)
    places = runs[after] if how.pick == "next" else runs[after - 1] - 1
    counts = ((itself >= 0) & (same[places] == same[itself])).astype(np.int64)
    return _Candidates(order, np.arange(len(order) + 1), places, counts)


def _places(order: Array, keys: _Keys) -> Array:
    """Where each record itself is in `order`, or -1."""
    places = np.full(len(keys.ids[1]) + 1, -1)
    places[order] = np.arange(len(order))
    found: Array = places[keys.ids[0]]
    return found


def _runs(values: Array) -> Array:
    """Where each run of equal values starts, and then the end. No value is negative."""
    return np.append(np.flatnonzero(np.diff(values, prepend=-1)), len(values))


class _Attached(Mapped):
    def __init__(self, parent: View, pool: View, how: Attaching, found: _Candidates) -> None:
        self._pool, self._how, self._found, self._prefix = pool, how, found, f"{how.name}_"
        self._columns: dict[str, Column] = {"id": pool.schema.ids, **pool.schema.columns}
        is_drawn = how.pick == "random" or how.probability < 1
        names = {self._prefix + name: name for name in pool.schema.fields}
        contract = Contract(
            self._declare(parent.schema, is_drawn),
            [Need(new, None) for new in names],
            draws=is_drawn or pool.applied.is_random,
            composes=True,
            inputs=[
                Input(pool, f"the pool of {how.name!r}", list(map(Need, names, names.values())))
            ],
        )
        super().__init__(parent, contract, f"{how.identity()} from {self._digest()}")
        self.title = self.summary = how.identity()

    def input_requests(self, records: Records) -> list[InputRequest]:
        request, (pool,) = records.request, self.inputs
        chances, picks, keys = (
            records.draws().words(3) if self.draws else np.zeros((3, len(request)), np.uint64)
        )
        is_given = fraction(chances) < self._how.probability
        if not len(owners := np.flatnonzero(is_given & (self._found.counts[request.rows] > 0))):
            return []
        rows, wants = self._found.drawn(request.rows[owners], picks[owners]), bool(records.columns)
        asked = request.of_partners(
            pool.view.schema, rows, keys[owners], owners, pool.label, with_columns=wants
        )
        return [InputRequest(pool.view, asked, owners)]

    def prepare(self, records: Records) -> None:
        request, partners = records.request, next(iter(records.inputs), None)
        owners = partners.owners if partners else np.empty(0, np.int64)
        # A record without a partner takes its own among as many empty ones as there are records.
        places = len(owners) + np.arange(len(request))
        places[owners] = np.arange(len(owners))
        for name, field in self._pool.schema.fields.items():
            if field.lengths is None and not field.shape:
                values = np.zeros(len(request), field.dtype)
                values[owners] = partners.numbers[name] if partners else 0
                records.add_number(self._prefix + name, values)
                continue
            rows = np.full(len(request), field.shape[0] if field.lengths is None else 0)
            parts = [partners.arrays[name]] if partners else []
            empty = Constant(request, rows, field.row_shape, field.dtype)
            records[self._prefix + name] = Combined(request, [*parts, empty], places)
        if records.columns:
            given = dict(zip(owners.tolist(), partners.columns if partners else (), strict=True))
            for name in self._columns.keys() - self._pool.schema.fields.keys():
                empty = _empty(self._columns[name])
                own = (given.get(n, {}).get(name, empty) for n in range(len(request)))
                records.set_column(self._prefix + name, own)

    def _declare(self, schema: Schema, is_drawn: bool) -> Schema:
        pool, found, first_timeline = self._pool.schema, self._found, schema.free_timeline()
        for name, field in pool.fields.items():
            if field.lengths is not None:
                field = self._bounded(field)
            if field.rate is not None or field.timeline:
                field = dataclasses.replace(field, _timeline=first_timeline + field.timeline)
            schema = schema.with_field(self._prefix + name, field)
        rows = np.where(found.counts > 0, np.append(found.order, 0)[found.firsts], len(pool))
        for name, column in self._columns.items():
            is_unknown = is_drawn or (name in PLACE[1:] and pool.starts == Starts.DRAWN)
            how = "values" if is_unknown else pool.drawn.get(name)
            own = _any(column, len(schema)) if is_drawn else _take(column, rows)
            schema = schema.with_column(self._prefix + name, own, how)
        return schema

    def _bounded(self, field: Field) -> Field:
        """The field's bounds over each record's candidates."""
        found, is_certain = self._found, self._how.probability == 1
        upper = found.extreme(field.upper, np.maximum)
        lower = found.extreme(field.lower, np.minimum) * is_certain
        absent = (found.counts == 0) | (not is_certain)
        absent |= found.extreme(field.absent, np.maximum) > 0 if field.absent.any() else False
        bounded = field.between(lower, upper, _absent=absent if absent.any() else None)
        if not field.length_column:
            return bounded
        return bounded.padded_from(
            self._bounded(field.duration), self._prefix + field.length_column
        )

    def _digest(self) -> str:
        """Stands for the pool's records, lengths and transforms, and for who may get whom."""
        pool, found = self._pool, self._found
        digest = hashlib.sha256(
            pool.schema.ids.digest() + " ".join(pool.applied.identities).encode()
        )
        lengths = [f.upper for f in pool.schema.fields.values() if f.lengths is not None]
        for values in *lengths, found.order, found.firsts, found.counts:
            digest.update(np.ascontiguousarray(values, "<i4").data)
        return digest.hexdigest()[:16]


def _empty(column: Column) -> Any:
    if isinstance(column, Strings):
        return None if isinstance(column, JsonValues) else ""
    return column.dtype.type().item()


def _take(column: Column, rows: Array) -> Column:
    """The row past the end is empty."""
    if not isinstance(column, Strings):
        padded: Array = np.concatenate([column, np.zeros_like(column[:1])])
        return padded.take(rows, axis=0)
    last = type(column).of(pa.array([_empty(column)], pa.large_string()))
    return Strings.chained([column, last]).take(rows)


def _any(column: Column, count: int) -> Column:
    """A column of the same type, which takes no memory."""
    if isinstance(column, Strings):
        return column.take(np.broadcast_to(0, count))
    return np.broadcast_to(column[:1], (count, *column.shape[1:]))
