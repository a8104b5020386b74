"""Keeping the frames that voice activity detection marks."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.memo import memo
from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.formats.kaldi.table import KaldiTable, as_table, blocks, float_vectors
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema, with_bounds
from agnostic_loader.schema.strings import Strings
from agnostic_loader.transforms.base import Contract
from agnostic_loader.transforms.cuts import Cutting


@dataclasses.dataclass(frozen=True, repr=False)
class KeepVoiced(Cutting):
    """Keeps only the frames that voice activity detection has marked as voiced.

    Features of (T, D) become (voiced frames, D), and fields that are aligned with them keep the
    same frames. The table is read through once when the transform is mapped, to find the lengths.

    Args:
        vad: A vector of 0s and 1s for each record, with one value for each frame. It is the path or
            rspecifier of a Kaldi table, the result of `read_kaldi(..., kind="vector")`, or a dict
            by record id.
        field: The field whose frames the decisions refer to.
        on_error: What happens to a record with no decisions, the wrong number of them, or no voiced
            frame. "raise" stops, and "drop" leaves it out and counts it in `corpus.dropped`.

    Examples:
        >>> corpus = al.from_kaldi("data/train")
        >>> voiced = corpus.map(al.KeepVoiced("data/train/vad.scp"))
        >>> corpus[0]["features"].shape, voiced[0]["features"].shape
        ((140, 40), (125, 40))
    """

    vad: PathLike | Mapping[str, Any] = dataclasses.field(compare=False)
    _: dataclasses.KW_ONLY
    field: str = "features"
    on_error: str = "raise"

    def __post_init__(self) -> None:
        require_choice("on_error", self.on_error, ("raise", "drop"))

    def load_settings(self) -> dict[str, Any]:
        return {"vad": as_table(self.vad, "vector")}

    def contract(self, schema: Schema) -> Contract:
        by = self._measured(schema)[0]
        frames, aligned = schema.fields[by].upper, schema.aligned_with(by)
        for name in aligned:
            field = schema.fields[name]
            if field.min_lengths is not None or not np.array_equal(field.upper, frames):
                raise UsageError(
                    f"KeepVoiced needs one row of {name!r} for each decision, but its lengths are "
                    f"random, estimated, or other than those of {by!r}."
                )
        assert isinstance(self.vad, Mapping)
        lengths = _voiced_counts(self.vad, schema.ids, frames)
        others = np.flatnonzero(lengths == 0)
        for row, id_ in zip(others.tolist(), schema.ids.take(others), strict=True):
            try:
                lengths[row] = len(self._voiced(id_, frames.item(row)))
            except DataError as error:
                if self.on_error == "raise":
                    raise DataError(
                        f"{schema.where(row)}: {error} "
                        "KeepVoiced(on_error='drop') leaves such records out."
                    ) from None
        for name in aligned:
            schema = with_bounds(schema, name, lengths, lengths)
        schema = schema.rejecting(lengths == 0, "no usable voice activity decisions")
        return self._cutting(schema, has_outside_data=True)

    def prepare(self, records: Records) -> None:
        by = self.field or records.schema.primary
        request, frames = records.request, records[by].lengths.tolist()
        # Each chunk of a long record asks for all its rows.
        keys = records.memo_keys(request) if request.are_for_pieces else None

        def voiced_once(key: Hashable | None, id_: str, frames: int) -> Array:
            return memo.result(key, lambda: self._voiced(id_, frames), lambda rows: rows.nbytes)

        ids = records.column("id")
        found = request.for_each(voiced_once, keys or [None] * len(ids), ids, frames)
        voiced = [np.empty(0, np.int64) if rows is None else rows for rows in found]
        for name in records.schema.aligned_with(by):
            records[name] = _ChosenRows(records[name], voiced)

    def _voiced(self, id_: str, frames: int) -> Array:
        assert isinstance(self.vad, Mapping)
        if id_ not in self.vad:
            raise DataError("the VAD table has no entry for it.")
        decisions = np.asarray(self.vad[id_])
        if decisions.shape != (frames,):
            raise DataError(f"it has {frames:,} frames, but {decisions.size:,} VAD decisions.")
        voiced = np.flatnonzero(decisions)
        if not len(voiced) or (decisions[voiced] != 1).any():
            raise DataError("its VAD decisions must be 0 or 1, with at least one voiced frame.")
        return voiced


class _ChosenRows(Mapper):
    def __init__(self, source: Operation, chosen: list[Array]) -> None:
        super().__init__(source, np.array(list(map(len, chosen))))
        self._chosen = chosen

    def needs(self, spans: Spans) -> Spans:
        bounds = [(rows[0], rows[-1] + 1) for rows in self._rows(spans)]
        return Spans(spans.records, *np.array(bounds).T)

    def apply(self, values: Ragged, out: Ragged) -> None:
        for rows, source, target in zip(
            self._rows(out.spans), values.arrays(), out.arrays(), strict=True
        ):
            source.take(rows - rows[0], 0, target, "clip")  # Checking the rows would cost a copy.

    def _rows(self, spans: Spans) -> list[Array]:
        bounds = zip(
            spans.records.tolist(), spans.starts.tolist(), spans.stops.tolist(), strict=True
        )
        return [self._chosen[record][start:stop] for record, start, stop in bounds]


def _voiced_counts(vad: Mapping[str, Any], ids: Strings, frames: Array) -> Array:
    """Counts voiced frames, for many records at once. A record that needs a closer look gets 0."""
    counts = np.zeros(len(ids), np.int64)
    read = float_vectors if isinstance(vad, KaldiTable) else _arrays
    for rows, decisions in read(vad, ids, frames):  # type: ignore[arg-type]
        starts, is_one = frames[rows].cumsum() - frames[rows], decisions == 1
        counts[rows] = np.add.reduceat(is_one.view(np.uint8), starts, dtype=np.uint32)
        wrong = (is_one != (decisions != 0)).nonzero()[0]
        counts[rows[starts.searchsorted(wrong, "right") - 1]] = 0
    return counts


def _arrays(vad: Mapping[str, Any], ids: Strings, frames: Array) -> Iterator[tuple[Array, Array]]:
    """As `float_vectors`, for any mapping."""
    for rows in blocks(np.flatnonzero(frames), frames):
        try:
            keys = ids.fetch(rows).to_pylist()
            found = [np.asarray(vad[key] if key in vad else ()) for key in keys]  # noqa: SIM401
        except DataError:  # A lazy mapping has a bad entry, which reading singly will find.
            continue
        pairs = zip(found, frames[rows].tolist(), strict=True)
        if fitting := [n for n, (a, size) in enumerate(pairs) if a.shape == (size,)]:
            yield rows[fitting], np.concatenate([found[n] for n in fitting])
