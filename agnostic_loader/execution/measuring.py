"""Steps that measure something of a whole record, such as its power, and then change each row."""

import copy
from collections.abc import Hashable, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.memo import memo
from agnostic_loader.execution.operation import Mapper, Operation, Reader, read_arrays, run
from agnostic_loader.schema.ragged import Ragged, Spans


class Measuring(Mapper):
    """`Records.measured` completes such an operation."""

    is_measured = False
    """If not, `apply` gets whole records and fills in their `measures`. If so, it uses those."""

    def __init__(self, source: Operation, shape: tuple[int, ...] = ()) -> None:
        super().__init__(source, dtype=np.float32)
        self.measures: Array = np.empty((len(self.lengths), *shape), np.float32)


class MeasuredOnce(Reader):
    """Gives pieces of records, with the measures that an earlier piece has left under its key."""

    def __init__(self, whole: Measuring, keys: Sequence[Hashable]) -> None:
        super().__init__(whole.request, whole.lengths, whole.row_shape, whole.dtype)
        self._whole, self._piece, self._keys = whole, copy.copy(whole), keys
        self._piece.is_measured = True

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        return [(self._piece, spans)]

    def read(self, out: Ragged) -> None:
        measures, request = self._whole.measures, self.request
        for record in out.spans.records.tolist():
            if (known := memo.get(self._keys[record])) is not None:
                measures[record] = known
                continue
            read_arrays(self._whole, Spans.whole(self.lengths, np.array([record])))
            if request.positions[record] not in request.execution.faults:
                memo.keep(self._keys[record], measures[record].copy(), measures[record].nbytes)
        run(self._piece, out)
