"""The compiled loops that read many records, and work on each while it is in the CPU's cache.

They release the GIL once for all records. They raise nothing: a record that is not as expected is
reported as not read, and its format's parser then reads it or names its fault.

`table` has a column for each record, as `dense.table_of` makes it.
"""

import os

import numpy as np
from numba import types

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.simd import compiled, step, transpose
from agnostic_loader.formats.dense import BYTES_WORTH_A_CALL, PCM_SCALE
from agnostic_loader.formats.kaldi.compressed import CODE_STEPS, KNOTS, PERCENTILE_STEP
from agnostic_loader.storage.files import OPEN_FLAGS

_open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, *[types.intp] * 3))

_FLAGS = np.intc(OPEN_FLAGS | os.O_CLOEXEC)
_BLOCK_BYTES = 2**17
_TILE_FRAMES = 128
_F = np.float32


@compiled
def read_dense(
    table: Array, headers: Array, paths: Array, width: int, is_pcm: bool, is_float: bool, out: Array
) -> Array:
    """Reads rows of `width` bytes into the bytes `out`. Floats count as read only if finite.

    `headers` and `paths` lie end to end, and each path ends with a NUL.
    """
    is_read, buffer = np.zeros(table.shape[1], np.bool_), np.empty(_BLOCK_BYTES, np.uint8)
    first_path, path, header = np.intp(paths.ctypes.data), 0, 0
    for record in range(len(is_read)):
        given, offset, size, rows, start, stop, place = table[:, record]
        file = _open(first_path + path, _FLAGS) if size and given < 0 else given
        is_good = size > 0 and _fill(file, offset, buffer[:size])
        is_good = is_good and _are_equal(buffer[:size], headers[header:])
        if is_good and not start < stop == rows:
            is_good = _fill(file, offset + size + rows * width - 1, buffer[:1])
        for at in range(start * width, stop * width, _BLOCK_BYTES):
            count, to = min(_BLOCK_BYTES, stop * width - at), at + (place - start) * width
            block = buffer[:count] if is_pcm else out[to : to + count]
            is_good = is_good and _fill(file, offset + size + at, block)
            if is_good and is_pcm:
                _widen(block.view(np.int16), out[2 * to : 2 * (to + count)].view(_F))
            elif is_good and is_float:
                is_good = _are_finite(block.view(np.int32))
        if file != given:
            _close(np.intc(file))
        while paths[path]:
            path += 1
        is_read[record], path, header = is_good, path + 1, header + size
    return is_read


@compiled
def read_compressed(table: Array, mark: Array, out: Array) -> Array:
    """Reads and decodes CM matrices, which start with `mark`, into rows of `out`."""
    is_read, columns = np.zeros(table.shape[1], np.bool_), out.shape[1]
    head, codes = np.empty(len(mark) + 16 + 8 * columns, np.uint8), np.empty(0, np.uint8)
    scales, shape = head[len(mark) :][:8].view(_F), head[len(mark) + 8 :][:8].view(np.int32)
    percentiles, knots = head[len(mark) + 16 :].view(np.uint16), np.empty(4 * columns, _F)
    tile, starts = np.empty(columns * _TILE_FRAMES, _F), np.arange(columns) * _TILE_FRAMES
    places = np.arange(_TILE_FRAMES) * columns
    for record in range(len(is_read)):
        file, offset, size, rows, start, stop, place = table[:, record]
        if not (size and _fill(file, offset, head) and _are_equal(mark, head)):
            continue
        if not (stop <= rows == shape[0] and shape[1] == columns and np.isfinite(scales.sum())):
            continue
        # The codes lie column by column. A call for each column skips the unwanted rows.
        is_whole = rows - (stop - start) < BYTES_WORTH_A_CALL
        held, skip = (rows, start) if is_whole else (stop - start, 0)
        if len(codes) < held * columns:
            codes = np.empty(held * columns, np.uint8)
        first = offset + len(head)
        if is_whole:
            is_good = _fill(file, first, codes[: rows * columns])
        else:
            is_good = _fill(file, first + rows * columns - 1, head[:1])
            for n in range(columns):
                is_good &= _fill(file, first + n * rows + start, codes[n * held :][:held])
        for n in range(len(knots)):
            knots[n] = scales[0] + scales[1] * PERCENTILE_STEP * _F(percentiles[n])
        for frame in range(0, stop - start, _TILE_FRAMES):
            count = min(_TILE_FRAMES, stop - start - frame)
            for n in range(columns):
                _decode(codes, n * held + skip + frame, count, knots, n, tile)
            transpose(tile, starts, out[place + frame :].reshape(-1), places[:count])
        is_read[record] = is_good
    return is_read


@step
def _decode(codes: Array, first: int, count: int, knots: Array, column: int, tile: Array) -> None:
    """One column's codes, with the arithmetic of `compressed.table`."""
    a, b, c, d = (
        knots[4 * column],
        knots[4 * column + 1],
        knots[4 * column + 2],
        knots[4 * column + 3],
    )
    low, middle, high = (b - a) * CODE_STEPS[0], (c - b) * CODE_STEPS[1], (d - c) * CODE_STEPS[2]
    source, target = np.uint64(first), np.uint64(column * _TILE_FRAMES)  # No negative indices.
    for n in range(np.uint64(count)):
        code = _F(codes[source + n])
        base, slope, knot = (b, middle, KNOTS[1]) if code > KNOTS[1] else (a, low, KNOTS[0])
        base, slope, knot = (c, high, KNOTS[2]) if code > KNOTS[2] else (base, slope, knot)
        tile[target + n] = base + slope * (code - knot)


@step
def _fill(file: int, offset: int, buffer: Array) -> bool:
    done, count, address = 0, 1, np.intp(buffer.ctypes.data)
    while count > 0 and done < len(buffer):
        count = _pread(np.intc(file), address + done, len(buffer) - done, offset + done)
        done += count
    return count > 0


@step
def _are_equal(first: Array, second: Array) -> bool:
    differences = 0
    for n in range(len(first)):
        differences |= first[n] ^ second[n]
    return differences == 0


@step
def _are_finite(bits: Array) -> bool:
    largest = np.int32(0)
    for n in range(len(bits)):
        largest = max(largest, np.int32(bits[n] & 0x7FFFFFFF))
    return bool(largest < 0x7F800000)


@step
def _widen(samples: Array, out: Array) -> None:
    for n in range(len(samples)):
        out[n] = _F(samples[n]) * PCM_SCALE
