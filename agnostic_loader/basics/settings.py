"""How a frozen dataclass of settings names itself, in its `repr` and in saved states."""

import dataclasses
import inspect
from typing import TYPE_CHECKING, Any

import numpy as np

from agnostic_loader.errors import UsageError

_NAMES_ELSEWHERE = {
    "batch_size": "the policy al.Batches(size)",
    "collate_fn": "pad=, masks= and loader.map(function)",
    "drop_last": "al.Batches(size, drop_remainder=True)",
    "hop_length": "hop=",
    "max_duration": "seconds=",
    "n_mels": "bins=",
    "num_buckets": "count=",
    "num_ceps": "ceps=",
    "num_mel_bins": "bins=",
    "num_workers": "workers=",
    "pin_memory": "to_torch(loader, device='cuda')",
}


class KnowsOtherNames:
    """Answers a keyword from torch, Lhotse or Kaldi with the name that it has here."""

    if not TYPE_CHECKING:  # Or any call would pass for correct.

        def __new__(cls, *arguments, **options):
            for name in options.keys() & _NAMES_ELSEWHERE.keys():
                if name not in inspect.signature(cls.__init__).parameters:
                    raise UsageError(
                        f"{cls.__name__} has no {name}=. Use {_NAMES_ELSEWHERE[name]}."
                    )
            return super().__new__(cls)


class Settings(KnowsOtherNames):
    stored_name = ""
    """The name in states and exports of an internal class. Public names never change."""

    def identity(self) -> str:
        """Only what differs from its default, so that a new option leaves old states valid."""
        settings = [
            f"{option.name}={_format_value(getattr(self, option.name))}"
            for option in dataclasses.fields(self)  # type: ignore[arg-type]
            if option.compare
            and _format_value(getattr(self, option.name)) != _format_value(option.default)
        ]
        return f"{self.stored_name or type(self).__name__}({', '.join(settings)})"

    def __repr__(self) -> str:
        return self.identity()


def _format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_format_value, value))})"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    # Large parameters stand for themselves by a digest of their content, and never by a path.
    return str(value.identity()) if hasattr(value, "identity") else "..."
