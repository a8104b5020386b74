import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python

from agnostic_loader.storage import ranges

CONTENT = np.random.default_rng(0).bytes(100_000)


@pytest.fixture(params=["io_submit", "preadv"])
def descriptor(request, tmp_path, monkeypatch):
    if request.param == "preadv":
        monkeypatch.setattr(ranges, "_is_offered", False)
        monkeypatch.setattr(ranges, "_idle_contexts", [])
    elif (sys.platform, platform.machine()) not in [("linux", "x86_64"), ("linux", "aarch64")]:
        pytest.skip("needs Linux's io_submit")
    (tmp_path / "file").write_bytes(CONTENT)
    with open(tmp_path / "file", "rb") as file:
        yield file.fileno()


def test_many_ranges_on_several_threads(descriptor):
    def check(seed):
        offsets, sizes = np.random.default_rng(seed).integers(1, 50_000, (2, 300)).tolist()
        buffers = [memoryview(bytearray(size)) for size in sizes]
        assert ranges.read_ranges([descriptor] * 300, offsets, buffers) == sizes
        assert buffers == [CONTENT[at : at + n] for at, n in zip(offsets, sizes, strict=True)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(8)))


def test_a_failing_read_does_not_stop_the_others(descriptor, tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    descriptors = [-1, descriptor, -1, -1, folder, descriptor, descriptor, descriptor, descriptor]
    offsets = [0, 5, 0, 0, 0, 99_997, 200_000, -4, 7]
    buffers = [memoryview(bytearray(8)) for _ in offsets]
    counts = ranges.read_ranges(descriptors, offsets, buffers)
    os.close(folder)
    assert [max(count, -1) for count in counts] == [-1, 8, -1, -1, -1, 3, 0, -1, 8]
    assert (buffers[1], buffers[-1]) == (CONTENT[5:13], CONTENT[7:15])


def test_a_forked_child_reads_too(tmp_path):
    code = """
        import os, sys, warnings
        from agnostic_loader.storage.ranges import read_ranges

        warnings.simplefilter("ignore")
        def read():
            buffer = memoryview(bytearray(4))
            read_ranges([os.open(sys.argv[1], os.O_RDONLY)], [2], [buffer])
            print(bytes(buffer).decode(), flush=True)
        read()
        child = os.fork()
        if child:
            os.waitpid(child, 0)
        read()
    """
    (tmp_path / "file").write_text("a word")
    assert run_python(tmp_path, code, tmp_path / "file").split() == ["word"] * 3
