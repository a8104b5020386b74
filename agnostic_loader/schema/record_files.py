"""Which file holds each record, for fetching files ahead and for shuffling by shard."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema.strings import Strings


@dataclasses.dataclass(frozen=True, eq=False)
class RecordFiles:
    codes: Array
    """Each record's position in `paths`."""
    paths: Strings
    sizes: Array
    """The bytes of each of `paths`, or 0 where they are not known."""
    any_remote: bool
    have_ranges: Array
    """Whether each of `paths` is a remote archive whose records can be fetched by themselves."""

    def take(self, rows: Array) -> "RecordFiles":
        return dataclasses.replace(self, codes=self.codes[rows])

    @classmethod
    def chained(
        cls, parts: Sequence["RecordFiles | None"], counts: Sequence[int]
    ) -> "RecordFiles | None":
        """Chains parts of `counts` records each. A part that is in memory counts as one file."""
        if not any(parts):
            return None
        none = np.zeros(1, np.int64)
        known = [
            part or cls(np.zeros(count, np.int32), Strings.of([""]), none, False, none > 0)
            for part, count in zip(parts, counts, strict=True)
        ]
        starts = np.cumsum([0, *(len(part.paths) for part in known)]).tolist()
        return cls(
            np.concatenate(
                [part.codes + start for part, start in zip(known, starts, strict=False)]
            ),
            Strings.chained([part.paths for part in known]),
            np.concatenate([part.sizes for part in known]),
            any(part.any_remote for part in known),
            np.concatenate([part.have_ranges for part in known]),
        )
