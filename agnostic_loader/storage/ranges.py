"""Reading many byte ranges of open files, with the GIL released once for all of them.

With a system call for each range, a thread must win the GIL back after each, and so stands still
whenever another thread runs Python. Linux's `io_submit` takes a whole list of reads. Python has no
wrapper for it, so it is called through ctypes: see io_submit(2) and <linux/aio_abi.h>.
"""

import array
import ctypes
import errno
import itertools
import os
import platform
import struct
import sys

_CALL_NUMBERS = {
    "x86_64": {"setup": 206, "destroy": 207, "getevents": 208, "submit": 209},
    "aarch64": {"setup": 0, "destroy": 1, "submit": 2, "getevents": 4},
}
_IS_64_BIT_LINUX = sys.platform == "linux" and sys.maxsize > 2**32
_MOST_READS = 128
_READ = struct.Struct("<Q12xiQQq16x")
"""A `struct iocb` for a positioned read: its number, descriptor, address, size and offset."""
_Events = ctypes.c_int64 * (4 * _MOST_READS)
"""Each `struct io_event` is four integers. The first is the read's number, the third its result."""

_calls = _CALL_NUMBERS.get(platform.machine(), {}) if _IS_64_BIT_LINUX else {}
if _is_offered := bool(_calls):
    _syscall = ctypes.CDLL(None, use_errno=True).syscall
    _syscall_holding_the_gil = ctypes.PyDLL(None).syscall
    for _function in (_syscall, _syscall_holding_the_gil):
        _function.argtypes, _function.restype = [ctypes.c_long] * 6, ctypes.c_long
_idle_contexts: list[int] = []
os.register_at_fork(after_in_child=_idle_contexts.clear)  # A child does not inherit them.


def read_ranges(descriptors: list[int], offsets: list[int], buffers: list[memoryview]) -> list[int]:
    """Fills each buffer, none of which may be empty. Returns each byte count, negative on error."""
    counts: list[int] = []
    while (done := len(counts)) < len(buffers):
        if (context := _take_context()) is not None:
            some = slice(done, done + _MOST_READS)
            counts += _submit(context, descriptors[some], offsets[some], buffers[some])
        if len(counts) == done:  # The kernel refused this read, or has no `io_submit`.
            counts.append(read_range(descriptors[done], offsets[done], buffers[done]))
    return counts


def read_range(descriptor: int, offset: int, buffer: memoryview) -> int:
    try:
        return os.preadv(descriptor, [buffer], offset)
    except OSError:
        return -1


def _take_context() -> int | None:
    """An AIO context that no other thread is using, or None if the kernel offers none."""
    global _is_offered
    try:
        return _idle_contexts.pop()
    except IndexError:
        context = ctypes.c_uint64(0)
    # A sandbox may forbid the call, or other programs may have used up fs.aio-max-nr.
    _is_offered = _is_offered and _call("setup", _MOST_READS, ctypes.addressof(context)) == 0
    return context.value if _is_offered else None


def _submit(
    context: int, descriptors: list[int], offsets: list[int], buffers: list[memoryview]
) -> list[int]:
    """Submits the reads, and returns their byte counts up to the first that is refused."""
    addresses = map(ctypes.addressof, map(ctypes.c_char.from_buffer, buffers))
    fields = itertools.count(), descriptors, addresses, map(len, buffers), offsets
    reads = bytearray().join(map(_READ.pack, *fields))
    first = ctypes.addressof(ctypes.c_char.from_buffer(reads))
    pointers, events = array.array("Q", range(first, first + len(reads), _READ.size)), _Events()
    try:
        waiting = max(0, _call("submit", context, len(buffers), pointers.buffer_info()[0]))
        counts = [-1] * waiting
        while waiting:
            # Reads that go through the page cache have ended by now, so first take those.
            at = ctypes.addressof(events)
            ended = _syscall_holding_the_gil(_calls["getevents"], context, 0, waiting, at, 0)
            if ended <= 0:
                ended = _call("getevents", context, waiting, waiting, at)
            if ended < 0 and (code := ctypes.get_errno()) != errno.EINTR:
                raise OSError(code, os.strerror(code))
            numbers = events[: 4 * max(0, ended)]
            for number, count in zip(numbers[::4], numbers[2::4], strict=True):
                counts[number] = count
            waiting -= max(0, ended)
    except BaseException:
        _call("destroy", context)  # This waits for all reads, so that none outlives its buffer.
        raise
    _idle_contexts.append(context)
    return counts


def _call(name: str, *arguments: int) -> int:
    """Makes a system call. Arguments that are left out are 0."""
    result: int = _syscall(_calls[name], *arguments, *[0] * (5 - len(arguments)))
    return result
