"""What has happened to a loader so far, such as the records that its reads skipped or cut."""

import dataclasses
import logging
from collections.abc import Iterable

_log = logging.getLogger("agnostic_loader")


@dataclasses.dataclass
class Tally:
    skipped: dict[int, str] = dataclasses.field(default_factory=dict)
    """The error of each row that was ever skipped."""
    cut: set[str] = dataclasses.field(default_factory=set)
    callers: set[tuple[str, int]] = dataclasses.field(default_factory=set)
    """The lines of the user's code whose adapters have run epoch 0 from its start."""

    def add(self, skipped: Iterable[tuple[int, str]], cut: Iterable[str]) -> None:
        for row, message in skipped:
            if row not in self.skipped:
                _log.warning("Skipped %s", message)
            self.skipped[row] = message
        self.cut.update(cut)
