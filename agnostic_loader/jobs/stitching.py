"""The output for a record's chunks or segments, put together again by their times."""

import collections
import math
from typing import Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.pieces import Pieces
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.schema.schema import FRAME_TOLERANCE, Starts, rescale

Overlap = Literal["first", "mean", "centre"]

_FRAMES_AT_EDGES = 3
"""How many frames a model's convolutions may lose or add at the ends of its input."""


class Stitcher:
    """Holds each piece's output until all pieces of its record have arrived, and joins them."""

    def __init__(self, view: View, rate: float | None, overlap: Overlap) -> None:
        """`rate` is the output's frames a second, if the user has given it."""
        if view.schema.starts != Starts.KNOWN:
            raise UsageError(
                "Crop or Speed has changed these pieces, so their output cannot be put together by "
                "time. Give the Writer and the Loader the corpus without that transform."
            )
        self._schema, self._rate, self._overlap = view.schema, rate, overlap
        self._sources, self._starts = map(view.schema.column, ("source_id", "start_seconds"))
        self._counts = collections.Counter(self._sources)
        self._waiting: dict[str, dict[int, Array]] = {}
        # After Trim, the output starts where the trimmed record does.
        self._origin = float(min(self._starts, default=0)) if view.applied.moved_in_time else 0.0
        cut = next((each for each in view.chain() if isinstance(each, Pieces)), None)
        self._may_be_framed = (
            cut is None or cut.applied.transform_count < view.applied.transform_count
        )

    def add(self, row: int, values: Array) -> Array | None:
        """Adds a piece's output. Returns the whole record's if this was the last piece."""
        source = self._sources[row]
        pieces = self._waiting.setdefault(source, {})
        pieces[row] = values
        if len(pieces) < self._counts[source]:
            return None
        del self._waiting[source]
        rows = sorted(pieces, key=self._starts.__getitem__)
        self._refuse_gaps(rows)
        return values if len(rows) == 1 else self._joined({row: pieces[row] for row in rows})

    def refuse_unfinished(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for source, pieces in waiting.items():
            raise DataError(
                f"{len(waiting):,} record(s) are not written: of {source!r}, only {len(pieces)} of "
                f"{self._counts[source]} pieces came. One Writer must get all of a record's."
            )

    def _times(self, row: int) -> tuple[float, float]:
        """A piece's start and end, in seconds of the output."""
        start, field = float(self._starts[row]) - self._origin, self._schema.varying().duration
        return start, start + field.upper[row] / field.rate_of(row)

    def _refuse_gaps(self, rows: list[int]) -> None:
        covered, field = 0.0, self._schema.varying()
        for row in rows:
            (start, end), slack = self._times(row), 0.5 / field.rate_of(row)
            if covered and self._may_be_framed:  # Framing takes a little off a piece's end.
                slack = max(LENGTH_TOLERANCE_SECONDS, 3 * slack)
            if start > covered + slack:
                raise DataError(
                    f"{self._schema.where(row)}: no piece covers {covered:g} s to {start:g} s, so "
                    "the file would have a gap. Chunk with a hop of at most one chunk, unfiltered."
                )
            covered = max(covered, end)

    def _joined(self, pieces: dict[int, Array]) -> Array:
        """Joins pieces by time. Gaps repeat the last frame."""
        if self._rate is None and all(len(values) == 1 for values in pieces.values()):
            return np.concatenate(list(pieces.values()))  # Each is one vector, as an embedding is.
        longest = max(pieces, key=lambda row: len(pieces[row]))
        rate = self._upsampled_rate(pieces) or self._rate
        rate = rate or self._rate_shown_by(longest, len(pieces[longest]))
        last = max(pieces, key=lambda row: self._times(row)[1])
        placed = []
        for row, values in pieces.items():
            self._require_fit(row, len(values), rate)
            first, stop = (rescale(seconds, rate) for seconds in self._times(row))
            if len(own := values[: None if row == last else stop - first]):
                placed.append((first, own))
        return _overlaid(placed, self._overlap) if placed else pieces[last]

    def _upsampled_rate(self, pieces: dict[int, Array]) -> float | None:
        """The output's rate if each frame became the same whole number of rows, as in a vocoder."""
        field = self._schema.varying()
        (hop, *others) = {len(out) / max(1, field.upper[row]) for row, out in pieces.items()}
        is_whole = not others and hop > 1 and hop == int(hop)
        return hop * field.rate_of(next(iter(pieces))) if is_whole else None

    def _rate_shown_by(self, row: int, frames: int) -> float:
        """Infers the output's rate from its length, as a field's rate times or over an integer."""
        schema = self._schema
        fields = [schema.varying(), *schema.timed.values()] if frames else []
        sizes = [(int(each.upper[row]), each.rate_of(row)) for each in fields if each.upper[row]]
        for rows, rate in sizes:
            if rows % frames == 0 or frames % rows == 0:
                return rate * frames / rows
        for rows, rate in sizes[:1]:
            if frames > rows - _FRAMES_AT_EDGES - 1 > _FRAMES_AT_EDGES * 2:
                factor = round(frames / rows)
                if abs(frames / factor - rows) <= _FRAMES_AT_EDGES:
                    return rate * factor
            elif frames > _FRAMES_AT_EDGES:
                stride = math.ceil(rows / (frames + _FRAMES_AT_EDGES))
                if stride == rows // (frames - _FRAMES_AT_EDGES):
                    return rate / stride
        start, end = self._times(row)
        raise UsageError(
            f"{schema.where(row)}: its output has {frames:,} frames for {end - start:g} s, which "
            "does not tell their exact rate. To place each piece at its time, the Writer needs the "
            "model's frames a second, as in al.Stream(..., rate=50) for wav2vec2."
        )

    def _require_fit(self, row: int, frames: int, rate: float) -> None:
        """Raises if the output's length does not fit the piece. Whisper's padding may count."""
        field, slack = self._schema.varying(), max(FRAME_TOLERANCE, LENGTH_TOLERANCE_SECONDS * rate)
        least = field.duration.lower[row] / field.duration.rate_of(row)
        most = field.upper[row] / field.rate_of(row)
        if not least * rate - slack <= frames <= most * rate + slack:
            raise UsageError(
                f"{self._schema.where(row)}: its output has {frames:,} frames, but {least:g} s at "
                f"{rate:g} a second would be {least * rate:,.0f}. Check lengths=, and the stream's "
                "rate=."
            )


def _overlaid(pieces: list[tuple[int, Array]], overlap: Overlap) -> Array:
    """`pieces` are each one's first frame and values, in the order of those."""
    model, total = pieces[0][1], max(first + len(values) for first, values in pieces)
    if overlap == "mean" and model.dtype.kind != "f":
        raise UsageError(f"overlap='mean' needs floats, not {model.dtype}. Use 'centre'.")
    joined = np.zeros((total, *model.shape[1:]), model.dtype)
    # For the mean, the pieces that each frame has had; otherwise the best claim to it so far.
    scores: Array = np.zeros(total, np.float32 if overlap == "mean" else np.float64)
    for first, values in pieces:
        target, own = (each[first : first + len(values)] for each in (joined, scores))
        if overlap == "mean":
            target += values
            own += 1
            continue
        from_centre = np.abs(np.arange(len(values)) - (len(values) - 1) / 2)
        claims = 1 / (1 + from_centre * (overlap == "centre"))
        is_won = claims > own
        target[is_won], own[is_won] = values[is_won], claims[is_won]
    if overlap == "mean":
        joined /= scores.clip(1).reshape(-1, *[1] * (joined.ndim - 1))
    if not scores.all():
        frames = np.maximum.accumulate(np.where(scores > 0, np.arange(total), pieces[0][0]))
        joined = joined[frames]
    return joined
