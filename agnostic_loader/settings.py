"""How a frozen dataclass of settings names itself, in its `repr` and in saved states."""

import dataclasses
from typing import Any

import numpy as np


class Settings:
    def identity(self) -> str:
        """Only what differs from its default, so that a new option leaves old states valid."""
        settings = [
            f"{option.name}={_spell(getattr(self, option.name))}"
            for option in dataclasses.fields(self)  # type: ignore[arg-type]
            if option.compare and _spell(getattr(self, option.name)) != _spell(option.default)
        ]
        return f"{type(self).__name__}({', '.join(settings)})"

    def __repr__(self) -> str:
        return self.identity()


def _spell(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_spell, value))})"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    # Large parameters stand for themselves by a digest of their content, and never by a path.
    return str(value.identity()) if hasattr(value, "identity") else "..."
