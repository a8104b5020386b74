"""What a source understood of a user's files, which its index keeps."""

import dataclasses
from typing import Any

from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.history import Dropped, Report


@dataclasses.dataclass
class Findings:
    layout: str = ""
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    """The column or file behind each role, in words."""
    unread: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    """Dumped messages. They are warned of at each opening, even from the cache."""
    left_out: list[Dropped] = dataclasses.field(default_factory=list)
    """Valid records that the source itself says not to use."""

    def warn(self, *parts: Any) -> None:
        self.warnings.append(Message(*parts).dump())

    def forget_roles(self, *roles: str) -> None:
        self.unread += [self.roles.pop(role) for role in roles if role in self.roles]


def report_of(metadata: dict[str, Any]) -> Report:
    """The report for an index, from the `findings` and `dropped` in its metadata."""
    found = Findings(**metadata["findings"])
    left_out = [dict(entry).values() for entry in metadata["findings"]["left_out"]]
    dropped = [
        Dropped(reason, count, total, tuple(map(Message.load, examples)))
        for reason, count, total, examples in (*left_out, *metadata["dropped"])
    ]
    return Report(
        tuple(dropped),
        tuple(found.notes),
        (found.layout,) if found.layout else (),
        tuple(found.roles.items()),
        tuple(found.unread),
        tuple(found.warnings),
    )
