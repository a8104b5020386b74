"""The saved position of a run, with fingerprints of all that decides its batches."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import StateError, printable
from agnostic_loader.execution.view import View
from agnostic_loader.planning.endless.schedule import EndlessSchedule
from agnostic_loader.planning.plan import PLAN_VERSION
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.schema.long_columns import slices

STATE_VERSION, ENDLESS_VERSION = 1, 2
"""The states of endless runs have a version of their own, which earlier releases refuse."""

State = dict[str, Any]

_log = logging.getLogger("agnostic_loader")
_DIGESTS = {
    "ids": "the corpus's ids, or their order, differ",
    "lengths": "the corpus's lengths differ",
    "groups": "the shards, or the column that is balanced, grouped or mixed, differ",
}
_MOST_SOURCES_NAMED = 10


def _shortened(text: str) -> str:
    return text if len(text) <= 400 else f"{text[:380]}... {derive(text):016x}"


@dataclasses.dataclass
class Fingerprints:
    view: View
    schedule: Schedule
    may_change: bool

    def state_at(self, schedule: Schedule, epoch: int, step: int) -> State:
        """`schedule` is the loader's own, or one that `resumed` has made of it."""
        versions = {"version": self._version, "plan_version": PLAN_VERSION}
        state = {**versions, "epoch": epoch, "step": step, **self._values_at(epoch)}
        if isinstance(schedule, EndlessSchedule):
            state["position"] = schedule.position(epoch, step)
        return state

    def resumed(self, state: object, way_out: str = "") -> tuple[Schedule, int, int]:
        """The schedule that goes on from a state, and the state's epoch and step."""
        state, schedule = self._complete(state), self.schedule
        epoch, step = int(state["epoch"]), int(state["step"])
        changes = [
            text
            for name, value in self._values_at(epoch).items()
            if state[name] != value
            for text in _differences(name, state[name], value)
        ]
        if isinstance(schedule, EndlessSchedule):
            return self._endless(schedule, state, changes)
        if changes:
            way_out = way_out or (
                f"start at the next epoch with no state: epochs=range({epoch + 1}, total), "
                f"or set_epoch({epoch + 1}) in torch."
            )
            raise StateError(
                f"The state comes from another run: {'; '.join(changes)}. To go on regardless, "
                f"{way_out} A run that starts with endless=True survives such changes, with "
                "on_change='continue'."
            )
        if step > (steps := len(schedule.epoch(epoch))):
            raise StateError(
                f"The state is at step {step:,} of epoch {epoch}, which has {steps:,}."
            )
        return schedule, epoch, step

    def _endless(
        self, schedule: EndlessSchedule, state: Mapping[str, Any], changes: list[str]
    ) -> tuple[Schedule, int, int]:
        epoch, step, text = int(state["epoch"]), int(state["step"]), "; ".join(changes)
        if state["seed"] != schedule.seed:
            raise StateError(
                f"The state comes from another run: {text}. The seed decides which records a pass "
                f"has given, so even on_change='continue' needs seed={state['seed']!r}."
            )
        if changes and not self.may_change:
            raise StateError(
                f"The state comes from another run: {text}. To go on with the records that each "
                "source has not yet given, pass on_change='continue' to the Loader."
            )
        total, position = epoch * (state["steps_per_epoch"] or 0) + step, state["position"]
        if not isinstance(position, Mapping) or position.get("step") != total:
            raise StateError("The state's position is not that of its epoch and step.")
        if not schedule.steps_per_epoch:
            epoch, step = 0, total
        elif step > schedule.steps_per_epoch:
            epoch, step = divmod(epoch * schedule.steps_per_epoch + step, schedule.steps_per_epoch)
        names = list(state["sources"])
        resumed, notes = schedule.resumed(epoch, step, position, names, has_changed=bool(changes))
        if changes:
            text += "".join(f". The source {note}" for note in notes[:_MOST_SOURCES_NAMED])
            _log.warning(
                "Going on from step %d of epoch %d, although %s.", step, epoch, printable(text)
            )
        return resumed, epoch, step

    def _complete(self, state: object) -> Mapping[str, Any]:
        if not isinstance(state, Mapping) or "version" not in state:
            raise StateError(
                f"A state is the dict that get_state() or state_dict() gives, not {state!r:.80}."
            )
        if {state["version"], self._version} == {STATE_VERSION, ENDLESS_VERSION}:
            was_endless = state["version"] == ENDLESS_VERSION
            raise StateError(
                f"The state comes from a run with endless={was_endless}, and this loader has "
                f"endless={not was_endless}. Their orders differ, so start without the state."
            )
        for name, current in (("version", self._version), ("plan_version", PLAN_VERSION)):
            if state.get(name) != current:
                raise StateError(
                    f"The state has {name} {state.get(name)!r}, but this release reads {current}. "
                    "Upgrade agnostic-loader."
                )
        required = ["epoch", "step", *self._values_at(0)]
        required += ["position"] if self.schedule.is_endless else []
        if missing := [name for name in required if name not in state]:
            raise StateError(f"The state is incomplete: it lacks {', '.join(missing)}.")
        epoch, step = state["epoch"], state["step"]
        if not all(isinstance(n, Integral) and int(n) >= 0 for n in (epoch, step)):
            raise StateError(
                f"The state's epoch and step must be counts, not {epoch!r} and {step!r}."
            )
        return state

    @property
    def _version(self) -> int:
        return ENDLESS_VERSION if self.schedule.is_endless else STATE_VERSION

    def _values_at(self, epoch: int) -> State:
        """The fingerprints at `epoch`. Weights of later epochs are left out, and may change."""
        schedule, mixture = self.schedule, self.schedule.mixture
        if isinstance(schedule, EndlessSchedule):
            return self._values | {
                "lengths": dict(self._lengths),
                "transforms": self._transforms_with_inputs,
                "groups": self._endless_groups,
                "weights": _shortened(schedule.weights(epoch)),
                "sources": {source.name: len(source.records) for source in schedule.sources},
            }
        identity = mixture.identity(epoch) if mixture else None
        groups = self._groups[identity is not None]
        return self._values | {"groups": groups, "weights": identity}

    @forks.cached_property
    def _transforms_with_inputs(self) -> str:
        """Also those of noises and other inputs, which version 1 leaves out."""
        inputs = (other for view, other in self.view.all_inputs() if view.parent)
        views = (self.view, *inputs)
        return _shortened(" ".join(text for view in views for text in view.applied.identities))

    @forks.cached_property
    def _endless_groups(self) -> str:
        assert isinstance(self.schedule, EndlessSchedule)
        digest = hashlib.sha256(self.schedule.planner.fingerprint())
        for source in self.schedule.sources:
            digest.update(source.fingerprint())
        return digest.hexdigest()[:16]

    @forks.cached_property
    def _lengths(self) -> dict[str, str]:
        return {name: self._digest_of_lengths([name]) for name in self.schedule.planner.lengths}

    def _digest_of_lengths(self, names: Iterable[str]) -> str:
        digest, schema = hashlib.sha256(), self.view.schema
        for name in sorted(names):
            field = schema.fields[name]
            digest.update(f"{name} {0 if field.rate is None else field.rate_of(0):.9g}".encode())
            for some in slices(len(schema)):
                digest.update(np.ascontiguousarray(field.upper[some], "<i8").data)
        return digest.hexdigest()[:16]

    @forks.cached_property
    def _groups(self) -> tuple[str, str]:
        """The digest without the sources of a mixture, and with them."""
        schedule = self.schedule
        sources = schedule.mixture.rows if schedule.mixture else []
        digests = [hashlib.sha256(schedule.planner.fingerprint())]
        digests += [digests[0].copy()] if sources else []
        for rows in sources:
            digests[-1].update(rows.astype("<i8").tobytes() + b"/")
        for shards in schedule.locality.fingerprint() if schedule.locality else ():
            for digest in digests:
                digest.update(shards)
        return digests[0].hexdigest()[:16], digests[-1].hexdigest()[:16]

    @forks.cached_property
    def _values(self) -> State:
        """The fingerprints of every epoch. None depends on paths, ranks, workers or the machine."""
        view, schedule = self.view, self.schedule
        schema = view.schema
        return {
            "records": len(schema),
            "ids": schema.ids.digest().hex()[:16],
            "lengths": None
            if schedule.is_endless
            else self._digest_of_lengths(schedule.planner.lengths),
            "groups": None,
            "transforms": _shortened(" ".join(view.applied.identities)),
            "batching": schedule.identity(),
            "seed": schedule.seed,
            "shuffle": schedule.shuffle,
            "reshuffle": schedule.reshuffle,
            "steps_per_epoch": schedule.steps_per_epoch,
            "weights": None,
        }


def _differences(name: str, old: Any, new: Any) -> list[str]:
    if not isinstance(new, dict) or not isinstance(old, Mapping):
        return [_DIGESTS.get(name) or f"{name} was {old!r} and is now {new!r}"]
    kind, texts = "source" if name == "sources" else "field", []
    for key in sorted(old.keys() | new.keys()):
        if key not in old or key not in new:
            texts.append(f"the {kind} {key!r} is {'new' if key in new else 'gone'}")
        elif old[key] != new[key] and kind == "field":
            texts.append(f"the lengths of {key!r} differ")
        elif old[key] != new[key] and key:
            texts.append(f"the source {key!r} had {old[key]:,} records and has {new[key]:,}")
    more = len(texts) - _MOST_SOURCES_NAMED
    return texts if more < 2 else [*texts[:_MOST_SOURCES_NAMED], f"{more:,} more {kind}s differ"]
