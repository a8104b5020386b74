"""Ending an iterator's workers, from whichever thread or process comes to do it."""

import _thread
import atexit
import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Generator

from agnostic_loader.loader.workers.steps import Element

Elements = Generator[Element, None, None]

_collected: dict[Elements, _thread.LockType] = {}
"""Generators that a background thread is to close, each with the lock that closing holds."""
os.register_at_fork(after_in_child=_collected.clear)


class Workers:
    """An iterator's workers. They end on `close()`, when this object is dropped, and at exit."""

    def __init__(self, elements: Elements, cancel: Callable[[], None]) -> None:
        self.elements, self._process = elements, os.getpid()
        starter = threading.get_ident()
        self.close = weakref.finalize(self, _close, elements, cancel, self._process, starter)

    @property
    def are_inherited(self) -> bool:
        """Whether this process is a forked child, which has none of the workers."""
        return os.getpid() != self._process


def _close(elements: Elements, cancel: Callable[[], None], process: int, starter: int) -> None:
    if os.getpid() != process:
        # Closing would wait for threads that are gone, and end the parent's processes. A generator
        # is closed when it is freed, and at exit Python drops the references that modules hold. So
        # this one gets a reference that nothing owns, through CPython's stable C interface.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(elements))
    elif threading.get_ident() in (starter, threading.main_thread().ident):
        elements.close()
    else:
        # The garbage collector may run on one of the workers, which cannot wait for itself.
        # `threading.Thread` takes locks that the interrupted code may hold.
        cancel()
        _collected[elements] = _thread.allocate_lock()
        with contextlib.suppress(RuntimeError):  # No thread can start while Python exits.
            _thread.start_new_thread(_close_collected, ())


@atexit.register
def _close_collected() -> None:
    """Closes `_collected`. At exit too, since a thread that frees JAX arrays later would abort."""
    for elements, lock in _collected.copy().items():
        with lock:
            elements.close()
        _collected.pop(elements, None)
