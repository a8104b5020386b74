import sys
import weakref

import numpy as np

from agnostic_loader.basics.buffers import BufferPool

SHAPE, BYTE = (BufferPool.smallest_pooled,), np.dtype(np.uint8)


def test_a_block_is_reused_only_after_its_last_view():
    pool = BufferPool(most_kept=2)
    view = pool.empty(SHAPE, BYTE)[5:]
    address = view.ctypes.data - 5
    other = pool.empty(SHAPE, BYTE)
    assert other.ctypes.data != address
    block = weakref.ref(view.base.base)
    del view
    assert pool.empty(SHAPE, BYTE).base is block()


def test_giving_a_block_back_runs_no_python_which_could_lose_an_interrupt():
    pool, events = BufferPool(most_kept=2), []
    array = pool.empty(SHAPE, BYTE)
    sys.setprofile(lambda frame, event, _: events.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in events


def test_a_batch_that_is_kept_holds_no_other_block_of_its_run():
    pool = BufferPool(most_kept=2)
    kept, other = pool.empty(SHAPE, BYTE), pool.empty(SHAPE, BYTE)
    block = weakref.ref(other.base)
    del other
    assert block() is not None
    del pool
    assert block() is None
    kept[:] = 1
