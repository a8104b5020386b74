"""One field as two, whose rows are made once for both."""

import collections
import dataclasses
import math

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.operation import Operation, Reader, run
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Contract

# Spans that lie further apart, as two crops of a long recording do, are faster to read one by one.
_MOST_VALUES_BETWEEN = 2**20
# Records are held until their batch is full. Past this, the rest are made again for each field.
_MOST_VALUES_HELD = 2**26


@dataclasses.dataclass(frozen=True, repr=False)
class Copy(BuiltIn):
    """Adds a copy of a field, which later transforms treat separately from the original.

    Use it to keep the clean audio beside a noisy version, or the waveform beside its features. The
    copy has the same shape, and the data is read only once for both.

    Args:
        field: The field to copy.
        into: The name of the copy, which must not be in use.
        aligned: If True, a later `Crop` cuts the same stretch of time from both. If False, it draws
            a start for each, which gives two views of one record.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Copy("audio", into="waveform"), al.Fbank(80))
        >>> record = corpus.map(al.Crop(seconds=0.5))[0]
        >>> record["features"].shape, record["waveform"].shape
        ((50, 80), (8000,))
    """

    stored_order = "field into aligned"

    field: str
    _: dataclasses.KW_ONLY
    into: str
    aligned: bool = True

    def contract(self, schema: Schema) -> Contract:
        field = schema.field(self.field)
        if not isinstance(self.into, str) or self.into in (*schema.fields, *schema.columns, "id"):
            raise UsageError(f"into must be a name that is not in use, but is {self.into!r}.")
        if field.lengths is None and not field.shape:
            raise UsageError(
                f"Copy takes an array, but {self.field!r} is a single number. Use with_column()."
            )
        if not self.aligned and field.rate is not None:
            field = dataclasses.replace(field, _timeline=schema.free_timeline())
        return Contract(schema.with_field(self.into, field), [Need(self.into, self.field)])

    def prepare(self, records: Records) -> None:
        source = records[self.field]
        shared = source if isinstance(source, _Shared) else _Shared(source)
        records[self.field] = records[self.into] = shared


class _Shared(Reader):
    """Feeds several fields. `announce` says which rows they want, and the first read makes all."""

    def __init__(self, source: Operation) -> None:
        super().__init__(source.request, source.lengths, source.row_shape, source.dtype)
        source.request.execution.has_shared_reads = True
        self._source, self._room = source, _MOST_VALUES_HELD
        self._wanted = collections.defaultdict[int, list[tuple[int, int]]](list)
        self._held: dict[int, tuple[int, Array]] = {}
        """For each record, the first row that has been made, and the rows from there on."""

    def expect(self, spans: Spans) -> None:
        for record, start, stop in _listed(spans):
            self._wanted[record].append((start, stop))

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        return [(self._source, spans)]

    def read(self, out: Ragged) -> None:
        made = collections.ChainMap(self._make_wanted(out.spans.records.tolist()), self._held)
        is_left = np.ones(len(out.offsets), bool)
        for number, ((record, start, stop), target) in enumerate(
            zip(_listed(out.spans), out.arrays(), strict=True)
        ):
            first, rows = made.get(record, (0, target[:0]))
            if first <= start and stop <= first + len(rows):
                target[...], is_left[number] = rows[start - first : stop - first], False
        if is_left.any():
            run(self._source, out[is_left])

    def _make_wanted(self, records: list[int]) -> dict[int, tuple[int, Array]]:
        """Which rows are made together depends on the record alone, since they round together."""
        width, unions, found = math.prod(self.row_shape), [], {}
        for record in records:
            if record in self._held or len(wanted := self._wanted[record]) < 2:
                continue
            starts, stops = zip(*wanted, strict=True)
            rows = max(stops) - min(starts)
            between = rows - (sum(stops) - sum(starts))
            if between * width <= _MOST_VALUES_BETWEEN and rows * width <= _MOST_VALUES_HELD:
                unions.append((record, min(starts), max(stops)))
        if unions:
            made = Ragged.end_to_end(Spans(*np.array(unions).T), self.row_shape, self.dtype)
            run(self._source, made)
            for (record, start, _), values in zip(unions, made.arrays(), strict=True):
                found[record] = start, values
            if made.values.size <= self._room:
                self._room -= made.values.size
                self._held |= found
        return found


def _listed(spans: Spans) -> list[tuple[int, int, int]]:
    columns = spans.records.tolist(), spans.starts.tolist(), spans.stops.tolist()
    return list(zip(*columns, strict=True))
