"""Running a step that takes one channel on a field of (T, channels, ...)."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.operation import Operation, Reader, run
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import Ragged, Spans


def for_each_channel(
    records: Records, name: str, into: str, prepare: Callable[[Records], None]
) -> None:
    """`prepare` gets each channel as a record of its own, with the draws of the whole record."""
    source = records[name]
    count = source.row_shape[0]

    def memo_keys(request: Request) -> Sequence[Hashable] | None:
        keys = records.memo_keys(request)
        return keys and [(key, number % count) for number, key in enumerate(keys)]

    owners = np.arange(len(records.request)).repeat(count)
    own = Records(records.request[owners], records.schema)
    own.random_keys, own.memo_keys = records.random_keys, memo_keys
    own.numbers = {each: values[owners] for each, values in records.numbers.items()}
    own[name] = _Channels(own.request, source, owners)
    prepare(own)
    if into != name:
        records.remove(name)
    records[into] = _Interleaved(records.request, own[into], count)


class _Channels(Reader):
    computes = True

    def __init__(self, request: Request, source: Operation, owners: Array) -> None:
        super().__init__(request, source.lengths[owners], source.row_shape[1:], source.dtype)
        self._source, self._count = source, source.row_shape[0]

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        """All channels of a record want the same rows, so those are made once."""
        records, firsts = np.unique(spans.records // self._count, return_index=True)
        return [(self._source, Spans(records, spans.starts[firsts], spans.stops[firsts]))]

    def read(self, out: Ragged) -> None:
        ((source, spans),) = self.others(out.spans)
        run(source, values := source.scratch(spans))
        by_record = dict(zip(spans.records.tolist(), values.arrays(), strict=True))
        for number, target in zip(out.spans.records.tolist(), out.arrays(), strict=True):
            target[...] = by_record[number // self._count][:, number % self._count]


class _Interleaved(Reader):
    computes = True

    def __init__(self, request: Request, channels: Operation, count: int) -> None:
        shape = count, *channels.row_shape
        super().__init__(request, channels.lengths[::count], shape, channels.dtype)
        self._channels, self._count = channels, count

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        numbers = (spans.records[:, None] * self._count + np.arange(self._count)).reshape(-1)
        bounds = (each.repeat(self._count) for each in (spans.starts, spans.stops))
        return [(self._channels, Spans(numbers, *bounds))]

    def read(self, out: Ragged) -> None:
        ((channels, spans),) = self.others(out.spans)
        run(channels, values := channels.scratch(spans))
        padded = values.padded()
        out.padded()[...] = padded.reshape(-1, self._count, *padded.shape[1:]).swapaxes(1, 2)
