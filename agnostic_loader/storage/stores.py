"""Asking an fsspec file system, or the local one, about files and folders.

Endpoints and credentials are the storage library's.
"""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from agnostic_loader.basics import forks
from agnostic_loader.basics.cancellation import abandonable
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import (
    DataError,
    LoaderError,
    MissingExtraError,
    MissingFileError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.storage.retries import with_retries
from agnostic_loader.storage.stalls import watched
from agnostic_loader.storage.urls import is_url, name_of, split_query

T = TypeVar("T")

# The stores' names for a value that changes with an object's content, most reliable first.
_MARKS = """
    ETag etag blob_id xet_hash generation Content-MD5 Digest
    mtime LastModified Last-Modified last_modified created
""".split()
_FOLDER_TYPES = ("application/x-directory", "httpd/unix-directory")
_SECONDS_OF_SILENCE = 60
WEB = ("http://", "https://")

# The Hub lists a whole folder to describe one file. So all threads share one file system, which
# keeps its listings until a source is opened or a request fails.
_hubs: dict[int, Any] = {}
_hub_lock = forks.Lock()


class Version(NamedTuple):
    size: int
    mark: str


def ask(
    url: str,
    request: Callable[[Any, str], T],
    doing: str = "read",
    progress: Callable[[], object] = tuple,
) -> T:
    """Calls `request(filesystem, path)`, and retries it after transient faults.

    A read counts as stalled if it takes long while the value of `progress()` stays the same.
    """
    protocol, plain = url.partition("://")[0], _without_dots(url)

    def attempt(has_failed: bool) -> T:
        filesystem = _filesystem(protocol, url)
        if has_failed or protocol != "hf":
            filesystem.invalidate_cache()
        with watched(url, progress) if doing == "read" else contextlib.nullcontext():
            return request(filesystem, import_extra("fsspec.core", "cloud").strip_protocol(plain))

    return abandonable(lambda: with_retries(attempt, url, doing))


def as_stored(filesystem: Any, url: str) -> dict[str, Any]:
    """Download options that keep a .gz file compressed, whatever its Content-Encoding says."""
    if not _is_gzip_on_the_web(url):
        return {}
    headers = {**filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    return {"headers": headers, "auto_decompress": False}


def forget_listings() -> None:
    _hubs.clear()


def version(url: str) -> Version:
    facts = _facts(url)
    if _is_folder(facts):
        raise DataError(f"{printable(url)} is a folder, not a file.")
    if facts.get("size") is None:
        cause = "does not tell its size"
        if encoding := facts.get("Content-Encoding"):
            cause = f"sends it only with Content-Encoding: {encoding}, but its name lacks .gz"
        raise DataError(f"{printable(url)} cannot be read: its server {printable(cause)}.")
    return Version(facts["size"], next((str(facts[key]) for key in _MARKS if facts.get(key)), ""))


def exists(path: str) -> bool:
    if not is_url(path):
        return os.path.exists(path)
    with contextlib.suppress(MissingFileError):
        return bool(_facts(path))
    return False


def matches(pattern: str) -> list[str]:
    """The files and folders that match a glob. URLs keep their host, port, user and query."""
    if not is_url(pattern):
        return glob.glob(pattern, recursive=True)
    before, query = split_query(pattern)
    whole = _without_dots(before).rstrip("/")

    def find(filesystem: Any, name: str) -> list[str]:
        origin = whole.removesuffix(name) if whole.endswith(name) else whole.split("://")[0] + "://"
        found = filesystem.glob(name, detail=True)
        return [origin + at + query for at, facts in found.items() if not _is_marker(facts)]

    return ask(whole, find)


def sizes_in(folder: str) -> dict[str, int]:
    """The size of each entry of a folder, by name. A missing folder is empty."""
    if is_url(folder):
        with contextlib.suppress(MissingFileError):
            listed = ask(folder, lambda filesystem, name: filesystem.ls(name, detail=True))
            return {posixpath.basename(e["name"]): e["size"] for e in listed if not _is_marker(e)}
        return {}
    sizes = {}
    try:
        with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
            for each in entries:
                with contextlib.suppress(FileNotFoundError):  # It has just gone.
                    sizes[each.name] = each.stat().st_size if each.is_file() else 0
        return sizes
    except OSError as error:
        raise_if_machine_fault(error, folder)
        raise DataError(f"{printable(folder)} cannot be listed: {error.strerror}.") from None


def _without_dots(url: str) -> str:
    """Resolves "." and ".." in a URL, which a bucket would take for parts of the name."""
    name, query = split_query(url)
    if "/./" not in name and "/../" not in name:
        return url
    protocol, _, rest = name.partition("://")
    return f"{protocol}://{posixpath.normpath(rest)}{query}"


def _filesystem(protocol: str, url: str) -> Any:
    fsspec = import_extra("fsspec", "cloud")
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise MissingExtraError(
            f"{protocol}:// needs a package that is missing ({error}). The 'cloud' extra has "
            "those for s3://, gs:// and https://."
        ) from error
    except ValueError:
        raise LoaderError(f"{printable(url)}: no storage library knows {protocol}://.") from None
    if protocol == "hf":
        with _hub_lock:
            if (hub := _hubs.get(os.getpid())) is None:
                hub = _hubs[os.getpid()] = kind(skip_instance_cache=True)
            return hub
    # The public `url_to_fs` calls this too, but reads "::" in a name as a chain of URLs.
    options = kind._get_kwargs_from_urls(url)
    if protocol in ("http", "https") and re.fullmatch(r"[!-~]+\?[!-~]+", url):
        options["encoded"] = True  # A signature holds for the URL as it is spelled.
    if protocol in ("http", "https") and not fsspec.config.conf.keys() & {"http", "https"}:
        # aiohttp would end any download after five minutes, however well it goes.
        timeout = import_extra("aiohttp", "cloud").ClientTimeout
        options["timeout"] = timeout(
            sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE
        )
    return kind(**options)


def _facts(url: str) -> dict[str, Any]:
    encoded: dict[str, Any] = {}

    async def note_encoding(response: Any) -> None:
        """Notes a Content-Encoding. fsspec gives no size for a file that it would decompress."""
        encoded.clear()
        if response.ok and response.headers.get("Content-Encoding", "identity") != "identity":
            encoded["Content-Encoding"] = response.headers["Content-Encoding"]
            encoded["size"] = response.content_length if _is_gzip_on_the_web(url) else None

    def look(filesystem: Any, name: str) -> dict[str, Any]:
        if url.startswith(WEB):
            return dict(filesystem.info(name, raise_for_status=note_encoding)) | encoded
        with _hub_lock if url.startswith("hf://") else contextlib.nullcontext():
            return dict(filesystem.info(name))

    return ask(url, look)


def _is_gzip_on_the_web(url: str) -> bool:
    return url.startswith(WEB) and name_of(url).lower().endswith((".gz", ".tgz"))


def _is_folder(facts: dict[str, Any]) -> bool:
    content_type = facts.get("ContentType") or facts.get("contentType") or ""
    is_typed = not facts.get("size") and content_type.startswith(_FOLDER_TYPES)
    return facts.get("type") == "directory" or is_typed or _is_marker(facts)


def _is_marker(facts: dict[str, Any]) -> bool:
    """Whether this is an empty object that a web console or Hadoop made to mark a folder."""
    return not facts.get("size") and facts["name"].endswith(("/", "_$folder$"))
