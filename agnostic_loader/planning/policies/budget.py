"""A size in seconds or frames, as rows of the primary field."""

from agnostic_loader.errors import require_int, require_one, require_positive
from agnostic_loader.errors.messages import Option
from agnostic_loader.schema.schema import Schema

SHORTER_RECORDS = Option("max_seconds", python="filter(max_seconds=) or chunk()")
"""The way out for a record that is longer than the budget."""


def check_budget(seconds: float | None, frames: int | None) -> None:
    require_one(seconds=seconds, frames=frames)
    if seconds is None:
        require_int("frames", frames)
    else:
        require_positive("seconds", seconds)


def budget_in_rows(schema: Schema, name: str, seconds: float | None, frames: int | None) -> int:
    if seconds is None:
        return require_int("frames", frames)
    return int(seconds * schema.single_rate(name) + 1e-6)


def format_length(schema: Schema, name: str, rows: int) -> str:
    rate = schema.fields[name].rate
    return f"{rows:,} rows of {name!r}" + (f" ({rows / rate:.2f} s)" if rate else "")
