"""Small JSON files that users keep, each marked with its kind and format version."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError, printable
from agnostic_loader.storage.text import lines
from agnostic_loader.storage.writing import written_whole

T = TypeVar("T")


def save_document(
    path: PathLike, kind: str, version: int, content: Mapping[str, Any], *, replace: bool = True
) -> None:
    document = {"format": f"agnostic-loader {kind}", "version": version, **content}
    with written_whole(path, "replace" if replace else "keep") as partial:
        partial.write_bytes(f"{json.dumps(document, ensure_ascii=False)}\n".encode())


def load_document(path: PathLike, kind: str, version: int, build: Callable[..., T]) -> T:
    """Calls `build` with the document's entries as keywords. `version` is the latest one."""
    name = printable(os.fspath(path))
    try:
        document = json.loads("\n".join(lines(path)))
        if document.pop("format") != f"agnostic-loader {kind}":
            raise ValueError("it is of another kind")
        if (found := document.pop("version")) not in range(1, version + 1):
            raise DataError(
                f"{name} has format version {found!r}, but this release reads version {version}. "
                "Upgrade agnostic-loader."
            )
        return build(**document)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{name} is not a saved {kind} file: {printable(repr(error))}") from None
