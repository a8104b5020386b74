"""Filling a batch with the records that a plan places in it. All batching policies use this."""

from collections.abc import Mapping

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.operation import Operation, run
from agnostic_loader.execution.pipeline import in_parts
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.loader.checks import BOOKKEEPING
from agnostic_loader.loader.collation.added import AddedFields
from agnostic_loader.loader.collation.batch_functions import BatchFunction
from agnostic_loader.loader.collation.padded_array import (
    LONGER_THAN_PLANNED,
    PaddedArray,
    SeparateArray,
)
from agnostic_loader.planning.plan import BatchShape, Placement
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.schema.ragged import ALL, Ragged, Spans

_INT32, _BOOL = np.dtype("int32"), np.dtype("bool")
_STREAM_MASKS = ("inputs_mask", "targets_mask")


class Collator:
    """Fills batches. `stream` is the policy if that is a `TokenStream`, whose arrays differ."""

    def __init__(
        self,
        view: View,
        pad: Mapping[str, float],
        stream: TokenStream | None,
        *,
        masks: bool,
        mean_over: str | None,
        multiples: Mapping[str, int],
        separate: Mapping[str, int],
    ) -> None:
        """`multiples` and `separate` are as a `Planner` has them."""
        self.mean_over, self._multiples, self.separate = mean_over, multiples, separate
        self.view, self.stream, self.pad, self._masks = view, stream, pad, masks
        self._added = AddedFields(view, masks)
        self.functions: tuple[BatchFunction, ...] = ()
        """The functions of `Loader.map`. Worker processes get them with the collator."""
        self.weight_scale = 1
        """What the weights of a global batch add up to."""

    def shapes(self, shape: BatchShape) -> Shapes:
        shapes = self.declared_shapes(shape)
        return shapes if self.stream else shapes | self._added.shapes(shapes["index"][0])

    def collate(
        self, request: Request, placement: Placement, shape: BatchShape, batch: Batch
    ) -> None:
        """Fills `batch`, which has the `declared_shapes`, and adds what users' functions add.

        `request` is for the records of `placement`, and `shape` is that of this rank's rows.
        """
        if self.stream:
            self._fill_stream(batch, request, placement, self.stream)
        else:
            self._fill_rows(batch, request, placement, shape)

    def declared_shapes(self, shape: BatchShape) -> Shapes:
        if self.stream:
            tokens, rows = ((shape.rows, self.stream.length), _INT32), (shape.rows,)
            counts = {"targets_lengths": (rows, _INT32), "valid": (rows, BOOKKEEPING["valid"])}
            masks = dict.fromkeys(_STREAM_MASKS if self._masks else (), (tokens[0], _BOOL))
            return {"inputs": tokens, "targets": tokens, **counts, **masks}
        per_record = (shape.rows, shape.segments) if shape.segments else (shape.rows,)
        shapes: Shapes = {}
        for name, field in self.view.schema.fields.items():
            outer = (shape.rows, shape.widths[name]) if name in shape.widths else per_record
            if name in self.separate:
                outer = shape.rows and shape.rows * self.separate[name], shape.widths[name]
            shapes[name] = ((*outer, *field.shape), np.dtype(field.dtype))
            if name in shape.widths:
                shapes[f"{name}_lengths"] = (
                    outer[:1] if name in self.separate else per_record,
                    _INT32,
                )
                if self._masks:
                    shapes[f"{name}_mask"] = (outer, _BOOL)
        shapes |= {name: (per_record, dtype) for name, dtype in BOOKKEEPING.items()}
        for name in shape.widths if shape.segments else ():
            outer = shapes[name][0][: 1 if name in self.separate else 2]
            for suffix in (
                ("row", "segment") if name in self.separate else ("segments", "positions")
            ):
                shapes[f"{name}_{suffix}"] = (outer, _INT32)
        return shapes

    def _fill_rows(
        self, batch: Batch, request: Request, placement: Placement, shape: BatchShape
    ) -> None:
        rows, slots, fields = placement.batch_rows, placement.slots, self.view.schema.fields
        fixed = [name for name in fields if name not in shape.widths]
        varying = {
            name: PaddedArray(
                batch[name], rows, self._multiples.get(name, 1), is_shared=bool(shape.segments)
            )
            for name in shape.widths
        } | {name: SeparateArray(batch[name], rows, each) for name, each in self.separate.items()}
        # Small arrays are filled before the reads drive NumPy's code out of the CPU's cache.
        weight = self.weight_scale / max(placement.global_count, 1)
        _fill_bookkeeping(batch, slots, request.rows, weight)
        added = []
        for some, records in in_parts(self.view, request):
            operations = {n: self._within_plan(records, n, shape.widths[n]) for n in varying}
            if operations:
                self._refuse_empty(records)
            added += self._added.values_of(records)
            # All fields get their room first. A record that fails while it is read then leaves a
            # gap in each of them, and the fields of a packed row stay aligned.
            for name, operation in operations.items():
                varying[name].reserve(some, operation)
                if fields[name].length_column:
                    varying[name].note_padding(some, records.real_lengths(name))
            records.announce()
            for name, operation in operations.items():
                varying[name].read(some, operation)
            for name in fixed:
                _fill_slots(_by_slot(batch, name), slots[some], records, name)

        not_failed, failed = request.not_failed(), sorted(request.execution.faults)
        if failed:
            _fill_bookkeeping(batch, slots[not_failed], request.rows[not_failed], weight)
        for name, each in self._added.shapes(batch["index"].shape).items():
            batch[name] = request.execution.pool.empty(*each)
            for record in request.positions[not_failed].tolist():
                _by_slot(batch, name)[slots[record]] = added[record][name]
            fixed.append(name)
        for name in fixed:
            batch[name][~batch["valid"]] = self.pad.get(name, 0)
        for name, filled in varying.items():
            filled.pad(self.pad.get(name, 0), failed)
            if self._masks:
                filled.mark(batch[f"{name}_mask"], not_failed)
            if isinstance(filled, SeparateArray):
                for suffix, values in filled.describe(not_failed).items():
                    batch[f"{name}_{suffix}"][...] = values
                continue
            lengths = filled.real_lengths[not_failed]
            _scatter(batch[f"{name}_lengths"], slots[not_failed], lengths, 0)
            if shape.segments:
                filled.number(batch[f"{name}_segments"], batch[f"{name}_positions"], not_failed)

    def _fill_stream(
        self, batch: Batch, request: Request, placement: Placement, stream: TokenStream
    ) -> None:
        """Writes transcripts over rows of blanks, so a transcript that is skipped leaves blanks."""
        rows, offsets, row_lengths = placement.batch_rows, placement.offsets, placement.row_lengths
        assert offsets is not None and row_lengths is not None
        tokens = np.full((len(row_lengths), stream.length + 1), stream.blank, np.int32)
        for some, records in in_parts(self.view, request):
            operation = records[stream.field]
            # Only the part of each transcript that lies within its row is read.
            bounds = np.array([-offsets[some], row_lengths[rows[some]] - offsets[some]])
            spans = Spans(np.arange(len(operation.lengths)), *bounds.clip(0, operation.lengths))
            firsts = rows[some] * tokens.shape[1] + np.maximum(offsets[some], 0)
            run(operation, target := Ragged(tokens.reshape(-1), firsts, spans))
            for position, place in zip(records.request.positions, target.arrays(), strict=True):
                if position in request.execution.faults:
                    place[...] = stream.blank
        batch["valid"][...] = row_lengths > 0
        batch["targets_lengths"][...] = np.maximum(row_lengths - 1, 0)
        is_token = np.arange(stream.length) < batch["targets_lengths"][:, None]
        for name, values in (("inputs", tokens[:, :-1]), ("targets", tokens[:, 1:])):
            batch[name][...] = np.where(is_token, values, self.pad.get(name, 0))
        for name in _STREAM_MASKS if self._masks else ():
            batch[name][...] = is_token

    def _within_plan(self, records: Records, name: str, width: int) -> Operation:
        """The field's operation with its true lengths, which must be within the planned ones."""
        operation = records[name]
        for record in (operation.lengths > width).nonzero()[0].tolist():
            fault = f"{name!r} has {operation.lengths[record]:,} rows, but {width:,} were planned."
            records.request.fail(record, UsageError(f"{fault} {LONGER_THAN_PLANNED}"))
        return operation

    def _refuse_empty(self, records: Records) -> None:
        schema = self.view.schema
        if 0 in (lengths := records[schema.primary].lengths).tolist():
            fault = DataError(f"its {schema.primary!r} has no rows: it is too short, or empty.")
            is_absent = schema.varying().absent[records.request.rows]
            for record in ((lengths == 0) & ~is_absent).nonzero()[0].tolist():
                records.request.fail(record, fault)


def _fill_bookkeeping(batch: Batch, slots: Array, rows: Array, weight: float) -> None:
    _scatter(batch["index"], slots, rows, -1)
    _scatter(batch["valid"], slots, True, False)
    _scatter(batch["weight"], slots, weight, 0)


def _scatter(array: Array, slots: Array, values: Array | float, elsewhere: float) -> None:
    """Writes `values` at `slots`, which are rising positions in the flat `array`."""
    if array.ndim == 1 and len(slots) == len(array):
        array[...] = values
    else:
        array[...] = elsewhere
        array.put(slots, values)


def _fill_slots(array: Array, slots: Array, records: Records, name: str) -> None:
    if name in records.numbers:
        array[slots] = records.numbers[name]
        return
    # An array of fixed shape fills its slot as an array of varying length fills its row.
    padded = PaddedArray(array, slots)
    padded.reserve(ALL, records[name])
    padded.read(ALL, records[name])


def _by_slot(batch: Batch, name: str) -> Array:
    """An array of per-record values, with its axes of rows and of segments joined."""
    array, index = batch[name], batch["index"]
    return array.reshape(index.size, *array.shape[2:]) if index.ndim > 1 else array
