"""Retrying requests to a store after transient faults, and reporting the other faults."""

import contextlib
import errno
import math
import os
import random
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TypeVar

from agnostic_loader.errors import LoaderError, MissingFileError, UsageError, printable
from agnostic_loader.storage.stalls import log

T = TypeVar("T")

RETRY_VARIABLE = "AGNOSTIC_LOADER_RETRY_SECONDS"
_DEFAULT_SECONDS = "30"
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30
_TRIES_LOGGED = range(3, 2**31, 3)
"""Only every third failure is logged, since a busy store refuses a request now and then."""
MOST_TRIES = 3
"""The tries for faults that waiting does not help, such as a file that keeps changing."""
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_LASTING_ERRORS = (FileNotFoundError, PermissionError, ValueError, TypeError, NotImplementedError)
_LOCAL_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRangesError(Exception):
    """The server has answered a request for a range with the whole file."""


class WrongRangeError(Exception):
    def __init__(self, start: int, content_range: str) -> None:
        super().__init__(f"the range from byte {start} on was answered with {content_range!r:.60}")


def keeps_changing(url: str) -> LoaderError:
    return LoaderError(
        f"{printable(url)} had another size, ETag or date after each of {MOST_TRIES} tries to "
        "fetch it. It is still being written, or its server gives the time of the request as "
        "Last-Modified, and no ETag."
    )


def with_retries(request: Callable[[bool], T], url: str, doing: str) -> T:
    """The result of `request`, which is told whether it has failed before.

    Only a file that does not exist is the data's fault. Any other is a plain `LoaderError`, which
    is never skipped. Neither has the store's own error as its cause, since that may hold secrets.
    """
    waits, tries = _waits(), 0
    while True:
        try:
            return request(tries > 0)
        except (LoaderError, NoRangesError):
            raise
        except Exception as error:  # Each store has errors of its own.
            if doing == "read" and getattr(error, "errno", None) in _LOCAL_DISK_FAULTS:
                raise
            cause, status = _first_cause(error)
        tries += 1
        is_absent = status == HTTPStatus.NOT_FOUND or isinstance(cause, FileNotFoundError)
        if is_absent and doing == "read":
            raise MissingFileError(f"{printable(url)} does not exist.")
        if not _may_pass(cause, status) or (wait := next(waits, None)) is None:
            answer = f"the store answers with status {status}. " if status else ""
            advice = f" It was tried {tries} times; {RETRY_VARIABLE} sets for how long."
            raise LoaderError(
                f"{printable(url)} cannot be {doing}: {answer}{type(cause).__name__}: "
                f"{printable(cause).rstrip('.')}.{advice if tries > 1 else ''}"
            )
        if tries in _TRIES_LOGGED:
            facts = printable(url), doing, status or type(cause).__name__, tries
            log.warning("%s could not be %s (%s) in %d tries. It is tried again.", *facts)
        time.sleep(wait)


def _waits() -> Iterator[float]:
    """Yields doubling waits, with jitter so that many ranks do not retry all at once."""
    text, left = os.environ.get(RETRY_VARIABLE) or _DEFAULT_SECONDS, math.nan
    with contextlib.suppress(ValueError):
        left = float(text)
    if not left >= 0:
        raise UsageError(f"{RETRY_VARIABLE} must be a number of seconds, not {text!r}.")
    usual = min(_FIRST_WAIT, left / 8)
    while left > 0:
        yield (wait := min(left, usual * random.SystemRandom().uniform(0.8, 1.2)))
        left, usual = left - wait, min(2 * usual, _LONGEST_WAIT)


def _first_cause(error: BaseException) -> tuple[BaseException, int | None]:
    """The root cause and its HTTP status. fsspec reports any HTTP fault as a missing file."""
    while (status := _status(error)) is None and error.__cause__ is not None:
        if isinstance(error.__cause__, StopIteration):  # A listing, as FTP's, lacks the name.
            break
        error = error.__cause__
    return error, status


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:  # aiohttp; httpx, requests and Azure; gcsfs
        found = [getattr(error, "status", None), getattr(response, "status_code", None)]
        found.append(vars(error).get("code"))
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def _may_pass(cause: BaseException, status: int | None) -> bool:
    if status:
        return status in _PASSING_STATUSES or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return not isinstance(cause, _LASTING_ERRORS) and "Credential" not in type(cause).__name__
