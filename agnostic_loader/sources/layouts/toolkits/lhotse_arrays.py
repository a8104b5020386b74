"""Where Lhotse's features and custom arrays lie, and which of their rows a cut takes."""

import os
import re

from agnostic_loader.errors.messages import Option
from agnostic_loader.formats.lhotse_storage import CHUNK_ROWS, CHUNKY, FILES, STORAGE_TYPES
from agnostic_loader.index.locate_keyed import entry
from agnostic_loader.sources.layouts.toolkits.lhotse_effects import speed_of
from agnostic_loader.sources.layouts.toolkits.lhotse_records import Object, Refusal, Row, nearest
from agnostic_loader.tables.table import Table, entries_of, strings

_SECONDS_FORGIVEN = 0.005
_FRAMES_FORGIVEN = 2
_LARGEST = 2**53
_ENTRIES = entries_of("features")


def features(stored: Object, part: Object) -> Row:
    storage, path = stored["storage_type"], stored["storage_path"]
    row = {"frame_shift": stored["frame_shift"]}
    if storage == "shar":
        return row
    if storage not in STORAGE_TYPES and storage != "kaldiio":
        raise Refusal(
            f"its features are stored as {storage}, which is not read. Pass ",
            Option("use", "audio"),
            ", or store them with Lhotse's LilcomChunkyWriter.",
        )
    shift, total = float(stored["frame_shift"]), int(stored["num_frames"])
    start, duration = 0.0, total * shift
    if part is not stored:
        start, duration = _start_within(stored, part, "features"), float(part["duration"])
    if storage not in ("numpy_files", "kaldiio"):
        # As Lhotse does, round both times to the nearest sample, and then to the nearest frame.
        rate = int(stored["sampling_rate"])
        hop = round(shift * rate)
        first, count = ((round(time * rate) + hop // 2) // hop for time in (start, duration))
        # If just one frame is missing at the end, the reader repeats the last.
        if part is stored or first + count > total + 1 or first >= total:
            count = total - first
        shape = [total, int(stored["num_features"])]
        located = _located("features", stored, shape, first, count, shift)
        return row | located | {"frames": str(count)}
    if storage == "numpy_files":
        path = os.path.join(path, stored["storage_key"])
    elif not path.rpartition(":")[2].isdigit():
        raise Refusal(f"its features lie in the table {path!r}. Open that with al.from_kaldi.")
    # Saved states depend on these lengths, so a missing frame is not repeated here.
    first = int(start / shift + 0.5 + 1e-6)
    count = min(int(duration / shift + 0.5 + 1e-6), total - first)
    if (first, count) != (0, total):
        path = f"{path}[{first}:{first + count - 1}]"
    return row | {"features": path, "frames": str(count)}


def unify_features(table: Table) -> None:
    """Gives .npy features keyed entries if other cuts have them, as a field has one format."""
    if (entries := table.columns.get(_ENTRIES)) is None or not entries.null_count:
        return
    width = int(entries.drop_null()[0].as_py().split(" ")[5])
    names = (_ENTRIES, "features", "frames", "frame_shift")
    entries, paths, frames, shifts = (table.columns[name].to_pylist() for name in names)
    causes: list[str | None] = [None] * len(table)
    for row, path in enumerate(paths):
        if entries[row] or not path:
            continue
        if found := re.fullmatch(r"(.*\.npy)(?:\[(\d+):\d+\])?", path):
            paths[row], first, rate = found[1], int(found[2] or 0), 1 / float(shifts[row])
            rows = -1 if found[2] else int(frames[row])
            entries[row] = entry("numpy_files ", [rows, width], first, int(frames[row]), rate)
        else:
            causes[row] = f"its features {path!r} cannot be read together with lilcom or HDF5."
    table.columns |= {_ENTRIES: strings(entries), "features": strings(paths)}
    table.refuse(causes)


def is_array(value: Object) -> bool:
    stored = value.get("array", value)
    return isinstance(stored, dict) and {"storage_type", "shape"} <= stored.keys()


def array(column: str, value: Object, part: Object, cut: Object) -> Row:
    """The cells that locate a whole Array, or the rows of a TemporalArray that `part` covers."""
    stored = value.get("array", value)
    if (storage := stored["storage_type"]) not in (*STORAGE_TYPES, "shar"):
        raise Refusal(f"its {column!r} is stored as {storage}, which is not read.")
    if not (shape := list(map(int, stored["shape"]))):
        raise Refusal(f"its {column!r} is a single number, not an array.")
    if stored is value:
        return _located(column, stored, shape, 0, shape[0], 0)
    if int(value["temporal_dim"]) % len(shape):
        raise Refusal(f"its {column!r} has time on axis {value['temporal_dim']}, not the first.")
    shift, duration = float(value["frame_shift"]), float(part["duration"])
    if storage != "shar" and (speed := speed_of(cut)) != 1:
        # Lhotse's perturb_speed keeps a cut's arrays as they were.
        frames = [seconds / shift for seconds in (duration, float(cut["recording"]["duration"]))]
        gap_now, gap_before = (min(abs(shape[0] - n * f) for n in frames) for f in (1, speed))
        if gap_before <= _FRAMES_FORGIVEN < gap_now:
            raise Refusal(
                f"its {column!r} is as long as its audio was before its speed was changed, so "
                "the two are out of step. Make the array from the changed cut."
            )
    first = nearest(_start_within(value, part, repr(column)) / shift)
    count = min(nearest(duration / shift), shape[0] - first)
    return _located(column, stored, shape, first, count, shift)


def _start_within(stored: Object, part: Object, what: str) -> float:
    if (start := float(part["start"]) - float(stored["start"])) < -_SECONDS_FORGIVEN:
        raise Refusal(f"it starts {-start:g} s before its {what}.")
    return max(0, start)


def _located(
    column: str, stored: Object, shape: list[int], first: int, count: int, shift: float
) -> Row:
    storage, path, key = stored["storage_type"], stored["storage_path"], stored["storage_key"]
    if count < 1 or min(shape) < 1:
        raise Refusal(f"no row of its {column!r} lies within it.")
    end = 0
    if storage in FILES:
        path, key = os.path.join(path, key), ""
    elif storage == CHUNKY:
        numbers = list(map(int, key.split(",")))
        if len(numbers) - 1 != -(-shape[0] // CHUNK_ROWS) or min(numbers) < 0:
            raise Refusal(f"the storage key {key!r:.60} does not fit its {shape[0]:,} frames.")
        end = sum(numbers)
    if max(end, *shape) > _LARGEST or not 0 <= shift < _LARGEST:
        raise ValueError("a number is out of range")
    located = entry(f"{storage} {key}", shape, first, count, shift and 1 / shift, end)
    return {column: path, entries_of(column): located}
