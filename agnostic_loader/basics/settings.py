"""Transforms and policies as plain data, which is named in saved states."""

import dataclasses
import inspect
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from agnostic_loader.errors import UsageError

NAMES_ELSEWHERE = {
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
    """Raises for a keyword of torch, Lhotse or Kaldi, with the name that it has here."""

    if not TYPE_CHECKING:  # Hidden from mypy, which would otherwise accept any arguments.

        def __new__(cls, *arguments, **options):
            for name in options.keys() & NAMES_ELSEWHERE.keys():
                if name not in inspect.signature(cls.__init__).parameters:
                    raise UsageError(f"{cls.__name__} has no {name}=. Use {NAMES_ELSEWHERE[name]}.")
            return super().__new__(cls)


class Settings(KnowsOtherNames):
    """A frozen dataclass that holds its arguments as they were given."""

    stored_name = ""
    """The name under which states and exports store an internal class."""
    stored_order = ""
    """The options that states list first, in this order. The others follow alphabetically."""

    def identity(self) -> str:
        """The call as text, without default values, so a new option leaves old states valid."""
        changed = {
            option.name: text
            for option in dataclasses.fields(self)  # type: ignore[arg-type]
            if option.compare
            and (text := _format_value(getattr(self, option.name))) != _format_value(option.default)
        }
        ours = next(c for c in type(self).__mro__ if c.__module__.startswith("agnostic_loader."))
        # Last come the options that a user's subclass adds, in the order that it gives them.
        order = [*self.stored_order.split(), *sorted(getattr(ours, "__dataclass_fields__", ()))]
        listed = [f"{n}={changed[n]}" for n in dict.fromkeys([*order, *changed]) if n in changed]
        return f"{self.stored_name or type(self).__name__}({', '.join(listed)})"

    def __repr__(self) -> str:
        return self.identity()


def _format_value(value: Any) -> str:
    if isinstance(value, tuple | list) and not hasattr(value, "identity"):
        return f"({', '.join(map(_format_value, value))})"
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    # Statistics, vocabularies and the like are named by a digest of their content.
    return str(value.identity()) if hasattr(value, "identity") else "..."
