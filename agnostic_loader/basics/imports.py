"""Imports that wait until they are needed, which may be on a worker's thread."""

import importlib
from types import ModuleType

from agnostic_loader.basics import forks
from agnostic_loader.errors import MissingExtraError


def import_late(module: str) -> ModuleType:
    """For a module that takes time to import, and that few programs need."""
    with forks.postponed:
        return importlib.import_module(module)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_late(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which cannot be imported ({error}). "
            f"Install the '{extra}' extra: pip install 'agnostic-loader[{extra}]'"
        ) from error
