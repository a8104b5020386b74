"""What a loader shares with its iterators and adapters."""

import copy
import dataclasses
import logging
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.loader.state import Fingerprints, State
from agnostic_loader.planning.rank import Share
from agnostic_loader.planning.remainder import Remainder
from agnostic_loader.planning.schedule import Schedule

_log = logging.getLogger("agnostic_loader")


@dataclasses.dataclass
class Tally:
    """What has happened to a loader so far, such as the records that its reads skipped or cut."""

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


class Run(NamedTuple):
    maker: BatchMaker
    fingerprints: Fingerprints
    tally: Tally
    workers: int
    processes: bool
    max_skipped: int

    @property
    def is_idle(self) -> bool:
        """Whether no record remains for this rank."""
        return isinstance(self.maker.schedule, Remainder) and not self.steps(0)

    def steps(self, epoch: int) -> int:
        return len(self.maker.schedule.epoch(epoch))

    def state_at(self, epoch: int, step: int) -> State:
        return self.fingerprints.state_at(self.maker.schedule, epoch, step)

    def resumed(self, state: object) -> tuple["Run", int, int]:
        """The run that goes on from a state, with the state's epoch and step."""
        schedule, epoch, step = self.fingerprints.resumed(state)
        return self.following(schedule), epoch, step

    def following(self, schedule: Schedule) -> "Run":
        if schedule is self.maker.schedule:
            return self
        return self._replace(maker=dataclasses.replace(self.maker, schedule=schedule))

    def warn_of_a_replay(self, caller: tuple[str, int], way_out: str) -> None:
        """Warns of an adapter that is made inside the loop over epochs, and so repeats epoch 0."""
        schedule = self.maker.schedule
        if caller in self.tally.callers and schedule.shuffle and schedule.reshuffle:
            message = f"This line has run epoch 0 before, so the order repeats. {way_out}"
            warnings.warn_explicit(message, UserWarning, *caller)
        self.tally.callers.add(caller)

    def shared(self, share: Share) -> "Run":
        """This run, reading only `share` of its rows."""
        maker = self.maker
        if isinstance(maker.schedule, Remainder) and share.interleaved:
            schedule, whole = (
                maker.schedule.divided(share.owned[0], share.parts),
                Share(1, (0,), True),
            )
            return self._replace(
                maker=dataclasses.replace(maker, schedule=schedule, shares=(whole,))
            )
        maker = dataclasses.replace(maker, shares=(*maker.shares, share))
        maker.rank.warn_of_waste(drops_filler=maker.drops_filler)
        return self._replace(maker=maker)

    def collating(self, **changes: object) -> "Run":
        """This run, with a collator that has other attributes."""
        collator = copy.copy(self.maker.collator)
        vars(collator).update(changes)
        return self._replace(maker=dataclasses.replace(self.maker, collator=collator))
