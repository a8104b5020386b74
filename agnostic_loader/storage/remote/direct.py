"""A ranged GET on a kept connection, which takes a fifth of the CPU time that s3fs does.

It is only a short cut. It knows no redirect, proxy or private certificate, and gives up at any
surprise; the storage library then makes the request, and names the fault if there is one.
"""

import collections
import contextlib
import functools
import http.client
import os
import re
import ssl
import threading
import time
import urllib.parse
import urllib.request
from http import HTTPStatus
from pathlib import Path
from typing import Any

from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import LoaderError
from agnostic_loader.storage import stores
from agnostic_loader.storage.retries import NoRangesError, WrongRangeError
from agnostic_loader.storage.stalls import watched

_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 5, 60
_SECONDS_A_LINK_IS_USED = 600
_MOST_LINKS_KEPT = 200_000
_S3 = ("s3://", "s3a://")
_PART_BYTES, _PARTS_AT_ONCE = 2**22, 4
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 3600

Origin = tuple[str, str]
"""A scheme, and a host with its port."""

_links: dict[str, tuple[float, Origin | None, str]] = {}
_idle = collections.defaultdict[Origin, list[http.client.HTTPConnection]](list)
_pauses: dict[Origin, tuple[float, float]] = {}
"""For each origin that failed: when to try direct requests again, and the pause's length."""
os.register_at_fork(after_in_child=_idle.clear)


def get(url: str, start: int, stop: int) -> tuple[bytes, stores.Version] | None:
    """The range's bytes, up to the end of the file, and the file's version. None on failure."""
    origin, target = _link(url)
    if origin is None or time.monotonic() < _pauses.get(origin, (0, 0))[0]:
        return None
    found = None
    with watched(url):
        with contextlib.suppress(IndexError):
            found = _get(origin, _idle[origin].pop(), target, start, stop)
        # The server may have closed a connection that stood idle.
        found = found or _get(origin, _connection(origin), target, start, stop)
    if found:
        _pauses.pop(origin, None)
        return found
    _links.pop(url, None)  # The credentials that signed it may have expired.
    until, seconds = _pauses.get(origin, (0, _FIRST_PAUSE / 2))
    if time.monotonic() >= until:
        seconds = min(2 * seconds, _LONGEST_PAUSE)
        _pauses[origin] = time.monotonic() + seconds, seconds
    return None


def download(url: str, version: stores.Version, path: Path) -> bool:
    """Downloads that version of an S3 object to `path`. Returns False on failure."""
    starts, written = range(0, version.size, _PART_BYTES), list[int]()

    def get_parts(own: range) -> None:
        with (
            contextlib.suppress(OSError, NoRangesError, WrongRangeError),
            path.open("r+b", buffering=0) as file,
        ):
            for start in own:
                if not (found := get(url, start, start + _PART_BYTES)) or found[1] != version:
                    return
                written.append(os.pwrite(file.fileno(), found[0], start))

    shares = [starts[n::_PARTS_AT_ONCE] for n in range(_PARTS_AT_ONCE) if url.startswith(_S3)]
    # An executor's threads would hold up the program's exit.
    threads = [threading.Thread(target=get_parts, args=(own,), daemon=True) for own in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(written) == version.size


def _get(
    origin: Origin, connection: http.client.HTTPConnection, target: str, start: int, stop: int
) -> tuple[bytes, stores.Version] | None:
    with contextlib.ExitStack() as stack, contextlib.suppress(OSError, http.client.HTTPException):
        stack.callback(connection.close)
        connection.request("GET", target, headers={"Range": f"bytes={start}-{stop - 1}"})
        connection.sock.settimeout(_SECONDS_OF_SILENCE)
        response = stack.enter_context(connection.getresponse())
        if response.status == HTTPStatus.OK:
            raise NoRangesError
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            return None
        size = checked_size(response.getheader("Content-Range", ""), start)
        if size is None or not (mark := response.getheader("ETag")):
            return None
        data = response.read()
        if len(data) == min(stop, size) - start:
            stack.pop_all()
            _idle[origin].append(connection)
            return data, stores.Version(size, mark)
    return None


def checked_size(content_range: str, start: int) -> int | None:
    """The file's size from a Content-Range, or None. Raises if the range has another start."""
    if not (found := re.fullmatch(rf"bytes[ =]{start}-\d+/(?:(\d+)|\*)", content_range.strip())):
        raise WrongRangeError(start, content_range)
    return int(found[1]) if found[1] else None


def _connection(origin: Origin) -> http.client.HTTPConnection:
    if origin[0] == "http":
        return http.client.HTTPConnection(origin[1], timeout=_SECONDS_TO_CONNECT)
    return http.client.HTTPSConnection(origin[1], timeout=_SECONDS_TO_CONNECT, context=_tls())


_tls = functools.cache(ssl.create_default_context)


def _link(url: str) -> tuple[Origin | None, str]:
    until, origin, target = _links.get(url, (0, None, ""))
    if time.monotonic() >= until:
        if len(_links) > _MOST_LINKS_KEPT:
            _links.clear()
        parts = urllib.parse.urlsplit(_signed(url))
        is_plain = parts.netloc and "@" not in parts.netloc and not _has_a_proxy(*parts[:2])
        origin = (parts.scheme, parts.netloc) if is_plain else None
        target = urllib.parse.urlunsplit(("", "", parts.path, parts.query, ""))
        _links[url] = time.monotonic() + _SECONDS_A_LINK_IS_USED, origin, target
    return origin, target


def _signed(url: str) -> str:
    """A web address of the file that needs no further credentials, or an empty string."""
    protocol = url.partition("://")[0]
    configured = import_extra("fsspec", "cloud").config.conf
    if protocol in ("http", "https"):
        is_usual = re.fullmatch(r"[!-~]+", url) and not configured.keys() & {"http", "https"}
        return url if is_usual else ""

    def sign(filesystem: Any, name: str) -> str:
        if "proxies" in filesystem.config_kwargs:
            return ""
        # By default botocore signs links in an old way, which newer buckets refuse.
        settings = {"signature_version": "s3v4", **filesystem.config_kwargs}
        signer = type(filesystem)(**filesystem.storage_options | {"config_kwargs": settings})
        return str(signer.sign(name, expiration=2 * _SECONDS_A_LINK_IS_USED))

    with contextlib.suppress(LoaderError):
        return stores.ask(url, sign) if url.startswith(_S3) else ""
    return ""


@functools.lru_cache(64)
def _has_a_proxy(scheme: str, host: str) -> bool:
    return scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)
