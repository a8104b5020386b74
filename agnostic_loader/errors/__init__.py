"""The exceptions, and the argument checks that raise them."""

import errno
import math
import os
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.errors.redaction import redacted

_OUT_OF_ROOM = "EMFILE ENFILE ENOMEM ENOBUFS EAGAIN ENOSPC EDQUOT EFBIG"
_STORAGE_IS_DOWN = """
    ESTALE ETIMEDOUT ENOTCONN ECONNABORTED ECONNREFUSED ECONNRESET EHOSTDOWN EHOSTUNREACH
    ENETDOWN ENETUNREACH
"""
LACKS_AND_OUTAGES = [getattr(errno, name) for name in (_OUT_OF_ROOM + _STORAGE_IS_DOWN).split()]
_MACHINE_FAULTS = [*LACKS_AND_OUTAGES, errno.EIO]


class LoaderError(Exception):
    """The base class of every error that this library raises.

    The message gives the cause, and what to do about it. A fault of the machine, such as a full
    disk or a store that is down, is a plain `LoaderError`, and is never skipped as bad data.

    Examples:
        >>> try:
        ...     al.Batches(0)
        ... except al.LoaderError as error:
        ...     print(error)
        size must be an integer of at least 1, but is 0.
    """

    def __init__(self, *parts: Any) -> None:
        has_options = any(isinstance(part, Option) for part in parts)
        given = [Message(*parts)] if has_options else parts
        super().__init__(*(redacted(part) if type(part) is str else part for part in given))


class DataError(LoaderError):
    """A file or record is missing, is damaged, or is not what its metadata says.

    Raise it in a transform of your own to mark a bad record. `Loader(on_error="skip")` then skips
    that record.

    Examples:
        >>> def refuse(record):
        ...     raise al.DataError("it is silent.")
        >>> al.synthetic_corpus().map(refuse)[0]
        Traceback (most recent call last):
        agnostic_loader.errors.DataError: ...'m1-00'...it is silent...
    """


class MissingFileError(DataError):
    """A file does not exist. Sources add how its path was resolved."""

    path = ""


class StateError(LoaderError):
    """A saved state does not fit the loader that is to resume from it.

    The message names the data or the setting that differs.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> saved = al.Loader(corpus, al.Batches(8), seed=0).iterate(10).get_state()
        >>> al.Loader(corpus, al.Batches(8), seed=1).iterate(10, state=saved)
        Traceback (most recent call last):
        agnostic_loader.errors.StateError: ...seed was 0 and is now 1...
    """


class UsageError(LoaderError, ValueError):
    """An argument is out of range, or parts of a pipeline do not fit together.

    It is also a `ValueError`.

    Examples:
        >>> al.Batches(0)
        Traceback (most recent call last):
        agnostic_loader.errors.UsageError: size must be an integer of at least 1, but is 0.
    """


class MissingExtraError(LoaderError, ImportError):
    """An optional dependency is not installed."""


def raise_if_machine_fault(error: BaseException, subject: object) -> None:
    """Call this before `error` becomes a `DataError`, which could be skipped or dropped.

    Running out of descriptors, memory or disk, or losing a mount, says nothing about the data.
    """
    codes = [errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)]
    if codes == [None]:  # C++ libraries give only the error's text, with no errno.
        codes = [code for code in _MACHINE_FAULTS if os.strerror(code) in str(error)]
    for code in codes:
        if code in _MACHINE_FAULTS:
            advice = " Raise the limit with `ulimit -n`." if code == errno.EMFILE else ""
            raise LoaderError(
                f"{printable(subject)} cannot be read: {os.strerror(code or 0)}. "
                f"The fault lies with the machine, not with the data.{advice}"
            ) from None


def require_int(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be an integer of at least {minimum}, but is {value!r}.")
    return int(value)


def require_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a number above 0, but is {value!r}.")
    return float(value)


def require_fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{name} must be a number from 0 to 1, but is {value!r}.")
    return float(value)


def require_range(
    name: str, value: Any, unit: str, least: float, most: float
) -> tuple[float, float]:
    """A number or a pair, as `(low, high)`."""
    low, high = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    are_numbers = isinstance(low, Real) and isinstance(high, Real)
    if not (are_numbers and least <= float(low) <= float(high) <= most):
        raise UsageError(
            f"{name} must be {unit}, as a number or (low, high), from {least:,} to {most:,}, "
            f"but is {value!r}."
        )
    return float(low), float(high)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        listed = ", ".join(map(repr, choices))
        raise UsageError(f"{name} must be one of {listed}, but is {value!r}.")


def require_mapping(name: str, value: object, example: str) -> dict[Any, Any]:
    """Returns `value` as a dict. None counts as an empty one."""
    if not isinstance(value, Mapping | None):
        raise UsageError(f"{name} must be a dict, such as {example}, but is {value!r}.")
    return dict(value or {})


def require_one(**options: object) -> None:
    if sum(value is not None for value in options.values()) != 1:
        given = ", ".join(f"{name}={value!r}" for name, value in options.items())
        raise UsageError(f"Give exactly one of {' and '.join(options)}, not {given}.")


def printable(text: object) -> str:
    """`text` with secrets hidden and control characters escaped, so it is safe to print."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in redacted(str(text)))
